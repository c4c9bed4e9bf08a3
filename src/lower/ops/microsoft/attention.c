/* The attention operators that onnxruntime's optimiser and model builder write. */
#include "lower/ops/common/attention.h"

#include <math.h>

static void refuse_inputs_from(bz_site *n, int first) {
    for (int i = first; i < n->node->inputs.count; i++)
        if (bz_has_input(n, i))
            bz_reject(n, BRAZE_UNSUPPORTED, "input %d is not supported", i);
}

static void refuse_flag(bz_site *n, const char *name) {
    if (bz_attribute_int(n, name, 0))
        bz_reject(n, BRAZE_UNSUPPORTED, "attribute \"%s\" is not supported", name);
}

/* `mask` is [B] lengths, [2 B] ends and then starts, [B, T] or [B, S, T]. What it hides gets a finite penalty. */
static void mask_padding(bz_graph *g, bz_site *n, bz_attending *a, bz_value mask) {
    bz_value kept, keys = bz_iota(g, bz_size(a->k, 1));
    if (mask->shape.rank == 1) {
        bz_dim batch = bz_size(a->q, 0);
        mask = bz_place_at(g, bz_cast(g, mask, BRAZE_INT64), 0, 4);
        kept = bz_less(g, keys, bz_slice(g, mask, 0, bz_dim_of(0), batch, 1));
        if (!bz_dim_equal(g, bz_size(mask, 0), batch) &&
            bz_expect_shape(g, bz_merge_axes(g, mask, 0, 4), BZ_DIMS(bz_dim_add(g, batch, batch)), "the mask"))
            kept = bz_and(g, kept, bz_at_most(g, bz_slice(g, mask, 0, batch, batch, 1), keys));
    } else {
        kept = bz_unsqueeze(g, bz_less(g, bz_like(g, mask, 0), mask), 1);
        kept = mask->shape.rank == 2 ? bz_unsqueeze(g, kept, 1) : kept;
    }
    double penalty = fmax(bz_attribute_float(n, "mask_filter_value", -10000), -bz_dtype(a->q->type)->largest);
    bz_attending_mask(g, a, bz_where(g, kept, bz_like(g, a->q, 0), penalty));
}

/* What Attention and MultiHeadAttention do once they have their queries, keys and values. */
static void attend_padded(bz_graph *g, bz_site *n, bz_attending *a, bz_value mask, bz_value bias) {
    a->scale = bz_attribute_float(n, "scale", 0);
    a->causal = bz_attribute_int(n, "unidirectional", 0);
    if (mask)
        mask_padding(g, n, a, mask);
    if (bias)
        bz_attending_mask(g, a, bias);
    bz_out(n, 0, bz_merge_axes(g, bz_attend(g, a), 2, 4));
}

static void attention(bz_graph *g, bz_site *n) {
    refuse_inputs_from(n, 6);
    refuse_flag(n, "do_rotary");
    refuse_flag(n, "past_present_share_buffer");
    bz_value all = bz_matmul(g, bz_in(n, 0), bz_in(n, 1)), past = bz_in(n, 4), parts[3];
    all = bz_has_input(n, 2) ? bz_add(g, all, bz_in(n, 2)) : all;
    bz_int_list sizes = bz_ints_from(n, "qkv_hidden_sizes", BZ_MANY);
    int64_t start = 0, whole = bz_dim_number(g, bz_size(all, -1));
    for (int i = 0; i < 3; i++) {
        int64_t size = sizes.count == 3 ? bz_min(bz_max(sizes.items[i], 0), whole) : whole / 3;
        parts[i] = bz_heads_of(g, bz_part(g, all, -1, start, size), bz_attribute_int(n, "num_heads", 0));
        if (i > 0)
            parts[i] = bz_extend_cache(g, n, past ? bz_pick(g, past, 0, i - 1) : NULL, parts[i], BZ_ABSENT);
        start += size;
    }
    if (bz_has_output(n, 1))
        bz_out(n, 1,
               bz_join(g, bz_unsqueeze(g, bz_swap_heads(g, parts[1]), 0),
                       bz_unsqueeze(g, bz_swap_heads(g, parts[2]), 0), 0));
    attend_padded(g, n, &(bz_attending){parts[0], parts[1], parts[2]}, bz_in(n, 3), bz_in(n, 5));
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

static void multi_head_attention(bz_graph *g, bz_site *n) {
    refuse_inputs_from(n, 8);
    bz_value parts[3], scores = NULL;
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        parts[i] = multi_head_input(g, n, i);
        int64_t heads = bz_dim_number(g, bz_size(parts[i], 2)), size = heads * bz_dim_number(g, bz_size(parts[i], 3));
        bool from_cache = bz_has_input(n, i) && bz_in(n, i)->shape.rank == 4; /* and so has its bias already */
        if (bz_has_input(n, 3) && !from_cache)
            parts[i] = bz_add(g, parts[i], bz_split_axis(g, bz_part(g, bz_in(n, 3), 0, start, size), 0, heads));
        if (i > 0)
            parts[i] = bz_extend_cache(g, n, bz_in(n, 5 + i), parts[i], i);
        start += size;
    }
    bz_attending a = {parts[0], parts[1], parts[2], .stage = BZ_SCORES_BIASED,
                      .scores = bz_has_output(n, 3) ? &scores : NULL};
    attend_padded(g, n, &a, bz_in(n, 4), bz_in(n, 5));
    bz_out(n, 3, scores);
}

/* `ids` is [B, S], or one number: the position of the first token. */
static bz_value token_positions(bz_graph *g, bz_value ids, bz_dim length) {
    return ids->shape.rank < 2 ? bz_add(g, bz_only_element(g, ids, "position_ids"), bz_iota(g, length)) : ids;
}

static void rotary_embedding(bz_graph *g, bz_site *n) {
    refuse_flag(n, "is_packed_batching");
    int64_t pairs = bz_dim_number(g, bz_size(bz_in(n, 2), -1)), heads = bz_attribute_int(n, "num_heads", 0);
    heads = heads || pairs == 0 ? heads : bz_dim_number(g, bz_size(bz_in(n, 0), -1)) / (2 * pairs);
    int64_t turned = bz_attribute_size(n, "rotary_embedding_dim", 0, 0);
    bz_value x = bz_heads_of(g, bz_in(n, 0), heads), positions = token_positions(g, bz_in(n, 1), bz_size(x, 1)),
             tables[2];
    for (int i = 0; i < 2; i++)
        tables[i] = bz_part(g, bz_take(g, bz_in(n, 2 + i), positions, 0), -1, 0, turned ? turned / 2 : pairs);
    bz_out(n, 0,
           bz_heads_as(g, bz_rotate(g, x, tables[0], tables[1], bz_attribute_int(n, "interleaved", 0)), bz_in(n, 0)));
}

/* Writes `x` at `positions` [B, S] of a cache that is at least `total` long, which is the node's output `present`. */
static bz_value write_cache(bz_graph *g, bz_site *n, bz_value x, bz_value positions, bz_dim total, int present) {
    bz_value cache = bz_in(n, 2 + present);
    x = bz_swap_heads(g, x);
    cache = cache ? cache : bz_part(g, x, 2, 0, 0);
    if (bz_dim_less(g, bz_size(cache, 2), total))
        cache = bz_pad_axis(g, cache, 2, bz_dim_of(0), bz_dim_sub(g, total, bz_size(cache, 2)), 0);
    cache = bz_scatter(g, BZ_REDUCE_LAST, cache, bz_unsqueeze(g, bz_unsqueeze(g, positions, 1), 3), x, 2);
    bz_out(n, present, cache);
    return bz_swap_heads(g, bz_slice(g, cache, 2, bz_dim_of(0), total, 1));
}

/* A sink takes its share of the softmax and gives nothing: it is one more key, all zeros, with a bias for each head. */
static void add_sink(bz_graph *g, bz_attending *a, bz_value sinks) {
    bz_shape scores = BZ_DIMS(bz_size(a->q, 0), bz_size(a->q, 2), bz_size(a->q, 1), bz_size(a->k, 1)), one = scores;
    one.dims[3] = bz_dim_of(1);
    a->bias = bz_join(g, bz_broadcast(g, a->bias, scores), bz_broadcast(g, bz_place_at(g, sinks, 1, 4), one), 3);
    a->k = bz_pad_axis(g, a->k, 1, bz_dim_of(0), bz_dim_of(1), 0);
    a->v = bz_pad_axis(g, a->v, 1, bz_dim_of(0), bz_dim_of(1), 0);
}

static void split_grouped(bz_graph *g, bz_site *n, bz_attending *a) {
    int64_t heads = bz_attribute_size(n, "num_heads", 0, 1), groups = bz_attribute_size(n, "kv_num_heads", 0, 1);
    bool packed = !bz_has_input(n, 1) || !bz_has_input(n, 2);
    bz_value first = bz_heads_of(g, bz_in(n, 0), packed ? heads + 2 * groups : heads);
    a->q = bz_part(g, first, 2, 0, heads);
    a->k = packed ? bz_part(g, first, 2, heads, groups) : bz_heads_of(g, bz_in(n, 1), groups);
    a->v = packed ? bz_part(g, first, 2, heads + groups, groups) : bz_heads_of(g, bz_in(n, 2), groups);
}

static void group_query_attention(bz_graph *g, bz_site *n) {
    enum { LAST_POSITIONS = 5, TOTAL, COSINES, SINES, POSITION_IDS, BIAS, SINKS };
    refuse_inputs_from(n, SINKS + 1);
    refuse_flag(n, "sliding_window_cache");
    bool rotary = bz_attribute_int(n, "do_rotary", 0);
    if (!bz_has_input(n, LAST_POSITIONS) || !bz_has_input(n, TOTAL) ||
        (rotary && !(bz_has_input(n, COSINES) && bz_has_input(n, SINES))))
        bz_reject(n, BRAZE_BAD_MODEL, "it needs seqlens_k and total_sequence_length, and both tables if it rotates");
    bz_dim_list total = bz_demand_dims(n, bz_in(n, TOTAL));
    if (total.count != 1)
        return;
    bz_attending a = {.scale = bz_attribute_float(n, "scale", 0), .softcap = bz_attribute_float(n, "softcap", 0)};
    split_grouped(g, n, &a);
    bz_value fresh = bz_extent(g, bz_size(a.q, 1)), last = bz_cast(g, bz_in(n, LAST_POSITIONS), BRAZE_INT64);
    bz_value lengths = bz_plus(g, bz_merge_axes(g, last, 0, last->shape.rank), 1);
    /* A first prompt starts at 0 and may be padded at its end. */
    bz_value before = bz_where(g, bz_less(g, fresh, bz_extent(g, total.items[0])), bz_sub(g, lengths, fresh), 0);
    bz_value positions = bz_add(g, bz_unsqueeze(g, before, 1), bz_iota(g, bz_size(a.q, 1)));
    if (rotary) {
        bz_value ids = bz_has_input(n, POSITION_IDS) ? bz_in(n, POSITION_IDS) : positions;
        bz_value cosines = bz_take(g, bz_in(n, COSINES), ids, 0), sines = bz_take(g, bz_in(n, SINES), ids, 0);
        a.q = bz_rotate(g, a.q, cosines, sines, bz_attribute_int(n, "rotary_interleaved", 0));
        a.k = bz_rotate(g, a.k, cosines, sines, bz_attribute_int(n, "rotary_interleaved", 0));
    }
    a.k = write_cache(g, n, a.k, positions, total.items[0], 1);
    a.v = write_cache(g, n, a.v, positions, total.items[0], 2);
    if (bz_has_input(n, BIAS))
        bz_attending_mask(g, &a, bz_slice(g, bz_in(n, BIAS), -1, bz_dim_of(0), total.items[0], 1));
    bz_value distance = bz_attending_distance(g, &a, bz_place_at(g, before, 0, 4));
    int64_t window = bz_attribute_int(n, "local_window_size", -1);
    if (bz_attribute_int(n, "causal", 1))
        bz_attending_mask(g, &a, bz_at_most(g, bz_like(g, distance, 0), distance));
    else
        bz_attending_limit(g, &a, lengths);
    if (window > 0)
        bz_attending_mask(g, &a, bz_less(g, distance, bz_like(g, distance, (double)window)));
    if (bz_has_input(n, SINKS) || bz_attribute_int(n, "smooth_softmax", 0) == 1)
        add_sink(g, &a, bz_has_input(n, SINKS) ? bz_in(n, SINKS) : bz_like(g, a.q, 0));
    bz_out(n, 0, bz_merge_axes(g, bz_attend(g, &a), 2, 4));
}

static const bz_operator rows[] = {
    {"Attention", 1, {2, 7}, attention},
    {"GroupQueryAttention", 1, {1, BZ_MANY}, group_query_attention},
    {"MultiHeadAttention", 1, {1, 10}, multi_head_attention},
    {"RotaryEmbedding", 1, {4, 4}, rotary_embedding},
};

const bz_family bz_microsoft_attention = {"com.microsoft", rows, BZ_COUNT(rows)};
