/* A workspace's whole life through the C API, with allocations failing in turn. The same handles must then go on to the
 * same results, and nothing may leak. */
#include "harness.h"

#include "allocations.h"

#include <string.h>

typedef struct life {
    braze_options *options;
    braze_workspace *workspace;
    braze_job *job;
    braze_value *inner, *gradient, *counter, *real;
} life;

typedef braze_status stage(life *l);

static braze_status create(life *l) { return braze_workspace_create(l->options, &l->workspace); }
static braze_status create_job(life *l) { return braze_job_create(&l->job); }
static braze_status add_to_job(life *l) { return braze_job_add(l->job, SEEDS "/net/recurrent.pb", "here"); }
static braze_status run_job(life *l) { return braze_job_run(l->job, l->workspace); }
static braze_status load(life *l) { return braze_workspace_run(l->workspace, SEEDS "/minidb/chunks.minidb"); }
static braze_status detect(life *l) { return braze_workspace_run(l->workspace, SEEDS "/net/detection.pb"); }
static braze_status quantise(life *l) { return braze_workspace_run(l->workspace, SEEDS "/net/quantised.pb"); }

static braze_status feed(life *l) {
    braze_value *value;
    braze_status status = braze_value_wrap(BRAZE_FLOAT32, 2, (int64_t[]){1, 1}, &(float){2}, &value);
    status = status ? status : braze_workspace_feed(l->workspace, "x", value);
    braze_value_free(value);
    return status;
}

/* w is 0.5 and 1.5. */
static braze_status run(life *l) {
    static const char net[] = "op { input: 'w' output: 'b' type: 'Flatten' }"
                              "op { input: ['x', 'w', 'b'] output: 'inner' type: 'FC' }"
                              "op { input: 'inner' type: 'AveragePut' }";
    return braze_workspace_run_bytes(l->workspace, net, strlen(net));
}

static braze_status fetch(life *l, const char *name, braze_value **value) {
    return braze_workspace_fetch(l->workspace, name, 1, BRAZE_ON_HOST, value);
}
static braze_status fetch_gradient(life *l) { return fetch(l, "dh", &l->gradient); }
static braze_status fetch_real(life *l) { return fetch(l, "q", &l->real); }
static braze_status fetch_inner(life *l) { return fetch(l, "inner", &l->inner); }
static braze_status fetch_counter(life *l) {
    return fetch(l, braze_workspace_counter_name(l->workspace, 1), &l->counter);
}

/* Fails the stage's first allocation, then the one a stride later, and so on until it gets through. Counts the
 * failures. */
static int persist(stage *advance, life *l, int64_t stride) {
    for (int refusals = 0;; refusals++) {
        allocations_left = stride ? 1 + refusals * stride : 0;
        braze_status status = advance(l);
        allocations_left = 0;
        if (status == BRAZE_OK)
            return refusals;
        if (status != BRAZE_NO_MEMORY)
            fail_msg("refusal %d: status %d, %s", refusals, status, braze_last_error());
    }
}

static int live(int64_t stride) {
    static stage *const stages[] = {create,     create_job, add_to_job, run_job, fetch_gradient, detect, quantise,
                                    fetch_real, load,       feed,       run,     fetch_inner,    run,    fetch_counter};
    life l = {0};
    int refusals = 0;
    assert_int_equal(braze_options_create(&l.options), BRAZE_OK);
    assert_int_equal(braze_options_set(l.options, "device", "cpu"), BRAZE_OK);
    assert_int_equal(braze_options_set(l.options, "threads", "1"), BRAZE_OK);
    for (size_t i = 0; i < BZ_COUNT(stages); i++)
        refusals += persist(stages[i], &l, stride);
    assert_string_equal(braze_job_node(l.job, 0), "here");
    assert_null(braze_job_net(l.job, "here", 1));
    braze_options_free(l.options);
    braze_job_free(l.job);
    braze_workspace_free(l.workspace); /* which its values outlive */
    assert_memory_equal(braze_value_data(l.inner), ((float[]){1.5F, 4.5F}), 2 * sizeof(float));
    assert_memory_equal(braze_value_data(l.gradient), ((float[]){20, 20}), 2 * sizeof(float));
    assert_memory_equal(braze_value_data(l.real), ((float[]){48.5F, 49}), 2 * sizeof(float));
    assert_int_equal(*(const int64_t *)braze_value_data(l.counter), 2);
    braze_value *values[] = {l.inner, l.gradient, l.real, l.counter};
    for (size_t i = 0; i < BZ_COUNT(values); i++)
        braze_value_free(values[i]);
    return refusals;
}

static void allocations_may_fail(void **state) {
    (void)state;
    assert_int_equal(live(0), 0);
    int64_t before = allocated_bytes;
    assert_in_range(live(3), 100, INT32_MAX);
    assert_int_equal(allocated_bytes, before);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(allocations_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
