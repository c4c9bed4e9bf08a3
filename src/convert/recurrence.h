/* Caffe2's RecurrentNetwork, which lower/ops/caffe2/recurrent.c describes. It converts if each step reads the present
 * row of its sequences and states, and writes the next row of each state. */
#ifndef BZ_CONVERT_RECURRENCE_H
#define BZ_CONVERT_RECURRENCE_H

#include "convert/sketch.h"

enum { BZ_MOST_BUFFERS = 64 };

typedef struct bz_row_link {
    int64_t buffer, offset, is_written;
} bz_row_link;

typedef struct bz_recurrence {
    const bz_source_graph *step;
    int state_count, buffer_count, link_count;
    const bz_row_link *links;
    int written[BZ_MOST_BUFFERS]; /* for each state, the step's output that is its next row */
    bz_attribute aliases, offsets;
} bz_recurrence;

static inline bool bz_is_state_buffer(const bz_recurrence *r, int64_t buffer) {
    return buffer > 0 && buffer <= r->state_count;
}

/* False if it does not convert. */
bool bz_read_recurrence(const bz_source_node *node, bz_recurrence *r);
/* What the node's input gives a buffer. */
bz_value bz_buffer_source(const bz_sketch *s, const bz_source_node *node, int64_t buffer);
/* The shape of one row of a buffer. A state starts from [size], [batch, size] or [1, batch, size]. */
bz_shape bz_buffer_row(const bz_sketch *s, const bz_source_node *node, const bz_recurrence *r, int64_t buffer);
/* Reads the node, and stands in for its step's inputs. If that succeeds, the step is sketched, and then the outputs. */
bool bz_sketch_step_inputs(bz_sketch *s, const bz_source_node *node, bz_recurrence *r);
void bz_sketch_recurrence_outputs(bz_sketch *s, const bz_source_node *node, const bz_recurrence *r);

#endif
