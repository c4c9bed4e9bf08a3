/* Applying an epilogue. Bias, residual and clamp are applied in registers, and the costlier activations by a call
 * straight after the store, which keeps the many register tiles small. */
#ifndef BZ_BACKENDS_CPU_ISA_FINISH_H
#define BZ_BACKENDS_CPU_ISA_FINISH_H

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/vector_math.h"

#define bz_activate BZ_ISA_NAME(bz_activate)
/* In place, on rows that start at y + places[row]. */
void bz_activate(const bz_post_ops *f, float *y, const int64_t *places, int64_t rows, int64_t columns);

BZ_INLINE bool bz_needs_activate(const bz_post_ops *f) { return f->activation > BZ_ACTIVATION_CLAMP; }

/* All but bz_activate, for a vector that goes to y[place + column], of whose row `left` columns remain. */
BZ_INLINE void bz_finish_vector(const bz_post_ops *f, bz_floats v, float *y, int64_t place, int64_t column,
                                int64_t left) {
    if (f->bias)
        v += bz_vload_up_to(f->bias + column, left);
    if (f->residual)
        v += bz_vload_up_to(f->residual + place + column, left);
    if (f->activation == BZ_ACTIVATION_CLAMP)
        v = bz_vclamp(v, f->low, f->high);
    bz_vstore_up_to(y + place + column, v, left);
}

/* Some sums of a block: `pitch` vectors for each of `rows`. Enough rows repay looking at the epilogue. */
enum { BZ_PART_ROWS = 6 * BZ_TILE_ROWS };
typedef struct bz_tile_part {
    bz_floats *sums;
    int64_t pitch;
    int64_t row, rows, column, columns;
    const float *b; /* their first strip of weights */
} bz_tile_part;

#define bz_store_sums BZ_ISA_NAME(bz_store_sums)
/* Takes int32 sums through the block's `rescale`. It may overwrite them. */
void bz_store_sums(const bz_block *block, const bz_tile_part *part);

#endif
