/* The state of lowering one segment. */
#ifndef BZ_LOWER_LOWERING_H
#define BZ_LOWER_LOWERING_H

#include "lower/whole.h"

typedef struct bz_lowering {
    const bz_scope *scope;
    const bz_segment *previous;
    bz_segment *segment;
    bz_graph *g;
    bz_table values;                    /* core values, by source number */
    bz_hash families[BZ_MAX_VARIABLES]; /* what the numbers that share each variable have in common */
    int demands;                        /* answered so far for the first node */
    bz_value demanded;
    BZ_LIST(int) input_sources; /* for each input of the core graph */
    size_t previous_cursor;     /* imports mostly come in the same order as last time */
    int depth;                  /* of the recurrence whose body is being lowered, or 0 */
    bz_value step_key;          /* in a loop: a uint64 that tells its steps apart, for random numbers */
    int keys_drawn;
    bz_whole whole;     /* zeros in a segment */
    bz_table sequences; /* as `values`: see lower/items.h */
    bool folds_sequences;
    int64_t folded_nodes; /* of loops' bodies, so far */
} bz_lowering;

/* The depth of a new loop of so many steps. A conversion spells it out, so there they become a number. */
int bz_loop_depth(bz_lowering *l, bz_dim steps);
/* After a loop was lowered as a recurrence: whether that failed in a way that running its steps in turn may not, or
 * added to the `collectives` that there were. The failure and those are then taken back. */
bool bz_abandon_body(bz_lowering *l, int collectives);
/* Sets `step_key` for the step of a loop with this number, and returns what the caller is to restore. */
bz_value bz_enter_step(bz_lowering *l, bz_value number);
void bz_lower_node(bz_lowering *l, const bz_source_node *node);
/* The core value of a source value, imported or lowered if need be. NULL when it is no numeric tensor. */
bz_value bz_look_up(bz_lowering *l, int source);

/* The core value of a source value so far, or NULL. */
bz_value bz_bound_source(const bz_lowering *l, int source);
void bz_bind_source(bz_lowering *l, int source, bz_value v);
/* Notes what the run has for `source`, and returns it as a core value. NULL if it is absent or opaque. */
bz_value bz_import_value(bz_lowering *l, int source);
void bz_learn_growth(bz_lowering *l); /* before the first import */
/* Fails unless the node has the inputs that its row needs. */
bool bz_check_inputs(const bz_source_node *node, const bz_operator *row, bz_error *err);

#endif
