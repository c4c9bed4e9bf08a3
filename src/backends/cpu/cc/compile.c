/* Runs the system's compiler: with no shell, in a new folder that only this user can enter. */
#include "backends/cpu/cc/cc.h"

#include "base/digest.h"
#include "base/memory.h"
#include "os/file.h"
#include "os/module.h"
#include "os/path.h"
#include "os/process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLAGS                                                                                          \
    "-std=c11", "-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", \
        "-fopenmp-simd", "-w", "-pipe", "-fPIC", "-shared"

enum { SOURCE, LIBRARY, LOG, FILE_COUNT };
static const char *const file_names[FILE_COUNT] = {"kernels.c", "kernels.so", "log"};

typedef struct workplace {
    const char *compiler;
    char folder[BZ_PATH_MAX], paths[FILE_COUNT][BZ_PATH_MAX + 16];
} workplace;

static const char *setting(const char *variable, const char *otherwise) {
    const char *value = bz_getenv(variable);
    return value && *value ? value : otherwise;
}

static bool write_file(const char *path, const void *bytes, size_t size, bz_error *err) {
    FILE *file = fopen(path, "wxe");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    written = file && fclose(file) == 0 && written;
    return written || bz_fail(err, BRAZE_BAD_FILE, "cannot write %s: %s", path, strerror(errno));
}

/* Quotes the first line that speaks of an error, or else the last. */
static bool fail_with_log(const workplace *w, bz_error *err) {
    char line[256] = "it gave no reason";
    FILE *log = fopen(w->paths[LOG], "re");
    while (log && fgets(line, sizeof line, log) && !strstr(line, "error"))
        continue;
    if (log)
        (void)fclose(log);
    return bz_fail(err, BRAZE_UNSUPPORTED, "the compiler \"%s\" failed: %.*s", w->compiler, (int)strcspn(line, "\n"),
                   line);
}

/* Where no status comes back, only the missing library tells of a failure. */
static bool run_compiler(const workplace *w, bz_error *err) {
    const char *const arguments[] = {w->compiler, FLAGS, "-o", w->paths[LIBRARY], w->paths[SOURCE], "-lm", NULL};
    bool failed;
    int error = bz_run_program(arguments, w->paths[LOG], &failed);
    if (error)
        return bz_fail(err, BRAZE_UNSUPPORTED, "cannot start the compiler \"%s\": %s; set CC to one", w->compiler,
                       strerror(error));
    return (!failed && bz_path_examine(w->paths[LIBRARY]).kind == BZ_REGULAR_FILE) || fail_with_log(w, err);
}

static void *load(const workplace *w, bz_error *err) {
    void *handle = bz_module_open(w->paths[LIBRARY], false);
    if (!handle)
        bz_error_set(err, BRAZE_UNSUPPORTED, "cannot load the compiled kernels: %s", bz_module_failure());
    return handle;
}

static void *recall(const workplace *w, bz_cache *cache, bz_hash key) {
    bz_error reason;
    size_t size = 0;
    char *code = bz_cache_get(cache, key, &size);
    void *handle = code && write_file(w->paths[LIBRARY], code, size, &reason) ? load(w, &reason) : NULL;
    if (code && !handle) {
        bz_cache_note_refusal(cache, &reason);
        bz_file_remove(w->paths[LIBRARY]);
    }
    bz_free(code);
    return handle;
}

static void store(const workplace *w, bz_cache *cache, bz_hash key) {
    bz_error ignored;
    bz_span code = {0};
    if (cache && bz_file_map(w->paths[LIBRARY], &code, &ignored))
        bz_cache_put(cache, &(bz_cache_entry){key, "program", w->compiler, code.bytes, code.size}, 1);
    bz_file_unmap(code);
}

static void *recall_or_compile(const workplace *w, const char *source, bz_cache *cache, bz_error *err) {
    static const char *const flags[] = {FLAGS};
    bz_hash key = bz_digest_string((bz_hash){0}, source);
    for (size_t i = 0; i < BZ_COUNT(flags); i++)
        key = bz_digest_string(key, flags[i]);
    cache = cache && bz_cc_hash_setting(w->compiler, &key) ? cache : NULL;
    void *handle = recall(w, cache, key);
    if (handle || !write_file(w->paths[SOURCE], source, strlen(source), err) || !run_compiler(w, err))
        return handle;
    if ((handle = load(w, err)))
        store(w, cache, key);
    return handle;
}

void *bz_cc_compile(const char *source, bz_cache *cache, bz_error *err) {
    workplace w = {setting("CC", "cc")};
    const char *parent = setting("TMPDIR", "/tmp");
    (void)snprintf(w.folder, sizeof w.folder, "%s%s/braze-XXXXXX", *parent == '/' ? "" : "./", parent);
    if (!bz_folder_create_temporary(w.folder)) {
        bz_error_set(err, BRAZE_BAD_FILE, "cannot make a folder in %s: %s", parent, strerror(errno));
        return NULL;
    }
    for (int i = 0; i < FILE_COUNT; i++)
        (void)snprintf(w.paths[i], sizeof w.paths[i], "%s/%s", w.folder, file_names[i]);
    void *handle = recall_or_compile(&w, source, cache, err);
    for (int i = 0; i < FILE_COUNT; i++)
        bz_file_remove(w.paths[i]);
    bz_folder_remove(w.folder);
    return handle;
}
