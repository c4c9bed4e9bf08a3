/* What is worth keeping between processes, in one SQLite file: measured choices and compiled kernels.
 *
 * Threads and processes share it. Nothing here makes a run fail: whatever goes wrong is a miss, and the first reason is
 * kept. SQLite is opened, and the file is made, only once there is something to read or to store. */
#ifndef BZ_CACHE_CACHE_H
#define BZ_CACHE_CACHE_H

#include "base/hash.h"

typedef struct bz_cache bz_cache;

typedef struct bz_cache_entry {
    bz_hash key;
    const char *kind;  /* "choice" is the last to be evicted */
    const char *label; /* for people */
    const void *value;
    size_t size;
} bz_cache_entry;

/* `path` may be "off", or empty for $BRAZE_CACHE and else the user's cache folder. */
bz_cache *bz_cache_create(const char *path, bz_error *err);
void bz_cache_destroy(bz_cache *cache);
/* Empty when it is off. */
const char *bz_cache_path(const bz_cache *cache);
/* False with the first reason for a miss other than absence, if there was one. */
bool bz_cache_is_sound(bz_cache *cache, bz_error *err);

/* A copy that the caller frees, followed by a zero byte; or NULL. These three take a NULL cache. */
void *bz_cache_get(bz_cache *cache, bz_hash key, size_t *size);
/* All or none. */
void bz_cache_put(bz_cache *cache, const bz_cache_entry *entries, size_t count);
/* Keeps the reason why an entry that was found is of no use. */
void bz_cache_note_refusal(bz_cache *cache, const bz_error *reason);

typedef void bz_cache_visitor(void *state, const bz_cache_entry *entry);
/* Every undamaged entry. The visitor must not use this cache. */
void bz_cache_visit(bz_cache *cache, bz_cache_visitor *visit, void *state);
/* Removes the file, unless it is something else than a cache. */
bool bz_cache_clear(bz_cache *cache, bz_error *err);

/* Waits until no other user of the file is timing kernels. The result is for bz_cache_leave_timing. */
int bz_cache_enter_timing(bz_cache *cache);
void bz_cache_leave_timing(int token);

#endif
