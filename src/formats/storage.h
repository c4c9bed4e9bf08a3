/* Everything that a model read from a file points into: an arena, and the files mapped beside it. */
#ifndef BZ_FORMATS_STORAGE_H
#define BZ_FORMATS_STORAGE_H

#include "base/hash.h"
#include "base/memory.h"
#include "os/file.h"
#include "os/path.h"

typedef struct bz_storage {
    bz_arena arena;
    size_t allowance;    /* bytes that reading may still take, so that a small file cannot ask for much */
    const char *path;    /* of the file being read; NULL when the bytes came from memory */
    bz_table neighbours; /* mappings by their real path */
    bool peeks;          /* at the neighbours themselves, and makes no copies */
} bz_storage;

/* For a file of `size` bytes. `path` is borrowed. */
bz_storage bz_storage_create(const char *path, size_t size);
void bz_storage_free(bz_storage *storage);

/* Spends `count` times `size` bytes of the allowance. */
bool bz_storage_charge(bz_storage *storage, size_t count, size_t size, bz_error *err);
/* Both charge what they take. Items are zeroed, and a string is terminated. */
void *bz_storage_allocate(bz_storage *storage, size_t count, size_t size, bz_error *err);
const char *bz_storage_string(bz_storage *storage, bz_span bytes, bz_error *err);
/* Maps the file at `location` within the folder of `path`, once. Anything outside that folder is refused. */
bool bz_storage_map(bz_storage *storage, bz_span location, bz_span *contents, bz_error *err);
/* The path for a new file at `location` within the folder of `beside`, which may be NULL. `path` has BZ_PATH_MAX bytes.
 */
bool bz_place_beside(const char *beside, bz_span location, char *path, bz_error *err);

#endif
