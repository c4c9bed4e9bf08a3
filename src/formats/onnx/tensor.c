#include "formats/onnx/tensor.h"

#include "formats/file_kind.h"

enum {
    DIMS = 1,
    DATA_TYPE = 2,
    SEGMENT = 3,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    STRING_DATA = 6,
    INT64_DATA = 7,
    NAME = 8,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13,
    DATA_LOCATION = 14,
};
static const bz_schema tensor_schema = {"TensorProto",
                                        {[DIMS] = BZ_VARINT,
                                         [DATA_TYPE] = BZ_VARINT,
                                         [SEGMENT] = BZ_BYTES,
                                         [FLOAT_DATA] = BZ_FIXED32,
                                         [INT32_DATA] = BZ_VARINT,
                                         [STRING_DATA] = BZ_BYTES,
                                         [INT64_DATA] = BZ_VARINT,
                                         [NAME] = BZ_BYTES,
                                         [RAW_DATA] = BZ_BYTES,
                                         [DOUBLE_DATA] = BZ_FIXED64,
                                         [UINT64_DATA] = BZ_VARINT,
                                         [EXTERNAL_DATA] = BZ_BYTES,
                                         [DATA_LOCATION] = BZ_VARINT}};
enum { KEY = 1, VALUE = 2 };
static const bz_schema entry_schema = {"StringStringEntryProto", {[KEY] = BZ_BYTES, [VALUE] = BZ_BYTES}};
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };
static const bz_schema sparse_schema = {
    "SparseTensorProto", {[SPARSE_VALUES] = BZ_BYTES, [SPARSE_INDICES] = BZ_BYTES, [SPARSE_DIMS] = BZ_VARINT}};
enum { LOCATION_EXTERNAL = 1, COMPLEX64 = 14, COMPLEX128 = 15 };

bool bz_onnx_read_dtype(int64_t number, braze_dtype *type, bz_error *err) {
    if (number == COMPLEX64 || number == COMPLEX128)
        return bz_fail(err, BRAZE_UNSUPPORTED, "complex numbers are not supported");
    if (number <= 0)
        return bz_fail(err, BRAZE_BAD_MODEL, "it has no element type");
    if (number >= BZ_DTYPE_END)
        return bz_fail(err, BRAZE_UNSUPPORTED, "element type %" PRId64 " is not supported", number);
    *type = (braze_dtype)number;
    return true;
}

static bool read_shape(const bz_message *m, int field, braze_dtype type, bz_tensor *tensor, bz_error *err) {
    int64_t dims[BZ_MAX_RANK] = {0};
    for (bz_cursor c = bz_each(m, field); bz_next(&c) && c.index < BZ_MAX_RANK;)
        dims[c.index] = c.value;
    if (!bz_dims_check(m->fields[field].count, dims, BRAZE_BAD_MODEL, err))
        return false;
    *tensor = bz_tensor_dense(type, (int)m->fields[field].count, dims, NULL);
    return true;
}

/* How many elements a file packs into one byte. */
static int per_byte(braze_dtype type) {
    int bits = bz_dtype(type)->bits;
    return bits == 2 || bits == 4 ? 8 / bits : 1;
}

/* Elements in the file, where a byte of packed ones counts once. */
static size_t stored_count(const bz_tensor *t) { return (size_t)bz_ceil_div(bz_tensor_count(t), per_byte(t->type)); }
static size_t stored_bytes(const bz_tensor *t) { return stored_count(t) * (size_t)bz_dtype_size(t->type); }

static bool check_amount(const bz_tensor *t, size_t found, size_t needed, const char *unit, bz_error *err) {
    return found == needed || bz_fail(err, BRAZE_BAD_MODEL, "it holds %zu %s, but %s of shape %s needs %zu", found,
                                      unit, bz_dtype(t->type)->name, bz_dims_label(t->rank, t->dims).text, needed);
}

static bool parse_size(bz_span text, size_t *size, bz_error *err) {
    *size = 0;
    for (size_t i = 0; i < text.size; i++)
        if (text.bytes[i] < '0' || text.bytes[i] > '9' || __builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, text.bytes[i] - '0', size))
            return bz_fail(err, BRAZE_BAD_MODEL, "found \"%.*s\", but expected a number of bytes", BZ_SHOW(text));
    return true;
}

typedef struct external_range {
    bz_span location, offset, length;
} external_range;

static bool map_range(bz_storage *storage, const external_range *range, const bz_tensor *t, bz_span *data,
                      bz_error *err) {
    size_t offset, length = stored_bytes(t);
    bz_span file;
    if (!parse_size(range->offset, &offset, err) || (range->length.size && !parse_size(range->length, &length, err)) ||
        !bz_storage_map(storage, range->location, &file, err))
        return false;
    if (!check_amount(t, length, stored_bytes(t), "bytes", err))
        return false;
    if (bz_is_lfs_pointer(file))
        return !bz_explain_wrong_kind(file, "weights", BRAZE_BAD_FILE, err);
    if (offset > file.size || length > file.size - offset)
        return bz_fail(err, BRAZE_BAD_FILE, "the file is truncated: it has %zu bytes, but %zu are needed at offset %zu",
                       file.size, length, offset);
    *data = (bz_span){file.bytes + offset, length};
    return true;
}

static bool read_external(bz_storage *storage, const bz_message *m, const bz_tensor *t, bz_span *data, bz_error *err) {
    external_range range = {0};
    for (bz_cursor c = bz_each(m, EXTERNAL_DATA); bz_next(&c);) {
        bz_message entry;
        if (!bz_message_open(&entry, &entry_schema, c.bytes, err))
            return false;
        bz_span key = entry.fields[KEY].bytes, value = entry.fields[VALUE].bytes;
        if (bz_span_is(key, "location"))
            range.location = value;
        else if (bz_span_is(key, "offset"))
            range.offset = value;
        else if (bz_span_is(key, "length"))
            range.length = value;
    }
    return map_range(storage, &range, t, data, err) ||
           bz_fail_in(err, "external data \"%.*s\"", BZ_SHOW(range.location));
}

static int typed_field(braze_dtype type) {
    switch (type) {
    case BRAZE_FLOAT32: return FLOAT_DATA;
    case BRAZE_FLOAT64: return DOUBLE_DATA;
    case BRAZE_INT64: return INT64_DATA;
    case BRAZE_UINT32:
    case BRAZE_UINT64: return UINT64_DATA;
    default: return INT32_DATA; /* narrow floats too, by their bits */
    }
}

/* Gives the numbers of a typed field the layout of raw_data. */
static bool read_typed(bz_storage *storage, const bz_message *m, const bz_tensor *t, bz_span *data, bz_error *err) {
    int number = typed_field(t->type);
    const bz_field *field = &m->fields[number];
    if (!check_amount(t, field->count, stored_count(t), "values", err))
        return false;
    if (tensor_schema.kinds[number] != BZ_VARINT && field->bytes.size == stored_bytes(t)) {
        *data = field->bytes;
        return true;
    }
    size_t size = (size_t)bz_dtype_size(t->type);
    char *bytes = bz_storage_allocate(storage, field->count, size, err);
    if (!bytes)
        return false;
    for (bz_cursor c = bz_each(m, number); bz_next(&c);)
        memcpy(bytes + c.index * size, &c.value, size);
    *data = (bz_span){bytes, stored_bytes(t)};
    return true;
}

static bool read_strings(bz_storage *storage, const bz_message *m, bz_tensor *t, bz_error *err) {
    size_t count = m->fields[STRING_DATA].count;
    if (!check_amount(t, count, stored_count(t), "strings", err))
        return false;
    braze_string *strings = bz_storage_allocate(storage, count, sizeof *strings, err);
    for (bz_cursor c = bz_each(m, STRING_DATA); strings && bz_next(&c);)
        strings[c.index] = c.bytes;
    t->data = strings;
    return strings != NULL;
}

/* Uses the bytes in place, unless they are packed, or are booleans, which kernels expect to be 0 or 1. */
static bool adopt(bz_storage *storage, bz_span data, bz_tensor *t, bz_error *err) {
    size_t count = (size_t)bz_tensor_count(t), share = (size_t)per_byte(t->type), bits = 8 / share;
    if (!check_amount(t, data.size, stored_bytes(t), "bytes", err))
        return false;
    if (count && share == 1 && t->type != BRAZE_BOOL) {
        t->data = (void *)data.bytes;
        return true;
    }
    uint8_t *elements = bz_storage_allocate(storage, count, 1, err);
    size_t i = 0, shift = share / 2; /* its logarithm */
    enum { RUN = 16 };               /* bytes, which become vectors */
    for (; elements && share == 2 && i + 2 * RUN <= count; i += 2 * RUN) {
        uint8_t pairs[RUN], codes[2 * RUN];
        memcpy(pairs, data.bytes + i / 2, sizeof pairs);
        for (size_t k = 0; k < RUN; k++)
            codes[2 * k] = pairs[k] & 15, codes[2 * k + 1] = pairs[k] >> 4;
        memcpy(elements + i, codes, sizeof codes);
    }
    for (; elements && i < count; i++) {
        unsigned element = (uint8_t)data.bytes[i >> shift] >> (i & (share - 1)) * bits & ((1U << bits) - 1);
        elements[i] = (uint8_t)(t->type == BRAZE_BOOL ? element != 0 : element);
    }
    t->data = elements;
    return elements != NULL;
}

static const bz_given_file *find_given_weight(const bz_storage *storage, bz_span name) {
    const bz_given_file *file = storage->parts.files;
    while (file && !(bz_span_starts(bz_span_of(file->location), BZ_GIVEN_WEIGHTS) &&
                     bz_span_is(name, file->location + strlen(BZ_GIVEN_WEIGHTS))))
        file = file->next;
    return file;
}

/* A given weight of the wrong size is best refused by the loader, which knows its shape, so the file is tried then. */
static bool read_given_or_external(bz_storage *storage, const bz_message *m, bz_tensor *t, bz_error *err) {
    const bz_given_file *given = find_given_weight(storage, m->fields[NAME].bytes);
    bz_span data;
    if (given && given->contents.size == bz_tensor_bytes(t))
        return (t->data = bz_arena_copy(&storage->arena, given->contents.bytes, given->contents.size, err)) != NULL;
    if (read_external(storage, m, t, &data, err))
        return adopt(storage, data, t, err);
    return given && bz_fail(err, BRAZE_BAD_INPUT, "it is given as %zu bytes, but the model has %s %s",
                            given->contents.size, bz_dims_label(t->rank, t->dims).text, bz_dtype(t->type)->name);
}

static bool read_contents(bz_storage *storage, const bz_message *m, bz_tensor *t, bz_error *err) {
    braze_dtype type;
    if (!bz_onnx_read_dtype(m->fields[DATA_TYPE].value, &type, err) || !read_shape(m, DIMS, type, t, err))
        return false;
    if (m->fields[SEGMENT].count)
        return bz_fail(err, BRAZE_UNSUPPORTED, "tensors stored in segments are not supported");
    if (type == BRAZE_STRING)
        return read_strings(storage, m, t, err);
    if (m->fields[DATA_LOCATION].value == LOCATION_EXTERNAL)
        return read_given_or_external(storage, m, t, err);
    bz_span data = m->fields[RAW_DATA].bytes;
    return (data.size || read_typed(storage, m, t, &data, err)) && adopt(storage, data, t, err);
}

bool bz_onnx_read_tensor(bz_storage *storage, bz_span bytes, bz_tensor *tensor, bz_span *name, bz_error *err) {
    bz_message m;
    if (!bz_message_open(&m, &tensor_schema, bytes, err))
        return false;
    *name = m.fields[NAME].bytes;
    return read_contents(storage, &m, tensor, err) || bz_fail_in(err, "tensor \"%.*s\"", BZ_SHOW(*name));
}

/* Where value `i` goes, or -1 if outside. Indices are flat, or a row of coordinates for each value. */
static int64_t sparse_position(const bz_tensor *indices, int64_t i, const bz_tensor *dense) {
    if (indices->rank == 1) {
        int64_t position = bz_tensor_integer(indices, i);
        return position < bz_tensor_count(dense) ? position : -1;
    }
    int64_t position = 0;
    for (int axis = 0; axis < dense->rank; axis++) {
        int64_t coordinate = bz_tensor_integer(indices, i * dense->rank + axis);
        if (coordinate < 0 || coordinate >= dense->dims[axis])
            return -1;
        position += coordinate * dense->strides[axis];
    }
    return position;
}

static bool scatter(bz_storage *storage, const bz_tensor *values, const bz_tensor *indices, bz_tensor *dense,
                    bz_error *err) {
    int64_t count = bz_tensor_count(values), size = bz_dtype_size(values->type);
    bool fits = indices->rank == 1 || (indices->rank == 2 && indices->dims[1] == dense->rank);
    if (!bz_dtype_in(indices->type, BZ_INTEGERS) || !fits || indices->dims[0] != count)
        return bz_fail(
            err, BRAZE_BAD_MODEL, "the indices are %s of shape %s, but there are %" PRId64 " values of rank %d",
            bz_dtype(indices->type)->name, bz_dims_label(indices->rank, indices->dims).text, count, dense->rank);
    dense->data = bz_storage_allocate(storage, (size_t)bz_tensor_count(dense), (size_t)size, err);
    if (!dense->data)
        return false;
    for (int64_t i = 0; dense->type == BRAZE_STRING && i < bz_tensor_count(dense); i++)
        ((braze_string *)dense->data)[i].bytes = "";
    for (int64_t i = 0; i < count; i++) {
        int64_t position = sparse_position(indices, i, dense);
        if (position < 0)
            return bz_fail(err, BRAZE_BAD_MODEL, "index number %" PRId64 " lies outside shape %s", i,
                           bz_dims_label(dense->rank, dense->dims).text);
        memcpy((char *)dense->data + position * size, (const char *)values->data + i * size, (size_t)size);
    }
    return true;
}

bool bz_onnx_read_sparse_tensor(bz_storage *storage, bz_span bytes, bz_tensor *tensor, bz_span *name, bz_error *err) {
    bz_message m;
    bz_tensor values, indices = {.type = BRAZE_INT64, .rank = 1};
    bz_span unused;
    if (!bz_message_open(&m, &sparse_schema, bytes, err) ||
        !bz_onnx_read_tensor(storage, m.fields[SPARSE_VALUES].bytes, &values, name, err))
        return false;
    const bz_field *stored = &m.fields[SPARSE_INDICES];
    if ((stored->count && !bz_onnx_read_tensor(storage, stored->bytes, &indices, &unused, err)) ||
        !read_shape(&m, SPARSE_DIMS, values.type, tensor, err) || !scatter(storage, &values, &indices, tensor, err))
        return bz_fail_in(err, "sparse tensor \"%.*s\"", BZ_SHOW(*name));
    return true;
}

static void put_packed(bz_text *out, const bz_tensor *t) {
    int64_t count = bz_tensor_count(t), share = per_byte(t->type), bits = 8 / share;
    bz_text packed = {0};
    for (int64_t first = 0; first < count; first += share) {
        uint8_t byte = 0;
        for (int64_t i = 0; i < share && first + i < count; i++)
            byte |= (uint8_t)((((const uint8_t *)t->data)[first + i] & ((1U << bits) - 1)) << i * bits);
        bz_text_append(&packed, &byte, 1);
    }
    bz_put_message(out, RAW_DATA, &packed);
}

void bz_onnx_write_tensor(bz_text *out, const char *name, const bz_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        bz_put_varint(out, DIMS, tensor->dims[axis]);
    bz_put_varint(out, DATA_TYPE, tensor->type);
    bz_put_bytes(out, NAME, bz_span_of(name));
    if (tensor->type == BRAZE_STRING)
        for (int64_t i = 0; i < bz_tensor_count(tensor); i++)
            bz_put_bytes(out, STRING_DATA, ((const braze_string *)tensor->data)[i]);
    else if (per_byte(tensor->type) > 1)
        put_packed(out, tensor);
    else
        bz_put_bytes(out, RAW_DATA, (bz_span){tensor->data, bz_tensor_bytes(tensor)});
}
