#include "engine/slabs.h"

enum {
    PAGE = 2 << 20,
    SMALL = PAGE / 2, /* drivers pack pieces up to this size themselves */
    PIECE_ALIGNMENT = 512,
};

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/* Layers repeat, so a slab is for as many such pieces as nearly fill its pages; but they may never come, so it stays
 * small beside the `total` of the others. */
static size_t slab_bytes(size_t piece, size_t total) {
    size_t bytes = piece;
    while (round_up(bytes, PAGE) - bytes > bytes / 16 && bytes < total / 4)
        bytes += piece;
    return round_up(bytes, PAGE);
}

static void *cut(bz_slab *slab, size_t bytes) {
    slab->pieces++;
    slab->used += bytes;
    return slab->memory + slab->used - bytes;
}

void *bz_slabs_allocate(bz_slabs *slabs, size_t bytes, bz_error *err) {
    bz_device *device = slabs->device;
    if (bz_device_is_host(device) || bytes <= SMALL)
        return device->calls->allocate(device, bytes, false, err);
    size_t piece = round_up(bytes, PIECE_ALIGNMENT), total = 0;
    for (size_t i = 0; i < slabs->list.count; i++) {
        bz_slab *slab = &slabs->list.items[i];
        if (slab->bytes - slab->used >= piece)
            return cut(slab, piece);
        total += slab->bytes;
    }
    bz_slab slab = {.bytes = slab_bytes(piece, total)};
    bz_error ignored;
    if (!(slab.memory = device->calls->allocate(device, slab.bytes, false, &ignored)))
        return device->calls->allocate(device, bytes, false, err);
    if (bz_push(&slabs->list, err, slab))
        return cut(&slabs->list.items[slabs->list.count - 1], piece);
    device->calls->release(device, slab.memory, false);
    return NULL;
}

void bz_slabs_release(bz_slabs *slabs, void *piece) {
    for (size_t i = 0; i < slabs->list.count; i++) {
        bz_slab *slab = &slabs->list.items[i];
        if ((uintptr_t)piece - (uintptr_t)slab->memory >= slab->bytes)
            continue;
        if (--slab->pieces > 0)
            return;
        piece = slab->memory;
        *slab = slabs->list.items[--slabs->list.count];
        break;
    }
    slabs->device->calls->release(slabs->device, piece, false);
}
