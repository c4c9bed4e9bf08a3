/* Making collectives: the operations that the ranks of a job (base/ranks.h) take part in together.
 *
 * Each call makes a node of its own, which runs whether or not its result is used, and after the collectives that were
 * made before it. Ranks may run different graphs, as long as their collectives match in order, type and size. A tensor
 * with no elements takes part in nothing. With one rank, the result of an all-reduce or a broadcast is its input. */
#ifndef BZ_IR_COLLECTIVE_H
#define BZ_IR_COLLECTIVE_H

#include "base/ranks.h"
#include "ir/build.h"

enum { BZ_LARGEST_TAG = 32767 }; /* that every MPI accepts */

/* The SUM, MEAN, PRODUCT, MAX or MIN of every rank's x, element by element. Sums and means have a gradient. */
bz_value bz_all_reduce(bz_graph *g, bz_reduction kind, bz_value x);
/* The x of rank `root`. The others' x gives only the type and the shape. */
bz_value bz_broadcast_from(bz_graph *g, bz_value x, int64_t root);
/* Every rank's x, in order along a new first axis. */
bz_value bz_all_gather(bz_graph *g, bz_value x);
/* A send may wait for its receive. Between two ranks they match in order, and their tags must agree. */
void bz_send(bz_graph *g, bz_value x, int64_t to, int64_t tag);
bz_value bz_receive(bz_graph *g, braze_dtype type, bz_shape shape, int64_t from, int64_t tag);

/* A sum of float32 or float64 over the ranks, which goes on beside other work. Only bz_await may read what it gives. */
bz_value bz_start_sum(bz_graph *g, bz_value x);
bz_value bz_await(bz_graph *g, bz_value started);

static inline bool bz_is_collective(bz_value v, bz_collective kind) {
    return v->op == BZ_OP_COLLECTIVE && v->as.collective.kind == kind;
}
const char *bz_collective_name(bz_collective kind);
/* For bz_copy_node. */
bz_value bz_copy_collective(bz_graph *g, bz_value node, const bz_value *inputs);

#endif
