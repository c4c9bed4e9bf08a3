/* ONNX's operators for language models: attention, its KV caches, and what stands in for it. */
#include "lower/ops/common/attention.h"
#include "ir/recurrence.h"
#include "lower/lowering.h"
#include "lower/ops/common/strings.h"

#include <math.h>

/* A mask that is shorter than the keys hides the rest. */
static bz_value padded_mask(bz_graph *g, bz_value mask, bz_dim keys) {
    if (mask->shape.rank == 0 || !bz_dim_less(g, bz_size(mask, -1), keys))
        return mask;
    return bz_pad_axis(g, mask, -1, bz_dim_of(0), bz_dim_sub(g, keys, bz_size(mask, -1)),
                       bz_is_float(mask->type) ? -INFINITY : 0);
}

static void apply_windows(bz_graph *g, bz_site *n, bz_attending *a, bz_value past, bz_value lengths) {
    int64_t left = bz_attribute_size(n, "left_window_size", -1, -1);
    int64_t right = bz_attribute_size(n, "right_window_size", -1, -1);
    bz_dim before = past ? bz_size(past, 2) : bz_dim_of(0), queries = bz_size(a->q, 1);
    if (bz_attribute_int(n, "is_causal", 0)) {
        a->causal = !lengths && bz_dim_equal(g, bz_size(bz_in(n, 1), -2), queries);
        right = a->causal ? -1 : 0;
    }
    bz_value offset = lengths ? bz_sub(g, bz_place_at(g, lengths, 0, 4), bz_extent(g, queries)) : bz_extent(g, before);
    bz_value distance = bz_attending_distance(g, a, offset);
    if (left >= 0)
        bz_attending_mask(g, a, bz_at_most(g, distance, bz_like(g, distance, (double)left)));
    if (right >= 0)
        bz_attending_mask(g, a, bz_at_most(g, bz_like(g, distance, (double)-right), distance));
}

static void attention(bz_graph *g, bz_site *n) {
    int64_t groups = bz_attribute_int(n, "kv_num_heads", 0), stage = bz_attribute_int(n, "qk_matmul_output_mode", 0);
    if (stage < BZ_SCORES_RAW || stage > BZ_SCORES_WEIGHTS || bz_has_input(n, 4) != bz_has_input(n, 5)) {
        bz_reject(n, BRAZE_BAD_MODEL, "qk_matmul_output_mode must be 0 to 3, and past keys and values come together");
        return;
    }
    bz_value scores = NULL, lengths = bz_in(n, 6);
    bz_attending a = {.guarded = true, .stage = (bz_score_stage)stage, .scores = bz_has_output(n, 3) ? &scores : NULL};
    a.q = bz_heads_of(g, bz_in(n, 0), bz_attribute_int(n, "q_num_heads", 0));
    a.k = bz_extend_cache(g, n, bz_in(n, 4), bz_heads_of(g, bz_in(n, 1), groups), 1);
    a.v = bz_extend_cache(g, n, bz_in(n, 5), bz_heads_of(g, bz_in(n, 2), groups), 2);
    a.softcap = bz_attribute_float(n, "softcap", 0);
    a.scale = bz_attribute_float(n, "scale", 0);
    if (bz_attribute_float(n, "scale", 1) == 0)
        a.q = bz_times(g, a.q, 0);
    if (bz_has_input(n, 3))
        bz_attending_mask(g, &a, padded_mask(g, bz_in(n, 3), bz_size(a.k, 1)));
    apply_windows(g, n, &a, bz_in(n, 4), lengths);
    if (lengths)
        bz_attending_limit(g, &a, lengths);
    bz_out(n, 0, bz_heads_as(g, bz_attend(g, &a), bz_in(n, 0)));
    if (scores)
        bz_out(n, 3, scores);
}

static bz_value modified(bz_site *n, const char *name, bz_value x) {
    const bz_attribute *function = bz_attribute_find(n, name, BZ_ATTRIBUTE_GRAPH);
    return function ? bz_lower_applied(n, function->graph, x) : x;
}

static void flex_attention(bz_graph *g, bz_site *n) {
    bz_attending a = {bz_heads_of(g, bz_in(n, 0), 0), bz_heads_of(g, bz_in(n, 1), 0), bz_heads_of(g, bz_in(n, 2), 0)};
    a.scale = bz_attribute_float(n, "scale", 0);
    if (!bz_attribute_find(n, "score_mod", BZ_ATTRIBUTE_GRAPH) &&
        !bz_attribute_find(n, "prob_mod", BZ_ATTRIBUTE_GRAPH)) {
        bz_out(n, 0, bz_swap_heads(g, bz_attend(g, &a)));
        return;
    }
    bz_value scores = bz_attention_scores(g, &a);
    scores = modified(n, "score_mod", bz_cast(g, scores, bz_attribute_dtype(n, "softmax_precision", scores->type)));
    bz_value weights = modified(n, "prob_mod", bz_softmax(g, scores, -1, false));
    bz_out(n, 0, bz_swap_heads(g, bz_attention_mix(g, &a, weights)));
}

static void rotary_embedding(bz_graph *g, bz_site *n) {
    bz_value x = bz_heads_of(g, bz_in(n, 0), bz_attribute_int(n, "num_heads", 0)), positions = bz_in(n, 3);
    bz_value cosines = positions ? bz_take(g, bz_in(n, 1), positions, 0) : bz_in(n, 1);
    bz_value sines = positions ? bz_take(g, bz_in(n, 2), positions, 0) : bz_in(n, 2);
    int64_t turned = bz_attribute_size(n, "rotary_embedding_dim", 0, 0);
    int64_t pairs = (turned ? turned : bz_dim_number(g, bz_size(x, 3))) / 2;
    x = bz_rotate(g, x, bz_part(g, cosines, -1, 0, pairs), bz_part(g, sines, -1, 0, pairs),
                  bz_attribute_int(n, "interleaved", 0));
    bz_out(n, 0, bz_heads_as(g, x, bz_in(n, 0)));
}

static void tensor_scatter(bz_graph *g, bz_site *n) {
    bz_value cache = bz_in(n, 0), update = bz_in(n, 1);
    int rank = cache->shape.rank, axis = bz_axis(g, bz_attribute_int(n, "axis", -2), rank);
    bz_value positions = bz_iota_along(g, rank, axis, bz_size(update, axis));
    if (bz_has_input(n, 2))
        positions = bz_add(g, positions, bz_place_at(g, bz_in(n, 2), 0, rank));
    if (bz_attribute_word(n, "mode", (const char *const[]){"linear", "circular", NULL}))
        positions = bz_binary(g, BZ_MOD, positions, bz_extent(g, bz_size(cache, axis)));
    bz_out(n, 0, bz_scatter(g, BZ_REDUCE_LAST, cache, positions, update, axis));
}

static void causal_conv(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), w = bz_in(n, 1), past = bz_in(n, 3);
    if (!bz_expect_rank(g, x, 3, "the input") || !bz_expect_rank(g, w, 3, "the weight"))
        return;
    bz_window window = {.strides = {1}, .dilations = {bz_attribute_size(n, "dilation", 1, 1)}};
    window.groups = bz_dim_number(g, bz_size(x, 1));
    bz_dim length = bz_size(x, 2);
    bz_dim history = bz_dim_mul(g, bz_dim_sub(g, bz_size(w, 2), bz_dim_of(1)), bz_dim_of(window.dilations[0]));
    bz_shape state = BZ_DIMS(bz_size(x, 0), bz_size(x, 1), history);
    if (past)
        bz_expect_shape(g, past, state, "past_state");
    bz_value whole = bz_join(g, past ? past : bz_full(g, x->type, state, 0), x, 2);
    bz_value y = bz_conv(g, bz_channels_last(g, whole), bz_channels_last(g, w), &window, &length);
    y = bz_has_input(n, 2) ? bz_add(g, y, bz_in(n, 2)) : y;
    if (bz_attribute_word(n, "activation", (const char *const[]){"none", "silu", "swish", NULL}))
        y = bz_unary(g, BZ_SILU, y);
    bz_out(n, 0, bz_channels_first(g, y));
    bz_out(n, 1, bz_slice(g, whole, 2, length, history, 1));
}

/* An input [B, T, heads * size] as [B, T, heads, size], wide enough to sum in. NULL when it is absent. */
static bz_value per_head(bz_graph *g, bz_value x, int64_t heads) {
    return x && bz_expect_rank(g, x, 3, "an input") ? bz_heads_of(g, bz_widen(g, x), heads) : x;
}

/* Adds `x` [B, T, ..] to the loop's sequences, and returns its parameter. */
static bz_value scanned(bz_graph *g, bz_loop *loop, bz_value *parameters, bz_value *starts, bz_value x) {
    int at = loop->states + loop->sequences++;
    starts[at] = bz_move_axis(g, x, 1, 0);
    return parameters[at] = bz_row_parameter(g, loop->depth, at, starts[at]);
}

/* Each head keeps a matrix from keys to values, which may decay, and may be corrected instead of added to. */
static void linear_attention(bz_graph *g, bz_site *n) {
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    int rule = bz_attribute_word(n, "update_rule", rules);
    if (bz_has_input(n, 4) != (rule < 2) || bz_has_input(n, 5) != (rule % 2 == 0))
        bz_reject(n, BRAZE_BAD_MODEL, "decay and beta are not those that update rule \"%s\" takes", rules[rule]);
    int64_t key_heads = bz_attribute_size(n, "kv_num_heads", 0, 1), heads = bz_attribute_size(n, "v_num_heads", 0, 0);
    heads = heads ? heads : key_heads;
    bz_value q =
        bz_repeat(g, per_head(g, bz_in(n, 0), bz_attribute_size(n, "q_num_heads", 0, 1)), 2, heads / key_heads);
    bz_value k = bz_repeat(g, per_head(g, bz_in(n, 1), key_heads), 2, heads / key_heads);
    bz_value v = per_head(g, bz_in(n, 2), heads), decay = per_head(g, bz_in(n, 4), heads);
    bz_value beta = bz_in(n, 5) ? bz_unsqueeze(g, bz_widen(g, bz_in(n, 5)), 3) : NULL, past = bz_in(n, 3);
    bz_shape shape = BZ_DIMS(bz_size(v, 0), bz_size(v, 2), bz_size(k, 3), bz_size(v, 3));
    bz_value state = past ? bz_broadcast(g, bz_cast(g, past, v->type), shape) : bz_full(g, v->type, shape, 0);
    bz_value parameters[6], starts[6] = {state}, outputs[3];
    bz_loop loop = {bz_loop_depth(n->lowering, bz_size(v, 1)), 1, 0, 2, false, parameters, starts, outputs};
    state = parameters[0] = bz_parameter(g, loop.depth, 0, v->type, shape);
    bz_value value = bz_unsqueeze(g, scanned(g, &loop, parameters, starts, v), 2);
    bz_value key = scanned(g, &loop, parameters, starts, k);
    if (decay)
        state = bz_mul(g, state, bz_unsqueeze(g, scanned(g, &loop, parameters, starts, bz_unary(g, BZ_EXP, decay)), 3));
    if (beta)
        value = bz_mul(g, bz_unsqueeze(g, scanned(g, &loop, parameters, starts, beta), 2),
                       bz_sub(g, value, bz_matmul(g, bz_unsqueeze(g, key, 2), state)));
    outputs[0] = outputs[2] = bz_add(g, state, bz_mul(g, bz_unsqueeze(g, key, 3), value));
    outputs[1] = bz_matmul(g, scanned(g, &loop, parameters, starts, bz_split_axis(g, q, 2, heads)), outputs[0]);
    double scale = bz_attribute_float(n, "scale", 0);
    bz_value y = bz_merge_axes(g, bz_move_axis(g, bz_loop_result(g, &loop, 1), 0, 1), 2, 5);
    y = bz_times(g, y, scale != 0 ? scale : 1 / sqrt((double)bz_dim_number(g, bz_size(k, 3))));
    braze_dtype type = bz_in(n, 0)->type, state_type = past ? past->type : type;
    bz_out(n, 0, bz_cast(g, y, type));
    bz_out(n, 1, bz_cast(g, bz_loop_result(g, &loop, 0), state_type));
    bz_out(n, 2, bz_cast(g, bz_move_axis(g, bz_loop_result(g, &loop, 2), 0, 1), state_type));
}

/* Few tokens fetch their experts' weights. Many share them better in one product for each expert. */
static void grouped_matmul(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), w = bz_in(n, 1), chosen = bz_in(n, 2), y;
    if (!bz_expect_rank(g, x, 2, "the input") || !bz_expect_rank(g, w, 3, "the weights") ||
        !bz_expect_rank(g, chosen, 2, "group_indices"))
        return;
    w = bz_attribute_int(n, "transB", 0) ? bz_move_axis(g, w, 1, 2) : w;
    if (bz_shape_bound(g, &chosen->shape) <= bz_dim_number(g, bz_size(w, 0)))
        y = bz_squeeze(g, bz_matmul(g, bz_unsqueeze(g, bz_unsqueeze(g, x, 1), 1), bz_take(g, w, chosen, 0)), 2);
    else
        y = bz_gather(g, bz_move_axis(g, bz_matmul(g, x, w), 0, 1), bz_unsqueeze(g, chosen, 2), 1);
    bz_out(n, 0, bz_has_input(n, 3) ? bz_add(g, y, bz_take(g, bz_in(n, 3), chosen, 0)) : y);
}

static const bz_operator rows[] = {
    {"Attention", 23, {3, 7}, attention},
    {"CausalConvWithState", 27, {2, 4}, causal_conv},
    {"GroupedMatMul", 29, {3, 4}, grouped_matmul},
    {"LinearAttention", 27, {3, 6}, linear_attention},
    {"RotaryEmbedding", 23, {3, 4}, rotary_embedding},
    {"TensorScatter", 24, {2, 3}, tensor_scatter, bz_host_on_strings},
};

const bz_family bz_onnx_attention = {"", rows, BZ_COUNT(rows)};

static const bz_operator previews[] = {{"FlexAttention", 1, {3, 3}, flex_attention}};

const bz_family bz_onnx_previews = {"ai.onnx.preview", previews, BZ_COUNT(previews)};
