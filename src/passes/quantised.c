/* Keeps quantised layers in 8 bits. A product of dequantised codes becomes a product of the codes, uint8
 * by int8, followed by what engine/rescaling.h describes. Signed activations move up by 128 to get there. */
#include "passes/rules.h"

#include <math.h>

enum {
    HALF_RANGE = 128,
    DEEPEST = 8,
    MOST_TERMS = INT32_MAX / (255 * 255),       /* of a sum that cannot wrap */
    MOST_FLOAT_TERMS = (1 << 24) / (255 * 255), /* and of one that float32 holds exactly */
};

static bool is_byte(bz_value v) { return v->type == BRAZE_INT8 || v->type == BRAZE_UINT8; }
static bool is_single(bz_value v) { return !v || bz_has_unit_dims(v, 0, v->shape.rank); }
static bool is_max_pool(bz_value v) { return v->op == BZ_OP_POOL && v->as.window.reduction == BZ_REDUCE_MAX; }
static bool only_picks(bz_value v) { return bz_op_is_view(v->op) || is_max_pool(v); }
static bz_value whole_number(bz_graph *g, int64_t number) { return bz_integer(g, BRAZE_INT32, number); }

/* The uint8 codes that `v` is 128 less than, if it was made so. Else NULL. */
static bz_value unsigned_source(bz_value v) {
    double mask;
    bz_value u = bz_is_map(v, BZ_BITCAST) ? bz_operand_beside_number(v->inputs[0], BZ_XOR, &mask) : NULL;
    return u && u->type == BRAZE_UINT8 && v->type == BRAZE_INT8 && mask == HALF_RANGE ? u : NULL;
}

static bz_value flip_sign(bz_graph *g, bz_value u) { return bz_binary(g, BZ_XOR, u, bz_like(g, u, HALF_RANGE)); }
static bz_value to_signed(bz_graph *g, bz_value u) { return bz_bitcast(g, flip_sign(g, u), BRAZE_INT8); }
static bz_value to_unsigned(bz_graph *g, bz_value v) {
    bz_value u = unsigned_source(v);
    return u ? u : flip_sign(g, bz_bitcast(g, v, BRAZE_UINT8));
}

/* (codes - zero) * scale, where `zero` is int32 and `scale` float32. Either may be NULL; so is `codes` for no match. */
typedef struct coded {
    bz_value codes, zero, scale;
} coded;

static coded with_type(bz_graph *g, coded c, braze_dtype type) {
    if (c.codes->type == type)
        return c;
    bz_value shift = whole_number(g, type == BRAZE_UINT8 ? HALF_RANGE : -HALF_RANGE);
    c.codes = type == BRAZE_UINT8 ? to_unsigned(g, c.codes) : to_signed(g, c.codes);
    c.zero = c.zero ? bz_add(g, c.zero, shift) : shift;
    c.zero = bz_is_number(c.zero, 0) ? NULL : c.zero;
    return c;
}

/* `v` as int32, if all its elements are codes of this type. One that is the same throughout becomes a scalar. */
static bz_value as_zero_point(bz_graph *g, bz_value v, braze_dtype type) {
    bz_tensor t;
    if (!bz_is_constant(v))
        return bz_is_map(v, BZ_CAST) && v->inputs[0]->type == type ? bz_cast(g, v->inputs[0], BRAZE_INT32) : NULL;
    if (bz_shape_bound(g, &v->shape) > MOST_TERMS || !bz_known_tensor(g, v, &t))
        return NULL;
    double highest = bz_dtype(type)->largest, first = bz_tensor_real(&t, 0);
    bool same = true;
    for (int64_t i = 0; i < bz_tensor_count(&t); i++) {
        double zero = bz_tensor_real(&t, i);
        if (zero != floor(zero) || zero > highest || zero < highest - UINT8_MAX)
            return NULL;
        same &= zero == first;
    }
    return same ? whole_number(g, (int64_t)first) : bz_cast(g, v, BRAZE_INT32);
}

/* A parameter that goes along one axis, for a reshape that keeps that axis whole. Else NULL. */
static bz_value reshaped_along(bz_graph *g, bz_value parameter, const bz_shape *from, const bz_shape *to) {
    int64_t count = bz_shape_bound(g, &parameter->shape), skipped = 1;
    int axis = 0;
    for (; bz_dim_is(bz_size(parameter, axis), 1); axis++)
        skipped *= from->dims[axis].constant;
    if (!bz_dim_is(bz_size(parameter, axis), count) || bz_shape_varies(g, from))
        return NULL;
    bz_shape shape = *to;
    int64_t passed = 1;
    for (int i = 0; i < to->rank; passed *= to->dims[i++].constant)
        shape.dims[i] = bz_dim_of(passed == skipped && bz_dim_is(to->dims[i], count) ? count : 1);
    return bz_shape_bound(g, &shape) == count ? bz_reshape(g, parameter, shape) : NULL;
}

/* Follows a view of the codes with a zero point or a scale. False if the view mixes its elements up. */
static bool follow_view(bz_graph *g, bz_value view, bz_value *parameter) {
    const bz_shape *from = &view->inputs[0]->shape;
    if (!*parameter)
        return true;
    bz_value v = bz_with_rank(g, *parameter, from->rank);
    *parameter = is_single(v)                  ? bz_reshape(g, v, (bz_shape){0})
                 : view->op == BZ_OP_TRANSPOSE ? bz_transpose(g, v, view->as.order)
                 : view->op == BZ_OP_RESHAPE   ? reshaped_along(g, v, from, &view->shape)
                                               : NULL;
    return *parameter != NULL;
}

/* With `pools`, it also looks through maxima, of which that of an empty window becomes the lowest code. */
static coded decode(bz_graph *g, bz_value v, bool pools, int depth) {
    if (bz_is_map(v, BZ_CAST) && is_byte(v->inputs[0]) && (v->type == BRAZE_FLOAT32 || v->type == BRAZE_INT32))
        return (coded){v->inputs[0]};
    bool scales = bz_is_map(v, BZ_MUL) && v->type == BRAZE_FLOAT32, shifts = bz_is_map(v, BZ_SUB);
    bool moves = pools ? only_picks(v) : bz_op_is_view(v->op);
    coded none = {0},
          c = depth < DEEPEST && (scales || shifts || moves) ? decode(g, v->inputs[0], pools, depth + 1) : none;
    if (!c.codes)
        return none;
    if (moves) {
        c.codes = bz_copy_node(g, v, &c.codes);
        return follow_view(g, v, &c.zero) && follow_view(g, v, &c.scale) ? c : none;
    }
    if (c.scale || (shifts && c.zero) || !bz_shape_same(&v->shape, &c.codes->shape) ||
        (pools && v->inputs[0]->op != BZ_OP_MAP))
        return none;
    if (scales)
        return (coded){c.codes, c.zero, v->inputs[1]};
    c.zero = as_zero_point(g, v->inputs[1], c.codes->type);
    return c.zero ? (coded){c.codes, bz_is_number(c.zero, 0) ? NULL : c.zero} : none;
}

/* Products. */

/* Puts the zero point where the windows overhang, so that `window` then needs no padding. */
static bz_value pad_with_zero(bz_graph *g, bz_value conv, coded x, bz_window *window) {
    bool is_moved = x.codes->op == BZ_OP_TRANSPOSE, overhangs = false;
    bz_dim before[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    for (int i = 0; i < conv->shape.rank - 2; i++) {
        int64_t stride = window->strides[i], span = (window->kernel[i] - 1) * window->dilations[i] + 1;
        int axis = is_moved ? x.codes->as.order[i + 1] : i + 1;
        bz_dim end = bz_dim_mul(g, bz_size(conv, i + 1), bz_dim_of(stride));
        end = bz_dim_add(g, end, bz_dim_of(span - stride - window->before[i]));
        before[axis] = bz_dim_of(bz_max(window->before[i], 0));
        after[axis] = bz_dim_max(g, bz_dim_sub(g, end, bz_size(x.codes, i + 1)), bz_dim_of(0));
        window->before[i] -= before[axis].constant;
        overhangs |= !bz_dim_is(before[axis], 0) || !bz_dim_is(after[axis], 0);
    }
    if (!overhangs)
        return x.codes;
    bz_value fill = bz_cast(g, bz_reshape(g, x.zero, (bz_shape){0}), BRAZE_UINT8);
    bz_value padded = bz_pad(g, is_moved ? x.codes->inputs[0] : x.codes, before, after, fill);
    return is_moved ? bz_transpose(g, padded, x.codes->as.order) : padded;
}

static bz_value sum_over(bz_graph *g, bz_value codes, unsigned axes) {
    return bz_reduce(g, BZ_REDUCE_SUM, bz_cast(g, codes, BRAZE_INT32), axes);
}

/* The axis of a product's weights that becomes the result's last. */
static int output_axis(bz_value product) { return product->op == BZ_OP_CONV ? 0 : product->shape.rank - 1; }

static bool goes_by_output(bz_graph *g, bz_value product, bz_value parameter) {
    if (!parameter)
        return true;
    bz_value v = bz_with_rank(g, parameter, product->shape.rank);
    return bz_has_unit_dims(v, 0, output_axis(product)) && bz_has_unit_dims(v, output_axis(product) + 1, v->shape.rank);
}

static bz_value as_row(bz_graph *g, bz_value v) { return bz_reshape(g, v, BZ_SHAPE(bz_shape_bound(g, &v->shape))); }

/* What the weights' zero point adds to the sums. */
static bz_value weights_share(bz_graph *g, bz_value sums, bz_value codes, coded w) {
    if (sums->op == BZ_OP_MATMUL)
        return bz_mul(g, sum_over(g, codes, 1U << (codes->shape.rank - 1)), as_row(g, w.zero));
    bz_shape shape = w.codes->shape;
    if (sums->as.window.groups == 1) /* else each output sums its own group */
        shape.dims[0] = bz_dim_of(1);
    bz_value plain = bz_conv(g, codes, bz_full(g, BRAZE_INT8, shape, 1), &sums->as.window, sums->shape.dims + 1);
    return bz_mul(g, plain, as_row(g, w.zero));
}

static bz_value centred_reals(bz_graph *g, coded c) {
    bz_value reals = bz_cast(g, c.codes, BRAZE_FLOAT32);
    return c.zero ? bz_sub(g, reals, bz_cast(g, c.zero, BRAZE_FLOAT32)) : reals;
}

/* The sums of (x.codes - x.zero) (w.codes - w.zero). */
static bz_value centred_sums(bz_graph *g, bz_value product, coded x, coded w, int64_t terms) {
    /* Here the weights' share would be a second convolution as large as the first. */
    if (w.zero && product->op == BZ_OP_CONV && product->as.window.groups > 1 && terms <= MOST_FLOAT_TERMS)
        return bz_cast(g, bz_copy_node(g, product, (bz_value[]){centred_reals(g, x), centred_reals(g, w)}),
                       BRAZE_INT32);
    bz_node form = *product;
    if (x.zero && product->op == BZ_OP_CONV)
        x.codes = pad_with_zero(g, product, x, &form.as.window);
    bz_value sums = bz_copy_node(g, &form, (bz_value[]){x.codes, w.codes});
    if (w.zero)
        sums = bz_sub(g, sums, weights_share(g, &form, x.codes, w));
    if (!x.zero)
        return sums;
    unsigned inner_axes = ((1U << product->shape.rank) - 1) & ~(1U << output_axis(product));
    bz_value totals = as_row(g, sum_over(g, w.codes, inner_axes));
    if (w.zero)
        totals = bz_sub(g, totals, bz_mul(g, as_row(g, w.zero), whole_number(g, terms)));
    return bz_sub(g, sums, bz_mul(g, as_row(g, x.zero), totals));
}

static bz_value multiply_codes(bz_graph *g, bz_value product) {
    bz_value left = product->inputs[0], right = product->inputs[1];
    bool takes_weights = bz_is_constant(right) || (product->op == BZ_OP_CONV && product->type == BRAZE_INT32 &&
                                                   !bz_shape_varies(g, &right->shape));
    if (!takes_weights || bz_is_constant(left) || (left->type == BRAZE_UINT8 && right->type == BRAZE_INT8))
        return NULL;
    coded w = is_byte(right) ? (coded){right} : decode(g, right, false, 0);
    coded x = is_byte(left) || !w.codes ? (coded){left} : decode(g, left, false, 0);
    if (!x.codes || !w.codes || !is_single(x.zero) || !is_single(x.scale) || !goes_by_output(g, product, w.zero) ||
        !goes_by_output(g, product, w.scale))
        return NULL;
    x = with_type(g, x, BRAZE_UINT8);
    w = with_type(g, w, BRAZE_INT8);
    int64_t terms = bz_shape_bound(g, &right->shape) / bz_dim_bound(g, bz_size(product, -1));
    if (product->type == BRAZE_INT32)
        return centred_sums(g, product, x, w, terms);
    if (terms > MOST_TERMS)
        return NULL;
    bz_value y = bz_cast(g, centred_sums(g, product, x, w, terms), BRAZE_FLOAT32), one = bz_like(g, y, 1);
    return bz_mul(g, y, bz_mul(g, as_row(g, x.scale ? x.scale : one), as_row(g, w.scale ? w.scale : one)));
}

/* An epilogue has room for one offset by column and one by row, so those of one shape are joined. */
static bz_value join_offsets(bz_graph *g, bz_value sums, bz_value offset, int depth) {
    if (!bz_is_map(sums, BZ_SUB) || depth == 2)
        return NULL;
    if (bz_shape_same(&sums->inputs[1]->shape, &offset->shape))
        return bz_sub(g, sums->inputs[0], bz_add(g, sums->inputs[1], offset));
    bz_value joined = join_offsets(g, sums->inputs[0], offset, depth + 1);
    return joined ? bz_sub(g, joined, sums->inputs[1]) : NULL;
}

/* For constants of one length, or of one element. Each is evaluated apart, and so rounded to its type. */
static bool are_same_rows(bz_graph *g, bz_value a, bz_value b) {
    bz_tensor first, second;
    if (!bz_known_tensor(g, a, &first) || !bz_known_tensor(g, b, &second))
        return false;
    int64_t first_count = bz_tensor_count(&first), second_count = bz_tensor_count(&second);
    for (int64_t i = 0; i < bz_max(first_count, second_count); i++)
        if (bz_tensor_real(&first, i % first_count) != bz_tensor_real(&second, i % second_count))
            return false;
    return true;
}

/* Whether the sums of a product, less any zero points' shares, cannot wrap with `bias` added. */
static bool has_room(bz_graph *g, bz_value sums, bz_value bias) {
    while (sums->op == BZ_OP_MAP || sums->op == BZ_OP_RESHAPE)
        sums = sums->inputs[0];
    bz_tensor t;
    if ((sums->op != BZ_OP_CONV && sums->op != BZ_OP_MATMUL) || !bz_known_tensor(g, bias, &t))
        return false;
    int64_t terms = bz_shape_bound(g, &sums->inputs[1]->shape) / bz_dim_bound(g, bz_size(sums, -1));
    for (int64_t i = 0; i < bz_tensor_count(&t); i++)
        if (fabs(bz_tensor_real(&t, i)) + (double)terms * UINT8_MAX * UINT8_MAX > INT32_MAX)
            return false;
    return true;
}

static bool is_constant_row(bz_value v) { return bz_is_constant(v) && bz_has_unit_dims(v, 0, v->shape.rank - 1); }

/* The int32 that give exactly the row `reals` when dequantised by `scale`. Else NULL. */
static bz_value undo_scale(bz_graph *g, bz_value reals, bz_value scale) {
    bz_value product = reals->op == BZ_OP_RESHAPE ? reals->inputs[0] : reals;
    bool is_scaled = bz_is_map(product, BZ_MUL);
    bz_value whole = is_scaled ? product->inputs[0] : product;
    if (bz_is_map(whole, BZ_CAST) && whole->inputs[0]->type == BRAZE_INT32 &&
        bz_shape_same(&whole->shape, &product->shape))
        return are_same_rows(g, is_scaled ? product->inputs[1] : bz_like(g, whole, 1), scale)
                   ? as_row(g, whole->inputs[0])
                   : NULL;
    /* A short row of small integers has been folded, and a division finds them again. */
    whole = bz_cast(g, bz_unary(g, BZ_ROUND, bz_div(g, as_row(g, reals), as_row(g, scale))), BRAZE_INT32);
    bool is_folded = whole->op == BZ_OP_CONSTANT;
    return is_folded && are_same_rows(g, bz_mul(g, bz_cast(g, whole, BRAZE_FLOAT32), as_row(g, scale)), reals) ? whole
                                                                                                               : NULL;
}

/* A bias of int32 that has the sums' own scale, as quantisers write it, is added before the scaling. Else NULL. */
static bz_value join_bias(bz_graph *g, bz_value scaled, bz_value bias) {
    if (!bz_is_map(scaled, BZ_MUL) || !bz_is_map(scaled->inputs[0], BZ_CAST) || scaled->type != BRAZE_FLOAT32)
        return NULL;
    bz_value sums = scaled->inputs[0]->inputs[0], scale = scaled->inputs[1];
    if (sums->type != BRAZE_INT32 || !is_constant_row(bias) || !is_constant_row(scale) ||
        !bz_shape_same(&sums->shape, &scaled->shape) || !bz_dim_same(bz_size(bias, -1), bz_size(sums, -1)))
        return NULL;
    bz_value whole = undo_scale(g, bias, scale);
    if (!whole || !has_room(g, sums, whole))
        return NULL;
    bz_value offset = bz_with_rank(g, bz_unary(g, BZ_NEG, whole), sums->shape.rank);
    bz_value joined = join_offsets(g, sums, offset, 0);
    return bz_mul(g, bz_cast(g, joined ? joined : bz_sub(g, sums, offset), BRAZE_FLOAT32), scale);
}

/* Codes. */

/* round(steps) + zero, saturated. */
typedef struct encoding {
    bz_value steps;
    double zero;
} encoding;

static encoding find_encoding(bz_value cast) {
    double low, high, zero;
    bz_value above = bz_operand_beside_number(cast->inputs[0], BZ_MIN, &high);
    bz_value rounded = above ? bz_operand_beside_number(above, BZ_MAX, &low) : NULL;
    if (!rounded || !bz_is_map(rounded, BZ_ROUND) || rounded->type != BRAZE_FLOAT32 ||
        high != bz_dtype(cast->type)->largest || low != high - UINT8_MAX)
        return (encoding){0};
    bz_value inner = bz_operand_beside_number(rounded->inputs[0], BZ_ADD, &zero);
    bool is_shifted = inner && bz_is_map(inner, BZ_ROUND) && zero == floor(zero) && zero >= low && zero <= high;
    encoding e = is_shifted ? (encoding){inner->inputs[0], zero} : (encoding){rounded->inputs[0], 0};
    return bz_shape_same(&e.steps->shape, &cast->shape) ? e : (encoding){0};
}

/* The uint8 codes of `e`, when it only undoes a dequantisation of them. Else NULL. */
static bz_value same_codes(bz_graph *g, encoding e) {
    double divisor = 1, scale = 1, zero = 0;
    bz_value real = bz_operand_beside_number(e.steps, BZ_DIV, &divisor);
    if (!real && (real = bz_operand_beside_number(e.steps, BZ_MUL, &divisor)))
        divisor = 1 / divisor;
    coded c = real ? decode(g, real, true, 0) : (coded){0};
    if (!c.codes || !bz_shape_same(&real->shape, &e.steps->shape))
        return NULL;
    c = with_type(g, c, BRAZE_UINT8);
    bool are_numbers = (!c.scale || bz_is_uniform(c.scale, &scale)) && (!c.zero || bz_is_uniform(c.zero, &zero));
    return are_numbers && zero == e.zero && scale == divisor && scale > 0x1p-100 && scale < 0x1p100 ? c.codes : NULL;
}

static bz_value unsigned_codes(bz_graph *g, encoding e);

/* Dequantised parts are joined as codes, so that no step writes them as reals. Else NULL. */
static bz_value joined_codes(bz_graph *g, encoding e) {
    double divisor;
    bz_value joined = bz_operand_beside_number(e.steps, BZ_DIV, &divisor);
    if (!joined || joined->op != BZ_OP_CONCAT || !bz_shape_same(&joined->shape, &e.steps->shape))
        return NULL;
    for (int i = 0; i < joined->input_count; i++)
        if (!decode(g, joined->inputs[i], false, 0).codes)
            return NULL;
    bz_value *parts = (bz_value *)bz_graph_allocate(g, (size_t)joined->input_count, sizeof(bz_value));
    for (int i = 0; parts && i < joined->input_count; i++) {
        bz_value steps = bz_div(g, joined->inputs[i], bz_like(g, joined, divisor));
        parts[i] = unsigned_codes(g, (encoding){steps, e.zero});
    }
    return parts ? bz_concat(g, joined->input_count, parts, joined->as.axis) : NULL;
}

static bz_value unsigned_codes(bz_graph *g, encoding e) {
    bz_value codes = same_codes(g, e);
    if (codes || (codes = joined_codes(g, e)))
        return codes;
    bz_value y = bz_unary(g, BZ_ROUND, e.steps);
    y = e.zero != 0 ? bz_add(g, y, bz_like(g, y, e.zero)) : y;
    return bz_cast(g, bz_clamp(g, y, bz_like(g, y, 0), bz_like(g, y, UINT8_MAX)), BRAZE_UINT8);
}

static bz_value encode(bz_graph *g, bz_value cast) {
    encoding e = find_encoding(cast);
    if (!e.steps)
        return NULL;
    e.zero += cast->type == BRAZE_INT8 ? HALF_RANGE : 0;
    bz_value codes = unsigned_codes(g, e);
    return cast->type == BRAZE_INT8 ? to_signed(g, codes) : codes;
}

/* Moves the 128 between signed and unsigned codes onwards, until a zero point takes it up. */
static bz_value sink_sign(bz_graph *g, bz_value v) {
    double first, second;
    bz_value u = unsigned_source(v->inputs[0]);
    if (u && only_picks(v))
        return to_signed(g, bz_copy_node(g, v, &u));
    if (u && bz_is_map(v, BZ_CAST) && (v->type == BRAZE_FLOAT32 || v->type == BRAZE_INT32))
        return bz_sub(g, bz_cast(g, u, v->type), bz_like(g, v, HALF_RANGE));
    bz_value shifted = bz_operand_beside_number(v, BZ_SUB, &second);
    bz_value wide = shifted ? bz_operand_beside_number(shifted, BZ_SUB, &first) : NULL;
    if (!wide || !bz_is_map(wide, BZ_CAST) || wide->inputs[0]->type != BRAZE_UINT8 || first != HALF_RANGE ||
        second != floor(second) || fabs(second) > HALF_RANGE || (v->type != BRAZE_FLOAT32 && v->type != BRAZE_INT32))
        return NULL;
    return bz_broadcast(g, first + second == 0 ? wide : bz_sub(g, wide, bz_like(g, v, first + second)), v->shape);
}

/* What an old node is computed from, by maps and reshapes. */
typedef enum descent { FROM_OTHERS, FROM_INTEGER_SUMS, FROM_REAL_SUMS } descent;

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    descent *descents = r->state, *own = &descents[node->id];
    bz_value v = bz_copy_node(g, node, inputs), better;
    if (v->dependence != BZ_ON_DATA || v->input_count == 0)
        return v;
    for (int i = 0; (node->op == BZ_OP_MAP || node->op == BZ_OP_RESHAPE) && i < node->input_count; i++)
        *own = (descent)bz_max(*own, descents[node->inputs[i]->id]);
    if (v->op == BZ_OP_CONV || bz_is_projection(v)) {
        better = multiply_codes(g, v);
        *own = v->type == BRAZE_INT32 ? FROM_INTEGER_SUMS : better ? FROM_REAL_SUMS : FROM_OTHERS;
    } else if (bz_is_map(v, BZ_CAST) && is_byte(v)) {
        better = encode(g, v);
    } else if (*own == FROM_REAL_SUMS && bz_is_map(v, BZ_ADD)) {
        int side = bz_is_constant(v->inputs[0]);
        better = join_bias(g, v->inputs[side], v->inputs[1 - side]);
    } else if (*own == FROM_INTEGER_SUMS && bz_is_map(v, BZ_SUB) && v->type == BRAZE_INT32) {
        better = join_offsets(g, v->inputs[0], v->inputs[1], 0);
    } else {
        better = sink_sign(g, v);
    }
    return better ? better : v;
}

static bool has_codes(const bz_graph *g) {
    for (size_t id = 0; id < g->nodes.count; id++)
        if (is_byte(g->nodes.items[id]) && g->nodes.items[id]->dependence == BZ_ON_DATA)
            return true;
    return false;
}

bool bz_keep_codes(bz_graph **g, bz_error *err) {
    if (!has_codes(*g))
        return true;
    descent *descents = bz_allocate((*g)->nodes.count, sizeof *descents, err);
    bool done = descents && bz_graph_rewrite(g, rule, descents, err);
    bz_free(descents);
    return done;
}
