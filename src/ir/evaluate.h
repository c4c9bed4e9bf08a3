/* What each core operation means: slow, obvious and in double precision.
 * It folds constants while a graph is built, and is the oracle for every engine. */
#ifndef BZ_IR_EVALUATE_H
#define BZ_IR_EVALUATE_H

#include "ir/graph.h"

/* Computes any node but a recurrence or what is given, on the host. The tensors may have any strides and alignment, and
 * their dimensions are the node's at `extents`. A float tensor may be of a wider type than its node, which keeps the
 * intermediates of a fused step unrounded; casts still round to the node's type.
 * A fault sets *fault and is no failure: only memory can run out. */
bool bz_evaluate_node(bz_value node, const int64_t *extents, const bz_tensor *inputs, const bz_tensor *result,
                      bz_fault *fault, bz_error *err);

/* The type that holds a node's result unrounded, given the tensors that it is computed from. */
braze_dtype bz_evaluate_type(bz_value node, const bz_tensor *inputs);
/* Copies the elements, in row-major order, between host tensors that have as many. Two float types may differ. */
void bz_evaluate_copy(const bz_tensor *to, const bz_tensor *from);

/* Computes `count` values of `g` into new dense tensors in `arena`, each of its node's type. `inputs` are the graph's,
 * and may be NULL when no value depends on them. Float intermediates are kept in float64. A fault is a failure. */
bool bz_evaluate(const bz_graph *g, const int64_t *extents, const bz_tensor *inputs, int count, const bz_value *values,
                 bz_tensor *results, bz_arena *arena, bz_error *err);

#endif
