/* A tree ensemble as its node lists it, from which forest.c makes the tables that rows walk. */
#ifndef BZ_LOWER_OPS_ML_FOREST_H
#define BZ_LOWER_OPS_ML_FOREST_H

#include "lower/ops/ml/predict.h"

typedef enum bz_split { BZ_AT_MOST, BZ_BELOW, BZ_AT_LEAST, BZ_ABOVE, BZ_SAME, BZ_OTHER, BZ_MEMBER, BZ_LEAF } bz_split;
typedef enum bz_aggregate { BZ_VOTES_AVERAGE, BZ_VOTES_SUM, BZ_VOTES_MIN, BZ_VOTES_MAX } bz_aggregate;

/* What a leaf adds to one score. */
typedef struct bz_vote {
    const struct bz_vote *next;
    int64_t target;
    double weight;
} bz_vote;

typedef struct bz_branch {
    bz_split test;
    bool missing_passes;
    int64_t feature;
    double threshold;
    const struct bz_branch *next[2]; /* when the test fails, and when it passes */
    int64_t first_member, member_count;
    const bz_vote *votes;
} bz_branch;

typedef struct bz_forest {
    bz_predictor base; /* only its scores, labels and keeps_type */
    bz_branch *branches;
    const bz_branch **roots;
    int64_t branch_count, root_count;
    bz_tensor members, offsets;
    bz_aggregate aggregate;
    bool one_score, is_probability; /* a classifier of two classes that scores only the second */
} bz_forest;

/* The model, in `arena`, which needs none of the forest's memory. Branches may share their children, but a cycle is
 * rejected. */
const bz_predictor *bz_compile_forest(bz_site *n, bz_arena *arena, const bz_forest *forest);

#endif
