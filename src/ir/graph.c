#include "ir/node.h"

#define ONE \
    { .constant = 1 }
static const bz_node failed_node = {
    .op = BZ_OP_CONSTANT,
    .type = BRAZE_FLOAT32,
    .shape = {0, {ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE}},
    .inputs = (const bz_value[]){&failed_node, &failed_node, &failed_node, &failed_node},
    .data = &(const int64_t){0},
    .origin = "",
};

bz_value bz_failed_value(void) { return &failed_node; }

bz_graph *bz_graph_create(bz_error *err) { return bz_allocate(1, sizeof(bz_graph), err); }

void bz_graph_destroy(bz_graph *g) {
    if (!g)
        return;
    bz_free(g->nodes.items);
    bz_free(g->inputs.items);
    bz_free(g->outputs.items);
    bz_table_free(&g->by_hash);
    bz_arena_free(&g->arena);
    bz_free(g);
}

bz_value bz_graph_fail(bz_graph *g, braze_status status, const char *format, ...) {
    if (!bz_graph_failed(g)) {
        va_list arguments;
        va_start(arguments, format);
        bz_error_set_list(&g->error, status, format, arguments);
        va_end(arguments);
    }
    return &failed_node;
}

void *bz_graph_allocate(bz_graph *g, size_t count, size_t size) {
    bz_error later;
    return bz_arena_allocate(&g->arena, count, size, bz_graph_failed(g) ? &later : &g->error);
}

bool bz_is_uniform(bz_value v, double *number) {
    while (bz_op_is_view(v->op))
        v = v->inputs[0];
    if (v->op != BZ_OP_CONSTANT)
        return false;
    bz_tensor tensor = bz_shape_tensor(&v->shape, NULL, v->type, (void *)v->data);
    size_t bytes = bz_tensor_bytes(&tensor), size = (size_t)bz_dtype_size(v->type);
    if (bytes == 0 || memcmp(v->data, (const char *)v->data + size, bytes - size) != 0)
        return false;
    *number = bz_tensor_real(&tensor, 0);
    return true;
}

int *bz_graph_count_uses(const bz_graph *g, bz_error *err) {
    int *uses = bz_allocate(g->nodes.count, sizeof *uses, err);
    if (!uses)
        return NULL;
    for (size_t i = 0; i < g->outputs.count; i++)
        uses[g->outputs.items[i]->id]++;
    for (size_t id = g->nodes.count; id-- > 0;) {
        bz_value node = g->nodes.items[id];
        uses[id] += node->op == BZ_OP_COLLECTIVE && node->as.collective.serial < g->collectives;
        for (int i = 0; uses[id] && i < node->input_count; i++)
            uses[node->inputs[i]->id]++;
    }
    return uses;
}

static void rewrite_nodes(bz_rewriter *r, bz_rule *rule) {
    const bz_graph *old = r->old;
    bz_graph *g = r->graph;
    bz_values inputs = {0};
    g->variables = old->variables;
    for (size_t i = 0; i < old->inputs.count; i++) {
        g->origin = old->inputs.items[i]->origin;
        bz_input(g, old->inputs.items[i]->type, old->inputs.items[i]->shape);
    }
    for (size_t id = 0; id < old->nodes.count && !bz_graph_failed(g); id++) {
        bz_value node = old->nodes.items[id];
        if (!r->uses[id] ||
            !bz_reserve(&inputs.items, &inputs.capacity, (size_t)node->input_count + 1, sizeof(bz_value), &g->error))
            continue;
        for (int i = 0; i < node->input_count; i++)
            inputs.items[i] = r->mapped[node->inputs[i]->id];
        g->origin = node->origin;
        r->mapped[id] = rule ? rule(r, node, inputs.items) : bz_copy_node(g, node, inputs.items);
        if (bz_graph_failed(g))
            bz_error_prefix(&g->error, "node \"%s\"", node->origin);
    }
    for (size_t i = 0; i < old->outputs.count && !bz_graph_failed(g); i++) {
        bz_value output = old->outputs.items[i];
        g->origin = output->origin;
        bz_output(g, bz_cast(g, r->mapped[output->id], output->type));
    }
    bz_free(inputs.items);
}

bool bz_graph_rewrite(bz_graph **g, bz_rule *rule, void *state, bz_error *err) {
    if (bz_graph_failed(*g)) {
        *err = (*g)->error;
        return false;
    }
    int *uses = bz_graph_count_uses(*g, err);
    bz_rewriter r = {*g, bz_graph_create(err), uses, bz_allocate((*g)->nodes.count, sizeof(bz_value), err), state};
    bool done = uses && r.graph && r.mapped;
    if (done) {
        rewrite_nodes(&r, rule);
        done = !bz_graph_failed(r.graph);
        if (!done)
            *err = r.graph->error;
    }
    bz_graph_destroy(done ? *g : r.graph);
    if (done)
        *g = r.graph;
    bz_free(uses);
    bz_free(r.mapped);
    return done;
}
