/* The core operations in ONNX's operators. */
#include "convert/translation.h"

enum { OPSET = 18 }; /* the first whose scatters take a maximum */

static bool has_type(braze_dtype type) { return type <= BRAZE_BFLOAT16; }

static int size_of(bz_translation *t, int x, int axis) {
    int size = bz_emit(t, "Shape", BZ_IDS(x));
    bz_with_int(t, "start", axis);
    bz_with_int(t, "end", axis + 1);
    return size;
}

static int along(bz_translation *t, const char *op, bz_ids inputs, int axis) {
    int y = bz_emit(t, op, inputs);
    bz_with_int(t, "axis", axis);
    return y;
}

static int take(bz_translation *t, int x, int indices, int axis) {
    return along(t, "Gather", BZ_IDS(x, indices), axis);
}

static int scalar(bz_translation *t, int64_t number) { return bz_write(t, bz_integer(t->g, BRAZE_INT64, number)); }

static int reshape(bz_translation *t, bz_value v) {
    int64_t dims[BZ_MAX_RANK];
    int x = bz_write(t, v->inputs[0]);
    bool is_empty = bz_shape_bound(t->g, &v->shape) == 0;
    int shape = !is_empty && bz_shape_argument(&v->shape, dims) ? bz_emit_ints(t, (bz_int_list){dims, v->shape.rank})
                                                                : bz_write_dims(t, v->shape.rank, v->shape.dims);
    int y = bz_emit(t, "Reshape", BZ_IDS(x, shape));
    if (is_empty)
        bz_with_int(t, "allowzero", 1);
    return y;
}

static int slice(bz_translation *t, bz_value v) {
    bz_dim starts[BZ_MAX_RANK], ends[BZ_MAX_RANK];
    int64_t axes[BZ_MAX_RANK], steps[BZ_MAX_RANK];
    int count = 0, x = bz_write(t, v->inputs[0]);
    for (int axis = 0; axis < v->shape.rank; axis++) {
        bz_dim start = v->as.slice.starts[axis];
        int64_t step = v->as.slice.steps[axis];
        if (step == 1 && bz_dim_same(bz_size(v, axis), bz_size(v->inputs[0], axis)))
            continue;
        bz_dim end = bz_dim_add(t->g, start, bz_dim_mul(t->g, bz_size(v, axis), bz_dim_of(step)));
        starts[count] = start;
        ends[count] = !end.scale && end.constant < 0 ? bz_dim_of(INT64_MIN) : end;
        axes[count] = axis;
        steps[count++] = step;
    }
    int first = bz_write_dims(t, count, starts), last = bz_write_dims(t, count, ends);
    int listed = bz_emit_ints(t, (bz_int_list){axes, count});
    return bz_emit(t, "Slice", BZ_IDS(x, first, last, listed, bz_emit_ints(t, (bz_int_list){steps, count})));
}

static int pad(bz_translation *t, bz_value v) {
    bz_dim pads[2 * BZ_MAX_RANK];
    int rank = v->shape.rank, x = bz_write(t, v->inputs[0]), fill = bz_write(t, v->inputs[1]);
    for (int axis = 0; axis < rank; axis++) {
        pads[axis] = v->as.before[axis];
        pads[rank + axis] =
            bz_dim_sub(t->g, bz_size(v, axis), bz_dim_add(t->g, pads[axis], bz_size(v->inputs[0], axis)));
    }
    return bz_emit(t, "Pad", BZ_IDS(x, bz_write_dims(t, 2 * rank, pads), fill));
}

static bz_ids written_inputs(bz_translation *t, bz_value v) {
    int *ids = bz_graph_allocate(t->g, (size_t)v->input_count, sizeof *ids);
    for (int i = 0; ids && i < v->input_count; i++)
        ids[i] = bz_write(t, v->inputs[i]);
    return (bz_ids){ids, ids ? v->input_count : 0};
}

static int map(bz_translation *t, bz_value v) {
    static const char *const names[BZ_FUNCTION_END] = {
        [BZ_CAST] = "Cast",    [BZ_NEG] = "Neg",         [BZ_ABS] = "Abs",
        [BZ_SIGN] = "Sign",    [BZ_NOT] = "Not",         [BZ_FLOOR] = "Floor",
        [BZ_CEIL] = "Ceil",    [BZ_ROUND] = "Round",     [BZ_SQRT] = "Sqrt",
        [BZ_EXP] = "Exp",      [BZ_LOG] = "Log",         [BZ_SIN] = "Sin",
        [BZ_COS] = "Cos",      [BZ_TAN] = "Tan",         [BZ_ASIN] = "Asin",
        [BZ_ACOS] = "Acos",    [BZ_ATAN] = "Atan",       [BZ_SINH] = "Sinh",
        [BZ_COSH] = "Cosh",    [BZ_TANH] = "Tanh",       [BZ_ASINH] = "Asinh",
        [BZ_ACOSH] = "Acosh",  [BZ_ATANH] = "Atanh",     [BZ_ERF] = "Erf",
        [BZ_RELU] = "Relu",    [BZ_ADD] = "Add",         [BZ_SUB] = "Sub",
        [BZ_MUL] = "Mul",      [BZ_DIV] = "Div",         [BZ_REM] = "Mod",
        [BZ_MOD] = "Mod",      [BZ_POW] = "Pow",         [BZ_MIN] = "Min",
        [BZ_MAX] = "Max",      [BZ_AND] = "And",         [BZ_OR] = "Or",
        [BZ_XOR] = "Xor",      [BZ_EQUAL] = "Equal",     [BZ_LESS] = "Less",
        [BZ_SELECT] = "Where", [BZ_SIGMOID] = "Sigmoid", [BZ_LESS_EQUAL] = "LessOrEqual"};
    static const char *const bitwise[BZ_FUNCTION_END] = {
        [BZ_NOT] = "BitwiseNot", [BZ_AND] = "BitwiseAnd", [BZ_OR] = "BitwiseOr", [BZ_XOR] = "BitwiseXor"};
    bz_function f = v->as.function;
    bz_ids inputs = written_inputs(t, v);
    if (!names[f] || (f == BZ_MOD && bz_is_float(v->type)))
        return BZ_ABSENT;
    int y = bz_emit(t, bitwise[f] && v->type != BRAZE_BOOL ? bitwise[f] : names[f], inputs);
    if (f == BZ_CAST)
        bz_with_int(t, "to", v->type);
    if (f == BZ_REM)
        bz_with_int(t, "fmod", 1);
    return y;
}

static int reduce(bz_translation *t, bz_value v) {
    static const char *const names[] = {
        [BZ_REDUCE_SUM] = "ReduceSum", [BZ_REDUCE_MEAN] = "ReduceMean", [BZ_REDUCE_PRODUCT] = "ReduceProd",
        [BZ_REDUCE_MAX] = "ReduceMax", [BZ_REDUCE_MIN] = "ReduceMin",   [BZ_REDUCE_ARGMAX] = "ArgMax",
        [BZ_REDUCE_ARGMIN] = "ArgMin"};
    int64_t axes[BZ_MAX_RANK] = {0};
    int count = 0, x = bz_write(t, v->inputs[0]);
    for (int axis = 0; axis < v->shape.rank; axis++)
        if (v->as.reduce.axes >> axis & 1)
            axes[count++] = axis;
    if (v->inputs[0]->type == BRAZE_BOOL)
        return BZ_ABSENT;
    if (v->as.reduce.kind >= BZ_REDUCE_ARGMAX)
        return along(t, names[v->as.reduce.kind], BZ_IDS(x), (int)axes[0]);
    return bz_emit(t, names[v->as.reduce.kind], BZ_IDS(x, bz_emit_ints(t, (bz_int_list){axes, count})));
}

static int gather(bz_translation *t, bz_value v) {
    bz_shape whole = v->shape;
    whole.dims[v->as.axis] = bz_size(v->inputs[0], v->as.axis);
    int x = bz_write_broadcast(t, v->inputs[0], &whole);
    return along(t, "GatherElements", BZ_IDS(x, bz_write_broadcast(t, v->inputs[1], &v->shape)), v->as.axis);
}

static int scatter(bz_translation *t, bz_value v) {
    static const char *const reductions[] = {[BZ_REDUCE_SUM] = "add",
                                             [BZ_REDUCE_PRODUCT] = "mul",
                                             [BZ_REDUCE_MAX] = "max",
                                             [BZ_REDUCE_MIN] = "min",
                                             [BZ_REDUCE_LAST] = "none"};
    int x = bz_write(t, v->inputs[0]), indices = bz_write_broadcast(t, v->inputs[1], &v->inputs[2]->shape);
    int y = along(t, "ScatterElements", BZ_IDS(x, indices, bz_write(t, v->inputs[2])), v->as.scatter.axis);
    bz_with_string(t, "reduction", reductions[v->as.scatter.kind]);
    return y;
}

static int scan(bz_translation *t, bz_value v) {
    if (v->as.scan.kind != BZ_REDUCE_SUM)
        return BZ_ABSENT;
    int x = bz_write(t, v->inputs[0]), y = bz_emit(t, "CumSum", BZ_IDS(x, scalar(t, v->as.scan.axis)));
    bz_with_int(t, "exclusive", v->as.scan.exclusive);
    bz_with_int(t, "reverse", v->as.scan.reverse);
    return y;
}

static int argsort(bz_translation *t, bz_value v) {
    int x = bz_write(t, v->inputs[0]), count = bz_write_dims(t, 1, &v->shape.dims[v->as.sort.axis]);
    int sorted = bz_emit_node(t, "TopK", BZ_IDS(x, count), 2, NULL, 0);
    bz_with_int(t, "axis", v->as.sort.axis);
    bz_with_int(t, "largest", v->as.sort.descending);
    return sorted == BZ_ABSENT ? BZ_ABSENT : sorted + 1;
}

static bool multiplies_codes(bz_value v) { return v->type != v->inputs[0]->type; }

/* For views of bytes that were widened and had one zero point taken off: those views of the bytes. Else NULL. */
static bz_value codes_in(bz_graph *g, bz_value v, bz_value *zero) {
    if (bz_op_is_view(v->op)) {
        bz_value codes = codes_in(g, v->inputs[0], zero);
        return codes ? bz_copy_node(g, v, &codes) : NULL;
    }
    if (!bz_is_map(v, BZ_SUB) || !bz_is_map(v->inputs[0], BZ_CAST) || bz_shape_bound(g, &v->inputs[1]->shape) != 1)
        return NULL;
    bz_value codes = v->inputs[0]->inputs[0];
    *zero = bz_cast(g, bz_reshape(g, v->inputs[1], (bz_shape){0}), codes->type);
    return codes->type == BRAZE_UINT8 || codes->type == BRAZE_INT8 ? codes : NULL;
}

/* A convolution in int32, which is always one of centred codes. Its node is the last one added. */
static int centred_convolution(bz_translation *t, bz_value x, bz_value w) {
    bz_value x_zero = NULL, w_zero = NULL, x_codes = codes_in(t->g, x, &x_zero), w_codes = codes_in(t->g, w, &w_zero);
    if (!w_codes && bz_is_constant(w)) { /* so small that it was folded */
        bz_value lowest = bz_reduce(t->g, BZ_REDUCE_MIN, w, (1U << w->shape.rank) - 1);
        lowest = bz_reshape(t->g, bz_binary(t->g, BZ_MIN, lowest, bz_like(t->g, w, 0)), (bz_shape){0});
        w_codes = bz_cast(t->g, bz_sub(t->g, w, lowest), BRAZE_UINT8);
        w_zero = bz_cast(t->g, bz_unary(t->g, BZ_NEG, lowest), BRAZE_UINT8);
    }
    if (!x_codes || !w_codes)
        return bz_refuse(t, "ONNX convolves no integers but 8-bit codes");
    int inputs[4];
    inputs[0] = bz_write_channels_first(t, x_codes);
    inputs[1] = bz_write_channels_first(t, w_codes);
    inputs[2] = bz_write(t, x_zero);
    inputs[3] = bz_write(t, w_zero);
    return bz_emit(t, "ConvInteger", (bz_ids){inputs, BZ_COUNT(inputs)});
}

static int convolution(bz_translation *t, bz_value v) {
    bz_sliding s;
    bz_value input;
    int64_t extra[BZ_MAX_SPATIAL];
    if (!bz_explicit_window(t, v, &s, &input, extra))
        return BZ_ABSENT;
    bool is_transposed = v->op == BZ_OP_CONV_TRANSPOSE;
    int y;
    if (!is_transposed && input->type == BRAZE_INT32) {
        y = centred_convolution(t, input, v->inputs[1]);
    } else {
        int x = bz_write_channels_first(t, input), w = bz_write_channels_first(t, v->inputs[1]);
        y = bz_emit(t, is_transposed ? "ConvTranspose" : multiplies_codes(v) ? "ConvInteger" : "Conv", BZ_IDS(x, w));
    }
    if (y == BZ_ABSENT)
        return y;
    bz_with_window(t, "kernel_shape", &s);
    bz_with_pads(t, &s);
    if (is_transposed)
        bz_with_ints(t, "output_padding", (bz_int_list){extra, s.rank});
    return bz_emit_channels_last(t, y, v->shape.rank);
}

static int pool(bz_translation *t, bz_value v) {
    bz_sliding s;
    bz_value input;
    int64_t extra[BZ_MAX_SPATIAL];
    bz_reduction kind = v->as.window.reduction;
    if (kind == BZ_REDUCE_ARGMAX || !bz_explicit_window(t, v, &s, &input, extra))
        return BZ_ABSENT;
    for (int i = 0; i < s.rank; i++)
        if (kind != BZ_REDUCE_MAX && s.window.dilations[i] > 1)
            return BZ_ABSENT;
    int y = bz_emit(t, kind == BZ_REDUCE_MAX ? "MaxPool" : "AveragePool", BZ_IDS(bz_write_channels_first(t, input)));
    bz_with_window(t, "kernel_shape", &s);
    bz_with_pads(t, &s);
    if (kind == BZ_REDUCE_SUM) {
        bz_with_int(t, "count_include_pad", 1);
        y = bz_emit(t, "Mul", BZ_IDS(y, bz_write(t, bz_like(t->g, v, bz_window_volume(&s)))));
    }
    return bz_emit_channels_last(t, y, v->shape.rank);
}

static int write_operation(bz_translation *t, bz_value v) {
    switch (v->op) {
    case BZ_OP_EXTENT: return bz_emit(t, "Squeeze", BZ_IDS(bz_write_dims(t, 1, &v->as.extent)));
    case BZ_OP_IOTA: {
        int count = bz_write(t, bz_extent(t->g, v->shape.dims[0])), zero = scalar(t, 0);
        return bz_emit(t, "Range", BZ_IDS(zero, count, scalar(t, 1)));
    }
    case BZ_OP_BROADCAST: {
        int x = bz_write(t, v->inputs[0]);
        return bz_emit(t, "Expand", BZ_IDS(x, bz_write_dims(t, v->shape.rank, v->shape.dims)));
    }
    case BZ_OP_RESHAPE: return reshape(t, v);
    case BZ_OP_SLICE: return slice(t, v);
    case BZ_OP_MAP: return map(t, v);
    case BZ_OP_REDUCE: return reduce(t, v);
    case BZ_OP_PAD: return pad(t, v);
    case BZ_OP_CONCAT: return along(t, "Concat", written_inputs(t, v), v->as.axis);
    case BZ_OP_GATHER: return gather(t, v);
    case BZ_OP_SOFTMAX: return along(t, "Softmax", written_inputs(t, v), v->as.softmax.axis);
    case BZ_OP_MATMUL: return bz_emit(t, multiplies_codes(v) ? "MatMulInteger" : "MatMul", written_inputs(t, v));
    case BZ_OP_CONV:
    case BZ_OP_CONV_TRANSPOSE: return convolution(t, v);
    case BZ_OP_POOL: return pool(t, v);
    case BZ_OP_SCATTER: return scatter(t, v);
    case BZ_OP_SCAN: return scan(t, v);
    case BZ_OP_ARGSORT: return argsort(t, v);
    default: return BZ_ABSENT;
    }
}

const bz_dialect bz_onnx_dialect = {.name = "ONNX",
                                    .domain = "",
                                    .opset = OPSET,
                                    .source_domain = "caffe2",
                                    .rules = bz_rules_to_onnx,
                                    .identity = "Identity",
                                    .permutation = "perm",
                                    .has_type = has_type,
                                    .size_of = size_of,
                                    .take = take,
                                    .write = write_operation};
