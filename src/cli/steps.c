#include "cli/steps.h"

#include "os/file.h"

#include <stdlib.h>

/* The sum over steps that do the same on the same engine. */
typedef struct total {
    const char *what, *engine;
    int count;
    double seconds, flops, bytes;
} total;
typedef BZ_LIST(total) total_list;

bool cli_steps_add(const bz_plan *plan, int index, cli_steps *steps, bz_error *err) {
    for (int i = 0, first = (int)steps->count; i < bz_plan_step_count(plan); i++)
        if (!bz_push(steps, err, (cli_step){bz_plan_step(plan, i), index, first}))
            return false;
    return true;
}

bool cli_steps_gather(const braze_context *context, cli_steps *steps, bz_error *err) {
    const bz_plan *plan;
    for (int index = 0; (plan = bz_context_plan(context, index)); index++)
        if (!cli_steps_add(plan, index, steps, err))
            return false;
    return true;
}

const char *cli_basis_name(bz_basis basis) {
    return basis == BZ_MEASURED ? "measured"
           : basis == BZ_STALE  ? "guessed, since the measured choice is stale"
                                : "guessed";
}

/* In billions a second. */
static double rate(double amount, double seconds) { return seconds > 0 ? 1e-9 * amount / seconds : 0; }

static void json_string(bz_text *out, const char *key, const char *value) {
    bz_print(out, ", \"%s\": ", key);
    bz_print_quoted(out, value ? value : "");
}

static void json_times(bz_text *out, double seconds, double flops, double bytes) {
    bz_print(out, ", \"ms\": %.6f, \"gflops_per_s\": %.3f, \"gb_per_s\": %.3f", 1e3 * seconds, rate(flops, seconds),
             rate(bytes, seconds));
}

static void json_step(const cli_step *step, size_t index, bool timed, bz_text *out) {
    const bz_step_report *r = step->report;
    bz_print(out, "{\"index\": %zu, \"plan\": %d", index, step->plan);
    json_string(out, "node", r->origin);
    json_string(out, "what", r->what);
    json_string(out, "shapes", r->shapes);
    json_string(out, "engine", r->engine);
    json_string(out, "choice", r->choice);
    json_string(out, "basis", cli_basis_name(r->basis));
    json_string(out, "asked_for", r->asked_for);
    json_string(out, "declined", r->declined);
    bz_print(out, ", \"needs\": [");
    for (int i = 0; i < r->need_count; i++)
        bz_print(out, "%s%d", i ? ", " : "", step->first + r->needs[i]);
    bz_print(out, "], \"flops\": %.0f, \"bytes\": %.0f", r->flops, r->bytes);
    if (timed)
        json_times(out, r->seconds, r->flops, r->bytes);
    bz_print(out, "}");
}

void cli_steps_json(const cli_steps *steps, bool timed, bz_text *out) {
    bz_print(out, "[");
    for (size_t i = 0; i < steps->count; i++) {
        bz_print(out, "%s\n    ", i ? "," : "");
        json_step(&steps->items[i], i, timed, out);
    }
    bz_print(out, "\n  ]");
}

static int slowest_first(const void *a, const void *b) {
    double x = ((const total *)a)->seconds, y = ((const total *)b)->seconds;
    return (x < y) - (x > y);
}

static bool add_up(const cli_steps *steps, total_list *totals, bz_error *err) {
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

bool cli_profile_text(const cli_steps *steps, bz_text *out, bz_error *err) {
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

bool cli_profile_json(const cli_steps *steps, bz_text *out, bz_error *err) {
    bz_print(out, ",\n  \"steps\": ");
    cli_steps_json(steps, true, out);
    total_list totals = {0};
    bool ok = add_up(steps, &totals, err);
    bz_print(out, ",\n  \"totals\": [");
    for (size_t i = 0; i < totals.count; i++) {
        const total *t = &totals.items[i];
        bz_print(out, "%s\n    {\"steps\": %d", i ? "," : "", t->count);
        json_string(out, "what", t->what);
        json_string(out, "engine", t->engine);
        json_times(out, t->seconds, t->flops, t->bytes);
        bz_print(out, "}");
    }
    bz_print(out, "\n  ]");
    bz_free(totals.items);
    return ok;
}

/* Chrome's trace events. Steps are timed one at a time, so they are laid end to end. */
bool cli_trace_write(const cli_steps *steps, const char *device, const char *path, bz_error *err) {
    bz_text out = {0};
    bz_print(&out, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n"
                   "{\"ph\": \"M\", \"pid\": 1, \"tid\": 1, \"name\": \"thread_name\", \"args\": {\"name\": ");
    bz_print_quoted(&out, device);
    bz_print(&out, "}}");
    int64_t start = 0; /* whole nanoseconds, so that no rounding makes two steps overlap */
    for (size_t i = 0; i < steps->count; i++) {
        const bz_step_report *r = steps->items[i].report;
        int64_t duration = (int64_t)(1e9 * r->seconds);
        bz_print(&out, ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"ts\": %.3f, \"dur\": %.3f", 1e-3 * (double)start,
                 1e-3 * (double)duration);
        json_string(&out, "name", r->what);
        json_string(&out, "cat", r->engine);
        bz_print(&out, ", \"args\": ");
        json_step(&steps->items[i], i, true, &out);
        bz_print(&out, "}");
        start += duration;
    }
    bz_print(&out, "\n]}\n");
    bool ok = bz_text_get(&out, err) && bz_file_write(path, &(bz_span){out.bytes, out.size}, 1, err);
    bz_text_free(&out);
    return ok || bz_fail_in(err, "%s", path);
}
