/* ONNX's operators as their likes in Caffe2. The lowerings have checked the attributes. A rule may use its inputs'
 * ranks and its weights' shapes, but no size of the data. */
#include "convert/translation.h"
#include "lower/ops/caffe2/caffe2.h"

static int rank_of(bz_site *n) { return bz_in(n, 0)->shape.rank; }
static bool is_op(const bz_site *n, const char *part) { return strstr(n->node->op, part) != NULL; }
static bool is_float(bz_site *n) { return bz_in(n, 0)->type == BRAZE_FLOAT32; }

/* Reads the window, and tells whether Caffe2 has the same rule for every size, and by which legacy_pad. */
static bool read_window(bz_translation *t, bz_site *n, bz_sliding *s, bz_legacy_pad *legacy) {
    bz_value w = bz_in(n, 1);
    if (!is_float(n) || rank_of(n) > 5 || !bz_sliding_read(t->g, n, bz_in(n, 0), w, s))
        return false;
    bool rounds_up = s->auto_pad == BZ_PADS_GIVEN && bz_attribute_int(n, "ceil_mode", 0);
    bool alike = s->auto_pad != BZ_PADS_SAME_LOWER && !(rounds_up && bz_attribute_int(n, "count_include_pad", 0));
    *legacy = s->auto_pad == BZ_PADS_SAME_UPPER ? BZ_LEGACY_SAME : rounds_up ? BZ_LEGACY_CAFFE : BZ_LEGACY_GIVEN;
    for (int i = 0; i < s->rank; i++) {
        alike &= s->window.dilations[i] == 1 || (w && !*legacy);
        alike &= !*legacy || (s->window.kernel[i] >= s->window.strides[i] && s->window.before[i] == s->after[i]);
        alike &= w || bz_max(s->window.before[i], s->after[i]) < s->window.kernel[i];
    }
    return alike;
}

static void with_padding(bz_translation *t, bz_legacy_pad legacy, const bz_sliding *s) {
    bz_with_window(t, "kernels", s);
    if (legacy)
        bz_with_int(t, "legacy_pad", legacy);
    if (legacy != BZ_LEGACY_SAME)
        bz_with_pads(t, s);
}

static void give_from_operands(bz_translation *t, const char *op, int count) {
    int inputs[5];
    for (int i = 0; i < count; i++)
        inputs[i] = bz_operand(t, i);
    bz_give(t, 0, bz_emit(t, op, (bz_ids){inputs, count}));
}

static void conv(bz_translation *t, bz_site *n) {
    bz_sliding s;
    bz_legacy_pad legacy;
    if (!read_window(t, n, &s, &legacy))
        return;
    give_from_operands(t, "Conv", 3);
    with_padding(t, legacy, &s);
}

static void conv_transpose(bz_translation *t, bz_site *n) {
    bz_sliding s;
    bz_legacy_pad legacy;
    int64_t extra[2] = {0};
    if (rank_of(n) != 4 || !read_window(t, n, &s, &legacy) || legacy ||
        s.window.dilations[0] * s.window.dilations[1] > 1 || bz_ints_from(n, "output_shape", BZ_ABSENT).count)
        return;
    bz_sliding_list(n, "output_padding", 2, 0, extra);
    if (extra[0] >= s.window.strides[0] || extra[1] >= s.window.strides[1])
        return;
    give_from_operands(t, "ConvTranspose", 3);
    with_padding(t, legacy, &s);
    bz_with_ints(t, "adjs", (bz_int_list){extra, 2});
}

static void pool(bz_translation *t, bz_site *n) {
    bz_sliding s;
    bz_legacy_pad legacy;
    if (!read_window(t, n, &s, &legacy))
        return;
    give_from_operands(t, is_op(n, "Max") ? "MaxPool" : "AveragePool", 1);
    with_padding(t, legacy, &s);
    if (bz_attribute_int(n, "count_include_pad", 0))
        bz_with_int(t, "count_include_pad", 1);
}

/* Caffe2 ignores the kernel, yet wants one if the operator has "Pool" in its own name. */
static void global_pool(bz_translation *t, bz_site *n) {
    if (!is_float(n) || rank_of(n) != 4)
        return;
    give_from_operands(t, is_op(n, "Max") ? "MaxPool" : "AveragePool", 1);
    bz_with_int(t, "global_pooling", 1);
    bz_with_int(t, "kernel", 1);
}

static void batch_norm(bz_translation *t, bz_site *n) {
    if (!is_float(n) || rank_of(n) < 2 || bz_in(n, 1)->shape.rank != 1 || bz_has_output(n, 1) ||
        bz_attribute_int(n, "training_mode", 0))
        return;
    give_from_operands(t, "SpatialBN", 5);
    bz_with_int(t, "is_test", 1);
    bz_with_float(t, "epsilon", bz_attribute_float(n, "epsilon", 1e-5F));
}

static void local_response_norm(bz_translation *t, bz_site *n) {
    int64_t size = bz_attribute_int(n, "size", 0);
    if (!is_float(n) || rank_of(n) != 4 || size % 2 == 0)
        return;
    give_from_operands(t, "LRN", 1);
    bz_with_int(t, "size", size);
    bz_with_float(t, "alpha", bz_attribute_float(n, "alpha", 1e-4F));
    bz_with_float(t, "beta", bz_attribute_float(n, "beta", 0.75));
    bz_with_float(t, "bias", bz_attribute_float(n, "bias", 1));
}

static void gemm(bz_translation *t, bz_site *n) {
    bz_graph *g = t->g;
    bz_value w = bz_constant_operand(t, 1), bias = bz_constant_operand(t, 2);
    if (!is_float(n) || rank_of(n) != 2 || bz_attribute_int(n, "transA", 0) || !w || (bz_in(n, 2) && !bias) ||
        (bias && !bz_dim_is(bz_size(bias, -2), 1)))
        return;
    double alpha = bz_attribute_float(n, "alpha", 1), beta = bz_attribute_float(n, "beta", 1);
    w = bz_attribute_int(n, "transB", 0) ? w : bz_move_axis(g, w, 0, 1);
    w = alpha == 1 ? w : bz_times(g, w, alpha);
    bias = !bias || beta == 0 ? bz_like(g, w, 0) : beta == 1 ? bias : bz_times(g, bias, beta);
    bias = bz_broadcast(g, bz_flat(g, bias), BZ_DIMS(bz_size(w, 0)));
    int x = bz_operand(t, 0), weights = w == bz_in(n, 1) ? bz_operand(t, 1) : bz_write(t, w);
    bz_give(t, 0, bz_emit(t, "FC", BZ_IDS(x, weights, bias == bz_in(n, 2) ? bz_operand(t, 2) : bz_write(t, bias))));
}

static void leaky_relu(bz_translation *t, bz_site *n) {
    give_from_operands(t, "LeakyRelu", 1);
    bz_with_float(t, "alpha", bz_attribute_float(n, "alpha", 0.01F));
}

static void flatten(bz_translation *t, bz_site *n) {
    int64_t axis = bz_attribute_int(n, "axis", 1);
    give_from_operands(t, "Flatten", 1);
    bz_with_int(t, "axis", axis < 0 ? axis + rank_of(n) : axis);
}

static void reshape(bz_translation *t, bz_site *n) {
    bz_int_list dims = bz_demand_ints(n, bz_constant_operand(t, 1));
    for (int i = 0; i < dims.count; i++)
        if (dims.items[i] == 0 && bz_attribute_int(n, "allowzero", 0))
            return;
    if (!dims.count)
        return;
    bz_give(t, 0, bz_emit_node(t, "Reshape", BZ_IDS(bz_operand(t, 0)), 2, NULL, 0));
    bz_with_ints(t, "shape", dims);
}

static void transpose(bz_translation *t, bz_site *n) {
    bz_give_transpose(t, rank_of(n), bz_ints_from(n, "perm", BZ_ABSENT));
}

const bz_node_rule bz_rules_to_caffe2[] = {
    {"AveragePool", pool},
    {"BatchNormalization", batch_norm},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"Flatten", flatten},
    {"Gemm", gemm},
    {"GlobalAveragePool", global_pool},
    {"GlobalMaxPool", global_pool},
    {"LRN", local_response_norm},
    {"LeakyRelu", leaky_relu},
    {"MaxPool", pool},
    {"Reshape", reshape},
    {"Transpose", transpose},
    // clang-format off
    {"Abs"}, {"Add"}, {"Cast"}, {"Ceil"}, {"Clip"}, {"Concat"}, {"Cos"}, {"Div"}, {"Dropout"}, {"Equal"}, {"Erf"},
    {"Exp"}, {"Floor"}, {"Gelu"}, {"Greater"}, {"HardSigmoid"}, {"HardSwish"}, {"Identity"}, {"Less"}, {"Log"},
    {"MatMul"}, {"Max"}, {"Min"}, {"Mul"}, {"Neg"}, {"Pow"}, {"Reciprocal"}, {"Relu"}, {"Sigmoid"}, {"Sin"},
    {"Softmax"}, {"Sqrt"}, {"Sub"}, {"Sum"}, {"Swish"}, {"Tanh"}, {"Where"},
    // clang-format on
    {NULL},
};
