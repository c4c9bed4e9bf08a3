/* What the host hands to the kernels of an implicit GEMM. Both sides include this file. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_ARGUMENTS_CUH
#define BZ_BACKENDS_CUDA_TENSOR_CORES_ARGUMENTS_CUH

/* Spatial axes are listed from the innermost, and the rest is as in tensor_cores/shape.h. */
typedef struct bz_gemm_arguments {
    const void *bias, *residual;
    void *result;
    long long result_pitch; /* elements from row to row */
    int rows, columns, tiles, column_tiles;
    int leads, follows, backwards; /* see bz_launch */
    int steps, steps_per_tap, stages;
    int channels, merged_columns;
    int sizes[3], kernel[3], strides[3], dilations[3], first[3];
    float low, high;
    /* For what is read without TMA. */
    const void *x, *weights;
    long long x_strides[4]; /* the spatial axes, then images */
    int x_sizes[3], x_channels, group_channels, group_columns;
} bz_gemm_arguments;

enum { BZ_HOPPER_MOST_STAGES = 24, BZ_HOPPER_HEAD_BYTES = 1024 };

/* The epilogue of 8-bit operands: see engine/rescaling.h. Each coding is the inner one, then the outer. */
typedef struct bz_gemm_rescaling {
    const int *offsets, *row_offsets;
    const float *scales, *factors[2];
    float zeros[2], divisors[2], reciprocals[2], inner_scale, residual_zero, residual_scale;
} bz_gemm_rescaling;

/* What only Hopper's kernels take. */
typedef struct __attribute__((aligned(64))) bz_hopper_extras {
    unsigned long long x_map[16], weights_map[16], result_map[16], residual_map[16];
    int tile_steps, keeps_weights, x_offset; /* as in bz_hopper_tiling */
    int chunks, weights_across, weights_down; /* as in bz_hopper_patch */
    bz_gemm_rescaling rescaling;
    int unused[6]; /* C++ would put the next base in any padding here, and C would not */
} bz_hopper_extras;

#ifdef __cplusplus
struct bz_hopper_arguments : bz_hopper_extras, bz_gemm_arguments {};
#else
typedef struct bz_hopper_arguments {
    bz_hopper_extras extras;
    bz_gemm_arguments gemm;
} bz_hopper_arguments;
#endif

#endif
