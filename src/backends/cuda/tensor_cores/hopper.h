/* What the files of the "hopper" engine share. Its kernel is hopper.cuh. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_HOPPER_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_HOPPER_H

#include "backends/cuda/cuda.h"
#include "backends/cuda/tensor_cores/hopper.cuh"
#include "engine/engine.h"

enum { BZ_HOPPER_GROUP_WIDTH = 64 }; /* small groups are merged into ones this wide, with zeros between them */

/* A product or a convolution as the kernel sees it. Spatial axes are listed from the innermost, and a plain product has
 * none: its rows are the images. Strides of x are in elements. */
typedef struct bz_hopper_shape {
    int spatial;
    int64_t rows, columns, channels, taps; /* the channels that one tap of one column reads */
    int64_t x_dims[5], x_strides[5];       /* channels, the spatial axes, images */
    int64_t sizes[3], kernel[3], strides[3], dilations[3], first[3];
    bool is_grouped;
} bz_hopper_shape;

/* At the given extents; or declines. */
bool bz_hopper_describe(const bz_problem *p, const int64_t *extents, bz_hopper_shape *shape, bz_error *err);
/* The weights as [columns, taps * channels], with each tap's channels padded to whole steps. */
bz_value bz_hopper_weights(const bz_problem *p, const bz_hopper_shape *shape);

/* The fields are those that hopper.cuh explains. */
typedef struct bz_hopper_recipe {
    int32_t blocks, columns, groups, in_turns, pair, split;
    int32_t resident; /* blocks on one processor */
} bz_hopper_recipe;

/* What follows from a recipe and a shape. */
typedef struct bz_hopper_tiling {
    int rows, depth, panel, stages, threads, cluster, shared_bytes;
    int64_t steps, column_tiles, tiles, blocks;
} bz_hopper_tiling;

int bz_hopper_depth(const bz_hopper_shape *shape);
/* False if the recipe does not fit the shape or the GPU. */
bool bz_hopper_tile(const bz_hopper_shape *shape, const bz_hopper_recipe *recipe, const bz_gpu_properties *gpu,
                    bz_hopper_tiling *tiling);
/* Adds the recipes that fit with up to `most_rows` rows, the likeliest to be fastest first. */
void bz_hopper_rank(const bz_hopper_shape *shape, int64_t most_rows, const bz_epilogue *epilogue,
                    const bz_gpu_properties *gpu, bz_choices *choices);

#endif
