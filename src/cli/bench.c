/* braze bench: whole runs by the host's clock, with inputs and outputs on the device. */
#include "base/json.h"
#include "cli/decoder_inputs.h"
#include "os/clock.h"

#include <stdlib.h>

enum { FEWEST_WARM_UPS = 2, MOST_WARM_UPS = 100, FEWEST_RUNS = 10, MOST_DEFAULT_RUNS = 10000, MOST_RUNS = 100000000 };
enum { DEFAULT_PROMPT = 128, DEFAULT_TOKENS = 64 };
static const double warm_up_seconds = 0.2, timed_seconds = 1;

/* In seconds. */
typedef struct timings {
    double load, first, median, fastest, slowest;
    size_t runs;
} timings;

/* Of a decoder, whose runs above are prompts. */
typedef struct decoding {
    int64_t batch, prompt; /* the latter is 0 for any other model */
    timings tokens;
} decoding;

static bool parse_count(const char *flag, const char *text, size_t *runs, bz_error *err) {
    char *end = NULL;
    long long number = text ? strtoll(text, &end, 10) : 0;
    *runs = (size_t)number;
    return !text || (*end == 0 && number >= 1 && number <= MOST_RUNS) ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "%s: found \"%s\", but expected a number from 1 to %d", flag, text,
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
    return cli_check(braze_trainer_create(s->model, words, trainer), err);
}

static bool time_run(const cli_session *s, braze_trainer *trainer, double *seconds, bz_error *err) {
    double start = bz_seconds();
    bool ok = cli_check(trainer ? braze_trainer_step(trainer, NULL, &(double){0}) : braze_context_run(s->context), err);
    *seconds = bz_seconds() - start;
    return ok;
}

/* A decoder starts afresh each time. */
static bool time_whole_run(cli_session *s, braze_trainer *trainer, const decoding *d, double *seconds, bz_error *err) {
    if (d->prompt)
        braze_context_reset(s->context);
    return (!d->prompt || cli_feed_decoder(s, 0, d->prompt, err)) && time_run(s, trainer, seconds, err);
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void summarise(double *samples, size_t count, timings *t) {
    qsort(samples, count, sizeof *samples, ascending);
    *t = (timings){t->load,    t->first,           (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                   samples[0], samples[count - 1], count};
}

/* `t->runs` is how many are wanted, or 0 to decide by the clock. */
static bool measure(cli_session *s, braze_trainer *trainer, const decoding *d, timings *t, bz_error *err) {
    double seconds = 0, spent = 0;
    if (!time_whole_run(s, trainer, d, &t->first, err))
        return false;
    for (int i = 0; i < FEWEST_WARM_UPS || (i < MOST_WARM_UPS && spent < warm_up_seconds); i++) {
        if (!time_whole_run(s, trainer, d, &seconds, err))
            return false;
        spent += seconds;
    }
    size_t fewest = t->runs ? t->runs : FEWEST_RUNS, most = t->runs ? t->runs : MOST_DEFAULT_RUNS, count = 0;
    double *samples = bz_allocate(most, sizeof *samples, err);
    bool ok = samples != NULL;
    for (spent = 0; ok && (count < fewest || (count < most && spent < timed_seconds)); count++) {
        ok = time_whole_run(s, trainer, d, &samples[count], err);
        spent += samples[count];
    }
    if (ok)
        summarise(samples, count, t);
    bz_free(samples);
    return ok;
}

/* After a prompt. The first token plans, and the next ones are recorded. It leaves the inputs set for one more. */
static bool measure_tokens(cli_session *s, decoding *d, bz_error *err) {
    size_t count = d->tokens.runs, untimed = 1 + FEWEST_WARM_UPS;
    double *samples = bz_allocate(untimed + count, sizeof *samples, err);
    bool ok = samples && cli_feed_decoder(s, d->prompt, 1, err);
    for (size_t i = 0; ok && i < untimed + count; i++)
        ok = (time_run(s, NULL, &samples[i], err) && cli_feed_decoder(s, d->prompt + (int64_t)i + 1, 1, err)) ||
             bz_fail_in(err, "at position %" PRId64, d->prompt + (int64_t)i);
    if (ok) {
        d->tokens.first = samples[0];
        summarise(samples + untimed, count, &d->tokens);
    }
    bz_free(samples);
    return ok;
}

/* For a decoder, --runs counts tokens. A prompt that --shape or a file gives is taken at its length. */
static bool find_decoding(const cli_session *s, const cli_request *request, timings *t, decoding *d, bz_error *err) {
    const bz_named_value *tokens = cli_value(request, CLI_TRAIN) ? NULL : cli_find_tokens(s);
    size_t prompt;
    if (!parse_count("--prompt", cli_value(request, CLI_PROMPT), &prompt, err))
        return false;
    if (!tokens)
        return !prompt || bz_fail(err, BRAZE_BAD_ARGUMENT, "--prompt needs a decoder whose KV cache --state ties");
    const int64_t *dims = tokens->value->tensor.dims;
    *d = (decoding){dims[0],
                    prompt        ? (int64_t)prompt
                    : dims[1] > 1 ? dims[1]
                                  : DEFAULT_PROMPT,
                    {.runs = t->runs ? t->runs : DEFAULT_TOKENS}};
    t->runs = t->runs < FEWEST_RUNS ? t->runs : 0;
    return true;
}

static void print_rate(const char *what, const timings *t, int64_t tokens, bz_text *out) {
    bz_print(out, "%-12s %10.3f ms, the median of %zu (min %.3f, max %.3f): %.0f tokens/s\n", what, 1e3 * t->median,
             t->runs, 1e3 * t->fastest, 1e3 * t->slowest, (double)tokens / t->median);
}

static void report_decoding(const timings *t, const decoding *d, bz_text *out) {
    bz_print(out, "a batch of %" PRId64 ", with prompts of %" PRId64 " tokens\n", d->batch, d->prompt);
    bz_print(out, "load         %10.3f ms\nfirst prompt %10.3f ms more\nfirst token  %10.3f ms more\n", 1e3 * t->load,
             1e3 * t->first, 1e3 * d->tokens.first);
    print_rate("prompt", t, d->batch * d->prompt, out);
    print_rate("token", &d->tokens, d->batch, out);
}

static void write_timings(bz_json *j, const timings *t) {
    bz_json_real(j, "first_ms", 1e3 * t->first, 6);
    bz_json_integer(j, "runs", (int64_t)t->runs);
    bz_json_real(j, "median_ms", 1e3 * t->median, 6);
    bz_json_real(j, "min_ms", 1e3 * t->fastest, 6);
    bz_json_real(j, "max_ms", 1e3 * t->slowest, 6);
}

static void report_text(const cli_session *s, const char *precision, const timings *t, const decoding *d,
                        bz_text *out) {
    bz_print(out, "%s on %s, %s\n", bz_printable_of(s->path).text, braze_model_device(s->model), precision);
    if (d->prompt) {
        report_decoding(t, d, out);
        return;
    }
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

/* `profile` is the library's report, or "". */
static void report_json(const cli_session *s, const char *precision, const timings *t, const decoding *d,
                        const char *profile, bz_text *out) {
    bz_json j = {out};
    bz_json_object(&j, NULL, BZ_LINE_EACH);
    bz_json_string(&j, "model", s->path);
    bz_json_string(&j, "device", braze_model_device(s->model));
    bz_json_string(&j, "precision", precision);
    bz_json_object(&j, "inputs", BZ_ONE_LINE);
    for (size_t i = 0; !d->prompt && i < s->inputs.entries.count; i++) {
        const bz_named_value *input = &s->inputs.entries.items[i];
        bz_json_integers(&j, input->name, input->value->tensor.dims, input->value->tensor.rank);
    }
    bz_json_end(&j);
    bz_json_real(&j, "load_ms", 1e3 * t->load, 6);
    write_timings(&j, t);
    if (d->prompt) {
        bz_json_integer(&j, "batch", d->batch);
        bz_json_integer(&j, "prompt", d->prompt);
        bz_json_object(&j, "token", BZ_ONE_LINE);
        write_timings(&j, &d->tokens);
        bz_json_end(&j);
    }
    bz_json_merge(&j, profile);
    bz_json_end(&j);
}

static bool time_steps(const cli_session *s, braze_trainer *trainer, const cli_request *request, bz_text *profile,
                       bz_error *err) {
    const char *trace = cli_value(request, CLI_TRACE);
    const char *const settings[] = {"format", cli_value(request, CLI_JSON) ? "json" : "text", trace ? "trace" : NULL,
                                    trace, NULL};
    braze_printer *print = cli_value(request, CLI_PROFILE) ? cli_printer : NULL;
    return !(print || trace) ||
           cli_check(trainer ? braze_trainer_report(trainer, NULL, "profile", settings, print, profile)
                             : braze_context_report(s->context, "profile", settings, print, profile),
                     err);
}

static bool report(const cli_session *s, braze_trainer *trainer, const cli_request *request, const timings *t,
                   const decoding *d, bz_error *err) {
    const char *precision = cli_option(request, "precision") ? cli_option(request, "precision") : "fp32";
    bz_text steps = {0}, out = {0};
    const char *profile = time_steps(s, trainer, request, &steps, err) ? bz_text_get(&steps, err) : NULL;
    if (profile && cli_value(request, CLI_JSON)) {
        report_json(s, precision, t, d, profile, &out);
    } else if (profile) {
        report_text(s, precision, t, d, &out);
        bz_print(&out, "%s", profile);
    }
    bz_text_free(&steps);
    return profile && cli_print_text(&out, err);
}

static bool bench(const cli_request *request, bz_error *err) {
    timings t = {0};
    decoding d = {0};
    if (!parse_count("--runs", cli_value(request, CLI_RUNS), &t.runs, err))
        return false;
    cli_session s;
    braze_trainer *trainer = NULL;
    double start = bz_seconds();
    bool ok = cli_session_open(&s, request->operands.items[0], request->options, err) &&
              create_trainer(&s, request, &trainer, err);
    t.load = bz_seconds() - start;
    ok = ok && cli_read_inputs(&s, &request->flags[CLI_INPUT], err) &&
         cli_invent_inputs(&s, &request->flags[CLI_SHAPE], err) && cli_feed(&s, trainer, BRAZE_ON_DEVICE, err) &&
         find_decoding(&s, request, &t, &d, err) && measure(&s, trainer, &d, &t, err) &&
         (!d.prompt || measure_tokens(&s, &d, err)) && report(&s, trainer, request, &t, &d, err);
    if (ok)
        cli_session_notice(&s);
    if (ok && !cli_option(request, "precision") && cli_is_on_gpu(&s))
        cli_notice("this ran in fp32; for more speed, try --precision fp16, bf16 or tf32");
    braze_trainer_free(trainer);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_bench = {
    .name = "bench",
    .operand = "MODEL",
    .summary = "time a model, and each of its steps",
    .details =
        "Times whole runs after a warm-up, with inputs and outputs on the device. Inputs that no file gives are\n"
        "random, and a dynamic dimension that nothing sets is 1. With --state, a decoder is timed on prompts and then\n"
        "on tokens, which --runs counts and --profile shows.",
    .example = "braze bench model.onnx --shape input=8x3x224x224 --profile",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_RUNS) | CLI_BIT(CLI_PROMPT) | CLI_BIT(CLI_PROFILE) |
             CLI_BIT(CLI_TRACE) | CLI_BIT(CLI_JSON) | CLI_BIT(CLI_TRAIN) | CLI_BIT(CLI_OPTIMIZER) |
             CLI_BIT(CLI_MOMENTUM),
    .run = bench,
};
