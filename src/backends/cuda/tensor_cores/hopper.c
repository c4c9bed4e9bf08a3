/* The "hopper" engine: our own 16-bit products and convolutions with constant weights, for compute capability 9.0. */
#include "backends/cuda/tensor_cores/hopper.h"

#include "backends/backends.h"
#include "backends/cuda/tensor_cores/operands.h"
#include "engine/weights.h"

#include <string.h>

extern const char bz_text_of_tensor_cores_hopper[];

typedef struct hopper_kernel {
    bz_kernel base;
    const bz_problem *problem;
    bz_build_env *env;
    bz_hopper_recipe recipe;
    bz_gpu_function *function;
    void *weights;
} hopper_kernel;

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    const bz_gpu_properties *gpu = bz_gpu_properties_of(env->device);
    bz_hopper_shape shape, largest;
    if (gpu->capability != 90)
        return bz_decline(err, "it needs compute capability 9.0, not %s", gpu->target);
    if (!bz_hopper_describe(p, p->graph->variables.example, &shape, err) ||
        !bz_hopper_describe(p, p->graph->variables.highest, &largest, err))
        return false;
    shape.rows = bz_max(shape.rows, largest.rows / 2); /* one recipe serves the whole range */
    bz_hopper_rank(&shape, largest.rows, &p->epilogue, gpu, choices);
    return true;
}

static void print_source(bz_text *out, const bz_problem *p, const bz_hopper_shape *shape, const bz_hopper_recipe *r,
                         const bz_hopper_tiling *t) {
    const char *type = bz_dtype(p->anchor->type)->name;
    bz_print(out,
             "extern \"C\" __global__ void __launch_bounds__(%d, %d) BZ_ENTRY(const __grid_constant__ "
             "bz_hopper_arguments p) {\n"
             "  struct recipe {\n"
             "    enum { BLOCKS = %d, COLUMNS = %d, DEPTH = %d, GROUPS = %d, IN_TURNS = %d, PAIR = %d, SPLIT = %d, "
             "PANEL = %d,\n"
             "           SPATIAL = %d, HAS_BIAS = %d, HAS_RESIDUAL = %d };\n"
             "    static __device__ float activate(float x, float low, float high) { return bz_activate_%s(x, low, "
             "high); }\n"
             "    static __device__ float decode(bz_u32 bits) { return bz_decode_%s(bits); }\n"
             "    static __device__ bz_u32 encode(float a, float b) { return bz_encode_pair_%s(a, b); }\n",
             t->threads, r->resident, r->blocks, r->columns, t->depth, r->groups, r->in_turns, r->pair, r->split,
             t->panel, shape->spatial, p->epilogue.bias != 0, p->epilogue.residual != 0,
             bz_activation_name(p->epilogue.activation), type, type);
    bz_hopper_print_multiply(out, r->columns, p->anchor->type);
    bz_print(out, "  };\n  bz_hopper<recipe>::run(p);\n}\n");
}

typedef struct matrix {
    const void *data;
    int64_t rows, columns, leading;
} matrix;

static bool map_matrix(void *to, matrix m, int box_rows, int box_columns, bz_error *err) {
    bz_tensor tensor = {BRAZE_FLOAT16, 2, {m.rows, m.columns}, {m.leading, 1}, (void *)m.data};
    return bz_hopper_map_tiles(to, &tensor, box_rows, box_columns, err);
}

static bool map_x(void *to, const void *x, const bz_hopper_shape *s, const bz_hopper_tiling *t, bz_error *err) {
    if (s->spatial == 0)
        return map_matrix(to, (matrix){x, s->rows, s->x_dims[0], s->x_strides[1]}, t->rows, t->depth, err);
    bz_cuda_tensor_map map;
    uint64_t dims[5], strides[5];
    uint32_t steps[] = {1, 1, 1, 1, 1};
    int first[3], last[3]; /* the corners of the windows, measured from the image's own */
    for (int i = 0; i < s->spatial + 2; i++) {
        dims[i] = (uint64_t)s->x_dims[i];
        strides[i] = (uint64_t)s->x_strides[i] * 2;
    }
    for (int i = 0; i < s->spatial; i++) {
        steps[i + 1] = (uint32_t)s->strides[i];
        first[i] = (int)s->first[i];
        last[i] = (int)(s->first[i] + (s->sizes[i] - 1) * s->strides[i] + 1 - s->x_dims[i + 1]);
    }
    return bz_cuda_call(err, cuTensorMapEncodeIm2col, &map, BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
                        (uint32_t)s->spatial + 2, (void *)x, dims, strides + 1, first, last, (uint32_t)t->depth,
                        (uint32_t)t->rows, steps, BZ_CU_TENSOR_MAP_INTERLEAVE_NONE, bz_hopper_swizzle(t->depth),
                        BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) &&
           memcpy(to, &map, sizeof map);
}

static int64_t row_pitch(const bz_tensor *t) {
    for (int axis = t->rank - 2; axis >= 0; axis--)
        if (t->dims[axis] > 1)
            return t->strides[axis];
    return t->dims[t->rank - 1];
}

static bz_hopper_arguments arguments_for(const bz_hopper_shape *s, const bz_hopper_tiling *t, const bz_epilogue *e,
                                         const bz_launch *l) {
    bz_hopper_arguments a = {
        .bias = e->bias ? l->inputs[e->bias].data : NULL,
        .residual = e->residual ? l->inputs[e->residual].data : NULL,
        .result = l->outputs[0].data,
        .result_pitch = row_pitch(&l->outputs[0]),
        .rows = (int)s->rows,
        .columns = (int)s->columns,
        .tiles = (int)t->tiles,
        .column_tiles = (int)t->column_tiles,
        .leads = l->overlap == BZ_LEADS,
        .follows = l->overlap == BZ_FOLLOWS,
        .backwards = l->backwards,
        .steps = (int)t->steps,
        .steps_per_tap = (int)(t->steps / s->taps),
        .stages = t->stages,
        .is_grouped = s->is_grouped,
        .low = e->low,
        .high = e->high,
    };
    for (int i = 0; i < s->spatial; i++) {
        a.sizes[i] = (int)s->sizes[i];
        a.kernel[i] = (int)s->kernel[i];
        a.strides[i] = (int)s->strides[i];
        a.dilations[i] = (int)s->dilations[i];
        a.first[i] = (int)s->first[i];
    }
    return a;
}

static bool fit(const hopper_kernel *k, const int64_t *extents, bz_hopper_shape *shape, bz_hopper_tiling *tiling,
                bz_error *err) {
    return bz_hopper_describe(k->problem, extents, shape, err) &&
           (bz_hopper_tile(shape, &k->recipe, bz_gpu_properties_of(k->env->device), tiling) ||
            bz_decline(err, "the tile does not fit"));
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    const hopper_kernel *k = (const hopper_kernel *)kernel;
    const bz_hopper_recipe *r = &k->recipe;
    bz_hopper_shape s;
    bz_hopper_tiling t;
    if (!fit(k, l->extents, &s, &t, err))
        return false;
    if (bz_gpu_of(l->stream->device)->folder)
        return true; /* a device that only compiles has no driver to make tensor maps */
    bz_hopper_arguments a = arguments_for(&s, &t, &k->problem->epilogue, l);
    int64_t length = t.steps * t.depth;
    bz_gpu_grid grid = {{(unsigned)t.blocks}, {(unsigned)t.threads}, .shared_bytes = (unsigned)t.shared_bytes};
    if (t.cluster > 1)
        memcpy(grid.cluster, (unsigned[]){(unsigned)t.cluster, 1, 1}, sizeof grid.cluster);
    return map_x(a.x_map, l->inputs[0].data, &s, &t, err) &&
           map_matrix(a.weights_map, (matrix){k->weights, s.columns, length, length}, r->columns / r->pair, t.depth,
                      err) &&
           (r->split ||
            map_matrix(a.result_map, (matrix){a.result, s.rows, s.columns, a.result_pitch}, 16, t.panel, err)) &&
           (r->split || !a.residual ||
            map_matrix(a.residual_map, (matrix){a.residual, s.rows, s.columns, s.columns}, 16, t.panel, err)) &&
           bz_gpu_launch(l->stream, k->function, &grid, (void *[]){&a}, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    hopper_kernel *k = (hopper_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err);
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

/* Only the number of rows may vary: the other dimensions decide the weights' layout. */
static void fix_all_but_rows(const bz_problem *p) {
    const bz_shape *x = &p->inputs[0].value->shape;
    for (int axis = p->anchor->op == BZ_OP_CONV ? 1 : x->rank - 1; axis < x->rank; axis++)
        bz_dim_number(p->graph, x->dims[axis]);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    hopper_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (hopper_kernel){{launch, finish, destroy, .held_inputs = 1U << 1, .writes_slices = true}, p, env};
    k->base.reverses = !((const bz_hopper_recipe *)choice->recipe)->split;
    /* Addends pass through the first-level cache, which only the wait for the previous kernel makes fresh. */
    k->base.overlaps =
        !p->epilogue.residual && (!p->epilogue.bias || bz_is_constant(p->inputs[p->epilogue.bias].value));
    memcpy(&k->recipe, choice->recipe, sizeof k->recipe);
    fix_all_but_rows(p);
    bz_hopper_shape shape;
    bz_hopper_tiling tiling;
    bz_cuda_tensor_map trial; /* so that a map that the driver refuses passes the problem on to another engine */
    bz_text source = {0};
    bool built = fit(k, p->graph->variables.example, &shape, &tiling, err) &&
                 (k->weights = bz_weights_dense(env, p->graph, bz_hopper_weights(p, &shape), err)) &&
                 (bz_gpu_of(env->device)->folder || map_x(&trial, k->weights, &shape, &tiling, err));
    if (built)
        print_source(&source, p, &shape, &k->recipe, &tiling);
    built = built && bz_text_get(&source, err) &&
            (k->function =
                 bz_gpu_function_create(env->device, "hopper", bz_text_of_tensor_cores_hopper, source.bytes, err));
    bz_text_free(&source);
    if (!built)
        bz_free(k);
    return built ? &k->base : NULL;
}

const bz_engine bz_hopper_engine = {.name = "hopper", .propose = propose, .build = build};
