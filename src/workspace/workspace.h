/* Caffe2's workspaces and jobs: what the C API wraps. */
#ifndef BZ_WORKSPACE_WORKSPACE_H
#define BZ_WORKSPACE_WORKSPACE_H

#include "os/file.h"
#include "runtime/runtime.h"

/* Runs the option `init`, if there is one. */
braze_workspace *bz_workspace_create(const braze_options *options, bz_error *err);
void bz_workspace_destroy(braze_workspace *workspace);
/* A model that lives as long as the workspace, on its default device. */
const braze_model *bz_workspace_model(const braze_workspace *workspace);
/* Its user starts it before anything that may run a net. */
bz_watch *bz_workspace_watch(braze_workspace *workspace);
bool bz_workspace_feed(braze_workspace *workspace, const char *name, braze_value *value, bz_error *err);
/* A new reference. */
braze_value *bz_workspace_fetch(braze_workspace *workspace, const char *name, bool real, braze_place place,
                                bz_error *err);
/* The net at `path`, or else in `bytes`. If `node` is not NULL, operators that are placed elsewhere are left out. */
bool bz_workspace_run(braze_workspace *workspace, const char *path, bz_span bytes, const char *node, bz_error *err);
/* NULL past the last. */
const char *bz_workspace_name(const braze_workspace *workspace, bool of_counters, size_t index);

void bz_net_job_destroy(braze_job *job);
braze_job *bz_net_job_create(bz_error *err);
/* `node` may be NULL. A failure leaves the job as it was. */
bool bz_net_job_add(braze_job *job, const char *path, const char *node, bz_error *err);
const char *bz_net_job_node(const braze_job *job, size_t rank);
const char *bz_net_job_net(const braze_job *job, const char *node, size_t index);
bool bz_net_job_run(const braze_job *job, braze_workspace *workspace, bz_error *err);

#endif
