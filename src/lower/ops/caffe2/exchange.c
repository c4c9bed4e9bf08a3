/* Caffe2's operators that reach outside the process: to a checkpoint, or to the other ranks of a job.
 * Every common world is all the ranks, so its blob stands for nothing. */
#include "ir/collective.h"
#include "lower/host.h"
#include "lower/ops/caffe2/caffe2.h"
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

static void barrier(bz_site *n) { n->call->services->meet(n->error); }

enum { ANY = -1 };

typedef struct address {
    int rank, tag;
} address;

/* From the arguments, or from two more inputs. `least` is ANY for a receiver, and 0 for a sender. */
static address address_of(bz_site *n, const char *argument, int least) {
    bz_ranks here = bz_launched_ranks();
    bool is_given = n->node->inputs.count > 2;
    int64_t rank = is_given ? bz_host_integer(n, bz_host_in(n, 2), "the rank") : bz_attribute_int(n, argument, ANY);
    int64_t tag = is_given ? bz_host_integer(n, bz_host_in(n, 3), "the tag") : bz_attribute_int(n, "tag", ANY);
    if (rank < least || rank >= here.count || rank == here.rank || here.count == 1)
        bz_reject(n, BRAZE_BAD_MODEL, "%s is %" PRId64 ", but should be another rank: this is rank %d of %d", argument,
                  rank, here.rank, here.count);
    if (tag < least || tag > BZ_LARGEST_TAG)
        bz_reject(n, BRAZE_BAD_MODEL, "tag is %" PRId64 ", but should be from 0 to %d", tag, BZ_LARGEST_TAG);
    return (address){(int)rank, (int)tag};
}

/* What comes before the elements in a message. */
typedef struct heading {
    int64_t type, rank, dims[BZ_MAX_RANK];
} heading;

static void send_tensor(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 1, BZ_NUMBERS | BZ_BOOLS);
    address to = address_of(n, "dst", 0);
    heading *message = x ? bz_host_allocate(n, sizeof *message + bz_tensor_bytes(x), 1) : NULL;
    if (!message)
        return;
    *message = (heading){x->type, x->rank};
    memcpy(message->dims, x->dims, (size_t)x->rank * sizeof x->dims[0]);
    if (bz_tensor_bytes(x))
        memcpy(message + 1, x->data, bz_tensor_bytes(x));
    n->call->services->send(message, sizeof *message + bz_tensor_bytes(x), to.rank, to.tag, n->error);
    bz_free(message);
}

/* Under raw_buffer the blob keeps its type and shape. Otherwise it takes the sender's. */
static braze_value *unpack(bz_site *n, heading *message, size_t bytes) {
    bz_tensor y = bz_host_in(n, 1)->tensor;
    bool is_sound = bytes >= sizeof *message && message->type > 0 && message->type < BZ_DTYPE_END &&
                    bz_dims_check((size_t)message->rank, message->dims, BRAZE_BAD_INPUT, n->error);
    if (is_sound && !bz_attribute_int(n, "raw_buffer", 0))
        y = bz_tensor_dense((braze_dtype)message->type, (int)message->rank, message->dims, NULL);
    if (!is_sound || !bz_dtype_in(y.type, BZ_NUMBERS | BZ_BOOLS) || bz_tensor_bytes(&y) != bytes - sizeof *message) {
        bz_reject(n, BRAZE_BAD_INPUT, "the message does not fit %s of shape %s", bz_dtype(y.type)->name,
                  bz_dims_label(y.rank, y.dims).text);
        return NULL;
    }
    y.data = message + 1;
    return bz_host_copy(n, &y);
}

static void receive_tensor(bz_site *n) {
    address from = address_of(n, "src", ANY);
    size_t bytes;
    heading *message = bz_rejected(n) ? NULL : n->call->services->receive(&from.rank, &from.tag, &bytes, n->error);
    if (!message)
        return;
    bz_host_out(n, 0, unpack(n, message, bytes));
    bz_host_out(n, 1, bz_host_scalar(n, BRAZE_INT32, from.rank));
    bz_host_out(n, 2, bz_host_scalar(n, BRAZE_INT32, from.tag));
    bz_free(message);
}

static const bz_operator rows[] = {
    {"Allgather", 1, {2, 2}, all_gather, .has_effects = true},
    {"Allreduce", 1, {2, BZ_MANY}, all_reduce, .has_effects = true},
    {"Barrier", 1, {1, 1}, .host = barrier},
    {"Broadcast", 1, {2, BZ_MANY}, broadcast, .has_effects = true},
    {"CloneCommonWorld", 1, {1, 1}, common_world},
    {"CreateCommonWorld", 1, {0, 1}, common_world},
    {"DestroyCommonWorld", 1, {1, 1}, common_world},
    {"MPIAllgather", 1, {2, 2}, all_gather, .has_effects = true},
    {"MPIAllreduce", 1, {2, 2}, all_reduce, .has_effects = true},
    {"MPIBroadcast", 1, {2, 2}, broadcast, .has_effects = true},
    {"MPICreateCommonWorld", 1, {0, 0}, common_world},
    {"MPIReceiveTensor", 1, {2, 4}, .host = receive_tensor, .passes_along = true},
    {"MPIReduce", 1, {2, 2}, all_reduce, .has_effects = true},
    {"MPISendTensor", 1, {2, 4}, .host = send_tensor},
    {"ReceiveTensor", 1, {2, 4}, .host = receive_tensor, .passes_along = true},
    {"Reduce", 1, {2, 2}, all_reduce, .has_effects = true},
    {"Save", 1, {2, BZ_MANY}, .host = save},
    {"SendTensor", 1, {2, 4}, .host = send_tensor},
};

const bz_family bz_caffe2_exchange = {"caffe2", rows, BZ_COUNT(rows)};
