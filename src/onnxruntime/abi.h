/* The types of onnxruntime's C ABI that Braze uses, under their own names. A test compares the numbers and the layouts
 * here with those of the real header. */
#ifndef BZ_ONNXRUNTIME_ABI_H
#define BZ_ONNXRUNTIME_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A caller may pass any number for an enumeration. */
typedef int ExecutionMode, GraphOptimizationLevel, ONNXTensorElementDataType, ONNXType, OrtAllocatorType,
    OrtDeviceMemoryType, OrtErrorCode, OrtExecutionProviderDevicePolicy, OrtHardwareDeviceType, OrtLoggingLevel,
    OrtMemType, OrtMemoryInfoDeviceType;

enum {
    ORT_OK = 0,
    ORT_FAIL = 1,
    ORT_INVALID_ARGUMENT = 2,
    ORT_NO_SUCHFILE = 3,
    ORT_RUNTIME_EXCEPTION = 6,
    ORT_INVALID_PROTOBUF = 7,
    ORT_NOT_IMPLEMENTED = 9,
    ORT_INVALID_GRAPH = 10,
    ORT_EP_FAIL = 11,
    ORT_MODEL_LOAD_CANCELED = 12,
};
enum { ONNX_TYPE_UNKNOWN = 0, ONNX_TYPE_TENSOR = 1, ONNX_TYPE_SEQUENCE = 2, ONNX_TYPE_MAP = 3, ONNX_TYPE_OPTIONAL = 6 };
enum {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64 = 14,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128 = 15,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2 = 24,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 = 25,
};
enum { ORT_SEQUENTIAL = 0, ORT_PARALLEL = 1 };
enum { ORT_DISABLE_ALL = 0, ORT_ENABLE_LAYOUT = 3, ORT_ENABLE_ALL = 99 };
enum { OrtDeviceAllocator = 0, OrtArenaAllocator = 1 };
enum { OrtMemTypeCPUOutput = -1, OrtMemTypeDefault = 0 };
enum { OrtDeviceMemoryType_DEFAULT = 0, OrtDeviceMemoryType_HOST_ACCESSIBLE = 5 };
enum { OrtMemoryInfoDeviceType_CPU = 0, OrtMemoryInfoDeviceType_GPU = 1 };
enum { OrtHardwareDeviceType_CPU = 0, OrtHardwareDeviceType_GPU = 1 };
enum { OrtExecutionProviderDevicePolicy_PREFER_GPU = 3, OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE = 4 };

typedef struct OrtApi OrtApi;
typedef struct OrtArenaCfg OrtArenaCfg;
typedef struct OrtCompileApi OrtCompileApi;
typedef struct OrtCUDAProviderOptionsV2 OrtCUDAProviderOptionsV2;
typedef struct OrtEnv OrtEnv;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtIoBinding OrtIoBinding;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtModelMetadata OrtModelMetadata;
typedef struct OrtPrepackedWeightsContainer OrtPrepackedWeightsContainer;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtSyncStream OrtSyncStream;
typedef struct OrtThreadingOptions OrtThreadingOptions;
typedef struct OrtValue OrtValue;
/* One structure describes every kind of type. */
typedef struct OrtTypeInfo OrtTypeInfo, OrtTensorTypeAndShapeInfo, OrtMapTypeInfo, OrtSequenceTypeInfo,
    OrtOptionalTypeInfo;

typedef void (*OrtLoggingFunction)(void *state, OrtLoggingLevel level, const char *category, const char *id,
                                   const char *place, const char *message);
typedef void (*RunAsyncCallbackFn)(void *state, OrtValue **outputs, size_t count, OrtStatus *status);

typedef struct OrtApiBase {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

/* A program's own allocator has only the members that its `version` knew. All have the first three calls. */
typedef struct OrtAllocator {
    uint32_t version;
    void *(*Alloc)(struct OrtAllocator *self, size_t size);
    void (*Free)(struct OrtAllocator *self, void *memory);
    const OrtMemoryInfo *(*Info)(const struct OrtAllocator *self);
    void *(*Reserve)(struct OrtAllocator *self, size_t size);
    OrtStatus *(*GetStats)(const struct OrtAllocator *self, OrtKeyValuePairs **out);
    void *(*AllocOnStream)(struct OrtAllocator *self, size_t size, OrtSyncStream *stream);
} OrtAllocator;

/* The rest are declared only as far as they are read. */
typedef struct OrtCUDAProviderOptions {
    int device_id;
    int cudnn_conv_algo_search;
    size_t gpu_mem_limit;
    int arena_extend_strategy;
    int do_copy_in_default_stream;
    int has_user_compute_stream;
    void *user_compute_stream;
} OrtCUDAProviderOptions;

typedef struct OrtROCMProviderOptions {
    int device_id;
    int miopen_conv_exhaustive_search;
    size_t gpu_mem_limit;
    int arena_extend_strategy;
    int do_copy_in_default_stream;
    int has_user_compute_stream;
    void *user_compute_stream;
} OrtROCMProviderOptions;

typedef struct OrtMIGraphXProviderOptions {
    int device_id;
} OrtMIGraphXProviderOptions;

typedef struct OrtEnvCreationOptions {
    uint32_t version;
    int32_t logging_severity_level;
    const char *log_id;
    OrtLoggingFunction custom_logging_function;
    void *custom_logging_param;
    const OrtThreadingOptions *threading_options;
} OrtEnvCreationOptions;

#endif
