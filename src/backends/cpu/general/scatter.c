/* Scatter. A lane is a position along every axis but the scatter's own. Lanes never meet, so threads share them out,
 * and each applies a lane's updates in order: the result does not depend on the number of threads. */
#include "backends/cpu/general/general.h"
#include "backends/cpu/tile/block.h"

#include <string.h>

enum { STRIP = 256 }; /* adjacent lanes that one thread takes together */

typedef struct scattering {
    const bz_general *k;
    bz_tensor out, indices, updates;
    bz_tensor lanes; /* the updates' dimensions, with 1 for the scatter's axis */
    int axis;
    int64_t size, strips; /* of an element; along the last axis */
    bz_operation operation;
    bz_primitive *combine; /* NULL to replace */
    bool takes_lines;      /* of `combine` */
} scattering;

static int64_t stride_of(const bz_tensor *t, int axis) { return t->dims[axis] == 1 ? 0 : t->strides[axis]; }

static void update_row(const scattering *s, char *out, char *updates, int64_t step, int64_t count) {
    int64_t staged[STRIP];
    bz_tile_block packed = {s->combine ? (char *)staged : out, 0, s->size};
    if (!s->combine || step != s->size)
        bz_tile_block_copy(s->k->vectors, packed, (bz_tile_block){updates, 0, step}, 1, count, s->size);
    if (s->combine)
        s->combine(&(bz_strip){out, {out, step == s->size ? updates : packed.data}, count, 0, &s->operation});
}

static inline void update_element(const scattering *s, char *out, const char *update) {
    if (!s->combine && s->size == 4)
        memcpy(out, update, 4);
    else if (!s->combine)
        memcpy(out, update, (size_t)s->size);
    else if (s->operation.function == BZ_ADD && s->operation.to == BRAZE_FLOAT32)
        *(float *)out += *(const float *)update;
    else
        s->combine(&(bz_strip){out, {out, update}, 1, 0, &s->operation});
}

/* How many of the indices count up from the first, within [0, limit). */
static int64_t run_length(const int64_t *indices, int64_t most, int64_t limit) {
    if (indices[0] < 0)
        return 0;
    int64_t length = 0;
    for (most = bz_min(most, limit - indices[0]); length < most && indices[length] == indices[0] + length;)
        length++;
    return length;
}

/* Lanes of a scatter along the last axis that share their indices. */
typedef struct band {
    char *out, *updates;
    const int64_t *indices;
    bz_lines lanes; /* its pitches are those of the output, twice, and of the updates */
    int64_t step;   /* bytes from one update of a lane to the next */
} band;

static void update_run(const scattering *s, const band *b, int64_t at, int64_t length) {
    char *out = b->out + b->indices[at] * s->size, *updates = b->updates + at * b->step;
    if (s->takes_lines && b->step == s->size) {
        s->combine(&(bz_strip){out, {out, updates}, length, 0, &s->operation, .lines = &b->lanes});
        return;
    }
    for (int64_t i = 0; i < b->lanes.count; i++)
        update_row(s, out + i * b->lanes.out_pitch, updates + i * b->lanes.pitches[1], b->step, length);
}

static void update_apart(const scattering *s, const band *shared, int64_t first, int64_t end) {
    const bool replaces_words = !s->combine && s->size == 4;
    const band b = *shared;
    const int64_t limit = s->out.dims[s->axis];
    for (int64_t i = 0; i < b.lanes.count; i++) {
        char *out = b.out + i * b.lanes.out_pitch, *updates = b.updates + i * b.lanes.pitches[1];
        for (int64_t at = first; at < end; at++) {
            int64_t index = b.indices[at] + (b.indices[at] < 0 ? limit : 0);
            if ((uint64_t)index >= (uint64_t)limit)
                __atomic_store_n(s->k->launch->fault, BZ_FAULT_INDEX, __ATOMIC_RELAXED);
            else if (replaces_words)
                memcpy(out + index * 4, updates + at * b.step, 4);
            else
                update_element(s, out + index * s->size, updates + at * b.step);
        }
    }
}

/* Lanes [first, end) of a scatter along the last axis. Indices that count up are taken as a row. */
static void scatter_lines(const void *state, int64_t first, int64_t end, int thread) {
    enum { MOST_TOGETHER = 16, SHORTEST_RUN = 4, UNSEARCHED = 64 };
    (void)thread;
    const scattering *s = state;
    const int64_t *dims = s->lanes.dims, length = s->updates.dims[s->axis];
    int rank = s->lanes.rank, down = (int)bz_max(s->axis - 1, 0);
    int64_t pitch = stride_of(&s->out, down) * s->size, sharing = stride_of(&s->indices, down) ? 1 : dims[down];
    band b = {.lanes = {0, pitch, {pitch, stride_of(&s->updates, down) * s->size}}};
    b.step = stride_of(&s->updates, s->axis) * s->size;
    for (int64_t lane = first; lane < end; lane += b.lanes.count) {
        b.out = bz_element(&s->out, bz_offset_at(&s->out, dims, rank, lane));
        b.updates = bz_element(&s->updates, bz_offset_at(&s->updates, dims, rank, lane));
        b.indices = (const int64_t *)s->indices.data + bz_offset_at(&s->indices, dims, rank, lane);
        b.lanes.count = bz_min(bz_min(end - lane, sharing - lane % sharing), MOST_TOGETHER);
        for (int64_t at = 0, taken; at < length; at += taken) {
            taken = run_length(b.indices + at, bz_min(length - at, STRIP), s->out.dims[s->axis]);
            if (taken >= SHORTEST_RUN) {
                update_run(s, &b, at, taken);
            } else {
                taken = bz_min(length - at, UNSEARCHED);
                update_apart(s, &b, at, at + taken);
            }
        }
    }
}

static void scatter_strips(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const scattering *s = state;
    int axis = s->axis, last = s->lanes.rank - 1;
    int64_t limit = s->out.dims[axis], pitch = s->out.strides[axis] * s->size;
    int64_t index_step = stride_of(&s->indices, last), update_step = stride_of(&s->updates, last) * s->size;
    for (int64_t strip = first; strip < end; strip++) {
        int64_t start = strip % s->strips * STRIP, count = bz_min(STRIP, s->lanes.dims[last] - start);
        int64_t lane = strip / s->strips * s->lanes.dims[last] + start;
        char *out = bz_element(&s->out, bz_offset_at(&s->out, s->lanes.dims, last + 1, lane));
        char *updates = bz_element(&s->updates, bz_offset_at(&s->updates, s->lanes.dims, last + 1, lane));
        const int64_t *indices = (int64_t *)s->indices.data + bz_offset_at(&s->indices, s->lanes.dims, last + 1, lane);
        bool as_rows = index_step == 0 && count > 1;
        for (int64_t at = 0; at < s->updates.dims[axis]; at++) {
            char *update = updates + at * s->updates.strides[axis] * s->size;
            for (int64_t i = 0; i < (as_rows ? 1 : count); i++) {
                int64_t index = indices[at * stride_of(&s->indices, axis) + i * index_step];
                index += index < 0 ? limit : 0;
                if (index < 0 || index >= limit)
                    __atomic_store_n(s->k->launch->fault, BZ_FAULT_INDEX, __ATOMIC_RELAXED);
                else if (as_rows)
                    update_row(s, out + index * pitch, update, update_step, count);
                else
                    update_element(s, out + index * pitch + i * s->size, update + i * update_step);
            }
        }
    }
}

static void run(const bz_general *k) {
    const bz_tensor *inputs = k->launch->inputs;
    bz_reduction kind = k->node->as.scatter.kind;
    braze_dtype type = k->node->type;
    scattering s = {k, bz_general_result(k), inputs[1], inputs[2], inputs[2], k->node->as.scatter.axis};
    bz_general_copy(k->pool, k->vectors, &s.out, &inputs[0]);
    if (bz_tensor_count(&s.updates) == 0)
        return;
    int last = s.lanes.rank - 1;
    s.lanes.dims[s.axis] = 1;
    s.size = bz_dtype_size(type);
    s.strips = bz_ceil_div(s.lanes.dims[last], STRIP);
    s.operation = (bz_operation){bz_reduction_function(kind), type, type};
    bz_routine routine = kind == BZ_REDUCE_LAST ? (bz_routine){0} : bz_routine_map(k->vectors, &s.operation);
    s.combine = routine.primitive;
    s.takes_lines = routine.takes_lines;
    if (s.axis == last && stride_of(&s.indices, last) == 1) {
        bz_share_range(k->pool, bz_dims_product(&s.lanes, 0, last), s.updates.dims[last], scatter_lines, &s);
        return;
    }
    bz_share_range(k->pool, bz_dims_product(&s.lanes, 0, last) * s.strips,
                   s.updates.dims[s.axis] * (bz_min(s.lanes.dims[last], STRIP) + 8), scatter_strips, &s);
}

const bz_general_method bz_general_scatter = {"lanes in order", .reads_strides = true, .run = run};
