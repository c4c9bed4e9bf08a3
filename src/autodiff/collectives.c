/* Gradients of collectives. What is differentiated is the sum of all the ranks' outputs, so every rank must ask for a
 * gradient through the same collectives. */
#include "autodiff/rules.h"
#include "ir/collective.h"

bz_value bz_collective_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    (void)which;
    bz_collective kind = y->as.collective.kind;
    if (kind == BZ_COLLECTIVE_START || y->as.collective.reduction != BZ_REDUCE_SUM)
        return bz_graph_fail(g, BRAZE_UNSUPPORTED, "an all-reduce has a gradient only if it is a plain sum");
    bz_value sum = bz_all_reduce(g, BZ_REDUCE_SUM, dy);
    int rank = bz_launched_ranks().rank;
    if (kind == BZ_COLLECTIVE_ALL_GATHER)
        return bz_squeeze(g, bz_slice(g, sum, 0, bz_dim_of(rank), bz_dim_of(1), 1), 0);
    /* Zeros, and not NULL, so that the ranks go on to the same collectives further back. */
    bool is_unused = kind == BZ_COLLECTIVE_BROADCAST && rank != y->as.collective.peer;
    return is_unused ? bz_full(g, sum->type, sum->shape, 0) : sum;
}
