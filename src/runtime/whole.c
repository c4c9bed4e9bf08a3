#include "runtime/whole.h"

#include "autodiff/autodiff.h"
#include "passes/passes.h"
#include "runtime/guards.h"

#include <string.h>

enum { MOST_PLANS = 16 };

bool bz_job_add(bz_job *job, int source, braze_value *value, bz_error *err) {
    if (value && bz_push(&job->operands, err, (bz_operand){source, value}))
        return true;
    bz_value_release(value);
    return false;
}

bool bz_job_add_inputs(bz_job *job, const braze_context *context, bz_error *err) {
    const bz_model *source = context->model->source;
    bz_ids inputs = source->graphs[0]->inputs;
    bool done = bz_check_inputs_set(context, err);
    for (int i = 0; done && i < inputs.count; i++) {
        braze_value *value = context->inputs[i];
        const char *name = source->values[inputs.items[i]].name;
        if (value && !bz_value_is_numeric(value))
            return bz_fail(err, BRAZE_UNSUPPORTED, "%s: input \"%s\" is no numeric tensor, as gradients need",
                           source->path, name);
        if (value && bz_job_find(job, inputs.items[i]) != BZ_ABSENT)
            return bz_fail(err, BRAZE_BAD_INPUT, "%s: input \"%s\" is a weight in training; freeze it to set it",
                           source->path, name);
        done = !value || bz_job_add(job, inputs.items[i], bz_value_retain(value), err);
    }
    return done;
}

bool bz_job_add_random_state(bz_job *job, uint64_t entropy, uint64_t uses, bz_error *err) {
    braze_value *state = bz_value_create(BRAZE_UINT64, 1, (int64_t[]){2}, err);
    if (state)
        memcpy(state->tensor.data, (uint64_t[]){entropy, uses}, bz_tensor_bytes(&state->tensor));
    return bz_job_add(job, BZ_RANDOM_STATE, state, err);
}

int bz_job_find(const bz_job *job, int source) {
    for (size_t i = 0; i < job->operands.count; i++)
        if (job->operands.items[i].source == source)
            return (int)i;
    return BZ_ABSENT;
}

void bz_job_free(bz_job *job) {
    for (size_t i = 0; i < job->operands.count; i++)
        bz_value_release(job->operands.items[i].value);
    bz_free(job->operands.items);
}

/* Its outputs are the values that job->finish gets. A master copy of a weight is rounded to the model's type. */
static void lower_forward(bz_graph *g, const braze_context *context, const bz_job *job) {
    const bz_model *source = context->model->source;
    size_t count = (size_t)source->value_count;
    bz_value *given = bz_graph_allocate(g, 2 * count, sizeof(bz_value));
    if (!given)
        return;
    bz_whole whole = {job->mode, NULL, given, given + count, job->shares_batch_norm};
    for (size_t i = 0; i < job->operands.count; i++) {
        int id = job->operands.items[i].source;
        const bz_tensor *t = &job->operands.items[i].value->tensor;
        const bz_tensor *stored = id >= 0 ? source->values[id].initializer : NULL;
        g->origin = id >= 0 ? source->values[id].name : "training";
        bz_value v = bz_input(g, t->type, bz_shape_of(t->rank, t->dims));
        if (job->operands.items[i].channels_last)
            v = bz_move_axis(g, v, -1, 1);
        if (id >= 0)
            given[id] = stored ? bz_cast(g, v, stored->type) : v;
        else if (id == BZ_RANDOM_STATE)
            whole.random_state = v;
    }
    bz_scope scope = {source,       context->facts,          source->graphs[0],
                      job->results, .slots = context->slots, .differentiate = bz_differentiate};
    bz_lower_whole(g, &scope, &whole);
    for (int i = 0; i < job->state_count && !bz_graph_failed(g); i++) {
        int id = job->operands.items[i].source;
        bz_output(g, id >= 0 && whole.changes[id] ? whole.changes[id] : bz_real(g, BRAZE_FLOAT32, 0));
    }
}

/* The forward graph is optimised before it is differentiated: whole norms, activations and attention have cheaper
 * gradients than their parts, and gradients then come back through the casts to a narrow type at full width. */
static bool build(bz_graph **g, const braze_context *context, const bz_job *job, bz_error *err) {
    lower_forward(*g, context, job);
    if (!bz_graph_rewrite(g, NULL, NULL, err) || !bz_optimise(g, bz_activation_type(context->model), err))
        return false;
    bz_values forward = (*g)->outputs;
    (*g)->outputs = (bz_values){0};
    job->finish(*g, job, forward.items);
    bz_free(forward.items);
    return bz_graph_rewrite(g, NULL, NULL, err) && bz_optimise(g, BRAZE_FLOAT32, err) && bz_start_sums_early(g, err);
}

static bool make_program(braze_context *context, const bz_program_request *request, const bz_shared_program *previous,
                         bz_shared_program *made, bz_error *err) {
    (void)previous;
    const bz_job *job = request->details;
    bz_graph *g = bz_graph_create(err);
    if (!g || !build(&g, context, job, err) ||
        !(made->updates = bz_arena_allocate(&made->segment.arena, g->outputs.count, sizeof(int), err))) {
        bz_graph_destroy(g);
        return false;
    }
    for (int i = 0; i < (int)g->outputs.count; i++)
        made->updates[i] = i < job->state_count ? i : -1;
    bz_plan_options options = bz_context_plan_options(context);
    options.updates = made->updates;
    return (made->plan = bz_plan_create(g, &options, err)) != NULL;
}

static bz_hash key_of(const bz_job *job) {
    bz_hash key = bz_hash_word(job->purpose, job->mode);
    key = bz_hash_bytes(key, job->results.items, (size_t)job->results.count * sizeof(int));
    for (size_t i = 0; i < job->operands.count; i++) {
        const bz_tensor *t = &job->operands.items[i].value->tensor;
        int kind[] = {job->operands.items[i].source, t->type, t->rank};
        key = bz_hash_bytes(bz_hash_bytes(key, kind, sizeof kind), t->dims, (size_t)t->rank * sizeof t->dims[0]);
    }
    return key;
}

static bz_hash place_of_jobs(void) { return bz_hash_string((bz_hash){0}, "jobs"); }

static bz_plan *find_plan(braze_context *context, const bz_job *job, bz_error *err) {
    bz_program_request request = {place_of_jobs(), MOST_PLANS, .job = key_of(job), .make = make_program,
                                  .details = job};
    const bz_program *program = bz_request_program(context, &request, NULL, err);
    return program ? program->plan : NULL;
}

const bz_plan *bz_last_job_plan(const braze_context *context) {
    const bz_programs *programs = bz_table_get(&context->places, place_of_jobs());
    return programs && programs->count ? programs->items[0]->plan : NULL;
}

/* `held` gets the plan's inputs and then its outputs. */
static bool enqueue(braze_context *context, const bz_job *job, bz_plan *plan, braze_value **held, bz_error *err) {
    const bz_graph *g = bz_plan_graph(plan);
    size_t inputs = g->inputs.count, count = inputs + g->outputs.count;
    void **addresses = bz_allocate(count, sizeof(void *), err);
    bool done = addresses && bz_grow_arena(context, bz_plan_arena_bytes(plan), err);
    for (size_t i = 0; done && i < count; i++) {
        if (i < inputs) {
            held[i] = bz_to_device(context, job->operands.items[i].value, 0, err);
        } else if (i - inputs < (size_t)job->state_count) {
            held[i] = bz_value_retain(held[i - inputs]);
        } else {
            bz_value v = g->outputs.items[i - inputs];
            bz_tensor like = bz_shape_tensor(&v->shape, g->variables.example, v->type, NULL);
            held[i] = bz_buffers_take(context->buffers, &like, 0, err);
        }
        done = held[i] != NULL;
        addresses[i] = done ? held[i]->tensor.data : NULL;
    }
    context->is_busy = true;
    /* Ranks that have met wait for one another's launches, so none may stop alone. */
    bz_bindings bindings = {g->variables.example,
                            addresses,
                            addresses + inputs,
                            context->arena,
                            job->meeting ? NULL : &context->watch,
                            job->meeting,
                            &context->journal};
    done = done && (context->is_profiling ? bz_plan_profile : bz_plan_enqueue)(plan, &bindings, err);
    bz_free(addresses);
    return done;
}

/* Takes over `value`. After an update nothing may fail for want of memory, so `room` was made before it. */
static braze_value *deliver(braze_context *context, braze_value *value, braze_value *room, braze_place place,
                            bz_error *err) {
    braze_value *moved = room ? NULL : bz_context_move(context, value, place, err);
    for (int tries = 0; room && !moved && tries < 2; tries++)
        if (context->model->device->calls->copy(context->stream, room->tensor.data, value->tensor.data,
                                                bz_tensor_bytes(&room->tensor), BZ_DEVICE_TO_HOST, err))
            moved = bz_value_retain(room);
    bz_value_release(value);
    return moved;
}

/* NULL in *room where the output needs none. */
static bool make_room(const braze_context *context, const bz_job *job, const bz_graph *g, braze_place place,
                      braze_value **room, bz_error *err) {
    if (!job->state_count || place != BRAZE_ON_HOST || bz_device_is_host(context->model->device))
        return true;
    bz_value v = g->outputs.items[job->state_count];
    bz_tensor like = bz_shape_tensor(&v->shape, g->variables.example, v->type, NULL);
    return (*room = bz_buffers_take_on_host(context->buffers, &like, err)) != NULL;
}

static bool run_plan(braze_context *context, const bz_job *job, bz_plan *plan, braze_place place, braze_value **outputs,
                     bz_error *err) {
    const bz_graph *g = bz_plan_graph(plan);
    size_t first_own = g->inputs.count + (size_t)job->state_count, count = g->inputs.count + g->outputs.count;
    braze_value **held = bz_allocate(count, sizeof(braze_value *), err);
    if (!held)
        return false;
    bz_error later;
    braze_value *room = NULL;
    context->journal.old_bytes = NULL;
    context->journal.has_written = false;
    bool has_ended = make_room(context, job, g, place, &room, err) && enqueue(context, job, plan, held, err);
    has_ended = bz_settle(context, has_ended ? err : &later) && has_ended;
    bool has_fault = !bz_plan_check(plan, has_ended ? err : &later);
    bool done = has_ended && !has_fault && bz_check_guards(context->model->device, err);
    for (size_t i = first_own; done && i < count; i++)
        done = (held[i] = deliver(context, held[i], i == first_own ? room : NULL, place, err)) != NULL;
    bz_value_release(room);
    if (!done && context->journal.has_written && !(has_ended && has_fault))
        context->standing = BZ_WEIGHTS_LOST;
    for (size_t i = 0; i < count; i++)
        if (done && i >= first_own)
            outputs[i - first_own] = held[i];
        else
            bz_value_release(held[i]);
    bz_free(held);
    return done;
}

bool bz_job_run(braze_context *context, const bz_job *job, braze_place place, braze_value **outputs, bz_error *err) {
    bz_watch_start(&context->watch, context->model->options.time_limit);
    bz_watch *outer = bz_watch_use(&context->watch);
    bz_plan *plan = bz_check_standing(context, err) && bz_device_enter(context->model->device, err)
                        ? find_plan(context, job, err)
                        : NULL;
    bz_watch_use(outer);
    return (plan && run_plan(context, job, plan, place, outputs, err)) ||
           bz_fail_in(err, "%s", context->model->source->path);
}
