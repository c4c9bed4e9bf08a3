/* What the host hands to the kernel of tile.cuh beside bz_gemm_arguments. Both sides include this file. */
#ifndef BZ_BACKENDS_CUDA_MMA_ARGUMENTS_CUH
#define BZ_BACKENDS_CUDA_MMA_ARGUMENTS_CUH

#include "backends/cuda/tensor_cores/arguments.cuh"

/* For n below 2^31, n / value is the high word of 2n * multiplier, shifted down. Plain divisions would delay a block's
 * first load by some hundred instructions. */
typedef struct bz_divisor {
    unsigned value, multiplier, shift;
} bz_divisor;

typedef struct bz_mma_arguments {
    void *partial;      /* the sums of blocks that share a tile */
    unsigned *counters; /* of those blocks' warps that have ended */
    const void *upcoming; /* weights for the second-level cache, which the next kernel will want */
    unsigned upcoming_bytes;
    bz_divisor column_tiles, steps_per_tap, sizes[3], kernel[3];
    bz_gemm_rescaling rescaling;
} bz_mma_arguments;

#endif
