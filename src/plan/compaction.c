#include "plan/compaction.h"

#include "plan/step.h"

#include <stdlib.h>
#include <string.h>

static size_t padded(size_t bytes) { return (size_t)bz_round_up((int64_t)bytes, BZ_ALIGNMENT); }

static void add_value(const bz_plan *plan, bz_compaction *c, const bz_place *place, bz_value v) {
    if (place->space == BZ_IN_ARENA)
        c->uses[c->count++] =
            (bz_arena_use){place->at, (size_t)(bz_shape_bound(plan->graph, &v->shape) * bz_dtype_size(v->type)), v};
}

static int by_start(const void *left, const void *right) {
    size_t a = ((const bz_arena_use *)left)->at, b = ((const bz_arena_use *)right)->at;
    return (a > b) - (a < b);
}

static size_t first_from(const bz_compaction *c, size_t at) {
    size_t low = 0, high = c->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (c->uses[middle].at < at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool bz_plan_list_arena_uses(bz_plan *plan, bz_compaction *c, bz_error *err) {
    enum { FEW_BYTES = 1 << 20 };
    if (!plan->graph->variables.count || !bz_device_is_host(plan->env.device) || plan->arena_bytes < FEW_BYTES)
        return true;
    size_t most = plan->copies.count;
    for (size_t i = 0; i < plan->steps.count; i++)
        most += (size_t)plan->steps.items[i].problem.output_count + 1;
    if (!(c->uses = bz_arena_allocate(&plan->memory, most, sizeof *c->uses, err)))
        return false;
    for (const bz_step *step = plan->steps.items; step < plan->steps.items + plan->steps.count; step++) {
        const bz_problem *p = &step->problem;
        for (int i = 0; i < p->output_count; i++)
            add_value(plan, c, &step->places[p->input_count + i], p->outputs[i].root);
        if (step->kernel->workspace)
            c->uses[c->count++] = (bz_arena_use){step->workspace_at, step->kernel->workspace};
    }
    for (size_t i = 0; i < plan->copies.count; i++)
        add_value(plan, c, &plan->copies.items[i].to, plan->copies.items[i].view.value);
    qsort(c->uses, c->count, sizeof *c->uses, by_start);
    for (size_t i = 0; i < c->count; i++)
        c->uses[i].next = first_from(c, c->uses[i].at + c->uses[i].bytes);
    return true;
}

void bz_compact(const bz_compaction *c, const int64_t *extents, size_t *starts) {
    memset(starts, 0, (c->count + 1) * sizeof *starts);
    for (size_t i = 0; i < c->count; i++) {
        const bz_arena_use *use = &c->uses[i];
        size_t bytes = use->value ? (size_t)bz_dtype_size(use->value->type) : use->bytes;
        for (int axis = 0; use->value && axis < use->value->shape.rank; axis++)
            bytes *= (size_t)bz_dim_at(use->value->shape.dims[axis], extents);
        if (i > 0 && starts[i - 1] > starts[i])
            starts[i] = starts[i - 1];
        if (use->next > i && starts[i] + padded(bytes) > starts[use->next])
            starts[use->next] = starts[i] + padded(bytes);
    }
}

size_t bz_compacted(const bz_compaction *c, const size_t *starts, size_t at) {
    return c->count ? starts[first_from(c, at)] : at;
}
