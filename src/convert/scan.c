/* Caffe2's RecurrentNetwork as ONNX's Scan. */
#include "convert/recurrence.h"
#include "convert/translation.h"
#include "formats/caffe2/reader.h"

static int with_first_axis(bz_translation *t, const char *op, int x) {
    return bz_emit(t, op, BZ_IDS(x, bz_emit_ints(t, BZ_INTS(0))));
}

/* The body takes the step's number, the states and a row of each sequence. It gives the next number and states, and
 * each state again, to be collected. */
static const bz_source_graph *write_body(bz_translation *t, const bz_recurrence *r) {
    const bz_source_node *node = t->node;
    int inputs[1 + BZ_MOST_BUFFERS], rows[BZ_MOST_BUFFERS], outputs[1 + 2 * BZ_MOST_BUFFERS], count = 1;
    bz_draft_graph *outer = bz_begin_subgraph(t);
    inputs[0] = bz_emit_input(t, BRAZE_INT32);
    for (int buffer = 1; buffer <= r->state_count; buffer++)
        inputs[count++] = rows[buffer] = bz_emit_input(t, bz_buffer_source(t->sketch, node, buffer)->type);
    for (int buffer = 0; buffer < r->buffer_count; buffer++)
        if (!bz_is_state_buffer(r, buffer))
            rows[buffer] = with_first_axis(
                t, "Unsqueeze", inputs[count++] = bz_emit_input(t, bz_buffer_source(t->sketch, node, buffer)->type));
    t->targets[r->step->inputs.items[0]] = inputs[0] + 1;
    for (int i = 0; i < r->link_count; i++) { /* a row is zeros until it is written */
        int64_t buffer = r->links[i].buffer;
        bz_value like = bz_buffer_source(t->sketch, node, buffer);
        int row = r->links[i].is_written
                      ? bz_write(t, bz_full(t->g, like->type, bz_buffer_row(t->sketch, node, r, buffer), 0))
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
    bz_recurrence r;
    if (!bz_read_recurrence(node, &r) || !t->sketch->values[r.step->inputs.items[0]].made) {
        bz_refuse(t, "its links or its buffers do not fit a Scan");
        return;
    }
    for (int buffer = 0; buffer < r.buffer_count; buffer++)
        if (t->sketch->values[node->inputs.items[buffer]].free & (bz_is_state_buffer(&r, buffer) ? BZ_ALL_FREE : ~1U))
            bz_refuse_guess(t);
    if (t->is_refused)
        return;
    t->has_guesses = false; /* but for the number of steps, which is never written */
    int inputs[1 + BZ_MOST_BUFFERS] = {bz_write(t, bz_full(t->g, BRAZE_INT32, BZ_SHAPE(1), 0))}, count = 1;
    for (int state = 1; state <= r.state_count; state++)
        inputs[count++] = bz_write(t, bz_broadcast(t->g, bz_in(n, state), bz_buffer_row(t->sketch, node, &r, state)));
    for (int buffer = 0; buffer < r.buffer_count; buffer++)
        if (!bz_is_state_buffer(&r, buffer))
            inputs[count++] = bz_operand(t, buffer);
    bz_attribute body = {"body", BZ_ATTRIBUTE_GRAPH, 1, .graph = write_body(t, &r)};
    int first =
        body.graph ? bz_emit_node(t, "Scan", (bz_ids){inputs, count}, 1 + 2 * r.state_count, &body, 1) : BZ_ABSENT;
    bz_with_int(t, "num_scan_inputs", r.buffer_count - r.state_count);
    for (size_t i = 0; first != BZ_ABSENT && i < r.aliases.count; i++)
        bz_give(t, (int)i, first + (int)r.aliases.ints[i] + (r.offsets.ints[i] == 1 ? r.state_count : 0));
}
