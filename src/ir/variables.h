/* What is known of a graph's variables, for the algebra of dimensions and strides. Each fact that is recorded here
 * holds for the example. */
#ifndef BZ_IR_VARIABLES_H
#define BZ_IR_VARIABLES_H

#include "ir/graph.h"

__extension__ typedef __int128 bz_wide;

static inline int64_t bz_clip_wide(bz_wide x) {
    return x > INT64_MAX ? INT64_MAX : x < INT64_MIN ? INT64_MIN : (int64_t)x;
}
static inline int64_t bz_common_divisor(int64_t a, int64_t b) { // NOLINT(misc-no-recursion)
    return b ? bz_common_divisor(b, a % b) : a < 0 ? -a : a;
}
static inline bz_wide bz_floor_divide(bz_wide a, bz_wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

/* The variable with this definition, which is added if it is new. If there is no room for it, or it could leave 32
 * bits, its operands become numbers, and so does it. */
bz_dim bz_variable_define(bz_graph *g, bz_derivation how, bz_dim a, bz_dim b);
/* Narrows a variable to where scale * variable + constant >= 0. */
void bz_variable_require(bz_graph *g, int variable, bz_wide scale, bz_wide constant);
/* Has `by` stand for the variable from now on. False if `by` is a sum or a product of it. */
bool bz_variable_replace(bz_graph *g, int variable, bz_dim by);

#endif
