/* The gradient of a 3x3 convolution for its weights, as the transpose of Winograd's F(4,3): tiles of x and of dy are
 * transformed, each of the 36 points is a product that sums over the tiles, and the sums are transformed into taps.
 *
 * A task takes a block of inputs by a block of outputs, and goes through its tiles a chunk at a time. Where that leaves
 * threads idle, the tiles are divided too. */
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/simd/product.h"

#include <string.h>

enum { TILE = 4, SIDE = 6, POINTS = SIDE * SIDE, TAPS = 9, CHUNK = 64, MOST_BLOCK = 128 };

typedef struct job {
    bz_partial_sums sums;
    bz_windows x, dy;
    int64_t tiles, inputs, outputs;
    int64_t block; /* of channels, in whole strips */
    int64_t input_blocks, output_blocks;
} job;

static bz_windows tiles_of(bz_windows w, int64_t taps) {
    for (int i = 1; i < w.rank; i++) {
        w.axes[i].count = bz_ceil_div(w.axes[i].count, TILE);
        w.axes[i].stride = TILE;
        w.axes[i].taps = taps;
    }
    return w;
}

static job describe(const bz_simd *k, const bz_tensor *dy, const bz_tensor *x) {
    job j = {{k}, .dy = {dy->data, k->padding, 3}, .inputs = x->dims[3], .outputs = dy->dims[3]};
    for (int i = 0; i < j.dy.rank; i++)
        j.dy.axes[i] = bz_plain_axis(dy->dims[i], dy->strides[i], 0);
    j.dy = tiles_of(j.dy, TILE);
    j.x = tiles_of(bz_windows_of(&k->p->anchor->as.window, x, dy, k->padding), SIDE);
    j.tiles = bz_windows_count(&j.x);
    j.block = bz_round_up(bz_even_part(bz_max(j.inputs, j.outputs), MOST_BLOCK), k->products->strip);
    j.input_blocks = bz_ceil_div(j.inputs, j.block);
    j.output_blocks = bz_ceil_div(j.outputs, j.block);
    j.sums.size = j.outputs * TAPS * j.inputs;
    j.sums.parts = bz_max(bz_min(bz_ceil_div(k->threads, j.input_blocks * j.output_blocks), j.tiles / (CHUNK / 2)), 1);
    return j;
}

static bool accepts(const bz_simd *k, bz_error *err) {
    bz_value w = k->p->anchor;
    const bz_window *window = &w->as.window;
    bool fits = w->shape.rank == 4 && window->groups == 1 && !bz_shape_varies(k->p->graph, &w->shape) &&
                bz_size(w, 0).constant >= BZ_LINE && bz_size(w, 3).constant >= BZ_LINE;
    for (int i = 0; fits && i < 2; i++)
        fits = window->kernel[i] == 3 && window->strides[i] == 1 && window->dilations[i] == 1;
    return fits ? bz_simd_needs_rows(k, 0, err) && bz_simd_needs_rows(k, 1, err)
                : bz_decline(err, "it is no plain 3x3 convolution");
}

static double cost(const bz_simd *k) {
    enum { TRANSFORM = 10 }; /* cycles for a vector of one point, with its packing */
    bz_tensor dy = bz_simd_example(k, &k->p->inputs[0]), x = bz_simd_example(k, &k->p->inputs[1]);
    job j = describe(k, &dy, &x);
    double pairs = (double)j.inputs * (double)j.outputs;
    double transformed = (double)(j.inputs * j.output_blocks + j.outputs * j.input_blocks);
    return POINTS * ((double)j.tiles * (pairs / 2 + TRANSFORM * transformed) + TRANSFORM * pairs) /
           (double)k->products->lanes;
}

/* An odd number of cache lines, so that the points fall into different sets. */
static int64_t point_pitch(const job *j, int64_t rows) { return (bz_ceil_div(rows * j->block, BZ_LINE) | 1) * BZ_LINE; }

/* A thread's scratch. */
typedef struct room {
    const float **table;
    float *x, *dy;              /* [point][tile][channel] */
    float *packed, *transposed; /* those of one point, as a product takes them */
    float *sums;                /* [point][output][input] */
} room;

/* Returns the floats that it takes. */
static int64_t lay_out(const job *j, float *scratch, room *r) {
    int64_t tiles = POINTS * point_pitch(j, CHUNK), at = bz_table_size((int64_t)POINTS * CHUNK);
    const int64_t sizes[] = {tiles, tiles, CHUNK * j->block, CHUNK * j->block, POINTS * point_pitch(j, j->block)};
    float **parts[] = {&r->x, &r->dy, &r->packed, &r->transposed, &r->sums};
    r->table = (const float **)scratch;
    for (size_t i = 0; i < BZ_COUNT(parts); at += sizes[i++])
        *parts[i] = scratch ? scratch + at : NULL;
    return at;
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    (void)env;
    bz_tensor dy = bz_simd_bound(k, &k->p->inputs[0]), x = bz_simd_bound(k, &k->p->inputs[1]);
    job j = describe(k, &dy, &x);
    k->shared_size = (j.sums.parts - 1) * j.sums.size;
    k->scratch_size = lay_out(&j, NULL, &(room){0});
    return bz_simd_make_padding(k, j.block, 0, err);
}

typedef struct span {
    int64_t first, count;
} span;

static span block_of(const job *j, int64_t channels, int64_t index) {
    return (span){index * j->block, bz_min(j->block, channels - index * j->block)};
}

static bz_tiles locate(const job *j, const room *r, bz_windows windows, span tiles, span channels, float *points) {
    windows.x += channels.first;
    return (bz_tiles){bz_windows_locate(&windows, tiles.first, tiles.count, r->table, NULL),
                      tiles.count,
                      channels.count,
                      points,
                      point_pitch(j, CHUNK),
                      j->block};
}

static void add_chunk(const job *j, const room *r, span tiles, span inputs, span outputs, bool is_first) {
    const bz_simd *k = j->sums.k;
    bz_tiles x = locate(j, r, j->x, tiles, inputs, r->x);
    BZ_ISA_PICK(bz_winograd_kernels, k->form.isa)->four.input(&x);
    bz_tiles dy = locate(j, r, j->dy, tiles, outputs, r->dy);
    BZ_ISA_PICK(bz_winograd_adjoints, k->form.isa)->pixels(&dy);

    const float *rows[MOST_BLOCK];
    int64_t places[MOST_BLOCK];
    for (int64_t i = 0; i < outputs.count; i++) {
        rows[i] = r->transposed + i * CHUNK;
        places[i] = i * j->block;
    }
    bz_block block = {{rows, 0, 1},           .run = tiles.count,
                      .b = r->packed,         .strip_pitch = tiles.count * k->products->strip,
                      .places = places,       .rows = outputs.count,
                      .columns = inputs.count};
    for (int64_t point = 0, at = 0; point < POINTS; point++, at += x.point_pitch) {
        k->products->pack(&(bz_unpacked){r->x + at, tiles.count, j->block, inputs.count, 1, 1}, r->packed,
                          block.strip_pitch);
        k->products->transpose(&(bz_unpacked){r->dy + at, outputs.count, 1, tiles.count, j->block, 1}, r->transposed,
                               CHUNK);
        block.c = r->sums + point * point_pitch(j, j->block);
        block.finish.residual = is_first ? NULL : block.c;
        k->products->multiply(&block);
    }
}

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    int64_t part = index % j->sums.parts, rest = index / j->sums.parts;
    int64_t first = bz_part_start(j->tiles, j->sums.parts, part),
            end = bz_part_start(j->tiles, j->sums.parts, part + 1);
    span inputs = block_of(j, j->inputs, rest % j->input_blocks);
    span outputs = block_of(j, j->outputs, rest / j->input_blocks);
    room r;
    lay_out(j, bz_simd_scratch(j->sums.k, j->sums.launch, thread), &r);
    for (int64_t tile = first; tile < end; tile += CHUNK)
        add_chunk(j, &r, (span){tile, bz_min(CHUNK, end - tile)}, inputs, outputs, tile == first);
    float *result = bz_sums_of_part(&j->sums, part) + outputs.first * TAPS * j->inputs + inputs.first;
    for (int64_t i = 0; i < outputs.count; i++, result += TAPS * j->inputs)
        BZ_ISA_PICK(bz_winograd_adjoints, j->sums.k->form.isa)
            ->taps(r.sums + i * j->block, point_pitch(j, j->block), inputs.count, result, j->inputs);
}

static void run(const bz_simd *k, const bz_launch *launch) {
    job j = describe(k, &launch->inputs[0], &launch->inputs[1]);
    j.sums.launch = launch;
    if (j.tiles == 0) {
        memset(launch->outputs[0].data, 0, (size_t)j.sums.size * sizeof(float));
        return;
    }
    bz_pool_run(k->pool, j.input_blocks * j.output_blocks * j.sums.parts, run_task, &j);
    bz_add_partial_sums(&j.sums);
}

const bz_simd_method bz_simd_winograd_weights = {BZ_OP_CONV_WEIGHTS, "winograd F(4,3)", 4, accepts, cost, prepare, run};
