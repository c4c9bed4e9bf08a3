#include "backends/cpu/simd/decode.h"
#include "backends/cpu/vector.h"

enum { LINE_BYTES = BZ_LINE * sizeof(float), SUMS = 8 };

BZ_INLINE void prefetch_for(const bz_head_rows *rows, int64_t first, int64_t count) {
    uintptr_t from = rows->ahead + (uintptr_t)first * rows->ahead_step;
    for (uintptr_t at = from; at < from + (uintptr_t)count * rows->ahead_step; at += LINE_BYTES)
        bz_prefetch_far(at);
}

/* A vector of keys at a time, whose sums one transposition gathers. Past the last key, that one is read again. */
static void score(const float *query, const bz_head_rows *keys, float *scores) {
    int64_t size = keys->size, whole = size / BZ_LANES * BZ_LANES;
    for (int64_t first = 0; first < keys->count; first += BZ_LANES) {
        const float *rows[BZ_LANES];
        bz_floats sums[BZ_LANES];
        BZ_EACH (r, BZ_LANES) {
            rows[r] = keys->data + bz_min(first + r, keys->count - 1) * keys->pitch;
            sums[r] = bz_vzero();
        }
        prefetch_for(keys, first, BZ_LANES);
        for (int64_t i = 0; i < whole; i += BZ_LANES)
            BZ_EACH (r, BZ_LANES)
                sums[r] = bz_vfma(bz_vload(query + i), bz_vload(rows[r] + i), sums[r]);
        if (whole < size)
            BZ_EACH (r, BZ_LANES)
                sums[r] = bz_vfma(bz_vload_part(query + whole, (int)(size - whole)),
                                  bz_vload_part(rows[r] + whole, (int)(size - whole)), sums[r]);
        bz_vtranspose(sums);
        bz_floats total = sums[0];
        BZ_EACH (r, BZ_LANES - 1)
            total += sums[r + 1];
        bz_vstore(scores + first, total);
    }
}

/* `vectors` whole vectors of columns. */
BZ_INLINE void mix_columns(int vectors, const float *weights, const bz_head_rows *values, int64_t column, float *y) {
    enum { PREFETCH_EVERY = 4 };
    bz_floats sums[SUMS];
    BZ_EACH (v, vectors)
        sums[v] = bz_vzero();
    const float *row = values->data + column;
    for (int64_t i = 0; i < values->count; i++, row += values->pitch) {
        if (column == 0 && i % PREFETCH_EVERY == 0)
            prefetch_for(values, i, PREFETCH_EVERY);
        BZ_EACH (v, vectors)
            sums[v] = bz_vfma(bz_vsplat(weights[i]), bz_vload(row + v * BZ_LANES), sums[v]);
    }
    BZ_EACH (v, vectors)
        bz_vstore(y + column + v * BZ_LANES, sums[v]);
}

static void mix(const float *weights, const bz_head_rows *values, float *y) {
    int64_t column = 0, size = values->size;
    for (; column + SUMS * BZ_LANES <= size; column += SUMS * BZ_LANES)
        mix_columns(SUMS, weights, values, column, y);
    for (; column + SUMS / 2 * BZ_LANES <= size; column += SUMS / 2 * BZ_LANES)
        mix_columns(SUMS / 2, weights, values, column, y);
    for (; column < size; column += BZ_LANES) {
        bz_floats sum = bz_vzero();
        for (int64_t i = 0; i < values->count; i++)
            sum = bz_vfma(bz_vsplat(weights[i]),
                          bz_vload_up_to(values->data + i * values->pitch + column, size - column), sum);
        bz_vstore_up_to(y + column, sum, size - column);
    }
}

const bz_decode_kernels BZ_ISA_NAME(bz_decode_kernels) = {score, mix};
