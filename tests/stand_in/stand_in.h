/* Stand-ins for the vendors' libraries, which run the GPU path on the host. They are compiled once as CUDA and once,
 * with STAND_IN_HIP, as HIP. They refuse what the real ones are documented to refuse, and explain it on stderr.
 *
 * STAND_IN_WAVE=32|64 sets the wave size, and STAND_IN_ORDER=reverse runs blocks, waves and lanes backwards.
 * STAND_IN_CUDA_12 makes the driver one for CUDA 12. STAND_IN_WRONG_PRODUCT plants a bug in the BLAS,
 * and STAND_IN_NO_COMPILING makes the compilers, cuDNN's heuristics and MIOpen's Find refuse all work. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#ifdef STAND_IN_HIP
#define VENDOR(cuda, hip) hip
#else
#define VENDOR(cuda, hip) cuda
#endif

/* The vendors number these alike. */
enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    UNKNOWN_ERROR = 999,
};

typedef struct triple {
    unsigned x, y, z;
} triple;

/* What the running thread sees. Each module has one, named stand_in_thread; compiler.c declares it there. */
typedef struct thread_view {
    triple thread, block, threads, blocks;
    void (*barrier)(int line);
    unsigned (*shuffle)(unsigned word, int mask);
} thread_view;

/* What the compiler adds for a kernel NAME, as NAME_entry. `run` takes its parameters as one struct. */
typedef struct kernel_entry {
    void (*run)(const void *parameters);
    thread_view *view;
    size_t size, count;
    const size_t *layout; /* the offset and the size of each parameter */
} kernel_entry;

static inline int stand_in_wave(void) {
    const char *wave = getenv("STAND_IN_WAVE");
    return wave && strcmp(wave, "64") == 0 ? 64 : 32;
}

/* faults.c */
/* When the first counts down to zero, a call fails; those that give something back never do. The second counts the
 * objects, allocations and modules that have not been given back. */
extern EXPORT atomic_long stand_in_calls_left, stand_in_objects;
EXPORT bool stand_in_fails(void);
/* A zeroed object that is counted, or NULL when this call fails. */
EXPORT void *stand_in_create(size_t size);
/* Returns 0. */
EXPORT int stand_in_destroy(void *object);

static inline int stand_in_number(const char *variable, int otherwise) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

static inline int stand_in_capability(void) { return stand_in_number("STAND_IN_CAPABILITY", 75); }

#ifndef STAND_IN_TOOLKIT
#define STAND_IN_TOOLKIT 13
#endif

/* With STAND_IN_THREE_CARDS set, CUDA's one device goes by three numbers. */
static inline int stand_in_cards(void) { return VENDOR(getenv("STAND_IN_THREE_CARDS") ? 3 : 1, 1); }

/* fibres.c */
typedef struct grid {
    triple blocks, threads;
    unsigned shared_bytes; /* dynamic */
} grid;

/* False when the threads do not meet at a barrier or a shuffle. */
bool stand_in_run_grid(const kernel_entry *kernel, const void *parameters, const grid *g);

enum { MOST_SHARED_BYTES = 163 << 10 };
typedef struct running_block {
    uint64_t number; /* another for every block that runs */
    int thread;
    unsigned shared_bytes;
    _Alignas(16) char shared[MOST_SHARED_BYTES];
} running_block;
running_block *stand_in_block(void);

/* For a kernel's thread: once all lanes of its wave have come with the same instruction, that runs on their operands.
 */
typedef void wave_instruction(void *const *lanes);
void stand_in_together(wave_instruction *instruction, void *operands);

/* driver.c */
typedef bool stand_in_work(const void *argument);
/* Copies `argument`. The work runs only when something waits for it, with the device's memory open. */
EXPORT int stand_in_enqueue(void *stream, stand_in_work *work, const void *argument, size_t size);
EXPORT bool stand_in_captures(const void *stream);
/* Whether the bytes lie within one allocation. */
EXPORT bool stand_in_owns(const void *memory, size_t bytes);
int stand_in_launch(void *stream, const kernel_entry *kernel, grid g, void **arguments);
EXPORT int stand_in_refuse(int code, const char *reason);
const char *stand_in_error_text(int code);

/* cuda.c or hip.c: whether the calling thread may use the device. */
bool stand_in_entered(void);

#endif
