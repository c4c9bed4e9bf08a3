/* Every scalar function and every cast in generated GPU source, against their definitions. */
#include "harness.h"

#include <math.h>

/* The first two would round another way through float32. */
static const double special[] = {1 + 0x1p-11 + 0x1p-40,
                                 0x1p30 + 0x1p22 + 1,
                                 0,
                                 -0.0,
                                 1,
                                 -1,
                                 0.5,
                                 1.5,
                                 2,
                                 2.5,
                                 -2.5,
                                 3,
                                 -7,
                                 0.3,
                                 6,
                                 100.25,
                                 -200,
                                 240,
                                 448,
                                 464,
                                 465,
                                 57344,
                                 61440,
                                 65504,
                                 65520,
                                 0x1p-7,
                                 0x1.8p-9,
                                 0x1p-10,
                                 0x1.8p-17,
                                 0x1p-25,
                                 0x1.8p-24,
                                 3e9,
                                 -3e9,
                                 1e19,
                                 -1e19,
                                 1e30,
                                 INFINITY,
                                 -INFINITY,
                                 NAN};

/* The same values, but the builder cannot fold them: they are chosen by an input, whose elements are all small. */
static bz_value hidden(bz_graph *g, bz_value values) {
    bz_value x = bz_input(g, BRAZE_INT32, values->shape);
    return bz_select(g, bz_binary(g, BZ_LESS, x, bz_like(g, x, 100)), values, bz_like(g, values, 1));
}

static bz_value vector(bz_graph *g, braze_dtype type, const double *values, size_t count) {
    return bz_cast(g, bz_constant(g, BRAZE_FLOAT64, BZ_SHAPE((int64_t)count), values), type);
}

static bool is_numeric(int type) { return bz_dtype_in((braze_dtype)type, BZ_NUMBERS | BZ_BOOLS); }

static void build_casts(bz_graph *g, const void *from) {
    bz_value x = hidden(g, vector(g, *(const braze_dtype *)from, special, BZ_COUNT(special)));
    for (int to = 0; to < BZ_DTYPE_END; to++)
        if (is_numeric(to))
            bz_output(g, bz_cast(g, x, (braze_dtype)to));
}

/* Every code of each type that fits a byte, widened, and the midpoints between neighbours rounded back. */
static void build_codes(bz_graph *g, const void *argument) {
    (void)argument;
    bz_value codes = hidden(g, bz_cast(g, bz_iota(g, bz_dim_of(256)), BRAZE_UINT8));
    for (int type = 0; type < BZ_DTYPE_END; type++) {
        if (!is_numeric(type) || bz_dtype_size((braze_dtype)type) != 1)
            continue;
        bz_value wide = bz_cast(g, bz_bitcast(g, codes, (braze_dtype)type), BRAZE_FLOAT64);
        bz_value next = bz_bitcast(g, bz_add(g, codes, bz_like(g, codes, 1)), (braze_dtype)type);
        bz_value middle = bz_mul(g, bz_add(g, wide, bz_cast(g, next, BRAZE_FLOAT64)), bz_like(g, wide, 0.5));
        bz_output(g, wide);
        bz_output(g, bz_cast(g, middle, (braze_dtype)type));
    }
}

static void casts_are_exact(void **state) {
    static const braze_dtype sources[] = {BRAZE_FLOAT64, BRAZE_FLOAT32, BRAZE_BFLOAT16, BRAZE_INT64, BRAZE_UINT64,
                                          BRAZE_INT32,   BRAZE_UINT32,  BRAZE_INT4,     BRAZE_BOOL};
    for (size_t i = 0; i < BZ_COUNT(sources); i++)
        test_check(test_device(*state),
                   &(test_case){bz_dtype(sources[i])->name, build_casts, &sources[i], .tolerance = 1e-300});
    test_check(test_device(*state), &(test_case){"codes", build_codes, .tolerance = 1e-300});
}

/* Floats pair a few harmless values with each other, since one huge result would hide the errors of the rest. */
static void build_functions(bz_graph *g, const void *argument) {
    static const double tame[] = {0, -0.0, 0.01, 1, -1, 0.5, -0.75, 1.5, 2.5, -2.5, 3, -2, INFINITY, -INFINITY, NAN};
    braze_dtype type = *(const braze_dtype *)argument;
    bz_value row =
        bz_is_float(type) ? vector(g, type, tame, BZ_COUNT(tame)) : vector(g, type, special, BZ_COUNT(special));
    bz_shape square = BZ_DIMS(bz_size(row, 0), bz_size(row, 0));
    bz_value x = hidden(g, bz_broadcast(g, row, square)),
             y = hidden(g, bz_broadcast(g, bz_unsqueeze(g, row, 1), square));
    bz_value divisor = bz_select(g, bz_binary(g, BZ_EQUAL, y, bz_like(g, y, 0)), bz_like(g, y, 1), y);
    for (bz_function f = BZ_NEG; f < BZ_SELECT; f++) {
        if (!bz_dtype_in(type, bz_function_of(f)->accepts) || f == BZ_INDEX || (f == BZ_RANDOM && type != BRAZE_UINT64))
            continue;
        bz_output(g, bz_map(g, f, (bz_value[3]){x, bz_function_can_fault(f, type) ? divisor : y}));
    }
}

static void functions_match(void **state) {
    static const braze_dtype types[] = {BRAZE_FLOAT32, BRAZE_FLOAT64, BRAZE_FLOAT16, BRAZE_INT8,   BRAZE_UINT16,
                                        BRAZE_INT32,   BRAZE_UINT32,  BRAZE_INT64,   BRAZE_UINT64, BRAZE_BOOL};
    for (size_t i = 0; i < BZ_COUNT(types); i++)
        test_check(test_device(*state), &(test_case){bz_dtype(types[i])->name, build_functions, &types[i]});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(casts_are_exact, "gpu"),
                                       cmocka_unit_test_prestate(functions_match, "gpu")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
