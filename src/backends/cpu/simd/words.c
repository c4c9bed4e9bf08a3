#include "backends/cpu/simd/words.h"

#include "backends/cpu/tile/primitives.h"

#include <string.h>

enum { WORD = sizeof(float) };

static int64_t weights_in_word(const bz_simd_form *form) {
    return form->variant == BZ_WORD_QUAD ? 4 : form->variant == BZ_WORD_CHANNEL ? 1 : 2;
}

static int64_t inputs_in_word(const bz_simd_form *form) {
    return form->variant == BZ_WORD_CHANNEL ? 4 : weights_in_word(form);
}

static int64_t strip_of(const bz_simd_form *form) { return BZ_ISA_PICK(bz_product_kernels, form->isa)->strip; }
static bool is_convolution(const bz_simd_form *form) { return form->window.groups > 0; }
static int64_t groups_of(const bz_simd_form *form) { return bz_max(form->window.groups, 1); }

/* A byte b stands for (b ^ flip) - flip. */
static int16_t sign_flip(braze_dtype type) { return type == BRAZE_INT8 ? 128 : 0; }

/* Blocks of a known length let the compiler vectorise it. */
static void widen(int16_t *restrict to, const uint8_t *restrict from, int64_t count, int16_t flip) {
    enum { BLOCK = 16 };
    for (; count >= BLOCK; count -= BLOCK, to += BLOCK, from += BLOCK)
        for (int i = 0; i < BLOCK; i++)
            to[i] = (int16_t)((from[i] ^ flip) - flip);
    for (int64_t i = 0; i < count; i++)
        to[i] = (int16_t)((from[i] ^ flip) - flip);
}

/* `count` elements, `step` bytes apart, to the same place in words that lie `pitch` apart. */
static inline void spread(bz_word_kind kind, braze_dtype type, float *words, int64_t pitch, int64_t place,
                          const uint8_t *from, int64_t step, int64_t count) {
    int16_t flip = sign_flip(type);
    for (int64_t i = 0; kind == BZ_WORD_QUAD && i < count; i++)
        ((uint8_t *)(words + i * pitch))[place] = from[i * step];
    for (int64_t i = 0; kind == BZ_WORD_PAIR && i < count; i++)
        ((int16_t *)(words + i * pitch))[place] = (int16_t)((from[i * step] ^ flip) - flip);
    for (int64_t i = 0; kind == BZ_WORD_BFLOATS && i < count; i++) {
        uint32_t bits;
        memcpy(&bits, from + i * step, sizeof bits);
        ((uint16_t *)(words + i * pitch))[place] = (uint16_t)bz_bfloat_of(bits);
    }
    for (int64_t i = 0; kind == BZ_WORD_CHANNEL && i < count; i++)
        words[i * pitch] = (float)((from[i * step] ^ flip) - flip);
}

bz_matrices bz_words_matrices(const bz_simd_form *form, const bz_tensor *weights) {
    return is_convolution(form) ? bz_phase_weights(form, weights, 0) : (bz_matrices){*weights, weights->rank - 2};
}

static bz_tensor with_byte_strides(const bz_tensor *t) {
    bz_tensor bytes = *t;
    for (int axis = 0; axis < t->rank; axis++)
        bytes.strides[axis] *= bz_dtype_size(t->type);
    return bytes;
}

void bz_words_pack_strip(const bz_simd_form *form, const bz_matrices *matrices, int64_t matrix, int64_t column,
                         float *to) {
    const bz_tensor weights = with_byte_strides(&matrices->tensor), *w = &weights;
    int first = matrices->batch_rank, last = w->rank - 1;
    int64_t width = weights_in_word(form), run = w->dims[last - 1], taps = bz_count_among(w, first, last - 1);
    int64_t strip = strip_of(form), columns = bz_min(strip, w->dims[last] - column);
    int64_t start = bz_offset_among(w, 0, first, matrix) + column * w->strides[last];
    if (columns < strip || run % width != 0)
        memset(to, 0, (size_t)(taps * bz_ceil_div(run, width) * strip) * WORD);
    for (int64_t tap = 0; tap < taps; tap++) {
        const uint8_t *from = (const uint8_t *)w->data + start + bz_offset_among(w, first, last - 1, tap);
        for (int64_t row = 0; row < run; to += strip)
            for (int64_t place = 0; place < width && row < run; place++, row++)
                spread(form->variant, w->type, to, 1, place, from + row * w->strides[last - 1], w->strides[last],
                       columns);
    }
}

/* The words down one matrix. */
static int64_t depth_of(const bz_simd_form *form, const bz_matrices *m) {
    int run_axis = m->tensor.rank - 2;
    return bz_count_among(&m->tensor, m->batch_rank, run_axis) *
           bz_ceil_div(m->tensor.dims[run_axis], weights_in_word(form));
}

typedef struct packing {
    const bz_simd_form *form;
    bz_matrices matrices;
    float *packed;
    int64_t strips;
} packing;

static void pack_strip(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing *p = argument;
    int64_t strip = strip_of(p->form);
    bz_words_pack_strip(p->form, &p->matrices, index / p->strips, index % p->strips * strip,
                        p->packed + index * depth_of(p->form, &p->matrices) * strip);
}

static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_simd_form *form = recipe;
    packing p = {form, bz_words_matrices(form, source), packed};
    const bz_tensor *w = &p.matrices.tensor;
    p.strips = bz_ceil_div(w->dims[w->rank - 1], strip_of(form));
    if (bz_tensor_count(w) > 0)
        bz_pool_run(pool, bz_count_among(w, 0, p.matrices.batch_rank) * p.strips, pack_strip, &p);
}

bz_tensor bz_words_shape(const bz_simd_form *form, const bz_tensor *x) {
    bz_tensor t = *x;
    t.dims[t.rank - 1] = groups_of(form) * bz_ceil_div(t.dims[t.rank - 1] / groups_of(form), inputs_in_word(form));
    return bz_tensor_dense(BRAZE_INT32, t.rank, t.dims, NULL);
}

void bz_words_reserve(bz_simd *k) {
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[0]), words = bz_words_shape(&k->form, &x);
    k->words_at = bz_round_up(k->shared_size, BZ_LINE);
    k->shared_size = k->words_at + bz_tensor_count(&words);
}

bool bz_words_prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[0]), w = bz_simd_bound(k, &k->p->inputs[1]);
    bz_tensor words = bz_words_shape(&k->form, &x);
    bz_matrices m = bz_words_matrices(&k->form, &w);
    int last = m.tensor.rank - 1;
    int64_t taps = bz_count_among(&m.tensor, m.batch_rank, last - 1);
    int64_t depth = depth_of(&k->form, &m);
    if (!(is_convolution(&k->form) ? bz_conv_reserve(k, words.dims[x.rank - 1] / groups_of(&k->form), err)
                                   : bz_simd_make_padding(k, 1, 0, err)))
        return false;
    bz_words_reserve(k);
    k->scratch_size = bz_product_scratch(taps) + (k->products->survey ? bz_product_notes(depth) : 0);
    int64_t size = bz_packed_size(k->products, bz_count_among(&m.tensor, 0, m.batch_rank) * depth, m.tensor.dims[last]);
    return bz_simd_pack_weights(k, env, "simd words", pack, size, err);
}

/* The same bytes as a tensor of words, if its last axis is whole words that lie aligned. */
static bool are_words(const bz_tensor *bytes, bz_tensor *words) {
    int last = bytes->rank - 1;
    bool fits = (uintptr_t)bytes->data % WORD == 0 && bytes->dims[last] % WORD == 0 && bytes->strides[last] == 1;
    *words = *bytes;
    words->dims[last] /= WORD;
    for (int axis = 0; axis < last; axis++) {
        fits &= bytes->strides[axis] % WORD == 0;
        words->strides[axis] /= WORD;
    }
    return fits;
}

/* Rows are the positions of all axes but the last, and a line is the rows along the last but one. */
typedef struct joining {
    const bz_simd_form *form;
    bz_tensor x; /* with strides in bytes */
    bz_tensor words;
    int64_t rows, tasks;
} joining;

static void join_run(const bz_simd_form *form, braze_dtype type, float *to, const uint8_t *from, int64_t count) {
    if (form->variant == BZ_WORD_BFLOATS) {
        const bz_vector_primitives *vectors = BZ_ISA_PICK(bz_tile_vectors, form->isa);
        bz_routine_convert(vectors, type, BRAZE_BFLOAT16).primitive(&(bz_strip){to, {from}, count});
    } else if (form->variant == BZ_WORD_PAIR) {
        widen((int16_t *)to, from, count, sign_flip(type));
    } else {
        memcpy(to, from, (size_t)count);
    }
}

static void join_line(const joining *j, int64_t row, int64_t count) {
    enum { LONG_RUN = 16 };
    const bz_tensor *x = &j->x;
    int last = x->rank - 1;
    int64_t groups = groups_of(j->form), run = x->dims[last] / groups, pitch = j->words.dims[last];
    int64_t width = inputs_in_word(j->form), step = x->strides[last - 1];
    bz_word_kind kind = j->form->variant == BZ_WORD_CHANNEL ? BZ_WORD_QUAD : j->form->variant;
    const uint8_t *from = (const uint8_t *)x->data + bz_offset_among(x, 0, last, row);
    float *to = (float *)j->words.data + row * pitch;
    if (run % width != 0)
        memset(to, 0, (size_t)(count * pitch) * WORD);
    if (groups == 1 && run % width == 0 && x->strides[last] == bz_dtype_size(x->type) &&
        step == run * x->strides[last]) {
        join_run(j->form, x->type, to, from, count * run);
        return;
    }
    for (int64_t group = 0; group < groups; group++, from += run * x->strides[last], to += pitch / groups) {
        bool by_rows = x->strides[last] == bz_dtype_size(x->type) && run >= LONG_RUN;
        for (int64_t i = 0; !by_rows && i < run; i++)
            spread(kind, x->type, to + i / width, pitch, i % width, from + i * x->strides[last], step, count);
        for (int64_t i = 0; by_rows && i < count; i++)
            join_run(j->form, x->type, to + i * pitch, from + i * step, run);
    }
}

static void join_rows(void *argument, int64_t index, int thread) {
    (void)thread;
    const joining *j = argument;
    int64_t length = j->x.dims[j->x.rank - 2], end = bz_part_start(j->rows, j->tasks, index + 1);
    for (int64_t row = bz_part_start(j->rows, j->tasks, index), count; row < end; row += count) {
        count = bz_min(end - row, length - row % length);
        join_line(j, row, count);
    }
}

bz_tensor bz_words_join(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *x = &launch->inputs[0];
    joining j = {&k->form, with_byte_strides(x)};
    if (inputs_in_word(&k->form) == WORD && x->dims[x->rank - 1] / groups_of(&k->form) % WORD == 0 &&
        are_words(x, &j.words))
        return j.words;
    j.words = bz_words_shape(&k->form, x);
    j.words.data = bz_simd_shared(k, launch) + k->words_at;
    j.rows = bz_tensor_count(x) > 0 ? bz_count_among(x, 0, x->rank - 1) : 0;
    j.tasks = bz_simd_threads(k, (double)bz_tensor_count(x) / (x->strides[x->rank - 1] == 1 ? 4 : 1));
    bz_pool_run(k->pool, j.tasks, join_rows, &j);
    return j.words;
}

void bz_words_run(const bz_simd *k, const bz_launch *launch, const bz_rescale *rescale) {
    bz_tensor words = bz_words_join(k, launch);
    if (!is_convolution(&k->form))
        bz_matmul_run(k, launch, &words, rescale);
    else if (k->form.variant == BZ_WORD_CHANNEL)
        bz_conv_run(k, launch, &words, 1, rescale);
    else
        bz_conv_run(k, launch, &words, words.dims[words.rank - 1] / groups_of(&k->form), rescale);
}

double bz_pairs_cost(const bz_simd *k) {
    bz_tensor w = bz_simd_example(k, &k->p->inputs[1]), y = bz_simd_example(k, &k->p->outputs[0]);
    bz_matrices m = bz_words_matrices(&k->form, &w);
    int64_t depth = bz_count_among(&m.tensor, m.batch_rank, m.tensor.rank - 1);
    return 1 + bz_product_cost(k, 1, bz_count_among(&y, 0, y.rank - 1), bz_ceil_div(depth, 2), y.dims[y.rank - 1]);
}

bool bz_suits_amx(const bz_simd *k, bz_error *err) {
    enum { LEAST_ROWS = 10, LEAST_COLUMNS = 16 };
    bz_tensor y = bz_simd_example(k, &k->p->outputs[0]);
    bool fills =
        bz_count_among(&y, 0, y.rank - 1) >= LEAST_ROWS && y.dims[y.rank - 1] >= LEAST_COLUMNS * groups_of(&k->form);
    return (fills && k->form.isa == BZ_AVX512 && bz_processor_grants_amx()) ||
           bz_decline(err, "it needs AMX, %d rows and %d columns", LEAST_ROWS, LEAST_COLUMNS);
}
