/* The epilogue of a product or convolution of 8-bit integers, which takes its int32 sums to reals, or on to codes:
 *
 *     y = float(sums - offsets - row_offsets) * scales + bias
 *     y = (code(y, inner) - inner.zero) * inner_scale
 *     y = activation(y + residual)
 *     y = code(y, outer)
 *
 * Any part may be absent. The second line is where a model quantises a result only to add something to it. The bias,
 * the residual and the activation are those of the bz_epilogue, and the step's output has the type of its last node. */
#ifndef BZ_ENGINE_RESCALING_H
#define BZ_ENGINE_RESCALING_H

#include <stdbool.h>

/* Operands are positions among the problem's inputs, or 0 when absent. They are dense, and unless noted have one
 * element, or one for each position of the result's last axis. */

/* code(y) = round(y * factors) + zero, or round(y / divisor) + zero, with ties to even, saturated to uint8. */
typedef struct bz_coding {
    bool is_used;
    int factors;
    float zero, divisor; /* the latter is 0 when absent */
} bz_coding;

typedef struct bz_rescaling {
    int offsets, scales;
    int row_offsets; /* one for each position of the other axes */
    bz_coding inner, outer;
    float inner_scale;
    float residual_zero, residual_scale; /* a residual of uint8 stands for (code - zero) * scale */
} bz_rescaling;

#endif
