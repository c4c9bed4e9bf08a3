/* braze verify: runs a model as asked and on the reference engine, and finds where and why the two part. */
#include "cli/session.h"
#include "cli/steps.h"
#include "cli/values.h"
#include "passes/passes.h"

#include <math.h>
#include <stdlib.h>

/* A value of the main graph, in the order in which they are computed. */
typedef struct probe {
    const char *name;
    int node;
    bool is_output;
    braze_value *expected;
    braze_value *unrounded; /* in a quantised model: what it would be if no code were rounded */
} probe;

typedef struct inquiry {
    const cli_request *request;
    cli_session reference;
    BZ_LIST(probe) probes;
    double tolerance;
    bool is_quantised;
    bz_text out;
    bz_error *err;
} inquiry;

/* Which values a run shows beside the outputs. Showing one can change the plan, since it must then reach memory. */
typedef struct selection {
    size_t first, end;
} selection;

static const bz_source_node *node_of(const inquiry *q, const probe *p) {
    return &q->reference.source->graphs[0]->nodes[p->node];
}

static cli_difference compare(const braze_value *found, const braze_value *expected) {
    const bz_tensor *a = &found->tensor, *b = &expected->tensor;
    cli_difference d = {0};
    if (found->kind != expected->kind || found->item_count != expected->item_count)
        return (cli_difference){INFINITY};
    for (size_t i = 0; i < found->item_count; i++) {
        cli_difference item = compare(found->items[i], expected->items[i]);
        d = (cli_difference){fmax(d.error, item.error), d.blown_up + item.blown_up};
    }
    if (found->kind != BRAZE_TENSOR)
        return d;
    bz_error ignored;
    if (!bz_is_float(b->type) || a->type != b->type || a->rank != b->rank ||
        memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) != 0)
        return (cli_difference){cli_compare(found, expected, &ignored) ? 0 : INFINITY};
    return cli_difference_of(a, b);
}

/* Close the session even after a failure. Random inputs are seeded, so every run gets the same. */
static bool run(const inquiry *q, cli_session *s, const braze_options *options, selection shown) {
    bool ok = cli_session_open(s, q->request->operands.items[0], options, q->err);
    for (size_t i = shown.first; ok && i < shown.end; i++)
        ok = q->probes.items[i].is_output || bz_context_expose(s->context, q->probes.items[i].name, q->err);
    return ok && cli_read_inputs(s, &q->request->flags[CLI_INPUT], q->err) &&
           cli_invent_inputs(s, &q->request->flags[CLI_SHAPE], q->err) && cli_feed(s, BRAZE_ON_HOST, q->err) &&
           bz_context_run(s->context, q->err);
}

/* Whether it holds codes or sums of them, which may be a step off where a real number lay near a tie. */
static bool is_coded(const probe *p) {
    return p->unrounded && bz_value_is_numeric(p->expected) && p->unrounded->tensor.type != p->expected->tensor.type;
}

static cli_difference compare_probe(const probe *p, const braze_value *found, const braze_value *expected) {
    bool are_numbers = is_coded(p) && bz_value_is_numeric(found) &&
                       bz_tensor_count(&found->tensor) == bz_tensor_count(&expected->tensor);
    return are_numbers ? cli_difference_of(&found->tensor, &expected->tensor) : compare(found, expected);
}

static bool examine(const inquiry *q, const cli_session *s, const probe *p, const braze_value *expected,
                    cli_difference *d) {
    braze_value *found = bz_context_output(s->context, p->name, BRAZE_ON_HOST, q->err);
    if (found)
        *d = compare_probe(p, found, expected);
    bz_value_release(found);
    return found != NULL;
}

/* The first of the outputs and the shown values that is wrong; NULL in `wrong` if none is. */
static bool find_wrong(const inquiry *q, const cli_session *s, selection shown, const probe **wrong,
                       cli_difference *d) {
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
    braze_options options = {
        .device = "cpu", .threads = q->request->options.threads, .engines = "reference", .cache = "off"};
    options.passes_left_out = passes_left_out;
    memcpy(options.init, q->request->options.init, sizeof options.init);
    return options;
}

static bool quantises(const bz_source_node *node) {
    static const char *const prefixes[] = {"Quantize", "DynamicQuantize", "QLinear", "Int8"};
    for (size_t i = 0; i < BZ_COUNT(prefixes); i++)
        if (bz_span_starts(bz_span_of(node->op), prefixes[i]))
            return true;
    return false;
}

static bool list_probes(inquiry *q) {
    cli_session s;
    braze_options options = plainest(q, 0);
    bool ok = cli_session_open(&s, q->request->operands.items[0], &options, q->err);
    q->reference = s;
    const bz_source_graph *graph = ok ? s.source->graphs[0] : NULL;
    for (int node = 0; ok && node < graph->node_count; node++)
        for (int i = 0; ok && i < graph->nodes[node].outputs.count; i++) {
            int id = graph->nodes[node].outputs.items[i];
            bool is_output = false;
            q->is_quantised |= quantises(&graph->nodes[node]);
            for (int output = 0; output < graph->outputs.count; output++)
                is_output |= graph->outputs.items[output] == id;
            ok = id == BZ_ABSENT || bz_push(&q->probes, q->err, (probe){s.source->values[id].name, node, is_output});
        }
    return ok;
}

static bool gather_values(inquiry *q, const braze_options *options) {
    cli_session s;
    bool ok = run(q, &s, options, (selection){0, q->probes.count});
    for (size_t i = 0; ok && i < q->probes.count; i++) {
        probe *p = &q->probes.items[i];
        braze_value **value = options->is_unrounded ? &p->unrounded : &p->expected;
        ok = (*value = bz_context_output(s.context, p->name, BRAZE_ON_HOST, q->err)) != NULL;
    }
    cli_session_close(&s);
    return ok;
}

/* A model that computes with its codes as integers may not run unrounded, and can be verified all the same. */
static bool find_expected(inquiry *q) {
    braze_options options = plainest(q, bz_pass_count());
    if (!gather_values(q, &options))
        return false;
    options.is_unrounded = true;
    options.engines[0] = 0;
    if (q->is_quantised && !gather_values(q, &options))
        cli_notice("errors are against the reference, since the model cannot run in fp32: %s", q->err->message);
    return true;
}

static bool goes_wrong(const inquiry *q, const braze_options *options, selection shown, const probe **wrong) {
    cli_session s;
    cli_difference d;
    bool ok = run(q, &s, options, shown) && find_wrong(q, &s, shown, wrong, &d);
    cli_session_close(&s);
    return ok;
}

/* For a fault that only a fused step has, and that showing everything hides: one value at a time, by halves. */
static bool narrow_down(const inquiry *q, const probe *output, selection *shown) {
    size_t low = 0, high = (size_t)(output - q->probes.items);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const probe *wrong = NULL;
        if (!goes_wrong(q, &q->request->options, (selection){middle, middle + 1}, &wrong))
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
static bool name_steps(inquiry *q, const cli_session *s, const probe *p) {
    cli_steps steps = {0};
    bool ok = cli_steps_gather(s->context, &steps, q->err), named = false;
    for (const bz_source_node *node = node_of(q, p) + 1; !named && node-- > q->reference.source->graphs[0]->nodes;)
        for (size_t i = 0; i < steps.count; i++) {
            const bz_step_report *r = steps.items[i].report;
            if (strcmp(r->origin, node->name) != 0)
                continue;
            bz_print(&q->out, "at fault: engine %s (%s), in the step %s: %s\n", r->engine, r->choice, r->what,
                     r->shapes);
            named = true;
        }
    bz_free(steps.items);
    return ok;
}

static bool blame(inquiry *q, const cli_session *s, selection shown, const probe *p, cli_difference d) {
    const bz_source_node *node = node_of(q, p);
    bz_precision precision = bz_device_is_host(bz_runtime_device(s->model)) ? BZ_FP32 : q->request->options.precision;
    int pass = -1;
    bz_print(&q->out, "first to differ: \"%s\", ", bz_printable_of(p->name).text);
    bz_print(&q->out, "from node \"%s\" ", bz_printable_of(node->name).text);
    bz_print(&q->out, "(%s), ", bz_printable_of(node->op).text);
    if (d.blown_up)
        bz_print(&q->out, "with %" PRId64 " elements that are NaN or infinite\n", d.blown_up);
    else
        bz_print(&q->out, "by %.2g of its largest value\n", d.error);
    if (!find_pass(q, shown, &pass))
        return false;
    if (pass >= 0) {
        bz_print(&q->out, "at fault: the pass \"%s\"\n", bz_pass_name(pass));
        return true;
    }
    braze_options exact = q->request->options;
    const probe *still_wrong = p;
    exact.precision = BZ_FP32;
    if (precision != BZ_FP32 && !goes_wrong(q, &exact, shown, &still_wrong))
        return false;
    if (!still_wrong)
        bz_print(&q->out, "it is right in fp32, so either the precision is too low for it, or:\n");
    return name_steps(q, s, p);
}

static bool reads_only_weights(const inquiry *q, const bz_source_node *node) {
    bool only = node->captures.count == 0;
    for (int i = 0; only && i < node->inputs.count; i++)
        only = node->inputs.items[i] == BZ_ABSENT || q->reference.source->values[node->inputs.items[i]].initializer;
    return only;
}

static bool list_errors(inquiry *q, const cli_session *s) {
    bz_print(&q->out, "    error  operator              value\n");
    for (size_t i = 0; i < q->probes.count; i++) {
        const probe *p = &q->probes.items[i];
        cli_difference d;
        const braze_value *in_fp32 = p->unrounded ? p->unrounded : p->expected;
        if (!bz_value_is_numeric(in_fp32) || !bz_is_float(in_fp32->tensor.type))
            continue;
        if (!examine(q, s, p, in_fp32, &d))
            return false;
        if (d.error == 0 && reads_only_weights(q, node_of(q, p)))
            continue;
        bz_print(&q->out, "%9.1e  %-20s  ", d.error, bz_printable_of(node_of(q, p)->op).text);
        bz_print(&q->out, "%s\n", bz_printable_of(p->name).text);
    }
    return true;
}

/* The outputs of the plan as users get it decide; the other runs only explain. */
static bool inquire(inquiry *q, bool *is_right) {
    const braze_options *options = &q->request->options;
    selection shown = {0, q->probes.count};
    const probe *output = NULL, *first = NULL;
    cli_difference d = {0};
    if (!goes_wrong(q, options, (selection){0}, &output))
        return false;
    *is_right = !output;
    cli_session s = {0};
    bool lists = options->precision != BZ_FP32 || q->is_quantised;
    bool ok = (*is_right && !lists) ||
              (run(q, &s, options, shown) && find_wrong(q, &s, shown, &first, &d) && (!lists || list_errors(q, &s)));
    if (ok && output && !first) {
        cli_session_close(&s);
        s = (cli_session){0};
        ok = narrow_down(q, output, &shown) && run(q, &s, options, shown) && find_wrong(q, &s, shown, &first, &d);
    }
    if (ok && output && first)
        ok = blame(q, &s, shown, first, d);
    if (ok && output)
        bz_error_set(q->err, BRAZE_DEVICE_FAILED, "output \"%s\" differs from the reference by more than %g",
                     output->name, q->tolerance);
    else if (ok)
        bz_print(&q->out, "the outputs match the reference within %g\n", q->tolerance);
    cli_session_close(&s);
    return ok;
}

/* A model in a narrow type of its own rounds as coarsely as one that we lowered. In a quantised one, a code that
 * rounds the other way moves those after it by a few steps. */
static double default_tolerance(const inquiry *q) {
    static const double by_precision[] = {[BZ_FP32] = 1e-4, [BZ_TF32] = 2e-2, [BZ_FP16] = 2e-2, [BZ_BF16] = 1e-1};
    double tolerance = fmax(by_precision[q->request->options.precision], q->is_quantised ? 5e-2 : 0);
    for (size_t i = 0; i < q->probes.count; i++) {
        braze_dtype type = q->probes.items[i].expected->tensor.type;
        if (bz_is_float(type) && bz_dtype_size(type) <= 2)
            tolerance = fmax(tolerance, by_precision[type == BRAZE_FLOAT16 ? BZ_FP16 : BZ_BF16]);
    }
    return tolerance;
}

static bool verify(const cli_request *request, bz_error *err) {
    const char *tolerance = cli_value(request, CLI_TOLERANCE);
    char *end = NULL;
    inquiry q = {request, .tolerance = tolerance ? strtod(tolerance, &end) : 0, .err = err};
    if (tolerance && (*end || !(q.tolerance >= 0)))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "--tolerance: found \"%s\", but expected a number such as 1e-4",
                       tolerance);
    bool is_right = false, ok = list_probes(&q) && find_expected(&q);
    if (ok && !tolerance)
        q.tolerance = default_tolerance(&q);
    ok = ok && inquire(&q, &is_right) && cli_print_text(&q.out, err);
    for (size_t i = 0; i < q.probes.count; i++) {
        bz_value_release(q.probes.items[i].expected);
        bz_value_release(q.probes.items[i].unrounded);
    }
    bz_free(q.probes.items);
    bz_text_free(&q.out);
    cli_session_close(&q.reference);
    return ok && is_right;
}

const cli_command cli_verify = {
    .name = "verify",
    .operand = "MODEL",
    .summary = "check a model's results against the reference engine",
    .details =
        "Runs a model as asked, and with no passes on the slow reference engine. If an output differs, it names the\n"
        "first value that does, and the pass or engine at fault. Below fp32, and in a quantised model, it lists each\n"
        "operator's error against fp32.",
    .example = "braze verify model.onnx --device cuda --precision fp16",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_TOLERANCE) | CLI_MODEL_OPTIONS,
    .run = verify,
};
