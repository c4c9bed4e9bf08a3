/* The method for formats that are no plain blocks. They stay as the file has them, and each launch unpacks them a
 * piece at a time, into the cache. */
#include "backends/cpu/simd/low_bit/low_bit.h"
#include "backends/cpu/unpackers.h"
#include "ir/quantised/quantised.h"

struct bz_packed_matrix {
    bz_dequantiser dequantiser;
    bz_tensor inputs[BZ_QUANTISED_INPUTS];
};

void bz_unpack_columns(const bz_packed_matrix *m, int64_t column, int64_t columns, int64_t row, int64_t rows,
                       float *to) {
    for (int64_t i = 0; i < columns; i++)
        bz_dequantise_row(&m->dequantiser, m->inputs, column + i, row, rows, to + i * rows);
}

static bool accepts(const bz_simd *k, bz_error *err) {
    int64_t block;
    bz_value q = bz_find_quantised(k->p);
    return q && !bz_plain_code_bits(q, &block) ? bz_simd_needs_rows(k, 0, err)
                                               : bz_decline(err, "its weights need no unpacking");
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_value q = bz_find_quantised(k->p);
    bz_packed_matrix *m = q ? bz_allocate(1, sizeof *m, err) : NULL;
    if (!m) {
        *err = q ? *err : k->p->graph->error;
        return false;
    }
    k->compact = (bz_compact){BRAZE_FLOAT32, bz_size(q, 1).constant, .matrix = m};
    bz_fast_dequantiser_start(&m->dequantiser, q, k->form.isa);
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
        bz_value v = q->inputs[i];
        m->inputs[i] = bz_shape_tensor(&v->shape, NULL, v->type, bz_weights_dense(env, k->p->graph, v, err));
        if (!m->inputs[i].data)
            return false;
    }
    bz_simd_reserve_compact(k);
    return true;
}

const bz_simd_method bz_simd_matmul_unpacked = {BZ_OP_MATMUL, "unpacked in pieces", 0, accepts, NULL,
                                                prepare,      bz_simd_run_compact};
