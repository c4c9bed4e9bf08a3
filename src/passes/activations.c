/* Recognises GELU, SiLU and hard swish however they are spelt out.
 * All are p(x) + q(x) * gate(r(x)) for polynomials p, q and r, so an expression is expanded into that form, and its
 * coefficients are compared. The order and grouping of its operands then do not matter. */
#include "passes/rules.h"

#include <math.h>

enum { TERMS = 4, DEEPEST = 6, DEEPEST_ARGUMENT = 3 };

typedef struct polynomial {
    double c[TERMS]; /* of 1, x, x^2 and x^3 */
} polynomial;

typedef struct expansion {
    polynomial plain, gated;
    bz_value gate; /* NULL when `gated` is zero */
} expansion;

/* Adds a * b to `sum`. False if the degree grows too high. */
static bool add_product(polynomial *sum, const polynomial *a, const polynomial *b) {
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++)
            if (i + j < TERMS)
                sum->c[i + j] += a->c[i] * b->c[j];
            else if (a->c[i] != 0 && b->c[j] != 0)
                return false;
    return true;
}

static bool is_gate(bz_value v) {
    return bz_is_map(v, BZ_ERF) || bz_is_map(v, BZ_TANH) || bz_is_map(v, BZ_SIGMOID) || bz_is_map(v, BZ_MIN);
}

static bool is_arithmetic(bz_value v) { return bz_is_map(v, BZ_ADD) || bz_is_map(v, BZ_MUL) || bz_is_map(v, BZ_DIV); }

static bool expand(bz_value v, bz_value x, int depth, expansion *e) {
    *e = (expansion){0};
    if (v == x) {
        e->plain.c[1] = 1;
        return true;
    }
    if (is_gate(v)) {
        *e = (expansion){.gated = {{1}}, .gate = v};
        return true;
    }
    if (!is_arithmetic(v))
        return bz_is_uniform(v, &e->plain.c[0]);
    expansion a, b;
    if (depth == DEEPEST || !expand(v->inputs[0], x, depth + 1, &a) || !expand(v->inputs[1], x, depth + 1, &b) ||
        (a.gate && b.gate))
        return false;
    e->gate = a.gate ? a.gate : b.gate;
    if (v->as.function == BZ_ADD) {
        for (int i = 0; i < TERMS; i++) {
            e->plain.c[i] = a.plain.c[i] + b.plain.c[i];
            e->gated.c[i] = a.gated.c[i] + b.gated.c[i];
        }
        return true;
    }
    if (v->as.function == BZ_DIV) {
        if (!bz_is_uniform(v->inputs[1], &b.plain.c[0]))
            return false;
        b.plain.c[0] = 1 / b.plain.c[0];
    }
    return add_product(&e->plain, &a.plain, &b.plain) && add_product(&e->gated, &a.plain, &b.gated) &&
           add_product(&e->gated, &a.gated, &b.plain);
}

/* Whether the coefficients agree as well as constants written in `type` can. */
static bool agrees(const polynomial *p, braze_dtype type, polynomial wanted) {
    double tolerance = type == BRAZE_FLOAT64   ? 1e-14
                       : type == BRAZE_FLOAT32 ? 4e-6
                       : type == BRAZE_FLOAT16 ? 1e-3
                                               : 8e-3;
    for (int i = 0; i < TERMS; i++)
        if (!(fabs(p->c[i] - wanted.c[i]) <= tolerance * fabs(wanted.c[i])))
            return false;
    return true;
}

typedef struct formula {
    bz_function function, gate;
    polynomial plain, gated, argument;
} formula;

#define ROOT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)
static const formula formulas[] = {
    {BZ_GELU, BZ_ERF, {{0, 0.5}}, {{0, 0.5}}, {{0, M_SQRT1_2}}},
    {BZ_GELU_TANH, BZ_TANH, {{0, 0.5}}, {{0, 0.5}}, {{0, ROOT_2_OVER_PI, 0, ROOT_2_OVER_PI * 0.044715}}},
    {BZ_SILU, BZ_SIGMOID, {{0}}, {{0, 1}}, {{0, 1}}},
    {BZ_HARD_SWISH, BZ_MIN, {{0}}, {{0, 1}}, {{0.5, 1.0 / 6}}},
};

/* What the gate is applied to. A clamp to [0, high] counts as `high` times a clamp to [0, 1]. */
static bool expand_argument(bz_value x, expansion *e, expansion *argument) {
    double high = 1, low = 0;
    bz_value inner = e->gate->inputs[0];
    if (e->gate->as.function == BZ_MIN) {
        inner = bz_operand_beside_number(e->gate, BZ_MIN, &high);
        inner = inner ? bz_operand_beside_number(inner, BZ_MAX, &low) : NULL;
    }
    if (!inner || low != 0 || !(high > 0) || !expand(inner, x, 0, argument) || argument->gate)
        return false;
    for (int i = 0; i < TERMS; i++) {
        argument->plain.c[i] /= high;
        e->gated.c[i] *= high;
    }
    return true;
}

/* x * sigmoid(a x) is silu(a x) / a, whose factors affine folding can move into the products around it. */
static bz_value stretched_silu(bz_graph *g, bz_value x, double a) {
    return bz_mul(g, bz_unary(g, BZ_SILU, bz_mul(g, x, bz_like(g, x, a))), bz_like(g, x, 1 / a));
}

/* `v` in the new graph, if it is one of the formulas in `x`. Else NULL. */
static bz_value apply_formula(bz_rewriter *r, bz_value v, bz_value x) {
    expansion e, argument;
    if (!expand(v, x, 0, &e) || !e.gate || !expand_argument(x, &e, &argument))
        return NULL;
    for (const formula *f = formulas; f < formulas + BZ_COUNT(formulas); f++)
        if (f->gate == e.gate->as.function && agrees(&e.plain, v->type, f->plain) &&
            agrees(&e.gated, v->type, f->gated) && agrees(&argument.plain, v->type, f->argument))
            return bz_unary(r->graph, f->function, r->mapped[x->id]);
    double a = argument.plain.c[1];
    bool stretched = e.gate->as.function == BZ_SIGMOID && a > 1 && a < 2 &&
                     agrees(&e.plain, v->type, (polynomial){{0}}) && agrees(&e.gated, v->type, (polynomial){{0, 1}}) &&
                     agrees(&argument.plain, v->type, (polynomial){{0, a}});
    return stretched && v->type == BRAZE_FLOAT32 ? stretched_silu(r->graph, r->mapped[x->id], a) : NULL;
}

/* Tries each operand below `part` as the x of `node`. */
static bz_value search(bz_rewriter *r, bz_value node, bz_value part, int depth) {
    for (int i = 0; i < 2 && depth < DEEPEST_ARGUMENT && is_arithmetic(part); i++) {
        bz_value x = part->inputs[i];
        bz_value found = bz_shape_same(&x->shape, &node->shape) ? apply_formula(r, node, x) : NULL;
        found = found ? found : search(r, node, x, depth + 1);
        if (found)
            return found;
    }
    return NULL;
}

bz_value bz_recognise_activation(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bool eligible = bz_is_float(node->type) && bz_dtype(node->type)->bits >= 16 && !bz_is_constant(node);
    bz_value found = eligible ? search(r, node, node, 0) : NULL;
    return found ? found : bz_copy_node(r->graph, node, inputs);
}
