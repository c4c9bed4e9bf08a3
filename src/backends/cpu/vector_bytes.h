/* Moving bytes to and from the 32-bit lanes of a vector, of which `left` or all are wanted. */
#ifndef BZ_BACKENDS_CPU_VECTOR_BYTES_H
#define BZ_BACKENDS_CPU_VECTOR_BYTES_H

#include "backends/cpu/vector.h"

typedef uint8_t bz_lane_bytes __attribute__((vector_size(BZ_LANES)));

BZ_INLINE bz_ints bz_vload_bytes(const uint8_t *from, int64_t left) {
#if defined(BZ_ISA_AVX512)
    return (bz_ints)_mm512_cvtepu8_epi32(left >= BZ_LANES ? _mm_loadu_si128((const void *)from)
                                                          : _mm_maskz_loadu_epi8((__mmask16)((1U << left) - 1), from));
#else
    bz_lane_bytes bytes = {0};
    memcpy(&bytes, from, left >= BZ_LANES ? BZ_LANES : (size_t)left);
#ifdef BZ_ISA_AVX2
    return (bz_ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    return __builtin_convertvector(bytes, bz_ints);
#endif
#endif
}

BZ_INLINE void bz_vstore_bytes(uint8_t *to, bz_lane_bytes bytes, int64_t left) {
#if defined(BZ_ISA_AVX512)
    if (left < BZ_LANES) {
        _mm_mask_storeu_epi8(to, (__mmask16)((1U << left) - 1), (__m128i)bytes);
        return;
    }
#endif
    memcpy(to, &bytes, left >= BZ_LANES ? BZ_LANES : (size_t)left);
}

/* round(v) + zero, saturated, for two vectors at once. NaN gives 0. */
BZ_INLINE void bz_vencode(const bz_floats v[2], int16_t zero, uint8_t *codes) {
    bz_floats first = bz_vmin(bz_vsplat(UINT8_MAX), v[0]), second = bz_vmin(bz_vsplat(UINT8_MAX), v[1]);
#if defined(BZ_ISA_AVX512)
    __m512i shorts = _mm512_packs_epi32(_mm512_cvtps_epi32(first), _mm512_cvtps_epi32(second));
    shorts = _mm512_add_epi16(shorts, _mm512_set1_epi16(zero));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
    __m256i both = _mm512_castsi512_si256(_mm512_permutexvar_epi32(order, _mm512_packus_epi16(shorts, shorts)));
    memcpy(codes, &both, sizeof both);
#elif defined(BZ_ISA_AVX2)
    __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
    shorts = _mm256_add_epi16(shorts, _mm256_set1_epi16(zero));
    __m128i both = _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    both = _mm_shuffle_epi32(both, _MM_SHUFFLE(3, 1, 2, 0));
    memcpy(codes, &both, sizeof both);
#else
    BZ_EACH (i, 2) {
        bz_floats code = bz_vmin(bz_vsplat(UINT8_MAX), bz_vround(i ? second : first) + (float)zero);
        bz_lane_bytes bytes = __builtin_convertvector(bz_vtruncate(bz_vmax(code, bz_vzero())), bz_lane_bytes);
        memcpy(codes + i * sizeof bytes, &bytes, sizeof bytes);
    }
#endif
}

#endif
