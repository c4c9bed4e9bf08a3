/* What the host hands to the kernel of product.cuh beside bz_gemm_arguments. Both sides include this file.
 *
 * The weights are cut into strips of 16 columns, and those into chunks of 128 rows, padded with zeros. Strips lie one
 * after the other. Lane 4g + t of a warp works on columns 2g and 2g + 1.
 *
 * A chunk's codes are [2 halves][32 lanes][4 words], with a word for each 16 rows. Its lower four nibbles are rows 2t,
 * 2t, 2t + 8 and 2t + 8, of the two columns in turn, and its upper four are the rows after those. That is the order
 * of the tensor cores' registers. A chunk's scales and zeros are each [8 pairs of columns][blocks][2]. */
#ifndef BZ_BACKENDS_CUDA_LOW_BIT_ARGUMENTS_CUH
#define BZ_BACKENDS_CUDA_LOW_BIT_ARGUMENTS_CUH

enum { BZ_STRIP_COLUMNS = 16, BZ_CHUNK_DEPTH = 128, BZ_CHUNK_CODE_BYTES = 1024 };

typedef struct __attribute__((aligned(64))) bz_low_bit_arguments {
    unsigned long long x_map[16]; /* for wgmma */
    const void *factors[2]; /* the scales, and any zeros */
    void *partial;          /* these two are as in mma/arguments.cuh */
    unsigned *counters;
    int strips, row_tiles;
} bz_low_bit_arguments;

#endif
