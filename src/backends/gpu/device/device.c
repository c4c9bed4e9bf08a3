/* A GPU as a bz_device: finding it, its memory, and CUDA or HIP graphs, made by stream capture. */
#include "backends/gpu/device/vendor.h"

#include "backends/backends.h"
#include "base/budget.h"
#include "base/ranks.h"
#include "os/process.h"

#include <stdio.h>

bool bz_gpu_check(const bz_gpu_vendor *vendor, const char *call, int result, bz_error *err) {
    return result == 0 || bz_fail(err, result == BZ_GPU_OUT_OF_MEMORY ? BRAZE_NO_MEMORY : BRAZE_DEVICE_FAILED,
                                  "%s failed: %s (error %d)", call, vendor->error_text(result), result);
}

const bz_gpu_properties *bz_gpu_properties_of(const bz_device *device) { return &((const bz_gpu *)device)->properties; }

static const bz_gpu_vendor *vendor_of(bz_stream *stream) { return bz_gpu_of(stream->device)->vendor; }

static bool enter(bz_device *device, bz_error *err) {
    bz_gpu *gpu = bz_gpu_of(device);
    if (gpu->process != bz_process_id())
        return bz_fail(err, BRAZE_NO_DEVICE, "%s cannot be used after a fork; start the process afresh (\"spawn\")",
                       device->name);
    return gpu->vendor->enter(gpu, err);
}

static double mebibytes(size_t bytes) { return (double)bytes / (1 << 20); }

static void *take_memory(bz_device *device, size_t bytes, bool shared, bz_error *err) {
    const bz_gpu_vendor *vendor = bz_gpu_of(device)->vendor;
    size_t size = bytes ? bytes : 1, available = 0, total = 0;
    void *memory = NULL;
    if (!enter(device, err))
        return NULL;
    if (shared ? bz_gpu_call(vendor, err, allocate_pinned, &memory, size, BZ_GPU_PINNED_PORTABLE | BZ_GPU_PINNED_MAPPED)
               : bz_gpu_call(vendor, err, allocate, &memory, size))
        return memory;
    if (!shared && vendor->calls->memory_info(&available, &total) == 0)
        bz_error_prefix(err, "%s cannot allocate %zu bytes (%.1f MiB), with %.1f of %.1f MiB free", device->name, bytes,
                        mebibytes(bytes), mebibytes(available), mebibytes(total));
    else
        bz_error_prefix(err, "%s cannot allocate %zu bytes%s", device->name, bytes, shared ? " of pinned memory" : "");
    return NULL;
}

static void *allocate(bz_device *device, size_t bytes, bool shared, bz_error *err) {
    bz_charge *charge;
    if (!bz_charge_begin(bytes, shared ? BRAZE_ON_HOST : BRAZE_ON_DEVICE, &charge, err))
        return NULL;
    void *memory = take_memory(device, bytes, shared, err);
    bz_charge_end(charge, memory);
    return memory;
}

bool bz_gpu_enter_to_free(bz_device *device) {
    bz_error ignored;
    bz_device_enter(device, &ignored);
    return bz_gpu_of(device)->process == bz_process_id();
}

static void release(bz_device *device, void *memory, bool shared) {
    const bz_gpu_driver_calls *calls = bz_gpu_of(device)->vendor->calls;
    bz_charge_refund(memory);
    if (memory && bz_gpu_enter_to_free(device))
        (shared ? calls->release_pinned : calls->release)(memory);
}

/* The driver spins here while the process has more cores than GPU contexts, which is the quickest way to wait. */
static bool wait(bz_stream *stream, bz_error *err) {
    return bz_gpu_call(vendor_of(stream), err, stream_wait, bz_gpu_stream_of(stream)->handle);
}

/* In thread-local mode, other threads may allocate and wait meanwhile. */
static bool record_begin(bz_stream *stream, bz_error *err) {
    bz_gpu_stream *s = bz_gpu_stream_of(stream);
    s->recording = bz_gpu_call(vendor_of(stream), err, capture_begin, s->handle, BZ_GPU_CAPTURE_THREAD_LOCAL);
    return s->recording;
}

static bz_recording *record_end(bz_stream *stream, bz_error *err) {
    const bz_gpu_vendor *vendor = vendor_of(stream);
    bz_gpu_stream *s = bz_gpu_stream_of(stream);
    void *graph = NULL, *executable = NULL;
    s->recording = false;
    if (!bz_gpu_call(vendor, err, capture_end, s->handle, &graph))
        return NULL;
    bool ok = bz_gpu_call(vendor, err, graph_instantiate, &executable, graph, 0);
    vendor->calls->graph_destroy(graph);
    return ok ? executable : NULL;
}

static bool replay(bz_stream *stream, bz_recording *recording, bz_error *err) {
    return bz_gpu_call(vendor_of(stream), err, executable_launch, recording, bz_gpu_stream_of(stream)->handle);
}

/* CUDA lets a replay outlive its recording, but HIP makes no such promise. */
static void recording_destroy(bz_stream *stream, bz_recording *recording) {
    if (!recording || !bz_gpu_enter_to_free(stream->device))
        return;
    vendor_of(stream)->calls->stream_wait(bz_gpu_stream_of(stream)->handle);
    vendor_of(stream)->calls->executable_destroy(recording);
}

static bool event_record(bz_device *device, void **event, void *other, bz_error *err) {
    const bz_gpu_vendor *vendor = bz_gpu_of(device)->vendor;
    return enter(device, err) &&
           (*event || bz_gpu_call(vendor, err, event_create, event, BZ_GPU_EVENT_WITHOUT_TIMING)) &&
           bz_gpu_call(vendor, err, event_record, *event, other);
}

static bool event_wait(bz_device *device, void *event, bz_stream *stream, bz_error *err) {
    const bz_gpu_vendor *vendor = bz_gpu_of(device)->vendor;
    return enter(device, err) &&
           (stream ? bz_gpu_call(vendor, err, stream_follow, bz_gpu_stream_of(stream)->handle, event, 0)
                   : bz_gpu_call(vendor, err, event_wait, event));
}

static void event_destroy(bz_device *device, void *event) {
    if (event && bz_gpu_enter_to_free(device))
        bz_gpu_of(device)->vendor->calls->event_destroy(event);
}

static void close_device(bz_device *device) {
    bz_gpu *gpu = bz_gpu_of(device);
    bz_gpu_functions_destroy(gpu);
    bz_free(gpu);
}

static const bz_device_calls device_calls = {
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .stream_create = bz_gpu_stream_create,
    .stream_destroy = bz_gpu_stream_destroy,
    .enter = enter,
    .copy = bz_gpu_copy,
    .wait = wait,
    .record_begin = record_begin,
    .record_end = record_end,
    .replay = replay,
    .recording_destroy = recording_destroy,
    .order = bz_gpu_order,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_destroy = event_destroy,
};

/* At least one, or a failure. */
static bool count_devices(const bz_gpu_vendor *vendor, int *count, bz_error *err) {
    const bz_library *driver = vendor->open_driver();
    if (!bz_library_ready(driver, err))
        return false;
    if (!bz_gpu_call(vendor, err, init, 0) || !bz_gpu_call(vendor, err, device_count, count))
        return bz_fail(err, BRAZE_NO_DEVICE, "%s is installed, but finds no %s GPU: %s", driver->title, vendor->maker,
                       err->message);
    return *count > 0 ||
           bz_fail(err, BRAZE_NO_DEVICE, "%s is installed, but finds no %s GPU", driver->title, vendor->maker);
}

bz_device *bz_gpu_open(const bz_gpu_vendor *vendor, int index, bz_error *err) {
    int count = 0;
    if (!count_devices(vendor, &count, err))
        return NULL;
    if (index == BZ_OWN_GPU)
        index = bz_launched_ranks().local_rank % count;
    if (index < 0 || index >= count) {
        bz_error_set(err, BRAZE_NO_DEVICE, "there is no device %s:%d; the last is %s:%d", vendor->name, index,
                     vendor->name, count - 1);
        return NULL;
    }
    bz_gpu *gpu = bz_allocate(1, sizeof *gpu, err);
    if (!gpu)
        return NULL;
    gpu->vendor = vendor;
    gpu->device = (bz_device){.calls = &device_calls, .location = {vendor->memory, index}};
    snprintf(gpu->device.name, sizeof gpu->device.name, "%s:%d", vendor->name, index);
    if (!vendor->attach(gpu, err)) {
        bz_free(gpu);
        return NULL;
    }
    gpu->process = bz_process_id();
    gpu->device.multiplies_codes = bz_gpu_multiplies_codes(&gpu->properties);
    if (!enter(&gpu->device, err) || !(gpu->functions = bz_gpu_functions_create(err))) {
        close_device(&gpu->device);
        return NULL;
    }
    return &gpu->device;
}

bool bz_gpu_has_compiler(bz_device *device, bz_error *err) {
    bz_gpu *gpu = bz_gpu_of(device);
    bz_gpu_compiler compiler;
    return gpu->vendor->open_compiler(&gpu->properties, &compiler, err);
}

static void report_device(const bz_gpu_vendor *vendor, int index, bz_text *out) {
    bz_error err;
    size_t available = 0, total = 0;
    bz_device *device = bz_gpu_open(vendor, index, &err);
    if (device && bz_gpu_call(vendor, &err, memory_info, &available, &total)) {
        const bz_gpu_properties *properties = bz_gpu_properties_of(device);
        bz_print(out, "  %s: %s, %s, %d %s, %.0f of %.0f MiB free\n", device->name, device->description,
                 properties->target, properties->processors, properties->capability ? "SMs" : "compute units",
                 mebibytes(available), mebibytes(total));
    } else {
        bz_print(out, "  %s:%d: %s\n", vendor->name, index, err.message);
    }
    if (device)
        close_device(device);
}

bool bz_gpu_report(const bz_gpu_vendor *vendor, bz_text *out) {
    const bz_library *driver = vendor->open_driver();
    bz_error err;
    int count = 0;
    bool present = count_devices(vendor, &count, &err);
    bz_print(out, "%s: %s\n", vendor->name, present ? "available" : "not available");
    if (driver->handle)
        bz_library_report(driver, out);
    if (!present)
        bz_print(out, "  %s\n", err.message);
    for (int i = 0; present && i < count; i++)
        report_device(vendor, i, out);
    return present;
}
