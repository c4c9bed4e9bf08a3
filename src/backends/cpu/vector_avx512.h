/* The part of vector.h that is particular to AVX-512 (F, VL, BW and DQ). */
#include <immintrin.h>

typedef __mmask16 bz_mask;

BZ_INLINE bz_floats bz_vload_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}
BZ_INLINE void bz_vstore_part(float *to, bz_floats v, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
}

BZ_INLINE bz_floats bz_vfma(bz_floats a, bz_floats b, bz_floats c) { return _mm512_fmadd_ps(a, b, c); }
BZ_INLINE bz_floats bz_vmax(bz_floats a, bz_floats b) { return _mm512_max_ps(a, b); }
BZ_INLINE bz_floats bz_vmin(bz_floats a, bz_floats b) { return _mm512_min_ps(a, b); }
BZ_INLINE bz_floats bz_vsqrt(bz_floats v) { return _mm512_sqrt_ps(v); }
BZ_INLINE bz_floats bz_vfloor(bz_floats v) { return _mm512_floor_ps(v); }
BZ_INLINE bz_floats bz_vceil(bz_floats v) { return _mm512_ceil_ps(v); }
BZ_INLINE bz_floats bz_vround(bz_floats v) {
    return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

BZ_INLINE bz_mask bz_vless(bz_floats a, bz_floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
BZ_INLINE bz_mask bz_vless_equal(bz_floats a, bz_floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
BZ_INLINE bz_mask bz_vequal(bz_floats a, bz_floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
BZ_INLINE bz_mask bz_vless_int(bz_ints a, bz_ints b) { return _mm512_cmplt_epi32_mask((__m512i)a, (__m512i)b); }
BZ_INLINE bz_mask bz_vequal_int(bz_ints a, bz_ints b) { return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b); }
BZ_INLINE bz_floats bz_vselect(bz_mask mask, bz_floats yes, bz_floats no) {
    return _mm512_mask_blend_ps(mask, no, yes);
}
BZ_INLINE bool bz_vany(bz_mask mask) { return mask != 0; }

BZ_INLINE float bz_vsum(bz_floats v) { return _mm512_reduce_add_ps(v); }
BZ_INLINE float bz_vlargest(bz_floats v) { return _mm512_reduce_max_ps(v); }

BZ_INLINE bz_floats bz_vshuffle(bz_floats v, bz_ints from) { return _mm512_permutexvar_ps((__m512i)from, v); }

/* Interleaving row i with row i + 8 rotates the bits of an element's position by one, so four rounds transpose. */
BZ_INLINE void bz_vtranspose(bz_floats *rows) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    BZ_UNROLL
    for (int round = 0; round < 4; round++) {
        bz_floats mixed[16];
        BZ_UNROLL
        for (int i = 0; i < 16; i++)
            mixed[i] = _mm512_permutex2var_ps(rows[i / 2], i % 2 ? high : low, rows[i / 2 + 8]);
        BZ_UNROLL
        for (int i = 0; i < 16; i++)
            rows[i] = mixed[i];
    }
}
