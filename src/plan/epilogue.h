/* Finding the bias, residual and activation that follow a product. */
#ifndef BZ_PLAN_EPILOGUE_H
#define BZ_PLAN_EPILOGUE_H

#include "engine/problem.h"

/* Who reads each node, by id. */
typedef struct bz_readers {
    const int *uses;
    const bz_value *last; /* the latest live node that reads it */
    const bool *claimed;  /* nodes that belong to a step already */
} bz_readers;

/* The longest is a rescaling with all its parts, and a reshape before each node. */
enum { BZ_CHAIN_NODES = 72, BZ_CHAIN_ADDENDS = 7, BZ_CHAIN_ENDS = 4 };

/* An anchor and what can run with it. Each end is a place where the step could stop; the first is the anchor alone. */
typedef struct bz_chain {
    bz_value nodes[BZ_CHAIN_NODES];
    bz_value addends[BZ_CHAIN_ADDENDS]; /* the bias, the residual and a rescaling's operands, in the order met */
    struct bz_chain_end {
        int node_count, addend_count;
        bz_epilogue epilogue;
    } ends[BZ_CHAIN_ENDS];
    int end_count;
} bz_chain;

/* With `rescales`, a product of 8-bit integers has an epilogue too. */
bz_chain bz_find_chain(bz_graph *g, bz_value anchor, const bz_readers *readers, bool rescales);

#endif
