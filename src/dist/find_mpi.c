#include "dist/find_mpi.h"

#include "os/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODULE "libbraze-mpi.so"

/* The folder of libbraze.so, or of the program that the library is linked into. */
static bool find_own_folder(char folder[PATH_MAX]) {
    static const char inside = 0;
    Dl_info info;
    struct link_map *map = NULL;
    bool is_shared = dladdr1(&inside, &info, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0];
    if (!realpath(is_shared ? map->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = 0;
    return true;
}

/* Leaves `path` alone if the module is not there. */
static void look_around(char path[PATH_MAX]) {
    /* In a build folder or beside libbraze.so; then from the command as `make install` and pip place it. */
    static const char *const places[] = {".", "../lib*", "../lib/*-linux-gnu", "../lib*/python3*/*-packages/braze"};
    char folder[PATH_MAX], pattern[PATH_MAX];
    bool searches = find_own_folder(folder);
    for (size_t i = 0; searches && i < BZ_COUNT(places); i++) {
        glob_t matches = {0};
        if (snprintf(pattern, sizeof pattern, "%s/%s/" MODULE, folder, places[i]) < PATH_MAX &&
            glob(pattern, 0, NULL, &matches) == 0)
            searches = !realpath(matches.gl_pathv[0], path);
        globfree(&matches);
    }
}

const bz_mpi_calls *bz_find_mpi(char path[PATH_MAX], bz_error *err) {
    const char *named = secure_getenv("BRAZE_MPI_MODULE");
    snprintf(path, PATH_MAX, "%s", named && *named ? named : MODULE);
    if (!named || !*named)
        look_around(path);
    void *handle = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* some MPIs' plug-ins count on finding its symbols */
    bz_procedure *entry = handle ? bz_library_symbol(handle, "braze_mpi_module_1") : NULL;
    if (entry)
        return ((const bz_mpi_calls *(*)(void))entry)();
    bz_error_set(
        err, BRAZE_NO_DEVICE,
        "the MPI module cannot be loaded (%s); install MPI (Debian's libopenmpi-dev and openmpi-bin) and build "
        "Braze again, or set BRAZE_MPI_MODULE",
        dlerror());
    return NULL;
}
