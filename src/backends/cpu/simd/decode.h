/* Inner loops of attention for one query. */
#ifndef BZ_BACKENDS_CPU_SIMD_DECODE_H
#define BZ_BACKENDS_CPU_SIMD_DECODE_H

#include "backends/cpu/simd/kernels.h"

/* The keys or the values of one head, for a run of positions. */
typedef struct bz_head_rows {
    const float *data;
    int64_t count, pitch, size;
    /* With each row, `ahead_step` more bytes are prefetched from `ahead` on, so that memory is read at an even pace. */
    uintptr_t ahead, ahead_step;
} bz_head_rows;

typedef struct bz_decode_kernels {
    /* Each row's product with `query`. `scores` has room for whole vectors. */
    void (*score)(const float *query, const bz_head_rows *keys, float *scores);
    /* The sum of the rows by their weights. */
    void (*mix)(const float *weights, const bz_head_rows *values, float *y);
} bz_decode_kernels;
BZ_ISA_DECLARE(bz_decode_kernels, bz_decode_kernels);

#endif
