/* The slots of onnxruntime's OrtApi in their order, which releases only add to. A test compares them with the real
 * header. A row is one of:
 *
 *   SERVED(result, name, parameters...)  a function of that name in this folder
 *   ACCEPTED(name)                       succeeds and changes nothing, since it only tunes onnxruntime or waits for it
 *   LACKING(name)                        fails with ORT_NOT_IMPLEMENTED and its name
 *   INERT(name)                          has no status to fail with: it does nothing, and any result is NULL or 0 */
#ifndef BZ_ONNXRUNTIME_SLOTS_H
#define BZ_ONNXRUNTIME_SLOTS_H

#define ORT_SLOTS(SERVED, ACCEPTED, LACKING, INERT)                                                                    \
    SERVED(OrtStatus *, CreateStatus, OrtErrorCode, const char *)                                                      \
    SERVED(OrtErrorCode, GetErrorCode, const OrtStatus *)                                                              \
    SERVED(const char *, GetErrorMessage, const OrtStatus *)                                                           \
    SERVED(OrtStatus *, CreateEnv, OrtLoggingLevel, const char *, OrtEnv **)                                           \
    SERVED(OrtStatus *, CreateEnvWithCustomLogger, OrtLoggingFunction, void *, OrtLoggingLevel, const char *,          \
           OrtEnv **)                                                                                                  \
    ACCEPTED(EnableTelemetryEvents)                                                                                    \
    ACCEPTED(DisableTelemetryEvents)                                                                                   \
    SERVED(OrtStatus *, CreateSession, const OrtEnv *, const char *, const OrtSessionOptions *, OrtSession **)         \
    SERVED(OrtStatus *, CreateSessionFromArray, const OrtEnv *, const void *, size_t, const OrtSessionOptions *,       \
           OrtSession **)                                                                                              \
    SERVED(OrtStatus *, Run, OrtSession *, const OrtRunOptions *, const char *const *, const OrtValue *const *,        \
           size_t, const char *const *, size_t, OrtValue **)                                                           \
    SERVED(OrtStatus *, CreateSessionOptions, OrtSessionOptions **)                                                    \
    SERVED(OrtStatus *, SetOptimizedModelFilePath, OrtSessionOptions *, const char *)                                  \
    SERVED(OrtStatus *, CloneSessionOptions, const OrtSessionOptions *, OrtSessionOptions **)                          \
    SERVED(OrtStatus *, SetSessionExecutionMode, OrtSessionOptions *, ExecutionMode)                                   \
    SERVED(OrtStatus *, EnableProfiling, OrtSessionOptions *, const char *)                                            \
    SERVED(OrtStatus *, DisableProfiling, OrtSessionOptions *)                                                         \
    SERVED(OrtStatus *, EnableMemPattern, OrtSessionOptions *)                                                         \
    SERVED(OrtStatus *, DisableMemPattern, OrtSessionOptions *)                                                        \
    ACCEPTED(EnableCpuMemArena)                                                                                        \
    ACCEPTED(DisableCpuMemArena)                                                                                       \
    ACCEPTED(SetSessionLogId)                                                                                          \
    ACCEPTED(SetSessionLogVerbosityLevel)                                                                              \
    ACCEPTED(SetSessionLogSeverityLevel)                                                                               \
    SERVED(OrtStatus *, SetSessionGraphOptimizationLevel, OrtSessionOptions *, GraphOptimizationLevel)                 \
    SERVED(OrtStatus *, SetIntraOpNumThreads, OrtSessionOptions *, int)                                                \
    ACCEPTED(SetInterOpNumThreads)                                                                                     \
    LACKING(CreateCustomOpDomain)                                                                                      \
    LACKING(CustomOpDomain_Add)                                                                                        \
    LACKING(AddCustomOpDomain)                                                                                         \
    LACKING(RegisterCustomOpsLibrary)                                                                                  \
    SERVED(OrtStatus *, SessionGetInputCount, const OrtSession *, size_t *)                                            \
    SERVED(OrtStatus *, SessionGetOutputCount, const OrtSession *, size_t *)                                           \
    SERVED(OrtStatus *, SessionGetOverridableInitializerCount, const OrtSession *, size_t *)                           \
    SERVED(OrtStatus *, SessionGetInputTypeInfo, const OrtSession *, size_t, OrtTypeInfo **)                           \
    SERVED(OrtStatus *, SessionGetOutputTypeInfo, const OrtSession *, size_t, OrtTypeInfo **)                          \
    SERVED(OrtStatus *, SessionGetOverridableInitializerTypeInfo, const OrtSession *, size_t, OrtTypeInfo **)          \
    SERVED(OrtStatus *, SessionGetInputName, const OrtSession *, size_t, OrtAllocator *, char **)                      \
    SERVED(OrtStatus *, SessionGetOutputName, const OrtSession *, size_t, OrtAllocator *, char **)                     \
    SERVED(OrtStatus *, SessionGetOverridableInitializerName, const OrtSession *, size_t, OrtAllocator *, char **)     \
    SERVED(OrtStatus *, CreateRunOptions, OrtRunOptions **)                                                            \
    SERVED(OrtStatus *, RunOptionsSetRunLogVerbosityLevel, OrtRunOptions *, int)                                       \
    SERVED(OrtStatus *, RunOptionsSetRunLogSeverityLevel, OrtRunOptions *, int)                                        \
    SERVED(OrtStatus *, RunOptionsSetRunTag, OrtRunOptions *, const char *)                                            \
    SERVED(OrtStatus *, RunOptionsGetRunLogVerbosityLevel, const OrtRunOptions *, int *)                               \
    SERVED(OrtStatus *, RunOptionsGetRunLogSeverityLevel, const OrtRunOptions *, int *)                                \
    SERVED(OrtStatus *, RunOptionsGetRunTag, const OrtRunOptions *, const char **)                                     \
    SERVED(OrtStatus *, RunOptionsSetTerminate, OrtRunOptions *)                                                       \
    SERVED(OrtStatus *, RunOptionsUnsetTerminate, OrtRunOptions *)                                                     \
    SERVED(OrtStatus *, CreateTensorAsOrtValue, OrtAllocator *, const int64_t *, size_t, ONNXTensorElementDataType,    \
           OrtValue **)                                                                                                \
    SERVED(OrtStatus *, CreateTensorWithDataAsOrtValue, const OrtMemoryInfo *, void *, size_t, const int64_t *,        \
           size_t, ONNXTensorElementDataType, OrtValue **)                                                             \
    SERVED(OrtStatus *, IsTensor, const OrtValue *, int *)                                                             \
    SERVED(OrtStatus *, GetTensorMutableData, OrtValue *, void **)                                                     \
    SERVED(OrtStatus *, FillStringTensor, OrtValue *, const char *const *, size_t)                                     \
    SERVED(OrtStatus *, GetStringTensorDataLength, const OrtValue *, size_t *)                                         \
    SERVED(OrtStatus *, GetStringTensorContent, const OrtValue *, void *, size_t, size_t *, size_t)                    \
    SERVED(OrtStatus *, CastTypeInfoToTensorInfo, const OrtTypeInfo *, const OrtTensorTypeAndShapeInfo **)             \
    SERVED(OrtStatus *, GetOnnxTypeFromTypeInfo, const OrtTypeInfo *, ONNXType *)                                      \
    SERVED(OrtStatus *, CreateTensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo **)                                    \
    SERVED(OrtStatus *, SetTensorElementType, OrtTensorTypeAndShapeInfo *, ONNXTensorElementDataType)                  \
    SERVED(OrtStatus *, SetDimensions, OrtTensorTypeAndShapeInfo *, const int64_t *, size_t)                           \
    SERVED(OrtStatus *, GetTensorElementType, const OrtTensorTypeAndShapeInfo *, ONNXTensorElementDataType *)          \
    SERVED(OrtStatus *, GetDimensionsCount, const OrtTensorTypeAndShapeInfo *, size_t *)                               \
    SERVED(OrtStatus *, GetDimensions, const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)                           \
    SERVED(OrtStatus *, GetSymbolicDimensions, const OrtTensorTypeAndShapeInfo *, const char **, size_t)               \
    SERVED(OrtStatus *, GetTensorShapeElementCount, const OrtTensorTypeAndShapeInfo *, size_t *)                       \
    SERVED(OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtTensorTypeAndShapeInfo **)                         \
    SERVED(OrtStatus *, GetTypeInfo, const OrtValue *, OrtTypeInfo **)                                                 \
    SERVED(OrtStatus *, GetValueType, const OrtValue *, ONNXType *)                                                    \
    SERVED(OrtStatus *, CreateMemoryInfo, const char *, OrtAllocatorType, int, OrtMemType, OrtMemoryInfo **)           \
    SERVED(OrtStatus *, CreateCpuMemoryInfo, OrtAllocatorType, OrtMemType, OrtMemoryInfo **)                           \
    SERVED(OrtStatus *, CompareMemoryInfo, const OrtMemoryInfo *, const OrtMemoryInfo *, int *)                        \
    SERVED(OrtStatus *, MemoryInfoGetName, const OrtMemoryInfo *, const char **)                                       \
    SERVED(OrtStatus *, MemoryInfoGetId, const OrtMemoryInfo *, int *)                                                 \
    SERVED(OrtStatus *, MemoryInfoGetMemType, const OrtMemoryInfo *, OrtMemType *)                                     \
    SERVED(OrtStatus *, MemoryInfoGetType, const OrtMemoryInfo *, OrtAllocatorType *)                                  \
    SERVED(OrtStatus *, AllocatorAlloc, OrtAllocator *, size_t, void **)                                               \
    SERVED(OrtStatus *, AllocatorFree, OrtAllocator *, void *)                                                         \
    SERVED(OrtStatus *, AllocatorGetInfo, const OrtAllocator *, const OrtMemoryInfo **)                                \
    SERVED(OrtStatus *, GetAllocatorWithDefaultOptions, OrtAllocator **)                                               \
    ACCEPTED(AddFreeDimensionOverride)                                                                                 \
    SERVED(OrtStatus *, GetValue, const OrtValue *, int, OrtAllocator *, OrtValue **)                                  \
    SERVED(OrtStatus *, GetValueCount, const OrtValue *, size_t *)                                                     \
    SERVED(OrtStatus *, CreateValue, const OrtValue *const *, size_t, ONNXType, OrtValue **)                           \
    LACKING(CreateOpaqueValue)                                                                                         \
    LACKING(GetOpaqueValue)                                                                                            \
    LACKING(KernelInfoGetAttribute_float)                                                                              \
    LACKING(KernelInfoGetAttribute_int64)                                                                              \
    LACKING(KernelInfoGetAttribute_string)                                                                             \
    LACKING(KernelContext_GetInputCount)                                                                               \
    LACKING(KernelContext_GetOutputCount)                                                                              \
    LACKING(KernelContext_GetInput)                                                                                    \
    LACKING(KernelContext_GetOutput)                                                                                   \
    SERVED(void, ReleaseEnv, OrtEnv *)                                                                                 \
    SERVED(void, ReleaseStatus, OrtStatus *)                                                                           \
    SERVED(void, ReleaseMemoryInfo, OrtMemoryInfo *)                                                                   \
    SERVED(void, ReleaseSession, OrtSession *)                                                                         \
    SERVED(void, ReleaseValue, OrtValue *)                                                                             \
    SERVED(void, ReleaseRunOptions, OrtRunOptions *)                                                                   \
    SERVED(void, ReleaseTypeInfo, OrtTypeInfo *)                                                                       \
    SERVED(void, ReleaseTensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo *)                                           \
    SERVED(void, ReleaseSessionOptions, OrtSessionOptions *)                                                           \
    INERT(ReleaseCustomOpDomain)                                                                                       \
    SERVED(OrtStatus *, GetDenotationFromTypeInfo, const OrtTypeInfo *, const char **, size_t *)                       \
    SERVED(OrtStatus *, CastTypeInfoToMapTypeInfo, const OrtTypeInfo *, const OrtMapTypeInfo **)                       \
    SERVED(OrtStatus *, CastTypeInfoToSequenceTypeInfo, const OrtTypeInfo *, const OrtSequenceTypeInfo **)             \
    SERVED(OrtStatus *, GetMapKeyType, const OrtMapTypeInfo *, ONNXTensorElementDataType *)                            \
    SERVED(OrtStatus *, GetMapValueType, const OrtMapTypeInfo *, OrtTypeInfo **)                                       \
    SERVED(OrtStatus *, GetSequenceElementType, const OrtSequenceTypeInfo *, OrtTypeInfo **)                           \
    SERVED(void, ReleaseMapTypeInfo, OrtMapTypeInfo *)                                                                 \
    SERVED(void, ReleaseSequenceTypeInfo, OrtSequenceTypeInfo *)                                                       \
    SERVED(OrtStatus *, SessionEndProfiling, OrtSession *, OrtAllocator *, char **)                                    \
    SERVED(OrtStatus *, SessionGetModelMetadata, const OrtSession *, OrtModelMetadata **)                              \
    SERVED(OrtStatus *, ModelMetadataGetProducerName, const OrtModelMetadata *, OrtAllocator *, char **)               \
    SERVED(OrtStatus *, ModelMetadataGetGraphName, const OrtModelMetadata *, OrtAllocator *, char **)                  \
    SERVED(OrtStatus *, ModelMetadataGetDomain, const OrtModelMetadata *, OrtAllocator *, char **)                     \
    SERVED(OrtStatus *, ModelMetadataGetDescription, const OrtModelMetadata *, OrtAllocator *, char **)                \
    SERVED(OrtStatus *, ModelMetadataLookupCustomMetadataMap, const OrtModelMetadata *, OrtAllocator *, const char *,  \
           char **)                                                                                                    \
    SERVED(OrtStatus *, ModelMetadataGetVersion, const OrtModelMetadata *, int64_t *)                                  \
    SERVED(void, ReleaseModelMetadata, OrtModelMetadata *)                                                             \
    SERVED(OrtStatus *, CreateEnvWithGlobalThreadPools, OrtLoggingLevel, const char *, const OrtThreadingOptions *,    \
           OrtEnv **)                                                                                                  \
    SERVED(OrtStatus *, DisablePerSessionThreads, OrtSessionOptions *)                                                 \
    SERVED(OrtStatus *, CreateThreadingOptions, OrtThreadingOptions **)                                                \
    SERVED(void, ReleaseThreadingOptions, OrtThreadingOptions *)                                                       \
    SERVED(OrtStatus *, ModelMetadataGetCustomMetadataMapKeys, const OrtModelMetadata *, OrtAllocator *, char ***,     \
           int64_t *)                                                                                                  \
    SERVED(OrtStatus *, AddFreeDimensionOverrideByName, OrtSessionOptions *, const char *, int64_t)                    \
    SERVED(OrtStatus *, GetAvailableProviders, char ***, int *)                                                        \
    SERVED(OrtStatus *, ReleaseAvailableProviders, char **, int)                                                       \
    SERVED(OrtStatus *, GetStringTensorElementLength, const OrtValue *, size_t, size_t *)                              \
    SERVED(OrtStatus *, GetStringTensorElement, const OrtValue *, size_t, size_t, void *)                              \
    SERVED(OrtStatus *, FillStringTensorElement, OrtValue *, const char *, size_t)                                     \
    SERVED(OrtStatus *, AddSessionConfigEntry, OrtSessionOptions *, const char *, const char *)                        \
    SERVED(OrtStatus *, CreateAllocator, const OrtSession *, const OrtMemoryInfo *, OrtAllocator **)                   \
    INERT(ReleaseAllocator)                                                                                            \
    SERVED(OrtStatus *, RunWithBinding, OrtSession *, const OrtRunOptions *, const OrtIoBinding *)                     \
    SERVED(OrtStatus *, CreateIoBinding, OrtSession *, OrtIoBinding **)                                                \
    SERVED(void, ReleaseIoBinding, OrtIoBinding *)                                                                     \
    SERVED(OrtStatus *, BindInput, OrtIoBinding *, const char *, const OrtValue *)                                     \
    SERVED(OrtStatus *, BindOutput, OrtIoBinding *, const char *, const OrtValue *)                                    \
    SERVED(OrtStatus *, BindOutputToDevice, OrtIoBinding *, const char *, const OrtMemoryInfo *)                       \
    SERVED(OrtStatus *, GetBoundOutputNames, const OrtIoBinding *, OrtAllocator *, char **, size_t **, size_t *)       \
    SERVED(OrtStatus *, GetBoundOutputValues, const OrtIoBinding *, OrtAllocator *, OrtValue ***, size_t *)            \
    SERVED(void, ClearBoundInputs, OrtIoBinding *)                                                                     \
    SERVED(void, ClearBoundOutputs, OrtIoBinding *)                                                                    \
    SERVED(OrtStatus *, TensorAt, OrtValue *, const int64_t *, size_t, void **)                                        \
    ACCEPTED(CreateAndRegisterAllocator)                                                                               \
    ACCEPTED(SetLanguageProjection)                                                                                    \
    SERVED(OrtStatus *, SessionGetProfilingStartTimeNs, const OrtSession *, uint64_t *)                                \
    SERVED(OrtStatus *, SetGlobalIntraOpNumThreads, OrtThreadingOptions *, int)                                        \
    ACCEPTED(SetGlobalInterOpNumThreads)                                                                               \
    ACCEPTED(SetGlobalSpinControl)                                                                                     \
    SERVED(OrtStatus *, AddInitializer, OrtSessionOptions *, const char *, const OrtValue *)                           \
    SERVED(OrtStatus *, CreateEnvWithCustomLoggerAndGlobalThreadPools, OrtLoggingFunction, void *, OrtLoggingLevel,    \
           const char *, const OrtThreadingOptions *, OrtEnv **)                                                       \
    SERVED(OrtStatus *, SessionOptionsAppendExecutionProvider_CUDA, OrtSessionOptions *,                               \
           const OrtCUDAProviderOptions *)                                                                             \
    SERVED(OrtStatus *, SessionOptionsAppendExecutionProvider_ROCM, OrtSessionOptions *,                               \
           const OrtROCMProviderOptions *)                                                                             \
    LACKING(SessionOptionsAppendExecutionProvider_OpenVINO)                                                            \
    ACCEPTED(SetGlobalDenormalAsZero)                                                                                  \
    SERVED(OrtStatus *, CreateArenaCfg, size_t, int, int, int, OrtArenaCfg **)                                         \
    INERT(ReleaseArenaCfg)                                                                                             \
    SERVED(OrtStatus *, ModelMetadataGetGraphDescription, const OrtModelMetadata *, OrtAllocator *, char **)           \
    LACKING(SessionOptionsAppendExecutionProvider_TensorRT)                                                            \
    LACKING(SetCurrentGpuDeviceId)                                                                                     \
    LACKING(GetCurrentGpuDeviceId)                                                                                     \
    LACKING(KernelInfoGetAttributeArray_float)                                                                         \
    LACKING(KernelInfoGetAttributeArray_int64)                                                                         \
    SERVED(OrtStatus *, CreateArenaCfgV2, const char *const *, const size_t *, size_t, OrtArenaCfg **)                 \
    SERVED(OrtStatus *, AddRunConfigEntry, OrtRunOptions *, const char *, const char *)                                \
    SERVED(OrtStatus *, CreatePrepackedWeightsContainer, OrtPrepackedWeightsContainer **)                              \
    INERT(ReleasePrepackedWeightsContainer)                                                                            \
    SERVED(OrtStatus *, CreateSessionWithPrepackedWeightsContainer, const OrtEnv *, const char *,                      \
           const OrtSessionOptions *, OrtPrepackedWeightsContainer *, OrtSession **)                                   \
    SERVED(OrtStatus *, CreateSessionFromArrayWithPrepackedWeightsContainer, const OrtEnv *, const void *, size_t,     \
           const OrtSessionOptions *, OrtPrepackedWeightsContainer *, OrtSession **)                                   \
    LACKING(SessionOptionsAppendExecutionProvider_TensorRT_V2)                                                         \
    LACKING(CreateTensorRTProviderOptions)                                                                             \
    LACKING(UpdateTensorRTProviderOptions)                                                                             \
    LACKING(GetTensorRTProviderOptionsAsString)                                                                        \
    INERT(ReleaseTensorRTProviderOptions)                                                                              \
    LACKING(EnableOrtCustomOps)                                                                                        \
    ACCEPTED(RegisterAllocator)                                                                                        \
    ACCEPTED(UnregisterAllocator)                                                                                      \
    SERVED(OrtStatus *, IsSparseTensor, const OrtValue *, int *)                                                       \
    LACKING(CreateSparseTensorAsOrtValue)                                                                              \
    LACKING(FillSparseTensorCoo)                                                                                       \
    LACKING(FillSparseTensorCsr)                                                                                       \
    LACKING(FillSparseTensorBlockSparse)                                                                               \
    LACKING(CreateSparseTensorWithValuesAsOrtValue)                                                                    \
    LACKING(UseCooIndices)                                                                                             \
    LACKING(UseCsrIndices)                                                                                             \
    LACKING(UseBlockSparseIndices)                                                                                     \
    LACKING(GetSparseTensorFormat)                                                                                     \
    LACKING(GetSparseTensorValuesTypeAndShape)                                                                         \
    LACKING(GetSparseTensorValues)                                                                                     \
    LACKING(GetSparseTensorIndicesTypeShape)                                                                           \
    LACKING(GetSparseTensorIndices)                                                                                    \
    SERVED(OrtStatus *, HasValue, const OrtValue *, int *)                                                             \
    LACKING(KernelContext_GetGPUComputeStream)                                                                         \
    SERVED(OrtStatus *, GetTensorMemoryInfo, const OrtValue *, const OrtMemoryInfo **)                                 \
    LACKING(GetExecutionProviderApi)                                                                                   \
    ACCEPTED(SessionOptionsSetCustomCreateThreadFn)                                                                    \
    ACCEPTED(SessionOptionsSetCustomThreadCreationOptions)                                                             \
    ACCEPTED(SessionOptionsSetCustomJoinThreadFn)                                                                      \
    ACCEPTED(SetGlobalCustomCreateThreadFn)                                                                            \
    ACCEPTED(SetGlobalCustomThreadCreationOptions)                                                                     \
    ACCEPTED(SetGlobalCustomJoinThreadFn)                                                                              \
    ACCEPTED(SynchronizeBoundInputs)                                                                                   \
    ACCEPTED(SynchronizeBoundOutputs)                                                                                  \
    SERVED(OrtStatus *, SessionOptionsAppendExecutionProvider_CUDA_V2, OrtSessionOptions *,                            \
           const OrtCUDAProviderOptionsV2 *)                                                                           \
    SERVED(OrtStatus *, CreateCUDAProviderOptions, OrtCUDAProviderOptionsV2 **)                                        \
    SERVED(OrtStatus *, UpdateCUDAProviderOptions, OrtCUDAProviderOptionsV2 *, const char *const *,                    \
           const char *const *, size_t)                                                                                \
    SERVED(OrtStatus *, GetCUDAProviderOptionsAsString, const OrtCUDAProviderOptionsV2 *, OrtAllocator *, char **)     \
    SERVED(void, ReleaseCUDAProviderOptions, OrtCUDAProviderOptionsV2 *)                                               \
    SERVED(OrtStatus *, SessionOptionsAppendExecutionProvider_MIGraphX, OrtSessionOptions *,                           \
           const OrtMIGraphXProviderOptions *)                                                                         \
    SERVED(OrtStatus *, AddExternalInitializers, OrtSessionOptions *, const char *const *, const OrtValue *const *,    \
           size_t)                                                                                                     \
    LACKING(CreateOpAttr)                                                                                              \
    INERT(ReleaseOpAttr)                                                                                               \
    LACKING(CreateOp)                                                                                                  \
    LACKING(InvokeOp)                                                                                                  \
    INERT(ReleaseOp)                                                                                                   \
    SERVED(OrtStatus *, SessionOptionsAppendExecutionProvider, OrtSessionOptions *, const char *, const char *const *, \
           const char *const *, size_t)                                                                                \
    LACKING(CopyKernelInfo)                                                                                            \
    INERT(ReleaseKernelInfo)                                                                                           \
    INERT(GetTrainingApi)                                                                                              \
    LACKING(SessionOptionsAppendExecutionProvider_CANN)                                                                \
    LACKING(CreateCANNProviderOptions)                                                                                 \
    LACKING(UpdateCANNProviderOptions)                                                                                 \
    LACKING(GetCANNProviderOptionsAsString)                                                                            \
    INERT(ReleaseCANNProviderOptions)                                                                                  \
    SERVED(void, MemoryInfoGetDeviceType, const OrtMemoryInfo *, OrtMemoryInfoDeviceType *)                            \
    ACCEPTED(UpdateEnvWithCustomLogLevel)                                                                              \
    ACCEPTED(SetGlobalIntraOpThreadAffinity)                                                                           \
    LACKING(RegisterCustomOpsLibrary_V2)                                                                               \
    LACKING(RegisterCustomOpsUsingFunction)                                                                            \
    LACKING(KernelInfo_GetInputCount)                                                                                  \
    LACKING(KernelInfo_GetOutputCount)                                                                                 \
    LACKING(KernelInfo_GetInputName)                                                                                   \
    LACKING(KernelInfo_GetOutputName)                                                                                  \
    LACKING(KernelInfo_GetInputTypeInfo)                                                                               \
    LACKING(KernelInfo_GetOutputTypeInfo)                                                                              \
    LACKING(KernelInfoGetAttribute_tensor)                                                                             \
    SERVED(OrtStatus *, HasSessionConfigEntry, const OrtSessionOptions *, const char *, int *)                         \
    SERVED(OrtStatus *, GetSessionConfigEntry, const OrtSessionOptions *, const char *, char *, size_t *)              \
    LACKING(SessionOptionsAppendExecutionProvider_Dnnl)                                                                \
    LACKING(CreateDnnlProviderOptions)                                                                                 \
    LACKING(UpdateDnnlProviderOptions)                                                                                 \
    LACKING(GetDnnlProviderOptionsAsString)                                                                            \
    INERT(ReleaseDnnlProviderOptions)                                                                                  \
    LACKING(KernelInfo_GetNodeName)                                                                                    \
    LACKING(KernelInfo_GetLogger)                                                                                      \
    LACKING(KernelContext_GetLogger)                                                                                   \
    LACKING(Logger_LogMessage)                                                                                         \
    LACKING(Logger_GetLoggingSeverityLevel)                                                                            \
    LACKING(KernelInfoGetConstantInput_tensor)                                                                         \
    SERVED(OrtStatus *, CastTypeInfoToOptionalTypeInfo, const OrtTypeInfo *, const OrtOptionalTypeInfo **)             \
    SERVED(OrtStatus *, GetOptionalContainedTypeInfo, const OrtOptionalTypeInfo *, OrtTypeInfo **)                     \
    SERVED(OrtStatus *, GetResizedStringTensorElementBuffer, OrtValue *, size_t, size_t, char **)                      \
    LACKING(KernelContext_GetAllocator)                                                                                \
    SERVED(const char *, GetBuildInfoString, void)                                                                     \
    LACKING(CreateROCMProviderOptions)                                                                                 \
    LACKING(UpdateROCMProviderOptions)                                                                                 \
    LACKING(GetROCMProviderOptionsAsString)                                                                            \
    INERT(ReleaseROCMProviderOptions)                                                                                  \
    ACCEPTED(CreateAndRegisterAllocatorV2)                                                                             \
    SERVED(OrtStatus *, RunAsync, OrtSession *, const OrtRunOptions *, const char *const *, const OrtValue *const *,   \
           size_t, const char *const *, size_t, OrtValue **, RunAsyncCallbackFn, void *)                               \
    LACKING(UpdateTensorRTProviderOptionsWithValue)                                                                    \
    LACKING(GetTensorRTProviderOptionsByName)                                                                          \
    SERVED(OrtStatus *, UpdateCUDAProviderOptionsWithValue, OrtCUDAProviderOptionsV2 *, const char *, void *)          \
    SERVED(OrtStatus *, GetCUDAProviderOptionsByName, const OrtCUDAProviderOptionsV2 *, const char *, void **)         \
    LACKING(KernelContext_GetResource)                                                                                 \
    ACCEPTED(SetUserLoggingFunction)                                                                                   \
    LACKING(ShapeInferContext_GetInputCount)                                                                           \
    LACKING(ShapeInferContext_GetInputTypeShape)                                                                       \
    LACKING(ShapeInferContext_GetAttribute)                                                                            \
    LACKING(ShapeInferContext_SetOutputTypeShape)                                                                      \
    SERVED(OrtStatus *, SetSymbolicDimensions, OrtTensorTypeAndShapeInfo *, const char **, size_t)                     \
    LACKING(ReadOpAttr)                                                                                                \
    SERVED(OrtStatus *, SetDeterministicCompute, OrtSessionOptions *, bool)                                            \
    LACKING(KernelContext_ParallelFor)                                                                                 \
    LACKING(SessionOptionsAppendExecutionProvider_OpenVINO_V2)                                                         \
    LACKING(SessionOptionsAppendExecutionProvider_VitisAI)                                                             \
    LACKING(KernelContext_GetScratchBuffer)                                                                            \
    LACKING(KernelInfoGetAllocator)                                                                                    \
    SERVED(OrtStatus *, AddExternalInitializersFromFilesInMemory, OrtSessionOptions *, const char *const *,            \
           char *const *, const size_t *, size_t)                                                                      \
    LACKING(CreateLoraAdapter)                                                                                         \
    LACKING(CreateLoraAdapterFromArray)                                                                                \
    INERT(ReleaseLoraAdapter)                                                                                          \
    LACKING(RunOptionsAddActiveLoraAdapter)                                                                            \
    ACCEPTED(SetEpDynamicOptions)                                                                                      \
    INERT(ReleaseValueInfo)                                                                                            \
    INERT(ReleaseNode)                                                                                                 \
    INERT(ReleaseGraph)                                                                                                \
    INERT(ReleaseModel)                                                                                                \
    LACKING(GetValueInfoName)                                                                                          \
    LACKING(GetValueInfoTypeInfo)                                                                                      \
    INERT(GetModelEditorApi)                                                                                           \
    SERVED(OrtStatus *, CreateTensorWithDataAndDeleterAsOrtValue, OrtAllocator *, void *, size_t, const int64_t *,     \
           size_t, ONNXTensorElementDataType, OrtValue **)                                                             \
    SERVED(OrtStatus *, SessionOptionsSetLoadCancellationFlag, OrtSessionOptions *, bool)                              \
    SERVED(const OrtCompileApi *, GetCompileApi, void)                                                                 \
    SERVED(void, CreateKeyValuePairs, OrtKeyValuePairs **)                                                             \
    SERVED(void, AddKeyValuePair, OrtKeyValuePairs *, const char *, const char *)                                      \
    SERVED(const char *, GetKeyValue, const OrtKeyValuePairs *, const char *)                                          \
    SERVED(void, GetKeyValuePairs, const OrtKeyValuePairs *, const char *const **, const char *const **, size_t *)     \
    SERVED(void, RemoveKeyValuePair, OrtKeyValuePairs *, const char *)                                                 \
    SERVED(void, ReleaseKeyValuePairs, OrtKeyValuePairs *)                                                             \
    LACKING(RegisterExecutionProviderLibrary)                                                                          \
    LACKING(UnregisterExecutionProviderLibrary)                                                                        \
    SERVED(OrtStatus *, GetEpDevices, const OrtEnv *, const OrtEpDevice *const **, size_t *)                           \
    SERVED(OrtStatus *, SessionOptionsAppendExecutionProvider_V2, OrtSessionOptions *, OrtEnv *,                       \
           const OrtEpDevice *const *, size_t, const char *const *, const char *const *, size_t)                       \
    SERVED(OrtStatus *, SessionOptionsSetEpSelectionPolicy, OrtSessionOptions *, OrtExecutionProviderDevicePolicy)     \
    LACKING(SessionOptionsSetEpSelectionPolicyDelegate)                                                                \
    SERVED(OrtHardwareDeviceType, HardwareDevice_Type, const OrtHardwareDevice *)                                      \
    SERVED(uint32_t, HardwareDevice_VendorId, const OrtHardwareDevice *)                                               \
    SERVED(const char *, HardwareDevice_Vendor, const OrtHardwareDevice *)                                             \
    SERVED(uint32_t, HardwareDevice_DeviceId, const OrtHardwareDevice *)                                               \
    SERVED(const OrtKeyValuePairs *, HardwareDevice_Metadata, const OrtHardwareDevice *)                               \
    SERVED(const char *, EpDevice_EpName, const OrtEpDevice *)                                                         \
    SERVED(const char *, EpDevice_EpVendor, const OrtEpDevice *)                                                       \
    SERVED(const OrtKeyValuePairs *, EpDevice_EpMetadata, const OrtEpDevice *)                                         \
    SERVED(const OrtKeyValuePairs *, EpDevice_EpOptions, const OrtEpDevice *)                                          \
    SERVED(const OrtHardwareDevice *, EpDevice_Device, const OrtEpDevice *)                                            \
    INERT(GetEpApi)                                                                                                    \
    SERVED(OrtStatus *, GetTensorSizeInBytes, const OrtValue *, size_t *)                                              \
    SERVED(OrtStatus *, AllocatorGetStats, const OrtAllocator *, OrtKeyValuePairs **)                                  \
    SERVED(OrtStatus *, CreateMemoryInfo_V2, const char *, OrtMemoryInfoDeviceType, uint32_t, int32_t,                 \
           OrtDeviceMemoryType, size_t, OrtAllocatorType, OrtMemoryInfo **)                                            \
    SERVED(OrtDeviceMemoryType, MemoryInfoGetDeviceMemType, const OrtMemoryInfo *)                                     \
    SERVED(uint32_t, MemoryInfoGetVendorId, const OrtMemoryInfo *)                                                     \
    LACKING(ValueInfo_GetValueProducer)                                                                                \
    LACKING(ValueInfo_GetValueNumConsumers)                                                                            \
    LACKING(ValueInfo_GetValueConsumers)                                                                               \
    LACKING(ValueInfo_GetInitializerValue)                                                                             \
    LACKING(ValueInfo_GetExternalInitializerInfo)                                                                      \
    LACKING(ValueInfo_IsRequiredGraphInput)                                                                            \
    LACKING(ValueInfo_IsOptionalGraphInput)                                                                            \
    LACKING(ValueInfo_IsGraphOutput)                                                                                   \
    LACKING(ValueInfo_IsConstantInitializer)                                                                           \
    LACKING(ValueInfo_IsFromOuterScope)                                                                                \
    LACKING(Graph_GetName)                                                                                             \
    LACKING(Graph_GetModelPath)                                                                                        \
    LACKING(Graph_GetOnnxIRVersion)                                                                                    \
    LACKING(Graph_GetNumOperatorSets)                                                                                  \
    LACKING(Graph_GetOperatorSets)                                                                                     \
    LACKING(Graph_GetNumInputs)                                                                                        \
    LACKING(Graph_GetInputs)                                                                                           \
    LACKING(Graph_GetNumOutputs)                                                                                       \
    LACKING(Graph_GetOutputs)                                                                                          \
    LACKING(Graph_GetNumInitializers)                                                                                  \
    LACKING(Graph_GetInitializers)                                                                                     \
    LACKING(Graph_GetNumNodes)                                                                                         \
    LACKING(Graph_GetNodes)                                                                                            \
    LACKING(Graph_GetParentNode)                                                                                       \
    LACKING(Graph_GetGraphView)                                                                                        \
    LACKING(Node_GetId)                                                                                                \
    LACKING(Node_GetName)                                                                                              \
    LACKING(Node_GetOperatorType)                                                                                      \
    LACKING(Node_GetDomain)                                                                                            \
    LACKING(Node_GetSinceVersion)                                                                                      \
    LACKING(Node_GetNumInputs)                                                                                         \
    LACKING(Node_GetInputs)                                                                                            \
    LACKING(Node_GetNumOutputs)                                                                                        \
    LACKING(Node_GetOutputs)                                                                                           \
    LACKING(Node_GetNumImplicitInputs)                                                                                 \
    LACKING(Node_GetImplicitInputs)                                                                                    \
    LACKING(Node_GetNumAttributes)                                                                                     \
    LACKING(Node_GetAttributes)                                                                                        \
    LACKING(Node_GetAttributeByName)                                                                                   \
    LACKING(OpAttr_GetTensorAttributeAsOrtValue)                                                                       \
    LACKING(OpAttr_GetType)                                                                                            \
    LACKING(OpAttr_GetName)                                                                                            \
    LACKING(Node_GetNumSubgraphs)                                                                                      \
    LACKING(Node_GetSubgraphs)                                                                                         \
    LACKING(Node_GetGraph)                                                                                             \
    LACKING(Node_GetEpName)                                                                                            \
    INERT(ReleaseExternalInitializerInfo)                                                                              \
    INERT(ExternalInitializerInfo_GetFilePath)                                                                         \
    INERT(ExternalInitializerInfo_GetFileOffset)                                                                       \
    INERT(ExternalInitializerInfo_GetByteSize)                                                                         \
    SERVED(const char *, GetRunConfigEntry, const OrtRunOptions *, const char *)                                       \
    SERVED(const OrtMemoryInfo *, EpDevice_MemoryInfo, const OrtEpDevice *, OrtDeviceMemoryType)                       \
    SERVED(OrtStatus *, CreateSharedAllocator, OrtEnv *, const OrtEpDevice *, OrtDeviceMemoryType, OrtAllocatorType,   \
           const OrtKeyValuePairs *, OrtAllocator **)                                                                  \
    SERVED(OrtStatus *, GetSharedAllocator, OrtEnv *, const OrtMemoryInfo *, OrtAllocator **)                          \
    ACCEPTED(ReleaseSharedAllocator)                                                                                   \
    SERVED(OrtStatus *, GetTensorData, const OrtValue *, const void **)                                                \
    SERVED(OrtStatus *, GetSessionOptionsConfigEntries, const OrtSessionOptions *, OrtKeyValuePairs **)                \
    SERVED(OrtStatus *, SessionGetMemoryInfoForInputs, const OrtSession *, const OrtMemoryInfo **, size_t)             \
    SERVED(OrtStatus *, SessionGetMemoryInfoForOutputs, const OrtSession *, const OrtMemoryInfo **, size_t)            \
    SERVED(OrtStatus *, SessionGetEpDeviceForInputs, const OrtSession *, const OrtEpDevice **, size_t)                 \
    LACKING(CreateSyncStreamForEpDevice)                                                                               \
    INERT(SyncStream_GetHandle)                                                                                        \
    INERT(ReleaseSyncStream)                                                                                           \
    SERVED(OrtStatus *, CopyTensors, const OrtEnv *, const OrtValue *const *, OrtValue *const *, OrtSyncStream *,      \
           size_t)                                                                                                     \
    LACKING(Graph_GetModelMetadata)                                                                                    \
    LACKING(GetModelCompatibilityForEpDevices)                                                                         \
    LACKING(CreateExternalInitializerInfo)                                                                             \
    SERVED(bool, TensorTypeAndShape_HasShape, const OrtTensorTypeAndShapeInfo *)                                       \
    LACKING(KernelInfo_GetConfigEntries)                                                                               \
    LACKING(KernelInfo_GetOperatorDomain)                                                                              \
    LACKING(KernelInfo_GetOperatorType)                                                                                \
    LACKING(KernelInfo_GetOperatorSinceVersion)                                                                        \
    INERT(GetInteropApi)                                                                                               \
    SERVED(OrtStatus *, SessionGetEpDeviceForOutputs, const OrtSession *, const OrtEpDevice **, size_t)                \
    LACKING(GetNumHardwareDevices)                                                                                     \
    LACKING(GetHardwareDevices)                                                                                        \
    LACKING(GetHardwareDeviceEpIncompatibilityDetails)                                                                 \
    LACKING(DeviceEpIncompatibilityDetails_GetReasonsBitmask)                                                          \
    LACKING(DeviceEpIncompatibilityDetails_GetNotes)                                                                   \
    LACKING(DeviceEpIncompatibilityDetails_GetErrorCode)                                                               \
    INERT(ReleaseDeviceEpIncompatibilityDetails)                                                                       \
    LACKING(GetCompatibilityInfoFromModel)                                                                             \
    LACKING(GetCompatibilityInfoFromModelBytes)                                                                        \
    SERVED(OrtStatus *, CreateEnvWithOptions, const OrtEnvCreationOptions *, OrtEnv **)                                \
    LACKING(Session_GetEpGraphAssignmentInfo)                                                                          \
    LACKING(EpAssignedSubgraph_GetEpName)                                                                              \
    LACKING(EpAssignedSubgraph_GetNodes)                                                                               \
    LACKING(EpAssignedNode_GetName)                                                                                    \
    LACKING(EpAssignedNode_GetDomain)                                                                                  \
    LACKING(EpAssignedNode_GetOperatorType)                                                                            \
    INERT(RunOptionsSetSyncStream)                                                                                     \
    SERVED(OrtStatus *, GetTensorElementTypeAndShapeDataReference, const OrtValue *, ONNXTensorElementDataType *,      \
           const int64_t **, size_t *)                                                                                 \
    LACKING(RunOptionsEnableProfiling)                                                                                 \
    ACCEPTED(RunOptionsDisableProfiling)                                                                               \
    LACKING(KernelInfoGetAttributeArray_string)                                                                        \
    LACKING(SetPerSessionThreadPoolCallbacks)                                                                          \
    SERVED(OrtStatus *, GetMemPatternEnabled, const OrtSessionOptions *, int *)                                        \
    SERVED(OrtStatus *, GetSessionExecutionMode, const OrtSessionOptions *, ExecutionMode *)                           \
    ACCEPTED(SessionReleaseCapturedGraph)                                                                              \
    INERT(GetExperimentalFunction)                                                                                     \
    LACKING(KernelContext_GetSyncStream)

#endif
