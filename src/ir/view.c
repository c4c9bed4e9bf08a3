#include "ir/view.h"

#include "ir/variables.h"

#include <string.h>

enum { LONGEST_CHAIN = 16 };

static bool precedes(bz_dim a, bz_dim b) {
    if (a.variable != b.variable)
        return a.variable < b.variable;
    return a.scale != b.scale ? a.scale < b.scale : a.constant < b.constant;
}

bz_stride bz_stride_times(bz_graph *g, bz_stride stride, bz_dim d) { // NOLINT(misc-no-recursion)
    d = bz_dim_simplify(g, d);
    const bz_definition *definition = &g->variables.definitions[d.variable];
    if (d.scale && d.constant == 0 && definition->how == BZ_EXTENT_PRODUCT) {
        stride.factor *= d.scale;
        return bz_stride_times(g, bz_stride_times(g, stride, definition->a), definition->b);
    }
    if (stride.factor == 0 || !d.scale || stride.term_count == BZ_MAX_TERMS) {
        stride.factor *= stride.factor ? bz_dim_number(g, d) : 0;
        return stride.factor ? stride : (bz_stride){0};
    }
    int64_t divisor = bz_common_divisor(d.scale, d.constant);
    bz_dim term = {d.constant / divisor, (int32_t)(d.scale / divisor), d.variable};
    int at = stride.term_count++;
    for (; at > 0 && precedes(term, stride.terms[at - 1]); at--)
        stride.terms[at] = stride.terms[at - 1];
    stride.terms[at] = term;
    stride.factor *= divisor;
    return stride;
}

bool bz_stride_same(const bz_stride *a, const bz_stride *b) {
    bool same = a->factor == b->factor && a->term_count == b->term_count;
    for (int i = 0; same && i < a->term_count; i++)
        same = bz_dim_same(a->terms[i], b->terms[i]);
    return same;
}

void bz_stride_cancel(bz_stride *a, bz_stride *b) {
    int kept = 0;
    for (int i = 0; i < a->term_count; i++) {
        int j = 0;
        while (j < b->term_count && !bz_dim_same(a->terms[i], b->terms[j]))
            j++;
        if (j == b->term_count)
            a->terms[kept++] = a->terms[i];
        else
            memmove(b->terms + j, b->terms + j + 1, (size_t)(--b->term_count - j) * sizeof(bz_dim));
    }
    a->term_count = kept;
}

bz_stride bz_element_count(bz_graph *g, const bz_shape *shape) {
    bz_stride count = {.factor = 1};
    for (int axis = 0; axis < shape->rank; axis++)
        count = bz_stride_times(g, count, shape->dims[axis]);
    return count;
}

int64_t bz_stride_at(const bz_stride *stride, const int64_t *extents) {
    int64_t value = stride->factor;
    for (int i = 0; i < stride->term_count; i++)
        value *= bz_dim_at(stride->terms[i], extents);
    return value;
}

/* `stride` without the variables that have since been eliminated. */
static bz_stride settled(bz_graph *g, const bz_stride *stride) {
    bz_stride result = {.factor = stride->factor};
    for (int i = 0; i < stride->term_count; i++)
        result = bz_stride_times(g, result, stride->terms[i]);
    return result;
}

static bool is_one(const bz_graph *g, bz_dim d) { return bz_dim_is(bz_dim_simplify(g, d), 1); }

bz_view bz_view_dense(bz_graph *g, bz_value value) {
    bz_view view = {.value = value, .root = value};
    bz_stride stride = {.factor = 1};
    for (int axis = value->shape.rank - 1; axis >= 0; axis--) {
        if (!is_one(g, value->shape.dims[axis]))
            view.strides[axis] = stride;
        if (axis > 0)
            stride = bz_stride_times(g, stride, value->shape.dims[axis]);
    }
    return view;
}

bool bz_view_is_dense(bz_graph *g, const bz_view *view) {
    bz_view dense = bz_view_dense(g, view->value);
    for (int axis = 0; axis < view->value->shape.rank; axis++) {
        bz_stride stride = settled(g, &view->strides[axis]);
        if (!is_one(g, view->value->shape.dims[axis]) && !bz_stride_same(&stride, &dense.strides[axis]))
            return false;
    }
    return true;
}

/* Works from the innermost axis out. Each run of old axes that is evenly spaced must be covered exactly by new ones. */
static bool reshape_strides(bz_graph *g, const bz_view *from, bz_view *to) {
    const bz_shape *old = &from->value->shape, *new = &to->value->shape;
    int old_axis = old->rank - 1, new_axis = new->rank - 1;
    while (old_axis >= 0) {
        if (is_one(g, old->dims[old_axis])) {
            old_axis--;
            continue;
        }
        bz_stride stride = from->strides[old_axis], next = stride, run = {.factor = 1}, covered = {.factor = 1};
        for (; old_axis >= 0; old_axis--) {
            if (is_one(g, old->dims[old_axis]))
                continue;
            if (!bz_stride_same(&next, &from->strides[old_axis]))
                break;
            next = bz_stride_times(g, next, old->dims[old_axis]);
            run = bz_stride_times(g, run, old->dims[old_axis]);
        }
        for (; !bz_stride_same(&covered, &run); new_axis--) {
            if (new_axis < 0)
                return false;
            covered = bz_stride_times(g, covered, new->dims[new_axis]);
            if (covered.factor > run.factor) /* past the run's end, where the next stride could overflow */
                return false;
            if (!is_one(g, new->dims[new_axis]))
                to->strides[new_axis] = stride;
            stride = bz_stride_times(g, stride, new->dims[new_axis]);
        }
    }
    return true;
}

/* The offset has to stay a number. */
static bool slice_strides(bz_graph *g, const bz_view *from, bz_view *to) {
    const bz_parameters *p = &to->value->as;
    for (int axis = 0; axis < to->value->shape.rank; axis++) {
        bz_stride skipped = bz_stride_times(g, from->strides[axis], p->slice.starts[axis]);
        if (skipped.term_count)
            return false;
        to->offset += skipped.factor;
        if (!is_one(g, to->value->shape.dims[axis]))
            to->strides[axis] = bz_stride_times(g, from->strides[axis], bz_dim_of(p->slice.steps[axis]));
    }
    return true;
}

static bool apply(bz_graph *g, const bz_view *from, bz_view *to) {
    bz_value v = to->value;
    if (v->op == BZ_OP_RESHAPE)
        return reshape_strides(g, from, to);
    if (v->op == BZ_OP_SLICE)
        return slice_strides(g, from, to);
    for (int axis = 0; axis < v->shape.rank; axis++)
        to->strides[axis] = from->strides[v->op == BZ_OP_TRANSPOSE ? v->as.order[axis] : axis];
    return true;
}

static bz_view look_through(bz_graph *g, bz_value value, bool all, int depth) {
    bool folded = !all && bz_is_constant(value) && value->op != BZ_OP_BROADCAST;
    if (!bz_op_is_view(value->op) || folded || depth == LONGEST_CHAIN)
        return bz_view_dense(g, value);
    bz_view from = look_through(g, value->inputs[0], all, depth + 1), view = {value, from.root, from.offset};
    return apply(g, &from, &view) ? view : bz_view_dense(g, value);
}

bz_view bz_view_through(bz_graph *g, bz_value value) { return look_through(g, value, false, 0); }
bz_view bz_view_through_all(bz_graph *g, bz_value value) { return look_through(g, value, true, 0); }

bz_tensor bz_view_tensor(const bz_view *view, const int64_t *extents, void *root_data) {
    bz_value v = view->value;
    bz_tensor tensor = {.type = v->type, .rank = v->shape.rank};
    tensor.data = root_data ? (char *)root_data + view->offset * bz_dtype_size(v->type) : NULL;
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.dims[axis] = bz_dim_at(v->shape.dims[axis], extents);
        tensor.strides[axis] = bz_stride_at(&view->strides[axis], extents);
    }
    return tensor;
}
