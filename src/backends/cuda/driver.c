/* NVIDIA's driver under the shared GPU layer. */
#include "backends/backends.h"
#include "backends/cuda/cuda.h"
#include "os/lock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORTABLE_CLUSTER = 8 };

static const bz_gpu_driver_names shared_names = {
    .init = "cuInit",
    .device_count = "cuDeviceGetCount",
    .device_name = "cuDeviceGetName",
    .device_attribute = "cuDeviceGetAttribute",
    .memory_info = "cuMemGetInfo_v2",
    .allocate = "cuMemAlloc_v2",
    .release = "cuMemFree_v2",
    .allocate_pinned = "cuMemHostAlloc",
    .release_pinned = "cuMemFreeHost",
    .copy_in = "cuMemcpyHtoDAsync_v2",
    .copy_out = "cuMemcpyDtoHAsync_v2",
    .copy_within = "cuMemcpyDtoDAsync_v2",
    .stream_create = "cuStreamCreate",
    .stream_destroy = "cuStreamDestroy_v2",
    .stream_wait = "cuStreamSynchronize",
    .stream_follow = "cuStreamWaitEvent",
    .event_create = "cuEventCreate",
    .event_destroy = "cuEventDestroy_v2",
    .event_record = "cuEventRecord",
    .event_wait = "cuEventSynchronize",
    .capture_begin = "cuStreamBeginCapture_v2",
    .capture_end = "cuStreamEndCapture",
    .graph_instantiate = "cuGraphInstantiateWithFlags",
    .graph_destroy = "cuGraphDestroy",
    .executable_launch = "cuGraphLaunch",
    .executable_destroy = "cuGraphExecDestroy",
    .module_load = "cuModuleLoadData",
    .module_unload = "cuModuleUnload",
    .module_function = "cuModuleGetFunction",
};

static struct {
    bz_library library;
    bz_gpu_driver_calls shared;
    bz_cuda_calls own;
    bool overlaps, overlaps_recorded; /* whether a launch may start before the previous one has ended */
    atomic_bool has_attached;
} driver;

static bz_version driver_version(void *handle) {
    int (*get)(int *) = (int (*)(int *))bz_library_symbol(handle, "cuDriverGetVersion");
    int version = 0;
    if (get)
        get(&version);
    return (bz_version){version / 1000, version % 1000 / 10};
}

static void load_driver(void) {
    static const char *const own_names[] = {BZ_CUDA_CALLS(BZ_CALL_NAME)};
    static const bz_library_spec spec = {
        .title = "the CUDA driver",
        .files = {"libcuda.so.1"},
        .version = driver_version,
        .minimum = {12},
        .advice = "install NVIDIA's driver, release 525 or later",
    };
    bz_library_open(&driver.library, &spec);
    bz_library_bind(&driver.library, &shared_names, &driver.shared, sizeof driver.shared);
    bz_library_bind(&driver.library, (const void *)own_names, &driver.own, sizeof driver.own);
    bz_version version = driver.library.version;
    driver.overlaps = !getenv("BRAZE_SERIAL_LAUNCHES");
    driver.overlaps_recorded = driver.overlaps && (version.major > 12 || version.minor >= 3);
}

static const bz_library *open_driver(void) {
    static bz_once once;
    bz_call_once(&once, load_driver);
    return &driver.library;
}

const bz_cuda_calls *bz_cuda_driver(void) { return &driver.own; }

/* Only once a device is open does the driver list its cards. */
static bool has_card_before_turing(void) {
    int count = 0;
    if (!open_driver()->handle || !atomic_load(&driver.has_attached) || driver.shared.device_count(&count) != 0)
        return false;
    for (int index = 0; index < count; index++) {
        int card = 0, major = 0, minor = 0;
        if (driver.own.cuDeviceGet(&card, index) == 0 &&
            driver.shared.device_attribute(&major, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card) == 0 &&
            driver.shared.device_attribute(&minor, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card) == 0 &&
            major * 10 + minor < BZ_CUDA_13_OLDEST)
            return true;
    }
    return false;
}

int bz_cuda_driver_major(void) { return open_driver()->version.major; }

bool bz_cuda_open_toolkit_library(bz_library *library, bz_library_spec spec, const char *stem, int major) {
    char asked[16], files[BZ_COUNT(spec.files)][40];
    snprintf(asked, sizeof asked, "%d", major);
    const char *const only[] = {asked, NULL}, *const newest[] = {"13", "12", "11", "11.2"},
                      *const for_driver_12[] = {"12", "11", "11.2", NULL},
                      *const for_old_card[] = {"12", "13", "11", "11.2"};
    const char *const *versions = major                          ? only
                                  : bz_cuda_driver_major() == 12 ? for_driver_12
                                  : has_card_before_turing()     ? for_old_card
                                                                 : newest;
    for (size_t i = 0; i < BZ_COUNT(files) && versions[i]; i++) {
        snprintf(files[i], sizeof files[i], "lib%s.so.%s", stem, versions[i]);
        spec.files[i] = files[i];
    }
    spec.variable = "CUDA_HOME";
    spec.root = "/usr/local/cuda";
    spec.minimum = (bz_version){12};
    return bz_library_open(library, &spec);
}

static const char *error_text(int result) {
    const char *text = NULL;
    return driver.own.cuGetErrorString(result, &text) == 0 && text ? text : "unknown error";
}

static bool attribute(const bz_gpu *gpu, int which, int *value, bz_error *err) {
    return bz_gpu_call(gpu->vendor, err, device_attribute, value, which, gpu->ordinal);
}

/* The primary context is the one that other libraries in the process use, so memory can be shared with them. */
static bool attach(bz_gpu *gpu, bz_error *err) {
    bz_gpu_properties *p = &gpu->properties;
    bz_device *device = &gpu->device;
    int major = 0, minor = 0;
    if (!bz_cuda_call(err, cuDeviceGet, &gpu->ordinal, device->location.index) ||
        !bz_gpu_call(gpu->vendor, err, device_name, device->description, sizeof device->description, gpu->ordinal) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_WARP_SIZE, &p->wave, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &p->processors, err) ||
        !attribute(gpu, BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &p->shared_bytes, err) ||
        !bz_cuda_set_capability(gpu, major * 10 + minor, err))
        return false;
    atomic_store(&driver.has_attached, true);
    /* Never released, as in the CUDA runtime: the vendor libraries keep state in it, and it is slow to make again. */
    return bz_cuda_call(err, cuDevicePrimaryCtxRetain, &gpu->context, gpu->ordinal);
}

static void restore_context(intptr_t previous) {
    driver.own.cuCtxSetCurrent((void *)previous); // NOLINT(performance-no-int-to-ptr)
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
    if (gpu->properties.capability >= 90 && (stream->recording ? driver.overlaps_recorded : driver.overlaps))
        attributes[config.attribute_count++] =
            (bz_cuda_launch_attribute){BZ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    return bz_cuda_call(err, cuLaunchKernelEx, &config, entry->handle, arguments, NULL);
}

const bz_gpu_vendor bz_cuda_vendor = {
    .name = "cuda",
    .maker = "NVIDIA",
    .memory = BZ_MEMORY_CUDA,
    .names = &shared_names,
    .calls = &driver.shared,
    .open_driver = open_driver,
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

void bz_cuda_report(bz_text *out) {
    bz_gpu_report(&bz_cuda_vendor, out);
    bz_library_report(bz_nvrtc_library(), out);
    bz_library_report(bz_cublas_library(), out);
    bz_library_report(bz_cudnn_library(), out);
}
