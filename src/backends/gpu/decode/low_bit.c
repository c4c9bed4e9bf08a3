/* The "low-bit" engine: a product of many rows by 4-bit weights. Only the codes are kept. Each launch expands them into
 * the workspace, and another engine multiplies by that. */
#include "backends/backends.h"
#include "backends/gpu/decode/decode.h"
#include "engine/weights.h"
#include "ir/build.h"

#include <string.h>

extern const char bz_text_of_decode_low_bit_expand[];

enum { THREADS = 256, MOST_INPUTS = 4, WORDS_IN_PACKET = BZ_PACKET_BYTES / 4 };

static bz_value as_words(bz_graph *g, bz_value floats) {
    return bz_bitcast(g, bz_move_axis(g, floats, 0, 1), BRAZE_INT32);
}

/* For each column: its codes, its scales, and any zeros, filled up to whole packets. */
static bz_value joined_columns(bz_graph *g, const bz_blocks *b) {
    int64_t words = bz_size(b->codes, 0).constant / BZ_CODES_IN_WORD;
    bz_dim columns = bz_size(b->codes, 1);
    bz_value codes = bz_cast(g, bz_move_axis(g, b->codes, 0, 1), BRAZE_INT32);
    codes = bz_reshape(g, codes, BZ_SHAPE(columns.constant, words, BZ_CODES_IN_WORD));
    int32_t places[BZ_CODES_IN_WORD];
    for (int i = 0; i < BZ_CODES_IN_WORD; i++)
        places[i] = 1 << 4 * i;
    codes = bz_mul(g, codes, bz_constant(g, BRAZE_INT32, BZ_SHAPE(BZ_CODES_IN_WORD), places));
    bz_value parts[] = {bz_squeeze(g, bz_reduce(g, BZ_REDUCE_SUM, codes, 1U << 2), 2), as_words(g, b->scales),
                        b->zeros ? as_words(g, b->zeros) : NULL};
    bz_value all = bz_concat(g, b->zeros ? 3 : 2, parts, 1);
    int64_t length = bz_size(all, 1).constant;
    bz_dim before[2] = {0}, after[] = {bz_dim_of(0), bz_dim_of(bz_round_up(length, WORDS_IN_PACKET) - length)};
    return bz_pad(g, all, before, after, bz_like(g, all, 0));
}

void bz_define_blocks(bz_pipeline *pipeline, const bz_blocks *blocks) {
    bz_graph *g = pipeline->problem->graph;
    bz_value all = joined_columns(g, blocks);
    int64_t words = bz_size(blocks->codes, 0).constant / BZ_CODES_IN_WORD, count = bz_size(blocks->scales, 0).constant;
    pipeline->failed |= !(pipeline->packed = bz_weights_dense(pipeline->env, g, all, pipeline->err));
    bz_define(pipeline, "WORDS(n)", "((const bz_u32 *)in1 + (n) * %" PRId64 "u)", bz_size(all, 1).constant);
    bz_define(pipeline, "OF_BLOCK(n, k, start)", "bz_f32_of_bits(WORDS(n)[start + (k) / %" PRId64 "u])", blocks->size);
    bz_define(pipeline, "SCALE(n, k)", "OF_BLOCK(n, k, %" PRId64 "u)", words);
    if (blocks->zeros)
        bz_define(pipeline, "ZERO(n, k)", "OF_BLOCK(n, k, %" PRId64 "u)", words + count);
    else
        bz_define(pipeline, "ZERO(n, k)", "%s", bz_say_constant(BRAZE_FLOAT32, (bz_scalar){.real = blocks->zero}).text);
    /* The code goes to the top of the mantissa of 16. */
    bz_define(pipeline, "CODE_PLUS_16(word, i)",
              "bz_f32_of_bits((((i) < 5 ? (word) << ((19 - 4 * (i)) & 31) : (word) >> ((4 * (i) - 19) & 31))"
              " & 0x780000u) | 0x41800000u)");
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
    bz_choices_add(choices, "", 0, "4-bit blocks, expanded for %s", engine->name);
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
    int64_t words = bz_size(blocks->codes, 0).constant / BZ_CODES_IN_WORD;
    bz_define_blocks(&pipeline, blocks);
    bz_define_packet(&pipeline, p->anchor->type, BZ_PACKET_BYTES / (int)bz_dtype_size(p->anchor->type));
    bz_define_dim(&pipeline, "COLUMN_WORDS", bz_dim_of(words));
    bz_define_dim(&pipeline, "SIZE_N", bz_size(blocks->codes, 1));
    bz_stage stage = {"expand", bz_ceil_div(words * bz_size(blocks->codes, 1).constant, THREADS), THREADS};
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
