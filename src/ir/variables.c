/* A graph's variables: their definitions and ranges, and their values at a run.
 *
 * Ranges are intervals, and may be wider than the values that can occur. That is safe because nothing is proved here:
 * bz_variables_derive checks each range and each replacement at every run. */
#include "ir/variables.h"

#include <math.h>

typedef struct interval {
    bz_wide low, high;
} interval;

static interval hull(bz_wide a, bz_wide b) { return a < b ? (interval){a, b} : (interval){b, a}; }

static interval range_of(const bz_variables *v, bz_dim d) {
    return hull(bz_dim_at(d, v->lowest), bz_dim_at(d, v->highest));
}

/* Monotonic in each operand, so its extremes lie at the corners. */
static bz_wide apply(bz_derivation how, bz_wide a, bz_wide b) {
    switch (how) {
    case BZ_EXTENT_SUM: return a + b;
    case BZ_EXTENT_PRODUCT: return a * b;
    case BZ_EXTENT_QUOTIENT: return bz_floor_divide(a, b > 1 ? b : 1);
    default: {
        float product = (float)(int64_t)a * (float)(bz_scalar){.integer = (int64_t)b}.real;
        return (int64_t)floorf(fmaxf(fminf(product, 0x1p62F), -0x1p62F));
    }
    }
}

/* Of x + m * floor(y / k), where y is a multiple of x's variable: a remainder, of which intervals alone see nothing. */
static bool remainder_range(const bz_variables *v, bz_dim x, bz_dim multiple, interval *range) {
    const bz_definition *q = &v->definitions[multiple.variable];
    bz_wide k = q->b.constant, m = multiple.scale;
    if (q->how != BZ_EXTENT_QUOTIENT || q->b.scale || q->a.variable != x.variable || m * q->a.scale != -k * x.scale)
        return false;
    interval times_k = hull(m * q->a.constant, m * (q->a.constant - k + 1));
    bz_wide constant = (bz_wide)x.constant + multiple.constant;
    *range = (interval){constant - bz_floor_divide(-times_k.low, k), constant + bz_floor_divide(times_k.high, k)};
    return true;
}

static interval derived_range(const bz_variables *v, const bz_definition *d) {
    interval a = range_of(v, d->a), b = range_of(v, d->b), range;
    if (d->how == BZ_EXTENT_SUM && d->a.scale && d->b.scale && remainder_range(v, d->a, d->b, &range))
        return range;
    interval one = hull(apply(d->how, a.low, b.low), apply(d->how, a.low, b.high));
    interval other = hull(apply(d->how, a.high, b.low), apply(d->how, a.high, b.high));
    return (interval){hull(one.low, other.low).low, hull(one.high, other.high).high};
}

static void narrow(bz_variables *v, int i, interval to) {
    bool varied = v->lowest[i] != v->highest[i];
    v->lowest[i] = bz_max(v->lowest[i], bz_clip_wide(to.low));
    v->highest[i] = bz_min(v->highest[i], bz_clip_wide(to.high));
    v->eliminated += varied && v->lowest[i] == v->highest[i];
}

static void narrow_dim(bz_variables *v, bz_dim d, interval to) {
    if (!d.scale)
        return;
    interval scaled = d.scale > 0 ? (interval){to.low - d.constant, to.high - d.constant}
                                  : (interval){d.constant - to.high, d.constant - to.low};
    bz_wide scale = d.scale > 0 ? d.scale : -(bz_wide)d.scale;
    narrow(v, d.variable, (interval){-bz_floor_divide(-scaled.low, scale), bz_floor_divide(scaled.high, scale)});
}

static bool is_current(const bz_graph *g, bz_dim d) { return bz_dim_same(d, bz_dim_simplify(g, d)); }

/* Ranges flow from operands to results. A sum or a product of what has since been eliminated is spelled again, so
 * that equal dimensions still look the same. */
static void pass_forward(bz_graph *g, int i) { // NOLINT(misc-no-recursion)
    bz_variables *v = &g->variables;
    const bz_definition *d = &v->definitions[i];
    if (d->how != BZ_EXTENT_FREE)
        narrow(v, i, derived_range(v, d));
    bool expands = d->how == BZ_EXTENT_SUM || d->how == BZ_EXTENT_PRODUCT;
    if (expands && is_current(g, (bz_dim){0, 1, i}) && !(is_current(g, d->a) && is_current(g, d->b)))
        bz_variable_replace(g, i, (d->how == BZ_EXTENT_SUM ? bz_dim_add : bz_dim_mul)(g, d->a, d->b));
    if (d->is_replaced)
        narrow(v, i, range_of(v, d->replacement));
}

static void pass_back(bz_variables *v, int i) {
    const bz_definition *d = &v->definitions[i];
    interval range = {v->lowest[i], v->highest[i]};
    if (d->is_replaced)
        narrow_dim(v, d->replacement, range);
    if (d->how == BZ_EXTENT_QUOTIENT && !d->b.scale)
        narrow_dim(v, d->a, (interval){range.low * d->b.constant, (range.high + 1) * d->b.constant - 1});
}

static void propagate(bz_graph *g) { // NOLINT(misc-no-recursion)
    bz_variables *v = &g->variables;
    if (v->is_propagating)
        return;
    v->is_propagating = true;
    for (int before = -1; before != v->eliminated;) {
        before = v->eliminated;
        for (int i = v->count - 1; i >= 0; i--)
            pass_back(v, i);
        for (int i = 0; i < v->count; i++)
            pass_forward(g, i);
    }
    v->is_propagating = false;
}

void bz_fix_variables(bz_graph *g, unsigned sources) { // NOLINT(misc-no-recursion)
    bz_variables *v = &g->variables;
    for (int i = 0; i < v->count; i++)
        if (!(bz_dim_sources(g, (bz_dim){0, 1, i}) & ~sources))
            narrow(v, i, (interval){v->example[i], v->example[i]});
    propagate(g);
}

unsigned bz_dim_sources(const bz_graph *g, bz_dim d) {
    const bz_definition *definition = &g->variables.definitions[d.variable];
    return !d.scale ? 0 : definition->how == BZ_EXTENT_FREE ? 1U << d.variable % 32 : definition->sources;
}

bz_dim bz_variable_define(bz_graph *g, bz_derivation how, bz_dim a, bz_dim b) { // NOLINT(misc-no-recursion)
    bz_variables *v = &g->variables;
    for (int i = 0; i < v->count; i++) {
        const bz_definition *d = &v->definitions[i];
        if (d->how == how && bz_dim_same(d->a, a) && bz_dim_same(d->b, b))
            return bz_dim_simplify(g, (bz_dim){0, 1, i});
    }
    bz_definition d = {how, bz_dim_sources(g, a) | bz_dim_sources(g, b), a, b};
    interval range = derived_range(v, &d);
    int64_t example = bz_clip_wide(apply(how, bz_dim_example(g, a), bz_dim_example(g, b)));
    if (range.low == range.high)
        return bz_dim_of(example);
    if (v->count == BZ_MAX_VARIABLES || v->derives_none || range.low < -INT32_MAX || range.high > INT32_MAX) {
        bz_fix_variables(g, d.sources);
        return bz_dim_of(example);
    }
    int i = v->count++;
    v->definitions[i] = d;
    v->example[i] = example;
    v->lowest[i] = (int64_t)range.low;
    v->highest[i] = (int64_t)range.high;
    return (bz_dim){0, 1, i};
}

void bz_variable_require(bz_graph *g, int variable, bz_wide scale, bz_wide constant) { // NOLINT(misc-no-recursion)
    bz_variables *v = &g->variables;
    interval range = {v->lowest[variable], v->highest[variable]};
    if (scale * (scale > 0 ? range.low : range.high) + constant >= 0 || scale == 0)
        return;
    *(scale > 0 ? &range.low : &range.high) =
        scale > 0 ? -bz_floor_divide(constant, scale) : bz_floor_divide(constant, -scale);
    narrow(v, variable, range);
    propagate(g);
}

/* Whether spelling out the sums, products and replacements in `d` comes to the variable. */
static bool is_made_of(const bz_variables *v, bz_dim d, int variable) { // NOLINT(misc-no-recursion)
    const bz_definition *own = &v->definitions[d.variable];
    if (!d.scale || d.variable == variable)
        return d.scale != 0;
    if (own->is_replaced)
        return is_made_of(v, own->replacement, variable);
    return (own->how == BZ_EXTENT_SUM || own->how == BZ_EXTENT_PRODUCT) &&
           (is_made_of(v, own->a, variable) || is_made_of(v, own->b, variable));
}

bool bz_variable_replace(bz_graph *g, int variable, bz_dim by) { // NOLINT(misc-no-recursion)
    bz_variables *v = &g->variables;
    bz_definition *d = &v->definitions[variable];
    by = bz_dim_simplify(g, by);
    if (d->is_replaced || is_made_of(v, by, variable))
        return false;
    d->is_replaced = true;
    d->replacement = by;
    v->eliminated++;
    propagate(g);
    return true;
}

bool bz_variables_derive(const bz_variables *v, int64_t *extents) {
    for (int i = 0; i < v->count; i++) {
        const bz_definition *d = &v->definitions[i];
        if (d->how != BZ_EXTENT_FREE)
            extents[i] = bz_clip_wide(apply(d->how, bz_dim_at(d->a, extents), bz_dim_at(d->b, extents)));
        if (extents[i] < v->lowest[i] || extents[i] > v->highest[i])
            return false;
    }
    for (int i = 0; i < v->count; i++)
        if (v->definitions[i].is_replaced && extents[i] != bz_dim_at(v->definitions[i].replacement, extents))
            return false;
    return true;
}
