/* The target that runs what it reads. */
#include "targets.h"

#include "base/hash.h"
#include "formats/model_file.h"
#include "runtime/runtime.h"

enum { MOST_ELEMENTS = 1 << 14, LONGEST_RUN = 1, MOST_MEMORY = 8 << 20 };

static bool set_input(braze_context *context, const bz_source_value *input, int dynamic_size, bz_error *err) {
    const bz_declared *declared = &input->declared;
    int64_t dims[BZ_MAX_RANK], count = 1;
    for (int axis = 0; axis < declared->rank; axis++) {
        dims[axis] = declared->dims[axis] == BZ_ABSENT ? dynamic_size : bz_min(declared->dims[axis], MOST_ELEMENTS);
        count = bz_min(count * dims[axis], MOST_ELEMENTS);
    }
    if (input->initializer || declared->rank == BZ_ABSENT || !declared->type || count == MOST_ELEMENTS)
        return true;
    braze_value *value = bz_value_create(declared->type, declared->rank, dims, err);
    for (int64_t i = 0; value && declared->type != BRAZE_STRING && i < count; i++)
        bz_tensor_set_integer(&value->tensor, i, (int64_t)(bz_hash_word((bz_hash){0}, (uint64_t)i).low % 3));
    bool ok = value && bz_context_set_input(context, input->name, value, err);
    bz_value_release(value);
    return ok;
}

static bool run(braze_context *context, const bz_model *source, int dynamic_size, bz_error *err) {
    const bz_source_graph *graph = source->graphs[0];
    for (int i = 0; i < graph->inputs.count; i++)
        if (!set_input(context, &source->values[graph->inputs.items[i]], dynamic_size, err))
            return false;
    if (!bz_context_run(context, err))
        return false;
    for (int i = 0; i < graph->outputs.count; i++) {
        braze_value *output =
            bz_context_output(context, source->values[graph->outputs.items[i]].name, BRAZE_ON_HOST, err);
        if (!output)
            return false;
        fuzz_touch(output);
        bz_value_release(output);
    }
    return true;
}

static const braze_options options = {
    .device = "cpu", .threads = 1, .cache = "off", .time_limit = LONGEST_RUN, .memory_limit = MOST_MEMORY};

bool fuzz_run_unlimited(bz_span bytes, bz_error *err) {
    bz_model *source = bz_model_parse(bytes.bytes, bytes.size, err);
    braze_model *model = source ? bz_runtime_load(source, &options, err) : NULL;
    if (!model)
        return false;
    bz_text description = {0};
    bz_describe_model(bz_runtime_source(model), bytes.size % 2, &description);
    bz_text_free(&description);
    braze_context *context = bz_context_create(model, err);
    /* A dimension that changes becomes an extent. */
    bool ok = context && run(context, source, 2, err) && run(context, source, 3, err);
    if (context)
        bz_context_destroy(context);
    bz_runtime_release(model);
    return ok;
}

bool fuzz_run(bz_span bytes, bz_error *err) {
    bz_budget *budget;
    bool ok = bz_options_open_budget(&options, &budget, err) && fuzz_run_unlimited(bytes, err);
    bz_budget_use(NULL);
    bz_budget_release(budget);
    REQUIRE(ok || (err->status != BRAZE_OK && err->message[0]));
    return ok;
}
