#include "base/hash.h"

#include "base/memory.h"

#include <string.h>

/* A bijection in which every input bit reaches every output bit (the constants are SplitMix64's). */
static uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

bz_hash bz_hash_word(bz_hash seed, uint64_t word) {
    uint64_t mixed = scramble(seed.low + word + 0x9e3779b97f4a7c15U) + seed.high;
    return (bz_hash){mixed, scramble(seed.high ^ word) + seed.low};
}

bz_hash bz_hash_bytes(bz_hash seed, const void *bytes, size_t size) {
    const char *at = bytes;
    uint64_t word = 0;
    seed = bz_hash_word(seed, size);
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        seed = bz_hash_word(seed, word);
    }
    if (size == 0)
        return seed;
    word = 0;
    memcpy(&word, at, size);
    return bz_hash_word(seed, word);
}

bz_hash bz_hash_string(bz_hash seed, const char *string) { return bz_hash_bytes(seed, string, strlen(string)); }

/* The key's slot, or the free one where it would go. The capacity is a power of two, and never full. */
static struct bz_table_slot *probe(const bz_table *table, bz_hash key) {
    size_t mask = table->capacity - 1, at = key.low & mask;
    while (table->slots[at].item && !bz_hash_equal(table->slots[at].key, key))
        at = (at + 1) & mask;
    return &table->slots[at];
}

void *bz_table_get(const bz_table *table, bz_hash key) { return table->count ? probe(table, key)->item : NULL; }

bool bz_table_put(bz_table *table, bz_hash key, void *item, bz_error *err) {
    if (2 * table->count >= table->capacity) {
        bz_table grown = {.count = table->count, .capacity = table->capacity ? 2 * table->capacity : 16};
        grown.slots = bz_allocate(grown.capacity, sizeof *grown.slots, err);
        if (!grown.slots)
            return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].item)
                *probe(&grown, table->slots[i].key) = table->slots[i];
        bz_free(table->slots);
        *table = grown;
    }
    struct bz_table_slot *slot = probe(table, key);
    table->count += !slot->item;
    *slot = (struct bz_table_slot){key, item};
    return true;
}

void bz_table_remove(bz_table *table, bz_hash key) {
    if (!bz_table_get(table, key))
        return;
    struct bz_table_slot *slot = probe(table, key);
    slot->item = NULL;
    table->count--;
    /* The slots that follow may have probed past this one, so they are placed again. */
    size_t mask = table->capacity - 1;
    for (size_t at = (size_t)(slot - table->slots + 1) & mask; table->slots[at].item; at = (at + 1) & mask) {
        struct bz_table_slot moved = table->slots[at];
        table->slots[at].item = NULL;
        *probe(table, moved.key) = moved;
    }
}

void bz_table_free(bz_table *table) {
    bz_free(table->slots);
    *table = (bz_table){0};
}
