/* The cc engine: its results, its one program for a plan, and what happens when the compiler does not work. */
#include "harness.h"
#include "random_graph.h"

#include "plan/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GRAPHS_IN_PROGRAM = 6, PROGRAMS = 3 };

/* Several graphs side by side, because starting the compiler costs more than their kernels do. */
static void several_random_graphs(bz_graph *g, const void *first_seed) {
    for (uint64_t i = 0; i < GRAPHS_IN_PROGRAM; i++) {
        uint64_t seed = *(const uint64_t *)first_seed + i;
        random_graph(g, &(random_recipe){seed, 8, i ? 3000 : 60000, .extents = i % 2, .floats = BRAZE_FLOAT32});
    }
}

static void random_graphs_match_the_evaluator(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < (uint64_t)PROGRAMS * GRAPHS_IN_PROGRAM; seed += GRAPHS_IN_PROGRAM) {
        test_outcome outcome = test_check(test_device("cpu"), &(test_case){"random", several_random_graphs, &seed, "cc",
                                                                           .lowest = -100, .highest = 100});
        assert_true(outcome.claimed >= GRAPHS_IN_PROGRAM);
    }
}

static void three_kernels(bz_graph *g, const void *argument) {
    (void)argument;
    bz_value table = bz_input(g, BRAZE_FLOAT16, BZ_SHAPE(3, 40));
    bz_output(g, bz_take(g, table, bz_input(g, BRAZE_INT64, BZ_SHAPE(50)), 0));
    bz_output(g, bz_softmax(g, bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(9, 33)), 1, false));
    bz_output(g, bz_unary(g, BZ_NOT, bz_input(g, BRAZE_UINT8, BZ_SHAPE(7))));
}

static void a_fault_is_reported(void **state) {
    (void)state;
    test_case c = {"index 3 of 3", three_kernels, NULL, "cc", .fault = BZ_FAULT_INDEX};
    assert_int_equal(test_check(test_device("cpu"), &c).claimed, 3);
}

/* Plans with the given compiler, and expects every step on `engine`, after a decline that includes `reason`. */
static void check_plan(const char *compiler, const char *engine, const char *reason) {
    bz_error err = {0};
    test_bench bench;
    test_bench_open(&bench, test_device("cpu"), "cc,fuser");
    bz_graph *g = bz_graph_create(&err);
    three_kernels(g, NULL);
    setenv("CC", compiler, 1);
    bz_plan *plan = bz_plan_create(g, &bench.options, &err);
    unsetenv("CC");
    assert_non_null(plan);
    assert_int_equal(bz_plan_step_count(plan), 3);
    for (int i = 0; i < 3; i++) {
        assert_string_equal(bz_plan_step(plan, i)->engine, engine);
        assert_non_null(strstr(bz_plan_step(plan, i)->declined, reason));
    }
    bz_plan_destroy(plan);
    test_bench_close(&bench);
}

static void write_script(const char *path, const char *commands) {
    FILE *file = fopen(path, "w");
    assert_true(file && fprintf(file, "#!/bin/sh\n%s\n", commands) > 0 && fclose(file) == 0 && chmod(path, 0700) == 0);
}

static void the_compiler_runs_once_and_may_fail(void **state) {
    (void)state;
    char folder[] = "/tmp/braze-cc-XXXXXX", script[64], runs[80];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(script, sizeof script, "%s/a compiler; true", folder);
    (void)snprintf(runs, sizeof runs, "%s.runs", script);
    setenv("TMPDIR", folder, 1);
    check_plan(script, "fuser", "cannot start the compiler");
    write_script(script, "echo 'kernels.c:1: error: out of luck' >&2; exit 1");
    check_plan(script, "fuser", "out of luck");
    write_script(script, "printf x >> \"$0.runs\"; exec cc \"$@\"");
    check_plan(script, "cc", "");
    unsetenv("TMPDIR");

    struct stat status;
    assert_true(stat(runs, &status) == 0 && status.st_size == 1);
    assert_true(unlink(runs) == 0 && unlink(script) == 0);
    assert_int_equal(rmdir(folder), 0); /* so nothing was left in it */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_match_the_evaluator),
        cmocka_unit_test(a_fault_is_reported),
        cmocka_unit_test(the_compiler_runs_once_and_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
