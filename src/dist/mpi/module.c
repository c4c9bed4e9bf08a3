/* The MPI module. To build it for an MPI of your choice: mpicc -O2 -shared -fPIC module.c -o libbraze-mpi.so */
#include "module.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum {
    LARGEST_PIECE = 1 << 28, /* elements; MPI counts them in an int */
    MOST_STARTED = 256,
};

static MPI_Comm channels[BZ_MPI_CHANNELS];
static MPI_Request started[MOST_STARTED];
static int started_count;

static void copy_line(char to[BZ_MPI_TEXT_SIZE], const char *from, const char *ends) {
    snprintf(to, BZ_MPI_TEXT_SIZE, "%.*s", (int)strcspn(from, ends), from);
}

static void describe(char text[BZ_MPI_TEXT_SIZE]) {
    char whole[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(whole, &length);
    copy_line(text, whole, ",\n");
}

static void error_text(int code, char text[BZ_MPI_TEXT_SIZE]) {
    char whole[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, whole, &length);
    copy_line(text, whole, "\n");
}

static int join(int *rank, int *count, bool *has_initialized) {
    int was_initialized = 0, threading, code = MPI_Initialized(&was_initialized);
    if (!code && !was_initialized)
        code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    *has_initialized = !code && !was_initialized;
    for (int i = 0; !code && i < BZ_MPI_CHANNELS; i++)
        if (!(code = MPI_Comm_dup(MPI_COMM_WORLD, &channels[i])))
            code = MPI_Comm_set_errhandler(channels[i], MPI_ERRORS_RETURN);
    if (!code)
        code = MPI_Comm_rank(MPI_COMM_WORLD, rank);
    return code ? code : MPI_Comm_size(MPI_COMM_WORLD, count);
}

static MPI_Datatype datatype_of(bz_mpi_type type) {
    const MPI_Datatype datatypes[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T, MPI_INT64_T, MPI_UINT64_T};
    return datatypes[type];
}

static void *element_at(void *data, size_t index, bz_mpi_type type) {
    return (char *)data + index * (type == BZ_MPI_FLOAT32 || type == BZ_MPI_INT32 ? 4 : 8);
}

static int piece_of(size_t left) { return left < LARGEST_PIECE ? (int)left : LARGEST_PIECE; }

static int all_reduce(bz_mpi_channel channel, void *data, size_t count, bz_mpi_type type, bz_mpi_operation operation) {
    const MPI_Op operations[] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
    int code = 0;
    for (size_t at = 0; !code && at < count; at += LARGEST_PIECE)
        code = MPI_Allreduce(MPI_IN_PLACE, element_at(data, at, type), piece_of(count - at), datatype_of(type),
                             operations[operation], channels[channel]);
    return code;
}

static int broadcast(bz_mpi_channel channel, void *data, size_t bytes, int root) {
    int code = 0;
    for (size_t at = 0; !code && at < bytes; at += LARGEST_PIECE)
        code = MPI_Bcast((char *)data + at, piece_of(bytes - at), MPI_BYTE, root, channels[channel]);
    return code;
}

static int await_sums(void) {
    int code = 0;
    for (int i = 0; !code && i < started_count; i++)     /* the analyser cannot see the calls that started them */
        code = MPI_Wait(&started[i], MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    started_count = 0;
    return code;
}

/* Most MPIs get on with a request only inside their calls, so each start also gives the earlier ones a turn. */
static int start_sum(void *data, size_t count, bz_mpi_type type) {
    int code = 0, is_done;
    for (size_t at = 0; !code && at < count; at += LARGEST_PIECE)
        if (started_count < MOST_STARTED || !(code = await_sums()))
            code = MPI_Iallreduce(MPI_IN_PLACE, element_at(data, at, type), piece_of(count - at), datatype_of(type),
                                  MPI_SUM, channels[BZ_MPI_DATA], &started[started_count++]);
    for (int i = 0; !code && i < started_count; i++)
        code = MPI_Test(&started[i], &is_done, MPI_STATUS_IGNORE);
    return code;
}

static int all_gather(void *data, size_t bytes_of_each) {
    if (bytes_of_each > INT_MAX)
        return MPI_ERR_COUNT;
    return MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, data, (int)bytes_of_each, MPI_BYTE, channels[BZ_MPI_DATA]);
}

static int send(const void *data, size_t bytes, int to, int tag) {
    return bytes > INT_MAX ? MPI_ERR_COUNT : MPI_Send(data, (int)bytes, MPI_BYTE, to, tag, channels[BZ_MPI_DATA]);
}

static int probe(int *from, int *tag, size_t *bytes) {
    MPI_Status status;
    int count = 0;
    int code = MPI_Probe(*from == BZ_MPI_ANY ? MPI_ANY_SOURCE : *from, *tag == BZ_MPI_ANY ? MPI_ANY_TAG : *tag,
                         channels[BZ_MPI_DATA], &status);
    if (code || (code = MPI_Get_count(&status, MPI_BYTE, &count)))
        return code;
    *from = status.MPI_SOURCE;
    *tag = status.MPI_TAG;
    *bytes = (size_t)count;
    return 0;
}

static int receive(void *data, size_t bytes, int from, int tag) {
    if (bytes > INT_MAX)
        return MPI_ERR_COUNT;
    return MPI_Recv(data, (int)bytes, MPI_BYTE, from, tag, channels[BZ_MPI_DATA], MPI_STATUS_IGNORE);
}

const bz_mpi_calls *braze_mpi_module_1(void) {
    static const bz_mpi_calls calls = {
        .describe = describe,
        .error_text = error_text,
        .join = join,
        .finalize = MPI_Finalize,
        .all_reduce = all_reduce,
        .broadcast = broadcast,
        .start_sum = start_sum,
        .await_sums = await_sums,
        .all_gather = all_gather,
        .send = send,
        .probe = probe,
        .receive = receive,
    };
    return &calls;
}
