/* The bounds stated in vector_math.h and vector_doubles.h, integer division and the vector conversions, on each
 * instruction set that the processor has. */
#include "harness.h"

#include "backends/cpu/tile/primitives.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { SAMPLES = 1 << 16, LENGTH = SAMPLES + 13 };

static const struct bound {
    bz_function function;
    double error;     /* relative */
    bool of_argument; /* to the argument, rather than to the result */
    float lowest;     /* finite arguments below this are not covered */
} bounds[] = {
    {BZ_EXP, 1.5e-7},
    {BZ_LOG, 1.5e-7},
    {BZ_SIN, 3e-7},
    {BZ_COS, 3e-7},
    {BZ_TANH, 5e-7},
    {BZ_ERF, 3e-7},
    {BZ_SIGMOID, 3.5e-7, .lowest = -87},
    {BZ_SILU, 3.5e-7, .lowest = -87},
    {BZ_GELU, 3.5e-7, true},
    {BZ_GELU_TANH, 1.2e-6, true},
    {BZ_HARD_SWISH, 2e-7, true},
    {BZ_EXPM1, 2.5e-7},
    {BZ_LOG1P, 2.5e-7},
    {BZ_ATAN, 2.5e-7},
    {BZ_ASIN, 3.5e-7},
    {BZ_ACOS, 3.5e-7},
    {BZ_TAN, 6.1e-8},
    {BZ_SINH, 6.1e-8},
    {BZ_COSH, 6.1e-8},
    {BZ_ASINH, 6.1e-8},
    {BZ_ACOSH, 6.1e-8},
    {BZ_ATANH, 6.1e-8},
    {BZ_SQRT, 6e-8},
    {BZ_FLOOR},
    {BZ_CEIL},
    {BZ_ROUND},
    {BZ_SIGN},
    {BZ_RELU},
};

static float arguments[LENGTH];

/* Half are spread over all the bit patterns, and half over [-16, 16), where the functions bend. */
static int make_arguments(void **state) {
    static const float special[] = {0,    -0.0F, INFINITY, -INFINITY, NAN,   FLT_MAX, FLT_TRUE_MIN,
                                    0.5F, 2.5F,  88.7F,    -103,      65520, 0x1p-25F};
    (void)state;
    for (uint32_t i = 0; i < SAMPLES; i++) {
        uint32_t bits = i * 65537U + (i & 2 ? 0 : 0x8000 - (i & 0xffff)); /* some are ties when narrowed */
        memcpy(&arguments[i], &bits, sizeof bits);
        arguments[i] = i % 2 ? (float)i / SAMPLES * 32 - 16 : arguments[i];
    }
    memcpy(arguments + SAMPLES, special, sizeof special);
    return 0;
}

static void apply(bz_isa isa, bz_function f, braze_dtype type, bz_strip strip) {
    bz_operation operation = {f, type, type};
    strip.operation = &operation;
    bz_routine_map(BZ_ISA_PICK(bz_tile_vectors, isa), &operation).primitive(&strip);
}

static void check_bound(bz_isa isa, const struct bound *b) {
    static float results[LENGTH];
    apply(isa, b->function, BRAZE_FLOAT32, (bz_strip){results, {arguments}, LENGTH});
    for (int i = 0; i < LENGTH; i++) {
        bz_fault fault = BZ_NO_FAULT;
        double x = arguments[i], found = results[i];
        double exact = bz_function_apply(b->function, BRAZE_FLOAT32, BRAZE_FLOAT32, &(bz_scalar){x}, &fault).real;
        double scale = fmax(fabs(b->of_argument ? x : exact), FLT_MIN);
        bool right = found == (float)exact || (isfinite(scale) && fabs(found - exact) <= b->error * scale);
        if (isnan(exact))
            right = isnan(found);
        else if (b->lowest && x < b->lowest)
            right = fabs(found) < 1e-35;
        if (!right)
            fail_msg("%s on %s: %.9g gives %.9g, not %.9g", bz_function_of(b->function)->name, bz_isa_name(isa), x,
                     found, exact);
    }
}

static void functions_keep_their_bounds(void **state) {
    (void)state;
    for (bz_isa isa = BZ_BASELINE; isa <= bz_processor_info()->best; isa++)
        for (size_t i = 0; i < BZ_COUNT(bounds); i++)
            check_bound(isa, &bounds[i]);
}

static uint64_t random_bits(int64_t i) { return bz_random_bits(1, (uint64_t)i); }

static long double sigmoidl(long double x) { return 1 / (1 + expl(-x)); }

static const struct double_bound {
    bz_function function;
    long double (*exact)(long double);
    double error;
} double_bounds[] = {
    {BZ_EXP, expl, 3e-16},         {BZ_LOG, logl, 3e-16},     {BZ_EXPM1, expm1l, 1e-15}, {BZ_LOG1P, log1pl, 1e-15},
    {BZ_SIN, sinl, 1e-15},         {BZ_COS, cosl, 1e-15},     {BZ_TAN, tanl, 1e-15},     {BZ_ASIN, asinl, 1e-15},
    {BZ_ACOS, acosl, 1e-15},       {BZ_ATAN, atanl, 1e-15},   {BZ_SINH, sinhl, 1e-15},   {BZ_COSH, coshl, 1e-15},
    {BZ_TANH, tanhl, 1e-15},       {BZ_ASINH, asinhl, 1e-15}, {BZ_ACOSH, acoshl, 1e-15}, {BZ_ATANH, atanhl, 1e-15},
    {BZ_SIGMOID, sigmoidl, 1e-15}, {BZ_FLOOR, floorl},        {BZ_CEIL, ceill},          {BZ_ROUND, rintl},
};

/* By turns: any bits, where the functions bend, up to their overflow, near 1, and near a multiple of pi / 2. */
static double double_argument(int i) {
    uint64_t bits = random_bits(i);
    double any, unit = (double)(int64_t)bits * 0x1p-63;
    memcpy(&any, &bits, sizeof any);
    const double kinds[] = {any, 3 * unit, 750 * unit, 1 + ldexp(unit, -(i % 53)), rint(7e5 * unit) * M_PI_2};
    return i < SAMPLES ? kinds[i % 5] : arguments[i];
}

static void check_double_bound(bz_isa isa, const struct double_bound *b, const double *x) {
    static double results[LENGTH];
    apply(isa, b->function, BRAZE_FLOAT64, (bz_strip){results, {x}, LENGTH});
    for (int i = 0; i < LENGTH; i++) {
        long double exact = b->exact(x[i]), scale = fmaxl(fabsl(exact), DBL_MIN);
        bool right = results[i] == (double)exact || (isfinite(scale) && fabsl(results[i] - exact) <= b->error * scale);
        if (b->function == BZ_SIGMOID && exact < DBL_MIN)
            right = results[i] < DBL_MIN;
        if (isnan(exact) ? !isnan(results[i]) : !right || !signbit(exact) != !signbit(results[i]))
            fail_msg("%s on %s: %.17g gives %.17g, not %.17Lg", bz_function_of(b->function)->name, bz_isa_name(isa),
                     x[i], results[i], exact);
    }
}

static void float64_functions_keep_their_bounds(void **state) {
    static double x[LENGTH];
    (void)state;
    for (int i = 0; i < LENGTH; i++)
        x[i] = double_argument(i);
    for (bz_isa isa = BZ_BASELINE; isa <= bz_processor_info()->best; isa++)
        for (size_t i = 0; i < BZ_COUNT(double_bounds); i++)
            check_double_bound(isa, &double_bounds[i], x);
}

static void check_pairs(bz_isa isa, bz_function f, const float *a, const float *b) {
    static float results[LENGTH];
    apply(isa, f, BRAZE_FLOAT32, (bz_strip){results, {a, b}, LENGTH});
    for (int i = 0; i < LENGTH; i++) {
        bz_fault fault = BZ_NO_FAULT;
        double exact = bz_function_apply(f, BRAZE_FLOAT32, BRAZE_FLOAT32, (bz_scalar[]){{a[i]}, {b[i]}}, &fault).real;
        bool right = results[i] == (float)exact || (f == BZ_POW && isfinite(exact) &&
                                                    fabs(results[i] - exact) <= 6.1e-8 * fmax(fabs(exact), FLT_MIN));
        if (isnan(exact) ? !isnan(results[i]) : !right || !signbit(exact) != !signbit(results[i]))
            fail_msg("%s on %s: %.9g and %.9g give %.9g, not %.9g", bz_function_of(f)->name, bz_isa_name(isa), a[i],
                     b[i], results[i], exact);
    }
}

static void powers_and_remainders_keep_their_bounds(void **state) {
    static const float special[] = {0, -0.0F, 1, -1, 2, -2, 3, -3, 0.5F, -0.5F, 0x1p30F, INFINITY, -INFINITY, NAN};
    static float a[LENGTH], b[LENGTH];
    const int count = BZ_COUNT(special);
    (void)state;
    for (int i = 0; i < LENGTH; i++) {
        float any = arguments[random_bits(i) % LENGTH];
        a[i] = i < count * count ? special[i / count] : arguments[i];
        b[i] = i < count * count ? special[i % count] : i % 3 ? any : rintf(any);
    }
    for (bz_isa isa = BZ_BASELINE; isa <= bz_processor_info()->best; isa++)
        for (bz_function f = BZ_REM; f <= BZ_POW; f++)
            check_pairs(isa, f, a, b);
}

static void check_division(bz_isa isa, bz_function f, braze_dtype type, int64_t number) {
    enum { COUNT = 203 };
    const uint64_t d = (uint64_t)number,
                   edges[] = {0, -1, d, -d, d - 1, 1 - d, INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX};
    int64_t in[COUNT], out[COUNT], size = bz_dtype_size(type);
    for (int64_t i = 0; i < COUNT; i++) {
        int64_t x = i < (int64_t)BZ_COUNT(edges) ? (int64_t)edges[i] : (int64_t)random_bits(i) >> i % 64;
        memcpy((char *)in + i * size, &x, (size_t)size);
    }
    int32_t found_fault = BZ_NO_FAULT;
    bz_fault fault = BZ_NO_FAULT;
    apply(isa, f, type, (bz_strip){out, {in, &number}, COUNT, 2, .fault = &found_fault});
    for (int64_t i = 0; i < COUNT; i++) {
        bz_scalar pair[] = {bz_scalar_load(type, (char *)in + i * size), bz_scalar_load(type, &number)};
        assert_int_equal(bz_scalar_load(type, (char *)out + i * size).integer,
                         bz_function_apply(f, type, type, pair, &fault).integer);
    }
    assert_int_equal(found_fault, fault);
}

static void division_by_one_number_is_exact(void **state) {
    static const braze_dtype types[] = {BRAZE_INT32, BRAZE_INT64, BRAZE_UINT64};
    static const int64_t divisors[] = {
        0, 1, -1, 2, 3, 7, -7, 64, 1009, INT32_MAX, 1LL << 62, (1LL << 62) + 1, INT64_MAX, INT64_MIN};
    (void)state;
    for (bz_isa isa = BZ_BASELINE; isa <= bz_processor_info()->best; isa++)
        for (bz_function f = BZ_DIV; f <= BZ_MOD; f++)
            for (size_t i = 0; i < BZ_COUNT(types) * BZ_COUNT(divisors); i++)
                check_division(isa, f, types[i % BZ_COUNT(types)], divisors[i / BZ_COUNT(types)]);
}

static void check_conversion(bz_isa isa, const bz_conversion *c) {
    static int64_t in[LENGTH], out[LENGTH];
    int64_t from_size = bz_dtype_size(c->from), to_size = bz_dtype_size(c->to);
    for (int64_t i = 0; i < LENGTH; i++) {
        uint64_t bits = from_size > 2 ? bz_hash_word((bz_hash){0}, (uint64_t)i).low >> i % 64 : (uint64_t)i;
        memcpy((char *)in + i * from_size, c->from == BRAZE_FLOAT32 ? (void *)&arguments[i] : &bits, (size_t)from_size);
    }
    c->primitive(&(bz_strip){out, {in}, LENGTH});
    for (int64_t i = 0; i < LENGTH; i++) {
        bz_scalar exact = bz_scalar_cast(bz_scalar_load(c->from, (char *)in + i * from_size), c->from, c->to);
        bz_scalar found = bz_scalar_load(c->to, (char *)out + i * to_size);
        if (found.integer != exact.integer && !(bz_is_float(c->to) && isnan(found.real) && isnan(exact.real)))
            fail_msg("%s to %s on %s: sample %d", bz_dtype(c->from)->name, bz_dtype(c->to)->name, bz_isa_name(isa),
                     (int)i);
    }
}

static void conversions_match_their_definition(void **state) {
    (void)state;
    for (bz_isa isa = BZ_BASELINE; isa <= bz_processor_info()->best; isa++)
        for (const bz_conversion *c = BZ_ISA_PICK(bz_tile_vectors, isa)->conversions; c->primitive; c++)
            check_conversion(isa, c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_keep_their_bounds),
        cmocka_unit_test(float64_functions_keep_their_bounds),
        cmocka_unit_test(powers_and_remainders_keep_their_bounds),
        cmocka_unit_test(division_by_one_number_is_exact),
        cmocka_unit_test(conversions_match_their_definition),
    };
    return cmocka_run_group_tests(tests, make_arguments, NULL);
}
