/* GPU streams: copies through pinned memory, and what engines attach to a stream. */
#include "backends/gpu/device/vendor.h"

#include <string.h>

/* Large enough to hide the cost of a call, and small enough to stay in the host's cache between memcpy and transfer. */
enum { HALF_BYTES = 2 << 20 };
/* One thread moves a fifth of what the bus does, so threads share a half in pieces of this size. */
enum { PIECE_BYTES = 128 << 10, FEWEST_SHARED_PIECES = 4 };

static const bz_gpu_vendor *vendor_of(const bz_gpu_stream *s) { return bz_gpu_of(s->stream.device)->vendor; }

bz_stream *bz_gpu_stream_create(bz_device *device, bz_error *err) {
    const bz_gpu_vendor *vendor = bz_gpu_of(device)->vendor;
    bz_gpu_stream *s = bz_device_enter(device, err) ? bz_allocate(1, sizeof *s, err) : NULL;
    if (!s)
        return NULL;
    s->stream.device = device;
    if (bz_gpu_call(vendor, err, stream_create, &s->handle, BZ_GPU_STREAM_NON_BLOCKING) &&
        bz_gpu_call(vendor, err, event_create, &s->staging.drained[0], BZ_GPU_EVENT_WITHOUT_TIMING) &&
        bz_gpu_call(vendor, err, event_create, &s->staging.drained[1], BZ_GPU_EVENT_WITHOUT_TIMING))
        return &s->stream;
    bz_gpu_stream_destroy(&s->stream);
    return NULL;
}

void bz_gpu_stream_destroy(bz_stream *stream) {
    if (!stream)
        return;
    bz_gpu_stream *s = bz_gpu_stream_of(stream);
    const bz_gpu_driver_calls *calls = vendor_of(s)->calls;
    bool is_usable = bz_gpu_enter_to_free(stream->device);
    if (is_usable && s->handle)
        calls->stream_wait(s->handle);
    for (size_t i = 0; is_usable && i < s->attached.count; i++)
        s->attached.items[i].kind->destroy(s->attached.items[i].state);
    for (int half = 0; is_usable && half < 2; half++)
        if (s->staging.drained[half])
            calls->event_destroy(s->staging.drained[half]);
    if (is_usable && s->meeting)
        calls->event_destroy(s->meeting);
    stream->device->calls->release(stream->device, s->staging.memory, true);
    if (is_usable && s->handle)
        calls->stream_destroy(s->handle);
    bz_free(s->attached.items);
    bz_free(s);
}

void *bz_gpu_stream_state(bz_stream *stream, const bz_gpu_attachment *kind, bz_error *err) {
    bz_gpu_stream *s = bz_gpu_stream_of(stream);
    for (size_t i = 0; i < s->attached.count; i++)
        if (s->attached.items[i].kind == kind)
            return s->attached.items[i].state;
    if (bz_gpu_of(stream->device)->folder) {
        bz_error_set(err, BRAZE_NO_DEVICE, "the vendor's libraries need a real GPU");
        return NULL;
    }
    void *state = bz_device_enter(stream->device, err) ? kind->create(s, err) : NULL;
    if (state && !bz_push(&s->attached, err, (struct bz_gpu_attached){kind, state})) {
        kind->destroy(state);
        return NULL;
    }
    return state;
}

typedef struct counters {
    bz_device *device;
    void *words;
} counters;

static void destroy_counters(void *state) {
    counters *c = state;
    if (c->words)
        c->device->calls->release(c->device, c->words, false);
    bz_free(c);
}

static void *create_counters(bz_gpu_stream *stream, bz_error *err) {
    static const uint32_t zeros[BZ_ARRIVAL_COUNTERS];
    bz_device *device = stream->stream.device;
    counters *c = bz_allocate(1, sizeof *c, err);
    if (!c)
        return NULL;
    *c = (counters){device, device->calls->allocate(device, sizeof zeros, false, err)};
    if (c->words && device->calls->copy(&stream->stream, c->words, zeros, sizeof zeros, BZ_HOST_TO_DEVICE, err))
        return c;
    destroy_counters(c);
    return NULL;
}

bool bz_gpu_counters(bz_stream *stream, void **words, bz_error *err) {
    static const bz_gpu_attachment attachment = {create_counters, destroy_counters};
    bool only_compiles = bz_gpu_of(stream->device)->folder != NULL;
    const counters *c = only_compiles ? NULL : bz_gpu_stream_state(stream, &attachment, err);
    *words = c ? c->words : NULL;
    return c || only_compiles;
}

bool bz_gpu_order(bz_stream *stream, void *other, bool other_first, bz_error *err) {
    bz_gpu_stream *s = bz_gpu_stream_of(stream);
    const bz_gpu_vendor *vendor = vendor_of(s);
    return (s->meeting || bz_gpu_call(vendor, err, event_create, &s->meeting, BZ_GPU_EVENT_WITHOUT_TIMING)) &&
           bz_gpu_call(vendor, err, event_record, s->meeting, other_first ? other : s->handle) &&
           bz_gpu_call(vendor, err, stream_follow, other_first ? s->handle : other, s->meeting, 0);
}

static char *half_memory(const bz_gpu_stream *s, int half) { return s->staging.memory + (size_t)half * HALF_BYTES; }

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

typedef struct host_copy {
    char *to;
    const char *from;
    size_t bytes;
} host_copy;

static void copy_piece(void *argument, int64_t index, int thread) {
    (void)thread;
    const host_copy *c = argument;
    size_t at = (size_t)index * PIECE_BYTES;
    memcpy(c->to + at, c->from + at, smaller(c->bytes - at, PIECE_BYTES));
}

static void copy_on_host(const bz_gpu_stream *s, host_copy c) {
    int64_t pieces = bz_ceil_div((int64_t)c.bytes, PIECE_BYTES);
    bz_pool_run(pieces < FEWEST_SHARED_PIECES ? NULL : s->stream.device->pool, pieces, copy_piece, &c);
}

/* Small copies share a half, so that they seldom wait for the device. */
static bool copy_in(bz_gpu_stream *s, char *to, const char *from, size_t bytes, bz_error *err) {
    const bz_gpu_vendor *vendor = vendor_of(s);
    for (size_t done = 0; done < bytes;) {
        size_t size = smaller(bytes - done, HALF_BYTES);
        if (s->staging.used + size > HALF_BYTES) {
            if (!bz_gpu_call(vendor, err, event_record, s->staging.drained[s->staging.half], s->handle) ||
                !bz_gpu_call(vendor, err, event_wait, s->staging.drained[!s->staging.half]))
                return false;
            s->staging.half = !s->staging.half;
            s->staging.used = 0;
        }
        char *staged = half_memory(s, s->staging.half) + s->staging.used;
        copy_on_host(s, (host_copy){staged, from + done, size});
        s->staging.used += (size_t)bz_round_up((int64_t)size, BZ_ALIGNMENT);
        if (!bz_gpu_call(vendor, err, copy_in, to + done, staged, size, s->handle))
            return false;
        done += size;
    }
    return true;
}

/* Each piece is fetched while the one before it is unpacked. The stream's order protects what copy_in has staged. */
static bool copy_out(bz_gpu_stream *s, char *to, const char *from, size_t bytes, bz_error *err) {
    const bz_gpu_vendor *vendor = vendor_of(s);
    for (size_t at = 0; at < bytes + HALF_BYTES; at += HALF_BYTES) {
        int half = (int)(at / HALF_BYTES % 2);
        if (at < bytes && !(bz_gpu_call(vendor, err, copy_out, half_memory(s, half), from + at,
                                        smaller(bytes - at, HALF_BYTES), s->handle) &&
                            bz_gpu_call(vendor, err, event_record, s->staging.drained[half], s->handle)))
            return false;
        if (at == 0)
            continue;
        size_t previous = at - HALF_BYTES;
        if (!bz_gpu_call(vendor, err, event_wait, s->staging.drained[!half]))
            return false;
        copy_on_host(s, (host_copy){to + previous, half_memory(s, !half), smaller(bytes - previous, HALF_BYTES)});
    }
    s->staging.used = 0;
    return true;
}

bool bz_gpu_copy(bz_stream *stream, void *to, const void *from, size_t bytes, bz_direction direction, bz_error *err) {
    bz_gpu_stream *s = bz_gpu_stream_of(stream);
    if (bytes == 0)
        return true;
    if (direction == BZ_WITHIN_DEVICE)
        return bz_gpu_call(vendor_of(s), err, copy_within, to, from, bytes, s->handle);
    if (s->recording)
        return bz_fail(err, BRAZE_DEVICE_FAILED, "a copy to or from the host cannot be captured in a graph");
    if (!s->staging.memory)
        s->staging.memory = stream->device->calls->allocate(stream->device, (size_t)2 * HALF_BYTES, true, err);
    if (s->staging.memory && (direction == BZ_HOST_TO_DEVICE ? copy_in : copy_out)(s, to, from, bytes, err))
        return true;
    vendor_of(s)->calls->stream_wait(s->handle); /* or a piece still on its way would land on the next copy's */
    return false;
}
