/* The options of sessions and of runs. Those that only tune onnxruntime, and that no call reads back, are in slots.h.
 */
#include "onnxruntime/layer.h"

#include <stdio.h>

enum { LONGEST_KEY = 1024 };

/* NULL or "" unsets it. */
static OrtStatus *set_text(char **text, const char *value) {
    char *own = value && *value ? ort_copy_text(value) : NULL;
    if (value && *value && !own)
        return ort_no_memory();
    bz_free(*text);
    *text = own;
    return NULL;
}

static OrtStatus *add_entry(OrtKeyValuePairs *entries, const char *key, const char *value) {
    if (!*key || strlen(key) > LONGEST_KEY)
        return ort_fail(ORT_INVALID_ARGUMENT, "the key has %zu characters; expected 1 to %d", strlen(key), LONGEST_KEY);
    return ort_pairs_set(entries, key, value);
}

static OrtStatus *add_file(OrtSessionOptions *options, const char *location, braze_string bytes) {
    bz_error err;
    char *own = ort_copy_text(location);
    if (own && bz_push(&options->files, &err, (ort_given_file){own, bytes}))
        return NULL;
    bz_free(own);
    return ort_no_memory();
}

static OrtStatus *add_weight(OrtSessionOptions *options, const char *name, const OrtValue *value, bool is_required) {
    bz_error err;
    if (!name || !ort_is_tensor(value))
        return ort_fail(ORT_INVALID_ARGUMENT, "an initializer needs a name and a tensor");
    for (size_t i = 0; i < options->weights.count; i++)
        if (strcmp(options->weights.items[i].name, name) == 0)
            return ort_fail(ORT_INVALID_ARGUMENT, "the initializer \"%s\" has been given already", name);
    char *own = ort_copy_text(name);
    if (!own || !bz_push(&options->weights, &err, (ort_given_weight){own, NULL, is_required})) {
        bz_free(own);
        return ort_no_memory();
    }
    options->weights.items[options->weights.count - 1].value = ort_retain(value);
    return NULL;
}

OrtStatus *CreateSessionOptions(OrtSessionOptions **out) {
    if (!out)
        return ort_null_argument(__func__);
    return (*out = ort_new(1, sizeof **out)) ? NULL : ort_no_memory();
}

void ReleaseSessionOptions(OrtSessionOptions *options) {
    if (!options)
        return;
    for (size_t i = 0; i < options->files.count; i++)
        bz_free(options->files.items[i].location);
    for (size_t i = 0; i < options->weights.count; i++) {
        bz_free(options->weights.items[i].name);
        ReleaseValue(options->weights.items[i].value);
    }
    bz_free(options->files.items);
    bz_free(options->weights.items);
    bz_free(options->saved_path);
    bz_free(options->profile_prefix);
    ort_pairs_clear(&options->entries);
    ort_pairs_clear(&options->sizes);
    bz_free(options);
}

OrtStatus *CloneSessionOptions(const OrtSessionOptions *from, OrtSessionOptions **out) {
    if (!from || !out)
        return ort_null_argument(__func__);
    OrtSessionOptions *to = *out = ort_new(1, sizeof *to);
    if (!to)
        return ort_no_memory();
    memcpy(to, from, offsetof(OrtSessionOptions, saved_path));
    OrtStatus *status = set_text(&to->saved_path, from->saved_path);
    status = status || !from->profile_prefix ? status : EnableProfiling(to, from->profile_prefix);
    status = status ? status : ort_pairs_merge(&to->entries, &from->entries);
    status = status ? status : ort_pairs_merge(&to->sizes, &from->sizes);
    for (size_t i = 0; !status && i < from->files.count; i++)
        status = add_file(to, from->files.items[i].location, from->files.items[i].bytes);
    for (size_t i = 0; !status && i < from->weights.count; i++) {
        const ort_given_weight *weight = &from->weights.items[i];
        status = add_weight(to, weight->name, weight->value, weight->is_required);
    }
    if (status) {
        ReleaseSessionOptions(to);
        *out = NULL;
    }
    return status;
}

OrtStatus *SetIntraOpNumThreads(OrtSessionOptions *options, int threads) { return ORT_SET(options, threads, threads); }
OrtStatus *DisablePerSessionThreads(OrtSessionOptions *options) { return ORT_SET(options, shares_threads, true); }
OrtStatus *SetDeterministicCompute(OrtSessionOptions *options, bool on) {
    return ORT_SET(options, is_deterministic, on);
}
OrtStatus *EnableMemPattern(OrtSessionOptions *options) { return ORT_SET(options, has_no_memory_pattern, false); }
OrtStatus *DisableMemPattern(OrtSessionOptions *options) { return ORT_SET(options, has_no_memory_pattern, true); }

OrtStatus *GetMemPatternEnabled(const OrtSessionOptions *options, int *out) {
    return ORT_GET(options, out, !options->has_no_memory_pattern);
}

OrtStatus *SessionOptionsSetLoadCancellationFlag(OrtSessionOptions *options, bool cancels) {
    return ORT_SET(options, is_cancelled, cancels);
}

OrtStatus *SetSessionExecutionMode(OrtSessionOptions *options, ExecutionMode mode) {
    if (mode != ORT_SEQUENTIAL && mode != ORT_PARALLEL)
        return ort_fail(ORT_INVALID_ARGUMENT, "%d is no execution mode", mode);
    return ORT_SET(options, execution_mode, mode);
}

OrtStatus *GetSessionExecutionMode(const OrtSessionOptions *options, ExecutionMode *out) {
    return ORT_GET(options, out, options->execution_mode);
}

OrtStatus *SetSessionGraphOptimizationLevel(OrtSessionOptions *options, GraphOptimizationLevel level) {
    if (level != ORT_ENABLE_ALL && (level < ORT_DISABLE_ALL || level > ORT_ENABLE_LAYOUT))
        return ort_fail(ORT_INVALID_ARGUMENT, "%d is no level of optimisation", level);
    return options ? NULL : ort_null_argument(__func__);
}

OrtStatus *SetOptimizedModelFilePath(OrtSessionOptions *options, const char *path) {
    return options ? set_text(&options->saved_path, path) : ort_null_argument(__func__);
}

OrtStatus *DisableProfiling(OrtSessionOptions *options) {
    return options ? set_text(&options->profile_prefix, NULL) : ort_null_argument(__func__);
}

OrtStatus *EnableProfiling(OrtSessionOptions *options, const char *prefix) {
    OrtStatus *status = prefix ? DisableProfiling(options) : ort_null_argument(__func__);
    return status || (options->profile_prefix = ort_copy_text(prefix)) ? status : ort_no_memory();
}

OrtStatus *AddFreeDimensionOverrideByName(OrtSessionOptions *options, const char *name, int64_t size) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, size);
    return options ? ort_pairs_set_all(&options->sizes, &name, (const char *[]){text}, 1) : ort_null_argument(__func__);
}

OrtStatus *AddSessionConfigEntry(OrtSessionOptions *options, const char *key, const char *value) {
    return options && key && value ? add_entry(&options->entries, key, value) : ort_null_argument(__func__);
}

OrtStatus *HasSessionConfigEntry(const OrtSessionOptions *options, const char *key, int *out) {
    return ORT_GET(options && key, out, GetKeyValue(&options->entries, key) != NULL);
}

/* With no `buffer`, it only gives the size. */
OrtStatus *GetSessionConfigEntry(const OrtSessionOptions *options, const char *key, char *buffer, size_t *size) {
    if (!options || !key || !size)
        return ort_null_argument(__func__);
    const char *value = GetKeyValue(&options->entries, key);
    if (!value)
        return ort_fail(ORT_INVALID_ARGUMENT, "the options have no entry \"%s\"", key);
    size_t room = buffer ? *size : SIZE_MAX;
    *size = strlen(value) + 1;
    if (room < *size)
        return ort_fail(ORT_INVALID_ARGUMENT, "the buffer has %zu bytes, but the entry needs %zu", room, *size);
    if (buffer)
        memcpy(buffer, value, *size);
    return NULL;
}

OrtStatus *GetSessionOptionsConfigEntries(const OrtSessionOptions *options, OrtKeyValuePairs **out) {
    if (!options || !out)
        return ort_null_argument(__func__);
    CreateKeyValuePairs(out);
    OrtStatus *status = *out ? ort_pairs_merge(*out, &options->entries) : ort_no_memory();
    if (status) {
        ReleaseKeyValuePairs(*out);
        *out = NULL;
    }
    return status;
}

OrtStatus *AddInitializer(OrtSessionOptions *options, const char *name, const OrtValue *value) {
    return options ? add_weight(options, name, value, false) : ort_null_argument(__func__);
}

OrtStatus *AddExternalInitializers(OrtSessionOptions *options, const char *const *names, const OrtValue *const *values,
                                   size_t count) {
    OrtStatus *status = options && (!count || (names && values)) ? NULL : ort_null_argument(__func__);
    for (size_t i = 0; !status && i < count; i++)
        status = add_weight(options, names[i], values[i], true);
    return status;
}

OrtStatus *AddExternalInitializersFromFilesInMemory(OrtSessionOptions *options, const char *const *names,
                                                    char *const *buffers, const size_t *sizes, size_t count) {
    OrtStatus *status = options && (!count || (names && buffers && sizes)) ? NULL : ort_null_argument(__func__);
    for (size_t i = 0; !status && i < count; i++)
        status = names[i] && buffers[i] ? add_file(options, names[i], (braze_string){buffers[i], sizes[i]})
                                        : ort_null_argument(__func__);
    return status;
}

OrtStatus *CreateRunOptions(OrtRunOptions **out) {
    if (!out)
        return ort_null_argument(__func__);
    if (!(*out = ort_new(1, sizeof **out)))
        return ort_no_memory();
    (*out)->severity = -1; /* the session's */
    return NULL;
}

void ReleaseRunOptions(OrtRunOptions *options) {
    if (options) {
        bz_free(options->tag);
        ort_pairs_clear(&options->entries);
    }
    bz_free(options);
}

OrtStatus *RunOptionsSetTerminate(OrtRunOptions *options) { return ORT_SET(options, terminates, true); }
OrtStatus *RunOptionsUnsetTerminate(OrtRunOptions *options) { return ORT_SET(options, terminates, false); }

OrtStatus *RunOptionsSetRunLogVerbosityLevel(OrtRunOptions *options, int level) {
    return ORT_SET(options, verbosity, level);
}

OrtStatus *RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions *options, int *out) {
    return ORT_GET(options, out, options->verbosity);
}

OrtStatus *RunOptionsSetRunLogSeverityLevel(OrtRunOptions *options, int level) {
    return ORT_SET(options, severity, level);
}

OrtStatus *RunOptionsGetRunLogSeverityLevel(const OrtRunOptions *options, int *out) {
    return ORT_GET(options, out, options->severity);
}

OrtStatus *RunOptionsSetRunTag(OrtRunOptions *options, const char *tag) {
    return options ? set_text(&options->tag, tag) : ort_null_argument(__func__);
}

OrtStatus *RunOptionsGetRunTag(const OrtRunOptions *options, const char **out) {
    return ORT_GET(options, out, options->tag ? options->tag : "");
}

OrtStatus *AddRunConfigEntry(OrtRunOptions *options, const char *key, const char *value) {
    return options && key && value ? add_entry(&options->entries, key, value) : ort_null_argument(__func__);
}

const char *GetRunConfigEntry(const OrtRunOptions *options, const char *key) {
    return options ? GetKeyValue(&options->entries, key) : NULL;
}
