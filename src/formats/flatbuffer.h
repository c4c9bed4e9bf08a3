/* Reading FlatBuffers. Every access is checked: one that leaves the buffer sets `is_damaged`, and reads as absent, so a
 * caller checks once at its end. Places are offsets from the buffer's start, and 0 stands for none. References only
 * lead forwards, so there are no cycles, but many may share a target. */
#ifndef BZ_FORMATS_FLATBUFFER_H
#define BZ_FORMATS_FLATBUFFER_H

#include "os/file.h"

typedef struct bz_flatbuffer {
    bz_span bytes;
    bool is_damaged;
} bz_flatbuffer;

/* The unsigned number of `size` bytes at a place. */
uint64_t bz_flat_number(bz_flatbuffer *f, size_t place, size_t size);
size_t bz_flat_root(bz_flatbuffer *f);
/* The place of a table's field. Slots count from 0, in the schema's order. */
size_t bz_flat_field(bz_flatbuffer *f, size_t table, int slot);
/* The table, vector or string that the reference at a place leads to. */
size_t bz_flat_follow(bz_flatbuffer *f, size_t place);
/* The elements, of `size` bytes each, of the vector or string that the reference at a place leads to. */
bz_span bz_flat_vector(bz_flatbuffer *f, size_t place, size_t size);

#endif
