/* Opens AMD's HIP runtime, and finds ROCm's other libraries. */
#include "backends/hip/library.h"

#include "os/lock.h"

bz_hip_state bz_hip;

const bz_gpu_driver_names bz_hip_names = {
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
    bz_hip_open_rocm_library(&bz_hip.library, spec);
    bz_library_bind(&bz_hip.library, &bz_hip_names, &bz_hip.shared, sizeof bz_hip.shared);
    bz_library_bind(&bz_hip.library, (const void *)own_names, &bz_hip.own, sizeof bz_hip.own);
}

const bz_library *bz_hip_open_driver(void) {
    static bz_once once;
    bz_call_once(&once, load_driver);
    return &bz_hip.library;
}
