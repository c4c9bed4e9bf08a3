/* Everything that a model read from a file points into: an arena, and the files mapped beside it. */
#ifndef BZ_FORMATS_STORAGE_H
#define BZ_FORMATS_STORAGE_H

#include "base/hash.h"
#include "base/memory.h"
#include "os/file.h"
#include "os/path.h"

/* Stands in for a file of external data. */
typedef struct bz_given_file {
    const char *location;
    bz_span contents;
    const struct bz_given_file *next;
} bz_given_file;

/* Where a model's other parts come from. Zero is the default: none but the files beside it. */
typedef struct bz_model_parts {
    const char *init;   /* unless NULL or "", the model is a Caffe2 net that comes after this one or checkpoint */
    const char *folder; /* unless NULL or "", external data lies here */
    const bz_given_file *files; /* these come before any folder */
} bz_model_parts;

typedef struct bz_storage {
    bz_arena arena;
    size_t allowance;     /* bytes that reading may still take, so that a small file cannot ask for much */
    const char *path;     /* of the file being read; NULL when the bytes came from memory */
    bz_table neighbours;  /* mappings by their real path */
    bool peeks;           /* at the neighbours themselves, and makes no copies */
    bz_model_parts parts; /* borrowed while the model is read */
    bz_table given;       /* copies of `parts.files` by their location */
} bz_storage;

/* For a file of `size` bytes. `path` is borrowed. */
bz_storage bz_storage_create(const char *path, size_t size);
void bz_storage_free(bz_storage *storage);

/* Spends `count` times `size` bytes of the allowance. */
bool bz_storage_charge(bz_storage *storage, size_t count, size_t size, bz_error *err);
/* Both charge what they take. Items are zeroed, and a string is terminated. */
void *bz_storage_allocate(bz_storage *storage, size_t count, size_t size, bz_error *err);
const char *bz_storage_string(bz_storage *storage, bz_span bytes, bz_error *err);
/* Maps the file at `location` within the folder of `parts` or `path`, once. Anything outside that folder is refused. */
bool bz_storage_map(bz_storage *storage, bz_span location, bz_span *contents, bz_error *err);
/* The path for a new file at `location` within the folder of `beside`, which may be NULL. `path` has BZ_PATH_MAX bytes.
 */
bool bz_place_beside(const char *beside, bz_span location, char *path, bz_error *err);

#endif
