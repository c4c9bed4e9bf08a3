/* What we use of miopen.h. Constants keep their names after BZ_. */
#ifndef BZ_BACKENDS_HIP_MIOPEN_API_H
#define BZ_BACKENDS_HIP_MIOPEN_API_H

#include "base/calls.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BZ_miopenStatusAllocFailed = 4,
    BZ_miopenHalf = 0,
    BZ_miopenFloat = 1,
    BZ_miopenBFloat16 = 5,
    BZ_miopenConvolution = 0,
    BZ_MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC = 1,
    BZ_miopenConvolutionAlgoGEMM = 0,
    BZ_miopenConvolutionAlgoDirect = 1,
    BZ_miopenConvolutionAlgoFFT = 2,
    BZ_miopenConvolutionAlgoWinograd = 3,
};

typedef struct bz_miopen_solution { /* NOLINT(clang-analyzer-optin.performance.Padding): the layout is MIOpen's */
    float time;
    size_t workspace;
    uint64_t id;
    int algorithm;
} bz_miopen_solution;

typedef struct bz_miopen_timing {
    int algorithm;
    float time;
    size_t workspace;
} bz_miopen_timing;

/* The three directions take the same parameters: two operands, the window and the result. */
#define BZ_MIOPEN_LIST_PARAMETERS                                                           \
    void *handle, void *a, void *b, void *window, void *result, size_t room, size_t *count, \
        bz_miopen_solution *solutions
#define BZ_MIOPEN_COMPILE_PARAMETERS void *handle, void *a, void *b, void *window, void *result, uint64_t id
#define BZ_MIOPEN_RUN_PARAMETERS                                                                        \
    void *handle, void *a, const void *a_data, void *b, const void *b_data, void *window, void *result, \
        void *result_data, void *workspace, size_t workspace_size, uint64_t id
#define BZ_MIOPEN_SIZE_PARAMETERS void *handle, void *a, void *b, void *window, void *result, size_t *bytes
/* Here alone, the forward direction has x before w. */
#define BZ_MIOPEN_FIND_PARAMETERS                                                                                   \
    void *handle, void *a, const void *a_data, void *b, const void *b_data, void *window, void *result,             \
        void *result_data, int room, int *count, bz_miopen_timing *timings, void *workspace, size_t workspace_size, \
        bool exhaustive

#define BZ_MIOPEN_CALLS(X)                                                                                       \
    X(const char *, miopenGetErrorString, int status)                                                            \
    X(int, miopenCreateWithStream, void **handle, void *stream)                                                  \
    X(int, miopenDestroy, void *handle)                                                                          \
    X(int, miopenCreateTensorDescriptor, void **tensor)                                                          \
    X(int, miopenDestroyTensorDescriptor, void *tensor)                                                          \
    X(int, miopenSetTensorDescriptor, void *tensor, int type, int rank, const int *dims, const int *strides)     \
    X(int, miopenCreateConvolutionDescriptor, void **window)                                                     \
    X(int, miopenDestroyConvolutionDescriptor, void *window)                                                     \
    X(int, miopenInitConvolutionNdDescriptor, void *window, int spatial, const int *padding, const int *strides, \
      const int *dilations, int mode)                                                                            \
    X(int, miopenSetConvolutionGroupCount, void *window, int groups)                                             \
    X(int, miopenSetConvolutionAttribute, void *window, int attribute, int value)                                \
    X(int, miopenConvolutionForwardGetSolution, BZ_MIOPEN_LIST_PARAMETERS)                                       \
    X(int, miopenConvolutionForwardCompileSolution, BZ_MIOPEN_COMPILE_PARAMETERS)                                \
    X(int, miopenConvolutionForwardImmediate, BZ_MIOPEN_RUN_PARAMETERS)                                          \
    X(int, miopenConvolutionBackwardDataGetSolution, BZ_MIOPEN_LIST_PARAMETERS)                                  \
    X(int, miopenConvolutionBackwardDataCompileSolution, BZ_MIOPEN_COMPILE_PARAMETERS)                           \
    X(int, miopenConvolutionBackwardDataImmediate, BZ_MIOPEN_RUN_PARAMETERS)                                     \
    X(int, miopenConvolutionBackwardWeightsGetSolution, BZ_MIOPEN_LIST_PARAMETERS)                               \
    X(int, miopenConvolutionBackwardWeightsCompileSolution, BZ_MIOPEN_COMPILE_PARAMETERS)                        \
    X(int, miopenConvolutionBackwardWeightsImmediate, BZ_MIOPEN_RUN_PARAMETERS)                                  \
    X(int, miopenConvolutionForwardGetWorkSpaceSize, BZ_MIOPEN_SIZE_PARAMETERS)                                  \
    X(int, miopenFindConvolutionForwardAlgorithm, BZ_MIOPEN_FIND_PARAMETERS)                                     \
    X(int, miopenConvolutionBackwardDataGetWorkSpaceSize, BZ_MIOPEN_SIZE_PARAMETERS)                             \
    X(int, miopenFindConvolutionBackwardDataAlgorithm, BZ_MIOPEN_FIND_PARAMETERS)                                \
    X(int, miopenConvolutionBackwardWeightsGetWorkSpaceSize, BZ_MIOPEN_SIZE_PARAMETERS)                          \
    X(int, miopenFindConvolutionBackwardWeightsAlgorithm, BZ_MIOPEN_FIND_PARAMETERS)

#endif
