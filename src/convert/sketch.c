/* Lowering a model node by node, and the search for sizes at which that works. */
#include "convert/sketch.h"

#include "convert/recurrence.h"
#include "lower/operators.h"

static bz_hash key_of(const bz_source_node *node) { return bz_hash_word((bz_hash){0}, (uintptr_t)node); }

const char *bz_sketch_failure(const bz_sketch *sketch, const bz_source_node *node) {
    return bz_table_get(&sketch->failures, key_of(node));
}

static void note_failure(bz_sketch *s, const bz_source_node *node, const char *reason) {
    bz_graph *g = s->lowering.g;
    char *kept = bz_arena_copy(&g->arena, reason, strlen(reason), &g->error);
    if (kept)
        bz_table_put(&s->failures, key_of(node), kept, &g->error);
}

/* Turns the graph's failure into the node's, unless memory ran out. */
static void recover(bz_sketch *s, const bz_source_node *node) {
    bz_error error = s->lowering.g->error;
    bz_ending ending = s->segment.ending;
    if (error.status == BRAZE_NO_MEMORY)
        return;
    s->lowering.g->error.status = BRAZE_OK;
    s->segment.ending = BZ_AT_END;
    s->misfits += error.status != BRAZE_UNSUPPORTED;
    size_t place = strlen("node \"\" (): ") + strlen(node->name) + strlen(node->op);
    note_failure(s, node,
                 ending == BZ_AT_DEMAND      ? "the shape of its result depends on data"
                 : ending == BZ_AT_HOST_NODE ? "it has no counterpart"
                                             : error.message + (place < strlen(error.message) ? place : 0));
}

/* Whether all that the node reads is known. Sets `is_loose` if any of that could have any shape. */
static bool know_inputs(bz_attempt *a, const bz_source_node *node, bool *is_loose) {
    bz_sketch *s = a->sketch;
    bool known = true;
    for (int i = 0; i < bz_read_count(node); i++) {
        int id = bz_read_at(node, i);
        if (id == BZ_ABSENT)
            continue;
        if (!s->values[id].made && s->values[id].is_data)
            bz_sketch_assume(a, id);
        else if (!s->values[id].made && s->scope.model->values[id].initializer)
            s->values[id].made = bz_look_up(&s->lowering, id);
        known &= s->values[id].made != NULL;
        *is_loose |= s->values[id].free == BZ_ALL_FREE;
    }
    return known;
}

/* Nets ask IsEmpty about the very batch that the sketch leaves out, so its answer must wait for the run. */
static bool waits_for_run(const bz_sketch *s, const bz_source_node *node) {
    return strcmp(node->op, "IsEmpty") == 0 && s->values[node->inputs.items[0]].made->dependence == BZ_ON_DATA;
}

static void take_outputs(bz_sketch *s, const bz_source_node *node, bool is_loose) {
    for (int i = 0; i < node->outputs.count; i++) {
        int id = node->outputs.items[i];
        bz_value made = id == BZ_ABSENT ? NULL : bz_bound_source(&s->lowering, id);
        if (!made)
            continue;
        s->values[id] = (bz_sketched){made, is_loose ? BZ_ALL_FREE : 0};
        if (waits_for_run(s, node))
            s->values[id] = (bz_sketched){bz_sketch_stand_in(s, id, made->type, made->shape)};
        else if (made->dependence == BZ_ON_DATA)
            bz_sketch_stand_in(s, id, made->type, made->shape);
    }
}

/* The outputs of an If on data are known where its branches agree. */
static void sketch_branches(bz_attempt *a, const bz_source_node *node) {
    bz_sketch *s = a->sketch;
    const bz_source_graph *branches[2];
    int count = 0;
    for (int i = 0; i < node->attribute_count && count < 2; i++)
        if (node->attributes[i].kind == BZ_ATTRIBUTE_GRAPH && !node->attributes[i].graph->inputs.count &&
            node->attributes[i].graph->outputs.count == node->outputs.count)
            bz_sketch_graph(a, branches[count++] = node->attributes[i].graph);
    for (int i = 0; count == 2 && i < node->outputs.count; i++) {
        bz_sketched x = s->values[branches[0]->outputs.items[i]], y = s->values[branches[1]->outputs.items[i]];
        int id = node->outputs.items[i];
        if (id == BZ_ABSENT || !x.made || !y.made || x.made->type != y.made->type ||
            x.made->shape.rank != y.made->shape.rank)
            continue;
        s->values[id] = (bz_sketched){bz_sketch_stand_in(s, id, x.made->type, x.made->shape),
                                      bz_shape_same(&x.made->shape, &y.made->shape) ? x.free | y.free : BZ_ALL_FREE};
    }
}

static void sketch_node(bz_attempt *a, const bz_source_node *node) {
    bz_sketch *s = a->sketch;
    const bz_operator *row = bz_operator_find(node);
    bool is_loose = false, is_ready = know_inputs(a, node, &is_loose);
    if (!row || !row->lower || row->only_folds) {
        note_failure(s, node, row ? "it has no counterpart" : "Braze lacks this operator");
    } else if (is_ready) {
        bz_lower_node(&s->lowering, node);
        s->lowered += !bz_graph_failed(s->lowering.g);
        if (bz_graph_failed(s->lowering.g))
            recover(s, node);
        else
            take_outputs(s, node, is_loose);
    }
    bool is_branch = strcmp(node->op, "If") == 0;
    if (is_branch && !is_ready)
        note_failure(s, node, "it has no counterpart");
    if (is_branch && bz_sketch_failure(s, node))
        sketch_branches(a, node);
    bz_recurrence r;
    if (is_ready && !is_loose && strcmp(node->op, "RecurrentNetwork") == 0 && bz_sketch_step_inputs(s, node, &r)) {
        bz_sketch_graph(a, r.step);
        bz_sketch_recurrence_outputs(s, node, &r);
    }
    for (int i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i] != BZ_ABSENT && !s->values[node->outputs.items[i]].made)
            bz_sketch_assume(a, node->outputs.items[i]);
}

void bz_sketch_graph(bz_attempt *a, const bz_source_graph *graph) {
    for (int i = 0; i < graph->node_count && !bz_graph_failed(a->sketch->lowering.g); i++)
        sketch_node(a, &graph->nodes[i]);
    bool ignored = false;
    know_inputs(a, &(bz_source_node){.inputs = graph->outputs}, &ignored);
}

void bz_sketch_destroy(bz_sketch *sketch) {
    if (!sketch)
        return;
    bz_table_free(&sketch->failures);
    bz_table_free(&sketch->lowering.values);
    bz_free(sketch->lowering.input_sources.items);
    bz_free(sketch->sources.items);
    bz_free((void *)sketch->scope.facts);
    bz_segment_free(&sketch->segment);
    bz_graph_destroy(sketch->lowering.g);
    bz_free(sketch);
}

static bool run_attempt(bz_attempt *a, bz_error *err) {
    const bz_model *model = &a->source->model;
    bz_sketch *s = a->sketch = bz_allocate(1, sizeof *s, err);
    bz_graph *g = s ? bz_graph_create(err) : NULL;
    if (!g)
        return false;
    s->lowering = (bz_lowering){&s->scope, NULL, &s->segment, g};
    s->scope =
        (bz_scope){model, bz_find_facts(model, &g->error), model->graphs[0],
                   .slots = bz_graph_allocate(g, (size_t)model->value_count, sizeof(braze_value *)), .is_sketch = true};
    s->values = bz_graph_allocate(g, (size_t)model->value_count, sizeof *s->values);
    s->batch_name = "batch";
    if (!bz_graph_failed(g)) {
        bz_sketch_stand_in(s, BZ_RANDOM_STATE, BRAZE_UINT64, BZ_SHAPE(2));
        bz_sketch_inputs(a);
        bz_sketch_graph(a, model->graphs[0]);
    }
    if (bz_graph_failed(g))
        *err = g->error;
    return !bz_graph_failed(g);
}

/* Lowerings may tell 1 from other sizes, but what they build for the others holds for it too. */
static bool keeps_batch(const bz_sketch *s) {
    const bz_variables *v = &s->lowering.g->variables;
    return v->count == 0 || (v->lowest[0] <= 2 && v->highest[0] == BZ_LARGEST_BATCH);
}

/* What the attempts so far have found of one value. */
typedef struct sighting {
    bool is_seen;
    bz_shape shape;
    bz_hash elements; /* zero if they depend on data */
    uint32_t free;
} sighting;

static void compare(const bz_sketch *s, sighting *sightings) {
    for (int id = 0; id < s->scope.model->value_count; id++) {
        bz_value v = s->values[id].made;
        sighting *first = &sightings[id];
        if (!v)
            continue;
        bz_hash elements = v->dependence == BZ_ON_DATA ? (bz_hash){0} : v->hash;
        if (!first->is_seen)
            *first = (sighting){true, v->shape, elements};
        if (first->shape.rank != v->shape.rank || !bz_hash_equal(first->elements, elements))
            first->free = BZ_ALL_FREE;
        for (int axis = 0; axis < v->shape.rank; axis++)
            first->free |= (uint32_t)!bz_dim_same(first->shape.dims[axis], v->shape.dims[axis]) << axis;
    }
}

/* The attempt that lowered the most nodes. Far-apart sizes come first, and two that work are enough. */
static bz_sketch *try_sizes(bz_attempt a, bz_error *err) {
    static const int64_t sizes[] = {224, 512, 32, 28, 299, 227, 256, 128, 96, 64, 48, 112, 160, 384, 416, 640, 16, 8};
    int count = a.source->model.value_count, successes = 0;
    sighting *sightings = bz_allocate((size_t)count, sizeof *sightings, err);
    bz_sketch *best = NULL;
    bool ok = sightings != NULL;
    for (size_t i = 0; ok && i < BZ_COUNT(sizes) && successes < 2 && (i == 0 || a.guessed); i++) {
        a.size = sizes[i];
        if ((ok = run_attempt(&a, err))) {
            compare(a.sketch, sightings);
            successes += a.sketch->misfits == 0;
        }
        bool is_better = ok && (!best || a.sketch->lowered > best->lowered);
        bz_sketch_destroy(is_better ? best : a.sketch);
        best = is_better ? a.sketch : best;
    }
    for (int id = 0; ok && id < count; id++)
        best->values[id].free |= sightings[id].free;
    bz_free(sightings);
    if (ok)
        return best;
    bz_sketch_destroy(best);
    return NULL;
}

bz_sketch *bz_sketch_model(const braze_graph *source, const bz_graph_request *request, bz_error *err) {
    if (!bz_check_examples(&source->model, request, err))
        return NULL;
    for (bz_batching batching = BZ_BATCH_ALL;; batching++) {
        bz_sketch *s = try_sizes((bz_attempt){source, request, batching}, err);
        if (!s || batching == BZ_BATCH_FIXED || (!s->misfits && keeps_batch(s)))
            return s;
        bz_sketch_destroy(s);
    }
}

bool bz_sketch_declare(bz_sketch *sketch, int id, bz_declared *declared) {
    const bz_source_value *value = &sketch->scope.model->values[id];
    bz_sketched found = sketch->values[id];
    const bz_tensor *weight = found.is_data ? NULL : value->initializer;
    *declared = value->declared;
    if (!found.made && !weight)
        return declared->type && (declared->rank != BZ_ABSENT || declared->kind == BRAZE_SEQUENCE);
    if (declared->type && declared->rank != BZ_ABSENT)
        return true;
    bz_shape shape = weight ? bz_shape_of(weight->rank, weight->dims) : found.made->shape;
    int64_t *dims = bz_graph_allocate(sketch->lowering.g, (size_t)shape.rank, sizeof *dims);
    const char **names = bz_graph_allocate(sketch->lowering.g, (size_t)shape.rank, sizeof *names);
    for (int axis = 0; dims && names && axis < shape.rank; axis++) {
        bz_dim d = shape.dims[axis];
        bool is_free = found.free >> axis & 1;
        dims[axis] = is_free || d.scale ? BZ_ABSENT : d.constant;
        names[axis] = !is_free && d.scale == 1 && d.constant == 0 ? sketch->batch_name : NULL;
    }
    *declared = (bz_declared){BRAZE_TENSOR, false, weight ? weight->type : found.made->type, shape.rank, dims, names};
    return dims && names;
}
