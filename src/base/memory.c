#include "base/memory.h"

#include "base/budget.h"
#include "os/heap.h"

#include <string.h>

enum { FIRST_BLOCK = 1 << 10, ARENA_BLOCK = 64 << 10 };
static const size_t largest_allocation = (size_t)1 << 46;

struct bz_arena_block {
    struct bz_arena_block *next;
    size_t used, size;
    _Alignas(16) char bytes[];
};

static bool is_possible(size_t count, size_t size) { return size == 0 || count <= largest_allocation / size; }

static void *checked(void *memory, size_t count, size_t size, bz_error *err) {
    if (!memory)
        bz_error_set(err, BRAZE_NO_MEMORY, "out of memory: %.0f bytes wanted", (double)count * (double)size);
    return memory;
}

static bool admit(size_t count, size_t size, bz_charge **charge, bz_error *err) {
    return is_possible(count, size) ? bz_charge_begin(count * size, BRAZE_ON_HOST, charge, err)
                                    : checked(NULL, count, size, err) != NULL;
}

void *bz_allocate(size_t count, size_t size, bz_error *err) {
    bz_charge *charge;
    if (!admit(count, size, &charge, err))
        return NULL;
    void *memory = bz_heap_allocate(count ? count : 1, size ? size : 1);
    bz_charge_end(charge, memory);
    return checked(memory, count, size, err);
}

void *bz_allocate_aligned(size_t bytes, bz_error *err) {
    bz_charge *charge;
    if (!admit(bytes, 1, &charge, err))
        return NULL;
    void *memory = bz_heap_allocate_aligned(bytes ? bytes : 1, BZ_ALIGNMENT);
    bz_charge_end(charge, memory);
    return checked(memory, bytes, 1, err);
}

void bz_free(void *memory) {
    bz_charge_refund(memory);
    bz_heap_free(memory);
}

bool bz_reserve(void *items, size_t *capacity, size_t wanted, size_t size, bz_error *err) {
    if (wanted <= *capacity)
        return true;
    size_t count = wanted > 2 * *capacity + 4 ? wanted : 2 * *capacity + 4;
    bz_charge *charge;
    if (!admit(count, size, &charge, err))
        return false;
    void *old;
    memcpy(&old, items, sizeof old);
    bz_charge *old_charge = bz_charge_untie(old);
    void *memory = bz_heap_resize(old, count * size);
    bz_charge_end(old_charge, memory ? NULL : old);
    bz_charge_end(charge, memory);
    if (!checked(memory, count, size, err))
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = count;
    return true;
}

void *bz_arena_allocate(bz_arena *arena, size_t count, size_t size, bz_error *err) {
    if (!is_possible(count, size))
        return checked(NULL, count, size, err);
    size_t bytes = (count * size + 15) & ~(size_t)15;
    struct bz_arena_block *block = arena->blocks;
    if (!block || block->size - block->used < bytes) {
        bool alone = bytes > ARENA_BLOCK / 4; /* a large item leaves the current block open */
        /* Most arenas stay small, and a model may have thousands of them, so blocks start small and double. */
        int64_t doubled = block ? bz_min(2 * (int64_t)block->size, ARENA_BLOCK) : FIRST_BLOCK;
        size_t room = alone ? bytes : (size_t)bz_max(doubled, (int64_t)bytes);
        struct bz_arena_block **link = alone && block ? &block->next : &arena->blocks;
        block = bz_allocate(1, sizeof *block + room, err);
        if (!block)
            return NULL;
        block->size = room;
        block->next = *link;
        *link = block;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *bz_arena_copy(bz_arena *arena, const void *bytes, size_t size, bz_error *err) {
    void *copy = bz_arena_allocate(arena, size + 1, 1, err);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

void bz_arena_free(bz_arena *arena) {
    while (arena->blocks) {
        struct bz_arena_block *next = arena->blocks->next;
        bz_free(arena->blocks);
        arena->blocks = next;
    }
}
