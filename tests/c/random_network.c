#include "random_network.h"

#include "harness.h"
#include "lower/idioms.h"

#include <math.h>

typedef struct maker {
    bz_graph *g;
    bz_hash state;
    bz_dim batch;
} maker;

int64_t random_below(bz_hash *state, int64_t limit) {
    *state = bz_hash_word(*state, 1);
    return (int64_t)(state->low % (uint64_t)limit);
}

double random_number(bz_hash *state) {
    double size = (double)(32 + random_below(state, 224)) / 256;
    return random_below(state, 2) ? size : -size;
}

static int below(maker *m, int64_t limit) { return (int)random_below(&m->state, limit); }
#define ONE_OF(m, ...) (((const int[]){__VA_ARGS__})[below(m, BZ_COUNT(((const int[]){__VA_ARGS__})))])

static int64_t size_of(bz_value x, int axis) { return bz_size(x, axis).constant; }

/* Scaled so that a sum of `terms` products stays near 1. Some layers get an outlier, and some a run of zeros. Those
 * that have no padding may get a NaN; whether padding times NaN is NaN, no operator says. */
static bz_value planted_weights(maker *m, bz_shape shape, int64_t terms, bool is_padded) {
    int64_t count = bz_shape_bound(m->g, &shape);
    float *data = bz_graph_allocate(m->g, (size_t)count, sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)ldexp(random_number(&m->state), -ilogb((double)terms) / 2);
    int kind = terms > 1 ? below(m, 8) : -1;
    int64_t at = random_below(&m->state, count);
    if (kind == 0)
        data[at] *= 256;
    for (int64_t i = at; kind == 1 && i < bz_min(at + 2 * terms, count); i++)
        data[i] = 0;
    if (kind == 2 && !is_padded)
        data[at] = NAN;
    return bz_constant(m->g, BRAZE_FLOAT32, shape, data);
}

static bz_value weights(maker *m, bz_shape shape, int64_t terms) { return planted_weights(m, shape, terms, true); }

static bz_value per_channel(maker *m, bz_value x) { return weights(m, BZ_SHAPE(size_of(x, -1)), 1); }

static bz_value input(maker *m, int64_t height, int64_t width, int64_t channels) {
    return bz_input(m->g, BRAZE_FLOAT32, BZ_DIMS(m->batch, bz_dim_of(height), bz_dim_of(width), bz_dim_of(channels)));
}

static bz_value image(maker *m, int64_t channels) {
    int64_t height = ONE_OF(m, 9, 12, 16);
    return input(m, height, ONE_OF(m, 8, 14, 17), channels);
}

static bz_window window_of(int64_t kernel, int64_t stride, int64_t dilation, int64_t groups) {
    int64_t before = (kernel - 1) / 2 * dilation;
    return (bz_window){{kernel, kernel}, {stride, stride}, {dilation, dilation}, {before, before}, groups};
}

static bz_shape positions(bz_value x, const bz_window *w) {
    return BZ_SHAPE(bz_ceil_div(size_of(x, 1), w->strides[0]), bz_ceil_div(size_of(x, 2), w->strides[1]));
}

static bz_value convolve(maker *m, bz_value x, bz_window w, int64_t outputs) {
    int64_t depth = size_of(x, -1) / w.groups;
    bz_value kernel = weights(m, BZ_SHAPE(outputs, w.kernel[0], w.kernel[1], depth), w.kernel[0] * w.kernel[1] * depth);
    return bz_conv(m->g, x, kernel, &w, positions(x, &w).dims);
}

/* Layers that may come anywhere. */

static bz_value three_by_three(maker *m, bz_value x) {
    return convolve(m, x, window_of(3, 1, 1, 1), ONE_OF(m, 32, 48));
}

static bz_value any_convolution(maker *m, bz_value x) {
    int kernel = ONE_OF(m, 1, 2, 3, 5), stride = kernel == 5 ? 2 : 1 + below(m, 2), dilation = 1 + below(m, 2);
    return convolve(m, x, window_of(kernel, stride, dilation, 1), ONE_OF(m, 8, 21, 32));
}

static bz_value grouped(maker *m, bz_value x) {
    int64_t channels = size_of(x, -1), depth = ONE_OF(m, 2, 4, 8);
    return convolve(m, x, window_of(3, 1 + below(m, 2), 1, channels % depth ? 1 : channels / depth), channels);
}

static bz_value depthwise(maker *m, bz_value x) {
    int kernel = ONE_OF(m, 3, 5, 7);
    return convolve(m, x, window_of(kernel, 1 + below(m, 2), 1, size_of(x, -1)), size_of(x, -1));
}

static bz_value transposed(maker *m, bz_value x) {
    int64_t channels = size_of(x, -1), kernel = 2 + below(m, 3), stride = size_of(x, 1) > 16 ? 1 : ONE_OF(m, 1, 2, 2);
    bz_window w = window_of(kernel, stride, 1, channels % 2 == 0 && below(m, 4) == 0 ? 2 : 1);
    bz_value filters = weights(m, BZ_SHAPE(channels, kernel, kernel, 8), channels * kernel);
    return bz_conv_transpose(m->g, x, filters, &w, BZ_SHAPE(size_of(x, 1) * stride, size_of(x, 2) * stride).dims);
}

static bz_value pool(maker *m, bz_value x) {
    if (below(m, 4) == 0)
        return bz_reduce(m->g, ONE_OF(m, BZ_REDUCE_MEAN, BZ_REDUCE_MAX), x, 6);
    int kernel = 2 + below(m, 2);
    bz_window w = window_of(kernel, 1 + below(m, 2), 1, 1);
    w.reduction = ONE_OF(m, BZ_REDUCE_MAX, BZ_REDUCE_MEAN, BZ_REDUCE_SUM);
    return bz_pool_windows(m->g, x, &w, positions(x, &w).dims);
}

static bz_value project(maker *m, bz_value x, int64_t columns) {
    return bz_matmul(m->g, x, planted_weights(m, BZ_SHAPE(size_of(x, -1), columns), size_of(x, -1), false));
}

static bz_value product(maker *m, bz_value x) { return project(m, x, ONE_OF(m, 10, 32, 64)); }

/* Siblings, which the passes merge. */
static bz_value branches(maker *m, bz_value x) {
    bool convolves = below(m, 2);
    bz_value parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] = convolves ? convolve(m, x, window_of(1, 1, 1, 1), 16) : project(m, x, 16);
    return below(m, 2) ? bz_concat(m->g, 2, parts, -1) : bz_mul(m->g, bz_unary(m->g, BZ_SIGMOID, parts[0]), parts[1]);
}

static bz_value norm(maker *m, bz_value x) {
    bz_graph *g = m->g;
    unsigned axes = below(m, 4) ? 8 : 12;
    bz_value centred = below(m, 3) ? bz_sub(g, x, bz_reduce(g, BZ_REDUCE_MEAN, x, axes)) : x;
    bz_value variance = bz_plus(g, bz_reduce(g, BZ_REDUCE_MEAN, bz_square(g, centred), axes), 0x1p-7);
    bz_value y = below(m, 2) ? bz_div(g, centred, bz_unary(g, BZ_SQRT, variance))
                             : bz_mul(g, centred, bz_binary(g, BZ_POW, variance, bz_like(g, x, -0.5)));
    return bz_mul(g, y, per_channel(m, y));
}

static bz_value softmax(maker *m, bz_value x) {
    bz_value e = bz_unary(m->g, BZ_EXP, bz_sub(m->g, x, bz_reduce(m->g, BZ_REDUCE_MAX, x, 8)));
    return bz_div(m->g, e, bz_reduce(m->g, BZ_REDUCE_SUM, e, 8));
}

static bz_value (*const layers[])(maker *, bz_value) = {
    three_by_three, any_convolution, grouped, depthwise, transposed, pool, product, branches, norm, softmax,
};

/* What engines take as an epilogue: batch norm, a residual and an activation. */
static bz_value finish(maker *m, bz_value y, bz_value x) {
    bz_graph *g = m->g;
    if (below(m, 3) == 0)
        y = bz_mul(g, y, per_channel(m, y));
    if (below(m, 2))
        y = bz_add(g, y, per_channel(m, y));
    if (x && bz_shape_same(&x->shape, &y->shape) && below(m, 2))
        y = bz_add(g, y, x);
    switch (below(m, 6)) {
    case 0: return y;
    case 1: return bz_clamp(g, y, bz_like(g, y, 0), bz_like(g, y, 6));
    case 2: return bz_unary(g, ONE_OF(m, BZ_SIGMOID, BZ_TANH, BZ_SILU, BZ_HARD_SWISH), y);
    case 3: return bz_unary(g, ONE_OF(m, BZ_GELU, BZ_GELU_TANH), y);
    default: return bz_unary(g, BZ_RELU, y);
    }
}

/* Layers that only come first, since they need inputs of their own. */

static bz_value stem(maker *m) {
    bz_value x = bz_channels_last(m->g, input(m, 3, 32, ONE_OF(m, 32, 38)));
    int kernel = ONE_OF(m, 3, 4, 7);
    return convolve(m, x, window_of(kernel, kernel == 4 ? 4 : 2, 1, 1), 32);
}

static bz_value few_rows(maker *m) {
    int64_t rows = ONE_OF(m, 1, 3);
    bz_value x = input(m, 1, rows, ONE_OF(m, 128, 200));
    return project(m, x, ONE_OF(m, 64, 100));
}

static bz_value weight_gradient(maker *m) {
    bz_value x = image(m, 16);
    bz_window w = window_of(3, 1 + below(m, 2), 1, 1);
    w.before[0] = w.before[1] = 0; /* whether padding times infinity is NaN, no operator says */
    bz_value dy = input(m, (size_of(x, 1) - 3) / w.strides[0] + 1, (size_of(x, 2) - 3) / w.strides[1] + 1, 16);
    return bz_conv_weights(m->g, dy, x, &w);
}

static bz_value causal_mask(maker *m, int64_t queries, int64_t keys) {
    bool *seen = bz_graph_allocate(m->g, (size_t)(queries * keys), sizeof *seen);
    for (int64_t i = 0; i < queries * keys; i++)
        seen[i] = i % keys <= i / keys + keys - queries;
    return bz_constant(m->g, BRAZE_BOOL, BZ_SHAPE(queries, keys), seen);
}

static bz_value attend(maker *m, int64_t queries) {
    bz_graph *g = m->g;
    int64_t heads = 4, keys = bz_max(queries, ONE_OF(m, 24, 70)), width = ONE_OF(m, 32, 64);
    bz_value q = input(m, heads, queries, width), k = input(m, heads, keys, width), v = input(m, heads, keys, width);
    bz_value scores = bz_times(g, bz_matmul(g, q, bz_move_axis(g, k, -1, -2)), 0.125);
    switch (below(m, 5)) {
    case 0: break;
    case 1: scores = bz_add(g, scores, weights(m, BZ_SHAPE(queries, keys), 1)); break;
    case 2: scores = bz_where(g, causal_mask(m, queries, keys), scores, -INFINITY); break;
    default:
        scores = bz_where(g, bz_input(g, BRAZE_BOOL, BZ_SHAPE(below(m, 2) ? queries : 1, keys)), scores, -INFINITY);
    }
    return bz_matmul(g, softmax(m, scores), v);
}

static bz_value attention(maker *m) { return attend(m, ONE_OF(m, 24, 40)); }
static bz_value one_query(maker *m) { return attend(m, 1); }

static bz_value (*const openings[])(maker *) = {stem, few_rows, weight_gradient, attention, one_query};
_Static_assert(BZ_COUNT(layers) + BZ_COUNT(openings) == FIRST_LAYERS, "each kind has its turn");

void random_network(bz_graph *g, const void *seed) {
    uint64_t number = *(const uint64_t *)seed, kind = number % FIRST_LAYERS;
    maker m = {g, bz_hash_word((bz_hash){0}, number)};
    m.batch = below(&m, 8) ? bz_dim_of(ONE_OF(&m, 1, 1, 2)) : test_extent(g, 1, 1, 2);
    bz_value x = kind < BZ_COUNT(layers) ? image(&m, ONE_OF(&m, 24, 32, 64)) : NULL;
    bz_value y = finish(&m, x ? layers[kind](&m, x) : openings[kind - BZ_COUNT(layers)](&m), x);
    /* Each layer spreads what was planted, and so leaves less to judge in the next. */
    int more = below(&m, 3);
    if (more == 2)
        bz_output(g, y);
    for (; more > 0; more--)
        y = finish(&m, layers[below(&m, BZ_COUNT(layers))](&m, y), y);
    bz_output(g, y);
}
