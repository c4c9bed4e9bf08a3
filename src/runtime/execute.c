/* Running a graph: planned segments, and host nodes between them. */
#include "autodiff/autodiff.h"
#include "runtime/aliases.h"
#include "runtime/services.h"
#include "runtime/targets.h"

enum { KEPT_ON_DEVICE = 1024 }; /* bytes past which an uploaded value is not uploaded again */

typedef BZ_LIST(braze_value *) value_list;

static void clear(value_list *list) {
    while (list->count)
        bz_value_release(list->items[--list->count]);
}

static void empty_slot(braze_context *context, int id) {
    bz_value_release(context->slots[id]);
    context->slots[id] = NULL;
}

/* Takes over `value`. */
static bool fill_slot(braze_context *context, int id, braze_value *value, bz_error *err) {
    if (!value || (!context->slots[id] && !bz_push(&context->filled, err, id))) {
        bz_value_release(value);
        return false;
    }
    bz_value_release(context->slots[id]);
    context->slots[id] = value;
    return true;
}

/* What is made from weights alone stays, since a later segment may lower its users again. */
static void drop_if_dead(braze_context *context, const bz_source_graph *graph, int id, int next_node) {
    const bz_value_facts *facts = id >= 0 ? &context->facts[id] : NULL;
    if (facts && facts->graph == graph->index && facts->last_use < next_node && facts->depth == BZ_ABSENT)
        empty_slot(context, id);
}

static size_t bound_bytes(const bz_graph *g, bz_value v) {
    return (size_t)(bz_shape_bound(g, &v->shape) * bz_dtype_size(v->type));
}

static braze_value *random_state(braze_context *context, bz_error *err) {
    braze_value *state = bz_value_create(BRAZE_UINT64, 1, (int64_t[]){2}, err);
    for (int i = 0; state && i < 2; i++)
        ((uint64_t *)state->tensor.data)[i] = context->random_state[i];
    return state;
}

static bool bind_input(braze_context *context, bz_program *program, const bz_import *import, bz_error *err) {
    const bz_graph *g = bz_plan_graph(program->plan);
    braze_value *given =
        import->source >= 0 ? bz_value_retain(context->slots[import->source]) : random_state(context, err);
    braze_value *ready =
        given ? bz_to_device(context, given, bound_bytes(g, g->inputs.items[import->input]), err) : NULL;
    bool replaces = ready && ready != given && import->source >= 0 && bz_tensor_bytes(&ready->tensor) > KEPT_ON_DEVICE;
    bz_value_release(given);
    program->held[import->input] = ready;
    return ready && (!replaces || fill_slot(context, import->source, bz_value_retain(ready), err));
}

static bool bind_output(braze_context *context, bz_program *program, size_t index, const int64_t *extents,
                        bz_error *err) {
    const bz_graph *g = bz_plan_graph(program->plan);
    bz_value v = g->outputs.items[index];
    bz_tensor like = bz_shape_tensor(&v->shape, extents, v->type, NULL);
    const bz_state_output *state = program->shared->states ? &program->shared->states[index] : NULL;
    const bz_alias *alias = state ? program->shared->aliases[index] : NULL;
    bool extends = alias && state->input >= 0;
    braze_value *target =
        context->targets.count && !alias ? bz_direct_target(context, program->shared, index, &like) : NULL;
    braze_value *value = program->held[g->inputs.count + index] =
        target    ? bz_value_retain(target)
        : extends ? bz_extend_state(context, alias, &like, err)
                  : (alias ? bz_buffers_take : bz_buffers_take_result)(context->buffers, &like, bound_bytes(g, v), err);
    if (value && state)
        value->logical = state->logical;
    if (extends && value) {
        const bz_tensor *old = &context->slots[alias->input_id]->tensor;
        program->old_bytes[index] = value->tensor.data == old->data ? bz_tensor_bytes(old) : 0;
        program->held[state->input] = bz_value_retain(value);
        context->is_busy = true;
        return bz_buffer_grow(value, bz_tensor_bytes(old), state->needs_zeros, err);
    }
    return value != NULL;
}

/* A state that grows is written past its end, or where a shorter row of its batch is padded, so nothing of it is lost.
 */
static bool overwrites_state(const bz_program *program) {
    const bz_graph *g = bz_plan_graph(program->plan);
    for (size_t i = 0; program->old_bytes && i < g->outputs.count; i++)
        if (program->old_bytes[i] &&
            program->old_bytes[i] >= bz_tensor_bytes(&program->held[g->inputs.count + i]->tensor))
            return true;
    return false;
}

static braze_value *take_bytes(braze_context *context, size_t bytes, bz_error *err) {
    bz_tensor like = bz_tensor_dense(BRAZE_UINT8, 1, (int64_t[]){(int64_t)bytes}, NULL);
    return bz_buffers_take(context->buffers, &like, 0, err);
}

static bool launch(braze_context *context, const bz_program *program, const int64_t *extents, bz_error *err) {
    bz_journal *journal = &context->journal;
    journal->old_bytes = bz_device_is_host(context->model->device) ? program->old_bytes : NULL;
    journal->has_written = false;
    bool is_final = !journal->old_bytes && overwrites_state(program);
    size_t log_bytes = is_final ? bz_plan_undo_log_bytes(program->plan) : 0;
    braze_value *log = log_bytes ? take_bytes(context, log_bytes, err) : NULL;
    if (log_bytes && !log)
        return false;
    bz_bindings bindings = {extents,
                            program->addresses,
                            program->addresses + bz_plan_graph(program->plan)->inputs.count,
                            context->arena,
                            &context->watch,
                            .journal = journal->old_bytes || is_final ? journal : NULL,
                            .undo_log = log ? log->tensor.data : NULL};
    bool done = (context->is_profiling ? bz_plan_profile : bz_plan_enqueue)(program->plan, &bindings, err) &&
                (!log || bz_plan_note_undo_log(program->plan, &bindings, program->old_bytes, log, err));
    context->overwrote_state |= is_final && journal->has_written && !(done && log);
    bz_value_release(log);
    return done;
}

/* Leaves the plan's inputs and outputs in program->held. */
static bool enqueue(braze_context *context, bz_program *program, const int64_t *extents, bz_error *err) {
    const bz_graph *g = bz_plan_graph(program->plan);
    for (size_t i = 0; i < g->outputs.count; i++)
        if (!bind_output(context, program, i, extents, err))
            return false;
    for (size_t i = 0; i < program->shared->segment.imports.count; i++) {
        const bz_import *import = &program->shared->segment.imports.items[i];
        if (import->input != BZ_ABSENT && program->shared->reads_input[import->input] &&
            !bind_input(context, program, import, err))
            return false;
    }
    for (size_t i = 0; i < g->inputs.count + g->outputs.count; i++)
        program->addresses[i] = program->held[i] ? program->held[i]->tensor.data : NULL;
    if (!bz_grow_arena(context, bz_plan_arena_bytes(program->plan), err) ||
        (program->last_run != context->runs && !bz_push(&context->trail, err, program)) ||
        (!program->is_unchecked && !bz_push(&context->unchecked, err, program)))
        return false;
    program->last_run = context->runs;
    program->is_unchecked = context->is_busy = true;
    return launch(context, program, extents, err);
}

static braze_value *exported(braze_context *context, const bz_program *program, const bz_export *export,
                             const int64_t *extents, bz_error *err) {
    if (export->kind == BZ_EXPORT_OUTPUT)
        return bz_value_retain(program->held[bz_plan_graph(program->plan)->inputs.count + (size_t) export->index]);
    if (export->kind != BZ_EXPORT_EXTENTS)
        return bz_value_retain(export->kind == BZ_EXPORT_ALIAS ? context->slots[export->index] : export->fixed);
    const bz_tensor *like = &export->fixed->tensor;
    braze_value *value = bz_value_create(like->type, like->rank, like->dims, err);
    for (int64_t i = 0; value && i < bz_tensor_count(like); i++)
        bz_tensor_set_integer(&value->tensor, i, bz_dim_at(export->dims[i], extents));
    if (value)
        value->from_shapes = true;
    return value;
}

/* Takes over `value`. */
static bool append(value_list *list, braze_value *value, bz_error *err) {
    if (value && bz_push(list, err, value))
        return true;
    bz_value_release(value);
    return false;
}

static braze_value *take_sequence(value_list *items, bz_error *err) {
    braze_value *sequence = bz_value_group(BRAZE_SEQUENCE, items->count, items->items, err);
    clear(items);
    return sequence;
}

/* `demanded` gets a reference when the segment ends at a demand. */
static bool run_program(braze_context *context, const bz_source_graph *graph, bz_program *program,
                        const int64_t *extents, braze_value **demanded, bz_error *err) {
    const bz_segment *segment = &program->shared->segment;
    bool done = !program->plan || enqueue(context, program, extents, err);
    value_list items = {0};
    for (size_t i = 0; done && i < segment->exports.count; i++) {
        const bz_export *export = &segment->exports.items[i];
        braze_value *value = export->kind == BZ_EXPORT_SEQUENCE ? take_sequence(&items, err)
                                                                : exported(context, program, export, extents, err);
        done = export->target == BZ_FIRST_ANSWER ? (*demanded = value) != NULL
               : export->target == BZ_NEXT_ITEM  ? append(&items, value, err)
                                                 : fill_slot(context, export->target, value, err);
    }
    if (items.items) {
        clear(&items);
        bz_free((void *)items.items);
    }
    const bz_graph *g = program->plan ? bz_plan_graph(program->plan) : NULL;
    for (size_t i = 0; g && i < g->inputs.count + g->outputs.count; i++) {
        bz_value_release(program->held[i]);
        program->held[i] = NULL;
    }
    for (size_t i = 0; i < segment->imports.count; i++)
        drop_if_dead(context, graph, segment->imports.items[i].source, segment->stop);
    return done;
}

static braze_value *fetch(void *context, braze_value *value, bz_error *err) {
    braze_value *fetched = bz_to_host(context, value, err);
    if (fetched && !bz_settle(context, err)) {
        bz_value_release(fetched);
        return NULL;
    }
    return fetched;
}

static bool run_subgraph(void *context, const bz_source_graph *body, braze_value *const *inputs, braze_value **outputs,
                         bz_error *err) {
    return bz_run_graph(context, body, body->outputs, inputs, outputs, err);
}

static bool run_host_node(braze_context *context, const bz_source_graph *graph, bz_program *program, bz_error *err) {
    const bz_segment *segment = &program->shared->segment;
    int index = segment->stop;
    const bz_operator *row = segment->host_row;
    const bz_source_node *node = &graph->nodes[index];
    size_t count = (size_t)node->inputs.count + (size_t)node->outputs.count;
    braze_value **values = bz_allocate(count, sizeof(braze_value *), err);
    if (!values)
        return false;
    bool done = true;
    for (int i = 0; done && i < node->inputs.count; i++) {
        braze_value *input = node->inputs.items[i] == BZ_ABSENT ? NULL : context->slots[node->inputs.items[i]];
        values[i] =
            !input || (row->passes_along && !input->logical.type) ? bz_value_retain(input) : fetch(context, input, err);
        done = !input || values[i];
    }
    bz_host_call call = {context->model->source,
                         values,
                         values + node->inputs.count,
                         context,
                         fetch,
                         run_subgraph,
                         context->facts,
                         &context->model->preparations,
                         &program->prepared,
                         &bz_services};
    done = done && bz_run_on_host(node, row, &call, err);
    for (int i = 0; done && i < node->outputs.count; i++)
        done = !call.outputs[i] || fill_slot(context, node->outputs.items[i], bz_value_retain(call.outputs[i]), err);
    for (size_t i = 0; i < count; i++)
        bz_value_release(values[i]);
    bz_free(values);
    const bz_ids touched[] = {node->inputs, node->captures, node->outputs};
    for (size_t list = 0; list < BZ_COUNT(touched); list++)
        for (int i = 0; i < touched[list].count; i++)
            drop_if_dead(context, graph, touched[list].items[i], index + 1);
    return done;
}

static bool run_segments(braze_context *context, bz_scope *scope, value_list *answers, bz_error *err) {
    for (;;) {
        if (!bz_watch_check(&context->watch, err))
            return false;
        int64_t extents[BZ_MAX_VARIABLES];
        braze_value *demanded = NULL;
        scope->answers = answers->items;
        scope->answer_count = (int)answers->count;
        bz_program *program = bz_find_program(context, scope, extents, err);
        bool done = program && run_program(context, scope->graph, program, extents, &demanded, err);
        if (!done || program->shared->segment.ending == BZ_AT_END) {
            bz_value_release(demanded);
            return done;
        }
        int stop = program->shared->segment.stop;
        if (stop != scope->start || !demanded)
            clear(answers);
        scope->start = demanded ? stop : stop + 1;
        done = demanded ? append(answers, fetch(context, demanded, err), err)
                        : run_host_node(context, scope->graph, program, err);
        bz_value_release(demanded);
        if (!done)
            return false;
    }
}

bool bz_run_graph(braze_context *context, const bz_source_graph *graph, bz_ids results, braze_value *const *inputs,
                  braze_value **outputs, bz_error *err) {
    const braze_model *model = context->model;
    bz_scope scope = {model->source,
                      context->facts,
                      graph,
                      results,
                      .slots = context->slots,
                      .bounds = model->bounds.items,
                      .bound_count = (int)model->bounds.count,
                      .has_state = model->aliases.count > 0,
                      .growth = context->growth,
                      .is_for_gpu = !bz_device_is_host(model->device),
                      .is_unrounded = model->options.is_unrounded,
                      .differentiate = bz_differentiate};
    context->random_state[1]++; /* not for each segment: a node that is lowered again must draw the same numbers */
    size_t filled_before = context->filled.count;
    value_list answers = {0};
    bool done = true;
    for (int i = 0; done && i < graph->inputs.count; i++)
        done = !inputs[i] || fill_slot(context, graph->inputs.items[i], bz_value_retain(inputs[i]), err);
    done = done && run_segments(context, &scope, &answers, err);
    for (int i = 0; i < results.count; i++)
        outputs[i] = done ? bz_value_retain(context->slots[results.items[i]]) : NULL;
    clear(&answers);
    bz_free(answers.items);
    while (context->filled.count > filled_before)
        empty_slot(context, context->filled.items[--context->filled.count]);
    return done;
}
