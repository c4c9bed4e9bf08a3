/* Measured choices. A tuner is a model's, and its threads share it. */
#ifndef BZ_PLAN_TUNER_H
#define BZ_PLAN_TUNER_H

#include "engine/engine.h"

typedef struct bz_tuner bz_tuner;

/* One candidate that was tried. */
typedef struct bz_trial {
    const char *what, *shapes, *engine, *choice;
    int rank;            /* among its engine's choices */
    double seconds;      /* 0 when it was rejected */
    const char *verdict; /* why it was; else NULL */
} bz_trial;
typedef void bz_trial_observer(void *state, const bz_trial *trial);

/* `observe` may be NULL. */
bz_tuner *bz_tuner_create(bz_trial_observer *observe, void *state, bz_error *err);
void bz_tuner_destroy(bz_tuner *tuner);

#endif
