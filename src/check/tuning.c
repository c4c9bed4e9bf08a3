/* Measures the choices for a model's steps, and keeps the winners in the cache. */
#include "base/numerals.h"
#include "check/steps.h"

#include <math.h>

typedef struct tally {
    const bz_report *report;
    int trials, rejected, tuned_steps, changed;
    double guessed, chosen; /* seconds, summed over the distinct steps */
    bz_text json;           /* an object with the member "trials" */
    bz_json writer;
} tally;

static void print_trial(bz_json *j, const bz_trial *t) {
    const char *const fields[][2] = {{"what", t->what},
                                     {"shapes", t->shapes},
                                     {"engine", t->engine},
                                     {"choice", t->choice},
                                     {"verdict", t->verdict ? t->verdict
                                                 : t->won   ? "won"
                                                            : "lost"}};
    bz_json_object(j, NULL, BZ_ONE_LINE);
    for (size_t i = 0; i < BZ_COUNT(fields); i++)
        bz_json_string(j, fields[i][0], fields[i][1]);
    bz_json_integer(j, "rank", t->rank);
    bz_json_bool(j, "guess", t->is_guess);
    bz_json_real(j, "ms", 1e3 * t->seconds, 6);
    bz_json_end(j);
}

static void observe(void *state, const bz_trial *t) {
    tally *sum = state;
    print_trial(&sum->writer, t);
    sum->trials++;
    sum->rejected += t->verdict != NULL;
    sum->tuned_steps += t->won;
    sum->changed += t->won && !t->is_guess;
    sum->guessed += t->is_guess ? t->seconds : 0;
    sum->chosen += t->won ? t->seconds : 0;
    if (t->won)
        bz_report_aside(sum->report, BRAZE_PROGRESS, "step %d of %d, %d trials: %.50s", t->step + 1, t->step_count,
                        sum->trials, t->what);
}

static void conclude(const braze_model *model, const bz_listed_steps *steps, const tally *sum, bz_report_format format,
                     bz_text *out) {
    const char *path = bz_cache_path(bz_runtime_cache(model)), *device = bz_runtime_device_label(model);
    size_t measured = 0;
    for (size_t i = 0; i < steps->count; i++)
        measured += steps->items[i].report->basis == BZ_MEASURED;
    if (format == BZ_AS_JSON) {
        bz_json j = {out};
        bz_json_object(&j, NULL, BZ_LINE_EACH);
        bz_json_string(&j, "device", device);
        bz_json_string(&j, "cache", path);
        bz_json_integer(&j, "steps", (int64_t)steps->count);
        bz_json_integer(&j, "measured", (int64_t)measured);
        bz_json_merge(&j, sum->json.bytes);
        bz_json_end(&j);
        return;
    }
    bz_print(out, "%s: %zu of %zu steps have a measured choice\n", device, measured, steps->count);
    if (sum->trials)
        bz_print(out,
                 "%d trials, of which %d were rejected; %d of %d distinct steps changed, from %.3f to %.3f ms in all\n",
                 sum->trials, sum->rejected, sum->changed, sum->tuned_steps, 1e3 * sum->guessed, 1e3 * sum->chosen);
    bz_print(out, "cache: %s\n", *path ? bz_printable_of(path).text : "off");
}

bool bz_report_tuning(braze_context *context, bz_report *report, bz_error *err) {
    const char *budget = report->settings.budget;
    char *end = NULL;
    tally sum = {report, .writer = {&sum.json}};
    braze_options options = context->model->options;
    bz_report_format format;
    options.tuning =
        (bz_tuning){true, budget ? bz_parse_real(budget, &end) : 0, options.tuning.most_workspace, observe, &sum};
    if (budget && (*end || !isfinite(options.tuning.budget) || options.tuning.budget <= 0))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "budget: found \"%s\", but expected a number of seconds above 0",
                       budget);
    if (!bz_report_format_of(report, BZ_AS_JSON, &format, err))
        return false;
    bz_listed_steps steps = {0};
    bz_json_object(&sum.writer, NULL, BZ_LINE_EACH);
    bz_json_array(&sum.writer, "trials", BZ_LINE_EACH);
    braze_context *tuned = bz_context_variant(context, &options, err);
    bool ok = tuned && bz_context_run(tuned, err) && bz_listed_steps_gather(tuned, &steps, err);
    bz_json_end(&sum.writer);
    bz_json_end(&sum.writer);
    ok = ok && bz_text_get(&sum.json, err);
    if (ok)
        conclude(tuned->model, &steps, &sum, format, &report->text);
    ok = ok && bz_report_flush(report, err) && bz_report_notes(tuned, report, err);
    bz_text_free(&sum.json);
    bz_free(steps.items);
    bz_context_destroy(tuned);
    return ok;
}
