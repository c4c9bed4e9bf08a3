#include "backends/cuda/cublas/backup.h"

#include "backends/backends.h"
#include "engine/weights.h"

#include <string.h>

enum { MOST_INPUTS = 4 }; /* two factors, a bias and a residual */

void bz_cublas_backup_free(bz_cublas_backup *backup) {
    if (backup->kernel)
        backup->kernel->destroy(backup->kernel);
    backup->kernel = NULL;
}

static bool serves(const bz_cublas_backup *backup, const int64_t *extents) {
    for (int i = 0; i < backup->ranges.count; i++)
        if (extents[i] < backup->ranges.lowest[i] || extents[i] > backup->ranges.highest[i])
            return false;
    return backup->kernel != NULL;
}

/* Takes the first choice whose workspace fits. */
static bool build(bz_cublas_backup *backup, bz_error *err) {
    bz_choices choices = {.wanted = BZ_MAX_CHOICES};
    if (!bz_gpu_fuser_engine.propose(&backup->env, backup->problem, &choices, err))
        return false;
    for (int i = 0; i < choices.count; i++) {
        bz_kernel *kernel = backup->kernel =
            bz_gpu_fuser_engine.build(&backup->env, backup->problem, &choices.items[i], err);
        if (!kernel)
            return false;
        if (kernel->workspace <= backup->workspace)
            return !kernel->finish || kernel->finish(kernel, err);
        bz_cublas_backup_free(backup);
    }
    return bz_decline(err, "no generated kernel fits its workspace");
}

/* Building narrows the graph's ranges around its example, but those of the plan must stay. */
static bool build_for(bz_cublas_backup *backup, const int64_t *extents, bz_error *err) {
    bz_graph *g = backup->problem->graph;
    bz_variables plans = g->variables;
    bz_cublas_backup_free(backup);
    memcpy(g->variables.example, extents, (size_t)plans.count * sizeof *extents);
    bool done = build(backup, err);
    backup->ranges = g->variables;
    g->variables = plans;
    if (done)
        return true;
    bz_cublas_backup_free(backup);
    return bz_fail_in(err, "cuBLASLt has no algorithm for this length");
}

bool bz_cublas_launch_backup(bz_cublas_backup *backup, const bz_launch *launch, bz_error *err) {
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
