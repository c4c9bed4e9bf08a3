/* A stream of the CPU. Its launches are done when they return, so it holds no queue. */
#ifndef BZ_BACKENDS_CPU_STREAM_H
#define BZ_BACKENDS_CPU_STREAM_H

#include "engine/device.h"

typedef struct bz_cpu_stream {
    bz_stream base;
    struct bz_cc_batch *open_batch; /* the kernels that wait to be compiled together, if any do */
} bz_cpu_stream;

#endif
