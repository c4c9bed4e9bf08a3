#include "ir/quantised/quantised.h"

#include "ir/node.h"
#include "ir/view.h"

enum { DEEPEST = 8, LEAST_BLOCK = 8 };

static bz_shape with_last(bz_shape shape, bz_dim last) {
    shape.dims[shape.rank - 1] = last;
    return shape;
}

static bool is_single(const bz_graph *g, bz_value v) { return bz_shape_bound(g, &v->shape) == 1 && !v->variables; }

/* One number for all, or `count` for each row. */
static bz_value for_each_row(bz_graph *g, bz_value v, double absent, bz_value codes, int64_t count, const char *what) {
    bz_shape shape = with_last(codes->shape, bz_dim_of(count));
    v = v ? v : bz_real(g, BRAZE_FLOAT32, absent);
    if (v->shape.rank == 0)
        return bz_with_rank(g, v, shape.rank);
    bool fits = v->shape.rank == shape.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = bz_dim_equal(g, v->shape.dims[axis], shape.dims[axis]);
    return fits ? v
                : bz_graph_fail(g, BRAZE_BAD_MODEL, "the %s have shape %s, but the weights need %s", what,
                                bz_shape_label(g, &v->shape).text, bz_shape_label(g, &shape).text);
}

static bz_value make(bz_graph *g, const bz_parameters *p, braze_dtype type, bz_dim depth, const bz_value *inputs) {
    if (bz_graph_failed(g))
        return bz_failed_value();
    return bz_make_node(g, BZ_OP_DEQUANTISE, type, with_last(inputs[BZ_CODES]->shape, depth), BZ_QUANTISED_INPUTS,
                        inputs, p);
}

static bool check_codes(bz_graph *g, const bz_packed_rows *rows) {
    const bz_format *format = bz_format_of(rows->format);
    bz_value codes = rows->codes;
    if (codes->shape.rank == 0 || (format->unpack ? codes->type != BRAZE_UINT8 : bz_dtype_size(codes->type) != 1))
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s of shape %s cannot hold codes in the format %s",
                      bz_dtype(codes->type)->name, bz_shape_label(g, &codes->shape).text, format->name);
    int64_t found = bz_dim_number(g, bz_size(codes, -1));
    int64_t needed = format->weights == BZ_UNPACKED_AT_ONCE ? bz_ceil_div(rows->depth * format->bytes, format->weights)
                                                            : bz_ceil_div(rows->depth, format->weights) * format->bytes;
    if (found < needed)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "a row has %" PRId64 " bytes, but %" PRId64 " weights in %s take %" PRId64,
                      found, rows->depth, format->name, needed);
    return !bz_graph_failed(g);
}

bz_value bz_dequantise_rows(bz_graph *g, const bz_packed_rows *rows, braze_dtype type) {
    if (!check_codes(g, rows))
        return bz_failed_value();
    bz_parameters p = bz_no_parameters();
    p.quantised.format = rows->format;
    p.quantised.block = bz_max(rows->block ? bz_min(rows->block, rows->depth) : rows->depth, 1);
    p.quantised.zero_bits = rows->zeros && rows->zeros->type == BRAZE_UINT8 ? rows->zero_bits % 8 : 0;
    p.quantised.allows_bytes = rows->allows_bytes;
    int64_t blocks = bz_ceil_div(rows->depth, p.quantised.block), bits = p.quantised.zero_bits;
    bz_value inputs[] = {
        rows->codes,
        for_each_row(g, rows->scales, 1, rows->codes, blocks, "scales"),
        for_each_row(g, rows->zeros, 0, rows->codes, bits ? bz_ceil_div(blocks * bits, 8) : blocks, "zero points"),
        for_each_row(g, rows->factor ? bz_cast(g, rows->factor, BRAZE_FLOAT32) : NULL, 1, rows->codes, 1, "factors"),
    };
    for (int i = BZ_SCALES; i <= BZ_ZEROS; i++)
        if (bz_dtype(inputs[i]->type)->compute != BRAZE_FLOAT32 && bz_dtype_size(inputs[i]->type) > 1)
            inputs[i] = bz_cast(g, inputs[i], BRAZE_FLOAT32);
    bool is_usual = bz_is_float(type) && bz_dtype(type)->bits >= 16 && bz_dtype(type)->bits <= 32;
    return bz_cast(g, make(g, &p, is_usual ? type : BRAZE_FLOAT32, bz_dim_of(rows->depth), inputs), type);
}

bz_value bz_copy_dequantise(bz_graph *g, bz_value node, const bz_value *inputs) {
    return make(g, &node->as, node->type, bz_size(node, -1), inputs);
}

bz_value bz_quantised_root(bz_value v) {
    while (bz_op_is_view(v->op))
        v = v->inputs[0];
    return v->op == BZ_OP_DEQUANTISE ? v : NULL;
}

/* The rows of `q` from `first` on, as many as `shape` has. */
static bz_value some_rows(bz_graph *g, bz_value q, int64_t first, bz_shape shape) {
    bz_dim all = bz_shape_product(g, &q->shape, 0, q->shape.rank - 1);
    bz_dim count = bz_shape_product(g, &shape, 0, shape.rank - 1);
    bz_value inputs[BZ_QUANTISED_INPUTS];
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
        bz_value v = q->inputs[i];
        bz_dim width = bz_size(v, -1);
        if (i != BZ_CODES && is_single(g, v)) {
            inputs[i] = bz_with_rank(g, bz_reshape(g, v, (bz_shape){0}), shape.rank);
            continue;
        }
        v = bz_slice(g, bz_reshape(g, v, BZ_DIMS(all, width)), 0, bz_dim_of(first), count, 1);
        inputs[i] = bz_reshape(g, v, with_last(shape, width));
    }
    return bz_copy_dequantise(g, q, inputs);
}

/* NULL unless `v` has whole, neighbouring rows along `axis`. Sets the first's number, and the shape with `axis` last.
 */
static bz_value find_rows(bz_graph *g, bz_value v, int axis, int64_t *first, bz_shape *shape) {
    bz_value q = bz_quantised_root(v);
    if (!q || !bz_is_constant(v) || !bz_dim_same(bz_size(v, axis), bz_size(q, -1)))
        return NULL;
    bz_value moved = bz_move_axis(g, v, axis, -1);
    bz_view view = bz_view_through_all(g, moved);
    int64_t depth = bz_size(q, -1).constant;
    *first = view.offset / depth;
    *shape = moved->shape;
    return view.root == q && view.offset % depth == 0 && bz_view_is_dense(g, &view) ? q : NULL;
}

/* A small one folds into a plain constant. */
static bz_value if_quantised(bz_value v) { return v->op == BZ_OP_DEQUANTISE ? v : NULL; }

bz_value bz_quantised_rows(bz_graph *g, bz_value v, int axis) {
    int64_t first;
    bz_shape shape;
    bz_value q = find_rows(g, v, axis, &first, &shape);
    return q ? if_quantised(some_rows(g, q, first, shape)) : NULL;
}

bz_value bz_quantised_matrix(bz_graph *g, bz_value w) {
    int64_t first;
    bz_shape shape;
    bz_value q = w->shape.rank < 2 ? NULL : find_rows(g, w, -2, &first, &shape);
    bz_shape matrix = BZ_DIMS(bz_size(w, -1), bz_size(w, -2));
    bool is_one = q && bz_shape_bound(g, &matrix) == bz_shape_bound(g, &w->shape);
    return is_one ? if_quantised(some_rows(g, q, first, matrix)) : NULL;
}

int bz_plain_code_bits(bz_value node, int64_t *block) {
    const bz_format *format = bz_format_of(node->as.quantised.format);
    const bz_dtype_info *element = bz_dtype(node->inputs[BZ_CODES]->type);
    int64_t depth = bz_size(node, -1).constant, size = format->has_scale ? format->weights : node->as.quantised.block;
    *block = depth % size ? bz_min(size & -size, depth & -depth) : size;
    int bits = format->unpack ? format->bits : element->class & BZ_INTEGERS ? element->bits : 0;
    return *block % LEAST_BLOCK ? 0 : bits;
}

static bool only_rounds(bz_value v) {
    return bz_is_map(v, BZ_CAST) && bz_is_float(v->type) && bz_dtype(v->type)->bits >= 16;
}

static bz_value remade(bz_graph *g, bz_value v, braze_dtype type, bool in_each_run, int depth) {
    if (v->op == BZ_OP_DEQUANTISE) {
        bz_parameters p;
        memcpy(&p, &v->as, sizeof p);
        p.quantised.in_each_run |= in_each_run;
        return make(g, &p, type, bz_size(v, -1), v->inputs);
    }
    if (depth == DEEPEST || !(bz_op_is_view(v->op) || only_rounds(v)))
        return NULL;
    bz_value inner = remade(g, v->inputs[0], type, in_each_run, depth + 1);
    return inner && bz_op_is_view(v->op) ? bz_copy_node(g, v, &inner) : inner;
}

bz_value bz_quantised_as(bz_graph *g, bz_value v, braze_dtype type) {
    bool is_usual = type == BRAZE_FLOAT32 || type == BRAZE_FLOAT16 || type == BRAZE_BFLOAT16;
    return is_usual ? remade(g, v, type, false, 0) : NULL;
}

bz_value bz_dequantised_in_each_run(bz_graph *g, bz_value v) {
    bz_value anew = remade(g, v, v->type, true, 0);
    return anew ? anew : v;
}

bool bz_columns_can_join(bz_value a, bz_value b) {
    a = bz_quantised_root(a);
    b = bz_quantised_root(b);
    if (!a || !b)
        return a == b;
    const bz_parameters *p = &a->as, *q = &b->as;
    bool alike = p->quantised.format == q->quantised.format && p->quantised.block == q->quantised.block &&
                 p->quantised.zero_bits == q->quantised.zero_bits &&
                 p->quantised.allows_bytes == q->quantised.allows_bytes;
    for (int i = 0; alike && i < BZ_FACTORS; i++)
        alike = a->inputs[i]->type == b->inputs[i]->type &&
                bz_dim_same(bz_size(a->inputs[i], -1), bz_size(b->inputs[i], -1));
    return alike;
}

/* The weights, of the rank of `w`, for a matrix like `q`. */
static bz_value as_weights(bz_graph *g, bz_value q, const bz_value *inputs, bz_value w) {
    return bz_with_rank(g, bz_move_axis(g, bz_copy_dequantise(g, q, inputs), 0, 1), w->shape.rank);
}

static bz_value for_rows(bz_graph *g, bz_value v, bz_dim rows) {
    return bz_broadcast(g, v, BZ_DIMS(rows, bz_size(v, -1)));
}

bz_value bz_join_columns(bz_graph *g, int count, const bz_value *weights) {
    bz_value *matrices = (bz_value *)bz_graph_allocate(g, 2 * (size_t)count, sizeof(bz_value));
    for (int k = 0; k < count; k++)
        if (!matrices || !bz_columns_can_join(weights[0], weights[k]) ||
            !(matrices[k] = bz_quantised_matrix(g, weights[k])))
            return bz_concat(g, count, weights, -1);
    bz_value inputs[BZ_QUANTISED_INPUTS], *parts = matrices + count;
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
        bz_value first = matrices[0]->inputs[i];
        bool is_shared = i != BZ_CODES && is_single(g, first);
        for (int k = 0; k < count; k++) {
            is_shared &= matrices[k]->inputs[i] == first;
            parts[k] = for_rows(g, matrices[k]->inputs[i], bz_size(matrices[k], 0));
        }
        inputs[i] = is_shared ? first : bz_concat(g, count, parts, 0);
    }
    return as_weights(g, matrices[0], inputs, weights[0]);
}

bz_value bz_pad_columns(bz_graph *g, bz_value w, int64_t columns) {
    bz_dim more = bz_dim_sub(g, bz_dim_of(columns), bz_size(w, -1)), none[BZ_MAX_RANK] = {{0}},
           after[BZ_MAX_RANK] = {{0}};
    bz_value q = bz_quantised_matrix(g, w), inputs[BZ_QUANTISED_INPUTS];
    after[w->shape.rank - 1] = more;
    if (!q)
        return bz_pad(g, w, none, after, bz_like(g, w, 0));
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
        bz_value v = q->inputs[i], zeros = bz_full(g, v->type, BZ_DIMS(more, bz_size(v, -1)), 0);
        inputs[i] = i != BZ_CODES && is_single(g, v) ? v : bz_concat(g, 2, (bz_value[]){v, zeros}, 0);
    }
    return as_weights(g, q, inputs, w);
}

bz_value bz_scale_columns(bz_graph *g, bz_value w, bz_function function, bz_value factors) {
    bz_value q = bz_quantised_matrix(g, w);
    if (!q)
        return bz_binary(g, function, w, factors);
    factors = bz_cast(g, bz_reshape(g, factors, BZ_DIMS(bz_size(factors, -1), bz_dim_of(1))), BRAZE_FLOAT32);
    factors = bz_binary(g, function, q->inputs[BZ_FACTORS], factors);
    return as_weights(g, q, (bz_value[]){q->inputs[BZ_CODES], q->inputs[BZ_SCALES], q->inputs[BZ_ZEROS], factors}, w);
}
