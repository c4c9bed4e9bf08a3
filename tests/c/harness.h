/* Runs core graphs on a device, and compares them with the evaluator. */
#ifndef BZ_TESTS_HARNESS_H
#define BZ_TESTS_HARNESS_H

#include "ir/build.h"
#include "runtime/registry.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* cmocka's skip takes no reason, so one is printed before it, for tools/run_tests.py to count. */
#define skip_because(...) (print_message("skipped: " __VA_ARGS__), print_message("\n"), skip())

/* Adds inputs, nodes and outputs to an empty graph. It is called several times, and may add variables. */
typedef void test_builder(bz_graph *g, const void *argument);

/* Fills the dense inputs in `tensors`, and makes the expected outputs that follow them there. For each output it also
 * gives the error that each element may have; an infinite one allows any value. */
typedef void test_oracle(const bz_graph *g, const void *argument, const int64_t *extents, bz_tensor *tensors,
                         const double **allowed, bz_arena *arena);

typedef struct test_case {
    const char *name;
    test_builder *build;
    const void *argument;
    const char *engine; /* preferred over the device's order, and run with every choice; NULL for the defaults */
    bool optimise;      /* run the passes */
    bz_precision precision;
    double tolerance;        /* largest error over largest value; 0 picks one from the output's type */
    int64_t lowest, highest; /* integer inputs lie in [lowest, highest], or [0, 3] when both are 0; floats in [-1, 1) */
    bz_fault fault;          /* the fault that the run must end with */
    bool only_if_claimed;    /* nothing is run when `engine` takes no step */
    test_oracle *oracle;     /* in place of uniform inputs, the evaluator and `tolerance` */
} test_case;

typedef struct test_outcome {
    int steps;   /* in the plan of the best guess */
    int claimed; /* of which the preferred engine took these: check it, so that no engine passes by declining */
    int choices; /* how many ranks of choice were run */
} test_outcome;

/* "cpu" or "cuda", opened once. Skips the test when the machine lacks it.
 * With TEST_TARGET set, to sm_90 for example, "gpu" only compiles: into a folder of that name, and nothing is run. */
bz_device *test_device(const char *name);
/* For `for (int isa = 0; test_use_isa(isa); isa++)`: forces each instruction set that the processor has, then none. */
bool test_use_isa(int isa);
/* Fails the test on any difference. Outputs and the arena start as NaN bits between guard bytes. A graph with
 * variables is run at their example, lowest and highest values; on a GPU, directly and then replayed. */
test_outcome test_check(bz_device *device, const test_case *c);

/* All that bz_plan_create needs, for tests that run plans themselves. It must not move while it is open. */
typedef struct test_bench {
    bz_plan_options options, folding;
    bz_engine_list engines;
} test_bench;
void test_bench_open(test_bench *bench, bz_device *device, const char *engines);
void test_bench_close(test_bench *bench);

/* Seeded weights in [-scale, scale). */
bz_value test_weights(bz_graph *g, braze_dtype type, bz_shape shape, double scale);
/* A new extent. */
bz_dim test_extent(bz_graph *g, int64_t lowest, int64_t example, int64_t highest);

#endif
