/* The algebra of dimensions. Sums and products are kept in one order, so that equal ones are mostly the same. */
#include "ir/dim.h"

#include "ir/variables.h"
#include "ir/view.h"

#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(misc-no-recursion): definitions name only earlier variables

int64_t bz_dim_example(const bz_graph *g, bz_dim d) { return bz_dim_at(d, g->variables.example); }

int64_t bz_dim_bound(const bz_graph *g, bz_dim d) {
    return bz_dim_at(d, d.scale > 0 ? g->variables.highest : g->variables.lowest);
}

int64_t bz_dim_least(const bz_graph *g, bz_dim d) {
    return bz_dim_at(d, d.scale > 0 ? g->variables.lowest : g->variables.highest);
}

static bool is_affine(bz_wide scale, bz_wide constant) {
    return scale <= INT32_MAX && scale >= -INT32_MAX && constant <= BZ_MAX_ELEMENTS && constant >= -BZ_MAX_ELEMENTS;
}

bz_dim bz_dim_simplify(const bz_graph *g, bz_dim d) {
    const bz_variables *v = &g->variables;
    while (d.scale && v->lowest[d.variable] != v->highest[d.variable]) {
        if (!v->definitions[d.variable].is_replaced)
            return d;
        bz_dim by = v->definitions[d.variable].replacement;
        bz_wide scale = (bz_wide)d.scale * by.scale, constant = (bz_wide)d.scale * by.constant + d.constant;
        if (!is_affine(scale, constant))
            return d;
        d = (bz_dim){(int64_t)constant, (int32_t)scale, by.variable};
    }
    return bz_dim_of(bz_dim_example(g, d));
}

bool bz_dim_varies(const bz_graph *g, bz_dim d) { return d.scale && bz_dim_simplify(g, d).scale; }

/* Makes numbers of all the free variables behind it. */
static int64_t fix(bz_graph *g, bz_dim d) {
    bz_fix_variables(g, bz_dim_sources(g, d));
    return bz_dim_example(g, d);
}

/* scale * d + constant. Extents stay far from the limits of int64, so evaluating one cannot overflow. */
static bz_dim affine(bz_graph *g, bz_dim d, int64_t scale, bz_wide constant) {
    bz_wide times = (bz_wide)scale * d.scale, plus = (bz_wide)scale * d.constant + constant;
    if (times == 0)
        return bz_dim_of(bz_clip_wide(plus));
    if (!is_affine(times, plus) || g->variables.highest[d.variable] > INT32_MAX)
        return bz_dim_of(bz_clip_wide((bz_wide)scale * fix(g, d) + constant));
    return (bz_dim){(int64_t)plus, (int32_t)times, d.variable};
}

/* Sums, spelled out. */

enum { MOST_ADDENDS = 16 };

/* Its variables are no sums, and are in order. Each addend is a dimension whose constant is zero. */
typedef struct linear {
    bz_wide constant;
    int count;
    bz_dim addends[MOST_ADDENDS];
} linear;

static void add_to(bz_graph *g, linear *sum, bz_dim d, int64_t times) {
    d = bz_dim_simplify(g, d);
    bz_wide scale = (bz_wide)times * d.scale;
    const bz_definition *definition = &g->variables.definitions[d.variable];
    int at = 0;
    while (at < sum->count && sum->addends[at].variable < d.variable)
        at++;
    bool is_new = at == sum->count || sum->addends[at].variable != d.variable;
    bz_wide total = scale + (is_new ? 0 : sum->addends[at].scale);
    if (scale == 0 || !is_affine(scale, 0) || !is_affine(total, 0) || (is_new && sum->count == MOST_ADDENDS)) {
        sum->constant += (bz_wide)times * (scale ? fix(g, d) : d.constant);
        return;
    }
    sum->constant += (bz_wide)times * d.constant;
    if (definition->how == BZ_EXTENT_SUM) {
        add_to(g, sum, definition->a, (int64_t)scale);
        add_to(g, sum, definition->b, (int64_t)scale);
        return;
    }
    bz_dim *place = &sum->addends[at];
    if (is_new)
        memmove(place + 1, place, (size_t)(sum->count++ - at) * sizeof *place);
    *place = (bz_dim){0, (int32_t)total, d.variable};
    if (total == 0)
        memmove(place, place + 1, (size_t)(--sum->count - at) * sizeof *place);
}

static linear combine(bz_graph *g, bz_dim a, int64_t times, bz_dim b) {
    linear sum = {0};
    add_to(g, &sum, a, 1);
    add_to(g, &sum, b, times);
    return sum;
}

/* Divides the addends by what they have in common, leaving the first positive, and returns that. */
static int64_t take_factor(linear *sum) {
    int64_t factor = 0;
    for (int i = 0; i < sum->count; i++)
        factor = bz_common_divisor(factor, sum->addends[i].scale);
    factor = sum->count && sum->addends[0].scale < 0 ? -factor : factor;
    for (int i = 0; i < sum->count; i++)
        sum->addends[i].scale = (int32_t)(sum->addends[i].scale / factor);
    return factor;
}

static bz_dim dim_of_sum(bz_graph *g, linear sum) {
    if (sum.count == 0)
        return bz_dim_of(bz_clip_wide(sum.constant));
    bz_wide constant = sum.constant;
    int64_t factor = take_factor(&sum);
    bz_dim last = sum.addends[--sum.count];
    sum.constant = 0;
    bz_dim whole = sum.count ? bz_variable_define(g, BZ_EXTENT_SUM, dim_of_sum(g, sum), last) : last;
    return affine(g, bz_dim_simplify(g, whole), factor, constant);
}

static bz_dim add_multiple(bz_graph *g, bz_dim a, int64_t times, bz_dim b) {
    a = bz_dim_simplify(g, a);
    b = bz_dim_simplify(g, b);
    if (!a.scale)
        return affine(g, b, times, a.constant);
    return b.scale ? dim_of_sum(g, combine(g, a, times, b)) : affine(g, a, 1, (bz_wide)times * b.constant);
}

bz_dim bz_dim_add(bz_graph *g, bz_dim a, bz_dim b) { return add_multiple(g, a, 1, b); }
bz_dim bz_dim_sub(bz_graph *g, bz_dim a, bz_dim b) { return add_multiple(g, a, -1, b); }

/* Questions. */

/* Makes a + gap <= b hold. */
static void require(bz_graph *g, bz_dim a, int gap, bz_dim b) {
    if (bz_dim_bound(g, a) <= (bz_wide)bz_dim_least(g, b) - gap)
        return;
    linear slack = combine(g, b, -1, a);
    bz_wide constant = slack.constant - gap;
    slack.constant = 0;
    bz_dim d = dim_of_sum(g, slack);
    bz_variable_require(g, d.variable, d.scale, constant + d.constant);
}

bool bz_dim_less(bz_graph *g, bz_dim a, bz_dim b) {
    bool less = bz_dim_example(g, a) < bz_dim_example(g, b);
    if (a.scale || b.scale)
        require(g, less ? a : b, less, less ? b : a);
    return less;
}

/* How well an addend can be written in terms of the others: total = past + new says more than new = total - past, and
 * strides see through a product. */
static int merit_of(const bz_graph *g, const linear *sum, int which) {
    bz_dim d = sum->addends[which];
    bool is_alone = true;
    for (int i = 0; i < sum->count; i++)
        is_alone &= i == which || (sum->addends[i].scale < 0) != (d.scale < 0);
    return abs(d.scale) != 1 ? 0 : 1 + 2 * is_alone + (g->variables.definitions[d.variable].how != BZ_EXTENT_PRODUCT);
}

/* Makes a sum zero, by replacing one of its variables. */
static void eliminate(bz_graph *g, linear sum) {
    const bz_definition *first = &g->variables.definitions[sum.addends[0].variable];
    if (sum.count == 1 && first->how == BZ_EXTENT_PRODUCT) {
        bz_dim_number(g, first->a);
        bz_dim_number(g, first->b);
        return;
    }
    sum.constant /= take_factor(&sum);
    int best = 0;
    for (int i = 1; i < sum.count; i++)
        best = merit_of(g, &sum, i) >= merit_of(g, &sum, best) ? i : best;
    bz_dim chosen = sum.addends[best];
    if (abs(chosen.scale) != 1)
        return;
    memmove(sum.addends + best, sum.addends + best + 1, (size_t)(--sum.count - best) * sizeof chosen);
    bz_variable_replace(g, chosen.variable, affine(g, dim_of_sum(g, sum), -chosen.scale, 0));
}

static bool are_same_now(const bz_graph *g, bz_dim a, bz_dim b) {
    return bz_dim_same(bz_dim_simplify(g, a), bz_dim_simplify(g, b));
}

bool bz_dim_equal(bz_graph *g, bz_dim a, bz_dim b) {
    if (bz_dim_example(g, a) != bz_dim_example(g, b)) {
        bool less = bz_dim_example(g, a) < bz_dim_example(g, b);
        return !bz_dim_less(g, less ? a : b, less ? b : a);
    }
    if (are_same_now(g, a, b))
        return true;
    linear difference = combine(g, a, -1, b);
    if (difference.count)
        eliminate(g, difference);
    if (!are_same_now(g, a, b))
        bz_fix_variables(g, bz_dim_sources(g, a) | bz_dim_sources(g, b));
    return true;
}

int64_t bz_dim_number(bz_graph *g, bz_dim d) {
    int64_t number = bz_dim_example(g, d);
    if (d.scale)
        bz_dim_equal(g, d, bz_dim_of(number));
    return number;
}

/* Whether a <= b is to be assumed rather than b <= a. A tie goes the way that the ranges already show, or else to
 * `on_tie`. */
static bool comes_first(bz_graph *g, bz_dim a, bz_dim b, bool on_tie) {
    bool first = bz_dim_example(g, a) < bz_dim_example(g, b);
    if (bz_dim_example(g, a) == bz_dim_example(g, b)) {
        bz_dim slack = bz_dim_sub(g, b, a);
        first = bz_dim_least(g, slack) >= 0 || (bz_dim_bound(g, slack) > 0 && on_tie);
    }
    require(g, first ? a : b, 0, first ? b : a);
    return first;
}

/* On a tie an extent wins over a number, since it is the likelier to be right for other values. */
bz_dim bz_dim_min(bz_graph *g, bz_dim a, bz_dim b) {
    return bz_dim_simplify(g, comes_first(g, a, b, a.scale || !b.scale) ? a : b);
}

bz_dim bz_dim_max(bz_graph *g, bz_dim a, bz_dim b) {
    return bz_dim_simplify(g, comes_first(g, b, a, a.scale || !b.scale) ? a : b);
}

/* Products and quotients. */

static bz_wide magnitude(const bz_graph *g, bz_dim d) { return bz_max(bz_dim_bound(g, d), -bz_dim_least(g, d)); }

bz_dim bz_stride_dim(bz_graph *g, const bz_stride *stride) {
    bz_dim product = stride->term_count ? stride->terms[0] : bz_dim_of(1);
    for (int i = 1; i < stride->term_count; i++)
        product = bz_variable_define(g, BZ_EXTENT_PRODUCT, product, stride->terms[i]);
    return affine(g, bz_dim_simplify(g, product), stride->factor, 0);
}

bz_dim bz_dim_mul(bz_graph *g, bz_dim a, bz_dim b) {
    a = bz_dim_simplify(g, a);
    b = bz_dim_simplify(g, b);
    if (a.scale && b.scale && magnitude(g, a) * magnitude(g, b) > BZ_MAX_ELEMENTS)
        a = bz_dim_of(fix(g, a));
    if (!a.scale || !b.scale)
        return a.scale ? affine(g, a, b.constant, 0) : affine(g, bz_dim_simplify(g, b), a.constant, 0);
    bz_stride product = bz_stride_times(g, bz_stride_times(g, (bz_stride){.factor = 1}, a), b);
    return bz_stride_dim(g, &product);
}

/* The addends that the divisor divides need no variable, and the rest get one in lowest terms. */
static bz_dim divide_by_number(bz_graph *g, bz_dim a, int64_t divisor) {
    linear all = combine(g, a, 0, bz_dim_of(0)), whole = {0}, rest = {0};
    for (int i = 0; i < all.count; i++) {
        bz_dim d = all.addends[i];
        if (d.scale % divisor == 0)
            whole.addends[whole.count++] = (bz_dim){0, (int32_t)(d.scale / divisor), d.variable};
        else
            rest.addends[rest.count++] = d;
    }
    if (rest.count == 0) {
        whole.constant = bz_floor_divide(all.constant, divisor);
        return dim_of_sum(g, whole);
    }
    int64_t factor = take_factor(&rest), common = bz_common_divisor(factor, divisor), sign = factor < 0 ? -1 : 1;
    bz_wide constant = bz_floor_divide(all.constant, common);
    divisor /= common;
    if (sign < 0) /* floor(x / k) = -floor((k - 1 - x) / k) */
        constant = divisor - 1 - constant;
    bz_wide carried = bz_floor_divide(constant, divisor);
    bz_dim dividend = affine(g, dim_of_sum(g, rest), sign * factor / common, constant - carried * divisor);
    whole.constant = sign * carried;
    add_to(g, &whole, bz_variable_define(g, BZ_EXTENT_QUOTIENT, dividend, bz_dim_of(divisor)), sign);
    return dim_of_sum(g, whole);
}

bz_dim bz_dim_div(bz_graph *g, bz_dim a, bz_dim b) {
    if (bz_dim_varies(g, b) && bz_dim_less(g, bz_dim_of(0), b) && bz_dim_varies(g, b)) {
        bz_stride one = {.factor = 1}, over = bz_stride_times(g, one, a), under = bz_stride_times(g, one, b);
        bz_stride_cancel(&over, &under);
        a = bz_stride_dim(g, &over);
        b = bz_stride_dim(g, &under);
        if (b.scale && bz_dim_less(g, bz_dim_of(0), b))
            return bz_variable_define(g, BZ_EXTENT_QUOTIENT, a, b);
    }
    int64_t divisor = bz_dim_number(g, b);
    a = bz_dim_simplify(g, a);
    if (divisor == 0)
        return bz_dim_of(0);
    if (!a.scale || divisor == INT64_MIN)
        return bz_dim_of(bz_clip_wide(bz_floor_divide(bz_dim_number(g, a), divisor)));
    return divisor < 0 ? divide_by_number(g, affine(g, a, -1, 0), -divisor) : divide_by_number(g, a, divisor);
}

bz_dim bz_dim_scale(bz_graph *g, bz_dim a, float factor) {
    enum { FINEST = 256, EXACT_IN_FLOAT32 = 1 << 24 };
    a = bz_dim_simplify(g, a);
    for (int64_t parts = 1; parts <= FINEST; parts *= 2) {
        double times = (double)factor * (double)parts;
        if (times > -EXACT_IN_FLOAT32 && times < EXACT_IN_FLOAT32 && times == (double)(int64_t)times && a.scale &&
            magnitude(g, a) * llabs((int64_t)times) <= EXACT_IN_FLOAT32)
            return bz_dim_div(g, affine(g, a, (int64_t)times, 0), bz_dim_of(parts));
    }
    return bz_variable_define(g, BZ_EXTENT_SCALED, a, bz_dim_of((bz_scalar){.real = factor}.integer));
}

// NOLINTEND(misc-no-recursion)

bz_shape bz_shape_of(int rank, const int64_t *dims) {
    bz_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank && axis < BZ_MAX_RANK; axis++)
        shape.dims[axis] = bz_dim_of(dims[axis]);
    return shape;
}

bz_dim bz_shape_product(bz_graph *g, const bz_shape *shape, int from, int to) {
    bz_dim product = bz_dim_of(1);
    for (int axis = from; axis < to; axis++)
        product = bz_dim_mul(g, product, shape->dims[axis]);
    return product;
}

bool bz_shape_same(const bz_shape *a, const bz_shape *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = bz_dim_same(a->dims[axis], b->dims[axis]);
    return same;
}

bool bz_shape_varies(const bz_graph *g, const bz_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (bz_dim_varies(g, shape->dims[axis]))
            return true;
    return false;
}

int64_t bz_shape_bound(const bz_graph *g, const bz_shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count = bz_clip_wide((bz_wide)count * bz_dim_bound(g, shape->dims[axis]));
    return count;
}

bz_tensor bz_shape_tensor(const bz_shape *shape, const int64_t *extents, braze_dtype type, void *data) {
    int64_t dims[BZ_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = bz_dim_at(shape->dims[axis], extents);
    return bz_tensor_dense(type, shape->rank, dims, data);
}

bz_label bz_shape_label(const bz_graph *g, const bz_shape *shape) {
    int64_t dims[BZ_MAX_RANK];
    int rank = (int)bz_min(shape->rank, BZ_MAX_RANK);
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = bz_dim_example(g, shape->dims[axis]);
    return bz_dims_label(rank, dims);
}
