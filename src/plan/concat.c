/* Letting the steps that make a concat's parts write them where the concat would put them. */
#include "plan/step.h"

typedef struct traffic {
    bz_step *writer;
    int readers;
    bool is_output;
} traffic;

static bool is_plain_concat(const bz_problem *p) {
    bz_value node = p->nodes[0];
    return p->node_count == 1 && node->op == BZ_OP_CONCAT && node->as.axis == node->shape.rank - 1;
}

static bool can_move(const traffic *part, bz_value v) {
    return part->readers == 1 && !part->is_output && part->writer && part->writer->kernel->writes_slices &&
           bz_shape_same(&part->writer->problem.outputs[0].value->shape, &v->shape);
}

static bool write_in_place(bz_plan *plan, bz_step *step, const traffic *all, bz_error *err) {
    bz_problem *p = &step->problem;
    bz_value whole = p->nodes[0];
    /* An output may lie over state that is still to be read, and a part that is named twice has two places. */
    bool can = !all[whole->id].is_output && whole->input_count == p->input_count;
    for (int i = 0; can && i < whole->input_count; i++)
        can = can_move(&all[whole->inputs[i]->id], whole->inputs[i]);
    if (!can)
        return true;
    bz_view slice = p->outputs[0];
    for (int i = 0; i < whole->input_count; i++) {
        bz_problem *writer = &all[whole->inputs[i]->id].writer->problem;
        slice.value = writer->outputs[0].value;
        if (!(writer->outputs = bz_arena_copy(&plan->memory, &slice, sizeof slice, err)))
            return false;
        slice.offset += bz_dim_number(plan->graph, bz_size(slice.value, -1));
    }
    p->input_count = 0;
    step->is_done_by_others = true;
    step->report.choice = "written in place";
    step->report.bytes = 0;
    return true;
}

bool bz_plan_place_concats(bz_plan *plan, bz_error *err) {
    traffic *all = bz_allocate(plan->graph->nodes.count, sizeof *all, err);
    if (!all)
        return false;
    for (size_t i = 0; i < plan->graph->outputs.count; i++)
        all[plan->outputs[i].root->id].is_output = true;
    for (size_t index = 0; index < plan->steps.count; index++) {
        const bz_problem *p = &plan->steps.items[index].problem;
        for (int i = 0; i < p->input_count; i++)
            all[p->inputs[i].root->id].readers++;
        all[p->outputs[0].root->id].writer = &plan->steps.items[index];
    }
    bool done = true;
    for (size_t index = 0; done && index < plan->steps.count; index++)
        if (is_plain_concat(&plan->steps.items[index].problem))
            done = write_in_place(plan, &plan->steps.items[index], all, err);
    bz_free(all);
    return done;
}
