#include "runtime/device_values.h"

#include "os/lock.h"
#include "runtime/registry.h"

/* A GPU stays open from its first use to the end of the process, as the vendor's own context does: to open it for each
 * copy would cost far more than the copy. */
typedef struct open_gpu {
    bz_stream *stream;
    bz_mutex lock; /* of the stream */
    struct open_gpu *next;
} open_gpu;

static open_gpu *open_gpus;
static bz_mutex open_gpus_lock;

static bool is_host(bz_location location) { return location.kind == BZ_MEMORY_HOST; }
static bool is_same(bz_location a, bz_location b) { return a.kind == b.kind && a.index == b.index; }

static open_gpu *add_gpu(bz_location location, bz_error *err) {
    bz_device *device = bz_open_device_at(location, err);
    open_gpu *gpu = device && bz_device_enter(device, err) ? bz_allocate(1, sizeof *gpu, err) : NULL;
    if (gpu)
        *gpu = (open_gpu){device->calls->stream_create(device, err), .next = open_gpus};
    if (gpu && gpu->stream)
        return open_gpus = gpu;
    bz_free(gpu);
    if (device)
        device->calls->close(device);
    return NULL;
}

static open_gpu *enter_gpu(bz_location location, bz_error *err) {
    bz_lock(&open_gpus_lock);
    open_gpu *gpu = open_gpus;
    while (gpu && !is_same(gpu->stream->device->location, location))
        gpu = gpu->next;
    gpu = gpu ? gpu : add_gpu(location, err);
    bz_unlock(&open_gpus_lock);
    return gpu && bz_device_enter(gpu->stream->device, err) ? gpu : NULL;
}

typedef struct gpu_memory {
    bz_device *device;
    void *data;
} gpu_memory;

static void release_memory(void *owner) {
    const gpu_memory *memory = owner;
    memory->device->calls->release(memory->device, memory->data, false);
}

bool bz_is_made_on_gpu(const braze_value *value) { return value->release == release_memory; }

braze_value *bz_value_create_at(bz_location location, braze_dtype type, int rank, const int64_t *dims, bz_error *err) {
    if (is_host(location))
        return bz_value_create(type, rank, dims, err);
    if (type == BRAZE_STRING) {
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "strings can only be on the host");
        return NULL;
    }
    bz_tensor like = bz_tensor_dense(type, rank, dims, NULL);
    open_gpu *gpu = enter_gpu(location, err);
    braze_value *value = gpu ? bz_value_borrow(&like, err) : NULL;
    gpu_memory *memory = value ? bz_arena_allocate(&value->arena, 1, sizeof *memory, err) : NULL;
    if (memory) {
        bz_device *device = gpu->stream->device;
        size_t bytes = (size_t)bz_max((int64_t)bz_tensor_bytes(&like), 1);
        *memory = (gpu_memory){device, device->calls->allocate(device, bytes, false, err)};
    }
    if (!memory || !memory->data) {
        bz_value_release(value);
        return NULL;
    }
    value->tensor.data = memory->data;
    value->location = location;
    value->release = release_memory;
    value->owner = memory;
    return value;
}

static bool assign_on_host(braze_value *to, const bz_tensor *from, bz_error *err) {
    if (from->type != BRAZE_STRING)
        memmove(to->tensor.data, from->data, bz_tensor_bytes(from));
    for (int64_t i = 0; from->type == BRAZE_STRING && i < bz_tensor_count(from); i++) {
        braze_string string = ((const braze_string *)from->data)[i];
        if (!bz_value_set_string(to, i, string.bytes, string.size, err))
            return false;
    }
    return true;
}

bool bz_value_assign(braze_value *to, const braze_value *from, void *stream, bz_error *err) {
    const bz_tensor *a = &to->tensor, *b = &from->tensor;
    if (to->kind != BRAZE_TENSOR || from->kind != BRAZE_TENSOR)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "only a tensor can be copied into another");
    if (a->type != b->type || a->rank != b->rank || memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) != 0)
        return bz_fail(err, BRAZE_BAD_INPUT, "%s of shape %s cannot be copied into %s of shape %s",
                       bz_dtype(b->type)->name, bz_dims_label(b->rank, b->dims).text, bz_dtype(a->type)->name,
                       bz_dims_label(a->rank, a->dims).text);
    bool to_host = is_host(to->location), from_host = is_host(from->location);
    if (!bz_tensor_count(a))
        return true;
    if (to_host && from_host)
        return assign_on_host(to, b, err);
    if (a->type == BRAZE_STRING)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "strings can only be on the host");
    if (!to_host && !from_host && !is_same(to->location, from->location))
        return bz_fail(err, BRAZE_UNSUPPORTED, "a tensor goes from one GPU to another only by way of the host");
    open_gpu *gpu = enter_gpu(to_host ? from->location : to->location, err);
    if (!gpu)
        return false;
    const bz_device_calls *calls = gpu->stream->device->calls;
    bz_direction direction = to_host ? BZ_DEVICE_TO_HOST : from_host ? BZ_HOST_TO_DEVICE : BZ_WITHIN_DEVICE;
    bz_lock(&gpu->lock);
    bool done = calls->order(gpu->stream, stream, true, err) &&
                calls->copy(gpu->stream, a->data, b->data, bz_tensor_bytes(a), direction, err) &&
                calls->wait(gpu->stream, err);
    bz_unlock(&gpu->lock);
    return done;
}
