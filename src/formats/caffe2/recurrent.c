/* Reads RecurrentNetwork and its gradient as loops over the rows of numbered buffers; lower/ops/caffe2/recurrent.c
 * describes the node and its body. Links, which are views in Caffe2, become the body's inputs, and its outputs where it
 * writes them. */
#include "formats/caffe2/reader.h"

#include <assert.h>

typedef struct row_link {
    bz_span name; /* in the step net */
    int64_t buffer, offset;
    int id; /* as the step begins */
} row_link;

/* A link to several rows, each of which has a link of its own. */
typedef struct window {
    bz_span name;
    int64_t buffer, offset, size;
} window;

enum { WIDEST_WINDOW = 256, MOST_NAMES = 4096 };

typedef struct recurrence {
    bz_caffe2_reader *r;
    const bz_message *op;
    bz_source_node node;
    bool is_gradient;
    size_t given_count; /* of the gradients that come before the forward operator's inputs */
    bz_attribute states;
    bz_message forward, backward;
    bz_caffe2_scope scope;
    BZ_LIST(bz_span) buffers;
    BZ_LIST(int) inputs; /* of the node: those that fill the buffers come first */
    BZ_LIST(row_link) links;
    BZ_LIST(window) windows;
    BZ_LIST(bz_span) stashed; /* what the forward step writes and the backward step reads */
    BZ_LIST(int) body_inputs;
    BZ_LIST(int) body_outputs;
    BZ_LIST(int64_t) numbers; /* of the next annotation */
} recurrence;

static bool same(bz_span a, bz_span b) { return a.size == b.size && (!a.size || !memcmp(a.bytes, b.bytes, a.size)); }
static bz_attribute names_in(const recurrence *s, const char *name) {
    return bz_caffe2_list(&s->node, name, BZ_ATTRIBUTE_STRINGS);
}
static bz_attribute ints_in(const recurrence *s, const char *name) {
    return bz_caffe2_list(&s->node, name, BZ_ATTRIBUTE_INTS);
}

static bool check_count(const recurrence *s, bz_attribute list, size_t count) {
    return (list.count == count && count <= MOST_NAMES) ||
           bz_fail(s->r->err, BRAZE_BAD_MODEL, "\"%s\" has %zu values, but should have %zu, and at most %d", list.name,
                   list.count, count, MOST_NAMES);
}

/* Caffe2's memory optimiser renames a gradient's blobs through arguments called NAME.rename. */
static bz_span renamed(const recurrence *s, bz_span name, const char *suffix) {
    bz_span whole = bz_caffe2_joined(s->r, name, suffix), key = bz_caffe2_joined(s->r, whole, ".rename");
    return !key.bytes ? key : s->is_gradient ? bz_caffe2_string(&s->node, key.bytes, whole) : whole;
}

/* Its bytes are NULL after a failure. */
static bz_span name_at(const recurrence *s, int field, int64_t index) {
    for (bz_cursor c = bz_each(s->op, field); bz_next(&c);)
        if ((int64_t)c.index == index)
            return c.bytes;
    bz_error_set(s->r->err, BRAZE_BAD_MODEL, "it has no %s %" PRId64, field == BZ_DEF_INPUTS ? "input" : "output",
                 index);
    return (bz_span){0};
}

static bz_span forward_input(const recurrence *s, int64_t index) {
    return name_at(s, BZ_DEF_INPUTS, index < 0 || index > INT32_MAX ? index : index + (int64_t)s->given_count);
}

/* A buffer is filled from the blob `source`, unless that is NULL. */
static bool add_buffer(recurrence *s, bz_span name, const bz_span *source) {
    int id = BZ_ABSENT;
    return name.bytes && (!source || (source->bytes && bz_caffe2_read_input(s->r, *source, &id))) &&
           bz_push(&s->buffers, s->r->err, name) && bz_push(&s->inputs, s->r->err, id);
}

static int64_t find_buffer(const recurrence *s, bz_span name) {
    for (size_t i = 0; i < s->buffers.count; i++)
        if (same(s->buffers.items[i], name))
            return (int64_t)i;
    return BZ_ABSENT;
}

static const row_link *find_link(const recurrence *s, int64_t buffer, int64_t offset) {
    for (const row_link *link = s->links.items; link && link < s->links.items + s->links.count; link++)
        if (link->buffer == buffer && link->offset == offset)
            return link;
    return NULL;
}

/* Under a name that only the reader uses. */
static bool add_own_link(recurrence *s, int64_t buffer, int64_t offset) {
    bz_text name = {0};
    bz_print(&name, "#row %" PRId64 " of %" PRId64, offset, buffer);
    bz_span kept = bz_text_get(&name, s->r->err) ? bz_caffe2_joined(s->r, bz_span_of(name.bytes), "") : (bz_span){0};
    bz_text_free(&name);
    return kept.bytes &&
           (s->links.count < MOST_NAMES ||
            bz_fail(s->r->err, BRAZE_UNSUPPORTED, "it has more than %d links", MOST_NAMES)) &&
           bz_push(&s->links, s->r->err, (row_link){kept, buffer, offset});
}

/* The alias among the outputs whose gradient is given, for a state and an offset; -1 if there is none. */
static int64_t given_for(const recurrence *s, size_t state, int64_t offset) {
    bz_attribute sources = names_in(s, "alias_src"), offsets = ints_in(s, "alias_offset");
    bz_attribute given = ints_in(s, "outputs_with_grads");
    for (size_t k = 0; k < given.count; k++) {
        size_t alias = (size_t)given.ints[k];
        if (alias < sources.count && same(sources.strings[alias], s->states.strings[state]) &&
            offsets.ints[alias] == offset)
            return (int64_t)k;
    }
    return BZ_ABSENT;
}

/* The sequence and the states; and in a gradient, the gradient of each of those. */
static bool add_own_buffers(recurrence *s) {
    bz_attribute starts = ints_in(s, "initial_recurrent_state_ids");
    bz_span sequence = forward_input(s, 0);
    bool ok = check_count(s, starts, s->states.count) && add_buffer(s, sequence, &sequence);
    for (size_t i = 0; ok && i < starts.count; i++) {
        bz_span start = forward_input(s, starts.ints[i]);
        ok = add_buffer(s, s->states.strings[i], &start);
    }
    ok = ok && (!s->is_gradient || add_buffer(s, renamed(s, sequence, "_grad"), NULL));
    for (size_t i = 0; ok && s->is_gradient && i < starts.count; i++) {
        int64_t last = given_for(s, i, -1);
        bz_span given = last >= 0 ? name_at(s, BZ_DEF_INPUTS, last) : (bz_span){0};
        ok = add_buffer(s, renamed(s, s->states.strings[i], "_grad"), last >= 0 ? &given : NULL);
    }
    return ok;
}

/* `arguments` name the lists of inner names, outer names, offsets and windows. */
static bool read_links(recurrence *s, const char *const *arguments) {
    bz_attribute inner = names_in(s, arguments[0]), outer = names_in(s, arguments[1]);
    bz_attribute offsets = ints_in(s, arguments[2]), sizes = ints_in(s, arguments[3]);
    bool ok = check_count(s, outer, inner.count) && check_count(s, offsets, inner.count) &&
              (!sizes.count || check_count(s, sizes, inner.count));
    for (size_t i = 0; ok && i < inner.count; i++) {
        bz_span name = renamed(s, inner.strings[i], ""), target = renamed(s, outer.strings[i], "");
        int64_t size = sizes.count ? sizes.ints[i] : 1, offset = offsets.ints[i];
        if (size < 1 || size > WIDEST_WINDOW || offset < 0 || offset > INT32_MAX)
            return bz_fail(s->r->err, BRAZE_BAD_MODEL, "link \"%s\" needs an offset from 0, and a window from 1 to %d",
                           inner.strings[i].bytes, WIDEST_WINDOW);
        ok = name.bytes && target.bytes && (find_buffer(s, target) >= 0 || add_buffer(s, target, &target)) &&
             (size == 1 ? bz_push(&s->links, s->r->err, (row_link){name, find_buffer(s, target), offset})
                        : bz_push(&s->windows, s->r->err, (window){name, find_buffer(s, target), offset, size}));
    }
    return ok;
}

static bool add_links(recurrence *s) {
    static const char *const forward[] = {"link_internal", "link_external", "link_offset", "link_window"};
    static const char *const backward[] = {"backward_link_internal", "backward_link_external", "backward_link_offset",
                                           "#"};
    bool ok = read_links(s, forward) && (!s->is_gradient || read_links(s, backward));
    for (const window *w = s->windows.items; ok && w && w < s->windows.items + s->windows.count; w++)
        for (int64_t row = w->offset; ok && row < w->offset + w->size; row++)
            ok = find_link(s, w->buffer, row) || add_own_link(s, w->buffer, row);
    for (size_t i = 0; ok && s->is_gradient && i < s->states.count; i++) {
        int64_t all = given_for(s, i, 1);
        bz_span given = all >= 0 ? name_at(s, BZ_DEF_INPUTS, all) : (bz_span){0};
        ok = all < 0 ||
             (add_buffer(s, bz_span_of("#given"), &given) && add_own_link(s, (int64_t)s->buffers.count - 1, 0));
    }
    return ok;
}

/* Notes, for each name in `field` of an operator that `table` lacks, the address `mark`. */
static bool mark_names(recurrence *s, const bz_message *op, int field, bz_table *table, void *mark) {
    for (bz_cursor c = bz_each(op, field); bz_next(&c);)
        if (!bz_table_get(table, bz_caffe2_key(c.bytes)) &&
            !bz_table_put(table, bz_caffe2_key(c.bytes), mark, s->r->err))
            return false;
    return true;
}

/* Both operators hold both step nets, so they arrive at the same list. */
static bool find_stashed(recurrence *s) {
    bz_table first_use = {0};
    void *needed = &s->forward, *settled = &s->backward;
    bz_attribute linked = names_in(s, "link_internal");
    bz_message op;
    bool ok = true;
    for (size_t i = 0; ok && i < linked.count; i++)
        ok = bz_table_put(&first_use, bz_caffe2_key(linked.strings[i]), settled, s->r->err);
    for (bz_cursor c = bz_each(&s->backward, BZ_NET_OPERATORS); ok && bz_next(&c);)
        ok = bz_message_open(&op, &bz_caffe2_operator_schema, c.bytes, s->r->err) &&
             mark_names(s, &op, BZ_DEF_INPUTS, &first_use, needed) &&
             mark_names(s, &op, BZ_DEF_OUTPUTS, &first_use, settled);
    for (bz_cursor c = bz_each(&s->forward, BZ_NET_OPERATORS); ok && bz_next(&c);) {
        ok = bz_message_open(&op, &bz_caffe2_operator_schema, c.bytes, s->r->err);
        for (bz_cursor out = bz_each(&op, BZ_DEF_OUTPUTS); ok && bz_next(&out);)
            ok = bz_table_get(&first_use, bz_caffe2_key(out.bytes)) != needed ||
                 (bz_table_put(&first_use, bz_caffe2_key(out.bytes), settled, s->r->err) &&
                  bz_push(&s->stashed, s->r->err, out.bytes));
    }
    bz_table_free(&first_use);
    return ok;
}

static bool add_body_input(recurrence *s, bz_span name, int *id) {
    return bz_caffe2_write(s->r, name, id) && bz_push(&s->body_inputs, s->r->err, *id);
}

static int current_id(const recurrence *s, bz_span name) {
    const bz_caffe2_blob *blob = bz_table_get(&s->scope.by_name, bz_caffe2_key(name));
    return blob ? blob->id : BZ_ABSENT;
}

static bool add_sum(recurrence *s, bz_span name, int a, int b, int *sum) {
    return bz_caffe2_write(s->r, name, sum) &&
           bz_caffe2_add_node(s->r, (bz_source_node){.domain = "caffe2", .op = "Sum"}, 2, (int[]){a, b}, *sum);
}

/* The gradient that is given for a state's row joins what the next step left there. Their links are the last ones. */
static bool add_given_gradients(recurrence *s) {
    size_t given = s->links.count;
    bool ok = true;
    for (size_t i = s->states.count; ok && i-- > 0;) {
        if (given_for(s, i, 1) < 0)
            continue;
        const row_link *row = find_link(s, (int64_t)(s->states.count + 2 + i), 1);
        int sum;
        assert(given > 0 && s->links.items);
        given--;
        ok = !row || add_sum(s, row->name, row->id, s->links.items[given].id, &sum);
    }
    return ok;
}

/* A window is joined anew for each operator that reads it, since the step may have written one of its rows. */
static bool join_window(recurrence *s, const window *w) {
    static const int64_t first_axis = 0;
    static const bz_attribute axis = {"axis", BZ_ATTRIBUTE_INTS, 1, .ints = &first_axis};
    bz_source_node concat = {.domain = "caffe2", .op = "Concat", .attributes = &axis, .attribute_count = 1};
    int rows[WIDEST_WINDOW], id;
    for (int64_t i = 0; i < w->size; i++)
        rows[i] = current_id(s, find_link(s, w->buffer, w->offset + i)->name);
    return bz_caffe2_write(s->r, w->name, &id) && bz_caffe2_add_node(s->r, concat, (int)w->size, rows, id);
}

static bool read_step_operator(recurrence *s, bz_span bytes) {
    bz_message op;
    bool ok = bz_message_open(&op, &bz_caffe2_operator_schema, bytes, s->r->err);
    for (const window *w = s->windows.items; ok && w && w < s->windows.items + s->windows.count; w++) {
        for (bz_cursor c = bz_each(&op, BZ_DEF_OUTPUTS); bz_next(&c);)
            if (same(c.bytes, w->name))
                return bz_fail(s->r->err, BRAZE_UNSUPPORTED, "the step writes the window \"%s\"", w->name.bytes);
        for (bz_cursor c = bz_each(&op, BZ_DEF_INPUTS); ok && bz_next(&c);)
            ok = !same(c.bytes, w->name) || join_window(s, w);
    }
    return ok && bz_caffe2_read_operator(s->r, bytes);
}

/* Each weight's gradient is summed over the steps, from zeros shaped as the node's input. */
static bool sum_weight_gradients(recurrence *s) {
    bz_attribute weights = ints_in(s, "param"), cells = names_in(s, "param_grads");
    bool ok = !cells.count || check_count(s, cells, weights.count);
    for (size_t i = 0; ok && i < weights.count; i++) {
        bz_span cell = cells.count ? renamed(s, cells.strings[i], "") : name_at(s, BZ_DEF_OUTPUTS, 1 + (int64_t)i);
        int total;
        ok = cell.bytes && add_body_input(s, bz_span_of("#total"), &total) &&
             (current_id(s, cell) == BZ_ABSENT ||
              add_sum(s, bz_span_of("#total"), total, current_id(s, cell), &total)) &&
             bz_push(&s->body_outputs, s->r->err, total);
    }
    return ok;
}

static bool give_stashed(recurrence *s) {
    bool ok = true;
    for (size_t i = 0; ok && i < s->stashed.count; i++) {
        int id;
        ok = bz_caffe2_read(s->r, s->stashed.items[i], &bz_caffe2_nothing, &id) &&
             bz_push(&s->body_outputs, s->r->err, id);
    }
    return ok;
}

static bool annotate(recurrence *s, const char *name) {
    size_t count = s->numbers.count;
    s->numbers.count = 0;
    return bz_caffe2_annotate_ints(s->r, &s->node, name, count, s->numbers.items);
}

static bool give_written_links(recurrence *s) {
    bool ok = true;
    for (const row_link *link = s->links.items; ok && link && link < s->links.items + s->links.count; link++) {
        int id = current_id(s, link->name);
        ok = bz_push(&s->numbers, s->r->err, link->buffer) && bz_push(&s->numbers, s->r->err, link->offset) &&
             bz_push(&s->numbers, s->r->err, id != link->id) &&
             (id == link->id || bz_push(&s->body_outputs, s->r->err, id));
    }
    return ok && annotate(s, "#links");
}

static bool keep_ids(recurrence *s, const int *items, size_t count, bz_ids *ids) {
    int *copy = bz_caffe2_allocate(s->r, count, sizeof *copy);
    *ids = (bz_ids){copy && count ? memcpy(copy, items, count * sizeof *copy) : copy, (int)count};
    return copy != NULL;
}

static bool read_body(recurrence *s) {
    bz_source_graph *body = &s->scope.graph->graph;
    int id;
    bool ok = add_body_input(s, bz_caffe2_string(&s->node, "timestep", bz_span_of("timestep")), &id);
    for (row_link *link = s->links.items; ok && link && link < s->links.items + s->links.count; link++)
        ok = add_body_input(s, link->name, &link->id);
    for (size_t i = 0; ok && s->is_gradient && i < s->stashed.count; i++)
        ok = add_body_input(s, s->stashed.items[i], &id);
    ok = ok && (!s->is_gradient || add_given_gradients(s));
    for (bz_cursor c = bz_each(s->is_gradient ? &s->backward : &s->forward, BZ_NET_OPERATORS); ok && bz_next(&c);)
        ok = read_step_operator(s, c.bytes);
    bz_caffe2_annotate(&s->node, (bz_attribute){"#step", BZ_ATTRIBUTE_GRAPH, 1, .graph = body});
    return ok && give_written_links(s) && (s->is_gradient ? sum_weight_gradients(s) : give_stashed(s)) &&
           keep_ids(s, s->body_inputs.items, s->body_inputs.count, &body->inputs) &&
           keep_ids(s, s->body_outputs.items, s->body_outputs.count, &body->outputs) &&
           bz_model_draft_finish_graph(&s->r->draft, s->scope.graph, s->r->err);
}

/* After the buffers' sources come the weights and the forward operator's record. */
static bool add_gradient_inputs(recurrence *s) {
    bz_attribute weights = ints_in(s, "param");
    bool ok = true;
    for (size_t i = 0; ok && i <= weights.count; i++) {
        bz_span name = i < weights.count ? forward_input(s, weights.ints[i]) : s->op->fields[BZ_DEF_INPUTS].bytes;
        int id;
        ok = name.bytes && bz_caffe2_read_input(s->r, name, &id) && bz_push(&s->inputs, s->r->err, id);
    }
    return ok;
}

/* Forward, the outputs are the aliases and then the record. */
static bool write_outputs(recurrence *s) {
    bz_attribute sources = names_in(s, "alias_src"), targets = names_in(s, "alias_dst");
    size_t count = s->is_gradient ? 1 + ints_in(s, "param").count + s->states.count : targets.count + 1;
    int *ids = bz_caffe2_allocate(s->r, count, sizeof *ids);
    s->node.outputs = (bz_ids){ids, (int)count};
    bool ok = ids && check_count(s, targets, sources.count);
    for (size_t i = 0; ok && i < count; i++) {
        bool is_alias = !s->is_gradient && i < targets.count;
        int64_t position = s->is_gradient ? (int64_t)i : (int64_t)s->op->fields[BZ_DEF_OUTPUTS].count - 1;
        bz_span name = is_alias ? targets.strings[i] : name_at(s, BZ_DEF_OUTPUTS, position);
        bz_caffe2_blob *blob = name.bytes ? bz_caffe2_write(s->r, name, &ids[i]) : NULL;
        ok = blob && (!is_alias || bz_push(&s->numbers, s->r->err, find_buffer(s, sources.strings[i])));
        if (ok)
            blob->is_private = !s->is_gradient && !is_alias;
    }
    return ok && annotate(s, "#aliases");
}

static bool read_recurrence(recurrence *s) {
    bz_caffe2_reader *r = s->r;
    if (!bz_caffe2_open_nested(r, s->op, "step_net", &s->forward) ||
        !bz_caffe2_open_nested(r, s->op, "backward_step_net", &s->backward))
        return false;
    if (!(s->is_gradient ? s->backward : s->forward).bytes.size)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "argument \"%sstep_net\" is missing",
                       s->is_gradient ? "backward_" : "");
    if (!check_count(s, ints_in(s, "alias_offset"), names_in(s, "alias_src").count) || !add_own_buffers(s) ||
        !add_links(s) || !find_stashed(s) || (s->is_gradient && !add_gradient_inputs(s)) ||
        !(s->scope.graph = bz_draft_add_graph(&r->draft, r->err)))
        return false;
    r->scope = &s->scope;
    bool ok = read_body(s);
    r->scope = s->scope.outer;
    int64_t counts[] = {(int64_t)s->states.count, (int64_t)s->buffers.count, (int64_t)s->stashed.count,
                        s->backward.bytes.size > 0};
    return ok && bz_caffe2_annotate_ints(r, &s->node, "#counts", BZ_COUNT(counts), counts) &&
           keep_ids(s, s->inputs.items, s->inputs.count, &s->node.inputs) && write_outputs(s) &&
           bz_draft_add_node(&r->draft, r->scope->graph, s->node, r->err);
}

bool bz_caffe2_read_recurrent(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    recurrence s = {r, op, node, .is_gradient = strstr(node.op, "Gradient") != NULL, .scope.outer = r->scope};
    s.states = names_in(&s, "recurrent_states");
    s.given_count = s.is_gradient ? ints_in(&s, "outputs_with_grads").count : 0;
    bool ok = read_recurrence(&s);
    bz_caffe2_scope_free(&s.scope);
    void *lists[] = {s.buffers.items, s.inputs.items,      s.links.items,        s.windows.items,
                     s.stashed.items, s.body_inputs.items, s.body_outputs.items, s.numbers.items};
    for (size_t i = 0; i < BZ_COUNT(lists); i++)
        bz_free(lists[i]);
    return ok;
}
