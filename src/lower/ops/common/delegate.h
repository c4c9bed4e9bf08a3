/* Lowering a node by way of another operator's row, for operators that are variants of one that we have. */
#ifndef BZ_LOWER_OPS_COMMON_DELEGATE_H
#define BZ_LOWER_OPS_COMMON_DELEGATE_H

#include "lower/idioms.h"

/* Lowers the newest form of `op` on `inputs`, of which the absent are NULL, with this node's attributes and into its
 * outputs. Returns output 0, which the caller may replace through bz_out. */
bz_value bz_lower_as(bz_graph *g, bz_site *n, const char *domain, const char *op, const bz_value *inputs, int count);
#define BZ_LOWER_AS(g, n, domain, op, ...) \
    bz_lower_as(g, n, domain, op, (bz_value[]){__VA_ARGS__}, (int)BZ_COUNT(((bz_value[]){__VA_ARGS__})))
/* What such a call has made of output `index`. */
bz_value bz_given_output(bz_graph *g, bz_site *n, int index);
/* bz_lower_as on the node's own inputs. */
bz_value bz_lower_renamed(bz_graph *g, bz_site *n, const char *domain, const char *op);
/* A row's `lower`, for an operator that means what ONNX's of the same name does. */
void bz_lower_as_onnx(bz_graph *g, bz_site *n);

/* `x` plus input `index`, if there is one. */
static inline bz_value bz_plus_input(bz_graph *g, bz_site *n, bz_value x, int index) {
    return bz_has_input(n, index) ? bz_add(g, x, bz_in(n, index)) : x;
}
/* An input that the row cannot ask for, since an optional one precedes it. A scalar after rejecting. */
bz_value bz_needed_input(bz_graph *g, bz_site *n, int index);

#endif
