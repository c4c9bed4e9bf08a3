/* Caffe2's RecurrentNetwork as ONNX's Scan. lower/ops/caffe2/recurrent.c describes the node. It converts if each step
 * reads the present row of its sequences and states, and writes the next row of each state. */
#include "convert/translation.h"
#include "formats/caffe2/reader.h"

enum { MOST_BUFFERS = 64 };

typedef struct row_link {
    int64_t buffer, offset, is_written;
} row_link;

typedef struct recurrence {
    const bz_source_graph *step;
    int state_count, buffer_count, link_count;
    const row_link *links;
    int written[MOST_BUFFERS]; /* for each state, the step's output that is its next row */
    bz_attribute aliases, offsets;
} recurrence;

static bool is_state(const recurrence *r, int64_t buffer) { return buffer > 0 && buffer <= r->state_count; }

static bool read_links(recurrence *r) {
    int outputs = 0;
    for (int buffer = 0; buffer < r->buffer_count; buffer++)
        r->written[buffer] = BZ_ABSENT;
    for (const row_link *link = r->links; link < r->links + r->link_count; link++) {
        if (link->buffer < 0 || link->buffer >= r->buffer_count || link->offset != (link->is_written != 0))
            return false;
        if (!link->is_written)
            continue;
        if (!is_state(r, link->buffer) || r->written[link->buffer] != BZ_ABSENT || outputs == r->step->outputs.count)
            return false;
        r->written[link->buffer] = r->step->outputs.items[outputs++];
    }
    return outputs == r->state_count;
}

static bool read_recurrence(const bz_source_node *node, recurrence *r) {
    const bz_attribute *step = bz_caffe2_argument(node, "#step");
    bz_attribute counts = bz_caffe2_list(node, "#counts", BZ_ATTRIBUTE_INTS);
    bz_attribute links = bz_caffe2_list(node, "#links", BZ_ATTRIBUTE_INTS);
    if (!step || step->kind != BZ_ATTRIBUTE_GRAPH || counts.count < 2 || counts.ints[0] < 0 ||
        counts.ints[1] <= counts.ints[0] || counts.ints[1] > MOST_BUFFERS || counts.ints[1] != node->inputs.count)
        return false;
    *r = (recurrence){step->graph,
                      (int)counts.ints[0],
                      (int)counts.ints[1],
                      (int)(links.count / 3),
                      (const row_link *)links.ints,
                      .aliases = bz_caffe2_list(node, "#aliases", BZ_ATTRIBUTE_INTS),
                      .offsets = bz_caffe2_list(node, "alias_offset", BZ_ATTRIBUTE_INTS)};
    bool fits = r->step->inputs.count == 1 + r->link_count && r->aliases.count == r->offsets.count &&
                r->aliases.count < (size_t)node->outputs.count;
    for (int i = 0; fits && i < node->inputs.count; i++)
        fits = node->inputs.items[i] != BZ_ABSENT;
    for (size_t i = 0; fits && i < r->aliases.count; i++)
        fits = is_state(r, r->aliases.ints[i]) && (r->offsets.ints[i] == 1 || r->offsets.ints[i] == -1);
    return fits && read_links(r);
}

static bz_value source_of(const bz_sketch *s, const bz_source_node *node, int64_t buffer) {
    return s->values[node->inputs.items[buffer]].made;
}

/* Of one row of a buffer. A state starts from [size], [batch, size] or [1, batch, size]. */
static bz_shape row_shape(const bz_sketch *s, const bz_source_node *node, const recurrence *r, int64_t buffer) {
    bz_shape shape = source_of(s, node, buffer)->shape;
    if (is_state(r, buffer))
        return BZ_DIMS(bz_dim_of(1), bz_size(source_of(s, node, 0), 1), bz_size(source_of(s, node, buffer), -1));
    shape.dims[0] = bz_dim_of(1);
    return shape;
}

static bool buffers_agree(bz_sketch *s, const bz_source_node *node, const recurrence *r) {
    bz_graph *g = s->lowering.g;
    bz_value sequence = source_of(s, node, 0);
    for (int buffer = 0; buffer < r->buffer_count; buffer++) {
        bz_value v = source_of(s, node, buffer);
        int rank = v->shape.rank;
        if (is_state(r, buffer) ? rank < 1 || rank > 3 || !bz_dim_equal(g, bz_size(v, -3), bz_dim_of(1)) ||
                                      (rank > 1 && !bz_dim_equal(g, bz_size(v, -2), bz_size(sequence, 1)))
                                : rank < 2 || !bz_dim_equal(g, bz_size(v, 0), bz_size(sequence, 0)))
            return false;
    }
    return true;
}

void bz_sketch_recurrence(bz_attempt *a, const bz_source_node *node) {
    bz_sketch *s = a->sketch;
    recurrence r;
    if (!read_recurrence(node, &r))
        return;
    if (!buffers_agree(s, node, &r)) {
        s->misfits++;
        return;
    }
    const int *inputs = r.step->inputs.items;
    s->values[inputs[0]].made = bz_sketch_stand_in(s, inputs[0], BRAZE_INT32, BZ_SHAPE(1));
    for (int i = 0; i < r.link_count; i++)
        s->values[inputs[1 + i]].made = bz_sketch_stand_in(
            s, inputs[1 + i], source_of(s, node, r.links[i].buffer)->type, row_shape(s, node, &r, r.links[i].buffer));
    bz_sketch_graph(a, r.step);
    for (size_t i = 0; i < r.aliases.count; i++) {
        int id = node->outputs.items[i];
        bz_shape shape = row_shape(s, node, &r, r.aliases.ints[i]);
        shape.dims[0] = r.offsets.ints[i] == 1 ? bz_size(source_of(s, node, 0), 0) : shape.dims[0];
        if (id != BZ_ABSENT)
            s->values[id].made = bz_sketch_stand_in(s, id, source_of(s, node, r.aliases.ints[i])->type, shape);
    }
}

static int with_first_axis(bz_translation *t, const char *op, int x) {
    return bz_emit(t, op, BZ_IDS(x, bz_emit_ints(t, BZ_INTS(0))));
}

/* The body takes the step's number, the states and a row of each sequence. It gives the next number and states, and
 * each state again, to be collected. */
static const bz_source_graph *write_body(bz_translation *t, const recurrence *r) {
    const bz_source_node *node = t->node;
    int inputs[1 + MOST_BUFFERS], rows[MOST_BUFFERS], outputs[1 + 2 * MOST_BUFFERS], count = 1;
    bz_draft_graph *outer = bz_begin_subgraph(t);
    inputs[0] = bz_emit_input(t, BRAZE_INT32);
    for (int buffer = 1; buffer <= r->state_count; buffer++)
        inputs[count++] = rows[buffer] = bz_emit_input(t, source_of(t->sketch, node, buffer)->type);
    for (int buffer = 0; buffer < r->buffer_count; buffer++)
        if (!is_state(r, buffer))
            rows[buffer] = with_first_axis(
                t, "Unsqueeze", inputs[count++] = bz_emit_input(t, source_of(t->sketch, node, buffer)->type));
    t->targets[r->step->inputs.items[0]] = inputs[0] + 1;
    for (int i = 0; i < r->link_count; i++) { /* a row is zeros until it is written */
        int64_t buffer = r->links[i].buffer;
        bz_value like = source_of(t->sketch, node, buffer);
        int row = r->links[i].is_written
                      ? bz_write(t, bz_full(t->g, like->type, row_shape(t->sketch, node, r, buffer), 0))
                      : rows[buffer];
        t->targets[r->step->inputs.items[1 + i]] = row + 1;
    }
    bz_translate_nodes(t, r->step);
    outputs[0] = bz_emit(t, "Add", BZ_IDS(inputs[0], bz_write(t, bz_integer(t->g, BRAZE_INT32, 1))));
    for (int state = 1; state <= r->state_count; state++) {
        int next = bz_translated(t, r->written[state]);
        outputs[state] = bz_emit(t, "Reshape", BZ_IDS(next, bz_emit(t, "Shape", BZ_IDS(rows[state]))));
        outputs[r->state_count + state] = with_first_axis(t, "Squeeze", outputs[state]);
    }
    return bz_end_subgraph(t, outer, (bz_ids){inputs, count}, (bz_ids){outputs, 1 + 2 * r->state_count});
}

void bz_write_recurrence(bz_translation *t, bz_site *n) {
    const bz_source_node *node = n->node;
    recurrence r;
    if (!read_recurrence(node, &r) || !t->sketch->values[r.step->inputs.items[0]].made) {
        bz_refuse(t, "its links or its buffers do not fit a Scan");
        return;
    }
    for (int buffer = 0; buffer < r.buffer_count; buffer++)
        if (t->sketch->values[node->inputs.items[buffer]].free & (is_state(&r, buffer) ? BZ_ALL_FREE : ~1U))
            bz_refuse_guess(t);
    if (t->is_refused)
        return;
    t->has_guesses = false; /* but for the number of steps, which is never written */
    int inputs[1 + MOST_BUFFERS] = {bz_write(t, bz_full(t->g, BRAZE_INT32, BZ_SHAPE(1), 0))}, count = 1;
    for (int state = 1; state <= r.state_count; state++)
        inputs[count++] = bz_write(t, bz_broadcast(t->g, bz_in(n, state), row_shape(t->sketch, node, &r, state)));
    for (int buffer = 0; buffer < r.buffer_count; buffer++)
        if (!is_state(&r, buffer))
            inputs[count++] = bz_operand(t, buffer);
    bz_attribute body = {"body", BZ_ATTRIBUTE_GRAPH, 1, .graph = write_body(t, &r)};
    int first =
        body.graph ? bz_emit_node(t, "Scan", (bz_ids){inputs, count}, 1 + 2 * r.state_count, &body, 1) : BZ_ABSENT;
    bz_with_int(t, "num_scan_inputs", r.buffer_count - r.state_count);
    for (size_t i = 0; first != BZ_ABSENT && i < r.aliases.count; i++)
        bz_give(t, (int)i, first + (int)r.aliases.ints[i] + (r.offsets.ints[i] == 1 ? r.state_count : 0));
}
