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

enum { BZ_CHAIN_NODES = 16, BZ_CHAIN_ENDS = 4 };

/* An anchor and what can run with it. Each end is a place where the step could stop; the first is the anchor alone. */
typedef struct bz_chain {
    bz_value nodes[BZ_CHAIN_NODES];
    bz_value addends[2]; /* the bias and the residual, in the order met */
    struct bz_chain_end {
        int node_count, addend_count;
        bz_epilogue epilogue;
    } ends[BZ_CHAIN_ENDS];
    int end_count;
} bz_chain;

bz_chain bz_find_chain(bz_value anchor, const bz_readers *readers);

#endif
