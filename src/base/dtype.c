/* The table of element types, and exact conversions between them. */
#include "base/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const bz_dtype_info types[BZ_DTYPE_END] = {
    [BRAZE_FLOAT32] = {"float32", 4, 32, BZ_FLOATS, BRAZE_FLOAT32, FLT_MAX},
    [BRAZE_FLOAT64] = {"float64", 8, 64, BZ_FLOATS, BRAZE_FLOAT64, DBL_MAX},
    [BRAZE_FLOAT16] = {"float16", 2, 16, BZ_FLOATS, BRAZE_FLOAT32, 65504},
    [BRAZE_BFLOAT16] = {"bfloat16", 2, 16, BZ_FLOATS, BRAZE_FLOAT32, 0x1.FEp127},
    [BRAZE_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, 8, BZ_FLOATS, BRAZE_FLOAT32, 448},
    [BRAZE_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, 8, BZ_FLOATS, BRAZE_FLOAT32, 240},
    [BRAZE_FLOAT8_E5M2] = {"float8_e5m2", 1, 8, BZ_FLOATS, BRAZE_FLOAT32, 57344},
    [BRAZE_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, 8, BZ_FLOATS, BRAZE_FLOAT32, 57344},
    [BRAZE_FLOAT8_E8M0] = {"float8_e8m0fnu", 1, 8, BZ_FLOATS, BRAZE_FLOAT32, 0x1p127},
    [BRAZE_FLOAT4_E2M1] = {"float4_e2m1fn", 1, 4, BZ_FLOATS, BRAZE_FLOAT32, 6},
    [BRAZE_INT2] = {"int2", 1, 2, BZ_SIGNED, BRAZE_INT32, 1},
    [BRAZE_INT4] = {"int4", 1, 4, BZ_SIGNED, BRAZE_INT32, 7},
    [BRAZE_INT8] = {"int8", 1, 8, BZ_SIGNED, BRAZE_INT32, INT8_MAX},
    [BRAZE_INT16] = {"int16", 2, 16, BZ_SIGNED, BRAZE_INT32, INT16_MAX},
    [BRAZE_INT32] = {"int32", 4, 32, BZ_SIGNED, BRAZE_INT32, INT32_MAX},
    [BRAZE_INT64] = {"int64", 8, 64, BZ_SIGNED, BRAZE_INT64, (double)INT64_MAX},
    [BRAZE_UINT2] = {"uint2", 1, 2, BZ_UNSIGNED, BRAZE_INT32, 3},
    [BRAZE_UINT4] = {"uint4", 1, 4, BZ_UNSIGNED, BRAZE_INT32, 15},
    [BRAZE_UINT8] = {"uint8", 1, 8, BZ_UNSIGNED, BRAZE_INT32, UINT8_MAX},
    [BRAZE_UINT16] = {"uint16", 2, 16, BZ_UNSIGNED, BRAZE_INT32, UINT16_MAX},
    [BRAZE_UINT32] = {"uint32", 4, 32, BZ_UNSIGNED, BRAZE_INT64, UINT32_MAX},
    [BRAZE_UINT64] = {"uint64", 8, 64, BZ_UNSIGNED, BRAZE_UINT64, (double)UINT64_MAX},
    [BRAZE_BOOL] = {"bool", 1, 8, BZ_BOOLS, BRAZE_INT32, 1},
    [BRAZE_STRING] = {"string", sizeof(braze_string), 8 * sizeof(braze_string), BZ_STRINGS},
};

const bz_dtype_info *bz_dtype(braze_dtype type) {
    static const bz_dtype_info unknown = {"unknown"};
    return (unsigned)type < BZ_DTYPE_END && types[type].name ? &types[type] : &unknown;
}

/* The floats narrower than float32 that have a sign. A code that a format lacks is 0. */
typedef struct narrow_format {
    int mantissa_bits, bias;
    unsigned infinity;
    unsigned nan;     /* the sign bit alone in formats that have no negative zero */
    unsigned largest; /* every greater magnitude is infinity or NaN */
} narrow_format;

static const narrow_format narrow_formats[BZ_DTYPE_END] = {
    [BRAZE_FLOAT16] = {10, 15, 0x7C00, 0x7E00, 0x7BFF},
    [BRAZE_BFLOAT16] = {7, 127, 0x7F80, 0x7FC0, 0x7F7F},
    [BRAZE_FLOAT8_E4M3FN] = {3, 7, 0, 0x7F, 0x7E},
    [BRAZE_FLOAT8_E4M3FNUZ] = {3, 8, 0, 0x80, 0x7F},
    [BRAZE_FLOAT8_E5M2] = {2, 15, 0x7C, 0x7E, 0x7B},
    [BRAZE_FLOAT8_E5M2FNUZ] = {2, 16, 0, 0x80, 0x7F},
    [BRAZE_FLOAT4_E2M1] = {1, 1, 0, 0, 0x7},
};

enum { E8M0_BIAS = 127, E8M0_NAN = 255 };

static double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static double decode(braze_dtype type, unsigned code) {
    if (type == BRAZE_FLOAT8_E8M0)
        return code == E8M0_NAN ? NAN : power_of_two((int)code - E8M0_BIAS);
    const narrow_format *f = &narrow_formats[type];
    unsigned sign = 1U << (types[type].bits - 1), magnitude = code & (sign - 1), one = 1U << f->mantissa_bits;
    if (f->nan == sign && code == sign)
        return NAN;
    int exponent = (int)(magnitude >> f->mantissa_bits);
    unsigned digits = exponent ? (magnitude & (one - 1)) | one : magnitude;
    double value = digits * power_of_two((exponent ? exponent : 1) - f->bias - f->mantissa_bits);
    if (magnitude > f->largest)
        value = magnitude == f->infinity ? INFINITY : NAN;
    return code & sign ? -value : value;
}

/* A power of two, with neither sign nor zero. A tie goes up, and what is too small becomes the smallest. */
static unsigned encode_e8m0(double value) {
    if (!(value >= 0 && value < 0x1.8p127))
        return E8M0_NAN;
    if (value < 0x1p-127)
        return 0;
    int exponent = ilogb(value);
    return (unsigned)(exponent + (value >= 1.5 * power_of_two(exponent)) + E8M0_BIAS);
}

static unsigned encode(braze_dtype type, double value) {
    if (type == BRAZE_FLOAT8_E8M0)
        return encode_e8m0(value);
    const narrow_format *f = &narrow_formats[type];
    unsigned sign_bit = 1U << (types[type].bits - 1), sign = signbit(value) ? sign_bit : 0;
    if (isnan(value))
        return f->nan ? f->nan | sign : 0;
    double magnitude = fmin(fabs(value), 2 * types[type].largest);
    int lowest = 1 - f->bias, exponent = magnitude < power_of_two(lowest) ? lowest : ilogb(magnitude);
    /* The leading digit, and a carry out of the mantissa, add themselves to the exponent's field. */
    unsigned digits = (unsigned)lrint(magnitude * power_of_two(f->mantissa_bits - exponent));
    unsigned code = ((unsigned)(exponent - lowest) << f->mantissa_bits) + digits;
    if (code > f->largest && f->infinity)
        code = f->infinity;
    else if (code > f->largest)
        code = f->nan ? f->nan : f->largest;
    return code == 0 && f->nan == sign_bit ? 0 : code | sign;
}

static int64_t wrap(const bz_dtype_info *info, uint64_t bits) {
    if (info->class == BZ_BOOLS)
        return bits != 0;
    int unused = 64 - info->bits;
    return info->class == BZ_SIGNED ? (int64_t)(bits << unused) >> unused : (int64_t)(bits << unused >> unused);
}

/* Every host that we support is little-endian. Fixed sizes let the compiler make single moves of these copies. */
static void copy_element(void *to, const void *from, int size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8); break;
    }
}

bz_scalar bz_scalar_load(braze_dtype type, const void *element) {
    bz_scalar value = {.integer = 0};
    if (type == BRAZE_FLOAT32) {
        float single;
        memcpy(&single, element, sizeof single);
        return (bz_scalar){.real = single};
    }
    const bz_dtype_info *info = &types[type];
    copy_element(&value, element, info->size);
    if (info->size == 8)
        return value;
    if (info->class == BZ_FLOATS)
        return (bz_scalar){.real = decode(type, (unsigned)value.integer)};
    return (bz_scalar){.integer = wrap(info, (uint64_t)value.integer)};
}

void bz_scalar_store(braze_dtype type, void *element, bz_scalar value) {
    if (type == BRAZE_FLOAT32) {
        float single = (float)value.real;
        memcpy(element, &single, sizeof single);
        return;
    }
    const bz_dtype_info *info = &types[type];
    if (info->class == BZ_FLOATS && type != BRAZE_FLOAT64)
        value.integer = encode(type, value.real);
    else if (info->class == BZ_BOOLS)
        value.integer = value.integer != 0;
    else if (info->bits < 8)
        value.integer &= (1 << info->bits) - 1;
    copy_element(element, &value, info->size);
}

static uint64_t truncate_real(double value, braze_dtype to) {
    if (isnan(value))
        return 0;
    if (to == BRAZE_UINT64)
        return value >= 0x1p64 ? UINT64_MAX : (uint64_t)fmax(value, 0);
    return (uint64_t)(value >= 0x1p63 ? INT64_MAX : (int64_t)fmax(value, -0x1p63));
}

static double integer_as_real(int64_t integer, braze_dtype from, braze_dtype to) {
    bool negative = from != BRAZE_UINT64 && integer < 0;
    uint64_t magnitude = negative ? -(uint64_t)integer : (uint64_t)integer;
    /* On the way to a narrower float, the bits that a double would round off only break ties: rounding twice errs. */
    if (to != BRAZE_FLOAT64 && magnitude >> 53)
        magnitude = (magnitude & ~(uint64_t)0x7FF) | (magnitude & 0x7FF ? 0x800 : 0);
    return negative ? -(double)magnitude : (double)magnitude;
}

bz_scalar bz_scalar_cast(bz_scalar value, braze_dtype from, braze_dtype to) {
    bool from_real = types[from].class == BZ_FLOATS;
    if (to == BRAZE_BOOL && from_real)
        return (bz_scalar){.integer = value.real != 0};
    if (types[to].class != BZ_FLOATS)
        return (bz_scalar){.integer =
                               wrap(&types[to], from_real ? truncate_real(value.real, to) : (uint64_t)value.integer)};
    double real = from_real ? value.real : integer_as_real(value.integer, from, to);
    if (to == BRAZE_FLOAT32)
        real = (float)real;
    else if (to != BRAZE_FLOAT64)
        real = decode(to, encode(to, real));
    return (bz_scalar){.real = real};
}
