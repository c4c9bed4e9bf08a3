/* braze bench: whole runs by the host's clock, with inputs and outputs on the device. */
#include "cli/session.h"
#include "cli/steps.h"
#include "os/clock.h"
#include "train/training.h"

#include <stdlib.h>

enum { FEWEST_WARM_UPS = 2, MOST_WARM_UPS = 100, FEWEST_RUNS = 10, MOST_DEFAULT_RUNS = 10000, MOST_RUNS = 100000000 };
static const double warm_up_seconds = 0.2, timed_seconds = 1;
static const char *const precisions[] = {
    [BZ_FP32] = "fp32", [BZ_TF32] = "tf32", [BZ_BF16] = "bf16", [BZ_FP16] = "fp16"};

/* In seconds. */
typedef struct timings {
    double load, first, median, fastest, slowest;
    size_t runs;
} timings;

static bool parse_runs(const char *text, size_t *runs, bz_error *err) {
    char *end = NULL;
    long long number = text ? strtoll(text, &end, 10) : 0;
    *runs = (size_t)number;
    return !text || (*end == 0 && number >= 1 && number <= MOST_RUNS) ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "--runs: found \"%s\", but expected a number from 1 to %d", text,
                   MOST_RUNS);
}

/* At a rate of 0 a step does all its work, and the weights do not run away on the random inputs. */
static bool create_trainer(const cli_session *s, const cli_request *request, braze_trainer **trainer, bz_error *err) {
    const char *optimizer = cli_value(request, CLI_OPTIMIZER), *momentum = cli_value(request, CLI_MOMENTUM);
    if (!cli_value(request, CLI_TRAIN))
        return !(optimizer || momentum) || bz_fail(err, BRAZE_BAD_ARGUMENT, "--optimizer and --momentum need --train");
    const char *words[] = {
        "loss", "output", "lr", "0", "optimizer", optimizer ? optimizer : "sgd", "momentum", momentum ? momentum : "0",
        NULL};
    return (*trainer = bz_trainer_create(s->model, words, err)) != NULL;
}

static bool feed(const cli_session *s, braze_trainer *trainer, bz_error *err) {
    cli_session fed = *s;
    fed.context = trainer ? bz_trainer_context(trainer) : s->context;
    return cli_feed(&fed, BRAZE_ON_DEVICE, err);
}

static bool time_run(const cli_session *s, braze_trainer *trainer, double *seconds, bz_error *err) {
    double start = bz_seconds();
    bool ok = trainer ? bz_trainer_step(trainer, NULL, &(bz_score){0}, err) : bz_context_run(s->context, err);
    *seconds = bz_seconds() - start;
    return ok;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* `t->runs` is how many are wanted, or 0 to decide by the clock. */
static bool measure(const cli_session *s, braze_trainer *trainer, timings *t, bz_error *err) {
    double seconds = 0, spent = 0;
    if (!time_run(s, trainer, &t->first, err))
        return false;
    for (int i = 0; i < FEWEST_WARM_UPS || (i < MOST_WARM_UPS && spent < warm_up_seconds); i++) {
        if (!time_run(s, trainer, &seconds, err))
            return false;
        spent += seconds;
    }
    size_t fewest = t->runs ? t->runs : FEWEST_RUNS, most = t->runs ? t->runs : MOST_DEFAULT_RUNS, count = 0;
    double *samples = bz_allocate(most, sizeof *samples, err);
    bool ok = samples != NULL;
    for (spent = 0; ok && (count < fewest || (count < most && spent < timed_seconds)); count++) {
        ok = time_run(s, trainer, &samples[count], err);
        spent += samples[count];
    }
    if (ok) {
        qsort(samples, count, sizeof *samples, ascending);
        *t = (timings){t->load,    t->first,           (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                       samples[0], samples[count - 1], count};
    }
    bz_free(samples);
    return ok;
}

static void report_text(const cli_session *s, const char *precision, const timings *t, bz_text *out) {
    bz_print(out, "%s on %s, %s\n", bz_printable_of(s->source->path).text, cli_session_device(s).text, precision);
    for (size_t i = 0; i < s->inputs.entries.count; i++) {
        const bz_named_value *input = &s->inputs.entries.items[i];
        const bz_tensor *x = &input->value->tensor;
        if (input->value->kind == BRAZE_TENSOR)
            bz_print(out, "input %s: %s %s\n", bz_printable_of(input->name).text, bz_dtype(x->type)->name,
                     bz_dims_label(x->rank, x->dims).text);
    }
    bz_print(out, "load         %10.3f ms\nfirst result %10.3f ms more\n", 1e3 * t->load, 1e3 * t->first);
    bz_print(out, "median       %10.3f ms of %zu runs (min %.3f, max %.3f)\n", 1e3 * t->median, t->runs,
             1e3 * t->fastest, 1e3 * t->slowest);
}

/* Leaves the object open. */
static void report_json(const cli_session *s, const char *precision, const timings *t, bz_text *out) {
    bz_print(out, "{\n  \"model\": ");
    bz_print_quoted(out, s->source->path);
    bz_print(out, ",\n  \"device\": ");
    bz_print_quoted(out, cli_session_device(s).text);
    bz_print(out, ",\n  \"precision\": \"%s\",\n  \"inputs\": {", precision);
    for (size_t i = 0; i < s->inputs.entries.count; i++) {
        const bz_named_value *input = &s->inputs.entries.items[i];
        bz_print(out, "%s", i ? ", " : "");
        bz_print_quoted(out, input->name);
        bz_print(out, ": [");
        for (int axis = 0; axis < input->value->tensor.rank; axis++)
            bz_print(out, "%s%" PRId64, axis ? ", " : "", input->value->tensor.dims[axis]);
        bz_print(out, "]");
    }
    bz_print(out, "},\n  \"load_ms\": %.6f,\n  \"first_ms\": %.6f,\n  \"runs\": %zu", 1e3 * t->load, 1e3 * t->first,
             t->runs);
    bz_print(out, ",\n  \"median_ms\": %.6f,\n  \"min_ms\": %.6f,\n  \"max_ms\": %.6f", 1e3 * t->median,
             1e3 * t->fastest, 1e3 * t->slowest);
}

static bool time_steps(const cli_session *s, braze_trainer *trainer, cli_steps *steps, bz_error *err) {
    if (!trainer)
        return bz_context_profile(s->context, err) && cli_steps_gather(s->context, steps, err);
    const bz_plan *plan = bz_trainer_profile(trainer, NULL, err);
    return plan && cli_steps_add(plan, 0, steps, err);
}

static bool report(const cli_session *s, braze_trainer *trainer, const cli_request *request, const timings *t,
                   bz_error *err) {
    const char *trace = cli_value(request, CLI_TRACE);
    bool json = cli_value(request, CLI_JSON), profile = cli_value(request, CLI_PROFILE);
    cli_steps steps = {0};
    bz_text out = {0};
    (json ? report_json : report_text)(s, precisions[request->options.precision], t, &out);
    bool ok = !(profile || trace) || time_steps(s, trainer, &steps, err);
    ok = ok && (!trace || cli_trace_write(&steps, cli_session_device(s).text, trace, err));
    ok = ok && (!profile || (json ? cli_profile_json : cli_profile_text)(&steps, &out, err));
    bz_print(&out, "%s", json ? "\n}\n" : "");
    ok = ok && cli_print_text(&out, err);
    bz_text_free(&out);
    bz_free(steps.items);
    return ok;
}

static bool bench(const cli_request *request, bz_error *err) {
    timings t = {0};
    if (!parse_runs(cli_value(request, CLI_RUNS), &t.runs, err))
        return false;
    cli_session s;
    braze_trainer *trainer = NULL;
    double start = bz_seconds();
    bool ok = cli_session_open(&s, request->operands.items[0], &request->options, err) &&
              create_trainer(&s, request, &trainer, err);
    t.load = bz_seconds() - start;
    ok = ok && cli_read_inputs(&s, &request->flags[CLI_INPUT], err) &&
         cli_invent_inputs(&s, &request->flags[CLI_SHAPE], err) && feed(&s, trainer, err) &&
         measure(&s, trainer, &t, err) && report(&s, trainer, request, &t, err);
    if (ok)
        cli_session_notice(&s);
    if (ok && !cli_value(request, CLI_PRECISION) && !bz_device_is_host(bz_runtime_device(s.model)))
        cli_notice("fp32 leaves the tensor cores idle; try --precision fp16, bf16 or tf32");
    bz_trainer_destroy(trainer);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_bench = {
    .name = "bench",
    .operand = "MODEL",
    .summary = "time a model, and each of its steps",
    .details =
        "Times whole runs after a warm-up, with inputs and outputs on the device. Inputs that no file gives are\n"
        "random, and a dynamic dimension that nothing sets is 1.",
    .example = "braze bench model.onnx --shape input=8x3x224x224 --profile",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_RUNS) | CLI_BIT(CLI_PROFILE) | CLI_BIT(CLI_TRACE) |
             CLI_BIT(CLI_JSON) | CLI_BIT(CLI_TRAIN) | CLI_BIT(CLI_OPTIMIZER) | CLI_BIT(CLI_MOMENTUM) |
             CLI_MODEL_OPTIONS,
    .run = bench,
};
