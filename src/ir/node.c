/* Adding a node to a graph: checks, sharing of equal nodes, and folding of small constants. */
#include "ir/node.h"

#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/recurrence.h"

#include <stdlib.h>

enum { FOLD_RESULT_LIMIT = 64, FOLD_INPUT_LIMIT = 4096, FOLD_INPUT_COUNT = 16 };

bool bz_settle_shape(bz_graph *g, bz_shape *shape) {
    if (bz_graph_failed(g))
        return false;
    int64_t dims[BZ_MAX_RANK];
    for (int axis = 0; axis < shape->rank && axis < BZ_MAX_RANK; axis++) {
        bz_dim_less(g, shape->dims[axis], bz_dim_of(0));
        dims[axis] = bz_dim_example(g, shape->dims[axis]);
    }
    if (!bz_dims_check((size_t)shape->rank, dims, BRAZE_BAD_MODEL, &g->error))
        return false;
    for (int axis = 0; axis < shape->rank && bz_shape_bound(g, shape) > BZ_MAX_ELEMENTS; axis++)
        bz_dim_number(g, shape->dims[axis]);
    for (int axis = 0; axis < BZ_MAX_RANK; axis++)
        shape->dims[axis] = axis < shape->rank ? bz_dim_simplify(g, shape->dims[axis]) : bz_dim_of(1);
    return true;
}

bool bz_expect_type(bz_graph *g, const char *what, bz_value x, bz_class classes) {
    if (!bz_dtype_in(x->type, classes))
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s cannot take %s", what, bz_dtype(x->type)->name);
    return !bz_graph_failed(g);
}

bool bz_expect_same_type(bz_graph *g, const char *what, bz_value a, bz_value b) {
    if (a->type != b->type)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s takes one type, but has %s and %s", what, bz_dtype(a->type)->name,
                      bz_dtype(b->type)->name);
    return !bz_graph_failed(g);
}

static unsigned variables_of(const bz_graph *g, const bz_dim *dims, int count) {
    unsigned variables = 0;
    for (int i = 0; i < count; i++)
        variables |= bz_dim_sources(g, dims[i]);
    return variables;
}

/* Fills in what follows from the rest of a node. */
static void derive(const bz_graph *g, bz_node *n) {
    n->variables = variables_of(g, n->shape.dims, n->shape.rank);
    if (n->op == BZ_OP_EXTENT)
        n->variables |= variables_of(g, &n->as.extent, 1);
    if (n->op == BZ_OP_SLICE || n->op == BZ_OP_PAD)
        n->variables |= variables_of(g, n->op == BZ_OP_SLICE ? n->as.slice.starts : n->as.before, n->shape.rank);
    bool on_data = n->op == BZ_OP_INPUT || n->op == BZ_OP_COLLECTIVE || n->op == BZ_OP_PARAMETER;
    n->depth = n->op == BZ_OP_PARAMETER ? n->as.parameter.depth : 0;
    on_data |= n->op == BZ_OP_DEQUANTISE && n->as.quantised.in_each_run;
    n->hash = bz_hash_bytes((bz_hash){n->op, n->type}, n->shape.dims, (size_t)n->shape.rank * sizeof(bz_dim));
    n->hash = bz_hash_bytes(n->hash, &n->as, sizeof n->as);
    for (int i = 0; i < n->input_count; i++) {
        n->hash = bz_hash_join(n->hash, n->inputs[i]->hash);
        n->variables |= n->inputs[i]->variables;
    }
    for (int i = 0; i < bz_operand_count(n); i++) {
        on_data |= n->inputs[i]->dependence == BZ_ON_DATA;
        n->depth = (int)bz_max(n->depth, n->inputs[i]->depth);
    }
    n->dependence = on_data ? BZ_ON_DATA : n->variables ? BZ_ON_EXTENTS : BZ_ON_NOTHING;
}

static bz_value add(bz_graph *g, const bz_node *draft) {
    bz_value twin = bz_table_get(&g->by_hash, draft->hash);
    if (twin)
        return twin;
    bz_node *n = bz_graph_allocate(g, 1, sizeof *n);
    bz_value *inputs = bz_graph_allocate(g, (size_t)draft->input_count, sizeof(bz_value));
    if (!n || !inputs)
        return bz_failed_value();
    *n = *draft;
    for (int i = 0; i < draft->input_count; i++)
        inputs[i] = draft->inputs[i];
    n->inputs = inputs;
    n->id = (int)g->nodes.count;
    n->origin = g->origin ? g->origin : "";
    if (n->op == BZ_OP_CONSTANT && !n->as.constant.borrowed) {
        size_t bytes = (size_t)(bz_shape_bound(g, &n->shape) * bz_dtype_size(n->type));
        n->data = bz_arena_copy(&g->arena, draft->data, bytes, &g->error);
    }
    /* Lowerings and passes all come by here, so this is where they are stopped. */
    enum { NODES_BETWEEN_CHECKS = 64 };
    bool added = !bz_graph_failed(g) && (n->id % NODES_BETWEEN_CHECKS || bz_may_go_on(&g->error)) &&
                 bz_push(&g->nodes, &g->error, n) && bz_table_put(&g->by_hash, n->hash, n, &g->error);
    return added ? n : bz_failed_value();
}

/* Large int32 that become float32 stay so in the graph: as a quantised layer's bias, they are needed to the last digit.
 */
static bool blurs_integers(const bz_node *n, const bz_tensor *input) {
    bool casts = n->op == BZ_OP_MAP && n->as.function == BZ_CAST && n->type == BRAZE_FLOAT32 &&
                 input->type == BRAZE_INT32 && input->rank > 0;
    for (int64_t i = 0; casts && i < bz_tensor_count(input); i++)
        if (llabs(bz_tensor_integer(input, i)) > 1 << 22)
            return true;
    return false;
}

/* NULL unless the node is small and quick to compute now. A broadcast stays, as it says more than its elements do. */
static bz_value fold(bz_graph *g, const bz_node *n) {
    if (!bz_is_constant(n) || n->op == BZ_OP_BROADCAST || n->input_count > FOLD_INPUT_COUNT ||
        bz_shape_bound(g, &n->shape) > FOLD_RESULT_LIMIT)
        return NULL;
    bz_tensor inputs[FOLD_INPUT_COUNT];
    for (int i = 0; i < n->input_count; i++) {
        bz_value input = n->inputs[i];
        if (input->op != BZ_OP_CONSTANT ||
            (!bz_op_is_view(n->op) && bz_shape_bound(g, &input->shape) > FOLD_INPUT_LIMIT))
            return NULL;
        inputs[i] = bz_shape_tensor(&input->shape, NULL, input->type, (void *)input->data);
    }
    if (n->input_count == 1 && blurs_integers(n, inputs))
        return NULL;
    int64_t elements[FOLD_RESULT_LIMIT];
    bz_tensor result = bz_shape_tensor(&n->shape, NULL, n->type, elements);
    bz_fault fault = BZ_NO_FAULT;
    if (!bz_evaluate_node(n, NULL, inputs, &result, &fault, &g->error))
        return bz_failed_value();
    return fault ? NULL : bz_constant(g, n->type, n->shape, elements);
}

bz_value bz_make_node(bz_graph *g, bz_op op, braze_dtype type, bz_shape shape, int input_count, const bz_value *inputs,
                      const bz_parameters *parameters) {
    if (!bz_settle_shape(g, &shape))
        return bz_failed_value();
    bool is_given = op == BZ_OP_INPUT || op == BZ_OP_PARAMETER;
    if (!is_given && bz_shape_bound(g, &shape) == 0 && (op != BZ_OP_BROADCAST || !bz_is_constant(inputs[0])))
        return bz_full(g, type, shape, 0);
    bz_node draft = {.op = op, .type = type, .shape = shape, .input_count = input_count, .inputs = inputs};
    bz_parameters none = bz_no_parameters();
    memcpy(&draft.as, parameters ? parameters : &none, sizeof draft.as);
    derive(g, &draft);
    bz_value folded = fold(g, &draft);
    return folded ? folded : add(g, &draft);
}

bz_value bz_make_constant(bz_graph *g, braze_dtype type, bz_shape shape, const void *data,
                          const bz_parameters *parameters) {
    for (int axis = 0; axis < shape.rank && axis < BZ_MAX_RANK; axis++)
        bz_dim_number(g, shape.dims[axis]);
    if (!bz_settle_shape(g, &shape))
        return bz_failed_value();
    bz_node draft = {.op = BZ_OP_CONSTANT, .type = type, .shape = shape, .data = data};
    memcpy(&draft.as, parameters, sizeof draft.as);
    derive(g, &draft);
    return add(g, &draft);
}
