/* braze train: epochs over shuffled data, with validation, a progress bar and checkpoints.
 * Under mpirun every rank reads all the data, shuffles it alike, and takes its part of each batch. Rank 0 prints. */
#include "cli/samples.h"
#include "os/clock.h"
#include "os/process.h"

#include <math.h>
#include <stdlib.h>

enum { USUAL_BATCH = 32, BAR_WIDTH = 24, NAMES_WIDTH = 200, SETTING_COUNT = CLI_SEED - CLI_LOSS + 1 };
#define SECONDS_BETWEEN_DRAWS 0.1

static atomic_bool is_signalled;

typedef struct training {
    cli_session session;
    cli_samples data, validation;
    braze_trainer *trainer;
    const char *output;
    bz_text checkpoint;
    int rank, rank_count;
    int64_t epochs, batch, epoch_steps;
    int64_t own_batch;           /* this rank's part */
    bool is_interrupted;         /* as all ranks have agreed */
    int64_t timed_steps;         /* since the first, which also plans */
    double timed_from, drawn_at; /* zero at first */
} training;

/* The size that the model fixes for its samples' axis, or 0. */
static int64_t fixed_batch(const cli_session *s) {
    for (int i = 0; i < s->input_count; i++) {
        const cli_port *input = cli_input(s, i);
        if (!input->has_default && braze_type_dim(input->tensor, 0) > 0)
            return braze_type_dim(input->tensor, 0);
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

static bool read_batch(training *t, const cli_request *request, bz_error *err) {
    int64_t fixed = fixed_batch(&t->session), ranks = t->rank_count;
    if (!read_count(request, CLI_BATCH, fixed ? fixed * ranks : bz_round_up(USUAL_BATCH, ranks), &t->batch, err))
        return false;
    t->own_batch = t->batch / ranks;
    return t->batch % ranks == 0 ||
           bz_fail(err, BRAZE_BAD_ARGUMENT,
                   "--batch: found %" PRId64 ", but expected a multiple of the %" PRId64 " ranks", t->batch, ranks);
}

static bool check_size(const char *path, int64_t count, int64_t batch, bz_error *err) {
    return count >= batch || bz_fail(err, BRAZE_BAD_INPUT, "%s: it has %" PRId64 " samples, but a batch needs %" PRId64,
                                     path, count, batch);
}

static bool check_same_size(const char *path, int64_t count, bz_error *err) {
    size_t ranks = (size_t)braze_rank_count();
    double *counts = bz_allocate(ranks, sizeof *counts, err), least = (double)count, most = least;
    if (!counts)
        return false;
    counts[braze_rank()] = (double)count;
    bool ok = cli_check(braze_ranks_sum(counts, ranks), err);
    for (size_t i = 0; i < ranks; i++) {
        least = fmin(least, counts[i]);
        most = fmax(most, counts[i]);
    }
    bz_free(counts);
    return ok &&
           (least == most || bz_fail(err, BRAZE_BAD_INPUT,
                                     "%s: the ranks find from %.0f to %.0f samples, but each must read all the data",
                                     path, least, most));
}

static bool read_data(training *t, const cli_request *request, bz_error *err) {
    const char *data = cli_value(request, CLI_DATA), *validation = cli_value(request, CLI_VALIDATE);
    const char *loss = cli_value(request, CLI_LOSS), *labels = cli_value(request, CLI_LABELS);
    if (!labels && !(loss && strcmp(loss, "output") == 0))
        labels = "labels";
    if (!read_count(request, CLI_EPOCHS, 1, &t->epochs, err) || !read_batch(t, request, err) ||
        !cli_samples_read(&t->data, &t->session, data, labels, err) ||
        !check_size(data, t->data.count, t->batch, err) || !check_same_size(data, t->data.count, err))
        return false;
    t->epoch_steps = t->data.count / t->batch;
    return !validation ||
           (cli_samples_read(&t->validation, &t->session, validation, labels, err) &&
            (!fixed_batch(&t->session) || check_size(validation, t->validation.count, t->own_batch, err)) &&
            check_same_size(validation, t->validation.count, err));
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
    return cli_check(braze_trainer_create(t->session.model, words, &t->trainer), err);
}

static void draw(training *t, int64_t epoch, int64_t step, double loss) {
    double now = bz_seconds();
    t->timed_from = t->timed_steps++ ? t->timed_from : now;
    if (now - t->drawn_at < SECONDS_BETWEEN_DRAWS || t->rank > 0 || !bz_stderr_is_terminal())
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

/* Weighted sums of batches' scores. */
enum { LOSS_SUM, ACCURACY_SUM, WEIGHT_SUM, SUM_COUNT };

/* A batch counts by its class labels that are not ignored, or with other labels by its samples. */
static void add_score(double sums[SUM_COUNT], cli_score score, int64_t samples) {
    double weight = isnan(score.accuracy) ? (double)samples : score.counted;
    sums[LOSS_SUM] += weight * score.loss;
    sums[ACCURACY_SUM] += weight * score.accuracy;
    sums[WEIGHT_SUM] += weight;
}

static cli_score mean_score(const double sums[SUM_COUNT]) {
    double weight = fmax(sums[WEIGHT_SUM], 1);
    return (cli_score){sums[LOSS_SUM] / weight, sums[ACCURACY_SUM] / weight};
}

static void print_score(const char *what, cli_score score) {
    printf("%sloss %.6g", what, score.loss);
    if (!isnan(score.accuracy))
        printf(", accuracy %.2f%%", 100 * score.accuracy);
}

/* A signal may reach one rank alone, or the ranks in different steps. */
static bool look_for_signal(training *t, bz_error *err) {
    double signalled = is_signalled;
    bool ok = cli_check(braze_ranks_sum(&signalled, 1), err);
    t->is_interrupted = signalled > 0;
    return ok;
}

/* The ranks take the batches in turn. A model of a fixed batch size leaves out a last batch that is not full. */
static bool validate(training *t, double sums[SUM_COUNT], bz_error *err) {
    int64_t size = t->own_batch;
    int64_t total = t->validation.count - (fixed_batch(&t->session) ? t->validation.count % size : 0);
    for (int64_t at = t->rank * size; at < total && !is_signalled && !t->is_interrupted; at += t->batch) {
        int64_t count = bz_min(size, total - at);
        cli_score score;
        if (!cli_samples_feed(&t->validation, at, count, t->trainer, false, &score, err))
            return bz_fail_in(err, "validation");
        add_score(sums, score, count);
    }
    return look_for_signal(t, err) && cli_check(braze_ranks_sum(sums, SUM_COUNT), err);
}

/* The position counts samples from the start of the first epoch, with those that fill no batch. */
static bool run_epoch(training *t, bz_error *err) {
    int64_t position = braze_trainer_position(t->trainer);
    int64_t epoch = position / t->data.count, start = epoch * t->data.count, end = start + t->data.count;
    int64_t steps_before = braze_trainer_steps(t->trainer), own_part = t->rank * t->own_batch;
    double trained[SUM_COUNT] = {0}, validated[SUM_COUNT] = {0};
    cli_score score;
    bool ok = true;
    cli_samples_shuffle(&t->data, braze_trainer_seed(t->trainer), epoch);
    while (
        position + t->batch <= end && (ok = look_for_signal(t, err)) && !t->is_interrupted &&
        (ok = cli_samples_feed(&t->data, position - start + own_part, t->own_batch, t->trainer, true, &score, err))) {
        position += t->batch;
        add_score(trained, score, t->batch);
        draw(t, epoch, (position - start) / t->batch, mean_score(trained).loss);
    }
    if (t->drawn_at > 0)
        fputs("\r\033[K", stderr);
    if (position + t->batch > end)
        position = end;
    braze_trainer_set_position(t->trainer, position);
    ok = ok && cli_check(braze_trainer_save_checkpoint(t->trainer, t->checkpoint.bytes), err) &&
         validate(t, validated, err);
    if (!ok || t->is_interrupted || braze_trainer_steps(t->trainer) == steps_before || t->rank > 0)
        return ok;
    printf("epoch %" PRId64 "/%" PRId64, epoch + 1, t->epochs);
    print_score(": ", mean_score(trained));
    if (t->validation.count)
        print_score("; validation ", mean_score(validated));
    putchar('\n');
    fflush(stdout);
    return true;
}

static void note_interrupt(int number) {
    (void)number;
    is_signalled = true;
}

/* A second signal ends the process at once, and the checkpoint on disk is then an earlier one, but whole. */
static bool run_epochs(training *t, bz_error *err) {
    bz_catch_stop_requests(note_interrupt);
    while (braze_trainer_position(t->trainer) / t->data.count < t->epochs) {
        if (!run_epoch(t, err))
            return false;
        if (t->is_interrupted)
            return bz_fail(err, BRAZE_BAD_INPUT, "interrupted after step %" PRId64 "; add --resume to go on from %s",
                           braze_trainer_steps(t->trainer), t->checkpoint.bytes);
    }
    return true;
}

/* So that no epoch is spent on what cannot be saved. */
static bool check_writable(const training *t, const char *path, bz_error *err) {
    return t->rank > 0 || bz_file_check_writable(path, err) || bz_fail_in(err, "%s", path);
}

/* No write of this run may cost another's checkpoint, or its own data. */
static bool check_nothing_is_lost(const training *t, const cli_request *request, bz_error *err) {
    const char *checkpoint = t->checkpoint.bytes;
    const char *const sources[] = {cli_value(request, CLI_DATA), cli_value(request, CLI_VALIDATE)};
    uint64_t output = bz_file_stamp(t->output), earlier = bz_file_stamp(checkpoint);
    if (t->rank > 0)
        return true;
    if (strcmp(t->output, checkpoint) == 0 || (output && output == earlier))
        return bz_fail(err, BRAZE_BAD_FILE, "%s: it cannot be both the output and the checkpoint", t->output);
    for (size_t i = 0; i < BZ_COUNT(sources); i++) {
        uint64_t source = sources[i] ? bz_file_stamp(sources[i]) : 0;
        if (source && (source == output || source == earlier))
            return bz_fail(err, BRAZE_BAD_FILE, "%s: it holds the samples, so it cannot be written too", sources[i]);
    }
    return !earlier || cli_value(request, CLI_RESUME) || cli_option(request, "overwrite") ||
           bz_fail(err, BRAZE_BAD_FILE,
                   "%s exists: add --resume to go on from it, or --overwrite to start afresh and replace it",
                   checkpoint);
}

static bool list_untrained(const braze_trainer *trainer, bz_error *err) {
    bz_text names = {0};
    bool ok = true;
    const char *name;
    for (size_t i = 0; ok && (name = braze_trainer_untrained_name(trainer, i)); i++) {
        bz_print(&names, "%s%s", names.size ? ", " : "", name);
        ok = bz_text_get(&names, err);
        if (ok && (names.size > NAMES_WIDTH || !braze_trainer_untrained_name(trainer, i + 1))) {
            cli_notice("not trained, unless --also-train names them: %s", names.bytes);
            names.size = 0;
        }
    }
    bz_text_free(&names);
    return ok;
}

/* Before the long part, which one may then prefer not to wait for. */
static bool give_notice(const training *t, bz_error *err) {
    if (t->rank == 0)
        cli_session_notice(&t->session);
    return (t->rank > 0 || list_untrained(t->trainer, err)) &&
           cli_check(braze_trainer_report(t->trainer, NULL, "notes", NULL, t->rank ? NULL : cli_printer, NULL), err);
}

static bool train(const cli_request *request, bz_error *err) {
    training t = {.output = cli_value(request, CLI_TRAINED), .rank = braze_rank(), .rank_count = braze_rank_count()};
    const char *checkpoint = cli_value(request, CLI_CHECKPOINT);
    if (!cli_value(request, CLI_DATA) || !t.output)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "train needs --data and --output, as in: %s", cli_train.example);
    bz_print(&t.checkpoint, "%s%s", checkpoint ? checkpoint : t.output, checkpoint ? "" : ".checkpoint");
    bool ok = bz_text_get(&t.checkpoint, err) && check_writable(&t, t.output, err) &&
              check_writable(&t, t.checkpoint.bytes, err) && check_nothing_is_lost(&t, request, err) &&
              cli_session_open(&t.session, request->operands.items[0], request->options, err) &&
              read_data(&t, request, err) && create_trainer(&t, request, err) &&
              (!cli_value(request, CLI_RESUME) ||
               cli_check(braze_trainer_load_checkpoint(t.trainer, t.checkpoint.bytes), err));
    ok = ok && give_notice(&t, err) && run_epochs(&t, err) && cli_check(braze_trainer_save(t.trainer, t.output), err);
    ok = cli_check(braze_ranks_finish(ok ? BRAZE_OK : err->status, err->message), err);
    if (ok && t.rank == 0)
        puts(bz_printable_of(t.output).text);
    braze_trainer_free(t.trainer);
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
    .details = "Trains a model's weights on shuffled batches, and writes it as ONNX again. Ctrl-C saves a checkpoint.\n"
               "Under mpirun, the ranks share each batch.",
    .example = "braze train model.onnx --data train.npz --optimizer adam --epochs 5 -o trained.onnx",
    .flags = (CLI_BIT(CLI_SEED + 1) - CLI_BIT(CLI_DATA)),
    .run = train,
};
