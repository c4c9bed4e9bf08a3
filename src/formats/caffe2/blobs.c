/* The blobs of a Caffe2 net, each standing for the value that was last written to it. */
#include "formats/caffe2/reader.h"

#include <stdio.h>

const bz_tensor bz_caffe2_nothing = {BRAZE_FLOAT32, 1, {0}, {1}, (void *)&bz_caffe2_nothing};

void *bz_caffe2_allocate(bz_caffe2_reader *r, size_t count, size_t size) {
    return bz_storage_allocate(r->storage, count, size, r->err);
}

bz_span bz_caffe2_joined(bz_caffe2_reader *r, bz_span name, const char *suffix) {
    char *text = name.bytes ? bz_caffe2_allocate(r, name.size + strlen(suffix) + 1, 1) : NULL;
    if (!text)
        return (bz_span){0};
    memcpy(text, name.bytes, name.size);
    memcpy(text + name.size, suffix, strlen(suffix) + 1);
    return (bz_span){text, name.size + strlen(suffix)};
}

bz_caffe2_blob *bz_caffe2_find(const bz_caffe2_scope *scope, bz_span name) {
    bz_caffe2_blob *blob = NULL;
    for (; scope && !blob; scope = scope->outer)
        blob = bz_table_get(&scope->by_name, bz_caffe2_key(name));
    return blob;
}

/* The name passes to the new value, and the old one, unless it is an input, becomes NAME#ID. */
static bz_caffe2_blob *renew(bz_caffe2_reader *r, bz_caffe2_scope *scope, bz_span name) {
    bz_caffe2_blob *blob = bz_table_get(&scope->by_name, bz_caffe2_key(name));
    if (blob && !blob->is_input) {
        char suffix[16];
        snprintf(suffix, sizeof suffix, "#%d", blob->id);
        if (!(r->draft.values.items[blob->id].name = bz_caffe2_joined(r, bz_span_of(blob->name), suffix).bytes))
            return NULL;
    }
    if (!blob &&
        !((blob = bz_caffe2_allocate(r, 1, sizeof *blob)) &&
          (blob->name = bz_storage_string(r->storage, name, r->err)) &&
          bz_table_put(&scope->by_name, bz_caffe2_key(name), blob, r->err) && bz_push(&scope->blobs, r->err, blob)))
        return NULL;
    *blob =
        (bz_caffe2_blob){blob->name, .from_init = r->in_init, .replaces_input = blob->is_input || blob->replaces_input};
    return bz_draft_add_value(&r->draft, scope->graph, blob->name, &blob->id, r->err) ? blob : NULL;
}

static bool forget_quantisation(bz_caffe2_reader *r, bz_span name) {
    bz_text pair = {0};
    bz_text_append(&pair, name.bytes, name.size);
    bz_print(&pair, BZ_CAFFE2_QUANTISATION);
    bool ok = bz_text_get(&pair, r->err) != NULL;
    if (ok && bz_caffe2_find(r->scope, (bz_span){pair.bytes, pair.size})) {
        bz_caffe2_blob *blob = renew(r, r->scope, (bz_span){pair.bytes, pair.size});
        if ((ok = blob != NULL)) {
            r->draft.values.items[blob->id].initializer = &bz_caffe2_nothing;
            blob->is_private = true;
        }
    }
    bz_text_free(&pair);
    return ok;
}

bz_caffe2_blob *bz_caffe2_write(bz_caffe2_reader *r, bz_span name, int *id) {
    bz_caffe2_blob *blob = forget_quantisation(r, name) ? renew(r, r->scope, name) : NULL;
    *id = blob ? blob->id : BZ_ABSENT;
    return blob;
}

/* A tensor that the init net gave is an input too, and is then the default. */
bz_caffe2_blob *bz_caffe2_read(bz_caffe2_reader *r, bz_span name, const bz_tensor *otherwise, int *id) {
    bz_caffe2_blob *blob = bz_caffe2_find(r->scope, name);
    bool is_new = !blob;
    if (is_new && !(blob = renew(r, &r->main, name)))
        return NULL;
    bz_source_value *value = &r->draft.values.items[blob->id];
    value->initializer = is_new ? otherwise : value->initializer;
    *id = blob->id;
    blob->was_read = true;
    if (blob->is_input || !(is_new || (blob->from_init && value->initializer && !r->in_init)))
        return blob;
    blob->is_input = true;
    return bz_push(&r->inputs, r->err, blob->id) ? blob : NULL;
}

bz_caffe2_blob *bz_caffe2_define(bz_caffe2_reader *r, bz_span name, const bz_tensor *tensor) {
    int id;
    bz_tensor *copy = bz_caffe2_allocate(r, 1, sizeof *copy);
    bz_caffe2_blob *blob = copy ? bz_caffe2_write(r, name, &id) : NULL;
    if (blob) {
        *copy = *tensor;
        r->draft.values.items[id].initializer = copy;
    }
    return blob;
}

bool bz_caffe2_define_quantisation(bz_caffe2_reader *r, bz_span name, double scale, double zero_point) {
    float *pair = bz_caffe2_allocate(r, 2, sizeof *pair);
    name = bz_caffe2_joined(r, name, BZ_CAFFE2_QUANTISATION);
    if (!pair || !name.bytes)
        return false;
    pair[0] = (float)scale;
    pair[1] = (float)zero_point;
    bz_tensor tensor = bz_tensor_dense(BRAZE_FLOAT32, 1, (int64_t[]){2}, pair);
    return bz_caffe2_define(r, name, &tensor) != NULL;
}

bool bz_caffe2_add_node(bz_caffe2_reader *r, bz_source_node node, int count, const int *inputs, int output) {
    int *ids = bz_caffe2_allocate(r, (size_t)count + 1, sizeof *ids);
    if (!ids)
        return false;
    memcpy(ids, inputs, (size_t)count * sizeof *ids);
    ids[count] = output;
    node.name = r->draft.values.items[output].name;
    node.opset = *node.domain ? 1 : BZ_CAFFE2_ONNX_OPSET;
    node.inputs = (bz_ids){ids, count};
    node.outputs = (bz_ids){ids + count, 1};
    return bz_draft_add_node(&r->draft, r->scope->graph, node, r->err);
}

void bz_caffe2_scope_free(bz_caffe2_scope *scope) {
    bz_table_free(&scope->by_name);
    bz_free((void *)scope->blobs.items);
}
