/* libbraze-redirect.so, which `braze exec` preloads. Bindings such as Go's, C#'s and onnxruntime-genai's open their own
 * copy of onnxruntime by its path, and this gives them Braze's instead. It also looks after a Python that would
 * otherwise run the real package unnoticed. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* [lib]onnxruntime[-HASH].so[.VERSION]. auditwheel adds the hash to a library that it copies into a wheel. */
static bool is_onnxruntime(const char *path) {
    enum { HASH_DIGITS = 8 };
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *rest = after(after(name, "lib") ? after(name, "lib") : name, "onnxruntime");
    if (rest && rest[0] == '-' && strspn(rest + 1, "0123456789abcdef") == HASH_DIGITS)
        rest += 1 + HASH_DIGITS;
    rest = rest ? after(rest, ".so") : NULL;
    return rest && !rest[strspn(rest, ".0123456789")];
}

/* Scripts often replace PYTHONPATH rather than add to it, so an interpreter gets Braze's entry back as it starts. */
__attribute__((constructor)) static void restore_python_path(void) {
    const char *entry = getenv("_BRAZE_PYTHONPATH"), *old = getenv("PYTHONPATH");
    char *list;
    old = old ? old : "";
    if (entry && !after(old, entry) && dlsym(RTLD_DEFAULT, "Py_Initialize") &&
        asprintf(&list, "%s%s%s", entry, *old ? ":" : "", old) >= 0) {
        setenv("PYTHONPATH", list, 1);
        free(list);
    }
    dlerror(); /* the program's first call must not find this search's failure */
}

static void warn_of_real_package(const char *path) {
    if (strstr(path, "/onnxruntime_pybind11_state.") && !getenv("_BRAZE_LOADS_TOOLS"))
        fputs("braze: warning: this Python has found the real onnxruntime, as it does under -E or -I; start it without "
              "those, or call braze.onnxruntime.install()\n",
              stderr);
}

/* The loader takes RUNPATH and $ORIGIN from the object that called it, so the last call must compile to a jump.
 * Braze's library is preloaded too, and so answers to its soname. */
__attribute__((visibility("default"))) void *dlopen(const char *file, int mode) {
    union {
        void *symbol;
        void *(*call)(const char *, int);
    } next = {dlsym(RTLD_NEXT, "dlopen")};
    warn_of_real_package(file ? file : "");
    return next.call(file && is_onnxruntime(file) ? "libonnxruntime.so.1" : file, mode);
}
