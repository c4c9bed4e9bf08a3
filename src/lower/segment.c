/* Walking a model's nodes through their lowerings, until the end or a cut. */
#include "ir/growth.h"
#include "lower/items.h"
#include "lower/lowering.h"
#include "lower/operators.h"

#include <string.h>

enum { MOST_SHAPE_ELEMENTS = 32, MOST_DEMANDED = 1 << 24 };

static bz_hash key_of(int source) { return bz_hash_word((bz_hash){0}, (uint64_t)source); }
bz_value bz_bound_source(const bz_lowering *l, int source) { return bz_table_get(&l->values, key_of(source)); }

void bz_bind_source(bz_lowering *l, int source, bz_value v) {
    if (v && !bz_graph_failed(l->g))
        bz_table_put(&l->values, key_of(source), (void *)v, &l->g->error);
}

/* A cut unwinds as a failure does, and is told from one by the segment's ending. */
static void cut(bz_lowering *l, bz_ending ending) {
    if (bz_graph_failed(l->g))
        return;
    l->segment->ending = ending;
    bz_graph_fail(l->g, BRAZE_UNSUPPORTED, "cut");
}

bz_value bz_look_up(bz_lowering *l, int source) { // NOLINT(misc-no-recursion)
    const bz_scope *scope = l->scope;
    bz_value v = bz_bound_source(l, source);
    if (v || bz_graph_failed(l->g) || bz_bound_sequence(l, source))
        return v;
    const bz_source_value *value = source >= 0 ? &scope->model->values[source] : NULL;
    if (!value || value->producer != BZ_ABSENT || scope->facts[source].is_input)
        v = bz_import_value(l, source);
    bool is_overridden = value && scope->slots[source] && scope->facts[source].is_input;
    if (value && !is_overridden && value->initializer && value->initializer->type != BRAZE_STRING)
        v = bz_weight(l->g, value->initializer);
    if (value && !scope->slots[source] && value->producer != BZ_ABSENT)
        bz_lower_node(l, &scope->model->graphs[scope->facts[source].graph]->nodes[value->producer]);
    bz_bind_source(l, source, v);
    return bz_bound_source(l, source);
}

void bz_lower_node(bz_lowering *l, const bz_source_node *node) { // NOLINT(misc-no-recursion)
    bz_graph *g = l->g;
    const bz_operator *row = bz_operator_find(node);
    const char *outer_origin = g->origin;
    bool on_host = !row->lower;
    g->origin = node->name;
    if (bz_check_inputs(node, row, &g->error))
        for (int i = 0; !on_host && i < node->inputs.count; i++)
            on_host = node->inputs.items[i] != BZ_ABSENT && !bz_look_up(l, node->inputs.items[i]) &&
                      !(row->sees_sequences && bz_bound_sequence(l, node->inputs.items[i]));
    if (on_host && !row->host)
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "it takes numeric tensors only");
    if (on_host)
        cut(l, BZ_AT_HOST_NODE);
    if (!on_host && !bz_graph_failed(g))
        row->lower(g, &(bz_site){node, row, &g->error, l});
    for (int i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i] != BZ_ABSENT && !bz_bound_source(l, node->outputs.items[i]) &&
            !bz_bound_sequence(l, node->outputs.items[i]))
            bz_graph_fail(g, BRAZE_UNSUPPORTED, "it has no output %d", i);
    if (bz_graph_failed(g) && l->segment->ending == BZ_AT_END)
        bz_error_prefix(&g->error, "node \"%s\" (%s)", node->name, node->op);
    g->origin = outer_origin;
}

bz_value bz_in(bz_site *n, int index) {
    return bz_has_input(n, index) ? bz_bound_source(n->lowering, n->node->inputs.items[index]) : NULL;
}

void bz_out(bz_site *n, int index, bz_value v) {
    if (bz_has_output(n, index))
        bz_bind_source(n->lowering, n->node->outputs.items[index], v);
}

void bz_defer_to_host(bz_site *n) {
    if (!n->row->host)
        bz_reject(n, BRAZE_UNSUPPORTED, "it takes numeric tensors only");
    cut(n->lowering, BZ_AT_HOST_NODE);
}

void bz_lower_inline(bz_site *n, const bz_source_graph *body) { // NOLINT(misc-no-recursion)
    bz_lowering *l = n->lowering;
    if (body->inputs.count || body->outputs.count != n->node->outputs.count)
        bz_reject(n, BRAZE_BAD_MODEL, "a subgraph has %d inputs and %d outputs, but 0 and %d are expected",
                  body->inputs.count, body->outputs.count, n->node->outputs.count);
    for (int i = 0; i < body->node_count && !bz_rejected(n); i++)
        bz_lower_node(l, &body->nodes[i]);
    for (int i = 0; i < body->outputs.count && !bz_rejected(n); i++) {
        bz_item item = bz_look_up_item(l, body->outputs.items[i]);
        if (!bz_item_is_lowered(item))
            bz_defer_to_host(n);
        bz_item_out(n, i, item);
    }
}

bz_value bz_lower_applied(bz_site *n, const bz_source_graph *body, bz_value x) { // NOLINT(misc-no-recursion)
    bz_lowering *l = n->lowering;
    if (body->inputs.count != 1 || body->outputs.count != 1)
        return bz_graph_fail(l->g, BRAZE_BAD_MODEL, "a subgraph has %d inputs and %d outputs, but 1 and 1 are expected",
                             body->inputs.count, body->outputs.count);
    bz_bind_source(l, body->inputs.items[0], x);
    for (int i = 0; i < body->node_count && !bz_rejected(n); i++)
        bz_lower_node(l, &body->nodes[i]);
    bz_value y = bz_look_up(l, body->outputs.items[0]);
    if (l->segment->ending == BZ_AT_HOST_NODE && !n->row->host) {
        l->segment->ending = BZ_AT_END;
        l->g->error.status = BRAZE_OK;
        y = NULL;
    }
    return y ? y : bz_graph_fail(l->g, BRAZE_UNSUPPORTED, "its subgraph may work on numeric tensors only");
}

int bz_loop_depth(bz_lowering *l, bz_dim steps) {
    if (l->scope->is_sketch)
        bz_dim_number(l->g, steps);
    return l->depth + 1;
}

bool bz_abandon_body(bz_lowering *l, int collectives) {
    braze_status status = l->g->error.status;
    bool may_do = status == BRAZE_OK
                      ? l->g->collectives != collectives
                      : status == BRAZE_UNSUPPORTED || status == BRAZE_BAD_MODEL || status == BRAZE_BAD_INPUT;
    if (!may_do || l->segment->ending == BZ_AT_DEMAND)
        return false;
    l->segment->ending = BZ_AT_END;
    l->g->error.status = BRAZE_OK;
    l->g->collectives = collectives;
    return true;
}

bz_value bz_enter_step(bz_lowering *l, bz_value number) {
    bz_value outer = l->step_key, key = bz_cast(l->g, number, BRAZE_UINT64);
    l->step_key = outer ? bz_binary(l->g, BZ_RANDOM, outer, key) : key;
    return outer;
}

bz_value bz_random_key(bz_site *n) {
    bz_graph *g = n->lowering->g;
    bz_value place = bz_integer(g, BRAZE_UINT64, n->node->outputs.count ? n->node->outputs.items[0] : 0);
    if (bz_attribute_int(n, "#once", 0)) /* in a Caffe2 init net, whose results are weights */
        return bz_binary(g, BZ_RANDOM, bz_integer(g, BRAZE_UINT64, bz_attribute_int(n, "seed", 0)), place);
    bz_value state = bz_look_up(n->lowering, BZ_RANDOM_STATE);
    if (!state)
        return bz_graph_fail(g, BRAZE_NO_MEMORY, "out of memory");
    n->lowering->keys_drawn++;
    if (n->lowering->step_key)
        place = bz_binary(g, BZ_RANDOM, place, n->lowering->step_key);
    bz_value entropy = bz_take(g, state, bz_integer(g, BRAZE_INT64, 0), 0),
             uses = bz_take(g, state, bz_integer(g, BRAZE_INT64, 1), 0);
    for (int i = 0; i < n->node->attribute_count; i++) {
        const bz_attribute *a = &n->node->attributes[i];
        if (strcmp(a->name, "seed") == 0 && a->kind <= BZ_ATTRIBUTE_FLOATS && a->count == 1)
            entropy = bz_integer(g, BRAZE_UINT64,
                                 a->kind == BZ_ATTRIBUTE_INTS ? a->ints[0] : (bz_scalar){.real = a->floats[0]}.integer);
    }
    return bz_binary(g, BZ_RANDOM, bz_binary(g, BZ_RANDOM, entropy, place), uses);
}

/* `v`, or the answer that stands for it; NULL after a failure or a cut. */
static bz_value answered(bz_site *n, bz_value v) {
    bz_lowering *l = n->lowering;
    if (v && bz_shape_bound(l->g, &v->shape) > MOST_DEMANDED)
        bz_reject(n, BRAZE_UNSUPPORTED, "a tensor of shape %s is too large to decide a shape",
                  bz_shape_label(l->g, &v->shape).text);
    if (!v || bz_rejected(n))
        return NULL;
    if (v->dependence != BZ_ON_DATA)
        return v;
    if (v->depth > 0) { /* it has another answer in each step of a loop */
        cut(l, BZ_AT_HOST_NODE);
        return NULL;
    }
    if (l->segment->stop == l->scope->start && l->demands < l->scope->answer_count)
        return bz_look_up(l, BZ_FIRST_ANSWER - l->demands++);
    l->demanded = v;
    cut(l, BZ_AT_DEMAND);
    return NULL;
}

bz_dim_list bz_demand_dims(bz_site *n, bz_value v) {
    int64_t count = 0;
    v = answered(n, v);
    const bz_dim *dims = v ? bz_known_dims(n->lowering->g, v, &count) : NULL;
    return (bz_dim_list){dims, (int)count};
}

bz_int_list bz_demand_ints(bz_site *n, bz_value v) {
    bz_graph *g = n->lowering->g;
    bz_dim_list dims = bz_demand_dims(n, v);
    int64_t *ints = bz_graph_allocate(g, (size_t)dims.count, sizeof *ints);
    for (int i = 0; ints && i < dims.count; i++)
        ints[i] = bz_dim_number(g, dims.items[i]);
    return (bz_int_list){ints, ints ? dims.count : 0};
}

bz_real_list bz_demand_reals(bz_site *n, bz_value v) {
    bz_graph *g = n->lowering->g;
    bz_tensor tensor;
    v = answered(n, v);
    int count = v && bz_known_tensor(g, v, &tensor) ? (int)bz_tensor_count(&tensor) : 0;
    double *reals = bz_graph_allocate(g, (size_t)count, sizeof *reals);
    for (int i = 0; reals && i < count; i++)
        reals[i] = bz_tensor_real(&tensor, i);
    return (bz_real_list){reals, reals ? count : 0};
}

bz_int_list bz_ints_from(bz_site *n, const char *attribute, int index) {
    const bz_attribute *found = bz_attribute_find(n, attribute, BZ_ATTRIBUTE_INTS);
    return found ? (bz_int_list){found->ints, (int)found->count} : bz_demand_ints(n, bz_in(n, index));
}

static bool is_shape_like(const bz_graph *g, bz_value v) {
    return v->dependence != BZ_ON_DATA && (v->type == BRAZE_INT64 || v->type == BRAZE_INT32 || v->type == BRAZE_BOOL) &&
           !bz_shape_varies(g, &v->shape) && bz_shape_bound(g, &v->shape) <= MOST_SHAPE_ELEMENTS;
}

/* A host value that needs no plan: shape arithmetic, or a constant as the file has it. */
static void export_known(bz_lowering *l, bz_value v, bz_export *export) {
    bz_graph *g = l->g;
    bz_tensor tensor = bz_shape_tensor(&v->shape, g->variables.example, v->type, NULL);
    if (!(export->fixed = bz_value_create(v->type, tensor.rank, tensor.dims, &g->error)))
        return;
    export->fixed->from_shapes = is_shape_like(g, v);
    export->kind = v->op == BZ_OP_CONSTANT ? BZ_EXPORT_FIXED : BZ_EXPORT_EXTENTS;
    int64_t count;
    const bz_dim *dims = v->op == BZ_OP_CONSTANT ? NULL : bz_known_dims(g, v, &count);
    if (dims)
        export->dims = bz_arena_copy(&l->segment->arena, dims, (size_t)count * sizeof *dims, &g->error);
    if (v->op == BZ_OP_CONSTANT)
        memcpy(export->fixed->tensor.data, v->data, bz_tensor_bytes(&tensor));
}

static void add_export(bz_lowering *l, bz_export export) {
    if (bz_graph_failed(l->g) || !bz_push(&l->segment->exports, &l->g->error, export))
        bz_value_release(export.fixed);
}

static void export_value(bz_lowering *l, int target, bz_value v) {
    bz_export export = {target, BZ_EXPORT_ALIAS,
                        v->op == BZ_OP_INPUT ? l->input_sources.items[v->as.index] : BZ_ABSENT};
    if (export.index < 0 && (v->op == BZ_OP_CONSTANT || is_shape_like(l->g, v))) {
        export_known(l, v, &export);
    } else if (export.index < 0 && (!bz_is_constant(v) || bz_check_growth(l->g, v, &l->g->error))) {
        export = (bz_export){target, BZ_EXPORT_OUTPUT, (int)l->g->outputs.count};
        bz_output(l->g, v);
    }
    add_export(l, export);
}

static void export_sequence(bz_lowering *l, int target, const bz_sequence *sequence) {
    for (int i = 0; i < sequence->count; i++)
        export_value(l, BZ_NEXT_ITEM, sequence->items[i]);
    braze_value *empty = bz_graph_failed(l->g) ? NULL : bz_value_group(sequence->kind, 0, NULL, &l->g->error);
    if (empty)
        empty->tensor.type = sequence->type;
    add_export(l, (bz_export){target, sequence->count ? BZ_EXPORT_SEQUENCE : BZ_EXPORT_FIXED, .fixed = empty});
}

/* Sees to it that `source` is in its slot after the segment. */
static void export_source(bz_lowering *l, bz_table *exported, int source) {
    if (source == BZ_ABSENT || bz_graph_failed(l->g) || bz_table_get(exported, key_of(source)) ||
        !bz_table_put(exported, key_of(source), l, &l->g->error))
        return;
    const bz_source_value *value = &l->scope->model->values[source];
    bool is_optional = l->scope->facts[source].depth != BZ_ABSENT || value->initializer;
    if (l->scope->slots[source] && !is_optional)
        return; /* as it is on every run that comes here, whatever its shape */
    bz_value v = bz_look_up(l, source);
    /* No import notes whether a weight is in its slot, so one that is there now may be missing on another run. */
    if (l->scope->slots[source] && (value->producer != BZ_ABSENT || l->scope->facts[source].is_input))
        return;
    if (v)
        export_value(l, source, v);
    else if (bz_bound_sequence(l, source))
        export_sequence(l, source, bz_bound_sequence(l, source));
    else if (value->initializer)
        add_export(l, (bz_export){source, BZ_EXPORT_FIXED, .fixed = bz_value_borrow(value->initializer, &l->g->error)});
}

/* A constant made from weights alone is not carried over: a later segment lowers it again, and can then pack it. */
static void export_all(bz_lowering *l) {
    const bz_scope *scope = l->scope;
    bz_segment *segment = l->segment;
    const bz_source_node *nodes = scope->graph->nodes;
    bz_table exported = {0};
    for (const bz_source_node *node = nodes + scope->start; node < nodes + segment->stop; node++)
        for (int i = 0; i < node->outputs.count; i++) {
            int id = node->outputs.items[i];
            if (id == BZ_ABSENT)
                continue;
            bool is_remade = scope->facts[id].depth != BZ_ABSENT && bz_is_constant(bz_bound_source(l, id));
            if (scope->facts[id].last_use >= segment->stop && !is_remade)
                export_source(l, &exported, id);
        }
    bz_ids needed = segment->ending == BZ_AT_END         ? scope->results
                    : segment->ending == BZ_AT_HOST_NODE ? nodes[segment->stop].inputs
                                                         : (bz_ids){0};
    for (int i = 0; i < needed.count; i++)
        export_source(l, &exported, needed.items[i]);
    if (l->demanded)
        export_value(l, BZ_FIRST_ANSWER, l->demanded);
    bz_table_free(&exported);
}

bz_graph *bz_lower_segment(const bz_scope *scope, const bz_segment *previous, bz_segment *segment, bz_error *err) {
    bz_lowering l = {scope, previous, segment, bz_graph_create(err), .folds_sequences = true};
    bz_graph *g = l.g;
    if (!g)
        return NULL;
    bz_learn_growth(&l);
    for (segment->stop = scope->start; segment->stop < scope->graph->node_count; segment->stop++) {
        int collectives = g->collectives;
        bz_lower_node(&l, &scope->graph->nodes[segment->stop]);
        if (bz_graph_failed(g)) {
            g->collectives = collectives; /* after a cut, the node runs again from its start */
            break;
        }
    }
    if (segment->ending != BZ_AT_END)
        g->error.status = BRAZE_OK;
    if (segment->ending == BZ_AT_HOST_NODE)
        segment->host_row = bz_operator_find(&scope->graph->nodes[segment->stop]);
    if (!bz_graph_failed(g))
        export_all(&l);
    segment->variables = g->variables;
    bz_table_free(&l.values);
    bz_table_free(&l.sequences);
    bz_free(l.input_sources.items);
    if (!bz_graph_failed(g))
        return g;
    *err = g->error;
    bz_graph_destroy(g);
    return NULL;
}

void bz_segment_free(bz_segment *segment) {
    for (size_t i = 0; i < segment->exports.count; i++)
        bz_value_release(segment->exports.items[i].fixed);
    bz_free(segment->imports.items);
    bz_free(segment->exports.items);
    bz_arena_free(&segment->arena);
}
