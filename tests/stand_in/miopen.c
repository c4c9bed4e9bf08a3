/* MIOpen's convolutions. Immediate mode offers two solutions, of which the second needs a workspace; and two others
 * once Find has noted the problem under $MIOPEN_USER_DB_PATH, as the real one does. Before them come a
 * Winograd and a naive one, which are all that there is with STAND_IN_RADEON. */
#include "backends/hip/miopen_api.h"
#include "convolution.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    BAD_PARAMETER = 3,
    INTERNAL_ERROR = 5,
    DIRECT = 11,
    WINOGRAD = 84,
    NAIVE = 85,
    WITH_WORKSPACE = 107,
    WORKSPACE = 1000
};
enum { GREEDY_WORKSPACE = 20000000, FOUND = 1000 /* added to the number of a solution */ };

typedef struct session {
    void *stream;
} session;

EXPORT int miopenGetVersion(size_t *major, size_t *minor, size_t *patch) {
    *major = 3;
    *minor = 4;
    *patch = 0;
    return 0;
}

EXPORT const char *miopenGetErrorString(int status) {
    return status ? "refused by the stand-in" : "miopenStatusSuccess";
}

static int create(void **object, size_t size) {
    *object = stand_in_create(size);
    return *object ? 0 : BZ_miopenStatusAllocFailed;
}

EXPORT int miopenCreateWithStream(void **handle, void *stream) {
    int status = create(handle, sizeof(session));
    if (status == 0)
        ((session *)*handle)->stream = stream;
    return status;
}

EXPORT int miopenDestroy(void *handle) { return stand_in_destroy(handle); }
EXPORT int miopenCreateTensorDescriptor(void **t) { return create(t, sizeof(tensor)); }
EXPORT int miopenCreateConvolutionDescriptor(void **w) { return create(w, sizeof(geometry)); }
EXPORT int miopenDestroyTensorDescriptor(void *t) { return stand_in_destroy(t); }
EXPORT int miopenDestroyConvolutionDescriptor(void *w) { return stand_in_destroy(w); }

EXPORT int miopenSetTensorDescriptor(tensor *t, int type, int rank, const int *dims, const int *strides) {
    if (stand_in_fails())
        return INTERNAL_ERROR;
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
    if (stand_in_fails())
        return INTERNAL_ERROR;
    *w = (geometry){spatial, 1};
    bool sound = (spatial == 2 || spatial == 3) && mode == BZ_miopenConvolution;
    for (int i = 0; sound && i < spatial; i++) {
        w->before[i] = w->after[i] = padding[i];
        w->strides[i] = strides[i];
        w->dilations[i] = dilations[i];
        sound = padding[i] >= 0 && strides[i] > 0 && dilations[i] > 0;
    }
    return sound ? 0 : stand_in_refuse(BAD_PARAMETER, "MIOpen has no such window");
}

EXPORT int miopenSetConvolutionGroupCount(geometry *w, int groups) {
    w->groups = groups;
    return !stand_in_fails() && groups > 0 ? 0 : BAD_PARAMETER;
}

EXPORT int miopenSetConvolutionAttribute(geometry *w, int attribute, int value) {
    return !stand_in_fails() && w && attribute == BZ_MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC &&
                   (value == 0 || value == 1)
               ? 0
               : BAD_PARAMETER;
}

static bool describe(convolution *c, int result, const tensor *a, const tensor *b, const geometry *win,
                     const tensor *out) {
    *c = (convolution){result, .window = *win};
    c->tensors[operands[result][0]] = *a;
    c->tensors[operands[result][1]] = *b;
    c->tensors[result] = *out;
    return tensors_fit(c);
}

/* Where Find notes that it has timed this convolution. Without the variable there is no database. */
static bool name_record(const convolution *c, char path[PATH_MAX]) {
    const char *folder = getenv("MIOPEN_USER_DB_PATH");
    return folder &&
           snprintf(path, PATH_MAX, "%s/%d-%lld-%lld", folder, c->result, (long long)element_count(&c->tensors[X]),
                    (long long)element_count(&c->tensors[W])) < PATH_MAX;
}

static size_t workspace_of(uint64_t id) {
    return id == DIRECT || id == DIRECT + FOUND ? 0 : getenv("STAND_IN_GREEDY") ? GREEDY_WORKSPACE : WORKSPACE;
}

static int list(int role, BZ_MIOPEN_LIST_PARAMETERS) {
    convolution c;
    char record[PATH_MAX];
    if (stand_in_fails() || !handle || room < 4 || !describe(&c, role, a, b, window, result))
        return BAD_PARAMETER;
    uint64_t more = name_record(&c, record) && access(record, F_OK) == 0 ? FOUND : 0;
    solutions[0] = (bz_miopen_solution){1, 0, WINOGRAD, BZ_miopenConvolutionAlgoWinograd};
    solutions[1] = (bz_miopen_solution){1, 0,
                                        NAIVE + (role == Y   ? 0
                                                 : role == X ? 1
                                                             : 2),
                                        BZ_miopenConvolutionAlgoDirect};
    solutions[2] = (bz_miopen_solution){1, 0, DIRECT + more, BZ_miopenConvolutionAlgoDirect};
    solutions[3] =
        (bz_miopen_solution){2, workspace_of(WITH_WORKSPACE), WITH_WORKSPACE + more, BZ_miopenConvolutionAlgoGEMM};
    *count = getenv("STAND_IN_RADEON") ? 2 : 4;
    return 0;
}

static int compile(int role, BZ_MIOPEN_COMPILE_PARAMETERS) {
    convolution c;
    bool is_known = (id >= WINOGRAD && id <= NAIVE + 2) || id % FOUND == DIRECT || id % FOUND == WITH_WORKSPACE;
    return !stand_in_fails() && handle && is_known && describe(&c, role, a, b, window, result) ? 0 : BAD_PARAMETER;
}

static int run(int role, BZ_MIOPEN_RUN_PARAMETERS) {
    convolution c;
    if (!describe(&c, role, a, b, window, result))
        return BAD_PARAMETER;
    c.data[operands[role][0]] = (void *)a_data;
    c.data[operands[role][1]] = (void *)b_data;
    c.data[role] = result_data;
    if (workspace_size < workspace_of(id) || (workspace_size ? !stand_in_owns(workspace, workspace_size) : !!workspace))
        return stand_in_refuse(BAD_PARAMETER, "the workspace is too small, or its address and its size disagree");
    return enqueue_convolution(((session *)handle)->stream, &c) ? INTERNAL_ERROR : 0;
}

static int size_workspace(int role, BZ_MIOPEN_SIZE_PARAMETERS) {
    convolution c;
    *bytes = workspace_of(WITH_WORKSPACE);
    return !stand_in_fails() && handle && describe(&c, role, a, b, window, result) ? 0 : BAD_PARAMETER;
}

/* It runs a solution on the caller's memory. */
static int find(int role, BZ_MIOPEN_FIND_PARAMETERS) {
    if (getenv("STAND_IN_NO_COMPILING") || exhaustive || room < 1)
        return stand_in_refuse(BAD_PARAMETER, "Find would compile, take hours, or have no room for its answer");
    bool swaps = role == Y;
    void *first = swaps ? b : a, *second = swaps ? a : b;
    int status = run(role, handle, first, swaps ? b_data : a_data, second, swaps ? a_data : b_data, window, result,
                     result_data, workspace, workspace_size, DIRECT);
    convolution c;
    char record[PATH_MAX];
    if (status == 0 && describe(&c, role, first, second, window, result) && name_record(&c, record))
        close(creat(record, 0600));
    timings[0] = (bz_miopen_timing){BZ_miopenConvolutionAlgoDirect, 1};
    *count = status == 0;
    return status;
}

#define DIRECTION(name, role)                                                                                         \
    EXPORT int miopenConvolution##name##GetSolution(BZ_MIOPEN_LIST_PARAMETERS) {                                      \
        return list(role, handle, a, b, window, result, room, count, solutions);                                      \
    }                                                                                                                 \
    EXPORT int miopenConvolution##name##CompileSolution(BZ_MIOPEN_COMPILE_PARAMETERS) {                               \
        return compile(role, handle, a, b, window, result, id);                                                       \
    }                                                                                                                 \
    EXPORT int miopenConvolution##name##Immediate(BZ_MIOPEN_RUN_PARAMETERS) {                                         \
        return run(role, handle, a, a_data, b, b_data, window, result, result_data, workspace, workspace_size, id);   \
    }                                                                                                                 \
    EXPORT int miopenConvolution##name##GetWorkSpaceSize(BZ_MIOPEN_SIZE_PARAMETERS) {                                 \
        return size_workspace(role, handle, a, b, window, result, bytes);                                             \
    }                                                                                                                 \
    EXPORT int miopenFindConvolution##name##Algorithm(BZ_MIOPEN_FIND_PARAMETERS) {                                    \
        return find(role, handle, a, a_data, b, b_data, window, result, result_data, room, count, timings, workspace, \
                    workspace_size, exhaustive);                                                                      \
    }
DIRECTION(Forward, Y)
DIRECTION(BackwardData, X)
DIRECTION(BackwardWeights, W)
