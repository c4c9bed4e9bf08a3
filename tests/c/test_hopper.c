/* What only compute capability 9.0 has: patches, and attention that skips tiles. On a card every choice
 * runs. With TEST_TARGET=sm_90 the best guesses are compiled. */
#include "vendor_cases.h"

#include "passes/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bz_device *hopper(void) {
    bz_device *device = test_device("gpu");
    if (bz_gpu_properties_of(device)->capability != 90)
        skip_because("it needs compute capability 9.0");
    return device;
}

static void check_every_choice(test_case c) {
    if (!getenv("TEST_TARGET"))
        test_claimed(hopper(), &c);
}

/* Fails unless the guess for some step is the engine's, and its label has these words. */
static void check_guess(const test_case *c, const char *words) {
    bz_error err;
    test_bench bench;
    test_bench_open(&bench, hopper(), NULL);
    bz_graph *g = bz_graph_create(&err);
    assert_non_null(g);
    c->build(g, c->argument);
    assert_true(bz_optimise_partly(&g, BRAZE_FLOAT32, (bz_pass_target){true, true}, 0, &err));
    bz_plan *plan = bz_plan_create(g, &bench.options, &err);
    assert_non_null(plan);
    bool found = false;
    for (int i = 0; i < bz_plan_step_count(plan); i++) {
        const bz_step_report *step = bz_plan_step(plan, i);
        found |= strcmp(step->engine, c->engine) == 0 && strstr(step->choice, words);
        if (getenv("BRAZE_TEST_VERBOSE"))
            print_message("  %s on %s: %s (%s)\n", step->what, step->engine, step->choice, step->declined);
    }
    assert_true(found);
    bz_plan_destroy(plan);
    test_bench_close(&bench);
}

typedef struct patch_case {
    const char *name;
    int64_t x[6], w[6], pad, stride, dilation, groups;
    test_epilogue epilogue;
    bool has_infinities;
} patch_case;

static const patch_case patches[] = {
    {"patches: 64 channels", {9, 60, 53, 64}, {16, 3, 3, 64}, 1, .epilogue = {true, true, BZ_RELU}},
    {"patches: channels end mid-step", {3, 70, 75, 88}, {24, 3, 3, 88}, 1, .epilogue = {true}},
    {"patches: dilated", {12, 50, 61, 32}, {32, 3, 3, 32}, 2, .dilation = 2},
    {"patches: merged taps", {4, 100, 90, 16}, {8, 5, 7, 16}, .epilogue = {true}},
    {"patches: small groups", {12, 40, 40, 128}, {128, 3, 3, 2}, 1, .groups = 64, .has_infinities = true},
    {"patches: three axes", {2, 9, 40, 44, 16}, {16, 3, 3, 3, 16}, 1, .epilogue = {false, true}},
    {"patches: a first layer", {5, 190, 181, 3}, {16, 7, 7, 3}, 3, 2, .epilogue = {true}, .has_infinities = true},
};

static void build_patches(bz_graph *g, const void *argument) {
    const patch_case *c = argument;
    bz_value x = bz_input(g, BRAZE_FLOAT16, test_shape(c->x)), w = test_weights(g, x->type, test_shape(c->w), 0.2);
    if (c->has_infinities)
        x = bz_select(g, bz_binary(g, BZ_LESS, x, bz_like(g, x, -0.9996)), bz_like(g, x, INFINITY), x);
    bz_window window = {.groups = bz_max(c->groups, 1)};
    bz_dim spatial[3];
    for (int i = 0; i < x->shape.rank - 2; i++) {
        window.strides[i] = bz_max(c->stride, 1);
        window.dilations[i] = bz_max(c->dilation, 1);
        window.before[i] = c->pad;
        spatial[i] =
            bz_dim_of((c->x[i + 1] + 2 * c->pad - (c->w[i + 1] - 1) * window.dilations[i] - 1) / window.strides[i] + 1);
    }
    bz_output(g, test_apply_epilogue(g, bz_conv(g, x, w, &window, spatial), c->epilogue));
}

static void patches_match_reference(void **state) {
    const patch_case *c = *state;
    test_case t = {c->name, build_patches, c, "hopper", .optimise = true};
    check_every_choice(t);
    check_guess(&t, "patch");
}

/* The first of two sequences has `length` keys. A query sees those within `window` of itself. */
typedef struct mask_case {
    const char *name;
    int64_t tokens, width, length, window;
    double fill;
    bool is_dense, is_causal; /* the former adds a bias for each head */
} mask_case;

static const mask_case masks[] = {
    {"masks: padding", 700, 64, 150, .fill = -INFINITY},
    {"masks: only padding", 600, 64, 0, .fill = -65504},
    {"masks: a window over wide heads", 648, 256, 300, 100, -INFINITY},
    {"masks: queries that see only a finite fill", 701, 128, 200, 150, -65504},
    {"masks: a dense bias", 640, 64, 200, 1000, -65504, .is_dense = true},
    {"masks: causal, over heads of 160", 520, 160, 400, 90, -INFINITY, .is_causal = true},
};

static void build_masked(bz_graph *g, const void *argument) {
    const mask_case *c = argument;
    bz_value q = bz_input(g, BRAZE_FLOAT16, BZ_SHAPE(2, c->tokens, 2, c->width));
    bz_value k = bz_input(g, q->type, BZ_SHAPE(2, c->tokens, 1, c->width)), v = bz_input(g, q->type, k->shape);
    bz_value key = bz_iota_along(g, 4, 3, bz_dim_of(c->tokens)), query = bz_iota_along(g, 4, 2, bz_dim_of(c->tokens));
    bz_value lengths = bz_constant(g, BRAZE_INT64, BZ_SHAPE(2, 1, 1, 1), (int64_t[]){c->length, c->tokens});
    bz_value seen = bz_binary(g, BZ_LESS, key, lengths), distance = bz_unary(g, BZ_ABS, bz_sub(g, key, query));
    if (c->window)
        seen = bz_binary(g, BZ_AND, seen, bz_binary(g, BZ_LESS, distance, bz_integer(g, BRAZE_INT64, c->window)));
    bz_value bias = c->is_dense ? bz_input(g, q->type, BZ_SHAPE(1, 2, c->tokens, c->tokens)) : bz_like(g, q, 0);
    bias = bz_select(g, seen, bias, bz_like(g, q, c->fill));
    bz_output(g, bz_attention(g, q, k, v, bias, 0.4, BZ_ATTENTION_GUARDED | c->is_causal * BZ_ATTENTION_CAUSAL));
}

static void masked_attention_matches_reference(void **state) {
    const mask_case *c = *state;
    test_case t = {c->name, build_masked, c, "flash"};
    check_every_choice(t);
    check_guess(&t, "warpgroups");
}

/* An argument picks tests by name. */
int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    struct CMUnitTest tests[BZ_COUNT(patches) + BZ_COUNT(masks)], *next = tests;
    for (size_t i = 0; i < BZ_COUNT(patches); i++)
        *next++ = (struct CMUnitTest){patches[i].name, patches_match_reference, .initial_state = (void *)&patches[i]};
    for (size_t i = 0; i < BZ_COUNT(masks); i++)
        *next++ =
            (struct CMUnitTest){masks[i].name, masked_attention_matches_reference, .initial_state = (void *)&masks[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
