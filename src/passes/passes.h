/* Rewrites of the core graph that keep its inputs, its outputs and, within rounding, its values. */
#ifndef BZ_PASSES_PASSES_H
#define BZ_PASSES_PASSES_H

#include "ir/graph.h"

/* Runs every pass in order. `activations` is the type in which float32 products are to work: float32 for no change,
 * float16 or bfloat16. *g is replaced, and is still the caller's to destroy after a failure. */
bool bz_optimise(bz_graph **g, braze_dtype activations, bz_error *err);
/* What a device's kernels can do, which further passes prepare for. */
typedef struct bz_pass_target {
    bool multiplies_codes; /* keeping layers in 8 bits leaves a graph that has no gradient */
    bool has_tensor_cores;
    bool is_cpu; /* whose recurrent layers take in their projections, and then have no gradient */
} bz_pass_target;
/* The same for a target, and without the last `left_out` passes, to find one that is at fault. */
bool bz_optimise_partly(bz_graph **g, braze_dtype activations, bz_pass_target target, int left_out, bz_error *err);
int bz_pass_count(void);
const char *bz_pass_name(int index);

/* For a graph with bz_start_sum, after the other passes. */
bool bz_start_sums_early(bz_graph **g, bz_error *err);

#endif
