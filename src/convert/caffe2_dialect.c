/* The core operations in Caffe2's operators: only those that Braze runs too, and only on the types that Caffe2's CPU
 * kernels take. */
#include "convert/translation.h"
#include "formats/caffe2/reader.h"

#include <math.h>

static bool has_type(braze_dtype type) {
    return type == BRAZE_FLOAT32 || type == BRAZE_INT32 || type == BRAZE_INT64 || type == BRAZE_BOOL;
}

static int size_of(bz_translation *t, int x, int axis) {
    int size = bz_emit(t, "Shape", BZ_IDS(x));
    bz_with_ints(t, "axes", BZ_INTS(axis));
    return size;
}

static int take(bz_translation *t, int x, int indices, int axis) {
    int y = bz_emit(t, "Gather", BZ_IDS(x, indices));
    bz_with_int(t, "axis", axis);
    bz_with_int(t, "wrap_indices", 1);
    return y;
}

static int cast(bz_translation *t, int x, braze_dtype type) {
    int y = bz_emit(t, "Cast", BZ_IDS(x));
    bz_with_int(t, "to", bz_caffe2_dtype_number(type));
    return y;
}

static int squeezed(bz_translation *t, int x, int rank) {
    static const int64_t axes[BZ_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    int y = bz_emit(t, "Squeeze", BZ_IDS(x));
    bz_with_ints(t, "dims", (bz_int_list){axes, rank});
    return y;
}

static int reshape(bz_translation *t, bz_value v) {
    int64_t dims[BZ_MAX_RANK];
    int x = bz_write(t, v->inputs[0]);
    if (v->shape.rank == 0)
        return squeezed(t, x, v->inputs[0]->shape.rank);
    if (!bz_shape_argument(&v->shape, dims))
        return bz_emit_node(t, "Reshape", BZ_IDS(x, bz_write_dims(t, v->shape.rank, v->shape.dims)), 2, NULL, 0);
    int y = bz_emit_node(t, "Reshape", BZ_IDS(x), 2, NULL, 0);
    bz_with_ints(t, "shape", (bz_int_list){dims, v->shape.rank});
    return y;
}

/* Caffe2's Slice cuts one axis, with no step. */
static int slice(bz_translation *t, bz_value v) {
    int rank = v->shape.rank, x = bz_write(t, v->inputs[0]);
    for (int axis = 0; axis < rank; axis++) {
        bz_dim start = v->as.slice.starts[axis], count = bz_size(v, axis);
        int64_t step = v->as.slice.steps[axis], starts[BZ_MAX_RANK] = {0}, ends[BZ_MAX_RANK];
        if (step == 1 && bz_dim_same(count, bz_size(v->inputs[0], axis)))
            continue;
        if (start.scale || count.scale)
            return BZ_ABSENT;
        if (step != 1) {
            bz_value indices =
                bz_plus(t->g, bz_times(t->g, bz_iota(t->g, count), (double)step), (double)start.constant);
            x = take(t, x, bz_write(t, indices), axis);
            continue;
        }
        for (int i = 0; i < rank; i++)
            ends[i] = i == axis ? start.constant + count.constant : -1;
        starts[axis] = start.constant;
        x = bz_emit(t, "Slice", BZ_IDS(x));
        bz_with_ints(t, "starts", (bz_int_list){starts, rank});
        bz_with_ints(t, "ends", (bz_int_list){ends, rank});
    }
    return x;
}

static int broadcast(bz_translation *t, bz_value v) {
    bool is_bool = v->type == BRAZE_BOOL;
    int x = bz_write(t, is_bool ? bz_cast(t->g, v->inputs[0], BRAZE_INT32) : v->inputs[0]);
    int y = bz_emit(t, "Expand", BZ_IDS(x, bz_write_dims(t, v->shape.rank, v->shape.dims)));
    return is_bool ? cast(t, y, BRAZE_BOOL) : y;
}

static int pad(bz_translation *t, bz_value v) {
    bz_graph *g = t->g;
    bz_value x = v->inputs[0];
    for (int axis = 0; axis < v->shape.rank; axis++) {
        bz_shape before = x->shape, after = x->shape;
        before.dims[axis] = v->as.before[axis];
        after.dims[axis] = bz_dim_sub(g, bz_size(v, axis), bz_dim_add(g, v->as.before[axis], bz_size(x, axis)));
        bz_value parts[3];
        int count = 0;
        if (!bz_dim_is(before.dims[axis], 0))
            parts[count++] = bz_broadcast(g, v->inputs[1], before);
        parts[count++] = x;
        if (!bz_dim_is(after.dims[axis], 0))
            parts[count++] = bz_broadcast(g, v->inputs[1], after);
        x = count > 1 ? bz_concat(g, count, parts, axis) : x;
    }
    return x->op == BZ_OP_PAD ? BZ_ABSENT : bz_write(t, x);
}

static int concat(bz_translation *t, bz_value v) {
    int *parts = bz_graph_allocate(t->g, (size_t)v->input_count, sizeof *parts);
    for (int i = 0; parts && i < v->input_count; i++)
        parts[i] = bz_write(t, v->inputs[i]);
    int y = bz_emit_node(t, "Concat", (bz_ids){parts, parts ? v->input_count : 0}, 2, NULL, 0);
    bz_with_int(t, "axis", v->as.axis);
    return y;
}

/* A map whose second argument is one number, where Caffe2 has an operator that takes it as an argument. */
static int map_with_number(bz_translation *t, bz_value v) {
    bz_function f = v->as.function;
    double number, low;
    if ((f != BZ_MIN && f != BZ_MAX && f != BZ_POW) || v->type != BRAZE_FLOAT32 ||
        !bz_is_uniform(v->inputs[1], &number) || !bz_shape_same(&v->shape, &v->inputs[0]->shape))
        return BZ_ABSENT;
    bz_value x = v->inputs[0];
    bool clamps = f == BZ_MIN && bz_is_map(x, BZ_MAX) && bz_is_uniform(x->inputs[1], &low) && low <= number &&
                  bz_shape_same(&v->shape, &x->inputs[0]->shape);
    int y = bz_emit(t, f == BZ_POW ? "Pow" : "Clip", BZ_IDS(bz_write(t, clamps ? x->inputs[0] : x)));
    if (f == BZ_POW) {
        bz_with_float(t, "exponent", number);
        return y;
    }
    bz_with_float(t, "min", clamps ? low : f == BZ_MAX ? number : -INFINITY);
    bz_with_float(t, "max", f == BZ_MIN ? number : INFINITY);
    return y;
}

static int map(bz_translation *t, bz_value v) {
    static const struct {
        const char *op;
        bz_class classes; /* of its last input */
        bool same_shapes;
    } rows[BZ_FUNCTION_END] = {
        [BZ_NEG] = {"Negative", BZ_NUMBERS},
        [BZ_ABS] = {"Abs", BZ_FLOATS},
        [BZ_SIGN] = {"Sign", BZ_NUMBERS},
        [BZ_NOT] = {"Not", BZ_BOOLS},
        [BZ_FLOOR] = {"Floor", BZ_FLOATS},
        [BZ_CEIL] = {"Ceil", BZ_FLOATS},
        [BZ_SQRT] = {"Sqrt", BZ_FLOATS},
        [BZ_EXP] = {"Exp", BZ_FLOATS},
        [BZ_LOG] = {"Log", BZ_FLOATS},
        [BZ_SIN] = {"Sin", BZ_FLOATS},
        [BZ_COS] = {"Cos", BZ_FLOATS},
        [BZ_TAN] = {"Tan", BZ_FLOATS},
        [BZ_ASIN] = {"Asin", BZ_FLOATS},
        [BZ_ACOS] = {"Acos", BZ_FLOATS},
        [BZ_ATAN] = {"Atan", BZ_FLOATS},
        [BZ_SINH] = {"Sinh", BZ_FLOATS},
        [BZ_COSH] = {"Cosh", BZ_FLOATS},
        [BZ_TANH] = {"Tanh", BZ_FLOATS},
        [BZ_ERF] = {"Erf", BZ_FLOATS},
        [BZ_RELU] = {"Relu", BZ_FLOATS},
        [BZ_SIGMOID] = {"Sigmoid", BZ_FLOATS},
        [BZ_ADD] = {"Add", BZ_NUMBERS},
        [BZ_SUB] = {"Sub", BZ_NUMBERS},
        [BZ_MUL] = {"Mul", BZ_NUMBERS},
        [BZ_DIV] = {"Div", BZ_NUMBERS},
        [BZ_POW] = {"Pow", BZ_FLOATS, true},
        [BZ_MIN] = {"Min", BZ_FLOATS, true},
        [BZ_MAX] = {"Max", BZ_FLOATS, true},
        [BZ_AND] = {"And", BZ_BOOLS},
        [BZ_OR] = {"Or", BZ_BOOLS},
        [BZ_XOR] = {"Xor", BZ_BOOLS},
        [BZ_EQUAL] = {"EQ", (bz_class)(BZ_NUMBERS | BZ_BOOLS)},
        [BZ_LESS] = {"LT", BZ_NUMBERS},
        [BZ_LESS_EQUAL] = {"LE", BZ_NUMBERS},
        [BZ_SELECT] = {"Where", BZ_NUMBERS, true},
    };
    bz_function f = v->as.function;
    if (f == BZ_CAST)
        return cast(t, bz_write(t, v->inputs[0]), v->type);
    if ((f == BZ_MIN || f == BZ_MAX) && bz_dtype_in(v->type, BZ_INTEGERS))
        return bz_write(t, bz_select(t->g, bz_less(t->g, v->inputs[f == BZ_MAX], v->inputs[f == BZ_MIN]), v->inputs[0],
                                     v->inputs[1]));
    int inputs[3], y = map_with_number(t, v);
    if (y != BZ_ABSENT || !rows[f].op || !bz_dtype_in(v->inputs[v->input_count - 1]->type, rows[f].classes))
        return y;
    for (int i = 0; i < v->input_count; i++)
        inputs[i] = rows[f].same_shapes ? bz_write_broadcast(t, v->inputs[i], &v->shape) : bz_write(t, v->inputs[i]);
    return bz_emit(t, rows[f].op, (bz_ids){inputs, v->input_count});
}

static int reduce(bz_translation *t, bz_value v) {
    static const char *const names[BZ_REDUCE_LAST] = {
        [BZ_REDUCE_SUM] = "ReduceSum", [BZ_REDUCE_MEAN] = "ReduceMean", [BZ_REDUCE_MAX] = "ReduceMax",
        [BZ_REDUCE_MIN] = "ReduceMin", [BZ_REDUCE_ARGMAX] = "ArgMax",   [BZ_REDUCE_ARGMIN] = "ArgMin"};
    bz_reduction kind = v->as.reduce.kind;
    if (!names[kind] || bz_shape_bound(t->g, &v->inputs[0]->shape) == 0 ||
        !bz_dtype_in(v->inputs[0]->type, kind == BZ_REDUCE_MEAN ? BZ_FLOATS : BZ_NUMBERS))
        return BZ_ABSENT;
    int64_t axes[BZ_MAX_RANK] = {0};
    int count = 0, y = bz_emit(t, names[kind], BZ_IDS(bz_write(t, v->inputs[0])));
    for (int axis = 0; axis < v->shape.rank; axis++)
        if (v->as.reduce.axes >> axis & 1)
            axes[count++] = axis;
    if (kind >= BZ_REDUCE_ARGMAX)
        bz_with_int(t, "axis", axes[0]);
    else
        bz_with_ints(t, "axes", (bz_int_list){axes, count});
    return y;
}

static int softmax(bz_translation *t, bz_value v) {
    int rank = v->shape.rank, axis = v->as.softmax.axis;
    int y = bz_emit(t, "Softmax", BZ_IDS(bz_emit_moved_axis(t, bz_write(t, v->inputs[0]), rank, axis, rank - 1)));
    bz_with_int(t, "axis", rank - 1);
    return bz_emit_moved_axis(t, y, rank, rank - 1, axis);
}

/* A product with a matrix of weights is FC, which is the faster in Caffe2. */
static int matmul(bz_translation *t, bz_value v) {
    bz_graph *g = t->g;
    bz_value b = v->inputs[1];
    int rank = v->shape.rank, x = bz_write(t, v->inputs[0]);
    if (v->type != BRAZE_FLOAT32)
        return BZ_ABSENT;
    if (!bz_is_constant(b) || !bz_dim_is(bz_shape_product(g, &b->shape, 0, rank - 2), 1)) {
        int y = bz_emit(t, "BatchMatMul", BZ_IDS(x, bz_write(t, b)));
        bz_with_int(t, "broadcast", 1);
        return y;
    }
    int w = bz_write(t, bz_move_axis(g, bz_reshape(g, b, BZ_DIMS(bz_size(b, -2), bz_size(b, -1))), 0, 1));
    int y = bz_emit(t, "FC", BZ_IDS(x, w, bz_write(t, bz_full(g, v->type, BZ_DIMS(bz_size(b, -1)), 0))));
    bz_with_int(t, "axis", rank - 1);
    return y;
}

static int window(bz_translation *t, bz_value v) {
    bz_sliding s;
    bz_value input;
    int64_t extra[BZ_MAX_SPATIAL];
    bool is_pool = v->op == BZ_OP_POOL, is_transposed = v->op == BZ_OP_CONV_TRANSPOSE;
    bz_reduction kind = v->as.window.reduction;
    if (v->type != BRAZE_FLOAT32 || v->shape.rank > 5 || (is_transposed && v->shape.rank != 4) ||
        !bz_explicit_window(t, v, &s, &input, extra))
        return BZ_ABSENT;
    for (int i = 0; i < s.rank; i++)
        if (v->op != BZ_OP_CONV && s.window.dilations[i] > 1)
            return bz_refuse(t, "Caffe2 dilates only plain convolutions");
    int x = bz_write_channels_first(t, input), w = is_pool ? BZ_ABSENT : bz_write_channels_first(t, v->inputs[1]);
    const char *op = !is_pool                ? is_transposed ? "ConvTranspose" : "Conv"
                     : kind == BZ_REDUCE_MAX ? "MaxPool"
                                             : "AveragePool";
    int y = bz_emit(t, op, BZ_IDS(x, w));
    bz_with_window(t, "kernels", &s);
    bz_with_pads(t, &s);
    if (is_transposed)
        bz_with_ints(t, "adjs", (bz_int_list){extra, s.rank});
    if (is_pool && kind == BZ_REDUCE_SUM) {
        bz_with_int(t, "count_include_pad", 1);
        y = bz_emit(t, "Scale", BZ_IDS(y));
        bz_with_float(t, "scale", bz_window_volume(&s));
    }
    return bz_emit_channels_last(t, y, v->shape.rank);
}

static int write_operation(bz_translation *t, bz_value v) {
    switch (v->op) {
    case BZ_OP_EXTENT: return squeezed(t, bz_write_dims(t, 1, &v->as.extent), 1);
    case BZ_OP_IOTA: return bz_emit(t, "Range", BZ_IDS(bz_write_dims(t, 1, v->shape.dims)));
    case BZ_OP_RESHAPE: return reshape(t, v);
    case BZ_OP_SLICE: return slice(t, v);
    case BZ_OP_BROADCAST: return broadcast(t, v);
    case BZ_OP_MAP: return map(t, v);
    case BZ_OP_REDUCE: return reduce(t, v);
    case BZ_OP_PAD: return pad(t, v);
    case BZ_OP_CONCAT: return concat(t, v);
    case BZ_OP_SOFTMAX: return softmax(t, v);
    case BZ_OP_MATMUL: return matmul(t, v);
    case BZ_OP_CONV:
    case BZ_OP_CONV_TRANSPOSE:
    case BZ_OP_POOL: return window(t, v);
    default: return BZ_ABSENT;
    }
}

const bz_dialect bz_caffe2_dialect = {.name = "Caffe2",
                                      .domain = "caffe2",
                                      .opset = 1,
                                      .source_domain = "",
                                      .rules = bz_rules_to_caffe2,
                                      .identity = "Copy",
                                      .permutation = "axes",
                                      .has_type = has_type,
                                      .size_of = size_of,
                                      .take = take,
                                      .write = write_operation};
