/* The elements of values that need no data: as numbers, or as dimensions so that shape arithmetic keeps its extents. */
#include "ir/evaluate.h"
#include "ir/growth.h"
#include "ir/known_reals.h"
#include "ir/node.h"

enum { MOST_SYMBOLS = 256, DEEPEST = 200, MOST_INPUTS = 16 };

bool bz_known_tensor(bz_graph *g, bz_value v, bz_tensor *tensor) {
    if (v->dependence == BZ_ON_DATA)
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "a value that must be known in advance depends on data");
    if (bz_graph_failed(g))
        return false;
    if (v->op == BZ_OP_CONSTANT) {
        *tensor = bz_shape_tensor(&v->shape, NULL, v->type, (void *)v->data);
        return true;
    }
    bz_fix_variables(g, v->variables);
    return bz_check_growth(g, v, &g->error) &&
           bz_evaluate(g, g->variables.example, NULL, 1, &v, tensor, &g->arena, &g->error);
}

/* Each is a bz_symbol, which for floats is no dimension. */
static const bz_dim *symbols_of(bz_graph *g, bz_value v, int depth);

static const bz_dim *numbers_of(bz_graph *g, bz_value v) {
    bz_tensor tensor;
    if (!bz_known_tensor(g, v, &tensor))
        return NULL;
    int64_t count = bz_tensor_count(&tensor);
    bz_dim *dims = bz_graph_allocate(g, (size_t)count, sizeof *dims);
    for (int64_t i = 0; dims && i < count; i++)
        dims[i] = bz_is_float(v->type) ? bz_real_symbol(g, bz_tensor_real(&tensor, i)).integer
                                       : bz_dim_of(bz_tensor_integer(&tensor, i));
    return dims;
}

/* One of the two 64-bit halves of each dimension, as a tensor. */
static bz_tensor half_of(const bz_graph *g, bz_value v, const bz_dim *dims, int half) {
    bz_tensor tensor =
        bz_shape_tensor(&v->shape, g->variables.example, BRAZE_INT64, (char *)dims + half * sizeof(int64_t));
    for (int axis = 0; axis < tensor.rank; axis++)
        tensor.strides[axis] *= 2;
    return tensor;
}

/* An operation that only moves elements moves dimensions too, half by half. */
static bool move_symbols(bz_graph *g, bz_value v, const bz_dim *const *inputs, bz_dim *result) {
    bz_node wide = *v;
    wide.type = BRAZE_INT64;
    bz_fault fault = BZ_NO_FAULT;
    for (int half = 0; half < 2; half++) {
        bz_tensor tensors[MOST_INPUTS], output = half_of(g, v, result, half);
        for (int i = 0; i < v->input_count; i++)
            tensors[i] = half_of(g, v->inputs[i], inputs[i], v->op == BZ_OP_GATHER && i == 1 ? 0 : half);
        if (!bz_evaluate_node(&wide, g->variables.example, tensors, &output, &fault, &g->error))
            return false;
    }
    return !fault || bz_fail_fault(&g->error, fault);
}

static bz_dim map_numbers(bz_graph *g, bz_value v, const bz_dim *x) {
    bz_scalar numbers[3] = {{0}};
    bz_fault fault = BZ_NO_FAULT;
    for (int i = 0; i < v->input_count; i++)
        numbers[i].integer = bz_dim_number(g, x[i]);
    bz_scalar result = bz_function_apply(v->as.function, v->inputs[v->input_count - 1]->type, v->type, numbers, &fault);
    if (fault)
        bz_fail_fault(&g->error, fault);
    return bz_dim_of(result.integer);
}

/* DIV and REM round the quotient toward zero, and MOD rounds it down. */
static bz_dim divide_symbols(bz_graph *g, bz_value v, const bz_dim *x) {
    bz_dim zero = bz_dim_of(0);
    if (!bz_dim_less(g, zero, x[1]))
        return map_numbers(g, v, x);
    bz_dim quotient = v->as.function != BZ_MOD && bz_dim_less(g, x[0], zero)
                          ? bz_dim_sub(g, zero, bz_dim_div(g, bz_dim_sub(g, zero, x[0]), x[1]))
                          : bz_dim_div(g, x[0], x[1]);
    return v->as.function == BZ_DIV ? quotient : bz_dim_sub(g, x[0], bz_dim_mul(g, quotient, x[1]));
}

static bz_dim map_symbols(bz_graph *g, bz_value v, const bz_dim *x) {
    bz_dim zero = bz_dim_of(0);
    braze_dtype from = v->inputs[v->input_count - 1]->type;
    if (bz_is_float(from) || bz_is_float(v->type) || bz_is_float(v->inputs[0]->type))
        return bz_map_real_symbols(g, v, (bz_symbol[]){{x[0]}, {x[1]}, {x[2]}}).integer;
    if ((!x[0].scale && !x[1].scale && !x[2].scale) || (from != BRAZE_INT64 && from != BRAZE_INT32))
        return map_numbers(g, v, x);
    switch (v->as.function) {
    case BZ_CAST: return v->type == BRAZE_INT64 || v->type == BRAZE_INT32 ? x[0] : map_numbers(g, v, x);
    case BZ_NEG: return bz_dim_sub(g, zero, x[0]);
    case BZ_ABS: return bz_dim_less(g, x[0], zero) ? bz_dim_sub(g, zero, x[0]) : x[0];
    case BZ_ADD: return bz_dim_add(g, x[0], x[1]);
    case BZ_SUB: return bz_dim_sub(g, x[0], x[1]);
    case BZ_MUL: return bz_dim_mul(g, x[0], x[1]);
    case BZ_DIV:
    case BZ_REM:
    case BZ_MOD: return divide_symbols(g, v, x);
    case BZ_MIN: return bz_dim_min(g, x[0], x[1]);
    case BZ_MAX: return bz_dim_max(g, x[0], x[1]);
    case BZ_EQUAL: return bz_dim_of(bz_dim_equal(g, x[0], x[1]));
    case BZ_LESS: return bz_dim_of(bz_dim_less(g, x[0], x[1]));
    case BZ_LESS_EQUAL: return bz_dim_of(!bz_dim_less(g, x[1], x[0]));
    case BZ_SELECT: return x[0].constant ? x[1] : x[2];
    default: return map_numbers(g, v, x);
    }
}

/* The position in `input` of the element that broadcasts to position `index` of `v`. */
static int64_t broadcast_source(const bz_graph *g, bz_value v, bz_value input, int64_t index) {
    int64_t source = 0, stride = 1;
    for (int axis = v->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = bz_dim_example(g, v->shape.dims[axis]), own = bz_dim_example(g, input->shape.dims[axis]);
        source += own == 1 ? 0 : index % size * stride;
        index /= size;
        stride *= own;
    }
    return source;
}

static bool holds_symbols(const bz_graph *g, bz_value v) {
    return !bz_shape_varies(g, &v->shape) && bz_shape_bound(g, &v->shape) <= MOST_SYMBOLS;
}

static bool is_symbolic(const bz_graph *g, bz_value v) {
    bool known = v->op == BZ_OP_EXTENT || v->op == BZ_OP_MAP || v->op == BZ_OP_CONCAT ||
                 (v->op == BZ_OP_GATHER && bz_is_constant(v->inputs[1])) || bz_op_is_view(v->op);
    bool symbolic = known && v->dependence == BZ_ON_EXTENTS && v->input_count <= MOST_INPUTS && holds_symbols(g, v);
    for (int i = 0; symbolic && i < v->input_count; i++)
        symbolic = holds_symbols(g, v->inputs[i]);
    return symbolic;
}

/* Exporters correct a floor division where `negative && remainder != 0`. Asking after the remainder would split the
 * range for nothing. */
static bool decides_conjunction(const bz_graph *g, bz_value v, const bz_dim *first) {
    bool decides = bz_is_map(v, BZ_AND) && bz_shape_same(&v->shape, &v->inputs[0]->shape);
    for (int64_t i = 0; decides && i < bz_shape_bound(g, &v->shape); i++)
        decides = bz_dim_is(first[i], 0);
    return decides;
}

static const bz_dim *derive_symbols(bz_graph *g, bz_value v, int depth) {
    if (depth > DEEPEST || !is_symbolic(g, v))
        return numbers_of(g, v);
    if (v->op == BZ_OP_EXTENT)
        return &v->as.extent;
    const bz_dim *inputs[MOST_INPUTS] = {0};
    for (int i = 0; i < v->input_count; i++) {
        if (!(inputs[i] = symbols_of(g, v->inputs[i], depth + 1)))
            return NULL;
        if (decides_conjunction(g, v, inputs[0]))
            return inputs[0];
    }
    for (int axis = 0; v->op == BZ_OP_SLICE && axis < v->shape.rank; axis++)
        bz_dim_number(g, v->as.slice.starts[axis]);
    int64_t count = bz_shape_bound(g, &v->shape);
    bz_dim *result = bz_graph_allocate(g, (size_t)count, sizeof *result);
    if (!result || v->op != BZ_OP_MAP)
        return result && move_symbols(g, v, inputs, result) ? result : NULL;
    for (int64_t index = 0; index < count; index++) {
        bz_dim arguments[3] = {{0}};
        for (int i = 0; i < v->input_count; i++)
            arguments[i] = inputs[i][broadcast_source(g, v, v->inputs[i], index)];
        result[index] = map_symbols(g, v, arguments);
    }
    return bz_graph_failed(g) ? NULL : result;
}

/* Remembered beside the graph's nodes, since shape arithmetic shares much. */
static const bz_dim *symbols_of(bz_graph *g, bz_value v, int depth) {
    bz_hash key = bz_hash_string(v->hash, "symbols");
    const bz_dim *dims = bz_table_get(&g->by_hash, key);
    if (!dims && (dims = derive_symbols(g, v, depth)) && !bz_table_put(&g->by_hash, key, (void *)dims, &g->error))
        return NULL;
    return dims;
}

const bz_dim *bz_known_dims(bz_graph *g, bz_value v, int64_t *count) {
    v = bz_is_float(v->type) ? bz_cast(g, v, BRAZE_INT64) : v;
    const bz_dim *symbols = bz_graph_failed(g) ? NULL : symbols_of(g, v, 0);
    *count = symbols ? bz_shape_bound(g, &v->shape) : 0;
    if (!symbols || !v->variables)
        return symbols;
    bz_dim *dims = bz_graph_allocate(g, (size_t)*count, sizeof *dims);
    *count = dims ? *count : 0;
    for (int64_t i = 0; i < *count; i++)
        dims[i] = bz_dim_simplify(g, symbols[i]);
    return dims;
}
