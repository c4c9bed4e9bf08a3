/* Options from text, as the command line and every binding give them. */
#include "base/numerals.h"
#include "runtime/registry.h"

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

static bool set_engines(braze_options *options, const char *value, bz_error *err) {
    return copy_text(options->engines, sizeof options->engines, value, err);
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

static bool set_deterministic(braze_options *options, const char *value, bz_error *err) {
    return set_flag(&options->deterministic, value, err);
}

static bool set_tune(braze_options *options, const char *value, bz_error *err) {
    return set_flag(&options->tuning.measures, value, err);
}

static bool set_cache(braze_options *options, const char *value, bz_error *err) {
    return copy_text(options->cache, sizeof options->cache, value, err);
}

static bool set_memory_limit(braze_options *options, const char *value, bz_error *err) {
    static const char units[] = "KMG";
    char *end;
    double bytes = bz_parse_real(value, &end);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (unit)
        bytes *= (double)(1 << 10 * (unit - units + 1));
    if (end[unit != NULL] || !(bytes >= 1 && bytes < 0x1p60))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected a size such as 4096, 64M or 1.5G", value);
    options->memory_limit = (size_t)bytes;
    options->tuning.most_workspace = (options->memory_limit + 3) / 4; /* the rest is for weights and tensors */
    return true;
}

static bool set_strict(braze_options *options, const char *value, bz_error *err) {
    return set_flag(&options->strict, value, err);
}

static bool set_overwrite(braze_options *options, const char *value, bz_error *err) {
    return set_flag(&options->overwrite, value, err);
}

static bool set_state(braze_options *options, const char *value, bz_error *err) {
    return copy_text(options->state, sizeof options->state, value, err);
}

static bool set_bounds(braze_options *options, const char *value, bz_error *err) {
    return copy_text(options->bounds, sizeof options->bounds, value, err);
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

static bool set_init(braze_options *options, const char *value, bz_error *err) {
    return copy_text(options->init, sizeof options->init, value, err);
}

static bool set_external_data(braze_options *options, const char *value, bz_error *err) {
    return copy_text(options->external_data, sizeof options->external_data, value, err);
}

static const struct {
    const char *name;
    bool (*set)(braze_options *options, const char *value, bz_error *err);
} setters[] = {
    {"device", set_device},
    {"threads", set_threads},
    {"precision", set_precision},
    {"engines", set_engines},
    {"node-engines", set_node_engines},
    {"deterministic", set_deterministic},
    {"bounds", set_bounds},
    {"time-limit", set_time_limit},
    {"tune", set_tune},
    {"init", set_init},
    {"cache", set_cache},
    {"memory-limit", set_memory_limit},
    {"strict", set_strict},
    {"state", set_state},
    {"overwrite", set_overwrite},
    {"external-data", set_external_data},
};

bool bz_options_set(braze_options *options, const char *name, const char *value, bz_error *err) {
    for (size_t i = 0; i < BZ_COUNT(setters); i++)
        if (strcmp(setters[i].name, name) == 0)
            return setters[i].set(options, value, err) || bz_fail_in(err, "%s", name);
    bz_text known = {0};
    for (size_t i = 0; i < BZ_COUNT(setters); i++)
        bz_print(&known, "%s%s", i ? ", " : "", setters[i].name);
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
    *budget = limit ? bz_budget_create(limit, err) : NULL;
    bz_budget_use(*budget);
    return *budget || !limit;
}
