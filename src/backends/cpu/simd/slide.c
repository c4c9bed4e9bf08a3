/* Pools, and convolutions whose groups are too small to be products: one row of the result at a time. */
#include "backends/cpu/simd/phases.h"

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
    return (a->count + BZ_SLIDE_PIXELS - 1) * a->stride + bz_max(a->taps - 1, 0) * a->dilation + 1;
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
        int64_t place = 0;
        for (int64_t i = j->windows.rank - 2, rest = row; i >= 0; rest /= j->windows.axes[i--].count)
            place += rest % j->windows.axes[i].count * j->windows.axes[i].y_pitch;
        s.y = j->row.y + place;
        s.finish = bz_post_ops_at(j->row.finish, place, 0);
        if (j->vector_parts == 1)
            look_ahead(j, &s);
        if (j->averages)
            find_scales(j, row, scales);
        j->slide(&s);
    }
}

/* Returns the taps of the phase. */
static int64_t run_phase(job *j, int64_t phase) {
    const bz_simd *k = j->k;
    const bz_tensor *x = &j->launch->inputs[0], *y = &j->launch->outputs[0];
    int64_t offset, lanes = k->products->lanes;
    j->windows = bz_phase_windows(k, x, y, phase, &offset);
    int64_t taps = bz_windows_taps(&j->windows), count = bz_windows_count(&j->windows);
    if (count == 0)
        return taps;
    bz_window_axis *pixels = &j->windows.axes[j->windows.rank - 1];
    j->along = *pixels;
    pixels->count = reach(pixels);
    pixels->taps = pixels->stride = 1;
    j->row.taps = j->along.taps;
    j->row.stride = j->along.stride;
    j->row.dilation = j->along.dilation;
    j->row.width = j->along.count;
    j->row.channels = y->dims[y->rank - 1];
    j->row.y = (float *)y->data + offset;
    j->row.y_pitch = j->along.y_pitch;
    j->row.finish = bz_post_ops_at(bz_simd_finish(k, j->launch), offset, 0);
    j->rows = count / j->row.width;
    j->vectors = bz_ceil_div(j->row.channels, lanes);

    double terms = (double)(count * j->vectors) * (double)(taps * bz_max(j->row.group_inputs, 1) + 8);
    double cycles = (terms + (double)bz_tensor_count(x)) / 2;
    int64_t tasks = bz_simd_tasks(k, cycles), threads = bz_simd_threads(k, cycles);
    j->row_parts = bz_min(tasks, j->rows);
    /* A last vector that overlaps the one before must be in the same task. */
    bool splits = j->row.channels % lanes == 0 && j->rows < 2 * threads;
    j->vector_parts = splits ? bz_max(bz_min(bz_ceil_div(tasks, j->rows), j->row.channels / (4 * BZ_LINE)), 1) : 1;
    bz_pool_run(k->pool, j->row_parts * j->vector_parts, run_task, j);
    return taps;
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

static bool prepare_pool(bz_simd *k, bz_build_env *env, bz_error *err) {
    (void)env;
    return reserve(k, k->p->anchor->as.window.reduction == BZ_REDUCE_MAX ? -INFINITY : 0, err);
}

static void run_pool(const bz_simd *k, const bz_launch *launch) {
    const bz_slide_kernels *kernels = BZ_ISA_PICK(bz_slide_kernels, k->form.isa);
    bz_reduction kind = k->p->anchor->as.window.reduction;
    run_phase(
        &(job){k, launch, kind == BZ_REDUCE_MAX ? kernels->largest : kernels->sum, .averages = kind == BZ_REDUCE_MEAN},
        0);
}

const bz_simd_method bz_simd_pool = {BZ_OP_POOL, "sliding window", 0, accepts_pool, NULL, prepare_pool, run_pool};

static bool accepts_conv(const bz_simd *k, bz_error *err) {
    bz_conv_sizes n = bz_conv_sizes_of(k);
    int64_t lanes = k->products->lanes;
    bool several_to_a_vector = n.inputs == n.outputs && n.inputs > 0 && lanes % n.inputs == 0;
    if (bz_shape_varies(k->p->graph, &k->p->inputs[1].value->shape) || n.groups == 1 ||
        !(several_to_a_vector || n.outputs == lanes))
        return bz_decline(err, "its groups do not fit a vector");
    return has_rows(k, err);
}

typedef struct packing {
    bz_tensor w; /* group, taps.., input, output */
    int64_t lanes, channels, vector_size;
    float *packed;
} packing;

static void pack_vector(void *argument, int64_t vector, int thread) {
    (void)thread;
    const packing *p = argument;
    const bz_tensor *w = &p->w;
    int output_axis = w->rank - 1, input_axis = w->rank - 2, along = w->rank - 3;
    int64_t first = bz_slide_channel(vector, p->lanes, p->channels), used = bz_min(p->lanes, p->channels);
    int64_t outputs = w->dims[output_axis], offsets[BZ_LINE];
    for (int64_t lane = 0; lane < used; lane++)
        offsets[lane] = (first + lane) / outputs * w->strides[0] + (first + lane) % outputs * w->strides[output_axis];
    float *to = memset(p->packed + vector * p->vector_size, 0, (size_t)p->vector_size * sizeof *to);
    for (int64_t row = 0, rows = bz_count_among(w, 1, along); row < rows; row++) {
        const float *from = (const float *)w->data + bz_offset_among(w, 1, along, row);
        for (int64_t input = 0; input < w->dims[input_axis]; input++, from += w->strides[input_axis])
            for (int64_t tap = 0; tap < w->dims[along]; tap++, to += p->lanes)
                for (int64_t lane = 0; lane < used; lane++)
                    memcpy(to + lane, from + tap * w->strides[along] + offsets[lane], sizeof *to);
    }
}

/* The phases follow each other. */
static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_simd_form *form = recipe;
    packing p = {.lanes = BZ_ISA_PICK(bz_product_kernels, form->isa)->lanes, .packed = packed};
    for (int64_t phase = 0; phase < bz_phase_count(form); phase++) {
        p.w = bz_phase_weights(form, source, phase).tensor;
        p.channels = p.w.dims[0] * p.w.dims[source->rank];
        p.vector_size = bz_count_among(&p.w, 1, source->rank) * p.lanes;
        int64_t vectors = bz_ceil_div(p.channels, p.lanes);
        bz_pool_run(pool, vectors, pack_vector, &p);
        p.packed += vectors * p.vector_size;
    }
}

static int64_t tap_size(const bz_simd *k, const bz_conv_sizes *n) {
    return bz_round_up(n->groups * n->outputs, k->products->lanes) * n->inputs;
}

static bool prepare_conv(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_conv_sizes n = bz_conv_sizes_of(k);
    return reserve(k, 0, err) && bz_simd_pack_weights(k, env, "simd sliding conv", pack, n.taps * tap_size(k, &n), err);
}

static void run_conv(const bz_simd *k, const bz_launch *launch) {
    bz_conv_sizes n = bz_conv_sizes_of(k);
    job j = {k, launch, BZ_ISA_PICK(bz_slide_kernels, k->form.isa)->convolve};
    j.row = (bz_slide){.group_inputs = n.inputs, .group_outputs = n.outputs, .weights = bz_simd_weights(k, launch)};
    for (int64_t phase = 0; phase < bz_phase_count(&k->form); phase++) {
        int64_t taps = run_phase(&j, phase);
        j.row.weights += taps * tap_size(k, &n);
    }
}

const bz_simd_method bz_simd_slide = {BZ_OP_CONV, "sliding window", 0, accepts_conv, NULL, prepare_conv, run_conv};
