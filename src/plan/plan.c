/* Making and ending plans. */
#include "plan/step.h"

static void destroy_kernels(bz_plan *plan) {
    for (size_t i = 0; i < plan->steps.count; i++)
        if (plan->steps.items[i].kernel)
            plan->steps.items[i].kernel->destroy(plan->steps.items[i].kernel);
    plan->steps.count = 0;
}

/* An engine that cannot build is passed over next time. Running out of memory or a fault is no such matter. */
static bool pass_over(bz_plan *plan, const bz_step *step, const bz_error *reason, bz_error *err) {
    if (!bz_may_go_on(err))
        return false;
    if (!plan->options.strict && reason->status != BRAZE_NO_MEMORY && reason->status != BRAZE_BAD_INPUT)
        return bz_plan_note_failure(plan, step, reason->message, err);
    *err = *reason;
    return bz_fail_in(err, "node \"%s\"", step->problem.outputs[0].root->origin);
}

/* Stops early when an engine eliminates a variable, since the other choices were made with it. */
static bool build_kernels(bz_plan *plan, int eliminated, bool *all_built, bz_error *err) {
    bz_error reason;
    *all_built = true;
    if (plan->options.tuner && !bz_plan_tune(plan, err))
        return false;
    for (size_t i = 0; i < plan->steps.count && plan->graph->variables.eliminated == eliminated; i++) {
        bz_step *step = &plan->steps.items[i];
        if (!bz_may_go_on(err))
            return false;
        step->kernel = step->engine->build(&plan->env, &step->problem, &step->choice, &reason);
        *all_built &= step->kernel != NULL;
        if (!step->kernel && !pass_over(plan, step, &reason, err))
            return false;
    }
    if (plan->graph->variables.eliminated != eliminated) {
        *all_built = false;
        return true;
    }
    for (size_t i = 0; i < plan->steps.count; i++) {
        bz_step *step = &plan->steps.items[i];
        if (!step->kernel || !step->kernel->finish || step->kernel->finish(step->kernel, &reason))
            continue;
        *all_built = false;
        if (!pass_over(plan, step, &reason, err))
            return false;
    }
    return true;
}

static bool make_steps(bz_plan *plan, bz_error *err) {
    for (bool all_built = false; !all_built;) {
        destroy_kernels(plan);
        /* Building the graph again takes the variables that have been eliminated out of its nodes. */
        int eliminated = plan->graph->variables.eliminated;
        if (!bz_graph_rewrite(&plan->graph, NULL, NULL, err) || !bz_plan_partition(plan, err) ||
            !bz_plan_schedule(plan, err) || !build_kernels(plan, eliminated, &all_built, err))
            return false;
    }
    for (size_t i = 0; i < plan->steps.count; i++) {
        bz_step *step = &plan->steps.items[i];
        step->backwards = step->kernel->reverses && i > 0 && !step[-1].backwards;
        plan->needs_host |= step->kernel->needs_host;
        if (!step->kernel->reads_extents)
            plan->baked_variables |= bz_problem_variables(&step->problem);
        if (!bz_plan_describe(plan, step, err))
            return false;
    }
    bz_plan_overlap(plan);
    return bz_plan_place_concats(plan, err);
}

static bool equip_step(bz_plan *plan, const bz_step *step, bz_bound_step *bound, bz_error *err) {
    bz_kernel *kernel = step->kernel;
    bound->tensors = bz_arena_allocate(&plan->memory, (size_t)bz_step_operand_count(step), sizeof(bz_tensor), err);
    bound->kernel = plan->is_instance && kernel->copy ? kernel->copy(kernel, err) : kernel;
    bound->takes_turns = plan->is_instance && !kernel->copy && !kernel->is_reentrant;
    return bound->tensors && bound->kernel;
}

/* Gives it all that runs change. */
static bool equip(bz_plan *plan, bz_error *err) {
    bz_device *device = plan->env.device;
    if (!(plan->bound = bz_arena_allocate(&plan->memory, plan->steps.count, sizeof *plan->bound, err)) ||
        !(plan->starts = bz_arena_allocate(&plan->memory, plan->compaction.count + 1, sizeof(size_t), err)))
        return false;
    for (size_t i = 0; i < plan->steps.count; i++)
        if (!equip_step(plan, &plan->steps.items[i], &plan->bound[i], err))
            return false;
    if (!(plan->faults = device->calls->allocate(device, (plan->steps.count + 1) * sizeof *plan->faults, true, err)))
        return false;
    for (size_t i = 0; i < plan->steps.count; i++)
        plan->faults[i] = BZ_NO_FAULT;
    return plan->graph->variables.count == 0 ||
           (plan->device_extents = device->calls->allocate(device, sizeof plan->extents, false, err));
}

bz_plan *bz_plan_create(bz_graph *g, const bz_plan_options *options, bz_error *err) {
    bz_plan *plan = bz_allocate(1, sizeof *plan, err);
    if (!plan) {
        bz_graph_destroy(g);
        return NULL;
    }
    plan->graph = g;
    plan->options = *options;
    plan->env =
        (bz_build_env){options->stream->device, options->stream, options->pool, bz_weights_create(options->store, err)};
    if (!plan->env.weights || !bz_device_enter(plan->env.device, err) || !make_steps(plan, err) ||
        !bz_plan_lay_out(plan, err) || !bz_plan_list_arena_uses(plan, &plan->compaction, err) ||
        (!options->is_shared && !equip(plan, err))) {
        bz_plan_destroy(plan);
        return NULL;
    }
    for (size_t i = 0; i < plan->copies.count; i++)
        plan->baked_variables |= plan->copies.items[i].view.value->variables;
    for (size_t i = 0; plan->baked_variables && i < plan->steps.count; i++) {
        unsigned own = bz_problem_variables(&plan->steps.items[i].problem);
        plan->steps.items[i].is_baked = own && !(own & ~plan->baked_variables);
    }
    return plan;
}

bz_plan *bz_plan_instantiate(const bz_plan *shared, bz_stream *stream, bz_error *err) {
    bz_plan *plan = bz_allocate(1, sizeof *plan, err);
    if (!plan)
        return NULL;
    *plan = *shared;
    plan->is_instance = true;
    plan->env.stream = stream;
    plan->memory = (bz_arena){0};
    if (equip(plan, err))
        return plan;
    bz_plan_destroy(plan);
    return NULL;
}

static void destroy_shared_parts(bz_plan *plan) {
    destroy_kernels(plan);
    bz_weights_release(plan->env.weights);
    bz_table_free(&plan->failures);
    bz_free(plan->steps.items);
    bz_free(plan->copies.items);
    bz_graph_destroy(plan->graph);
}

void bz_plan_destroy(bz_plan *plan) {
    if (!plan)
        return;
    bz_device *device = plan->env.device;
    for (size_t i = 0; i < BZ_RECORDINGS; i++)
        if (plan->recorded[i].recording)
            device->calls->recording_destroy(plan->env.stream, plan->recorded[i].recording);
    for (size_t i = 0; plan->bound && i < plan->steps.count; i++)
        if (plan->bound[i].kernel && plan->bound[i].kernel != plan->steps.items[i].kernel)
            plan->bound[i].kernel->destroy(plan->bound[i].kernel);
    if (plan->faults)
        device->calls->release(device, plan->faults, true);
    if (plan->device_extents)
        device->calls->release(device, plan->device_extents, false);
    if (!plan->is_instance)
        destroy_shared_parts(plan);
    bz_arena_free(&plan->memory);
    bz_free(plan);
}

const bz_graph *bz_plan_graph(const bz_plan *plan) { return plan->graph; }
size_t bz_plan_arena_bytes(const bz_plan *plan) { return plan->arena_bytes; }
int64_t bz_plan_replays(const bz_plan *plan) { return plan->replays; }
int bz_plan_step_count(const bz_plan *plan) { return (int)plan->steps.count; }
const bz_step_report *bz_plan_step(const bz_plan *plan, int index) { return &plan->steps.items[index].report; }
