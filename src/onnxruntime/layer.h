/* libonnxruntime.so: onnxruntime's C ABI over braze.h. These are its objects, and what its files share.
 * A function that fills a slot of the API has that slot's name, and is declared by its row in slots.h. */
#ifndef BZ_ONNXRUNTIME_LAYER_H
#define BZ_ONNXRUNTIME_LAYER_H

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "onnxruntime/abi.h"
#include "onnxruntime/slots.h"
#include "os/lock.h"

#include <stdatomic.h>
#include <string.h>

#define ORT_DECLARE(result, name, ...) result name(__VA_ARGS__);
#define ORT_SKIP(name)
ORT_SLOTS(ORT_DECLARE, ORT_SKIP, ORT_SKIP, ORT_SKIP)

enum { ORT_VERSION = 32 }; /* of the newest API that is served: that of release 1.32 */

/* status.c. A status is NULL for success, and never for a failure. */
BZ_PRINTF(2) OrtStatus *ort_format_status(OrtErrorCode code, const char *format, ...);
extern OrtStatus ort_out_of_memory; /* needs none itself */
/* These are inline, and repeat what CreateStatus does about NULL, so that the analyser sees them fail. */
static inline OrtStatus *ort_no_memory(void) { return &ort_out_of_memory; }
static inline OrtStatus *ort_failure(OrtStatus *status) { return status ? status : &ort_out_of_memory; }
#define ort_fail(...) ort_failure(ort_format_status(__VA_ARGS__))
#define ort_null_argument(function) ort_fail(ORT_INVALID_ARGUMENT, "%s: an argument that is needed is NULL", function)
#define ort_lack(feature) \
    ort_fail(ORT_NOT_IMPLEMENTED, "%s is not available: this is Braze, standing in for onnxruntime", feature)
/* For the result of the last call of braze.h. */
OrtStatus *ort_status_of(braze_status status);
/* The whole of a getter, and of a setter. Either refuses NULL. */
#define ORT_GET(object, out, value) \
    ((object) && (out) ? (*(out) = (value), (OrtStatus *)NULL) : ort_null_argument(__func__))
#define ORT_SET(object, member, value) \
    ((object) ? ((void)((object)->member = (value)), (OrtStatus *)NULL) : ort_null_argument(__func__))

/* pairs.c. Zero is empty. */
struct OrtKeyValuePairs {
    BZ_LIST(char *) keys, values;
};
/* Does not look for the key among those that are there. */
OrtStatus *ort_pairs_append(OrtKeyValuePairs *pairs, const char *key, const char *value);
OrtStatus *ort_pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value);
OrtStatus *ort_pairs_set_all(OrtKeyValuePairs *pairs, const char *const *keys, const char *const *values, size_t count);
OrtStatus *ort_pairs_merge(OrtKeyValuePairs *to, const OrtKeyValuePairs *from);
void ort_pairs_clear(OrtKeyValuePairs *pairs);

/* memory.c */
enum { ORT_NVIDIA = 0x10de, ORT_AMD = 0x1002 }; /* PCI's numbers */
struct OrtMemoryInfo {
    char name[64];
    OrtAllocatorType allocator_type;
    OrtMemType memory_type;
    OrtMemoryInfoDeviceType device_type;
    OrtDeviceMemoryType device_memory_type;
    uint32_t vendor;
    int id;
};
bool ort_is_on_host(const OrtMemoryInfo *info);
/* Zeroed, and for bz_free. Both give NULL when memory runs out. */
void *ort_new(size_t count, size_t size);
char *ort_copy_text(const char *text);
/* These take their memory from `allocator`, and the caller's caller frees it there. */
OrtStatus *ort_allocate_from(OrtAllocator *allocator, size_t size, void *out);
OrtStatus *ort_give_text(const char *text, OrtAllocator *allocator, char **out);

/* devices.c. A device lasts as long as the process, and so does its allocator. */
struct OrtHardwareDevice {
    OrtHardwareDeviceType type;
    uint32_t vendor, id;
};
struct OrtEpDevice {
    OrtAllocator allocator;
    void *later_calls[8]; /* empty, for the members that newer headers give an allocator */
    char name[16];        /* as braze.h has it */
    const char *provider;
    OrtMemoryInfo memory;
    OrtHardwareDevice hardware;
    OrtKeyValuePairs options;
};
OrtEpDevice *ort_cpu(void);
/* Fails unless that GPU is there and can run a model. */
OrtStatus *ort_find_gpu(uint32_t vendor, int id, OrtEpDevice **device);
/* The first of either vendor, or NULL. */
OrtEpDevice *ort_any_gpu(void);
OrtStatus *ort_device_of(const OrtMemoryInfo *info, OrtEpDevice **device);
/* allocators.c */
OrtAllocator ort_allocator_for(bool is_gpu);

/* environment.c */
struct OrtThreadingOptions {
    int threads;
};
struct OrtEnv {
    OrtThreadingOptions shared;
};

/* options.c */
typedef struct ort_provider {
    const OrtEpDevice *device; /* NULL until one is appended */
    void *stream;
    bool use_tf32;
} ort_provider;
typedef struct ort_given_file {
    char *location;
    braze_string bytes;
} ort_given_file;
typedef struct ort_given_weight {
    char *name;
    OrtValue *value;
    bool is_required; /* that the model have a weight of this name */
} ort_given_weight;
struct OrtSessionOptions {
    ort_provider provider;
    int threads;
    ExecutionMode execution_mode;
    bool shares_threads, is_deterministic, prefers_gpu, has_no_memory_pattern;
    atomic_bool is_cancelled;
    /* A clone copies the members above as they are. */
    char *saved_path, *profile_prefix;
    OrtKeyValuePairs entries, sizes; /* the sizes of named dimensions, in decimal */
    BZ_LIST(ort_given_file) files;
    BZ_LIST(ort_given_weight) weights;
};
struct OrtRunOptions {
    atomic_bool terminates;
    int verbosity, severity;
    char *tag;
    OrtKeyValuePairs entries;
};

/* types.c */
struct OrtTypeInfo {
    ONNXType kind;
    ONNXTensorElementDataType element; /* of a tensor, or of a map's keys */
    bool has_shape;
    size_t rank;
    int64_t *dims;
    char **dim_names; /* NULL, or each is */
    OrtTypeInfo *item;
};
ONNXTensorElementDataType ort_element_type(braze_dtype type);
/* Fails for a type that an OrtValue cannot hold. */
OrtStatus *ort_dtype_of(ONNXTensorElementDataType element, braze_dtype *type);
/* `sizes` replace the dimensions that they name. */
OrtStatus *ort_describe_type(const braze_type *declared, const OrtKeyValuePairs *sizes, OrtTypeInfo **out);
OrtStatus *ort_copy_type(const OrtTypeInfo *from, OrtTypeInfo **out);

/* values.c. A binding shares a value with its caller, so values count their references. */
struct OrtValue {
    atomic_int references;
    braze_value *value; /* NULL, or of kind BRAZE_NONE, if it holds nothing */
    OrtMemoryInfo memory;
    OrtAllocator *owner; /* NULL, or what frees `data` */
    void *data;
    braze_string *strings; /* what a tensor of strings wraps. Each is an allocation of its own, or empty. */
};
/* Takes over `given`, which may be NULL, even on failure. If it is on a GPU, that is `device`. */
OrtStatus *ort_adopt(braze_value *given, const OrtEpDevice *device, OrtValue **out);
OrtValue *ort_retain(const OrtValue *value);
size_t ort_element_count(const braze_value *tensor);
bool ort_is_tensor(const OrtValue *value);
/* Fails for anything else, with the code that onnxruntime gives. */
OrtStatus *ort_need_tensor(const OrtValue *value, const char *function);
static inline bool ort_is_numeric(const OrtValue *value) { return ort_is_tensor(value) && !value->strings; }
/* strings.c */
/* An empty one takes no memory, and cannot fail. */
OrtStatus *ort_set_string(braze_string *string, const char *bytes, size_t size);
/* groups.c. Of any kind of value on the host. */
OrtStatus *ort_copy_value(const braze_value *from, braze_value **to);

/* session.c */
typedef struct ort_port {
    const char *name;
    OrtTypeInfo *type;
    bool is_overridden; /* the options fix one of its dimensions */
} ort_port;
typedef BZ_LIST(ort_port) ort_ports;
typedef struct ort_profile ort_profile;
typedef struct ort_worker ort_worker;
struct OrtSession {
    braze_model *model;
    ort_provider provider;
    ort_ports inputs, initializers, outputs; /* the initializers are the inputs that have a default */
    bz_table input_names, output_names;      /* of ports */
    ort_profile *profile;
    bz_mutex lock; /* for the rest */
    BZ_LIST(braze_context *) idle;
    ort_worker *worker;
};
/* NULL if there is none. */
const ort_port *ort_find_port(const bz_table *names, const char *name);
/* Ends a session that has no worker. */
void ort_free_session(OrtSession *session);
/* loading.c. The model is in the file at `path`, or else in `bytes`. */
OrtStatus *ort_load(const OrtEnv *env, const char *path, braze_string bytes, const OrtSessionOptions *given,
                    OrtSession *session);

/* run.c. Each output is written into its value, or, if that is NULL, made at its place. `places` may be NULL, for the
 * host. A failure makes none. */
typedef struct ort_request {
    const OrtRunOptions *options;
    const char *const *input_names;
    const OrtValue *const *inputs;
    size_t input_count;
    const char *const *output_names;
    size_t output_count;
    OrtValue **outputs;
    const braze_place *places;
} ort_request;
OrtStatus *ort_run(OrtSession *session, const ort_request *request);
/* async.c. Ends the session once its worker has made the runs that wait. */
void ort_retire_worker(OrtSession *session);

/* profile.c. Times are nanoseconds since 1970. All but the first accept NULL. */
OrtStatus *ort_profile_start(const char *prefix, ort_profile **out);
int64_t ort_profile_now(const ort_profile *profile);
void ort_profile_record(ort_profile *profile, const char *event, int64_t start);
/* Writes the file, unless that has been done. */
void ort_profile_free(ort_profile *profile);

#endif
