/* The norms that onnxruntime's tools fuse with what comes before and after them. */
#include "lower/ops/common/delegate.h"
#include "lower/ops/common/moments.h"
#include "lower/ops/common/quantise.h"

/* The statistics of each row, in float32, as outputs `mean` and `inverse`. An RMS norm takes the mean for zero. */
static void give_statistics(bz_graph *g, bz_site *n, bz_value x, int axis, double epsilon, int mean, int inverse) {
    if (!bz_has_output(n, mean) && !bz_has_output(n, inverse))
        return;
    x = bz_widen(g, x);
    unsigned axes = bz_axes_from(bz_axis(g, axis, x->shape.rank), x->shape.rank);
    bz_moments row = bz_moments_of(g, x, axes);
    if (!n->row->variant)
        row =
            (bz_moments){bz_full(g, x->type, row.mean->shape, 0), bz_reduce(g, BZ_REDUCE_MEAN, bz_square(g, x), axes)};
    bz_value deviation = bz_unary(g, BZ_SQRT, bz_plus(g, row.variance, epsilon));
    bz_out(n, mean, bz_cast(g, row.mean, BRAZE_FLOAT32));
    bz_out(n, inverse, bz_cast(g, bz_div(g, bz_like(g, x, 1), deviation), BRAZE_FLOAT32));
}

static void skip_norm(bz_graph *g, bz_site *n) {
    bool centred = n->row->variant;
    double epsilon = bz_attribute_float(n, "epsilon", 1e-12);
    bz_value sum = bz_add(g, bz_plus_input(g, n, bz_in(n, 0), centred ? 4 : 3), bz_in(n, 1));
    bz_out(n, 0, bz_layer_norm(g, sum, bz_in(n, 2), centred ? bz_in(n, 3) : NULL, -1, epsilon, centred));
    give_statistics(g, n, sum, -1, epsilon, 1, 2);
    bz_out(n, 3, sum);
}

static void simplified_norm(bz_graph *g, bz_site *n) {
    bz_value scale = bz_in(n, 1), x = bz_cast(g, bz_in(n, 0), scale->type);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    double epsilon = bz_attribute_float(n, "epsilon", 1e-5);
    bz_out(n, 0, bz_layer_norm(g, x, scale, NULL, axis, epsilon, false));
    give_statistics(g, n, x, axis, epsilon, BZ_ABSENT, 1);
}

/* The last axis holds several heads, each as long as the scale. */
static void gated_rms_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_in(n, 0)), scale = bz_cast(g, bz_in(n, 1), x->type);
    bool is_sigmoid = bz_attribute_word(n, "activation", (const char *const[]){"silu", "swish", "sigmoid", NULL}) == 2;
    bz_value heads = bz_split_axis_by(g, x, -1, bz_dim_number(g, bz_size(scale, -1)));
    bz_value y = bz_layer_norm(g, heads, scale, NULL, -1, bz_attribute_float(n, "epsilon", 1e-5), false);
    bz_value gate = bz_unary(g, is_sigmoid ? BZ_SIGMOID : BZ_SILU, bz_cast(g, bz_in(n, 2), x->type));
    bz_out(n, 0, bz_cast(g, bz_mul(g, bz_reshape(g, y, x->shape), gate), bz_in(n, 0)->type));
}

/* The inputs of EmbedLayerNormalization. Its quantised form has scales and then zero points in place of the last. */
enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };
enum { TO_SCALE = POSITIONS - WORD_TABLE, TO_ZERO = TO_SCALE + MASK - WORD_TABLE };

/* The rows at `indices` of an input, or with NULL all of it. Only those are dequantised. */
static bz_value embedded(bz_graph *g, bz_site *n, int index, bz_value indices) {
    bz_value x = indices ? bz_take(g, bz_needed_input(g, n, index), indices, 0) : bz_in(n, index);
    if (!n->row->variant || !x)
        return x;
    return bz_dequantise(g, (bz_quantised){x, bz_needed_input(g, n, index + TO_SCALE), bz_in(n, index + TO_ZERO)});
}

static void embed_norm(bz_graph *g, bz_site *n) {
    if (bz_has_input(n, SEGMENTS) != bz_has_input(n, SEGMENT_TABLE))
        bz_reject(n, BRAZE_BAD_MODEL, "it needs both segments and their table, or neither");
    bz_value words = bz_in(n, WORDS), positions = n->row->variant ? NULL : bz_in(n, POSITIONS);
    bz_value sum = embedded(g, n, WORD_TABLE, words);
    sum = bz_add(g, sum, embedded(g, n, POSITION_TABLE, positions ? positions : bz_iota(g, bz_size(words, 1))));
    if (bz_has_input(n, SEGMENTS))
        sum = bz_add(g, sum, embedded(g, n, SEGMENT_TABLE, bz_in(n, SEGMENTS)));
    bz_value mask = bz_has_input(n, MASK) ? bz_in(n, MASK) : bz_full(g, BRAZE_INT32, words->shape, 0);
    bz_value gamma = embedded(g, n, GAMMA, NULL), beta = embedded(g, n, BETA, NULL);
    bz_out(n, 0, bz_layer_norm(g, sum, gamma, beta, -1, bz_attribute_float(n, "epsilon", 1e-12), true));
    bz_out(n, 1, bz_sum_along(g, bz_cast(g, bz_equal(g, mask, bz_like(g, mask, 1)), BRAZE_INT32), 1));
    bz_out(n, 2, sum);
}

/* GroupNorm, and SkipGroupNorm, whose skip may have one pixel or no axes for pixels. */
static void group_norm(bz_graph *g, bz_site *n) {
    bool is_last = bz_attribute_int(n, "channels_last", 1);
    bz_value x = bz_in(n, 0), skip = bz_in(n, 3);
    if (!bz_expect_rank(g, x, 4, "X"))
        return;
    x = is_last ? bz_channels_first(g, x) : x;
    if (skip)
        x = bz_add(g, x, bz_place_at(g, is_last ? bz_channels_first(g, skip) : skip, 0, 4));
    if (bz_has_input(n, 4))
        x = bz_add(g, x, bz_place_at(g, bz_in(n, 4), 1, 4));
    bz_value y = bz_group_norm(g, x, bz_attribute_int(n, "groups", 0), bz_cast(g, bz_in(n, 1), x->type),
                               bz_cast(g, bz_in(n, 2), x->type), bz_attribute_float(n, "epsilon", 1e-5F));
    y = bz_attribute_int(n, "activation", 0) ? bz_unary(g, BZ_SILU, y) : y;
    bz_out(n, 0, is_last ? bz_channels_last(g, y) : y);
    bz_out(n, 1, is_last ? bz_channels_last(g, x) : x);
}

static const bz_operator rows[] = {
    {"EmbedLayerNormalization", 1, {1, 9}, embed_norm},
    {"GatedRMSNorm", 1, {3, 3}, gated_rms_norm},
    {"GroupNorm", 1, {3, 3}, group_norm},
    {"QEmbedLayerNormalization", 1, {1, 18}, embed_norm, .variant = true},
    {"SkipGroupNorm", 1, {4, 5}, group_norm},
    {"SkipLayerNormalization", 1, {3, 5}, skip_norm, .variant = true},
    {"SkipSimplifiedLayerNormalization", 1, {3, 4}, skip_norm},
};

const bz_family bz_microsoft_norms = {"com.microsoft", rows, BZ_COUNT(rows)};

static void copy(bz_graph *g, bz_site *n) { bz_lower_renamed(g, n, "", "Identity"); }

/* onnxruntime puts these in ONNX's own domain. The copies are in models that it saved after placing them on a GPU. */
static const bz_operator strays[] = {
    {"MemcpyFromHost", 1, {1, 1}, copy},
    {"MemcpyToHost", 1, {1, 1}, copy},
    {"SimplifiedLayerNormalization", 1, {2, 2}, simplified_norm},
};

const bz_family bz_microsoft_strays = {"", strays, BZ_COUNT(strays)};
