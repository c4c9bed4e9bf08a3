/* The table of window_cases.c on every engine and every choice. An engine may refuse a case, but for those that it is
 * there for; refusals are counted, and BRAZE_TEST_VERBOSE shows their reasons. Nothing here depends on the vendor. */
#include "backends/cpu/onednn.h"
#include "window_cases.h"

#include <stdio.h>
#include <stdlib.h>

static int64_t channels_of(const window_case *c) {
    int last = 0;
    while (c->x[last + 1])
        last++;
    return c->x[last];
}

static bool is_padded_evenly(const window_case *c) { return !c->extra_pad[0] && !c->extra_pad[1] && !c->extra_pad[2]; }

static bool anything(const window_case *c) { return c != NULL; }
static bool float32(const window_case *c) { return c->type == BRAZE_FLOAT32; }
static bool float32_values(const window_case *c) { return float32(c) && c->reduction != BZ_REDUCE_ARGMAX; }
static bool float32_constants(const window_case *c) { return float32(c) && !c->weights_vary; }
static bool not_float32_values(const window_case *c) { return !float32_values(c); }
static bool even_and_not_float64(const window_case *c) { return is_padded_evenly(c) && c->type != BRAZE_FLOAT64; }
/* cuDNN would need a plan for each size of image. */
static bool suits_cudnn(const window_case *c) {
    bool varies = false;
    for (const int64_t *size = c->x + 1; *size; size++)
        varies |= *size < 0;
    return even_and_not_float64(c) && !varies;
}
static bool depthwise(const window_case *c) { return c->groups == channels_of(c); }
static bool pointwise(const window_case *c) { return c->kernel[0] == 1 && c->kernel[1] == 1 && !c->strides[0]; }

static bool plain_16_bits(const window_case *c) {
    return bz_dtype_size(c->type) == 2 && !c->groups && channels_of(c) % 8 == 0;
}

static bool plain_float16(const window_case *c) { return plain_16_bits(c) && c->type == BRAZE_FLOAT16; }

static bool has_onednn(bz_device *device) { return device && bz_onednn_library()->handle; }
static bool has_blas(bz_device *device) { return !getenv("TEST_TARGET") && test_vendor_engine(device, TEST_BLAS); }
static bool has_dnn(bz_device *device) { return !getenv("TEST_TARGET") && test_vendor_engine(device, TEST_DNN); }
static bool is_hopper(bz_device *device) {
    return !getenv("TEST_TARGET") && bz_gpu_properties_of(device)->capability == 90;
}

static bool has_mma(bz_device *device) {
    return !getenv("TEST_TARGET") && bz_gpu_properties_of(device)->has_mma && !is_hopper(device);
}

static const struct subject {
    const char *device, *engine; /* a GPU's engine goes by NVIDIA's name, which is also AMD's alias */
    unsigned forms;              /* that it must take, of the cases for which `must_take` holds */
    bool (*must_take)(const window_case *c);
    bool (*is_present)(bz_device *device);
    int least_choices;
    bool in_one_step; /* with the epilogue, and in either layout */
} subjects[] = {
    {"cpu", "reference", ~0U, anything},
    {"cpu", "simd", CONVOLUTIONS | POOL, float32_values},
    {"cpu", "simd-direct", FORWARD, float32},
    {"cpu", "fuser", ~0U, not_float32_values},
    {"cpu", "cc", BATCH_NORMS, anything},
    {"cpu", "onednn", FORWARD, float32_constants, has_onednn},
    {"gpu", "fuser", ~0U, anything, .in_one_step = true},
    {"gpu", "depthwise", FORWARD, depthwise, .least_choices = 2, .in_one_step = true},
    {"gpu", "cublas", FORWARD, pointwise, has_blas},
    {"gpu", "cudnn", CONVOLUTIONS, suits_cudnn, has_dnn},
    {"gpu", "hopper", FORWARD, plain_16_bits, is_hopper},
    {"gpu", "mma", FORWARD, plain_float16, has_mma},
};

static const char *form_name(window_form form) {
    static const char *const names[] = {"convolution", "transposed convolution", "gradient for weights", "pool",
                                        "batch norm",  "batch norm in training"};
    return names[__builtin_ctz(form)];
}

/* Whether the engine took it: any step, or of one that fuses, every step. */
static bool check(const struct subject *s, bz_device *device, const bz_engine *engine, window_problem problem) {
    const window_case *c = problem.of;
    bz_error name;
    bz_error_set(&name, BRAZE_OK, "%s, %s", form_name(problem.form), c->name);
    test_outcome outcome =
        test_check(device, &(test_case){name.message, window_build, &problem, engine->name, .precision = c->precision,
                                        .lowest = -9, .highest = 3, .only_if_claimed = true});
    bool is_taken = engine->fuses ? outcome.claimed == outcome.steps : outcome.claimed > 0;
    if (!(s->forms & problem.form) || !s->must_take(c))
        return is_taken;
    if (!is_taken || outcome.choices < s->least_choices ||
        (s->in_one_step && !(problem.form & BATCH_NORMS) && outcome.steps != 1))
        fail_msg("%s: %s took %d of %d steps, with %d choices", name.message, engine->name, outcome.claimed,
                 outcome.steps, outcome.choices);
    return true;
}

static void cases_match(void **state) {
    const struct subject *s = *state;
    bz_device *device = test_device(s->device);
    if (s->is_present && !s->is_present(device))
        skip_because("the engine's library or GPU is missing");
    bz_error err;
    bz_engine_list named;
    assert_true(bz_named_engines(device, s->engine, &named, &err));
    /* A real compiler takes half a second over each kernel, so it gets only some. */
    int count = 0, taken = 0, seen = 0, every = getenv("TEST_TARGET") ? 4 : 1;
    for (const window_case *c = window_cases; c->name; c++)
        for (unsigned form = 1; form <= c->forms; form *= 2)
            if (c->forms & form && seen++ % every == 0) {
                taken += check(s, device, named.items[0], (window_problem){c, form});
                count++;
            }
    print_message("%s on %s took %d cases, and refused %d\n", named.items[0]->name, device->name, taken, count - taken);
    assert_true(taken > 0);
}

/* An argument picks tests by name, such as "gpu *". */
int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    struct CMUnitTest tests[BZ_COUNT(subjects)];
    char names[BZ_COUNT(subjects)][32];
    for (size_t i = 0; i < BZ_COUNT(subjects); i++) {
        snprintf(names[i], sizeof names[i], "%s %s", subjects[i].device, subjects[i].engine);
        tests[i] = (struct CMUnitTest){names[i], cases_match, .initial_state = (void *)&subjects[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
