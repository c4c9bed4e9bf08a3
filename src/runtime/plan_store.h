/* A bounded cache of planned segments, which a model's contexts share. When threads race for one, the first makes it
 * and the others wait. No lock is held meanwhile, so runs, forks and cancellations go on. */
#ifndef BZ_RUNTIME_PLAN_STORE_H
#define BZ_RUNTIME_PLAN_STORE_H

#include "lower/segment.h"
#include "passes/state.h"
#include "plan/plan.h"

/* A segment, or a job (runtime/whole.h), with its plan. Once it is in a store, only the atomics change. */
typedef struct bz_shared_program {
    bz_segment segment;
    bz_hash job;
    bz_plan *plan;     /* NULL when nothing is to be computed */
    bool *reads_input; /* for each of the plan's inputs */
    /* For each of the plan's outputs, if the model has state: */
    const struct bz_alias **aliases;
    bz_state_output *states;
    int *updates; /* also without state, if targets are inputs */

    atomic_int references;
    atomic_bool is_evicted;
    _Atomic int64_t last_use; /* by the store's clock */
} bz_shared_program;

typedef struct bz_program_request {
    bz_hash place;         /* programs at one place compete for room, and are made one at a time */
    size_t most;           /* that are kept there */
    const bz_scope *scope; /* what a segment must fit; or NULL, for the program with this `job` */
    bz_hash job;
    /* Fills in `made`. `previous` is the one that was made last at the place, or NULL. */
    bool (*make)(braze_context *context, const struct bz_program_request *request, const bz_shared_program *previous,
                 bz_shared_program *made, bz_error *err);
    const void *details; /* for `make` */
} bz_program_request;

/* Zero is empty. */
typedef struct bz_plan_store {
    bz_mutex lock;
    bz_table places;
    atomic_uint claims_ended;
    _Atomic int64_t clock; /* it ticks only when a program is made, so that repeated runs write nothing shared */
    _Atomic int64_t plans_made;
} bz_plan_store;

/* A thread's turn to make a program. */
typedef struct bz_claim {
    struct bz_plan_place *place;
    bz_shared_program *previous;
    bool is_exclusive;
    bool keeps_smaller; /* a program stays although the new one covers it; the claimant may set this */
} bz_claim;

bz_shared_program *bz_shared_program_create(const bz_program_request *request, bz_error *err);
void bz_shared_program_release(bz_shared_program *program);
/* If it does, `extents` has its variables' values. */
static inline bool bz_shared_program_fits(const bz_shared_program *program, const bz_program_request *request,
                                          int64_t *extents) {
    return request->scope ? bz_segment_fits(&program->segment, request->scope, extents)
                          : bz_hash_equal(program->job, request->job);
}

static inline bool bz_is_smaller(const bz_shared_program *a, const bz_shared_program *b) {
    return a->plan && b->plan && bz_plan_arena_bytes(a->plan) < bz_plan_arena_bytes(b->plan);
}

/* Gives `found` a reference to a program that fits. If there is none, it becomes NULL, room is made for one, and the
 * caller has a claim that it must end. While another thread has the claim this waits, and heeds the thread's watch. */
bool bz_plan_store_find(bz_plan_store *store, const bz_program_request *request, int64_t *extents,
                        bz_shared_program **found, bz_claim *claim, bz_error *err);
/* Adds `made`, or with NULL leaves the work to the next thread. The claim ends even on failure. */
bool bz_plan_store_end_claim(bz_plan_store *store, const bz_claim *claim, bz_shared_program *made, bz_error *err);
void bz_plan_store_free(bz_plan_store *store);

static inline void bz_plan_store_note_use(bz_plan_store *store, bz_shared_program *program) {
    int64_t now = atomic_load_explicit(&store->clock, memory_order_relaxed);
    if (atomic_load_explicit(&program->last_use, memory_order_relaxed) != now)
        atomic_store_explicit(&program->last_use, now, memory_order_relaxed);
}

#endif
