/* Running a plan: launch by launch, or as a CUDA graph. */
#include "plan/step.h"

#include <string.h>

static char *in_arena(const bz_plan *plan, size_t at, const bz_bindings *bindings) {
    return (char *)bindings->arena + bz_compacted(&plan->compaction, plan->starts, at);
}

static char *address(const bz_plan *plan, const bz_place *place, const bz_bindings *bindings) {
    switch (place->space) {
    case BZ_IN_ARENA: return in_arena(plan, place->at, bindings);
    case BZ_IN_INPUT: return bindings->inputs[place->at];
    case BZ_IN_OUTPUT: return bindings->outputs[place->at];
    default: return place->data;
    }
}

bool bz_plan_bind(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    size_t bytes = (size_t)plan->graph->variables.count * sizeof(int64_t);
    if (plan->is_sized && (bytes == 0 || memcmp(plan->extents, bindings->extents, bytes) == 0))
        return true;
    if (bytes)
        memcpy(plan->extents, bindings->extents, bytes);
    if (plan->compaction.count)
        bz_compact(&plan->compaction, plan->extents, plan->starts);
    plan->has_empty_steps = false;
    for (size_t index = 0; index < plan->steps.count; index++) {
        const bz_step *step = &plan->steps.items[index];
        bz_bound_step *bound = &plan->bound[index];
        bound->is_empty = true;
        for (int i = 0; i < bz_step_operand_count(step); i++) {
            bound->tensors[i] = bz_view_tensor(bz_step_operand(step, i), plan->extents, NULL);
            bound->is_empty &= i < step->problem.input_count || bz_tensor_count(&bound->tensors[i]) == 0;
        }
        plan->has_empty_steps |= bound->is_empty;
        bound->is_empty |= step->is_done_by_others;
    }
    plan->is_sized = bytes == 0 || bindings->within ||
                     plan->env.device->calls->copy(plan->env.stream, plan->device_extents, plan->extents, bytes,
                                                   BZ_HOST_TO_DEVICE, err);
    return plan->is_sized;
}

bz_launch bz_plan_address_step(bz_plan *plan, size_t index, const bz_bindings *bindings) {
    const bz_step *step = &plan->steps.items[index];
    const bz_bound_step *bound = &plan->bound[index];
    for (int i = 0; i < bz_step_operand_count(step); i++) {
        char *root = address(plan, &step->places[i], bindings);
        int64_t offset = bz_step_operand(step, i)->offset;
        bound->tensors[i].data = root && offset ? root + offset * bz_dtype_size(bound->tensors[i].type) : root;
    }
    return (bz_launch){plan->env.stream,
                       bound->tensors,
                       bound->tensors + step->problem.input_count,
                       step->kernel->workspace ? in_arena(plan, step->workspace_at, bindings) : NULL,
                       plan->extents,
                       bindings->within ? bindings->within->device_extents : plan->device_extents,
                       bindings->within ? bindings->within->fault : &plan->faults[index]};
}

static bool keeps_state(const bz_bindings *bindings) { return bindings->journal && bindings->journal->old_bytes; }

/* Whether stopping now would leave the state half written. */
static bool is_committed(const bz_bindings *bindings) {
    return bindings->journal && bindings->journal->has_written && !keeps_state(bindings);
}

bool bz_plan_launch_step(bz_plan *plan, size_t index, const bz_bindings *bindings, bz_error *err) {
    bz_step *step = &plan->steps.items[index];
    const bz_bound_step *bound = &plan->bound[index];
    bz_launch launch = bz_plan_address_step(plan, index, bindings);
    launch.overlap = plan->has_empty_steps ? BZ_ALONE : step->report.overlap; /* or a leader might be left out */
    launch.backwards = step->backwards;
    launch.is_for_these_extents = step->is_baked && !bindings->within;
    launch.watch = is_committed(bindings) ? NULL : bindings->watch;
    launch.undo_log = bindings->undo_log && step->writes_state ? (char *)bindings->undo_log + step->undo_log_at : NULL;
    if (bound->takes_turns)
        bz_lock(&step->turn);
    bool done = bound->is_empty || bound->kernel->launch(bound->kernel, &launch, err);
    if (bound->takes_turns)
        bz_unlock(&step->turn);
    return done || bz_fail_in(err, "node \"%s\" on %s", step->report.origin, step->engine->name);
}

static void note_writing(const bz_bindings *bindings, bool writes_state) {
    if (bindings->journal)
        bindings->journal->has_written |= writes_state;
}

static bool keep_overwritten(bz_plan *plan, size_t index, const bz_bindings *bindings, bz_error *err) {
    const bz_step *step = &plan->steps.items[index];
    const bz_problem *p = &step->problem;
    bz_launch launch = bz_plan_address_step(plan, index, bindings);
    for (int i = 0; i < p->output_count; i++) {
        const bz_place *place = &step->places[p->input_count + i];
        size_t old_bytes = place->space == BZ_IN_OUTPUT ? bindings->journal->old_bytes[place->at] : 0;
        bool scatters = p->anchor && p->anchor->op == BZ_OP_SCATTER &&
                        launch.inputs[0].data == launch.outputs[i].data && bz_tensor_is_dense(launch.inputs);
        if (old_bytes &&
            !(scatters ? bz_journal_keep_scattered(bindings->journal, &launch.outputs[i], old_bytes,
                                                   p->anchor->as.scatter.axis, &launch.inputs[1], err)
                       : bz_journal_keep(bindings->journal, address(plan, place, bindings), old_bytes, err)))
            return false;
    }
    return true;
}

size_t bz_plan_undo_log_bytes(const bz_plan *plan) { return plan->undo_log_bytes; }

bool bz_plan_note_undo_log(const bz_plan *plan, const bz_bindings *bindings, const size_t *old_bytes, braze_value *log,
                           bz_error *err) {
    for (size_t index = 0; index < plan->steps.count; index++) {
        const bz_step *step = &plan->steps.items[index];
        const bz_bound_step *bound = &plan->bound[index];
        const bz_problem *p = &step->problem;
        for (int i = 0; step->writes_state && !bound->is_empty && i < p->output_count; i++) {
            const bz_place *place = &step->places[p->input_count + i];
            if (place->space != BZ_IN_OUTPUT || !old_bytes[place->at])
                continue;
            size_t entries = step->kernel->undo_entries;
            const char *positions =
                (char *)bindings->undo_log + step->undo_log_at + (size_t)i * bz_undo_log_size(entries, p->anchor->type);
            bz_logged_scatter scatter = {.state = bindings->outputs[place->at],
                                         .old_bytes = old_bytes[place->at],
                                         .element_bytes = (size_t)bz_dtype_size(p->anchor->type),
                                         .entries = (size_t)bz_tensor_count(&bound->tensors[2]),
                                         .positions = positions,
                                         .values = positions + bz_undo_values_at(entries),
                                         .log = log};
            if (!bz_push(&bindings->journal->scatters, err, scatter))
                return false;
            bz_value_retain(log);
        }
    }
    return true;
}

static bool launch_steps(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    for (size_t index = 0; index < plan->steps.count; index++) {
        bool writes_state = plan->steps.items[index].writes_state && !plan->bound[index].is_empty;
        if ((!is_committed(bindings) && !bz_watch_check(bindings->watch, err)) ||
            (writes_state && keeps_state(bindings) && !keep_overwritten(plan, index, bindings, err)))
            return false;
        note_writing(bindings, writes_state);
        for (int tries = is_committed(bindings) ? 2 : 1; !bz_plan_launch_step(plan, index, bindings, err);)
            if (--tries == 0)
                return false;
    }
    return true;
}

static bool launch_copies(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    const bz_device_calls *calls = plan->env.device->calls;
    for (size_t i = 0; i < plan->copies.count; i++) {
        const bz_final_copy *copy = &plan->copies.items[i];
        bz_tensor from = bz_view_tensor(&copy->view, plan->extents, address(plan, &copy->from, bindings));
        size_t bytes = bz_tensor_bytes(&from);
        void *to = address(plan, &copy->to, bindings);
        if (to == from.data || bytes == 0)
            continue;
        if (copy->writes_state && keeps_state(bindings) &&
            !bz_journal_keep(bindings->journal, to, bindings->journal->old_bytes[copy->to.at], err))
            return false;
        note_writing(bindings, copy->writes_state);
        for (int tries = is_committed(bindings) ? 2 : 1;
             !calls->copy(plan->env.stream, to, from.data, bytes, BZ_WITHIN_DEVICE, err);)
            if (--tries == 0)
                return false;
    }
    return true;
}

static bool launch_all(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    return launch_steps(plan, bindings, err) && launch_copies(plan, bindings, err);
}

/* Of all that a recording holds. */
static bz_hash hash_bindings(const bz_plan *plan, const bz_bindings *bindings) {
    const bz_graph *g = plan->graph;
    bz_hash hash = {(uintptr_t)bindings->arena, plan->has_empty_steps};
    hash = bindings->undo_log ? bz_hash_word(hash, (uintptr_t)bindings->undo_log) : hash;
    hash = bz_hash_bytes(hash, bindings->inputs, g->inputs.count * sizeof(void *));
    hash = bz_hash_bytes(hash, bindings->outputs, g->outputs.count * sizeof(void *));
    for (int i = 0; i < g->variables.count; i++)
        if (plan->has_empty_steps || (g->variables.definitions[i].how == BZ_EXTENT_FREE &&
                                      plan->baked_variables & bz_dim_sources(g, (bz_dim){0, 1, i})))
            hash = bz_hash_word(hash, (uint64_t)plan->extents[i]);
    return hash;
}

static bz_recording *record(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    const bz_device_calls *calls = plan->env.device->calls;
    bz_error later;
    if (!calls->record_begin(plan->env.stream, err))
        return NULL;
    bz_bindings unrun = *bindings;
    unrun.journal = NULL;
    bool launched = launch_all(plan, &unrun, err);
    bz_recording *recording = calls->record_end(plan->env.stream, launched ? err : &later);
    if (recording && !launched)
        calls->recording_destroy(plan->env.stream, recording);
    return launched ? recording : NULL;
}

/* How many runs ago these bindings last came; 0 if they are not remembered. */
static int64_t runs_since(const bz_plan *plan, bz_hash bindings) {
    for (int64_t ago = 1; ago < BZ_SIGHTINGS && ago < plan->runs; ago++)
        if (plan->sightings[(plan->runs - ago) % BZ_SIGHTINGS] == bindings.low)
            return ago;
    return 0;
}

/* Recording costs more than launching, so it waits for bindings that come again. They displace only a recording that
 * is wanted far less often, or else a wide mix of shapes would record without end. For others this is NULL. */
static bz_recorded_run *find_repeated_run(bz_plan *plan, const bz_bindings *bindings) {
    bz_hash hash = hash_bindings(plan, bindings);
    bz_recorded_run *run = NULL, *stalest = plan->recorded;
    plan->sightings[++plan->runs % BZ_SIGHTINGS] = hash.low;
    for (bz_recorded_run *other = plan->recorded; other < plan->recorded + BZ_RECORDINGS; other++) {
        run = other->last_run && bz_hash_equal(other->bindings, hash) ? other : run;
        stalest = other->last_run < stalest->last_run ? other : stalest;
    }
    int64_t period = run ? 0 : runs_since(plan, hash);
    if (period && (!stalest->last_run || plan->runs - stalest->last_run > BZ_SIGHTINGS + 8 * period)) {
        if (stalest->recording)
            plan->env.device->calls->recording_destroy(plan->env.stream, stalest->recording);
        *(run = stalest) = (bz_recorded_run){hash};
    }
    if (run)
        run->last_run = plan->runs;
    return run;
}

bool bz_plan_enqueue(bz_plan *plan, const bz_bindings *bindings, bz_error *err) {
    const bz_device_calls *calls = plan->env.device->calls;
    if (!bz_plan_bind(plan, bindings, err))
        return false;
    bool is_recordable = calls->record_begin && plan->steps.count > 0 && !plan->needs_host && !bindings->within;
    bz_recorded_run *run = is_recordable ? find_repeated_run(plan, bindings) : NULL;
    uint32_t intent = !run ? BZ_WOULD_LAUNCH : run->recording ? run->stamp : BZ_WOULD_RECORD;
    uint32_t stamp = plan->graph->collectives ? 0 : BZ_FIRST_STAMP;
    if (bindings->meeting && !bindings->meeting->hold(bindings->meeting, plan->graph, intent, &stamp, err))
        return false;
    if (!run || !stamp)
        return launch_all(plan, bindings, err);
    if (!run->recording) {
        run->stamp = stamp;
        /* A recording can be spoilt from outside, by another thread that waits for the whole device. */
        if (!(run->recording = record(plan, bindings, err)))
            return err->status == BRAZE_DEVICE_FAILED && !plan->graph->collectives && launch_all(plan, bindings, err);
    }
    plan->replays++;
    bool is_launched = calls->replay(plan->env.stream, run->recording, err); /* whole, or not at all */
    note_writing(bindings, is_launched && plan->writes_state);
    return is_launched;
}

bool bz_plan_check(bz_plan *plan, bz_error *err) {
    bool sound = true;
    for (size_t index = 0; index < plan->steps.count; index++) {
        if (!plan->faults[index])
            continue;
        if (sound) {
            const bz_problem *p = &plan->steps.items[index].problem;
            bz_fail_fault(err, plan->faults[index]);
            bz_error_prefix(err, "node \"%s\"", bz_problem_culprit(p, plan->faults[index])->origin);
        }
        sound = false;
        plan->faults[index] = BZ_NO_FAULT;
    }
    return sound;
}
