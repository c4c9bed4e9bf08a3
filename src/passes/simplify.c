/* Local algebra: drops what does nothing, and gives one spelling to what has several.
 * Each function looks at a node of the new graph, and returns a value that broadcasts to its shape, or NULL. */
#include "passes/rules.h"

#include <math.h>

static bz_value beside(bz_value v, bz_function function, double wanted) {
    double number;
    bz_value x = bz_operand_beside_number(v, function, &number);
    return x && number == wanted ? x : NULL;
}

/* Only a power of two has an exact reciprocal, and a quotient that is then rounded shows any other's error. */
static bz_value simplify_division(bz_graph *g, bz_value v) {
    double divisor;
    int exponent;
    bz_value x = bz_operand_beside_number(v, BZ_DIV, &divisor);
    if (!x || divisor == 1)
        return x;
    bool exact = bz_is_float(v->type) && fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -12 && exponent < 12;
    return exact && bz_dtype(v->type)->bits >= 16 ? bz_mul(g, x, bz_like(g, x, 1 / divisor)) : NULL;
}

/* Whether each element is NaN or has no minus sign, as those of a variance plus its epsilon. */
static bool is_unsigned(bz_value v, int depth) {
    enum { DEEPEST = 6 };
    double number;
    if (bz_is_uniform(v, &number))
        return !signbit(number);
    if (bz_is_map(v, BZ_ABS) || bz_is_map(v, BZ_EXP) || (bz_is_map(v, BZ_MUL) && v->inputs[0] == v->inputs[1]))
        return true;
    bool keeps = bz_op_is_view(v->op) || v->op == BZ_OP_REDUCE || v->op == BZ_OP_POOL || bz_is_map(v, BZ_ADD) ||
                 bz_is_map(v, BZ_MUL) || bz_is_map(v, BZ_DIV) || bz_is_map(v, BZ_CAST);
    keeps = keeps && bz_is_float(v->type) && depth < DEEPEST &&
            (v->op != BZ_OP_REDUCE || v->as.reduce.kind != BZ_REDUCE_MAX) && /* of nothing, it is -infinity */
            (v->op != BZ_OP_POOL || v->as.window.reduction != BZ_REDUCE_MAX);
    for (int i = 0; keeps && i < v->input_count; i++)
        keeps = is_unsigned(v->inputs[i], depth + 1);
    return keeps;
}

/* A square root differs from the power of 0.5 at -0 and -infinity, which the power takes to 0 and infinity. */
static bz_value half_power(bz_graph *g, bz_value x) {
    if (!is_unsigned(x, 0))
        x = bz_select(g, bz_binary(g, BZ_EQUAL, x, bz_like(g, x, -INFINITY)), bz_like(g, x, INFINITY),
                      bz_add(g, x, bz_like(g, x, 0)));
    return bz_unary(g, BZ_SQRT, x);
}

static bz_value simplify_power(bz_graph *g, bz_value v) {
    double p;
    bz_value x = bz_operand_beside_number(v, BZ_POW, &p);
    if (!x || p == 1)
        return x;
    if (p == 2 || p == 3)
        return p == 2 ? bz_mul(g, x, x) : bz_mul(g, bz_mul(g, x, x), x);
    if (!bz_is_float(v->type) || (fabs(p) != 0.5 && p != -1))
        return NULL;
    x = p == -1 ? x : half_power(g, x);
    return p < 0 ? bz_div(g, bz_like(g, x, 1), x) : x;
}

/* -0 + 0 is 0, so that sum stays where the sign of a zero can show. */
static bz_value simplify_sum(bz_value v, bool shows_sign) {
    double number;
    bz_value x = bz_operand_beside_number(v, v->as.function, &number);
    if (!x || number != 0)
        return NULL;
    bool clears_sign = bz_is_float(v->type) && (signbit(number) != 0) == (v->as.function == BZ_SUB);
    return clears_sign && shows_sign && !is_unsigned(x, 0) ? NULL : x;
}

static bz_value simplify_logic(bz_value v) {
    double number;
    bz_value x = v->type == BRAZE_BOOL ? bz_operand_beside_number(v, v->as.function, &number) : NULL;
    if (!x)
        return NULL;
    bool neutral = (number != 0) == (v->as.function == BZ_AND);
    return neutral ? x : v->inputs[v->inputs[0] == x];
}

/* Whether `v` is made of positions and sizes in a way that keeps it within [0, *highest]. Narrows no extent. */
static bool is_natural(bz_graph *g, bz_value v, bz_dim *highest, int depth) {
    enum { DEEPEST = 4 };
    while (bz_op_is_view(v->op))
        v = v->inputs[0];
    if (v->type != BRAZE_INT64 || v->dependence == BZ_ON_DATA)
        return false;
    if (v->op == BZ_OP_IOTA || v->op == BZ_OP_EXTENT) {
        *highest = v->op == BZ_OP_IOTA ? bz_dim_sub(g, bz_size(v, 0), bz_dim_of(1)) : v->as.extent;
        return v->op == BZ_OP_IOTA || bz_dim_bound(g, bz_dim_sub(g, bz_dim_of(0), *highest)) <= 0;
    }
    if (v->op == BZ_OP_CONSTANT) {
        bz_tensor t = bz_shape_tensor(&v->shape, NULL, v->type, (void *)v->data);
        int64_t count = bz_tensor_count(&t), lowest = 0;
        *highest = bz_dim_of(0);
        for (int64_t i = 0; i < count; i++) {
            lowest = bz_min(lowest, bz_tensor_integer(&t, i));
            highest->constant = bz_max(highest->constant, bz_tensor_integer(&t, i));
        }
        return lowest == 0 && highest->constant <= INT32_MAX;
    }
    bool sum = bz_is_map(v, BZ_ADD);
    bz_dim a, b;
    if ((!sum && !bz_is_map(v, BZ_MUL)) || depth == DEEPEST || !is_natural(g, v->inputs[0], &a, depth + 1) ||
        !is_natural(g, v->inputs[1], &b, depth + 1) || (a.scale && b.scale && !sum))
        return false;
    *highest = sum ? bz_dim_add(g, a, b) : bz_dim_mul(g, a, b);
    return bz_dim_bound(g, *highest) <= BZ_MAX_ELEMENTS;
}

/* Exporters spell a mask that hides nothing as 0 <= position. */
static bz_value simplify_comparison(bz_graph *g, bz_value v) {
    bz_dim highest;
    return bz_is_number(v->inputs[0], 0) && is_natural(g, v->inputs[1], &highest, 0) ? bz_real(g, BRAZE_BOOL, 1) : NULL;
}

static bool are_in_range(bz_graph *g, bz_value indices, bz_dim size) {
    bz_dim highest;
    return is_natural(g, indices, &highest, 0) && bz_dim_bound(g, bz_dim_sub(g, highest, size)) < 0;
}

/* A float that is widened and narrowed again is unchanged. */
static bz_value simplify_cast(bz_value v) {
    bz_value wide = v->inputs[0];
    bool round_trip = bz_is_map(wide, BZ_CAST) && wide->inputs[0]->type == v->type && bz_is_float(v->type) &&
                      (wide->type == bz_dtype(v->type)->compute || wide->type == BRAZE_FLOAT64);
    return round_trip ? wide->inputs[0] : NULL;
}

/* A lone max(x, 0) is RELU, but one under a minimum is half of a clamp. */
static bz_value simplify_minimum(bz_graph *g, bz_value v) {
    double high;
    bz_value x = bz_operand_beside_number(v, BZ_MIN, &high);
    if (!x || !bz_is_map(x, BZ_RELU) || !bz_is_float(v->type))
        return NULL;
    return bz_clamp(g, x->inputs[0], bz_like(g, x, 0), bz_like(g, x, high));
}

static bz_value simplify_map(bz_graph *g, bz_value v, bool shows_sign) {
    double condition;
    switch (v->as.function) {
    case BZ_ADD:
    case BZ_SUB: return simplify_sum(v, shows_sign);
    case BZ_MUL: return beside(v, BZ_MUL, 1);
    case BZ_DIV: return simplify_division(g, v);
    case BZ_POW: return simplify_power(g, v);
    case BZ_AND:
    case BZ_OR: return simplify_logic(v);
    case BZ_LESS_EQUAL: return simplify_comparison(g, v);
    case BZ_CAST: return simplify_cast(v);
    case BZ_MIN: return simplify_minimum(g, v);
    case BZ_MAX:
        return bz_is_float(v->type) && beside(v, BZ_MAX, 0) ? bz_unary(g, BZ_RELU, beside(v, BZ_MAX, 0)) : NULL;
    case BZ_SELECT: return bz_is_uniform(v->inputs[0], &condition) ? v->inputs[condition ? 1 : 2] : NULL;
    default: return NULL;
    }
}

/* A slice that lies in one part of a concatenation needs only that part. So a number in a shape that has extents
 * too becomes a constant. */
static bz_value simplify_slice(bz_graph *g, bz_value v) {
    bz_value whole = v->inputs[0];
    if (whole->op != BZ_OP_CONCAT)
        return NULL;
    int axis = whole->as.axis;
    bz_dim start = v->as.slice.starts[axis], count = bz_size(v, axis);
    if (start.scale || count.scale || v->as.slice.steps[axis] != 1)
        return NULL;
    for (int i = 0; i < whole->input_count && start.constant >= 0; i++) {
        bz_dim size = bz_size(whole->inputs[i], axis);
        if (size.scale)
            break;
        if (start.constant + count.constant <= size.constant) {
            bz_node inner = *v;
            inner.as.slice.starts[axis] = start;
            return bz_copy_node(g, &inner, &whole->inputs[i]);
        }
        start.constant -= size.constant;
    }
    return NULL;
}

/* Broadcasts along the other axes move after a gather, as the builder moves them after a map. Along its
 * own axis, one leaves nothing to gather, provided that no index is a fault. */
static bz_value simplify_gather(bz_graph *g, bz_value v) {
    bz_value data = bz_unbroadcast(v->inputs[0]), indices = bz_unbroadcast(v->inputs[1]);
    bz_dim size = bz_size(v->inputs[0], v->as.axis);
    if (bz_dim_is(bz_size(data, v->as.axis), 1) && are_in_range(g, indices, size))
        return data;
    if (!bz_dim_same(bz_size(data, v->as.axis), size))
        data = v->inputs[0];
    return data == v->inputs[0] && indices == v->inputs[1] ? NULL : bz_gather(g, data, indices, v->as.axis);
}

/* Zeros around the spatial axes are what a window reads there anyway. */
static bz_value simplify_conv(bz_graph *g, bz_value v) {
    bz_value pad = v->inputs[0];
    if (pad->op != BZ_OP_PAD || !bz_is_number(pad->inputs[1], 0))
        return NULL;
    bz_value x = pad->inputs[0];
    if (!bz_dim_same(bz_size(x, 0), bz_size(pad, 0)) || !bz_dim_same(bz_size(x, -1), bz_size(pad, -1)))
        return NULL;
    bz_window window = v->as.window;
    for (int i = 0; i < x->shape.rank - 2; i++) {
        window.before[i] += pad->as.before[i + 1].constant;
        if (pad->as.before[i + 1].scale || window.before[i] > INT32_MAX)
            return NULL;
    }
    return bz_conv(g, x, v->inputs[1], &window, v->shape.dims + 1);
}

/* An outer product sums nothing. */
static bz_value simplify_matmul(bz_graph *g, bz_value v) {
    bool outer = bz_is_float(v->type) && bz_dim_is(bz_size(v->inputs[0], -1), 1);
    return outer ? bz_mul(g, v->inputs[0], v->inputs[1]) : NULL;
}

static bz_value simpler(bz_graph *g, bz_value v, bool shows_sign) {
    switch (v->op) {
    case BZ_OP_MAP: return simplify_map(g, v, shows_sign);
    case BZ_OP_SLICE: return simplify_slice(g, v);
    case BZ_OP_GATHER: return simplify_gather(g, v);
    case BZ_OP_CONV: return simplify_conv(g, v);
    case BZ_OP_MATMUL: return simplify_matmul(g, v);
    default: return NULL;
    }
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    const bool *shows_sign = r->state;
    bz_value copy = bz_copy_node(r->graph, node, inputs);
    bz_value better = simpler(r->graph, bz_unbroadcast(copy), shows_sign[node->id]);
    return better ? bz_broadcast(r->graph, better, copy->shape) : copy;
}

/* Whether it makes no difference to the result, or none that is promised, which sign a zero among its inputs has. */
static bool hides_sign(bz_value v) {
    return bz_op_is_composite(v->op) || (v->op >= BZ_OP_MATMUL && v->op <= BZ_OP_ATTENTION) || v->op == BZ_OP_REDUCE ||
           !bz_is_float(v->type) || bz_is_map(v, BZ_EXP) || bz_is_map(v, BZ_SIGMOID) || bz_is_map(v, BZ_ABS);
}

/* Marks the nodes whose zeros can reach an output, a divisor, a power's base or a bit cast with their sign. */
static void trace_signs(const bz_graph *g, bool *shows_sign) {
    for (size_t i = 0; i < g->outputs.count; i++)
        shows_sign[g->outputs.items[i]->id] = true;
    for (size_t id = g->nodes.count; id-- > 0;) {
        bz_value v = g->nodes.items[id];
        for (int i = 0; i < v->input_count; i++)
            shows_sign[v->inputs[i]->id] |=
                (shows_sign[id] && !hides_sign(v)) || bz_is_map(v, BZ_BITCAST) || bz_is_map(v, i ? BZ_DIV : BZ_POW);
    }
}

bool bz_simplify(bz_graph **g, bz_error *err) {
    bool *shows_sign = bz_allocate((*g)->nodes.count, sizeof *shows_sign, err);
    if (shows_sign)
        trace_signs(*g, shows_sign);
    bool done = shows_sign && bz_graph_rewrite(g, rule, shows_sign, err);
    bz_free(shows_sign);
    return done;
}
