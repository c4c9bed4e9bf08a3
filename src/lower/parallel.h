/* The CPU's threads and vector loops, for operators that run on the host. */
#ifndef BZ_LOWER_PARALLEL_H
#define BZ_LOWER_PARALLEL_H

#include "ir/host/kernels.h"
#include "lower/host.h"

bz_host_kernels bz_host_vectors(const bz_site *n);

/* `scratch` is the thread's own, aligned for any vector, and holds anything. A task cannot reject the node. */
typedef void bz_host_task(const void *state, int64_t index, void *scratch);
/* Runs the task for each index below `count`: on several threads if about `cycles` for each make that pay. Does nothing
 * once the node has been rejected. */
void bz_host_share(bz_site *n, int64_t count, int64_t cycles, int64_t scratch_bytes, bz_host_task *task,
                   const void *state);
int bz_host_threads(const bz_site *n);

/* As bz_host_create, for numbers that the caller will all write. */
static inline braze_value *bz_host_create_unset(bz_site *n, braze_dtype type, int rank, const int64_t *dims) {
    return bz_rejected(n) ? NULL : bz_value_create_unset(type, rank, dims, n->error);
}

#endif
