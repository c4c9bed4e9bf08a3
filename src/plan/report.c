/* What people are told of a step: its description and its time. */
#include "ir/cells.h"
#include "os/clock.h"
#include "plan/step.h"

#include <string.h>

enum { MOST_NAMES = 8, HOST_PASSES = 5 };

static const char *name_of(bz_value v) {
    return v->op == BZ_OP_MAP     ? bz_function_of(v->as.function)->name
           : v->op == BZ_OP_CELLS ? bz_cells_name(v)
                                  : bz_op_name(v->op);
}

static void print_what(const bz_problem *p, bz_text *out) {
    if (p->anchor) {
        bz_print(out, "%s%s%s%s", name_of(p->anchor), p->epilogue.rescaling ? " + rescaling" : "",
                 p->epilogue.bias ? " + bias" : "", p->epilogue.residual ? " + residual" : "");
        if (p->epilogue.activation)
            bz_print(out, " + %s", bz_activation_name(p->epilogue.activation));
        return;
    }
    int named = 0;
    for (int i = 0; i < p->node_count; i++) {
        bz_op op = p->nodes[i]->op;
        if (op != BZ_OP_CONSTANT && op != BZ_OP_RESHAPE && named++ < MOST_NAMES)
            bz_print(out, "%s%s", named > 1 ? " + " : "", name_of(p->nodes[i]));
    }
    if (named > MOST_NAMES)
        bz_print(out, " + %d more", named - MOST_NAMES);
    if (named == 0)
        bz_print(out, "copy");
}

static void print_shapes(const bz_problem *p, bz_text *out) {
    int inputs = p->anchor && p->anchor->input_count < p->input_count ? p->anchor->input_count : p->input_count;
    for (int i = 0; i < inputs && i <= MOST_NAMES; i++)
        bz_print(out, "%s%s", i ? ", " : "",
                 i < MOST_NAMES ? bz_shape_label(p->graph, &p->inputs[i].value->shape).text : "...");
    for (int i = 0; i < p->output_count; i++)
        bz_print(out, "%s%s %s",
                 i        ? ", "
                 : inputs ? " -> "
                          : "-> ",
                 bz_shape_label(p->graph, &p->outputs[i].value->shape).text, bz_dtype(p->outputs[i].value->type)->name);
}

static const char *printed(bz_plan *plan, void (*print)(const bz_problem *, bz_text *), const bz_problem *p,
                           bz_error *err) {
    bz_text text = {0};
    print(p, &text);
    const char *kept = bz_text_get(&text, err) ? bz_arena_copy(&plan->memory, text.bytes, text.size, err) : NULL;
    bz_text_free(&text);
    return kept;
}

bool bz_plan_describe(bz_plan *plan, bz_step *step, bz_error *err) {
    const bz_problem *p = &step->problem;
    bz_step_report *report = &step->report;
    report->origin = (p->anchor ? p->anchor : p->outputs[0].root)->origin;
    report->asked_for = step->preference.names;
    report->engine = step->engine->name;
    report->choice = step->choice.label;
    report->flops = bz_problem_flops(p);
    report->bytes = bz_problem_bytes(p);
    return (report->what = printed(plan, print_what, p, err)) && (report->shapes = printed(plan, print_shapes, p, err));
}

static void keep_fastest(bz_step_report *report, double seconds) {
    report->seconds = report->seconds == 0 || seconds < report->seconds ? seconds : report->seconds;
}

/* Whole passes, so that each step meets the caches as it does in a run. */
static bool profile_on_host(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    for (int pass = 0; pass < HOST_PASSES; pass++)
        for (size_t index = 0; index < plan->steps.count; index++) {
            double start = bz_seconds();
            if (!bz_plan_launch_step(plan, index, bindings, err))
                return false;
            keep_fastest(&plan->steps.items[index].report, bz_seconds() - start);
        }
    return true;
}

static bool profile_recorded(bz_plan *plan, size_t index, const bz_bindings *bindings, bz_error *err) {
    bz_step *step = &plan->steps.items[index];
    bz_launch launch = bz_plan_address_step(plan, index, bindings);
    return plan->bound[index].is_empty ||
           (bz_plan_launch_step(plan, index, bindings, err) &&
            (bz_step_is_collective(step) ||
             bz_time_kernel(plan->bound[index].kernel, &launch, &step->report.seconds, err)));
}

bool bz_plan_profile(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    bool done = bz_plan_bind(plan, bindings, err), recorded = plan->env.device->calls->record_begin != NULL;
    for (size_t index = 0; done && index < plan->steps.count; index++) {
        plan->steps.items[index].report.seconds = 0;
        done = !recorded || profile_recorded(plan, index, bindings, err);
    }
    return done && (recorded || profile_on_host(plan, bindings, err)) && bz_plan_enqueue(plan, bindings, err);
}
