/* What a path leads to. A failure leaves its reason in errno. */
#ifndef BZ_OS_PATH_H
#define BZ_OS_PATH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BZ_PATH_MAX = 4096 }; /* with the terminator */

typedef enum bz_path_kind { BZ_NO_FILE, BZ_REGULAR_FILE, BZ_FOLDER, BZ_SPECIAL_FILE } bz_path_kind;

typedef struct bz_path_status {
    bz_path_kind kind;
    uint64_t volume, number; /* together they tell files apart */
    uint64_t size, changed;  /* in bytes, and in nanoseconds since 1970 */
    bool has_trusted_owner;  /* this user or the administrator */
    bool others_can_write;
} bz_path_status;

/* Follows links. All zero where there is nothing. */
bz_path_status bz_path_examine(const char *path);
static inline bool bz_same_file(bz_path_status a, bz_path_status b) {
    return a.kind != BZ_NO_FILE && a.kind == b.kind && a.volume == b.volume && a.number == b.number;
}
bool bz_path_is_program(const char *path);
/* The absolute path, with no links in it. */
bool bz_path_resolve(const char *path, char resolved[BZ_PATH_MAX]);
/* The same for the first match of a wildcard. */
bool bz_path_resolve_first(const char *pattern, char resolved[BZ_PATH_MAX]);

/* Makes an empty file that only this user can open. It is not opened: closing a descriptor drops every lock that the
 * process has on a file, SQLite's included. */
bool bz_file_create_private(const char *path);
/* False unless all `size` bytes are there. It never waits for a pipe. */
bool bz_file_read_at(const char *path, int64_t offset, void *bytes, size_t size);
/* Waits until no other process holds the file, which is made if need be. Gives bz_file_unlock's token, or -1. */
int bz_file_lock(const char *path);
void bz_file_unlock(int token);

bool bz_file_remove(const char *path);
/* Only an empty one. */
bool bz_folder_remove(const char *path);
/* Makes a new folder that only this user can enter. `path` ends in XXXXXX, which is replaced. */
bool bz_folder_create_temporary(char *path);

typedef struct bz_listing {
    char **names; /* without . and .., and with 9 before 10 */
    int count;
} bz_listing;

/* A failure leaves the listing empty. */
bool bz_folder_list(const char *path, bz_listing *listing);
void bz_listing_free(bz_listing *listing);

#endif
