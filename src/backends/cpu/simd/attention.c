/* Attention. The queries of all groups of heads are dealt evenly among the tasks, and the scores of a block of them
 * never leave the cache. A task packs a group's keys and values, unless its queries are too few to repay that, as when
 * decoding. */
#include "backends/cpu/simd/attention.h"
#include "backends/cpu/simd/product.h"

#include <math.h>
#include <string.h>

enum { BLOCK = 4 * BZ_TILE_ROWS, FEW_QUERIES = 3 };

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    const bz_row_kernels *rows;
    const bz_tensor *q, *keys, *values, *bias, *ends, *y;
    int64_t queries, length, heads; /* S, T, and the heads of a group */
    int64_t groups, tasks;          /* the groups of the whole batch */
} job;

/* One group's keys as a matrix D x T and values as T x E, and a thread's room to work on them. */
typedef struct group {
    int64_t batch, index;
    bz_unpacked keys, values;
    float *packed_keys, *packed_values, *scores;
} group;

static int64_t scores_pitch(int64_t length) { return (bz_ceil_div(length, BZ_LINE) | 1) * BZ_LINE; }

static bool accepts(const bz_simd *k, bz_error *err) {
    bool has_bias = bz_has_key_bias(k->p->anchor);
    if (has_bias && !bz_simd_needs_rows(k, 3, err))
        return false;
    for (int i = 1; i < 3; i++)
        if (!bz_simd_runs_along(&k->p->inputs[i], 1) && !bz_simd_needs_rows(k, i, err))
            return false;
    return bz_simd_needs_rows(k, 0, err);
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    (void)env, (void)err;
    bz_tensor keys = bz_simd_bound(k, &k->p->inputs[1]), values = bz_simd_bound(k, &k->p->inputs[2]);
    int64_t length = keys.dims[1];
    k->scratch_size = BLOCK * scores_pitch(length) + bz_packed_size(k->products, keys.dims[3], length) +
                      bz_packed_size(k->products, length, values.dims[3]);
    return true;
}

/* The offset of [i, j, k, 0], in a tensor that may broadcast. */
static int64_t offset_of(const bz_tensor *t, int64_t i, int64_t j, int64_t k) {
    return (t->dims[0] > 1 ? i * t->strides[0] : 0) + (t->dims[1] > 1 ? j * t->strides[1] : 0) +
           (t->dims[2] > 1 ? k * t->strides[2] : 0);
}

static const float *row_of(const bz_tensor *t, int64_t i, int64_t j, int64_t k) {
    return (const float *)t->data + offset_of(t, i, j, k);
}

static int64_t keys_seen(const job *j, int64_t batch, int64_t position) {
    if (j->ends)
        return bz_key_end(j->ends, batch, position, j->length);
    return j->k->p->anchor->as.attention.causal ? bz_max(position + 1 + j->length - j->queries, 0) : j->length;
}

/* One query of one head. */
typedef struct query {
    int64_t head, position;
    int64_t seen; /* its first keys */
    const float *bias;
    float *scores, *y;
    float largest, sum;
} query;

/* The rows of a group are its positions, each with all its heads. */
static query find_query(const job *j, const group *g, int64_t row, float *scores) {
    query q = {g->index * j->heads + row % j->heads, row / j->heads, .scores = scores};
    q.seen = keys_seen(j, g->batch, q.position);
    q.bias = j->bias ? row_of(j->bias, g->batch, q.head, q.position) : NULL;
    q.y = (float *)j->y->data + offset_of(j->y, g->batch, q.position, q.head);
    return q;
}

static void add_bias(const job *j, query *q) {
    float scale = (float)j->k->p->anchor->as.attention.scale;
    const float *bias = q->bias;
    if (bias && j->bias->dims[3] == 1) {
        for (int64_t i = 0; i < q->seen; i++)
            q->scores[i] = *bias <= bz_hiding_bias(BRAZE_FLOAT32) ? *bias : q->scores[i] * scale + *bias;
        scale = 1;
        bias = NULL;
    }
    q->largest = j->rows->prepare(q->scores, q->scores, q->seen, scale, bias);
}

/* Turns scores into weights that are yet to be divided by their sum, with zeros for the unseen keys up to `length`.
 * Each pass ends in a slow reduction, which overlaps the next query's same pass. */
static void weigh(const job *j, query *queries, int64_t count, int64_t length) {
    for (query *q = queries; q < queries + count; q++)
        add_bias(j, q);
    for (query *q = queries; q < queries + count; q++) {
        q->sum = j->rows->exponentiate(q->scores, q->seen, q->largest == -INFINITY ? 0 : q->largest);
        if (q->seen < length)
            memset(q->scores + q->seen, 0, (size_t)(length - q->seen) * sizeof(float));
    }
}

/* `suspect` says that the product may have taken in a hidden value that is not finite. */
static void finish(const job *j, const group *g, const query *q, bool suspect) {
    bz_unpacked values = g->values;
    values.rows = q->seen;
    if (suspect && !bz_row_is_finite(q->y, values.columns))
        bz_mix_visible(q->scores, q->bias, q->bias && j->bias->dims[3] > 1, &values, q->y);
    bz_finish_query(j->rows, j->k->p->anchor, q->y, values.columns, q->sum);
}

static void attend_one(const job *j, const group *g, int64_t row) {
    query q = find_query(j, g, row, g->scores);
    bz_unpacked keys = g->keys, values = g->values;
    keys.columns = values.rows = q.seen;
    j->k->products->multiply_row(row_of(j->q, g->batch, q.position, q.head), &keys, q.scores, NULL);
    weigh(j, &q, 1, keys.columns);
    j->k->products->multiply_row(q.scores, &values, q.y, NULL);
    finish(j, g, &q, q.bias != NULL);
}

static void attend_block(const job *j, const group *g, int64_t first, int64_t count) {
    const bz_product_kernels *kernels = j->k->products;
    int64_t length = keys_seen(j, g->batch, (first + count - 1) / j->heads), pitch = scores_pitch(length),
            places[BLOCK];
    const float *starts[BLOCK];
    query queries[BLOCK];
    bz_block block = {{starts, 0, 1}, .run = g->keys.rows,
                      g->packed_keys, g->keys.rows * kernels->strip,
                      .c = g->scores, places,
                      count,          bz_round_up(length, kernels->lanes)};
    for (int64_t i = 0; i < count; i++) {
        places[i] = i * pitch;
        queries[i] = find_query(j, g, first + i, g->scores + places[i]);
        starts[i] = row_of(j->q, g->batch, queries[i].position, queries[i].head);
    }
    bz_product_multiply(kernels, &block);
    weigh(j, queries, count, length);

    block = (bz_block){block.a, .run = length, g->packed_values, g->values.rows * kernels->strip, .c = j->y->data,
                       places,  count,         g->values.columns};
    for (int64_t i = 0; i < count; i++) {
        places[i] = queries[i].y - block.c;
        starts[i] = queries[i].scores;
    }
    bz_product_multiply(kernels, &block);
    /* Every query was multiplied by the same values, so the first shows whether all of those are finite. */
    bool suspect = j->bias || j->ends || j->k->p->anchor->as.attention.causal;
    for (int64_t i = 0; i < count; i++) {
        suspect = suspect && (i > 0 || !bz_row_is_finite(queries[i].y, block.columns));
        finish(j, g, &queries[i], suspect);
    }
}

static group open_group(const job *j, int64_t index, int64_t length, int thread) {
    const bz_tensor *keys = j->keys, *values = j->values;
    group g = {index / keys->dims[2], index % keys->dims[2]};
    g.keys =
        (bz_unpacked){row_of(keys, g.batch, 0, g.index), keys->dims[3], keys->strides[3], length, keys->strides[1], 1};
    g.values = (bz_unpacked){
        row_of(values, g.batch, 0, g.index), length, values->strides[1], values->dims[3], values->strides[3], 1};
    g.scores = bz_simd_scratch(j->k, j->launch, thread);
    g.packed_keys = g.scores + BLOCK * scores_pitch(length);
    g.packed_values = g.packed_keys + bz_packed_size(j->k->products, g.keys.rows, length);
    return g;
}

static void attend(const job *j, int64_t index, int64_t row, int64_t end, int thread) {
    const bz_product_kernels *kernels = j->k->products;
    group g = open_group(j, index, keys_seen(j, index / j->keys->dims[2], (end - 1) / j->heads), thread);
    for (; row < end && keys_seen(j, g.batch, row / j->heads) == 0; row++) {
        float *y = find_query(j, &g, row, NULL).y;
        for (int64_t i = 0; i < g.values.columns; i++)
            y[i] = j->length > 0 && !j->k->p->anchor->as.attention.guarded ? NAN : 0;
    }
    if (end - row <= FEW_QUERIES) {
        for (; row < end; row++)
            attend_one(j, &g, row);
        return;
    }
    kernels->pack(&g.keys, g.packed_keys, g.keys.rows * kernels->strip);
    kernels->pack(&g.values, g.packed_values, g.values.rows * kernels->strip);
    for (int64_t count; row < end; row += count) {
        count = end - row < 2 * BLOCK ? bz_even_part(end - row, BLOCK) : BLOCK;
        attend_block(j, &g, row, count);
    }
}

/* Counted through all groups. Under a causal mask the work grows as the square of the rows. */
static int64_t first_row(const job *j, int64_t task) {
    int64_t rows = j->queries * j->heads, whole = j->groups * task / j->tasks;
    double rest = (double)(j->groups * task % j->tasks) / (double)j->tasks;
    bool triangular = (j->ends || j->k->p->anchor->as.attention.causal) && 2 * j->queries > j->length;
    return whole * rows + (int64_t)((triangular ? sqrt(rest) : rest) * (double)rows);
}

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    int64_t rows = j->queries * j->heads, end = first_row(j, index + 1);
    for (int64_t at = first_row(j, index), count; at < end; at += count) {
        count = bz_min(rows - at % rows, end - at);
        attend(j, at / rows, at % rows, at % rows + count, thread);
    }
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *in = launch->inputs;
    job j = {k, launch, BZ_ISA_PICK(bz_row_kernels, k->form.isa), &in[0], &in[1], &in[2], .y = &launch->outputs[0]};
    j.bias = bz_has_key_bias(k->p->anchor) ? &in[3] : NULL;
    j.ends = bz_has_key_ends(k->p->anchor) ? &in[3] : NULL;
    j.queries = j.q->dims[1];
    j.length = j.keys->dims[1];
    j.heads = j.q->dims[2] / j.keys->dims[2];
    j.groups = j.y->dims[0] * j.keys->dims[2];
    int64_t threads = bz_simd_threads(k, (double)bz_tensor_count(j.y) * (double)j.length / 4);
    j.tasks = threads > 1 && (j.groups % threads == 0 || j.groups >= 4 * threads) ? j.groups : threads;
    bz_pool_run(k->pool, j.tasks, run_task, &j);
}

const bz_simd_method bz_simd_attention = {BZ_OP_ATTENTION, "fused", 0, accepts, NULL, prepare, run};
