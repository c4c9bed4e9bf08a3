/* The transposes of F(4,3)'s transforms, and the checks on their sums, with channels in the lanes. */
#include "backends/cpu/isa/winograd_points.h"
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/vector.h"

#include <math.h>

enum { TILE = 4, TAPS = 3, SIDE = 6 };

BZ_INLINE void to_points(const bz_floats *y, bz_floats *p) {
    bz_floats even_a = y[0] + A * A * y[2], odd_a = A * y[1] + A * A * A * y[3];
    bz_floats even_b = y[0] + B * B * y[2], odd_b = B * y[1] + B * B * B * y[3];
    p[0] = y[0];
    p[1] = even_a + odd_a;
    p[2] = even_a - odd_a;
    p[3] = even_b + odd_b;
    p[4] = even_b - odd_b;
    p[5] = y[3];
}

BZ_INLINE void to_taps(const bz_floats *u, bz_floats *g) {
    bz_floats even_a = (u[1] + u[2]) * OVER_A, even_b = (u[3] + u[4]) * OVER_B;
    g[0] = u[0] + even_a + even_b;
    g[1] = A * OVER_A * (u[1] - u[2]) + B * OVER_B * (u[3] - u[4]);
    g[2] = u[5] + A * A * even_a + B * B * even_b;
}

static void pixels(const bz_tiles *t) {
    const int64_t pixel_pitch = t->pixels.pitch, point_pitch = t->point_pitch;
    for (int64_t tile = 0; tile < t->count; tile++) {
        for (int64_t channel = 0; channel < t->channels; channel += BZ_LANES) {
            bz_floats half[TILE][SIDE], in[TILE], out[SIDE];
            const float *const *pixel = t->pixels.starts + tile;
            int64_t left = t->channels - channel;
            for (int i = 0; i < TILE; i++, pixel += TILE * pixel_pitch) {
                BZ_EACH (j, TILE)
                    in[j] = bz_vload_up_to(pixel[j * pixel_pitch] + channel, left);
                to_points(in, half[i]);
            }
            float *point = t->points + tile * t->tile_pitch + channel;
            for (int j = 0; j < SIDE; j++, point += point_pitch) {
                BZ_EACH (i, TILE)
                    in[i] = half[i][j];
                to_points(in, out);
                BZ_EACH (i, SIDE)
                    bz_vstore_up_to(point + i * SIDE * point_pitch, out[i], left);
            }
        }
    }
}

static void taps(const float *from, int64_t point_pitch, int64_t count, float *to, int64_t tap_pitch) {
    for (int64_t at = 0; at < count; at += BZ_LANES) {
        bz_floats half[SIDE][TAPS], in[SIDE], out[TAPS];
        for (int i = 0; i < SIDE; i++) {
            BZ_EACH (j, SIDE)
                in[j] = bz_vload_up_to(from + (i * SIDE + j) * point_pitch + at, count - at);
            to_taps(in, half[i]);
        }
        for (int j = 0; j < TAPS; j++) {
            BZ_EACH (i, SIDE)
                in[i] = half[i][j];
            to_taps(in, out);
            BZ_EACH (i, TAPS)
                bz_vstore_up_to(to + (i * TAPS + j) * tap_pitch + at, out[i], count - at);
        }
    }
}

static void peaks(const bz_tiles *t, float floor) {
    for (int64_t tile = 0; tile < t->count; tile++) {
        for (int64_t channel = 0; channel < t->channels; channel += BZ_LANES) {
            int64_t left = t->channels - channel;
            bz_floats most[TILE] = {bz_vzero()};
            for (int64_t tap = 0; tap < t->pixels.taps; tap += TILE) {
                const float *const *pixel = t->pixels.starts + tap * t->pixels.pitch + tile;
                BZ_EACH (i, TILE)
                    most[i] = bz_vmax(most[i], bz_vabs(bz_vload_up_to(pixel[i * t->pixels.pitch] + channel, left)));
            }
            bz_floats peak = bz_vmax(bz_vmax(most[0], most[1]), bz_vmax(most[2], most[3]));
            peak = bz_vselect(bz_vequal(peak, bz_vzero()), peak, bz_vmax(peak, bz_vsplat(floor)));
            bz_vstore_up_to(t->points + tile * t->tile_pitch + channel, peak * peak, left);
        }
    }
}

/* A vector of one tap's sums, of which the `lanes` are in doubt, with their terms so far. */
typedef struct doubt {
    bz_floats values, sizes, least;
    bz_mask lanes;
    int tap;
    int64_t input, offset; /* the latter in x, from a window's corner */
} doubt;

typedef struct doubts {
    int count;
    doubt items[TAPS * TAPS * BZ_MOST_GRADIENT_INPUTS / BZ_LANES];
} doubts;

/* False if a sum is not finite. */
static bool find_doubts(const bz_gradient_terms *t, const float *squares, const float *sums, int64_t tap_pitch,
                        doubts *d) {
    const float share = 0x1p-8F; /* of the root, that the terms must reach */
    const bz_window_axis *x = t->x->axes;
    d->count = 0;
    for (int64_t at = 0; at < t->inputs; at += BZ_LANES) {
        bz_floats least = bz_vsqrt(bz_vload_up_to(squares + at, t->inputs - at)) * share;
        for (int tap = 0; tap < TAPS * TAPS; tap++) {
            bz_floats size = bz_vabs(bz_vload_up_to(sums + tap * tap_pitch + at, t->inputs - at));
            if (bz_vany((bz_mask)~bz_vless(size + least, bz_vsplat(INFINITY))))
                return false;
            bz_mask lanes = bz_vless(size, least);
            int64_t offset = tap / TAPS * x[1].x_pitch + tap % TAPS * x[2].x_pitch + t->input + at;
            if (bz_vany(lanes))
                d->items[d->count++] = (doubt){bz_vzero(), bz_vzero(), least, lanes, tap, at, offset};
        }
    }
    return true;
}

/* Of three taps from `start` on, a bit every `step` for those inside the input. */
BZ_INLINE unsigned taps_inside(const bz_window_axis *a, int64_t start, int step) {
    unsigned bits = 0;
    BZ_EACH (i, TAPS)
        bits |= (unsigned)((uint64_t)(start + i) < (uint64_t)a->extent) << i * step;
    return bits;
}

/* Adds the terms of the tile at this place of dy. Returns how many of its pixels are not zero. */
static int add_tile(const bz_gradient_terms *t, int64_t image, int64_t top, int64_t left, doubts *d) {
    const bz_window_axis *dy = t->dy->axes, *x = t->x->axes;
    const float *factors = t->dy->x + image * dy[0].x_pitch + top * dy[1].x_pitch + left * dy[2].x_pitch + t->output;
    unsigned live = 0; /* found with no branch, as a ReLU's zeros cannot be predicted */
    for (int64_t i = 0; i < bz_min(TILE, dy[1].extent - top); i++)
        for (int64_t j = 0; j < bz_min(TILE, dy[2].extent - left); j++)
            live |= (unsigned)(factors[i * dy[1].x_pitch + j * dy[2].x_pitch] != 0) << (i * TILE + j);
    for (unsigned bits = live; bits; bits &= bits - 1) {
        int64_t i = __builtin_ctz(bits) / TILE, j = __builtin_ctz(bits) % TILE;
        float factor = factors[i * dy[1].x_pitch + j * dy[2].x_pitch];
        int64_t row = top + i - x[1].before, column = left + j - x[2].before, inputs = t->inputs;
        int64_t corner = image * x[0].x_pitch + row * x[1].x_pitch + column * x[2].x_pitch;
        unsigned inside = taps_inside(&x[1], row, TAPS) * taps_inside(&x[2], column, 1);
        const float *data = t->x->x;
        for (doubt *s = d->items, *end = s + d->count; s < end; s++) {
            if (inside >> s->tap & 1) {
                bz_floats term = factor * bz_vload_up_to(data + (corner + s->offset), inputs - s->input);
                s->values += term;
                s->sizes += bz_vabs(term);
            }
        }
    }
    return __builtin_popcount(live);
}

static void drop_cleared(doubts *d) {
    for (int i = d->count - 1; i >= 0; i--) {
        d->items[i].lanes &= bz_vless(d->items[i].sizes, d->items[i].least);
        if (!bz_vany(d->items[i].lanes))
            d->items[i] = d->items[--d->count];
    }
}

/* A sum is at most the size of its terms, so nearly all are cleared at once. For the others, terms are added until
 * their sizes are enough; if they never are, the direct sum is then at hand. */
static int64_t settle(const bz_gradient_terms *t, const float *squares, float *sums, int64_t tap_pitch) {
    doubts d;
    if (!find_doubts(t, squares, sums, tap_pitch, &d))
        return -1;
    const bz_window_axis *axes = t->dy->axes;
    int64_t column = t->first % axes[2].count, row = t->first / axes[2].count % axes[1].count;
    int64_t image = t->first / axes[2].count / axes[1].count, added = 0;
    for (int64_t tile = t->first; tile < t->end && d.count > 0; tile++) {
        int64_t live = add_tile(t, image, row * TILE, column * TILE, &d);
        added += live * d.count + TILE * TILE;
        if (live)
            drop_cleared(&d);
        if (++column == axes[2].count)
            column = 0, row++;
        if (row == axes[1].count)
            row = 0, image++;
    }
    for (const doubt *s = d.items; s < d.items + d.count; s++) {
        float *sum = sums + s->tap * tap_pitch + s->input;
        int64_t left = t->inputs - s->input;
        bz_vstore_up_to(sum, bz_vselect(s->lanes, s->values, bz_vload_up_to(sum, left)), left);
    }
    return added;
}

static bool has_counts(const float *x, int64_t pixels, int64_t pitch, int64_t channels) {
    const float per_step = 256;
    for (int64_t at = 0; at < channels; at += BZ_LANES) {
        bz_mask is_short = bz_vfirst((int)bz_min(channels - at, BZ_LANES)), is_live = bz_vfirst(0);
        for (int64_t pixel = 0; pixel < pixels && bz_vany(is_short); pixel++) {
            bz_floats steps = bz_vload_up_to(x + pixel * pitch + at, channels - at) * per_step;
            is_short &= bz_vequal(steps, bz_vround(steps));
            is_live |= bz_vless(bz_vzero(), bz_vabs(steps));
        }
        if (bz_vany(is_short & is_live))
            return true;
    }
    return false;
}

const bz_winograd_adjoints BZ_ISA_NAME(bz_winograd_adjoints) = {pixels, taps, peaks, settle, has_counts};
