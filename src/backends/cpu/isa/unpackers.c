#include "backends/cpu/unpackers.h"
#include "backends/cpu/vector_bytes.h"

BZ_INLINE void widen(const uint8_t *bytes, int *ints) {
    BZ_EACH (v, BZ_UNPACKED_AT_ONCE / BZ_LANES) {
        bz_ints some = bz_vload_bytes(bytes + v * BZ_LANES, BZ_LANES);
        memcpy(ints + v * BZ_LANES, &some, sizeof some);
    }
}
#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
#define BZ_WIDEN widen
#endif

#ifdef BZ_ISA_AVX512
#define BZ_LOOK_UP(levels, codes, scale, w) \
    bz_vstore(w, (scale) * (bz_floats)_mm512_permutexvar_ps(_mm512_loadu_si512(codes), _mm512_loadu_ps(levels)))
#elif defined(BZ_ISA_AVX2)
BZ_INLINE bz_floats look_up(const float *levels, const int *codes) {
    __m256i eight = _mm256_loadu_si256((const void *)codes);
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(bz_vload(levels), eight),
                            _mm256_permutevar8x32_ps(bz_vload(levels + BZ_LANES), eight),
                            (bz_floats)((bz_bits)eight << 28));
}
#define BZ_LOOK_UP(levels, codes, scale, w) \
    BZ_EACH (v, 2)                          \
    bz_vstore((w) + v * BZ_LANES, (scale)*look_up(levels, (codes) + v * BZ_LANES))
#endif

#include "ir/quantised/unpackers.h"

#define LIST(id, ...) unpack_##id,
const bz_unpackers BZ_ISA_NAME(bz_vector_unpackers) = {{NULL, BZ_FORMATS(LIST)}};
