#include "runtime/buffers.h"

#include "os/lock.h"
#include "runtime/runtime.h"

enum {
    MOST_IDLE = 512,
    SPARE_BYTES = 4 << 20, /* so that a mix of small shapes keeps its addresses, and thus its recordings */
};

typedef struct buffer {
    bz_buffers *home;
    void *data;
    size_t bytes, serial;
    atomic_int values;   /* that lie in it */
    struct buffer *next; /* among the idle, the latest first */
} buffer;

struct bz_buffers {
    braze_model *model;
    bz_device *device;
    pthread_mutex_t lock;
    buffer *idle;
    size_t made, lent, lent_bytes, peak_bytes;
    bool is_closed;
};

bz_buffers *bz_buffers_create(braze_model *model, bz_device *device, bz_error *err) {
    bz_buffers *buffers = bz_allocate(1, sizeof *buffers, err);
    if (buffers)
        *buffers = (bz_buffers){bz_runtime_retain(model), device, PTHREAD_MUTEX_INITIALIZER};
    return buffers;
}

/* Keeps the latest idle buffers, up to `limit` bytes. */
static void trim(bz_buffers *buffers, size_t limit) {
    buffer **link = &buffers->idle;
    for (size_t kept = 0, bytes = 0; *link && kept < MOST_IDLE && (bytes += (*link)->bytes) <= limit; kept++)
        link = &(*link)->next;
    while (*link) {
        buffer *b = *link;
        *link = b->next;
        buffers->device->calls->release(buffers->device, b->data, false);
        bz_free(b);
    }
}

static void unlock(bz_buffers *buffers) {
    if (buffers->is_closed)
        trim(buffers, 0);
    bool is_finished = buffers->is_closed && buffers->lent == 0;
    bz_unlock(&buffers->lock);
    if (!is_finished)
        return;
    pthread_mutex_destroy(&buffers->lock);
    bz_runtime_release(buffers->model);
    bz_free(buffers);
}

void bz_buffers_close(bz_buffers *buffers) {
    if (!buffers)
        return;
    bz_lock(&buffers->lock);
    buffers->is_closed = true;
    unlock(buffers);
}

static void give_back(void *owner) {
    buffer *b = owner;
    bz_buffers *buffers = b->home;
    if (atomic_fetch_sub_explicit(&b->values, 1, memory_order_acq_rel) > 1)
        return;
    bz_lock(&buffers->lock);
    b->next = buffers->idle;
    buffers->idle = b;
    buffers->lent--;
    buffers->lent_bytes -= b->bytes;
    unlock(buffers);
}

/* The tightest of the latest idle buffers that wastes less than half, and of those the oldest. */
static buffer *reuse(bz_buffers *buffers, size_t bytes) {
    buffer **best = NULL;
    size_t seen = 0;
    for (buffer **link = &buffers->idle; *link && seen++ < MOST_IDLE; link = &(*link)->next) {
        const buffer *b = *link;
        if (b->bytes >= bytes && b->bytes < 2 * bytes &&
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

braze_value *bz_buffers_take(bz_buffers *buffers, const bz_tensor *like, size_t capacity, bz_error *err) {
    size_t bytes =
        (size_t)bz_round_up(bz_max(bz_max((int64_t)capacity, (int64_t)bz_tensor_bytes(like)), 1), BZ_ALIGNMENT);
    braze_value *value = bz_value_borrow(like, err);
    if (!value)
        return NULL;
    bz_lock(&buffers->lock);
    buffer *b = reuse(buffers, bytes);
    b = b ? b : make(buffers, bytes, err);
    if (!b && buffers->idle) {
        trim(buffers, 0); /* it may be the idle ones that fill the device, or the memory limit */
        b = make(buffers, bytes, err);
    }
    if (b) {
        buffers->lent++;
        buffers->lent_bytes += b->bytes;
        buffers->peak_bytes = buffers->lent_bytes > buffers->peak_bytes ? buffers->lent_bytes : buffers->peak_bytes;
    }
    bz_unlock(&buffers->lock);
    if (!b) {
        bz_value_release(value);
        return NULL;
    }
    return lend(b, value);
}

bool bz_is_buffer(const braze_value *value) { return value->release == give_back; }

size_t bz_buffer_room(const bz_buffers *buffers, const braze_value *value) {
    buffer *b = bz_is_buffer(value) ? value->owner : NULL;
    return b && b->home == buffers && atomic_load(&b->values) == 1 ? b->bytes : 0;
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
