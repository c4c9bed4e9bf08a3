/* Following a product's result from reader to reader, for the files that find its epilogue. */
#ifndef BZ_PLAN_WALK_H
#define BZ_PLAN_WALK_H

#include "plan/epilogue.h"

typedef struct bz_chain_walk {
    const bz_readers *readers;
    bz_chain chain;
    struct bz_chain_end end;
    bz_value value; /* the chain's result so far */
} bz_chain_walk;

/* The latest reader of the chain's value, if it is read `uses` times in all and the reader is free. */
static inline bz_value bz_next_reader(const bz_chain_walk *w, int uses) {
    bz_value last = w->readers->last[w->value->id];
    return last && w->readers->uses[w->value->id] == uses && !w->readers->claimed[last->id] ? last : NULL;
}

static inline void bz_take_node(bz_chain_walk *w, bz_value node) {
    w->value = w->chain.nodes[w->end.node_count++] = node;
}

/* Returns the operand's position among the problem's inputs. */
static inline int bz_take_operand(bz_chain_walk *w, bz_value operand) {
    w->chain.addends[w->end.addend_count] = operand;
    return w->chain.nodes[0]->input_count + w->end.addend_count++;
}

/* The other argument of `node`, if that is `function` of the chain's value and keeps its shape. */
bz_value bz_other_argument(const bz_chain_walk *w, bz_value node, bz_function function);
/* Whether `v`, which may be NULL, is one constant that float32 holds. */
bool bz_is_scalar(bz_value v, float *number);
/* Whether `v` has one element for each position of the anchor's last axis. */
bool bz_is_bias(bz_value v, bz_value anchor);
/* Each takes nothing unless its nodes come next. */
void bz_take_reshape(bz_chain_walk *w);
bz_activation bz_take_activation(bz_chain_walk *w);
void bz_take_rescaling(bz_chain_walk *w, bz_graph *g);

#endif
