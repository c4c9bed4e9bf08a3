/* The layers of Qwen3.5 and its like, as onnxruntime-genai's builder writes them. ONNX has since taken in two. */
#include "lower/ops/common/delegate.h"

/* From [B, T, channels..] to [B, channels, T]. NULL stays so. */
static bz_value time_last(bz_graph *g, bz_value x) {
    return x && bz_need_rank(g, x, 3) ? bz_channels_first(g, bz_merge_axes(g, x, 2, x->shape.rank)) : x;
}

static void causal_conv(bz_graph *g, bz_site *n) {
    if (!bz_attribute_int(n, "channels_last", 0)) {
        bz_lower_as_onnx(g, n);
        return;
    }
    bz_value x = bz_in(n, 0), inputs[] = {time_last(g, x), bz_in(n, 1), bz_in(n, 2), time_last(g, bz_in(n, 3))};
    bz_lower_as(g, n, "", "CausalConvWithState", inputs, BZ_COUNT(inputs));
    for (int i = 0; i < 2 && bz_has_output(n, i); i++) {
        bz_value y = bz_channels_last(g, bz_given_output(g, n, i));
        bz_shape shape = x->shape;
        shape.dims[1] = bz_size(y, 1);
        bz_out(n, i, bz_reshape(g, y, shape));
    }
}

/* ONNX's LinearAttention, with these counts of heads in place of the node's. Inputs are [B, T, heads * size]. */
static bz_value attend(bz_graph *g, bz_site *n, const bz_value inputs[6], int64_t queries, int64_t keys,
                       int64_t values) {
    static const char *const names[] = {"q_num_heads", "kv_num_heads", "v_num_heads"};
    const int64_t counts[] = {queries, keys, values};
    bz_source_node node = *n->node;
    node.attribute_count += 3;
    bz_attribute *attributes = bz_graph_allocate(g, (size_t)node.attribute_count, sizeof *attributes);
    if (!attributes)
        return inputs[0];
    for (int i = 0; i < node.attribute_count; i++) /* of two with one name, the first holds */
        attributes[i] =
            i < 3 ? (bz_attribute){names[i], BZ_ATTRIBUTE_INTS, 1, .ints = &counts[i]} : node.attributes[i - 3];
    node.attributes = attributes;
    bz_site other = *n;
    other.node = &node;
    return bz_lower_as(g, &other, "", "LinearAttention", inputs, 6);
}

/* Repeats each of the `heads` in x [B, T, heads * size] until there are `wanted`, if there are fewer. */
static bz_value widened(bz_graph *g, bz_value x, int64_t heads, int64_t wanted) {
    return heads > 0 && heads < wanted
               ? bz_merge_axes(g, bz_repeat(g, bz_split_axis(g, x, 2, heads), 2, wanted / heads), 2, 4)
               : x;
}

/* kv_num_heads counts the values' heads. Queries and keys may each have fewer, which are then shared. */
static void linear_attention(bz_graph *g, bz_site *n) {
    int64_t queries = bz_attribute_size(n, "q_num_heads", 0, 1), heads = bz_attribute_size(n, "kv_num_heads", 0, 1);
    bz_value q = bz_in(n, 0), k = bz_in(n, 1);
    int64_t keys = bz_dim_number(g, bz_dim_div(g, bz_size(k, 2), bz_dim_div(g, bz_size(q, 2), bz_dim_of(queries))));
    bz_value inputs[] = {
        widened(g, q, queries, heads), widened(g, k, keys, heads), bz_in(n, 2), bz_in(n, 3), bz_in(n, 4), bz_in(n, 5)};
    attend(g, n, inputs, bz_max(queries, heads), heads, heads);
}

static bz_value softplus_decay(bz_graph *g, bz_value x, bz_value bias, bz_value scale) {
    return bz_mul(g, bz_softplus(g, bz_add(g, bz_cast(g, x, bias->type), bias)), scale);
}

static void gates(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_cast(g, softplus_decay(g, bz_in(n, 0), bz_in(n, 1), bz_in(n, 2)), bz_in(n, 0)->type));
    if (bz_has_output(n, 1))
        bz_out(n, 1, bz_unary(g, BZ_SIGMOID, bz_needed_input(g, n, 3)));
}

/* The inputs of GatedDeltaNet. */
enum { QUERY, KEY, VALUE, DECAY = 4, BETA, STATE, A_LOG, DT_BIAS };

/* An input as [B, T, ..], in float32. With no batch axis, the tokens are shared evenly among the states. */
static bz_value by_sequence(bz_graph *g, bz_site *n, int index) {
    if (!bz_has_input(n, index))
        return NULL;
    bz_value x = bz_cast(g, bz_in(n, index), BRAZE_FLOAT32);
    if (bz_in(n, QUERY)->shape.rank == 3 + bz_has_input(n, KEY))
        return x;
    return bz_split_axis(g, x, 0, bz_dim_number(g, bz_size(bz_needed_input(g, n, STATE), 0)));
}

/* Queries, keys and values, [B, T, heads, size]. When all are in one input, the state's shape tells them apart. */
static void delta_operands(bz_graph *g, bz_site *n, bz_value parts[3]) {
    bz_value all = by_sequence(g, n, QUERY);
    if (bz_has_input(n, KEY)) {
        bz_needed_input(g, n, VALUE);
        for (int i = 0; i < 3; i++)
            parts[i] = bz_has_input(n, i) ? by_sequence(g, n, i) : all;
        return;
    }
    bz_value state = bz_needed_input(g, n, STATE);
    int64_t values = bz_dim_number(g, bz_dim_mul(g, bz_size(state, 1), bz_size(state, 2)));
    int64_t keys = (bz_dim_number(g, bz_size(all, 2)) - values) / 2;
    for (int i = 0; i < 3; i++)
        parts[i] = bz_split_axis_by(g, bz_part(g, all, 2, i * keys, i == VALUE ? values : keys), 2,
                                    bz_dim_number(g, bz_size(state, i == VALUE ? 2 : 3)));
}

/* In logarithms, [B, T, heads * (1 or size)]. */
static bz_value delta_decay(bz_graph *g, bz_site *n) {
    static const char *const forms[] = {"none", "softplus", "qwen", "sigmoid", "kda", NULL};
    int form = bz_attribute_word(n, "gate_activation", forms);
    bz_value x = by_sequence(g, n, DECAY);
    if (!x)
        return NULL;
    x = x->shape.rank == 3 ? bz_unsqueeze(g, x, 3) : x;
    if (form > 0) {
        bz_value bias = bz_needed_input(g, n, DT_BIAS);
        bias = bz_split_axis(g, bz_merge_axes(g, bias, 0, bias->shape.rank), 0, bz_dim_number(g, bz_size(x, 2)));
        bz_value rate = bz_unsqueeze(g, bz_unary(g, BZ_EXP, bz_needed_input(g, n, A_LOG)), 1);
        x = form <= 2 ? softplus_decay(g, x, bias, bz_unary(g, BZ_NEG, rate))
                      : bz_times(g, bz_unary(g, BZ_SIGMOID, bz_mul(g, rate, bz_add(g, x, bias))),
                                 bz_attribute_float(n, "gate_lower_bound", -5));
    }
    return bz_merge_axes(g, x, 2, 4);
}

/* Its state is the transpose of LinearAttention's. */
static void gated_delta_net(bz_graph *g, bz_site *n) {
    bz_value parts[3], inputs[6], beta = by_sequence(g, n, BETA), state = bz_in(n, STATE);
    delta_operands(g, n, parts);
    for (int i = 0; i < 3; i++) {
        bz_value x = parts[i];
        if (bz_expect_rank(g, x, 4, "an input with its batch") && i != VALUE && bz_attribute_int(n, "qk_l2_norm", 0))
            x = bz_div(g, x,
                       bz_unary(g, BZ_SQRT, bz_plus(g, bz_reduce(g, BZ_REDUCE_SUM, bz_square(g, x), 1U << 3), 1e-12)));
        inputs[i] = bz_merge_axes(g, x, 2, 4);
    }
    bool squashes = bz_attribute_word(n, "beta_activation", (const char *const[]){"none", "sigmoid", NULL});
    inputs[3] = state ? bz_move_axis(g, state, 2, 3) : NULL;
    inputs[4] = delta_decay(g, n);
    inputs[5] = beta && squashes ? bz_unary(g, BZ_SIGMOID, beta) : beta;
    int64_t keys = bz_dim_number(g, bz_size(parts[KEY], 2)), values = bz_dim_number(g, bz_size(parts[VALUE], 2));
    bz_value y = bz_split_axis(g, attend(g, n, inputs, keys, keys, values), 2, values);
    y = bz_in(n, QUERY)->shape.rank == 3 + bz_has_input(n, KEY) ? y : bz_merge_axes(g, y, 0, 2);
    bz_out(n, 0, bz_cast(g, y, bz_in(n, QUERY)->type));
    if (bz_has_output(n, 1))
        bz_out(n, 1, bz_move_axis(g, bz_given_output(g, n, 1), 2, 3));
}

static const bz_operator rows[] = {
    {"CausalConvWithState", 1, {2, 4}, causal_conv},
    {"GatedDeltaNet", 1, {1, 11}, gated_delta_net},
    {"LinearAttention", 1, {3, 6}, linear_attention},
    {"LinearAttentionGate", 1, {3, 4}, gates},
};

const bz_family bz_microsoft_linear_attention = {"com.microsoft", rows, BZ_COUNT(rows)};
