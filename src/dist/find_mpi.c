#include "dist/find_mpi.h"

#include "os/library.h"
#include "os/module.h"
#include "os/path.h"
#include "os/process.h"

#include <stdio.h>

#define MODULE "libbraze-mpi.so"

const bz_mpi_calls *bz_find_mpi(char path[BZ_PATH_MAX], bz_error *err) {
    const char *named = bz_getenv("BRAZE_MPI_MODULE");
    snprintf(path, BZ_PATH_MAX, "%s", named && *named ? named : MODULE);
    if (!named || !*named)
        bz_module_find_part(MODULE, path);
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
