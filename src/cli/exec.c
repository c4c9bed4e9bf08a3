/* braze exec: becomes another program, in an environment where "onnxruntime" means Braze. Its children inherit that. */
#include "cli/cli.h"

#include "os/module.h"
#include "os/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* As a shell has them. */
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static bool find_part(const char *name, char path[BZ_PATH_MAX], bz_error *err) {
    if (!bz_module_find_part(name, path))
        return bz_fail(err, BRAZE_BAD_FILE, "%s is not beside the braze command; build or install Braze again", name);
    return !strchr(path, ':') || bz_fail(err, BRAZE_BAD_FILE, "%s has a colon, so no search path can hold it", path);
}

static bool set_variable(const char *name, const char *value, bz_error *err) {
    return bz_setenv(name, value) || bz_fail(err, BRAZE_NO_MEMORY, "cannot set %s: %s", name, strerror(errno));
}

/* An empty entry would stand for the working directory, so an empty list gets no colon. */
static bool add_to_list(const char *name, const char *entry, bool goes_first, bz_error *err) {
    const char *old = bz_getenv(name);
    if (!old || !*old)
        return set_variable(name, entry, err);
    bz_text list = {0};
    bz_print(&list, "%s:%s", goes_first ? entry : old, goes_first ? old : entry);
    bool done = bz_text_get(&list, err) && set_variable(name, list.bytes, err);
    bz_text_free(&list);
    return done;
}

/* The user's own entries stay first, as a sanitizer's must. */
static bool preload(char *path, bz_error *err) {
    char *slash = strrchr(path, '/');
    /* A space would split the entry, so the loader then finds it by name. */
    if (!add_to_list("LD_PRELOAD", strchr(path, ' ') ? slash + 1 : path, false, err))
        return false;
    *slash = 0;
    return add_to_list("LD_LIBRARY_PATH", path, true, err);
}

/* A preloaded library serves linked programs, whatever their RPATH. The variables are for Rust's ort and for
 * onnxruntime-genai, and the redirection for all that open the library by its path. */
static bool redirect_native_code(bz_error *err) {
    char library[BZ_PATH_MAX + sizeof "/libonnxruntime.so.1"], redirect[BZ_PATH_MAX];
    if (!find_part("libbraze-redirect.so", redirect, err))
        return false;
    /* Ours lies beside that. A search might find the real one, if it has the same prefix. */
    snprintf(library, sizeof library, "%.*s/libonnxruntime.so.1", (int)(strrchr(redirect, '/') - redirect), redirect);
    return set_variable("ORT_DYLIB_PATH", library, err) && set_variable("ORT_LIB_PATH", library, err) &&
           preload(redirect, err) && preload(library, err);
}

/* That folder holds only a package named onnxruntime and its metadata. In a build folder, the extension is not inside
 * the package but beside the command. */
static bool redirect_python(bz_error *err) {
    char path[BZ_PATH_MAX], build[BZ_PATH_MAX];
    bool is_in_build = bz_module_find_part("python/braze/onnxruntime/_path", path) && bz_module_own_folder(build);
    return (is_in_build ? set_variable("BRAZE_BUILD", build, err) : find_part("onnxruntime/_path", path, err)) &&
           add_to_list("PYTHONPATH", path, true, err) && set_variable("_BRAZE_PYTHONPATH", path, err);
}

static bool execute(const cli_request *request, bz_error *err) {
    if (!redirect_python(err) || !redirect_native_code(err))
        return false;
    int error = bz_replace_process(request->program);
    fprintf(stderr, "braze: cannot run %s: %s\n", bz_printable_of(request->program[0]).text, strerror(error));
    exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

const cli_command cli_exec = {
    .name = "exec",
    .operand = "COMMAND...",
    .summary = "run any program with Braze in place of onnxruntime",
    .details = "Runs COMMAND, and all that it starts, with Braze as Python's package onnxruntime and as the library\n"
               "libonnxruntime. Nothing is installed or changed. The output and the exit status are the program's.",
    .example = "braze exec python app.py",
    .takes_program = true,
    .run = execute,
};
