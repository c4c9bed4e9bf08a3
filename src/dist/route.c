/* Choosing between NCCL and MPI. */
#include "dist/dist.h"
#include "dist/find_mpi.h"
#include "dist/host.h"
#include "dist/nccl.h"
#include "os/lock.h"
#include "os/path.h"
#include "os/process.h"

#include <stdlib.h>
#include <string.h>

typedef enum wish { AUTOMATIC, ONLY_MPI, ONLY_NCCL, UNKNOWN } wish;

static struct {
    bz_mutex lock;
    bool is_settled;
    bz_error why_not_nccl;
    bz_location location; /* of the device that the communicator is for */
} choice;

BZ_FREE_IN_CHILDREN(choice.lock)

static wish read_wish(bz_error *err) {
    const char *word = bz_getenv("BRAZE_COLLECTIVES");
    if (!word || !*word || strcmp(word, "off") == 0) /* base/ranks.c sees to that one */
        return AUTOMATIC;
    if (strcmp(word, "mpi") == 0)
        return ONLY_MPI;
    if (strcmp(word, "nccl") == 0 || strcmp(word, "rccl") == 0)
        return ONLY_NCCL;
    bz_error_set(err, BRAZE_BAD_ARGUMENT, "BRAZE_COLLECTIVES is \"%s\", but expected nccl, rccl, mpi or off", word);
    return UNKNOWN;
}

bool bz_is_distributed(void) {
    bz_error ignored;
    return bz_launched_ranks().count > 1 || read_wish(&ignored) != AUTOMATIC;
}

static bool settle(const bz_device *device, wish wished, bz_error *err) {
    bz_spread wishes;
    if (!bz_ranks_compare(wished != UNKNOWN, wished, &wishes, err))
        return false;
    if (wishes.least != wishes.most)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "BRAZE_COLLECTIVES differs between the ranks");
    if (wished == ONLY_MPI)
        bz_error_set(&choice.why_not_nccl, BRAZE_NO_DEVICE, "BRAZE_COLLECTIVES is mpi");
    else
        bz_nccl_connect(device, &choice.why_not_nccl);
    choice.location = device->location;
    return choice.is_settled = true;
}

bool bz_find_route(const bz_device *device, bz_route *route, bz_error *err) {
    *route = (bz_route){BZ_BY_COPY};
    if (!bz_is_distributed())
        return true;
    wish wished = read_wish(err);
    bz_mutex_acquire(&choice.lock);
    bool is_settled = choice.is_settled || settle(device, wished, err);
    bz_error reason = choice.why_not_nccl;
    if (!reason.status &&
        (choice.location.kind != device->location.kind || choice.location.index != device->location.index))
        bz_error_set(&reason, BRAZE_NO_DEVICE, "this rank began with another device than %s", device->name);
    bz_mutex_release(&choice.lock);
    if (is_settled && reason.status && wished == ONLY_NCCL)
        return bz_fail(err, BRAZE_NO_DEVICE, "BRAZE_COLLECTIVES asks for NCCL or RCCL, but: %s", reason.message);
    route->transport = reason.status ? BZ_BY_MPI : BZ_BY_NCCL;
    if (!bz_device_is_host(device))
        route->why_not_nccl = reason;
    return is_settled;
}

void bz_dist_report(bz_text *out) {
    char path[BZ_PATH_MAX], name[BZ_MPI_TEXT_SIZE];
    bz_error err;
    const bz_mpi_calls *mpi = bz_find_mpi(path, &err);
    bz_print(out, "several ranks: %s\n", mpi ? "available" : "not available");
    if (mpi) {
        mpi->describe(name);
        bz_print(out, "  %s, through %s\n", name, path);
    } else {
        bz_print(out, "  %s\n", err.message);
    }
    bz_library_report(bz_nccl_library(BZ_MEMORY_CUDA), out);
    bz_library_report(bz_nccl_library(BZ_MEMORY_HIP), out);
}
