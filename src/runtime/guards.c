#include "runtime/guards.h"

#include "os/lock.h"

#include <string.h>

enum { GUARD = BZ_ALIGNMENT, JUNK = 0xff /* NaN in every float type */, JUNK_BYTES = 4096 };

typedef struct allocation {
    char *start;
    size_t bytes;
} allocation;

typedef struct guards {
    bz_device_calls calls; /* first, so that the device's calls lead here */
    const bz_device_calls *inner;
    bz_mutex lock;
    bz_stream *stream;
    BZ_LIST(allocation) allocations;
    unsigned char junk[JUNK_BYTES];
} guards;

static guards *guards_of(const bz_device *device) { return (guards *)device->calls; }

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* By doubling. */
static bool fill(guards *g, char *memory, size_t bytes, bz_error *err) {
    bool done = g->inner->copy(g->stream, memory, g->junk, smaller(bytes, JUNK_BYTES), BZ_HOST_TO_DEVICE, err);
    for (size_t filled = JUNK_BYTES; done && filled < bytes; filled *= 2)
        done =
            g->inner->copy(g->stream, memory + filled, memory, smaller(bytes - filled, filled), BZ_WITHIN_DEVICE, err);
    return done && g->inner->wait(g->stream, err);
}

static void *allocate(bz_device *device, size_t bytes, bool shared, bz_error *err) {
    guards *g = guards_of(device);
    size_t whole = bytes + (size_t)2 * GUARD;
    char *memory = g->inner->allocate(device, shared ? bytes : whole, shared, err);
    if (shared || !memory)
        return memory;
    bz_lock(&g->lock);
    bool done = fill(g, memory, whole, err) && bz_push(&g->allocations, err, (allocation){memory + GUARD, bytes});
    bz_unlock(&g->lock);
    if (!done)
        g->inner->release(device, memory, false);
    return done ? memory + GUARD : NULL;
}

static void release(bz_device *device, void *memory, bool shared) {
    guards *g = guards_of(device);
    if (memory && !shared) {
        bz_lock(&g->lock);
        for (size_t i = 0; i < g->allocations.count; i++)
            if (g->allocations.items[i].start == memory)
                g->allocations.items[i] = g->allocations.items[--g->allocations.count];
        bz_unlock(&g->lock);
        memory = (char *)memory - GUARD;
    }
    g->inner->release(device, memory, shared);
}

static void close_device(bz_device *device) {
    guards *g = guards_of(device);
    device->calls = g->inner;
    g->inner->stream_destroy(g->stream);
    g->inner->close(device);
    bz_free(g->allocations.items);
    bz_free(g);
}

bool bz_guard_memory(bz_device *device, bz_error *err) {
    guards *g = bz_allocate(1, sizeof *g, err);
    bz_stream *stream = g ? device->calls->stream_create(device, err) : NULL;
    if (!stream) {
        bz_free(g);
        return false;
    }
    *g = (guards){*device->calls, device->calls, {{0}}, stream};
    memset(g->junk, JUNK, sizeof g->junk);
    g->calls.allocate = allocate;
    g->calls.release = release;
    g->calls.close = close_device;
    device->calls = &g->calls;
    return true;
}

static bool check_guard(guards *g, const allocation *a, bool at_end, bz_error *err) {
    unsigned char found[GUARD];
    return g->inner->copy(g->stream, found, at_end ? a->start + a->bytes : a->start - GUARD, GUARD, BZ_DEVICE_TO_HOST,
                          err) &&
           (memcmp(found, g->junk, GUARD) == 0 ||
            bz_fail(err, BRAZE_DEVICE_FAILED, "memory was written %s an allocation of %zu bytes on %s",
                    at_end ? "after" : "before", a->bytes, g->stream->device->name));
}

bool bz_has_guards(const bz_device *device) { return device->calls->allocate == allocate; }

bool bz_check_guards(bz_device *device, bz_error *err) {
    if (!bz_has_guards(device))
        return true;
    guards *g = guards_of(device);
    bool sound = true;
    bz_lock(&g->lock);
    for (size_t i = 0; sound && i < g->allocations.count; i++)
        sound =
            check_guard(g, &g->allocations.items[i], false, err) && check_guard(g, &g->allocations.items[i], true, err);
    bz_unlock(&g->lock);
    return sound;
}
