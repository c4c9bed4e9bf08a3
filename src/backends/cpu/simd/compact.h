/* Inner loops for weights of 16 or 4 bits. They are cut into strips as for bz_block, and are turned into floats in
 * registers for a lone row (GEMV), or in the cache for many. */
#ifndef BZ_BACKENDS_CPU_SIMD_COMPACT_H
#define BZ_BACKENDS_CPU_SIMD_COMPACT_H

#include "backends/cpu/simd/kernels.h"

/* A lone row reads so many strips at once, far apart. One Zen 3 core fetches 15 GB/s in one stream, and 24 in four. */
enum { BZ_COMPACT_STREAMS = 4 };

/* Each array holds strip after strip, and in a strip row after row. A row of 4-bit codes is a word for each column,
 * with eight rows of the matrix in it. */
typedef struct bz_compact {
    braze_dtype type; /* bfloat16, float16 or uint4 */
    int64_t depth;
    const void *elements;
    /* Of codes: a row for each `block` rows of the matrix. Without `zeros`, all are `zero`. */
    const float *scales, *zeros;
    float zero;
    int64_t block;
} bz_compact;

typedef struct bz_compact_kernels {
    bool has_float16;
    /* For codes: stores the row `a` as multiply_row takes it, in depth + depth / block floats. */
    void (*prepare_row)(const bz_compact *b, const float *a, float *prepared);
    /* c = a b, for `columns` columns from the strip `first` on. */
    void (*multiply_row)(const bz_compact *b, const float *a, int64_t first, int64_t columns, float *c,
                         const bz_post_ops *finish);
    /* `count` rows of a strip from `row` on, as floats. For codes both are multiples of eight. */
    void (*expand)(const bz_compact *b, int64_t strip, int64_t row, int64_t count, float *to);
} bz_compact_kernels;
BZ_ISA_DECLARE(bz_compact_kernels, bz_compact_kernels);

#endif
