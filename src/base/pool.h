/* Threads that share a loop. They spin briefly between loops and then sleep. */
#ifndef BZ_BASE_POOL_H
#define BZ_BASE_POOL_H

#include "base/error.h"

typedef struct bz_pool bz_pool;
/* `thread` is below bz_pool_size, and no two running tasks of one loop have the same. */
typedef void bz_task(void *argument, int64_t index, int thread);

/* `threads` counts the caller; 0 means as many as the affinity mask and the cgroup quota allow. */
bz_pool *bz_pool_create(int threads, bz_error *err);
void bz_pool_destroy(bz_pool *pool);
int bz_pool_size(const bz_pool *pool);
/* Runs the task for each index in [0, count), and returns when all are done. Each thread starts on a contiguous share
 * and then helps the others. While the pool serves another caller, or with no pool, the loop runs on the calling
 * thread alone. */
void bz_pool_run(bz_pool *pool, int64_t count, bz_task *task, void *argument);

#endif
