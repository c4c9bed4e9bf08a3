/* Arithmetic on quantised tensors, for the operators of all domains. */
#ifndef BZ_LOWER_OPS_COMMON_QUANTISE_H
#define BZ_LOWER_OPS_COMMON_QUANTISE_H

#include "lower/idioms.h"

/* real = (codes - zero) * scale. `zero` may be NULL. */
typedef struct bz_quantised {
    bz_value codes, scale, zero;
} bz_quantised;

/* To measure what quantising costs, a run may be unrounded: codes keep their range, but are any float32 in it. */
bool bz_is_unrounded(const bz_site *n);
/* The codes for `x`, which is already divided by the scale. Ties go to even before `zero`, perhaps NULL, is added. */
bz_value bz_to_codes(bz_graph *g, const bz_site *n, bz_value x, bz_value zero, braze_dtype type);
/* These two take one scale and one zero point for the whole tensor, and reals of float32. */
bz_value bz_dequantise(bz_graph *g, bz_quantised x);
bz_value bz_quantise(bz_graph *g, const bz_site *n, bz_value x, bz_value scale, bz_value zero, braze_dtype type);
/* As uint8 over the range of `x`, widened to hold 0. */
bz_quantised bz_quantise_dynamically(bz_graph *g, const bz_site *n, bz_value x);
/* (a.codes - a.zero) times (b.codes - b.zero), exactly, as int32; or in float32 if either is a float. A vector of
 * zero points or of scales has one for each row of `a`, or for each column of `b`. */
bz_value bz_integer_product(bz_graph *g, bz_quantised a, bz_quantised b);
bz_value bz_add_integer_bias(bz_graph *g, bz_value sums, bz_value bias); /* `bias` may be NULL */
/* The same times the scales, as float32. */
bz_value bz_scaled_product(bz_graph *g, bz_quantised a, bz_quantised b);

#endif
