/* Profiling: the times of a session's loading and runs, in the Trace Event format that onnxruntime writes. */
#include "base/json.h"
#include "onnxruntime/layer.h"
#include "os/file.h"

#include <time.h>

enum { MOST_EVENTS = 1000000 }; /* as in onnxruntime */

struct ort_profile {
    int64_t start;
    bz_text path;
    bz_mutex lock; /* for the rest */
    bz_text events;
    int count;
    bool has_ended;
};

int64_t ort_profile_now(const ort_profile *profile) {
    struct timespec now;
    return profile && timespec_get(&now, TIME_UTC) ? (int64_t)now.tv_sec * 1000000000 + now.tv_nsec : 0;
}

OrtStatus *ort_profile_start(const char *prefix, ort_profile **out) {
    ort_profile *profile = *out = ort_new(1, sizeof *profile);
    if (!profile)
        return ort_no_memory();
    profile->start = ort_profile_now(profile);
    bz_print(&profile->path, "%s_%" PRId64 ".json", prefix, profile->start);
    return NULL;
}

void ort_profile_record(ort_profile *profile, const char *event, int64_t start) {
    static atomic_int threads;
    static _Thread_local int thread;
    if (!profile)
        return;
    int64_t end = ort_profile_now(profile);
    thread = thread ? thread : ++threads;
    bz_lock(&profile->lock);
    if (!profile->has_ended && profile->count < MOST_EVENTS) {
        bz_json j = {.out = &profile->events, .is_compact = true};
        bz_print(j.out, "%s", profile->count++ ? ",\n" : "");
        bz_json_object(&j, NULL, BZ_ONE_LINE);
        bz_json_string(&j, "cat", "Session");
        bz_json_string(&j, "name", event);
        bz_json_string(&j, "ph", "X");
        bz_json_object(&j, "args", BZ_ONE_LINE);
        bz_json_end(&j);
        bz_json_integer(&j, "ts", (start - profile->start) / 1000);
        bz_json_integer(&j, "dur", (end - start) / 1000);
        bz_json_integer(&j, "pid", bz_process_id());
        bz_json_integer(&j, "tid", thread);
        bz_json_end(&j);
    }
    bz_unlock(&profile->lock);
}

/* Leaves `path` alone if it has ended before. */
static OrtStatus *end(ort_profile *profile, const char **path) {
    bz_error err;
    bz_lock(&profile->lock);
    bool had_ended = profile->has_ended;
    profile->has_ended = true;
    bz_unlock(&profile->lock);
    if (had_ended)
        return NULL;
    const char *events = bz_text_get(&profile->events, &err);
    if (!events || !bz_text_get(&profile->path, &err))
        return ort_no_memory();
    *path = profile->path.bytes;
    const bz_span pieces[] = {bz_span_of("[\n"), bz_span_of(events), bz_span_of("\n]\n")};
    return bz_file_write(*path, pieces, BZ_COUNT(pieces), &err) ? NULL
                                                                : ort_fail(ORT_FAIL, "%s: %s", *path, err.message);
}

void ort_profile_free(ort_profile *profile) {
    const char *path;
    if (!profile)
        return;
    ReleaseStatus(end(profile, &path));
    bz_text_free(&profile->path);
    bz_text_free(&profile->events);
    bz_free(profile);
}

OrtStatus *SessionEndProfiling(OrtSession *session, OrtAllocator *allocator, char **out) {
    const char *path = "";
    if (!session || !allocator || !out)
        return ort_null_argument(__func__);
    OrtStatus *status = session->profile ? end(session->profile, &path) : NULL;
    return status ? status : ort_give_text(path, allocator, out);
}

OrtStatus *SessionGetProfilingStartTimeNs(const OrtSession *session, uint64_t *out) {
    return ORT_GET(session, out, session->profile ? (uint64_t)session->profile->start : 0);
}
