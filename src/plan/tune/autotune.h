/* Autotuning one step: what the tuner, which remembers the winners, asks for. */
#ifndef BZ_PLAN_TUNE_AUTOTUNE_H
#define BZ_PLAN_TUNE_AUTOTUNE_H

#include "plan/step.h"

enum { BZ_CHOICES_TRIED = 20 }; /* of each engine */

/* Plain bytes, as the cache holds it. */
typedef struct bz_verdict {
    char engine[24];
    int64_t rank;
    bz_choice choice;
} bz_verdict;

typedef struct bz_autotune_setting {
    const bz_tuning *tuning;
    bz_cache *cache;
    int step, step_count;
    double waited; /* a search adds the seconds that it stood aside for other processes */
} bz_autotune_setting;

/* Leaves `winner` as it is when there is nothing to choose between, or no candidate passes. */
bool bz_autotune_step(bz_plan *plan, bz_step *step, bz_autotune_setting *setting, bz_verdict *winner, bz_error *err);

#endif
