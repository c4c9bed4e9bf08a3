/* A problem as the strided batch of matrix products that a BLAS takes. */
#ifndef BZ_BACKENDS_OPERANDS_PRODUCT_H
#define BZ_BACKENDS_OPERANDS_PRODUCT_H

#include "engine/engine.h"

/* Strides are in elements. */
typedef struct bz_blas_matrix {
    int64_t transposed; /* 1 when each column is contiguous, rather than each row */
    int64_t leading, batch_stride;
} bz_blas_matrix;

/* `batch` times [m, k] by [k, n], into a dense result. It has no padding, so it can be compared by its bytes. */
typedef struct bz_blas_product {
    int64_t m, n, k, batch;
    bz_blas_matrix a, b;
} bz_blas_product;

/* How the second operand is read. */
typedef enum bz_blas_weights { BZ_BLAS_AS_GIVEN, BZ_BLAS_BY_ROWS, BZ_BLAS_BY_COLUMNS } bz_blas_weights;

/* Whether `p` is a float product or a 1x1 convolution that a BLAS can run at all of its extents; else declines. */
bool bz_blas_accepts(const bz_problem *p, bz_blas_weights weights, bz_error *err);
/* The part of that which is about the operands' strides, for a product of any type. */
bool bz_blas_can_read(const bz_problem *p, bz_blas_weights weights, bz_error *err);
/* For an accepted problem. Batch axes become rows wherever they share the second operand. */
bz_blas_product bz_blas_product_at(const bz_problem *p, bz_blas_weights weights, const int64_t *extents);
/* Whether the second operand is one constant matrix, whose layout is ours to choose. */
bool bz_blas_has_weights(const bz_problem *p);
/* That matrix on the device, in a layout other than BZ_BLAS_AS_GIVEN. */
void *bz_blas_fetch_weights(bz_build_env *env, const bz_problem *p, bz_blas_weights weights, bz_error *err);

/* Points to 1 or 0 in float64 if that is `compute`, else in float32: a BLAS's alpha or beta. */
const void *bz_blas_scale(braze_dtype compute, bool one);

#endif
