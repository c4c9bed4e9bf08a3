/* Gradients and trainers: what the C API wraps. */
#ifndef BZ_TRAIN_TRAINING_H
#define BZ_TRAIN_TRAINING_H

#include "runtime/runtime.h"

/* See braze_context_gradients. */
typedef struct bz_gradient_request {
    size_t output_count;
    const char *const *outputs;
    braze_value *const *output_gradients;
    size_t wrt_count;
    const char *const *wrt;
} bz_gradient_request;

bool bz_context_gradients(braze_context *context, const bz_gradient_request *request, braze_place place,
                          braze_value **gradients, bz_error *err);

typedef struct bz_score {
    double loss;
    double accuracy; /* the share of class labels that have the largest logit; NaN for other labels */
    double counted;  /* the class labels that were not ignored, which the two are means over */
} bz_score;

/* How far a run has come. A checkpoint holds it. */
typedef struct bz_progress {
    int64_t steps;
    int64_t seed;
    int64_t position; /* in the data; only the caller moves it */
    int64_t loss_scale_exponent;
} bz_progress;

/* `settings` is NULL, or names and values in turn, ended by NULL. */
braze_trainer *bz_trainer_create(braze_model *model, const char *const *settings, bz_error *err);
void bz_trainer_destroy(braze_trainer *trainer);
/* See braze_trainer_untrained_name. */
const char *bz_trainer_untrained_name(const braze_trainer *trainer, size_t index);
/* For setting inputs. */
braze_context *bz_trainer_context(const braze_trainer *trainer);
bz_progress *bz_trainer_progress(braze_trainer *trainer);
/* `labels` is NULL when the loss is an output of the model. The score is that before the update. */
bool bz_trainer_step(braze_trainer *trainer, braze_value *labels, bz_score *score, bz_error *err);
/* Times each launch of a step, and gives the plan. Updates are repeated on the way, so the state is then of no use. */
const bz_plan *bz_trainer_profile(braze_trainer *trainer, braze_value *labels, bz_error *err);
bool bz_trainer_evaluate(braze_trainer *trainer, braze_value *labels, bz_score *score, bz_error *err);
bool bz_trainer_save(braze_trainer *trainer, const char *path, bz_error *err);
bool bz_trainer_save_checkpoint(braze_trainer *trainer, const char *path, bz_error *err);
/* A checkpoint that does not fit changes nothing. */
bool bz_trainer_load_checkpoint(braze_trainer *trainer, const char *path, bz_error *err);

#endif
