/* Taking a model's nodes through a dialect, and listing those that do not go. */
#include "convert/translation.h"
#include "lower/operators.h"

/* The reason of a node that may be fine, but follows one that is not. */
static const char untried[] = "not tried";

static const bz_model *source_of(const bz_translation *t) { return t->sketch->scope.model; }

void bz_give(bz_translation *t, int index, int value) {
    int source = bz_id_at(t->node->outputs, index);
    if (source == BZ_ABSENT || value == BZ_ABSENT || bz_graph_failed(t->g))
        return;
    t->targets[source] = value + 1;
    if (value >= t->first_value && !t->draft.values.items[value].initializer)
        t->draft.values.items[value].name = source_of(t)->values[source].name;
}

void bz_give_transpose(bz_translation *t, int rank, bz_int_list axes) {
    int order[BZ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        order[i] = axes.count ? bz_axis(t->g, axes.items[i], rank) : rank - 1 - i;
    bz_give(t, 0, bz_emit_transpose(t, bz_operand(t, 0), rank, order));
}

static const bz_node_rule *find_rule(const bz_translation *t, const bz_source_node *node) {
    size_t length = strlen(node->op);
    if (length > 2 && node->op[length - 1] == 'D' && strchr("123", node->op[length - 2]))
        length -= 2;
    /* Caffe2's reader gives its If as ONNX's. */
    bool is_source =
        strcmp(node->domain, t->dialect->source_domain) == 0 || (!*node->domain && strcmp(node->op, "If") == 0);
    for (const bz_node_rule *rule = t->dialect->rules; is_source && rule->op; rule++)
        if (bz_span_is((bz_span){node->op, length}, rule->op))
            return rule;
    return NULL;
}

static void take_in_hand(bz_translation *t, const bz_source_node *node) {
    t->node = node;
    t->first_value = (int)t->draft.values.count;
    t->has_guesses = t->is_refused = false;
    bz_table_free(&t->written);
}

/* Notes the guesses and the weights among the node's inputs. False if the shape of any is unknown. */
static bool survey_inputs(bz_translation *t, bool *has_guessed_elements) {
    bool known = true;
    for (int i = 0; i < bz_read_count(t->node); i++) {
        int id = bz_read_at(t->node, i);
        bz_sketched found = id == BZ_ABSENT ? (bz_sketched){0} : t->sketch->values[id];
        known &= id == BZ_ABSENT || found.made;
        if (!found.made)
            continue;
        t->has_guesses |= found.free != 0;
        *has_guessed_elements |= found.free && found.made->dependence != BZ_ON_DATA;
        if (bz_is_constant(found.made))
            bz_table_put(&t->weight_names, found.made->hash, (void *)source_of(t)->values[id].name, &t->g->error);
        else if (!t->dialect->has_type(found.made->type))
            bz_refuse(t, "it works on %s", bz_dtype(found.made->type)->name);
    }
    return known;
}

static bool reads_strings(const bz_translation *t) {
    for (int i = 0; i < t->node->inputs.count; i++) {
        const bz_source_value *v =
            t->node->inputs.items[i] == BZ_ABSENT ? NULL : &source_of(t)->values[t->node->inputs.items[i]];
        if (v && (v->initializer ? v->initializer->type : v->declared.type) == BRAZE_STRING)
            return true;
    }
    return false;
}

static bool is_owed(const bz_translation *t, int source, bool even_if_unread) {
    return source != BZ_ABSENT && !t->targets[source] && !bz_needs_no_data(t, source) &&
           (even_if_unread || t->sketch->scope.facts[source].last_use >= 0);
}

static bool owes_any(const bz_translation *t) {
    for (int i = 0; i < t->node->outputs.count; i++)
        if (is_owed(t, t->node->outputs.items[i], i == 0))
            return true;
    return false;
}

/* Only for what they add to the refusals. */
static void translate_subgraphs(bz_translation *t) {
    for (int i = 0; i < t->node->attribute_count; i++)
        if (t->node->attributes[i].kind == BZ_ATTRIBUTE_GRAPH)
            bz_translate_nodes(t, t->node->attributes[i].graph);
}

static void translate_node(bz_translation *t, const bz_source_node *node) {
    take_in_hand(t, node);
    const char *failure = bz_sketch_failure(t->sketch, node);
    if (!failure && node->outputs.count && !owes_any(t))
        return;
    const bz_node_rule *rule = find_rule(t, node);
    bool has_guessed_elements = false, known = survey_inputs(t, &has_guessed_elements);
    bool nests = rule && rule->has_subgraphs && failure;
    if ((failure && !nests) || !node->outputs.count) {
        bz_refuse(t, "%s", failure ? failure : "it has no counterpart");
        return;
    }
    if (!known) {
        bz_refuse(t, t->refusals.count && !reads_strings(t) ? untried : "it reads what is no tensor of numbers");
        if (nests)
            translate_subgraphs(t);
        return;
    }
    if (rule && rule->write && rule->has_subgraphs == nests)
        rule->write(t, &(bz_site){node, bz_operator_find(node), &t->g->error, &t->sketch->lowering});
    if (t->is_refused || !owes_any(t))
        return;
    if (failure)
        bz_refuse(t, "%s", failure);
    if (has_guessed_elements || (t->has_guesses && (!rule || rule->write)))
        bz_refuse_guess(t);
    for (int i = 0; i < node->outputs.count && !t->is_refused; i++) {
        int id = node->outputs.items[i];
        if (!is_owed(t, id, i == 0))
            continue;
        bz_value made = t->sketch->values[id].made;
        bz_give(t, i, made && made->dependence == BZ_ON_DATA ? bz_write(t, made) : bz_refuse_guess(t));
    }
}

/* Each output is the result of a node, under its own name. */
static void add_outputs(bz_translation *t, bz_ids outputs) {
    int *ids = bz_graph_allocate(t->g, (size_t)outputs.count, sizeof *ids);
    for (int i = 0; ids && i < outputs.count && !t->refusals.count; i++) {
        const char *name = source_of(t)->values[outputs.items[i]].name;
        bz_source_node end = {name, "", "output"};
        take_in_hand(t, &end);
        int id = bz_translated(t, outputs.items[i]);
        const bz_source_value *value = id == BZ_ABSENT ? NULL : &t->draft.values.items[id];
        bz_declared declared = {.rank = BZ_ABSENT};
        if (!value || !bz_sketch_declare(t->sketch, outputs.items[i], &declared))
            bz_refuse(t, "its type or its rank is unknown");
        else if (value->name != name || value->initializer || value->declared.type)
            id = bz_emit(t, t->dialect->identity, BZ_IDS(id));
        if (!t->is_refused && !bz_graph_failed(t->g))
            t->draft.values.items[ids[i] = id] = (bz_source_value){name, declared, .producer = BZ_ABSENT};
        t->node = NULL;
    }
    t->graph->graph.outputs = (bz_ids){ids, t->refusals.count ? 0 : outputs.count};
    bz_finish_target_graph(t);
}

void bz_translate_nodes(bz_translation *t, const bz_source_graph *graph) {
    const bz_source_node *owner = t->node;
    for (int i = 0; i < graph->node_count && !bz_graph_failed(t->g); i++)
        translate_node(t, &graph->nodes[i]);
    take_in_hand(t, owner);
}

static void add_inputs(bz_translation *t, bz_ids inputs) {
    int *ids = bz_graph_allocate(t->g, (size_t)inputs.count, sizeof *ids), count = 0;
    for (const int *source = inputs.items; ids && source < inputs.items + inputs.count; source++) {
        const bz_source_value *value = &source_of(t)->values[*source];
        bz_sketched found = t->sketch->values[*source];
        if (value->initializer && !found.is_data)
            continue;
        bz_declared declared;
        bz_source_node start = {value->name, "", "input"};
        take_in_hand(t, &start);
        if (!found.made || !bz_sketch_declare(t->sketch, *source, &declared))
            bz_refuse(t, value->declared.type && value->declared.rank != BZ_ABSENT
                             ? "it is no tensor of numbers"
                             : "its shape is unknown: give --shape, or --init if it is a weight");
        t->node = NULL;
        if (!found.made || t->is_refused || bz_graph_failed(t->g) ||
            !bz_draft_add_value(&t->draft, t->graph, value->name, &ids[count], &t->g->error))
            continue;
        t->draft.values.items[ids[count]].declared = declared;
        for (int axis = 0; t->batch == BZ_ABSENT && axis < found.made->shape.rank; axis++)
            if (bz_dim_same(found.made->shape.dims[axis], (bz_dim){0, 1, 0})) {
                t->batch = ids[count];
                t->batch_axis = axis;
            }
        t->targets[*source] = ids[count++] + 1;
    }
    t->graph->graph.inputs = (bz_ids){ids, count};
}

static void print_refusals(const bz_translation *t, bz_text *out) {
    bz_print(out, "%s: cannot be written as %s: ", source_of(t)->path, t->dialect->name);
    for (size_t i = 0; i < t->refusals.count; i++) {
        const bz_refusal *r = &t->refusals.items[i];
        if (strcmp(r->reason, untried) == 0)
            continue;
        bz_print(out, "%s%s \"%.*s\"", i ? "; " : "", r->first->op, BZ_SHOW(bz_span_of(r->first->name)));
        if (r->count > 1)
            bz_print(out, " and %d more", r->count - 1);
        bz_print(out, " (%s)", r->reason);
    }
    for (size_t i = 0, listed = 0; i < t->refusals.count; i++)
        if (strcmp(t->refusals.items[i].reason, untried) == 0)
            bz_print(out, "%s%s",
                     listed++ ? ", " : ". Not tried, as they depend on these: ", t->refusals.items[i].first->op);
}

bool bz_translate(bz_translation *t, const bz_selection *selection, bz_model *target, bz_text *refusals,
                  bz_error *err) {
    const bz_source_graph *graph = t->sketch->scope.graph;
    t->g = t->sketch->lowering.g;
    t->storage.allowance = SIZE_MAX;
    t->draft.storage = &t->storage;
    t->batch = BZ_ABSENT;
    t->targets = bz_graph_allocate(t->g, (size_t)source_of(t)->value_count, sizeof *t->targets);
    if (t->targets && (t->graph = bz_draft_add_graph(&t->draft, &t->g->error))) {
        add_inputs(t, selection->inputs);
        for (int i = 0; i < graph->node_count && !bz_graph_failed(t->g); i++)
            if (selection->needed[i])
                translate_node(t, &graph->nodes[i]);
        add_outputs(t, selection->outputs);
    }
    if (bz_graph_failed(t->g)) {
        *err = t->g->error;
        return bz_fail_in(err, "%s", source_of(t)->path);
    }
    if (!t->refusals.count)
        return bz_model_draft_finish(&t->draft, target, err);
    print_refusals(t, refusals);
    return bz_text_get(refusals, err) && bz_fail(err, BRAZE_UNSUPPORTED, "%s", refusals->bytes);
}

void bz_translation_free(bz_translation *t) {
    bz_constants_free(&t->computed);
    bz_table_free(&t->constants);
    bz_table_free(&t->weight_names);
    bz_table_free(&t->transposed);
    bz_table_free(&t->written);
    bz_free(t->refusals.items);
    bz_model_draft_free(&t->draft);
    bz_storage_free(&t->storage);
}
