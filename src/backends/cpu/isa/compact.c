/* Products by weights of 16 bits or fewer, in float32 arithmetic. */
#include "backends/cpu/isa/compact_loads.h"

static const uint16_t *halves_at(const bz_compact *b, int64_t strip, int64_t row) {
    return (const uint16_t *)b->elements + (strip * b->depth + row) * STRIP;
}

typedef bz_floats stream_sums[STREAMS][2];

BZ_INLINE void sum_halves(braze_dtype type, const bz_compact *b, const float *a, const int64_t *strips,
                          stream_sums totals) {
    const uint16_t *w[STREAMS];
    stream_sums sums = {0};
    BZ_EACH (s, STREAMS)
        w[s] = halves_at(b, strips[s], 0);
    for (int64_t row = 0; row < b->depth; row++) {
        bz_floats x = bz_vsplat(a[row]);
        BZ_EACH (s, STREAMS)
            BZ_EACH (v, 2)
                sums[s][v] = bz_vaccumulate(sums[s][v], x, load_halves(type, w[s] + row * STRIP + v * BZ_LANES));
    }
    BZ_EACH (s, STREAMS)
        BZ_EACH (v, 2)
            totals[s][v] = sums[s][v];
}

/* Codes are masked where they lie in each half of their word, which saves shifts, so the row is scaled down to match.
 * The sum of each block comes after it, for the zero points. */
static void prepare_row(const bz_compact *b, const float *a, float *prepared) {
    enum { AT_ONCE = 8 };
    float factors[AT_ONCE];
    BZ_EACH (j, AT_ONCE)
        factors[j] = 1.0F / (float)(1 << j * b->bits % 16);
    for (int64_t row = 0; row < b->depth; row += b->block) {
        float sums[AT_ONCE] = {0};
        for (int64_t i = row; i < row + b->block; i += AT_ONCE)
            BZ_EACH (j, AT_ONCE) {
                sums[j] += a[i + j];
                prepared[i + j] = a[i + j] * factors[j];
            }
        prepared[b->depth + row / b->block] =
            ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    }
}

BZ_INLINE void add_word(int bits, const float *a, const float *w, bz_floats sums[2][2]) {
    bz_bits words[] = {(bz_bits)bz_vload(w), (bz_bits)bz_vload(w + BZ_LANES)};
    prefetch_ahead(w, STRIP * sizeof *w);
    int codes_in_word = WORD_BITS / bits;
    BZ_EACH (i, codes_in_word)
        BZ_EACH (v, 2) {
            words[v] = i * bits == 16 ? words[v] >> 16 : words[v];
            bz_floats codes = bz_vfrom_ints((bz_ints)(words[v] & ((1U << bits) - 1) << i * bits % 16));
            sums[i % 2][v] = bz_vaccumulate(sums[i % 2][v], bz_vsplat(a[i]), codes);
        }
}

BZ_INLINE void sum_codes(int bits, const bz_compact *weights, const float *a, const int64_t *strips,
                         stream_sums totals) {
    const bz_compact b = *weights;
    int64_t size = b.block, blocks = b.depth / size, block_words = size / (WORD_BITS / bits) * STRIP;
    memset(totals, 0, sizeof(stream_sums));
    for (int64_t block = 0; block < blocks; block++)
        for (int s = 0; s < STREAMS; s++) {
            int64_t index = strips[s] * blocks + block, at = index * STRIP;
            const float *w = (const float *)b.elements + index * block_words, *x = a + block * size;
            bz_floats sums[2][2] = {0};
            prefetch_scales(&b, at);
            BZ_EACH (v, 2)
                sums[0][v] = zeros_at(&b, at + v * BZ_LANES) * -a[b.depth + block];
            for (const float *end = x + size; x < end; x += WORD_BITS / bits, w += STRIP)
                add_word(bits, x, w, sums);
            BZ_EACH (v, 2)
                totals[s][v] = bz_vfma(sums[0][v] + sums[1][v], scales_at(&b, at + v * BZ_LANES), totals[s][v]);
        }
}

/* Each stream takes a share of the strips. One that has run out reads the last again, and stores nothing. */
static void multiply_row(const bz_compact *b, const float *a, int64_t first, int64_t columns, float *c,
                         const bz_post_ops *finish) {
    int64_t count = bz_ceil_div(columns, STRIP), share = bz_ceil_div(count, STREAMS);
    for (int64_t turn = 0; turn < share; turn++) {
        int64_t strips[STREAMS];
        stream_sums totals;
        BZ_EACH (s, STREAMS)
            strips[s] = first + bz_min(s * share + turn, count - 1);
        if (b->bits == 2)
            sum_codes(2, b, a, strips, totals);
        else if (b->bits == 4)
            sum_codes(4, b, a, strips, totals);
        else if (b->bits == 8)
            sum_codes(8, b, a, strips, totals);
        else if (b->type == BRAZE_FLOAT16)
            sum_halves(BRAZE_FLOAT16, b, a, strips, totals);
        else
            sum_halves(BRAZE_BFLOAT16, b, a, strips, totals);
        for (int i = 0; i < 2 * STREAMS; i++) {
            int64_t at = (i / 2 * share + turn) * STRIP + i % 2 * BZ_LANES;
            if (at < columns)
                bz_finish_vector(finish, totals[i / 2][i % 2], c, 0, at, columns - at);
        }
    }
    bz_activate(finish, c, (int64_t[]){0}, 1, columns);
}

BZ_INLINE void expand_halves(braze_dtype type, const uint16_t *w, int64_t count, float *to) {
    for (int64_t i = 0; i < count * STRIP; i += STRIP) {
        prefetch_ahead(w + i, STRIP * sizeof *w);
        BZ_EACH (v, 2)
            bz_vstore(to + i + v * BZ_LANES, load_halves(type, w + i + v * BZ_LANES));
    }
}

BZ_INLINE void expand_codes(int bits, const bz_compact *b, int64_t strip, int64_t row, int64_t count, float *to) {
    const int in_word = WORD_BITS / bits;
    const float *w = words_at(b, bits, strip, row);
    int64_t at = (strip * b->depth + row) / b->block * STRIP, left = b->block - row % b->block;
    for (; count > 0; count -= in_word, w += STRIP, to += in_word * STRIP) {
        prefetch_ahead(w, STRIP * sizeof *w);
        BZ_EACH (v, 2) {
            bz_floats scales = scales_at(b, at + v * BZ_LANES), zeros = zeros_at(b, at + v * BZ_LANES);
            bz_bits word = (bz_bits)bz_vload(w + v * BZ_LANES);
            BZ_EACH (i, in_word)
                bz_vstore(to + i * STRIP + v * BZ_LANES,
                          (bz_vfrom_ints((bz_ints)(word >> bits * i & ((1U << bits) - 1))) - zeros) * scales);
        }
        if ((left -= in_word) == 0)
            at += STRIP, left = b->block;
    }
}

static void expand(const bz_compact *b, int64_t strip, int64_t row, int64_t count, float *to) {
    if (b->bits == 2)
        expand_codes(2, b, strip, row, count, to);
    else if (b->bits == 4)
        expand_codes(4, b, strip, row, count, to);
    else if (b->bits == 8)
        expand_codes(8, b, strip, row, count, to);
    else if (b->type == BRAZE_FLOAT16)
        expand_halves(BRAZE_FLOAT16, halves_at(b, strip, row), count, to);
    else
        expand_halves(BRAZE_BFLOAT16, halves_at(b, strip, row), count, to);
}

const bz_compact_kernels BZ_ISA_NAME(bz_compact_kernels) = {HAS_FLOAT16, prepare_row, multiply_row, expand};
