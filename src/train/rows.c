/* Row-sparse gradients. A lookup's gradient is a scatter of rows into zeros; the scatter is taken apart here, so that
 * the update can be made on those rows alone. */
#include "lower/idioms.h"
#include "train/trainer.h"

enum { SPARSE_RATIO = 4 }; /* rows for each that is looked up, below which going through the table is cheaper */

typedef struct lookups {
    bz_values indices, gradients;
} lookups;

static bz_shape as_matrix(bz_graph *g, bz_value table) {
    return BZ_DIMS(bz_size(table, 0), bz_shape_product(g, &table->shape, 1, table->shape.rank));
}

static bool scatters_rows(bz_graph *g, bz_value v, const bz_shape *table) {
    double fill;
    if (v->op != BZ_OP_SCATTER || v->as.scatter.kind != BZ_REDUCE_SUM || !bz_is_uniform(v->inputs[0], &fill) ||
        fill != 0)
        return false;
    int axis = v->as.scatter.axis;
    bz_value indices = v->inputs[1], updates = v->inputs[2];
    int64_t count = bz_dim_bound(g, bz_size(updates, axis));
    return bz_dim_same(bz_size(v, axis), table->dims[0]) &&
           bz_dim_same(bz_shape_product(g, &updates->shape, axis + 1, v->shape.rank), table->dims[1]) &&
           bz_dim_is(bz_size(indices, axis), count) && bz_shape_bound(g, &indices->shape) == count;
}

static bool add_lookup(bz_graph *g, bz_value scatter, bz_value whole, lookups *found) {
    bz_dim count = bz_size(scatter->inputs[2], scatter->as.scatter.axis);
    const char *origin = g->origin;
    g->origin = scatter->origin; /* so that an index out of range names its lookup */
    bz_value indices = bz_binary(g, BZ_INDEX, scatter->inputs[1], bz_extent(g, bz_size(whole, 0)));
    indices = bz_reshape(g, indices, BZ_DIMS(count, bz_dim_of(1)));
    g->origin = origin;
    bz_value rows = bz_reshape(g, scatter->inputs[2], BZ_DIMS(count, as_matrix(g, whole).dims[1]));
    return bz_push(&found->indices, &g->error, indices) &&
           bz_push(&found->gradients, &g->error, bz_cast(g, rows, whole->type));
}

/* False unless all of the gradient comes from lookups. A sum has more terms than the graph has nodes only if it reuses
 * its parts, and then it may have exponentially many. */
static bool collect(bz_graph *g, bz_value whole, lookups *found) {
    bz_shape table = as_matrix(g, whole);
    bz_values terms = {0};
    size_t most_terms = g->nodes.count;
    bool is_sparse = bz_push(&terms, &g->error, whole);
    for (size_t i = 0; is_sparse && i < terms.count; i++) {
        bz_value v = terms.items[i];
        while (v->op == BZ_OP_RESHAPE || bz_is_map(v, BZ_CAST))
            v = v->inputs[0];
        if (i == most_terms || bz_shape_bound(g, &v->shape) != bz_shape_bound(g, &table))
            is_sparse = false;
        else if (bz_is_map(v, BZ_ADD))
            is_sparse = bz_push(&terms, &g->error, v->inputs[0]) && bz_push(&terms, &g->error, v->inputs[1]);
        else
            is_sparse = scatters_rows(g, v, &table) && add_lookup(g, v, whole, found);
    }
    bz_free(terms.items);
    return is_sparse;
}

/* Sorting brings the lookups of a row together, and each run of them is summed. */
static bz_rows merge_repeats(bz_graph *g, bz_value indices, bz_value gradients) {
    bz_dim count = bz_size(indices, 0);
    bz_value order = bz_argsort(g, indices, 0, false, count), sorted = bz_gather(g, indices, order, 0);
    bz_value previous = bz_pad_axis(g, sorted, 0, bz_dim_of(1), bz_dim_of(-1), -1);
    bz_value begins_run = bz_cast(g, bz_less(g, previous, sorted), BRAZE_INT64);
    bz_value run = bz_plus(g, bz_scan(g, BZ_REDUCE_SUM, begins_run, 0, false, false), -1);
    bz_value sums = bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, gradients->type, gradients->shape, 0), run,
                               bz_gather(g, gradients, order, 0), 0);
    return (bz_rows){sorted, bz_gather(g, sums, run, 0), sums};
}

static bool leaves_unused_rows_alone(const bz_training_settings *s) {
    return s->weight_decay == 0 && (s->optimizer == BZ_ADAGRAD || (s->optimizer == BZ_SGD && s->momentum == 0));
}

static bz_rows rows_of_lookups(bz_graph *g, const lookups *found, bz_dim table_rows, bool is_lazy) {
    int count = (int)found->indices.count;
    bz_value indices = bz_concat(g, count, found->indices.items, 0);
    if (!is_lazy && SPARSE_RATIO * bz_shape_bound(g, &indices->shape) > bz_dim_bound(g, table_rows))
        return (bz_rows){0};
    return merge_repeats(g, indices, bz_concat(g, count, found->gradients.items, 0));
}

bz_rows bz_rows_of(bz_graph *g, const bz_training_settings *s, bz_value gradient) {
    lookups found = {0};
    bz_rows rows = {0};
    bool is_lazy = s->embeddings == BZ_LAZY_EMBEDDINGS;
    if ((is_lazy || leaves_unused_rows_alone(s)) && collect(g, gradient, &found))
        rows = rows_of_lookups(g, &found, bz_size(gradient, 0), is_lazy);
    bz_free(found.indices.items);
    bz_free(found.gradients.items);
    return rows;
}

bz_value bz_take_rows(bz_graph *g, bz_value table, const bz_rows *rows) {
    return bz_gather(g, bz_reshape(g, table, as_matrix(g, table)), rows->indices, 0);
}

bz_value bz_put_rows(bz_graph *g, bz_value table, const bz_rows *rows, bz_value values) {
    bz_value matrix = bz_reshape(g, table, as_matrix(g, table));
    return bz_reshape(g, bz_scatter(g, BZ_REDUCE_LAST, matrix, rows->indices, values, 0), table->shape);
}
