/* What the files of the "mma" engine share. Its kernel is tile.cuh. */
#ifndef BZ_BACKENDS_CUDA_MMA_MMA_H
#define BZ_BACKENDS_CUDA_MMA_MMA_H

#include "backends/cuda/cuda.h"
#include "backends/cuda/tensor_cores/gemm.h"

enum { BZ_MMA_MOST_RECIPES = 192 };

/* Whether offsets of 32 bits reach all the 16-byte pieces of x; or declines. */
bool bz_mma_can_address(const bz_gemm_shape *largest, bz_error *err);

/* What one SM does in a nanosecond, from the data sheets. Operations are those of 16 bits, and TF32 has half as many.
 * Cards of 8.6, 8.9 and 12.0 differ by a factor of two; these are GeForce's, with sums in float32. */
typedef struct bz_sm_rates {
    int capability;
    double mma;     /* the peak of mma.sync */
    double library; /* what cuBLASLt reaches on large products */
    double scalar;  /* and without tensor cores, in float32 */
    double loading; /* bytes from the second-level cache */
    double memory;  /* its share of the memory's bytes */
} bz_sm_rates;

const bz_sm_rates *bz_sm_rates_of(const bz_gpu_properties *gpu);
/* The time of things that overlap, but not perfectly. */
double bz_overlapped(double a, double b);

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
