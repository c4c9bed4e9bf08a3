/* Runs the self-test's cases on each engine of a device, and compares them with the evaluator. */
#include "check/self_test.h"

#include "base/tensors/compare.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "runtime/registry.h"

#include <string.h>

enum { CHOICES_TESTED = 2, MOST_OPERANDS = 4, JUNK = 0xff /* NaN in every float type */ };

typedef struct tally {
    int passed, failed, declined;
} tally;

typedef struct rig {
    bz_report *report;
    bz_device *host, *device;
    bz_engine_list engines;
    bz_plan_options folding, options;
    tally tallies[BZ_MAX_ENGINES];
} rig;

/* A case's inputs on the host, followed by the result that they should give. */
typedef struct sample {
    const bz_kernel_case *of;
    int input_count;
    bz_tensor tensors[MOST_OPERANDS];
    bz_arena arena;
} sample;

/* What a plan works on: the inputs, the output and the arena. */
typedef struct device_memory {
    int count;
    void *items[MOST_OPERANDS + 1];
} device_memory;

static bool open_rig(rig *r, const braze_options *options, bz_error *err) {
    bool is_automatic = !*options->device || strcmp(options->device, "auto") == 0;
    bool names_gpu = !is_automatic && strcmp(options->device, "cpu") != 0;
    if (!(r->host = bz_open_device("cpu", options->threads, err)))
        return false;
    if (is_automatic || names_gpu)
        r->device = bz_open_device(names_gpu ? options->device : "gpu", 0, err);
    if (!r->device && names_gpu)
        return false;
    r->device = r->device ? r->device : r->host;
    r->folding =
        (bz_plan_options){r->host->calls->stream_create(r->host, err), r->host->pool, .engines = r->host->engines};
    r->options = (bz_plan_options){r->device->calls->stream_create(r->device, err), r->host->pool, .strict = true};
    r->folding.store = bz_weight_store_create(r->host, bz_fold_constant, &r->folding, err);
    r->options.store = bz_weight_store_create(r->device, bz_fold_constant, &r->folding, err);
    return r->folding.stream && r->options.stream && r->folding.store && r->options.store &&
           bz_order_engines(r->device, options->engines, &r->engines, err);
}

static void close_rig(rig *r) {
    bz_weight_store_destroy(r->options.store);
    bz_weight_store_destroy(r->folding.store);
    if (r->options.stream)
        r->device->calls->stream_destroy(r->options.stream);
    if (r->folding.stream)
        r->host->calls->stream_destroy(r->folding.stream);
    if (r->device && r->device != r->host)
        r->device->calls->close(r->device);
    if (r->host)
        r->host->calls->close(r->host);
}

static bz_graph *build(const bz_kernel_case *c, bz_error *err) {
    bz_graph *g = bz_graph_create(err);
    if (!g)
        return NULL;
    bz_shape shape = {0};
    for (const int64_t *size = c->dims; *size; size++) {
        shape.dims[shape.rank++] = *size > 0 ? bz_dim_of(*size) : (bz_dim){.scale = 1};
        if (*size < 0)
            g->variables = (bz_variables){1, .example = {-*size}, .lowest = {1}, .highest = {-2 * *size}};
    }
    bz_output(g, c->build(g, bz_input(g, c->type, shape)));
    if (!bz_graph_failed(g))
        return g;
    *err = g->error;
    bz_graph_destroy(g);
    return NULL;
}

static bool make_operand(sample *s, const bz_graph *g, int position, bz_value v, bz_error *err) {
    bz_tensor *t = &s->tensors[position];
    *t = bz_shape_tensor(&v->shape, g->variables.example, v->type, NULL);
    if ((t->data = bz_arena_allocate(&s->arena, 1, bz_tensor_bytes(t), err)))
        bz_fill_with_noise(t, (uint64_t)position);
    return t->data != NULL;
}

static bool make_sample(sample *s, bz_error *err) {
    bz_graph *g = build(s->of, err);
    bool done = g != NULL;
    s->input_count = g ? (int)g->inputs.count : 0;
    for (int i = 0; done && i < s->input_count; i++)
        done = make_operand(s, g, i, g->inputs.items[i], err);
    done = done && (s->of->faults ? make_operand(s, g, s->input_count, g->outputs.items[0], err)
                                  : bz_evaluate(g, g->variables.example, s->tensors, 1, g->outputs.items,
                                                &s->tensors[s->input_count], &s->arena, err));
    bz_graph_destroy(g);
    return done;
}

static bool load(const rig *r, const sample *s, const bz_plan *plan, device_memory *memory, bz_error *err) {
    const bz_device_calls *calls = r->device->calls;
    for (int i = 0; i < s->input_count + 2; i++) {
        size_t bytes = i <= s->input_count ? bz_tensor_bytes(&s->tensors[i]) : bz_plan_arena_bytes(plan);
        if (!(memory->items[i] = calls->allocate(r->device, bytes, false, err)))
            return false;
        memory->count++;
        if (i < s->input_count &&
            !calls->copy(r->options.stream, memory->items[i], s->tensors[i].data, bytes, BZ_HOST_TO_DEVICE, err))
            return false;
    }
    return true;
}

static double tolerance_of(braze_dtype type) {
    switch (type) {
    case BRAZE_FLOAT64: return 1e-12;
    case BRAZE_FLOAT32: return 1e-4;
    case BRAZE_FLOAT16: return 5e-3;
    case BRAZE_BFLOAT16: return 3e-2;
    default: return 0;
    }
}

/* One run, over an output of junk. `error` rises to that of its result. */
static bool run(const rig *r, sample *s, bz_plan *plan, const device_memory *memory, double *error, bz_error *err) {
    const bz_device_calls *calls = r->device->calls;
    bz_stream *stream = r->options.stream;
    void *const *output = &memory->items[s->input_count];
    bz_bindings bindings = {bz_plan_graph(plan)->variables.example, memory->items, output, output[1]};
    bz_tensor found = s->tensors[s->input_count];
    size_t bytes = bz_tensor_bytes(&found);
    if (!(found.data = bz_arena_allocate(&s->arena, 1, bytes, err)) ||
        !calls->copy(stream, *output, memset(found.data, JUNK, bytes), bytes, BZ_HOST_TO_DEVICE, err) ||
        !bz_plan_enqueue(plan, &bindings, err) || !calls->wait(stream, err))
        return false;
    if (s->of->faults)
        return !bz_plan_check(plan, err) || bz_fail(err, BRAZE_DEVICE_FAILED, "the fault was not reported");
    if (!bz_plan_check(plan, err) || !calls->copy(stream, found.data, *output, bytes, BZ_DEVICE_TO_HOST, err))
        return false;
    bz_difference d = bz_difference_of(&found, &s->tensors[s->input_count]);
    *error = d.error > *error ? d.error : *error;
    return d.error <= tolerance_of(found.type) ||
           bz_fail(err, BRAZE_DEVICE_FAILED, "its error is %.2g, but at most %g is allowed", d.error,
                   tolerance_of(found.type));
}

/* On a GPU the second run is the replay of a recording. */
static bool check_plan(const rig *r, sample *s, bz_plan *plan, double *error, bz_error *err) {
    const bz_device_calls *calls = r->device->calls;
    device_memory memory = {0};
    bz_error ignored;
    bool is_right = load(r, s, plan, &memory, err) && run(r, s, plan, &memory, error, err);
    if (is_right && calls->replay)
        is_right = run(r, s, plan, &memory, error, err) &&
                   (bz_plan_replays(plan) > 0 || bz_fail(err, BRAZE_DEVICE_FAILED, "its launches cannot be recorded"));
    calls->wait(r->options.stream, &ignored);
    while (memory.count > 0)
        calls->release(r->device, memory.items[--memory.count], false);
    return is_right;
}

/* A step in which the engine has a choice of this rank, or NULL. */
static const bz_step_report *find_step(const bz_plan *plan, const bz_engine *engine, int rank) {
    for (int i = 0; i < bz_plan_step_count(plan); i++) {
        const bz_step_report *step = bz_plan_step(plan, i);
        if (strcmp(step->engine, engine->name) == 0 && step->choice_count > rank)
            return step;
    }
    return NULL;
}

/* What the engine leaves goes to the last resorts alone. */
static bz_plan *plan_for(const rig *r, const bz_kernel_case *c, const bz_engine *engine, int rank, bz_error *err) {
    bz_engine_list engines = {{engine}};
    for (const bz_engine *const *other = r->device->engines; *other; other++)
        if ((*other)->fuses || (*other)->is_oracle)
            bz_append_engines(&engines, &(bz_engine_list){{*other}});
    bz_plan_options options = r->options;
    options.engines = engines.items;
    options.choice = rank;
    bz_graph *g = build(c, err);
    return g ? bz_plan_create(g, &options, err) : NULL;
}

/* False if the engine has no such choice. A line is begun before its kernel runs, so that a crash has a name. */
static bool test_choice(const rig *r, sample *s, const bz_engine *engine, int rank, tally *sum) {
    bz_error err;
    double error = 0;
    bz_plan *plan = plan_for(r, s->of, engine, rank, &err);
    const bz_step_report *step = plan ? find_step(plan, engine, rank) : NULL;
    if (step || !plan) {
        bz_print(&r->report->text, "  %-28s  %-8s  %-9s  ", s->of->name, bz_dtype(s->of->type)->name, engine->name);
        bz_report_flush(r->report, &err);
        bool is_right = step && check_plan(r, s, plan, &error, &err);
        if (is_right)
            bz_print(&r->report->text, "ok  %.1e  %s\n", error, step->choice);
        else
            bz_print(&r->report->text, "FAILED  %s%s%s\n", step ? step->choice : "", step ? ": " : "",
                     bz_printable_of(err.message).text);
        sum->passed += is_right;
        sum->failed += !is_right;
    }
    sum->declined += plan && !step && rank == 0;
    bz_plan_destroy(plan);
    return step != NULL;
}

static bool test_case(rig *r, const bz_kernel_case *c, bz_error *err) {
    sample s = {c};
    bool done = make_sample(&s, err);
    for (int i = 0; done && r->engines.items[i]; i++)
        for (int rank = 0; rank < CHOICES_TESTED && !r->engines.items[i]->is_oracle; rank++)
            if (!test_choice(r, &s, r->engines.items[i], rank, &r->tallies[i]))
                break;
    bz_arena_free(&s.arena);
    return done;
}

static bool conclude(const rig *r, bz_error *err) {
    tally all = {0};
    for (int i = 0; r->engines.items[i]; i++) {
        const tally *t = &r->tallies[i];
        if (!r->engines.items[i]->is_oracle)
            bz_print(&r->report->text, "%s: %d passed, %d failed, %d declined\n", r->engines.items[i]->name, t->passed,
                     t->failed, t->declined);
        all.passed += t->passed;
        all.failed += t->failed;
    }
    bz_print(&r->report->text, "%d passed, %d failed\n", all.passed, all.failed);
    if (!bz_report_flush(r->report, err))
        return false;
    return all.failed == 0 ||
           bz_fail(err, BRAZE_DEVICE_FAILED, "the self-test failed on %s; please send us all that it printed",
                   r->device->name);
}

bool bz_self_test(const braze_options *options, bz_report *report, bz_error *err) {
    rig r = {report};
    bool done = open_rig(&r, options, err);
    if (done)
        bz_print(&report->text, "self-test on %s (%s); an error is the largest, over the largest value\n",
                 r.device->name, r.device->description);
    for (const bz_kernel_case *c = bz_kernel_cases; done && c->name; c++)
        done = test_case(&r, c, err) && bz_report_flush(report, err);
    done = done && conclude(&r, err);
    close_rig(&r);
    return done;
}
