/* A context's bounded cache of planned segments. */
#include "dist/dist.h"
#include "passes/passes.h"
#include "runtime/aliases.h"

#include <string.h>

enum { MOST_PROGRAMS = 32 }; /* that start at one place */

static void destroy(bz_program *program) {
    bz_plan_destroy(program->plan);
    bz_segment_free(&program->segment);
    bz_free(program);
}

void bz_free_programs(braze_context *context) {
    for (size_t i = 0; i < context->places.capacity; i++) {
        bz_programs *programs = context->places.slots[i].item;
        for (size_t j = 0; programs && j < programs->count; j++)
            destroy(programs->items[j]);
        if (programs)
            bz_free(programs->items);
        bz_free(programs);
    }
    bz_table_free(&context->places);
    for (int i = 0; i < BZ_WHOLE_PLANS; i++) {
        bz_plan_destroy(context->whole_plans[i].plan);
        bz_free(context->whole_plans[i].updates);
    }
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
                             .strict = model->options.strict};
}

/* Takes over `g`. */
static bool make_plan(braze_context *context, bz_program *program, bz_graph *g, bz_error *err) {
    braze_model *model = context->model;
    bz_plan_options options = bz_context_plan_options(context);
    if ((model->aliases.count && !bz_plan_state(context, program, &g, err)) || !bz_graph_rewrite(&g, NULL, NULL, err) ||
        !bz_optimise_partly(&g, bz_activation_type(model), bz_device_is_host(model->device) ? BZ_FOR_CPU : BZ_FOR_GPU,
                            model->options.passes_left_out, err)) {
        bz_graph_destroy(g);
        return false;
    }
    options.updates = program->updates;
    if (!(program->plan = bz_plan_create(g, &options, err)))
        return false;
    context->plans_made++;
    const bz_graph *planned = bz_plan_graph(program->plan);
    size_t operands = planned->inputs.count + planned->outputs.count;
    bz_arena *arena = &program->segment.arena;
    int *uses = bz_graph_count_uses(planned, err);
    program->segment.variables = planned->variables;
    program->reads_input = bz_arena_allocate(arena, planned->inputs.count, sizeof(bool), err);
    program->addresses = bz_arena_allocate(arena, operands, sizeof(void *), err);
    program->held = bz_arena_allocate(arena, operands, sizeof(braze_value *), err);
    bool done = uses && program->reads_input && program->addresses && program->held;
    for (size_t i = 0; done && i < planned->inputs.count; i++)
        program->reads_input[i] = uses[planned->inputs.items[i]->id] > 0;
    bz_free(uses);
    return done;
}

static bz_program *make(braze_context *context, const bz_scope *scope, const bz_program *previous, bz_error *err) {
    bz_program *program = bz_allocate(1, sizeof *program, err);
    if (!program)
        return NULL;
    bz_graph *g = bz_lower_segment(scope, previous ? &previous->segment : NULL, &program->segment, err);
    if (g && g->outputs.count == 0 && g->collectives == 0) {
        bz_graph_destroy(g);
        return program;
    }
    if (g && make_plan(context, program, g, err))
        return program;
    destroy(program);
    return NULL;
}

static bool evict_stalest(braze_context *context, bz_programs *programs, bz_error *err) {
    if (!bz_settle(context, err))
        return false;
    bz_program *stalest = programs->items[--programs->count];
    size_t kept = 0;
    for (size_t i = 0; i < context->trail.count; i++)
        if (context->trail.items[i] != stalest)
            context->trail.items[kept++] = context->trail.items[i];
    context->trail.count = kept;
    destroy(stalest);
    return true;
}

/* Runs that add to a state are kept apart from those that start one, since they teach nothing about each other. */
static bz_programs *programs_at(braze_context *context, const bz_scope *scope, bz_error *err) {
    bz_hash key = bz_hash_word((bz_hash){(uint64_t)scope->graph->index << 32, (uint64_t)scope->answer_count},
                               2 * (uint64_t)scope->start + (scope->growth.length > 0));
    bz_programs *programs = bz_table_get(&context->places, key);
    if (programs)
        return programs;
    programs = bz_allocate(1, sizeof *programs, err);
    if (programs && bz_table_put(&context->places, key, programs, err))
        return programs;
    bz_free(programs);
    return NULL;
}

/* Extents are learnt from the program made last, which has seen the most. */
static const bz_program *newest(const bz_programs *programs) {
    const bz_program *found = NULL;
    for (size_t i = 0; i < programs->count; i++)
        found = !found || programs->items[i]->serial > found->serial ? programs->items[i] : found;
    return found;
}

bz_program *bz_find_program(braze_context *context, const bz_scope *scope, int64_t *extents, bz_error *err) {
    bz_programs *programs = programs_at(context, scope, err);
    if (!programs)
        return NULL;
    size_t at = 0;
    while (at < programs->count && !bz_segment_fits(&programs->items[at]->segment, scope, extents))
        at++;
    if (at == programs->count) {
        if ((at == MOST_PROGRAMS && !evict_stalest(context, programs, err)) ||
            !bz_reserve(&programs->items, &programs->capacity, programs->count + 1, sizeof(bz_program *), err))
            return NULL;
        const bz_program *previous = newest(programs);
        bz_program *made = make(context, scope, previous, err);
        if (!made)
            return NULL;
        made->serial = previous ? previous->serial + 1 : 0;
        memcpy(extents, made->segment.variables.example, sizeof made->segment.variables.example);
        programs->items[at = programs->count++] = made;
    }
    bz_program *program = programs->items[at];
    memmove(programs->items + 1, programs->items, at * sizeof(bz_program *));
    return programs->items[0] = program;
}
