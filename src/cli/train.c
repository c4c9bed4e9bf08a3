/* braze train: epochs over shuffled data, with validation, a progress bar and checkpoints. */
#include "base/clock.h"
#include "cli/samples.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { USUAL_BATCH = 32, BAR_WIDTH = 24, SETTING_COUNT = CLI_SEED - CLI_LOSS + 1 };
#define SECONDS_BETWEEN_DRAWS 0.1

static volatile sig_atomic_t is_interrupted;

typedef struct training {
    cli_session session;
    cli_samples data, validation;
    braze_trainer *trainer;
    const char *output;
    bz_text checkpoint;
    int64_t epochs, batch, epoch_steps;
    int64_t timed_steps;         /* since the first, which also plans */
    double timed_from, drawn_at; /* zero at first */
} training;

/* The size that the model fixes for its samples' axis, or 0. */
static int64_t fixed_batch(const cli_session *s) {
    for (int i = 0; i < cli_inputs(s).count; i++) {
        const bz_source_value *input = cli_input(s, i);
        if (!input->initializer && input->declared.rank > 0 && input->declared.dims[0] > 0)
            return input->declared.dims[0];
    }
    return 0;
}

static bool read_count(const cli_request *request, cli_flag flag, int64_t otherwise, int64_t *count, bz_error *err) {
    const char *text = cli_value(request, flag);
    char *end = NULL;
    *count = text ? strtoll(text, &end, 10) : otherwise;
    return !text || (!*end && *count > 0 && *count <= INT32_MAX) ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "%s: found \"%s\", but expected a whole number from 1 up",
                   cli_flag_name(flag), text);
}

static bool check_size(const training *t, const char *path, int64_t count, bz_error *err) {
    return count >= t->batch ||
           bz_fail(err, BRAZE_BAD_INPUT, "%s: it has %" PRId64 " samples, but a batch needs %" PRId64, path, count,
                   t->batch);
}

static bool read_data(training *t, const cli_request *request, bz_error *err) {
    const char *data = cli_value(request, CLI_DATA), *validation = cli_value(request, CLI_VALIDATE);
    const char *loss = cli_value(request, CLI_LOSS), *labels = cli_value(request, CLI_LABELS);
    int64_t fixed = fixed_batch(&t->session);
    if (!labels && !(loss && strcmp(loss, "output") == 0))
        labels = "labels";
    if (!read_count(request, CLI_EPOCHS, 1, &t->epochs, err) ||
        !read_count(request, CLI_BATCH, fixed ? fixed : USUAL_BATCH, &t->batch, err) ||
        !cli_samples_read(&t->data, &t->session, data, labels, err) || !check_size(t, data, t->data.count, err))
        return false;
    t->epoch_steps = t->data.count / t->batch;
    return !validation || (cli_samples_read(&t->validation, &t->session, validation, labels, err) &&
                           (!fixed || check_size(t, validation, t->validation.count, err)));
}

/* A setting is named as its flag, with underscores. */
static bool create_trainer(training *t, const cli_request *request, bz_error *err) {
    char names[SETTING_COUNT][32], total[32];
    const char *words[2 * SETTING_COUNT + 3] = {"total_steps", total};
    size_t count = 2;
    snprintf(total, sizeof total, "%" PRId64, t->epochs * t->epoch_steps);
    for (cli_flag flag = CLI_LOSS; flag <= CLI_SEED; flag++) {
        if (!cli_value(request, flag))
            continue;
        char *name = names[flag - CLI_LOSS];
        snprintf(name, sizeof names[0], "%s", cli_flag_name(flag) + strlen("--"));
        for (char *dash = name; (dash = strchr(dash, '-'));)
            *dash = '_';
        words[count++] = name;
        words[count++] = cli_value(request, flag);
    }
    return (t->trainer = bz_trainer_create(t->session.model, words, err)) != NULL;
}

static void draw(training *t, int64_t epoch, int64_t step, double loss) {
    double now = bz_seconds();
    t->timed_from = t->timed_steps++ ? t->timed_from : now;
    if (now - t->drawn_at < SECONDS_BETWEEN_DRAWS || !isatty(STDERR_FILENO))
        return;
    t->drawn_at = now;
    char bar[BAR_WIDTH + 1] = {0};
    memset(bar, '=', (size_t)(step * BAR_WIDTH / t->epoch_steps));
    fprintf(stderr, "\repoch %" PRId64 "/%" PRId64 " [%-*s] loss %.4g", epoch + 1, t->epochs, BAR_WIDTH, bar, loss);
    if (t->timed_steps > 1) {
        double pace = (now - t->timed_from) / (double)(t->timed_steps - 1);
        int64_t left = (int64_t)(pace * (double)((t->epochs - epoch) * t->epoch_steps - step));
        fprintf(stderr, ", %" PRId64 ":%02d:%02d left", left / 3600, (int)(left / 60 % 60), (int)(left % 60));
    }
    fputs("\033[K", stderr);
}

static void add_score(bz_score *mean, int64_t *seen, bz_score score, int64_t count) {
    double share = (double)count / (double)(*seen += count);
    mean->loss += (score.loss - mean->loss) * share;
    mean->accuracy += (score.accuracy - mean->accuracy) * share;
}

static void print_score(const char *what, bz_score score) {
    printf("%sloss %.6g", what, score.loss);
    if (!isnan(score.accuracy))
        printf(", accuracy %.2f%%", 100 * score.accuracy);
}

/* A model of a fixed batch size leaves out a last batch that is not full. */
static bool validate(const training *t, bz_score *mean, bz_error *err) {
    int64_t total = t->validation.count - (fixed_batch(&t->session) ? t->validation.count % t->batch : 0);
    for (int64_t seen = 0; seen < total && !is_interrupted;) {
        int64_t count = bz_min(t->batch, total - seen);
        bz_score score;
        if (!cli_samples_feed(&t->validation, seen, count, t->trainer, false, &score, err))
            return bz_fail_in(err, "validation");
        add_score(mean, &seen, score, count);
    }
    return true;
}

/* The position counts samples from the start of the first epoch, with those that fill no batch. */
static bool run_epoch(training *t, bz_error *err) {
    bz_progress *progress = bz_trainer_progress(t->trainer);
    int64_t epoch = progress->position / t->data.count, start = epoch * t->data.count, end = start + t->data.count;
    int64_t seen = 0;
    bz_score score, mean = {0}, validated = {0};
    bool ok = true;
    cli_samples_shuffle(&t->data, progress->seed, epoch);
    while (!is_interrupted && progress->position + t->batch <= end &&
           (ok = cli_samples_feed(&t->data, progress->position - start, t->batch, t->trainer, true, &score, err))) {
        progress->position += t->batch;
        add_score(&mean, &seen, score, t->batch);
        draw(t, epoch, (progress->position - start) / t->batch, mean.loss);
    }
    if (t->drawn_at > 0)
        fputs("\r\033[K", stderr);
    if (progress->position + t->batch > end)
        progress->position = end;
    ok = ok && bz_trainer_save_checkpoint(t->trainer, t->checkpoint.bytes, err) && validate(t, &validated, err);
    if (!ok || is_interrupted || !seen)
        return ok;
    printf("epoch %" PRId64 "/%" PRId64, epoch + 1, t->epochs);
    print_score(": ", mean);
    if (t->validation.count)
        print_score("; validation ", validated);
    putchar('\n');
    fflush(stdout);
    return true;
}

static void note_interrupt(int number) {
    (void)number;
    is_interrupted = true;
}

/* A second signal ends the process at once, and the checkpoint on disk is then an earlier one, but whole. */
static bool run_epochs(training *t, bz_error *err) {
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    const bz_progress *progress = bz_trainer_progress(t->trainer);
    while (progress->position / t->data.count < t->epochs) {
        if (!run_epoch(t, err))
            return false;
        if (is_interrupted)
            return bz_fail(err, BRAZE_BAD_INPUT, "interrupted after step %" PRId64 "; add --resume to go on from %s",
                           progress->steps, t->checkpoint.bytes);
    }
    return true;
}

static bool train(const cli_request *request, bz_error *err) {
    training t = {.output = cli_value(request, CLI_TRAINED)};
    const char *checkpoint = cli_value(request, CLI_CHECKPOINT);
    if (!cli_value(request, CLI_DATA) || !t.output)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "train needs --data and --output, as in: %s", cli_train.example);
    bz_print(&t.checkpoint, "%s%s", checkpoint ? checkpoint : t.output, checkpoint ? "" : ".checkpoint");
    bool ok = bz_text_get(&t.checkpoint, err) &&
              cli_session_open(&t.session, request->operands.items[0], &request->options, err) &&
              read_data(&t, request, err) && create_trainer(&t, request, err) &&
              (!cli_value(request, CLI_RESUME) || bz_trainer_load_checkpoint(t.trainer, t.checkpoint.bytes, err));
    if (ok)
        cli_session_notice(&t.session); /* before the long part, which one may then prefer not to wait for */
    ok = ok && run_epochs(&t, err) && bz_trainer_save(t.trainer, t.output, err);
    if (ok)
        puts(bz_printable_of(t.output).text);
    bz_trainer_destroy(t.trainer);
    cli_samples_free(&t.data);
    cli_samples_free(&t.validation);
    cli_session_close(&t.session);
    bz_text_free(&t.checkpoint);
    return ok;
}

const cli_command cli_train = {
    .name = "train",
    .operand = "MODEL",
    .summary = "train a model on samples from a file",
    .details = "Trains a model's weights on shuffled batches, and writes it as ONNX again. Ctrl-C saves a checkpoint.",
    .example = "braze train model.onnx --data train.npz --optimizer adam --epochs 5 -o trained.onnx",
    .flags = (CLI_BIT(CLI_SEED + 1) - CLI_BIT(CLI_DATA)) | CLI_MODEL_OPTIONS,
    .run = train,
};
