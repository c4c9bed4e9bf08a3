#include "error_bounds.h"

#include "harness.h"
#include "ir/evaluate.h"

#include <math.h>

enum { MOST_INPUTS = 4 };

typedef struct analysis {
    const int64_t *extents;
    double map_error, sum_error; /* of one operation, over its magnitudes */
    double underflow, overflow;
    bounded *nodes;
    bz_arena *arena;
} analysis;

static void *allocate(const analysis *a, size_t count, size_t size) {
    bz_error err;
    void *memory = bz_arena_allocate(a->arena, count, size, &err);
    assert_non_null(memory);
    return memory;
}

static bz_tensor new_tensor(const analysis *a, bz_value node) {
    bz_tensor t = bz_shape_tensor(&node->shape, a->extents, bz_is_float(node->type) ? BRAZE_FLOAT64 : node->type, NULL);
    t.data = allocate(a, bz_tensor_bytes(&t), 1);
    return t;
}

static bz_tensor evaluate(const analysis *a, bz_value node, const bz_tensor *inputs) {
    bz_tensor result = new_tensor(a, node);
    bz_fault fault = BZ_NO_FAULT;
    bz_error err;
    assert_true(bz_evaluate_node(node, a->extents, inputs, &result, &fault, &err));
    return result;
}

static double magnitude(double x) { return isfinite(x) ? fabs(x) : 0; }

/* of_value * |x| + of_error * error. A condition stays as it is. */
static bz_tensor blend(const analysis *a, bz_value node, double of_value, double of_error) {
    const bounded *x = &a->nodes[node->id];
    if (!bz_is_float(node->type))
        return x->value;
    bz_tensor t = new_tensor(a, node);
    for (int64_t i = 0, count = bz_tensor_count(&t); i < count; i++)
        ((double *)t.data)[i] = of_value * magnitude(((double *)x->value.data)[i]) + of_error * x->error[i];
    return t;
}

/* The node's own operation carries the errors, as it does the values. */
static double *carried(const analysis *a, bz_value node, double own_error) {
    bz_tensor inputs[MOST_INPUTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = blend(a, node->inputs[i], own_error, 1);
    return evaluate(a, node, inputs).data;
}

static double *of_product(const analysis *a, bz_value node) {
    bz_value x = node->inputs[0], w = node->inputs[1];
    double *error = evaluate(a, node, (bz_tensor[]){blend(a, x, a->sum_error, 1), blend(a, w, 1, 1)}).data;
    if (bz_is_constant(w))
        return error;
    bz_tensor more = evaluate(a, node, (bz_tensor[]){blend(a, x, 1, 0), blend(a, w, 0, 1)});
    for (int64_t i = 0, count = bz_tensor_count(&more); i < count; i++)
        error[i] += ((double *)more.data)[i];
    return error;
}

/* The position in a dense input that broadcasts to position `at` of `result`. */
static int64_t position_in(const bz_tensor *input, const bz_tensor *result, int64_t at) {
    int64_t position = 0, stride = 1;
    for (int axis = result->rank - 1; axis >= 0; at /= result->dims[axis], stride *= input->dims[axis--])
        position += input->dims[axis] == 1 ? 0 : at % result->dims[axis] * stride;
    return position;
}

static double apply(bz_function f, double x, double y) {
    bz_fault fault;
    return bz_function_apply(f, BRAZE_FLOAT64, BRAZE_FLOAT64, (bz_scalar[]){{.real = x}, {.real = y}}, &fault).real;
}

static double distance(double x, double y) {
    return x == y || (isnan(x) && isnan(y)) ? 0 : isfinite(x) && isfinite(y) ? fabs(x - y) : INFINITY;
}

/* These are x times a gate, and so not monotonic. Their slopes stay below 1.5. */
static bool is_gated(bz_function f) { return f == BZ_SILU || f == BZ_HARD_SWISH || f == BZ_GELU || f == BZ_GELU_TANH; }

static double of_function(const analysis *a, bz_function f, const double x[2], const double error[2]) {
    if (isinf(error[0] + error[1]) || (f == BZ_DIV && error[1] > 0 && error[1] >= fabs(x[1])))
        return INFINITY;
    if (is_gated(f))
        return 1.5 * error[0] + a->map_error * magnitude(x[0]);
    double y = apply(f, x[0], x[1]), worst = 0;
    for (int corner = 0; corner < 4; corner++) {
        double moved = apply(f, x[0] + (corner & 1 ? error[0] : -error[0]), x[1] + (corner & 2 ? error[1] : -error[1]));
        worst = fmax(worst, distance(moved, y));
    }
    /* A sum may join the product before it, and an exponential scales its argument first. */
    double scale = f == BZ_ADD || f == BZ_SUB       ? magnitude(x[0]) + magnitude(x[1])
                   : f == BZ_EXP || f == BZ_SIGMOID ? magnitude(y) * (1 + magnitude(fmin(x[0], 0)))
                                                    : magnitude(y);
    return worst + a->map_error * scale;
}

static double *of_map(const analysis *a, bz_value node) {
    const bz_tensor *result = &a->nodes[node->id].value;
    int64_t count = bz_tensor_count(result);
    double *errors = allocate(a, (size_t)count, sizeof *errors);
    for (int64_t i = 0; i < count; i++) {
        double x[2] = {0}, error[2] = {0};
        for (int k = 0; k < node->input_count; k++) {
            const bounded *input = &a->nodes[node->inputs[k]->id];
            int64_t at = position_in(&input->value, result, i);
            x[k] = ((double *)input->value.data)[at];
            error[k] = input->error[at];
        }
        errors[i] = of_function(a, node->as.function, x, error);
    }
    return errors;
}

static double *errors_of(const analysis *a, bz_value node) {
    switch (node->op) {
    case BZ_OP_MAP: return node->as.function == BZ_SELECT ? carried(a, node, 0) : of_map(a, node);
    case BZ_OP_MATMUL:
    case BZ_OP_CONV:
    case BZ_OP_CONV_TRANSPOSE:
    case BZ_OP_CONV_WEIGHTS: return of_product(a, node);
    case BZ_OP_REDUCE: return carried(a, node, node->as.reduce.kind == BZ_REDUCE_MAX ? 0 : a->sum_error);
    case BZ_OP_POOL: return carried(a, node, node->as.window.reduction == BZ_REDUCE_MAX ? 0 : a->sum_error);
    default: assert_true(bz_op_is_view(node->op) || node->op == BZ_OP_PAD || node->op == BZ_OP_CONCAT);
    }
    return carried(a, node, 0);
}

static void compute(const analysis *a, bz_value node) {
    bounded *y = &a->nodes[node->id];
    bz_tensor inputs[MOST_INPUTS];
    assert_true(node->input_count <= MOST_INPUTS);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = a->nodes[node->inputs[i]->id].value;
    y->value = evaluate(a, node, inputs);
    if (!bz_is_float(node->type))
        return;
    y->error = errors_of(a, node);
    for (int64_t i = 0, count = bz_tensor_count(&y->value); i < count; i++) {
        double value = ((double *)y->value.data)[i], error = y->error[i];
        y->error[i] = !(magnitude(value) + error < a->overflow) ? INFINITY
                      : !isfinite(value) || error == 0          ? 0
                                                                : error + a->underflow;
    }
}

const bounded *bound_errors(const bz_graph *g, const int64_t *extents, const bz_tensor *inputs, braze_dtype type,
                            bz_arena *arena) {
    /* In 16 bits a sum rounds its two operands and its result. In float32 it rounds as it goes. */
    double rounding = type == BRAZE_FLOAT16 ? 0x1p-11 : 0x1p-8;
    analysis a = {extents,
                  .map_error = type == BRAZE_FLOAT32 ? 2e-6 : rounding,
                  .sum_error = type == BRAZE_FLOAT32 ? 2e-5 : 3 * rounding,
                  .underflow = type == BRAZE_FLOAT16 ? 0x1p-23 : 0x1p-124,
                  .overflow = bz_dtype(type)->largest / 2,
                  .arena = arena};
    a.nodes = allocate(&a, g->nodes.count, sizeof *a.nodes);
    for (size_t id = 0; id < g->nodes.count; id++) {
        bz_value node = g->nodes.items[id];
        if (node->op != BZ_OP_INPUT && node->op != BZ_OP_CONSTANT) {
            compute(&a, node);
            continue;
        }
        bz_tensor given = node->op == BZ_OP_INPUT
                              ? inputs[node->as.index]
                              : bz_shape_tensor(&node->shape, extents, node->type, (void *)node->data);
        a.nodes[id] = (bounded){new_tensor(&a, node), allocate(&a, (size_t)bz_tensor_count(&given), sizeof(double))};
        bz_evaluate_copy(&a.nodes[id].value, &given);
    }
    return a.nodes;
}
