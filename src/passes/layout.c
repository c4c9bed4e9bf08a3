/* The algebra of layouts. */
#include "passes/layout.h"

#include "ir/view.h"

/* Whether b times `*quotient` is a, at all extents. */
static bool divides(bz_graph *g, bz_dim b, bz_dim a, bz_dim *quotient) {
    bz_stride one = {.factor = 1}, over = bz_stride_times(g, one, a), under = bz_stride_times(g, one, b);
    bz_stride_cancel(&over, &under);
    if (under.term_count || under.factor <= 0 || over.factor % under.factor)
        return false;
    over.factor /= under.factor;
    *quotient = bz_stride_dim(g, &over);
    return true;
}

typedef struct atom {
    bz_dim size;
    int axis;   /* of the value */
    int source; /* the axis under the transposition that it is cut from */
} atom;

enum { MOST_ATOMS = 2 * BZ_MAX_RANK };

/* Walks both shapes from the outside in. Returns how many atoms there are, or 0. */
static int cut_into_atoms(bz_graph *g, bz_value v, bz_value transposed, atom *atoms) {
    int count = 0, from = -1, last = transposed->shape.rank - 1;
    bz_dim left = bz_dim_of(1); /* of axis `from` */
    for (; count < v->shape.rank && bz_dim_is(v->shape.dims[count], 1); count++)
        atoms[count] = (atom){bz_dim_of(1), count, -1}; /* a batch of one stays outermost */
    for (int axis = count; axis < v->shape.rank; axis++) {
        bz_dim wanted = v->shape.dims[axis], quotient;
        do {
            while (bz_dim_is(left, 1) && from < last)
                left = transposed->shape.dims[++from];
            atoms[count] = (atom){wanted, axis, transposed->as.order[from]};
            if (divides(g, wanted, left, &quotient)) {
                left = quotient;
                wanted = bz_dim_of(1);
            } else if (!bz_dim_is(left, 1) && divides(g, left, wanted, &quotient)) {
                atoms[count].size = left;
                left = bz_dim_of(1);
                wanted = quotient;
            } else {
                return 0;
            }
            count++;
        } while (!bz_dim_is(wanted, 1));
    }
    return count;
}

/* Where an atom lies in memory, among them all. */
static int place_of(const atom *atoms, int count, int which) {
    int place = 0;
    for (int i = 0; i < count; i++)
        place += atoms[i].source < atoms[which].source || (atoms[i].source == atoms[which].source && i < which);
    return place;
}

/* Joins the atoms of one axis that are neighbours in memory too. Returns how many are left. */
static int join_atoms(bz_graph *g, atom *atoms, int count) {
    int places[MOST_ATOMS], kept = 0;
    for (int i = 0; i < count; i++)
        places[i] = place_of(atoms, count, i);
    for (int i = 0; i < count; i++)
        if (kept && atoms[i].axis == atoms[kept - 1].axis && places[i] == places[i - 1] + 1)
            atoms[kept - 1].size = bz_dim_mul(g, atoms[kept - 1].size, atoms[i].size);
        else
            atoms[kept++] = (atom){atoms[i].size, atoms[i].axis, places[i]};
    return kept;
}

bool bz_layout_of(bz_graph *g, bz_value v, bz_layout *layout) {
    if (v->op == BZ_OP_TRANSPOSE) {
        *layout = (bz_layout){v->inputs[0], v->shape.rank};
        for (int i = 0; i < layout->count; i++) {
            layout->place[i] = v->as.order[i];
            layout->axis[i] = i;
        }
        return true;
    }
    if (v->op != BZ_OP_RESHAPE || v->inputs[0]->op != BZ_OP_TRANSPOSE)
        return false;
    atom atoms[MOST_ATOMS];
    int count = join_atoms(g, atoms, cut_into_atoms(g, v, v->inputs[0], atoms));
    if (count == 0 || count > BZ_MAX_RANK)
        return false;
    *layout = (bz_layout){.count = count};
    bz_shape shape = {count};
    for (int i = 0; i < count; i++) {
        layout->place[i] = place_of(atoms, count, i);
        layout->axis[i] = atoms[i].axis;
        shape.dims[layout->place[i]] = atoms[i].size;
    }
    layout->stored = bz_reshape(g, v->inputs[0]->inputs[0], shape);
    return !bz_graph_failed(g);
}

bz_value bz_permute(bz_graph *g, bz_value x, const int *order) {
    bz_layout layout;
    if (!bz_layout_of(g, x, &layout))
        return bz_transpose(g, x, order);
    int places[BZ_MAX_RANK] = {0}, count = 0;
    bz_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = x->shape.dims[order[axis]];
        for (int i = 0; i < layout.count; i++)
            if (layout.axis[i] == order[axis])
                places[count++] = layout.place[i];
    }
    return bz_reshape(g, bz_transpose(g, layout.stored, places), shape);
}

bz_value bz_layout_enter(bz_graph *g, const bz_layout *layout, bz_value x) {
    bz_shape shape = {layout->count};
    int order[BZ_MAX_RANK] = {0};
    for (int i = 0; i < layout->count; i++) {
        int axis = layout->axis[i];
        bool shared = (i > 0 && layout->axis[i - 1] == axis) || (i + 1 < layout->count && layout->axis[i + 1] == axis);
        shape.dims[i] =
            shared && !bz_dim_is(bz_size(x, axis), 1) ? bz_size(layout->stored, layout->place[i]) : bz_size(x, axis);
        order[layout->place[i]] = i;
    }
    return bz_permute(g, bz_reshape(g, x, shape), order);
}

bz_value bz_layout_leave(bz_graph *g, const bz_layout *layout, bz_value result, bz_shape shape) {
    return bz_reshape(g, bz_transpose(g, result, layout->place), shape);
}

bz_layout bz_layout_coarsen(bz_graph *g, const bz_layout *layout, bz_value v) {
    if (layout->count == v->shape.rank)
        return *layout;
    bz_layout coarse = {.count = v->shape.rank};
    int innermost[BZ_MAX_RANK] = {0};
    for (int i = 0; i < layout->count; i++)
        innermost[layout->axis[i]] = (int)bz_max(innermost[layout->axis[i]], layout->place[i]);
    for (int axis = 0; axis < coarse.count; axis++) {
        coarse.axis[axis] = axis;
        for (int other = 0; other < coarse.count; other++)
            coarse.place[axis] += innermost[other] < innermost[axis];
    }
    coarse.stored = bz_layout_enter(g, &coarse, v);
    return coarse;
}
