/* Products of floats, and the packing of their right operand. */
#include "backends/cpu/vector.h"

BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) { return bz_vaccumulate(sum, a, b); }

#include "backends/cpu/isa/tile.h"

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

static void pack_columns(const bz_unpacked *m, int64_t column, float *to, int64_t pitch) {
    int64_t taps = m->taps, run = m->rows / taps, tap = 0, at = 0;
    for (int64_t first = 0; first < m->rows; first += BZ_LANES) {
        int64_t rows = bz_min(BZ_LANES, m->rows - first);
        bz_floats square[BZ_LANES];
        if (m->row_stride == 1 && rows == BZ_LANES && column + BZ_LANES <= m->columns) {
            BZ_EACH (i, BZ_LANES)
                square[i] = bz_vload(m->data + (column + i) * m->column_stride + first);
            bz_vtranspose(square);
        } else {
            for (int64_t i = 0; i < rows; i++)
                square[i] = gather(m, first + i, column);
        }
        for (int64_t i = 0; i < rows; i++) {
            bz_vstore(to + (tap * run + at) * pitch, square[i]);
            if (++tap == taps)
                tap = 0, at++;
        }
    }
}

static void pack(const bz_unpacked *m, float *packed, int64_t strip_pitch) {
    int64_t column = m->column_stride == 1 && m->taps == 1 ? m->columns / BZ_LANES * BZ_LANES : 0;
    pack_rows(m, column, packed, strip_pitch);
    for (; column < bz_round_up(m->columns, STRIP); column += BZ_LANES)
        pack_columns(m, column, packed_column(packed, column, strip_pitch), STRIP);
}

static void transpose(const bz_unpacked *m, float *to, int64_t pitch) {
    for (int64_t column = 0; column < m->columns; column += BZ_LANES)
        pack_columns(m, column, to + column, pitch);
}

/* c += a b for `rows` rows of b, which run along the columns. */
BZ_INLINE void add_rows(int rows, const float *a, const float *b, int64_t stride, float *c, int64_t columns) {
    bz_floats factors[WIDEST];
    BZ_EACH (r, rows)
        factors[r] = bz_vsplat(a[r]);
    for (int64_t i = 0; i < columns; i += BZ_LANES) {
        int64_t left = columns - i;
        bz_floats sums[2] = {bz_vload_up_to(c + i, left), bz_vzero()};
        BZ_EACH (r, rows)
            sums[r % 2] = bz_vfma(factors[r], bz_vload_up_to(b + r * stride + i, left), sums[r % 2]);
        bz_vstore_up_to(c + i, sums[0] + sums[1], left);
    }
}

/* c = a b for `columns` columns of b, which run along the rows. */
BZ_INLINE void dot_columns(int columns, const float *a, const float *b, int64_t stride, float *c, int64_t rows) {
    bz_floats sums[WIDEST];
    BZ_EACH (j, columns)
        sums[j] = bz_vzero();
    for (int64_t i = 0; i < rows; i += BZ_LANES) {
        bz_floats x = bz_vload_up_to(a + i, rows - i);
        BZ_EACH (j, columns)
            sums[j] = bz_vfma(x, bz_vload_up_to(b + j * stride + i, rows - i), sums[j]);
    }
    BZ_EACH (j, columns)
        c[j] = bz_vsum(sums[j]);
}

static void multiply_row(const float *a, const bz_unpacked *b, float *c, const bz_post_ops *finish) {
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
    .transpose = transpose,
    .multiply_row = multiply_row,
};
