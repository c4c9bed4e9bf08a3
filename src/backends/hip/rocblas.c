/* The engine "rocblas": matrix products through rocBLAS.
 *
 * It is column-major, so it computes our transposed result: its A is our second operand, and its B our first. */
#include "backends/backends.h"
#include "backends/hip/hip.h"
#include "backends/hip/rocblas_api.h"
#include "backends/operands/product.h"
#include "os/lock.h"

#include <stdlib.h>

enum { WORKSPACE = 32 << 20 };

static bz_library library;
static struct { BZ_ROCBLAS_CALLS(BZ_CALL_POINTER) } blas;

static bz_version version(void *handle) {
    int (*get)(char *, size_t) = (int (*)(char *, size_t))bz_library_symbol(handle, "rocblas_get_version_string");
    char text[256] = "", *at = text;
    int numbers[3] = {0};
    if (get && get(text, sizeof text) == 0)
        for (size_t i = 0; i < BZ_COUNT(numbers); i++)
            numbers[i] = (int)strtol(at + (*at == '.'), &at, 10);
    return (bz_version){numbers[0], numbers[1], numbers[2]};
}

/* ROCm 6 has rocBLAS 4, and ROCm 7 has rocBLAS 5. */
static void load(void) {
    static const char *const names[] = {BZ_ROCBLAS_CALLS(BZ_CALL_NAME)};
    bz_library_spec spec = {
        .title = "rocBLAS",
        .files = {bz_hip_open_driver()->version.major == 6 ? "librocblas.so.4" : "librocblas.so.5"},
        .version = version,
        .minimum = {4},
        .advice = "install ROCm's rocblas package, or set ROCM_PATH",
    };
    bz_hip_open_rocm_library(&library, spec);
    bz_library_bind(&library, (const void *)names, &blas, sizeof blas);
}

const bz_library *bz_rocblas_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &library;
}

static bool check(const char *name, int status, bz_error *err) {
    return status == 0 || status == BZ_rocblas_status_perf_degraded ||
           bz_fail(err, status == BZ_rocblas_status_memory_error ? BRAZE_NO_MEMORY : BRAZE_DEVICE_FAILED,
                   "%s failed: %s", name, blas.rocblas_status_to_string(status));
}
#define call(err, name, ...) check(#name, blas.name(__VA_ARGS__), err)

/* Given a workspace, rocBLAS never allocates, as stream capture needs. */
typedef struct session {
    bz_device *device;
    void *handle, *workspace;
} session;

static void destroy_session(void *state) {
    session *s = state;
    if (s->handle)
        blas.rocblas_destroy_handle(s->handle);
    s->device->calls->release(s->device, s->workspace, false);
    bz_free(s);
}

static void *create_session(bz_gpu_stream *stream, bz_error *err) {
    session *s = bz_library_ready(bz_rocblas_library(), err) ? bz_allocate(1, sizeof *s, err) : NULL;
    if (!s)
        return NULL;
    s->device = stream->stream.device;
    s->workspace = s->device->calls->allocate(s->device, WORKSPACE, false, err);
    if (s->workspace && call(err, rocblas_create_handle, &s->handle) &&
        call(err, rocblas_set_stream, s->handle, stream->handle) &&
        call(err, rocblas_set_workspace, s->handle, s->workspace, WORKSPACE))
        return s;
    destroy_session(s);
    return NULL;
}

static const bz_gpu_attachment session_kind = {create_session, destroy_session};

static bz_blas_weights weights_of(const bz_problem *p) {
    return bz_blas_has_weights(p) ? BZ_BLAS_BY_COLUMNS : BZ_BLAS_AS_GIVEN;
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    if (!bz_blas_accepts(p, weights_of(p), err))
        return false;
    if (p->epilogue.bias || p->epilogue.activation != BZ_ACTIVATION_NONE)
        return bz_decline(err, "it adds no bias and applies no activation");
    if (!bz_gpu_stream_state(env->stream, &session_kind, err))
        return bz_decline(err, "%s", err->message);
    bz_choices_add(choices, &(int){0}, sizeof(int), "the library's own choice");
    return true;
}

typedef struct kernel {
    bz_kernel base;
    const bz_problem *problem;
    const void *weights; /* or NULL when they come with each launch */
} kernel;

static int data_type(braze_dtype type) {
    switch (type) {
    case BRAZE_FLOAT16: return BZ_rocblas_datatype_f16_r;
    case BRAZE_BFLOAT16: return BZ_rocblas_datatype_bf16_r;
    case BRAZE_FLOAT64: return BZ_rocblas_datatype_f64_r;
    default: return BZ_rocblas_datatype_f32_r;
    }
}

static int operation(bz_blas_matrix m) {
    return m.transposed ? BZ_rocblas_operation_transpose : BZ_rocblas_operation_none;
}

static bool launch(bz_kernel *base, const bz_launch *l, bz_error *err) {
    const kernel *k = (kernel *)base;
    const bz_problem *p = k->problem;
    bz_blas_product q = bz_blas_product_at(p, weights_of(p), l->extents);
    braze_dtype compute = bz_dtype(p->anchor->type)->compute;
    int type = data_type(p->anchor->type), residual = p->epilogue.residual;
    void *result = l->outputs[0].data;
    const session *s = bz_gpu_stream_state(l->stream, &session_kind, err);
    return s &&
           call(err, rocblas_set_atomics_mode, s->handle,
                p->deterministic ? BZ_rocblas_atomics_not_allowed : BZ_rocblas_atomics_allowed) &&
           call(err, rocblas_gemm_strided_batched_ex, s->handle, operation(q.b), operation(q.a), (int)q.n, (int)q.m,
                (int)q.k, bz_blas_scale(compute, true), k->weights ? k->weights : l->inputs[1].data, type,
                (int)q.b.leading, q.b.batch_stride, l->inputs[0].data, type, (int)q.a.leading, q.a.batch_stride,
                bz_blas_scale(compute, residual != 0), residual ? l->inputs[residual].data : result, type, (int)q.n,
                q.m * q.n, result, type, (int)q.n, q.m * q.n, (int)q.batch, data_type(compute),
                BZ_rocblas_gemm_algo_standard, 0, 0);
}

static void destroy(bz_kernel *k) { bz_free(k); }

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)choice;
    const session *s = bz_gpu_stream_state(env->stream, &session_kind, err);
    bool holds = bz_blas_has_weights(p);
    const void *weights = s && holds ? bz_blas_fetch_weights(env, p, weights_of(p), err) : NULL;
    kernel *k = s && (weights || !holds) ? bz_allocate(1, sizeof *k, err) : NULL;
    if (!k)
        return NULL;
    *k = (kernel){{.launch = launch, .destroy = destroy, .held_inputs = holds ? 1U << 1 : 0}, p, weights};
    return &k->base;
}

const bz_engine bz_rocblas_engine = {.name = "rocblas", .propose = propose, .build = build};
