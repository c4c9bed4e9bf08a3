/* Short phrases that many lowerings share. */
#include "lower/idioms.h"

bz_value bz_widen(bz_graph *g, bz_value x) {
    return bz_is_float(x->type) ? bz_cast(g, x, bz_dtype(x->type)->compute) : x;
}

bz_value bz_detached(bz_graph *g, bz_value x) {
    bz_value wide = bz_widen(g, x), bits = bz_bitcast(g, wide, wide->type == BRAZE_FLOAT64 ? BRAZE_INT64 : BRAZE_INT32);
    return bz_cast(g, bz_bitcast(g, bits, wide->type), x->type);
}

bz_value bz_only_element(bz_graph *g, bz_value v, const char *what) {
    if (!bz_dim_equal(g, bz_shape_product(g, &v->shape, 0, v->shape.rank), bz_dim_of(1)))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "%s has shape %s, but must have one element", what,
                             bz_shape_label(g, &v->shape).text);
    return bz_reshape(g, v, (bz_shape){0});
}

bool bz_need_rank(bz_graph *g, bz_value x, int rank) {
    if (x->shape.rank < rank)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "an input has rank %d, but needs at least %d", x->shape.rank, rank);
    return !bz_graph_failed(g);
}

void bz_shape_append(bz_graph *g, bz_shape *shape, bz_dim dim) {
    if (shape->rank == BZ_MAX_RANK)
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "a tensor would have more than %d dimensions", BZ_MAX_RANK);
    else
        shape->dims[shape->rank++] = dim;
}

void bz_shape_extend(bz_graph *g, bz_shape *shape, const bz_shape *other, int from, int to) {
    for (int i = from; i < to && i < other->rank; i++)
        bz_shape_append(g, shape, other->dims[i]);
}

bz_shape bz_shape_from(bz_graph *g, bz_dim_list dims) {
    bz_shape shape = {0};
    for (int i = 0; i < dims.count && !bz_graph_failed(g); i++)
        if (bz_dim_less(g, dims.items[i], bz_dim_of(0)))
            bz_graph_fail(g, BRAZE_BAD_MODEL, "dimension %d is %" PRId64 ", but may not be negative", i,
                          bz_dim_example(g, dims.items[i]));
        else
            bz_shape_append(g, &shape, dims.items[i]);
    return shape;
}

bz_value bz_merge_axes(bz_graph *g, bz_value x, int from, int to) {
    if (!bz_need_rank(g, x, to))
        return x;
    bz_shape shape = {0};
    bz_shape_extend(g, &shape, &x->shape, 0, from);
    bz_shape_append(g, &shape, bz_shape_product(g, &x->shape, from, to));
    bz_shape_extend(g, &shape, &x->shape, to, x->shape.rank);
    return bz_reshape(g, x, shape);
}

bz_value bz_place_at(bz_graph *g, bz_value v, int axis, int rank) {
    if (axis + v->shape.rank > rank)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s does not fit at axis %d of a tensor of rank %d",
                             bz_shape_label(g, &v->shape).text, axis, rank);
    bz_shape shape = {0};
    for (int i = 0; i < rank; i++)
        bz_shape_append(g, &shape, i < axis ? bz_dim_of(1) : bz_size(v, i - axis));
    return bz_reshape(g, v, shape);
}

unsigned bz_axis_set(bz_graph *g, bz_int_list axes, int rank) {
    unsigned set = 0;
    for (int i = 0; i < axes.count; i++) {
        int axis = bz_axis(g, axes.items[i], rank);
        if (set >> axis & 1)
            bz_graph_fail(g, BRAZE_BAD_MODEL, "axis %d is listed twice", axis);
        set |= 1U << axis;
    }
    return set;
}

bz_value bz_drop_axes(bz_graph *g, bz_value x, unsigned axes) {
    bz_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (!(axes >> i & 1))
            bz_shape_append(g, &shape, bz_size(x, i));
        else if (!bz_dim_equal(g, bz_size(x, i), bz_dim_of(1)))
            return bz_graph_fail(g, BRAZE_BAD_MODEL, "axis %d of shape %s cannot be removed, since it is not 1", i,
                                 bz_shape_label(g, &x->shape).text);
    return bz_reshape(g, x, shape);
}

bool bz_list_axes(bz_graph *g, bz_int_list listed, int count, int rank, int *axes) {
    bz_axis_set(g, listed, rank);
    if (count > rank || (listed.count && listed.count != count))
        bz_graph_fail(g, BRAZE_BAD_MODEL, "there are values for %d axes, but %d axes to apply them to", count,
                      listed.count ? listed.count : rank);
    for (int i = 0; i < count && !bz_graph_failed(g); i++)
        axes[i] = listed.count ? bz_axis(g, listed.items[i], rank) : i;
    return !bz_graph_failed(g);
}

bz_dim_list bz_dims_from(bz_graph *g, bz_site *n, const char *attribute, int index) {
    const bz_attribute *listed = bz_attribute_find(n, attribute, BZ_ATTRIBUTE_INTS);
    return bz_demand_dims(n, listed ? bz_constant(g, BRAZE_INT64, BZ_SHAPE((int64_t)listed->count), listed->ints)
                                    : bz_in(n, index));
}

bz_value bz_numpy_matmul(bz_graph *g, bz_value a, bz_value b) {
    if (!bz_need_rank(g, a, 1) || !bz_need_rank(g, b, 1))
        return a;
    bool row = a->shape.rank == 1, column = b->shape.rank == 1;
    bz_value y = bz_matmul(g, row ? bz_unsqueeze(g, a, 0) : a, column ? bz_unsqueeze(g, b, 1) : b);
    if (row)
        y = bz_squeeze(g, y, -2);
    return column ? bz_squeeze(g, y, -1) : y;
}

bool bz_expect_rank(bz_graph *g, bz_value x, int rank, const char *what) {
    if (x->shape.rank != rank)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s has shape %s, but must have rank %d", what,
                      bz_shape_label(g, &x->shape).text, rank);
    return !bz_graph_failed(g);
}

bool bz_expect_shape(bz_graph *g, bz_value x, bz_shape shape, const char *what) {
    bool same = x->shape.rank == shape.rank;
    for (int axis = 0; same && axis < shape.rank; axis++)
        same = bz_dim_equal(g, x->shape.dims[axis], shape.dims[axis]);
    if (!same)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s has shape %s, but must have shape %s", what,
                      bz_shape_label(g, &x->shape).text, bz_shape_label(g, &shape).text);
    return !bz_graph_failed(g);
}

static bz_value split_axis(bz_graph *g, bz_value x, int axis, bz_dim outer, bz_dim inner) {
    axis = bz_axis(g, axis, x->shape.rank);
    bz_shape shape = {0};
    bz_shape_extend(g, &shape, &x->shape, 0, axis);
    bz_shape_append(g, &shape, outer);
    bz_shape_append(g, &shape, inner);
    bz_shape_extend(g, &shape, &x->shape, axis + 1, x->shape.rank);
    return bz_reshape(g, x, shape);
}

bz_value bz_split_axis(bz_graph *g, bz_value x, int axis, int64_t outer) {
    return split_axis(g, x, axis, bz_dim_of(outer), bz_dim_div(g, bz_size(x, axis), bz_dim_of(outer)));
}

bz_value bz_split_axis_by(bz_graph *g, bz_value x, int axis, int64_t inner) {
    return split_axis(g, x, axis, bz_dim_div(g, bz_size(x, axis), bz_dim_of(inner)), bz_dim_of(inner));
}

bz_value bz_repeat(bz_graph *g, bz_value x, int axis, int64_t repeats) {
    axis = bz_axis(g, axis, x->shape.rank);
    x = bz_unsqueeze(g, x, axis + 1);
    if (bz_graph_failed(g))
        return x;
    bz_shape shape = x->shape;
    shape.dims[axis + 1] = bz_dim_of(repeats);
    return bz_merge_axes(g, bz_broadcast(g, x, shape), axis, axis + 2);
}

bz_value bz_join(bz_graph *g, bz_value first, bz_value second, int axis) {
    return first ? bz_concat(g, 2, (bz_value[]){first, second}, axis) : second;
}

bz_value bz_random_uniform(bz_graph *g, bz_site *n, braze_dtype type, const bz_shape *shape, int stream) {
    int digits = type == BRAZE_FLOAT64 ? 52 : 23; /* one is left for the half that keeps clear of 0 */
    bz_value counter = bz_reshape(g, bz_iota(g, bz_shape_product(g, shape, 0, shape->rank)), *shape);
    if (stream)
        counter = bz_add(g, counter, bz_integer(g, BRAZE_INT64, stream * BZ_MAX_ELEMENTS));
    bz_value bits = bz_binary(g, BZ_RANDOM, bz_random_key(n), bz_cast(g, counter, BRAZE_UINT64));
    bz_value draw = bz_cast(g, bz_binary(g, BZ_SHIFT_RIGHT, bits, bz_like(g, bits, 64 - digits)), type);
    return bz_times(g, bz_plus(g, draw, 0.5), 1 / (double)((int64_t)1 << digits));
}

bz_value bz_pad_axis(bz_graph *g, bz_value x, int axis, bz_dim before, bz_dim after, double fill) {
    bz_dim befores[BZ_MAX_RANK] = {{0}}, afters[BZ_MAX_RANK] = {{0}};
    axis = bz_axis(g, axis, x->shape.rank);
    befores[axis] = before;
    afters[axis] = after;
    return bz_pad(g, x, befores, afters, bz_like(g, x, fill));
}

bz_value bz_sum_along(bz_graph *g, bz_value x, int axis) {
    return bz_squeeze(g, bz_reduce(g, BZ_REDUCE_SUM, x, 1U << bz_axis(g, axis, x->shape.rank)), axis);
}

bz_value bz_saturate(bz_graph *g, bz_value x, braze_dtype type) {
    const bz_dtype_info *info = bz_dtype(type);
    if (x->type == type || !bz_dtype_in(type, BZ_INTEGERS))
        return bz_cast(g, x, type);
    bz_value lowest = bz_like(g, x, info->class == BZ_SIGNED ? -info->largest - 1 : 0);
    x = bz_is_float(x->type) ? bz_unary(g, BZ_ROUND, x) : x;
    return bz_cast(g, bz_clamp(g, x, lowest, bz_like(g, x, info->largest)), type);
}

int64_t bz_attribute_size(bz_site *n, const char *name, int64_t otherwise, int64_t least) {
    int64_t size = bz_attribute_int(n, name, otherwise);
    if (size >= least && size <= INT32_MAX)
        return size;
    bz_reject(n, BRAZE_BAD_MODEL, "\"%s\" is %" PRId64 ", but must be at least %" PRId64 " and fit 32 bits", name, size,
              least);
    return least;
}

/* log(1 + exp(x)), in a form that never overflows. The magnitude is a selection, since abs and relu are both flat at 0,
 * where the gradient must be a half. */
bz_value bz_softplus(bz_graph *g, bz_value x) {
    bz_value not_positive = bz_select(g, bz_less(g, bz_like(g, x, 0), x), bz_unary(g, BZ_NEG, x), x);
    return bz_add(g, bz_unary(g, BZ_RELU, x), bz_unary(g, BZ_LOG1P, bz_unary(g, BZ_EXP, not_positive)));
}
