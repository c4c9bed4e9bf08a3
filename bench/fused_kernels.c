/* Times generated GPU kernels one at a time, beside a copy within the device.
 *
 *     fused_kernels [--choices] [--kernels FOLDER] [--cpu THREADS] [WORD]
 *
 * It runs the cases whose names contain WORD. --choices times every schedule that an engine offers, not only its first.
 * --kernels needs no GPU: it writes the kernels for sm_90 to FOLDER. A case that fits in the cache can outrun the copy.
 * --cpu times the CPU's fuser instead, beside a copy of which each thread makes one long part.
 */
#include "harness.h"

#include "os/clock.h"
#include "os/file.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define F16 BRAZE_FLOAT16
#define F32 BRAZE_FLOAT32

enum { MOST_OPERANDS = 4, PATTERN_BYTES = 1 << 20 };

typedef struct benchmark {
    const char *name;
    bz_value (*build)(bz_graph *g, bz_value x, const struct benchmark *b);
    braze_dtype type;
    int64_t dims[4];
    int64_t kernel, stride;
} benchmark;

static bz_error err;

static void need(bool done) {
    if (done)
        return;
    (void)fprintf(stderr, "fused_kernels: %s\n", err.message);
    exit(1);
}

static bz_value channels(bz_graph *g, bz_value x) { return test_weights(g, x->type, BZ_DIMS(bz_size(x, -1)), 1); }

static bz_value linear(bz_graph *g, bz_value x, const benchmark *b) {
    bz_value y = bz_input(g, b->type, x->shape);
    return bz_add(g, bz_sub(g, bz_mul(g, x, bz_like(g, x, 2)), bz_mul(g, y, bz_like(g, x, 3))), bz_like(g, x, 1));
}

static bz_value softmax(bz_graph *g, bz_value x, const benchmark *b) { return (void)b, bz_softmax(g, x, -1, false); }
static bz_value gelu(bz_graph *g, bz_value x, const benchmark *b) { return (void)b, bz_unary(g, BZ_GELU, x); }
static bz_value transpose(bz_graph *g, bz_value x, const benchmark *b) { return (void)b, bz_move_axis(g, x, -1, -2); }
static bz_value image(bz_graph *g, bz_value x, const benchmark *b) {
    return (void)b, bz_cast(g, bz_move_axis(g, x, 1, -1), F16);
}
static bz_value total(bz_graph *g, bz_value x, const benchmark *b) {
    return (void)b, bz_reduce(g, BZ_REDUCE_SUM, x, 3);
}
static bz_value average(bz_graph *g, bz_value x, const benchmark *b) {
    return (void)b, bz_reduce(g, BZ_REDUCE_MEAN, x, 6);
}

static bz_value norm(bz_graph *g, bz_value x, const benchmark *b) {
    return (void)b, bz_layer_norm(g, x, channels(g, x), channels(g, x), -1, 1e-5, true);
}

static bz_value residual_norm(bz_graph *g, bz_value x, const benchmark *b) {
    return norm(g, bz_add(g, x, bz_input(g, b->type, x->shape)), b);
}

static bz_window window_of(const benchmark *b, bz_dim *spatial) {
    spatial[0] = spatial[1] = bz_dim_of(bz_ceil_div(b->dims[1], b->stride));
    return (bz_window){
        {b->kernel, b->kernel}, {b->stride, b->stride}, {1, 1}, {b->kernel / 2, b->kernel / 2}, b->dims[3],
        BZ_REDUCE_MAX};
}

static bz_value max_pool(bz_graph *g, bz_value x, const benchmark *b) {
    bz_dim spatial[2];
    bz_window window = window_of(b, spatial);
    return bz_pool_windows(g, x, &window, spatial);
}

static bz_value depthwise(bz_graph *g, bz_value x, const benchmark *b) {
    bz_dim spatial[2];
    bz_window window = window_of(b, spatial);
    bz_value w = test_weights(g, b->type, BZ_SHAPE(b->dims[3], b->kernel, b->kernel, 1), 1);
    return bz_unary(g, BZ_RELU, bz_add(g, bz_conv(g, x, w, &window, spatial), channels(g, x)));
}

static bz_value attend(bz_graph *g, bz_value q, unsigned options) {
    bz_value k = bz_input(g, q->type, q->shape), v = bz_input(g, q->type, q->shape);
    return bz_attention(g, q, k, v, NULL, 0.1, options);
}

static bz_value attention(bz_graph *g, bz_value q, const benchmark *b) { return (void)b, attend(g, q, 0); }
static bz_value causal(bz_graph *g, bz_value q, const benchmark *b) {
    return (void)b, attend(g, q, BZ_ATTENTION_CAUSAL);
}

static const benchmark benchmarks[] = {
    {"x*2 - y*3 + 1", linear, F32, {12345, 4096}},
    {"x*2 - y*3 + 1", linear, F16, {12345, 4096}},
    {"x*2 - y*3 + 1", linear, BRAZE_BFLOAT16, {12345, 4096}},
    {"x*2 - y*3 + 1", linear, BRAZE_INT8, {12345, 4096}},
    {"gelu", gelu, F16, {12345, 4096}},
    {"softmax", softmax, F16, {65536, 1024}},
    {"softmax", softmax, F16, {75648, 197}},
    {"residual + layer norm", residual_norm, F16, {65536, 1024}},
    {"residual + layer norm", residual_norm, F16, {4096, 768}},
    {"layer norm", norm, F16, {4096, 768}},
    {"layer norm", norm, F16, {128, 768}},
    {"layer norm", norm, F16, {100352, 96}},
    {"layer norm", norm, F16, {3136, 96}},
    {"sum", total, F32, {12345, 4096}},
    {"global average", average, F16, {32, 7, 7, 2048}},
    {"global average", average, F16, {1, 7, 7, 2048}},
    {"transpose", transpose, F16, {8192, 8192}},
    {"transpose", transpose, F32, {8191, 4097}},
    {"image to channels-last", image, F32, {32, 3, 224, 224}},
    {"image to channels-last", image, F32, {1, 3, 224, 224}},
    {"max pool 3/2", max_pool, F16, {32, 112, 112, 64}, 3, 2},
    {"max pool 3/2", max_pool, F16, {1, 112, 112, 64}, 3, 2},
    {"depthwise 3/1", depthwise, F16, {32, 56, 56, 144}, 3, 1},
    {"depthwise 3/1", depthwise, F16, {32, 14, 14, 384}, 3, 1},
    {"depthwise 3/1", depthwise, F16, {1, 56, 56, 144}, 3, 1},
    {"depthwise 3/1", depthwise, F16, {1, 14, 14, 384}, 3, 1},
    {"depthwise 3/2", depthwise, F16, {32, 112, 112, 96}, 3, 2},
    {"depthwise 5/1", depthwise, F32, {32, 28, 28, 240}, 5, 1},
    {"depthwise 7/1", depthwise, F16, {32, 56, 56, 96}, 7, 1},
    {"depthwise 7/1", depthwise, F16, {32, 14, 14, 384}, 7, 1},
    {"depthwise 7/1", depthwise, F16, {1, 56, 56, 96}, 7, 1},
    {"depthwise 7/1", depthwise, F16, {1, 14, 14, 384}, 7, 1},
    {"attention", attention, F16, {1, 128, 12, 64}},
    {"attention", attention, F16, {1, 197, 12, 64}},
    {"attention", attention, F16, {1, 1500, 6, 64}},
    {"attention", attention, F16, {32, 128, 12, 64}},
    {"attention", attention, F16, {32, 197, 12, 64}},
    {"attention", attention, F16, {4, 4096, 16, 64}},
    {"attention", attention, F16, {4, 4096, 16, 128}},
    {"causal attention", causal, F16, {32, 128, 12, 64}},
    {"causal attention", causal, F16, {1, 2048, 32, 128}},
};

/* Device memory for a value, filled with varied numbers. */
static void *filled(bz_stream *stream, const bz_graph *g, bz_value v) {
    const bz_device_calls *calls = stream->device->calls;
    int64_t bytes = bz_shape_bound(g, &v->shape) * bz_dtype_size(v->type);
    int64_t count = bz_min(bytes, PATTERN_BYTES) / bz_dtype_size(v->type);
    bz_tensor pattern = bz_tensor_dense(v->type, 1, &count, bz_allocate(1, PATTERN_BYTES, &err));
    char *memory = calls->allocate(stream->device, (size_t)bytes, false, &err);
    need(pattern.data && memory);
    for (int64_t i = 0; i < count; i++)
        bz_tensor_set_real(&pattern, i, (double)(i * 7919 % 1021) / 128 - 4);
    for (int64_t at = 0; at < bytes; at += PATTERN_BYTES)
        need(calls->copy(stream, memory + at, at ? memory : pattern.data, (size_t)bz_min(bytes - at, PATTERN_BYTES),
                         at ? BZ_WITHIN_DEVICE : BZ_HOST_TO_DEVICE, &err));
    bz_free(pattern.data);
    return memory;
}

enum { COPY_BYTES = 1 << 28 };

typedef struct copying {
    char *memory;
    int threads;
} copying;

/* The C library writes past the caches only when a copy is long. */
static void copy_part(void *argument, int64_t index, int thread) {
    (void)thread;
    const copying *c = argument;
    int64_t bytes = COPY_BYTES / c->threads;
    memcpy(c->memory + COPY_BYTES + index * bytes, c->memory + index * bytes, (size_t)bytes);
}

static void copy_once(bz_stream *stream, char *memory) {
    bz_device *device = stream->device;
    if (bz_device_is_host(device))
        bz_pool_run(device->pool, bz_pool_size(device->pool), copy_part,
                    &(copying){memory, bz_pool_size(device->pool)});
    else
        need(device->calls->copy(stream, memory + COPY_BYTES, memory, COPY_BYTES, BZ_WITHIN_DEVICE, &err));
}

/* Bytes read and written in a second. */
static double copy_rate(bz_stream *stream) {
    enum { COPIES = 20, ROUNDS = 5 };
    const bz_device_calls *calls = stream->device->calls;
    char *memory = calls->allocate(stream->device, 2 * (size_t)COPY_BYTES, false, &err);
    need(memory != NULL);
    if (bz_device_is_host(stream->device))
        memset(memory, 1, COPY_BYTES); /* or all its pages would be one */
    double fastest = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = bz_seconds();
        for (int i = 0; i < COPIES; i++)
            copy_once(stream, memory);
        need(calls->wait(stream, &err));
        fastest = fmin(fastest, bz_seconds() - start);
    }
    calls->release(stream->device, memory, false);
    return 2.0 * COPY_BYTES * COPIES / fastest;
}

static int rank_of(const benchmark *b) { return b->dims[2] ? 4 : 2; }

/* One plan has a step for each case, so that their kernels are compiled side by side. */
static bz_plan *plan_cases(const char *word, const bz_plan_options *options) {
    bz_graph *g = bz_graph_create(&err);
    need(g != NULL);
    for (const benchmark *b = benchmarks; b < benchmarks + BZ_COUNT(benchmarks); b++) {
        g->origin = b->name;
        if (strstr(b->name, word))
            bz_output(g, b->build(g, bz_input(g, b->type, bz_shape_of(rank_of(b), b->dims)), b));
    }
    bz_plan *plan = bz_plan_create(g, options, &err);
    need(plan != NULL);
    return plan;
}

/* `operands` start as NULL, and serve every plan of the same cases. */
static void profile(bz_plan *plan, bz_stream *stream, void **operands) {
    const bz_graph *g = bz_plan_graph(plan);
    size_t inputs = g->inputs.count;
    for (size_t i = 0; i < inputs + g->outputs.count; i++)
        if (!operands[i])
            operands[i] = filled(stream, g, i < inputs ? g->inputs.items[i] : g->outputs.items[i - inputs]);
    void *arena = stream->device->calls->allocate(stream->device, bz_plan_arena_bytes(plan) + 1, false, &err);
    bz_bindings bindings = {g->variables.example, operands, operands + inputs, arena};
    need(arena && bz_plan_profile(plan, &bindings, &err) && stream->device->calls->wait(stream, &err));
    stream->device->calls->release(stream->device, arena, false);
}

/* Prints the steps that have a choice of this rank, with their times unless `copy` is 0. False if there is none. */
static bool report(const bz_plan *plan, int rank, double copy) {
    bool any = false;
    for (int i = 0; i < bz_plan_step_count(plan); i++) {
        const bz_step_report *step = bz_plan_step(plan, i);
        if (step->choice_count <= rank)
            continue;
        any = true;
        printf("%-22s %-18.*s %-8s #%d", step->origin, (int)strcspn(step->shapes, ", "), step->shapes,
               strrchr(step->shapes, ' ') + 1, rank);
        if (copy > 0)
            printf(" %8.2f us %4.0f%% of a copy %4.0f TFLOP/s", step->seconds * 1e6,
                   100 * step->bytes / step->seconds / copy, step->flops / step->seconds / 1e12);
        printf("  %s\n", step->choice);
    }
    return any;
}

int main(int count, char **words) {
    const char *word = "", *folder = NULL;
    int choices = 1, threads = 0;
    for (int i = 1; i < count; i++) {
        if (!strcmp(words[i], "--choices"))
            choices = BZ_MAX_CHOICES;
        else if (!strcmp(words[i], "--kernels") && i + 1 < count)
            folder = words[++i];
        else if (!strcmp(words[i], "--cpu") && i + 1 < count)
            threads = (int)strtol(words[++i], NULL, 10);
        else
            word = words[i];
    }
    need(!folder || bz_folder_create(folder, &err));
    bz_device *device =
        folder ? bz_open_target("sm_90", folder, &err) : bz_open_device(threads ? "cpu" : "gpu", threads, &err);
    need(device != NULL);
    test_bench bench;
    test_bench_open(&bench, device, threads ? "" : "depthwise,flash,fuser");
    if (threads)
        bench.options.pool = device->pool;
    double copy = folder ? 0 : copy_rate(bench.options.stream);
    if (!folder)
        printf("%s: a copy moves %.0f GB/s\n", device->description, copy / 1e9);
    void *operands[MOST_OPERANDS * BZ_COUNT(benchmarks)] = {0};
    for (bool more = true; more && bench.options.choice < choices; bench.options.choice++) {
        bz_plan *plan = plan_cases(word, &bench.options);
        if (!folder)
            profile(plan, bench.options.stream, operands);
        more = report(plan, bench.options.choice, copy);
        bz_plan_destroy(plan);
    }
    for (void **operand = operands; *operand; operand++)
        device->calls->release(device, *operand, false);
    test_bench_close(&bench);
    return 0;
}
