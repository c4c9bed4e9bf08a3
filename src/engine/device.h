/* A device: memory, streams and the engines that work there. Any thread may call these, a stream one at a time. */
#ifndef BZ_ENGINE_DEVICE_H
#define BZ_ENGINE_DEVICE_H

#include "base/pool.h"
#include "base/value.h"

typedef struct bz_device bz_device;
typedef struct bz_engine bz_engine;
typedef struct bz_recording bz_recording; /* a CUDA or HIP graph, made by stream capture */

/* An ordered queue of work. It belongs to one context, and so do the vendor handles that a device keeps behind it. */
typedef struct bz_stream {
    bz_device *device;
} bz_stream;

typedef enum bz_direction { BZ_HOST_TO_DEVICE, BZ_DEVICE_TO_HOST, BZ_WITHIN_DEVICE } bz_direction;

typedef struct bz_device_calls {
    void (*close)(bz_device *device);
    /* Aligned to BZ_ALIGNMENT. `shared` memory has one address for the host and the device; it is slow for kernels. */
    void *(*allocate)(bz_device *device, size_t bytes, bool shared, bz_error *err);
    void (*release)(bz_device *device, void *memory, bool shared);
    bz_stream *(*stream_create)(bz_device *device, bz_error *err);
    void (*stream_destroy)(bz_stream *stream);
    /* Makes the device current on this thread, as copies, builds, launches and replays need. NULL on the CPU. */
    bool (*enter)(bz_device *device, bz_error *err);
    /* Enqueued. Host memory is free to use again, or filled, on return. */
    bool (*copy)(bz_stream *stream, void *to, const void *from, size_t bytes, bz_direction direction, bz_error *err);
    bool (*wait)(bz_stream *stream, bz_error *err);

    /* The rest are NULL on a device whose launches are done when they return.
     * Between record_begin and record_end, launches and copies within the device are recorded instead of run. */
    bool (*record_begin)(bz_stream *stream, bz_error *err);
    bz_recording *(*record_end)(bz_stream *stream, bz_error *err);
    bool (*replay)(bz_stream *stream, bz_recording *recording, bz_error *err);
    void (*recording_destroy)(bz_stream *stream, bz_recording *recording);
    /* Makes what comes later on one stream wait for what is now on the other, which is the vendor's own. */
    bool (*order)(bz_stream *stream, void *other, bool other_first, bz_error *err);
    /* Makes `*event`, which is created if NULL, stand for the work that is now on the vendor's stream `other`. */
    bool (*event_record)(bz_device *device, void **event, void *other, bz_error *err);
    /* Makes what comes later on `stream` wait for that work. With NULL, this thread waits. */
    bool (*event_wait)(bz_device *device, void *event, bz_stream *stream, bz_error *err);
    void (*event_destroy)(bz_device *device, void *event);
} bz_device_calls;

struct bz_device {
    const bz_device_calls *calls;
    bz_location location;
    char name[16];                   /* "cpu", "cuda:0" */
    char description[128];           /* "AVX2, 2 threads", "NVIDIA H200" */
    const bz_engine *const *engines; /* in order of preference, ended by NULL */
    bz_pool *pool;                   /* the CPU's threads, which a GPU may borrow for its copies; or NULL */
    bool multiplies_codes;           /* some engine multiplies uint8 by int8 quickly, with engine/rescaling.h */
    struct bz_cache *cache;          /* for what its engines compile; may be NULL, and outlives the device */
};

static inline bool bz_device_is_host(const bz_device *device) { return device->location.kind == BZ_MEMORY_HOST; }
static inline bool bz_device_enter(bz_device *device, bz_error *err) {
    return !device->calls->enter || device->calls->enter(device, err);
}
/* For a vendor's `enter`: the thread had another device current, which `restore` makes so again. */
void bz_device_note_displaced(void (*restore)(intptr_t previous), intptr_t previous);
/* Undoes every bz_device_enter of this thread, before a call returns to the host program. */
void bz_device_leave(void);

#endif
