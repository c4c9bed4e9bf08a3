/* What a step's graph exchanges with the other ranks: its score, and its gradients in buckets. */
#include "dist/dist.h"
#include "ir/collective.h"
#include "lower/idioms.h"
#include "train/ranks.h"

#include <string.h>

enum {
    /* Large enough that a sum's latency is small beside its transfer, and small enough that the last one, which
     * nothing can run beside, is short. */
    BUCKET_BYTES = 4 << 20,
    MOST_PARTS = 30, /* that one kernel packs */
};

/* In proportion to the number of terms that the loss is the mean of. */
static bz_value weight_of(bz_graph *g, const braze_trainer *trainer, bz_value y, bz_value labels, bz_value counted) {
    int loss = trainer->settings.loss;
    if (loss == BZ_LAMBDA_RANK || loss == BZ_LINEAR_LAMBDA_RANK) {
        int items = y->shape.rank - 1; /* the axis along a list */
        while (items > 0 && bz_dim_is(bz_size(y, items), 1))
            items--;
        return bz_dim_as(g, bz_shape_product(g, &y->shape, 0, items), y->type);
    }
    bool has_classes = loss == BZ_CROSS_ENTROPY && !bz_is_float(labels->type);
    return has_classes ? counted : bz_like(g, y, (double)bz_shape_bound(g, &y->shape));
}

/* The loss and the accuracy are means, and what else the report has so far are counts. */
static bool is_mean(int entry) { return entry == BZ_LOSS || entry == BZ_ACCURACY; }

bz_value bz_pool_scores(bz_graph *g, const braze_trainer *trainer, bz_value y, bz_value labels, bz_value *report) {
    enum { WEIGHT = BZ_GRADIENT_NORM, COUNT }; /* in the place of the norm, which is not known yet */
    if (!bz_is_distributed())
        return report[BZ_LOSS];
    bz_value weight = weight_of(g, trainer, y, labels, report[BZ_LABELS_COUNTED]), own_loss = report[BZ_LOSS];
    bz_value parts[COUNT] = {[WEIGHT] = bz_with_rank(g, weight, 1)};
    for (int i = 0; i < WEIGHT; i++)
        parts[i] = bz_with_rank(g, is_mean(i) ? bz_mul(g, weight, report[i]) : report[i], 1);
    bz_value sums = bz_all_reduce(g, BZ_REDUCE_SUM, bz_concat(g, COUNT, parts, 0));
    bz_value total = bz_binary(g, BZ_MAX, bz_pick(g, sums, 0, WEIGHT), bz_like(g, y, 1));
    for (int i = 0; i < WEIGHT; i++)
        report[i] = is_mean(i) ? bz_div(g, bz_pick(g, sums, 0, i), total) : bz_pick(g, sums, 0, i);
    return bz_mul(g, own_loss, bz_div(g, weight, bz_detached(g, total)));
}

typedef struct bucket {
    bz_value *parts[MOST_PARTS]; /* where each is, and its sum is to go */
    int count;
    int64_t bytes;
    bz_value started;
} bucket;

typedef struct packing {
    bz_graph *g;
    bucket open;
    BZ_LIST(bucket) started;
} packing;

static void start(packing *p, bucket *b) {
    bz_graph *g = p->g;
    bz_value flat[MOST_PARTS];
    for (int i = 0; i < b->count; i++)
        flat[i] = bz_reshape(g, *b->parts[i], BZ_SHAPE(bz_shape_bound(g, &(*b->parts[i])->shape)));
    if (b->count > 0 && !bz_graph_failed(g)) {
        b->started = bz_start_sum(g, bz_concat(g, b->count, flat, 0));
        (void)bz_push(&p->started, &g->error, *b);
    }
    *b = (bucket){0};
}

/* A large tensor goes alone, and so needs no packing. */
static void pack(packing *p, bz_value *part) {
    int64_t bytes = bz_shape_bound(p->g, &(*part)->shape) * bz_dtype_size((*part)->type);
    bucket alone = {0}, *b = bytes >= BUCKET_BYTES / 2 ? &alone : &p->open;
    b->parts[b->count++] = part;
    b->bytes += bytes;
    if (b == &alone || b->bytes >= BUCKET_BYTES || b->count == MOST_PARTS)
        start(p, b);
}

static void unpack(bz_graph *g, const bucket *b) {
    bz_value sums = bz_await(g, b->started);
    int64_t at = 0;
    for (int i = 0; i < b->count; i++) {
        bz_shape shape = (*b->parts[i])->shape;
        int64_t count = bz_shape_bound(g, &shape);
        *b->parts[i] = bz_reshape(g, bz_part(g, sums, 0, at, count), shape);
        at += count;
    }
}

static void note_first_reader(int *first_readers, bz_ids ids, int node) {
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT)
            first_readers[ids.items[i]] = node;
}

/* A gradient is complete once the backward pass has come to its weight's first reader. The order is taken from the
 * model and not from the graph, which each rank builds for its own shapes. */
static void pack_gradients(packing *p, const braze_trainer *trainer, bz_value *gradients) {
    const bz_model *source = trainer->context->model->source;
    const bz_source_graph *graph = source->graphs[0];
    int count = (int)trainer->state.count;
    int *first_readers = bz_graph_allocate(p->g, (size_t)source->value_count, sizeof(int));
    /* For each node, a list of the state that it is the first to read; a link is a position plus one. */
    int *heads = bz_graph_allocate(p->g, (size_t)graph->node_count, sizeof(int));
    int *links = bz_graph_allocate(p->g, (size_t)count, sizeof(int));
    if (!first_readers || !heads || !links)
        return;
    for (int node = graph->node_count; node-- > 0;) {
        note_first_reader(first_readers, graph->nodes[node].inputs, node);
        note_first_reader(first_readers, graph->nodes[node].captures, node);
    }
    for (int i = 0; i < count; i++) {
        int *head = &heads[first_readers[trainer->state.items[i].source]];
        links[i] = *head;
        *head = i + 1;
    }
    for (int node = graph->node_count; node-- > 0;)
        for (int link = heads[node]; link; link = links[link - 1])
            if (gradients[link - 1])
                pack(p, &gradients[link - 1]);
}

const bz_value *bz_sum_over_ranks(bz_graph *g, const braze_trainer *trainer, bz_value *gradients,
                                  const bz_value *changes) {
    size_t count = trainer->state.count;
    bz_value *means = gradients && bz_is_distributed() ? bz_graph_allocate(g, count, sizeof(bz_value)) : NULL;
    if (!means)
        return changes;
    memcpy((void *)means, (const void *)changes, count * sizeof(bz_value));
    packing p = {g};
    g->origin = "ranks";
    pack_gradients(&p, trainer, gradients);
    for (size_t i = 0; i < count && trainer->settings.batch_norm != BZ_SHARED_STATISTICS; i++)
        if (trainer->state.items[i].is_statistic) {
            bz_value change = bz_broadcast(g, bz_cast(g, changes[i], trainer->real), g->inputs.items[i]->shape);
            means[i] = bz_times(g, change, 1.0 / bz_launched_ranks().count);
            pack(&p, &means[i]);
        }
    start(&p, &p.open);
    for (size_t i = 0; i < p.started.count; i++)
        unpack(g, &p.started.items[i]);
    bz_free(p.started.items);
    return means;
}
