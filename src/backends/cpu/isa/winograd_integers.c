/* Winograd's F(2,3) on pairs of int16. The weights' transform is doubled along each axis, so that it halves nothing,
 * and the sums are then exactly four times those of the convolution. */
#include "backends/cpu/isa/finish.h"

typedef int16_t shorts __attribute__((vector_size(sizeof(bz_floats))));

enum { SIDE = 4, PIXELS = 4, TILES = 12, VECTORS = 4 /* stored at a time */ };

BZ_INLINE void transform_weights(const shorts *g, shorts *u) {
    u[0] = g[0] + g[0];
    u[1] = g[0] + g[2] + g[1];
    u[2] = g[0] + g[2] - g[1];
    u[3] = g[2] + g[2];
}

BZ_INLINE void transform_input(const shorts *d, shorts *v) {
    v[0] = d[0] - d[2];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
}

BZ_INLINE void transform_output(const bz_bits *p, bz_bits *y) {
    y[0] = p[0] + p[1] + p[2];
    y[1] = p[3] + p[1] - p[2];
}

static void weights(const float *from, int64_t from_pitch, int64_t count, float *to, int64_t point_pitch) {
    BZ_EACH (i, SIDE) {
        for (int64_t at = 0; at < count; at += BZ_LANES) {
            shorts row[3], in[3], out[SIDE];
            BZ_EACH (j, 3) {
                BZ_EACH (k, 3)
                    in[k] = (shorts)bz_vload(from + (3 * k + j) * from_pitch + at);
                transform_weights(in, out);
                row[j] = out[i];
            }
            transform_weights(row, out);
            BZ_EACH (j, SIDE)
                bz_vstore(to + (i * SIDE + j) * point_pitch + at, (bz_floats)out[j]);
        }
    }
}

BZ_INLINE void input_vector(const bz_tiles *t, int64_t tile, int64_t word, int64_t left) {
    shorts half[SIDE][SIDE], in[SIDE], out[SIDE];
    BZ_EACH (i, SIDE) {
        BZ_EACH (j, SIDE)
            in[j] = (shorts)bz_vload_up_to(t->pixels.starts[(i * SIDE + j) * t->pixels.pitch + tile] + word, left);
        transform_input(in, half[i]);
    }
    float *point = t->points + tile * t->tile_pitch + word;
    BZ_EACH (j, SIDE) {
        BZ_EACH (i, SIDE)
            in[i] = half[i][j];
        transform_input(in, out);
        BZ_EACH (i, SIDE)
            bz_vstore_up_to(point + (i * SIDE + j) * t->point_pitch, (bz_floats)out[i], left);
    }
}

static void input(const bz_tiles *t) {
    for (int64_t tile = 0; tile < t->count; tile++) {
        int64_t word = 0;
        for (; word + BZ_LANES <= t->channels; word += BZ_LANES)
            input_vector(t, tile, word, BZ_LANES);
        if (word < t->channels)
            input_vector(t, tile, word, t->channels - word);
    }
}

/* Pixel i goes to rows[i][vector]. */
BZ_INLINE void output_vector(const float *point, int64_t point_pitch, int64_t left, bz_floats *const *rows,
                             int64_t vector) {
    bz_bits half[SIDE][2], in[SIDE], out[2];
    BZ_EACH (i, SIDE) {
        BZ_EACH (j, SIDE)
            in[j] = (bz_bits)bz_vload_up_to(point + (i * SIDE + j) * point_pitch, left);
        transform_output(in, half[i]);
    }
    BZ_EACH (j, 2) {
        BZ_EACH (i, SIDE)
            in[i] = half[i][j];
        transform_output(in, out);
        BZ_EACH (i, 2)
            rows[2 * i + j][vector] = (bz_floats)((bz_ints)out[i] >> 2);
    }
}

/* The pixels inside the result become the rows of a block, and the others share a spare row. */
static void output_tiles(const bz_tiles *t, int64_t first, int64_t count, const float *y) {
    bz_floats sums[TILES * PIXELS + 1][VECTORS], *rows[TILES * PIXELS];
    int64_t places[TILES * PIXELS];
    bz_block block = {.places = places, .rescale = t->rescale};
    for (int64_t i = 0; i < count * PIXELS; i++) {
        const float *pixel = t->pixels.starts[i % PIXELS * t->pixels.pitch + first + i / PIXELS];
        rows[i] = sums[pixel ? block.rows : TILES * PIXELS];
        if (pixel)
            places[block.rows++] = pixel - y;
    }
    for (bz_tile_part part = {sums[0], VECTORS, .rows = block.rows}; part.column < t->channels;
         part.column += part.columns) {
        part.columns = bz_min(VECTORS * BZ_LANES, t->channels - part.column);
        for (int64_t tile = 0; tile < count; tile++) {
            const float *point = t->points + (first + tile) * t->tile_pitch + part.column;
            for (int64_t v = 0; v * BZ_LANES < part.columns; v++)
                output_vector(point + v * BZ_LANES, t->point_pitch, part.columns - v * BZ_LANES, rows + tile * PIXELS,
                              v);
        }
        bz_store_sums(&block, &part);
    }
}

static void output(const bz_tiles *t, float *y, const bz_post_ops *finish) {
    (void)finish;
    for (int64_t tile = 0; tile < t->count; tile += TILES)
        output_tiles(t, tile, bz_min(TILES, t->count - tile), y);
}

const bz_winograd_transforms BZ_ISA_NAME(bz_integer_transforms) = {weights, input, output};
