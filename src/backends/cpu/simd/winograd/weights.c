/* The gradient of a 3x3 convolution for its weights, as the transpose of Winograd's F(4,3): tiles of x and of dy are
 * transformed, each of the 36 points is a product that sums over the tiles, and the sums are transformed into taps.
 *
 * A task takes a block of inputs by a block of outputs, and goes through its tiles a chunk at a time. Where that leaves
 * threads idle, the tiles are divided too.
 *
 * The transforms mix pixels that a tap does not pair, so one more product, of the tiles' peaks, gives the size of each
 * sum's error. Sums whose own terms are not far larger are computed directly. If there are many, or any is not finite,
 * or the operands are counts, the direct method does the whole job. */
#include "backends/cpu/simd/costs.h"
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/simd/product.h"

#include <stdatomic.h>
#include <string.h>

enum { TILE = 4, SIDE = 6, POINTS = SIDE * SIDE, TAPS = 9, CHUNK = 64, MOST_BLOCK = BZ_MOST_GRADIENT_INPUTS };
enum { PEAKS = POINTS, PRODUCTS }; /* the peaks follow the points */

/* Smaller peaks count as these, so that a product of their squares does not underflow. */
static const float least_x = 0x1p-20F, least_dy = 0x1p-42F;

typedef struct job {
    bz_partial_sums sums;
    bz_windows x, dy;
    int64_t tiles, inputs, outputs;
    int64_t block; /* of channels, in whole strips */
    int64_t input_blocks, output_blocks;
    atomic_bool goes_direct;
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
    if (!fits)
        return bz_decline(err, "it is no plain 3x3 convolution");
    return bz_simd_conv_weights.accepts(k, err);
}

static double cost(const bz_simd *k) {
    enum { TRANSFORM = 10 }; /* cycles for a vector of one point, with its packing */
    bz_tensor dy = bz_simd_example(k, &k->p->inputs[0]), x = bz_simd_example(k, &k->p->inputs[1]);
    job j = describe(k, &dy, &x);
    double pairs = (double)j.inputs * (double)j.outputs;
    double transformed = (double)(j.inputs * j.output_blocks + j.outputs * j.input_blocks);
    return PRODUCTS * ((double)j.tiles * (pairs / BZ_FMA_UNITS + TRANSFORM * transformed) + TRANSFORM * pairs) /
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
    int64_t tiles = PRODUCTS * point_pitch(j, CHUNK), at = bz_table_size((int64_t)POINTS * CHUNK);
    const int64_t sizes[] = {tiles, tiles, CHUNK * j->block, CHUNK * j->block, PRODUCTS * point_pitch(j, j->block)};
    float **parts[] = {&r->x, &r->dy, &r->packed, &r->transposed, &r->sums};
    r->table = (const float **)scratch;
    for (size_t i = 0; i < BZ_COUNT(parts); at += sizes[i++])
        *parts[i] = scratch ? scratch + at : NULL;
    return at;
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    if (!bz_simd_conv_weights.prepare(k, env, err))
        return false;
    bz_tensor dy = bz_simd_bound(k, &k->p->inputs[0]), x = bz_simd_bound(k, &k->p->inputs[1]);
    job j = describe(k, &dy, &x);
    k->shared_size = bz_max(k->shared_size, (j.sums.parts - 1) * j.sums.size);
    k->scratch_size = bz_max(k->scratch_size, lay_out(&j, NULL, &(room){0}));
    bz_free(k->padding);
    return bz_simd_make_padding(k, bz_max(j.block, j.inputs), 0, err);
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
    const bz_winograd_adjoints *adjoints = BZ_ISA_PICK(bz_winograd_adjoints, k->form.isa);
    bz_tiles x = locate(j, r, j->x, tiles, inputs, r->x);
    BZ_ISA_PICK(bz_winograd_kernels, k->form.isa)->four.input(&x);
    x.points += PEAKS * x.point_pitch;
    adjoints->peaks(&x, least_x);
    bz_tiles dy = locate(j, r, j->dy, tiles, outputs, r->dy);
    adjoints->pixels(&dy);
    dy.points += PEAKS * dy.point_pitch;
    adjoints->peaks(&dy, least_dy);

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
    for (int64_t point = 0, at = 0; point < PRODUCTS; point++, at += x.point_pitch) {
        k->products->pack(&(bz_unpacked){r->x + at, tiles.count, j->block, inputs.count, 1, 1}, r->packed,
                          block.strip_pitch);
        k->products->transpose(&(bz_unpacked){r->dy + at, outputs.count, 1, tiles.count, j->block, 1}, r->transposed,
                               CHUNK);
        block.c = r->sums + point * point_pitch(j, j->block);
        block.finish.residual = is_first ? NULL : block.c;
        k->products->multiply(&block);
    }
}

/* Transforms a task's sums into taps, and settles them. False if the direct method is needed, or would be quicker. */
static bool store_taps(const job *j, const room *r, bz_gradient_terms terms, span outputs, float *result) {
    enum { CREDIT = 8 }; /* outputs' worth of terms, so that the first few do not decide */
    /* A term takes about ten times as long as in the direct method. Other blocks have their transforms still to pay.
     */
    int64_t slowness = j->input_blocks * j->output_blocks > 1 ? 40 : 10;
    const bz_simd *k = j->sums.k;
    const bz_winograd_adjoints *adjoints = BZ_ISA_PICK(bz_winograd_adjoints, k->form.isa);
    int64_t pitch = point_pitch(j, j->block), vectors = bz_ceil_div(terms.inputs, k->products->lanes);
    int64_t allowance = (terms.end - terms.first) * TILE * TILE * TAPS * vectors / slowness,
            budget = CREDIT * allowance;
    for (int64_t i = 0; i < outputs.count; i++, result += TAPS * j->inputs) {
        const float *sums = r->sums + i * j->block;
        adjoints->taps(sums, pitch, terms.inputs, result, j->inputs);
        terms.output = outputs.first + i;
        int64_t added = adjoints->settle(&terms, sums + PEAKS * pitch, result, j->inputs);
        budget += allowance - added;
        if (added < 0 || budget < 0)
            return false;
    }
    return true;
}

static void run_task(void *argument, int64_t index, int thread) {
    job *j = argument;
    if (j->goes_direct)
        return;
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
    bz_gradient_terms terms = {&j->dy, &j->x, first, end, .input = inputs.first, .inputs = inputs.count};
    if (!store_taps(j, &r, terms, outputs, result))
        j->goes_direct = true;
}

/* Direct sums of counts are exact. `dy` is dense, and `x` is taken line by line. */
static bool multiplies_counts(const bz_simd *k, const bz_tensor *dy, const bz_tensor *x) {
    const bz_winograd_adjoints *adjoints = BZ_ISA_PICK(bz_winograd_adjoints, k->form.isa);
    if (!adjoints->has_counts(dy->data, bz_count_among(dy, 0, 3), dy->dims[3], dy->dims[3]))
        return false;
    for (int64_t line = 0; line < bz_count_among(x, 0, 2); line++)
        if (adjoints->has_counts((const float *)x->data + bz_offset_among(x, 0, 2, line), x->dims[2], x->strides[2],
                                 x->dims[3]))
            return true;
    return false;
}

static void run(const bz_simd *k, const bz_launch *launch) {
    job j = describe(k, &launch->inputs[0], &launch->inputs[1]);
    j.sums.launch = launch;
    if (j.tiles == 0) {
        memset(launch->outputs[0].data, 0, (size_t)j.sums.size * sizeof(float));
        return;
    }
    j.goes_direct = multiplies_counts(k, &launch->inputs[0], &launch->inputs[1]);
    bz_pool_run(k->pool, j.input_blocks * j.output_blocks * j.sums.parts, run_task, &j);
    if (j.goes_direct)
        bz_simd_conv_weights.run(k, launch);
    else
        bz_add_partial_sums(&j.sums);
}

const bz_simd_method bz_simd_winograd_weights = {BZ_OP_CONV_WEIGHTS, "winograd F(4,3)", 4, accepts, cost, prepare, run};
