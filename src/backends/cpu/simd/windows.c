/* Locating the taps of windows. */
#include "backends/cpu/simd/windows.h"

bz_windows bz_windows_of(const bz_window *window, const bz_tensor *x, const bz_tensor *y, const float *padding) {
    bz_windows w = {x->data, padding, x->rank - 1, {bz_plain_axis(x->dims[0], x->strides[0], y->strides[0])}};
    for (int i = 1; i < w.rank; i++)
        w.axes[i] = (bz_window_axis){
            .count = y->dims[i],
            .extent = x->dims[i],
            .taps = window->kernel[i - 1],
            .stride = window->strides[i - 1],
            .dilation = window->dilations[i - 1],
            .before = window->before[i - 1],
            .x_pitch = x->strides[i],
            .y_pitch = y->strides[i],
        };
    return w;
}

static bool is_plain(const bz_window_axis *a) {
    return a->taps == 1 && a->stride == 1 && a->before == 0 && a->count <= a->extent;
}

void bz_windows_simplify(bz_windows *w) {
    int last = 0;
    for (int i = 1; i < w->rank; i++) {
        bz_window_axis *outer = &w->axes[last], inner = w->axes[i];
        if (is_plain(&inner) && inner.count == 1)
            continue;
        if (is_plain(outer) && outer->count == 1)
            *outer = inner;
        else if (is_plain(outer) && is_plain(&inner) && outer->x_pitch == inner.count * inner.x_pitch &&
                 outer->y_pitch == inner.count * inner.y_pitch)
            *outer = bz_plain_axis(outer->count * inner.count, inner.x_pitch, inner.y_pitch);
        else
            w->axes[++last] = inner;
    }
    w->rank = last + 1;
}

int64_t bz_windows_count(const bz_windows *w) {
    int64_t count = 1;
    for (int i = 0; i < w->rank; i++)
        count *= w->axes[i].count;
    return count;
}

int64_t bz_windows_taps(const bz_windows *w) {
    int64_t taps = 1;
    for (int i = 0; i < w->rank; i++)
        taps *= w->axes[i].taps;
    return taps;
}

static int64_t position(const bz_window_axis *a, int64_t index, int64_t tap) {
    return index * a->stride + tap * a->dilation - a->before;
}

static bool is_inside(const bz_window_axis *a, int64_t at) { return (uint64_t)at < (uint64_t)a->extent; }

int64_t bz_window_taps_inside(const bz_window_axis *axis, int64_t index) {
    int64_t inside = 0;
    for (int64_t tap = 0; tap < axis->taps; tap++)
        inside += is_inside(axis, position(axis, index, tap));
    return inside;
}

/* Neighbouring windows along the last axis. */
typedef struct run {
    const bz_windows *w;
    int64_t index[BZ_MAX_RANK], count, pitch;
} run;

/* One tap of each window of the run. `line` is NULL in the padding of another axis. */
static void locate_tap(const run *r, const float *line, int64_t tap, const float **starts) {
    const bz_window_axis a = r->w->axes[r->w->rank - 1];
    int64_t at = position(&a, r->index[r->w->rank - 1], tap), first = 0, end = r->count;
    for (; first < end && (!line || at + first * a.stride < 0); first++)
        starts[first] = r->w->padding;
    for (; first < end && at + (end - 1) * a.stride >= a.extent; end--)
        starts[end - 1] = r->w->padding;
    int64_t offset = (at + first * a.stride) * a.x_pitch, step = a.stride * a.x_pitch;
#pragma GCC unroll 4
    for (int64_t i = first; i < end; i++, offset += step)
        starts[i] = line + offset;
}

/* The taps of `axis` and of those after it. Returns where the next taps go. */
static const float **locate_run(const run *r, int axis, const float *corner, const float **starts) {
    const bz_window_axis *a = &r->w->axes[axis];
    for (int64_t tap = 0; tap < a->taps; tap++) {
        if (axis == r->w->rank - 1) {
            locate_tap(r, corner, tap, starts);
            starts += r->pitch;
        } else {
            int64_t at = position(a, r->index[axis], tap);
            starts = locate_run(r, axis + 1, corner && is_inside(a, at) ? corner + at * a->x_pitch : NULL, starts);
        }
    }
    return starts;
}

bz_sources bz_windows_locate(const bz_windows *w, int64_t first, int64_t count, const float **starts, int64_t *places) {
    run r = {w, .pitch = count};
    int last = w->rank - 1;
    for (int i = last; first > 0; i--) {
        r.index[i] = first % w->axes[i].count;
        first /= w->axes[i].count;
    }
    for (int64_t done = 0; done < count; done += r.count) {
        r.count = bz_min(count - done, w->axes[last].count - r.index[last]);
        locate_run(&r, 0, w->x, starts + done);
        int64_t place = 0, step = w->axes[last].y_pitch;
        for (int i = 0; i <= last; i++)
            place += r.index[i] * w->axes[i].y_pitch;
        for (int64_t i = 0; places && i < r.count; i++)
            places[done + i] = place + i * step;
        r.index[last] = 0;
        for (int i = last - 1; i >= 0 && ++r.index[i] == w->axes[i].count; i--)
            r.index[i] = 0;
    }
    return (bz_sources){starts, count, bz_windows_taps(w)};
}
