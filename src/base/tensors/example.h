/* The type and shape of a value, as users write them. */
#ifndef BZ_BASE_TENSORS_EXAMPLE_H
#define BZ_BASE_TENSORS_EXAMPLE_H

#include "base/tensor.h"

/* The type and shape of a value; or, with rank 1, the size of a named dimension. */
typedef struct bz_example {
    braze_string name;
    braze_dtype type; /* 0 when it is not given */
    int rank;
    int64_t dims[BZ_MAX_RANK];
} bz_example;

/* Reads NAME=1x3x8x8 or NAME=scalar, perhaps followed by a type, as in :int64. The name points into `text`. */
bool bz_parse_example(const char *text, bz_example *example, bz_error *err);

#endif
