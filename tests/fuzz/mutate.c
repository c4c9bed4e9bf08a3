/* There is no schema: bytes are a name if they can be printed, else a message if they parse, else packed numbers. */
#include "mutate.h"

#include "formats/protobuf.h"

#include <math.h>

enum { DROP, REPEAT, FIRST_NUMBER, EMPTY = FIRST_NUMBER /* in place of a number, for bytes */ };
enum { WIRE_VARINT = 0, WIRE_BYTES = 2, WIRE_FIXED32 = 5, DEEPEST = 24, MOST_PACKED = 24 };

/* The small ones also name element types. */
static const int64_t integers[MUTATIONS_OF_A_PLACE - FIRST_NUMBER] = {
    0,  1,       2,         3,         4,         5,         6,         7,         8,         9,
    10, 11,      13,        16,        17,        22,        33,        65,        -1,        -2,
    -5, 1 << 16, INT32_MAX, INT32_MIN, 1LL << 31, 1LL << 32, 1LL << 43, 1LL << 62, INT64_MAX, INT64_MIN};
static const float reals[] = {0, -1, 0.5F, 3, 1e-30F, 1e10F, -1e30F, INFINITY, NAN};

typedef struct walk {
    size_t passed, place;
    int change;
    bool applies;
} walk;

static bool is_name(bz_span bytes) {
    for (size_t i = 0; i < bytes.size; i++)
        if (bytes.bytes[i] < ' ')
            return false;
    return true;
}

static bool is_message(bz_span bytes) {
    bz_span whole, contents;
    while (bz_take_field(&bytes, &whole, &contents))
        if (!bytes.size)
            return true;
    return false;
}

static size_t varint_size(bz_span bytes) {
    size_t size = 1;
    while (size < bytes.size && bytes.bytes[size - 1] & 0x80)
        size++;
    return size;
}

static void append_varint(bz_text *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        bz_text_append(out, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    bz_text_append(out, &(uint8_t){(uint8_t)value}, 1);
}

/* `item` is a field, which starts with a tag, or a packed number. False when this is not the place. */
static bool change_here(walk *w, bz_span item, size_t tag_size, int wire, bz_text *out) {
    if (w->passed++ != w->place)
        return false;
    size_t number = (size_t)(w->change - FIRST_NUMBER);
    w->applies = w->change < FIRST_NUMBER || wire == WIRE_VARINT || (wire == WIRE_BYTES && w->change == EMPTY) ||
                 (wire == WIRE_FIXED32 && number < BZ_COUNT(reals));
    for (int i = 0; w->change == REPEAT && i < 2; i++)
        bz_text_append(out, item.bytes, item.size);
    if (!w->applies || w->change < FIRST_NUMBER)
        return true;
    bz_text_append(out, item.bytes, tag_size);
    if (wire != WIRE_FIXED32)
        append_varint(out, wire == WIRE_BYTES ? 0 : (uint64_t)integers[number]);
    else
        bz_text_append(out, &reals[number], sizeof reals[0]);
    return true;
}

static void walk_packed(walk *w, bz_span rest, bz_text *out) {
    for (int i = 0; rest.size && i < MOST_PACKED; i++) {
        bz_span item = {rest.bytes, varint_size(rest)};
        if (!change_here(w, item, 0, WIRE_VARINT, out))
            bz_text_append(out, item.bytes, item.size);
        rest = bz_span_after(rest, item.size);
    }
    bz_text_append(out, rest.bytes, rest.size);
}

static void walk_message(walk *w, bz_span rest, int depth, bz_text *out) {
    bz_span whole, contents;
    for (uint64_t number; (number = bz_take_field(&rest, &whole, &contents));) {
        int wire = whole.bytes[0] & 7;
        if (change_here(w, whole, varint_size(whole), wire, out))
            continue;
        if (wire != WIRE_BYTES || depth == DEEPEST || w->passed > w->place || is_name(contents)) {
            bz_text_append(out, whole.bytes, whole.size);
            continue;
        }
        bz_text inner = {0};
        if (is_message(contents))
            walk_message(w, contents, depth + 1, &inner);
        else
            walk_packed(w, contents, &inner);
        bz_put_message(out, (int)number, &inner);
    }
}

size_t mutation_places(bz_span message) {
    walk w = {.place = SIZE_MAX};
    bz_text unwanted = {.failed = true}; /* so that nothing is appended */
    walk_message(&w, message, 0, &unwanted);
    return w.passed;
}

bool mutate(bz_span message, size_t place, int change, bz_text *out) {
    walk w = {.place = place, .change = change};
    walk_message(&w, message, 0, out);
    return w.applies && out->size;
}
