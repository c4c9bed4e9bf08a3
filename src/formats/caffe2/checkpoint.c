/* Caffe2's minidb checkpoints: records of a key and a BlobProto, each a chunk of a tensor. */
#include "formats/caffe2/reader.h"
#include "os/match.h"
#include "os/path.h"

#include <stdio.h>

enum { BLOB_NAME = 1, BLOB_TYPE, BLOB_TENSOR, BLOB_QUANTISED = 5 };
enum { DIMS = 1, DATA_TYPE, FLOATS, INT32S, BYTES, STRINGS, DOUBLES = 9, INT64S, SEGMENT, RAW = 13, DATA_FORMAT = 15 };
enum { BEGIN = 1, END };
enum { PRECISION = 2, SCALE, ZERO_POINT, IS_SIGNED, CODES, CODE_TYPE = 8 }; /* of QTensorProto, after DIMS */
static const bz_schema blob_schema = {"BlobProto", {[BLOB_TENSOR] = BZ_BYTES, [BLOB_QUANTISED] = BZ_BYTES}};
static const bz_schema quantised_schema = {"QTensorProto",
                                           {[DIMS] = BZ_VARINT,
                                            [SCALE] = BZ_FIXED64,
                                            [ZERO_POINT] = BZ_FIXED64,
                                            [CODES] = BZ_VARINT,
                                            [CODE_TYPE] = BZ_VARINT}};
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

static bool read_layout(const bz_message *m, bz_tensor *t, bz_error *err) {
    int64_t dims[BZ_MAX_RANK] = {0};
    braze_dtype type;
    bool is_quantised = m->schema == &quantised_schema;
    const bz_field *number = &m->fields[is_quantised ? CODE_TYPE : DATA_TYPE];
    for (bz_cursor c = bz_each(m, DIMS); bz_next(&c) && c.index < BZ_MAX_RANK;)
        dims[c.index] = c.value;
    if (m->fields[DATA_FORMAT].value)
        return bz_fail(err, BRAZE_UNSUPPORTED, "floats stored as bfloat16 are not supported");
    if (!bz_dims_check(m->fields[DIMS].count, dims, BRAZE_BAD_MODEL, err) ||
        !bz_caffe2_read_dtype(number->count ? number->value
                                            : bz_caffe2_dtype_number(is_quantised ? BRAZE_INT32 : BRAZE_FLOAT32),
                              &type, err))
        return false;
    *t = bz_tensor_dense(type, (int)m->fields[DIMS].count, dims, NULL);
    return true;
}

static int field_of(braze_dtype type) {
    switch (type) {
    case BRAZE_FLOAT32: return FLOATS;
    case BRAZE_FLOAT64: return DOUBLES;
    case BRAZE_INT64: return INT64S;
    case BRAZE_STRING: return STRINGS;
    default: return INT32S;
    }
}

static bool read_chunk(bz_caffe2_reader *r, const bz_message *m, bz_caffe2_stored *s) {
    bz_error *err = r->err;
    bz_message segment;
    if (!bz_message_open(&segment, &segment_schema, m->fields[SEGMENT].bytes, err))
        return false;
    braze_dtype type = s->tensor.type;
    int64_t count = bz_tensor_count(&s->tensor), begin = segment.fields[BEGIN].value;
    int64_t end = m->fields[SEGMENT].count ? segment.fields[END].value : count;
    size_t size = (size_t)bz_dtype_size(type);
    int field = s->is_quantised ? CODES : field_of(type);
    bz_span raw = type == BRAZE_STRING ? (bz_span){0} : m->fields[m->fields[RAW].count ? RAW : BYTES].bytes;
    if (begin < 0 || end < begin || end > count ||
        (size_t)(end - begin) * size != (raw.size ? raw.size : m->fields[field].count * size))
        return bz_fail(err, BRAZE_BAD_MODEL, "a chunk's elements do not fit its range and the shape");
    char *at = (char *)s->tensor.data + (size_t)begin * size;
    s->missing -= end - begin;
    if (raw.size)
        memcpy(at, raw.bytes, raw.size);
    for (bz_cursor c = bz_each(m, field); !raw.size && bz_next(&c); at += size) {
        if (type == BRAZE_STRING && !(c.bytes = bz_caffe2_joined(r, c.bytes, "")).bytes)
            return false;
        memcpy(at, type == BRAZE_STRING ? (void *)&c.bytes : (void *)&c.value, size);
    }
    for (int64_t i = begin; type == BRAZE_BOOL && i < end; i++)
        ((uint8_t *)s->tensor.data)[i] = ((uint8_t *)s->tensor.data)[i] != 0;
    return true;
}

static double double_from_bits(int64_t bits) { return (bz_scalar){.integer = bits}.real; }

static bz_caffe2_stored *add_blob(bz_caffe2_reader *r, bz_span name, const bz_message *m, const bz_tensor *layout,
                                  bz_caffe2_checkpoint *checkpoint) {
    bz_caffe2_stored *s = bz_caffe2_allocate(r, 1, sizeof *s);
    if (!s)
        return NULL;
    *s = (bz_caffe2_stored){bz_caffe2_joined(r, name, ""),
                            *layout,
                            m->schema == &quantised_schema,
                            double_from_bits(m->fields[SCALE].value),
                            double_from_bits(m->fields[ZERO_POINT].value),
                            bz_tensor_count(layout)};
    return s->name.bytes && bz_caffe2_allocate_elements(r, &s->tensor) &&
                   bz_table_put(&checkpoint->by_name, bz_caffe2_key(name), s, r->err) &&
                   bz_push(&checkpoint->blobs, r->err, s)
               ? s
               : NULL;
}

static bool read_record(bz_caffe2_reader *r, bz_span name, bz_span bytes, bz_caffe2_checkpoint *checkpoint) {
    bz_message blob, m;
    bz_tensor layout;
    if (!bz_message_open(&blob, &blob_schema, bytes, r->err))
        return false;
    bool is_quantised = blob.fields[BLOB_QUANTISED].count > 0;
    const bz_field *tensor = &blob.fields[is_quantised ? BLOB_QUANTISED : BLOB_TENSOR];
    if (!tensor->count) /* such as a mutex */
        return true;
    if (!bz_message_open(&m, is_quantised ? &quantised_schema : &tensor_schema, tensor->bytes, r->err) ||
        !read_layout(&m, &layout, r->err))
        return false;
    bz_caffe2_stored *s = bz_table_get(&checkpoint->by_name, bz_caffe2_key(name));
    if (!s && !(s = add_blob(r, name, &m, &layout, checkpoint)))
        return false;
    if (layout.type != s->tensor.type || bz_tensor_count(&layout) != bz_tensor_count(&s->tensor) ||
        is_quantised != s->is_quantised || (is_quantised && layout.type == BRAZE_STRING))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "its chunks differ in type or shape");
    return read_chunk(r, &m, s);
}

bool bz_caffe2_read_checkpoint(bz_caffe2_reader *r, bz_span bytes, bz_caffe2_checkpoint *checkpoint) {
    for (bz_span key, value; bytes.size;) {
        if (!next_record(&bytes, &key, &value))
            return bz_fail(r->err, BRAZE_BAD_MODEL, "the checkpoint is truncated or damaged");
        const char *suffix = bz_find_bytes(key.bytes, key.size, "#%", 2);
        key.size = suffix ? (size_t)(suffix - key.bytes) : key.size;
        if (!read_record(r, key, value, checkpoint))
            return bz_fail_in(r->err, "blob \"%.*s\"", BZ_SHOW(key));
    }
    for (size_t i = 0; i < checkpoint->blobs.count; i++)
        if (checkpoint->blobs.items[i]->missing)
            return bz_fail(r->err, BRAZE_BAD_MODEL, "the chunks of blob \"%s\" do not add up to it",
                           checkpoint->blobs.items[i]->name.bytes);
    return true;
}

void bz_caffe2_checkpoint_free(bz_caffe2_checkpoint *checkpoint) {
    bz_table_free(&checkpoint->by_name);
    bz_free((void *)checkpoint->blobs.items);
}

enum { CHUNK_ELEMENTS = 1000000 }; /* Caffe2's own, which keeps each message far below the limit of 2 GiB */

/* A message that holds the tensor's dimensions, and its elements [begin, end) in `field`. */
static bz_text encode_elements(const bz_tensor *t, int field, int64_t begin, int64_t end) {
    bz_text m = {0};
    size_t size = (size_t)bz_dtype_size(t->type);
    bz_tensor integers = *t;
    integers.type = t->type == BRAZE_FLOAT16 ? BRAZE_UINT16 : t->type;
    for (int axis = 0; axis < t->rank; axis++)
        bz_put_varint(&m, DIMS, t->dims[axis]);
    if (bz_is_float(integers.type) && end > begin)
        bz_put_bytes(&m, field, (bz_span){(char *)t->data + (size_t)begin * size, (size_t)(end - begin) * size});
    for (int64_t i = begin; !bz_is_float(integers.type) && i < end; i++)
        if (t->type == BRAZE_STRING)
            bz_put_bytes(&m, field, ((const bz_span *)t->data)[i]);
        else
            bz_put_varint(&m, field, bz_tensor_integer(&integers, i));
    return m;
}

/* Frees `tensor`. */
static void put_record(bz_text *file, bz_span name, const char *suffix, int field, bz_text *tensor) {
    bz_text blob = {0};
    bz_put_bytes(&blob, BLOB_NAME, name);
    bz_put_bytes(&blob, BLOB_TYPE, bz_span_of(field == BLOB_TENSOR ? "Tensor" : "Int8TensorCPU"));
    bz_put_message(&blob, field, tensor);
    uint32_t sizes[2] = {(uint32_t)(name.size + strlen(suffix)), (uint32_t)blob.size};
    bz_text_append(file, sizes, sizeof sizes);
    bz_text_append(file, name.bytes, name.size);
    bz_print(file, "%s", suffix);
    bz_text_append(file, blob.bytes, blob.size);
    file->failed |= blob.failed || blob.size > INT32_MAX;
    bz_text_free(&blob);
}

static void put_tensor(bz_text *file, bz_span name, const bz_tensor *t) {
    int64_t count = bz_tensor_count(t);
    for (int64_t begin = 0; begin == 0 || begin < count; begin += CHUNK_ELEMENTS) {
        int64_t end = bz_min(begin + CHUNK_ELEMENTS, count);
        bz_text m = encode_elements(t, field_of(t->type), begin, end), segment = {0};
        bz_put_varint(&m, DATA_TYPE, bz_caffe2_dtype_number(t->type));
        bz_put_varint(&segment, BEGIN, begin);
        bz_put_varint(&segment, END, end);
        bz_put_message(&m, SEGMENT, &segment);
        char suffix[32];
        snprintf(suffix, sizeof suffix, "#%%%" PRId64, begin / CHUNK_ELEMENTS);
        put_record(file, name, suffix, BLOB_TENSOR, &m);
    }
}

static void put_double(bz_text *m, int field, double number) {
    bz_text_append(m, &(char){(char)(field << 3 | 1)}, 1);
    bz_text_append(m, &number, sizeof number);
}

static void put_quantised(bz_text *file, bz_span name, const bz_tensor *codes, const bz_tensor *pair) {
    bz_text m = encode_elements(codes, CODES, 0, bz_tensor_count(codes));
    bz_put_varint(&m, PRECISION, 8);
    put_double(&m, SCALE, bz_tensor_real(pair, 0));
    put_double(&m, ZERO_POINT, bz_tensor_real(pair, 1));
    bz_put_varint(&m, IS_SIGNED, 0);
    bz_put_varint(&m, CODE_TYPE, bz_caffe2_dtype_number(codes->type));
    put_record(file, name, "", BLOB_QUANTISED, &m);
}

static bz_caffe2_target *target_at(const bz_caffe2_notes *notes, bz_span location) {
    bz_caffe2_target *target = notes->targets;
    while (target->location.size != location.size || memcmp(target->location.bytes, location.bytes, location.size) != 0)
        target = target->next;
    return target;
}

static bool check_replaceable(const bz_caffe2_notes *notes, bz_span location, const char *path, bz_error *err) {
    uint64_t stamp = bz_file_stamp(path);
    if (!stamp || stamp == target_at(notes, location)->stamp)
        return true;
    bz_span old;
    if (!bz_file_peek(path, &old, err))
        return bz_fail_in(err, "cannot write");
    bool is_empty = !old.size, is_checkpoint = is_empty || bz_is_minidb(old);
    bz_file_unmap(old);
    if (!is_checkpoint)
        return bz_fail(err, BRAZE_BAD_FILE, "cannot write: it exists and is not a checkpoint");
    return is_empty || notes->may_overwrite ||
           bz_fail(err, BRAZE_BAD_FILE,
                   "cannot write: a checkpoint is there already; move it, or allow this with the option overwrite");
}

bool bz_caffe2_save(const bz_model *net, bz_span location, size_t count, const bz_span *names, const bz_tensor *tensors,
                    bz_error *err) {
    char path[BZ_PATH_MAX];
    bz_text file = {0};
    const bz_caffe2_notes *notes = bz_caffe2_notes_of(net);
    bool ok =
        bz_place_beside(notes->absolute_path, location, path, err) && check_replaceable(notes, location, path, err);
    for (size_t i = 0; ok && i < count; i++) {
        const bz_tensor *t = &tensors[i], *pair = &tensors[count + i];
        if (!bz_caffe2_dtype_number(t->type))
            ok = bz_fail(err, BRAZE_UNSUPPORTED, "blob \"%.*s\" is no tensor of a type that Caffe2 has",
                         BZ_SHOW(names[i]));
        else if (pair->type == BRAZE_FLOAT32 && bz_tensor_count(pair) == 2 &&
                 (t->type == BRAZE_UINT8 || t->type == BRAZE_INT32))
            put_quantised(&file, names[i], t, pair);
        else
            put_tensor(&file, names[i], t);
    }
    ok = ok && bz_text_get(&file, err) && bz_file_write(path, &(bz_span){file.bytes, file.size}, 1, err);
    if (ok)
        target_at(notes, location)->stamp = bz_file_stamp(path);
    bz_text_free(&file);
    return ok || bz_fail_in(err, "\"%.*s\"", BZ_SHOW(location));
}
