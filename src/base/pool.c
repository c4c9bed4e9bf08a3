/* The thread pool. A loop is dealt into one share for each thread, and ends when its tasks are done: no thread has to
 * check in, so one that sleeps or has lost its core delays nothing that it has not begun.
 *
 * A thread reads the loop only while it holds a claim that it has not reported, and the loop cannot end before that
 * report. So a late thread needs no way to tell loops apart: whatever it claims belongs to the current one. */
#include "base/pool.h"

#include "base/memory.h"
#include "os/clock.h"
#include "os/lock.h"
#include "os/processors.h"
#include "os/thread.h"

#include <stdatomic.h>
#include <string.h>

enum {
    LINE = 128, /* processors fetch cache lines in pairs */
    MOST_THREADS = 1024,
    MOST_CLAIMS_IN_SHARE = 128, /* longer loops are claimed several indices at a time */
    SPINS_BETWEEN_YIELDS = 512,
};
/* Longer than the gaps between the steps of a model; waking a sleeper costs tens of microseconds. */
static const double spin_seconds = 500e-6;

typedef struct member {
    _Alignas(LINE) _Atomic uint64_t share; /* the unclaimed range: its start, and its end in the high half */
    bz_pool *pool;
    bz_thread thread;
} member;

/* A number that threads wait on. */
typedef struct event_count {
    atomic_uint value;
    atomic_bool has_sleepers;
} event_count;

struct bz_pool {
    int size;
    atomic_bool closing;
    _Alignas(LINE) atomic_uint held_in; /* the generation of the process whose caller is being served, or 0 */
    unsigned started_in;                /* the generation of the process that has the workers, or 0 */
    int workers;
    _Alignas(LINE) event_count loops_begun;
    bz_task *task;
    void *argument;
    int64_t count, grain;
    _Alignas(LINE) event_count claims_left;
    member members[]; /* the caller first */
};

/* A child of fork has none of its parent's threads, and tells so by this number. */
static atomic_uint generation = 1;
static void count_fork(void) { atomic_fetch_add(&generation, 1); }
static void watch_forks(void) { bz_call_in_children(count_fork); }

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Returns the event count's value once it is no longer `seen`. */
static unsigned await_change(event_count *b, unsigned seen) {
    double deadline = 0;
    for (;;) {
        for (int spin = 0; spin < SPINS_BETWEEN_YIELDS; spin++) {
            unsigned value = atomic_load_explicit(&b->value, memory_order_acquire);
            if (value != seen)
                return value;
            relax();
        }
        double now = bz_seconds();
        deadline = deadline > 0 ? deadline : now + spin_seconds;
        if (now < deadline) {
            bz_thread_yield(); /* the thread that we wait for may want this very core */
        } else {
            atomic_store(&b->has_sleepers, true);
            if (atomic_load(&b->value) == seen)
                bz_futex_wait(&b->value, seen);
        }
    }
}

static void wake(event_count *b) {
    if (atomic_load(&b->has_sleepers) && atomic_exchange(&b->has_sleepers, false))
        bz_futex_wake_all(&b->value);
}

/* The owner claims from the front and others from the back, so that each walks through memory of its own. */
static bool claim(member *from, bool own, int64_t *claimed) {
    uint64_t share = atomic_load_explicit(&from->share, memory_order_relaxed);
    for (;;) {
        uint32_t start = (uint32_t)share, end = (uint32_t)(share >> 32);
        if (start == end)
            return false;
        uint64_t rest = own ? share + 1 : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak_explicit(&from->share, &share, rest, memory_order_acquire,
                                                  memory_order_relaxed)) {
            *claimed = own ? start : end - 1;
            return true;
        }
    }
}

static void take_part(bz_pool *pool, int thread) {
    for (int step = 0, at = thread; step < pool->size; step++, at = at + 1 < pool->size ? at + 1 : 0) {
        unsigned done = 0;
        for (int64_t claimed; claim(&pool->members[at], step == 0, &claimed); done++) {
            int64_t first = claimed * pool->grain, end = bz_min(first + pool->grain, pool->count);
            for (int64_t index = first; index < end; index++)
                pool->task(pool->argument, index, thread);
        }
        if (done && atomic_fetch_sub(&pool->claims_left.value, done) == done) {
            wake(&pool->claims_left);
            return;
        }
    }
}

static void *work(void *argument) {
    member *self = argument;
    bz_pool *pool = self->pool;
    bz_thread_set_name("braze");
    for (unsigned seen = atomic_load(&pool->loops_begun.value); !atomic_load(&pool->closing);) {
        take_part(pool, (int)(self - pool->members));
        seen = await_change(&pool->loops_begun, seen);
    }
    return NULL;
}

/* Where the system refuses a thread, the others take its share. */
static void start_workers(bz_pool *pool) {
    for (int i = 0; i < pool->size; i++) {
        pool->members[i].pool = pool;
        atomic_store(&pool->members[i].share, 0); /* a fork may have come in the middle of a loop */
    }
    for (pool->workers = 0; pool->workers + 1 < pool->size; pool->workers++) {
        member *worker = &pool->members[pool->workers + 1];
        if (!bz_thread_start(&worker->thread, work, worker))
            break;
    }
}

bz_pool *bz_pool_create(int threads, bz_error *err) {
    static bz_once once;
    if (threads < 0 || threads > MOST_THREADS) {
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "%d threads asked for, expected 1 to %d, or 0 for one on each processor",
                     threads, MOST_THREADS);
        return NULL;
    }
    bz_call_once(&once, watch_forks);
    int size = threads ? threads : (int)bz_min(bz_processors_usable(), MOST_THREADS);
    size_t bytes = sizeof(bz_pool) + (size_t)size * sizeof(member);
    bz_pool *pool = bz_allocate_aligned(bytes, err);
    if (pool) {
        memset(pool, 0, bytes);
        pool->size = size;
    }
    return pool;
}

void bz_pool_destroy(bz_pool *pool) {
    if (pool && pool->started_in == atomic_load(&generation)) {
        atomic_store(&pool->closing, true);
        atomic_fetch_add(&pool->loops_begun.value, 1);
        wake(&pool->loops_begun);
        for (int i = 1; i <= pool->workers; i++)
            bz_thread_join(pool->members[i].thread);
    }
    bz_free(pool);
}

int bz_pool_size(const bz_pool *pool) { return pool ? pool->size : 1; }

static bool hold(bz_pool *pool) {
    unsigned now = atomic_load_explicit(&generation, memory_order_relaxed);
    if (atomic_exchange_explicit(&pool->held_in, now, memory_order_acquire) == now)
        return false;
    if (pool->started_in != now) {
        start_workers(pool);
        pool->started_in = now;
    }
    return true;
}

void bz_pool_run(bz_pool *pool, int64_t count, bz_task *task, void *argument) {
    if (count < 2 || bz_pool_size(pool) == 1 || !hold(pool)) {
        for (int64_t index = 0; index < count; index++)
            task(argument, index, 0);
        return;
    }
    int64_t grain = bz_ceil_div(count, (int64_t)pool->size * MOST_CLAIMS_IN_SHARE);
    unsigned claims = (unsigned)bz_ceil_div(count, grain), size = (unsigned)pool->size;
    pool->task = task;
    pool->argument = argument;
    pool->count = count;
    pool->grain = grain;
    atomic_store_explicit(&pool->claims_left.value, claims, memory_order_relaxed);
    for (unsigned i = 0, start = 0; i < size; i++) {
        unsigned end = start + claims / size + (i < claims % size);
        atomic_store_explicit(&pool->members[i].share, (uint64_t)end << 32 | start, memory_order_release);
        start = end;
    }
    atomic_fetch_add(&pool->loops_begun.value, 1);
    wake(&pool->loops_begun);

    take_part(pool, 0);
    for (unsigned left = atomic_load_explicit(&pool->claims_left.value, memory_order_acquire); left;)
        left = await_change(&pool->claims_left, left);
    atomic_store_explicit(&pool->held_in, 0, memory_order_release);
}
