/* Element types and scalar functions, against values worked out from their definitions. */
#include "harness.h"

#include <math.h>

static unsigned code_of(braze_dtype type, double value) {
    unsigned code = 0;
    bz_scalar_store(type, &code, (bz_scalar){.real = value});
    return code;
}

static double value_of(braze_dtype type, unsigned code) { return bz_scalar_load(type, &code).real; }

static void floats_round_and_overflow_as_their_type_does(void **state) {
    (void)state;
    static const struct {
        double value;
        braze_dtype type;
        unsigned code;
    } cases[] = {
        {1, BRAZE_FLOAT16, 0x3C00},
        {65519.99, BRAZE_FLOAT16, 0x7BFF},
        {65520, BRAZE_FLOAT16, 0x7C00},
        {0x1p-25, BRAZE_FLOAT16, 0},
        {0x1.0001p-25, BRAZE_FLOAT16, 1},
        {1 + 0x1p-11 + 0x1p-40, BRAZE_FLOAT16, 0x3C01}, /* by way of float32 it would round down */
        {-0.0, BRAZE_FLOAT16, 0x8000},
        {-2.5, BRAZE_BFLOAT16, 0xC020},
        {1e39, BRAZE_BFLOAT16, 0x7F80},
        {464, BRAZE_FLOAT8_E4M3FN, 0x7E},
        {465, BRAZE_FLOAT8_E4M3FN, 0x7F},
        {-INFINITY, BRAZE_FLOAT8_E4M3FN, 0xFF},
        {240, BRAZE_FLOAT8_E4M3FNUZ, 0x7F},
        {248, BRAZE_FLOAT8_E4M3FNUZ, 0x80},
        {-1e-9, BRAZE_FLOAT8_E4M3FNUZ, 0},
        {61440, BRAZE_FLOAT8_E5M2, 0x7C},
        {NAN, BRAZE_FLOAT8_E5M2FNUZ, 0x80},
        {-100, BRAZE_FLOAT4_E2M1, 0xF},
        {0.75, BRAZE_FLOAT4_E2M1, 2},
        {1.49, BRAZE_FLOAT8_E8M0, 127},
        {1.5, BRAZE_FLOAT8_E8M0, 128},
        {-1, BRAZE_FLOAT8_E8M0, 255},
    };
    for (size_t i = 0; i < BZ_COUNT(cases); i++)
        assert_int_equal(code_of(cases[i].type, cases[i].value), cases[i].code);
}

static void every_code_reads_back_and_every_tie_goes_to_even(void **state) {
    (void)state;
    for (braze_dtype type = BRAZE_FLOAT32; type <= BRAZE_INT2; type++) {
        const bz_dtype_info *info = bz_dtype(type);
        if (!bz_is_float(type) || info->bits > 16)
            continue;
        double largest = 0;
        for (unsigned code = 0; code < 1U << info->bits; code++) {
            double value = value_of(type, code), next = value_of(type, (code + 1) % (1U << info->bits));
            if (!isnan(value))
                assert_int_equal(code_of(type, value), code);
            largest = isfinite(value) ? fmax(largest, value) : largest;
            if (type != BRAZE_FLOAT8_E8M0 && isfinite(next) && fabs(next) > fabs(value))
                assert_int_equal(code_of(type, (value + next) / 2), code + code % 2);
        }
        assert_true(largest == info->largest);
    }
}

static int64_t truncated(double value, braze_dtype to) {
    return bz_scalar_cast((bz_scalar){.real = value}, BRAZE_FLOAT64, to).integer;
}

static void casts_truncate_saturate_and_wrap(void **state) {
    (void)state;
    assert_int_equal(truncated(-2.9, BRAZE_INT32), -2);
    assert_int_equal(truncated(300, BRAZE_UINT8), 44);
    assert_int_equal(truncated(9, BRAZE_INT4), -7);
    assert_int_equal(truncated(NAN, BRAZE_INT64), 0);
    assert_int_equal(truncated(1e30, BRAZE_INT64), INT64_MAX);
    assert_int_equal(truncated(-1e30, BRAZE_INT64), INT64_MIN);
    assert_int_equal(truncated(1e30, BRAZE_UINT64), -1);
    assert_int_equal(truncated(0.25, BRAZE_BOOL), 1);
    assert_true(bz_scalar_cast((bz_scalar){.integer = -1}, BRAZE_UINT64, BRAZE_FLOAT64).real == 0x1p64);
    /* Just above a tie, by a bit that a double would lose. */
    bz_scalar wide = {.integer = ((int64_t)1 << 60) + ((int64_t)1 << 36) + 1};
    assert_true(bz_scalar_cast(wide, BRAZE_INT64, BRAZE_FLOAT32).real == 0x1p60 + 0x1p37);
    assert_int_equal(bz_dtype_size((braze_dtype)14), 0);
}

static void integer_functions_wrap_and_report_faults(void **state) {
    (void)state;
    static const struct {
        bz_function function;
        braze_dtype type;
        int64_t a, b, result;
        bz_fault fault;
    } cases[] = {
        {BZ_ADD, BRAZE_INT8, 127, 1, -128},
        {BZ_ABS, BRAZE_INT64, INT64_MIN, 0, INT64_MIN},
        {BZ_NOT, BRAZE_UINT4, 5, 0, 10},
        {BZ_NOT, BRAZE_BOOL, 1, 0, 0},
        {BZ_DIV, BRAZE_INT32, -7, 2, -3},
        {BZ_DIV, BRAZE_INT64, INT64_MIN, -1, INT64_MIN},
        {BZ_DIV, BRAZE_UINT64, -2, 2, INT64_MAX},
        {BZ_DIV, BRAZE_INT32, 1, 0, 0, BZ_FAULT_DIVISION},
        {BZ_REM, BRAZE_INT32, -7, 2, -1},
        {BZ_MOD, BRAZE_INT32, -7, 2, 1},
        {BZ_MOD, BRAZE_INT32, 7, -2, -1},
        {BZ_POW, BRAZE_INT64, 3, 39, 4052555153018976267},
        {BZ_POW, BRAZE_INT32, -1, -3, -1},
        {BZ_POW, BRAZE_INT32, 2, -1, 0},
        {BZ_MAX, BRAZE_UINT64, -1, 1, -1},
        {BZ_SHIFT_LEFT, BRAZE_UINT8, 3, 7, 128},
        {BZ_SHIFT_LEFT, BRAZE_INT64, 1, 64, 0},
        {BZ_SHIFT_RIGHT, BRAZE_INT16, -9, 1, -5},
        {BZ_SHIFT_RIGHT, BRAZE_INT16, -9, -1, -1},
        {BZ_INDEX, BRAZE_INT64, -3, 3, 0},
        {BZ_INDEX, BRAZE_INT64, 3, 3, 0, BZ_FAULT_INDEX},
        {BZ_RANDOM, BRAZE_UINT64, 0, 0, (int64_t)0xE220A8397B1DCDAF}, /* SplitMix64's first output */
    };
    for (size_t i = 0; i < BZ_COUNT(cases); i++) {
        bz_fault fault = BZ_NO_FAULT;
        bz_scalar arguments[] = {{.integer = cases[i].a}, {.integer = cases[i].b}};
        assert_int_equal(bz_function_apply(cases[i].function, cases[i].type, cases[i].type, arguments, &fault).integer,
                         cases[i].result);
        assert_int_equal(fault, cases[i].fault);
    }
}

static void float_functions_keep_their_tails_and_nan(void **state) {
    (void)state;
    static const struct {
        bz_function function;
        double a, b, result;
    } cases[] = {
        {BZ_ROUND, 2.5, 0, 2},
        {BZ_MOD, -7.5, 2, 0.5},
        {BZ_REM, -7.5, 2, -1.5},
        {BZ_HARD_SWISH, 1.5, 0, 1.125},
        {BZ_GELU, -10, 0, -7.619853024e-23},
        {BZ_GELU_TANH, 1, 0, 0.8411919906},
        {BZ_SILU, 1, 0, 0.7310585786},
        {BZ_RELU, NAN, 0, NAN},
        {BZ_MIN, NAN, 1, NAN},
        {BZ_MAX, 1, NAN, NAN},
    };
    for (size_t i = 0; i < BZ_COUNT(cases); i++) {
        bz_fault fault = BZ_NO_FAULT;
        bz_scalar arguments[] = {{.real = cases[i].a}, {.real = cases[i].b}};
        double found = bz_function_apply(cases[i].function, BRAZE_FLOAT32, BRAZE_FLOAT32, arguments, &fault).real;
        assert_true(isnan(cases[i].result) ? isnan(found) : fabs(found / cases[i].result - 1) < 1e-9);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_round_and_overflow_as_their_type_does),
        cmocka_unit_test(every_code_reads_back_and_every_tie_goes_to_even),
        cmocka_unit_test(casts_truncate_saturate_and_wrap),
        cmocka_unit_test(integer_functions_wrap_and_report_faults),
        cmocka_unit_test(float_functions_keep_their_tails_and_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
