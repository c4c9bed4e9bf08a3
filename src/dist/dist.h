/* Work among the ranks of a job. */
#ifndef BZ_DIST_DIST_H
#define BZ_DIST_DIST_H

#include "engine/engine.h"

/* Runs the collectives of ir/collective.h, on any device. */
extern const bz_engine bz_collective_engine;

#endif
