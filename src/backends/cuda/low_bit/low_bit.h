/* What the files of the "low-bit-mma" engine share. Its kernel is product.cuh. */
#ifndef BZ_BACKENDS_CUDA_LOW_BIT_LOW_BIT_H
#define BZ_BACKENDS_CUDA_LOW_BIT_LOW_BIT_H

#include "backends/cuda/low_bit/arguments.cuh"
#include "backends/cuda/mma/mma.h"
#include "backends/operands/blocks.h"

/* The weights as arguments.cuh lays them out. That does not depend on the rows, so one copy serves all plans. */
typedef struct bz_strips {
    int64_t count, chunks;     /* the latter of each */
    int blocks, factors, zero; /* as in product.cuh */
} bz_strips;

bool bz_describe_strips(const bz_blocks *blocks, bz_strips *strips, bz_error *err);
/* Sets the codes' address on the device, and those of the scales and any zeros. */
bool bz_fetch_strips(bz_build_env *env, const bz_problem *p, const bz_blocks *blocks, const bz_strips *strips,
                     const void **codes, const void *factors[2], bz_error *err);

/* The fields are those that product.cuh explains. */
typedef struct bz_low_bit_recipe {
    int32_t rows, held_rows, strips, across, teams, split, stages, uses_wgmma, in_cluster;
    int32_t resident; /* blocks on one SM */
} bz_low_bit_recipe;

typedef struct bz_low_bit_tiling {
    int threads, stage_bytes, shared_bytes;
    int64_t rounds, row_tiles, tiles;
} bz_low_bit_tiling;

bz_low_bit_tiling bz_low_bit_tile(const bz_strips *strips, int64_t rows, const bz_low_bit_recipe *recipe);
bool bz_low_bit_fits(const bz_strips *strips, int64_t most_rows, const bz_low_bit_recipe *recipe);
/* Offers the recipes that fit with up to `most_rows` rows, the likeliest to be fastest with `rows` first. */
void bz_low_bit_offer(const bz_strips *strips, int64_t rows, int64_t most_rows, const bz_gpu_properties *gpu,
                      bz_choices *choices);

#endif
