/* Exact products, convolutions and maxima of 8-bit integers. */
#include "backends/cpu/simd/costs.h"
#include "backends/cpu/simd/words.h"

#include <stdlib.h>

static bool is_unsigned_by_signed(const bz_problem *p) {
    return p->inputs[0].value->type == BRAZE_UINT8 && p->inputs[1].value->type == BRAZE_INT8;
}

static bz_by_column by_column(const bz_launch *launch, int input, const float *otherwise) {
    const bz_tensor *t = &launch->inputs[input];
    return input ? (bz_by_column){t->data, bz_tensor_count(t) > 1} : (bz_by_column){otherwise, 0};
}

bz_rescale bz_integer_rescale(const bz_simd *k, const bz_launch *launch) {
    static const float zero = 0, one = 1;
    const bz_epilogue *e = &k->p->epilogue;
    const bz_tensor *y = &launch->outputs[0];
    bz_rescaling steps = e->rescaling ? *e->rescaling : (bz_rescaling){0};
    bool has_codes = e->residual && launch->inputs[e->residual].type == BRAZE_UINT8;
    return (bz_rescale){
        .steps = steps,
        .finish = bz_simd_finish(k, launch),
        .offsets = by_column(launch, steps.offsets, &zero),
        .scales = by_column(launch, steps.scales, &one),
        .bias = by_column(launch, e->bias, &zero),
        .inner_factors = by_column(launch, steps.inner.factors, &one),
        .outer_factors = by_column(launch, steps.outer.factors, &one),
        .row_offsets = steps.row_offsets ? launch->inputs[steps.row_offsets].data : NULL,
        .residual_codes = has_codes ? launch->inputs[e->residual].data : NULL,
        .y = y->data,
        .columns = y->dims[y->rank - 1],
        .outer_zero = (int16_t)steps.outer.zero,
        .keeps_integers = y->type == BRAZE_INT32,
    };
}

static void run(const bz_simd *k, const bz_launch *launch) {
    bz_rescale rescale = bz_integer_rescale(k, launch);
    bz_words_run(k, launch, &rescale);
}

/* Dot products. */

static bool accepts_dots(const bz_simd *k, bz_error *err) {
    return (bz_processor_info()->has_byte_dots[k->form.isa] && is_unsigned_by_signed(k->p)) ||
           bz_decline(err, "it needs the processor's dot products, and uint8 by int8");
}

static double dots_cost(const bz_simd *k) { return bz_pairs_cost(k) / 3; }

static bool prepare_dots(bz_simd *k, bz_build_env *env, bz_error *err) {
    k->products = BZ_ISA_PICK(bz_dot_kernels, k->form.isa);
    return bz_words_prepare(k, env, err);
}

static bool accepts_amx(const bz_simd *k, bz_error *err) { return accepts_dots(k, err) && bz_suits_amx(k, err); }
static double amx_cost(const bz_simd *k) { return bz_pairs_cost(k) / 6; }

static bool prepare_amx(bz_simd *k, bz_build_env *env, bz_error *err) {
    k->products = &BZ_ISA_PICK(bz_amx_kernels, k->form.isa)->bytes;
    return bz_words_prepare(k, env, err);
}

/* Without them. */

static bool multiplies_bytes(const bz_simd *k) { return k->form.isa != BZ_BASELINE && is_unsigned_by_signed(k->p); }

/* Whether any two neighbours along the inner dimension, times 255, could pass int16. */
static bool can_saturate(const bz_tensor *b) {
    int last = b->rank - 1;
    int64_t down = b->strides[last - 1], across = b->strides[last];
    for (int64_t matrix = 0; matrix < bz_count_among(b, 0, last - 1); matrix++) {
        const int8_t *from = (const int8_t *)b->data + bz_offset_among(b, 0, last - 1, matrix);
        for (int64_t row = 0; row + 1 < b->dims[last - 1]; row += 2)
            for (int64_t i = 0; i < b->dims[last]; i++)
                if (abs(from[row * down + i * across] + from[(row + 1) * down + i * across]) > 128)
                    return true;
    }
    return false;
}

static void note_saturation(const void *form, const bz_tensor *source, void *answer, bz_pool *pool) {
    (void)pool;
    bz_matrices matrices = bz_words_matrices(form, source);
    *(bool *)answer = can_saturate(&matrices.tensor);
}

/* Weights that were quantised to 7 bits need neither widening nor correction. That is no choice of its own, since a
 * stored choice goes by shapes and would meet other weights. */
static bool prepare_without_dots(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_value weights = k->p->inputs[1].value;
    bool is_wide = k->form.variant == BZ_WORD_PAIR;
    k->products = is_wide ? BZ_ISA_PICK(bz_pair_kernels, k->form.isa) : BZ_ISA_PICK(bz_corrected_kernels, k->form.isa);
    if (multiplies_bytes(k) && bz_is_constant(weights)) {
        bz_packing check = {"simd saturation", &k->form, sizeof k->form, sizeof(bool), note_saturation};
        const bool *saturates = bz_weights_packed(env, k->p->graph, weights, &check, err);
        if (!saturates)
            return false;
        if (!*saturates) {
            k->form.variant = BZ_WORD_QUAD;
            k->products = BZ_ISA_PICK(bz_quad_kernels, k->form.isa);
        }
    }
    return bz_words_prepare(k, env, err);
}

static bool accepts_corrected(const bz_simd *k, bz_error *err) {
    return multiplies_bytes(k) || bz_decline(err, "it needs AVX2, and uint8 by int8");
}

static double corrected_cost(const bz_simd *k) {
    const bz_rescaling *r = k->p->epilogue.rescaling;
    return bz_pairs_cost(k) * (r && !r->offsets ? BZ_CORRECTED_SMALL_CODES : BZ_CORRECTED_LARGE_CODES);
}

static bool accepts_any(const bz_simd *k, bz_error *err) { return (void)k, (void)err, true; }

/* Depthwise convolutions. */

static bool accepts_channels(const bz_simd *k, bz_error *err) {
    bz_conv_sizes n = bz_conv_sizes_of(k);
    bool fits = n.groups > 1 && n.inputs == 1 && n.outputs == 1 && n.taps <= BZ_MOST_CHANNEL_TAPS;
    return (fits && k->p->inputs[0].value->type == BRAZE_UINT8) || bz_decline(err, "it is not depthwise, on uint8");
}

/* To the code around the kernel, it is one group whose taps each have one row of weights. */
static bool prepare_channels(bz_simd *k, bz_build_env *env, bz_error *err) {
    k->form.window.groups = 1;
    k->products = BZ_ISA_PICK(bz_channel_kernels, k->form.isa);
    return bz_words_prepare(k, env, err);
}

/* clang-format off */
#define DOTS "byte dot products", BZ_WORD_QUAD, accepts_dots, dots_cost, prepare_dots, run, true
#define AMX "bytes, AMX", BZ_WORD_QUAD, accepts_amx, amx_cost, prepare_amx, run, true
#define CORRECTED "bytes, corrected", BZ_WORD_QUAD, accepts_corrected, corrected_cost, prepare_without_dots, run, true
#define PAIRS "int16 pairs", BZ_WORD_PAIR, accepts_any, bz_pairs_cost, prepare_without_dots, run, true
const bz_simd_method bz_simd_matmul_dots = {BZ_OP_MATMUL, DOTS}, bz_simd_conv_dots = {BZ_OP_CONV, DOTS};
const bz_simd_method bz_simd_matmul_amx = {BZ_OP_MATMUL, AMX}, bz_simd_conv_amx = {BZ_OP_CONV, AMX};
const bz_simd_method bz_simd_matmul_corrected = {BZ_OP_MATMUL, CORRECTED}, bz_simd_conv_corrected = {BZ_OP_CONV, CORRECTED};
const bz_simd_method bz_simd_matmul_pairs = {BZ_OP_MATMUL, PAIRS}, bz_simd_conv_pairs = {BZ_OP_CONV, PAIRS};
const bz_simd_method bz_simd_conv_channels = {
    BZ_OP_CONV, "depthwise bytes", BZ_WORD_CHANNEL, accepts_channels, NULL, prepare_channels, run, true};
/* clang-format on */

/* Maxima. */

enum { POOLED = 32 /* windows at a time */, MOST_POOL_TAPS = 1 << 12 };

static int64_t pool_taps(const bz_simd *k) {
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[0]);
    int64_t taps = 1;
    for (int i = 0; i < x.rank - 2; i++)
        taps = bz_min(taps * k->p->anchor->as.window.kernel[i], MOST_POOL_TAPS + 1);
    return taps;
}

static bool accepts_pool(const bz_simd *k, bz_error *err) {
    bz_value y = k->p->anchor;
    bz_dim channels = bz_size(y, -1);
    return (y->as.window.reduction == BZ_REDUCE_MAX && y->type == BRAZE_UINT8 && !channels.scale &&
            channels.constant % 4 == 0 && pool_taps(k) <= MOST_POOL_TAPS) ||
           bz_decline(err, "on integers, it takes small maxima of uint8, with the channels in fours");
}

static bool prepare_pool(bz_simd *k, bz_build_env *env, bz_error *err) {
    (void)env;
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[0]);
    bz_words_reserve(k);
    k->scratch_size = bz_table_size(POOLED * pool_taps(k));
    return bz_simd_make_padding(k, x.dims[x.rank - 1] / 4, 0, err);
}

typedef struct pooling {
    const bz_simd *k;
    const bz_launch *launch;
    bz_windows windows;
    int64_t count, words, tasks;
} pooling;

static void pool_part(void *argument, int64_t index, int thread) {
    const pooling *p = argument;
    int64_t end = bz_part_start(p->count, p->tasks, index + 1);
    for (int64_t at = bz_part_start(p->count, p->tasks, index); at < end; at += POOLED) {
        const float **table = bz_simd_scratch(p->k, p->launch, thread);
        bz_sources x = bz_windows_locate(&p->windows, at, bz_min(POOLED, end - at), table, NULL);
        uint8_t *y = (uint8_t *)p->launch->outputs[0].data + at * p->words * 4;
        BZ_ISA_PICK(bz_byte_pool_kernels, p->k->form.isa)->largest(&x, p->words, y);
    }
}

static void run_pool(const bz_simd *k, const bz_launch *launch) {
    bz_tensor x = bz_words_join(k, launch);
    pooling p = {k, launch, bz_windows_of(&k->p->anchor->as.window, &x, &launch->outputs[0], k->padding)};
    p.count = bz_windows_count(&p.windows);
    p.words = x.dims[x.rank - 1];
    p.tasks = bz_simd_tasks(k, (double)(p.count * pool_taps(k)) * (1 + (double)p.words / (double)k->products->lanes));
    bz_pool_run(k->pool, p.tasks, pool_part, &p);
}

const bz_simd_method bz_simd_pool_bytes = {BZ_OP_POOL, "bytes",      BZ_WORD_QUAD, accepts_pool,
                                           NULL,       prepare_pool, run_pool,     true};
