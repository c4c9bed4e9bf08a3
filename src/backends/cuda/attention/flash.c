/* The "flash" engine: attention on tensor cores. Its kernels are flash.cuh, floats.cuh and hopper.cuh. */
#include "backends/cuda/attention/flash.h"

#include "backends/backends.h"
#include "backends/cuda/cuda.h"
#include "backends/gpu/codegen/pipeline.h"
#include "fusion/source.h"

#include <string.h>

extern const char bz_text_of_attention_flash[], bz_text_of_attention_floats[], bz_text_of_attention_hopper[];

enum { WIDEST = 256, KEYS = 64, MOST_BLOCKS = 65535 };

typedef struct flash_kernel {
    bz_kernel base;
    const bz_problem *problem;
    bz_build_env *env;
    bz_gpu_function *function, *survey; /* the latter may be NULL */
    bz_flash_recipe recipe;
} flash_kernel;

static bool is_wide(const bz_problem *p) { return p->anchor->type == BRAZE_FLOAT32; }
/* The elements in 16 bytes. */
static int vector_of(braze_dtype type) { return BZ_PACKET_BYTES / bz_dtype(type)->size; }

static int shared_bytes(const bz_problem *p, const bz_flash_recipe *r) {
    if (r->resident)
        return bz_flash_hopper_shared_bytes(p, r);
    int64_t row = bz_round_up(bz_flash_bound(p, 0, 3) * bz_dtype_size(p->anchor->type), 32) + 16;
    return (16 * r->blocks * r->warps + r->stages * 2 * r->keys) * (int)row;
}

static bool has_aligned_rows(const bz_view *view) {
    int vector = vector_of(view->value->type);
    bool aligned = view->offset % vector == 0 && view->strides[3].factor == 1 && view->strides[3].term_count == 0;
    for (int axis = 0; axis < 3; axis++)
        aligned &= view->strides[axis].factor % vector == 0;
    return aligned;
}

static bool accepts(const bz_problem *p, const bz_gpu_properties *gpu, bz_error *err) {
    if (!p->anchor || p->anchor->op != BZ_OP_ATTENTION)
        return bz_decline(err, "it runs attention only");
    if (p->anchor->type != BRAZE_FLOAT16 && p->anchor->type != BRAZE_BFLOAT16 && !is_wide(p))
        return bz_decline(err, "it takes float32, float16 and bfloat16, not %s", bz_dtype(p->anchor->type)->name);
    if (!bz_cuda_multiplies(gpu, p->anchor->type, err))
        return false;
    int vector = vector_of(p->anchor->type);
    if (bz_flash_bound(p, 0, 3) != bz_flash_bound(p, 2, 3) || bz_flash_bound(p, 0, 3) % vector ||
        bz_flash_bound(p, 0, 3) > WIDEST)
        return bz_decline(err, "it needs keys and values of one size, a multiple of %d up to %d", vector, WIDEST);
    if (!has_aligned_rows(&p->inputs[0]) || !has_aligned_rows(&p->inputs[1]) || !has_aligned_rows(&p->inputs[2]))
        return bz_decline(err, "its heads are not contiguous and aligned to 16 bytes");
    if (bz_flash_bound(p, 0, 0) > MOST_BLOCKS || bz_flash_bound(p, 0, 2) > MOST_BLOCKS ||
        bz_max(bz_flash_bound(p, 0, 1), bz_flash_bound(p, 1, 1)) > INT32_MAX / 4 ||
        !(p->anchor->as.attention.scale > 0))
        return bz_decline(err, "its batch, lengths or scale are out of range");
    return true;
}

void bz_flash_offer(bz_choices *choices, bz_flash_recipe r) {
    if (r.resident)
        bz_choices_add(choices, &r, sizeof r, "%d warpgroups, %d stages of %d keys, %d resident", r.warps / 4, r.stages,
                       r.keys, r.resident);
    else
        bz_choices_add(choices, &r, sizeof r, "%d warps of %d queries, %d stages of %d keys", r.warps, 16 * r.blocks,
                       r.stages, r.keys);
}

/* Offers blocks of at most `most_warps`, sized to share the queries evenly. */
static void offer(const bz_problem *p, const bz_gpu_properties *gpu, int most_warps, int blocks, int most_stages,
                  int keys, bz_choices *choices) {
    int64_t warps = bz_max(bz_ceil_div(bz_flash_bound(p, 0, 1), 16 * (int64_t)blocks), 1);
    bz_flash_recipe r = {(int32_t)bz_max(bz_ceil_div(warps, bz_ceil_div(warps, most_warps)), bz_min(most_warps, 4)),
                         blocks, (int32_t)bz_min(bz_max(bz_ceil_div(bz_flash_bound(p, 1, 1), keys), 1), most_stages),
                         keys};
    if (shared_bytes(p, &r) <= gpu->shared_bytes && blocks * bz_flash_bound(p, 0, 3) <= WIDEST &&
        (blocks == 1 || bz_flash_bound(p, 0, 3) <= 64))
        bz_flash_offer(choices, r);
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    const bz_gpu_properties *gpu = bz_gpu_properties_of(env->device);
    if (!accepts(p, gpu, err))
        return false;
    bz_tensor q = bz_problem_example(p, &p->inputs[0]);
    bool fills_gpu = q.dims[0] * q.dims[2] * bz_ceil_div(q.dims[1], 64) > 2 * (int64_t)gpu->processors;
    if (is_wide(p)) {
        offer(p, gpu, fills_gpu ? 8 : 4, 1, fills_gpu ? 2 : 4, KEYS / 2, choices);
        for (int keys = KEYS / 2; keys >= KEYS / 4; keys /= 2)
            for (int warps = 8; warps >= 2; warps /= 2)
                offer(p, gpu, warps, 1, 2, keys, choices);
        offer(p, gpu, 4, 1, 2, KEYS, choices);
        return true;
    }
    /* Without cp.async, only other blocks hide a load's latency, so the stages leave room for those. */
    for (int keys = KEYS; gpu->capability < 80 && keys >= KEYS / 4; keys /= 2)
        offer(p, gpu, 4, 1, 1, keys, choices);
    if (q.dims[3] > 32) /* it would pad narrower heads to twice their size or more */
        bz_flash_hopper_offer(p, gpu, choices);
    offer(p, gpu, 4, fills_gpu && q.dims[1] > 64 ? 2 : 1, fills_gpu ? 2 : 4, KEYS, choices);
    bz_flash_hopper_offer(p, gpu, choices);
    static const bz_flash_recipe others[] = {{4, 1, 2}, {8, 1, 2}, {4, 2, 2}, {8, 2, 4},
                                             {8, 1, 4}, {2, 1, 4}, {4, 1, 4}, {4, 1, 1}};
    for (size_t i = 0; i < BZ_COUNT(others); i++)
        offer(p, gpu, others[i].warps, others[i].blocks, others[i].stages, KEYS, choices);
    return true;
}

static void print_strides(bz_text *out, const bz_problem *p, int input, int count) {
    bz_print(out, "    {");
    for (int axis = 0; input < p->input_count && axis < count; axis++)
        bz_print(out, "(bz_i64)(%s), ", bz_say_stride(p->graph, &p->inputs[input].strides[axis]).text);
    bz_print(out, "},\n");
}

static void print_recipe(bz_text *out, const bz_problem *p, const bz_flash_recipe *r) {
    const char *type = bz_dtype(p->anchor->type)->name;
    int64_t heads = bz_flash_bound(p, 0, 2);
    bz_print(out,
             "  struct recipe {\n"
             "    enum { HEADS = %" PRId64 ", HEADS_PER_GROUP = %" PRId64 ", WIDTH = %" PRId64
             ", WARPS = %d, BLOCKS = %d, STAGES = %d,\n"
             "           KEYS = %d, BIAS_PACKET = %d, IS_BFLOAT = %d, HAS_BIAS = %d, IS_CAUSAL = %d, IS_GUARDED = %d,\n"
             "           ZEROES_NAN = %d, HAS_ENDS = %d };\n"
             "    static __device__ bool hides(float bias) { return bias <= %.1ff; }\n"
             "    static __device__ float decode(bz_u32 bits) { return bz_%s%s(bits); }\n"
             "    static __device__ bz_u32 encode(float a, float b) { return %s; }\n",
             heads, heads / bz_flash_bound(p, 1, 2), bz_flash_bound(p, 0, 3), r->warps, r->blocks, r->stages, r->keys,
             bz_has_key_bias(p->anchor) && !is_wide(p) ? bz_view_packet(p->graph, &p->inputs[3], 2) : 1,
             p->anchor->type == BRAZE_BFLOAT16, bz_has_key_bias(p->anchor),
             p->anchor->as.attention.causal || bz_has_key_ends(p->anchor), p->anchor->as.attention.guarded,
             p->anchor->as.attention.zeroes_nan, bz_has_key_ends(p->anchor), bz_hiding_bias(p->anchor->type),
             is_wide(p) ? "f32_of_bits" : "decode_", is_wide(p) ? "" : type,
             is_wide(p) ? "bz_bits_of_f32(a)" : bz_say("bz_encode_pair_%s(a, b)", type).text);
    if (r->resident)
        bz_flash_hopper_print(out, p, r);
    bz_print(out, "  };\n");
}

static void print_source(bz_text *out, const bz_problem *p, const bz_flash_recipe *r, bool is_survey) {
    static const char parameters[] =
        "const bz_element *q, const bz_element *k, const bz_element *v, const bz_element *bias, "
        "bz_element *result, const bz_i64 *extents, bz_u8 *table";
    const bz_graph *g = p->graph;
    bool has_maps = r->resident && !is_survey;
    if (has_maps)
        bz_print(out,
                 "extern \"C\" __global__ void __launch_bounds__(%d, %d)\n"
                 "BZ_ENTRY(%s, const __grid_constant__ bz_flash_maps maps) {\n",
                 32 * r->warps, r->resident, parameters);
    else /* narrow heads of floats fit in the 128 registers that let an SM hold 16 warps */
        bz_print(out, "extern \"C\" __global__ void __launch_bounds__(%d, %d) BZ_ENTRY(%s) {\n", 32 * r->warps,
                 is_wide(p) && bz_flash_bound(p, 0, 3) <= 64 && r->keys < KEYS ? 16 / r->warps : 1, parameters);
    print_recipe(out, p, r);
    if (has_maps)
        bz_print(out, "  bz_u32 memory = bz_flash_hopper<recipe>::prepare(maps);\n");
    bz_print(out, "  BZ_AWAIT_PREVIOUS();\n  %s\n", bz_say_index_types((double)BZ_MAX_ELEMENTS).text);
    bz_print_extents(out, g);
    bz_print(out, "  const bz_flash_arguments p = {q, k, v, bias, result, (int)(%s), (int)(%s), (int)(%s),\n",
             bz_say_dim(g, bz_size(p->anchor, 0)).text, bz_say_dim(g, bz_size(p->anchor, 1)).text,
             bz_say_dim(g, bz_size(p->inputs[1].value, 1)).text);
    for (int input = 0; input < 4; input++)
        print_strides(out, p, input, input < 3 ? 3 : 4);
    uint32_t scale;
    bz_scalar_store(BRAZE_FLOAT32, &scale, (bz_scalar){.real = p->anchor->as.attention.scale});
    bz_print(out, "    bz_f32_of_bits(%" PRIu32 "u)};\n  %s;\n}\n", scale,
             is_survey     ? "bz_mask_tiles<recipe>::survey(p, table)"
             : r->resident ? "bz_flash_hopper<recipe>::run(p, maps, memory, table)"
             : is_wide(p)  ? "bz_flash_warps<recipe>::run<bz_flash_floats<recipe>>(p)"
                           : "bz_flash_warps<recipe>::run<bz_flash<recipe>>(p)");
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    const flash_kernel *k = (const flash_kernel *)kernel;
    const bz_problem *p = k->problem;
    const bz_flash_recipe *r = &k->recipe;
    const void *addresses[] = {
        l->inputs[0].data,  l->inputs[1].data, l->inputs[2].data, p->input_count > 3 ? l->inputs[3].data : NULL,
        l->outputs[0].data, l->device_extents, l->workspace};
    bz_flash_maps maps;
    void *arguments[BZ_COUNT(addresses) + 1] = {[BZ_COUNT(addresses)] = &maps};
    for (size_t i = 0; i < BZ_COUNT(addresses); i++)
        arguments[i] = (void *)&addresses[i];
    /* A kernel that reads the extents has blocks enough for their bounds. */
    bz_tensor q = bz_view_tensor(&p->inputs[0], kernel->reads_extents ? p->graph->variables.highest : l->extents, NULL);
    bz_gpu_grid grid = {{(unsigned)bz_ceil_div(q.dims[1], 16 * (int64_t)r->blocks * r->warps), (unsigned)q.dims[2],
                         (unsigned)q.dims[0]},
                        {32 * (unsigned)r->warps},
                        .shared_bytes = (unsigned)shared_bytes(p, r)};
    bz_gpu_grid tiles = k->survey ? bz_flash_survey_grid(l, r) : grid;
    if (k->survey && !bz_gpu_launch(l->stream, k->survey, &tiles, arguments, err))
        return false;
    bool needs_maps = r->resident && !bz_gpu_of(l->stream->device)->folder;
    return (!needs_maps || bz_flash_hopper_map(l, r, &maps, err)) &&
           bz_gpu_launch(l->stream, k->function, &grid, arguments, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    flash_kernel *k = (flash_kernel *)kernel;
    return bz_gpu_function_wait(k->env->device, k->function, k->env->pool, err) &&
           (!k->survey || bz_gpu_function_wait(k->env->device, k->survey, k->env->pool, err));
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

static bz_gpu_function *create(bz_build_env *env, const bz_problem *p, const bz_flash_recipe *r, bool is_survey,
                               bz_error *err) {
    bz_text source = {0};
    print_source(&source, p, r, is_survey);
    const char *library = r->resident  ? bz_text_of_attention_hopper
                          : is_wide(p) ? bz_text_of_attention_floats
                                       : bz_text_of_attention_flash;
    bz_gpu_function *function =
        bz_text_get(&source, err)
            ? bz_gpu_function_create(env->device, is_survey ? "mask_tiles" : "flash", library, source.bytes, err)
            : NULL;
    bz_text_free(&source);
    return function;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    bz_flash_recipe r;
    memcpy(&r, choice->recipe, sizeof r);
    bz_gpu_function *function = create(env, p, &r, false, err), *survey = NULL;
    if (!function || (bz_flash_hopper_surveys(p, &r) && !(survey = create(env, p, &r, true, err))))
        return NULL;
    flash_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (flash_kernel){{launch, finish, destroy, .reads_extents = !r.resident}, p, env, function, survey, r};
    k->base.workspace = survey ? bz_flash_survey_bytes(p, &r) : 0;
    return &k->base;
}

const bz_engine bz_flash_engine = {.name = "flash", .propose = propose, .build = build};
