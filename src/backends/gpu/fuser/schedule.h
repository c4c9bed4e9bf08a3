/* How the points of a nest are shared among a GPU's threads.
 * A thread works on `copies` vectors at a time, each of `lanes` neighbouring points along `axis`. */
#ifndef BZ_BACKENDS_GPU_FUSER_SCHEDULE_H
#define BZ_BACKENDS_GPU_FUSER_SCHEDULE_H

#include "backends/gpu/codegen/pipeline.h"
#include "fusion/lanes.h"

typedef enum bz_layout {
    BZ_LAYOUT_POINTS, /* no reduction; `across` threads take vectors in order */
    /* A transposition in registers: the copies are neighbours along `cross_axis`. A block has `across` threads along
     * `axis` by `down` along the other. */
    BZ_LAYOUT_TILES,
    BZ_LAYOUT_STAGED, /* a transposition of square tiles through shared memory, for sizes that allow no vectors */
    /* Reductions. `down` threads share a row, which is a vector of the outer axes. A block has `across` times `stacks`
     * rows, and threads of neighbouring rows are neighbours only `across`. */
    BZ_LAYOUT_ROWS,
} bz_layout;

enum { BZ_STAGED_SIDE = 32 };

/* A choice's recipe. */
typedef struct bz_schedule {
    bz_layout layout;
    int axis, cross_axis; /* or BZ_NONE */
    int lanes, copies;
    int across, down, stacks;
    int looped;  /* a row does not fit in registers, so each phase reads it again */
    int splits;  /* blocks that share a row; if more than 1, a second kernel combines their results in order */
    int preload; /* constants are loaded while the kernel before still runs (PDL) */
} bz_schedule;

/* The best guess for the nest's size, then those for a much larger and a much smaller GPU where they differ. */
bool bz_propose_schedules(const bz_nest *nest, const bz_view *inputs, const bz_gpu_properties *gpu, bz_choices *choices,
                          bz_error *err);
/* Adds the kernels of a nest to its problem's pipeline. */
void bz_add_nest(bz_pipeline *pipeline, const bz_nest *nest, const bz_schedule *schedule);

/* The most vectors that `axes` can hold. */
int64_t bz_schedule_vectors(const bz_nest *nest, const bz_schedule *schedule, unsigned axes);

#endif
