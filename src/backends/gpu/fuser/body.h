/* Prints a nest's instructions for one thread, on demand.
 *
 * Instruction N becomes the variable vN: an array over the thread's copies `u` and lanes `l`, less the dimensions that
 * it is the same along. The caller declares the first lane's position along each axis K as `aK`, or as the array
 * `aK[u]` for those in `copy_axes`. Positions must always lie in the domain: threads past its end repeat its last
 * points, so that only stores and reductions need a condition, and all of a thread's loads can be in flight together.
 */
#ifndef BZ_BACKENDS_GPU_FUSER_BODY_H
#define BZ_BACKENDS_GPU_FUSER_BODY_H

#include "backends/gpu/fuser/schedule.h"

typedef struct bz_slot {
    bool wanted;
    bool addresses; /* a wanted load needs it */
    bool fetched;   /* a load's packets have been read */
    bool known;     /* its variable is in scope */
    bool early;     /* it needs no input that an earlier kernel may have written */
} bz_slot;

typedef struct bz_body {
    bz_text *out;
    const bz_nest *nest;
    const bz_problem *problem;
    bz_schedule schedule;
    unsigned copy_axes;
    bool *exact; /* see bz_nest_exactness */
    bz_slot *slots;
    bz_lanes *by_lane, *by_copy;
} bz_body;

bool bz_body_begin(bz_body *b, bz_text *out, const bz_nest *nest, const bz_problem *p, bz_error *err);
void bz_body_free(bz_body *b);
/* Starts over, with nothing known. */
void bz_body_reset(bz_body *b, const bz_schedule *schedule, unsigned copy_axes);
/* Forgets what changes along any of `axes`, as its scope ends. */
void bz_body_forget(bz_body *b, unsigned axes);

/* Notes that what an instruction reads will be needed. */
void bz_body_want_sources(bz_body *b, int at);
/* Prints what is wanted, loads first, but for what changes along `postponed`. Reductions are the caller's to print. */
void bz_body_print(bz_body *b, unsigned postponed);
/* Prints the loads of constants that need no other input. */
void bz_body_preload(bz_body *b);
/* `condition` may use `u`, unless the copies are neighbours. */
void bz_body_store(bz_body *b, int at, const char *condition);
/* Begins a statement that sets the variable at each `u` and `l`, up to its "= ". */
void bz_body_assign(bz_body *b, int at);

/* The macro of skeletons.cuh that encodes `count` elements into a packet, and its first two arguments. */
typedef struct bz_packer {
    const char *macro;
    bz_phrase functions;
} bz_packer;
bz_packer bz_packer_for(braze_dtype type, int count);

bool bz_body_has_lanes(const bz_body *b, int at);
/* The value at a copy and a lane, which are expressions. */
bz_phrase bz_body_value(const bz_body *b, int at, const char *u, const char *l);

#endif
