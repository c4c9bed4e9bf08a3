/* Keeps quantised weights packed. Left alone, a constant is computed once and stored, which is right only for what an
 * engine takes as it is. */
#include "ir/quantised/quantised.h"
#include "passes/rules.h"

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

static bz_value factor_of_product(bz_graph *g, bz_value v, bool is_weights, bool unpacks_all_formats) {
    bz_value whole = bz_is_constant(v) ? bz_quantised_as(g, v, v->type) : NULL;
    if (!whole)
        return v;
    int64_t block;
    bz_value matrix = is_weights ? bz_quantised_matrix(g, whole) : NULL;
    bool has_kernel = matrix && (unpacks_all_formats || bz_plain_code_bits(matrix, &block));
    return has_kernel ? whole : bz_dequantised_in_each_run(g, whole);
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    const bool *unpacks_all_formats = r->state;
    if (node->op == BZ_OP_MATMUL && !bz_is_constant(node))
        return bz_matmul(g, factor_of_product(g, inputs[0], false, false),
                         factor_of_product(g, inputs[1], true, *unpacks_all_formats));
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
