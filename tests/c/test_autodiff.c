/* Every gradient rule against central differences, in float64. */
#include "harness.h"

#include "autodiff/autodiff.h"
#include "ir/evaluate.h"

#include <math.h>
#include <string.h>

enum { MOST_INPUTS = 5, N = -1, T = -2 }; /* in a shape, N and T stand for two extents */

typedef struct gradient_case gradient_case;
typedef bz_value formula(bz_graph *g, const bz_value *x, const gradient_case *c);

struct gradient_case {
    const char *name;
    formula *formula;
    int64_t shapes[MOST_INPUTS][6]; /* each ends at a zero */
    int kind;                       /* a function or a reduction */
    int variant;
    double centre; /* inputs lie within 0.9 of it */
    bool zeros;    /* and every fourth is zero */
    bz_window window;
    int64_t result[3]; /* spatial dimensions */
};

static bz_value map(bz_graph *g, const bz_value *x, const gradient_case *c) {
    bz_value wide = c->kind == BZ_HARD_SWISH ? bz_mul(g, x[0], bz_like(g, x[0], 5)) : x[0];
    return bz_map(g, (bz_function)c->kind, (bz_value[3]){wide, x[1]});
}
static bz_value choose(bz_graph *g, const bz_value *x, const gradient_case *c) {
    bz_value chosen = bz_select(g, bz_binary(g, BZ_LESS, x[0], x[1]), bz_mul(g, x[0], x[0]), x[1]);
    return c->variant ? bz_clamp(g, chosen, bz_like(g, chosen, -0.2), bz_like(g, chosen, 0.3)) : chosen;
}
static bz_value views(bz_graph *g, const bz_value *x, const gradient_case *c) {
    (void)c;
    bz_value moved = bz_transpose(g, bz_unsqueeze(g, x[0], 1), (int[]){2, 0, 3, 1});
    bz_shape shape = moved->shape;
    shape.dims[3] = bz_dim_of(2);
    return bz_broadcast(g, moved, shape);
}
static bz_value slice(bz_graph *g, const bz_value *x, const gradient_case *c) {
    bz_value tail = bz_slice(g, x[0], 0, bz_dim_of(1), bz_dim_sub(g, bz_size(x[0], 0), bz_dim_of(1)), 1);
    return bz_slice(g, tail, 1, bz_dim_of(c->variant > 0 ? 1 : 7), bz_dim_of(3), c->variant);
}
static bz_value pad(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_pad(g, x[0], (bz_dim[]){bz_dim_of(1), bz_dim_of(c->variant)}, (bz_dim[]){bz_dim_of(0), bz_dim_of(2)},
                  bz_reshape(g, x[1], (bz_shape){0}));
}
static bz_value concat(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_concat(g, 3, (bz_value[]){x[0], x[1], x[0]}, c->variant);
}
static bz_value repeated_indices(bz_graph *g, bz_shape shape) {
    return bz_constant(g, BRAZE_INT64, shape, (int64_t[]){2, -1, 0, 2, 1, -3});
}
static bz_value gather(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return c->variant ? bz_take(g, x[0], repeated_indices(g, BZ_SHAPE(2, 3)), 1)
                      : bz_gather(g, x[0], repeated_indices(g, BZ_SHAPE(1, 3, 2)), 1);
}
static bz_value scatter(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_scatter(g, (bz_reduction)c->kind, x[0], repeated_indices(g, BZ_SHAPE(1, 3, 2)), x[1], 1);
}
static bz_value reduce(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_reduce(g, (bz_reduction)c->kind, x[0], (unsigned)c->variant);
}
static bz_value scan(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_scan(g, (bz_reduction)c->kind, x[0], 1, c->variant & 1, c->variant & 2);
}
static bz_value softmax(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_softmax(g, x[0], 1, c->variant);
}
static bz_value norm(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_layer_norm(g, x[0], x[1], x[2], 1, 1e-3, c->variant);
}
static bz_value matmul(bz_graph *g, const bz_value *x, const gradient_case *c) {
    (void)c;
    return bz_matmul(g, x[0], x[1]);
}
static bz_value attention(bz_graph *g, const bz_value *x, const gradient_case *c) {
    return bz_attention(g, x[0], x[1], x[2], x[3], 0.7, c->variant);
}
static bz_value windowed(bz_graph *g, const bz_value *x, const gradient_case *c) {
    bz_shape spatial = bz_shape_of(3, c->result);
    bz_window window = c->window;
    window.reduction = (bz_reduction)c->variant;
    switch (c->kind) {
    case BZ_OP_CONV: return bz_conv(g, x[0], x[1], &window, spatial.dims);
    case BZ_OP_CONV_TRANSPOSE: return bz_conv_transpose(g, x[0], x[1], &window, spatial.dims);
    case BZ_OP_CONV_WEIGHTS: return bz_conv_weights(g, x[0], x[1], &window);
    default: return bz_pool_windows(g, x[0], &window, spatial.dims);
    }
}

/* clang-format off */
#define SKEWED {.kernel = {3, 2}, .strides = {2, 1}, .dilations = {1, 2}, .before = {1, 0}, .groups = 2}
#define SLIDING {.kernel = {4, 3}, .strides = {1, 1}, .dilations = {1, 1}, .before = {2, 1}, .groups = 1}
#define GAPPED {.kernel = {2}, .strides = {3}, .dilations = {1}, .groups = 1}
static const gradient_case cases[] = {
    {"select", choose, {{N, 3}, {3}}},
    {"clamp", choose, {{N, 3}, {3}}, .variant = 1},
    {"views", views, {{N, 2, T}}},
    {"slice", slice, {{N, 8}}, .variant = 1},
    {"strided slice", slice, {{N, 8}}, .variant = 3},
    {"backward slice", slice, {{N, 8}}, .variant = -2},
    {"pad", pad, {{N, 3}, {1}}, .variant = 2},
    {"pad that cuts", pad, {{N, 3}, {1}}, .variant = -1},
    {"concat", concat, {{N, 3}, {N, 2}}, .variant = 1},
    {"concat along an extent", concat, {{N, 3}, {2, 3}}},
    {"gather", gather, {{N, 3, 2}}},
    {"gather from broadcast data", gather, {{N, 3, 1}}},
    {"take", gather, {{N, 3, 2}}, .variant = 1},
    {"scatter", scatter, {{N, 3, 3}, {N, 3, 2}}, BZ_REDUCE_LAST},
    {"scatter sum", scatter, {{N, 3, 3}, {N, 3, 2}}, BZ_REDUCE_SUM},
    {"scatter product", scatter, {{N, 3, 3}, {N, 3, 2}}, BZ_REDUCE_PRODUCT, .zeros = true},
    {"scatter max", scatter, {{N, 3, 3}, {N, 3, 2}}, BZ_REDUCE_MAX},
    {"scatter min", scatter, {{N, 3, 3}, {N, 3, 2}}, BZ_REDUCE_MIN},
    {"sum", reduce, {{N, 3, T}}, BZ_REDUCE_SUM, 5},
    {"mean over two extents", reduce, {{N, 3, T}}, BZ_REDUCE_MEAN, 5},
    {"product with one zero or none", reduce, {{N, 3}}, BZ_REDUCE_PRODUCT, 2, .zeros = true},
    {"product with several zeros", reduce, {{N, 6}}, BZ_REDUCE_PRODUCT, 2, .zeros = true},
    {"max", reduce, {{N, 3, T}}, BZ_REDUCE_MAX, 6},
    {"min", reduce, {{N, 3}}, BZ_REDUCE_MIN, 1},
    {"running sum", scan, {{2, N}}, BZ_REDUCE_SUM},
    {"exclusive backward sum", scan, {{2, N}}, BZ_REDUCE_SUM, 3},
    {"running product", scan, {{N, 7}}, BZ_REDUCE_PRODUCT, .zeros = true},
    {"exclusive backward product", scan, {{N, 7}}, BZ_REDUCE_PRODUCT, 3, .zeros = true},
    {"softmax", softmax, {{2, N, 2}}},
    {"log softmax", softmax, {{2, N}}, .variant = 1},
    {"layer norm", norm, {{N, 2, 3}, {2, 3}, {3}}, .variant = 1},
    {"RMS norm", norm, {{N, 5}, {5}, {5}}},
    {"matmul by shared weights", matmul, {{N, 2, 3}, {3, 4}}},
    {"matmul over two extents", matmul, {{N, T, 3}, {3, 2}}},
    {"matmul with broadcast batches", matmul, {{2, 1, 2, N}, {3, N, 2}}},
    {"attention", attention, {{2, N, 2, 3}, {2, T, 2, 3}, {2, T, 2, 2}}},
    {"causal grouped attention with a bias", attention, {{1, N, 4, 2}, {1, T, 2, 2}, {1, T, 2, 3}, {4, 1, T}}, .variant = 1},
    {"conv", windowed, {{N, 5, 4, 4}, {2, 3, 2, 2}}, BZ_OP_CONV, .window = SKEWED, .result = {3, 3}},
    {"transposed conv", windowed, {{N, 3, 3, 2}, {2, 3, 2, 2}}, BZ_OP_CONV_TRANSPOSE, .window = SKEWED, .result = {5, 4}},
    {"conv weights", windowed, {{N, 3, 3, 2}, {N, 5, 4, 4}}, BZ_OP_CONV_WEIGHTS, .window = SKEWED},
    {"max pool", windowed, {{N, 6, 4, 2}}, BZ_OP_POOL, BZ_REDUCE_MAX, .window = SKEWED, .result = {3, 3}},
    {"mean pool", windowed, {{N, 6, 4, 2}}, BZ_OP_POOL, BZ_REDUCE_MEAN, .window = SKEWED, .result = {4, 2}},
    {"sum pool with gaps", windowed, {{N, 9, 2}}, BZ_OP_POOL, BZ_REDUCE_SUM, .window = GAPPED, .result = {2}},
    {"sliding max pool", windowed, {{N, 4, 4, 2}}, BZ_OP_POOL, BZ_REDUCE_MAX, .window = SLIDING, .result = {4, 4}},
    {"sliding mean pool", windowed, {{N, 4, 4, 2}}, BZ_OP_POOL, BZ_REDUCE_MEAN, .window = SLIDING, .result = {4, 4}},
};
/* clang-format on */

static int add_inputs(bz_graph *g, const gradient_case *c, bz_value *x) {
    const bz_dim extents[] = {test_extent(g, 2, 3, 4), test_extent(g, 4, 4, 5)};
    int count = 0;
    for (; c->shapes[count][0]; count++) {
        bz_shape shape = {0};
        for (const int64_t *dim = c->shapes[count]; *dim; dim++)
            shape.dims[shape.rank++] = *dim < 0 ? extents[-1 - *dim] : bz_dim_of(*dim);
        x[count] = bz_input(g, BRAZE_FLOAT64, shape);
    }
    return count;
}

static bz_tensor random_tensor(const bz_graph *g, bz_value v, const gradient_case *c, bz_arena *arena) {
    bz_error err = {0};
    bz_tensor tensor = bz_shape_tensor(&v->shape, g->variables.highest, BRAZE_FLOAT64, NULL);
    double *data = tensor.data = bz_arena_allocate(arena, (size_t)bz_tensor_count(&tensor), sizeof *data, &err);
    for (int64_t i = 0; i < bz_tensor_count(&tensor); i++) {
        double unit = (double)(bz_hash_word((bz_hash){(uint64_t)v->id << 32}, (uint64_t)i).low >> 11) * 0x1p-52 - 1;
        data[i] = c->zeros && i % 4 == 1 ? 0 : c->centre + 0.9 * unit;
    }
    return tensor;
}

static void evaluate(const bz_graph *g, const bz_tensor *inputs, int count, const bz_value *values, bz_tensor *results,
                     bz_arena *arena) {
    bz_error err = {0};
    if (!bz_evaluate(g, g->variables.highest, inputs, count, values, results, arena, &err))
        fail_msg("%s", err.message);
}

static double loss_at(const bz_graph *g, bz_value loss, const bz_tensor *inputs, double *element, double shift) {
    bz_arena arena = {0};
    bz_tensor result;
    double kept = *element;
    *element += shift;
    evaluate(g, inputs, 1, &loss, &result, &arena);
    *element = kept;
    double value = bz_tensor_real(&result, 0);
    bz_arena_free(&arena);
    return value;
}

/* The graph is built for the extents' examples and run at their bounds, so they must have stayed symbolic. */
static void check(const gradient_case *c) {
    bz_error err = {0};
    bz_arena arena = {0};
    bz_graph *g = bz_graph_create(&err);
    bz_value x[MOST_INPUTS + 1] = {0}, gradients[MOST_INPUTS];
    int count = add_inputs(g, c, x);
    bz_value y = c->formula(g, x, c), seed = x[count] = bz_input(g, BRAZE_FLOAT64, y->shape);
    bz_value loss = bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, y, seed), (1U << y->shape.rank) - 1);
    bz_differentiate(g, 1, &y, &seed, count, x, gradients);
    if (bz_graph_failed(g))
        fail_msg("%s: %s", c->name, g->error.message);
    if (g->variables.highest[0] != 4 || g->variables.highest[1] != 5)
        fail_msg("%s: an extent was narrowed", c->name);

    bz_tensor inputs[MOST_INPUTS + 1], results[MOST_INPUTS];
    for (int i = 0; i <= count; i++)
        inputs[i] = random_tensor(g, x[i], i < count ? c : &cases[0], &arena);
    evaluate(g, inputs, count, gradients, results, &arena);
    for (int i = 0; i < count; i++) {
        assert_true(bz_shape_same(&gradients[i]->shape, &x[i]->shape));
        for (int64_t at = 0; at < bz_tensor_count(&inputs[i]); at++) {
            const double step = 1e-6;
            double *element = (double *)inputs[i].data + at, found = bz_tensor_real(&results[i], at);
            double rise = loss_at(g, loss, inputs, element, step) - loss_at(g, loss, inputs, element, -step);
            if (!(fabs(found - rise / (2 * step)) <= 1e-6 * (1 + fabs(found))))
                fail_msg("%s: input %d, element %d: %g, expected %g", c->name, i, (int)at, found, rise / (2 * step));
        }
    }
    bz_arena_free(&arena);
    bz_graph_destroy(g);
}

static void operations_match_finite_differences(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(cases); i++)
        check(&cases[i]);
}

static void functions_match_finite_differences(void **state) {
    (void)state;
    for (bz_function f = BZ_NEG; f < BZ_SELECT; f++) {
        const bz_function_info *info = bz_function_of(f);
        bool positive = f == BZ_SQRT || f == BZ_LOG || f == BZ_ACOSH || f == BZ_POW;
        if (info->accepts & BZ_FLOATS && !info->gives_bool)
            check(&(gradient_case){info->name, map, {{N, 1, 4}, {3, 4}}, (int)f, .centre = positive ? 2 : 0});
    }
}

static void gradients_keep_the_type_of_their_value(void **state) {
    (void)state;
    bz_error err = {0};
    bz_graph *g = bz_graph_create(&err);
    bz_value x = bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(3)), gradient;
    bz_value y = bz_unary(g, BZ_EXP, bz_cast(g, x, BRAZE_BFLOAT16)), seed = bz_real(g, BRAZE_FLOAT32, 1);
    bz_differentiate(g, 1, &y, &seed, 1, &x, &gradient);
    assert_false(bz_graph_failed(g));
    assert_int_equal(gradient->type, BRAZE_FLOAT32);
    bz_arena arena = {0};
    bz_tensor input = bz_tensor_dense(BRAZE_FLOAT32, 1, (int64_t[]){3}, (float[]){0, 1, -2}), result;
    evaluate(g, &input, 1, &gradient, &result, &arena);
    for (int i = 0; i < 3; i++)
        assert_true(fabs(bz_tensor_real(&result, i) / exp(bz_tensor_real(&input, i)) - 1) < 0x1p-7);
    bz_arena_free(&arena);
    bz_graph_destroy(g);
}

static void a_path_with_no_gradient_names_its_node(void **state) {
    (void)state;
    bz_error err = {0};
    bz_graph *g = bz_graph_create(&err);
    bz_value x = bz_input(g, BRAZE_FLOAT16, BZ_SHAPE(3)), gradient;
    g->origin = "reinterpret";
    bz_value y = bz_bitcast(g, x, BRAZE_BFLOAT16);
    g->origin = NULL;
    bz_differentiate(g, 1, &y, &y, 1, &x, &gradient);
    assert_int_equal(g->error.status, BRAZE_UNSUPPORTED);
    assert_non_null(strstr(g->error.message, "reinterpret"));
    bz_graph_destroy(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operations_match_finite_differences),
        cmocka_unit_test(functions_match_finite_differences),
        cmocka_unit_test(gradients_keep_the_type_of_their_value),
        cmocka_unit_test(a_path_with_no_gradient_names_its_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
