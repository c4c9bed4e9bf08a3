/* The public functions of gradients and trainers. */
#include "api/status.h"
#include "dist/host.h"
#include "train/trainer.h"

#include <math.h>

braze_status braze_context_gradients(braze_context *context, size_t output_count, const char *const *outputs,
                                     braze_value *const *output_gradients, size_t wrt_count, const char *const *wrt,
                                     braze_place place, braze_value **gradients) {
    for (size_t i = 0; gradients && i < wrt_count; i++)
        gradients[i] = NULL;
    bool is_whole = context && outputs && output_gradients && wrt && gradients;
    for (size_t i = 0; is_whole && i < output_count; i++)
        is_whole = outputs[i] && output_gradients[i];
    for (size_t i = 0; is_whole && i < wrt_count; i++)
        is_whole = wrt[i] != NULL;
    bz_error err;
    bz_gradient_request request = {output_count, outputs, output_gradients, wrt_count, wrt};
    if (!is_whole)
        return bz_status_of_null(__func__);
    bz_begin(bz_context_model(context));
    return bz_status_of(bz_context_gradients(context, &request, place, gradients, &err), &err);
}

static void begin(const braze_trainer *trainer) { bz_begin(bz_context_model(bz_trainer_context(trainer))); }

braze_status braze_trainer_create(braze_model *model, const char *const *settings, braze_trainer **trainer) {
    bz_error err;
    if (trainer)
        *trainer = NULL;
    if (!model || !trainer)
        return bz_status_of_null(__func__);
    bz_begin(model);
    return bz_status_of((*trainer = bz_trainer_create(model, settings, &err)) != NULL, &err);
}

void braze_trainer_free(braze_trainer *trainer) {
    bz_trainer_destroy(trainer);
    bz_device_leave();
}

braze_status braze_trainer_set_input(braze_trainer *trainer, const char *name, braze_value *value) {
    bz_error err;
    return trainer && name ? bz_status_of(bz_context_set_input(bz_trainer_context(trainer), name, value, &err), &err)
                           : bz_status_of_null(__func__);
}

void braze_trainer_cancel(braze_trainer *trainer) {
    braze_context_cancel(trainer ? bz_trainer_context(trainer) : NULL);
}

void braze_trainer_watch(braze_trainer *trainer, int (*should_stop)(void *state), void *state) {
    braze_context_watch(trainer ? bz_trainer_context(trainer) : NULL, should_stop, state);
}

typedef bool scorer(braze_trainer *trainer, braze_value *labels, bz_score *score, bz_error *err);

static braze_status give_loss(scorer *run, braze_trainer *trainer, braze_value *labels, double *loss) {
    bz_error err;
    bz_score score = {.accuracy = NAN};
    begin(trainer);
    bool done = run(trainer, labels, &score, &err);
    *loss = score.loss;
    trainer->last_score = score;
    return bz_status_of(done, &err);
}

braze_status braze_trainer_step(braze_trainer *trainer, braze_value *labels, double *loss) {
    return trainer && loss ? give_loss(bz_trainer_step, trainer, labels, loss) : bz_status_of_null(__func__);
}

braze_status braze_trainer_evaluate(braze_trainer *trainer, braze_value *labels, double *loss) {
    return trainer && loss ? give_loss(bz_trainer_evaluate, trainer, labels, loss) : bz_status_of_null(__func__);
}

int64_t braze_trainer_steps(braze_trainer *trainer) { return trainer ? bz_trainer_progress(trainer)->steps : 0; }

int64_t braze_trainer_seed(braze_trainer *trainer) { return trainer ? bz_trainer_progress(trainer)->seed : 0; }
int64_t braze_trainer_position(braze_trainer *trainer) { return trainer ? bz_trainer_progress(trainer)->position : 0; }

void braze_trainer_set_position(braze_trainer *trainer, int64_t position) {
    if (trainer)
        bz_trainer_progress(trainer)->position = bz_max(position, 0);
}

double braze_trainer_accuracy(const braze_trainer *trainer, double *counted) {
    if (counted)
        *counted = trainer ? trainer->last_score.counted : 0;
    return trainer ? trainer->last_score.accuracy : NAN;
}

const char *braze_trainer_untrained_name(const braze_trainer *trainer, size_t index) {
    return trainer ? bz_trainer_untrained_name(trainer, index) : NULL;
}

typedef bool file_user(braze_trainer *trainer, const char *path, bz_error *err);

static braze_status use_file(file_user *use, braze_trainer *trainer, const char *path) {
    bz_error err;
    begin(trainer);
    return bz_status_of(use(trainer, path, &err), &err);
}

int braze_rank(void) { return bz_launched_ranks().rank; }
int braze_rank_count(void) { return bz_launched_ranks().count; }

braze_status braze_ranks_sum(double *numbers, size_t count) {
    bz_error err;
    if (!numbers)
        return bz_status_of_null(__func__);
    return bz_status_of(
        bz_ranks_agree(true, &err) && bz_ranks_all_reduce(numbers, count, BRAZE_FLOAT64, BZ_REDUCE_SUM, &err), &err);
}

/* Wherever this rank has failed, the others come to a meeting next, and hear of it there. */
braze_status braze_ranks_finish(braze_status status, const char *reason) {
    bz_error err;
    bz_error_set(&err, status ? status : BRAZE_DEVICE_FAILED, "%s", status && reason ? reason : "a rank has failed");
    bool done = !bz_ranks_failed_together() && bz_ranks_agree(status == BRAZE_OK, &err);
    if (bz_ranks_failed_together()) {
        bz_ranks_leave_together();
        if (braze_rank() > 0)
            err.message[0] = 0;
    }
    return bz_status_of(done, &err);
}

braze_status braze_trainer_save(braze_trainer *trainer, const char *path) {
    return trainer && path ? use_file(bz_trainer_save, trainer, path) : bz_status_of_null(__func__);
}

braze_status braze_trainer_save_checkpoint(braze_trainer *trainer, const char *path) {
    return trainer && path ? use_file(bz_trainer_save_checkpoint, trainer, path) : bz_status_of_null(__func__);
}

braze_status braze_trainer_load_checkpoint(braze_trainer *trainer, const char *path) {
    return trainer && path ? use_file(bz_trainer_load_checkpoint, trainer, path) : bz_status_of_null(__func__);
}
