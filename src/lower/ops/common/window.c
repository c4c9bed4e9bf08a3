/* Reads ONNX's attributes for a sliding window, and works out where the window goes. */
#include "lower/ops/common/window.h"

void bz_sliding_list(bz_site *n, const char *name, int count, int64_t least, int64_t *values) {
    const bz_attribute *list = bz_attribute_find(n, name, BZ_ATTRIBUTE_INTS);
    if (!list || !list->count)
        return;
    if (list->count != (size_t)count)
        bz_reject(n, BRAZE_BAD_MODEL, "\"%s\" has %zu values, but needs %d", name, list->count, count);
    for (int i = 0; i < count && !bz_rejected(n); i++)
        if (list->ints[i] < least || list->ints[i] > INT32_MAX)
            bz_reject(n, BRAZE_BAD_MODEL, "\"%s\" has the value %" PRId64 ", outside [%" PRId64 ", %d]", name,
                      list->ints[i], least, INT32_MAX);
        else
            values[i] = list->ints[i];
}

static void read_kernel(bz_graph *g, bz_site *n, bz_value w, bz_sliding *s) {
    int64_t *kernel = s->window.kernel;
    bz_sliding_list(n, "kernel_shape", s->rank, 1, kernel);
    if (!w && !kernel[0])
        bz_reject(n, BRAZE_BAD_MODEL, "\"kernel_shape\" is missing");
    for (int i = 0; w && i < s->rank; i++) {
        int64_t size = bz_dim_number(g, bz_size(w, 2 + i));
        if (w->shape.rank != s->rank + 2 || size < 1 || size > INT32_MAX || (kernel[i] && kernel[i] != size))
            bz_reject(n, BRAZE_BAD_MODEL, "weights of shape %s do not fit the input's rank %d and \"kernel_shape\"",
                      bz_shape_label(g, &w->shape).text, s->rank + 2);
        kernel[i] = size;
    }
}

bool bz_sliding_read(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_sliding *s) {
    static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "", NULL};
    *s = (bz_sliding){.rank = x->shape.rank - 2, .window.groups = 1};
    if (s->rank > BZ_MAX_SPATIAL)
        bz_reject(n, BRAZE_UNSUPPORTED, "the input has %d spatial axes, but the limit is %d", s->rank, BZ_MAX_SPATIAL);
    if (!bz_need_rank(g, x, 3))
        return false;
    int mode = bz_attribute_word(n, "auto_pad", modes);
    s->auto_pad = *modes[mode] ? (bz_auto_pad)mode : BZ_PADS_GIVEN;
    int64_t pads[2 * BZ_MAX_SPATIAL] = {0};
    if (s->auto_pad == BZ_PADS_GIVEN)
        bz_sliding_list(n, "pads", 2 * s->rank, 0, pads);
    for (int i = 0; i < s->rank; i++) {
        s->window.strides[i] = s->window.dilations[i] = 1;
        s->window.before[i] = pads[i];
        s->after[i] = pads[s->rank + i];
    }
    bz_sliding_list(n, "strides", s->rank, 1, s->window.strides);
    bz_sliding_list(n, "dilations", s->rank, 1, s->window.dilations);
    bz_sliding_list(n, "group", 1, 1, &s->window.groups);
    read_kernel(g, n, w, s);
    return !bz_graph_failed(g);
}

void bz_sliding_share_pads(bz_sliding *s, int axis, int64_t total) {
    total = bz_max(total, 0);
    s->window.before[axis] = s->auto_pad == BZ_PADS_SAME_UPPER ? total / 2 : total - total / 2;
    s->after[axis] = total - s->window.before[axis];
}

static bz_dim divide_up(bz_graph *g, bz_dim a, int64_t b) {
    return bz_dim_div(g, bz_dim_add(g, a, bz_dim_of(b - 1)), bz_dim_of(b));
}

/* Under a stride, the padding follows the size's remainder. Only its share at the start matters to the window. */
static bool leave_pads(bz_graph *g, bz_sliding *s, int axis, bz_dim total) {
    if (!bz_dim_varies(g, total))
        return false;
    bz_dim half = bz_dim_div(g, bz_dim_add(g, total, bz_dim_of(s->auto_pad == BZ_PADS_SAME_LOWER)), bz_dim_of(2));
    int64_t least = bz_dim_least(g, total), most = bz_dim_bound(g, total), odd = s->auto_pad == BZ_PADS_SAME_LOWER;
    if (bz_max(least + odd, 0) / 2 == bz_max(most + odd, 0) / 2)
        s->window.before[axis] = bz_max(most + odd, 0) / 2;
    else if (!bz_dim_less(g, half, bz_dim_of(0)))
        s->left[axis + 1] = half;
    return true;
}

static bz_dim count_positions(bz_graph *g, bz_sliding *s, int axis, bz_dim size, bool round_up) {
    int64_t stride = s->window.strides[axis], span = bz_window_span(&s->window, axis);
    if (s->auto_pad >= BZ_PADS_SAME_UPPER) {
        bz_dim count = divide_up(g, size, stride), covered = bz_dim_mul(g, count, bz_dim_of(stride));
        bz_dim total = bz_dim_add(g, bz_dim_sub(g, covered, size), bz_dim_of(span - stride));
        if (!s->may_leave_pads || !leave_pads(g, s, axis, total))
            bz_sliding_share_pads(s, axis, bz_dim_number(g, total));
        return count;
    }
    bz_dim end = bz_dim_add(g, size, bz_dim_of(s->window.before[axis]));
    bz_dim starts = bz_dim_add(g, end, bz_dim_of(s->after[axis] - span + 1)); /* where a whole window fits */
    if (round_up && s->auto_pad == BZ_PADS_GIVEN) /* one more may overhang, unless it starts in the end pads */
        starts = bz_dim_max(g, starts, bz_dim_min(g, bz_dim_add(g, starts, bz_dim_of(stride - 1)), end));
    if (bz_dim_less(g, starts, bz_dim_of(0)))
        bz_graph_fail(g, BRAZE_BAD_MODEL,
                      "the window spans %" PRId64 " along axis %d, but the padded input only %" PRId64, span, axis + 2,
                      bz_dim_example(g, end) + s->after[axis]);
    return divide_up(g, starts, stride);
}

static bool place_windows(bz_graph *g, bz_site *n, bz_value x, bz_value w, bool may_leave_pads, bz_sliding *s) {
    if (!bz_sliding_read(g, n, x, w, s))
        return false;
    s->may_leave_pads = may_leave_pads;
    for (int i = 0; i < s->rank; i++)
        s->result[i] = count_positions(g, s, i, bz_size(x, 2 + i), bz_attribute_int(n, "ceil_mode", 0));
    return !bz_graph_failed(g);
}

bool bz_sliding_over(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_sliding *s) {
    return place_windows(g, n, x, w, false, s);
}

bz_value bz_sliding_padded(bz_graph *g, bz_site *n, bz_value x, bz_value w, double fill, bz_sliding *s) {
    if (!place_windows(g, n, x, w, true, s))
        return NULL;
    return bz_pad(g, bz_channels_last(g, x), s->left, (bz_dim[BZ_MAX_RANK]){{0}}, bz_like(g, x, fill));
}

bz_value bz_sliding_conv(bz_graph *g, bz_site *n, bz_value x, bz_value w) {
    bz_sliding s;
    bz_value padded = bz_sliding_padded(g, n, x, w, 0, &s);
    return padded ? bz_conv(g, padded, bz_channels_last(g, w), &s.window, s.result) : x;
}
