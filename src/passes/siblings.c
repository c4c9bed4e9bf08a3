/* Makes one product of those that project one input by constant weights, such as queries, keys and values. Each
 * becomes a slice of it. Only those that a view reads next are merged: the others may have epilogues to lose. */
#include "passes/rules.h"

enum { MOST_SIBLINGS = 16 };

/* Kept for each old node. */
typedef struct relatives {
    bz_value user;        /* the last node that reads it */
    bz_value first, next; /* the list of its projections, and the link in such a list */
    int count;            /* of that list */
    bz_value slice;       /* what it has become, in the new graph */
} relatives;

typedef struct family {
    relatives *of;
    bool constants_copied;
} family;

/* The sum of a product and its bias, or else the product. */
static bz_value biased(const family *f, const int *uses, bz_value product) {
    bz_value user = f->of[product->id].user;
    if (uses[product->id] != 1 || !user || !bz_is_map(user, BZ_ADD) || user->inputs[0] != product)
        return product;
    bz_value bias = user->inputs[1];
    bool by_channel = bz_has_unit_dims(bias, 0, bias->shape.rank - 1) && bz_shape_same(&user->shape, &product->shape);
    return bz_is_constant(bias) && by_channel ? user : product;
}

static void find_siblings(const bz_graph *g, const int *uses, family *f) {
    for (size_t id = 0; id < g->nodes.count; id++)
        for (int i = 0; uses[id] && i < g->nodes.items[id]->input_count; i++)
            f->of[g->nodes.items[id]->inputs[i]->id].user = g->nodes.items[id];
    for (size_t id = g->nodes.count; id-- > 0;) {
        bz_value v = g->nodes.items[id];
        if (!uses[id] || !bz_is_projection(v) || !bz_is_float(v->type) || bz_is_constant(v) ||
            !bz_is_constant(v->inputs[1]))
            continue;
        bz_value reader = f->of[biased(f, uses, v)->id].user;
        relatives *parent = &f->of[v->inputs[0]->id];
        if (reader && bz_op_is_view(reader->op) && parent->count < MOST_SIBLINGS) {
            f->of[id].next = parent->first;
            parent->first = v;
            parent->count++;
        }
    }
}

/* The weights of later siblings are needed ahead of their turn. */
static void copy_constants(bz_rewriter *r) {
    for (size_t id = 0; id < r->old->nodes.count; id++) {
        bz_value node = r->old->nodes.items[id];
        if (r->uses[id] && bz_is_constant(node))
            bz_copy_early(r, node);
    }
}

static void merge(bz_rewriter *r, family *f, bz_value first, bz_value x) {
    bz_graph *g = r->graph;
    bz_value weights[MOST_SIBLINGS], biases[MOST_SIBLINGS];
    int count = 0;
    bool any_bias = false;
    if (!f->constants_copied)
        copy_constants(r);
    f->constants_copied = true;
    g->origin = first->origin;
    for (bz_value v = first; v; v = f->of[v->id].next, count++) {
        bz_value end = biased(f, r->uses, v);
        bz_value bias = end == v ? bz_like(g, v, 0) : r->mapped[end->inputs[1]->id];
        weights[count] = r->mapped[v->inputs[1]->id];
        biases[count] = bz_broadcast(g, bz_reshape(g, bias, BZ_DIMS(bz_size(bias, -1))), BZ_DIMS(bz_size(v, -1)));
        any_bias |= end != v;
    }
    bz_value all = bz_matmul(g, x, bz_concat(g, count, weights, -1));
    if (any_bias)
        all = bz_add(g, all, bz_concat(g, count, biases, 0));
    bz_dim start = bz_dim_of(0);
    for (bz_value v = first; v; v = f->of[v->id].next) {
        f->of[biased(f, r->uses, v)->id].slice = bz_slice(g, all, -1, start, bz_size(v, -1), 1);
        start = bz_dim_add(g, start, bz_size(v, -1));
    }
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    family *f = r->state;
    if (node->op == BZ_OP_MATMUL && f->of[node->inputs[0]->id].first == node && f->of[node->id].next)
        merge(r, f, node, inputs[0]);
    return f->of[node->id].slice ? f->of[node->id].slice : bz_copy_node(r->graph, node, inputs);
}

bool bz_merge_sibling_products(bz_graph **g, bz_error *err) {
    int *uses = bz_graph_count_uses(*g, err);
    family f = {bz_allocate((*g)->nodes.count, sizeof(relatives), err)};
    if (uses && f.of)
        find_siblings(*g, uses, &f);
    bool done = uses && f.of && bz_graph_rewrite(g, rule, &f, err);
    bz_free(uses);
    bz_free(f.of);
    return done;
}
