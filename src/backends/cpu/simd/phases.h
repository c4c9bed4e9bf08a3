/* A convolution, plain or transposed, as one or more plain ones, which lets every method serve both.
 *
 * A transposed convolution has a phase for each residue of its strides, so that no product is by zero. Each phase has
 * some of the taps, and gives some of the results. A plain convolution, or a pool, is its own only phase. */
#ifndef BZ_BACKENDS_CPU_SIMD_PHASES_H
#define BZ_BACKENDS_CPU_SIMD_PHASES_H

#include "backends/cpu/simd/product.h"

int64_t bz_phase_count(const bz_simd_form *form);
/* A matrix for each group: taps by inputs, by outputs. */
bz_matrices bz_phase_weights(const bz_simd_form *form, const bz_tensor *w, int64_t phase);
/* `offset` gets the place of the phase's first result in `y`. There may be no window at all. */
bz_windows bz_phase_windows(const bz_simd *k, const bz_tensor *x, const bz_tensor *y, int64_t phase, int64_t *offset);

/* The sizes of a convolution, at its extents' bounds. */
typedef struct bz_conv_sizes {
    int64_t groups, inputs, outputs; /* the last two of one group */
    int64_t taps;                    /* of all phases */
} bz_conv_sizes;
bz_conv_sizes bz_conv_sizes_of(const bz_simd *k);

#endif
