#include "os/module.h"

#include <dlfcn.h>

void *bz_module_open(const char *path, bool is_global) {
    return dlopen(path, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
}

const char *bz_module_failure(void) { return dlerror(); }
void bz_module_close(void *handle) { dlclose(handle); }
