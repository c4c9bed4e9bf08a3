#include "dist/host.h"

#include "dist/find_mpi.h"
#include "os/lock.h"
#include "os/path.h"
#include "os/process.h"

#include <stdlib.h>

/* MPI is one thing for the whole process, and so is this. */
static struct {
    bz_mutex lock; /* held from `enter` to `leave` */
    const bz_mpi_calls *mpi;
    bz_ranks ranks;
    int64_t process;  /* that joined, or 0 */
    bz_error failure; /* after which nothing works */
    bool failed_together, leaves_together;
} job;

BZ_FREE_IN_CHILDREN(job.lock)

/* What a rank brings to a meeting. The largest of each counts, so a rank is named by its distance from the end. */
enum { FIRST_FAILED, FIRST_ENDED, ANY_WELL, ANY_RUNNING, MOST, LEAST_INVERTED, NOTE_COUNT };

static bool check(int code, const char *what, bz_error *err) {
    if (code == 0)
        return true;
    char text[BZ_MPI_TEXT_SIZE];
    job.mpi->error_text(code, text);
    return bz_fail(err, BRAZE_DEVICE_FAILED, "MPI failed to %s: %s", what, text);
}

static int exchange(int64_t notes[NOTE_COUNT]) {
    return job.mpi->all_reduce(BZ_MPI_CONTROL, notes, NOTE_COUNT, BZ_MPI_INT64, BZ_MPI_MAX);
}

/* MPI_Finalize waits for every rank, and would hang the job if another were waiting for this one. */
static void end_job(int status, void *unused) {
    (void)unused;
    if (job.process != bz_process_id() || !bz_mutex_try_acquire(&job.lock))
        return;
    bool waits = !job.failure.status && (status == 0 || job.leaves_together);
    for (bool any_running = true; waits && any_running;) {
        int64_t notes[NOTE_COUNT] = {[FIRST_ENDED] = job.ranks.count - job.ranks.rank};
        waits = exchange(notes) == 0;
        any_running = notes[ANY_RUNNING];
    }
    if (waits)
        job.mpi->finalize();
    bz_error_set(&job.failure, BRAZE_DEVICE_FAILED, "the job has ended");
    bz_mutex_release(&job.lock);
}

static bool join(bz_error *err) {
    char path[BZ_PATH_MAX];
    int rank = 0, count = 0;
    bool has_initialized = false;
    job.process = bz_process_id();
    job.ranks = bz_launched_ranks();
    if (!(job.mpi = bz_find_mpi(path, err)) || !check(job.mpi->join(&rank, &count, &has_initialized), "start", err))
        return bz_fail_in(err, "this is rank %d of %d", job.ranks.rank, job.ranks.count);
    if (rank != job.ranks.rank || count != job.ranks.count)
        return bz_fail(err, BRAZE_NO_DEVICE,
                       "the launcher made this rank %d of %d, but MPI says %d of %d; is %s built for another MPI?",
                       job.ranks.rank, job.ranks.count, rank, count, path);
    return !has_initialized || on_exit(end_job, NULL) == 0 || bz_fail(err, BRAZE_NO_MEMORY, "out of memory");
}

static bool is_alone(void) { return bz_launched_ranks().count == 1; }

static bool leave(bool result) {
    bz_mutex_release(&job.lock);
    return result;
}

/* On success the caller must `leave`. */
static bool enter(bz_error *err) {
    bz_mutex_acquire(&job.lock);
    job.failed_together = false;
    if (!job.process)
        join(&job.failure);
    if (job.process != bz_process_id())
        bz_error_set(&job.failure, BRAZE_NO_DEVICE, "a process that was forked from a rank is no part of the job");
    if (!job.failure.status)
        return true;
    *err = job.failure;
    return leave(false);
}

static bool find_type(braze_dtype type, bz_mpi_type *found, bz_error *err) {
    static const braze_dtype types[] = {
        [BZ_MPI_FLOAT32] = BRAZE_FLOAT32, [BZ_MPI_FLOAT64] = BRAZE_FLOAT64, [BZ_MPI_INT32] = BRAZE_INT32,
        [BZ_MPI_INT64] = BRAZE_INT64,     [BZ_MPI_UINT64] = BRAZE_UINT64,
    };
    for (*found = 0; *found < BZ_COUNT(types); ++*found)
        if (types[*found] == type)
            return true;
    return bz_fail(err, BRAZE_UNSUPPORTED, "ranks cannot reduce %s", bz_dtype(type)->name);
}

bool bz_ranks_all_reduce(void *data, size_t count, braze_dtype type, bz_reduction kind, bz_error *err) {
    static const bz_mpi_operation operations[] = {[BZ_REDUCE_SUM] = BZ_MPI_SUM,
                                                  [BZ_REDUCE_PRODUCT] = BZ_MPI_PRODUCT,
                                                  [BZ_REDUCE_MAX] = BZ_MPI_MAX,
                                                  [BZ_REDUCE_MIN] = BZ_MPI_MIN};
    bz_mpi_type own;
    return is_alone() ||
           (find_type(type, &own, err) && enter(err) &&
            leave(check(job.mpi->all_reduce(BZ_MPI_DATA, data, count, own, operations[kind]), "reduce", err)));
}

bool bz_ranks_start_sum(void *data, size_t count, braze_dtype type, bz_error *err) {
    bz_mpi_type own;
    return is_alone() || (find_type(type, &own, err) && enter(err) &&
                          leave(check(job.mpi->start_sum(data, count, own), "start a sum", err)));
}

bool bz_ranks_await_sums(bz_error *err) {
    return is_alone() || (enter(err) && leave(check(job.mpi->await_sums(), "finish a sum", err)));
}

bool bz_ranks_broadcast(void *data, size_t bytes, int root, bz_error *err) {
    return is_alone() ||
           (enter(err) && leave(check(job.mpi->broadcast(BZ_MPI_DATA, data, bytes, root), "broadcast", err)));
}

bool bz_ranks_all_gather(void *data, size_t bytes_of_each, bz_error *err) {
    return is_alone() || (enter(err) && leave(check(job.mpi->all_gather(data, bytes_of_each), "gather", err)));
}

static bool enter_with_peer(bz_error *err) {
    return is_alone() ? bz_fail(err, BRAZE_BAD_MODEL, "a message needs two ranks, but the job has one") : enter(err);
}

bool bz_ranks_send(const void *data, size_t bytes, int to, int tag, bz_error *err) {
    return enter_with_peer(err) && leave(check(job.mpi->send(data, bytes, to, tag), "send", err));
}

bool bz_ranks_probe(bz_envelope *e, bz_error *err) {
    _Static_assert((int)BZ_ANY_RANK == BZ_MPI_ANY && (int)BZ_ANY_TAG == BZ_MPI_ANY, "they are passed as they are");
    return enter_with_peer(err) && leave(check(job.mpi->probe(&e->from, &e->tag, &e->bytes), "receive", err));
}

bool bz_ranks_receive(void *data, const bz_envelope *e, bz_error *err) {
    return enter_with_peer(err) && leave(check(job.mpi->receive(data, e->bytes, e->from, e->tag), "receive", err));
}

/* Always false. */
static bool share_failure(const int64_t notes[NOTE_COUNT], bz_error *err) {
    int first = job.ranks.count - (int)notes[FIRST_FAILED];
    if (!check(job.mpi->broadcast(BZ_MPI_CONTROL, err, sizeof *err, first), "share an error", err))
        return false;
    job.failed_together = true;
    if (notes[ANY_WELL])
        bz_error_prefix(err, "rank %d", first);
    return false;
}

static bool meet(bool is_well, int64_t number, bz_spread *spread, bz_error *err) {
    int64_t notes[NOTE_COUNT] = {[FIRST_FAILED] = is_well ? 0 : job.ranks.count - job.ranks.rank,
                                 [ANY_WELL] = is_well,
                                 [ANY_RUNNING] = true,
                                 [MOST] = number,
                                 [LEAST_INVERTED] = ~number};
    if (!check(exchange(notes), "meet the other ranks", err))
        return false;
    if (notes[FIRST_ENDED])
        return bz_fail(err, BRAZE_BAD_INPUT, "rank %d has ended, but every rank must take every step",
                       job.ranks.count - (int)notes[FIRST_ENDED]);
    *spread = (bz_spread){~notes[LEAST_INVERTED], notes[MOST]};
    return !notes[FIRST_FAILED] || share_failure(notes, err);
}

bool bz_ranks_compare(bool is_well, int64_t number, bz_spread *spread, bz_error *err) {
    bz_error later;
    *spread = (bz_spread){number, number};
    return is_alone() ? is_well : enter(is_well ? err : &later) && leave(meet(is_well, number, spread, err));
}

bool bz_ranks_failed_together(void) {
    bz_mutex_acquire(&job.lock);
    return leave(job.failed_together);
}

void bz_ranks_leave_together(void) {
    bz_mutex_acquire(&job.lock);
    job.leaves_together = true;
    bz_mutex_release(&job.lock);
}

void bz_ranks_abandon(const bz_error *reason) {
    bz_mutex_acquire(&job.lock);
    bz_error_set(&job.failure, reason->status, "the job cannot go on, after: %s", reason->message);
    bz_mutex_release(&job.lock);
}
