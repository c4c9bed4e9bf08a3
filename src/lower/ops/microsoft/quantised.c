/* The com.microsoft operators that onnxruntime's quantiser puts between QLinearConv and QLinearMatMul. Each is an
 * operation on reals between codes. */
#include "lower/ops/common/activation.h"
#include "lower/ops/common/quantise.h"
#include "lower/ops/common/window.h"

/* The codes at `first` are followed by their scale and zero point. */
static bz_value real_in(bz_graph *g, bz_site *n, int first) {
    if (!bz_in(n, first) || !bz_in(n, first + 1)) {
        bz_reject(n, BRAZE_BAD_MODEL, "input %d or its scale is missing", first);
        return bz_real(g, BRAZE_FLOAT32, 0);
    }
    return bz_dequantise(g, (bz_quantised){bz_in(n, first), bz_in(n, first + 1), bz_in(n, first + 2)});
}

static void give_codes(bz_graph *g, bz_site *n, bz_value y, int scale, braze_dtype type) {
    if (bz_in(n, scale))
        bz_out(n, 0, bz_quantise(g, n, y, bz_in(n, scale), bz_in(n, scale + 1), type));
    else
        bz_reject(n, BRAZE_BAD_MODEL, "input %d, the result's scale, is missing", scale);
}

static void finish_unary(bz_graph *g, bz_site *n, bz_value y) { give_codes(g, n, y, 3, bz_in(n, 0)->type); }

static void binary(bz_graph *g, bz_site *n) {
    give_codes(g, n, bz_binary(g, n->row->variant, real_in(g, n, 0), real_in(g, n, 3)), 6, bz_in(n, 0)->type);
}

static void where(bz_graph *g, bz_site *n) {
    give_codes(g, n, bz_select(g, bz_in(n, 0), real_in(g, n, 1), real_in(g, n, 4)), 7, bz_in(n, 1)->type);
}

static void sigmoid(bz_graph *g, bz_site *n) { finish_unary(g, n, bz_unary(g, BZ_SIGMOID, real_in(g, n, 0))); }

static void leaky_relu(bz_graph *g, bz_site *n) { finish_unary(g, n, bz_leaky_relu_of(g, n, real_in(g, n, 0))); }

/* Before opset 13, the axes from `axis` on are one. */
static void softmax(bz_graph *g, bz_site *n) {
    bz_value x = real_in(g, n, 0);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    bz_value rows = bz_attribute_int(n, "opset", 13) < 13 ? bz_merge_axes(g, x, axis, x->shape.rank) : x;
    finish_unary(g, n, bz_reshape(g, bz_softmax(g, rows, axis, false), x->shape));
}

enum { WINDOWS, WHOLE };

static void average_pool(bz_graph *g, bz_site *n) {
    bz_value x = real_in(g, n, 0);
    if (!bz_need_rank(g, x, 3))
        return;
    bool is_last = bz_attribute_int(n, "channels_last", 0);
    x = is_last ? bz_channels_first(g, x) : x;
    bz_value y = n->row->variant == WHOLE ? bz_reduce(g, BZ_REDUCE_MEAN, x, bz_axes_from(2, x->shape.rank))
                                          : bz_sliding_average(g, n, x);
    finish_unary(g, n, is_last ? bz_channels_last(g, y) : y);
}

static void concat(bz_graph *g, bz_site *n) {
    int count = (int)n->node->inputs.count / 3;
    bz_value *parts = bz_graph_allocate(g, (size_t)count, sizeof(bz_value));
    for (int i = 0; parts && i < count; i++)
        parts[i] = real_in(g, n, 2 + 3 * i);
    if (parts && bz_attribute_need(n, "axis", BZ_ATTRIBUTE_INTS)) {
        int axis = bz_axis(g, bz_attribute_int(n, "axis", 0), parts[0]->shape.rank);
        give_codes(g, n, bz_concat(g, count, parts, axis), 0, bz_in(n, 2)->type);
    }
}

static void gemm(bz_graph *g, bz_site *n) {
    bz_quantised a = {bz_in(n, 0), bz_in(n, 1), bz_in(n, 2)}, b = {bz_in(n, 3), bz_in(n, 4), bz_in(n, 5)};
    if (!bz_expect_rank(g, a.codes, 2, "A") || !bz_expect_rank(g, b.codes, 2, "B"))
        return;
    a.codes = bz_attribute_int(n, "transA", 0) ? bz_move_axis(g, a.codes, 1, 0) : a.codes;
    b.codes = bz_attribute_int(n, "transB", 0) ? bz_move_axis(g, b.codes, 1, 0) : b.codes;
    bz_value scale = bz_times(g, bz_mul(g, a.scale, b.scale), bz_attribute_float(n, "alpha", 1));
    bz_value sums = bz_integer_product(g, a, b);
    sums = bz_broadcast(g, bz_add_integer_bias(g, sums, bz_in(n, 6)), sums->shape);
    bz_value y = bz_mul(g, bz_cast(g, sums, BRAZE_FLOAT32), scale);
    if (bz_has_input(n, 7))
        give_codes(g, n, y, 7, a.codes->type);
    else
        bz_out(n, 0, y);
}

static const bz_operator rows[] = {
    {"QGemm", 1, {6, 9}, gemm},
    {"QLinearAdd", 1, {2, 8}, binary, .variant = BZ_ADD},
    {"QLinearAveragePool", 1, {2, 5}, average_pool, .variant = WINDOWS},
    {"QLinearConcat", 1, {5, BZ_MANY}, concat},
    {"QLinearGlobalAveragePool", 1, {5, 5}, average_pool, .variant = WHOLE},
    {"QLinearLeakyRelu", 1, {2, 5}, leaky_relu},
    {"QLinearMul", 1, {2, 8}, binary, .variant = BZ_MUL},
    {"QLinearSigmoid", 1, {2, 5}, sigmoid},
    {"QLinearSoftmax", 1, {2, 5}, softmax},
    {"QLinearWhere", 1, {9, 9}, where},
};

const bz_family bz_microsoft_quantised = {"com.microsoft", rows, BZ_COUNT(rows)};
