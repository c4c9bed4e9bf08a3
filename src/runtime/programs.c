/* The programs that a context runs. It finds those that it has run before without a lock, takes others from its store,
 * and makes those that the store lacks. */
#include "dist/dist.h"
#include "passes/passes.h"
#include "runtime/aliases.h"
#include "runtime/targets.h"

#include <string.h>

enum { MOST_PROGRAMS = 32 }; /* that start at one place */

static void destroy(bz_program *program) {
    bz_plan_destroy(program->plan);
    bz_shared_program_release(program->shared);
    bz_free((void *)program->addresses);
    bz_free((void *)program->held);
    bz_free(program->old_bytes);
    bz_free(program);
}

void bz_free_programs(bz_table *places) {
    for (size_t i = 0; i < places->capacity; i++) {
        bz_programs *programs = places->slots[i].item;
        for (size_t j = 0; programs && j < programs->count; j++)
            destroy(programs->items[j]);
        if (programs)
            bz_free(programs->items);
        bz_free(programs);
    }
    bz_table_free(places);
    *places = (bz_table){0};
}

bool bz_keep_plans_apart(braze_context *context, bz_error *err) {
    if (context->plans != &context->model->plans)
        return true;
    bz_plan_store *own = bz_allocate(1, sizeof *own, err);
    if (!own)
        return false;
    bz_free_programs(&context->places);
    context->plans = own;
    return true;
}

/* The CPU has no fast narrow floats, so there they would only cost time and accuracy. */
braze_dtype bz_activation_type(const braze_model *model) {
    bz_precision precision = bz_device_is_host(model->device) ? BZ_FP32 : model->options.precision;
    return precision == BZ_FP16 ? BRAZE_FLOAT16 : precision == BZ_BF16 ? BRAZE_BFLOAT16 : BRAZE_FLOAT32;
}

bz_plan_options bz_context_plan_options(const braze_context *context) {
    const braze_model *model = context->model;
    return (bz_plan_options){context->stream,
                             model->host->pool,
                             model->store,
                             model->engines.items,
                             model->options.precision,
                             model->options.deterministic,
                             .tuner = model->tuner,
                             .collectives = &bz_collective_engine,
                             .preferences = &model->preferences,
                             .strict = model->options.strict,
                             .is_shared = true};
}

/* Takes over `g`. */
static bool make_plan(braze_context *context, bz_shared_program *program, bz_graph *g, bz_error *err) {
    braze_model *model = context->model;
    bz_plan_options options = bz_context_plan_options(context);
    if (!(model->aliases.count ? bz_plan_state(context, program, &g, err)
                               : bz_plan_targets(context, program, g, err)) ||
        !bz_graph_rewrite(&g, NULL, NULL, err) ||
        !bz_optimise_partly(&g, bz_activation_type(model),
                            (bz_pass_target){model->device->multiplies_codes, !bz_device_is_host(model->device),
                                             bz_device_is_host(model->device)},
                            model->options.passes_left_out, err)) {
        bz_graph_destroy(g);
        return false;
    }
    options.updates = program->updates;
    if (!(program->plan = bz_plan_create(g, &options, err)))
        return false;
    const bz_graph *planned = bz_plan_graph(program->plan);
    int *uses = bz_graph_count_uses(planned, err);
    program->segment.variables = planned->variables;
    program->reads_input = bz_arena_allocate(&program->segment.arena, planned->inputs.count, sizeof(bool), err);
    bool done = uses && program->reads_input;
    for (size_t i = 0; done && i < planned->inputs.count; i++)
        program->reads_input[i] = uses[planned->inputs.items[i]->id] > 0;
    bz_free(uses);
    return done;
}

static bool make_segment(braze_context *context, const bz_program_request *request, const bz_shared_program *previous,
                         bz_shared_program *made, bz_error *err) {
    bz_scope scope = *request->scope;
    scope.is_on_cpu = context->model->device == context->model->host;
    bz_graph *g = bz_lower_segment(&scope, previous ? &previous->segment : NULL, &made->segment, err);
    if (g && g->outputs.count == 0 && g->collectives == 0) {
        bz_graph_destroy(g);
        return true;
    }
    return g && make_plan(context, made, g, err);
}

/* Lets go of those that the store has dropped. */
static bool drop_evicted(braze_context *context, bz_programs *programs, bz_error *err) {
    for (size_t at = programs->count; at-- > 0;) {
        bz_program *program = programs->items[at];
        if (!atomic_load(&program->shared->is_evicted))
            continue;
        if (!bz_settle(context, err))
            return false;
        size_t kept = 0;
        for (size_t i = 0; i < context->trail.count; i++)
            if (context->trail.items[i] != program)
                context->trail.items[kept++] = context->trail.items[i];
        context->trail.count = kept;
        memmove(programs->items + at, programs->items + at + 1, (--programs->count - at) * sizeof(bz_program *));
        destroy(program);
    }
    return true;
}

/* A new reference. Evicted programs go first, so that a new one has their memory. */
static bz_shared_program *find_or_make(braze_context *context, bz_programs *programs, const bz_program_request *request,
                                       int64_t *extents, bz_error *err) {
    bz_claim claim;
    bz_shared_program *shared = NULL;
    if (!bz_plan_store_find(context->plans, request, extents, &shared, &claim, err))
        return NULL;
    size_t known = programs->count;
    bool is_new = !shared, done = drop_evicted(context, programs, err);
    if (is_new) {
        /* A GPU launches blocks for the upper ends of a plan's ranges. */
        claim.keeps_smaller = !bz_device_is_host(context->model->device);
        done = done && (shared = bz_shared_program_create(request, err)) &&
               request->make(context, request, claim.previous, shared, err);
        done = bz_plan_store_end_claim(context->plans, &claim, done ? shared : NULL, err) && done &&
               drop_evicted(context, programs, err);
    }
    if (!done) {
        bz_shared_program_release(shared);
        return NULL;
    }
    /* A replaced plan lasts until the last context lets go of it. Jobs take turns, and would each pack again. */
    if (request->scope && (is_new || programs->count < known))
        bz_weight_store_trim(context->model->store);
    if (is_new && extents)
        memcpy(extents, shared->segment.variables.example, sizeof shared->segment.variables.example);
    if (is_new && shared->plan) {
        context->plans_made++;
        context->has_planned |= context->plans == &context->model->plans;
    }
    return shared;
}

static bool equip(const braze_context *context, bz_program *program, bz_error *err) {
    const bz_shared_program *shared = program->shared;
    const bz_graph *g = bz_plan_graph(shared->plan);
    size_t operands = g->inputs.count + g->outputs.count;
    return (program->plan = bz_plan_instantiate(shared->plan, context->stream, err)) &&
           (program->addresses = bz_allocate(operands, sizeof(void *), err)) &&
           (program->held = bz_allocate(operands, sizeof(braze_value *), err)) &&
           (!shared->states || (program->old_bytes = bz_allocate(g->outputs.count, sizeof(size_t), err)));
}

static bool add_program(braze_context *context, bz_programs *programs, const bz_program_request *request,
                        int64_t *extents, bz_error *err) {
    bz_program *program = bz_allocate(1, sizeof *program, err);
    if (!program)
        return false;
    program->shared = find_or_make(context, programs, request, extents, err);
    if (program->shared && (!program->shared->plan || equip(context, program, err)) && bz_push(programs, err, program))
        return true;
    destroy(program);
    return false;
}

static bz_programs *programs_at(braze_context *context, bz_hash place, bz_error *err) {
    bz_programs *programs = bz_table_get(&context->places, place);
    if (programs)
        return programs;
    programs = bz_allocate(1, sizeof *programs, err);
    if (programs && bz_table_put(&context->places, place, programs, err))
        return programs;
    bz_free(programs);
    return NULL;
}

bz_program *bz_request_program(braze_context *context, const bz_program_request *request, int64_t *extents,
                               bz_error *err) {
    bz_programs *programs = programs_at(context, request->place, err);
    if (!programs)
        return NULL;
    size_t at = 0;
    while (at < programs->count && !bz_shared_program_fits(programs->items[at]->shared, request, extents))
        at++;
    if (at == programs->count) {
        if (!add_program(context, programs, request, extents, err))
            return NULL;
        at = programs->count - 1;
    }
    bz_program *program = programs->items[at];
    bz_plan_store_note_use(context->plans, program->shared);
    /* The last job comes first. Segments stay in order of size, so that a run finds the tightest plan that fits. */
    for (; at > 0 && (!request->scope || bz_is_smaller(program->shared, programs->items[at - 1]->shared)); at--)
        programs->items[at] = programs->items[at - 1];
    return programs->items[at] = program;
}

/* Runs that add to a state are kept apart from those that start one, since they teach nothing about each other. */
bz_program *bz_find_program(braze_context *context, const bz_scope *scope, int64_t *extents, bz_error *err) {
    bz_hash place = bz_hash_word((bz_hash){(uint64_t)scope->graph->index << 32, (uint64_t)scope->answer_count},
                                 2 * (uint64_t)scope->start + (scope->growth.length > 0));
    if (context->paired.count)
        place = bz_hash_join(place, context->pairing);
    return bz_request_program(context, &(bz_program_request){place, MOST_PROGRAMS, scope, .make = make_segment},
                              extents, err);
}
