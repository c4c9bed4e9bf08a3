/* Random graphs give the evaluator's results, with the passes on and off, on the CPU and the GPU.
 * TEST_SEEDS=FIRST:COUNT runs other seeds than the usual ones, and prints the graph when there is only one. */
#include "harness.h"
#include "random_graph.h"

#include <stdio.h>
#include <stdlib.h>

static random_recipe recipe_of(uint64_t seed, int64_t most_elements) {
    static const braze_dtype floats[] = {BRAZE_FLOAT32, BRAZE_FLOAT32, BRAZE_FLOAT64, BRAZE_FLOAT32, BRAZE_FLOAT16};
    return (random_recipe){.seed = seed,
                           .operations = 2 + (int)(seed % 11),
                           .most_elements = seed % 7 == 0 ? most_elements : 3000,
                           .extents = seed % 2,
                           .structured = seed % 3 == 0,
                           .floats = floats[seed % BZ_COUNT(floats)]};
}

static void print_graph(const random_recipe *recipe) {
    bz_error err = {0};
    bz_text text = {0};
    bz_graph *g = bz_graph_create(&err);
    random_graph(g, recipe);
    bz_graph_print(g, &text);
    (void)fputs(bz_text_get(&text, &err), stdout);
    bz_text_free(&text);
    bz_graph_destroy(g);
}

static void check_seeds(const char *device_name, const char *engine, uint64_t count, int64_t most_elements) {
    bz_device *device = test_device(device_name);
    char *asked = getenv("TEST_SEEDS"), name[64];
    uint64_t first = asked ? strtoull(asked, &asked, 10) : 0;
    count = asked && *asked == ':' ? strtoull(asked + 1, NULL, 10) : count;
    for (uint64_t seed = first; seed < first + count; seed++) {
        random_recipe recipe = recipe_of(seed, most_elements);
        double tolerance = recipe.floats == BRAZE_FLOAT16 ? 1e-2 : recipe.floats == BRAZE_FLOAT32 ? 2e-5 : 1e-11;
        if (count == 1)
            print_graph(&recipe);
        for (int optimise = 0; optimise < 2; optimise++) {
            (void)snprintf(name, sizeof name, "seed %" PRIu64 ", passes %s", seed, optimise ? "on" : "off");
            test_case c = {name,     random_graph,           &recipe,        engine,
                           optimise, .tolerance = tolerance, .lowest = -100, .highest = 100};
            test_outcome outcome = test_check(device, &c);
            if (engine && outcome.claimed != outcome.steps)
                fail_msg("%s: %s took %d of %d steps", name, engine, outcome.claimed, outcome.steps);
        }
    }
}

static void on_the_cpu(void **state) {
    (void)state;
    check_seeds("cpu", NULL, 400, 100000);
}

static void on_the_cpu_without_tuned_kernels(void **state) {
    (void)state;
    check_seeds("cpu", "fuser", 200, 100000);
}

static void on_the_gpu(void **state) {
    (void)state;
    check_seeds("gpu", NULL, 30, 20000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_cpu),
        cmocka_unit_test(on_the_cpu_without_tuned_kernels),
        cmocka_unit_test(on_the_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
