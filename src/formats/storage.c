#include "formats/storage.h"
#include "os/path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* A file may take a fixed amount and a multiple of its size. Honest ones stay near ten times, for graphs without
 * weights; two-bit weights in a neighbouring file grow four times. */
enum { FIXED_ALLOWANCE = 256 << 20, GROWTH = 64, NEIGHBOUR_GROWTH = 4 };

bz_storage bz_storage_create(const char *path, size_t size) {
    return (bz_storage){.path = path, .allowance = FIXED_ALLOWANCE + GROWTH * size};
}

void bz_storage_free(bz_storage *storage) {
    for (size_t i = 0; i < storage->neighbours.capacity; i++)
        if (storage->neighbours.slots[i].item)
            bz_file_unmap(*(bz_span *)storage->neighbours.slots[i].item);
    bz_table_free(&storage->neighbours);
    bz_table_free(&storage->given);
    bz_arena_free(&storage->arena);
}

bool bz_storage_charge(bz_storage *storage, size_t count, size_t size, bz_error *err) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > storage->allowance)
        return bz_fail(err, BRAZE_BAD_MODEL, "the file expands past the limit of %d MiB plus %d times its size",
                       FIXED_ALLOWANCE >> 20, GROWTH);
    storage->allowance -= bytes;
    return true;
}

void *bz_storage_allocate(bz_storage *storage, size_t count, size_t size, bz_error *err) {
    return bz_storage_charge(storage, count, size, err) ? bz_arena_allocate(&storage->arena, count, size, err) : NULL;
}

const char *bz_storage_string(bz_storage *storage, bz_span bytes, bz_error *err) {
    if (bytes.size == 0)
        return "";
    char *copy = bz_storage_allocate(storage, bytes.size + 1, 1, err);
    return copy ? memcpy(copy, bytes.bytes, bytes.size) : NULL;
}

static bool climbs(const char *location) {
    for (const char *at = location; (at = strstr(at, "..")); at++)
        if ((at == location || at[-1] == '/') && (at[2] == '/' || at[2] == 0))
            return true;
    return false;
}

/* Whether `file` starts with the first `length` bytes of `folder`, and goes on with `then`. */
static bool lies_in(const char *file, const char *folder, size_t length, const char *then) {
    return strncmp(file, folder, length) == 0 && strncmp(file + length, then, strlen(then)) == 0;
}

/* In Hugging Face's cache, CACHE/models--NAME/snapshots/REVISION/FILE is a link into CACHE/models--NAME/blobs, whose
 * files may in turn be links into CACHE/blobs. */
static bool is_cache_blob(const char *file, const char *folder) {
    for (const char *name = folder; (name = strstr(name, "/models--")); name++) {
        const char *end = strchr(name + 1, '/');
        if (end && bz_span_starts(bz_span_of(end), "/snapshots/") &&
            (lies_in(file, folder, (size_t)(end - folder), "/blobs/") ||
             lies_in(file, folder, (size_t)(name - folder), "/blobs/")))
            return true;
    }
    return false;
}

static bool resolve(const char *beside, const char *location, char real[BZ_PATH_MAX], bz_error *err) {
    if (location[0] == '/' || climbs(location))
        return bz_fail(err, BRAZE_BAD_MODEL, "found %s, but expected a path within the model's folder",
                       location[0] == '/' ? "an absolute path" : "\"..\"");
    char folder[BZ_PATH_MAX], joined[2 * BZ_PATH_MAX];
    bz_folder_of(beside, joined);
    if (!bz_path_resolve(joined, folder))
        return bz_fail(err, BRAZE_BAD_FILE, "cannot open the model's folder: %s", strerror(errno));
    snprintf(joined, sizeof joined, "%s/%s", folder, location);
    if (!bz_path_resolve(joined, real))
        return bz_fail(err, BRAZE_BAD_FILE, "cannot open: %s; it is expected in %s", strerror(errno), folder);
    bool inside = strcmp(folder, "/") == 0 || strcmp(real, folder) == 0 || lies_in(real, folder, strlen(folder), "/");
    if (!inside && !is_cache_blob(real, folder))
        return bz_fail(err, BRAZE_BAD_MODEL, "a link leads to %s, outside the model's folder", real);
    return true;
}

static bool copy_location(const char *beside, bz_span location, char relative[BZ_PATH_MAX], bz_error *err) {
    if (!beside)
        return bz_fail(err, BRAZE_BAD_MODEL, "only a model that is loaded by its path can have it");
    if (location.size == 0 || location.size >= BZ_PATH_MAX || memchr(location.bytes, 0, location.size))
        return bz_fail(err, BRAZE_BAD_MODEL, "the location is not a valid path");
    snprintf(relative, BZ_PATH_MAX, "%.*s", (int)location.size, location.bytes);
    return true;
}

/* Links are followed up to the file's folder. The file itself is replaced, so a link there leads nowhere. */
bool bz_place_beside(const char *beside, bz_span location, char *path, bz_error *err) {
    char relative[BZ_PATH_MAX], folder[BZ_PATH_MAX], real[BZ_PATH_MAX];
    if (!copy_location(beside, location, relative, err))
        return false;
    const char *slash = strrchr(relative, '/'), *name = slash ? slash + 1 : relative;
    snprintf(folder, sizeof folder, "%.*s", (int)(name - relative), relative);
    return resolve(beside, folder, real, err) &&
           (snprintf(path, BZ_PATH_MAX, "%s/%s", real, name) < BZ_PATH_MAX ||
            bz_fail(err, BRAZE_BAD_FILE, "cannot write: %s", strerror(ENAMETOOLONG)));
}

static bz_span without_dots(bz_span location) {
    while (bz_span_starts(location, "./"))
        location = (bz_span){location.bytes + 2, location.size - 2};
    return location;
}

/* Leaves `*copy` NULL if no given file has that location. */
static bool copy_given(bz_storage *storage, bz_span location, bz_span **copy, bz_error *err) {
    bz_hash key = bz_hash_bytes((bz_hash){0}, location.bytes, location.size);
    const bz_given_file *file = (*copy = bz_table_get(&storage->given, key)) ? NULL : storage->parts.files;
    while (file && !bz_span_is(location, without_dots(bz_span_of(file->location)).bytes))
        file = file->next;
    if (!file)
        return true;
    if (!(*copy = bz_storage_allocate(storage, 1, sizeof **copy, err)))
        return false;
    **copy =
        (bz_span){bz_arena_copy(&storage->arena, file->contents.bytes, file->contents.size, err), file->contents.size};
    storage->allowance += NEIGHBOUR_GROWTH * file->contents.size;
    return (*copy)->bytes && bz_table_put(&storage->given, key, *copy, err);
}

bool bz_storage_map(bz_storage *storage, bz_span location, bz_span *contents, bz_error *err) {
    char relative[BZ_PATH_MAX], real[BZ_PATH_MAX], folder[BZ_PATH_MAX];
    bz_span *given;
    if (!copy_given(storage, without_dots(location), &given, err))
        return false;
    if (given) {
        *contents = *given;
        return true;
    }
    const char *beside = storage->path;
    if (storage->parts.folder && *storage->parts.folder) {
        snprintf(folder, sizeof folder, "%s/", storage->parts.folder);
        beside = folder;
    }
    if (!beside)
        return bz_fail(err, BRAZE_BAD_MODEL,
                       "only a model that is loaded by its path can have it, unless the option "
                       "\"external-data\" names its folder");
    if (!copy_location(beside, location, relative, err) || !resolve(beside, relative, real, err))
        return false;
    bz_hash key = bz_hash_string((bz_hash){0}, real);
    bz_span *mapping = bz_table_get(&storage->neighbours, key);
    if (!mapping) {
        mapping = bz_storage_allocate(storage, 1, sizeof *mapping, err);
        if (!mapping || !(storage->peeks ? bz_file_peek : bz_file_map)(real, mapping, err))
            return false;
        if (!bz_table_put(&storage->neighbours, key, mapping, err)) {
            bz_file_unmap(*mapping);
            return false;
        }
        storage->allowance += NEIGHBOUR_GROWTH * mapping->size;
    }
    *contents = *mapping;
    return true;
}
