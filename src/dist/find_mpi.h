/* Finding the MPI module. */
#ifndef BZ_DIST_FIND_MPI_H
#define BZ_DIST_FIND_MPI_H

#include "base/error.h"
#include "dist/mpi/module.h"
#include "os/path.h"

/* Opens the module for good, and gives its calls and its path. MPI is not initialised by this. */
const bz_mpi_calls *bz_find_mpi(char path[BZ_PATH_MAX], bz_error *err);

#endif
