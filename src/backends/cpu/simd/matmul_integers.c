/* Exact products of 8-bit integers. Neighbours along the inner dimension are joined into 32-bit words, two widened to
 * int16 or four as they are, and from there on the words travel as floats do. */
#include "backends/cpu/simd/product.h"

#include <stdlib.h>
#include <string.h>

enum { PAIRS = 2, QUADS = 4 }; /* the variants: elements in a word */

static const bz_product_kernels *find_kernels(const bz_simd_form *form) {
    return form->variant == QUADS ? BZ_ISA_PICK(bz_quad_kernels, form->isa) : BZ_ISA_PICK(bz_pair_kernels, form->isa);
}

static bool is_unsigned_by_signed(const bz_problem *p) {
    return p->inputs[0].value->type == BRAZE_UINT8 && p->inputs[1].value->type == BRAZE_INT8;
}

static bool accepts(const bz_simd *k, bz_error *err) {
    bool has_vnni = k->form.isa == BZ_AVX512 && bz_processor_info()->has_vnni;
    if (k->form.variant == QUADS && !(has_vnni && is_unsigned_by_signed(k->p)))
        return bz_decline(err, "it needs VNNI, and uint8 by int8");
    return bz_simd_needs_rows(k, 0, err);
}

/* A byte b stands for (b ^ flip) - flip. */
static int16_t sign_flip(const bz_tensor *t) { return t->type == BRAZE_INT8 ? 128 : 0; }

typedef struct packing {
    const bz_tensor *b;
    unsigned char *packed;
    int64_t width, strip, strips;
} packing;

static void pack_strip(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing p = *(const packing *)argument;
    int last = p.b->rank - 1;
    int64_t depth = p.b->dims[last - 1], column = index % p.strips * p.strip, stride = p.b->strides[last];
    int64_t columns = bz_min(p.strip, p.b->dims[last] - column), size = bz_ceil_div(depth, p.width) * p.strip * 4;
    const uint8_t *from =
        (const uint8_t *)p.b->data + bz_offset_among(p.b, 0, last - 1, index / p.strips) + column * stride;
    unsigned char *strip = memset(p.packed + index * size, 0, (size_t)size);
    int16_t flip = sign_flip(p.b);
    for (int64_t row = 0; row < depth; row++, from += p.b->strides[last - 1]) {
        if (p.width == QUADS) {
            unsigned char *to = strip + row / QUADS * p.strip * 4 + row % QUADS;
            for (int64_t i = 0; i < columns; i++)
                to[QUADS * i] = from[i * stride];
        } else {
            int16_t *to = (int16_t *)strip + row / PAIRS * p.strip * PAIRS + row % PAIRS;
            for (int64_t i = 0; i < columns; i++)
                to[PAIRS * i] = (int16_t)((from[i * stride] ^ flip) - flip);
        }
    }
}

static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_simd_form *form = recipe;
    int64_t strip = find_kernels(form)->strip;
    packing p = {source, packed, form->variant, strip, bz_ceil_div(source->dims[source->rank - 1], strip)};
    if (bz_tensor_count(source) > 0)
        bz_pool_run(pool, bz_count_among(source, 0, source->rank - 2) * p.strips, pack_strip, &p);
}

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

static void note_saturation(const void *recipe, const bz_tensor *source, void *answer, bz_pool *pool) {
    (void)recipe, (void)pool;
    *(bool *)answer = can_saturate(source);
}

/* AVX2 can form the pairs' sums straight from bytes, a quarter faster, when the weights were quantised to 7 bits.
 * That is no choice of its own, since a stored choice goes by shapes and would meet other weights. */
static bool prefer_bytes(bz_simd *k, bz_workshop *shop, bz_error *err) {
    bz_value b = k->p->inputs[1].value;
    if (k->form.isa != BZ_AVX2 || !is_unsigned_by_signed(k->p) || !bz_is_constant(b))
        return true;
    bz_packing check = {"simd saturation", &k->form, sizeof k->form, sizeof(bool), note_saturation};
    const bool *saturates = bz_weights_packed(shop, k->p->graph, b, &check, err);
    if (saturates && !*saturates)
        k->form.variant = QUADS;
    return saturates != NULL;
}

static bool prepare(bz_simd *k, bz_workshop *shop, bz_error *err) {
    if (!prefer_bytes(k, shop, err))
        return false;
    bz_tensor a = bz_simd_bound(k, &k->p->inputs[0]), b = bz_simd_bound(k, &k->p->inputs[1]);
    int last = a.rank - 1;
    int64_t words = bz_ceil_div(a.dims[last], k->form.variant);
    k->products = find_kernels(&k->form);
    k->shared_size = bz_count_among(&a, 0, last) * words;
    k->scratch_size = bz_product_scratch(1);
    int64_t size = bz_packed_size(k->products, bz_count_among(&b, 0, last - 1) * words, b.dims[last]);
    return bz_simd_make_padding(k, 1, 0, err) && bz_simd_pack_weights(k, shop, "simd integer matmul", pack, size, err);
}

static void widen(const uint8_t *from, int16_t *to, int64_t count, int16_t flip) {
    typedef uint8_t narrow __attribute__((vector_size(16)));
    typedef int16_t wide __attribute__((vector_size(32)));
    int64_t i = 0;
    for (narrow bytes; i + (int64_t)sizeof bytes <= count; i += sizeof bytes) {
        memcpy(&bytes, from + i, sizeof bytes);
        wide words = (__builtin_convertvector(bytes, wide) ^ flip) - flip;
        memcpy(to + i, &words, sizeof words);
    }
    for (; i < count; i++)
        to[i] = (int16_t)((from[i] ^ flip) - flip);
}

typedef struct joining {
    const bz_tensor *a;
    bz_tensor words;
    int64_t width, rows, tasks;
} joining;

static void join_rows(void *argument, int64_t index, int thread) {
    (void)thread;
    const joining *j = argument;
    int last = j->a->rank - 1;
    int64_t words = j->words.dims[last], end = bz_part_start(j->rows, j->tasks, index + 1);
    for (int64_t row = bz_part_start(j->rows, j->tasks, index); row < end; row++) {
        const uint8_t *from = (const uint8_t *)j->a->data + bz_offset_among(j->a, 0, last, row);
        float *to = (float *)j->words.data + row * words;
        memset(to + words - 1, 0, sizeof *to);
        if (j->width == QUADS)
            memcpy(to, from, (size_t)j->a->dims[last]);
        else
            widen(from, (void *)to, j->a->dims[last], sign_flip(j->a));
    }
}

static void run(const bz_simd *k, const bz_launch *launch) {
    joining j = {&launch->inputs[0], launch->inputs[0], k->form.variant};
    int last = j.a->rank - 1;
    j.words.dims[last] = bz_ceil_div(j.a->dims[last], j.width);
    j.words = bz_tensor_dense(BRAZE_INT32, last + 1, j.words.dims, bz_simd_shared(k, launch));
    j.rows = j.a->dims[last] > 0 ? bz_count_among(j.a, 0, last) : 0;
    j.tasks = bz_simd_threads(k, (double)bz_tensor_count(j.a) / 4);
    bz_pool_run(k->pool, j.tasks, join_rows, &j);
    bz_matmul_run(k, launch, &j.words);
}

const bz_simd_method bz_simd_matmul_pairs = {BZ_OP_MATMUL, "int16 pairs", PAIRS, accepts, NULL, prepare, run, true};
const bz_simd_method bz_simd_matmul_quads = {BZ_OP_MATMUL, "VNNI", QUADS, accepts, NULL, prepare, run, true};
