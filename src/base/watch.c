#include "base/watch.h"

#include "os/clock.h"
#include "os/lock.h"

static const double poll_seconds = 0.1; /* as braze.h says */

static _Thread_local bz_watch *in_use;

bz_watch *bz_watch_use(bz_watch *watch) {
    bz_watch *before = in_use;
    in_use = watch;
    return before;
}

bz_watch *bz_watch_in_use(void) { return in_use; }

static bool needs_clock(const bz_watch *watch) { return watch->time_limit > 0 || watch->should_stop; }

void bz_watch_start(bz_watch *watch, double time_limit) {
    atomic_store_explicit(&watch->is_cancelled, false, memory_order_relaxed);
    watch->time_limit = time_limit;
    watch->started = needs_clock(watch) ? bz_seconds() : 0;
    watch->next_poll = watch->started + poll_seconds;
}

bool bz_watch_check(bz_watch *watch, bz_error *err) {
    if (!watch)
        return true;
    if (watch->outer && !bz_watch_check(watch->outer, err))
        return false;
    double now = needs_clock(watch) ? bz_seconds() : 0;
    if (watch->time_limit > 0 && now - watch->started > watch->time_limit)
        return bz_fail(err, BRAZE_CANCELLED, "the run passed its time limit of %g seconds", watch->time_limit);
    if (watch->should_stop && now >= watch->next_poll && !bz_holds_lock()) {
        bz_watch *ours = bz_watch_use(NULL); /* the caller's function may call us */
        if (watch->should_stop(watch->state))
            atomic_store_explicit(&watch->is_cancelled, true, memory_order_relaxed);
        bz_watch_use(ours);
        watch->next_poll = bz_seconds() + poll_seconds;
    }
    return !atomic_load_explicit(&watch->is_cancelled, memory_order_relaxed) ||
           bz_fail(err, BRAZE_CANCELLED, "the run was cancelled");
}
