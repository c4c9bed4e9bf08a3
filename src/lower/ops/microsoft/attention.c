/* The attention operators that onnxruntime's optimiser and model builder write. */
#include "lower/ops/common/attention.h"
#include "lower/ops/common/delegate.h"
#include "lower/ops/common/quantise.h"

#include <math.h>

static void refuse_inputs(bz_site *n, int first, int end) {
    for (int i = first; i < bz_min(end, n->node->inputs.count); i++)
        if (bz_has_input(n, i))
            bz_reject(n, BRAZE_UNSUPPORTED, "input %d is not supported", i);
}

/* Which keys a mask of [B] lengths keeps. [2 B] holds ends and then starts. [3 B + 2] holds the lengths and then
 * offsets into packed queries and keys, which say nothing more. */
static bz_value kept_by_lengths(bz_graph *g, const bz_attending *a, bz_value mask) {
    bz_dim batch = bz_size(a->q, 0), count = bz_size(mask, 0), twice = bz_dim_add(g, batch, batch);
    bz_value keys = bz_iota(g, bz_size(a->k, 1)), limits = bz_place_at(g, bz_cast(g, mask, BRAZE_INT64), 0, 4);
    bool has_starts = !bz_dim_equal(g, count, batch) &&
                      !bz_dim_equal(g, count, bz_dim_add(g, twice, bz_dim_add(g, batch, bz_dim_of(2))));
    if (has_starts)
        bz_expect_shape(g, mask, BZ_DIMS(twice), "the mask");
    bz_value kept = bz_less(g, keys, bz_slice(g, limits, 0, bz_dim_of(0), batch, 1));
    return has_starts ? bz_and(g, kept, bz_at_most(g, bz_slice(g, limits, 0, batch, batch, 1), keys)) : kept;
}

/* `mask` holds lengths, or is [B, T] or [B, S, T]. What it hides gets a finite penalty. */
static void mask_padding(bz_graph *g, bz_site *n, bz_attending *a, bz_value mask) {
    if (mask->shape.rank > 3)
        bz_reject(n, BRAZE_UNSUPPORTED, "a mask of %d dimensions is not supported", mask->shape.rank);
    bz_value kept =
        mask->shape.rank == 1 ? kept_by_lengths(g, a, mask) : bz_unsqueeze(g, bz_less(g, bz_like(g, mask, 0), mask), 1);
    kept = mask->shape.rank == 2 ? bz_unsqueeze(g, kept, 1) : kept;
    double penalty = fmax(bz_attribute_float(n, "mask_filter_value", -10000), -bz_dtype(a->q->type)->largest);
    bz_attending_mask(g, a, bz_where(g, kept, bz_like(g, a->q, 0), penalty));
}

/* What Attention and MultiHeadAttention do once they have their queries, keys and values. `fresh` counts the keys that
 * are not from the past. Under a causal mask the first query sits at the first of those, and the last sees all. */
static void attend_padded(bz_graph *g, bz_site *n, bz_attending *a, bz_dim fresh, bz_value mask, bz_value bias) {
    a->scale = bz_attribute_float(n, "scale", 0);
    bool unidirectional = bz_attribute_int(n, "unidirectional", 0);
    a->causal = unidirectional && bz_dim_equal(g, fresh, bz_size(a->q, 1));
    if (mask)
        mask_padding(g, n, a, mask);
    if (bias)
        bz_attending_mask(g, a, bias);
    if (unidirectional && !a->causal) {
        bz_dim queries = bz_size(a->q, 1);
        bz_value past = bz_sub(g, bz_extent(g, bz_size(a->k, 1)), bz_extent(g, fresh));
        bz_value is_last = bz_equal(g, bz_plus(g, bz_iota_along(g, 2, 0, queries), 1), bz_extent(g, queries));
        bz_value is_behind = bz_at_most(g, bz_like(g, past, 0), bz_attending_distance(g, a, past));
        bz_attending_mask(g, a, bz_binary(g, BZ_OR, is_last, is_behind));
    }
    if (mask && !a->scores)
        bz_attending_harden(g, a);
    bz_out(n, 0, bz_merge_axes(g, bz_attend(g, a), 2, 4));
}

/* Attention's own rotation, which is GPT-NeoX's: by halves, with the base 10000, and counting on from the past. */
static bz_value rotate_built_in(bz_graph *g, bz_site *n, bz_value x, bz_value past) {
    int64_t size = bz_dim_number(g, bz_size(x, 3)), turned = bz_attribute_int(n, "rotary_embedding_dim", 0);
    turned = turned ? turned : size;
    if (turned < 2 || turned > size || turned % 2) {
        bz_reject(n, BRAZE_BAD_MODEL, "rotary_embedding_dim must be even, and at most the size of a head");
        return x;
    }
    bz_value positions = bz_iota_along(g, 2, 0, bz_size(x, 1));
    positions = past ? bz_add(g, positions, bz_extent(g, bz_size(past, 3))) : positions;
    bz_value pairs = bz_cast(g, bz_iota(g, bz_dim_of(turned / 2)), BRAZE_FLOAT32);
    bz_value speeds = bz_unary(g, BZ_EXP, bz_times(g, pairs, -2 * log(10000) / (double)turned));
    bz_value angles = bz_mul(g, bz_cast(g, positions, BRAZE_FLOAT32), speeds);
    return bz_rotate(g, x, bz_unary(g, BZ_COS, angles), bz_unary(g, BZ_SIN, angles), false);
}

/* `all` holds the projections of queries, keys and values side by side. */
static void attend_projected(bz_graph *g, bz_site *n, bz_value all, bz_value mask, bz_value past, bz_value bias) {
    bz_value parts[3];
    all = bz_plus_input(g, n, all, 2);
    bz_int_list sizes = bz_ints_from(n, "qkv_hidden_sizes", BZ_MANY);
    int64_t start = 0, whole = bz_dim_number(g, bz_size(all, -1));
    for (int i = 0; i < 3; i++) {
        int64_t size = sizes.count == 3 ? bz_min(bz_max(sizes.items[i], 0), whole) : whole / 3;
        parts[i] = bz_heads_of(g, bz_part(g, all, -1, start, size), bz_attribute_int(n, "num_heads", 0));
        if (i < 2 && bz_attribute_int(n, "do_rotary", 0))
            parts[i] = rotate_built_in(g, n, parts[i], past);
        if (i > 0)
            parts[i] = bz_extend_cache(g, n, past ? bz_pick(g, past, 0, i - 1) : NULL, parts[i], BZ_ABSENT);
        start += size;
    }
    if (bz_has_output(n, 1))
        bz_out(n, 1,
               bz_join(g, bz_unsqueeze(g, bz_swap_heads(g, parts[1]), 0),
                       bz_unsqueeze(g, bz_swap_heads(g, parts[2]), 0), 0));
    if (mask && mask->shape.rank == 2 && bz_dim_is(bz_size(mask, 1), 1)) /* a placeholder, whatever it holds */
        mask = NULL;
    attend_padded(g, n, &(bz_attending){parts[0], parts[1], parts[2]}, bz_size(parts[0], 1), mask, bias);
}

static void attention(bz_graph *g, bz_site *n) {
    attend_projected(g, n, bz_matmul(g, bz_in(n, 0), bz_in(n, 1)), bz_in(n, 3), bz_in(n, 4), bz_in(n, 5));
}

static void quantised_attention(bz_graph *g, bz_site *n) {
    bz_quantised x = {bz_in(n, 0), bz_in(n, 3), bz_in(n, 6)}, w = {bz_in(n, 1), bz_in(n, 4), bz_in(n, 7)};
    attend_projected(g, n, bz_cast(g, bz_scaled_product(g, x, w), x.scale->type), bz_in(n, 5), bz_in(n, 8), NULL);
}

/* Queries, keys or values: on their own, or packed along axis 3 of the last input of rank 5 before them. */
static bz_value multi_head_input(bz_graph *g, bz_site *n, int index) {
    int source = index;
    while (!bz_has_input(n, source))
        source--;
    bz_value x = bz_in(n, source);
    if (source < index || x->shape.rank == 5)
        return bz_expect_rank(g, x, 5, "a packed input") ? bz_pick(g, x, 3, index - source) : x;
    return bz_heads_of(g, x, bz_attribute_int(n, "num_heads", 0));
}

/* Writes `x` at the consecutive `positions` [B, S] of `cache`, which may be NULL and grows to `total` if it is shorter.
 * That is the node's output `present`, and its first `total` rows are the result. If `x` is NULL, nothing is written.
 * `from_start` says that the positions begin at 0 if they are as many as `total`. */
static bz_value write_cache(bz_graph *g, bz_site *n, bz_value cache, bz_value x, bz_value positions, bool from_start,
                            bz_dim total, int present) {
    if (x && (!cache || bz_is_blank_cache(cache)))
        cache = bz_part(g, bz_swap_heads(g, x), 2, 0, 0);
    if (x && from_start && bz_dim_is(bz_size(cache, 2), 0) && bz_dim_equal(g, total, bz_size(x, 1))) {
        cache = bz_join(g, cache, bz_swap_heads(g, x), 2);
        x = NULL;
    }
    if (bz_dim_less(g, bz_size(cache, 2), total))
        cache = bz_pad_axis(g, cache, 2, bz_dim_of(0), bz_dim_sub(g, total, bz_size(cache, 2)), 0);
    if (x)
        cache =
            bz_scatter_distinct(g, cache, bz_unsqueeze(g, bz_unsqueeze(g, positions, 1), 3), bz_swap_heads(g, x), 2);
    bz_out(n, present, cache);
    return bz_swap_heads(g, bz_slice(g, cache, 2, bz_dim_of(0), total, 1));
}

/* With past_sequence_length, the past is a buffer of which only so many rows are written. */
static bz_value multi_head_cache(bz_graph *g, bz_site *n, bz_value x, int present) {
    bz_value past = bz_in(n, 5 + present);
    if (!past || !bz_has_input(n, 8))
        return bz_extend_cache(g, n, past, x, present);
    bz_dim_list used = bz_demand_dims(n, bz_only_element(g, bz_in(n, 8), "past_sequence_length"));
    if (used.count != 1)
        return x;
    bz_value positions = bz_add(g, bz_iota_along(g, 2, 1, bz_size(x, 1)), bz_extent(g, used.items[0]));
    return write_cache(g, n, past, x, positions, true, bz_dim_add(g, used.items[0], bz_size(x, 1)), present);
}

static void multi_head_attention(bz_graph *g, bz_site *n) {
    bz_value parts[3], scores = NULL;
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        parts[i] = multi_head_input(g, n, i);
        int64_t heads = bz_dim_number(g, bz_size(parts[i], 2)), size = heads * bz_dim_number(g, bz_size(parts[i], 3));
        bool from_cache = bz_has_input(n, i) && bz_in(n, i)->shape.rank == 4; /* and so has its bias already */
        if (bz_has_input(n, 3) && !from_cache)
            parts[i] = bz_add(g, parts[i], bz_split_axis(g, bz_part(g, bz_in(n, 3), 0, start, size), 0, heads));
        start += size;
    }
    bz_attending a = {parts[0], .stage = BZ_SCORES_BIASED, .scores = bz_has_output(n, 3) ? &scores : NULL};
    a.k = multi_head_cache(g, n, parts[1], 1);
    a.v = multi_head_cache(g, n, parts[2], 2);
    attend_padded(g, n, &a, bz_size(parts[1], 1), bz_in(n, 4), bz_in(n, 5));
    bz_out(n, 3, scores);
}

/* A sink takes its share of the softmax and gives nothing: it is one more key, all zeros, with a bias for each head. */
static void add_sink(bz_graph *g, bz_attending *a, bz_value sinks) {
    bz_shape scores = BZ_DIMS(bz_size(a->q, 0), bz_size(a->q, 2), bz_size(a->q, 1), bz_size(a->k, 1)), one = scores;
    one.dims[3] = bz_dim_of(1);
    a->bias = bz_join(g, bz_broadcast(g, a->bias, scores), bz_broadcast(g, bz_place_at(g, sinks, 1, 4), one), 3);
    a->k = bz_pad_axis(g, a->k, 1, bz_dim_of(0), bz_dim_of(1), 0);
    a->v = bz_pad_axis(g, a->v, 1, bz_dim_of(0), bz_dim_of(1), 0);
}

/* The inputs of GroupQueryAttention. */
enum {
    PAST_KEYS = 3,
    PAST_VALUES,
    LAST_POSITIONS,
    TOTAL,
    COSINES,
    SINES,
    POSITION_IDS,
    BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_LENGTHS
};

static bool is_packed(bz_site *n) { return !bz_has_input(n, 1) || !bz_has_input(n, 2); }

/* A layer that shares another's KV cache has no keys or values of its own. They are then NULL. */
static void split_grouped(bz_graph *g, bz_site *n, bz_attending *a) {
    int64_t heads = bz_attribute_size(n, "num_heads", 0, 1), groups = bz_attribute_size(n, "kv_num_heads", 0, 1);
    bool packed = is_packed(n);
    bz_value first = bz_heads_of(g, bz_in(n, 0), packed ? heads + 2 * groups : heads);
    a->q = bz_part(g, first, 2, 0, heads);
    bool has_past = bz_has_input(n, PAST_KEYS) && bz_has_input(n, PAST_VALUES);
    if (!packed && has_past && bz_dim_is(bz_size(bz_in(n, 1), 1), 0))
        return;
    a->k = packed ? bz_part(g, first, 2, heads, groups) : bz_heads_of(g, bz_in(n, 1), groups);
    a->v = packed ? bz_part(g, first, 2, heads + groups, groups) : bz_heads_of(g, bz_in(n, 2), groups);
}

static bz_value normalise_heads(bz_graph *g, bz_site *n, bz_value x, int norm) {
    double epsilon = bz_attribute_float(n, norm == QUERY_NORM ? "q_norm_epsilon" : "k_norm_epsilon",
                                        bz_attribute_float(n, "qk_norm_epsilon", 1e-6));
    return x && bz_has_input(n, norm) ? bz_layer_norm(g, x, bz_in(n, norm), NULL, -1, epsilon, false) : x;
}

/* Queries and keys are rotated as one tensor, which on a GPU is one launch. */
static void rotate_heads(bz_graph *g, bz_site *n, bz_attending *a, bz_value positions) {
    int64_t heads = bz_dim_number(g, bz_size(a->q, 2)), groups = a->k ? bz_dim_number(g, bz_size(a->k, 2)) : 0;
    bool are_packed = is_packed(n) && !bz_has_input(n, QUERY_NORM) && !bz_has_input(n, KEY_NORM);
    bz_value both = are_packed ? bz_part(g, bz_heads_of(g, bz_in(n, 0), heads + 2 * groups), 2, 0, heads + groups)
                    : a->k     ? bz_join(g, a->q, a->k, 2)
                               : a->q;
    both = bz_rotate(g, both, bz_take(g, bz_in(n, COSINES), positions, 0), bz_take(g, bz_in(n, SINES), positions, 0),
                     bz_attribute_int(n, "rotary_interleaved", 0));
    a->q = bz_part(g, both, 2, 0, heads);
    a->k = a->k ? bz_part(g, both, 2, heads, groups) : NULL;
}

/* A first prompt counts on from the first of the position_ids, and ignores the rest. */
static bz_value given_positions(bz_graph *g, bz_value ids, bz_value is_first_prompt, bz_dim count) {
    bz_value counted = bz_add(g, bz_part(g, bz_part(g, ids, 0, 0, 1), 1, 0, 1), bz_iota(g, count));
    return bz_select(g, is_first_prompt, counted, ids);
}

/* Which keys each query sees, [B, 1, S, T], when `before` [B] keys precede the first and there are `lengths` in all. */
static bz_value visible_keys(bz_graph *g, bz_site *n, const bz_attending *a, bz_value before, bz_value lengths) {
    bz_value distance = bz_attending_distance(g, a, bz_place_at(g, before, 0, 4));
    bz_value visible = bz_less(g, bz_iota(g, bz_size(a->k, 1)), bz_place_at(g, lengths, 0, 4));
    int64_t window = bz_attribute_int(n, "local_window_size", -1);
    if (bz_attribute_int(n, "causal", 1))
        visible = bz_and(g, visible, bz_at_most(g, bz_like(g, distance, 0), distance));
    return window < 0 ? visible : bz_and(g, visible, bz_less(g, distance, bz_like(g, distance, (double)window)));
}

static bool has_sinks(bz_site *n) { return bz_has_input(n, SINKS) || bz_attribute_int(n, "smooth_softmax", 0) == 1; }

/* Whether each query simply attends to its row's first keys, which takes no mask. */
static bool sees_first_keys(bz_graph *g, bz_site *n, const bz_attending *a) {
    int64_t window = bz_attribute_int(n, "local_window_size", -1);
    return !bz_has_input(n, BIAS) && !has_sinks(n) && !bz_has_output(n, 3) && !(a->softcap > 0) &&
           (window < 0 || !bz_dim_less(g, bz_dim_of(window), bz_size(a->k, 1)));
}

/* `positions` is [B, S], and `lengths` [B]. */
static void attend_to_lengths(bz_graph *g, bz_site *n, bz_attending a, bz_value positions, bz_value lengths) {
    bz_value ends = bz_unsqueeze(g, lengths, 1);
    if (bz_attribute_int(n, "causal", 1))
        ends = bz_binary(g, BZ_MIN, ends, bz_plus(g, positions, 1));
    a.ends = bz_unsqueeze(g, bz_unsqueeze(g, ends, 1), 3);
    a.guarded = true;
    bz_out(n, 0, bz_merge_axes(g, bz_attend(g, &a), 2, 4));
}

/* output_qk has zeros for the hidden keys, before the softmax as after it. */
static void attend_grouped(bz_graph *g, bz_site *n, bz_attending a, bz_value visible) {
    bz_dim keys = bz_size(a.k, 1);
    bz_value scores = NULL;
    int64_t stage = bz_attribute_int(n, "qk_output", 0);
    if (bz_has_output(n, 3) && stage != 1 && stage != 2)
        bz_reject(n, BRAZE_BAD_MODEL, "output_qk needs qk_output to be 1 or 2");
    a.scores = bz_has_output(n, 3) ? &scores : NULL;
    a.stage = stage == 1 ? BZ_SCORES_BIASED : BZ_SCORES_WEIGHTS;
    a.guarded = bz_attribute_int(n, "local_window_size", -1) >= 0; /* the window of padding may hold no key */
    if (bz_has_input(n, BIAS))
        bz_attending_mask(g, &a, bz_slice(g, bz_in(n, BIAS), -1, bz_dim_of(0), keys, 1));
    bz_attending_mask(g, &a, visible);
    if (has_sinks(n))
        add_sink(g, &a, bz_has_input(n, SINKS) ? bz_in(n, SINKS) : bz_like(g, a.q, 0));
    bz_out(n, 0, bz_merge_axes(g, bz_attend(g, &a), 2, 4));
    if (scores)
        bz_out(n, 3, bz_where(g, visible, bz_slice(g, scores, 3, bz_dim_of(0), keys, 1), 0));
}

/* The first position that a windowed cache holds after `count` tokens. It evicts `capacity - window + 1` at a time. */
static bz_value first_resident(bz_graph *g, bz_value count, int64_t capacity, int64_t window) {
    bz_value step = bz_integer(g, BRAZE_INT64, capacity - window + 1);
    bz_value excess = bz_binary(g, BZ_MAX, bz_sub(g, count, bz_integer(g, BRAZE_INT64, window)), bz_like(g, count, 0));
    return bz_mul(g, bz_div(g, excess, step), step);
}

/* With sliding_window_cache, the cache keeps its size and holds the latest positions from its row 0 on. A past of no
 * rows starts one of the window's size. The queries see the old rows and then the new ones. */
static void attend_in_window(bz_graph *g, bz_site *n, bz_attending a, bz_value positions, bz_value lengths) {
    int64_t window = bz_attribute_int(n, "local_window_size", -1);
    int64_t rows = bz_has_input(n, PAST_KEYS) ? bz_dim_number(g, bz_size(bz_in(n, PAST_KEYS), 2)) : 0;
    int64_t capacity = rows ? rows : window;
    if (window < 1 || capacity < window || !a.k || (rows && !bz_has_input(n, PAST_VALUES))) {
        bz_reject(n, BRAZE_BAD_MODEL, "sliding_window_cache needs new keys, and caches of at least local_window_size");
        return;
    }
    if (bz_has_input(n, BIAS) || bz_has_output(n, 3))
        bz_reject(n, BRAZE_UNSUPPORTED, "sliding_window_cache is not supported with attention_bias or output_qk");
    bz_value before = bz_part(g, positions, 1, 0, 1), after = bz_unsqueeze(g, lengths, 1),
             row = bz_iota(g, bz_dim_of(capacity));
    bz_value first = first_resident(g, before, capacity, window);
    bz_value kept = bz_add(g, first_resident(g, after, capacity, window), row), is_kept = bz_less(g, kept, after);
    bz_value sources = bz_select(g, bz_less(g, kept, before), bz_sub(g, kept, first),
                                 bz_plus(g, bz_sub(g, kept, before), (double)rows));
    sources = bz_place_at(g, bz_where(g, is_kept, sources, 0), 0, 4);
    for (int i = 0; i < 2; i++) {
        bz_value *x = i ? &a.v : &a.k;
        *x = bz_join(g, rows ? bz_swap_heads(g, bz_in(n, PAST_KEYS + i)) : NULL, *x, 1);
        bz_out(n, 1 + i, bz_swap_heads(g, bz_where(g, bz_place_at(g, is_kept, 0, 4), bz_gather(g, *x, sources, 1), 0)));
    }
    bz_value old = bz_add(g, first, bz_part(g, row, 0, 0, rows)); /* a row that holds nothing is put past the end */
    bz_value keys = bz_unsqueeze(g, bz_join(g, bz_select(g, bz_less(g, old, before), old, after), positions, 1), 1);
    bz_value distance = bz_sub(g, bz_unsqueeze(g, positions, 2), keys);
    bz_value visible = bz_and(g, bz_less(g, keys, bz_unsqueeze(g, after, 2)),
                              bz_less(g, distance, bz_like(g, distance, (double)window)));
    if (bz_attribute_int(n, "causal", 1))
        visible = bz_and(g, visible, bz_at_most(g, bz_like(g, distance, 0), distance));
    attend_grouped(g, n, a, bz_unsqueeze(g, visible, 1));
}

static bz_value as_lengths(bz_graph *g, bz_value x) {
    return bz_merge_axes(g, bz_cast(g, x, BRAZE_INT64), 0, x->shape.rank);
}

static void group_query_attention(bz_graph *g, bz_site *n) {
    refuse_inputs(n, KEY_SCALE, VALUE_SCALE + 1);
    refuse_inputs(n, QUERY_LENGTHS + 1, BZ_MANY);
    if (!bz_has_input(n, LAST_POSITIONS) || !bz_has_input(n, TOTAL) ||
        (bz_attribute_int(n, "do_rotary", 0) && !(bz_has_input(n, COSINES) && bz_has_input(n, SINES))))
        bz_reject(n, BRAZE_BAD_MODEL, "it needs seqlens_k and total_sequence_length, and both tables if it rotates");
    bz_dim_list total = bz_demand_dims(n, bz_in(n, TOTAL));
    if (total.count != 1)
        return;
    bz_attending a = {.scale = bz_attribute_float(n, "scale", 0), .softcap = bz_attribute_float(n, "softcap", 0)};
    split_grouped(g, n, &a);
    bz_dim queries = bz_size(a.q, 1);
    bz_value lengths = bz_plus(g, as_lengths(g, bz_in(n, LAST_POSITIONS)), 1), counts = bz_in(n, QUERY_LENGTHS);
    /* A first prompt starts at 0 and may be padded at its end. With query_seqlens, any step may be padded. */
    bz_value is_first_prompt =
        counts ? bz_integer(g, BRAZE_BOOL, 0) : bz_at_most(g, bz_extent(g, total.items[0]), bz_extent(g, queries));
    bz_value before = bz_sub(g, lengths, counts ? as_lengths(g, counts) : bz_extent(g, queries));
    before = bz_select(g, is_first_prompt, bz_like(g, before, 0), before);
    bz_value positions = bz_add(g, bz_unsqueeze(g, before, 1), bz_iota(g, queries)), ids = positions;
    if (bz_has_input(n, POSITION_IDS))
        ids = given_positions(g, bz_in(n, POSITION_IDS), is_first_prompt, queries);
    if (counts) /* the tables need not reach as far as the padding */
        ids = bz_where(g, bz_less(g, positions, bz_unsqueeze(g, lengths, 1)), ids, 0);
    a.q = normalise_heads(g, n, a.q, QUERY_NORM);
    a.k = normalise_heads(g, n, a.k, KEY_NORM);
    if (bz_attribute_int(n, "do_rotary", 0))
        rotate_heads(g, n, &a, ids);
    if (bz_attribute_int(n, "sliding_window_cache", 0)) {
        attend_in_window(g, n, a, positions, lengths);
        return;
    }
    a.k = write_cache(g, n, bz_in(n, PAST_KEYS), a.k, positions, !counts, total.items[0], 1);
    a.v = write_cache(g, n, bz_in(n, PAST_VALUES), a.v, positions, !counts, total.items[0], 2);
    if (sees_first_keys(g, n, &a))
        attend_to_lengths(g, n, a, positions, lengths);
    else
        attend_grouped(g, n, a, visible_keys(g, n, &a, before, lengths));
}

/* Which blocks of keys each block of queries sees, [layouts, blocks, blocks], from compressed sparse rows. */
static bz_value block_layouts(bz_graph *g, bz_value starts, bz_value columns) {
    bz_dim blocks = bz_dim_sub(g, bz_size(starts, 1), bz_dim_of(1));
    bz_value entry = bz_iota(g, bz_size(columns, 1)), size = bz_extent(g, blocks);
    bz_value ends = bz_unsqueeze(g, bz_cast(g, bz_slice(g, starts, 1, bz_dim_of(1), blocks, 1), BRAZE_INT64), 2);
    bz_value row = bz_sum_along(g, bz_cast(g, bz_at_most(g, ends, entry), BRAZE_INT64), 1);
    bz_value is_used = bz_less(g, row, size); /* the rest is padding */
    bz_value places = bz_where(g, is_used, bz_add(g, bz_mul(g, row, size), bz_cast(g, columns, BRAZE_INT64)), 0);
    bz_value none = bz_full(g, BRAZE_INT32, BZ_DIMS(bz_size(starts, 0), bz_dim_mul(g, blocks, blocks)), 0);
    bz_value seen = bz_scatter(g, BZ_REDUCE_SUM, none, places, bz_cast(g, is_used, BRAZE_INT32), 1);
    return bz_reshape(g, bz_cast(g, seen, BRAZE_BOOL), BZ_DIMS(bz_size(starts, 0), blocks, blocks));
}

/* Phi-3-small's attention: causal, and each head sees only the blocks in its layout. The heads take the layouts in
 * turn. */
static void sparse_attention(bz_graph *g, bz_site *n) {
    enum { ROW_STARTS = 5, COLUMNS, LONGEST, LENGTHS, COSINE_TABLE, SINE_TABLE };
    bz_dim_list total = bz_demand_dims(n, bz_only_element(g, bz_needed_input(g, n, LONGEST), "total_sequence_length"));
    bz_attending a = {.scale = bz_attribute_float(n, "scale", 0)};
    split_grouped(g, n, &a);
    if (!a.k)
        bz_reject(n, BRAZE_BAD_MODEL, "it has no keys");
    if (total.count != 1 || !a.k)
        return;
    bz_value lengths = as_lengths(g, bz_needed_input(g, n, LENGTHS)), queries = bz_extent(g, bz_size(a.q, 1));
    bz_value before = bz_where(g, bz_less(g, queries, bz_extent(g, total.items[0])), bz_sub(g, lengths, queries), 0);
    bz_value positions = bz_add(g, bz_unsqueeze(g, before, 1), bz_iota(g, bz_size(a.q, 1)));
    if (bz_attribute_int(n, "do_rotary", 0)) {
        bz_value cosines = bz_take(g, bz_needed_input(g, n, COSINE_TABLE), positions, 0);
        bz_value sines = bz_take(g, bz_needed_input(g, n, SINE_TABLE), positions, 0);
        a.q = bz_rotate(g, a.q, cosines, sines, bz_attribute_int(n, "rotary_interleaved", 0));
        a.k = bz_rotate(g, a.k, cosines, sines, bz_attribute_int(n, "rotary_interleaved", 0));
    }
    a.k = write_cache(g, n, bz_in(n, PAST_KEYS), a.k, positions, true, total.items[0], 1);
    a.v = write_cache(g, n, bz_in(n, PAST_VALUES), a.v, positions, true, total.items[0], 2);
    bz_value block = bz_integer(g, BRAZE_INT64, bz_attribute_size(n, "sparse_block_size", 0, 1));
    bz_value seen = block_layouts(g, bz_needed_input(g, n, ROW_STARTS), bz_needed_input(g, n, COLUMNS));
    seen = bz_take(g, seen, bz_binary(g, BZ_REM, bz_iota(g, bz_size(a.q, 2)), bz_extent(g, bz_size(seen, 0))), 0);
    seen = bz_move_axis(g, bz_take(g, seen, bz_div(g, positions, block), 1), 0, 1);
    bz_attending_mask(g, &a, bz_take(g, seen, bz_div(g, bz_iota(g, total.items[0]), block), 3));
    bz_attending_mask(g, &a, visible_keys(g, n, &a, before, lengths));
    a.guarded = true; /* padding may see no key */
    bz_out(n, 0, bz_merge_axes(g, bz_attend(g, &a), 2, 4));
}

static const bz_operator rows[] = {
    {"Attention", 1, {2, 7}, attention},
    {"GroupQueryAttention", 1, {1, BZ_MANY}, group_query_attention},
    {"MultiHeadAttention", 1, {1, 10}, multi_head_attention},
    {"QAttention", 1, {5, 9}, quantised_attention},
    {"SparseAttention", 1, {1, 11}, sparse_attention},
};

const bz_family bz_microsoft_attention = {"com.microsoft", rows, BZ_COUNT(rows)};
