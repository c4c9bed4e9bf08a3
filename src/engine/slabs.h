/* Long-lived memory on a GPU, many pieces to an allocation, since drivers round each large one up to 2 MiB.
 * The caller serialises the calls. */
#ifndef BZ_ENGINE_SLABS_H
#define BZ_ENGINE_SLABS_H

#include "engine/device.h"

typedef struct bz_slab {
    char *memory;
    size_t bytes, used, pieces;
} bz_slab;

typedef struct bz_slabs {
    bz_device *device;
    BZ_LIST(bz_slab) list;
} bz_slabs;

/* Aligned as the device's own allocations are. On the host it is one of those. */
void *bz_slabs_allocate(bz_slabs *slabs, size_t bytes, bz_error *err);
/* A piece's room is not used again: a slab goes back to the device with its last piece. */
void bz_slabs_release(bz_slabs *slabs, void *piece);

#endif
