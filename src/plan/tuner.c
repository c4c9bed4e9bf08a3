/* Trying every engine's choices for a step on made-up data, and keeping the fastest that is right. */
#include "base/clock.h"
#include "plan/step.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { CHOICES_PER_ENGINE = 20, PATTERN = 16381, WINDOWS = 3, WINDOW = 8192 };

typedef struct verdict {
    const bz_engine *engine;
    bz_choice choice;
} verdict;

struct bz_tuner {
    pthread_mutex_t lock; /* held while measuring, so that trials do not disturb one another */
    bz_table verdicts;
    bz_arena arena;
    bz_trial_observer *observe;
    void *state;
};

bz_tuner *bz_tuner_create(bz_trial_observer *observe, void *state, bz_error *err) {
    bz_tuner *tuner = bz_allocate(1, sizeof *tuner, err);
    if (tuner)
        *tuner = (bz_tuner){PTHREAD_MUTEX_INITIALIZER, .observe = observe, .state = state};
    return tuner;
}

void bz_tuner_destroy(bz_tuner *tuner) {
    if (!tuner)
        return;
    bz_table_free(&tuner->verdicts);
    bz_arena_free(&tuner->arena);
    pthread_mutex_destroy(&tuner->lock);
    bz_free(tuner);
}

typedef struct candidate {
    verdict is;
    int rank;
    bz_kernel *kernel;
} candidate;

typedef struct contest {
    bz_plan *plan;
    bz_step *step;
    bz_workshop shop; /* with a hold of its own, so that the losers' weights do not stay */
    BZ_LIST(candidate) candidates;
    BZ_LIST(void *) memory; /* on the device */
    bz_launch launch;
    double *expected, *found; /* samples of the outputs */
    bz_arena arena;
    bz_error *err;
} contest;

static bool gather_candidates(contest *c) {
    const bz_problem *p = &c->step->problem;
    for (const bz_engine *const *engine = c->plan->options.engines; *engine; engine++) {
        bz_choices choices = {.wanted = CHOICES_PER_ENGINE};
        bz_error reason;
        if ((*engine)->is_oracle || (!p->anchor && !(*engine)->fuses) ||
            !(*engine)->propose(&c->shop, p, &choices, &reason))
            continue;
        for (int i = 0; i < choices.count; i++)
            if (!bz_push(&c->candidates, c->err, (candidate){{*engine, choices.items[i]}, i}))
                return false;
    }
    return true;
}

static void *allocate(contest *c, size_t bytes) {
    bz_device *device = c->shop.device;
    if (!bz_push(&c->memory, c->err, NULL))
        return NULL;
    return c->memory.items[c->memory.count - 1] = device->calls->allocate(device, bytes ? bytes : 1, false, c->err);
}

/* Repeats `pattern` by doubling. */
static bool fill(contest *c, char *memory, size_t bytes, const void *pattern, size_t pattern_bytes) {
    const bz_device_calls *calls = c->shop.device->calls;
    size_t filled = bytes < pattern_bytes ? bytes : pattern_bytes;
    bool done = !filled || calls->copy(c->shop.stream, memory, pattern, filled, BZ_HOST_TO_DEVICE, c->err);
    for (; done && filled < bytes; filled *= 2)
        done = calls->copy(c->shop.stream, memory + filled, memory, bytes - filled < filled ? bytes - filled : filled,
                           BZ_WITHIN_DEVICE, c->err);
    return done;
}

/* Floats in [-1, 1). Integers are zeros, which are valid as indices. */
static void *make_up(contest *c, bz_value root, int seed) {
    size_t bytes = (size_t)(bz_shape_bound(c->plan->graph, &root->shape) * bz_dtype_size(root->type));
    bz_tensor pattern = bz_tensor_dense(root->type, 1, (int64_t[]){PATTERN},
                                        bz_arena_allocate(&c->arena, PATTERN, sizeof(double), c->err));
    void *memory = pattern.data ? allocate(c, bytes) : NULL;
    for (int64_t i = 0; memory && bz_is_float(root->type) && i < PATTERN; i++)
        bz_tensor_set_real(
            &pattern, i, (double)(bz_hash_word((bz_hash){(uint64_t)seed << 32}, (uint64_t)i).low >> 11) * 0x1p-52 - 1);
    return memory && fill(c, memory, bytes, pattern.data, bz_tensor_bytes(&pattern)) ? memory : NULL;
}

static bool prepare_operands(contest *c) {
    const bz_problem *p = &c->step->problem;
    bz_graph *g = c->plan->graph;
    size_t workspace = 0, samples = (size_t)p->output_count * WINDOWS * WINDOW;
    uint32_t held_by_all = UINT32_MAX;
    for (size_t i = 0; i < c->candidates.count; i++) {
        const bz_kernel *kernel = c->candidates.items[i].kernel;
        workspace = kernel && kernel->workspace > workspace ? kernel->workspace : workspace;
        held_by_all &= kernel ? kernel->held_inputs : UINT32_MAX;
    }
    bz_tensor *tensors = bz_arena_allocate(&c->arena, (size_t)bz_step_operand_count(c->step), sizeof *tensors, c->err);
    for (int i = 0; tensors && i < bz_step_operand_count(c->step); i++) {
        const bz_view *view = bz_step_operand(c->step, i);
        bool is_held = i < 32 && i < p->input_count && held_by_all >> i & 1;
        void *root = is_held                      ? NULL
                     : bz_is_constant(view->root) ? bz_weights_dense(&c->shop, g, view->root, c->err)
                                                  : make_up(c, view->root, i);
        if (!root && !is_held)
            return false;
        tensors[i] = bz_view_tensor(view, g->variables.example, root);
    }
    void *extents = allocate(c, sizeof g->variables.example);
    c->launch = (bz_launch){c->shop.stream,       tensors, tensors + p->input_count,    allocate(c, workspace),
                            g->variables.example, extents, allocate(c, sizeof(int32_t))};
    c->expected = bz_arena_allocate(&c->arena, samples, sizeof(double), c->err);
    c->found = bz_arena_allocate(&c->arena, samples, sizeof(double), c->err);
    return tensors && extents && c->launch.workspace && c->launch.fault && c->expected && c->found &&
           fill(c, extents, sizeof g->variables.example, g->variables.example, sizeof g->variables.example);
}

/* Runs once over spoilt outputs, and reads the start, middle and end of each. */
static bool run_and_sample(contest *c, bz_kernel *kernel, double *samples, double *seconds, bz_error *reason) {
    const bz_device_calls *calls = c->shop.device->calls;
    int64_t elements[WINDOW];
    for (int pass = 0; pass < 2; pass++) {
        memset(elements, 0x7b, sizeof elements);
        for (int i = 0; i < c->step->problem.output_count * WINDOWS; i++) {
            const bz_tensor *output = &c->launch.outputs[i / WINDOWS];
            int64_t count = bz_min(bz_tensor_count(output), WINDOW),
                    first = (bz_tensor_count(output) - count) * (i % WINDOWS) / (WINDOWS - 1);
            bz_tensor window = bz_tensor_dense(output->type, 1, &count, elements);
            char *there = (char *)output->data + first * bz_dtype_size(output->type);
            if (count && !(pass ? calls->copy(c->shop.stream, elements, there, bz_tensor_bytes(&window),
                                              BZ_DEVICE_TO_HOST, reason)
                                : calls->copy(c->shop.stream, there, elements, bz_tensor_bytes(&window),
                                              BZ_HOST_TO_DEVICE, reason)))
                return false;
            for (int64_t j = 0; pass && j < count; j++)
                samples[(int64_t)i * WINDOW + j] = bz_tensor_real(&window, j);
        }
        for (int run = 0; pass == 0 && run < 2; run++) {
            double start = bz_seconds();
            if (!kernel->launch(kernel, &c->launch, reason) || !calls->wait(c->shop.stream, reason))
                return false;
            *seconds = bz_seconds() - start;
        }
    }
    return true;
}

static bool agrees(const contest *c, bz_error *reason) {
    const bz_problem *p = &c->step->problem;
    for (int output = 0; output < p->output_count; output++) {
        braze_dtype type = p->outputs[output].value->type;
        const double *expected = c->expected + (size_t)output * WINDOWS * WINDOW,
                     *found = c->found + (size_t)output * WINDOWS * WINDOW;
        double largest = 0, tolerance = !bz_is_float(type)                                    ? 0
                                        : type == BRAZE_BFLOAT16                              ? 3e-2
                                        : bz_dtype_size(type) <= 2 || p->precision != BZ_FP32 ? 5e-3
                                                                                              : 2e-4;
        for (int i = 0; i < WINDOWS * WINDOW; i++)
            largest = isfinite(expected[i]) ? fmax(largest, fabs(expected[i])) : largest;
        for (int i = 0; i < WINDOWS * WINDOW; i++)
            if (isfinite(expected[i]) && !(fabs(found[i] - expected[i]) <= tolerance * largest))
                return bz_decline(reason, "it gave %g where another engine gave %g", found[i], expected[i]);
    }
    return true;
}

/* 0 for a candidate that is rejected. One that is far behind is not worth timing well. */
static double try_candidate(contest *c, const candidate *entrant, double best, bz_error *reason) {
    double seconds = 0;
    if (!run_and_sample(c, entrant->kernel, c->found, &seconds, reason) || !agrees(c, reason))
        return 0;
    return seconds > 3 * best + 30e-6 || bz_time_kernel(entrant->kernel, &c->launch, &seconds, reason) ? seconds : 0;
}

static bool hold_contest(contest *c, bz_tuner *tuner, verdict *winner) {
    const candidate *judge = NULL; /* the last engine's best guess: the plainest code */
    bz_error reason;
    for (size_t i = 0; i < c->candidates.count; i++) {
        candidate *entrant = &c->candidates.items[i];
        entrant->kernel = entrant->is.engine->build(&c->shop, &c->step->problem, &entrant->is.choice, &reason);
    }
    for (size_t i = 0; i < c->candidates.count; i++) {
        candidate *entrant = &c->candidates.items[i];
        if (entrant->kernel && entrant->kernel->finish && !entrant->kernel->finish(entrant->kernel, &reason)) {
            entrant->kernel->destroy(entrant->kernel);
            entrant->kernel = NULL;
        }
        judge = entrant->kernel && (!judge || judge->is.engine != entrant->is.engine) ? entrant : judge;
    }
    double best = INFINITY, unused;
    if (!judge || !prepare_operands(c) || !run_and_sample(c, judge->kernel, c->expected, &unused, c->err))
        return !judge;
    for (const candidate *entrant = c->candidates.items; entrant < c->candidates.items + c->candidates.count;
         entrant++) {
        double seconds = entrant->kernel ? try_candidate(c, entrant, best, &reason) : 0;
        if (seconds > 0 && seconds < best) {
            best = seconds;
            *winner = entrant->is;
        }
        if (tuner->observe)
            tuner->observe(tuner->state,
                           &(bz_trial){c->step->report.what, c->step->report.shapes, entrant->is.engine->name,
                                       entrant->is.choice.label, entrant->rank, seconds,
                                       seconds > 0       ? NULL
                                       : entrant->kernel ? reason.message
                                                         : "it could not be built"});
    }
    return true;
}

static bool find_winner(bz_plan *plan, bz_step *step, verdict *winner, bz_error *err) {
    contest c = {plan, step, plan->shop, .err = err};
    c.shop.weights = bz_weights_create(plan->options.store, err);
    *winner = (verdict){step->engine, step->choice};
    bool done = c.shop.weights && bz_plan_describe(plan, step, err) && gather_candidates(&c) &&
                (c.candidates.count < 2 || hold_contest(&c, plan->options.tuner, winner));
    for (size_t i = 0; i < c.candidates.count; i++)
        if (c.candidates.items[i].kernel)
            c.candidates.items[i].kernel->destroy(c.candidates.items[i].kernel);
    for (size_t i = 0; i < c.memory.count; i++)
        if (c.memory.items[i])
            c.shop.device->calls->release(c.shop.device, c.memory.items[i], false);
    bz_weights_release(c.shop.weights);
    bz_free(c.candidates.items);
    bz_free(c.memory.items);
    bz_arena_free(&c.arena);
    return done;
}

bool bz_plan_tune(bz_plan *plan, bz_step *step, bz_error *err) {
    bz_tuner *tuner = plan->options.tuner;
    bz_hash key = bz_problem_key(&step->problem);
    pthread_mutex_lock(&tuner->lock);
    verdict *winner = bz_table_get(&tuner->verdicts, key);
    bool done = winner || ((winner = bz_arena_allocate(&tuner->arena, 1, sizeof *winner, err)) &&
                           find_winner(plan, step, winner, err) && bz_table_put(&tuner->verdicts, key, winner, err));
    pthread_mutex_unlock(&tuner->lock);
    if (done && !bz_plan_has_failed(plan, winner->engine, &step->problem)) {
        step->engine = winner->engine;
        step->choice = winner->choice;
    }
    return done;
}
