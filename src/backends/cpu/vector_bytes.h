/* Moving bytes to and from the 32-bit lanes of a vector, of which `left` or all are wanted. */
#ifndef BZ_BACKENDS_CPU_VECTOR_BYTES_H
#define BZ_BACKENDS_CPU_VECTOR_BYTES_H

#include "backends/cpu/vector.h"

#if defined(BZ_ISA_AVX512)
BZ_INLINE bz_ints bz_vload_bytes(const uint8_t *from, int64_t left) {
    return (bz_ints)_mm512_cvtepu8_epi32(left >= BZ_LANES ? _mm_loadu_si128((const void *)from)
                                                          : _mm_maskz_loadu_epi8((__mmask16)((1U << left) - 1), from));
}
/* The low byte of each lane. */
BZ_INLINE void bz_vstore_bytes(uint8_t *to, bz_ints v, int64_t left) {
    if (left >= BZ_LANES)
        _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v));
    else
        _mm512_mask_cvtepi32_storeu_epi8(to, (__mmask16)((1U << left) - 1), (__m512i)v);
}
#else
typedef uint8_t bz_lane_bytes __attribute__((vector_size(BZ_LANES)));

BZ_INLINE bz_ints bz_vload_bytes(const uint8_t *from, int64_t left) {
    bz_lane_bytes bytes = {0};
    memcpy(&bytes, from, left >= BZ_LANES ? BZ_LANES : (size_t)left);
#ifdef BZ_ISA_AVX2
    return (bz_ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    return __builtin_convertvector(bytes, bz_ints);
#endif
}
BZ_INLINE void bz_vstore_bytes(uint8_t *to, bz_ints v, int64_t left) {
#ifdef BZ_ISA_AVX2
    __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
    __m128i bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
#else
    bz_lane_bytes bytes = __builtin_convertvector(v, bz_lane_bytes);
#endif
    memcpy(to, &bytes, left >= BZ_LANES ? BZ_LANES : (size_t)left);
}
#endif

#endif
