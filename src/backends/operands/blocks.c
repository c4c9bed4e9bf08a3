#include "backends/operands/blocks.h"

#include "engine/weights.h"
#include "ir/quantised/quantised.h"

#include <math.h>
#include <string.h>

enum { WORD_BITS = 32, DEEPEST = 4, FLOAT16_ONE = 0x3c00 };

bz_value bz_find_quantised(const bz_problem *p) {
    return p->anchor && p->anchor->op == BZ_OP_MATMUL ? bz_quantised_matrix(p->graph, p->inputs[1].value) : NULL;
}

/* What is added to signed codes, and so to their zero points. */
static int lift_of(bz_value q) {
    const bz_format *format = bz_format_of(q->as.quantised.format);
    const bz_dtype_info *element = bz_dtype(q->inputs[BZ_CODES]->type);
    return format->has_scale ? 1 << (format->bits - 1) : element->class == BZ_SIGNED ? 1 << (element->bits - 1) : 0;
}

bool bz_find_blocks(const bz_problem *p, bz_blocks *b, bz_error *err) {
    bz_value q = bz_find_quantised(p);
    if (!q)
        return bz_decline(err, "it is no product by quantised weights");
    const bz_format *format = bz_format_of(q->as.quantised.format);
    *b = (bz_blocks){q, bz_size(q, 1).constant, bz_size(q, 0).constant, .allows_bytes = q->as.quantised.allows_bytes};
    if (!(b->bits = bz_plain_code_bits(q, &b->size)))
        return bz_decline(err, "its weights, in %s, are no plain blocks", format->name);
    b->bits = b->size * b->bits % WORD_BITS ? 2 * b->bits : b->bits;
    braze_dtype scales = format->has_scale ? BRAZE_FLOAT16 : q->inputs[BZ_SCALES]->type;
    b->scale_type = scales == BRAZE_FLOAT16 || scales == BRAZE_BFLOAT16 ? scales : BRAZE_FLOAT32;
    b->zero_type = q->inputs[BZ_ZEROS]->type == q->inputs[BZ_CODES]->type ? BRAZE_UINT8 : BRAZE_FLOAT32;
    double zero = 0, factor;
    b->has_zeros = q->as.quantised.zero_bits || !bz_is_uniform(q->inputs[BZ_ZEROS], &zero);
    b->zero = (float)zero + (float)lift_of(q);
    if (!bz_is_uniform(q->inputs[BZ_FACTORS], &factor) || factor != 1)
        b->scale_type = BRAZE_FLOAT32;
    return true;
}

/* Some rows of an input. Joined weights are read where each part lies. */
typedef struct part {
    int64_t first;
    bz_tensor rows;
    void *owned;
} part;
typedef BZ_LIST(part) parts;

struct bz_block_reader {
    const bz_blocks *blocks;
    const bz_format *format;
    int lift;
    parts inputs[BZ_QUANTISED_INPUTS];
};

static bool add_parts(bz_build_env *env, bz_graph *g, bz_value v, int64_t first, int depth, parts *all, bz_error *err) {
    if (v->op != BZ_OP_CONCAT || v->as.axis != 0 || depth == DEEPEST) {
        if (!bz_push(all, err, (part){first}))
            return false;
        part *p = &all->items[all->count - 1];
        return bz_weights_source(env, g, v, &p->rows, &p->owned, err);
    }
    for (int i = 0; i < v->input_count; first += bz_size(v->inputs[i++], 0).constant)
        if (!add_parts(env, g, v->inputs[i], first, depth + 1, all, err))
            return false;
    return true;
}

static const part *part_with(const parts *all, int64_t column) {
    const part *p = all->items + all->count - 1;
    while (p->first > column)
        p--;
    return p;
}

static bz_input_row row_of(const bz_block_reader *r, int input, int64_t column) {
    const part *p = part_with(&r->inputs[input], column);
    return bz_row_of_input(&p->rows, &p->rows, column - p->first);
}

typedef struct request {
    bz_packing base;
    const bz_blocks *blocks;
    const bz_block_packing *packing;
} request;

static bool repack(const bz_packing *base, bz_build_env *env, bz_graph *g, void *packed, bz_error *err) {
    const request *wanted = (const request *)base;
    bz_value q = wanted->blocks->source;
    bz_block_reader r = {wanted->blocks, bz_format_of(q->as.quantised.format), lift_of(q)};
    bool ready = true;
    for (int i = 0; ready && i < BZ_QUANTISED_INPUTS; i++)
        ready = add_parts(env, g, q->inputs[i], 0, 0, &r.inputs[i], err);
    if (ready)
        wanted->packing->pack(wanted->packing->recipe, r.blocks, &r, packed, env->pool);
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
        for (size_t k = 0; k < r.inputs[i].count; k++)
            bz_free(r.inputs[i].items[k].owned);
        bz_free(r.inputs[i].items);
    }
    return ready;
}

void *bz_fetch_blocks(bz_build_env *env, bz_graph *g, const bz_blocks *blocks, const bz_block_packing *packing,
                      bz_error *err) {
    bz_hash key =
        bz_hash_bytes((bz_hash){(uint64_t)blocks->size, (uint64_t)blocks->bits}, packing->recipe, packing->recipe_size);
    request wanted = {{packing->name, &key, sizeof key, packing->bytes, .make = repack}, blocks, packing};
    return bz_weights_packed(env, g, blocks->source, &wanted.base, err);
}

/* Each of these reads columns that lie in one part. */

/* Row by row, since ONNX's matrices of elements have their columns side by side. */
static inline __attribute__((always_inline)) void read_elements_as(int bits, const bz_block_reader *r, const part *p,
                                                                   bz_block_range range, uint32_t *to) {
    const int in_word = WORD_BITS / bits;
    const uint32_t ones = UINT32_MAX / ((1U << bits) - 1), lift = (uint32_t)r->lift * ones;
    const uint32_t mask = (1U << bz_dtype(p->rows.type)->bits) - 1;
    int64_t across = p->rows.strides[0], down = p->rows.strides[1];
    const uint8_t *from = (const uint8_t *)p->rows.data + (range.column - p->first) * across;
    for (int64_t i = 0; i < range.count; i++)
        for (int64_t column = 0; column < range.columns; column++) {
            const uint8_t *codes = from + column * across + (range.first + i) * in_word * down;
            uint32_t word = 0;
#pragma GCC unroll 16
            for (int k = 0; k < in_word; k++)
                word |= (codes[k * down] & mask) << k * bits;
            to[column * range.column_step + i] = word ^ lift;
        }
}

static void read_elements(const bz_block_reader *r, const part *p, bz_block_range range, uint32_t *to) {
    if (r->blocks->bits == 2)
        read_elements_as(2, r, p, range, to);
    else if (r->blocks->bits == 4)
        read_elements_as(4, r, p, range, to);
    else
        read_elements_as(8, r, p, range, to);
}

/* Packs 16 numbers into 2 * bits bytes, in loops that become vector instructions. */
static void pack_numbers(const float *numbers, int lift, int bits, uint8_t *restrict to) {
    uint8_t codes[BZ_UNPACKED_AT_ONCE];
    for (int k = 0; k < BZ_UNPACKED_AT_ONCE; k++)
        codes[k] = (uint8_t)((int)numbers[k] + lift);
    if (bits == 8)
        memcpy(to, codes, sizeof codes);
    for (int k = 0; bits == 4 && k < BZ_UNPACKED_AT_ONCE / 2; k++)
        to[k] = (uint8_t)(codes[2 * k] | codes[2 * k + 1] << 4);
    for (int k = 0; bits == 2 && k < BZ_UNPACKED_AT_ONCE / 4; k++)
        to[k] = (uint8_t)(codes[4 * k] | codes[4 * k + 1] << 2 | codes[4 * k + 2] << 4 | codes[4 * k + 3] << 6);
}

/* Through the format's unpacker, with a scale of 1. */
static void read_unpacked(const bz_block_reader *r, bz_input_row row, bz_block_range range, uint32_t *to) {
    const bz_format *f = r->format;
    int bits = r->blocks->bits;
    int64_t length = bz_size(r->blocks->source->inputs[BZ_CODES], 1).constant, words = f->weights * bits / WORD_BITS;
    for (int64_t block = range.first / words, skipped = range.first % words; range.count > 0; block++, skipped = 0) {
        uint8_t copy[BZ_MOST_FORMAT_BYTES], codes[BZ_MOST_FORMAT_WEIGHTS];
        float numbers[BZ_MOST_FORMAT_WEIGHTS];
        int64_t start = block * f->bytes, count = bz_min(words - skipped, range.count);
        if (row.step == 1 && start + f->bytes <= length)
            memcpy(copy, row.data + start, (size_t)f->bytes);
        else
            for (int64_t k = 0; k < f->bytes; k++)
                copy[k] = start + k < length ? row.data[(start + k) * row.step] : 0;
        if (f->has_scale)
            memcpy(copy, &(uint16_t){FLOAT16_ONE}, sizeof(uint16_t));
        f->unpack(copy, 1, numbers);
        for (int k = 0; k < f->weights; k += BZ_UNPACKED_AT_ONCE)
            pack_numbers(numbers + k, r->lift, bits, codes + k * bits / 8);
        memcpy(to, codes + skipped * (int64_t)sizeof *to, (size_t)count * sizeof *to);
        to += count;
        range.count -= count;
    }
}

static void read_packed(const bz_block_reader *r, const part *p, bz_block_range range, uint32_t *to) {
    for (int64_t i = 0; i < range.columns; i++, to += range.column_step) {
        bz_input_row row = bz_row_of_input(&p->rows, &p->rows, range.column + i - p->first);
        if (row.step == 1 && !r->format->has_scale && r->format->bits == r->blocks->bits)
            memcpy(to, row.data + range.first * (int64_t)sizeof *to, (size_t)range.count * sizeof *to);
        else
            read_unpacked(r, row, range, to);
    }
}

void bz_read_codes(const bz_block_reader *r, bz_block_range range, uint32_t *to) {
    int64_t end = range.column + range.columns;
    for (; range.column < end; range.column += range.columns, to += range.columns * range.column_step) {
        if (range.column >= r->blocks->columns) {
            range.columns = 1;
            memset(to, 0, (size_t)range.count * sizeof *to);
            continue;
        }
        const part *p = part_with(&r->inputs[BZ_CODES], range.column);
        range.columns = bz_min(end, p->first + p->rows.dims[0]) - range.column;
        (r->format->unpack ? read_packed : read_elements)(r, p, range, to);
    }
}

static void store(braze_dtype type, char *to, float x) {
    if (type == BRAZE_FLOAT32)
        memcpy(to, &x, sizeof x);
    else if (type == BRAZE_UINT8)
        *(uint8_t *)to = (uint8_t)x;
    else
        bz_scalar_store(type, to,
                        (bz_scalar){.real = isfinite(x) ? copysign(fmin(fabsf(x), bz_dtype(type)->largest), x) : x});
}

static void read_column(const bz_block_reader *r, bz_block_number which, bz_block_range range, braze_dtype type,
                        char *to) {
    const bz_blocks *b = r->blocks;
    bool is_zero = which == BZ_BLOCK_ZERO, is_inside = r->format->has_scale && !is_zero;
    bz_input_row row = row_of(r, is_zero ? BZ_ZEROS : is_inside ? BZ_CODES : BZ_SCALES, range.column);
    int64_t block = r->format->has_scale ? r->format->weights : b->source->as.quantised.block;
    int64_t size = bz_dtype_size(type), step = range.step * size, byte_step = row.step;
    float factor = is_zero ? 1 : bz_row_element(row_of(r, BZ_FACTORS, range.column), 0);
    if (is_inside)
        row = (bz_input_row){BRAZE_FLOAT16, row.data, row.step * r->format->bytes};
    if (!is_zero && factor == 1 && row.type == type && block == b->size && (!is_inside || byte_step == 1)) {
        const uint8_t *from = row.data + range.first * row.step;
        for (int64_t i = 0; size == 2 && i < range.count; i++)
            memcpy(to + i * step, from + i * row.step, 2);
        for (int64_t i = 0; size == 4 && i < range.count; i++)
            memcpy(to + i * step, from + i * row.step, 4);
        return;
    }
    for (int64_t i = 0; i < range.count; i++) {
        int64_t at = block == b->size ? range.first + i : (range.first + i) * b->size / block;
        const uint8_t *half = row.data + at * row.step;
        float x = is_zero     ? bz_row_zero(b->source, row, at) + (float)r->lift
                  : is_inside ? bz_row_element((bz_input_row){row.type, (uint8_t[]){half[0], half[byte_step]}}, 0)
                              : bz_row_element(row, at);
        store(type, to + i * step, x * factor);
    }
}

void bz_read_numbers(const bz_block_reader *r, bz_block_number which, bz_block_range range, braze_dtype type,
                     void *to) {
    int64_t size = bz_dtype_size(type);
    char *column = to;
    for (int64_t end = range.column + range.columns; range.column < end; range.column++) {
        if (range.column < r->blocks->columns)
            read_column(r, which, range, type, column);
        for (int64_t i = 0; range.column >= r->blocks->columns && i < range.count; i++)
            memset(column + i * range.step * size, 0, (size_t)size);
        column += range.column_step * size;
    }
}
