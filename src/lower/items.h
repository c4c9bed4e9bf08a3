/* Sequences and optionals while a model is lowered. One whose length follows from constants and shapes is only a list
 * of core values, so the operators on it leave nothing behind in the graph. It is made real only if it outlives its
 * segment. One that comes from the host stays there. */
#ifndef BZ_LOWER_ITEMS_H
#define BZ_LOWER_ITEMS_H

#include "lower/site.h"

enum { BZ_MOST_FOLDED_ITEMS = 1024 }; /* longer sequences are left to the host */

/* It never changes, and lives as long as the graph. */
typedef struct bz_sequence {
    braze_kind kind; /* BRAZE_SEQUENCE, or BRAZE_NONE for an optional that holds nothing */
    braze_dtype type;
    int count;
    bz_value items[];
} bz_sequence;

/* One of the two; or neither, for what only the host has. */
typedef struct bz_item {
    bz_value tensor;
    const bz_sequence *sequence;
} bz_item;

static inline bool bz_item_is_lowered(bz_item item) { return item.tensor || item.sequence; }
/* False, too, for what only the host has. */
bool bz_item_needs_no_data(bz_item item);

/* With room for its items. NULL after a failure, or after deferring to the host. */
bz_sequence *bz_sequence_create(bz_site *n, braze_kind kind, braze_dtype type, int64_t count);
/* Concatenates its items along `axis`, or stacks them along a new one. `sequence` may be NULL after a failure. */
bz_value bz_sequence_join(bz_site *n, const bz_sequence *sequence, int64_t axis, bool stack);
/* For a row that sees sequences, in place of bz_in and bz_out. An absent input is an optional that holds nothing. */
bz_item bz_item_in(bz_site *n, int index);
void bz_item_out(bz_site *n, int index, bz_item item);
/* The only element of `v`, if it is the same on every run of a plan. Otherwise this defers to the host, and fails. */
bool bz_settled_number(bz_site *n, bz_value v, int64_t *number);

/* By the numbers of source values, as bz_look_up and bz_bind_source. */
bz_item bz_look_up_item(struct bz_lowering *l, int source);
void bz_bind_item(struct bz_lowering *l, int source, bz_item item);
const bz_sequence *bz_bound_sequence(const struct bz_lowering *l, int source); /* or NULL */

#endif
