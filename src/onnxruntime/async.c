/* RunAsync. A session has one thread of its own, which makes the runs in the order of their asking. */
#include "onnxruntime/layer.h"
#include "os/thread.h"

/* The caller keeps its arrays until the callback. */
typedef struct job {
    ort_request request;
    RunAsyncCallbackFn callback;
    void *state;
    struct job *next;
} job;

/* Under the session's lock. */
struct ort_worker {
    bz_thread thread;
    int64_t process; /* a child of fork lacks the thread */
    atomic_uint changes;
    job *first, *last;
    bool is_retired, frees_session;
};

static _Thread_local const OrtSession *served; /* by this thread */

/* A thread that has released its own session cannot join itself, so the next such thread joins it. */
static void leave_unjoined(bz_thread thread) {
    static bz_mutex lock;
    static bz_thread unjoined;
    static int64_t process;
    bz_lock(&lock);
    bz_thread earlier = unjoined;
    bool has_earlier = process == bz_process_id();
    unjoined = thread;
    process = bz_process_id();
    bz_unlock(&lock);
    if (has_earlier)
        bz_thread_join(earlier);
}

/* NULL once the worker is retired and has no more. */
static job *next_job(OrtSession *session) {
    ort_worker *worker = session->worker;
    for (;;) {
        bz_lock(&session->lock);
        job *next = worker->first;
        worker->first = next ? next->next : NULL;
        bool is_retired = worker->is_retired;
        unsigned seen = worker->changes;
        bz_unlock(&session->lock);
        if (next || is_retired)
            return next;
        bz_futex_wait(&worker->changes, seen);
    }
}

static void drop_worker(OrtSession *session) {
    for (job *next = session->worker->first, *dropped; (dropped = next); bz_free(dropped))
        next = dropped->next;
    bz_free(session->worker);
    session->worker = NULL;
}

static void *work(void *argument) {
    OrtSession *session = argument;
    served = session;
    bz_thread_set_name("braze-async");
    for (job *next; (next = next_job(session)); bz_free(next)) {
        OrtStatus *status = ort_run(session, &next->request);
        next->callback(next->state, next->request.outputs, status ? 0 : next->request.output_count, status);
    }
    if (session->worker->frees_session) {
        leave_unjoined(session->worker->thread);
        drop_worker(session);
        ort_free_session(session);
    }
    return NULL;
}

static void wake(ort_worker *worker) {
    worker->changes++;
    bz_futex_wake_all(&worker->changes);
}

void ort_retire_worker(OrtSession *session) {
    ort_worker *worker = session->worker;
    bz_lock(&session->lock);
    worker->is_retired = true;
    worker->frees_session = served == session;
    wake(worker);
    bz_unlock(&session->lock);
    if (served == session)
        return;
    if (worker->process == bz_process_id())
        bz_thread_join(worker->thread);
    drop_worker(session);
    ort_free_session(session);
}

static bool start_worker(OrtSession *session) {
    if (session->worker && session->worker->process != bz_process_id())
        drop_worker(session);
    if (session->worker)
        return true;
    if (!(session->worker = ort_new(1, sizeof *session->worker)))
        return false;
    session->worker->process = bz_process_id();
    if (!bz_thread_start(&session->worker->thread, work, session))
        drop_worker(session);
    return session->worker != NULL;
}

OrtStatus *RunAsync(OrtSession *session, const OrtRunOptions *options, const char *const *input_names,
                    const OrtValue *const *inputs, size_t input_count, const char *const *output_names,
                    size_t output_count, OrtValue **outputs, RunAsyncCallbackFn callback, void *state) {
    if (!session || !callback)
        return ort_null_argument(__func__);
    job *added = ort_new(1, sizeof *added);
    if (!added)
        return ort_no_memory();
    *added = (job){{options, input_names, inputs, input_count, output_names, output_count, outputs}, callback, state};
    bz_lock(&session->lock);
    ort_worker *worker = start_worker(session) ? session->worker : NULL;
    if (worker) {
        *(worker->first ? &worker->last->next : &worker->first) = added;
        worker->last = added;
        wake(worker);
    }
    bz_unlock(&session->lock);
    if (worker)
        return NULL;
    bz_free(added);
    return ort_fail(ORT_FAIL, "the system gave no thread for the run");
}
