/* What we use of sqlite3.h. Constants keep their names after BZ_. */
#ifndef BZ_CACHE_SQLITE_API_H
#define BZ_CACHE_SQLITE_API_H

#include "base/calls.h"

enum {
    BZ_SQLITE_CORRUPT = 11,
    BZ_SQLITE_NOTADB = 26,
    BZ_SQLITE_ROW = 100,
    BZ_SQLITE_DONE = 101,
    BZ_SQLITE_OPEN_READWRITE = 2,
};

#define BZ_SQLITE_CALLS(X)                                                                                             \
    X(int, sqlite3_threadsafe, void)                                                                                   \
    X(int, sqlite3_open_v2, const char *path, void **db, int flags, const char *file_system)                           \
    X(int, sqlite3_close, void *db)                                                                                    \
    X(const char *, sqlite3_errmsg, void *db)                                                                          \
    X(int, sqlite3_busy_timeout, void *db, int milliseconds)                                                           \
    X(int, sqlite3_exec, void *db, const char *sql, void *callback, void *state, char **message)                       \
    X(int, sqlite3_prepare_v2, void *db, const char *sql, int size, void **statement, const char **rest)               \
    X(int, sqlite3_bind_blob64, void *statement, int index, const void *bytes, unsigned long long size, void *release) \
    X(int, sqlite3_bind_text, void *statement, int index, const char *text, int size, void *release)                   \
    X(int, sqlite3_bind_int64, void *statement, int index, long long value)                                            \
    X(int, sqlite3_step, void *statement)                                                                              \
    X(const void *, sqlite3_column_blob, void *statement, int column)                                                  \
    X(const char *, sqlite3_column_text, void *statement, int column)                                                  \
    X(int, sqlite3_column_bytes, void *statement, int column)                                                          \
    X(long long, sqlite3_column_int64, void *statement, int column)                                                    \
    X(int, sqlite3_finalize, void *statement)

#endif
