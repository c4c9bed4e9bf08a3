#include "formats/protobuf.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian, and are used in place");

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5, LONGEST_VARINT = 10 };

static const bz_field_kind kind_of_wire[8] = {
    [WIRE_VARINT] = BZ_VARINT, [WIRE_FIXED64] = BZ_FIXED64, [WIRE_BYTES] = BZ_BYTES, [WIRE_FIXED32] = BZ_FIXED32};
static const char *const kind_names[] = {
    [BZ_VARINT] = "an integer", [BZ_FIXED32] = "a float", [BZ_FIXED64] = "a double", [BZ_BYTES] = "bytes"};

/* A field as it is on the wire. */
typedef struct record {
    uint64_t number;
    bz_field_kind kind;
    uint64_t value; /* of bytes, their length */
    bz_span bytes;
} record;

static size_t fixed_size(bz_field_kind kind) { return kind == BZ_FIXED32 ? 4 : 8; }

static bool take_number(bz_span *from, bz_field_kind kind, uint64_t *value) {
    *value = 0;
    if (kind != BZ_VARINT) {
        if (from->size < fixed_size(kind))
            return false;
        memcpy(value, from->bytes, fixed_size(kind));
        *from = bz_span_after(*from, fixed_size(kind));
        return true;
    }
    for (size_t i = 0; i < from->size && i < LONGEST_VARINT; i++) {
        uint8_t byte = (uint8_t)from->bytes[i];
        *value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            *from = bz_span_after(*from, i + 1);
            return true;
        }
    }
    return false;
}

static bool take_record(bz_span *from, record *r) {
    uint64_t tag;
    *r = (record){0};
    if (!take_number(from, BZ_VARINT, &tag))
        return false;
    r->number = tag >> 3;
    r->kind = kind_of_wire[tag & 7];
    if (r->number == 0 || r->kind == BZ_SKIPPED)
        return false;
    if (r->kind != BZ_BYTES)
        return take_number(from, r->kind, &r->value);
    if (!take_number(from, BZ_VARINT, &r->value) || r->value > from->size)
        return false;
    r->bytes = (bz_span){from->bytes, r->value};
    *from = bz_span_after(*from, r->value);
    return true;
}

static bool count_packed(bz_field *field, bz_field_kind kind) {
    bz_span run = field->bytes;
    if (kind != BZ_VARINT && run.size > fixed_size(kind)) { /* weights: only the last number's page is touched */
        size_t skipped = run.size / fixed_size(kind) - 1;
        field->count += skipped;
        run = bz_span_after(run, skipped * fixed_size(kind));
    }
    for (uint64_t value; run.size; field->count++) {
        if (!take_number(&run, kind, &value))
            return false;
        field->value = (int64_t)value;
    }
    return true;
}

bool bz_message_open(bz_message *message, const bz_schema *schema, bz_span bytes, bz_error *err) {
    *message = (bz_message){schema, bytes};
    for (bz_span rest = bytes; rest.size;) {
        size_t offset = bytes.size - rest.size;
        record r;
        if (!take_record(&rest, &r)) {
            if (r.kind == BZ_BYTES && r.value > rest.size)
                return bz_fail(err, BRAZE_BAD_MODEL,
                               "field %" PRIu64 " of the %s needs %" PRIu64 " bytes, but %zu are left", r.number,
                               schema->name, r.value, rest.size);
            return bz_fail(err, BRAZE_BAD_MODEL, "the %s has no whole field at its byte %zu", schema->name, offset);
        }
        bz_field_kind kind = r.number < BZ_FIELD_END ? schema->kinds[r.number] : BZ_SKIPPED;
        if (kind == BZ_SKIPPED)
            continue;
        bz_field *field = &message->fields[r.number];
        field->bytes = r.bytes;
        if (r.kind == kind) {
            field->value = (int64_t)r.value;
            field->count++;
        } else if (r.kind != BZ_BYTES || !count_packed(field, kind)) {
            return bz_fail(err, BRAZE_BAD_MODEL, "field %" PRIu64 " of the %s holds %s, but should hold %s", r.number,
                           schema->name, kind_names[r.kind], kind_names[kind]);
        }
    }
    return true;
}

bz_cursor bz_each(const bz_message *message, int number) {
    return (bz_cursor){.index = SIZE_MAX, /* one before the first */
                       .count = message->fields[number].count,
                       .number = (uint32_t)number,
                       .kind = message->schema->kinds[number],
                       .rest = message->bytes};
}

bool bz_next(bz_cursor *cursor) {
    if (cursor->index + 1 == cursor->count)
        return false;
    cursor->index++;
    record r = {0};
    while (!cursor->packed.size && take_record(&cursor->rest, &r)) {
        if (r.number != cursor->number)
            continue;
        if (r.kind == cursor->kind)
            break;
        cursor->packed = r.bytes;
    }
    if (cursor->packed.size)
        take_number(&cursor->packed, cursor->kind, &r.value);
    cursor->value = (int64_t)r.value;
    cursor->bytes = r.bytes;
    return true;
}

uint64_t bz_take_field(bz_span *rest, bz_span *whole, bz_span *contents) {
    record r;
    *whole = *rest;
    if (!take_record(rest, &r))
        return 0;
    whole->size -= rest->size;
    *contents = r.bytes;
    return r.number;
}

static void append_varint(bz_text *out, uint64_t value) {
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    bz_text_append(out, bytes, size);
}

void bz_put_varint(bz_text *out, int number, int64_t value) {
    append_varint(out, (uint64_t)number << 3 | WIRE_VARINT);
    append_varint(out, (uint64_t)value);
}

void bz_put_float(bz_text *out, int number, float value) {
    append_varint(out, (uint64_t)number << 3 | WIRE_FIXED32);
    bz_text_append(out, &value, sizeof value);
}

void bz_put_length(bz_text *out, int number, size_t size) {
    append_varint(out, (uint64_t)number << 3 | WIRE_BYTES);
    append_varint(out, size);
}

void bz_put_bytes(bz_text *out, int number, bz_span bytes) {
    bz_put_length(out, number, bytes.size);
    bz_text_append(out, bytes.bytes, bytes.size);
}

void bz_put_message(bz_text *out, int number, bz_text *message) {
    bz_put_bytes(out, number, (bz_span){message->bytes, message->size});
    out->failed |= message->failed;
    bz_text_free(message);
}
