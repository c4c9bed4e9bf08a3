/* A structured operation on narrow types, as the same operation on their compute types between two casts.
 * Constants are widened once, when the kernel is built. */
#include "backends/cpu/general/general.h"
#include "engine/weights.h"
#include "ir/build.h"
#include "ir/quantised/quantised.h"

enum { MOST_INPUTS = 4 };

typedef struct operand {
    void *constant; /* or else, if it is widened at each launch, its place in the workspace: */
    size_t offset;
    bool staged;
} operand;

typedef struct widened {
    bz_kernel base;
    bz_kernel *inner;
    bz_pool *pool;
    const bz_vector_primitives *vectors;
    bz_problem problem;             /* the inner kernel's */
    bz_view views[MOST_INPUTS + 1]; /* the output is last, here and below */
    operand operands[MOST_INPUTS + 1];
} widened;

static bool launch_widened(bz_kernel *kernel, const bz_launch *launch, bz_error *err) {
    const widened *k = (const widened *)kernel;
    int count = k->problem.input_count;
    bz_tensor tensors[MOST_INPUTS + 1];
    for (int i = 0; i <= count; i++) {
        const operand *o = &k->operands[i];
        const bz_tensor *given = i < count ? &launch->inputs[i] : launch->outputs;
        void *data = o->staged ? (char *)launch->workspace + o->offset : i < count ? o->constant : given->data;
        tensors[i] = bz_view_tensor(&k->views[i], launch->extents, data);
        if (o->staged && i < count)
            bz_general_copy(k->pool, k->vectors, &tensors[i], given);
    }
    bz_launch inner = *launch;
    inner.inputs = tensors;
    inner.outputs = tensors + count;
    if (!k->inner->launch(k->inner, &inner, err))
        return false;
    bz_general_copy(k->pool, k->vectors, launch->outputs, inner.outputs);
    return true;
}

static void destroy(bz_kernel *kernel) {
    widened *k = (widened *)kernel;
    if (k->inner)
        k->inner->destroy(k->inner);
    bz_free(k);
}

static bool widen_problem(widened *k, const bz_problem *p, bz_error *err) {
    bz_graph *g = p->graph;
    bz_value inputs[MOST_INPUTS];
    for (int i = 0; i < p->input_count; i++) {
        bz_value v = p->inputs[i].value;
        braze_dtype wide = bz_dtype(v->type)->compute;
        inputs[i] = p->anchor->op == BZ_OP_MATMUL && bz_is_constant(v) ? bz_quantised_as(g, v, wide) : NULL;
        inputs[i] = inputs[i] ? inputs[i] : bz_cast(g, v, wide);
        k->views[i] = bz_view_dense(g, inputs[i]);
    }
    k->problem = *p;
    k->problem.anchor = bz_copy_node(g, p->anchor, inputs);
    k->views[p->input_count] = bz_view_dense(g, k->problem.anchor);
    k->problem.nodes = &k->problem.anchor;
    k->problem.node_count = 1;
    k->problem.inputs = k->views;
    k->problem.outputs = k->views + p->input_count;
    if (bz_graph_failed(g))
        *err = g->error;
    return !bz_graph_failed(g);
}

static bool build_inner(widened *k, bz_build_env *env, const bz_engine *const *engines, bz_error *err) {
    for (; *engines; engines++) {
        bz_choices choices = {.wanted = 1};
        if ((*engines)->propose(env, &k->problem, &choices, err)) {
            k->inner = (*engines)->build(env, &k->problem, &choices.items[0], err);
            break;
        }
    }
    return k->inner != NULL;
}

static void stage(widened *k, int i) {
    bz_value value = k->views[i].value;
    k->operands[i] = (operand){.staged = true, .offset = (size_t)bz_round_up((int64_t)k->base.workspace, BZ_ALIGNMENT)};
    k->base.workspace =
        k->operands[i].offset + (size_t)(bz_shape_bound(k->problem.graph, &value->shape) * bz_dtype_size(value->type));
}

static bool place_operands(widened *k, bz_build_env *env, const bz_problem *p, bz_error *err) {
    k->base.workspace = k->inner->workspace;
    k->base.is_reentrant = k->inner->is_reentrant;
    for (int i = 0; i < p->input_count; i++) {
        if (!bz_is_constant(p->inputs[i].value)) {
            stage(k, i);
            continue;
        }
        k->base.held_inputs |= 1U << i;
        if (k->inner->held_inputs >> i & 1)
            continue;
        k->operands[i].constant = bz_weights_dense(env, p->graph, k->views[i].value, err);
        if (!k->operands[i].constant)
            return false;
    }
    if (k->problem.anchor->type != p->anchor->type)
        stage(k, p->input_count);
    return true;
}

bz_kernel *bz_widened_create(bz_build_env *env, const bz_problem *p, const bz_engine *const *engines, bz_error *err) {
    widened *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    k->base = (bz_kernel){.launch = launch_widened, .destroy = destroy};
    k->pool = env->pool;
    k->vectors = BZ_ISA_PICK(bz_tile_vectors, bz_isa_current());
    if (widen_problem(k, p, err) && build_inner(k, env, engines, err) && place_operands(k, env, p, err))
        return &k->base;
    destroy(&k->base);
    return NULL;
}
