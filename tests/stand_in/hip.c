/* What only libamdhip64 has. The wave size decides which GPU it claims to be. */
#include "backends/hip/hip_api.h"
#include "stand_in.h"

#include <stdint.h>
#include <stdio.h>

static _Thread_local bool device_set;

/* HIP would take device 0, which is wrong once there are several. */
bool stand_in_entered(void) { return device_set; }

EXPORT int hipRuntimeGetVersion(int *version) {
    *version = 60443484;
    return 0;
}

EXPORT const char *hipGetErrorString(int result) { return stand_in_error_text(result); }

EXPORT int hipGetDevice(int *device) {
    *device = 0;
    return 0;
}

EXPORT int hipSetDevice(int device) {
    if (device || stand_in_fails())
        return INVALID_DEVICE;
    device_set = true;
    return 0;
}

EXPORT int hipGetDevicePropertiesR0600(bz_hip_properties *properties, int device) {
    memset(properties, 1, sizeof *properties);
    snprintf(properties->architecture, sizeof properties->architecture, "%s",
             stand_in_wave() == 64 ? "gfx90a:sramecc+:xnack-" : "gfx1100");
    return device || stand_in_fails() ? INVALID_DEVICE : 0;
}

EXPORT int hipDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case BZ_hipDeviceAttributeWarpSize: *value = stand_in_wave(); break;
    case BZ_hipDeviceAttributeMultiprocessorCount: *value = 4; break;
    case BZ_hipDeviceAttributeMaxSharedMemoryPerBlock: *value = 64 << 10; break;
    default: return INVALID_VALUE;
    }
    return device || stand_in_fails() ? INVALID_DEVICE : 0;
}

EXPORT int hipModuleLaunchKernel(void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                                 unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                 void *stream, void **arguments, void **extra) {
    if ((uint64_t)blocks_x * threads_x > UINT32_MAX || shared_bytes || extra)
        return stand_in_refuse(INVALID_VALUE, "a launch has 2^32 threads along x, or dynamic shared memory");
    return stand_in_launch(stream, function, (grid){{blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z}},
                           arguments);
}
