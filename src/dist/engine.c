/* The engine for collectives. */
#include "dist/dist.h"
#include "dist/host.h"
#include "dist/nccl.h"
#include "engine/weights.h"
#include "ir/collective.h"

#include <string.h>

typedef struct collective_kernel {
    bz_kernel base;
    bz_value node;
    bz_transport transport;
    void *staging;     /* host memory, when a GPU goes through MPI */
    const void *truth; /* on the device: the result of a send or an await */
} collective_kernel;

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    for (int i = 0; i < p->input_count; i++)
        if (!bz_view_is_dense(p->graph, &p->inputs[i]))
            return bz_decline(err, "input %d is not dense", i);
    bz_route route;
    if (!bz_find_route(env->device, &route, err))
        return false;
    const char *means = route.transport == BZ_BY_COPY   ? "one rank"
                        : route.transport == BZ_BY_NCCL ? bz_nccl_library(env->device->location.kind)->title
                        : route.why_not_nccl.status     ? "MPI through host memory"
                                                        : "MPI";
    bz_choices_add(choices, &route.transport, sizeof route.transport, "%s, %s",
                   bz_collective_name(p->anchor->as.collective.kind), means);
    return true;
}

static bool copy(const bz_launch *l, void *to, const void *from, size_t bytes, bz_direction direction, bz_error *err) {
    return bytes == 0 || l->stream->device->calls->copy(l->stream, to, from, bytes, direction, err);
}

static bool receive(bz_value node, void *data, size_t bytes, bz_error *err) {
    bz_envelope found = {node->as.collective.peer, BZ_ANY_TAG};
    if (!bz_ranks_probe(&found, err))
        return false;
    if (found.tag != node->as.collective.tag || found.bytes != bytes)
        return bz_fail(err, BRAZE_BAD_INPUT, "rank %d has sent %zu bytes with tag %d, but %zu with tag %d are expected",
                       found.from, found.bytes, found.tag, bytes, node->as.collective.tag);
    return bz_ranks_receive(data, &found, err);
}

/* In place in host memory. `x` tells the size of this rank's part. */
static bool exchange(const collective_kernel *k, void *data, const bz_tensor *x, bz_error *err) {
    size_t bytes = bz_tensor_bytes(x), count = (size_t)bz_tensor_count(x);
    int peer = k->node->as.collective.peer;
    switch (k->node->as.collective.kind) {
    case BZ_COLLECTIVE_BROADCAST: return bz_ranks_broadcast(data, bytes, peer, err);
    case BZ_COLLECTIVE_ALL_GATHER: return bz_ranks_all_gather(data, bytes, err);
    case BZ_COLLECTIVE_SEND: return bytes == 0 || bz_ranks_send(data, bytes, peer, k->node->as.collective.tag, err);
    case BZ_COLLECTIVE_RECEIVE: return receive(k->node, data, bytes, err);
    case BZ_COLLECTIVE_START: /* a GPU's result is copied back now */
        return bz_ranks_start_sum(data, count, x->type, err) && (!k->staging || bz_ranks_await_sums(err));
    default: return bz_ranks_all_reduce(data, count, x->type, k->node->as.collective.reduction, err);
    }
}

static bool launch_by_mpi(const collective_kernel *k, const bz_launch *l, bz_error *err) {
    if (bz_is_collective(k->node, BZ_COLLECTIVE_AWAIT))
        return bz_ranks_await_sums(err);
    const bz_tensor *y = &l->outputs[0], *x = k->node->input_count ? &l->inputs[0] : y;
    bool sends = bz_is_collective(k->node, BZ_COLLECTIVE_SEND);
    char *data = k->staging ? k->staging : sends ? x->data : y->data;
    size_t bytes = bz_tensor_bytes(x);
    size_t own_part = bz_is_collective(k->node, BZ_COLLECTIVE_ALL_GATHER) ? (size_t)bz_launched_ranks().rank : 0;
    return (x == y || data == x->data || copy(l, data + own_part * bytes, x->data, bytes, BZ_DEVICE_TO_HOST, err)) &&
           exchange(k, data, x, err) &&
           (sends || data == y->data || copy(l, y->data, data, bz_tensor_bytes(y), BZ_HOST_TO_DEVICE, err));
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    const collective_kernel *k = (collective_kernel *)kernel;
    if (k->transport == BZ_BY_MPI && !launch_by_mpi(k, l, err))
        return false;
    if (k->transport == BZ_BY_NCCL && !bz_nccl_launch(k->node, l, err))
        return false;
    const void *rest = k->truth ? k->truth : k->transport == BZ_BY_COPY ? l->inputs[0].data : NULL;
    return !rest || copy(l, l->outputs[0].data, rest, bz_tensor_bytes(&l->outputs[0]), BZ_WITHIN_DEVICE, err);
}

static void destroy(bz_kernel *kernel) {
    bz_free(((collective_kernel *)kernel)->staging);
    bz_free(kernel);
}

static bool equip(collective_kernel *k, bz_build_env *env, bz_graph *g, bz_error *err) {
    bool sends = bz_is_collective(k->node, BZ_COLLECTIVE_SEND), awaits = bz_is_collective(k->node, BZ_COLLECTIVE_AWAIT);
    if ((sends || awaits) && !(k->truth = bz_weights_dense(env, g, bz_integer(g, BRAZE_BOOL, true), err)))
        return false;
    if (k->transport == BZ_BY_NCCL)
        return bz_nccl_prepare(env->stream, err);
    if (k->transport == BZ_BY_COPY || bz_device_is_host(env->device) || awaits)
        return true;
    bz_value largest = sends ? k->node->inputs[0] : k->node;
    k->base.needs_host = true;
    k->staging = bz_allocate((size_t)bz_shape_bound(g, &largest->shape), (size_t)bz_dtype_size(largest->type), err);
    return k->staging != NULL;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    collective_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (collective_kernel){{.launch = launch, .destroy = destroy}, p->anchor};
    memcpy(&k->transport, choice->recipe, sizeof k->transport);
    if (equip(k, env, p->graph, err))
        return &k->base;
    destroy(&k->base);
    return NULL;
}

const bz_engine bz_collective_engine = {.name = "ranks", .propose = propose, .build = build};
