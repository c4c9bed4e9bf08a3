/* Zeros, huge values, infinities and NaN, planted in the inputs of random networks, reach only the results that read
 * them, and each result's error is small beside the magnitudes in its own sum: see docs/numbers.md.
 * TEST_SEEDS=FIRST:COUNT runs other seeds than the usual ones, and TEST_ENGINE every choice of that engine. */
#include "error_bounds.h"
#include "harness.h"
#include "ir/evaluate.h"
#include "random_network.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* What the expected results were like, so that a test cannot pass by allowing everything. */
typedef struct tally {
    int64_t all, unjudged, nans, infinities, zeros;
} tally;

typedef struct trial {
    uint64_t seed;
    braze_dtype type;
    tally *tally;
} trial;

/* Clears a box that spans about half of axes 1 and 2, or an image's whole group of channels. */
static void plant_zeros(const bz_tensor *t, bz_hash *state) {
    int64_t rows = t->dims[1], columns = t->dims[2], channels = t->dims[3];
    int64_t top = random_below(state, rows / 2 + 1), left = random_below(state, columns / 2 + 1);
    bool by_channel = random_below(state, 4) == 0;
    for (int64_t i = 0; i < rows * columns * channels; i++) {
        int64_t row = i / channels / columns - top, column = i / channels % columns - left;
        if (by_channel ? i % channels / 8 == 1 : row >= 0 && row <= rows / 2 && column >= 0 && column <= columns / 2)
            bz_tensor_set_real(t, i, 0);
    }
}

/* A fast algorithm may give up on a whole input for one NaN, so not every input has every kind. */
static void plant(const bz_tensor *t, double huge, bool stays_finite, bz_hash *state) {
    const double special[] = {huge, -huge, INFINITY, -INFINITY, NAN};
    int64_t count = bz_tensor_count(t);
    for (int64_t i = 0; i < count; i++)
        bz_tensor_set_real(t, i, random_number(state));
    if (random_below(state, 3))
        plant_zeros(t, state);
    for (size_t kind = 0; kind < (stays_finite ? 2 : BZ_COUNT(special)); kind++)
        if (random_below(state, 2))
            bz_tensor_set_real(t, random_below(state, count), special[kind]);
}

/* Spelt out, attention multiplies a hidden value by zero, so NaN is no more right there than a number is. Hence NaN
 * goes only in a value of the first key, which every query is made to see. `mask` may be NULL. */
static void plant_in_values(const bz_tensor *values, const bz_tensor *mask, bz_hash *state) {
    int64_t width = values->dims[3], head = random_below(state, values->dims[0] * values->dims[1]);
    bz_tensor_set_real(values, head * values->dims[2] * width + random_below(state, width), NAN);
    for (int64_t query = 0; mask && query < mask->dims[0]; query++)
        bz_tensor_set_integer(mask, query * mask->dims[1], 1);
}

static void oracle(const bz_graph *g, const void *argument, const int64_t *extents, bz_tensor *tensors,
                   const double **allowed, bz_arena *arena) {
    const trial *t = argument;
    bz_hash state = bz_hash_word((bz_hash){0, 1}, t->seed);
    double huge = ldexp(1, t->type == BRAZE_FLOAT16 ? 11 : 10 + 15 * (int)random_below(&state, 3));
    for (size_t i = 0; i < g->inputs.count; i++)
        if (bz_is_float(tensors[i].type))
            plant(&tensors[i], huge, i == VALUES_INPUT, &state);
    if (g->inputs.count > VALUES_INPUT && random_below(&state, 2))
        plant_in_values(&tensors[VALUES_INPUT], g->inputs.count > VALUES_INPUT + 1 ? &tensors[VALUES_INPUT + 1] : NULL,
                        &state);
    const bounded *nodes = bound_errors(g, extents, tensors, t->type, arena);
    for (size_t i = 0; i < g->outputs.count; i++) {
        const bounded *y = &nodes[g->outputs.items[i]->id];
        tensors[g->inputs.count + i] = y->value;
        allowed[i] = y->error;
        for (int64_t at = 0, count = bz_tensor_count(&y->value); at < count; at++) {
            double value = bz_tensor_real(&y->value, at);
            bool is_exact = y->error[at] == 0;
            t->tally->all++;
            t->tally->unjudged += y->error[at] > 0.5 * (1 + fabs(value)) || isinf(y->error[at]);
            t->tally->nans += is_exact && isnan(value);
            t->tally->infinities += is_exact && isinf(value);
            t->tally->zeros += is_exact && value == 0;
        }
    }
}

/* With an `engine`, each of its choices is run. */
static void check_seeds(const char *device_name, const char *engine, bz_precision precision, uint64_t first,
                        uint64_t rounds) {
    bz_device *device = test_device(device_name);
    char *asked = getenv("TEST_SEEDS"), name[64];
    engine = getenv("TEST_ENGINE") ? getenv("TEST_ENGINE") : engine;
    first = asked ? strtoull(asked, &asked, 10) : first;
    uint64_t count = asked && *asked == ':' ? strtoull(asked + 1, NULL, 10) : rounds * FIRST_LAYERS;
    braze_dtype type = precision == BZ_FP16 ? BRAZE_FLOAT16 : precision == BZ_BF16 ? BRAZE_BFLOAT16 : BRAZE_FLOAT32;
    tally seen = {0};
    for (trial t = {first, type, &seen}; t.seed < first + count; t.seed++) {
        (void)snprintf(name, sizeof name, "seed %" PRIu64, t.seed);
        test_check(device, &(test_case){name, random_network, &t, engine, true, precision, .oracle = oracle});
    }
    if (asked || seen.all == 0) /* a target is only compiled for */
        return;
    print_message("  %" PRId64 " results: %" PRId64 " NaN, %" PRId64 " infinite, %" PRId64 " zero, %" PRId64
                  " too uncertain to judge\n",
                  seen.all, seen.nans, seen.infinities, seen.zeros, seen.unjudged);
    assert_true(seen.nans > 0 && seen.infinities > 0 && seen.zeros > 0 && seen.unjudged < seen.all / 4);
}

static void cpu_with_every_choice(void **state) {
    (void)state;
    for (int isa = 0; test_use_isa(isa); isa++)
        check_seeds("cpu", "simd", BZ_FP32, 1000 * (uint64_t)isa, 10);
}

static void cpu_without_tuned_kernels(void **state) {
    (void)state;
    check_seeds("cpu", "fuser", BZ_FP32, 3000, 5);
}

/* The passes that only a GPU gets, so that they are checked where there is none. */
static void cpu_with_narrow_passes(void **state) {
    (void)state;
    check_seeds("cpu", NULL, BZ_FP16, 7000, 5);
    check_seeds("cpu", NULL, BZ_BF16, 8000, 5);
}

static void gpu_fp32(void **state) {
    (void)state;
    check_seeds("gpu", NULL, BZ_FP32, 4000, 1);
}

static void gpu_fp16(void **state) {
    (void)state;
    check_seeds("gpu", NULL, BZ_FP16, 5000, 1);
}

static void gpu_bf16(void **state) {
    (void)state;
    check_seeds("gpu", NULL, BZ_BF16, 6000, 1);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cpu_with_every_choice),
        cmocka_unit_test(cpu_without_tuned_kernels),
        cmocka_unit_test(cpu_with_narrow_passes),
        cmocka_unit_test(gpu_fp32),
        cmocka_unit_test(gpu_fp16),
        cmocka_unit_test(gpu_bf16),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
