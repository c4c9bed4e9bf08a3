/* The measurements of simd/winograd/guard.h. */
#include "backends/cpu/simd/winograd/guard.h"
#include "backends/cpu/vector.h"

#include <float.h>
#include <math.h>

enum { STRIP = 2 * BZ_LANES, MOST_SIDE = 6, EXPONENT_BITS = 0x7F800000 };

/* Below this, no transform or sum overflows. */
#define LARGEST_SAFE 0x1p80F
/* Fixed-point weights are short if they are multiples of this part of their largest. */
#define SHORT_STEP 0x1p-11F

static void scale_rows(const bz_tap_matrices *w, int64_t first, int64_t end, float *scales) {
    for (int64_t row = first; row < end; row++) {
        bz_floats sums[2] = {bz_vzero(), bz_vzero()};
        for (int64_t column = 0; column < w->columns; column += STRIP)
            BZ_EACH (tap, BZ_TAPS)
                BZ_EACH (v, 2)
                    sums[v] += bz_vabs(bz_vload(w->taps[tap] + column * w->depth + row * STRIP + v * BZ_LANES));
        float sum = bz_vsum(sums[0] + sums[1]), mean = sum / (float)(BZ_TAPS * w->columns);
        scales[row] = sum > 0 && mean < FLT_MIN ? FLT_MIN : mean;
    }
}

/* Of the vector of columns that starts at `at` in each tap. Rows and columns of zeros add no error, and do not count.
 */
static float survey_vector(const bz_tap_matrices *w, int64_t at, const float *scales) {
    bz_floats total = bz_vzero(), largest = bz_vzero();
    float terms = 0;
    for (int64_t row = 0; row < w->depth; row++) {
        if (scales[row] == 0)
            continue;
        bz_floats sum = bz_vzero(), most = bz_vzero();
        BZ_EACH (tap, BZ_TAPS) {
            bz_floats size = bz_vabs(bz_vload(w->taps[tap] + at + row * STRIP));
            sum += size;
            most = bz_vmax(most, size);
        }
        total += sum * (1 / fabsf(scales[row]));
        largest = bz_vmax(largest, most);
        terms += BZ_TAPS;
    }
    bz_mask live = bz_vless(bz_vzero(), largest), is_short = live;
    if (bz_vany(bz_vis_nan(total)) || !(bz_vlargest(largest) < LARGEST_SAFE))
        return INFINITY;

    bz_floats bar = bz_vmax(total * (BZ_FAINT / fmaxf(terms, 1)), bz_vsplat(FLT_MIN)), shortfall = bz_vzero();
    bz_floats step = (bz_floats)((bz_ints)largest & EXPONENT_BITS) * SHORT_STEP;
    bz_floats per_step = 1 / bz_vmin(bz_vmax(step, bz_vsplat(FLT_MIN)), bz_vsplat(1));
    for (int64_t row = 0; row < w->depth; row++) {
        if (scales[row] <= 0)
            continue;
        bz_floats sum = bz_vzero();
        float inverse = 1 / scales[row];
        BZ_EACH (tap, BZ_TAPS)
            sum += bz_vmax(bar - bz_vabs(bz_vload(w->taps[tap] + at + row * STRIP)) * inverse, bz_vzero());
        shortfall += sum;
        for (int tap = 0; tap < BZ_TAPS && bz_vany(is_short); tap++) {
            bz_floats steps = bz_vload(w->taps[tap] + at + row * STRIP) * per_step;
            is_short &= bz_vequal(steps, bz_vround(steps));
        }
    }
    return bz_vany(is_short) ? INFINITY : bz_vlargest(bz_vselect(live, shortfall / bar, bz_vzero())) + BZ_SPARE;
}

static float survey_strip(const bz_tap_matrices *w, int64_t strip, const float *scales) {
    int64_t at = strip * w->depth * STRIP;
    return fmaxf(survey_vector(w, at, scales), survey_vector(w, at + BZ_LANES, scales));
}

/* Lane by lane, for one row of a tile's pixels. */
typedef struct row_sizes {
    bz_floats sums[MOST_SIDE], largest, largest_unscaled;
} row_sizes;

BZ_INLINE void measure_vector(int side, const float *const *pixels, const float *scales, int64_t channel, int64_t left,
                              row_sizes *r) {
    bz_floats scale = bz_vload_up_to(scales + channel, left), sizes[MOST_SIDE];
    BZ_EACH (j, side) {
        sizes[j] = bz_vabs(bz_vload_up_to(pixels[j] + channel, left));
        r->sums[j] = bz_vfma(sizes[j], bz_vmax(scale, bz_vzero()), r->sums[j]);
    }
    bz_floats most = bz_vmax(sizes[0], sizes[1]);
    BZ_EACH (j, side / 2 - 1)
        most = bz_vmax(most, bz_vmax(sizes[2 * j + 2], sizes[2 * j + 3]));
    r->largest = bz_vmax(r->largest, most * bz_vabs(scale));
    r->largest_unscaled = bz_vmax(r->largest_unscaled, most);
}

BZ_INLINE void measure_row(int side, const bz_guarded_tiles *t, int64_t tile, int row, row_sizes *r) {
    const float *scales = t->scales;
    BZ_EACH (j, side)
        r->sums[j] = bz_vzero();
    for (int64_t tap = row * side; tap < t->pixels.taps; tap += side * side, scales += t->channels) {
        const float *pixels[MOST_SIDE];
        BZ_EACH (j, side)
            pixels[j] = t->pixels.starts[(tap + j) * t->pixels.pitch + tile];
        int64_t channel = 0;
        for (; channel + BZ_LANES <= t->channels; channel += BZ_LANES)
            measure_vector(side, pixels, scales, channel, BZ_LANES, r);
        if (channel < t->channels)
            measure_vector(side, pixels, scales, channel, t->channels - channel, r);
    }
}

BZ_INLINE uint32_t unsafe_windows(int m, const bz_guarded_tiles *t, int64_t tile) {
    row_sizes r = {.largest = bz_vzero()};
    bz_floats across[MOST_SIDE][MOST_SIDE - 2], total = bz_vzero();
    for (int i = 0; i < m + 2; i++) {
        measure_row(m + 2, t, tile, i, &r);
        BZ_EACH (j, m)
            across[i][j] = r.sums[j] + r.sums[j + 1] + r.sums[j + 2];
        total += across[i][0] + across[i][m - 1];
    }
    if (bz_vany((bz_mask)~bz_vless(total + r.largest_unscaled, bz_vsplat(LARGEST_SAFE))))
        return (1U << m * m) - 1;

    /* Most tiles are safe even by each lane's weakest window, which takes one sum over the lanes. */
    float least = t->least * bz_vlargest(r.largest);
    bz_floats weakest = total;
    BZ_EACH (i, m)
        BZ_EACH (j, m)
            weakest = bz_vmin(weakest, across[i][j] + across[i + 1][j] + across[i + 2][j]);
    if (bz_vsum(weakest) >= least)
        return 0;
    uint32_t unsafe = 0;
    for (int i = 0; i < m; i++)
        BZ_EACH (j, m)
            unsafe |= (uint32_t)(bz_vsum(across[i][j] + across[i + 1][j] + across[i + 2][j]) < least) << (i * m + j);
    return unsafe;
}

static void find_unsafe(int m, const bz_guarded_tiles *t, uint32_t *unsafe) {
    for (int64_t tile = 0; tile < t->count; tile++)
        unsafe[tile] = m == 2 ? unsafe_windows(2, t, tile) : unsafe_windows(4, t, tile);
}

const bz_winograd_guard BZ_ISA_NAME(bz_winograd_guard) = {scale_rows, survey_strip, find_unsafe};
