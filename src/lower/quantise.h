/* Arithmetic on quantised tensors, for the operators of all domains. */
#ifndef BZ_LOWER_QUANTISE_H
#define BZ_LOWER_QUANTISE_H

#include "lower/idioms.h"

/* real = (codes - zero) * scale. `zero` may be NULL. */
typedef struct bz_quantised {
    bz_value codes, scale, zero;
} bz_quantised;

/* As uint8 over the range of `x`, widened to hold 0. */
bz_quantised bz_quantise_dynamically(bz_graph *g, bz_value x);
/* (a.codes - a.zero) times (b.codes - b.zero), exactly, as int32. A vector of zero points or of scales has one for each
 * row of `a`, or for each column of `b`. */
bz_value bz_integer_product(bz_graph *g, bz_quantised a, bz_quantised b);
/* The same times the scales, as float32. */
bz_value bz_scaled_product(bz_graph *g, bz_quantised a, bz_quantised b);

#endif
