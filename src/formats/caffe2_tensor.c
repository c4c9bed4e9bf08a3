/* The tensors that Caffe2's files hold: the arguments of fills, and minidb checkpoints. */
#include "formats/caffe2_reader.h"

static bool read_dtype(int64_t number, braze_dtype *type, bz_error *err) {
    static const braze_dtype types[] = {
        [1] = BRAZE_FLOAT32, [2] = BRAZE_INT32,  [3] = BRAZE_UINT8,    [4] = BRAZE_STRING,
        [5] = BRAZE_BOOL,    [6] = BRAZE_UINT8,  [7] = BRAZE_INT8,     [8] = BRAZE_UINT16,
        [9] = BRAZE_INT16,   [10] = BRAZE_INT64, [12] = BRAZE_FLOAT16, [13] = BRAZE_FLOAT64};
    *type = types[number > 0 && number < (int64_t)BZ_COUNT(types) ? number : 0];
    return *type || bz_fail(err, BRAZE_UNSUPPORTED, "dtype %" PRId64 " is not supported", number);
}

const bz_attribute *bz_caffe2_argument(const bz_source_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

typedef struct fill {
    const char *op;
    braze_dtype type; /* 0 where the arguments decide */
    bool repeats;     /* one value */
} fill;

static const fill *fill_of(const bz_source_node *node) {
    static const fill fills[] = {
        {"ConstantFill", .repeats = true},
        {"Float16ConstantFill", BRAZE_FLOAT16, true},
        {"GivenTensorFill"},
        {"GivenTensorBoolFill", BRAZE_BOOL},
        {"GivenTensorDoubleFill", BRAZE_FLOAT64},
        {"GivenTensorByteStringToUInt8Fill", BRAZE_UINT8},
        {"GivenTensorInt16Fill", BRAZE_INT16},
        {"GivenTensorInt64Fill", BRAZE_INT64},
        {"GivenTensorIntFill", BRAZE_INT32},
        {"GivenTensorStringFill", BRAZE_STRING},
        {"Int8GivenTensorFill", BRAZE_UINT8},
        {"Int8GivenIntTensorFill", BRAZE_INT32},
    };
    for (size_t i = 0; i < BZ_COUNT(fills); i++)
        if (strcmp(fills[i].op, node->op) == 0)
            return &fills[i];
    return NULL;
}

bool bz_caffe2_is_given(const bz_source_node *node) { return fill_of(node) && !node->inputs.count; }

static bool type_of(const bz_source_node *node, const bz_attribute *values, braze_dtype *type, bz_error *err) {
    const bz_attribute *dtype = bz_caffe2_argument(node, "dtype");
    const fill *f = fill_of(node);
    *type = f->type;
    if (!*type && !dtype)
        *type = f->repeats && values && values->kind == BZ_ATTRIBUTE_INTS ? BRAZE_INT64 : BRAZE_FLOAT32;
    if (*type)
        return true;
    return read_dtype(dtype->kind == BZ_ATTRIBUTE_INTS && dtype->count ? dtype->ints[0] : 0, type, err) &&
           (*type != BRAZE_FLOAT16 || bz_fail(err, BRAZE_BAD_MODEL, "its dtype cannot be float16"));
}

static bool allocate_elements(bz_caffe2_reader *r, bz_tensor *t) {
    t->data = bz_storage_allocate(r->storage, (size_t)bz_tensor_count(t), (size_t)bz_dtype_size(t->type), r->err);
    return t->data != NULL;
}

static bool set_elements(bz_caffe2_reader *r, const bz_attribute *values, bz_tensor *t) {
    bz_attribute_kind kind = t->type == BRAZE_STRING ? BZ_ATTRIBUTE_STRINGS
                             : bz_is_float(t->type)  ? BZ_ATTRIBUTE_FLOATS
                                                     : BZ_ATTRIBUTE_INTS;
    bool as_bytes = t->type == BRAZE_UINT8 && values->kind == BZ_ATTRIBUTE_STRINGS && values->count == 1;
    int64_t count = (int64_t)(as_bytes ? values->strings[0].size : values->count);
    if (count && !as_bytes && values->kind != kind)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "\"%s\" is in the wrong field for %s", values->name,
                       bz_dtype(t->type)->name);
    if (count != bz_tensor_count(t))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it has %" PRId64 " values, but the shape %s", count,
                       bz_dims_label(t->rank, t->dims).text);
    if (count && (as_bytes || t->type == BRAZE_FLOAT32 || t->type == BRAZE_STRING)) {
        t->data = as_bytes ? (void *)values->strings[0].bytes : (void *)values->floats;
        return true;
    }
    if (!allocate_elements(r, t))
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (kind == BZ_ATTRIBUTE_FLOATS) {
            bz_tensor_set_real(t, i, values->floats[i]);
            continue;
        }
        bz_tensor_set_integer(t, i, values->ints[i]);
        if (bz_tensor_integer(t, i) != values->ints[i])
            return bz_fail(r->err, BRAZE_BAD_MODEL, "the value %" PRId64 " does not fit %s", values->ints[i],
                           bz_dtype(t->type)->name);
    }
    return true;
}

bool bz_caffe2_fill_value(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor) {
    const bz_attribute *value = bz_caffe2_argument(node, "value");
    *tensor = (bz_tensor){0};
    return type_of(node, value, &tensor->type, r->err) &&
           (value ? set_elements(r, value, tensor) : allocate_elements(r, tensor));
}

bool bz_caffe2_given_tensor(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor) {
    static const bz_attribute none = {"values"};
    const bz_attribute *shape = bz_caffe2_argument(node, "shape"), *values = bz_caffe2_argument(node, "values");
    shape = shape ? shape : &none;
    if (shape->kind != BZ_ATTRIBUTE_INTS)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "\"shape\" should hold integers");
    bz_tensor one = {0};
    bool repeats = fill_of(node)->repeats;
    if (!bz_dims_check(shape->count, shape->ints, BRAZE_BAD_MODEL, r->err) ||
        !(repeats ? bz_caffe2_fill_value(r, node, &one) : type_of(node, values, &one.type, r->err)))
        return false;
    *tensor = bz_tensor_dense(one.type, (int)shape->count, shape->ints, NULL);
    if (!repeats)
        return set_elements(r, values ? values : &none, tensor);
    if (!allocate_elements(r, tensor))
        return false;
    size_t size = (size_t)bz_dtype_size(one.type);
    for (size_t at = 0, end = bz_tensor_bytes(tensor); at < end; at += size)
        memcpy((char *)tensor->data + at, one.data, size);
    return true;
}

enum { BLOB_TENSOR = 3 };
enum { DIMS = 1, DATA_TYPE, FLOATS, INT32S, BYTES, STRINGS, DOUBLES = 9, INT64S, SEGMENT, RAW = 13, DATA_FORMAT = 15 };
enum { BEGIN = 1, END };
static const bz_schema blob_schema = {"BlobProto", {[BLOB_TENSOR] = BZ_BYTES}};
static const bz_schema segment_schema = {"Segment", {[BEGIN] = BZ_VARINT, [END] = BZ_VARINT}};
static const bz_schema tensor_schema = {"TensorProto",
                                        {[DIMS] = BZ_VARINT,
                                         [DATA_TYPE] = BZ_VARINT,
                                         [FLOATS] = BZ_FIXED32,
                                         [INT32S] = BZ_VARINT,
                                         [BYTES] = BZ_BYTES,
                                         [STRINGS] = BZ_BYTES,
                                         [DOUBLES] = BZ_FIXED64,
                                         [INT64S] = BZ_VARINT,
                                         [SEGMENT] = BZ_BYTES,
                                         [RAW] = BZ_BYTES,
                                         [DATA_FORMAT] = BZ_VARINT}};

/* Takes a record off the front of `rest`. */
static bool next_record(bz_span *rest, bz_span *key, bz_span *value) {
    uint32_t sizes[2];
    if (rest->size < sizeof sizes)
        return false;
    memcpy(sizes, rest->bytes, sizeof sizes);
    if ((uint64_t)sizes[0] + sizes[1] > rest->size - sizeof sizes)
        return false;
    *key = (bz_span){rest->bytes + sizeof sizes, sizes[0]};
    *value = (bz_span){key->bytes + key->size, sizes[1]};
    *rest = bz_span_after(*rest, sizeof sizes + key->size + value->size);
    return true;
}

bool bz_is_minidb(bz_span bytes) {
    bz_span key, value;
    return next_record(&bytes, &key, &value) && key.size && bz_span_starts(value, "\n");
}

typedef struct stored {
    bz_source_value value; /* first, so that the two share an address */
    bz_tensor tensor;
    int64_t missing; /* elements */
} stored;

static bool read_layout(const bz_message *m, bz_tensor *t, bz_error *err) {
    int64_t dims[BZ_MAX_RANK] = {0};
    braze_dtype type;
    for (bz_cursor c = bz_each(m, DIMS); bz_next(&c) && c.index < BZ_MAX_RANK;)
        dims[c.index] = c.value;
    if (m->fields[DATA_FORMAT].value)
        return bz_fail(err, BRAZE_UNSUPPORTED, "floats stored as bfloat16 are not supported");
    if (!bz_dims_check(m->fields[DIMS].count, dims, BRAZE_BAD_MODEL, err) ||
        !read_dtype(m->fields[DATA_TYPE].count ? m->fields[DATA_TYPE].value : 1, &type, err))
        return false;
    *t = bz_tensor_dense(type, (int)m->fields[DIMS].count, dims, NULL);
    return true;
}

static bool read_chunk(const bz_message *m, stored *s, bz_error *err) {
    bz_message segment;
    if (!bz_message_open(&segment, &segment_schema, m->fields[SEGMENT].bytes, err))
        return false;
    braze_dtype type = s->tensor.type;
    int64_t count = bz_tensor_count(&s->tensor), begin = segment.fields[BEGIN].value;
    int64_t end = m->fields[SEGMENT].count ? segment.fields[END].value : count;
    size_t size = (size_t)bz_dtype_size(type);
    int field = type == BRAZE_FLOAT32   ? FLOATS
                : type == BRAZE_FLOAT64 ? DOUBLES
                : type == BRAZE_INT64   ? INT64S
                : type == BRAZE_STRING  ? STRINGS
                                        : INT32S;
    bz_span raw = type == BRAZE_STRING ? (bz_span){0} : m->fields[m->fields[RAW].count ? RAW : BYTES].bytes;
    if (begin < 0 || end < begin || end > count ||
        (size_t)(end - begin) * size != (raw.size ? raw.size : m->fields[field].count * size))
        return bz_fail(err, BRAZE_BAD_MODEL, "a chunk's elements do not fit its range and the shape");
    char *at = (char *)s->tensor.data + (size_t)begin * size;
    s->missing -= end - begin;
    if (raw.size)
        memcpy(at, raw.bytes, raw.size);
    for (bz_cursor c = bz_each(m, field); !raw.size && bz_next(&c); at += size)
        memcpy(at, field == STRINGS ? (void *)&c.bytes : (void *)&c.value, size);
    for (int64_t i = begin; type == BRAZE_BOOL && i < end; i++)
        ((uint8_t *)s->tensor.data)[i] = ((uint8_t *)s->tensor.data)[i] != 0;
    return true;
}

static bool read_record(bz_caffe2_reader *r, bz_span name, bz_span bytes, bz_table *found) {
    bz_message blob, m;
    bz_tensor layout;
    if (!bz_message_open(&blob, &blob_schema, bytes, r->err))
        return false;
    if (!blob.fields[BLOB_TENSOR].count) /* such as a mutex */
        return true;
    if (!bz_message_open(&m, &tensor_schema, blob.fields[BLOB_TENSOR].bytes, r->err) ||
        !read_layout(&m, &layout, r->err))
        return false;
    stored *s = bz_table_get(found, bz_caffe2_key(name));
    if (!s) {
        if (!(s = bz_storage_allocate(r->storage, 1, sizeof *s, r->err)))
            return false;
        *s = (stored){
            {bz_storage_string(r->storage, name, r->err), .initializer = &s->tensor}, layout, bz_tensor_count(&layout)};
        if (!s->value.name || !allocate_elements(r, &s->tensor) || !bz_table_put(found, bz_caffe2_key(name), s, r->err))
            return false;
    }
    if (layout.type != s->tensor.type || bz_tensor_count(&layout) != bz_tensor_count(&s->tensor))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "its chunks differ in type or shape");
    return read_chunk(&m, s, r->err);
}

bool bz_caffe2_read_checkpoint(bz_caffe2_reader *r, bz_span bytes, bz_table *found) {
    for (bz_span key, value; bytes.size;) {
        if (!next_record(&bytes, &key, &value))
            return bz_fail(r->err, BRAZE_BAD_MODEL, "the checkpoint is truncated or damaged");
        const char *suffix = memmem(key.bytes, key.size, "#%", 2);
        key.size = suffix ? (size_t)(suffix - key.bytes) : key.size;
        if (!read_record(r, key, value, found))
            return bz_fail_in(r->err, "blob \"%.*s\"", BZ_SHOW(key));
    }
    for (size_t i = 0; i < found->capacity; i++) {
        const stored *s = found->slots[i].item;
        if (s && s->missing)
            return bz_fail(r->err, BRAZE_BAD_MODEL, "the chunks of blob \"%s\" do not add up to it", s->value.name);
    }
    return true;
}
