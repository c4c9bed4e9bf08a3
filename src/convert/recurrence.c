#include "convert/recurrence.h"

#include "formats/caffe2/reader.h"

static bool read_links(bz_recurrence *r) {
    int outputs = 0;
    for (int buffer = 0; buffer < r->buffer_count; buffer++)
        r->written[buffer] = BZ_ABSENT;
    for (const bz_row_link *link = r->links; link < r->links + r->link_count; link++) {
        if (link->buffer < 0 || link->buffer >= r->buffer_count || link->offset != (link->is_written != 0))
            return false;
        if (!link->is_written)
            continue;
        if (!bz_is_state_buffer(r, link->buffer) || r->written[link->buffer] != BZ_ABSENT ||
            outputs == r->step->outputs.count)
            return false;
        r->written[link->buffer] = r->step->outputs.items[outputs++];
    }
    return outputs == r->state_count;
}

bool bz_read_recurrence(const bz_source_node *node, bz_recurrence *r) {
    const bz_attribute *step = bz_caffe2_argument(node, "#step");
    bz_attribute counts = bz_caffe2_list(node, "#counts", BZ_ATTRIBUTE_INTS);
    bz_attribute links = bz_caffe2_list(node, "#links", BZ_ATTRIBUTE_INTS);
    if (!step || step->kind != BZ_ATTRIBUTE_GRAPH || counts.count < 2 || counts.ints[0] < 0 ||
        counts.ints[1] <= counts.ints[0] || counts.ints[1] > BZ_MOST_BUFFERS || counts.ints[1] != node->inputs.count)
        return false;
    *r = (bz_recurrence){step->graph,
                         (int)counts.ints[0],
                         (int)counts.ints[1],
                         (int)(links.count / 3),
                         (const bz_row_link *)links.ints,
                         .aliases = bz_caffe2_list(node, "#aliases", BZ_ATTRIBUTE_INTS),
                         .offsets = bz_caffe2_list(node, "alias_offset", BZ_ATTRIBUTE_INTS)};
    bool fits = r->step->inputs.count == 1 + r->link_count && r->aliases.count == r->offsets.count &&
                r->aliases.count < (size_t)node->outputs.count;
    for (int i = 0; fits && i < node->inputs.count; i++)
        fits = node->inputs.items[i] != BZ_ABSENT;
    for (size_t i = 0; fits && i < r->aliases.count; i++)
        fits = bz_is_state_buffer(r, r->aliases.ints[i]) && (r->offsets.ints[i] == 1 || r->offsets.ints[i] == -1);
    return fits && read_links(r);
}

bz_value bz_buffer_source(const bz_sketch *s, const bz_source_node *node, int64_t buffer) {
    return s->values[node->inputs.items[buffer]].made;
}

bz_shape bz_buffer_row(const bz_sketch *s, const bz_source_node *node, const bz_recurrence *r, int64_t buffer) {
    bz_shape shape = bz_buffer_source(s, node, buffer)->shape;
    if (bz_is_state_buffer(r, buffer))
        return BZ_DIMS(bz_dim_of(1), bz_size(bz_buffer_source(s, node, 0), 1),
                       bz_size(bz_buffer_source(s, node, buffer), -1));
    shape.dims[0] = bz_dim_of(1);
    return shape;
}

static bool buffers_agree(bz_sketch *s, const bz_source_node *node, const bz_recurrence *r) {
    bz_graph *g = s->lowering.g;
    bz_value sequence = bz_buffer_source(s, node, 0);
    for (int buffer = 0; buffer < r->buffer_count; buffer++) {
        bz_value v = bz_buffer_source(s, node, buffer);
        int rank = v->shape.rank;
        if (bz_is_state_buffer(r, buffer) ? rank < 1 || rank > 3 || !bz_dim_equal(g, bz_size(v, -3), bz_dim_of(1)) ||
                                                (rank > 1 && !bz_dim_equal(g, bz_size(v, -2), bz_size(sequence, 1)))
                                          : rank < 2 || !bz_dim_equal(g, bz_size(v, 0), bz_size(sequence, 0)))
            return false;
    }
    return true;
}

bool bz_sketch_step_inputs(bz_sketch *s, const bz_source_node *node, bz_recurrence *r) {
    if (!bz_read_recurrence(node, r))
        return false;
    if (!buffers_agree(s, node, r)) {
        s->misfits++;
        return false;
    }
    const int *inputs = r->step->inputs.items;
    s->values[inputs[0]].made = bz_sketch_stand_in(s, inputs[0], BRAZE_INT32, BZ_SHAPE(1));
    for (int i = 0; i < r->link_count; i++)
        s->values[inputs[1 + i]].made =
            bz_sketch_stand_in(s, inputs[1 + i], bz_buffer_source(s, node, r->links[i].buffer)->type,
                               bz_buffer_row(s, node, r, r->links[i].buffer));
    return true;
}

void bz_sketch_recurrence_outputs(bz_sketch *s, const bz_source_node *node, const bz_recurrence *r) {
    for (size_t i = 0; i < r->aliases.count; i++) {
        int id = node->outputs.items[i];
        bz_shape shape = bz_buffer_row(s, node, r, r->aliases.ints[i]);
        shape.dims[0] = r->offsets.ints[i] == 1 ? bz_size(bz_buffer_source(s, node, 0), 0) : shape.dims[0];
        if (id != BZ_ABSENT)
            s->values[id].made = bz_sketch_stand_in(s, id, bz_buffer_source(s, node, r->aliases.ints[i])->type, shape);
    }
}
