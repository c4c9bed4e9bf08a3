/* Caffe2's general arithmetic: what converted ONNX models need beyond the layers of its own nets. */
#include "lower/ops/caffe2/caffe2.h"

#include <stdlib.h>

static void unary(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_unary(g, n->row->variant, bz_in(n, 0))); }

static bool has_like_shapes(bz_graph *g, bz_site *n) {
    for (int i = 1; i < n->node->inputs.count; i++)
        if (!bz_expect_shape(g, bz_in(n, i), bz_in(n, 0)->shape, "an input"))
            return false;
    return true;
}

static void extreme(bz_graph *g, bz_site *n) {
    bz_value y = bz_in(n, 0);
    for (int i = 1; i < n->node->inputs.count; i++)
        y = bz_binary(g, n->row->variant, y, bz_in(n, i));
    if (has_like_shapes(g, n))
        bz_out(n, 0, y);
}

/* Under `broadcast_on_rows` the condition has one element for each row. */
static void where(bz_graph *g, bz_site *n) {
    bz_value condition = bz_in(n, 0), a = bz_in(n, 1);
    if (bz_attribute_int(n, "broadcast_on_rows", 0) &&
        bz_expect_shape(g, condition, BZ_DIMS(bz_size(a, 0)), "the condition"))
        condition = bz_place_at(g, condition, 0, a->shape.rank);
    else
        bz_expect_shape(g, condition, a->shape, "the condition");
    if (bz_expect_shape(g, bz_in(n, 2), a->shape, "the second choice"))
        bz_out(n, 0, bz_select(g, condition, a, bz_in(n, 2)));
}

static void power(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), exponent = bz_in(n, 1);
    if (exponent)
        exponent = bz_caffe2_lined_up(g, n, x, exponent);
    else if (bz_attribute_need(n, "exponent", BZ_ATTRIBUTE_FLOATS))
        exponent = bz_like(g, x, bz_attribute_float(n, "exponent", 1));
    if (exponent)
        bz_out(n, 0, bz_binary(g, BZ_POW, x, exponent));
}

static void logical(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_binary(g, n->row->variant, bz_in(n, 0), bz_caffe2_lined_up(g, n, bz_in(n, 0), bz_in(n, 1))));
}

static void cast(bz_graph *g, bz_site *n) {
    braze_dtype type = (braze_dtype)bz_attribute_int(n, "#type", 0);
    if (!type || type == BRAZE_STRING)
        bz_reject(n, BRAZE_UNSUPPORTED, "\"to\" should be a type of numbers, such as 1 or \"float\"");
    else
        bz_out(n, 0, bz_cast(g, bz_in(n, 0), type));
}

/* -1 keeps a dimension, as 1 does. */
static void expand(bz_graph *g, bz_site *n) {
    bz_dim_list dims = bz_demand_dims(n, bz_in(n, 1));
    bz_shape shape = {0};
    for (int i = 0; i < dims.count; i++)
        bz_shape_append(g, &shape, bz_dim_is(dims.items[i], -1) ? bz_dim_of(1) : dims.items[i]);
    bz_out(n, 0, bz_broadcast(g, bz_in(n, 0), bz_broadcast_shapes(g, &bz_in(n, 0)->shape, &shape)));
}

/* From (stop), (start, stop) or (start, stop, step), of integers. */
static void range(bz_graph *g, bz_site *n) {
    int count = n->node->inputs.count;
    if (bz_is_float(bz_in(n, 0)->type))
        bz_reject(n, BRAZE_UNSUPPORTED, "it takes integers only");
    bz_value bounds[3] = {bz_like(g, bz_in(n, 0), 0), NULL, bz_like(g, bz_in(n, 0), 1)};
    for (int i = 0; i < count; i++)
        bounds[count == 1 ? 1 : i] = bz_only_element(g, bz_in(n, i), "a bound");
    for (int i = 0; i < 3; i++)
        bounds[i] = bz_with_rank(g, bounds[i], 1);
    bz_dim_list given = bz_demand_dims(n, bz_concat(g, 3, bounds, 0));
    if (given.count != 3)
        return;
    int64_t step = bz_dim_number(g, given.items[2]);
    if (step == 0 || step == INT64_MIN) {
        bz_reject(n, BRAZE_BAD_INPUT, "its step is %" PRId64, step);
        return;
    }
    bz_dim stride = bz_dim_of(llabs(step)), span = bz_dim_sub(g, given.items[step > 0], given.items[step < 0]);
    bz_dim length = bz_dim_div(g, bz_dim_add(g, span, bz_dim_of(stride.constant - 1)), stride);
    bz_value positions = bz_cast(g, bz_iota(g, bz_dim_max(g, length, bz_dim_of(0))), bounds[0]->type);
    bz_out(n, 0, bz_add(g, bz_mul(g, positions, bounds[2]), bounds[0]));
}

static void reduce(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list listed = bz_ints_from(n, "axes", BZ_ABSENT);
    unsigned axes = n->row->variant >= BZ_REDUCE_ARGMAX ? 1U << bz_axis_argument(g, n, "axis", -1, x)
                    : listed.count                      ? bz_axis_set(g, listed, x->shape.rank)
                                                        : bz_axes_from(0, x->shape.rank);
    bz_value y = bz_reduce(g, n->row->variant, x, axes);
    bz_out(n, 0, bz_attribute_int(n, "keepdims", 1) ? y : bz_drop_axes(g, y, axes));
}

static const bz_operator rows[] = {
    {"Acos", 1, {1, 1}, unary, .variant = BZ_ACOS},
    {"And", 1, {2, 2}, logical, .variant = BZ_AND},
    {"ArgMax", 1, {1, 1}, reduce, .variant = BZ_REDUCE_ARGMAX},
    {"ArgMin", 1, {1, 1}, reduce, .variant = BZ_REDUCE_ARGMIN},
    {"Asin", 1, {1, 1}, unary, .variant = BZ_ASIN},
    {"Atan", 1, {1, 1}, unary, .variant = BZ_ATAN},
    {"Cast", 1, {1, 1}, cast},
    {"Ceil", 1, {1, 1}, unary, .variant = BZ_CEIL},
    {"Cos", 1, {1, 1}, unary, .variant = BZ_COS},
    {"Cosh", 1, {1, 1}, unary, .variant = BZ_COSH},
    {"Erf", 1, {1, 1}, unary, .variant = BZ_ERF},
    {"Expand", 1, {2, 2}, expand},
    {"Floor", 1, {1, 1}, unary, .variant = BZ_FLOOR},
    {"Max", 1, {1, BZ_MANY}, extreme, .variant = BZ_MAX},
    {"Min", 1, {1, BZ_MANY}, extreme, .variant = BZ_MIN},
    {"Not", 1, {1, 1}, unary, .variant = BZ_NOT},
    {"Or", 1, {2, 2}, logical, .variant = BZ_OR},
    {"Pow", 1, {1, 2}, power},
    {"Range", 1, {1, 3}, range},
    {"ReduceMax", 1, {1, 1}, reduce, .variant = BZ_REDUCE_MAX},
    {"ReduceMean", 1, {1, 1}, reduce, .variant = BZ_REDUCE_MEAN},
    {"ReduceMin", 1, {1, 1}, reduce, .variant = BZ_REDUCE_MIN},
    {"ReduceSum", 1, {1, 1}, reduce, .variant = BZ_REDUCE_SUM},
    {"Sign", 1, {1, 1}, unary, .variant = BZ_SIGN},
    {"Sin", 1, {1, 1}, unary, .variant = BZ_SIN},
    {"Sinh", 1, {1, 1}, unary, .variant = BZ_SINH},
    {"Tan", 1, {1, 1}, unary, .variant = BZ_TAN},
    {"Where", 1, {3, 3}, where},
    {"Xor", 1, {2, 2}, logical, .variant = BZ_XOR},
};

const bz_family bz_caffe2_general = {"caffe2", rows, BZ_COUNT(rows)};
