/* What we use of nccl.h, and of rccl.h, which has the same names. Constants keep theirs after BZ_. */
#ifndef BZ_DIST_NCCL_API_H
#define BZ_DIST_NCCL_API_H

#include "base/calls.h"

#include <stddef.h>

enum {
    BZ_NCCL_UNIQUE_ID_BYTES = 128,
    BZ_ncclInvalidUsage = 5,
    BZ_ncclSum = 0,
    BZ_ncclProd = 1,
    BZ_ncclMax = 2,
    BZ_ncclMin = 3,
    BZ_ncclUint8 = 1,
    BZ_ncclInt32 = 2,
    BZ_ncclInt64 = 4,
    BZ_ncclUint64 = 5,
    BZ_ncclFloat32 = 7,
    BZ_ncclFloat64 = 8,
};

typedef struct bz_nccl_id {
    char bytes[BZ_NCCL_UNIQUE_ID_BYTES];
} bz_nccl_id;

#define BZ_NCCL_CALLS(X)                                                                                         \
    X(const char *, ncclGetErrorString, int result)                                                              \
    X(const char *, ncclGetLastError, void *communicator)                                                        \
    X(int, ncclGetUniqueId, bz_nccl_id *id)                                                                      \
    X(int, ncclCommInitRank, void **communicator, int count, bz_nccl_id id, int rank)                            \
    X(int, ncclAllReduce, const void *from, void *to, size_t count, int type, int operation, void *communicator, \
      void *stream)                                                                                              \
    X(int, ncclBroadcast, const void *from, void *to, size_t count, int type, int root, void *communicator,      \
      void *stream)                                                                                              \
    X(int, ncclAllGather, const void *from, void *to, size_t count_of_each, int type, void *communicator,        \
      void *stream)                                                                                              \
    X(int, ncclSend, const void *from, size_t count, int type, int peer, void *communicator, void *stream)       \
    X(int, ncclRecv, void *to, size_t count, int type, int peer, void *communicator, void *stream)

#endif
