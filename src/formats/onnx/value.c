/* ONNX's .pb files: a TensorProto, or a SequenceProto, MapProto or OptionalProto, which test cases use. */
#include "formats/onnx/tensor.h"
#include "formats/tensors/tensor_file.h"

/* A sequence and an optional have the same fields, and the field of their items is the items' form plus 2. */
typedef enum form { TENSOR = 1, SPARSE_TENSOR = 2, SEQUENCE = 3, MAP = 4, OPTIONAL = 5 } form;
enum { NAME = 1, ITEM_FORM = 2, ITEMS = 2 };
static const bz_schema holder_schema = {"SequenceProto or OptionalProto",
                                        {[NAME] = BZ_BYTES,
                                         [ITEM_FORM] = BZ_VARINT,
                                         [ITEMS + TENSOR] = BZ_BYTES,
                                         [ITEMS + SPARSE_TENSOR] = BZ_BYTES,
                                         [ITEMS + SEQUENCE] = BZ_BYTES,
                                         [ITEMS + MAP] = BZ_BYTES,
                                         [ITEMS + OPTIONAL] = BZ_BYTES}};
enum { KEY_TYPE = 2, KEYS = 3, STRING_KEYS = 4, VALUES = 5 };
static const bz_schema map_schema = {
    "MapProto",
    {[NAME] = BZ_BYTES, [KEY_TYPE] = BZ_VARINT, [KEYS] = BZ_VARINT, [STRING_KEYS] = BZ_BYTES, [VALUES] = BZ_BYTES}};
enum { MAX_NESTING = 8 };

typedef struct reader {
    bz_storage storage;
    bz_error *err;
} reader;

static braze_value *read_value(reader *r, form f, bz_span bytes, int depth, bz_span *name);

static braze_value *read_holder(reader *r, form f, bz_span bytes, int depth, bz_span *name) {
    bz_message m;
    if (!bz_message_open(&m, &holder_schema, bytes, r->err))
        return NULL;
    *name = m.fields[NAME].bytes;
    form item_form = TENSOR;
    while (item_form < OPTIONAL && !m.fields[ITEMS + item_form].count)
        item_form++;
    const bz_field *field = &m.fields[ITEMS + item_form];
    bz_span unused;
    if (f == OPTIONAL)
        return field->count ? read_value(r, item_form, field->bytes, depth + 1, &unused)
                            : bz_value_group(BRAZE_NONE, 0, NULL, r->err);
    braze_value **items = bz_storage_allocate(&r->storage, field->count, sizeof(braze_value *), r->err);
    if (!items || !bz_storage_charge(&r->storage, field->count, sizeof(braze_value), r->err))
        return NULL;
    size_t count = 0;
    for (bz_cursor c = bz_each(&m, ITEMS + (int)item_form); bz_next(&c); count++) {
        items[count] = read_value(r, item_form, c.bytes, depth + 1, &unused);
        if (!items[count])
            break;
    }
    braze_value *sequence = count == field->count ? bz_value_group(BRAZE_SEQUENCE, count, items, r->err) : NULL;
    while (count)
        bz_value_release(items[--count]);
    return sequence;
}

static braze_value *read_keys(reader *r, const bz_message *m) {
    bool strings = m->fields[KEY_TYPE].value == BRAZE_STRING;
    int64_t count = (int64_t)m->fields[strings ? STRING_KEYS : KEYS].count;
    braze_value *keys = bz_value_create(strings ? BRAZE_STRING : BRAZE_INT64, 1, &count, r->err);
    for (bz_cursor c = bz_each(m, strings ? STRING_KEYS : KEYS); keys && bz_next(&c);) {
        if (!strings) {
            ((int64_t *)keys->tensor.data)[c.index] = c.value;
        } else if (!bz_value_set_string(keys, (int64_t)c.index, c.bytes.bytes, c.bytes.size, r->err)) {
            bz_value_release(keys);
            return NULL;
        }
    }
    return keys;
}

/* A map's values are a sequence of single elements in the file, and one tensor in memory. */
static braze_value *join_elements(reader *r, const braze_value *sequence, int64_t count) {
    bz_tensor joined = bz_tensor_dense(count ? sequence->tensor.type : BRAZE_FLOAT32, 1, &count, NULL);
    size_t size = (size_t)bz_dtype_size(joined.type);
    joined.data = bz_storage_allocate(&r->storage, (size_t)count, size, r->err);
    if (!joined.data)
        return NULL;
    bool fits = sequence->item_count == (size_t)count;
    for (size_t i = 0; fits && i < sequence->item_count; i++) {
        const braze_value *item = sequence->items[i];
        fits = item->kind == BRAZE_TENSOR && item->tensor.type == joined.type && bz_tensor_count(&item->tensor) == 1;
        if (fits)
            memcpy((char *)joined.data + i * size, item->tensor.data, size);
    }
    if (fits)
        return bz_value_from_stored(&joined, r->err);
    bz_error_set(r->err, BRAZE_UNSUPPORTED, "a map needs one number or string for each of its %" PRId64 " keys", count);
    return NULL;
}

static braze_value *read_map(reader *r, bz_span bytes, int depth, bz_span *name) {
    bz_message m;
    if (!bz_message_open(&m, &map_schema, bytes, r->err))
        return NULL;
    braze_value *keys = read_keys(r, &m);
    braze_value *sequence = keys ? read_value(r, SEQUENCE, m.fields[VALUES].bytes, depth + 1, name) : NULL;
    braze_value *values = sequence ? join_elements(r, sequence, keys->tensor.dims[0]) : NULL;
    braze_value *map = values ? bz_value_group(BRAZE_MAP, 2, (braze_value *[]){keys, values}, r->err) : NULL;
    *name = m.fields[NAME].bytes;
    bz_value_release(keys);
    bz_value_release(sequence);
    bz_value_release(values);
    return map;
}

static braze_value *read_value(reader *r, form f, bz_span bytes, int depth, bz_span *name) {
    if (depth > MAX_NESTING) {
        bz_error_set(r->err, BRAZE_UNSUPPORTED, "values nest more than %d deep", MAX_NESTING);
        return NULL;
    }
    if (f == MAP)
        return read_map(r, bytes, depth, name);
    if (f == SEQUENCE || f == OPTIONAL)
        return read_holder(r, f, bytes, depth, name);
    bz_tensor tensor;
    bool ok =
        (f == TENSOR ? bz_onnx_read_tensor : bz_onnx_read_sparse_tensor)(&r->storage, bytes, &tensor, name, r->err);
    return ok ? bz_value_from_stored(&tensor, r->err) : NULL;
}

static form form_of(braze_kind kind) {
    static const form forms[] = {
        [BRAZE_TENSOR] = TENSOR, [BRAZE_SEQUENCE] = SEQUENCE, [BRAZE_MAP] = MAP, [BRAZE_NONE] = OPTIONAL};
    return forms[kind];
}

bool bz_onnx_value_parse(bz_span contents, const bz_declared *declared, bz_bundle *bundle, bz_error *err) {
    reader r = {bz_storage_create(NULL, contents.size), err};
    bz_span name = {0};
    form f = !declared ? TENSOR : declared->optional ? OPTIONAL : form_of(declared->kind);
    /* A scalar would pass for an empty sequence or optional, whereas none of those passes for a tensor. */
    braze_value *value = read_value(&r, TENSOR, contents, 0, &name);
    if (!value && f != TENSOR && err->status != BRAZE_NO_MEMORY)
        value = read_value(&r, f, contents, 0, &name);
    bz_storage_free(&r.storage);
    return bz_bundle_add(bundle, name, value, err);
}

static void write_map(bz_text *out, const bz_tensor *keys, const bz_tensor *values) {
    bz_text sequence = {0};
    bz_put_varint(out, KEY_TYPE, keys->type);
    bz_put_varint(&sequence, ITEM_FORM, TENSOR);
    for (int64_t i = 0; i < bz_tensor_count(keys); i++) {
        if (keys->type == BRAZE_STRING)
            bz_put_bytes(out, STRING_KEYS, ((const braze_string *)keys->data)[i]);
        else
            bz_put_varint(out, KEYS, bz_tensor_integer(keys, i));
        bz_text item = {0};
        bz_tensor element = {values->type, .data = (char *)values->data + i * bz_dtype_size(values->type)};
        bz_onnx_write_tensor(&item, "", &element);
        bz_put_message(&sequence, ITEMS + TENSOR, &item);
    }
    bz_put_message(out, VALUES, &sequence);
}

static void write_value(bz_text *out, const char *name, const braze_value *value) {
    if (value->kind == BRAZE_TENSOR) {
        bz_onnx_write_tensor(out, name, &value->tensor);
        return;
    }
    bz_put_bytes(out, NAME, bz_span_of(name));
    if (value->kind == BRAZE_MAP) {
        write_map(out, &value->items[0]->tensor, &value->items[1]->tensor);
    } else if (value->kind == BRAZE_SEQUENCE) {
        bz_put_varint(out, ITEM_FORM, value->item_count ? form_of(value->items[0]->kind) : TENSOR);
        for (size_t i = 0; i < value->item_count; i++) {
            bz_text item = {0};
            write_value(&item, "", value->items[i]);
            bz_put_message(out, ITEMS + (int)form_of(value->items[i]->kind), &item);
        }
    }
}

bool bz_onnx_value_write(const char *path, const char *name, const braze_value *value, bz_error *err) {
    bz_text out = {0};
    write_value(&out, name, value);
    bool ok = bz_text_get(&out, err) && bz_file_write(path, &(bz_span){out.bytes, out.size}, 1, err);
    bz_text_free(&out);
    return ok;
}
