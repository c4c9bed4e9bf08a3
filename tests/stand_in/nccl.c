/* NCCL and RCCL, over the MPI that the job has initialised. It needs several ranks.
 * With STAND_IN_SHARED_GPU set, the ranks are taken to have one GPU between them. */
#include "dist/nccl_api.h"
#include "stand_in.h"

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { DEVICE_ERROR = 1, INVALID_ARGUMENT = 4 };

typedef enum kind { ALL_REDUCE, BROADCAST, ALL_GATHER, SEND, RECEIVE } kind;

typedef struct operation {
    kind kind;
    const void *from;
    void *to;
    size_t count;
    int type, detail; /* the reduction, or the other rank */
} operation;

static MPI_Comm world;
static int rank_count;
static const char *last_error = "";

static int refuse(int code, const char *reason) { return stand_in_refuse(code, last_error = reason); }

EXPORT int ncclGetVersion(int *version) {
    *version = 22203;
    return 0;
}

EXPORT const char *ncclGetErrorString(int result) { return stand_in_error_text(result); }

EXPORT const char *ncclGetLastError(void *communicator) {
    (void)communicator;
    return last_error;
}

EXPORT int ncclGetUniqueId(bz_nccl_id *id) {
    snprintf(id->bytes, sizeof id->bytes, "made by %d", getpid());
    return 0;
}

EXPORT int ncclCommInitRank(void **communicator, int count, bz_nccl_id id, int rank) {
    int own_rank;
    bz_nccl_id first = id;
    MPI_Comm_dup(MPI_COMM_WORLD, &world);
    MPI_Comm_rank(world, &own_rank);
    MPI_Comm_size(world, &rank_count);
    MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, world);
    if (rank != own_rank || count != rank_count || !id.bytes[0] || memcmp(&first, &id, sizeof id) != 0)
        return refuse(INVALID_ARGUMENT, "the ranks disagree about the communicator");
    if (getenv("STAND_IN_SHARED_GPU")) {
        last_error = "Duplicate GPU detected";
        return BZ_ncclInvalidUsage;
    }
    *communicator = &world;
    return 0;
}

static MPI_Datatype datatype_of(int type) {
    switch (type) {
    case BZ_ncclInt32: return MPI_INT32_T;
    case BZ_ncclInt64: return MPI_INT64_T;
    case BZ_ncclUint64: return MPI_UINT64_T;
    case BZ_ncclFloat32: return MPI_FLOAT;
    case BZ_ncclFloat64: return MPI_DOUBLE;
    default: return MPI_UINT8_T;
    }
}

static size_t bytes_of(const operation *o) {
    int size;
    MPI_Type_size(datatype_of(o->type), &size);
    return o->count * (size_t)size;
}

static bool run(const void *argument) {
    const operation *o = argument;
    const MPI_Op reductions[] = {
        [BZ_ncclSum] = MPI_SUM, [BZ_ncclProd] = MPI_PROD, [BZ_ncclMax] = MPI_MAX, [BZ_ncclMin] = MPI_MIN};
    MPI_Datatype type = datatype_of(o->type);
    int count = (int)o->count;
    switch (o->kind) {
    case ALL_REDUCE: return !MPI_Allreduce(o->from, o->to, count, type, reductions[o->detail], world);
    case BROADCAST: return !MPI_Bcast(memcpy(o->to, o->from, bytes_of(o)), count, type, o->detail, world);
    case ALL_GATHER: return !MPI_Allgather(o->from, count, type, o->to, count, type, world);
    case SEND: return !MPI_Send(o->from, count, type, o->detail, 0, world);
    default: return !MPI_Recv(o->to, count, type, o->detail, 0, world, MPI_STATUS_IGNORE);
    }
}

static int enqueue(operation o, const void *communicator, void *stream) {
    size_t bytes = bytes_of(&o);
    if (communicator != &world || (o.kind != RECEIVE && !stand_in_owns(o.from, bytes)) ||
        (o.kind != SEND && !stand_in_owns(o.to, o.kind == ALL_GATHER ? bytes * (size_t)rank_count : bytes)))
        return refuse(INVALID_ARGUMENT, "a collective has no communicator, or leaves its allocation");
    /* What is captured, and when, must be the same on every rank. */
    int captures = stand_in_captures(stream), anywhere = captures;
    if (o.kind != SEND && o.kind != RECEIVE)
        MPI_Allreduce(&captures, &anywhere, 1, MPI_INT, MPI_MAX, world);
    if (captures != anywhere)
        return refuse(BZ_ncclInvalidUsage, "a collective is captured on some ranks only");
    if (captures && getenv("STAND_IN_TELL_CAPTURES"))
        fputs("stand-in: a collective is captured\n", stderr);
    return stand_in_enqueue(stream, run, &o, sizeof o) ? DEVICE_ERROR : 0;
}

EXPORT int ncclAllReduce(const void *from, void *to, size_t count, int type, int reduction, void *communicator,
                         void *stream) {
    return enqueue((operation){ALL_REDUCE, from, to, count, type, reduction}, communicator, stream);
}

EXPORT int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, void *communicator,
                         void *stream) {
    return enqueue((operation){BROADCAST, from, to, count, type, root}, communicator, stream);
}

EXPORT int ncclAllGather(const void *from, void *to, size_t count, int type, void *communicator, void *stream) {
    return enqueue((operation){ALL_GATHER, from, to, count, type}, communicator, stream);
}

EXPORT int ncclSend(const void *from, size_t count, int type, int peer, void *communicator, void *stream) {
    return enqueue((operation){SEND, from, NULL, count, type, peer}, communicator, stream);
}

EXPORT int ncclRecv(void *to, size_t count, int type, int peer, void *communicator, void *stream) {
    return enqueue((operation){RECEIVE, NULL, to, count, type, peer}, communicator, stream);
}
