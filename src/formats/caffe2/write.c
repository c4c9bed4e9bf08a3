#include "formats/caffe2/write.h"

#include "formats/caffe2/reader.h"
#include "formats/names.h"

#include <math.h>
#include <stdio.h>

enum { ARGUMENT_NAME = 1, FLOAT, INT, STRING, FLOATS, INTS, STRINGS };

static void put_string(bz_text *out, int number, const char *string) { bz_put_bytes(out, number, bz_span_of(string)); }

static void put_argument(bz_text *op, const bz_attribute *a) {
    bz_text out = {0};
    put_string(&out, ARGUMENT_NAME, a->name);
    for (size_t i = 0; i < a->count; i++)
        if (a->kind == BZ_ATTRIBUTE_INTS)
            bz_put_varint(&out, a->is_list ? INTS : INT, a->ints[i]);
        else if (a->kind == BZ_ATTRIBUTE_FLOATS)
            bz_put_float(&out, a->is_list ? FLOATS : FLOAT, a->floats[i]);
        else
            bz_put_bytes(&out, a->is_list ? STRINGS : STRING, a->strings[i]);
    bz_put_message(op, BZ_DEF_ARGUMENTS, &out);
}

static const char *fill_for(braze_dtype type, bool quantised) {
    if (quantised)
        return type == BRAZE_UINT8 ? "Int8GivenTensorFill" : type == BRAZE_INT32 ? "Int8GivenIntTensorFill" : NULL;
    switch (type) {
    case BRAZE_FLOAT32: return "GivenTensorFill";
    case BRAZE_FLOAT64: return "GivenTensorDoubleFill";
    case BRAZE_BOOL: return "GivenTensorBoolFill";
    case BRAZE_UINT8: return "GivenTensorByteStringToUInt8Fill";
    case BRAZE_INT16: return "GivenTensorInt16Fill";
    case BRAZE_INT32: return "GivenTensorIntFill";
    case BRAZE_INT64: return "GivenTensorInt64Fill";
    case BRAZE_STRING: return "GivenTensorStringFill";
    default: return NULL;
    }
}

/* An argument holds doubles as floats. */
bool bz_caffe2_can_fill(const bz_tensor *tensor, bool quantised) {
    for (int64_t i = 0; tensor->type == BRAZE_FLOAT64 && i < bz_tensor_count(tensor); i++) {
        double element = bz_tensor_real(tensor, i);
        if ((float)element != element && !isnan(element))
            return false;
    }
    return fill_for(tensor->type, quantised) != NULL;
}

/* Floats are packed, which Caffe2 reads as well, and which is a fifth smaller than what it writes. */
static void put_values(bz_text *op, const bz_tensor *tensor, bool quantised) {
    bz_text out = {0};
    bz_span raw = {tensor->data, bz_tensor_bytes(tensor)};
    put_string(&out, ARGUMENT_NAME, "values");
    if (tensor->type == BRAZE_FLOAT32 || tensor->type == BRAZE_UINT8)
        bz_put_bytes(&out, tensor->type == BRAZE_FLOAT32 ? FLOATS : quantised ? STRING : STRINGS, raw);
    else
        for (int64_t i = 0, count = bz_tensor_count(tensor); i < count; i++)
            if (tensor->type == BRAZE_STRING)
                bz_put_bytes(&out, STRINGS, ((const bz_span *)tensor->data)[i]);
            else if (tensor->type == BRAZE_FLOAT64)
                bz_put_float(&out, FLOATS, (float)bz_tensor_real(tensor, i));
            else
                bz_put_varint(&out, INTS, bz_tensor_integer(tensor, i));
    bz_put_message(op, BZ_DEF_ARGUMENTS, &out);
}

void bz_caffe2_add_fill(bz_caffe2_pair *pair, const char *name, const bz_tensor *tensor,
                        const bz_tensor *quantisation) {
    bz_text op = {0};
    put_string(&op, BZ_DEF_OUTPUTS, name);
    put_string(&op, BZ_DEF_TYPE, fill_for(tensor->type, quantisation));
    put_argument(
        &op, &(bz_attribute){"shape", BZ_ATTRIBUTE_INTS, (size_t)tensor->rank, .ints = tensor->dims, .is_list = true});
    put_values(&op, tensor, quantisation);
    if (quantisation) {
        float scale = (float)bz_tensor_real(quantisation, 0);
        int64_t zero = bz_tensor_integer(quantisation, 1);
        put_argument(&op, &(bz_attribute){"Y_scale", BZ_ATTRIBUTE_FLOATS, 1, .floats = &scale});
        put_argument(&op, &(bz_attribute){"Y_zero_point", BZ_ATTRIBUTE_INTS, 1, .ints = &zero});
    }
    bz_put_message(&pair->init, BZ_NET_OPERATORS, &op);
}

void bz_caffe2_add_input(bz_caffe2_pair *pair, const char *name) { put_string(&pair->predict, BZ_NET_INPUTS, name); }

bool bz_caffe2_copy_net(bz_caffe2_pair *pair, bz_span net, bz_error *err) {
    bz_text binary = {0};
    bool is_text = bz_is_caffe2_text(net) && bz_caffe2_encode_text(net, &binary, err); /* a binary one may look so */
    bool ok = bz_text_get(&binary, err);
    bz_span rest = is_text ? (bz_span){binary.bytes, binary.size} : net, whole, contents;
    for (uint64_t number; ok && (number = bz_take_field(&rest, &whole, &contents));)
        if (number != BZ_NET_INPUTS)
            bz_text_append(&pair->predict, whole.bytes, whole.size);
    bz_text_free(&binary);
    return ok;
}

static void put_names(bz_text *out, int number, bz_ids ids, const char *const *names) {
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT)
            put_string(out, number, names[ids.items[i]]);
}

bool bz_caffe2_add_model(bz_caffe2_pair *pair, const bz_model *model, bz_error *err) {
    const bz_source_graph *graph = model->graphs[0];
    bz_names taken = {0};
    const char **names = bz_names_of_values(&taken, model, err);
    if (!names) {
        bz_names_free(&taken);
        return false;
    }
    put_string(&pair->predict, BZ_NET_NAME, "predict");
    for (const bz_source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        bz_text op = {0};
        put_names(&op, BZ_DEF_INPUTS, node->inputs, names);
        put_names(&op, BZ_DEF_OUTPUTS, node->outputs, names);
        put_string(&op, BZ_DEF_NAME, node->name);
        put_string(&op, BZ_DEF_TYPE, node->op);
        for (int i = 0; i < node->attribute_count; i++)
            put_argument(&op, &node->attributes[i]);
        bz_put_message(&pair->predict, BZ_NET_OPERATORS, &op);
    }
    put_names(&pair->predict, BZ_NET_INPUTS, graph->inputs, names);
    for (int id = 0; id < model->value_count; id++)
        if (names[id] && model->values[id].initializer) {
            bz_caffe2_add_fill(pair, names[id], model->values[id].initializer, NULL);
            bz_caffe2_add_input(pair, names[id]);
        }
    put_names(&pair->predict, BZ_NET_OUTPUTS, graph->outputs, names);
    bz_names_free(&taken);
    return true;
}

static bool check_net(const bz_text *net, size_t head_size, const char *path, bz_error *err) {
    bool ok = bz_text_get(net, err) &&
              (net->size + head_size <= INT32_MAX ||
               bz_fail(err, BRAZE_UNSUPPORTED, "the net has %zu bytes, but one file holds 2 GiB", net->size));
    return ok || bz_fail_in(err, "%s", path);
}

bool bz_caffe2_pair_write(const bz_caffe2_pair *pair, const char *init_path, const char *predict_path, bz_error *err) {
    const bz_span name = bz_span_of("\x0a\x04init"); /* the field BZ_NET_NAME */
    const bz_span init[] = {name, {pair->init.bytes, pair->init.size}};
    const bz_span predict = {pair->predict.bytes, pair->predict.size};
    return check_net(&pair->init, name.size, init_path, err) && check_net(&pair->predict, 0, predict_path, err) &&
           bz_file_write_pair((bz_new_file[]){{init_path, init, BZ_COUNT(init)}, {predict_path, &predict, 1}}, err);
}

void bz_caffe2_pair_free(bz_caffe2_pair *pair) {
    bz_text_free(&pair->init);
    bz_text_free(&pair->predict);
}
