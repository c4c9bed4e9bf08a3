/* Whole files: mapped for reading, and replaced in one step. Messages leave the path to the caller. */
#ifndef BZ_OS_FILE_H
#define BZ_OS_FILE_H

#include "base/error.h"

#include <string.h>

/* Bytes that another owns. */
typedef braze_string bz_span;

static inline bz_span bz_span_of(const char *string) { return (bz_span){string, strlen(string)}; }
static inline bz_span bz_span_after(bz_span span, size_t count) {
    return (bz_span){span.bytes + count, span.size - count};
}
static inline bool bz_span_starts(bz_span span, const char *prefix) {
    return span.size >= strlen(prefix) && (!*prefix || memcmp(span.bytes, prefix, strlen(prefix)) == 0);
}
static inline bool bz_span_is(bz_span span, const char *string) {
    return span.size == strlen(string) && bz_span_starts(span, string);
}
/* The arguments of "%.*s", cut to a length that suits a message. */
#define BZ_SHOW(span) (int)((span).size < 200 ? (span).size : 200), ((span).size ? (span).bytes : "")

/* Maps a private, read-only copy of a regular file, which nothing that later happens to the file can change. */
bool bz_file_map(const char *path, bz_span *contents, bz_error *err);
/* Maps the file itself, for a short look at a small part. Reading it faults if the file has been cut meanwhile. */
bool bz_file_peek(const char *path, bz_span *contents, bz_error *err);
/* Takes a mapping's pages out of this process's memory. They come back when next read. */
void bz_file_shed(bz_span contents);
/* Accepts a zeroed span. */
void bz_file_unmap(bz_span contents);
/* Tells files apart, and a file from what it was before a write, within one process. 0 if there is none. */
uint64_t bz_file_stamp(const char *path);
/* `folder` has BZ_PATH_MAX bytes. */
void bz_folder_of(const char *path, char *folder);

/* Replaces the file in one step. A failure or a kill leaves it as it was or whole, and leaves nothing else. */
bool bz_file_write(const char *path, const bz_span *pieces, size_t count, bz_error *err);
typedef struct bz_new_file {
    const char *path;
    const bz_span *pieces;
    size_t count;
} bz_new_file;
/* Likewise for two files that belong together: one is never new while the other is old. Messages name the path. */
bool bz_file_write_pair(const bz_new_file files[2], bz_error *err);
/* Fails as bz_file_write would at its start, and changes nothing. */
bool bz_file_check_writable(const char *path, bz_error *err);
/* Makes a folder and its missing parents. */
bool bz_folder_create(const char *path, bz_error *err);

#endif
