/* The gradient rules, and what they share. */
#ifndef BZ_AUTODIFF_RULES_H
#define BZ_AUTODIFF_RULES_H

#include "ir/build.h"

/* Given the gradient `dy` of the node `y`, gives that of its float input `which`, or NULL for zero. Where the input was
 * broadcast, the gradient may be left at the larger shape. Equal nodes are one node, so the calls for a node's several
 * inputs share their work by simply repeating it. */
typedef bz_value bz_gradient_rule(bz_graph *g, bz_value y, bz_value dy, int which);

bz_gradient_rule bz_map_gradient;
bz_gradient_rule bz_collective_gradient;
bz_gradient_rule bz_reshape_gradient, bz_transpose_gradient, bz_slice_gradient, bz_pad_gradient, bz_concat_gradient,
    bz_gather_gradient;
bz_gradient_rule bz_reduce_gradient, bz_scan_gradient, bz_scatter_gradient, bz_softmax_gradient, bz_layer_norm_gradient;
bz_gradient_rule bz_matmul_gradient, bz_dequantise_gradient, bz_attention_gradient;
bz_gradient_rule bz_conv_gradient, bz_conv_transpose_gradient, bz_conv_weights_gradient, bz_pool_gradient;

/* The same for all siblings at once. `dys` has the gradient of each result, or NULL; `gradients` starts as NULLs, and
 * gets those of the operands that are `wanted`. */
typedef void bz_siblings_rule(bz_graph *g, bz_value y, const bz_value *dys, const bool *wanted, bz_value *gradients);
bz_siblings_rule bz_cells_gradients, bz_recurrence_gradients;
/* As bz_differentiate, but only through the nodes of the body at `depth`. */
void bz_differentiate_within(bz_graph *g, int depth, int output_count, const bz_value *outputs, const bz_value *seeds,
                             int wrt_count, const bz_value *wrt, bz_value *gradients);

/* Sums over the axes along which `shape`, of the same rank, is 1. */
bz_value bz_unbroadcast(bz_graph *g, bz_value gradient, const bz_shape *shape);

static inline bz_value bz_only_where(bz_graph *g, bz_value condition, bz_value x) {
    return bz_select(g, condition, x, bz_like(g, x, 0));
}
static inline bz_value bz_scaled(bz_graph *g, bz_value x, double factor) { return bz_mul(g, x, bz_like(g, x, factor)); }
static inline bz_value bz_shifted(bz_graph *g, bz_value x, double term) { return bz_add(g, x, bz_like(g, x, term)); }
static inline bz_value bz_is_number(bz_graph *g, bz_value x, double number) {
    return bz_binary(g, BZ_EQUAL, x, bz_like(g, x, number));
}

#endif
