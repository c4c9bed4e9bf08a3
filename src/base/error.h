/* Failures. A function that can fail takes a bz_error last and returns false or NULL. Only our own bugs assert. */
#ifndef BZ_BASE_ERROR_H
#define BZ_BASE_ERROR_H

#include <braze.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>

#define BZ_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BZ_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef struct bz_error {
    braze_status status;
    char message[1024]; /* one line: what was found and what was expected */
} bz_error;

BZ_PRINTF(3) void bz_error_set(bz_error *err, braze_status status, const char *format, ...);
void bz_error_set_list(bz_error *err, braze_status status, const char *format, va_list arguments);
BZ_PRINTF(2) void bz_error_prefix(bz_error *err, const char *format, ...);

/* Each of these is false, so that `return bz_fail(...)` ends a function. Macros let the analyser see that. */
#define bz_fail(err, ...) (bz_error_set(err, __VA_ARGS__), false)
/* Puts "PLACE: " before the message, as a failure travels up. */
#define bz_fail_in(err, ...) (bz_error_prefix(err, __VA_ARGS__), false)

#endif
