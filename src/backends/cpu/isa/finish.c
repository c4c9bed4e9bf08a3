/* The activations of an epilogue that are not applied in registers. */
#include "backends/cpu/isa/finish.h"

BZ_INLINE bz_floats apply(bz_activation activation, bz_floats v, float slope) {
    switch (activation) {
    case BZ_ACTIVATION_LEAKY: return bz_vselect(bz_vless(v, bz_vzero()), v * slope, v);
    case BZ_ACTIVATION_SIGMOID: return bz_vsigmoid(v);
    case BZ_ACTIVATION_TANH: return bz_vtanh(v);
    case BZ_ACTIVATION_SILU: return bz_vsilu(v);
    case BZ_ACTIVATION_HARD_SWISH: return bz_vhard_swish(v);
    case BZ_ACTIVATION_GELU: return bz_vgelu(v);
    default: return bz_vgelu_tanh(v);
    }
}

BZ_INLINE void apply_to_rows(bz_activation activation, float slope, float *y, const int64_t *places, int64_t rows,
                             int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        float *row = y + places[r];
        for (int64_t i = 0; i < columns; i += BZ_LANES)
            bz_vstore_up_to(row + i, apply(activation, bz_vload_up_to(row + i, columns - i), slope), columns - i);
    }
}

void bz_activate(const bz_post_ops *f, float *y, const int64_t *places, int64_t rows, int64_t columns) {
    switch (f->activation) {
    case BZ_ACTIVATION_LEAKY: apply_to_rows(BZ_ACTIVATION_LEAKY, f->low, y, places, rows, columns); break;
    case BZ_ACTIVATION_SIGMOID: apply_to_rows(BZ_ACTIVATION_SIGMOID, 0, y, places, rows, columns); break;
    case BZ_ACTIVATION_TANH: apply_to_rows(BZ_ACTIVATION_TANH, 0, y, places, rows, columns); break;
    case BZ_ACTIVATION_SILU: apply_to_rows(BZ_ACTIVATION_SILU, 0, y, places, rows, columns); break;
    case BZ_ACTIVATION_HARD_SWISH: apply_to_rows(BZ_ACTIVATION_HARD_SWISH, 0, y, places, rows, columns); break;
    case BZ_ACTIVATION_GELU: apply_to_rows(BZ_ACTIVATION_GELU, 0, y, places, rows, columns); break;
    case BZ_ACTIVATION_GELU_TANH: apply_to_rows(BZ_ACTIVATION_GELU_TANH, 0, y, places, rows, columns); break;
    default: break;
    }
}
