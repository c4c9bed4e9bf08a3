#include "dist/find_mpi.h"

#include "os/library.h"
#include "os/module.h"
#include "os/path.h"
#include "os/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODULE "libbraze-mpi.so"

/* Leaves `path` alone if the module is not there. */
static void look_around(char path[BZ_PATH_MAX]) {
    /* In a build folder or beside libbraze.so; then from the command as `make install` and pip place it. */
    static const char *const places[] = {".", "../lib*", "../lib/*-linux-gnu", "../lib*/python3*/*-packages/braze"};
    char folder[BZ_PATH_MAX], pattern[BZ_PATH_MAX];
    bool searches = bz_module_own_folder(folder);
    for (size_t i = 0; searches && i < BZ_COUNT(places); i++)
        searches = snprintf(pattern, sizeof pattern, "%s/%s/" MODULE, folder, places[i]) >= BZ_PATH_MAX ||
                   !bz_path_resolve_first(pattern, path);
}

const bz_mpi_calls *bz_find_mpi(char path[BZ_PATH_MAX], bz_error *err) {
    const char *named = bz_getenv("BRAZE_MPI_MODULE");
    snprintf(path, BZ_PATH_MAX, "%s", named && *named ? named : MODULE);
    if (!named || !*named)
        look_around(path);
    void *handle = bz_module_open(path, true); /* some MPIs' plug-ins count on finding its symbols */
    bz_procedure *entry = handle ? bz_library_symbol(handle, "braze_mpi_module_1") : NULL;
    if (entry)
        return ((const bz_mpi_calls *(*)(void))entry)();
    bz_error_set(
        err, BRAZE_NO_DEVICE,
        "the MPI module cannot be loaded (%s); install MPI (Debian's libopenmpi-dev and openmpi-bin) and build "
        "Braze again, or set BRAZE_MPI_MODULE",
        bz_module_failure());
    return NULL;
}
