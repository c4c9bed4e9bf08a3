/* The protocol buffer wire format. Reading copies nothing: strings and nested messages are spans of the input.
 * Opening a message checks all of its own fields, so that reading them afterwards cannot fail. */
#ifndef BZ_FORMATS_PROTOBUF_H
#define BZ_FORMATS_PROTOBUF_H

#include "base/text.h"
#include "os/file.h"

enum { BZ_FIELD_END = 26 }; /* fields numbered from here on are skipped */

/* Numbers may come one to a field or packed, and read the same either way. */
typedef enum bz_field_kind { BZ_SKIPPED, BZ_VARINT, BZ_FIXED32, BZ_FIXED64, BZ_BYTES } bz_field_kind;

typedef struct bz_schema {
    const char *name;
    bz_field_kind kinds[BZ_FIELD_END];
} bz_schema;

typedef struct bz_field {
    size_t count;  /* of numbers or strings */
    int64_t value; /* the last number; a float by its bits */
    bz_span bytes; /* the last string, message or run of packed numbers */
} bz_field;

typedef struct bz_message {
    const bz_schema *schema;
    bz_span bytes;
    bz_field fields[BZ_FIELD_END]; /* zero when absent */
} bz_message;

/* Malformed bytes are BRAZE_BAD_MODEL. */
bool bz_message_open(bz_message *message, const bz_schema *schema, bz_span bytes, bz_error *err);

/* Walks a repeated field: for (bz_cursor c = bz_each(&message, NUMBER); bz_next(&c);) use(c.bytes); */
typedef struct bz_cursor {
    int64_t value;
    bz_span bytes;
    size_t index;

    size_t count;
    uint32_t number;
    bz_field_kind kind;
    bz_span rest, packed;
} bz_cursor;

bz_cursor bz_each(const bz_message *message, int number);
bool bz_next(bz_cursor *cursor);

/* Takes the first field of any number off `rest`, the remains of an opened message, and gives its number; 0 at the end.
 * `whole` is the field as it was written, and `contents` its bytes if it has any. */
uint64_t bz_take_field(bz_span *rest, bz_span *whole, bz_span *contents);

static inline float bz_float_from_bits(int64_t bits) {
    union {
        uint32_t bits;
        float real;
    } number = {(uint32_t)bits};
    return number.real;
}

/* Each appends one field. A nested message is written first, and then put as bytes. */
void bz_put_varint(bz_text *out, int number, int64_t value);
void bz_put_bytes(bz_text *out, int number, bz_span bytes);
void bz_put_float(bz_text *out, int number, float value);
/* The start of a field whose `size` bytes the caller adds. */
void bz_put_length(bz_text *out, int number, size_t size);
/* Frees `message`, and passes on its failure. */
void bz_put_message(bz_text *out, int number, bz_text *message);

#endif
