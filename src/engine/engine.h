/* An engine proposes ways to solve a problem, and builds a kernel for the chosen one. */
#ifndef BZ_ENGINE_ENGINE_H
#define BZ_ENGINE_ENGINE_H

#include "engine/device.h"
#include "engine/problem.h"

enum { BZ_MAX_CHOICES = 32 };
enum { BZ_MOST_RECORDED_LAUNCHES = 1 << 14 }; /* a kernel that makes more sets `needs_host`, to stay unrecorded */

/* The whole recipe in plain bytes, with no pointers, so that it can be stored. */
typedef struct bz_choice {
    char label[80]; /* for people: "winograd F(4,3), tile 6x16" */
    _Alignas(8) unsigned char recipe[176];
} bz_choice;

typedef struct bz_choices {
    int count;
    int wanted; /* the caller looks at no more than these, so an engine may stop there */
    bz_choice items[BZ_MAX_CHOICES];
} bz_choices;

/* Appends a choice, unless the list has it, or all that are wanted. The recipe's padding must be zero. */
BZ_PRINTF(4) void bz_choices_add(bz_choices *choices, const void *recipe, size_t size, const char *label, ...);
/* False, with a reason that the user will read in the plan. */
#define bz_decline(err, ...) bz_fail(err, BRAZE_UNSUPPORTED, __VA_ARGS__)

/* A kernel that follows need not wait for those since the one that leads, but it must not end before them. One that
 * leads lets no other start until all before itself have ended. */
typedef enum bz_overlap { BZ_ALONE, BZ_LEADS, BZ_FOLLOWS } bz_overlap;

/* What a launch works on. The tensors follow the problem's operands at this run's extents, with device addresses.
 * A step whose outputs are all empty is not launched, but an input may be empty. */
typedef struct bz_launch {
    bz_stream *stream;
    const bz_tensor *inputs, *outputs;
    void *workspace;               /* uninitialised, and not kept between launches */
    const int64_t *extents;        /* on the host */
    const int64_t *device_extents; /* the same on the device */
    int32_t *fault;                /* in shared memory; a kernel stores a bz_fault there */
    bz_overlap overlap;
    bool backwards; /* a hint: the last rows first, since the cache still has what the step before did last */
    void *undo_log; /* NULL, or room for the kernel's `undo_entries` */
    bool is_for_these_extents; /* a recording of it is replayed at no others, even if the kernel `reads_extents` */
    struct bz_watch *watch;    /* for a kernel that may run for long; NULL if it must not stop */
} bz_launch;

/* A scatter's undo log has an entry for each update: a uint32_t with the position of the element that it overwrites, or
 * UINT32_MAX for none. Those elements' old values follow, from this offset. Where several entries name one element, the
 * first has its oldest value. */
static inline size_t bz_undo_values_at(size_t entries) { return (entries + 1) / 2 * 2 * sizeof(uint32_t); }

/* A step with several scatters has a log for each, one after the other. */
static inline size_t bz_undo_log_size(size_t entries, braze_dtype type) {
    return bz_undo_values_at(entries) + (entries * (size_t)bz_dtype_size(type) + 7) / 8 * 8;
}

/* The first member of an engine's own struct. A kernel serves all the contexts of a model, so it finds its stream, and
 * the vendor's handles behind that, in the launch. Their launches take turns, unless it is reentrant or has `copy`. */
typedef struct bz_kernel {
    /* Enqueues the work. On a GPU it never allocates or waits, so that stream capture can take it. */
    bool (*launch)(struct bz_kernel *kernel, const bz_launch *launch, bz_error *err);
    /* Optional: called once all of a plan's kernels are built, so that they can be compiled together. */
    bool (*finish)(struct bz_kernel *kernel, bz_error *err);
    void (*destroy)(struct bz_kernel *kernel);
    size_t workspace;     /* bytes, enough at the extents' bounds */
    uint32_t held_inputs; /* a bit for each constant input that it fetched itself; their data is NULL at launch */
    bool reads_extents;   /* it takes them from `device_extents`, so one recorded launch serves all their values */
    bool needs_host;      /* its launch does wait for the device, so its plan is never recorded */
    bool reverses;        /* it heeds bz_launch.backwards */
    bool overlaps;        /* it has one output, and heeds bz_launch.overlap */
    /* Its one output has rows of whole 16-byte pieces, and at launch may be a slice of a wider value's last axis. */
    bool writes_slices;
    bool is_reentrant; /* a launch changes nothing in it */
    /* Optional: a kernel for one context, which shares with this one all that launches leave alone. It is destroyed
     * first. Several threads may ask at once. */
    struct bz_kernel *(*copy)(const struct bz_kernel *kernel, bz_error *err);
    size_t undo_entries; /* at the extents' bounds, if it can fill a launch's `undo_log`; else 0 */
} bz_kernel;

/* For `copy`: the `size` bytes of the engine's struct, followed by `extra` zeros, and destroyed by freeing just that.
 */
void *bz_kernel_duplicate(const bz_kernel *kernel, size_t size, size_t extra, bz_error *err);

typedef struct bz_weights bz_weights;

/* Where a kernel is built. */
typedef struct bz_build_env {
    bz_device *device;
    bz_stream *stream;   /* it outlives the kernel, but is another thread's once that is built */
    bz_pool *pool;       /* host threads, whatever the device */
    bz_weights *weights; /* see engine/weights.h */
} bz_build_env;

struct bz_engine {
    const char *name;
    bool fuses; /* it takes groups, so composites need not be claimed ahead of it */
    /* Lists ways to solve `p`, best guess first, or declines. */
    bool (*propose)(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err);
    bz_kernel *(*build)(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err);
    bool is_oracle; /* too slow to be worth measuring */
    /* Optional: called before its choices are measured, for a library that then knows better ones to propose.
     * `most_workspace` is 0 for no limit. A search that fails leaves the choices as they were. */
    void (*search)(bz_build_env *env, const bz_problem *p, size_t most_workspace);
    bool reads_unaligned; /* its kernels for groups take host memory at any address */
};

#endif
