/* Fourier transforms, as matrix products, and their windows and filter banks.
 * A signal is [.., length, parts]: one part if it is real, and two if it is complex. */
#include "lower/idioms.h"
#include "lower/ops/cpu/cpu.h"

#include <float.h>
#include <math.h>

/* Up to here one product is faster than a split with its twiddles and transpositions. */
enum { LONGEST_DIRECT = 512, LONGEST = 1 << 28 };

/* exp(2 pi i * turns / period) as [.., 2]. The remainder is taken in integers, so large turns lose nothing. */
static bz_value unit_roots(bz_graph *g, bz_value turns, int64_t period, braze_dtype type) {
    turns = bz_cast(g, bz_binary(g, BZ_MOD, turns, bz_like(g, turns, (double)period)), BRAZE_FLOAT64);
    bz_value angle = bz_unsqueeze(g, bz_times(g, turns, 2 * M_PI / (double)period), -1);
    /* The sine of pi stays just off 0. Models take a phase as atan(imaginary / real), and in the highest bin of a quiet
     * frame the real part can cancel to 0 too. */
    return bz_cast(g, bz_join(g, bz_unary(g, BZ_COS, angle), bz_unary(g, BZ_SIN, angle), -1), type);
}

static bz_value products_of_positions(bz_graph *g, int64_t rows, int64_t columns, int sign) {
    return bz_mul(g, bz_times(g, bz_iota_along(g, 2, 0, bz_dim_of(rows)), sign), bz_iota(g, bz_dim_of(columns)));
}

static bz_value with_signs(bz_graph *g, bz_value z, int8_t real, int8_t imaginary) {
    return bz_mul(g, z, bz_cast(g, bz_constant(g, BRAZE_INT8, BZ_SHAPE(2), (int8_t[]){real, imaginary}), z->type));
}
static bz_value conjugate(bz_graph *g, bz_value z) { return with_signs(g, z, 1, -1); }
static bz_value times_i(bz_graph *g, bz_value z) {
    return with_signs(g, bz_slice(g, z, -1, bz_dim_of(1), bz_dim_of(2), -1), -1, 1);
}
static bool is_complex(bz_value x) { return bz_dim_is(bz_size(x, -1), 2); }

/* `z` is complex. */
static bz_value multiply(bz_graph *g, bz_value x, bz_value z) {
    bz_value product = bz_mul(g, bz_part(g, x, -1, 0, 1), z);
    return is_complex(x) ? bz_add(g, product, bz_mul(g, bz_part(g, x, -1, 1, 1), times_i(g, z))) : product;
}

/* Cut off, or filled up with zeros. */
static bz_value with_length(bz_graph *g, bz_value x, int64_t length) {
    return bz_pad_axis(g, x, -2, bz_dim_of(0), bz_dim_sub(g, bz_dim_of(length), bz_size(x, -2)), 0);
}

static bz_value transform(bz_graph *g, bz_value x, int sign, int64_t kept);

/* The first bin of a real signal is real, and where it is negative, models are trained on atan2's phase of pi. PyTorch
 * exports atan2 as a formula that gives pi only for an imaginary part above 0, and -pi at 0, which leaves Kokoro's
 * speech 2.5 dB off. So that bin is turned by one rounding error of a double, to the side where onnxruntime's falls. */
static bz_value with_first_bin_turned(bz_graph *g, bz_value roots, int64_t kept) {
    bz_value turn = bz_constant(g, BRAZE_FLOAT64, BZ_SHAPE(1, 2), (double[]){0, -DBL_EPSILON / 2});
    return bz_add(g, roots, with_length(g, bz_cast(g, turn, roots->type), kept));
}

static bz_value transform_directly(bz_graph *g, bz_value x, int64_t length, int sign, int64_t kept) {
    bz_value roots = bz_unsqueeze(g, unit_roots(g, products_of_positions(g, length, kept, sign), length, x->type), 1);
    roots = is_complex(x) ? bz_join(g, roots, times_i(g, roots), 1) : with_first_bin_turned(g, roots, kept);
    bz_value matrix = bz_merge_axes(g, bz_merge_axes(g, roots, 2, 4), 0, 2);
    return bz_split_axis_by(g, bz_numpy_matmul(g, bz_merge_axes(g, x, x->shape.rank - 2, x->shape.rank), matrix), -1,
                            2);
}

/* Cooley and Tukey's split into `rows` by `columns`. */
// NOLINTNEXTLINE(misc-no-recursion): each level takes about the root of the length
static bz_value transform_by_factors(bz_graph *g, bz_value x, int64_t rows, int64_t columns, int sign) {
    bz_value y = transform(g, bz_move_axis(g, bz_split_axis(g, x, -2, rows), -3, -2), sign, rows);
    y = multiply(g, y, unit_roots(g, products_of_positions(g, columns, rows, sign), rows * columns, x->type));
    y = bz_move_axis(g, transform(g, bz_move_axis(g, y, -3, -2), sign, columns), -3, -2);
    return bz_merge_axes(g, y, x->shape.rank - 2, x->shape.rank);
}

/* Bluestein's method, for a prime length: a convolution with a chirp, made by transforms of a power of two. */
// NOLINTNEXTLINE(misc-no-recursion)
static bz_value transform_by_chirp(bz_graph *g, bz_value x, int64_t length, int sign, int64_t kept) {
    int64_t padded = 1;
    while (padded < 2 * length - 1)
        padded *= 2;
    bz_value k = bz_iota(g, bz_dim_of(padded));
    k = bz_binary(g, BZ_MIN, k, bz_sub(g, bz_like(g, k, (double)padded), k));
    bz_value chirp = unit_roots(g, bz_times(g, bz_square(g, k), sign), 2 * length, x->type);
    bz_value spectrum = transform(g, with_length(g, multiply(g, x, with_length(g, chirp, length)), padded), -1, padded);
    bz_value response = bz_times(g, transform(g, conjugate(g, chirp), -1, padded), 1 / (double)padded);
    return multiply(g, transform(g, multiply(g, spectrum, response), 1, kept), with_length(g, chirp, kept));
}

/* The first `kept` sums of x[j] exp(sign * 2 pi i j k / length). */
static bz_value transform(bz_graph *g, bz_value x, int sign, int64_t kept) { // NOLINT(misc-no-recursion)
    int64_t length = bz_dim_number(g, bz_size(x, -2));
    if (length < 1 || length > LONGEST || bz_dim_number(g, bz_size(x, -1)) > 2)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "a signal has shape %s, but needs 1 to 2^28 samples of 1 or 2 parts",
                             bz_shape_label(g, &x->shape).text);
    if (length <= LONGEST_DIRECT)
        return transform_directly(g, x, length, sign, kept);
    int64_t rows = (int64_t)sqrt((double)length);
    while (length % rows != 0)
        rows--;
    return rows == 1 ? transform_by_chirp(g, x, length, sign, kept)
                     : with_length(g, transform_by_factors(g, x, rows, length / rows, sign), kept);
}

/* The whole spectrum of a real signal of `length` samples, from its first half. */
static bz_value mirrored(bz_graph *g, bz_value half, int64_t length) {
    half = bz_pad_axis(g, with_length(g, half, length / 2 + 1), -1, bz_dim_of(0), bz_dim_of(!is_complex(half)), 0);
    bz_dim rest = bz_dim_of((length - 1) / 2);
    return bz_join(g, half, conjugate(g, bz_slice(g, half, -2, rest, rest, -1)), -2);
}

static int64_t integer_input(bz_graph *g, bz_site *n, int index, int64_t otherwise) {
    bz_int_list given = bz_demand_ints(n, bz_in(n, index) ? bz_only_element(g, bz_in(n, index), "an input") : NULL);
    return given.count ? given.items[0] : otherwise;
}

static bool suits_host(bz_graph *g, bz_value x, int64_t length) {
    if (x->type != BRAZE_FLOAT32 || !bz_suits_fft(length))
        return false;
    int64_t parts = bz_dim_number(g, bz_size(x, -1));
    return parts == 1 || parts == 2;
}

static void dft(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bool inverse = bz_attribute_int(n, "inverse", 0), onesided = bz_attribute_int(n, "onesided", 0);
    int axis =
        bz_axis(g, n->node->opset < 20 ? bz_attribute_int(n, "axis", 1) : integer_input(g, n, 2, -2), x->shape.rank);
    int64_t given = bz_has_input(n, 1) ? 0 : bz_dim_number(g, bz_size(x, axis));
    int64_t length = integer_input(g, n, 1, inverse && onesided ? 2 * (given - 1) : given);
    if (axis == x->shape.rank - 1 || length < 1)
        bz_reject(n, BRAZE_BAD_MODEL, "axis %d and length %" PRId64 " name no signal", axis, length);
    if (bz_graph_failed(g) ||
        (axis == x->shape.rank - 2 && !(inverse && onesided) && suits_host(g, x, length) && bz_defer_on_cpu(n)))
        return;
    bz_value y = bz_move_axis(g, bz_widen(g, x), axis, -2);
    y = inverse && onesided ? mirrored(g, y, length) : with_length(g, y, length);
    y = transform(g, y, inverse ? 1 : -1, onesided && !inverse ? length / 2 + 1 : length);
    if (inverse)
        y = bz_div(g, onesided ? bz_part(g, y, -1, 0, 1) : y, bz_like(g, y, (double)length));
    bz_out(n, 0, bz_cast(g, bz_move_axis(g, y, -2, axis), x->type));
}

static void stft(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), window = bz_in(n, 2);
    x = x->shape.rank == 2 ? bz_unsqueeze(g, x, 2) : x;
    int64_t hop = integer_input(g, n, 1, 1);
    int64_t length =
        integer_input(g, n, 3, bz_has_input(n, 3) ? 1 : bz_dim_number(g, window ? bz_size(window, 0) : bz_size(x, 1)));
    if (!bz_expect_rank(g, x, 3, "the signal"))
        return;
    if (hop < 1 || length < 1 || bz_dim_less(g, bz_size(x, 1), bz_dim_of(length))) {
        bz_reject(n, BRAZE_BAD_MODEL, "frames of %" PRId64 " samples, %" PRId64 " apart, do not fit shape %s", length,
                  hop, bz_shape_label(g, &x->shape).text);
        return;
    }
    bool is_plain = !window || (window->type == BRAZE_FLOAT32 && window->shape.rank == 1 &&
                                bz_dim_number(g, bz_size(window, 0)) == length);
    if (is_plain && suits_host(g, x, length) && bz_defer_on_cpu(n))
        return;
    bz_dim last = bz_dim_div(g, bz_dim_sub(g, bz_size(x, 1), bz_dim_of(length)), bz_dim_of(hop));
    bz_value starts = bz_times(g, bz_iota_along(g, 2, 0, bz_dim_add(g, last, bz_dim_of(1))), (double)hop);
    bz_value frames = bz_widen(g, bz_take(g, x, bz_add(g, starts, bz_iota(g, bz_dim_of(length))), 1));
    if (window)
        frames = bz_mul(g, frames, bz_unsqueeze(g, bz_widen(g, window), 1));
    int64_t kept = bz_attribute_int(n, "onesided", 1) ? length / 2 + 1 : length;
    bz_out(n, 0, bz_cast(g, transform(g, frames, -1, kept), x->type));
}

enum { HANN, HAMMING, BLACKMAN };

static void cosine_window(bz_graph *g, bz_site *n) {
    static const double all_terms[][3] = {{0.5, 0.5}, {25.0 / 46, 21.0 / 46}, {0.42, 0.5, 0.08}};
    const double *terms = all_terms[n->row->variant];
    double adjustable[3] = {bz_attribute_float(n, "alpha", 0.54), bz_attribute_float(n, "beta", 0.46)};
    terms = n->row->variant == HAMMING && n->node->opset >= 29 ? adjustable : terms;
    int64_t size = integer_input(g, n, 0, 0), period = size - !bz_attribute_int(n, "periodic", 1);
    bz_value angle =
        bz_times(g, bz_cast(g, bz_iota(g, bz_dim_of(size)), BRAZE_FLOAT64), 2 * M_PI / (double)bz_max(period, 1));
    bz_value y = bz_plus(g, bz_times(g, bz_unary(g, BZ_COS, angle), -terms[1]), terms[0]);
    y = bz_add(g, y, bz_times(g, bz_unary(g, BZ_COS, bz_times(g, angle, 2)), terms[2]));
    bz_out(n, 0, bz_cast(g, y, bz_attribute_dtype(n, "output_datatype", BRAZE_FLOAT32)));
}

static bz_value real_input(bz_graph *g, bz_site *n, int index) {
    return bz_cast(g, bz_only_element(g, bz_in(n, index), "an input"), BRAZE_FLOAT64);
}

/* Triangles whose corners are evenly spaced in mels, and rounded down to bins. */
static void mel_weights(bz_graph *g, bz_site *n) {
    const double knee = 700; /* mels are proportional to log(1 + hertz / knee) */
    int64_t bands = bz_min(integer_input(g, n, 0, 0), BZ_MAX_ELEMENTS), length = integer_input(g, n, 1, 0);
    bz_value low = bz_unary(g, BZ_LOG1P, bz_times(g, real_input(g, n, 3), 1 / knee));
    bz_value high = bz_unary(g, BZ_LOG1P, bz_times(g, real_input(g, n, 4), 1 / knee));
    bz_value share = bz_times(g, bz_cast(g, bz_iota(g, bz_dim_of(bands + 2)), low->type), 1 / (double)(bands + 2));
    bz_value hertz = bz_times(g, bz_unary(g, BZ_EXPM1, bz_add(g, low, bz_mul(g, share, bz_sub(g, high, low)))), knee);
    bz_value corners = bz_unary(g, BZ_FLOOR, bz_div(g, bz_times(g, hertz, (double)length + 1), real_input(g, n, 2)));
    bz_value bin = bz_cast(g, bz_iota_along(g, 2, 0, bz_dim_of(length / 2 + 1)), low->type);
    bz_value peak = bz_part(g, corners, 0, 1, bands);
    bz_value foot =
        bz_select(g, bz_less(g, bin, peak), bz_part(g, corners, 0, 0, bands), bz_part(g, corners, 0, 2, bands));
    bz_value slope = bz_div(g, bz_sub(g, bin, foot), bz_sub(g, peak, foot));
    bz_value y = bz_where(g, bz_less(g, bz_like(g, slope, 0), slope), slope, 0);
    y = bz_where(g, bz_unary(g, BZ_NOT, bz_equal(g, peak, foot)), y, 0);
    y = bz_select(g, bz_equal(g, bin, peak), bz_like(g, y, 1), y);
    bz_out(n, 0, bz_cast(g, y, bz_attribute_dtype(n, "output_datatype", BRAZE_FLOAT32)));
}

static const bz_operator rows[] = {
    {"BlackmanWindow", 17, {1, 1}, cosine_window, .variant = BLACKMAN},
    {"DFT", 17, {1, 3}, dft, bz_host_dft},
    {"HammingWindow", 17, {1, 1}, cosine_window, .variant = HAMMING},
    {"HannWindow", 17, {1, 1}, cosine_window, .variant = HANN},
    {"MelWeightMatrix", 17, {5, 5}, mel_weights},
    {"STFT", 17, {2, 4}, stft, bz_host_stft},
};

const bz_family bz_onnx_signal = {"", rows, BZ_COUNT(rows)};
