/* Index arithmetic in linear form. Each index has a range, which is what lets divisions and guards vanish. */
#include "fusion/emitter.h"

#include <math.h>
#include <string.h>

typedef BZ_LIST(bz_term) term_list;

static bz_limit limit_of(bz_dim dim) { return (bz_limit){(double)dim.constant, dim.scale, dim.variable}; }
static bz_limit scaled(bz_limit a, double by) { return (bz_limit){a.constant * by, a.scale * by, a.variable}; }

static double extreme(const bz_emitter *d, bz_limit a, bool largest) {
    const bz_variables *v = &d->graph->variables;
    return a.constant + a.scale * (double)((a.scale > 0) == largest ? v->highest : v->lowest)[a.variable];
}

static bz_limit add_limits(const bz_emitter *d, bz_limit a, bz_limit b, bool upper) {
    if (a.scale != 0 && b.scale != 0 && a.variable != b.variable)
        b = (bz_limit){.constant = extreme(d, b, upper)};
    return (bz_limit){a.constant + b.constant, a.scale + b.scale, a.scale != 0 ? a.variable : b.variable};
}

static bz_range term_range(const bz_emitter *d, const bz_term *term) {
    bz_range r = term->value == BZ_NONE ? (bz_range){{1}, {1}} : d->ranges.items[term->value];
    for (int t = 0; t < term->stride.term_count; t++) {
        bz_limit extent = limit_of(term->stride.terms[t]);
        double least = extreme(d, extent, false), most = extreme(d, extent, true);
        double low = extreme(d, r.low, false), high = extreme(d, r.high, true);
        if (least >= 0 || low == high) {
            r = (bz_range){scaled(extent, low), scaled(extent, high)};
        } else {
            double size = fmax(fabs(least), fabs(most)) * fmax(fabs(low), fabs(high));
            r = (bz_range){{-size}, {size}};
        }
    }
    double factor = (double)term->stride.factor;
    return factor < 0 ? (bz_range){scaled(r.high, factor), scaled(r.low, factor)}
                      : (bz_range){scaled(r.low, factor), scaled(r.high, factor)};
}

static int compare_terms(const bz_term *a, const bz_term *b) {
    return a->value != b->value ? a->value - b->value : bz_stride_compare(&a->stride, &b->stride);
}

/* Keeps the list sorted, with like terms added up. */
static void add_term(bz_emitter *d, term_list *list, bz_term term) {
    size_t at = 0;
    while (at < list->count && compare_terms(&list->items[at], &term) < 0)
        at++;
    if (at < list->count && compare_terms(&list->items[at], &term) == 0) {
        bz_stride *stride = &list->items[at].stride;
        stride->factor = (int64_t)((uint64_t)stride->factor + (uint64_t)term.stride.factor);
        if (stride->factor == 0)
            memmove(list->items + at, list->items + at + 1, (--list->count - at) * sizeof(term));
    } else if (term.stride.factor != 0) {
        if (!bz_push(list, d->err, term)) {
            d->failed = true;
            return;
        }
        memmove(list->items + at + 1, list->items + at, (list->count - 1 - at) * sizeof(term));
        list->items[at] = term;
    }
}

/* Ends the list. */
static int sum_of(bz_emitter *d, term_list *list) {
    bz_instruction sum = bz_instruction_of(BZ_DO_SUM, BRAZE_INT64, BZ_NONE, BZ_NONE, BZ_NONE);
    sum.terms = list->items;
    sum.term_count = (int)list->count;
    int index = bz_emitter_add(d, sum);
    if (!d->failed) {
        bz_range total = {0};
        for (size_t t = 0; t < list->count; t++) {
            bz_range r = term_range(d, &list->items[t]);
            total = (bz_range){add_limits(d, total.low, r.low, false), add_limits(d, total.high, r.high, true)};
        }
        d->ranges.items[index] = total;
    }
    bz_free(list->items);
    return index;
}

static int index_in_range(bz_emitter *d, int value, bz_limit high) {
    if (d->failed)
        return BZ_ZERO;
    term_list list = {0};
    d->ranges.items[value] = (bz_range){.high = high};
    add_term(d, &list, (bz_term){value, bz_stride_of(1)});
    return sum_of(d, &list);
}

int bz_index_of_value(bz_emitter *d, int value, bz_dim size) {
    bz_limit high = limit_of(bz_dim_simplify(d->graph, size));
    high.constant--;
    return index_in_range(d, value, high);
}

int bz_index_of_dim(bz_emitter *d, bz_dim dim) {
    term_list list = {0};
    add_term(d, &list, (bz_term){BZ_NONE, bz_stride_times(d->graph, bz_stride_of(1), dim)});
    return sum_of(d, &list);
}

int bz_index_add(bz_emitter *d, int a, bz_stride scale, int b) {
    if (d->failed || b == BZ_ZERO)
        return d->failed ? BZ_ZERO : a;
    term_list list = {0};
    const bz_instruction *first = &d->list.items[a], *second = &d->list.items[b];
    for (int t = 0; t < first->term_count; t++)
        add_term(d, &list, first->terms[t]);
    for (int t = 0; t < second->term_count; t++)
        add_term(d, &list,
                 (bz_term){second->terms[t].value, bz_stride_product(d->graph, second->terms[t].stride, &scale)});
    return sum_of(d, &list);
}

static bool is_within(const bz_emitter *d, int index, bz_dim size) {
    const bz_range *r = &d->ranges.items[index];
    bz_limit excess = add_limits(d, r->high, scaled(limit_of(size), -1), true);
    return extreme(d, r->low, false) >= 0 && extreme(d, excess, true) < 0;
}

static int with_size(bz_emitter *d, bz_opcode opcode, braze_dtype type, int index, bz_dim size) {
    bz_instruction instruction = bz_instruction_of(opcode, type, index, BZ_NONE, BZ_NONE);
    instruction.as.size = size;
    return bz_emitter_add(d, instruction);
}

int bz_index_within(bz_emitter *d, int index, bz_dim size) {
    size = bz_dim_simplify(d->graph, size);
    return d->failed || is_within(d, index, size) ? BZ_NONE : with_size(d, BZ_DO_WITHIN, BRAZE_BOOL, index, size);
}

/* Looks for an axis that runs through several multiples of the divisor. */
static void ask_for_split(bz_emitter *d, int index, const bz_stride *divisor) {
    const bz_instruction *sum = &d->list.items[index];
    for (int t = 0; t < sum->term_count && d->split_axis == BZ_NONE; t++) {
        const bz_term *term = &sum->terms[t];
        if (term->value == BZ_NONE || d->list.items[term->value].opcode != BZ_DO_AXIS)
            continue;
        int axis = d->list.items[term->value].as.axis;
        if (axis >= d->nest->axis_count - d->kept_axes)
            continue;
        bz_stride size = bz_stride_times(d->graph, bz_stride_of(1), d->nest->sizes[axis]), inner, outer;
        if (bz_stride_divide(*divisor, &term->stride, &inner) && bz_stride_divide(size, &inner, &outer) &&
            !bz_stride_is(&inner, 1) && !bz_stride_is(&outer, 1) &&
            bz_stride_to_dim(d->graph, &inner, &d->split_size) && bz_stride_to_dim(d->graph, &outer, &d->split_rest))
            d->split_axis = axis;
    }
}

void bz_index_divide(bz_emitter *d, int index, bz_dim divisor, int *quotient, int *remainder) {
    *quotient = *remainder = BZ_ZERO;
    divisor = bz_dim_simplify(d->graph, divisor);
    if (d->failed || bz_dim_is(divisor, 0))
        return;
    bz_stride by = bz_stride_times(d->graph, bz_stride_of(1), divisor), part;
    term_list multiples = {0}, others = {0};
    const bz_instruction *sum = &d->list.items[index];
    for (int t = 0; t < sum->term_count; t++) {
        if (bz_stride_divide(sum->terms[t].stride, &by, &part))
            add_term(d, &multiples, (bz_term){sum->terms[t].value, part});
        else
            add_term(d, &others, sum->terms[t]);
    }
    int whole = sum_of(d, &multiples), rest = sum_of(d, &others);
    if (d->failed)
        return;
    double low = extreme(d, d->ranges.items[rest].low, false);
    if (!divisor.scale && fabs(low) < (double)BZ_MAX_ELEMENTS) { /* start the rest in [0, divisor) */
        int carry = bz_index_of_dim(d, bz_dim_of((int64_t)floor(low / (double)divisor.constant)));
        whole = bz_index_add(d, whole, bz_stride_of(1), carry);
        rest = bz_index_add(d, rest, bz_stride_of(-divisor.constant), carry);
    } else if (low < 0) {
        whole = BZ_ZERO;
        rest = index;
    }
    *quotient = whole;
    *remainder = rest;
    if (d->failed || is_within(d, rest, divisor))
        return;
    ask_for_split(d, rest, &by);
    double most = floor(extreme(d, d->ranges.items[rest].high, true) / fmax(extreme(d, limit_of(divisor), false), 1));
    int more = index_in_range(d, with_size(d, BZ_DO_QUOTIENT, BRAZE_INT64, rest, divisor), (bz_limit){most});
    *quotient = bz_index_add(d, whole, bz_stride_of(1), more);
    *remainder = bz_index_of_value(d, with_size(d, BZ_DO_REMAINDER, BRAZE_INT64, rest, divisor), divisor);
}
