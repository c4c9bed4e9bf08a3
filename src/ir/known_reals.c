#include "ir/known_reals.h"

#include "ir/evaluate.h"

#include <math.h>

/* Integers up to half of float32's 2^24 can be divided in it without the quotient rounding to a whole number. */
enum { LARGEST_NUMERATOR = 1 << 23, LARGEST_DENOMINATOR = 1 << 16 };

/* A number, if `numerator` is one. Otherwise numerator / denominator, or else numerator * factor, rounded once. */
typedef struct bz_known_real {
    double example;
    bz_dim numerator;
    int64_t denominator;
    float factor; /* 0 in a fraction */
} real;

static bz_symbol symbol_of(bz_graph *g, real r) {
    static const real zero = {0};
    const real *kept = bz_graph_failed(g) ? NULL : bz_arena_copy(&g->arena, &r, sizeof r, &g->error);
    bz_symbol symbol = {.integer = {0}};
    symbol.real = kept ? kept : &zero;
    return symbol;
}

bz_symbol bz_real_symbol(bz_graph *g, double number) { return symbol_of(g, (real){.example = number}); }

static bool is_exact(const real *r) { return r->factor == 0 && (r->denominator & (r->denominator - 1)) == 0; }

/* False unless it is a small whole number over a small power of two. */
static bool as_fraction(const bz_graph *g, const real *r, real *fraction) {
    *fraction = *r;
    if (bz_dim_varies(g, r->numerator))
        return is_exact(r);
    for (int64_t parts = 1; parts <= LARGEST_DENOMINATOR; parts *= 2) {
        double whole = r->example * (double)parts;
        if (whole == floor(whole) && fabs(whole) <= LARGEST_NUMERATOR) {
            *fraction = (real){r->example, bz_dim_of((int64_t)whole), parts};
            return true;
        }
    }
    return false;
}

static bz_dim times(bz_graph *g, bz_dim d, int64_t number) { return bz_dim_mul(g, d, bz_dim_of(number)); }

static bz_dim rounded(bz_graph *g, const real *r, bool up) {
    bz_dim x = times(g, r->numerator, up ? -1 : 1);
    x = r->factor != 0 ? bz_dim_scale(g, x, r->factor) : bz_dim_div(g, x, bz_dim_of(r->denominator));
    return times(g, x, up ? -1 : 1);
}

static bool follow_binary(bz_graph *g, bz_value v, const real *x, const real *y, real *result) {
    bz_function f = v->as.function;
    real a, b;
    if (f == BZ_MUL && !bz_dim_varies(g, x->numerator) && bz_dim_varies(g, y->numerator))
        return follow_binary(g, v, y, x, result);
    if (!as_fraction(g, x, &a))
        return false;
    bool by_number = !bz_dim_varies(g, y->numerator);
    if (!as_fraction(g, y, &b) || (f == BZ_MUL && by_number && b.denominator > 256)) {
        *result = (real){0, a.numerator, 1, (float)y->example};
        return f == BZ_MUL && by_number && v->type == BRAZE_FLOAT32 && a.denominator == 1 && y->example > 0 &&
               y->example < LARGEST_NUMERATOR;
    }
    int64_t common = bz_max(a.denominator, b.denominator);
    if (f == BZ_MUL)
        *result = (real){0, bz_dim_mul(g, a.numerator, b.numerator), a.denominator * b.denominator};
    else if (f == BZ_DIV && by_number && b.example > 0)
        *result = (real){0, times(g, a.numerator, b.denominator), a.denominator * bz_dim_example(g, b.numerator)};
    else if (f != BZ_DIV)
        *result = (real){0,
                         bz_dim_add(g, times(g, a.numerator, common / a.denominator),
                                    times(g, b.numerator, (f == BZ_SUB ? -common : common) / b.denominator)),
                         common};
    return result->denominator > 0;
}

static bool follow(bz_graph *g, bz_value v, const bz_symbol *x, real *result) {
    braze_dtype from = v->inputs[0]->type;
    bz_function f = v->as.function;
    if (f == BZ_CAST && (from == BRAZE_INT64 || from == BRAZE_INT32)) {
        *result = (real){0, x[0].integer, 1};
        return true;
    }
    if (!bz_is_float(from))
        return false;
    if (f == BZ_ADD || f == BZ_SUB || f == BZ_MUL || f == BZ_DIV)
        return follow_binary(g, v, x[0].real, x[1].real, result);
    *result = *x[0].real;
    if (f == BZ_FLOOR || f == BZ_CEIL)
        *result = (real){0, rounded(g, x[0].real, f == BZ_CEIL), 1};
    return f == BZ_FLOOR || f == BZ_CEIL || (f == BZ_CAST && (is_exact(result) || v->type == BRAZE_FLOAT64));
}

static bz_dim dim_in(bz_value input, bz_symbol x) { return bz_is_float(input->type) ? x.real->numerator : x.integer; }

bz_symbol bz_map_real_symbols(bz_graph *g, bz_value v, const bz_symbol *x) {
    bz_scalar examples[3] = {{0}};
    bool varies = false;
    for (int i = 0; i < v->input_count; i++) {
        examples[i] = bz_is_float(v->inputs[i]->type) ? (bz_scalar){.real = x[i].real->example}
                                                      : (bz_scalar){.integer = bz_dim_example(g, x[i].integer)};
        varies |= bz_dim_varies(g, dim_in(v->inputs[i], x[i]));
    }
    bz_fault fault = BZ_NO_FAULT;
    int64_t stored = 0;
    bz_scalar_store(v->type, &stored,
                    bz_function_apply(v->as.function, v->inputs[v->input_count - 1]->type, v->type, examples, &fault));
    bz_scalar example = bz_scalar_load(v->type, &stored);
    real result = {0};
    if (varies && (v->type == BRAZE_FLOAT32 || v->type == BRAZE_FLOAT64) && follow(g, v, x, &result) &&
        result.denominator <= LARGEST_DENOMINATOR && bz_dim_less(g, result.numerator, bz_dim_of(LARGEST_NUMERATOR)) &&
        bz_dim_less(g, bz_dim_of(-LARGEST_NUMERATOR), result.numerator)) {
        result.example = example.real;
        return symbol_of(g, result);
    }
    if (varies && v->as.function == BZ_CAST && (v->type == BRAZE_INT64 || v->type == BRAZE_INT32)) {
        bz_dim whole = rounded(g, x[0].real, bz_dim_less(g, x[0].real->numerator, bz_dim_of(0)));
        if (bz_dim_least(g, whole) >= INT32_MIN && bz_dim_bound(g, whole) <= INT32_MAX)
            return (bz_symbol){whole};
    }
    for (int i = 0; i < v->input_count; i++)
        bz_dim_number(g, dim_in(v->inputs[i], x[i]));
    return bz_is_float(v->type) ? bz_real_symbol(g, example.real) : (bz_symbol){bz_dim_of(example.integer)};
}
