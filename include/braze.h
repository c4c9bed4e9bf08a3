/* Braze runs neural networks on the CPU and on GPUs. This is its only public header.
 *
 * A model is immutable and may be shared by any number of threads; each thread runs it through a context of its own.
 * A function that fails returns a status other than BRAZE_OK, sets its result to NULL, and leaves one line for
 * braze_last_error. Objects may be freed in any order, and freeing NULL does nothing. */
#ifndef BRAZE_H
#define BRAZE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BRAZE_VERSION "0.1.0"
#define BRAZE_API __attribute__((visibility("default")))

typedef enum braze_status {
    BRAZE_OK = 0,
    BRAZE_BAD_ARGUMENT = 1, /* a wrong call or option */
    BRAZE_BAD_FILE = 2,     /* a file cannot be read or written */
    BRAZE_BAD_MODEL = 3,
    BRAZE_BAD_INPUT = 4,   /* a wrong name, type or shape; an index out of range; an integer division by zero */
    BRAZE_UNSUPPORTED = 5, /* valid, but beyond this version */
    BRAZE_NO_DEVICE = 6,   /* the device, or a library that it needs, is missing or too old */
    BRAZE_DEVICE_FAILED = 7,
    BRAZE_NO_MEMORY = 8, /* the machine's, the device's, or what "memory-limit" allows */
    BRAZE_CANCELLED = 9, /* a run was stopped by the caller, or by "time-limit" */
} braze_status;

/* Element types, numbered as in ONNX. Types narrower than a byte take one byte each, in its low bits. */
typedef enum braze_dtype {
    BRAZE_NO_TYPE = 0,
    BRAZE_FLOAT32 = 1,
    BRAZE_UINT8 = 2,
    BRAZE_INT8 = 3,
    BRAZE_UINT16 = 4,
    BRAZE_INT16 = 5,
    BRAZE_INT32 = 6,
    BRAZE_INT64 = 7,
    BRAZE_STRING = 8, /* elements are braze_string */
    BRAZE_BOOL = 9,
    BRAZE_FLOAT16 = 10,
    BRAZE_FLOAT64 = 11,
    BRAZE_UINT32 = 12,
    BRAZE_UINT64 = 13,
    BRAZE_BFLOAT16 = 16,
    BRAZE_FLOAT8_E4M3FN = 17,
    BRAZE_FLOAT8_E4M3FNUZ = 18,
    BRAZE_FLOAT8_E5M2 = 19,
    BRAZE_FLOAT8_E5M2FNUZ = 20,
    BRAZE_UINT4 = 21,
    BRAZE_INT4 = 22,
    BRAZE_FLOAT4_E2M1 = 23,
    BRAZE_FLOAT8_E8M0 = 24,
    BRAZE_UINT2 = 25,
    BRAZE_INT2 = 26,
} braze_dtype;

/* Any bytes, with no terminator. */
typedef struct braze_string {
    const char *bytes;
    size_t size;
} braze_string;

typedef enum braze_kind {
    BRAZE_TENSOR = 0,
    BRAZE_SEQUENCE = 1,
    BRAZE_MAP = 2,  /* two items: a tensor of keys and a tensor of values */
    BRAZE_NONE = 3, /* an optional that holds nothing; one that holds something is that thing */
} braze_kind;

typedef enum braze_place {
    BRAZE_ON_HOST = 0,
    BRAZE_ON_DEVICE = 1, /* the model's device */
} braze_place;

typedef struct braze_options braze_options;
typedef struct braze_model braze_model;
typedef struct braze_context braze_context;
typedef struct braze_trainer braze_trainer;
typedef struct braze_workspace braze_workspace;
typedef struct braze_job braze_job;
typedef struct braze_graph braze_graph;
typedef struct braze_value braze_value;
typedef struct braze_type braze_type;
typedef struct braze_node braze_node;
struct DLManagedTensorVersioned;

BRAZE_API const char *braze_version(void);
/* The calling thread's last failure. Valid until that thread's next call. */
BRAZE_API const char *braze_last_error(void);

/* Options are named as the command line's flags, without their dashes, such as "device" and "threads". */
BRAZE_API braze_status braze_options_create(braze_options **options);
BRAZE_API braze_status braze_options_set(braze_options *options, const char *name, const char *value);
/* Lists the options, and gives NULL past the last. `value` shows the form of one's value, and is NULL for a switch.
 * `help` is a line about it, and NULL for one that has no flag. Either pointer may be NULL. */
BRAZE_API const char *braze_option_name(size_t index, const char **value, const char **help);
/* Stands in for the file of external data that a model calls `location`. The bytes must last until the model is
 * loaded, which copies them. */
BRAZE_API braze_status braze_options_add_file(braze_options *options, const char *location, const void *bytes,
                                              size_t size);
/* Replaces the weight `name`, if the model has one, by a numeric host tensor of its type and shape. The value must last
 * until the model is loaded, which copies it. */
BRAZE_API braze_status braze_options_add_weight(braze_options *options, const char *name, const braze_value *value);
BRAZE_API void braze_options_free(braze_options *options);

/* An operator of your own. It runs on the host, on the thread of each run, so several threads may call it at once.
 * `inputs` are lent for the call, and NULL where the node leaves one out. It sets each of `outputs`, either to a host
 * value that Braze then frees, or to an input. Wrapped memory is copied once it has returned. It returns NULL, or a
 * message with which the run then fails as BRAZE_BAD_INPUT. It must not use the context that calls it. */
typedef const char *braze_operator(void *state, const braze_node *node, braze_value *const *inputs,
                                   braze_value **outputs);
/* For the models loaded with these options, also in place of Braze's operator of that name. `state` must outlive them
 * and their contexts. */
BRAZE_API braze_status braze_options_add_operator(braze_options *options, const char *domain, const char *name,
                                                  braze_operator *function, void *state);
BRAZE_API size_t braze_node_input_count(const braze_node *node);
BRAZE_API size_t braze_node_output_count(const braze_node *node);
/* An attribute's name, and NULL past the last. Its value is lent for the call: a tensor, or a scalar or vector of
 * int64, float32 or strings. That of a graph or a type is BRAZE_NONE. */
BRAZE_API const char *braze_node_attribute(const braze_node *node, size_t index, braze_value **value);

/* `options` may be NULL. The model keeps its own copy of its files, which may then change or go. */
BRAZE_API braze_status braze_model_load(const char *path, const braze_options *options, braze_model **model);
/* Copies `bytes`. External data comes from braze_options_add_file, or the folder in the option "external-data". */
BRAZE_API braze_status braze_model_load_bytes(const void *bytes, size_t size, const braze_options *options,
                                              braze_model **model);
BRAZE_API void braze_model_free(braze_model *model);
/* Such as "cpu (AVX2, 8 threads)" or "cuda:0 (NVIDIA H200)". */
BRAZE_API const char *braze_model_device(const braze_model *model);
/* Why the device "auto" took the CPU; otherwise "". */
BRAZE_API const char *braze_model_device_notice(const braze_model *model);
/* Names in the file's order, and NULL past the last. Inputs that have a default value are listed too. */
BRAZE_API const char *braze_model_input_name(const braze_model *model, size_t index);
BRAZE_API const char *braze_model_output_name(const braze_model *model, size_t index);
/* What the file declares of each, and NULL past the last. A type lives as long as the model. */
BRAZE_API const braze_type *braze_model_input_type(const braze_model *model, size_t index);
BRAZE_API const braze_type *braze_model_output_type(const braze_model *model, size_t index);
BRAZE_API int braze_model_input_has_default(const braze_model *model, size_t index);
/* `name` is "producer", "producer-version", "graph-name", "graph-description", "domain", "description" or "version" (a
 * decimal number). What the file does not say is "", or the version "0". NULL for any other name. */
BRAZE_API const char *braze_model_metadata(const braze_model *model, const char *name);
/* The key of one of the model's own properties (ONNX's metadata_props), and its value. Both are NULL past the last. */
BRAZE_API const char *braze_model_property(const braze_model *model, size_t index, const char **value);
/* Inputs, outputs, operators and weights as JSON, the same as `braze info --json`. Lives as long as the model. */
BRAZE_API const char *braze_model_info(const braze_model *model);
/* How many plans its runs have made so far. It stops growing once their ranges cover the sizes that come. */
BRAZE_API int64_t braze_model_plan_count(braze_model *model);
/* With the option "state": the output that replaces this input after a run, or "" if the input is only kept. NULL for
 * an input that is no state. */
BRAZE_API const char *braze_model_state_source(const braze_model *model, const char *input);

/* BRAZE_NONE stands for an optional. */
BRAZE_API braze_kind braze_type_kind(const braze_type *type);
/* Of a tensor's elements or of a map's keys. BRAZE_NO_TYPE for other kinds, and where the file does not say. */
BRAZE_API braze_dtype braze_type_dtype(const braze_type *type);
/* A tensor's rank and dimensions are -1 where the file leaves them open. A dimension with no name gives NULL. */
BRAZE_API int braze_type_rank(const braze_type *type);
BRAZE_API int64_t braze_type_dim(const braze_type *type, size_t axis);
BRAZE_API const char *braze_type_dim_name(const braze_type *type, size_t axis);
/* The type of a sequence's items, of a map's values, or of what an optional holds. NULL for a tensor. */
BRAZE_API const braze_type *braze_type_item(const braze_type *type);

BRAZE_API braze_status braze_context_create(braze_model *model, braze_context **context);
BRAZE_API void braze_context_free(braze_context *context);
/* The context keeps `value` until the input is set again. NULL unsets it. */
BRAZE_API braze_status braze_context_set_input(braze_context *context, const char *name, braze_value *value);
/* Makes a value inside the main graph one more output. Call it before the first run. */
BRAZE_API braze_status braze_context_add_output(braze_context *context, const char *name);
/* Has every run write this output into `value`, a numeric tensor on the host or the model's device, and fail if their
 * shapes differ. Kernels write there directly if it is where they run and overlaps no input, or is exactly one input,
 * which is then updated in place. After a failed run its elements are undefined. The context keeps `value` until the
 * output is set again. NULL unsets it. */
BRAZE_API braze_status braze_context_set_output(braze_context *context, const char *name, braze_value *value);
/* Returns when the outputs are complete. The first run with new input shapes also plans them. */
BRAZE_API braze_status braze_context_run(braze_context *context);
/* Runs in the order of `stream`, a cudaStream_t or hipStream_t of the model's device: after the work that is there now,
 * and before what comes later. It may return before the outputs are complete. On the CPU it is braze_context_run. */
BRAZE_API braze_status braze_context_enqueue(braze_context *context, void *stream);
/* Waits for the enqueued runs, and fails if one of them did. Fetching an output to the host does so too. */
BRAZE_API braze_status braze_context_wait(braze_context *context);
/* Puts the context's later work behind the work that is now on `stream`, such as that which writes an input. It does
 * not block, and does nothing on the CPU. */
BRAZE_API braze_status braze_context_follow(braze_context *context, void *stream);
/* Unsets every input that is state, so that the next run starts afresh. Plans are kept. */
BRAZE_API void braze_context_reset(braze_context *context);
/* Cuts each KV cache, which is state that grows, back to its first `length` positions. It copies nothing. */
BRAZE_API braze_status braze_context_truncate(braze_context *context, int64_t length);
/* Replaces one row of the batch, in all the state, by a row of `source`; or by zeros, if that is NULL. The source is a
 * context of the same model, perhaps this one, and no other thread may be using it. The row's KV cache starts at
 * position 0 and ends in zeros, and if the source's is longer, all rows are padded to that length. */
BRAZE_API braze_status braze_context_set_row(braze_context *context, int64_t row, braze_context *source,
                                             int64_t source_row);
/* Makes the run in progress, if there is one, fail with BRAZE_CANCELLED before its next step. Any thread may call it
 * while the context lives, and so may a signal handler. */
BRAZE_API void braze_context_cancel(braze_context *context);
/* Has long runs call `should_stop` about ten times a second, on their own thread. A result other than 0 cancels the
 * run. The function must not use the context. NULL removes it. */
BRAZE_API void braze_context_watch(braze_context *context, int (*should_stop)(void *state), void *state);
/* An output of the last run. The caller frees it; later runs do not change it. */
BRAZE_API braze_status braze_context_get_output(braze_context *context, const char *name, braze_place place,
                                                braze_value **value);

/* With the inputs that are set: the gradient of the sum of each of `outputs` times its gradient, for each input or
 * weight in `wrt`. The caller frees each of the `wrt_count` `gradients`. */
BRAZE_API braze_status braze_context_gradients(braze_context *context, size_t output_count, const char *const *outputs,
                                               braze_value *const *output_gradients, size_t wrt_count,
                                               const char *const *wrt, braze_place place, braze_value **gradients);

/* A trainer changes its own copy of the model's weights, and belongs to one thread at a time. `settings` is NULL, or
 * names and values in turn, ended by NULL: {"optimizer", "adam", "lr", "0.001", NULL}. */
BRAZE_API braze_status braze_trainer_create(braze_model *model, const char *const *settings, braze_trainer **trainer);
BRAZE_API void braze_trainer_free(braze_trainer *trainer);
/* As braze_context_set_input. */
BRAZE_API braze_status braze_trainer_set_input(braze_trainer *trainer, const char *name, braze_value *value);
/* As braze_context_follow. */
BRAZE_API braze_status braze_trainer_follow(braze_trainer *trainer, void *stream);
/* Updates the weights once, and gives the loss before that. `labels` is NULL when the loss is an output of the model.
 * A loss or a gradient that is not finite is a failure, and changes nothing. */
BRAZE_API braze_status braze_trainer_step(braze_trainer *trainer, braze_value *labels, double *loss);
/* The loss with no update, no dropout, and batch norm's running statistics. */
BRAZE_API braze_status braze_trainer_evaluate(braze_trainer *trainer, braze_value *labels, double *loss);
/* As braze_context_cancel and braze_context_watch. A step that has begun its update finishes it. */
BRAZE_API void braze_trainer_cancel(braze_trainer *trainer);
BRAZE_API void braze_trainer_watch(braze_trainer *trainer, int (*should_stop)(void *state), void *state);
/* The updates so far, with those of a loaded checkpoint. */
BRAZE_API int64_t braze_trainer_steps(braze_trainer *trainer);
/* Of the last step or evaluation: the share of class labels that had the largest logit, or NaN for other labels.
 * `counted`, which may be NULL, gets the number of class labels that were not ignored. */
BRAZE_API double braze_trainer_accuracy(const braze_trainer *trainer, double *counted);
/* A checkpoint also keeps the setting "seed", and a position in your data, which starts at 0 and only you move. */
BRAZE_API int64_t braze_trainer_seed(braze_trainer *trainer);
BRAZE_API int64_t braze_trainer_position(braze_trainer *trainer);
BRAZE_API void braze_trainer_set_position(braze_trainer *trainer, int64_t position);
/* The float tensors that are left as they are, since they are not known to be parameters; NULL past the last. The
 * setting "also_train" adds them. */
BRAZE_API const char *braze_trainer_untrained_name(const braze_trainer *trainer, size_t index);
/* Under mpirun, the trainers of all ranks train one model, each on the samples that it is given. Every rank must create
 * one, and take each step and load each checkpoint; only rank 0 writes files. With no launcher, this is rank 0 of 1. */
BRAZE_API int braze_rank(void);
BRAZE_API int braze_rank_count(void);
/* Replaces each number by its sum over the ranks, which must all call it. It fails if one has finished instead. */
BRAZE_API braze_status braze_ranks_sum(double *numbers, size_t count);
/* Each rank's last call, with how it has fared, so that none is left waiting for one that has failed. All then fail if
 * any has, but only rank 0 gets a message: the `reason` of the first. */
BRAZE_API braze_status braze_ranks_finish(braze_status status, const char *reason);
/* Writes the trained model as ONNX, set for inference. */
BRAZE_API braze_status braze_trainer_save(braze_trainer *trainer, const char *path);
/* A checkpoint holds all that a trainer with the same model and settings needs in order to go on. After
 * loading one, the trainer also trains any further tensors that it holds. */
BRAZE_API braze_status braze_trainer_save_checkpoint(braze_trainer *trainer, const char *path);
BRAZE_API braze_status braze_trainer_load_checkpoint(braze_trainer *trainer, const char *path);

/* A workspace holds Caffe2's named blobs, which last from net to net. It belongs to one thread at a time. */
BRAZE_API braze_status braze_workspace_create(const braze_options *options, braze_workspace **workspace);
BRAZE_API void braze_workspace_free(braze_workspace *workspace);
/* Copies the tensor `value`. */
BRAZE_API braze_status braze_workspace_feed(braze_workspace *workspace, const char *name, braze_value *value);
/* As braze_context_follow, for a GPU tensor that is about to be fed. */
BRAZE_API braze_status braze_workspace_follow(braze_workspace *workspace, void *stream);
/* A quantised blob gives its codes, or float32 numbers if `real` is not 0. The caller frees the value. */
BRAZE_API braze_status braze_workspace_fetch(braze_workspace *workspace, const char *name, int real, braze_place place,
                                             braze_value **value);
/* Runs a net, or loads a checkpoint. Plans are kept for the next run. A failure changes no blob. A Save
 * replaces a checkpoint that its net did not write only under the option "overwrite". */
BRAZE_API braze_status braze_workspace_run(braze_workspace *workspace, const char *path);
BRAZE_API braze_status braze_workspace_run_bytes(braze_workspace *workspace, const void *bytes, size_t size);
/* As for a context. They also stop a job's run, and a fetch that has to compute its blob. */
BRAZE_API void braze_workspace_cancel(braze_workspace *workspace);
BRAZE_API void braze_workspace_watch(braze_workspace *workspace, int (*should_stop)(void *state), void *state);
/* Names in the order of their making, and NULL past the last. A counter is fetched as an int64 blob. */
BRAZE_API const char *braze_workspace_blob_name(const braze_workspace *workspace, size_t index);
BRAZE_API const char *braze_workspace_counter_name(const braze_workspace *workspace, size_t index);

/* A job lists Caffe2 nets on named nodes. The nodes are the ranks of an MPI run, in the order of their first mention.
 */
BRAZE_API braze_status braze_job_create(braze_job **job);
BRAZE_API void braze_job_free(braze_job *job);
/* Places a whole net on `node`; or, if that is NULL, each operator on the node that its device option names. */
BRAZE_API braze_status braze_job_add(braze_job *job, const char *path, const char *node);
/* The node of a rank, and the paths of a node's nets in order. Both are NULL past the last. */
BRAZE_API const char *braze_job_node(const braze_job *job, size_t rank);
BRAZE_API const char *braze_job_net(const braze_job *job, const char *node, size_t index);
/* Runs the nets of this process's node, once each. */
BRAZE_API braze_status braze_job_run(const braze_job *job, braze_workspace *workspace);

/* A graph is a model as its file has it, to be looked at and written out. It opens no device, may have operators that
 * Braze lacks, and belongs to one thread at a time. Of the options, only "init" matters. */
BRAZE_API braze_status braze_graph_load(const char *path, const braze_options *options, braze_graph **graph);
BRAZE_API braze_status braze_graph_load_bytes(const void *bytes, size_t size, const braze_options *options,
                                              braze_graph **graph);
BRAZE_API void braze_graph_free(braze_graph *graph);
/* Replaces a weight, or makes one of an input. The graph keeps `value`, a tensor on the host. */
BRAZE_API braze_status braze_graph_set_weight(braze_graph *graph, const char *name, braze_value *value);
/* `settings` is NULL, or names and values in turn, ended by NULL. Each "node" (a name, a pattern or FIRST..LAST) and
 * each "index" chooses nodes; by default all are. "format" is "json" (the default), "text" or "dot". The text is valid
 * until the graph's next call. */
BRAZE_API braze_status braze_graph_describe(braze_graph *graph, const char *const *settings, const char **text);
/* Writes the chosen nodes as a model. Here "format" is "onnx" or "caffe2", and each "shape" describes an input, as in
 * "data=1x3x224x224", or with no name before the = for the first that has no default. A failure lists all that the
 * format cannot express, and leaves no file. */
BRAZE_API braze_status braze_graph_save(braze_graph *graph, const char *path, const char *const *settings);
/* The files that the last save wrote, a line each; or its list of what could not be expressed, however long. Valid
 * until the graph's next call. */
BRAZE_API const char *braze_graph_saved(const braze_graph *graph);

/* Reports reach a function of yours as they are made. It may be NULL, and must not call Braze. */
typedef enum braze_text_kind {
    BRAZE_REPORT = 0,   /* the next piece of the report */
    BRAZE_NOTE = 1,     /* something that is no failure, but that the user should know; with no newline */
    BRAZE_PROGRESS = 2, /* how far the work has come, in place of the last such text; with no newline */
} braze_text_kind;
typedef void braze_printer(void *state, braze_text_kind kind, const char *text);
/* `settings` is NULL, or names and values in turn, ended by NULL. "format" is "text" (the default) or "json".
 *   "plan"     the steps of the last run. "format" may also be "dot".
 *   "profile"  runs once, and times each step. "format"; "trace" is a file to write for Perfetto.
 *   "tune"     measures the choices for each step, and keeps the winners in the cache. "format"; "budget" in seconds.
 *   "verify"   fails with BRAZE_DEVICE_FAILED if outputs differ from the reference engine's by over "tolerance".
 *   "kernels"  says what the last run compiled under the option "target".
 *   "notes"    why "auto" took the CPU, and why the cache could not be used.
 * "tune" and "verify" take the context's inputs, and change nothing in it. */
BRAZE_API braze_status braze_context_report(braze_context *context, const char *name, const char *const *settings,
                                            braze_printer *print, void *state);
/* "profile" is of a step with `labels`. It spoils the weights, so the trainer then neither steps nor saves. "notes"
 * says why gradients go through host memory; every rank must ask for it. */
BRAZE_API braze_status braze_trainer_report(braze_trainer *trainer, braze_value *labels, const char *name,
                                            const char *const *settings, braze_printer *print, void *state);
/*   "info"       describes the file that the setting "model" names, even if Braze lacks its operators. "format".
 *   "doctor"     the devices and libraries found.
 *   "self-test"  runs every kind of kernel on the options' device, and fails if one is wrong. */
BRAZE_API braze_status braze_report(const braze_options *options, const char *name, const char *const *settings,
                                    braze_printer *print, void *state);
/* For the cache of `options`. `action` is "list" or "clear", with no `file`; or "export" or "import". */
BRAZE_API braze_status braze_cache_manage(const braze_options *options, const char *action, const char *file,
                                          braze_printer *print, void *state);

/* A row-major tensor over the caller's host memory, which must outlive the value. Only braze_context_set_output and
 * braze_value_assign make Braze write to it. */
BRAZE_API braze_status braze_value_wrap(braze_dtype type, size_t rank, const int64_t *dims, const void *data,
                                        braze_value **value);
/* The same over the memory of `device`: "cpu", "cuda:N", "hip:N", or what braze_model_device gives. */
BRAZE_API braze_status braze_value_wrap_on(const char *device, braze_dtype type, size_t rank, const int64_t *dims,
                                           const void *data, braze_value **value);
/* A tensor that owns its memory, which the caller may write through braze_value_data. On "cpu" it holds zeros or empty
 * strings; on a GPU its elements are undefined. */
BRAZE_API braze_status braze_value_create(const char *device, braze_dtype type, size_t rank, const int64_t *dims,
                                          braze_value **value);
/* Copies the elements of a tensor into another of its type and shape, between the host and a GPU or within either. On a
 * GPU the copy starts after the work that is now on `stream`. It is complete on return. Strings are copied whole. */
BRAZE_API braze_status braze_value_assign(braze_value *to, const braze_value *from, void *stream);
/* A sequence, a map or an empty optional. It shares the items, which the caller still frees. */
BRAZE_API braze_status braze_value_group(braze_kind kind, size_t count, braze_value *const *items, braze_value **value);
/* A row-major DLPack tensor on the host or a GPU, without a copy. On success the value calls its deleter. */
BRAZE_API braze_status braze_value_from_dlpack(struct DLManagedTensorVersioned *tensor, braze_value **value);
/* Shares the memory until the receiver calls the deleter. */
BRAZE_API braze_status braze_value_to_dlpack(braze_value *value, struct DLManagedTensorVersioned **tensor);
/* Call it before you let go of a GPU output that the work now on `stream` still uses: its memory then serves no later
 * run until that work is done. It does not block, and does nothing for memory that is not Braze's or not on a GPU. */
BRAZE_API braze_status braze_value_reuse_after(braze_value *value, void *stream);
/* Copies a numeric tensor that Braze made, to the host or (BRAZE_ON_DEVICE) within the memory where it is. On a GPU the
 * copy starts after the work that is now on `stream`. It is complete on return. */
BRAZE_API braze_status braze_value_copy(const braze_value *value, braze_place place, void *stream, braze_value **copy);
BRAZE_API void braze_value_free(braze_value *value);
/* Reads an .npy, .npz, .safetensors or ONNX .pb file into a sequence of values and a vector of their names, which are
 * terminated, and "" where the file has none. The caller frees both. `expected` may be NULL. It settles what a file
 * leaves open: the kind of value in a .pb, and the type of raw bytes in an .npy. */
BRAZE_API braze_status braze_values_load(const char *path, const braze_type *expected, braze_value **names,
                                         braze_value **values);
/* Writes host values by the suffix of `path`: one tensor as .npy, one of any kind as .pb, or tensors as .safetensors.
 */
BRAZE_API braze_status braze_values_save(const char *path, size_t count, const char *const *names,
                                         braze_value *const *values);

BRAZE_API braze_kind braze_value_kind(const braze_value *value);
BRAZE_API braze_dtype braze_value_dtype(const braze_value *value);
BRAZE_API size_t braze_value_rank(const braze_value *value);
BRAZE_API const int64_t *braze_value_dims(const braze_value *value);
/* BRAZE_ON_DEVICE for a tensor in a GPU's memory. */
BRAZE_API braze_place braze_value_place(const braze_value *value);
/* Row-major elements; a device address when the value is on a GPU. */
BRAZE_API const void *braze_value_data(const braze_value *value);
/* An item of a sequence or a map, which lives as long as `value`; NULL past the last. */
BRAZE_API braze_value *braze_value_item(const braze_value *value, size_t index);

#ifdef __cplusplus
}
#endif
#endif
