/* Applying an epilogue. Bias, residual and clamp are applied in registers, and the costlier activations by a call
 * straight after the store, which keeps the many register tiles small. */
#ifndef BZ_BACKENDS_CPU_ISA_FINISH_H
#define BZ_BACKENDS_CPU_ISA_FINISH_H

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/vector_math.h"

#define bz_activate BZ_ISA_NAME(bz_activate)
/* In place, on rows that start at y + places[row]. */
void bz_activate(const bz_finish *f, float *y, const int64_t *places, int64_t rows, int64_t columns);

BZ_INLINE bool bz_needs_activate(const bz_finish *f) { return f->activation > BZ_ACTIVATION_CLAMP; }

/* All but bz_activate, for a vector that goes to y[place + column], of whose row `left` columns remain. */
BZ_INLINE void bz_finish_vector(const bz_finish *f, bz_floats v, float *y, int64_t place, int64_t column,
                                int64_t left) {
    if (f->bias)
        v += bz_vload_up_to(f->bias + column, left);
    if (f->residual)
        v += bz_vload_up_to(f->residual + place + column, left);
    if (f->activation == BZ_ACTIVATION_CLAMP)
        v = bz_vclamp(v, f->low, f->high);
    bz_vstore_up_to(y + place + column, v, left);
}

#endif
