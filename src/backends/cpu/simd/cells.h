/* The gates of the usual cells, for some units of one member of the batch. ir/cells.h has the formulas. */
#ifndef BZ_BACKENDS_CPU_SIMD_CELLS_H
#define BZ_BACKENDS_CPU_SIMD_CELLS_H

#include "backends/cpu/isa.h"
#include "ir/graph.h"

/* Each pointer is to the first of these units. */
typedef struct bz_cell_row {
    bz_cell kind;
    int64_t units;
    const float *sums; /* of the last product, in whole vectors; its gates are `width` apart */
    int64_t width;
    float *h, *c; /* in whole vectors. A GRU that resets first keeps z in c, between its two products. */
    /* In the rest, gates are `pitch` apart. For a gradient, `x` is the trace and `y` the gradient of the input. */
    int64_t pitch;
    const float *x, *extra;
    int64_t extra_step; /* 0 repeats one number */
    float *vector;      /* what the next product reads */
    float *y, *trace;   /* may be NULL */
} bz_cell_row;

typedef struct bz_cell_kernels {
    void (*forward)(const bz_cell_row *row);
    void (*backward)(const bz_cell_row *row); /* adds the sums to h first, unless they are NULL */
    /* What a GRU that resets first does between its two products. */
    void (*reset_forward)(const bz_cell_row *row);
    void (*reset_backward)(const bz_cell_row *row);
} bz_cell_kernels;
BZ_ISA_DECLARE(bz_cell_kernels, bz_cell_kernels);

#endif
