#include "convert/copy.h"

#include "convert/constants.h"
#include "formats/caffe2/caffe2.h"
#include "formats/model_file.h"

/* A model's declaration keeps neither a map's keys nor the maps within a sequence. */
static bool declare_border(bz_sketch *sketch, bz_ids ids, bz_source_value *values, bz_text *unknown) {
    bool all = true;
    for (const int *id = ids.items; id && id < ids.items + ids.count; id++) {
        bz_source_value *value = &values[*id];
        bool has_maps =
            value->declared.kind == BRAZE_MAP ||
            (value->producer != BZ_ABSENT && strcmp(sketch->scope.graph->nodes[value->producer].op, "ZipMap") == 0);
        if (has_maps || !bz_sketch_declare(sketch, *id, &value->declared)) {
            bz_print(unknown, "%s\"%s\"", unknown->size ? ", " : "", value->name);
            all = false;
        }
    }
    return all;
}

bool bz_extract(const braze_graph *source, const bz_selection *selection, bz_sketch *sketch, bz_model *part,
                bz_error *err) {
    const bz_model *model = &source->model;
    const bz_source_graph *whole = model->graphs[0];
    bz_arena *arena = &sketch->lowering.g->arena;
    bz_source_value *values = bz_arena_copy(arena, model->values, (size_t)model->value_count * sizeof *values, err);
    bz_source_node *nodes = bz_arena_allocate(arena, (size_t)whole->node_count, sizeof *nodes, err);
    bz_source_graph *graph = bz_arena_allocate(arena, 1, sizeof *graph, err);
    const bz_source_graph **graphs =
        bz_arena_copy(arena, model->graphs, (size_t)model->graph_count * sizeof *graphs, err);
    if (!values || !nodes || !graph || !graphs)
        return false;
    *graph = (bz_source_graph){0, nodes, 0, selection->inputs, selection->outputs};
    for (int i = 0; i < whole->node_count; i++)
        if (selection->needed[i])
            nodes[graph->node_count++] = whole->nodes[i];
    graphs[0] = graph;
    *part = *model;
    part->graphs = graphs;
    part->values = values;

    bz_text unknown = {0};
    bool declared = declare_border(sketch, graph->inputs, values, &unknown);
    declared &= declare_border(sketch, graph->outputs, values, &unknown);
    if (!declared && bz_text_get(&unknown, err))
        bz_error_set(err, BRAZE_UNSUPPORTED,
                     "%s: give the types and shapes of these values with --shape, or cut elsewhere: %s", model->path,
                     unknown.bytes);
    bz_text_free(&unknown);
    return declared;
}

/* A blob that the net overwrites has given up its name, and is NAME#ID. */
static bool is_blob(const char *value, const char *blob, const char *suffix) {
    size_t length = strlen(blob);
    if (strncmp(value, blob, length) != 0 || strncmp(value + length, suffix, strlen(suffix)) != 0)
        return false;
    const char *rest = value + length + strlen(suffix);
    return !*rest || (*rest == '#' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")]);
}

/* The value that a blob has when the net starts, or BZ_ABSENT. The init net's nodes come first. */
static int first_value(const bz_model *model, int init_nodes, const char *blob, const char *suffix) {
    const bz_source_graph *graph = model->graphs[0];
    for (int i = 0; i < graph->inputs.count; i++)
        if (is_blob(model->values[graph->inputs.items[i]].name, blob, suffix))
            return graph->inputs.items[i];
    for (int index = init_nodes; index-- > 0;)
        for (int i = 0; i < graph->nodes[index].outputs.count; i++) {
            int id = graph->nodes[index].outputs.items[i];
            if (id != BZ_ABSENT && is_blob(model->values[id].name, blob, suffix))
                return id;
        }
    return BZ_ABSENT;
}

typedef struct pairing {
    const bz_model *model;
    bz_sketch *sketch;
    int init_nodes;
    bz_caffe2_pair *pair;
    bz_constants constants;
    bz_text refused;
} pairing;

static bool add_blob(pairing *p, const char *name, bz_error *err) {
    int id = first_value(p->model, p->init_nodes, name, ""),
        scale = first_value(p->model, 0, name, BZ_CAFFE2_QUANTISATION);
    bz_caffe2_add_input(p->pair, name);
    if (id != BZ_ABSENT && p->sketch->values[id].is_data)
        return true;
    const bz_tensor *tensor = id == BZ_ABSENT ? NULL : p->model->values[id].initializer;
    const bz_tensor *scales = scale == BZ_ABSENT ? NULL : p->model->values[scale].initializer;
    bz_value made = id == BZ_ABSENT ? NULL : p->sketch->values[id].made;
    bz_tensor computed;
    if (!tensor && made && bz_is_constant(made)) {
        if (!bz_compute_constant(&p->constants, p->sketch->lowering.g, made, &computed, err))
            return false;
        tensor = &computed;
    }
    bool has_scales = scale == BZ_ABSENT || (scales && scales->type == BRAZE_FLOAT32 && bz_tensor_count(scales) == 2);
    if (tensor && has_scales && bz_caffe2_can_fill(tensor, scales))
        bz_caffe2_add_fill(p->pair, name, tensor, scales);
    else
        bz_print(&p->refused, "%s\"%s\" (%s)", p->refused.size ? ", " : "", name,
                 !tensor       ? "no tensor"
                 : !has_scales ? "no scale"
                               : bz_dtype(tensor->type)->name);
    return true;
}

/* Without its init net, a net's inputs are all the blobs that it needs, each once, and its counters. */
bool bz_pair_with_weights(const braze_graph *source, bz_sketch *sketch, bz_caffe2_pair *pair, bz_error *err) {
    bz_span net = bz_model_bytes(source->file);
    bz_model *opened = *source->init ? bz_model_parse(net.bytes, net.size, err) : NULL;
    const bz_model *bare = *source->init ? opened : source->file;
    if (!bare)
        return false;
    pairing p = {&source->model, sketch, source->model.graphs[0]->node_count - bare->graphs[0]->node_count, pair};
    bool ok = bz_caffe2_copy_net(pair, net, err);
    for (int i = 0; ok && i < bare->graphs[0]->inputs.count; i++) {
        const bz_source_value *input = &bare->values[bare->graphs[0]->inputs.items[i]];
        ok = input->initializer || strstr(input->name, BZ_CAFFE2_QUANTISATION) || add_blob(&p, input->name, err);
    }
    if (ok && (ok = bz_text_get(&p.refused, err)) && p.refused.size)
        ok = bz_fail(err, BRAZE_UNSUPPORTED, "%s: cannot be written as Caffe2: no fill gives exactly %s", p.model->path,
                     p.refused.bytes);
    bz_constants_free(&p.constants);
    bz_text_free(&p.refused);
    bz_model_close(opened);
    return ok;
}
