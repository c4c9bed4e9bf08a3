/* Reads Caffe2's nets: the operators in their listed order, each reading the latest values of its blobs. */
#include "formats/caffe2/reader.h"
#include "formats/file_kind.h"

const bz_schema bz_caffe2_net_schema = {"NetDef",
                                        {[BZ_NET_NAME] = BZ_BYTES,
                                         [BZ_NET_OPERATORS] = BZ_BYTES,
                                         [BZ_NET_TYPE] = BZ_BYTES,
                                         [BZ_NET_DEVICE] = BZ_BYTES,
                                         [BZ_NET_INPUTS] = BZ_BYTES,
                                         [BZ_NET_OUTPUTS] = BZ_BYTES}};
const bz_schema bz_caffe2_operator_schema = {"OperatorDef",
                                             {[BZ_DEF_INPUTS] = BZ_BYTES,
                                              [BZ_DEF_OUTPUTS] = BZ_BYTES,
                                              [BZ_DEF_NAME] = BZ_BYTES,
                                              [BZ_DEF_TYPE] = BZ_BYTES,
                                              [BZ_DEF_ARGUMENTS] = BZ_BYTES,
                                              [BZ_DEF_DEVICE] = BZ_BYTES,
                                              [BZ_DEF_ENGINE] = BZ_BYTES}};
const bz_schema bz_caffe2_option_schema = {"DeviceOption",
                                           {[BZ_OPTION_TYPE] = BZ_VARINT,
                                            [BZ_OPTION_ID] = BZ_VARINT,
                                            [BZ_OPTION_SEED] = BZ_VARINT,
                                            [BZ_OPTION_NODE] = BZ_BYTES,
                                            [BZ_OPTION_HIP_ID] = BZ_VARINT}};

static bool is_binary_net(bz_span bytes) {
    bz_message net, op;
    bz_error ignored;
    return (bz_span_starts(bytes, "\x0a") || bz_span_starts(bytes, "\x12")) &&
           bz_message_open(&net, &bz_caffe2_net_schema, bytes, &ignored) && net.fields[BZ_NET_OPERATORS].count &&
           bz_message_open(&op, &bz_caffe2_operator_schema, net.fields[BZ_NET_OPERATORS].bytes, &ignored) &&
           op.fields[BZ_DEF_TYPE].count;
}

bool bz_is_caffe2_net(bz_span bytes) { return is_binary_net(bytes) || bz_is_caffe2_text(bytes); }

/* `binary` keeps what a text net becomes. */
static bool open_net(bz_span bytes, bz_text *binary, bz_message *net, bz_error *err) {
    if (!is_binary_net(bytes) && bz_is_caffe2_text(bytes)) {
        if (!bz_caffe2_encode_text(bytes, binary, err))
            return false;
        bytes = (bz_span){binary->bytes, binary->size};
    }
    if (bz_message_open(net, &bz_caffe2_net_schema, bytes, err))
        return true;
    return !bz_explain_wrong_kind(bytes, "a Caffe2 net", BRAZE_BAD_MODEL, err) && bz_fail_in(err, "not a Caffe2 net");
}

/* The node that an operator is placed on, or else its net. */
static bool find_node(const bz_message *net, bz_span operator, bz_span * node, bz_error *err) {
    bz_message op, own, inherited;
    if (!bz_message_open(&op, &bz_caffe2_operator_schema, operator, err) ||
        !bz_message_open(&own, &bz_caffe2_option_schema, op.fields[BZ_DEF_DEVICE].bytes, err) ||
        !bz_message_open(&inherited, &bz_caffe2_option_schema, net->fields[BZ_NET_DEVICE].bytes, err))
        return false;
    *node = (own.fields[BZ_OPTION_NODE].bytes.size ? own : inherited).fields[BZ_OPTION_NODE].bytes;
    return true;
}

bool bz_caffe2_visit_nodes(bz_span bytes, bz_caffe2_node_visitor *visit, void *state, bz_error *err) {
    if (bz_is_minidb(bytes))
        return visit(state, bz_span_of(""), err);
    bz_text binary = {0};
    bz_message net;
    bz_span node;
    bool ok = open_net(bytes, &binary, &net, err);
    for (bz_cursor c = ok ? bz_each(&net, BZ_NET_OPERATORS) : (bz_cursor){0}; ok && bz_next(&c);)
        ok = find_node(&net, c.bytes, &node, err) && visit(state, node, err);
    bz_text_free(&binary);
    return ok;
}

static bool check_type(bz_span type, bz_error *err) {
    static const char *const types[] = {
        "",          "simple",       "simple_refcount",  "dag",          "prof_dag", "parallel",
        "async_dag", "async_simple", "async_scheduling", "async_polling"};
    for (size_t i = 0; i < BZ_COUNT(types); i++)
        if (bz_span_is(type, types[i]))
            return true;
    return bz_fail(err, BRAZE_BAD_MODEL, "the net has the unknown type \"%.*s\"", BZ_SHOW(type));
}

bool bz_caffe2_read_operators(bz_caffe2_reader *r, const bz_message *net) {
    const char *here = r->setting ? r->setting->node : NULL;
    bz_span outer_option = r->option, node = {0};
    r->option = net->fields[BZ_NET_DEVICE].count ? net->fields[BZ_NET_DEVICE].bytes : r->option;
    bool ok = check_type(net->fields[BZ_NET_TYPE].bytes, r->err) &&
              bz_draft_check_node_count(net->fields[BZ_NET_OPERATORS].count, r->err);
    for (bz_cursor c = bz_each(net, BZ_NET_OPERATORS); ok && bz_next(&c);)
        ok = (!here || find_node(net, c.bytes, &node, r->err)) &&
             ((here && node.size && !bz_span_is(node, here)) || bz_caffe2_read_operator(r, c.bytes));
    r->option = outer_option;
    return ok;
}

/* A checkpoint reads as the net that loads it. */
static bool read_net(bz_caffe2_reader *r, bz_span bytes, bz_text *binary, bz_message *net) {
    if (bz_is_minidb(bytes))
        return bz_caffe2_load_all(r, bytes) && bz_message_open(net, &bz_caffe2_net_schema, (bz_span){0}, r->err);
    if (!open_net(bytes, binary, net, r->err))
        return false;
    r->net = bytes;
    for (bz_cursor c = bz_each(net, BZ_NET_INPUTS); !r->in_init && bz_next(&c);)
        if (!bz_table_put(&r->listed, bz_caffe2_key(c.bytes), r, r->err))
            return false;
    return bz_caffe2_read_operators(r, net);
}

static bool read_init(bz_caffe2_reader *r, const char *path, bz_span bytes) {
    const char *net_path = r->storage->path;
    bz_text binary = {0};
    bz_message net;
    r->in_init = true;
    r->storage->path = path;
    bool ok = read_net(r, bytes, &binary, &net);
    r->storage->path = net_path;
    r->in_init = false;
    bz_text_free(&binary);
    return ok || bz_fail_in(r->err, "%s", path);
}

/* Beyond those that the net lists. One that lists none gives what it writes and does not read again. */
static bool is_wanted(const bz_caffe2_reader *r, const bz_caffe2_blob *blob, bool lists_outputs) {
    if (r->setting)
        return !blob->was_read || blob->replaces_input || strstr(blob->name, BZ_CAFFE2_QUANTISATION);
    return !lists_outputs && !blob->was_read && !blob->is_private;
}

static bool set_outputs(bz_caffe2_reader *r, const bz_message *net) {
    int *outputs = bz_caffe2_allocate(r, r->main.blobs.count, sizeof(int)), count = 0;
    int *inner = outputs ? bz_caffe2_allocate(r, r->main.blobs.count, sizeof(int)) : NULL, inner_count = 0;
    if (!inner)
        return false;
    for (bz_cursor c = bz_each(net, BZ_NET_OUTPUTS); bz_next(&c);) {
        bz_caffe2_blob *blob = bz_caffe2_find(&r->main, c.bytes); /* a mask may be listed, but never written */
        if (blob && !blob->is_output && !(r->setting && blob->is_input)) {
            outputs[count++] = blob->id;
            blob->is_output = true;
        }
    }
    for (size_t i = 0; i < r->main.blobs.count; i++) {
        const bz_caffe2_blob *blob = r->main.blobs.items[i];
        if (blob->from_init || blob->is_input || blob->is_output)
            continue;
        if (is_wanted(r, blob, net->fields[BZ_NET_OUTPUTS].count > 0))
            outputs[count++] = blob->id;
        else
            inner[inner_count++] = blob->id;
    }
    r->main.graph->graph.outputs = (bz_ids){outputs, count};
    r->notes->inner = (bz_ids){inner, inner_count};
    return true;
}

static bool set_inputs(bz_caffe2_reader *r) {
    int *inputs = bz_caffe2_allocate(r, r->inputs.count, sizeof(int));
    r->main.graph->graph.inputs = (bz_ids){inputs, (int)r->inputs.count};
    for (size_t i = 0; inputs && i < r->inputs.count; i++) {
        bz_source_value *value = &r->draft.values.items[inputs[i] = r->inputs.items[i]];
        const bz_caffe2_blob *blob = r->setting ? bz_caffe2_find(&r->main, bz_span_of(value->name)) : NULL;
        if (blob && blob->is_input && blob->is_weight &&
            !r->setting->offer_weight(r->setting->state, (int)i, value->name, &value->initializer, r->err))
            return false;
    }
    return inputs != NULL;
}

bool bz_caffe2_read_model(bz_storage *storage, bz_span bytes, const char *init_path, bz_span init,
                          const bz_caffe2_setting *setting, bz_model *model, bz_caffe2_notes *notes, bz_error *err) {
    bz_caffe2_reader r = {storage, err, setting, notes, .draft.storage = storage};
    bz_text binary = {0};
    bz_message net;
    r.scope = &r.main;
    model->metadata.producer = model->producer = "Caffe2";
    bool ok = (r.main.graph = bz_draft_add_graph(&r.draft, err)) && (!init_path || read_init(&r, init_path, init)) &&
              read_net(&r, bytes, &binary, &net) && set_outputs(&r, &net) && set_inputs(&r) &&
              bz_model_draft_finish_graph(&r.draft, r.main.graph, err) && bz_model_draft_finish(&r.draft, model, err);
    bz_text_free(&binary);
    bz_model_draft_free(&r.draft);
    bz_caffe2_scope_free(&r.main);
    bz_table_free(&r.listed);
    bz_table_free(&r.saved);
    bz_free(r.inputs.items);
    return ok;
}
