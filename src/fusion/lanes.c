/* Facts about indices that follow from one pass over a nest. */
#include "fusion/lanes.h"

#include "fusion/stride.h"

#include <math.h>

int bz_multiple_of(int64_t number) { return 1 << __builtin_ctzll((uint64_t)number | BZ_ANY_MULTIPLE); }

int bz_multiple_of_dim(const bz_graph *g, bz_dim d) {
    d = bz_dim_simplify(g, d);
    return bz_multiple_of(d.constant | d.scale);
}

static bz_lanes lanes_of_sum(const bz_instruction *sum, const bz_lanes *known) {
    bz_lanes lanes = {true, 0, BZ_ANY_MULTIPLE};
    for (int t = 0; t < sum->term_count; t++) {
        const bz_term *term = &sum->terms[t];
        bz_lanes value = term->value == BZ_NONE ? (bz_lanes){true, 0, 1} : known[term->value];
        lanes.regular = lanes.regular && value.regular && (value.step == 0 || !term->stride.term_count);
        lanes.step += value.step * term->stride.factor;
        lanes.multiple = (int)bz_min(lanes.multiple, (int64_t)value.multiple * bz_multiple_of(term->stride.factor));
    }
    return lanes;
}

/* Lanes that cannot straddle a multiple of the size share their quotient, and lie all within it or all outside. */
static bz_lanes lanes_against_size(const bz_nest *nest, const bz_instruction *i, bz_lanes index, int width) {
    int multiple = (int)bz_min(index.multiple, bz_multiple_of_dim(nest->graph, i->as.size));
    bool regular = bz_lanes_step_by(index, 0) || (bz_lanes_step_by(index, 1) && multiple >= width);
    return i->opcode == BZ_DO_REMAINDER ? (bz_lanes){regular, index.step, multiple} : (bz_lanes){regular, 0, 1};
}

void bz_nest_lanes(const bz_nest *nest, int axis, int width, bz_lanes *lanes) {
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        bool varies = axis != BZ_NONE && i->varies >> axis & 1;
        lanes[at] = (bz_lanes){true, 0, 1};
        switch (i->opcode) {
        case BZ_DO_AXIS:
            if (varies)
                lanes[at] = (bz_lanes){true, 1, bz_dim_is(nest->sizes[axis], width) ? BZ_ANY_MULTIPLE : width};
            break;
        case BZ_DO_SUM: lanes[at] = lanes_of_sum(i, lanes); break;
        case BZ_DO_QUOTIENT:
        case BZ_DO_REMAINDER:
        case BZ_DO_WITHIN: lanes[at] = lanes_against_size(nest, i, lanes[i->arguments[0]], width); break;
        default:
            for (int slot = 0; varies && slot < bz_source_count(i); slot++)
                if (bz_source(i, slot) != BZ_NONE && !bz_lanes_step_by(lanes[bz_source(i, slot)], 0))
                    lanes[at].regular = false;
        }
    }
}

bool bz_nest_largest_index(const bz_nest *nest, double *largest, bz_error *err) {
    double *bounds = bz_allocate((size_t)nest->count, sizeof(double), err);
    if (!bounds)
        return false;
    *largest = 1;
    for (int axis = 0; axis < nest->axis_count; axis++)
        *largest *= fmax((double)bz_dim_bound(nest->graph, nest->sizes[axis]), 1);
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        if (i->opcode == BZ_DO_AXIS)
            bounds[at] = (double)bz_dim_bound(nest->graph, nest->sizes[i->as.axis]) - 1;
        else if (i->opcode == BZ_DO_QUOTIENT)
            bounds[at] = bounds[i->arguments[0]] / (i->as.size.scale ? 1 : fmax((double)i->as.size.constant, 1));
        else if (i->opcode == BZ_DO_REMAINDER || i->opcode == BZ_DO_WITHIN)
            bounds[at] = (double)bz_dim_bound(nest->graph, i->as.size);
        else if (bz_does_map(i, BZ_INDEX))
            bounds[at] = bounds[i->arguments[1]]; /* a sum, wherever another sum names this */
        for (int t = 0; t < i->term_count; t++)
            bounds[at] += bz_stride_bound(nest->graph, &i->terms[t].stride) *
                          (i->terms[t].value == BZ_NONE ? 1 : bounds[i->terms[t].value]);
        *largest = fmax(*largest, bounds[at]);
    }
    bz_free(bounds);
    return true;
}
