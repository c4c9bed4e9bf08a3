#include "base/numerals.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t plain;

/* The C library has this locale ready, so that it takes no memory and cannot fail. */
static void find_plain_locale(void) { plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

/* Gives the thread's locale before. */
static locale_t use_plain_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_plain_locale);
    return uselocale(plain);
}

double bz_parse_real(const char *text, char **end) {
    locale_t chosen = use_plain_locale();
    double number = strtod(text, end);
    uselocale(chosen);
    return number;
}

int bz_format_list(char *text, size_t size, const char *format, va_list arguments) {
    locale_t chosen = use_plain_locale();
    int length = vsnprintf(text, size, format, arguments);
    uselocale(chosen);
    return length;
}
