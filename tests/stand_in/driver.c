/* The calls that the two drivers share. Work is put off until something waits for it, so a missing wait shows, and
 * device memory is closed to the host between times, so reading it directly is a segmentation fault. */
#include "stand_in.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TOTAL_MEMORY ((size_t)4 << 30)
#define MOST_JUNK ((size_t)256 << 10)

typedef struct allocation {
    struct allocation *next;
    char *mapping, *start; /* a closed page follows the mapping */
    size_t mapped, bytes;
    bool pinned;
} allocation;

typedef struct task {
    struct task *next;
    stand_in_work *work;
    size_t size;
    _Alignas(16) char argument[];
} task;

typedef struct queue {
    task *first, *last;
} queue;

typedef struct stream {
    struct stream *next;
    queue waiting, *captured;
    size_t enqueued, done;
    bool capture_spoilt, failed;
    bool is_branch; /* it has joined another's capture, and that one has not waited for it since */
} stream;

typedef struct event {
    stream *stream;
    size_t position;
    queue *captured; /* the capture that it was recorded in */
} event;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static stream *streams;
static size_t allocated;
static _Thread_local stream *capturing;

int stand_in_refuse(int code, const char *reason) {
    fprintf(stderr, "stand-in: %s\n", reason);
    return code;
}

const char *stand_in_error_text(int code) {
    switch (code) {
    case INVALID_VALUE: return "invalid argument";
    case OUT_OF_MEMORY: return "out of memory";
    case NO_DEVICE: return "no capable device is detected";
    case LAUNCH_FAILED: return "unspecified launch failure";
    default: return "refused by the stand-in";
    }
}

static int check_entered(void) {
    return stand_in_entered() ? 0 : stand_in_refuse(INVALID_CONTEXT, "the device is not current on this thread");
}

static int check_call(void) { return stand_in_fails() ? UNKNOWN_ERROR : check_entered(); }

/* For the calls that a thread must not make while it captures. */
static int check_idle(void) {
    if (!capturing)
        return check_entered();
    capturing->capture_spoilt = true;
    return stand_in_refuse(CAPTURE_UNSUPPORTED, "a call that waits or allocates was made during a capture");
}

static void append(queue *q, task *t) {
    t->next = NULL;
    *(q->last ? &q->last->next : &q->first) = t;
    q->last = t;
}

static void free_queue(queue *q) {
    for (task *t = q->first, *next; t; t = next) {
        next = t->next;
        free(t);
    }
    stand_in_destroy(q);
}

static int enqueue(stream *s, stand_in_work *work, const void *argument, size_t size) {
    if (!s)
        return stand_in_refuse(INVALID_VALUE, "work was put on the default stream");
    task *t = check_entered() ? NULL : malloc(sizeof *t + size);
    if (!t)
        return INVALID_CONTEXT;
    *t = (task){.work = work, .size = size};
    memcpy(t->argument, argument, size);
    pthread_mutex_lock(&lock);
    append(s->captured ? s->captured : &s->waiting, t);
    s->enqueued += !s->captured;
    pthread_mutex_unlock(&lock);
    return 0;
}

int stand_in_enqueue(void *s, stand_in_work *work, const void *argument, size_t size) {
    return stand_in_fails() ? UNKNOWN_ERROR : enqueue(s, work, argument, size);
}

static int enqueue_all(stream *s, const queue *q) {
    int result = 0;
    for (const task *t = q->first; t && !result; t = t->next)
        result = enqueue(s, t->work, t->argument, t->size);
    return result;
}

static void protect(int access) {
    for (const allocation *a = allocations; a; a = a->next)
        if (!a->pinned)
            mprotect(a->mapping, a->mapped, access);
}

static void run_tasks(stream *s, size_t position) {
    for (; s->done < position && s->waiting.first; s->done++) {
        task *t = s->waiting.first;
        s->waiting = (queue){t->next, t->next ? s->waiting.last : NULL};
        s->failed = s->failed || !t->work(t->argument);
        free(t);
    }
}

/* With the lock held. */
static void run_until(stream *s, size_t position) {
    if (s->done >= position)
        return;
    protect(PROT_READ | PROT_WRITE);
    run_tasks(s, position);
    protect(PROT_NONE);
}

static void run_everything(void) {
    for (stream *s = streams; s; s = s->next)
        run_until(s, s->enqueued);
}

static int wait_for(stream *s, size_t position) {
    int result = stand_in_fails() ? UNKNOWN_ERROR : check_idle();
    if (result)
        return result;
    pthread_mutex_lock(&lock);
    run_until(s, position);
    result = s->failed ? LAUNCH_FAILED : 0;
    s->failed = false;
    pthread_mutex_unlock(&lock);
    return result;
}

EXPORT int VENDOR(cuInit, hipInit)(unsigned flags) {
    const char *visible = getenv(VENDOR("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"));
    return flags || stand_in_fails() ? INVALID_VALUE : visible && !*visible ? NO_DEVICE : 0;
}

EXPORT int VENDOR(cuDeviceGetCount, hipGetDeviceCount)(int *count) {
    *count = stand_in_cards();
    return stand_in_fails() ? UNKNOWN_ERROR : 0;
}

EXPORT int VENDOR(cuDeviceGetName, hipDeviceGetName)(char *name, int size, int device) {
    snprintf(name, (size_t)size, "stand-in with waves of %d", stand_in_wave());
    return device || stand_in_fails() ? INVALID_DEVICE : 0;
}

EXPORT int VENDOR(cuMemGetInfo_v2, hipMemGetInfo)(size_t *available, size_t *total) {
    pthread_mutex_lock(&lock);
    *available = TOTAL_MEMORY - allocated;
    pthread_mutex_unlock(&lock);
    *total = TOTAL_MEMORY;
    return check_call();
}

/* The memory is junk, but for the middle of a large block, and ends as near to the closed page as its alignment allows.
 */
static allocation *map_memory(size_t bytes, bool pinned) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), rounded = (bytes + 255) / 256 * 256,
           mapped = (bytes + page - 1) / page * page;
    allocation *a = stand_in_create(sizeof *a);
    char *mapping = a ? mmap(NULL, mapped + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED) {
        stand_in_destroy(a);
        return NULL;
    }
    *a = (allocation){allocations, mapping, mapping + mapped - rounded, mapped, bytes, pinned};
    mprotect(mapping, mapped, PROT_READ | PROT_WRITE);
    size_t junk = mapped < MOST_JUNK ? mapped : MOST_JUNK;
    memset(mapping, 0xff, junk);
    memset(mapping + mapped - junk, 0xff, junk);
    ASAN_POISON_MEMORY_REGION(mapping, mapped);
    ASAN_UNPOISON_MEMORY_REGION(a->start, bytes);
    if (!pinned)
        mprotect(mapping, mapped, PROT_NONE);
    return a;
}

static int allocate(void **memory, size_t bytes, bool pinned) {
    int result = bytes ? check_idle() : INVALID_VALUE;
    if (result)
        return result;
    pthread_mutex_lock(&lock);
    allocation *a = bytes <= TOTAL_MEMORY - allocated ? map_memory(bytes, pinned) : NULL;
    if (a) {
        allocations = a;
        allocated += bytes;
        *memory = a->start;
    }
    pthread_mutex_unlock(&lock);
    return a ? 0 : OUT_OF_MEMORY;
}

/* Like the real ones, this waits for the whole device. */
static int release(void *memory, bool pinned) {
    int result = check_idle();
    if (result)
        return result;
    pthread_mutex_lock(&lock);
    run_everything();
    allocation **link = &allocations;
    while (*link && ((*link)->start != memory || (*link)->pinned != pinned))
        link = &(*link)->next;
    allocation *a = *link;
    if (a) {
        *link = a->next;
        allocated -= a->bytes;
        ASAN_UNPOISON_MEMORY_REGION(a->mapping, a->mapped);
        munmap(a->mapping, a->mapped + (size_t)sysconf(_SC_PAGESIZE));
    }
    pthread_mutex_unlock(&lock);
    result = a ? 0 : stand_in_refuse(INVALID_VALUE, "memory was freed that is not an allocation of that kind");
    stand_in_destroy(a);
    return result;
}

EXPORT int VENDOR(cuMemAlloc_v2, hipMalloc)(void **memory, size_t bytes) { return allocate(memory, bytes, false); }
EXPORT int VENDOR(cuMemFree_v2, hipFree)(void *memory) { return release(memory, false); }
EXPORT int VENDOR(cuMemFreeHost, hipHostFree)(void *memory) { return release(memory, true); }

EXPORT int VENDOR(cuMemHostAlloc, hipHostMalloc)(void **memory, size_t bytes, unsigned flags) {
    return flags > 7 ? INVALID_VALUE : allocate(memory, bytes, true);
}

bool stand_in_owns(const void *memory, size_t bytes) {
    const char *start = memory;
    bool owned = false;
    pthread_mutex_lock(&lock);
    for (const allocation *a = allocations; a && !owned; a = a->next)
        owned = start >= a->start && start + bytes <= a->start + a->bytes;
    pthread_mutex_unlock(&lock);
    return owned;
}

typedef struct transfer {
    void *to;
    const void *from;
    size_t bytes;
} transfer;

static bool run_transfer(const void *argument) {
    const transfer *t = argument;
    memcpy(t->to, t->from, t->bytes);
    return true;
}

static int copy(void *to, const void *from, size_t bytes, void *s) {
    if (!stand_in_owns(to, bytes) || !stand_in_owns(from, bytes))
        return stand_in_refuse(INVALID_VALUE, "a copy leaves its allocation, or uses host memory that is not pinned");
    return stand_in_enqueue(s, run_transfer, &(transfer){to, from, bytes}, sizeof(transfer));
}

EXPORT int VENDOR(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync)(void *to, const void *from, size_t bytes, void *s) {
    return copy(to, from, bytes, s);
}
EXPORT int VENDOR(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync)(void *to, const void *from, size_t bytes, void *s) {
    return copy(to, from, bytes, s);
}
EXPORT int VENDOR(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync)(void *to, const void *from, size_t bytes, void *s) {
    return copy(to, from, bytes, s);
}

EXPORT int VENDOR(cuStreamCreate, hipStreamCreateWithFlags)(stream **s, unsigned flags) {
    int result = flags > 1 ? INVALID_VALUE : check_entered();
    *s = result ? NULL : stand_in_create(sizeof **s);
    if (!*s)
        return result ? result : OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    (*s)->next = streams;
    streams = *s;
    pthread_mutex_unlock(&lock);
    return 0;
}

EXPORT int VENDOR(cuStreamDestroy_v2, hipStreamDestroy)(stream *s) {
    pthread_mutex_lock(&lock);
    run_until(s, s->enqueued);
    stream **link = &streams;
    while (*link != s)
        link = &(*link)->next;
    *link = s->next;
    pthread_mutex_unlock(&lock);
    return stand_in_destroy(s);
}

EXPORT int VENDOR(cuStreamSynchronize, hipStreamSynchronize)(stream *s) {
    bool is_default = (uintptr_t)s <= 1; /* nothing is ever enqueued there */
    return is_default ? check_entered() : wait_for(s, s->enqueued);
}

EXPORT int VENDOR(cuEventCreate, hipEventCreateWithFlags)(event **e, unsigned flags) {
    *e = flags > 7 ? NULL : stand_in_create(sizeof **e);
    return *e ? 0 : INVALID_VALUE;
}

EXPORT int VENDOR(cuEventDestroy_v2, hipEventDestroy)(event *e) { return stand_in_destroy(e); }

EXPORT int VENDOR(cuEventRecord, hipEventRecord)(event *e, stream *s) {
    int result = check_call();
    if (result == 0)
        *e = (uintptr_t)s <= 1 ? (event){0} : (event){s, s->enqueued, s->captured};
    return result;
}

EXPORT int VENDOR(cuEventSynchronize, hipEventSynchronize)(const event *e) {
    return e->stream ? wait_for(e->stream, e->position) : 0;
}

static bool run_up_to(const void *argument) {
    const event *e = argument;
    const stream *s = streams;
    while (s && s != e->stream) /* one that has been destroyed has done its work */
        s = s->next;
    if (s)
        run_tasks(e->stream, e->position);
    return !s || !s->failed;
}

/* The branches of a capture are kept as one sequence. Nothing is enqueued on the default stream, so it waits now. */
EXPORT int VENDOR(cuStreamWaitEvent, hipStreamWaitEvent)(stream *s, const event *e, unsigned flags) {
    if (flags || (uintptr_t)s <= 1)
        return flags ? INVALID_VALUE : e->stream ? wait_for(e->stream, e->position) : check_entered();
    if (s->captured && s->captured != e->captured)
        return stand_in_refuse(INVALID_VALUE, "a stream waits for an event from outside its capture");
    if (!e->captured)
        return stand_in_enqueue(s, run_up_to, e, sizeof *e);
    stream *branch = s == capturing ? e->stream : s;
    branch->is_branch = branch == s;
    branch->captured = branch == s ? e->captured : NULL;
    return check_entered();
}

bool stand_in_captures(const void *s) { return ((const stream *)s)->captured != NULL; }

EXPORT int VENDOR(cuStreamBeginCapture_v2, hipStreamBeginCapture)(stream *s, int mode) {
    if (s->captured || mode != 1)
        return stand_in_refuse(ILLEGAL_STATE, "a capture is under way, or its mode is not thread-local");
    s->captured = stand_in_create(sizeof *s->captured);
    s->capture_spoilt = false;
    capturing = s->captured ? s : NULL;
    return s->captured ? 0 : OUT_OF_MEMORY;
}

EXPORT int VENDOR(cuStreamEndCapture, hipStreamEndCapture)(stream *s, queue **graph) {
    if (capturing != s)
        return stand_in_refuse(ILLEGAL_STATE, "this thread is not capturing this stream");
    s->capture_spoilt |= stand_in_fails();
    pthread_mutex_lock(&lock);
    for (const stream *other = streams; other; other = other->next)
        if (other->is_branch && other->captured == s->captured)
            s->capture_spoilt = stand_in_refuse(true, "a capture ends with a branch that it has not waited for");
    pthread_mutex_unlock(&lock);
    *graph = s->capture_spoilt ? NULL : s->captured;
    if (s->capture_spoilt)
        free_queue(s->captured);
    s->captured = NULL;
    capturing = NULL;
    return *graph ? 0 : CAPTURE_INVALIDATED;
}

EXPORT int VENDOR(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(queue **executable, const queue *graph,
                                                                             unsigned long long flags) {
    *executable = flags ? NULL : stand_in_create(sizeof **executable);
    return *executable ? enqueue_all(&(stream){.captured = *executable}, graph) : INVALID_VALUE;
}

EXPORT int VENDOR(cuGraphLaunch, hipGraphLaunch)(const queue *executable, stream *s) {
    return stand_in_fails() ? UNKNOWN_ERROR : enqueue_all(s, executable);
}

EXPORT int VENDOR(cuGraphDestroy, hipGraphDestroy)(queue *graph) {
    free_queue(graph);
    return 0;
}

EXPORT int VENDOR(cuGraphExecDestroy, hipGraphExecDestroy)(queue *executable) {
    free_queue(executable);
    return 0;
}

/* The stand-in compiler's code is the path of a shared library. */
EXPORT int VENDOR(cuModuleLoadData, hipModuleLoadData)(void **module, const void *code) {
    int result = check_call();
    if (result)
        return result;
    *module = dlopen(code, RTLD_NOW | RTLD_LOCAL);
    stand_in_objects += *module != NULL;
    return *module ? 0 : stand_in_refuse(INVALID_IMAGE, dlerror());
}

EXPORT int VENDOR(cuModuleUnload, hipModuleUnload)(void *module) {
    pthread_mutex_lock(&lock);
    run_everything();
    pthread_mutex_unlock(&lock);
    stand_in_objects--;
    return dlclose(module) ? INVALID_VALUE : 0;
}

EXPORT int VENDOR(cuModuleGetFunction, hipModuleGetFunction)(void **function, void *module, const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "%s_entry", name);
    *function = stand_in_fails() ? NULL : dlsym(module, symbol);
    return *function ? 0 : NOT_FOUND;
}

enum { MOST_PARAMETER_BYTES = 4096 };

typedef struct launch {
    const kernel_entry *kernel;
    grid grid;
    _Alignas(16) char parameters[MOST_PARAMETER_BYTES];
} launch;

static bool run_launch(const void *argument) {
    const launch *l = argument;
    return stand_in_run_grid(l->kernel, l->parameters, &l->grid);
}

int stand_in_launch(void *s, const kernel_entry *kernel, grid g, void **arguments) {
    triple blocks = g.blocks, threads = g.threads;
    size_t count = (size_t)threads.x * threads.y * threads.z;
    if (count == 0 || count > 1024 || threads.z > 64 || (size_t)blocks.x * blocks.y * blocks.z == 0 || blocks.x >> 31 ||
        blocks.y > 65535 || blocks.z > 65535 || kernel->size > MOST_PARAMETER_BYTES)
        return stand_in_refuse(INVALID_VALUE, "a launch's grid or parameters are beyond the limits");
    launch l = {kernel, g};
    for (size_t i = 0; i < kernel->count; i++)
        memcpy(l.parameters + kernel->layout[2 * i], arguments[i], kernel->layout[2 * i + 1]);
    return stand_in_enqueue(s, run_launch, &l, sizeof l);
}
