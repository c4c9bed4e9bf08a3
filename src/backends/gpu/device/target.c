/* A device that only compiles: it plans for a named target with no GPU at hand, and keeps each program in a folder.
 * Its memory is the host's and is never filled, and all that comes back from it is zeros. */
#include "backends/gpu/device/vendor.h"

#include "os/file.h"
#include "os/path.h"

#include <stdio.h>
#include <string.h>

static void *allocate(bz_device *device, size_t bytes, bool shared, bz_error *err) {
    (void)device;
    void *memory = bz_allocate_aligned(bytes, err);
    return memory && shared ? memset(memory, 0, bytes) : memory;
}

static void release(bz_device *device, void *memory, bool shared) {
    (void)device, (void)shared;
    bz_free(memory);
}

static bz_stream *stream_create(bz_device *device, bz_error *err) {
    bz_gpu_stream *s = bz_allocate(1, sizeof *s, err);
    if (!s)
        return NULL;
    s->stream.device = device;
    return &s->stream;
}

static void stream_destroy(bz_stream *stream) { bz_free(stream); }

static bool copy(bz_stream *stream, void *to, const void *from, size_t bytes, bz_direction direction, bz_error *err) {
    (void)stream, (void)from, (void)err;
    if (direction == BZ_DEVICE_TO_HOST && bytes > 0)
        memset(to, 0, bytes);
    return true;
}

static bool wait(bz_stream *stream, bz_error *err) {
    (void)stream, (void)err;
    return true;
}

static void close_device(bz_device *device) {
    bz_gpu_functions_destroy(bz_gpu_of(device));
    bz_free(bz_gpu_of(device)->folder);
    bz_free(device);
}

static const bz_device_calls device_calls = {
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .copy = copy,
    .wait = wait,
};

bz_device *bz_gpu_open_target(const bz_gpu_vendor *vendor, const char *target, const char *folder, bz_error *err) {
    bz_gpu_properties properties;
    bz_gpu *gpu = vendor->describe_target(target, &properties, err) ? bz_allocate(1, sizeof *gpu, err) : NULL;
    if (!gpu)
        return NULL;
    *gpu = (bz_gpu){{.calls = &device_calls, .location = {vendor->memory}}, vendor, properties};
    gpu->device.multiplies_codes = bz_gpu_multiplies_codes(&properties);
    snprintf(gpu->properties.target, sizeof gpu->properties.target, "%s", target);
    snprintf(gpu->device.name, sizeof gpu->device.name, "%s", target);
    snprintf(gpu->device.description, sizeof gpu->device.description, "compiling only");
    gpu->folder = bz_allocate(strlen(folder) + 1, 1, err);
    gpu->functions = gpu->folder ? bz_gpu_functions_create(err) : NULL;
    if (!gpu->functions) {
        close_device(&gpu->device);
        return NULL;
    }
    memcpy(gpu->folder, folder, strlen(folder) + 1);
    return &gpu->device;
}

bool bz_gpu_keep_file(const bz_gpu *gpu, const char *name, const char *suffix, const void *bytes, size_t size,
                      bz_error *err) {
    char path[BZ_PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s.%s", gpu->folder, name, suffix) >= BZ_PATH_MAX)
        return bz_fail(err, BRAZE_BAD_FILE, "the path is too long: %s", gpu->folder);
    return bz_file_write(path, &(bz_span){bytes, size}, 1, err);
}
