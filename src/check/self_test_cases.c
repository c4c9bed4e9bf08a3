/* The self-test's cases. Their sizes leave ragged tiles, but suit the tensor cores' alignments. */
#include "check/self_test.h"
#include "ir/build.h"
#include "ir/quantised/quantised.h"

void bz_fill_with_noise(const bz_tensor *tensor, uint64_t seed) {
    for (int64_t i = 0, count = bz_tensor_count(tensor); i < count; i++) {
        uint64_t bits = bz_random_bits(seed, (uint64_t)i);
        bz_tensor_set_real(tensor, i,
                           bz_is_float(tensor->type) ? (double)(bits >> 11) * 0x1p-52 - 1 : (double)(bits % 8));
    }
}

static bz_value weights(bz_graph *g, braze_dtype type, bz_shape shape) {
    bz_tensor tensor = bz_shape_tensor(&shape, g->variables.example, type, NULL);
    tensor.data = bz_graph_allocate(g, 1, bz_tensor_bytes(&tensor));
    if (!tensor.data)
        return bz_real(g, type, 0); /* the graph has failed */
    bz_fill_with_noise(&tensor, g->nodes.count << 8);
    return bz_constant(g, type, shape, tensor.data);
}

static bz_value another(bz_graph *g, bz_value x) { return bz_input(g, x->type, x->shape); }
static bz_value per_channel(bz_graph *g, bz_value x) { return weights(g, x->type, BZ_DIMS(bz_size(x, -1))); }
static int64_t channels_of(bz_graph *g, bz_value x) { return bz_dim_number(g, bz_size(x, -1)); }

static bz_value with_epilogue(bz_graph *g, bz_value y) {
    y = bz_add(g, y, per_channel(g, y));
    return bz_unary(g, BZ_RELU, bz_add(g, y, another(g, y)));
}

static bz_value arithmetic(bz_graph *g, bz_value x) {
    return bz_sub(g, bz_mul(g, x, bz_like(g, x, 2)), bz_mul(g, another(g, x), bz_like(g, x, 3)));
}

static bz_value functions(bz_graph *g, bz_value x) {
    static const bz_function summed[] = {BZ_EXPM1, BZ_SIN, BZ_TANH, BZ_ERF, BZ_SIGMOID, BZ_GELU};
    bz_value sum = bz_unary(g, BZ_LOG1P, bz_unary(g, BZ_SQRT, bz_unary(g, BZ_EXP, x)));
    for (size_t i = 0; i < BZ_COUNT(summed); i++)
        sum = bz_add(g, sum, bz_unary(g, summed[i], x));
    return sum;
}

static bz_value transposition(bz_graph *g, bz_value x) { return bz_move_axis(g, x, -1, -2); }

static bz_value pad_and_concat(bz_graph *g, bz_value x) {
    const bz_dim before[] = {bz_dim_of(0), bz_dim_of(3)}, after[] = {bz_dim_of(0), bz_dim_of(-2)};
    return bz_concat(g, 2, (bz_value[]){bz_pad(g, x, before, after, bz_like(g, x, 5)), another(g, x)}, 1);
}

static bz_value lookup(bz_graph *g, bz_value x) { return bz_take(g, weights(g, BRAZE_FLOAT32, BZ_SHAPE(8, 24)), x, 0); }
static bz_value wild_lookup(bz_graph *g, bz_value x) { return lookup(g, bz_add(g, x, bz_like(g, x, 4))); }
static bz_value softmax(bz_graph *g, bz_value x) { return bz_softmax(g, x, -1, false); }

static bz_value layer_norm(bz_graph *g, bz_value x) {
    bz_value scale = per_channel(g, x);
    return bz_layer_norm(g, x, scale, per_channel(g, x), x->shape.rank - 1, 1e-5, true);
}

static bz_value column_sums(bz_graph *g, bz_value x) { return bz_reduce(g, BZ_REDUCE_SUM, x, 1); }
static bz_value total(bz_graph *g, bz_value x) { return bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, x, x), 3); }
static bz_value argmax(bz_graph *g, bz_value x) { return bz_reduce(g, BZ_REDUCE_ARGMAX, x, 2); }
static bz_value scan(bz_graph *g, bz_value x) { return bz_scan(g, BZ_REDUCE_SUM, x, 1, false, false); }
static bz_value sort(bz_graph *g, bz_value x) { return bz_argsort(g, x, 1, true, bz_size(x, 1)); }

static bz_value scatter(bz_graph *g, bz_value x) {
    bz_value sums = bz_input(g, x->type, BZ_DIMS(bz_dim_of(8), bz_size(x, 1)));
    return bz_scatter(g, BZ_REDUCE_SUM, sums, bz_input(g, BRAZE_INT64, x->shape), x, 0);
}

static bz_value product(bz_graph *g, bz_value x) {
    return bz_matmul(g, x, weights(g, x->type, BZ_DIMS(bz_size(x, -1), bz_dim_of(40))));
}

static bz_value dense_layer(bz_graph *g, bz_value x) { return with_epilogue(g, product(g, x)); }
static bz_value batched_product(bz_graph *g, bz_value x) { return bz_matmul(g, x, transposition(g, another(g, x))); }

/* Blocks of 16 codes along the sum share a scale. */
static bz_value low_bit_product(bz_graph *g, bz_value x) {
    int64_t depth = channels_of(g, x), columns = 40;
    bz_value bytes = weights(g, BRAZE_UINT8, BZ_SHAPE(columns, depth / 2));
    bz_packed_rows rows = {BZ_FORMAT_uint4,
                           bz_mul(g, bytes, bz_like(g, bytes, 35)),
                           weights(g, x->type, BZ_SHAPE(columns, depth / 16)),
                           bz_real(g, x->type, 3),
                           depth,
                           16};
    return bz_matmul(g, x, bz_move_axis(g, bz_dequantise_rows(g, &rows, x->type), 0, 1));
}

static bz_value one_query(bz_graph *g, bz_value x) {
    bz_value query = bz_input(g, x->type, BZ_DIMS(bz_size(x, 0), bz_dim_of(1), bz_size(x, 2), bz_size(x, 3)));
    return bz_attention(g, query, x, another(g, x), NULL, 0.25, 0);
}

static bz_value attention(bz_graph *g, bz_value x) {
    bz_value keys = another(g, x);
    return bz_attention(g, x, keys, another(g, x), NULL, 0.25, BZ_ATTENTION_CAUSAL);
}

/* Three taps along each axis, which keep an image's size at a stride of 1. */
static bz_window window_of(int64_t stride, int64_t groups) {
    return (bz_window){{3, 3}, {stride, stride}, {1, 1}, {1, 1}, groups, BZ_REDUCE_MAX};
}

static bz_value filters(bz_graph *g, bz_value x, int64_t groups) {
    return weights(g, x->type, BZ_SHAPE(channels_of(g, x), 3, 3, channels_of(g, x) / groups));
}

static bz_value convolve(bz_graph *g, bz_value x, int64_t groups) {
    bz_window window = window_of(1, groups);
    return bz_conv(g, x, filters(g, x, groups), &window, &x->shape.dims[1]);
}

static bz_value convolution(bz_graph *g, bz_value x) { return with_epilogue(g, convolve(g, x, 1)); }
static bz_value grouped_convolution(bz_graph *g, bz_value x) { return convolve(g, x, 2); }
static bz_value depthwise_convolution(bz_graph *g, bz_value x) { return convolve(g, x, channels_of(g, x)); }

static bz_value transposed_convolution(bz_graph *g, bz_value x) {
    bz_window window = window_of(2, 1);
    const bz_dim doubled[] = {bz_dim_add(g, bz_size(x, 1), bz_size(x, 1)), bz_dim_add(g, bz_size(x, 2), bz_size(x, 2))};
    return bz_conv_transpose(g, x, filters(g, x, 1), &window, doubled);
}

static bz_value weights_gradient(bz_graph *g, bz_value x) {
    bz_window window = window_of(1, 1);
    return bz_conv_weights(g, another(g, x), x, &window);
}

static bz_value max_pool(bz_graph *g, bz_value x) {
    bz_window window = window_of(1, 1);
    return bz_pool_windows(g, x, &window, &x->shape.dims[1]);
}

const bz_kernel_case bz_kernel_cases[] = {
    {"arithmetic", arithmetic, BRAZE_FLOAT32, {37, 111}},
    {"arithmetic on an extent", arithmetic, BRAZE_FLOAT16, {-9, 96}},
    {"arithmetic", arithmetic, BRAZE_BFLOAT16, {3, 1001}},
    {"arithmetic", arithmetic, BRAZE_INT8, {9, 999}},
    {"functions", functions, BRAZE_FLOAT32, {1000}},
    {"functions", functions, BRAZE_FLOAT64, {300}},
    {"transposition", transposition, BRAZE_FLOAT16, {2, 72, 136}},
    {"pad and concat", pad_and_concat, BRAZE_FLOAT32, {5, 14}},
    {"lookup", lookup, BRAZE_INT64, {2, 9}},
    {"lookup out of range", wild_lookup, BRAZE_INT64, {2, 40}, .faults = true},
    {"softmax", softmax, BRAZE_FLOAT32, {13, 197}},
    {"layer norm", layer_norm, BRAZE_FLOAT32, {3, 4100}},
    {"column sums", column_sums, BRAZE_FLOAT32, {3001, 12}},
    {"total", total, BRAZE_FLOAT32, {200, 1000}},
    {"argmax", argmax, BRAZE_INT32, {5, 320}},
    {"scan", scan, BRAZE_FLOAT32, {2, 700}},
    {"sort", sort, BRAZE_FLOAT32, {2, 600}},
    {"scatter", scatter, BRAZE_FLOAT32, {300, 3}},
    {"product with an epilogue", dense_layer, BRAZE_FLOAT32, {70, 72}},
    {"product with an epilogue", dense_layer, BRAZE_FLOAT16, {70, 72}},
    {"product", product, BRAZE_BFLOAT16, {-33, 48}},
    {"product", product, BRAZE_INT8, {17, 40}},
    {"product by one row", dense_layer, BRAZE_FLOAT16, {1, 264}},
    {"4-bit product by one row", low_bit_product, BRAZE_FLOAT32, {1, 128}},
    {"4-bit product", low_bit_product, BRAZE_FLOAT32, {9, 128}},
    {"4-bit product", low_bit_product, BRAZE_FLOAT16, {9, 128}},
    {"batched product", batched_product, BRAZE_FLOAT32, {3, 24, 40}},
    {"attention", attention, BRAZE_FLOAT32, {1, 70, 2, 32}},
    {"attention", attention, BRAZE_FLOAT16, {1, 70, 2, 32}},
    {"attention of one query", one_query, BRAZE_FLOAT32, {1, -150, 2, 64}},
    {"convolution with an epilogue", convolution, BRAZE_FLOAT32, {1, 9, 10, 16}},
    {"convolution with an epilogue", convolution, BRAZE_FLOAT16, {1, 7, 6, 32}},
    {"grouped convolution", grouped_convolution, BRAZE_FLOAT32, {2, 6, 5, 16}},
    {"depthwise convolution", depthwise_convolution, BRAZE_FLOAT32, {2, 14, 13, 24}},
    {"transposed convolution", transposed_convolution, BRAZE_FLOAT32, {1, 5, 6, 16}},
    {"gradient for weights", weights_gradient, BRAZE_FLOAT32, {2, 7, 6, 8}},
    {"max pool", max_pool, BRAZE_FLOAT32, {2, 13, 12, 16}},
    {NULL},
};
