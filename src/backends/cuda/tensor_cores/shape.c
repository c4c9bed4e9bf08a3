/* Seeing a problem as the Hopper kernel's implicit product, and laying its weights out for that. */
#include "backends/cuda/tensor_cores/hopper.h"
#include "backends/operands/product.h"
#include "fusion/stride.h"
#include "ir/build.h"

/* The tensor copy engine's limits. */
enum { VECTOR = 8, LARGEST_STRIDE = 8, LARGEST_COUNT = 1 << 30 };
static const int64_t corner_limits[] = {0, 32768, 128, 16};

static bool describe_product(const bz_problem *p, const int64_t *extents, bz_hopper_shape *s, bz_error *err) {
    if (!bz_blas_has_weights(p))
        return bz_decline(err, "its second operand is not one constant matrix");
    if (!bz_blas_accepts(p, BZ_BLAS_BY_COLUMNS, err))
        return false;
    bz_blas_product product = bz_blas_product_at(p, BZ_BLAS_BY_COLUMNS, extents);
    if (product.batch != 1 || product.a.transposed)
        return bz_decline(err, "the rows of its first operand are not evenly spaced and contiguous");
    *s = (bz_hopper_shape){0, product.m, product.n, product.k, 1, {product.k, product.m}, {1, product.a.leading}};
    return true;
}

static bool is_pointwise(const bz_hopper_shape *s) {
    bool pointwise = s->taps == 1;
    for (int i = 0; i < s->spatial; i++)
        pointwise &= s->strides[i] == 1 && s->first[i] == 0 && s->sizes[i] == s->x_dims[i + 1];
    return pointwise;
}

/* The taps of a window's row lie side by side in x, so with few channels and no padding they pass for one wide pixel.
 */
static void merge_row_of_taps(bz_hopper_shape *s) {
    int64_t reach = (s->sizes[0] - 1) * s->strides[0] + s->kernel[0];
    if (s->x_strides[1] != s->channels || s->is_grouped || s->channels % 64 == 0 || s->dilations[0] != 1 ||
        s->first[0] != 0 || reach > s->x_dims[1])
        return;
    s->x_dims[0] = s->channels *= s->kernel[0];
    s->x_dims[1] -= s->kernel[0] - 1;
    s->taps /= s->kernel[0];
    s->kernel[0] = 1;
}

static bool check_windows(const bz_hopper_shape *s, bz_error *err) {
    int64_t limit = corner_limits[s->spatial];
    for (int i = 0; i < s->spatial; i++) {
        int64_t last = s->first[i] + (s->sizes[i] - 1) * s->strides[i] + 1 - s->x_dims[i + 1];
        if (s->strides[i] > LARGEST_STRIDE || s->first[i] < -limit || s->first[i] >= limit || last < -limit ||
            last >= limit || (s->kernel[i] - 1) * s->dilations[i] >= 2 * limit)
            return bz_decline(err, "its windows are beyond the tensor copy engine's reach");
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

static bool describe_convolution(const bz_problem *p, const int64_t *extents, bz_hopper_shape *s, bz_error *err) {
    const bz_window *window = &p->anchor->as.window;
    bz_tensor x = bz_view_tensor(&p->inputs[0], extents, NULL), y = bz_view_tensor(&p->outputs[0], extents, NULL);
    int last = x.rank - 1;
    int64_t pitch = pixel_pitch(p->graph, &p->inputs[0]);
    if (!bz_is_constant(p->inputs[1].value) || x.rank > 5 || pitch == 0)
        return bz_decline(err, "it needs constant weights, evenly spaced pixels and at most three spatial axes");
    int64_t width = x.dims[last] / window->groups;
    *s = (bz_hopper_shape){x.rank - 2, bz_tensor_count(&y) / y.dims[last], y.dims[last], width,
                           1,          .is_grouped = window->groups > 1};
    if (s->is_grouped && (x.dims[last] != y.dims[last] || width == 1 || BZ_HOPPER_GROUP_WIDTH % width != 0))
        return bz_decline(err, "its groups do not merge into squares of %d channels", BZ_HOPPER_GROUP_WIDTH);
    s->channels = s->is_grouped ? BZ_HOPPER_GROUP_WIDTH : width;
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
    }
    if (is_pointwise(s)) {
        s->spatial = 0;
        s->x_dims[1] = s->rows;
        return true;
    }
    merge_row_of_taps(s);
    return check_windows(s, err);
}

bool bz_hopper_describe(const bz_problem *p, const int64_t *extents, bz_hopper_shape *s, bz_error *err) {
    bz_value anchor = p->anchor;
    if (!anchor || (anchor->op != BZ_OP_MATMUL && anchor->op != BZ_OP_CONV))
        return bz_decline(err, "it runs products and convolutions only");
    if (anchor->type != BRAZE_FLOAT16 && anchor->type != BRAZE_BFLOAT16)
        return bz_decline(err, "it takes float16 and bfloat16, not %s", bz_dtype(anchor->type)->name);
    if (!(anchor->op == BZ_OP_MATMUL ? describe_product : describe_convolution)(p, extents, s, err))
        return false;
    if (s->columns % VECTOR || s->x_strides[1] % VECTOR || p->inputs[0].offset % VECTOR || s->x_strides[1] <= 0)
        return bz_decline(err, "its rows are not multiples of 16 bytes");
    if (s->rows > LARGEST_COUNT || s->columns > LARGEST_COUNT || s->taps * s->channels > LARGEST_COUNT / 64)
        return bz_decline(err, "it is too large for 32-bit coordinates");
    return true;
}

/* [columns, taps, width] becomes [columns, taps, 64], with zeros where a column meets another group's channels. */
static bz_value merge_groups(bz_graph *g, bz_value w, const bz_hopper_shape *s, int64_t width) {
    int64_t merged = BZ_HOPPER_GROUP_WIDTH / width;
    bz_value column = bz_iota_along(g, 4, 0, bz_dim_of(s->columns));
    bz_value group =
        bz_binary(g, BZ_REM, bz_div(g, column, bz_integer(g, BRAZE_INT64, width)), bz_integer(g, BRAZE_INT64, merged));
    bz_value is_own = bz_binary(g, BZ_EQUAL, group, bz_iota_along(g, 4, 2, bz_dim_of(merged)));
    return bz_select(g, is_own, bz_reshape(g, w, BZ_SHAPE(s->columns, s->taps, 1, width)), bz_like(g, w, 0));
}

bz_value bz_hopper_weights(const bz_problem *p, const bz_hopper_shape *s) {
    bz_graph *g = p->graph;
    bz_value w = p->inputs[1].value;
    if (p->anchor->op == BZ_OP_MATMUL)
        w = bz_move_axis(g, w, -1, -2);
    if (s->is_grouped)
        w = merge_groups(g, w, s, bz_dim_number(g, bz_size(w, -1)));
    bz_dim before[3] = {{0}}, after[3] = {[2] = bz_dim_of(bz_round_up(s->channels, bz_hopper_depth(s)) - s->channels)};
    return bz_pad(g, bz_reshape(g, w, BZ_SHAPE(s->columns, s->taps, s->channels)), before, after, bz_like(g, w, 0));
}
