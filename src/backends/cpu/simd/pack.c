/* Packing matrices from any strides, on all threads. */
#include "backends/cpu/simd/product.h"

enum { TASK_FLOATS = 16 << 10, TASK_COLUMNS = 256 /* so that a task reads whole kilobytes of a row-major matrix */ };

int64_t bz_offset_among(const bz_tensor *t, int from, int to, int64_t index) {
    int64_t offset = 0;
    for (int i = to - 1; i >= from && index > 0; i--) {
        offset += index % t->dims[i] * t->strides[i];
        index /= t->dims[i];
    }
    return offset;
}

int64_t bz_count_among(const bz_tensor *t, int from, int to) {
    int64_t count = 1;
    for (int i = from; i < to; i++)
        count *= t->dims[i];
    return count;
}

/* Whether the axes [from, to) are one run with this stride. */
static bool is_one_run(const bz_tensor *t, int from, int to, int64_t stride) {
    for (int i = to - 1; i >= from; stride *= t->dims[i--])
        if (t->dims[i] != 1 && t->strides[i] != stride)
            return false;
    return true;
}

void bz_pack_columns(const bz_product_kernels *kernels, const bz_matrices *matrices, int64_t matrix, int64_t column,
                     int64_t count, float *packed) {
    const bz_tensor *t = &matrices->tensor;
    int first = matrices->batch_rank, run_axis = t->rank - 2;
    int64_t taps = bz_count_among(t, first, run_axis), run = t->dims[run_axis], rows = taps * run;
    int64_t column_stride = t->strides[t->rank - 1], strip_pitch = rows * kernels->strip;
    if (rows == 0)
        return;
    const float *data = (const float *)t->data + bz_offset_among(t, 0, first, matrix) + column * column_stride;
    if (is_one_run(t, first, run_axis + 1, 1)) {
        kernels->pack(&(bz_unpacked){data, rows, 1, count, column_stride, 1}, packed, strip_pitch);
    } else if (is_one_run(t, first, run_axis, 1) && is_one_run(t, run_axis, run_axis + 1, taps)) {
        kernels->pack(&(bz_unpacked){data, rows, 1, count, column_stride, taps}, packed, strip_pitch);
    } else {
        for (int64_t tap = 0; tap < taps; tap++) {
            const float *start = data + bz_offset_among(t, first, run_axis, tap);
            kernels->pack(&(bz_unpacked){start, run, t->strides[run_axis], count, column_stride, 1},
                          packed + tap * run * kernels->strip, strip_pitch);
        }
    }
}

typedef struct packing {
    const bz_product_kernels *kernels;
    const bz_matrices *matrices;
    float *packed;
    int64_t rows, columns, width, parts; /* a task packs `width` columns, one of the `parts` of a matrix */
} packing;

static void pack_part(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing *p = argument;
    int64_t matrix = index / p->parts, column = index % p->parts * p->width;
    float *to = p->packed + matrix * bz_packed_size(p->kernels, p->rows, p->columns) + column * p->rows;
    bz_pack_columns(p->kernels, p->matrices, matrix, column, bz_min(p->width, p->columns - column), to);
}

void bz_pack(const bz_product_kernels *kernels, const bz_matrices *matrices, float *packed, bz_pool *pool) {
    const bz_tensor *t = &matrices->tensor;
    packing p = {kernels, matrices, packed, bz_count_among(t, matrices->batch_rank, t->rank - 1), t->dims[t->rank - 1]};
    int64_t count = bz_count_among(t, 0, matrices->batch_rank), total = count * p.rows * p.columns;
    if (total == 0)
        return;
    int64_t share = bz_ceil_div(p.columns, bz_ceil_div(bz_pool_size(pool), count));
    p.width = bz_round_up(bz_max(bz_min(share, TASK_COLUMNS), TASK_FLOATS / p.rows), kernels->strip);
    p.parts = bz_ceil_div(p.columns, p.width);
    bz_pool_run(total > TASK_FLOATS ? pool : NULL, count * p.parts, pack_part, &p);
}
