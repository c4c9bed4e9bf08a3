/* Giving every value its place. Those in the arena share memory whenever their lifetimes do not meet. */
#include "plan/in_place.h"
#include "plan/step.h"

#include <limits.h>
#include <string.h>

static const size_t largest_arena = (size_t)1 << 56; /* beyond any memory, and far from overflow */

typedef struct gap {
    size_t at, size;
} gap;

typedef struct root {
    bz_place place;
    int writer, last_reader; /* steps */
    bool is_placed;
    bool is_overwritten; /* by a final copy: an input that is state */
} root;

typedef struct layout {
    bz_plan *plan;
    root *roots;       /* by node id */
    BZ_LIST(gap) gaps; /* in order of address, none touching */
    bz_error *err;
} layout;

static size_t padded(size_t bytes) { return (size_t)bz_round_up((int64_t)bytes, BZ_ALIGNMENT); }

static size_t bytes_of(const layout *l, bz_value v) {
    return padded((size_t)(bz_shape_bound(l->plan->graph, &v->shape) * bz_dtype_size(v->type)));
}

static void remove_gap(layout *l, size_t index) {
    memmove(l->gaps.items + index, l->gaps.items + index + 1, (--l->gaps.count - index) * sizeof(gap));
}

/* The tightest gap that fits, or else the arena's end. */
static size_t take(layout *l, size_t size) {
    gap *best = NULL;
    for (size_t i = 0; i < l->gaps.count; i++)
        if (l->gaps.items[i].size >= size && (!best || l->gaps.items[i].size < best->size))
            best = &l->gaps.items[i];
    if (!best) {
        const gap *last = l->gaps.count ? &l->gaps.items[l->gaps.count - 1] : NULL;
        size_t at = last && last->at + last->size == l->plan->arena_bytes ? l->gaps.items[--l->gaps.count].at
                                                                          : l->plan->arena_bytes;
        l->plan->arena_bytes = at + size;
        return at;
    }
    size_t at = best->at;
    *best = (gap){at + size, best->size - size};
    if (best->size == 0)
        remove_gap(l, (size_t)(best - l->gaps.items));
    return at;
}

static bool give_back(layout *l, size_t at, size_t size) {
    if (size == 0)
        return true;
    if (!bz_push(&l->gaps, l->err, (gap){0}))
        return false;
    gap *gaps = l->gaps.items;
    size_t i = l->gaps.count - 1;
    for (; i > 0 && gaps[i - 1].at > at; i--)
        gaps[i] = gaps[i - 1];
    gaps[i] = (gap){at, size};
    if (i + 1 < l->gaps.count && at + size == gaps[i + 1].at) {
        gaps[i].size += gaps[i + 1].size;
        remove_gap(l, i + 1);
    }
    if (i > 0 && gaps[i - 1].at + gaps[i - 1].size == at) {
        gaps[i - 1].size += gaps[i].size;
        remove_gap(l, i);
    }
    return true;
}

/* Whether a weight is read where it lies in the file, aligned or not. Folding reads it only once, and of a table
 * that is larger than the result, such as an embedding, most rows may never be read. `step` is NULL for a copy. */
static bool stays_in_file(const layout *l, const bz_step *step, bz_value v) {
    enum { SMALLEST_TABLE = 1 << 20 };
    if (v->op != BZ_OP_CONSTANT || (step && step->problem.anchor))
        return false;
    return l->plan->options.computes_constants ||
           (step && step->engine->reads_unaligned && bytes_of(l, v) >= SMALLEST_TABLE &&
            bytes_of(l, v) > bytes_of(l, step->problem.outputs[0].root));
}

static bool find_place(layout *l, const bz_step *step, bz_value v, bz_place *place) {
    bz_plan *plan = l->plan;
    if (l->roots[v->id].is_placed)
        *place = l->roots[v->id].place;
    else if (stays_in_file(l, step, v))
        *place = (bz_place){BZ_IN_STORE, .data = (void *)v->data};
    else
        *place = (bz_place){BZ_IN_STORE, .data = bz_weights_dense(&plan->env, plan->graph, v, l->err)};
    return place->space != BZ_IN_STORE || place->data;
}

static bool is_state(const layout *l, size_t output) {
    return l->plan->options.updates && l->plan->options.updates[output] >= 0;
}

/* State may be written straight over its old value once no other step will read that. */
static bool may_write_directly(const layout *l, size_t output, const root *result) {
    const int *updates = l->plan->options.updates;
    if (!is_state(l, output))
        return true;
    bz_value old = l->plan->graph->inputs.items[updates[output]];
    int last_reader = l->roots[old->id].last_reader;
    const bz_problem *writer = &l->plan->steps.items[result->writer].problem;
    return last_reader < result->writer ||
           (last_reader == result->writer && bz_may_overwrite(writer, old, l->plan->outputs[output].root));
}

/* A dense view may also be a slice from the start, and then its root does not fit the output. */
static bool covers_root(bz_graph *g, const bz_view *view) {
    bz_stride part = bz_element_count(g, &view->value->shape), whole = bz_element_count(g, &view->root->shape);
    return bz_stride_same(&part, &whole);
}

static bool place_outputs(layout *l) {
    bz_plan *plan = l->plan;
    for (size_t i = 0; i < plan->graph->outputs.count; i++)
        if (plan->outputs[i].root->op == BZ_OP_INPUT)
            l->roots[plan->outputs[i].root->id].last_reader = INT_MAX;
    for (size_t i = 0; i < plan->graph->outputs.count; i++) {
        root *r = &l->roots[plan->outputs[i].root->id];
        r->last_reader = INT_MAX;
        plan->writes_state |= is_state(l, i);
        if (r->writer >= 0 && !r->is_placed && covers_root(plan->graph, &plan->outputs[i]) &&
            may_write_directly(l, i, r)) {
            r->place = (bz_place){BZ_IN_OUTPUT, i};
            r->is_placed = true;
            plan->steps.items[r->writer].writes_state |= is_state(l, i);
        } else if (!bz_push(&plan->copies, l->err,
                            (bz_final_copy){plan->outputs[i], .to = {BZ_IN_OUTPUT, i}, is_state(l, i)})) {
            return false;
        }
    }
    return true;
}

static bool place_step(layout *l, int index) {
    bz_plan *plan = l->plan;
    bz_step *step = &plan->steps.items[index];
    int count = bz_step_operand_count(step);
    step->places = bz_arena_allocate(&plan->memory, (size_t)count, sizeof *step->places, l->err);
    if (!step->places)
        return false;
    for (int i = 0; i < count; i++) {
        bz_value v = bz_step_operand(step, i)->root;
        root *r = &l->roots[v->id];
        if (i >= step->problem.input_count && !r->is_placed) {
            r->place = (bz_place){BZ_IN_ARENA, take(l, bytes_of(l, v))};
            r->is_placed = true;
        }
        if (i < 32 && step->kernel->held_inputs >> i & 1)
            step->places[i] = (bz_place){BZ_IN_STORE};
        else if (!find_place(l, step, v, &step->places[i]))
            return false;
    }
    if (plan->arena_bytes > largest_arena)
        return bz_fail(l->err, BRAZE_NO_MEMORY, "out of memory: more than %zu bytes wanted", largest_arena);
    size_t workspace = padded(step->kernel->workspace);
    step->workspace_at = workspace ? take(l, workspace) : 0;
    return true;
}

static bool release_step(layout *l, int index) {
    const bz_step *step = &l->plan->steps.items[index];
    bool done = give_back(l, step->workspace_at, padded(step->kernel->workspace));
    for (int i = 0; done && i < bz_step_operand_count(step); i++) {
        bz_value v = bz_step_operand(step, i)->root;
        root *r = &l->roots[v->id];
        if (r->is_placed && r->place.space == BZ_IN_ARENA && r->last_reader <= index) {
            r->last_reader = INT_MAX; /* the step may name it again */
            done = give_back(l, r->place.at, bytes_of(l, v));
        }
    }
    return done;
}

static void find_lifetimes(layout *l) {
    const bz_graph *g = l->plan->graph;
    for (size_t id = 0; id < g->nodes.count; id++)
        l->roots[id] = (root){.writer = -1, .last_reader = -1};
    for (size_t i = 0; i < g->inputs.count; i++)
        l->roots[g->inputs.items[i]->id] = (root){{BZ_IN_INPUT, i}, -1, -1, true};
    for (int index = 0; index < (int)l->plan->steps.count; index++) {
        const bz_problem *p = &l->plan->steps.items[index].problem;
        for (int i = 0; i < p->input_count; i++)
            l->roots[p->inputs[i].root->id].last_reader = index;
        for (int i = 0; i < p->output_count; i++)
            l->roots[p->outputs[i].root->id].writer = index;
    }
}

/* One final copy may overwrite state that a later one reads, as in a swap. Such state is first copied aside. */
static bool save_overwritten(layout *l) {
    bz_plan *plan = l->plan;
    const int *updates = plan->options.updates;
    for (size_t i = 0, count = plan->copies.count; updates && i < count; i++) {
        bz_final_copy copy = plan->copies.items[i];
        int state = updates[copy.to.at];
        if (copy.from.space == BZ_IN_INPUT && state == (int)copy.from.at)
            continue;
        if (state >= 0)
            l->roots[plan->graph->inputs.items[state]->id].is_overwritten = true;
        if (!l->roots[copy.view.root->id].is_overwritten)
            continue;
        bz_place aside = {BZ_IN_ARENA, take(l, bytes_of(l, copy.view.value))};
        if (!bz_push(&plan->copies, l->err, (bz_final_copy){0}))
            return false;
        bz_final_copy *copies = plan->copies.items;
        copies[i].from = aside;
        memmove(copies + 1, copies, count * sizeof *copies);
        copies[0] = (bz_final_copy){copy.view, copy.from, aside};
        i++;
        count++;
    }
    return true;
}

static void lay_out_undo_log(bz_plan *plan) {
    size_t bytes = 0;
    for (size_t i = 0; i < plan->copies.count; i++)
        if (plan->copies.items[i].writes_state)
            return;
    for (size_t i = 0; i < plan->steps.count; i++) {
        bz_step *step = &plan->steps.items[i];
        if (!step->writes_state)
            continue;
        size_t entries = step->kernel->undo_entries;
        if (!entries)
            return;
        step->undo_log_at = bytes;
        bytes += padded((size_t)step->problem.output_count * bz_undo_log_size(entries, step->problem.anchor->type));
    }
    plan->undo_log_bytes = bytes;
}

bool bz_plan_lay_out(bz_plan *plan, bz_error *err) {
    layout l = {plan, bz_allocate(plan->graph->nodes.count, sizeof(root), err), .err = err};
    if (!l.roots)
        return false;
    find_lifetimes(&l);
    bool done = place_outputs(&l);
    for (int index = 0, released = 0; done && index < (int)plan->steps.count; index++) {
        while (done && released < index && plan->steps.items[index].report.overlap != BZ_FOLLOWS)
            done = release_step(&l, released++);
        done = done && place_step(&l, index);
    }
    for (size_t i = 0; done && i < plan->copies.count; i++)
        done = find_place(&l, NULL, plan->copies.items[i].view.root, &plan->copies.items[i].from);
    done = done && save_overwritten(&l);
    lay_out_undo_log(plan);
    bz_free(l.gaps.items);
    bz_free(l.roots);
    return done;
}
