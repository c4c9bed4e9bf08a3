/* What the parts of the CUDA back end share. */
#ifndef BZ_BACKENDS_CUDA_CUDA_H
#define BZ_BACKENDS_CUDA_CUDA_H

#include "backends/cuda/driver_api.h"
#include "backends/gpu/device/vendor.h"

typedef struct bz_cuda_calls {
    BZ_CUDA_CALLS(BZ_CALL_POINTER)
} bz_cuda_calls;

extern const bz_gpu_vendor bz_cuda_vendor;

/* Valid while a CUDA device is open. */
const bz_cuda_calls *bz_cuda_driver(void);
/* bz_cuda_call(err, cuTensorMapEncodeTiled, &map, ...) */
#define bz_cuda_call(err, call, ...) bz_gpu_check(&bz_cuda_vendor, #call, bz_cuda_driver()->call(__VA_ARGS__), err)

/* Opens libSTEM.so from the newest toolkit that the driver can serve. This sets the spec's files and folders. */
bool bz_cuda_open_toolkit_library(bz_library *library, bz_library_spec spec, const char *stem);

/* Each opens its library on the first call. */
const bz_library *bz_nvrtc_library(void);
const bz_library *bz_cublas_library(void);
const bz_library *bz_cudnn_library(void);

bool bz_nvrtc_describe_target(const char *name, bz_gpu_properties *target, bz_error *err);
bool bz_nvrtc_open(const bz_gpu_properties *target, bz_gpu_compiler *compiler, bz_error *err);

#endif
