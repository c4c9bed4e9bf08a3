/* The engine of last resort on the CPU: it runs any problem through the evaluator, one node after another. */
#include "backends/backends.h"
#include "ir/evaluate.h"

#include <string.h>

/* The problem's inputs come first, and then its nodes, each after those that it reads. */
typedef struct slot {
    bz_value value;
    int *operands; /* slots; NULL for what is not computed */
    size_t offset; /* in the workspace */
    bz_tensor tensor;
} slot;

typedef struct reference_kernel {
    bz_kernel base;
    const bz_problem *problem;
    BZ_LIST(slot) slots;
    int *outputs;
    BZ_LIST(bz_tensor) operands; /* room for those of any one node */
    bz_arena arena;
} reference_kernel;

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    (void)p;
    if (!bz_device_is_host(env->device))
        return bz_decline(err, "it runs on the CPU only");
    bz_choices_add(choices, "", 0, "double precision");
    return true;
}

static bool launch(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    reference_kernel *k = (reference_kernel *)kernel;
    bz_fault fault = BZ_NO_FAULT;
    for (int i = 0; i < k->problem->input_count; i++)
        k->slots.items[i].tensor = l->inputs[i];
    for (size_t at = 0; at < k->slots.count; at++) {
        slot *s = &k->slots.items[at];
        if (!s->operands)
            continue;
        for (int i = 0; i < s->value->input_count; i++)
            k->operands.items[i] = k->slots.items[s->operands[i]].tensor;
        braze_dtype type = bz_evaluate_type(s->value, k->operands.items);
        s->tensor = bz_shape_tensor(&s->value->shape, l->extents, type, (char *)l->workspace + s->offset);
        if (!bz_evaluate_node(s->value, l->extents, k->operands.items, &s->tensor, &fault, err))
            return false;
    }
    for (int i = 0; i < k->problem->output_count; i++) {
        const bz_tensor *result = &k->slots.items[k->outputs[i]].tensor;
        bz_tensor output = bz_tensor_dense(l->outputs[i].type, result->rank, result->dims, l->outputs[i].data);
        bz_evaluate_copy(&output, result);
    }
    if (fault != BZ_NO_FAULT)
        *l->fault = fault;
    return true;
}

static void destroy(bz_kernel *kernel) {
    reference_kernel *k = (reference_kernel *)kernel;
    bz_free(k->slots.items);
    bz_free(k->operands.items);
    bz_arena_free(&k->arena);
    bz_free(k);
}

static bz_kernel *copy(const bz_kernel *kernel, bz_error *err) {
    const reference_kernel *from = (const reference_kernel *)kernel;
    size_t slots = from->slots.count * sizeof(slot), operands = from->operands.capacity * sizeof(bz_tensor);
    reference_kernel *k = bz_kernel_duplicate(kernel, sizeof *k, slots + operands, err);
    if (!k)
        return NULL;
    k->slots.items = memcpy(k + 1, from->slots.items, slots);
    k->operands.items = (bz_tensor *)(k->slots.items + k->slots.count);
    return &k->base;
}

/* Finds the slot of `value`, or adds one after those of its inputs. The problem lists its nodes producers first, so
 * this recurs only into the small constants that an epilogue leaves out. */
static bool place(reference_kernel *k, bz_value value, int *at, bz_error *err) { // NOLINT(misc-no-recursion)
    for (*at = (int)k->slots.count - 1; *at >= 0; --*at)
        if (k->slots.items[*at].value == value)
            return true;
    const bz_graph *g = k->problem->graph;
    slot s = {.value = value};
    if (value->op == BZ_OP_INPUT)
        return bz_decline(err, "the step reads an input that it is not given");
    if (value->op == BZ_OP_CONSTANT) {
        s.tensor = bz_shape_tensor(&value->shape, g->variables.example, value->type, (void *)value->data);
    } else {
        size_t count = (size_t)value->input_count;
        s.operands = bz_arena_allocate(&k->arena, count, sizeof *s.operands, err);
        if (!s.operands || !bz_reserve(&k->operands.items, &k->operands.capacity, count, sizeof(bz_tensor), err))
            return false;
        for (size_t i = 0; i < count; i++)
            if (!place(k, value->inputs[i], &s.operands[i], err))
                return false;
        int64_t size = bz_dtype_size(bz_is_float(value->type) ? BRAZE_FLOAT64 : value->type);
        s.offset = k->base.workspace;
        k->base.workspace += (size_t)bz_round_up(bz_max(bz_shape_bound(g, &value->shape), 1) * size, sizeof(bz_scalar));
    }
    *at = (int)k->slots.count;
    return bz_push(&k->slots, err, s);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)env, (void)choice;
    reference_kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = (reference_kernel){{.launch = launch, .destroy = destroy, .reads_extents = true, .copy = copy}, p};
    k->outputs = bz_arena_allocate(&k->arena, (size_t)p->output_count, sizeof *k->outputs, err);
    bool ok = k->outputs != NULL;
    for (int i = 0; ok && i < p->input_count; i++)
        ok = bz_push(&k->slots, err, (slot){.value = p->inputs[i].value});
    for (int i = 0, at; ok && i < p->node_count; i++)
        ok = place(k, p->nodes[i], &at, err);
    for (int i = 0; ok && i < p->output_count; i++)
        ok = place(k, p->outputs[i].root, &k->outputs[i], err);
    if (ok)
        return &k->base;
    destroy(&k->base);
    return NULL;
}

const bz_engine bz_reference_engine = {
    .name = "reference", .fuses = true, .is_oracle = true, .propose = propose, .build = build};
