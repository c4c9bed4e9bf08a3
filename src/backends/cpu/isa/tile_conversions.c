/* The tile interpreter's conversions between the common element types. */
#include "backends/cpu/tile/primitives.h"
#include "backends/cpu/vector.h"

#include <math.h>

/* Conversions take `in_size` bytes for each lane to `out_size`. The last lanes pass through a padded copy. */
typedef void lane_conversion(char *to, const char *from);
BZ_INLINE void convert(const bz_strip *s, lane_conversion *f, int64_t in_size, int64_t out_size) {
    const char *in = s->in[0];
    char *out = s->out;
    int64_t i = 0, count = s->count;
    for (; i + BZ_LANES <= count; i += BZ_LANES)
        f(out + i * out_size, in + i * in_size);
    if (i < count) {
        char from[4 * BZ_LANES] = {0}, to[4 * BZ_LANES];
        memcpy(from, in + i * in_size, (size_t)((count - i) * in_size));
        f(to, from);
        memcpy(out + i * out_size, to, (size_t)((count - i) * out_size));
    }
}

/* `formula` gives a `to_type` from the `from_type` x. Blocks of a known length let the compiler vectorise it. */
enum { BLOCK = 4 * BZ_LANES };
#define CONVERSION(primitive, function, from_type, to_type, formula)                              \
    BZ_INLINE void function(to_type out[restrict], const from_type in[restrict], int64_t count) { \
        for (int64_t i = 0; i < count; i++) {                                                     \
            from_type x = in[i];                                                                  \
            out[i] = (to_type)(formula);                                                          \
        }                                                                                         \
    }                                                                                             \
    static void primitive(const bz_strip *s) {                                                    \
        int64_t at = 0, count = s->count;                                                         \
        for (; at + BLOCK <= count; at += BLOCK)                                                  \
            function((to_type *)s->out + at, (const from_type *)s->in[0] + at, BLOCK);            \
        function((to_type *)s->out + at, (const from_type *)s->in[0] + at, count - at);           \
    }

BZ_INLINE int64_t long_of(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : bz_scalar_cast((bz_scalar){.real = x}, BRAZE_FLOAT64, BRAZE_INT64).integer;
}

/* clang-format off */
CONVERSION(load_bools, from_bool, uint8_t, int32_t, x != 0)
CONVERSION(load_int8s, from_int8, int8_t, int32_t, x)
CONVERSION(load_uint8s, from_uint8, uint8_t, int32_t, x)
CONVERSION(load_int4s, from_int4, uint8_t, int32_t, ((x & 15) ^ 8) - 8)
CONVERSION(load_uint4s, from_uint4, uint8_t, int32_t, x & 15)
CONVERSION(load_int16s, from_int16, int16_t, int32_t, x)
CONVERSION(load_uint16s, from_uint16, uint16_t, int32_t, x)
CONVERSION(load_bfloats, from_bfloat, uint16_t, uint32_t, (uint32_t)x << 16)
CONVERSION(store_bools, to_bool, int32_t, uint8_t, x != 0)
CONVERSION(floats_to_bools, float_to_bool, float, uint8_t, x != 0)
CONVERSION(store_bytes, to_byte, int32_t, uint8_t, x)
CONVERSION(store_shorts, to_short, int32_t, uint16_t, x)
CONVERSION(store_bfloats, to_bfloat, uint32_t, uint16_t, bz_bfloat_of(x))
CONVERSION(ints_to_floats, int_to_float, int32_t, float, x)
CONVERSION(floats_to_doubles, to_double, float, double, x)
CONVERSION(doubles_to_floats, from_double, double, float, x)
CONVERSION(ints_to_longs, to_long, int32_t, int64_t, x)
CONVERSION(longs_to_ints, from_long, int64_t, uint32_t, x)
CONVERSION(longs_to_bools, long_to_bool, int64_t, uint8_t, x != 0)
CONVERSION(longs_to_floats, long_to_float, int64_t, float, x)
CONVERSION(longs_to_doubles, long_to_double, int64_t, double, x)
CONVERSION(unsigned_to_floats, unsigned_long_to_float, uint64_t, float, x)
CONVERSION(unsigned_to_doubles, unsigned_long_to_double, uint64_t, double, x)
CONVERSION(ints_to_doubles, int_to_double, int32_t, double, x)
CONVERSION(small_floats_to_longs, small_float_to_long, float, int64_t, (int32_t)x)
CONVERSION(any_floats_to_longs, float_to_long, float, int64_t, long_of(x))
CONVERSION(doubles_to_longs, double_to_long, double, int64_t, long_of(x))
CONVERSION(doubles_to_bools, double_to_bool, double, uint8_t, x != 0)
CONVERSION(load_uint32s, from_uint32, uint32_t, uint64_t, x)
CONVERSION(copy_longs, copy_long, uint64_t, uint64_t, x)
/* clang-format on */

/* Nearly all numbers fit int32, which every instruction set converts to. */
static void floats_to_longs(const bz_strip *s) {
    bz_bits too_large = {0};
    for (int64_t at = 0; at < s->count; at += BZ_LANES)
        too_large |= (bz_bits)bz_vsplat(0x1.fffffep30F) -
                     (bz_bits)bz_vabs(bz_vload_up_to((const float *)s->in[0] + at, s->count - at));
    (bz_vany(bz_vless_int((bz_ints)too_large, bz_vsplat_int(0))) ? any_floats_to_longs : small_floats_to_longs)(s);
}

/* A cast saturates at the limits of int64 and then wraps, so the processor's conversion serves only small values. */
BZ_INLINE void float_to_int(char *to, const char *from) {
    bz_floats x = bz_vload((const float *)from);
    bz_ints result = {0};
    if (bz_vany((bz_mask)~bz_vless(bz_vabs(x), bz_vsplat(0x1p31F)))) {
        for (int i = 0; i < BZ_LANES; i++)
            result[i] = (int32_t)bz_scalar_cast((bz_scalar){.real = x[i]}, BRAZE_FLOAT32, BRAZE_INT32).integer;
    } else {
        result = bz_vtruncate(x);
    }
    memcpy(to, &result, sizeof result);
}
static void floats_to_ints(const bz_strip *s) { convert(s, float_to_int, 4, 4); }

#if defined(BZ_ISA_AVX512)
BZ_INLINE void from_half(char *to, const char *from) {
    _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)));
}
BZ_INLINE void to_half(char *to, const char *from) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(BZ_ISA_AVX2)
BZ_INLINE void from_half(char *to, const char *from) {
    _mm256_storeu_ps((void *)to, _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)));
}
BZ_INLINE void to_half(char *to, const char *from) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(_mm256_loadu_ps((const void *)from), _MM_FROUND_TO_NEAREST_INT));
}
#else
typedef uint16_t halves __attribute__((vector_size(2 * BZ_LANES)));
/* Moved into place, the bits are the number times 2^-112, subnormals included. */
BZ_INLINE void from_half(char *to, const char *from) {
    halves packed;
    memcpy(&packed, from, sizeof packed);
    bz_bits half = __builtin_convertvector(packed, bz_bits);
    bz_floats size = (bz_floats)((half & 0x7fff) << 13) * 0x1p112F;
    bz_bits x = (bz_bits)size | ((bz_bits)(size >= 65536.0F) & 0x7f800000) | (half & 0x8000) << 16;
    memcpy(to, &x, sizeof x);
}
/* Adding 0.5 rounds a subnormal result to a multiple of 2^-24. */
BZ_INLINE void to_half(char *to, const char *from) {
    bz_floats x;
    memcpy(&x, from, sizeof x);
    bz_floats size = bz_vmin(bz_vsplat(65536), bz_vabs(x));
    bz_bits bits = (bz_bits)size, normal = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    bz_floats half = bz_vselect(size < 0x1p-14F, (bz_floats)((bz_bits)(size + 0.5F) & 0x7ff), (bz_floats)normal);
    half = bz_vselect(bz_vis_nan(x), (bz_floats)bz_vsplat_int(0x7e00), half);
    halves packed = __builtin_convertvector((bz_bits)half | ((bz_bits)x >> 16 & 0x8000), halves);
    memcpy(to, &packed, sizeof packed);
}
#endif
static void load_halves(const bz_strip *s) { convert(s, from_half, 2, 4); }
static void store_halves(const bz_strip *s) { convert(s, to_half, 4, 2); }

const bz_conversion BZ_ISA_NAME(bz_tile_conversions)[] = {
    {BRAZE_BOOL, BRAZE_INT32, load_bools},
    {BRAZE_INT32, BRAZE_BOOL, store_bools},
    {BRAZE_INT8, BRAZE_INT32, load_int8s},
    {BRAZE_INT32, BRAZE_INT8, store_bytes},
    {BRAZE_UINT8, BRAZE_INT32, load_uint8s},
    {BRAZE_INT32, BRAZE_UINT8, store_bytes},
    {BRAZE_FLOAT32, BRAZE_BOOL, floats_to_bools},
    {BRAZE_INT4, BRAZE_INT32, load_int4s},
    {BRAZE_UINT4, BRAZE_INT32, load_uint4s},
    {BRAZE_INT16, BRAZE_INT32, load_int16s},
    {BRAZE_INT32, BRAZE_INT16, store_shorts},
    {BRAZE_UINT16, BRAZE_INT32, load_uint16s},
    {BRAZE_INT32, BRAZE_UINT16, store_shorts},
    {BRAZE_FLOAT16, BRAZE_FLOAT32, load_halves},
    {BRAZE_FLOAT32, BRAZE_FLOAT16, store_halves},
    {BRAZE_BFLOAT16, BRAZE_FLOAT32, load_bfloats},
    {BRAZE_FLOAT32, BRAZE_BFLOAT16, store_bfloats},
    {BRAZE_INT32, BRAZE_FLOAT32, ints_to_floats},
    {BRAZE_FLOAT32, BRAZE_INT32, floats_to_ints},
    {BRAZE_FLOAT32, BRAZE_FLOAT64, floats_to_doubles},
    {BRAZE_FLOAT64, BRAZE_FLOAT32, doubles_to_floats},
    {BRAZE_INT32, BRAZE_INT64, ints_to_longs},
    {BRAZE_INT64, BRAZE_INT32, longs_to_ints},
    {BRAZE_INT64, BRAZE_BOOL, longs_to_bools},
    {BRAZE_INT64, BRAZE_FLOAT32, longs_to_floats},
    {BRAZE_INT64, BRAZE_FLOAT64, longs_to_doubles},
    {BRAZE_UINT64, BRAZE_FLOAT32, unsigned_to_floats},
    {BRAZE_UINT64, BRAZE_FLOAT64, unsigned_to_doubles},
    {BRAZE_INT32, BRAZE_FLOAT64, ints_to_doubles},
    {BRAZE_FLOAT32, BRAZE_INT64, floats_to_longs},
    {BRAZE_FLOAT64, BRAZE_INT64, doubles_to_longs},
    {BRAZE_INT64, BRAZE_UINT64, copy_longs},
    {BRAZE_UINT64, BRAZE_INT64, copy_longs},
    {BRAZE_UINT32, BRAZE_INT64, load_uint32s},
    {BRAZE_INT64, BRAZE_UINT32, longs_to_ints},
    {BRAZE_UINT64, BRAZE_UINT32, longs_to_ints},
    {BRAZE_UINT64, BRAZE_INT32, longs_to_ints},
    {BRAZE_INT32, BRAZE_UINT64, ints_to_longs},
    {BRAZE_FLOAT64, BRAZE_BOOL, doubles_to_bools},
    {0},
};
