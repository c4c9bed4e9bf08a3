#include "harness.h"

#include "backends/cpu/isa.h"
#include "backends/gpu/gpu.h"
#include "ir/evaluate.h"
#include "os/file.h"
#include "passes/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = BZ_ALIGNMENT, MOST_OPERANDS = 128, JUNK = 0xff };

static bz_error err;

static void need(bool done, const char *name) {
    if (done)
        return;
    fail_msg("%s: %s", name, err.message);
    abort(); /* not reached */
}

static bz_device *open_device(const char *name) {
    const char *target = getenv("TEST_TARGET");
    if (!target || strcmp(name, "gpu") != 0)
        return bz_open_device(name, 0, &err);
    bz_device *device = bz_folder_create(target, &err) ? bz_open_target(target, target, &err) : NULL;
    bz_gpu_function *probe =
        device ? bz_gpu_function_create(device, "probe", NULL, "BZ_KERNEL(1) BZ_ENTRY() {}", &err) : NULL;
    if (probe && bz_gpu_function_wait(device, probe, NULL, &err))
        return device;
    need(err.status == BRAZE_NO_DEVICE, target); /* only a missing compiler skips */
    if (device)
        device->calls->close(device);
    return NULL;
}

bz_device *test_device(const char *name) {
    static struct {
        const char *name;
        bz_device *device;
    } opened[4];
    size_t at = 0;
    while (opened[at].name && strcmp(opened[at].name, name) != 0)
        at++;
    if (!opened[at].name)
        opened[at].device = open_device(opened[at].name = name);
    if (!opened[at].device)
        skip_because("there is no device \"%s\"", name);
    return opened[at].device;
}

void test_bench_open(test_bench *bench, bz_device *device, const char *engines) {
    bz_device *host = test_device("cpu");
    bench->folding = (bz_plan_options){host->calls->stream_create(host, &err), host->pool, .engines = host->engines};
    bench->folding.store = bz_weight_store_create(host, bz_fold_constant, &bench->folding, &err);
    need(bz_device_enter(device, &err) && bz_order_engines(device, engines ? engines : "", &bench->engines, &err),
         "engines");
    /* Streams last, because a vendor's handles are slow to make. */
    static struct {
        bz_device *device;
        bz_stream *stream;
    } streams[8];
    size_t at = 0;
    while (streams[at].device && streams[at].device != device)
        at++;
    if (!streams[at].device)
        streams[at].stream = device->calls->stream_create(streams[at].device = device, &err);
    bench->options = (bz_plan_options){streams[at].stream, host->pool,
                                       bz_weight_store_create(device, bz_fold_constant, &bench->folding, &err),
                                       bench->engines.items};
    need(bench->folding.stream && bench->folding.store && bench->options.stream && bench->options.store, "bench");
}

void test_bench_close(test_bench *bench) {
    bz_weight_store_destroy(bench->options.store);
    bz_weight_store_destroy(bench->folding.store);
    bench->folding.stream->device->calls->stream_destroy(bench->folding.stream);
}

static void fill_randomly(const bz_tensor *tensor, uint64_t seed, double scale, int64_t lowest, int64_t highest) {
    for (int64_t i = 0, count = bz_tensor_count(tensor); i < count; i++) {
        uint64_t bits = bz_hash_word((bz_hash){seed << 40, 1}, (uint64_t)i).low;
        if (bz_is_float(tensor->type))
            bz_tensor_set_real(tensor, i, ((double)(bits >> 11) * 0x1p-52 - 1) * scale);
        else if (tensor->type == BRAZE_BOOL)
            bz_tensor_set_integer(tensor, i, (int64_t)(bits & 1));
        else {
            uint64_t span = (uint64_t)highest - (uint64_t)lowest + 1;
            bz_tensor_set_integer(tensor, i, (int64_t)((uint64_t)lowest + (span ? bits % span : bits)));
        }
    }
}

bool test_use_isa(int isa) {
    static const char *const names[] = {[BZ_BASELINE] = "baseline", [BZ_AVX2] = "avx2", [BZ_AVX512] = "avx512"};
    bool exists = isa < (int)BZ_COUNT(names) && isa <= (int)bz_processor_info()->best;
    assert_int_equal(exists ? setenv("BRAZE_ISA", names[isa], 1) : unsetenv("BRAZE_ISA"), 0);
    return exists;
}

bz_value test_weights(bz_graph *g, braze_dtype type, bz_shape shape, double scale) {
    bz_tensor tensor = bz_shape_tensor(&shape, g->variables.example, type, NULL);
    need((tensor.data = bz_allocate(1, bz_tensor_bytes(&tensor), &err)) != NULL, "weights");
    int64_t limit = (int64_t)ceil(scale);
    fill_randomly(&tensor, g->nodes.count + 1000, scale, bz_dtype_in(type, BZ_UNSIGNED) ? 0 : -limit, limit - 1);
    bz_value v = bz_constant(g, type, shape, tensor.data);
    bz_free(tensor.data);
    return v;
}

bz_dim test_extent(bz_graph *g, int64_t lowest, int64_t example, int64_t highest) {
    int variable = g->variables.count++;
    g->variables.lowest[variable] = lowest;
    g->variables.example[variable] = example;
    g->variables.highest[variable] = highest;
    return (bz_dim){0, 1, variable};
}

static bz_graph *build(const test_case *c) {
    bz_graph *g = bz_graph_create(&err);
    need(g != NULL, c->name);
    c->build(g, c->argument);
    err = g->error;
    need(!bz_graph_failed(g), c->name);
    assert_true(g->outputs.count > 0 && g->inputs.count + g->outputs.count <= MOST_OPERANDS);
    return g;
}

/* Device memory between two guards, which starts as junk or as a copy of `data`. */
static void *guarded(bz_stream *stream, const void *data, size_t bytes) {
    bz_device *device = stream->device;
    char *host = bz_allocate(1, bytes + 2 * (size_t)GUARD, &err);
    char *memory = device->calls->allocate(device, bytes + 2 * (size_t)GUARD, false, &err);
    need(host && memory, "memory");
    memset(host, JUNK, bytes + 2 * (size_t)GUARD);
    if (data)
        memcpy(host + GUARD, data, bytes);
    need(device->calls->copy(stream, memory, host, bytes + 2 * (size_t)GUARD, BZ_HOST_TO_DEVICE, &err), "copy");
    bz_free(host);
    return memory + GUARD;
}

/* Checks the guards, and returns a host copy of what lies between them. */
static void *read_back(bz_stream *stream, void *memory, size_t bytes, bz_arena *arena, const char *name) {
    unsigned char *host = bz_arena_allocate(arena, 1, bytes + 2 * (size_t)GUARD, &err);
    need(host && stream->device->calls->copy(stream, host, (char *)memory - GUARD, bytes + 2 * (size_t)GUARD,
                                             BZ_DEVICE_TO_HOST, &err),
         name);
    for (size_t i = 0; i < GUARD; i++)
        if (host[i] != JUNK || host[GUARD + bytes + i] != JUNK)
            fail_msg("%s: a kernel wrote outside its memory", name);
    return host + GUARD;
}

static double tolerance_of(const test_case *c, braze_dtype type) {
    if (c->tolerance > 0)
        return c->tolerance;
    if (type == BRAZE_BFLOAT16 || c->precision == BZ_BF16)
        return 2e-2;
    if (type == BRAZE_FLOAT16 || c->precision != BZ_FP32)
        return 3e-3;
    return type == BRAZE_FLOAT64 ? 1e-12 : 2e-5;
}

static void compare(const test_case *c, const bz_plan *plan, size_t output, const bz_tensor *found,
                    const bz_tensor *expected, const double *allowed) {
    int64_t count = bz_tensor_count(expected), wrong = 0, first = 0;
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(bz_tensor_real(expected, i)) ? fmax(largest, fabs(bz_tensor_real(expected, i))) : largest;
    for (int64_t i = 0; i < count; i++) {
        double a = bz_tensor_real(found, i), b = bz_tensor_real(expected, i);
        double limit = allowed ? allowed[i] : tolerance_of(c, found->type) * largest;
        bool agree = bz_is_float(found->type)
                         ? a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= limit || (allowed && isinf(limit))
                         : bz_tensor_integer(found, i) == bz_tensor_integer(expected, i);
        first = agree || wrong++ ? first : i;
    }
    for (int i = 0; wrong && i < bz_plan_step_count(plan); i++) {
        const bz_step_report *step = bz_plan_step(plan, i);
        print_message("  step %d: %s (%s) on %s: %s\n", i, step->what, step->shapes, step->engine, step->choice);
    }
    if (wrong)
        fail_msg("%s: output %zu of shape %s has %" PRId64 " wrong elements; element %" PRId64
                 " is %.9g, not %.9g (the %s is %.3g)",
                 c->name, output, bz_dims_label(found->rank, found->dims).text, wrong, first,
                 bz_tensor_real(found, first), bz_tensor_real(expected, first), allowed ? "error allowed" : "largest",
                 allowed ? allowed[first] : largest);
}

/* Inputs and the evaluator's results at one set of extents, kept from one choice to the next. */
typedef struct sample {
    bool is_made;
    int64_t extents[BZ_MAX_VARIABLES];
    bz_tensor tensors[MOST_OPERANDS];
    const double *allowed[MOST_OPERANDS]; /* by output, from an oracle */
} sample;

static void make_sample(const test_case *c, const bz_graph *g, const int64_t *extents, sample *s, bz_arena *arena) {
    if (s->is_made && memcmp(s->extents, extents, sizeof s->extents) == 0)
        return;
    memcpy(s->extents, extents, sizeof s->extents);
    for (size_t i = 0; i < g->inputs.count; i++) {
        bz_tensor *t = &s->tensors[i];
        *t = bz_shape_tensor(&g->inputs.items[i]->shape, extents, g->inputs.items[i]->type, NULL);
        need((t->data = bz_arena_allocate(arena, 1, bz_tensor_bytes(t), &err)) != NULL, c->name);
        fill_randomly(t, i + 1, 1, c->lowest, c->lowest || c->highest ? c->highest : 3);
    }
    s->is_made = true;
    if (c->oracle)
        c->oracle(g, c->argument, extents, s->tensors, s->allowed, arena);
    else if (!c->fault)
        need(bz_evaluate(g, extents, s->tensors, (int)g->outputs.count, g->outputs.items, s->tensors + g->inputs.count,
                         arena, &err),
             c->name);
}

static void check_fault(const test_case *c, bz_plan *plan) {
    bz_error expected;
    bz_fail_fault(&expected, c->fault);
    assert_false(bz_plan_check(plan, &err));
    assert_non_null(strstr(err.message, expected.message));
}

static void run_sample(const test_case *c, bz_plan *plan, bz_stream *stream, const sample *s) {
    const bz_graph *g = bz_plan_graph(plan);
    const bz_device_calls *calls = stream->device->calls;
    size_t inputs = g->inputs.count, operands = inputs + g->outputs.count;
    void *memory[MOST_OPERANDS + 1];
    bz_tensor tensors[MOST_OPERANDS];
    for (size_t i = 0; i < operands; i++) {
        bz_value v = i < inputs ? g->inputs.items[i] : g->outputs.items[i - inputs];
        tensors[i] = bz_shape_tensor(&v->shape, s->extents, v->type, NULL);
        memory[i] = guarded(stream, i < inputs ? s->tensors[i].data : NULL, bz_tensor_bytes(&tensors[i]));
    }
    memory[operands] = guarded(stream, NULL, bz_plan_arena_bytes(plan));
    bz_bindings bindings = {s->extents, memory, memory + inputs, memory[operands]};
    for (int run = 0; run < (calls->replay ? 2 : 1); run++) {
        bz_arena arena = {0};
        need(bz_plan_enqueue(plan, &bindings, &err) && calls->wait(stream, &err), c->name);
        if (c->fault)
            check_fault(c, plan);
        need(bz_plan_check(plan, &err), c->name);
        read_back(stream, memory[operands], bz_plan_arena_bytes(plan), &arena, c->name);
        for (size_t i = inputs; i < operands; i++) {
            size_t bytes = bz_tensor_bytes(&tensors[i]);
            tensors[i].data = read_back(stream, memory[i], bytes, &arena, c->name);
            if (!c->fault)
                compare(c, plan, i - inputs, &tensors[i], &s->tensors[i], s->allowed[i - inputs]);
            need(!bytes || calls->copy(stream, memory[i], memset(tensors[i].data, JUNK, bytes), bytes,
                                       BZ_HOST_TO_DEVICE, &err),
                 c->name);
        }
        bz_arena_free(&arena);
    }
    need(calls->wait(stream, &err), c->name);
    for (size_t i = 0; i <= operands; i++)
        calls->release(stream->device, (char *)memory[i] - GUARD, false);
}

static bz_plan *make_plan(const test_case *c, const bz_plan_options *options) {
    bz_graph *g = build(c);
    braze_dtype type = c->precision == BZ_FP16   ? BRAZE_FLOAT16
                       : c->precision == BZ_BF16 ? BRAZE_BFLOAT16
                                                 : BRAZE_FLOAT32;
    bool is_cpu = bz_device_is_host(options->stream->device);
    bz_pass_target target = {options->stream->device->multiplies_codes, !is_cpu, is_cpu};
    need(!c->optimise || bz_optimise_partly(&g, type, target, 0, &err), c->name);
    bz_plan *plan = bz_plan_create(g, options, &err);
    need(plan != NULL, c->name);
    return plan;
}

/* With TEST_CHOICE_STEP=N, the best guess is followed by every Nth choice, from one that depends on the case. */
static int choice_of_turn(const test_case *c, int turn) {
    const char *text = getenv("TEST_CHOICE_STEP");
    int step = text ? (int)bz_max(strtol(text, NULL, 10), 1) : 1;
    return turn ? 1 + (int)(bz_hash_string((bz_hash){0}, c->name).low % (uint64_t)step) + (turn - 1) * step : 0;
}

test_outcome test_check(bz_device *device, const test_case *c) {
    test_outcome outcome = {0};
    test_bench bench;
    test_bench_open(&bench, device, c->engine);
    bench.options.precision = c->precision;
    bz_graph *original = build(c);
    bz_arena arena = {0};
    sample *samples = bz_arena_allocate(&arena, 3, sizeof *samples, &err);
    need(samples != NULL, c->name);
    for (bool is_new = true;
         is_new && (c->engine || outcome.choices == 0) && choice_of_turn(c, outcome.choices) < BZ_MAX_CHOICES;) {
        bench.options.choice = choice_of_turn(c, outcome.choices);
        bz_plan *plan = make_plan(c, &bench.options);
        is_new = outcome.choices == 0;
        for (int i = 0; i < bz_plan_step_count(plan); i++) {
            const bz_step_report *step = bz_plan_step(plan, i);
            bool is_claimed = c->engine && strcmp(step->engine, c->engine) == 0;
            bool has_new_choice = is_claimed && step->choice_count > bench.options.choice;
            is_new |= has_new_choice;
            outcome.steps += outcome.choices == 0;
            outcome.claimed += outcome.choices == 0 && is_claimed;
            if (c->engine && !is_claimed && outcome.choices == 0 && strstr(step->declined, c->engine) &&
                getenv("BRAZE_TEST_VERBOSE"))
                print_message("  %s: %s\n", c->name, step->declined);
            if (has_new_choice && getenv("BRAZE_TEST_VERBOSE"))
                print_message("  %s: trying %s: %s\n", c->name, step->engine, step->choice);
        }
        const bz_variables *v = &bz_plan_graph(plan)->variables;
        const int64_t *const extents[] = {v->example, v->lowest, v->highest};
        bool runs =
            is_new && (outcome.claimed || !c->only_if_claimed) && (bz_device_is_host(device) || !getenv("TEST_TARGET"));
        for (int i = 0; runs && i < (v->count ? 3 : 1); i++) {
            int64_t derived[BZ_MAX_VARIABLES];
            if (!bz_variables_derive(v, memcpy(derived, extents[i], sizeof derived)))
                continue; /* a guard keeps this corner from the plan */
            make_sample(c, original, derived, &samples[i], &arena);
            run_sample(c, plan, bench.options.stream, &samples[i]);
        }
        outcome.choices += is_new;
        bz_plan_destroy(plan);
    }
    bz_arena_free(&arena);
    bz_graph_destroy(original);
    test_bench_close(&bench);
    return outcome;
}
