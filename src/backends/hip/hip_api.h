/* What we use of hip_runtime_api.h beyond the calls shared with CUDA. Constants keep their names after BZ_. */
#ifndef BZ_BACKENDS_HIP_HIP_API_H
#define BZ_BACKENDS_HIP_HIP_API_H

#include "base/calls.h"

#include <stdalign.h>

enum {
    BZ_hipDeviceAttributeMultiprocessorCount = 63,
    BZ_hipDeviceAttributeMaxSharedMemoryPerBlock = 74,
    BZ_hipDeviceAttributeWarpSize = 87,
};

/* hipDeviceProp_t as it is from ROCm 6 on. */
typedef struct bz_hip_properties {
    alignas(8) char before[1160];
    char architecture[256]; /* "gfx90a:sramecc+:xnack-" */
    char after[56];
} bz_hip_properties;

#define BZ_HIP_CALLS(X)                                                                                    \
    X(const char *, hipGetErrorString, int result)                                                         \
    X(int, hipGetDevice, int *device)                                                                      \
    X(int, hipSetDevice, int device)                                                                       \
    X(int, hipGetDevicePropertiesR0600, bz_hip_properties *properties, int device)                         \
    X(int, hipModuleLaunchKernel, void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, \
      unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream,     \
      void **arguments, void **extra)

#endif
