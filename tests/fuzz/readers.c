/* The targets that only read. */
#include "targets.h"

#include "formats/caffe2/reader.h"
#include "formats/model_file.h"
#include "formats/onnx/reader.h"
#include "formats/ort.h"
#include "formats/tensors/tensor_file.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_GROWTH = 1 << 20 }; /* less than a file is allowed, so that no time goes on filling tensors */

void fuzz_abort(const char *promise) {
    fprintf(stderr, "broken promise: %s\n", promise);
    abort();
}

void fuzz_touch_bytes(const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        (void)((const volatile char *)bytes)[i];
}

static void touch_tensor(const bz_tensor *t) {
    enum { MOST = 1 << 20 };
    int64_t count = bz_min(bz_tensor_count(t), MOST);
    REQUIRE(bz_dtype_size(t->type) > 0 && bz_tensor_is_dense(t));
    fuzz_touch_bytes(t->data, (size_t)(count * bz_dtype_size(t->type)));
    for (int64_t i = 0; t->type == BRAZE_STRING && i < count; i++)
        fuzz_touch_bytes(((const braze_string *)t->data)[i].bytes, ((const braze_string *)t->data)[i].size);
}

void fuzz_touch(const braze_value *value) {
    if (value->kind == BRAZE_TENSOR)
        touch_tensor(&value->tensor);
    for (size_t i = 0; i < value->item_count; i++)
        fuzz_touch(value->items[i]);
}

/* Walks a model in the order of a run. `known` marks the values that may be used at this point. */
typedef struct walk {
    const bz_model *model;
    bool *known;
} walk;

static void require_known(const walk *w, bz_ids ids) {
    for (int i = 0; i < ids.count; i++)
        REQUIRE(ids.items[i] == BZ_ABSENT || w->known[ids.items[i]]);
}

static void define(const walk *w, bz_ids ids, int producer) {
    for (int i = 0; i < ids.count; i++) {
        if (ids.items[i] == BZ_ABSENT)
            continue;
        const bz_source_value *value = &w->model->values[ids.items[i]];
        REQUIRE(value->producer == producer);
        REQUIRE(!w->known[ids.items[i]] || (value->initializer && producer == BZ_ABSENT));
        w->known[ids.items[i]] = true;
    }
}

static void walk_graph(const walk *w, const bz_source_graph *graph) {
    REQUIRE(w->model->graphs[graph->index] == graph);
    define(w, graph->inputs, BZ_ABSENT);
    for (int index = 0; index < graph->node_count; index++) {
        const bz_source_node *node = &graph->nodes[index];
        require_known(w, node->inputs);
        require_known(w, node->captures);
        for (const bz_attribute *a = node->attributes; a && a < node->attributes + node->attribute_count; a++) {
            if (a->kind == BZ_ATTRIBUTE_GRAPH)
                walk_graph(w, a->graph);
            if (a->kind == BZ_ATTRIBUTE_TENSOR)
                touch_tensor(a->tensor);
        }
        define(w, node->outputs, index);
    }
    for (int i = 0; i < graph->outputs.count; i++)
        REQUIRE(graph->outputs.items[i] != BZ_ABSENT && w->known[graph->outputs.items[i]]);
}

static bool refused(const bz_error *err) {
    REQUIRE(err->status != BRAZE_OK && err->message[0] && !strchr(err->message, '\n'));
    return false;
}

static bool check_model(const bz_model *model, bz_error *err) {
    walk w = {model, model ? bz_allocate((size_t)model->value_count, sizeof(bool), err) : NULL};
    bool ok = w.known != NULL;
    for (int i = 0; ok && i < model->value_count; i++) {
        w.known[i] = model->values[i].initializer != NULL;
        if (w.known[i])
            touch_tensor(model->values[i].initializer);
    }
    if (ok)
        walk_graph(&w, model->graphs[0]);
    bz_free(w.known);
    return ok || refused(err);
}

bool fuzz_model(bz_span bytes, bz_error *err) {
    bz_model *model = bz_model_parse(bytes.bytes, bytes.size, err);
    bool ok = check_model(model, err);
    bz_model_close(model);
    return ok;
}

/* Straight from the caller's bytes, so that the sanitizer sees a read past their end. */
static bool read_caffe2(bz_span net, bz_span init, bz_error *err) {
    bz_storage storage = bz_storage_create(NULL, net.size + init.size);
    bz_model model = {0};
    bz_caffe2_notes notes = {0};
    storage.allowance = MOST_GROWTH;
    bool is_read = bz_caffe2_read_model(&storage, net, init.bytes ? "init" : NULL, init, NULL, &model, &notes, err);
    bool ok = check_model(is_read ? &model : NULL, err);
    bz_storage_free(&storage);
    return ok;
}

bool fuzz_ort(bz_span bytes, bz_error *err) {
    bz_storage storage = bz_storage_create(NULL, bytes.size);
    bz_model model = {0};
    bz_text onnx = {0};
    storage.allowance = MOST_GROWTH;
    bool is_read = bz_ort_to_onnx(&storage, bytes, &onnx, err) &&
                   bz_onnx_read_model(&storage, (bz_span){onnx.bytes, onnx.size}, &model, err);
    bool ok = check_model(is_read ? &model : NULL, err);
    bz_text_free(&onnx);
    bz_storage_free(&storage);
    return ok;
}

bool fuzz_net(bz_span bytes, bz_error *err) { return read_caffe2(bytes, (bz_span){0}, err); }
bool fuzz_net_text(bz_span bytes, bz_error *err) { return bz_is_caffe2_text(bytes) && fuzz_net(bytes, err); }

bool fuzz_minidb(bz_span bytes, bz_error *err) {
    return bz_is_minidb(bytes) && read_caffe2(bz_span_of("op { input: 'w' output: 'y' type: 'Relu' }"), bytes, err);
}

/* A cursor must give what opening the message counted, and end on the same number. */
static bool walk_message(bz_span bytes, int depth, bz_error *err) {
    enum { NESTED = 5, DEEPEST = 8 };
    static const bz_schema schema = {"message", {BZ_SKIPPED, BZ_VARINT, BZ_FIXED32, BZ_FIXED64, BZ_BYTES, BZ_BYTES}};
    bz_message message;
    if (!bz_message_open(&message, &schema, bytes, err))
        return refused(err);
    for (int number = 1; number <= NESTED; number++) {
        size_t count = 0;
        bz_cursor c = bz_each(&message, number);
        for (; bz_next(&c); count++) {
            fuzz_touch_bytes(c.bytes.bytes, c.bytes.size);
            if (number == NESTED && depth < DEEPEST && !walk_message(c.bytes, depth + 1, err))
                return false;
        }
        REQUIRE(count == message.fields[number].count && c.value == message.fields[number].value);
    }
    bz_span whole, contents;
    while (bz_take_field(&bytes, &whole, &contents))
        fuzz_touch_bytes(whole.bytes, whole.size);
    REQUIRE(bytes.size == 0);
    return true;
}

bool fuzz_protobuf(bz_span bytes, bz_error *err) { return walk_message(bytes, 0, err); }

static bool finish(bool ok, bz_bundle *bundle, const bz_error *err) {
    for (size_t i = 0; i < bundle->entries.count; i++)
        fuzz_touch(bundle->entries.items[i].value);
    bz_bundle_free(bundle);
    return ok || refused(err);
}

bool fuzz_npy(bz_span bytes, bz_error *err) {
    bz_bundle bundle = {0};
    return finish(bz_bundle_add(&bundle, bz_span_of(""), bz_npy_parse(bytes, BRAZE_BFLOAT16, err), err), &bundle, err);
}

bool fuzz_npz(bz_span bytes, bz_error *err) {
    bz_bundle bundle = {0};
    return finish(bz_npz_parse(bytes, BRAZE_NO_TYPE, &bundle, err), &bundle, err);
}

bool fuzz_safetensors(bz_span bytes, bz_error *err) {
    bz_bundle bundle = {0};
    return finish(bz_safetensors_parse(bytes, &bundle, err), &bundle, err);
}

/* Goes through the recognition of formats, as each kind of value in turn. */
bool fuzz_pb(bz_span bytes, bz_error *err) {
    static const bz_declared kinds[] = {{BRAZE_TENSOR}, {BRAZE_SEQUENCE}, {BRAZE_MAP}, {.optional = true}};
    bool any = false;
    for (size_t i = 0; i < BZ_COUNT(kinds); i++) {
        bz_bundle bundle = {0};
        bool ok = finish(bz_tensor_file_parse(bytes, &kinds[i], &bundle, err), &bundle, err);
        if (!ok && err->status == BRAZE_NO_MEMORY)
            return false;
        any |= ok;
    }
    return any;
}
