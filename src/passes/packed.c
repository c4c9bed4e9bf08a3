/* Keeps quantised weights packed. Left alone, a constant is computed once and stored, which is right only for what an
 * engine takes as it is. */
#include "ir/quantised/quantised.h"
#include "passes/rules.h"

enum { PIECE_WEIGHTS = 1 << 24, PIECE_MULTIPLE = 128 }; /* 32 MiB of float16, which a GPU's cache may hold */

/* Gathers the packed rows, so that only those are unpacked: embeddings, and chosen experts. NULL if it cannot. */
static bz_value gather_rows(bz_graph *g, bz_value node, bz_value data, bz_value indices) {
    for (int along = node->shape.rank - 1; along >= 0; along--) {
        bool is_whole = along != node->as.axis && bz_dim_is(bz_size(indices, along), 1);
        bz_value q = is_whole ? bz_quantised_rows(g, data, along) : NULL, inputs[BZ_QUANTISED_INPUTS];
        if (!q)
            continue;
        indices = bz_move_axis(g, indices, along, -1);
        for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
            bz_value v = q->inputs[i];
            bool is_shared = i != BZ_CODES && bz_has_unit_dims(v, 0, v->shape.rank);
            inputs[i] = is_shared ? v : bz_gather(g, v, indices, node->as.axis - (node->as.axis > along));
        }
        return bz_move_axis(g, bz_copy_dequantise(g, q, inputs), -1, along);
    }
    return NULL;
}

static bz_value in_each_run(bz_graph *g, bz_value v) {
    return bz_is_constant(v) ? bz_dequantised_in_each_run(g, v) : v;
}

/* Unpacks some columns and multiplies by them, again and again, so that the pieces share their memory. */
static bz_value product_in_pieces(bz_graph *g, bz_value x, bz_value w) {
    int64_t columns = bz_size(w, -1).constant, most = bz_max(PIECE_WEIGHTS / bz_size(w, -2).constant, 1);
    int64_t width = bz_round_up(bz_ceil_div(columns, bz_ceil_div(columns, most)), PIECE_MULTIPLE);
    int count = (int)bz_ceil_div(columns, width);
    bz_value *parts = (bz_value *)bz_graph_allocate(g, (size_t)count, sizeof(bz_value));
    for (int i = 0; parts && i < count; i++) {
        bz_value some = bz_slice(g, w, -1, bz_dim_of(i * width), bz_dim_of(bz_min(width, columns - i * width)), 1);
        bz_value matrix = bz_quantised_matrix(g, some);
        parts[i] = bz_matmul(g, x, matrix ? bz_move_axis(g, in_each_run(g, matrix), 0, 1) : some);
    }
    return parts ? bz_concat(g, count, parts, -1) : x;
}

static bz_value product(bz_graph *g, bz_value x, bz_value w, bool unpacks_all_formats) {
    x = in_each_run(g, x);
    bz_value whole = bz_is_constant(w) ? bz_quantised_as(g, w, w->type) : NULL;
    bz_value matrix = whole ? bz_quantised_matrix(g, whole) : NULL;
    int64_t block;
    if (!matrix)
        return bz_matmul(g, x, in_each_run(g, w));
    return unpacks_all_formats || bz_plain_code_bits(matrix, &block) ? bz_matmul(g, x, whole)
                                                                     : product_in_pieces(g, x, whole);
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    const bool *unpacks_all_formats = r->state;
    if (node->op == BZ_OP_MATMUL && !bz_is_constant(node))
        return product(g, inputs[0], inputs[1], *unpacks_all_formats);
    bz_value rows = node->op == BZ_OP_GATHER ? gather_rows(g, node, inputs[0], inputs[1]) : NULL;
    return rows ? rows : bz_copy_node(g, node, inputs);
}

static bool keep(bz_graph **g, bool unpacks_all_formats, bz_error *err) {
    bool has_any = false;
    for (size_t id = 0; id < (*g)->nodes.count; id++)
        has_any |= (*g)->nodes.items[id]->op == BZ_OP_DEQUANTISE;
    return !has_any || bz_graph_rewrite(g, rule, &unpacks_all_formats, err);
}

bool bz_keep_packed(bz_graph **g, bz_error *err) { return keep(g, true, err); }
bool bz_keep_blocks_packed(bz_graph **g, bz_error *err) { return keep(g, false, err); }
