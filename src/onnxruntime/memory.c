/* Descriptions of memory, and the memory of what is handed to the caller. */
#include "onnxruntime/layer.h"

#include <stdio.h>

void *ort_new(size_t count, size_t size) {
    bz_error err;
    return bz_allocate(count, size, &err);
}

char *ort_copy_text(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = ort_new(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

OrtStatus *ort_allocate_from(OrtAllocator *allocator, size_t size, void *out) {
    void *memory = size ? allocator->Alloc(allocator, size) : NULL;
    memcpy(out, &memory, sizeof memory);
    return memory || !size ? NULL : ort_fail(ORT_FAIL, "the allocator could not give %zu bytes", size);
}

OrtStatus *ort_give_text(const char *text, OrtAllocator *allocator, char **out) {
    if (!allocator || !out)
        return ort_null_argument("a function that gives text");
    size_t size = strlen(text) + 1;
    OrtStatus *status = ort_allocate_from(allocator, size, out);
    if (!status)
        memcpy(*out, text, size);
    return status;
}

bool ort_is_on_host(const OrtMemoryInfo *info) {
    return info->device_type == OrtMemoryInfoDeviceType_CPU ||
           info->device_memory_type == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

static OrtStatus *create(const char *name, OrtMemoryInfo like, OrtMemoryInfo **out) {
    if (snprintf(like.name, sizeof like.name, "%s", name) >= (int)sizeof like.name)
        return ort_fail(ORT_INVALID_ARGUMENT, "the memory's name has more than %zu bytes", sizeof like.name - 1);
    if (!(*out = ort_new(1, sizeof **out)))
        return ort_no_memory();
    **out = like;
    return NULL;
}

OrtStatus *CreateMemoryInfo(const char *name, OrtAllocatorType allocator_type, int id, OrtMemType memory_type,
                            OrtMemoryInfo **out) {
    static const struct {
        const char *name;
        uint32_t vendor;
        bool is_pinned;
    } kinds[] = {
        {"Cpu"}, {"Cuda", ORT_NVIDIA}, {"CudaPinned", ORT_NVIDIA, true}, {"Hip", ORT_AMD}, {"HipPinned", ORT_AMD, true},
    };
    if (!name || !out)
        return ort_null_argument(__func__);
    for (size_t i = 0; i < BZ_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0) {
            OrtMemoryInfo like = {.allocator_type = allocator_type, .memory_type = memory_type};
            like.device_type = kinds[i].vendor ? OrtMemoryInfoDeviceType_GPU : OrtMemoryInfoDeviceType_CPU;
            like.device_memory_type =
                kinds[i].is_pinned ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT;
            like.vendor = kinds[i].vendor;
            like.id = kinds[i].vendor ? id : 0;
            return create(name, like, out);
        }
    return ort_fail(ORT_INVALID_ARGUMENT,
                    "found the memory \"%s\", but expected Cpu, Cuda, CudaPinned, Hip or HipPinned", name);
}

OrtStatus *CreateCpuMemoryInfo(OrtAllocatorType allocator_type, OrtMemType memory_type, OrtMemoryInfo **out) {
    return CreateMemoryInfo("Cpu", allocator_type, 0, memory_type, out);
}

OrtStatus *CreateMemoryInfo_V2(const char *name, OrtMemoryInfoDeviceType device_type, uint32_t vendor, int32_t id,
                               OrtDeviceMemoryType device_memory_type, size_t alignment,
                               OrtAllocatorType allocator_type, OrtMemoryInfo **out) {
    (void)alignment;
    if (!name || !out)
        return ort_null_argument(__func__);
    if (device_type != OrtMemoryInfoDeviceType_CPU && device_type != OrtMemoryInfoDeviceType_GPU)
        return ort_lack("Memory that is neither a CPU's nor a GPU's");
    OrtMemType memory_type =
        device_memory_type == OrtDeviceMemoryType_DEFAULT ? OrtMemTypeDefault : OrtMemTypeCPUOutput;
    return create(name, (OrtMemoryInfo){"", allocator_type, memory_type, device_type, device_memory_type, vendor, id},
                  out);
}

void ReleaseMemoryInfo(OrtMemoryInfo *info) { bz_free(info); }

OrtStatus *CompareMemoryInfo(const OrtMemoryInfo *a, const OrtMemoryInfo *b, int *out) {
    if (!a || !b || !out)
        return ort_null_argument(__func__);
    bool same = strcmp(a->name, b->name) == 0 && a->allocator_type == b->allocator_type &&
                a->memory_type == b->memory_type && a->device_type == b->device_type &&
                a->device_memory_type == b->device_memory_type && a->vendor == b->vendor && a->id == b->id;
    *out = same ? 0 : -1;
    return NULL;
}

OrtStatus *MemoryInfoGetName(const OrtMemoryInfo *info, const char **out) { return ORT_GET(info, out, info->name); }
OrtStatus *MemoryInfoGetId(const OrtMemoryInfo *info, int *out) { return ORT_GET(info, out, info->id); }

OrtStatus *MemoryInfoGetMemType(const OrtMemoryInfo *info, OrtMemType *out) {
    return ORT_GET(info, out, info->memory_type);
}

OrtStatus *MemoryInfoGetType(const OrtMemoryInfo *info, OrtAllocatorType *out) {
    return ORT_GET(info, out, info->allocator_type);
}

void MemoryInfoGetDeviceType(const OrtMemoryInfo *info, OrtMemoryInfoDeviceType *out) {
    if (info && out)
        *out = info->device_type;
}

OrtDeviceMemoryType MemoryInfoGetDeviceMemType(const OrtMemoryInfo *info) {
    return info ? info->device_memory_type : OrtDeviceMemoryType_DEFAULT;
}

uint32_t MemoryInfoGetVendorId(const OrtMemoryInfo *info) { return info ? info->vendor : 0; }
