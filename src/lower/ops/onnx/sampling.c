/* Operators that read or write an image at computed positions. Each sample fetches a whole row of channels. */
#include "lower/ops/common/interpolation.h"
#include "lower/ops/common/strings.h"
#include "lower/ops/common/window.h"
#include "lower/ops/cpu/cpu.h"
#include "lower/whole.h"

#include <math.h>

typedef enum border { ZEROS, EDGE, REFLECTION } border;
enum { MOST_CORNERS = 256 };

typedef struct sampler {
    bz_value pixels; /* [images * spatial.., C] */
    int rank;        /* of the space */
    bz_dim sizes[BZ_MAX_RANK];
    bz_filter filter;
    border border;
    bool align_corners, is_differentiated;
} sampler;

static sampler sampler_of(bz_graph *g, const bz_site *n, bz_value x, bz_filter filter, border outside) {
    sampler s = {.rank = bz_need_rank(g, x, 3) ? x->shape.rank - 2 : 1, .filter = filter, .border = outside};
    s.is_differentiated = bz_may_be_differentiated(n);
    s.pixels = bz_merge_axes(g, bz_channels_last(g, x), 0, s.rank + 1);
    for (int i = 0; i < s.rank; i++)
        s.sizes[i] = bz_size(x, i + 2);
    return s;
}

/* Mirrors positions at the outer pixels' centres, or else at their edges. */
static bz_value reflected(bz_graph *g, const sampler *s, bz_value x, bz_dim size) {
    double margin = s->align_corners ? 0 : 0.5;
    bz_value span = bz_plus(g, bz_dim_as(g, size, x->type), 2 * margin - 1);
    bz_value phase = bz_binary(g, BZ_MOD, bz_plus(g, x, margin), bz_times(g, span, 2));
    x = bz_plus(g, bz_binary(g, BZ_MIN, phase, bz_sub(g, bz_times(g, span, 2), phase)), -margin);
    return bz_where(g, bz_less(g, bz_like(g, x, 0), span), x, 0);
}

/* One of the pixels around a point: so far along the axes, its row, its weight, and whether it exists. */
typedef struct corner {
    bz_value row, weight, inside;
} corner;

static void place_corner(bz_graph *g, const sampler *s, corner *c, bz_value position, int axis, int tap) {
    bz_dim size = s->sizes[axis];
    bz_value at = bz_unary(g, BZ_ROUND, position);
    if (s->filter != BZ_FILTER_NEAREST) {
        bz_value floor = bz_unary(g, BZ_FLOOR, position), fraction = bz_sub(g, position, floor);
        at = bz_plus(g, floor, tap + 1 - (int)s->filter);
        /* Spelt by the fraction, a linear weight has its slope on a whole position too, where training often starts. */
        bz_value weight = s->filter == BZ_FILTER_CUBIC ? bz_filter_weight(g, s->filter, bz_sub(g, at, position), -0.75)
                          : tap                        ? fraction
                                                       : bz_sub(g, bz_like(g, fraction, 1), fraction);
        c->weight = c->weight ? bz_mul(g, c->weight, weight) : weight;
    }
    if (s->border == ZEROS)
        c->inside = c->inside ? bz_and(g, c->inside, bz_is_inside(g, at, size)) : bz_is_inside(g, at, size);
    at = s->border == REFLECTION ? reflected(g, s, at, size) : at;
    c->row = bz_add(g, bz_mul(g, c->row, bz_extent(g, size)), bz_nearest_inside(g, at, size));
}

/* A pixel that has no weight is not read. The gradient by the position does need it, unless it is not finite. */
static bz_value weigh(bz_graph *g, const sampler *s, const corner *c) {
    bz_value pixel = bz_take(g, s->pixels, c->row, 0), is_read = c->inside ? bz_unsqueeze(g, c->inside, -1) : NULL;
    if (!c->weight)
        return is_read ? bz_where(g, is_read, pixel, 0) : pixel;
    bz_value weight = bz_unsqueeze(g, c->weight, -1), zero = bz_like(g, weight, 0);
    bz_value counts = bz_unary(g, BZ_NOT, bz_equal(g, weight, zero));
    pixel = bz_cast(g, pixel, weight->type);
    if (!s->is_differentiated)
        return bz_where(g, is_read ? bz_and(g, is_read, counts) : counts, bz_mul(g, pixel, weight), 0);
    counts = bz_binary(g, BZ_OR, counts, bz_less(g, bz_unary(g, BZ_ABS, pixel), bz_like(g, pixel, INFINITY)));
    is_read = is_read ? bz_and(g, is_read, counts) : counts;
    return bz_where(g, is_read, bz_mul(g, bz_where(g, is_read, pixel, 0), weight), 0);
}

/* Combines the weighted pixels around each point, giving [points.., C]. `images` and the positions, which are in
 * pixels, one for each axis, broadcast to the points. */
static bz_value sample(bz_graph *g, const sampler *s, bz_value images, const bz_value *positions, bz_function combine) {
    int taps = s->filter == BZ_FILTER_NEAREST ? 1 : 2 * (int)s->filter, corners = (int)pow(taps, s->rank);
    if (corners > MOST_CORNERS)
        return bz_graph_fail(g, BRAZE_UNSUPPORTED, "each sample would read %d pixels, but the limit is %d", corners,
                             MOST_CORNERS);
    bz_value result = NULL;
    for (int number = 0; number < corners; number++) {
        corner c = {images};
        for (int axis = 0, rest = number; axis < s->rank; axis++, rest /= taps)
            place_corner(g, s, &c, positions[axis], axis, rest % taps);
        bz_value term = weigh(g, s, &c);
        result = result ? bz_binary(g, combine, result, term) : term;
    }
    return result;
}

/* Positions in the widest float type among those of `x` and of themselves. */
static bz_value as_positions(bz_graph *g, bz_value positions, bz_value x) {
    return x->type == BRAZE_FLOAT64 ? bz_cast(g, positions, x->type) : bz_widen(g, positions);
}

static void grid_sample(bz_graph *g, bz_site *n) {
    static const char *const modes[] = {"linear", "bilinear", "cubic", "bicubic", "nearest", NULL};
    bz_value x = bz_in(n, 0), grid = as_positions(g, bz_in(n, 1), x), positions[BZ_MAX_RANK] = {0};
    int outside = bz_attribute_word(n, "padding_mode", (const char *const[]){"zeros", "border", "reflection", NULL});
    sampler s = sampler_of(g, n, x, (bz_filter)((bz_attribute_word(n, "mode", modes) / 2 + 1) % 3), (border)outside);
    s.align_corners = bz_attribute_int(n, "align_corners", 0);
    bz_expect_rank(g, grid, x->shape.rank, "the grid");
    for (int axis = 0; axis < s.rank; axis++) {
        bz_value size = bz_dim_as(g, s.sizes[axis], grid->type);
        bz_value doubled = bz_plus(g, bz_pick(g, grid, -1, s.rank - 1 - axis), 1);
        doubled = s.align_corners ? bz_mul(g, doubled, bz_plus(g, size, -1)) : bz_plus(g, bz_mul(g, doubled, size), -1);
        positions[axis] = bz_times(g, doubled, 0.5);
    }
    bz_value y = sample(g, &s, bz_iota_along(g, s.rank + 1, 0, bz_size(x, 0)), positions, BZ_ADD);
    bz_out(n, 0, bz_channels_first(g, bz_cast(g, y, x->type)));
}

static void affine_grid(bz_graph *g, bz_site *n) {
    bz_shape size = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 1)));
    bz_value theta = bz_widen(g, bz_in(n, 0));
    int rank = size.rank - 2;
    if (!bz_expect_shape(g, theta, BZ_DIMS(bz_size(theta, 0), bz_dim_of(rank), bz_dim_of(rank + 1)), "theta"))
        return;
    for (int i = 0; i < rank; i++)
        theta = bz_unsqueeze(g, theta, 1);
    bz_value grid = bz_pick(g, theta, -1, rank);
    for (int axis = rank - 1; axis >= 0; axis--) {
        bz_value count = bz_dim_as(g, size.dims[axis + 2], theta->type), last = bz_plus(g, count, -1);
        bz_value index = bz_cast(g, bz_iota_along(g, rank + 2, axis + 1, size.dims[axis + 2]), theta->type);
        bz_value span =
            bz_attribute_int(n, "align_corners", 0) ? bz_binary(g, BZ_MAX, last, bz_like(g, last, 1)) : count;
        bz_value centred = bz_div(g, bz_sub(g, bz_times(g, index, 2), last), span);
        grid = bz_add(g, grid, bz_mul(g, bz_pick(g, theta, -1, rank - 1 - axis), centred));
    }
    bz_out(n, 0, bz_cast(g, grid, bz_in(n, 0)->type));
}

/* Regions are sampled at points [region, bin row, bin column, sample row, sample column]. */
enum { POINT_RANK = 5, SAMPLE_AXES = 1 << 3 | 1 << 4 };

static bz_value per_region(bz_graph *g, bz_value rois, int column) {
    return bz_place_at(g, bz_pick(g, rois, 1, column), 0, POINT_RANK);
}

static bz_value image_of_region(bz_graph *g, bz_value x, bz_value numbers) {
    return bz_binary(g, BZ_INDEX, bz_cast(g, numbers, BRAZE_INT64), bz_extent(g, bz_size(x, 0)));
}

static bz_value counter_along(bz_graph *g, int axis, int64_t count, braze_dtype type) {
    return bz_cast(g, bz_iota_along(g, POINT_RANK, axis, bz_dim_of(count)), type);
}

/* The largest of `counts`, and at least 1. Every bin takes that many samples, and ignores those beyond its own. */
static int64_t most_of(bz_graph *g, bz_site *n, bz_value counts) {
    bz_value most = bz_reduce(g, BZ_REDUCE_MAX, bz_cast(g, counts, BRAZE_INT64), bz_axes_from(0, counts->shape.rank));
    bz_int_list known = bz_demand_ints(n, most);
    return known.count ? bz_max(known.items[0], 1) : 1;
}

bz_value bz_align_regions(bz_graph *g, bz_site *n, bz_value x, bz_value rois, bz_value images,
                          const bz_alignment *how) {
    bz_value positions[2], used = bz_integer(g, BRAZE_BOOL, 1);
    bool maximum = how->maximum, half_pixel = how->half_pixel;
    int64_t ratio = bz_attribute_size(n, "sampling_ratio", 0, INT32_MIN);
    rois = bz_times(g, as_positions(g, rois, x), bz_attribute_float(n, "spatial_scale", 1));
    sampler s = sampler_of(g, n, x, BZ_FILTER_LINEAR, EDGE);
    bz_value one = bz_like(g, rois, 1), count = one, inside = used;
    for (int axis = 0; axis < 2; axis++) {
        int64_t bins = how->bins[axis];
        bz_value start = per_region(g, rois, 1 - axis), span = bz_sub(g, per_region(g, rois, 3 - axis), start);
        bz_value bin = bz_div(g, half_pixel ? span : bz_binary(g, BZ_MAX, span, one), bz_like(g, rois, (double)bins));
        bz_value samples = ratio > 0 ? bz_like(g, rois, (double)ratio) : bz_unary(g, BZ_CEIL, bin);
        bz_value which = counter_along(g, 3 + axis, most_of(g, n, samples), rois->type);
        used = bz_and(g, used, bz_less(g, which, samples));
        samples = bz_binary(g, BZ_MAX, samples, one);
        count = bz_mul(g, count, samples);
        bz_value place =
            bz_add(g, counter_along(g, 1 + axis, bins, rois->type), bz_div(g, bz_plus(g, which, 0.5), samples));
        positions[axis] = bz_add(g, bz_plus(g, start, half_pixel ? -0.5 : 0), bz_mul(g, place, bin));
        bz_dim with_margin = bz_dim_add(g, s.sizes[axis], bz_dim_of(2));
        inside = bz_and(g, inside, bz_is_inside(g, bz_plus(g, positions[axis], 1), with_margin));
        bz_value last = bz_plus(g, bz_dim_as(g, s.sizes[axis], rois->type), -1);
        positions[axis] = bz_clamp(g, positions[axis], bz_like(g, rois, 0), last);
    }
    images = image_of_region(g, x, bz_place_at(g, images, 0, POINT_RANK));
    bz_value y = sample(g, &s, images, positions, maximum ? BZ_MAX : BZ_ADD);
    y = bz_where(g, bz_unsqueeze(g, maximum ? inside : bz_and(g, inside, used), -1), y, 0);
    if (maximum) {
        used = bz_unsqueeze(g, used, -1);
        y = bz_reduce(g, BZ_REDUCE_MAX, bz_where(g, used, y, -INFINITY), SAMPLE_AXES);
        y = bz_where(g, bz_part(g, bz_part(g, used, 3, 0, 1), 4, 0, 1), y, 0);
    } else {
        y = bz_div(g, bz_reduce(g, BZ_REDUCE_SUM, y, SAMPLE_AXES), bz_unsqueeze(g, count, -1));
    }
    return bz_channels_first(g, bz_cast(g, bz_drop_axes(g, y, SAMPLE_AXES), x->type));
}

static void roi_align(bz_graph *g, bz_site *n) {
    static const char *const origins[] = {"half_pixel", "output_half_pixel", NULL};
    bz_alignment how = {{bz_attribute_size(n, "output_height", 1, 1), bz_attribute_size(n, "output_width", 1, 1)},
                        bz_attribute_word(n, "mode", (const char *const[]){"avg", "max", NULL}),
                        n->node->opset >= 16 && !bz_attribute_word(n, "coordinate_transformation_mode", origins)};
    bz_value x = bz_in(n, 0), rois = bz_in(n, 1), images = bz_in(n, 2);
    if (!bz_expect_rank(g, x, 4, "X") || !bz_expect_rank(g, rois, 2, "rois"))
        return;
    bool suits_host = x->type == BRAZE_FLOAT32 && rois->type == BRAZE_FLOAT32 && bz_dim_is(bz_size(rois, 1), 4) &&
                      bz_dtype_in(images->type, BZ_INTEGERS) && images->shape.rank == 1 &&
                      bz_dim_equal(g, bz_size(images, 0), bz_size(rois, 0));
    if (!suits_host || !bz_defer_on_cpu(n))
        bz_out(n, 0, bz_align_regions(g, n, x, rois, images, &how));
}

/* Rounds halves away from zero. */
static bz_value to_pixel(bz_graph *g, bz_value x) {
    return bz_mul(g, bz_unary(g, BZ_SIGN, x), bz_unary(g, BZ_FLOOR, bz_plus(g, bz_unary(g, BZ_ABS, x), 0.5)));
}

static void max_roi_pool(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), rois = bz_widen(g, bz_in(n, 1)), positions[2], filled = bz_integer(g, BRAZE_BOOL, 1);
    int64_t bins[2] = {1, 1};
    bz_attribute_need(n, "pooled_shape", BZ_ATTRIBUTE_INTS);
    bz_sliding_list(n, "pooled_shape", 2, 1, bins);
    if (!bz_expect_rank(g, x, 4, "X") || !bz_expect_rank(g, rois, 2, "rois"))
        return;
    sampler s = sampler_of(g, n, x, BZ_FILTER_NEAREST, EDGE);
    bz_value corners = to_pixel(g, bz_times(g, rois, bz_attribute_float(n, "spatial_scale", 1)));
    for (int axis = 0; axis < 2; axis++) {
        bz_value start = per_region(g, corners, 2 - axis), size = bz_dim_as(g, s.sizes[axis], rois->type);
        bz_value span = bz_plus(g, bz_unary(g, BZ_RELU, bz_sub(g, per_region(g, corners, 4 - axis), start)), 1);
        bz_value bin = bz_div(g, span, bz_like(g, rois, (double)bins[axis])), zero = bz_like(g, rois, 0);
        bz_value index = counter_along(g, 1 + axis, bins[axis], rois->type);
        bz_value from = bz_clamp(g, bz_add(g, start, bz_unary(g, BZ_FLOOR, bz_mul(g, index, bin))), zero, size);
        bz_value to =
            bz_clamp(g, bz_add(g, start, bz_unary(g, BZ_CEIL, bz_mul(g, bz_plus(g, index, 1), bin))), zero, size);
        bz_value which = counter_along(g, 3 + axis, most_of(g, n, bz_sub(g, to, from)), rois->type);
        positions[axis] = bz_binary(g, BZ_MIN, bz_add(g, from, which), bz_plus(g, to, -1));
        filled = bz_and(g, filled, bz_less(g, from, to));
    }
    bz_value y = sample(g, &s, image_of_region(g, x, per_region(g, rois, 0)), positions, BZ_MAX);
    y = bz_where(g, bz_unsqueeze(g, filled, -1), bz_reduce(g, BZ_REDUCE_MAX, y, SAMPLE_AXES), 0);
    bz_out(n, 0, bz_channels_first(g, bz_drop_axes(g, y, SAMPLE_AXES)));
}

/* The coordinate along `axis` of each element of a row-major space, as a vector. */
static bz_value coordinates(bz_graph *g, const bz_shape *space, int axis) {
    bz_value along = bz_iota_along(g, space->rank, axis, space->dims[axis]);
    return bz_merge_axes(g, bz_broadcast(g, along, *space), 0, space->rank);
}

/* Where each tap of each window falls along `axis`: [taps, windows]. */
static bz_value tap_positions(bz_graph *g, const bz_shape *kernel, const bz_shape *windows, int axis, int64_t stride,
                              int64_t dilation, int64_t before) {
    bz_value starts = bz_plus(g, bz_times(g, coordinates(g, windows, axis), (double)stride), (double)-before);
    return bz_add(g, bz_unsqueeze(g, bz_times(g, coordinates(g, kernel, axis), (double)dilation), 1), starts);
}

static void deform_conv(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), w = bz_in(n, 1), positions[BZ_MAX_SPATIAL] = {0};
    int64_t parts = bz_attribute_size(n, "offset_group", 1, 1);
    bz_sliding s;
    if (!bz_sliding_over(g, n, x, w, &s))
        return;
    bz_shape kernel = bz_shape_of(s.rank, s.window.kernel), windows = {0}, result = BZ_DIMS(bz_size(x, 0));
    for (int axis = 0; axis < s.rank; axis++)
        bz_shape_append(g, &windows, s.result[axis]);
    /* Points are [N, offset group, tap, window], and each offset group is an image of its own. */
    bz_shape points = BZ_DIMS(bz_size(x, 0), bz_dim_of(parts), bz_shape_product(g, &kernel, 0, s.rank),
                              bz_shape_product(g, &windows, 0, s.rank));
    bz_value offsets =
        bz_reshape(g, as_positions(g, bz_in(n, 2), x),
                   BZ_DIMS(points.dims[0], points.dims[1], points.dims[2], bz_dim_of(s.rank), points.dims[3]));
    for (int i = 0; i < s.rank; i++) {
        bz_value taps =
            tap_positions(g, &kernel, &windows, i, s.window.strides[i], s.window.dilations[i], s.window.before[i]);
        positions[i] = bz_add(g, bz_cast(g, taps, offsets->type), bz_pick(g, offsets, 3, i));
    }
    bz_value images = bz_merge_axes(g, bz_split_axis(g, x, 1, parts), 0, 2);
    sampler from = sampler_of(g, n, images, BZ_FILTER_LINEAR, ZEROS);
    bz_value numbers = bz_place_at(g, bz_split_axis_by(g, bz_iota(g, bz_size(images, 0)), 0, parts), 0, 4);
    bz_value y = bz_cast(g, sample(g, &from, numbers, positions, BZ_ADD), x->type);
    if (bz_has_input(n, 4))
        y = bz_mul(g, y, bz_unsqueeze(g, bz_reshape(g, bz_in(n, 4), points), -1));
    /* What is left is a convolution whose one window covers all taps. */
    y = bz_merge_axes(g, bz_transpose(g, y, (const int[]){0, 3, 2, 1, 4}), 3, 5);
    bz_window over_taps = {.strides = {1, 1}, .dilations = {1, 1}, .groups = s.window.groups};
    w = bz_unsqueeze(g, bz_merge_axes(g, bz_channels_last(g, w), 1, s.rank + 1), 1);
    y = bz_conv(g, y, w, &over_taps, (bz_dim[BZ_MAX_SPATIAL]){points.dims[3], bz_dim_of(1)});
    bz_shape_extend(g, &result, &windows, 0, s.rank);
    bz_shape_append(g, &result, bz_size(w, 0));
    y = bz_reshape(g, y, result);
    bz_out(n, 0, bz_channels_first(g, bz_has_input(n, 3) ? bz_add(g, y, bz_in(n, 3)) : y));
}

/* Adds each column into the padded image, and then cuts the padding off. */
static void col2im(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), places = bz_integer(g, BRAZE_INT64, 0);
    bz_shape image = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 1))), padded = image, windows = image;
    bz_shape kernel = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 2)));
    int64_t strides[BZ_MAX_RANK], dilations[BZ_MAX_RANK], pads[2 * BZ_MAX_RANK] = {0};
    for (int axis = 0; axis < BZ_MAX_RANK; axis++)
        strides[axis] = dilations[axis] = 1;
    bz_sliding_list(n, "strides", image.rank, 1, strides);
    bz_sliding_list(n, "dilations", image.rank, 1, dilations);
    bz_sliding_list(n, "pads", 2 * image.rank, 0, pads);
    if (!bz_expect_rank(g, x, 3, "the input") || !bz_expect_shape(g, bz_in(n, 2), BZ_SHAPE(image.rank), "block_shape"))
        return;
    for (int axis = 0; axis < image.rank; axis++) {
        bz_dim one = bz_dim_of(1),
               reach = bz_dim_mul(g, bz_dim_sub(g, kernel.dims[axis], one), bz_dim_of(dilations[axis]));
        padded.dims[axis] = bz_dim_add(g, image.dims[axis], bz_dim_of(pads[axis] + pads[image.rank + axis]));
        bz_dim room = bz_dim_sub(g, bz_dim_sub(g, padded.dims[axis], one), reach);
        windows.dims[axis] = bz_dim_add(g, bz_dim_div(g, room, bz_dim_of(strides[axis])), one);
    }
    for (int axis = 0; axis < image.rank; axis++)
        places = bz_add(g, bz_mul(g, places, bz_extent(g, padded.dims[axis])),
                        tap_positions(g, &kernel, &windows, axis, strides[axis], dilations[axis], 0));
    x = bz_merge_axes(g, bz_split_axis_by(g, x, 1, bz_dim_number(g, bz_size(places, 0))), 2, 4);
    bz_shape result = BZ_DIMS(bz_size(x, 0), bz_size(x, 1), bz_shape_product(g, &padded, 0, image.rank));
    bz_value y = bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, x->type, result, 0), bz_merge_axes(g, places, 0, 2), x, 2);
    result.rank = 2;
    bz_shape_extend(g, &result, &padded, 0, image.rank);
    y = bz_reshape(g, y, result);
    for (int axis = 0; axis < image.rank; axis++)
        y = bz_slice(g, y, axis + 2, bz_dim_of(pads[axis]), image.dims[axis], 1);
    bz_out(n, 0, y);
}

static void reverse_sequence(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int rank = x->shape.rank, time = bz_axis(g, bz_attribute_int(n, "time_axis", 0), rank);
    int batch = bz_axis(g, bz_attribute_int(n, "batch_axis", 1), rank);
    bz_value t = bz_iota_along(g, rank, time, bz_size(x, time)), lengths = bz_place_at(g, bz_in(n, 1), batch, rank);
    bz_value source = bz_select(g, bz_less(g, t, lengths), bz_sub(g, bz_plus(g, lengths, -1), t), t);
    bz_out(n, 0, bz_gather(g, x, source, time));
}

static const bz_operator rows[] = {
    {"AffineGrid", 20, {2, 2}, affine_grid},
    {"Col2Im", 18, {3, 3}, col2im},
    {"DeformConv", 19, {3, 5}, deform_conv},
    {"GridSample", 16, {2, 2}, grid_sample},
    {"MaxRoiPool", 1, {2, 2}, max_roi_pool},
    {"ReverseSequence", 10, {2, 2}, reverse_sequence, bz_host_on_strings},
    {"RoiAlign", 10, {3, 3}, roi_align, bz_host_roi_align},
};

const bz_family bz_onnx_sampling = {"", rows, BZ_COUNT(rows)};
