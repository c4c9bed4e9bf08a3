#include "base/hash.h"

#include "base/memory.h"
#include "os/clock.h"
#include "os/entropy.h"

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

/* Whoever writes a model does not know this key, and so cannot make its names or constants collide. */
static bz_hash secret;

/* Before any constructor of a program that links the static library. */
__attribute__((constructor(101))) static void draw_secret(void) {
    if (!bz_entropy(&secret, sizeof secret))
        secret = (bz_hash){(uintptr_t)&secret, (uint64_t)(bz_seconds() * 1e9)};
}

static inline uint64_t rotate_left(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static inline void sip_round(uint64_t v[4]) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate_left(v[1], 13) ^ v[0];
    v[3] = rotate_left(v[3], 16) ^ v[2];
    v[0] = rotate_left(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate_left(v[1], 17) ^ v[2];
    v[3] = rotate_left(v[3], 21) ^ v[0];
    v[2] = rotate_left(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

static inline uint64_t squeeze(uint64_t v[4]) {
    sip_round(v);
    sip_round(v);
    sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* SipHash-1-3 with 128 bits of output, of the seed and then the bytes. */
bz_hash bz_hash_bytes(bz_hash seed, const void *bytes, size_t size) {
    uint64_t v[4] = {secret.low ^ 0x736f6d6570736575U, secret.high ^ 0x646f72616e646f6dU ^ 0xee,
                     secret.low ^ 0x6c7967656e657261U, secret.high ^ 0x7465646279746573U};
    const unsigned char *at = bytes;
    uint64_t word, last = (uint64_t)(sizeof seed + size) << 56;
    absorb(v, seed.low);
    absorb(v, seed.high);
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        absorb(v, word);
    }
    for (size_t i = 0; i < size; i++)
        last |= (uint64_t)at[i] << 8 * i;
    absorb(v, last);
    v[2] ^= 0xee;
    uint64_t low = squeeze(v);
    v[1] ^= 0xdd;
    return (bz_hash){low, squeeze(v)};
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
