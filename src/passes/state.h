/* Outputs that become inputs of the next run. One that grows is stored with its growing axis first, so that the old
 * state is the start of the new, and appending to it is a scatter that can run in place. */
#ifndef BZ_PASSES_STATE_H
#define BZ_PASSES_STATE_H

#include "base/value.h"
#include "ir/graph.h"

typedef struct bz_state_output {
    /* How the model sees it, which is how the graph gives it at first. Zeros for an output that is stored as it is. */
    bz_logical_form logical;
    braze_dtype stored_type;
    /* The input that holds the old state, stored in the same way, and that nothing else needs; or -1. It is replaced
     * by a new input, of the output's shape, that starts with the old state; or by -1 if nothing is gained. */
    int input;
    bool needs_zeros; /* in the rest of that new input */
} bz_state_output;

/* `outputs` has an entry for each output of the graph. *g is replaced, as by bz_graph_rewrite. */
bool bz_store_state(bz_graph **g, bz_state_output *outputs, bz_error *err);

#endif
