/* The gradient of a whole layer: one pass back over the steps, and then one product for each set of weights. */
#include "ir/cells.h"
#include "autodiff/rules.h"

/* Gates [first, first + count) of [T, B, D, gates * H]. */
static bz_value gates_of(bz_graph *g, bz_value x, int64_t units, int first, int count) {
    return bz_slice(g, x, 3, bz_dim_of(first * units), bz_dim_of(count * units), 1);
}

/* [D, M, N] from [T, B, D, M] and [T, B, D, N]: the sum of the outer products over steps and members. */
static bz_value correlation(bz_graph *g, bz_value a, bz_value b) {
    bz_dim rows = bz_shape_product(g, &a->shape, 0, 2);
    a = bz_reshape(g, a, BZ_DIMS(rows, bz_size(a, 2), bz_size(a, 3)));
    b = bz_reshape(g, b, BZ_DIMS(rows, bz_size(b, 2), bz_size(b, 3)));
    return bz_matmul(g, bz_move_axis(g, a, 0, 2), bz_move_axis(g, b, 0, 1));
}

void bz_cells_gradients(bz_graph *g, bz_value y, const bz_value *dys, const bool *wanted, bz_value *gradients) {
    (void)wanted;
    bz_cells cells = bz_cells_of(y, y->inputs), back = cells;
    if (cells.backward || cells.inputs[BZ_CELLS_W] || dys[BZ_CELLS_TRACE]) {
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "the gradient of a recurrent layer has no gradient");
        return;
    }
    bz_value r = cells.inputs[BZ_CELLS_R], trace = bz_cells_result(g, &cells, BZ_CELLS_TRACE);
    back.backward = true;
    back.inputs[BZ_CELLS_X] = trace;
    back.inputs[BZ_CELLS_R] = bz_move_axis(g, r, 2, 3);
    for (int i = BZ_CELLS_SEQUENCE; i <= BZ_CELLS_LAST_C; i++)
        back.inputs[BZ_CELLS_EXTRA + i] = dys[i] ? dys[i] : bz_like(g, y, 0);
    bz_value dx = gradients[BZ_CELLS_X] = bz_cells_result(g, &back, BZ_CELLS_SEQUENCE);
    gradients[BZ_CELLS_H] = bz_cells_result(g, &back, BZ_CELLS_LAST_H);
    gradients[BZ_CELLS_C] = cells.kind == BZ_CELL_LSTM ? bz_cells_result(g, &back, BZ_CELLS_LAST_C) : NULL;

    int64_t units = bz_size(r, 3).constant;
    bz_value h = gates_of(g, trace, units, 0, 1);
    if (bz_cell_gates(cells.kind) != 3) {
        gradients[BZ_CELLS_R] = bz_reshape(g, correlation(g, dx, h), r->shape);
        return;
    }
    bz_value late = gates_of(g, dx, units, 2, 1);
    if (cells.kind == BZ_CELL_GRU)
        late = gradients[BZ_CELLS_EXTRA] = bz_mul(g, late, gates_of(g, trace, units, 2, 1));
    bz_value parts[] = {correlation(g, gates_of(g, dx, units, 0, 2), h),
                        correlation(g, late, cells.kind == BZ_CELL_GRU ? h : gates_of(g, trace, units, 4, 1))};
    gradients[BZ_CELLS_R] = bz_reshape(g, bz_concat(g, 2, parts, 1), r->shape);
}
