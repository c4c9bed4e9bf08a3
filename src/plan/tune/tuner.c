/* Remembering measured choices. A stored recipe is never built: it only picks among those that its engine offers now,
 * so one that an upgrade of Braze or of a vendor's library has made stale is a miss, and all others stay valid. */
#include "base/digest.h"
#include "os/clock.h"
#include "os/lock.h"
#include "plan/tune/autotune.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct bz_tuner {
    bz_mutex lock; /* held while measuring too, so that trials do not disturb one another */
    bz_tuning tuning;
    bz_cache *cache;
    double spent;
    bz_table verdicts;
    bz_arena arena;
};

bz_tuner *bz_tuner_create(const bz_tuning *tuning, bz_cache *cache, bz_error *err) {
    bz_tuner *tuner = bz_allocate(1, sizeof *tuner, err);
    if (tuner)
        *tuner = (bz_tuner){{{0}}, *tuning, cache};
    return tuner;
}

void bz_tuner_destroy(bz_tuner *tuner) {
    if (!tuner)
        return;
    bz_table_free(&tuner->verdicts);
    bz_arena_free(&tuner->arena);
    bz_free(tuner);
}

/* The order of the engines is part of it, so that a user's preference is not overruled by an earlier measurement.
 * A checksum will do, since a verdict only picks among the choices that an engine proposes for the step itself. */
static bz_hash key_of(const bz_plan *plan, const bz_step *step) {
    bz_hash key = bz_checksum_string(bz_problem_key(&step->problem), plan->env.device->description);
    for (const bz_engine *const *engine = step->preference.engines; *engine; engine++)
        key = bz_checksum_string(key, (*engine)->name);
    return bz_hash_word(key, plan->options.tuner->tuning.most_workspace);
}

/* A recipe may differ in what depends on the example extents, and is then known by its place and its label. */
static const bz_choice *find_choice(const bz_choices *choices, const bz_verdict *verdict) {
    for (int i = 0; i < choices->count; i++)
        if (memcmp(choices->items[i].recipe, verdict->choice.recipe, sizeof verdict->choice.recipe) == 0)
            return &choices->items[i];
    const bz_choice *placed =
        verdict->rank >= 0 && verdict->rank < choices->count ? &choices->items[verdict->rank] : NULL;
    return placed && strncmp(placed->label, verdict->choice.label, sizeof placed->label) == 0 ? placed : NULL;
}

/* False if the verdict is stale. */
static bool follow(bz_plan *plan, bz_step *step, const bz_verdict *verdict) {
    const bz_engine *const *engine = step->preference.engines;
    while (*engine && strncmp((*engine)->name, verdict->engine, sizeof verdict->engine) != 0)
        engine++;
    if (!*engine || bz_plan_has_failed(plan, *engine, &step->problem))
        return false;
    const int amounts[] = {(int)bz_min(bz_max(verdict->rank, 0), BZ_CHOICES_TRIED - 1) + 1, BZ_CHOICES_TRIED};
    for (size_t i = 0; i < BZ_COUNT(amounts); i++) {
        bz_choices choices = {.wanted = amounts[i]};
        bz_error reason;
        const bz_choice *choice =
            (*engine)->propose(&plan->env, &step->problem, &choices, &reason) ? find_choice(&choices, verdict) : NULL;
        if (choice) {
            step->engine = *engine;
            step->choice = *choice;
            return true;
        }
    }
    return false;
}

static bool remember(bz_tuner *tuner, bz_hash key, const bz_verdict *verdict, bz_error *err) {
    bz_verdict *copy = bz_arena_copy(&tuner->arena, verdict, sizeof *verdict, err);
    return copy && bz_table_put(&tuner->verdicts, key, copy, err);
}

static const bz_verdict *recall(bz_tuner *tuner, bz_hash key) {
    bz_error ignored;
    size_t size = 0;
    bz_verdict *stored = bz_table_get(&tuner->verdicts, key) ? NULL : bz_cache_get(tuner->cache, key, &size);
    if (stored && size == sizeof *stored)
        remember(tuner, key, stored, &ignored);
    bz_free(stored);
    return bz_table_get(&tuner->verdicts, key);
}

static bool measure(bz_plan *plan, bz_step *step, bz_hash key, bz_autotune_setting setting, bz_error *err) {
    bz_tuner *tuner = plan->options.tuner;
    bz_verdict winner = {0};
    double start = bz_seconds();
    if (!bz_plan_describe(plan, step, err) || !bz_autotune_step(plan, step, &setting, &winner, err) ||
        !bz_may_go_on(err))
        return false; /* the winner of a race that was cut short is not remembered */
    tuner->spent += bz_seconds() - start - setting.waited;
    if (!winner.engine[0])
        return true;
    char label[512];
    snprintf(label, sizeof label, "%s: %s: %s: %s: %s", plan->env.device->description, step->report.what,
             step->report.shapes, winner.engine, winner.choice.label);
    bz_cache_put(tuner->cache, &(bz_cache_entry){key, "choice", label, &winner, sizeof winner}, 1);
    step->report.basis = follow(plan, step, &winner) ? BZ_MEASURED : BZ_GUESSED;
    return remember(tuner, key, &winner, err);
}

static bool tune_step(bz_plan *plan, bz_step *step, bz_hash key, int number, bz_error *err) {
    bz_tuner *tuner = plan->options.tuner;
    const bz_tuning *tuning = &tuner->tuning;
    if (!bz_may_go_on(err))
        return false;
    bz_lock(&tuner->lock);
    const bz_verdict *verdict = recall(tuner, key);
    step->report.basis = !verdict ? BZ_GUESSED : follow(plan, step, verdict) ? BZ_MEASURED : BZ_STALE;
    bool is_due = (tuning->measures || step->preference.measures) && step->report.basis != BZ_MEASURED &&
                  (tuning->budget == 0 || tuner->spent < tuning->budget);
    bool done = !is_due || measure(plan, step, key,
                                   (bz_autotune_setting){tuning, tuner->cache, number, (int)plan->steps.count}, err);
    bz_unlock(&tuner->lock);
    return done;
}

typedef struct ranked_step {
    double cost;
    bz_step *step;
    bz_hash key; /* taken before any search, whose builds may make numbers of extents */
} ranked_step;

static int costliest_first(const void *left, const void *right) {
    const ranked_step *a = left, *b = right;
    return a->cost != b->cost ? (a->cost < b->cost) - (a->cost > b->cost) : (a->step > b->step) - (a->step < b->step);
}

/* The costliest steps come first, so that a budget is well spent. */
bool bz_plan_tune(bz_plan *plan, bz_error *err) {
    enum { FLOPS_PER_BYTE = 50 };
    ranked_step *order = bz_allocate(plan->steps.count, sizeof *order, err);
    if (!order)
        return false;
    for (size_t i = 0; i < plan->steps.count; i++) {
        bz_step *step = &plan->steps.items[i];
        order[i] = (ranked_step){bz_problem_flops(&step->problem) + FLOPS_PER_BYTE * bz_problem_bytes(&step->problem),
                                 step, key_of(plan, step)};
    }
    qsort(order, plan->steps.count, sizeof *order, costliest_first);
    bool done = true;
    for (size_t i = 0; done && i < plan->steps.count; i++)
        done = bz_step_is_collective(order[i].step) || tune_step(plan, order[i].step, order[i].key, (int)i, err);
    bz_free(order);
    return done;
}
