/* What the methods for a convolution's weight gradient share, and their inner loops. */
#ifndef BZ_BACKENDS_CPU_SIMD_GRADIENTS_H
#define BZ_BACKENDS_CPU_SIMD_GRADIENTS_H

#include "backends/cpu/simd/kernels.h"

struct bz_simd;
struct bz_launch;

/* The transposes of F(4,3)'s transforms of results and of weights. */
typedef struct bz_winograd_adjoints {
    /* Tiles of 4 x 4 pixels become 36 points. */
    void (*pixels)(const bz_tiles *tiles);
    /* A run of `count` floats for each point becomes one for each of the nine taps. */
    void (*taps)(const float *from, int64_t point_pitch, int64_t count, float *to, int64_t tap_pitch);
} bz_winograd_adjoints;
BZ_ISA_DECLARE(bz_winograd_adjoints, bz_winograd_adjoints);

/* Where the pixels are divided among tasks, each part has sums of its own: the first in the result, and the others in
 * the shared workspace. They are added in a fixed order. */
typedef struct bz_partial_sums {
    const struct bz_simd *k;
    const struct bz_launch *launch;
    int64_t size, parts;
} bz_partial_sums;

float *bz_sums_of_part(const bz_partial_sums *sums, int64_t part);
void bz_add_partial_sums(bz_partial_sums *sums);

#endif
