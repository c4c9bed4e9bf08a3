/* braze tune: measures the choices for a model's steps, and keeps the winners in the cache. */
#include "cli/session.h"
#include "cli/steps.h"
#include "os/process.h"

#include <math.h>
#include <stdlib.h>

typedef struct tally {
    bool shows_progress;
    int trials, rejected, tuned_steps, changed;
    double guessed, chosen; /* seconds, summed over the distinct steps */
    bz_text json;
} tally;

static void print_trial(bz_text *out, const bz_trial *t, bool is_first) {
    const char *const fields[][2] = {{"what", t->what},
                                     {"shapes", t->shapes},
                                     {"engine", t->engine},
                                     {"choice", t->choice},
                                     {"verdict", t->verdict ? t->verdict
                                                 : t->won   ? "won"
                                                            : "lost"}};
    bz_print(out, "%s\n    {", is_first ? "" : ",");
    for (size_t i = 0; i < BZ_COUNT(fields); i++) {
        bz_print(out, "\"%s\": ", fields[i][0]);
        bz_print_quoted(out, fields[i][1]);
        bz_print(out, ", ");
    }
    bz_print(out, "\"rank\": %d, \"guess\": %s, \"ms\": %.6f}", t->rank, t->is_guess ? "true" : "false",
             1e3 * t->seconds);
}

static void observe(void *state, const bz_trial *t) {
    tally *sum = state;
    print_trial(&sum->json, t, sum->trials++ == 0);
    sum->rejected += t->verdict != NULL;
    sum->tuned_steps += t->won;
    sum->changed += t->won && !t->is_guess;
    sum->guessed += t->is_guess ? t->seconds : 0;
    sum->chosen += t->won ? t->seconds : 0;
    if (sum->shows_progress && t->won)
        fprintf(stderr, "\r\033[Kstep %d of %d, %d trials: %.50s", t->step + 1, t->step_count, sum->trials, t->what);
}

static bool report(const cli_session *s, const cli_steps *steps, const tally *sum, bool json, bz_error *err) {
    const char *path = bz_cache_path(bz_runtime_cache(s->model)), *trials = bz_text_get(&sum->json, err);
    size_t measured = 0;
    bz_text out = {0};
    if (!trials)
        return false;
    for (size_t i = 0; i < steps->count; i++)
        measured += steps->items[i].report->basis == BZ_MEASURED;
    if (json) {
        bz_print(&out, "{\n  \"device\": ");
        bz_print_quoted(&out, cli_session_device(s).text);
        bz_print(&out, ",\n  \"cache\": ");
        bz_print_quoted(&out, path);
        bz_print(&out, ",\n  \"steps\": %zu,\n  \"measured\": %zu,\n  \"trials\": [%s\n  ]\n}\n", steps->count,
                 measured, trials);
        return cli_print_text(&out, err);
    }
    bz_print(&out, "%s: %zu of %zu steps have a measured choice\n", cli_session_device(s).text, measured, steps->count);
    if (sum->trials)
        bz_print(&out,
                 "%d trials, of which %d were rejected; %d of %d distinct steps changed, from %.3f to %.3f ms in all\n",
                 sum->trials, sum->rejected, sum->changed, sum->tuned_steps, 1e3 * sum->guessed, 1e3 * sum->chosen);
    bz_print(&out, "cache: %s\n", *path ? bz_printable_of(path).text : "off");
    return cli_print_text(&out, err);
}

static bool tune(const cli_request *request, bz_error *err) {
    const char *budget = cli_value(request, CLI_BUDGET);
    char *end = NULL;
    tally sum = {.shows_progress = bz_stderr_is_terminal()};
    braze_options options = request->options;
    options.tuning = (bz_tuning){true, budget ? strtod(budget, &end) : 0, options.tuning.most_workspace, observe, &sum};
    if (budget && (*end || !isfinite(options.tuning.budget) || options.tuning.budget <= 0))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "--budget: found \"%s\", but expected a number of seconds above 0",
                       budget);
    cli_session s;
    cli_steps steps = {0};
    bool ok = cli_session_open(&s, request->operands.items[0], &options, err) &&
              cli_read_inputs(&s, &request->flags[CLI_INPUT], err) &&
              cli_invent_inputs(&s, &request->flags[CLI_SHAPE], err) && cli_feed(&s, BRAZE_ON_HOST, err) &&
              bz_context_run(s.context, err) && cli_steps_gather(s.context, &steps, err);
    if (sum.shows_progress)
        fputs("\r\033[K", stderr);
    ok = ok && report(&s, &steps, &sum, cli_value(request, CLI_JSON) != NULL, err);
    if (ok)
        cli_session_notice(&s);
    bz_text_free(&sum.json);
    bz_free(steps.items);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_tune = {
    .name = "tune",
    .operand = "MODEL",
    .summary = "measure the ways to run each step, and remember the fastest",
    .details =
        "Tries every engine's choices for each step on made-up data, checks their results, and keeps the fastest in\n"
        "the cache. Later runs with the same device, options and shapes use them.",
    .example = "braze tune model.onnx --shape batch=32 --precision fp16",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_BUDGET) | CLI_BIT(CLI_JSON) |
             (CLI_MODEL_OPTIONS - CLI_BIT(CLI_TUNE)),
    .run = tune,
};
