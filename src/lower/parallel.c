#include "lower/parallel.h"

#include "lower/services.h"

enum { LEAST_SHARED_CYCLES = 1 << 16 }; /* several times what waking the threads takes */

static bz_pool *pool_of(const bz_site *n) { return n->call->services->pool(n->call->runtime); }

bz_host_kernels bz_host_vectors(const bz_site *n) { return n->call->services->kernels(); }
int bz_host_threads(const bz_site *n) { return bz_pool_size(pool_of(n)); }

typedef struct sharing {
    bz_host_task *task;
    const void *state;
    char *scratch;
    int64_t pitch;
} sharing;

static void run_task(void *argument, int64_t index, int thread) {
    const sharing *s = argument;
    s->task(s->state, index, s->scratch + thread * s->pitch);
}

void bz_host_share(bz_site *n, int64_t count, int64_t cycles, int64_t scratch_bytes, bz_host_task *task,
                   const void *state) {
    if (bz_rejected(n) || count == 0)
        return;
    bz_pool *pool = count > 1 && (double)count * (double)cycles >= LEAST_SHARED_CYCLES ? pool_of(n) : NULL;
    sharing s = {task, state, .pitch = bz_round_up(scratch_bytes, BZ_ALIGNMENT)};
    s.scratch = bz_allocate_aligned((size_t)(s.pitch * (pool ? bz_pool_size(pool) : 1)), n->error);
    if (s.scratch)
        bz_pool_run(pool, count, run_task, &s);
    bz_free(s.scratch);
}
