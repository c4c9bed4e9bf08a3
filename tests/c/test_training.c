/* Gradients and a trainer through the C API, with every allocation failing in turn. */
#include "harness.h"

#include "allocations.h"
#include "formats/onnx/tensor.h"

#include <stdlib.h>
#include <unistd.h>

static void put_text(bz_text *out, int number, const char *text) { bz_put_bytes(out, number, bz_span_of(text)); }

static void put_named(bz_text *graph, int number, const char *name) {
    bz_text info = {0};
    put_text(&info, 1, name);
    bz_put_message(graph, number, &info);
}

/* y = x * w, with w = (1, 2). The numbers are those of the fields in onnx.proto. */
static braze_status load(braze_model **model) {
    bz_text node = {0}, weight = {0}, graph = {0}, opset = {0}, file = {0};
    put_text(&node, 1, "x");
    put_text(&node, 1, "w");
    put_text(&node, 2, "y");
    put_text(&node, 4, "Mul");
    bz_put_message(&graph, 1, &node);
    bz_onnx_write_tensor(&weight, "w", &(bz_tensor){BRAZE_FLOAT32, 1, {2}, {1}, (float[]){1, 2}});
    bz_put_message(&graph, 5, &weight);
    put_named(&graph, 11, "x");
    put_named(&graph, 12, "y");
    bz_put_varint(&file, 1, 10);
    bz_put_message(&file, 7, &graph);
    bz_put_varint(&opset, 2, 21);
    bz_put_message(&file, 8, &opset);
    braze_options options = {.device = "cpu", .threads = 1};
    braze_status status = braze_model_load_bytes(file.bytes, file.size, &options, model);
    bz_text_free(&file);
    return status;
}

static braze_status wrap(const float *pair, braze_value **value) {
    return braze_value_wrap(BRAZE_FLOAT32, 1, (int64_t[]){2}, pair, value);
}

static braze_status differentiate(braze_model *model, braze_value *x, const char *path) {
    (void)path;
    braze_context *context = NULL;
    braze_value *dw = NULL;
    braze_status status = braze_context_create(model, &context);
    status = status ? status : braze_context_set_input(context, "x", x);
    status = status ? status
                    : braze_context_gradients(context, 1, (const char *[]){"y"}, &x, 1, (const char *[]){"w"},
                                              BRAZE_ON_HOST, &dw);
    braze_context_free(context);
    if (!status)
        assert_memory_equal(braze_value_data(dw), ((float[]){1, 9}), 2 * sizeof(float));
    braze_value_free(dw);
    return status;
}

/* With x as its own labels the errors are (0, 3), so one step takes w to (1, 2 - 9 / 16), and them to (0, 21 / 16). */
static braze_status train(braze_model *model, braze_value *x, const char *path) {
    static const char *const settings[] = {"loss", "squared_error", "lr", "0.0625", "momentum", "0.5", NULL};
    braze_trainer *trainer = NULL;
    double before = 0, after = 0;
    braze_status status = braze_trainer_create(model, settings, &trainer);
    status = status ? status : braze_trainer_set_input(trainer, "x", x);
    status = status ? status : braze_trainer_step(trainer, x, &before);
    status = status ? status : braze_trainer_save_checkpoint(trainer, path);
    status = status ? status : braze_trainer_step(trainer, x, &after);
    status = status ? status : braze_trainer_load_checkpoint(trainer, path);
    status = status ? status : braze_trainer_evaluate(trainer, x, &after);
    status = status ? status : braze_trainer_save(trainer, path);
    assert_true(status || (before == 4.5 && after == 21.0 * 21 / 512 && braze_trainer_steps(trainer) == 1));
    braze_trainer_free(trainer);
    return status;
}

static void fail_each_allocation(braze_status (*use)(braze_model *model, braze_value *x, const char *path)) {
    static const float pair[] = {1, 3};
    char path[] = "/tmp/braze-training-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    int64_t turn = 0, refusals = 0;
    for (bool is_spared = false; !is_spared; turn++) {
        int64_t bytes = allocated_bytes;
        braze_model *model = NULL;
        braze_value *x = NULL;
        assert_int_equal(load(&model), BRAZE_OK);
        assert_int_equal(wrap(pair, &x), BRAZE_OK);
        allocations_left = turn; /* 0 at first, while tables that last are made */
        braze_status status = use(model, x, path);
        is_spared = allocations_left > 0;
        allocations_left = 0;
        if (status && (status != BRAZE_NO_MEMORY || is_spared || !turn))
            fail_msg("allocation %" PRId64 ": %s", turn, braze_last_error());
        refusals += status != BRAZE_OK;
        braze_value_free(x);
        braze_model_free(model);
        if (turn && allocated_bytes != bytes)
            fail_msg("allocation %" PRId64 ": %" PRId64 " bytes leak", turn, allocated_bytes - bytes);
    }
    unlink(path);
    assert_true(refusals > turn / 2);
}

static void gradients_survive_each_failed_allocation(void **state) {
    (void)state;
    fail_each_allocation(differentiate);
}

static void a_trainer_survives_each_failed_allocation(void **state) {
    (void)state;
    fail_each_allocation(train);
}

static void wrong_settings_are_refused(void **state) {
    (void)state;
    braze_model *model = NULL;
    braze_trainer *trainer;
    assert_int_equal(load(&model), BRAZE_OK);
    assert_int_equal(braze_trainer_create(model, (const char *[]){"lr", NULL}, &trainer), BRAZE_BAD_ARGUMENT);
    assert_int_equal(braze_trainer_create(model, (const char *[]){"rate", "1", NULL}, &trainer), BRAZE_BAD_ARGUMENT);
    assert_non_null(strstr(braze_last_error(), "unknown setting"));
    assert_null(trainer);
    assert_int_equal(braze_trainer_step(trainer, NULL, &(double){0}), BRAZE_BAD_ARGUMENT);
    braze_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_survive_each_failed_allocation),
        cmocka_unit_test(a_trainer_survives_each_failed_allocation),
        cmocka_unit_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
