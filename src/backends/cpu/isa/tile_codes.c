/* The tile interpreter's primitives on 8-bit codes. */
#include "backends/cpu/tile/primitives.h"
#include "backends/cpu/vector_bytes.h"

/* A signed code is read as an unsigned one that is `flip` higher. */
BZ_INLINE bz_floats decoded(const uint8_t *codes, int64_t left, int32_t flip, float zero, float scale) {
    return (bz_vfrom_ints((bz_vload_bytes(codes, left) ^ flip) - flip) - zero) * scale;
}

static void decode(const bz_strip *s) {
    const uint8_t *codes = s->in[0];
    float *out = s->out, zero = s->operation->zero, scale = s->operation->scale;
    int32_t flip = s->operation->from == BRAZE_INT8 ? -INT8_MIN : 0;
    int64_t i = 0, count = s->count;
    for (; i + BZ_LANES <= count; i += BZ_LANES)
        bz_vstore(out + i, decoded(codes + i, BZ_LANES, flip, zero, scale));
    if (i < count)
        bz_vstore_up_to(out + i, decoded(codes + i, count - i, flip, zero, scale), count - i);
}

static void encode(const bz_strip *s) {
    const float *x = s->in[0], scale = s->operation->scale;
    uint8_t *out = s->out;
    int16_t zero = (int16_t)s->operation->zero;
    int64_t i = 0, count = s->count;
    for (; i + 2 * BZ_LANES <= count; i += 2 * BZ_LANES)
        bz_vencode((bz_floats[]){bz_vload(x + i) * scale, bz_vload(x + i + BZ_LANES) * scale}, zero, out + i);
    for (; i < count; i += BZ_LANES) {
        bz_lane_bytes codes[2];
        bz_vencode((bz_floats[]){bz_vload_up_to(x + i, count - i) * scale, bz_vzero()}, zero, (uint8_t *)codes);
        bz_vstore_bytes(out + i, codes[0], count - i);
    }
}

#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
#ifdef BZ_ISA_AVX512
typedef __m512i bytes;
#define BYTES(operation) _mm512_##operation##_epi8
#define REPEAT_ROW _mm512_broadcast_i32x4
#else
typedef __m256i bytes;
#define BYTES(operation) _mm256_##operation##_epi8
#define REPEAT_ROW _mm256_broadcastsi128_si256
#endif

/* A shuffle reads one row of 16 entries, and gives 0 for a negative index. So in each half of the table a code takes
 * its column from every row up to its own, and the rows are held as differences that add up to that one.
 * Returns how many codes it has done. */
static int64_t look_up_vectors(const uint8_t *table, const uint8_t *codes, uint8_t *out, int64_t count) {
    enum { ROW = 16, HALF_ROWS = 8 };
    bytes differences[2 * HALF_ROWS], above = {0};
    BZ_EACH (r, 2 * HALF_ROWS) {
        bytes row = REPEAT_ROW(_mm_loadu_si128((const void *)(table + r * ROW)));
        differences[r] = row ^ above;
        above = r + 1 == HALF_ROWS ? (bytes){0} : row;
    }
    int64_t i = 0;
    for (; i + (int64_t)sizeof(bytes) <= count; i += sizeof(bytes)) {
        bytes indices[2], found[2] = {0};
        memcpy(&indices[0], codes + i, sizeof(bytes));
        indices[1] = indices[0] ^ BYTES(set1)(INT8_MIN);
        BZ_EACH (r, HALF_ROWS)
            BZ_EACH (half, 2) {
                found[half] ^= BYTES(shuffle)(differences[half * HALF_ROWS + r], indices[half]);
                indices[half] = BYTES(subs)(indices[half], BYTES(set1)(ROW));
            }
        found[0] ^= found[1];
        memcpy(out + i, &found[0], sizeof(bytes));
    }
    return i;
}
#endif

static void look_up(const bz_strip *s) {
    const uint8_t *table = s->operation->table, *codes = s->in[0];
    uint8_t *out = s->out;
    int64_t i = 0, count = s->count;
#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
    i = look_up_vectors(table, codes, out, count);
#endif
#pragma GCC unroll 4
    for (; i < count; i++)
        out[i] = table[codes[i]];
}

const bz_code_primitives BZ_ISA_NAME(bz_tile_codes) = {decode, encode, look_up};
