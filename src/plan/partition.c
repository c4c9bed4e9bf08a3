/* Cutting a graph into steps. Engines claim the anchors with what follows them, and the rest is fused into groups. */
#include "fusion/group.h"
#include "ir/recurrence.h"
#include "plan/epilogue.h"
#include "plan/step.h"

#include <string.h>

enum { MOST_ANCHOR_INPUTS = 2 + BZ_CHAIN_ADDENDS };

typedef struct partition {
    bz_plan *plan;
    bz_graph *g;
    size_t node_count; /* engines may add nodes, which are no part of this */
    bz_role *roles;
    bool *claimed;
    bz_readers readers;
    bz_table anchored; /* the origins with a preference whose anchor has been claimed */
    bz_text declined;  /* for the step in hand */
    bz_error *err;
} partition;

static void *keep(partition *t, const void *items, size_t count, size_t size) {
    return bz_arena_copy(&t->plan->memory, items, count * size, t->err);
}

static void want(partition *t, bz_value root) {
    if (t->roles[root->id] == BZ_ROLE_FREE && !bz_plan_is_stored(t->plan, root))
        t->roles[root->id] = BZ_ROLE_WANTED;
}

static bz_view dense_view(bz_graph *g, bz_value v) {
    bz_view view = bz_view_through(g, v);
    return view.offset == 0 && bz_view_is_dense(g, &view) ? view : bz_view_dense(g, v);
}

static bz_step blank_step(const partition *t) {
    const bz_plan_options *options = &t->plan->options;
    return (bz_step){
        .problem = {.graph = t->g, .precision = options->precision, .deterministic = options->deterministic}};
}

static const bz_preference *own_preference(const partition *t, bz_value v) {
    const bz_table *all = t->plan->options.preferences;
    return all && !bz_is_constant(v) ? bz_table_get(all, bz_origin_key(v->origin)) : NULL;
}

static bz_preference or_the_plans(const partition *t, const bz_preference *own) {
    return own ? *own : (bz_preference){t->plan->options.engines, ""};
}

/* A node that asks for other engines than the anchor's is no part of its epilogue. */
static void shorten_chain(const partition *t, bz_chain *chain, const bz_preference *anchors) {
    for (int i = 1; i < chain->ends[chain->end_count - 1].node_count; i++) {
        const bz_preference *own = own_preference(t, chain->nodes[i]);
        bool differs = own && *own->names && strcmp(own->names, anchors->names) != 0;
        while (differs && chain->ends[chain->end_count - 1].node_count > i)
            chain->end_count--;
    }
}

/* The list of a node with an anchor is for that anchor, and not for the copies around it. */
static const bz_preference *preference_in_group(const partition *t, bz_value v) {
    return bz_table_get(&t->anchored, bz_origin_key(v->origin)) ? NULL : own_preference(t, v);
}

/* The first node with a list orders a group's engines, but in strict mode each list binds. */
static bool suits_group(const partition *t, const bz_group *group, const bz_engine *engine, bz_error *reason) {
    for (int i = 0; t->plan->options.strict && i < group->node_count; i++) {
        const bz_preference *own = preference_in_group(t, group->nodes[i]);
        const bz_engine *const *listed = own ? own->engines : NULL;
        while (listed && *listed && *listed != engine)
            listed++;
        if (listed && !*listed)
            return bz_decline(reason, "node \"%s\" asks for %s", group->nodes[i]->origin, own->names);
    }
    return true;
}

static void note_decline(partition *t, const bz_engine *engine, const char *how, const bz_error *reason) {
    bz_print(&t->declined, "%s%s%s: %s", t->declined.size ? "; " : "", engine->name, how, reason->message);
}

/* Copies what the step's problem points to into the plan. */
static bool add_step(partition *t, bz_step *step) {
    if (!bz_may_go_on(t->err))
        return false;
    bz_problem *p = &step->problem;
    const char *declined = bz_text_get(&t->declined, t->err);
    step->report.declined = declined ? keep(t, declined, t->declined.size, 1) : NULL;
    bz_text_free(&t->declined);
    p->nodes = keep(t, p->nodes, (size_t)p->node_count, sizeof(bz_value));
    p->inputs = keep(t, p->inputs, (size_t)p->input_count, sizeof *p->inputs);
    p->outputs = keep(t, p->outputs, (size_t)p->output_count, sizeof *p->outputs);
    return step->report.declined && p->nodes && p->inputs && p->outputs && bz_push(&t->plan->steps, t->err, *step);
}

static bool fail_unclaimed(partition *t, bz_value node) {
    if (!t->declined.size) /* only engines that fuse are asked for a group */
        bz_print(&t->declined, "none that is allowed takes such steps; add fuser to the list");
    const char *reasons = bz_text_get(&t->declined, t->err);
    return reasons && bz_fail(t->err, BRAZE_UNSUPPORTED, "node \"%s\": no engine can run its %s on %s (%s)",
                              node->origin, bz_op_name(node->op), bz_dtype(node->type)->name, reasons);
}

/* An anchor's problem, with room for its operands. */
typedef struct offer {
    bz_step step;
    bz_view inputs[MOST_ANCHOR_INPUTS], output;
} offer;

/* False if `dense` changes nothing. */
static bool pose(partition *t, offer *o, const bz_chain *chain, int end_index, bool dense) {
    const struct bz_chain_end *end = &chain->ends[end_index];
    bz_value anchor = chain->nodes[0];
    bool differs = !dense;
    o->step = blank_step(t);
    bz_problem *p = &o->step.problem;
    for (int i = 0; i < anchor->input_count; i++) {
        bz_view strided = bz_view_through(t->g, anchor->inputs[i]);
        o->inputs[i] = dense ? dense_view(t->g, anchor->inputs[i]) : strided;
        differs |= o->inputs[i].root != strided.root;
    }
    for (int i = 0; i < end->addend_count; i++)
        o->inputs[anchor->input_count + i] = dense_view(t->g, chain->addends[i]);
    bz_value last = chain->nodes[end->node_count - 1];
    o->output = bz_view_dense(t->g, last->type == anchor->type ? anchor : bz_reshape(t->g, last, anchor->shape));
    o->output.root = last;
    p->anchor = anchor;
    p->epilogue = end->epilogue;
    p->nodes = chain->nodes;
    p->node_count = end->node_count;
    p->inputs = o->inputs;
    p->input_count = anchor->input_count + end->addend_count;
    p->outputs = &o->output;
    p->output_count = 1;
    return differs;
}

/* Offers the longest chain first, and each with strided operands before dense ones. Of an engine that takes none of
 * them, the last reason is the one that matters. */
static bool offer_to(partition *t, const bz_engine *engine, const bz_chain *chain, offer *o) {
    bz_error first = {0}, later = {0};
    bool taken = false;
    for (int attempt = 0; !taken && attempt < 2 * chain->end_count; attempt++)
        taken = pose(t, o, chain, chain->end_count - 1 - attempt / 2, attempt % 2) &&
                bz_plan_ask(t->plan, engine, &o->step, attempt ? &later : &first);
    if (first.status)
        note_decline(t, engine, taken ? ", as first asked" : "", !taken && later.status ? &later : &first);
    return taken;
}

static bool claim(partition *t, bz_value anchor) {
    bz_chain chain = bz_find_chain(t->g, anchor, &t->readers, t->plan->env.device->multiplies_codes);
    bool is_composite = bz_op_is_composite(anchor->op);
    const bz_preference *own = own_preference(t, anchor);
    bz_preference preference = or_the_plans(t, own);
    shorten_chain(t, &chain, &preference);
    const bz_engine *const collectives[] = {t->plan->options.collectives, NULL};
    const bz_engine *const *engines = anchor->op == BZ_OP_COLLECTIVE ? collectives : preference.engines;
    for (const bz_engine *const *engine = engines; *engine; engine++) {
        offer o;
        if (is_composite && (*engine)->fuses)
            break;
        if (!offer_to(t, *engine, &chain, &o))
            continue;
        for (int i = 0; i < o.step.problem.node_count; i++)
            t->claimed[chain.nodes[i]->id] = true;
        for (int i = 0; i < o.step.problem.input_count; i++)
            want(t, o.inputs[i].root);
        t->roles[o.output.root->id] = BZ_ROLE_GIVEN;
        o.step.preference = preference;
        return (!own || bz_table_put(&t->anchored, bz_origin_key(anchor->origin), t, t->err)) && add_step(t, &o.step);
    }
    if (!is_composite)
        return fail_unclaimed(t, anchor);
    bz_text_free(&t->declined);
    return true;
}

/* Poses the live siblings from `first` on as one problem. `views` has room for all their operands and results. */
static void pose_siblings(partition *t, bz_step *step, bz_value first, bool dense, bz_value *nodes, bz_view *views) {
    *step = blank_step(t);
    bz_problem *p = &step->problem;
    for (int i = 0; i < bz_operand_count(first); i++)
        if (first->op == BZ_OP_CELLS || bz_feeds_body(first, i))
            views[p->input_count++] = (dense ? dense_view : bz_view_through)(t->g, first->inputs[i]);
    for (size_t id = (size_t)first->id; id < t->node_count; id++)
        if (t->readers.uses[id] && bz_are_siblings(t->g->nodes.items[id], first))
            nodes[p->node_count++] = t->g->nodes.items[id];
    for (; p->output_count < p->node_count; p->output_count++)
        views[p->input_count + p->output_count] = bz_view_dense(t->g, nodes[p->output_count]);
    p->anchor = first;
    p->nodes = nodes;
    p->inputs = views;
    p->outputs = views + p->input_count;
}

static bool claim_siblings(partition *t, bz_value first) {
    size_t room = 2 * (size_t)first->input_count;
    bz_value *nodes = (bz_value *)bz_allocate(room, sizeof(bz_value), t->err);
    bz_view *views = bz_allocate(room, sizeof *views, t->err);
    const bz_preference *own = own_preference(t, first);
    static const bz_engine *const loops[] = {&bz_recurrence_engine, NULL};
    bz_preference preference = first->op == BZ_OP_RECURRENCE ? (bz_preference){loops, ""} : or_the_plans(t, own);
    bz_step step = {0};
    for (const bz_engine *const *engine = preference.engines; nodes && views && *engine && !step.engine; engine++) {
        bz_error reason;
        for (int dense = first->op == BZ_OP_RECURRENCE; dense < 2 && !step.engine; dense++) {
            pose_siblings(t, &step, first, dense, nodes, views);
            if (!bz_plan_ask(t->plan, *engine, &step, &reason) && dense)
                note_decline(t, *engine, "", &reason);
        }
    }
    step.preference = preference;
    for (int i = 0; step.engine && i < step.problem.input_count; i++)
        want(t, views[i].root);
    for (int i = 0; step.engine && i < step.problem.node_count; i++) {
        t->claimed[nodes[i]->id] = true;
        t->roles[nodes[i]->id] = BZ_ROLE_GIVEN;
    }
    bool added = nodes && views && (step.engine || fail_unclaimed(t, first)) &&
                 (!own || bz_table_put(&t->anchored, bz_origin_key(first->origin), t, t->err)) && add_step(t, &step);
    bz_free((void *)nodes);
    bz_free(views);
    return added;
}

static bool sees(bz_value node, bz_value root) {
    for (int i = 0; i < node->input_count; i++) {
        bz_value v = node->inputs[i];
        while (bz_op_is_view(v->op))
            v = v->inputs[0];
        if (v == root)
            return true;
    }
    return false;
}

/* The next anchor, if both are distinct scatters at the same indices into like tensors, as of a layer's keys and
 * values. Nothing up to it may need the first, so that one step can stand at its place. */
static bz_value find_twin(const partition *t, bz_value first) {
    if (first->op != BZ_OP_SCATTER || !first->as.scatter.is_distinct || own_preference(t, first))
        return NULL;
    for (size_t id = (size_t)first->id + 1; id < t->node_count; id++) {
        bz_value v = t->g->nodes.items[id];
        if (!t->readers.uses[id] || bz_op_is_view(v->op) || bz_plan_is_stored(t->plan, v))
            continue;
        if (sees(v, first))
            return NULL;
        if (!bz_op_is_structured(v->op))
            continue;
        bool is_like = v->op == BZ_OP_SCATTER && v->as.scatter.is_distinct &&
                       v->as.scatter.axis == first->as.scatter.axis && v->type == first->type &&
                       v->inputs[1] == first->inputs[1] && bz_shape_same(&v->shape, &first->shape) &&
                       bz_shape_same(&v->inputs[2]->shape, &first->inputs[2]->shape);
        return is_like && !t->claimed[id] && !own_preference(t, v) ? v : NULL;
    }
    return NULL;
}

/* On a GPU, twins share a launch. The problem has the operands of one, and then those of the other. */
static bool claim_with_twin(partition *t, bz_value first) {
    bz_value nodes[] = {first, bz_device_is_host(t->plan->env.device) ? NULL : find_twin(t, first)};
    if (!nodes[1])
        return claim(t, first);
    bz_view inputs[6], outputs[2];
    for (int i = 0; i < 6; i++)
        inputs[i] = bz_view_through(t->g, nodes[i / 3]->inputs[i % 3]);
    for (int i = 0; i < 2; i++)
        outputs[i] = bz_view_dense(t->g, nodes[i]);
    bz_step step = blank_step(t);
    bz_problem *p = &step.problem;
    p->anchor = first;
    p->nodes = nodes;
    p->inputs = inputs;
    p->outputs = outputs;
    p->node_count = p->output_count = 2;
    p->input_count = 6;
    step.preference = or_the_plans(t, NULL);
    bz_error reason;
    for (const bz_engine *const *engine = step.preference.engines; *engine && !step.engine; engine++)
        if ((*engine)->fuses)
            bz_plan_ask(t->plan, *engine, &step, &reason);
    if (!step.engine)
        return claim(t, first);
    for (int i = 0; i < 6; i++)
        want(t, inputs[i].root);
    for (int i = 0; i < 2; i++) {
        t->claimed[nodes[i]->id] = true;
        t->roles[nodes[i]->id] = BZ_ROLE_GIVEN;
    }
    return add_step(t, &step);
}

static bool add_group(partition *t, const bz_group *group) {
    bz_view *views = bz_allocate((size_t)group->input_count + (size_t)group->output_count, sizeof *views, t->err);
    if (!views)
        return false;
    for (int i = 0; i < group->input_count + group->output_count; i++)
        views[i] =
            bz_view_dense(t->g, i < group->input_count ? group->inputs[i] : group->outputs[i - group->input_count]);
    bz_step step = blank_step(t);
    bz_problem *p = &step.problem;
    p->nodes = group->nodes;
    p->node_count = group->node_count;
    p->inputs = views;
    p->input_count = group->input_count;
    p->outputs = views + group->input_count;
    p->output_count = group->output_count;
    const bz_preference *own = NULL;
    for (int i = 0; !own && i < group->node_count; i++)
        own = preference_in_group(t, group->nodes[i]);
    step.preference = or_the_plans(t, own);
    for (const bz_engine *const *engine = step.preference.engines; *engine && !step.engine; engine++) {
        bz_error reason;
        if ((*engine)->fuses &&
            !(suits_group(t, group, *engine, &reason) && bz_plan_ask(t->plan, *engine, &step, &reason)))
            note_decline(t, *engine, "", &reason);
    }
    bool added = step.engine ? add_step(t, &step) : fail_unclaimed(t, group->outputs[0]);
    bz_free(views);
    return added;
}

static bool add_groups(partition *t) {
    bz_group *groups;
    int count;
    if (!bz_form_groups(t->g, t->roles, bz_device_is_host(t->plan->env.device), &t->plan->memory, &groups, &count,
                        t->err))
        return false;
    for (int i = 0; i < count; i++)
        if (!add_group(t, &groups[i]))
            return false;
    return true;
}

/* A group computes an iota, a repeat or a single number more cheaply than it reads one. */
static bool is_given(const partition *t, bz_value v) {
    bool is_inline = v->op == BZ_OP_IOTA || v->op == BZ_OP_BROADCAST ||
                     (v->op == BZ_OP_CONSTANT && bz_shape_bound(t->g, &v->shape) == 1);
    return v->op == BZ_OP_INPUT || (bz_plan_is_stored(t->plan, v) && !is_inline);
}

static bool cut(partition *t, bz_value *last_readers) {
    bz_graph *g = t->g;
    for (size_t id = 0; id < t->node_count; id++) {
        bz_value v = g->nodes.items[id];
        t->roles[id] = is_given(t, v) ? BZ_ROLE_GIVEN : BZ_ROLE_FREE;
        t->claimed[id] = v->depth > 0; /* by its recurrence */
        for (int i = 0; t->readers.uses[id] && i < v->input_count; i++)
            last_readers[v->inputs[i]->id] = v;
    }
    for (size_t id = 0; id < t->node_count; id++) {
        bz_value v = g->nodes.items[id];
        bool is_anchor = bz_op_is_structured(v->op) || bz_op_is_composite(v->op);
        if (is_anchor && t->readers.uses[id] && !t->claimed[id] && !bz_plan_is_stored(t->plan, v) &&
            !(bz_op_has_siblings(v->op) ? claim_siblings : claim_with_twin)(t, v))
            return false;
    }
    for (size_t i = 0; i < g->outputs.count; i++) {
        t->plan->outputs[i] = dense_view(g, g->outputs.items[i]);
        want(t, t->plan->outputs[i].root);
    }
    bz_role *roles = bz_arena_allocate(&t->plan->memory, g->nodes.count, sizeof *roles, t->err);
    if (!roles)
        return false;
    t->roles = memcpy(roles, t->roles, t->node_count * sizeof *roles);
    return add_groups(t);
}

bool bz_plan_partition(bz_plan *plan, bz_error *err) {
    bz_graph *g = plan->graph;
    bz_arena scratch = {0};
    int *uses = bz_graph_count_uses(g, err);
    bz_value *last_readers = bz_arena_allocate(&scratch, g->nodes.count, sizeof(bz_value), err);
    partition t = {plan, g, g->nodes.count, .err = err};
    t.roles = bz_arena_allocate(&scratch, g->nodes.count, sizeof *t.roles, err);
    t.claimed = bz_arena_allocate(&scratch, g->nodes.count, sizeof *t.claimed, err);
    t.readers = (bz_readers){uses, last_readers, t.claimed};
    plan->outputs = bz_arena_allocate(&plan->memory, g->outputs.count, sizeof *plan->outputs, err);
    bool done = uses && last_readers && t.roles && t.claimed && plan->outputs && cut(&t, last_readers);
    bz_text_free(&t.declined);
    bz_table_free(&t.anchored);
    bz_arena_free(&scratch);
    bz_free(uses);
    return done;
}
