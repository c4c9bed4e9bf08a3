/* What engines use of a GPU, whoever made it: its properties, and kernels compiled at run time. */
#ifndef BZ_BACKENDS_GPU_GPU_H
#define BZ_BACKENDS_GPU_GPU_H

#include "engine/device.h"
#include "ir/view.h"

typedef struct bz_gpu_properties {
    char target[32];     /* "sm_90" */
    int capability;      /* NVIDIA's compute capability, 90 for 9.0; 0 on other GPUs */
    int card_capability; /* the card's own, which is higher when BRAZE_CUDA_CAPABILITY has lowered that */
    bool has_mma;        /* tensor cores that run mma.sync */
    bool cooperates;     /* it has cooperative launches */
    int wave;            /* threads in a warp, which AMD calls a wavefront */
    int processors;      /* SMs, which AMD calls compute units */
    int shared_bytes;    /* the most that a block can ask for */
    int cache_bytes;     /* of the second level; 0 if unknown */
} bz_gpu_properties;

/* Only the "hopper" engine multiplies 8-bit integers on tensor cores. */
static inline bool bz_gpu_multiplies_codes(const bz_gpu_properties *gpu) { return gpu->has_mma; }

const bz_gpu_properties *bz_gpu_properties_of(const bz_device *device);

/* What an operand's first element is surely aligned to: a power of two up to 16 bytes. */
static inline int bz_gpu_alignment(const bz_view *operand) {
    int64_t bytes = (operand->offset * bz_dtype_size(operand->value->type)) | 16;
    return (int)(bytes & -bytes);
}

typedef struct bz_gpu_function bz_gpu_function;

/* Registers a kernel, to be compiled when first waited for. The device owns it, and equal text gives the same one.
 *
 * `source` defines one entry point named BZ_ENTRY, and nothing else at file scope but macros, which it undefines.
 * Kernels that have the same `library`, a static text of shared definitions, are compiled many to a program, after
 * fusion/prelude.cuh and that text. Every kernel must run BZ_AWAIT_PREVIOUS() in all its threads before it touches
 * memory other than constants, since with PDL a launch overlaps the one before. `name` is a C identifier for profilers.
 */
bz_gpu_function *bz_gpu_function_create(bz_device *device, const char *name, const char *library, const char *source,
                                        bz_error *err);
/* Compiles every kernel registered so far, on the pool's threads. False if this one could not be compiled. */
bool bz_gpu_function_wait(bz_device *device, bz_gpu_function *function, bz_pool *pool, bz_error *err);

enum { BZ_ARRIVAL_COUNTERS = 4096 };
/* So many words on the device, in which the blocks of this stream's kernels count their arrivals. Each kernel leaves
 * them at zero. NULL on a device that only compiles. */
bool bz_gpu_counters(bz_stream *stream, void **words, bz_error *err);

typedef struct bz_gpu_grid {
    unsigned blocks[3], threads[3]; /* 0 counts as 1 */
    unsigned cluster[3];            /* blocks in a cluster, from capability 90 on; all 0 for none */
    unsigned shared_bytes;          /* dynamic */
    bool is_cooperative;            /* all blocks run at once, or the launch fails; only where the GPU `cooperates` */
} bz_gpu_grid;

/* `arguments` points to each of the kernel's parameters. */
bool bz_gpu_launch(bz_stream *stream, bz_gpu_function *function, const bz_gpu_grid *grid, void **arguments,
                   bz_error *err);

#endif
