/* Fits the cost model of backends/cuda/tensor_cores/costs.h to timings.
 *
 *     fit_tiles time TYPE > timings     on a GPU of capability 9.0: times the likely recipes for each layer below
 *     fit_tiles fit TYPE < timings      anywhere that has NVRTC: prints the constants, and how well they choose
 *
 * TYPE is that of the operands, such as float32. A line of timings has a layer's number, a recipe and nanoseconds. */
#include "quantised_layers.h"

#include "backends/cuda/tensor_cores/costs.h"
#include "os/file.h"
#include "passes/passes.h"
#include "plan/step.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL_FOLDER "build/fit_tiles" /* a device that only compiles needs one */

enum { MOST_TIMED = 40, SWEEPS = 40, PATTERN = 1 << 20, OPERAND_BYTES = 1 << 28, OPERANDS = 8 };

/* A square image of `side`, or with a side of 1 a plain product. */
typedef struct layer {
    int64_t images, side, channels, columns, kernel, stride, groups;
    bool has_residual;
} layer;

static const layer layers[] = {
    {32, 224, 3, 64, 7, 2, 1},
    {32, 224, 3, 32, 3, 2, 1},
    {1, 224, 3, 64, 7, 2, 1},
    {1, 256, 160, 32, 3, 1, 1},
    {1, 256, 192, 64, 3, 1, 1, true},
    {1, 512, 128, 8, 3, 1, 1},
    {32, 28, 128, 128, 3, 1, 1},
    {32, 14, 512, 512, 3, 1, 32},
    {1, 512, 128, 128, 3, 1, 1},
    {1, 56, 64, 64, 3, 1, 1},
    {1, 56, 64, 256, 1, 1, 1, true},
    {1, 28, 512, 128, 1, 1, 1},
    {1, 28, 128, 128, 3, 1, 1},
    {1, 14, 256, 256, 3, 1, 1},
    {1, 14, 256, 1024, 1, 1, 1, true},
    {1, 14, 1024, 256, 1, 1, 1},
    {1, 7, 512, 512, 3, 1, 1},
    {1, 7, 2048, 512, 1, 1, 1},
    {1, 112, 16, 96, 1, 1, 1},
    {1, 14, 576, 96, 1, 1, 1, true},
    {1, 28, 256, 256, 3, 1, 32},
    {32, 56, 64, 64, 3, 1, 1},
    {32, 56, 64, 256, 1, 1, 1, true},
    {32, 56, 256, 64, 1, 1, 1},
    {32, 56, 128, 128, 3, 2, 1},
    {32, 28, 128, 512, 1, 1, 1, true},
    {32, 28, 512, 128, 1, 1, 1},
    {32, 14, 256, 256, 3, 1, 1},
    {32, 14, 256, 1024, 1, 1, 1, true},
    {32, 14, 1024, 256, 1, 1, 1},
    {32, 7, 512, 512, 3, 1, 1},
    {32, 7, 2048, 512, 1, 1, 1},
    {32, 112, 16, 96, 1, 1, 1},
    {32, 56, 144, 32, 1, 1, 1, true},
    {32, 14, 96, 576, 1, 1, 1},
    {32, 56, 128, 128, 3, 1, 32},
    {32, 56, 96, 384, 1, 1, 1},
    {32, 56, 384, 96, 1, 1, 1, true},
    {1, 256, 256, 256, 3, 1, 1},
    {16, 1, 1024, 4096, 1, 1, 1},
    {128, 1, 768, 2304, 1, 1, 1},
    {128, 1, 768, 768, 1, 1, 1, true},
    {128, 1, 3072, 768, 1, 1, 1, true},
    {197, 1, 768, 3072, 1, 1, 1},
    {197, 1, 3072, 768, 1, 1, 1, true},
    {1500, 1, 512, 2048, 1, 1, 1},
    {1024, 1, 1280, 1280, 1, 1, 1, true},
    {4096, 1, 768, 2304, 1, 1, 1},
    {4096, 1, 768, 768, 1, 1, 1, true},
    {6304, 1, 768, 3072, 1, 1, 1},
    {6304, 1, 3072, 768, 1, 1, 1, true},
};

typedef struct trial {
    bz_plan *plan;
    bz_step *step;
    bz_gemm_shape shape;
    bz_hopper_candidate candidates[BZ_HOPPER_MOST_RECIPES]; /* `time` is the measured one, once there is such */
    int count;
} trial;

static trial trials[BZ_COUNT(layers)];
static const bz_gpu_properties *gpu;
static bz_error err;

static void need(bool done) {
    if (done)
        return;
    fprintf(stderr, "fit_tiles: %s\n", err.message);
    exit(1);
}

static bz_value codes_of(bz_graph *g, bz_value y) { return quantise(g, y, 0, power_of_two(g, -3), BRAZE_UINT8); }

static void build_timed_layer(bz_graph *g, const layer *l, braze_dtype type) {
    int64_t side = l->side / l->stride, pad = l->kernel / 2;
    bz_window window = {
        .strides = {l->stride, l->stride}, .dilations = {1, 1}, .before = {pad, pad}, .groups = l->groups};
    bz_value x = bz_input(g, type, BZ_SHAPE(l->images, l->side, l->side, l->channels));
    bz_shape shape = BZ_SHAPE(l->columns, l->kernel, l->kernel, l->channels / l->groups);
    bz_value w = test_weights(g, bz_is_float(type) ? type : BRAZE_INT8, shape, bz_is_float(type) ? 0.1 : 100);
    bz_value y = bz_conv(g, x, w, &window, BZ_SHAPE(side, side).dims);
    bz_value bias = test_weights(g, y->type, BZ_SHAPE(l->columns), 9);
    if (!bz_is_float(type)) {
        y = bz_cast(g, bz_sub(g, y, bias), BRAZE_FLOAT32);
        y = bz_mul(g, y, test_weights(g, y->type, bias->shape, 1e-3));
    } else {
        y = bz_add(g, y, bias);
    }
    if (l->has_residual)
        y = bz_add(g, bz_is_float(type) ? y : dequantise(g, codes_of(g, y), 0, power_of_two(g, -3)),
                   bz_cast(g, bz_input(g, type, y->shape), y->type));
    y = bz_unary(g, BZ_RELU, y);
    bz_output(g, bz_is_float(type) ? y : codes_of(g, y));
}

static void open_trial(trial *t, const layer *l, braze_dtype type, const test_bench *bench) {
    bz_graph *g = bz_graph_create(&err);
    need(g != NULL);
    build_timed_layer(g, l, type);
    need(bz_optimise_partly(&g, BRAZE_FLOAT32, (bz_pass_target){true, true}, 0, &err));
    need((t->plan = bz_plan_create(g, &bench->options, &err)) != NULL);
    t->step = t->plan->steps.items;
    while (!t->step->problem.anchor)
        t->step++;
    need(bz_gemm_describe(&t->step->problem, t->plan->graph->variables.example, &t->shape, &err));
}

/* Zeros would draw less power than real data, and run faster. */
static void *random_memory(bz_stream *stream, braze_dtype type) {
    const bz_device_calls *calls = stream->device->calls;
    bz_graph *g = bz_graph_create(&err);
    char *memory = calls->allocate(stream->device, OPERAND_BYTES, false, &err);
    need(g && memory);
    const void *pattern =
        test_weights(g, type, BZ_SHAPE(PATTERN / bz_dtype_size(type)), bz_is_float(type) ? 1 : 100)->data;
    need(calls->copy(stream, memory, pattern, PATTERN, BZ_HOST_TO_DEVICE, &err));
    for (size_t filled = PATTERN; filled < OPERAND_BYTES; filled *= 2)
        need(calls->copy(stream, memory + filled, memory, filled, BZ_WITHIN_DEVICE, &err));
    bz_graph_destroy(g);
    return memory;
}

/* All kernels are built before any is timed, so that they compile side by side. */
static void time_trials(bz_stream *stream, braze_dtype type) {
    static bz_kernel *kernels[BZ_COUNT(layers)][MOST_TIMED];
    void *memory[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        memory[i] = random_memory(stream, type);
    for (size_t n = 0; n < BZ_COUNT(layers); n++) {
        trial *t = &trials[n];
        t->count = (int)bz_min(bz_hopper_rank(&t->shape, t->shape.rows, &t->step->problem.epilogue, gpu, t->candidates),
                               MOST_TIMED);
        for (int i = 0; i < t->count; i++) {
            bz_choice choice = {0};
            memcpy(choice.recipe, &t->candidates[i].recipe, sizeof(bz_hopper_recipe));
            need((kernels[n][i] = t->step->engine->build(&t->plan->env, &t->step->problem, &choice, &err)) != NULL);
        }
    }
    for (size_t n = 0; n < BZ_COUNT(layers); n++) {
        const trial *t = &trials[n];
        bz_tensor tensors[OPERANDS];
        for (int i = 0; i < bz_step_operand_count(t->step); i++)
            tensors[i] = bz_view_tensor(bz_step_operand(t->step, i), t->plan->graph->variables.example, memory[i]);
        bz_launch launch = {stream, tensors, tensors + t->step->problem.input_count,
                            .extents = t->plan->graph->variables.example};
        for (int i = 0; i < t->count && t->candidates[i].time < 3 * t->candidates[0].time; i++) {
            const bz_hopper_recipe *r = &t->candidates[i].recipe;
            bz_kernel *kernel = kernels[n][i];
            double seconds;
            need(kernel->finish(kernel, &err) && kernel->launch(kernel, &launch, &err) &&
                 bz_time_kernel(kernel, &launch, &seconds, &err));
            printf("%zu %d %d %d %d %d %d %d %d %d %.0f\n", n, r->blocks, r->columns, r->groups, r->in_turns, r->pair,
                   r->split, r->resident, r->across, r->step_bytes, seconds * 1e9);
        }
    }
}

static void read_timings(void) {
    for (char line[200]; fgets(line, sizeof line, stdin);) {
        int32_t fields[11];
        char *at = line;
        for (size_t i = 0; i < BZ_COUNT(fields); i++)
            fields[i] = (int32_t)strtol(at, &at, 10);
        trial *t = &trials[(size_t)fields[0] % BZ_COUNT(layers)];
        bz_hopper_candidate c = {
            {fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], fields[7], fields[8], fields[9]},
            .time = fields[10]};
        if (c.time > 0 && t->count < BZ_HOPPER_MOST_RECIPES && bz_hopper_tile(&t->shape, &c.recipe, gpu, &c.tiling))
            t->candidates[t->count++] = c;
    }
}

/* Means over the layers, of logarithms of times. */
typedef struct misfit {
    double squares; /* of the estimates' errors, in which the fast recipes count most */
    double regret;  /* the guess over the best */
} misfit;

static misfit judge(const bz_hopper_costs *costs) {
    misfit total = {0};
    int timed = 0;
    for (const trial *t = trials; t < trials + BZ_COUNT(trials); t++) {
        double best = INFINITY, least = INFINITY, guessed = 0, squares = 0, weights = 0;
        for (int i = 0; i < t->count; i++)
            best = fmin(best, t->candidates[i].time);
        for (const bz_hopper_candidate *c = t->candidates; c < t->candidates + t->count; c++) {
            double estimate = bz_hopper_estimate(costs, &t->shape, &t->step->problem.epilogue, c, gpu->processors);
            double weight = pow(best / fmin(c->time, fmax(estimate, best)), 4);
            squares += weight * pow(log(estimate / c->time), 2);
            weights += weight;
            guessed = estimate < least ? c->time : guessed;
            least = fmin(least, estimate);
        }
        timed += t->count > 0;
        total.squares += t->count ? squares / weights : 0;
        total.regret += t->count ? log(guessed / best) : 0;
    }
    return (misfit){total.squares / timed, total.regret / timed};
}

/* The last term keeps a constant that the timings say little about near its present value. */
static double loss(const bz_hopper_costs *costs) {
    const bz_hopper_costs *present = bz_hopper_costs_of(&trials[0].shape);
    misfit m = judge(costs);
    double drift = 0;
#define DRIFT(name) drift += present->name ? pow(log(costs->name / present->name), 2) : 0;
    BZ_HOPPER_COSTS(DRIFT)
    return m.squares + m.regret + 1e-3 * drift;
}

static void report(const char *title, const bz_hopper_costs *costs) {
    misfit m = judge(costs);
    printf("%s: estimates are off by %.1f%%, and guesses %.1f%% slower than the best\n", title, 100 * sqrt(m.squares),
           100 * expm1(m.regret));
}

/* Coordinate descent with shrinking steps. A constant of 0 stays 0. */
static void fit(void) {
    bz_hopper_costs costs = *bz_hopper_costs_of(&trials[0].shape);
#define FIELD(name) {#name, &costs.name},
    const struct {
        const char *name;
        double *value;
    } fields[] = {BZ_HOPPER_COSTS(FIELD)};
    report("before", &costs);
    double least = loss(&costs);
    for (int sweep = 0; sweep < SWEEPS; sweep++)
        for (size_t i = 0; i < 2 * BZ_COUNT(fields); i++) {
            double *value = fields[i / 2].value, old = *value;
            *value *= pow(1 + 0.3 * pow(0.93, sweep), i % 2 ? 1 : -1);
            double found = loss(&costs);
            *value = found < least ? *value : old;
            least = fmin(least, found);
        }
    report("after", &costs);
    for (size_t i = 0; i < BZ_COUNT(fields); i++)
        printf("    .%s = %.4g,\n", fields[i].name, *fields[i].value);
}

int main(int count, char **arguments) {
    braze_dtype type = BRAZE_BFLOAT16;
    while (type && (count != 3 || !bz_dtype(type) || strcmp(bz_dtype(type)->name, arguments[2]) != 0))
        type--;
    need(type || bz_fail(&err, BRAZE_BAD_ARGUMENT, "expected time or fit, and a type"));
    bool times = strcmp(arguments[1], "time") == 0;
    need(times || bz_folder_create(KERNEL_FOLDER, &err));
    bz_device *device = times ? bz_open_device("cuda", 0, &err) : bz_open_target("sm_90", KERNEL_FOLDER, &err);
    need(device != NULL);
    gpu = bz_gpu_properties_of(device);
    test_bench bench;
    test_bench_open(&bench, device, "hopper");
    for (size_t n = 0; n < BZ_COUNT(layers); n++)
        open_trial(&trials[n], &layers[n], type, &bench);
    if (times) {
        time_trials(bench.options.stream, type);
    } else {
        read_timings();
        fit();
    }
    return 0;
}
