/* Writes JSON into a text. Each call adds one value: with a `key` to an object, and with NULL to an array or as the
 * whole. */
#ifndef BZ_BASE_JSON_H
#define BZ_BASE_JSON_H

#include "base/text.h"

enum { BZ_JSON_DEEPEST = 8 };

/* Starts as zero but for `out`, and perhaps `is_compact`. */
typedef struct bz_json {
    bz_text *out;
    bool is_compact; /* no spaces, and no newline at the end */
    int depth;
    struct bz_json_level {
        char closer;
        bool has_lines, has_items;
    } levels[BZ_JSON_DEEPEST];
} bz_json;

typedef enum bz_json_layout { BZ_ONE_LINE, BZ_LINE_EACH } bz_json_layout;

void bz_json_object(bz_json *j, const char *key, bz_json_layout layout);
void bz_json_array(bz_json *j, const char *key, bz_json_layout layout);
/* Of the innermost object or array. */
void bz_json_end(bz_json *j);

/* NULL is null. A byte that is no UTF-8 becomes \udcXX, as in Python. */
void bz_json_string(bz_json *j, const char *key, const char *string);
void bz_json_integer(bz_json *j, const char *key, int64_t number);
void bz_json_integers(bz_json *j, const char *key, const int64_t *numbers, int count);
/* With so many decimals. NaN and infinities are null. */
void bz_json_real(bz_json *j, const char *key, double number, int decimals);
void bz_json_bool(bz_json *j, const char *key, bool truth);
/* Adds the members of `object`, a whole one of BZ_LINE_EACH that this writer wrote, to another such. */
void bz_json_merge(bz_json *j, const char *object);

#endif
