/* The filters that resizing and sampling share. */
#ifndef BZ_LOWER_OPS_COMMON_INTERPOLATION_H
#define BZ_LOWER_OPS_COMMON_INTERPOLATION_H

#include "lower/idioms.h"

/* Its number is also how many elements a filter reaches to each side. */
typedef enum bz_filter { BZ_FILTER_NEAREST, BZ_FILTER_LINEAR, BZ_FILTER_CUBIC } bz_filter;

/* The weight of an element at a signed `distance`, under the linear filter or the cubic one with coefficient `a`. */
static inline bz_value bz_filter_weight(bz_graph *g, bz_filter filter, bz_value distance, double a) {
    bz_value d = bz_unary(g, BZ_ABS, distance), one = bz_like(g, d, 1);
    if (filter == BZ_FILTER_LINEAR)
        return bz_unary(g, BZ_RELU, bz_sub(g, one, d));
    bz_value near = bz_plus(g, bz_mul(g, bz_plus(g, bz_times(g, d, a + 2), -(a + 3)), bz_square(g, d)), 1);
    bz_value far = bz_times(g, bz_mul(g, bz_plus(g, d, -1), bz_square(g, bz_plus(g, d, -2))), a);
    return bz_select(g, bz_at_most(g, d, one), near, bz_where(g, bz_less(g, d, bz_like(g, d, 2)), far, 0));
}

/* The nearest position, as int64, on an axis of `size` elements. */
static inline bz_value bz_nearest_inside(bz_graph *g, bz_value position, bz_dim size) {
    position = bz_cast(g, position, BRAZE_INT64);
    return bz_clamp(g, position, bz_like(g, position, 0), bz_plus(g, bz_extent(g, size), -1));
}

/* Whether a position is in [0, size - 1]. */
static inline bz_value bz_is_inside(bz_graph *g, bz_value position, bz_dim size) {
    bz_value last = bz_plus(g, bz_dim_as(g, size, position->type), -1);
    return bz_and(g, bz_at_most(g, bz_like(g, position, 0), position), bz_at_most(g, position, last));
}

typedef struct bz_alignment {
    int64_t bins[2]; /* rows, columns */
    bool maximum, half_pixel;
} bz_alignment;

/* onnx/sampling.c. Pools each of `rois` [R, 4], from its image of `x` [N, C, H, W], into [R, C, bins..]. It reads the
 * attributes spatial_scale and sampling_ratio. */
bz_value bz_align_regions(bz_graph *g, bz_site *n, bz_value x, bz_value rois, bz_value images, const bz_alignment *how);

#endif
