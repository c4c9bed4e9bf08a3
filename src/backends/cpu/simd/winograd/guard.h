/* Finding the results that Winograd's transforms would spoil.
 *
 * Their rounding error in any result is a few epsilons of M sum|w|, where M is the largest input of the whole tile. It
 * is harmless if the result's own sum|w||x| is not far below that, which the following bounds from beneath.
 *
 * First each input channel gets a scale, the mean size of its weights, which moves from w to x. For an output channel
 * whose weights then have the mean size r, let f = BZ_FAINT r. As no |x| is above M,
 *
 *     sum|w||x| >= f (sum|x| - M faint),   where faint = sum max(0, 1 - |w| / f) counts the weights near zero.
 *
 * So a window is safe if its sum|x| is at least (faint + BZ_SPARE) M. Windows of zeros, neighbours of an outlier, and
 * sparse inputs under sparse weights all fail this, and are computed directly.
 *
 * Trained networks have dead channels, whose weights are tiny but not zero. Those take the mean of all scales, marked
 * by a minus sign: they count towards M and r, but not towards sum|x| or faint. */
#ifndef BZ_BACKENDS_CPU_SIMD_WINOGRAD_GUARD_H
#define BZ_BACKENDS_CPU_SIMD_WINOGRAD_GUARD_H

#include "backends/cpu/simd/kernels.h"

#define BZ_FAINT 0x1p-8F
#define BZ_SPARE 2.0F

enum { BZ_TAPS = 9 };

/* The nine taps of 3x3 weights, each a packed matrix of `depth` rows. */
typedef struct bz_tap_matrices {
    const float *taps[BZ_TAPS];
    int64_t depth, columns;
} bz_tap_matrices;

/* Tiles of inputs, whose taps are their pixels in each layer of the other spatial axes. */
typedef struct bz_guarded_tiles {
    bz_sources pixels;
    int64_t count, channels;
    const float *scales; /* of each layer's channels */
    float least;         /* faint + BZ_SPARE, for the output channel that needs most */
} bz_guarded_tiles;

typedef struct bz_winograd_guard {
    /* The scales of the rows [first, end). */
    void (*scale_rows)(const bz_tap_matrices *w, int64_t first, int64_t end, float *scales);
    /* The `least` of one strip of columns. It is infinite if the weights are not finite, or if a column's are whole or
     * short fixed-point numbers, with which direct sums can be exact. */
    float (*survey_strip)(const bz_tap_matrices *w, int64_t strip, const float *scales);
    /* For each tile of F(m,3), a bit for each of its m x m windows that is not safe, in row-major order. */
    void (*find_unsafe)(int m, const bz_guarded_tiles *tiles, uint32_t *unsafe);
} bz_winograd_guard;
BZ_ISA_DECLARE(bz_winograd_guard, bz_winograd_guard);

#endif
