#include "lower/items.h"

#include "lower/lowering.h"

static bz_hash key_of(int source) { return bz_hash_word((bz_hash){0}, (uint64_t)source); }

const bz_sequence *bz_bound_sequence(const bz_lowering *l, int source) {
    return l->sequences.count ? bz_table_get(&l->sequences, key_of(source)) : NULL;
}

bz_item bz_look_up_item(bz_lowering *l, int source) { // NOLINT(misc-no-recursion)
    bz_value tensor = bz_look_up(l, source);
    return (bz_item){tensor, tensor ? NULL : bz_bound_sequence(l, source)};
}

/* A loop's body binds its values again at each step, and an optional may then change its kind. A tensor hides a
 * sequence. */
void bz_bind_item(bz_lowering *l, int source, bz_item item) {
    bz_bind_source(l, source, item.tensor);
    if (!item.sequence || bz_graph_failed(l->g))
        return;
    if (bz_bound_source(l, source))
        bz_table_remove(&l->values, key_of(source));
    bz_table_put(&l->sequences, key_of(source), (void *)item.sequence, &l->g->error);
}

bool bz_item_needs_no_data(bz_item item) {
    for (int i = 0; item.sequence && i < item.sequence->count; i++)
        if (item.sequence->items[i]->dependence == BZ_ON_DATA)
            return false;
    return item.tensor ? item.tensor->dependence != BZ_ON_DATA : item.sequence != NULL;
}

bz_sequence *bz_sequence_create(bz_site *n, braze_kind kind, braze_dtype type, int64_t count) {
    if (count > BZ_MOST_FOLDED_ITEMS || !n->lowering->folds_sequences)
        bz_defer_to_host(n);
    if (bz_rejected(n))
        return NULL;
    bz_sequence *sequence = bz_graph_allocate(n->lowering->g, 1, sizeof *sequence + (size_t)count * sizeof(bz_value));
    if (sequence)
        *sequence = (bz_sequence){kind, type, (int)count};
    return sequence;
}

bz_value bz_sequence_join(bz_site *n, const bz_sequence *sequence, int64_t axis, bool stack) {
    bz_graph *g = n->lowering->g;
    if (!sequence || !sequence->count)
        return bz_graph_fail(g, BRAZE_BAD_INPUT, "the sequence is empty");
    int along = bz_axis(g, axis, sequence->items[0]->shape.rank + stack);
    bz_value *parts = bz_graph_allocate(g, (size_t)sequence->count, sizeof(bz_value));
    for (int i = 0; parts && i < sequence->count; i++) {
        bz_value item = sequence->items[i], first = sequence->items[0];
        if (item->type != first->type || item->shape.rank != first->shape.rank)
            bz_defer_to_host(n); /* which tells what is amiss */
        parts[i] = stack ? bz_unsqueeze(g, item, along) : item;
    }
    return bz_concat(g, parts ? sequence->count : 0, parts, along);
}

bz_item bz_item_in(bz_site *n, int index) {
    if (!bz_has_input(n, index))
        return (bz_item){.sequence = bz_sequence_create(n, BRAZE_NONE, BRAZE_NO_TYPE, 0)};
    bz_value tensor = bz_in(n, index);
    return (bz_item){tensor, tensor ? NULL : bz_bound_sequence(n->lowering, n->node->inputs.items[index])};
}

void bz_item_out(bz_site *n, int index, bz_item item) {
    if (bz_has_output(n, index))
        bz_bind_item(n->lowering, n->node->outputs.items[index], item);
}

/* What is amiss with it, the host tells. */
bool bz_settled_number(bz_site *n, bz_value v, int64_t *number) {
    bz_graph *g = n->lowering->g;
    bool is_known = v && v->dependence != BZ_ON_DATA && bz_dtype_in(v->type, BZ_INTEGERS | BZ_BOOLS) &&
                    !bz_shape_varies(g, &v->shape) && bz_shape_bound(g, &v->shape) == 1;
    bz_dim_list known = is_known ? bz_demand_dims(n, bz_cast(g, v, BRAZE_INT64)) : (bz_dim_list){0};
    if (known.count == 1 && !bz_dim_varies(g, known.items[0]))
        *number = bz_dim_number(g, known.items[0]);
    else
        bz_defer_to_host(n);
    return !bz_rejected(n);
}
