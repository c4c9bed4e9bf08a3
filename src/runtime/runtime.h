/* Models and contexts: what the C API wraps. */
#ifndef BZ_RUNTIME_RUNTIME_H
#define BZ_RUNTIME_RUNTIME_H

#include "base/budget.h"
#include "formats/storage.h"
#include "ir/model.h"
#include "plan/plan.h"

typedef struct bz_given_weight {
    const char *name;
    const braze_value *value;
    const struct bz_given_weight *next;
} bz_given_weight;

/* Zero is the default. */
struct braze_options {
    char device[16]; /* "", "auto", "cpu", "gpu", "cuda", "cuda:N", "hip" or "hip:N" */
    int threads;
    bz_precision precision;
    bool deterministic;
    bool has_random_seed;
    uint64_t random_seed; /* of random operators; without one, it is 0 if `deterministic`, and otherwise drawn */
    double time_limit;    /* seconds for each run */
    size_t memory_limit;
    bool strict; /* only `engines` are used, if any are named, and nothing is a fallback */
    bz_tuning tuning;
    char cache[1024];         /* as for bz_cache_create */
    int passes_left_out;      /* for `braze verify`: so many of the last */
    bool is_unrounded;        /* likewise: see bz_is_unrounded */
    char engines[128];        /* names, separated by commas, to prefer over the device's own order */
    char node_engines[16384]; /* each "PATTERN=A,B" with its terminator, and then an empty one */
    char bounds[512];         /* "NAME=LARGEST,...": named input dimensions that are extents from the first run on */
    char state[4096];         /* "INPUT=OUTPUT,...", where a star stands for the same text on both sides */
    char init[4096];          /* the path of a Caffe2 init net or checkpoint */
    char external_data[4096]; /* the folder */
    bool overwrite;           /* a Caffe2 Save may replace a checkpoint that was there before */
    bool keep_blobs;          /* a workspace leaves no blob pending */
    char target[32], kernel_folder[4096]; /* see bz_open_target. They replace `device`. */
    /* Only for loading, since copies of the options do not own them: */
    const bz_given_file *files;
    const bz_given_weight *weights;
    const struct bz_user_operator *operators;
    bz_arena arena;
};

bool bz_options_set(braze_options *options, const char *name, const char *value, bz_error *err);
/* See braze_option_name. */
const char *bz_option_name(size_t index, const char **value, const char **help);
/* `options` may be NULL. */
bz_model_parts bz_options_parts(const braze_options *options);
/* Makes this thread use a budget for the memory limit, or none. That is a new one unless the thread has one already, as
 * the command line's has, whose inputs count too. The caller releases `budget` after its use. */
bool bz_options_open_budget(const braze_options *options, bz_budget **budget, bz_error *err);

/* Takes over `source`, even on failure. Refuses a model with operators that we lack, and lists them all.
 * The model keeps the budget that this thread uses, for whoever works on it later. */
braze_model *bz_runtime_load(bz_model *source, const braze_options *options, bz_error *err);
/* The file of `original` once more, with no copy, under other options. */
braze_model *bz_runtime_load_again(braze_model *original, const braze_options *options, bz_error *err);
braze_model *bz_runtime_retain(braze_model *model);
void bz_runtime_release(braze_model *model);
const bz_model *bz_runtime_source(const braze_model *model);
const bz_device *bz_runtime_device(const braze_model *model);
const char *bz_runtime_device_label(const braze_model *model);
const char *bz_runtime_info(const braze_model *model); /* as JSON */
bz_budget *bz_runtime_budget(const braze_model *model);
bz_cache *bz_runtime_cache(const braze_model *model);
int64_t bz_runtime_plans_made(braze_model *model); /* by all the contexts that share them */
const char *bz_runtime_state_source(const braze_model *model, const char *input);
/* Why "auto" settled for the CPU; otherwise "". */
const char *bz_runtime_notice(const braze_model *model);
/* Inputs, outputs, operators, weights and missing operators, as JSON or for people. */
void bz_describe_model(const bz_model *source, bool json, bz_text *out);

braze_context *bz_context_create(braze_model *model, bz_error *err);
void bz_context_destroy(braze_context *context);
braze_model *bz_context_model(const braze_context *context);
bz_watch *bz_context_watch(braze_context *context);
bool bz_context_set_input(braze_context *context, const char *name, braze_value *value, bz_error *err);
bool bz_context_set_output(braze_context *context, const char *name, braze_value *value, bz_error *err);
/* Makes a value of the main graph readable as an output. Call it before the first run. */
bool bz_context_expose(braze_context *context, const char *name, bz_error *err);
bool bz_context_run(braze_context *context, bz_error *err);
bool bz_context_enqueue(braze_context *context, void *stream, bz_error *err);
bool bz_context_wait(braze_context *context, bz_error *err);
void bz_context_reset(braze_context *context);
bool bz_context_truncate(braze_context *context, int64_t length, bz_error *err);
bool bz_context_set_row(braze_context *context, int64_t row, braze_context *source, int64_t source_row, bz_error *err);
/* Both give a new reference. */
braze_value *bz_context_output(braze_context *context, const char *name, braze_place place, bz_error *err);
braze_value *bz_context_move(braze_context *context, braze_value *value, braze_place place, bz_error *err);

/* Runs once, timing every step. */
bool bz_context_profile(braze_context *context, bz_error *err);
/* The plans that the last run used, each once, in order; NULL past the last. Valid until the next run. */
const bz_plan *bz_context_plan(const braze_context *context, int index);
/* Those that it found ready do not count. */
int64_t bz_context_plans_made(const braze_context *context);

#endif
