/* Trying every engine's choices for a step on made-up data, and keeping the fastest that is right. */
#include "plan/tune/autotune.h"

#include "os/clock.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { PATTERN = 16381, WINDOWS = 3, WINDOW = 8192 };

/* Timings of one kernel differ by about this share, so another must gain more to replace the guess. */
#define NOISE 0.03
/* Seconds that a GPU kernel loses among another engine's. A trial hides them, since there it overlaps only itself. */
#define HANDOVER 1.5e-6

typedef struct candidate {
    const bz_engine *engine;
    bz_choice choice;
    int rank;
    bool is_guess;
    bz_kernel *kernel;
    double seconds; /* 0 when it was rejected */
    bz_error reason;
} candidate;

typedef struct search {
    bz_plan *plan;
    bz_step *step;
    bz_autotune_setting *setting;
    bz_build_env env; /* with a hold of its own, so that the losers' weights do not stay */
    BZ_LIST(candidate) candidates;
    BZ_LIST(void *) memory; /* on the device */
    bz_launch launch;
    double *expected, *found; /* samples of the outputs */
    bz_arena arena;
    bz_error *err;
} search;

/* Processes compile side by side, but time kernels one at a time. The result is for bz_cache_leave_timing. */
static int await_turn(search *c) {
    double start = bz_seconds();
    int token = bz_cache_enter_timing(c->setting->cache);
    c->setting->waited += bz_seconds() - start;
    return token;
}

static void let_engines_search(search *c) {
    for (const bz_engine *const *engine = c->step->preference.engines; c->step->problem.anchor && *engine; engine++) {
        if (!(*engine)->search)
            continue;
        int token = await_turn(c);
        (*engine)->search(&c->env, &c->step->problem, c->setting->tuning->most_workspace);
        bz_cache_leave_timing(token);
    }
}

/* It need not be its engine's first choice any more, after a search. */
static bool is_guess(const search *c, const bz_engine *engine, const bz_choice *choice) {
    return engine == c->step->engine && memcmp(choice->recipe, c->step->choice.recipe, sizeof choice->recipe) == 0;
}

static bool gather_candidates(search *c) {
    let_engines_search(c);
    const bz_problem *p = &c->step->problem;
    for (const bz_engine *const *engine = c->step->preference.engines; *engine; engine++) {
        bz_choices choices = {.wanted = BZ_CHOICES_TRIED};
        bz_error reason;
        if ((*engine)->is_oracle || (!p->anchor && !(*engine)->fuses) ||
            !(*engine)->propose(&c->env, p, &choices, &reason))
            continue;
        for (int i = 0; i < choices.count; i++)
            if (!bz_push(&c->candidates, c->err,
                         (candidate){*engine, choices.items[i], i, is_guess(c, *engine, &choices.items[i])}))
                return false;
    }
    return true;
}

static void *allocate(search *c, size_t bytes) {
    bz_device *device = c->env.device;
    if (!bz_push(&c->memory, c->err, NULL))
        return NULL;
    return c->memory.items[c->memory.count - 1] = device->calls->allocate(device, bytes ? bytes : 1, false, c->err);
}

/* Repeats `pattern` by doubling. */
static bool fill(search *c, char *memory, size_t bytes, const void *pattern, size_t pattern_bytes) {
    const bz_device_calls *calls = c->env.device->calls;
    size_t filled = bytes < pattern_bytes ? bytes : pattern_bytes;
    bool done = !filled || calls->copy(c->env.stream, memory, pattern, filled, BZ_HOST_TO_DEVICE, c->err);
    for (; done && filled < bytes; filled *= 2)
        done = calls->copy(c->env.stream, memory + filled, memory, bytes - filled < filled ? bytes - filled : filled,
                           BZ_WITHIN_DEVICE, c->err);
    return done;
}

/* Floats in [-1, 1). Integers are zeros, which are valid as indices; but attention is to see all its keys. */
static void *make_up(search *c, bz_value root, int seed) {
    size_t bytes = (size_t)(bz_shape_bound(c->plan->graph, &root->shape) * bz_dtype_size(root->type));
    bz_tensor pattern = bz_tensor_dense(root->type, 1, (int64_t[]){PATTERN},
                                        bz_arena_allocate(&c->arena, PATTERN, sizeof(double), c->err));
    void *memory = pattern.data ? allocate(c, bytes) : NULL;
    for (int64_t i = 0; memory && bz_is_float(root->type) && i < PATTERN; i++)
        bz_tensor_set_real(
            &pattern, i, (double)(bz_hash_word((bz_hash){(uint64_t)seed << 32}, (uint64_t)i).low >> 11) * 0x1p-52 - 1);
    const bz_problem *p = &c->step->problem;
    bool is_ends =
        p->anchor && p->anchor->op == BZ_OP_ATTENTION && bz_has_key_ends(p->anchor) && root == p->inputs[3].root;
    for (int64_t i = 0; memory && is_ends && i < PATTERN; i++)
        bz_tensor_set_integer(&pattern, i, INT64_MAX);
    return memory && fill(c, memory, bytes, pattern.data, bz_tensor_bytes(&pattern)) ? memory : NULL;
}

static bool prepare_operands(search *c) {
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
                     : bz_is_constant(view->root) ? bz_weights_dense(&c->env, g, view->root, c->err)
                                                  : make_up(c, view->root, i);
        if (!root && !is_held)
            return false;
        tensors[i] = bz_view_tensor(view, g->variables.example, root);
    }
    void *extents = allocate(c, sizeof g->variables.example);
    c->launch = (bz_launch){c->env.stream,        tensors, tensors + p->input_count,    allocate(c, workspace),
                            g->variables.example, extents, allocate(c, sizeof(int32_t))};
    c->expected = bz_arena_allocate(&c->arena, samples, sizeof(double), c->err);
    c->found = bz_arena_allocate(&c->arena, samples, sizeof(double), c->err);
    return tensors && extents && c->launch.workspace && c->launch.fault && c->expected && c->found &&
           fill(c, extents, sizeof g->variables.example, g->variables.example, sizeof g->variables.example);
}

/* Runs once over spoilt outputs, and reads the start, middle and end of each. */
static bool run_and_sample(search *c, bz_kernel *kernel, double *samples, double *seconds, bz_error *reason) {
    const bz_device_calls *calls = c->env.device->calls;
    int64_t elements[WINDOW];
    for (int pass = 0; pass < 2; pass++) {
        memset(elements, 0x7b, sizeof elements);
        for (int i = 0; i < c->step->problem.output_count * WINDOWS; i++) {
            const bz_tensor *output = &c->launch.outputs[i / WINDOWS];
            int64_t count = bz_min(bz_tensor_count(output), WINDOW),
                    first = (bz_tensor_count(output) - count) * (i % WINDOWS) / (WINDOWS - 1);
            bz_tensor window = bz_tensor_dense(output->type, 1, &count, elements);
            char *there = (char *)output->data + first * bz_dtype_size(output->type);
            if (count && !(pass ? calls->copy(c->env.stream, elements, there, bz_tensor_bytes(&window),
                                              BZ_DEVICE_TO_HOST, reason)
                                : calls->copy(c->env.stream, there, elements, bz_tensor_bytes(&window),
                                              BZ_HOST_TO_DEVICE, reason)))
                return false;
            for (int64_t j = 0; pass && j < count; j++)
                samples[(int64_t)i * WINDOW + j] = bz_tensor_real(&window, j);
        }
        for (int run = 0; pass == 0 && run < 3; run++) {
            double start = bz_seconds();
            if (!kernel->launch(kernel, &c->launch, reason) || !calls->wait(c->env.stream, reason))
                return false;
            *seconds = fmin(run ? *seconds : INFINITY, bz_seconds() - start);
        }
    }
    return true;
}

static bool agrees(const search *c, bz_error *reason) {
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

/* One that is far behind is not worth timing well. */
static void try_candidate(search *c, candidate *tried, double best) {
    double seconds = 0;
    if (run_and_sample(c, tried->kernel, c->found, &seconds, &tried->reason) && agrees(c, &tried->reason) &&
        ((!tried->is_guess && seconds > 3 * best + 30e-6) ||
         bz_time_kernel(tried->kernel, &c->launch, &seconds, &tried->reason)))
        tried->seconds = seconds;
}

static bool is_admitted(const search *c, candidate *tried) {
    bz_kernel *kernel = tried->kernel;
    size_t limit = c->setting->tuning->most_workspace;
    if (limit && kernel->workspace > limit)
        return bz_decline(&tried->reason, "its workspace of %zu bytes is over the limit", kernel->workspace);
    return !kernel->finish || kernel->finish(kernel, &tried->reason);
}

/* Gives the judge of their results: the last engine's best guess, which is the plainest code. */
static const candidate *build_candidates(search *c) {
    const candidate *judge = NULL;
    candidate *first = c->candidates.items, *end = first + c->candidates.count;
    for (candidate *tried = first; tried < end && bz_may_go_on(&tried->reason); tried++)
        tried->kernel = tried->engine->build(&c->env, &c->step->problem, &tried->choice, &tried->reason);
    for (candidate *tried = first; tried < end; tried++) {
        if (tried->kernel && !is_admitted(c, tried)) {
            tried->kernel->destroy(tried->kernel);
            tried->kernel = NULL;
        }
        judge = tried->kernel && (!judge || judge->engine != tried->engine) ? tried : judge;
    }
    return judge;
}

static double score(const search *c, const candidate *tried) {
    if (tried->is_guess)
        return tried->seconds * (1 - NOISE);
    bool is_stranger = tried->engine != c->step->engine && !bz_device_is_host(c->env.device);
    return tried->seconds + (is_stranger ? HANDOVER : 0);
}

/* The fastest that is right, or NULL. */
static const candidate *race(search *c) {
    candidate *winner = NULL, *guess = NULL;
    double best = INFINITY;
    for (size_t i = 0; i < c->candidates.count; i++) {
        candidate *tried = &c->candidates.items[i];
        if (tried->kernel && bz_may_go_on(&tried->reason))
            try_candidate(c, tried, best);
        guess = tried->is_guess && tried->seconds > 0 ? tried : guess;
        if (tried->seconds > 0 && score(c, tried) < best) {
            best = score(c, tried);
            winner = tried;
        }
    }
    /* Other work on the device can spoil all of one turn, so a guess that lost gets another. */
    double again = 0;
    if (!guess || guess == winner || !bz_time_kernel(guess->kernel, &c->launch, &again, &guess->reason))
        return winner;
    guess->seconds = fmin(guess->seconds, again);
    return score(c, guess) < best ? guess : winner;
}

static void announce(const search *c, const candidate *winner) {
    const bz_tuning *tuning = c->setting->tuning;
    const bz_step_report *r = &c->step->report;
    for (const candidate *e = c->candidates.items;
         tuning->observe && e && e < c->candidates.items + c->candidates.count; e++)
        tuning->observe(tuning->state, &(bz_trial){r->what, r->shapes, e->engine->name, e->choice.label, e->rank,
                                                   e->seconds, e->seconds > 0 ? NULL : e->reason.message, e->is_guess,
                                                   e == winner, c->setting->step, c->setting->step_count});
}

static bool decide(search *c, bz_verdict *verdict) {
    const candidate *judge = build_candidates(c), *winner = NULL;
    if (!judge)
        return true;
    double unused;
    int token = await_turn(c);
    bool done = prepare_operands(c) && run_and_sample(c, judge->kernel, c->expected, &unused, c->err);
    if (done)
        winner = race(c);
    bz_cache_leave_timing(token);
    if (done)
        announce(c, winner);
    if (winner) {
        *verdict = (bz_verdict){.rank = winner->rank, .choice = winner->choice};
        snprintf(verdict->engine, sizeof verdict->engine, "%s", winner->engine->name);
    }
    return done;
}

bool bz_autotune_step(bz_plan *plan, bz_step *step, bz_autotune_setting *setting, bz_verdict *winner, bz_error *err) {
    search c = {plan, step, setting, plan->env, .err = err};
    c.env.weights = bz_weights_create(plan->options.store, err);
    bool done = c.env.weights && gather_candidates(&c) && (c.candidates.count < 2 || decide(&c, winner));
    bz_error ignored;
    if (c.memory.count) /* a trial that failed may have left work behind, and releasing memory need not wait for it */
        c.env.device->calls->wait(c.env.stream, &ignored);
    for (size_t i = 0; i < c.candidates.count; i++)
        if (c.candidates.items[i].kernel)
            c.candidates.items[i].kernel->destroy(c.candidates.items[i].kernel);
    for (size_t i = 0; i < c.memory.count; i++)
        if (c.memory.items[i])
            c.env.device->calls->release(c.env.device, c.memory.items[i], false);
    bz_weights_release(c.env.weights);
    bz_free(c.candidates.items);
    bz_free(c.memory.items);
    bz_arena_free(&c.arena);
    return done;
}
