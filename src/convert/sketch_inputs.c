/* The shapes that a sketch starts from: the caller's examples, the file's declarations, and, since a Caffe2 net
 * declares nothing, what its first layer takes. */
#include "convert/sketch.h"
#include "formats/caffe2/reader.h"

enum { LONGEST_WALK = 8 };

static const bz_example *find_example(const bz_graph_request *request, const char *name) {
    for (size_t i = request->examples.count; i-- > 0;)
        if (bz_span_is(request->examples.items[i].name, name))
            return &request->examples.items[i];
    return NULL;
}

static bool names_something(const bz_model *model, const bz_example *example) {
    for (const bz_source_value *value = model->values; value < model->values + model->value_count; value++) {
        if (bz_span_is(example->name, value->name))
            return true;
        for (int axis = 0; example->rank == 1 && axis < value->declared.rank; axis++)
            if (value->declared.dim_names[axis] && bz_span_is(example->name, value->declared.dim_names[axis]))
                return true;
    }
    return false;
}

bool bz_check_examples(const bz_model *model, const bz_graph_request *request, bz_error *err) {
    for (size_t i = 0; i < request->examples.count; i++) {
        const bz_example *example = &request->examples.items[i];
        if (!names_something(model, example))
            return bz_fail(err, BRAZE_BAD_INPUT, "there is no input or dimension \"%.*s\"", BZ_SHOW(example->name));
        if (!bz_dims_check((size_t)example->rank, example->dims, BRAZE_BAD_INPUT, err))
            return bz_fail_in(err, "the shape of \"%.*s\"", BZ_SHOW(example->name));
    }
    return true;
}

bool bz_is_recurrent(const bz_model *model) {
    for (int i = 0; i < model->graphs[0]->node_count; i++)
        if (strcmp(model->graphs[0]->nodes[i].op, "RecurrentNetwork") == 0)
            return true;
    return false;
}

static bool starts(const bz_source_node *node, const char *prefix) {
    return bz_span_starts(bz_span_after(bz_span_of(node->op), strncmp(node->op, "Int8", 4) == 0 ? 4 : 0), prefix);
}

/* The first node that has the value as an input, or NULL; and in which place. */
static const bz_source_node *first_reader(const bz_source_graph *graph, int id, int *place) {
    for (const bz_source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (*place = 0; *place < node->inputs.count; ++*place)
            if (node->inputs.items[*place] == id)
                return node;
    return NULL;
}

/* A weight that is fed has no batch. */
static bool is_read_as_weight(const bz_source_graph *graph, int id) {
    int place;
    const bz_source_node *node = first_reader(graph, id, &place);
    if (node && place == 0)
        return starts(node, "Gather") || starts(node, "SparseLengths");
    return node && (starts(node, "Conv") || starts(node, "FC") || starts(node, "SpatialBN"));
}

/* The batch, if the attempt makes it that; else a number. `given` may be BZ_ABSENT. */
static bz_dim batch_dim(bz_attempt *a, int id, int64_t given) {
    bz_sketch *s = a->sketch;
    bz_variables *v = &s->lowering.g->variables;
    int64_t example = bz_max(given, 2);
    if (given == 0) /* outside the batch's range: lowerings treat it apart */
        return bz_dim_of(0);
    bool joins = a->batching == BZ_BATCH_ALL && (given == BZ_ABSENT || a->batch == BZ_ABSENT || given == a->batch);
    if (a->batching <= BZ_BATCH_FIRST && (!v->count || joins) && example < BZ_LARGEST_BATCH &&
        !(a->source->is_caffe2 && is_read_as_weight(s->scope.graph, id))) {
        const bz_declared *declared = &s->scope.model->values[id].declared;
        if (!v->count) {
            *v = (bz_variables){1, {example}, {1}, {BZ_LARGEST_BATCH}, .derives_none = true};
            a->batch = given;
            s->batch_name = declared->rank > 0 && declared->dim_names[0] ? declared->dim_names[0] : s->batch_name;
        }
        return (bz_dim){0, 1, 0};
    }
    if (given != BZ_ABSENT || a->batching == BZ_BATCH_FIXED)
        return bz_dim_of(given == BZ_ABSENT ? 1 : given);
    a->guessed = true;
    return bz_dim_of(a->size);
}

static bool from_declaration(const bz_graph_request *request, const bz_declared *declared, bz_example *shape) {
    *shape = (bz_example){.type = declared->type, .rank = declared->rank};
    for (int axis = 0; axis < declared->rank; axis++) {
        const bz_example *size = declared->dim_names[axis] ? find_example(request, declared->dim_names[axis]) : NULL;
        shape->dims[axis] = size && size->rank == 1 ? size->dims[0] : declared->dims[axis];
    }
    return declared->type && declared->rank != BZ_ABSENT;
}

static bool is_nhwc(const bz_source_node *node) {
    return bz_span_is(bz_caffe2_string(node, "order", bz_span_of("")), "NHWC");
}

/* The input that a convolution or a fully connected layer takes. It has its channels last if `flips` differs from the
 * layer's order. */
static bool from_layer(bz_sketch *s, const bz_source_node *layer, bool flips, bz_example *shape) {
    int id = layer->inputs.count > 1 ? layer->inputs.items[1] : BZ_ABSENT;
    bz_value w = id == BZ_ABSENT                          ? NULL
                 : s->scope.model->values[id].initializer ? bz_look_up(&s->lowering, id)
                                                          : s->values[id].made;
    double groups = bz_caffe2_number(layer, "group", 1);
    if (!w || w->shape.rank < 2 || !(groups >= 1 && groups <= INT32_MAX))
        return false;
    bz_graph *g = s->lowering.g;
    if (starts(layer, "FC")) {
        bz_dim columns = bz_shape_product(g, &w->shape, 1, w->shape.rank);
        *shape = (bz_example){.rank = 2, .dims = {BZ_ABSENT, bz_dim_example(g, columns)}};
        return bz_caffe2_number(layer, "axis", 1) == 1 && bz_caffe2_number(layer, "axis_w", 1) == 1;
    }
    bz_dim channels = starts(layer, "ConvTranspose")
                          ? bz_size(w, 0)
                          : bz_dim_mul(g, bz_size(w, is_nhwc(layer) ? -1 : 1), bz_dim_of((int64_t)groups));
    *shape = (bz_example){.rank = w->shape.rank};
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = BZ_ABSENT;
    shape->dims[is_nhwc(layer) != flips ? shape->rank - 1 : 1] = bz_dim_example(g, channels);
    return true;
}

/* Follows the value to the first layer with weights, through operators that keep its rank and its channels. */
static bool from_readers(bz_sketch *s, int id, bz_example *shape) {
    static const char *const keepers[] = {
        "Add",     "Sub",      "Mul",       "Div",     "Scale",       "Copy",      "StopGradient", "Relu",  "Clip",
        "Dropout", "Quantize", "SpatialBN", "MaxPool", "AveragePool", "NHWC2NCHW", "NCHW2NHWC",    "Resize"};
    bool flips = false;
    for (int step = 0, place; step < LONGEST_WALK; step++) {
        const bz_source_node *node = first_reader(s->scope.graph, id, &place);
        if (!node || place != 0 || !node->outputs.count)
            return false;
        if (starts(node, "Conv") || starts(node, "FC"))
            return from_layer(s, node, flips, shape);
        size_t keeper = 0;
        while (keeper < BZ_COUNT(keepers) && !starts(node, keepers[keeper]))
            keeper++;
        if (keeper == BZ_COUNT(keepers))
            return false;
        flips ^= starts(node, "NHWC2NCHW") || starts(node, "NCHW2NHWC");
        id = node->outputs.items[0];
    }
    return false;
}

/* The caller fixes the batch by giving a size for its name. */
static bool has_open_batch(const bz_attempt *a, const bz_declared *declared) {
    return declared->rank < 1 || (declared->dims[0] == BZ_ABSENT &&
                                  !(declared->dim_names[0] && find_example(a->request, declared->dim_names[0])));
}

static void stand_in(bz_attempt *a, int id, const bz_example *given) {
    bz_sketch *s = a->sketch;
    const bz_declared *declared = &s->scope.model->values[id].declared;
    braze_dtype type = given->type ? given->type : declared->type ? declared->type : BRAZE_FLOAT32;
    if (type == BRAZE_STRING || declared->kind != BRAZE_TENSOR || declared->optional)
        return;
    bool is_sequence = s->values[id].is_data && given->rank == 3 && bz_is_recurrent(s->scope.model);
    int batch_axis = s->values[id].is_data && has_open_batch(a, declared) ? is_sequence : BZ_ABSENT;
    if (is_sequence && !a->steps && given->dims[0] > 1)
        a->steps = given->dims[0];
    bz_shape shape = {.rank = given->rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = given->dims[axis];
        bool is_unknown =
            size == BZ_ABSENT || (a->request->opens_steps && is_sequence && axis == 0 && size == a->steps);
        shape.dims[axis] = axis == batch_axis ? batch_dim(a, id, size) : bz_dim_of(is_unknown ? a->size : size);
        a->guessed |= is_unknown && axis != batch_axis;
    }
    s->values[id].made = bz_sketch_stand_in(s, id, type, shape);
    bz_error *error = &s->lowering.g->error;
    if (error->status == BRAZE_BAD_MODEL || error->status == BRAZE_UNSUPPORTED) { /* too large at this size */
        error->status = BRAZE_OK;
        s->misfits++;
    }
}

static bool from_example_or_file(const bz_attempt *a, int id, bz_example *shape) {
    const bz_source_value *value = &a->source->model.values[id];
    const bz_example *example = find_example(a->request, value->name);
    if (example)
        *shape = *example;
    return example || from_declaration(a->request, &value->declared, shape);
}

void bz_sketch_assume(bz_attempt *a, int id) {
    bz_example shape;
    if (from_example_or_file(a, id, &shape) ||
        (a->source->is_caffe2 && a->sketch->values[id].is_data && from_readers(a->sketch, id, &shape)))
        stand_in(a, id, &shape);
}

/* Exporters fill each of a Caffe2 net's data inputs with one float, so that the blob exists. */
static bool is_dummy(const bz_attempt *a, int id) {
    const bz_tensor *weight = a->source->model.values[id].initializer;
    int place;
    return weight == a->source->file->values[id].initializer && weight->type == BRAZE_FLOAT32 && weight->rank > 0 &&
           bz_tensor_count(weight) == 1 && first_reader(a->sketch->scope.graph, id, &place) && place == 0;
}

void bz_sketch_inputs(bz_attempt *a) {
    const bz_model *model = &a->source->model;
    bz_ids inputs = model->graphs[0]->inputs;
    bool has_dummies = a->source->is_caffe2;
    for (int i = 0; i < inputs.count; i++)
        has_dummies &= model->values[inputs.items[i]].initializer != NULL;
    for (const int *id = inputs.items; id && id < inputs.items + inputs.count; id++) {
        const bz_source_value *value = &model->values[*id];
        bz_example shape;
        bool is_data =
            !value->initializer || find_example(a->request, value->name) || (has_dummies && is_dummy(a, *id));
        a->sketch->values[*id].is_data = is_data;
        if (is_data && from_example_or_file(a, *id, &shape))
            stand_in(a, *id, &shape);
    }
}

bz_value bz_sketch_stand_in(bz_sketch *sketch, int id, braze_dtype type, bz_shape shape) {
    bz_graph *g = sketch->lowering.g;
    bz_value v = bz_input(g, type, shape);
    if (bz_graph_failed(g) || !bz_push(&sketch->sources, &g->error, id))
        return NULL;
    bz_bind_source(&sketch->lowering, id, v);
    return v;
}
