/* Element types and scalar functions for generated source, to follow prelude.cuh. base/dtype.c and ir/function.c define
 * what they mean.
 *
 * bz_decode_TYPE takes an element from the low bits of a word, and bz_encode_TYPE gives its bits with zeros above.
 * A function is bz_NAME_HELD, where HELD is the type that it calculates in: f32, f64, i32, i64 or u64. */
#define BZ_FOR(name, count) BZ_UNROLL for (int name = 0; name < (count); name++)

#define bz_clamp(index, count) ((index) < (count) ? (index) : (count)-1)

/* Floats of at most 8 bits. `nan` is 0 where there is none, and the sign bit alone where there is no negative zero. */
typedef struct bz_tiny_format {
    bz_u32 sign, mantissa_bits, bias, infinity, nan, largest;
} bz_tiny_format;

BZ_FUNCTION bz_f32 bz_decode_tiny(bz_u32 bits, bz_tiny_format f) {
    bz_u32 size = bits & (f.sign - 1);
    bz_f32 x = size >> f.mantissa_bits ? bz_f32_of_bits((size << (23 - f.mantissa_bits)) + ((127 - f.bias) << 23))
                                       : (bz_f32)size * bz_f32_of_bits((128 - f.bias - f.mantissa_bits) << 23);
    if (size > f.largest || (f.nan == f.sign && size == 0 && bits & f.sign))
        x = f.infinity && size == f.infinity ? BZ_INFINITY : BZ_NAN;
    return bits & f.sign ? -x : x;
}

BZ_FUNCTION bz_u32 bz_encode_tiny(bz_f32 x, bz_tiny_format f) {
    bz_u32 size = bz_bits_of_f32(x) & 0x7fffffffu, sign = bz_bits_of_f32(x) >> 31 ? f.sign : 0;
    if (x != x)
        return f.nan ? f.nan | sign : 0;
    bz_u32 dropped = 23 - f.mantissa_bits;
    bz_u32 code = (size - ((127 - f.bias) << 23) + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    if (size < (128 - f.bias) << 23) { /* adding a number whose last place is a subnormal's does the rounding */
        bz_u32 anchor = (128 - f.bias + dropped) << 23;
        code = bz_bits_of_f32(bz_f32_of_bits(size) + bz_f32_of_bits(anchor)) - anchor;
    }
    if (code > f.largest)
        code = f.infinity ? f.infinity : f.nan ? f.nan : f.largest;
    return code == 0 && f.nan == f.sign ? 0 : code | sign;
}

#define BZ_TINY_FLOAT(name, ...)                       \
    BZ_FUNCTION bz_f32 bz_decode_##name(bz_u32 bits) { \
        bz_tiny_format f = {__VA_ARGS__};              \
        return bz_decode_tiny(bits, f);                \
    }                                                  \
    BZ_FUNCTION bz_u32 bz_encode_##name(bz_f32 x) {    \
        bz_tiny_format f = {__VA_ARGS__};              \
        return bz_encode_tiny(x, f);                   \
    }
BZ_TINY_FLOAT(float8_e4m3fn, 0x80, 3, 7, 0, 0x7f, 0x7e)
BZ_TINY_FLOAT(float8_e4m3fnuz, 0x80, 3, 8, 0, 0x80, 0x7f)
BZ_TINY_FLOAT(float8_e5m2, 0x80, 2, 15, 0x7c, 0x7e, 0x7b)
BZ_TINY_FLOAT(float8_e5m2fnuz, 0x80, 2, 16, 0, 0x80, 0x7f)
BZ_TINY_FLOAT(float4_e2m1fn, 0x8, 1, 1, 0, 0, 0x7)

BZ_FUNCTION bz_f32 bz_decode_float8_e8m0fnu(bz_u32 bits) {
    bits &= 0xff;
    return bits == 0xff ? BZ_NAN : bz_f32_of_bits(bits ? bits << 23 : 0x400000u);
}
BZ_FUNCTION bz_u32 bz_encode_float8_e8m0fnu(bz_f32 x) {
    bz_u32 size = bz_bits_of_f32(x) & 0x7fffffffu;
    return !(x >= 0 && size < 0x7f400000u) ? 0xff : size < 0x600000u ? 0 : (size + 0x400000u) >> 23;
}

#define BZ_CODING(name, Held, Bits, decoded, encoded)                        \
    BZ_FUNCTION Held bz_decode_##name(Bits bits) { return (Held)(decoded); } \
    BZ_FUNCTION Bits bz_encode_##name(Held x) { return (Bits)(encoded); }
#define BZ_NARROW_INTEGERS(width)                                                                                 \
    BZ_CODING(int##width, bz_i32, bz_u32, (bz_i32)(bits << (32 - width)) >> (32 - width), x & ((1 << width) - 1)) \
    BZ_CODING(uint##width, bz_i32, bz_u32, bits &((1u << width) - 1), x &((1 << width) - 1))
BZ_NARROW_INTEGERS(2)
BZ_NARROW_INTEGERS(4)
BZ_NARROW_INTEGERS(8)
BZ_NARROW_INTEGERS(16)
BZ_CODING(bool, bz_i32, bz_u32, (bits & 0xff) != 0, x != 0)
BZ_CODING(int32, bz_i32, bz_u32, bits, x)
BZ_CODING(uint32, bz_i64, bz_u32, bits, x)
BZ_CODING(int64, bz_i64, bz_u64, bits, x)
BZ_CODING(uint64, bz_u64, bz_u64, bits, x)
BZ_CODING(float32, bz_f32, bz_u32, bz_f32_of_bits(bits), bz_bits_of_f32(x))
BZ_CODING(float64, bz_f64, bz_u64, bz_f64_of_bits(bits), bz_bits_of_f64(x))

/* Element j of a packet, for elements of 1, 2, 4 and 8 bytes. Putting one in needs a packet that began as zeros. */
#define bz_take1(p, j) ((bz_u32)(p).w[(j) / 4] >> (j) % 4 * 8)
#define bz_take2(p, j) ((bz_u32)(p).w[(j) / 2] >> (j) % 2 * 16)
#define bz_take4(p, j) ((p).w[j])
#define bz_take8(p, j) ((p).w[2 * (j)] | (bz_u64)(p).w[2 * (j) + 1] << 32)
#define bz_put1(p, j, bits) ((p).w[(j) / 4] |= (bits) << (j) % 4 * 8)
#define bz_put2(p, j, bits) ((p).w[(j) / 2] |= (bits) << (j) % 2 * 16)
#define bz_put4(p, j, bits) ((p).w[j] = (bits))
#define bz_put8(p, j, bits) ((p).w[2 * (j)] = (bz_u32)(bits), (p).w[2 * (j) + 1] = (bz_u32)((bits) >> 32))

#define bz_shuffle_i32(x, mask) ((bz_i32)bz_shuffle_word((bz_u32)(x), mask))
#define bz_shuffle_u64(x, mask) \
    ((bz_u64)bz_shuffle_word((bz_u32)((x) >> 32), mask) << 32 | bz_shuffle_word((bz_u32)(x), mask))
#define bz_shuffle_i64(x, mask) ((bz_i64)bz_shuffle_u64((bz_u64)(x), mask))
#define bz_shuffle_f32(x, mask) bz_f32_of_bits(bz_shuffle_word(bz_bits_of_f32(x), mask))
#define bz_shuffle_f64(x, mask) bz_f64_of_bits(bz_shuffle_u64(bz_bits_of_f64(x), mask))

/* Rounds to odd, so that a second rounding to a narrower float gives what a single one would. */
BZ_FUNCTION bz_f32 bz_odd_f32(bz_f64 x) {
    bz_f32 near = (bz_f32)x;
    if ((bz_f64)near == x || x != x)
        return near;
    return bz_f32_of_bits((bz_bits_of_f32(near) - (BZ_MATH(fabs)((bz_f64)near) > BZ_MATH(fabs)(x))) | 1);
}

#define BZ_UNARY(name, T, result) \
    BZ_FUNCTION bz_##T bz_##name##_##T(bz_##T x) { return (bz_##T)(result); }
#define BZ_BINARY(name, T, result) \
    BZ_FUNCTION bz_##T bz_##name##_##T(bz_##T x, bz_##T y) { return (bz_##T)(result); }
#define BZ_COMPARISONS(T)                                                  \
    BZ_FUNCTION bz_i32 bz_equal_##T(bz_##T x, bz_##T y) { return x == y; } \
    BZ_FUNCTION bz_i32 bz_less_##T(bz_##T x, bz_##T y) { return x < y; }   \
    BZ_FUNCTION bz_i32 bz_less_equal_##T(bz_##T x, bz_##T y) { return x <= y; }

#if BZ_CUDA_ARCH >= 800
BZ_FUNCTION bz_f32 bz_min_f32(bz_f32 x, bz_f32 y) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}
BZ_FUNCTION bz_f32 bz_max_f32(bz_f32 x, bz_f32 y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}
#else
BZ_BINARY(min, f32, x < y || x != x ? x : y)
BZ_BINARY(max, f32, x > y || x != x ? x : y)
#endif
BZ_BINARY(min, f64, x < y || x != x ? x : y)
BZ_BINARY(max, f64, x > y || x != x ? x : y)

/* Of the two 16-bit floats in each word. */
#if BZ_CUDA_ARCH >= 800
#define BZ_PAIR_MAX(name, ptx)                                  \
    BZ_FUNCTION bz_u32 bz_max_pair_##name(bz_u32 x, bz_u32 y) { \
        asm("max.NaN." ptx " %0, %0, %1;" : "+r"(x) : "r"(y));  \
        return x;                                               \
    }
#else
#define BZ_PAIR_MAX(name, ptx)                                                                          \
    BZ_FUNCTION bz_u32 bz_max_pair_##name(bz_u32 x, bz_u32 y) {                                         \
        return bz_encode_pair_##name(bz_max_f32(bz_decode_##name(x), bz_decode_##name(y)),              \
                                     bz_max_f32(bz_decode_##name(x >> 16), bz_decode_##name(y >> 16))); \
    }
#endif
BZ_PAIR_MAX(float16, "f16x2")
BZ_PAIR_MAX(bfloat16, "bf16x2")

/* A subtraction that is never fused with a product before it. Fused, the largest element of a softmax minus itself is
 * the product's rounding error, whose exponential may overflow. */
#if BZ_CUDA_ARCH
BZ_BINARY(lone_sub, f32, __fsub_rn(x, y))
BZ_BINARY(lone_sub, f64, __dsub_rn(x, y))
#else
#ifdef __clang__
#define BZ_UNFUSED _Pragma("clang fp contract(off)")
#else
#define BZ_UNFUSED
#endif
BZ_FUNCTION bz_f32 bz_lone_sub_f32(bz_f32 x, bz_f32 y) { BZ_UNFUSED return x - y; }
BZ_FUNCTION bz_f64 bz_lone_sub_f64(bz_f64 x, bz_f64 y) { BZ_UNFUSED return x - y; }
#endif

/* `f` is the suffix of the C library's functions for T. */
#define BZ_FROM_LIBRARY(name, T, f) BZ_UNARY(name, T, BZ_MATH(name##f)(x))
#define BZ_FLOAT_FUNCTIONS(T, f)                                                                                  \
    BZ_FROM_LIBRARY(floor, T, f)                                                                                  \
    BZ_FROM_LIBRARY(ceil, T, f)                                                                                   \
    BZ_FROM_LIBRARY(sqrt, T, f)                                                                                   \
    BZ_FROM_LIBRARY(exp, T, f)                                                                                    \
    BZ_FROM_LIBRARY(expm1, T, f)                                                                                  \
    BZ_FROM_LIBRARY(log, T, f)                                                                                    \
    BZ_FROM_LIBRARY(log1p, T, f)                                                                                  \
    BZ_FROM_LIBRARY(sin, T, f)                                                                                    \
    BZ_FROM_LIBRARY(cos, T, f)                                                                                    \
    BZ_FROM_LIBRARY(tan, T, f)                                                                                    \
    BZ_FROM_LIBRARY(asin, T, f)                                                                                   \
    BZ_FROM_LIBRARY(acos, T, f)                                                                                   \
    BZ_FROM_LIBRARY(atan, T, f)                                                                                   \
    BZ_FROM_LIBRARY(sinh, T, f)                                                                                   \
    BZ_FROM_LIBRARY(cosh, T, f)                                                                                   \
    BZ_FROM_LIBRARY(tanh, T, f)                                                                                   \
    BZ_FROM_LIBRARY(asinh, T, f)                                                                                  \
    BZ_FROM_LIBRARY(acosh, T, f)                                                                                  \
    BZ_FROM_LIBRARY(atanh, T, f)                                                                                  \
    BZ_FROM_LIBRARY(erf, T, f)                                                                                    \
    BZ_UNARY(neg, T, -x)                                                                                          \
    BZ_UNARY(abs, T, BZ_MATH(fabs##f)(x))                                                                         \
    BZ_UNARY(sign, T, x != x ? x : (bz_##T)((x > 0) - (x < 0)))                                                   \
    BZ_UNARY(round, T, BZ_MATH(rint##f)(x))                                                                       \
    BZ_UNARY(relu, T, bz_max_##T(x, 0))                                                                           \
    BZ_UNARY(sigmoid, T, 1 / (1 + bz_exp_##T(-x)))                                                                \
    BZ_UNARY(silu, T, x / (1 + bz_exp_##T(-x)))                                                                   \
    BZ_UNARY(hard_swish, T, BZ_MATH(fmin##f)(BZ_MATH(fmax##f)(x * (bz_##T)(1.0 / 6) + 0.5f, 0.0##f), 1.0##f) * x) \
    BZ_UNARY(gelu, T, 0.5f * x * BZ_MATH(erfc##f)(x * (bz_##T)(-0.70710678118654752)))                            \
    BZ_UNARY(gelu_gate, T, ((bz_##T)1.5957691216057307 + (bz_##T)0.071354816272600249 * x * x) * x)               \
    BZ_UNARY(gelu_tanh, T, x / (1 + bz_exp_##T(-bz_gelu_gate_##T(x))))                                            \
    BZ_BINARY(add, T, x + y)                                                                                      \
    BZ_BINARY(sub, T, x - y)                                                                                      \
    BZ_BINARY(mul, T, (x) * (y))                                                                                  \
    BZ_BINARY(div, T, x / y)                                                                                      \
    BZ_BINARY(rem, T, BZ_MATH(fmod##f)(x, y))                                                                     \
    BZ_BINARY(pow, T, BZ_MATH(pow##f)(x, y))                                                                      \
    BZ_COMPARISONS(T)                                                                                             \
    BZ_FUNCTION bz_##T bz_mod_##T(bz_##T x, bz_##T y) {                                                           \
        bz_##T rest = bz_rem_##T(x, y);                                                                           \
        return rest == 0 ? BZ_MATH(copysign##f)((bz_##T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest;          \
    }                                                                                                             \
    BZ_FUNCTION bz_i64 bz_truncate_##T(bz_##T x) {                                                                \
        return x != x                        ? 0                                                                  \
               : x >= 9223372036854775808.0f ? (bz_i64)(~0ull >> 1)                                               \
                                             : (bz_i64)BZ_MATH(fmax##f)(x, -9223372036854775808.0##f);            \
    }                                                                                                             \
    BZ_FUNCTION bz_u64 bz_truncate_unsigned_##T(bz_##T x) {                                                       \
        return x >= 18446744073709551616.0f ? ~0ull : x > 0 ? (bz_u64)x : 0;                                      \
    }
BZ_FLOAT_FUNCTIONS(f32, f)
BZ_FLOAT_FUNCTIONS(f64, )

/* For results of 16 bits, whose rounding is far coarser than the errors here. */
#if BZ_CUDA_ARCH
BZ_FUNCTION bz_f32 bz_quick_exp2(bz_f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
BZ_FUNCTION bz_f32 bz_quick_reciprocal(bz_f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
BZ_FUNCTION bz_f32 bz_quick_sqrt_f32(bz_f32 x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
BZ_FUNCTION bz_f32 bz_quick_div_f32(bz_f32 x, bz_f32 y) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}
#else
BZ_FUNCTION bz_f32 bz_quick_exp2(bz_f32 x) { return BZ_MATH(exp2f)(x); }
BZ_FUNCTION bz_f32 bz_quick_reciprocal(bz_f32 x) { return 1 / x; }
BZ_UNARY(quick_sqrt, f32, bz_sqrt_f32(x))
BZ_BINARY(quick_div, f32, x / y)
#endif
BZ_UNARY(quick_exp, f32, bz_quick_exp2(x * 1.44269504f))
BZ_UNARY(quick_sigmoid, f32, bz_quick_reciprocal(1 + bz_quick_exp_f32(-x)))
BZ_UNARY(quick_silu, f32, bz_quick_sigmoid_f32(x) * x)
BZ_UNARY(quick_gelu_tanh, f32, bz_quick_sigmoid_f32(bz_gelu_gate_f32(x)) * x)
/* relu(x) - a P(Z > a) for a = |x|. The polynomial is a fit to log2 P on [0, 6]: errors stay below 2e-06. */
BZ_FUNCTION bz_f32 bz_quick_gelu_f32(bz_f32 x) {
    bz_f32 a = BZ_MATH(fminf)(BZ_MATH(fabsf)(x), 6.0f);
    bz_f32 p =
        (((((2.83545294e-05f * a - 0.000699030074f) * a + 0.00772817881f) * a - 0.0526492099f) * a - 0.459477903f) * a -
         1.15097792f) *
            a -
        1.00000000f;
    return (0.5f * x + 0.5f * BZ_MATH(fabsf)(x)) - a * bz_quick_exp2(p); /* NaN at -infinity, as the formula is */
}

/* A function that can fail stores its bz_fault through `fault`, unless that is null. */
BZ_FUNCTION int bz_record_fault(bz_i32 *fault, bz_i32 code) {
    if (fault)
        *fault = code;
    return 0;
}
#define BZ_DIVISION(name, T, by_minus_one, result)                                  \
    BZ_FUNCTION bz_##T bz_##name##_##T(bz_##T x, bz_##T y, bz_i32 *fault) {         \
        if (y == 0)                                                                 \
            return (bz_##T)bz_record_fault(fault, 2);                               \
        return bz_negative_##T(y) && y == (bz_##T)(-1) ? (by_minus_one) : (result); \
    }

/* Arithmetic is done in the unsigned type U, so that it wraps. */
#define BZ_INTEGER_FUNCTIONS(T, U, is_signed)                                                   \
    BZ_UNARY(negative, T, is_signed && (bz_i64)x < 0)                                           \
    BZ_UNARY(neg, T, 0 - (U)x)                                                                  \
    BZ_UNARY(abs, T, bz_negative_##T(x) ? bz_neg_##T(x) : x)                                    \
    BZ_UNARY(sign, T, bz_negative_##T(x) ? -1 : x != 0)                                         \
    BZ_UNARY(relu, T, bz_negative_##T(x) ? 0 : x)                                               \
    BZ_BINARY(add, T, (U)x + (U)y)                                                              \
    BZ_BINARY(sub, T, (U)x - (U)y)                                                              \
    BZ_BINARY(mul, T, (U)x *(U)y)                                                               \
    BZ_BINARY(min, T, x < y ? x : y)                                                            \
    BZ_BINARY(max, T, x < y ? y : x)                                                            \
    BZ_COMPARISONS(T)                                                                           \
    BZ_DIVISION(div, T, bz_neg_##T(x), x / y)                                                   \
    BZ_DIVISION(rem, T, 0, x % y)                                                               \
    BZ_DIVISION(mod, T, 0, x % y + (x % y && bz_negative_##T(x) != bz_negative_##T(y) ? y : 0)) \
    BZ_FUNCTION bz_##T bz_pow_##T(bz_##T x, bz_##T y) {                                         \
        U power = !bz_negative_##T(y) || x == 1 || x == (bz_##T)(-1);                           \
        for (U base = (U)x, bits = (U)y; bits; bits >>= 1, base *= base)                        \
            power *= bits & 1 ? base : 1;                                                       \
        return (bz_##T)power;                                                                   \
    }                                                                                           \
    BZ_FUNCTION bz_##T bz_shift_left_##T(bz_##T x, bz_##T y, U width) {                         \
        return (U)y < width ? (bz_##T)((U)x << y) : 0;                                          \
    }                                                                                           \
    BZ_FUNCTION bz_##T bz_shift_right_##T(bz_##T x, bz_##T y, U width) {                        \
        return (U)y < width ? x >> y : bz_neg_##T(bz_negative_##T(x));                          \
    }
BZ_INTEGER_FUNCTIONS(i32, bz_u32, 1)
BZ_INTEGER_FUNCTIONS(i64, bz_u64, 1)
BZ_INTEGER_FUNCTIONS(u64, bz_u64, 0)

BZ_FUNCTION bz_i64 bz_index_i64(bz_i64 index, bz_i64 count, bz_i32 *fault) {
    bz_u64 at = (bz_u64)index + (bz_u64)(index < 0 ? count : 0);
    return count > 0 && at < (bz_u64)count ? (bz_i64)at : bz_record_fault(fault, 1);
}

BZ_FUNCTION bz_u64 bz_random_u64(bz_u64 key, bz_u64 counter) {
    bz_u64 z = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ z >> 27) * 0x94D049BB133111EBull;
    return z ^ z >> 31;
}
