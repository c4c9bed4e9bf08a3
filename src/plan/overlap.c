/* Finding neighbouring steps that need nothing of each other, and so may run side by side. */
#include "plan/step.h"

enum { MOST_SIDE_BY_SIDE = 4 }; /* their operands are all in memory at once */

static bool reads_result_of(const bz_problem *reader, const bz_problem *writer) {
    for (int i = 0; i < reader->input_count; i++)
        if (reader->inputs[i].root == writer->outputs[0].root)
            return true;
    return false;
}

static bool may_follow(const bz_step *leader, const bz_step *step) {
    bool may = leader->kernel->overlaps && step->kernel->overlaps && step - leader < MOST_SIDE_BY_SIDE;
    for (const bz_step *other = leader; may && other < step; other++)
        may = !reads_result_of(&step->problem, &other->problem);
    return may;
}

void bz_plan_overlap(bz_plan *plan) {
    if (plan->options.updates) /* a step may then write over what the one before it reads */
        return;
    for (size_t leader = 0, index = 1; index < plan->steps.count; index++) {
        if (may_follow(&plan->steps.items[leader], &plan->steps.items[index])) {
            plan->steps.items[leader].report.overlap = BZ_LEADS;
            plan->steps.items[index].report.overlap = BZ_FOLLOWS;
        } else {
            leader = index;
        }
    }
}
