/* Reads one of Caffe2's operators as a node, with the blobs that it uses beyond those that it lists. */
#include "formats/caffe2/reader.h"

#include <stdio.h>

enum { MOST_COUNTERS = 5 };
static const char *const counter_keys[] = {"/stat_value", "/stat_value/sum", "/stat_value/count",
                                           "/stat_value/sumoffset", "/stat_value/sumsqoffset"};

static bool is_op(const bz_source_node *node, const char *op) { return strcmp(node->op, op) == 0; }
static bool op_starts(const bz_source_node *node, const char *prefix) {
    return bz_span_starts(bz_span_of(node->op), prefix);
}
static bool is_int8(const bz_source_node *node) { return op_starts(node, "Int8"); }

static bool define_quantisation(bz_caffe2_reader *r, const bz_source_node *node, bz_span blob) {
    return bz_caffe2_define_quantisation(r, blob, bz_caffe2_number(node, "Y_scale", 1),
                                         bz_caffe2_number(node, "Y_zero_point", 0));
}

static bool read_fill(bz_caffe2_reader *r, const bz_message *op, const bz_source_node *node) {
    bz_tensor tensor;
    const bz_field *outputs = &op->fields[BZ_DEF_OUTPUTS];
    if (outputs->count != 1)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it has %zu outputs, but should have one", outputs->count);
    return bz_caffe2_given_tensor(r, node, &tensor) && bz_caffe2_define(r, outputs->bytes, &tensor) &&
           (!is_int8(node) || define_quantisation(r, node, outputs->bytes));
}

bool bz_caffe2_read_input(bz_caffe2_reader *r, bz_span name, int *id) {
    if (r->listed.count && !bz_caffe2_find(r->scope, name) && !bz_table_get(&r->listed, bz_caffe2_key(name)))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "its input \"%.*s\" is neither an external input nor written earlier",
                       BZ_SHOW(name));
    return bz_caffe2_read(r, name, NULL, id) != NULL;
}

/* Whether the inputs after the first are weights, which are worth folding and packing. */
static bool has_weights(const bz_source_node *node) {
    if (strstr(node->op, "Gradient"))
        return false;
    return op_starts(node, "Conv") || op_starts(node, "Int8Conv") || is_op(node, "FC") || is_op(node, "Int8FC") ||
           (is_op(node, "SpatialBN") && bz_caffe2_number(node, "is_test", 0) != 0) ||
           ((is_op(node, "Mul") || is_op(node, "Add")) && bz_caffe2_number(node, "broadcast", 0) != 0);
}

/* A quantised operator takes each input's scale and zero point after the inputs themselves. */
static bool read_inputs(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node, int *ids) {
    static const int64_t nothing = 0;
    static const bz_tensor first_iteration = {BRAZE_INT64, 1, {1}, {1}, (void *)&nothing};
    node->inputs.items = ids;
    for (bz_cursor c = bz_each(op, BZ_DEF_INPUTS); bz_next(&c);) {
        if (!bz_caffe2_read_input(r, c.bytes, &ids[node->inputs.count++]))
            return false;
        bz_caffe2_find(r->scope, c.bytes)->is_weight |= c.index && has_weights(node);
    }
    for (bz_cursor c = bz_each(op, BZ_DEF_INPUTS); is_int8(node) && !is_op(node, "Int8Quantize") && bz_next(&c);) {
        bz_span name = bz_caffe2_joined(r, c.bytes, BZ_CAFFE2_QUANTISATION);
        bz_caffe2_blob *pair = name.bytes ? bz_caffe2_read(r, name, NULL, &ids[node->inputs.count++]) : NULL;
        if (!pair)
            return false;
        pair->is_weight |= c.index > 0;
    }
    bool counts_in_output = is_op(node, "Iter") && !node->inputs.count && op->fields[BZ_DEF_OUTPUTS].count;
    return !counts_in_output ||
           bz_caffe2_read(r, op->fields[BZ_DEF_OUTPUTS].bytes, &first_iteration, &ids[node->inputs.count++]);
}

bool bz_caffe2_is_counter(const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < BZ_COUNT(counter_keys); i++)
        if (length >= strlen(counter_keys[i]) && strcmp(name + length - strlen(counter_keys[i]), counter_keys[i]) == 0)
            return true;
    return false;
}

/* The node takes the blob, which starts as `start`, and gives it again. */
static bz_caffe2_blob *update(bz_caffe2_reader *r, bz_source_node *node, bz_span name, const bz_tensor *start) {
    if (!name.bytes || !bz_caffe2_read(r, name, start, (int *)&node->inputs.items[node->inputs.count++]))
        return NULL;
    return bz_caffe2_write(r, name, (int *)&node->outputs.items[node->outputs.count++]);
}

/* A counter is an int64 blob. StdDevPut also keeps the first value that it saw, under a name of its own. */
static bool add_counters(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node) {
    static const int64_t nothing = 0;
    static const bz_tensor zero = {BRAZE_INT64, .data = (void *)&nothing};
    int count = is_op(node, "IncrementPut") ? 1 : is_op(node, "AveragePut") ? 2 : is_op(node, "StdDevPut") ? 4 : 0;
    if (!count || !node->inputs.count)
        return true;
    bz_span name = bz_caffe2_string(node, "stat_name", op->fields[BZ_DEF_INPUTS].bytes);
    for (int i = 0; i < count; i++)
        if (!update(r, node, bz_caffe2_joined(r, name, counter_keys[i + (count > 1)]), &zero))
            return false;
    if (!is_op(node, "StdDevPut"))
        return true;
    if (!r->net_hash.low)
        r->net_hash = bz_caffe2_key(r->net);
    char suffix[64];
    snprintf(suffix, sizeof suffix, "/%016" PRIx64 BZ_CAFFE2_STATE,
             bz_hash_word(r->net_hash, r->draft.values.count).low);
    bz_caffe2_blob *first = update(r, node, bz_caffe2_joined(r, name, suffix), &bz_caffe2_nothing);
    if (first)
        first->is_private = true;
    return first != NULL;
}

static bool check_in_place(bz_caffe2_reader *r, const bz_message *op, const bz_source_node *node) {
    bool refuses = is_op(node, "FC") || is_op(node, "Conv");
    for (bz_cursor c = bz_each(op, BZ_DEF_OUTPUTS); bz_next(&c) && c.index < 3;) {
        const bz_caffe2_blob *blob = bz_caffe2_find(r->scope, c.bytes);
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

static bool read_plain(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    int *inputs = bz_caffe2_allocate(r, 2 * op->fields[BZ_DEF_INPUTS].count + MOST_COUNTERS, sizeof(int));
    int *outputs = bz_caffe2_allocate(r, op->fields[BZ_DEF_OUTPUTS].count + MOST_COUNTERS, sizeof(int));
    if (!inputs || !outputs || !read_inputs(r, op, &node, inputs) || !check_in_place(r, op, &node))
        return false;
    if (bz_caffe2_is_fill(&node) && !node.inputs.count)
        return read_fill(r, op, &node);
    bool repeats = is_op(&node, "ConstantFill");
    if (repeats || (op_starts(&node, "GivenTensor") && bz_caffe2_is_fill(&node))) {
        bz_tensor *value = bz_caffe2_allocate(r, 1, sizeof *value);
        if (!value || !(repeats ? bz_caffe2_fill_value : bz_caffe2_given_tensor)(r, &node, value))
            return false;
        node.op = repeats ? node.op : "GivenTensorFill";
        bz_caffe2_annotate(&node, (bz_attribute){"#value", BZ_ATTRIBUTE_TENSOR, 1, .tensor = value});
    } else if (r->in_init && !bz_caffe2_annotate_ints(r, &node, "#once", 1, (int64_t[]){1})) {
        return false;
    }
    if (is_op(&node, "Cast") &&
        !bz_caffe2_annotate_ints(r, &node, "#type", 1, (int64_t[]){bz_caffe2_cast_target(&node)}))
        return false;
    bool leaves_mask = is_op(&node, "Dropout") && bz_caffe2_number(&node, "is_test", 0) != 0;
    node.outputs.items = outputs;
    for (bz_cursor c = bz_each(op, BZ_DEF_OUTPUTS); bz_next(&c) && !(leaves_mask && c.index);)
        if (!bz_caffe2_write(r, c.bytes, &outputs[node.outputs.count++]) ||
            (is_int8(&node) && !is_op(&node, "Int8Dequantize") && !define_quantisation(r, &node, c.bytes)))
            return false;
    return add_counters(r, op, &node) && bz_draft_add_node(&r->draft, r->scope->graph, node, r->err);
}

static bool communicates(const bz_source_node *node) {
    static const char *const names[] = {"Allgather", "Allreduce",     "Barrier",   "Broadcast",
                                        "Reduce",    "ReceiveTensor", "SendTensor"};
    for (size_t i = 0; i < BZ_COUNT(names); i++)
        if (is_op(node, names[i]))
            return true;
    return op_starts(node, "MPI");
}

/* One operator on a GPU puts the whole net there: on the first that is named. */
static void note_device(bz_caffe2_reader *r, const bz_message *option) {
    enum { CPU, CUDA, MKLDNN, IDEEP = 5, HIP };
    char *device = r->notes->device;
    int64_t type = option->fields[BZ_OPTION_TYPE].value;
    if (r->in_init || !option->fields[BZ_OPTION_TYPE].count || bz_span_starts(bz_span_of(device), "gpu"))
        return;
    int64_t id = option->fields[option->fields[BZ_OPTION_HIP_ID].count ? BZ_OPTION_HIP_ID : BZ_OPTION_ID].value;
    if (type == CUDA || type == HIP)
        snprintf(device, sizeof r->notes->device, "gpu:%d", (int)bz_min(bz_max(id, 0), 999));
    else if (type == CPU || type == MKLDNN || type == IDEEP)
        snprintf(device, sizeof r->notes->device, "cpu");
}

static bool read_options(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node) {
    const bz_field *own = &op->fields[BZ_DEF_DEVICE], *engine = &op->fields[BZ_DEF_ENGINE];
    bz_message option;
    if (!bz_message_open(&option, &bz_caffe2_option_schema, own->count ? own->bytes : r->option, r->err))
        return false;
    note_device(r, &option);
    if (engine->bytes.size) {
        bz_span *names = bz_caffe2_allocate(r, 1, sizeof *names);
        if (!names || !(*names = bz_caffe2_joined(r, engine->bytes, "")).bytes)
            return false;
        bz_caffe2_annotate(node, (bz_attribute){"#engines", BZ_ATTRIBUTE_STRINGS, 1, .strings = names});
    }
    const bz_field *seed = &option.fields[BZ_OPTION_SEED];
    return (!seed->count || bz_caffe2_annotate_ints(r, node, "seed", 1, &seed->value)) &&
           (bz_caffe2_number(node, "exhaustive_search", 0) == 0 ||
            bz_caffe2_annotate_ints(r, node, "#measure", 1, (int64_t[]){1}));
}

static bz_caffe2_special *reader_of(const bz_source_node *node) {
    static const struct {
        const char *op;
        bz_caffe2_special *read;
    } specials[] = {
        {"If", bz_caffe2_read_if},
        {"Load", bz_caffe2_read_load},
        {"Onnxifi", bz_caffe2_read_onnxifi},
        {"RecurrentNetwork", bz_caffe2_read_recurrent},
        {"RecurrentNetworkGradient", bz_caffe2_read_recurrent},
        {"Save", bz_caffe2_read_save},
    };
    for (size_t i = 0; i < BZ_COUNT(specials); i++)
        if (is_op(node, specials[i].op))
            return specials[i].read;
    return read_plain;
}

bool bz_caffe2_read_operator(bz_caffe2_reader *r, bz_span bytes) {
    bz_message op;
    if (!bz_message_open(&op, &bz_caffe2_operator_schema, bytes, r->err))
        return false;
    bz_cursor first = bz_each(&op, BZ_DEF_OUTPUTS);
    bz_span name = !op.fields[BZ_DEF_NAME].bytes.size && bz_next(&first) ? first.bytes : op.fields[BZ_DEF_NAME].bytes;
    bz_source_node node = {bz_storage_string(r->storage, name, r->err), "caffe2",
                           bz_storage_string(r->storage, op.fields[BZ_DEF_TYPE].bytes, r->err), 1};
    if (!node.name || !node.op)
        return false;
    r->notes->has_effects |= communicates(&node);
    bool ok = (r->nesting++ <= BZ_CAFFE2_MAX_NESTING ||
               bz_fail(r->err, BRAZE_BAD_MODEL, "nets nest more than %d deep", BZ_CAFFE2_MAX_NESTING)) &&
              bz_caffe2_read_arguments(r, &op, &node) && read_options(r, &op, &node) && reader_of(&node)(r, &op, node);
    r->nesting--;
    return ok || bz_fail_in(r->err, "node \"%s\" (%s)", node.name, node.op);
}
