/* Short phrases that many lowerings share. Like the builder, they leave failures in the graph. */
#ifndef BZ_LOWER_IDIOMS_H
#define BZ_LOWER_IDIOMS_H

#include "lower/site.h"

/* Floats narrower than float32 become float32; other types stay. */
bz_value bz_widen(bz_graph *g, bz_value x);
/* The same floats, through which no gradient flows. */
bz_value bz_detached(bz_graph *g, bz_value x);
/* The only element of `v`, with rank 0. `what` names it in the failure. */
bz_value bz_only_element(bz_graph *g, bz_value v, const char *what);
/* Whether `x` has at least `rank` dimensions, and the graph no failure. */
bool bz_need_rank(bz_graph *g, bz_value x, int rank);

void bz_shape_append(bz_graph *g, bz_shape *shape, bz_dim dim);
/* Appends the dimensions [from, to) of `other`. */
void bz_shape_extend(bz_graph *g, bz_shape *shape, const bz_shape *other, int from, int to);
/* The shape with these dimensions, none of which may be negative. */
bz_shape bz_shape_from(bz_graph *g, bz_dim_list dims);
/* As bz_ints_from, but extents stay as they are. */
bz_dim_list bz_dims_from(bz_graph *g, bz_site *n, const char *attribute, int index);
/* Makes one dimension of those in [from, to). */
bz_value bz_merge_axes(bz_graph *g, bz_value x, int from, int to);
/* Gives `v` the rank `rank` by adding dimensions of 1 around its own, which then start at `axis`. */
bz_value bz_place_at(bz_graph *g, bz_value v, int axis, int rank);

/* A bit for each of `axes`, which may count from the back and may not repeat. */
unsigned bz_axis_set(bz_graph *g, bz_int_list axes, int rank);
static inline unsigned bz_axes_from(int first, int rank) { return ((1U << rank) - 1) & ~((1U << first) - 1); }
/* Removes the dimensions of 1 in the set `axes`. */
bz_value bz_drop_axes(bz_graph *g, bz_value x, unsigned axes);
/* Stores the axes that a list names, or 0, 1, 2, ... if it is empty. False unless that makes `count` distinct axes. */
bool bz_list_axes(bz_graph *g, bz_int_list listed, int count, int rank, int *axes);

/* As bz_matmul, but either operand may be a vector. */
bz_value bz_numpy_matmul(bz_graph *g, bz_value a, bz_value b);

static inline bz_value bz_channels_last(bz_graph *g, bz_value x) { return bz_move_axis(g, x, 1, -1); }
static inline bz_value bz_channels_first(bz_graph *g, bz_value x) { return bz_move_axis(g, x, -1, 1); }
static inline bz_value bz_less(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_LESS, a, b); }
static inline bz_value bz_equal(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_EQUAL, a, b); }
static inline bz_value bz_square(bz_graph *g, bz_value x) { return bz_mul(g, x, x); }
static inline bz_value bz_at_most(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_LESS_EQUAL, a, b); }
static inline bz_value bz_and(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_AND, a, b); }
static inline bz_value bz_plus(bz_graph *g, bz_value x, double number) { return bz_add(g, x, bz_like(g, x, number)); }
static inline bz_value bz_times(bz_graph *g, bz_value x, double number) { return bz_mul(g, x, bz_like(g, x, number)); }
/* `x` where `condition` holds, and `otherwise` elsewhere. */
static inline bz_value bz_where(bz_graph *g, bz_value condition, bz_value x, double otherwise) {
    return bz_select(g, condition, x, bz_like(g, x, otherwise));
}
/* A dimension as a scalar of `type`. */
static inline bz_value bz_dim_as(bz_graph *g, bz_dim d, braze_dtype type) { return bz_cast(g, bz_extent(g, d), type); }
/* The elements [start, start + count) along an axis; and those at `index`, without the axis. */
static inline bz_value bz_part(bz_graph *g, bz_value x, int axis, int64_t start, int64_t count) {
    return bz_slice(g, x, axis, bz_dim_of(start), bz_dim_of(count), 1);
}
static inline bz_value bz_pick(bz_graph *g, bz_value x, int axis, int64_t index) {
    return bz_squeeze(g, bz_part(g, x, axis, index, 1), axis);
}

/* Whether `x` has exactly `rank` dimensions, and the graph no failure. `what` names it in the failure. */
bool bz_expect_rank(bz_graph *g, bz_value x, int rank, const char *what);
/* The same for a whole shape. */
bool bz_expect_shape(bz_graph *g, bz_value x, bz_shape shape, const char *what);
/* Makes two dimensions of the one at `axis`, of which the first is `outer`. */
bz_value bz_split_axis(bz_graph *g, bz_value x, int axis, int64_t outer);
/* The same, where the second is `inner`. */
bz_value bz_split_axis_by(bz_graph *g, bz_value x, int axis, int64_t inner);
/* Each element `repeats` times in a row along an axis. */
bz_value bz_repeat(bz_graph *g, bz_value x, int axis, int64_t repeats);
/* Joins two values along an axis. `first` may be NULL. */
bz_value bz_join(bz_graph *g, bz_value first, bz_value second, int axis);
/* Random floats of `type` (float32 or float64) strictly between 0 and 1. Each `stream` of a node is independent. */
bz_value bz_random_uniform(bz_graph *g, bz_site *n, braze_dtype type, const bz_shape *shape, int stream);
/* Pads one axis with `fill`. */
bz_value bz_pad_axis(bz_graph *g, bz_value x, int axis, bz_dim before, bz_dim after, double fill);
bz_value bz_softplus(bz_graph *g, bz_value x);
/* Sums along an axis, which goes. */
bz_value bz_sum_along(bz_graph *g, bz_value x, int axis);
/* `x` as `type`. Integers are rounded to the nearest even, and limited to the type's range. */
bz_value bz_saturate(bz_graph *g, bz_value x, braze_dtype type);
/* An integer attribute that must lie in [least, INT32_MAX]; `least` after rejecting. */
int64_t bz_attribute_size(bz_site *n, const char *name, int64_t otherwise, int64_t least);

#endif
