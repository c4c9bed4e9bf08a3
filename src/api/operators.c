/* Operators of the user's own: rows like any other's, whose host function calls the user's. */
#include "api/operators.h"

#include "api/status.h"
#include "formats/model_file.h"
#include "lower/host.h"
#include "runtime/state.h"

typedef struct bz_user_operator {
    bz_operator row; /* first, so that the two share an address */
    const char *domain;
    braze_operator *function;
    void *state;
    const struct bz_user_operator *next; /* the one added before */
} user_operator;

/* For the length of a call. */
struct braze_node {
    const bz_source_node *source;
    braze_value **attributes;
};

size_t braze_node_input_count(const braze_node *node) { return node ? (size_t)node->source->inputs.count : 0; }
size_t braze_node_output_count(const braze_node *node) { return node ? (size_t)node->source->outputs.count : 0; }

const char *braze_node_attribute(const braze_node *node, size_t index, braze_value **value) {
    bool exists = node && index < (size_t)node->source->attribute_count;
    if (value)
        *value = exists ? node->attributes[index] : NULL;
    return exists ? node->source->attributes[index].name : NULL;
}

static braze_value *attribute_value(bz_site *n, const bz_attribute *a) {
    int rank = a->is_list || a->count != 1;
    const int64_t count = (int64_t)a->count;
    bz_tensor t;
    switch (a->kind) {
    case BZ_ATTRIBUTE_INTS: t = bz_tensor_dense(BRAZE_INT64, rank, &count, (void *)a->ints); break;
    case BZ_ATTRIBUTE_FLOATS: t = bz_tensor_dense(BRAZE_FLOAT32, rank, &count, (void *)a->floats); break;
    case BZ_ATTRIBUTE_STRINGS: t = bz_tensor_dense(BRAZE_STRING, rank, &count, (void *)a->strings); break;
    case BZ_ATTRIBUTE_TENSOR: t = *a->tensor; break;
    default: return bz_host_group(n, BRAZE_NONE, 0, NULL);
    }
    bool is_aligned = (uintptr_t)t.data % (uintptr_t)bz_min(bz_dtype_size(t.type), sizeof(int64_t)) == 0;
    return is_aligned ? bz_value_borrow(&t, n->error) : bz_host_copy(n, &t);
}

/* A new reference to `value`, or to a copy if it only borrows its memory. */
static braze_value *own(bz_site *n, braze_value *value) { // NOLINT(misc-no-recursion)
    if (braze_value_place(value) != BRAZE_ON_HOST) {
        bz_reject(n, BRAZE_BAD_INPUT, "its function gave a tensor on a GPU, but must give it on the host");
        return NULL;
    }
    if (value->kind == BRAZE_TENSOR)
        return value->release ? bz_value_retain(value) : bz_host_copy(n, &value->tensor);
    braze_value **items = bz_host_allocate(n, value->item_count, sizeof(braze_value *));
    for (size_t i = 0; items && i < value->item_count; i++)
        items[i] = own(n, value->items[i]);
    braze_value *group = bz_host_group(n, value->kind, value->item_count, items);
    bz_release_all(items, value->item_count);
    return group;
}

static void give_output(bz_site *n, int index, braze_value *value) {
    if (!bz_has_output(n, index) || bz_rejected(n))
        return;
    const bz_declared *declared = &bz_host_model(n)->values[n->node->outputs.items[index]].declared;
    if (!value)
        bz_reject(n, BRAZE_BAD_INPUT, "its function gave no output %d", index);
    else if (value->kind == BRAZE_TENSOR && declared->type && declared->type != value->tensor.type)
        bz_reject(n, BRAZE_BAD_INPUT, "its function gave %s as output %d, but the model declares %s",
                  bz_dtype(value->tensor.type)->name, index, bz_dtype(declared->type)->name);
    else
        bz_host_out(n, index, own(n, value));
}

static bool is_among(const braze_value *value, braze_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i] == value)
            return true;
    return false;
}

/* The function runs as the host program would: with its own GPU context, and outside the model's memory limit. */
static void call_function(bz_site *n, const braze_node *node, braze_value **outputs) {
    const user_operator *op = (const user_operator *)n->row;
    const braze_context *context = n->call->runtime;
    bz_budget *budget = bz_budget_in_use();
    bz_budget_use(NULL);
    bz_device_leave();
    const char *failure = op->function(op->state, node, n->call->inputs, outputs);
    bz_budget_use(budget);
    if (bz_device_enter(context->model->device, n->error) && failure)
        bz_reject(n, BRAZE_BAD_INPUT, "%s", failure);
}

static void run_on_host(bz_site *n) {
    size_t attribute_count = (size_t)n->node->attribute_count, output_count = (size_t)n->node->outputs.count;
    braze_node node = {n->node, bz_host_allocate(n, attribute_count, sizeof(braze_value *))};
    braze_value **outputs = bz_host_allocate(n, output_count, sizeof(braze_value *));
    for (size_t i = 0; !bz_rejected(n) && i < attribute_count; i++)
        node.attributes[i] = attribute_value(n, &n->node->attributes[i]);
    if (!bz_rejected(n))
        call_function(n, &node, outputs);
    for (size_t i = 0; outputs && i < output_count; i++)
        give_output(n, (int)i, outputs[i]);
    for (size_t i = outputs ? output_count : 0; i-- > 0;)
        if (!is_among(outputs[i], n->call->inputs, (size_t)n->node->inputs.count) &&
            !is_among(outputs[i], node.attributes, attribute_count) && !is_among(outputs[i], outputs, i))
            bz_value_release(outputs[i]);
    bz_free((void *)outputs);
    bz_release_all(node.attributes, attribute_count);
}

braze_status braze_options_add_operator(braze_options *options, const char *domain, const char *name,
                                        braze_operator *function, void *state) {
    bz_error err;
    if (!options || !domain || !name || !function)
        return bz_status_of_null(__func__);
    domain = strcmp(domain, "ai.onnx") == 0 ? "" : domain;
    user_operator op = {{bz_arena_copy(&options->arena, name, strlen(name), &err), .inputs = {0, BZ_MANY},
                         .host = run_on_host, .random = true},
                        bz_arena_copy(&options->arena, domain, strlen(domain), &err),
                        function,
                        state,
                        options->operators};
    const user_operator *kept = op.row.name && op.domain ? bz_arena_copy(&options->arena, &op, sizeof op, &err) : NULL;
    if (kept)
        options->operators = kept;
    return bz_status_of(kept != NULL, &err);
}

static bool attach(bz_model *model, bz_source_node *node, const user_operator *op, bz_error *err) {
    while (op && (strcmp(op->row.name, node->op) != 0 || strcmp(op->domain, node->domain) != 0))
        op = op->next;
    if (!op)
        return true;
    user_operator kept = {op->row, node->domain, op->function, op->state};
    kept.row.name = node->op;
    return (node->user_row = bz_arena_copy(bz_model_arena(model), &kept, sizeof kept, err)) != NULL;
}

bool bz_attach_user_operators(bz_model *model, const braze_options *options, bz_error *err) {
    for (int i = 0; options && options->operators && i < model->graph_count; i++)
        for (int j = 0; j < model->graphs[i]->node_count; j++)
            if (!attach(model, (bz_source_node *)&model->graphs[i]->nodes[j], options->operators, err))
                return false;
    return true;
}
