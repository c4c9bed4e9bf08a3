/* What the methods for a convolution's weight gradient share, and their inner loops. */
#ifndef BZ_BACKENDS_CPU_SIMD_GRADIENTS_H
#define BZ_BACKENDS_CPU_SIMD_GRADIENTS_H

#include "backends/cpu/simd/windows.h"

struct bz_simd;
struct bz_launch;

/* The terms of the nine taps' gradients, for one output channel and a run of input channels, over the tiles [first,
 * end). `dy` and `x` have a batch axis and two spatial ones. */
typedef struct bz_gradient_terms {
    const bz_windows *dy, *x;
    int64_t first, end, output, input, inputs;
} bz_gradient_terms;
enum { BZ_MOST_GRADIENT_INPUTS = 128 };

/* The transposes of F(4,3)'s transforms of results and of weights. */
typedef struct bz_winograd_adjoints {
    /* Tiles of 4 x 4 pixels become 36 points. */
    void (*pixels)(const bz_tiles *tiles);
    /* A run of `count` floats for each point becomes one for each of the nine taps. */
    void (*taps)(const float *from, int64_t point_pitch, int64_t count, float *to, int64_t tap_pitch);
    /* One point for each tile: the square of its largest magnitude, which counts as `floor` if it is between 0 and
     * that.
     */
    void (*peaks)(const bz_tiles *tiles, float floor);
    /* `squares` has the sums over the tiles of the products of peaks, whose roots the errors of `sums` go by. Replaces
     * each sum whose own terms are too small beside that with the direct one. Returns how many vectors of terms it had
     * to add, counting one for each pixel that it read, or -1 if a sum is not finite. */
    int64_t (*settle)(const bz_gradient_terms *terms, const float *squares, float *sums, int64_t tap_pitch);
    /* Whether a channel has only short fixed-point numbers, such as counts, and not only zeros. */
    bool (*has_counts)(const float *x, int64_t pixels, int64_t pitch, int64_t channels);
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
