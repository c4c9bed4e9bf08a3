/* A model's whole life, with each allocation and each write failing in turn: load, tune, run, train and save.
 * After a failure the same handles must go on to the same results, and nothing may leak. */
#include "harness.h"

#include "allocations.h"
#include "os/file.h"
#include "writes.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "/tmp/braze-faults-XXXXXX";

/* What is to fail, and how the library should report that. */
typedef struct fault {
    int64_t *countdown;
    braze_status status;
    int64_t stride, refusals;
} fault;

typedef struct life {
    braze_options *options;
    braze_model *model;
    braze_context *context;
    braze_trainer *trainer;
    braze_value *ids, *y;
    double losses[2];
} life;

typedef braze_status stage(life *l);

static braze_status load(life *l) { return braze_model_load(SEEDS "/model/attention.onnx", l->options, &l->model); }
static braze_status make_context(life *l) { return braze_context_create(l->model, &l->context); }

static braze_status run(life *l) {
    braze_status status = braze_context_set_input(l->context, "ids", l->ids);
    status = status ? status : braze_context_run(l->context);
    return status ? status : braze_context_get_output(l->context, "y", BRAZE_ON_HOST, &l->y);
}

static braze_status make_trainer(life *l) {
    return braze_trainer_create(l->model, (const char *[]){"optimizer", "adam", "lr", "0.1", NULL}, &l->trainer);
}

static braze_status step(life *l) {
    static const int64_t classes[] = {0, 0};
    braze_value *labels;
    braze_status status = braze_value_wrap(BRAZE_INT64, 1, (int64_t[]){2}, classes, &labels);
    status = status ? status : braze_trainer_set_input(l->trainer, "ids", l->ids);
    status = status ? status : braze_trainer_step(l->trainer, labels, &l->losses[braze_trainer_steps(l->trainer)]);
    braze_value_free(labels);
    return status;
}

static braze_status save_checkpoint(life *l) { return braze_trainer_save_checkpoint(l->trainer, "checkpoint"); }
static braze_status load_checkpoint(life *l) { return braze_trainer_load_checkpoint(l->trainer, "checkpoint"); }
static braze_status save(life *l) { return braze_trainer_save(l->trainer, "trained.onnx"); }

/* Of the names and contents of the folder's files, in any order, but for the cache's. */
static uint64_t hash_files(void) {
    uint64_t sum = 0;
    DIR *files = opendir(".");
    assert_non_null(files);
    for (const struct dirent *file; (file = readdir(files));) {
        bz_span contents;
        bz_error err;
        if (bz_span_starts(bz_span_of(file->d_name), "cache") || !bz_file_map(file->d_name, &contents, &err))
            continue;
        sum += bz_hash_bytes(bz_hash_string((bz_hash){0}, file->d_name), contents.bytes, contents.size).low;
        bz_file_unmap(contents);
    }
    closedir(files);
    return sum;
}

/* Fails the first of the stage's allocations or writes, then the one a stride later, and so on until it gets through.
 */
static void persist(stage *advance, life *l, fault *f) {
    uint64_t files = hash_files();
    for (int64_t n = 1;; n += f->stride) {
        *f->countdown = n;
        braze_status status = advance(l);
        bool was_hit = *f->countdown == 0;
        *f->countdown = 0;
        if (status == BRAZE_OK)
            return;
        if (!was_hit || status != f->status || hash_files() != files)
            fail_msg("fault %" PRId64 ": status %d, %s", n, status, braze_last_error());
        f->refusals++;
    }
}

typedef struct outcome {
    float y[4];
    double losses[2];
    uint64_t files;
} outcome;

static outcome live(const char *tunes, fault *f) {
    static stage *const stages[] = {
        load, make_context,    run, make_trainer, save_checkpoint, save, step, save_checkpoint,
        step, load_checkpoint, save};
    static const int64_t ids[] = {2, 0};
    const char *settings[][2] = {{"device", "cpu"}, {"threads", "1"}, {"cache", "cache"}, {"tune", tunes}};
    life l = {0};
    assert_int_equal(braze_options_create(&l.options), BRAZE_OK);
    for (size_t i = 0; i < BZ_COUNT(settings); i++)
        assert_int_equal(braze_options_set(l.options, settings[i][0], settings[i][1]), BRAZE_OK);
    assert_int_equal(braze_value_wrap(BRAZE_INT64, 1, (int64_t[]){2}, ids, &l.ids), BRAZE_OK);
    for (size_t i = 0; i < BZ_COUNT(stages); i++)
        persist(stages[i], &l, f);
    outcome result = {.losses = {l.losses[0], l.losses[1]}, .files = hash_files()};
    memcpy(result.y, braze_value_data(l.y), sizeof result.y);
    braze_options_free(l.options);
    braze_model_free(l.model);
    braze_context_free(l.context);
    braze_trainer_free(l.trainer);
    braze_value_free(l.ids);
    braze_value_free(l.y);
    static const char *const files[] = {"checkpoint", "trained.onnx", "cache", "cache-timing"};
    for (size_t i = 0; i < BZ_COUNT(files); i++)
        unlink(files[i]);
    return result;
}

static void survive(const char *tunes, fault f, int64_t fewest_refusals) {
    outcome expected = live("0", &(fault){&(int64_t){0}});
    int64_t before = allocated_bytes;
    outcome found = live(tunes, &f);
    assert_int_equal(allocated_bytes, before);
    assert_in_range(f.refusals, fewest_refusals, INT32_MAX);
    for (int i = 0; i < 4; i++)
        assert_float_equal(found.y[i], expected.y[i], 1e-4);
    for (int i = 0; i < 2; i++)
        assert_float_equal(found.losses[i], expected.losses[i], 1e-4);
    assert_true(found.losses[1] < found.losses[0] && found.files != 0);
}

static void allocations_may_fail(void **state) {
    (void)state;
    survive("0", (fault){&allocations_left, BRAZE_NO_MEMORY, 7}, 50);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    survive("0", (fault){&allocations_left, BRAZE_NO_MEMORY, 1}, 300);
    survive("1", (fault){&allocations_left, BRAZE_NO_MEMORY, 1}, 300);
}

static void each_write_may_fail(void **state) {
    (void)state;
    survive("0", (fault){&writes_left, BRAZE_BAD_FILE, 1}, 12);
}

static int enter_folder(void **state) {
    (void)state;
    return !mkdtemp(folder) || chdir(folder);
}

/* Fails if a temporary file was left. */
static int remove_folder(void **state) {
    (void)state;
    return rmdir(folder);
}

/* With any argument, the slow test instead. */
int main(int argc, char **argv) {
    (void)argv;
    const struct CMUnitTest slow[] = {cmocka_unit_test(each_allocation_may_fail)};
    const struct CMUnitTest tests[] = {cmocka_unit_test(allocations_may_fail), cmocka_unit_test(each_write_may_fail)};
    return argc > 1 ? cmocka_run_group_tests(slow, enter_folder, remove_folder)
                    : cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
