/* braze plan: each step's engine and choice, and why the engines ahead of it declined. */
#include "cli/session.h"
#include "cli/steps.h"
#include "convert/graph.h"

static size_t arena_bytes(const cli_session *s) {
    size_t largest = 0;
    const bz_plan *plan;
    for (int i = 0; (plan = bz_context_plan(s->context, i)); i++)
        largest = bz_plan_arena_bytes(plan) > largest ? bz_plan_arena_bytes(plan) : largest;
    return largest;
}

static void as_text(const cli_session *s, const cli_steps *steps, bz_text *out) {
    bz_print(out, "%s on %s: %zu steps, %.1f MiB of working memory\n", bz_printable_of(s->source->path).text,
             cli_session_device(s).text, steps->count, (double)arena_bytes(s) / (1 << 20));
    bool several = bz_context_plan(s->context, 1) != NULL;
    for (size_t i = 0; i < steps->count; i++) {
        const cli_step *step = &steps->items[i];
        const bz_step_report *r = step->report;
        if (several && (size_t)step->first == i)
            bz_print(out, "plan %d\n", step->plan);
        bz_print(out, "%5zu  %s: %s  (%s)\n       %s%s%s", i, r->what, r->shapes, bz_printable_of(r->origin).text,
                 r->engine, *r->choice ? ": " : "", r->choice);
        bz_print(out, r->basis == BZ_GUESSED ? "\n" : " (%s)\n", cli_basis_name(r->basis));
        if (r->overlap == BZ_FOLLOWS)
            bz_print(out, "       runs beside step %zu\n", i - 1);
        if (*r->asked_for)
            bz_print(out, "       its node asks for %s\n", r->asked_for);
        if (*r->declined)
            bz_print(out, "       declined by %s\n", bz_printable_of(r->declined).text);
    }
}

static void as_json(const cli_session *s, const cli_steps *steps, bz_text *out) {
    bz_print(out, "{\n  \"device\": ");
    bz_print_quoted(out, cli_session_device(s).text);
    bz_print(out, ",\n  \"arena_bytes\": %zu,\n  \"steps\": ", arena_bytes(s));
    cli_steps_json(steps, false, out);
    bz_print(out, "\n}\n");
}

static void as_dot(const cli_session *s, const cli_steps *steps, bz_text *out) {
    bz_print(out, "digraph plan {\n  label=\"%s\";\n  node [shape=box];\n", cli_session_device(s).text);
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

static const struct format {
    const char *name;
    void (*print)(const cli_session *s, const cli_steps *steps, bz_text *out);
} formats[] = {{"text", as_text}, {"json", as_json}, {"dot", as_dot}};

static bool plan(const cli_request *request, bz_error *err) {
    const char *name = cli_value(request, CLI_FORMAT);
    const struct format *format = formats;
    while (name && strcmp(format->name, name) != 0)
        if (++format == formats + BZ_COUNT(formats))
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "--format: found \"%s\", but expected text, json or dot", name);
    cli_session s;
    cli_steps steps = {0};
    bool ok = cli_session_open(&s, request->operands.items[0], &request->options, err) &&
              cli_read_inputs(&s, &request->flags[CLI_INPUT], err) &&
              cli_invent_inputs(&s, &request->flags[CLI_SHAPE], err) && cli_feed(&s, BRAZE_ON_HOST, err) &&
              bz_context_run(s.context, err) && cli_steps_gather(s.context, &steps, err);
    if (ok) {
        bz_text out = {0};
        format->print(&s, &steps, &out);
        ok = cli_print_text(&out, err);
        cli_session_notice(&s);
    }
    bz_free(steps.items);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_plan = {
    .name = "plan",
    .operand = "MODEL",
    .summary = "show which engine runs each step, and why",
    .details =
        "Runs a model once, on random inputs unless files give them, and lists the steps that it took: each one's\n"
        "engine and choice, and why the engines ahead of it declined.",
    .example = "braze plan model.onnx --format dot | dot -Tsvg > plan.svg",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_FORMAT) | CLI_MODEL_OPTIONS,
    .run = plan,
};
