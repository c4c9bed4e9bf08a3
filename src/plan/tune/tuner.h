/* Measured choices: made, kept in the cache, and found again. A tuner is a model's, and its threads share it. */
#ifndef BZ_PLAN_TUNE_TUNER_H
#define BZ_PLAN_TUNE_TUNER_H

#include "cache/cache.h"
#include "engine/engine.h"

typedef struct bz_tuner bz_tuner;

/* One candidate that was tried. */
typedef struct bz_trial {
    const char *what, *shapes, *engine, *choice;
    int rank;             /* among its engine's choices */
    double seconds;       /* 0 when it was rejected */
    const char *verdict;  /* why it was; else NULL */
    bool is_guess, won;   /* the guess is what would have run without measuring */
    int step, step_count; /* how far the plan's tuning has come */
} bz_trial;
typedef void bz_trial_observer(void *state, const bz_trial *trial);

typedef struct bz_tuning {
    bool measures;              /* else it only finds what was measured before */
    double budget;              /* seconds, after which no more steps are measured; 0 for no limit */
    size_t most_workspace;      /* 0 for no limit */
    bz_trial_observer *observe; /* may be NULL. It hears of a step's trials once they are all over. */
    void *state;
} bz_tuning;

/* `cache` may be NULL, and outlives the tuner. */
bz_tuner *bz_tuner_create(const bz_tuning *tuning, bz_cache *cache, bz_error *err);
void bz_tuner_destroy(bz_tuner *tuner);

#endif
