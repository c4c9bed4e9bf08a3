/* What the parts of the Caffe2 reader share. A net names blobs, which it may overwrite; the model gets a new value for
 * each write. A quantised blob is two: its codes, and its scale and zero point as NAME#quantisation. */
#ifndef BZ_FORMATS_CAFFE2_READER_H
#define BZ_FORMATS_CAFFE2_READER_H

#include "formats/draft.h"
#include "formats/protobuf.h"

enum { BZ_CAFFE2_MAX_NESTING = 64 };

typedef struct bz_caffe2_blob {
    const char *name;
    int id;
    bool from_init; /* as the init net left it */
    bool is_input;  /* of the model */
    bool was_read;  /* since it was last written */
    bool is_output;
} bz_caffe2_blob;

/* The blobs of a net. A nested net also sees those outside it. */
typedef struct bz_caffe2_scope {
    struct bz_caffe2_scope *outer;
    bz_draft_graph *graph;
    bz_table by_name;
    BZ_LIST(bz_caffe2_blob *) blobs;
} bz_caffe2_scope;

typedef struct bz_caffe2_reader {
    bz_storage *storage;
    bz_error *err;
    bz_draft draft;
    bz_caffe2_scope main, *scope;
    bz_table listed; /* the names in external_input */
    BZ_LIST(int) inputs;
    bool in_init;
    int nesting;
} bz_caffe2_reader;

/* caffe2_net.c */
bool bz_is_caffe2_net(bz_span bytes);
/* `init` is a net or a checkpoint, if there is an `init_path`. Under `keeps_blobs`, every blob that the net writes is
 * an output. */
bool bz_caffe2_read_model(bz_storage *storage, bz_span bytes, const char *init_path, bz_span init, bool keeps_blobs,
                          bz_model *model, bz_error *err);

/* caffe2_text.c */
bool bz_is_caffe2_text(bz_span text);
/* Appends the binary form of a text net. */
bool bz_caffe2_encode_text(bz_span text, bz_text *binary, bz_error *err);

/* caffe2_tensor.c */
const bz_attribute *bz_caffe2_argument(const bz_source_node *node, const char *name);
/* Whether the operator is a fill whose elements are all among its arguments. */
bool bz_caffe2_is_given(const bz_source_node *node);
bool bz_caffe2_given_tensor(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor);
/* The scalar that a constant fill repeats. */
bool bz_caffe2_fill_value(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor);
bool bz_is_minidb(bz_span bytes);
/* Adds each tensor of a checkpoint to `found`, by the hash of its name, as a bz_source_value. */
bool bz_caffe2_read_checkpoint(bz_caffe2_reader *r, bz_span bytes, bz_table *found);

static inline bz_hash bz_caffe2_key(bz_span name) { return bz_hash_bytes((bz_hash){0}, name.bytes, name.size); }

#endif
