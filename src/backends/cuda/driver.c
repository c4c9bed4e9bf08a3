/* A CUDA device: NVIDIA's driver and NVRTC under the shared GPU layer. */
#include "backends/backends.h"
#include "backends/cuda/library.h"

#include <stdio.h>
#include <string.h>

enum { PORTABLE_CLUSTER = 8 };

static const char *error_text(int result) {
    const char *text = NULL;
    return bz_cuda.own.cuGetErrorString(result, &text) == 0 && text ? text : "unknown error";
}

static bool attribute(const bz_gpu *gpu, int which, int *value, bz_error *err) {
    return bz_gpu_call(gpu->vendor, err, device_attribute, value, which, gpu->ordinal);
}

/* The primary context is the one that other libraries in the process use, so memory can be shared with them. */
static bool attach(bz_gpu *gpu, bz_error *err) {
    bz_gpu_properties *p = &gpu->properties;
    bz_device *device = &gpu->device;
    int major = 0, minor = 0, cooperates = 0;
    if (!bz_cuda_call(err, cuDeviceGet, &gpu->ordinal, device->location.index) ||
        !bz_gpu_call(gpu->vendor, err, device_name, device->description, sizeof device->description, gpu->ordinal) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_WARP_SIZE, &p->wave, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &p->processors, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &p->shared_bytes, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &p->cache_bytes, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, &cooperates, err) ||
        !bz_cuda_set_capability(gpu, major * 10 + minor, err))
        return false;
    p->cooperates = cooperates;
    atomic_store(&bz_cuda.has_attached, true);
    /* Never released, as in the CUDA runtime: the vendor libraries keep state in it, and it is slow to make again. */
    return bz_cuda_call(err, cuDevicePrimaryCtxRetain, &gpu->context, gpu->ordinal);
}

static void restore_context(intptr_t previous) {
    bz_cuda.own.cuCtxSetCurrent((void *)previous); // NOLINT(performance-no-int-to-ptr)
}

static bool enter(bz_gpu *gpu, bz_error *err) {
    void *current = NULL;
    if (!bz_cuda_call(err, cuCtxGetCurrent, &current))
        return false;
    if (current == gpu->context)
        return true;
    bz_device_note_displaced(restore_context, (intptr_t)current);
    return bz_cuda_call(err, cuCtxSetCurrent, gpu->context);
}

/* Allows all the shared memory that there is. The value is the same for every launch, so threads may race to set it. */
static bool unlock_shared_memory(const bz_gpu *gpu, bz_gpu_entry *entry, bz_error *err) {
    int fixed = 0;
    if (!bz_cuda_call(err, cuFuncGetAttribute, &fixed, BZ_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, entry->handle) ||
        !bz_cuda_call(err, cuFuncSetAttribute, entry->handle, BZ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                      gpu->properties.shared_bytes - fixed))
        return false;
    atomic_store(&entry->unlocked, true);
    return true;
}

static bool launch(bz_gpu_stream *stream, bz_gpu_entry *entry, const bz_gpu_grid *grid, void **arguments,
                   bz_error *err) {
    const bz_gpu *gpu = bz_gpu_of(stream->stream.device);
    const unsigned *cluster = grid->cluster;
    if (grid->shared_bytes > 0 && !atomic_load(&entry->unlocked) && !unlock_shared_memory(gpu, entry, err))
        return false;
    if (cluster[0] * cluster[1] * cluster[2] > PORTABLE_CLUSTER &&
        !bz_cuda_call(err, cuFuncSetAttribute, entry->handle, BZ_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                      1))
        return false;

    bz_cuda_launch_attribute attributes[2];
    bz_cuda_launch_config config = {
        .shared_bytes = grid->shared_bytes, .stream = stream->handle, .attributes = attributes};
    memcpy(config.blocks, grid->blocks, sizeof config.blocks);
    memcpy(config.threads, grid->threads, sizeof config.threads);
    if (cluster[0])
        attributes[config.attribute_count++] =
            (bz_cuda_launch_attribute){BZ_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {cluster[0], cluster[1], cluster[2]}};
    if (grid->is_cooperative)
        attributes[config.attribute_count++] = (bz_cuda_launch_attribute){BZ_CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {1}};
    else if (gpu->properties.capability >= 90 &&
             (stream->recording ? bz_cuda.allows_pdl_in_graphs : bz_cuda.allows_pdl))
        attributes[config.attribute_count++] =
            (bz_cuda_launch_attribute){BZ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    return bz_cuda_call(err, cuLaunchKernelEx, &config, entry->handle, arguments, NULL);
}

const bz_gpu_vendor bz_cuda_vendor = {
    .name = "cuda",
    .maker = "NVIDIA",
    .memory = BZ_MEMORY_CUDA,
    .names = &bz_cuda_names,
    .calls = &bz_cuda.shared,
    .open_driver = bz_cuda_open_driver,
    .error_text = error_text,
    .attach = attach,
    .enter = enter,
    .describe_target = bz_nvrtc_describe_target,
    .open_compiler = bz_nvrtc_open,
    .launch = launch,
};

bz_device *bz_cuda_open(int index, bz_error *err) { return bz_gpu_open(&bz_cuda_vendor, index, err); }

bz_device *bz_cuda_open_target(const char *target, const char *folder, bz_error *err) {
    return bz_gpu_open_target(&bz_cuda_vendor, target, folder, err);
}
