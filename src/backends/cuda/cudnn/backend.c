/* Opens cuDNN, and spells out its descriptors. */
#include "backends/cuda/cudnn/backend.h"

#include "backends/cuda/cuda.h"
#include "os/lock.h"

#include <string.h>

enum { MOST_SUGGESTIONS = 96, MOST_NOTES = 32, MOST_KNOB_TYPES = 64 };

static bz_library library;
static struct { BZ_CUDNN_CALLS(BZ_CALL_POINTER) } dnn;

static bz_version version(void *handle) {
    size_t (*get)(void) = (size_t(*)(void))bz_library_symbol(handle, "cudnnGetVersion");
    int number = get ? (int)get() : 0, major_unit = number < 10000 ? 1000 : 10000; /* 8907, but 91900 */
    return (bz_version){number / major_unit, number % major_unit / 100, number % 100};
}

/* The builds for CUDA 12 and 13 have one name. Each opens its own toolkit's cuBLASLt by name, at some later call, and
 * aborts the process if that is missing. */
static bool suits(void *handle, bz_error *reason) {
    size_t (*get)(void) = (size_t(*)(void))bz_library_symbol(handle, "cudnnGetCudartVersion");
    int toolkit = get ? (int)(get() / 1000) : 0, driver = bz_cuda_driver_major();
    if (driver && toolkit > driver)
        return bz_fail(reason, BRAZE_NO_DEVICE, "is built for CUDA %d, but the driver is of CUDA %d", toolkit, driver);
    return !toolkit || bz_cublas_preload(toolkit, reason) ||
           bz_fail(reason, BRAZE_NO_DEVICE, "needs the cuBLASLt of CUDA %d: %s", toolkit, reason->message);
}

static void load(void) {
    static const char *const names[] = {BZ_CUDNN_CALLS(BZ_CALL_NAME)};
    bz_library_spec spec = {
        .title = "cuDNN",
        .files = {"libcudnn.so.9", "libcudnn.so.8", "libcudnn.so.7"},
        .variable = "CUDA_HOME",
        .root = "/usr/local/cuda",
        .wheel = "cudnn",
        .version = version,
        .minimum = {9},
        .suits = suits,
        .shunned_wheel = bz_cuda_driver_major() == 12 ? "_cu13" : NULL,
        .part = "libcudnn_graph.so.9",
        .prefers_newest = true,
        .advice = "pip install nvidia-cudnn-cu13 (for CUDA 12, nvidia-cudnn-cu12), or set CUDA_HOME",
    };
    bz_library_open(&library, &spec);
    /* cuDNN finds its own parts beside it. NVRTC it opens by name, which works wherever that is once we have. */
    if (bz_library_bind(&library, (const void *)names, &dnn, sizeof dnn))
        bz_nvrtc_library();
}

const bz_library *bz_cudnn_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &library;
}

/* `what` is the call with its descriptor or attribute. */
static bool check(const char *what, int status, bz_error *err) {
    if (status == 0)
        return true;
    char reason[400] = "";
    dnn.cudnnGetLastErrorString(reason, sizeof reason - 1);
    for (char *line_end = reason; (line_end = strchr(line_end, '\n'));)
        *line_end = ' ';
    bool memory = status == BZ_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                  status == BZ_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return bz_fail(err, memory ? BRAZE_NO_MEMORY : BRAZE_DEVICE_FAILED, "%s failed: %s%s%s", what,
                   dnn.cudnnGetErrorString(status), reason[0] ? ": " : "", reason);
}
#define call(err, name, ...) check(#name, dnn.name(__VA_ARGS__), err)

size_t bz_cudnn_toolkit(void) { return dnn.cudnnGetCudartVersion(); }

/* Such a pair plans without complaint, and fails at launch. Release 9.11 dropped the cards before Turing, and Blackwell
 * came with 9.7, in the builds for CUDA 12.8. */
static bool has_code_for(const bz_gpu_properties *card, bz_error *err) {
    enum { BLACKWELL = 100 };
    int release = library.version.major * 100 + library.version.minor, toolkit = (int)bz_cudnn_toolkit();
    const char *needed =
        card->capability < BZ_CUDA_13_OLDEST && (release >= 911 || toolkit >= 13000) ? "9.10 or earlier, for CUDA 12"
        : card->capability >= BLACKWELL && (release < 907 || toolkit < 12080) ? "9.7 or later, for CUDA 12.8 or later"
                                                                              : NULL;
    return !needed || bz_fail(err, BRAZE_UNSUPPORTED, "cuDNN %d.%d has no code for %s, which needs %s",
                              library.version.major, library.version.minor, card->target, needed);
}

void *bz_cudnn_handle_create(const bz_device *device, void *stream, bz_error *err) {
    void *handle = NULL;
    if (!bz_library_ready(bz_cudnn_library(), err) || !has_code_for(bz_gpu_properties_of(device), err) ||
        !call(err, cudnnCreate, &handle))
        return NULL;
    if (call(err, cudnnSetStream, handle, stream))
        return handle;
    dnn.cudnnDestroy(handle);
    return NULL;
}

void bz_cudnn_handle_destroy(void *handle) { dnn.cudnnDestroy(handle); }

static void destroy_from(bz_cudnn_descriptors *owner, size_t first) {
    while (owner->count > first)
        dnn.cudnnBackendDestroyDescriptor(owner->items[--owner->count]);
}

void bz_cudnn_descriptors_free(bz_cudnn_descriptors *owner) {
    destroy_from(owner, 0);
    bz_free((void *)owner->items);
    *owner = (bz_cudnn_descriptors){0};
}

/* It keeps its first failure, and then ignores all calls. */
typedef struct builder {
    bz_cudnn_descriptors *owner;
    bz_error *err;
    bool failed;
} builder;

static void *create(builder *b, int kind) {
    void *descriptor = NULL;
    b->failed = b->failed || !call(b->err, cudnnBackendCreateDescriptor, kind, &descriptor);
    if (!b->failed && !bz_push(b->owner, b->err, descriptor)) {
        dnn.cudnnBackendDestroyDescriptor(descriptor);
        b->failed = true;
    }
    return b->failed ? NULL : descriptor;
}

static void set(builder *b, void *descriptor, int attribute, int type, int64_t count, const void *values) {
    if (!b->failed && !call(b->err, cudnnBackendSetAttribute, descriptor, attribute, type, count, values)) {
        bz_error_prefix(b->err, "attribute %d", attribute);
        b->failed = true;
    }
}

static void set_enum(builder *b, void *descriptor, int attribute, int type, int value) {
    set(b, descriptor, attribute, type, 1, &value);
}

static void set_integers(builder *b, void *descriptor, int attribute, int64_t count, const int64_t *values) {
    set(b, descriptor, attribute, BZ_CUDNN_TYPE_INT64, count, values);
}

static void set_child(builder *b, void *descriptor, int attribute, void *child) {
    set(b, descriptor, attribute, BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&child);
}

static void set_scale(builder *b, void *descriptor, int attribute, bool wide, int value) {
    if (wide)
        set(b, descriptor, attribute, BZ_CUDNN_TYPE_DOUBLE, 1, &(double){value});
    else
        set(b, descriptor, attribute, BZ_CUDNN_TYPE_FLOAT, 1, &(float){(float)value});
}

/* How many values there were. */
static int64_t get(builder *b, void *descriptor, int attribute, int type, int64_t room, void *values) {
    int64_t count = 0;
    if (!b->failed && !call(b->err, cudnnBackendGetAttribute, descriptor, attribute, type, room, &count, values)) {
        bz_error_prefix(b->err, "attribute %d", attribute);
        b->failed = true;
    }
    return b->failed ? 0 : room ? bz_min(count, room) : count;
}

static void *finish(builder *b, void *descriptor, const char *what) {
    if (!b->failed && !call(b->err, cudnnBackendFinalize, descriptor)) {
        bz_error_prefix(b->err, "%s", what);
        b->failed = true;
    }
    return b->failed ? NULL : descriptor;
}

static int data_type(braze_dtype type) {
    switch (type) {
    case BRAZE_FLOAT16: return BZ_CUDNN_DATA_HALF;
    case BRAZE_BFLOAT16: return BZ_CUDNN_DATA_BFLOAT16;
    case BRAZE_FLOAT64: return BZ_CUDNN_DATA_DOUBLE;
    default: return BZ_CUDNN_DATA_FLOAT;
    }
}

static int64_t unique_id(int tensor) { return tensor + 1; }

/* Numbers from BZ_CUDNN_TENSORS on are results between operations, which never reach memory. */
static void *tensor(builder *b, const bz_dnn_convolution *conv, int number, const bz_dnn_tensor *t) {
    void *d = create(b, BZ_CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    bool between = number >= BZ_CUDNN_TENSORS;
    set_enum(b, d, BZ_CUDNN_ATTR_TENSOR_DATA_TYPE, BZ_CUDNN_TYPE_DATA_TYPE,
             between ? BZ_CUDNN_DATA_FLOAT : data_type(conv->type));
    set_integers(b, d, BZ_CUDNN_ATTR_TENSOR_DIMENSIONS, conv->spatial + 2, t->dims);
    set_integers(b, d, BZ_CUDNN_ATTR_TENSOR_STRIDES, conv->spatial + 2, t->strides);
    set_integers(b, d, BZ_CUDNN_ATTR_TENSOR_UNIQUE_ID, 1, &(int64_t){unique_id(number)});
    set_integers(b, d, BZ_CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 1, &t->alignment);
    if (between)
        set(b, d, BZ_CUDNN_ATTR_TENSOR_IS_VIRTUAL, BZ_CUDNN_TYPE_BOOLEAN, 1, &between);
    return finish(b, d, "a tensor");
}

static void *window(builder *b, const bz_dnn_convolution *conv) {
    void *d = create(b, BZ_CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set_enum(b, d, BZ_CUDNN_ATTR_CONVOLUTION_COMP_TYPE, BZ_CUDNN_TYPE_DATA_TYPE,
             data_type(bz_dtype(conv->type)->compute));
    set_enum(b, d, BZ_CUDNN_ATTR_CONVOLUTION_CONV_MODE, BZ_CUDNN_TYPE_CONVOLUTION_MODE, BZ_CUDNN_CROSS_CORRELATION);
    set_integers(b, d, BZ_CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 1, &conv->spatial);
    set_integers(b, d, BZ_CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, conv->spatial, conv->before);
    set_integers(b, d, BZ_CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, conv->spatial, conv->after);
    set_integers(b, d, BZ_CUDNN_ATTR_CONVOLUTION_DILATIONS, conv->spatial, conv->dilations);
    set_integers(b, d, BZ_CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, conv->spatial, conv->strides);
    return finish(b, d, "the window");
}

/* Each direction has its own names for the same attributes. By the role of the result. */
static const struct direction {
    int kind, alpha, beta, window, tensors[BZ_DNN_ROLES];
} directions[BZ_DNN_ROLES] = {
    [BZ_DNN_Y] = {BZ_CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                  {BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                   BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
    [BZ_DNN_X] = {BZ_CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                  {BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                   BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
    [BZ_DNN_W] = {BZ_CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                  BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                  {BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                   BZ_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}},
};

static void *convolution(builder *b, const bz_dnn_convolution *conv, void *y) {
    const struct direction *names = &directions[conv->result];
    void *x = tensor(b, conv, BZ_DNN_X, &conv->tensors[BZ_DNN_X]),
         *w = tensor(b, conv, BZ_DNN_W, &conv->tensors[BZ_DNN_W]);
    void *settings = window(b, conv), *d = create(b, names->kind);
    set_child(b, d, names->tensors[BZ_DNN_X], x);
    set_child(b, d, names->tensors[BZ_DNN_W], w);
    set_child(b, d, names->tensors[BZ_DNN_Y], y);
    set_child(b, d, names->window, settings);
    set_scale(b, d, names->alpha, conv->type == BRAZE_FLOAT64, 1);
    set_scale(b, d, names->beta, conv->type == BRAZE_FLOAT64, 0);
    return finish(b, d, "the convolution");
}

/* y = x + addend, or with no addend y = relu(x). */
static void *pointwise(builder *b, void *x, void *addend, void *y) {
    void *function = create(b, BZ_CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set_enum(b, function, BZ_CUDNN_ATTR_POINTWISE_MODE, BZ_CUDNN_TYPE_POINTWISE_MODE,
             addend ? BZ_CUDNN_POINTWISE_ADD : BZ_CUDNN_POINTWISE_RELU_FWD);
    set_enum(b, function, BZ_CUDNN_ATTR_POINTWISE_MATH_PREC, BZ_CUDNN_TYPE_DATA_TYPE, BZ_CUDNN_DATA_FLOAT);
    if (!addend) {
        set_enum(b, function, BZ_CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, BZ_CUDNN_TYPE_NAN_PROPOGATION,
                 BZ_CUDNN_PROPAGATE_NAN);
        set(b, function, BZ_CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, BZ_CUDNN_TYPE_DOUBLE, 1, &(double){0});
        set(b, function, BZ_CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, BZ_CUDNN_TYPE_DOUBLE, 1,
            &bz_dtype(BRAZE_FLOAT32)->largest);
        set(b, function, BZ_CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, BZ_CUDNN_TYPE_DOUBLE, 1, &(double){0});
    }
    finish(b, function, "a pointwise function");
    void *d = create(b, BZ_CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    set_child(b, d, BZ_CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function);
    set_child(b, d, BZ_CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    set_child(b, d, BZ_CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    set_scale(b, d, BZ_CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, false, 1);
    set_scale(b, d, BZ_CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, false, 1);
    if (addend)
        set_child(b, d, BZ_CUDNN_ATTR_OPERATION_POINTWISE_BDESC, addend);
    return finish(b, d, "a pointwise operation");
}

static void *residual_tensor(builder *b, const bz_cudnn_graph *graph) {
    bz_dnn_tensor t = graph->conv.tensors[BZ_DNN_Y];
    t.alignment = graph->residual_alignment;
    return tensor(b, &graph->conv, BZ_CUDNN_RESIDUAL, &t);
}

static void *bias_tensor(builder *b, const bz_cudnn_graph *graph) {
    int64_t channels = graph->conv.tensors[BZ_DNN_Y].dims[1];
    bz_dnn_tensor t = {{1, channels, 1, 1, 1}, {channels, 1, channels, channels, channels}, graph->bias_alignment};
    return tensor(b, &graph->conv, BZ_CUDNN_BIAS, &t);
}

/* The precompiled engines match only this order: convolution, residual, bias, activation. */
void *bz_cudnn_operations(void *handle, const bz_cudnn_graph *graph, bz_cudnn_descriptors *owner, bz_error *err) {
    builder b = {owner, err};
    const bz_dnn_convolution *conv = &graph->conv;
    int count = 1 + (graph->residual_alignment != 0) + (graph->bias_alignment != 0) + (graph->relu != 0), at = 1;
    void *results[4] = {0}, *operations[4] = {0};
    for (int i = 0; i < count; i++)
        results[i] = tensor(&b, conv, i == count - 1 ? BZ_DNN_Y : BZ_CUDNN_TENSORS + i, &conv->tensors[BZ_DNN_Y]);
    operations[0] = convolution(&b, conv, results[0]);
    if (graph->residual_alignment) {
        operations[at] = pointwise(&b, results[at - 1], residual_tensor(&b, graph), results[at]);
        at++;
    }
    if (graph->bias_alignment) {
        operations[at] = pointwise(&b, results[at - 1], bias_tensor(&b, graph), results[at]);
        at++;
    }
    if (graph->relu)
        operations[at] = pointwise(&b, results[at - 1], NULL, results[at]);
    void *d = create(&b, BZ_CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(&b, d, BZ_CUDNN_ATTR_OPERATIONGRAPH_OPS, BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR, count, (const void *)operations);
    set(&b, d, BZ_CUDNN_ATTR_OPERATIONGRAPH_HANDLE, BZ_CUDNN_TYPE_HANDLE, 1, (const void *)&handle);
    return finish(&b, d, "the operation graph");
}

/* cuDNN fills in descriptors that the caller has made. */
static int64_t get_children(builder *b, void *descriptor, int attribute, int kind, int64_t room, void **children) {
    for (int64_t i = 0; i < room; i++)
        children[i] = create(b, kind);
    return room ? get(b, descriptor, attribute, BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR, room, (void *)children) : 0;
}

static uint32_t get_notes(builder *b, void *engine, int attribute, int type) {
    int notes[MOST_NOTES] = {0};
    uint32_t bits = 0;
    int64_t count = bz_min(get(b, engine, attribute, type, 0, NULL), MOST_NOTES);
    for (int64_t i = count ? get(b, engine, attribute, type, count, notes) : 0; i-- > 0;)
        bits |= notes[i] < MOST_NOTES ? 1U << notes[i] : 0;
    return bits;
}

/* False for one that has more knobs than a recipe holds. */
static bool read_candidate(builder *b, void *config, bz_cudnn_candidate *out) {
    size_t first = b->owner->count;
    void *engine = NULL, *knobs[MOST_KNOB_TYPES];
    int64_t index = 0;
    get_children(b, config, BZ_CUDNN_ATTR_ENGINECFG_ENGINE, BZ_CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1, &engine);
    get(b, engine, BZ_CUDNN_ATTR_ENGINE_GLOBAL_INDEX, BZ_CUDNN_TYPE_INT64, 1, &index);
    int64_t count = get_children(b, config, BZ_CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                 BZ_CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, MOST_KNOB_TYPES, knobs);
    *out = (bz_cudnn_candidate){.config = {(int32_t)index, (int32_t)count}};
    out->numerics = get_notes(b, engine, BZ_CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, BZ_CUDNN_TYPE_NUMERICAL_NOTE);
    out->behaviour = get_notes(b, engine, BZ_CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, BZ_CUDNN_TYPE_BEHAVIOR_NOTE);
    for (int i = 0; i < count && i < BZ_CUDNN_MAX_KNOBS; i++) {
        int type = 0;
        get(b, knobs[i], BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, BZ_CUDNN_TYPE_KNOB_TYPE, 1, &type);
        get(b, knobs[i], BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, BZ_CUDNN_TYPE_INT64, 1, &out->config.values[i]);
        out->config.knobs[i] = (uint8_t)type;
    }
    destroy_from(b->owner, first);
    return !b->failed && count <= BZ_CUDNN_MAX_KNOBS;
}

bool bz_cudnn_suggest(void *operations, int mode, bz_cudnn_candidates *candidates, bz_error *err) {
    bz_cudnn_descriptors scratch = {0};
    builder b = {&scratch, err};
    void *heuristic = create(&b, BZ_CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR), *configs[MOST_SUGGESTIONS];
    set_child(&b, heuristic, BZ_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations);
    set_enum(&b, heuristic, BZ_CUDNN_ATTR_ENGINEHEUR_MODE, BZ_CUDNN_TYPE_HEUR_MODE, mode);
    finish(&b, heuristic, "the heuristic");
    int64_t count = get(&b, heuristic, BZ_CUDNN_ATTR_ENGINEHEUR_RESULTS, BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL);
    count = get_children(&b, heuristic, BZ_CUDNN_ATTR_ENGINEHEUR_RESULTS, BZ_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                         bz_min(count, MOST_SUGGESTIONS), configs);
    for (int64_t i = 0; i < count; i++) {
        bz_cudnn_candidate candidate;
        if (read_candidate(&b, configs[i], &candidate))
            b.failed = !bz_push(candidates, err, candidate);
    }
    bz_cudnn_descriptors_free(&scratch);
    return !b.failed;
}

/* After a failure, the descriptors from `first` on are gone. */
static void *finish_plan(builder *b, void *plan, void *handle, size_t first, int64_t *workspace) {
    set(b, plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_HANDLE, BZ_CUDNN_TYPE_HANDLE, 1, (const void *)&handle);
    finish(b, plan, "the execution plan");
    get(b, plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, BZ_CUDNN_TYPE_INT64, 1, workspace);
    if (b->failed)
        destroy_from(b->owner, first);
    return b->failed ? NULL : plan;
}

void *bz_cudnn_plan(void *handle, void *operations, const bz_cudnn_config *config, bz_cudnn_descriptors *owner,
                    int64_t *workspace, bz_error *err) {
    builder b = {owner, err};
    size_t first = owner->count;
    int knob_count = (int)bz_min(config->knob_count, BZ_CUDNN_MAX_KNOBS);
    void *engine = create(&b, BZ_CUDNN_BACKEND_ENGINE_DESCRIPTOR), *knobs[BZ_CUDNN_MAX_KNOBS];
    set_child(&b, engine, BZ_CUDNN_ATTR_ENGINE_OPERATION_GRAPH, operations);
    set_integers(&b, engine, BZ_CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1, &(int64_t){config->engine});
    finish(&b, engine, "the engine");
    for (int i = 0; i < knob_count; i++) {
        knobs[i] = create(&b, BZ_CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
        set_enum(&b, knobs[i], BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, BZ_CUDNN_TYPE_KNOB_TYPE, config->knobs[i]);
        set_integers(&b, knobs[i], BZ_CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, 1, &config->values[i]);
        finish(&b, knobs[i], "a knob");
    }
    void *settings = create(&b, BZ_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    set_child(&b, settings, BZ_CUDNN_ATTR_ENGINECFG_ENGINE, engine);
    if (knob_count > 0)
        set(&b, settings, BZ_CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, BZ_CUDNN_TYPE_BACKEND_DESCRIPTOR, knob_count,
            (const void *)knobs);
    finish(&b, settings, "the engine's configuration");
    void *plan = create(&b, BZ_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set_child(&b, plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, settings);
    if (finish_plan(&b, plan, handle, first, workspace))
        return plan;
    bz_error_prefix(err, "engine %d", config->engine);
    return NULL;
}

char *bz_cudnn_write_plan(void *plan, size_t *size, bz_error *err) {
    builder b = {NULL, err};
    int64_t count = get(&b, plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, BZ_CUDNN_TYPE_CHAR, 0, NULL);
    char *text = b.failed ? NULL : bz_allocate((size_t)count, 1, err);
    if (text)
        *size =
            (size_t)get(&b, plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, BZ_CUDNN_TYPE_CHAR, count, text);
    if (!b.failed)
        return text;
    bz_free(text);
    return NULL;
}

void *bz_cudnn_read_plan(void *handle, const char *text, size_t size, bz_cudnn_descriptors *owner, int64_t *workspace,
                         bz_error *err) {
    builder b = {owner, err};
    size_t first = owner->count;
    void *plan = create(&b, BZ_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set(&b, plan, BZ_CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, BZ_CUDNN_TYPE_CHAR, (int64_t)size, text);
    return finish_plan(&b, plan, handle, first, workspace);
}

bool bz_cudnn_execute(void *handle, void *plan, void *const addresses[BZ_CUDNN_TENSORS], void *workspace,
                      bz_error *err) {
    void *present[BZ_CUDNN_TENSORS], *pack = NULL;
    int64_t ids[BZ_CUDNN_TENSORS], count = 0;
    for (int i = 0; i < BZ_CUDNN_TENSORS; i++)
        if (addresses[i]) {
            present[count] = addresses[i];
            ids[count++] = unique_id(i);
        }
    if (!call(err, cudnnBackendCreateDescriptor, BZ_CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack))
        return false;
    builder b = {NULL, err};
    set(&b, pack, BZ_CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, BZ_CUDNN_TYPE_VOID_PTR, count, (const void *)present);
    set_integers(&b, pack, BZ_CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, count, ids);
    set(&b, pack, BZ_CUDNN_ATTR_VARIANT_PACK_WORKSPACE, BZ_CUDNN_TYPE_VOID_PTR, 1, (const void *)&workspace);
    bool ok = finish(&b, pack, "the addresses") && call(err, cudnnBackendExecute, handle, plan, pack);
    dnn.cudnnBackendDestroyDescriptor(pack);
    return ok;
}
