/* Gradients of convolutions and pools. The three convolutions are one trilinear form, so each has the other two. */
#include "autodiff/rules.h"

/* A pool whose windows overlap no more than this has a gradient of gathers, which fuse and need no atomics. */
enum { MOST_OVERLAPS = 9 };

static const bz_dim *spatial(bz_value x) { return x->shape.dims + 1; }
static int spatial_rank(bz_value x) { return x->shape.rank - 2; }

bz_value bz_conv_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value x = y->inputs[0], w = y->inputs[1];
    return which == 0 ? bz_conv_transpose(g, dy, w, &y->as.window, spatial(x))
                      : bz_conv_weights(g, dy, x, &y->as.window);
}

bz_value bz_conv_transpose_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value x = y->inputs[0], w = y->inputs[1];
    return which == 0 ? bz_conv(g, dy, w, &y->as.window, spatial(x)) : bz_conv_weights(g, x, dy, &y->as.window);
}

bz_value bz_conv_weights_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value outer = y->inputs[0], inner = y->inputs[1];
    return which == 0 ? bz_conv(g, inner, dy, &y->as.window, spatial(outer))
                      : bz_conv_transpose(g, outer, dy, &y->as.window, spatial(inner));
}

static bz_value pool_like(bz_graph *g, bz_value y, bz_reduction reduction, bz_value x) {
    bz_window window = y->as.window;
    window.reduction = reduction;
    return bz_pool_windows(g, x, &window, spatial(y));
}

static int64_t window_span(const bz_window *w, int axis) { return (w->kernel[axis] - 1) * w->dilations[axis] + 1; }

/* The most windows that span one position along a spatial axis. */
static int64_t overlaps(bz_graph *g, bz_value y, int axis) {
    const bz_window *w = &y->as.window;
    return bz_min(bz_ceil_div(window_span(w, axis), w->strides[axis]), bz_dim_bound(g, spatial(y)[axis]));
}

/* For each position of x along a spatial axis, the window that is `back` before the last to begin at or before it.
 * `holds` loses the positions that are not in that window. */
static bz_value window_of_position(bz_graph *g, bz_value y, int axis, int64_t back, bz_value *holds) {
    const bz_window *w = &y->as.window;
    bz_value padded = bz_iota_along(g, y->shape.rank, axis + 1, spatial(y->inputs[0])[axis]);
    padded = bz_shifted(g, padded, (double)w->before[axis]);
    bz_value zero = bz_like(g, padded, 0), stride = bz_like(g, padded, (double)w->strides[axis]);
    bz_value last = bz_binary(g, BZ_MIN, bz_div(g, padded, stride), bz_shifted(g, bz_extent(g, spatial(y)[axis]), -1));
    bz_value window = bz_shifted(g, last, (double)-back), offset = bz_sub(g, padded, bz_mul(g, window, stride));
    bz_value exists = bz_binary(g, BZ_LESS_EQUAL, zero, bz_binary(g, BZ_MIN, window, offset));
    bz_value reaches = bz_binary(g, BZ_LESS, offset, bz_like(g, offset, (double)window_span(w, axis)));
    bz_value on_tap = bz_is_number(g, bz_binary(g, BZ_REM, offset, bz_like(g, offset, (double)w->dilations[axis])), 0);
    *holds = bz_binary(g, BZ_AND, *holds, bz_binary(g, BZ_AND, bz_binary(g, BZ_AND, exists, reaches), on_tap));
    return bz_binary(g, BZ_MAX, window, zero);
}

/* Each position's row-major number among the spatial axes of x, as an argmax counts. */
static bz_value position_numbers(bz_graph *g, bz_value x) {
    bz_value number = bz_integer(g, BRAZE_INT64, 0);
    for (int axis = 0; axis < spatial_rank(x); axis++) {
        bz_dim size = spatial(x)[axis];
        number = bz_add(g, bz_mul(g, number, bz_extent(g, size)), bz_iota_along(g, x->shape.rank, axis + 1, size));
    }
    return number;
}

/* `winners` is the argmax of a max pool, or NULL for a sum. */
static bz_value gather_windows(bz_graph *g, bz_value y, bz_value dy, bz_value winners, int64_t terms) {
    bz_value sum = NULL, numbers = position_numbers(g, y->inputs[0]);
    int64_t positions = bz_shape_bound(g, &numbers->shape);
    if (winners && positions <= INT32_MAX) { /* less to gather and compare */
        winners = bz_cast(g, winners, positions <= INT16_MAX ? BRAZE_INT16 : BRAZE_INT32);
        numbers = bz_cast(g, numbers, winners->type);
    }
    for (int64_t term = 0; term < terms; term++) {
        bz_value part = dy, winner = winners, holds = bz_integer(g, BRAZE_BOOL, 1);
        int64_t digits = term;
        for (int axis = 0; axis < spatial_rank(y); axis++) {
            int64_t count = bz_max(overlaps(g, y, axis), 1);
            bz_value window = window_of_position(g, y, axis, digits % count, &holds);
            digits /= count;
            part = bz_gather(g, part, window, axis + 1);
            winner = winner ? bz_gather(g, winner, window, axis + 1) : NULL;
        }
        if (winner) /* no window's winner is -2 */
            holds = bz_binary(g, BZ_EQUAL, winner, bz_select(g, holds, numbers, bz_like(g, numbers, -2)));
        sum = sum ? bz_add(g, sum, bz_only_where(g, holds, part)) : bz_only_where(g, holds, part);
    }
    return sum;
}

static bz_value flatten_spatial(bz_graph *g, bz_value x) {
    return bz_reshape(g, x,
                      BZ_DIMS(bz_size(x, 0), bz_shape_product(g, &x->shape, 1, x->shape.rank - 1), bz_size(x, -1)));
}

static bz_value scatter_to_winners(bz_graph *g, bz_value x, bz_value dy, bz_value winners) {
    bz_value zeros = flatten_spatial(g, bz_full(g, x->type, x->shape, 0));
    bz_value flat = bz_scatter(g, BZ_REDUCE_SUM, zeros, flatten_spatial(g, winners), flatten_spatial(g, dy), 1);
    return bz_reshape(g, flat, x->shape);
}

/* A sum over windows is a depthwise convolution with ones. */
static bz_value spread_over_windows(bz_graph *g, bz_value y, bz_value dy) {
    bz_window window = y->as.window;
    bz_shape shape = {.rank = y->shape.rank, .dims = {bz_size(y, -1)}};
    for (int axis = 0; axis < spatial_rank(y); axis++)
        shape.dims[axis + 1] = bz_dim_of(window.kernel[axis]);
    shape.dims[shape.rank - 1] = bz_dim_of(1);
    window.groups = bz_dim_number(g, bz_size(y, -1));
    window.reduction = BZ_REDUCE_SUM;
    return bz_conv_transpose(g, dy, bz_full(g, y->type, shape, 1), &window, spatial(y->inputs[0]));
}

bz_value bz_pool_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value x = y->inputs[which];
    bz_value winners = y->as.window.reduction == BZ_REDUCE_MAX ? pool_like(g, y, BZ_REDUCE_ARGMAX, x) : NULL;
    if (y->as.window.reduction == BZ_REDUCE_MEAN) {
        bz_shape one_image = x->shape;
        one_image.dims[0] = one_image.dims[x->shape.rank - 1] = bz_dim_of(1);
        dy = bz_div(g, dy, pool_like(g, y, BZ_REDUCE_SUM, bz_full(g, x->type, one_image, 1)));
    }
    int64_t terms = 1;
    for (int axis = 0; axis < spatial_rank(y); axis++)
        terms = bz_min(terms * overlaps(g, y, axis), MOST_OVERLAPS + 1);
    if (terms > MOST_OVERLAPS)
        return winners ? scatter_to_winners(g, x, dy, winners) : spread_over_windows(g, y, dy);
    return gather_windows(g, y, dy, winners, terms);
}
