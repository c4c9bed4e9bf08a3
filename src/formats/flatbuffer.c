#include "formats/flatbuffer.h"

enum { REFERENCE = 4, VTABLE_ENTRY = 2, VTABLE_HEAD = 4 };

static bool holds(bz_flatbuffer *f, uint64_t place, uint64_t size) {
    bool inside = place <= f->bytes.size && size <= f->bytes.size - place;
    f->is_damaged |= !inside;
    return inside;
}

static uint64_t number_at(bz_flatbuffer *f, uint64_t place, size_t size) {
    uint64_t number = 0;
    if (holds(f, place, size))
        memcpy(&number, f->bytes.bytes + place, size);
    return number;
}

uint64_t bz_flat_number(bz_flatbuffer *f, size_t place, size_t size) { return place ? number_at(f, place, size) : 0; }

/* Whatever a reference leads to starts with four bytes. */
static size_t target_of(bz_flatbuffer *f, size_t place) {
    uint64_t distance = number_at(f, place, REFERENCE);
    f->is_damaged |= distance < REFERENCE;
    return distance >= REFERENCE && holds(f, place + distance, REFERENCE) ? place + distance : 0;
}

size_t bz_flat_root(bz_flatbuffer *f) { return target_of(f, 0); }
size_t bz_flat_follow(bz_flatbuffer *f, size_t place) { return place ? target_of(f, place) : 0; }

size_t bz_flat_field(bz_flatbuffer *f, size_t table, int slot) {
    if (!table)
        return 0;
    uint64_t vtable = table - (uint64_t)(int32_t)number_at(f, table, REFERENCE);
    uint64_t entry = VTABLE_HEAD + (uint64_t)slot * VTABLE_ENTRY;
    if (entry + VTABLE_ENTRY > number_at(f, vtable, VTABLE_ENTRY))
        return 0;
    uint64_t offset = number_at(f, vtable + entry, VTABLE_ENTRY);
    return offset ? table + offset : 0;
}

bz_span bz_flat_vector(bz_flatbuffer *f, size_t place, size_t size) {
    size_t vector = bz_flat_follow(f, place);
    uint64_t bytes = bz_flat_number(f, vector, REFERENCE) * size;
    return vector && holds(f, vector + REFERENCE, bytes) ? (bz_span){f->bytes.bytes + vector + REFERENCE, bytes}
                                                         : (bz_span){f->bytes.bytes, 0};
}
