/* Jobs: Caffe2 nets placed on named nodes, of which each rank runs one. */
#include "base/ranks.h"
#include "formats/caffe2/caffe2.h"
#include "workspace/workspace.h"

/* A net, on one of the nodes that run it. The entries of one net are consecutive. */
typedef struct entry {
    const char *path;
    const char *node; /* NULL for every node */
    bool is_whole;    /* whatever nodes its operators name */
} entry;

struct braze_job {
    BZ_LIST(const char *) nodes; /* by rank */
    BZ_LIST(entry) entries;
    bz_arena arena;
};

braze_job *bz_net_job_create(bz_error *err) { return bz_allocate(1, sizeof(braze_job), err); }

void bz_net_job_destroy(braze_job *job) {
    if (!job)
        return;
    bz_free((void *)job->nodes.items);
    bz_free(job->entries.items);
    bz_arena_free(&job->arena);
    bz_free(job);
}

/* The job's own copy of the name, which a new node gets with the next rank. */
static const char *intern_node(braze_job *job, bz_span name, bz_error *err) {
    for (size_t rank = 0; rank < job->nodes.count; rank++)
        if (bz_span_is(name, job->nodes.items[rank]))
            return job->nodes.items[rank];
    const char *copy = bz_arena_copy(&job->arena, name.bytes, name.size, err);
    return copy && bz_push(&job->nodes, err, copy) ? copy : NULL;
}

typedef struct addition {
    braze_job *job;
    const char *path;
    size_t first; /* of its entries */
    bool is_whole;
} addition;

static bool place_on(void *state, bz_span name, bz_error *err) {
    addition *a = state;
    const char *node = name.size ? intern_node(a->job, name, err) : NULL;
    if (name.size && !node)
        return false;
    for (size_t i = a->first; i < a->job->entries.count; i++)
        if (a->job->entries.items[i].node == node)
            return true;
    return bz_push(&a->job->entries, err, (entry){a->path, node, a->is_whole});
}

static bool pass_over(void *state, bz_span name, bz_error *err) {
    (void)state, (void)name, (void)err;
    return true;
}

bool bz_net_job_add(braze_job *job, const char *path, const char *node, bz_error *err) {
    addition a = {job, bz_arena_copy(&job->arena, path, strlen(path), err), job->entries.count, node != NULL};
    size_t node_count = job->nodes.count;
    bz_span bytes = {0};
    bool ok = a.path && bz_file_map(path, &bytes, err) &&
              bz_caffe2_visit_nodes(bytes, node ? pass_over : place_on, &a, err) &&
              (!node || place_on(&a, bz_span_of(node), err));
    bz_file_unmap(bytes);
    if (ok)
        return true;
    job->entries.count = a.first;
    job->nodes.count = node_count;
    return bz_fail_in(err, "%s", path);
}

const char *bz_net_job_node(const braze_job *job, size_t rank) {
    return rank < job->nodes.count ? job->nodes.items[rank] : NULL;
}

/* The entry of the next net after `after`, which may be NULL, that has operators for `node`. */
static const entry *next_net(const braze_job *job, const char *node, const entry *after) {
    for (size_t i = after ? (size_t)(after - job->entries.items) : 0; i < job->entries.count; i++) {
        const entry *e = &job->entries.items[i];
        if ((!after || e->path != after->path) && (!e->node || strcmp(e->node, node) == 0))
            return e;
    }
    return NULL;
}

const char *bz_net_job_net(const braze_job *job, const char *node, size_t index) {
    const entry *e = next_net(job, node, NULL);
    for (; e && index > 0; index--)
        e = next_net(job, node, e);
    return e ? e->path : NULL;
}

bool bz_net_job_run(const braze_job *job, braze_workspace *workspace, bz_error *err) {
    bz_ranks here = bz_launched_ranks();
    if (job->nodes.count && job->nodes.count != (size_t)here.count)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "the job has %zu nodes, but %d rank%s: start it with mpirun -n %zu",
                       job->nodes.count, here.count, here.count == 1 ? "" : "s", job->nodes.count);
    const char *node = job->nodes.count ? job->nodes.items[here.rank] : "";
    for (const entry *e = NULL; (e = next_net(job, node, e));)
        if (!bz_workspace_run(workspace, e->path, (bz_span){0}, e->is_whole ? NULL : node, err))
            return false;
    return true;
}
