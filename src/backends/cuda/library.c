/* Opens NVIDIA's driver, and finds the toolkit's libraries that suit it. */
#include "backends/cuda/library.h"

#include "os/lock.h"

#include <stdio.h>
#include <stdlib.h>

bz_cuda_state bz_cuda;

const bz_gpu_driver_names bz_cuda_names = {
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
    bz_library_open(&bz_cuda.library, &spec);
    bz_library_bind(&bz_cuda.library, &bz_cuda_names, &bz_cuda.shared, sizeof bz_cuda.shared);
    bz_library_bind(&bz_cuda.library, (const void *)own_names, &bz_cuda.own, sizeof bz_cuda.own);
    bz_version version = bz_cuda.library.version;
    bz_cuda.allows_pdl = !getenv("BRAZE_SERIAL_LAUNCHES");
    bz_cuda.allows_pdl_in_graphs = bz_cuda.allows_pdl && (version.major > 12 || version.minor >= 3);
}

const bz_library *bz_cuda_open_driver(void) {
    static bz_once once;
    bz_call_once(&once, load_driver);
    return &bz_cuda.library;
}

const bz_cuda_calls *bz_cuda_driver(void) { return &bz_cuda.own; }

/* Only once a device is open does the driver list its cards. */
static bool has_card_before_turing(void) {
    int count = 0;
    if (!bz_cuda_open_driver()->handle || !atomic_load(&bz_cuda.has_attached) ||
        bz_cuda.shared.device_count(&count) != 0)
        return false;
    for (int index = 0; index < count; index++) {
        int card = 0, major = 0, minor = 0;
        if (bz_cuda.own.cuDeviceGet(&card, index) == 0 &&
            bz_cuda.shared.device_attribute(&major, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card) == 0 &&
            bz_cuda.shared.device_attribute(&minor, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card) == 0 &&
            major * 10 + minor < BZ_CUDA_13_OLDEST)
            return true;
    }
    return false;
}

int bz_cuda_driver_major(void) { return bz_cuda_open_driver()->version.major; }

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
