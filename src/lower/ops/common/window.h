/* ONNX's attributes for a sliding window: kernel_shape, strides, dilations, pads, auto_pad, ceil_mode and group. */
#ifndef BZ_LOWER_OPS_COMMON_WINDOW_H
#define BZ_LOWER_OPS_COMMON_WINDOW_H

#include "lower/idioms.h"

typedef enum bz_auto_pad { BZ_PADS_GIVEN, BZ_PADS_VALID, BZ_PADS_SAME_UPPER, BZ_PADS_SAME_LOWER } bz_auto_pad;

typedef struct bz_sliding {
    int rank; /* how many spatial axes */
    bz_window window;
    int64_t after[BZ_MAX_SPATIAL];
    bz_auto_pad auto_pad;
    bz_dim result[BZ_MAX_SPATIAL];
    bool may_leave_pads;
    bz_dim
        left[BZ_MAX_RANK]; /* padding that the window leaves to a pad before it, by the axes of x with channels last */
} bz_sliding;

/* `x` has its channels first, as have the weights `w`, which are NULL for a pool. Both are false after a failure.
 * The first only reads the attributes. The second also applies auto_pad and finds the result's dimensions. */
bool bz_sliding_read(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_sliding *s);
bool bz_sliding_over(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_sliding *s);
/* As bz_sliding_over, but keeps the sizes of `x` extents where auto_pad follows them, and leaves `after` unset there.
 * Returns what the window slides over: `x` with its channels last, and perhaps `fill` before it. NULL after a failure.
 */
bz_value bz_sliding_padded(bz_graph *g, bz_site *n, bz_value x, bz_value w, double fill, bz_sliding *s);
/* Reads an attribute of `count` numbers, none below `least`. When it is absent, `values` stay as they are. */
void bz_sliding_list(bz_site *n, const char *name, int count, int64_t least, int64_t *values);
/* How many positions the window spans along a spatial axis. */
static inline int64_t bz_window_span(const bz_window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilations[axis] + 1;
}
static inline double bz_window_volume(const bz_sliding *s) {
    double volume = 1;
    for (int i = 0; i < s->rank; i++)
        volume *= (double)s->window.kernel[i];
    return volume;
}
/* Shares out `total` padding along an axis. An odd one goes to the end under SAME_UPPER, and else to the start. */
void bz_sliding_share_pads(bz_sliding *s, int axis, int64_t total);

/* The node's convolution of `x` by `w`, whose channels are first. The result has them last. */
bz_value bz_sliding_conv(bz_graph *g, bz_site *n, bz_value x, bz_value w);
/* The node's AveragePool of `x`. Both have their channels first. */
bz_value bz_sliding_average(bz_graph *g, bz_site *n, bz_value x);

#endif
