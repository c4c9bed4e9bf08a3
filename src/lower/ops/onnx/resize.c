/* Resize and Upsample, one axis after another. Positions and weights are worked out in float64; they depend on shapes
 * alone, so they fold into small tables. */
#include "lower/ops/common/interpolation.h"

#include <math.h>

typedef enum transform {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP,
    HALF_PIXEL_FOR_NEAREST
} transform;
typedef enum rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, TOWARD_SCALE } rounding;

typedef struct options {
    bz_filter filter;
    transform transform;
    rounding rounding;
    bool antialias, exclude_outside;
    double cubic, extrapolation;
} options;

typedef struct axis_plan {
    bz_dim from, to;
    double scale;        /* 0 when the sizes alone give it */
    bz_value start, end; /* of the crop */
} axis_plan;

static options read_options(bz_site *n) {
    static const char *const modes[] = {"nearest", "linear", "cubic", "bilinear", NULL};
    static const char *const transforms[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",   "align_corners",
        "asymmetric", "tf_crop_and_resize",   "tf_half_pixel_for_nn", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
    int mode = bz_attribute_word(n, "mode", modes);
    bool old = n->node->opset < 11;
    return (options){mode > BZ_FILTER_CUBIC ? BZ_FILTER_LINEAR : (bz_filter)mode,
                     old ? ASYMMETRIC : (transform)bz_attribute_word(n, "coordinate_transformation_mode", transforms),
                     old ? TOWARD_SCALE : (rounding)bz_attribute_word(n, "nearest_mode", roundings),
                     bz_attribute_int(n, "antialias", 0),
                     bz_attribute_int(n, "exclude_outside", 0),
                     bz_attribute_float(n, "cubic_coeff_a", -0.75),
                     bz_attribute_float(n, "extrapolation_value", 0)};
}

/* Multiplies before it divides, so that a position exactly half way between two elements comes out so. */
static bz_value unscaled(bz_graph *g, const axis_plan *a, bz_value x) {
    if (a->scale > 0)
        return bz_div(g, x, bz_like(g, x, a->scale));
    return bz_div(g, bz_mul(g, x, bz_dim_as(g, a->from, x->type)), bz_dim_as(g, a->to, x->type));
}

/* Where each element of the result lies along the input's axis. */
static bz_value source_positions(bz_graph *g, const options *o, const axis_plan *a) {
    bz_value x = bz_cast(g, bz_iota(g, a->to), BRAZE_FLOAT64);
    bz_value from = bz_dim_as(g, a->from, x->type), to = bz_dim_as(g, a->to, x->type), last = bz_plus(g, from, -1);
    bz_value several = bz_less(g, bz_like(g, x, 1), to), centre = unscaled(g, a, bz_plus(g, x, 0.5));
    switch (o->transform) {
    case HALF_PIXEL: return bz_plus(g, centre, -0.5);
    case HALF_PIXEL_SYMMETRIC:
        return bz_add(g, bz_times(g, bz_sub(g, from, unscaled(g, a, to)), 0.5), bz_plus(g, centre, -0.5));
    case PYTORCH_HALF_PIXEL: return bz_where(g, several, bz_plus(g, centre, -0.5), 0);
    case ALIGN_CORNERS: return bz_where(g, several, bz_div(g, bz_mul(g, x, last), bz_plus(g, to, -1)), 0);
    case ASYMMETRIC: return unscaled(g, a, x);
    case HALF_PIXEL_FOR_NEAREST: return centre;
    case CROP: break;
    }
    bz_value span = bz_mul(g, bz_sub(g, a->end, a->start), last);
    bz_value within = bz_select(g, several, bz_div(g, bz_mul(g, x, span), bz_plus(g, to, -1)), bz_times(g, span, 0.5));
    return bz_add(g, within, bz_mul(g, a->start, last));
}

static bz_value rounded(bz_graph *g, const options *o, const axis_plan *a, bz_value position) {
    switch (o->rounding) {
    case PREFER_FLOOR: return bz_unary(g, BZ_CEIL, bz_plus(g, position, -0.5));
    case PREFER_CEIL: return bz_unary(g, BZ_FLOOR, bz_plus(g, position, 0.5));
    case FLOOR: return bz_unary(g, BZ_FLOOR, position);
    case CEIL: return bz_unary(g, BZ_CEIL, position);
    case TOWARD_SCALE: break;
    }
    return bz_unary(g, a->scale < 1 ? BZ_CEIL : BZ_FLOOR, position);
}

/* How often each element is repeated, if that is all that happens; otherwise 0. */
static int64_t repeats_of(bz_graph *g, const options *o, const axis_plan *a) {
    int64_t from = bz_dim_example(g, a->from), repeats = from ? bz_dim_example(g, a->to) / from : 1;
    if (repeats == 0 || o->transform == CROP || (a->scale > 0 && a->scale != (double)repeats))
        return 0;
    bool floors = o->rounding == FLOOR || o->rounding == TOWARD_SCALE;
    bool even = o->transform <= PYTORCH_HALF_PIXEL
                    ? o->rounding <= PREFER_CEIL
                    : o->transform == ASYMMETRIC && (floors || (repeats == 2 && o->rounding == PREFER_FLOOR));
    if (repeats > 1 && !(o->filter == BZ_FILTER_NEAREST && even))
        return 0;
    /* Sizes that agree by chance, as the levels of a pyramid do for even sizes, are not worth a plan of their own. */
    return bz_dim_same(bz_dim_simplify(g, a->to), bz_dim_mul(g, a->from, bz_dim_of(repeats))) ? repeats : 0;
}

/* What elements are interpolated in. */
static braze_dtype filtered_type(braze_dtype type) {
    return bz_is_float(type) ? bz_dtype(type)->compute : bz_dtype(type)->bits <= 8 ? BRAZE_FLOAT32 : BRAZE_FLOAT64;
}

static bz_value filter_along(bz_graph *g, const options *o, const axis_plan *a, bz_value x, int axis,
                             bz_value position) {
    enum { MOST_UNROLLED = 4 };
    braze_dtype type = filtered_type(x->type);
    double squeeze = 1; /* antialiasing stretches the filter over more elements */
    if (o->antialias && bz_dim_less(g, a->to, a->from))
        squeeze = a->scale > 0 ? a->scale : (double)bz_dim_number(g, a->to) / (double)bz_dim_number(g, a->from);
    int64_t reach = (int64_t)ceil(o->filter / squeeze), count = 2 * reach;
    position = bz_unsqueeze(g, position, 1);
    bz_value offsets = bz_cast(g, bz_iota(g, bz_dim_of(count)), position->type);
    bz_value taps = bz_add(g, bz_unary(g, BZ_FLOOR, position), bz_plus(g, offsets, (double)(1 - reach)));
    bz_value weights = bz_filter_weight(g, o->filter, bz_times(g, bz_sub(g, taps, position), squeeze), o->cubic);
    if (o->exclude_outside)
        weights = bz_where(g, bz_is_inside(g, taps, a->from), weights, 0);
    if (o->exclude_outside || squeeze != 1)
        weights = bz_div(g, weights, bz_reduce(g, BZ_REDUCE_SUM, weights, 2));
    /* A tap that has no weight lies outside the filter, so it reads the nearest element instead of another's NaN. It
     * takes a share that rounding loses, since zero times that element's infinity would be NaN too. */
    bz_value is_idle = bz_less(g, bz_unary(g, BZ_ABS, weights), bz_like(g, weights, 0x1p-40));
    taps = bz_select(g, is_idle, bz_unary(g, BZ_ROUND, position), taps);
    weights = bz_select(g, is_idle, bz_like(g, weights, type == BRAZE_FLOAT64 ? 0x1p-80 : 0x1p-40), weights);
    weights = bz_cast(g, weights, type);
    taps = bz_nearest_inside(g, taps, a->from);
    int rank = x->shape.rank;
    if (count > MOST_UNROLLED) { /* the taps come first, so that whole rows are added */
        taps = bz_merge_axes(g, bz_move_axis(g, taps, 1, 0), 0, 2);
        weights = bz_place_at(g, bz_move_axis(g, weights, 1, 0), axis, rank + 1);
        x = bz_split_axis(g, bz_take(g, x, taps, axis), axis, count);
        return bz_sum_along(g, bz_mul(g, bz_cast(g, x, type), weights), axis);
    }
    bz_value sum = NULL;
    for (int64_t k = 0; k < count; k++) {
        bz_value term = bz_mul(g, bz_cast(g, bz_take(g, x, bz_pick(g, taps, 1, k), axis), type),
                               bz_place_at(g, bz_pick(g, weights, 1, k), axis, rank));
        sum = sum ? bz_add(g, sum, term) : term;
    }
    return sum;
}

static bz_value resize_along(bz_graph *g, const options *o, const axis_plan *a, bz_value x, int axis) {
    if (bz_dim_is(a->to, 0))
        return bz_part(g, x, axis, 0, 0);
    int64_t repeats = repeats_of(g, o, a);
    if (repeats)
        return bz_repeat(g, x, axis, repeats);
    bz_value position = source_positions(g, o, a);
    if (o->filter == BZ_FILTER_NEAREST)
        x = bz_take(g, x, bz_nearest_inside(g, rounded(g, o, a, position), a->from), axis);
    else
        x = filter_along(g, o, a, x, axis, position);
    if (o->transform != CROP)
        return x;
    return bz_where(g, bz_place_at(g, bz_is_inside(g, position, a->from), axis, x->shape.rank), x, o->extrapolation);
}

static void apply_scale(bz_graph *g, axis_plan *a, double scale) {
    if (!(scale > 0 && scale < INT32_MAX)) {
        bz_graph_fail(g, BRAZE_BAD_MODEL, "a scale is %g, but must be positive and below 2^31", scale);
        return;
    }
    a->scale = scale;
    /* The product is rounded to float32, as in ONNX's shape inference: a scale of 0.7 makes 7 of 10. */
    a->to = scale == floor(scale) ? bz_dim_mul(g, a->from, bz_dim_of((int64_t)scale))
                                  : bz_dim_scale(g, a->from, (float)scale);
}

static void apply_sizes(bz_graph *g, bz_site *n, bz_dim_list sizes, const int *axes, axis_plan *plans) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy = bz_attribute_word(n, "keep_aspect_ratio_policy",
                                   (const char *const[]){"stretch", "not_larger", "not_smaller", NULL});
    bz_shape shape = bz_shape_from(g, sizes);
    double common = NAN;
    for (int i = 0; i < shape.rank; i++) {
        axis_plan *a = &plans[axes[i]];
        a->to = shape.dims[i];
        if (policy != STRETCH)
            common = (policy == NOT_LARGER ? fmin : fmax)(common, (double)bz_dim_number(g, a->to) /
                                                                      (double)bz_dim_number(g, a->from));
    }
    for (int i = 0; policy != STRETCH && i < shape.rank; i++) {
        axis_plan *a = &plans[axes[i]];
        a->scale = common;
        a->to = bz_dim_of((int64_t)fmin(common * (double)bz_dim_number(g, a->from) + 0.5, 0x1p62));
    }
}

static bz_value scales_of(bz_graph *g, bz_site *n) {
    const bz_attribute *listed = bz_attribute_find(n, "scales", BZ_ATTRIBUTE_FLOATS);
    if (listed)
        return bz_constant(g, BRAZE_FLOAT32, BZ_SHAPE((int64_t)listed->count), listed->floats);
    if (n->node->opset >= 7)
        return bz_in(n, n->node->opset < 11 ? 1 : 2);
    double scales[] = {1, 1, bz_attribute_float(n, "height_scale", 1), bz_attribute_float(n, "width_scale", 1)};
    return bz_constant(g, BRAZE_FLOAT64, BZ_SHAPE(4), scales);
}

static bool plan_axes(bz_graph *g, bz_site *n, const options *o, axis_plan *plans, unsigned *touched) {
    bz_value x = bz_in(n, 0);
    bz_real_list scales = bz_demand_reals(n, scales_of(g, n));
    bz_dim_list sizes = bz_demand_dims(n, bz_in(n, 3));
    bz_int_list listed = bz_ints_from(n, "axes", BZ_MANY);
    int count = listed.count ? listed.count : x->shape.rank, axes[BZ_MAX_RANK];
    if (scales.count + sizes.count != count || (scales.count && sizes.count))
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d scales and %d sizes, but needs %d of one kind", scales.count,
                  sizes.count, count);
    if (!bz_list_axes(g, listed, count, x->shape.rank, axes))
        return false;
    bz_value roi = o->transform == CROP ? bz_in(n, 1) : NULL;
    if (o->transform == CROP && (!roi || !bz_expect_shape(g, roi, BZ_SHAPE(2 * (int64_t)count), "roi")))
        bz_reject(n, BRAZE_BAD_MODEL, "tf_crop_and_resize needs a roi");
    for (int i = 0; i < count; i++) {
        axis_plan *a = &plans[axes[i]];
        a->from = bz_size(x, axes[i]);
        a->start = roi ? bz_cast(g, bz_pick(g, roi, 0, i), BRAZE_FLOAT64) : NULL;
        a->end = roi ? bz_cast(g, bz_pick(g, roi, 0, count + i), BRAZE_FLOAT64) : NULL;
        if (scales.count)
            apply_scale(g, a, scales.items[i]);
    }
    apply_sizes(g, n, sizes, axes, plans);
    for (int i = 0; i < count; i++)
        *touched |= repeats_of(g, o, &plans[axes[i]]) == 1 ? 0 : 1U << axes[i];
    return !bz_graph_failed(g);
}

static void resize(bz_graph *g, bz_site *n) {
    options o = read_options(n);
    axis_plan plans[BZ_MAX_RANK] = {0};
    unsigned touched = 0;
    if (!plan_axes(g, n, &o, plans, &touched))
        return;
    bz_value x = bz_in(n, 0);
    int rank = x->shape.rank;
    bool image = rank > 2 && !(touched & 3); /* which lies between convolutions, with its channels last */
    bz_value y = image ? bz_channels_last(g, x) : x;
    /* Inner axes cost the most, so they get the fewest rows: those that shrink come last, and those that grow first. */
    for (int turn = 0; turn < 2 * rank && !bz_graph_failed(g); turn++) {
        int axis = turn < rank ? turn : 2 * rank - 1 - turn;
        const axis_plan *a = &plans[axis];
        if (touched >> axis & 1 && (bz_dim_example(g, a->to) < bz_dim_example(g, a->from)) == (turn < rank))
            y = resize_along(g, &o, a, y, axis - image);
    }
    y = bz_saturate(g, y, x->type);
    bz_out(n, 0, image ? bz_channels_first(g, y) : y);
}

static const bz_operator rows[] = {
    {"Resize", 10, {1, 4}, resize},
    {"Upsample", 1, {1, 2}, resize},
};

const bz_family bz_onnx_resize = {"", rows, BZ_COUNT(rows)};
