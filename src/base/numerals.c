#include "base/numerals.h"

#include "os/locale.h"

#include <stdio.h>
#include <stdlib.h>

double bz_parse_real(const char *text, char **end) {
    bz_locale chosen = bz_enter_c_locale();
    double number = strtod(text, end);
    bz_leave_c_locale(chosen);
    return number;
}

int bz_format_list(char *text, size_t size, const char *format, va_list arguments) {
    bz_locale chosen = bz_enter_c_locale();
    int length = vsnprintf(text, size, format, arguments);
    bz_leave_c_locale(chosen);
    return length;
}
