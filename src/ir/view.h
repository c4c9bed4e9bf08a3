/* A value seen through strides, so that reshapes, transpositions, slices and broadcasts cost no copy. */
#ifndef BZ_IR_VIEW_H
#define BZ_IR_VIEW_H

#include "ir/graph.h"

enum { BZ_MAX_TERMS = 5 };

/* `factor` times the extents in `terms`, in elements. */
typedef struct bz_stride {
    int64_t factor;
    int term_count;
    bz_dim terms[BZ_MAX_TERMS];
} bz_stride;

/* Terms are kept reduced and in order, and none is itself a product, so equal products look the same. Only a guard on a
 * whole product makes two equal that do not. A term too many becomes a number. */
bz_stride bz_stride_times(bz_graph *g, bz_stride stride, bz_dim d);
bool bz_stride_same(const bz_stride *a, const bz_stride *b);
/* Removes the terms that both have. */
void bz_stride_cancel(bz_stride *a, bz_stride *b);
bz_dim bz_stride_dim(bz_graph *g, const bz_stride *stride); /* multiplied out */
bz_stride bz_element_count(bz_graph *g, const bz_shape *shape);

typedef struct bz_view {
    bz_value value;                 /* its type and shape */
    bz_value root;                  /* the dense value in memory */
    int64_t offset;                 /* in elements */
    bz_stride strides[BZ_MAX_RANK]; /* zero along a dimension of 1 */
} bz_view;

/* `value` as its own root. */
bz_view bz_view_dense(bz_graph *g, bz_value value);
/* Looks back through as many views as strides can express, but of a constant's views only through a broadcast: the
 * others are better folded. */
bz_view bz_view_through(bz_graph *g, bz_value value);
/* Looks through those of constants too. */
bz_view bz_view_through_all(bz_graph *g, bz_value value);
/* Whether the elements lie in row-major order with no gaps. */
bool bz_view_is_dense(bz_graph *g, const bz_view *view);
int64_t bz_stride_at(const bz_stride *stride, const int64_t *extents);
/* The view at the given extents. `root_data` may be NULL, and then so is the tensor's data. */
bz_tensor bz_view_tensor(const bz_view *view, const int64_t *extents, void *root_data);

#endif
