/* Environments. Braze neither logs nor reports its use, so one holds only the number of shared threads. */
#include "onnxruntime/layer.h"

static OrtStatus *create(const OrtThreadingOptions *shared, OrtEnv **out) {
    if (!out)
        return ort_null_argument("CreateEnv");
    if (!(*out = ort_new(1, sizeof **out)))
        return ort_no_memory();
    if (shared)
        (*out)->shared = *shared;
    return NULL;
}

OrtStatus *CreateEnvWithCustomLoggerAndGlobalThreadPools(OrtLoggingFunction log, void *state, OrtLoggingLevel level,
                                                         const char *id, const OrtThreadingOptions *shared,
                                                         OrtEnv **out) {
    (void)log, (void)state, (void)level, (void)id;
    return create(shared, out);
}

OrtStatus *CreateEnvWithCustomLogger(OrtLoggingFunction log, void *state, OrtLoggingLevel level, const char *id,
                                     OrtEnv **out) {
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(log, state, level, id, NULL, out);
}

OrtStatus *CreateEnvWithGlobalThreadPools(OrtLoggingLevel level, const char *id, const OrtThreadingOptions *shared,
                                          OrtEnv **out) {
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(NULL, NULL, level, id, shared, out);
}

OrtStatus *CreateEnv(OrtLoggingLevel level, const char *id, OrtEnv **out) {
    return CreateEnvWithGlobalThreadPools(level, id, NULL, out);
}

OrtStatus *CreateEnvWithOptions(const OrtEnvCreationOptions *options, OrtEnv **out) {
    return options ? create(options->threading_options, out) : ort_null_argument(__func__);
}

void ReleaseEnv(OrtEnv *env) { bz_free(env); }

OrtStatus *CreateThreadingOptions(OrtThreadingOptions **out) {
    if (!out)
        return ort_null_argument(__func__);
    return (*out = ort_new(1, sizeof **out)) ? NULL : ort_no_memory();
}

void ReleaseThreadingOptions(OrtThreadingOptions *options) { bz_free(options); }

OrtStatus *SetGlobalIntraOpNumThreads(OrtThreadingOptions *options, int threads) {
    return ORT_SET(options, threads, threads);
}
