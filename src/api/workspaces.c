/* The public functions of workspaces and jobs. */
#include "api/status.h"
#include "workspace/workspace.h"

braze_status braze_workspace_create(const braze_options *options, braze_workspace **workspace) {
    bz_error err;
    bz_budget *budget;
    if (!workspace)
        return bz_status_of_null(__func__);
    *workspace = NULL;
    if (!bz_options_open_budget(options, &budget, &err))
        return bz_status_of(false, &err);
    braze_status status = bz_status_of((*workspace = bz_workspace_create(options, &err)) != NULL, &err);
    bz_budget_release(budget);
    return status;
}

void braze_workspace_free(braze_workspace *workspace) { bz_workspace_destroy(workspace); }

static void begin(braze_workspace *workspace) {
    bz_begin(bz_workspace_model(workspace));
    bz_watch_start(bz_workspace_watch(workspace), 0);
}

braze_status braze_workspace_feed(braze_workspace *workspace, const char *name, braze_value *value) {
    bz_error err;
    if (!workspace || !name || !value)
        return bz_status_of_null(__func__);
    begin(workspace);
    return bz_status_of(bz_workspace_feed(workspace, name, value, &err), &err);
}

braze_status braze_workspace_fetch(braze_workspace *workspace, const char *name, int real, braze_place place,
                                   braze_value **value) {
    bz_error err;
    if (value)
        *value = NULL;
    if (!workspace || !name || !value)
        return bz_status_of_null(__func__);
    begin(workspace);
    return bz_status_of((*value = bz_workspace_fetch(workspace, name, real, place, &err)) != NULL, &err);
}

static braze_status run(braze_workspace *workspace, const char *path, bz_span bytes) {
    bz_error err;
    begin(workspace);
    return bz_status_of(bz_workspace_run(workspace, path, bytes, NULL, &err), &err);
}

braze_status braze_workspace_run(braze_workspace *workspace, const char *path) {
    return workspace && path ? run(workspace, path, (bz_span){0}) : bz_status_of_null(__func__);
}

braze_status braze_workspace_run_bytes(braze_workspace *workspace, const void *bytes, size_t size) {
    return workspace && bytes ? run(workspace, NULL, (bz_span){bytes, size}) : bz_status_of_null(__func__);
}

void braze_workspace_cancel(braze_workspace *workspace) {
    if (workspace)
        atomic_store(&bz_workspace_watch(workspace)->is_cancelled, true);
}

void braze_workspace_watch(braze_workspace *workspace, int (*should_stop)(void *state), void *state) {
    if (!workspace)
        return;
    bz_workspace_watch(workspace)->should_stop = should_stop;
    bz_workspace_watch(workspace)->state = state;
}

const char *braze_workspace_blob_name(const braze_workspace *workspace, size_t index) {
    return workspace ? bz_workspace_name(workspace, false, index) : NULL;
}

const char *braze_workspace_counter_name(const braze_workspace *workspace, size_t index) {
    return workspace ? bz_workspace_name(workspace, true, index) : NULL;
}

braze_status braze_job_create(braze_job **job) {
    bz_error err;
    return job ? bz_status_of((*job = bz_net_job_create(&err)) != NULL, &err) : bz_status_of_null(__func__);
}

void braze_job_free(braze_job *job) { bz_net_job_destroy(job); }

braze_status braze_job_add(braze_job *job, const char *path, const char *node) {
    bz_error err;
    return job && path ? bz_status_of(bz_net_job_add(job, path, node, &err), &err) : bz_status_of_null(__func__);
}

const char *braze_job_node(const braze_job *job, size_t rank) { return job ? bz_net_job_node(job, rank) : NULL; }

const char *braze_job_net(const braze_job *job, const char *node, size_t index) {
    return job && node ? bz_net_job_net(job, node, index) : NULL;
}

braze_status braze_job_run(const braze_job *job, braze_workspace *workspace) {
    bz_error err;
    if (!job || !workspace)
        return bz_status_of_null(__func__);
    begin(workspace);
    return bz_status_of(bz_net_job_run(job, workspace, &err), &err);
}
