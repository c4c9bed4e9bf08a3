/* The part of vector.h that is particular to AVX2 with FMA. */
#include <immintrin.h>

typedef bz_ints bz_mask;

BZ_INLINE __m256i bz_avx2_first(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
BZ_INLINE bz_floats bz_vload_part(const float *from, int count) {
    return _mm256_maskload_ps(from, bz_avx2_first(count));
}
/* In pieces, because a masked store takes tens of cycles on Zen. */
BZ_INLINE void bz_vstore_part(float *to, bz_floats v, int count) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 8)
        bz_vstore(to, v);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &rest, 2 * sizeof *to);
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1)
        *to = rest[0];
}

BZ_INLINE bz_floats bz_vfma(bz_floats a, bz_floats b, bz_floats c) { return _mm256_fmadd_ps(a, b, c); }
BZ_INLINE bz_floats bz_vmax(bz_floats a, bz_floats b) { return _mm256_max_ps(a, b); }
BZ_INLINE bz_floats bz_vmin(bz_floats a, bz_floats b) { return _mm256_min_ps(a, b); }
BZ_INLINE bz_floats bz_vsqrt(bz_floats v) { return _mm256_sqrt_ps(v); }
BZ_INLINE bz_floats bz_vfloor(bz_floats v) { return _mm256_floor_ps(v); }
BZ_INLINE bz_floats bz_vceil(bz_floats v) { return _mm256_ceil_ps(v); }
BZ_INLINE bz_floats bz_vround(bz_floats v) { return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

BZ_INLINE bz_mask bz_vless(bz_floats a, bz_floats b) { return a < b; }
BZ_INLINE bz_mask bz_vless_equal(bz_floats a, bz_floats b) { return a <= b; }
BZ_INLINE bz_mask bz_vequal(bz_floats a, bz_floats b) { return a == b; }
BZ_INLINE bz_mask bz_vless_int(bz_ints a, bz_ints b) { return a < b; }
BZ_INLINE bz_mask bz_vequal_int(bz_ints a, bz_ints b) { return a == b; }
BZ_INLINE bz_floats bz_vselect(bz_mask mask, bz_floats yes, bz_floats no) {
    return _mm256_blendv_ps(no, yes, (__m256)mask);
}
BZ_INLINE bool bz_vany(bz_mask mask) { return _mm256_movemask_ps((__m256)mask) != 0; }

BZ_INLINE float bz_vsum(bz_floats v) {
    __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
BZ_INLINE float bz_vlargest(bz_floats v) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return half[0] > half[1] ? half[0] : half[1];
}

BZ_INLINE bz_floats bz_vshuffle(bz_floats v, bz_ints from) { return _mm256_permutevar_ps(v, (__m256i)from); }

BZ_INLINE void bz_vtranspose(bz_floats *rows) {
    __m256 pairs[8], quads[8];
    BZ_UNROLL
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    BZ_UNROLL
    for (int i = 0; i < 8; i += 2) {
        int from = (i & 4) + (i & 2) / 2;
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    BZ_UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
