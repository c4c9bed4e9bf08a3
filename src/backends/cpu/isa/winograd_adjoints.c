/* The transposes of F(4,3)'s transforms, with channels in the lanes. */
#include "backends/cpu/isa/winograd_points.h"
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/vector.h"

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

const bz_winograd_adjoints BZ_ISA_NAME(bz_winograd_adjoints) = {pixels, taps};
