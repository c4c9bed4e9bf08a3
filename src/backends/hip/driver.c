/* A HIP device: AMD's runtime and hipRTC under the shared GPU layer. */
#include "backends/backends.h"
#include "backends/hip/library.h"

#include <stdio.h>
#include <string.h>

#define call(err, name, ...) bz_gpu_check(&bz_hip_vendor, #name, bz_hip.own.name(__VA_ARGS__), err)

static const char *error_text(int result) { return bz_hip.own.hipGetErrorString(result); }

static bool attribute(const bz_gpu *gpu, int which, int *value, bz_error *err) {
    return bz_gpu_call(gpu->vendor, err, device_attribute, value, which, gpu->ordinal);
}

/* Code for the bare architecture runs whatever the features after its name are set to. */
static bool attach(bz_gpu *gpu, bz_error *err) {
    bz_gpu_properties *p = &gpu->properties;
    bz_device *device = &gpu->device;
    bz_hip_properties all = {0};
    gpu->ordinal = device->location.index;
    if (!call(err, hipGetDevicePropertiesR0600, &all, gpu->ordinal))
        return false;
    snprintf(p->target, sizeof p->target, "%.*s", (int)strcspn(all.architecture, ":"), all.architecture);
    return bz_gpu_call(gpu->vendor, err, device_name, device->description, sizeof device->description, gpu->ordinal) &&
           attribute(gpu, BZ_hipDeviceAttributeWarpSize, &p->wave, err) &&
           attribute(gpu, BZ_hipDeviceAttributeMultiprocessorCount, &p->processors, err) &&
           attribute(gpu, BZ_hipDeviceAttributeMaxSharedMemoryPerBlock, &p->shared_bytes, err);
}

static void restore_device(intptr_t previous) { bz_hip.own.hipSetDevice((int)previous); }

static bool enter(bz_gpu *gpu, bz_error *err) {
    int current = 0;
    if (!call(err, hipGetDevice, &current))
        return false;
    if (current != gpu->ordinal)
        bz_device_note_displaced(restore_device, current);
    return call(err, hipSetDevice, gpu->ordinal);
}

static bool launch(bz_gpu_stream *stream, bz_gpu_entry *entry, const bz_gpu_grid *grid, void **arguments,
                   bz_error *err) {
    const unsigned *blocks = grid->blocks, *threads = grid->threads;
    if (grid->cluster[0])
        return bz_fail(err, BRAZE_UNSUPPORTED, "HIP has no clusters");
    for (int axis = 0; axis < 3; axis++)
        if ((uint64_t)blocks[axis] * threads[axis] > UINT32_MAX)
            return bz_fail(err, BRAZE_UNSUPPORTED, "HIP takes fewer than 2^32 threads along an axis");
    return call(err, hipModuleLaunchKernel, entry->handle, blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                threads[2], grid->shared_bytes, stream->handle, arguments, NULL);
}

const bz_gpu_vendor bz_hip_vendor = {
    .name = "hip",
    .maker = "AMD",
    .memory = BZ_MEMORY_HIP,
    .names = &bz_hip_names,
    .calls = &bz_hip.shared,
    .open_driver = bz_hip_open_driver,
    .error_text = error_text,
    .attach = attach,
    .enter = enter,
    .describe_target = bz_hiprtc_describe_target,
    .open_compiler = bz_hiprtc_open,
    .launch = launch,
};

bz_device *bz_hip_open(int index, bz_error *err) { return bz_gpu_open(&bz_hip_vendor, index, err); }

bz_device *bz_hip_open_target(const char *target, const char *folder, bz_error *err) {
    return bz_gpu_open_target(&bz_hip_vendor, target, folder, err);
}
