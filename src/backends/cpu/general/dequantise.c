/* Unpacking quantised rows into memory. */
#include "backends/cpu/general/general.h"
#include "backends/cpu/unpackers.h"

enum { PIECE = 8 * BZ_MOST_FORMAT_WEIGHTS };

typedef struct job {
    const bz_general *k;
    bz_tensor result;
    int64_t depth, pieces; /* of a row */
    bz_dequantiser dequantiser;
} job;

static void unpack_pieces(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const job *j = state;
    for (int64_t piece = first; piece < end; piece++) {
        float wide[PIECE];
        int64_t row = piece / j->pieces, at = piece % j->pieces * PIECE, count = bz_min(PIECE, j->depth - at);
        bz_tensor to = bz_tensor_dense(j->result.type, 1, &count, bz_element(&j->result, row * j->depth + at));
        bz_tensor from = bz_tensor_dense(BRAZE_FLOAT32, 1, &count, to.type == BRAZE_FLOAT32 ? to.data : wide);
        bz_dequantise_row(&j->dequantiser, j->k->launch->inputs, row, at, count, from.data);
        bz_general_copy(NULL, j->k->vectors, &to, &from);
    }
}

static void run(const bz_general *k) {
    job j = {k, bz_general_result(k), bz_size(k->node, -1).constant};
    j.pieces = bz_ceil_div(j.depth, PIECE);
    bz_fast_dequantiser_start(&j.dequantiser, k->node, k->isa);
    bz_share_range(k->pool, bz_dims_product(&j.result, 0, j.result.rank - 1) * j.pieces, bz_min(j.depth, PIECE),
                   unpack_pieces, &j);
}

const bz_general_method bz_general_dequantise = {"row by row", .reads_strides = true, .run = run};
