/* The simd engine's table of methods, and what they share: weights, workspace and threads. */
#include "backends/backends.h"
#include "backends/cpu/simd/simd.h"

#include <math.h>
#include <string.h>

/* Of an operation's methods that all decline, the last one's reason is shown. */
static const bz_simd_method *const methods[] = {
    &bz_simd_matmul_block_dots,
    &bz_simd_matmul_block_pairs,
    &bz_simd_matmul_blocks,
    &bz_simd_matmul_unpacked,
    &bz_simd_matmul_amx_bfloats,
    &bz_simd_matmul_bfloats,
    &bz_simd_conv_amx_bfloats,
    &bz_simd_conv_bfloats,
    &bz_simd_matmul_amx,
    &bz_simd_conv_amx,
    &bz_simd_attention_decode,
    &bz_simd_matmul_rows,
    &bz_simd_matmul,
    &bz_simd_slide,
    &bz_simd_winograd_4,
    &bz_simd_winograd_2,
    &bz_simd_conv,
    &bz_simd_pool,
    &bz_simd_softmax,
    &bz_simd_layer_norm,
    &bz_simd_attention,
    &bz_simd_cells,
    &bz_simd_matmul_dots,
    &bz_simd_matmul_corrected,
    &bz_simd_matmul_pairs,
    &bz_simd_pool_bytes,
    &bz_simd_conv_channels,
    &bz_simd_winograd_pairs,
    &bz_simd_conv_dots,
    &bz_simd_conv_corrected,
    &bz_simd_conv_pairs,
    &bz_simd_conv_weights,
    &bz_simd_winograd_weights,
};

typedef struct recipe {
    int32_t method;
} recipe;

enum {
    TASK_CYCLES = 3000, /* about what it costs to hand work to another thread */
    TASKS_IN_SHARE = 4,
    MOST_PHASES = 64, /* along one axis of a transposed convolution */
};

bz_tensor bz_simd_bound(const bz_simd *k, const bz_view *operand) {
    const bz_shape *shape = &operand->value->shape;
    bz_tensor t = {.type = operand->value->type, .rank = shape->rank};
    for (int i = 0; i < shape->rank; i++)
        t.dims[i] = bz_dim_bound(k->p->graph, shape->dims[i]);
    return t;
}

bz_tensor bz_simd_likely(const bz_simd *k, const bz_view *operand) {
    bz_tensor t = bz_simd_example(k, operand), bound = bz_simd_bound(k, operand);
    for (int i = 1; i < t.rank; i++)
        if (bz_dim_varies(k->p->graph, bz_size(operand->value, i))) {
            int64_t quarter = bz_ceil_div(bound.dims[i], 4);
            t.dims[i] = (bz_max(t.dims[i], quarter) + quarter) / 2;
        }
    return t;
}

bool bz_simd_runs_along(const bz_view *operand, int axis) {
    const bz_stride *stride = &operand->strides[axis < 0 ? axis + operand->value->shape.rank : axis];
    return bz_dim_is(bz_size(operand->value, axis), 1) || (stride->factor == 1 && stride->term_count == 0);
}

bool bz_simd_needs_rows(const bz_simd *k, int input, bz_error *err) {
    return bz_simd_runs_along(&k->p->inputs[input], -1) ||
           bz_decline(err, "the last axis of input %d is not contiguous", input);
}

bool bz_simd_pack_weights(bz_simd *k, bz_build_env *env, const char *name, bz_simd_packer *pack, int64_t size,
                          bz_error *err) {
    bz_value weights = k->p->inputs[1].value;
    if (!bz_is_constant(weights)) {
        k->pack = pack;
        k->packed_size = bz_round_up(size, BZ_LINE);
        return true;
    }
    bz_packing packing = {name, &k->form, sizeof k->form, (size_t)size * sizeof(float), pack};
    k->weights = bz_weights_packed(env, k->p->graph, weights, &packing, err);
    k->kernel.held_inputs = 1U << 1;
    return k->weights != NULL;
}

const float *bz_simd_weights(const bz_simd *k, const bz_launch *launch) {
    if (!k->pack)
        return k->weights;
    k->pack(&k->form, &launch->inputs[1], launch->workspace, k->pool);
    return launch->workspace;
}

bool bz_simd_make_padding(bz_simd *k, int64_t channels, float value, bz_error *err) {
    k->padding = bz_allocate_aligned((size_t)channels * sizeof(float), err);
    for (int64_t i = 0; k->padding && i < channels; i++)
        k->padding[i] = value;
    return k->padding != NULL;
}

float *bz_simd_shared(const bz_simd *k, const bz_launch *launch) { return (float *)launch->workspace + k->packed_size; }

void *bz_simd_scratch(const bz_simd *k, const bz_launch *launch, int thread) {
    return bz_simd_shared(k, launch) + k->shared_size + thread * k->scratch_size;
}

bz_post_ops bz_simd_finish(const bz_simd *k, const bz_launch *launch) {
    const bz_epilogue *e = &k->p->epilogue;
    bool relu = e->activation == BZ_ACTIVATION_RELU;
    return (bz_post_ops){
        .bias = e->bias ? launch->inputs[e->bias].data : NULL,
        .residual = e->residual ? launch->inputs[e->residual].data : NULL,
        .activation = relu ? BZ_ACTIVATION_CLAMP : e->activation,
        .low = relu ? 0 : e->low,
        .high = relu ? INFINITY : e->high,
    };
}

static int64_t worthwhile_tasks(double cycles, int64_t most) {
    return cycles >= (double)most * TASK_CYCLES ? most : bz_max((int64_t)(cycles / TASK_CYCLES), 1);
}

int64_t bz_simd_threads(const bz_simd *k, double cycles) { return worthwhile_tasks(cycles, k->threads); }

int64_t bz_simd_tasks(const bz_simd *k, double cycles) {
    int64_t threads = bz_simd_threads(k, cycles);
    return threads == 1 ? 1 : threads * worthwhile_tasks(cycles / (double)threads / TASKS_IN_SHARE, TASKS_IN_SHARE);
}

static bz_simd describe(const bz_build_env *env, const bz_problem *p, const bz_simd_method *method) {
    bz_simd k = {.method = method, .p = p, .pool = env->pool, .threads = bz_pool_size(env->pool)};
    k.form.isa = bz_isa_current();
    k.form.variant = method->variant;
    k.form.transposed = p->anchor->op == BZ_OP_CONV_TRANSPOSE;
    if (method->op == BZ_OP_CONV) {
        memcpy(&k.form.window, &p->anchor->as.window, sizeof k.form.window);
        memset(k.form.window.before, 0, sizeof k.form.window.before);
    }
    k.products = BZ_ISA_PICK(bz_product_kernels, k.form.isa);
    return k;
}

/* A plan for a range mostly follows one for other sizes. A second form of the weights costs memory and the time to pack
 * it, which a small gain at a guessed size does not repay. */
static double reuse_discount(const bz_build_env *env, const bz_simd *k) {
    bz_packing packing = {k->method->packing, &k->form, sizeof k->form};
    bool reuses = packing.name && !k->p->deterministic && bz_problem_varies(k->p) &&
                  bz_weights_are_packed(env, k->p->inputs[1].value, &packing);
    return reuses ? 0.75 : 1;
}

static bool rank_methods(bz_build_env *env, const bz_problem *p, bool winograd, bz_choices *choices, bz_error *err) {
    if (!p->anchor)
        return bz_decline(err, "it takes no fused groups");
    braze_dtype type = p->inputs[0].value->type;
    bool integers = p->anchor->op != BZ_OP_CONV_TRANSPOSE && (type == BRAZE_INT8 || type == BRAZE_UINT8);
    if (type != BRAZE_FLOAT32 && !integers)
        return bz_decline(err, "it works in float32, not %s", bz_dtype(type)->name);
    bz_op op = p->anchor->op == BZ_OP_CONV_TRANSPOSE ? BZ_OP_CONV : p->anchor->op;
    for (int i = 0; op != p->anchor->op && i < BZ_MAX_SPATIAL; i++)
        if (p->anchor->as.window.strides[i] > MOST_PHASES)
            return bz_decline(err, "a stride is above %d", MOST_PHASES);
    bz_error reason;
    bz_error_set(&reason, BRAZE_UNSUPPORTED, "it has no kernel for %s on %s", bz_op_name(p->anchor->op),
                 bz_dtype(type)->name);
    struct {
        recipe recipe;
        double cost;
    } ranked[BZ_COUNT(methods)];
    int count = 0;
    for (int32_t i = 0; i < (int32_t)BZ_COUNT(methods); i++) {
        if (methods[i]->op != op || methods[i]->integers != integers ||
            (!winograd && (methods[i] == &bz_simd_winograd_2 || methods[i] == &bz_simd_winograd_4 ||
                           methods[i] == &bz_simd_winograd_weights)))
            continue;
        bz_simd k = describe(env, p, methods[i]);
        if (!k.method->accepts(&k, &reason))
            continue;
        double cost = k.method->cost ? k.method->cost(&k) * reuse_discount(env, &k) : 0;
        int at = count++;
        for (; at > 0 && ranked[at - 1].cost > cost; at--)
            ranked[at] = ranked[at - 1];
        ranked[at].recipe.method = i;
        ranked[at].cost = cost;
    }
    for (int i = 0; i < count; i++)
        bz_choices_add(choices, &ranked[i].recipe, sizeof(recipe), "%s", methods[ranked[i].recipe.method]->label);
    return count > 0 || bz_decline(err, "%s", reason.message);
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    return rank_methods(env, p, true, choices, err);
}

static bool propose_direct(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    return rank_methods(env, p, false, choices, err);
}

static bool launch(bz_kernel *kernel, const bz_launch *launch, bz_error *err) {
    const bz_simd *k = (const bz_simd *)kernel;
    if (k->method->run_watched)
        return k->method->run_watched(k, launch, err);
    k->method->run(k, launch);
    return true;
}

static void destroy(bz_kernel *kernel) {
    bz_free(((bz_simd *)kernel)->padding);
    bz_free(((bz_simd *)kernel)->compact.matrix);
    bz_free(kernel);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    recipe r;
    memcpy(&r, choice->recipe, sizeof r);
    bz_simd *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    *k = describe(env, p, methods[r.method]);
    k->kernel.launch = launch;
    k->kernel.destroy = destroy;
    k->kernel.is_reentrant = true;
    if (k->method->prepare && !k->method->prepare(k, env, err)) {
        destroy(&k->kernel);
        return NULL;
    }
    k->shared_size = bz_round_up(k->shared_size, BZ_LINE);
    k->scratch_size = bz_round_up(k->scratch_size, BZ_LINE);
    k->kernel.workspace = (size_t)(k->packed_size + k->shared_size + k->threads * k->scratch_size) * sizeof(float);
    return &k->kernel;
}

const bz_engine bz_simd_engine = {.name = "simd", .propose = propose, .build = build};
/* Without Winograd's transforms, which enlarge the weights. */
const bz_engine bz_simd_direct_engine = {.name = "simd-direct", .propose = propose_direct, .build = build};
