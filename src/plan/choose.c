/* Getting a choice from an engine. */
#include "plan/step.h"

#include <string.h>

static bz_hash failure_key(const bz_engine *engine, const bz_problem *p) {
    bz_hash key = bz_hash_string(p->outputs[0].root->hash, engine->name);
    for (int i = 0; i < p->input_count; i++)
        key = bz_hash_join(key, p->inputs[i].root->hash);
    return key;
}

bool bz_plan_note_failure(bz_plan *plan, const bz_step *step, const char *reason, bz_error *err) {
    char *kept = bz_arena_copy(&plan->memory, reason, strlen(reason), err);
    return kept && bz_table_put(&plan->failures, failure_key(step->engine, &step->problem), kept, err);
}

const char *bz_plan_has_failed(const bz_plan *plan, const bz_engine *engine, const bz_problem *p) {
    return bz_table_get(&plan->failures, failure_key(engine, p));
}

bool bz_plan_ask(bz_plan *plan, const bz_engine *engine, bz_step *step, bz_error *reason) {
    const char *failure = bz_plan_has_failed(plan, engine, &step->problem);
    if (failure)
        return bz_decline(reason, "%s", failure);
    bz_choices choices;
    choices.count = 0;
    choices.wanted = plan->options.choice + 1;
    if (!engine->propose(&plan->env, &step->problem, &choices, reason))
        return false;
    if (choices.count == 0)
        return bz_decline(reason, "it has no way to do this");
    step->engine = engine;
    step->choice = choices.items[choices.count - 1];
    step->report.choice_count = choices.count;
    return true;
}
