/* Collectives on a device, among the ranks of a job. */
#ifndef BZ_DIST_DIST_H
#define BZ_DIST_DIST_H

#include "base/text.h"
#include "engine/engine.h"

/* Runs the collectives of ir/collective.h, on any device. */
extern const bz_engine bz_collective_engine;

typedef enum bz_transport {
    BZ_BY_COPY, /* there is one rank */
    BZ_BY_MPI,  /* through host memory, if the device is a GPU */
    BZ_BY_NCCL, /* or RCCL */
} bz_transport;

typedef struct bz_route {
    bz_transport transport;
    bz_error why_not_nccl; /* set when a GPU has to go through host memory */
} bz_route;

/* How a device's collectives travel. The ranks settle that together, in each one's first call. */
bool bz_find_route(const bz_device *device, bz_route *route, bz_error *err);
/* Whether there are several ranks, or BRAZE_COLLECTIVES has one rank act as if there were. */
bool bz_is_distributed(void);
/* For `braze doctor`. */
void bz_dist_report(bz_text *out);

#endif
