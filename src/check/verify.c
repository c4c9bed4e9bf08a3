/* Verification runs a model as asked and on the reference engine, and finds where and why the two part. */
#include "base/numerals.h"
#include "base/tensors/compare.h"
#include "check/steps.h"
#include "passes/passes.h"

#include <math.h>

/* A value of the main graph, in the order in which they are computed. */
typedef struct probe {
    const char *name;
    int node;
    bool is_output;
    braze_value *expected;
    braze_value *unrounded; /* in a quantised model: what it would be if no code were rounded */
} probe;

typedef struct inquiry {
    braze_context *context; /* whose inputs every run takes */
    const braze_options *options;
    const bz_model *source;
    bz_report *report;
    BZ_LIST(probe) probes;
    double tolerance;
    bool is_quantised;
    bz_error *err;
} inquiry;

/* Which values a run shows beside the outputs. Showing one can change the plan, since it must then reach memory. */
typedef struct selection {
    size_t first, end;
} selection;

static const bz_source_node *node_of(const inquiry *q, const probe *p) { return &q->source->graphs[0]->nodes[p->node]; }

static bz_difference compare(const braze_value *found, const braze_value *expected) {
    const bz_tensor *a = &found->tensor, *b = &expected->tensor;
    bz_difference d = {0};
    if (found->kind != expected->kind || found->item_count != expected->item_count)
        return (bz_difference){INFINITY};
    for (size_t i = 0; i < found->item_count; i++) {
        bz_difference item = compare(found->items[i], expected->items[i]);
        d = (bz_difference){fmax(d.error, item.error), d.blown_up + item.blown_up};
    }
    if (found->kind != BRAZE_TENSOR)
        return d;
    bz_error ignored;
    if (!bz_is_float(b->type) || a->type != b->type || a->rank != b->rank ||
        memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) != 0)
        return (bz_difference){bz_compare_values(found, expected, &ignored) ? 0 : INFINITY};
    return bz_difference_of(a, b);
}

/* Sets `*s` to a new context, which the caller destroys even after a failure. */
static bool run(const inquiry *q, braze_context **s, const braze_options *options, selection shown) {
    bool ok = (*s = bz_context_variant(q->context, options, q->err)) != NULL;
    for (size_t i = shown.first; ok && i < shown.end; i++)
        ok = q->probes.items[i].is_output || bz_context_expose(*s, q->probes.items[i].name, q->err);
    return ok && bz_context_run(*s, q->err);
}

/* Whether it holds codes or sums of them, which may be a step off where a real number lay near a tie. */
static bool is_coded(const probe *p) {
    return p->unrounded && bz_value_is_numeric(p->expected) && p->unrounded->tensor.type != p->expected->tensor.type;
}

static bz_difference compare_probe(const probe *p, const braze_value *found, const braze_value *expected) {
    bool are_numbers = is_coded(p) && bz_value_is_numeric(found) &&
                       bz_tensor_count(&found->tensor) == bz_tensor_count(&expected->tensor);
    return are_numbers ? bz_difference_of(&found->tensor, &expected->tensor) : compare(found, expected);
}

static bool examine(const inquiry *q, braze_context *s, const probe *p, const braze_value *expected, bz_difference *d) {
    braze_value *found = bz_context_output(s, p->name, BRAZE_ON_HOST, q->err);
    if (found)
        *d = compare_probe(p, found, expected);
    bz_value_release(found);
    return found != NULL;
}

/* The first of the outputs and the shown values that is wrong; NULL in `wrong` if none is. */
static bool find_wrong(const inquiry *q, braze_context *s, selection shown, const probe **wrong, bz_difference *d) {
    *wrong = NULL;
    for (size_t i = 0; !*wrong && i < q->probes.count; i++) {
        const probe *p = &q->probes.items[i];
        if (!p->is_output && (i < shown.first || i >= shown.end))
            continue;
        if (!examine(q, s, p, p->expected, d))
            return false;
        *wrong = d->error > q->tolerance ? p : NULL;
    }
    return true;
}

static braze_options plainest(const inquiry *q, int passes_left_out) {
    braze_options options = {.device = "cpu", .threads = q->options->threads, .engines = "reference", .cache = "off"};
    options.passes_left_out = passes_left_out;
    memcpy(options.state, q->options->state, sizeof options.state);
    return options;
}

static bool quantises(const bz_source_node *node) {
    static const char *const prefixes[] = {"Quantize", "DynamicQuantize", "QLinear", "Int8"};
    enum { ACCURACY_OF_BYTES = 4 };
    for (size_t i = 0; i < BZ_COUNT(prefixes); i++)
        if (bz_span_starts(bz_span_of(node->op), prefixes[i]))
            return true;
    for (int i = 0; i < (int)node->attribute_count; i++) {
        const bz_attribute *a = &node->attributes[i];
        if (strcmp(a->name, "accuracy_level") == 0 && a->kind == BZ_ATTRIBUTE_INTS && a->count == 1)
            return a->ints[0] == ACCURACY_OF_BYTES;
    }
    return false;
}

static bool list_probes(inquiry *q) {
    const bz_source_graph *graph = q->source->graphs[0];
    bool ok = true;
    for (int node = 0; ok && node < graph->node_count; node++)
        for (int i = 0; ok && i < graph->nodes[node].outputs.count; i++) {
            int id = graph->nodes[node].outputs.items[i];
            bool is_output = false;
            q->is_quantised |= quantises(&graph->nodes[node]);
            for (int output = 0; output < graph->outputs.count; output++)
                is_output |= graph->outputs.items[output] == id;
            ok = id == BZ_ABSENT || bz_push(&q->probes, q->err, (probe){q->source->values[id].name, node, is_output});
        }
    return ok;
}

static bool gather_values(inquiry *q, const braze_options *options) {
    braze_context *s;
    bool ok = run(q, &s, options, (selection){0, q->probes.count});
    for (size_t i = 0; ok && i < q->probes.count; i++) {
        probe *p = &q->probes.items[i];
        braze_value **value = options->is_unrounded ? &p->unrounded : &p->expected;
        ok = (*value = bz_context_output(s, p->name, BRAZE_ON_HOST, q->err)) != NULL;
    }
    bz_context_destroy(s);
    return ok;
}

/* A model that computes with its codes as integers may not run unrounded, and can be verified all the same. */
static bool find_expected(inquiry *q) {
    braze_options options = plainest(q, bz_pass_count());
    if (!gather_values(q, &options))
        return false;
    options.is_unrounded = true;
    options.engines[0] = 0;
    if (!q->is_quantised || gather_values(q, &options))
        return true;
    if (q->err->status == BRAZE_CANCELLED)
        return false;
    bz_report_aside(q->report, BRAZE_NOTE, "errors are against the reference, since the model cannot run in fp32: %s",
                    q->err->message);
    return true;
}

static bool goes_wrong(const inquiry *q, const braze_options *options, selection shown, const probe **wrong) {
    braze_context *s;
    bz_difference d;
    bool ok = run(q, &s, options, shown) && find_wrong(q, s, shown, wrong, &d);
    bz_context_destroy(s);
    return ok;
}

/* For a fault that only a fused step has, and that showing everything hides: one value at a time, by halves. */
static bool narrow_down(const inquiry *q, const probe *output, selection *shown) {
    size_t low = 0, high = (size_t)(output - q->probes.items);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const probe *wrong = NULL;
        if (!goes_wrong(q, q->options, (selection){middle, middle + 1}, &wrong))
            return false;
        if (wrong && wrong <= &q->probes.items[middle])
            high = middle;
        else
            low = middle + 1;
    }
    *shown = (selection){high, high + 1};
    return true;
}

/* The first pass after which even the reference engine goes wrong, or -1. */
static bool find_pass(const inquiry *q, selection shown, int *pass) {
    int right = 0, wrong = bz_pass_count() + 1; /* numbers of passes */
    for (int count = bz_pass_count(); wrong - right > 1; count = (right + wrong) / 2) {
        braze_options options = plainest(q, bz_pass_count() - count);
        const probe *found = NULL;
        if (!goes_wrong(q, &options, shown, &found))
            return false;
        *(found ? &wrong : &right) = count;
    }
    *pass = wrong <= bz_pass_count() ? wrong - 1 : -1;
    return true;
}

/* A step has the name of one of its nodes, so these are the steps of this node or else of the nearest before it. */
static bool name_steps(inquiry *q, braze_context *s, const probe *p) {
    bz_listed_steps steps = {0};
    bool ok = bz_listed_steps_gather(s, &steps, q->err), named = false;
    for (const bz_source_node *node = node_of(q, p) + 1; !named && node-- > q->source->graphs[0]->nodes;)
        for (size_t i = 0; i < steps.count; i++) {
            const bz_step_report *r = steps.items[i].report;
            if (strcmp(r->origin, node->name) != 0)
                continue;
            bz_print(&q->report->text, "at fault: engine %s (%s), in the step %s: %s\n", r->engine, r->choice, r->what,
                     r->shapes);
            named = true;
        }
    bz_free(steps.items);
    return ok;
}

static bool blame(inquiry *q, braze_context *s, selection shown, const probe *p, bz_difference d) {
    const bz_source_node *node = node_of(q, p);
    bz_precision precision = bz_device_is_host(bz_runtime_device(s->model)) ? BZ_FP32 : q->options->precision;
    int pass = -1;
    bz_print(&q->report->text, "first to differ: \"%s\", ", bz_printable_of(p->name).text);
    bz_print(&q->report->text, "from node \"%s\" ", bz_printable_of(node->name).text);
    bz_print(&q->report->text, "(%s), ", bz_printable_of(node->op).text);
    if (d.blown_up)
        bz_print(&q->report->text, "with %" PRId64 " elements that are NaN or infinite\n", d.blown_up);
    else
        bz_print(&q->report->text, "by %.2g of its largest value\n", d.error);
    if (!find_pass(q, shown, &pass))
        return false;
    if (pass >= 0) {
        bz_print(&q->report->text, "at fault: the pass \"%s\"\n", bz_pass_name(pass));
        return true;
    }
    braze_options exact = *q->options;
    const probe *still_wrong = p;
    exact.precision = BZ_FP32;
    if (precision != BZ_FP32 && !goes_wrong(q, &exact, shown, &still_wrong))
        return false;
    if (!still_wrong)
        bz_print(&q->report->text, "it is right in fp32, so either the precision is too low for it, or:\n");
    return name_steps(q, s, p);
}

static bool reads_only_weights(const inquiry *q, const bz_source_node *node) {
    bool only = node->captures.count == 0;
    for (int i = 0; only && i < node->inputs.count; i++)
        only = node->inputs.items[i] == BZ_ABSENT || q->source->values[node->inputs.items[i]].initializer;
    return only;
}

static bool list_errors(inquiry *q, braze_context *s) {
    bz_print(&q->report->text, "    error  operator              value\n");
    for (size_t i = 0; i < q->probes.count; i++) {
        const probe *p = &q->probes.items[i];
        bz_difference d;
        const braze_value *in_fp32 = p->unrounded ? p->unrounded : p->expected;
        if (!bz_value_is_numeric(in_fp32) || !bz_is_float(in_fp32->tensor.type))
            continue;
        if (!examine(q, s, p, in_fp32, &d))
            return false;
        if (d.error == 0 && reads_only_weights(q, node_of(q, p)))
            continue;
        bz_print(&q->report->text, "%9.1e  %-20s  ", d.error, bz_printable_of(node_of(q, p)->op).text);
        bz_print(&q->report->text, "%s\n", bz_printable_of(p->name).text);
    }
    return true;
}

/* The outputs of the plan as users get it decide; the other runs only explain. */
static bool inquire(inquiry *q, bool *is_right) {
    const braze_options *options = q->options;
    selection shown = {0, q->probes.count};
    const probe *output = NULL, *first = NULL;
    bz_difference d = {0};
    if (!goes_wrong(q, options, (selection){0}, &output))
        return false;
    *is_right = !output;
    braze_context *s = NULL;
    bool lists = options->precision != BZ_FP32 || q->is_quantised;
    bool ok = (*is_right && !lists) ||
              (run(q, &s, options, shown) && find_wrong(q, s, shown, &first, &d) && (!lists || list_errors(q, s)));
    if (ok && output && !first) {
        bz_context_destroy(s);
        s = NULL;
        ok = narrow_down(q, output, &shown) && run(q, &s, options, shown) && find_wrong(q, s, shown, &first, &d);
    }
    if (ok && output && first)
        ok = blame(q, s, shown, first, d);
    if (ok && output)
        bz_error_set(q->err, BRAZE_DEVICE_FAILED, "output \"%s\" differs from the reference by more than %g",
                     output->name, q->tolerance);
    else if (ok)
        bz_print(&q->report->text, "the outputs match the reference within %g\n", q->tolerance);
    bz_context_destroy(s);
    return ok;
}

/* A model in a narrow type of its own rounds as coarsely as one that we lowered. In a quantised one, a code that
 * rounds the other way moves those after it by a few steps. */
static double default_tolerance(const inquiry *q) {
    static const double by_precision[] = {[BZ_FP32] = 1e-4, [BZ_TF32] = 2e-2, [BZ_FP16] = 2e-2, [BZ_BF16] = 1e-1};
    double tolerance = fmax(by_precision[q->options->precision], q->is_quantised ? 5e-2 : 0);
    for (size_t i = 0; i < q->probes.count; i++) {
        braze_dtype type = q->probes.items[i].expected->tensor.type;
        if (bz_is_float(type) && bz_dtype_size(type) <= 2)
            tolerance = fmax(tolerance, by_precision[type == BRAZE_FLOAT16 ? BZ_FP16 : BZ_BF16]);
    }
    return tolerance;
}

bool bz_verify(braze_context *context, bz_report *report, bz_error *err) {
    const char *tolerance = report->settings.tolerance;
    char *end = NULL;
    inquiry q = {context,
                 &context->model->options,
                 context->model->source,
                 report,
                 .tolerance = tolerance ? bz_parse_real(tolerance, &end) : 0,
                 .err = err};
    if (tolerance && (*end || end == tolerance || !(q.tolerance >= 0)))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "tolerance: found \"%s\", but expected a number such as 1e-4",
                       tolerance);
    bool is_right = false, ok = list_probes(&q) && find_expected(&q);
    if (ok && !tolerance)
        q.tolerance = default_tolerance(&q);
    ok = ok && inquire(&q, &is_right) && bz_report_flush(report, err);
    for (size_t i = 0; i < q.probes.count; i++) {
        bz_value_release(q.probes.items[i].expected);
        bz_value_release(q.probes.items[i].unrounded);
    }
    bz_free(q.probes.items);
    return ok && is_right;
}
