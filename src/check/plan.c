/* A plan for people: each step's engine and choice, and why the engines ahead of it declined. */
#include "check/steps.h"

static size_t arena_bytes(braze_context *context) {
    size_t largest = 0;
    const bz_plan *plan;
    for (int i = 0; (plan = bz_context_plan(context, i)); i++)
        largest = bz_plan_arena_bytes(plan) > largest ? bz_plan_arena_bytes(plan) : largest;
    return largest;
}

static void as_text(braze_context *context, const bz_listed_steps *steps, bz_text *out) {
    bz_print(out, "%s on %s: %zu steps, %.1f MiB of working memory\n",
             bz_printable_of(context->model->source->path).text, bz_runtime_device_label(context->model), steps->count,
             (double)arena_bytes(context) / (1 << 20));
    bool several = bz_context_plan(context, 1) != NULL;
    for (size_t i = 0; i < steps->count; i++) {
        const bz_listed_step *step = &steps->items[i];
        const bz_step_report *r = step->report;
        if (several && (size_t)step->first == i)
            bz_print(out, "plan %d\n", step->plan);
        bz_print(out, "%5zu  %s: %s  (%s)\n       %s%s%s", i, r->what, r->shapes, bz_printable_of(r->origin).text,
                 r->engine, *r->choice ? ": " : "", r->choice);
        bz_print(out, r->basis == BZ_GUESSED ? "\n" : " (%s)\n", bz_basis_name(r->basis));
        if (r->overlap == BZ_FOLLOWS)
            bz_print(out, "       runs beside step %zu\n", i - 1);
        if (*r->asked_for)
            bz_print(out, "       its node asks for %s\n", r->asked_for);
        if (*r->declined)
            bz_print(out, "       declined by %s\n", bz_printable_of(r->declined).text);
    }
}

static void as_json(braze_context *context, const bz_listed_steps *steps, bz_text *out) {
    bz_json j = {out};
    bz_json_object(&j, NULL, BZ_LINE_EACH);
    bz_json_string(&j, "device", bz_runtime_device_label(context->model));
    bz_json_integer(&j, "arena_bytes", (int64_t)arena_bytes(context));
    bz_listed_steps_json(steps, false, &j);
    bz_json_end(&j);
}

static void as_dot(braze_context *context, const bz_listed_steps *steps, bz_text *out) {
    bz_print(out, "digraph plan {\n  label=\"%s\";\n  node [shape=box];\n", bz_runtime_device_label(context->model));
    for (size_t i = 0; i < steps->count; i++) {
        const bz_step_report *r = steps->items[i].report;
        const char *const lines[] = {r->origin, r->what, r->shapes, r->engine, r->choice};
        bz_print(out, "  s%zu [label=\"", i);
        for (size_t line = 0; line < BZ_COUNT(lines); line++) {
            bz_print(out, "%s", line ? "\\n" : "");
            bz_print_dot(out, lines[line]);
        }
        bz_print(out, "\", tooltip=\"");
        bz_print_dot(out, r->declined);
        bz_print(out, "\"];\n");
        for (int need = 0; need < r->need_count; need++)
            bz_print(out, "  s%d -> s%zu;\n", steps->items[i].first + r->needs[need], i);
    }
    bz_print(out, "}\n");
}

static bool gather(braze_context *context, bz_listed_steps *steps, bz_error *err) {
    return context->runs ? bz_listed_steps_gather(context, steps, err)
                         : bz_fail(err, BRAZE_BAD_ARGUMENT, "there is no plan before the first run");
}

bool bz_report_plan(braze_context *context, bz_report *report, bz_error *err) {
    bz_listed_steps steps = {0};
    bz_report_format format;
    bool ok = bz_report_format_of(report, BZ_AS_DOT, &format, err) && gather(context, &steps, err);
    if (ok)
        (format == BZ_AS_DOT ? as_dot : format == BZ_AS_JSON ? as_json : as_text)(context, &steps, &report->text);
    bz_free(steps.items);
    return ok;
}

bool bz_report_kernels(braze_context *context, bz_report *report, bz_error *err) {
    const braze_options *options = &context->model->options;
    bz_listed_steps steps = {0};
    bool ok = *options->target
                  ? gather(context, &steps, err)
                  : bz_fail(err, BRAZE_BAD_ARGUMENT, "kernels are written only under the option \"target\"");
    if (ok)
        bz_print(&report->text, "%s: the kernels of %zu steps for %s\n", bz_printable_of(options->kernel_folder).text,
                 steps.count, options->target);
    bz_free(steps.items);
    return ok;
}
