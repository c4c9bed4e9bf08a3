/* Vendor libraries, found and opened at run time. One that has been accepted stays open until the process ends. */
#ifndef BZ_OS_LIBRARY_H
#define BZ_OS_LIBRARY_H

#include "base/text.h"

typedef struct bz_version {
    int major, minor, patch;
} bz_version;

typedef struct bz_library_spec {
    const char *title;    /* "cuDNN" */
    const char *files[4]; /* the most wanted first. Naming one that is too old gets it a better message. */
    const char *variable; /* of the environment, naming the vendor's root folder: "CUDA_HOME". May be NULL. */
    const char *root;     /* where that usually is; with NULL, only the loader's path is searched */
    const char *wheel;    /* its folder under pip's nvidia/, or NULL */
    /* Gets the handle from dlopen. Zero when the library does not tell. */
    bz_version (*version)(void *handle);
    bz_version minimum;
    const char *advice; /* how to get it */
    /* Optional: refuses a copy that is recent enough, with a reason that follows its name and path. */
    bool (*suits)(void *handle, bz_error *reason);
    const char *shunned_wheel; /* NULL, or the end of the name of pip's package whose copies cannot suit: "_cu13" */
    const char *part;    /* NULL, or a file that it loads by name, and that a second copy would take for its own */
    bool prefers_newest; /* of several copies, unless the process has one already or LD_LIBRARY_PATH names one */
    bool is_system;      /* no vendor's, so BRAZE_LIBRARY_PATH does not apply */
} bz_library_spec;

typedef struct bz_library {
    const char *title;
    void *handle; /* NULL after a failure */
    bz_version version;
    char path[512];
    bz_error failure;
} bz_library;

/* Takes the first copy that loads and is recent enough, from: the loader's path, the vendor's root folder, and the
 * Python environments around this library, this process and the python3 on PATH. When BRAZE_LIBRARY_PATH is set, its
 * folders are searched instead. A failure stays in `library`, so that this suits bz_call_once. */
bool bz_library_open(bz_library *library, const bz_library_spec *spec);
/* `calls` is a struct of function pointers, and `names` lists their symbols in the same order. */
bool bz_library_bind(bz_library *library, const void *names, void *calls, size_t size_of_calls);
/* Opens a file from the same folder, if it is there, so that the library's own dlopen of that name succeeds. */
void bz_library_open_beside(const bz_library *library, const char *file);
/* Whether it is open and bound; if not, `err` gets the failure. */
bool bz_library_ready(const bz_library *library, bz_error *err);
/* One line: the version and the path, or the failure. */
void bz_library_report(const bz_library *library, bz_text *out);

typedef void bz_procedure(void);
/* dlsym, for a function. */
bz_procedure *bz_library_symbol(void *handle, const char *name);

#endif
