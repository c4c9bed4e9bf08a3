/* The fused and quantised operators that onnxruntime's tools write. They are taken apart, for the passes to fuse. */
#include "lower/ops/common/activation.h"
#include "lower/ops/common/delegate.h"
#include "lower/ops/common/quantise.h"
#include "lower/ops/common/window.h"

#include <math.h>
#include <string.h>

static void gelu(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_unary(g, (bz_function)n->row->variant, bz_plus_input(g, n, bz_in(n, 0), 1)));
}

static void quick_gelu(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    double alpha = bz_attribute_float(n, "alpha", 1.702);
    bz_out(n, 0, alpha == 1 ? bz_unary(g, BZ_SILU, x) : bz_mul(g, x, bz_unary(g, BZ_SIGMOID, bz_times(g, x, alpha))));
}

static void gemm_gelu(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_unary(g, BZ_GELU_TANH, bz_plus_input(g, n, bz_numpy_matmul(g, bz_in(n, 0), bz_in(n, 1)), 2)));
}

static void split_gelu(bz_graph *g, bz_site *n) {
    bz_value halves = bz_split_axis(g, bz_plus_input(g, n, bz_in(n, 0), 1), -1, 2);
    bz_out(n, 0, bz_mul(g, bz_pick(g, halves, -2, 0), bz_unary(g, BZ_GELU, bz_pick(g, halves, -2, 1))));
}

static void bias_add(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_plus_input(g, n, bz_plus_input(g, n, bz_in(n, 0), 1), 2));
}

static void gated_add(bz_graph *g, bz_site *n) {
    bz_value gate = bz_in(n, 2);
    gate = bz_has_input(n, 3) ? bz_unary(g, BZ_SIGMOID, bz_numpy_matmul(g, gate, bz_in(n, 3))) : gate;
    bz_out(n, 0, bz_add(g, bz_in(n, 0), bz_mul(g, bz_in(n, 1), gate)));
}

/* The axes from `axis` on are one. The bias broadcasts as it did in the Add that this was made from. */
static void bias_softmax(bz_graph *g, bz_site *n) {
    bz_value x = bz_plus_input(g, n, bz_in(n, 0), 1);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 1), x->shape.rank);
    bz_out(n, 0, bz_reshape(g, bz_softmax(g, bz_merge_axes(g, x, axis, x->shape.rank), axis, false), x->shape));
}

static bz_value operand(bz_graph *g, bz_site *n, int index, const char *batch_moved, const char *transposed) {
    bz_value x = bz_in(n, index);
    x = x->shape.rank > 2 && bz_attribute_int(n, batch_moved, 0) ? bz_move_axis(g, x, 0, -2) : x;
    return x->shape.rank > 1 && bz_attribute_int(n, transposed, 0) ? bz_move_axis(g, x, -1, -2) : x;
}

/* A parameter that is NaN takes its default. */
static bz_value activated(bz_graph *g, bz_site *n, bz_value x, double alpha, double beta) {
    const bz_named_activation *found = bz_find_activation(bz_attribute_string(n, "activation", ""));
    if (!found)
        return x;
    bz_named_activation a = *found;
    a.alpha = isnan(alpha) ? a.alpha : alpha;
    a.beta = isnan(beta) ? a.beta : beta;
    return bz_apply_activation(g, &a, x);
}

static void give_activated(bz_graph *g, bz_site *n, bz_value y) {
    bool is_selu = strcmp(bz_attribute_string(n, "activation", ""), "Selu") == 0;
    double second = bz_attribute_float(n, is_selu ? "activation_gamma" : "activation_beta", NAN);
    bz_out(n, 0, activated(g, n, y, bz_attribute_float(n, "activation_alpha", NAN), second));
}

static void fused_matmul(bz_graph *g, bz_site *n) {
    bz_value y =
        bz_numpy_matmul(g, operand(g, n, 0, "transBatchA", "transA"), operand(g, n, 1, "transBatchB", "transB"));
    give_activated(g, n, bz_times(g, y, bz_attribute_float(n, "alpha", 1)));
}

static void fused_gemm(bz_graph *g, bz_site *n) {
    bz_value y = bz_matmul(g, operand(g, n, 0, "transBatchA", "transA"), operand(g, n, 1, "transBatchB", "transB"));
    y = bz_times(g, y, bz_attribute_float(n, "alpha", 1));
    y = bz_has_input(n, 2) ? bz_add(g, y, bz_times(g, bz_in(n, 2), bz_attribute_float(n, "beta", 1))) : y;
    give_activated(g, n, y);
}

static void fused_conv(bz_graph *g, bz_site *n) {
    const bz_attribute *given = bz_attribute_find(n, "activation_params", BZ_ATTRIBUTE_FLOATS);
    size_t count = given ? given->count : 0;
    bz_value y = bz_plus_input(g, n, bz_sliding_conv(g, n, bz_in(n, 0), bz_in(n, 1)), 2);
    y = bz_has_input(n, 3) ? bz_add(g, y, bz_channels_last(g, bz_in(n, 3))) : y;
    bz_out(n, 0,
           bz_channels_first(
               g, activated(g, n, y, count > 0 ? given->floats[0] : NAN, count > 1 ? given->floats[1] : NAN)));
}

static void dynamic_matmul(bz_graph *g, bz_site *n) {
    bz_quantised b = {bz_in(n, 1), bz_in(n, 2), bz_in(n, 3)};
    bz_out(n, 0, bz_plus_input(g, n, bz_scaled_product(g, bz_quantise_dynamically(g, n, bz_in(n, 0)), b), 4));
}

static void integer_matmul(bz_graph *g, bz_site *n) {
    bz_quantised a = {bz_in(n, 0), bz_in(n, 2), bz_in(n, 4)}, b = {bz_in(n, 1), bz_in(n, 3), bz_in(n, 5)};
    bz_out(n, 0, bz_plus_input(g, n, bz_cast(g, bz_scaled_product(g, a, b), a.scale->type), 6));
}

static const bz_operator rows[] = {
    {"BiasAdd", 1, {3, 3}, bias_add},
    {"BiasGelu", 1, {2, 2}, gelu, .variant = BZ_GELU},
    {"BiasSoftmax", 1, {2, 2}, bias_softmax},
    {"BiasSplitGelu", 1, {2, 2}, split_gelu},
    {"DynamicQuantizeMatMul", 1, {3, 5}, dynamic_matmul},
    {"FastGelu", 1, {1, 2}, gelu, .variant = BZ_GELU_TANH},
    {"FusedConv", 1, {2, 4}, fused_conv},
    {"FusedGemm", 1, {2, 3}, fused_gemm},
    {"FusedMatMul", 1, {2, 2}, fused_matmul},
    {"FusedMatMulActivation", 1, {2, 2}, fused_matmul},
    {"GatedAdd", 1, {3, 4}, gated_add},
    {"Gelu", 1, {1, 1}, gelu, .variant = BZ_GELU},
    {"GemmFastGelu", 1, {2, 3}, gemm_gelu},
    {"MatMulIntegerToFloat", 1, {4, 7}, integer_matmul},
    {"QuickGelu", 1, {1, 1}, quick_gelu},
    {"TransposeMatMul", 1, {2, 2}, fused_matmul},
};

const bz_family bz_microsoft_fused = {"com.microsoft", rows, BZ_COUNT(rows)};
