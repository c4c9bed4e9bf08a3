/* Gradients of the operations that combine many elements: reductions, scans, scatters, softmax and layer norm.
 *
 * Elements that tie for a maximum share its gradient. A product's gradient is the product of the other factors: the
 * whole divided by a factor that is not zero, and for a lone zero the product with zeros taken as ones. */
#include "autodiff/rules.h"

static bz_value marks(bz_graph *g, bz_value a, bz_value b) { return bz_cast(g, bz_binary(g, BZ_EQUAL, a, b), a->type); }
static bz_value zero_marks(bz_graph *g, bz_value x) { return marks(g, x, bz_like(g, x, 0)); }
static bz_value zeros_as_ones(bz_graph *g, bz_value x) { return bz_add(g, x, zero_marks(g, x)); }

/* `whole` is dy y, and `around_zero` is dy times the nonzero factors where exactly one factor is zero. */
static bz_value factor_gradient(bz_graph *g, bz_value x, bz_value whole, bz_value around_zero) {
    return bz_select(g, bz_is_number(g, x, 0), around_zero, bz_div(g, whole, x));
}

static bz_value around_lone_zero(bz_graph *g, bz_value dy, bz_value zero_count, bz_value nonzero_product) {
    return bz_only_where(g, bz_is_number(g, zero_count, 1), bz_mul(g, dy, nonzero_product));
}

/* The count may be past what a 16-bit float holds, so this works in the compute type. */
static bz_value divide_by_count(bz_graph *g, bz_value x, const bz_shape *shape, unsigned axes) {
    braze_dtype wide = bz_dtype(x->type)->compute;
    bz_value count = bz_integer(g, BRAZE_INT64, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            count = bz_mul(g, count, bz_extent(g, shape->dims[axis]));
    return bz_cast(g, bz_div(g, bz_cast(g, x, wide), bz_cast(g, count, wide)), x->type);
}

bz_value bz_reduce_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value x = y->inputs[which];
    unsigned axes = y->as.reduce.axes;
    switch (y->as.reduce.kind) {
    case BZ_REDUCE_SUM: return dy;
    case BZ_REDUCE_MEAN: return divide_by_count(g, dy, &x->shape, axes);
    case BZ_REDUCE_PRODUCT:
        return factor_gradient(g, x, bz_mul(g, dy, y),
                               around_lone_zero(g, dy, bz_reduce(g, BZ_REDUCE_SUM, zero_marks(g, x), axes),
                                                bz_reduce(g, BZ_REDUCE_PRODUCT, zeros_as_ones(g, x), axes)));
    default: return bz_mul(g, marks(g, x, y), bz_div(g, dy, bz_reduce(g, BZ_REDUCE_SUM, marks(g, x, y), axes)));
    }
}

static bz_value scan_like(bz_graph *g, bz_value y, bz_reduction kind, bz_value x, bool backwards) {
    return bz_scan(g, kind, x, y->as.scan.axis, y->as.scan.exclusive, y->as.scan.reverse != backwards);
}

bz_value bz_scan_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    if (y->as.scan.kind == BZ_REDUCE_SUM)
        return scan_like(g, y, BZ_REDUCE_SUM, dy, true);
    bz_value x = y->inputs[which];
    bz_value around_zero = around_lone_zero(g, dy, scan_like(g, y, BZ_REDUCE_SUM, zero_marks(g, x), false),
                                            scan_like(g, y, BZ_REDUCE_PRODUCT, zeros_as_ones(g, x), false));
    return factor_gradient(g, x, scan_like(g, y, BZ_REDUCE_SUM, bz_mul(g, dy, y), true),
                           scan_like(g, y, BZ_REDUCE_SUM, around_zero, true));
}

static bz_value scatter_like(bz_graph *g, bz_value y, bz_reduction kind, bz_value data, bz_value updates) {
    return bz_scatter(g, kind, data, y->inputs[1], updates, y->as.scatter.axis);
}

/* For each element of the scatter's input `which`, that of `v` at the place where it lands. */
static bz_value at_landing(bz_graph *g, bz_value y, bz_value v, int which) {
    if (which == 0)
        return v;
    for (int axis = 0; axis < y->shape.rank; axis++)
        if (axis != y->as.scatter.axis)
            v = bz_slice(g, v, axis, bz_dim_of(0), bz_size(y->inputs[2], axis), 1);
    bz_shape shape = y->inputs[1]->shape;
    shape.dims[y->as.scatter.axis] = bz_size(y->inputs[2], y->as.scatter.axis);
    return bz_gather(g, v, bz_broadcast(g, y->inputs[1], shape), y->as.scatter.axis);
}

/* Of the updates that land in one place, only the last counts. */
static bz_value replacement_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value updates = y->inputs[2];
    if (which == 0)
        return scatter_like(g, y, BZ_REDUCE_LAST, dy, bz_full(g, dy->type, updates->shape, 0));
    int axis = y->as.scatter.axis;
    bz_value order = bz_broadcast(g, bz_iota_along(g, y->shape.rank, axis, bz_size(updates, axis)), updates->shape);
    bz_value last = scatter_like(g, y, BZ_REDUCE_MAX, bz_full(g, BRAZE_INT64, y->shape, 0), order);
    return bz_only_where(g, bz_binary(g, BZ_EQUAL, order, at_landing(g, y, last, which)), at_landing(g, y, dy, which));
}

bz_value bz_scatter_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value data = y->inputs[0], updates = y->inputs[2];
    switch (y->as.scatter.kind) {
    case BZ_REDUCE_SUM: return at_landing(g, y, dy, which);
    case BZ_REDUCE_LAST: return replacement_gradient(g, y, dy, which);
    case BZ_REDUCE_PRODUCT: {
        bz_value zeros = scatter_like(g, y, BZ_REDUCE_SUM, zero_marks(g, data), zero_marks(g, updates));
        bz_value rest = scatter_like(g, y, BZ_REDUCE_PRODUCT, zeros_as_ones(g, data), zeros_as_ones(g, updates));
        return factor_gradient(g, y->inputs[which], at_landing(g, y, bz_mul(g, dy, y), which),
                               at_landing(g, y, around_lone_zero(g, dy, zeros, rest), which));
    }
    default: {
        bz_value data_wins = marks(g, data, y), update_wins = marks(g, updates, at_landing(g, y, y, 2));
        bz_value share = bz_div(g, dy, scatter_like(g, y, BZ_REDUCE_SUM, data_wins, update_wins));
        return bz_mul(g, which == 0 ? data_wins : update_wins, at_landing(g, y, share, which));
    }
    }
}

bz_value bz_softmax_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    (void)which;
    unsigned axes = 1U << y->as.softmax.axis;
    if (y->as.softmax.logarithm)
        return bz_sub(g, dy, bz_mul(g, bz_unary(g, BZ_EXP, y), bz_reduce(g, BZ_REDUCE_SUM, dy, axes)));
    return bz_mul(g, y, bz_sub(g, dy, bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, dy, y), axes)));
}

/* In the compute type, because a variance leaves the range of float16 long before its elements do. */
bz_value bz_layer_norm_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    if (which == 2)
        return dy;
    unsigned axes = (1U << y->shape.rank) - (1U << y->as.norm.axis);
    braze_dtype wide = bz_dtype(y->type)->compute;
    bz_value x = bz_cast(g, y->inputs[0], wide);
    if (y->as.norm.centred)
        x = bz_sub(g, x, bz_reduce(g, BZ_REDUCE_MEAN, x, axes));
    bz_value variance = bz_shifted(g, bz_reduce(g, BZ_REDUCE_MEAN, bz_mul(g, x, x), axes), y->as.norm.epsilon);
    bz_value shrink = bz_div(g, bz_like(g, x, 1), bz_unary(g, BZ_SQRT, variance)), normal = bz_mul(g, x, shrink);
    dy = bz_cast(g, dy, wide);
    if (which == 1)
        return bz_cast(g, bz_unbroadcast(g, bz_mul(g, dy, normal), &y->inputs[1]->shape), y->inputs[1]->type);
    bz_value scaled = bz_mul(g, dy, bz_cast(g, y->inputs[1], wide));
    bz_value dx = bz_sub(g, scaled, bz_mul(g, normal, bz_reduce(g, BZ_REDUCE_MEAN, bz_mul(g, scaled, normal), axes)));
    if (y->as.norm.centred)
        dx = bz_sub(g, dx, bz_reduce(g, BZ_REDUCE_MEAN, scaled, axes));
    return bz_cast(g, bz_mul(g, dx, shrink), y->type);
}
