/* A model's contexts share its plans, on the CPU and on a "gpu". */
#include "harness.h"
#include "onnx_writer.h"
#include "os/thread.h"
#include "runtime/state.h"

#include <math.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WIDTH = 16, THREADS = 4, MOST_ROWS = 2048 };

/* y = the running sums of tanh(x) w + x along each row: a fused kernel, a product and a structured one. */
static braze_model *load(const char *device, const char *option, const char *value) {
    test_device(device);
    bz_text graph = {0};
    put_node(&graph, "Tanh", "x", "t", NULL, 0, NULL);
    put_node(&graph, "MatMul", "tw", "p", NULL, 0, NULL);
    put_node(&graph, "Add", "px", "s", NULL, 0, NULL);
    put_node(&graph, "Constant", "", "a", "value_int", 1, (int64_t[]){1});
    put_node(&graph, "CumSum", "sa", "y", NULL, 0, NULL);
    put_value(&graph, GRAPH_INPUT, "x", 2, (int64_t[]){-1, WIDTH}, "rows");
    put_value(&graph, GRAPH_INPUT, "w", 2, (int64_t[]){WIDTH, WIDTH}, NULL);
    put_value(&graph, GRAPH_OUTPUT, "y", 2, (int64_t[]){-1, WIDTH}, "rows");
    return load_graph(&graph, (const char *const[]){"device", device, option, value, NULL});
}

static bool set_input(braze_context *context, const char *name, int64_t rows, float fill) {
    bz_error err;
    braze_value *value = bz_value_create(BRAZE_FLOAT32, 2, (int64_t[]){rows, WIDTH}, &err);
    for (int64_t i = 0; value && i < rows * WIDTH; i++)
        ((float *)value->tensor.data)[i] = fill;
    bool done = value && bz_context_set_input(context, name, value, &err);
    bz_value_release(value);
    return done;
}

/* The result, if it is right. Any thread may call this, since it asserts nothing. */
static braze_value *run_for_result(braze_context *context, int64_t rows, float x) {
    bz_error err;
    bool has_run =
        set_input(context, "x", rows, x) && set_input(context, "w", WIDTH, 1) && bz_context_run(context, &err);
    braze_value *y = has_run ? bz_context_output(context, "y", BRAZE_ON_HOST, &err) : NULL;
    bool is_right = y && y->tensor.dims[0] == rows;
    for (int64_t i = 0; is_right && i < rows * WIDTH; i++)
        is_right = fabs(bz_tensor_real(&y->tensor, i) / (double)(i % WIDTH + 1) - (WIDTH * tanh((double)x) + x)) < 1e-3;
    if (!is_right)
        bz_value_release(y);
    return is_right ? y : NULL;
}

static bool run(braze_context *context, int64_t rows, float x) {
    braze_value *y = run_for_result(context, rows, x);
    bz_value_release(y);
    return y != NULL;
}

static braze_context *open_context(braze_model *model) {
    bz_error err;
    braze_context *context = bz_context_create(model, &err);
    assert_non_null(context);
    return context;
}

typedef struct racer {
    braze_model *model;
    atomic_int *waiting;
    int number, lengths;
    bool is_right;
} racer;

/* A context for every fourth run. */
static void *race(void *argument) {
    racer *r = argument;
    bz_error err;
    r->is_right = true;
    for (--*r->waiting; *r->waiting;)
        bz_thread_yield();
    for (int turn = 0; turn < 8; turn++) {
        braze_context *context = bz_context_create(r->model, &err);
        for (int i = 0; i < 4; i++)
            r->is_right &= context && run(context, 3 + (4 * turn + i + 7 * r->number) % r->lengths, (float)r->number);
        bz_context_destroy(context);
    }
    return NULL;
}

static int64_t plans_after_race(braze_model *model, int lengths) {
    bz_thread threads[THREADS];
    racer racers[THREADS];
    atomic_int waiting = THREADS;
    for (int i = 0; i < THREADS; i++) {
        racers[i] = (racer){model, &waiting, i + 1, lengths};
        assert_true(bz_thread_start(&threads[i], race, &racers[i]));
    }
    for (int i = 0; i < THREADS; i++)
        bz_thread_join(threads[i]);
    for (int i = 0; i < THREADS; i++)
        assert_true(racers[i].is_right);
    int64_t plans = bz_runtime_plans_made(model);
    bz_runtime_release(model);
    return plans;
}

static void racing_threads_make_one_plan(void **state) {
    assert_int_equal(plans_after_race(load(*state, NULL, NULL), 1), 1);
    if (bz_device_is_host(test_device(*state)))
        assert_int_equal(plans_after_race(load(*state, "engines", "reference"), 1), 1);
}

static void threads_run_one_plan_at_different_extents(void **state) {
    assert_int_equal(plans_after_race(load(*state, "bounds", "rows=16"), 13), 1);
    assert_int_equal(plans_after_race(load(*state, NULL, NULL), 13), 2);
}

static void a_context_for_each_run_is_like_one_for_all(void **state) {
    enum { RUNS = 6 };
    braze_model *model = load(*state, NULL, NULL);
    for (int i = 0; i < RUNS; i++) {
        braze_context *context = open_context(model);
        assert_true(run(context, 5, (float)i));
        assert_int_equal(bz_context_plans_made(context), i == 0);
        assert_int_equal(bz_plan_replays(bz_context_plan(context, 0)), bz_device_is_host(model->device) ? 0 : i);
        bz_context_destroy(context);
    }
    bz_runtime_release(model);
}

static void a_plan_outlives_many_contexts_and_the_one_that_made_it(void **state) {
    braze_model *model = load(*state, NULL, NULL);
    braze_context *contexts[20];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < BZ_COUNT(contexts); i++)
            assert_true(run(contexts[i] = open_context(model), 5, (float)i));
        for (size_t i = 0; i < BZ_COUNT(contexts); i++)
            bz_context_destroy(contexts[i]);
    }
    assert_int_equal(bz_runtime_plans_made(model), 1);
    bz_runtime_release(model);
}

static void a_context_with_exposed_values_shares_nothing(void **state) {
    bz_error err;
    braze_model *model = load(*state, NULL, NULL);
    for (int i = 0; i < 4; i++) {
        braze_context *context = open_context(model);
        assert_true(i % 2 == 0 || bz_context_expose(context, "t", &err));
        assert_true(run(context, 5, 1));
        assert_int_equal(bz_context_plans_made(context), i != 2);
        bz_context_destroy(context);
    }
    bz_runtime_release(model);
}

static void results_from_a_gpu_reuse_host_memory_and_keep_no_model(void **state) {
    braze_model *model = load(*state, NULL, NULL);
    braze_context *context = open_context(model);
    braze_value *kept = run_for_result(context, MOST_ROWS, 1), *second = run_for_result(context, MOST_ROWS, 2);
    assert_true(kept && second && bz_is_buffer(second));
    const void *address = second->tensor.data;
    assert_ptr_not_equal(address, kept->tensor.data);
    bz_value_release(second);
    braze_value *third = run_for_result(context, MOST_ROWS, 3);
    assert_ptr_equal(third->tensor.data, address);
    bz_value_release(third);
    bz_context_destroy(context);
    assert_int_equal(model->references, 1);
    bz_runtime_release(model);
    assert_true(fabs(bz_tensor_real(&kept->tensor, 0) - (WIDTH * tanh(1) + 1)) < 1e-3);
    bz_value_release(kept);
}

static void a_result_keeps_its_model_whoever_has_its_buffers(void **state) {
    bz_error err;
    braze_model *model = load(*state, NULL, NULL);
    braze_value *results[3];
    for (int i = 0; i < 3; i++) {
        braze_context *context = open_context(model);
        assert_true(run(context, 5, (float)i));
        assert_non_null(results[i] = bz_context_output(context, "y", BRAZE_ON_DEVICE, &err));
        bz_context_destroy(context);
    }
    assert_ptr_not_equal(results[0]->tensor.data, results[2]->tensor.data);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(model->references, 2);
        bz_value_release(results[i]);
    }
    assert_int_equal(model->references, 1);
    bz_runtime_release(model);
}

static void under_a_memory_limit_an_ended_context_keeps_no_memory(void **state) {
    braze_model *model = load(*state, "memory-limit", "64M");
    braze_context *context = open_context(model);
    assert_true(run(context, MOST_ROWS, 1) && context->arena_bytes > 0);
    bz_context_destroy(context);
    context = open_context(model);
    assert_int_equal(context->arena_bytes, 0);
    assert_true(run(context, MOST_ROWS, 2));
    assert_int_equal(bz_runtime_plans_made(model), 1);
    bz_context_destroy(context);
    bz_runtime_release(model);
}

/* The rest ask for programs without plans, whose making they can hold up. */
typedef struct maker {
    braze_context *context;
    uint64_t job;
    atomic_bool is_held, is_making, has_ended;
    int made;
    bz_error err;
    bool done;
} maker;

static bool make(braze_context *context, const bz_program_request *request, const bz_shared_program *previous,
                 bz_shared_program *made, bz_error *err) {
    (void)context, (void)previous, (void)made;
    maker *m = (maker *)request->details;
    for (m->is_making = true; m->is_held; usleep(1000))
        if (!bz_may_go_on(err))
            return false;
    m->made++;
    return true;
}

static void *request(void *argument) {
    maker *m = argument;
    bz_watch *outer = bz_watch_use(&m->context->watch);
    bz_program_request r = {bz_hash_string((bz_hash){0}, "test"), 3, .job = {m->job}, .make = make, .details = m};
    m->done = bz_request_program(m->context, &r, NULL, &m->err) != NULL;
    bz_watch_use(outer);
    m->has_ended = true;
    return NULL;
}

static bz_thread start(maker *m, braze_model *model) {
    bz_thread thread;
    m->context = open_context(model);
    assert_true(bz_thread_start(&thread, request, m));
    while (m->is_held && !m->is_making)
        usleep(1000);
    return thread;
}

static void finish(maker *m, bz_thread thread, bool cancels) {
    m->context->watch.is_cancelled = cancels;
    bz_thread_join(thread);
    assert_true(cancels ? !m->done && m->err.status == BRAZE_CANCELLED : m->done);
    bz_context_destroy(m->context);
}

static void a_waiting_thread_can_be_stopped_and_takes_over(void **state) {
    braze_model *model = load(*state, NULL, NULL);
    maker first = {.is_held = true}, stopped = {0}, heir = {0};
    bz_thread threads[3];
    threads[0] = start(&first, model);
    threads[1] = start(&stopped, model);
    threads[2] = start(&heir, model);
    finish(&stopped, threads[1], true);
    braze_context *other = open_context(model);
    assert_true(run(other, 5, 1)); /* at another place */
    bz_context_destroy(other);
    assert_false(heir.has_ended);
    finish(&first, threads[0], true);
    finish(&heir, threads[2], false);
    assert_true(first.made == 0 && stopped.made == 0 && heir.made == 1);
    bz_runtime_release(model);
}

static void a_child_of_fork_waits_for_no_thread_of_its_parent(void **state) {
    braze_model *model = load(*state, NULL, NULL);
    maker first = {.is_held = true};
    bz_thread thread = start(&first, model);
    maker in_child = {open_context(model)};
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        request(&in_child);
        _exit(!in_child.done || in_child.made != 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    first.is_held = false;
    finish(&first, thread, false);
    bz_context_destroy(in_child.context);
    bz_runtime_release(model);
}

static int made_for(braze_context *context, uint64_t job) {
    maker m = {context, job};
    request(&m);
    assert_true(m.done);
    return m.made;
}

static void eviction_spares_what_any_context_uses(void **state) {
    braze_model *model = load(*state, NULL, NULL);
    braze_context *steady = open_context(model), *restless = open_context(model), *late = open_context(model);
    for (uint64_t job = 1; job <= 10; job++) {
        assert_int_equal(made_for(steady, 0), job == 1);
        assert_int_equal(made_for(restless, job), 1);
    }
    const bz_programs *held = bz_table_get(&restless->places, bz_hash_string((bz_hash){0}, "test"));
    assert_int_equal(held->count, 2);
    assert_int_equal(made_for(late, 0) + made_for(late, 10), 0);
    assert_int_equal(made_for(late, 1), 1);
    bz_context_destroy(steady);
    bz_context_destroy(restless);
    bz_context_destroy(late);
    bz_runtime_release(model);
}

#define ON_BOTH(test) cmocka_unit_test_prestate(test, "cpu"), cmocka_unit_test_prestate(test, "gpu")

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(racing_threads_make_one_plan),
        ON_BOTH(threads_run_one_plan_at_different_extents),
        ON_BOTH(a_context_for_each_run_is_like_one_for_all),
        ON_BOTH(a_plan_outlives_many_contexts_and_the_one_that_made_it),
        ON_BOTH(a_result_keeps_its_model_whoever_has_its_buffers),
        ON_BOTH(under_a_memory_limit_an_ended_context_keeps_no_memory),
        ON_BOTH(a_context_with_exposed_values_shares_nothing),
        cmocka_unit_test_prestate(results_from_a_gpu_reuse_host_memory_and_keep_no_model, "gpu"),
        cmocka_unit_test_prestate(a_waiting_thread_can_be_stopped_and_takes_over, "cpu"),
        cmocka_unit_test_prestate(a_child_of_fork_waits_for_no_thread_of_its_parent, "cpu"),
        cmocka_unit_test_prestate(eviction_spares_what_any_context_uses, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
