/* Evaluates one node. The operations here move elements or map them one by one. */
#include "ir/evaluate/parts.h"

#include <assert.h>
#include <string.h>

/* Within one type the bits are kept, those of a NaN too. */
static void move_element(const bz_walk *to, const bz_walk *from, int64_t ahead) {
    if (to->tensor->type == from->tensor->type)
        memcpy(bz_walk_element(to, 0), bz_walk_element(from, ahead), (size_t)to->size);
    else
        bz_walk_store(to, 0, bz_walk_load(from, ahead));
}

static void move_elements(const bz_tensor *to, bz_walk in) {
    bz_walk out = bz_walk_over(to, to);
    for (int64_t left = bz_tensor_count(to); left > 0; left--, bz_walk_next(&out), bz_walk_next(&in))
        move_element(&out, &in, 0);
}

void bz_evaluate_copy(const bz_tensor *to, const bz_tensor *from) {
    if (to->type != from->type || !bz_tensor_is_dense(to) || !bz_tensor_is_dense(from))
        move_elements(to, bz_walk_over(from, from));
    else if (bz_tensor_count(to) > 0)
        memcpy(to->data, from->data, bz_tensor_bytes(to));
}

static void *advanced(const bz_tensor *tensor, int64_t elements) {
    return (char *)tensor->data + elements * bz_dtype_size(tensor->type);
}

static void iota(const bz_evaluation *e) {
    for (int64_t i = 0; i < e->result->dims[0]; i++)
        bz_scalar_store(e->result->type, advanced(e->result, i * e->result->strides[0]), (bz_scalar){.integer = i});
}

static void transpose(const bz_evaluation *e) {
    bz_tensor view = e->inputs[0];
    for (int axis = 0; axis < view.rank; axis++) {
        view.dims[axis] = e->inputs[0].dims[e->node->as.order[axis]];
        view.strides[axis] = e->inputs[0].strides[e->node->as.order[axis]];
    }
    bz_evaluate_copy(e->result, &view);
}

static void slice(const bz_evaluation *e) {
    bz_tensor view = e->inputs[0];
    for (int axis = 0; axis < view.rank; axis++) {
        view.data = advanced(&view, bz_dim_at(e->node->as.slice.starts[axis], e->extents) * view.strides[axis]);
        view.dims[axis] = e->result->dims[axis];
        view.strides[axis] *= view.dims[axis] == 1 ? 0 : e->node->as.slice.steps[axis];
    }
    bz_evaluate_copy(e->result, &view);
}

static void map(const bz_evaluation *e) {
    bz_value node = e->node;
    int arity = node->input_count;
    braze_dtype from = node->inputs[arity - 1]->type;
    if (node->as.function == BZ_BITCAST && e->inputs[0].type == from && e->result->type == node->type &&
        bz_dtype(from)->bits == bz_dtype(node->type)->bits && node->type != BRAZE_BOOL) {
        bz_tensor renamed = e->inputs[0];
        renamed.type = node->type;
        move_elements(e->result, bz_walk_over(e->result, &renamed));
        return;
    }
    bz_walk out = bz_walk_over(e->result, e->result), in[3];
    for (int i = 0; i < arity; i++)
        in[i] = bz_walk_over(e->result, &e->inputs[i]);
    for (int64_t left = bz_tensor_count(e->result); left > 0; left--, bz_walk_next(&out)) {
        bz_scalar arguments[3];
        for (int i = 0; i < arity; i++) {
            arguments[i] = bz_walk_load(&in[i], 0);
            bz_walk_next(&in[i]);
        }
        bz_walk_store(&out, 0, bz_function_apply(node->as.function, from, node->type, arguments, e->fault));
    }
}

static void pad(const bz_evaluation *e) {
    const bz_tensor *x = &e->inputs[0];
    bz_walk out = bz_walk_over(e->result, e->result), in = bz_walk_over(x, x);
    bz_walk fill = bz_walk_over(&e->inputs[1], &e->inputs[1]);
    for (int64_t left = bz_tensor_count(e->result); left > 0; left--, bz_walk_next(&out)) {
        bool inside = true;
        int64_t offset = 0;
        for (int axis = 0; axis < x->rank && inside; axis++) {
            int64_t at = out.position[axis] - bz_dim_at(e->node->as.before[axis], e->extents);
            inside = at >= 0 && at < x->dims[axis];
            offset += inside ? at * x->strides[axis] : 0;
        }
        move_element(&out, inside ? &in : &fill, inside ? offset : 0);
    }
}

static void concat(const bz_evaluation *e) {
    int axis = e->node->as.axis;
    bz_tensor part = *e->result;
    for (int i = 0; i < e->node->input_count; i++) {
        part.dims[axis] = e->inputs[i].dims[axis];
        bz_evaluate_copy(&part, &e->inputs[i]);
        part.data = advanced(&part, part.dims[axis] * part.strides[axis]);
    }
}

/* The index at the walk's position, counted from the front; negative after recording a fault. */
static int64_t next_index(const bz_evaluation *e, bz_walk *indices, int64_t count) {
    int64_t index = bz_walk_load(indices, 0).integer;
    bz_walk_next(indices);
    if (index >= -count && index < count)
        return index < 0 ? index + count : index;
    *e->fault = BZ_FAULT_INDEX;
    return -1;
}

static void gather(const bz_evaluation *e) {
    const bz_tensor *data = &e->inputs[0];
    int axis = e->node->as.axis;
    bz_tensor lanes = bz_tensor_without(data, 1U << axis);
    bz_walk out = bz_walk_over(e->result, e->result), in = bz_walk_over(e->result, &lanes);
    bz_walk indices = bz_walk_over(e->result, &e->inputs[1]);
    for (int64_t left = bz_tensor_count(e->result); left > 0; left--, bz_walk_next(&out), bz_walk_next(&in)) {
        int64_t index = next_index(e, &indices, data->dims[axis]);
        if (index >= 0)
            move_element(&out, &in, index * data->strides[axis]);
        else
            bz_walk_store(&out, 0, (bz_scalar){.integer = 0});
    }
}

static void scatter(const bz_evaluation *e) {
    const bz_tensor *updates = &e->inputs[2];
    int axis = e->node->as.scatter.axis;
    bz_tensor lanes = bz_tensor_without(e->result, 1U << axis);
    bz_walk out = bz_walk_over(updates, &lanes), in = bz_walk_over(updates, updates);
    bz_walk indices = bz_walk_over(updates, &e->inputs[1]);
    bz_evaluate_copy(e->result, &e->inputs[0]);
    for (int64_t left = bz_tensor_count(updates); left > 0; left--, bz_walk_next(&out), bz_walk_next(&in)) {
        int64_t index = next_index(e, &indices, e->result->dims[axis]);
        if (index < 0)
            continue;
        int64_t ahead = index * e->result->strides[axis];
        bz_total total = {e->node->as.scatter.kind, e->node->type, bz_walk_load(&out, ahead), .count = 1};
        bz_total_add(&total, bz_walk_load(&in, 0), 0);
        bz_walk_store(&out, ahead, total.value);
    }
}

bool bz_evaluate_node(bz_value node, const int64_t *extents, const bz_tensor *inputs, const bz_tensor *result,
                      bz_fault *fault, bz_error *err) {
    bz_evaluation e = {node, extents, inputs, result, fault, err};
    if (bz_tensor_count(result) == 0) {
        if (node->op == BZ_OP_SCATTER && bz_tensor_count(&inputs[2]) > 0)
            *fault = BZ_FAULT_INDEX;
        return true;
    }
    switch (node->op) {
    case BZ_OP_EXTENT:
        bz_scalar_store(result->type, result->data, (bz_scalar){.integer = bz_dim_at(node->as.extent, extents)});
        break;
    case BZ_OP_IOTA: iota(&e); break;
    case BZ_OP_RESHAPE: bz_evaluate_copy(result, &inputs[0]); break;
    case BZ_OP_TRANSPOSE: transpose(&e); break;
    case BZ_OP_SLICE: slice(&e); break;
    case BZ_OP_BROADCAST: move_elements(result, bz_walk_over(result, &inputs[0])); break;
    case BZ_OP_MAP: map(&e); break;
    case BZ_OP_REDUCE: bz_evaluate_reduce(&e); break;
    case BZ_OP_PAD: pad(&e); break;
    case BZ_OP_CONCAT: concat(&e); break;
    case BZ_OP_GATHER: gather(&e); break;
    case BZ_OP_SOFTMAX: bz_evaluate_softmax(&e); break;
    case BZ_OP_LAYER_NORM: bz_evaluate_layer_norm(&e); break;
    case BZ_OP_MATMUL: return bz_evaluate_matmul(&e);
    case BZ_OP_CONV:
    case BZ_OP_CONV_TRANSPOSE:
    case BZ_OP_CONV_WEIGHTS: return bz_evaluate_conv(&e);
    case BZ_OP_POOL: bz_evaluate_pool(&e); break;
    case BZ_OP_ATTENTION: return bz_evaluate_attention(&e);
    case BZ_OP_SCATTER: scatter(&e); break;
    case BZ_OP_SCAN: bz_evaluate_scan(&e); break;
    case BZ_OP_ARGSORT: return bz_evaluate_argsort(&e);
    case BZ_OP_CELLS: return bz_evaluate_cells(&e);
    case BZ_OP_DEQUANTISE: bz_evaluate_dequantise(&e); break;
    case BZ_OP_RECURRENCE: return bz_fail(err, BRAZE_UNSUPPORTED, "a recurrence cannot be evaluated without its body");
    case BZ_OP_COLLECTIVE: return bz_fail(err, BRAZE_UNSUPPORTED, "a collective cannot be evaluated by one rank");
    case BZ_OP_INPUT:
    case BZ_OP_PARAMETER:
    case BZ_OP_CONSTANT:
    case BZ_OP_END: assert(!"inputs and constants are not computed");
    }
    return true;
}

braze_dtype bz_evaluate_type(bz_value node, const bz_tensor *inputs) {
    if (!bz_is_float(node->type) || bz_is_map(node, BZ_CAST) || bz_is_map(node, BZ_BITCAST))
        return node->type;
    return bz_op_is_view(node->op) || node->op == BZ_OP_GATHER ? inputs[0].type : BRAZE_FLOAT64;
}
