/* What the files of the "mma" engine share. Its kernel is tile.cuh. */
#ifndef BZ_BACKENDS_CUDA_MMA_MMA_H
#define BZ_BACKENDS_CUDA_MMA_MMA_H

#include "backends/cuda/cuda.h"
#include "backends/cuda/tensor_cores/gemm.h"

/* Each warp of a tile that blocks share has a counter. */
enum { BZ_MMA_COUNTERS = 4096, BZ_MMA_MOST_RECIPES = 192 };

/* The fields are those that tile.cuh explains. */
typedef struct bz_mma_recipe {
    int32_t rows, columns, down, across, teams, depth, split, stages;
    int32_t resident; /* blocks on one SM */
} bz_mma_recipe;

/* What follows from a recipe and a shape. */
typedef struct bz_mma_tiling {
    int threads, stage_bytes, shared_bytes;
    int64_t steps, rounds; /* of the whole sum, and of one team */
    int64_t column_tiles, tiles;
} bz_mma_tiling;

bz_mma_tiling bz_mma_tile(const bz_gemm_shape *shape, const bz_mma_recipe *recipe);
/* For the shape with the most rows. */
bool bz_mma_fits(const bz_gemm_shape *largest, const bz_mma_recipe *recipe);

typedef struct bz_mma_candidate {
    bz_mma_recipe recipe;
    double time; /* nanoseconds */
} bz_mma_candidate;

/* Lists the recipes that fit with up to `most_rows` rows, the likeliest to be fastest first, and returns their number.
 */
int bz_mma_rank(const bz_gemm_shape *shape, int64_t most_rows, const bz_epilogue *epilogue,
                const bz_gpu_properties *gpu, bz_mma_candidate candidates[BZ_MMA_MOST_RECIPES]);
void bz_mma_offer(bz_choices *choices, const bz_gemm_shape *shape, const bz_mma_recipe *recipe);
/* Whether the problem is so bound by arithmetic that cuBLASLt or cuDNN would be faster. */
bool bz_mma_loses_to_libraries(const bz_gemm_shape *shape, const bz_epilogue *epilogue, const bz_gpu_properties *gpu);

#endif
