/* The "hopper" engine: our own products and convolutions with constant weights, for compute capability 9.0. */
#include "backends/cuda/tensor_cores/hopper.h"

#include "backends/backends.h"
#include "backends/cuda/tensor_cores/operands.h"
#include "engine/weights.h"

#include <string.h>

extern const char bz_text_of_tensor_cores_halves[], bz_text_of_tensor_cores_floats[];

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
    bz_gemm_shape shape, largest;
    if (gpu->capability != 90)
        return bz_decline(err, "it needs compute capability 9.0, not %s", gpu->target);
    if (!bz_gemm_describe_range(p, &shape, &largest, err))
        return false;
    bz_hopper_candidate candidates[BZ_HOPPER_MOST_RECIPES];
    int count = bz_hopper_rank(&shape, largest.rows, &p->epilogue, gpu, candidates);
    for (const bz_hopper_candidate *c = candidates; c < candidates + count; c++) {
        const bz_hopper_recipe *r = &c->recipe;
        const char *method = shape.parts > 1 ? "3xTF32, " : "";
        if (r->split)
            bz_choices_add(choices, r, sizeof *r, "%stile %dx%d, split-K %d, %d resident", method, c->tiling.rows,
                           r->columns, r->split, r->resident);
        else
            bz_choices_add(choices, r, sizeof *r, "%stile %dx%d, %d warpgroups%s%s, %d resident", method,
                           c->tiling.rows, r->columns, r->groups, r->in_turns ? " in turns" : "",
                           r->pair > 1 ? ", paired" : "", r->resident);
    }
    return true;
}

static void print_source(bz_text *out, const bz_problem *p, const bz_gemm_shape *shape, const bz_hopper_recipe *r,
                         const bz_hopper_tiling *t) {
    const bz_gemm_constant constants[] = {
        {"BLOCKS", r->blocks},
        {"COLUMNS", r->columns},
        {"DEPTH", t->depth},
        {"GROUPS", r->groups},
        {"IN_TURNS", r->in_turns},
        {"PAIR", r->pair},
        {"SPLIT", r->split},
        {"PANEL", t->panel},
        {"RING_OFFSET", t->ring_offset},
        {"TAKES_REGISTERS", t->takes_registers},
    };
    braze_dtype type = p->anchor->type;
    bz_print(out,
             "extern \"C\" __global__ void __launch_bounds__(%d, %d)\n"
             "BZ_ENTRY(const __grid_constant__ bz_hopper_arguments p) {\n",
             t->threads, r->resident);
    bz_gemm_print_recipe(out, p, shape, constants, BZ_COUNT(constants));
    bz_hopper_print_multiply(out, r->columns, type);
    bz_print(out, "  };\n  bz_ring<recipe>::run<bz_hopper_%s<recipe>>(p);\n}\n",
             type == BRAZE_FLOAT32 ? "floats" : "halves");
}

typedef struct matrix {
    braze_dtype type;
    const void *data;
    int64_t rows, columns, leading;
} matrix;

static bool map_matrix(void *to, matrix m, int box_rows, int box_columns, bz_error *err) {
    bz_tensor tensor = {m.type, 2, {m.rows, m.columns}, {m.leading, 1}, (void *)m.data};
    return bz_hopper_map_tiles(to, &tensor, box_rows, box_columns, err);
}

static bool map_x(void *to, braze_dtype type, const void *x, const bz_gemm_shape *s, const bz_hopper_tiling *t,
                  bz_error *err) {
    if (s->spatial == 0)
        return map_matrix(to, (matrix){type, x, s->rows, s->x_dims[0], s->x_strides[1]}, t->rows, t->depth, err);
    bz_cuda_tensor_map map;
    uint64_t dims[5], strides[5];
    uint32_t steps[] = {1, 1, 1, 1, 1};
    int first[3], last[3]; /* the corners of the windows, measured from the image's own */
    for (int i = 0; i < s->spatial + 2; i++) {
        dims[i] = (uint64_t)s->x_dims[i];
        strides[i] = (uint64_t)(s->x_strides[i] * s->element);
    }
    for (int i = 0; i < s->spatial; i++) {
        steps[i + 1] = (uint32_t)s->strides[i];
        first[i] = (int)s->first[i];
        last[i] = (int)(s->first[i] + (s->sizes[i] - 1) * s->strides[i] + 1 - s->x_dims[i + 1]);
    }
    return bz_cuda_call(err, cuTensorMapEncodeIm2col, &map, bz_hopper_map_type(type), (uint32_t)s->spatial + 2,
                        (void *)x, dims, strides + 1, first, last, (uint32_t)t->depth, (uint32_t)t->rows, steps,
                        BZ_CU_TENSOR_MAP_INTERLEAVE_NONE, bz_hopper_swizzle(t->depth * s->element),
                        BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) &&
           memcpy(to, &map, sizeof map);
}

static bool fit(const hopper_kernel *k, const int64_t *extents, bz_gemm_shape *shape, bz_hopper_tiling *tiling,
                bz_error *err) {
    return bz_gemm_describe(k->problem, extents, shape, err) &&
           (bz_hopper_tile(shape, &k->recipe, bz_gpu_properties_of(k->env->device), tiling) ||
            bz_decline(err, "the tile does not fit"));
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    const hopper_kernel *k = (const hopper_kernel *)kernel;
    const bz_hopper_recipe *r = &k->recipe;
    bz_gemm_shape s;
    bz_hopper_tiling t;
    if (!fit(k, l->extents, &s, &t, err))
        return false;
    if (bz_gpu_of(l->stream->device)->folder)
        return true; /* a device that only compiles has no driver to make tensor maps */
    bz_hopper_arguments all = {.gemm = bz_gemm_arguments_for(&s, t.steps, &k->problem->epilogue, l)};
    bz_gemm_arguments *a = &all.gemm;
    a->weights = k->weights;
    a->tiles = (int)t.tiles;
    a->column_tiles = (int)t.column_tiles;
    a->stages = t.stages;
    braze_dtype type = k->problem->anchor->type;
    int64_t length = s.parts * t.steps * t.depth;
    bool stores_directly = r->split || s.element != 2;
    bz_gpu_grid grid = {{(unsigned)t.blocks}, {(unsigned)t.threads}, .shared_bytes = (unsigned)t.shared_bytes};
    if (t.cluster > 1)
        memcpy(grid.cluster, (unsigned[]){(unsigned)t.cluster, 1, 1}, sizeof grid.cluster);
    return map_x(all.maps.x_map, type, l->inputs[0].data, &s, &t, err) &&
           map_matrix(all.maps.weights_map, (matrix){type, k->weights, s.columns, length, length}, r->columns / r->pair,
                      t.depth, err) &&
           (stores_directly ||
            map_matrix(all.maps.result_map, (matrix){type, a->result, s.rows, s.columns, a->result_pitch}, 16, t.panel,
                       err)) &&
           (stores_directly || !a->residual ||
            map_matrix(all.maps.residual_map, (matrix){type, a->residual, s.rows, s.columns, s.columns}, 16, t.panel,
                       err)) &&
           bz_gpu_launch(l->stream, k->function, &grid, (void *[]){&all}, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    hopper_kernel *k = (hopper_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err);
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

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
    bz_gemm_fix_all_but_rows(p);
    bz_gemm_shape shape;
    bz_hopper_tiling tiling;
    bz_cuda_tensor_map trial; /* so that a map that the driver refuses passes the problem on to another engine */
    bz_text source = {0};
    const char *library =
        p->anchor->type == BRAZE_FLOAT32 ? bz_text_of_tensor_cores_floats : bz_text_of_tensor_cores_halves;
    bool built = fit(k, p->graph->variables.example, &shape, &tiling, err) &&
                 (k->weights = bz_weights_dense(env, p->graph, bz_gemm_weights(p, &shape), err)) &&
                 (bz_gpu_of(env->device)->folder || map_x(&trial, p->anchor->type, k->weights, &shape, &tiling, err));
    if (built)
        print_source(&source, p, &shape, &k->recipe, &tiling);
    built = built && bz_text_get(&source, err) &&
            (k->function = bz_gpu_function_create(env->device, "hopper", library, source.bytes, err));
    bz_text_free(&source);
    if (!built)
        bz_free(k);
    return built ? &k->base : NULL;
}

const bz_engine bz_hopper_engine = {.name = "hopper", .propose = propose, .build = build};
