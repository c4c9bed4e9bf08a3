#include "formats/names.h"

#include <stdio.h>
#include <string.h>

const char *bz_names_take(bz_names *names, const char *wanted, bz_error *err) {
    wanted = *wanted ? wanted : "unnamed";
    size_t size = strlen(wanted) + sizeof "_2147483647";
    int *repeats = bz_table_get(&names->taken, bz_hash_string((bz_hash){0}, wanted));
    char *other = repeats ? bz_arena_allocate(&names->arena, size, 1, err) : NULL;
    if (repeats && !other)
        return NULL;
    while (other && (!*other || bz_table_get(&names->taken, bz_hash_string((bz_hash){0}, other))))
        snprintf(other, size, "%s_%d", wanted, ++*repeats);
    const char *name = other ? other : wanted;
    int *count = bz_arena_allocate(&names->arena, 1, sizeof *count, err);
    return count && bz_table_put(&names->taken, bz_hash_string((bz_hash){0}, name), count, err) ? name : NULL;
}

static bool name_all(bz_names *names, const bz_model *model, bz_ids ids, const char **given, bz_error *err) {
    for (const int *id = ids.items; id && id < ids.items + ids.count; id++)
        if (*id != BZ_ABSENT && !given[*id] && !(given[*id] = bz_names_take(names, model->values[*id].name, err)))
            return false;
    return true;
}

static bool name_graph(bz_names *names, const bz_model *model, const bz_source_graph *graph, const char **given,
                       bz_error *err) {
    bool ok = name_all(names, model, graph->inputs, given, err) && name_all(names, model, graph->outputs, given, err);
    for (int i = 0; ok && i < graph->node_count; i++)
        ok = name_all(names, model, graph->nodes[i].inputs, given, err) &&
             name_all(names, model, graph->nodes[i].outputs, given, err);
    for (int i = 0; ok && i < graph->node_count; i++)
        for (int j = 0; ok && j < graph->nodes[i].attribute_count; j++) {
            const bz_attribute *a = &graph->nodes[i].attributes[j];
            ok = a->kind != BZ_ATTRIBUTE_GRAPH || name_graph(names, model, a->graph, given, err);
        }
    return ok;
}

const char **bz_names_of_values(bz_names *names, const bz_model *model, bz_error *err) {
    const char **given = bz_arena_allocate(&names->arena, (size_t)model->value_count, sizeof *given, err);
    return given && name_graph(names, model, model->graphs[0], given, err) ? given : NULL;
}

void bz_names_free(bz_names *names) {
    bz_table_free(&names->taken);
    bz_arena_free(&names->arena);
}
