/* Caffe2's operators that reach outside the process: to a checkpoint, or to the other ranks of a job.
 * Every common world is all the ranks, so its blob stands for nothing. */
#include "ir/collective.h"
#include "lower/caffe2.h"
#include "lower/host.h"
#include "lower/services.h"

static void save(bz_site *n) {
    const bz_attribute *names = bz_attribute_need(n, "#names", BZ_ATTRIBUTE_STRINGS);
    const bz_attribute *db = bz_attribute_need(n, "db", BZ_ATTRIBUTE_STRINGS);
    int count = n->node->inputs.count;
    if (names && db && (2 * names->count != (size_t)count || db->count != 1))
        bz_reject(n, BRAZE_BAD_MODEL, "it needs one db, and a name for each blob");
    bz_tensor *tensors = bz_host_allocate(n, (size_t)count, sizeof *tensors);
    for (int i = 0; tensors && i < count && bz_host_tensor(n, i, BZ_ANY_ELEMENTS); i++)
        tensors[i] = bz_host_in(n, i)->tensor;
    if (names && db && !bz_rejected(n))
        n->call->services->save(bz_host_model(n), db->strings[0], names->count, names->strings, tensors, n->error);
    bz_free(tensors);
}

static void common_world(bz_graph *g, bz_site *n) {
    bz_ranks here = bz_launched_ranks();
    int64_t size = bz_attribute_int(n, "size", here.count), rank = bz_attribute_int(n, "rank", here.rank);
    if (size != here.count || rank != here.rank)
        bz_reject(n, BRAZE_BAD_MODEL, "it is for rank %" PRId64 " of %" PRId64 ", but this process is rank %d of %d",
                  rank, size, here.rank, here.count);
    bz_out(n, 0, bz_integer(g, BRAZE_INT32, here.count));
}

static void give_to_all(bz_site *n, bz_value y) {
    for (int i = 0; i < n->node->outputs.count; i++)
        bz_out(n, i, y);
}

/* Several inputs are one rank's copies for each of its GPUs, which all count. Reduce gives every rank the sum too. */
static void all_reduce(bz_graph *g, bz_site *n) {
    bz_value total = bz_in(n, 1);
    for (int i = 2; i < n->node->inputs.count && bz_expect_shape(g, bz_in(n, i), total->shape, "a term"); i++)
        total = bz_add(g, total, bz_in(n, i));
    give_to_all(n, bz_all_reduce(g, BZ_REDUCE_SUM, total));
}

static void broadcast(bz_graph *g, bz_site *n) {
    give_to_all(n, bz_broadcast_from(g, bz_in(n, 1), bz_attribute_int(n, "root", 0)));
}

static void all_gather(bz_graph *g, bz_site *n) {
    bz_value all = bz_all_gather(g, bz_in(n, 1));
    bz_out(n, 0, all->shape.rank > 1 ? bz_merge_axes(g, all, 0, 2) : all);
}

/* The collectives count as random, so that they are never taken for constants. */
static const bz_operator rows[] = {
    {"Allgather", 1, {2, 2}, all_gather, .random = true},
    {"Allreduce", 1, {2, BZ_MANY}, all_reduce, .random = true},
    {"Broadcast", 1, {2, BZ_MANY}, broadcast, .random = true},
    {"CloneCommonWorld", 1, {1, 1}, common_world},
    {"CreateCommonWorld", 1, {0, 1}, common_world},
    {"DestroyCommonWorld", 1, {1, 1}, common_world},
    {"MPIAllgather", 1, {2, 2}, all_gather, .random = true},
    {"MPIAllreduce", 1, {2, 2}, all_reduce, .random = true},
    {"MPIBroadcast", 1, {2, 2}, broadcast, .random = true},
    {"MPICreateCommonWorld", 1, {0, 0}, common_world},
    {"MPIReduce", 1, {2, 2}, all_reduce, .random = true},
    {"Reduce", 1, {2, 2}, all_reduce, .random = true},
    {"Save", 1, {2, BZ_MANY}, .host = save},
};

const bz_family bz_caffe2_exchange = {"caffe2", rows, BZ_COUNT(rows)};
