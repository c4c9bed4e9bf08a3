#include "base/ranks.h"

#include "base/error.h"
#include "os/process.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Slurm comes last, since mpirun may be started from within one of its steps. */
static const struct launcher {
    const char *rank, *count, *local_rank, *local_count;
} launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"}, /* Hydra, of MPICH and Intel MPI */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", NULL},
};

/* Negative unless the variable holds a natural number. */
static int number_in(const char *variable) {
    const char *text = variable ? bz_getenv(variable) : NULL;
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : -1;
    return text && end != text && !*end && number >= 0 && number <= INT_MAX ? (int)number : -1;
}

static bool is_switched_off(void) {
    const char *word = bz_getenv("BRAZE_COLLECTIVES");
    return word && strcmp(word, "off") == 0;
}

bz_ranks bz_launched_ranks(void) {
    for (const struct launcher *l = launchers; l < launchers + BZ_COUNT(launchers); l++) {
        int rank = number_in(l->rank), count = number_in(l->count);
        if (rank < 0 || rank >= count)
            continue;
        int local_rank = number_in(l->local_rank), local_count = number_in(l->local_count);
        if (local_rank < 0)
            local_rank = number_in("SLURM_LOCALID"); /* srun sets PMI's first two, and not the others */
        if (is_switched_off())
            rank = 0, count = 1;
        return (bz_ranks){rank, count, local_rank < 0 ? 0 : local_rank, local_count < 1 ? 1 : local_count};
    }
    return (bz_ranks){0, 1, 0, 1};
}
