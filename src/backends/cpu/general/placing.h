/* A group that only puts its inputs in their places, where the interpreter would spend its time on cutting tiles: a
 * concat of many parts, or a pad of planes. */
#ifndef BZ_BACKENDS_CPU_GENERAL_PLACING_H
#define BZ_BACKENDS_CPU_GENERAL_PLACING_H

#include "engine/engine.h"

bool bz_placing_suits(const bz_problem *p);
bz_kernel *bz_placing_create(bz_pool *pool, const bz_problem *p, bz_error *err);

#endif
