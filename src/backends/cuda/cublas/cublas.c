/* The engine "cublas": matrix products through cuBLASLt.
 *
 * cuBLAS is column-major, so it computes our transposed result: its A is our second operand, and its B our first. */
#include "backends/backends.h"
#include "backends/cuda/cublas/backup.h"
#include "backends/cuda/cublas/library.h"
#include "backends/cuda/cuda.h"
#include "backends/operands/product.h"

#include <string.h>

enum {
    MOST_WORKSPACE = 32 << 20,   /* what NVIDIA recommends from Hopper on */
    VARYING_WORKSPACE = 4 << 20, /* set aside for the algorithms of extents not yet seen */
};

static bool check(const char *name, int status, bz_error *err) {
    return status == 0 || bz_fail(err, status == BZ_CUBLAS_STATUS_ALLOC_FAILED ? BRAZE_NO_MEMORY : BRAZE_DEVICE_FAILED,
                                  "%s failed: %s (status %d)", name, bz_cublas.cublasLtGetStatusString(status), status);
}
#define call(err, name, ...) check(#name, bz_cublas.name(__VA_ARGS__), err)
#define set(err, name, object, attribute, type, value) call(err, name, object, attribute, &(type){value}, sizeof(type))

static void *create_handle(bz_gpu_stream *stream, bz_error *err) {
    const bz_gpu_properties *card = bz_gpu_properties_of(stream->stream.device);
    void *handle = NULL;
    bool done = bz_library_ready(bz_cublas_library(), err) &&
                (bz_cublas_library()->version.major < 13 || card->capability >= BZ_CUDA_13_OLDEST ||
                 bz_decline(err, "cuBLASLt %d has no code for %s; use that of CUDA 12",
                            bz_cublas_library()->version.major, card->target)) &&
                call(err, cublasLtCreate, &handle);
    return done ? handle : NULL;
}

static void destroy_handle(void *handle) { bz_cublas.cublasLtDestroy(handle); }

static const bz_gpu_attachment handle_kind = {create_handle, destroy_handle};

typedef struct recipe {
    bz_cublas_algorithm algorithm;
    uint64_t workspace;
    int32_t compute_type;
    bz_blas_weights weights;
} recipe;

/* cuBLASLt's description of one product. */
typedef struct descriptors {
    bz_blas_product product;
    void *operation, *a, *b, *result;
} descriptors;

static void forget(descriptors *d) {
    void *layouts[] = {d->a, d->b, d->result};
    for (size_t i = 0; i < BZ_COUNT(layouts); i++)
        if (layouts[i])
            bz_cublas.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (d->operation)
        bz_cublas.cublasLtMatmulDescDestroy(d->operation);
    *d = (descriptors){0};
}

static int data_type(braze_dtype type) {
    switch (type) {
    case BRAZE_FLOAT16: return BZ_CUDA_R_16F;
    case BRAZE_BFLOAT16: return BZ_CUDA_R_16BF;
    case BRAZE_FLOAT64: return BZ_CUDA_R_64F;
    default: return BZ_CUDA_R_32F;
    }
}

static uint32_t epilogue_code(const bz_epilogue *e) {
    uint32_t code = e->bias ? BZ_CUBLASLT_EPILOGUE_BIAS : 0;
    if (e->activation != BZ_ACTIVATION_NONE)
        code |= BZ_CUBLASLT_EPILOGUE_GELU;
    return code ? code : BZ_CUBLASLT_EPILOGUE_DEFAULT;
}

static bool create_layout(void **layout, int type, int64_t rows, int64_t columns, int64_t batch, bz_blas_matrix matrix,
                          bz_error *err) {
    int64_t inner = matrix.transposed ? rows : columns, outer = matrix.transposed ? columns : rows;
    if (!call(err, cublasLtMatrixLayoutCreate, layout, type, (uint64_t)inner, (uint64_t)outer, matrix.leading))
        return false;
    return batch == 1 || (set(err, cublasLtMatrixLayoutSetAttribute, *layout, BZ_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                              int32_t, (int32_t)batch) &&
                          set(err, cublasLtMatrixLayoutSetAttribute, *layout,
                              BZ_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, matrix.batch_stride));
}

static bool set_operation(const descriptors *d, int attribute, uint32_t value, bz_error *err) {
    return set(err, cublasLtMatmulDescSetAttribute, d->operation, attribute, uint32_t, value);
}

static bool set_bias(const descriptors *d, uintptr_t address, bz_error *err) {
    return set(err, cublasLtMatmulDescSetAttribute, d->operation, BZ_CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t,
               address);
}

/* Replaces what `d` held. After a failure it is empty. */
static bool describe(descriptors *d, const bz_problem *p, int compute_type, const bz_blas_product *q, bz_error *err) {
    int type = data_type(p->anchor->type), scale_type = type == BZ_CUDA_R_64F ? type : BZ_CUDA_R_32F;
    forget(d);
    d->product = *q;
    bool ok =
        call(err, cublasLtMatmulDescCreate, &d->operation, compute_type, scale_type) &&
        set_operation(d, BZ_CUBLASLT_MATMUL_DESC_TRANSA, q->b.transposed ? BZ_CUBLAS_OP_T : BZ_CUBLAS_OP_N, err) &&
        set_operation(d, BZ_CUBLASLT_MATMUL_DESC_TRANSB, q->a.transposed ? BZ_CUBLAS_OP_T : BZ_CUBLAS_OP_N, err) &&
        set_operation(d, BZ_CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_code(&p->epilogue), err) &&
        create_layout(&d->a, type, q->m, q->k, q->batch, q->a, err) &&
        create_layout(&d->b, type, q->k, q->n, q->batch, q->b, err) &&
        create_layout(&d->result, type, q->m, q->n, q->batch, (bz_blas_matrix){0, q->n, q->m * q->n}, err);
    if (!ok)
        forget(d);
    return ok;
}

/* Of every matrix in the batch. */
static bool prefer_alignment(void *preference, int attribute, const bz_view *operand, int64_t batch_stride,
                             bz_error *err) {
    int64_t bytes = bz_gpu_alignment(operand) | (batch_stride * bz_dtype_size(operand->value->type));
    return set(err, cublasLtMatmulPreferenceSetAttribute, preference, attribute, uint32_t, (uint32_t)(bytes & -bytes));
}

/* It has two ways to say that it has no answer. */
static bool check_heuristic(int status, int *count, bz_error *err) {
    if (status == BZ_CUBLAS_STATUS_NOT_SUPPORTED)
        *count = 0;
    return status == BZ_CUBLAS_STATUS_NOT_SUPPORTED || check("cublasLtMatmulAlgoGetHeuristic", status, err);
}

/* Fills up to *count results, the best first, and at least one. Partial sums stay in the type of the sums. */
static bool ask_heuristic(void *handle, const bz_problem *p, const descriptors *d, size_t workspace,
                          bz_cublas_result *results, int *count, bz_error *err) {
    const bz_blas_product *q = &d->product;
    const bz_epilogue *e = &p->epilogue;
    const bz_view *addend = e->residual ? &p->inputs[e->residual] : p->outputs;
    int64_t result_stride = q->batch > 1 ? q->m * q->n : 0;
    void *preference = NULL;
    if (!call(err, cublasLtMatmulPreferenceCreate, &preference))
        return false;
    /* The heuristic reads the bias's alignment from its address, and nothing else. */
    bool ok =
        (!e->bias || set_bias(d, BZ_ALIGNMENT + (uintptr_t)bz_gpu_alignment(&p->inputs[e->bias]), err)) &&
        set(err, cublasLtMatmulPreferenceSetAttribute, preference, BZ_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            uint64_t, workspace) &&
        set(err, cublasLtMatmulPreferenceSetAttribute, preference, BZ_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            uint32_t, BZ_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
        prefer_alignment(preference, BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &p->inputs[1], q->b.batch_stride,
                         err) &&
        prefer_alignment(preference, BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &p->inputs[0], q->a.batch_stride,
                         err) &&
        prefer_alignment(preference, BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend, result_stride, err) &&
        prefer_alignment(preference, BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, p->outputs, result_stride, err) &&
        check_heuristic(bz_cublas.cublasLtMatmulAlgoGetHeuristic(handle, d->operation, d->b, d->a, d->result, d->result,
                                                                 preference, *count, results, count),
                        count, err);
    bz_cublas.cublasLtMatmulPreferenceDestroy(preference);
    return ok && ((*count > 0 && results[0].status == 0) ||
                  bz_decline(err,
                             "cublasLtMatmulAlgoGetHeuristic has no algorithm for %" PRId64 "x%" PRId64 " by %" PRId64
                             "x%" PRId64,
                             q->m, q->k, q->k, q->n));
}

static bool accepts_activation(const bz_problem *p, bz_error *err) {
    bz_activation activation = p->epilogue.activation;
    if (activation == BZ_ACTIVATION_GELU) /* near -2.7 that is off by a twentieth of the result */
        return bz_decline(err, "its GELU is the tanh form, and the model's is the erf form");
    if (activation == BZ_ACTIVATION_GELU_TANH && bz_dtype_size(p->anchor->type) > 2 && p->precision == BZ_FP32)
        return bz_decline(err, "its GELU may use a tanh that is not exact enough in %s",
                          bz_dtype(p->anchor->type)->name);
    if (activation == BZ_ACTIVATION_RELU)
        return bz_decline(err, "its ReLU turns NaN into 0");
    return activation == BZ_ACTIVATION_NONE || activation == BZ_ACTIVATION_GELU_TANH ||
           bz_decline(err, "it has no epilogue for %s", bz_activation_name(activation));
}

static int setting(const recipe *r, int attribute) {
    int32_t value = 0;
    bz_cublas.cublasLtMatmulAlgoConfigGetAttribute(&r->algorithm, attribute, &value, sizeof value, &(size_t){0});
    return value;
}

static void add_choice(bz_choices *choices, const recipe *r) {
    bz_choices_add(choices, r, sizeof *r, "algorithm %d, tile %d, stages %d, split-K %d%s",
                   setting(r, BZ_CUBLASLT_ALGO_CONFIG_ID), setting(r, BZ_CUBLASLT_ALGO_CONFIG_TILE_ID),
                   setting(r, BZ_CUBLASLT_ALGO_CONFIG_STAGES_ID), setting(r, BZ_CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
                   r->compute_type == BZ_CUBLAS_COMPUTE_32F_FAST_TF32 ? ", TF32" : "");
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    recipe r = {.compute_type = BZ_CUBLAS_COMPUTE_32F};
    if (bz_blas_has_weights(p)) {
        /* Tensor cores read both operands along the sum; the other kernels read the weights across it. */
        bool tensor_cores = bz_dtype_size(p->anchor->type) == 2 || p->precision != BZ_FP32;
        r.weights = tensor_cores ? BZ_BLAS_BY_COLUMNS : BZ_BLAS_BY_ROWS;
    }
    if (!bz_blas_accepts(p, r.weights, err) || !accepts_activation(p, err))
        return false;
    if (p->anchor->type == BRAZE_FLOAT64)
        r.compute_type = BZ_CUBLAS_COMPUTE_64F;
    if (p->anchor->type == BRAZE_FLOAT32 && p->precision != BZ_FP32)
        r.compute_type = BZ_CUBLAS_COMPUTE_32F_FAST_TF32;

    bz_blas_product product = bz_blas_product_at(p, r.weights, p->graph->variables.example);
    bz_cublas_result results[BZ_MAX_CHOICES] = {0};
    int count = (int)bz_min(bz_max(choices->wanted, 1), BZ_MAX_CHOICES);
    descriptors d = {0};
    void *handle = bz_gpu_stream_state(env->stream, &handle_kind, err);
    bool ok = handle && describe(&d, p, r.compute_type, &product, err) &&
              ask_heuristic(handle, p, &d, MOST_WORKSPACE, results, &count, err);
    forget(&d);
    for (int i = 0; ok && i < count; i++) {
        r.algorithm = results[i].algorithm;
        r.workspace = results[i].workspace;
        if (results[i].status == 0)
            add_choice(choices, &r);
    }
    return ok || bz_decline(err, "%s", err->message);
}

typedef struct kernel {
    bz_kernel base;
    const bz_problem *problem;
    void *handle;        /* cuBLASLt's serves any thread and any stream */
    const void *weights; /* or NULL when they come with each launch */
    recipe recipe;
    bz_blas_product chosen_for; /* the product that the recipe's algorithm suits */
    descriptors current;
    bz_cublas_algorithm algorithm; /* for `current` */
    bz_cublas_backup backup;
} kernel;

/* Other extents than the example's take the heuristic's first answer, which cuBLASLt keeps in a cache of its own. */
static bool adapt(kernel *k, const bz_blas_product *product, bz_error *err) {
    if (memcmp(product, &k->current.product, sizeof *product) == 0)
        return true;
    bz_cublas_result best = {.algorithm = k->recipe.algorithm};
    if (!describe(&k->current, k->problem, k->recipe.compute_type, product, err))
        return false;
    if (memcmp(product, &k->chosen_for, sizeof *product) != 0 &&
        !ask_heuristic(k->handle, k->problem, &k->current, k->base.workspace, &best, &(int){1}, err)) {
        forget(&k->current);
        return false;
    }
    k->algorithm = best.algorithm;
    return true;
}

static bool launch(bz_kernel *base, const bz_launch *l, bz_error *err) {
    kernel *k = (kernel *)base;
    const bz_epilogue *e = &k->problem->epilogue;
    const descriptors *d = &k->current;
    bz_blas_product product = bz_blas_product_at(k->problem, k->recipe.weights, l->extents);
    if (!adapt(k, &product, err))
        return err->status == BRAZE_UNSUPPORTED && bz_cublas_launch_backup(&k->backup, l, err);
    if (e->bias && !set_bias(d, (uintptr_t)l->inputs[e->bias].data, err))
        return false;
    bool adds = e->residual != 0;
    const void *alpha = bz_blas_scale(k->problem->anchor->type, true),
               *beta = bz_blas_scale(k->problem->anchor->type, adds);
    void *result = l->outputs[0].data;
    return call(err, cublasLtMatmul, k->handle, d->operation, alpha, k->weights ? k->weights : l->inputs[1].data, d->b,
                l->inputs[0].data, d->a, beta, adds ? l->inputs[e->residual].data : result, d->result, result,
                d->result, &k->algorithm, base->workspace ? l->workspace : NULL, base->workspace,
                bz_gpu_stream_of(l->stream)->handle);
}

static void destroy(bz_kernel *base) {
    forget(&((kernel *)base)->current);
    bz_cublas_backup_free(&((kernel *)base)->backup);
    bz_free(base);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    void *handle = bz_gpu_stream_state(env->stream, &handle_kind, err);
    kernel *k = handle ? bz_allocate(1, sizeof *k, err) : NULL;
    if (!k)
        return NULL;
    *k = (kernel){.base = {.launch = launch, .destroy = destroy}, .problem = p, .handle = handle};
    memcpy(&k->recipe, choice->recipe, sizeof k->recipe);
    k->chosen_for = bz_blas_product_at(p, k->recipe.weights, p->graph->variables.example);
    k->base.workspace = (size_t)bz_max((int64_t)k->recipe.workspace, bz_problem_varies(p) ? VARYING_WORKSPACE : 0);
    k->backup = (bz_cublas_backup){*env, p, k->base.workspace};
    bool holds = k->recipe.weights != BZ_BLAS_AS_GIVEN;
    k->base.held_inputs = holds ? 1U << 1 : 0;
    if (holds)
        k->weights = bz_blas_fetch_weights(env, p, k->recipe.weights, err);
    if ((!holds || k->weights) && adapt(k, &k->chosen_for, err))
        return &k->base;
    destroy(&k->base);
    return NULL;
}

const bz_engine bz_cublas_engine = {.name = "cublas", .propose = propose, .build = build};
