#include "base/digest.h"

#include <string.h>

/* BLAKE2b follows RFC 7693, on a little-endian host. */
enum { BLOCK_WORDS = 16, BLOCK_BYTES = 8 * BLOCK_WORDS, ROUNDS = 12 };

static const uint64_t initial[8] = {0x6a09e667f3bcc908U, 0xbb67ae8584caa73bU, 0x3c6ef372fe94f82bU, 0xa54ff53a5f1d36f1U,
                                    0x510e527fade682d1U, 0x9b05688c2b3e6c1fU, 0x1f83d9abfb41bd6bU, 0x5be0cd19137e2179U};

/* The order in which each round takes a block's words, one to a hexadecimal digit. */
static const uint64_t schedules[10] = {
    0x0123456789abcdefU, 0xea489fd61c02b753U, 0xb8c052fdae367194U, 0x7931dcbe265a40f8U, 0x905724afe1bc683dU,
    0x2c6a0b834d75fe19U, 0xc51fed4a0763928bU, 0xdb7ec13950f4862aU, 0x6fe9b308c2d714a5U, 0xa2847615fb9e3cd0U};

static inline uint64_t rotate_right(uint64_t x, int bits) { return x >> bits | x << (64 - bits); }

static void compress(uint64_t state[8], const uint64_t block[BLOCK_WORDS], uint64_t bytes_so_far, bool is_last) {
    uint64_t v[16];
    memcpy(v, state, sizeof initial);
    memcpy(v + 8, initial, sizeof initial);
    v[12] ^= bytes_so_far;
    v[14] ^= is_last ? UINT64_MAX : 0;
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) { /* four columns, then four diagonals */
            int slant = i / 4;
            int a = i % 4, b = 4 + (i + slant) % 4, c = 8 + (i + 2 * slant) % 4, d = 12 + (i + 3 * slant) % 4;
            uint64_t pair = schedules[round % 10] >> (56 - 8 * i);
            v[d] = rotate_right(v[d] ^ (v[a] += v[b] + block[pair >> 4 & 15]), 32);
            v[b] = rotate_right(v[b] ^ (v[c] += v[d]), 24);
            v[d] = rotate_right(v[d] ^ (v[a] += v[b] + block[pair & 15]), 16);
            v[b] = rotate_right(v[b] ^ (v[c] += v[d]), 63);
        }
    }
    for (int i = 0; i < 8; i++)
        state[i] ^= v[i] ^ v[i + 8];
}

bz_hash bz_digest_bytes(bz_hash seed, const void *bytes, size_t size) {
    uint64_t state[8];
    memcpy(state, initial, sizeof initial);
    state[0] ^= 0x01010000 | sizeof(bz_hash); /* sequential, with no key */
    state[4] ^= seed.low;
    state[5] ^= seed.high;
    size_t done = 0;
    do {
        uint64_t block[BLOCK_WORDS] = {0};
        size_t part = size - done < BLOCK_BYTES ? size - done : BLOCK_BYTES;
        if (part)
            memcpy(block, (const char *)bytes + done, part);
        done += part;
        compress(state, block, done, done == size);
    } while (done < size);
    return (bz_hash){state[0], state[1]};
}

bz_hash bz_digest_string(bz_hash seed, const char *string) { return bz_digest_bytes(seed, string, strlen(string)); }

bz_hash bz_checksum_bytes(bz_hash seed, const void *bytes, size_t size) {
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

bz_hash bz_checksum_string(bz_hash seed, const char *string) { return bz_checksum_bytes(seed, string, strlen(string)); }
