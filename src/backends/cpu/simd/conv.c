/* Convolution of any rank as a product whose rows are the windows themselves. */
#include "backends/cpu/simd/phases.h"

#include <string.h>

/* With fewer channels than this, as in a network's first layer, a tap is too short a run. The input is then copied with
 * its lines padded and its channels last, and a line of the window is one run. */
enum { FEW_CHANNELS = 12 };

static bool joins_taps(const bz_simd *k) {
    const bz_window *window = &k->p->anchor->as.window;
    bz_value x = k->p->inputs[0].value;
    int last = x->shape.rank - 3;
    return last >= 0 && !k->form.transposed && window->groups == 1 && window->kernel[last] > 1 &&
           window->dilations[last] == 1 && window->strides[last] <= window->kernel[last] &&
           bz_dim_bound(k->p->graph, bz_size(x, -1)) < FEW_CHANNELS;
}

static bool accepts(const bz_simd *k, bz_error *err) { return joins_taps(k) || bz_simd_needs_rows(k, 0, err); }

static double cost(const bz_simd *k) {
    bz_tensor y = bz_simd_likely(k, &k->p->outputs[0]);
    bz_conv_sizes n = bz_conv_sizes_of(k);
    int64_t depth = n.taps * n.inputs / bz_phase_count(&k->form);
    return bz_product_cost(k, n.groups, bz_count_among(&y, 0, y.rank - 1), depth, n.outputs);
}

/* The phases follow each other. */
static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_simd_form *form = recipe;
    const bz_product_kernels *kernels = BZ_ISA_PICK(bz_product_kernels, form->isa);
    float *to = packed;
    for (int64_t phase = 0; phase < bz_phase_count(form); phase++) {
        bz_matrices m = bz_phase_weights(form, source, phase);
        bz_pack(kernels, &m, to, pool);
        to += bz_packed_size(kernels, bz_count_among(&m.tensor, 0, source->rank), m.tensor.dims[source->rank]);
    }
}

/* The positions that the windows reach along the last spatial axis. */
static int64_t padded_width(const bz_window *window, const bz_tensor *y) {
    int last = y->rank - 3;
    return bz_max(y->dims[last + 1] - 1, 0) * window->strides[last] + window->kernel[last];
}

bool bz_conv_reserve(bz_simd *k, int64_t run, bz_error *err) {
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[0]), y = bz_simd_bound(k, &k->p->outputs[0]);
    if (joins_taps(k)) {
        k->shared_size = bz_count_among(&x, 0, x.rank - 2) * padded_width(&k->form.window, &y) * run;
        run *= k->form.window.kernel[x.rank - 3];
    }
    k->scratch_size = bz_product_scratch(bz_conv_sizes_of(k).taps);
    return bz_simd_make_padding(k, run, 0, err);
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_conv_sizes n = bz_conv_sizes_of(k);
    int64_t size = bz_packed_size(k->products, n.groups * n.taps * n.inputs, n.outputs);
    return bz_conv_reserve(k, n.inputs, err) && bz_simd_pack_weights(k, env, k->method->packing, pack, size, err);
}

typedef struct line_copy {
    const bz_tensor *x;
    float *to;
    int64_t lines, tasks, width, before;
} line_copy;

static void copy_lines(void *argument, int64_t index, int thread) {
    (void)thread;
    const line_copy *c = argument;
    int last = c->x->rank - 1;
    int64_t channels = c->x->dims[last], pixel_stride = c->x->strides[last - 1], channel_stride = c->x->strides[last];
    int64_t first = bz_max(c->before, 0), end = bz_min(c->before + c->x->dims[last - 1], c->width);
    int64_t end_line = bz_part_start(c->lines, c->tasks, index + 1);
    for (int64_t line = bz_part_start(c->lines, c->tasks, index); line < end_line; line++) {
        float *to = c->to + line * c->width * channels;
        memset(to, 0, (size_t)(c->width * channels) * sizeof *to);
        int64_t start = bz_offset_among(c->x, 0, last - 1, line) - c->before * pixel_stride;
        for (int64_t channel = 0; channel < channels; channel++, start += channel_stride) {
            const float *from = c->x->data;
#pragma GCC unroll 4
            for (int64_t i = first; i < end; i++)
                to[i * channels + channel] = from[start + i * pixel_stride];
        }
    }
}

static void join_taps(const bz_simd *k, const bz_launch *launch, const bz_tensor *x, bz_product *p) {
    bz_window_axis *line = &p->rows.axes[p->rows.rank - 1];
    line_copy c = {x,
                   bz_simd_shared(k, launch),
                   bz_count_among(x, 0, x->rank - 2),
                   0,
                   padded_width(&k->form.window, &launch->outputs[0]),
                   line->before};
    c.tasks = bz_simd_threads(k, (double)bz_tensor_count(x));
    bz_pool_run(k->pool, c.tasks, copy_lines, &c);

    int64_t pitch = p->run;
    p->run *= line->taps;
    p->rows.x = c.to;
    line->extent = c.width;
    line->taps = 1;
    line->before = 0;
    for (int i = p->rows.rank - 1; i >= 0; pitch *= p->rows.axes[i--].extent)
        p->rows.axes[i].x_pitch = pitch;
}

void bz_conv_run(const bz_simd *k, const bz_launch *launch, const bz_tensor *x, int64_t run,
                 const bz_rescale *rescale) {
    const bz_tensor *y = &launch->outputs[0];
    int64_t groups = k->form.window.groups, offset;
    bz_product p = {.columns = y->dims[y->rank - 1] / groups,
                    .packed = bz_simd_weights(k, launch),
                    .rescale = rescale,
                    .batch_rank = 1};
    for (int64_t phase = 0; phase < bz_phase_count(&k->form); phase++) {
        p.rows = bz_phase_windows(k, x, y, phase, &offset);
        int64_t group_size = bz_packed_size(k->products, bz_windows_taps(&p.rows) * run, p.columns);
        if (bz_windows_count(&p.rows) > 0) {
            p.run = run;
            p.y = (float *)y->data + offset;
            p.finish = bz_post_ops_at(bz_simd_finish(k, launch), offset, 0);
            p.batch[0] = (bz_batch_axis){groups, run, group_size, p.columns, p.columns};
            if (joins_taps(k))
                join_taps(k, launch, x, &p);
            bz_windows_simplify(&p.rows);
            bz_product_run(k, launch, &p);
        }
        p.packed += groups * group_size;
    }
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *x = &launch->inputs[0];
    bz_conv_run(k, launch, x, x->dims[x->rank - 1] / k->form.window.groups, NULL);
}

const bz_simd_method bz_simd_conv = {BZ_OP_CONV, "direct", 0, accepts, cost, prepare, run, .packing = "simd conv"};
