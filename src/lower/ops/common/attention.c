/* Attention with masks, caps and KV caches, and rotary position embeddings. */
#include "lower/ops/common/attention.h"

#include <math.h>

void bz_attending_mask(bz_graph *g, bz_attending *a, bz_value mask) {
    if (mask->type == BRAZE_BOOL)
        a->bias = bz_where(g, mask, a->bias ? a->bias : bz_like(g, a->q, 0), -INFINITY);
    else
        a->bias = a->bias ? bz_add(g, a->bias, bz_cast(g, mask, a->q->type)) : bz_cast(g, mask, a->q->type);
}

bz_value bz_attending_distance(bz_graph *g, const bz_attending *a, bz_value offset) {
    bz_value queries = bz_add(g, bz_iota_along(g, 2, 0, bz_size(a->q, 1)), offset);
    return bz_sub(g, queries, bz_iota(g, bz_size(a->k, 1)));
}

void bz_attending_limit(bz_graph *g, bz_attending *a, bz_value lengths) {
    lengths = bz_place_at(g, bz_cast(g, lengths, BRAZE_INT64), 0, 4);
    bz_attending_mask(g, a, bz_less(g, bz_iota(g, bz_size(a->k, 1)), lengths));
}

static double scale_of(bz_graph *g, const bz_attending *a) {
    return a->scale != 0 ? a->scale : 1 / sqrt((double)bz_dim_number(g, bz_size(a->q, 3)));
}

/* Multiplies `x` [B, H, S, K] by the matrix in `shared` [B, G, K, N] that each head's group has. */
static bz_value grouped_product(bz_graph *g, bz_value x, bz_value shared) {
    x = bz_split_axis(g, x, 1, bz_dim_number(g, bz_size(shared, 1)));
    return bz_merge_axes(g, bz_matmul(g, x, bz_unsqueeze(g, bz_cast(g, shared, x->type), 2)), 1, 3);
}

bz_value bz_attention_scores(bz_graph *g, const bz_attending *a) {
    bz_value scores = grouped_product(g, bz_swap_heads(g, bz_widen(g, a->q)), bz_move_axis(g, a->k, 1, 3));
    return bz_times(g, scores, scale_of(g, a));
}

bz_value bz_attention_mix(bz_graph *g, const bz_attending *a, bz_value weights) {
    return bz_cast(g, bz_swap_heads(g, grouped_product(g, weights, bz_swap_heads(g, a->v))), a->q->type);
}

/* The bias, with what causality hides added to it. NULL if there is neither. */
static bz_value whole_bias(bz_graph *g, const bz_attending *a) {
    bz_attending masked = *a;
    if (a->causal) {
        bz_value offset = bz_sub(g, bz_extent(g, bz_size(a->k, 1)), bz_extent(g, bz_size(a->q, 1)));
        bz_attending_mask(g, &masked, bz_at_most(g, bz_like(g, offset, 0), bz_attending_distance(g, a, offset)));
    }
    return masked.bias ? bz_with_rank(g, masked.bias, 4) : NULL;
}

void bz_attending_harden(bz_graph *g, bz_attending *a) {
    enum { BEYOND_ANY_SCORE = 5000 };
    bz_value bias = whole_bias(g, a), least = bz_plus(g, bz_reduce(g, BZ_REDUCE_MAX, bias, 1U << 3), -BEYOND_ANY_SCORE);
    a->bias = bz_select(g, bz_less(g, bias, least), bz_like(g, bias, -INFINITY), bias);
}

/* Whether each query, [B, H, S, 1], sees any key. */
static bz_value sees_any(bz_graph *g, const bz_attending *a) {
    bz_value highest = bz_reduce(g, BZ_REDUCE_MAX, whole_bias(g, a), 1U << 3);
    return bz_unary(g, BZ_NOT, bz_equal(g, highest, bz_like(g, highest, -INFINITY)));
}

static bz_value biased(bz_graph *g, bz_value scores, bz_value bias) {
    bz_value hides = bz_at_most(g, bias, bz_like(g, bias, bz_hiding_bias(bias->type)));
    bias = bz_cast(g, bias, scores->type);
    return bz_select(g, hides, bias, bz_add(g, scores, bias));
}

/* The values, with zeros for those that no query reads: a weight of zero would not keep NaN out of a product. */
static bz_value values_read(bz_graph *g, const bz_attending *a, bz_value bias) {
    int64_t groups = bz_dim_is(bz_size(bias, 1), 1) ? 1 : bz_dim_number(g, bz_size(a->v, 2));
    bz_value highest = bz_reduce(g, BZ_REDUCE_MAX, bz_split_axis(g, bias, 1, groups), 3U << 2);
    highest = bz_move_axis(g, bz_squeeze(g, highest, 2), 3, 1);
    return bz_select(g, bz_equal(g, highest, bz_like(g, highest, -INFINITY)), bz_like(g, a->v, 0), a->v);
}

/* The softmax of finished scores, times the values: attention whose queries and keys are zeros, and whose bias is those
 * scores. For one query that saves the copy that values_read would make of the whole cache. */
static bz_value mix_by_scores(bz_graph *g, const bz_attending *a, bz_value scores, bool guarded) {
    bz_shape queries = a->q->shape, keys = a->k->shape;
    queries.dims[3] = keys.dims[3] = bz_dim_of(1);
    return bz_attention(g, bz_full(g, scores->type, queries, 0), bz_full(g, scores->type, keys, 0), a->v, scores, 1,
                        guarded * BZ_ATTENTION_GUARDED);
}

static bz_value attend_in_stages(bz_graph *g, const bz_attending *a, bz_value sees) {
    bz_value stages[BZ_SCORES_WEIGHTS + 1], bias = whole_bias(g, a);
    bz_value x = stages[BZ_SCORES_RAW] = bz_attention_scores(g, a);
    if (a->softcap > 0)
        x = bz_times(g, bz_unary(g, BZ_TANH, bz_times(g, x, 1 / a->softcap)), a->softcap);
    stages[BZ_SCORES_CAPPED] = x;
    x = stages[BZ_SCORES_BIASED] = bias ? biased(g, x, bias) : x;
    if (a->bias && !a->scores && bz_dim_is(bz_size(a->q, 1), 1) && a->v->type == x->type && a->q->type == x->type)
        return mix_by_scores(g, a, x, sees != NULL);
    x = bz_softmax(g, sees ? bz_where(g, sees, x, 0) : x, -1, false);
    x = stages[BZ_SCORES_WEIGHTS] = sees ? bz_where(g, sees, x, 0) : x;
    if (a->scores)
        *a->scores = bz_cast(g, stages[a->stage], a->q->type);
    bz_attending read = *a;
    read.v = bias && a->bias ? values_read(g, a, bias) : a->v;
    return bz_attention_mix(g, &read, x);
}

bz_value bz_attend(bz_graph *g, const bz_attending *a) {
    bool guarded = a->guarded && (a->bias || a->ends);
    if (a->scores || a->softcap > 0)
        return attend_in_stages(g, a, guarded ? sees_any(g, a) : NULL);
    return bz_attention(g, a->q, a->k, bz_cast(g, a->v, a->q->type), a->ends ? a->ends : a->bias, scale_of(g, a),
                        a->causal * BZ_ATTENTION_CAUSAL | guarded * BZ_ATTENTION_GUARDED);
}

bz_value bz_heads_of(bz_graph *g, bz_value x, int64_t heads) {
    if (x->shape.rank == 4)
        return bz_swap_heads(g, x);
    if (bz_expect_rank(g, x, 3, "an input") && (heads < 1 || bz_dim_number(g, bz_size(x, 2)) % heads != 0))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "shape %s does not divide into %" PRId64 " heads",
                             bz_shape_label(g, &x->shape).text, heads);
    return bz_split_axis(g, x, 2, heads);
}

bz_value bz_extend_cache(bz_graph *g, bz_site *n, bz_value past, bz_value x, int present) {
    bz_value cache = bz_join(g, past && bz_is_blank_cache(past) ? NULL : past, bz_swap_heads(g, x), 2);
    bz_out(n, present, cache);
    return bz_swap_heads(g, cache);
}

bz_value bz_rotate(bz_graph *g, bz_value x, bz_value cosines, bz_value sines, bool interleaved) {
    int64_t pairs = bz_dim_number(g, bz_size(cosines, -1)), size = bz_dim_number(g, bz_size(x, 3));
    int member = interleaved ? 4 : 3; /* the axis that tells the two of a pair apart */
    bz_value turned = bz_split_axis(g, bz_widen(g, bz_part(g, x, 3, 0, 2 * pairs)), 3, interleaved ? pairs : 2);
    bz_value partner = bz_slice(g, turned, member, bz_dim_of(1), bz_dim_of(2), -1);
    bz_value signs = bz_place_at(g, bz_constant(g, BRAZE_INT8, BZ_SHAPE(2), (int8_t[]){-1, 1}), member, 5);
    cosines = bz_unsqueeze(g, bz_unsqueeze(g, bz_with_rank(g, bz_cast(g, cosines, turned->type), 3), 2), member);
    sines = bz_unsqueeze(g, bz_unsqueeze(g, bz_with_rank(g, bz_cast(g, sines, turned->type), 3), 2), member);
    turned =
        bz_add(g, bz_mul(g, turned, cosines), bz_mul(g, partner, bz_mul(g, sines, bz_cast(g, signs, sines->type))));
    turned = bz_cast(g, bz_merge_axes(g, turned, 3, 5), x->type);
    return bz_join(g, turned, bz_part(g, x, 3, 2 * pairs, size - 2 * pairs), 3);
}
