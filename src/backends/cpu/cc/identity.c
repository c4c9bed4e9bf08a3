/* What decides the code that a source compiles to, found without starting the compiler. */
#include "backends/cpu/cc/cc.h"
#include "base/digest.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool hash_program(const char *path, bz_hash *key) {
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || access(path, X_OK) != 0)
        return false;
    *key = bz_hash_word(bz_hash_word(*key, (uint64_t)file.st_size), (uint64_t)file.st_mtime);
    return true;
}

/* The size and date of its program stand for its version. */
static bool hash_compiler(const char *compiler, bz_hash *key) {
    if (strchr(compiler, '/'))
        return hash_program(compiler, key);
    const char *folders = secure_getenv("PATH");
    for (size_t length; folders && *folders; folders += length + (folders[length] != 0)) {
        char path[PATH_MAX];
        length = strcspn(folders, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", length ? (int)length : 1, length ? folders : ".", compiler) <
                PATH_MAX &&
            hash_program(path, key))
            return true;
    }
    return false;
}

/* The code may use every instruction that the processor has, and a cache may move to another. */
static bool hash_processor(bz_hash *key) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[8192];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = strncmp(line, "flags", strlen("flags")) == 0 || strncmp(line, "Features", strlen("Features")) == 0;
    if (file)
        (void)fclose(file);
    if (found)
        *key = bz_digest_string(*key, line);
    return found;
}

bool bz_cc_hash_setting(const char *compiler, bz_hash *key) {
    *key = bz_digest_string(*key, compiler);
    return hash_compiler(compiler, key) && hash_processor(key);
}
