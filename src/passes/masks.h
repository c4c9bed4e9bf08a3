/* What can be proved of the bias that is added to attention scores of shape [.., S, T]. */
#ifndef BZ_PASSES_MASKS_H
#define BZ_PASSES_MASKS_H

#include "ir/build.h"

typedef enum bz_mask {
    BZ_MASK_ZERO,   /* changes nothing */
    BZ_MASK_CAUSAL, /* does what the causal flag does, and leaves every query a key */
    BZ_MASK_OTHER,
} bz_mask;

/* Narrows no extent. */
bz_mask bz_classify_mask(bz_graph *g, bz_value bias, bz_dim queries, bz_dim keys);

#endif
