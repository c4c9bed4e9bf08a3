/* The transforms of Winograd's F(m x m, 3 x 3), for m of 2 and 4, with channels in the lanes.
 *
 * F(2,3) interpolates at 0, 1, -1 and infinity. */
#include "backends/cpu/isa/finish.h"
#include "backends/cpu/isa/winograd_points.h"

enum { SIDE = 6 }; /* of the largest transformed tile */

BZ_INLINE void transform_weights(int m, const bz_floats *g, bz_floats *u) {
    u[0] = g[0];
    u[m + 1] = g[2];
    if (m == 2) {
        u[1] = (g[0] + g[2] + g[1]) * 0.5F;
        u[2] = (g[0] + g[2] - g[1]) * 0.5F;
        return;
    }
    u[1] = (g[0] + A * A * g[2] + A * g[1]) * OVER_A;
    u[2] = (g[0] + A * A * g[2] - A * g[1]) * OVER_A;
    u[3] = (g[0] + B * B * g[2] + B * g[1]) * OVER_B;
    u[4] = (g[0] + B * B * g[2] - B * g[1]) * OVER_B;
}

BZ_INLINE void transform_input(int m, const bz_floats *d, bz_floats *v) {
    if (m == 2) {
        v[0] = d[0] - d[2];
        v[1] = d[2] + d[1];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
        return;
    }
    bz_floats even_a = d[4] - B * B * d[2], odd_a = d[3] - B * B * d[1];
    bz_floats even_b = d[4] - A * A * d[2], odd_b = d[3] - A * A * d[1];
    v[0] = d[0] + even_a - A * A * d[2];
    v[1] = even_a + A * odd_a;
    v[2] = even_a - A * odd_a;
    v[3] = even_b + B * odd_b;
    v[4] = even_b - B * odd_b;
    v[5] = d[5] + d[1] - (A * A + B * B) * d[3];
}

BZ_INLINE void transform_output(int m, const bz_floats *p, bz_floats *y) {
    bz_floats even_a = p[1] + p[2], odd_a = p[1] - p[2];
    if (m == 2) {
        y[0] = p[0] + even_a;
        y[1] = p[3] + odd_a;
        return;
    }
    bz_floats even_b = p[3] + p[4], odd_b = p[3] - p[4];
    y[0] = p[0] + even_a + even_b;
    y[1] = A * odd_a + B * odd_b;
    y[2] = A * A * even_a + B * B * even_b;
    y[3] = p[5] + A * A * A * odd_a + B * B * B * odd_b;
}

BZ_INLINE void weights(int m, const float *from, int64_t from_pitch, int64_t count, float *to, int64_t point_pitch) {
    /* A row of points at a time: writing to all of them at once would overflow a set of the cache. */
    BZ_EACH (i, m + 2) {
        for (int64_t at = 0; at < count; at += BZ_LANES) {
            bz_floats row[3], in[3], out[SIDE];
            BZ_EACH (j, 3) {
                BZ_EACH (k, 3)
                    in[k] = bz_vload(from + (3 * k + j) * from_pitch + at);
                transform_weights(m, in, out);
                row[j] = out[i];
            }
            transform_weights(m, row, out);
            BZ_EACH (j, m + 2)
                bz_vstore(to + (i * (m + 2) + j) * point_pitch + at, out[j]);
        }
    }
}

BZ_INLINE void input_vector(int m, const bz_tiles *t, int64_t tile, int64_t channel, int64_t left) {
    bz_floats half[SIDE][SIDE], in[SIDE], out[SIDE];
    const float *const *pixel = t->pixels.starts + tile;
    int64_t pixel_pitch = t->pixels.pitch, point_pitch = t->point_pitch;
    for (int i = 0; i < m + 2; i++) {
        BZ_EACH (j, m + 2)
            in[j] = bz_vload_up_to(pixel[j * pixel_pitch] + channel, left);
        transform_input(m, in, half[i]);
        pixel += (m + 2) * pixel_pitch;
    }
    float *point = t->points + tile * t->tile_pitch + channel;
    for (int j = 0; j < m + 2; j++, point += point_pitch) {
        BZ_EACH (i, m + 2)
            in[i] = half[i][j];
        transform_input(m, in, out);
        BZ_EACH (i, m + 2)
            bz_vstore_up_to(point + i * (m + 2) * point_pitch, out[i], left);
    }
}

BZ_INLINE void input(int m, const bz_tiles *t) {
    for (int64_t tile = 0; tile < t->count; tile++) {
        int64_t channel = 0;
        for (; channel + BZ_LANES <= t->channels; channel += BZ_LANES)
            input_vector(m, t, tile, channel, BZ_LANES);
        if (channel < t->channels)
            input_vector(m, t, tile, channel, t->channels - channel);
    }
}

/* A negative place is a pixel outside the result. */
BZ_INLINE void output_vector(int m, const bz_tiles *t, int64_t tile, int64_t channel, int64_t left, float *y,
                             const int64_t *places, const bz_post_ops *finish) {
    bz_floats half[SIDE][SIDE], in[SIDE], out[SIDE];
    const float *point = t->points + tile * t->tile_pitch + channel;
    int64_t point_pitch = t->point_pitch;
    for (int i = 0; i < m + 2; i++) {
        BZ_EACH (j, m + 2)
            in[j] = bz_vload_up_to(point + (i * (m + 2) + j) * point_pitch, left);
        transform_output(m, in, half[i]);
    }
    for (int j = 0; j < m; j++) {
        BZ_EACH (i, m + 2)
            in[i] = half[i][j];
        transform_output(m, in, out);
        BZ_EACH (i, m)
            if (places[i * m + j] >= 0)
                bz_finish_vector(finish, out[i], y, places[i * m + j], channel, left);
    }
}

BZ_INLINE void output(int m, const bz_tiles *t, float *y, const bz_post_ops *shared_finish) {
    const bz_post_ops finish = *shared_finish; /* a copy that no store can change */
    for (int64_t tile = 0; tile < t->count; tile++) {
        int64_t places[SIDE * SIDE], channel = 0;
        for (int i = 0; i < m * m; i++) {
            const float *pixel = t->pixels.starts[i * t->pixels.pitch + tile];
            places[i] = pixel ? pixel - y : -1;
        }
        for (; channel + BZ_LANES <= t->channels; channel += BZ_LANES)
            output_vector(m, t, tile, channel, BZ_LANES, y, places, &finish);
        if (channel < t->channels)
            output_vector(m, t, tile, channel, t->channels - channel, y, places, &finish);
        for (int i = 0; bz_needs_activate(&finish) && i < m * m; i++)
            bz_activate(shared_finish, y, places + i, places[i] >= 0, t->channels);
    }
}

static void weights_2(const float *from, int64_t from_pitch, int64_t count, float *to, int64_t point_pitch) {
    weights(2, from, from_pitch, count, to, point_pitch);
}
static void weights_4(const float *from, int64_t from_pitch, int64_t count, float *to, int64_t point_pitch) {
    weights(4, from, from_pitch, count, to, point_pitch);
}
static void input_2(const bz_tiles *t) { input(2, t); }
static void input_4(const bz_tiles *t) { input(4, t); }
static void output_2(const bz_tiles *t, float *y, const bz_post_ops *finish) { output(2, t, y, finish); }
static void output_4(const bz_tiles *t, float *y, const bz_post_ops *finish) { output(4, t, y, finish); }

const bz_winograd_kernels BZ_ISA_NAME(bz_winograd_kernels) = {
    .two = {weights_2, input_2, output_2},
    .four = {weights_4, input_4, output_4},
};
