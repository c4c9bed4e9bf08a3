/* Matrix products. */
#include "backends/cpu/simd/costs.h"
#include "backends/cpu/simd/product.h"

static void pack(const void *form, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_product_kernels *kernels = BZ_ISA_PICK(bz_product_kernels, ((const bz_simd_form *)form)->isa);
    bz_pack(kernels, &(bz_matrices){*source, source->rank - 2}, packed, pool);
}

static bool accepts(const bz_simd *k, bz_error *err) { return bz_simd_needs_rows(k, 0, err); }

/* Of `b`, for each row of the result. */
static double floats_of_b(const bz_simd *k, double *rows) {
    bz_tensor b = bz_simd_example(k, &k->p->inputs[1]), y = bz_simd_example(k, &k->p->outputs[0]);
    *rows = (double)bz_count_among(&y, 0, y.rank - 1);
    return (double)bz_count_among(&b, b.rank - 2, b.rank);
}

/* Against multiplying row by row, in cycles of one thread. */
static double packed_cost(const bz_simd *k) {
    bz_tensor b = bz_simd_example(k, &k->p->inputs[1]);
    double rows, floats = floats_of_b(k, &rows), columns = (double)bz_max(b.dims[b.rank - 1], 1);
    double waste = (double)bz_round_up((int64_t)columns, k->products->lanes) / columns;
    double packing = bz_is_constant(k->p->inputs[1].value) ? 0 : BZ_PACKING_CYCLES * (double)bz_tensor_count(&b);
    return (packing + rows * floats / BZ_FMA_UNITS) * waste / (double)k->products->lanes;
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    if (!bz_simd_prefer_halves(k, env, err))
        return false;
    if (k->compact.elements)
        return true;
    bz_tensor b = bz_simd_bound(k, &k->p->inputs[1]);
    int64_t size = bz_packed_size(k->products, bz_count_among(&b, 0, b.rank - 1), b.dims[b.rank - 1]);
    k->scratch_size = bz_product_scratch(1);
    return bz_simd_make_padding(k, 1, 0, err) && bz_simd_pack_weights(k, env, "simd matmul", pack, size, err);
}

/* Batch axes along which `b` does not change are only more rows. */
void bz_matmul_run(const bz_simd *k, const bz_launch *launch, const bz_tensor *a, const bz_rescale *rescale) {
    const bz_tensor *b = &launch->inputs[1], *y = &launch->outputs[0];
    int last = y->rank - 1;
    bz_product p = {
        .rows = {a->data, k->padding},
        .run = a->dims[last],
        .columns = y->dims[last],
        .packed = bz_simd_weights(k, launch),
        .y = y->data,
        .finish = bz_simd_finish(k, launch),
        .rescale = rescale,
    };
    for (int i = 0; i < last; i++) {
        int64_t a_pitch = a->dims[i] == 1 ? 0 : a->strides[i];
        int64_t packed_pitch = bz_packed_size(k->products, bz_count_among(b, i + 1, last - 1) * p.run, p.columns);
        if (i == last - 1 || b->dims[i] == 1)
            p.rows.axes[p.rows.rank++] = bz_plain_axis(y->dims[i], a_pitch, y->strides[i]);
        else
            p.batch[p.batch_rank++] = (bz_batch_axis){y->dims[i], a_pitch, packed_pitch, y->strides[i], 0};
    }
    bz_windows_simplify(&p.rows);
    bz_product_run(k, launch, &p);
}

static void run(const bz_simd *k, const bz_launch *launch) { bz_matmul_run(k, launch, &launch->inputs[0], NULL); }

const bz_simd_method bz_simd_matmul = {BZ_OP_MATMUL, "packed tiles", 0, accepts, packed_cost, prepare, run};

/* With few rows or few columns, packing `b` costs more than it gains. */

static bool accepts_rows(const bz_simd *k, bz_error *err) {
    const bz_view *b = &k->p->inputs[1];
    return accepts(k, err) && (bz_simd_runs_along(b, -2) || bz_simd_needs_rows(k, 1, err));
}

static double rows_cost(const bz_simd *k) {
    enum { ROW_CYCLES = 30, SUM_CYCLES = 4 }; /* to begin a row, and to add up the lanes of one result */
    bz_tensor b = bz_simd_example(k, &k->p->inputs[1]);
    double rows, floats = floats_of_b(k, &rows), lanes = (double)k->products->lanes;
    double depth = (double)b.dims[b.rank - 2], columns = (double)b.dims[b.rank - 1];
    double ends = bz_simd_runs_along(&k->p->inputs[1], -2) ? columns * SUM_CYCLES : depth;
    return rows * (ROW_CYCLES + ends + BZ_UNPACKED_CYCLES * floats / lanes);
}

typedef struct rows_job {
    const bz_simd *k;
    bz_tensor a, b; /* broadcast to the result's batch and rows */
    float *y;
    bz_post_ops finish;
    int64_t rows, row_parts, column_parts;
} rows_job;

static void run_some_rows(void *argument, int64_t index, int thread) {
    (void)thread;
    const rows_job *j = argument;
    int last = j->a.rank - 1;
    int64_t columns = j->b.dims[last], lines = bz_ceil_div(columns, BZ_LINE), height = j->a.dims[last - 1];
    int64_t down = index / j->column_parts, across = index % j->column_parts;
    int64_t column = bz_part_start(lines, j->column_parts, across) * BZ_LINE;
    int64_t end = bz_min(bz_part_start(lines, j->column_parts, across + 1) * BZ_LINE, columns);
    bz_unpacked b = {NULL, j->b.dims[last - 1], j->b.strides[last - 1], end - column, j->b.strides[last], 1};
    int64_t end_row = bz_part_start(j->rows, j->row_parts, down + 1);
    for (int64_t row = bz_part_start(j->rows, j->row_parts, down); row < end_row; row++) {
        b.data =
            (const float *)j->b.data + bz_offset_among(&j->b, 0, last - 1, row / height) + column * b.column_stride;
        bz_post_ops finish = bz_post_ops_at(j->finish, row * columns + column, column);
        j->k->products->multiply_row((const float *)j->a.data + bz_offset_among(&j->a, 0, last, row), &b,
                                     j->y + row * columns + column, &finish);
    }
}

static void run_rows(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *y = &launch->outputs[0];
    int last = y->rank - 1;
    rows_job j = {k,       launch->inputs[0],         launch->inputs[1],
                  y->data, bz_simd_finish(k, launch), bz_count_among(y, 0, last)};
    for (int i = 0; i < last - 1; i++) {
        j.a.strides[i] = j.a.dims[i] == 1 ? 0 : j.a.strides[i];
        j.b.strides[i] = j.b.dims[i] == 1 ? 0 : j.b.strides[i];
        j.a.dims[i] = j.b.dims[i] = y->dims[i];
    }
    int64_t tasks = bz_simd_threads(k, (double)bz_tensor_count(y) * (double)j.a.dims[last] / 4);
    j.row_parts = bz_min(tasks, j.rows);
    j.column_parts = bz_min(tasks / j.row_parts, bz_ceil_div(y->dims[last], BZ_LINE));
    bz_pool_run(k->pool, j.row_parts * j.column_parts, run_some_rows, &j);
}

const bz_simd_method bz_simd_matmul_rows = {BZ_OP_MATMUL, "GEMV", 0, accepts_rows, rows_cost, NULL, run_rows};
