/* This process's place in a job that a launcher such as mpirun started. */
#ifndef BZ_BASE_RANKS_H
#define BZ_BASE_RANKS_H

typedef struct bz_ranks {
    int rank, count;             /* in the job */
    int local_rank, local_count; /* on this machine */
} bz_ranks;

/* Read from the launcher's environment variables, so that it needs no MPI. With no launcher it is rank 0 of 1.
 * So it is under BRAZE_COLLECTIVES=off, though it then keeps its place on the machine. */
bz_ranks bz_launched_ranks(void);

#endif
