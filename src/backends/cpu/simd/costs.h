/* The constants that the CPU's methods estimate their cycles with. Estimates only rank methods and grids for one
 * problem, so their ratios matter, not their sizes. */
#ifndef BZ_BACKENDS_CPU_SIMD_COSTS_H
#define BZ_BACKENDS_CPU_SIMD_COSTS_H

enum {
    BZ_FMA_UNITS = 2,       /* vector multiply-adds that a core starts in a cycle */
    BZ_PACKING_CYCLES = 4,  /* for a vector of an operand that must be packed at every run */
    BZ_UNPACKED_CYCLES = 2, /* for a vector of weights that is loaded for a single row */
    /* Winograd's transforms, for a vector of one point. */
    BZ_TRANSFORM_CYCLES = 4,
    BZ_STAGED_TRANSFORM_CYCLES = 8, /* tiles that pass between threads are slower to reach */
    BZ_WEIGHT_TRANSFORM_CYCLES = 8, /* of weights that are not constant */
};

/* Weights are prefetched, so only this share of the shorter of fetching and arithmetic adds to the longer. */
#define BZ_UNHIDDEN_SHARE 0.25
/* What fetching an element of the rows costs, against one of the weights. */
#define BZ_ROW_FETCH_SHARE 0.5
/* Corrected products of bytes, against products of 16-bit pairs. Correction is quick while most codes are small, as
 * they are when their zero point is 0. */
#define BZ_CORRECTED_SMALL_CODES 0.9
#define BZ_CORRECTED_LARGE_CODES 2.0

#endif
