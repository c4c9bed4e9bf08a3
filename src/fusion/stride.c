/* These rely on the form that bz_stride_times keeps: terms reduced, and in order. */
#include "fusion/stride.h"

#include <math.h>

enum { SPARE_VARIABLES = 8 };

static int compare_dims(bz_dim a, bz_dim b) {
    if (a.variable != b.variable)
        return a.variable < b.variable ? -1 : 1;
    if (a.scale != b.scale)
        return a.scale < b.scale ? -1 : 1;
    return (a.constant > b.constant) - (a.constant < b.constant);
}

bz_stride bz_stride_product(bz_graph *g, bz_stride a, const bz_stride *b) {
    a = bz_stride_times(g, a, bz_dim_of(b->factor));
    for (int t = 0; t < b->term_count; t++)
        a = bz_stride_times(g, a, b->terms[t]);
    return a;
}

bz_stride bz_stride_of_axes(bz_graph *g, const bz_shape *shape, unsigned axes) {
    bz_stride product = bz_stride_of(1);
    for (int d = 0; d < shape->rank; d++)
        if (axes >> d & 1)
            product = bz_stride_times(g, product, shape->dims[d]);
    return bz_stride_product(g, bz_stride_of(1), &product); /* drops terms that became numbers on the way */
}

int bz_stride_compare(const bz_stride *a, const bz_stride *b) {
    int order = a->term_count - b->term_count;
    for (int t = 0; !order && t < a->term_count; t++)
        order = compare_dims(a->terms[t], b->terms[t]);
    return order;
}

bool bz_stride_divide(bz_stride a, const bz_stride *b, bz_stride *quotient) {
    if (b->factor <= 0 || a.factor % b->factor)
        return false;
    *quotient = bz_stride_of(a.factor / b->factor);
    int matched = 0;
    for (int t = 0; t < a.term_count; t++) {
        if (matched < b->term_count && bz_dim_same(a.terms[t], b->terms[matched]))
            matched++;
        else
            quotient->terms[quotient->term_count++] = a.terms[t];
    }
    return matched == b->term_count;
}

bool bz_stride_to_dim(bz_graph *g, const bz_stride *s, bz_dim *d) {
    bool has_room = s->term_count <= 1 || (!g->variables.derives_none &&
                                           g->variables.count + s->term_count <= BZ_MAX_VARIABLES - SPARE_VARIABLES);
    if (!has_room || (s->term_count && bz_stride_bound(g, s) > INT32_MAX))
        return false;
    *d = bz_stride_dim(g, s);
    return true;
}

double bz_stride_bound(const bz_graph *g, const bz_stride *s) {
    double bound = fabs((double)s->factor);
    for (int t = 0; t < s->term_count; t++)
        bound *= fmax(fabs((double)bz_dim_at(s->terms[t], g->variables.lowest)),
                      fabs((double)bz_dim_at(s->terms[t], g->variables.highest)));
    return bound;
}

bz_hash bz_stride_hash(bz_hash seed, const bz_stride *s) {
    return bz_hash_bytes(bz_hash_word(seed, (uint64_t)s->factor), s->terms, (size_t)s->term_count * sizeof(bz_dim));
}

unsigned bz_folded_axes(const bz_graph *g, bz_value node) {
    unsigned named = node->op == BZ_OP_REDUCE       ? node->as.reduce.axes
                     : node->op == BZ_OP_SOFTMAX    ? 1U << node->as.softmax.axis
                     : node->op == BZ_OP_LAYER_NORM ? ~0U << node->as.norm.axis
                                                    : 0;
    unsigned axes = 0;
    for (int d = 0; named && d < bz_folded_shape(node)->rank; d++)
        if (named >> d & 1 && !bz_dim_is_one(g, bz_folded_shape(node)->dims[d]))
            axes |= 1U << d;
    return axes;
}
