/* The geometry of patches.cuh: how a convolution's windows lie in a rectangle of x in shared memory. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_PATCHES_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_PATCHES_H

#include "backends/cuda/tensor_cores/shape.h"

enum { BZ_PATCH_BLOCK_SIDE = 8, BZ_FLAT_PIXEL_BYTES = 16 };

/* Where a row of taps has been merged and its pixels have 16 bytes, x is "flat": a tap across is then any 32 bytes. */
typedef struct bz_hopper_patch {
    int depth;              /* the channels in a step, */
    int chunks;             /* and the steps that a pixel's channels take */
    int pixel_bytes, pitch; /* in shared memory; the latter from row to row */
    int height;
    int taps_across, taps_down, tap_bytes_across, tap_bytes_down;
    int weights_across, weights_down; /* elements from one tap's weights to the next's */
    int64_t steps, count;             /* of a tile; and the tiles, without those of other columns */
} bz_hopper_patch;

/* For tiles of `across` by `down` blocks, and steps of at most `most_bytes` of a pixel. False if there is none. */
bool bz_hopper_fit_patch(const bz_gemm_shape *s, int across, int down, int most_bytes, bz_hopper_patch *patch);
bool bz_hopper_map_patches(void *to, braze_dtype type, const void *x, const bz_gemm_shape *s,
                           const bz_hopper_patch *patch, bz_error *err);

#endif
