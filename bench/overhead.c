/* What a run costs beyond its arithmetic: the time of a model with one operator on four numbers. */
#include <braze.h>

#include <stdio.h>
#include <time.h>

enum { RUNS = 20000, ROUNDS = 15 };

/* y = Relu(x) for float32 [4], as an ONNX file. */
static const char model_bytes[] = "\x08\x0a\x3a\x33\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x12\x01g"
                                  "\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04"
                                  "\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04"
                                  "\x42\x02\x10\x15";

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* All that a caller does for a new input. */
static int whole_call(braze_context *context) {
    static const float x[] = {-1, 2, -3, 4};
    braze_value *input = NULL, *output = NULL;
    int failed = braze_value_wrap(BRAZE_FLOAT32, 1, (int64_t[]){4}, x, &input) ||
                 braze_context_set_input(context, "x", input) || braze_context_run(context) ||
                 braze_context_get_output(context, "y", BRAZE_ON_HOST, &output);
    braze_value_free(input);
    braze_value_free(output);
    return failed;
}

static int run_alone(braze_context *context) { return braze_context_run(context) != BRAZE_OK; }

static int measure(const char *label, int (*call)(braze_context *), braze_context *context) {
    double least = 1;
    for (int round = 0; round < ROUNDS; round++) {
        double start = cpu_seconds();
        for (int i = 0; i < RUNS; i++)
            if (call(context))
                return 1;
        double each = (cpu_seconds() - start) / RUNS;
        least = each < least ? each : least;
    }
    printf("%-40s %.2f microseconds\n", label, least * 1e6);
    return 0;
}

int main(int argc, char **argv) {
    braze_options *options = NULL;
    braze_model *model = NULL;
    braze_context *context = NULL;
    int failed = braze_options_create(&options) || braze_options_set(options, "device", argc > 1 ? argv[1] : "cpu") ||
                 braze_model_load_bytes(model_bytes, sizeof model_bytes - 1, options, &model) ||
                 braze_context_create(model, &context) ||
                 measure("wrap, set, run, get and free", whole_call, context) || measure("run", run_alone, context);
    if (failed)
        fprintf(stderr, "%s\n", braze_last_error());
    braze_context_free(context);
    braze_model_free(model);
    braze_options_free(options);
    return failed;
}
