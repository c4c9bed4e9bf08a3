#include "backends/operands/product.h"

#include "engine/weights.h"
#include "ir/build.h"

static bool is_pointwise(const bz_problem *p) {
    const bz_window *window = &p->anchor->as.window;
    const bz_shape *x = &p->inputs[0].value->shape, *y = &p->anchor->shape;
    bool pointwise = p->anchor->op == BZ_OP_CONV && window->groups == 1;
    for (int i = 0; pointwise && i < y->rank - 2; i++)
        pointwise = window->kernel[i] == 1 && window->strides[i] == 1 && window->before[i] == 0 &&
                    bz_dim_same(bz_dim_simplify(p->graph, x->dims[i + 1]), bz_dim_simplify(p->graph, y->dims[i + 1]));
    return pointwise;
}

bool bz_blas_has_weights(const bz_problem *p) {
    if (!p->anchor || p->anchor->op != BZ_OP_MATMUL)
        return false;
    bz_value b = p->inputs[1].value;
    bool single = bz_is_constant(b);
    for (int axis = 0; single && axis < b->shape.rank - 2; axis++)
        single = bz_dim_is(b->shape.dims[axis], 1);
    return single;
}

void *bz_blas_fetch_weights(bz_build_env *env, const bz_problem *p, bz_blas_weights weights, bz_error *err) {
    bz_graph *g = p->graph;
    bz_value b = p->inputs[1].value;
    if (weights == BZ_BLAS_BY_COLUMNS)
        b = bz_move_axis(g, b, -1, -2);
    if (!bz_graph_failed(g))
        return bz_weights_dense(env, g, b, err);
    *err = g->error;
    return NULL;
}

const void *bz_blas_scale(braze_dtype compute, bool one) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    return compute == BRAZE_FLOAT64 ? (const void *)&doubles[one] : &floats[one];
}

/* As [.., k, n]. */
static bz_tensor second_operand(const bz_problem *p, bz_blas_weights weights, const int64_t *extents) {
    bz_tensor b = bz_view_tensor(&p->inputs[1], extents, NULL);
    int row = b.rank - 2, column = b.rank - 1;
    if (p->anchor->op == BZ_OP_CONV) {
        bz_tensor w = b;
        b.dims[0] = 1;
        b.dims[row] = w.dims[column];
        b.strides[row] = w.strides[column];
        b.dims[column] = w.dims[0];
        b.strides[column] = w.strides[0];
    } else if (weights != BZ_BLAS_AS_GIVEN) {
        b.strides[row] = weights == BZ_BLAS_BY_ROWS ? b.dims[column] : 1;
        b.strides[column] = weights == BZ_BLAS_BY_ROWS ? 1 : b.dims[row];
    }
    return b;
}

static bool lay_out(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride, bz_blas_matrix *matrix) {
    if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
        matrix->leading = rows == 1 ? columns : row_stride;
        return true;
    }
    matrix->transposed = 1;
    matrix->leading = columns == 1 ? rows : column_stride;
    return (rows == 1 || row_stride == 1) && matrix->leading >= rows;
}

static int64_t step(const bz_tensor *t, int axis) { return t->dims[axis] == 1 ? 0 : t->strides[axis]; }

static bool describe(const bz_problem *p, bz_blas_weights weights, const int64_t *extents, bz_blas_product *out) {
    bz_tensor a = bz_view_tensor(&p->inputs[0], extents, NULL), b = second_operand(p, weights, extents);
    int row = a.rank - 2, column = a.rank - 1;
    int64_t row_stride = a.strides[row];
    *out = (bz_blas_product){.m = a.dims[row], .n = b.dims[column], .k = a.dims[column], .batch = 1};
    for (int axis = row - 1; axis >= 0; axis--) {
        int64_t count = a.dims[axis] == 1 ? b.dims[axis] : a.dims[axis], a_step = step(&a, axis),
                b_step = step(&b, axis);
        if (count == 1)
            continue;
        bool contiguous_rows = (out->k == 1 || a.strides[column] == 1) && a_step >= out->k;
        if (out->batch == 1 && b_step == 0 && (out->m == 1 ? contiguous_rows : a_step == out->m * row_stride)) {
            row_stride = out->m == 1 ? a_step : row_stride;
            out->m *= count;
            continue;
        }
        if (out->batch == 1) {
            out->a.batch_stride = a_step;
            out->b.batch_stride = b_step;
        }
        if (a_step < 0 || b_step < 0 || a_step != out->batch * out->a.batch_stride ||
            b_step != out->batch * out->b.batch_stride)
            return false;
        out->batch *= count;
    }
    return lay_out(out->m, out->k, row_stride, a.strides[column], &out->a) &&
           lay_out(out->k, out->n, b.strides[row], b.strides[column], &out->b);
}

bz_blas_product bz_blas_product_at(const bz_problem *p, bz_blas_weights weights, const int64_t *extents) {
    bz_blas_product product;
    describe(p, weights, extents, &product);
    return product;
}

static bool fits(const bz_blas_product *product) {
    return bz_max(bz_max(product->m, product->n), bz_max(product->k, product->batch)) <= INT32_MAX &&
           bz_max(product->a.leading, product->b.leading) <= INT32_MAX;
}

bool bz_blas_can_read(const bz_problem *p, bz_blas_weights weights, bz_error *err) {
    const bz_variables *v = &p->graph->variables;
    bz_dim depth = bz_size(p->inputs[0].value, -1);
    if (bz_dim_at(depth, v->lowest) == 0 || bz_dim_at(depth, v->highest) == 0 ||
        bz_shape_bound(p->graph, &p->anchor->shape) == 0)
        return bz_decline(err, "an operand can be empty");

    /* Strides that agree by chance at some extents are told apart where one variable differs from the others. */
    bz_blas_product product;
    bool readable = describe(p, weights, v->example, &product) && describe(p, weights, v->highest, &product);
    if (readable && !fits(&product))
        return bz_decline(err, "a dimension does not fit in 32 bits");
    for (int moved = 0; readable && moved < v->count; moved++) {
        int64_t extents[BZ_MAX_VARIABLES];
        for (int i = 0; i < v->count; i++) {
            const bz_definition *d = &v->definitions[i]; /* strides name a product's factors, so the two must agree */
            extents[i] = d->how == BZ_EXTENT_PRODUCT ? bz_dim_at(d->a, extents) * bz_dim_at(d->b, extents)
                                                     : bz_max(v->highest[i] - (i == moved), v->lowest[i]);
        }
        readable = describe(p, weights, extents, &product) || product.m * product.n * product.batch == 0;
    }
    return readable ||
           bz_decline(err, "an operand is not a batch of evenly spaced matrices with contiguous rows or columns");
}

bool bz_blas_accepts(const bz_problem *p, bz_blas_weights weights, bz_error *err) {
    if (!p->anchor || (p->anchor->op != BZ_OP_MATMUL && !is_pointwise(p)))
        return bz_decline(err, "it runs only matrix products and 1x1 convolutions");
    braze_dtype type = p->anchor->type;
    if (type != BRAZE_FLOAT32 && type != BRAZE_FLOAT64 && type != BRAZE_FLOAT16 && type != BRAZE_BFLOAT16)
        return bz_decline(err, "it has no product in %s", bz_dtype(type)->name);
    return bz_blas_can_read(p, weights, err);
}
