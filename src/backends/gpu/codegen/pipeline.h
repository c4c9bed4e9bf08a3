/* Generated kernels that solve one problem, launched one after another.
 *
 * A stage's text defines `BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS)`, in the dialect of fusion/source.h. The parameters
 * are the problem's operands `in0`, .., `out0`, .., then `workspace`, `extents`, `fault`, and the bz_i64 `turn` and
 * `backwards`. A scatter's end with `undo_log`, and others may with `counters`. The text begins with INDEX_TYPES, and
 * runs READ_EXTENTS after BZ_AWAIT_PREVIOUS(). */
#ifndef BZ_BACKENDS_GPU_CODEGEN_PIPELINE_H
#define BZ_BACKENDS_GPU_CODEGEN_PIPELINE_H

#include "backends/gpu/gpu.h"
#include "engine/engine.h"
#include "fusion/source.h"

enum { BZ_MAX_STAGES = 3, BZ_MAX_SPANS = 16, BZ_PACKET_BYTES = 16 };

/* An axis of a stage's work. It has `size / lanes` vectors, which are dealt out `side` at a time. */
typedef struct bz_span_of_work {
    bz_dim size;
    int lanes, side;
} bz_span_of_work;

typedef struct bz_stage {
    const char *name;
    int64_t blocks;
    int threads;
    int layers; /* gridDim.y; 0 counts as 1 */
    int turns;  /* it is launched this often, with `turn` counting from `first_turn`; 0 counts as 1 */
    int first_turn;
    bool only_copies;          /* each scatter's data to its result, so it is left out when they are the same memory */
    bz_dim more_turns;         /* after those */
    int cluster, shared_bytes; /* these three are as in bz_gpu_grid */
    bool is_cooperative;
    /* If `per_block` is set, each block in turn has so many of the spans' pieces, and those past the last do nothing.
     * A launch at smaller extents may then leave them out. */
    int per_block, span_count;
    bz_span_of_work spans[BZ_MAX_SPANS];
} bz_stage;

static inline void bz_stage_add_span(bz_stage *stage, bz_dim size, int lanes, int side) {
    stage->spans[stage->span_count++] = (bz_span_of_work){size, lanes, side};
}

/* It remembers a failure, so only bz_pipeline_finish need be checked. */
typedef struct bz_pipeline {
    bz_build_env *env;
    const bz_problem *problem;
    const bz_graph *graph;
    const bz_gpu_properties *gpu;
    bz_error *err;
    bool failed;
    bool varies;          /* the text names extents */
    bool reverses;        /* some stage heeds `backwards` */
    bool counts_arrivals; /* in BZ_ARRIVAL_COUNTERS words of its stream, which it finds and leaves at zero */
    double largest_index; /* starts as that of the operands */
    size_t workspace, undo_entries;
    bz_text macros, ends;
    bz_stage stages[BZ_MAX_STAGES];
    bz_gpu_function *functions[BZ_MAX_STAGES];
    int stage_count;
    void *packed; /* if set, what the kernels get for input 1 */
} bz_pipeline;

bz_pipeline bz_pipeline_begin(bz_build_env *env, const bz_problem *p, bz_error *err);
/* Defines a macro for all later stages. `name` may have parameters. More of it can be printed to `macros`. */
BZ_PRINTF(3) void bz_define(bz_pipeline *pipeline, const char *name, const char *format, ...);
void bz_pipeline_add(bz_pipeline *pipeline, bz_stage stage, const char *text);
/* Ends the pipeline. */
bz_kernel *bz_pipeline_finish(bz_pipeline *pipeline);

/* The epilogue's activation of `x`, which is a name, in the type that `type` is calculated in. */
bz_phrase bz_say_activation(const bz_epilogue *epilogue, braze_dtype type, const char *x);

/* Macros for the kernels of an anchor: HELD, its result's compute type; its DECODE and ENCODE; DECODE0, ..;
 * READ0(offset), .., an input's decoded element; ADD and MUL; ACTIVATE(x); and, if the epilogue has them, BIAS and
 * RESIDUAL, the operands. */
void bz_define_anchor(bz_pipeline *pipeline);
void bz_define_dim(bz_pipeline *pipeline, const char *name, bz_dim d);
/* The product of the dimensions with a bit in `axes`. Returns its bound. */
int64_t bz_define_count(bz_pipeline *pipeline, const char *name, const bz_shape *shape, unsigned axes);
void bz_define_stride(bz_pipeline *pipeline, const char *name, const bz_view *view, int axis);
/* NAME(i): the offset in `view` of the element numbered i, row-major, among those `axes` of `shape`. */
void bz_define_offset(bz_pipeline *pipeline, const char *name, const bz_view *view, const bz_shape *shape,
                      unsigned axes);
/* The position along `axis` of that element, where `i` is an expression. */
void bz_print_position(bz_pipeline *pipeline, const char *i, const bz_shape *shape, unsigned axes, int axis);
/* The axes [from, to) as bits. */
static inline unsigned bz_axes(int from, int to) { return (1U << to) - (1U << from); }

/* How many elements of the last axis, a power of two up to `most`, one packet can hold wherever it starts. */
int bz_view_packet(const bz_graph *g, const bz_view *view, int most);

#endif
