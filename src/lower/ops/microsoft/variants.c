/* The com.microsoft operators that are ONNX's own, under another name or with their operands in another layout. */
#include "lower/ops/common/activation.h"
#include "lower/ops/common/delegate.h"

#include <math.h>

static bz_value first(bz_graph *g, bz_site *n, int index) {
    return bz_has_input(n, index) ? bz_channels_first(g, bz_in(n, index)) : NULL;
}

/* Its weights have their channels last too, whatever the schema says. */
static void nhwc_conv(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_channels_last(g, BZ_LOWER_AS(g, n, "", "Conv", first(g, n, 0), first(g, n, 1), bz_in(n, 2))));
}

static void nhwc_fused_conv(bz_graph *g, bz_site *n) {
    bz_value inputs[] = {first(g, n, 0), bz_in(n, 1), bz_in(n, 2), first(g, n, 3)};
    bz_out(n, 0, bz_channels_last(g, bz_lower_as(g, n, "com.microsoft", "FusedConv", inputs, BZ_COUNT(inputs))));
}

static void nhwc_max_pool(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_channels_last(g, BZ_LOWER_AS(g, n, "", "MaxPool", first(g, n, 0))));
}

static void qlinear_conv(bz_graph *g, bz_site *n) {
    bool is_last = bz_attribute_int(n, "channels_last", 0);
    bz_value inputs[9] = {is_last ? first(g, n, 0) : bz_in(n, 0)};
    for (int i = 1; i < (int)BZ_COUNT(inputs); i++)
        inputs[i] = bz_in(n, i);
    bz_value y = bz_lower_as(g, n, "", "QLinearConv", inputs, BZ_COUNT(inputs));
    bz_out(n, 0, is_last ? bz_channels_last(g, y) : y);
}

/* Weights [directions, depth, gates], with a scale and a zero point for each direction, or for each of its columns. */
static bz_value recurrent_weights(bz_graph *g, bz_site *n, int index, int scale) {
    bz_value codes = bz_in(n, index), scales = bz_needed_input(g, n, scale), zeros = bz_needed_input(g, n, scale + 1);
    bz_expect_rank(g, codes, 3, "a weight");
    codes = bz_cast(g, bz_move_axis(g, codes, 1, 2), scales->type);
    return bz_mul(g, bz_sub(g, codes, bz_place_at(g, bz_cast(g, zeros, scales->type), 0, 3)),
                  bz_place_at(g, scales, 0, 3));
}

/* onnxruntime rounds the input and each step's state to 8 bits. We keep them, which is nearer the original model. */
static void quantised_lstm(bz_graph *g, bz_site *n) {
    bz_value inputs[8];
    for (int i = 0; i < (int)BZ_COUNT(inputs); i++)
        inputs[i] = i == 1 || i == 2 ? recurrent_weights(g, n, i, 6 + 2 * i) : bz_in(n, i);
    bz_lower_as(g, n, "", "LSTM", inputs, BZ_COUNT(inputs));
}

static void expand_dims(bz_graph *g, bz_site *n) {
    BZ_LOWER_AS(g, n, "", "Unsqueeze", bz_in(n, 0), bz_with_rank(g, bz_only_element(g, bz_in(n, 1), "the axis"), 1));
}

static void range(bz_graph *g, bz_site *n) {
    BZ_LOWER_AS(g, n, "", "Range", bz_in(n, 0), bz_in(n, 1), bz_in(n, 2) ? bz_in(n, 2) : bz_like(g, bz_in(n, 0), 1));
}

/* With one input, that holds both halves. */
static void swiglu(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_in(n, 0)), up = bz_in(n, 1), halves = up ? NULL : bz_split_axis(g, x, -1, 2);
    double limit = bz_attribute_float(n, "limit", 0);
    bz_value y =
        bz_limited_swiglu(g, n, up ? x : bz_pick(g, halves, -2, 0), up ? bz_widen(g, up) : bz_pick(g, halves, -2, 1),
                          limit > 0 ? limit : INFINITY, false);
    bz_out(n, 0, bz_cast(g, y, bz_in(n, 0)->type));
}

static const bz_operator rows[] = {
    {"DequantizeLinear", 1, {2, 3}, bz_lower_as_onnx},
    {"DynamicQuantizeLSTM", 1, {3, 12}, quantised_lstm},
    {"ExpandDims", 1, {2, 2}, expand_dims},
    {"GatherND", 1, {2, 2}, bz_lower_as_onnx},
    {"GridSample", 1, {2, 2}, bz_lower_as_onnx},
    {"NhwcConv", 1, {2, 3}, nhwc_conv},
    {"NhwcFusedConv", 1, {2, 4}, nhwc_fused_conv},
    {"NhwcMaxPool", 1, {1, 1}, nhwc_max_pool},
    {"QLinearConv", 1, {8, 9}, qlinear_conv},
    {"QuantizeLinear", 1, {2, 3}, bz_lower_as_onnx},
    {"Range", 1, {2, 3}, range},
    {"SwiGLU", 1, {1, 2}, swiglu},
    {"Trilu", 1, {1, 2}, bz_lower_as_onnx},
};

const bz_family bz_microsoft_variants = {"com.microsoft", rows, BZ_COUNT(rows)};
