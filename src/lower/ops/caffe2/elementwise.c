/* Caffe2's operators on single elements, their gradients, and the fills. */
#include "lower/ops/caffe2/caffe2.h"
#include "lower/ops/common/activation.h"

#include <math.h>
#include <string.h>

static void copy(bz_graph *g, bz_site *n) {
    (void)g;
    bz_out(n, 0, bz_in(n, 0));
}

static void unary(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_unary(g, n->row->variant, bz_in(n, 0))); }

/* From the result, not the input; but for Abs. */
static void unary_gradient(bz_graph *g, bz_site *n) {
    bz_value y = bz_in(n, 0), dy = bz_in(n, 1);
    if (n->row->variant == BZ_RELU)
        bz_out(n, 0, bz_where(g, bz_less(g, bz_like(g, y, 0), y), dy, 0));
    else if (n->row->variant == BZ_ABS)
        bz_out(n, 0, bz_mul(g, dy, bz_unary(g, BZ_SIGN, y)));
    else if (n->row->variant == BZ_TANH)
        bz_out(n, 0, bz_mul(g, dy, bz_one_minus(g, bz_square(g, y))));
    else
        bz_out(n, 0, bz_mul(g, dy, bz_mul(g, y, bz_one_minus(g, y))));
}

static void leaky_relu(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_leaky_relu_of(g, n, bz_in(n, 0))); }

static void leaky_relu_gradient(bz_graph *g, bz_site *n) {
    bz_value y = bz_in(n, 0), dy = bz_in(n, 1);
    bz_value leak = bz_times(g, dy, bz_attribute_float(n, "alpha", 0.01F));
    bz_out(n, 0, bz_select(g, bz_less(g, bz_like(g, y, 0), y), dy, leak));
}

static void clip(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), dy = bz_in(n, 1);
    double largest = bz_dtype(x->type)->largest;
    bz_value low = bz_like(g, x, bz_attribute_float(n, "min", -largest));
    bz_value high = bz_like(g, x, bz_attribute_float(n, "max", largest));
    bz_out(n, 0,
           dy ? bz_where(g, bz_and(g, bz_less(g, low, x), bz_less(g, x, high)), dy, 0) : bz_clamp(g, x, low, high));
}

static void scale(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_times(g, bz_in(n, 0), bz_attribute_float(n, "scale", 1)));
}

static int64_t legacy_axis(bz_site *n, int64_t otherwise) {
    const char *letter = bz_attribute_string(n, "axis_str", ""), *order = bz_attribute_string(n, "order", "NCHW");
    int64_t axis = bz_attribute_int(n, "axis", -1);
    if (*letter && (axis != -1 || letter[1] || !strchr(order, *letter)))
        bz_reject(n, BRAZE_BAD_MODEL, "axis_str is \"%s\", but should be a letter of \"%s\", and come without axis",
                  letter, order);
    else if (*letter)
        return strchr(order, *letter) - order;
    return axis == -1 ? otherwise : axis;
}

bz_value bz_caffe2_lined_up(bz_graph *g, bz_site *n, bz_value a, bz_value b) {
    if (!bz_attribute_int(n, "broadcast", 0)) {
        if (legacy_axis(n, -1) != -1)
            bz_reject(n, BRAZE_BAD_MODEL, "an axis is given, but broadcast is not set");
        return b;
    }
    if (bz_shape_bound(g, &b->shape) == 1 && !bz_shape_varies(g, &b->shape))
        return bz_reshape(g, b, (bz_shape){0});
    int64_t axis = legacy_axis(n, a->shape.rank - b->shape.rank);
    int first = 0, end = b->shape.rank;
    while (first < end && bz_dim_is(b->shape.dims[first], 1))
        first++;
    while (first < end && bz_dim_is(b->shape.dims[end - 1], 1))
        end--;
    bool fits = axis >= 0 && axis <= a->shape.rank - b->shape.rank;
    for (int i = first; fits && i < end; i++)
        fits = bz_dim_equal(g, b->shape.dims[i], a->shape.dims[axis + i]);
    return fits ? bz_place_at(g, b, (int)axis, a->shape.rank)
                : bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s does not line up with %s at axis %" PRId64,
                                bz_shape_label(g, &b->shape).text, bz_shape_label(g, &a->shape).text, axis);
}

static void binary(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_binary(g, n->row->variant, bz_in(n, 0), bz_caffe2_lined_up(g, n, bz_in(n, 0), bz_in(n, 1))));
}

static void reversed(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_binary(g, n->row->variant, bz_caffe2_lined_up(g, n, bz_in(n, 0), bz_in(n, 1)), bz_in(n, 0)));
}

/* Sums `gradient` over the axes along which `operand` was repeated. */
static bz_value gathered_for(bz_graph *g, bz_value gradient, bz_value operand) {
    unsigned axes = 0;
    for (int axis = 0, rank = gradient->shape.rank; axis < rank; axis++)
        axes |= (unsigned)bz_dim_equal(g, bz_size(operand, axis - rank), bz_dim_of(1)) << axis;
    return axes ? bz_reduce(g, BZ_REDUCE_SUM, gradient, axes) : gradient;
}

static void binary_gradient(bz_graph *g, bz_site *n) {
    bz_value dy = bz_in(n, 0), a = bz_in(n, 1), b = bz_caffe2_lined_up(g, n, a, bz_in(n, 2));
    bz_function f = n->row->variant;
    bz_value da = f == BZ_MUL || f == BZ_DIV ? bz_binary(g, f, dy, b) : dy;
    bz_value db = f == BZ_MUL ? bz_mul(g, dy, a) : f == BZ_DIV ? bz_mul(g, da, bz_div(g, a, b)) : dy;
    db = f == BZ_SUB || f == BZ_DIV ? bz_unary(g, BZ_NEG, db) : db;
    bz_out(n, 0, bz_reshape(g, gathered_for(g, da, a), a->shape));
    bz_out(n, 1, bz_reshape(g, gathered_for(g, db, b), bz_in(n, 2)->shape));
}

/* The variant is how many inputs make a term. */
static void sum(bz_graph *g, bz_site *n) {
    bz_value total = NULL;
    int step = n->row->variant;
    if (n->node->inputs.count % step)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d inputs, but takes pairs", n->node->inputs.count);
    for (int i = 0; i < n->node->inputs.count && bz_expect_shape(g, bz_in(n, i), bz_in(n, 0)->shape, "a term");
         i += step) {
        bz_value term = bz_in(n, i);
        if (step == 2)
            term = bz_mul(g, term, bz_only_element(g, bz_in(n, i + 1), "a weight"));
        total = total ? bz_add(g, total, term) : term;
    }
    bz_out(n, 0, total);
}

/* Of each term, and then of each weight. */
static void weighted_sum_gradient(bz_graph *g, bz_site *n) {
    bz_value dy = bz_in(n, 0);
    for (int i = 0, terms = (n->node->inputs.count - 1) / 2; i < terms; i++) {
        bz_out(n, i, bz_mul(g, dy, bz_only_element(g, bz_in(n, 2 + 2 * i), "a weight")));
        bz_out(n, terms + i, bz_reduce(g, BZ_REDUCE_SUM, bz_flat(g, bz_mul(g, dy, bz_in(n, 1 + 2 * i))), 1));
    }
}

static bz_value kept(bz_graph *g, bz_site *n, bz_value x, bz_value mask) {
    double ratio = bz_attribute_float(n, "ratio", 0.5);
    return bz_where(g, mask, bz_times(g, x, ratio < 1 ? 1 / (1 - ratio) : 0), 0);
}

static void dropout(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    if (!bz_attribute_need(n, "is_test", BZ_ATTRIBUTE_INTS) || bz_attribute_int(n, "is_test", 0)) {
        bz_out(n, 0, x);
        return;
    }
    bz_value draw = bz_random_uniform(g, n, BRAZE_FLOAT32, &x->shape, 0);
    bz_value mask = bz_less(g, bz_like(g, draw, bz_attribute_float(n, "ratio", 0.5)), draw);
    bz_out(n, 0, kept(g, n, x, mask));
    bz_out(n, 1, mask);
}

static void dropout_gradient(bz_graph *g, bz_site *n) {
    bool copies = !bz_in(n, 1) || bz_attribute_int(n, "is_test", 0);
    bz_out(n, 0, copies ? bz_in(n, 0) : kept(g, n, bz_in(n, 0), bz_in(n, 1)));
}

static bz_shape filled_shape(bz_graph *g, bz_site *n) {
    bz_value like = bz_in(n, 0);
    if (!like)
        return bz_shape_from(g, bz_dims_from(g, n, "shape", BZ_ABSENT));
    bz_shape shape = bz_attribute_int(n, "input_as_shape", 0) ? bz_shape_from(g, bz_demand_dims(n, like)) : like->shape;
    bz_shape extra = bz_shape_from(g, bz_dims_from(g, n, "extra_shape", BZ_ABSENT));
    bz_shape_extend(g, &shape, &extra, 0, extra.rank);
    return shape;
}

/* The elements among a fill's arguments. A fill with no input is no node, but a weight of the model. */
static bz_value given_elements(bz_graph *g, bz_site *n) {
    const bz_attribute *value = bz_attribute_need(n, "#value", BZ_ATTRIBUTE_TENSOR);
    if (value && value->tensor->type != BRAZE_STRING)
        return bz_weight(g, value->tensor);
    return bz_graph_fail(g, BRAZE_UNSUPPORTED, "strings can only fill a shape that is an argument");
}

static void constant_fill(bz_graph *g, bz_site *n) {
    bz_value element = bz_in(n, 1) ? bz_only_element(g, bz_in(n, 1), "the value") : given_elements(g, n);
    bz_out(n, 0, bz_broadcast(g, element, filled_shape(g, n)));
}

/* The reader gives this name to the fill of every type. */
static void given_fill(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_reshape(g, given_elements(g, n), filled_shape(g, n)));
}

enum { UNIFORM, XAVIER, GAUSSIAN, MSRA };

static void random_fill(bz_graph *g, bz_site *n) {
    bz_shape shape = filled_shape(g, n);
    int kind = n->row->variant;
    bz_value y = bz_random_uniform(g, n, BRAZE_FLOAT32, &shape, 0);
    bz_value fan = bz_dim_as(g, bz_shape_product(g, &shape, kind == MSRA ? 2 : 1, shape.rank), BRAZE_FLOAT32);
    if (kind >= GAUSSIAN) { /* Box and Muller's method */
        bz_value angle = bz_times(g, bz_random_uniform(g, n, y->type, &shape, 1), 2 * M_PI);
        y = bz_mul(g, bz_unary(g, BZ_SQRT, bz_times(g, bz_unary(g, BZ_LOG, y), -2)), bz_unary(g, BZ_COS, angle));
    }
    if (kind == UNIFORM) {
        bz_value low = bz_in(n, 2) ? bz_in(n, 1) : bz_like(g, y, bz_attribute_float(n, "min", 0));
        bz_value high = bz_in(n, 2) ? bz_in(n, 2) : bz_like(g, y, bz_attribute_float(n, "max", 1));
        y = bz_add(g, bz_mul(g, y, bz_sub(g, high, low)), low);
    } else if (kind == GAUSSIAN) {
        y = bz_plus(g, bz_times(g, y, bz_attribute_float(n, "std", 1)), bz_attribute_float(n, "mean", 0));
    } else if (kind == XAVIER) {
        y = bz_mul(g, bz_plus(g, bz_times(g, y, 2), -1), bz_unary(g, BZ_SQRT, bz_div(g, bz_like(g, y, 3), fan)));
    } else {
        fan = bz_mul(g, fan, bz_dim_as(g, bz_size(y, 0), y->type));
        y = bz_mul(g, y, bz_unary(g, BZ_SQRT, bz_div(g, bz_like(g, y, 2), fan)));
    }
    bz_out(n, 0, y);
}

static const bz_operator rows[] = {
    {"Abs", 1, {1, 1}, unary, .variant = BZ_ABS},
    {"AbsGradient", 1, {2, 2}, unary_gradient, .variant = BZ_ABS},
    {"Add", 1, {2, 2}, binary, .variant = BZ_ADD},
    {"AddGradient", 1, {3, 3}, binary_gradient, .variant = BZ_ADD},
    {"Alias", 1, {1, 1}, copy},
    {"Clip", 1, {1, 1}, clip},
    {"ClipGradient", 1, {2, 2}, clip},
    {"ConstantFill", 1, {0, 2}, constant_fill},
    {"Copy", 1, {1, 1}, copy},
    {"CopyCPUToGPU", 1, {1, 1}, copy},
    {"CopyFromCPUInput", 1, {1, 1}, copy},
    {"CopyGPUToCPU", 1, {1, 1}, copy},
    {"CopyOnDeviceLike", 1, {2, 2}, copy},
    {"Div", 1, {2, 2}, binary, .variant = BZ_DIV},
    {"DivGradient", 1, {4, 4}, binary_gradient, .variant = BZ_DIV},
    {"Dropout", 1, {1, 1}, dropout, .random = true},
    {"DropoutGrad", 1, {1, 2}, dropout_gradient},
    {"EQ", 1, {2, 2}, binary, .variant = BZ_EQUAL},
    {"EnsureCPUOutput", 1, {1, 1}, copy},
    {"Exp", 1, {1, 1}, unary, .variant = BZ_EXP},
    {"GE", 1, {2, 2}, reversed, .variant = BZ_LESS_EQUAL},
    {"GT", 1, {2, 2}, reversed, .variant = BZ_LESS},
    {"GaussianFill", 1, {0, 1}, random_fill, .variant = GAUSSIAN, .random = true},
    {"GivenTensorFill", 1, {1, 1}, given_fill},
    {"LE", 1, {2, 2}, binary, .variant = BZ_LESS_EQUAL},
    {"LT", 1, {2, 2}, binary, .variant = BZ_LESS},
    {"LeakyRelu", 1, {1, 1}, leaky_relu},
    {"LeakyReluGradient", 1, {2, 2}, leaky_relu_gradient},
    {"Log", 1, {1, 1}, unary, .variant = BZ_LOG},
    {"MSRAFill", 1, {0, 1}, random_fill, .variant = MSRA, .random = true},
    {"Mul", 1, {2, 2}, binary, .variant = BZ_MUL},
    {"MulGradient", 1, {3, 3}, binary_gradient, .variant = BZ_MUL},
    {"Negative", 1, {1, 1}, unary, .variant = BZ_NEG},
    {"Relu", 1, {1, 1}, unary, .variant = BZ_RELU},
    {"ReluGradient", 1, {2, 2}, unary_gradient, .variant = BZ_RELU},
    {"Scale", 1, {1, 1}, scale},
    {"Sigmoid", 1, {1, 1}, unary, .variant = BZ_SIGMOID},
    {"SigmoidGradient", 1, {2, 2}, unary_gradient, .variant = BZ_SIGMOID},
    {"Sqrt", 1, {1, 1}, unary, .variant = BZ_SQRT},
    {"StopGradient", 1, {1, 1}, copy},
    {"Sub", 1, {2, 2}, binary, .variant = BZ_SUB},
    {"SubGradient", 1, {3, 3}, binary_gradient, .variant = BZ_SUB},
    {"Sum", 1, {1, BZ_MANY}, sum, .variant = 1},
    {"Tanh", 1, {1, 1}, unary, .variant = BZ_TANH},
    {"TanhGradient", 1, {2, 2}, unary_gradient, .variant = BZ_TANH},
    {"UniformFill", 1, {0, 3}, random_fill, .variant = UNIFORM, .random = true},
    {"WeightedSum", 1, {2, BZ_MANY}, sum, .variant = 2},
    {"WeightedSumGradient", 1, {3, BZ_MANY}, weighted_sum_gradient},
    {"XavierFill", 1, {0, 1}, random_fill, .variant = XAVIER, .random = true},
};

const bz_family bz_caffe2_elementwise = {"caffe2", rows, BZ_COUNT(rows)};
