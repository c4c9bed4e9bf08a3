/* The engine "cudnn": convolutions and their gradients. A stream keeps each distinct problem's suggestions and plans,
 * since a network repeats its layers and cuDNN takes milliseconds over each. */
#include "backends/backends.h"
#include "backends/cuda/cudnn/backend.h"
#include "backends/gpu/device/vendor.h"
#include "engine/weights.h"
#include "ir/build.h"

#include <stdio.h>
#include <string.h>

enum {
    MOST_PROBLEMS = 256,         /* beyond these, a stream drops those that no kernel uses */
    MOST_COMPILED = 4,           /* engines that compile at run time take up to a second each */
    SMALL_WORKSPACE = 256 << 20, /* more is allowed only in proportion to the operands */
    WORKSPACE_PER_OPERAND_BYTE = 4,
};

typedef struct plan {
    bz_cudnn_config config;
    void *descriptor; /* NULL when cuDNN refused it */
    int64_t workspace;
} plan;

typedef struct problem {
    bz_cudnn_problem base;
    atomic_int users; /* kernels, which any thread may destroy */
    struct {
        bool known;
        bz_cudnn_candidates list;
    } suggested, fallbacks;
    BZ_LIST(plan) plans;
} problem;

typedef struct session {
    const bz_device *device;
    void *handle;
    BZ_LIST(problem *) problems;
} session;

static void free_problem(problem *q) {
    bz_cudnn_descriptors_free(&q->base.owned);
    bz_free(q->suggested.list.items);
    bz_free(q->fallbacks.list.items);
    bz_free(q->plans.items);
    bz_free(q);
}

static void *create_session(bz_gpu_stream *stream, bz_error *err) {
    session *s = bz_allocate(1, sizeof *s, err);
    if (s)
        *s = (session){stream->stream.device, bz_cudnn_handle_create(stream->stream.device, stream->handle, err)};
    if (s && s->handle)
        return s;
    bz_free(s);
    return NULL;
}

static void destroy_session(void *state) {
    session *s = state;
    for (size_t i = 0; i < s->problems.count; i++)
        free_problem(s->problems.items[i]);
    bz_free((void *)s->problems.items);
    bz_cudnn_handle_destroy(s->handle);
    bz_free(s);
}

static const bz_gpu_attachment session_kind = {create_session, destroy_session};

static void drop_unused(session *s) {
    size_t kept = 0;
    for (size_t i = 0; i < s->problems.count; i++)
        if (s->problems.items[i]->users > 0)
            s->problems.items[kept++] = s->problems.items[i];
        else
            free_problem(s->problems.items[i]);
    s->problems.count = kept;
}

/* Unless it gains a user, the result is good only until the next call. */
static problem *find_problem(session *s, const bz_cudnn_graph *graph, bz_error *err) {
    bz_hash key = bz_cudnn_stored_key(s->device, graph);
    for (size_t i = 0; i < s->problems.count; i++)
        if (bz_hash_equal(s->problems.items[i]->base.key, key))
            return s->problems.items[i];
    if (s->problems.count >= MOST_PROBLEMS)
        drop_unused(s);
    problem *q = bz_allocate(1, sizeof *q, err);
    if (!q)
        return NULL;
    q->base = (bz_cudnn_problem){s->handle, .cache = s->device->cache, .key = key};
    q->base.operations = bz_cudnn_operations(s->handle, graph, &q->base.owned, err);
    if (q->base.operations && bz_push(&s->problems, err, q))
        return q;
    free_problem(q);
    return NULL;
}

static bool find_plan(problem *q, const bz_cudnn_config *config, bool compiles, plan *found, bz_error *err) {
    for (size_t i = 0; i < q->plans.count; i++)
        if (memcmp(&q->plans.items[i].config, config, sizeof *config) == 0) {
            *found = q->plans.items[i];
            return found->descriptor || bz_decline(err, "cuDNN refuses its engine %d here", config->engine);
        }
    *found = (plan){.config = *config};
    found->descriptor = bz_cudnn_find_plan(&q->base, config, compiles, &found->workspace, err);
    if (!found->descriptor && err->status == BRAZE_NO_MEMORY)
        return false;
    return bz_push(&q->plans, err, *found) && found->descriptor;
}

static bool has_epilogue(const bz_epilogue *e) { return e->bias || e->residual || e->activation != BZ_ACTIVATION_NONE; }

/* The precompiled engines for an epilogue want a bias, so one that has none gets zeros. */
static bool describe(const bz_problem *p, bz_cudnn_graph *graph, bz_error *err) {
    const bz_epilogue *e = &p->epilogue;
    const bz_dnn_convolution *conv = &graph->conv;
    *graph = (bz_cudnn_graph){.relu = e->activation == BZ_ACTIVATION_RELU};
    if (!bz_dnn_describe(p, &graph->conv, err))
        return false;
    /* cuDNN 9.14 accepts this, and then gives a wrong gradient for the weights. */
    if (conv->result != BZ_DNN_Y && memcmp(conv->before, conv->after, sizeof conv->before) != 0)
        return bz_decline(err, "it is not trusted with uneven padding in a gradient");
    if (!has_epilogue(e))
        return true;
    if (conv->result != BZ_DNN_Y || conv->type == BRAZE_FLOAT64 ||
        (conv->groups > 1 && conv->tensors[BZ_DNN_W].dims[1] == 1))
        return bz_decline(err, "it has no fast epilogue for a gradient, a depthwise convolution or float64");
    if (e->activation != BZ_ACTIVATION_NONE && !graph->relu)
        return bz_decline(err, "it has no precompiled epilogue for %s", bz_activation_name(e->activation));
    graph->bias_alignment = e->bias ? bz_gpu_alignment(&p->inputs[e->bias]) : 16;
    graph->residual_alignment = e->residual ? bz_gpu_alignment(&p->inputs[e->residual]) : 0;
    return true;
}

/* FFT and Winograd carry a NaN or an outlier to results whose windows do not hold it. */
static uint32_t forbidden_numerics(const bz_problem *p) {
    uint32_t notes = 1U << BZ_CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
                     1U << BZ_CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION | 1U << BZ_CUDNN_NUMERICAL_NOTE_FFT |
                     1U << BZ_CUDNN_NUMERICAL_NOTE_WINOGRAD | 1U << BZ_CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 |
                     1U << BZ_CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 |
                     1U << BZ_CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
    if (p->anchor->type == BRAZE_FLOAT32 && p->precision == BZ_FP32)
        notes |= 1U << BZ_CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    if (p->deterministic)
        notes |= 1U << BZ_CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    return notes;
}

static bool is_compiled(const bz_cudnn_candidate *c) {
    return c->behaviour >> BZ_CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1;
}

/* A ReLU may turn NaN into 0 whatever its descriptor asks, unless the engine promises otherwise. One that must first be
 * compiled is not worth it, since a kernel of ours can do the ReLU. */
static bool is_sound(const bz_problem *p, const bz_cudnn_candidate *c) {
    bool keeps_nan = c->numerics >> BZ_CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP & 1;
    return !(c->numerics & forbidden_numerics(p)) &&
           (p->epilogue.activation != BZ_ACTIVATION_RELU || (keeps_nan && !is_compiled(c)));
}

static void add_choice(bz_choices *choices, const bz_problem *p, const bz_cudnn_candidate *c) {
    const bz_cudnn_config *config = &c->config;
    char knobs[sizeof choices->items[0].label] = "";
    for (int i = 0; i < config->knob_count; i++)
        snprintf(knobs + strlen(knobs), sizeof knobs - strlen(knobs), " k%d=%" PRId64, config->knobs[i],
                 config->values[i]);
    bool tf32 = p->anchor->type == BRAZE_FLOAT32 && (c->numerics >> BZ_CUDNN_NUMERICAL_NOTE_TENSOR_CORE & 1);
    bz_choices_add(choices, config, sizeof *config, "engine %d%s%s%s%s", config->engine, tf32 ? ", TF32" : "",
                   is_compiled(c) ? ", compiled at run time" : "", knobs[0] ? "," : "", knobs);
}

/* Adds what a heuristic suggests and cuDNN can plan, the precompiled first. What went wrong last stays in `err`. */
static void offer(problem *q, const bz_problem *p, bool fallback, bz_choices *choices, bz_error *err) {
    bool *known = fallback ? &q->fallbacks.known : &q->suggested.known;
    bz_cudnn_candidates *list = fallback ? &q->fallbacks.list : &q->suggested.list;
    *known = *known || bz_cudnn_find_suggestions(
                           &q->base, fallback ? BZ_CUDNN_HEUR_MODE_FALLBACK : BZ_CUDNN_HEUR_MODE_A, list, err);
    int64_t most_workspace = bz_max(SMALL_WORKSPACE, (int64_t)bz_problem_bytes(p) * WORKSPACE_PER_OPERAND_BYTE);
    /* Engine 0 for an epilogue has been known to apply a ReLU that the graph does not have. */
    int suspect = has_epilogue(&p->epilogue) && p->epilogue.activation == BZ_ACTIVATION_NONE ? 0 : -1;
    for (int compiled = 0; compiled < 2; compiled++) {
        int64_t end = bz_min(choices->wanted, compiled ? choices->count + MOST_COMPILED : BZ_MAX_CHOICES);
        for (size_t i = 0; i < list->count && choices->count < end; i++) {
            const bz_cudnn_candidate *c = &list->items[i];
            plan found;
            if (is_compiled(c) == compiled && c->config.engine != suspect && is_sound(p, c) &&
                find_plan(q, &c->config, compiled, &found, err) && found.workspace <= most_workspace)
                add_choice(choices, p, c);
        }
    }
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    bz_cudnn_graph graph;
    if (!describe(p, &graph, err))
        return false;
    if (bz_image_size_varies(p))
        return bz_decline(err, "it needs a plan for each size of image");
    session *s = bz_gpu_stream_state(env->stream, &session_kind, err);
    problem *q = s ? find_problem(s, &graph, err) : NULL;
    if (!q)
        return bz_decline(err, "%s", err->message);
    bz_error_set(err, BRAZE_UNSUPPORTED, "none of its engines runs this with the precision asked for%s",
                 graph.relu ? ", and keeps NaN in a ReLU" : "");
    offer(q, p, false, choices, err);
    /* The fallbacks are slow: rather than fuse with one, we are asked again for the bare convolution. */
    if (choices->count < choices->wanted && !has_epilogue(&p->epilogue))
        offer(q, p, true, choices, err);
    return choices->count > 0 || bz_decline(err, "%s", err->message);
}

typedef struct kernel {
    bz_kernel base;
    const struct recipe *recipe;
    void *handle, *plan; /* of one stream; NULL in a copy until its first launch, which is never recorded */
    problem *problem;
    bz_epilogue epilogue;
    void *zeros; /* in place of a bias */
} kernel;

/* What makes a kernel's plan on any stream. */
typedef struct recipe {
    bz_cudnn_graph graph;
    bz_cudnn_config config;
} recipe;

/* An execution plan belongs to the handle that made it, and that to its stream. */
static bool attach(kernel *k, bz_stream *stream, size_t *workspace, bz_error *err) {
    session *s = bz_gpu_stream_state(stream, &session_kind, err);
    problem *q = s ? find_problem(s, &k->recipe->graph, err) : NULL;
    plan found;
    if (!q || !find_plan(q, &k->recipe->config, false, &found, err))
        return false;
    if ((size_t)found.workspace > *workspace)
        return bz_fail(err, BRAZE_DEVICE_FAILED, "cuDNN wants more workspace than it did for the same plan before");
    *workspace = (size_t)found.workspace;
    q->users++;
    k->handle = s->handle;
    k->plan = found.descriptor;
    k->problem = q;
    return true;
}

static bool launch(bz_kernel *base, const bz_launch *l, bz_error *err) {
    kernel *k = (kernel *)base;
    const bz_epilogue *e = &k->epilogue;
    if (!k->plan && !attach(k, l->stream, &base->workspace, err))
        return false;
    void *addresses[BZ_CUDNN_TENSORS] = {0};
    bz_dnn_addresses(k->recipe->graph.conv.result, l, addresses);
    addresses[BZ_CUDNN_BIAS] = e->bias ? l->inputs[e->bias].data : k->zeros;
    addresses[BZ_CUDNN_RESIDUAL] = e->residual ? l->inputs[e->residual].data : NULL;
    return bz_cudnn_execute(k->handle, k->plan, addresses, base->workspace ? l->workspace : NULL, err);
}

static void destroy(bz_kernel *base) {
    kernel *k = (kernel *)base;
    if (k->problem)
        k->problem->users--;
    bz_free(k);
}

static bz_kernel *copy(const bz_kernel *base, bz_error *err) {
    const kernel *from = (const kernel *)base;
    kernel *k = bz_allocate(1, sizeof *k, err);
    if (k)
        *k = (kernel){*base, from->recipe, .epilogue = from->epilogue, .zeros = from->zeros};
    return k ? &k->base : NULL;
}

static void *fetch_zeros(bz_build_env *env, const bz_problem *p, int64_t count, bz_error *err) {
    bz_value zeros = bz_full(p->graph, p->anchor->type, BZ_SHAPE(count), 0);
    if (!bz_graph_failed(p->graph))
        return bz_weights_dense(env, p->graph, zeros, err);
    *err = p->graph->error;
    return NULL;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    kernel *k = bz_allocate(1, sizeof *k + sizeof(recipe), err);
    if (!k)
        return NULL;
    recipe *r = (recipe *)(k + 1);
    memcpy(&r->config, choice->recipe, sizeof r->config);
    *k = (kernel){
        {.launch = launch, .destroy = destroy, .workspace = SIZE_MAX, .copy = copy}, r, .epilogue = p->epilogue};
    bool done = describe(p, &r->graph, err);
    if (done && r->graph.bias_alignment && !p->epilogue.bias)
        done = (k->zeros = fetch_zeros(env, p, r->graph.conv.tensors[BZ_DNN_Y].dims[1], err)) != NULL;
    if (!done || !attach(k, env->stream, &k->base.workspace, err)) {
        destroy(&k->base);
        return NULL;
    }
    bz_problem_fix(p);
    return &k->base;
}

const bz_engine bz_cudnn_engine = {.name = "cudnn", .propose = propose, .build = build};
