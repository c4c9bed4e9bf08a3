/* ONNX's AttributeProto, which in a function may refer to an attribute of the call. */
#include "formats/onnx/reader.h"

enum {
    NAME = 1,
    FLOAT = 2,
    INT = 3,
    STRING = 4,
    TENSOR = 5,
    GRAPH = 6,
    FLOATS = 7,
    INTS = 8,
    STRINGS = 9,
    TYPE_PROTO = 14,
    TYPE = 20,
    REFERENCE = 21,
    SPARSE_TENSOR = 22,
};
static const bz_schema attribute_schema = {"AttributeProto",
                                           {[NAME] = BZ_BYTES,
                                            [FLOAT] = BZ_FIXED32,
                                            [INT] = BZ_VARINT,
                                            [STRING] = BZ_BYTES,
                                            [TENSOR] = BZ_BYTES,
                                            [GRAPH] = BZ_BYTES,
                                            [FLOATS] = BZ_FIXED32,
                                            [INTS] = BZ_VARINT,
                                            [STRINGS] = BZ_BYTES,
                                            [TYPE_PROTO] = BZ_BYTES,
                                            [TYPE] = BZ_VARINT,
                                            [REFERENCE] = BZ_BYTES,
                                            [SPARSE_TENSOR] = BZ_BYTES}};

/* By ONNX's AttributeType. Lists of tensors, graphs and types have no row: no operator that we have takes them. */
static const struct form {
    int field;
    bz_attribute_kind kind;
    bool is_list;
} forms[] = {
    [1] = {FLOAT, BZ_ATTRIBUTE_FLOATS},          [2] = {INT, BZ_ATTRIBUTE_INTS},
    [3] = {STRING, BZ_ATTRIBUTE_STRINGS},        [4] = {TENSOR, BZ_ATTRIBUTE_TENSOR},
    [5] = {GRAPH, BZ_ATTRIBUTE_GRAPH},           [6] = {FLOATS, BZ_ATTRIBUTE_FLOATS, true},
    [7] = {INTS, BZ_ATTRIBUTE_INTS, true},       [8] = {STRINGS, BZ_ATTRIBUTE_STRINGS, true},
    [11] = {SPARSE_TENSOR, BZ_ATTRIBUTE_TENSOR}, [13] = {TYPE_PROTO, BZ_ATTRIBUTE_TYPE},
};

/* The oldest files give no type, and the field that is present tells it. */
static const struct form *form_of(const bz_message *m) {
    int64_t type = m->fields[TYPE].value;
    for (int64_t i = 1; i < (int64_t)BZ_COUNT(forms); i++)
        if (forms[i].field && (type ? type == i : m->fields[forms[i].field].count > 0))
            return &forms[i];
    return NULL;
}

/* Opens an attribute and follows its reference. `found->scope` is NULL if the call has no such attribute. */
static bool follow(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_span bytes, bz_span *name,
                   bz_onnx_argument *found) {
    bz_message m;
    if (!bz_message_open(&m, &attribute_schema, bytes, r->err))
        return false;
    *name = m.fields[NAME].bytes;
    *found = (bz_onnx_argument){bytes, scope};
    bz_span reference = m.fields[REFERENCE].bytes;
    if (reference.size == 0)
        return true;
    if (!scope->call)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "attribute \"%.*s\" refers to \"%.*s\", but is not in a function",
                       BZ_SHOW(*name), BZ_SHOW(reference));
    const bz_onnx_argument *argument = bz_table_get(&scope->call->arguments, bz_onnx_key(reference));
    *found = argument ? *argument : (bz_onnx_argument){0};
    return bz_storage_charge(r->storage, 1, found->bytes.size, r->err); /* it is read once for each reference */
}

bool bz_onnx_bind_arguments(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_cursor list, bz_table *arguments) {
    while (bz_next(&list)) {
        bz_span name;
        bz_onnx_argument found;
        if (!follow(r, scope, list.bytes, &name, &found) ||
            (found.scope && !bz_onnx_remember(r, arguments, bz_onnx_key(name), &found, sizeof found)))
            return false;
    }
    return true;
}

static bool set_item(bz_onnx_reader *r, bz_attribute_kind kind, void *items, size_t index, int64_t value,
                     bz_span bytes) {
    if (kind == BZ_ATTRIBUTE_INTS) {
        ((int64_t *)items)[index] = value;
    } else if (kind == BZ_ATTRIBUTE_FLOATS) {
        ((float *)items)[index] = bz_float_from_bits(value);
    } else {
        const char *copy = bz_storage_string(r->storage, bytes, r->err);
        ((braze_string *)items)[index] = (braze_string){copy, bytes.size};
        return copy != NULL;
    }
    return true;
}

static bool read_items(bz_onnx_reader *r, const bz_message *m, const struct form *form, bz_attribute *a) {
    static const size_t sizes[] = {[BZ_ATTRIBUTE_INTS] = sizeof(int64_t),
                                   [BZ_ATTRIBUTE_FLOATS] = sizeof(float),
                                   [BZ_ATTRIBUTE_STRINGS] = sizeof(braze_string)};
    const bz_field *field = &m->fields[form->field];
    a->count = form->is_list ? field->count : 1;
    void *items = bz_storage_allocate(r->storage, a->count, sizes[a->kind], r->err);
    if (!items)
        return false;
    a->ints = items;
    if (!form->is_list)
        return set_item(r, a->kind, items, 0, field->value, field->bytes);
    for (bz_cursor c = bz_each(m, form->field); bz_next(&c);)
        if (!set_item(r, a->kind, items, c.index, c.value, c.bytes))
            return false;
    return true;
}

static bool read_value(bz_onnx_reader *r, const bz_onnx_scope *scope, const bz_message *m, const struct form *form,
                       bz_attribute *a) {
    bz_span bytes = m->fields[form->field].bytes, name;
    switch (a->kind) {
    case BZ_ATTRIBUTE_GRAPH: a->graph = bz_onnx_read_graph(r, scope, bytes); return a->graph != NULL;
    case BZ_ATTRIBUTE_TENSOR: {
        bz_tensor *tensor = bz_storage_allocate(r->storage, 1, sizeof *tensor, r->err);
        a->tensor = tensor;
        return tensor && (form->field == TENSOR ? bz_onnx_read_tensor
                                                : bz_onnx_read_sparse_tensor)(r->storage, bytes, tensor, &name, r->err);
    }
    case BZ_ATTRIBUTE_TYPE: {
        bz_declared *type = bz_storage_allocate(r->storage, 1, sizeof *type, r->err);
        a->type = type;
        return type && bz_onnx_read_type(r->storage, bytes, type, r->err);
    }
    default: return read_items(r, m, form, a);
    }
}

bool bz_onnx_read_attributes(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_cursor list, bz_source_node *node) {
    enum { MAX_ATTRIBUTES = 1 << 16 };
    if (list.count > MAX_ATTRIBUTES)
        return bz_fail(r->err, BRAZE_UNSUPPORTED, "it has %zu attributes, but the limit is %d", list.count,
                       MAX_ATTRIBUTES);
    bz_attribute *attributes = bz_storage_allocate(r->storage, list.count, sizeof *attributes, r->err);
    if (!attributes)
        return false;
    node->attributes = attributes;
    while (bz_next(&list)) {
        bz_span name;
        bz_onnx_argument found;
        bz_message m;
        if (!follow(r, scope, list.bytes, &name, &found) ||
            !bz_message_open(&m, &attribute_schema, found.bytes, r->err))
            return false;
        const struct form *form = form_of(&m);
        if (!form)
            continue;
        bz_attribute *a = &attributes[node->attribute_count++];
        *a = (bz_attribute){bz_storage_string(r->storage, name, r->err), form->kind, 1, .is_list = form->is_list};
        if (!a->name || !read_value(r, found.scope, &m, form, a))
            return false;
    }
    return true;
}
