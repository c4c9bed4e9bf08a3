/* The register tile under every matrix product, convolution and attention. It moves 32-bit words, typed as floats, and
 * the file that includes it says what they mean by first defining
 *
 *   bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b)
 *
 * and, if the sums are integers, STORE_INTEGERS as a function like bz_store_sums.
 * It defines `multiply`, for a bz_product_kernels. */
#include "backends/cpu/isa/finish.h"

#ifndef __clang__
#pragma GCC optimize("no-tree-coalesce-vars") /* else the inner loop copies its sums from register to register */
#endif

enum {
    STRIP = 2 * BZ_LANES,
    VECTORS = BZ_REGISTERS / 8, /* across a tile, whose sums then take three quarters of the registers */
    WIDEST = 8,                 /* a lone row takes this many, since two FMA units of latency 4 need eight sums */
    UNROLL = 4,
    FLOAT = sizeof(float),
    PREFETCHES = 2, /* for each strip, in each unrolled turn */
};

/* Part of a block, at most one tile wide. */
typedef struct panel {
    const bz_block *block;
    const float *b;
    int64_t column, columns;
    /* Its tiles share the prefetching of the next panel, so that memory is read at an even pace. */
    uintptr_t ahead, ahead_step;
} panel;

typedef bz_floats tile_sums[BZ_TILE_ROWS][WIDEST];

/* Row `depth` of the strips, times that element of the rows of a, counted from byte `k`. */
BZ_INLINE void add_outer_product(int rows, int vectors, tile_sums sums, const float *const *a, int64_t k,
                                 const float *const *strips, int depth) {
    bz_floats across[WIDEST];
    BZ_EACH (v, vectors)
        across[v] = bz_vload(strips[v / 2] + depth * STRIP + v % 2 * BZ_LANES);
    BZ_EACH (r, rows) {
        bz_floats x = bz_vsplat(*(const float *)((const char *)a[r] + k + depth * FLOAT));
        BZ_EACH (v, vectors)
            sums[r][v] = multiply_add(sums[r][v], x, across[v]);
    }
}

#define EACH_STRIP(s) BZ_EACH (s, (vectors + 1) / 2)

BZ_INLINE void add_outer_products(int count, int rows, int vectors, tile_sums sums, const float *const *a, int64_t k,
                                  const float **strips) {
    BZ_EACH (i, count)
        add_outer_product(rows, vectors, sums, a, k, strips, i);
    EACH_STRIP (s) {
        strips[s] += count * STRIP;
        BZ_OPAQUE(strips[s]);
    }
}

BZ_INLINE void prefetch_rows(int rows, const float *const *a, uintptr_t offset) {
    BZ_OPAQUE(offset);
    BZ_EACH (r, rows)
        bz_prefetch_far((uintptr_t)a[r] + offset);
}

BZ_INLINE void prefetch_strips(int vectors, const float *const *strips, uintptr_t lead) {
    BZ_EACH (i, PREFETCHES)
        EACH_STRIP (s)
            bz_prefetch_far((uintptr_t)strips[s] + lead + i * BZ_LINE * FLOAT);
}

BZ_INLINE void accumulate(int rows, int vectors, tile_sums sums, panel *p, int64_t row) {
    const bz_block *block = p->block;
    const float *const *starts = block->a.starts + row;
    const float *strips[WIDEST / 2];
    EACH_STRIP (s)
        strips[s] = p->b + s * block->strip_pitch;
    /* The first panel finds `a` far away. Once in each line it fetches the next tile's rows, guessing that they lie
     * as these do. */
    bool fetches_rows = p->column == 0 && row + rows < block->rows;
    int64_t end = block->offset + block->run, line_mask = fetches_rows ? (BZ_LINE - UNROLL) * FLOAT : -1;
    /* Registers are scarce, so prefetches are addressed from the strips. */
    uintptr_t lead = p->ahead - (uintptr_t)p->b, step = p->ahead_step - UNROLL * STRIP * FLOAT;
    for (int64_t tap = block->a.taps; tap > 0; tap--, starts += block->a.pitch) {
        const float *a[BZ_TILE_ROWS];
        BZ_EACH (r, rows)
            a[r] = starts[r] + end;
        uintptr_t to_next_rows = fetches_rows ? (uintptr_t)starts[rows] - (uintptr_t)starts[0] : 0;
        int64_t k = -block->run * FLOAT;
        for (; k <= -UNROLL * FLOAT; k += UNROLL * FLOAT) {
            BZ_OPAQUE(k); /* one index for all rows, not a pointer to advance for each */
            if (__builtin_expect((k & line_mask) == 0, 0))
                prefetch_rows(rows, a, to_next_rows + k);
            BZ_OPAQUE(lead);
            if (vectors <= VECTORS)
                prefetch_strips(vectors, strips, lead);
            lead += step;
            add_outer_products(UNROLL, rows, vectors, sums, a, k, strips);
        }
        for (; k < 0; k += FLOAT) {
            BZ_OPAQUE(k);
            add_outer_products(1, rows, vectors, sums, a, k, strips);
        }
    }
    p->ahead = (uintptr_t)strips[0] + lead;
}

#define EACH_SUM(r, v) \
    BZ_EACH (r, rows)  \
        BZ_EACH (v, vectors)

BZ_INLINE void prefetch_tile(int rows, int vectors, const float *corner, const int64_t *places, bool to_write) {
    EACH_SUM (r, v) {
        const float *line = corner + places[r] + v * BZ_LANES;
        if (v * BZ_LANES % BZ_LINE == 0 && to_write)
            bz_prefetch_to_write((uintptr_t)line);
        else if (v * BZ_LANES % BZ_LINE == 0)
            __builtin_prefetch(line);
    }
}

#ifdef STORE_INTEGERS
BZ_INLINE void prefetch_results(int rows, const bz_block *block, const panel *p, int64_t row) {
    const bz_rescale *how = block->rescale;
    uintptr_t corner = block->place + block->column + p->column, size = how->steps.outer.is_used ? 1 : FLOAT;
    BZ_EACH (r, rows) {
        uintptr_t place = corner + block->places[row + r];
        bz_prefetch_to_write((uintptr_t)how->y + place * size);
        if (how->residual_codes)
            __builtin_prefetch(how->residual_codes + place);
    }
}

BZ_INLINE void multiply_tile(int rows, int vectors, panel *p, int64_t row, bz_floats *kept) {
    tile_sums sums;
    EACH_SUM (r, v)
        sums[r][v] = bz_vzero();
    if (p->block->rescale)
        prefetch_results(rows, p->block, p, row);
    else
        prefetch_tile(rows, vectors, p->block->c + p->column, p->block->places + row, true);
    accumulate(rows, vectors, sums, p, row);
    BZ_OPAQUE(p);
    if (p->block->rescale) {
        EACH_SUM (r, v)
            kept[r * vectors + v] = sums[r][v];
        return;
    }
    float *c = p->block->c + p->column;
    const int64_t *places = p->block->places + row;
    EACH_SUM (r, v)
        bz_vstore(c + places[r] + v * BZ_LANES, sums[r][v]);
}

/* The tiles from `row` to `end`, all of one height. Several are stored together. */
BZ_INLINE void multiply_tiles(int rows, int vectors, panel *p, int64_t row, int64_t end) {
    bz_floats kept[BZ_PART_ROWS * 4];
    for (int64_t first = row; first < end; first = row) {
        for (; row < end && (row + rows - first) * vectors <= (int64_t)BZ_COUNT(kept); row += rows) {
            BZ_OPAQUE(p);
            multiply_tile(rows, vectors, p, row, kept + (row - first) * vectors);
        }
        if (p->block->rescale)
            STORE_INTEGERS(p->block, &(bz_tile_part){kept, vectors, first, row - first, p->column, p->columns, p->b});
    }
}
#else
static void store_ragged(const panel *p, int64_t row, int rows, tile_sums sums) {
    const bz_block *block = p->block;
    for (int r = 0; r < rows; r++)
        for (int64_t i = 0; i < p->columns; i += BZ_LANES)
            bz_finish_vector(&block->finish, sums[r][i / BZ_LANES], block->c, block->places[row + r], p->column + i,
                             p->columns - i);
}

BZ_INLINE void store_whole(int rows, int vectors, tile_sums sums, const panel *p, int64_t row) {
    const bz_post_ops *f = &p->block->finish;
    const int64_t *places = p->block->places + row;
    if (f->residual) {
        const float *residual = f->residual + p->column;
        BZ_OPAQUE(residual);
        EACH_SUM (r, v)
            sums[r][v] += bz_vload(residual + places[r] + v * BZ_LANES);
    }
    if (f->activation == BZ_ACTIVATION_CLAMP)
        EACH_SUM (r, v)
            sums[r][v] = bz_vclamp(sums[r][v], f->low, f->high);
    float *c = p->block->c + p->column;
    BZ_OPAQUE(c);
    BZ_OPAQUE(places);
    EACH_SUM (r, v)
        bz_vstore(c + places[r] + v * BZ_LANES, sums[r][v]);
}

BZ_INLINE void multiply_tile(int rows, int vectors, panel *p, int64_t row) {
    const bz_block *block = p->block;
    const bz_post_ops *f = &block->finish;
    tile_sums sums;
    EACH_SUM (r, v)
        sums[r][v] = bz_vzero();
    if (f->bias && p->columns == vectors * BZ_LANES)
        EACH_SUM (r, v)
            sums[r][v] = bz_vload(f->bias + p->column + v * BZ_LANES);
    prefetch_tile(rows, vectors, block->c + p->column, block->places + row, true);
    if (f->residual && f->residual != block->c)
        prefetch_tile(rows, vectors, f->residual + p->column, block->places + row, false);

    accumulate(rows, vectors, sums, p, row);

    BZ_OPAQUE(p); /* what the stores need is loaded again, not kept on the stack meanwhile */
    if (p->columns == vectors * BZ_LANES) {
        store_whole(rows, vectors, sums, p, row);
    } else {
        tile_sums spilled;
        EACH_SUM (r, v)
            spilled[r][v] = sums[r][v];
        store_ragged(p, row, rows, spilled);
    }
    if (bz_needs_activate(&p->block->finish))
        bz_activate(&p->block->finish, p->block->c + p->column, p->block->places + row, rows, p->columns);
}

/* The tiles from `row` to `end`, all of one height. */
BZ_INLINE void multiply_tiles(int rows, int vectors, panel *p, int64_t row, int64_t end) {
    for (; row < end; row += rows) {
        BZ_OPAQUE(p);
        multiply_tile(rows, vectors, p, row);
    }
}
#endif

typedef void tile_function(panel *p, int64_t row, int64_t end);
#define TILE(rows, vectors)                                                   \
    static void tile_##rows##x##vectors(panel *p, int64_t row, int64_t end) { \
        multiply_tiles(rows, vectors, p, row, end);                           \
    }
#define TILES(v) TILE(1, v) TILE(2, v) TILE(3, v) TILE(4, v) TILE(5, v) TILE(6, v)
#define TILE_NAMES(v) \
    { tile_1x##v, tile_2x##v, tile_3x##v, tile_4x##v, tile_5x##v, tile_6x##v }

// clang-format off
TILES(1) TILES(2) TILE(1, 8)
#if BZ_REGISTERS == 32
TILES(3) TILES(4)
static tile_function *const tiles[WIDEST][BZ_TILE_ROWS] = {
    TILE_NAMES(1), TILE_NAMES(2), TILE_NAMES(3), TILE_NAMES(4), [7] = {tile_1x8}};
#else
TILE(1, 3) TILE(2, 3) TILE(3, 3) TILE(4, 3) TILE(1, 4) TILE(2, 4)
static tile_function *const tiles[WIDEST][BZ_TILE_ROWS] = {
    TILE_NAMES(1), TILE_NAMES(2), {tile_1x3, tile_2x3, tile_3x3, tile_4x3}, {tile_1x4, tile_2x4}, [7] = {tile_1x8}};
#endif
// clang-format on

/* A panel begins with a strip, so only the last can be an odd number of vectors wide. That is three rather than one,
 * which would load more than it multiplies. */
static int64_t panel_vectors(int64_t rows, int64_t columns) {
    int64_t left = bz_ceil_div(columns, BZ_LANES);
    if (rows <= 2 && left >= 4)
        return rows == 1 && left >= WIDEST ? WIDEST : 4;
    return left <= 3 ? left : left == 5 ? 2 : VECTORS;
}

/* Rows are shared evenly among tiles, since a tile of few rows waits on its own sums. */
typedef struct stack {
    int64_t height, tall_rows; /* the tiles after those rows are one lower */
    uintptr_t ahead_step;
} stack;

BZ_INLINE stack stack_tiles(const bz_block *block, int64_t most_rows) {
    int64_t count = bz_ceil_div(block->rows, most_rows), height = bz_ceil_div(block->rows, count);
    uintptr_t step = bz_min(bz_ceil_div(UNROLL * STRIP, count), PREFETCHES * BZ_LINE) * FLOAT;
    return (stack){height, (block->rows - count * (height - 1)) * height, block->next_b ? step : 0};
}

static void multiply(const bz_block *block) {
    stack s = stack_tiles(block, BZ_TILE_ROWS);
    for (panel p = {block, block->b}; p.column < block->columns; p.column += p.columns) {
        int64_t left = block->columns - p.column, vectors = panel_vectors(block->rows, left);
        if (vectors == 3 && VECTORS < 3)
            s = stack_tiles(block, 4);
        p.columns = bz_min(left, vectors * BZ_LANES);
        const float *next = p.columns < left ? p.b + vectors / 2 * block->strip_pitch : block->next_b;
        p.ahead = (uintptr_t)(block->next_b ? next : p.b);
        p.ahead_step = s.ahead_step;
        tiles[vectors - 1][s.height - 1](&p, 0, s.tall_rows);
        if (s.tall_rows < block->rows)
            tiles[vectors - 1][s.height - 2](&p, s.tall_rows, block->rows);
        p.b = next;
    }
}
