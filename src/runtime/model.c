/* A loaded model: its file, its device, and the weights and plans that its contexts share. */
#include "formats/caffe2/caffe2.h"
#include "formats/model_file.h"
#include "lower/lowering.h"
#include "lower/operators.h"
#include "runtime/aliases.h"
#include "runtime/guards.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The lowering finds these too, but only when a run reaches the node. A Caffe2 net may hold nodes that never run. */
static bool check_input_counts(const bz_model *source, bz_error *err) {
    for (int i = 0; i < source->graph_count; i++)
        for (int j = 0; j < source->graphs[i]->node_count; j++) {
            const bz_source_node *node = &source->graphs[i]->nodes[j];
            const bz_operator *row = strcmp(node->domain, "caffe2") == 0 ? NULL : bz_operator_find(node);
            if (row && (node->inputs.count < row->inputs[0] || node->inputs.count > row->inputs[1]) &&
                !bz_check_inputs(node, row, err))
                return bz_fail_in(err, "%s: node \"%s\" (%s)", source->path, node->name, node->op);
        }
    return true;
}

static bool check_operators(const bz_model *source, bz_error *err) {
    bz_text missing = {0};
    int count = bz_print_missing_operators(source, &missing);
    if (count && bz_text_get(&missing, err))
        bz_error_set(err, BRAZE_UNSUPPORTED, "%s: %d unsupported operator%s: %s", source->path, count,
                     count == 1 ? "" : "s", missing.bytes);
    bz_text_free(&missing);
    return count == 0 && check_input_counts(source, err);
}

static bool has_dimension(const bz_model *source, const char *name) {
    bz_ids inputs = source->graphs[0]->inputs;
    for (int i = 0; i < inputs.count; i++) {
        const bz_declared *declared = &source->values[inputs.items[i]].declared;
        for (int axis = 0; declared->dim_names && axis < declared->rank; axis++)
            if (declared->dim_names[axis] && strcmp(declared->dim_names[axis], name) == 0)
                return true;
    }
    return false;
}

static bool parse_bounds(braze_model *model, bz_error *err) {
    const char *text = model->options.bounds;
    while (*text) {
        size_t length = strcspn(text, "=,");
        char *end = NULL;
        bz_bound bound = {bz_arena_copy(&model->arena, text, length, err),
                          text[length] == '=' ? strtoll(text + length + 1, &end, 10) : 0};
        if (!bound.name)
            return false;
        if (!end || bound.largest < 1 || bound.largest > INT32_MAX || (*end && *end != ','))
            return bz_fail(err, BRAZE_BAD_ARGUMENT,
                           "bounds: found \"%s\", but expected NAME=LARGEST, such as sequence=512", text);
        if (!has_dimension(model->source, bound.name))
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "bounds: no input of %s has a dimension named \"%s\"",
                           model->source->path, bound.name);
        if (!bz_push(&model->bounds, err, bound))
            return false;
        text = end + (*end != 0);
    }
    return true;
}

bool bz_is_automatic(const braze_options *options) { return !*options->device || strcmp(options->device, "auto") == 0; }

static bool open_devices(braze_model *model, bz_error *err) {
    bool is_automatic = bz_is_automatic(&model->options);
    const char *asked = bz_caffe2_notes_of(model->source)->device;
    const char *name = !is_automatic ? model->options.device : *asked ? asked : "gpu";
    if (!(model->host = bz_open_device("cpu", model->options.threads, err)))
        return false;
    if (*model->options.target) {
        const char *folder = *model->options.kernel_folder ? model->options.kernel_folder : ".";
        if (!(model->device = bz_open_target(model->options.target, folder, err)))
            return false;
    } else if (strcmp(name, "cpu") != 0) {
        model->device = is_automatic ? bz_open_usable_gpu(name, &model->notice) : bz_open_device(name, 0, err);
    }
    if (model->device)
        model->notice.message[0] = 0;
    else if (is_automatic || strcmp(name, "cpu") == 0)
        model->device = model->host;
    if (!model->device)
        return false;
    model->device->pool = model->host->pool;
    snprintf(model->device_label, sizeof model->device_label, "%s (%s)", model->device->name,
             model->device->description);
    bool only_named = model->options.strict && *model->options.engines;
    return (only_named ? bz_named_engines : bz_order_engines)(model->device, model->options.engines, &model->engines,
                                                              err);
}

static void shed_pages(const void *source) { bz_model_shed_pages(source); }

static bool guard_if_asked(braze_model *model, bz_error *err) {
    const char *asked = getenv("BRAZE_DEBUG_MEMORY");
    return !asked || strcmp(asked, "1") != 0 || *model->options.target || bz_guard_memory(model->device, err);
}

static bool create_stores(braze_model *model, bz_error *err) {
    bz_device *host = model->host;
    bz_plan_options *folding = &model->folding;
    *folding = (bz_plan_options){host->calls->stream_create(host, err), host->pool, .engines = host->engines};
    folding->store = model->host_store = bz_weight_store_create(host, bz_fold_constant, folding, err);
    model->store = model->device == host ? model->host_store
                                         : bz_weight_store_create(model->device, bz_fold_constant, folding, err);
    if (model->store)
        bz_weight_store_on_growth(model->store, shed_pages, model->source);
    return folding->stream && model->host_store && model->store;
}

/* A device that only compiles has nothing to measure, and must compile every kernel. */
static bool open_cache(braze_model *model, bz_error *err) {
    bool only_compiles = *model->options.target;
    model->cache = bz_cache_create(only_compiles ? "off" : model->options.cache, err);
    if (!model->cache || only_compiles)
        return model->cache != NULL;
    model->device->cache = model->cache;
    model->tuner = bz_tuner_create(&model->options.tuning, model->cache, err);
    return model->tuner != NULL;
}

static bool open_shared_parts(braze_model *model, bz_error *err) {
    const braze_model *lender = model->lender;
    if (!lender)
        return open_devices(model, err) && guard_if_asked(model, err) && open_cache(model, err);
    model->host = lender->host;
    model->device = lender->device;
    model->engines = lender->engines;
    model->cache = lender->cache;
    model->tuner = lender->tuner;
    return true;
}

static void close_shared_parts(braze_model *model) {
    if (model->device && model->device != model->host)
        model->device->calls->close(model->device);
    if (model->host)
        model->host->calls->close(model->host);
    bz_tuner_destroy(model->tuner);
    bz_cache_destroy(model->cache);
}

static bool replace_weight(braze_model *model, bz_source_value *weight, const bz_tensor *given, bz_error *err) {
    const bz_tensor *old = weight->initializer;
    if (given->type != old->type || given->rank != old->rank ||
        memcmp(given->dims, old->dims, (size_t)old->rank * sizeof *old->dims) != 0)
        return bz_fail(err, BRAZE_BAD_INPUT, "%s: weight \"%s\" is given as %s %s, but the model has %s %s",
                       model->source->path, weight->name, bz_dims_label(given->rank, given->dims).text,
                       bz_dtype(given->type)->name, bz_dims_label(old->rank, old->dims).text,
                       bz_dtype(old->type)->name);
    if (!bz_tensor_bytes(given) || memcmp(given->data, old->data, bz_tensor_bytes(given)) == 0)
        return true; /* as when it has stood in for external data */
    bz_tensor copy = *given;
    return (copy.data = bz_arena_copy(&model->arena, given->data, bz_tensor_bytes(given), err)) &&
           (weight->initializer = bz_arena_copy(&model->arena, &copy, sizeof copy, err));
}

/* Of those with one name, the last that was given counts. Nothing has read the source's weights yet. */
static bool replace_weights(braze_model *model, const bz_given_weight *weights, bz_error *err) {
    bz_table given = {0};
    bool done = true;
    for (const bz_given_weight *weight = weights; done && weight; weight = weight->next) {
        bz_hash key = bz_hash_string((bz_hash){0}, weight->name);
        done = bz_table_get(&given, key) || bz_table_put(&given, key, (void *)weight->value, err);
    }
    for (int id = 0; done && given.count && id < model->source->value_count; id++) {
        bz_source_value *weight = (bz_source_value *)&model->source->values[id];
        const braze_value *value =
            weight->initializer ? bz_table_get(&given, bz_hash_string((bz_hash){0}, weight->name)) : NULL;
        done = !value || replace_weight(model, weight, &value->tensor, err);
    }
    bz_table_free(&given);
    return done;
}

static braze_model *load(bz_model *source, braze_model *original, const braze_options *options, braze_model *lender,
                         const bz_given_weight *weights, bz_error *err) {
    braze_model *model = bz_allocate(1, sizeof *model, err);
    if (!model) {
        bz_model_close(original ? NULL : source);
        return NULL;
    }
    atomic_init(&model->references, 1);
    model->source = source;
    model->original = original ? bz_runtime_retain(original) : NULL;
    model->lender = lender ? bz_runtime_retain(lender) : NULL;
    model->budget = bz_budget_retain(bz_budget_in_use());
    model->options = options ? *options : (braze_options){0};
    if (model->options.overwrite && !original)
        bz_caffe2_allow_overwrite(source);
    bz_describe_model(source, true, &model->info);
    if (replace_weights(model, weights, err) && check_operators(source, err) && bz_text_get(&model->info, err) &&
        parse_bounds(model, err) && bz_find_aliases(model, err) && (model->facts = bz_find_facts(source, err)) &&
        open_shared_parts(model, err) && bz_find_preferences(model, err) && create_stores(model, err))
        return model;
    bz_runtime_release(model);
    return NULL;
}

braze_model *bz_runtime_load(bz_model *source, const braze_options *options, bz_error *err) {
    return load(source, NULL, options, NULL, options ? options->weights : NULL, err);
}

braze_model *bz_runtime_load_beside(bz_model *source, const braze_options *options, braze_model *lender,
                                    bz_error *err) {
    return load(source, NULL, options, lender, NULL, err);
}

braze_model *bz_runtime_load_again(braze_model *original, const braze_options *options, bz_error *err) {
    return load(original->source, original, options, NULL, NULL, err);
}

braze_model *bz_runtime_retain(braze_model *model) {
    atomic_fetch_add_explicit(&model->references, 1, memory_order_relaxed);
    return model;
}

void bz_runtime_release(braze_model *model) { // NOLINT(misc-no-recursion)
    if (!model || atomic_fetch_sub_explicit(&model->references, 1, memory_order_acq_rel) != 1)
        return;
    bz_empty_spares(model);
    bz_plan_store_free(&model->plans);
    bz_free_spares(model);
    bz_preparations_free(&model->preparations);
    if (model->store != model->host_store)
        bz_weight_store_destroy(model->store);
    bz_weight_store_destroy(model->host_store);
    if (model->folding.stream)
        model->host->calls->stream_destroy(model->folding.stream);
    if (model->lender)
        bz_runtime_release(model->lender);
    else
        close_shared_parts(model);
    bz_table_free(&model->preferences);
    bz_free(model->facts);
    bz_free(model->bounds.items);
    bz_free(model->aliases.items);
    bz_text_free(&model->info);
    bz_arena_free(&model->arena);
    bz_model_close(model->original ? NULL : model->source);
    bz_runtime_release(model->original);
    bz_budget_release(model->budget);
    bz_free(model);
}

const bz_model *bz_runtime_source(const braze_model *model) { return model->source; }
const bz_device *bz_runtime_device(const braze_model *model) { return model->device; }
const char *bz_runtime_notice(const braze_model *model) { return model->notice.message; }
const char *bz_runtime_info(const braze_model *model) { return model->info.bytes; }
const char *bz_runtime_device_label(const braze_model *model) { return model->device_label; }
bz_budget *bz_runtime_budget(const braze_model *model) { return model->budget; }
bz_cache *bz_runtime_cache(const braze_model *model) { return model->cache; }
int64_t bz_runtime_plans_made(braze_model *model) { return atomic_load(&model->plans.plans_made); }
