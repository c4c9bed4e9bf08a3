#include "ir/dim.h"

#include "ir/graph.h"

__extension__ typedef __int128 wide;

static int64_t saturate(wide x) { return x > INT64_MAX ? INT64_MAX : x < INT64_MIN ? INT64_MIN : (int64_t)x; }
static wide floor_divide(wide a, wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

int64_t bz_dim_example(const bz_graph *g, bz_dim d) { return bz_dim_at(d, g->variables.example); }

int64_t bz_dim_bound(const bz_graph *g, bz_dim d) {
    return bz_dim_at(d, d.scale > 0 ? g->variables.highest : g->variables.lowest);
}

static int64_t least(const bz_graph *g, bz_dim d) {
    return bz_dim_at(d, d.scale > 0 ? g->variables.lowest : g->variables.highest);
}

bool bz_dim_varies(const bz_graph *g, bz_dim d) {
    return d.scale && g->variables.lowest[d.variable] != g->variables.highest[d.variable];
}

bz_dim bz_dim_simplify(const bz_graph *g, bz_dim d) {
    return bz_dim_varies(g, d) ? d : bz_dim_of(bz_dim_example(g, d));
}

int64_t bz_dim_number(bz_graph *g, bz_dim d) {
    bz_variables *v = &g->variables;
    if (d.scale)
        v->lowest[d.variable] = v->highest[d.variable] = v->example[d.variable];
    return bz_dim_example(g, d);
}

void bz_fix_variables(bz_graph *g, unsigned variables) {
    for (int i = 0; i < g->variables.count; i++)
        if (variables >> i & 1)
            bz_dim_number(g, (bz_dim){0, 1, i});
}

/* Leaves at most one variable between the two, and returns it. */
static int shared_variable(bz_graph *g, bz_dim *a, bz_dim *b) {
    *a = bz_dim_simplify(g, *a);
    *b = bz_dim_simplify(g, *b);
    if (a->scale && b->scale && a->variable != b->variable)
        *a = bz_dim_of(bz_dim_number(g, *a));
    return a->scale ? a->variable : b->variable;
}

/* Narrows a variable to where scale * variable + constant >= 0, which holds for its example. */
static void require(bz_graph *g, int variable, wide scale, wide constant) {
    bz_variables *v = &g->variables;
    if (scale > 0)
        v->lowest[variable] = bz_max(v->lowest[variable], saturate(-floor_divide(constant, scale)));
    if (scale < 0)
        v->highest[variable] = bz_min(v->highest[variable], saturate(floor_divide(constant, -scale)));
}

bool bz_dim_less(bz_graph *g, bz_dim a, bz_dim b) {
    bool less = bz_dim_example(g, a) < bz_dim_example(g, b);
    if (bz_dim_bound(g, a) < least(g, b) || least(g, a) >= bz_dim_bound(g, b))
        return less;
    int variable = shared_variable(g, &a, &b);
    wide scale = (wide)b.scale - a.scale, constant = (wide)b.constant - a.constant;
    if (less)
        require(g, variable, scale, constant - 1);
    else
        require(g, variable, -scale, -constant);
    return less;
}

bool bz_dim_equal(bz_graph *g, bz_dim a, bz_dim b) {
    if (bz_dim_same(a, b))
        return true;
    if (bz_dim_example(g, a) > bz_dim_example(g, b))
        return !bz_dim_less(g, b, a);
    return !bz_dim_less(g, a, b) && !bz_dim_less(g, b, a);
}

/* Extents stay far from the limits of int64, so evaluating one cannot overflow. */
static bz_dim affine(bz_graph *g, int variable, wide scale, wide constant) {
    if (scale == 0)
        return bz_dim_of(saturate(constant));
    if (scale > INT32_MAX || scale < -INT32_MAX || constant > BZ_MAX_ELEMENTS || constant < -BZ_MAX_ELEMENTS ||
        g->variables.highest[variable] > INT32_MAX)
        return bz_dim_of(saturate(scale * bz_dim_number(g, (bz_dim){0, 1, variable}) + constant));
    return (bz_dim){(int64_t)constant, (int32_t)scale, variable};
}

bz_dim bz_dim_add(bz_graph *g, bz_dim a, bz_dim b) {
    int variable = shared_variable(g, &a, &b);
    return affine(g, variable, (wide)a.scale + b.scale, (wide)a.constant + b.constant);
}

bz_dim bz_dim_sub(bz_graph *g, bz_dim a, bz_dim b) {
    int variable = shared_variable(g, &a, &b);
    return affine(g, variable, (wide)a.scale - b.scale, (wide)a.constant - b.constant);
}

bz_dim bz_dim_mul(bz_graph *g, bz_dim a, bz_dim b) {
    if (bz_dim_varies(g, a) && !bz_dim_varies(g, b))
        return bz_dim_mul(g, b, a);
    wide factor = bz_dim_number(g, a);
    b = bz_dim_simplify(g, b);
    return affine(g, b.variable, factor * b.scale, factor * b.constant);
}

bz_dim bz_dim_div(bz_graph *g, bz_dim a, bz_dim b) {
    a = bz_dim_simplify(g, a);
    b = bz_dim_simplify(g, b);
    bool multiple = a.scale && b.scale && a.variable == b.variable && a.scale % b.scale == 0 &&
                    (wide)(a.scale / b.scale) * b.constant == a.constant;
    if (multiple && bz_dim_less(g, bz_dim_of(0), b))
        return bz_dim_of(a.scale / b.scale);
    int64_t divisor = bz_dim_number(g, b);
    a = bz_dim_simplify(g, a);
    if (divisor == 0)
        return bz_dim_of(0);
    if (a.scale % divisor != 0)
        a = bz_dim_of(bz_dim_number(g, a));
    return affine(g, a.variable, a.scale / divisor, floor_divide(a.constant, divisor));
}

/* On a tie an extent wins over a number, since it is the likelier to be right for other values. */
bz_dim bz_dim_min(bz_graph *g, bz_dim a, bz_dim b) {
    if (!a.scale && b.scale)
        return bz_dim_min(g, b, a);
    return bz_dim_simplify(g, bz_dim_less(g, b, a) ? b : a);
}

bz_dim bz_dim_max(bz_graph *g, bz_dim a, bz_dim b) {
    if (!a.scale && b.scale)
        return bz_dim_max(g, b, a);
    return bz_dim_simplify(g, bz_dim_less(g, a, b) ? b : a);
}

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
        count = saturate((wide)count * bz_dim_bound(g, shape->dims[axis]));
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
