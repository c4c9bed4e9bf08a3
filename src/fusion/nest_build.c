/* From graph nodes to a nest. Each output asks for its element at the domain's point, and each node passes the question
 * on to its inputs. The size of a group bounds the recursion. */
#include "fusion/emitter.h"

#include <string.h>

/* An element of a node, both by axis and counted row-major, which spares a reshape of a dense input its divisions. */
typedef struct place {
    int at[BZ_MAX_RANK];
    int flat;
    int guard;
} place;

typedef struct builder {
    bz_emitter emitter;
    const bz_view *inputs;
    int input_count;
    bz_table values;
    bz_shape domain, rows; /* `rows` has 1 for each folded axis */
    unsigned folded;
    int dimension_of[BZ_MAX_AXES];
    place point, row;
} builder;

static int value_at(builder *b, bz_value node, const place *p);

static bool is_one(const builder *b, bz_dim d) { return bz_dim_is_one(b->emitter.graph, d); }
static bool is_empty(const builder *b, bz_value node) { return bz_shape_bound(b->emitter.graph, &node->shape) == 0; }

/* Places. */

static int flatten(builder *b, const bz_shape *shape, const int *at, int from, int to) {
    int flat = BZ_ZERO;
    for (int d = from; d < to; d++)
        flat = bz_index_add(&b->emitter, at[d], bz_stride_of_axes(b->emitter.graph, shape, 1U << d), flat);
    return flat;
}

/* Completes a place whose axes have changed. Along a dimension of 1 there is only one element, which is how inputs
 * broadcast. */
static place settle(builder *b, const bz_shape *shape, place p) {
    for (int d = 0; d < shape->rank; d++)
        if (is_one(b, shape->dims[d]))
            p.at[d] = BZ_ZERO;
    p.flat = flatten(b, shape, p.at, 0, shape->rank);
    return p;
}

static void unflatten(builder *b, const bz_shape *shape, int flat, int from, int to, int *at) {
    while (from < to && is_one(b, shape->dims[from]))
        from++;
    for (int d = to - 1; d > from; d--)
        bz_index_divide(&b->emitter, flat, shape->dims[d], &flat, &at[d]);
    if (from < to)
        at[from] = flat;
}

/* Matches runs of dimensions that hold equally many elements, so that the others keep their indices. */
static place reshape(builder *b, const place *p, const bz_shape *from, const bz_shape *to) {
    bz_graph *g = b->emitter.graph;
    place q = {.flat = p->flat, .guard = p->guard};
    for (int i = from->rank, j = to->rank; j > 0;) {
        int i_end = i, j_end = j;
        bz_stride given = bz_stride_of(1), taken = bz_stride_times(g, given, to->dims[--j]);
        while (!bz_stride_same(&given, &taken) && (i > 0 || j > 0)) {
            if (j == 0 || (i > 0 && bz_stride_bound(g, &given) < bz_stride_bound(g, &taken)))
                given = bz_stride_times(g, given, from->dims[--i]);
            else
                taken = bz_stride_times(g, taken, to->dims[--j]);
        }
        unflatten(b, to, flatten(b, from, p->at, i, i_end), j, j_end, q.at);
    }
    return q;
}

static int broadcast_at(builder *b, bz_value input, bz_value node, const place *p) {
    if (bz_shape_same(&input->shape, &node->shape))
        return value_at(b, input, p);
    place q = settle(b, &input->shape, *p);
    return value_at(b, input, &q);
}

/* Data. */

static int constant(builder *b, braze_dtype type, bz_scalar value) {
    bz_instruction i = bz_instruction_of(BZ_DO_CONSTANT, type, BZ_NONE, BZ_NONE, BZ_NONE);
    i.as.constant = value;
    return bz_emitter_add(&b->emitter, i);
}

static int number(builder *b, braze_dtype type, double value) {
    return constant(b, type, bz_scalar_cast((bz_scalar){.real = value}, BRAZE_FLOAT64, type));
}

static int map(builder *b, bz_function function, braze_dtype type, int x, int y, int z) {
    bz_instruction i = bz_instruction_of(BZ_DO_MAP, type, x, y, z);
    i.as.function = function;
    return bz_emitter_add(&b->emitter, i);
}

static int unary(builder *b, bz_function f, braze_dtype type, int x) { return map(b, f, type, x, BZ_NONE, BZ_NONE); }
static int binary(builder *b, bz_function f, braze_dtype type, int x, int y) { return map(b, f, type, x, y, BZ_NONE); }

static int both(builder *b, int guard, int other) {
    return guard == BZ_NONE ? other : other == BZ_NONE ? guard : binary(b, BZ_AND, BRAZE_BOOL, guard, other);
}

static int choose(builder *b, int guard, braze_dtype type, int x, int otherwise) {
    return guard == BZ_NONE ? x : map(b, BZ_SELECT, type, guard, x, otherwise);
}

static int guarded_map(builder *b, bz_function function, braze_dtype type, const int *arguments, int guard) {
    bz_instruction i = bz_instruction_of(BZ_DO_MAP, type, arguments[0], arguments[1], arguments[2]);
    i.as.function = function;
    if (bz_can_fault(&i))
        i.guard = guard;
    return bz_emitter_add(&b->emitter, i);
}

static int load(builder *b, int operand, const place *p) {
    const bz_view *view = &b->inputs[operand];
    int offset = p->flat;
    if (!bz_view_is_dense(b->emitter.graph, view)) {
        offset = BZ_ZERO;
        for (int d = 0; d < view->value->shape.rank; d++)
            offset = bz_index_add(&b->emitter, offset, view->strides[d], p->at[d]);
    }
    bz_instruction i = bz_instruction_of(BZ_DO_LOAD, view->value->type, offset, BZ_NONE, BZ_NONE);
    i.as.operand = operand;
    i.guard = p->guard;
    return bz_emitter_add(&b->emitter, i);
}

static int map_at(builder *b, bz_value node, const place *p) {
    int arguments[3] = {BZ_NONE, BZ_NONE, BZ_NONE};
    for (int a = 0; a < node->input_count; a++)
        arguments[a] = broadcast_at(b, node->inputs[a], node, p);
    return guarded_map(b, node->as.function, node->type, arguments, p->guard);
}

static int view_at(builder *b, bz_value node, const place *p) {
    bz_value x = node->inputs[0];
    place q = *p;
    for (int d = 0; d < node->shape.rank; d++) {
        if (node->op == BZ_OP_TRANSPOSE)
            q.at[node->as.order[d]] = p->at[d];
        else if (node->op == BZ_OP_SLICE)
            q.at[d] = bz_index_add(&b->emitter, bz_index_of_dim(&b->emitter, node->as.slice.starts[d]),
                                   bz_stride_of(node->as.slice.steps[d]), p->at[d]);
    }
    q = node->op == BZ_OP_RESHAPE ? reshape(b, p, &node->shape, &x->shape) : settle(b, &x->shape, q);
    return value_at(b, x, &q);
}

/* `part` where `p`, already shifted into it, lies inside it. */
static int part_at(builder *b, bz_value part, place p, int inside, int otherwise) {
    if (is_empty(b, part))
        return otherwise;
    p.guard = both(b, p.guard, inside);
    p = settle(b, &part->shape, p);
    int value = value_at(b, part, &p);
    return otherwise == BZ_NONE ? value : choose(b, inside, part->type, value, otherwise);
}

static int shifted_back(builder *b, int index, bz_dim by) {
    return bz_index_add(&b->emitter, index, bz_stride_of(-1), bz_index_of_dim(&b->emitter, by));
}

static int pad_at(builder *b, bz_value node, const place *p) {
    bz_value x = node->inputs[0];
    place q = *p;
    int inside = BZ_NONE;
    for (int d = 0; d < node->shape.rank; d++) {
        q.at[d] = shifted_back(b, p->at[d], node->as.before[d]);
        if (!bz_dim_is(node->as.before[d], 0) || !bz_dim_same(node->shape.dims[d], x->shape.dims[d]))
            inside = both(b, inside, bz_index_within(&b->emitter, q.at[d], x->shape.dims[d]));
    }
    return part_at(b, x, q, inside, value_at(b, node->inputs[1], &(place){.guard = p->guard}));
}

static int concat_at(builder *b, bz_value node, const place *p) {
    int axis = node->as.axis, value = BZ_NONE;
    place q = *p;
    for (int k = 0; k < node->input_count; k++) {
        bz_dim size = node->inputs[k]->shape.dims[axis];
        value = part_at(b, node->inputs[k], q, bz_index_within(&b->emitter, q.at[axis], size), value);
        q.at[axis] = shifted_back(b, q.at[axis], size);
    }
    return value;
}

static int gather_at(builder *b, bz_value node, const place *p) {
    bz_emitter *d = &b->emitter;
    bz_value data = node->inputs[0];
    bz_dim size = data->shape.dims[node->as.axis];
    int arguments[] = {broadcast_at(b, node->inputs[1], node, p), bz_index_of_dim(d, size), BZ_NONE};
    int index = guarded_map(b, BZ_INDEX, BRAZE_INT64, arguments, p->guard);
    /* A bad index becomes 0, which is safe unless the axis is empty. */
    int exists = bz_index_within(d, BZ_ZERO, size);
    place q = *p;
    q.at[node->as.axis] = bz_index_of_value(d, index, size);
    q.guard = both(b, p->guard, exists);
    q = settle(b, &data->shape, q);
    int value = value_at(b, data, &q);
    if (bz_emitter_reads(d, value, index))
        return value;
    /* The data is the same all along the axis, but the index must still be checked. */
    int always = binary(b, BZ_LESS_EQUAL, BRAZE_BOOL, BZ_ZERO, index);
    return choose(b, always, node->type, value, number(b, node->type, 0));
}

/* Reductions. All of a group's fold the same elements of the domain, except those that fold nothing. */

typedef struct fold {
    builder *b;
    unsigned axes;
    const bz_shape *shape;
    braze_dtype wide;
    place point;
    int x;
} fold;

static fold begin_fold(builder *b, bz_value node, const place *p) {
    fold f = {b, bz_folded_axes(b->emitter.graph, node), bz_folded_shape(node),
              bz_dtype(node->inputs[0]->type)->compute};
    f.point = f.axes ? reshape(b, &b->point, &b->domain, f.shape) : *p;
    f.x = value_at(b, node->inputs[0], &f.point);
    return f;
}

static int reduce(const fold *f, bz_reduction kind, braze_dtype type, int x) {
    bz_instruction i = bz_instruction_of(BZ_DO_REDUCE, type, x, BZ_NONE, BZ_NONE);
    i.as.reduction = kind;
    return f->axes ? bz_emitter_add(&f->b->emitter, i) : x;
}

static int folded_count(const fold *f, braze_dtype type) {
    builder *b = f->b;
    bz_stride count = bz_stride_of_axes(b->emitter.graph, f->shape, f->axes);
    if (!count.term_count)
        return number(b, type, (double)count.factor);
    int index = bz_index_add(&b->emitter, BZ_ZERO, count, bz_index_of_dim(&b->emitter, bz_dim_of(1)));
    return type == BRAZE_INT64 ? index : unary(b, BZ_CAST, type, index);
}

static int mean(const fold *f, int x) {
    return binary(f->b, BZ_DIV, f->wide, reduce(f, BZ_REDUCE_SUM, f->wide, x), folded_count(f, f->wide));
}

static int integer_mean(const fold *f, braze_dtype type) {
    builder *b = f->b;
    braze_dtype wide = type == BRAZE_UINT64 ? type : BRAZE_INT64;
    int sum = reduce(f, BZ_REDUCE_SUM, wide, unary(b, BZ_CAST, wide, f->x));
    int count = binary(b, BZ_MAX, wide, folded_count(f, wide), number(b, wide, 1));
    return unary(b, BZ_CAST, type, binary(b, BZ_DIV, wide, sum, count));
}

/* The least position that holds the extreme value, which is NaN if any is. */
static int position_of_extreme(const fold *f, bz_reduction kind, braze_dtype type) {
    builder *b = f->b;
    if (!f->axes)
        return BZ_ZERO;
    int found = binary(b, BZ_EQUAL, BRAZE_BOOL, f->x, reduce(f, kind, type, f->x));
    if (bz_is_float(type)) {
        int is_nan = unary(b, BZ_NOT, BRAZE_BOOL, binary(b, BZ_EQUAL, BRAZE_BOOL, f->x, f->x));
        found = binary(b, BZ_OR, BRAZE_BOOL, found, is_nan);
    }
    int position = choose(b, found, BRAZE_INT64, f->point.at[__builtin_ctz(f->axes)], folded_count(f, BRAZE_INT64));
    return reduce(f, BZ_REDUCE_MIN, BRAZE_INT64, position);
}

static int reduce_at(builder *b, bz_value node, const place *p) {
    fold f = begin_fold(b, node, p);
    switch (node->as.reduce.kind) {
    case BZ_REDUCE_MEAN: return bz_is_float(node->type) ? mean(&f, f.x) : integer_mean(&f, node->type);
    case BZ_REDUCE_ARGMAX: return position_of_extreme(&f, BZ_REDUCE_MAX, node->inputs[0]->type);
    case BZ_REDUCE_ARGMIN: return position_of_extreme(&f, BZ_REDUCE_MIN, node->inputs[0]->type);
    default: return reduce(&f, node->as.reduce.kind, node->type, f.x);
    }
}

static int softmax_at(builder *b, bz_value node, const place *p) {
    fold f = begin_fold(b, node, p);
    int shifted = binary(b, BZ_SUB, f.wide, f.x, reduce(&f, BZ_REDUCE_MAX, f.wide, f.x));
    int power = unary(b, BZ_EXP, f.wide, shifted);
    if (node->as.softmax.logarithm) { /* terms of 1 are summed apart, or a small loss would round to nothing */
        int ones = unary(b, BZ_FLOOR, f.wide, power);
        int rest = reduce(&f, BZ_REDUCE_SUM, f.wide, binary(b, BZ_SUB, f.wide, power, ones));
        int ties = binary(b, BZ_SUB, f.wide, reduce(&f, BZ_REDUCE_SUM, f.wide, ones), number(b, f.wide, 1));
        return binary(b, BZ_SUB, node->type, shifted,
                      unary(b, BZ_LOG1P, f.wide, binary(b, BZ_ADD, f.wide, ties, rest)));
    }
    int total = reduce(&f, BZ_REDUCE_SUM, f.wide, power);
    return binary(b, BZ_MUL, node->type, power, binary(b, BZ_DIV, f.wide, number(b, f.wide, 1), total));
}

static int layer_norm_at(builder *b, bz_value node, const place *p) {
    fold f = begin_fold(b, node, p);
    int centred = node->as.norm.centred ? binary(b, BZ_SUB, f.wide, f.x, mean(&f, f.x)) : f.x;
    int variance = mean(&f, binary(b, BZ_MUL, f.wide, centred, centred));
    int deviation =
        unary(b, BZ_SQRT, f.wide, binary(b, BZ_ADD, f.wide, variance, number(b, f.wide, node->as.norm.epsilon)));
    int y = binary(b, BZ_MUL, node->type, centred, binary(b, BZ_DIV, f.wide, number(b, f.wide, 1), deviation));
    int scale = broadcast_at(b, node->inputs[1], node, &f.point),
        bias = broadcast_at(b, node->inputs[2], node, &f.point);
    if (scale != number(b, node->type, 1))
        y = binary(b, BZ_MUL, node->type, y, scale);
    return bias == number(b, node->type, 0) ? y : binary(b, BZ_ADD, node->type, y, bias);
}

/* The walk. */

static int operand_of(const builder *b, bz_value node) {
    for (int k = 0; k < b->input_count; k++)
        if (b->inputs[k].value == node)
            return k;
    return BZ_NONE;
}

static int compute(builder *b, bz_value node, const place *p) {
    if (is_empty(b, node))
        return number(b, node->type, 0);
    if (node->op == BZ_OP_CONSTANT && bz_shape_bound(b->emitter.graph, &node->shape) == 1)
        return constant(b, node->type, bz_scalar_load(node->type, node->data));
    int operand = operand_of(b, node);
    if (operand != BZ_NONE)
        return load(b, operand, p);
    if (bz_op_is_view(node->op))
        return view_at(b, node, p);
    switch (node->op) {
    case BZ_OP_EXTENT: return bz_index_of_dim(&b->emitter, node->as.extent);
    case BZ_OP_IOTA: return p->flat;
    case BZ_OP_MAP: return map_at(b, node, p);
    case BZ_OP_REDUCE: return reduce_at(b, node, p);
    case BZ_OP_PAD: return pad_at(b, node, p);
    case BZ_OP_CONCAT: return concat_at(b, node, p);
    case BZ_OP_GATHER: return gather_at(b, node, p);
    case BZ_OP_SOFTMAX: return softmax_at(b, node, p);
    case BZ_OP_LAYER_NORM: return layer_norm_at(b, node, p);
    default:
        b->emitter.failed = !bz_fail(b->emitter.err, BRAZE_UNSUPPORTED, "%s cannot be fused", bz_op_name(node->op));
        return BZ_ZERO;
    }
}

static int value_at(builder *b, bz_value node, const place *p) {
    int words[] = {node->id, p->flat, p->guard};
    bz_hash key = bz_hash_bytes((bz_hash){0}, words, sizeof(words));
    int value = b->emitter.failed ? BZ_ZERO : bz_emitter_recall(&b->values, key);
    if (value == BZ_NONE) {
        value = compute(b, node, p);
        bz_emitter_remember(&b->emitter, &b->values, key, value);
    }
    return value;
}

/* The domain is that of any reduction behind `node`. */
static void find_domain(builder *b, bz_value node) {
    bz_hash key = bz_hash_word((bz_hash){0}, (uint64_t)node->id);
    if (b->folded || b->emitter.failed || operand_of(b, node) != BZ_NONE || bz_table_get(&b->values, key))
        return;
    bz_emitter_remember(&b->emitter, &b->values, key, BZ_ZERO);
    b->folded = bz_folded_axes(b->emitter.graph, node);
    if (b->folded)
        b->domain = *bz_folded_shape(node);
    for (int k = 0; k < node->input_count; k++)
        find_domain(b, node->inputs[k]);
}

static void list_axes(builder *b) {
    bz_nest *nest = b->emitter.nest;
    b->rows = b->domain;
    for (unsigned folded = 0; folded < 2; folded++) {
        nest->outer_count = nest->axis_count;
        for (int d = 0; d < b->domain.rank; d++) {
            if ((b->folded >> d & 1) != folded || is_one(b, b->domain.dims[d]))
                continue;
            b->dimension_of[nest->axis_count] = d;
            nest->sizes[nest->axis_count++] = b->domain.dims[d];
            if (folded)
                b->rows.dims[d] = bz_dim_of(1);
        }
    }
}

static void split_axis(builder *b) {
    bz_nest *nest = b->emitter.nest;
    int axis = b->emitter.split_axis;
    size_t moved = (size_t)(nest->axis_count++ - axis);
    memmove(nest->sizes + axis + 1, nest->sizes + axis, moved * sizeof(bz_dim));
    memmove(b->dimension_of + axis + 1, b->dimension_of + axis, moved * sizeof(int));
    nest->sizes[axis] = b->emitter.split_rest;
    nest->sizes[axis + 1] = b->emitter.split_size;
    nest->outer_count += axis < nest->outer_count;
}

static void write_stores(builder *b, const bz_view *outputs, int count) {
    bz_emitter *d = &b->emitter;
    bz_table_free(&b->values);
    bz_emitter_restart(d);
    place point = {.guard = BZ_NONE};
    for (int axis = 0; axis < d->nest->axis_count; axis++) {
        bz_instruction i = bz_instruction_of(BZ_DO_AXIS, BRAZE_INT64, BZ_NONE, BZ_NONE, BZ_NONE);
        i.as.axis = axis;
        bz_dim size = d->nest->sizes[axis];
        int *at = &point.at[b->dimension_of[axis]];
        *at = bz_index_add(d, bz_index_of_value(d, bz_emitter_add(d, i), size),
                           bz_stride_times(d->graph, bz_stride_of(1), size), *at);
    }
    b->point = settle(b, &b->domain, point);
    b->row = settle(b, &b->rows, point);
    for (int k = 0; k < count; k++) {
        bz_value node = outputs[k].value;
        if (is_empty(b, node))
            continue;
        bz_stride elements = bz_stride_of_axes(d->graph, &node->shape, ~0U);
        bz_stride rows = bz_stride_of_axes(d->graph, &b->rows, ~0U);
        bool of_rows = bz_stride_same(&elements, &rows);
        place p = reshape(b, of_rows ? &b->row : &b->point, of_rows ? &b->rows : &b->domain, &node->shape);
        bz_instruction i = bz_instruction_of(BZ_DO_STORE, node->type, p.flat, value_at(b, node, &p), BZ_NONE);
        i.as.operand = k;
        bz_emitter_add(d, i);
    }
}

static bool build(bz_emitter emitter, const bz_view *inputs, int input_count, const bz_view *outputs,
                  int output_count) {
    bz_nest *nest = emitter.nest;
    *nest = (bz_nest){.graph = emitter.graph};
    builder b = {emitter, inputs, input_count, .domain = outputs[0].value->shape};
    for (int k = 0; k < output_count; k++)
        find_domain(&b, outputs[k].value);
    list_axes(&b);
    write_stores(&b, outputs, output_count);
    while (!b.emitter.failed && b.emitter.split_axis != BZ_NONE && nest->axis_count < BZ_MAX_AXES) {
        split_axis(&b);
        write_stores(&b, outputs, output_count);
    }
    bool ok = bz_emitter_finish(&b.emitter);
    bz_table_free(&b.values);
    bz_emitter_free(&b.emitter);
    return ok;
}

bool bz_nest_build(bz_nest *nest, bz_graph *g, const bz_view *inputs, int input_count, const bz_view *outputs,
                   int output_count, bz_error *err) {
    return build((bz_emitter){g, nest, err}, inputs, input_count, outputs, output_count);
}

bool bz_nest_build_unsplit(bz_nest *nest, int kept_axes, bz_graph *g, const bz_view *inputs, int input_count,
                           const bz_view *outputs, int output_count, bz_error *err) {
    return build((bz_emitter){g, nest, err, .kept_axes = kept_axes}, inputs, input_count, outputs, output_count);
}
