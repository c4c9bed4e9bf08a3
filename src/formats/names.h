/* Distinct names for the values and nodes of a model that is being written. */
#ifndef BZ_FORMATS_NAMES_H
#define BZ_FORMATS_NAMES_H

#include "base/hash.h"
#include "ir/model.h"

/* Zero is empty. */
typedef struct bz_names {
    bz_table taken;
    bz_arena arena;
} bz_names;

/* `wanted` the first time, and after that the same with _1, _2, ... NULL when memory ran out. */
const char *bz_names_take(bz_names *names, const char *wanted, bz_error *err);
/* A name for each value that the model's graphs mention, by number, and NULL for the others. The main graph's inputs
 * choose first, and then its outputs. */
const char **bz_names_of_values(bz_names *names, const bz_model *model, bz_error *err);
void bz_names_free(bz_names *names);

#endif
