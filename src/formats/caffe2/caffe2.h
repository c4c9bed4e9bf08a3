/* What the runtime needs of Caffe2's files, beyond the model that a net becomes. */
#ifndef BZ_FORMATS_CAFFE2_CAFFE2_H
#define BZ_FORMATS_CAFFE2_CAFFE2_H

#include "ir/model.h"
#include "os/file.h"

/* After a blob's name, these name its scale and zero point (none if it is not quantised), and an operator's state. */
#define BZ_CAFFE2_QUANTISATION "#quantisation"
#define BZ_CAFFE2_STATE "#state"

/* How a workspace has a net read. The outputs are then the blobs that it is likely to want, and the rest are `inner`.
 */
typedef struct bz_caffe2_setting {
    const char *node; /* if not NULL, operators that are placed on another node are left out */
    /* Offered each input that the net only reads, and takes as a weight. A `*tensor` that it sets is the default. */
    bool (*offer_weight)(void *state, int input, const char *name, const bz_tensor **tensor, bz_error *err);
    void *state;
} bz_caffe2_setting;

/* A file that a net saves. */
typedef struct bz_caffe2_target {
    bz_span location;
    _Atomic uint64_t stamp; /* of the file as this net last wrote it */
    struct bz_caffe2_target *next;
} bz_caffe2_target;

typedef struct bz_caffe2_notes {
    char device[16];  /* what the device options ask for: "", "cpu" or "gpu:N" */
    bool reads_files; /* so that the model is good for one run */
    bool has_effects; /* beyond its blobs, so that a run cannot be repeated */
    bz_ids inner;
    const char *absolute_path; /* of a net that saves blobs */
    bz_caffe2_target *targets;
    bool may_overwrite; /* checkpoints that it did not write itself */
} bz_caffe2_notes;

/* Reads a net, or a checkpoint as the net that loads it. `path` may be NULL. The model does not point into `bytes`. */
bz_model *bz_caffe2_parse(const char *path, bz_span bytes, const bz_caffe2_setting *setting, bz_error *err);
/* One with no operators, which asks for `device`. */
bz_model *bz_caffe2_empty_net(const char *device, bz_error *err);
/* Zeros for an ONNX model. */
const bz_caffe2_notes *bz_caffe2_notes_of(const bz_model *model);
void bz_caffe2_allow_overwrite(bz_model *model);

/* Hears of the node that each operator of a net is placed on: "" for none. */
typedef bool bz_caffe2_node_visitor(void *state, bz_span node, bz_error *err);
bool bz_caffe2_visit_nodes(bz_span bytes, bz_caffe2_node_visitor *visit, void *state, bz_error *err);

/* Whether a blob is one of the Put operators' counters. */
bool bz_caffe2_is_counter(const char *name);

/* Writes a minidb checkpoint at `location` within the net's folder. It replaces one that the net wrote, another only
 * if that is allowed, and no other kind of file. `tensors` are on the host: one for each name, and then the scale and
 * zero point of each. */
bool bz_caffe2_save(const bz_model *net, bz_span location, size_t count, const bz_span *names, const bz_tensor *tensors,
                    bz_error *err);

#endif
