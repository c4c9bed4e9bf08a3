#include "check/steps.h"

#include "os/file.h"

#include <stdlib.h>

/* The sum over steps that do the same on the same engine. */
typedef struct total {
    const char *what, *engine;
    int count;
    double seconds, flops, bytes;
} total;
typedef BZ_LIST(total) total_list;

bool bz_listed_steps_add(const bz_plan *plan, int index, bz_listed_steps *steps, bz_error *err) {
    for (int i = 0, first = (int)steps->count; i < bz_plan_step_count(plan); i++)
        if (!bz_push(steps, err, (bz_listed_step){bz_plan_step(plan, i), index, first}))
            return false;
    return true;
}

bool bz_listed_steps_gather(const braze_context *context, bz_listed_steps *steps, bz_error *err) {
    const bz_plan *plan;
    for (int index = 0; (plan = bz_context_plan(context, index)); index++)
        if (!bz_listed_steps_add(plan, index, steps, err))
            return false;
    return true;
}

const char *bz_basis_name(bz_basis basis) {
    return basis == BZ_MEASURED ? "measured"
           : basis == BZ_STALE  ? "guessed, since the measured choice is stale"
                                : "guessed";
}

/* In billions a second. */
static double rate(double amount, double seconds) { return seconds > 0 ? 1e-9 * amount / seconds : 0; }

static void json_times(bz_json *j, double seconds, double flops, double bytes) {
    bz_json_real(j, "ms", 1e3 * seconds, 6);
    bz_json_real(j, "gflops_per_s", rate(flops, seconds), 3);
    bz_json_real(j, "gb_per_s", rate(bytes, seconds), 3);
}

static void json_step(bz_json *j, const char *key, const bz_listed_steps *steps, size_t index, bool timed) {
    const bz_listed_step *step = &steps->items[index];
    const bz_step_report *r = step->report;
    const char *const fields[][2] = {{"node", r->origin},         {"what", r->what},
                                     {"shapes", r->shapes},       {"engine", r->engine},
                                     {"choice", r->choice},       {"basis", bz_basis_name(r->basis)},
                                     {"asked_for", r->asked_for}, {"declined", r->declined}};
    bz_json_object(j, key, BZ_ONE_LINE);
    bz_json_integer(j, "index", (int64_t)index);
    bz_json_integer(j, "plan", step->plan);
    for (size_t i = 0; i < BZ_COUNT(fields); i++)
        bz_json_string(j, fields[i][0], fields[i][1] ? fields[i][1] : "");
    bz_json_array(j, "needs", BZ_ONE_LINE);
    for (int i = 0; i < r->need_count; i++)
        bz_json_integer(j, NULL, step->first + r->needs[i]);
    bz_json_end(j);
    bz_json_real(j, "flops", r->flops, 0);
    bz_json_real(j, "bytes", r->bytes, 0);
    if (timed)
        json_times(j, r->seconds, r->flops, r->bytes);
    bz_json_end(j);
}

void bz_listed_steps_json(const bz_listed_steps *steps, bool timed, bz_json *j) {
    bz_json_array(j, "steps", BZ_LINE_EACH);
    for (size_t i = 0; i < steps->count; i++)
        json_step(j, NULL, steps, i, timed);
    bz_json_end(j);
}

static int slowest_first(const void *a, const void *b) {
    double x = ((const total *)a)->seconds, y = ((const total *)b)->seconds;
    return (x < y) - (x > y);
}

static bool add_up(const bz_listed_steps *steps, total_list *totals, bz_error *err) {
    for (size_t i = 0; i < steps->count; i++) {
        const bz_step_report *r = steps->items[i].report;
        size_t at = 0;
        while (at < totals->count &&
               (strcmp(totals->items[at].what, r->what) != 0 || strcmp(totals->items[at].engine, r->engine) != 0))
            at++;
        if (at == totals->count && !bz_push(totals, err, (total){r->what, r->engine}))
            return false;
        total *t = &totals->items[at];
        t->count++;
        t->seconds += r->seconds;
        t->flops += r->flops;
        t->bytes += r->bytes;
    }
    if (totals->count)
        qsort(totals->items, totals->count, sizeof(total), slowest_first);
    return true;
}

static void print_times(bz_text *out, const total *t, double all_seconds) {
    bz_print(out, "%9.4f %5.1f%% %9.1f %7.1f  %-9s  ", 1e3 * t->seconds,
             all_seconds > 0 ? 100 * t->seconds / all_seconds : 0, rate(t->flops, t->seconds),
             rate(t->bytes, t->seconds), t->engine);
}

static bool profile_text(const bz_listed_steps *steps, bz_text *out, bz_error *err) {
    enum { WIDEST = 32 };
    static const char heading[] = "       ms  share   GFLOP/s    GB/s  engine     ";
    total all = {.engine = ""};
    int64_t width = 0;
    for (size_t i = 0; i < steps->count; i++) {
        const bz_step_report *r = steps->items[i].report;
        all = (total){"", "", all.count + 1, all.seconds + r->seconds, all.flops + r->flops, all.bytes + r->bytes};
        width = bz_max(width, (int64_t)strnlen(r->what, WIDEST));
    }
    bz_print(out, "\n step%s%-*s  shapes [choice] node\n", heading, (int)width, "what");
    for (size_t i = 0; i < steps->count; i++) {
        const bz_step_report *r = steps->items[i].report;
        bz_print(out, "%5zu", i);
        print_times(out, &(total){r->what, r->engine, 1, r->seconds, r->flops, r->bytes}, all.seconds);
        bz_print(out, "%-*s  %s [%s] %s\n", (int)width, r->what, r->shapes, r->choice, bz_printable_of(r->origin).text);
    }
    total_list totals = {0};
    bool ok = add_up(steps, &totals, err);
    bz_print(out, "\nsteps%swhat\n", heading);
    all.what = "all";
    for (size_t i = 0; i <= totals.count; i++) {
        const total *t = i < totals.count ? &totals.items[i] : &all;
        bz_print(out, "%5d", t->count);
        print_times(out, t, all.seconds);
        bz_print(out, "%s\n", t->what);
    }
    bz_free(totals.items);
    return ok;
}

static bool profile_json(const bz_listed_steps *steps, bz_text *out, bz_error *err) {
    bz_json j = {out};
    total_list totals = {0};
    bool ok = add_up(steps, &totals, err);
    bz_json_object(&j, NULL, BZ_LINE_EACH);
    bz_listed_steps_json(steps, true, &j);
    bz_json_array(&j, "totals", BZ_LINE_EACH);
    for (size_t i = 0; i < totals.count; i++) {
        const total *t = &totals.items[i];
        bz_json_object(&j, NULL, BZ_ONE_LINE);
        bz_json_integer(&j, "steps", t->count);
        bz_json_string(&j, "what", t->what);
        bz_json_string(&j, "engine", t->engine);
        json_times(&j, t->seconds, t->flops, t->bytes);
        bz_json_end(&j);
    }
    bz_json_end(&j);
    bz_json_end(&j);
    bz_free(totals.items);
    return ok;
}

static void begin_event(bz_json *j, const char *phase, const char *name) {
    bz_json_object(j, NULL, BZ_ONE_LINE);
    bz_json_string(j, "ph", phase);
    bz_json_integer(j, "pid", 1);
    bz_json_integer(j, "tid", 1);
    bz_json_string(j, "name", name);
}

/* Chrome's trace events. Steps are timed one at a time, so they are laid end to end. */
static bool write_trace(const bz_listed_steps *steps, const char *device, const char *path, bz_error *err) {
    bz_text out = {0};
    bz_json j = {&out};
    bz_json_object(&j, NULL, BZ_LINE_EACH);
    bz_json_string(&j, "displayTimeUnit", "ms");
    bz_json_array(&j, "traceEvents", BZ_LINE_EACH);
    begin_event(&j, "M", "thread_name");
    bz_json_object(&j, "args", BZ_ONE_LINE);
    bz_json_string(&j, "name", device);
    bz_json_end(&j);
    bz_json_end(&j);
    int64_t start = 0; /* whole nanoseconds, so that no rounding makes two steps overlap */
    for (size_t i = 0; i < steps->count; i++) {
        const bz_step_report *r = steps->items[i].report;
        int64_t duration = (int64_t)(1e9 * r->seconds);
        begin_event(&j, "X", r->what);
        bz_json_real(&j, "ts", 1e-3 * (double)start, 3);
        bz_json_real(&j, "dur", 1e-3 * (double)duration, 3);
        bz_json_string(&j, "cat", r->engine);
        json_step(&j, "args", steps, i, true);
        bz_json_end(&j);
        start += duration;
    }
    bz_json_end(&j);
    bz_json_end(&j);
    bool ok = bz_text_get(&out, err) && bz_file_write(path, &(bz_span){out.bytes, out.size}, 1, err);
    bz_text_free(&out);
    return ok || bz_fail_in(err, "%s", path);
}

static bool report_times(const braze_model *model, const bz_listed_steps *steps, bz_report *report, bz_error *err) {
    const char *trace = report->settings.trace;
    bz_report_format format;
    return bz_report_format_of(report, BZ_AS_JSON, &format, err) &&
           (!trace || write_trace(steps, bz_runtime_device_label(model), trace, err)) &&
           (format == BZ_AS_JSON ? profile_json : profile_text)(steps, &report->text, err);
}

bool bz_report_profile(braze_context *context, bz_report *report, bz_error *err) {
    bz_listed_steps steps = {0};
    bz_report_format format;
    bool ok = bz_report_format_of(report, BZ_AS_JSON, &format, err) && bz_context_profile(context, err) &&
              bz_listed_steps_gather(context, &steps, err) && report_times(context->model, &steps, report, err);
    bz_free(steps.items);
    return ok;
}

bool bz_report_profile_of(const braze_model *model, const bz_plan *plan, bz_report *report, bz_error *err) {
    bz_listed_steps steps = {0};
    bool ok = bz_listed_steps_add(plan, 0, &steps, err) && report_times(model, &steps, report, err);
    bz_free(steps.items);
    return ok;
}
