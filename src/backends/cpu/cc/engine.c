/* The cc engine. A plan's kernels are compiled as one program, in which equal ones are one function. */
#include "backends/backends.h"
#include "backends/cpu/cc/cc.h"
#include "backends/cpu/general/general.h"
#include "backends/cpu/stream.h"
#include "backends/cpu/tile/program.h"
#include "base/digest.h"
#include "os/library.h"
#include "os/module.h"

#include <stdio.h>

enum { CACHED_POINTS = 1 << 16 }; /* up to here, the order of the loops hardly matters */

/* Shared by its kernels, which all belong to one plan. */
typedef struct bz_cc_batch {
    int kernels;
    bz_cpu_stream *stream; /* while it is open */
    bz_text source;
    bz_table defined;
    void *handle;
    bz_error failure;
} batch;

typedef struct kernel {
    bz_kernel base;
    batch *batch;
    char name[40];
    bz_cc_entry *entry;
    bz_pool *pool;
    bz_nest nest;
    int input_count, output_count;
    const bz_launch *launch;
    void *operands[];
} kernel;

static void close_batch(batch *b) {
    if (b->stream)
        b->stream->open_batch = NULL;
    b->stream = NULL;
    bz_text_free(&b->source);
    bz_table_free(&b->defined);
}

static bool join_batch(kernel *k, bz_cpu_stream *stream, bz_error *err) {
    if (!stream->open_batch) {
        stream->open_batch = bz_allocate(1, sizeof(batch), err);
        if (!stream->open_batch)
            return false;
        stream->open_batch->stream = stream;
        bz_cc_print_prelude(&stream->open_batch->source);
    }
    k->batch = stream->open_batch;
    k->batch->kernels++;
    return true;
}

/* The function is named by the hash of its text. */
static bool define(kernel *k, const bz_problem *p, bz_error *err) {
    bz_text nameless = {0};
    bool printed = bz_cc_print_nest(&nameless, "", &k->nest, p, err) && bz_text_get(&nameless, err);
    bz_hash hash = bz_digest_bytes((bz_hash){0}, nameless.bytes, nameless.size);
    bz_text_free(&nameless);
    (void)snprintf(k->name, sizeof k->name, "nest_%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    if (!printed || bz_table_get(&k->batch->defined, hash))
        return printed;
    return bz_cc_print_nest(&k->batch->source, k->name, &k->nest, p, err) &&
           bz_table_put(&k->batch->defined, hash, k->batch, err);
}

static bool finish(bz_kernel *base, bz_error *err) {
    kernel *k = (kernel *)base;
    batch *b = k->batch;
    if (b->stream) {
        const char *source = bz_text_get(&b->source, &b->failure);
        b->handle = source ? bz_cc_compile(source, b->stream->base.device->cache, &b->failure) : NULL;
        close_batch(b);
    }
    if (!b->handle) {
        *err = b->failure;
        return false;
    }
    k->entry = (bz_cc_entry *)bz_library_symbol(b->handle, k->name);
    return k->entry || bz_decline(err, "the compiled program lacks one of its kernels");
}

static void run_range(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const kernel *k = state;
    k->entry(k->operands, k->launch->extents, k->launch->fault, first, end);
}

static int64_t count_points(const bz_nest *nest, int first_axis, int end_axis, const int64_t *extents) {
    int64_t points = 1;
    for (int axis = first_axis; axis < end_axis; axis++)
        points *= bz_dim_at(nest->sizes[axis], extents);
    return points;
}

static bool launch_kernel(bz_kernel *base, const bz_launch *launch, bz_error *err) {
    (void)err;
    kernel *k = (kernel *)base;
    const bz_nest *nest = &k->nest;
    for (int i = 0; i < k->input_count; i++)
        k->operands[i] = launch->inputs[i].data;
    for (int i = 0; i < k->output_count; i++)
        k->operands[k->input_count + i] = launch->outputs[i].data;
    k->launch = launch;
    int64_t cycles = count_points(nest, nest->outer_count, nest->axis_count, launch->extents) * nest->count / 8;
    bz_share_range(k->pool, count_points(nest, 0, nest->outer_count, launch->extents), cycles, run_range, k);
    return true;
}

static void destroy(bz_kernel *base) {
    kernel *k = (kernel *)base;
    if (k->batch && --k->batch->kernels == 0) {
        close_batch(k->batch);
        if (k->batch->handle)
            bz_module_close(k->batch->handle);
        bz_free(k->batch);
    }
    bz_nest_free(&k->nest);
    bz_free(k);
}

static bz_kernel *copy(const bz_kernel *base, bz_error *err) {
    const kernel *k = (const kernel *)base;
    return bz_kernel_duplicate(base, sizeof *k, (size_t)(k->input_count + k->output_count) * sizeof(void *), err);
}

static bool describe(bz_nest *nest, const bz_problem *p, bz_error *err) {
    return bz_nest_build(nest, p->graph, p->inputs, p->input_count, p->outputs, p->output_count, err);
}

/* Plain loops walk the axes in order, and threads share only the outer ones. */
static bool suits_plain_loops(const bz_nest *nest, bz_error *err) {
    const int64_t *extents = nest->graph->variables.example;
    bz_tiling tiling = bz_tiling_choose(nest);
    if (count_points(nest, 0, nest->axis_count, extents) <= CACHED_POINTS)
        return true;
    if (tiling.transposes || tiling.column_axis != nest->axis_count - 1)
        return bz_decline(err, "its memory is best walked in tiles");
    return nest->outer_count > 0 || bz_decline(err, "it would reduce everything on one thread");
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    (void)env;
    if (p->anchor && !bz_op_is_composite(p->anchor->op))
        return bz_decline(err, "it has no kernel for %s", bz_op_name(p->anchor->op));
    bz_nest nest = {0};
    bool suits = describe(&nest, p, err) && suits_plain_loops(&nest, err);
    bz_nest_free(&nest);
    if (suits)
        bz_choices_add(choices, "", 0, "compiled loops");
    return suits;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)choice;
    kernel *k = bz_allocate(1, sizeof *k + (size_t)(p->input_count + p->output_count) * sizeof(void *), err);
    if (!k)
        return NULL;
    k->base = (bz_kernel){.launch = launch_kernel, .finish = finish, .destroy = destroy, .copy = copy};
    k->pool = env->pool;
    k->input_count = p->input_count;
    k->output_count = p->output_count;
    if (describe(&k->nest, p, err) && join_batch(k, (bz_cpu_stream *)env->stream, err) && define(k, p, err))
        return &k->base;
    destroy(&k->base);
    return NULL;
}

const bz_engine bz_cc_engine = {.name = "cc", .fuses = true, .propose = propose, .build = build};
