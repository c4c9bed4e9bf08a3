/* Operators of our own domain, with which the ranks of a job exchange tensors. docs/distributed.md describes them. */
#include "ir/collective.h"
#include "lower/idioms.h"

static int64_t needed_int(bz_site *n, const char *name) {
    return bz_attribute_need(n, name, BZ_ATTRIBUTE_INTS) ? bz_attribute_int(n, name, 0) : 0;
}

static void all_reduce(bz_graph *g, bz_site *n) {
    static const char *const words[] = {"sum", "mean", "product", "max", "min", NULL}; /* as bz_reduction */
    bz_out(n, 0, bz_all_reduce(g, (bz_reduction)bz_attribute_word(n, "reduction", words), bz_in(n, 0)));
}

static void all_gather(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_all_gather(g, bz_in(n, 0))); }

static void broadcast(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_broadcast_from(g, bz_in(n, 0), bz_attribute_int(n, "root", 0)));
}

static void send(bz_graph *g, bz_site *n) {
    bz_send(g, bz_in(n, 0), needed_int(n, "to"), bz_attribute_int(n, "tag", 0));
}

static void receive(bz_graph *g, bz_site *n) {
    bz_shape shape = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 0)));
    braze_dtype type = bz_attribute_dtype(n, "dtype", BRAZE_FLOAT32);
    bz_out(n, 0, bz_receive(g, type, shape, needed_int(n, "source"), bz_attribute_int(n, "tag", 0)));
}

static const bz_operator rows[] = {
    {"AllGather", 1, {1, 1}, all_gather, .has_effects = true},
    {"AllReduce", 1, {1, 1}, all_reduce, .has_effects = true},
    {"Broadcast", 1, {1, 1}, broadcast, .has_effects = true},
    {"Receive", 1, {1, 1}, receive, .has_effects = true},
    {"Send", 1, {1, 1}, send, .has_effects = true},
};
const bz_family bz_braze_collectives = {"braze", rows, BZ_COUNT(rows)};
