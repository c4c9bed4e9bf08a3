/* What the design must allow from the start, on the CPU and on a "gpu": lengths that change on every call under one
 * plan, and state that is updated in place. tests/python/test_design.py has the rest. */
#include "autodiff/autodiff.h"
#include "harness.h"
#include "ir/evaluate.h"
#include "onnx_writer.h"

#include <math.h>
#include <stdlib.h>

enum { HEADS = 2, WIDTH = 8, STEPS = 64 };

static bz_error err;

static void need(bool done) {
    if (done)
        return;
    fail_msg("%s", err.message);
    abort(); /* not reached */
}

static float noise(int64_t index, uint64_t seed) {
    return (float)(bz_hash_word((bz_hash){seed << 32}, (uint64_t)index).low >> 40) * 0x1p-23F - 1;
}

/* A token x joins the past p to make the cache c, and attends to it: keys are tanh(c), and values c. */
static braze_model *load_attention_layer(const char *device, const char *bounds) {
    bz_text graph = {0};
    put_node(&graph, "Concat", "px", "c", "axis", 1, (int64_t[]){0});
    put_node(&graph, "Tanh", "c", "t", NULL, 0, NULL);
    put_node(&graph, "Transpose", "x", "q", "perm", 3, (int64_t[]){1, 0, 2});
    put_node(&graph, "Transpose", "t", "k", "perm", 3, (int64_t[]){1, 2, 0});
    put_node(&graph, "Transpose", "c", "v", "perm", 3, (int64_t[]){1, 0, 2});
    put_node(&graph, "MatMul", "qk", "s", NULL, 0, NULL);
    put_node(&graph, "Softmax", "s", "w", NULL, 0, NULL);
    put_node(&graph, "MatMul", "wv", "a", NULL, 0, NULL);
    put_node(&graph, "Transpose", "a", "y", "perm", 3, (int64_t[]){1, 0, 2});
    const int64_t token[] = {1, HEADS, WIDTH}, tokens[] = {-1, HEADS, WIDTH};
    put_value(&graph, GRAPH_INPUT, "p", 3, tokens, "past");
    put_value(&graph, GRAPH_INPUT, "x", 3, token, NULL);
    put_value(&graph, GRAPH_OUTPUT, "c", 3, tokens, "present");
    put_value(&graph, GRAPH_OUTPUT, "y", 3, token, NULL);
    return load_graph(&graph, (const char *const[]){"device", device, "bounds", bounds, NULL});
}

static void check_attention(const float *found, float (*tokens)[HEADS][WIDTH], int last) {
    for (int head = 0; head < HEADS; head++) {
        double sums[WIDTH] = {0}, total = 0;
        for (int key = 0; key <= last; key++) {
            double score = 0;
            for (int i = 0; i < WIDTH; i++)
                score += tokens[last][head][i] * tanh((double)tokens[key][head][i]);
            total += exp(score);
            for (int i = 0; i < WIDTH; i++)
                sums[i] += exp(score) * tokens[key][head][i];
        }
        for (int i = 0; i < WIDTH; i++)
            assert_true(fabs(found[head * WIDTH + i] - sums[i] / total) < 1e-5);
    }
}

/* Returns how many plans it took. The cache starts empty, and never leaves the device. */
static int64_t decode(const char *device, const char *bounds, int64_t *replays) {
    static float tokens[STEPS][HEADS][WIDTH];
    braze_model *model = load_attention_layer(device, bounds);
    braze_context *context = bz_context_create(model, &err);
    braze_value *cache = bz_value_create(BRAZE_FLOAT32, 3, (int64_t[]){0, HEADS, WIDTH}, &err);
    need(context && cache);
    for (int step = 0; step < STEPS; step++) {
        braze_value *token, *y;
        for (int i = 0; i < HEADS * WIDTH; i++)
            tokens[step][i / WIDTH][i % WIDTH] = noise(i, (uint64_t)step);
        assert_int_equal(braze_value_wrap(BRAZE_FLOAT32, 3, (int64_t[]){1, HEADS, WIDTH}, tokens[step], &token),
                         BRAZE_OK);
        need(bz_context_set_input(context, "p", cache, &err) && bz_context_set_input(context, "x", token, &err));
        braze_value_free(cache);
        braze_value_free(token);
        need(bz_context_run(context, &err) && (cache = bz_context_output(context, "c", BRAZE_ON_DEVICE, &err)));
        assert_int_equal(braze_context_get_output(context, "y", BRAZE_ON_HOST, &y), BRAZE_OK);
        assert_int_equal(braze_value_dims(cache)[0], step + 1);
        check_attention(braze_value_data(y), tokens, step);
        braze_value_free(y);
    }
    int64_t plans = bz_context_plans_made(context);
    *replays = bz_plan_replays(bz_context_plan(context, 0));
    braze_value_free(cache);
    braze_context_free(context);
    braze_model_free(model);
    return plans;
}

static void a_growing_cache_needs_one_plan(void **state) {
    bz_device *device = test_device(*state);
    int64_t replays;
    assert_int_equal(decode(*state, "past=63", &replays), 1);
    assert_true(bz_device_is_host(device) || replays >= STEPS - 4);
    /* With no bound declared: one for the first shape, and one each for lengths up to 16, 32 and 64. */
    assert_int_equal(decode(*state, "", &replays), 4);
}

enum { BATCH = 12, FEATURES = 10, HIDDEN = 24, TARGETS = 3, WEIGHTS = 4, INPUTS = WEIGHTS + 2, TRAINING_STEPS = 8 };

/* Inputs: the weights, x and the targets. Outputs: the new weights and the loss. */
static bz_graph *sgd_step(void) {
    bz_graph *g = bz_graph_create(&err);
    need(g != NULL);
    const bz_shape shapes[INPUTS] = {BZ_SHAPE(FEATURES, HIDDEN), BZ_SHAPE(1, HIDDEN),       BZ_SHAPE(HIDDEN, TARGETS),
                                     BZ_SHAPE(1, TARGETS),       BZ_SHAPE(BATCH, FEATURES), BZ_SHAPE(BATCH, TARGETS)};
    bz_value in[INPUTS], gradients[WEIGHTS];
    for (int i = 0; i < INPUTS; i++)
        in[i] = bz_input(g, BRAZE_FLOAT32, shapes[i]);
    bz_value hidden = bz_unary(g, BZ_TANH, bz_add(g, bz_matmul(g, in[WEIGHTS], in[0]), in[1]));
    bz_value miss = bz_sub(g, bz_add(g, bz_matmul(g, hidden, in[2]), in[3]), in[WEIGHTS + 1]);
    bz_value loss = bz_reduce(g, BZ_REDUCE_MEAN, bz_mul(g, miss, miss), 3),
             one = bz_full(g, BRAZE_FLOAT32, loss->shape, 1);
    bz_differentiate(g, 1, &loss, &one, WEIGHTS, in, gradients);
    for (int i = 0; i < WEIGHTS; i++)
        bz_output(g, bz_sub(g, in[i], bz_mul(g, gradients[i], bz_like(g, loss, 0.05))));
    bz_output(g, loss);
    err = g->error;
    need(!bz_graph_failed(g));
    return g;
}

static void an_sgd_step_updates_weights_in_place(void **state) {
    bz_device *device = test_device(*state);
    const bz_device_calls *calls = device->calls;
    test_bench bench;
    test_bench_open(&bench, device, NULL);
    bench.options.updates = (const int[]){0, 1, 2, 3, -1};
    bz_stream *stream = bench.options.stream;
    bz_graph *oracle = sgd_step();
    bz_plan *plan = bz_plan_create(sgd_step(), &bench.options, &err);
    need(plan != NULL);

    bz_arena arena = {0};
    bz_tensor tensors[INPUTS], results[WEIGHTS + 1];
    void *inputs[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        tensors[i] = bz_shape_tensor(&oracle->inputs.items[i]->shape, NULL, BRAZE_FLOAT32, NULL);
        size_t bytes = bz_tensor_bytes(&tensors[i]);
        need((tensors[i].data = bz_arena_allocate(&arena, 1, bytes, &err)) &&
             (inputs[i] = calls->allocate(device, bytes, false, &err)));
        for (int64_t j = 0; j < bz_tensor_count(&tensors[i]); j++)
            bz_tensor_set_real(&tensors[i], j, noise(j, (uint64_t)i));
        need(calls->copy(stream, inputs[i], tensors[i].data, bytes, BZ_HOST_TO_DEVICE, &err));
    }
    void *outputs[] = {inputs[0], inputs[1], inputs[2], inputs[3], calls->allocate(device, sizeof(float), false, &err)};
    bz_bindings bindings = {NULL, inputs, outputs, calls->allocate(device, bz_plan_arena_bytes(plan) + 1, false, &err)};
    double first_loss = 0;
    for (int step = 0; step < TRAINING_STEPS; step++) {
        need(bz_plan_enqueue(plan, &bindings, &err) && calls->wait(stream, &err) && bz_plan_check(plan, &err) &&
             bz_evaluate(oracle, NULL, tensors, WEIGHTS + 1, oracle->outputs.items, results, &arena, &err));
        for (int i = 0; i <= WEIGHTS; i++) {
            float found[FEATURES * HIDDEN];
            need(calls->copy(stream, found, outputs[i], bz_tensor_bytes(&results[i]), BZ_DEVICE_TO_HOST, &err));
            for (int64_t j = 0; j < bz_tensor_count(&results[i]); j++)
                assert_true(fabs(found[j] - bz_tensor_real(&results[i], j)) < 1e-4);
        }
        memcpy(tensors, results, WEIGHTS * sizeof *tensors);
        first_loss = step ? first_loss : bz_tensor_real(&results[WEIGHTS], 0);
    }
    assert_true(bz_tensor_real(&results[WEIGHTS], 0) < first_loss / 2);
    assert_int_equal(bz_plan_replays(plan), bz_device_is_host(device) ? 0 : TRAINING_STEPS - 1);

    for (int i = 0; i < INPUTS; i++)
        calls->release(device, inputs[i], false);
    calls->release(device, outputs[WEIGHTS], false);
    calls->release(device, bindings.arena, false);
    bz_arena_free(&arena);
    bz_plan_destroy(plan);
    bz_graph_destroy(oracle);
    test_bench_close(&bench);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_growing_cache_needs_one_plan, "cpu"),
        cmocka_unit_test_prestate(a_growing_cache_needs_one_plan, "gpu"),
        cmocka_unit_test_prestate(an_sgd_step_updates_weights_in_place, "cpu"),
        cmocka_unit_test_prestate(an_sgd_step_updates_weights_in_place, "gpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
