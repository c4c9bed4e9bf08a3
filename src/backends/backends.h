/* The devices and engines that exist. The runtime's table of them is in runtime/registry.c. */
#ifndef BZ_BACKENDS_BACKENDS_H
#define BZ_BACKENDS_BACKENDS_H

#include "base/text.h"
#include "engine/engine.h"

/* The caller sets the device's `engines`. `threads` is as for bz_pool_create. */
bz_device *bz_cpu_open(int threads, bz_error *err);
/* An index that deals a machine's GPUs out to the ranks there. With no launcher it is 0. */
enum { BZ_OWN_GPU = -1 };
/* BRAZE_NO_DEVICE says what is missing or too old. Vendor libraries other than the driver open on first use. */
bz_device *bz_cuda_open(int index, bz_error *err);
bz_device *bz_hip_open(int index, bz_error *err);
/* A device that runs nothing, and writes the kernels for `target` to `folder`. CUDA's targets begin with "sm_". */
bz_device *bz_cuda_open_target(const char *target, const char *folder, bz_error *err);
bz_device *bz_hip_open_target(const char *target, const char *folder, bz_error *err);

/* For `braze doctor`: what was found, with versions and paths, and how to mend what was not. */
void bz_cpu_report(bz_text *out);
void bz_cuda_report(bz_text *out);
void bz_hip_report(bz_text *out);

extern const bz_engine bz_reference_engine, bz_simd_engine, bz_simd_direct_engine, bz_cpu_fuser_engine, bz_cc_engine;
extern const bz_engine bz_gpu_fuser_engine, bz_depthwise_engine, bz_cudnn_engine, bz_cublas_engine, bz_miopen_engine,
    bz_rocblas_engine;
extern const bz_engine bz_decode_engine, bz_low_bit_engine;
extern const bz_engine bz_hopper_engine, bz_mma_engine, bz_low_bit_mma_engine, bz_flash_engine;

/* Fails, with the reason, unless a compiler is there that has this GPU's target. */
bool bz_gpu_has_compiler(bz_device *device, bz_error *err);

#endif
