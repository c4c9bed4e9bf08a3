/* The "mma" engine: our own products and convolutions with constant weights, for cards without Hopper's wgmma. */
#include "backends/cuda/mma/mma.h"

#include "backends/backends.h"
#include "backends/cuda/mma/arguments.cuh"
#include "backends/cuda/tensor_cores/rescaling.h"
#include "backends/operands/convolution.h"
#include "engine/weights.h"

#include <string.h>

extern const char bz_text_of_mma_tile[];

/* The kernel counts pieces of 16 bytes in 32 bits. */
static const double MOST_OPERAND_BYTES = 0x1p36;

/* Kernels do not overlap before capability 9.0, so each would wait for its weights to come from memory. Instead a short
 * kernel prefetches the next one's: up to a share of the second-level cache, and no more than its blocks soon ask for.
 */
enum { CACHE_SHARES = 4, BLOCK_PREFETCH_BYTES = 48 << 10, SHORT_KERNEL_BLOCKS = 4 /* for each SM */ };

typedef struct weights {
    const void *data;
    int64_t bytes;
} weights;

typedef struct mma_kernel {
    bz_kernel base;
    const bz_problem *problem;
    bz_build_env *env;
    bz_mma_recipe recipe;
    bz_gpu_function *function;
    weights weights;
    /* Launches set these, so each context has its own copy. */
    struct stream_state *stream;
    weights upcoming; /* of the plan's kernel that came next, the last time */
} mma_kernel;

typedef struct stream_state {
    mma_kernel *last_launched;
} stream_state;

static void *create_state(bz_gpu_stream *stream, bz_error *err) {
    (void)stream;
    return bz_allocate(1, sizeof(stream_state), err);
}

static const bz_gpu_attachment attachment = {create_state, bz_free};

bool bz_mma_can_address(const bz_gemm_shape *largest, bz_error *err) {
    int images = largest->spatial + 1;
    return (double)largest->x_dims[images] * (double)largest->x_strides[images] * largest->element <
               MOST_OPERAND_BYTES ||
           bz_decline(err, "it is too large for 32-bit offsets");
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
    if (!bz_mma_can_address(&largest, err))
        return false;
    if (bz_mma_loses_to_libraries(&shape, &p->epilogue, gpu) && has_library(env->device, &shape) &&
        !(shape.spatial && bz_image_size_varies(p)))
        return bz_decline(err, "NVIDIA's library is faster at this size");
    bz_mma_candidate candidates[BZ_MMA_MOST_RECIPES];
    int count = bz_mma_rank(&shape, largest.rows, &p->epilogue, gpu, candidates);
    for (int i = 0; i < count; i++)
        bz_mma_offer(choices, &shape, &candidates[i].recipe);
    return true;
}

static bool pads(const bz_gemm_shape *s) {
    bool reaches_out = s->ragged != 0;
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
        {"IS_UNEVEN", r->teams > 1 && bz_mma_tile(s, r).steps % ((int64_t)r->teams * r->split) != 0},
        {"STAGES", r->stages},
        {"PADS", pads(s)},
        {"HAS_TAIL", s->channels % bz_gemm_depth(s) || s->x_dims[0] % s->channels},
        {"IS_RAGGED", ends * s->element % 16 != 0},
        {"IS_BFLOAT", p->anchor->type == BRAZE_BFLOAT16},
    };
    bz_print(out,
             "extern \"C\" __global__ void __launch_bounds__(%d, %d)\n"
             "BZ_ENTRY(const __grid_constant__ bz_gemm_arguments p, const __grid_constant__ bz_mma_arguments own) {\n",
             bz_mma_tile(s, r).threads, r->resident);
    bz_gemm_print_recipe(out, p, s, constants, BZ_COUNT(constants));
    if (s->element == 1)
        bz_gemm_print_rescaling(out, p);
    bz_print(out, "  };\n  bz_mma_tile<recipe>::run(p, own);\n}\n");
}

static bz_divisor divisor_of(int64_t value) {
    unsigned shift = 0;
    while (INT64_C(1) << shift < value)
        shift++;
    return (bz_divisor){(unsigned)value, (unsigned)((INT64_C(1) << (31 + shift)) / bz_max(value, 1) + 1), shift};
}

static void note_launch(mma_kernel *k) {
    mma_kernel *last = k->stream->last_launched;
    if (last && last->env == k->env && last->weights.data != k->weights.data)
        last->upcoming = k->weights;
    k->stream->last_launched = k;
}

static unsigned bytes_to_prefetch(const mma_kernel *k, int64_t blocks) {
    const bz_gpu_properties *gpu = bz_gpu_properties_of(k->env->device);
    int64_t most = bz_min(blocks * BLOCK_PREFETCH_BYTES, gpu->cache_bytes / CACHE_SHARES);
    return blocks > (int64_t)SHORT_KERNEL_BLOCKS * gpu->processors ? 0 : (unsigned)bz_min(k->upcoming.bytes, most);
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    mma_kernel *k = (mma_kernel *)kernel;
    if (bz_gpu_of(l->stream->device)->folder)
        return true; /* a device that only compiles has no state */
    if (!k->stream && !(k->stream = bz_gpu_stream_state(l->stream, &attachment, err)))
        return false;
    note_launch(k);
    bz_gemm_shape s;
    void *counters;
    if (!bz_gpu_counters(l->stream, &counters, err) || !bz_gemm_describe(k->problem, l->extents, &s, err))
        return false;
    bz_mma_tiling t = bz_mma_tile(&s, &k->recipe);
    bz_gemm_arguments a = bz_gemm_arguments_for(&s, t.steps, &k->problem->epilogue, l);
    a.weights = k->weights.data;
    bz_mma_arguments own = {l->workspace,
                            counters,
                            k->upcoming.data,
                            bytes_to_prefetch(k, t.tiles * k->recipe.split),
                            divisor_of(t.column_tiles),
                            divisor_of(a.steps_per_tap),
                            .rescaling = bz_gemm_rescaling_for(k->problem, l)};
    for (int i = 0; i < s.spatial; i++) {
        own.sizes[i] = divisor_of(s.sizes[i]);
        own.kernel[i] = divisor_of(s.kernel[i]);
    }
    bz_gpu_grid grid = {{(unsigned)t.tiles, (unsigned)k->recipe.split},
                        {(unsigned)t.threads},
                        .shared_bytes = (unsigned)t.shared_bytes};
    return bz_gpu_launch(l->stream, k->function, &grid, (void *[]){&a, &own}, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    mma_kernel *k = (mma_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err);
}

static void destroy(bz_kernel *kernel) {
    mma_kernel *k = (mma_kernel *)kernel;
    if (k->stream && k->stream->last_launched == k)
        k->stream->last_launched = NULL;
    bz_free(k);
}

static bz_kernel *copy(const bz_kernel *kernel, bz_error *err) {
    mma_kernel *k = bz_kernel_duplicate(kernel, sizeof *k, 0, err);
    if (!k)
        return NULL;
    k->base.destroy = destroy;
    k->stream = NULL;
    return &k->base;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    mma_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (mma_kernel){
        {launch, finish, destroy, .held_inputs = 1U << 1, .reverses = true, .writes_slices = true, .copy = copy},
        p,
        env};
    const bz_mma_recipe *r = memcpy(&k->recipe, choice->recipe, sizeof k->recipe);
    bz_gemm_fix_all_but_rows(p);
    bz_gemm_shape largest;
    bz_text source = {0};
    bool built = bz_gemm_describe(p, p->graph->variables.highest, &largest, err) &&
                 (bz_mma_fits(&largest, r) || bz_decline(err, "the tile does not fit")) &&
                 (k->weights.data = bz_weights_dense(env, p->graph, bz_gemm_weights(p, &largest), err));
    if (built) {
        bz_mma_tiling t = bz_mma_tile(&largest, r);
        k->weights.bytes = largest.columns * largest.parts * t.steps * r->depth * largest.element;
        k->base.workspace = r->split > 1 ? (size_t)(t.tiles * r->split * r->rows * r->columns) * sizeof(float) : 0;
        print_source(&source, p, &largest, r);
    }
    built = built && bz_text_get(&source, err) &&
            (k->function = bz_gpu_function_create(env->device, "mma", bz_text_of_mma_tile, source.bytes, err));
    bz_text_free(&source);
    if (!built)
        bz_free(k);
    return built ? &k->base : NULL;
}

const bz_engine bz_mma_engine = {.name = "mma", .propose = propose, .build = build};
