/* More arithmetic on products of dimensions. */
#ifndef BZ_FUSION_STRIDE_H
#define BZ_FUSION_STRIDE_H

#include "ir/view.h"

static inline bool bz_dim_is_one(const bz_graph *g, bz_dim d) { return bz_dim_is(bz_dim_simplify(g, d), 1); }
static inline bz_stride bz_stride_of(int64_t factor) { return (bz_stride){.factor = factor}; }
static inline bool bz_stride_is(const bz_stride *s, int64_t number) { return !s->term_count && s->factor == number; }

bz_stride bz_stride_product(bz_graph *g, bz_stride a, const bz_stride *b);
/* The product of the dimensions that have a bit in `axes`. */
bz_stride bz_stride_of_axes(bz_graph *g, const bz_shape *shape, unsigned axes);
/* Orders by extents alone: 0 means that the two differ at most in their factors. */
int bz_stride_compare(const bz_stride *a, const bz_stride *b);
/* False unless the quotient is exact at all extents. */
bool bz_stride_divide(bz_stride a, const bz_stride *b, bz_stride *quotient);
/* False if a dimension could express it only by making numbers of extents. */
bool bz_stride_to_dim(bz_graph *g, const bz_stride *s, bz_dim *d);
/* The largest magnitude that it can have. */
double bz_stride_bound(const bz_graph *g, const bz_stride *s);
bz_hash bz_stride_hash(bz_hash seed, const bz_stride *s);

/* The axes that a reduction or a composite folds, but for those of size 1, and the shape that they belong to. */
unsigned bz_folded_axes(const bz_graph *g, bz_value node);
static inline const bz_shape *bz_folded_shape(bz_value node) { return &node->inputs[0]->shape; }

#endif
