/* What a model takes, gives and is made of, as JSON or for people. */
#include "base/json.h"
#include "lower/operators.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const kind_names[] = {
    [BRAZE_TENSOR] = "tensor", [BRAZE_SEQUENCE] = "sequence", [BRAZE_MAP] = "map", [BRAZE_NONE] = "none"};

/* The nodes of one operator. */
typedef struct tally {
    const bz_source_node *node;
    int64_t count;
} tally;

typedef struct census {
    BZ_LIST(tally) operators;
    int64_t nodes, weights, parameters, bytes;
} census;

static int by_name(const void *a, const void *b) {
    const bz_source_node *x = ((const tally *)a)->node, *y = ((const tally *)b)->node;
    int order = strcmp(x->domain, y->domain);
    return order ? order : strcmp(x->op, y->op);
}

static int by_count(const void *a, const void *b) {
    int64_t x = ((const tally *)a)->count, y = ((const tally *)b)->count;
    return x != y ? (x < y) - (x > y) : by_name(a, b);
}

/* Leaves one tally for each operator, the commonest first. Its node has the oldest opset. */
static void merge_tallies(census *c) {
    tally *items = c->operators.items;
    if (!items)
        return;
    qsort(items, c->operators.count, sizeof *items, by_name);
    size_t last = 0;
    for (size_t i = 1; i < c->operators.count; i++) {
        if (by_name(&items[last], &items[i]) != 0) {
            items[++last] = items[i];
            continue;
        }
        items[last].count++;
        if (items[i].node->opset < items[last].node->opset)
            items[last].node = items[i].node;
    }
    c->operators.count = last + 1;
    qsort(items, c->operators.count, sizeof *items, by_count);
}

static bool take_census(const bz_model *model, census *c) {
    bz_error err;
    for (int i = 0; i < model->graph_count; i++)
        for (int j = 0; j < model->graphs[i]->node_count; j++, c->nodes++)
            if (!bz_push(&c->operators, &err, (tally){&model->graphs[i]->nodes[j], 1}))
                return false;
    merge_tallies(c);
    for (int i = 0; i < model->value_count; i++) {
        const bz_tensor *weight = model->values[i].initializer;
        if (!weight)
            continue;
        c->weights++;
        c->parameters += bz_tensor_count(weight);
        c->bytes += bz_ceil_div(bz_tensor_count(weight) * bz_dtype(weight->type)->bits, 8);
    }
    return true;
}

static bz_printable operator_name(const bz_source_node *node) {
    bz_printable name;
    snprintf(name.text, sizeof name.text, "%s%s%s", node->domain, *node->domain ? "." : "", node->op);
    return name;
}

static void json_shape(const bz_declared *d, bz_json *j) {
    if (d->rank == BZ_ABSENT) {
        bz_json_string(j, "shape", NULL);
        return;
    }
    bz_json_array(j, "shape", BZ_ONE_LINE);
    for (int axis = 0; axis < d->rank; axis++)
        if (d->dim_names[axis] || d->dims[axis] == BZ_ABSENT)
            bz_json_string(j, NULL, d->dim_names[axis]);
        else
            bz_json_integer(j, NULL, d->dims[axis]);
    bz_json_end(j);
}

static void json_values(const bz_model *model, bool inputs, bz_json *j) {
    bz_ids ids = inputs ? model->graphs[0]->inputs : model->graphs[0]->outputs;
    bz_json_array(j, inputs ? "inputs" : "outputs", BZ_LINE_EACH);
    for (int i = 0; i < ids.count; i++) {
        const bz_source_value *value = &model->values[ids.items[i]];
        const bz_declared *d = &value->declared;
        bz_json_object(j, NULL, BZ_ONE_LINE);
        bz_json_string(j, "name", value->name);
        bz_json_string(j, "kind", kind_names[d->kind]);
        bz_json_bool(j, "optional", d->optional);
        bz_json_string(j, "type", d->type ? bz_dtype(d->type)->name : NULL);
        json_shape(d, j);
        bz_json_bool(j, "has_default", inputs && value->initializer);
        bz_json_end(j);
    }
    bz_json_end(j);
}

static void json_name(void *json, const char *name) { bz_json_string(json, NULL, name); }

static void describe_as_json(const bz_model *model, const census *c, bz_text *out) {
    bz_json j = {out};
    bz_json_object(&j, NULL, BZ_LINE_EACH);
    bz_json_string(&j, "producer", model->producer);
    json_values(model, true, &j);
    json_values(model, false, &j);
    bz_json_object(&j, "operators", BZ_ONE_LINE);
    for (size_t i = 0; i < c->operators.count; i++)
        bz_json_integer(&j, operator_name(c->operators.items[i].node).text, c->operators.items[i].count);
    bz_json_end(&j);
    bz_json_object(&j, "weights", BZ_ONE_LINE);
    bz_json_integer(&j, "count", c->weights);
    bz_json_integer(&j, "parameters", c->parameters);
    bz_json_integer(&j, "bytes", c->bytes);
    bz_json_end(&j);
    bz_json_array(&j, "missing_operators", BZ_ONE_LINE);
    bz_error err;
    out->failed |= !bz_each_missing_operator(model, json_name, &j, &err);
    bz_json_end(&j);
    bz_json_end(&j);
}

static void print_declared(const bz_declared *d, bz_text *out) {
    bz_print(out, "%s", d->optional ? "optional " : "");
    if (d->kind != BRAZE_TENSOR)
        bz_print(out, "%s of ", kind_names[d->kind]);
    bz_print(out, "%s%s", d->type ? bz_dtype(d->type)->name : "any type", d->rank == BZ_ABSENT ? "" : " [");
    for (int axis = 0; axis < d->rank; axis++) {
        bz_print(out, "%s", axis ? ", " : "");
        if (d->dims[axis] == BZ_ABSENT)
            bz_print(out, "%s", d->dim_names[axis] ? bz_printable_of(d->dim_names[axis]).text : "?");
        else
            bz_print(out, "%" PRId64, d->dims[axis]);
    }
    bz_print(out, "%s", d->rank == BZ_ABSENT ? "" : "]");
}

static void print_values(const bz_model *model, bool inputs, bz_text *out) {
    enum { WIDEST_NAME = 48 };
    bz_ids ids = inputs ? model->graphs[0]->inputs : model->graphs[0]->outputs;
    int64_t width = 0;
    for (int i = 0; i < ids.count; i++)
        width = bz_max(width, (int64_t)strnlen(model->values[ids.items[i]].name, WIDEST_NAME));
    bz_print(out, "%s%s\n", inputs ? "inputs" : "outputs", ids.count ? "" : ": none");
    for (int i = 0; i < ids.count; i++) {
        const bz_source_value *value = &model->values[ids.items[i]];
        bz_print(out, "  %-*s  ", (int)width, bz_printable_of(value->name).text);
        print_declared(&value->declared, out);
        bz_print(out, "%s\n", inputs && value->initializer ? ", has a default" : "");
    }
}

static void describe_for_people(const bz_model *model, const census *c, bz_text *out) {
    bz_print(out, "%s%s%s\n", bz_printable_of(model->path).text, *model->producer ? ", made by " : "",
             bz_printable_of(model->producer).text);
    print_values(model, true, out);
    print_values(model, false, out);
    bz_print(out, "operators (%" PRId64 " nodes)\n", c->nodes);
    for (size_t i = 0; i < c->operators.count; i++) {
        const tally *t = &c->operators.items[i];
        bz_print(out, "  %6" PRId64 "  %s-%d\n", t->count, bz_printable_of(operator_name(t->node).text).text,
                 t->node->opset);
    }
    bz_print(out, "weights: %" PRId64 " tensors, %" PRId64 " parameters, %" PRId64 " bytes\n", c->weights,
             c->parameters, c->bytes);
    bz_print(out, "missing operators: ");
    bz_print(out, "%s\n", bz_print_missing_operators(model, out) ? "" : "none");
}

void bz_describe_model(const bz_model *source, bool json, bz_text *out) {
    census c = {0};
    if (take_census(source, &c))
        (json ? describe_as_json : describe_for_people)(source, &c, out);
    else
        out->failed = true;
    bz_free(c.operators.items);
}
