/* Reshapes, transpositions, slices and broadcasts. */
#include "ir/node.h"
#include "ir/view.h"

bz_dim bz_missing_dim(bz_graph *g, const bz_shape *whole, const bz_shape *shape, int axis) {
    bz_shape rest = *shape;
    rest.dims[axis] = bz_dim_of(1);
    if (!bz_settle_shape(g, &rest))
        return bz_dim_of(1);
    bz_stride all = bz_element_count(g, whole), part = bz_element_count(g, &rest);
    bz_stride_cancel(&all, &part);
    bz_dim dividend = bz_stride_dim(g, &all);
    return bz_dim_div(g, dividend, bz_stride_dim(g, &part));
}

static bool have_equal_counts(bz_graph *g, const bz_shape *a, const bz_shape *b) {
    bz_stride left = bz_element_count(g, a), right = bz_element_count(g, b);
    if (bz_stride_at(&left, g->variables.example) != 0)
        bz_stride_cancel(&left, &right);
    if (bz_stride_same(&left, &right))
        return true;
    bz_dim count = bz_stride_dim(g, &left);
    return bz_dim_equal(g, count, bz_stride_dim(g, &right));
}

static bool is_one_element(const bz_shape *shape) {
    bool one = true;
    for (int axis = 0; axis < shape->rank; axis++)
        one &= bz_dim_is(shape->dims[axis], 1);
    return one;
}

/* A reshape that only adds or drops dimensions of 1 commutes with a broadcast. NULL for any other. */
static bz_value reshape_under_broadcast(bz_graph *g, bz_value x, const bz_shape *shape) {
    bz_value repeated = x->inputs[0];
    if (is_one_element(&repeated->shape))
        return bz_broadcast(g, bz_reshape(g, repeated, (bz_shape){0}), *shape);
    bz_shape inner = *shape;
    int from = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (bz_dim_is(shape->dims[axis], 1))
            continue;
        while (from < x->shape.rank && bz_dim_is(x->shape.dims[from], 1))
            from++;
        if (from == x->shape.rank || !bz_dim_same(x->shape.dims[from], shape->dims[axis]))
            return NULL;
        inner.dims[axis] = repeated->shape.dims[from++];
    }
    return bz_broadcast(g, bz_reshape(g, repeated, inner), *shape);
}

bz_value bz_reshape(bz_graph *g, bz_value x, bz_shape shape) {
    if (!bz_settle_shape(g, &shape))
        return bz_failed_value();
    if (!have_equal_counts(g, &x->shape, &shape))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s cannot become %s", bz_shape_label(g, &x->shape).text,
                             bz_shape_label(g, &shape).text);
    bz_settle_shape(g, &shape);
    if (x->op == BZ_OP_RESHAPE)
        x = x->inputs[0];
    if (bz_shape_same(&x->shape, &shape))
        return x;
    if (bz_shape_bound(g, &shape) == 0)
        return bz_full(g, x->type, shape, 0);
    if (x->op == BZ_OP_CONSTANT)
        return bz_make_constant(g, x->type, shape, x->data, &x->as);
    bz_value hoisted = x->op == BZ_OP_BROADCAST ? reshape_under_broadcast(g, x, &shape) : NULL;
    return hoisted ? hoisted : bz_make_node(g, BZ_OP_RESHAPE, x->type, shape, 1, &x, NULL);
}

bz_value bz_unsqueeze(bz_graph *g, bz_value x, int axis) {
    bz_shape shape = {.rank = x->shape.rank + 1};
    axis = bz_axis(g, axis, shape.rank);
    for (int i = 0; i < shape.rank && i < BZ_MAX_RANK; i++)
        shape.dims[i] = i == axis ? bz_dim_of(1) : x->shape.dims[i - (i > axis)];
    return bz_reshape(g, x, shape);
}

bz_value bz_squeeze(bz_graph *g, bz_value x, int axis) {
    axis = bz_axis(g, axis, x->shape.rank);
    if (bz_graph_failed(g) || !bz_dim_equal(g, x->shape.dims[axis], bz_dim_of(1)))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "axis %d of shape %s is not 1", axis,
                             bz_shape_label(g, &x->shape).text);
    bz_shape shape = {.rank = x->shape.rank - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = x->shape.dims[i + (i >= axis)];
    return bz_reshape(g, x, shape);
}

bz_value bz_with_rank(bz_graph *g, bz_value x, int rank) {
    if (rank < x->shape.rank)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s has more than %d dimensions",
                             bz_shape_label(g, &x->shape).text, rank);
    bz_shape shape = {.rank = rank};
    for (int i = 0; i < rank && i < BZ_MAX_RANK; i++)
        shape.dims[i] = bz_size(x, i - rank);
    return bz_reshape(g, x, shape);
}

bz_value bz_transpose(bz_graph *g, bz_value x, const int *order) {
    if (bz_graph_failed(g))
        return bz_failed_value();
    bz_shape shape = {.rank = x->shape.rank};
    bz_parameters p = bz_no_parameters();
    unsigned seen = 0;
    int last_moved = -1;
    bool keeps_order = true;
    for (int i = 0; i < shape.rank; i++) {
        int axis = p.order[i] = bz_axis(g, order[i], shape.rank);
        if (seen >> axis & 1)
            return bz_graph_fail(g, BRAZE_BAD_MODEL, "a permutation names axis %d twice", axis);
        seen |= 1U << axis;
        shape.dims[i] = x->shape.dims[axis];
        if (!bz_dim_is(shape.dims[i], 1)) {
            keeps_order &= axis > last_moved;
            last_moved = axis;
        }
    }
    if (x->op == BZ_OP_TRANSPOSE) {
        for (int i = 0; i < shape.rank; i++)
            p.order[i] = x->as.order[p.order[i]];
        return bz_transpose(g, x->inputs[0], p.order);
    }
    if (keeps_order)
        return bz_reshape(g, x, shape);
    if (x->op == BZ_OP_BROADCAST)
        return bz_broadcast(g, bz_transpose(g, x->inputs[0], p.order), shape);
    return bz_make_node(g, BZ_OP_TRANSPOSE, x->type, shape, 1, &x, &p);
}

bz_value bz_move_axis(bz_graph *g, bz_value x, int from, int to) {
    int order[BZ_MAX_RANK] = {0};
    from = bz_axis(g, from, x->shape.rank);
    to = bz_axis(g, to, x->shape.rank);
    for (int i = 0; i < x->shape.rank; i++) {
        int rest = i - (i > to);
        order[i] = i == to ? from : rest + (rest >= from);
    }
    return bz_transpose(g, x, order);
}

bz_value bz_slice_all(bz_graph *g, bz_value x, const bz_dim *starts, const int64_t *steps, bz_shape shape) {
    if (!bz_settle_shape(g, &shape))
        return bz_failed_value();
    if (bz_shape_bound(g, &shape) == 0)
        return bz_full(g, x->type, shape, 0);
    bz_parameters p = bz_no_parameters();
    bz_shape distinct = shape;
    bool whole = true, composes = x->op == BZ_OP_SLICE;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool repeated = x->op == BZ_OP_BROADCAST && bz_dim_is(x->inputs[0]->shape.dims[axis], 1);
        p.slice.starts[axis] = repeated ? bz_dim_of(0) : bz_dim_simplify(g, starts[axis]);
        p.slice.steps[axis] = repeated || bz_dim_is(shape.dims[axis], 1) ? 1 : steps[axis];
        distinct.dims[axis] = repeated ? bz_dim_of(1) : shape.dims[axis];
        whole &= bz_dim_is(p.slice.starts[axis], 0) && p.slice.steps[axis] == 1 &&
                 bz_dim_same(shape.dims[axis], bz_dim_simplify(g, x->shape.dims[axis]));
        composes = composes && !(p.slice.starts[axis].scale && x->as.slice.starts[axis].scale);
    }
    if (whole)
        return x;
    if (x->op == BZ_OP_BROADCAST)
        return bz_broadcast(g, bz_slice_all(g, x->inputs[0], p.slice.starts, p.slice.steps, distinct), shape);
    if (!composes)
        return bz_make_node(g, BZ_OP_SLICE, x->type, shape, 1, &x, &p);
    for (int axis = 0; axis < shape.rank; axis++) {
        bz_dim skipped = bz_dim_mul(g, p.slice.starts[axis], bz_dim_of(x->as.slice.steps[axis]));
        p.slice.starts[axis] = bz_dim_add(g, x->as.slice.starts[axis], skipped);
        p.slice.steps[axis] *= x->as.slice.steps[axis];
    }
    return bz_slice_all(g, x->inputs[0], p.slice.starts, p.slice.steps, shape);
}

static bool is_position(bz_graph *g, bz_dim position, bz_dim size) {
    return !bz_dim_less(g, position, bz_dim_of(0)) && bz_dim_less(g, position, size);
}

bz_value bz_slice(bz_graph *g, bz_value x, int axis, bz_dim start, bz_dim count, int64_t step) {
    axis = bz_axis(g, axis, x->shape.rank);
    if (bz_graph_failed(g))
        return bz_failed_value();
    bz_dim size = x->shape.dims[axis], starts[BZ_MAX_RANK] = {{0}};
    bool all = step == 1 && bz_dim_is(start, 0) && bz_dim_same(count, size);
    if (!all && bz_dim_less(g, bz_dim_of(0), count)) {
        bz_dim last = bz_dim_add(g, start, bz_dim_mul(g, bz_dim_sub(g, count, bz_dim_of(1)), bz_dim_of(step)));
        if (step == 0 || !is_position(g, start, size) || !is_position(g, last, size))
            return bz_graph_fail(
                g, BRAZE_BAD_MODEL, "a slice of %" PRId64 " elements from %" PRId64 " does not fit axis %d of shape %s",
                bz_dim_example(g, count), bz_dim_example(g, start), axis, bz_shape_label(g, &x->shape).text);
    }
    bz_shape shape = x->shape;
    int64_t steps[BZ_MAX_RANK];
    for (int i = 0; i < BZ_MAX_RANK; i++)
        steps[i] = i == axis ? step : 1;
    starts[axis] = start;
    shape.dims[axis] = count;
    return bz_slice_all(g, x, starts, steps, shape);
}

static bz_dim dim_from_back(const bz_graph *g, const bz_shape *shape, int back) {
    return back <= shape->rank ? bz_dim_simplify(g, shape->dims[shape->rank - back]) : bz_dim_of(1);
}

/* Whether `d` is repeated to reach `other`. An extent that happens to be 1 becomes that number. */
static bool is_repeated(bz_graph *g, bz_dim d, bz_dim other) {
    if (bz_dim_is(d, 1))
        return true;
    return bz_dim_example(g, d) == 1 && bz_dim_example(g, other) != 1 && bz_dim_number(g, d) == 1;
}

bz_shape bz_broadcast_shapes(bz_graph *g, const bz_shape *a, const bz_shape *b) {
    bz_shape shape = {.rank = (int)bz_max(a->rank, b->rank)};
    if (shape.rank > BZ_MAX_RANK && !bz_settle_shape(g, &shape))
        return (bz_shape){0};
    for (int back = 1; back <= shape.rank; back++) {
        bz_dim left = dim_from_back(g, a, back), right = dim_from_back(g, b, back);
        bool take_right = is_repeated(g, left, right);
        if (!take_right && !is_repeated(g, right, left) && !bz_dim_equal(g, left, right))
            bz_graph_fail(g, BRAZE_BAD_MODEL, "shapes %s and %s do not broadcast", bz_shape_label(g, a).text,
                          bz_shape_label(g, b).text);
        shape.dims[shape.rank - back] = bz_dim_simplify(g, take_right ? right : left);
    }
    return shape;
}

bz_value bz_conform(bz_graph *g, bz_value x, const bz_shape *shape) {
    bool fits = x->shape.rank <= shape->rank;
    for (int back = 1; fits && back <= x->shape.rank; back++) {
        bz_dim from = dim_from_back(g, &x->shape, back), to = dim_from_back(g, shape, back);
        fits = is_repeated(g, from, to) || bz_dim_equal(g, from, to);
    }
    if (!fits)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s does not broadcast to %s", bz_shape_label(g, &x->shape).text,
                             bz_shape_label(g, shape).text);
    return bz_with_rank(g, x, shape->rank);
}

bz_value bz_broadcast(bz_graph *g, bz_value x, bz_shape shape) {
    if (!bz_settle_shape(g, &shape))
        return bz_failed_value();
    x = bz_conform(g, x, &shape);
    if (!bz_settle_shape(g, &shape) || bz_shape_same(&x->shape, &shape))
        return x;
    return bz_make_node(g, BZ_OP_BROADCAST, x->type, shape, 1, x->op == BZ_OP_BROADCAST ? x->inputs : &x, NULL);
}
