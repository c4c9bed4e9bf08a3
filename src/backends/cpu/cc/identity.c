/* What decides the code that a source compiles to, found without starting the compiler. */
#include "backends/cpu/cc/cc.h"
#include "base/digest.h"
#include "os/path.h"
#include "os/process.h"
#include "os/processors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool hash_program(const char *path, bz_hash *key) {
    if (!bz_path_is_program(path))
        return false;
    bz_path_status file = bz_path_examine(path);
    *key = bz_hash_word(bz_hash_word(*key, file.size), file.changed / 1000000000);
    return true;
}

/* The size and date of its program stand for its version. */
static bool hash_compiler(const char *compiler, bz_hash *key) {
    if (strchr(compiler, '/'))
        return hash_program(compiler, key);
    const char *folders = bz_getenv("PATH");
    for (size_t length; folders && *folders; folders += length + (folders[length] != 0)) {
        char path[BZ_PATH_MAX];
        length = strcspn(folders, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", length ? (int)length : 1, length ? folders : ".", compiler) <
                BZ_PATH_MAX &&
            hash_program(path, key))
            return true;
    }
    return false;
}

/* The code may use every instruction that the processor has, and a cache may move to another. */
static bool hash_processor(bz_hash *key) {
    char line[8192];
    bool found = bz_processor_features(line, sizeof line);
    if (found)
        *key = bz_digest_string(*key, line);
    return found;
}

bool bz_cc_hash_setting(const char *compiler, bz_hash *key) {
    *key = bz_digest_string(*key, compiler);
    return hash_compiler(compiler, key) && hash_processor(key);
}
