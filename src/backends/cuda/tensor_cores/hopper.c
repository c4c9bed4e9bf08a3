/* The "hopper" engine: our own products and convolutions with constant weights, for compute capability 9.0. */
#include "backends/cuda/tensor_cores/hopper.h"

#include "backends/backends.h"
#include "backends/cuda/tensor_cores/operands.h"
#include "backends/cuda/tensor_cores/rescaling.h"
#include "engine/weights.h"

#include <string.h>

extern const char bz_text_of_tensor_cores_halves[], bz_text_of_tensor_cores_floats[], bz_text_of_tensor_cores_bytes[];

/* By the bytes of an operand's element. */
static const struct consumer {
    const char *name, *text;
} consumers[] = {[1] = {"bytes", bz_text_of_tensor_cores_bytes},
                 [2] = {"halves", bz_text_of_tensor_cores_halves},
                 [4] = {"floats", bz_text_of_tensor_cores_floats}};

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
        if (r->across)
            bz_choices_add(choices, r, sizeof *r, "patch %dx%dx%d of %d channels, %d warpgroups%s, %d resident",
                           c->tiling.rows / BZ_PATCH_BLOCK_SIDE / r->across, BZ_PATCH_BLOCK_SIDE * r->across,
                           r->columns, c->tiling.depth, r->groups, r->in_turns ? " in turns" : "", r->resident);
        else if (r->split)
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
        {"ACROSS", r->across},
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
    const bz_hopper_patch *patch = &t->patch;
    const bz_gemm_constant of_patches[] = {
        {"PIXEL_BYTES", patch->pixel_bytes},
        {"PITCH", patch->pitch},
        {"PATCH_BYTES", t->x_bytes},
        {"TAPS_ACROSS", patch->taps_across},
        {"TAPS_DOWN", patch->taps_down},
        {"TAP_BYTES_ACROSS", patch->tap_bytes_across},
        {"TAP_BYTES_DOWN", patch->tap_bytes_down},
        {"STRIDE_DOWN", (int)shape->strides[1]},
    };
    bz_print(out,
             "extern \"C\" __global__ void __launch_bounds__(%d, %d)\n"
             "BZ_ENTRY(const __grid_constant__ bz_hopper_arguments p) {\n",
             t->threads, r->resident);
    bz_gemm_print_recipe(out, p, shape, constants, BZ_COUNT(constants));
    if (r->across)
        bz_gemm_print_constants(out, of_patches, BZ_COUNT(of_patches));
    if (shape->element == 1)
        bz_gemm_print_rescaling(out, p);
    bz_hopper_print_multiply(out, r->columns, p->inputs[0].value->type, p->inputs[0].value->type == BRAZE_FLOAT32);
    bz_print(out, "  };\n  bz_ring<recipe>::run<bz_hopper_%s<recipe>>(p);\n}\n", consumers[shape->element].name);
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
    if (t->patch.depth)
        return bz_hopper_map_patches(to, type, x, s, &t->patch, err);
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

/* For a warp's 16 rows of the result or the residual. */
static bool map_panels(void *to, matrix m, const bz_gemm_shape *s, const bz_hopper_tiling *t, bz_error *err) {
    if (!t->patch.depth)
        return map_matrix(to, m, 16, t->panel, err);
    int64_t plane = s->sizes[0] * s->sizes[1];
    bz_tensor image = {m.type,
                       4,
                       {m.rows / plane, s->sizes[1], s->sizes[0], m.columns},
                       {plane * m.leading, s->sizes[0] * m.leading, m.leading, 1},
                       (void *)m.data};
    return bz_hopper_map_boxes(to, &image, (int[]){t->panel, BZ_PATCH_BLOCK_SIDE, 2}, t->panel * s->element, err);
}

static bool fit(const hopper_kernel *k, const int64_t *extents, bz_gemm_shape *shape, bz_hopper_tiling *tiling,
                bz_error *err) {
    if (!bz_gemm_describe(k->problem, extents, shape, err))
        return false;
    if (!bz_hopper_tile(shape, &k->recipe, bz_gpu_properties_of(k->env->device), tiling))
        return bz_decline(err, "the tile does not fit");
    shape->overreads = tiling->patch.pixel_bytes == BZ_FLAT_PIXEL_BYTES && shape->channels % tiling->depth;
    return true;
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
    int64_t length = s.taps * bz_round_up(s.channels, bz_gemm_depth(&s));
    bz_hopper_arguments all = {{.tile_steps = (int)t.tile_steps,
                                .keeps_weights = t.keeps_weights,
                                .x_offset = t.x_offset,
                                .chunks = t.patch.chunks,
                                .weights_across = t.patch.weights_across,
                                .weights_down = t.patch.weights_down,
                                .rescaling = bz_gemm_rescaling_for(k->problem, l)},
                               bz_gemm_arguments_for(&s, length / t.depth, &k->problem->epilogue, l)};
    bz_gemm_arguments *a = &all.gemm;
    a->weights = k->weights;
    a->tiles = (int)t.tiles;
    a->column_tiles = (int)t.column_tiles;
    a->stages = t.stages;
    braze_dtype type = k->problem->inputs[0].value->type;
    matrix weights = {type, k->weights, s.element == 1 ? bz_round_up(s.columns, t.panel) : s.columns, s.parts * length,
                      s.parts * length};
    bool stores_directly = r->split || s.element != 2;
    bz_gpu_grid grid = {{(unsigned)t.blocks}, {(unsigned)t.threads}, .shared_bytes = (unsigned)t.shared_bytes};
    if (t.cluster > 1)
        memcpy(grid.cluster, (unsigned[]){(unsigned)t.cluster, 1, 1}, sizeof grid.cluster);
    return map_x(all.extras.x_map, type, l->inputs[0].data, &s, &t, err) &&
           map_matrix(all.extras.weights_map, weights, r->columns / r->pair, t.depth, err) &&
           (stores_directly ||
            map_panels(all.extras.result_map, (matrix){type, a->result, s.rows, s.columns, a->result_pitch}, &s, &t,
                       err)) &&
           (stores_directly || !a->residual ||
            map_panels(all.extras.residual_map, (matrix){type, a->residual, s.rows, s.columns, s.columns}, &s, &t,
                       err)) &&
           bz_gpu_launch(l->stream, k->function, &grid, (void *[]){&all}, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    hopper_kernel *k = (hopper_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err);
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

static bz_value weights_for(const bz_problem *p, const bz_gemm_shape *shape, const bz_hopper_tiling *tiling) {
    bz_value weights = bz_gemm_weights(p, shape);
    return shape->element == 1 ? bz_hopper_shuffle_columns(p->graph, weights, tiling->panel) : weights;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    hopper_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (hopper_kernel){{launch, finish, destroy, .held_inputs = 1U << 1}, p, env};
    k->base.writes_slices = bz_size(p->anchor, -1).constant * bz_dtype_size(p->outputs[0].root->type) % 16 == 0;
    k->base.reverses = !((const bz_hopper_recipe *)choice->recipe)->split;
    /* Addends pass through the first-level cache, which only the wait for the previous kernel makes fresh. */
    k->base.overlaps = true;
    for (int i = 2; i < p->input_count; i++)
        k->base.overlaps &= i != p->epilogue.residual && bz_is_constant(p->inputs[i].value);
    memcpy(&k->recipe, choice->recipe, sizeof k->recipe);
    bz_gemm_fix_all_but_rows(p);
    bz_gemm_shape shape;
    bz_hopper_tiling tiling;
    bz_cuda_tensor_map trial; /* so that a map that the driver refuses passes the problem on to another engine */
    bz_text source = {0};
    bool built =
        fit(k, p->graph->variables.example, &shape, &tiling, err) &&
        (k->weights = bz_weights_dense(env, p->graph, weights_for(p, &shape, &tiling), err)) &&
        (bz_gpu_of(env->device)->folder || map_x(&trial, p->inputs[0].value->type, k->weights, &shape, &tiling, err));
    if (built)
        print_source(&source, p, &shape, &k->recipe, &tiling);
    built =
        built && bz_text_get(&source, err) &&
        (k->function = bz_gpu_function_create(env->device, "hopper", consumers[shape.element].text, source.bytes, err));
    bz_text_free(&source);
    if (!built)
        bz_free(k);
    return built ? &k->base : NULL;
}

const bz_engine bz_hopper_engine = {.name = "hopper", .propose = propose, .build = build};
