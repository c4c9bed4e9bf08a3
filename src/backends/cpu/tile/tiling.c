/* Which two axes span a tile: those along which most of the memory traffic is contiguous. */
#include "backends/cpu/tile/program.h"

#include <stdlib.h>

enum {
    TINY_AXIS = 4,
    SHORT_AXIS = 16,
    SMALL_TILE = 128,    /* fewer elements than this do not repay a step's overhead */
    LARGEST_TILE = 8192, /* a reduction that fits this is still in the second cache when it is read again */
};

/* A scattered store costs more than a scattered load. */
static const double store_weight = 1.5;

/* An extent's example may be small by chance. */
static int64_t likely_size(const bz_nest *nest, int axis) {
    bz_dim size = nest->sizes[axis];
    return bz_max(bz_dim_example(nest->graph, size), bz_min(bz_dim_bound(nest->graph, size), SHORT_AXIS));
}

static bool is_reduced(const bz_nest *nest, int axis) { return axis >= nest->outer_count && axis < nest->axis_count; }

/* The elements moved by those accesses that are contiguous along `axis` and vary along all of `others`. */
static double contiguous_traffic(const bz_nest *nest, int axis, unsigned others) {
    double traffic = 0;
    for (const bz_instruction *i = nest->instructions; i < nest->instructions + nest->count; i++) {
        int64_t stride;
        if ((i->opcode != BZ_DO_LOAD && i->opcode != BZ_DO_STORE) || (i->varies & others) != others ||
            !bz_nest_stride(nest, i->arguments[0], axis, nest->graph->variables.example, &stride) || llabs(stride) != 1)
            continue;
        double elements = i->opcode == BZ_DO_STORE ? store_weight : 1;
        for (int k = 0; k < nest->axis_count; k++)
            elements *= i->varies >> k & 1 ? (double)likely_size(nest, k) : 1;
        traffic += elements;
    }
    return traffic;
}

/* The axis in [first, axis_count), other than `taken`, with the most contiguous traffic, if any has some. */
static int busiest_axis(const bz_nest *nest, int first, int taken) {
    int best = BZ_NO_AXIS;
    double most = 0;
    for (int axis = nest->axis_count - 1; axis >= first; axis--) {
        double traffic = axis == taken ? 0 : contiguous_traffic(nest, axis, taken == BZ_NO_AXIS ? 0 : 1U << taken);
        if (traffic > most) {
            most = traffic;
            best = axis;
        }
    }
    return best;
}

/* The innermost axis that fills a tile well, or else the longest. */
static int filling_axis(const bz_nest *nest, int first, int end, int columns) {
    int best = BZ_NO_AXIS;
    for (int axis = end - 1; axis >= first; axis--) {
        if (axis == columns)
            continue;
        int64_t rows = likely_size(nest, axis), least = rows > TINY_AXIS ? SMALL_TILE : 8 * SMALL_TILE;
        if (rows * likely_size(nest, columns) >= least)
            return axis;
        if (best == BZ_NO_AXIS || likely_size(nest, axis) > likely_size(nest, best))
            best = axis;
    }
    return best;
}

/* An innermost axis of a few elements, as in a channel shuffle, is best left as a loop around a tile of the axes before
 * it, unless it forms long runs with its neighbour. */
static bool steps_aside(const bz_nest *nest) {
    int last = nest->axis_count - 1;
    if (last < 2 || last >= nest->outer_count || likely_size(nest, last) > TINY_AXIS ||
        likely_size(nest, last - 1) < SHORT_AXIS / 2)
        return false;
    for (const bz_instruction *i = nest->instructions; i < nest->instructions + nest->count; i++)
        if (i->opcode == BZ_DO_WITHIN && i->varies >> last & 1)
            return true;
    return likely_size(nest, last) * likely_size(nest, last - 1) < SMALL_TILE;
}

static bool looks_up_along(const bz_nest *nest, int axis) {
    int64_t stride;
    for (const bz_instruction *i = nest->instructions; i < nest->instructions + nest->count; i++)
        if (i->opcode == BZ_DO_LOAD &&
            !bz_nest_stride(nest, i->arguments[0], axis, nest->graph->variables.example, &stride))
            return true;
    return false;
}

/* `rows`, unless it is a tiny axis and there is a longer one before it. */
static int tall_axis(const bz_nest *nest, int rows, int columns) {
    for (int axis = rows; rows != BZ_NO_AXIS && axis >= 0; axis--)
        if (axis != columns && likely_size(nest, axis) > (axis == rows ? SHORT_AXIS / 2 : likely_size(nest, rows)))
            return axis;
    return rows;
}

bool bz_repeats_briefly(const bz_nest *nest) {
    int last = nest->axis_count - 1;
    if (last < 2 || last >= nest->outer_count || likely_size(nest, last) > SHORT_AXIS / 2 ||
        likely_size(nest, last) * likely_size(nest, last - 1) < SHORT_AXIS ||
        likely_size(nest, last) * likely_size(nest, last - 1) > LARGEST_TILE / 4)
        return false;
    for (const bz_instruction *i = nest->instructions; i < nest->instructions + nest->count; i++)
        if (i->opcode == BZ_DO_LOAD && bz_dtype_size(i->type) == 4 && i->varies >> (last - 1) == 1)
            return true;
    return false;
}

static bool computes_each_element(const bz_nest *nest, const bz_tiling *t) {
    unsigned axes = (1U << t->row_axis | 1U << t->column_axis) & ~(1U << BZ_NO_AXIS);
    for (const bz_instruction *i = nest->instructions; i < nest->instructions + nest->count; i++)
        if (i->opcode != BZ_DO_LOAD && i->opcode != BZ_DO_STORE && i->opcode != BZ_DO_SUM && (i->varies & axes) == axes)
            return true;
    return false;
}

/* Whether a larger tile would round more often in a row. */
static bool lengthens_sums(const bz_nest *nest, const bz_tiling *t) {
    for (const bz_instruction *i = nest->instructions; !t->one_pass && i < nest->instructions + nest->count; i++)
        if (i->opcode == BZ_DO_REDUCE && i->as.reduction == BZ_REDUCE_SUM)
            return true;
    return false;
}

static bool may_be_empty(const bz_nest *nest, int axis) {
    const bz_variables *variables = &nest->graph->variables;
    return bz_dim_at(nest->sizes[axis], variables->lowest) < 1 || bz_dim_at(nest->sizes[axis], variables->highest) < 1;
}

static void try_one_pass(const bz_nest *nest, bz_tiling *t) {
    int64_t least = 1;
    if (t->rows_reduced && !t->columns_reduced)
        least = bz_min(bz_dim_bound(nest->graph, nest->sizes[t->column_axis]), SMALL_TILE);
    for (int axis = nest->outer_count; axis < nest->axis_count; axis++) {
        int64_t bound = bz_dim_bound(nest->graph, nest->sizes[axis]);
        if ((axis != t->row_axis && axis != t->column_axis) || may_be_empty(nest, axis) || least * bound > LARGEST_TILE)
            return;
        least *= bound;
    }
    t->one_pass = true;
    t->least = least;
}

bz_tiling bz_tiling_choose(const bz_nest *nest) {
    bz_tiling t = {.row_axis = BZ_NO_AXIS, .column_axis = BZ_NO_AXIS, .least = 1};
    bool reduces = nest->outer_count < nest->axis_count;
    if (steps_aside(nest)) {
        t.column_axis = nest->axis_count - 2;
        t.row_axis = filling_axis(nest, 0, t.column_axis, t.column_axis);
    } else if (nest->axis_count > 0) {
        int columns = busiest_axis(nest, 0, BZ_NO_AXIS);
        columns = columns == BZ_NO_AXIS ? nest->axis_count - 1 : columns;
        int first = reduces && !is_reduced(nest, columns) ? nest->outer_count : 0; /* one of the two must be reduced */
        int rows = busiest_axis(nest, first, columns);
        t.transposes = rows != BZ_NO_AXIS && likely_size(nest, rows) * likely_size(nest, columns) >= SMALL_TILE / 4;
        if (t.transposes && !reduces && likely_size(nest, rows) <= TINY_AXIS && nest->axis_count > 2 &&
            likely_size(nest, columns) >= SHORT_AXIS && likely_size(nest, columns) < 2 * (int64_t)SMALL_TILE)
            t.transposes = false; /* short strides cost less than such small tiles */
        rows = t.transposes ? rows : filling_axis(nest, first, nest->axis_count, columns);
        /* Folds cannot fill their vectors from a very short row, so strided loads are the lesser cost. */
        bool swaps = reduces && rows != BZ_NO_AXIS && likely_size(nest, columns) < SHORT_AXIS / 2 &&
                     likely_size(nest, rows) > 2 * likely_size(nest, columns);
        t.row_axis = swaps ? columns : rows;
        t.column_axis = swaps ? rows : columns;
        t.transposes |= swaps;
    }
    t.rows_reduced = is_reduced(nest, t.row_axis);
    t.columns_reduced = is_reduced(nest, t.column_axis);
    t.looks_up = looks_up_along(nest, t.column_axis) || (t.rows_reduced && looks_up_along(nest, t.row_axis));
    if (t.looks_up && !reduces && !t.transposes)
        t.row_axis = tall_axis(nest, t.row_axis, t.column_axis);
    try_one_pass(nest, &t);
    t.only_moves = !t.transposes && !computes_each_element(nest, &t) && !lengthens_sums(nest, &t);
    return t;
}
