/* The CPU as a device. */
#include "backends/backends.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/stream.h"
#include "os/processors.h"

#include <stdio.h>
#include <string.h>

enum { COPY_PIECE = 256 << 10 }; /* one thread cannot fill the memory bus, so long copies are shared out in these */

static void close_device(bz_device *device) {
    bz_pool_destroy(device->pool);
    bz_free(device);
}

static void *allocate(bz_device *device, size_t bytes, bool shared, bz_error *err) {
    (void)device, (void)shared;
    return bz_allocate_aligned(bytes, err);
}

static void release(bz_device *device, void *memory, bool shared) {
    (void)device, (void)shared;
    bz_free(memory);
}

static bz_stream *stream_create(bz_device *device, bz_error *err) {
    bz_stream *stream = bz_allocate(1, sizeof(bz_cpu_stream), err);
    if (stream)
        stream->device = device;
    return stream;
}

static void stream_destroy(bz_stream *stream) { bz_free(stream); }

typedef struct copying {
    char *to;
    const char *from;
    int64_t bytes;
} copying;

static void copy_piece(void *argument, int64_t index, int thread) {
    (void)thread;
    const copying *c = argument;
    int64_t start = index * COPY_PIECE;
    memcpy(c->to + start, c->from + start, (size_t)bz_min(COPY_PIECE, c->bytes - start));
}

static bool copy(bz_stream *stream, void *to, const void *from, size_t bytes, bz_direction direction, bz_error *err) {
    (void)direction, (void)err;
    copying c = {to, from, (int64_t)bytes};
    if (to != from)
        bz_pool_run(stream->device->pool, bz_ceil_div(c.bytes, COPY_PIECE), copy_piece, &c);
    return true;
}

static bool wait_for(bz_stream *stream, bz_error *err) {
    (void)stream, (void)err;
    return true;
}

static const bz_device_calls calls = {
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .copy = copy,
    .wait = wait_for,
};

static const char *plural(int count) { return count == 1 ? "" : "s"; }

bz_device *bz_cpu_open(int threads, bz_error *err) {
    bz_pool *pool = bz_isa_check(err) ? bz_pool_create(threads, err) : NULL;
    bz_device *device = pool ? bz_allocate(1, sizeof *device, err) : NULL;
    if (!device) {
        bz_pool_destroy(pool);
        return NULL;
    }
    *device = (bz_device){
        .calls = &calls, .location = {.kind = BZ_MEMORY_HOST}, .name = "cpu", .pool = pool, .multiplies_codes = true};
    (void)snprintf(device->description, sizeof device->description, "%s, %d thread%s", bz_isa_name(bz_isa_current()),
                   bz_pool_size(pool), plural(bz_pool_size(pool)));
    return device;
}

void bz_cpu_report(bz_text *out) {
    const bz_processor *processor = bz_processor_info();
    int usable = bz_processors_usable(), allowed = bz_processors_allowed();
    bz_print(out, "cpu: %s, %d thread%s\n", bz_isa_name(bz_isa_current()), usable, plural(usable));
    bz_print(out, "  caches: %" PRId64 " kB and %" PRId64 " kB for each core\n", processor->l1 >> 10,
             processor->l2 >> 10);
    if (usable < allowed)
        bz_print(out, "  the control group's CPU quota allows %d of %d processors\n", usable, allowed);
    bz_error err = {0};
    if (!bz_isa_check(&err))
        bz_print(out, "  %s\n", err.message);
    else if (bz_isa_current() != processor->best)
        bz_print(out, "  the processor has %s; unset BRAZE_ISA to use it\n", bz_isa_name(processor->best));
}
