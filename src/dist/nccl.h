/* Collectives between GPUs, through NVIDIA's NCCL or AMD's RCCL, which has the same interface. */
#ifndef BZ_DIST_NCCL_H
#define BZ_DIST_NCCL_H

#include "engine/engine.h"
#include "os/library.h"

/* That of the vendor whose memory this is, opened on the first call. */
const bz_library *bz_nccl_library(bz_memory_kind vendor);
/* Makes the process's one communicator, for `device`. Every rank calls it, whatever its device, and all succeed or all
 * fail. */
bool bz_nccl_connect(const bz_device *device, bz_error *err);
/* Readies a stream of that device, so that launches on it can be captured in a graph. */
bool bz_nccl_prepare(bz_stream *stream, bz_error *err);
/* Enqueues a collective. It leaves the result of a send or an await unwritten. */
bool bz_nccl_launch(bz_value node, const bz_launch *launch, bz_error *err);

#endif
