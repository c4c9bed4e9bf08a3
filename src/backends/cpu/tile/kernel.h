/* A group of fusible nodes, or one composite, as a kernel of the tile interpreter. */
#ifndef BZ_BACKENDS_CPU_TILE_KERNEL_H
#define BZ_BACKENDS_CPU_TILE_KERNEL_H

#include "engine/engine.h"

bz_kernel *bz_tile_kernel_create(bz_pool *pool, const bz_problem *p, bz_error *err);

#endif
