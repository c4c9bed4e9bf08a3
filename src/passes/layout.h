/* A value seen as a rearrangement of another that is nearer to memory: reshape(transpose(stored)).
 *
 * Both shapes are cut into common factors, called atoms. Each axis of the value is a run of atoms, and each axis of
 * `stored` is one atom. So a transposition is still seen after reshapes have split and merged its axes. */
#ifndef BZ_PASSES_LAYOUT_H
#define BZ_PASSES_LAYOUT_H

#include "ir/build.h"

typedef struct bz_layout {
    bz_value stored;
    int count;              /* of atoms, which is the rank of `stored` */
    int place[BZ_MAX_RANK]; /* for each atom, in the value's order: its axis in `stored` */
    int axis[BZ_MAX_RANK];  /* and the value's axis that it is part of. Every axis has at least one. */
} bz_layout;

/* False if `v` is no transposition, reshaped or not, or if the two shapes have no common factors. Narrows no extent. */
bool bz_layout_of(bz_graph *g, bz_value v, bz_layout *layout);
/* As bz_transpose, but merges with a transposition that lies under a reshape. */
bz_value bz_permute(bz_graph *g, bz_value x, const int *order);
/* Rearranges another value of the same rank as `stored` is arranged. Along an axis of several atoms, its dimension
 * must be 1 or the whole. */
bz_value bz_layout_enter(bz_graph *g, const bz_layout *layout, bz_value x);
/* The way back, for a result that is arranged as `stored` is. */
bz_value bz_layout_leave(bz_graph *g, const bz_layout *layout, bz_value result, bz_shape shape);
/* The layout nearest to that of `v` in which each axis is one atom. Its `stored` may need a copy. */
bz_layout bz_layout_coarsen(bz_graph *g, const bz_layout *layout, bz_value v);

#endif
