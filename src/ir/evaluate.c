/* Evaluates the part of a graph that some values depend on, in time proportional to that part. */
#include "ir/evaluate/parts.h"
#include "ir/recurrence.h"

#include <assert.h>
#include <stdlib.h>

typedef struct slot {
    bz_value node;
    int users; /* that have yet to read it */
    bz_tensor tensor;
    void *owned;
} slot;

typedef struct evaluator {
    BZ_LIST(slot *) slots;
    bz_table by_id;
    BZ_LIST(bz_tensor) operands;
    bz_arena arena;
    bz_error *err;
} evaluator;

static bz_hash key_of(bz_value node) { return bz_hash_word((bz_hash){0}, (uint64_t)node->id); }
static slot *slot_of(const evaluator *e, bz_value node) { return bz_table_get(&e->by_id, key_of(node)); }

static bool add_user(evaluator *e, bz_value node) {
    slot *s = slot_of(e, node);
    if (!s) {
        s = bz_arena_allocate(&e->arena, 1, sizeof *s, e->err);
        if (!s || !bz_push(&e->slots, e->err, s) || !bz_table_put(&e->by_id, key_of(node), s, e->err))
            return false;
        s->node = node;
    }
    s->users++;
    return true;
}

static int compare_ids(const void *a, const void *b) {
    return (*(slot *const *)a)->node->id - (*(slot *const *)b)->node->id;
}

/* Leaves a slot for each node that is needed, producers first. */
static bool collect(evaluator *e, int count, const bz_value *values) {
    for (int i = 0; i < count; i++)
        if (!add_user(e, values[i]))
            return false;
    for (size_t next = 0; next < e->slots.count; next++) {
        bz_value node = e->slots.items[next]->node;
        for (int i = 0; i < bz_operand_count(node); i++)
            if (!add_user(e, node->inputs[i]))
                return false;
    }
    if (e->slots.count > 0)
        qsort((void *)e->slots.items, e->slots.count, sizeof(slot *), compare_ids);
    return true;
}

static bool compute(evaluator *e, const bz_graph *g, slot *s, const int64_t *extents) {
    bz_value node = s->node;
    e->operands.count = 0;
    for (int i = 0; i < bz_operand_count(node); i++)
        if (!bz_push(&e->operands, e->err, slot_of(e, node->inputs[i])->tensor))
            return false;
    s->tensor = bz_shape_tensor(&node->shape, extents, bz_evaluate_type(node, e->operands.items), NULL);
    s->tensor.data = s->owned = bz_allocate(bz_tensor_bytes(&s->tensor), 1, e->err);
    bz_fault fault = BZ_NO_FAULT;
    bz_evaluation loop = {node, extents, e->operands.items, &s->tensor, &fault, e->err};
    if (!s->owned ||
        !(node->op == BZ_OP_RECURRENCE ? bz_evaluate_recurrence(g, &loop)
                                       : bz_evaluate_node(node, extents, loop.inputs, loop.result, &fault, e->err)))
        return false;
    for (int i = 0; i < bz_operand_count(node); i++) {
        slot *input = slot_of(e, node->inputs[i]);
        if (--input->users == 0) {
            bz_free(input->owned);
            input->owned = NULL;
        }
    }
    return fault == BZ_NO_FAULT || bz_fail_fault(e->err, fault);
}

bool bz_evaluate(const bz_graph *g, const int64_t *extents, const bz_tensor *inputs, int count, const bz_value *values,
                 bz_tensor *results, bz_arena *arena, bz_error *err) {
    evaluator e = {.err = err};
    extents = extents ? extents : g->variables.example;
    bool ok = collect(&e, count, values);
    for (size_t i = 0; ok && i < e.slots.count; i++) {
        slot *s = e.slots.items[i];
        if (s->node->op == BZ_OP_INPUT) {
            assert(inputs);
            s->tensor = inputs[s->node->as.index];
        } else if (s->node->op == BZ_OP_CONSTANT) {
            s->tensor = bz_shape_tensor(&s->node->shape, extents, s->node->type, (void *)s->node->data);
        } else {
            ok = compute(&e, g, s, extents);
        }
    }
    for (int i = 0; ok && i < count; i++) {
        results[i] = bz_shape_tensor(&values[i]->shape, extents, values[i]->type, NULL);
        results[i].data = bz_arena_allocate(arena, bz_tensor_bytes(&results[i]), 1, err);
        ok = results[i].data != NULL;
        if (ok)
            bz_evaluate_copy(&results[i], &slot_of(&e, values[i])->tensor);
    }
    for (size_t i = 0; i < e.slots.count; i++)
        bz_free(e.slots.items[i]->owned);
    bz_free((void *)e.slots.items);
    bz_free(e.operands.items);
    bz_table_free(&e.by_id);
    bz_arena_free(&e.arena);
    return ok;
}
