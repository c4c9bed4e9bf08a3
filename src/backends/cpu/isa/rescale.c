/* From int32 sums to the result, by engine/rescaling.h. It goes down one vector of columns at a time, so that what
 * depends on the column stays in registers. */
#include "backends/cpu/isa/finish.h"
#include "backends/cpu/vector_bytes.h"

#include <float.h>

/* One vector of each row. */
typedef struct stripe {
    bz_floats *sums;
    int64_t pitch, rows;
    const int64_t *places;
    int64_t place, column, left; /* `place` is added to `places` */
} stripe;

BZ_INLINE bz_floats fetch(bz_by_column values, stripe s) {
    if (values.step)
        return bz_vload_up_to(values.data + s.column, s.left);
    int32_t bits;
    memcpy(&bits, values.data, sizeof bits);
    return (bz_floats)bz_vsplat_int(bits);
}

/* The numbers of a bz_rescale for one stripe, in a copy that no store can change. */
typedef struct numbers {
    bz_bits offset;
    bz_floats scale, bias, inner_factor, outer_factor;
    const uint8_t *residual_codes;
    void *y;
    bz_post_ops finish;
    bz_rescaling steps;
    int16_t outer_zero;
    bool has_codes;
} numbers;

BZ_INLINE bz_floats factor_of(const bz_coding *coding, bz_by_column factors, stripe s) {
    return coding->divisor > 0 ? bz_vsplat(1 / coding->divisor) : fetch(factors, s);
}

/* What a coding rounds. A product with the reciprocal can cross a tie, so the remainder corrects it to the rounded
 * quotient. The maximum keeps an infinite quotient from becoming NaN, unless it is negative and gives the same code. */
BZ_INLINE bz_floats steps_of(const bz_coding *coding, bz_floats factor, bz_floats y) {
    if (coding->divisor <= 0)
        return y * factor;
#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
    bz_floats guess = y * factor, remainder = bz_vfma(guess, bz_vsplat(-coding->divisor), y);
    return bz_vfma(bz_vmax(remainder, bz_vsplat(-FLT_MAX)), factor, guess);
#else
    return y / coding->divisor;
#endif
}

/* Rounded by itself, as DequantizeLinear's result is: the compiler cannot fuse this with a sum that follows. */
BZ_INLINE bz_floats dequantised(bz_floats steps, float scale) { return bz_vfma(steps, bz_vsplat(scale), bz_vzero()); }

BZ_INLINE numbers numbers_of(const bz_rescale *how, stripe s) {
    return (numbers){
        .offset = (bz_bits)fetch(how->offsets, s),
        .scale = fetch(how->scales, s),
        .bias = fetch(how->bias, s),
        .inner_factor = factor_of(&how->steps.inner, how->inner_factors, s),
        .outer_factor = factor_of(&how->steps.outer, how->outer_factors, s),
        .steps = how->steps,
        .finish = how->finish,
        .residual_codes = how->residual_codes,
        .has_codes = how->residual_codes != NULL,
        .y = how->y,
        .outer_zero = how->outer_zero,
    };
}

BZ_INLINE bz_floats scaled(const numbers *n, bz_floats sum) {
    return bz_vfma(bz_vfrom_ints((bz_ints)((bz_bits)sum - n->offset)), n->scale, n->bias);
}

/* All that lies between the bias and a costly activation. */
BZ_INLINE bz_floats joined(const numbers *n, bz_floats y, int64_t place, int64_t left) {
    if (n->steps.inner.is_used) {
        bz_floats low = -bz_vsplat(n->steps.inner.zero);
        y = bz_vround(bz_vmin(bz_vmax(steps_of(&n->steps.inner, n->inner_factor, y), low), low + UINT8_MAX));
        y = dequantised(y, n->steps.inner_scale);
    }
    if (n->has_codes)
        y += dequantised(bz_vfrom_ints(bz_vload_bytes(n->residual_codes + place, left)) - n->steps.residual_zero,
                         n->steps.residual_scale);
    else if (n->finish.residual)
        y += bz_vload_up_to(n->finish.residual + place, left);
    return n->finish.activation == BZ_ACTIVATION_CLAMP ? bz_vclamp(y, n->finish.low, n->finish.high) : y;
}

BZ_INLINE void store_pair(const numbers *n, const bz_floats y[2], const int64_t places[2], int64_t left) {
    if (!n->steps.outer.is_used) {
        BZ_EACH (i, 2)
            bz_vstore_up_to((float *)n->y + places[i], y[i], left);
        return;
    }
    bz_lane_bytes codes[2];
    bz_floats steps[2];
    BZ_EACH (i, 2)
        steps[i] = steps_of(&n->steps.outer, n->outer_factor, y[i]);
    bz_vencode(steps, n->outer_zero, (uint8_t *)codes);
    BZ_EACH (i, 2)
        bz_vstore_bytes((uint8_t *)n->y + places[i], codes[i], left);
}

typedef enum work { OFFSET, SCALE, SCALE_AND_JOIN, ONLY_STORE } work;

/* Rows go in pairs, and an odd last one twice. */
BZ_INLINE void store_rows(work what, const numbers *n, stripe s) {
    for (int64_t first = 0; first < s.rows; first += 2) {
        const int64_t rows[2] = {first, bz_min(first + 1, s.rows - 1)};
        int64_t places[2];
        bz_floats y[2];
        BZ_EACH (i, 2) {
            places[i] = s.place + s.places[rows[i]];
            y[i] = s.sums[rows[i] * s.pitch];
            if (what != ONLY_STORE)
                y[i] = what == OFFSET ? (bz_floats)((bz_bits)y[i] - n->offset) : scaled(n, y[i]);
            if (what == SCALE_AND_JOIN)
                y[i] = joined(n, y[i], places[i], s.left);
        }
        store_pair(n, y, places, s.left);
    }
}

BZ_INLINE void activate_rows(const bz_rescale *how, const numbers *n, stripe s) {
    enum { ROWS = 16 };
    for (int64_t first = 0; first < s.rows; first += ROWS) {
        bz_floats reals[ROWS];
        stripe some = {reals, 1, bz_min(ROWS, s.rows - first), s.places + first, s.place, s.column, s.left};
        for (int64_t r = 0; r < some.rows; r++)
            reals[r] = joined(n, scaled(n, s.sums[(first + r) * s.pitch]), s.place + some.places[r], s.left);
        bz_activate(&how->finish, (float *)reals, (const int64_t[]){0}, 1, some.rows * BZ_LANES);
        store_rows(ONLY_STORE, n, some);
    }
}

BZ_INLINE void store_stripe(const bz_rescale *how, stripe s) {
    const numbers n = numbers_of(how, s);
    if (how->keeps_integers)
        store_rows(OFFSET, &n, s);
    else if (bz_needs_activate(&n.finish))
        activate_rows(how, &n, s);
    else if (n.steps.inner.is_used || n.finish.residual || n.finish.activation)
        store_rows(SCALE_AND_JOIN, &n, s);
    else
        store_rows(SCALE, &n, s);
}

/* The usual epilogues between layers of codes, with no branch left in the loop. It takes this stripe and the next. */
BZ_INLINE void store_two_stripes(bool joins_codes, bz_activation activation, const bz_rescale *how, stripe s) {
    numbers n[2];
    BZ_EACH (i, 2) {
        n[i] = numbers_of(how, (stripe){.column = s.column + i * BZ_LANES, .left = BZ_LANES});
        n[i].steps.inner.is_used = n[i].has_codes = joins_codes;
        n[i].finish.residual = NULL;
        n[i].finish.activation = activation;
    }
    for (int64_t r = 0; r < s.rows; r++, s.sums += s.pitch) {
        int64_t place = s.place + s.places[r];
        bz_floats y[2];
        BZ_EACH (i, 2)
            y[i] = steps_of(&n[i].steps.outer, n[i].outer_factor,
                            joined(&n[i], scaled(&n[i], s.sums[i]), place + i * BZ_LANES, BZ_LANES));
        bz_vencode(y, n[0].outer_zero, (uint8_t *)n[0].y + place);
    }
}

static bool is_usual(const bz_rescale *how) {
    return how->steps.outer.is_used && !bz_needs_activate(&how->finish) &&
           (how->steps.inner.is_used ? how->residual_codes != NULL : !how->residual_codes && !how->finish.residual);
}

static void store_usual(const bz_rescale *how, stripe s) {
    if (how->residual_codes && how->finish.activation)
        store_two_stripes(true, BZ_ACTIVATION_CLAMP, how, s);
    else if (how->residual_codes)
        store_two_stripes(true, BZ_ACTIVATION_NONE, how, s);
    else if (how->finish.activation)
        store_two_stripes(false, BZ_ACTIVATION_CLAMP, how, s);
    else
        store_two_stripes(false, BZ_ACTIVATION_NONE, how, s);
}

void bz_store_sums(const bz_block *block, const bz_tile_part *part) {
    const bz_rescale *how = block->rescale;
    int64_t column = block->column + part->column, end = column + part->columns;
    stripe s = {part->sums, part->pitch, part->rows, block->places + part->row, block->place + column,
                column,     BZ_LANES};
    for (int64_t r = 0; how->row_offsets && r < s.rows; r++) {
        uint32_t offset = how->row_offsets[(s.place + s.places[r]) / how->columns];
        for (int64_t v = 0; v * BZ_LANES < part->columns; v++)
            s.sums[r * s.pitch + v] = (bz_floats)((bz_bits)s.sums[r * s.pitch + v] - offset);
    }
    for (; is_usual(how) && s.column + 2 * BZ_LANES <= end; s.column += 2 * BZ_LANES, s.place += 2 * BZ_LANES) {
        store_usual(how, s);
        s.sums += 2;
    }
    for (; s.column + BZ_LANES <= end; s.column += BZ_LANES, s.place += BZ_LANES, s.sums++)
        store_stripe(how, s);
    s.left = end - s.column;
    if (s.left > 0)
        store_stripe(how, s);
}
