#include "backends/cuda/tensor_cores/shape.h"

#include "backends/operands/product.h"
#include "fusion/stride.h"
#include "ir/build.h"

enum { VECTOR_BYTES = 16, WIDEST_STEP_BYTES = 128, NARROWEST_TILE = 16, WIDEST_TILE = 64 };
/* TMA's limits. */
enum { LARGEST_STRIDE = 8, LARGEST_COUNT = 1 << 30 };

int64_t bz_gemm_corner_limit(int spatial) { return spatial == 1 ? 32768 : spatial == 2 ? 128 : 16; }

int bz_gemm_depth(const bz_gemm_shape *s) {
    int64_t bytes = s->channels * s->element;
    return (bytes <= 32 ? 32 : bytes <= 64 ? 64 : WIDEST_STEP_BYTES) / s->element;
}

bool bz_gemm_spreads_nan(const bz_gemm_shape *s) {
    return s->element > 1 &&
           (s->parts > 1 || s->overreads ||
            (bz_gemm_is_grouped(s) && (s->group_channels < s->channels || s->channels % bz_gemm_depth(s))));
}

static bool describe_product(const bz_problem *p, const int64_t *extents, bz_gemm_shape *s, bz_error *err) {
    if (!bz_blas_has_weights(p))
        return bz_decline(err, "its second operand is not one constant matrix");
    if (!bz_blas_can_read(p, BZ_BLAS_BY_COLUMNS, err))
        return false;
    bz_blas_product product = bz_blas_product_at(p, BZ_BLAS_BY_COLUMNS, extents);
    if (product.batch != 1 || product.a.transposed)
        return bz_decline(err, "the rows of its first operand are not evenly spaced and contiguous");
    s->rows = s->x_dims[1] = product.m;
    s->columns = s->group_columns = s->merged_columns = product.n;
    s->channels = s->group_channels = s->x_dims[0] = product.k;
    s->x_strides[1] = product.a.leading;
    return true;
}

static bool is_pointwise(const bz_gemm_shape *s) {
    bool pointwise = s->taps == 1 && !s->ragged;
    for (int i = 0; i < s->spatial; i++)
        pointwise &= s->strides[i] == 1 && s->first[i] == 0 && s->sizes[i] == s->x_dims[i + 1];
    return pointwise;
}

/* The taps of a window's row lie side by side in x, so with few channels and no padding they pass for one wide pixel.
 */
static void merge_row_of_taps(bz_gemm_shape *s) {
    int64_t reach = (s->sizes[0] - 1) * s->strides[0] + s->kernel[0];
    if (s->x_strides[1] != s->channels || bz_gemm_is_grouped(s) || s->channels * s->element % WIDEST_STEP_BYTES == 0 ||
        s->dilations[0] != 1 || s->first[0] != 0 || s->ragged & 1 || reach > s->x_dims[1])
        return;
    s->merged_taps = s->kernel[0];
    s->x_dims[0] = s->group_channels = s->channels *= s->kernel[0];
    s->x_dims[1] = s->sizes[0];
    s->x_strides[1] *= s->strides[0];
    s->strides[0] = 1;
    s->taps /= s->kernel[0];
    s->kernel[0] = 1;
}

static bool check_windows(const bz_gemm_shape *s, bz_error *err) {
    int64_t limit = bz_gemm_corner_limit(s->spatial);
    for (int i = 0; i < s->spatial; i++) {
        int64_t last = s->first[i] + (s->sizes[i] - 1) * s->strides[i] + 1 - s->x_dims[i + 1];
        if (s->strides[i] > LARGEST_STRIDE || s->first[i] < -limit || s->first[i] >= limit || last < -limit ||
            last >= limit || (s->kernel[i] - 1) * s->dilations[i] >= 2 * limit)
            return bz_decline(err, "its windows are beyond TMA's reach");
    }
    return true;
}

/* The elements from one pixel to the next, if that is the same throughout, as in a slice of the channels. Else 0. */
static int64_t pixel_pitch(bz_graph *g, const bz_view *x) {
    int axis = x->value->shape.rank - 1;
    int64_t channels = bz_dim_example(g, bz_size(x->value, axis));
    if (bz_view_is_dense(g, x))
        return channels;
    bool is_even = bz_stride_is(&x->strides[axis--], 1);
    while (axis > 0 && bz_dim_is_one(g, bz_size(x->value, axis)))
        axis--;
    bz_stride pitch = x->strides[axis], expected = pitch;
    for (; axis >= 0; axis--) {
        is_even &= bz_dim_is_one(g, bz_size(x->value, axis)) || bz_stride_same(&x->strides[axis], &expected);
        expected = bz_stride_times(g, expected, bz_size(x->value, axis));
    }
    return is_even && pitch.term_count == 0 && pitch.factor >= channels ? pitch.factor : 0;
}

/* As few as give whole tiles and aligned channels, and then as many as fit in one step. */
static void merge_groups(bz_gemm_shape *s) {
    int64_t groups = s->columns / s->group_columns, count = 1;
    while (count < groups &&
           (count * s->group_columns % NARROWEST_TILE || count * s->group_channels * s->element % VECTOR_BYTES))
        count *= 2;
    while (count < groups && 2 * count * s->group_channels * s->element <= WIDEST_STEP_BYTES &&
           2 * count * s->group_columns <= WIDEST_TILE)
        count *= 2;
    s->channels = bz_min(count, groups) * s->group_channels;
    s->merged_columns = bz_min(count, groups) * s->group_columns;
}

static bool describe_convolution(const bz_problem *p, const int64_t *extents, bz_gemm_shape *s, bz_error *err) {
    const bz_window *window = &p->anchor->as.window;
    bz_tensor x = bz_view_tensor(&p->inputs[0], extents, NULL), y = bz_view_tensor(&p->outputs[0], extents, NULL);
    int last = x.rank - 1;
    int64_t pitch = pixel_pitch(p->graph, &p->inputs[0]);
    if (!bz_is_constant(p->inputs[1].value) || x.rank > 5 || pitch == 0)
        return bz_decline(err, "it needs constant weights, evenly spaced pixels and at most three spatial axes");
    s->spatial = x.rank - 2;
    s->columns = y.dims[last];
    s->rows = bz_tensor_count(&y) / bz_max(s->columns, 1);
    s->group_channels = x.dims[last] / window->groups;
    s->group_columns = s->columns / window->groups;
    if (s->columns == 0 || s->group_channels == 0)
        return bz_decline(err, "an operand is empty");
    if (window->groups > 1 && s->group_channels * s->group_columns == 1 && s->element > 1)
        return bz_decline(err, "it is depthwise");
    merge_groups(s);
    for (int i = 0; i <= last; i++) {
        s->x_dims[i] = x.dims[last - i];
        s->x_strides[i] = i > 1 ? s->x_strides[i - 1] * s->x_dims[i - 1] : i ? pitch : 1;
    }
    for (int i = 0; i < s->spatial; i++) {
        int axis = s->spatial - 1 - i;
        s->sizes[i] = y.dims[axis + 1];
        s->taps *= s->kernel[i] = window->kernel[axis];
        s->strides[i] = window->strides[axis];
        s->dilations[i] = window->dilations[axis];
        s->first[i] = -window->before[axis];
        bz_dim from = bz_size(p->inputs[0].value, axis + 1), to = bz_size(p->anchor, axis + 1);
        s->ragged |= (unsigned)(from.variable != to.variable || from.scale != to.scale * s->strides[i]) << i;
    }
    if (is_pointwise(s)) {
        s->spatial = 0;
        s->x_dims[1] = s->rows;
        return true;
    }
    merge_row_of_taps(s);
    return check_windows(s, err);
}

bool bz_gemm_describe(const bz_problem *p, const int64_t *extents, bz_gemm_shape *s, bz_error *err) {
    bz_value anchor = p->anchor;
    if (!anchor || (anchor->op != BZ_OP_MATMUL && anchor->op != BZ_OP_CONV))
        return bz_decline(err, "it runs products and convolutions only");
    braze_dtype type = p->inputs[0].value->type;
    bool has_codes = type == BRAZE_UINT8 && p->inputs[1].value->type == BRAZE_INT8;
    if (type != BRAZE_FLOAT16 && type != BRAZE_BFLOAT16 && type != BRAZE_FLOAT32 && !has_codes)
        return bz_decline(err, "it takes float32, float16, bfloat16 and uint8 by int8, not %s", bz_dtype(type)->name);
    *s = (bz_gemm_shape){.element = bz_dtype(type)->size, .taps = 1, .x_strides = {1}, .merged_taps = 1};
    s->result_element = bz_dtype(p->outputs[0].root->type)->size;
    s->residual_element = p->epilogue.residual ? bz_dtype(p->inputs[p->epilogue.residual].value->type)->size : 0;
    s->parts = anchor->type == BRAZE_FLOAT32 && p->precision == BZ_FP32 ? 2 : 1;
    if (!(anchor->op == BZ_OP_MATMUL ? describe_product : describe_convolution)(p, extents, s, err))
        return false;
    int64_t vector = VECTOR_BYTES / s->element;
    bool is_aligned =
        s->columns % (has_codes ? 4 : vector) == 0 && p->inputs[0].offset % vector == 0 && s->x_strides[1] > 0;
    for (int i = 0; i <= s->spatial; i++)
        is_aligned &= s->x_strides[i + 1] % vector == 0;
    if (!is_aligned)
        return bz_decline(err, "its rows are not multiples of 16 bytes");
    if (s->rows > LARGEST_COUNT || s->columns > LARGEST_COUNT || s->taps * s->channels > LARGEST_COUNT / 64)
        return bz_decline(err, "it is too large for 32-bit coordinates");
    return true;
}

/* [columns, taps, a group's channels] becomes [columns, taps, channels], with zeros for the other groups'. */
static bz_value spread_groups(bz_graph *g, bz_value w, const bz_gemm_shape *s) {
    int64_t merged = s->channels / s->group_channels;
    bz_value group =
        bz_div(g, bz_iota_along(g, 4, 0, bz_dim_of(s->columns)), bz_integer(g, BRAZE_INT64, s->group_columns));
    bz_value is_own = bz_binary(g, BZ_EQUAL, bz_binary(g, BZ_REM, group, bz_integer(g, BRAZE_INT64, merged)),
                                bz_iota_along(g, 4, 2, bz_dim_of(merged)));
    return bz_select(g, is_own, bz_reshape(g, w, BZ_SHAPE(s->columns, s->taps, 1, s->group_channels)),
                     bz_like(g, w, 0));
}

/* To the nearest TF32 number. One that would round to infinity, or is not finite, stays for the hardware to cut. */
static bz_value nearest_tf32(bz_graph *g, bz_value w) {
    enum { DROPPED_BITS = 13 };
    bz_value bits = bz_add(g, bz_bitcast(g, w, BRAZE_INT32), bz_integer(g, BRAZE_INT32, 1 << (DROPPED_BITS - 1)));
    bits = bz_binary(g, BZ_AND, bits, bz_integer(g, BRAZE_INT32, -(1 << DROPPED_BITS)));
    bz_value is_moderate = bz_binary(g, BZ_LESS, bz_unary(g, BZ_ABS, w), bz_like(g, w, 0x1.ffep127));
    return bz_select(g, is_moderate, bz_bitcast(g, bits, BRAZE_FLOAT32), w);
}

bz_value bz_gemm_weights(const bz_problem *p, const bz_gemm_shape *s) {
    bz_graph *g = p->graph;
    bz_value w = p->inputs[1].value;
    if (p->anchor->op == BZ_OP_MATMUL)
        w = bz_move_axis(g, w, -1, -2);
    if (s->group_channels < s->channels)
        w = spread_groups(g, w, s);
    bz_dim before[4] = {{0}}, after[4] = {[3] = bz_dim_of(bz_round_up(s->channels, bz_gemm_depth(s)) - s->channels)};
    w = bz_pad(g, bz_reshape(g, w, BZ_SHAPE(s->columns, 1, s->taps, s->channels)), before, after, bz_like(g, w, 0));
    if (w->type != BRAZE_FLOAT32)
        return w;
    bz_value high = nearest_tf32(g, w);
    bz_value low = bz_select(g, bz_binary(g, BZ_EQUAL, w, high), bz_like(g, w, 0), bz_sub(g, w, high));
    return bz_concat(g, s->parts, (bz_value[]){high, low}, 1);
}
