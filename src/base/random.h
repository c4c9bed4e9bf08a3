/* Seeded random numbers that are the same in every process and release. */
#ifndef BZ_BASE_RANDOM_H
#define BZ_BASE_RANDOM_H

#include <stdint.h>

/* Output number `counter` of the SplitMix64 generator seeded with `key`. */
static inline uint64_t bz_random_bits(uint64_t key, uint64_t counter) {
    uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

#endif
