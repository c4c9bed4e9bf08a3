/* Caffe2's operators that hold nets or models: If and Onnxifi. */
#include "formats/caffe2/reader.h"
#include "formats/onnx/reader.h"

static bool add_copy(bz_caffe2_reader *r, int from, int to) {
    return bz_caffe2_add_node(r, (bz_source_node){.domain = "", .op = "Identity"}, 1, &from, to);
}

static bool read_branch(bz_caffe2_reader *r, const bz_message *op, const char *name, bz_caffe2_scope *scope) {
    bz_message net;
    r->scope = scope;
    bool ok = (scope->graph = bz_draft_add_graph(&r->draft, r->err)) && bz_caffe2_open_nested(r, op, name, &net) &&
              bz_caffe2_read_operators(r, &net);
    r->scope = scope->outer;
    return ok;
}

/* Ends a branch with a copy of each of the `count` blobs in `names`. One that nothing has written is empty. */
static bool finish_branch(bz_caffe2_reader *r, bz_caffe2_scope *scope, const char **names, int count) {
    int *outputs = bz_caffe2_allocate(r, (size_t)count, sizeof *outputs), from;
    bool ok = outputs != NULL;
    r->scope = scope;
    for (int i = 0; ok && i < count; i++)
        ok = bz_caffe2_read(r, bz_span_of(names[i]), &bz_caffe2_nothing, &from) &&
             bz_draft_add_value(&r->draft, scope->graph, names[i], &outputs[i], r->err) &&
             add_copy(r, from, outputs[i]);
    r->scope = scope->outer;
    scope->graph->graph.outputs = (bz_ids){outputs, count};
    return ok && bz_model_draft_finish_graph(&r->draft, scope->graph, r->err);
}

/* Outside a workspace, a blob that only one branch makes, for its own use, ends with that branch. */
static int list_lasting(const bz_caffe2_reader *r, const bz_caffe2_scope *branches, const char **names) {
    int count = 0;
    for (int b = 0; b < 2; b++)
        for (size_t i = 0; i < branches[b].blobs.count; i++) {
            const bz_caffe2_blob *blob = branches[b].blobs.items[i];
            bz_span name = bz_span_of(blob->name);
            bool is_shared = bz_table_get(&branches[!b].by_name, bz_caffe2_key(name)) != NULL;
            if (is_shared ? b == 0 : r->setting || !blob->was_read || bz_caffe2_find(r->scope, name))
                names[count++] = blob->name;
        }
    return count;
}

/* Becomes ONNX's If, whose outputs are the blobs that its branches write. */
bool bz_caffe2_read_if(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    bz_cursor first = bz_each(op, BZ_DEF_INPUTS);
    int *condition = bz_caffe2_allocate(r, 1, sizeof *condition);
    if (!bz_next(&first))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it needs a condition");
    bz_caffe2_scope branches[2] = {{r->scope}, {r->scope}};
    bool ok = condition && bz_caffe2_read_input(r, first.bytes, condition) &&
              read_branch(r, op, "then_net", &branches[0]) && read_branch(r, op, "else_net", &branches[1]);
    size_t most = branches[0].blobs.count + branches[1].blobs.count;
    const char **names = ok ? bz_caffe2_allocate(r, most, sizeof *names) : NULL;
    int *outputs = names ? bz_caffe2_allocate(r, most, sizeof *outputs) : NULL;
    bz_attribute *graphs = outputs ? bz_caffe2_allocate(r, 2, sizeof *graphs) : NULL;
    ok = graphs != NULL;
    int count = ok ? list_lasting(r, branches, names) : 0;
    for (int b = 0; b < 2; b++) {
        ok = ok && finish_branch(r, &branches[b], names, count);
        if (ok)
            graphs[b] = (bz_attribute){b ? "else_branch" : "then_branch", BZ_ATTRIBUTE_GRAPH, 1,
                                       .graph = &branches[b].graph->graph};
        bz_caffe2_scope_free(&branches[b]);
    }
    /* Writing a blob takes its scale and zero point away, so those come last. */
    for (int is_pair = 0; is_pair < 2; is_pair++)
        for (int i = 0; ok && i < count; i++)
            if (is_pair == (strstr(names[i], BZ_CAFFE2_QUANTISATION) != NULL))
                ok = bz_caffe2_write(r, bz_span_of(names[i]), &outputs[i]) != NULL;
    node = (bz_source_node){
        node.name,           "", "If", BZ_CAFFE2_ONNX_OPSET, {condition, 1}, {outputs, count}, .attributes = graphs,
        .attribute_count = 2};
    return ok && bz_draft_add_node(&r->draft, r->scope->graph, node, r->err);
}

/* Moves an embedded model's nodes, and its values [first, end), into the current graph. */
static bool take_over(bz_caffe2_reader *r, bz_draft_graph *model, size_t first, size_t end, const char *name) {
    bz_span prefix = bz_caffe2_joined(r, bz_span_of(name), "#");
    for (size_t id = first; id < end; id++) {
        if (!(r->draft.values.items[id].name = bz_caffe2_joined(r, prefix, r->draft.values.items[id].name).bytes))
            return false;
        if (r->draft.notes.items[id].owner == model)
            r->draft.notes.items[id].owner = r->scope->graph;
    }
    for (int i = 0; i < model->graph.node_count; i++)
        if (!bz_push(&r->scope->graph->nodes, r->err, model->graph.nodes[i]))
            return false;
    model->graph = (bz_source_graph){model->graph.index, model->graph.nodes};
    return true;
}

static int find_input(const bz_caffe2_reader *r, bz_ids inputs, bz_span name) {
    for (int i = 0; i < inputs.count; i++)
        if (bz_span_is(name, r->draft.values.items[inputs.items[i]].name))
            return i;
    return BZ_ABSENT;
}

/* "initializers" names inputs that come from the blobs of the same names; in older files, each input and its blob. */
static bool bind_initializers(bz_caffe2_reader *r, const bz_source_node *node, bz_ids inputs, int *sources) {
    bz_attribute names = bz_caffe2_list(node, "initializers", BZ_ATTRIBUTE_STRINGS);
    size_t step = 1;
    for (size_t i = 1; i < names.count && names.count % 2 == 0; i += 2)
        step = find_input(r, inputs, names.strings[i]) == BZ_ABSENT ? 2 : step;
    for (size_t i = 0; i < names.count; i += step) {
        int at = find_input(r, inputs, names.strings[i]);
        if (at == BZ_ABSENT)
            return bz_fail(r->err, BRAZE_BAD_MODEL, "its model has no input \"%s\" to initialise",
                           names.strings[i].bytes);
        bz_caffe2_blob *blob = bz_caffe2_read(r, names.strings[i + step - 1], NULL, &sources[at]);
        if (!blob)
            return false;
        blob->is_weight = true;
    }
    return true;
}

/* By position among the model's inputs that have no value yet, or among all if the operator has that many. */
static bool bind_inputs(bz_caffe2_reader *r, const bz_message *op, bz_ids inputs, int *sources) {
    size_t given = op->fields[BZ_DEF_INPUTS].count, taken = 0;
    bz_cursor c = bz_each(op, BZ_DEF_INPUTS);
    for (int i = 0; i < inputs.count; i++) {
        bool has_value = sources[i] != BZ_ABSENT || r->draft.values.items[inputs.items[i]].initializer;
        if (has_value && given != (size_t)inputs.count)
            continue;
        if (taken++ < given && bz_next(&c) && !bz_caffe2_read_input(r, c.bytes, &sources[i]))
            return false;
    }
    return taken == given ||
           bz_fail(r->err, BRAZE_BAD_MODEL, "it has %zu inputs, but its model takes %zu", given, taken);
}

/* The model's nodes join the net's, so that they are planned together. */
bool bz_caffe2_read_onnxifi(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    size_t first = r->draft.values.count;
    bz_draft_graph *model =
        bz_onnx_read_embedded(&r->draft, bz_caffe2_string(&node, "onnx_model", bz_span_of("")), r->err);
    if (!model)
        return bz_fail_in(r->err, "onnx_model");
    size_t end = r->draft.values.count;
    bz_ids inputs = model->graph.inputs, outputs = model->graph.outputs;
    if (op->fields[BZ_DEF_OUTPUTS].count != (size_t)outputs.count)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it has %zu outputs, but its model gives %d",
                       op->fields[BZ_DEF_OUTPUTS].count, outputs.count);
    int *sources = bz_caffe2_allocate(r, (size_t)inputs.count, sizeof *sources), id;
    for (int i = 0; sources && i < inputs.count; i++)
        sources[i] = BZ_ABSENT;
    if (!sources || !bind_initializers(r, &node, inputs, sources) || !bind_inputs(r, op, inputs, sources))
        return false;
    for (int i = 0; i < inputs.count; i++) {
        if (sources[i] == BZ_ABSENT)
            continue;
        r->draft.values.items[inputs.items[i]].initializer = NULL;
        if (!add_copy(r, sources[i], inputs.items[i]))
            return false;
    }
    if (!take_over(r, model, first, end, node.name))
        return false;
    for (bz_cursor c = bz_each(op, BZ_DEF_OUTPUTS); bz_next(&c);)
        if (!bz_caffe2_write(r, c.bytes, &id) || !add_copy(r, outputs.items[c.index], id))
            return false;
    return true;
}
