/* How a nest's values change across a few neighbouring points of one axis, which tells what a vector access may do. */
#ifndef BZ_FUSION_LANES_H
#define BZ_FUSION_LANES_H

#include "fusion/nest.h"

enum { BZ_ANY_MULTIPLE = 1024 };

typedef struct bz_lanes {
    bool regular; /* each lane exceeds the one before by `step` */
    int64_t step;
    int multiple; /* a power of two that divides an index in the first lane */
} bz_lanes;

static inline bool bz_lanes_step_by(bz_lanes lanes, int64_t step) { return lanes.regular && lanes.step == step; }
/* The largest power of two, up to BZ_ANY_MULTIPLE, that divides it at all extents. */
int bz_multiple_of(int64_t number);
int bz_multiple_of_dim(const bz_graph *g, bz_dim d);

/* Fills one entry for each instruction. The `width` lanes start at a multiple of `width`, which is a power of two or
 * the whole axis. With BZ_NONE for the axis, nothing changes. */
void bz_nest_lanes(const bz_nest *nest, int axis, int width, bz_lanes *lanes);
/* No index of the nest, and no count of its points, is larger in magnitude. */
bool bz_nest_largest_index(const bz_nest *nest, double *largest, bz_error *err);

#endif
