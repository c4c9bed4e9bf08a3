/* Ordering steps: as the graph has them, except that each follows the steps whose results it reads.
 * Collectives keep the graph's order among themselves, since other ranks count on it. */
#include "plan/step.h"

#include <assert.h>
#include <string.h>

enum { UNSEEN = -2, OPEN = -1 };

typedef struct schedule {
    bz_plan *plan;
    int *producer; /* by node id: a step's number plus one, or 0 */
    int *position; /* by step: its new number, UNSEEN or OPEN */
    int *previous; /* by step: the number of the collective before this one plus one, or 0 */
    int *stack;
    bz_step *sorted;
    int placed;
} schedule;

static int unplaced_need(const schedule *s, const bz_problem *p) {
    for (int i = 0; i < p->input_count; i++) {
        int need = s->producer[p->inputs[i].root->id] - 1;
        assert(need < 0 || s->position[need] != OPEN);
        if (need >= 0 && s->position[need] == UNSEEN)
            return need;
    }
    return -1;
}

static void place(schedule *s, int first) {
    int depth = 0;
    s->stack[depth++] = first;
    while (depth) {
        int index = s->stack[depth - 1];
        s->position[index] = OPEN;
        int need = s->previous[index] - 1;
        if (need < 0 || s->position[need] != UNSEEN)
            need = unplaced_need(s, &s->plan->steps.items[index].problem);
        if (need >= 0) {
            s->stack[depth++] = need;
            continue;
        }
        s->sorted[s->position[index] = s->placed++] = s->plan->steps.items[index];
        depth--;
    }
}

static bool list_needs(const schedule *s, bz_step *step, bz_error *err) {
    int *needs = bz_arena_allocate(&s->plan->memory, (size_t)step->problem.input_count, sizeof *needs, err);
    step->report.needs = needs;
    for (int i = 0; needs && i < step->problem.input_count; i++) {
        int producer = s->producer[step->problem.inputs[i].root->id] - 1, known = 0;
        if (producer < 0)
            continue;
        while (known < step->report.need_count && needs[known] != s->position[producer])
            known++;
        if (known == step->report.need_count)
            needs[step->report.need_count++] = s->position[producer];
    }
    return needs != NULL;
}

/* A group may also write early values on the way to its last, and does not run any sooner for them. */
static bool is_last_output(const bz_problem *p, int id) {
    for (int i = 0; i < p->output_count; i++)
        if (p->outputs[i].root->id > id)
            return false;
    return true;
}

bool bz_plan_schedule(bz_plan *plan, bz_error *err) {
    size_t count = plan->steps.count, node_count = plan->graph->nodes.count;
    bz_arena scratch = {0};
    schedule s = {plan,
                  bz_arena_allocate(&scratch, node_count, sizeof(int), err),
                  bz_arena_allocate(&scratch, count, sizeof(int), err),
                  bz_arena_allocate(&scratch, count, sizeof(int), err),
                  bz_arena_allocate(&scratch, count, sizeof(int), err),
                  bz_arena_allocate(&scratch, count, sizeof(bz_step), err)};
    bool done = s.producer && s.position && s.previous && s.stack && s.sorted;
    int last_collective = 0; /* anchors are listed in the graph's order */
    for (size_t i = 0; done && i < count; i++) {
        const bz_problem *p = &plan->steps.items[i].problem;
        s.position[i] = UNSEEN;
        if (bz_step_is_collective(&plan->steps.items[i])) {
            s.previous[i] = last_collective;
            last_collective = (int)i + 1;
        }
        for (int j = 0; j < p->output_count; j++)
            s.producer[p->outputs[j].root->id] = (int)i + 1;
    }
    for (size_t id = 0; done && id < node_count; id++)
        if (s.producer[id] && s.position[s.producer[id] - 1] == UNSEEN &&
            is_last_output(&plan->steps.items[s.producer[id] - 1].problem, (int)id))
            place(&s, s.producer[id] - 1);
    for (size_t i = 0; done && i < count; i++)
        done = list_needs(&s, &s.sorted[i], err);
    if (done && count)
        memcpy(plan->steps.items, s.sorted, count * sizeof(bz_step));
    bz_arena_free(&scratch);
    return done;
}
