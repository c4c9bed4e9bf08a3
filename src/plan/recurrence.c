/* Running a recurrence on any device: its body has a plan of its own, which is launched for each step. That plan reads
 * its rows of the sequences where they lie, and writes its rows of the results in place. */
#include "ir/recurrence.h"
#include "plan/step.h"

#include <stddef.h>

enum { DEVICE_ALIGNMENT = 16 };

/* An input or an output of the body. */
typedef struct port {
    bz_value value;
    int operand;  /* of the step, counted among its inputs or its outputs; -1 for a last state that nobody reads */
    bool is_read; /* an input that the body does read */
    size_t
        spares[2]; /* in the workspace: for a state, by turns; for a row that a GPU would find unaligned, the first */
} port;

typedef struct recurrence_kernel {
    bz_kernel base;
    bz_plan *body;
    int states, sequences, input_count, output_count;
    bool reverse;
    port ports[]; /* the inputs, then the outputs */
} recurrence_kernel;

/* One launch. Its `addresses` and `bytes` go by port. */
typedef struct run {
    const recurrence_kernel *k;
    const bz_launch *l;
    void **addresses;
    size_t *bytes;
    int64_t steps;
    bz_error *err;
} run;

static bool copy(const run *r, void *to, const void *from, size_t bytes) {
    return bytes == 0 || r->l->stream->device->calls->copy(r->l->stream, to, from, bytes, BZ_WITHIN_DEVICE, r->err);
}

static void *spare(const run *r, int at, int64_t which) {
    return (char *)r->l->workspace + r->k->ports[at].spares[which];
}

static void *row_of(const run *r, int at, int64_t t) {
    const bz_tensor *operands = at < r->k->input_count ? r->l->inputs : r->l->outputs;
    return (char *)operands[r->k->ports[at].operand].data + (size_t)t * r->bytes[at];
}

static bool is_staged(const run *r, int at, int64_t t) {
    return !bz_device_is_host(r->l->stream->device) && (size_t)t * r->bytes[at] % DEVICE_ALIGNMENT != 0;
}

static bool take_step(const run *r, int64_t step) {
    const recurrence_kernel *k = r->k;
    int64_t t = k->reverse ? r->steps - 1 - step : step;
    int first_output = k->input_count, end = first_output + k->output_count;
    for (int at = 0; at < k->states; at++) {
        int next = first_output + at;
        r->addresses[at] = step ? r->addresses[next] : r->addresses[at];
        r->addresses[next] =
            step == r->steps - 1 && k->ports[next].operand >= 0 ? row_of(r, next, 0) : spare(r, next, step & 1);
    }
    for (int at = k->states; at < k->states + k->sequences; at++) {
        bool stages = k->ports[at].is_read && is_staged(r, at, t);
        r->addresses[at] = stages ? spare(r, at, 0) : row_of(r, at, t);
        if (stages && !copy(r, r->addresses[at], row_of(r, at, t), r->bytes[at]))
            return false;
    }
    for (int at = first_output + k->states; at < end; at++)
        r->addresses[at] = is_staged(r, at, t) ? spare(r, at, 0) : row_of(r, at, t);
    bz_bindings bindings = {.extents = r->l->extents,
                            .inputs = r->addresses,
                            .outputs = r->addresses + first_output,
                            .arena = r->l->workspace,
                            .within = r->l};
    bool ok = bz_watch_check(r->l->watch, r->err) && bz_plan_enqueue(k->body, &bindings, r->err);
    for (int at = first_output + k->states; ok && at < end; at++)
        ok = !is_staged(r, at, t) || copy(r, row_of(r, at, t), r->addresses[at], r->bytes[at]);
    return ok;
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    const recurrence_kernel *k = (const recurrence_kernel *)kernel;
    size_t count = (size_t)k->input_count + (size_t)k->output_count;
    run r = {k,
             l,
             (void **)bz_allocate(count, sizeof(void *), err),
             bz_allocate(count, sizeof(size_t), err),
             l->inputs[k->states].dims[0],
             err};
    bool ok = r.addresses && r.bytes;
    k->body->env.stream = l->stream;
    for (int at = 0; ok && at < (int)count; at++) {
        bz_value v = k->ports[at].value;
        bz_tensor tensor = bz_shape_tensor(&v->shape, l->extents, v->type, NULL);
        r.bytes[at] = bz_tensor_bytes(&tensor);
        r.addresses[at] = at < k->input_count ? l->inputs[at].data : NULL;
    }
    for (int at = 0; ok && r.steps == 0 && at < k->states; at++)
        ok = k->ports[k->input_count + at].operand < 0 ||
             copy(&r, row_of(&r, k->input_count + at, 0), r.addresses[at], r.bytes[at]);
    for (int64_t step = 0; ok && step < r.steps; step++)
        ok = take_step(&r, step);
    bz_free((void *)r.addresses);
    bz_free(r.bytes);
    return ok;
}

static void destroy(bz_kernel *kernel) {
    bz_plan_destroy(((recurrence_kernel *)kernel)->body);
    bz_free(kernel);
}

static bz_kernel *duplicate(const bz_kernel *kernel, bz_error *err) {
    const recurrence_kernel *shared = (const recurrence_kernel *)kernel;
    size_t size = sizeof *shared + ((size_t)shared->input_count + (size_t)shared->output_count) * sizeof(port);
    recurrence_kernel *k = bz_kernel_duplicate(kernel, size, 0, err);
    if (k && (k->body = bz_plan_instantiate(shared->body, shared->body->env.stream, err))) {
        k->base.destroy = destroy;
        return &k->base;
    }
    bz_free(k);
    return NULL;
}

/* Leaves the body with an output for each next state, and then one for each stacked result that is live. */
static void choose_outputs(recurrence_kernel *k, const bz_problem *p, bz_graph *body) {
    port *outputs = k->ports + k->input_count;
    int made = (int)body->outputs.count;
    k->output_count = k->states;
    for (int at = 0; at < k->states; at++)
        outputs[at] = (port){body->outputs.items[at], -1};
    for (int i = 0; i < p->output_count; i++) {
        int result = p->outputs[i].value->as.result;
        if (result < k->states)
            outputs[result].operand = i;
        else
            outputs[k->output_count++] =
                (port){result < made ? body->outputs.items[result] : body->inputs.items[result - made], i};
    }
    body->outputs.count = 0;
    for (int at = 0; at < k->output_count; at++)
        bz_output(body, outputs[at].value);
}

static bool place_ports(recurrence_kernel *k, bool is_host, bz_error *err) {
    const bz_graph *body = bz_plan_graph(k->body);
    int *uses = bz_graph_count_uses(body, err);
    k->base.workspace = bz_plan_arena_bytes(k->body);
    for (int at = 0; uses && at < k->input_count + k->output_count; at++) {
        port *p = &k->ports[at];
        bool is_input = at < k->input_count, is_next = !is_input && at < k->input_count + k->states;
        bool is_row = is_input ? at >= k->states && at < k->states + k->sequences : !is_next;
        p->value = is_input ? body->inputs.items[at] : body->outputs.items[at - k->input_count];
        p->operand = is_input ? at : p->operand;
        p->is_read = uses[p->value->id] > 0;
        int64_t bytes = bz_shape_bound(body, &p->value->shape) * bz_dtype_size(p->value->type);
        for (int i = 0; i < (is_next ? 2 : is_row && !is_host); i++) {
            p->spares[i] = k->base.workspace;
            k->base.workspace += (size_t)bz_round_up(bytes, BZ_ALIGNMENT);
        }
    }
    bz_free(uses);
    return uses != NULL;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)choice;
    const bz_plan *outer = (const bz_plan *)((const char *)env - offsetof(bz_plan, env));
    bz_loop loop = bz_loop_of(p->anchor);
    size_t ports = (size_t)p->input_count + (size_t)loop.states + (size_t)p->output_count;
    recurrence_kernel *k = bz_allocate(1, sizeof *k + ports * sizeof(port), err);
    bz_graph *body = k ? bz_body_graph(p->graph, p->anchor, err) : NULL;
    if (!body) {
        bz_free(k);
        return NULL;
    }
    *k = (recurrence_kernel){{.launch = launch, .destroy = destroy, .copy = duplicate},
                             NULL,
                             loop.states,
                             loop.sequences,
                             p->input_count,
                             .reverse = loop.reverse};
    choose_outputs(k, p, body);
    bz_plan_options options = outer->options;
    options.updates = NULL;
    if (!(k->body = bz_plan_create(body, &options, err)) || !place_ports(k, bz_device_is_host(env->device), err)) {
        destroy(&k->base);
        return NULL;
    }
    p->graph->variables = bz_plan_graph(k->body)->variables;
    int64_t steps = bz_dim_bound(p->graph, bz_size(loop.starts[loop.states], 0));
    k->base.needs_host = k->body->needs_host || steps > BZ_MOST_RECORDED_LAUNCHES / (bz_plan_step_count(k->body) + 1);
    return &k->base;
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    (void)env, (void)p, (void)err;
    bz_choices_add(choices, "", 0, "the body's plan, for each step");
    return true;
}

const bz_engine bz_recurrence_engine = {.name = "loop", .propose = propose, .build = build, .is_oracle = true};
