/* The C side of operators.py: operators MODEL INPUTS.npz THREADS wall|cpu SECONDS FOLDER
 * Prints the least seconds that setting the inputs, running and fetching the outputs took, and saves output N as
 * FOLDER/N.npy, unless it is no tensor. INPUTS is "-" for a model that has none. */
#include <braze.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MODEL = 1, INPUTS, THREADS, CLOCK, SECONDS, FOLDER, ARGUMENTS };

static const double shortest_batch = 2e-4; /* seconds, beside which reading the clock costs nothing */

typedef struct subject {
    braze_model *model;
    braze_context *context;
    braze_value *names, *inputs;
} subject;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int save(const char *folder, size_t index, const char *name, braze_value *output) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%zu.npy", folder, index);
    return braze_value_kind(output) == BRAZE_TENSOR && braze_values_save(path, 1, &name, &output);
}

static int call(const subject *s, const char *folder) {
    const braze_string *names = s->names ? braze_value_data(s->names) : NULL;
    int failed = 0;
    for (size_t i = 0; !failed && names && braze_value_item(s->inputs, i); i++)
        failed = braze_context_set_input(s->context, names[i].bytes, braze_value_item(s->inputs, i)) != BRAZE_OK;
    failed = failed || braze_context_run(s->context);
    const char *name;
    for (size_t i = 0; !failed && (name = braze_model_output_name(s->model, i)); i++) {
        braze_value *output = NULL;
        failed = braze_context_get_output(s->context, name, BRAZE_ON_HOST, &output) ||
                 (folder && save(folder, i, name, output));
        braze_value_free(output);
    }
    return failed;
}

static int measure(const subject *s, clockid_t clock, double budget) {
    double least = 1e30, spent = 0;
    for (int batch = 1, rounds = 0; rounds < 3 || spent < budget; rounds++) {
        double start = seconds(clock);
        for (int i = 0; i < batch; i++)
            if (call(s, NULL))
                return 1;
        double taken = seconds(clock) - start;
        least = taken / batch < least ? taken / batch : least;
        batch *= taken < shortest_batch ? 2 : 1;
        spent += taken;
    }
    printf("%.9g\n", least);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != ARGUMENTS) {
        fprintf(stderr, "usage: operators MODEL INPUTS.npz THREADS wall|cpu SECONDS FOLDER\n");
        return 2;
    }
    braze_options *options = NULL;
    subject s = {0};
    clockid_t clock = strcmp(argv[CLOCK], "cpu") == 0 ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC;
    int failed = braze_options_create(&options) || braze_options_set(options, "device", "cpu") ||
                 braze_options_set(options, "threads", argv[THREADS]) ||
                 braze_model_load(argv[MODEL], options, &s.model) || braze_context_create(s.model, &s.context) ||
                 (strcmp(argv[INPUTS], "-") != 0 && braze_values_load(argv[INPUTS], NULL, &s.names, &s.inputs)) ||
                 call(&s, argv[FOLDER]) || measure(&s, clock, strtod(argv[SECONDS], NULL));
    if (failed)
        fprintf(stderr, "%s\n", braze_last_error());
    braze_context_free(s.context);
    braze_value_free(s.names);
    braze_value_free(s.inputs);
    braze_model_free(s.model);
    braze_options_free(options);
    return failed;
}
