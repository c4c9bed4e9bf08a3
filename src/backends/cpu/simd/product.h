/* Products of windows by packed matrices, cut up for the threads and the caches. */
#ifndef BZ_BACKENDS_CPU_SIMD_PRODUCT_H
#define BZ_BACKENDS_CPU_SIMD_PRODUCT_H

#include "backends/cpu/simd/simd.h"
#include "backends/cpu/simd/windows.h"

/* Independent products, and how far apart their operands lie. */
typedef struct bz_batch_axis {
    int64_t count, x_pitch, packed_pitch, y_pitch, bias_pitch;
} bz_batch_axis;

/* Each window gives a row of `run` floats for each tap, and a row of `columns` results. */
typedef struct bz_product {
    bz_windows rows;
    int64_t run, columns;
    const float *packed;
    float *y;
    bz_post_ops finish;
    const bz_rescale *rescale; /* for integers, in place of those two */
    int batch_rank;
    bz_batch_axis batch[BZ_MAX_RANK];
} bz_product;

/* The kernel's scratch_size must be at least bz_product_scratch of the windows' taps. */
void bz_product_run(const bz_simd *k, const bz_launch *launch, const bz_product *product);
int64_t bz_product_scratch(int64_t taps);
/* What a survey needs beyond that. */
int64_t bz_product_notes(int64_t depth);
/* A matrix product, with `a` in place of its first input. */
void bz_matmul_run(const bz_simd *k, const bz_launch *launch, const bz_tensor *a, const bz_rescale *rescale);
/* Likewise a convolution, whose taps are `run` floats for each group. The kernel must have reserved for as many. */
void bz_conv_run(const bz_simd *k, const bz_launch *launch, const bz_tensor *x, int64_t run, const bz_rescale *rescale);
bool bz_conv_reserve(bz_simd *k, int64_t run, bz_error *err);
/* Estimated cycles of `count` products on all threads, with weights that come from memory. */
double bz_product_cost(const bz_simd *k, int64_t count, int64_t rows, int64_t depth, int64_t columns);
/* bz_product_kernels' multiply, for a block of any depth. */
void bz_product_multiply(const bz_product_kernels *kernels, const bz_block *block);

/* Matrices to be packed: the axes of `tensor` are `batch_rank` of the batch, any of taps, the run, and the columns. */
typedef struct bz_matrices {
    bz_tensor tensor;
    int batch_rank;
} bz_matrices;

/* The floats that one matrix takes when packed. */
static inline int64_t bz_packed_size(const bz_product_kernels *kernels, int64_t rows, int64_t columns) {
    return rows * bz_round_up(columns, kernels->strip);
}
/* The matrices go to `packed` one after another. */
void bz_pack(const bz_product_kernels *kernels, const bz_matrices *matrices, float *packed, bz_pool *pool);
/* `count` columns of one matrix, from `column` on. */
void bz_pack_columns(const bz_product_kernels *kernels, const bz_matrices *matrices, int64_t matrix, int64_t column,
                     int64_t count, float *packed);

/* Where element `index`, in row-major order, of the axes [from, to) lies. */
int64_t bz_offset_among(const bz_tensor *t, int from, int to, int64_t index);
int64_t bz_count_among(const bz_tensor *t, int from, int to);

#endif
