/* A product or a convolution with constant weights, seen as the implicit GEMM that our tensor-core kernels run. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_SHAPE_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_SHAPE_H

#include "engine/engine.h"

/* Spatial axes are listed from the innermost, and a plain product has none: its rows are the images. Strides of x are
 * in elements.
 *
 * Each run of `merged_columns` reads its own run of `channels`. Small groups are merged into such runs, with zero
 * weights where a column meets another group's channels. Without groups there is one run. */
typedef struct bz_gemm_shape {
    int spatial;
    int element; /* bytes of an operand's */
    int parts;   /* that add up to a weight: 2 for float32's accuracy from TF32 products, else 1 */
    int64_t rows, columns, channels, taps;
    int64_t x_dims[5], x_strides[5]; /* channels, the spatial axes, images */
    int64_t sizes[3], kernel[3], strides[3], dilations[3], first[3];
    int64_t group_channels, group_columns, merged_columns;
    int64_t merged_taps; /* of the innermost axis, which pass for the channels of one tap; else 1 */
    bool overreads;      /* the engine multiplies pixels past the window by zero weights; it sets this itself */
    unsigned
        ragged; /* a bit for each spatial axis where the last window ends elsewhere, from x's end, at other sizes */
    int result_element, residual_element; /* bytes; the latter is 0 without a residual */
} bz_gemm_shape;

static inline bool bz_gemm_is_grouped(const bz_gemm_shape *s) { return s->group_columns < s->columns; }
/* TMA takes windows whose first and last start less than this far from the corners of x. */
int64_t bz_gemm_corner_limit(int spatial);
/* The channels in one step of the sum: 32, 64 or 128 bytes of them. */
int bz_gemm_depth(const bz_gemm_shape *s);
/* Whether a value that is not finite can make a NaN of a sum where exact arithmetic has none. A kernel must then
 * compute its NaNs again. */
bool bz_gemm_spreads_nan(const bz_gemm_shape *s);

/* At the given extents; or declines. */
bool bz_gemm_describe(const bz_problem *p, const int64_t *extents, bz_gemm_shape *s, bz_error *err);
/* The weights as [columns, parts, taps * channels], with each tap's channels padded to whole steps. */
bz_value bz_gemm_weights(const bz_problem *p, const bz_gemm_shape *s);

#endif
