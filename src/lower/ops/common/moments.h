/* Means and biased variances, for the norms. The reduced axes stay, as 1. */
#ifndef BZ_LOWER_OPS_COMMON_MOMENTS_H
#define BZ_LOWER_OPS_COMMON_MOMENTS_H

#include "ir/graph.h"

typedef struct bz_moments {
    bz_value mean, variance;
} bz_moments;

/* In two passes over x. */
bz_moments bz_moments_of(bz_graph *g, bz_value x, unsigned axes);
/* The same in little more than one pass, for an x that no kernel can hold. */
bz_moments bz_batch_moments(bz_graph *g, bz_value x, unsigned axes);

/* Normalises each group of the channels of x [N, C, ..]. `scale` and `bias` go by channel or by group. */
bz_value bz_group_norm(bz_graph *g, bz_value x, int64_t groups, bz_value scale, bz_value bias, double epsilon);

#endif
