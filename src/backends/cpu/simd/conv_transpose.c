/* Transposed convolution, as one plain convolution for each phase of the strides, so that no product is by zero.
 *
 * Along an axis, tap t adds to the results at t * dilation - before, modulo the stride. So the results of one residue
 * share their taps, which lie evenly spaced, and read consecutive inputs. */
#include "backends/cpu/simd/product.h"

typedef struct phase_axis {
    int64_t residue, first_tap, tap_step, taps;
} phase_axis;

/* Takes this axis's digit off `*phase`. */
static phase_axis next_phase_axis(const bz_window *window, int axis, int64_t *phase) {
    int64_t stride = window->strides[axis];
    phase_axis a = {.residue = *phase % stride, .tap_step = 1};
    *phase /= stride;
    for (int64_t tap = 0; tap < window->kernel[axis]; tap++) {
        if (tap * window->dilations[axis] % stride != a.residue)
            continue;
        if (a.taps == 0)
            a.first_tap = tap;
        else if (a.taps == 1)
            a.tap_step = tap - a.first_tap;
        a.taps++;
    }
    return a;
}

static int64_t count_phases(const bz_window *window, int spatial) {
    int64_t phases = 1;
    for (int i = 0; i < spatial; i++)
        phases *= window->strides[i];
    return phases;
}

static bool accepts(const bz_simd *k, bz_error *err) {
    enum { MOST_STRIDE = 1 << 10 };
    for (int i = 0; i < k->p->anchor->shape.rank - 2; i++)
        if (k->form.window.strides[i] > MOST_STRIDE)
            return bz_decline(err, "a stride is above %d", MOST_STRIDE);
    return bz_simd_needs_rows(k, 0, err);
}

/* The phases follow each other. Here a group's outputs are the run, and its inputs the columns. */
static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_simd_form *form = recipe;
    const bz_product_kernels *kernels = BZ_ISA_PICK(bz_product_kernels, form->isa);
    int spatial = source->rank - 2, run = spatial + 1;
    float *to = packed;
    for (int64_t phase = 0; phase < count_phases(&form->window, spatial); phase++) {
        bz_matrices m = bz_conv_matrices(source, form->window.groups);
        bz_tensor *t = &m.tensor;
        t->dims[run] = t->dims[run + 1];
        t->strides[run] = t->strides[run + 1];
        t->dims[run + 1] = source->dims[run];
        t->strides[run + 1] = source->strides[run];
        int64_t digits = phase;
        for (int i = 0; i < spatial; i++) {
            phase_axis a = next_phase_axis(&form->window, i, &digits);
            t->data = (float *)t->data + a.first_tap * t->strides[i + 1];
            t->dims[i + 1] = a.taps;
            t->strides[i + 1] *= a.tap_step;
        }
        bz_pack(kernels, &m, to, pool);
        to += bz_packed_size(kernels, bz_count_among(t, 0, run + 1), t->dims[run + 1]);
    }
}

static bool prepare(bz_simd *k, bz_workshop *shop, bz_error *err) {
    bz_tensor w = bz_simd_bound(k, &k->p->inputs[1]);
    int64_t size = bz_packed_size(k->products, bz_count_among(&w, 0, w.rank - 1), w.dims[w.rank - 1]);
    k->scratch_size = bz_product_scratch(bz_count_among(&w, 1, w.rank - 1));
    return bz_simd_make_padding(k, w.dims[0], 0, err) &&
           bz_simd_pack_weights(k, shop, "simd transposed conv", pack, size, err);
}

/* Narrows the windows to a phase, and returns the offset of its first result. */
static int64_t enter_phase(const bz_window *window, int64_t phase, bz_windows *rows) {
    int64_t offset = 0;
    for (int i = 0; i < rows->rank - 1; i++) {
        phase_axis a = next_phase_axis(window, i, &phase);
        bz_window_axis *axis = &rows->axes[i + 1];
        int64_t stride = axis->stride, first = ((a.residue - axis->before) % stride + stride) % stride;
        offset += first * axis->y_pitch;
        axis->count = bz_ceil_div(axis->count - first, stride);
        axis->taps = a.taps;
        axis->before = (a.first_tap * axis->dilation - first - axis->before) / stride;
        axis->dilation = -a.tap_step * axis->dilation / stride;
        axis->stride = 1;
        axis->y_pitch *= stride;
    }
    return offset;
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *x = &launch->inputs[0], *y = &launch->outputs[0];
    const bz_window *window = &k->p->anchor->as.window;
    bz_product p = {
        .run = x->dims[x->rank - 1] / window->groups,
        .columns = y->dims[y->rank - 1] / window->groups,
        .packed = bz_simd_weights(k, launch),
        .batch_rank = 1,
    };
    for (int64_t phase = 0; phase < count_phases(window, x->rank - 2); phase++) {
        p.rows = bz_windows_of(window, x, y, k->padding);
        int64_t offset = enter_phase(window, phase, &p.rows);
        int64_t group_size = bz_packed_size(k->products, bz_windows_taps(&p.rows) * p.run, p.columns);
        if (bz_windows_count(&p.rows) > 0) {
            p.y = (float *)y->data + offset;
            p.finish = bz_finish_at(bz_simd_finish(k, launch), offset, 0);
            p.batch[0] = (bz_batch_axis){window->groups, p.run, group_size, p.columns, p.columns};
            bz_product_run(k, launch, &p);
        }
        p.packed += window->groups * group_size;
    }
}

const bz_simd_method bz_simd_conv_transpose = {
    BZ_OP_CONV_TRANSPOSE, "direct, by phases", 0, accepts, NULL, prepare, run};
