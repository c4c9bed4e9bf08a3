/* Writing core values in a dialect: the part that both share. */
#include "convert/translation.h"
#include "ir/recurrence.h"

#include <math.h>

enum { DEEPEST = 1000 };

/* The name of the weight that a constant is a view of, or NULL. */
static const char *weight_name(const bz_translation *t, bz_value v) {
    const char *name = bz_table_get(&t->weight_names, v->hash);
    return name || !bz_op_is_view(v->op) ? name : weight_name(t, v->inputs[0]);
}

int bz_write_dims(bz_translation *t, int count, const bz_dim *dims) {
    int64_t constants[2 * BZ_MAX_RANK], scales[2 * BZ_MAX_RANK];
    bool varies = false;
    for (int i = 0; i < count; i++) {
        constants[i] = dims[i].constant;
        varies |= (scales[i] = dims[i].scale) != 0;
    }
    int base = bz_emit_ints(t, (bz_int_list){constants, count});
    if (!varies)
        return base;
    if (t->batch == BZ_ABSENT)
        return bz_refuse(t, "it needs the size of the batch, which none of the inputs has");
    int batch = t->dialect->size_of(t, t->batch, t->batch_axis);
    return bz_emit(t, "Add",
                   BZ_IDS(bz_emit(t, "Mul", BZ_IDS(batch, bz_emit_ints(t, (bz_int_list){scales, count}))), base));
}

bool bz_shape_argument(const bz_shape *shape, int64_t *dims) {
    int varying = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        varying += shape->dims[axis].scale != 0;
        dims[axis] = shape->dims[axis].scale ? -1 : shape->dims[axis].constant;
    }
    return varying <= 1;
}

int bz_write_channels_first(bz_translation *t, bz_value v) {
    int rank = v->shape.rank;
    return bz_is_constant(v) ? bz_write(t, bz_channels_first(t->g, v))
                             : bz_emit_moved_axis(t, bz_write(t, v), rank, rank - 1, 1);
}

int bz_emit_channels_last(bz_translation *t, int x, int rank) { return bz_emit_moved_axis(t, x, rank, 1, rank - 1); }

int bz_write_broadcast(bz_translation *t, bz_value v, const bz_shape *shape) {
    if (t->has_guesses && !bz_shape_same(&v->shape, shape))
        return bz_refuse_guess(t);
    return bz_write(t, bz_broadcast(t->g, v, *shape));
}

bool bz_explicit_window(bz_translation *t, bz_value v, bz_sliding *s, bz_value *x, int64_t *extra) {
    bool is_transposed = v->op == BZ_OP_CONV_TRANSPOSE;
    *s = (bz_sliding){v->shape.rank - 2, v->as.window};
    *x = v->inputs[0];
    for (int i = 0; i < s->rank; i++) {
        bz_dim positions = bz_size(is_transposed ? *x : v, 1 + i), size = bz_size(is_transposed ? v : *x, 1 + i);
        int64_t stride = s->window.strides[i];
        int64_t reach = (positions.constant - 1) * stride + bz_window_span(&s->window, i) - s->window.before[i];
        s->after[i] = bz_max(reach - size.constant, 0);
        extra[i] = bz_max(size.constant - reach, 0);
        bool is_odd = v->op == BZ_OP_POOL ? bz_max(s->window.before[i], s->after[i]) >= s->window.kernel[i]
                                          : is_transposed && extra[i] >= stride;
        if (positions.scale || size.scale || is_odd || s->window.before[i] < 0) {
            bz_refuse(t, "its window has pads that %s lacks, or slides along the batch", t->dialect->name);
            return false;
        }
        if (!is_transposed && extra[i] >= stride)
            *x = bz_part(t->g, *x, 1 + i, 0, reach);
    }
    return true;
}

/* A gather is a take if the data has no other dimension than 1 among the axes along which the indices vary. */
static int write_take(bz_translation *t, bz_value v) {
    bz_value data = v->inputs[0], indices = v->inputs[1];
    int axis = v->as.axis, first = axis, last = axis;
    for (int i = 0; i < v->shape.rank; i++)
        if (!bz_dim_is(bz_size(indices, i), 1)) {
            first = (int)bz_min(first, i);
            last = (int)bz_max(last, i);
        }
    for (int i = first; i <= last; i++)
        if (i != axis && !bz_dim_is(bz_size(data, i), 1))
            return t->dialect->write(t, v);
    if (first == last) {
        int x = bz_write(t, data);
        return t->dialect->take(t, x, bz_write(t, bz_merge_axes(t->g, indices, 0, v->shape.rank)), axis);
    }
    bz_graph *g = t->g;
    bz_value plain =
        bz_take(g, bz_merge_axes(g, data, first, last + 1), bz_merge_axes(g, indices, 0, v->shape.rank), first);
    return bz_write(t, bz_reshape(g, plain, v->shape));
}

static bz_value normalised(bz_graph *g, bz_value v) {
    bz_value x = v->inputs[0];
    unsigned axes = bz_axes_from(v->as.norm.axis, x->shape.rank);
    if (v->as.norm.centred)
        x = bz_sub(g, x, bz_reduce(g, BZ_REDUCE_MEAN, x, axes));
    bz_value variance = bz_reduce(g, BZ_REDUCE_MEAN, bz_square(g, x), axes);
    x = bz_div(g, x, bz_unary(g, BZ_SQRT, bz_plus(g, variance, v->as.norm.epsilon)));
    return bz_add(g, bz_mul(g, x, v->inputs[1]), v->inputs[2]);
}

static bz_value logarithm_of_softmax(bz_graph *g, bz_value v) {
    unsigned axes = 1U << v->as.softmax.axis;
    bz_value x = bz_sub(g, v->inputs[0], bz_reduce(g, BZ_REDUCE_MAX, v->inputs[0], axes));
    return bz_sub(g, x, bz_unary(g, BZ_LOG, bz_reduce(g, BZ_REDUCE_SUM, bz_unary(g, BZ_EXP, x), axes)));
}

/* An operation that the formats lack, in terms of others; or NULL. */
static bz_value spelt_out(bz_graph *g, bz_value v) {
    if (v->op == BZ_OP_RECURRENCE)
        return bz_spell_out(g, v);
    if (v->op == BZ_OP_LAYER_NORM)
        return normalised(g, v);
    if (v->op == BZ_OP_SOFTMAX && v->as.softmax.logarithm)
        return logarithm_of_softmax(g, v);
    if (v->op != BZ_OP_MAP)
        return NULL;
    bz_value x = v->inputs[0];
    switch (v->as.function) {
    case BZ_EXPM1: return bz_plus(g, bz_unary(g, BZ_EXP, x), -1);
    case BZ_LOG1P: return bz_unary(g, BZ_LOG, bz_plus(g, x, 1));
    case BZ_SILU: return bz_mul(g, x, bz_unary(g, BZ_SIGMOID, x));
    case BZ_HARD_SWISH:
        return bz_mul(g, x, bz_clamp(g, bz_plus(g, bz_times(g, x, 1.0 / 6), 0.5), bz_like(g, x, 0), bz_like(g, x, 1)));
    case BZ_GELU: return bz_mul(g, bz_times(g, x, 0.5), bz_plus(g, bz_unary(g, BZ_ERF, bz_times(g, x, M_SQRT1_2)), 1));
    case BZ_GELU_TANH: {
        bz_value cubic = bz_mul(g, x, bz_plus(g, bz_times(g, bz_square(g, x), 0.044715), 1));
        return bz_mul(g, x, bz_unary(g, BZ_SIGMOID, bz_times(g, cubic, 2 * M_2_SQRTPI * M_SQRT1_2)));
    }
    case BZ_INDEX: return bz_select(g, bz_less(g, x, bz_like(g, x, 0)), bz_add(g, x, v->inputs[1]), x);
    case BZ_SELECT:
        return v->type != BRAZE_BOOL
                   ? NULL
                   : bz_binary(g, BZ_OR, bz_and(g, x, v->inputs[1]), bz_and(g, bz_unary(g, BZ_NOT, x), v->inputs[2]));
    default: return NULL;
    }
}

/* Whether writing `v` would put a guessed size into the target. */
static bool states_a_guess(const bz_translation *t, bz_value v) {
    if (!t->has_guesses || v->op == BZ_OP_MAP || v->op == BZ_OP_TRANSPOSE || v->op == BZ_OP_CONCAT ||
        v->op == BZ_OP_SOFTMAX || v->op == BZ_OP_MATMUL)
        return false;
    while (v->op == BZ_OP_RESHAPE)
        v = v->inputs[0];
    int source = v->op == BZ_OP_INPUT ? t->sketch->sources.items[v->as.index] : BZ_ABSENT;
    return source < 0 || t->sketch->values[source].free;
}

static int write_new(bz_translation *t, bz_value v) {
    if (bz_is_constant(v))
        return bz_emit_constant(t, weight_name(t, v), v);
    if (v->op == BZ_OP_INPUT) {
        int source = t->sketch->sources.items[v->as.index];
        return source == BZ_RANDOM_STATE ? bz_refuse(t, "it draws random numbers") : bz_translated(t, source);
    }
    if (bz_is_map(v, BZ_RANDOM))
        return bz_refuse(t, "it draws random numbers");
    if (!t->dialect->has_type(v->type))
        return bz_refuse(t, "it works on %s", bz_dtype(v->type)->name);
    if (states_a_guess(t, v))
        return bz_refuse_guess(t);
    if (v->op == BZ_OP_TRANSPOSE)
        return bz_emit_transpose(t, bz_write(t, v->inputs[0]), v->shape.rank, v->as.order);
    bz_value spelt = spelt_out(t->g, v);
    int id = spelt ? bz_write(t, spelt) : v->op == BZ_OP_GATHER ? write_take(t, v) : t->dialect->write(t, v);
    if (id != BZ_ABSENT)
        return id;
    return bz_refuse(t, "it needs %s on %s",
                     v->op == BZ_OP_MAP ? bz_function_of(v->as.function)->name : bz_op_name(v->op),
                     bz_dtype(v->input_count ? v->inputs[0]->type : v->type)->name);
}

int bz_write(bz_translation *t, bz_value v) {
    if (bz_graph_failed(t->g) || t->is_refused)
        return BZ_ABSENT;
    bz_table *known = bz_is_constant(v) ? &t->constants : &t->written;
    const int *found = bz_table_get(known, v->hash);
    if (found)
        return *found;
    if (t->depth == DEEPEST)
        return bz_refuse(t, "it unrolls into a chain of more than %d operations", DEEPEST);
    t->depth++;
    int id = write_new(t, v);
    t->depth--;
    int *kept = id == BZ_ABSENT ? NULL : bz_arena_copy(&t->storage.arena, &id, sizeof id, &t->g->error);
    return kept && bz_table_put(known, v->hash, kept, &t->g->error) ? id : BZ_ABSENT;
}

int bz_emit_ints(bz_translation *t, bz_int_list values) {
    return bz_write(t, bz_constant(t->g, BRAZE_INT64, BZ_SHAPE(values.count), values.items));
}

bool bz_needs_no_data(const bz_translation *t, int source) {
    bz_sketched found = t->sketch->values[source];
    return found.made ? found.made->dependence != BZ_ON_DATA && !found.free
                      : t->sketch->scope.model->values[source].initializer && !found.is_data;
}

int bz_translated(bz_translation *t, int source) {
    if (source == BZ_ABSENT || t->targets[source])
        return source == BZ_ABSENT ? BZ_ABSENT : t->targets[source] - 1;
    if (!bz_needs_no_data(t, source)) /* its node was refused, but this one is still to be tried */
        return t->refusals.count ? bz_emit(t, "refused", (bz_ids){0})
                                 : bz_refuse(t, "it reads what has no counterpart");
    const bz_source_value *value = &t->sketch->scope.model->values[source];
    bz_value made = t->sketch->values[source].made;
    if (made && !bz_is_constant(made))
        return bz_write(t, made);
    int id = made ? bz_emit_constant(t, value->name, made) : bz_emit_weight(t, value->name, value->initializer);
    t->targets[source] = id + 1;
    return id;
}

int bz_operand(bz_translation *t, int index) { return bz_translated(t, bz_id_at(t->node->inputs, index)); }

bz_value bz_constant_operand(bz_translation *t, int index) {
    int id = bz_id_at(t->node->inputs, index);
    bz_value made = id != BZ_ABSENT && bz_needs_no_data(t, id) ? t->sketch->values[id].made : NULL;
    return made && bz_is_constant(made) ? made : NULL;
}
