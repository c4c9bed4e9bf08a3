#include "base/error.h"

#include "base/controls.h"
#include "base/numerals.h"

#include <string.h>

/* Names from a file reach messages, and a message stays one harmless line. */
static void replace_control_characters(char *text) {
    while (*text) {
        size_t size = bz_control_size(text);
        memset(text, '?', size);
        text += size ? size : 1;
    }
}

void bz_error_set_list(bz_error *err, braze_status status, const char *format, va_list arguments) {
    char message[sizeof err->message]; /* an argument may be err->message itself */
    bz_format_list(message, sizeof message, format, arguments);
    replace_control_characters(message);
    memcpy(err->message, message, strlen(message) + 1);
    err->status = status;
}

void bz_error_set(bz_error *err, braze_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    bz_error_set_list(err, status, format, arguments);
    va_end(arguments);
}

void bz_error_prefix(bz_error *err, const char *format, ...) {
    char place[sizeof err->message / 3];
    va_list arguments;
    va_start(arguments, format);
    bz_format_list(place, sizeof place, format, arguments);
    va_end(arguments);
    bz_error_set(err, err->status, "%s: %s", place, err->message);
}
