/* ONNX operators that make a tensor from attributes, shapes or positions. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"
#include "lower/whole.h"

#include <math.h>
#include <string.h>

static bz_value listed_constant(bz_graph *g, const bz_attribute *value, bool scalar) {
    bool floats = value->kind == BZ_ATTRIBUTE_FLOATS;
    if (scalar && value->count != 1)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "\"%s\" has %zu numbers, but must have one", value->name,
                             value->count);
    return bz_constant(g, floats ? BRAZE_FLOAT32 : BRAZE_INT64,
                       scalar ? (bz_shape){0} : BZ_SHAPE((int64_t)value->count),
                       floats ? (const void *)value->floats : (const void *)value->ints);
}

static void constant(bz_graph *g, bz_site *n) {
    if (n->node->attribute_count != 1) {
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d attributes, but needs exactly one", n->node->attribute_count);
        return;
    }
    const bz_attribute *value = n->node->attributes;
    if (value->kind == BZ_ATTRIBUTE_TENSOR && value->tensor->type != BRAZE_STRING)
        bz_out(n, 0, bz_weight(g, value->tensor));
    else if (value->kind == BZ_ATTRIBUTE_INTS || value->kind == BZ_ATTRIBUTE_FLOATS)
        bz_out(n, 0,
               listed_constant(g, value, !strcmp(value->name, "value_int") || !strcmp(value->name, "value_float")));
    else
        bz_defer_to_host(n);
}

static void constant_of_shape(bz_graph *g, bz_site *n) {
    const bz_attribute *value = bz_attribute_find(n, "value", BZ_ATTRIBUTE_TENSOR);
    bz_value fill = value ? bz_only_element(g, bz_weight(g, value->tensor), "value") : bz_real(g, BRAZE_FLOAT32, 0);
    bz_out(n, 0, bz_broadcast(g, fill, bz_shape_from(g, bz_demand_dims(n, bz_in(n, 0)))));
}

/* How many steps of `delta` fit in `span`, rounded up. Both are scalars, of int64 or float64. */
static bz_dim step_count(bz_graph *g, bz_site *n, bz_value span, bz_value delta) {
    if (bz_is_float(span->type) && span->dependence == BZ_ON_EXTENTS && bz_is_constant(delta)) {
        bz_dim_list steps = bz_demand_dims(n, bz_cast(g, bz_unary(g, BZ_CEIL, bz_div(g, span, delta)), BRAZE_INT64));
        if (steps.count && bz_dim_varies(g, steps.items[0]))
            return bz_dim_max(g, steps.items[0], bz_dim_of(0));
    }
    if (bz_is_float(span->type)) {
        bz_real_list steps = bz_demand_reals(n, bz_unary(g, BZ_CEIL, bz_div(g, span, delta)));
        if (steps.count && !(steps.items[0] <= (double)BZ_MAX_ELEMENTS))
            bz_reject(n, BRAZE_BAD_MODEL, "the range has %g elements, which is too many", steps.items[0]);
        return bz_dim_of(steps.count && !bz_rejected(n) ? (int64_t)fmax(steps.items[0], 0) : 0);
    }
    bz_dim_list both =
        bz_demand_dims(n, bz_concat(g, 2, (bz_value[]){bz_with_rank(g, span, 1), bz_with_rank(g, delta, 1)}, 0));
    if (!both.count)
        return bz_dim_of(0);
    if (bz_dim_equal(g, both.items[1], bz_dim_of(0)))
        bz_reject(n, BRAZE_BAD_MODEL, "delta is zero");
    bz_dim floor_of_negated = bz_dim_div(g, bz_dim_sub(g, bz_dim_of(0), both.items[0]), both.items[1]);
    return bz_dim_max(g, bz_dim_sub(g, bz_dim_of(0), floor_of_negated), bz_dim_of(0));
}

static void range(bz_graph *g, bz_site *n) {
    bz_value start = bz_only_element(g, bz_in(n, 0), "start"), limit = bz_only_element(g, bz_in(n, 1), "limit");
    bz_value delta = bz_only_element(g, bz_in(n, 2), "delta");
    braze_dtype type = start->type, exact = bz_is_float(type) ? BRAZE_FLOAT64 : BRAZE_INT64;
    bz_value span = bz_sub(g, bz_cast(g, limit, exact), bz_cast(g, start, exact));
    bz_value steps = bz_iota(g, step_count(g, n, span, bz_cast(g, delta, exact)));
    start = bz_widen(g, start);
    bz_out(n, 0, bz_cast(g, bz_add(g, bz_mul(g, bz_cast(g, steps, start->type), bz_widen(g, delta)), start), type));
}

static int shape_bound(bz_site *n, const char *name, int otherwise, int rank) {
    int64_t bound = bz_attribute_int(n, name, otherwise);
    return (int)bz_min(bz_max(bound < 0 ? bound + rank : bound, 0), rank);
}

static void shape(bz_graph *g, bz_site *n) {
    const bz_shape *s = &bz_in(n, 0)->shape;
    int start = shape_bound(n, "start", 0, s->rank), end = shape_bound(n, "end", s->rank, s->rank);
    bz_out(n, 0, bz_extents(g, end > start ? end - start : 0, s->dims + start));
}

/* A product of values, since one of dimensions must fit 32 bits to stay an extent. */
static void size(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), product = bz_integer(g, BRAZE_INT64, 1);
    for (int i = 0; i < x->shape.rank; i++)
        product = bz_mul(g, product, bz_extent(g, bz_size(x, i)));
    bz_out(n, 0, product);
}

/* Column minus row, for the last two axes of `x`. */
static bz_value diagonal_numbers(bz_graph *g, bz_value x) {
    bz_need_rank(g, x, 2);
    return bz_sub(g, bz_iota_along(g, 2, 1, bz_size(x, -1)), bz_iota_along(g, 2, 0, bz_size(x, -2)));
}

static void eye_like(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), k = bz_integer(g, BRAZE_INT64, bz_attribute_int(n, "k", 0));
    if (x->shape.rank != 2)
        bz_reject(n, BRAZE_BAD_MODEL, "the input has rank %d, but must have rank 2", x->shape.rank);
    bz_out(n, 0, bz_cast(g, bz_equal(g, diagonal_numbers(g, x), k), bz_attribute_dtype(n, "dtype", x->type)));
}

static void trilu(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), diagonal = diagonal_numbers(g, x);
    bz_value k = bz_has_input(n, 1) ? bz_only_element(g, bz_in(n, 1), "k") : bz_like(g, diagonal, 0);
    bz_value kept = bz_attribute_int(n, "upper", 1) ? bz_binary(g, BZ_LESS_EQUAL, k, diagonal)
                                                    : bz_binary(g, BZ_LESS_EQUAL, diagonal, k);
    bz_out(n, 0, bz_select(g, kept, x, bz_like(g, x, 0)));
}

static void one_hot(bz_graph *g, bz_site *n) {
    bz_value indices = bz_cast(g, bz_in(n, 0), BRAZE_INT64), values = bz_reshape(g, bz_in(n, 2), BZ_SHAPE(2));
    bz_value depth = bz_cast(g, bz_only_element(g, bz_in(n, 1), "depth"), BRAZE_INT64);
    bz_shape classes = bz_shape_from(g, bz_demand_dims(n, depth));
    int rank = indices->shape.rank + 1, axis = bz_axis(g, bz_attribute_int(n, "axis", -1), rank);
    if (n->node->opset >= 11)
        indices = bz_select(g, bz_less(g, indices, bz_like(g, indices, 0)), bz_add(g, indices, depth), indices);
    indices = bz_unsqueeze(g, indices, axis);
    if (bz_graph_failed(g))
        return;
    bz_value hot = bz_equal(g, indices, bz_iota_along(g, rank, axis, classes.dims[0]));
    bz_value off = bz_slice(g, values, 0, bz_dim_of(0), bz_dim_of(1), 1);
    bz_out(n, 0, bz_select(g, hot, bz_slice(g, values, 0, bz_dim_of(1), bz_dim_of(1), 1), off));
}

static bool is_dropping(bz_graph *g, bz_site *n) {
    if (bz_mode_of(n) != BZ_AS_WRITTEN)
        return bz_mode_of(n) == BZ_TRAINING;
    bz_int_list training = bz_demand_ints(n, bz_has_input(n, 2) ? bz_cast(g, bz_in(n, 2), BRAZE_INT64) : NULL);
    return training.count && training.items[0];
}

static void dropout(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), y = x, mask = bz_full(g, BRAZE_BOOL, x->shape, 1);
    if (is_dropping(g, n)) {
        y = bz_widen(g, x);
        bz_value ratio = bz_has_input(n, 1) ? bz_cast(g, bz_only_element(g, bz_in(n, 1), "ratio"), y->type)
                                            : bz_like(g, y, bz_attribute_float(n, "ratio", 0.5));
        mask = bz_less(g, ratio, bz_random_uniform(g, n, y->type, &x->shape, 0));
        y = bz_select(g, mask, bz_div(g, y, bz_sub(g, bz_like(g, y, 1), ratio)), bz_like(g, y, 0));
    }
    bz_out(n, 0, bz_cast(g, y, x->type));
    bz_out(n, 1, n->node->opset < 10 ? bz_cast(g, mask, x->type) : mask);
}

static const bz_operator rows[] = {
    {"Constant", 1, {0, 0}, constant, bz_host_constant}, {"ConstantOfShape", 9, {1, 1}, constant_of_shape},
    {"Dropout", 1, {1, 3}, dropout, .random = true},     {"EyeLike", 9, {1, 1}, eye_like},
    {"OneHot", 9, {3, 3}, one_hot, bz_host_on_strings},  {"Range", 11, {3, 3}, range},
    {"Shape", 1, {1, 1}, shape, bz_host_on_strings},     {"Size", 1, {1, 1}, size, bz_host_on_strings},
    {"Trilu", 14, {1, 2}, trilu, bz_host_on_strings},
};

const bz_family bz_onnx_generators = {"", rows, BZ_COUNT(rows)};
