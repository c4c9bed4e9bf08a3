/* Which of a model's initializers a trainer changes, and their copies on the device. */
#include "formats/onnx/parameters.h"
#include "ir/evaluate.h"
#include "os/match.h"
#include "train/trainer.h"

#include <string.h>

enum { MEAN_INPUT = 3, VARIANCE_INPUT = 4, MOST_INPUTS = 32 };

/* Inputs that set an operator up, and are no weights though they may be floats: a bit for each. */
static const struct {
    const char *op;
    uint32_t inputs;
} fixed_inputs[] = {
    {"Attention", 0x38},
    {"BatchNormalization", 0x18},
    {"Clip", 0x6},
    {"DequantizeLinear", 0x6},
    {"Dropout", 0x6},
    {"GRU", 0x20},
    {"LSTM", 0x60},
    {"NegativeLogLikelihoodLoss", 0x4},
    {"OneHot", 0x6},
    {"Pad", 0x4},
    {"Pow", 0x2},
    {"QuantizeLinear", 0x6},
    {"RNN", 0x20},
    {"Range", 0x7},
    {"Resize", 0xE},
    {"RotaryEmbedding", 0x6},
    {"SoftmaxCrossEntropyLoss", 0x4},
    {"Upsample", 0x2},
};

/* What the main graph does with a value. */
typedef struct usage {
    int readers, convolutions; /* the latter read it as their weights */
    bool is_fixed, is_frozen, is_added, is_statistic;
} usage;

static bool is_batch_norm(const bz_source_node *node) {
    return !*node->domain && strcmp(node->op, "BatchNormalization") == 0 && node->inputs.count > VARIANCE_INPUT &&
           node->inputs.items[MEAN_INPUT] != BZ_ABSENT && node->inputs.items[VARIANCE_INPUT] != BZ_ABSENT;
}

static void note_settings(usage *usages, const bz_source_node *node) {
    uint32_t fixed = 0;
    for (size_t i = 0; i < BZ_COUNT(fixed_inputs); i++)
        fixed |= !*node->domain && strcmp(fixed_inputs[i].op, node->op) == 0 ? fixed_inputs[i].inputs : 0;
    for (int i = 0; i < node->inputs.count && i < MOST_INPUTS; i++)
        if (node->inputs.items[i] != BZ_ABSENT)
            usages[node->inputs.items[i]].is_fixed |= fixed >> i & 1;
}

static void note_readers(usage *usages, const bz_source_node *node) {
    for (int i = 0; i < node->inputs.count; i++)
        if (node->inputs.items[i] != BZ_ABSENT)
            usages[node->inputs.items[i]].readers++;
    bool convolves = !*node->domain && (strcmp(node->op, "Conv") == 0 || strcmp(node->op, "ConvTranspose") == 0);
    if (convolves && node->inputs.count > 1 && node->inputs.items[1] != BZ_ABSENT)
        usages[node->inputs.items[1]].convolutions++;
    for (int i = 0; i < node->captures.count; i++)
        usages[node->captures.items[i]].readers++;
}

/* Patterns as in a shell, separated by commas. One that starts with "!" takes back what earlier ones matched. */
static bool mark(usage *usages, const bz_model *source, const char *patterns, bool freezes, bz_error *err) {
    bz_arena arena = {0};
    bool done = true;
    for (const char *rest = patterns; done && rest && *rest; rest += strspn(rest, ",")) {
        size_t length = strcspn(rest, ",");
        const char *pattern = bz_arena_copy(&arena, rest, length, err);
        bool takes_back = *rest == '!', is_used = false;
        for (int id = 0; pattern && id < source->value_count; id++)
            if ((source->values[id].initializer || (freezes && usages[id].is_fixed)) &&
                bz_matches_wildcard(pattern + takes_back, source->values[id].name)) {
                *(freezes ? &usages[id].is_frozen : &usages[id].is_added) = !takes_back;
                is_used = true;
            }
        done = pattern && (is_used || bz_fail(err, BRAZE_BAD_INPUT, "%s: no weight matches \"%s\"",
                                              freezes ? "freeze" : "also_train", pattern));
        rest += length;
    }
    bz_arena_free(&arena);
    return done;
}

static bool note_statistics(usage *usages, const braze_model *model, const bz_source_node *node, bz_error *err) {
    const int *inputs = node->inputs.items;
    for (int i = 1; i < node->outputs.count; i++)
        if (node->outputs.items[i] != BZ_ABSENT && model->facts[node->outputs.items[i]].last_use >= 0)
            return bz_fail(err, BRAZE_UNSUPPORTED, "its output %d is read, but a trainer keeps the statistics itself",
                           i);
    if (usages[inputs[MEAN_INPUT]].is_frozen || usages[inputs[VARIANCE_INPUT]].is_frozen)
        return true;
    for (int i = MEAN_INPUT; i <= VARIANCE_INPUT; i++) {
        const bz_source_value *value = &model->source->values[inputs[i]];
        if (!value->initializer || !bz_is_float(value->initializer->type) || usages[inputs[i]].readers > 1)
            return bz_fail(err, BRAZE_UNSUPPORTED,
                           "\"%s\" is computed or shared, but a running statistic must be an initializer of its own; "
                           "export the model in training mode, or freeze the statistic",
                           value->name);
        usages[inputs[i]].is_statistic = true;
    }
    return true;
}

static bool find_usages(usage *usages, const braze_trainer *trainer, bz_error *err) {
    const braze_model *model = trainer->context->model;
    const bz_source_graph *graph = model->source->graphs[0];
    for (int i = 0; i < graph->node_count; i++)
        note_readers(usages, &graph->nodes[i]);
    for (int i = 0; i < model->source->graph_count; i++)
        for (int j = 0; j < model->source->graphs[i]->node_count; j++)
            note_settings(usages, &model->source->graphs[i]->nodes[j]);
    if (!mark(usages, model->source, trainer->settings.freeze, true, err) ||
        !mark(usages, model->source, trainer->settings.also_train, false, err))
        return false;
    for (const bz_source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (is_batch_norm(node) && !note_statistics(usages, model, node, err))
            return bz_fail_in(err, "node \"%s\" (%s)", node->name, node->op);
    return true;
}

static bool can_be_trained(const bz_tensor *initializer, const usage *u) {
    return initializer && bz_is_float(initializer->type) && bz_dtype_size(initializer->type) > 1 && u->readers &&
           !u->is_fixed && !u->is_frozen;
}

/* Exporters store constants such as an epsilon as scalar initializers, so a scalar counts only if it is a recorded
 * parameter or is named. */
static bool note_candidate(braze_trainer *trainer, int id, const usage *u, bz_recorded recorded, bool is_in_layer,
                           bz_error *err) {
    const bz_tensor *stored = trainer->context->model->source->values[id].initializer;
    bool is_weight = can_be_trained(stored, u);
    if (!is_weight)
        return !u->is_statistic ||
               bz_push(&trainer->candidates, err, (bz_candidate){id, .is_statistic = true, .is_chosen = true});
    bool is_usual = recorded == BZ_PARAMETER || (recorded != BZ_BUFFER && is_in_layer && stored->rank > 0);
    if (stored->rank == 0 && !is_usual && !u->is_added)
        return true;
    if (stored->type == BRAZE_FLOAT64)
        trainer->real = BRAZE_FLOAT64;
    return bz_push(&trainer->candidates, err,
                   (bz_candidate){id, .channels_last = u->convolutions && stored->rank > 2,
                                  .is_chosen = is_usual || u->is_added, .is_optional = !is_usual || stored->rank == 0});
}

static bool find_candidates(braze_trainer *trainer, const usage *usages, bz_error *err) {
    const bz_model *source = trainer->context->model->source;
    bz_recorded *recorded = bz_onnx_recorded_kinds(source, err);
    bool *is_in_layer = recorded ? bz_find_layer_weights(source, err) : NULL, done = is_in_layer != NULL;
    trainer->real = BRAZE_FLOAT32;
    /* A model with no layers, such as a formula to fit, can only be meant to have its other tensors trained. */
    bool has_layers = false;
    for (int id = 0; done && id < source->value_count; id++) {
        const bz_tensor *stored = source->values[id].initializer;
        has_layers |= recorded[id] || (is_in_layer[id] && stored && bz_is_float(stored->type) && stored->rank > 0);
    }
    for (int id = 0; done && id < source->value_count; id++)
        done = note_candidate(trainer, id, &usages[id], recorded[id], is_in_layer[id] || !has_layers, err);
    bz_free(recorded);
    bz_free(is_in_layer);
    return done;
}

static bool check_some_are_chosen(const braze_trainer *trainer, bz_error *err) {
    for (size_t i = 0; i < trainer->candidates.count; i++)
        if (trainer->candidates.items[i].is_chosen && !trainer->candidates.items[i].is_statistic)
            return true;
    const char *other = bz_trainer_untrained_name(trainer, 0);
    if (other)
        return bz_fail(err, BRAZE_BAD_MODEL,
                       "there is nothing to train: no layer has a weight that is not frozen; also_train can name other "
                       "tensors, such as \"%s\"",
                       other);
    return bz_fail(err, BRAZE_BAD_MODEL,
                   "there is nothing to train: every float initializer is frozen, a scalar or a setting");
}

const char *bz_trainer_untrained_name(const braze_trainer *trainer, size_t index) {
    for (size_t i = 0; i < trainer->candidates.count; i++) {
        const bz_candidate *c = &trainer->candidates.items[i];
        if (!c->is_chosen && !c->is_resumed && index-- == 0)
            return trainer->context->model->source->values[c->source].name;
    }
    return NULL;
}

braze_value *bz_converted(const bz_tensor *tensor, braze_dtype type, bz_error *err) {
    braze_value *copy = bz_value_create(type, tensor->rank, tensor->dims, err);
    if (copy && bz_tensor_count(tensor))
        bz_evaluate_copy(&copy->tensor, tensor);
    return copy;
}

static bz_tensor with_axis_moved(bz_tensor t, int from, int to) {
    const bz_tensor old = t;
    for (int axis = 0, next = 0; axis < t.rank; axis++) {
        next += axis != to && next == from;
        int source = axis == to ? from : next++;
        t.dims[axis] = old.dims[source];
        t.strides[axis] = old.strides[source];
    }
    return t;
}

static bz_tensor as_kept(const bz_state *state, const bz_tensor *t) {
    return state->channels_last ? with_axis_moved(*t, 1, t->rank - 1) : *t;
}

braze_value *bz_read_state(braze_trainer *trainer, const bz_state *state, braze_dtype type, bz_error *err) {
    braze_value *kept = bz_context_move(trainer->context, state->value, BRAZE_ON_HOST, err);
    if (!kept || (!state->channels_last && type == kept->tensor.type))
        return kept;
    bz_tensor view = state->channels_last ? with_axis_moved(kept->tensor, kept->tensor.rank - 1, 1) : kept->tensor;
    braze_value *copy = bz_converted(&view, type, err);
    bz_value_release(kept);
    return copy;
}

bool bz_make_staging(const braze_trainer *trainer, int64_t elements, void **staging, bz_error *err) {
    return bz_device_is_host(trainer->context->model->device) ||
           (*staging = bz_allocate((size_t)elements, (size_t)bz_dtype_size(trainer->real), err)) != NULL;
}

bool bz_write_state(braze_trainer *trainer, const bz_state *state, const bz_tensor *tensor, void *staging,
                    bz_error *err) {
    braze_context *context = trainer->context;
    bz_device *device = context->model->device;
    bz_tensor host = state->value->tensor;
    size_t bytes = bz_tensor_bytes(&host);
    if (!bytes)
        return true;
    host.data = staging ? staging : host.data;
    if (tensor || !state->moment) {
        bz_tensor view = as_kept(state, tensor ? tensor : context->model->source->values[state->source].initializer);
        bz_evaluate_copy(&host, &view);
    } else {
        memset(host.data, 0, bytes);
    }
    bool done = !staging;
    context->is_busy = true;
    for (int tries = 0; !done && tries < 2; tries++)
        done = bz_device_enter(device, err) &&
               device->calls->copy(context->stream, state->value->tensor.data, staging, bytes, BZ_HOST_TO_DEVICE, err);
    return done;
}

static bool create_value(braze_trainer *trainer, bz_state *state, bz_error *err) {
    const bz_tensor *stored = trainer->context->model->source->values[state->source].initializer;
    bz_tensor like = bz_tensor_dense(trainer->real, stored->rank, as_kept(state, stored).dims, NULL);
    void *staging = NULL;
    bool done = (state->value = bz_buffers_take(trainer->context->buffers, &like, 0, err)) &&
                bz_make_staging(trainer, bz_tensor_count(&like), &staging, err) &&
                bz_write_state(trainer, state, NULL, staging, err);
    bz_free(staging);
    return done;
}

static void free_state(bz_state *items, size_t count) {
    for (size_t i = 0; i < count; i++)
        bz_value_release(items[i].value);
    bz_free(items);
}

bool bz_arrange_state(braze_trainer *trainer, const bool *resumed, bz_error *err) {
    BZ_LIST(bz_state) all = {0};
    bool done = true;
    for (size_t i = 0, old = 0; done && i < trainer->candidates.count; i++) {
        const bz_candidate *c = &trainer->candidates.items[i];
        int count = c->is_chosen || (resumed && resumed[i]) ? bz_state_count(trainer, c) : 0;
        while (old < trainer->state.count && trainer->state.items[old].source < c->source)
            old++;
        for (int moment = 0; done && moment < count; moment++) {
            bz_state state = {c->source, moment, c->is_statistic, c->channels_last};
            if (old < trainer->state.count && trainer->state.items[old].source == c->source)
                state.value = bz_value_retain(trainer->state.items[old++].value);
            done = (state.value || create_value(trainer, &state, err)) && bz_push(&all, err, state);
            if (!done)
                bz_value_release(state.value);
        }
    }
    if (!done || !bz_settle(trainer->context, err)) {
        free_state(all.items, all.count);
        return false;
    }
    free_state(trainer->state.items, trainer->state.count);
    trainer->state.items = all.items;
    trainer->state.count = all.count;
    trainer->state.capacity = all.capacity;
    for (size_t i = 0; resumed && i < trainer->candidates.count; i++)
        trainer->candidates.items[i].is_resumed = resumed[i];
    return true;
}

bool bz_create_state(braze_trainer *trainer, bz_error *err) {
    const bz_model *source = trainer->context->model->source;
    usage *usages = bz_allocate((size_t)source->value_count, sizeof *usages, err);
    bool done = usages && find_usages(usages, trainer, err) && find_candidates(trainer, usages, err) &&
                check_some_are_chosen(trainer, err) && bz_arrange_state(trainer, NULL, err);
    bz_free(usages);
    return done || bz_fail_in(err, "%s", source->path);
}
