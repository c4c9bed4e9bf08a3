/* The "mma" engine: our own products and convolutions with constant weights, for cards without Hopper's wgmma. */
#include "backends/cuda/mma/mma.h"

#include "backends/backends.h"
#include "engine/weights.h"

#include <string.h>

extern const char bz_text_of_mma_tile[];

/* The kernel counts pieces of 16 bytes in 32 bits. */
static const double MOST_OPERAND_BYTES = 0x1p36;

typedef struct mma_kernel {
    bz_kernel base;
    const bz_problem *problem;
    bz_build_env *env;
    bz_mma_recipe recipe;
    bz_gpu_function *function;
    void *weights, *counters;
} mma_kernel;

/* A stream's kernels share these, since each leaves them at zero. */
typedef struct counters {
    bz_device *device;
    void *memory;
} counters;

static void destroy_counters(void *state) {
    counters *c = state;
    c->device->calls->release(c->device, c->memory, false);
    bz_free(c);
}

static void *create_counters(bz_gpu_stream *stream, bz_error *err) {
    static const uint32_t zeros[BZ_MMA_COUNTERS];
    bz_device *device = stream->stream.device;
    counters *c = bz_allocate(1, sizeof *c, err);
    if (!c)
        return NULL;
    *c = (counters){device, device->calls->allocate(device, sizeof zeros, false, err)};
    if (c->memory && device->calls->copy(&stream->stream, c->memory, zeros, sizeof zeros, BZ_HOST_TO_DEVICE, err))
        return c;
    destroy_counters(c);
    return NULL;
}

static bool find_counters(mma_kernel *k, bz_error *err) {
    static const bz_gpu_attachment kind = {create_counters, destroy_counters};
    if (k->recipe.split == 1 || bz_gpu_of(k->env->device)->folder)
        return true;
    const counters *c = bz_gpu_stream_state(k->env->stream, &kind, err);
    k->counters = c ? c->memory : NULL;
    return c != NULL;
}

void bz_mma_offer(bz_choices *choices, const bz_gemm_shape *shape, const bz_mma_recipe *r) {
    bz_choices_add(choices, r, sizeof *r, "%stile %dx%dx%d, %dx%dx%d warps, split-K %d, %d stages, %d resident",
                   shape->parts > 1 ? "3xTF32, " : "", r->rows, r->columns, r->depth, r->down, r->across, r->teams,
                   r->split, r->stages, r->resident);
}

static bool has_library(bz_device *device, const bz_gemm_shape *shape) {
    return !bz_gpu_of(device)->folder && (shape->spatial ? bz_cudnn_library() : bz_cublas_library())->handle;
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    const bz_gpu_properties *gpu = bz_gpu_properties_of(env->device);
    bz_gemm_shape shape, largest;
    if (gpu->capability == 90)
        return bz_decline(err, "it is for cards without wgmma");
    if (!bz_gemm_describe_range(p, &shape, &largest, err) || !bz_cuda_multiplies(gpu, p->anchor->type, err))
        return false;
    int images = largest.spatial + 1;
    if ((double)largest.x_dims[images] * (double)largest.x_strides[images] * largest.element >= MOST_OPERAND_BYTES)
        return bz_decline(err, "it is too large for 32-bit offsets");
    if (bz_mma_loses_to_libraries(&shape, &p->epilogue, gpu) && has_library(env->device, &shape))
        return bz_decline(err, "NVIDIA's library is faster at this size");
    bz_mma_candidate candidates[BZ_MMA_MOST_RECIPES];
    int count = bz_mma_rank(&shape, largest.rows, &p->epilogue, gpu, candidates);
    for (int i = 0; i < count; i++)
        bz_mma_offer(choices, &shape, &candidates[i].recipe);
    return true;
}

static bool pads(const bz_gemm_shape *s) {
    bool reaches_out = false;
    for (int i = 0; i < s->spatial; i++) {
        int64_t last = s->first[i] + (s->sizes[i] - 1) * s->strides[i] + (s->kernel[i] - 1) * s->dilations[i];
        reaches_out |= s->first[i] < 0 || last >= s->x_dims[i + 1];
    }
    return reaches_out;
}

static void print_source(bz_text *out, const bz_problem *p, const bz_gemm_shape *s, const bz_mma_recipe *r) {
    int64_t ends = s->channels | s->x_dims[0]; /* the last of the merged groups may be narrower */
    const bz_gemm_constant constants[] = {
        {"ROWS", r->rows},
        {"COLUMNS", r->columns},
        {"DEPTH", r->depth},
        {"DOWN", r->down},
        {"ACROSS", r->across},
        {"TEAMS", r->teams},
        {"SPLIT", r->split},
        {"STAGES", r->stages},
        {"PADS", pads(s)},
        {"HAS_TAIL", s->channels % bz_gemm_depth(s) || s->x_dims[0] % s->channels},
        {"IS_RAGGED", ends * s->element % 16 != 0},
        {"IS_BFLOAT", p->anchor->type == BRAZE_BFLOAT16},
    };
    bz_print(out,
             "extern \"C\" __global__ void __launch_bounds__(%d, %d)\n"
             "BZ_ENTRY(const __grid_constant__ bz_gemm_arguments p, bz_packet16 *partial, bz_u32 *counters) {\n",
             bz_mma_tile(s, r).threads, r->resident);
    bz_gemm_print_recipe(out, p, s, constants, BZ_COUNT(constants));
    bz_print(out, "  };\n  bz_mma_tile<recipe>::run(p, partial, counters);\n}\n");
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    mma_kernel *k = (mma_kernel *)kernel;
    bz_gemm_shape s;
    if (!bz_gemm_describe(k->problem, l->extents, &s, err))
        return false;
    bz_mma_tiling t = bz_mma_tile(&s, &k->recipe);
    bz_gemm_arguments a = bz_gemm_arguments_for(&s, t.steps, &k->problem->epilogue, l);
    a.weights = k->weights;
    a.column_tiles = (int)t.column_tiles;
    bz_gpu_grid grid = {{(unsigned)t.tiles, (unsigned)k->recipe.split},
                        {(unsigned)t.threads},
                        .shared_bytes = (unsigned)t.shared_bytes};
    return bz_gpu_launch(l->stream, k->function, &grid, (void *[]){&a, (void *)&l->workspace, (void *)&k->counters},
                         err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    mma_kernel *k = (mma_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err);
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    mma_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (mma_kernel){
        {launch, finish, destroy, .held_inputs = 1U << 1, .reverses = true, .writes_slices = true}, p, env};
    const bz_mma_recipe *r = memcpy(&k->recipe, choice->recipe, sizeof k->recipe);
    bz_gemm_fix_all_but_rows(p);
    bz_gemm_shape largest;
    bz_text source = {0};
    bool built = bz_gemm_describe(p, p->graph->variables.highest, &largest, err) &&
                 (bz_mma_fits(&largest, r) || bz_decline(err, "the tile does not fit")) && find_counters(k, err) &&
                 (k->weights = bz_weights_dense(env, p->graph, bz_gemm_weights(p, &largest), err));
    if (built)
        print_source(&source, p, &largest, r);
    if (built && r->split > 1)
        k->base.workspace = (size_t)(bz_mma_tile(&largest, r).tiles * r->split * r->rows * r->columns) * sizeof(float);
    built = built && bz_text_get(&source, err) &&
            (k->function = bz_gpu_function_create(env->device, "mma", bz_text_of_mma_tile, source.bytes, err));
    bz_text_free(&source);
    if (!built)
        bz_free(k);
    return built ? &k->base : NULL;
}

const bz_engine bz_mma_engine = {.name = "mma", .propose = propose, .build = build};
