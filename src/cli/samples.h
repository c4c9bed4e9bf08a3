/* A file of samples for training: tensors that share their first dimension. */
#ifndef BZ_CLI_SAMPLES_H
#define BZ_CLI_SAMPLES_H

#include "cli/session.h"

/* See braze_trainer_accuracy. */
typedef struct cli_score {
    double loss, accuracy, counted;
} cli_score;

typedef struct cli_samples {
    bz_bundle inputs;    /* by the model's names, and in its types */
    braze_value *labels; /* or NULL */
    int64_t count;
    int64_t *order;
} cli_samples;

/* `labels` is their name in the file, or NULL for none. Free the samples, which start as zeros, even after a failure.
 */
bool cli_samples_read(cli_samples *samples, const cli_session *s, const char *path, const char *labels, bz_error *err);
void cli_samples_free(cli_samples *samples);
/* The order depends on the seed and the epoch alone, so a run that is resumed finds it again. */
void cli_samples_shuffle(cli_samples *samples, int64_t seed, int64_t epoch);
/* Gives the trainer `count` samples, from place `first` of the order on, to learn from or only to score. */
bool cli_samples_feed(const cli_samples *samples, int64_t first, int64_t count, braze_trainer *trainer, bool learns,
                      cli_score *score, bz_error *err);

#endif
