/* ONNX's activations that are formulas over the scalar functions. */
#include "lower/ops/common/activation.h"

/* Narrow floats are widened first, since these formulas lose accuracy when each of their steps is rounded. */
static bz_value argument(bz_graph *g, bz_site *n) { return bz_widen(g, bz_in(n, 0)); }
static void result(bz_graph *g, bz_site *n, bz_value y) { bz_out(n, 0, bz_cast(g, y, bz_in(n, 0)->type)); }

static bz_value parameter(bz_graph *g, bz_site *n, bz_value x, const char *name, double otherwise) {
    return bz_like(g, x, bz_attribute_float(n, name, otherwise));
}

static void leaky_relu(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_leaky_relu_of(g, n, bz_in(n, 0))); }

static void prelu(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), slope = bz_in(n, 1);
    if (n->node->opset < 7 && slope->shape.rank == 1 && x->shape.rank > 1)
        slope = bz_place_at(g, slope, 1, x->shape.rank); /* one for each channel */
    bz_out(n, 0, bz_leaky_relu(g, x, slope));
}

static void activate(bz_graph *g, bz_site *n, double alpha, double beta) {
    result(g, n, bz_activate(g, n->row->name, argument(g, n), alpha, beta));
}

/* Elu, Celu and ThresholdedRelu. */
static void with_alpha(bz_graph *g, bz_site *n) { activate(g, n, bz_attribute_float(n, "alpha", 1), 0); }
static void softsign(bz_graph *g, bz_site *n) { activate(g, n, 0, 0); }

static void selu(bz_graph *g, bz_site *n) {
    bool short_defaults = n->node->opset < 6;
    activate(g, n, bz_attribute_float(n, "alpha", short_defaults ? 1.6732F : 1.67326319F),
             bz_attribute_float(n, "gamma", short_defaults ? 1.0507F : 1.05070102F));
}

static void hard_sigmoid(bz_graph *g, bz_site *n) {
    activate(g, n, bz_attribute_float(n, "alpha", 0.2F), bz_attribute_float(n, "beta", 0.5));
}

static void softplus(bz_graph *g, bz_site *n) { result(g, n, bz_softplus(g, argument(g, n))); }

static void mish(bz_graph *g, bz_site *n) {
    bz_value x = argument(g, n);
    result(g, n, bz_mul(g, x, bz_unary(g, BZ_TANH, bz_softplus(g, x))));
}

static void shrink(bz_graph *g, bz_site *n) {
    bz_value x = bz_is_float(bz_in(n, 0)->type) ? argument(g, n) : bz_cast(g, bz_in(n, 0), BRAZE_FLOAT64);
    bz_value limit = parameter(g, n, x, "lambd", 0.5), bias = parameter(g, n, x, "bias", 0);
    bz_value above = bz_select(g, bz_less(g, limit, x), bz_sub(g, x, bias), bz_like(g, x, 0));
    result(g, n, bz_select(g, bz_less(g, x, bz_unary(g, BZ_NEG, limit)), bz_add(g, x, bias), above));
}

/* The gated forms multiply by a second input. */
static bz_value gate(bz_graph *g, bz_site *n, bz_value y) {
    bz_value linear = bz_in(n, 1);
    if (!linear)
        return y;
    bool same = linear->shape.rank == y->shape.rank;
    for (int i = 0; same && i < y->shape.rank; i++)
        same = bz_dim_equal(g, bz_size(y, i), bz_size(linear, i));
    if (!same)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "the inputs have shapes %s and %s, but must have the same",
                             bz_shape_label(g, &y->shape).text, bz_shape_label(g, &linear->shape).text);
    return bz_mul(g, y, linear);
}

static void gelu(bz_graph *g, bz_site *n) {
    bool approximate = bz_attribute_word(n, "approximate", (const char *const[]){"none", "tanh", NULL});
    bz_out(n, 0, gate(g, n, bz_unary(g, approximate ? BZ_GELU_TANH : BZ_GELU, bz_in(n, 0))));
}

static void swish(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), scaled = bz_mul(g, x, parameter(g, n, x, "alpha", 1));
    bz_out(n, 0, gate(g, n, bz_mul(g, x, bz_unary(g, BZ_SIGMOID, scaled))));
}

static const bz_operator rows[] = {
    {"Celu", 12, {1, 1}, with_alpha},
    {"Elu", 1, {1, 1}, with_alpha},
    {"GeGLU", 29, {2, 2}, gelu},
    {"Gelu", 20, {1, 1}, gelu},
    {"HardSigmoid", 1, {1, 1}, hard_sigmoid},
    {"LeakyRelu", 1, {1, 1}, leaky_relu},
    {"Mish", 18, {1, 1}, mish},
    {"PRelu", 1, {2, 2}, prelu},
    {"Selu", 1, {1, 1}, selu},
    {"Shrink", 9, {1, 1}, shrink},
    {"Softplus", 1, {1, 1}, softplus},
    {"Softsign", 1, {1, 1}, softsign},
    {"SwiGLU", 28, {2, 2}, swish},
    {"Swish", 24, {1, 1}, swish},
    {"ThresholdedRelu", 1, {1, 1}, with_alpha},
};

const bz_family bz_onnx_activations = {"", rows, BZ_COUNT(rows)};
