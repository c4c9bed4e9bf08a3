/* What the attention operators of all domains share. Tensors are [batch, sequence, heads, size], as in the core. */
#ifndef BZ_LOWER_OPS_COMMON_ATTENTION_H
#define BZ_LOWER_OPS_COMMON_ATTENTION_H

#include "lower/idioms.h"

/* The stages of the scores, any of which can be asked for. */
typedef enum bz_score_stage { BZ_SCORES_RAW, BZ_SCORES_CAPPED, BZ_SCORES_BIASED, BZ_SCORES_WEIGHTS } bz_score_stage;

typedef struct bz_attending {
    bz_value q, k, v;
    bz_value bias;  /* NULL, or floats that broadcast to the scores [B, H, S, T] */
    bool causal;    /* as in the core: the last query sees the last key */
    bool guarded;   /* a query whose keys all have a bias of -infinity gives zeros, not NaN */
    double scale;   /* 0 for the usual one */
    double softcap; /* 0 for none */
    bz_score_stage stage;
    bz_value *scores; /* where to store that stage, or NULL */
    bz_value ends;    /* NULL, or as in the core; only without a bias, `causal`, a cap and `scores` */
} bz_attending;

/* Adds to the bias. A boolean `mask` hides the keys where it is false. */
void bz_attending_mask(bz_graph *g, bz_attending *a, bz_value mask);
/* How far each key lies before each query, [.., S, T], when the first query has position `offset` among the keys. */
bz_value bz_attending_distance(bz_graph *g, const bz_attending *a, bz_value offset);
/* Hides the keys from position `lengths` [B] on. */
void bz_attending_limit(bz_graph *g, bz_attending *a, bz_value lengths);
/* Makes a finite penalty hide its key, NaN and all, from each query that has a key without it. There must be a bias. */
void bz_attending_harden(bz_graph *g, bz_attending *a);
bz_value bz_attend(bz_graph *g, const bz_attending *a);

/* The two products of attention, when something else happens between them. Scores and weights are [B, H, S, T]. */
bz_value bz_attention_scores(bz_graph *g, const bz_attending *a);
bz_value bz_attention_mix(bz_graph *g, const bz_attending *a, bz_value weights);

/* Between [B, S, H, D] and [B, H, S, D]. */
static inline bz_value bz_swap_heads(bz_graph *g, bz_value x) { return bz_move_axis(g, x, 1, 2); }
/* From [B, S, heads * D], or from [B, H, S, D]. */
bz_value bz_heads_of(bz_graph *g, bz_value x, int64_t heads);
/* Back to the form that `like` has. */
static inline bz_value bz_heads_as(bz_graph *g, bz_value y, bz_value like) {
    return like->shape.rank == 3 ? bz_merge_axes(g, y, 2, 4) : bz_swap_heads(g, y);
}
/* A first value of state, whose head size the model leaves open. It stands for no past. */
static inline bool bz_is_blank_cache(bz_value past) {
    return past->shape.rank == 4 && bz_dim_is(bz_size(past, 2), 0) && bz_dim_is(bz_size(past, 3), 0);
}
/* Appends `x` to the KV cache `past` [B, H, P, D], which may be NULL, and makes that the node's output `present`. */
bz_value bz_extend_cache(bz_graph *g, bz_site *n, bz_value past, bz_value x, int present);

/* Turns pairs among the leading elements of each head, by angles whose cosines and sines are [B, S, pairs]. A pair is
 * two neighbours if `interleaved`, and else two elements `pairs` apart. */
bz_value bz_rotate(bz_graph *g, bz_value x, bz_value cosines, bz_value sines, bool interleaved);

#endif
