/* 128-bit hashes that stand for what they hash within one process, and a table keyed by them. See digest.h too. */
#ifndef BZ_BASE_HASH_H
#define BZ_BASE_HASH_H

#include "base/error.h"

/* Zero is the hash of nothing. */
typedef struct bz_hash {
    uint64_t low, high;
} bz_hash;

bz_hash bz_hash_word(bz_hash seed, uint64_t word); /* a fixed mix, one-to-one for each seed: for ids and seeded draws */
bz_hash bz_hash_bytes(bz_hash seed, const void *bytes, size_t size); /* keyed anew in each process: never store it */
bz_hash bz_hash_string(bz_hash seed, const char *string);
static inline bz_hash bz_hash_join(bz_hash a, bz_hash b) { return bz_hash_word(bz_hash_word(a, b.low), b.high); }
static inline bool bz_hash_equal(bz_hash a, bz_hash b) { return a.low == b.low && a.high == b.high; }

/* Maps hashes to pointers that are not NULL. Zero is empty. */
typedef struct bz_table {
    struct bz_table_slot {
        bz_hash key;
        void *item; /* NULL in a free slot */
    } * slots;
    size_t count, capacity;
} bz_table;

void *bz_table_get(const bz_table *table, bz_hash key);
/* Adds or replaces. */
bool bz_table_put(bz_table *table, bz_hash key, void *item, bz_error *err);
void bz_table_remove(bz_table *table, bz_hash key);
void bz_table_free(bz_table *table);

#endif
