/* Transcendental functions on vectors. Each passes NaN, and takes infinities to its limits unless noted.
 *
 * The coefficients are minimax fits by Lawson's iteration, lowest power first. The bounds hold with and without fused
 * multiplication, and tests/c/test_vector_math.c checks them. */
#ifndef BZ_BACKENDS_CPU_VECTOR_MATH_H
#define BZ_BACKENDS_CPU_VECTOR_MATH_H

#include "backends/cpu/vector.h"

#include <math.h>

BZ_INLINE bz_floats bz_vpolynomial(bz_floats x, const float *coefficients, int degree) {
    bz_floats sum = bz_vsplat(coefficients[degree]);
    BZ_UNROLL
    for (int i = degree - 1; i >= 0; i--)
        sum = bz_vfma(sum, x, bz_vsplat(coefficients[i]));
    return sum;
}

BZ_INLINE bz_floats bz_vclamp(bz_floats x, float low, float high) {
    return bz_vmin(bz_vsplat(high), bz_vmax(bz_vsplat(low), x));
}

BZ_INLINE bz_floats bz_veighth_power(bz_floats x) {
    bz_floats square = x * x, fourth = square * square;
    return fourth * fourth;
}

/* Splits x into n ln 2 + r, with |r| <= ln 2 / 2. Returns r, and leaves n + 127 in the low bits of *exponent. */
BZ_INLINE bz_floats bz_vexp_split(bz_floats x, bz_bits *exponent) {
    const float rounder = 0x1.8p23F + 127, ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
    bz_floats rounded = bz_vfma(x, bz_vsplat(1.44269504F), bz_vsplat(rounder)), n = rounded - rounder;
    *exponent = (bz_bits)rounded;
    return bz_vfma(n, bz_vsplat(-ln2_low), bz_vfma(n, bz_vsplat(-ln2_high), x));
}

/* Relative error below 1.5e-7, with overflow and gradual underflow where float32 has them. */
BZ_INLINE bz_floats bz_vexp_precise(bz_floats x) {
    static const float series[] = {1, 1, 0.49999994F, 0.166665211F, 0.041668389F, 0.00836871844F, 0.00138146128F};
    bz_bits exponent;
    bz_floats r = bz_vexp_split(bz_vclamp(x, -104.5F, 89), &exponent);
#ifdef BZ_ISA_AVX512
    return _mm512_scalef_ps(bz_vpolynomial(r, series, 6), (bz_floats)exponent - (0x1.8p23F + 127));
#else
    bz_bits biased_twice = (exponent + 127) & 0xfff, half = biased_twice >> 1; /* 2^n itself may be out of range */
    return bz_vpolynomial(r, series, 6) * (bz_floats)(half << 23) * (bz_floats)((biased_twice - half) << 23);
#endif
}

/* For softmax: exp(x) where x <= 88, with a relative error below 2.5e-7 down to -87.3, and zero from -87.7 on. */
BZ_INLINE bz_floats bz_vexp_bounded(bz_floats x) {
    static const float series[] = {1, 1, 0.499992311F, 0.166671142F, 0.0418901704F, 0.00831253454F};
    bz_bits exponent;
    bz_floats r = bz_vexp_split(bz_vmax(bz_vsplat(-88), x), &exponent);
    return bz_vpolynomial(r, series, 5) * (bz_floats)(exponent << 23);
}

/* The same for any x. It is infinite from 88.4 on, a little early. */
BZ_INLINE bz_floats bz_vexp(bz_floats x) { return bz_vexp_bounded(bz_vmin(bz_vsplat(89), x)); }

/* Relative error below 1.5e-7, subnormal arguments included. */
BZ_INLINE bz_floats bz_vlog(bz_floats x) {
    static const float series[] = {0.333333313F, -0.250008225F, 0.200012267F, -0.16623354F,
                                   0.142017484F, -0.131602108F, 0.127616614F, -0.0763452724F};
    const uint32_t root_of_half = 0x3f3504f3;
    bz_mask subnormal = bz_vless(x, bz_vsplat(0x1p-126F));
    bz_bits offset = (bz_bits)bz_vselect(subnormal, x * 0x1p23F, x) - root_of_half;
    bz_floats n = bz_vfrom_ints((bz_ints)offset >> 23) - bz_vselect(subnormal, bz_vsplat(23), bz_vzero());
    bz_floats f = (bz_floats)((offset & 0x7fffff) + root_of_half) - 1.0F; /* x = 2^n (1 + f) */
    bz_floats small = bz_vfma(f * f, bz_vfma(f, bz_vpolynomial(f, series, 7), bz_vsplat(-0.5F)), n * 0x1.7f7d1cp-20F);
    bz_floats result = bz_vfma(n, bz_vsplat(0x1.62e4p-1F), f + small);
    result = bz_vselect(bz_vless(x, bz_vsplat(INFINITY)), result, x);
    result = bz_vselect(bz_vequal(x, bz_vzero()), bz_vsplat(-INFINITY), result);
    return bz_vselect(bz_vless(x, bz_vzero()), bz_vsplat(NAN), result);
}

/* Relative error below 2.5e-7. The series is Taylor's. */
BZ_INLINE bz_floats bz_vexpm1(bz_floats x) {
    static const float series[] = {1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040};
    bz_bits exponent;
    bz_floats r = bz_vexp_split(bz_vclamp(x, -30, 89), &exponent),
              rest = bz_vfma(r * r, bz_vpolynomial(r, series, 5), r);
    bz_floats half = (bz_floats)((exponent - 1) << 23); /* 2^n itself may be out of range */
    return bz_vselect(bz_vless(bz_vabs(x), bz_vsplat(0x1p-30F)), x, 2.0F * bz_vfma(half, rest, half - 0.5F));
}

/* Relative error below 2.5e-7. What rounding takes from 1 + x is added back, by the logarithm's slope. */
BZ_INLINE bz_floats bz_vlog1p(bz_floats x) {
    bz_floats sum = 1.0F + x, lost = (x - (sum - 1.0F)) / sum;
    return bz_vcopysign(bz_vlog(sum) + bz_vselect(bz_vis_nan(lost), bz_vzero(), lost), x);
}

/* Relative error below 2.5e-7. */
BZ_INLINE bz_floats bz_vatan(bz_floats x) {
    static const float series[] = {-0.333331525F,  0.199937731F,  -0.142110541F,  0.106660008F,
                                   -0.0755220577F, 0.0432117507F, -0.0163678583F, 0.00292067369F};
    bz_floats size = bz_vabs(x);
    bz_mask is_steep = bz_vless(bz_vsplat(1), size);
    bz_floats t = bz_vselect(is_steep, 1.0F / size, size), square = t * t;
    bz_floats angle = bz_vfma(t * square, bz_vpolynomial(square, series, 7), t);
    return bz_vcopysign(bz_vselect(is_steep, (float)M_PI_2 - angle, angle), x);
}

/* asin(size) up to 1/2, and acos(size) beyond. */
BZ_INLINE bz_floats bz_vsmall_arc(bz_floats size, bz_mask is_beyond) {
    static const float series[] = {0.166667536F, 0.0749524161F, 0.0454771146F, 0.024147518F, 0.042218715F};
    bz_floats square = bz_vselect(is_beyond, 0.5F - 0.5F * size, size * size);
    bz_floats chord = bz_vselect(is_beyond, 2.0F * bz_vsqrt(square), size);
    return bz_vfma(chord * square, bz_vpolynomial(square, series, 4), chord);
}

/* Relative error below 3.5e-7. */
BZ_INLINE bz_floats bz_vasin(bz_floats x) {
    bz_mask is_beyond = bz_vless(bz_vsplat(0.5F), bz_vabs(x));
    bz_floats arc = bz_vsmall_arc(bz_vabs(x), is_beyond);
    return bz_vcopysign(bz_vselect(is_beyond, (float)M_PI_2 - arc, arc), x);
}
BZ_INLINE bz_floats bz_vacos(bz_floats x) {
    bz_mask is_beyond = bz_vless(bz_vsplat(0.5F), bz_vabs(x));
    bz_floats arc = bz_vsmall_arc(bz_vabs(x), is_beyond);
    bz_floats near_an_end = bz_vselect(bz_vless(x, bz_vzero()), (float)M_PI - arc, arc);
    return bz_vselect(is_beyond, near_an_end, (float)M_PI_2 - bz_vcopysign(arc, x));
}

/* Relative error below 5e-7. Never beyond 1, and exactly 1 from 9 on. */
BZ_INLINE bz_floats bz_vtanh(bz_floats x) {
    static const float above[] = {1, 0.133774877F, 0.00349127548F, 2.05338474e-05F, 1.32425253e-08F};
    static const float below[] = {1, 0.467108071F, 0.0258608572F, 0.000327839662F, 7.73232614e-07F};
    bz_floats size = bz_vabs(x), square = x * x, one = bz_vsplat(1);
    bz_floats ratio = size * bz_vpolynomial(square, above, 4) / bz_vpolynomial(square, below, 4);
    return bz_vcopysign(bz_vselect(bz_vless_equal(bz_vsplat(9), size), one, bz_vmin(one, ratio)), x);
}

/* Relative error below 3e-7. Beyond 1 it fits the eighth root of 1 - erf, which is nearly straight. */
BZ_INLINE bz_floats bz_verf(bz_floats x) {
    static const float near[] = {1.12837911F,    -0.37612325F,   0.112801798F,
                                 -0.0267113037F, 0.00491754152F, -0.000563137815F};
    static const float far[] = {0.793580174F,   -0.261780083F,   -0.0404414199F, 0.0186295807F,
                                0.00282492861F, -0.00157062302F, 0.000149846368F};
    bz_floats size = bz_vmin(bz_vsplat(4), bz_vabs(x));
    bz_floats outer = 1.0F - bz_veighth_power(bz_vpolynomial(size - 1.0F, far, 6));
    bz_floats inner = size * bz_vpolynomial(size * size, near, 5);
    return bz_vcopysign(bz_vselect(bz_vless(size, bz_vsplat(1)), inner, outer), x);
}

/* sin(x + shift * pi), for a shift of 0 or 1/2. Pi is split so that each part but the last times n is exact, which
 * holds up to |x| = 12000. Lanes beyond that go to `slowly`, the same function from the C library. The series is
 * Taylor's. */
BZ_INLINE bz_floats bz_vshifted_sine(bz_floats x, float shift, float (*slowly)(float)) {
    static const float pi[] = {0x1.92p+1F, 0x1.fb4p-11F, 0x1.444p-23F, 0x1.68cp-38F, 0x1.1a6262p-53F};
    static const float series[] = {
        1, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880, -1.0F / 39916800, 1.0F / 6227020800.0F};
    const float rounder = 0x1.8p23F;
    bz_floats rounded = bz_vfma(x, bz_vsplat(0.318309886F), bz_vsplat(shift)) + rounder;
    bz_floats n = rounded - rounder - shift, r = x;
    BZ_EACH (i, 5)
        r = bz_vfma(n, bz_vsplat(-pi[i]), r);
    bz_floats y = (bz_floats)((bz_bits)bz_vclamp(r * bz_vpolynomial(r * r, series, 6), -1, 1) ^ (bz_bits)rounded << 31);
    bz_mask is_far = bz_vless(bz_vsplat(12000), bz_vabs(x));
    if (!bz_vany(is_far))
        return y;
    float lanes[BZ_LANES];
    bz_vstore(lanes, x);
    for (int i = 0; i < BZ_LANES; i++)
        lanes[i] = slowly(lanes[i]);
    return bz_vselect(is_far, bz_vload(lanes), y);
}

/* Relative error below 3e-7. Never beyond 1, exact at 0, and NaN for infinities. */
BZ_INLINE bz_floats bz_vsin(bz_floats x) { return bz_vshifted_sine(x, 0, sinf); }
BZ_INLINE bz_floats bz_vcos(bz_floats x) {
    return bz_vselect(bz_vless(bz_vabs(x), bz_vsplat(0x1p-12F)), bz_vsplat(1), bz_vshifted_sine(x, 0.5F, cosf));
}

/* Relative error below 3.5e-7 down to -87, and zero from -88.4 on. SiLU takes -infinity to NaN, as its formula does. */
BZ_INLINE bz_floats bz_vsigmoid(bz_floats x) { return 1.0F / (1.0F + bz_vexp(-x)); }
BZ_INLINE bz_floats bz_vsilu(bz_floats x) { return x / (1.0F + bz_vexp(-x)); }

BZ_INLINE bz_floats bz_vhard_swish(bz_floats x) {
    return x * bz_vclamp(bz_vfma(x, bz_vsplat(1.0F / 6), bz_vsplat(0.5F)), 0, 1);
}

/* Either GELU is max(x, 0) - |x| tail(|x|). A polynomial fits the eighth root of that tail, and comes down to zero at
 * `end`: 16 instructions, with no division and no exponential. The maximum is (x + |x|) / 2, so that -infinity gives
 * NaN, as in the formula. */
BZ_INLINE bz_floats bz_vgelu_from_tail(bz_floats x, const float *root_of_tail, float end) {
    bz_floats size = bz_vmin(bz_vsplat(end), bz_vabs(x)), half = bz_vsplat(0.5F);
    bz_floats positive = bz_vfma(half, bz_vabs(x), half * x);
    return bz_vfma(-size, bz_veighth_power(bz_vpolynomial(size, root_of_tail, 8)), positive);
}

/* Error below 3.5e-7 |x|, which is about what rounding 1 + erf costs the usual formula. */
BZ_INLINE bz_floats bz_vgelu(bz_floats x) {
    static const float root[] = {0.917004049F,    -0.0914577991F,   -0.0319266319F,  -0.000674504496F, 0.00150678435F,
                                 3.29850809e-05F, -5.98558508e-05F, 7.41474878e-06F, -2.91628993e-07F};
    return bz_vgelu_from_tail(x, root, 8.4353913F);
}

/* Error below 1.2e-6 |x|. */
BZ_INLINE bz_floats bz_vgelu_tanh(bz_floats x) {
    static const float root[] = {0.917004228F,   -0.0914634392F,   -0.0318980478F,  -0.00063052593F, 0.00150673091F,
                                 0.00016585557F, -0.000199020986F, 4.53152388e-05F, -3.4906916e-06F};
    return bz_vgelu_from_tail(x, root, 5.6049136F);
}

#endif
