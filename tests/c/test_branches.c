/* Branches that run side by side, and concats that are written in place. Both need our own tensor-core kernels, and the
 * first those of "hopper". */
#include "vendor_cases.h"

#include <stdlib.h>
#include <string.h>

typedef struct branch_case {
    const char *name;
    int64_t x[5];
    int in_place, followers; /* steps of the plan */
    bool rows_vary, has_residual, repeats_part, shows_part, shows_whole, joins_rows;
} branch_case;

static const branch_case cases[] = {
    {"three branches", {6, 30, 30, 16}, 1, 2},
    {"a residual, in one pixel of images that vary", {3, 1, 1, 16}, 1, 1, .rows_vary = true, .has_residual = true},
    {"a part that is named twice", {1, 5, 5, 16}, 0, 2, .repeats_part = true},
    {"a part that is an output", {1, 5, 5, 16}, 0, 2, .shows_part = true},
    {"a whole that is an output", {1, 5, 5, 16}, 0, 2, .shows_whole = true},
    {"a concat of rows", {1, 5, 5, 16}, 0, 2, .joins_rows = true},
};

static bz_value convolve(bz_graph *g, bz_value x, int64_t columns, int64_t side) {
    bz_window window = {.strides = {1, 1}, .dilations = {1, 1}, .before = {side / 2, side / 2}, .groups = 1};
    bz_value w = test_weights(g, x->type, BZ_SHAPE(columns, side, side, bz_size(x, -1).constant), 0.2);
    return bz_conv(g, x, w, &window, x->shape.dims + 1);
}

/* The stem is the slowest step, so a branch that started too soon would find its result unwritten. */
static void build(bz_graph *g, const void *argument) {
    const branch_case *c = argument;
    bz_shape shape = test_shape(c->x);
    if (c->rows_vary)
        shape.dims[0] = test_extent(g, 1, c->x[0], 90);
    bz_value stem = convolve(g, bz_input(g, BRAZE_FLOAT16, shape), 24, 9), parts[4];
    parts[0] = convolve(g, stem, 40, 5);
    parts[1] = convolve(g, stem, c->joins_rows ? 40 : 8, 1);
    parts[2] = test_apply_epilogue(g, convolve(g, stem, c->joins_rows ? 40 : 72, 3),
                                   (test_epilogue){true, c->has_residual, BZ_RELU});
    parts[3] = parts[0];
    bz_value whole = bz_concat(g, 3 + c->repeats_part, parts, c->joins_rows ? 1 : 3);
    bz_output(g, convolve(g, whole, 16, 1));
    if (c->shows_part || c->shows_whole)
        bz_output(g, c->shows_part ? parts[1] : whole);
}

static void branches_are_planned_and_keep_values(void **state) {
    const branch_case *c = *state;
    bz_device *device = test_device("gpu");
    if (!bz_gpu_properties_of(device)->has_mma)
        skip_because("it needs NVIDIA's tensor cores");
    bool is_hopper = bz_gpu_properties_of(device)->capability == 90;
    const char *engine = is_hopper ? "hopper" : "mma";
    bz_error err;
    test_bench bench;
    test_bench_open(&bench, device, engine);
    bz_graph *g = bz_graph_create(&err);
    assert_non_null(g);
    build(g, c);
    bz_plan *plan = bz_plan_create(g, &bench.options, &err);
    assert_non_null(plan);
    int in_place = 0, followers = 0;
    for (int i = 0; i < bz_plan_step_count(plan); i++) {
        in_place += strcmp(bz_plan_step(plan, i)->choice, "written in place") == 0;
        followers += bz_plan_step(plan, i)->overlap == BZ_FOLLOWS;
    }
    bz_plan_destroy(plan);
    test_bench_close(&bench);
    assert_int_equal(in_place, c->in_place);
    assert_int_equal(followers, is_hopper ? c->followers : 0);
    bool tries_every_choice = in_place && !getenv("TEST_TARGET");
    test_check(device, &(test_case){c->name, build, c, tries_every_choice ? engine : NULL});
}

int main(void) {
    struct CMUnitTest tests[BZ_COUNT(cases)];
    for (size_t i = 0; i < BZ_COUNT(cases); i++)
        tests[i] = (struct CMUnitTest){cases[i].name, branches_are_planned_and_keep_values,
                                       .initial_state = (void *)&cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
