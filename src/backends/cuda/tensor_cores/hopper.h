/* What the files of the "hopper" engine share. Its kernels are ring.cuh and the consumers beside it. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_HOPPER_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_HOPPER_H

#include "backends/cuda/cuda.h"
#include "backends/cuda/tensor_cores/gemm.h"
#include "backends/cuda/tensor_cores/patches.h"

/* The fields are those that ring.cuh explains. */
typedef struct bz_hopper_recipe {
    int32_t blocks, columns, groups, in_turns, pair, split;
    int32_t resident;   /* blocks on one SM */
    int32_t across;     /* the width of a patch in blocks, or 0 for im2col */
    int32_t step_bytes; /* the most of a pixel in one step of a patch */
} bz_hopper_recipe;

/* What follows from a recipe and a shape. */
typedef struct bz_hopper_tiling {
    int rows, depth, panel, stages, threads, cluster, ring_offset, x_offset, shared_bytes;
    int x_bytes, weight_bytes; /* that a step loads */
    bool takes_registers;
    bool keeps_weights; /* a block has the same columns in all its tiles, and room for their weights */
    int64_t tile_steps, column_tiles, tiles, blocks;
    bz_hopper_patch patch;
} bz_hopper_tiling;

/* False if the recipe does not fit the shape or the GPU. */
bool bz_hopper_tile(const bz_gemm_shape *shape, const bz_hopper_recipe *recipe, const bz_gpu_properties *gpu,
                    bz_hopper_tiling *tiling);

enum { BZ_HOPPER_MOST_RECIPES = 224 };
typedef struct bz_hopper_candidate {
    bz_hopper_recipe recipe;
    bz_hopper_tiling tiling;
    double time;
} bz_hopper_candidate;

/* Lists the recipes that fit with up to `most_rows` rows, the likeliest to be fastest first, and returns their number.
 */
int bz_hopper_rank(const bz_gemm_shape *shape, int64_t most_rows, const bz_epilogue *epilogue,
                   const bz_gpu_properties *gpu, bz_hopper_candidate candidates[BZ_HOPPER_MOST_RECIPES]);

#endif
