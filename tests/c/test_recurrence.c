/* Whole recurrent layers and recurrences, with their gradients, against the evaluator on each device. */
#include "autodiff/autodiff.h"
#include "backends/gpu/gpu.h"
#include "harness.h"
#include "ir/cells.h"
#include "ir/recurrence.h"

/* A negative size is an extent, which runs from 0 or 1 up to it. */
typedef struct layer_case {
    const char *name;
    bz_cell kind;
    int64_t steps, batch, directions, units;
    bool reverse, has_lengths, trains, projects;
    bool needs_real_gpu; /* it is there for clusters and cooperative launches, and too slow for a stand-in */
} layer_case;

static bz_dim size(bz_graph *g, int64_t n, int64_t least) {
    return n < 0 ? test_extent(g, least, (1 - n) / 2, -n) : bz_dim_of(n);
}

static void output_gradients(bz_graph *g, int count, const bz_value *results, int wrt_count, const bz_value *wrt) {
    bz_value seeds[4], gradients[6];
    for (int i = 0; i < count; i++)
        seeds[i] = bz_input(g, results[i]->type, results[i]->shape);
    bz_differentiate(g, count, results, seeds, wrt_count, wrt, gradients);
    for (int i = 0; i < wrt_count; i++)
        bz_output(g, gradients[i]);
}

static void build_layer(bz_graph *g, const void *argument) {
    enum { DEPTH = 19 };
    const layer_case *c = argument;
    int64_t gates = bz_cell_gates(c->kind), columns = c->directions * gates * c->units;
    bz_dim t = size(g, c->steps, 0), b = size(g, c->batch, 1), d = bz_dim_of(c->directions), h = bz_dim_of(c->units);
    bz_shape r = BZ_SHAPE(c->directions, gates, c->units, c->units);
    double scale = 4 / (4 + (double)c->units);
    bz_cells cells = {c->kind, c->reverse};
    bz_value *in = cells.inputs;
    in[BZ_CELLS_X] =
        bz_input(g, BRAZE_FLOAT32,
                 c->projects ? BZ_DIMS(t, b, bz_dim_of(DEPTH)) : BZ_DIMS(t, b, d, bz_dim_of(gates * c->units)));
    in[BZ_CELLS_R] = c->trains ? bz_mul(g, bz_input(g, BRAZE_FLOAT32, r), bz_real(g, BRAZE_FLOAT32, scale))
                               : test_weights(g, BRAZE_FLOAT32, r, scale);
    in[BZ_CELLS_EXTRA] = bz_input(g, BRAZE_FLOAT32, BZ_DIMS(d, h));
    in[BZ_CELLS_H] = bz_input(g, BRAZE_FLOAT32, BZ_DIMS(d, b, h));
    in[BZ_CELLS_C] = c->has_lengths ? bz_input(g, BRAZE_FLOAT32, BZ_DIMS(d, b, h)) : bz_real(g, BRAZE_FLOAT32, 0.5);
    in[BZ_CELLS_LENGTHS] =
        c->has_lengths ? bz_input(g, BRAZE_INT64, BZ_DIMS(b)) : bz_integer(g, BRAZE_INT64, INT64_MAX);
    if (c->projects) {
        in[BZ_CELLS_W] = test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(DEPTH, columns), 0.4);
        in[BZ_CELLS_BIAS] = test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(columns), 0.4);
    }
    bz_value results[3];
    int count = c->kind == BZ_CELL_LSTM ? 3 : 2;
    for (int i = 0; i < count; i++)
        bz_output(g, results[i] = bz_cells_result(g, &cells, i));
    if (c->trains)
        output_gradients(g, count, results, c->has_lengths ? 5 : 4, in);
}

static const layer_case layers[] = {
    {"an LSTM of one unit", BZ_CELL_LSTM, 3, 1, 1, 1},
    {"an LSTM of any length", BZ_CELL_LSTM, -6, -3, 2, 21, .has_lengths = true, .trains = true},
    {"an LSTM past one group", BZ_CELL_LSTM, 4, 2, 1, 70, .reverse = true},
    {"a GRU", BZ_CELL_GRU, 5, 5, 2, 9, .has_lengths = true, .trains = true},
    {"a GRU that resets first", BZ_CELL_GRU_RESET_FIRST, -5, 3, 2, 18, .has_lengths = true, .trains = true},
    {"a tanh RNN", BZ_CELL_TANH, 4, 2, 1, 33, .reverse = true, .trains = true},
    {"a ReLU RNN", BZ_CELL_RELU, 4, 3, 2, 6, .has_lengths = true, .trains = true},
    {"a wide LSTM", BZ_CELL_LSTM, 9, 1, 1, 128, .trains = true, .needs_real_gpu = true},
    {"a large batch", BZ_CELL_GRU, 6, 50, 2, 100, .has_lengths = true, .needs_real_gpu = true},
    {"a wide GRU that resets first", BZ_CELL_GRU_RESET_FIRST, -5, 3, 2, 150, false, true, true, .needs_real_gpu = true},
    {"a wider LSTM", BZ_CELL_LSTM, 4, 2, 1, 390, .trains = true, .needs_real_gpu = true},
    {"more jobs than crews", BZ_CELL_GRU, 2, 21, 2, 450, .needs_real_gpu = true},
    {"projections in chunks", BZ_CELL_LSTM, -90, 5, 2, 35, .has_lengths = true, .projects = true},
    {"projections for two turns", BZ_CELL_GRU_RESET_FIRST, 7, -60, 1, 70, .reverse = true, .projects = true},
};

static void check_layer(bz_device *device, const layer_case *c, const char *engine) {
    test_outcome outcome = test_check(device, &(test_case){c->name, build_layer, c, engine, .tolerance = 2e-5,
                                                           .lowest = 0, .highest = c->projects ? 90 : 5});
    assert_true(outcome.claimed >= 1 + c->trains);
}

static void cpu_layers_match(void **state) {
    for (int isa = 0; test_use_isa(isa); isa++)
        for (const layer_case *c = layers; c < layers + BZ_COUNT(layers); c++)
            if (isa == 0 || c->units < 300)
                check_layer(test_device("cpu"), c, "simd");
    (void)state;
}

static void gpu_layers_match(void **state) {
    bz_device *device = test_device("gpu");
    for (const layer_case *c = layers; c < layers + BZ_COUNT(layers); c++)
        if (!c->projects && (!c->needs_real_gpu || bz_gpu_properties_of(device)->cooperates))
            check_layer(device, c, "fuser");
    (void)state;
}

/* Rows of 15 floats, which a GPU finds unaligned; a capture, a weight, a counter, and a loop inside. */
static void build_loops(bz_graph *g, const void *argument) {
    bool reverse = *(const bool *)argument;
    bz_dim steps = size(g, -5, 0), batch = size(g, -3, 1), width = bz_dim_of(5);
    bz_value x = bz_input(g, BRAZE_FLOAT32, BZ_DIMS(steps, batch, width));
    bz_value first = bz_input(g, BRAZE_FLOAT32, BZ_DIMS(batch, width)),
             factors = bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(3, 5));
    bz_value w = test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(5, 5), 0.5);
    bz_value starts[] = {first, bz_integer(g, BRAZE_INT64, 1), x};
    bz_value own[] = {bz_parameter(g, 1, 0, BRAZE_FLOAT32, first->shape),
                      bz_parameter(g, 1, 1, BRAZE_INT64, (bz_shape){0}), bz_row_parameter(g, 1, 2, x)};

    bz_value inner[] = {bz_parameter(g, 2, 0, BRAZE_FLOAT32, first->shape), bz_row_parameter(g, 2, 1, factors)};
    bz_value turned = bz_unary(g, BZ_SIN, bz_add(g, bz_mul(g, inner[0], inner[1]), own[2]));
    bz_value mixed = bz_recurrence(g, &(bz_loop){2, 1, 1, 0, false, inner, (bz_value[]){own[0], factors}, &turned}, 0);

    bz_value outputs[] = {bz_unary(g, BZ_TANH, bz_matmul(g, mixed, w)), bz_add(g, own[1], own[1]),
                          bz_div(g, bz_mul(g, mixed, first), bz_cast(g, own[1], BRAZE_FLOAT32))};
    bz_loop loop = {1, 2, 1, 1, reverse, own, starts, outputs};
    bz_value results[] = {bz_recurrence(g, &loop, 0), bz_recurrence(g, &loop, 2), bz_recurrence(g, &loop, 3)};
    for (size_t i = 0; i < BZ_COUNT(results); i++)
        bz_output(g, results[i]);
    bz_output(g, bz_recurrence(g, &loop, 1));
    output_gradients(g, 3, results, 4, (bz_value[]){x, first, factors, w});
}

static void build_faulty_loop(bz_graph *g, const void *argument) {
    (void)argument;
    bz_value table = bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(3, 4)), numbers = bz_iota(g, bz_dim_of(4));
    bz_value number = bz_row_parameter(g, 1, 0, numbers), row = bz_take(g, table, number, 0);
    bz_output(g, bz_recurrence(g, &(bz_loop){1, 0, 1, 1, false, &number, &numbers, &row}, 0));
}

static void check_loops(bz_device *device) {
    for (int reverse = 0; reverse < 2; reverse++)
        test_check(device, &(test_case){"nested loops", build_loops, &(bool){reverse}, .optimise = reverse});
    test_check(device, &(test_case){"a fault in the body", build_faulty_loop, .fault = BZ_FAULT_INDEX});
}

static void cpu_loops_match(void **state) {
    check_loops(test_device("cpu"));
    (void)state;
}

static void gpu_loops_match(void **state) {
    check_loops(test_device("gpu"));
    (void)state;
}

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    const struct CMUnitTest tests[] = {cmocka_unit_test(cpu_layers_match), cmocka_unit_test(gpu_layers_match),
                                       cmocka_unit_test(cpu_loops_match), cmocka_unit_test(gpu_loops_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
