/* Each call of a vendor's library fails in turn, on the stand-ins. Either the work goes on by another way, or there is
 * an error after which the same handles do it right; and nothing leaks, on the host or on the device. A
 * time limit that stops a step at each point in turn does no harm either. */
#include "harness.h"

#include "allocations.h"
#include "backends/gpu/device/vendor.h"
#include "formats/onnx/tensor.h"
#include "train/trainer.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_long *calls_left, *objects;
static long failing_call, errors;

static void put_text(bz_text *out, int number, const char *text) { bz_put_bytes(out, number, bz_span_of(text)); }

static void put_named(bz_text *graph, int number, const char *name) {
    bz_text info = {0};
    put_text(&info, 1, name);
    bz_put_message(graph, number, &info);
}

static void put_layer(bz_text *graph, const char *op, const char *x, const char *y, bz_tensor weights) {
    bz_text node = {0}, initializer = {0};
    put_text(&node, 1, x);
    put_text(&node, 1, op);
    put_text(&node, 2, y);
    put_text(&node, 4, op);
    bz_put_message(graph, 1, &node);
    bz_onnx_write_tensor(&initializer, op, &weights);
    bz_put_message(graph, 5, &initializer);
}

static const float input[] = {1, 2, 3}, output[] = {2.5F, 4, 2.5F, 4, 5.5F, 5.5F};

/* A step for each of a convolution library, a BLAS and the fuser. The numbers are those of onnx.proto's fields. */
static void write_model(bz_text *file) {
    bz_text graph = {0}, opset = {0};
    put_layer(&graph, "Conv", "x", "c",
              bz_tensor_dense(BRAZE_FLOAT32, 3, (int64_t[]){3, 1, 2}, (float[]){1, 1, 1, 1, 0, 4}));
    put_layer(&graph, "MatMul", "c", "m",
              bz_tensor_dense(BRAZE_FLOAT32, 2, (int64_t[]){2, 2}, (float[]){0, 0.5F, 0.5F, 0.5F}));
    put_layer(&graph, "Min", "m", "y", bz_tensor_dense(BRAZE_FLOAT32, 1, (int64_t[]){2}, (float[]){5.5F, 5.5F}));
    put_named(&graph, 11, "x");
    put_named(&graph, 12, "y");
    bz_put_varint(file, 1, 10);
    bz_put_message(file, 7, &graph);
    bz_put_varint(&opset, 2, 21);
    bz_put_message(file, 8, &opset);
}

/* Whether to make the call again: only once, and only after the planted failure. */
static bool needs_another_try(braze_status status, bool *has_tried) {
    if (status == BRAZE_OK)
        return false;
    const char *message = braze_last_error();
    if (*has_tried || *calls_left > 0 || failing_call == 0 ||
        ((strstr(message, "Alloc") || strstr(message, "Malloc")) && !strstr(message, " bytes")))
        fail_msg("with call %ld failing, try %d: %s", failing_call, *has_tried + 1, message);
    errors++;
    return *has_tried = true;
}
#define insist(call)                                                   \
    for (bool has_tried = false; needs_another_try(call, &has_tried);) \
    continue

/* The second run is recorded. */
static void run(braze_model *model, braze_value *x) {
    braze_context *context;
    insist(braze_context_create(model, &context));
    insist(braze_context_set_input(context, "x", x));
    for (int i = 0; i < 2; i++) {
        braze_value *y;
        insist(braze_context_run(context));
        insist(braze_context_get_output(context, "y", BRAZE_ON_HOST, &y));
        if (memcmp(braze_value_data(y), output, sizeof output) != 0) /* NOLINT: the sums are exact */
            fail_msg("with call %ld failing, run %d is wrong", failing_call, i + 1);
        braze_value_free(y);
    }
    braze_context_free(context);
}

/* A wait that fails is a lost device, with an update of which nothing is known. */
static bool is_refused_for_good(braze_trainer *trainer, braze_value *labels) {
    char path[] = "/tmp/braze-faults-XXXXXX";
    double loss;
    if (!strstr(braze_last_error(), "StreamSynchronize") || bz_trainer_context(trainer)->standing != BZ_WEIGHTS_LOST)
        return false;
    assert_int_equal(braze_trainer_step(trainer, labels, &loss), BRAZE_DEVICE_FAILED);
    assert_int_equal(close(mkstemp(path)), 0);
    assert_int_equal(braze_trainer_save(trainer, path), BRAZE_DEVICE_FAILED);
    assert_int_equal(braze_trainer_save_checkpoint(trainer, path), BRAZE_DEVICE_FAILED);
    assert_non_null(strstr(braze_last_error(), "neither goes on nor saves"));
    assert_int_equal(unlink(path), 0);
    return true;
}

/* A step that failed has changed nothing, so the losses are those of the round in which no call failed. */
static void train(braze_model *model, braze_value *x) {
    static const char *const settings[] = {"loss", "squared_error", "lr", "0.001", NULL};
    static const float zeros[BZ_COUNT(output)];
    braze_trainer *trainer;
    braze_value *labels;
    static double unharmed[3];
    double expected = 0;
    for (size_t i = 0; i < BZ_COUNT(output); i++)
        expected += output[i] * output[i] / 6;
    insist(braze_value_wrap(BRAZE_FLOAT32, 3, (int64_t[]){1, 3, 2}, zeros, &labels));
    insist(braze_trainer_create(model, settings, &trainer));
    insist(braze_trainer_set_input(trainer, "x", x));
    for (size_t i = 0; i < BZ_COUNT(unharmed); i++) {
        double loss = 0;
        braze_status status = braze_trainer_step(trainer, labels, &loss);
        if (status != BRAZE_OK && is_refused_for_good(trainer, labels))
            break;
        for (bool has_tried = false; needs_another_try(status, &has_tried);)
            status = braze_trainer_step(trainer, labels, &loss);
        unharmed[i] = failing_call ? unharmed[i] : loss;
        if (fabs(loss - unharmed[i]) > 1e-5)
            fail_msg("with call %ld failing, loss %zu is %.9g and not %.9g", failing_call, i + 1, loss, unharmed[i]);
    }
    assert_true(fabs(unharmed[0] - expected) < 1e-4 && unharmed[1] < expected - 0.1);
    braze_trainer_free(trainer);
    braze_value_free(labels);
}

static char checkpoint[] = "/tmp/braze-faults-XXXXXX";

/* The checkpoint is of one step ahead, so the loss shows whether the trainer has all of it, none of it, or a mix. */
static void resume(braze_model *model, braze_value *x) {
    static const char *const settings[] = {"loss", "squared_error", "optimizer", "adam", "lr", "0.1", NULL};
    static const float zeros[BZ_COUNT(output)];
    static double losses[2];
    braze_trainer *trainer;
    braze_value *labels;
    long left = *calls_left;
    *calls_left = 0;
    assert_int_equal(braze_value_wrap(BRAZE_FLOAT32, 3, (int64_t[]){1, 3, 2}, zeros, &labels), BRAZE_OK);
    assert_int_equal(braze_trainer_create(model, settings, &trainer), BRAZE_OK);
    assert_int_equal(braze_trainer_set_input(trainer, "x", x), BRAZE_OK);
    for (size_t i = 0; !failing_call && i < BZ_COUNT(losses); i++) {
        assert_int_equal(braze_trainer_save_checkpoint(trainer, checkpoint), BRAZE_OK);
        assert_int_equal(braze_trainer_step(trainer, labels, &losses[i]), BRAZE_OK);
    }
    *calls_left = left;
    bool is_loaded = braze_trainer_load_checkpoint(trainer, checkpoint) == BRAZE_OK;
    left = *calls_left;
    *calls_left = 0;
    if (is_loaded || !is_refused_for_good(trainer, labels)) {
        double loss;
        assert_int_equal(braze_trainer_step(trainer, labels, &loss), BRAZE_OK);
        assert_true(fabs(loss - losses[is_loaded]) < 1e-5 && losses[1] < losses[0] - 0.1);
    }
    braze_trainer_free(trainer);
    braze_value_free(labels);
    *calls_left = left;
}

static void find_counters(void) {
    void *driver = bz_gpu_of(test_device("gpu"))->vendor->open_driver()->handle;
    calls_left = dlsym(driver, "stand_in_calls_left");
    objects = dlsym(driver, "stand_in_objects");
    if (!calls_left)
        skip_because("it needs the stand-in GPU");
}

/* No call fails in the first round, in which whatever lasts is made. */
static void fail_each_call(void (*use)(braze_model *model, braze_value *x), const braze_options *options) {
    bz_text file = {0};
    write_model(&file);
    errors = 0;
    bool is_spared = false;
    for (failing_call = 0; !is_spared; failing_call++) {
        long objects_before = *objects;
        int64_t bytes_before = allocated_bytes;
        braze_model *model;
        braze_value *x;
        *calls_left = failing_call;
        insist(braze_value_wrap(BRAZE_FLOAT32, 3, (int64_t[]){1, 1, 3}, input, &x));
        insist(braze_model_load_bytes(file.bytes, file.size, options, &model));
        use(model, x);
        braze_model_free(model);
        braze_value_free(x);
        is_spared = *calls_left > 0;
        *calls_left = 0;
        if (*objects != objects_before || (failing_call && allocated_bytes != bytes_before))
            fail_msg("with call %ld failing, %ld of the vendor's objects and %" PRId64 " bytes leak", failing_call,
                     *objects - objects_before, allocated_bytes - bytes_before);
    }
    bz_text_free(&file);
    print_message("%ld calls failed in turn, and %ld of them gave an error\n", failing_call - 2, errors);
    assert_true(errors > (use == resume ? 0 : 20));
}

static void loading_and_running(void **state) {
    (void)state;
    find_counters();
    fail_each_call(run, &(braze_options){.device = "gpu", .threads = 1, .cache = "off"});
}

static void running_from_a_cache(void **state) {
    (void)state;
    find_counters();
    braze_options options = {.device = "gpu", .threads = 1, .cache = "/tmp/braze-faults-XXXXXX"};
    assert_int_equal(close(mkstemp(options.cache)), 0);
    fail_each_call(run, &options);
    assert_int_equal(unlink(options.cache), 0);
}

static void tuning(void **state) {
    (void)state;
    find_counters();
    fail_each_call(run, &(braze_options){.device = "gpu", .threads = 1, .cache = "off", .tuning = {.measures = true}});
}

static void training(void **state) {
    (void)state;
    find_counters();
    fail_each_call(train, &(braze_options){.device = "gpu", .threads = 1, .cache = "off"});
}

static void resuming(void **state) {
    (void)state;
    find_counters();
    assert_int_equal(close(mkstemp(checkpoint)), 0);
    fail_each_call(resume, &(braze_options){.device = "gpu", .threads = 1, .cache = "off"});
    assert_int_equal(unlink(checkpoint), 0);
}

/* The time limit grows until a step gets through, so it ends planning, tuning, compiling and the launches in turn. */
static double train_impatiently(const char *device, double first_limit, int *stops) {
    static const char *const settings[] = {"loss", "squared_error", "optimizer", "adam", "lr", "0.01", NULL};
    static const float zeros[BZ_COUNT(output)];
    braze_options options = {.threads = 1, .cache = "off", .tuning = {.measures = true}};
    bz_text file = {0};
    braze_model *model;
    braze_trainer *trainer;
    braze_value *x, *labels;
    double loss = 0;
    write_model(&file);
    assert_int_equal(braze_options_set(&options, "device", device), BRAZE_OK);
    assert_int_equal(braze_model_load_bytes(file.bytes, file.size, &options, &model), BRAZE_OK);
    assert_int_equal(braze_value_wrap(BRAZE_FLOAT32, 3, (int64_t[]){1, 1, 3}, input, &x), BRAZE_OK);
    assert_int_equal(braze_value_wrap(BRAZE_FLOAT32, 3, (int64_t[]){1, 3, 2}, zeros, &labels), BRAZE_OK);
    assert_int_equal(braze_trainer_create(model, settings, &trainer), BRAZE_OK);
    assert_int_equal(braze_trainer_set_input(trainer, "x", x), BRAZE_OK);
    for (int step = 0; step < 6; step++) {
        model->options.time_limit = first_limit;
        for (braze_status status; (status = braze_trainer_step(trainer, labels, &loss)) != BRAZE_OK; ++*stops) {
            if (status != BRAZE_CANCELLED)
                fail_msg("%s", braze_last_error());
            model->options.time_limit *= 1.3;
        }
    }
    braze_trainer_free(trainer);
    braze_model_free(model);
    braze_value_free(x);
    braze_value_free(labels);
    bz_text_free(&file);
    return loss;
}

static void check_stopped_steps(const char *device) {
    int stops = 0;
    double unharmed = train_impatiently(device, 0, &stops);
    assert_true(fabs(train_impatiently(device, 1e-8, &stops) - unharmed) < 1e-4);
    assert_true(stops > 0);
}

static void stopped_steps_on_the_cpu(void **state) {
    (void)state;
    check_stopped_steps("cpu");
}

static void stopped_steps_on_a_gpu(void **state) {
    (void)state;
    test_device("gpu");
    check_stopped_steps("gpu");
}

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    const struct CMUnitTest tests[] = {cmocka_unit_test(loading_and_running),
                                       cmocka_unit_test(running_from_a_cache),
                                       cmocka_unit_test(tuning),
                                       cmocka_unit_test(training),
                                       cmocka_unit_test(resuming),
                                       cmocka_unit_test(stopped_steps_on_the_cpu),
                                       cmocka_unit_test(stopped_steps_on_a_gpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
