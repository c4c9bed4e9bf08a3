/* What a token costs when the cache is state: no plan, no copy of the cache, and on a GPU one replay. */
#include "harness.h"

#include "allocations.h"
#include "runtime/state.h"

#include <stdlib.h>

enum { HEADS = 2, SIZE = 8, PROMPT = 3, PAST = 1 /* that input's position */ };

static braze_context *open_context(const char *device) {
    const char *const settings[][2] = {
        {"device", device}, {"state", "past=present"}, {"threads", "1"}, {"cache", "off"}};
    braze_options *options = NULL;
    braze_context *context = NULL;
    braze_model *model = NULL;
    braze_status status = braze_options_create(&options);
    for (size_t i = 0; !status && i < BZ_COUNT(settings); i++)
        status = braze_options_set(options, settings[i][0], settings[i][1]);
    status = status ? status : braze_model_load(SEEDS "/model/cache.onnx", options, &model);
    status = status ? status : braze_context_create(model, &context);
    braze_options_free(options);
    braze_model_free(model);
    if (status || !context) {
        print_error("%s\n", braze_last_error());
        abort();
    }
    return context;
}

static braze_status feed(braze_context *context, int64_t tokens) {
    static const float x[HEADS * PROMPT * SIZE] = {1, 2, 3};
    braze_value *input = NULL;
    braze_status status = braze_value_wrap(BRAZE_FLOAT32, 4, (int64_t[]){1, HEADS, tokens, SIZE}, x, &input);
    status = status ? status : braze_context_set_input(context, "x", input);
    braze_value_free(input);
    return status ? status : braze_context_run(context);
}

/* Returns how often the cache moved. */
static int generate(braze_context *context, int tokens) {
    int moves = 0;
    braze_context_reset(context);
    assert_int_equal(feed(context, PROMPT), BRAZE_OK);
    for (int i = 0; i < tokens; i++) {
        const void *before = context->inputs[PAST]->tensor.data;
        assert_int_equal(feed(context, 1), BRAZE_OK);
        moves += context->inputs[PAST]->tensor.data != before;
    }
    const bz_plan *plan = bz_context_plan(context, 0);
    assert_int_equal(bz_plan_step_count(plan), 4); /* the new key, its position, the scatter, and the attention */
    assert_string_equal(bz_plan_step(plan, 2)->what, "scatter");
    assert_true(bz_plan_arena_bytes(plan) < 4096 * HEADS * SIZE * sizeof(float) / 4);
    return moves;
}

static void a_token_needs_no_plan_and_no_copy(void **state) {
    (void)state;
    braze_context *context = open_context("cpu");
    assert_int_equal(generate(context, 1000), 2); /* into room for 512 positions, and then for 1024 */
    generate(context, 5);
    assert_int_equal(bz_context_plans_made(context), 2);
    braze_context_free(context);
}

static void a_token_is_one_replay(void **state) {
    (void)state;
    enum { TOKENS = 20 };
    test_device("gpu");
    braze_context *context = open_context("gpu");
    assert_int_equal(generate(context, TOKENS), 1);
    assert_int_equal(bz_context_plans_made(context), 2);
    assert_in_range(bz_plan_replays(bz_context_plan(context, 0)), TOKENS - 2, TOKENS);
    braze_context_free(context);
}

/* A run that fails leaves the cache as long as it was. */
static void each_allocation_may_fail(void **state) {
    (void)state;
    int64_t n = 0;
    for (bool starved = true; starved;) {
        int64_t before = allocated_bytes;
        braze_context *context = open_context("cpu");
        allocations_left = ++n;
        for (int64_t length = PROMPT; length < PROMPT + 3; length++) {
            braze_status status = feed(context, length == PROMPT ? PROMPT : 1);
            if (status == BRAZE_NO_MEMORY)
                status = feed(context, length == PROMPT ? PROMPT : 1);
            assert_int_equal(status, BRAZE_OK);
            assert_int_equal(context->inputs[PAST]->tensor.dims[0], length);
        }
        starved = allocations_left == 0;
        allocations_left = 0;
        braze_context_free(context);
        assert_int_equal(allocated_bytes, before);
    }
    assert_true(n > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_needs_no_plan_and_no_copy),
        cmocka_unit_test(a_token_is_one_replay),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
