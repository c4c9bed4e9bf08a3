/* Hashes that are the same in every process, for what is stored or sent. */
#ifndef BZ_BASE_DIGEST_H
#define BZ_BASE_DIGEST_H

#include "base/hash.h"

/* BLAKE2b of 128 bits, salted with `seed`. It may stand for what it hashes, whoever chose that. */
bz_hash bz_digest_bytes(bz_hash seed, const void *bytes, size_t size);
bz_hash bz_digest_string(bz_hash seed, const char *string);

/* Faster, and fixed by cache format 1. Collisions can be made on purpose, so no result may depend on their absence. */
bz_hash bz_checksum_bytes(bz_hash seed, const void *bytes, size_t size);
bz_hash bz_checksum_string(bz_hash seed, const char *string);

#endif
