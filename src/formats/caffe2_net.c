/* Reads Caffe2's nets: the operators in their listed order, each reading the latest values of its blobs. */
#include "formats/caffe2_reader.h"
#include "formats/file_kind.h"

#include <stdio.h>

enum { NET_NAME = 1, OPERATORS, NET_TYPE, EXTERNAL_INPUTS = 7, EXTERNAL_OUTPUTS };
enum { INPUTS = 1, OUTPUTS, NAME, TYPE, ARGUMENTS };
enum { ARGUMENT_NAME = 1, FLOAT, INT, STRING, FLOATS, INTS, STRINGS, NET };
static const bz_schema net_schema = {"NetDef",
                                     {[NET_NAME] = BZ_BYTES,
                                      [OPERATORS] = BZ_BYTES,
                                      [NET_TYPE] = BZ_BYTES,
                                      [EXTERNAL_INPUTS] = BZ_BYTES,
                                      [EXTERNAL_OUTPUTS] = BZ_BYTES}};
static const bz_schema operator_schema = {
    "OperatorDef",
    {[INPUTS] = BZ_BYTES, [OUTPUTS] = BZ_BYTES, [NAME] = BZ_BYTES, [TYPE] = BZ_BYTES, [ARGUMENTS] = BZ_BYTES}};
static const bz_schema argument_schema = {"Argument",
                                          {[ARGUMENT_NAME] = BZ_BYTES,
                                           [FLOAT] = BZ_FIXED32,
                                           [INT] = BZ_VARINT,
                                           [STRING] = BZ_BYTES,
                                           [FLOATS] = BZ_FIXED32,
                                           [INTS] = BZ_VARINT,
                                           [STRINGS] = BZ_BYTES,
                                           [NET] = BZ_BYTES}};

enum { ONNX_OPSET = 21, MOST_COUNTERS = 5 };
static const char quantisation[] = "#quantisation";

static bool is_binary_net(bz_span bytes) {
    bz_message net, op;
    bz_error ignored;
    return (bz_span_starts(bytes, "\x0a") || bz_span_starts(bytes, "\x12")) &&
           bz_message_open(&net, &net_schema, bytes, &ignored) && net.fields[OPERATORS].count &&
           bz_message_open(&op, &operator_schema, net.fields[OPERATORS].bytes, &ignored) && op.fields[TYPE].count;
}

bool bz_is_caffe2_net(bz_span bytes) { return is_binary_net(bytes) || bz_is_caffe2_text(bytes); }

static void *allocate(bz_caffe2_reader *r, size_t count, size_t size) {
    return bz_storage_allocate(r->storage, count, size, r->err);
}

/* Its bytes are NULL after a failure. */
static bz_span joined(bz_caffe2_reader *r, bz_span name, const char *suffix) {
    char *text = allocate(r, name.size + strlen(suffix) + 1, 1);
    if (!text)
        return (bz_span){0};
    if (name.size)
        memcpy(text, name.bytes, name.size);
    memcpy(text + name.size, suffix, strlen(suffix) + 1);
    return (bz_span){text, name.size + strlen(suffix)};
}

static bz_caffe2_blob *find_blob(const bz_caffe2_scope *scope, bz_span name) {
    bz_caffe2_blob *blob = NULL;
    for (; scope && !blob; scope = scope->outer)
        blob = bz_table_get(&scope->by_name, bz_caffe2_key(name));
    return blob;
}

/* Gives the blob a new value. The name passes to it, and the old value, unless it is an input, becomes NAME#ID. */
static bz_caffe2_blob *write_blob(bz_caffe2_reader *r, bz_caffe2_scope *scope, bz_span name) {
    bz_caffe2_blob *blob = bz_table_get(&scope->by_name, bz_caffe2_key(name));
    if (blob && !blob->is_input) {
        char suffix[16];
        snprintf(suffix, sizeof suffix, "#%d", blob->id);
        if (!(r->draft.values.items[blob->id].name = joined(r, name, suffix).bytes))
            return NULL;
    }
    if (!blob &&
        !((blob = allocate(r, 1, sizeof *blob)) && (blob->name = bz_storage_string(r->storage, name, r->err)) &&
          bz_table_put(&scope->by_name, bz_caffe2_key(name), blob, r->err) && bz_push(&scope->blobs, r->err, blob)))
        return NULL;
    *blob = (bz_caffe2_blob){blob->name, .from_init = r->in_init};
    return bz_draft_add_value(&r->draft, scope->graph, blob->name, &blob->id, r->err) ? blob : NULL;
}

static bool write_id(bz_caffe2_reader *r, bz_span name, int *id) {
    const bz_caffe2_blob *blob = write_blob(r, r->scope, name);
    *id = blob ? blob->id : BZ_ABSENT;
    return blob != NULL;
}

/* A blob that nothing has written is an input. So is a tensor that the init net gave, which is then the default. */
static bool read_id(bz_caffe2_reader *r, bz_span name, const bz_tensor *otherwise, int *id) {
    bz_caffe2_blob *blob = find_blob(r->scope, name);
    bool is_new = !blob;
    if (is_new && !(blob = write_blob(r, &r->main, name)))
        return false;
    bz_source_value *value = &r->draft.values.items[blob->id];
    value->initializer = is_new ? otherwise : value->initializer;
    *id = blob->id;
    blob->was_read = true;
    if (blob->is_input || !(is_new || (blob->from_init && value->initializer && !r->in_init)))
        return true;
    blob->is_input = true;
    return bz_push(&r->inputs, r->err, blob->id);
}

static bool define(bz_caffe2_reader *r, bz_span name, const bz_tensor *tensor) {
    bz_tensor *copy = allocate(r, 1, sizeof *copy);
    int id;
    if (!copy || !write_id(r, name, &id))
        return false;
    *copy = *tensor;
    r->draft.values.items[id].initializer = copy;
    return true;
}

static bool read_values(bz_caffe2_reader *r, const bz_message *m, bz_attribute *a) {
    int field = FLOAT;
    while (field < STRINGS && !m->fields[field].count)
        field++;
    a->count = m->fields[field].count;
    a->kind = field == FLOAT || field == FLOATS            ? BZ_ATTRIBUTE_FLOATS
              : field == INT || field == INTS || !a->count ? BZ_ATTRIBUTE_INTS
                                                           : BZ_ATTRIBUTE_STRINGS;
    void *items = allocate(r, a->count,
                           a->kind == BZ_ATTRIBUTE_FLOATS ? sizeof(float)
                           : a->kind == BZ_ATTRIBUTE_INTS ? sizeof(int64_t)
                                                          : sizeof(bz_span));
    a->ints = items;
    for (bz_cursor c = bz_each(m, field); items && bz_next(&c);)
        if (a->kind == BZ_ATTRIBUTE_FLOATS)
            ((float *)items)[c.index] = bz_float_from_bits(c.value);
        else if (a->kind == BZ_ATTRIBUTE_INTS)
            ((int64_t *)items)[c.index] = c.value;
        else if (!(((bz_span *)items)[c.index] = joined(r, c.bytes, "")).bytes)
            return false;
    return items != NULL;
}

/* Leaves room for one more. */
static bz_attribute *read_arguments(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node) {
    bz_attribute *all = allocate(r, op->fields[ARGUMENTS].count + 1, sizeof *all);
    bz_table seen = {0}; /* name -> the hash of the whole argument */
    bz_hash *hashes = all ? allocate(r, op->fields[ARGUMENTS].count, sizeof *hashes) : NULL;
    bool ok = hashes != NULL;
    node->attributes = all;
    for (bz_cursor c = bz_each(op, ARGUMENTS); ok && bz_next(&c);) {
        bz_message m;
        if (!(ok = bz_message_open(&m, &argument_schema, c.bytes, r->err)))
            break;
        bz_span name = m.fields[ARGUMENT_NAME].bytes;
        const bz_hash *earlier = bz_table_get(&seen, bz_caffe2_key(name));
        bz_attribute *a = &all[node->attribute_count++];
        hashes[c.index] = bz_caffe2_key(c.bytes);
        ok = (!earlier || bz_hash_equal(*earlier, hashes[c.index]) ||
              bz_fail(r->err, BRAZE_BAD_MODEL, "argument \"%.*s\" is given twice, with different values",
                      BZ_SHOW(name))) &&
             bz_table_put(&seen, bz_caffe2_key(name), &hashes[c.index], r->err) &&
             (a->name = bz_storage_string(r->storage, name, r->err)) && read_values(r, &m, a);
    }
    bz_table_free(&seen);
    return ok ? all : NULL;
}

static double number_argument(const bz_source_node *node, const char *name, double otherwise) {
    const bz_attribute *a = bz_caffe2_argument(node, name);
    if (!a || !a->count || a->kind > BZ_ATTRIBUTE_FLOATS)
        return otherwise;
    return a->kind == BZ_ATTRIBUTE_INTS ? (double)a->ints[0] : a->floats[0];
}

static bz_span string_argument(const bz_source_node *node, const char *name, bz_span otherwise) {
    const bz_attribute *a = bz_caffe2_argument(node, name);
    return a && a->count && a->kind == BZ_ATTRIBUTE_STRINGS ? a->strings[0] : otherwise;
}

static bool is_op(const bz_source_node *node, const char *op) { return strcmp(node->op, op) == 0; }
static bool is_int8(const bz_source_node *node) { return bz_span_starts(bz_span_of(node->op), "Int8"); }

static bool define_quantisation(bz_caffe2_reader *r, const bz_source_node *node, bz_span blob) {
    float *pair = allocate(r, 2, sizeof *pair);
    bz_span name = joined(r, blob, quantisation);
    if (!pair || !name.bytes)
        return false;
    pair[0] = (float)number_argument(node, "Y_scale", 1);
    pair[1] = (float)number_argument(node, "Y_zero_point", 0);
    bz_tensor tensor = bz_tensor_dense(BRAZE_FLOAT32, 1, (int64_t[]){2}, pair);
    return define(r, name, &tensor);
}

static bool read_fill(bz_caffe2_reader *r, const bz_message *op, const bz_source_node *node) {
    bz_tensor tensor;
    bz_span name = op->fields[OUTPUTS].bytes;
    if (op->fields[OUTPUTS].count != 1)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it has %zu outputs, but should have one", op->fields[OUTPUTS].count);
    return bz_caffe2_given_tensor(r, node, &tensor) && define(r, name, &tensor) &&
           (!is_int8(node) || define_quantisation(r, node, name));
}

/* Loads the outputs of `op`, or all blobs if it is NULL. */
static bool load_checkpoint(bz_caffe2_reader *r, bz_span bytes, const bz_message *op) {
    bz_table found = {0};
    bool ok = bz_caffe2_read_checkpoint(r, bytes, &found);
    for (size_t i = 0; ok && !op && i < found.capacity; i++) {
        const bz_source_value *value = found.slots[i].item;
        ok = !value || define(r, bz_span_of(value->name), value->initializer);
    }
    for (bz_cursor c = op ? bz_each(op, OUTPUTS) : (bz_cursor){0}; ok && op && bz_next(&c);) {
        const bz_source_value *value = bz_table_get(&found, bz_caffe2_key(c.bytes));
        ok = value ? define(r, c.bytes, value->initializer)
                   : bz_fail(r->err, BRAZE_BAD_MODEL, "the checkpoint has no tensor \"%.*s\"", BZ_SHOW(c.bytes));
    }
    bz_table_free(&found);
    return ok;
}

static bool read_load(bz_caffe2_reader *r, const bz_message *op, const bz_source_node *node) {
    static const char *const refused[] = {"dbs", "add_prefix", "strip_prefix", "source_blob_names"};
    bz_span bytes, type = string_argument(node, "db_type", bz_span_of(""));
    if (!bz_span_is(type, "minidb"))
        return bz_fail(r->err, BRAZE_UNSUPPORTED, "found db_type \"%.*s\", but expected minidb", BZ_SHOW(type));
    for (size_t i = 0; i < BZ_COUNT(refused); i++)
        if (bz_caffe2_argument(node, refused[i]))
            return bz_fail(r->err, BRAZE_UNSUPPORTED, "argument \"%s\" is not supported", refused[i]);
    return bz_storage_map(r->storage, string_argument(node, "db", bz_span_of("")), &bytes, r->err) &&
           load_checkpoint(r, bytes, number_argument(node, "load_all", 0) != 0 ? NULL : op);
}

static bool read_operators(bz_caffe2_reader *r, const bz_message *net);

static void scope_free(bz_caffe2_scope *scope) {
    bz_table_free(&scope->by_name);
    bz_free((void *)scope->blobs.items);
}

static bool read_branch(bz_caffe2_reader *r, const bz_message *op, const char *name, bz_caffe2_scope *scope) {
    bz_message m, net;
    bool ok = (scope->graph = bz_draft_add_graph(&r->draft, r->err)) != NULL;
    r->scope = scope;
    for (bz_cursor c = bz_each(op, ARGUMENTS); ok && bz_next(&c);)
        ok = bz_message_open(&m, &argument_schema, c.bytes, r->err) &&
             (!bz_span_is(m.fields[ARGUMENT_NAME].bytes, name) ||
              (bz_message_open(&net, &net_schema, m.fields[NET].bytes, r->err) && read_operators(r, &net)));
    r->scope = scope->outer;
    return ok;
}

/* Ends a branch with a copy of each of the `count` blobs in `names`. */
static bool finish_branch(bz_caffe2_reader *r, bz_caffe2_scope *scope, const char **names, int count) {
    int *from = allocate(r, 2 * (size_t)count, sizeof *from);
    bool ok = from != NULL;
    for (int i = 0; ok && i < count; i++) {
        int *to = from + count + i;
        r->scope = scope;
        ok = read_id(r, bz_span_of(names[i]), NULL, from + i) &&
             bz_draft_add_value(&r->draft, scope->graph, names[i], to, r->err) &&
             bz_draft_add_node(&r->draft, scope->graph,
                               (bz_source_node){names[i], "", "Identity", ONNX_OPSET, {from + i, 1}, {to, 1}}, r->err);
        r->scope = scope->outer;
    }
    scope->graph->graph.outputs = (bz_ids){ok ? from + count : NULL, count};
    return ok && bz_model_draft_finish_graph(&r->draft, scope->graph, r->err);
}

/* Becomes ONNX's If, whose outputs are the outer blobs that a branch writes. Its other blobs end with it. */
static bool read_if(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    if (r->nesting == BZ_CAFFE2_MAX_NESTING || !node.inputs.count)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it needs a condition, and at most %d nets around it",
                       BZ_CAFFE2_MAX_NESTING);
    bz_caffe2_scope branches[2] = {{r->scope}, {r->scope}};
    r->nesting++;
    bool ok = read_branch(r, op, "then_net", &branches[0]) && read_branch(r, op, "else_net", &branches[1]);
    r->nesting--;
    size_t most = branches[0].blobs.count + branches[1].blobs.count;
    const char **names = ok ? allocate(r, most, sizeof *names) : NULL;
    int *outputs = names ? allocate(r, most, sizeof *outputs) : NULL, count = 0;
    bz_attribute *graphs = outputs ? allocate(r, 2, sizeof *graphs) : NULL;
    ok = graphs != NULL;
    for (int b = 0; ok && b < 2; b++)
        for (size_t i = 0; i < branches[b].blobs.count; i++) {
            bz_span name = bz_span_of(branches[b].blobs.items[i]->name);
            if (find_blob(r->scope, name) && !(b && bz_table_get(&branches[0].by_name, bz_caffe2_key(name))))
                names[count++] = name.bytes;
        }
    for (int b = 0; b < 2; b++) {
        ok = ok && finish_branch(r, &branches[b], names, count);
        if (ok)
            graphs[b] = (bz_attribute){b ? "else_branch" : "then_branch", BZ_ATTRIBUTE_GRAPH, 1,
                                       .graph = &branches[b].graph->graph};
        scope_free(&branches[b]);
    }
    for (int i = 0; ok && i < count; i++)
        ok = write_id(r, bz_span_of(names[i]), &outputs[i]);
    node = (bz_source_node){
        node.name,           "", "If", ONNX_OPSET, {node.inputs.items, 1}, {outputs, count}, .attributes = graphs,
        .attribute_count = 2};
    return ok && bz_draft_add_node(&r->draft, r->scope->graph, node, r->err);
}

static bool read_inputs(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node, int *ids) {
    node->inputs.items = ids;
    for (bz_cursor c = bz_each(op, INPUTS); bz_next(&c);) {
        if (r->listed.count && !find_blob(r->scope, c.bytes) && !bz_table_get(&r->listed, bz_caffe2_key(c.bytes)))
            return bz_fail(r->err, BRAZE_BAD_MODEL,
                           "its input \"%.*s\" is neither an external input nor written earlier", BZ_SHOW(c.bytes));
        if (!read_id(r, c.bytes, NULL, &ids[node->inputs.count++]))
            return false;
    }
    for (bz_cursor c = bz_each(op, INPUTS); is_int8(node) && !is_op(node, "Int8Quantize") && bz_next(&c);) {
        bz_span name = joined(r, c.bytes, quantisation);
        if (!name.bytes || !read_id(r, name, NULL, &ids[node->inputs.count++]))
            return false;
    }
    return true;
}

/* A counter is an int64 blob that starts as 0, and that its operator takes and gives after its own input. */
static bool add_counters(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node, int *inputs, int *outputs) {
    static const char *const keys[] = {"/stat_value",           "/stat_value/sum",         "/stat_value/count",
                                       "/stat_value/sumoffset", "/stat_value/sumsqoffset", "/stat_value/first"};
    static const int64_t nothing = 0;
    static const bz_tensor zero = {BRAZE_INT64, .data = (void *)&nothing};
    int count = is_op(node, "IncrementPut") ? 1
                : is_op(node, "AveragePut") ? 2
                : is_op(node, "StdDevPut")  ? MOST_COUNTERS
                                            : 0;
    for (int i = 0; i < count; i++) {
        bz_span key = joined(r, string_argument(node, "stat_name", op->fields[INPUTS].bytes), keys[i + (count > 1)]);
        if (!key.bytes || !read_id(r, key, &zero, &inputs[node->inputs.count++]) ||
            !write_id(r, key, &outputs[node->outputs.count++]))
            return false;
    }
    return true;
}

static bool check_in_place(bz_caffe2_reader *r, const bz_message *op, const bz_source_node *node) {
    bool refuses = is_op(node, "FC") || is_op(node, "Conv");
    for (bz_cursor c = bz_each(op, OUTPUTS); bz_next(&c) && c.index < 3;) {
        const bz_caffe2_blob *blob = find_blob(r->scope, c.bytes);
        int id = blob ? blob->id : BZ_ABSENT, statistic = (int)c.index + 2;
        for (int i = 0; refuses && i < node->inputs.count; i++)
            if (node->inputs.items[i] == id)
                return bz_fail(r->err, BRAZE_BAD_MODEL, "it cannot work in place on \"%.*s\"", BZ_SHOW(c.bytes));
        if (is_op(node, "SpatialBN") && c.index && statistic < node->inputs.count &&
            node->inputs.items[statistic] != id)
            return bz_fail(r->err, BRAZE_BAD_MODEL, "output %zu must be the same blob as input %d", c.index, statistic);
    }
    return true;
}

static bool read_operator(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    static const int64_t yes = 1;
    bz_attribute *arguments = read_arguments(r, op, &node);
    int *inputs = allocate(r, 2 * op->fields[INPUTS].count + MOST_COUNTERS, sizeof(int));
    int *outputs = allocate(r, op->fields[OUTPUTS].count + MOST_COUNTERS, sizeof(int));
    if (!arguments || !inputs || !outputs || !read_inputs(r, op, &node, inputs) || !check_in_place(r, op, &node))
        return false;
    if (bz_caffe2_is_given(&node))
        return read_fill(r, op, &node);
    if (is_op(&node, "Load"))
        return read_load(r, op, &node);
    if (is_op(&node, "If"))
        return read_if(r, op, node);
    if (is_op(&node, "ConstantFill")) {
        bz_tensor *value = allocate(r, 1, sizeof *value);
        if (!value || !bz_caffe2_fill_value(r, &node, value))
            return false;
        arguments[node.attribute_count++] = (bz_attribute){"#value", BZ_ATTRIBUTE_TENSOR, 1, .tensor = value};
    } else if (r->in_init) {
        arguments[node.attribute_count++] = (bz_attribute){"#once", BZ_ATTRIBUTE_INTS, 1, .ints = &yes};
    }
    bool leaves_mask = is_op(&node, "Dropout") && number_argument(&node, "is_test", 0) != 0;
    node.outputs.items = outputs;
    for (bz_cursor c = bz_each(op, OUTPUTS); bz_next(&c) && !(leaves_mask && c.index);)
        if (!write_id(r, c.bytes, &outputs[node.outputs.count++]) ||
            (is_int8(&node) && !is_op(&node, "Int8Dequantize") && !define_quantisation(r, &node, c.bytes)))
            return false;
    return add_counters(r, op, &node, inputs, outputs) && bz_draft_add_node(&r->draft, r->scope->graph, node, r->err);
}

static bool read_operators(bz_caffe2_reader *r, const bz_message *net) {
    static const char *const types[] = {
        "",          "simple",       "simple_refcount",  "dag",          "prof_dag", "parallel",
        "async_dag", "async_simple", "async_scheduling", "async_polling"};
    size_t type = 0;
    while (type < BZ_COUNT(types) && !bz_span_is(net->fields[NET_TYPE].bytes, types[type]))
        type++;
    if (type == BZ_COUNT(types))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "the net has the unknown type \"%.*s\"",
                       BZ_SHOW(net->fields[NET_TYPE].bytes));
    for (bz_cursor c = bz_each(net, OPERATORS); bz_next(&c);) {
        bz_message op;
        if (!bz_message_open(&op, &operator_schema, c.bytes, r->err))
            return false;
        bz_cursor first = bz_each(&op, OUTPUTS);
        bz_span name = !op.fields[NAME].bytes.size && bz_next(&first) ? first.bytes : op.fields[NAME].bytes;
        bz_source_node node = {bz_storage_string(r->storage, name, r->err), "caffe2",
                               bz_storage_string(r->storage, op.fields[TYPE].bytes, r->err), 1};
        if (!node.name || !node.op)
            return false;
        if (!read_operator(r, &op, node))
            return bz_fail_in(r->err, "node \"%s\" (%s)", node.name, node.op);
    }
    return true;
}

/* `binary` keeps what a text net becomes. */
static bool read_net(bz_caffe2_reader *r, bz_span bytes, bz_text *binary, bz_message *net) {
    if (!is_binary_net(bytes) && bz_is_caffe2_text(bytes)) {
        if (!bz_caffe2_encode_text(bytes, binary, r->err))
            return false;
        bytes = (bz_span){binary->bytes, binary->size};
    }
    if (!bz_message_open(net, &net_schema, bytes, r->err))
        return !bz_explain_wrong_kind(bytes, "a Caffe2 net", BRAZE_BAD_MODEL, r->err) &&
               bz_fail_in(r->err, "not a Caffe2 net");
    for (bz_cursor c = bz_each(net, EXTERNAL_INPUTS); !r->in_init && bz_next(&c);)
        if (!bz_table_put(&r->listed, bz_caffe2_key(c.bytes), r, r->err))
            return false;
    return read_operators(r, net);
}

static bool read_init(bz_caffe2_reader *r, const char *path, bz_span bytes) {
    const char *net_path = r->storage->path;
    bz_text binary = {0};
    bz_message net;
    r->in_init = true;
    r->storage->path = path;
    bool ok = bz_is_minidb(bytes) ? load_checkpoint(r, bytes, NULL) : read_net(r, bytes, &binary, &net);
    r->storage->path = net_path;
    r->in_init = false;
    bz_text_free(&binary);
    return ok || bz_fail_in(r->err, "%s", path);
}

/* A net that lists no outputs gives what it writes and does not read again. */
static bool set_ends(bz_caffe2_reader *r, const bz_message *net, bool keeps_blobs) {
    size_t listed = net->fields[EXTERNAL_OUTPUTS].count;
    int *outputs = allocate(r, r->main.blobs.count, sizeof(int)), count = 0;
    if (!outputs)
        return false;
    for (bz_cursor c = bz_each(net, EXTERNAL_OUTPUTS); !keeps_blobs && bz_next(&c);) {
        bz_caffe2_blob *blob = find_blob(&r->main, c.bytes); /* a mask may be listed, but never written */
        if (blob && !blob->is_output) {
            outputs[count++] = blob->id;
            blob->is_output = true;
        }
    }
    for (size_t i = 0; (keeps_blobs || !listed) && i < r->main.blobs.count; i++) {
        const bz_caffe2_blob *blob = r->main.blobs.items[i];
        if (!blob->from_init && !blob->is_input && (keeps_blobs || !blob->was_read))
            outputs[count++] = blob->id;
    }
    int *inputs = allocate(r, r->inputs.count, sizeof(int));
    if (inputs && r->inputs.count)
        memcpy(inputs, r->inputs.items, r->inputs.count * sizeof(int));
    r->main.graph->graph.inputs = (bz_ids){inputs, (int)r->inputs.count};
    r->main.graph->graph.outputs = (bz_ids){outputs, count};
    return inputs != NULL;
}

bool bz_caffe2_read_model(bz_storage *storage, bz_span bytes, const char *init_path, bz_span init, bool keeps_blobs,
                          bz_model *model, bz_error *err) {
    bz_caffe2_reader r = {storage, err, .draft.storage = storage};
    bz_text binary = {0};
    bz_message net;
    r.scope = &r.main;
    model->producer = "Caffe2";
    bool ok = (r.main.graph = bz_draft_add_graph(&r.draft, err)) && (!init_path || read_init(&r, init_path, init)) &&
              read_net(&r, bytes, &binary, &net) && set_ends(&r, &net, keeps_blobs) &&
              bz_model_draft_finish_graph(&r.draft, r.main.graph, err) && bz_model_draft_finish(&r.draft, model, err);
    bz_text_free(&binary);
    bz_model_draft_free(&r.draft);
    scope_free(&r.main);
    bz_table_free(&r.listed);
    bz_free(r.inputs.items);
    return ok;
}
