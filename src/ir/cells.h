/* A whole recurrent layer of one of the usual cells, in float32, and its gradient. Like a recurrence, it has a node for
 * each result.
 *
 * There are T steps, a batch of B, D directions, G gates and H units. With p = x + R h for each gate, and s the
 * sigmoid:
 *
 *   tanh, relu   h = f(p)
 *   GRU          z = s(p0), r = s(p1), n = tanh(x2 + r (R2 h + late bias)), h = n + z (h - n)
 *   reset first  the same, but n = tanh(x2 + R2 (r h))
 *   LSTM         c = s(p2) c + s(p0) tanh(p3), h = s(p1) tanh(c)
 *
 * A step at or past a member's length leaves its state alone, and its rows of the results are zeros. */
#ifndef BZ_IR_CELLS_H
#define BZ_IR_CELLS_H

#include "ir/build.h"

/* The inputs, and what the gradient has in their place. */
enum {
    BZ_CELLS_X,       /* [T, B, D, G H]; the trace */
    BZ_CELLS_R,       /* [D, G, H, H], a row for each unit; the same with each matrix transposed */
    BZ_CELLS_EXTRA,   /* the late bias [1, 1, D, H]; the gradient of the sequence */
    BZ_CELLS_H,       /* [D, B, H], the first state; the gradient of the last */
    BZ_CELLS_C,       /* likewise, for an LSTM */
    BZ_CELLS_LENGTHS, /* int64 [B] */
    /* With these two, X is [T, B, I], and x = X W + bias. Only the CPU is given this form, which has no gradient. */
    BZ_CELLS_W,    /* [I, D G H] */
    BZ_CELLS_BIAS, /* [D G H] */
    BZ_CELLS_INPUTS
};

/* The results. Those of the gradient are the gradients of X, H and C. */
enum {
    BZ_CELLS_SEQUENCE, /* [T, B, D, H] */
    BZ_CELLS_LAST_H,
    BZ_CELLS_LAST_C,
    /* [T, B, D, K H]: h as the step found it, and the gates after their activations. Then an LSTM has c as the step
     * found it, a GRU has R2 h + late bias, and one that resets first has r h. */
    BZ_CELLS_TRACE,
    BZ_CELLS_RESULTS
};

static inline int bz_cell_gates(bz_cell kind) { return kind == BZ_CELL_LSTM ? 4 : kind >= BZ_CELL_GRU ? 3 : 1; }
static inline int bz_cell_traces(bz_cell kind) { return bz_cell_gates(kind) + (kind >= BZ_CELL_GRU ? 2 : 1); }

typedef struct bz_cells {
    bz_cell kind;
    bool reverse, backward;
    bz_value inputs[BZ_CELLS_INPUTS]; /* W and the bias may be NULL */
} bz_cells;

/* The extra input, the states and the lengths are broadcast to their shapes. */
bz_value bz_cells_result(bz_graph *g, const bz_cells *cells, int result);
/* What `node` was made from, with other inputs. */
bz_cells bz_cells_of(bz_value node, const bz_value *inputs);
bz_value bz_copy_cells(bz_graph *g, bz_value node, const bz_value *inputs);
const char *bz_cells_name(bz_value node); /* "lstm", "gru gradient" */

/* Whether a direction meets the steps from the last to the first. */
static inline bool bz_cells_count_down(bz_value node, int64_t direction) {
    return (node->as.cells.reverse != node->as.cells.backward) != (direction == 1);
}

#endif
