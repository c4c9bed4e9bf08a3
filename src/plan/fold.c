/* Computing a large constant with the CPU's own kernels. */
#include "ir/build.h"
#include "plan/plan.h"

#include <stdlib.h>

static int by_id(const void *a, const void *b) { return (*(const bz_value *)a)->id - (*(const bz_value *)b)->id; }

/* Copies what `constant` is made from into `g`, as its output. */
static void extract(bz_graph *g, bz_value constant) {
    bz_values nodes = {0}, inputs = {0};
    bz_table copies = {0}; /* by the original's hash */
    bool sound = bz_push(&nodes, &g->error, constant);
    for (size_t next = 0; sound && next < nodes.count; next++)
        for (int i = 0; sound && i < nodes.items[next]->input_count; i++) {
            bz_value input = nodes.items[next]->inputs[i];
            if (!bz_table_get(&copies, input->hash))
                sound =
                    bz_table_put(&copies, input->hash, (void *)input, &g->error) && bz_push(&nodes, &g->error, input);
        }
    if (sound)
        qsort(nodes.items, nodes.count, sizeof(bz_value), by_id);
    for (size_t next = 0; sound && next < nodes.count; next++) {
        bz_value node = nodes.items[next];
        inputs.count = 0;
        for (int i = 0; sound && i < node->input_count; i++)
            sound = bz_push(&inputs, &g->error, bz_table_get(&copies, node->inputs[i]->hash));
        g->origin = node->origin;
        sound = sound && bz_table_put(&copies, node->hash, (void *)bz_copy_node(g, node, inputs.items), &g->error);
    }
    if (sound)
        bz_output(g, bz_table_get(&copies, constant->hash));
    bz_free(nodes.items);
    bz_free(inputs.items);
    bz_table_free(&copies);
}

bool bz_fold_constant(void *options, const bz_graph *g, bz_value constant, void *result, bz_error *err) {
    (void)g;
    bz_plan_options folding = *(const bz_plan_options *)options;
    folding.computes_constants = true;
    bz_graph *piece = bz_graph_create(err);
    if (!piece)
        return false;
    extract(piece, constant);
    bz_plan *plan = bz_plan_create(piece, &folding, err);
    bz_bindings bindings = {.outputs = &result,
                            .arena = plan ? bz_allocate_aligned(bz_plan_arena_bytes(plan), err) : NULL,
                            .watch = bz_watch_in_use()};
    bool done = bindings.arena && bz_plan_enqueue(plan, &bindings, err) && bz_plan_check(plan, err);
    bz_free(bindings.arena);
    bz_plan_destroy(plan);
    return done;
}
