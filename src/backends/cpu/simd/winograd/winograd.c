/* Convolution by Winograd's F(m x m, 3 x 3): the input's tiles are transformed, each of the (m + 2)^2 points is a
 * matrix product, and the results are transformed back. Any other spatial axes are plain taps, which deepen the
 * products.
 *
 * F(4,3) multiplies a quarter as much as direct convolution, but its weights are four times as large, so small images
 * wait on memory. Where there are tiles enough, each thread takes a block through all three stages within its cache.
 * Otherwise the stages are loops of their own, and threads divide the weights.
 *
 * Windows of floats that guard.h does not find safe are left out of the last stage, and convolved directly. */
#include "backends/cpu/simd/costs.h"
#include "backends/cpu/simd/winograd/packing.h"

#include <math.h>

enum {
    LEAST_BLOCK = 3 * BZ_TILE_ROWS, /* tiles that repay reading the weights */
    MOST_BLOCK = 16 * BZ_TILE_ROWS,
    LOCATED = 12,                    /* tiles transformed at a time */
    DIRECT_ROWS = 24 * BZ_TILE_ROWS, /* windows convolved directly at a time */
    MOST_WINDOWS = 16,               /* in a tile */
};

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    const bz_winograd_transforms *transforms;
    int64_t m, points, tiles, channels, depth, columns;
    int64_t width; /* of a transformed result: the columns, in whole vectors */
    int64_t block; /* the most tiles that go through the stages together */
    bool staged;   /* all threads work on one block */
    bz_windows x, y;
    const float *weights;
    bz_winograd_layout layout;
    float least; /* see bz_guarded_tiles */
    bz_post_ops finish;
    const bz_rescale *rescale; /* of integers */
    int64_t tasks;             /* one for each block */
} job;

static bool is_plain_3x3(const bz_simd *k, bz_error *err) {
    const bz_window *window = &k->form.window;
    int spatial = k->p->anchor->shape.rank - 2;
    bz_conv_sizes n = bz_conv_sizes_of(k);
    bool fits = spatial >= 2 && n.groups == 1 && n.inputs >= BZ_LINE && n.outputs > 0 &&
                bz_phase_count(&k->form) == 1 && !bz_shape_varies(k->p->graph, &k->p->inputs[1].value->shape);
    for (int i = spatial - 2; fits && i < spatial; i++)
        fits = window->kernel[i] == 3 && window->strides[i] == 1 && window->dilations[i] == 1;
    return fits || bz_decline(err, "it is no plain 3x3 convolution");
}

static bool accepts(const bz_simd *k, bz_error *err) { return is_plain_3x3(k, err) && bz_simd_needs_rows(k, 0, err); }

static bool accepts_integers(const bz_simd *k, bz_error *err) {
    enum { MOST_TERMS = INT32_MAX / (4 * 255 * 128) };
    bz_conv_sizes n = bz_conv_sizes_of(k);
    bool fits = k->p->inputs[0].value->type == BRAZE_UINT8 && k->p->inputs[1].value->type == BRAZE_INT8 &&
                bz_is_constant(k->p->inputs[1].value) && n.taps * n.inputs <= MOST_TERMS;
    return fits ? is_plain_3x3(k, err) : bz_decline(err, "it needs uint8 by constant int8, in sums of 29 bits");
}

static void make_tiles(bz_windows *w, int64_t m, int64_t taps) {
    for (int i = w->rank - 2; i < w->rank; i++) {
        w->axes[i].count = bz_ceil_div(w->axes[i].count, m);
        w->axes[i].stride = m;
        w->axes[i].taps = taps;
    }
}

/* An odd number of cache lines, so that a tile's points fall into different sets. */
static int64_t point_pitch(int64_t tiles, int64_t width) { return (bz_ceil_div(tiles * width, BZ_LINE) | 1) * BZ_LINE; }

static int64_t block_size(const job *j) {
    return j->points * (point_pitch(j->block, j->depth) + point_pitch(j->block, j->width)) +
           bz_round_up(j->block, BZ_LINE);
}

static job describe(const bz_simd *k, const bz_tensor *x, const bz_tensor *y) {
    int64_t m = bz_winograd_m(&k->form), offset;
    job j = {k, .transforms = bz_winograd_transforms_of(&k->form), .m = m, .points = (m + 2) * (m + 2)};
    j.x = bz_phase_windows(k, x, y, 0, &offset);
    make_tiles(&j.x, m, m + 2);
    j.y = (bz_windows){y->data, NULL, j.x.rank};
    for (int i = 0; i < j.y.rank; i++)
        j.y.axes[i] = bz_plain_axis(y->dims[i], y->strides[i], 0);
    make_tiles(&j.y, m, m);
    j.tiles = bz_windows_count(&j.x);
    j.channels = x->dims[x->rank - 1];
    j.depth = bz_windows_taps(&j.x) / j.points * j.channels;
    j.columns = y->dims[y->rank - 1];
    j.width = bz_round_up(j.columns, k->products->lanes);
    j.layout = bz_winograd_lay_out(&k->form, j.depth, j.columns);

    /* Weights that do not stay in a core's cache are read again for each block, which must then be longer. */
    int64_t room = bz_cache_floats(), weights = j.points * j.depth * j.columns;
    int64_t fitting = room / 2 / (j.points * (j.depth + j.columns)) / BZ_TILE_ROWS * BZ_TILE_ROWS;
    j.block = bz_min(bz_max(fitting, weights > 2 * room ? 3 * LEAST_BLOCK : LEAST_BLOCK), MOST_BLOCK);
    return j;
}

static job describe_at(const bz_simd *k, bz_tensor (*sized)(const bz_simd *, const bz_view *)) {
    bz_tensor x = sized(k, &k->p->inputs[0]), y = sized(k, &k->p->outputs[0]);
    x = bz_winograd_is_integer(&k->form) ? bz_words_shape(&k->form, &x) : x;
    return describe(k, &x, &y);
}

/* Either each thread fetches all the weights, or its tiles pass to other threads and back. */
static bool needs_stages(const job *j) {
    int64_t share = j->tiles / j->k->threads;
    bool weights_outweigh = share < j->block && 2 * share * (j->depth + j->columns) < j->depth * j->columns;
    return j->k->threads > 1 && (share < BZ_TILE_ROWS || weights_outweigh);
}

static double cost(const bz_simd *k) {
    job j = describe_at(k, bz_simd_likely);
    double transform = needs_stages(&j) ? BZ_STAGED_TRANSFORM_CYCLES : BZ_TRANSFORM_CYCLES;
    double vectors = (double)j.points / (double)k->products->lanes / k->threads;
    double cycles = bz_product_cost(k, j.points, j.tiles, j.depth, j.columns) +
                    transform * vectors * (double)j.tiles * (double)(j.depth + j.columns);
    if (!bz_is_constant(k->p->inputs[1].value))
        cycles += BZ_WEIGHT_TRANSFORM_CYCLES * vectors * (double)j.depth * (double)j.columns;
    return cycles;
}

static int64_t table_size(const job *j) {
    int64_t taps = bz_windows_taps(&j->x), direct = (taps / j->points * BZ_TAPS + 1) * DIRECT_ROWS + taps;
    return bz_table_size(bz_max(taps * LOCATED, bz_max(direct, 2 * (int64_t)MOST_BLOCK)));
}

static const char packing_name[] = "simd winograd";

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    job j = describe_at(k, bz_simd_bound);
    /* One block for each thread, or one for all that is no longer than those together. */
    int64_t blocks = needs_stages(&j) ? 1 : k->threads;
    j.block = blocks == 1 && k->threads > 1 ? j.tiles : bz_min(j.block, j.tiles);
    k->shared_size = blocks * block_size(&j);
    k->scratch_size = table_size(&j);
    if (bz_winograd_is_integer(&k->form)) {
        k->products = BZ_ISA_PICK(bz_pair_kernels, k->form.isa);
        bz_words_reserve(k);
    }
    return bz_simd_make_padding(k, j.channels, 0, err) &&
           bz_simd_pack_weights(k, env, packing_name, bz_winograd_pack, j.layout.size, err);
}

/* Tiles on their way through the stages. */
typedef struct block {
    int64_t first, count;
    float *inputs, *outputs;
    int64_t input_pitch, output_pitch;
    uint32_t *unsafe; /* for each tile, a bit for each window */
    const float **table;
} block;

static block open_block(const job *j, int64_t first, int64_t count, int thread) {
    block b = {first, count, bz_simd_shared(j->k, j->launch) + (j->staged ? 0 : thread * block_size(j))};
    b.input_pitch = point_pitch(count, j->depth);
    b.output_pitch = point_pitch(count, j->width);
    b.outputs = b.inputs + j->points * b.input_pitch;
    b.unsafe = (uint32_t *)(b.outputs + j->points * b.output_pitch);
    b.table = bz_simd_scratch(j->k, j->launch, thread);
    return b;
}

/* The bits of a tile's windows that do not overhang the result. */
static uint32_t windows_inside(const job *j, int64_t tile) {
    const bz_window_axis *across = &j->y.axes[j->y.rank - 1], *down = across - 1;
    int64_t line = tile / bz_max(across->count, 1);
    int64_t columns = bz_min(j->m, across->extent - (tile - line * across->count) * j->m);
    int64_t rows = bz_min(j->m, down->extent - line % bz_max(down->count, 1) * j->m);
    uint32_t bits = 0;
    for (int64_t row = 0; row < rows; row++)
        bits |= ((1U << columns) - 1) << row * j->m;
    return bits;
}

static void guard(const job *j, const block *b, int64_t tile, const bz_sources *pixels) {
    bz_guarded_tiles t = {*pixels, pixels->pitch, j->channels, j->weights + j->layout.scales, j->least};
    BZ_ISA_PICK(bz_winograd_guard, j->k->form.isa)->find_unsafe((int)j->m, &t, b->unsafe + tile);
    for (int64_t i = tile; i < tile + t.count; i++)
        if (b->unsafe[i])
            b->unsafe[i] &= windows_inside(j, b->first + i);
}

static int64_t count_unsafe(const block *b) {
    int64_t count = 0;
    for (int64_t tile = 0; tile < b->count; tile++)
        count += b->unsafe[tile] ? __builtin_popcount(b->unsafe[tile]) : 0;
    return count;
}

/* Marks every window unsafe, if the safe ones do not repay the products of the points. */
static bool gives_up(const job *j, const block *b) {
    bool is_hopeless = isinf(j->least);
    int64_t unsafe = is_hopeless || j->rescale ? 0 : count_unsafe(b), safe = -unsafe;
    if (!is_hopeless && unsafe == 0)
        return false;
    for (int64_t tile = 0; tile < b->count; tile++)
        safe += __builtin_popcount(windows_inside(j, b->first + tile));
    if (!is_hopeless && safe * BZ_TAPS > b->count * j->points)
        return false;
    for (int64_t tile = 0; tile < b->count; tile++)
        b->unsafe[tile] = windows_inside(j, b->first + tile);
    return true;
}

static void transform_inputs(const job *j, const block *b, int64_t from, int64_t to) {
    for (int64_t tile = from; tile < to; tile += LOCATED) {
        bz_tiles t = {.count = bz_min(LOCATED, to - tile), j->channels, NULL, b->input_pitch, j->depth};
        t.pixels = bz_windows_locate(&j->x, b->first + tile, t.count, b->table, NULL);
        if (!j->rescale)
            guard(j, b, tile, &t.pixels);
        for (int64_t at = 0; at < j->depth; at += j->channels, t.pixels.starts += j->points * t.pixels.pitch) {
            t.points = b->inputs + tile * j->depth + at;
            j->transforms->input(&t);
        }
    }
}

/* Strips are numbered through all the points. */
static void multiply_strips(const job *j, const block *b, int64_t from, int64_t to) {
    const bz_product_kernels *kernels = j->k->products;
    int64_t strips = bz_ceil_div(j->columns, kernels->strip), *places = (int64_t *)(b->table + MOST_BLOCK);
    bz_block product = {{b->table, 0, 1}, .run = j->depth, .strip_pitch = j->depth * kernels->strip, .places = places};
    for (int64_t row = 0; row < b->count; row += product.rows) {
        product.rows = bz_even_part(b->count - row, MOST_BLOCK);
        for (int64_t i = 0; i < product.rows; i++) {
            b->table[i] = b->inputs + (row + i) * j->depth;
            places[i] = (row + i) * j->width;
        }
        for (int64_t strip = from, end; strip < to; strip = end) {
            int64_t point = strip / strips, column = strip % strips * kernels->strip;
            end = bz_min(to, (point + 1) * strips);
            product.offset = point * b->input_pitch;
            product.b = j->weights + strip * product.strip_pitch;
            product.next_b = j->weights + end * product.strip_pitch;
            product.c = b->outputs + point * b->output_pitch + column;
            product.columns = bz_min((end - strip) * kernels->strip, j->width - column);
            if (j->rescale)
                kernels->multiply(&product);
            else
                bz_product_multiply(kernels, &product);
        }
    }
}

static void transform_outputs(const job *j, const block *b, int64_t from, int64_t to) {
    for (int64_t tile = from; tile < to; tile += LOCATED) {
        bz_tiles t = {.count = bz_min(LOCATED, to - tile),
                      j->columns,
                      b->outputs + tile * j->width,
                      b->output_pitch,
                      j->width,
                      j->rescale};
        t.pixels = bz_windows_locate(&j->y, b->first + tile, t.count, b->table, NULL);
        for (int64_t i = 0; !j->rescale && i < t.count; i++)
            for (uint32_t bits = b->unsafe[tile + i]; bits; bits &= bits - 1)
                t.pixels.starts[__builtin_ctz(bits) * t.pixels.pitch + i] = NULL;
        j->transforms->output(&t, j->launch->outputs[0].data, &j->finish);
    }
}

/* Adds up the products of the nine taps. The rows of each are `layers` sources further on than the last one's. */
static void multiply_taps(const job *j, bz_block product, int64_t column) {
    const float *strips = j->weights + column * j->depth;
    product.c = (float *)j->launch->outputs[0].data + column;
    product.finish = bz_post_ops_at(j->finish, column, column);
    for (int tap = 0; tap < BZ_TAPS; tap++, product.a.starts += product.a.taps * product.a.pitch) {
        product.b = strips + j->layout.taps[tap];
        product.next_b = strips + j->layout.taps[(tap + 1) % BZ_TAPS];
        product.finish.activation = tap == BZ_TAPS - 1 ? j->finish.activation : BZ_ACTIVATION_NONE;
        bz_product_multiply(j->k->products, &product);
        product.finish.bias = NULL;
        product.finish.residual = product.c;
    }
}

/* The unsafe windows, for the strips [from, to) of the columns. */
static void convolve_directly(const job *j, const block *b, int64_t from, int64_t to) {
    int64_t strip = j->k->products->strip, layers = j->depth / j->channels, side = j->m + 2;
    int64_t *places = (int64_t *)(b->table + BZ_TAPS * layers * DIRECT_ROWS);
    const float **pixels = (const float **)(places + DIRECT_ROWS), *results[MOST_WINDOWS];
    bz_block product = {{b->table, DIRECT_ROWS, layers},
                        .run = j->channels,
                        .strip_pitch = j->depth * strip,
                        .places = places,
                        .columns = bz_min(to * strip, j->columns) - from * strip};
    for (int64_t tile = 0; tile < b->count; tile++) {
        if (b->unsafe[tile]) {
            bz_windows_locate(&j->x, b->first + tile, 1, pixels, NULL);
            bz_windows_locate(&j->y, b->first + tile, 1, results, NULL);
        }
        for (uint32_t bits = b->unsafe[tile]; bits; bits &= bits - 1) {
            int window = __builtin_ctz(bits);
            const float **corner = pixels + window / j->m * side + window % j->m;
            for (int64_t layer = 0; layer < layers; layer++, corner += j->points)
                for (int tap = 0; tap < BZ_TAPS; tap++)
                    b->table[(tap * layers + layer) * DIRECT_ROWS + product.rows] = corner[tap / 3 * side + tap % 3];
            places[product.rows++] = results[window] - j->y.x;
            if (product.rows == DIRECT_ROWS) {
                multiply_taps(j, product, from * strip);
                product.rows = 0;
            }
        }
    }
    if (product.rows > 0)
        multiply_taps(j, product, from * strip);
}

static int64_t all_strips(const job *j) { return j->points * bz_ceil_div(j->columns, j->k->products->strip); }

static void run_block(void *argument, int64_t index, int thread) {
    const job *j = argument;
    int64_t first = bz_part_start(j->tiles, j->tasks, index);
    block b = open_block(j, first, bz_part_start(j->tiles, j->tasks, index + 1) - first, thread);
    if (!isinf(j->least))
        transform_inputs(j, &b, 0, b.count);
    if (!gives_up(j, &b)) {
        multiply_strips(j, &b, 0, all_strips(j));
        transform_outputs(j, &b, 0, b.count);
    }
    if (!j->rescale)
        convolve_directly(j, &b, 0, all_strips(j) / j->points);
}

typedef struct stage {
    const job *j;
    void (*run)(const job *j, const block *b, int64_t from, int64_t to);
    int64_t count, grain, tasks;
} stage;

static void run_stage_part(void *argument, int64_t index, int thread) {
    const stage *s = argument;
    block b = open_block(s->j, 0, s->j->tiles, thread);
    int64_t units = s->count / s->grain;
    s->run(s->j, &b, bz_part_start(units, s->tasks, index) * s->grain,
           bz_part_start(units, s->tasks, index + 1) * s->grain);
}

static void run_stage(stage s) {
    s.tasks = bz_min(s.tasks, s.count / s.grain);
    bz_pool_run(s.j->k->pool, s.tasks, run_stage_part, &s);
}

static void run_stages(const job *j) {
    int64_t threads = j->k->threads, strips = all_strips(j), panel = j->k->products->panel / j->k->products->strip;
    block b = open_block(j, 0, j->tiles, 0);
    if (!isinf(j->least))
        run_stage((stage){j, transform_inputs, j->tiles, 1, threads});
    if (!gives_up(j, &b)) {
        run_stage((stage){j, multiply_strips, strips, strips / j->points % panel ? 1 : panel, 3 * threads});
        run_stage((stage){j, transform_outputs, j->tiles, 1, threads});
    }
    if (!j->rescale && count_unsafe(&b) > 0)
        run_stage((stage){j, convolve_directly, strips / j->points, 1, threads});
}

static void convolve(const bz_simd *k, const bz_launch *launch, const bz_tensor *x, const bz_rescale *rescale) {
    job j = describe(k, x, &launch->outputs[0]);
    j.rescale = rescale;
    j.launch = launch;
    j.weights = bz_simd_weights(k, launch);
    j.finish = bz_simd_finish(k, launch);
    for (int64_t at = j.layout.leasts; !rescale && at < j.layout.size; at++)
        j.least = fmaxf(j.least, j.weights[at]);
    j.staged = needs_stages(&j);
    if (j.staged) {
        run_stages(&j);
        return;
    }
    j.block = bz_min(j.block, j.tiles);
    j.tasks = bz_round_up(bz_ceil_div(j.tiles, j.block), k->threads);
    bz_pool_run(k->pool, j.tasks, run_block, &j);
}

static void run(const bz_simd *k, const bz_launch *launch) { convolve(k, launch, &launch->inputs[0], NULL); }

static void run_integers(const bz_simd *k, const bz_launch *launch) {
    bz_tensor x = bz_words_join(k, launch);
    bz_rescale rescale = bz_integer_rescale(k, launch);
    convolve(k, launch, &x, &rescale);
}

const bz_simd_method bz_simd_winograd_pairs = {
    BZ_OP_CONV, "winograd F(2,3), int16 pairs", BZ_WORD_PAIR, accepts_integers, cost, prepare, run_integers, true};
const bz_simd_method bz_simd_winograd_2 = {BZ_OP_CONV, "winograd F(2,3)", 2,   accepts,
                                           cost,       prepare,           run, .packing = packing_name};
const bz_simd_method bz_simd_winograd_4 = {BZ_OP_CONV, "winograd F(4,3)", 4,   accepts,
                                           cost,       prepare,           run, .packing = packing_name};
