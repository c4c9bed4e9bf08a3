/* What the parts of the Caffe2 reader share. A net names blobs, which it may overwrite; the model gets a new value for
 * each write. A quantised blob is two: its codes, and its scale and zero point. */
#ifndef BZ_FORMATS_CAFFE2_READER_H
#define BZ_FORMATS_CAFFE2_READER_H

#include "formats/caffe2/caffe2.h"
#include "formats/draft.h"
#include "formats/protobuf.h"

enum { BZ_CAFFE2_MAX_NESTING = 64, BZ_CAFFE2_ONNX_OPSET = 21 };

/* The fields of NetDef, OperatorDef and DeviceOption. */
enum { BZ_NET_NAME = 1, BZ_NET_OPERATORS, BZ_NET_TYPE, BZ_NET_DEVICE = 5, BZ_NET_INPUTS = 7, BZ_NET_OUTPUTS };
enum { BZ_DEF_INPUTS = 1, BZ_DEF_OUTPUTS, BZ_DEF_NAME, BZ_DEF_TYPE, BZ_DEF_ARGUMENTS, BZ_DEF_DEVICE, BZ_DEF_ENGINE };
enum { BZ_OPTION_TYPE = 1, BZ_OPTION_ID, BZ_OPTION_SEED, BZ_OPTION_NODE, BZ_OPTION_HIP_ID = 7 };
extern const bz_schema bz_caffe2_net_schema, bz_caffe2_operator_schema, bz_caffe2_option_schema;

typedef struct bz_caffe2_blob {
    const char *name;
    int id;
    bool from_init;      /* as the init net left it */
    bool is_input;       /* of the model */
    bool replaces_input; /* so that the next run would read it */
    bool was_read;       /* since it was last written */
    bool is_weight;      /* to an operator that read it */
    bool is_private;     /* to the operators that use it: only a workspace keeps it */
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
    const bz_caffe2_setting *setting; /* NULL outside a workspace */
    bz_caffe2_notes *notes;
    bz_draft draft;
    bz_caffe2_scope main, *scope;
    bz_table listed; /* the names in external_input */
    bz_table saved;  /* the files that operators so far write */
    BZ_LIST(int) inputs;
    bz_span net, option; /* the outermost net, and the device option that operators inherit */
    bz_hash net_hash;    /* zero until it is needed */
    bool in_init;
    int nesting;
} bz_caffe2_reader;

/* caffe2/blobs.c */
static inline bz_hash bz_caffe2_key(bz_span name) { return bz_hash_bytes((bz_hash){0}, name.bytes, name.size); }
extern const bz_tensor bz_caffe2_nothing; /* with no elements */
void *bz_caffe2_allocate(bz_caffe2_reader *r, size_t count, size_t size);
/* Terminated. Its bytes are NULL after a failure, also after one that gave `name`. */
bz_span bz_caffe2_joined(bz_caffe2_reader *r, bz_span name, const char *suffix);
bz_caffe2_blob *bz_caffe2_find(const bz_caffe2_scope *scope, bz_span name);
/* A blob that nothing has written is an input, with the default `otherwise` if that is not NULL. */
bz_caffe2_blob *bz_caffe2_read(bz_caffe2_reader *r, bz_span name, const bz_tensor *otherwise, int *id);
/* Gives the blob a new value in the current scope, and takes its scale and zero point away. */
bz_caffe2_blob *bz_caffe2_write(bz_caffe2_reader *r, bz_span name, int *id);
/* The same with a constant, whose elements must live in the storage. */
bz_caffe2_blob *bz_caffe2_define(bz_caffe2_reader *r, bz_span name, const bz_tensor *tensor);
bool bz_caffe2_define_quantisation(bz_caffe2_reader *r, bz_span name, double scale, double zero_point);
/* Adds an operator of one output to the current scope. Copies `inputs`. */
bool bz_caffe2_add_node(bz_caffe2_reader *r, bz_source_node node, int count, const int *inputs, int output);
void bz_caffe2_scope_free(bz_caffe2_scope *scope);

/* caffe2/arguments.c */
/* Leaves room for bz_caffe2_annotate. Arguments that begin with "#" are the reader's own, and are left out. */
bool bz_caffe2_read_arguments(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node);
void bz_caffe2_annotate(bz_source_node *node, bz_attribute attribute);
bool bz_caffe2_annotate_ints(bz_caffe2_reader *r, bz_source_node *node, const char *name, size_t count,
                             const int64_t *ints);
const bz_attribute *bz_caffe2_argument(const bz_source_node *node, const char *name);
double bz_caffe2_number(const bz_source_node *node, const char *name, double otherwise);
bz_span bz_caffe2_string(const bz_source_node *node, const char *name, bz_span otherwise);
/* One with no items when it is absent, or of another kind. */
bz_attribute bz_caffe2_list(const bz_source_node *node, const char *name, bz_attribute_kind kind);
/* The net in an argument, which older files give as text. An absent one has no bytes. */
bool bz_caffe2_open_nested(bz_caffe2_reader *r, const bz_message *op, const char *name, bz_message *net);

/* caffe2/net.c */
bool bz_is_caffe2_net(bz_span bytes);
/* `init` is a net or a checkpoint, if there is an `init_path`. `setting` may be NULL. */
bool bz_caffe2_read_model(bz_storage *storage, bz_span bytes, const char *init_path, bz_span init,
                          const bz_caffe2_setting *setting, bz_model *model, bz_caffe2_notes *notes, bz_error *err);
bool bz_caffe2_read_operators(bz_caffe2_reader *r, const bz_message *net);

/* caffe2/operator.c. Adds an OperatorDef to the current scope. */
bool bz_caffe2_read_operator(bz_caffe2_reader *r, bz_span bytes);
/* Fails if the net lists its external inputs, and this is neither one of them nor written earlier. */
bool bz_caffe2_read_input(bz_caffe2_reader *r, bz_span name, int *id);

/* The operators that need more than a node. `node` has its name, type and arguments. */
typedef bool bz_caffe2_special(bz_caffe2_reader *r, const bz_message *op, bz_source_node node);
bz_caffe2_special bz_caffe2_read_if, bz_caffe2_read_onnxifi; /* caffe2/nested.c */
bz_caffe2_special bz_caffe2_read_recurrent;                  /* caffe2/recurrent.c */
bz_caffe2_special bz_caffe2_read_load, bz_caffe2_read_save;  /* caffe2/files.c */
/* Defines every blob of a checkpoint. */
bool bz_caffe2_load_all(bz_caffe2_reader *r, bz_span bytes);

/* caffe2/text.c */
bool bz_is_caffe2_text(bz_span text);
/* Appends the binary form of a text net. */
bool bz_caffe2_encode_text(bz_span text, bz_text *binary, bz_error *err);

/* caffe2/tensor.c */
bool bz_caffe2_read_dtype(int64_t number, braze_dtype *type, bz_error *err);
/* 0 for a type that Caffe2 lacks. */
int bz_caffe2_dtype_number(braze_dtype type);
/* The type that a Cast names, by number or by name; 0 if there is none such. */
braze_dtype bz_caffe2_cast_target(const bz_source_node *node);
bool bz_caffe2_allocate_elements(bz_caffe2_reader *r, bz_tensor *tensor);
/* Whether the operator is a fill whose elements are all among its arguments. */
bool bz_caffe2_is_fill(const bz_source_node *node);
/* A vector, if the shape is to come from an input. */
bool bz_caffe2_given_tensor(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor);
/* The scalar that a constant fill repeats. */
bool bz_caffe2_fill_value(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor);

/* caffe2/checkpoint.c */
typedef struct bz_caffe2_stored {
    bz_span name;
    bz_tensor tensor;
    bool is_quantised;
    double scale, zero_point;
    int64_t missing; /* elements that no chunk has given yet */
} bz_caffe2_stored;

/* Zero is empty. */
typedef struct bz_caffe2_checkpoint {
    bz_table by_name;
    BZ_LIST(bz_caffe2_stored *) blobs;
} bz_caffe2_checkpoint;

bool bz_is_minidb(bz_span bytes);
/* Adds the tensors of a minidb file. They live in the storage. */
bool bz_caffe2_read_checkpoint(bz_caffe2_reader *r, bz_span bytes, bz_caffe2_checkpoint *checkpoint);
void bz_caffe2_checkpoint_free(bz_caffe2_checkpoint *checkpoint);

#endif
