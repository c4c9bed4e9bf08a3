/* Products by weights of 16 or 4 bits, in float32 arithmetic. */
#include "backends/cpu/simd/compact.h"
#include "backends/cpu/isa/finish.h"

enum {
    STRIP = 2 * BZ_LANES,
    CODES = 8, /* in a word */
    LINE_BYTES = 64,
    AHEAD_BYTES = 1024,
    STREAMS = BZ_COMPACT_STREAMS,
};

#if defined(BZ_ISA_AVX512)
enum { HAS_FLOAT16 = true };
BZ_INLINE bz_floats load_halves(braze_dtype type, const uint16_t *from) {
    __m256i halves = _mm256_loadu_si256((const void *)from);
    return type == BRAZE_FLOAT16 ? (bz_floats)_mm512_cvtph_ps(halves)
                                 : (bz_floats)((bz_bits)_mm512_cvtepu16_epi32(halves) << 16);
}
#elif defined(BZ_ISA_AVX2)
enum { HAS_FLOAT16 = true };
BZ_INLINE bz_floats load_halves(braze_dtype type, const uint16_t *from) {
    __m128i halves = _mm_loadu_si128((const void *)from);
    return type == BRAZE_FLOAT16 ? (bz_floats)_mm256_cvtph_ps(halves)
                                 : (bz_floats)((bz_bits)_mm256_cvtepu16_epi32(halves) << 16);
}
#else
enum { HAS_FLOAT16 = false };
BZ_INLINE bz_floats load_halves(braze_dtype type, const uint16_t *from) {
    (void)type;
    uint16_t halves __attribute__((vector_size(2 * BZ_LANES)));
    memcpy(&halves, from, sizeof halves);
    return (bz_floats)(__builtin_convertvector(halves, bz_bits) << 16);
}
#endif

BZ_INLINE void prefetch_ahead(const void *from, int bytes) {
    BZ_EACH (line, (bytes + LINE_BYTES - 1) / LINE_BYTES)
        __builtin_prefetch((const char *)from + AHEAD_BYTES + line * LINE_BYTES);
}

static const uint16_t *halves_at(const bz_compact *b, int64_t strip, int64_t row) {
    return (const uint16_t *)b->elements + (strip * b->depth + row) * STRIP;
}

static const float *words_at(const bz_compact *b, int64_t strip, int64_t row) {
    return (const float *)b->elements + (strip * b->depth + row) / CODES * STRIP;
}

static int64_t block_at(const bz_compact *b, int64_t strip, int64_t row) {
    return (strip * b->depth + row) / b->block * STRIP;
}

BZ_INLINE bz_floats zeros_at(const bz_compact *b, int64_t at) {
    return b->zeros ? bz_vload(b->zeros + at) : bz_vsplat(b->zero);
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
    static const float factors[CODES / 2] = {1, 0x1p-4F, 0x1p-8F, 0x1p-12F};
    for (int64_t row = 0; row < b->depth; row += b->block) {
        float sums[CODES / 2] = {0};
        for (int64_t i = row; i < row + b->block; i += CODES / 2)
            BZ_EACH (j, CODES / 2) {
                sums[j] += a[i + j];
                prepared[i + j] = a[i + j] * factors[j];
            }
        prepared[b->depth + row / b->block] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

BZ_INLINE void add_word(const float *a, const float *w, bz_floats sums[2][2]) {
    bz_bits words[] = {(bz_bits)bz_vload(w), (bz_bits)bz_vload(w + BZ_LANES)};
    prefetch_ahead(w, STRIP * sizeof *w);
    BZ_EACH (i, CODES)
        BZ_EACH (v, 2) {
            words[v] = i == CODES / 2 ? words[v] >> 16 : words[v];
            bz_floats codes = bz_vfrom_ints((bz_ints)(words[v] & 15U << i % (CODES / 2) * 4));
            sums[i % 2][v] = bz_vaccumulate(sums[i % 2][v], bz_vsplat(a[i]), codes);
        }
}

static void sum_codes(const bz_compact *b, const float *a, const int64_t *strips, stream_sums totals) {
    int64_t size = b->block, blocks = b->depth / size, block_words = size / CODES * STRIP;
    memset(totals, 0, sizeof(stream_sums));
    for (int64_t block = 0; block < blocks; block++)
        for (int s = 0; s < STREAMS; s++) {
            int64_t index = strips[s] * blocks + block, at = index * STRIP;
            const float *w = (const float *)b->elements + index * block_words, *x = a + block * size;
            bz_floats sums[2][2] = {0};
            prefetch_ahead(b->scales + at, STRIP * sizeof(float));
            BZ_EACH (v, 2)
                sums[0][v] = zeros_at(b, at + v * BZ_LANES) * -a[b->depth + block];
            for (const float *end = x + size; x < end; x += CODES, w += STRIP)
                add_word(x, w, sums);
            BZ_EACH (v, 2)
                totals[s][v] = bz_vfma(sums[0][v] + sums[1][v], bz_vload(b->scales + at + v * BZ_LANES), totals[s][v]);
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
        if (b->type == BRAZE_UINT4)
            sum_codes(b, a, strips, totals);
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

static void expand_codes(const bz_compact *b, int64_t strip, int64_t row, int64_t count, float *to) {
    const float *w = words_at(b, strip, row);
    int64_t at = block_at(b, strip, row), left = b->block - row % b->block;
    for (; count > 0; count -= CODES, w += STRIP, to += CODES * STRIP) {
        prefetch_ahead(w, STRIP * sizeof *w);
        BZ_EACH (v, 2) {
            bz_floats scales = bz_vload(b->scales + at + v * BZ_LANES), zeros = zeros_at(b, at + v * BZ_LANES);
            bz_bits word = (bz_bits)bz_vload(w + v * BZ_LANES);
            BZ_EACH (i, CODES)
                bz_vstore(to + i * STRIP + v * BZ_LANES,
                          (bz_vfrom_ints((bz_ints)(word >> 4 * i & 15)) - zeros) * scales);
        }
        if ((left -= CODES) == 0)
            at += STRIP, left = b->block;
    }
}

static void expand(const bz_compact *b, int64_t strip, int64_t row, int64_t count, float *to) {
    if (b->type == BRAZE_UINT4)
        expand_codes(b, strip, row, count, to);
    else if (b->type == BRAZE_FLOAT16)
        expand_halves(BRAZE_FLOAT16, halves_at(b, strip, row), count, to);
    else
        expand_halves(BRAZE_BFLOAT16, halves_at(b, strip, row), count, to);
}

const bz_compact_kernels BZ_ISA_NAME(bz_compact_kernels) = {HAS_FLOAT16, prepare_row, multiply_row, expand};
