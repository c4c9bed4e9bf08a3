/* cuDNN's graph API, for a convolution and its epilogue. Its heuristic suggests two engines that we must not take, one
 * that is compiled at run time, and one with a knob; but for a residual, not the last. A ReLU turns NaN into 0, except
 * in that engine with STAND_IN_STRICT_NAN. A plain engine is the
 * fallback. Only compiled plans can be serialised, and only the same version reads them. */
#include "backends/cuda/cudnn/api.h"
#include "convolution.h"

#include <dlfcn.h>

enum { BAD_PARAMETER = 2000, NOT_SUPPORTED = 3000, INTERNAL_ERROR = 4000, COMPILATION_FAILED = 4001 };
enum {
    WINOGRAD = 6,
    FFT = 7,
    COMPILED = 8,
    WITH_KNOB = 9,
    PLAIN = 10,
    KNOB_TYPE = 3,
    KNOB_VALUE = 5,
    WORKSPACE = 2048
};
enum { MOST_ATTRIBUTES = 8, MOST_VALUES = 8, HANDLE = -1 };

/* All that a plan knows. */
typedef struct recipe {
    convolution conv;
    int64_t ids[OPERANDS]; /* 0 for one that is absent */
    int64_t engine, knob;
    size_t version;
} recipe;

typedef struct attribute {
    int name;
    int64_t count;
    union {
        int number;
        int64_t integers[MOST_VALUES];
        struct descriptor *children[MOST_VALUES];
        void *addresses[MOST_VALUES];
    };
} attribute;

typedef struct descriptor {
    int kind, attribute_count;
    bool is_final;
    attribute attributes[MOST_ATTRIBUTES];
    recipe recipe;
    void *stream; /* of a handle */
} descriptor;

EXPORT size_t cudnnGetVersion(void) {
    return (size_t)stand_in_number("STAND_IN_CUDNN", getenv("STAND_IN_UPGRADED") ? 92000 : 91900);
}
EXPORT size_t cudnnGetCudartVersion(void) { return (size_t)stand_in_number("STAND_IN_CUDNN_TOOLKIT", 13000); }
EXPORT const char *cudnnGetErrorString(int status) { return status ? "refused by the stand-in" : "success"; }
EXPORT void cudnnGetLastErrorString(char *message, size_t size) { memset(message, 0, size); }

EXPORT int cudnnBackendCreateDescriptor(int kind, descriptor **d) {
    if ((*d = stand_in_create(sizeof **d)))
        (*d)->kind = kind;
    return *d ? 0 : BZ_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

EXPORT int cudnnBackendDestroyDescriptor(descriptor *d) { return stand_in_destroy(d); }
EXPORT int cudnnCreate(descriptor **handle) { return cudnnBackendCreateDescriptor(HANDLE, handle); }
EXPORT int cudnnDestroy(descriptor *handle) { return stand_in_destroy(handle); }

EXPORT int cudnnSetStream(descriptor *handle, void *stream) {
    handle->stream = stream;
    return stand_in_fails() ? INTERNAL_ERROR : 0;
}

/* Zeros if it was not set. */
static const attribute *find(const descriptor *d, int name) {
    static const attribute absent;
    for (int i = 0; i < d->attribute_count; i++)
        if (d->attributes[i].name == name)
            return &d->attributes[i];
    return &absent;
}

static const descriptor *child(const descriptor *d, int name) { return find(d, name)->children[0]; }

static size_t size_of_type(int type) {
    switch (type) {
    case BZ_CUDNN_TYPE_BOOLEAN:
    case BZ_CUDNN_TYPE_CHAR: return 1;
    case BZ_CUDNN_TYPE_HANDLE:
    case BZ_CUDNN_TYPE_INT64:
    case BZ_CUDNN_TYPE_DOUBLE:
    case BZ_CUDNN_TYPE_VOID_PTR:
    case BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
    }
}

static void put(descriptor *d, int name, int type, int64_t count, const void *values) {
    attribute *a = &d->attributes[d->attribute_count++];
    *a = (attribute){name, count};
    memcpy(a->integers, values, (size_t)count * size_of_type(type));
}

EXPORT int cudnnBackendSetAttribute(descriptor *d, int name, int type, int64_t count, const void *values) {
    if (stand_in_fails())
        return INTERNAL_ERROR;
    if (name == BZ_CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION && count == sizeof d->recipe) {
        memcpy(&d->recipe, values, sizeof d->recipe);
        return 0;
    }
    bool sound = !d->is_final && d->attribute_count < MOST_ATTRIBUTES && count > 0 && count <= MOST_VALUES;
    for (int i = 0; sound && type == BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++)
        sound = ((descriptor *const *)values)[i]->is_final;
    if (!sound)
        return stand_in_refuse(BAD_PARAMETER, "a descriptor is final, or one that it is given is not");
    put(d, name, type, count, values);
    return 0;
}

static int64_t id_of(const descriptor *t) { return find(t, BZ_CUDNN_ATTR_TENSOR_UNIQUE_ID)->integers[0]; }

static void read_tensor(recipe *r, int role, const descriptor *d) {
    const attribute *dims = find(d, BZ_CUDNN_ATTR_TENSOR_DIMENSIONS), *strides = find(d, BZ_CUDNN_ATTR_TENSOR_STRIDES);
    int type = find(d, BZ_CUDNN_ATTR_TENSOR_DATA_TYPE)->number;
    tensor *t = &r->conv.tensors[role];
    *t = (tensor){type == BZ_CUDNN_DATA_HALF       ? HALF
                  : type == BZ_CUDNN_DATA_BFLOAT16 ? BFLOAT
                  : type == BZ_CUDNN_DATA_FLOAT    ? FLOAT
                                                   : DOUBLE,
                  (int)dims->count};
    for (int i = 0; i < t->rank; i++) {
        t->dims[i] = (int)dims->integers[i];
        t->strides[i] = (int)strides->integers[i];
    }
    r->ids[role] = id_of(d);
}

/* In each direction the window's attribute is followed by those of w, x and y. */
static void read_convolution(recipe *r, const descriptor *operation) {
    static const int windows[ROLES] = {[X] = BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                       [W] = BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                       [Y] = BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC};
    convolution *c = &r->conv;
    c->result = operation->kind == BZ_CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? Y
                : operation->kind == BZ_CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? X
                                                                                                     : W;
    const descriptor *window = child(operation, windows[c->result]);
    read_tensor(r, W, child(operation, windows[c->result] + 1));
    read_tensor(r, X, child(operation, windows[c->result] + 2));
    read_tensor(r, Y, child(operation, windows[c->result] + 3));
    c->window = (geometry){(int)find(window, BZ_CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)->integers[0],
                           c->tensors[W].dims[1] ? c->tensors[X].dims[1] / c->tensors[W].dims[1] : 1};
    for (int i = 0; i < c->window.spatial; i++) {
        c->window.before[i] = (int)find(window, BZ_CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)->integers[i];
        c->window.after[i] = (int)find(window, BZ_CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)->integers[i];
        c->window.strides[i] = (int)find(window, BZ_CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)->integers[i];
        c->window.dilations[i] = (int)find(window, BZ_CUDNN_ATTR_CONVOLUTION_DILATIONS)->integers[i];
    }
}

/* The last addend is the bias, and one before it the residual. */
static bool read_graph(recipe *r, const attribute *operations) {
    read_convolution(r, operations->children[0]);
    for (int i = 1; i < operations->count; i++) {
        const descriptor *step = operations->children[i],
                         *addend = child(step, BZ_CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
        if (r->conv.relu || id_of(child(step, BZ_CUDNN_ATTR_OPERATION_POINTWISE_XDESC)) != r->ids[Y])
            return stand_in_refuse(false, "the operations are not a chain that ends with its activation");
        r->conv.relu = !addend;
        if (addend) {
            r->ids[RESIDUAL] = r->ids[BIAS];
            r->ids[BIAS] = id_of(addend);
        }
        read_tensor(r, Y, child(step, BZ_CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    }
    return tensors_fit(&r->conv);
}

/* As the real one does when its own toolkit's cuBLASLt is not to be had by name. */
static void abort_without_cublas(void) {
    void *cublas =
        dlopen(cudnnGetCudartVersion() < 13000 ? "libcublasLt.so.12" : "libcublasLt.so.13", RTLD_LAZY | RTLD_NOLOAD);
    if (!cublas)
        abort();
    dlclose(cublas);
}

static bool has_code_for_card(void) {
    int card = stand_in_capability();
    return card < 75 ? cudnnGetVersion() < 91100 : card < 100 || cudnnGetCudartVersion() >= 12080;
}

static bool keeps_nan(const recipe *r) { return r->engine == WITH_KNOB && getenv("STAND_IN_STRICT_NAN"); }

static int finish_plan(descriptor *d) {
    abort_without_cublas();
    const descriptor *config = child(d, BZ_CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    if (!child(d, BZ_CUDNN_ATTR_EXECUTION_PLAN_HANDLE) || (!config && d->recipe.version != cudnnGetVersion()))
        return stand_in_refuse(BAD_PARAMETER, "a plan has no handle, or was serialised by another version");
    if (!config)
        return 0;
    d->recipe = config->recipe;
    d->recipe.version = cudnnGetVersion();
    if (d->recipe.engine == FFT || (d->recipe.engine == WITH_KNOB && d->recipe.knob != KNOB_VALUE))
        return stand_in_refuse(NOT_SUPPORTED, "the engine is inexact, or has lost its knob");
    if (d->recipe.engine == COMPILED && getenv("STAND_IN_NO_COMPILING"))
        return stand_in_refuse(COMPILATION_FAILED, "cuDNN was asked to compile");
    return 0;
}

static int finish(descriptor *d) {
    const descriptor *knob = child(d, BZ_CUDNN_ATTR_ENGINECFG_KNOB_CHOICES);
    switch (d->kind) {
    case BZ_CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        return read_graph(&d->recipe, find(d, BZ_CUDNN_ATTR_OPERATIONGRAPH_OPS)) ? 0 : BAD_PARAMETER;
    case BZ_CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        d->recipe = child(d, BZ_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)->recipe;
        return getenv("STAND_IN_NO_COMPILING") ? stand_in_refuse(NOT_SUPPORTED, "cuDNN was asked to guess") : 0;
    case BZ_CUDNN_BACKEND_ENGINE_DESCRIPTOR:
        d->recipe = child(d, BZ_CUDNN_ATTR_ENGINE_OPERATION_GRAPH)->recipe;
        d->recipe.engine = find(d, BZ_CUDNN_ATTR_ENGINE_GLOBAL_INDEX)->integers[0];
        return 0;
    case BZ_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
        d->recipe = child(d, BZ_CUDNN_ATTR_ENGINECFG_ENGINE)->recipe;
        d->recipe.knob = knob ? find(knob, BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)->integers[0] : 0;
        return 0;
    case BZ_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: return finish_plan(d);
    default: return 0;
    }
}

EXPORT int cudnnBackendFinalize(descriptor *d) {
    int status = stand_in_fails() ? INTERNAL_ERROR : finish(d);
    d->is_final = status == 0;
    return status;
}

/* Descriptors that are asked for are the caller's, to be filled. */
static void fill(descriptor *d, const recipe *r, int64_t engine) {
    d->recipe = *r;
    d->recipe.engine = engine;
    d->is_final = true;
}

static int64_t suggest(const descriptor *heuristic, int64_t room, descriptor **configs) {
    bool is_fallback = find(heuristic, BZ_CUDNN_ATTR_ENGINEHEUR_MODE)->number == BZ_CUDNN_HEUR_MODE_FALLBACK;
    int64_t count = is_fallback ? 1 : heuristic->recipe.ids[RESIDUAL] ? 3 : 4;
    for (int i = 0; i < count && i < room; i++)
        fill(configs[i], &heuristic->recipe, is_fallback ? PLAIN : WINOGRAD + i);
    return count;
}

static int64_t give_knobs(const descriptor *config, int64_t room, descriptor **knobs) {
    if (config->recipe.engine == WITH_KNOB && room > 0) {
        put(knobs[0], BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, BZ_CUDNN_TYPE_KNOB_TYPE, 1, &(int){KNOB_TYPE});
        put(knobs[0], BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, BZ_CUDNN_TYPE_INT64, 1, &(int64_t){KNOB_VALUE});
        knobs[0]->is_final = true;
    }
    return config->recipe.engine == WITH_KNOB;
}

static int64_t workspace_of(const recipe *r) { return r->engine == PLAIN ? 0 : WORKSPACE; }

EXPORT int cudnnBackendGetAttribute(descriptor *d, int name, int type, int64_t room, int64_t *count, void *values) {
    if (stand_in_fails())
        return INTERNAL_ERROR;
    if (!d->is_final)
        return stand_in_refuse(BAD_PARAMETER, "a descriptor was read before it was final");
    const recipe *r = &d->recipe;
    attribute answer = {name, 1};
    const void *source = answer.integers;
    switch (name) {
    case BZ_CUDNN_ATTR_ENGINEHEUR_RESULTS: *count = suggest(d, room, values); return 0;
    case BZ_CUDNN_ATTR_ENGINECFG_KNOB_CHOICES: *count = give_knobs(d, room, values); return 0;
    case BZ_CUDNN_ATTR_ENGINECFG_ENGINE: fill(*(descriptor **)values, r, r->engine); break;
    case BZ_CUDNN_ATTR_ENGINE_GLOBAL_INDEX: answer.integers[0] = r->engine; break;
    case BZ_CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE: answer.integers[0] = workspace_of(r); break;
    case BZ_CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
        answer = (attribute){name, r->engine <= FFT || keeps_nan(r),
                             .number = r->engine == FFT        ? BZ_CUDNN_NUMERICAL_NOTE_FFT
                                       : r->engine == WINOGRAD ? BZ_CUDNN_NUMERICAL_NOTE_WINOGRAD
                                                               : BZ_CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP};
        break;
    case BZ_CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
        answer = (attribute){name, r->engine == COMPILED, .number = BZ_CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION};
        break;
    case BZ_CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION:
        if (r->engine != COMPILED)
            return stand_in_refuse(NOT_SUPPORTED, "only a plan that is compiled at run time can be serialised");
        answer.count = sizeof *r;
        source = r;
        break;
    default: answer = *find(d, name);
    }
    *count = answer.count;
    if (room > 0 && type != BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR)
        memcpy(values, source, (size_t)(room < *count ? room : *count) * size_of_type(type));
    return 0;
}

EXPORT int cudnnBackendExecute(descriptor *handle, descriptor *plan, descriptor *pack) {
    const attribute *ids = find(pack, BZ_CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const void *workspace = find(pack, BZ_CUDNN_ATTR_VARIANT_PACK_WORKSPACE)->addresses[0];
    const recipe *r = &plan->recipe;
    convolution c = r->conv;
    int64_t expected = 0, found = 0;
    for (int role = 0; role < OPERANDS; role++) {
        expected += r->ids[role] != 0;
        for (int i = 0; i < ids->count; i++)
            if (ids->integers[i] == r->ids[role]) {
                c.data[role] = find(pack, BZ_CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->addresses[i];
                found++;
            }
    }
    if (!plan->is_final || !pack->is_final || child(plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_HANDLE) != handle ||
        found != expected || ids->count != expected || (workspace_of(r) && !stand_in_owns(workspace, WORKSPACE)))
        return stand_in_refuse(BAD_PARAMETER, "a plan has another handle, other tensors or too small a workspace");
    if (!has_code_for_card())
        return stand_in_refuse(INTERNAL_ERROR, "there is no code for this card");
    c.keeps_nan = keeps_nan(r);
    return enqueue_convolution(handle->stream, &c) ? INTERNAL_ERROR : 0;
}
