/* LambdaRank, for Caffe2's operator and for a trainer's loss. */
#ifndef BZ_LOWER_OPS_COMMON_RANKING_H
#define BZ_LOWER_OPS_COMMON_RANKING_H

#include "ir/build.h"

/* The lists of a ranking are the rows of these matrices, padded to the longest. */
typedef struct bz_ranking {
    bz_value scores, relevances, present;
    bool linear_gain;   /* an item's gain is its relevance, and not 2 to that power */
    bool dcg_as_loss;   /* the loss is the gain that the order misses, and not a sum over pairs */
    bool is_normalised; /* by the gain of the ideal order */
} bz_ranking;

typedef struct bz_lambdas {
    bz_value losses;  /* one for each list */
    bz_value lambdas; /* what stands for the scores' gradient: it is no derivative of either loss */
} bz_lambdas;

bz_lambdas bz_lambda_rank(bz_graph *g, const bz_ranking *ranking);

/* Whether a ranks above b. */
bz_value bz_ranks_above(bz_graph *g, bz_value a, bz_value b, bz_value a_is_earlier);

#endif
