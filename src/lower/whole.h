/* Lowering a main graph in one piece, over core values of the caller's choice. Differentiation needs that. */
#ifndef BZ_LOWER_WHOLE_H
#define BZ_LOWER_WHOLE_H

#include "lower/segment.h"

/* What batch norm and dropout do: what the file says, or what a trainer needs whatever it says. */
typedef enum bz_mode { BZ_AS_WRITTEN, BZ_TRAINING, BZ_EVALUATING } bz_mode;

typedef struct bz_whole {
    bz_mode mode;
    bz_value random_state;  /* see BZ_RANDOM_STATE */
    const bz_value *given;  /* by value number: what stands for an input or a weight, or NULL */
    bz_value *changes;      /* by value number: gets what training adds to a running statistic */
    bool shares_batch_norm; /* its statistics are those of all ranks' samples */
} bz_whole;

/* Lowers the nodes that scope->results need, and makes those values outputs of `g`. The scope's slots are all empty.
 * Where a segment would end, `g` fails instead, naming the node. */
void bz_lower_whole(bz_graph *g, const bz_scope *scope, const bz_whole *whole);

/* For the lowerings. */
bz_mode bz_mode_of(const bz_site *n);
/* False if no gradient can come to pass through the node. */
bool bz_may_be_differentiated(const bz_site *n);
bool bz_shares_batch_norm(const bz_site *n);
/* Notes what training adds to input `index`. */
void bz_note_change(bz_site *n, int index, bz_value change);

#endif
