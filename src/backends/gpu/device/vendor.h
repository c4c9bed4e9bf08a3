/* The seam between the shared GPU layer and a vendor's back end, with what vendor engines need of a stream. */
#ifndef BZ_BACKENDS_GPU_DEVICE_VENDOR_H
#define BZ_BACKENDS_GPU_DEVICE_VENDOR_H

#include "backends/gpu/device/calls.h"
#include "backends/gpu/gpu.h"
#include "cache/cache.h"
#include "os/library.h"

typedef struct bz_gpu bz_gpu;
typedef struct bz_gpu_stream bz_gpu_stream;

/* The run-time compiler, set up for one target. */
typedef struct bz_gpu_compiler {
    bz_gpu_compiler_calls calls;
    bz_gpu_compiler_names names;
    bz_version version;
    char target_option[96];
    const char *options[4]; /* more of them; unused ones are NULL */
    const char *suffix;     /* for a file of its code: "cubin" */
} bz_gpu_compiler;

/* A kernel that the driver has loaded. */
typedef struct bz_gpu_entry {
    void *handle;
    atomic_bool unlocked; /* the vendor has lifted the default limits on its launches */
} bz_gpu_entry;

typedef struct bz_gpu_vendor {
    const char *name;  /* "cuda" */
    const char *maker; /* "NVIDIA" */
    bz_memory_kind memory;
    const bz_gpu_driver_names *names;
    const bz_gpu_driver_calls *calls; /* valid once `open_driver` has succeeded */
    const bz_library *(*open_driver)(void);
    const char *(*error_text)(int result);
    /* Sets the properties, the description and the context of the device numbered location.index. */
    bool (*attach)(bz_gpu *gpu, bz_error *err);
    bool (*enter)(bz_gpu *gpu, bz_error *err);
    /* The properties, but for the name, of a typical GPU of the target that a user named. */
    bool (*describe_target)(const char *name, bz_gpu_properties *target, bz_error *err);
    bool (*open_compiler)(const bz_gpu_properties *target, bz_gpu_compiler *compiler, bz_error *err);
    /* The grid has no zeros but in an absent cluster. */
    bool (*launch)(bz_gpu_stream *stream, bz_gpu_entry *entry, const bz_gpu_grid *grid, void **arguments,
                   bz_error *err);
} bz_gpu_vendor;

typedef struct bz_gpu_functions bz_gpu_functions;

struct bz_gpu {
    bz_device device;
    const bz_gpu_vendor *vendor;
    bz_gpu_properties properties;
    int ordinal;     /* the driver's handle for it */
    void *context;   /* the vendor's own */
    int64_t process; /* that opened it */
    bz_gpu_functions *functions;
    char *folder; /* set in a device that only compiles */
};

/* Something that an engine keeps for each stream, such as a library's handle. */
typedef struct bz_gpu_attachment {
    void *(*create)(bz_gpu_stream *stream, bz_error *err);
    void (*destroy)(void *state);
} bz_gpu_attachment;

struct bz_gpu_stream {
    bz_stream stream;
    void *handle; /* the driver's */
    bool recording;
    void *meeting; /* an event, for waiting on a caller's stream or making it wait */
    /* Host copies pass through two halves of pinned memory: one is filled while the other is sent. */
    struct {
        char *memory;
        void *drained[2]; /* an event after the last copy of each half */
        int half;
        size_t used; /* of that half */
    } staging;
    BZ_LIST(struct bz_gpu_attached {
        const bz_gpu_attachment *kind;
        void *state;
    })
    attached;
};

static inline bz_gpu *bz_gpu_of(bz_device *device) { return (bz_gpu *)device; }
static inline bz_gpu_stream *bz_gpu_stream_of(bz_stream *stream) { return (bz_gpu_stream *)stream; }

bz_device *bz_gpu_open(const bz_gpu_vendor *vendor, int index, bz_error *err);
bz_device *bz_gpu_open_target(const bz_gpu_vendor *vendor, const char *target, const char *folder, bz_error *err);
/* The driver and each of its devices, or why there are none. True when there is a device. */
bool bz_gpu_report(const bz_gpu_vendor *vendor, bz_text *out);

/* True for a `result` of 0. Otherwise the error names the call and gives the vendor's message. */
bool bz_gpu_check(const bz_gpu_vendor *vendor, const char *call, int result, bz_error *err);
#define bz_gpu_call(vendor, err, call, ...) \
    bz_gpu_check(vendor, (vendor)->names->call, (vendor)->calls->call(__VA_ARGS__), err)

/* Made on first use, and destroyed with the stream. */
void *bz_gpu_stream_state(bz_stream *stream, const bz_gpu_attachment *kind, bz_error *err);

/* Within the shared layer. */
/* Tries to enter the device. False only after a fork, when the vendor's calls would crash. */
bool bz_gpu_enter_to_free(bz_device *device);
bz_stream *bz_gpu_stream_create(bz_device *device, bz_error *err);
void bz_gpu_stream_destroy(bz_stream *stream);
bool bz_gpu_copy(bz_stream *stream, void *to, const void *from, size_t bytes, bz_direction direction, bz_error *err);
bool bz_gpu_order(bz_stream *stream, void *other, bool other_first, bz_error *err);
bz_gpu_functions *bz_gpu_functions_create(bz_error *err);
void bz_gpu_functions_destroy(bz_gpu *gpu);
bool bz_gpu_keep_file(const bz_gpu *gpu, const char *name, const char *suffix, const void *bytes, size_t size,
                      bz_error *err);
/* The code for `source`, which the caller frees. A failure gives the compiler's first complaint,
 * and is BRAZE_UNSUPPORTED when the source is at fault. */
char *bz_gpu_compile(const bz_gpu_compiler *compiler, const char *source, size_t *size, bz_error *err);

#endif
