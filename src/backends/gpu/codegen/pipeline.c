/* From text and macros to a kernel that the plan can launch. */
#include "backends/gpu/codegen/pipeline.h"

#include "fusion/lanes.h"
#include "fusion/stride.h"

#include <assert.h>
#include <math.h>
#include <string.h>

extern const char bz_text_of_codegen_skeletons[];

enum { EXTRA_PARAMETERS = 6 };

typedef struct generated_kernel {
    bz_kernel base;
    bz_device *device;
    bz_pool *pool;
    bz_stage stages[BZ_MAX_STAGES];
    bz_gpu_function *functions[BZ_MAX_STAGES];
    int stage_count, input_count, output_count;
    bool counts_arrivals;
    void *packed;
    void *arguments[];
} generated_kernel;

static int64_t blocks_for(const bz_stage *stage, const bz_launch *l) {
    if (!stage->per_block || !l->is_for_these_extents)
        return stage->blocks;
    int64_t pieces = 1;
    for (const bz_span_of_work *span = stage->spans; span < stage->spans + stage->span_count; span++)
        pieces *= bz_ceil_div(bz_dim_at(span->size, l->extents) / span->lanes, span->side);
    return bz_min(bz_max(bz_ceil_div(pieces, stage->per_block), 1), stage->blocks);
}

static bool is_in_place(const generated_kernel *k, const bz_launch *l) {
    bool is = true;
    for (int i = 0; i < k->output_count; i++)
        is &= l->inputs[i * k->input_count / k->output_count].data == l->outputs[i].data;
    return is;
}

static bool launch(bz_kernel *base, const bz_launch *l, bz_error *err) {
    generated_kernel *k = (generated_kernel *)base;
    int64_t turn, backwards = l->backwards;
    void **argument = k->arguments;
    for (int i = 0; i < k->input_count; i++)
        *argument++ = i == 1 && k->packed ? (void *)&k->packed : (void *)&l->inputs[i].data;
    for (int i = 0; i < k->output_count; i++)
        *argument++ = (void *)&l->outputs[i].data;
    void *last = l->undo_log;
    if (k->counts_arrivals && !bz_gpu_counters(l->stream, &last, err))
        return false;
    void *extras[EXTRA_PARAMETERS] = {
        (void *)&l->workspace, (void *)&l->device_extents, (void *)&l->fault, &turn, &backwards, (void *)&last};
    memcpy((void *)argument, (void *)extras, sizeof(extras));
    for (int s = 0; s < k->stage_count; s++) {
        const bz_stage *stage = &k->stages[s];
        bz_gpu_grid grid = {{(unsigned)blocks_for(stage, l), (unsigned)stage->layers},
                            {(unsigned)stage->threads},
                            {(unsigned)stage->cluster},
                            (unsigned)stage->shared_bytes,
                            stage->is_cooperative};
        int64_t turns = bz_max(stage->turns, 1) + bz_dim_at(stage->more_turns, l->extents);
        if (stage->only_copies && is_in_place(k, l))
            continue;
        for (turn = stage->first_turn; turn < stage->first_turn + turns; turn++)
            if (!bz_gpu_launch(l->stream, k->functions[s], &grid, k->arguments, err))
                return false;
    }
    return true;
}

static bool finish(bz_kernel *base, bz_error *err) {
    generated_kernel *k = (generated_kernel *)base;
    bool ok = true;
    for (int s = 0; ok && s < k->stage_count; s++)
        ok = bz_gpu_function_wait(k->device, k->functions[s], k->pool, err);
    return ok;
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

static double largest_index(const bz_graph *g, const bz_view *views, int count) {
    double largest = 0;
    for (int k = 0; k < count; k++)
        largest = fmax(largest, (double)bz_max(bz_shape_bound(g, &views[k].root->shape),
                                               bz_shape_bound(g, &views[k].value->shape)));
    return largest;
}

bz_pipeline bz_pipeline_begin(bz_build_env *env, const bz_problem *p, bz_error *err) {
    bz_pipeline pipeline = {env, p, p->graph, bz_gpu_properties_of(env->device), err};
    pipeline.largest_index =
        fmax(largest_index(p->graph, p->inputs, p->input_count), largest_index(p->graph, p->outputs, p->output_count));
    pipeline.varies = bz_problem_varies(p);
    return pipeline;
}

void bz_define(bz_pipeline *pipeline, const char *name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    bz_print(&pipeline->macros, "\n#define %s %s", name, bz_say_list(format, arguments).text);
    va_end(arguments);
    bz_print(&pipeline->ends, "#undef %.*s\n", (int)strcspn(name, "("), name);
}

/* Spells out the parameters, so that the entry point can be read without its macros. */
static void print_kernel(bz_text *out, const bz_pipeline *pipeline, const char *text) {
    const bz_problem *p = pipeline->problem;
    static const char mark[] = "PARAMETERS";
    const char *at = strstr(text, mark);
    bz_text_append(out, text, (size_t)(at - text));
    for (int k = 0; k < p->input_count; k++)
        bz_print(out, "const %s *in%d, ", bz_say_stored_type(p->inputs[k].value->type).text, k);
    for (int k = 0; k < p->output_count; k++)
        bz_print(out, "%s *out%d, ", bz_say_stored_type(p->outputs[k].value->type).text, k);
    bz_print(out, "bz_u8 *workspace, const bz_i64 *extents, bz_i32 *fault, bz_i64 turn, bz_i64 backwards");
    bz_print(out, "%s", p->anchor && p->anchor->op == BZ_OP_SCATTER ? ", bz_u8 *undo_log" : "");
    bz_print(out, "%s", pipeline->counts_arrivals ? ", bz_u32 *counters" : "");
    bz_print(out, "%s", at + strlen(mark));
}

void bz_pipeline_add(bz_pipeline *pipeline, bz_stage stage, const char *text) {
    assert(pipeline->stage_count < BZ_MAX_STAGES);
    const char *macros = pipeline->failed ? NULL : bz_text_get(&pipeline->macros, pipeline->err);
    const char *ends = macros ? bz_text_get(&pipeline->ends, pipeline->err) : NULL;
    pipeline->failed = !ends;
    if (ends && (stage.blocks > INT32_MAX || stage.layers > UINT16_MAX))
        pipeline->failed =
            !bz_decline(pipeline->err, "a launch cannot have %" PRId64 " by %d blocks", stage.blocks, stage.layers);
    if (!ends || pipeline->failed)
        return;
    bz_text source = {0};
    bz_print(&source, "%s\n#define THREADS %d\n#define INDEX_TYPES %s\n#define READ_EXTENTS ", macros, stage.threads,
             bz_say_index_types(pipeline->largest_index).text);
    if (pipeline->varies)
        bz_print_extents(&source, pipeline->graph);
    bz_print(&source, "\n");
    pipeline->reverses |= strstr(text, "BZ_BLOCK(backwards)") != NULL;
    print_kernel(&source, pipeline, text);
    bz_print(&source, "%s#undef THREADS\n#undef INDEX_TYPES\n#undef READ_EXTENTS\n", ends);
    const char *whole = bz_text_get(&source, pipeline->err);
    bz_gpu_function *function = whole ? bz_gpu_function_create(pipeline->env->device, stage.name,
                                                               bz_text_of_codegen_skeletons, whole, pipeline->err)
                                      : NULL;
    bz_text_free(&source);
    pipeline->failed = !function;
    pipeline->stages[pipeline->stage_count] = stage;
    pipeline->functions[pipeline->stage_count++] = function;
}

bz_kernel *bz_pipeline_finish(bz_pipeline *pipeline) {
    const bz_problem *p = pipeline->problem;
    bz_text_free(&pipeline->macros);
    bz_text_free(&pipeline->ends);
    size_t parameters = (size_t)p->input_count + (size_t)p->output_count + EXTRA_PARAMETERS;
    generated_kernel *k =
        pipeline->failed ? NULL : bz_allocate(1, sizeof(*k) + parameters * sizeof(void *), pipeline->err);
    if (!k)
        return NULL;
    k->base = (bz_kernel){launch, finish, destroy, pipeline->workspace, pipeline->packed ? 1U << 1 : 0, true};
    k->base.undo_entries = pipeline->undo_entries;
    k->base.reverses = pipeline->reverses;
    for (int s = 0; s < pipeline->stage_count; s++) {
        k->base.reads_extents &= !bz_dim_varies(p->graph, pipeline->stages[s].more_turns);
        k->base.needs_host |= bz_dim_bound(p->graph, pipeline->stages[s].more_turns) > BZ_MOST_RECORDED_LAUNCHES;
    }
    k->device = pipeline->env->device;
    k->pool = pipeline->env->pool;
    memcpy(k->stages, pipeline->stages, sizeof(k->stages));
    memcpy((void *)k->functions, (void *)pipeline->functions, sizeof(k->functions));
    k->stage_count = pipeline->stage_count;
    k->input_count = p->input_count;
    k->output_count = p->output_count;
    k->counts_arrivals = pipeline->counts_arrivals;
    k->packed = pipeline->packed;
    return &k->base;
}

bz_phrase bz_say_activation(const bz_epilogue *epilogue, braze_dtype type, const char *x) {
    static const bz_function functions[] = {[BZ_ACTIVATION_RELU] = BZ_RELU,
                                            [BZ_ACTIVATION_SIGMOID] = BZ_SIGMOID,
                                            [BZ_ACTIVATION_TANH] = BZ_TANH,
                                            [BZ_ACTIVATION_SILU] = BZ_SILU,
                                            [BZ_ACTIVATION_HARD_SWISH] = BZ_HARD_SWISH,
                                            [BZ_ACTIVATION_GELU] = BZ_GELU,
                                            [BZ_ACTIVATION_GELU_TANH] = BZ_GELU_TANH};
    if (epilogue->activation == BZ_ACTIVATION_NONE)
        return bz_say("%s", x);
    const char *held = bz_held_suffix(type);
    bz_phrase low = bz_say_constant(type, (bz_scalar){.real = epilogue->low});
    bz_phrase high = bz_say_constant(type, (bz_scalar){.real = epilogue->high});
    if (epilogue->activation == BZ_ACTIVATION_CLAMP)
        return bz_say("bz_min_%s(bz_max_%s(%s, %s), %s)", held, held, x, low.text, high.text);
    if (epilogue->activation == BZ_ACTIVATION_LEAKY)
        return bz_say("(%s < 0 ? %s * %s : %s)", x, x, low.text, x);
    return bz_say_call(&(bz_call){functions[epilogue->activation], type, type, {x}, .quick = bz_dtype_size(type) == 2});
}

void bz_define_anchor(bz_pipeline *pipeline) {
    const bz_problem *p = pipeline->problem;
    braze_dtype type = p->anchor->type;
    bz_define(pipeline, "HELD", "bz_%s", bz_held_suffix(type));
    bz_define(pipeline, "ENCODE", "bz_encode_%s", bz_dtype(type)->name);
    bz_define(pipeline, "ADD", "bz_add_%s", bz_held_suffix(type));
    bz_define(pipeline, "MUL", "bz_mul_%s", bz_held_suffix(type));
    for (int k = 0; k < p->anchor->input_count; k++) {
        bz_define(pipeline, bz_say("DECODE%d", k).text, "bz_decode_%s", bz_dtype(p->inputs[k].value->type)->name);
        bz_define(pipeline, bz_say("READ%d(at)", k).text, "DECODE%d(in%d[(bz_offset)(at)])", k, k);
    }
    bz_define(pipeline, "DECODE", "bz_decode_%s", bz_dtype(type)->name);
    bz_define(pipeline, "ACTIVATE(x)", "%s", bz_say_activation(&p->epilogue, type, "(x)").text);
    if (p->epilogue.bias)
        bz_define(pipeline, "BIAS", "in%d", p->epilogue.bias);
    if (p->epilogue.residual)
        bz_define(pipeline, "RESIDUAL", "in%d", p->epilogue.residual);
}

void bz_define_dim(bz_pipeline *pipeline, const char *name, bz_dim d) {
    bz_define(pipeline, name, "((bz_index)(%s))", bz_say_dim(pipeline->graph, d).text);
}

static void print_count(bz_pipeline *pipeline, const bz_shape *shape, unsigned axes) {
    bz_print(&pipeline->macros, "((bz_index)1");
    for (int d = 0; d < shape->rank; d++)
        if (axes >> d & 1)
            bz_print(&pipeline->macros, " * %s", bz_say_dim(pipeline->graph, shape->dims[d]).text);
    bz_print(&pipeline->macros, ")");
}

int64_t bz_define_count(bz_pipeline *pipeline, const char *name, const bz_shape *shape, unsigned axes) {
    bz_define(pipeline, name, "%s", "");
    print_count(pipeline, shape, axes);
    bz_shape chosen = {0};
    for (int d = 0; d < shape->rank; d++)
        if (axes >> d & 1)
            chosen.dims[chosen.rank++] = shape->dims[d];
    return bz_shape_bound(pipeline->graph, &chosen);
}

void bz_define_stride(bz_pipeline *pipeline, const char *name, const bz_view *view, int axis) {
    bz_define(pipeline, name, "((bz_index)%s)", bz_say_stride(pipeline->graph, &view->strides[axis]).text);
}

void bz_print_position(bz_pipeline *pipeline, const char *i, const bz_shape *shape, unsigned axes, int axis) {
    bz_print(&pipeline->macros, "((%s) / ", i);
    print_count(pipeline, shape, axes & ~bz_axes(0, axis + 1));
    if (axes & bz_axes(0, axis))
        bz_print(&pipeline->macros, " %% %s", bz_say_dim(pipeline->graph, shape->dims[axis]).text);
    bz_print(&pipeline->macros, ")");
}

void bz_define_offset(bz_pipeline *pipeline, const char *name, const bz_view *view, const bz_shape *shape,
                      unsigned axes) {
    bz_define(pipeline, bz_say("%s(i)", name).text, "((bz_index)0");
    for (int d = 0; d < shape->rank; d++) {
        if (!(axes >> d & 1) || view->strides[d].factor == 0)
            continue;
        bz_print(&pipeline->macros, " + %s * ", bz_say_stride(pipeline->graph, &view->strides[d]).text);
        bz_print_position(pipeline, "i", shape, axes, d);
    }
    bz_print(&pipeline->macros, ")");
}

int bz_view_packet(const bz_graph *g, const bz_view *view, int most) {
    int last = view->value->shape.rank - 1;
    int64_t count = bz_min(most, BZ_PACKET_BYTES / bz_dtype_size(view->value->type));
    count = bz_min(count, bz_min(bz_multiple_of(view->offset), bz_multiple_of_dim(g, view->value->shape.dims[last])));
    for (int d = 0; d < last; d++)
        count = bz_min(count, bz_multiple_of(view->strides[d].factor));
    return bz_stride_is(&view->strides[last], 1) ? (int)count : 1;
}
