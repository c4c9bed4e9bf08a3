#include "cache/cache.h"

#include "base/digest.h"
#include "base/memory.h"
#include "cache/sqlite_api.h"
#include "os/file.h"
#include "os/library.h"
#include "os/lock.h"
#include "os/path.h"
#include "os/process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    FORMAT = 1,
    APPLICATION = 0x42725a65, /* "BrZe", in the file's header at APPLICATION_OFFSET */
    APPLICATION_OFFSET = 68,
    DEFAULT_MEBIBYTES = 512,
    PATIENCE_MILLISECONDS = 10000,
    DAY = 24 * 60 * 60,
};

struct bz_cache {
    bz_mutex lock;
    char path[BZ_PATH_MAX];
    bool is_default; /* so whatever lies there is ours to replace */
    int64_t limit;   /* in bytes */
    void *db;
    int64_t opener;
    bz_path_status opened;
    bool is_refused, is_damaged, was_replaced;
    bz_error trouble;
};

static bz_library library;
static struct { BZ_SQLITE_CALLS(BZ_CALL_POINTER) } sql;

static bz_version version(void *handle) {
    int (*get)(void) = (int (*)(void))bz_library_symbol(handle, "sqlite3_libversion_number");
    int number = get ? get() : 0;
    return (bz_version){number / 1000000, number / 1000 % 1000, number % 1000};
}

static void load(void) {
    static const char *const names[] = {BZ_SQLITE_CALLS(BZ_CALL_NAME)};
    static const bz_library_spec spec = {.title = "SQLite",
                                         .files = {"libsqlite3.so.0"},
                                         .is_system = true,
                                         .version = version,
                                         .minimum = {3, 25},
                                         .advice = "install libsqlite3"};
    bz_library_open(&library, &spec);
    bz_library_bind(&library, (const void *)names, &sql, sizeof sql);
}

/* Keeps the first reason, and is false. */
static bool miss(bz_cache *c, const char *reason) {
    if (c->trouble.status == BRAZE_OK)
        bz_error_set(&c->trouble, BRAZE_BAD_FILE, "cache %s: %s", c->path, reason);
    return false;
}

static const char *variable(const char *name) {
    const char *value = bz_getenv(name);
    return value ? value : "";
}

bz_cache *bz_cache_create(const char *path, bz_error *err) {
    bz_cache *c = bz_allocate(1, sizeof *c, err);
    if (!c)
        return NULL;
    int64_t mebibytes = strtoll(variable("BRAZE_CACHE_MIB"), NULL, 10);
    c->limit = (mebibytes > 0 ? bz_min(mebibytes, INT32_MAX) : DEFAULT_MEBIBYTES) << 20;
    path = *path ? path : variable("BRAZE_CACHE");
    c->is_default = !*path;
    const char *folder = variable("XDG_CACHE_HOME"), *home = variable("HOME");
    int length = 0;
    if (*path && strcmp(path, "off") != 0) /* a leading "./" keeps SQLite from reading a meaning into the name */
        length = snprintf(c->path, sizeof c->path, "%s%s", *path == '/' ? "" : "./", path);
    else if (c->is_default && (*folder == '/' || *home == '/'))
        length = snprintf(c->path, sizeof c->path, "%s%s/braze/cache.sqlite", *folder == '/' ? folder : home,
                          *folder == '/' ? "" : "/.cache");
    else if (c->is_default)
        bz_error_set(&c->trouble, BRAZE_BAD_FILE, "there is no cache, since neither XDG_CACHE_HOME nor HOME is set");
    c->is_refused = length == 0 || (length > BZ_PATH_MAX - 16 && !miss(c, "the path is too long"));
    return c;
}

static void disconnect(bz_cache *c) {
    if (c->db && c->opener == bz_process_id()) /* a connection must not be touched on the far side of a fork */
        sql.sqlite3_close(c->db);
    c->db = NULL;
}

void bz_cache_destroy(bz_cache *cache) {
    if (!cache)
        return;
    disconnect(cache);
    bz_free(cache);
}

const char *bz_cache_path(const bz_cache *cache) { return cache->path; }

bool bz_cache_is_sound(bz_cache *cache, bz_error *err) {
    bz_lock(&cache->lock);
    bool sound = cache->trouble.status == BRAZE_OK;
    if (!sound)
        *err = cache->trouble;
    bz_unlock(&cache->lock);
    return sound;
}

static bool check(bz_cache *c, int result) {
    c->is_damaged |= result == BZ_SQLITE_CORRUPT || result == BZ_SQLITE_NOTADB;
    return result == 0 || result == BZ_SQLITE_ROW || result == BZ_SQLITE_DONE || miss(c, sql.sqlite3_errmsg(c->db));
}

static bool execute(bz_cache *c, const char *text) { return check(c, sql.sqlite3_exec(c->db, text, NULL, NULL, NULL)); }

/* The other calls do nothing with the NULL that a failure gives. */
static void *prepare(bz_cache *c, const char *text) {
    void *statement = NULL;
    check(c, sql.sqlite3_prepare_v2(c->db, text, -1, &statement, NULL));
    return statement;
}

static bool next_row(bz_cache *c, void *statement) {
    int result = statement ? sql.sqlite3_step(statement) : BZ_SQLITE_DONE;
    return check(c, result) && result == BZ_SQLITE_ROW;
}

static bool finish(bz_cache *c, void *statement) {
    bool done = statement && check(c, sql.sqlite3_step(statement));
    sql.sqlite3_finalize(statement);
    return done;
}

/* -1 after a failure. */
static int64_t ask(bz_cache *c, const char *text) {
    void *statement = prepare(c, text);
    int64_t answer = next_row(c, statement) ? sql.sqlite3_column_int64(statement, 0) : -1;
    sql.sqlite3_finalize(statement);
    return answer;
}

static bool make_folder(const bz_cache *c, bz_error *err) {
    char folder[BZ_PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(c->path, '/') - c->path), c->path);
    return !*folder || bz_folder_create(folder, err);
}

static bool create_file(bz_cache *c) {
    bz_error err;
    if (!make_folder(c, &err))
        return miss(c, err.message);
    return bz_file_create_private(c->path) || errno == EEXIST || miss(c, strerror(errno));
}

static bool examine(const char *path, bz_path_status *file) {
    *file = bz_path_examine(path);
    return file->kind != BZ_NO_FILE;
}

/* The file holds code that we run. */
static bool is_private(bz_cache *c, const bz_path_status *file) {
    if (file->kind != BZ_REGULAR_FILE)
        return miss(c, "it is not a regular file");
    if (!file->has_trusted_owner)
        return miss(c, "it belongs to another user, so it is not used");
    return !file->others_can_write || miss(c, "others can write it, so it is not used; chmod go-w mends that");
}

/* An empty file becomes a cache. In a transaction, since another process may be doing the same. */
static bool check_format(bz_cache *c) {
    char text[256];
    if (ask(c, "PRAGMA page_count") == 0) {
        snprintf(text, sizeof text,
                 "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS entries(key BLOB PRIMARY KEY, kind, label, checksum, "
                 "day, value);"
                 "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                 APPLICATION, FORMAT);
        if (!execute(c, text))
            return false;
    }
    if (ask(c, "PRAGMA application_id") != APPLICATION)
        return miss(c, "it is a database of another program");
    int64_t format = ask(c, "PRAGMA user_version");
    snprintf(text, sizeof text, "its format is %" PRId64 ", but this version reads %d; `braze cache clear` removes it",
             format, FORMAT);
    /* Nothing is flushed: a process that dies leaves the file sound, and after a power cut the checksums decide. */
    return format == FORMAT ? execute(c, "PRAGMA synchronous = OFF; PRAGMA trusted_schema = OFF") : miss(c, text);
}

static bool is_ours(const bz_cache *c) {
    unsigned char id[4] = {0};
    return c->is_default || (bz_file_read_at(c->path, APPLICATION_OFFSET, id, sizeof id) &&
                             ((uint32_t)id[0] << 24 | id[1] << 16 | id[2] << 8 | id[3]) == APPLICATION);
}

typedef struct journal {
    char path[BZ_PATH_MAX + 16];
} journal;

static journal journal_of(const bz_cache *c) {
    journal j;
    snprintf(j.path, sizeof j.path, "%s-journal", c->path);
    return j;
}

/* SQLite copies a journal that it finds beside the file into the file. */
static bool has_no_strange_journal(bz_cache *c) {
    bz_path_status file;
    return !examine(journal_of(c).path, &file) || (file.has_trusted_owner && !file.others_can_write) ||
           miss(c, "others can write the journal beside it, so it is not used");
}

static bool remove_file(const bz_cache *c) {
    bz_file_remove(journal_of(c).path);
    return bz_file_remove(c->path) || errno == ENOENT;
}

/* A connection to a file that has been removed would take the journal of the new one for its own. */
static bool is_current(const bz_cache *c) {
    return c->opener == bz_process_id() && bz_same_file(bz_path_examine(c->path), c->opened);
}

static bool has_sqlite(bz_cache *c) {
    static bz_once once;
    bz_call_once(&once, load);
    if (!library.handle)
        return miss(c, library.failure.message);
    return sql.sqlite3_threadsafe() || miss(c, "the system's SQLite was built for one thread only");
}

/* A damaged file of ours makes way, once, when there is something to store. */
static bool connect_to(bz_cache *c, bool to_store) {
    bz_path_status *file = &c->opened;
    if (!c->is_refused && !has_no_strange_journal(c))
        return false;
    if (c->is_damaged || (c->db && !is_current(c)))
        disconnect(c);
    if (c->is_damaged && to_store && !c->was_replaced && is_ours(c) && remove_file(c)) {
        c->was_replaced = true;
        c->is_damaged = c->is_refused = false;
    }
    if (c->db || c->is_refused || c->is_damaged)
        return c->db != NULL;
    if (!examine(c->path, file) && !to_store)
        return errno != ENOENT && miss(c, strerror(errno));
    c->opener = bz_process_id();
    c->is_refused =
        !(has_sqlite(c) && (!to_store || create_file(c)) && (examine(c->path, file) || miss(c, strerror(errno))) &&
          is_private(c, file) && check(c, sql.sqlite3_open_v2(c->path, &c->db, BZ_SQLITE_OPEN_READWRITE, NULL)) &&
          check(c, sql.sqlite3_busy_timeout(c->db, PATIENCE_MILLISECONDS)) && check_format(c));
    if (c->is_refused)
        disconnect(c);
    return !c->is_refused;
}

static long long checksum(const bz_cache_entry *e) {
    return (long long)bz_checksum_bytes(e->key, e->value, e->size).low;
}
static long long today(void) { return time(NULL) / DAY; }

#define SELECT_ENTRIES "SELECT key, kind, label, value, checksum, day FROM entries"

/* `e` is good until the statement moves on. */
static bool read_entry(bz_cache *c, void *row, bz_cache_entry *e) {
    const void *key = sql.sqlite3_column_blob(row, 0);
    *e = (bz_cache_entry){
        {0}, sql.sqlite3_column_text(row, 1), sql.sqlite3_column_text(row, 2), sql.sqlite3_column_blob(row, 3)};
    e->size = (size_t)sql.sqlite3_column_bytes(row, 3);
    if (sql.sqlite3_column_bytes(row, 0) == sizeof e->key)
        memcpy(&e->key, key, sizeof e->key);
    return (e->kind && e->label && e->value && checksum(e) == sql.sqlite3_column_int64(row, 4)) ||
           miss(c, "an entry is damaged");
}

/* Eviction goes by the day of last use, so that reading seldom writes. A read-only cache is no trouble. */
static void mark_used(bz_cache *c, bz_hash key) {
    void *statement = prepare(c, "UPDATE entries SET day = ? WHERE key = ?");
    sql.sqlite3_bind_int64(statement, 1, today());
    sql.sqlite3_bind_blob64(statement, 2, &key, sizeof key, NULL);
    if (statement)
        sql.sqlite3_step(statement);
    sql.sqlite3_finalize(statement);
}

void *bz_cache_get(bz_cache *cache, bz_hash key, size_t *size) {
    if (!cache)
        return NULL;
    void *copy = NULL;
    bz_lock(&cache->lock);
    if (connect_to(cache, false)) {
        bz_cache_entry e;
        bz_error ignored;
        void *row = prepare(cache, SELECT_ENTRIES " WHERE key = ?");
        sql.sqlite3_bind_blob64(row, 1, &key, sizeof key, NULL);
        if (next_row(cache, row) && read_entry(cache, row, &e) && bz_hash_equal(e.key, key))
            copy = bz_allocate(e.size + 1, 1, &ignored);
        if (copy)
            memcpy(copy, e.value, *size = e.size);
        bool is_old = copy && sql.sqlite3_column_int64(row, 5) < today() - 1;
        sql.sqlite3_finalize(row);
        if (is_old)
            mark_used(cache, key);
    }
    bz_unlock(&cache->lock);
    return copy;
}

static bool insert(bz_cache *c, const bz_cache_entry *e) {
    void *statement = prepare(c, "INSERT OR REPLACE INTO entries VALUES(?, ?, ?, ?, ?, ?)");
    sql.sqlite3_bind_blob64(statement, 1, &e->key, sizeof e->key, NULL);
    sql.sqlite3_bind_text(statement, 2, e->kind, -1, NULL);
    sql.sqlite3_bind_text(statement, 3, e->label, -1, NULL);
    sql.sqlite3_bind_int64(statement, 4, checksum(e));
    sql.sqlite3_bind_int64(statement, 5, today());
    bool fits = check(c, sql.sqlite3_bind_blob64(statement, 6, e->value, e->size, NULL));
    return finish(c, statement) && fits;
}

/* Goes down to half the limit, so that this is seldom needed. The file keeps its size, and reuses the room. */
static bool evict(bz_cache *c) {
    if ((ask(c, "PRAGMA page_count") - ask(c, "PRAGMA freelist_count")) * ask(c, "PRAGMA page_size") <= c->limit)
        return true;
    void *statement =
        prepare(c, "DELETE FROM entries WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, sum(length(value) + "
                   "length(label) + 64) OVER "
                   "(ORDER BY kind = 'choice' DESC, day DESC, rowid DESC) AS total FROM entries) WHERE total > ?)");
    sql.sqlite3_bind_int64(statement, 1, c->limit / 2);
    return finish(c, statement);
}

static bool store(bz_cache *c, const bz_cache_entry *entries, size_t count) {
    if (!connect_to(c, true))
        return false;
    bool done = execute(c, "BEGIN IMMEDIATE");
    for (size_t i = 0; done && i < count; i++)
        done = insert(c, &entries[i]);
    done = done && evict(c) && execute(c, "COMMIT");
    if (!done)
        sql.sqlite3_exec(c->db, "ROLLBACK", NULL, NULL, NULL);
    return done;
}

void bz_cache_put(bz_cache *cache, const bz_cache_entry *entries, size_t count) {
    if (!cache)
        return;
    bz_lock(&cache->lock);
    if (!store(cache, entries, count) && cache->is_damaged)
        store(cache, entries, count);
    bz_unlock(&cache->lock);
}

void bz_cache_note_refusal(bz_cache *cache, const bz_error *reason) {
    if (!cache)
        return;
    bz_error told = *reason;
    bz_error_prefix(&told, "an entry was refused");
    bz_lock(&cache->lock);
    miss(cache, told.message);
    bz_unlock(&cache->lock);
}

void bz_cache_visit(bz_cache *cache, bz_cache_visitor *visit, void *state) {
    bz_lock(&cache->lock);
    if (connect_to(cache, false)) {
        void *row = prepare(cache, SELECT_ENTRIES " ORDER BY rowid");
        for (bz_cache_entry e; next_row(cache, row);)
            if (read_entry(cache, row, &e))
                visit(state, &e);
        sql.sqlite3_finalize(row);
    }
    bz_unlock(&cache->lock);
}

bool bz_cache_clear(bz_cache *cache, bz_error *err) {
    bz_path_status file;
    if (!examine(cache->path, &file))
        return errno == ENOENT || bz_fail(err, BRAZE_BAD_FILE, "cache %s: %s", cache->path, strerror(errno));
    if (file.kind != BZ_REGULAR_FILE || (file.size > 0 && !is_ours(cache)))
        return bz_fail(err, BRAZE_BAD_FILE, "%s is not a cache of Braze's, so it stays", cache->path);
    return remove_file(cache) || bz_fail(err, BRAZE_BAD_FILE, "cache %s: %s", cache->path, strerror(errno));
}

int bz_cache_enter_timing(bz_cache *cache) {
    char path[BZ_PATH_MAX + 16];
    bz_error ignored;
    if (!cache || !cache->path[0] || !make_folder(cache, &ignored))
        return -1;
    snprintf(path, sizeof path, "%s-timing", cache->path);
    int token = bz_file_lock(path);
    if (token >= 0)
        return token;
    char reason[256];
    snprintf(reason, sizeof reason, "cannot take turns at timing, so other processes may disturb it: %s",
             strerror(errno));
    bz_lock(&cache->lock);
    miss(cache, reason);
    bz_unlock(&cache->lock);
    return -1;
}

void bz_cache_leave_timing(int token) {
    if (token >= 0)
        bz_file_unlock(token);
}
