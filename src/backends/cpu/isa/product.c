/* The register tile under every matrix product, convolution and attention, and the packing of its right operand. */
#include "backends/cpu/isa/finish.h"

enum {
    STRIP = 2 * BZ_LANES,
    VECTORS = BZ_REGISTERS / 8, /* across a tile, whose sums then take three quarters of the registers */
    WIDEST = 8,                 /* a lone row takes this many, since two FMA units of latency 4 need eight sums */
    UNROLL = 4,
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

BZ_INLINE void add_outer_product(int rows, int vectors, tile_sums sums, const float *const *a, int64_t k,
                                 const float *b, int64_t strip_pitch) {
    bz_floats across[WIDEST];
    BZ_UNROLL
    for (int v = 0; v < vectors; v++)
        across[v] = bz_vload(b + v / 2 * strip_pitch + v % 2 * BZ_LANES);
    BZ_UNROLL
    for (int r = 0; r < rows; r++) {
        bz_floats x = bz_vsplat(a[r][k]);
        BZ_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r][v] = bz_vaccumulate(sums[r][v], x, across[v]);
    }
}

/* Two lines of each strip into the second-level cache. */
BZ_INLINE uintptr_t prefetch_strips(int vectors, uintptr_t ahead, uintptr_t step, int64_t strip_pitch) {
    BZ_UNROLL
    for (int i = 0; i < 2; i++, ahead += step) {
        BZ_UNROLL
        for (int strip = 0; 2 * strip < vectors; strip++)
            bz_prefetch_far(ahead + strip * strip_pitch * sizeof(float));
    }
    return ahead;
}

BZ_INLINE void accumulate(int rows, int vectors, tile_sums sums, panel *p, int64_t row) {
    const bz_block *block = p->block;
    const float *const *starts = block->a.starts + row;
    const float *b = p->b;
    int64_t strip_pitch = block->strip_pitch, end = block->offset + block->run;
    uintptr_t ahead = p->ahead, step = p->ahead_step;
    for (int64_t tap = block->a.taps; tap > 0; tap--, starts += block->a.pitch) {
        const float *a[BZ_TILE_ROWS];
        BZ_UNROLL
        for (int r = 0; r < rows; r++)
            a[r] = starts[r] + end;
        int64_t k = -block->run;
        for (; k <= -UNROLL; k += UNROLL, b += UNROLL * STRIP) {
            BZ_OPAQUE(k); /* one index for all rows, not a pointer to advance for each */
            if (vectors <= VECTORS)
                ahead = prefetch_strips(vectors, ahead, step, strip_pitch);
            BZ_UNROLL
            for (int u = 0; u < UNROLL; u++)
                add_outer_product(rows, vectors, sums, a, k + u, b + u * STRIP, strip_pitch);
        }
        for (; k < 0; k++, b += STRIP) {
            BZ_OPAQUE(k);
            add_outer_product(rows, vectors, sums, a, k, b, strip_pitch);
        }
    }
    p->ahead = ahead;
}

static void store_ragged(const panel *p, int64_t row, int rows, tile_sums sums) {
    const bz_block *block = p->block;
    for (int r = 0; r < rows; r++)
        for (int64_t i = 0; i < p->columns; i += BZ_LANES)
            bz_finish_vector(&block->finish, sums[r][i / BZ_LANES], block->c, block->places[row + r], p->column + i,
                             p->columns - i);
}

#define EACH_SUM(r, v) BZ_UNROLL for (int r = 0; r < rows; r++) BZ_UNROLL for (int v = 0; v < vectors; v++)

BZ_INLINE void prefetch_tile(int rows, int vectors, const float *corner, const int64_t *places) {
    EACH_SUM(r, v) {
        if (v * BZ_LANES % BZ_LINE == 0)
            __builtin_prefetch(corner + places[r] + v * BZ_LANES);
    }
}

BZ_INLINE void store_whole(int rows, int vectors, tile_sums sums, const panel *p, int64_t row) {
    const bz_finish *f = &p->block->finish;
    const int64_t *places = p->block->places + row;
    if (f->residual) {
        const float *residual = f->residual + p->column;
        BZ_OPAQUE(residual);
        EACH_SUM(r, v) { sums[r][v] += bz_vload(residual + places[r] + v * BZ_LANES); }
    }
    if (f->activation == BZ_ACTIVATION_CLAMP)
        EACH_SUM(r, v) { sums[r][v] = bz_vclamp(sums[r][v], f->low, f->high); }
    float *c = p->block->c + p->column;
    BZ_OPAQUE(c);
    BZ_OPAQUE(places);
    EACH_SUM(r, v) { bz_vstore(c + places[r] + v * BZ_LANES, sums[r][v]); }
}

BZ_INLINE void multiply_tile(int rows, int vectors, panel *p, int64_t row) {
    const bz_block *block = p->block;
    const bz_finish *f = &block->finish;
    tile_sums sums;
    EACH_SUM(r, v) { sums[r][v] = bz_vzero(); }
    if (f->bias && p->columns == vectors * BZ_LANES)
        EACH_SUM(r, v) { sums[r][v] = bz_vload(f->bias + p->column + v * BZ_LANES); }
    prefetch_tile(rows, vectors, block->c + p->column, block->places + row);
    if (f->residual && f->residual != block->c)
        prefetch_tile(rows, vectors, f->residual + p->column, block->places + row);

    accumulate(rows, vectors, sums, p, row);

    BZ_OPAQUE(p); /* what the stores need is loaded again, not kept on the stack meanwhile */
    if (p->columns == vectors * BZ_LANES) {
        store_whole(rows, vectors, sums, p, row);
    } else {
        tile_sums spilled;
        EACH_SUM(r, v) { spilled[r][v] = sums[r][v]; }
        store_ragged(p, row, rows, spilled);
    }
}

typedef void tile_function(panel *p, int64_t row);
#define TILE(rows, vectors) \
    static void tile_##rows##x##vectors(panel *p, int64_t row) { multiply_tile(rows, vectors, p, row); }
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
TILE(1, 4) TILE(2, 4)
static tile_function *const tiles[WIDEST][BZ_TILE_ROWS] = {
    TILE_NAMES(1), TILE_NAMES(2), [3] = {tile_1x4, tile_2x4}, [7] = {tile_1x8}};
#endif
// clang-format on

/* The widest tile that there is for so many rows, and that needs no more than the columns that are left. */
static int64_t panel_vectors(int64_t rows, int64_t columns) {
    int64_t vectors = bz_min(bz_ceil_div(columns, BZ_LANES), rows <= 2 ? WIDEST : VECTORS);
    while (!tiles[vectors - 1][rows - 1])
        vectors--;
    return vectors;
}

static void multiply(const bz_block *block) {
    /* Rows are shared evenly among the tiles, since a tile of few rows waits on its own sums. */
    int64_t count = bz_ceil_div(block->rows, BZ_TILE_ROWS), tallest = bz_ceil_div(block->rows, count);
    int64_t tall_rows = (block->rows - count * (tallest - 1)) * tallest;
    uintptr_t step = bz_min(bz_ceil_div(UNROLL / 2 * STRIP * sizeof(float), count), BZ_LINE * sizeof(float));
    panel p = {block, block->b, .ahead_step = block->next_b ? step : 0};
    for (; p.column < block->columns; p.column += p.columns) {
        int64_t left = block->columns - p.column, vectors = panel_vectors(tallest, left);
        p.columns = bz_min(left, vectors * BZ_LANES);
        const float *next = p.columns < left ? p.b + vectors / 2 * block->strip_pitch : block->next_b;
        p.ahead = (uintptr_t)(block->next_b ? next : p.b);
        for (int64_t row = 0, rows; row < block->rows; row += rows) {
            rows = row < tall_rows ? tallest : tallest - 1;
            tiles[vectors - 1][rows - 1](&p, row);
            if (bz_needs_activate(&block->finish))
                bz_activate(&block->finish, block->c + p.column, block->places + row, rows, p.columns);
        }
        p.b = next;
    }
}

/* The vector of columns from `column` on, in the first row of their strip. */
BZ_INLINE float *packed_column(float *packed, int64_t column, int64_t strip_pitch) {
    return packed + column / STRIP * strip_pitch + column % STRIP;
}

static bz_floats gather(const bz_unpacked *m, int64_t row, int64_t column) {
    float lanes[BZ_LANES] = {0};
    for (int64_t i = 0; i < bz_min(BZ_LANES, m->columns - column); i++)
        memcpy(&lanes[i], m->data + row * m->row_stride + (column + i) * m->column_stride, sizeof *lanes);
    return bz_vload(lanes);
}

/* A few rows at a time, so that both the reads and the writes run along. */
static void pack_rows(const bz_unpacked *m, int64_t columns, float *packed, int64_t strip_pitch) {
    enum { ROWS = 16 };
    for (int64_t first = 0; first < m->rows; first += ROWS) {
        int64_t rows = bz_min(ROWS, m->rows - first), stride = m->row_stride;
        for (int64_t column = 0; column < columns; column += BZ_LANES) {
            const float *from = m->data + first * stride + column;
            float *to = packed_column(packed, column, strip_pitch) + first * STRIP;
            for (int64_t row = 0; row < rows; row++)
                bz_vstore(to + row * STRIP, bz_vload(from + row * stride));
        }
    }
}

static void pack_columns(const bz_unpacked *m, int64_t column, float *to) {
    int64_t taps = m->taps, run = m->rows / taps, tap = 0, at = 0;
    for (int64_t first = 0; first < m->rows; first += BZ_LANES) {
        int64_t rows = bz_min(BZ_LANES, m->rows - first);
        bz_floats square[BZ_LANES];
        if (m->row_stride == 1 && rows == BZ_LANES && column + BZ_LANES <= m->columns) {
            BZ_UNROLL
            for (int i = 0; i < BZ_LANES; i++)
                square[i] = bz_vload(m->data + (column + i) * m->column_stride + first);
            bz_vtranspose(square);
        } else {
            for (int64_t i = 0; i < rows; i++)
                square[i] = gather(m, first + i, column);
        }
        for (int64_t i = 0; i < rows; i++) {
            bz_vstore(to + (tap * run + at) * STRIP, square[i]);
            if (++tap == taps)
                tap = 0, at++;
        }
    }
}

static void pack(const bz_unpacked *m, float *packed, int64_t strip_pitch) {
    int64_t column = m->column_stride == 1 && m->taps == 1 ? m->columns / BZ_LANES * BZ_LANES : 0;
    pack_rows(m, column, packed, strip_pitch);
    for (; column < bz_round_up(m->columns, STRIP); column += BZ_LANES)
        pack_columns(m, column, packed_column(packed, column, strip_pitch));
}

/* c += a b for `rows` rows of b, which run along the columns. */
BZ_INLINE void add_rows(int rows, const float *a, const float *b, int64_t stride, float *c, int64_t columns) {
    bz_floats factors[WIDEST];
    BZ_UNROLL
    for (int r = 0; r < rows; r++)
        factors[r] = bz_vsplat(a[r]);
    for (int64_t i = 0; i < columns; i += BZ_LANES) {
        int64_t left = columns - i;
        bz_floats sums[2] = {bz_vload_up_to(c + i, left), bz_vzero()};
        BZ_UNROLL
        for (int r = 0; r < rows; r++)
            sums[r % 2] = bz_vfma(factors[r], bz_vload_up_to(b + r * stride + i, left), sums[r % 2]);
        bz_vstore_up_to(c + i, sums[0] + sums[1], left);
    }
}

/* c = a b for `columns` columns of b, which run along the rows. */
BZ_INLINE void dot_columns(int columns, const float *a, const float *b, int64_t stride, float *c, int64_t rows) {
    bz_floats sums[WIDEST];
    BZ_UNROLL
    for (int j = 0; j < columns; j++)
        sums[j] = bz_vzero();
    for (int64_t i = 0; i < rows; i += BZ_LANES) {
        bz_floats x = bz_vload_up_to(a + i, rows - i);
        BZ_UNROLL
        for (int j = 0; j < columns; j++)
            sums[j] = bz_vfma(x, bz_vload_up_to(b + j * stride + i, rows - i), sums[j]);
    }
    BZ_UNROLL
    for (int j = 0; j < columns; j++)
        c[j] = bz_vsum(sums[j]);
}

static void multiply_row(const float *a, const bz_unpacked *b, float *c, const bz_finish *finish) {
    int64_t i = 0;
    if (b->row_stride == 1 || b->rows == 1) {
        for (; i + WIDEST <= b->columns; i += WIDEST)
            dot_columns(WIDEST, a, b->data + i * b->column_stride, b->column_stride, c + i, b->rows);
        for (; i < b->columns; i++)
            dot_columns(1, a, b->data + i * b->column_stride, 0, c + i, b->rows);
    } else {
        memset(c, 0, (size_t)b->columns * sizeof *c);
        for (; i + WIDEST <= b->rows; i += WIDEST)
            add_rows(WIDEST, a + i, b->data + i * b->row_stride, b->row_stride, c, b->columns);
        for (; i < b->rows; i++)
            add_rows(1, a + i, b->data + i * b->row_stride, 0, c, b->columns);
    }
    if (!finish)
        return;
    for (i = 0; i < b->columns; i += BZ_LANES)
        bz_finish_vector(finish, bz_vload_up_to(c + i, b->columns - i), c, 0, i, b->columns - i);
    bz_activate(finish, c, (int64_t[]){0}, 1, b->columns);
}

const bz_product_kernels BZ_ISA_NAME(bz_product_kernels) = {
    .lanes = BZ_LANES,
    .strip = STRIP,
    .panel = VECTORS * BZ_LANES,
    .multiply = multiply,
    .pack = pack,
    .multiply_row = multiply_row,
};
