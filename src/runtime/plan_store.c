#include "runtime/plan_store.h"

#include "os/thread.h"

#include <string.h>

enum { WATCH_MILLISECONDS = 5, MOST_REPLACED = 32 };

typedef struct bz_plan_place {
    BZ_LIST(bz_shared_program *) programs; /* the oldest first */
    int64_t claimant; /* the process in which a thread has the claim, or 0: a child of fork lacks that thread */
} place;

/* The function that is asked whether to stop planning may itself run a model. It must not wait for any claim then. */
static _Thread_local int claims_held;

bz_shared_program *bz_shared_program_create(const bz_program_request *request, bz_error *err) {
    bz_shared_program *program = bz_allocate(1, sizeof *program, err);
    if (program) {
        program->job = request->job;
        atomic_init(&program->references, 1);
    }
    return program;
}

static bz_shared_program *retain(bz_shared_program *program) {
    atomic_fetch_add_explicit(&program->references, 1, memory_order_relaxed);
    return program;
}

void bz_shared_program_release(bz_shared_program *program) {
    if (!program || atomic_fetch_sub_explicit(&program->references, 1, memory_order_acq_rel) != 1)
        return;
    bz_plan_destroy(program->plan);
    bz_segment_free(&program->segment);
    bz_free(program);
}

static place *place_at(bz_plan_store *store, bz_hash key, bz_error *err) {
    place *p = bz_table_get(&store->places, key);
    if (p)
        return p;
    p = bz_allocate(1, sizeof *p, err);
    if (p && bz_table_put(&store->places, key, p, err))
        return p;
    bz_free(p);
    return NULL;
}

/* The smallest, and of equal ones the oldest, since it has the fewest extents. */
static bz_shared_program *find_fitting(const place *p, const bz_program_request *request, int64_t *extents) {
    bz_shared_program *best = NULL;
    for (size_t i = 0; i < p->programs.count; i++) {
        bz_shared_program *program = p->programs.items[i];
        if ((!best || bz_is_smaller(program, best)) && bz_shared_program_fits(program, request, extents))
            best = program;
    }
    return best && bz_shared_program_fits(best, request, extents) ? retain(best) : NULL;
}

/* The caller gets the store's reference. */
static bz_shared_program *evict(place *p, size_t at) {
    bz_shared_program **items = p->programs.items, *evicted = items[at];
    memmove(items + at, items + at + 1, (--p->programs.count - at) * sizeof(bz_shared_program *));
    atomic_store(&evicted->is_evicted, true);
    return evicted;
}

/* One that the newest has replaced, and whose packed weights may be of no more use; or NULL. Likewise. */
static bz_shared_program *evict_covered(place *p, const bz_shared_program *newest, bool keeps_smaller) {
    for (size_t i = 0; newest->segment.variables.count && i < p->programs.count; i++) {
        const bz_shared_program *old = p->programs.items[i];
        if (old != newest && !(keeps_smaller && bz_is_smaller(old, newest)) &&
            bz_segment_covers(&newest->segment, &old->segment))
            return evict(p, i);
    }
    return NULL;
}

static bz_shared_program *evict_stalest(place *p) {
    bz_shared_program **items = p->programs.items;
    size_t at = 0;
    for (size_t i = 1; i < p->programs.count; i++)
        at = atomic_load(&items[i]->last_use) < atomic_load(&items[at]->last_use) ? i : at;
    return evict(p, at);
}

/* Extents are learnt from the program made last, which has seen the most. */
static bool try_claim(place *p, bz_claim *claim) {
    bool is_free = p->claimant != bz_process_id();
    if (!is_free && !claims_held)
        return false;
    claims_held++;
    p->claimant = bz_process_id();
    *claim = (bz_claim){p, p->programs.count ? retain(p->programs.items[p->programs.count - 1]) : NULL, is_free};
    return true;
}

bool bz_plan_store_find(bz_plan_store *store, const bz_program_request *request, int64_t *extents,
                        bz_shared_program **found, bz_claim *claim, bz_error *err) {
    for (;;) {
        bz_lock(&store->lock);
        unsigned ended = atomic_load(&store->claims_ended);
        place *p = place_at(store, request->place, err);
        *found = p ? find_fitting(p, request, extents) : NULL;
        bool has_claim = p && !*found && try_claim(p, claim);
        bz_shared_program *evicted = has_claim && p->programs.count >= request->most ? evict_stalest(p) : NULL;
        bz_unlock(&store->lock);
        bz_shared_program_release(evicted);
        if (!p || *found || has_claim)
            return p != NULL;
        bz_futex_wait_for(&store->claims_ended, ended, WATCH_MILLISECONDS);
        if (!bz_may_go_on(err))
            return false;
    }
}

bool bz_plan_store_end_claim(bz_plan_store *store, const bz_claim *claim, bz_shared_program *made, bz_error *err) {
    bz_lock(&store->lock);
    bool is_added = made && bz_push(&claim->place->programs, err, made);
    if (is_added) {
        atomic_store(&retain(made)->last_use, ++store->clock);
        store->plans_made += made->plan != NULL;
    }
    bz_shared_program *covered[MOST_REPLACED];
    int count = 0;
    while (is_added && count < MOST_REPLACED &&
           (covered[count] = evict_covered(claim->place, made, claim->keeps_smaller)))
        count++;
    if (claim->is_exclusive)
        claim->place->claimant = 0;
    store->claims_ended++;
    bz_unlock(&store->lock);
    claims_held--;
    bz_futex_wake_all(&store->claims_ended);
    while (count)
        bz_shared_program_release(covered[--count]);
    bz_shared_program_release(claim->previous);
    return is_added || !made;
}

void bz_plan_store_free(bz_plan_store *store) {
    for (size_t i = 0; i < store->places.capacity; i++) {
        place *p = store->places.slots[i].item;
        for (size_t j = 0; p && j < p->programs.count; j++)
            bz_shared_program_release(p->programs.items[j]);
        if (p)
            bz_free((void *)p->programs.items);
        bz_free(p);
    }
    bz_table_free(&store->places);
}
