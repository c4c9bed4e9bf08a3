/* The opened driver, for the device that is built on it. */
#ifndef BZ_BACKENDS_HIP_LIBRARY_H
#define BZ_BACKENDS_HIP_LIBRARY_H

#include "backends/hip/hip.h"
#include "backends/hip/hip_api.h"

typedef struct bz_hip_state {
    bz_library library;
    bz_gpu_driver_calls shared;
    struct {
        BZ_HIP_CALLS(BZ_CALL_POINTER)
    } own;
} bz_hip_state;

extern bz_hip_state bz_hip;
extern const bz_gpu_driver_names bz_hip_names;

#endif
