/* What only libcuda has. Unless STAND_IN_CAPABILITY says otherwise, the device claims capability 7.5. */
#include "backends/cuda/driver_api.h"
#include "stand_in.h"

enum { NOT_SUPPORTED = 801 };

static char primary_context;
static _Thread_local void *current_context, *context_below;

bool stand_in_entered(void) { return current_context == &primary_context; }

EXPORT int cuDriverGetVersion(int *version) {
    *version = getenv("STAND_IN_CUDA_12") ? 12080 : 13000;
    return 0;
}

EXPORT int cuGetErrorString(int result, const char **text) {
    *text = stand_in_error_text(result);
    return 0;
}

EXPORT int cuDeviceGet(int *device, int index) {
    *device = 0;
    return index >= stand_in_cards() || stand_in_fails() ? INVALID_DEVICE : 0;
}

static int shared_limit(void) {
    return stand_in_capability() < 80 ? 64 << 10 : stand_in_capability() == 80 ? MOST_SHARED_BYTES : 99 << 10;
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case BZ_CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = stand_in_wave(); break;
    case BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 4; break;
    case BZ_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 1 << 20; break;
    case BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = stand_in_capability() / 10; break;
    case BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = stand_in_capability() % 10; break;
    case BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = shared_limit(); break;
    case BZ_CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: *value = 0; break; /* blocks run one at a time */
    default: return INVALID_VALUE;
    }
    return device || stand_in_fails() ? INVALID_DEVICE : 0;
}

EXPORT int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &primary_context;
    return device || stand_in_fails() ? INVALID_DEVICE : 0;
}

EXPORT int cuCtxGetCurrent(void **context) {
    *context = current_context;
    return 0;
}

EXPORT int cuCtxSetCurrent(void *context) {
    if (stand_in_fails())
        return UNKNOWN_ERROR;
    current_context = context;
    return 0;
}

EXPORT int cuCtxPushCurrent_v2(void *context) {
    context_below = current_context;
    return cuCtxSetCurrent(context);
}

EXPORT int cuCtxPopCurrent_v2(void **context) {
    *context = current_context;
    return cuCtxSetCurrent(context_below);
}

EXPORT int cuLaunchKernelEx(const bz_cuda_launch_config *config, void *function, void **arguments, void **extra) {
    const unsigned *blocks = config->blocks, *threads = config->threads;
    if (config->attribute_count || extra)
        return stand_in_refuse(NOT_SUPPORTED, "there are no clusters or dependent launches here");
    if (config->shared_bytes > (unsigned)shared_limit())
        return stand_in_refuse(INVALID_VALUE, "a launch asks for more shared memory than the card has");
    grid g = {{blocks[0], blocks[1], blocks[2]}, {threads[0], threads[1], threads[2]}, config->shared_bytes};
    return stand_in_launch(config->stream, function, g, arguments);
}

EXPORT int cuFuncGetAttribute(int *value, int attribute) {
    *value = 0;
    return attribute != BZ_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES || stand_in_fails() ? INVALID_VALUE : 0;
}

EXPORT int cuFuncSetAttribute(const void *function, int attribute, int value) {
    bool is_valid =
        function && attribute == BZ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= shared_limit();
    return !is_valid || stand_in_fails() ? INVALID_VALUE : 0;
}

EXPORT int cuTensorMapEncodeTiled(void) { return NOT_SUPPORTED; }
EXPORT int cuTensorMapEncodeIm2col(void) { return NOT_SUPPORTED; }
