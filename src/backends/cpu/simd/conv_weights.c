/* The gradient of a convolution for its weights: dy transposed, times the windows of x, summed over all pixels.
 *
 * A task takes some columns of one group, and goes through its pixels a chunk at a time, packing both operands. Where
 * that leaves threads idle, the pixels are divided too, and the partial sums are added in a fixed order. */
#include "backends/cpu/simd/costs.h"
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/simd/product.h"

#include <string.h>

enum { CHUNK = 192, COLUMNS = 192, ROWS = 16 * BZ_TILE_ROWS };

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    bz_windows windows;
    int64_t pixels, taps, groups;
    int64_t inputs, outputs; /* of a group */
    int64_t size;            /* of the result */
    int64_t column_parts;    /* of a group; depthwise, of all channels */
    int64_t pixel_parts;
    bool depthwise;
} job;

static job describe(const bz_simd *k, const bz_tensor *dy, const bz_tensor *x) {
    const bz_window *window = &k->p->anchor->as.window;
    job j = {k, .windows = bz_windows_of(window, x, dy, k->padding), .groups = window->groups};
    j.pixels = bz_windows_count(&j.windows);
    j.taps = bz_windows_taps(&j.windows);
    j.inputs = x->dims[x->rank - 1] / j.groups;
    j.outputs = dy->dims[dy->rank - 1] / j.groups;
    j.size = j.groups * j.outputs * j.taps * j.inputs;
    j.depthwise = j.inputs == 1 && j.outputs == 1;
    j.column_parts = bz_max(bz_ceil_div(j.depthwise ? j.groups : j.taps * j.inputs, COLUMNS), 1);
    int64_t tasks = j.depthwise ? j.column_parts : j.groups * j.column_parts;
    j.pixel_parts = bz_max(bz_min(bz_ceil_div(k->threads, tasks), j.pixels / CHUNK), 1);
    return j;
}

static bool accepts(const bz_simd *k, bz_error *err) {
    if (bz_shape_varies(k->p->graph, &k->p->anchor->shape))
        return bz_decline(err, "its channels vary");
    if (!bz_view_is_dense(k->p->graph, &k->p->inputs[0]))
        return bz_decline(err, "input 0 is not dense");
    return bz_simd_needs_rows(k, 1, err);
}

static double cost(const bz_simd *k) {
    bz_tensor dy = bz_simd_example(k, &k->p->inputs[0]), x = bz_simd_example(k, &k->p->inputs[1]);
    job j = describe(k, &dy, &x);
    return (double)j.pixels * (double)j.size / (double)(BZ_FMA_UNITS * k->products->lanes);
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    (void)env;
    bz_tensor dy = bz_simd_bound(k, &k->p->inputs[0]), x = bz_simd_bound(k, &k->p->inputs[1]);
    job j = describe(k, &dy, &x);
    k->shared_size = (j.pixel_parts - 1) * j.size;
    k->scratch_size = bz_table_size(j.taps * CHUNK) + bz_max(j.taps, CHUNK) * COLUMNS + (int64_t)ROWS * CHUNK;
    return bz_simd_make_padding(k, x.dims[x.rank - 1], 0, err);
}

/* One task's pixels, its room, and where its sums go. */
typedef struct share {
    int64_t pixel, end_pixel;
    const float **table;
    float *room, *sums;
} share;

static void sum_depthwise(const job *j, const share *s, int64_t channel) {
    int64_t channels = bz_min(COLUMNS, j->groups - channel);
    bz_windows windows = j->windows;
    windows.x += channel;
    memset(s->room, 0, (size_t)(j->taps * channels) * sizeof(float));
    for (int64_t pixel = s->pixel; pixel < s->end_pixel; pixel += CHUNK) {
        bz_sources x = bz_windows_locate(&windows, pixel, bz_min(CHUNK, s->end_pixel - pixel), s->table, NULL);
        const float *dy = (const float *)j->launch->inputs[0].data + pixel * j->groups + channel;
        BZ_ISA_PICK(bz_slide_kernels, j->k->form.isa)->correlate(&x, dy, j->groups, channels, s->room);
    }
    for (int64_t tap = 0; tap < j->taps; tap++)
        for (int64_t i = 0; i < channels; i++)
            s->sums[(channel + i) * j->taps + tap] = s->room[tap * channels + i];
}

/* The columns are the taps' channels, and the rows the pixels. */
static void pack_windows(const job *j, const bz_sources *x, int64_t first_channel, int64_t column, int64_t columns,
                         float *packed) {
    int64_t strip = j->k->products->strip;
    if (columns % strip)
        memset(packed + columns / strip * strip * x->pitch, 0, (size_t)(strip * x->pitch) * sizeof *packed);
    for (int64_t done = 0, count; done < columns; done += count) {
        int64_t tap = (column + done) / j->inputs, channel = (column + done) % j->inputs;
        count = bz_min(bz_min(j->inputs - channel, strip - done % strip), columns - done);
        float *to = packed + done / strip * strip * x->pitch + done % strip;
        for (int64_t pixel = 0; pixel < x->pitch; pixel++, to += strip) {
            const float *from = x->starts[tap * x->pitch + pixel] + first_channel + channel;
            int64_t i = 0;
            for (; i + 4 <= count; i += 4)
                memcpy(to + i, from + i, 4 * sizeof *to);
            for (; i < count; i++)
                to[i] = from[i];
        }
    }
}

static void sum_columns(const job *j, const share *s, int64_t group, int64_t column) {
    const bz_product_kernels *kernels = j->k->products;
    int64_t width = j->taps * j->inputs, pitch = j->groups * j->outputs, places[ROWS];
    float *transposed = s->room + (int64_t)CHUNK * COLUMNS;
    bz_block block = {
        .b = s->room, .c = s->sums + column, .places = places, .columns = bz_min(COLUMNS, width - column)};
    for (int64_t pixel = s->pixel; pixel < s->end_pixel; pixel += CHUNK) {
        int64_t count = bz_min(CHUNK, s->end_pixel - pixel);
        bz_sources x = bz_windows_locate(&j->windows, pixel, count, s->table, NULL);
        pack_windows(j, &x, group * j->inputs, column, block.columns, s->room);
        block.run = count;
        block.strip_pitch = count * kernels->strip;
        for (int64_t output = group * j->outputs, end = output + j->outputs; output < end; output += block.rows) {
            const float *rows[ROWS], *dy = (const float *)j->launch->inputs[0].data + pixel * pitch + output;
            block.rows = bz_min(ROWS, end - output);
            kernels->transpose(&(bz_unpacked){dy, block.rows, 1, count, pitch, 1}, transposed, CHUNK);
            for (int64_t i = 0; i < block.rows; i++) {
                rows[i] = transposed + i * CHUNK;
                places[i] = (output + i) * width;
            }
            block.a = (bz_sources){rows, 0, 1};
            kernels->multiply(&block);
        }
        block.finish.residual = block.c;
    }
}

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    int64_t part = index % j->pixel_parts, rest = index / j->pixel_parts;
    share s = {bz_part_start(j->pixels, j->pixel_parts, part), bz_part_start(j->pixels, j->pixel_parts, part + 1),
               bz_simd_scratch(j->k, j->launch, thread)};
    s.room = (float *)s.table + bz_table_size(j->taps * CHUNK);
    s.sums = bz_sums_of_part(&(bz_partial_sums){j->k, j->launch, j->size, j->pixel_parts}, part);
    if (j->depthwise)
        sum_depthwise(j, &s, rest * COLUMNS);
    else
        sum_columns(j, &s, rest / j->column_parts, rest % j->column_parts * COLUMNS);
}

float *bz_sums_of_part(const bz_partial_sums *sums, int64_t part) {
    return part ? bz_simd_shared(sums->k, sums->launch) + (part - 1) * sums->size : sums->launch->outputs[0].data;
}

static void add_parts(void *argument, int64_t index, int thread) {
    (void)thread;
    const bz_partial_sums *s = argument;
    float *total = bz_sums_of_part(s, 0);
    int64_t first = bz_part_start(s->size, s->k->threads, index),
            end = bz_part_start(s->size, s->k->threads, index + 1);
    for (int64_t part = 1; part < s->parts; part++) {
        const float *partial = bz_sums_of_part(s, part);
        for (int64_t i = first; i < end; i++)
            total[i] += partial[i];
    }
}

void bz_add_partial_sums(bz_partial_sums *sums) {
    if (sums->parts > 1)
        bz_pool_run(sums->k->pool, sums->k->threads, add_parts, sums);
}

static void run(const bz_simd *k, const bz_launch *launch) {
    job j = describe(k, &launch->inputs[0], &launch->inputs[1]);
    j.launch = launch;
    if (j.pixels == 0) {
        memset(launch->outputs[0].data, 0, (size_t)j.size * sizeof(float));
        return;
    }
    bz_pool_run(k->pool, (j.depthwise ? 1 : j.groups) * j.column_parts * j.pixel_parts, run_task, &j);
    bz_add_partial_sums(&(bz_partial_sums){k, launch, j.size, j.pixel_parts});
}

const bz_simd_method bz_simd_conv_weights = {BZ_OP_CONV_WEIGHTS, "direct", 0, accepts, cost, prepare, run};
