/* A nest while it is written: instructions that are made once each, and index arithmetic that simplifies as it goes.
 * An index is always a sum. After a failure every function returns BZ_ZERO, so callers check only at the end. */
#ifndef BZ_FUSION_EMITTER_H
#define BZ_FUSION_EMITTER_H

#include "fusion/nest.h"
#include "fusion/stride.h"

enum { BZ_ZERO = 0 }; /* the first instruction: the sum of nothing */

/* constant + scale * variable, in a type that cannot overflow. */
typedef struct bz_limit {
    double constant, scale;
    int variable;
} bz_limit;

typedef struct bz_range {
    bz_limit low, high;
} bz_range;

typedef struct bz_emitter {
    bz_graph *graph;
    bz_nest *nest; /* has the axes */
    bz_error *err;
    bool failed;
    BZ_LIST(bz_instruction) list;
    BZ_LIST(bz_range) ranges; /* of those that sums may name, and of sums */
    bz_table known;
    bz_arena scratch;
    /* An axis that would be better as two, of `split_rest` by `split_size`, since a division would then vanish. */
    int split_axis;
    bz_dim split_size, split_rest;
    int kept_axes; /* so many last axes are never split */
} bz_emitter;

/* Forgets all instructions. */
void bz_emitter_restart(bz_emitter *d);
void bz_emitter_free(bz_emitter *d);
/* Drops what no store needs, merges axes, and hands the instructions to the nest. */
bool bz_emitter_finish(bz_emitter *d);

static inline bz_instruction bz_instruction_of(bz_opcode opcode, braze_dtype type, int a, int b, int c) {
    return (bz_instruction){.opcode = opcode, .type = type, .arguments = {a, b, c}, .guard = BZ_NONE};
}
int bz_emitter_add(bz_emitter *d, bz_instruction instruction);
/* Whether `reader` depends on `source`, however indirectly. */
bool bz_emitter_reads(bz_emitter *d, int reader, int source);
/* A table of positions, good until the next restart. An unknown key gives BZ_NONE. */
int bz_emitter_recall(const bz_table *table, bz_hash key);
void bz_emitter_remember(bz_emitter *d, bz_table *table, bz_hash key, int position);

int bz_index_of_dim(bz_emitter *d, bz_dim dim);
/* An axis or a data value, known to lie in [0, size), as an index. */
int bz_index_of_value(bz_emitter *d, int value, bz_dim size);
/* a + scale * b. */
int bz_index_add(bz_emitter *d, int a, bz_stride scale, int b);
void bz_index_divide(bz_emitter *d, int index, bz_dim divisor, int *quotient, int *remainder);
/* The guard 0 <= index < size; BZ_NONE if that always holds. */
int bz_index_within(bz_emitter *d, int index, bz_dim size);

#endif
