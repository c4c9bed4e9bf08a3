/* Text built piece by piece. It remembers running out of memory, so only its last user checks. */
#ifndef BZ_BASE_TEXT_H
#define BZ_BASE_TEXT_H

#include "base/error.h"

/* Zero is empty. */
typedef struct bz_text {
    char *bytes;
    size_t size, capacity;
    bool failed;
} bz_text;

void bz_text_append(bz_text *text, const void *bytes, size_t size);
BZ_PRINTF(2) void bz_print(bz_text *text, const char *format, ...);
/* For use between double quotes in a file for Graphviz, which also reads HTML's entities there. */
void bz_print_dot(bz_text *out, const char *string);
/* The terminated text, which `text` still owns; NULL if memory ran out on the way. */
const char *bz_text_get(const bz_text *text, bz_error *err);
void bz_text_free(bz_text *text);

bool bz_ends_with(const char *string, const char *suffix);

/* A name from a file, with control characters written as \xNN so that a terminal only shows it. Returned by value for
 * use as a printf argument; a very long one is cut. */
typedef struct bz_printable {
    char text[1024];
} bz_printable;
bz_printable bz_printable_of(const char *string);

#endif
