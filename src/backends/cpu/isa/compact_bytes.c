/* Products of rows that are rounded to 8 bits by blocks of codes, with integer sums within each run of a block.
 *
 * A tile of rows holds run after run: a float scale for each row, a word with each row's sum, and then for each word
 * of the weights each row's bytes. Those are in the order in which masks take the codes out of a word. */
#include "backends/cpu/isa/compact_loads.h"

#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512) || defined(__aarch64__)
#ifdef __aarch64__
#include <arm_neon.h>
#endif

enum { LARGEST_BYTE = 127, PIECE = 16, QUAD = 4 };
typedef int16_t shorts __attribute__((vector_size(4 * BZ_LANES)));
typedef uint8_t piece __attribute__((vector_size(PIECE)));

#ifdef __aarch64__
/* SDOT takes both sides signed. */
BZ_INLINE int code_bias(int bits) { return bits == 8 ? 128 : 0; }
BZ_INLINE bz_ints add_products(bool dots, bz_ints sum, bz_bits codes, bz_ints x) {
    (void)dots;
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(codes), "w"(x));
    return sum;
}
BZ_INLINE bz_ints add_pairs(bz_ints pairs) { return pairs; }
BZ_INLINE piece reordered(piece bytes, piece order) { return (piece)vqtbl1q_u8((uint8x16_t)bytes, (uint8x16_t)order); }
#else
BZ_INLINE int code_bias(int bits) { return (void)bits, 0; }
/* Without dot products the sums are pairs of int16, which hold a run of 32 codes of 4 bits. */
BZ_INLINE bz_ints add_products(bool dots, bz_ints sum, bz_bits codes, bz_ints x) {
#ifdef BZ_ISA_AVX512
    if (!dots)
        return (bz_ints)((shorts)sum + (shorts)_mm512_maddubs_epi16((__m512i)codes, (__m512i)x));
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(x));
#else
    if (!dots)
        return (bz_ints)((shorts)sum + (shorts)_mm256_maddubs_epi16((__m256i)codes, (__m256i)x));
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(x));
#endif
    return sum;
}
BZ_INLINE bz_ints add_pairs(bz_ints pairs) {
#ifdef BZ_ISA_AVX512
    return (bz_ints)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
#else
    return (bz_ints)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
#endif
}
BZ_INLINE piece reordered(piece bytes, piece order) { return (piece)_mm_shuffle_epi8((__m128i)bytes, (__m128i)order); }
#endif

BZ_INLINE bz_ints repeated_word(const uint8_t *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return bz_vsplat_int(word);
}

/* Then a row's sum is stored as the integer with which its products start, and else as a float. */
BZ_INLINE bool has_whole_zero(const bz_compact *b) {
    return !b->zeros && b->zero >= 0 && b->zero <= UINT8_MAX && b->zero == (float)(int)b->zero;
}

/* NaN or infinity in a run gives it a scale of NaN. */
static float scale_of_run(const float *x, int64_t run) {
    bz_floats largest = bz_vzero(), nothing = bz_vzero();
    for (int64_t i = 0; i < run; i += BZ_LANES) {
        bz_floats v = bz_vload(x + i);
        largest = bz_vmax(bz_vabs(v), largest);
        nothing += v * 0;
    }
    return bz_vany(bz_vis_nan(nothing)) ? __builtin_nanf("") : bz_vlargest(largest) / LARGEST_BYTE;
}

BZ_INLINE void round_row(int bits, const bz_compact *b, const float *x, int64_t row, int64_t rows, uint8_t *tile) {
    const int in_word = WORD_BITS / bits, in_byte = 8 / bits;
    piece order;
    BZ_EACH (i, PIECE)
        order[i] = (uint8_t)(i / in_word * in_word + i % QUAD * in_byte + i % in_word / QUAD);
    for (const float *end = x + b->depth; x < end; x += b->run, tile += rows * (b->run + BZ_RUN_HEAD)) {
        float scale = scale_of_run(x, b->run), inverse = scale >= 0x1p-126F ? 1 / scale : 0;
        bz_floats sums = bz_vzero();
        uint8_t *to = tile + rows * BZ_RUN_HEAD + row * in_word;
        for (int64_t at = 0; at < b->run; at += PIECE) {
            piece bytes;
            BZ_EACH (v, PIECE / BZ_LANES) {
                bz_floats codes = inverse ? bz_vround(bz_vload(x + at + v * BZ_LANES) * inverse) : bz_vzero();
                bz_lane_bytes some = __builtin_convertvector(bz_vtruncate(codes), bz_lane_bytes);
                memcpy((uint8_t *)&bytes + v * BZ_LANES, &some, sizeof some);
                sums += codes;
            }
            bytes = reordered(bytes, order);
            for (int i = 0; i < PIECE; i += in_word, to += rows * in_word)
                memcpy(to, (uint8_t *)&bytes + i, (size_t)in_word);
        }
        float sum = bz_vsum(sums);
        memcpy(tile + row * QUAD, &scale, QUAD);
        if (has_whole_zero(b))
            memcpy(tile + (rows + row) * QUAD, &(int32_t){(code_bias(bits) - (int)b->zero) * (int32_t)sum}, QUAD);
        else
            memcpy(tile + (rows + row) * QUAD, &sum, QUAD);
    }
}

static void round_any_row(const bz_compact *b, const float *x, int64_t row, int64_t rows, uint8_t *tile) {
    if (b->bits == 2)
        round_row(2, b, x, row, rows, tile);
    else if (b->bits == 4)
        round_row(4, b, x, row, rows, tile);
    else
        round_row(8, b, x, row, rows, tile);
}

/* What a kernel is compiled for. Only a lone row has several strips. */
typedef struct form {
    int bits, rows, strips;
    bool dots, has_whole_zero;
} form;

enum { MOST_SUMS = BZ_TILE_ROWS };
_Static_assert((int)STREAMS <= (int)MOST_SUMS, "a lone row has sums for each stream");

BZ_INLINE void add_word(form f, const float *w, const uint8_t *x, bz_ints sums[][2]) {
    const uint32_t mask = ((1U << f.bits) - 1) * 0x01010101U;
    prefetch_ahead(w, STRIP * sizeof *w);
    int fields = 8 / f.bits;
    BZ_EACH (field, fields) {
        bz_bits codes[2];
        BZ_EACH (v, 2)
            codes[v] = ((bz_bits)bz_vload(w + v * BZ_LANES) >> field * f.bits & mask) ^ code_bias(f.bits) * 0x01010101U;
        BZ_EACH (r, f.rows) {
            bz_ints bytes = repeated_word(x + r * (WORD_BITS / f.bits) + field * QUAD);
            BZ_EACH (v, 2)
                sums[r][v] = add_products(f.dots, sums[r][v], codes[v], bytes);
        }
    }
}

BZ_INLINE void add_run(form f, const bz_compact *b, const uint8_t *head, int64_t at, bz_ints sums[][2],
                       bz_floats totals[][2]) {
    prefetch_scales(b, at);
    BZ_EACH (v, 2) {
        bz_floats scales = scales_at(b, at + v * BZ_LANES);
        bz_floats zeros = f.has_whole_zero ? bz_vzero() : zeros_at(b, at + v * BZ_LANES) - (float)code_bias(f.bits);
        BZ_EACH (r, f.rows) {
            bz_ints of_row = repeated_word(head + (f.rows + r) * QUAD),
                    sum = f.dots ? sums[r][v] : add_pairs(sums[r][v]);
            bz_floats exact = !f.has_whole_zero ? bz_vfrom_ints(sum) - zeros * (bz_floats)of_row
                                                : bz_vfrom_ints(f.dots ? sum : sum + of_row);
            totals[r][v] = bz_vfma(exact, scales * (bz_floats)repeated_word(head + r * QUAD), totals[r][v]);
        }
    }
}

BZ_INLINE void sum_tile(form f, const bz_compact *weights, const uint8_t *x, const int64_t *strips,
                        bz_floats result[][2]) {
    const bz_compact b = *weights;
    const int in_word = WORD_BITS / f.bits;
    const int64_t blocks = b.depth / b.block, runs = b.block / b.run;
    const float *w[STREAMS];
    bz_floats totals[MOST_SUMS][2] = {0};
    BZ_EACH (s, f.strips)
        w[s] = words_at(&b, f.bits, strips[s], 0);
    for (int64_t block = 0, word = 0; block < blocks; block++)
        for (int64_t run = 0; run < runs; run++) {
            const uint8_t *head = x;
            bz_ints sums[MOST_SUMS][2];
            BZ_EACH (i, f.strips * f.rows)
                sums[i][0] = sums[i][1] =
                    f.dots && f.has_whole_zero ? repeated_word(head + (f.rows + i % f.rows) * QUAD) : (bz_ints){0};
            x += f.rows * BZ_RUN_HEAD;
            const uint8_t *end = x + f.rows * b.run;
            do {
                BZ_EACH (s, f.strips)
                    add_word(f, w[s] + word, x, sums + s);
                word += STRIP;
            } while ((x += f.rows * in_word) < end);
            BZ_EACH (s, f.strips)
                add_run(f, &b, head, (strips[s] * blocks + block) * STRIP, sums + s, totals + s);
        }
    BZ_EACH (i, f.strips * f.rows)
        BZ_EACH (v, 2)
            result[i][v] = totals[i][v];
}

typedef void summer(const bz_compact *b, const uint8_t *tile, const int64_t *strips, bz_floats totals[][2]);

#define SUMMER(name, bits, dots, rows)                                                                     \
    static void name##_##rows(const bz_compact *b, const uint8_t *tile, const int64_t *strips,             \
                              bz_floats totals[][2]) {                                                     \
        if (has_whole_zero(b))                                                                             \
            sum_tile((form){bits, rows, (rows) == 1 ? STREAMS : 1, dots, true}, b, tile, strips, totals);  \
        else                                                                                               \
            sum_tile((form){bits, rows, (rows) == 1 ? STREAMS : 1, dots, false}, b, tile, strips, totals); \
    }
#define SUMMERS(name, bits, dots) \
    SUMMER(name, bits, dots, 1)   \
    SUMMER(name, bits, dots, 2)   \
    SUMMER(name, bits, dots, 3)   \
    SUMMER(name, bits, dots, 4)   \
    SUMMER(name, bits, dots, 5)   \
    SUMMER(name, bits, dots, 6)   \
    static summer *const name[BZ_TILE_ROWS] = {name##_1, name##_2, name##_3, name##_4, name##_5, name##_6};
SUMMERS(dots_2, 2, true)
SUMMERS(dots_4, 4, true)
SUMMERS(dots_8, 8, true)

/* A lone row's streams share the strips as in multiply_row. */
static void multiply(summer *sum, const bz_compact *b, const bz_byte_tile *t) {
    int64_t count = bz_ceil_div(t->columns, STRIP), streams = t->rows == 1 ? STREAMS : 1;
    int64_t share = bz_ceil_div(count, streams), places[BZ_TILE_ROWS];
    for (int64_t row = 0; row < t->rows; row++)
        places[row] = row * t->pitch;
    for (int64_t turn = 0; turn < share; turn++) {
        int64_t strips[STREAMS];
        bz_floats totals[MOST_SUMS][2];
        BZ_EACH (s, STREAMS)
            strips[s] = t->strip + bz_min(s * share + turn, count - 1);
        sum(b, t->bytes, strips, totals);
        for (int64_t s = 0; s < streams; s++)
            for (int64_t row = 0; row < t->rows; row++)
                BZ_EACH (v, 2) {
                    int64_t at = (s * share + turn) * STRIP + v * BZ_LANES;
                    if (at < t->columns)
                        bz_finish_vector(&t->finish, totals[s + row][v], t->c, places[row], at, t->columns - at);
                }
    }
    bz_activate(&t->finish, t->c, places, t->rows, t->columns);
}

static void multiply_by_dots(const bz_compact *b, const bz_byte_tile *t) {
    static summer *const *const by_bits[] = {dots_2, dots_4, dots_8};
    multiply(by_bits[b->bits / 4][t->rows - 1], b, t);
}

#ifdef __aarch64__
const bz_byte_kernels BZ_ISA_NAME(bz_byte_kernels) = {round_any_row, {multiply_by_dots}};
#else
SUMMERS(pairs_2, 2, false)
SUMMERS(pairs_4, 4, false)

static void multiply_by_pairs(const bz_compact *b, const bz_byte_tile *t) {
    static summer *const *const by_bits[] = {pairs_2, pairs_4};
    multiply(by_bits[b->bits / 4][t->rows - 1], b, t);
}

const bz_byte_kernels BZ_ISA_NAME(bz_byte_kernels) = {round_any_row, {multiply_by_dots, multiply_by_pairs}};
#endif
#else
const bz_byte_kernels BZ_ISA_NAME(bz_byte_kernels) = {0};
#endif
