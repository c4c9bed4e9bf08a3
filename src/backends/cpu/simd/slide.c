/* Pools, and convolutions whose groups are too small to be products: one row of the result at a time. */
#include "backends/cpu/simd/product.h"

#include <math.h>
#include <string.h>

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    void (*slide)(const bz_slide *row);
    bz_slide row;       /* what all rows share, and where the first lies */
    bz_windows windows; /* whose last axis lists the input's pixels, one tap each */
    bz_window_axis along;
    int64_t rows, vectors, row_parts, vector_parts;
    bool averages;
} job;

/* The input pixels that a row reads, and those that a last, partly idle tile would. */
static int64_t reach(const bz_window_axis *a) {
    return (a->count + BZ_SLIDE_PIXELS - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
}

static bool reserve(bz_simd *k, float padding, bz_error *err) {
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[0]), y = bz_simd_bound(k, &k->p->outputs[0]);
    bz_windows w = bz_windows_of(&k->p->anchor->as.window, &x, &y, NULL);
    const bz_window_axis *along = &w.axes[--w.rank];
    k->scratch_size = bz_table_size(bz_windows_taps(&w) * reach(along)) + along->count;
    return bz_simd_make_padding(k, x.dims[x.rank - 1], padding, err);
}

/* One over the number of taps inside the input, for each pixel of a row. */
static void find_scales(const job *j, int64_t row, float *scales) {
    int64_t outer = 1;
    for (int i = j->windows.rank - 2; i > 0; row /= j->windows.axes[i--].count)
        outer *= bz_window_taps_inside(&j->windows.axes[i], row % j->windows.axes[i].count);
    for (int64_t i = 0; i < j->along.count; i++)
        scales[i] = 1 / (float)(outer * bz_window_taps_inside(&j->along, i));
}

/* The next row's new input follows the last line of this one's. */
static void look_ahead(const job *j, bz_slide *s) {
    const bz_window_axis *down = &j->windows.axes[j->windows.rank - 2];
    int64_t first_pixel = bz_min(bz_max(j->along.before, 0), s->x.pitch - 1);
    const float *last = s->x.taps ? s->x.starts[(s->x.taps - 1) * s->x.pitch + first_pixel] : j->windows.padding;
    s->ahead = (uintptr_t)last + down->x_pitch * sizeof(float);
    s->ahead_end = last == j->windows.padding ? 0 : s->ahead + down->stride * down->x_pitch * sizeof(float);
}

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    int64_t down = index / j->vector_parts, across = index % j->vector_parts, pixels = reach(&j->along);
    bz_slide s = j->row;
    s.first = bz_part_start(j->vectors, j->vector_parts, across);
    s.end = bz_part_start(j->vectors, j->vector_parts, across + 1);
    void *table = bz_simd_scratch(j->k, j->launch, thread);
    float *scales = (float *)table + bz_table_size(bz_windows_taps(&j->windows) * pixels);
    s.scales = j->averages ? scales : NULL;
    int64_t end = bz_part_start(j->rows, j->row_parts, down + 1);
    for (int64_t row = bz_part_start(j->rows, j->row_parts, down); row < end; row++) {
        s.x = bz_windows_locate(&j->windows, row * pixels, pixels, table, NULL);
        s.y = j->row.y + row * s.width * s.channels;
        s.finish = bz_finish_at(j->row.finish, row * s.width * s.channels, 0);
        if (j->vector_parts == 1)
            look_ahead(j, &s);
        if (j->averages)
            find_scales(j, row, scales);
        j->slide(&s);
    }
}

static void run_rows(job *j) {
    const bz_simd *k = j->k;
    const bz_tensor *x = &j->launch->inputs[0], *y = &j->launch->outputs[0];
    j->windows = bz_windows_of(&k->p->anchor->as.window, x, y, k->padding);
    int64_t terms = bz_windows_taps(&j->windows) * bz_max(j->row.group_inputs, 1), lanes = k->products->lanes;
    bz_window_axis *pixels = &j->windows.axes[j->windows.rank - 1];
    j->along = *pixels;
    pixels->count = reach(pixels);
    pixels->taps = pixels->stride = 1;
    j->row.taps = j->along.taps;
    j->row.stride = j->along.stride;
    j->row.dilation = j->along.dilation;
    j->row.width = j->along.count;
    j->row.channels = y->dims[y->rank - 1];
    j->row.y = y->data;
    j->rows = bz_count_among(y, 0, y->rank - 2);
    j->vectors = bz_ceil_div(j->row.channels, lanes);

    double cycles =
        (double)bz_tensor_count(y) * (double)(terms + 8) / (double)(2 * lanes) + (double)bz_tensor_count(x) / 2;
    int64_t tasks = bz_simd_tasks(k, cycles), threads = bz_simd_threads(k, cycles);
    j->row_parts = bz_min(tasks, j->rows);
    /* A last vector that overlaps the one before must be in the same task. */
    bool splits = j->row.channels % lanes == 0 && j->rows < 2 * threads;
    j->vector_parts = splits ? bz_max(bz_min(bz_ceil_div(tasks, j->rows), j->row.channels / (4 * BZ_LINE)), 1) : 1;
    bz_pool_run(k->pool, j->row_parts * j->vector_parts, run_task, j);
}

static bool has_rows(const bz_simd *k, bz_error *err) {
    enum { MOST_POINTERS = 1 << 22 };
    const bz_window *window = &k->p->anchor->as.window;
    bz_tensor y = bz_simd_bound(k, &k->p->outputs[0]);
    int last = y.rank - 3;
    if (last < 0)
        return bz_decline(err, "it has no spatial axis");
    double pointers = (double)(y.dims[last + 1] + BZ_SLIDE_PIXELS) * (double)window->strides[last] +
                      (double)window->kernel[last] * (double)window->dilations[last];
    for (int i = 0; i < last; i++)
        pointers *= (double)window->kernel[i];
    return pointers <= MOST_POINTERS ? bz_simd_needs_rows(k, 0, err) : bz_decline(err, "its windows reach too far");
}

static bool accepts_pool(const bz_simd *k, bz_error *err) {
    return k->p->anchor->as.window.reduction == BZ_REDUCE_ARGMAX ? bz_decline(err, "it does not find positions")
                                                                 : has_rows(k, err);
}

static bool prepare_pool(bz_simd *k, bz_workshop *shop, bz_error *err) {
    (void)shop;
    return reserve(k, k->p->anchor->as.window.reduction == BZ_REDUCE_MAX ? -INFINITY : 0, err);
}

static void run_pool(const bz_simd *k, const bz_launch *launch) {
    const bz_slide_kernels *kernels = BZ_ISA_PICK(bz_slide_kernels, k->form.isa);
    bz_reduction kind = k->p->anchor->as.window.reduction;
    run_rows(
        &(job){k, launch, kind == BZ_REDUCE_MAX ? kernels->largest : kernels->sum, .averages = kind == BZ_REDUCE_MEAN});
}

const bz_simd_method bz_simd_pool = {BZ_OP_POOL, "sliding window", 0, accepts_pool, NULL, prepare_pool, run_pool};

static bool accepts_conv(const bz_simd *k, bz_error *err) {
    bz_tensor w = bz_simd_example(k, &k->p->inputs[1]);
    int64_t groups = k->form.window.groups, lanes = k->products->lanes;
    int64_t inputs = w.dims[w.rank - 1], outputs = w.dims[0] / groups;
    bool several_to_a_vector = inputs == outputs && inputs > 0 && lanes % inputs == 0;
    if (bz_shape_varies(k->p->graph, &k->p->inputs[1].value->shape) || groups == 1 ||
        !(several_to_a_vector || outputs == lanes))
        return bz_decline(err, "its groups do not fit a vector");
    return has_rows(k, err);
}

typedef struct weights_packing {
    const bz_tensor *w;
    int64_t lanes;
    float *packed;
} weights_packing;

static void pack_vector(void *argument, int64_t vector, int thread) {
    (void)thread;
    const weights_packing *p = argument;
    const bz_tensor *w = p->w;
    int last = w->rank - 1;
    int64_t channel = bz_slide_channel(vector, p->lanes, w->dims[0]), used = bz_min(p->lanes, w->dims[0]);
    int64_t rows = bz_count_among(w, 1, last - 1), size = bz_count_among(w, 1, w->rank) * p->lanes;
    float *to = memset(p->packed + vector * size, 0, (size_t)size * sizeof *to);
    for (int64_t row = 0; row < rows; row++) {
        const float *from = (const float *)w->data + channel * w->strides[0] + bz_offset_among(w, 1, last - 1, row);
        for (int64_t input = 0; input < w->dims[last]; input++, from += w->strides[last])
            for (int64_t tap = 0; tap < w->dims[last - 1]; tap++, to += p->lanes)
                for (int64_t lane = 0; lane < used; lane++)
                    memcpy(to + lane, from + tap * w->strides[last - 1] + lane * w->strides[0], sizeof *to);
    }
}

static void pack(const void *form, const bz_tensor *source, void *packed, bz_pool *pool) {
    weights_packing p = {source, BZ_ISA_PICK(bz_product_kernels, ((const bz_simd_form *)form)->isa)->lanes, packed};
    bz_pool_run(pool, bz_ceil_div(source->dims[0], p.lanes), pack_vector, &p);
}

static bool prepare_conv(bz_simd *k, bz_workshop *shop, bz_error *err) {
    bz_tensor w = bz_simd_bound(k, &k->p->inputs[1]);
    int64_t size = bz_round_up(w.dims[0], k->products->lanes) * bz_count_among(&w, 1, w.rank);
    return reserve(k, 0, err) && bz_simd_pack_weights(k, shop, "simd sliding conv", pack, size, err);
}

static void run_conv(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *w = &launch->inputs[1];
    job j = {k, launch, BZ_ISA_PICK(bz_slide_kernels, k->form.isa)->convolve};
    j.row.group_inputs = w->dims[w->rank - 1];
    j.row.group_outputs = w->dims[0] / k->form.window.groups;
    j.row.weights = bz_simd_weights(k, launch);
    j.row.finish = bz_simd_finish(k, launch);
    run_rows(&j);
}

const bz_simd_method bz_simd_slide = {BZ_OP_CONV, "sliding window", 0, accepts_conv, NULL, prepare_conv, run_conv};
