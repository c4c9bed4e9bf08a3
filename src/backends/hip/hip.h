/* What the parts of the HIP back end share. */
#ifndef BZ_BACKENDS_HIP_HIP_H
#define BZ_BACKENDS_HIP_HIP_H

#include "backends/gpu/device/vendor.h"

extern const bz_gpu_vendor bz_hip_vendor;

/* This sets the spec's folders. */
bool bz_hip_open_rocm_library(bz_library *library, bz_library_spec spec);

/* Each opens its library on the first call. */
const bz_library *bz_hip_open_driver(void);
const bz_library *bz_hiprtc_library(void);
const bz_library *bz_rocblas_library(void);
const bz_library *bz_miopen_library(void);

bool bz_hiprtc_open(const bz_gpu_properties *target, bz_gpu_compiler *compiler, bz_error *err);
bool bz_hiprtc_describe_target(const char *name, bz_gpu_properties *target, bz_error *err);

#endif
