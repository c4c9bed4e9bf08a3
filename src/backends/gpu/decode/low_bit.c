/* The "low-bit" engine: a product of many rows by blocks of codes. Only the codes are kept. Each launch expands them
 * into the workspace, and another engine multiplies by that. */
#include "backends/backends.h"
#include "backends/gpu/decode/decode.h"

#include <string.h>

extern const char bz_text_of_decode_low_bit_expand[];

enum { THREADS = 256, MOST_INPUTS = 4, WORD_BITS = 32, MANTISSA_BITS = 23, EXPONENT_BIAS = 127, COLUMNS_IN_TASK = 64 };

/* For each column: its codes, its scales, and any zeros, filled up to whole packets. These count bytes. */
typedef struct layout {
    int64_t scales_at, zeros_at, pitch;
} layout;

typedef struct packing_job {
    const layout *layout;
    const bz_blocks *blocks;
    const bz_block_reader *reader;
    char *packed;
} packing_job;

static void pack_columns(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing_job *job = argument;
    const layout *l = job->layout;
    const bz_blocks *b = job->blocks;
    int64_t first = index * COLUMNS_IN_TASK, columns = bz_min(COLUMNS_IN_TASK, b->columns - first);
    char *to = job->packed + first * l->pitch;
    for (int64_t i = 0; i < columns; i++)
        memset(to + i * l->pitch + l->scales_at, 0, (size_t)(l->pitch - l->scales_at));
    bz_read_codes(job->reader, (bz_block_range){first, columns, 0, l->scales_at / 4, l->pitch / 4, 1}, (uint32_t *)to);
    bz_block_range range = {first, columns, 0, b->depth / b->size, l->pitch / bz_dtype_size(b->scale_type), 1};
    bz_read_numbers(job->reader, BZ_BLOCK_SCALE, range, b->scale_type, to + l->scales_at);
    range.column_step = l->pitch / bz_dtype_size(b->zero_type);
    if (b->has_zeros)
        bz_read_numbers(job->reader, BZ_BLOCK_ZERO, range, b->zero_type, to + l->zeros_at);
}

static void pack(const void *recipe, const bz_blocks *blocks, const bz_block_reader *reader, void *packed,
                 bz_pool *pool) {
    bz_pool_run(pool, bz_ceil_div(blocks->columns, COLUMNS_IN_TASK), pack_columns,
                &(packing_job){recipe, blocks, reader, packed});
}

static void define_numbers(bz_pipeline *pipeline, const char *name, braze_dtype type, int64_t start, int64_t size) {
    bz_define(pipeline, name, "(bz_f32)bz_decode_%s(((const %s *)(WORDS(n) + %" PRId64 "u))[(k) / %" PRId64 "u])",
              bz_dtype(type)->name, bz_say_stored_type(type).text, start / 4, size);
}

void bz_define_blocks(bz_pipeline *pipeline, const bz_blocks *b) {
    int64_t count = b->depth / b->size;
    layout l = {b->depth * b->bits / 8};
    l.zeros_at = bz_round_up(l.scales_at + count * bz_dtype_size(b->scale_type), 4);
    l.pitch = bz_round_up(l.zeros_at + b->has_zeros * count * bz_dtype_size(b->zero_type), BZ_PACKET_BYTES);
    bz_block_packing packing = {"columns of codes", &l, sizeof l, (size_t)(b->columns * l.pitch), pack};
    pipeline->packed = bz_fetch_blocks(pipeline->env, pipeline->problem->graph, b, &packing, pipeline->err);
    pipeline->failed |= !pipeline->packed;
    bz_define(pipeline, "WORDS(n)", "((const bz_u32 *)in1 + (n) * %" PRId64 "u)", l.pitch / 4);
    bz_define(pipeline, "IN_WORD", "%d", WORD_BITS / b->bits);
    define_numbers(pipeline, "SCALE(n, k)", b->scale_type, l.scales_at, b->size);
    if (b->has_zeros)
        define_numbers(pipeline, "ZERO(n, k)", b->zero_type, l.zeros_at, b->size);
    else
        bz_define(pipeline, "ZERO(n, k)", "%s", bz_say_constant(BRAZE_FLOAT32, (bz_scalar){.real = b->zero}).text);
    /* The code goes to the top of the mantissa of LIFT. */
    int place = MANTISSA_BITS - b->bits;
    bz_define(pipeline, "LIFT", "%d", 1 << b->bits);
    bz_define(pipeline, "SHIFT(i)", "(%d - %d * (i))", place, b->bits);
    bz_define(
        pipeline, "LIFTED(word, i)",
        "bz_f32_of_bits(((SHIFT(i) >= 0 ? (word) << (SHIFT(i) & 31) : (word) >> (-SHIFT(i) & 31)) & %#xu) | %#xu)",
        ((1U << b->bits) - 1) << place, (unsigned)(EXPONENT_BIAS + b->bits) << MANTISSA_BITS);
}

/* The problem for the other engine, in which the weights are no constant. */
typedef struct expanded {
    bz_problem problem;
    bz_node weights, anchor;
    bz_value operands[2];
    bz_view inputs[MOST_INPUTS];
} expanded;

static void pose(expanded *e, const bz_problem *p) {
    *e = (expanded){*p, *p->inputs[1].value, *p->anchor, {p->anchor->inputs[0], &e->weights}};
    e->weights.op = BZ_OP_INPUT;
    e->weights.input_count = 0;
    e->weights.dependence = BZ_ON_DATA;
    e->anchor.inputs = e->operands;
    memcpy(e->inputs, p->inputs, (size_t)p->input_count * sizeof *e->inputs);
    int last = e->weights.shape.rank - 1;
    e->inputs[1] = (bz_view){&e->weights, &e->weights};
    e->inputs[1].strides[last - 1].factor = 1;
    e->inputs[1].strides[last].factor = bz_size(&e->weights, -2).constant;
    e->problem.anchor = &e->anchor;
    e->problem.inputs = e->inputs;
}

/* The first engine that takes the product. The fuser is slow and takes any, so it gets none with an epilogue: the
 * planner then asks again with a shorter one. */
static const bz_engine *find_multiplier(bz_build_env *env, const bz_problem *posed, bz_choices *choices,
                                        bz_error *err) {
    for (const bz_engine *const *engine = env->device->engines; *engine; engine++) {
        choices->count = 0;
        choices->wanted = 1;
        if ((*engine)->fuses && posed->node_count > 1)
            break;
        if ((*engine)->propose(env, posed, choices, err) && choices->count > 0)
            return *engine;
    }
    (void)bz_decline(err, "no library takes the product with this epilogue");
    return NULL;
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    bz_blocks blocks;
    if (!bz_find_blocks(p, &blocks, err))
        return false;
    if (!bz_is_gpu_float(p->anchor->type))
        return bz_decline(err, "no kernel for %s", bz_dtype(p->anchor->type)->name);
    expanded e;
    bz_choices inner;
    pose(&e, p);
    const bz_engine *engine = find_multiplier(env, &e.problem, &inner, err);
    if (!engine)
        return false;
    bz_choices_add(choices, "", 0, "%d-bit blocks, expanded for %s", blocks.bits, engine->name);
    return true;
}

typedef struct low_bit_kernel {
    bz_kernel base;
    bz_kernel *expander, *product;
    expanded posed;
} low_bit_kernel;

static size_t expanded_offset(const low_bit_kernel *k) {
    return (size_t)bz_round_up((int64_t)k->product->workspace, BZ_ALIGNMENT);
}

static bool launch(bz_kernel *kernel, const bz_launch *given, bz_error *err) {
    const low_bit_kernel *k = (const low_bit_kernel *)kernel;
    bz_launch expanding = *given, multiplying = *given;
    bz_tensor inputs[MOST_INPUTS];
    expanding.workspace = (char *)given->workspace + expanded_offset(k);
    multiplying.inputs = memcpy(inputs, given->inputs, (size_t)k->posed.problem.input_count * sizeof *inputs);
    inputs[1] = bz_view_tensor(&k->posed.inputs[1], given->extents, expanding.workspace);
    return k->expander->launch(k->expander, &expanding, err) && k->product->launch(k->product, &multiplying, err);
}

static bool finish(bz_kernel *kernel, bz_error *err) {
    const low_bit_kernel *k = (const low_bit_kernel *)kernel;
    return k->expander->finish(k->expander, err) && (!k->product->finish || k->product->finish(k->product, err));
}

static void destroy(bz_kernel *kernel) {
    low_bit_kernel *k = (low_bit_kernel *)kernel;
    if (k->expander)
        k->expander->destroy(k->expander);
    if (k->product)
        k->product->destroy(k->product);
    bz_free(k);
}

static bz_kernel *build_expander(bz_build_env *env, const bz_problem *p, const bz_blocks *blocks, bz_error *err) {
    bz_pipeline pipeline = bz_pipeline_begin(env, p, err);
    int64_t words = blocks->depth * blocks->bits / WORD_BITS;
    bz_define_blocks(&pipeline, blocks);
    bz_define_packet(&pipeline, p->anchor->type,
                     (int)bz_min(BZ_PACKET_BYTES / bz_dtype_size(p->anchor->type), WORD_BITS / blocks->bits));
    bz_define_dim(&pipeline, "COLUMN_WORDS", bz_dim_of(words));
    bz_define_dim(&pipeline, "SIZE_N", bz_dim_of(blocks->columns));
    bz_stage stage = {"expand", bz_ceil_div(words * blocks->columns, THREADS), THREADS};
    bz_pipeline_add(&pipeline, stage, bz_text_of_decode_low_bit_expand);
    return bz_pipeline_finish(&pipeline);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)choice;
    bz_blocks blocks;
    bz_choices choices;
    low_bit_kernel *k = bz_find_blocks(p, &blocks, err) ? bz_allocate(1, sizeof *k, err) : NULL;
    if (!k)
        return NULL;
    pose(&k->posed, p);
    const bz_engine *engine = find_multiplier(env, &k->posed.problem, &choices, err);
    if (!engine || !(k->product = engine->build(env, &k->posed.problem, &choices.items[0], err)) ||
        !(k->expander = build_expander(env, p, &blocks, err))) {
        destroy(&k->base);
        return NULL;
    }
    size_t bytes = (size_t)(bz_shape_bound(p->graph, &k->posed.weights.shape) * bz_dtype_size(p->anchor->type));
    k->base = (bz_kernel){launch,
                          finish,
                          destroy,
                          expanded_offset(k) + bytes,
                          k->product->held_inputs | 1U << 1,
                          k->product->reads_extents};
    return &k->base;
}

const bz_engine bz_low_bit_engine = {.name = "low-bit", .propose = propose, .build = build};
