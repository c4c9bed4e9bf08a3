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

typedef struct direct_sums {
    bz_floats values, sizes;
} direct_sums;

/* The terms of the tile whose first pixel of dy is at `top` and `start` of that image. */
BZ_INLINE void add_tile(const bz_gradient_terms *t, int64_t image, int64_t top, int64_t start, int64_t input,
                        direct_sums *s) {
    const bz_window_axis *dy = t->dy->axes, *x = t->x->axes;
    int64_t down = t->tap / TAPS - x[1].before, across = t->tap % TAPS - x[2].before;
    int64_t bottom = bz_min(bz_min(top + TILE, dy[1].extent), x[1].extent - down);
    int64_t end = bz_min(bz_min(start + TILE, dy[2].extent), x[2].extent - across);
    for (int64_t i = bz_max(top, -down); i < bottom; i++) {
        int64_t dy_row = image * dy[0].x_pitch + i * dy[1].x_pitch + t->output;
        int64_t x_row = image * x[0].x_pitch + (i + down) * x[1].x_pitch + t->input + input;
        for (int64_t j = bz_max(start, -across); j < end; j++) {
            bz_floats term = t->dy->x[dy_row + j * dy[2].x_pitch] *
                             bz_vload_up_to(t->x->x + x_row + (j + across) * x[2].x_pitch, t->inputs - input);
            s->values += term;
            s->sizes += bz_vabs(term);
        }
    }
}

/* A sum is at most the size of its terms, so nearly all are cleared at once. For the others, terms are added until
 * their sizes are enough; if they never are, the direct sum is then at hand. */
static int64_t settle(const bz_gradient_terms *t, const float *squares, float *sums) {
    const float share = 0x1p-8F; /* of the root, that the terms must reach */
    const bz_window_axis *axes = t->dy->axes;
    int64_t read = 0;
    for (int64_t at = 0; at < t->inputs; at += BZ_LANES) {
        bz_floats sum = bz_vload_up_to(sums + at, t->inputs - at);
        bz_floats least = bz_vsqrt(bz_vload_up_to(squares + at, t->inputs - at)) * share;
        if (bz_vany((bz_mask)~bz_vless(bz_vabs(sum) + least, bz_vsplat(INFINITY))))
            return -1;
        bz_mask doubtful = bz_vless(bz_vabs(sum), least);
        if (!bz_vany(doubtful))
            continue;
        direct_sums s = {bz_vzero(), bz_vzero()};
        int64_t column = t->first % axes[2].count, row = t->first / axes[2].count % axes[1].count;
        int64_t image = t->first / axes[2].count / axes[1].count;
        for (int64_t tile = t->first; tile < t->end && bz_vany(doubtful); tile++, read++) {
            add_tile(t, image, row * TILE, column * TILE, at, &s);
            doubtful &= bz_vless(s.sizes, least);
            if (++column == axes[2].count)
                column = 0, row++;
            if (row == axes[1].count)
                row = 0, image++;
        }
        bz_vstore_up_to(sums + at, bz_vselect(doubtful, s.values, sum), t->inputs - at);
    }
    return read;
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
