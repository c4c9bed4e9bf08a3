/* Vectors of float64, and functions on them. Each passes NaN, and takes infinities to its limits.
 *
 * The series are Taylor's. The bounds are relative, hold with and without fused multiplication, and are checked by
 * tests/c/test_vector_math.c. */
#ifndef BZ_BACKENDS_CPU_VECTOR_DOUBLES_H
#define BZ_BACKENDS_CPU_VECTOR_DOUBLES_H

#include "backends/cpu/vector.h"

#include <math.h>

enum { BZ_DOUBLE_LANES = BZ_LANES / 2 };
typedef double bz_doubles __attribute__((vector_size(4 * BZ_LANES)));
typedef uint64_t bz_double_bits __attribute__((vector_size(4 * BZ_LANES)));
typedef __typeof__((bz_doubles){0} < 0) bz_double_mask; /* what a comparison gives */

BZ_INLINE bz_doubles bz_dsplat(double x) { return x - (bz_doubles){0}; }
BZ_INLINE bz_doubles bz_dabs(bz_doubles x) { return (bz_doubles)((bz_double_bits)x << 1 >> 1); }
BZ_INLINE bz_doubles bz_dcopysign(bz_doubles size, bz_doubles sign) {
    return (bz_doubles)((bz_double_bits)bz_dabs(size) | ((bz_double_bits)sign & 1ULL << 63));
}
BZ_INLINE bz_doubles bz_dselect(bz_double_mask mask, bz_doubles yes, bz_doubles no) {
    return (bz_doubles)((mask & (bz_double_mask)yes) | (~mask & (bz_double_mask)no));
}
BZ_INLINE bz_double_mask bz_dis_number(bz_doubles x) { return x <= INFINITY; }
BZ_INLINE bool bz_dany(bz_double_mask mask) { return bz_vany(bz_vless_int((bz_ints)mask, bz_vsplat_int(0))); }
BZ_INLINE bz_doubles bz_dclamp(bz_doubles x, double low, double high) {
    return bz_dselect(x < low, bz_dsplat(low), bz_dselect(x > high, bz_dsplat(high), x));
}

BZ_INLINE bz_doubles bz_dsqrt(bz_doubles x) {
#if defined(BZ_ISA_AVX512)
    return _mm512_sqrt_pd(x);
#elif defined(BZ_ISA_AVX2)
    return _mm256_sqrt_pd(x);
#else
    return (bz_doubles){sqrt(x[0]), sqrt(x[1])};
#endif
}

/* From 2^52 on every double is whole, so adding that much rounds. */
BZ_INLINE bz_doubles bz_dround(bz_doubles x) {
    bz_doubles size = bz_dabs(x);
    return bz_dselect(size < 0x1p52, bz_dcopysign(size + 0x1p52 - 0x1p52, x), x);
}
BZ_INLINE bz_doubles bz_dfloor(bz_doubles x) {
    bz_doubles nearest = bz_dround(x);
    return bz_dselect(nearest > x, nearest - 1.0, nearest);
}

/* Replaces the lanes of `y` in `mask` by what a function of the C library gives for them. */
BZ_INLINE bz_doubles bz_dpatch(bz_double_mask mask, bz_doubles y, double (*slowly)(double), bz_doubles x) {
    if (bz_dany(mask))
        for (int i = 0; i < BZ_DOUBLE_LANES; i++)
            y[i] = mask[i] ? slowly(x[i]) : y[i];
    return y;
}

/* The sum of x^i / (first + i * step)! for i below `terms`. */
BZ_INLINE bz_doubles bz_dfactorial_series(bz_doubles x, int first, int step, int terms) {
    double factorials[24] = {1};
    BZ_EACH (i, 23)
        factorials[i + 1] = factorials[i] * (i + 1);
    bz_doubles sum = bz_dsplat(1 / factorials[first + (terms - 1) * step]);
    BZ_EACH (i, terms - 1)
        sum = sum * x + 1 / factorials[first + (terms - 2 - i) * step];
    return sum;
}

/* The sum of x^i / (3 + 2 i) for i below `terms`. */
BZ_INLINE bz_doubles bz_dodd_series(bz_doubles x, int terms) {
    bz_doubles sum = bz_dsplat(1.0 / (2 * terms + 1));
    BZ_EACH (i, terms - 1)
        sum = sum * x + 1.0 / (2 * (terms - i) - 1);
    return sum;
}

static const double bz_ln2_high = 0x1.62e42feep-1, bz_ln2_low = 0x1.a39ef35793c76p-33, bz_double_rounder = 0x1.8p52;

/* exp(x) is 2^n (1 + what this returns). It leaves n in the low bits of *exponent. */
BZ_INLINE bz_doubles bz_dexp_split(bz_doubles x, int terms, bz_double_bits *exponent) {
    bz_doubles rounded = x * M_LOG2E + bz_double_rounder, n = rounded - bz_double_rounder;
    bz_doubles r = x - n * bz_ln2_high - n * bz_ln2_low;
    *exponent = (bz_double_bits)rounded;
    return r + r * r * bz_dfactorial_series(r, 2, 1, terms);
}

BZ_INLINE bz_doubles bz_dexp_by(bz_doubles x, int terms) {
    bz_double_bits exponent;
    bz_doubles mantissa = 1.0 + bz_dexp_split(bz_dclamp(x, -750, 710), terms, &exponent);
    bz_double_bits biased_twice = (exponent + 2046) & 0xffff, half = biased_twice >> 1; /* 2^n may be out of range */
    return mantissa * (bz_doubles)(half << 52) * (bz_doubles)((biased_twice - half) << 52);
}

BZ_INLINE bz_doubles bz_dlog_by(bz_doubles x, int terms) {
    const uint64_t root_of_half = 0x3fe6a09e667f3bcd, bias = 2048;
    bz_double_mask subnormal = x < 0x1p-1022;
    bz_double_bits offset = (bz_double_bits)bz_dselect(subnormal, x * 0x1p52, x) - root_of_half;
    bz_doubles n = (bz_doubles)((offset >> 52 ^ bias) | (bz_double_bits)bz_dsplat(0x1p52)) - (0x1p52 + (double)bias);
    n -= bz_dselect(subnormal, bz_dsplat(52), bz_dsplat(0));
    bz_doubles f = (bz_doubles)((offset << 12 >> 12) + root_of_half) - 1.0; /* x = 2^n (1 + f) */
    bz_doubles s = f / (2.0 + f), square = s * s;                           /* log(1 + f) = 2 atanh(s) */
    bz_doubles small = s * (f - 2.0 * square * bz_dodd_series(square, terms)) - n * bz_ln2_low;
    bz_doubles result = bz_dselect(x < INFINITY, n * bz_ln2_high + (f - small), x);
    return bz_dselect(x < 0, bz_dsplat(NAN), bz_dselect(x == 0, bz_dsplat(-INFINITY), result));
}

/* Below 3e-16, with overflow and gradual underflow where float64 has them. */
BZ_INLINE bz_doubles bz_dexp(bz_doubles x) { return bz_dexp_by(x, 12); }
BZ_INLINE bz_doubles bz_dlog(bz_doubles x) { return bz_dlog_by(x, 10); }

/* These and all that follow: below 1e-15. */
BZ_INLINE bz_doubles bz_dexpm1(bz_doubles x) {
    bz_double_bits exponent;
    bz_doubles rest = bz_dexp_split(bz_dclamp(x, -50, 710), 12, &exponent);
    bz_doubles half = (bz_doubles)((exponent + 1022) << 52);
    return bz_dselect(bz_dabs(x) < 0x1p-60, x, 2.0 * (half * rest + (half - 0.5)));
}

/* What rounding takes from 1 + x is added back, by the logarithm's slope. */
BZ_INLINE bz_doubles bz_dlog1p(bz_doubles x) {
    bz_doubles sum = 1.0 + x, lost = (x - (sum - 1.0)) / sum;
    return bz_dcopysign(bz_dlog(sum) + bz_dselect(bz_dis_number(lost), lost, bz_dsplat(0)), x);
}

/* sin(x + shift * pi), for a shift of 0 or 1/2. Each part of pi but the last, times n, is exact up to |x| = 10^6. */
BZ_INLINE bz_doubles bz_dshifted_sine(bz_doubles x, double shift, double (*slowly)(double)) {
    static const double pi[] = {0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2ep-68, 0x1.b839a252049c1p-103};
    bz_doubles rounded = x * M_1_PI + shift + bz_double_rounder, n = rounded - bz_double_rounder - shift, r = x;
    BZ_EACH (i, 4)
        r -= n * pi[i];
    bz_doubles square = r * r, y = bz_dclamp(r - r * square * bz_dfactorial_series(-square, 3, 2, 10), -1, 1);
    y = (bz_doubles)((bz_double_bits)y ^ (bz_double_bits)rounded << 63);
    return bz_dpatch(bz_dabs(x) > 1e6, y, slowly, x);
}
BZ_INLINE bz_doubles bz_dsin(bz_doubles x) { return bz_dselect(x == 0, x, bz_dshifted_sine(x, 0, sin)); }
BZ_INLINE bz_doubles bz_dcos(bz_doubles x) {
    return bz_dselect(bz_dabs(x) < 0x1p-27, bz_dsplat(1), bz_dshifted_sine(x, 0.5, cos));
}
BZ_INLINE bz_doubles bz_dtan(bz_doubles x) { return bz_dsin(x) / bz_dcos(x); }

/* Measured from the nearest of 0, pi / 4 and pi / 2. */
BZ_INLINE bz_doubles bz_datan(bz_doubles x) {
    bz_doubles size = bz_dabs(x), one = bz_dsplat(1);
    bz_double_mask low = size<M_SQRT2 - 1, high = size> M_SQRT2 + 1;
    bz_doubles t = bz_dselect(low, size, bz_dselect(high, -one, size - 1.0)) /
                   bz_dselect(low, one, bz_dselect(high, size, size + 1.0));
    bz_doubles start = bz_dselect(low, bz_dsplat(0), bz_dselect(high, bz_dsplat(M_PI_2), bz_dsplat(M_PI_4)));
    return bz_dcopysign(start + (t - t * t * t * bz_dodd_series(-t * t, 20)), x);
}
BZ_INLINE bz_doubles bz_dasin(bz_doubles x) { return bz_datan(x / bz_dsqrt((1.0 - x) * (1.0 + x))); }
BZ_INLINE bz_doubles bz_dacos(bz_doubles x) { return 2.0 * bz_datan(bz_dsqrt((1.0 - x) / (1.0 + x))); }

/* exp(|x|) overflows a little before these two do, so a large argument is halved. */
BZ_INLINE bz_doubles bz_dsinh(bz_doubles x) {
    bz_doubles size = bz_dabs(x), e = bz_dexpm1(bz_dselect(size > 700, 0.5 * size, size));
    return bz_dcopysign(bz_dselect(size > 700, 0.5 * e * e, 0.5 * (e + e / (e + 1.0))), x);
}
BZ_INLINE bz_doubles bz_dcosh(bz_doubles x) {
    bz_doubles size = bz_dabs(x), e = bz_dexp(bz_dselect(size > 700, 0.5 * size, size));
    return bz_dselect(size > 700, 0.5 * e * e, 0.5 * e + 0.5 / e);
}
BZ_INLINE bz_doubles bz_dtanh(bz_doubles x) {
    bz_doubles e = bz_dexpm1(2.0 * bz_dclamp(bz_dabs(x), 0, 25));
    return bz_dcopysign(e / (e + 2.0), x);
}

/* log1p(near), or log(2 size) where the square of `size` might overflow. */
BZ_INLINE bz_doubles bz_darea(bz_doubles size, bz_doubles near) {
    bz_double_mask far = size > 0x1p60;
    return bz_dlog1p(bz_dselect(far, size, near)) + bz_dselect(far, bz_dsplat(M_LN2), bz_dsplat(0));
}
BZ_INLINE bz_doubles bz_dasinh(bz_doubles x) {
    bz_doubles size = bz_dabs(x);
    return bz_dcopysign(bz_darea(size, size + x * x / (1.0 + bz_dsqrt(1.0 + x * x))), x);
}
BZ_INLINE bz_doubles bz_dacosh(bz_doubles x) {
    return bz_dselect(x < 1, bz_dsplat(NAN), bz_darea(x, x - 1.0 + bz_dsqrt((x - 1.0) * (x + 1.0))));
}
BZ_INLINE bz_doubles bz_datanh(bz_doubles x) {
    bz_doubles size = bz_dabs(x);
    return bz_dcopysign(0.5 * bz_dlog1p(2.0 * size / (1.0 - size)), x);
}

BZ_INLINE bz_doubles bz_dsigmoid(bz_doubles x) { return 1.0 / (1.0 + bz_dexp(-x)); }

/* pow(x, y) for numbers that came from float32, with C's special cases. Below 1e-10 where float32 can hold it. */
BZ_INLINE bz_doubles bz_dpow_of_floats(bz_doubles x, bz_doubles y) {
    bz_doubles size = bz_dabs(x), one = bz_dsplat(1);
    bz_doubles power = bz_dexp_by(y * bz_dlog_by(size, 6), 8);
    if (!bz_dany(~((x > 0) & (x + bz_dabs(y) < INFINITY))))
        return power;
    power = bz_dselect((size == 1) & bz_dis_number(y), one, power);
    bz_double_mask whole = bz_dround(y) == y, odd = whole & (bz_dround(0.5 * y) != 0.5 * y);
    power = bz_dselect(odd, bz_dcopysign(power, x), power);
    power = bz_dselect((x < 0) & (x > -INFINITY) & ~whole, bz_dsplat(NAN), power);
    return bz_dselect((y == 0) | (x == 1), one, power);
}

#endif
