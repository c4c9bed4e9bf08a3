/* Along an axis of a transposed convolution, tap t adds to the results at t * dilation - before, modulo the stride.
 * So the results of one residue share their taps, which lie evenly spaced, and which read the input backwards. */
#include "backends/cpu/simd/phases.h"

typedef struct phase_axis {
    int64_t residue, last_tap, tap_step, taps;
} phase_axis;

/* Takes this axis's digit off `*phase`. */
static phase_axis next_phase_axis(const bz_window *window, int axis, int64_t *phase) {
    int64_t stride = window->strides[axis];
    phase_axis a = {.residue = *phase % stride};
    *phase /= stride;
    for (int64_t tap = 0; tap < window->kernel[axis]; tap++) {
        if (tap * window->dilations[axis] % stride == a.residue) {
            a.tap_step = a.taps++ ? tap - a.last_tap : 0;
            a.last_tap = tap;
        }
    }
    return a;
}

int64_t bz_phase_count(const bz_simd_form *form) {
    int64_t phases = 1;
    for (int i = 0; form->transposed && i < BZ_MAX_SPATIAL; i++)
        phases *= bz_max(form->window.strides[i], 1);
    return phases;
}

bz_matrices bz_phase_weights(const bz_simd_form *form, const bz_tensor *w, int64_t phase) {
    bz_matrices m = {*w, .batch_rank = 1};
    bz_tensor *t = &m.tensor;
    int last = t->rank++ - 1, divided = form->transposed ? last : last + 1, whole = form->transposed ? last + 1 : last;
    t->dims[0] = form->window.groups;
    t->dims[divided] = w->dims[0] / form->window.groups;
    t->dims[whole] = w->dims[last];
    t->strides[0] = t->dims[divided] * w->strides[0];
    t->strides[divided] = w->strides[0];
    t->strides[whole] = w->strides[last];
    for (int i = 1; form->transposed && i < last; i++) {
        phase_axis a = next_phase_axis(&form->window, i - 1, &phase);
        t->data = (float *)t->data + a.last_tap * t->strides[i];
        t->dims[i] = a.taps;
        t->strides[i] *= -a.tap_step;
    }
    return m;
}

bz_windows bz_phase_windows(const bz_simd *k, const bz_tensor *x, const bz_tensor *y, int64_t phase, int64_t *offset) {
    const bz_window *window = &k->p->anchor->as.window;
    bz_windows w = bz_windows_of(window, x, y, k->padding);
    *offset = 0;
    for (int i = 1; k->form.transposed && i < w.rank; i++) {
        phase_axis a = next_phase_axis(window, i - 1, &phase);
        bz_window_axis *axis = &w.axes[i];
        int64_t stride = axis->stride, first = ((a.residue - axis->before) % stride + stride) % stride;
        *offset += first * axis->y_pitch;
        axis->count = bz_ceil_div(axis->count - first, stride);
        axis->taps = a.taps;
        axis->before = (a.last_tap * axis->dilation - first - axis->before) / stride;
        axis->dilation = a.tap_step * axis->dilation / stride;
        axis->stride = 1;
        axis->y_pitch *= stride;
    }
    return w;
}

bz_conv_sizes bz_conv_sizes_of(const bz_simd *k) {
    bz_tensor w = bz_simd_bound(k, &k->p->inputs[1]);
    int64_t groups = k->form.window.groups, divided = w.dims[0] / groups, whole = w.dims[w.rank - 1];
    bool transposed = k->form.transposed;
    return (bz_conv_sizes){groups, transposed ? divided : whole, transposed ? whole : divided,
                           bz_count_among(&w, 1, w.rank - 1)};
}
