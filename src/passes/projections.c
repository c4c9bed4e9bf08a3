/* On the CPU a recurrent layer projects its own input, a few steps at a time. The projection of a whole sequence is
 * several times its size, and would go out to memory and come back. */
#include "ir/cells.h"
#include "passes/rules.h"

static bz_value behind_reshapes(bz_value v) {
    while (v->op == BZ_OP_RESHAPE)
        v = v->inputs[0];
    return v;
}

bz_value bz_absorb_projection(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (node->op != BZ_OP_CELLS || node->as.cells.backward || node->input_count > BZ_CELLS_W)
        return bz_copy_node(g, node, inputs);
    bz_cells cells = bz_cells_of(node, inputs);
    bz_value x = inputs[BZ_CELLS_X], product = behind_reshapes(x), bias = bz_like(g, x, 0);
    bz_dim columns = bz_dim_mul(g, bz_size(x, 2), bz_size(x, 3));
    if (bz_is_map(product, BZ_ADD) && bz_dim_same(bz_size(product, -1), columns) &&
        bz_has_unit_dims(product->inputs[1], 0, product->shape.rank - 1)) {
        bias = bz_reshape(g, product->inputs[1], BZ_DIMS(bz_size(product->inputs[1], -1)));
        product = behind_reshapes(product->inputs[0]);
    }
    bz_shape rows = BZ_DIMS(bz_size(x, 0), bz_size(x, 1), columns);
    if (bz_is_projection(product) && product->type == BRAZE_FLOAT32 && bz_is_constant(product->inputs[1]) &&
        bz_shape_same(&product->shape, &rows) && bz_size(product->inputs[0], -1).constant > 0) {
        bz_value w = product->inputs[1];
        cells.inputs[BZ_CELLS_X] = product->inputs[0];
        cells.inputs[BZ_CELLS_W] = bz_reshape(g, w, BZ_DIMS(bz_size(w, -2), columns));
        cells.inputs[BZ_CELLS_BIAS] = bz_broadcast(g, bias, BZ_DIMS(columns));
    }
    return bz_cells_result(g, &cells, node->as.result);
}
