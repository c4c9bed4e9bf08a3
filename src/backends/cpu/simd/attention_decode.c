/* Attention for one query, as when decoding. A KV cache has all the heads of a position together, so the keys are cut
 * into runs, and a task takes every head through one run while it fetches the next. The runs' softmaxes are then
 * joined. */
#include "backends/cpu/simd/attention.h"
#include "backends/cpu/simd/decode.h"

#include <math.h>
#include <string.h>

enum { RUN = 64 };

/* What a run gives for a head: these, and then the sum of its values by their weights. */
enum { LARGEST, TOTAL, MIXED };

typedef struct job {
    const bz_simd *k;
    const bz_row_kernels *rows;
    const bz_decode_kernels *decode;
    const bz_tensor *q, *keys, *values, *bias, *ends;
    float *parts;
    int64_t heads, runs, part_size, tasks;
    int64_t live_runs; /* those of all rows that have any key; a row has room for `runs` */
} job;

static bool accepts(const bz_simd *k, bz_error *err) {
    if (!bz_dim_is(bz_size(k->p->anchor, 1), 1))
        return bz_decline(err, "there is more than one query");
    for (int i = 0; i < 3 + bz_has_key_bias(k->p->anchor); i++)
        if (!bz_simd_needs_rows(k, i, err))
            return false;
    bool is_repeated = bz_has_key_bias(k->p->anchor) &&
                       !bz_dim_same(bz_size(k->p->inputs[3].value, 3), bz_size(k->p->inputs[1].value, 1));
    return !is_repeated || bz_decline(err, "the bias is the same for all keys");
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    (void)env, (void)err;
    bz_tensor y = bz_simd_bound(k, &k->p->outputs[0]), keys = bz_simd_bound(k, &k->p->inputs[1]);
    k->shared_size = y.dims[0] * bz_ceil_div(keys.dims[1], RUN) * y.dims[2] * (MIXED + y.dims[3]);
    k->scratch_size = bz_ceil_div(keys.dims[1], RUN);
    return true;
}

/* The tensor may broadcast, since the stride along a dimension of 1 is 0. */
static const float *row_of(const bz_tensor *t, int64_t i, int64_t j, int64_t k) {
    return (const float *)t->data + i * t->strides[0] + j * t->strides[1] + k * t->strides[2];
}

static int64_t length_of(const job *j, int64_t batch) {
    return j->ends ? bz_key_end(j->ends, batch, 0, j->keys->dims[1]) : j->keys->dims[1];
}

static int64_t runs_of(const job *j, int64_t batch) { return bz_ceil_div(length_of(j, batch), RUN); }

/* Where the positions lie back to back, each head prefetches its share of the next run. */
static bz_head_rows rows_for(const job *j, const bz_tensor *t, int64_t batch, int64_t first, int64_t head) {
    int64_t length = length_of(j, batch);
    bz_head_rows rows = {row_of(t, batch, first, head / (j->heads / t->dims[2])), bz_min(RUN, length - first),
                         t->strides[1], t->dims[3]};
    if (rows.pitch == t->dims[2] * rows.size && first + RUN < length) {
        rows.ahead_step = (uintptr_t)bz_ceil_div(rows.pitch * (int64_t)sizeof(float), j->heads);
        rows.ahead = (uintptr_t)row_of(t, batch, first + RUN, 0) + (uintptr_t)head * RUN * rows.ahead_step;
    }
    return rows;
}

static void attend_run(const job *j, int64_t batch, int64_t run) {
    int64_t index = batch * j->runs + run, first = run * RUN;
    for (int64_t head = 0; head < j->heads; head++) {
        float scores[RUN], *part = j->parts + (index * j->heads + head) * j->part_size;
        bz_head_rows keys = rows_for(j, j->keys, batch, first, head),
                     values = rows_for(j, j->values, batch, first, head);
        j->decode->score(row_of(j->q, batch, 0, head), &keys, scores);
        const float *bias = j->bias ? row_of(j->bias, batch, head, 0) + first : NULL;
        part[LARGEST] = j->rows->prepare(scores, scores, keys.count, (float)j->k->p->anchor->as.attention.scale, bias);
        part[TOTAL] = j->rows->exponentiate(scores, keys.count, part[LARGEST] == -INFINITY ? 0 : part[LARGEST]);
        j->decode->mix(scores, &values, part + MIXED);
        if (bias && !bz_row_is_finite(part + MIXED, values.size))
            bz_mix_visible(scores, bias, 1, &(bz_unpacked){values.data, values.count, values.pitch, values.size, 1, 1},
                           part + MIXED);
    }
}

static void run_task(void *argument, int64_t index, int thread) {
    (void)thread;
    const job *j = argument;
    int64_t first = bz_part_start(j->live_runs, j->tasks, index),
            end = bz_part_start(j->live_runs, j->tasks, index + 1);
    for (int64_t batch = 0, before = 0; before < end; before += runs_of(j, batch++))
        for (int64_t run = bz_max(first - before, 0); run < bz_min(end - before, runs_of(j, batch)); run++)
            attend_run(j, batch, run);
}

/* `weights` has room for a number for each run. */
static void join_runs(const job *j, int64_t runs, const float *parts, float *weights, float *y) {
    int64_t pitch = j->heads * j->part_size, size = j->part_size - MIXED;
    float largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < runs; i++) {
        weights[i] = parts[i * pitch + LARGEST];
        largest = weights[i] > largest ? weights[i] : largest;
    }
    j->rows->exponentiate(weights, runs, largest == -INFINITY ? 0 : largest);
    for (int64_t i = 0; i < runs; i++)
        total += weights[i] * parts[i * pitch + TOTAL];
    if (runs)
        j->decode->mix(weights, &(bz_head_rows){parts + MIXED, runs, pitch, size}, y);
    else
        memset(y, 0, (size_t)size * sizeof *y);
    bz_finish_query(j->rows, j->k->p->anchor, y, size, total);
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *in = launch->inputs, *y = &launch->outputs[0];
    job j = {k,
             BZ_ISA_PICK(bz_row_kernels, k->form.isa),
             BZ_ISA_PICK(bz_decode_kernels, k->form.isa),
             &in[0],
             &in[1],
             &in[2],
             bz_has_key_bias(k->p->anchor) ? &in[3] : NULL,
             bz_has_key_ends(k->p->anchor) ? &in[3] : NULL,
             bz_simd_shared(k, launch),
             y->dims[2],
             bz_ceil_div(in[1].dims[1], RUN),
             MIXED + y->dims[3]};
    if (j.runs == 0) {
        memset(y->data, 0, bz_tensor_bytes(y));
        return;
    }
    for (int64_t batch = 0; batch < y->dims[0]; batch++)
        j.live_runs += runs_of(&j, batch);
    j.tasks =
        bz_min(bz_simd_threads(k, (double)bz_tensor_count(y) * (double)in[1].dims[1] / 4), bz_max(j.live_runs, 1));
    bz_pool_run(k->pool, j.tasks, run_task, &j);
    for (int64_t batch = 0; batch < y->dims[0]; batch++)
        for (int64_t head = 0; head < j.heads; head++)
            join_runs(&j, runs_of(&j, batch), j.parts + (batch * j.runs * j.heads + head) * j.part_size,
                      bz_simd_scratch(k, launch, 0), (float *)y->data + (batch * j.heads + head) * y->dims[3]);
}

const bz_simd_method bz_simd_attention_decode = {BZ_OP_ATTENTION, "one query", 0, accepts, NULL, prepare, run};
