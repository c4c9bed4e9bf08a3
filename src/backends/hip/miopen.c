/* The engine "miopen": convolutions and their gradients through MIOpen.
 *
 * Immediate mode lists and runs the solutions. It guesses, unless MIOpen's own database has timings for the problem;
 * Find puts them there, and so is called before the choices are measured. */
#include "backends/backends.h"
#include "backends/hip/hip.h"
#include "backends/hip/miopen_api.h"
#include "backends/operands/convolution.h"
#include "os/lock.h"

#include <string.h>

static bz_library library;
static struct { BZ_MIOPEN_CALLS(BZ_CALL_POINTER) } mi;

static bz_version version(void *handle) {
    typedef int getter(size_t *, size_t *, size_t *);
    getter *get = (getter *)bz_library_symbol(handle, "miopenGetVersion");
    size_t major = 0, minor = 0, patch = 0;
    if (get)
        get(&major, &minor, &patch);
    return (bz_version){(int)major, (int)minor, (int)patch};
}

static void load(void) {
    static const char *const names[] = {BZ_MIOPEN_CALLS(BZ_CALL_NAME)};
    bz_library_spec spec = {
        .title = "MIOpen",
        .files = {"libMIOpen.so.1"},
        .version = version,
        .minimum = {3},
        .advice = "install ROCm's miopen-hip package, or set ROCM_PATH",
    };
    bz_hip_open_rocm_library(&library, spec);
    bz_library_bind(&library, (const void *)names, &mi, sizeof mi);
}

const bz_library *bz_miopen_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &library;
}

static bool check(const char *name, int status, bz_error *err) {
    return status == 0 || bz_fail(err, status == BZ_miopenStatusAllocFailed ? BRAZE_NO_MEMORY : BRAZE_DEVICE_FAILED,
                                  "%s failed: %s", name, mi.miopenGetErrorString(status));
}
#define call(err, name, ...) check(#name, mi.name(__VA_ARGS__), err)
/* The function <prefix><direction><name> for the convolution's direction. */
#define call_directed(d, err, prefix, name, ...)                                    \
    ((d)->result == BZ_DNN_Y   ? call(err, prefix##Forward##name, __VA_ARGS__)      \
     : (d)->result == BZ_DNN_X ? call(err, prefix##BackwardData##name, __VA_ARGS__) \
                               : call(err, prefix##BackwardWeights##name, __VA_ARGS__))
#define call_for(d, err, ...) call_directed(d, err, miopenConvolution, __VA_ARGS__)

static void *create_handle(bz_gpu_stream *stream, bz_error *err) {
    void *handle = NULL;
    return bz_library_ready(bz_miopen_library(), err) && call(err, miopenCreateWithStream, &handle, stream->handle)
               ? handle
               : NULL;
}

static void destroy_handle(void *handle) { mi.miopenDestroy(handle); }

static const bz_gpu_attachment handle_kind = {create_handle, destroy_handle};

typedef struct descriptors {
    bz_dnn_role result, first, second; /* the operands in MIOpen's order */
    void *tensors[BZ_DNN_ROLES], *window;
} descriptors;

static void forget(descriptors *d) {
    for (int role = 0; role < BZ_DNN_ROLES; role++)
        if (d->tensors[role])
            mi.miopenDestroyTensorDescriptor(d->tensors[role]);
    if (d->window)
        mi.miopenDestroyConvolutionDescriptor(d->window);
}

typedef struct integers {
    int at[2 + BZ_DNN_MAX_SPATIAL];
} integers;

static integers narrow(const int64_t *values, int64_t count) {
    integers result = {0};
    for (int i = 0; i < count; i++)
        result.at[i] = (int)values[i];
    return result;
}

/* `d` starts as zero, and is to be forgotten even after a failure. The groups come after the call that resets them. */
static bool describe(descriptors *d, const bz_dnn_convolution *c, bool deterministic, bz_error *err) {
    int type = c->type == BRAZE_FLOAT16    ? BZ_miopenHalf
               : c->type == BRAZE_BFLOAT16 ? BZ_miopenBFloat16
                                           : BZ_miopenFloat;
    int spatial = (int)c->spatial;
    d->result = c->result;
    d->first = c->result == BZ_DNN_Y ? BZ_DNN_W : BZ_DNN_Y;
    d->second = c->result == BZ_DNN_X ? BZ_DNN_W : BZ_DNN_X;
    for (int role = 0; role < BZ_DNN_ROLES; role++) {
        integers dims = narrow(c->tensors[role].dims, spatial + 2),
                 strides = narrow(c->tensors[role].strides, spatial + 2);
        if (!call(err, miopenCreateTensorDescriptor, &d->tensors[role]) ||
            !call(err, miopenSetTensorDescriptor, d->tensors[role], type, spatial + 2, dims.at, strides.at))
            return false;
    }
    integers padding = narrow(c->before, spatial), strides = narrow(c->strides, spatial),
             dilations = narrow(c->dilations, spatial);
    return call(err, miopenCreateConvolutionDescriptor, &d->window) &&
           call(err, miopenInitConvolutionNdDescriptor, d->window, spatial, padding.at, strides.at, dilations.at,
                BZ_miopenConvolution) &&
           call(err, miopenSetConvolutionGroupCount, d->window, (int)c->groups) &&
           call(err, miopenSetConvolutionAttribute, d->window, BZ_MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC,
                deterministic);
}

static bool accepts(const bz_problem *p, bz_dnn_convolution *c, bz_error *err) {
    if (!bz_dnn_describe(p, c, err))
        return false;
    if (p->epilogue.bias || p->epilogue.residual || p->epilogue.activation != BZ_ACTIVATION_NONE)
        return bz_decline(err, "it has no epilogue");
    if (c->type == BRAZE_FLOAT64)
        return bz_decline(err, "it has no convolution in float64");
    for (int role = 0; role < BZ_DNN_ROLES; role++)
        if (c->tensors[role].dims[0] > INT32_MAX || c->tensors[role].alignment < 16)
            return bz_decline(err, "an operand is too long, or not aligned to 16 bytes");
    return memcmp(c->before, c->after, sizeof c->before) == 0 || bz_decline(err, "the padding is uneven");
}

typedef struct recipe {
    uint64_t solution, workspace;
} recipe;

static const char *algorithm_name(int algorithm) {
    switch (algorithm) {
    case BZ_miopenConvolutionAlgoGEMM: return "GEMM";
    case BZ_miopenConvolutionAlgoDirect: return "direct";
    default: return "implicit GEMM";
    }
}

/* FFT and Winograd carry a NaN or an outlier to results whose windows do not hold it. ConvDirectNaiveConvFwd, Bwd and
 * Wrw are MIOpen's reference, which sums in double and is far slower than our own kernel. A solver keeps its number. */
static bool is_wanted(const bz_miopen_solution *s) {
    enum { FIRST_NAIVE = 85, LAST_NAIVE = 87 };
    return s->algorithm != BZ_miopenConvolutionAlgoFFT && s->algorithm != BZ_miopenConvolutionAlgoWinograd &&
           (s->id < FIRST_NAIVE || s->id > LAST_NAIVE);
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    bz_dnn_convolution conv;
    if (!accepts(p, &conv, err))
        return false;
    bz_miopen_solution solutions[BZ_MAX_CHOICES];
    size_t count = 0;
    descriptors d = {0};
    void *handle = bz_gpu_stream_state(env->stream, &handle_kind, err);
    bool ok = handle && describe(&d, &conv, p->deterministic, err) &&
              call_for(&d, err, GetSolution, handle, d.tensors[d.first], d.tensors[d.second], d.window,
                       d.tensors[d.result], BZ_COUNT(solutions), &count, solutions);
    forget(&d);
    if (!ok)
        return bz_decline(err, "%s", err->message);
    for (const bz_miopen_solution *s = solutions; s < solutions + count; s++)
        if (is_wanted(s))
            bz_choices_add(choices, &(recipe){s->id, s->workspace}, sizeof(recipe), "%s, solution %" PRIu64,
                           algorithm_name(s->algorithm), s->id);
    return choices->count > 0 || bz_decline(err, "it has no solution for these shapes but naive, Winograd or FFT ones");
}

/* `memory` has the tensors by their roles, and then the workspace. Their contents do not matter to a timing. */
static bool find(void *handle, const descriptors *d, void *const *memory, size_t workspace, bz_error *err) {
    bz_dnn_role first = d->result == BZ_DNN_Y ? d->second : d->first,
                second = d->result == BZ_DNN_Y ? d->first : d->second;
    bz_miopen_timing fastest;
    return call_directed(d, err, miopenFindConvolution, Algorithm, handle, d->tensors[first], memory[first],
                         d->tensors[second], memory[second], d->window, d->tensors[d->result], memory[d->result], 1,
                         &(int){0}, &fastest, memory[BZ_DNN_ROLES], workspace, false);
}

/* Find passes over the solutions that need more workspace than it is given. */
static void search(bz_build_env *env, const bz_problem *p, size_t most_workspace) {
    const bz_device_calls *calls = env->device->calls;
    bz_error ignored, *err = &ignored;
    bz_dnn_convolution conv;
    descriptors d = {0};
    size_t workspace = 0;
    void *memory[BZ_DNN_ROLES + 1] = {0};
    void *handle = accepts(p, &conv, err) ? bz_gpu_stream_state(env->stream, &handle_kind, err) : NULL;
    bool ready = handle && describe(&d, &conv, p->deterministic, err) &&
                 call_for(&d, err, GetWorkSpaceSize, handle, d.tensors[d.first], d.tensors[d.second], d.window,
                          d.tensors[d.result], &workspace);
    for (int role = 0; ready && role < BZ_DNN_ROLES; role++) {
        int64_t count = conv.tensors[role].dims[0] * conv.tensors[role].strides[0];
        ready = (memory[role] = calls->allocate(env->device, (size_t)(count * bz_dtype_size(conv.type)), false, err)) !=
                NULL;
    }
    workspace = most_workspace && workspace > most_workspace ? most_workspace : workspace;
    if (ready && (!workspace || (memory[BZ_DNN_ROLES] = calls->allocate(env->device, workspace, false, err)))) {
        find(handle, &d, memory, workspace, err);
        calls->wait(env->stream, err);
    }
    for (size_t i = 0; i < BZ_COUNT(memory); i++)
        if (memory[i])
            calls->release(env->device, memory[i], false);
    forget(&d);
}

typedef struct kernel {
    bz_kernel base;
    descriptors descriptors;
    uint64_t solution;
} kernel;

static bool launch(bz_kernel *base, const bz_launch *l, bz_error *err) {
    const kernel *k = (kernel *)base;
    const descriptors *d = &k->descriptors;
    void *data[BZ_DNN_ROLES];
    bz_dnn_addresses(d->result, l, data);
    void *handle = bz_gpu_stream_state(l->stream, &handle_kind, err);
    return handle && call_for(d, err, Immediate, handle, d->tensors[d->first], data[d->first], d->tensors[d->second],
                              data[d->second], d->window, d->tensors[d->result], data[d->result],
                              base->workspace ? l->workspace : NULL, base->workspace, k->solution);
}

static void destroy(bz_kernel *base) {
    forget(&((kernel *)base)->descriptors);
    bz_free(base);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    recipe r;
    bz_dnn_convolution conv;
    memcpy(&r, choice->recipe, sizeof r);
    void *handle = bz_gpu_stream_state(env->stream, &handle_kind, err);
    kernel *k = handle && accepts(p, &conv, err) ? bz_allocate(1, sizeof *k, err) : NULL;
    if (!k)
        return NULL;
    *k = (kernel){{.launch = launch, .destroy = destroy, .workspace = r.workspace}, .solution = r.solution};
    descriptors *d = &k->descriptors;
    if (!describe(d, &conv, p->deterministic, err) ||
        !call_for(d, err, CompileSolution, handle, d->tensors[d->first], d->tensors[d->second], d->window,
                  d->tensors[d->result], r.solution)) {
        destroy(&k->base);
        return NULL;
    }
    bz_problem_fix(p);
    return &k->base;
}

const bz_engine bz_miopen_engine = {.name = "miopen", .propose = propose, .build = build, .search = search};
