/* From a tile of int32 sums to the result, by engine/rescaling.h. */
#include "backends/cpu/isa/finish.h"
#include "backends/cpu/vector_bytes.h"

#define EACH_ROW(r) BZ_EACH (r, BZ_TILE_ROWS)

/* One vector of each row. */
typedef struct stripe {
    const int64_t *places;
    int64_t column, left;
} stripe;

BZ_INLINE bz_floats fetch(bz_by_column values, stripe s) {
    if (values.step)
        return bz_vload_up_to(values.data + s.column, s.left);
    int32_t bits;
    memcpy(&bits, values.data, sizeof bits);
    return (bz_floats)bz_vsplat_int(bits);
}

BZ_INLINE void round_to_codes(bz_floats *y, const bz_rescale *how, stripe s) {
    bz_floats factor = fetch(how->inner_factors, s), low = -bz_vsplat(how->steps.inner.zero), high = low + UINT8_MAX;
    EACH_ROW(r)
    y[r] = bz_vround(bz_vmin(bz_vmax(y[r] * factor, low), high)) * how->steps.inner_scale;
}

BZ_INLINE void store_codes(const bz_floats *y, const bz_rescale *how, stripe s) {
    bz_floats factor = fetch(how->outer_factors, s);
    uint8_t *to = (uint8_t *)how->y + s.column;
    int16_t zero = how->outer_zero;
    BZ_EACH (pair, BZ_TILE_ROWS / 2) {
        bz_lane_bytes codes[2];
        bz_vencode((bz_floats[]){y[2 * pair] * factor, y[2 * pair + 1] * factor}, zero, codes);
        BZ_EACH (i, 2)
            bz_vstore_bytes(to + s.places[2 * pair + i], codes[i], s.left);
    }
}

BZ_INLINE void add_residual(bz_floats *y, const bz_rescale *how, stripe s) {
    if (how->residual_codes) {
        const uint8_t *codes = how->residual_codes + s.column;
        EACH_ROW(r)
        y[r] += (bz_vfrom_ints(bz_vload_bytes(codes + s.places[r], s.left)) - how->steps.residual_zero) *
                how->steps.residual_scale;
    } else if (how->finish.residual) {
        EACH_ROW(r)
        y[r] += bz_vload_up_to(how->finish.residual + s.column + s.places[r], s.left);
    }
}

BZ_INLINE void activate(bz_floats *y, const bz_finish *f) {
    if (f->activation == BZ_ACTIVATION_CLAMP) {
        EACH_ROW(r)
        y[r] = bz_vclamp(y[r], f->low, f->high);
    } else if (bz_needs_activate(f)) {
        float line[BZ_TILE_ROWS * BZ_LANES];
        EACH_ROW(r)
        bz_vstore(line + r * BZ_LANES, y[r]);
        bz_activate(f, line, (const int64_t[]){0}, 1, BZ_COUNT(line));
        EACH_ROW(r)
        y[r] = bz_vload(line + r * BZ_LANES);
    }
}

BZ_INLINE void take_to_reals(bz_floats *y, const bz_rescale *how, stripe s) {
    bz_floats scale = fetch(how->scales, s), bias = fetch(how->bias, s);
    EACH_ROW(r)
    y[r] = bz_vfma(bz_vfrom_ints((bz_ints)y[r]), scale, bias);
    if (how->steps.inner.is_used)
        round_to_codes(y, how, s);
    add_residual(y, how, s);
    activate(y, &how->finish);
}

BZ_INLINE void store_stripe(const bz_rescale *restrict how, bz_tile_sums sums, int64_t vector, stripe s) {
    bz_floats y[BZ_TILE_ROWS];
    EACH_ROW(r)
    y[r] = sums[r][vector];
    if (how->offsets.data) {
        bz_bits offset = (bz_bits)fetch(how->offsets, s);
        EACH_ROW(r)
        y[r] = (bz_floats)((bz_bits)y[r] - offset);
    }
    if (!how->keeps_integers)
        take_to_reals(y, how, s);
    if (how->steps.outer.is_used) {
        store_codes(y, how, s);
    } else {
        float *words = (float *)how->y + s.column;
        EACH_ROW(r)
        bz_vstore_up_to(words + s.places[r], y[r], s.left);
    }
}

/* A low tile repeats its last row, so that one height serves all. */
void bz_store_sums(const bz_block *block, const bz_tile_part *part, bz_tile_sums sums) {
    const bz_rescale *how = block->rescale;
    int64_t places[BZ_TILE_ROWS], vectors = bz_ceil_div(part->columns, BZ_LANES), last = part->rows - 1;
    EACH_ROW(r)
    places[r] = block->place + block->places[part->row + bz_min(r, last)];
    for (int64_t r = part->rows; r < BZ_TILE_ROWS; r++)
        for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = sums[last][v];
    for (int64_t r = 0; how->row_offsets && r < BZ_TILE_ROWS; r++)
        for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = (bz_floats)((bz_bits)sums[r][v] - how->row_offsets[places[r] / how->columns]);
    int64_t v = 0, column = block->column + part->column;
    for (; v < part->columns / BZ_LANES; v++, column += BZ_LANES)
        store_stripe(how, sums, v, (stripe){places, column, BZ_LANES});
    if (v < vectors)
        store_stripe(how, sums, v, (stripe){places, column, part->columns % BZ_LANES});
}
