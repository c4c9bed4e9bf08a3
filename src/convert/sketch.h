/* The types and shapes of a model's values, found by lowering its nodes one at a time.
 *
 * The batch is a variable wherever the model allows that. Other sizes that neither the file nor the caller gives are
 * guessed: the model is lowered at several, and whatever then differs is free, and must not be relied on. */
#ifndef BZ_CONVERT_SKETCH_H
#define BZ_CONVERT_SKETCH_H

#include "convert/graph.h"
#include "lower/lowering.h"

#define BZ_ALL_FREE UINT32_MAX

typedef struct bz_sketched {
    /* As its node's lowering gave it, over core inputs that stand for the node's own. NULL when nothing is known. */
    bz_value made;
    uint32_t free; /* a bit for each axis that rests on a guess; all bits if known elements do */
    bool is_data;  /* an input of the model that is no weight */
} bz_sketched;

/* The lowering's value for each source value is what later nodes see: a core input, unless it needs no data. */
typedef struct bz_sketch {
    bz_lowering lowering;
    bz_scope scope;
    bz_segment segment;
    bz_sketched *values;  /* by number */
    BZ_LIST(int) sources; /* the value that each core input stands for, or BZ_RANDOM_STATE */
    bz_table failures;    /* why a node could not be lowered, by its address */
    int lowered, misfits; /* nodes that were; and that were not, for the shapes of their inputs */
    const char *batch_name;
} bz_sketch;

/* Whether it has a RecurrentNetwork, whose inputs of rank 3 are [steps, batch, size]. */
bool bz_is_recurrent(const bz_model *model);
/* Nodes that cannot be lowered are no failure. */
bz_sketch *bz_sketch_model(const braze_graph *source, const bz_graph_request *request, bz_error *err);
void bz_sketch_destroy(bz_sketch *sketch);
const char *bz_sketch_failure(const bz_sketch *sketch, const bz_source_node *node); /* or NULL */
/* What a file can declare of a value: what the model does, or else what the sketch found. False if neither knows. */
bool bz_sketch_declare(bz_sketch *sketch, int id, bz_declared *declared);

/* Between the files that make a sketch. */

/* Which of the inputs' leading dimensions are the batch. */
typedef enum bz_batching { BZ_BATCH_ALL, BZ_BATCH_FIRST, BZ_BATCH_GUESSED, BZ_BATCH_FIXED } bz_batching;

typedef struct bz_attempt {
    const braze_graph *source;
    const bz_graph_request *request;
    bz_batching batching;
    int64_t size;  /* of each dimension that is unknown */
    int64_t batch; /* the size that was given for it, or BZ_ABSENT */
    int64_t steps; /* the length that was given for a recurrent net's sequences, or 0 */
    bool guessed;  /* `size` was used */
    bz_sketch *sketch;
} bz_attempt;

enum { BZ_LARGEST_BATCH = 4096 };

void bz_sketch_graph(bz_attempt *a, const bz_source_graph *graph);
/* Marks the inputs that are data, and stands in for those whose shapes are given or declared. */
void bz_sketch_inputs(bz_attempt *a);
/* Stands in for a value that is not known otherwise, if its example, its declaration or its readers tell enough. */
void bz_sketch_assume(bz_attempt *a, int id);
/* Makes a new core input of what later nodes see of a value. */
bz_value bz_sketch_stand_in(bz_sketch *sketch, int id, braze_dtype type, bz_shape shape);
bool bz_check_examples(const bz_model *model, const bz_graph_request *request, bz_error *err);

#endif
