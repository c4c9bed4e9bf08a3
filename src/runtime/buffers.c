#include "runtime/buffers.h"

#include "os/lock.h"
#include "runtime/runtime.h"

#include <string.h>

enum {
    MOST_IDLE = 512,
    CLEARED_SHARE = 8,            /* a GPU clears one such part of a buffer at a time, */
    MOST_CLEARED = 8 << 20,       /* or these bytes */
    SPARE_BYTES = 4 << 20,        /* so that a mix of small shapes keeps its addresses, and thus its recordings */
    FEWEST_HOST_BYTES = 64 << 10, /* the allocator itself hands out smaller blocks again, with their pages in place */
};

/* A stream of the host program's that has used a buffer. */
typedef struct reader {
    void *stream; /* only compared, since it may be gone */
    void *event;
    bool is_pending;
} reader;

typedef struct buffer {
    bz_buffers *home;
    void *data;
    size_t bytes, serial;
    atomic_int values;   /* that lie in it */
    struct buffer *next; /* among the idle, the latest first */
    BZ_LIST(reader) readers;
    atomic_bool has_readers;     /* that nothing has waited for yet */
    size_t zeros_from, zeros_to; /* bytes past its tensor that are known to be zero */
    bool is_retired;             /* one of them could not be tracked */
} buffer;

struct bz_buffers {
    braze_model *model; /* NULL for plain memory */
    bz_device *device;
    bz_buffers *host; /* on a GPU without a memory limit: of plain memory, whose pages then fault only once */
    bz_mutex lock;
    buffer *idle;
    size_t made, lent, lent_bytes, peak_bytes;
    bool is_closed, is_orphaned;
    bz_stream *stream; /* the context's, until it closes */
    bz_mutex copy_lock;
    bz_stream *copy_stream; /* made for the first copy, since the context's belongs to its thread */
    void *zeros;            /* on a GPU, to copy from */
    size_t zero_bytes;
};

static void *allocate_plain(bz_device *device, size_t bytes, bool shared, bz_error *err) {
    (void)device, (void)shared;
    return bz_allocate_aligned(bytes, err);
}

static void release_plain(bz_device *device, void *memory, bool shared) {
    (void)device, (void)shared;
    bz_free(memory);
}

/* Unlike a model's CPU, it lasts. */
static const bz_device_calls plain_calls = {.allocate = allocate_plain, .release = release_plain};
static bz_device plain_memory = {&plain_calls, {.kind = BZ_MEMORY_HOST}};

bz_buffers *bz_buffers_create(braze_model *model, bz_stream *stream, bz_error *err) {
    bz_buffers *buffers = bz_allocate(1, sizeof *buffers, err);
    if (!buffers)
        return NULL;
    *buffers = (bz_buffers){model, stream->device, .stream = stream};
    if (bz_device_is_host(stream->device) || bz_runtime_budget(model))
        return buffers;
    if (!(buffers->host = bz_allocate(1, sizeof *buffers, err))) {
        bz_free(buffers);
        return NULL;
    }
    buffers->host->device = &plain_memory;
    return buffers;
}

/* Makes `stream`, or with NULL this thread, wait for the readers. */
static bool follow_readers(buffer *b, bz_stream *stream, bz_error *err) {
    bz_device *device = b->home->device;
    for (size_t i = 0; i < b->readers.count; i++) {
        reader *r = &b->readers.items[i];
        if (r->is_pending && !device->calls->event_wait(device, r->event, stream, err))
            return false;
        r->is_pending = false;
    }
    atomic_store_explicit(&b->has_readers, false, memory_order_relaxed);
    return true;
}

/* The vendors' own release waits for the device, which covers a reader that could not be tracked. */
static void destroy(buffer *b) {
    bz_device *device = b->home->device;
    bz_error ignored;
    follow_readers(b, NULL, &ignored);
    for (size_t i = 0; i < b->readers.count; i++)
        device->calls->event_destroy(device, b->readers.items[i].event);
    device->calls->release(device, b->data, false);
    bz_free(b->readers.items);
    bz_free(b);
}

/* Keeps the latest idle buffers, up to `limit` bytes. */
static void trim(bz_buffers *buffers, size_t limit) {
    buffer **link = &buffers->idle;
    for (size_t kept = 0, bytes = 0; *link && kept < MOST_IDLE && (bytes += (*link)->bytes) <= limit; kept++)
        link = &(*link)->next;
    while (*link) {
        buffer *b = *link;
        *link = b->next;
        destroy(b);
    }
}

static void unlock(bz_buffers *buffers) { // NOLINT(misc-no-recursion)
    if (buffers->is_closed)
        trim(buffers, 0);
    bool is_finished = buffers->is_closed && buffers->lent == 0;
    bz_unlock(&buffers->lock);
    if (!is_finished)
        return;
    if (buffers->zeros)
        buffers->device->calls->release(buffers->device, buffers->zeros, false);
    if (buffers->copy_stream)
        buffers->device->calls->stream_destroy(buffers->copy_stream);
    bz_buffers_close(buffers->host);
    bz_free(buffers);
}

void bz_buffers_close(bz_buffers *buffers) { // NOLINT(misc-no-recursion)
    if (!buffers)
        return;
    bz_lock(&buffers->lock);
    buffers->is_closed = true;
    unlock(buffers);
}

void bz_buffers_set_orphaned(bz_buffers *buffers, bool is_orphaned) {
    if (!buffers)
        return;
    bz_lock(&buffers->lock);
    bool changes_hands = buffers->lent > 0 && buffers->is_orphaned != is_orphaned;
    buffers->is_orphaned = is_orphaned;
    if (changes_hands && is_orphaned)
        bz_runtime_retain(buffers->model);
    bz_unlock(&buffers->lock);
    if (changes_hands && !is_orphaned)
        bz_runtime_release(buffers->model);
}

static void give_back(void *owner) {
    buffer *b = owner;
    bz_buffers *buffers = b->home;
    if (atomic_fetch_sub_explicit(&b->values, 1, memory_order_acq_rel) > 1)
        return;
    bz_lock(&buffers->lock);
    braze_model *model = --buffers->lent == 0 && buffers->is_orphaned ? buffers->model : NULL;
    buffers->lent_bytes -= b->bytes;
    if (b->is_retired) {
        destroy(b);
    } else {
        b->next = buffers->idle;
        buffers->idle = b;
    }
    unlock(buffers);
    bz_runtime_release(model);
}

/* The tightest of the latest idle buffers that has `least` bytes but not twice `bytes`, and of those the oldest. */
static buffer *reuse(bz_buffers *buffers, size_t least, size_t bytes) {
    buffer **best = NULL;
    size_t seen = 0;
    for (buffer **link = &buffers->idle; *link && seen++ < MOST_IDLE; link = &(*link)->next) {
        const buffer *b = *link;
        if (b->bytes >= least && b->bytes < 2 * bytes &&
            (!best || b->bytes < (*best)->bytes || (b->bytes == (*best)->bytes && b->serial < (*best)->serial)))
            best = link;
    }
    buffer *b = best ? *best : NULL;
    if (b)
        *best = b->next;
    return b;
}

static buffer *make(bz_buffers *buffers, size_t bytes, bz_error *err) {
    trim(buffers, buffers->peak_bytes + SPARE_BYTES);
    buffer *b = bz_allocate(1, sizeof *b, err);
    void *data = b ? buffers->device->calls->allocate(buffers->device, bytes, false, err) : NULL;
    if (!data) {
        bz_free(b);
        return NULL;
    }
    *b = (buffer){buffers, data, bytes, buffers->made++};
    return b;
}

static braze_value *lend(buffer *b, braze_value *value) {
    atomic_fetch_add_explicit(&b->values, 1, memory_order_relaxed);
    value->tensor.data = b->data;
    value->location = b->home->device->location;
    value->release = give_back;
    value->owner = b;
    return value;
}

static braze_value *take(bz_buffers *buffers, bz_stream *stream, const bz_tensor *like, size_t capacity,
                         bool may_be_tight, bz_error *err) {
    size_t bytes =
        (size_t)bz_round_up(bz_max(bz_max((int64_t)capacity, (int64_t)bz_tensor_bytes(like)), 1), BZ_ALIGNMENT);
    braze_value *value = bz_value_borrow(like, err);
    if (!value)
        return NULL;
    bz_lock(&buffers->lock);
    buffer *b = reuse(buffers, may_be_tight ? bz_tensor_bytes(like) : bytes, bytes);
    b = b ? b : make(buffers, bytes, err);
    if (!b && buffers->idle) {
        trim(buffers, 0); /* it may be the idle ones that fill the device, or the memory limit */
        b = make(buffers, bytes, err);
    }
    if (b) {
        b->zeros_from = b->zeros_to = 0;
        buffers->lent++;
        buffers->lent_bytes += b->bytes;
        buffers->peak_bytes = buffers->lent_bytes > buffers->peak_bytes ? buffers->lent_bytes : buffers->peak_bytes;
    }
    bz_unlock(&buffers->lock);
    if (b && lend(b, value) && follow_readers(b, stream, err))
        return value;
    bz_value_release(value);
    return NULL;
}

braze_value *bz_buffers_take(bz_buffers *buffers, const bz_tensor *like, size_t capacity, bz_error *err) {
    return take(buffers, buffers->stream, like, capacity, false, err);
}

braze_value *bz_buffers_take_result(bz_buffers *buffers, const bz_tensor *like, size_t bound, bz_error *err) {
    bool may_be_tight = bz_device_is_host(buffers->device) && bz_tensor_bytes(like) > SPARE_BYTES;
    return take(buffers, buffers->stream, like, bound, may_be_tight, err);
}

braze_value *bz_buffers_take_on_host(bz_buffers *buffers, const bz_tensor *like, bz_error *err) {
    return buffers->host && bz_tensor_bytes(like) >= FEWEST_HOST_BYTES
               ? take(buffers->host, NULL, like, 0, false, err)
               : bz_value_create_unset(like->type, like->rank, like->dims, err);
}

bool bz_is_buffer(const braze_value *value) { return value->release == give_back; }

size_t bz_buffer_room(const bz_buffers *buffers, const braze_value *value) {
    buffer *b = bz_is_buffer(value) ? value->owner : NULL;
    return b && b->home == buffers && atomic_load(&b->values) == 1 && !atomic_load(&b->has_readers) ? b->bytes : 0;
}

static bool keep_zeros(bz_buffers *buffers, size_t bytes, bz_error *err) {
    const bz_device_calls *calls = buffers->device->calls;
    if (bytes <= buffers->zero_bytes)
        return true;
    void *on_host = bz_allocate(bytes, 1, err),
         *zeros = on_host ? calls->allocate(buffers->device, bytes, false, err) : NULL;
    bool done = zeros && calls->copy(buffers->stream, zeros, on_host, bytes, BZ_HOST_TO_DEVICE, err) &&
                calls->wait(buffers->stream, err);
    void *unused = done ? buffers->zeros : zeros;
    if (unused)
        calls->release(buffers->device, unused, false);
    if (done) {
        buffers->zeros = zeros;
        buffers->zero_bytes = bytes;
    }
    bz_free(on_host);
    return done;
}

static bool clear_up_to(buffer *b, size_t end, bz_error *err) {
    bz_buffers *buffers = b->home;
    size_t piece =
        (size_t)bz_min(bz_round_up(bz_ceil_div((int64_t)b->bytes, CLEARED_SHARE), BZ_ALIGNMENT), MOST_CLEARED);
    while (b->zeros_to < end) {
        size_t bytes = piece < b->bytes - b->zeros_to ? piece : b->bytes - b->zeros_to;
        if (!keep_zeros(buffers, piece, err) ||
            !buffers->device->calls->copy(buffers->stream, (char *)b->data + b->zeros_to, buffers->zeros, bytes,
                                          BZ_WITHIN_DEVICE, err))
            return false;
        b->zeros_to += bytes;
    }
    return true;
}

bool bz_buffer_grow(const braze_value *value, size_t old_bytes, bool needs_zeros, bz_error *err) {
    buffer *b = value->owner;
    size_t bytes = bz_tensor_bytes(&value->tensor);
    if (old_bytes < b->zeros_from || old_bytes > b->zeros_to)
        b->zeros_from = b->zeros_to = old_bytes;
    if (bytes <= old_bytes)
        return true;
    if (needs_zeros && bz_device_is_host(b->home->device))
        memset((char *)b->data + old_bytes, 0, bytes - old_bytes);
    else if (needs_zeros && !clear_up_to(b, bytes, err))
        return false;
    b->zeros_from = bytes;
    return true;
}

void bz_buffer_outgrown(bz_buffers *buffers, const braze_value *value) {
    buffer *b = bz_is_buffer(value) ? value->owner : NULL;
    if (!b || b->home != buffers)
        return;
    bz_lock(&buffers->lock);
    b->serial = buffers->made++;
    bz_unlock(&buffers->lock);
}

braze_value *bz_buffer_share(const braze_value *value, const bz_tensor *like, bz_error *err) {
    braze_value *shared = bz_value_borrow(like, err);
    return shared ? lend(value->owner, shared) : NULL;
}

bool bz_buffer_reuse_after(const braze_value *value, void *other, bz_error *err) {
    buffer *b = value->owner;
    bz_device *device = b->home->device;
    bz_lock(&b->home->lock);
    size_t at = 0;
    while (at < b->readers.count && b->readers.items[at].is_pending && b->readers.items[at].stream != other)
        at++;
    bool done = (at < b->readers.count || bz_push(&b->readers, err, (reader){0})) &&
                device->calls->event_record(device, &b->readers.items[at].event, other, err);
    if (done)
        b->readers.items[at] = (reader){other, b->readers.items[at].event, true};
    b->is_retired |= !done;
    atomic_store(&b->has_readers, true);
    bz_unlock(&b->home->lock);
    return done;
}

braze_value *bz_buffer_copy(const braze_value *value, braze_place place, void *other, bz_error *err) {
    bz_buffers *buffers = ((buffer *)value->owner)->home;
    const bz_device_calls *calls = buffers->device->calls;
    const bz_tensor *t = &value->tensor;
    size_t bytes = bz_tensor_bytes(t);
    braze_value *copy = NULL;
    if (!bz_device_enter(buffers->device, err))
        return NULL;
    bz_budget_use(bz_runtime_budget(buffers->model));
    bz_lock(&buffers->copy_lock);
    if (!buffers->copy_stream)
        buffers->copy_stream = calls->stream_create(buffers->device, err);
    bz_stream *stream = buffers->copy_stream;
    if (stream && calls->order(stream, other, true, err))
        copy =
            place == BRAZE_ON_HOST ? bz_buffers_take_on_host(buffers, t, err) : take(buffers, stream, t, 0, false, err);
    bz_direction direction = place == BRAZE_ON_HOST ? BZ_DEVICE_TO_HOST : BZ_WITHIN_DEVICE;
    bool done = copy && (!bytes || calls->copy(stream, copy->tensor.data, t->data, bytes, direction, err)) &&
                calls->wait(stream, err);
    bz_unlock(&buffers->copy_lock);
    if (!done)
        bz_value_release(copy);
    return done ? copy : NULL;
}
