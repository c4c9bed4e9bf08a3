/* What we use of cuda.h beyond the calls shared with HIP. Constants keep their names after BZ_. */
#ifndef BZ_BACKENDS_CUDA_DRIVER_API_H
#define BZ_BACKENDS_CUDA_DRIVER_API_H

#include "base/calls.h"

#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BZ_CU_DEVICE_ATTRIBUTE_WARP_SIZE = 10,
    BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    BZ_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
    BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    BZ_CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH = 95,
    BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    BZ_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    BZ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    BZ_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
    BZ_CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
    BZ_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    BZ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    BZ_CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
    BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
    BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7,
    BZ_CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 9,
    BZ_CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
    BZ_CU_TENSOR_MAP_SWIZZLE_NONE = 0,
    BZ_CU_TENSOR_MAP_SWIZZLE_32B = 1,
    BZ_CU_TENSOR_MAP_SWIZZLE_64B = 2,
    BZ_CU_TENSOR_MAP_SWIZZLE_128B = 3,
    BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3,
    BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
};

typedef struct bz_cuda_launch_attribute {
    int id;
    alignas(8) unsigned value[16];
} bz_cuda_launch_attribute;

typedef struct bz_cuda_launch_config {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    bz_cuda_launch_attribute *attributes;
    unsigned attribute_count;
} bz_cuda_launch_config;

typedef struct bz_cuda_tensor_map {
    alignas(128) uint64_t opaque[16];
} bz_cuda_tensor_map;

#define BZ_CUDA_CALLS(X)                                                                                              \
    X(int, cuGetErrorString, int result, const char **text)                                                           \
    X(int, cuDeviceGet, int *device, int index)                                                                       \
    X(int, cuDevicePrimaryCtxRetain, void **context, int device)                                                      \
    X(int, cuCtxGetCurrent, void **context)                                                                           \
    X(int, cuCtxSetCurrent, void *context)                                                                            \
    X(int, cuFuncGetAttribute, int *value, int attribute, void *function)                                             \
    X(int, cuFuncSetAttribute, void *function, int attribute, int value)                                              \
    X(int, cuLaunchKernelEx, const bz_cuda_launch_config *config, void *function, void **arguments, void **extra)     \
    X(int, cuTensorMapEncodeTiled, bz_cuda_tensor_map *map, int type, uint32_t rank, void *address,                   \
      const uint64_t *dims, const uint64_t *byte_strides, const uint32_t *box, const uint32_t *steps, int interleave, \
      int swizzle, int promotion, int fill)                                                                           \
    X(int, cuTensorMapEncodeIm2col, bz_cuda_tensor_map *map, int type, uint32_t rank, void *address,                  \
      const uint64_t *dims, const uint64_t *byte_strides, const int *lower_corner, const int *upper_corner,           \
      uint32_t channels, uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, int promotion, int fill)

#define BZ_NVRTC_CALLS(X)                                \
    X(int, nvrtcGetNumSupportedArchs, int *count)        \
    X(int, nvrtcGetSupportedArchs, int *capabilities)    \
    X(int, nvrtcGetPTXSize, void *program, size_t *size) \
    X(int, nvrtcGetPTX, void *program, char *text)

#endif
