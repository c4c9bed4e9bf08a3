/* Grows a graph by applying random operations to its recent values.
 *
 * Engines may round differently from the evaluator, so only values that are exact on every engine go into functions
 * that jump, such as comparisons, and every other operation is chosen to be well conditioned. */
#include "random_graph.h"

#include "harness.h"

enum { MOST_VALUES = 64, HIGHEST_RANK = 5 };

typedef struct grown {
    bz_value value;
    bool exact;
} grown;

typedef struct grower {
    bz_graph *g;
    const random_recipe *recipe;
    bz_hash state;
    grown values[MOST_VALUES];
    int count;
} grower;

static int below(grower *r, int64_t limit) {
    r->state = bz_hash_word(r->state, 1);
    return (int)(r->state.low % (uint64_t)bz_max(limit, 1));
}
#define ONE_OF(r, ...) (((const int[]){__VA_ARGS__})[below(r, BZ_COUNT(((const int[]){__VA_ARGS__})))])

static int any_axis(grower *r, bz_value x) { return below(r, x->shape.rank); }
static bool is_float(grown x) { return bz_is_float(x.value->type); }
static bool is_number(grown x) { return x.value->type != BRAZE_BOOL; }
static int64_t least(const grower *r, bz_dim d) { return bz_dim_at(d, r->g->variables.lowest); }

static grown fresh(grower *r, braze_dtype type, bz_shape shape) {
    bool constant = bz_is_float(type) && !bz_shape_varies(r->g, &shape) && below(r, 3) == 0;
    return (grown){constant ? test_weights(r->g, type, shape, 1) : bz_input(r->g, type, shape), true};
}

static bz_shape with_some_ones(grower *r, bz_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (below(r, 3) == 0)
            shape.dims[axis] = bz_dim_of(1);
    return shape;
}

/* Another value of x's type that broadcasts to it: an earlier one if there is one. */
static grown partner(grower *r, bz_value x) {
    for (int tries = 0; tries < 6; tries++) {
        grown other = r->values[below(r, r->count)];
        bool fits = other.value != x && other.value->type == x->type && other.value->shape.rank == x->shape.rank;
        for (int axis = 0; fits && axis < x->shape.rank; axis++)
            fits =
                bz_dim_is(bz_size(other.value, axis), 1) || bz_dim_same(bz_size(other.value, axis), bz_size(x, axis));
        if (fits)
            return other;
    }
    return fresh(r, x->type, with_some_ones(r, x->shape));
}

/* Indices of either sign along an axis of `size`. */
static bz_value indices(grower *r, bz_shape shape, bz_dim size) {
    bz_value any = bz_add(r->g, bz_input(r->g, BRAZE_INT64, shape), bz_integer(r->g, BRAZE_INT64, below(r, 9)));
    return bz_binary(r->g, BZ_REM, any, bz_extent(r->g, size));
}

static grown transpose(grower *r, grown x) {
    int from = any_axis(r, x.value);
    return (grown){bz_move_axis(r->g, x.value, from, any_axis(r, x.value)), x.exact};
}

static grown reshape(grower *r, grown x) {
    bz_shape old = x.value->shape, shape = {0};
    int axis = any_axis(r, x.value), factor = ONE_OF(r, 2, 3, 4, 16);
    bool splits = old.rank < HIGHEST_RANK && !old.dims[axis].scale && old.dims[axis].constant % factor == 0;
    for (int at = 0; at < old.rank; at++) {
        shape.dims[shape.rank++] = old.dims[at];
        if (at == axis && splits) {
            shape.dims[shape.rank - 1] = bz_dim_of(old.dims[at].constant / factor);
            shape.dims[shape.rank++] = bz_dim_of(factor);
        } else if (at == axis && at + 1 < old.rank && !(old.dims[at].scale && old.dims[at + 1].scale)) {
            shape.dims[shape.rank - 1] = bz_dim_mul(r->g, old.dims[at], old.dims[at + 1]);
            at++;
        }
    }
    return (grown){bz_reshape(r->g, x.value, shape), x.exact};
}

static grown slice(grower *r, grown x) {
    int axis = any_axis(r, x.value), step = ONE_OF(r, 1, 1, 2, 3, -1, -2);
    bz_dim size = bz_size(x.value, axis);
    int64_t room = least(r, size), start = below(r, room / 2 + 1);
    if (step == 1)
        return (grown){bz_slice(r->g, x.value, axis, bz_dim_of(start), bz_dim_sub(r->g, size, bz_dim_of(start)), 1),
                       x.exact};
    bz_dim first = step > 0 ? bz_dim_of(start) : bz_dim_sub(r->g, size, bz_dim_of(start + 1));
    bz_dim count = bz_dim_of(bz_ceil_div(room - start, step > 0 ? step : -step));
    return (grown){bz_slice(r->g, x.value, axis, first, count, step), x.exact};
}

static grown broadcast(grower *r, grown x) {
    int axis = below(r, x.value->shape.rank + 1);
    bz_value spaced = bz_unsqueeze(r->g, x.value, axis);
    bz_shape shape = spaced->shape;
    shape.dims[axis] = bz_dim_of(ONE_OF(r, 2, 3, 17));
    return (grown){bz_broadcast(r->g, spaced, shape), x.exact};
}

static grown pad(grower *r, grown x) {
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    for (int turn = 0; turn < 2; turn++) {
        int axis = any_axis(r, x.value);
        before[axis] = bz_dim_of(least(r, bz_size(x.value, axis)) > 1 ? below(r, 5) - 1 : 1);
        after[axis] = bz_dim_of(below(r, 3));
    }
    return (grown){bz_pad(r->g, x.value, before, after, bz_like(r->g, x.value, below(r, 2))), x.exact};
}

static grown concat(grower *r, grown x) {
    int axis = any_axis(r, x.value);
    bz_shape shape = x.value->shape;
    shape.dims[axis] = bz_dim_of(ONE_OF(r, 1, 5, 20));
    grown other = partner(r, x.value);
    bz_value parts[] = {fresh(r, x.value->type, shape).value, x.value, bz_broadcast(r->g, other.value, x.value->shape)};
    int first = below(r, 2);
    return (grown){bz_concat(r->g, 2 + (first ? 0 : below(r, 2)), parts + first, axis), x.exact && other.exact};
}

static grown gather(grower *r, grown x) {
    int axis = any_axis(r, x.value);
    bz_dim size = bz_size(x.value, axis);
    bz_shape shape = with_some_ones(r, x.value->shape);
    shape.dims[axis] = bz_dim_of(ONE_OF(r, 1, 4, 19));
    if (below(r, 2))
        return (grown){bz_take(r->g, x.value, indices(r, BZ_DIMS(shape.dims[axis]), size), axis), x.exact};
    return (grown){bz_gather(r->g, x.value, indices(r, shape, size), axis), x.exact};
}

static grown unary(grower *r, grown x) {
    bz_graph *g = r->g;
    if (!is_float(x))
        return (grown){bz_unary(g, is_number(x) ? ONE_OF(r, BZ_NEG, BZ_ABS, BZ_SIGN, BZ_NOT) : BZ_NOT, x.value), true};
    if (x.exact && below(r, 3) == 0)
        return (grown){bz_unary(g, ONE_OF(r, BZ_FLOOR, BZ_CEIL, BZ_ROUND, BZ_SIGN, BZ_NEG, BZ_RELU), x.value), true};
    bz_value positive = bz_add(g, bz_unary(g, BZ_ABS, x.value), bz_like(g, x.value, 1));
    switch (below(r, 4)) {
    case 0: return (grown){bz_unary(g, ONE_OF(r, BZ_SQRT, BZ_LOG, BZ_LOG1P), positive), false};
    case 1: return (grown){bz_unary(g, ONE_OF(r, BZ_EXP, BZ_EXPM1), bz_unary(g, BZ_NEG, positive)), false};
    default: {
        int f = ONE_OF(r, BZ_TANH, BZ_ERF, BZ_RELU, BZ_SIGMOID, BZ_SILU, BZ_HARD_SWISH, BZ_GELU, BZ_GELU_TANH, BZ_ATAN);
        return (grown){bz_unary(g, f, x.value), false};
    }
    }
}

static grown binary(grower *r, grown x) {
    grown y = partner(r, x.value);
    bz_function f = ONE_OF(r, BZ_AND, BZ_OR, BZ_XOR);
    if (is_number(x) && (is_float(x) || below(r, 4)))
        f = ONE_OF(r, BZ_ADD, BZ_ADD, BZ_SUB, BZ_MUL, BZ_MUL, BZ_DIV, BZ_MIN, BZ_MAX);
    if (f == BZ_DIV)
        y.value = bz_binary(r->g, BZ_MAX, y.value, bz_like(r->g, y.value, 1));
    bool turns = f != BZ_DIV && below(r, 2), keeps_exact = !is_float(x) || f == BZ_MIN || f == BZ_MAX;
    return (grown){bz_binary(r->g, f, turns ? y.value : x.value, turns ? x.value : y.value),
                   x.exact && y.exact && keeps_exact};
}

static grown choose(grower *r, grown x) {
    grown other = partner(r, x.value);
    bz_value condition = fresh(r, BRAZE_BOOL, with_some_ones(r, x.value->shape)).value;
    if (x.exact && other.exact && is_number(x)) {
        condition = bz_binary(r->g, ONE_OF(r, BZ_LESS, BZ_LESS_EQUAL, BZ_EQUAL), x.value, other.value);
    } else if (below(r, 2)) {
        int axis = any_axis(r, x.value);
        bz_value positions = bz_iota_along(r->g, x.value->shape.rank, axis, bz_size(x.value, axis));
        condition = bz_binary(r->g, BZ_LESS, positions, bz_integer(r->g, BRAZE_INT64, 2));
    }
    return (grown){bz_select(r->g, condition, x.value, other.value), x.exact && other.exact};
}

static grown cast(grower *r, grown x) {
    braze_dtype floats = r->recipe->floats;
    if (!x.exact)
        return x;
    if (!is_float(x) && below(r, 3)) { /* small, so that floats stay near 1 */
        bz_value small = is_number(x) ? bz_binary(r->g, BZ_REM, x.value, bz_like(r->g, x.value, 3)) : x.value;
        return (grown){bz_cast(r->g, small, floats), true};
    }
    if (is_float(x) && below(r, 2)) {
        braze_dtype through = ONE_OF(r, BRAZE_FLOAT16, BRAZE_BFLOAT16, BRAZE_FLOAT32, BRAZE_FLOAT64);
        return (grown){bz_cast(r->g, bz_cast(r->g, x.value, through), floats), true};
    }
    braze_dtype type = ONE_OF(r, BRAZE_BOOL, BRAZE_INT8, BRAZE_UINT8, BRAZE_INT16, BRAZE_UINT16, BRAZE_INT32,
                              BRAZE_UINT32, BRAZE_INT64, BRAZE_UINT64);
    return (grown){bz_cast(r->g, is_float(x) ? bz_mul(r->g, x.value, bz_like(r->g, x.value, 64)) : x.value, type),
                   true};
}

static grown reduce(grower *r, grown x) {
    unsigned axes = 1U << any_axis(r, x.value);
    if (x.exact && is_number(x) && below(r, 5) == 0)
        return (grown){bz_reduce(r->g, ONE_OF(r, BZ_REDUCE_ARGMAX, BZ_REDUCE_ARGMIN), x.value, axes), true};
    axes |= below(r, 2) ? (unsigned)below(r, 1 << x.value->shape.rank) : 0;
    if (!is_number(x) || below(r, 3) == 0)
        return (grown){bz_reduce(r->g, ONE_OF(r, BZ_REDUCE_MAX, BZ_REDUCE_MIN), x.value, axes), x.exact};
    bz_reduction kind = is_float(x) ? BZ_REDUCE_MEAN : ONE_OF(r, BZ_REDUCE_SUM, BZ_REDUCE_PRODUCT);
    return (grown){bz_reduce(r->g, kind, x.value, axes), !is_float(x)};
}

static grown composite(grower *r, grown x) {
    if (!is_float(x))
        return x;
    int axis = any_axis(r, x.value), variant = below(r, 2);
    if (below(r, 2))
        return (grown){bz_softmax(r->g, x.value, axis, variant), false};
    bz_value scale = fresh(r, x.value->type, BZ_DIMS(bz_size(x.value, -1))).value;
    return (grown){bz_layer_norm(r->g, x.value, scale, variant ? scale : NULL, axis, 0.25, variant), false};
}

static grown matmul(grower *r, grown x) {
    if (x.value->shape.rank < 2 || !(is_float(x) || x.value->type == BRAZE_INT8 || x.value->type == BRAZE_INT64))
        return x;
    bz_shape shape = with_some_ones(r, x.value->shape);
    shape.dims[shape.rank - 2] = bz_size(x.value, -1);
    shape.dims[shape.rank - 1] = bz_dim_of(ONE_OF(r, 1, 7, 40));
    bz_value y = bz_matmul(r->g, x.value, fresh(r, x.value->type, shape).value);
    return (grown){is_float(x) ? bz_mul(r->g, y, bz_like(r->g, y, 0.25)) : y, !is_float(x)};
}

static grown slide(grower *r, grown x) {
    int rank = x.value->shape.rank;
    if (rank < 3 || !is_float(x) || bz_size(x.value, -1).scale)
        return x;
    bz_window window = {.groups = 1};
    bz_shape weights = x.value->shape;
    weights.dims[0] = bz_dim_of(ONE_OF(r, 3, 16));
    for (int axis = 0; axis < rank - 2; axis++) {
        window.kernel[axis] = 1 + below(r, 3);
        window.strides[axis] = window.dilations[axis] = 1;
        window.before[axis] = below(r, window.kernel[axis]);
        weights.dims[axis + 1] = bz_dim_of(window.kernel[axis]);
    }
    const bz_dim *spatial = x.value->shape.dims + 1;
    if (below(r, 2)) {
        bz_value y = bz_conv(r->g, x.value, fresh(r, x.value->type, weights).value, &window, spatial);
        return (grown){bz_mul(r->g, y, bz_like(r->g, y, 0.125)), false};
    }
    window.reduction = ONE_OF(r, BZ_REDUCE_MAX, BZ_REDUCE_MEAN, x.exact ? BZ_REDUCE_ARGMAX : BZ_REDUCE_SUM);
    return (grown){bz_pool_windows(r->g, x.value, &window, spatial), x.exact && window.reduction != BZ_REDUCE_MEAN};
}

/* Scatters that replace are left out, because a GPU may settle duplicate indices in any order. */
static grown along_axis(grower *r, grown x) {
    int axis = any_axis(r, x.value), variant = below(r, 4);
    bz_dim size = bz_size(x.value, axis);
    if (!is_number(x))
        return x;
    if (x.exact && below(r, 3) == 0)
        return (grown){bz_argsort(r->g, x.value, axis, variant & 1, variant & 2 ? size : bz_dim_of(1)), true};
    if ((!is_float(x) || bz_dim_bound(r->g, size) < 10) && below(r, 2))
        return (grown){bz_scan(r->g, BZ_REDUCE_SUM, x.value, axis, variant & 1, variant & 2), !is_float(x)};
    bz_shape shape = x.value->shape;
    shape.dims[axis] = bz_dim_of(5);
    bz_value where = indices(r, with_some_ones(r, shape), size), updates = fresh(r, x.value->type, shape).value;
    return (grown){bz_scatter(r->g, variant ? BZ_REDUCE_SUM : BZ_REDUCE_MAX, x.value, where, updates, axis),
                   x.exact && !(variant && is_float(x))};
}

enum { STRUCTURED_OPERATIONS = 3 }; /* the last ones */
static grown (*const operations[])(grower *, grown) = {
    transpose, reshape, slice,  broadcast, pad,    concat,    gather, unary, unary,      binary,
    binary,    binary,  choose, cast,      reduce, composite, matmul, slide, along_axis,
};

static bz_shape first_shape(grower *r) {
    bz_shape shape = {.rank = 1 + below(r, 4)};
    int64_t room = r->recipe->most_elements / 2;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        int64_t size = bz_min(ONE_OF(r, 1, 2, 3, 4, 6, 9, 16, 33, 48, 130, 2100, 9000), bz_max(room >> axis, 1));
        bool varies = r->recipe->extents && size > 2 && r->g->variables.count < 2 && below(r, 3);
        shape.dims[axis] = varies ? test_extent(r->g, 1 + below(r, 2), size / 2 + 1, size) : bz_dim_of(size);
        room /= size;
    }
    return shape;
}

/* A float result is moved away from zero, where no relative error could be judged. */
static void give_out(grower *r, grown x) {
    bz_output(r->g, x.exact ? x.value : bz_add(r->g, x.value, bz_like(r->g, x.value, 3)));
}

void random_graph(bz_graph *g, const void *recipe) {
    grower r = {g, recipe, .count = 1};
    r.state = bz_hash_word(r.state, r.recipe->seed);
    braze_dtype type = below(&r, 5) ? r.recipe->floats : (braze_dtype)ONE_OF(&r, BRAZE_INT8, BRAZE_INT32, BRAZE_INT64);
    r.values[0] = (grown){bz_input(g, type, first_shape(&r)), true};
    int kinds = (int)BZ_COUNT(operations) - (r.recipe->structured ? 0 : STRUCTURED_OPERATIONS);
    for (int tries = 0; tries < 4 * r.recipe->operations && r.count <= r.recipe->operations; tries++) {
        grown x = r.values[below(&r, 4) ? r.count - 1 : below(&r, r.count)];
        grown y = operations[below(&r, kinds)](&r, x);
        int64_t elements = bz_shape_bound(g, &y.value->shape);
        if (y.value != x.value && elements <= r.recipe->most_elements && y.value->shape.rank <= HIGHEST_RANK)
            r.values[r.count++] = y;
    }
    give_out(&r, r.values[r.count - 1]);
    for (int extra = below(&r, 3); extra > 0; extra--)
        give_out(&r, r.values[below(&r, r.count)]);
}
