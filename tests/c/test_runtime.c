/* Models under strain: every allocation failing in turn, many threads, swapped state and unaligned weights. */
#include "harness.h"

#include "allocations.h"
#include "os/file.h"

#include <pthread.h>
#include <string.h>

enum { MOST_ROWS = 40, TURNS = 3, THREADS = 16, ROUNDS = 4, RUNS = 200 };

/* It swaps the two columns of x, keeps the rows whose sum is positive, and a Loop stacks 2, 3 and 4 times those. */
static bz_span file;

static int map_file(void **state) {
    (void)state;
    bz_error err;
    return !bz_file_map(SEEDS "/model/segments.onnx", &file, &err);
}

static braze_status load(braze_model **model) {
    static const char *const settings[][2] = {{"device", "cpu"}, {"threads", "2"}, {"cache", "off"}};
    braze_options *options;
    braze_status status = braze_options_create(&options);
    for (size_t i = 0; !status && i < BZ_COUNT(settings); i++)
        status = braze_options_set(options, settings[i][0], settings[i][1]);
    status = status ? status : braze_model_load_bytes(file.bytes, file.size, options, model);
    braze_options_free(options);
    return status;
}

static bool is_right(const braze_value *y, const float *x, int rows) {
    int64_t kept = 0;
    for (int row = 0; row < rows; row++)
        kept += x[2 * row] > 0;
    const int64_t *dims = braze_value_dims(y);
    const float *found = braze_value_data(y);
    bool right = braze_value_rank(y) == 3 && dims[0] == TURNS && dims[1] == kept && dims[2] == 2;
    for (int turn = 0; turn < TURNS; turn++)
        for (int i = 0; right && i < 2 * rows; i++)
            right = x[i] < 0 || *found++ == (float)(turn + 2) * x[i ^ 1];
    return right;
}

/* `seed` picks the rows to keep. A wrong result is BRAZE_BAD_MODEL. */
static braze_status run(braze_context *context, int rows, uint64_t seed) {
    float x[2 * MOST_ROWS] = {0};
    for (int i = 0; i < 2 * rows; i++)
        x[i] = (float)(seed >> i / 2 & 1 ? i + 1 : -i - 1);
    braze_value *input, *y = NULL;
    braze_status status = braze_value_wrap(BRAZE_FLOAT32, 2, (int64_t[]){rows, 2}, x, &input);
    status = status ? status : braze_context_set_input(context, "x", input);
    status = status ? status : braze_context_run(context);
    status = status ? status : braze_context_get_output(context, "y", BRAZE_ON_HOST, &y);
    status = status || is_right(y, x, rows) ? status : BRAZE_BAD_MODEL;
    braze_context_set_input(context, "x", NULL);
    braze_value_free(input);
    braze_value_free(y);
    return status;
}

/* A call may fail only for want of memory, and must then work when it is made again. */
#define RETRIED(call)                                                                        \
    do {                                                                                     \
        braze_status first = call;                                                           \
        failures += first == BRAZE_NO_MEMORY;                                                \
        if (first && (first != BRAZE_NO_MEMORY || (call)))                                   \
            fail_msg("allocation %" PRId64 ": status %d, %s", n, first, braze_last_error()); \
    } while (0)

static void each_allocation_may_fail(void **state) {
    (void)state;
    int64_t failures = 0, n = 0;
    for (bool starved = true; starved;) {
        braze_model *model = NULL;
        braze_context *context = NULL;
        int64_t before = allocated_bytes;
        allocations_left = ++n;
        RETRIED(load(&model));
        RETRIED(braze_context_create(model, &context));
        RETRIED(run(context, 3, 0x5));
        RETRIED(run(context, 6, 0x1d));
        starved = allocations_left == 0;
        allocations_left = 0;
        braze_model_free(model);
        braze_context_free(context);
        if (allocated_bytes != before)
            fail_msg("allocation %" PRId64 ": %" PRId64 " bytes leaked", n, allocated_bytes - before);
    }
    assert_true(n > 100 && failures > n / 2); /* an engine that runs short may be passed over instead */
}

typedef struct worker {
    pthread_t thread;
    braze_context *context;
    bz_hash random;
    int failures;
} worker;

static void *work(void *argument) {
    worker *w = argument;
    for (int i = 0; i < RUNS; i++) {
        w->random = bz_hash_word(w->random, 0);
        w->failures += run(w->context, (int)(w->random.high % (MOST_ROWS + 1)), w->random.low) != BRAZE_OK;
    }
    return NULL;
}

static void threads_with_mixed_shapes_keep_memory_flat(void **state) {
    (void)state;
    braze_model *model = NULL;
    worker workers[THREADS] = {{0}};
    int64_t before = allocated_bytes, after[ROUNDS];
    assert_int_equal(load(&model), BRAZE_OK);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(braze_context_create(model, &workers[i].context), BRAZE_OK);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < THREADS; i++) {
            workers[i].random = (bz_hash){(uint64_t)i}; /* the same runs again, so no new plan is needed */
            assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
        }
        for (int i = 0; i < THREADS; i++)
            pthread_join(workers[i].thread, NULL);
        after[round] = allocated_bytes;
    }
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(workers[i].failures, 0);
        braze_context_free(workers[i].context);
    }
    braze_model_free(model);
    assert_true(after[ROUNDS - 1] - after[1] < (int64_t)THREADS * RUNS); /* not a byte for each run */
    assert_int_equal(allocated_bytes, before);
}

/* (a, b, c) becomes (b, a, -c), and the old c is given too. */
static void state_may_be_swapped_and_read(void **state) {
    (void)state;
    bz_error err;
    bz_graph *g = bz_graph_create(&err);
    assert_non_null(g);
    bz_value in[3];
    for (int i = 0; i < 3; i++)
        in[i] = bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(2));
    const bz_value results[] = {in[1], in[0], bz_unary(g, BZ_NEG, in[2]), in[2]};
    for (size_t i = 0; i < BZ_COUNT(results); i++)
        bz_output(g, results[i]);
    test_bench bench;
    test_bench_open(&bench, test_device("cpu"), NULL);
    bench.options.updates = (const int[]){0, 1, 2, -1};
    bz_plan *plan = bz_plan_create(g, &bench.options, &err);
    assert_non_null(plan);

    float values[4][2] = {{1, 2}, {3, 4}, {5, 6}}, expected[4][2] = {{3, 4}, {1, 2}, {-5, -6}, {5, 6}};
    void *addresses[] = {values[0], values[1], values[2], values[3]};
    bz_bindings bindings = {NULL, addresses, addresses, bz_allocate_aligned(bz_plan_arena_bytes(plan), &err)};
    assert_true(bz_plan_enqueue(plan, &bindings, &err));
    assert_memory_equal(values, expected, sizeof values);
    bz_free(bindings.arena);
    bz_plan_destroy(plan);
    test_bench_close(&bench);
}

static void multiply_unaligned_weights(bz_graph *g, const void *argument) {
    (void)argument;
    enum { SIZE = 16 };
    static _Alignas(float) char mapped[1 + sizeof(float[SIZE][SIZE])];
    memcpy(mapped + 1, test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(SIZE, SIZE), 1)->data, sizeof mapped - 1);
    bz_tensor tensor = bz_tensor_dense(BRAZE_FLOAT32, 2, (int64_t[]){SIZE, SIZE}, mapped + 1);
    bz_value w = bz_weight(g, &tensor);
    bz_output(g, bz_add(g, bz_input(g, BRAZE_FLOAT32, w->shape), bz_matmul(g, w, w)));
}

/* It is the sanitized build that sees a misaligned load. */
static void unaligned_weights_are_folded(void **state) {
    (void)state;
    test_check(test_device("cpu"), &(test_case){"unaligned", multiply_unaligned_weights});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_may_fail), cmocka_unit_test(threads_with_mixed_shapes_keep_memory_flat),
        cmocka_unit_test(unaligned_weights_are_folded), cmocka_unit_test(state_may_be_swapped_and_read)};
    return cmocka_run_group_tests(tests, map_file, NULL);
}
