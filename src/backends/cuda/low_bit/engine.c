/* The "low-bit-mma" engine: products of any number of rows by 4-bit weights on the tensor cores, with no expanded copy.
 */
#include "backends/backends.h"
#include "backends/cuda/low_bit/low_bit.h"
#include "backends/cuda/tensor_cores/operands.h"

#include <string.h>

extern const char bz_text_of_low_bit_product[];

typedef struct low_bit_kernel {
    bz_kernel base;
    const bz_problem *problem;
    bz_build_env *env;
    bz_low_bit_recipe recipe;
    bz_strips strips;
    bz_gpu_function *function;
    const void *codes, *factors[2];
} low_bit_kernel;

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    const bz_gpu_properties *gpu = bz_gpu_properties_of(env->device);
    bz_blocks blocks;
    bz_strips strips;
    bz_gemm_shape shape, largest;
    if (!bz_find_blocks(p, &blocks, err) || !bz_describe_strips(&blocks, &strips, err) ||
        !bz_gemm_describe_range(p, &shape, &largest, err) || !bz_mma_can_address(&largest, err))
        return false;
    if (gpu->capability < 80 || shape.element != 2)
        return bz_decline(err, "it needs 16-bit rows and compute capability 8.0 or later");
    bz_low_bit_offer(&strips, bz_max(shape.rows, 1), bz_max(largest.rows, 1), gpu, choices);
    return true;
}

static void print_source(bz_text *out, const low_bit_kernel *k, const bz_gemm_shape *largest) {
    const bz_low_bit_recipe *r = &k->recipe;
    braze_dtype type = k->problem->anchor->type;
    const bz_gemm_constant constants[] = {
        {"ROWS", r->rows},
        {"HELD_ROWS", r->held_rows},
        {"STRIPS", r->strips},
        {"ACROSS", r->across},
        {"TEAMS", r->teams},
        {"SPLIT", r->split},
        {"IN_CLUSTER", r->in_cluster},
        {"STAGES", r->stages},
        {"BLOCKS", k->strips.blocks},
        {"FACTORS", k->strips.factors},
        {"ZERO", k->strips.zero},
        {"IS_BFLOAT", type == BRAZE_BFLOAT16},
        {"USES_WGMMA", r->uses_wgmma},
    };
    bz_print(
        out,
        "extern \"C\" __global__ void __launch_bounds__(%d, %d)\n"
        "BZ_ENTRY(const __grid_constant__ bz_gemm_arguments p, const __grid_constant__ bz_low_bit_arguments own) {\n",
        bz_low_bit_tile(&k->strips, largest->rows, r).threads, r->resident);
    bz_gemm_print_recipe(out, k->problem, largest, constants, BZ_COUNT(constants));
    if (r->uses_wgmma)
        bz_hopper_print_multiply(out, r->rows, type, true);
    bz_print(out, "  };\n  bz_low_bit_product<recipe>::run(p, own);\n}\n");
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    const low_bit_kernel *k = (const low_bit_kernel *)kernel;
    if (bz_gpu_of(l->stream->device)->folder)
        return true; /* a device that only compiles cannot describe x for TMA */
    bz_gemm_shape s;
    void *counters;
    if (!bz_gpu_counters(l->stream, &counters, err) || !bz_gemm_describe(k->problem, l->extents, &s, err))
        return false;
    bz_low_bit_tiling t = bz_low_bit_tile(&k->strips, s.rows, &k->recipe);
    bz_gemm_arguments a = bz_gemm_arguments_for(&s, k->strips.chunks, &k->problem->epilogue, l);
    a.weights = k->codes;
    bz_low_bit_arguments own = {{0},      {k->factors[0], k->factors[1]}, l->workspace,
                                counters, (int)k->strips.count,           (int)t.row_tiles};
    bz_tensor x = {l->inputs[0].type, 2, {s.rows, s.channels}, {s.x_strides[1], 1}, l->inputs[0].data};
    if (k->recipe.uses_wgmma && !bz_hopper_map_tiles(own.x_map, &x, k->recipe.rows, BZ_CHUNK_DEPTH / 2, err))
        return false;
    bz_gpu_grid grid = {{(unsigned)t.tiles, (unsigned)k->recipe.split},
                        {(unsigned)t.threads},
                        .shared_bytes = (unsigned)t.shared_bytes};
    if (k->recipe.in_cluster)
        memcpy(grid.cluster, (unsigned[]){1, (unsigned)k->recipe.split, 1}, sizeof grid.cluster);
    return bz_gpu_launch(l->stream, k->function, &grid, (void *[]){&a, &own}, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    const low_bit_kernel *k = (const low_bit_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err);
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    low_bit_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (low_bit_kernel){
        {launch, finish, destroy, .held_inputs = 1U << 1, .writes_slices = true, .is_reentrant = true}, p, env};
    const bz_low_bit_recipe *r = memcpy(&k->recipe, choice->recipe, sizeof k->recipe);
    bz_gemm_fix_all_but_rows(p);
    bz_blocks blocks;
    bz_gemm_shape largest;
    bz_text source = {0};
    bool built = bz_find_blocks(p, &blocks, err) && bz_describe_strips(&blocks, &k->strips, err) &&
                 bz_gemm_describe(p, p->graph->variables.highest, &largest, err) &&
                 (bz_low_bit_fits(&k->strips, largest.rows, r) || bz_decline(err, "the tile does not fit")) &&
                 bz_fetch_strips(env, p, &blocks, &k->strips, &k->codes, k->factors, err);
    if (built) {
        int64_t tiles = bz_low_bit_tile(&k->strips, largest.rows, r).tiles;
        int64_t sums = tiles * r->split * r->rows * r->across * r->strips * BZ_STRIP_COLUMNS;
        k->base.workspace = r->split > 1 && !r->in_cluster ? (size_t)sums * sizeof(float) : 0;
        print_source(&source, k, &largest);
    }
    built =
        built && bz_text_get(&source, err) &&
        (k->function = bz_gpu_function_create(env->device, "low_bit", bz_text_of_low_bit_product, source.bytes, err));
    bz_text_free(&source);
    if (!built)
        bz_free(k);
    return built ? &k->base : NULL;
}

const bz_engine bz_low_bit_mma_engine = {.name = "low-bit-mma", .propose = propose, .build = build};
