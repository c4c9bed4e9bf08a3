/* The calls that CUDA and HIP have in common but for their names. Each returns 0 or the vendor's error code. */
#ifndef BZ_BACKENDS_GPU_DEVICE_CALLS_H
#define BZ_BACKENDS_GPU_DEVICE_CALLS_H

#include "base/calls.h"

#include <stddef.h>

#define BZ_GPU_DRIVER_CALLS(X)                                                          \
    X(int, init, unsigned flags)                                                        \
    X(int, device_count, int *count)                                                    \
    X(int, device_name, char *name, int size, int device)                               \
    X(int, device_attribute, int *value, int attribute, int device)                     \
    X(int, memory_info, size_t *available, size_t *total)                               \
    X(int, allocate, void **memory, size_t bytes)                                       \
    X(int, release, void *memory)                                                       \
    X(int, allocate_pinned, void **memory, size_t bytes, unsigned flags)                \
    X(int, release_pinned, void *memory)                                                \
    X(int, copy_in, void *to, const void *from, size_t bytes, void *stream)             \
    X(int, copy_out, void *to, const void *from, size_t bytes, void *stream)            \
    X(int, copy_within, void *to, const void *from, size_t bytes, void *stream)         \
    X(int, stream_create, void **stream, unsigned flags)                                \
    X(int, stream_destroy, void *stream)                                                \
    X(int, stream_wait, void *stream)                                                   \
    X(int, stream_follow, void *stream, void *event, unsigned flags)                    \
    X(int, event_create, void **event, unsigned flags)                                  \
    X(int, event_destroy, void *event)                                                  \
    X(int, event_record, void *event, void *stream)                                     \
    X(int, event_wait, void *event)                                                     \
    X(int, capture_begin, void *stream, int mode)                                       \
    X(int, capture_end, void *stream, void **graph)                                     \
    X(int, graph_instantiate, void **executable, void *graph, unsigned long long flags) \
    X(int, graph_destroy, void *graph)                                                  \
    X(int, executable_launch, void *executable, void *stream)                           \
    X(int, executable_destroy, void *executable)                                        \
    X(int, module_load, void **module, const void *code)                                \
    X(int, module_unload, void *module)                                                 \
    X(int, module_function, void **function, void *module, const char *name)

#define BZ_GPU_COMPILER_CALLS(X)                                                                                       \
    X(int, create, void **program, const char *source, const char *name, int header_count, const char *const *headers, \
      const char *const *header_names)                                                                                 \
    X(int, destroy, void **program)                                                                                    \
    X(int, compile, void *program, int option_count, const char *const *options)                                       \
    X(int, log_size, void *program, size_t *size)                                                                      \
    X(int, log, void *program, char *log)                                                                              \
    X(int, code_size, void *program, size_t *size)                                                                     \
    X(int, code, void *program, char *code)                                                                            \
    X(const char *, error_text, int result)

typedef struct bz_gpu_driver_calls {
    BZ_GPU_DRIVER_CALLS(BZ_CALL_POINTER)
} bz_gpu_driver_calls;

typedef struct bz_gpu_driver_names {
    BZ_GPU_DRIVER_CALLS(BZ_CALL_NAME_FIELD)
} bz_gpu_driver_names;

typedef struct bz_gpu_compiler_calls {
    BZ_GPU_COMPILER_CALLS(BZ_CALL_POINTER)
} bz_gpu_compiler_calls;

typedef struct bz_gpu_compiler_names {
    BZ_GPU_COMPILER_CALLS(BZ_CALL_NAME_FIELD)
} bz_gpu_compiler_names;

/* Both vendors give these the same numbers. */
enum {
    BZ_GPU_OUT_OF_MEMORY = 2,
    BZ_GPU_STREAM_NON_BLOCKING = 1,
    BZ_GPU_EVENT_WITHOUT_TIMING = 2,
    BZ_GPU_PINNED_PORTABLE = 1,
    BZ_GPU_PINNED_MAPPED = 2,
    BZ_GPU_CAPTURE_THREAD_LOCAL = 1,
    BZ_GPU_COMPILER_OUT_OF_MEMORY = 1,
    BZ_GPU_COMPILER_REJECTS_SOURCE = 6,
};

#endif
