/* Collectives on host memory, among the ranks of base/ranks.h. They work in place, and return when this rank's part is
 * done. The first one joins the job, which waits for every rank. A job of one rank needs no MPI.
 *
 * A process that exits with status 0 waits for the others, and tells those that meet from then on that it has ended.
 * One that exits otherwise just goes, and the launcher ends the job. */
#ifndef BZ_DIST_HOST_H
#define BZ_DIST_HOST_H

#include "base/ranks.h"
#include "ir/graph.h"

/* `type` is one that kernels compute in, and `kind` is SUM, PRODUCT, MAX or MIN. */
bool bz_ranks_all_reduce(void *data, size_t count, braze_dtype type, bz_reduction kind, bz_error *err);
/* A sum that goes on until bz_ranks_await_sums. */
bool bz_ranks_start_sum(void *data, size_t count, braze_dtype type, bz_error *err);
bool bz_ranks_await_sums(bz_error *err);
bool bz_ranks_broadcast(void *data, size_t bytes, int root, bz_error *err);
/* `data` has a part for each rank, of which this rank's is filled. */
bool bz_ranks_all_gather(void *data, size_t bytes_of_each, bz_error *err);

enum { BZ_ANY_RANK = -1, BZ_ANY_TAG = -1 };
typedef struct bz_envelope {
    int from, tag;
    size_t bytes;
} bz_envelope;

/* It may wait for the receive. */
bool bz_ranks_send(const void *data, size_t bytes, int to, int tag, bz_error *err);
/* Waits for a message that fits `from` and `tag`, and then makes the envelope that message's. */
bool bz_ranks_probe(bz_envelope *envelope, bz_error *err);
bool bz_ranks_receive(void *data, const bz_envelope *probed, bz_error *err);

/* Meetings, which every rank attends even after a failure of its own, so that none is left waiting. `is_well` is false
 * when this rank has failed, with the reason in `err`. If any has, all fail with the reason of the first. */
typedef struct bz_spread {
    int64_t least, most;
} bz_spread;
/* Also tells the spread of a number that each rank brings. */
bool bz_ranks_compare(bool is_well, int64_t number, bz_spread *spread, bz_error *err);
static inline bool bz_ranks_agree(bool is_well, bz_error *err) {
    bz_spread unused;
    return bz_ranks_compare(is_well, 0, &unused, err) && is_well;
}

/* Whether the last meeting failed on every rank alike. */
bool bz_ranks_failed_together(void);
/* Has this process wait for the others whatever its exit status, so that the launcher cuts none of them short. */
void bz_ranks_leave_together(void);
/* For a rank that has broken off in the middle of its collectives: all later calls fail, and it waits for nobody. */
void bz_ranks_abandon(const bz_error *reason);

#endif
