/* Loading the parts of a bz_compact. */
#ifndef BZ_BACKENDS_CPU_ISA_COMPACT_LOADS_H
#define BZ_BACKENDS_CPU_ISA_COMPACT_LOADS_H

#include "backends/cpu/isa/finish.h"
#include "backends/cpu/simd/compact.h"
#include "backends/cpu/vector_bytes.h"

enum { STRIP = 2 * BZ_LANES, WORD_BITS = 32, LINE_BYTES = 64, AHEAD_BYTES = 1024, STREAMS = BZ_COMPACT_STREAMS };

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

BZ_INLINE const float *words_at(const bz_compact *b, int bits, int64_t strip, int64_t row) {
    return (const float *)b->elements + (strip * b->depth + row) / (WORD_BITS / bits) * STRIP;
}

BZ_INLINE bz_floats scales_at(const bz_compact *b, int64_t at) {
    return b->type == BRAZE_FLOAT32 ? bz_vload((const float *)b->scales + at)
                                    : load_halves(b->type, (const uint16_t *)b->scales + at);
}

BZ_INLINE bz_floats zeros_at(const bz_compact *b, int64_t at) {
    return !b->zeros                     ? bz_vsplat(b->zero)
           : b->zero_type == BRAZE_UINT8 ? bz_vfrom_ints(bz_vload_bytes((const uint8_t *)b->zeros + at, BZ_LANES))
                                         : bz_vload((const float *)b->zeros + at);
}

BZ_INLINE void prefetch_scales(const bz_compact *b, int64_t at) {
    if (b->type == BRAZE_FLOAT32)
        prefetch_ahead((const float *)b->scales + at, STRIP * sizeof(float));
    else
        prefetch_ahead((const uint16_t *)b->scales + at, STRIP * sizeof(uint16_t));
}

#endif
