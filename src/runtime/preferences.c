/* Nodes' own engine lists. The option "node-engines" gives them by name; a reader gives them in the attributes
 * "#engines" (a string of names, separated by commas) and "#measure". The option wins, and its last entry most. */
#include "os/match.h"
#include "runtime/state.h"

#include <string.h>

static const bz_attribute *find_attribute(const bz_source_node *node, const char *name, bz_attribute_kind kind) {
    for (const bz_attribute *a = node->attributes; a < node->attributes + node->attribute_count; a++)
        if (strcmp(a->name, name) == 0 && a->kind == kind && a->count == 1)
            return a;
    return NULL;
}

/* A file's list is written for any device, so names that this one lacks are passed over. */
static bool engines_from_file(braze_model *model, const bz_source_node *node, bz_engine_list *own, bz_error *err) {
    const bz_attribute *listed = find_attribute(node, "#engines", BZ_ATTRIBUTE_STRINGS);
    if (!listed || (model->options.strict && *model->options.engines))
        return true;
    char *names = bz_arena_copy(&model->arena, listed->strings[0].bytes, listed->strings[0].size, err), *rest;
    for (char *name = names ? strtok_r(names, ",", &rest) : NULL; name; name = strtok_r(NULL, ",", &rest)) {
        bz_engine_list one;
        bz_error unknown;
        if (bz_named_engines(model->device, name, &one, &unknown))
            bz_append_engines(own, &one);
    }
    return names != NULL;
}

static const char *names_of(braze_model *model, const bz_engine_list *own, bz_error *err) {
    bz_text names = {0};
    for (const bz_engine *const *engine = own->items; *engine; engine++)
        bz_print(&names, "%s%s", engine == own->items ? "" : ",", (*engine)->name);
    const char *text = bz_text_get(&names, err);
    const char *kept = text ? bz_arena_copy(&model->arena, text, names.size, err) : NULL;
    bz_text_free(&names);
    return kept;
}

/* Under `strict`, the user's list is the only one, and a file's is a mere preference. */
static bool prefer(braze_model *model, const bz_source_node *node, const bz_engine_list *own, bool is_users,
                   bz_error *err) {
    const bz_attribute *measure = find_attribute(node, "#measure", BZ_ATTRIBUTE_INTS);
    bool measures = measure && measure->ints[0] && !bz_device_is_host(model->device); /* as in Caffe2 */
    if (!own->items[0] && !measures)
        return true;
    bz_engine_list *order = bz_arena_copy(&model->arena, own, sizeof *own, err);
    bz_preference *preference = order ? bz_arena_allocate(&model->arena, 1, sizeof *preference, err) : NULL;
    if (!preference)
        return false;
    if (!model->options.strict || !is_users || !own->items[0])
        bz_append_engines(order, &model->engines);
    *preference = (bz_preference){order->items, names_of(model, own, err), measures};
    return preference->names && bz_table_put(&model->preferences, bz_origin_key(node->name), preference, err);
}

/* Gives `own` to the nodes that `pattern` matches, or, if that is NULL, its file's list to every node. */
static bool visit_nodes(braze_model *model, const char *pattern, const bz_engine_list *own, bool *matched,
                        bz_error *err) {
    for (int index = 0; index < model->source->graph_count; index++) {
        const bz_source_graph *graph = model->source->graphs[index];
        for (const bz_source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
            if (pattern && strcmp(pattern, node->name) != 0 && !bz_matches_wildcard(pattern, node->name))
                continue;
            bz_engine_list list = *own;
            *matched = true;
            if ((!pattern && !engines_from_file(model, node, &list, err)) ||
                !prefer(model, node, &list, pattern != NULL, err))
                return false;
        }
    }
    return true;
}

/* `entry` is PATTERN=A,B, as the option's setter has checked. */
static bool apply_entry(braze_model *model, const char *entry, bz_error *err) {
    const char *equals = strrchr(entry, '=');
    const char *pattern = bz_arena_copy(&model->arena, entry, (size_t)(equals - entry), err);
    bz_engine_list own;
    bool matched = false;
    if (!pattern || !bz_named_engines(model->device, equals + 1, &own, err) ||
        !visit_nodes(model, pattern, &own, &matched, err))
        return false;
    bool is_one_of_many = model->lender || !model->source->graphs[0]->node_count; /* in a workspace */
    return matched || is_one_of_many ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "no node of %s matches \"%s\"", model->source->path, pattern);
}

bool bz_find_preferences(braze_model *model, bz_error *err) {
    bool matched;
    if (!visit_nodes(model, NULL, &(bz_engine_list){0}, &matched, err))
        return false;
    for (const char *entry = model->options.node_engines; *entry; entry += strlen(entry) + 1)
        if (!apply_entry(model, entry, err))
            return bz_fail_in(err, "node-engines");
    return true;
}
