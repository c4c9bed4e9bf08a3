/* NumPy's .npy: a magic string, a version, the length of a header that is a Python dictionary, and the elements. */
#include "formats/tensors/scanner.h"
#include "formats/tensors/tensor_file.h"

#include <stdio.h>

enum { MAGIC_SIZE = 6, VERSION_END = 8, HEADER_ALIGNMENT = 64, CODE_POINT = 4 };

static const char *const codes[BZ_DTYPE_END] = {
    [BRAZE_FLOAT16] = "f2", [BRAZE_FLOAT32] = "f4", [BRAZE_FLOAT64] = "f8", [BRAZE_INT8] = "i1",
    [BRAZE_INT16] = "i2",   [BRAZE_INT32] = "i4",   [BRAZE_INT64] = "i8",   [BRAZE_UINT8] = "u1",
    [BRAZE_UINT16] = "u2",  [BRAZE_UINT32] = "u4",  [BRAZE_UINT64] = "u8",  [BRAZE_BOOL] = "b1",
};

typedef struct header {
    bz_span descr;
    bool fortran;
    bz_scanned_sizes shape;
    /* What `descr` says. */
    braze_dtype type;
    int64_t item_size;
    bool big_endian, unicode;
} header;

static bool scan_header(bz_span text, header *h) {
    bool has_shape = false, ok = bz_scan_word(&text, "{");
    for (bz_span key; ok && !bz_scan_word(&text, "}"); bz_scan_word(&text, ",")) {
        if (!bz_scan_string(&text, &key) || !bz_scan_word(&text, ":"))
            return false;
        if (bz_span_is(key, "descr")) {
            ok = bz_scan_string(&text, &h->descr);
        } else if (bz_span_is(key, "shape")) {
            has_shape = true;
            ok = bz_scan_sizes(&text, "(", ")", &h->shape);
        } else {
            h->fortran = bz_scan_word(&text, "True");
            ok = bz_span_is(key, "fortran_order") && (h->fortran || bz_scan_word(&text, "False"));
        }
    }
    return ok && has_shape && h->descr.size;
}

static bool read_descr(header *h, braze_dtype raw_type, bz_error *err) {
    bz_span code = bz_span_after(h->descr, h->descr.bytes[0] && strchr("<>|=", h->descr.bytes[0]));
    h->big_endian = bz_span_starts(h->descr, ">");
    h->unicode = bz_span_starts(code, "U");
    if (bz_span_starts(code, "O"))
        return bz_fail(err, BRAZE_BAD_FILE, "the array holds pickled Python objects; save it with a plain dtype");
    for (size_t i = 1; i < code.size && i < 10 && code.bytes[i] >= '0' && code.bytes[i] <= '9'; i++)
        h->item_size = h->item_size * 10 + (int64_t)(code.bytes[i] - '0') * (h->unicode ? CODE_POINT : 1);
    for (int type = 0; type < BZ_DTYPE_END; type++)
        if (codes[type] && bz_span_is(code, codes[type]))
            h->type = (braze_dtype)type;
    if ((h->unicode || bz_span_starts(code, "S")) && h->item_size)
        h->type = BRAZE_STRING;
    bool raw = bz_span_starts(code, "V") || bz_span_is(code, "f1");
    if (raw && raw_type && bz_npy_type(raw_type) != raw_type && bz_dtype_size(raw_type) == h->item_size)
        h->type = raw_type;
    return h->type ||
           bz_fail(err, BRAZE_BAD_FILE, "found NumPy type '%.*s', but expected real numbers, booleans or strings",
                   BZ_SHOW(h->descr));
}

/* Leaves the elements in `contents`. */
static bool read_header(bz_span *contents, braze_dtype raw_type, header *h, bz_error *err) {
    int version = contents->size > MAGIC_SIZE ? (uint8_t)contents->bytes[MAGIC_SIZE] : 1;
    if (version < 1 || version > 3)
        return bz_fail(err, BRAZE_BAD_FILE, "found .npy version %d, but expected 1, 2 or 3", version);
    size_t start = VERSION_END + (version == 1 ? 2 : 4), length = 0;
    if (contents->size >= start)
        memcpy(&length, contents->bytes + VERSION_END, start - VERSION_END);
    if (contents->size < start + length)
        return bz_fail(err, BRAZE_BAD_FILE, "the file is truncated: it ends within the .npy header");
    bz_span text = {contents->bytes + start, length};
    if (!scan_header(text, h)) {
        while (text.size && (text.bytes[text.size - 1] == ' ' || text.bytes[text.size - 1] == '\n'))
            text.size--;
        return bz_fail(err, BRAZE_BAD_FILE, "found the .npy header %.*s, but expected that of a plain array",
                       BZ_SHOW(text));
    }
    *contents = bz_span_after(*contents, start + length);
    return bz_dims_check(h->shape.count, h->shape.items, BRAZE_BAD_FILE, err) && read_descr(h, raw_type, err);
}

/* Where a row-major index is in column-major order. */
static int64_t fortran_position(const bz_tensor *t, int64_t index) {
    int64_t position = 0;
    for (int axis = t->rank - 1; axis >= 0; index /= t->dims[axis--])
        position = position * t->dims[axis] + index % t->dims[axis];
    return position;
}

static void copy_number(void *to, const char *from, int64_t size, bool big_endian) {
    for (int64_t i = 0; i < size; i++)
        ((char *)to)[i] = from[big_endian ? size - 1 - i : i];
}

static bool read_string(const header *h, const char *item, braze_value *value, int64_t index, bz_error *err) {
    int64_t size = h->item_size;
    while (size && item[size - 1] == 0) /* padding */
        size--;
    if (!h->unicode)
        return bz_value_set_string(value, index, item, (size_t)size, err);
    bz_text utf8 = {0};
    for (int64_t at = 0; at < size; at += CODE_POINT) {
        uint32_t code_point = 0;
        copy_number(&code_point, item + at, CODE_POINT, h->big_endian);
        bz_append_utf8(&utf8, code_point);
    }
    bool ok = bz_text_get(&utf8, err) && bz_value_set_string(value, index, utf8.bytes, utf8.size, err);
    bz_text_free(&utf8);
    return ok;
}

static braze_value *read_one_by_one(const header *h, const bz_tensor *stored, bz_error *err) {
    braze_value *value = bz_value_create(stored->type, stored->rank, stored->dims, err);
    for (int64_t i = 0, count = bz_tensor_count(stored); value && i < count; i++) {
        const char *item = (const char *)stored->data + (h->fortran ? fortran_position(stored, i) : i) * h->item_size;
        if (h->type == BRAZE_BOOL) {
            ((uint8_t *)value->tensor.data)[i] = *item != 0;
        } else if (h->type != BRAZE_STRING) {
            copy_number((char *)value->tensor.data + i * h->item_size, item, h->item_size, h->big_endian);
        } else if (!read_string(h, item, value, i, err)) {
            bz_value_release(value);
            return NULL;
        }
    }
    return value;
}

braze_value *bz_npy_parse(bz_span contents, braze_dtype raw_type, bz_error *err) {
    header h = {0};
    if (!read_header(&contents, raw_type, &h, err))
        return NULL;
    bz_tensor stored = bz_tensor_dense(h.type, (int)h.shape.count, h.shape.items, (void *)contents.bytes);
    size_t needed;
    if (__builtin_mul_overflow(bz_tensor_count(&stored), h.item_size, &needed) || needed > contents.size) {
        bz_error_set(err, BRAZE_BAD_FILE,
                     "the file is truncated: it has %zu bytes of elements, but %s of shape %s needs %.0f",
                     contents.size, bz_dtype(h.type)->name, bz_dims_label(stored.rank, stored.dims).text,
                     (double)bz_tensor_count(&stored) * (double)h.item_size);
        return NULL;
    }
    bool plain = !h.fortran && !h.big_endian && h.type != BRAZE_STRING;
    return plain ? bz_value_from_stored(&stored, err) : read_one_by_one(&h, &stored, err);
}

/* Takes a code point off the front, unless the bytes are not UTF-8. */
static bool take_utf8(bz_span *string, uint32_t *code_point) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)string->bytes;
    size_t tail = (size_t)(bytes[0] >= 0xc0) + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    if (tail >= string->size || (tail == 0 && bytes[0] >= 0x80) || bytes[0] >= 0xf8)
        return false;
    *code_point = tail ? bytes[0] & 0x3fU >> tail : bytes[0];
    for (size_t i = 1; i <= tail; i++) {
        if (bytes[i] >> 6 != 2)
            return false;
        *code_point = *code_point << 6 | (bytes[i] & 0x3fU);
    }
    *string = bz_span_after(*string, tail + 1);
    return *code_point >= smallest[tail] && *code_point <= 0x10ffff;
}

/* In code points; false if a string is not UTF-8. */
static bool measure_unicode(const braze_string *strings, size_t count, size_t *longest) {
    for (size_t i = 0; i < count; i++) {
        size_t length = 0;
        uint32_t code_point;
        for (bz_span rest = strings[i]; rest.size; length++)
            if (!take_utf8(&rest, &code_point))
                return false;
        *longest = length > *longest ? length : *longest;
    }
    return true;
}

/* Elements as the file has them. */
typedef struct encoding {
    char descr[24];
    bz_span data;
    void *owned;
} encoding;

static bool encode_strings(const bz_tensor *t, encoding *e, bz_error *err) {
    const braze_string *strings = t->data;
    size_t count = (size_t)bz_tensor_count(t), longest = 1;
    bool unicode = measure_unicode(strings, count, &longest);
    for (size_t i = 0; !unicode && i < count; i++)
        longest = strings[i].size > longest ? strings[i].size : longest;
    snprintf(e->descr, sizeof e->descr, unicode ? "<U%zu" : "|S%zu", longest);
    size_t item_size = longest * (unicode ? CODE_POINT : 1);
    e->owned = bz_allocate(count, item_size, err);
    e->data = (bz_span){e->owned, count * item_size};
    for (size_t i = 0; e->owned && i < count; i++) {
        bz_span rest = strings[i];
        if (!unicode && rest.size)
            memcpy((char *)e->owned + i * item_size, rest.bytes, rest.size);
        for (size_t at = i * longest; unicode && rest.size; at++)
            take_utf8(&rest, (uint32_t *)e->owned + at);
    }
    return e->owned != NULL;
}

static bool encode_numbers(const bz_tensor *t, encoding *e, bz_error *err) {
    bz_tensor wide = *t;
    wide.type = bz_npy_type(t->type);
    snprintf(e->descr, sizeof e->descr, "%c%s", bz_dtype_size(wide.type) == 1 ? '|' : '<', codes[wide.type]);
    if (wide.type != t->type) {
        wide.data = e->owned = bz_allocate(1, bz_tensor_bytes(&wide), err);
        if (!e->owned)
            return false;
        for (int64_t i = 0, count = bz_tensor_count(t); i < count; i++)
            bz_tensor_set_real(&wide, i, bz_tensor_real(t, i));
    }
    e->data = (bz_span){wide.data, bz_tensor_bytes(&wide)};
    return true;
}

bool bz_npy_write(const char *path, const bz_tensor *tensor, bz_error *err) {
    encoding e = {0};
    if (!(tensor->type == BRAZE_STRING ? encode_strings : encode_numbers)(tensor, &e, err))
        return false;
    char start[VERSION_END + 2] = "\x93NUMPY\1";
    bz_text text = {0};
    bz_print(&text, "{'descr': '%s', 'fortran_order': False, 'shape': (", e.descr);
    for (int axis = 0; axis < tensor->rank; axis++)
        bz_print(&text, "%s%" PRId64, axis ? ", " : "", tensor->dims[axis]);
    bz_print(&text, "%s), }", tensor->rank == 1 ? "," : "");
    int64_t unpadded = (int64_t)(sizeof start + text.size + 1);
    bz_print(&text, "%*s\n", (int)(bz_round_up(unpadded, HEADER_ALIGNMENT) - unpadded), "");
    memcpy(start + VERSION_END, &text.size, 2);
    bz_span pieces[] = {{start, sizeof start}, {text.bytes, text.size}, e.data};
    bool ok = bz_text_get(&text, err) && bz_file_write(path, pieces, BZ_COUNT(pieces), err);
    bz_text_free(&text);
    bz_free(e.owned);
    return ok;
}
