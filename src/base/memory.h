/* Host memory. Every allocation of the library goes through here. */
#ifndef BZ_BASE_MEMORY_H
#define BZ_BASE_MEMORY_H

#include "base/error.h"

enum { BZ_ALIGNMENT = 256 }; /* enough for any vector load and any vendor library */

/* `count` zeroed items. Never NULL on success, even for none. */
void *bz_allocate(size_t count, size_t size, bz_error *err);
/* Uninitialised bytes for tensor data, aligned to BZ_ALIGNMENT, and on huge pages when large. */
void *bz_allocate_aligned(size_t bytes, bz_error *err);
void bz_free(void *memory);

/* Makes room for `wanted` items in the array that `items` (a T **) points to. Failure leaves the array as it was. */
bool bz_reserve(void *items, size_t *capacity, size_t wanted, size_t size, bz_error *err);

/* A growing array. Zero is empty; bz_free(list.items) ends it. */
#define BZ_LIST(type)           \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }
/* Appends the last argument. False when memory ran out. */
#define bz_push(list, err, ...)                                                                         \
    (bz_reserve(&(list)->items, &(list)->capacity, (list)->count + 1, sizeof((list)->items[0]), err) && \
     ((list)->items[(list)->count] = (__VA_ARGS__), ++(list)->count))

/* Many allocations that end together. Zero is empty. */
typedef struct bz_arena {
    struct bz_arena_block *blocks;
} bz_arena;

/* `count` zeroed items, aligned to 16 bytes. */
void *bz_arena_allocate(bz_arena *arena, size_t count, size_t size, bz_error *err);
/* A copy of `bytes`, followed by a zero byte. */
void *bz_arena_copy(bz_arena *arena, const void *bytes, size_t size, bz_error *err);
void bz_arena_free(bz_arena *arena);

static inline int64_t bz_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t bz_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t bz_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bz_round_up(int64_t a, int64_t multiple) { return bz_ceil_div(a, multiple) * multiple; }

#endif
