/* The tile interpreter's functions in float64 lanes: those of float64 itself, and those of float32 and int32 that the
 * extra bits make simple. */
#include "backends/cpu/tile/primitives.h"
#include "backends/cpu/vector_doubles.h"

typedef float half_floats __attribute__((vector_size(2 * BZ_LANES)));
typedef bz_doubles function(bz_doubles a, bz_doubles b);

/* `count` elements of `size` bytes, followed by ones. */
BZ_INLINE bz_doubles load(const char *from, int64_t size, int64_t count) {
    bz_doubles wide = bz_dsplat(1);
    half_floats narrow = __builtin_convertvector(wide, half_floats);
    memcpy(size == sizeof(double) ? (void *)&wide : &narrow, from, (size_t)(count * size));
    if (size == sizeof(double))
        return wide;
#if defined(BZ_ISA_AVX512) /* GCC 12 would convert each half apart */
    return _mm512_cvtps_pd(narrow);
#elif defined(BZ_ISA_AVX2)
    return _mm256_cvtps_pd(narrow);
#else
    return __builtin_convertvector(narrow, bz_doubles);
#endif
}

BZ_INLINE void store(char *to, bz_doubles v, int64_t size, int64_t count) {
    half_floats narrow = __builtin_convertvector(v, half_floats);
    memcpy(to, size == sizeof(double) ? (void *)&v : &narrow, (size_t)(count * size));
}

BZ_INLINE bz_doubles argument(const bz_strip *s, int k, int64_t at, int64_t left, int64_t size) {
    const char *in = s->in[k];
    if (s->uniform >> k & 1)
        return bz_dsplat(size == sizeof(double) ? *(const double *)in : *(const float *)in);
    return left >= BZ_DOUBLE_LANES ? load(in + at * size, size, BZ_DOUBLE_LANES) : load(in + at * size, size, left);
}

BZ_INLINE void map(const bz_strip *strip, function *f, int arity, int64_t size) {
    const bz_strip s = *strip;
    for (int64_t at = 0; at < s.count; at += BZ_DOUBLE_LANES) {
        int64_t left = s.count - at;
        bz_doubles a = argument(&s, 0, at, left, size), y = f(a, arity > 1 ? argument(&s, 1, at, left, size) : a);
        if (left >= BZ_DOUBLE_LANES)
            store((char *)s.out + at * size, y, size, BZ_DOUBLE_LANES);
        else
            store((char *)s.out + at * size, y, size, left);
    }
}

/* Exact: a quotient below 2^28, times a float32, fits a double. */
BZ_INLINE bz_doubles remainder_of_floats(bz_doubles a, bz_doubles b) {
    bz_doubles quotient = bz_dfloor(bz_dabs(a / b)), rest = bz_dcopysign(bz_dabs(a) - quotient * bz_dabs(b), a);
    bz_double_mask unusual = ~((quotient < 0x1p28) & bz_dis_number(rest));
    if (bz_dany(unusual))
        for (int i = 0; i < BZ_DOUBLE_LANES; i++)
            rest[i] = unusual[i] ? fmod(a[i], b[i]) : rest[i];
    return rest;
}

BZ_INLINE bz_doubles modulo_of_floats(bz_doubles a, bz_doubles b) {
    bz_doubles rest = remainder_of_floats(a, b);
    return bz_dselect(rest == 0, bz_dcopysign(rest, b), bz_dselect((rest < 0) ^ (b < 0), rest + b, rest));
}

#define FUNCTION(name, formula)                             \
    BZ_INLINE bz_doubles name(bz_doubles x, bz_doubles y) { \
        (void)y;                                            \
        return (formula);                                   \
    }
#define ON_DOUBLES(primitive, name, formula) \
    FUNCTION(name, formula)                  \
    static void primitive(const bz_strip *s) { map(s, name, 1, sizeof(double)); }
#define ON_FLOATS(primitive, name, arity) \
    static void primitive(const bz_strip *s) { map(s, name, arity, sizeof(float)); }

/* clang-format off */
ON_DOUBLES(sign_doubles, sign, bz_dselect(bz_dabs(x) > 0, bz_dcopysign(bz_dsplat(1), x), x + 0.0))
ON_DOUBLES(floor_doubles, round_down, bz_dfloor(x))
ON_DOUBLES(ceil_doubles, round_up, -bz_dfloor(-x))
ON_DOUBLES(round_doubles, round_nearest, bz_dround(x))
ON_DOUBLES(exp_doubles, exponential, bz_dexp(x))
ON_DOUBLES(expm1_doubles, exponential_less_one, bz_dexpm1(x))
ON_DOUBLES(log_doubles, logarithm, bz_dlog(x))
ON_DOUBLES(log1p_doubles, logarithm_of_one_more, bz_dlog1p(x))
ON_DOUBLES(sin_doubles, sine, bz_dsin(x))
ON_DOUBLES(cos_doubles, cosine, bz_dcos(x))
ON_DOUBLES(tan_doubles, tangent, bz_dtan(x))
ON_DOUBLES(asin_doubles, arcsine, bz_dasin(x))
ON_DOUBLES(acos_doubles, arccosine, bz_dacos(x))
ON_DOUBLES(atan_doubles, arctangent, bz_datan(x))
ON_DOUBLES(sinh_doubles, hyperbolic_sine, bz_dsinh(x))
ON_DOUBLES(cosh_doubles, hyperbolic_cosine, bz_dcosh(x))
ON_DOUBLES(tanh_doubles, hyperbolic_tangent, bz_dtanh(x))
ON_DOUBLES(asinh_doubles, area_sine, bz_dasinh(x))
ON_DOUBLES(acosh_doubles, area_cosine, bz_dacosh(x))
ON_DOUBLES(atanh_doubles, area_tangent, bz_datanh(x))
ON_DOUBLES(sigmoid_doubles, sigmoid, bz_dsigmoid(x))
ON_DOUBLES(silu_doubles, silu, x * bz_dsigmoid(x))
ON_DOUBLES(hard_swish_doubles, hard_swish, x * bz_dclamp(x / 6.0 + 0.5, 0, 1))
ON_DOUBLES(gelu_tanh_doubles, gelu_tanh, x * bz_dsigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)))
ON_FLOATS(tan_floats, tangent, 1)
ON_FLOATS(sinh_floats, hyperbolic_sine, 1)
ON_FLOATS(cosh_floats, hyperbolic_cosine, 1)
ON_FLOATS(asinh_floats, area_sine, 1)
ON_FLOATS(acosh_floats, area_cosine, 1)
ON_FLOATS(atanh_floats, area_tangent, 1)
ON_FLOATS(rem_floats, remainder_of_floats, 2)
ON_FLOATS(mod_floats, modulo_of_floats, 2)
ON_FLOATS(any_power_of_floats, bz_dpow_of_floats, 2)
/* clang-format on */

static void pow_floats(const bz_strip *s) {
    float exponent = *(const float *)s->in[1];
    if ((s->uniform & 3) != 2 || (exponent != 2 && exponent != 3)) {
        any_power_of_floats(s);
        return;
    }
    for (int64_t at = 0; at < s->count; at += BZ_LANES) {
        bz_floats x = bz_vload_up_to((const float *)s->in[0] + at, s->count - at);
        bz_vstore_up_to((float *)s->out + at, exponent == 2 ? x * x : x * x * x, s->count - at);
    }
}

/* The quotient of two int32 is never so near to a whole number that a double rounds it there. */
BZ_INLINE void divide_block(int32_t *out, const int32_t *a, const int32_t *b, bz_function f) {
    int32_t results[BZ_LANES];
    for (int i = 0; i < BZ_LANES; i++) {
        int32_t quotient = (int32_t)((double)a[i] / b[i]), rest = a[i] - quotient * b[i];
        results[i] = f == BZ_DIV ? quotient : f == BZ_MOD ? rest + (b[i] & rest >> 31) : rest;
    }
    memcpy(out, results, sizeof results);
}

BZ_INLINE void divide_ints(const bz_strip *strip, bz_function f) {
    const bz_strip s = *strip;
    int32_t same[2][BZ_LANES];
    for (int i = 0; i < 2 * BZ_LANES; i++)
        same[i / BZ_LANES][i % BZ_LANES] = *(const int32_t *)s.in[i / BZ_LANES];
    int64_t at = 0;
    for (; at + BZ_LANES <= s.count; at += BZ_LANES) {
        const int32_t *a = s.uniform & 1 ? same[0] : (const int32_t *)s.in[0] + at;
        const int32_t *b = s.uniform & 2 ? same[1] : (const int32_t *)s.in[1] + at;
        if (bz_vany(bz_vless_int((bz_ints)bz_vload((const float *)b), bz_vsplat_int(1))))
            bz_divide_ints(strip, at, at + BZ_LANES);
        else
            divide_block((int32_t *)s.out + at, a, b, f);
    }
    bz_divide_ints(strip, at, s.count);
}
static void div_ints(const bz_strip *s) { divide_ints(s, BZ_DIV); }
static void rem_ints(const bz_strip *s) { divide_ints(s, BZ_REM); }
static void mod_ints(const bz_strip *s) { divide_ints(s, BZ_MOD); }

/* clang-format off */
const bz_double_primitives BZ_ISA_NAME(bz_tile_doubles) = {
    .on_doubles = {
        [BZ_SIGN] = sign_doubles, [BZ_FLOOR] = floor_doubles, [BZ_CEIL] = ceil_doubles, [BZ_ROUND] = round_doubles,
        [BZ_EXP] = exp_doubles, [BZ_EXPM1] = expm1_doubles, [BZ_LOG] = log_doubles, [BZ_LOG1P] = log1p_doubles,
        [BZ_SIN] = sin_doubles, [BZ_COS] = cos_doubles, [BZ_TAN] = tan_doubles,
        [BZ_ASIN] = asin_doubles, [BZ_ACOS] = acos_doubles, [BZ_ATAN] = atan_doubles,
        [BZ_SINH] = sinh_doubles, [BZ_COSH] = cosh_doubles, [BZ_TANH] = tanh_doubles,
        [BZ_ASINH] = asinh_doubles, [BZ_ACOSH] = acosh_doubles, [BZ_ATANH] = atanh_doubles,
        [BZ_SIGMOID] = sigmoid_doubles, [BZ_SILU] = silu_doubles, [BZ_HARD_SWISH] = hard_swish_doubles,
        [BZ_GELU_TANH] = gelu_tanh_doubles,
    },
    .on_floats = {
        [BZ_TAN] = tan_floats, [BZ_SINH] = sinh_floats, [BZ_COSH] = cosh_floats,
        [BZ_ASINH] = asinh_floats, [BZ_ACOSH] = acosh_floats, [BZ_ATANH] = atanh_floats,
        [BZ_REM] = rem_floats, [BZ_MOD] = mod_floats, [BZ_POW] = pow_floats,
    },
    .on_ints = {[BZ_DIV] = div_ints, [BZ_REM] = rem_ints, [BZ_MOD] = mod_ints},
};
/* clang-format on */
