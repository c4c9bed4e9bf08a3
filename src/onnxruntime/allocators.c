/* Allocators. Each device has one, which every call here gives out and nothing releases. */
#include "onnxruntime/layer.h"

/* The values that own the GPUs' allocations, by their addresses. */
static bz_table allocations;
static bz_mutex lock;

static const OrtEpDevice *device_of(const OrtAllocator *self) { return (const OrtEpDevice *)self; }
static const OrtMemoryInfo *info_of(const OrtAllocator *self) { return &device_of(self)->memory; }
static bz_hash key_of(const void *memory) { return bz_hash_word((bz_hash){0}, (uintptr_t)memory); }

static void *allocate_on_host(OrtAllocator *self, size_t size) {
    (void)self;
    bz_error err;
    return size ? bz_allocate_aligned(size, &err) : NULL;
}

static void free_on_host(OrtAllocator *self, void *memory) {
    (void)self;
    bz_free(memory);
}

static void *allocate_on_gpu(OrtAllocator *self, size_t size) {
    bz_error err;
    braze_value *owner;
    if (!size || braze_value_create(device_of(self)->name, BRAZE_UINT8, 1, (int64_t[]){(int64_t)size}, &owner))
        return NULL;
    void *memory = (void *)braze_value_data(owner);
    bz_lock(&lock);
    bool done = bz_table_put(&allocations, key_of(memory), owner, &err);
    bz_unlock(&lock);
    if (!done)
        braze_value_free(owner);
    return done ? memory : NULL;
}

static void free_on_gpu(OrtAllocator *self, void *memory) {
    (void)self;
    bz_lock(&lock);
    braze_value *owner = bz_table_get(&allocations, key_of(memory));
    if (owner)
        bz_table_remove(&allocations, key_of(memory));
    bz_unlock(&lock);
    braze_value_free(owner);
}

/* As for any allocator that keeps none. */
static OrtStatus *give_no_statistics(const OrtAllocator *self, OrtKeyValuePairs **out) {
    (void)self;
    CreateKeyValuePairs(out);
    return *out ? NULL : ort_no_memory();
}

OrtAllocator ort_allocator_for(bool is_gpu) {
    if (is_gpu)
        return (OrtAllocator){ORT_VERSION, allocate_on_gpu, free_on_gpu, info_of, allocate_on_gpu, give_no_statistics};
    return (OrtAllocator){ORT_VERSION, allocate_on_host, free_on_host, info_of, allocate_on_host, give_no_statistics};
}

OrtStatus *GetAllocatorWithDefaultOptions(OrtAllocator **out) { return ORT_GET(true, out, &ort_cpu()->allocator); }

OrtStatus *CreateAllocator(const OrtSession *session, const OrtMemoryInfo *info, OrtAllocator **out) {
    OrtEpDevice *device;
    if (!session || !info || !out)
        return ort_null_argument(__func__);
    if (!ort_is_on_host(info) && session->provider.device == ort_cpu())
        return ort_fail(ORT_INVALID_ARGUMENT, "the session runs on the CPU, so it has no allocator for %s", info->name);
    OrtStatus *status = ort_device_of(info, &device);
    if (!status)
        *out = &device->allocator;
    return status;
}

OrtStatus *GetSharedAllocator(OrtEnv *env, const OrtMemoryInfo *info, OrtAllocator **out) {
    OrtEpDevice *device;
    if (!env || !info || !out)
        return ort_null_argument(__func__);
    OrtStatus *status = ort_device_of(info, &device);
    *out = status ? NULL : &device->allocator;
    ReleaseStatus(status);
    return NULL;
}

OrtStatus *CreateSharedAllocator(OrtEnv *env, const OrtEpDevice *device, OrtDeviceMemoryType memory_type,
                                 OrtAllocatorType allocator_type, const OrtKeyValuePairs *options, OrtAllocator **out) {
    (void)allocator_type, (void)options;
    if (!env || !device)
        return ort_null_argument(__func__);
    if (out)
        *out = (OrtAllocator *)&(memory_type == OrtDeviceMemoryType_DEFAULT ? device : ort_cpu())->allocator;
    return NULL;
}

OrtStatus *AllocatorAlloc(OrtAllocator *allocator, size_t size, void **out) {
    return allocator && out ? ort_allocate_from(allocator, size, out) : ort_null_argument(__func__);
}

OrtStatus *AllocatorFree(OrtAllocator *allocator, void *memory) {
    if (!allocator)
        return ort_null_argument(__func__);
    allocator->Free(allocator, memory);
    return NULL;
}

OrtStatus *AllocatorGetInfo(const OrtAllocator *allocator, const OrtMemoryInfo **out) {
    return ORT_GET(allocator, out, allocator->Info(allocator));
}

OrtStatus *AllocatorGetStats(const OrtAllocator *allocator, OrtKeyValuePairs **out) {
    enum { FIRST_WITH_STATISTICS = 23 };
    if (!allocator || !out)
        return ort_null_argument(__func__);
    bool has_own = allocator->version >= FIRST_WITH_STATISTICS && allocator->GetStats;
    return (has_own ? allocator->GetStats : give_no_statistics)(allocator, out);
}

/* Arenas and containers of packed weights only tune onnxruntime, so one object stands for them all. */
static char placeholder;

OrtStatus *CreateArenaCfg(size_t most, int strategy, int first_chunk, int most_dead, OrtArenaCfg **out) {
    (void)most, (void)strategy, (void)first_chunk, (void)most_dead;
    return ORT_GET(true, out, (OrtArenaCfg *)&placeholder);
}

OrtStatus *CreateArenaCfgV2(const char *const *keys, const size_t *values, size_t count, OrtArenaCfg **out) {
    (void)keys, (void)values, (void)count;
    return ORT_GET(true, out, (OrtArenaCfg *)&placeholder);
}

OrtStatus *CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer **out) {
    return ORT_GET(true, out, (OrtPrepackedWeightsContainer *)&placeholder);
}
