/* A generated kernel for the lengths at which cuBLASLt has no algorithm. Those are rare, and known only when they come,
 * so it is built at launch. That is never during stream capture, since new extents are first launched directly. */
#ifndef BZ_BACKENDS_CUDA_CUBLAS_BACKUP_H
#define BZ_BACKENDS_CUDA_CUBLAS_BACKUP_H

#include "engine/engine.h"

typedef struct bz_cublas_backup {
    bz_build_env env;
    const bz_problem *problem;
    size_t workspace;    /* that a launch brings */
    bz_kernel *kernel;   /* NULL until it is needed */
    bz_variables ranges; /* that it serves */
} bz_cublas_backup;

bool bz_cublas_launch_backup(bz_cublas_backup *backup, const bz_launch *launch, bz_error *err);
void bz_cublas_backup_free(bz_cublas_backup *backup);

#endif
