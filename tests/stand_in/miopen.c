/* MIOpen's immediate mode for convolutions. It offers two solutions, of which the second needs a workspace. */
#include "backends/hip/miopen_api.h"
#include "elements.h"
#include "stand_in.h"

#include <stdlib.h>

enum { BAD_PARAMETER = 3, INTERNAL_ERROR = 5, DIRECT = 85, WITH_WORKSPACE = 107, WORKSPACE = 1000 };
enum { GREEDY_WORKSPACE = 20000000 };

typedef struct tensor {
    element_type type;
    int rank, dims[5], strides[5];
} tensor;

typedef struct geometry {
    int spatial, groups, padding[3], strides[3], dilations[3];
} geometry;

EXPORT int miopenGetVersion(size_t *major, size_t *minor, size_t *patch) {
    *major = 3;
    *minor = 4;
    *patch = 0;
    return 0;
}

EXPORT const char *miopenGetErrorString(int status) {
    return status ? "refused by the stand-in" : "miopenStatusSuccess";
}

/* The handle is its stream. */
EXPORT int miopenCreateWithStream(void **handle, void *stream) {
    *handle = stream;
    return 0;
}

EXPORT int miopenDestroy(void *handle) { return handle ? 0 : BAD_PARAMETER; }

static int create(void **descriptor, size_t size) {
    *descriptor = calloc(1, size);
    return *descriptor ? 0 : BZ_miopenStatusAllocFailed;
}

static int destroy(void *descriptor) {
    free(descriptor);
    return 0;
}

EXPORT int miopenCreateTensorDescriptor(void **t) { return create(t, sizeof(tensor)); }
EXPORT int miopenCreateConvolutionDescriptor(void **w) { return create(w, sizeof(geometry)); }
EXPORT int miopenDestroyTensorDescriptor(void *t) { return destroy(t); }
EXPORT int miopenDestroyConvolutionDescriptor(void *w) { return destroy(w); }

EXPORT int miopenSetTensorDescriptor(tensor *t, int type, int rank, const int *dims, const int *strides) {
    *t = (tensor){type == BZ_miopenHalf       ? HALF
                  : type == BZ_miopenBFloat16 ? BFLOAT
                  : type == BZ_miopenFloat    ? FLOAT
                                              : NO_TYPE,
                  rank};
    bool sound = t->type && (rank == 4 || rank == 5);
    for (int i = 0; sound && i < rank; i++) {
        t->dims[i] = dims[i];
        t->strides[i] = strides[i];
        sound = dims[i] > 0 && strides[i] > 0;
    }
    return sound ? 0 : stand_in_refuse(BAD_PARAMETER, "MIOpen has no convolution of this type, rank or size");
}

/* As in the real one, this resets the groups. */
EXPORT int miopenInitConvolutionNdDescriptor(geometry *w, int spatial, const int *padding, const int *strides,
                                             const int *dilations, int mode) {
    *w = (geometry){spatial, 1};
    bool sound = (spatial == 2 || spatial == 3) && mode == BZ_miopenConvolution;
    for (int i = 0; sound && i < spatial; i++) {
        w->padding[i] = padding[i];
        w->strides[i] = strides[i];
        w->dilations[i] = dilations[i];
        sound = padding[i] >= 0 && strides[i] > 0 && dilations[i] > 0;
    }
    return sound ? 0 : stand_in_refuse(BAD_PARAMETER, "MIOpen has no such window");
}

EXPORT int miopenSetConvolutionGroupCount(geometry *w, int groups) {
    w->groups = groups;
    return groups > 0 ? 0 : BAD_PARAMETER;
}

EXPORT int miopenSetConvolutionAttribute(geometry *w, int attribute, int value) {
    return w && attribute == BZ_MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC && (value == 0 || value == 1) ? 0
                                                                                                      : BAD_PARAMETER;
}

enum { X, W, Y, ROLES };

typedef struct convolution {
    int result;
    tensor tensors[ROLES];
    geometry window;
    void *data[ROLES];
} convolution;

/* For each result, the roles of the first and the second operand. */
static const int operands[ROLES][2] = {[Y] = {W, X}, [X] = {Y, W}, [W] = {Y, X}};

static int64_t element_count(const tensor *t) {
    int64_t count = 1;
    for (int i = 0; i < t->rank; i++)
        count *= t->dims[i];
    return count;
}

static bool describe(convolution *c, int result, const tensor *a, const tensor *b, const geometry *win,
                     const tensor *out) {
    *c = (convolution){result, .window = *win};
    c->tensors[operands[result][0]] = *a;
    c->tensors[operands[result][1]] = *b;
    c->tensors[result] = *out;
    const int *x = c->tensors[X].dims, *w = c->tensors[W].dims, *y = c->tensors[Y].dims;
    bool sound = x[0] == y[0] && x[1] == w[1] * win->groups && y[1] == w[0] && w[0] % win->groups == 0;
    for (int role = 0; role < ROLES; role++)
        sound = sound && c->tensors[role].type == a->type && c->tensors[role].rank == win->spatial + 2;
    for (int i = 0; sound && i < win->spatial; i++)
        sound =
            y[i + 2] == (x[i + 2] + 2 * win->padding[i] - (w[i + 2] - 1) * win->dilations[i] - 1) / win->strides[i] + 1;
    return sound || stand_in_refuse(false, "the tensors do not fit the convolution");
}

/* Splits a row-major position into `at`, and gives its offset. */
static int64_t locate(const tensor *t, int64_t position, int *at) {
    int64_t offset = 0;
    for (int i = t->rank - 1; i >= 0; position /= t->dims[i--]) {
        at[i] = (int)(position % t->dims[i]);
        offset += (int64_t)at[i] * t->strides[i];
    }
    return offset;
}

/* The element of x that those of y and w meet, or -1 in the padding. */
static int64_t offset_in_x(const convolution *c, const int *y, const int *w) {
    const tensor *x = &c->tensors[X];
    int group = y[1] / (c->tensors[Y].dims[1] / c->window.groups);
    int64_t offset = (int64_t)y[0] * x->strides[0] + (int64_t)(group * c->tensors[W].dims[1] + w[1]) * x->strides[1];
    for (int i = 0; i < c->window.spatial; i++) {
        int at = y[i + 2] * c->window.strides[i] + w[i + 2] * c->window.dilations[i] - c->window.padding[i];
        if (at < 0 || at >= x->dims[i + 2])
            return -1;
        offset += (int64_t)at * x->strides[i + 2];
    }
    return offset;
}

/* All three directions sum over the same triples of elements. */
static bool convolve(const void *argument) {
    const convolution *c = argument;
    const tensor *t = c->tensors;
    int first = operands[c->result][0], second = operands[c->result][1], y[5] = {0}, w[5] = {0};
    int64_t count = element_count(&t[c->result]), taps = element_count(&t[W]) / t[W].dims[0], at[ROLES];
    double *sums = calloc((size_t)count, sizeof *sums);
    if (!sums)
        return false;
    for (int64_t i = element_count(&t[Y]) - 1; i >= 0; i--) {
        at[Y] = locate(&t[Y], i, y);
        for (int64_t tap = 0; tap < taps; tap++) {
            at[W] = locate(&t[W], y[1] * taps + tap, w);
            at[X] = offset_in_x(c, y, w);
            if (at[X] >= 0)
                sums[at[c->result]] += load_element(t->type, c->data[first], at[first]) *
                                       load_element(t->type, c->data[second], at[second]);
        }
    }
    for (int64_t i = 0; i < count; i++)
        store_element(t->type, c->data[c->result], i, sums[i]);
    free(sums);
    return true;
}

static int list(int role, BZ_MIOPEN_LIST_PARAMETERS) {
    convolution c;
    if (!handle || room < 2 || !describe(&c, role, a, b, window, result))
        return BAD_PARAMETER;
    solutions[0] = (bz_miopen_solution){1, 0, DIRECT, BZ_miopenConvolutionAlgoDirect};
    solutions[1] = (bz_miopen_solution){2, getenv("STAND_IN_GREEDY") ? GREEDY_WORKSPACE : WORKSPACE, WITH_WORKSPACE,
                                        BZ_miopenConvolutionAlgoGEMM};
    *count = 2;
    return 0;
}

static int compile(int role, BZ_MIOPEN_COMPILE_PARAMETERS) {
    convolution c;
    return handle && (id == DIRECT || id == WITH_WORKSPACE) && describe(&c, role, a, b, window, result) ? 0
                                                                                                        : BAD_PARAMETER;
}

static int run(int role, BZ_MIOPEN_RUN_PARAMETERS) {
    convolution c;
    if (!describe(&c, role, a, b, window, result))
        return BAD_PARAMETER;
    c.data[operands[role][0]] = (void *)a_data;
    c.data[operands[role][1]] = (void *)b_data;
    c.data[role] = result_data;
    bool sound = id == DIRECT || (workspace_size >= WORKSPACE && stand_in_owns(workspace, workspace_size));
    for (int i = 0; i < ROLES; i++)
        sound =
            sound && stand_in_owns(c.data[i], (size_t)element_count(&c.tensors[i]) * element_size(c.tensors[i].type));
    if (!sound)
        return stand_in_refuse(BAD_PARAMETER, "a tensor or the workspace is too small");
    return stand_in_enqueue(handle, convolve, &c, sizeof c) ? INTERNAL_ERROR : 0;
}

#define DIRECTION(name, role)                                                                                       \
    EXPORT int name##GetSolution(BZ_MIOPEN_LIST_PARAMETERS) {                                                       \
        return list(role, handle, a, b, window, result, room, count, solutions);                                    \
    }                                                                                                               \
    EXPORT int name##CompileSolution(BZ_MIOPEN_COMPILE_PARAMETERS) {                                                \
        return compile(role, handle, a, b, window, result, id);                                                     \
    }                                                                                                               \
    EXPORT int name##Immediate(BZ_MIOPEN_RUN_PARAMETERS) {                                                          \
        return run(role, handle, a, a_data, b, b_data, window, result, result_data, workspace, workspace_size, id); \
    }
DIRECTION(miopenConvolutionForward, Y)
DIRECTION(miopenConvolutionBackwardData, X)
DIRECTION(miopenConvolutionBackwardWeights, W)
