#include "convert/constants.h"

#include "ir/growth.h"
#include "runtime/registry.h"

static bool open_host(bz_constants *c, bz_error *err) {
    if (!c->host && (c->host = bz_open_device("cpu", 0, err))) {
        bz_stream *stream = c->host->calls->stream_create(c->host, err);
        c->folding = (bz_plan_options){stream, c->host->pool, .engines = c->host->engines};
        c->folding.store = bz_weight_store_create(c->host, bz_fold_constant, &c->folding, err);
    }
    return c->folding.stream && c->folding.store;
}

bool bz_compute_constant(bz_constants *constants, const bz_graph *g, bz_value v, bz_tensor *tensor, bz_error *err) {
    bz_value elements = v->op == BZ_OP_RESHAPE ? v->inputs[0] : v;
    *tensor = bz_shape_tensor(&v->shape, NULL, v->type, (void *)elements->data);
    if (elements->op == BZ_OP_CONSTANT)
        return true;
    return bz_check_growth(g, v, err) &&
           (tensor->data = bz_arena_allocate(&constants->arena, bz_tensor_bytes(tensor), 1, err)) &&
           (!bz_tensor_count(tensor) ||
            (open_host(constants, err) && bz_fold_constant(&constants->folding, g, v, tensor->data, err)));
}

void bz_constants_free(bz_constants *constants) {
    bz_weight_store_destroy(constants->folding.store);
    if (constants->folding.stream)
        constants->host->calls->stream_destroy(constants->folding.stream);
    if (constants->host)
        constants->host->calls->close(constants->host);
    bz_arena_free(&constants->arena);
}
