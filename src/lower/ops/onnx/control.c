/* ONNX's control flow. Bodies run through plans of their own, and carried tensors stay on their device. */
#include "lower/ops/onnx/control.h"
#include "lower/host.h"
#include "lower/idioms.h"
#include "lower/lowering.h"
#include "lower/ops/onnx/folding.h"
#include "lower/ops/onnx/loops.h"

const bz_source_graph *bz_body_of(bz_site *n, const char *name, int inputs, int outputs) {
    const bz_attribute *attribute = bz_attribute_need(n, name, BZ_ATTRIBUTE_GRAPH);
    if (!attribute)
        return NULL;
    const bz_source_graph *body = attribute->graph;
    if (body->inputs.count != inputs || body->outputs.count < outputs)
        bz_reject(n, BRAZE_BAD_MODEL, "\"%s\" has %d inputs and %d outputs, but needs %d and %d", name,
                  body->inputs.count, body->outputs.count, inputs, outputs);
    return bz_rejected(n) ? NULL : body;
}

static const bz_source_graph *branch_of(bz_site *n, bool condition) {
    return bz_body_of(n, condition ? "then_branch" : "else_branch", 0, n->node->outputs.count);
}

static void lower_if(bz_graph *g, bz_site *n) {
    bz_value condition = bz_only_element(g, bz_in(n, 0), "the condition");
    /* A merged decoder's switch between its branches. Its state grows in place only if the branch is lowered here. */
    bool is_switch =
        bz_in(n, 0)->op == BZ_OP_INPUT && n->lowering->scope->has_state && n->lowering->scope->graph->index == 0;
    if (condition->dependence == BZ_ON_DATA && !is_switch) {
        bz_defer_to_host(n);
        return;
    }
    bz_int_list known = bz_demand_ints(n, is_switch ? bz_in(n, 0) : bz_cast(g, condition, BRAZE_INT64));
    const bz_source_graph *branch = known.count ? branch_of(n, known.items[0]) : NULL;
    if (branch)
        bz_lower_inline(n, branch);
}

static void run_if(bz_site *n) {
    const bz_source_graph *branch = branch_of(n, bz_host_integer(n, bz_host_in(n, 0), "the condition"));
    braze_value **outputs = branch ? bz_host_allocate(n, (size_t)branch->outputs.count, sizeof(braze_value *)) : NULL;
    if (outputs && bz_host_run(n, branch, NULL, outputs))
        for (int i = 0; i < branch->outputs.count; i++)
            bz_host_out(n, i, outputs[i]);
    bz_free((void *)outputs);
}

/* A body that runs again and again. Its first outputs replace some of its inputs, and the rest are collected. */
typedef struct iteration {
    bz_site *n;
    const bz_source_graph *body;
    int first_carried, carried_count, collected_count;
    braze_value **inputs, **outputs;
    BZ_LIST(braze_value *) collected; /* `collected_count` for each step */
    size_t steps;
} iteration;

static bool iteration_start(iteration *it, bz_site *n, const bz_source_graph *body, int first_carried, int carried) {
    *it = (iteration){n, body, first_carried, carried};
    if (!body)
        return false;
    it->collected_count = body->outputs.count - carried;
    it->inputs = bz_host_allocate(n, (size_t)body->inputs.count, sizeof(braze_value *));
    it->outputs = bz_host_allocate(n, (size_t)body->outputs.count, sizeof(braze_value *));
    return it->inputs && it->outputs;
}

/* Takes over the reference. */
static void iteration_feed(iteration *it, int index, braze_value *value) {
    bz_value_release(it->inputs[index]);
    it->inputs[index] = value;
}

static void iteration_step(iteration *it) {
    size_t wanted = it->collected.count + (size_t)it->collected_count;
    if (bz_rejected(it->n) ||
        !bz_reserve(&it->collected.items, &it->collected.capacity, wanted, sizeof(braze_value *), it->n->error) ||
        !bz_host_run(it->n, it->body, it->inputs, it->outputs))
        return;
    for (int i = 0; i < it->carried_count; i++)
        iteration_feed(it, it->first_carried + i, it->outputs[i]);
    for (int i = 0; i < it->collected_count; i++)
        it->collected.items[it->collected.count++] = it->outputs[it->carried_count + i];
    it->steps++;
}

static void iteration_end(iteration *it) {
    bz_release_all(it->inputs, it->body ? (size_t)it->body->inputs.count : 0);
    bz_release_all(it->collected.items, it->collected.count);
    bz_free((void *)it->outputs);
}

/* With no step to learn from, the body's declaration gives the type and shape of what was to be collected. */
static braze_value *empty_stack(const iteration *it, int index, int64_t axis) {
    const bz_declared *d = &bz_host_model(it->n)->values[it->body->outputs.items[it->carried_count + index]].declared;
    int rank = (int)bz_min(bz_max(d->rank, 0), BZ_MAX_RANK) + 1, along = bz_host_axis(it->n, axis, rank);
    int64_t dims[BZ_MAX_RANK + 1];
    for (int i = 0; i < rank; i++)
        dims[i] = i == along ? 0 : bz_max(d->dims[i - (i > along)], 0);
    return bz_host_create(it->n, d->type == BRAZE_NO_TYPE ? BRAZE_FLOAT32 : d->type, rank, dims);
}

/* What the steps gave for one collected output, as a sequence. */
static braze_value *iteration_sequence(const iteration *it, int index, bool reversed) {
    braze_value **items = bz_host_allocate(it->n, it->steps, sizeof(braze_value *));
    for (size_t step = 0; items && step < it->steps; step++)
        items[reversed ? it->steps - 1 - step : step] = it->collected.items[step * it->collected_count + index];
    braze_value *sequence = bz_host_group(it->n, BRAZE_SEQUENCE, it->steps, items);
    bz_free((void *)items);
    return sequence;
}

static braze_value *iteration_stack(const iteration *it, int index, int64_t axis, bool reversed) {
    if (it->steps == 0)
        return empty_stack(it, index, axis);
    braze_value *sequence = iteration_sequence(it, index, reversed);
    braze_value *stack = sequence ? bz_host_join(it->n, it->steps, sequence->items, axis, true) : NULL;
    bz_value_release(sequence);
    return stack;
}

static void loop(bz_site *n) {
    int inputs = (int)bz_max(n->node->inputs.count, 2), states = inputs - 2;
    int64_t limit = bz_has_input(n, 0) ? bz_host_integer(n, bz_host_in(n, 0), "the trip count") : INT64_MAX;
    bool conditional = bz_has_input(n, 1);
    iteration it;
    if (iteration_start(&it, n, bz_body_of(n, "body", inputs, 1 + (int)bz_max(states, n->node->outputs.count)), 1,
                        1 + states)) {
        iteration_feed(&it, 1, conditional ? bz_value_retain(bz_host_in(n, 1)) : bz_host_scalar(n, BRAZE_BOOL, 1));
        for (int i = 2; i < inputs; i++)
            iteration_feed(&it, i, bz_host_carry(n, i));
        conditional |= !bz_has_input(n, 0); /* or else nothing would end it */
        for (int64_t i = 0; i < limit && !bz_rejected(n); i++) {
            if (conditional && !bz_host_integer(n, it.inputs[1], "the condition"))
                break;
            iteration_feed(&it, 0, bz_host_scalar(n, BRAZE_INT64, i));
            iteration_step(&it);
        }
        for (int i = 0; i < n->node->outputs.count; i++)
            bz_host_out(n, i,
                        i < states ? bz_value_retain(it.inputs[2 + i]) : iteration_stack(&it, i - states, 0, false));
    }
    iteration_end(&it);
}

int64_t bz_listed(bz_site *n, const char *name, int index) {
    const bz_attribute *list = bz_attribute_find(n, name, BZ_ATTRIBUTE_INTS);
    return list && (size_t)index < list->count ? list->ints[index] : 0;
}

static int scan_axis(bz_site *n, int index, const bz_tensor *x) {
    return bz_host_axis(n, bz_listed(n, "scan_input_axes", index), x->rank);
}

/* Runs the body over host tensors, from the states that `it` has been fed. A negative `length` means all. */
static void scan_over(iteration *it, const bz_tensor *scanned, int count, int64_t length) {
    bz_site *n = it->n;
    int64_t full = scanned[0].dims[scan_axis(n, 0, &scanned[0])];
    for (int i = 1; i < count; i++)
        if (scanned[i].dims[scan_axis(n, i, &scanned[i])] != full)
            bz_reject(n, BRAZE_BAD_INPUT, "scanned input %d has shape %s, but the first has %" PRId64 " steps", i,
                      bz_dims_label(scanned[i].rank, scanned[i].dims).text, full);
    if (length > full)
        bz_reject(n, BRAZE_BAD_INPUT, "a sequence has length %" PRId64 ", but the input has %" PRId64, length, full);
    length = length < 0 ? full : length;
    for (int64_t step = 0; step < length && !bz_rejected(n); step++) {
        for (int i = 0; i < count; i++) {
            bool reversed = bz_listed(n, n->node->opset < 9 ? "directions" : "scan_input_directions", i);
            bz_tensor item =
                bz_tensor_at(&scanned[i], scan_axis(n, i, &scanned[i]), reversed ? length - 1 - step : step);
            iteration_feed(it, it->carried_count + i, bz_host_copy(n, &item));
        }
        iteration_step(it);
    }
}

/* The node's inputs: all its states and then those that are scanned, which are in host memory. */
typedef struct scan_inputs {
    const bz_source_graph *body;
    int states, scanned;
    braze_value **values;
    bz_tensor *views;
} scan_inputs;

static void scan_whole(bz_site *n, const scan_inputs *in) {
    iteration it;
    if (iteration_start(&it, n, in->body, 0, in->states)) {
        for (int i = 0; i < in->states; i++)
            iteration_feed(&it, i, bz_value_retain(in->values[i]));
        for (int i = 0; i < in->scanned; i++)
            in->views[i] = in->values[in->states + i]->tensor;
        scan_over(&it, in->views, in->scanned, -1);
        for (int i = 0, k = -in->states; i < n->node->outputs.count; i++, k++)
            bz_host_out(n, i,
                        k < 0 ? bz_value_retain(it.inputs[i])
                              : iteration_stack(&it, k, bz_listed(n, "scan_output_axes", k),
                                                bz_listed(n, "scan_output_directions", k)));
    }
    iteration_end(&it);
}

/* `stack`, whose reference it takes, with zeros after it up to `length` rows. */
static braze_value *padded(bz_site *n, braze_value *stack, int64_t length) {
    if (!stack)
        return NULL;
    bz_tensor shape = stack->tensor;
    shape.dims[0] = length - shape.dims[0];
    braze_value *parts[] = {stack, bz_host_create(n, shape.type, shape.rank, shape.dims)};
    braze_value *whole = parts[1] ? bz_host_join(n, 2, parts, 0, false) : NULL;
    bz_value_release(parts[0]);
    bz_value_release(parts[1]);
    return whole;
}

/* One member of opset 8's batch. Its outputs go to every `batch`-th element of `results`. */
static void scan_member(bz_site *n, const scan_inputs *in, int64_t member, int64_t length, braze_value **results) {
    int64_t batch = in->values[0]->tensor.dims[0];
    iteration it;
    if (iteration_start(&it, n, in->body, 0, in->states)) {
        for (int i = 0; i < in->states + in->scanned; i++) {
            bz_tensor view = bz_tensor_at(&in->values[i]->tensor, 0, member);
            if (i < in->states)
                iteration_feed(&it, i, bz_host_copy(n, &view));
            else
                in->views[i - in->states] = view;
        }
        scan_over(&it, in->views, in->scanned, length);
        for (int i = 0; i < n->node->outputs.count; i++)
            results[i * batch] = i < in->states
                                     ? bz_value_retain(it.inputs[i])
                                     : padded(n, iteration_stack(&it, i - in->states, 0, false), in->views[0].dims[0]);
    }
    iteration_end(&it);
}

static void scan_batch(bz_site *n, const scan_inputs *in) {
    int64_t batch = in->values[0]->tensor.dims[0];
    for (int i = 0; i < in->states + in->scanned; i++)
        if (in->values[i]->tensor.rank == 0 || in->values[i]->tensor.dims[0] != batch || batch == 0)
            bz_reject(n, BRAZE_BAD_INPUT, "the inputs must share a first dimension that is not 0");
    braze_value *lengths =
        bz_has_input(n, 0) && bz_host_tensor(n, 0, BZ_INTEGERS) ? bz_host_fetch(n, bz_host_in(n, 0)) : NULL;
    if (lengths && bz_tensor_count(&lengths->tensor) != batch)
        bz_reject(n, BRAZE_BAD_INPUT, "sequence_lens must have %" PRId64 " elements", batch);
    braze_value **results = bz_host_allocate(n, (size_t)batch, (size_t)n->node->outputs.count * sizeof(braze_value *));
    for (int64_t b = 0; results && b < batch && !bz_rejected(n); b++)
        scan_member(n, in, b, lengths ? bz_max(bz_tensor_integer(&lengths->tensor, b), 0) : -1, results + b);
    for (int i = 0; results && i < n->node->outputs.count && !bz_rejected(n); i++)
        bz_host_out(n, i, bz_host_join(n, (size_t)batch, results + i * batch, 0, true));
    bz_release_all(results, (size_t)batch * (size_t)n->node->outputs.count);
    bz_value_release(lengths);
}

int bz_scanned_count(bz_site *n, int count) {
    int64_t scanned = bz_attribute_int(n, "num_scan_inputs", 0);
    if (scanned >= 1 && scanned <= count)
        return (int)scanned;
    bz_reject(n, BRAZE_BAD_MODEL, "num_scan_inputs is %" PRId64 ", but must be from 1 to %d", scanned, count);
    return 0;
}

static void scan(bz_site *n) {
    bool batched = n->node->opset < 9;
    int count = n->node->inputs.count - batched, scanned = bz_scanned_count(n, count);
    if (!scanned)
        return;
    scan_inputs in = {.states = count - scanned, .scanned = scanned};
    in.body = bz_body_of(n, "body", count, (int)bz_max(in.states, n->node->outputs.count));
    in.values = bz_host_allocate(n, (size_t)count, sizeof(braze_value *));
    in.views = bz_host_allocate(n, (size_t)scanned, sizeof *in.views);
    for (int i = 0; in.values && i < count && bz_host_tensor(n, batched + i, BZ_ANY_ELEMENTS); i++) {
        braze_value *value = bz_host_in(n, batched + i);
        in.values[i] = batched || i >= in.states ? bz_host_fetch(n, value) : bz_value_retain(value);
    }
    if (in.values && in.views && !bz_rejected(n))
        (batched ? scan_batch : scan_whole)(n, &in);
    bz_release_all(in.values, (size_t)count);
    bz_free(in.views);
}

static void sequence_map(bz_site *n) {
    int count = n->node->inputs.count;
    size_t length = bz_host_in(n, 0)->item_count;
    for (int i = 0; i < count; i++) {
        const braze_value *value = bz_host_in(n, i);
        if (!value || (value->kind == BRAZE_SEQUENCE ? value->item_count != length : i == 0))
            bz_reject(n, BRAZE_BAD_INPUT, "input %d must be a sequence of %zu items", i, length);
    }
    iteration it;
    if (iteration_start(&it, n, bz_body_of(n, "body", count, n->node->outputs.count), 0, 0)) {
        for (size_t step = 0; step < length && !bz_rejected(n); step++) {
            for (int i = 0; i < count; i++) {
                braze_value *value = bz_host_in(n, i);
                iteration_feed(&it, i, bz_value_retain(value->kind == BRAZE_SEQUENCE ? value->items[step] : value));
            }
            iteration_step(&it);
        }
        for (size_t i = 0; i < it.collected.count; i++)
            if (it.collected.items[i]->kind != BRAZE_TENSOR) /* or a Loop could nest sequences without end */
                bz_reject(n, BRAZE_BAD_MODEL, "each output of the body must be a tensor");
        for (int i = 0; i < n->node->outputs.count; i++)
            bz_host_out(n, i, iteration_sequence(&it, i, false));
    }
    iteration_end(&it);
}

/* Gradients need one plan, so for them a loop that is no recurrence is folded, whatever it reads. */
static void lower_iteration(bz_graph *g, bz_site *n) {
    bool is_loop = n->row->host == loop, folds = bz_is_worth_folding(n);
    if (!folds && (bz_rejected(n) || (is_loop ? bz_recur_loop : bz_recur_scan)(g, n)))
        return;
    if ((folds || n->lowering->whole.given) && (is_loop || n->node->opset >= 9))
        (is_loop ? bz_fold_loop : bz_fold_scan)(g, n);
    else
        bz_defer_to_host(n);
}

static void lower_sequence_map(bz_graph *g, bz_site *n) {
    if (!bz_fold_sequence_map(g, n))
        bz_defer_to_host(n);
}

static const bz_operator rows[] = {
    {"If", 1, {1, 1}, lower_if, run_if, .passes_along = true},
    {"Loop", 1, {0, BZ_MANY}, lower_iteration, loop, .passes_along = true, .sees_sequences = true, .only_folds = true},
    {"Scan", 8, {0, BZ_MANY}, lower_iteration, scan, .passes_along = true, .sees_sequences = true, .only_folds = true},
    {"SequenceMap",
     17,
     {1, BZ_MANY},
     lower_sequence_map,
     sequence_map,
     .passes_along = true,
     .sees_sequences = true,
     .only_folds = true},
};

const bz_family bz_onnx_control = {"", rows, BZ_COUNT(rows)};
