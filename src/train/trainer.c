/* A trainer's life and its steps. */
#include "train/ranks.h"

#include <math.h>

/* Gradients in float16 underflow unless the loss is scaled up. The scale is a power of two, which is halved whenever
 * they overflow, and doubled at intervals. */
enum { FIRST_LOSS_SCALE_EXPONENT = 16, LOSS_SCALE_INTERVAL = 2000 };

static bool works_in_float16(const braze_trainer *trainer) {
    const braze_model *model = trainer->context->model;
    bool found = bz_activation_type(model) == BRAZE_FLOAT16;
    for (size_t i = 0; i < trainer->state.count; i++)
        found |= model->source->values[trainer->state.items[i].source].initializer->type == BRAZE_FLOAT16;
    return found;
}

static bool find_output(braze_trainer *trainer, bz_error *err) {
    const bz_model *source = trainer->context->model->source;
    const char *name = trainer->settings.loss_of;
    bz_ids outputs = source->graphs[0]->outputs;
    if (!outputs.count)
        return bz_fail(err, BRAZE_BAD_MODEL, "%s: the model has no output", source->path);
    int at = name ? bz_find_result(trainer->context, name, err) : 0;
    if (at != BZ_ABSENT)
        trainer->output = outputs.items[at];
    return at != BZ_ABSENT;
}

static int moments_of(const bz_training_settings *s) {
    return s->optimizer == BZ_SGD ? s->momentum > 0 : s->optimizer == BZ_ADAGRAD ? 1 : 2;
}

braze_trainer *bz_trainer_create(braze_model *model, const char *const *settings, bz_error *err) {
    braze_trainer *trainer = bz_allocate(1, sizeof *trainer, err);
    if (!trainer)
        return NULL;
    bool done = bz_parse_training_settings(settings, &trainer->settings, err);
    trainer->moment_count = moments_of(&trainer->settings);
    done = done && (trainer->context = bz_context_create(model, err)) && bz_keep_plans_apart(trainer->context, err) &&
           find_output(trainer, err) && bz_create_state(trainer, err);
    trainer->settings.loss_of = trainer->settings.freeze = trainer->settings.also_train = NULL;
    trainer->scales_loss = done && works_in_float16(trainer);
    trainer->progress = (bz_progress){.seed = trainer->settings.seed, .loss_scale_exponent = FIRST_LOSS_SCALE_EXPONENT};
    if (bz_join_ranks(trainer, settings, done, err))
        return trainer;
    bz_trainer_destroy(trainer);
    return NULL;
}

void bz_trainer_destroy(braze_trainer *trainer) {
    if (!trainer)
        return;
    for (size_t i = 0; i < trainer->state.count; i++)
        bz_value_release(trainer->state.items[i].value);
    bz_free(trainer->state.items);
    bz_free(trainer->candidates.items);
    bz_context_destroy(trainer->context);
    bz_free(trainer);
}

braze_context *bz_trainer_context(const braze_trainer *trainer) { return trainer->context; }
bz_progress *bz_trainer_progress(braze_trainer *trainer) { return &trainer->progress; }

static double rate_at(const bz_training_settings *s, int64_t step) {
    if (step < s->warmup_steps)
        return s->lr * (double)(step + 1) / (double)s->warmup_steps;
    if (s->schedule == BZ_CONSTANT_RATE)
        return s->lr;
    double gone = fmin((double)(step - s->warmup_steps) / (double)(s->total_steps - s->warmup_steps), 1);
    return s->lr * (s->schedule == BZ_LINEAR_RATE ? 1 - gone : (1 + cos(M_PI * gone)) / 2);
}

/* What follows from the step count is worked out here in double precision, once, and not in each weight's kernel. */
static braze_value *factors_of(const braze_trainer *trainer, bz_error *err) {
    const bz_training_settings *s = &trainer->settings;
    const bz_progress *p = &trainer->progress;
    double factors[BZ_FACTOR_COUNT] = {
        [BZ_RATE] = rate_at(s, p->steps),
        [BZ_FIRST_CORRECTION] = 1 / (1 - pow(s->beta1, (double)p->steps + 1)),
        [BZ_SECOND_CORRECTION] = 1 / (1 - pow(s->beta2, (double)p->steps + 1)),
        [BZ_LOSS_SCALE] = trainer->scales_loss ? ldexp(1, (int)p->loss_scale_exponent) : 1,
    };
    bz_tensor tensor = bz_tensor_dense(BRAZE_FLOAT64, 1, (int64_t[]){BZ_FACTOR_COUNT}, factors);
    return bz_converted(&tensor, trainer->real, err);
}

static bool check_labels(const braze_trainer *trainer, const braze_value *labels, bz_error *err) {
    if (trainer->settings.loss == BZ_OUTPUT_AS_LOSS)
        return !labels || bz_fail(err, BRAZE_BAD_INPUT, "labels are given, but the loss is an output of the model");
    return (labels && bz_value_is_numeric(labels)) ||
           bz_fail(err, BRAZE_BAD_INPUT, "the loss needs labels, as a numeric tensor");
}

/* A kernel has already told of a fault, with its node's name, unless no kernel needed the element at fault. */
static bool check_report(const braze_trainer *trainer, const double *report, bz_error *err) {
    if (report[BZ_FAULTS] != 0)
        return bz_fail(err, BRAZE_BAD_INPUT, "an index is out of range, or an integer is divided by zero");
    return report[BZ_LABELS_PAST_CLASSES] == 0 ||
           bz_fail(err, BRAZE_BAD_INPUT, "%.0f of the labels are past the last class of output \"%s\"",
                   report[BZ_LABELS_PAST_CLASSES], trainer->context->model->source->values[trainer->output].name);
}

static bool run(braze_trainer *trainer, bz_mode mode, braze_value *labels, double *report, bz_error *err) {
    bz_job job = {.mode = mode,
                  .results = {&trainer->output, 1},
                  .state_count = mode == BZ_TRAINING ? (int)trainer->state.count : 0,
                  .finish = bz_finish_step,
                  .details = trainer};
    braze_value *result = NULL;
    bool done = check_labels(trainer, labels, err);
    for (size_t i = 0; done && i < trainer->state.count; i++) {
        const bz_state *state = &trainer->state.items[i];
        done = bz_job_add(&job, state->moment ? BZ_NO_SOURCE : state->source, bz_value_retain(state->value), err);
        if (done)
            job.operands.items[i].channels_last = state->channels_last;
    }
    done = done && bz_job_add_inputs(&job, trainer->context, err) &&
           bz_job_add_random_state(&job, bz_own_entropy(trainer), (uint64_t)trainer->progress.steps, err) &&
           (!labels || bz_job_add(&job, BZ_NO_SOURCE, bz_value_retain(labels), err)) &&
           bz_job_add(&job, BZ_NO_SOURCE, factors_of(trainer, err), err);
    done = bz_run_in_step(trainer, &job, done, &result, err);
    for (int i = 0; done && i < BZ_REPORT_COUNT; i++)
        report[i] = bz_tensor_real(&result->tensor, i);
    bz_value_release(result);
    bz_job_free(&job);
    return done && check_report(trainer, report, err);
}

bool bz_trainer_step(braze_trainer *trainer, braze_value *labels, bz_score *score, bz_error *err) {
    bz_progress *p = &trainer->progress;
    const int64_t exponent = p->loss_scale_exponent;
    double report[BZ_REPORT_COUNT];
    bool done = run(trainer, BZ_TRAINING, labels, report, err);
    while (done && isfinite(report[BZ_LOSS]) && !isfinite(report[BZ_GRADIENT_NORM]) && trainer->scales_loss &&
           p->loss_scale_exponent > 0) {
        p->loss_scale_exponent--;
        done = run(trainer, BZ_TRAINING, labels, report, err);
    }
    if (done && !(isfinite(report[BZ_LOSS]) && isfinite(report[BZ_GRADIENT_NORM]))) {
        int culprit = isfinite(report[BZ_LOSS]) ? BZ_GRADIENT_NORM : BZ_LOSS;
        done = bz_fail(err, BRAZE_BAD_INPUT,
                       "step %" PRId64 ": the %s is %s, so the weights stay as they were; check the data, or lower lr",
                       p->steps + 1, culprit == BZ_LOSS ? "loss" : "gradient",
                       isnan(report[culprit]) ? "NaN" : "infinite");
    }
    if (!done) {
        p->loss_scale_exponent = exponent;
        return false;
    }
    if (++p->steps % LOSS_SCALE_INTERVAL == 0)
        p->loss_scale_exponent = bz_min(p->loss_scale_exponent + 1, BZ_MOST_LOSS_SCALE_EXPONENT);
    *score = (bz_score){report[BZ_LOSS], report[BZ_ACCURACY], report[BZ_LABELS_COUNTED]};
    return true;
}

const bz_plan *bz_trainer_profile(braze_trainer *trainer, braze_value *labels, bz_error *err) {
    double report[BZ_REPORT_COUNT];
    trainer->context->is_profiling = true;
    bool done = run(trainer, BZ_TRAINING, labels, report, err);
    trainer->context->is_profiling = false;
    return done ? bz_last_job_plan(trainer->context) : NULL;
}

bool bz_trainer_evaluate(braze_trainer *trainer, braze_value *labels, bz_score *score, bz_error *err) {
    double report[BZ_REPORT_COUNT];
    if (!run(trainer, BZ_EVALUATING, labels, report, err))
        return false;
    *score = (bz_score){report[BZ_LOSS], report[BZ_ACCURACY], report[BZ_LABELS_COUNTED]};
    return true;
}
