/* What the two attention kernels share: the keys' ends, and the cases in which a softmax or a hidden value is not a
 * number. */
#ifndef BZ_BACKENDS_CPU_SIMD_ATTENTION_H
#define BZ_BACKENDS_CPU_SIMD_ATTENTION_H

#include "backends/cpu/simd/simd.h"

#include <math.h>
#include <string.h>

/* How many of its `length` keys a query sees. */
static inline int64_t bz_key_end(const bz_tensor *ends, int64_t batch, int64_t position, int64_t length) {
    int64_t at =
        (ends->dims[0] > 1 ? batch * ends->strides[0] : 0) + (ends->dims[2] > 1 ? position * ends->strides[2] : 0);
    return bz_min(bz_max(((const int64_t *)ends->data)[at], 0), length);
}

/* Zero times a finite number is zero. The sums are kept apart, so that the compiler makes one vector of them. */
static inline bool bz_row_is_finite(const float *row, int64_t count) {
    float zeros[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++)
            zeros[lane] += 0 * row[i + lane];
    for (; i < count; i++)
        zeros[0] += 0 * row[i];
    return zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0;
}

/* y = weights * values, without the rows whose bias is -infinity. A plain product multiplies those by zero, which
 * serves unless its result is not finite. `bias` may be NULL. */
static inline void bz_mix_visible(const float *weights, const float *bias, int64_t bias_step, const bz_unpacked *values,
                                  float *restrict y) {
    memset(y, 0, (size_t)values->columns * sizeof *y);
    for (int64_t row = 0; row < values->rows; row++) {
        if (bias && bias[row * bias_step] == -INFINITY)
            continue;
        const float *value = values->data + row * values->row_stride;
        for (int64_t i = 0; i < values->columns; i++)
            y[i] += weights[row] * value[i * values->column_stride];
    }
}

/* Divides a query's result by the total of its weights, or clears it where the node guards against that total. */
static inline void bz_finish_query(const bz_row_kernels *rows, bz_value node, float *y, int64_t count, float total) {
    if (total == 0 ? node->as.attention.guarded : isnan(total) && node->as.attention.zeroes_nan)
        memset(y, 0, (size_t)count * sizeof *y);
    else
        rows->multiply(y, count, 1 / total);
}

#endif
