#include "os/module.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

void *bz_module_open(const char *path, bool is_global) {
    return dlopen(path, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
}

const char *bz_module_failure(void) { return dlerror(); }
void bz_module_close(void *handle) { dlclose(handle); }

bool bz_module_find_part(const char *name, char path[BZ_PATH_MAX]) {
    /* In a build folder or beside libbraze.so; then from the command as `make install` and pip place it. */
    static const char *const places[] = {".",
                                         "../lib*",
                                         "../lib*/braze",
                                         "../lib/*-linux-gnu",
                                         "../lib/*-linux-gnu/braze",
                                         "../lib*/python3*/*-packages/braze",
                                         "../braze"};
    char folder[BZ_PATH_MAX], escaped[2 * BZ_PATH_MAX], pattern[3 * BZ_PATH_MAX], *end = escaped;
    if (!bz_module_own_folder(folder))
        return false;
    for (const char *c = folder; *c; *end++ = *c++)
        if (strchr("*?[\\", *c))
            *end++ = '\\';
    *end = 0;
    for (size_t i = 0; i < sizeof places / sizeof *places; i++)
        if (snprintf(pattern, sizeof pattern, "%s/%s/%s", escaped, places[i], name) < (int)sizeof pattern &&
            bz_path_resolve_first(pattern, path))
            return true;
    return false;
}
