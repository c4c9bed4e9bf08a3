#include "backends/cuda/cublas/backup.h"

#include "backends/backends.h"
#include "engine/weights.h"
#include "os/lock.h"

#include <string.h>

enum { MOST_INPUTS = 4 }; /* two factors, a bias and a residual */

void bz_cublas_backup_free(bz_cublas_backup *backup) {
    if (backup->kernel)
        backup->kernel->destroy(backup->kernel);
    backup->kernel = NULL;
}

static bool serves(const bz_cublas_backup *backup, const int64_t *extents) {
    int64_t copy[BZ_MAX_VARIABLES];
    if (!backup->kernel)
        return false;
    memcpy(copy, extents, (size_t)backup->ranges.count * sizeof *copy);
    return bz_variables_derive(&backup->ranges, copy);
}

/* Takes the first choice whose workspace fits. */
static bool build(bz_cublas_backup *backup, const bz_problem *p, bz_error *err) {
    bz_choices choices = {.wanted = BZ_MAX_CHOICES};
    if (!bz_gpu_fuser_engine.propose(&backup->env, p, &choices, err))
        return false;
    for (int i = 0; i < choices.count; i++) {
        bz_kernel *kernel = backup->kernel = bz_gpu_fuser_engine.build(&backup->env, p, &choices.items[i], err);
        if (!kernel)
            return false;
        if (kernel->workspace <= backup->workspace)
            return !kernel->finish || kernel->finish(kernel, err);
        bz_cublas_backup_free(backup);
    }
    return bz_decline(err, "no generated kernel fits its workspace");
}

/* Building narrows a graph's ranges around its example, but other threads are reading those of the plan. So it works on
 * a stand-in for the graph, and only what it adds is handed back. */
static bool build_for(bz_cublas_backup *backup, const int64_t *extents, bz_error *err) {
    bz_graph *g = backup->problem->graph, narrowed = *g;
    bz_problem p = *backup->problem;
    p.graph = &narrowed;
    bz_cublas_backup_free(backup);
    memcpy(narrowed.variables.example, extents, (size_t)g->variables.count * sizeof *extents);
    narrowed.variables.derives_none = true; /* a launch is given only the plan's */
    bool done = build(backup, &p, err);
    backup->ranges = narrowed.variables;
    g->nodes = narrowed.nodes;
    g->by_hash = narrowed.by_hash;
    g->arena = narrowed.arena;
    if (done)
        return true;
    bz_cublas_backup_free(backup);
    return bz_fail_in(err, "cuBLASLt has no algorithm for this length");
}

static bool launch_in_turn(bz_cublas_backup *backup, const bz_launch *launch, bz_error *err) {
    const bz_problem *p = backup->problem;
    if (!serves(backup, launch->extents) && !build_for(backup, launch->extents, err))
        return false;
    bz_tensor inputs[MOST_INPUTS];
    memcpy(inputs, launch->inputs, (size_t)p->input_count * sizeof *inputs);
    if (!inputs[1].data && !(backup->kernel->held_inputs >> 1 & 1)) { /* weights that cuBLASLt has in its own form */
        void *root = bz_weights_dense(&backup->env, p->graph, p->inputs[1].root, err);
        if (!root)
            return false;
        inputs[1] = bz_view_tensor(&p->inputs[1], launch->extents, root);
    }
    bz_launch own = *launch;
    own.inputs = inputs;
    return backup->kernel->launch(backup->kernel, &own, err);
}

bool bz_cublas_launch_backup(bz_cublas_backup *backup, const bz_launch *launch, bz_error *err) {
    static bz_mutex turn; /* the steps of a plan share its graph and its weights */
    bz_lock(&turn);
    backup->env.stream = launch->stream;
    bool done = launch_in_turn(backup, launch, err);
    bz_unlock(&turn);
    return done;
}
