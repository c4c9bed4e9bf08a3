/* Makes one product of those that project one input by constant weights: queries, keys and values, a gate and
 * what it gates, or the first layers of a block's branches. Each becomes a slice of it. Those that would lose an
 * epilogue stay apart. */
#include "ir/quantised/quantised.h"
#include "passes/rules.h"

#include <stddef.h>
#include <string.h>

enum { MOST_SIBLINGS = 16 };

/* Kept for each old node. */
typedef struct relatives {
    bz_value user; /* the last node that reads it */
    bool feeds_map;
    bz_value latest_list;  /* the head of a list of products that read it */
    bz_value earlier_list; /* of a head: that of another list with the same input */
    bz_value next;         /* in its own list */
    int count;             /* of the list that it heads */
    bz_value slice;        /* what it has become, in the new graph */
} relatives;

typedef struct family {
    bz_op op; /* BZ_OP_MATMUL or BZ_OP_CONV */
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

/* What the slice stands for: the biased product, with its activation if it is a convolution. */
static bz_value end_of(const family *f, const int *uses, bz_value product) {
    bz_value sum = biased(f, uses, product), user = f->of[sum->id].user;
    bool is_activation = user && user->op == BZ_OP_MAP && user->input_count == 1 && user->type == sum->type;
    return f->op == BZ_OP_CONV && uses[sum->id] == 1 && is_activation ? user : sum;
}

static bz_function activation_of(const family *f, const int *uses, bz_value product) {
    bz_value end = end_of(f, uses, product);
    return end == biased(f, uses, product) ? BZ_FUNCTION_END : end->as.function;
}

static bool have_same_windows(bz_value a, bz_value b) {
    for (int axis = 0; axis < a->shape.rank - 1; axis++)
        if (!bz_dim_same(a->shape.dims[axis], b->shape.dims[axis]))
            return false;
    return memcmp(&a->as.window, &b->as.window, offsetof(bz_window, groups)) == 0;
}

static bz_value before_activation(bz_value v) { return v->op == BZ_OP_MAP && v->input_count == 1 ? v->inputs[0] : v; }

/* The input that `v` is a projection of, perhaps with a bias; or NULL. */
static bz_value projected(const family *f, const int *uses, bz_value v) {
    bz_value product = bz_is_map(v, BZ_ADD) ? v->inputs[0] : v;
    return bz_is_projection(product) && biased(f, uses, product) == v ? product->inputs[0] : NULL;
}

/* Whether it is one half of a gated linear unit. The gate's activation then goes with the multiplication, which is a
 * step of its own in any case. */
static bool is_in_gated_unit(const family *f, const int *uses, bz_value sum) {
    bz_value user = f->of[sum->id].user;
    if (user && before_activation(user) == sum)
        user = f->of[user->id].user;
    bz_value x = user && bz_is_map(user, BZ_MUL) ? projected(f, uses, before_activation(user->inputs[0])) : NULL;
    return x && before_activation(user->inputs[0]) != before_activation(user->inputs[1]) &&
           x == projected(f, uses, before_activation(user->inputs[1]));
}

static bool is_candidate(const family *f, const int *uses, bz_value v) {
    if (!uses[v->id] || v->op != f->op || !bz_is_float(v->type) || bz_is_constant(v) || !bz_is_constant(v->inputs[1]))
        return false;
    const relatives *end = &f->of[end_of(f, uses, v)->id];
    if (f->op == BZ_OP_MATMUL)
        return bz_is_projection(v) && end->user &&
               (bz_op_is_view(end->user->op) || is_in_gated_unit(f, uses, biased(f, uses, v)));
    return v->as.window.groups == 1 && !v->inputs[1]->variables && !end->feeds_map &&
           bz_size(v, -1).constant % BZ_TENSOR_CORE_VECTOR == 0;
}

static bool are_alike(const family *f, const int *uses, bz_value a, bz_value b) {
    return f->op == BZ_OP_MATMUL ? bz_columns_can_join(a->inputs[1], b->inputs[1])
                                 : have_same_windows(a, b) && activation_of(f, uses, a) == activation_of(f, uses, b);
}

/* Joins the latest list of its input that it suits, or begins one. */
static void enlist(family *f, const int *uses, bz_value v) {
    relatives *parent = &f->of[v->inputs[0]->id];
    bz_value head = parent->latest_list;
    for (int tried = 1; head && !are_alike(f, uses, head, v); tried++)
        head = tried < MOST_SIBLINGS ? f->of[head->id].earlier_list : NULL;
    if (head && f->of[head->id].count < MOST_SIBLINGS) {
        bz_value last = head;
        while (f->of[last->id].next)
            last = f->of[last->id].next;
        f->of[last->id].next = v;
        f->of[head->id].count++;
    } else {
        f->of[v->id].count = 1;
        f->of[v->id].earlier_list = parent->latest_list;
        parent->latest_list = v;
    }
}

static void find_siblings(const bz_graph *g, const int *uses, family *f) {
    for (size_t id = 0; id < g->nodes.count; id++)
        for (int i = 0; uses[id] && i < g->nodes.items[id]->input_count; i++) {
            relatives *input = &f->of[g->nodes.items[id]->inputs[i]->id];
            input->user = g->nodes.items[id];
            input->feeds_map |= input->user->op == BZ_OP_MAP;
        }
    for (size_t id = 0; id < g->nodes.count; id++)
        if (is_candidate(f, uses, g->nodes.items[id]))
            enlist(f, uses, g->nodes.items[id]);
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
    bz_value all = f->op == BZ_OP_MATMUL
                       ? bz_matmul(g, x, bz_join_columns(g, count, weights))
                       : bz_conv(g, x, bz_concat(g, count, weights, 0), &first->as.window, first->shape.dims + 1);
    if (any_bias)
        all = bz_add(g, all, bz_concat(g, count, biases, 0));
    bz_function activation = activation_of(f, r->uses, first);
    if (activation != BZ_FUNCTION_END)
        all = bz_unary(g, activation, all);
    bz_dim start = bz_dim_of(0);
    for (bz_value v = first; v; v = f->of[v->id].next) {
        f->of[end_of(f, r->uses, v)->id].slice = bz_slice(g, all, -1, start, bz_size(v, -1), 1);
        start = bz_dim_add(g, start, bz_size(v, -1));
    }
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    family *f = r->state;
    if (f->of[node->id].count > 1)
        merge(r, f, node, inputs[0]);
    return f->of[node->id].slice ? f->of[node->id].slice : bz_copy_node(r->graph, node, inputs);
}

static bool merge_all(bz_graph **g, bz_op op, bz_error *err) {
    int *uses = bz_graph_count_uses(*g, err);
    family f = {op, bz_allocate((*g)->nodes.count, sizeof(relatives), err)};
    if (uses && f.of)
        find_siblings(*g, uses, &f);
    bool done = uses && f.of && bz_graph_rewrite(g, rule, &f, err);
    bz_free(uses);
    bz_free(f.of);
    return done;
}

bool bz_merge_sibling_products(bz_graph **g, bz_error *err) { return merge_all(g, BZ_OP_MATMUL, err); }
bool bz_merge_sibling_convolutions(bz_graph **g, bz_error *err) { return merge_all(g, BZ_OP_CONV, err); }
