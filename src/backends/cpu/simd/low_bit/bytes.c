/* The methods that round a product's rows to 8 bits, where its weights allow that. */
#include "backends/cpu/simd/low_bit/low_bit.h"
#include "fusion/lanes.h"

enum { SHORTEST_RUN = 16, LONGEST_RUN = 128, LONGEST_RUN_OF_PAIRS = 32, PRODUCTS_IN_LANE = 6 /* in a cycle */ };

static const bz_byte_kernels *kernels_of(const bz_simd *k) { return BZ_ISA_PICK(bz_byte_kernels, k->form.isa); }

static bool accepts(const bz_simd *k, bz_error *err) {
    bz_blocks b;
    if (!bz_find_blocks(k->p, &b, err) || !bz_simd_needs_rows(k, 0, err))
        return false;
    if (!b.allows_bytes || b.size % SHORTEST_RUN)
        return bz_decline(err, "its rows must stay in float32");
    bool can = k->form.variant == BZ_BY_DOTS ? bz_processor_info()->has_byte_dots[k->form.isa] : b.bits < 8;
    return (can && kernels_of(k)->multiply[k->form.variant]) || bz_decline(err, "the processor lacks the instructions");
}

static int64_t row_bytes(const bz_compact *b) { return b->depth + b->depth / b->run * BZ_RUN_HEAD; }

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    if (!bz_simd_fetch_blocks(k, env, err))
        return false;
    bz_compact *b = &k->compact;
    bz_tensor a = bz_simd_bound(k, &k->p->inputs[0]);
    b->run = bz_min(bz_multiple_of(b->block), k->form.variant == BZ_BY_DOTS ? LONGEST_RUN : LONGEST_RUN_OF_PAIRS);
    k->shared_size = bz_count_among(&a, 0, a.rank - 1) * row_bytes(b) / (int64_t)sizeof(float);
    return true;
}

typedef struct job {
    const bz_simd *k;
    const bz_tensor *a;
    bz_post_ops finish;
    float *y;
    uint8_t *bytes;
    int64_t rows, columns, tiles, strips, row_parts, column_parts;
} job;

/* Tiles are nearly equal, since a short one is slow. */
static int64_t first_row(const job *j, int64_t tile) { return bz_part_start(j->rows, j->tiles, tile); }

static void round_tile(void *argument, int64_t tile, int thread) {
    (void)thread;
    const job *j = argument;
    const bz_compact *b = &j->k->compact;
    int64_t first = first_row(j, tile), rows = first_row(j, tile + 1) - first;
    for (int64_t row = 0; row < rows; row++) {
        const float *x = (const float *)j->a->data + bz_offset_among(j->a, 0, j->a->rank - 1, first + row);
        kernels_of(j->k)->round_row(b, x, row, rows, j->bytes + first * row_bytes(b));
    }
}

/* A part's rows and one strip stay in the second-level cache. */
static void multiply_part(void *argument, int64_t index, int thread) {
    (void)thread;
    const job *j = argument;
    const bz_simd *k = j->k;
    int64_t down = index / j->column_parts, across = index % j->column_parts, width = k->products->strip;
    int64_t first = bz_part_start(j->strips, j->column_parts, across);
    int64_t end = bz_part_start(j->strips, j->column_parts, across + 1), step = j->tiles == 1 ? end - first : 1;
    int64_t top = bz_part_start(j->tiles, j->row_parts, down), bottom = bz_part_start(j->tiles, j->row_parts, down + 1);
    int64_t pitch = row_bytes(&k->compact);
    for (int64_t strip = first; strip < end; strip += step)
        for (int64_t tile = top; tile < bottom; tile++) {
            int64_t row = first_row(j, tile), column = strip * width, place = row * j->columns + column;
            bz_byte_tile t = {.bytes = j->bytes + row * pitch,
                              .rows = first_row(j, tile + 1) - row,
                              .strip = strip,
                              .columns = bz_min(step * width, j->columns - column),
                              .c = j->y + place,
                              .pitch = j->columns,
                              .finish = bz_post_ops_at(j->finish, place, column)};
            kernels_of(k)->multiply[k->form.variant](&k->compact, &t);
        }
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *y = &launch->outputs[0];
    const bz_compact *b = &k->compact;
    job j = {k,
             launch->inputs,
             bz_simd_finish(k, launch),
             y->data,
             (uint8_t *)bz_simd_shared(k, launch),
             bz_count_among(y, 0, y->rank - 1),
             y->dims[y->rank - 1]};
    j.tiles = bz_ceil_div(j.rows, BZ_TILE_ROWS);
    j.strips = bz_ceil_div(j.columns, k->products->strip);
    bz_pool_run(j.tiles > 1 ? k->pool : NULL, j.tiles, round_tile, &j);
    double products = (double)(j.rows + BZ_TILE_ROWS) * (double)(b->depth * j.columns);
    int64_t tasks = bz_simd_tasks(k, products / (double)(PRODUCTS_IN_LANE * k->products->lanes));
    int64_t room = bz_cache_floats() * (int64_t)sizeof(float) / 2;
    j.column_parts = bz_min(tasks, bz_ceil_div(j.strips, j.rows == 1 ? BZ_COMPACT_STREAMS : 1));
    j.row_parts = bz_min(bz_max(bz_ceil_div(j.rows * row_bytes(b), room), tasks / j.column_parts), j.tiles);
    bz_pool_run(k->pool, j.row_parts * j.column_parts, multiply_part, &j);
}

const bz_simd_method bz_simd_matmul_block_dots = {
    BZ_OP_MATMUL, "blocks of codes, 8-bit rows", BZ_BY_DOTS, accepts, NULL, prepare, run};
const bz_simd_method bz_simd_matmul_block_pairs = {
    BZ_OP_MATMUL, "blocks of codes, 8-bit rows in pairs", BZ_BY_PAIRS, accepts, NULL, prepare, run};
