/* cuDNN's graph API, for the files that use it. */
#ifndef BZ_BACKENDS_CUDA_CUDNN_BACKEND_H
#define BZ_BACKENDS_CUDA_CUDNN_BACKEND_H

#include "backends/cuda/cudnn/api.h"
#include "backends/operands/convolution.h"
#include "cache/cache.h"
#include "engine/device.h"

/* A convolution's tensors go by their bz_dnn_role, and these follow. */
enum { BZ_CUDNN_BIAS = BZ_DNN_ROLES, BZ_CUDNN_RESIDUAL, BZ_CUDNN_TENSORS };

/* What is computed: relu(conv + residual + bias), or a part of it. It has no padding. */
typedef struct bz_cudnn_graph {
    bz_dnn_convolution conv;
    int32_t bias_alignment, residual_alignment; /* 0 when absent */
    int64_t relu;
} bz_cudnn_graph;

enum { BZ_CUDNN_MAX_KNOBS = 16 };

/* An engine with its knobs, as a recipe holds it. */
typedef struct bz_cudnn_config {
    int32_t engine, knob_count;
    uint8_t knobs[BZ_CUDNN_MAX_KNOBS];
    int64_t values[BZ_CUDNN_MAX_KNOBS];
} bz_cudnn_config;

typedef struct bz_cudnn_candidate {
    bz_cudnn_config config;
    uint32_t numerics, behaviour; /* a bit for each of cuDNN's notes */
} bz_cudnn_candidate;

typedef BZ_LIST(bz_cudnn_candidate) bz_cudnn_candidates;
/* Descriptors that are destroyed together. */
typedef BZ_LIST(void *) bz_cudnn_descriptors;

/* The version of CUDA that the open library was built for. */
size_t bz_cudnn_toolkit(void);
void *bz_cudnn_handle_create(const bz_device *device, void *stream, bz_error *err);
void bz_cudnn_handle_destroy(void *handle);
void bz_cudnn_descriptors_free(bz_cudnn_descriptors *owner);

/* The operation graph. It, and the plans below, live as long as `owner`. */
void *bz_cudnn_operations(void *handle, const bz_cudnn_graph *graph, bz_cudnn_descriptors *owner, bz_error *err);
/* Appends what the heuristic of `mode` suggests, the best first. */
bool bz_cudnn_suggest(void *operations, int mode, bz_cudnn_candidates *candidates, bz_error *err);
void *bz_cudnn_plan(void *handle, void *operations, const bz_cudnn_config *config, bz_cudnn_descriptors *owner,
                    int64_t *workspace, bz_error *err);
/* A plan as text, with its compiled kernels, and back. The caller frees the text. */
char *bz_cudnn_write_plan(void *plan, size_t *size, bz_error *err);
void *bz_cudnn_read_plan(void *handle, const char *text, size_t size, bz_cudnn_descriptors *owner, int64_t *workspace,
                         bz_error *err);
/* Tensors that the graph lacks are NULL. */
bool bz_cudnn_execute(void *handle, void *plan, void *const addresses[BZ_CUDNN_TENSORS], void *workspace,
                      bz_error *err);

/* One graph on one handle, whose suggestions and plans pass through the cache. */
typedef struct bz_cudnn_problem {
    void *handle, *operations;
    bz_cudnn_descriptors owned;
    bz_cache *cache; /* may be NULL */
    bz_hash key;
} bz_cudnn_problem;

bz_hash bz_cudnn_stored_key(const bz_device *device, const bz_cudnn_graph *graph);
/* Replaces what `candidates` held. */
bool bz_cudnn_find_suggestions(const bz_cudnn_problem *q, int mode, bz_cudnn_candidates *candidates, bz_error *err);
/* A new plan is stored if it `compiles`: the others cannot all be serialised, and are as quick to make again. */
void *bz_cudnn_find_plan(bz_cudnn_problem *q, const bz_cudnn_config *config, bool compiles, int64_t *workspace,
                         bz_error *err);

#endif
