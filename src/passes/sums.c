/* Moves each started sum, with the views and the concat that fill its buffer, up to the last value that it needs. The
 * work that follows then runs beside it. Sums keep their order among themselves. */
#include "ir/collective.h"
#include "passes/passes.h"
#include "passes/rules.h"

typedef struct standing {
    int ready_after; /* the last node, among those that stay in place, that it is made from */
    bz_value sum;    /* the first that takes it along, or NULL */
} standing;

typedef struct hoisting {
    standing *of; /* each old node */
    size_t next;  /* no sum before this old node is left to move */
} hoisting;

static bool moves_along(bz_value v) {
    return bz_op_is_view(v->op) || v->op == BZ_OP_CONCAT || v->op == BZ_OP_CONSTANT ||
           bz_is_collective(v, BZ_COLLECTIVE_START);
}

static void survey(const bz_graph *g, standing *of) {
    for (size_t id = 0; id < g->nodes.count; id++) {
        bz_value v = g->nodes.items[id];
        of[id].ready_after = moves_along(v) ? 0 : v->id;
        for (int i = 0; i < v->input_count; i++)
            of[id].ready_after = (int)bz_max(of[id].ready_after, of[v->inputs[i]->id].ready_after);
    }
    for (size_t id = g->nodes.count; id-- > 0;) {
        bz_value v = g->nodes.items[id];
        if (bz_is_collective(v, BZ_COLLECTIVE_START))
            of[id].sum = v;
        for (int i = 0; of[id].sum && moves_along(v) && i < v->input_count; i++) {
            bz_value *sum = &of[v->inputs[i]->id].sum;
            *sum = *sum && (*sum)->id < of[id].sum->id ? *sum : of[id].sum;
        }
    }
}

static void move_up(bz_rewriter *r, const hoisting *h, bz_value sum) {
    for (int id = 0; id <= sum->id; id++)
        if (h->of[id].sum == sum)
            bz_copy_early(r, r->old->nodes.items[id]);
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    hoisting *h = r->state;
    r->mapped[node->id] = bz_copy_node(r->graph, node, inputs); /* what has moved up finds its twin */
    for (; h->next < r->old->nodes.count; h->next++) {
        bz_value sum = r->old->nodes.items[h->next];
        if (!bz_is_collective(sum, BZ_COLLECTIVE_START))
            continue;
        if (h->of[sum->id].ready_after > node->id)
            break;
        move_up(r, h, sum);
    }
    return r->mapped[node->id];
}

bool bz_start_sums_early(bz_graph **g, bz_error *err) {
    if ((*g)->collectives == 0)
        return true;
    hoisting h = {bz_allocate((*g)->nodes.count, sizeof(standing), err)};
    if (h.of)
        survey(*g, h.of);
    bool done = h.of && bz_graph_rewrite(g, rule, &h, err);
    bz_free(h.of);
    return done;
}
