/* Braze's devices, as execution providers. A GPU is looked for when it is first asked about. */
#include "onnxruntime/layer.h"

#include <stdio.h>

enum { MOST_GPUS = 64 }; /* of one vendor */

static const struct vendor {
    uint32_t number;
    const char *name, *device, *memory, *provider;
} vendors[] = {
    {ORT_NVIDIA, "NVIDIA", "cuda", "Cuda", "CUDAExecutionProvider"},
    {ORT_AMD, "AMD", "hip", "Hip", "ROCMExecutionProvider"},
};

static OrtEpDevice cpu;
static const OrtKeyValuePairs no_pairs;

/* Once a GPU has been looked for, it has one of the two. */
static struct {
    OrtEpDevice *device;
    OrtStatus *failure;
} gpus[BZ_COUNT(vendors)][MOST_GPUS];
static bz_mutex lock;
BZ_FREE_IN_CHILDREN(lock)

static void describe_cpu(void) {
    cpu = (OrtEpDevice){ort_allocator_for(false), .name = "cpu", "CPUExecutionProvider", {"Cpu", OrtDeviceAllocator}};
}

OrtEpDevice *ort_cpu(void) {
    static bz_once once;
    bz_call_once(&once, describe_cpu);
    return &cpu;
}

/* A workspace opens its device as a model does. */
static OrtStatus *try_device(const char *name) {
    braze_options *options = NULL;
    braze_workspace *workspace = NULL;
    bool failed = braze_options_create(&options) || braze_options_set(options, "device", name) ||
                  braze_workspace_create(options, &workspace);
    OrtStatus *status = failed ? CreateStatus(ORT_FAIL, braze_last_error()) : NULL;
    braze_workspace_free(workspace);
    braze_options_free(options);
    return status;
}

static OrtStatus *look_for(const struct vendor *vendor, int id, OrtEpDevice **out) {
    OrtEpDevice gpu = {
        ort_allocator_for(true),
        .provider = vendor->provider,
        .memory = {.device_type = OrtMemoryInfoDeviceType_GPU, .vendor = vendor->number, .id = id},
        .hardware = {OrtHardwareDeviceType_GPU, vendor->number, (uint32_t)id},
    };
    snprintf(gpu.name, sizeof gpu.name, "%s:%d", vendor->device, id);
    snprintf(gpu.memory.name, sizeof gpu.memory.name, "%s", vendor->memory);
    OrtStatus *status = try_device(gpu.name);
    status = status ? status : ort_pairs_append(&gpu.options, "device_id", strchr(gpu.name, ':') + 1);
    if (!status && (*out = ort_new(1, sizeof gpu))) {
        **out = gpu;
        return NULL;
    }
    ort_pairs_clear(&gpu.options);
    return status ? status : ort_no_memory();
}

OrtStatus *ort_find_gpu(uint32_t vendor, int id, OrtEpDevice **device) {
    size_t v = vendor == ORT_AMD;
    *device = NULL;
    if (id < 0 || id >= MOST_GPUS)
        return ort_fail(ORT_FAIL, "found the GPU number %d, but expected 0 to %d", id, MOST_GPUS - 1);
    bz_mutex_acquire(&lock);
    if (!gpus[v][id].device && !gpus[v][id].failure)
        gpus[v][id].failure = look_for(&vendors[v], id, &gpus[v][id].device);
    bz_mutex_release(&lock);
    *device = gpus[v][id].device;
    return *device ? NULL : ort_fail(ORT_FAIL, "%s: %s", vendors[v].provider, GetErrorMessage(gpus[v][id].failure));
}

static OrtEpDevice *gpu_or_null(uint32_t vendor, int id) {
    OrtEpDevice *device;
    ReleaseStatus(ort_find_gpu(vendor, id, &device));
    return device;
}

OrtEpDevice *ort_any_gpu(void) {
    OrtEpDevice *nvidia = gpu_or_null(ORT_NVIDIA, 0);
    return nvidia ? nvidia : gpu_or_null(ORT_AMD, 0);
}

/* As in onnxruntime's builds for ROCm, "Cuda" also means an AMD card's memory. */
OrtStatus *ort_device_of(const OrtMemoryInfo *info, OrtEpDevice **device) {
    if (ort_is_on_host(info)) {
        *device = ort_cpu();
        return NULL;
    }
    const OrtEpDevice *first = info->vendor == ORT_AMD ? NULL : ort_any_gpu();
    return ort_find_gpu(first ? first->hardware.vendor : info->vendor, info->id, device);
}

static const OrtEpDevice *all[1 + BZ_COUNT(vendors) * MOST_GPUS];
static size_t all_count;

static void find_all(void) {
    all[all_count++] = ort_cpu();
    for (size_t v = 0; v < BZ_COUNT(vendors); v++)
        for (int id = 0; id < MOST_GPUS && gpu_or_null(vendors[v].number, id); id++)
            all[all_count++] = gpus[v][id].device;
}

OrtStatus *GetEpDevices(const OrtEnv *env, const OrtEpDevice *const **devices, size_t *count) {
    static bz_once once;
    if (!env || !devices || !count)
        return ort_null_argument(__func__);
    bz_call_once(&once, find_all);
    *devices = all;
    *count = all_count;
    return NULL;
}

OrtStatus *GetAvailableProviders(char ***out, int *count) {
    enum { MOST_PROVIDERS = 4 };
    if (!out || !count)
        return ort_null_argument(__func__);
    const char **names = ort_new(MOST_PROVIDERS, sizeof *names);
    if (!names)
        return ort_no_memory();
    *count = 0;
    for (size_t v = 0; v < BZ_COUNT(vendors); v++)
        if (gpu_or_null(vendors[v].number, 0))
            names[(*count)++] = vendors[v].provider;
    if (gpu_or_null(ORT_AMD, 0))
        names[(*count)++] = "MIGraphXExecutionProvider";
    names[(*count)++] = ort_cpu()->provider;
    *out = (char **)names;
    return NULL;
}

OrtStatus *ReleaseAvailableProviders(char **names, int count) {
    (void)count;
    bz_free(names);
    return NULL;
}

const char *EpDevice_EpName(const OrtEpDevice *device) { return device ? device->provider : NULL; }
const char *EpDevice_EpVendor(const OrtEpDevice *device) { return device ? "Braze" : NULL; }
const OrtKeyValuePairs *EpDevice_EpMetadata(const OrtEpDevice *device) { return device ? &no_pairs : NULL; }
const OrtKeyValuePairs *EpDevice_EpOptions(const OrtEpDevice *device) { return device ? &device->options : NULL; }
const OrtHardwareDevice *EpDevice_Device(const OrtEpDevice *device) { return device ? &device->hardware : NULL; }

const OrtMemoryInfo *EpDevice_MemoryInfo(const OrtEpDevice *device, OrtDeviceMemoryType type) {
    return device && type == OrtDeviceMemoryType_DEFAULT ? &device->memory : NULL;
}

OrtHardwareDeviceType HardwareDevice_Type(const OrtHardwareDevice *device) {
    return device ? device->type : OrtHardwareDeviceType_CPU;
}

uint32_t HardwareDevice_VendorId(const OrtHardwareDevice *device) { return device ? device->vendor : 0; }
uint32_t HardwareDevice_DeviceId(const OrtHardwareDevice *device) { return device ? device->id : 0; }
const OrtKeyValuePairs *HardwareDevice_Metadata(const OrtHardwareDevice *device) { return device ? &no_pairs : NULL; }

const char *HardwareDevice_Vendor(const OrtHardwareDevice *device) {
    return device && device->vendor ? vendors[device->vendor == ORT_AMD].name : "";
}
