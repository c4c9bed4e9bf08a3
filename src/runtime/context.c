/* A context: one thread's inputs, outputs and state for a model. */
#include "os/clock.h"
#include "runtime/aliases.h"
#include "runtime/guards.h"
#include "runtime/targets.h"

#include <limits.h>
#include <string.h>

static const bz_source_graph *main_graph(const braze_context *context) { return context->model->source->graphs[0]; }
static bz_ids results_of(const braze_context *context) {
    return (bz_ids){context->results.items, (int)context->results.count};
}

static bool add_name(const braze_context *context, bz_table *names, int id, size_t position, bz_error *err) {
    bz_hash key = bz_hash_string((bz_hash){0}, context->model->source->values[id].name);
    return bz_table_get(names, key) ||
           bz_table_put(names, key, (void *)(position + 1), err); // NOLINT(performance-no-int-to-ptr)
}

static bool add_result(braze_context *context, int id, bz_error *err) {
    size_t count = context->results.count;
    return bz_reserve(&context->outputs.items, &context->outputs.capacity, count + 1, sizeof(braze_value *), err) &&
           bz_reserve(&context->results.items, &context->results.capacity, count + 1, sizeof(int), err) &&
           add_name(context, &context->result_names, id, count, err) && bz_push(&context->outputs, err, NULL) &&
           bz_push(&context->results, err, id);
}

braze_context *bz_context_create(braze_model *model, bz_error *err) {
    braze_context *context = bz_allocate(1, sizeof *context, err);
    if (!context)
        return NULL;
    context->model = bz_runtime_retain(model);
    context->facts = model->facts;
    context->plans = &model->plans;
    context->random_state[0] = model->options.random_seed;
    if (!model->options.deterministic && !model->options.has_random_seed)
        context->random_state[0] = bz_hash_word((bz_hash){(uintptr_t)context}, (uint64_t)(bz_seconds() * 1e9)).low;
    const bz_source_graph *graph = main_graph(context);
    bool done = bz_device_enter(model->device, err) && bz_equip_context(context, err) &&
                (context->inputs = bz_allocate((size_t)graph->inputs.count, sizeof(braze_value *), err)) &&
                (context->is_state = bz_allocate((size_t)graph->inputs.count, sizeof(bool), err)) &&
                (context->slots = bz_allocate((size_t)model->source->value_count, sizeof(braze_value *), err));
    for (int i = 0; done && i < graph->inputs.count; i++)
        done = add_name(context, &context->input_names, graph->inputs.items[i], (size_t)i, err);
    for (int i = 0; done && i < graph->outputs.count; i++)
        done = add_result(context, graph->outputs.items[i], err);
    for (size_t i = 0; done && i < model->aliases.count; i++)
        context->is_state[model->aliases.items[i].input] = true;
    if (done)
        return context;
    bz_context_destroy(context);
    return NULL;
}

static void drop_outputs(braze_context *context) {
    for (size_t i = 0; i < context->outputs.count; i++) {
        bz_value_release(context->outputs.items[i]);
        context->outputs.items[i] = NULL;
    }
}

void bz_context_destroy(braze_context *context) {
    if (!context)
        return;
    bz_error ignored;
    bool sound = bz_device_enter(context->model->device, &ignored) && bz_settle(context, &ignored);
    drop_outputs(context);
    for (int i = 0; context->inputs && i < main_graph(context)->inputs.count; i++)
        bz_value_release(context->inputs[i]);
    bz_free_targets(context);
    bz_unequip_context(context, sound && context->standing == BZ_STATE_SOUND);
    if (context->facts != context->model->facts)
        bz_free(context->facts);
    bz_free(context->results.items);
    bz_free(context->outputs.items);
    bz_free(context->inputs);
    bz_free(context->is_state);
    bz_free(context->first_values.items);
    bz_journal_free(&context->journal);
    bz_free(context->slots);
    bz_free(context->filled.items);
    bz_free(context->trail.items);
    bz_free(context->unchecked.items);
    bz_table_free(&context->input_names);
    bz_table_free(&context->result_names);
    bz_runtime_release(context->model);
    bz_free(context);
}

/* The position of `name`, or BZ_ABSENT with an error that lists the names. */
static int find_name(const bz_model *source, const bz_table *positions, bz_ids ids, const char *what, const char *name,
                     bz_error *err) {
    const void *found = bz_table_get(positions, bz_hash_string((bz_hash){0}, name));
    if (found)
        return (int)((uintptr_t)found - 1);
    bz_text names = {0};
    for (int i = 0; i < ids.count; i++)
        bz_print(&names, "%s\"%s\"", i ? ", " : "", source->values[ids.items[i]].name);
    if (bz_text_get(&names, err))
        bz_error_set(err, BRAZE_BAD_INPUT, "%s: no %s is named \"%s\": the model has %s", source->path, what, name,
                     ids.count ? names.bytes : "none");
    bz_text_free(&names);
    return BZ_ABSENT;
}

int bz_find_result(const braze_context *context, const char *name, bz_error *err) {
    return find_name(context->model->source, &context->result_names, results_of(context), "output", name, err);
}

static bool fail_shape(const bz_declared *declared, const bz_tensor *tensor, bz_error *err) {
    bz_text expected = {0};
    bz_print(&expected, "%s", declared->rank ? "" : "scalar");
    for (int axis = 0; axis < declared->rank; axis++) {
        const char *name = declared->dim_names ? declared->dim_names[axis] : NULL;
        bz_print(&expected, "%s", axis ? "x" : "");
        if (declared->dims[axis] >= 0)
            bz_print(&expected, "%" PRId64, declared->dims[axis]);
        else
            bz_print(&expected, "[%s]", name ? name : "any");
    }
    if (bz_text_get(&expected, err))
        bz_error_set(err, BRAZE_BAD_INPUT, "has shape %s, but the model expects %s",
                     bz_dims_label(tensor->rank, tensor->dims).text, expected.bytes);
    bz_text_free(&expected);
    return false;
}

static bool check_input(const bz_declared *declared, const braze_value *value, bz_error *err) {
    static const char *const kinds[] = {"a tensor", "a sequence", "a map", "an empty optional"};
    const bz_tensor *tensor = &value->tensor;
    if (value->kind == BRAZE_NONE && declared->optional)
        return true;
    if (value->kind != declared->kind && (declared->type || declared->kind != BRAZE_TENSOR))
        return bz_fail(err, BRAZE_BAD_INPUT, "is %s, but the model expects %s", kinds[value->kind],
                       kinds[declared->kind]);
    if (value->kind != BRAZE_TENSOR)
        return true;
    if (declared->type && tensor->type != declared->type)
        return bz_fail(err, BRAZE_BAD_INPUT, "has type %s, but the model expects %s", bz_dtype(tensor->type)->name,
                       bz_dtype(declared->type)->name);
    bool fits = declared->rank == BZ_ABSENT || declared->rank == tensor->rank;
    for (int axis = 0; fits && axis < declared->rank; axis++)
        fits = declared->dims[axis] < 0 || declared->dims[axis] == tensor->dims[axis];
    return fits || fail_shape(declared, tensor, err);
}

bool bz_context_set_input(braze_context *context, const char *name, braze_value *value, bz_error *err) {
    const bz_model *source = context->model->source;
    bz_ids inputs = main_graph(context)->inputs;
    int at = find_name(source, &context->input_names, inputs, "input", name, err);
    if (at == BZ_ABSENT)
        return false;
    if (value && !check_input(&source->values[inputs.items[at]].declared, value, err))
        return bz_fail(err, err->status, "%s: input \"%s\" %s", source->path, name, err->message);
    bz_value_retain(value);
    bz_value_release(context->inputs[at]);
    context->inputs[at] = value;
    return true;
}

bool bz_context_expose(braze_context *context, const char *name, bz_error *err) {
    const bz_model *source = context->model->source;
    int id = 0;
    while (id < source->value_count && (context->facts[id].graph > 0 || strcmp(source->values[id].name, name) != 0))
        id++;
    if (id == source->value_count)
        return bz_fail(err, BRAZE_BAD_INPUT, "%s: no value of the main graph is named \"%s\"", source->path, name);
    return bz_expose_value(context, id, err);
}

bool bz_expose_value(braze_context *context, int id, bz_error *err) {
    size_t count = (size_t)context->model->source->value_count;
    if (context->facts == context->model->facts) {
        bz_value_facts *own = bz_keep_plans_apart(context, err) ? bz_allocate(count, sizeof *own, err) : NULL;
        if (!own)
            return false;
        context->facts = memcpy(own, context->facts, count * sizeof *own);
    }
    context->facts[id].last_use = INT_MAX;
    return add_result(context, id, err);
}

bool bz_check_inputs_set(const braze_context *context, bz_error *err) {
    const bz_model *source = context->model->source;
    const bz_source_graph *graph = main_graph(context);
    for (int i = 0; i < graph->inputs.count; i++) {
        const bz_source_value *input = &source->values[graph->inputs.items[i]];
        if (!context->inputs[i] && !input->initializer)
            return bz_fail(err, BRAZE_BAD_INPUT, "%s: input \"%s\" is missing", source->path, input->name);
    }
    return true;
}

static bool enqueue_run(braze_context *context, bz_error *err) {
    context->runs++;
    bz_watch_start(&context->watch, context->model->options.time_limit);
    context->trail.count = 0;
    bz_watch *outer = bz_watch_use(&context->watch);
    bool done =
        bz_run_graph(context, main_graph(context), results_of(context), context->inputs, context->outputs.items, err);
    bz_watch_use(outer);
    /* Now, while the inputs that they may share memory with are sure to be there. */
    for (size_t i = 0; done && i < context->results.count; i++) {
        braze_value *shared = context->outputs.items[i];
        /* What a host node has just made needs no copy. */
        bool is_fresh =
            bz_value_is_numeric(shared) && shared->release == bz_free && atomic_load(&shared->references) == 1;
        if (is_fresh || shared == bz_target_of(context, i))
            continue;
        done = (context->outputs.items[i] = bz_detach(context, shared, err)) != NULL;
        bz_value_release(shared);
    }
    return done && bz_fill_targets(context, err);
}

static bool settle_and_check(braze_context *context, bz_error *err) {
    return bz_settle(context, err) && bz_check_guards(context->model->device, err);
}

/* `stream` is NULL for a run that is waited for, or else points to the caller's. */
static bool run(braze_context *context, void *const *stream, bz_error *err) {
    bz_device *device = context->model->device;
    bz_error later;
    drop_outputs(context);
    if (!bz_check_standing(context, err))
        return bz_fail_in(err, "%s", context->model->source->path);
    if (!bz_begin_state(context, err) || !bz_check_inputs_set(context, err) || !bz_pair_targets(context, err)) {
        bz_end_state(context, false);
        return false;
    }
    uint64_t draws = context->random_state[1];
    bool done = bz_device_enter(device, err) &&
                (!stream || device->calls->order(context->stream, *stream, true, err)) && enqueue_run(context, err) &&
                bz_keep_state(context, err) &&
                (stream ? device->calls->order(context->stream, *stream, false, err) : settle_and_check(context, err));
    if (!done)
        bz_settle(context, &later);
    bz_end_state(context, done);
    if (done)
        return true;
    context->random_state[1] = draws;
    drop_outputs(context);
    return bz_fail_in(err, "%s", context->model->source->path);
}

bool bz_context_run(braze_context *context, bz_error *err) { return run(context, NULL, err); }

bool bz_context_enqueue(braze_context *context, void *stream, bz_error *err) {
    return run(context, context->model->device->calls->order ? &stream : NULL, err);
}

bool bz_context_wait(braze_context *context, bz_error *err) {
    if (bz_device_enter(context->model->device, err) && settle_and_check(context, err))
        return true;
    drop_outputs(context);
    return bz_fail_in(err, "%s", context->model->source->path);
}

braze_value *bz_context_output(braze_context *context, const char *name, braze_place place, bz_error *err) {
    int at = bz_find_result(context, name, err);
    braze_value *value = at == BZ_ABSENT ? NULL : context->outputs.items[at];
    if (at != BZ_ABSENT && !value)
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "output \"%s\" needs a successful run first", name);
    if (!value || !bz_leave_target(context, (size_t)at, err))
        return NULL;
    value = context->outputs.items[at];
    /* What is in its place already needs no waiting for. */
    bool is_there = place == BRAZE_ON_DEVICE || bz_device_is_host(context->model->device);
    return is_there && bz_buffer_room(context->buffers, value) && !value->logical.type
               ? bz_value_retain(value)
               : bz_context_move(context, value, place, err);
}

bool bz_context_profile(braze_context *context, bz_error *err) {
    context->is_profiling = true;
    bool done = bz_context_run(context, err);
    context->is_profiling = false;
    return done;
}

const bz_plan *bz_context_plan(const braze_context *context, int index) {
    return (size_t)index < context->trail.count ? context->trail.items[index]->plan : NULL;
}

braze_model *bz_context_model(const braze_context *context) { return context->model; }
bz_watch *bz_context_watch(braze_context *context) { return &context->watch; }
int64_t bz_context_plans_made(const braze_context *context) { return context->plans_made; }
