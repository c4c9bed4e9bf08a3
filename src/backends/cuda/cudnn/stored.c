/* cuDNN's answers in the cache: what its heuristics suggest, and the plans whose kernels it compiles at run time.
 * NVIDIA promises a serialised plan only to the same version on the same kind of GPU, so both are in the key. */
#include "backends/cuda/cuda.h"
#include "backends/cuda/cudnn/backend.h"
#include "base/digest.h"

#include <stdio.h>
#include <string.h>

/* To be raised with any change to the structs that are hashed or stored here, or to the descriptors made of them. */
enum { RECIPE_VERSION = 1 };

bz_hash bz_cudnn_stored_key(const bz_device *device, const bz_cudnn_graph *graph) {
    const bz_version versions[] = {bz_cudnn_library()->version, bz_nvrtc_library()->version,
                                   bz_cublas_library()->version};
    bz_hash key = bz_digest_string((bz_hash){RECIPE_VERSION, bz_cudnn_toolkit()}, device->description);
    key = bz_hash_word(key, (uint64_t)bz_gpu_properties_of(device)->processors);
    return bz_digest_bytes(bz_digest_bytes(key, versions, sizeof versions), graph, sizeof *graph);
}

static void store(const bz_cudnn_problem *q, bz_hash key, const char *kind, const char *what, const void *value,
                  size_t size) {
    bz_version v = bz_cudnn_library()->version;
    char label[96];
    snprintf(label, sizeof label, "cuDNN %d.%d.%d: %s", v.major, v.minor, v.patch, what);
    bz_cache_put(q->cache, &(bz_cache_entry){key, kind, label, value, size}, 1);
}

static bool recall_suggestions(const bz_cudnn_problem *q, bz_hash key, bz_cudnn_candidates *candidates) {
    size_t size = 0;
    bz_cudnn_candidate *stored = bz_cache_get(q->cache, key, &size);
    size_t count = size / sizeof *stored;
    bool is_sound = stored != NULL;
    for (size_t i = 0; is_sound && i < count; i++)
        is_sound = stored[i].config.knob_count >= 0 && stored[i].config.knob_count <= BZ_CUDNN_MAX_KNOBS;
    bz_free(is_sound ? candidates->items : stored);
    if (is_sound)
        *candidates = (bz_cudnn_candidates){stored, count, count};
    return is_sound;
}

bool bz_cudnn_find_suggestions(const bz_cudnn_problem *q, int mode, bz_cudnn_candidates *candidates, bz_error *err) {
    bz_hash key = bz_hash_word(bz_digest_string(q->key, "guesses"), (uint64_t)mode);
    if (recall_suggestions(q, key, candidates))
        return true;
    candidates->count = 0;
    if (!bz_cudnn_suggest(q->operations, mode, candidates, err))
        return false;
    /* An entry cannot be empty, so an empty list is one byte. */
    store(q, key, "guesses", mode == BZ_CUDNN_HEUR_MODE_FALLBACK ? "its fallbacks" : "its heuristic",
          candidates->count ? (const void *)candidates->items : "",
          candidates->count ? candidates->count * sizeof *candidates->items : 1);
    return true;
}

static void *recall_plan(bz_cudnn_problem *q, bz_hash key, int64_t *workspace) {
    bz_error reason;
    size_t size = 0;
    char *text = bz_cache_get(q->cache, key, &size);
    void *plan = text ? bz_cudnn_read_plan(q->handle, text, size, &q->owned, workspace, &reason) : NULL;
    if (text && !plan)
        bz_cache_note_refusal(q->cache, &reason);
    bz_free(text);
    return plan;
}

void *bz_cudnn_find_plan(bz_cudnn_problem *q, const bz_cudnn_config *config, bool compiles, int64_t *workspace,
                         bz_error *err) {
    bz_hash key = bz_digest_bytes(bz_digest_string(q->key, "plan"), config, sizeof *config);
    void *plan = recall_plan(q, key, workspace);
    if (plan)
        return plan;
    plan = bz_cudnn_plan(q->handle, q->operations, config, &q->owned, workspace, err);
    bz_error ignored;
    size_t size = 0;
    char *text = plan && compiles && q->cache ? bz_cudnn_write_plan(plan, &size, &ignored) : NULL;
    char what[32];
    snprintf(what, sizeof what, "engine %d", config->engine);
    if (text && size > 0)
        store(q, key, "plan", what, text, size);
    bz_free(text);
    return plan;
}
