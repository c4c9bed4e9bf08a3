/* .safetensors: the length of a header, JSON that gives each tensor's type, shape and place, and the elements. */
#include "base/json.h"
#include "formats/tensors/scanner.h"
#include "formats/tensors/tensor_file.h"

static const char *const type_names[BZ_DTYPE_END] = {
    [BRAZE_FLOAT16] = "F16",
    [BRAZE_BFLOAT16] = "BF16",
    [BRAZE_FLOAT32] = "F32",
    [BRAZE_FLOAT64] = "F64",
    [BRAZE_INT8] = "I8",
    [BRAZE_INT16] = "I16",
    [BRAZE_INT32] = "I32",
    [BRAZE_INT64] = "I64",
    [BRAZE_UINT8] = "U8",
    [BRAZE_UINT16] = "U16",
    [BRAZE_UINT32] = "U32",
    [BRAZE_UINT64] = "U64",
    [BRAZE_BOOL] = "BOOL",
    [BRAZE_FLOAT8_E4M3FN] = "F8_E4M3",
    [BRAZE_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [BRAZE_FLOAT8_E5M2] = "F8_E5M2",
    [BRAZE_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [BRAZE_FLOAT8_E8M0] = "F8_E8M0",
};

typedef struct entry {
    bz_span dtype;
    bz_scanned_sizes shape, offsets;
} entry;

typedef struct reader {
    bz_span header, data;
    size_t unclaimed; /* bytes of `data`, so that overlapping tensors cannot multiply it */
    bz_bundle *bundle;
} reader;

static bool scan_entry(bz_span *text, entry *e) {
    bool has_shape = false, ok = bz_scan_word(text, "{");
    for (bz_span key; ok && !bz_scan_word(text, "}"); bz_scan_word(text, ",")) {
        if (!bz_scan_string(text, &key) || !bz_scan_word(text, ":"))
            return false;
        has_shape |= bz_span_is(key, "shape");
        if (bz_span_is(key, "dtype"))
            ok = bz_scan_string(text, &e->dtype);
        else if (bz_span_is(key, "shape"))
            ok = bz_scan_sizes(text, "[", "]", &e->shape);
        else
            ok = bz_span_is(key, "data_offsets") && bz_scan_sizes(text, "[", "]", &e->offsets);
    }
    return ok && has_shape && e->offsets.count == 2;
}

static bool skip_metadata(bz_span *text) {
    if (bz_scan_word(text, "null"))
        return true;
    bool ok = bz_scan_word(text, "{");
    for (bz_span ignored; ok && !bz_scan_word(text, "}"); bz_scan_word(text, ","))
        ok = bz_scan_string(text, &ignored) && bz_scan_word(text, ":") && bz_scan_string(text, &ignored);
    return ok;
}

static bool locate(reader *r, const entry *e, bz_tensor *tensor, bz_error *err) {
    int type = 0;
    while (type < BZ_DTYPE_END && !(type_names[type] && bz_span_is(e->dtype, type_names[type])))
        type++;
    if (type == BZ_DTYPE_END)
        return bz_fail(err, BRAZE_UNSUPPORTED, "type \"%.*s\" is not supported", BZ_SHOW(e->dtype));
    if (!bz_dims_check(e->shape.count, e->shape.items, BRAZE_BAD_FILE, err))
        return false;
    *tensor = bz_tensor_dense((braze_dtype)type, (int)e->shape.count, e->shape.items, NULL);
    size_t begin = (size_t)e->offsets.items[0], end = (size_t)e->offsets.items[1], size = bz_tensor_bytes(tensor);
    if (begin + size != end)
        return bz_fail(err, BRAZE_BAD_FILE, "it lies from byte %zu to %zu, but its type and shape need %zu bytes",
                       begin, end, size);
    if (end > r->data.size)
        return bz_fail(err, BRAZE_BAD_FILE, "the file is truncated: it has %zu bytes of elements, but %zu are needed",
                       r->data.size, end);
    if (size > r->unclaimed)
        return bz_fail(err, BRAZE_BAD_FILE, "it overlaps another tensor");
    r->unclaimed -= size;
    tensor->data = (void *)(r->data.bytes + begin);
    return true;
}

static bool add_tensor(reader *r, bz_span key, const entry *e, bz_error *err) {
    bz_tensor tensor;
    bz_text name = {0};
    bz_append_unescaped(&name, key);
    bool ok = bz_text_get(&name, err) && locate(r, e, &tensor, err) &&
              bz_bundle_add(r->bundle, (bz_span){name.bytes, name.size}, bz_value_from_stored(&tensor, err), err);
    bz_text_free(&name);
    return ok || bz_fail_in(err, "tensor \"%.*s\"", BZ_SHOW(key));
}

bool bz_safetensors_parse(bz_span contents, bz_bundle *bundle, bz_error *err) {
    uint64_t length = 0;
    if (contents.size >= sizeof length)
        memcpy(&length, contents.bytes, sizeof length);
    if (contents.size < sizeof length || length > contents.size - sizeof length)
        return bz_fail(err, BRAZE_BAD_FILE, "the file is truncated: it ends within the safetensors header");
    reader r = {
        {contents.bytes + sizeof length, length}, bz_span_after(contents, sizeof length + length), .bundle = bundle};
    r.unclaimed = r.data.size;
    bool ok = bz_scan_word(&r.header, "{");
    for (bz_span key; ok && !bz_scan_word(&r.header, "}"); bz_scan_word(&r.header, ",")) {
        entry e = {0};
        ok = bz_scan_string(&r.header, &key) && bz_scan_word(&r.header, ":");
        bool is_metadata = ok && bz_span_is(key, "__metadata__");
        ok = ok && (is_metadata ? skip_metadata(&r.header) : scan_entry(&r.header, &e));
        if (ok && !is_metadata && !add_tensor(&r, key, &e, err))
            return false;
    }
    return ok || bz_fail(err, BRAZE_BAD_FILE, "the safetensors header is malformed near its byte %zu",
                         (size_t)length - r.header.size);
}

bool bz_safetensors_has(braze_dtype type) { return (size_t)type < BZ_COUNT(type_names) && type_names[type]; }

static void print_entry(bz_json *j, const char *name, const bz_tensor *t, size_t offset) {
    bz_json_object(j, name, BZ_ONE_LINE);
    bz_json_string(j, "dtype", type_names[t->type]);
    bz_json_integers(j, "shape", t->dims, t->rank);
    bz_json_integers(j, "data_offsets", (int64_t[]){(int64_t)offset, (int64_t)(offset + bz_tensor_bytes(t))}, 2);
    bz_json_end(j);
}

bool bz_safetensors_write(const char *path, const bz_bundle *bundle, bz_error *err) {
    enum { LENGTH, HEADER, FIRST_TENSOR };
    size_t count = bundle->entries.count, offset = 0;
    bz_span *pieces = bz_allocate(FIRST_TENSOR + count, sizeof *pieces, err);
    if (!pieces)
        return false;
    bz_text header = {0};
    bz_json j = {&header, .is_compact = true};
    bz_json_object(&j, NULL, BZ_ONE_LINE);
    for (size_t i = 0; i < count; i++) {
        const bz_tensor *t = &bundle->entries.items[i].value->tensor;
        print_entry(&j, bundle->entries.items[i].name, t, offset);
        pieces[FIRST_TENSOR + i] = (bz_span){t->data, bz_tensor_bytes(t)};
        offset += bz_tensor_bytes(t);
    }
    bz_json_end(&j);
    bz_print(&header, "%*s", (int)(-header.size % 8), ""); /* so that the elements start aligned */
    uint64_t length = header.size;
    pieces[LENGTH] = (bz_span){(const char *)&length, sizeof length};
    pieces[HEADER] = (bz_span){header.bytes, header.size};
    bool ok = bz_text_get(&header, err) && bz_file_write(path, pieces, FIRST_TENSOR + count, err);
    bz_text_free(&header);
    bz_free(pieces);
    return ok;
}
