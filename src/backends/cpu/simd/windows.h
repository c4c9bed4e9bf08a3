/* Windows over an input, one for each row of a result, and where their taps lie in memory. A matrix's rows are the
 * plainest case: windows of one tap. */
#ifndef BZ_BACKENDS_CPU_SIMD_WINDOWS_H
#define BZ_BACKENDS_CPU_SIMD_WINDOWS_H

#include "backends/cpu/simd/kernels.h"

/* Window i of `count` has its taps at i * stride + tap * dilation - before, which are padding outside [0, extent). */
typedef struct bz_window_axis {
    int64_t count, extent, taps, stride, dilation, before;
    int64_t x_pitch, y_pitch; /* floats between the input's positions, and between the windows' results */
} bz_window_axis;

/* Windows and taps are both numbered in row-major order. */
typedef struct bz_windows {
    const float *x, *padding;
    int rank;
    bz_window_axis axes[BZ_MAX_RANK];
} bz_windows;

static inline bz_window_axis bz_plain_axis(int64_t count, int64_t x_pitch, int64_t y_pitch) {
    return (bz_window_axis){count, count, 1, 1, 1, 0, x_pitch, y_pitch};
}

/* Of a convolution or a pool from x to y, both with their channels last. The first axis is the batch. */
bz_windows bz_windows_of(const bz_window *window, const bz_tensor *x, const bz_tensor *y, const float *padding);
/* The same windows in as few axes as will do, which are then quicker to locate. */
void bz_windows_simplify(bz_windows *w);
int64_t bz_windows_count(const bz_windows *w);
int64_t bz_windows_taps(const bz_windows *w);
/* How many taps of window `index` lie inside the input. */
int64_t bz_window_taps_inside(const bz_window_axis *axis, int64_t index);

/* Locates `count` windows from `first` on. `starts` needs room for `count` pointers for each tap. Unless it is NULL,
 * `places` gets each window's offset in the result. */
bz_sources bz_windows_locate(const bz_windows *w, int64_t first, int64_t count, const float **starts, int64_t *places);

/* The room that so many pointers or places take in a workspace, which is counted in floats. */
static inline int64_t bz_table_size(int64_t entries) { return bz_round_up(2 * entries, BZ_LINE); }

#endif
