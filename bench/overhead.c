/* What a run costs beyond its arithmetic: the time of a model with one operator on four numbers.
 * With a GPU named on the command line, the input and the output are on it. */
#include <braze.h>

#include <stdio.h>
#include <string.h>
#include <time.h>

enum { RUNS = 5000, ROUNDS = 15 };

/* y = Relu(x) for float32 [4], as an ONNX file. */
static const char model_bytes[] = "\x08\x0a\x3a\x33\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x12\x01g"
                                  "\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04"
                                  "\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04"
                                  "\x42\x02\x10\x15";

static braze_model *model;
static braze_value *on_gpu; /* the input, for a GPU */

/* Waiting for a GPU counts, whether or not the driver spins. */
static double seconds(void) {
    struct timespec now;
    clock_gettime(on_gpu ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* All that a caller does for a new input. */
static int whole_call(braze_context *context) {
    static const float x[] = {-1, 2, -3, 4};
    braze_value *input = NULL, *output = NULL;
    struct DLManagedTensorVersioned *tensor;
    int failed = on_gpu ? braze_value_to_dlpack(on_gpu, &tensor) || braze_value_from_dlpack(tensor, &input)
                        : braze_value_wrap(BRAZE_FLOAT32, 1, (int64_t[]){4}, x, &input);
    failed = failed || braze_context_set_input(context, "x", input) || braze_context_run(context) ||
             braze_context_get_output(context, "y", on_gpu ? BRAZE_ON_DEVICE : BRAZE_ON_HOST, &output);
    braze_value_free(input);
    braze_value_free(output);
    return failed;
}

static int run_alone(braze_context *context) { return braze_context_run(context) != BRAZE_OK; }

/* As a server with a thread for each request does. */
static int with_new_context(braze_context *unused) {
    (void)unused;
    braze_context *context = NULL;
    int failed = braze_context_create(model, &context) || whole_call(context);
    braze_context_free(context);
    return failed;
}

static int measure(const char *label, int (*call)(braze_context *), braze_context *context) {
    double least = 1;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds();
        for (int i = 0; i < RUNS; i++)
            if (call(context))
                return 1;
        double each = (seconds() - start) / RUNS;
        least = each < least ? each : least;
    }
    printf("%-40s %.2f microseconds\n", label, least * 1e6);
    return 0;
}

int main(int argc, char **argv) {
    braze_options *options = NULL;
    braze_context *context = NULL;
    int failed = braze_options_create(&options) || braze_options_set(options, "device", argc > 1 ? argv[1] : "cpu") ||
                 braze_model_load_bytes(model_bytes, sizeof model_bytes - 1, options, &model) ||
                 braze_context_create(model, &context) || whole_call(context) ||
                 (strncmp(braze_model_device(model), "cpu", 3) != 0 &&
                  braze_context_get_output(context, "y", BRAZE_ON_DEVICE, &on_gpu)) ||
                 measure("wrap, set, run, get and free", whole_call, context) || measure("run", run_alone, context) ||
                 measure("the first, with a new context each time", with_new_context, NULL);
    if (failed)
        fprintf(stderr, "%s\n", braze_last_error());
    braze_value_free(on_gpu);
    braze_context_free(context);
    braze_model_free(model);
    braze_options_free(options);
    return failed;
}
