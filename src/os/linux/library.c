/* The search for vendor libraries. It reads folders and the environment, and runs no program. */
#include "os/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each step of the search is true once the library is open. */
typedef struct search {
    const bz_library_spec *spec;
    const char *file;
    bz_library *library;   /* its failure tells of the first copy that was refused */
    struct survey *survey; /* if set, copies are only noted */
    bool has_refused;      /* a copy that it had loaded */
} search;

typedef struct survey {
    bz_version newest;
    char path[PATH_MAX]; /* empty until a copy is seen */
} survey;

typedef bool search_step(search *s, const char *folder);

static bool older(bz_version a, bz_version b) { return a.major != b.major ? a.major < b.major : a.minor < b.minor; }

static bool is_loaded(const char *file) {
    void *handle = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        dlclose(handle);
    return handle != NULL;
}

static bool suits(const bz_library_spec *spec, void *handle, bz_version v, bz_error *reason) {
    if (older(v, spec->minimum))
        return bz_fail(reason, BRAZE_NO_DEVICE, "is version %d.%d.%d, but %d.%d or later is needed", v.major, v.minor,
                       v.patch, spec->minimum.major, spec->minimum.minor);
    return !spec->suits || spec->suits(handle, reason);
}

static bool try_file(search *s, const char *name) {
    bz_library *library = s->library;
    bool first_refusal = library->failure.status == BRAZE_OK;
    if (s->has_refused && s->spec->part && is_loaded(s->spec->part))
        return false;
    void *handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (!handle) {
        const char *reason = dlerror();
        bool absent = strncmp(reason, name, strlen(name)) == 0 && strstr(reason, "cannot open shared object");
        if (first_refusal && !absent)
            bz_error_set(&library->failure, BRAZE_NO_DEVICE, "%s cannot be loaded: %s", library->title, reason);
        return false;
    }
    struct link_map *map = NULL;
    const char *path = dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : name;
    bz_version version = s->spec->version(handle);
    bz_error reason;
    if (!suits(s->spec, handle, version, &reason)) {
        if (first_refusal)
            bz_error_set(&library->failure, BRAZE_NO_DEVICE, "%s at %s %s", library->title, path, reason.message);
        s->has_refused = true;
        dlclose(handle);
        return false;
    }
    *library = (bz_library){.title = library->title, .handle = handle, .version = version};
    snprintf(library->path, sizeof library->path, "%s", path);
    return true;
}

static bool join(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool try_under(search *s, search_step *step, const char *folder, const char *name) {
    char path[PATH_MAX];
    return join(path, folder, name) && step(s, path);
}

/* `text` starts with the character before the major number. */
static bz_version parse_version(const char *text) {
    char *end = NULL;
    int major = text ? (int)strtol(text + 1, &end, 10) : 0;
    return (bz_version){major, end && *end == '.' ? (int)strtol(end + 1, NULL, 10) : 0};
}

/* From the name of pip's record, or else of the file that the link leads to. Loading a copy to ask it would also load
 * its parts, which another copy would then take for its own. */
static bz_version guess_version(const search *s, const char *folder, const char *path) {
    char text[PATH_MAX];
    glob_t records = {0};
    bz_version version = {0};
    if (s->spec->wheel &&
        snprintf(text, sizeof text, "%s/../../../nvidia_%s*.dist-info", folder, s->spec->wheel) < PATH_MAX &&
        glob(text, 0, NULL, &records) == 0)
        version = parse_version(strchr(strrchr(records.gl_pathv[0], '/'), '-'));
    globfree(&records);
    const char *suffix = !version.major && realpath(path, text) ? strstr(strrchr(text, '/'), ".so.") : NULL;
    return suffix ? parse_version(suffix + strlen(".so")) : version;
}

static bool is_shunned(const search *s, const char *folder, const char *path) {
    const bz_library_spec *spec = s->spec;
    char pattern[PATH_MAX];
    glob_t records = {0};
    bool is = spec->shunned_wheel &&
              snprintf(pattern, sizeof pattern, "%s/../../../nvidia_%s%s-*.dist-info", folder, spec->wheel,
                       spec->shunned_wheel) < PATH_MAX &&
              glob(pattern, 0, NULL, &records) == 0;
    globfree(&records);
    if (is && s->library->failure.status == BRAZE_OK)
        bz_error_set(&s->library->failure, BRAZE_NO_DEVICE, "%s at %s is too new for the driver", spec->title, path);
    return is;
}

static bool try_folder(search *s, const char *folder) {
    char path[PATH_MAX];
    if (!join(path, folder, s->file) || access(path, F_OK) != 0 || is_shunned(s, folder, path))
        return false;
    if (!s->survey)
        return try_file(s, path);
    bz_version version = guess_version(s, folder, path);
    if (!s->survey->path[0] || older(s->survey->newest, version)) {
        s->survey->newest = version;
        memcpy(s->survey->path, path, strlen(path) + 1);
    }
    return false;
}

static bool try_root(search *s, const char *root) {
    return root && root[0] == '/' && (try_under(s, try_folder, root, "lib64") || try_under(s, try_folder, root, "lib"));
}

/* CUDA 12's wheels have a folder each. Those of CUDA 13 share one, except for cuDNN. */
static bool try_packages(search *s, const char *packages) {
    char nvidia[PATH_MAX];
    return s->spec->wheel && join(nvidia, packages, "nvidia") &&
           (try_under(s, try_root, nvidia, "cu13") || try_under(s, try_root, nvidia, s->spec->wheel));
}

static bool try_matches(search *s, search_step *step, const char *pattern) {
    glob_t matches = {0};
    bool found = false;
    if (glob(pattern, 0, NULL, &matches) == 0)
        for (size_t i = matches.gl_pathc; i-- > 0 && !found;)
            found = step(s, matches.gl_pathv[i]);
    globfree(&matches);
    return found;
}

/* A Python or conda environment, or an installation prefix. */
static bool try_prefix(search *s, const char *prefix) {
    char pattern[PATH_MAX];
    return prefix && prefix[0] == '/' && join(pattern, prefix, "lib/python3*/*-packages") &&
           (try_matches(s, try_packages, pattern) || try_root(s, prefix));
}

/* The folder above the one that holds `file`: the prefix of PREFIX/bin/python3, the packages of braze/libbraze.so. */
static bool try_grandparent(search *s, search_step *step, const char *file) {
    char path[PATH_MAX];
    if (!file || file[0] != '/' || snprintf(path, sizeof path, "%s", file) >= PATH_MAX)
        return false;
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(path, '/');
        if (!slash || slash == path)
            return false;
        *slash = 0;
    }
    return step(s, path);
}

static bool try_beside_ourselves(search *s) {
    static const char inside = 0;
    Dl_info info;
    char program[PATH_MAX];
    if (dladdr(&inside, &info) && try_grandparent(s, try_packages, info.dli_fname))
        return true;
    return realpath("/proc/self/exe", program) && try_grandparent(s, try_prefix, program);
}

/* A virtual environment's python3 is a link, which must not be followed. */
static bool try_python_in(search *s, const char *folder) {
    char python[PATH_MAX];
    return join(python, folder, "python3") && access(python, X_OK) == 0 && try_grandparent(s, try_prefix, python);
}

static bool try_list(search *s, search_step *step, const char *list) {
    while (list && *list) {
        char folder[PATH_MAX];
        size_t length = strcspn(list, ":");
        if (length > 0 && snprintf(folder, sizeof folder, "%.*s", (int)length, list) < PATH_MAX && step(s, folder))
            return true;
        list += length + (list[length] == ':');
    }
    return false;
}

static bool try_installations(search *s) {
    const bz_library_spec *spec = s->spec;
    char versioned_roots[PATH_MAX];
    if (!spec->root)
        return false;
    snprintf(versioned_roots, sizeof versioned_roots, "%s-*", spec->root);
    return (spec->variable && try_root(s, secure_getenv(spec->variable))) || try_beside_ourselves(s) ||
           try_prefix(s, secure_getenv("VIRTUAL_ENV")) || try_prefix(s, secure_getenv("CONDA_PREFIX")) ||
           try_root(s, spec->root) || try_matches(s, try_root, versioned_roots) ||
           try_list(s, try_python_in, secure_getenv("PATH"));
}

static bool try_newest(search *s) {
    survey seen = {0};
    search looking = {s->spec, s->file, s->library, &seen};
    try_list(&looking, try_folder, secure_getenv("LD_LIBRARY_PATH"));
    if (is_loaded(s->file) || seen.path[0])
        return false;
    try_matches(&looking, try_folder, "/usr/lib/*-linux-gnu");
    try_root(&looking, "/usr");
    try_installations(&looking);
    return seen.path[0] && try_file(s, seen.path);
}

static bool try_everywhere(search *s) {
    return (s->spec->prefers_newest && try_newest(s)) || try_file(s, s->file) || try_installations(s);
}

bool bz_library_open(bz_library *library, const bz_library_spec *spec) {
    const char *only = secure_getenv("BRAZE_LIBRARY_PATH");
    bool confined = only && *only && !spec->is_system;
    *library = (bz_library){.title = spec->title};
    for (size_t i = 0; i < BZ_COUNT(spec->files) && spec->files[i]; i++) {
        search s = {spec, spec->files[i], library};
        if (confined ? try_list(&s, try_folder, only) : try_everywhere(&s))
            return true;
    }
    if (library->failure.status == BRAZE_OK)
        bz_error_set(&library->failure, BRAZE_NO_DEVICE, "%s was not found (no %s %s)", spec->title, spec->files[0],
                     confined     ? "in BRAZE_LIBRARY_PATH"
                     : spec->root ? "on the loader's path, in the usual folders or in a Python environment"
                                  : "on the loader's path");
    return bz_fail(&library->failure, BRAZE_NO_DEVICE, "%s; %s", library->failure.message, spec->advice);
}

bz_procedure *bz_library_symbol(void *handle, const char *name) {
    union {
        void *object;
        bz_procedure *procedure;
    } symbol = {dlsym(handle, name)};
    return symbol.procedure;
}

bool bz_library_bind(bz_library *library, const void *names, void *calls, size_t size_of_calls) {
    for (size_t i = 0; library->handle && i < size_of_calls / sizeof(bz_procedure *); i++) {
        const char *name;
        memcpy((void *)&name, (const char *)names + i * sizeof name, sizeof name);
        bz_procedure *procedure = bz_library_symbol(library->handle, name);
        memcpy((char *)calls + i * sizeof procedure, (const void *)&procedure, sizeof procedure);
        if (!procedure) {
            library->handle = NULL;
            bz_error_set(&library->failure, BRAZE_NO_DEVICE, "%s at %s has no function %s", library->title,
                         library->path, name);
        }
    }
    return library->handle != NULL;
}

void bz_library_open_beside(const bz_library *library, const char *file) {
    const char *slash = strrchr(library->path, '/');
    char path[PATH_MAX];
    if (slash && snprintf(path, sizeof path, "%.*s/%s", (int)(slash - library->path), library->path, file) < PATH_MAX)
        (void)dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

bool bz_library_ready(const bz_library *library, bz_error *err) {
    if (!library->handle)
        *err = library->failure;
    return library->handle != NULL;
}

void bz_library_report(const bz_library *library, bz_text *out) {
    bz_version v = library->version;
    if (library->handle)
        bz_print(out, "  %s %d.%d.%d at %s\n", library->title, v.major, v.minor, v.patch, library->path);
    else
        bz_print(out, "  %s\n", library->failure.message);
}
