/* What host operators prepare once for a model. */
#include "lower/segment.h"

#include <string.h>

typedef struct preparation {
    bz_arena arena; /* first, so that it leads here */
    const void *result;
    void (*end)(void *state);
    void *state;
} preparation;

static void destroy(preparation *p) {
    if (p && p->end)
        p->end(p->state);
    if (p)
        bz_arena_free(&p->arena);
    bz_free(p);
}

void bz_preparations_free(bz_preparations *preparations) {
    for (size_t i = 0; i < preparations->by_node.capacity; i++)
        destroy(preparations->by_node.slots[i].item);
    bz_table_free(&preparations->by_node);
}

static const void *find_or_prepare(bz_site *n, bz_table *by_node, const void *(*prepare)(bz_site *n, bz_arena *arena)) {
    bz_hash key = bz_hash_word((bz_hash){0}, (uintptr_t)n->node);
    preparation *p = bz_table_get(by_node, key);
    if (p)
        return p->result;
    if ((p = bz_allocate(1, sizeof *p, n->error)))
        p->result = prepare(n, &p->arena);
    if (p && !bz_rejected(n) && bz_table_put(by_node, key, p, n->error))
        return p->result;
    destroy(p);
    return NULL;
}

const void *bz_host_prepared(bz_site *n, const void *(*prepare)(bz_site *n, bz_arena *arena)) {
    bz_host_call *call = n->call;
    if (!*call->prepared && !bz_rejected(n)) {
        bz_lock(&call->preparations->lock);
        *call->prepared = find_or_prepare(n, &call->preparations->by_node, prepare);
        bz_unlock(&call->preparations->lock);
    }
    return bz_rejected(n) ? NULL : *call->prepared;
}

const bz_tensor *bz_host_weight(const bz_site *n, int index) {
    if (!bz_has_input(n, index))
        return NULL;
    int id = n->node->inputs.items[index];
    const bz_source_value *value = &n->call->model->values[id];
    const bz_value_facts *facts = &n->call->facts[id];
    if (value->producer == BZ_ABSENT)
        return facts->is_input ? NULL : value->initializer;
    const bz_source_node *node = &n->call->model->graphs[facts->graph]->nodes[value->producer];
    bool holds_tensor = !*node->domain && strcmp(node->op, "Constant") == 0 && node->attribute_count == 1 &&
                        node->attributes->kind == BZ_ATTRIBUTE_TENSOR;
    return holds_tensor ? node->attributes->tensor : NULL;
}

void bz_host_keep_table(bz_site *n, bz_arena *arena, bz_table *table) {
    bz_table kept = *table;
    bool keeps = table->capacity && !bz_rejected(n);
    kept.slots = keeps ? bz_arena_copy(arena, table->slots, table->capacity * sizeof *table->slots, n->error) : NULL;
    bz_table_free(table);
    *table = kept.slots ? kept : (bz_table){0};
}

void bz_host_at_end(bz_arena *arena, void (*end)(void *state), void *state) {
    preparation *p = (preparation *)arena;
    p->end = end;
    p->state = state;
}
