/* The CPU's general engine, on what random graphs seldom reach: every function and cast, faults, long and empty
 * reductions, and the structured operations in each type; on every instruction set. */
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct row {
    const char *name;
    bz_value (*make)(bz_graph *g, bz_value x, const struct row *r);
    braze_dtype type;
    int dims[5]; /* of x, ended by zero; a negative one is the bound of an extent that may be 0 */
    int kind, variant;
    bz_fault fault;
} row;

static void build_row(bz_graph *g, const void *argument) {
    const row *r = argument;
    bz_shape shape = {0};
    for (const int *dim = r->dims; *dim; dim++)
        shape.dims[shape.rank++] = *dim < 0 ? test_extent(g, 0, -*dim / 2, -*dim) : bz_dim_of(*dim);
    bz_output(g, r->make(g, bz_input(g, r->type, shape), r));
}

static void check(const char *engine, const row *r) {
    test_case c = {r->name, build_row, r, engine, .lowest = -70, .highest = 70, .fault = r->fault};
    for (int isa = 0; test_use_isa(isa); isa++) {
        test_outcome outcome = test_check(test_device("cpu"), &c);
        if (outcome.claimed != outcome.steps)
            fail_msg("%s: %s took %d of %d steps", r->name, engine, outcome.claimed, outcome.steps);
    }
}

static bz_value apply(bz_graph *g, bz_value x, const row *r) {
    bz_value y = bz_input(g, x->type, BZ_DIMS(bz_size(x, -1)));
    if (r->kind == BZ_DIV || r->kind == BZ_REM || r->kind == BZ_MOD)
        y = r->fault ? bz_mul(g, y, bz_like(g, y, 128))
                     : bz_select(g, bz_binary(g, BZ_EQUAL, y, bz_like(g, y, 0)), bz_like(g, y, 1), y);
    return bz_map(g, (bz_function)r->kind, (bz_value[3]){x, y});
}

static bz_value cast(bz_graph *g, bz_value x, const row *r) {
    return bz_cast(g, bz_is_float(x->type) ? bz_mul(g, x, bz_like(g, x, 4)) : x, (braze_dtype)r->kind);
}

static bz_value reduce(bz_graph *g, bz_value x, const row *r) {
    bz_value biased = r->kind == BZ_REDUCE_SUM ? bz_add(g, x, bz_like(g, x, 3)) : x;
    return bz_reduce(g, (bz_reduction)r->kind, biased, (unsigned)r->variant);
}

static bz_value softmax(bz_graph *g, bz_value x, const row *r) { return bz_softmax(g, x, r->variant, false); }
static bz_value move(bz_graph *g, bz_value x, const row *r) { return bz_move_axis(g, x, r->kind, r->variant); }

static bz_value reinterpret(bz_graph *g, bz_value x, const row *r) {
    return bz_bitcast(g, bz_reduce(g, BZ_REDUCE_MAX, x, 2), (braze_dtype)r->kind);
}

static bz_value take(bz_graph *g, bz_value x, const row *r) {
    return bz_take(g, x, bz_input(g, BRAZE_INT64, BZ_SHAPE(3, 50)), r->variant);
}

/* The pad's fill stands where a divisor of zero would be read. */
static bz_value padded_quotient(bz_graph *g, bz_value x, const row *r) {
    (void)r;
    bz_value odd = bz_binary(g, BZ_OR, x, bz_like(g, x, 1));
    const bz_dim ones[] = {bz_dim_of(1), bz_dim_of(1)};
    return bz_reduce(g, BZ_REDUCE_SUM, bz_pad(g, bz_div(g, bz_like(g, x, 99), odd), ones, ones, bz_like(g, x, 5)), 2);
}

static bz_value scatter(bz_graph *g, bz_value x, const row *r) {
    bz_value indices = bz_input(g, BRAZE_INT64, BZ_SHAPE(90, r->variant ? 1 : 300));
    return bz_scatter(g, (bz_reduction)r->kind, x, indices, bz_input(g, x->type, BZ_SHAPE(90, 300)), 0);
}

static bz_value scan(bz_graph *g, bz_value x, const row *r) {
    return bz_scan(g, (bz_reduction)r->kind, x, 1, r->variant, r->variant);
}

static bz_value sort(bz_graph *g, bz_value x, const row *r) {
    bz_value some_nans = bz_is_float(x->type) ? bz_unary(g, BZ_SQRT, bz_unary(g, BZ_FLOOR, x)) : x;
    return bz_argsort(g, some_nans, 1, r->variant, bz_dim_of(r->kind));
}

static bz_value matmul(bz_graph *g, bz_value x, const row *r) {
    bz_shape shape = BZ_DIMS(bz_size(x, -1), bz_dim_of(150));
    return bz_matmul(g, x, r->variant ? test_weights(g, x->type, shape, 1) : bz_input(g, x->type, shape));
}

static bz_value attention(bz_graph *g, bz_value x, const row *r) {
    return bz_attention(g, x, bz_input(g, x->type, x->shape), x, NULL, 0.5, r->variant);
}

/* One operand moves along the rows, and one stands still. */
static bz_value weigh(bz_graph *g, bz_value x, const row *r) {
    (void)r;
    bz_value down = bz_unary(g, BZ_NEG, bz_input(g, x->type, BZ_DIMS(bz_size(x, 0), bz_dim_of(1))));
    return bz_mul(g, x, bz_sub(g, bz_input(g, x->type, BZ_DIMS(bz_size(x, 1))), down));
}

/* Positions that go up by `eighths` / 8 from an axis's last element, which they pass as negative ones. */
static bz_value ramp(bz_graph *g, bz_dim size, int count, int eighths) {
    bz_value at = bz_iota(g, bz_dim_of(count));
    at = bz_div(g, bz_mul(g, at, bz_like(g, at, eighths)), bz_like(g, at, 8));
    return bz_sub(g, bz_binary(g, BZ_MOD, at, bz_extent(g, size)), bz_like(g, at, 1));
}

/* `kind` rows and columns, each `variant` eighths from the one before. */
static bz_value resample(bz_graph *g, bz_value x, const row *r) {
    x = bz_take(g, x, ramp(g, bz_size(x, -1), r->kind, r->variant), -1);
    return bz_take(g, x, ramp(g, bz_size(x, -2), 21, r->variant), -2);
}

static bz_value blend_rows(bz_graph *g, bz_value x, const row *r) {
    bz_value above = bz_take(g, x, ramp(g, bz_size(x, 0), r->kind, 3), 0);
    bz_value below = bz_take(g, x, ramp(g, bz_size(x, 0), r->kind, 11), 0);
    return bz_add(g, bz_mul(g, above, bz_input(g, x->type, BZ_SHAPE(r->kind, 1))), bz_unary(g, BZ_ABS, below));
}

static bz_value sample_pixels(bz_graph *g, bz_value x, const row *r) {
    return bz_move_axis(g, bz_take(g, x, bz_input(g, BRAZE_INT64, BZ_SHAPE(r->kind)), 0), 0, 1);
}

static bz_value gather_each(bz_graph *g, bz_value x, const row *r) {
    return bz_gather(g, x, bz_input(g, BRAZE_INT64, BZ_DIMS(bz_size(x, 0), bz_dim_of(r->kind))), r->variant);
}

static bz_value upsample(bz_graph *g, bz_value x, const row *r) {
    bz_dim one = bz_dim_of(1), times = bz_dim_of(r->kind), height = bz_size(x, 0), width = bz_size(x, 1);
    x = bz_broadcast(g, bz_reshape(g, x, BZ_DIMS(height, one, width, one)), BZ_DIMS(height, times, width, times));
    return bz_reshape(g, x, BZ_DIMS(bz_dim_mul(g, height, times), bz_dim_mul(g, width, times)));
}

static bz_value stride(bz_graph *g, bz_value x, const row *r) {
    int64_t size = bz_dim_number(g, bz_size(x, 1)), count = (size - 1) / abs(r->kind) + 1;
    return bz_slice(g, x, 1, bz_dim_of(r->kind < 0 ? size - 1 : 0), bz_dim_of(count), r->kind);
}

/* Seven parts, of several lengths along the axis `kind`. */
static bz_value join(bz_graph *g, bz_value x, const row *r) {
    bz_value parts[7] = {x, [6] = x};
    for (int k = 1; k < 6; k++) {
        bz_shape shape = x->shape;
        shape.dims[r->kind] = bz_dim_of(k);
        parts[k] = bz_input(g, x->type, shape);
    }
    return bz_concat(g, 7, parts, r->kind);
}

/* More parts than one node holds. Some are reshaped, and some computed. */
static bz_value stack(bz_graph *g, bz_value x, const row *r) {
    bz_value parts[100];
    for (int k = 0; k < r->kind; k++)
        parts[k] = bz_unsqueeze(g, k % 9 ? bz_input(g, x->type, x->shape) : bz_add(g, x, bz_like(g, x, k)), 1);
    return bz_unary(g, BZ_NEG, bz_concat(g, r->kind, parts, 1));
}

static bz_value frame(bz_graph *g, bz_value x, const row *r) {
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    before[r->kind] = after[r->kind + 1] = bz_dim_of(2);
    before[r->kind + 1] = bz_dim_of(1);
    return bz_pad(g, x, before, after, bz_like(g, x, 5));
}

static bz_value scatter_runs(bz_graph *g, bz_value x, const row *r) {
    bz_value updates = bz_input(g, x->type, BZ_DIMS(bz_size(x, 0), bz_dim_of(700)));
    bz_value indices = ramp(g, r->fault ? bz_dim_of(700) : bz_size(x, 1), 700, r->variant);
    return bz_scatter(g, (bz_reduction)r->kind, x, indices, updates, 1);
}

static const row fusible[] = {
    {"columns that repeat", resample, BRAZE_FLOAT32, {2, 30, 45}, 99, 3},
    {"columns in wide windows", resample, BRAZE_FLOAT32, {30, 700}, 150, 29},
    {"columns far apart", resample, BRAZE_FLOAT32, {30, 900}, 37, 170},
    {"many columns", resample, BRAZE_FLOAT32, {30, 1400}, 1301, 8},
    {"columns of bytes", resample, BRAZE_UINT8, {3, 30, 45}, 50, 7},
    {"rows blended where they lie", blend_rows, BRAZE_FLOAT32, {30, 77}, 60},
    {"pixels into planes", sample_pixels, BRAZE_FLOAT32, {71, 27}, 90},
    {"pixels into few planes", sample_pixels, BRAZE_FLOAT32, {71, 3}, 90},
    {"rows of three bytes", take, BRAZE_UINT8, {71, 3}},
    {"rows of 44 bytes", take, BRAZE_INT32, {71, 11}},
    {"an index for each element", gather_each, BRAZE_FLOAT32, {50, 71}, 37, 1},
    {"the same down columns", gather_each, BRAZE_INT16, {71, 37}, 37},
    {"each element twice", upsample, BRAZE_FLOAT32, {-30, 19}, 2},
    {"five times", upsample, BRAZE_FLOAT32, {13, 39}, 5},
    {"one factor for each short row", weigh, BRAZE_FLOAT32, {150, 7}},
    {"every other word", stride, BRAZE_FLOAT32, {3, 101}, 2},
    {"every fifth", stride, BRAZE_FLOAT32, {3, 201}, 5},
    {"every third, backwards", stride, BRAZE_INT32, {3, 100}, -3},
    {"every fourth byte", stride, BRAZE_UINT8, {3, 253}, 4},
    {"every third half", stride, BRAZE_FLOAT16, {3, 190}, 3},
    {"two channels last", move, BRAZE_FLOAT32, {2, 333}, 0, 1},
    {"four channels first", move, BRAZE_FLOAT32, {333, 4}, 0, 1},
    {"many narrow parts", join, BRAZE_FLOAT32, {-3000, 3}, 1},
    {"a stack of 100", stack, BRAZE_FLOAT32, {-40, 5}, 100},
    {"many long parts", join, BRAZE_FLOAT64, {2, -9, 1500}, 1},
    {"small padded planes", frame, BRAZE_FLOAT32, {-90, 7, 9}, 1},
    {"the same with channels last", frame, BRAZE_UINT8, {3, 7, 9, 3}, 1},
    {"large padded planes", frame, BRAZE_FLOAT32, {2, 70, 90}, 1},
    {"a transposition of halves", move, BRAZE_FLOAT16, {43, 150}, 0, 1},
    {"and of bytes", move, BRAZE_UINT8, {43, 150}, 0, 1},
    {"one factor for each row of 13", weigh, BRAZE_FLOAT32, {150, 13}},
    {"the largest in long rows", reduce, BRAZE_FLOAT32, {19, 333}, BZ_REDUCE_MAX, 2},
    {"long rows of int64", reduce, BRAZE_INT64, {5, 333}, BZ_REDUCE_MAX, 2},
    {"columns of float64", reduce, BRAZE_FLOAT64, {50, 77}, BZ_REDUCE_SUM, 1},
    {"an output that is streamed", weigh, BRAZE_FLOAT64, {31, 101501}},
    {"a long sum does not drift", reduce, BRAZE_FLOAT32, {600000}, BZ_REDUCE_SUM, 1},
    {"nor do long columns", reduce, BRAZE_FLOAT32, {-9000, 35}, BZ_REDUCE_SUM, 1},
    {"sums of three channels", reduce, BRAZE_FLOAT32, {50000, 3}, BZ_REDUCE_SUM, 1},
    {"sums around a kept axis", reduce, BRAZE_FLOAT32, {-40, 3, 1100}, BZ_REDUCE_SUM, 5},
    {"short rows", reduce, BRAZE_FLOAT32, {3000, 2}, BZ_REDUCE_MIN, 2},
    {"the largest of nothing", reduce, BRAZE_INT8, {5, -6}, BZ_REDUCE_MAX, 2},
    {"the smallest of nothing", reduce, BRAZE_UINT64, {-6, 20}, BZ_REDUCE_MIN, 1},
    {"argmax of one long row", reduce, BRAZE_INT16, {150000}, BZ_REDUCE_ARGMAX, 1},
    {"softmax of one long row", softmax, BRAZE_FLOAT32, {1, 70001}, .variant = 1},
    {"softmax down columns", softmax, BRAZE_FLOAT32, {2, 700, 70}, .variant = 1},
    {"three channels last", move, BRAZE_FLOAT32, {2, 3, 37, 41}, 1, 3},
    {"three channels first", move, BRAZE_UINT8, {2, 37, 41, 3}, 3, 1},
    {"a transposition that ends mid-block", move, BRAZE_FLOAT32, {-203, 150}, 0, 1},
    {"bits of a reduction", reinterpret, BRAZE_FLOAT16, {9, 9}, BRAZE_UINT16},
    {"rows of a table", take, BRAZE_FLOAT16, {71, 130}},
    {"columns of a table", take, BRAZE_FLOAT64, {9, 71}, .variant = 1},
    {"an index out of range", take, BRAZE_FLOAT32, {60, 20}, .fault = BZ_FAULT_INDEX},
    {"a division by zero", apply, BRAZE_INT8, {2, 40}, BZ_DIV, .fault = BZ_FAULT_DIVISION},
    {"no fault under a pad", padded_quotient, BRAZE_INT32, {4, 40}},
};

static const row structured[] = {
    {"rows replaced", scatter, BRAZE_FLOAT16, {71, 310}, BZ_REDUCE_LAST, 1},
    {"rows added", scatter, BRAZE_FLOAT32, {71, 300}, BZ_REDUCE_SUM, 1},
    {"elements added", scatter, BRAZE_BFLOAT16, {71, 300}, BZ_REDUCE_SUM},
    {"elements multiplied", scatter, BRAZE_INT8, {71, 300}, BZ_REDUCE_PRODUCT},
    {"a scatter out of range", scatter, BRAZE_INT64, {30, 300}, BZ_REDUCE_MIN, .fault = BZ_FAULT_INDEX},
    {"runs added", scatter_runs, BRAZE_FLOAT32, {11, 300}, BZ_REDUCE_SUM, 8},
    {"broken runs", scatter_runs, BRAZE_INT64, {11, 300}, BZ_REDUCE_MAX, 9},
    {"a run out of range", scatter_runs, BRAZE_FLOAT32, {2, 300}, BZ_REDUCE_SUM, 8, BZ_FAULT_INDEX},
    {"running sums down columns", scan, BRAZE_FLOAT32, {2, 9, 2051}, BZ_REDUCE_SUM},
    {"the same from the end", scan, BRAZE_INT64, {2, -9, 70}, BZ_REDUCE_SUM, 1},
    {"a long running sum", scan, BRAZE_FLOAT32, {2, -30000}, BZ_REDUCE_SUM},
    {"running products down columns", scan, BRAZE_INT16, {2, 9, 300}, BZ_REDUCE_PRODUCT, 1},
    {"the top few, among ties", sort, BRAZE_INT32, {3, 900, 2}, 40, 1},
    {"a whole sort, with NaNs", sort, BRAZE_FLOAT32, {3, 301}, 301},
    {"float64 product", matmul, BRAZE_FLOAT64, {2, -40, 45}},
    {"int32 product", matmul, BRAZE_INT32, {40, -45}},
    {"int8 product", matmul, BRAZE_INT8, {5, 45}, .variant = 1},
    {"float16 product", matmul, BRAZE_FLOAT16, {-40, 45}, .variant = 1},
    {"bfloat16 attention", attention, BRAZE_BFLOAT16, {1, 9, 2, 8}, .variant = 1},
};

static void fusible_operations(void **state) {
    for (size_t i = 0; i < BZ_COUNT(fusible); i++)
        check(*state, &fusible[i]);
}

static void structured_operations(void **state) {
    for (size_t i = 0; i < BZ_COUNT(structured); i++)
        check(*state, &structured[i]);
}

static void every_function_in_each_kind_of_type(void **state) {
    static const braze_dtype types[] = {BRAZE_FLOAT32, BRAZE_FLOAT64, BRAZE_FLOAT16, BRAZE_BOOL,  BRAZE_INT8,
                                        BRAZE_UINT8,   BRAZE_INT32,   BRAZE_UINT32,  BRAZE_INT64, BRAZE_UINT64};
    for (bz_function f = BZ_NEG; f < BZ_SELECT; f++) {
        for (size_t i = 0; i < BZ_COUNT(types); i++) {
            char name[64];
            (void)snprintf(name, sizeof name, "%s of %s", bz_function_of(f)->name, bz_dtype(types[i])->name);
            if (bz_dtype_in(types[i], bz_function_of(f)->accepts) && f != BZ_INDEX &&
                (f != BZ_RANDOM || types[i] == BRAZE_UINT64))
                check(*state, &(row){name, apply, types[i], {3, 77}, (int)f});
        }
    }
}

static void every_cast(void **state) {
    for (braze_dtype from = BRAZE_FLOAT32; from < (braze_dtype)BZ_DTYPE_END; from++) {
        for (braze_dtype to = BRAZE_FLOAT32; to < (braze_dtype)BZ_DTYPE_END; to++) {
            char name[64];
            (void)snprintf(name, sizeof name, "%s to %s", bz_dtype(from)->name, bz_dtype(to)->name);
            if (bz_dtype_in(from, BZ_NUMBERS | BZ_BOOLS) && bz_dtype_in(to, BZ_NUMBERS | BZ_BOOLS))
                check(*state, &(row){name, cast, from, {77}, (int)to});
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(fusible_operations, "fuser"),
        cmocka_unit_test_prestate(structured_operations, "fuser"),
        cmocka_unit_test_prestate(every_function_in_each_kind_of_type, "fuser"),
        cmocka_unit_test_prestate(every_cast, "fuser"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
