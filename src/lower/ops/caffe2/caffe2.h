/* What the lowerings of Caffe2's operators share. */
#ifndef BZ_LOWER_OPS_CAFFE2_CAFFE2_H
#define BZ_LOWER_OPS_CAFFE2_CAFFE2_H

#include "lower/ops/common/window.h"

static inline bool bz_is_nhwc(bz_site *n) {
    return bz_attribute_word(n, "order", (const char *const[]){"NCHW", "NHWC", NULL}) == 1;
}
/* From the node's order to channels last, and back. */
static inline bz_value bz_from_order(bz_graph *g, bz_site *n, bz_value x) {
    return bz_is_nhwc(n) ? x : bz_channels_last(g, x);
}
static inline bz_value bz_to_order(bz_graph *g, bz_site *n, bz_value x) {
    return bz_is_nhwc(n) ? x : bz_channels_first(g, x);
}

/* The axis that an attribute names, counted from the front. */
static inline int bz_axis_argument(bz_graph *g, bz_site *n, const char *name, int otherwise, bz_value x) {
    return bz_axis(g, bz_attribute_int(n, name, otherwise), x->shape.rank);
}
static inline bz_value bz_flat(bz_graph *g, bz_value x) { return bz_merge_axes(g, x, 0, x->shape.rank); }
/* The matrix whose rows begin at `axis`. */
static inline bz_value bz_as_matrix(bz_graph *g, bz_value x, int axis) {
    return bz_reshape(
        g, x, BZ_DIMS(bz_shape_product(g, &x->shape, 0, axis), bz_shape_product(g, &x->shape, axis, x->shape.rank)));
}
/* Weights of any shape, as one number for each channel of `x`, which has them last. `what` names them in an error. */
static inline bz_value bz_per_channel(bz_graph *g, bz_value weights, bz_value x, const char *what) {
    bz_shape shape = BZ_DIMS(bz_size(x, -1));
    bz_expect_shape(g, bz_flat(g, weights), shape, what);
    return bz_reshape(g, weights, shape);
}
/* One number for each channel of `x`, which has them last. */
static inline bz_value bz_channel_sums(bz_graph *g, bz_value x) {
    return bz_flat(g, bz_reduce(g, BZ_REDUCE_SUM, x, bz_axes_from(0, x->shape.rank) >> 1));
}
static inline bool bz_is_empty(bz_graph *g, bz_value x) {
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (bz_dim_equal(g, bz_size(x, axis), bz_dim_of(0)))
            return true;
    return false;
}
static inline bz_value bz_one_minus(bz_graph *g, bz_value x) { return bz_sub(g, bz_like(g, x, 1), x); }

/* caffe2/elementwise.c */
/* `b`, ready for NumPy's broadcasting with `a`. Under `broadcast` its dimensions line up with those from an axis on. */
bz_value bz_caffe2_lined_up(bz_graph *g, bz_site *n, bz_value a, bz_value b);

/* caffe2/shapes.c */
/* A bit for each axis in the argument `dims`, which may list one twice. */
unsigned bz_caffe2_listed_dims(bz_graph *g, bz_site *n, int rank);
/* For each of `count` elements, which of the consecutive runs with these lengths it is in. */
bz_value bz_run_numbers(bz_graph *g, bz_value lengths, bz_dim count);

/* caffe2/windows.c. The node's operation on `x`, in the node's order. `bias` may be NULL. */
bz_value bz_caffe2_conv(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_value bias);
bz_value bz_caffe2_pool(bz_graph *g, bz_site *n, bz_value x, bz_reduction reduction);
/* The cells of its window, padding included, in the type of `x`. */
bz_value bz_caffe2_pool_size(bz_graph *g, bz_site *n, bz_value x);
typedef enum bz_legacy_pad { BZ_LEGACY_GIVEN, BZ_LEGACY_VALID, BZ_LEGACY_SAME, BZ_LEGACY_CAFFE } bz_legacy_pad;
/* Reads the node's window over `x`, which has its channels last, as has `w`. That is NULL for a pool. */
bz_legacy_pad bz_caffe2_read_window(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_sliding *s);
/* For axis 1 or 2 of an image with its channels last. `scales` may be NULL, for the node's attributes. */
float bz_caffe2_scale_along(bz_site *n, bz_value scales, int axis);
bz_value bz_caffe2_resize(bz_graph *g, bz_value x, int axis, float scale, bool bilinear);

/* caffe2/rates.c. The int64 counter at an input, as a scalar. */
bz_value bz_caffe2_iteration(bz_graph *g, bz_site *n, int index);

/* caffe2/dense.c */
bz_value bz_caffe2_fully_connected(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_value bias);
bz_value bz_caffe2_softmax(bz_graph *g, bz_site *n, bz_value x);

#endif
