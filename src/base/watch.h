/* What stops a run early: another thread, a time limit, or a function of the caller's that is asked now and then. */
#ifndef BZ_BASE_WATCH_H
#define BZ_BASE_WATCH_H

#include "base/error.h"

#include <stdatomic.h>

/* Zero never stops a run. */
typedef struct bz_watch {
    atomic_bool is_cancelled; /* any thread may set it */
    int (*should_stop)(void *state);
    void *state;
    double time_limit, started, next_poll;
    struct bz_watch *outer; /* of a larger run that this one is part of; it is checked too */
} bz_watch;

/* Begins a run, which an earlier cancellation does not concern. A `time_limit` of 0 is none. */
void bz_watch_start(bz_watch *watch, double time_limit);
/* Fails with BRAZE_CANCELLED when the run is to stop. Accepts NULL. */
bool bz_watch_check(bz_watch *watch, bz_error *err);

#endif
