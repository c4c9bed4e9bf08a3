/* Gradients of the operations that only move elements: each moves them back. */
#include "autodiff/rules.h"

bz_value bz_reshape_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    return bz_reshape(g, dy, y->inputs[which]->shape);
}

bz_value bz_transpose_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    int inverse[BZ_MAX_RANK] = {0};
    for (int axis = 0; axis < y->inputs[which]->shape.rank; axis++)
        inverse[y->as.order[axis]] = axis;
    return bz_transpose(g, dy, inverse);
}

/* Puts x at `before` in a tensor of `shape`, cutting off what does not fit. */
static bz_value place(bz_graph *g, bz_value x, const bz_dim *before, const bz_shape *shape, double fill) {
    bz_dim after[BZ_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        after[axis] = bz_dim_sub(g, bz_dim_sub(g, shape->dims[axis], bz_size(x, axis)), before[axis]);
    return bz_pad(g, x, before, after, bz_like(g, x, fill));
}

/* Follows each element along `axis` with step - 1 zeros. */
static bz_value spread(bz_graph *g, bz_value x, int axis, int64_t step) {
    bz_dim before[BZ_MAX_RANK + 1] = {0}, after[BZ_MAX_RANK + 1] = {0};
    bz_shape shape = x->shape;
    after[axis + 1] = bz_dim_of(step - 1);
    shape.dims[axis] = bz_dim_mul(g, shape.dims[axis], bz_dim_of(step));
    return bz_reshape(g, bz_pad(g, bz_unsqueeze(g, x, axis + 1), before, after, bz_like(g, x, 0)), shape);
}

bz_value bz_slice_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_dim before[BZ_MAX_RANK] = {0};
    for (int axis = 0; axis < y->shape.rank; axis++) {
        bz_dim count = y->shape.dims[axis], last = bz_dim_sub(g, count, bz_dim_of(1));
        int64_t step = bz_dim_bound(g, count) > 1 ? y->as.slice.steps[axis] : 1;
        before[axis] = y->as.slice.starts[axis];
        if (step < 0) {
            dy = bz_slice(g, dy, axis, last, count, -1);
            before[axis] = bz_dim_add(g, before[axis], bz_dim_mul(g, last, bz_dim_of(step)));
        }
        if (step > 1 || step < -1)
            dy = spread(g, dy, axis, step < 0 ? -step : step);
    }
    return place(g, dy, before, &y->inputs[which]->shape, 0);
}

bz_value bz_pad_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value x = y->inputs[0];
    if (which == 1) {
        bz_value is_fill = place(g, bz_full(g, BRAZE_BOOL, x->shape, 0), y->as.before, &y->shape, 1);
        return bz_reshape(g, bz_unbroadcast(g, bz_only_where(g, is_fill, dy), &(bz_shape){0}), y->inputs[1]->shape);
    }
    bz_dim before[BZ_MAX_RANK] = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        before[axis] = bz_dim_sub(g, bz_dim_of(0), y->as.before[axis]);
    return place(g, dy, before, &x->shape, 0);
}

bz_value bz_concat_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_dim start = bz_dim_of(0);
    for (int part = 0; part < which; part++)
        start = bz_dim_add(g, start, bz_size(y->inputs[part], y->as.axis));
    return bz_slice(g, dy, y->as.axis, start, bz_size(y->inputs[which], y->as.axis), 1);
}

/* Moves the elements along `other` onto `axis`, and leaves a dimension of 1 in its place. */
static bz_value merge_axis(bz_graph *g, bz_value x, int other, int axis, const bz_shape *whole) {
    bz_shape shape = x->shape;
    shape.dims[other] = whole->dims[other];
    shape.dims[axis] = whole->dims[axis];
    x = bz_move_axis(g, bz_broadcast(g, x, shape), other, other < axis ? axis - 1 : axis + 1);
    shape.dims[axis] = bz_dim_mul(g, shape.dims[axis], shape.dims[other]);
    shape.dims[other] = bz_dim_of(1);
    return bz_reshape(g, x, shape);
}

/* Where the data was broadcast, as an embedding table is over a batch, all the updates go into its one copy. */
bz_value bz_gather_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value data = y->inputs[which], indices = y->inputs[1];
    int axis = y->as.axis;
    for (int other = 0; other < y->shape.rank; other++) {
        if (other != axis && bz_dim_is(bz_size(data, other), 1) && !bz_dim_is(bz_size(y, other), 1)) {
            indices = merge_axis(g, indices, other, axis, &dy->shape);
            dy = merge_axis(g, dy, other, axis, &dy->shape);
        }
    }
    return bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, dy->type, data->shape, 0), indices, dy, axis);
}
