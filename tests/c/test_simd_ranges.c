/* Convolutions and their gradients on zeros, counts, outliers and sparse weights. Every result is held to the size of
 * its own terms, so one of zeros must be zero, and only one that reads a NaN or an infinity may show it. */
#include "simd_cases.h"

#include "backends/cpu/simd/winograd/packing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* An element's place: `outer` is along the first axis, `row` and `column` along the last two spatial ones. */
typedef struct place {
    int64_t outer, row, column, channel;
    uint64_t bits; /* random */
    double noise;  /* in [-1, 1) */
} place;

typedef double pattern(place p);

static bool is_spot(place p) { return p.row == 5 && p.column == 6; }
static bool in_patch(place p) { return p.row > 1 && p.row < 7 && p.column > 2 && p.column < 6; }

static double noise(place p) { return p.noise; }
static double rectified(place p) { return fmax(p.noise, 0); }
static double patch(place p) { return in_patch(p) ? p.noise : 0; }
static double hole(place p) { return in_patch(p) ? 0 : p.noise; }
static double hole_in_some_channels(place p) { return p.channel < 8 ? hole(p) : p.noise; }
static double scattered(place p) { return p.bits % 61 ? 0 : p.noise; }
static double stripes(place p) { return p.column % 4 ? 0 : p.noise; }
static double slope(place p) { return p.noise * pow(30, (double)p.column - 5); }
static double counts(place p) { return (double)(p.bits % 7); }
static double eighths(place p) { return round(p.noise * 20) / 8; }
static double large_pixel(place p) { return is_spot(p) ? 1e5 * p.noise : p.noise; }
static double large_element(place p) { return is_spot(p) && p.channel == 3 ? 3e4 : p.noise; }
static double huge_element(place p) { return is_spot(p) && p.channel == 3 ? 5e37 : p.noise; }
static double one_nan(place p) { return is_spot(p) && p.channel == 3 ? NAN : p.noise; }
static double one_infinity(place p) { return is_spot(p) && p.channel == 16 ? INFINITY : p.noise; }
static double tiny_patch(place p) { return 1e-25 * patch(p); }
/* These are for weights. */
static double pruned(place p) { return p.bits % 10 ? 0 : p.noise; }
static double blocks(place p) { return (p.outer < 8) == (p.channel < 8) ? p.noise : 0; }
static double first_channels(place p) { return p.channel < 8 && p.outer < 8 ? p.noise : 0; }
static double ignores_a_channel(place p) { return p.channel == 3 || p.outer == 3 ? 0 : p.noise; }
static double dead_channels(place p) { return p.channel >= 8 || p.outer < 4 ? 1e-12 * p.noise : p.noise; }
static double some_dead(place p) { return p.channel % 5 == 0 || p.outer % 7 == 0 ? 1e-12 * p.noise : p.noise; }
static double strong_centre(place p) { return p.row == 1 && p.column == 1 ? p.noise : 1e-5 * p.noise; }
static double one_large_tap(place p) { return p.row + p.column + p.channel == 0 ? 1e6 : p.noise; }
static double one_infinite_tap(place p) {
    return p.row * p.column == 1 && p.outer + p.channel == 0 ? INFINITY : p.noise;
}

typedef struct range_case {
    const char *name;
    pattern *first, *second;
    bool is_exact;
} range_case;

/* Inputs and weights. */
static const range_case convolutions[] = {
    {"after a ReLU", rectified, noise},
    {"a patch among zeros", patch, noise},
    {"a tiny patch", tiny_patch, noise},
    {"a hole", hole, noise},
    {"a few elements", scattered, noise},
    {"a steep slope", slope, noise},
    {"a large pixel", large_pixel, noise},
    {"a large element", large_element, noise},
    {"a NaN", one_nan, noise},
    {"an infinity", one_infinity, noise},
    {"nearly the largest float, unread", huge_element, ignores_a_channel},
    {"counts", counts, counts, true},
    {"fixed-point weights", counts, eighths, true},
    {"pruned weights", scattered, pruned},
    {"blocks of weights", hole_in_some_channels, blocks},
    {"channels with no weight", hole_in_some_channels, first_channels},
    {"dead channels", hole_in_some_channels, dead_channels},
    {"a large pixel, and dead channels", large_pixel, some_dead},
    {"a strong centre", stripes, strong_centre},
    {"one large tap", rectified, one_large_tap},
    {"an infinite tap", counts, one_infinite_tap},
};

/* Gradients of the result, and inputs. */
static const range_case gradients[] = {
    {"after a ReLU", noise, rectified},
    {"apart", patch, hole},
    {"tiny and apart", tiny_patch, hole},
    {"apart in some channels", patch, hole_in_some_channels},
    {"stripes", stripes, stripes},
    {"a few elements", scattered, scattered},
    {"a large pixel beside zeros", stripes, large_pixel},
    {"a large gradient beside zeros", large_element, stripes},
    {"nearly the largest float", patch, huge_element},
    {"a NaN", noise, one_nan},
    {"an infinity", noise, one_infinity},
    {"counts", counts, counts, true},
};

typedef struct layer {
    const char *name;
    int64_t x[SIMD_RANK], outputs, pad;
    bz_op op;
    bool variable, finishes; /* the weights are an input; there are a bias, a residual and a ReLU */
} layer;

static const layer layers[] = {
    {"padded", {2, 13, 11, 19}, 35, 1, .op = BZ_OP_CONV, .finishes = true},
    {"not padded", {1, 10, 11, 32}, 16, .op = BZ_OP_CONV, .variable = true},
    {"three axes", {1, 2, 8, 9, 17}, 9, 1, .op = BZ_OP_CONV},
    {"transposed", {1, 9, 10, 20}, 18, 1, .op = BZ_OP_CONV_TRANSPOSE},
    {"gradient", {1, 9, 11, 19}, 17, 1, .op = BZ_OP_CONV_WEIGHTS},
    {"gradient, in parts", {6, 14, 15, 17}, 16, .op = BZ_OP_CONV_WEIGHTS},
};

/* The caller frees it. */
static float *elements(pattern *make, bz_shape shape, uint64_t seed) {
    const bz_dim *last = shape.dims + shape.rank - 1;
    int64_t count = 1, channels = last[0].constant, columns = last[-1].constant, rows = last[-2].constant;
    for (int i = 0; i < shape.rank; i++)
        count *= shape.dims[i].constant;
    float *data = calloc((size_t)count, sizeof *data);
    assert_non_null(data);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = bz_hash_word((bz_hash){seed, 1}, (uint64_t)i).low;
        data[i] = (float)make((place){i / (count / shape.dims[0].constant), i / channels / columns % rows,
                                      i / channels % columns, i % channels, bits, (double)(bits >> 11) * 0x1p-52 - 1});
    }
    return data;
}

static bz_value filled(bz_graph *g, pattern *make, bz_shape shape, uint64_t seed) {
    float *data = elements(make, shape, seed);
    bz_value v = bz_constant(g, BRAZE_FLOAT32, shape, data);
    free(data);
    return v;
}

/* The same elements, but known only in a run. */
static bz_value at_run(bz_graph *g, bz_value v) {
    bz_value input = bz_input(g, BRAZE_FLOAT32, v->shape);
    return bz_select(g, bz_binary(g, BZ_LESS, input, bz_like(g, v, 2)), v, input);
}

static bz_value wide(bz_graph *g, bz_value v) { return bz_cast(g, v, BRAZE_FLOAT64); }
static bz_value size_of(bz_graph *g, bz_value v) { return bz_unary(g, BZ_ABS, wide(g, v)); }
static bz_value equal(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_EQUAL, a, b); }

typedef struct trial {
    const layer *layer;
    const range_case *values;
} trial;

/* The output tells of each result whether it is right. */
static void build(bz_graph *g, const void *argument) {
    const layer *l = ((const trial *)argument)->layer;
    const range_case *c = ((const trial *)argument)->values;
    bz_shape x = simd_shape(g, l->x), y = x, w = x;
    bz_window window = {.groups = 1};
    int last = x.rank - 1;
    bool transposed = l->op == BZ_OP_CONV_TRANSPOSE, for_weights = l->op == BZ_OP_CONV_WEIGHTS;
    for (int i = 1; i < last; i++) {
        window.kernel[i - 1] = 3;
        window.strides[i - 1] = window.dilations[i - 1] = 1;
        window.before[i - 1] = l->pad;
        w.dims[i] = bz_dim_of(3);
        y.dims[i] = bz_dim_of(l->x[i] + (transposed ? 2 - 2 * l->pad : 2 * l->pad - 2));
    }
    w.dims[0] = x.dims[last];
    y.dims[last] = w.dims[transposed ? last : 0] = bz_dim_of(l->outputs);
    bz_value a = filled(g, c->first, for_weights ? y : x, 1), b = filled(g, c->second, for_weights ? x : w, 2);
    bz_value found = for_weights ? bz_conv_weights(g, at_run(g, a), at_run(g, b), &window)
                                 : (transposed ? bz_conv_transpose : bz_conv)(
                                       g, at_run(g, a), l->variable ? at_run(g, b) : b, &window, y.dims + 1);
    bz_value exact = bz_copy_node(g, found, (bz_value[]){wide(g, a), wide(g, b)});
    bz_value size = bz_copy_node(g, found, (bz_value[]){size_of(g, a), size_of(g, b)});
    if (l->finishes && c->second == noise) {
        bz_value bias = test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(l->outputs), 1), residual = filled(g, noise, y, 3);
        found = bz_unary(g, BZ_RELU, bz_add(g, bz_add(g, found, bias), residual));
        exact = bz_unary(g, BZ_RELU, bz_add(g, bz_add(g, exact, wide(g, bias)), wide(g, residual)));
        size = bz_add(g, bz_add(g, size, size_of(g, bias)), size_of(g, residual));
    }
    found = wide(g, found);
    bz_value limit = bz_mul(g, size, bz_like(g, size, c->is_exact ? 0 : for_weights ? 1e-4 : 2e-5));
    bz_value is_close = bz_binary(g, BZ_LESS, bz_unary(g, BZ_ABS, bz_sub(g, found, exact)), limit);
    bz_value is_right = bz_binary(g, BZ_OR, is_close, equal(g, found, exact));
    bz_value is_nan = equal(g, equal(g, found, found), equal(g, exact, exact));
    bz_output(g, bz_select(g, equal(g, exact, exact), is_right, is_nan));
}

static void check(const layer *l, const range_case *c, int choices) {
    char name[96];
    snprintf(name, sizeof name, "%s: %s", l->name, c->name);
    assert_int_equal(simd_check((test_case){name, build, &(trial){l, c}}, 1).choices, choices);
}

static void results_depend_on_their_own_windows(void **state) {
    (void)state;
    for (const layer *l = layers; l < layers + BZ_COUNT(layers); l++)
        for (size_t i = 0; l->op != BZ_OP_CONV_WEIGHTS && i < BZ_COUNT(convolutions); i++)
            if (convolutions[i].second != one_infinite_tap || l->pad == 0) /* padding times infinity is undefined */
                check(l, &convolutions[i], 3);
}

static void gradients_depend_on_their_own_pairs(void **state) {
    (void)state;
    for (const layer *l = layers; l < layers + BZ_COUNT(layers); l++)
        for (size_t i = 0; l->op == BZ_OP_CONV_WEIGHTS && i < BZ_COUNT(gradients); i++)
            check(l, &gradients[i], 2);
}

/* The windows of one tile of F(4,3) that go the direct way. */
static uint32_t unsafe_windows(pattern *input, pattern *weights) {
    enum { CHANNELS = 64, SIDE = 6 };
    bz_simd_form form = {bz_isa_current(), 4, .window = {.groups = 1}};
    float *x = elements(input, BZ_SHAPE(1, SIDE, SIDE, CHANNELS), 1);
    float *w = elements(weights, BZ_SHAPE(CHANNELS, 3, 3, CHANNELS), 2);
    bz_winograd_layout layout = bz_winograd_lay_out(&form, CHANNELS, CHANNELS);
    float *packed = calloc((size_t)layout.size, sizeof *packed);
    assert_non_null(packed);
    bz_tensor source = bz_tensor_dense(BRAZE_FLOAT32, 4, (int64_t[]){CHANNELS, 3, 3, CHANNELS}, w);
    bz_winograd_pack(&form, &source, packed, NULL);
    const float *pixels[SIDE * SIDE];
    for (size_t i = 0; i < BZ_COUNT(pixels); i++)
        pixels[i] = x + i * CHANNELS;
    bz_guarded_tiles tile = {{pixels, 1, BZ_COUNT(pixels)}, 1, CHANNELS, packed + layout.scales};
    for (int64_t at = layout.leasts; at < layout.size; at++)
        tile.least = fmaxf(tile.least, packed[at]);
    uint32_t unsafe;
    BZ_ISA_PICK(bz_winograd_guard, form.isa)->find_unsafe(4, &tile, &unsafe);
    free(x);
    free(w);
    free(packed);
    return unsafe;
}

static double mostly_zeros(place p) { return p.bits % 8 ? 0 : fabs(p.noise); }
static double right_half(place p) { return p.column < 3 ? 0 : p.noise; }

static void ordinary_tiles_keep_the_fast_way(void **state) {
    (void)state;
    for (int isa = 0; test_use_isa(isa); isa++) {
        assert_int_equal(unsafe_windows(rectified, noise), 0);
        assert_int_equal(unsafe_windows(mostly_zeros, noise), 0);
        assert_int_equal(unsafe_windows(rectified, ignores_a_channel), 0);
        assert_int_equal(unsafe_windows(rectified, some_dead), 0);
        assert_int_equal(unsafe_windows(right_half, noise), 0x1111);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_depend_on_their_own_windows),
        cmocka_unit_test(gradients_depend_on_their_own_pairs),
        cmocka_unit_test(ordinary_tiles_keep_the_fast_way),
    };
    return cmocka_run_group_tests(tests, simd_open_devices, simd_close_devices);
}
