/* Operations along axes: reductions, pads, concatenation, indexing, scans, sorting and the composites. */
#include "ir/node.h"

enum { MOST_PARTS = 32 }; /* of one concat node, so that it fits one kernel */

bz_value bz_reduce(bz_graph *g, bz_reduction kind, bz_value x, unsigned axes) {
    if (bz_graph_failed(g) || axes >> x->shape.rank)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s lacks an axis to reduce", bz_shape_label(g, &x->shape).text);
    bool finds_position = kind == BZ_REDUCE_ARGMAX || kind == BZ_REDUCE_ARGMIN;
    bz_shape shape = x->shape;
    bz_parameters p = bz_no_parameters();
    p.reduce.kind = kind;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1 && !bz_dim_is(shape.dims[axis], 1)) {
            p.reduce.axes |= 1U << axis;
            shape.dims[axis] = bz_dim_of(1);
        }
    if (!p.reduce.axes)
        return finds_position ? bz_full(g, BRAZE_INT64, shape, 0) : x;
    return bz_make_node(g, BZ_OP_REDUCE, finds_position ? BRAZE_INT64 : x->type, shape, 1, &x, &p);
}

bz_value bz_pad(bz_graph *g, bz_value x, const bz_dim *before, const bz_dim *after, bz_value fill) {
    if (!bz_expect_same_type(g, "pad", x, fill))
        return bz_failed_value();
    fill = bz_reshape(g, fill, (bz_shape){0});
    bz_shape shape = x->shape;
    bz_parameters p = bz_no_parameters();
    bz_dim zero = bz_dim_of(0);
    for (int axis = 0; axis < shape.rank; axis++) {
        bz_dim size = shape.dims[axis];
        shape.dims[axis] = bz_dim_add(g, bz_dim_add(g, size, before[axis]), after[axis]);
        p.before[axis] = bz_dim_less(g, before[axis], zero) ? zero : bz_dim_simplify(g, before[axis]);
        bz_dim start = bz_dim_sub(g, p.before[axis], before[axis]);
        bool cuts = bz_dim_bound(g, after[axis]) <= 0 || bz_dim_less(g, after[axis], zero);
        bz_dim end = cuts ? bz_dim_add(g, size, after[axis]) : size;
        if (!bz_dim_is(start, 0) || !bz_dim_same(end, size))
            x = bz_slice(g, x, axis, start, bz_dim_max(g, bz_dim_sub(g, end, start), zero), 1);
    }
    if (!bz_settle_shape(g, &shape))
        return bz_failed_value();
    if (bz_shape_bound(g, &x->shape) == 0)
        return bz_broadcast(g, fill, shape);
    return bz_shape_same(&x->shape, &shape) ? x
                                            : bz_make_node(g, BZ_OP_PAD, x->type, shape, 2, (bz_value[]){x, fill}, &p);
}

static bool match_but_for(bz_graph *g, bz_value a, bz_value b, int axis) {
    bool match = a->shape.rank == b->shape.rank;
    for (int i = 0; match && i < a->shape.rank; i++)
        match = i == axis || bz_dim_equal(g, a->shape.dims[i], b->shape.dims[i]);
    return match;
}

bz_value bz_concat(bz_graph *g, int count, const bz_value *parts, int axis) {
    bz_value *kept = bz_graph_allocate(g, (size_t)count, sizeof(bz_value));
    if (bz_graph_failed(g) || count < 1)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "there is nothing to concatenate");
    bz_shape shape = parts[0]->shape;
    bz_parameters p = bz_no_parameters();
    p.axis = bz_axis(g, axis, shape.rank);
    shape.dims[p.axis] = bz_dim_of(0);
    int kept_count = 0;
    for (int i = 0; i < count && bz_expect_same_type(g, "concat", parts[0], parts[i]); i++) {
        if (!match_but_for(g, parts[0], parts[i], p.axis))
            return bz_graph_fail(g, BRAZE_BAD_MODEL, "shapes %s and %s cannot be joined along axis %d",
                                 bz_shape_label(g, &parts[0]->shape).text, bz_shape_label(g, &parts[i]->shape).text,
                                 p.axis);
        shape.dims[p.axis] = bz_dim_add(g, shape.dims[p.axis], parts[i]->shape.dims[p.axis]);
        if (bz_dim_bound(g, parts[i]->shape.dims[p.axis]) > 0)
            kept[kept_count++] = parts[i];
    }
    if (kept_count > MOST_PARTS) {
        int half = kept_count / 2;
        bz_value left = bz_concat(g, half, kept, axis);
        return bz_concat(g, 2, (bz_value[]){left, bz_concat(g, kept_count - half, kept + half, axis)}, axis);
    }
    if (kept_count == 1)
        return bz_reshape(g, kept[0], shape);
    return bz_make_node(g, BZ_OP_CONCAT, parts[0]->type, shape, kept_count, kept, &p);
}

static bz_value as_indices(bz_graph *g, bz_value indices) {
    return bz_expect_type(g, "an index", indices, BZ_INTEGERS) ? bz_cast(g, indices, BRAZE_INT64) : bz_failed_value();
}

/* A gather whose known indices are evenly spaced along its axis is a slice. NULL for any other. */
static bz_value gather_as_slice(bz_graph *g, bz_value data, bz_value indices, int axis) {
    int64_t count = bz_shape_bound(g, &indices->shape);
    if (indices->op != BZ_OP_CONSTANT || count == 0 || !bz_dim_is(indices->shape.dims[axis], count))
        return NULL;
    bz_tensor tensor = bz_shape_tensor(&indices->shape, NULL, indices->type, (void *)indices->data);
    int64_t first = bz_tensor_integer(&tensor, 0), last = first, step = 1;
    if (first < -BZ_MAX_ELEMENTS || first > BZ_MAX_ELEMENTS)
        return NULL;
    for (int64_t i = 1; i < count; i++) {
        int64_t index = bz_tensor_integer(&tensor, i);
        if ((index < 0) != (first < 0) || index == last || (i > 1 && index - last != step))
            return NULL;
        step = index - last;
        last = index;
    }
    bz_dim size = data->shape.dims[axis];
    if (!bz_dim_less(g, bz_dim_of(first < 0 ? -(bz_min(first, last) + 1) : bz_max(first, last)), size))
        return NULL;
    bz_dim start = first < 0 ? bz_dim_add(g, size, bz_dim_of(first)) : bz_dim_of(first);
    return bz_slice(g, data, axis, start, bz_dim_of(count), step);
}

static bool has_elements(bz_graph *g, const bz_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!bz_dim_less(g, bz_dim_of(0), shape->dims[axis]))
            return false;
    return true;
}

bz_value bz_gather(bz_graph *g, bz_value data, bz_value indices, int axis) {
    int rank = (int)bz_max(data->shape.rank, indices->shape.rank);
    data = bz_with_rank(g, data, rank);
    indices = bz_with_rank(g, as_indices(g, indices), rank);
    bz_parameters p = bz_no_parameters();
    p.axis = bz_axis(g, axis, rank);
    bz_shape outer = data->shape;
    outer.dims[p.axis] = bz_dim_of(1);
    bz_shape shape = bz_broadcast_shapes(g, &outer, &indices->shape);
    if (bz_graph_failed(g))
        return bz_failed_value();
    if (bz_shape_bound(g, &data->shape) == 0 && has_elements(g, &shape))
        return bz_graph_fail(g, BRAZE_BAD_INPUT, "an index is out of range: shape %s has no elements",
                             bz_shape_label(g, &data->shape).text);
    bz_value slice = gather_as_slice(g, data, indices, p.axis);
    bz_value inputs[] = {bz_with_rank(g, data, rank), bz_with_rank(g, indices, rank)};
    return slice ? slice : bz_make_node(g, BZ_OP_GATHER, data->type, shape, 2, inputs, &p);
}

/* `x` with `count` dimensions of 1 inserted at `at`. */
static bz_value insert_ones(bz_graph *g, bz_value x, int at, int count) {
    for (int i = 0; i < count; i++)
        x = bz_unsqueeze(g, x, at);
    return x;
}

bz_value bz_take(bz_graph *g, bz_value data, bz_value indices, int axis) {
    axis = bz_axis(g, axis, data->shape.rank);
    if (bz_graph_failed(g))
        return bz_failed_value();
    if (indices->shape.rank == 0)
        return bz_squeeze(g, bz_take(g, data, bz_with_rank(g, indices, 1), axis), axis);
    int added = indices->shape.rank - 1, trailing = data->shape.rank - 1 - axis;
    indices = insert_ones(g, indices, indices->shape.rank, trailing);
    return bz_gather(g, insert_ones(g, data, axis, added), indices, axis + added);
}

static bz_value scatter(bz_graph *g, bz_reduction kind, bool is_distinct, bz_value data, bz_value indices,
                        bz_value updates, int axis) {
    bz_parameters p = bz_no_parameters();
    p.scatter.is_distinct = is_distinct;
    p.scatter.kind = kind;
    p.scatter.axis = bz_axis(g, axis, data->shape.rank);
    updates = bz_with_rank(g, updates, data->shape.rank);
    indices = bz_conform(g, as_indices(g, indices), &updates->shape);
    if (!bz_expect_same_type(g, "scatter", data, updates))
        return bz_failed_value();
    for (int i = 0; i < data->shape.rank; i++)
        if (i != p.scatter.axis && bz_dim_less(g, data->shape.dims[i], updates->shape.dims[i]))
            return bz_graph_fail(g, BRAZE_BAD_MODEL, "updates of shape %s do not fit data of shape %s",
                                 bz_shape_label(g, &updates->shape).text, bz_shape_label(g, &data->shape).text);
    if (bz_shape_bound(g, &updates->shape) == 0)
        return data;
    return bz_make_node(g, BZ_OP_SCATTER, data->type, data->shape, 3, (bz_value[]){data, indices, updates}, &p);
}

bz_value bz_scatter(bz_graph *g, bz_reduction kind, bz_value data, bz_value indices, bz_value updates, int axis) {
    return scatter(g, kind, false, data, indices, updates, axis);
}

bz_value bz_scatter_distinct(bz_graph *g, bz_value data, bz_value indices, bz_value updates, int axis) {
    return scatter(g, BZ_REDUCE_LAST, true, data, indices, updates, axis);
}

bz_value bz_scan(bz_graph *g, bz_reduction kind, bz_value x, int axis, bool exclusive, bool reverse) {
    bz_parameters p = bz_no_parameters();
    p.scan.axis = bz_axis(g, axis, x->shape.rank);
    p.scan.kind = kind;
    p.scan.exclusive = exclusive;
    p.scan.reverse = reverse;
    bz_expect_type(g, "a running total", x, BZ_NUMBERS);
    return bz_make_node(g, BZ_OP_SCAN, x->type, x->shape, 1, &x, &p);
}

bz_value bz_argsort(bz_graph *g, bz_value x, int axis, bool descending, bz_dim count) {
    bz_parameters p = bz_no_parameters();
    p.sort.axis = bz_axis(g, axis, x->shape.rank);
    p.sort.descending = descending;
    bz_shape shape = x->shape;
    if (bz_dim_less(g, shape.dims[p.sort.axis], count))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "axis %d of shape %s has fewer than %" PRId64 " elements", p.sort.axis,
                             bz_shape_label(g, &shape).text, bz_dim_example(g, count));
    shape.dims[p.sort.axis] = count;
    return bz_make_node(g, BZ_OP_ARGSORT, BRAZE_INT64, shape, 1, &x, &p);
}

bz_value bz_softmax(bz_graph *g, bz_value x, int axis, bool logarithm) {
    bz_parameters p = bz_no_parameters();
    p.softmax.axis = bz_axis(g, axis, x->shape.rank);
    p.softmax.logarithm = logarithm;
    bz_expect_type(g, "softmax", x, BZ_FLOATS);
    return bz_make_node(g, BZ_OP_SOFTMAX, x->type, x->shape, 1, &x, &p);
}

bz_value bz_layer_norm(bz_graph *g, bz_value x, bz_value scale, bz_value bias, int axis, double epsilon, bool centred) {
    bz_parameters p = bz_no_parameters();
    p.norm.epsilon = epsilon;
    p.norm.axis = bz_axis(g, axis, x->shape.rank);
    p.norm.centred = centred;
    bz_value inputs[] = {x, scale ? scale : bz_like(g, x, 1), bias ? bias : bz_like(g, x, 0)};
    bz_expect_type(g, "layer norm", x, BZ_FLOATS);
    for (int i = 1; i < 3 && bz_expect_same_type(g, "layer norm", x, inputs[i]); i++) {
        inputs[i] = bz_conform(g, inputs[i], &x->shape);
        inputs[i] = inputs[i]->op == BZ_OP_BROADCAST ? inputs[i]->inputs[0] : inputs[i];
    }
    return bz_make_node(g, BZ_OP_LAYER_NORM, x->type, x->shape, 3, inputs, &p);
}
