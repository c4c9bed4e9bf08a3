/* The one table of options. The command line makes its flags and their help from it. */
#include "base/numerals.h"
#include "runtime/registry.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 1024 };

static bool copy_text(char *to, size_t size, const char *value, bz_error *err) {
    if (strlen(value) >= size)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "the value has %zu characters, but the limit is %zu", strlen(value),
                       size - 1);
    memcpy(to, value, strlen(value) + 1);
    return true;
}

static bool set_flag(bool *flag, const char *value, bz_error *err) {
    bool is_true = strcmp(value, "1") == 0 || strcmp(value, "true") == 0;
    if (!is_true && strcmp(value, "0") != 0 && strcmp(value, "false") != 0)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected true or false", value);
    *flag = is_true;
    return true;
}

static bool set_device(braze_options *options, const char *value, bz_error *err) {
    return bz_check_device_name(value, err) && copy_text(options->device, sizeof options->device, value, err);
}

static bool set_threads(braze_options *options, const char *value, bz_error *err) {
    char *end;
    long threads = strtol(value, &end, 10);
    if (end == value || *end || threads < 0 || threads > MOST_THREADS)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected a number from 1 to %d, or 0 for all", value,
                       MOST_THREADS);
    options->threads = (int)threads;
    return true;
}

static bool set_precision(braze_options *options, const char *value, bz_error *err) {
    static const char *const names[] = {[BZ_FP32] = "fp32", [BZ_TF32] = "tf32", [BZ_BF16] = "bf16", [BZ_FP16] = "fp16"};
    for (size_t i = 0; i < BZ_COUNT(names); i++)
        if (strcmp(names[i], value) == 0) {
            options->precision = (bz_precision)i;
            return true;
        }
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected fp32, tf32, bf16 or fp16", value);
}

/* Each call adds an entry. */
static bool set_node_engines(braze_options *options, const char *value, bz_error *err) {
    const char *equals = strrchr(value, '=');
    if (!equals || !equals[1])
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected NODE=ENGINE,...", value);
    size_t used = 0;
    while (options->node_engines[used])
        used += strlen(options->node_engines + used) + 1;
    if (used + strlen(value) + 2 > sizeof options->node_engines)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "the entries take more than %zu bytes; use a pattern, such as conv*",
                       sizeof options->node_engines);
    memcpy(options->node_engines + used, value, strlen(value) + 1);
    return true;
}

static bool set_memory_limit(braze_options *options, const char *value, bz_error *err) {
    if (!bz_parse_size(value, &options->memory_limit, err))
        return false;
    options->tuning.most_workspace = (options->memory_limit + 3) / 4; /* the rest is for weights and tensors */
    return true;
}

static bool set_random_seed(braze_options *options, const char *value, bz_error *err) {
    char *end;
    errno = 0;
    long long seed = strtoll(value, &end, 10);
    if (end == value || *end || errno)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected an integer of 64 bits", value);
    options->random_seed = (uint64_t)seed;
    options->has_random_seed = true;
    return true;
}

static bool set_time_limit(braze_options *options, const char *value, bz_error *err) {
    char *end;
    double seconds = bz_parse_real(value, &end);
    if (end == value || *end || !isfinite(seconds) || seconds < 0)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected seconds, such as 2.5, or 0 for none",
                       value);
    options->time_limit = seconds;
    return true;
}

/* An option with no `set` is its field: text, or with no `value` a switch. */
typedef struct option {
    const char *name, *value, *help; /* see braze_option_name */
    bool (*set)(braze_options *options, const char *value, bz_error *err);
    size_t offset, size;
} option;
#define FIELD(field) .offset = offsetof(braze_options, field), sizeof((braze_options *)0)->field

static const option table[] = {
    {"device", "DEVICE", "cpu, cuda[:N], hip[:N], gpu, or auto (the default: a GPU, else the CPU)", set_device},
    {"threads", "N", "threads on the CPU (default: all that this process may use)", set_threads},
    {"precision", "P", "fp32 (the default), tf32, bf16 or fp16", set_precision},
    {"engines", "A,B", "engines to prefer over the device's own order", FIELD(engines)},
    {"node-engines", "NODE=A,B", "engines for the nodes that match NODE; may be repeated", set_node_engines},
    {"deterministic", NULL, "the same bits on every run on one machine", FIELD(deterministic)},
    {"bounds", "DIM=N,...", "the largest sizes of named dimensions that change between runs", FIELD(bounds)},
    {"state", "INPUT=OUTPUT,...", "inputs that last from run to run, and the outputs that replace them", FIELD(state)},
    {"time-limit", "SECONDS", "fail a run that takes longer, such as an endless Loop", set_time_limit},
    {"tune", NULL, "measure the choices for each step instead of guessing", FIELD(tuning.measures)},
    {"cache", "FILE|off", "measured choices and compiled kernels (default: $BRAZE_CACHE, or in ~/.cache)",
     FIELD(cache)},
    {"memory-limit", "SIZE", "fail rather than take more on the host or the GPU, such as 2G", set_memory_limit},
    {"strict", NULL, "fail rather than fall back to an engine not in --engines, or after a failed build",
     FIELD(strict)},
    {"init", "FILE", "the init net or checkpoint that holds a Caffe2 net's weights", FIELD(init)},
    {"external-data", "DIR", "the folder of an ONNX model's external data (default: the model's)",
     FIELD(external_data)},
    {"overwrite", NULL, "let training, or a Caffe2 Save, replace an earlier run's checkpoint", FIELD(overwrite)},
    {"random-seed", "N", .set = set_random_seed},
    {"keep-blobs", FIELD(keep_blobs)},
    {"target", "GPU", FIELD(target)},
    {"kernel-folder", "DIR", FIELD(kernel_folder)},
};

const char *bz_option_name(size_t index, const char **value, const char **help) {
    const option *row = index < BZ_COUNT(table) ? &table[index] : &(option){0};
    if (value)
        *value = row->value;
    if (help)
        *help = row->help;
    return row->name;
}

static bool set(const option *row, braze_options *options, const char *value, bz_error *err) {
    void *field = (char *)options + row->offset;
    return row->set     ? row->set(options, value, err)
           : row->value ? copy_text(field, row->size, value, err)
                        : set_flag(field, value, err);
}

bool bz_options_set(braze_options *options, const char *name, const char *value, bz_error *err) {
    for (size_t i = 0; i < BZ_COUNT(table); i++)
        if (strcmp(table[i].name, name) == 0)
            return set(&table[i], options, value, err) || bz_fail_in(err, "%s", name);
    bz_text known = {0};
    for (size_t i = 0; i < BZ_COUNT(table); i++)
        bz_print(&known, "%s%s", i ? ", " : "", table[i].name);
    if (bz_text_get(&known, err))
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "unknown option \"%s\": the options are %s", name, known.bytes);
    bz_text_free(&known);
    return false;
}

bz_model_parts bz_options_parts(const braze_options *options) {
    return options ? (bz_model_parts){options->init, options->external_data, options->files} : (bz_model_parts){""};
}

bool bz_options_open_budget(const braze_options *options, bz_budget **budget, bz_error *err) {
    size_t limit = options ? options->memory_limit : 0;
    *budget = !limit ? NULL : bz_budget_in_use() ? bz_budget_retain(bz_budget_in_use()) : bz_budget_create(limit, err);
    bz_budget_use(*budget);
    return *budget || !limit;
}
