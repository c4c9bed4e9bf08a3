/* AMD's HIP runtime under the shared GPU layer. */
#include "backends/backends.h"
#include "backends/hip/hip.h"
#include "backends/hip/hip_api.h"
#include "os/lock.h"

#include <stdio.h>
#include <string.h>

static const bz_gpu_driver_names shared_names = {
    .init = "hipInit",
    .device_count = "hipGetDeviceCount",
    .device_name = "hipDeviceGetName",
    .device_attribute = "hipDeviceGetAttribute",
    .memory_info = "hipMemGetInfo",
    .allocate = "hipMalloc",
    .release = "hipFree",
    .allocate_pinned = "hipHostMalloc",
    .release_pinned = "hipHostFree",
    .copy_in = "hipMemcpyHtoDAsync",
    .copy_out = "hipMemcpyDtoHAsync",
    .copy_within = "hipMemcpyDtoDAsync",
    .stream_create = "hipStreamCreateWithFlags",
    .stream_destroy = "hipStreamDestroy",
    .stream_wait = "hipStreamSynchronize",
    .stream_follow = "hipStreamWaitEvent",
    .event_create = "hipEventCreateWithFlags",
    .event_destroy = "hipEventDestroy",
    .event_record = "hipEventRecord",
    .event_wait = "hipEventSynchronize",
    .capture_begin = "hipStreamBeginCapture",
    .capture_end = "hipStreamEndCapture",
    .graph_instantiate = "hipGraphInstantiateWithFlags",
    .graph_destroy = "hipGraphDestroy",
    .executable_launch = "hipGraphLaunch",
    .executable_destroy = "hipGraphExecDestroy",
    .module_load = "hipModuleLoadData",
    .module_unload = "hipModuleUnload",
    .module_function = "hipModuleGetFunction",
};

static struct {
    bz_library library;
    bz_gpu_driver_calls shared;
    struct {
        BZ_HIP_CALLS(BZ_CALL_POINTER)
    } own;
} driver;

bool bz_hip_open_rocm_library(bz_library *library, bz_library_spec spec) {
    spec.variable = "ROCM_PATH";
    spec.root = "/opt/rocm";
    return bz_library_open(library, &spec);
}

static bz_version runtime_version(void *handle) {
    int (*get)(int *) = (int (*)(int *))bz_library_symbol(handle, "hipRuntimeGetVersion");
    int number = 0;
    if (get)
        get(&number);
    return (bz_version){number / 10000000, number / 100000 % 100, number % 100000};
}

static void load_driver(void) {
    static const char *const own_names[] = {BZ_HIP_CALLS(BZ_CALL_NAME)};
    bz_library_spec spec = {
        .title = "the HIP runtime",
        .files = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"},
        .version = runtime_version,
        .minimum = {6},
        .advice = "install ROCm 6 or 7, or set ROCM_PATH",
    };
    bz_hip_open_rocm_library(&driver.library, spec);
    bz_library_bind(&driver.library, &shared_names, &driver.shared, sizeof driver.shared);
    bz_library_bind(&driver.library, (const void *)own_names, &driver.own, sizeof driver.own);
}

static const bz_library *open_driver(void) {
    static bz_once once;
    bz_call_once(&once, load_driver);
    return &driver.library;
}

#define call(err, name, ...) bz_gpu_check(&bz_hip_vendor, #name, driver.own.name(__VA_ARGS__), err)

static const char *error_text(int result) { return driver.own.hipGetErrorString(result); }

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

static void restore_device(intptr_t previous) { driver.own.hipSetDevice((int)previous); }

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
    .names = &shared_names,
    .calls = &driver.shared,
    .open_driver = open_driver,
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

void bz_hip_report(bz_text *out) {
    bz_gpu_report(&bz_hip_vendor, out);
    if (!driver.library.handle)
        return;
    bz_library_report(bz_hiprtc_library(), out);
    bz_library_report(bz_rocblas_library(), out);
    bz_library_report(bz_miopen_library(), out);
}
