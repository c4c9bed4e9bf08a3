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
/* Fails with BRAZE_CANCELLED when the run is to stop, and then does so until the next run. Accepts NULL. */
bool bz_watch_check(bz_watch *watch, bz_error *err);

/* Makes `watch`, which may be NULL, the one that this thread's planning heeds. Returns the one before, to be put back.
 */
bz_watch *bz_watch_use(bz_watch *watch);
bz_watch *bz_watch_in_use(void);
static inline bool bz_may_go_on(bz_error *err) { return bz_watch_check(bz_watch_in_use(), err); }

#endif
