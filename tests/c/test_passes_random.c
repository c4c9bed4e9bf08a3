/* Seeded random graphs, rich in views, must have the same values and extents after the passes as before. */
#include "harness.h"

#include "ir/evaluate.h"
#include "lower/idioms.h"
#include "passes/passes.h"

#include <math.h>

enum { GRAPHS = 3000, STEPS = 14, LARGEST = 600 };

typedef struct maker {
    bz_graph *g;
    uint64_t state;
    bz_value made[STEPS + 1];
    int count;
} maker;

static int below(maker *m, int64_t limit) {
    m->state = m->state * 6364136223846793005U + 1442695040888963407U;
    return (int)((m->state >> 33) % (uint64_t)limit);
}

static float *numbers(maker *m, const bz_shape *shape) {
    int64_t count = bz_shape_bound(m->g, shape);
    float *data = bz_graph_allocate(m->g, (size_t)count, sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)(below(m, 65) - 32) / 32;
    return data;
}

static bz_value constant(maker *m, bz_shape shape) {
    return bz_constant(m->g, BRAZE_FLOAT32, shape, numbers(m, &shape));
}

/* A constant that broadcasts to x, and varies along few axes from `first` on. */
static bz_value operand(maker *m, bz_value x, int first) {
    bz_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis < first || shape.dims[axis].scale || below(m, 2))
            shape.dims[axis] = bz_dim_of(1);
    return constant(m, shape);
}

static bz_value permuted(maker *m, bz_value x) {
    for (int i = below(m, 2); i >= 0; i--) {
        int from = below(m, x->shape.rank);
        x = bz_move_axis(m->g, x, from, below(m, x->shape.rank));
    }
    return x;
}

static bz_value reshaped(maker *m, bz_value x, int axis) {
    if (x->shape.rank > 2 && axis > 0 && below(m, 2))
        return bz_merge_axes(m->g, x, axis - 1, axis + 1);
    bz_dim factor = bz_dim_of(1 + below(m, 3)), size = bz_size(x, axis);
    if (x->shape.rank > 5 || size.constant % factor.constant || size.scale % factor.constant)
        return x;
    bz_shape shape = bz_unsqueeze(m->g, x, axis)->shape;
    int side = below(m, 2);
    shape.dims[axis + side] = factor;
    shape.dims[axis + 1 - side] = bz_dim_div(m->g, size, factor);
    return bz_reshape(m->g, x, shape);
}

/* An earlier value with as many elements, in the shape of x. */
static bz_value partner(maker *m, bz_value x) {
    bz_value other = m->made[below(m, m->count)];
    bz_dim count = bz_shape_product(m->g, &x->shape, 0, x->shape.rank);
    return bz_dim_same(count, bz_shape_product(m->g, &other->shape, 0, other->shape.rank))
               ? bz_reshape(m->g, other, x->shape)
               : x;
}

static bz_value padded(maker *m, bz_value x, int axis) {
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    before[axis] = bz_dim_of(below(m, 3));
    after[axis] = bz_dim_of(below(m, 2));
    return bz_pad(m->g, x, before, after, bz_like(m->g, x, below(m, 2)));
}

static bz_value convolved(maker *m, bz_value x) {
    if (x->shape.rank != 4 || bz_size(x, 1).scale)
        return x;
    bz_window window = {.strides = {1, 1}, .dilations = {1, 1}, .before = {below(m, 2)}, .groups = 1};
    bz_value w = constant(m, BZ_DIMS(bz_dim_of(4), bz_dim_of(2), bz_dim_of(1), bz_size(x, 1)));
    return bz_channels_first(m->g, bz_conv(m->g, bz_channels_last(m->g, x), w, &window, x->shape.dims + 2));
}

static bz_value attended(maker *m, bz_value q) {
    bz_graph *g = m->g;
    bz_value s = bz_matmul(g, bz_mul(g, q, bz_like(g, q, 0.3)), bz_move_axis(g, partner(m, q), -1, -2));
    s = bz_add(g, s, operand(m, s, 0));
    return bz_matmul(g, bz_softmax(g, s, -1, false), partner(m, q));
}

static bz_value along_fixed_axis(maker *m, bz_value x, int axis) {
    bz_graph *g = m->g;
    int64_t size = bz_size(x, axis).constant, indices[] = {below(m, size), -1, 0, below(m, size)};
    switch (below(m, 4)) {
    case 0: return bz_slice(g, x, axis, bz_dim_of(indices[0]), bz_dim_of(1 + below(m, size - indices[0])), 1);
    case 1: return bz_slice(g, x, axis, bz_dim_of(size - 1), bz_dim_of((size + 1) / 2), -2);
    case 2: return bz_take(g, x, bz_constant(g, BRAZE_INT64, BZ_SHAPE(4), indices), axis);
    default: return bz_matmul(g, bz_move_axis(g, x, axis, -1), constant(m, BZ_SHAPE(size, 2 + 2L * below(m, 3))));
    }
}

static bz_value step(maker *m, bz_value x) {
    bz_graph *g = m->g;
    int axis = below(m, x->shape.rank), choice = below(m, 22);
    bz_shape grown = x->shape;
    grown.dims[axis] = bz_dim_is(grown.dims[axis], 1) ? bz_dim_of(2) : grown.dims[axis];
    switch (choice) {
    case 0: return bz_add(g, operand(m, x, 0), x);
    case 1: return bz_mul(g, x, operand(m, x, axis));
    case 2: return bz_sub(g, x, partner(m, x));
    case 3: return bz_unary(g, BZ_TANH, x);
    case 4: return bz_reduce(g, axis % 2 ? BZ_REDUCE_MAX : BZ_REDUCE_MEAN, x, 1U << axis);
    case 5: return bz_softmax(g, x, axis, false);
    case 6: return bz_layer_norm(g, x, operand(m, x, axis), NULL, axis, 0.1, true);
    case 7: return bz_concat(g, 2, (bz_value[]){partner(m, x), x}, axis);
    case 8: return padded(m, x, axis);
    case 9: return bz_broadcast(g, x, grown);
    case 10: return convolved(m, x);
    case 11: return attended(m, x);
    case 12:
    case 13: return bz_size(x, axis).scale ? x : along_fixed_axis(m, x, axis);
    default: return choice % 2 ? permuted(m, x) : reshaped(m, x, axis);
    }
}

static bz_graph *make_graph(int seed, bz_error *err) {
    maker m = {bz_graph_create(err), (uint64_t)seed};
    bz_dim batch = seed % 3 ? test_extent(m.g, 1, 2, 3) : bz_dim_of(1);
    m.made[m.count++] = bz_input(m.g, BRAZE_FLOAT32, BZ_DIMS(batch, bz_dim_of(4), bz_dim_of(3), bz_dim_of(6)));
    while (m.count <= STEPS) {
        bz_value x = m.made[below(&m, 6) ? m.count - 1 : below(&m, m.count)], y = step(&m, x);
        m.made[m.count++] = bz_shape_bound(m.g, &y->shape) <= LARGEST ? y : x;
    }
    bz_output(m.g, m.made[STEPS]);
    bz_output(m.g, m.made[below(&m, STEPS)]);
    return m.g;
}

static void compare(int seed, bz_graph *plain, bz_graph *optimised) {
    const int64_t *extents = plain->variables.highest;
    maker m = {plain, (uint64_t)seed};
    const bz_shape *shape = &plain->inputs.items[0]->shape;
    bz_tensor x = bz_shape_tensor(shape, extents, BRAZE_FLOAT32, numbers(&m, shape)), wanted[2], got[2];
    bz_error err = {0};
    assert_int_equal(extents[0], optimised->variables.highest[0]);
    assert_true(bz_evaluate(plain, extents, &x, 2, plain->outputs.items, wanted, &plain->arena, &err));
    assert_true(bz_evaluate(optimised, extents, &x, 2, optimised->outputs.items, got, &plain->arena, &err));
    for (int i = 0; i < 2; i++) {
        assert_memory_equal(got[i].dims, wanted[i].dims, sizeof got[i].dims);
        for (int64_t at = 0; at < bz_tensor_count(&got[i]); at++) {
            double a = bz_tensor_real(&got[i], at), b = bz_tensor_real(&wanted[i], at);
            if (!(fabs(a - b) <= 1e-4 * (1 + fabs(b))))
                fail_msg("seed %d, output %d, element %" PRId64 ": found %g, expected %g", seed, i, at, a, b);
        }
    }
}

static void passes_keep_values(void **state) {
    (void)state;
    for (int seed = 0; seed < GRAPHS; seed++) {
        bz_error err = {0};
        bz_graph *plain = make_graph(seed, &err), *optimised = make_graph(seed, &err);
        if (bz_graph_failed(plain) || !bz_optimise(&optimised, BRAZE_FLOAT32, &err))
            fail_msg("seed %d: %s%s", seed, plain->error.message, err.message);
        compare(seed, plain, optimised);
        bz_graph_destroy(plain);
        bz_graph_destroy(optimised);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(passes_keep_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
