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

/* Driver 580 reports CUDA 13 on older cards too, though no library of CUDA 13 has code for them. */
enum { BZ_CUDA_13_OLDEST = 75 };

/* All but its target's name. */
bz_gpu_properties bz_cuda_typical_card(int capability);
/* Sets what follows from a card's `own` capability, or from the lower one that BRAZE_CUDA_CAPABILITY asks for. */
bool bz_cuda_set_capability(bz_gpu *gpu, int own, bz_error *err);
/* Whether the card's tensor cores take a floating-point type of 16 or 32 bits; or declines. */
bool bz_cuda_multiplies(const bz_gpu_properties *gpu, braze_dtype type, bz_error *err);

/* The newest CUDA that the driver serves; 0 without a driver. */
int bz_cuda_driver_major(void);
/* Opens libSTEM.so from toolkit `major`, or with 0 from the newest that the driver and the cards can serve.
 * This sets the spec's files and folders. */
bool bz_cuda_open_toolkit_library(bz_library *library, bz_library_spec spec, const char *stem, int major);
/* Leaves that toolkit's cuBLASLt open, for a library that will ask for it by name. */
bool bz_cublas_preload(int major, bz_error *err);

/* Each opens its library on the first call. */
const bz_library *bz_cuda_open_driver(void);
const bz_library *bz_nvrtc_library(void);
const bz_library *bz_cublas_library(void);
const bz_library *bz_cudnn_library(void);

bool bz_nvrtc_describe_target(const char *name, bz_gpu_properties *target, bz_error *err);
bool bz_nvrtc_open(const bz_gpu_properties *target, bz_gpu_compiler *compiler, bz_error *err);

#endif
