/* Leaves, maps, and copies of nodes. */
#include "ir/cells.h"
#include "ir/collective.h"
#include "ir/node.h"
#include "ir/quantised/quantised.h"
#include "ir/recurrence.h"

enum { SMALL_WEIGHT = 512 }; /* bytes; known by content, so that equal ones are one node */

static bool is_storable(bz_graph *g, braze_dtype type) {
    if (!bz_dtype_in(type, BZ_NUMBERS | BZ_BOOLS))
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "a tensor of type %s cannot be computed with", bz_dtype(type)->name);
    return !bz_graph_failed(g);
}

bz_value bz_input(bz_graph *g, braze_dtype type, bz_shape shape) {
    if (!is_storable(g, type))
        return bz_failed_value();
    bz_parameters p = bz_no_parameters();
    p.index = (int)g->inputs.count;
    bz_value v = bz_make_node(g, BZ_OP_INPUT, type, shape, 0, NULL, &p);
    return !bz_graph_failed(g) && bz_push(&g->inputs, &g->error, v) ? v : bz_failed_value();
}

void bz_output(bz_graph *g, bz_value v) {
    if (!bz_graph_failed(g))
        (void)bz_push(&g->outputs, &g->error, v);
}

bz_value bz_constant(bz_graph *g, braze_dtype type, bz_shape shape, const void *data) {
    for (int axis = 0; axis < shape.rank && axis < BZ_MAX_RANK; axis++)
        bz_dim_number(g, shape.dims[axis]);
    if (!is_storable(g, type) || !bz_settle_shape(g, &shape))
        return bz_failed_value();
    bz_parameters p = bz_no_parameters();
    p.constant.content = bz_hash_bytes((bz_hash){0}, data, (size_t)(bz_shape_bound(g, &shape) * bz_dtype_size(type)));
    return bz_make_constant(g, type, shape, data, &p);
}

bz_value bz_weight(bz_graph *g, const bz_tensor *tensor) {
    bz_shape shape = bz_shape_of(tensor->rank, tensor->dims);
    if (!is_storable(g, tensor->type) || bz_tensor_bytes(tensor) <= SMALL_WEIGHT)
        return bz_constant(g, tensor->type, shape, tensor->data);
    bz_parameters p = bz_no_parameters();
    p.constant.content.low = (uintptr_t)tensor->data;
    p.constant.borrowed = true;
    return bz_make_constant(g, tensor->type, shape, tensor->data, &p);
}

static bz_value scalar(bz_graph *g, braze_dtype type, bz_scalar number, braze_dtype from) {
    int64_t element = 0;
    if (is_storable(g, type))
        bz_scalar_store(type, &element, bz_scalar_cast(number, from, type));
    return bz_constant(g, type, (bz_shape){0}, &element);
}

bz_value bz_real(bz_graph *g, braze_dtype type, double number) {
    return scalar(g, type, (bz_scalar){.real = number}, BRAZE_FLOAT64);
}

bz_value bz_integer(bz_graph *g, braze_dtype type, int64_t number) {
    return scalar(g, type, (bz_scalar){.integer = number}, BRAZE_INT64);
}

bz_value bz_full(bz_graph *g, braze_dtype type, bz_shape shape, double number) {
    return bz_broadcast(g, bz_real(g, type, number), shape);
}

bz_value bz_extent(bz_graph *g, bz_dim d) {
    if (!bz_dim_varies(g, d))
        return bz_integer(g, BRAZE_INT64, bz_dim_example(g, d));
    bz_parameters p = bz_no_parameters();
    p.extent = bz_dim_simplify(g, d);
    return bz_make_node(g, BZ_OP_EXTENT, BRAZE_INT64, (bz_shape){0}, 0, NULL, &p);
}

bz_value bz_extents(bz_graph *g, int count, const bz_dim *dims) {
    int64_t *numbers = bz_graph_allocate(g, (size_t)count, sizeof *numbers);
    bz_value *parts = bz_graph_allocate(g, (size_t)count, sizeof(bz_value));
    if (!numbers || !parts)
        return bz_failed_value();
    bool varies = false;
    for (int i = 0; i < count; i++) {
        numbers[i] = bz_dim_example(g, dims[i]);
        varies |= bz_dim_varies(g, dims[i]);
    }
    if (!varies)
        return bz_constant(g, BRAZE_INT64, BZ_SHAPE(count), numbers);
    for (int i = 0; i < count; i++)
        parts[i] = bz_with_rank(g, bz_extent(g, dims[i]), 1);
    return bz_concat(g, count, parts, 0);
}

bz_value bz_iota(bz_graph *g, bz_dim count) {
    return bz_make_node(g, BZ_OP_IOTA, BRAZE_INT64, (bz_shape){1, {count}}, 0, NULL, NULL);
}

bz_value bz_iota_along(bz_graph *g, int rank, int axis, bz_dim count) {
    bz_shape shape = {.rank = rank};
    axis = bz_axis(g, axis, rank);
    for (int i = 0; i < rank && i < BZ_MAX_RANK; i++)
        shape.dims[i] = i == axis ? count : bz_dim_of(1);
    return bz_reshape(g, bz_iota(g, count), shape);
}

int bz_axis(bz_graph *g, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    bz_graph_fail(g, BRAZE_BAD_MODEL, "axis %" PRId64 " is out of range for a tensor of rank %d", axis, rank);
    return 0;
}

/* Broadcasts move after the map, so that it is computed once for each distinct element. */
static bz_value make_map(bz_graph *g, bz_function function, braze_dtype type, int arity, const bz_value *arguments) {
    bz_shape whole = {0}, distinct = {0};
    bz_value inputs[3];
    for (int i = 0; i < arity; i++)
        whole = bz_broadcast_shapes(g, &whole, &arguments[i]->shape);
    for (int i = 0; i < arity; i++) {
        inputs[i] = arguments[i]->op == BZ_OP_BROADCAST ? arguments[i]->inputs[0] : arguments[i];
        inputs[i] = bz_conform(g, inputs[i], &whole);
        distinct = bz_broadcast_shapes(g, &distinct, &inputs[i]->shape);
    }
    if (bz_shape_bound(g, &whole) == 0)
        return bz_full(g, type, whole, 0);
    bz_parameters p = bz_no_parameters();
    p.function = function;
    return bz_broadcast(g, bz_make_node(g, BZ_OP_MAP, type, distinct, arity, inputs, &p), whole);
}

bz_value bz_map(bz_graph *g, bz_function function, const bz_value *arguments) {
    const bz_function_info *info = bz_function_of(function);
    bz_value last = arguments[info->arity - 1];
    bool valid = bz_expect_type(g, info->name, last, info->accepts) &&
                 (info->arity == 1 || bz_expect_same_type(g, info->name, arguments[info->arity - 2], last)) &&
                 (function != BZ_SELECT || bz_expect_type(g, "a condition", arguments[0], BZ_BOOLS));
    return valid ? make_map(g, function, info->gives_bool ? BRAZE_BOOL : last->type, info->arity, arguments)
                 : bz_failed_value();
}

bz_value bz_cast(bz_graph *g, bz_value x, braze_dtype type) {
    if (!is_storable(g, type))
        return bz_failed_value();
    return x->type == type ? x : make_map(g, BZ_CAST, type, 1, &x);
}

bz_value bz_bitcast(bz_graph *g, bz_value x, braze_dtype type) {
    if (!is_storable(g, type) || bz_dtype_size(type) != bz_dtype_size(x->type))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "the bits of %s cannot be read as %s", bz_dtype(x->type)->name,
                             bz_dtype(type)->name);
    return x->type == type ? x : make_map(g, BZ_BITCAST, type, 1, &x);
}

static bz_value copy_map(bz_graph *g, bz_value node, const bz_value *in) {
    if (node->as.function == BZ_CAST)
        return bz_cast(g, in[0], node->type);
    return node->as.function == BZ_BITCAST ? bz_bitcast(g, in[0], node->type) : bz_map(g, node->as.function, in);
}

static bz_value copy_pad(bz_graph *g, bz_value node, const bz_value *in) {
    bz_dim after[BZ_MAX_RANK];
    for (int axis = 0; axis < node->shape.rank; axis++)
        after[axis] = bz_dim_sub(g, bz_dim_sub(g, node->shape.dims[axis], bz_size(in[0], axis)), node->as.before[axis]);
    return bz_pad(g, in[0], node->as.before, after, in[1]);
}

bz_value bz_copy_node(bz_graph *g, bz_value node, const bz_value *in) {
    const bz_parameters *p = &node->as;
    const bz_dim *spatial = node->shape.dims + 1;
    if (bz_graph_failed(g))
        return bz_failed_value();
    switch (node->op) {
    case BZ_OP_INPUT: return g->inputs.items[p->index];
    case BZ_OP_CONSTANT: return bz_make_constant(g, node->type, node->shape, node->data, p);
    case BZ_OP_EXTENT: return bz_extent(g, p->extent);
    case BZ_OP_IOTA: return bz_iota(g, node->shape.dims[0]);
    case BZ_OP_PARAMETER: return bz_make_node(g, node->op, node->type, node->shape, 0, NULL, p);
    case BZ_OP_RESHAPE: return bz_reshape(g, in[0], node->shape);
    case BZ_OP_TRANSPOSE: return bz_transpose(g, in[0], p->order);
    case BZ_OP_SLICE: return bz_slice_all(g, in[0], p->slice.starts, p->slice.steps, node->shape);
    case BZ_OP_BROADCAST: return bz_broadcast(g, in[0], node->shape);
    case BZ_OP_MAP: return copy_map(g, node, in);
    case BZ_OP_REDUCE: return bz_reduce(g, p->reduce.kind, in[0], p->reduce.axes);
    case BZ_OP_PAD: return copy_pad(g, node, in);
    case BZ_OP_CONCAT: return bz_concat(g, node->input_count, in, p->axis);
    case BZ_OP_GATHER: return bz_gather(g, in[0], in[1], p->axis);
    case BZ_OP_SOFTMAX: return bz_softmax(g, in[0], p->softmax.axis, p->softmax.logarithm);
    case BZ_OP_LAYER_NORM: return bz_layer_norm(g, in[0], in[1], in[2], p->norm.axis, p->norm.epsilon, p->norm.centred);
    case BZ_OP_MATMUL: return bz_matmul(g, in[0], in[1]);
    case BZ_OP_CONV: return bz_conv(g, in[0], in[1], &p->window, spatial);
    case BZ_OP_CONV_TRANSPOSE: return bz_conv_transpose(g, in[0], in[1], &p->window, spatial);
    case BZ_OP_CONV_WEIGHTS: return bz_conv_weights(g, in[0], in[1], &p->window);
    case BZ_OP_POOL: return bz_pool_windows(g, in[0], &p->window, spatial);
    case BZ_OP_ATTENTION:
        return bz_attention(g, in[0], in[1], in[2], node->input_count > 3 ? in[3] : NULL, p->attention.scale,
                            p->attention.causal * BZ_ATTENTION_CAUSAL | p->attention.guarded * BZ_ATTENTION_GUARDED |
                                p->attention.zeroes_nan * BZ_ATTENTION_ZEROES_NAN);
    case BZ_OP_SCATTER:
        return p->scatter.is_distinct ? bz_scatter_distinct(g, in[0], in[1], in[2], p->scatter.axis)
                                      : bz_scatter(g, p->scatter.kind, in[0], in[1], in[2], p->scatter.axis);
    case BZ_OP_SCAN: return bz_scan(g, p->scan.kind, in[0], p->scan.axis, p->scan.exclusive, p->scan.reverse);
    case BZ_OP_ARGSORT: return bz_argsort(g, in[0], p->sort.axis, p->sort.descending, bz_size(node, p->sort.axis));
    case BZ_OP_DEQUANTISE: return bz_copy_dequantise(g, node, in);
    case BZ_OP_RECURRENCE: return bz_copy_recurrence(g, node, in);
    case BZ_OP_CELLS: return bz_copy_cells(g, node, in);
    case BZ_OP_COLLECTIVE: return bz_copy_collective(g, node, in);
    case BZ_OP_END: break;
    }
    return bz_failed_value();
}
