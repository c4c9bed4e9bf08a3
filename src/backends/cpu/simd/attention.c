/* Attention. A task takes some queries of one group of heads, and the scores of a block of them never leave its cache.
 * Keys and values are packed once for each task, unless its queries are too few to repay that, as when decoding. */
#include "backends/cpu/simd/product.h"

#include <math.h>
#include <string.h>

enum { BLOCK = 4 * BZ_TILE_ROWS, FEW_QUERIES = 3 };

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    const bz_row_kernels *rows;
    const bz_tensor *q, *keys, *values, *bias, *y;
    int64_t queries, length, heads; /* S, T, and the heads of a group */
    int64_t parts;                  /* into which the queries of a group's heads are cut */
} job;

/* One group's keys as a matrix D x T and values as T x E, and a thread's room to work on them. */
typedef struct group {
    int64_t batch, index;
    bz_unpacked keys, values;
    float *packed_keys, *packed_values, *scores;
} group;

static int64_t scores_pitch(int64_t length) { return (bz_ceil_div(length, BZ_LINE) | 1) * BZ_LINE; }

static bool accepts(const bz_simd *k, bz_error *err) {
    bool has_bias = k->p->anchor->input_count > 3;
    if (has_bias && !bz_simd_needs_rows(k, 3, err))
        return false;
    for (int i = 1; i < 3; i++)
        if (!bz_simd_runs_along(&k->p->inputs[i], 1) && !bz_simd_needs_rows(k, i, err))
            return false;
    return bz_simd_needs_rows(k, 0, err);
}

static bool prepare(bz_simd *k, bz_workshop *shop, bz_error *err) {
    (void)shop, (void)err;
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

static int64_t keys_seen(const job *j, int64_t query) {
    return j->k->p->anchor->as.attention.causal ? bz_max(query + 1 + j->length - j->queries, 0) : j->length;
}

static bool hides_all(const float *bias, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (bias[i] != -INFINITY)
            return false;
    return true;
}

/* Turns a query's scores into weights, with zeros from the last key that it sees up to `length`. */
static void weigh(const job *j, const group *g, int64_t head, int64_t query, float *scores, int64_t length) {
    int64_t seen = keys_seen(j, query);
    float scale = (float)j->k->p->anchor->as.attention.scale;
    const float *bias = j->bias ? row_of(j->bias, g->batch, head, query) : NULL;
    if (bias && j->k->p->anchor->as.attention.guarded && hides_all(bias, bz_min(seen, j->bias->dims[3]))) {
        memset(scores, 0, (size_t)length * sizeof *scores);
        return;
    }
    if (bias && j->bias->dims[3] == 1) {
        for (int64_t i = 0; i < seen; i++)
            scores[i] = scores[i] * scale + *bias;
        scale = 1;
        bias = NULL;
    }
    j->rows->softmax(scores, scores, seen, scale, bias);
    if (seen < length)
        memset(scores + seen, 0, (size_t)(length - seen) * sizeof *scores);
}

static void attend_one(const job *j, const group *g, int64_t head, int64_t query) {
    bz_unpacked keys = g->keys, values = g->values;
    keys.columns = values.rows = keys_seen(j, query);
    j->k->products->multiply_row(row_of(j->q, g->batch, query, head), &keys, g->scores, NULL);
    weigh(j, g, head, query, g->scores, keys.columns);
    j->k->products->multiply_row(g->scores, &values, (float *)j->y->data + offset_of(j->y, g->batch, query, head),
                                 NULL);
}

/* The rows of a group are its queries, each with all its heads. */
static void attend_block(const job *j, const group *g, int64_t first, int64_t count) {
    const bz_product_kernels *kernels = j->k->products;
    const float *queries[BLOCK], *weights[BLOCK];
    int64_t score_places[BLOCK], places[BLOCK], heads[BLOCK], positions[BLOCK];
    int64_t length = keys_seen(j, (first + count - 1) / j->heads), pitch = scores_pitch(length);
    for (int64_t i = 0; i < count; i++) {
        positions[i] = (first + i) / j->heads;
        heads[i] = g->index * j->heads + (first + i) % j->heads;
        queries[i] = row_of(j->q, g->batch, positions[i], heads[i]);
        score_places[i] = i * pitch;
        weights[i] = g->scores + i * pitch;
        places[i] = offset_of(j->y, g->batch, positions[i], heads[i]);
    }
    bz_product_multiply(kernels, &(bz_block){.a = {queries, 0, 1},
                                             .run = g->keys.rows,
                                             .b = g->packed_keys,
                                             .strip_pitch = g->keys.rows * kernels->strip,
                                             .c = g->scores,
                                             .places = score_places,
                                             .rows = count,
                                             .columns = bz_round_up(length, kernels->lanes)});
    for (int64_t i = 0; i < count; i++)
        weigh(j, g, heads[i], positions[i], g->scores + i * pitch, length);
    bz_product_multiply(kernels, &(bz_block){.a = {weights, 0, 1},
                                             .run = length,
                                             .b = g->packed_values,
                                             .strip_pitch = g->values.rows * kernels->strip,
                                             .c = j->y->data,
                                             .places = places,
                                             .rows = count,
                                             .columns = g->values.columns});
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

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    const bz_product_kernels *kernels = j->k->products;
    int64_t rows = j->queries * j->heads, part = index % j->parts;
    int64_t row = bz_part_start(rows, j->parts, part), end = bz_part_start(rows, j->parts, part + 1);
    group g = open_group(j, index / j->parts, keys_seen(j, (end - 1) / j->heads), thread);
    for (; row < end && keys_seen(j, row / j->heads) == 0; row++) {
        float *y = (float *)j->y->data + offset_of(j->y, g.batch, row / j->heads, g.index * j->heads + row % j->heads);
        for (int64_t i = 0; i < g.values.columns; i++)
            y[i] = j->length > 0 && !j->k->p->anchor->as.attention.guarded ? NAN : 0;
    }
    if (end - row <= FEW_QUERIES) {
        for (; row < end; row++)
            attend_one(j, &g, g.index * j->heads + row % j->heads, row / j->heads);
        return;
    }
    kernels->pack(&g.keys, g.packed_keys, g.keys.rows * kernels->strip);
    kernels->pack(&g.values, g.packed_values, g.values.rows * kernels->strip);
    for (int64_t count; row < end; row += count) {
        count = end - row < 2 * BLOCK ? bz_even_part(end - row, BLOCK) : BLOCK;
        attend_block(j, &g, row, count);
    }
}

/* The number of parts that ends soonest, given that each packs the keys and values again. */
static int64_t choose_parts(int64_t groups, int64_t rows, int64_t threads) {
    enum { PACKING_ROWS = 16 }; /* packing takes as long as so many queries */
    int64_t best = 1, least = INT64_MAX;
    for (int64_t parts = 1; parts <= bz_min(threads, rows); parts++) {
        int64_t share = bz_ceil_div(rows, parts), packing = share > FEW_QUERIES ? PACKING_ROWS : 4 * share;
        int64_t time = bz_ceil_div(groups * parts, threads) * (share + packing);
        if (time < least)
            least = time, best = parts;
    }
    return best;
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *in = launch->inputs;
    job j = {k,
             launch,
             BZ_ISA_PICK(bz_row_kernels, k->form.isa),
             &in[0],
             &in[1],
             &in[2],
             k->p->anchor->input_count > 3 ? &in[3] : NULL,
             &launch->outputs[0],
             in[0].dims[1],
             in[1].dims[1],
             in[0].dims[2] / in[1].dims[2]};
    int64_t groups = j.y->dims[0] * j.keys->dims[2];
    int64_t threads = bz_simd_threads(k, (double)bz_tensor_count(j.y) * (double)j.length / 4);
    j.parts = choose_parts(groups, j.queries * j.heads, threads);
    bz_pool_run(threads > 1 ? k->pool : NULL, groups * j.parts, run_task, &j);
}

const bz_simd_method bz_simd_attention = {BZ_OP_ATTENTION, "fused", 0, accepts, NULL, prepare, run};
