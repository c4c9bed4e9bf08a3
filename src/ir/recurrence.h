/* Recurrences: loops over sequences, whose bodies are nodes of the same graph.
 *
 * A body reads parameters, which stand for a step's states and its rows of the sequences, and any values from outside:
 * its captures. So passes and gradients reach it like any other nodes, and what does not follow from a parameter is
 * computed once, before the loop. A node's `depth` tells whether it is in a body.
 *
 * Each result of a recurrence is a node. These siblings differ only in `.result`, and one step computes them all. */
#ifndef BZ_IR_RECURRENCE_H
#define BZ_IR_RECURRENCE_H

#include "ir/build.h"

typedef struct bz_loop {
    int depth; /* 1, or one more than that of the loop around it */
    int states, sequences, collected;
    bool reverse;               /* the last rows come first, of the sequences and of the results */
    const bz_value *parameters; /* for the states, then the sequences */
    /* Likewise: the first states, and at least one sequence. Those have the steps as their first axis. */
    const bz_value *starts;
    const bz_value *outputs; /* of the body: the next states, then what is collected */
} bz_loop;

/* A parameter of the loop at `depth`, whose parameters all differ in `index`. */
bz_value bz_parameter(bz_graph *g, int depth, int index, braze_dtype type, bz_shape shape);
/* The parameter for the rows of `sequence`. */
bz_value bz_row_parameter(bz_graph *g, int depth, int index, bz_value sequence);

/* The results are the last states, then the collected values stacked along a new first axis, and then, stacked too, the
 * states as each step found them. */
bz_value bz_recurrence(bz_graph *g, const bz_loop *loop, int result);
/* The same, but a single step is spelt out, so that it fuses with its neighbours. */
bz_value bz_loop_result(bz_graph *g, const bz_loop *loop, int result);
static inline int bz_loop_results(const bz_loop *loop) { return 2 * loop->states + loop->collected; }
bz_loop bz_loop_of(bz_value recurrence);
bz_value bz_copy_recurrence(bz_graph *g, bz_value node, const bz_value *inputs);

/* The inputs that are values of the graph around the node, which come first. For a recurrence, those are its starts and
 * then its captures; for any other node, all. */
static inline int bz_operand_count(bz_value v) {
    return v->op == BZ_OP_RECURRENCE ? v->as.recurrence.operands : v->input_count;
}
static inline bool bz_op_has_siblings(bz_op op) { return op == BZ_OP_RECURRENCE || op == BZ_OP_CELLS; }
/* True of a node and itself too. */
bool bz_are_siblings(bz_value a, bz_value b);

/* Lists the body's nodes and its captures, producers first; with `given`, also all that the captures not in that table,
 * by their hashes, are made from. */
bool bz_list_body(const bz_loop *loop, const bz_table *given, bz_values *nodes, bz_error *err);
/* Whether a recurrence's operand is an input of its body's graph. Constant captures are copied into that instead. */
bool bz_feeds_body(bz_value recurrence, int operand);
/* A new graph of one step, with the variables of `g`, and the body's outputs. */
bz_graph *bz_body_graph(const bz_graph *g, bz_value recurrence, bz_error *err);
/* The same value, from a copy of the body for each step. The number of steps becomes a number. */
bz_value bz_spell_out(bz_graph *g, bz_value recurrence);

#endif
