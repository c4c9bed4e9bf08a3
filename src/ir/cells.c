#include "ir/cells.h"

#include "ir/node.h"

#include <string.h>

static void expect(bz_graph *g, bz_value v, bz_shape shape, const char *what) {
    bool fits = v->type == BRAZE_FLOAT32 && v->shape.rank == shape.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = bz_dim_equal(g, v->shape.dims[axis], shape.dims[axis]);
    if (!fits)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "a layer's %s is %s of shape %s, expected float32 of shape %s", what,
                      bz_dtype(v->type)->name, bz_shape_label(g, &v->shape).text, bz_shape_label(g, &shape).text);
}

bz_value bz_cells_result(bz_graph *g, const bz_cells *cells, int result) {
    bz_cells c = *cells;
    bz_value *in = c.inputs, w = in[BZ_CELLS_W];
    int64_t units = bz_dim_number(g, bz_size(in[BZ_CELLS_R], 3)), gates = bz_cell_gates(c.kind);
    int64_t directions = bz_dim_number(g, bz_size(in[BZ_CELLS_R], 0)), traces = bz_cell_traces(c.kind);
    bz_dim t = bz_size(in[BZ_CELLS_X], 0), b = bz_size(in[BZ_CELLS_X], 1), d = bz_dim_of(directions);
    bz_dim h = bz_dim_of(units), one = bz_dim_of(1), columns = bz_dim_of(directions * gates * units);
    bz_shape state = BZ_DIMS(d, b, h);
    expect(g, in[BZ_CELLS_R], BZ_SHAPE(directions, gates, units, units), "R");
    if (w) {
        bz_dim depth = bz_dim_of(bz_dim_number(g, bz_size(w, 0)));
        expect(g, in[BZ_CELLS_X], BZ_DIMS(t, b, depth), "input");
        expect(g, w, BZ_DIMS(depth, columns), "W");
        expect(g, in[BZ_CELLS_BIAS], BZ_DIMS(columns), "bias");
    } else {
        expect(g, in[BZ_CELLS_X], BZ_DIMS(t, b, d, bz_dim_of((c.backward ? traces : gates) * units)), "input");
    }
    in[BZ_CELLS_EXTRA] =
        bz_broadcast(g, in[BZ_CELLS_EXTRA], c.backward ? BZ_DIMS(t, b, d, h) : BZ_DIMS(one, one, d, h));
    in[BZ_CELLS_H] = bz_broadcast(g, in[BZ_CELLS_H], state);
    in[BZ_CELLS_C] = bz_broadcast(g, in[BZ_CELLS_C], state);
    in[BZ_CELLS_LENGTHS] = bz_broadcast(g, bz_cast(g, in[BZ_CELLS_LENGTHS], BRAZE_INT64), BZ_DIMS(b));
    for (int i = BZ_CELLS_EXTRA; i <= BZ_CELLS_C; i++)
        bz_expect_same_type(g, "a recurrent layer", in[BZ_CELLS_X], in[i]);
    int64_t width = result == BZ_CELLS_TRACE ? traces : c.backward ? gates : 1;
    bool is_state = result == BZ_CELLS_LAST_H || result == BZ_CELLS_LAST_C;
    bz_parameters p = bz_no_parameters();
    p.cells.result = result;
    p.cells.kind = c.kind;
    p.cells.reverse = c.reverse;
    p.cells.backward = c.backward;
    return bz_make_node(g, BZ_OP_CELLS, BRAZE_FLOAT32, is_state ? state : BZ_DIMS(t, b, d, bz_dim_of(width * units)),
                        w ? BZ_CELLS_INPUTS : BZ_CELLS_W, in, &p);
}

bz_cells bz_cells_of(bz_value node, const bz_value *inputs) {
    bz_cells cells = {node->as.cells.kind, node->as.cells.reverse, node->as.cells.backward};
    memcpy((void *)cells.inputs, (const void *)inputs, (size_t)node->input_count * sizeof(bz_value));
    return cells;
}

bz_value bz_copy_cells(bz_graph *g, bz_value node, const bz_value *inputs) {
    bz_cells cells = bz_cells_of(node, inputs);
    return bz_cells_result(g, &cells, node->as.result);
}

const char *bz_cells_name(bz_value node) {
    static const char *const names[][2] = {{"rnn", "rnn gradient"}, {"gru", "gru gradient"}, {"lstm", "lstm gradient"}};
    return names[bz_cell_gates(node->as.cells.kind) / 2][node->as.cells.backward];
}
