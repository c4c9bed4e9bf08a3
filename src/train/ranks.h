/* Data-parallel training: each rank of a job has a trainer with the same state, and samples of its own.
 * With one rank, none of these adds anything. */
#ifndef BZ_TRAIN_RANKS_H
#define BZ_TRAIN_RANKS_H

#include "train/trainer.h"

/* train/ranks.c. Every rank calls these, also after a failure of its own: `is_well` is then false, with the reason in
 * `err`. They fail on all ranks or on none. */
/* Checks that the new trainers are alike, and gives them rank 0's state. */
bool bz_join_ranks(braze_trainer *trainer, const char *const *settings, bool is_well, bz_error *err);
/* Gives every rank the state and the progress of rank 0. */
bool bz_share_state(braze_trainer *trainer, bool is_well, bz_error *err);
/* Runs a trainer's job. One that only evaluates concerns this rank alone. */
bool bz_run_in_step(braze_trainer *trainer, bz_job *job, bool is_well, braze_value **result, bz_error *err);

/* The entropy of this rank's dropout, which differs from the others'. */
uint64_t bz_own_entropy(const braze_trainer *trainer);
bool bz_is_first_rank(void);

/* train/sums.c */
/* Makes `report`, which has this rank's score of `y`, that of all ranks' samples together. Returns this rank's term of
 * the loss, to be differentiated. */
bz_value bz_pool_scores(bz_graph *g, const braze_trainer *trainer, bz_value y, bz_value labels, bz_value *report);
/* Both have an entry for each piece of state. The gradients become sums over the ranks, and what is added to running
 * statistics becomes their mean. Returns those changes. */
const bz_value *bz_sum_over_ranks(bz_graph *g, const braze_trainer *trainer, bz_value *gradients,
                                  const bz_value *changes);

#endif
