/* The bounds stated in vector_math.h, and the vector conversions, on each instruction set that the processor has. */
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

static void check_bound(bz_isa isa, const struct bound *b) {
    static float results[LENGTH];
    BZ_ISA_PICK(bz_tile_vectors, isa)->on_floats[b->function](&(bz_strip){results, {arguments}, LENGTH});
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
        cmocka_unit_test(conversions_match_their_definition),
    };
    return cmocka_run_group_tests(tests, make_arguments, NULL);
}
