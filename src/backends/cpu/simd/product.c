/* Cutting a product up: into a grid of tasks for the threads, and each task into blocks for the caches.
 *
 * The left operand is never copied. A block of it stays in the second-level cache while panels of the packed right
 * operand pass by, each prefetched while the one before is in use: at batch 1, weights come from memory every time. */
#include "backends/cpu/simd/product.h"
#include "backends/cpu/simd/costs.h"

#include <math.h>

enum {
    MOST_ROWS = 40 * BZ_TILE_ROWS, /* in a block */
    RESIDENT_ROWS = 10 * BZ_TILE_ROWS,
    TABLE_POINTERS = 2048, /* windows of many taps come fewer at a time */
    LEAST_DEPTH = 128,     /* of a block, to repay reading and writing its results */
};

/* Cycles for a thread to fetch a float that is in memory or in another core's cache. */
static const double fetch_cycles = 0.8;

static int64_t most_rows(int64_t taps) {
    return bz_min(bz_max(TABLE_POINTERS / bz_max(taps, 1), RESIDENT_ROWS), MOST_ROWS);
}

/* It never shrinks as the taps grow, so it also serves windows whose taps were joined. */
int64_t bz_product_scratch(int64_t taps) {
    return bz_table_size(bz_max(bz_min(taps * MOST_ROWS, TABLE_POINTERS), taps * RESIDENT_ROWS) + MOST_ROWS);
}

/* The words of a block that is not cut along its depth. */
static int64_t most_words(int64_t depth) { return bz_max(bz_cache_floats() / 2, BZ_TILE_ROWS * depth); }

/* Two words for each of the block's, or one with its rows and its depth each up to two lines longer. */
int64_t bz_product_notes(int64_t depth) {
    return 2 * bz_min(most_words(depth), MOST_ROWS * depth) + 2 * BZ_LINE * (MOST_ROWS + depth + 2 * BZ_LINE);
}

/* Deep blocks seldom read their results back. Two panels, this one and the next, take a quarter of the cache. */
static int64_t most_depth(const bz_product_kernels *kernels) {
    return bz_max(bz_cache_floats() / 8 / kernels->panel, LEAST_DEPTH);
}

static void multiply_by_depths(const bz_product_kernels *kernels, const bz_block *block, int64_t depth) {
    int64_t taps = block->a.taps, run = block->run;
    if (taps * run <= depth) {
        kernels->multiply(block);
        return;
    }
    int64_t tap_step = bz_even_part(taps, bz_max(depth / run, 1));
    int64_t run_step = run <= depth ? run : bz_round_up(bz_even_part(run, depth), BZ_LINE);
    bz_block part = *block;
    for (int64_t tap = 0; tap < taps; tap += tap_step) {
        part.a.starts = block->a.starts + tap * block->a.pitch;
        part.a.taps = bz_min(tap_step, taps - tap);
        for (int64_t at = 0; at < run; at += run_step) {
            part.offset = block->offset + at;
            part.run = bz_min(run_step, run - at);
            bool last = tap + tap_step >= taps && at + run_step >= run;
            const float *next = part.b + part.a.taps * part.run * kernels->strip;
            part.next_b = last || !block->next_b ? block->next_b : next;
            part.finish.activation = last ? block->finish.activation : BZ_ACTIVATION_NONE;
            kernels->multiply(&part);
            part.b = next;
            part.finish.bias = NULL;
            part.finish.residual = part.c;
        }
    }
}

void bz_product_multiply(const bz_product_kernels *kernels, const bz_block *block) {
    multiply_by_depths(kernels, block, most_depth(kernels));
}

/* Columns are dealt out in strips. */
typedef struct grid {
    int64_t count, rows, depth, strips;
    int64_t row_parts, column_parts;
    int64_t share_strips; /* how many a thread gets */
} grid;

static double arithmetic_cycles(const bz_product_kernels *kernels, double rows, double depth, double columns) {
    enum { STORE_DEPTH = 8 }; /* storing a result takes as long as so many of its terms */
    return rows * (depth + STORE_DEPTH) * columns / (double)(BZ_FMA_UNITS * kernels->lanes);
}

/* The slowest thread's time. */
static double grid_cycles(const bz_simd *k, const grid *g, int64_t threads) {
    double rows = (double)bz_ceil_div(g->rows, g->row_parts), depth = (double)g->depth;
    double columns = (double)(bz_ceil_div(g->strips, g->column_parts) * k->products->strip);
    double arithmetic = arithmetic_cycles(k->products, rows, depth, columns), weights = depth * columns * fetch_cycles;
    double task = fmax(arithmetic, weights) + BZ_UNHIDDEN_SHARE * fmin(arithmetic, weights) +
                  BZ_ROW_FETCH_SHARE * rows * depth * fetch_cycles;
    return task * (double)bz_ceil_div(g->count * g->row_parts * g->column_parts, threads);
}

static grid choose_grid(const bz_simd *k, int64_t count, int64_t rows, int64_t depth, int64_t columns) {
    grid best = {count, rows, depth, bz_ceil_div(columns, k->products->strip), 1, 1};
    best.share_strips = best.strips;
    if (k->threads == 1)
        return best;
    double cycles = grid_cycles(k, &best, 1), least = INFINITY;
    int64_t threads = bz_simd_threads(k, cycles), tiles = bz_ceil_div(rows, BZ_TILE_ROWS);
    int64_t parts = bz_ceil_div(threads, count);
    for (grid g = best; g.column_parts <= bz_min(parts, g.strips); g.column_parts++) {
        g.row_parts = bz_min(parts / g.column_parts, tiles);
        double time = grid_cycles(k, &g, threads);
        if (time < least)
            least = time, best = g;
    }
    best.share_strips = bz_ceil_div(best.strips, best.column_parts);
    /* Each share is cut further, for balance, where that reads nothing twice. */
    int64_t cuts = bz_max(bz_simd_tasks(k, cycles) / (count * best.row_parts * best.column_parts), 1);
    int64_t share_rows = rows / best.row_parts, share_columns = columns / best.column_parts;
    if (best.column_parts == 1 && share_rows >= share_columns / 2)
        best.row_parts *= bz_max(bz_min(cuts, share_rows / (4 * BZ_TILE_ROWS)), 1);
    else if (share_rows * depth <= bz_cache_floats() / 2)
        best.column_parts *= bz_max(bz_min(cuts, share_columns / k->products->panel), 1);
    else
        best.column_parts *= bz_max(bz_min(cuts, share_columns / (8 * k->products->panel)), 1);
    return best;
}

double bz_product_cost(const bz_simd *k, int64_t count, int64_t rows, int64_t depth, int64_t columns) {
    if (count * rows * columns == 0)
        return 0;
    grid g = choose_grid(k, count, rows, depth, columns);
    return grid_cycles(k, &g, k->threads);
}

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    const bz_product *product;
    grid grid;
} job;

/* Where a task's operands start. */
typedef struct corner {
    int64_t x, packed, y, bias, row, end_row, columns;
} corner;

static corner find_corner(const job *j, int64_t index) {
    const grid *g = &j->grid;
    int64_t strip = j->k->products->strip, across = index % g->column_parts, rest = index / g->column_parts;
    int64_t column = bz_part_start(g->strips, g->column_parts, across) * strip;
    int64_t end = bz_min(bz_part_start(g->strips, g->column_parts, across + 1) * strip, j->product->columns);
    corner c = {.packed = column * g->depth, .y = column, .bias = column, .columns = end - column};
    c.row = bz_part_start(g->rows, g->row_parts, rest % g->row_parts);
    c.end_row = bz_part_start(g->rows, g->row_parts, rest % g->row_parts + 1);
    rest /= g->row_parts;
    for (int i = j->product->batch_rank - 1; i >= 0; i--) {
        const bz_batch_axis *axis = &j->product->batch[i];
        int64_t at = rest % axis->count;
        c.x += at * axis->x_pitch;
        c.packed += at * axis->packed_pitch;
        c.y += at * axis->y_pitch;
        c.bias += at * axis->bias_pitch;
        rest /= axis->count;
    }
    return c;
}

/* Integer sums have nowhere to wait, and a survey is of the whole block. */
static bool takes_whole_depth(const job *j) { return j->product->rescale || j->k->products->survey; }

/* As many as fill half of the cache. Weights that stay there allow fewer, which go through memory more in order. */
static int64_t block_rows(const job *j, int64_t rows, bool resident) {
    int64_t depth = bz_even_part(j->grid.depth, most_depth(j->k->products));
    int64_t limit = resident ? RESIDENT_ROWS : bz_cache_floats() / 2 / bz_max(depth, 1);
    if (takes_whole_depth(j))
        limit = bz_min(limit, most_words(j->grid.depth) / bz_max(j->grid.depth, 1));
    int64_t tiles = bz_min(limit, most_rows(bz_windows_taps(&j->product->rows))) / BZ_TILE_ROWS;
    return bz_even_part(bz_ceil_div(rows, BZ_TILE_ROWS), bz_max(tiles, 1)) * BZ_TILE_ROWS;
}

/* Nothing prefetches a thread's first panel, so that must be a small part of its weights. */
static int64_t first_depth(const job *j) {
    const bz_product_kernels *kernels = j->k->products;
    int64_t panels = bz_ceil_div(j->grid.share_strips * kernels->strip, kernels->panel);
    return bz_min(bz_max(j->grid.depth * panels / 8, LEAST_DEPTH), most_depth(kernels));
}

static void multiply_whole(const job *j, bz_block *block, int thread) {
    const bz_product_kernels *kernels = j->k->products;
    if (kernels->survey) {
        uint32_t *notes = (uint32_t *)bz_simd_scratch(j->k, j->launch, thread) + bz_product_scratch(block->a.taps);
        kernels->survey(block, notes);
        block->notes = notes;
    }
    kernels->multiply(block);
}

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    const bz_product *p = j->product;
    corner c = find_corner(j, index);
    bz_windows windows = p->rows;
    windows.x = c.x && windows.x ? windows.x + c.x : windows.x;
    bz_block block = {
        .run = p->run,
        .b = p->packed + c.packed,
        .strip_pitch = j->grid.depth * j->k->products->strip,
        .c = p->y + c.y,
        .columns = c.columns,
        .finish = bz_post_ops_at(p->finish, c.y, c.bias),
        .rescale = p->rescale,
        .place = c.y - c.bias,
        .column = c.bias,
    };
    bool resident = j->grid.depth * c.columns <= bz_cache_floats() / 4;
    int64_t step = block_rows(j, c.end_row - c.row, resident);
    int64_t *places = bz_simd_scratch(j->k, j->launch, thread);
    block.places = places;
    for (int64_t row = c.row; row < c.end_row; row += step) {
        block.rows = bz_min(step, c.end_row - row);
        block.a = bz_windows_locate(&windows, row, block.rows, (const float **)(places + step), places);
        if (row + step >= c.end_row)
            block.next_b = p->packed + find_corner(j, index + 1).packed;
        else
            block.next_b = resident && row > c.row ? NULL : block.b;
        if (takes_whole_depth(j))
            multiply_whole(j, &block, thread);
        else
            multiply_by_depths(j->k->products, &block, row == c.row ? first_depth(j) : most_depth(j->k->products));
    }
}

void bz_product_run(const bz_simd *k, const bz_launch *launch, const bz_product *product) {
    int64_t count = 1, rows = bz_windows_count(&product->rows);
    for (int i = 0; i < product->batch_rank; i++)
        count *= product->batch[i].count;
    if (rows == 0)
        return;
    job j = {k, launch, product,
             choose_grid(k, count, rows, bz_windows_taps(&product->rows) * product->run, product->columns)};
    bool shared =
        bz_simd_threads(k, (double)count * grid_cycles(k, &(grid){1, rows, j.grid.depth, j.grid.strips, 1, 1}, 1)) > 1;
    bz_pool_run(shared ? k->pool : NULL, count * j.grid.row_parts * j.grid.column_parts, run_task, &j);
}
