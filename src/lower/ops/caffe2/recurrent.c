/* RecurrentNetwork and its gradient: a step, with a plan of its own, for each row of a sequence.
 *
 * The reader numbers the buffers whose rows a step sees: the sequence, the S states, in a gradient the gradients of
 * those, and then any other sequences. Input b of the node fills buffer b: with all its rows, with a state's first
 * ones, or with the last row of a state's gradient. A gradient goes on with the weights and the forward operator's
 * record.
 *
 *   #counts   S, the buffers, the blobs stashed in each step, and whether there is a gradient
 *   #links    for each: a buffer, an offset, and whether the step writes that row
 *   #aliases  for each output but the record, its buffer
 *   #step     forward:  step, links               -> written links, stashed blobs
 *             gradient: step, links, stashed, sums -> written links, sums
 *
 * The record is a sequence of every row of each state, and then every step's stashed blobs.
 *
 * With no gradient to record for, a step that reads the present rows and writes each state's next is a core recurrence.
 */
#include "ir/recurrence.h"
#include "lower/host.h"
#include "lower/idioms.h"
#include "lower/items.h"
#include "lower/lowering.h"

enum { FORWARD, BACKWARD };

typedef struct buffer {
    bz_tensor row; /* the type and shape of each, whose first dimension is 1 */
    int64_t count;
    braze_value **rows;
} buffer;

typedef struct row_link {
    int64_t buffer, offset, is_written;
} row_link;

typedef struct recurrence {
    bz_site *n;
    const bz_source_graph *step;
    int state_count, buffer_count, stashed_count, link_count, written_count, sum_count;
    bool has_gradient;
    const row_link *links;
    int64_t steps;
    buffer *buffers;
    braze_value **inputs, **outputs; /* of the step */
} recurrence;

static void release_owner(void *owner) { bz_value_release(owner); }

/* Elements of `whole` from `first` on, in the shape of `like`, wherever they are. */
static braze_value *view_of(bz_site *n, braze_value *whole, int64_t first, const bz_tensor *like) {
    char *data = (char *)whole->tensor.data + first * bz_dtype_size(like->type);
    bz_tensor tensor = bz_tensor_dense(like->type, like->rank, like->dims, data);
    braze_value *view = bz_rejected(n) ? NULL : bz_value_borrow(&tensor, n->error);
    if (view) {
        view->location = whole->location;
        view->release = release_owner;
        view->owner = bz_value_retain(whole);
    }
    return view;
}

static void replace(braze_value **slot, braze_value *value) {
    bz_value_release(*slot);
    *slot = value;
}

/* With rows of zeros. */
static bool start_buffer(bz_site *n, buffer *b, const bz_tensor *row, int64_t count) {
    *b = (buffer){*row, count, bz_host_allocate(n, (size_t)count, sizeof(braze_value *))};
    braze_value *zeros = b->rows ? bz_host_create(n, row->type, row->rank, row->dims) : NULL;
    for (int64_t i = 0; zeros && i < count; i++)
        b->rows[i] = bz_value_retain(zeros);
    bz_value_release(zeros);
    return zeros != NULL;
}

static void fill_rows(bz_site *n, buffer *b, braze_value *source, int64_t count) {
    for (int64_t i = 0; i < count && !bz_rejected(n); i++)
        replace(&b->rows[i], view_of(n, source, i * bz_tensor_count(&b->row), &b->row));
}

static void set_row(bz_site *n, buffer *b, int64_t index, braze_value *value) {
    const bz_tensor *t = &value->tensor;
    if (!bz_value_is_numeric(value) || t->type != b->row.type || bz_tensor_count(t) != bz_tensor_count(&b->row))
        bz_reject(n, BRAZE_BAD_MODEL, "a row of shape %s gets %s of shape %s",
                  bz_dims_label(b->row.rank, b->row.dims).text, bz_dtype(t->type)->name,
                  bz_dims_label(t->rank, t->dims).text);
    bool fits = t->rank == b->row.rank && memcmp(t->dims, b->row.dims, (size_t)t->rank * sizeof t->dims[0]) == 0;
    if (!bz_rejected(n))
        replace(&b->rows[index], fits ? bz_value_retain(value) : view_of(n, value, 0, &b->row));
}

static void start_sequence(bz_site *n, buffer *b, int input) {
    const bz_tensor *x = bz_host_tensor(n, input, BZ_NUMBERS | BZ_BOOLS);
    if (x && x->rank < 2)
        bz_reject(n, BRAZE_BAD_INPUT, "a sequence has shape %s, but needs steps and a batch",
                  bz_dims_label(x->rank, x->dims).text);
    if (!x || bz_rejected(n))
        return;
    bz_tensor row = *x;
    row.dims[0] = 1;
    if (start_buffer(n, b, &row, x->dims[0]))
        fill_rows(n, b, bz_host_in(n, input), b->count);
}

/* From [size], which each member of the batch starts with, [batch, size], or [rows, batch, size]. */
static void start_state(recurrence *s, int index) {
    bz_site *n = s->n;
    const bz_tensor *x = bz_host_tensor(n, index, BZ_NUMBERS);
    int64_t batch = s->buffers[0].row.dims[1];
    if (x &&
        (x->rank < 1 || x->rank > 3 || (x->rank > 1 && x->dims[x->rank - 2] != batch) || (x->rank == 3 && !x->dims[0])))
        bz_reject(n, BRAZE_BAD_INPUT, "an initial state has shape %s, but the batch is %" PRId64,
                  bz_dims_label(x->rank, x->dims).text, batch);
    if (!x || bz_rejected(n))
        return;
    buffer *b = &s->buffers[index];
    int64_t given = x->rank == 3 ? x->dims[0] : 1;
    bz_tensor row = bz_tensor_dense(x->type, 3, (int64_t[]){1, batch, x->dims[x->rank - 1]}, NULL);
    if (!start_buffer(n, b, &row, s->steps + given))
        return;
    if (x->rank > 1) {
        fill_rows(n, b, bz_host_in(n, index), given);
        return;
    }
    braze_value *one = bz_host_fetch(n, bz_host_in(n, index));
    row.strides[1] = 0;
    row.data = one ? one->tensor.data : NULL;
    replace(&b->rows[0], bz_host_copy(n, &row));
    bz_value_release(one);
}

static void start_gradient(recurrence *s, int index) {
    const buffer *of = &s->buffers[index - s->state_count - 1];
    buffer *b = &s->buffers[index];
    if (start_buffer(s->n, b, &of->row, of->count) && b->count && bz_has_input(s->n, index))
        set_row(s->n, b, b->count - 1, bz_host_in(s->n, index));
}

/* An ONNX model could hold any attributes under these names, so nothing about them is taken on trust. */
static bool read_layout(recurrence *s) {
    bz_site *n = s->n;
    bool backward = n->row->variant == BACKWARD;
    const bz_attribute *step = bz_attribute_need(n, "#step", BZ_ATTRIBUTE_GRAPH);
    const bz_attribute *counts = bz_attribute_need(n, "#counts", BZ_ATTRIBUTE_INTS);
    const bz_attribute *links = bz_attribute_need(n, "#links", BZ_ATTRIBUTE_INTS);
    if (!step || !counts || !links)
        return false;
    bool fits = counts->count == 4;
    for (size_t i = 0; fits && i < counts->count; i++)
        fits = counts->ints[i] >= 0 && counts->ints[i] < BZ_MANY;
    if (fits) {
        *s = (recurrence){n,
                          step->graph,
                          (int)counts->ints[0],
                          (int)counts->ints[1],
                          (int)counts->ints[2],
                          (int)(links->count / 3),
                          .has_gradient = counts->ints[3],
                          .links = (const row_link *)links->ints};
        s->sum_count = n->node->inputs.count - s->buffer_count - backward;
    }
    for (int i = 0; fits && i < s->link_count; i++) {
        fits = s->links[i].buffer >= 0 && s->links[i].buffer < s->buffer_count && s->links[i].offset >= 0;
        s->written_count += s->links[i].is_written != 0;
    }
    fits = fits && s->buffer_count >= (1 + backward) * (1 + s->state_count) && s->sum_count >= 0 &&
           s->step->inputs.count == 1 + s->link_count + backward * (s->stashed_count + s->sum_count) &&
           s->step->outputs.count == s->written_count + (backward ? s->sum_count : s->stashed_count);
    if (!fits)
        bz_reject(n, BRAZE_BAD_MODEL, "its step does not fit its links");
    return fits;
}

static bool start(recurrence *s) {
    bz_site *n = s->n;
    if (!read_layout(s))
        return false;
    s->buffers = bz_host_allocate(n, (size_t)s->buffer_count, sizeof *s->buffers);
    s->inputs = bz_host_allocate(n, (size_t)s->step->inputs.count, sizeof(braze_value *));
    s->outputs = bz_host_allocate(n, (size_t)s->step->outputs.count, sizeof(braze_value *));
    if (!s->buffers || !s->inputs || !s->outputs)
        return false;
    for (int b = 0; b < s->buffer_count && !bz_rejected(n); b++) {
        if (b > 0 && b <= s->state_count)
            start_state(s, b);
        else if (b > 0 && n->row->variant == BACKWARD && b < 2 * (1 + s->state_count))
            start_gradient(s, b);
        else
            start_sequence(n, &s->buffers[b], b);
        s->steps = s->buffers[0].count;
    }
    for (const row_link *link = s->links; link < s->links + s->link_count; link++)
        if (s->steps && link->offset > s->buffers[link->buffer].count - s->steps)
            bz_reject(n, BRAZE_BAD_INPUT, "a link reaches past the %" PRId64 " rows of its blob in %" PRId64 " steps",
                      s->buffers[link->buffer].count, s->steps);
    return !bz_rejected(n);
}

static void finish(recurrence *s) {
    for (int b = 0; s->buffers && b < s->buffer_count; b++)
        bz_release_all(s->buffers[b].rows, (size_t)s->buffers[b].count);
    bz_free(s->buffers);
    bz_release_all(s->inputs, s->inputs ? (size_t)s->step->inputs.count : 0);
    bz_free((void *)s->outputs);
}

/* On success, the step's outputs after the written links go to `rest`. */
static void run_step(recurrence *s, int64_t t, braze_value **rest) {
    braze_value *number = bz_host_create(s->n, BRAZE_INT32, 1, (int64_t[]){1});
    if (number)
        bz_tensor_set_integer(&number->tensor, 0, t);
    replace(&s->inputs[0], number);
    for (int i = 0; i < s->link_count; i++)
        replace(&s->inputs[1 + i], bz_value_retain(s->buffers[s->links[i].buffer].rows[t + s->links[i].offset]));
    if (!bz_host_run(s->n, s->step, s->inputs, s->outputs))
        return;
    braze_value **output = s->outputs;
    for (const row_link *link = s->links; link < s->links + s->link_count; link++)
        if (link->is_written) {
            set_row(s->n, &s->buffers[link->buffer], t + link->offset, *output);
            bz_value_release(*output++);
        }
    while (output < s->outputs + s->step->outputs.count)
        replace(rest++, *output++);
}

static braze_value *joined_rows(bz_site *n, const buffer *b, int64_t first, int64_t count) {
    bz_tensor none = b->row;
    none.dims[0] = 0;
    if (bz_rejected(n) || count == 0)
        return bz_host_create(n, none.type, none.rank, none.dims);
    return count == 1 ? bz_value_retain(b->rows[first]) : bz_host_join(n, (size_t)count, b->rows + first, 0, false);
}

static void give_aliases(recurrence *s) {
    bz_site *n = s->n;
    bz_tensor buffers = BZ_VECTOR(n, BZ_INTEGERS, "#aliases"), offsets = BZ_VECTOR(n, BZ_INTEGERS, "alias_offset");
    for (int i = 0; i < buffers.dims[0] && i < offsets.dims[0]; i++) {
        int64_t number = bz_tensor_integer(&buffers, i), first = bz_tensor_integer(&offsets, i);
        const buffer *b = number >= 0 && number < s->buffer_count ? &s->buffers[number] : NULL;
        first += b && first < 0 ? b->count : 0;
        if (!b || first < 0 || first > b->count)
            bz_reject(n, BRAZE_BAD_MODEL, "alias %d names no rows of a state", i);
        else
            bz_host_out(n, i, joined_rows(n, b, first, b->count - first));
    }
}

static size_t state_rows(const recurrence *s) {
    size_t count = 0;
    for (int b = 1; b <= s->state_count; b++)
        count += (size_t)s->buffers[b].count;
    return count;
}

static void run_forward(recurrence *s) {
    size_t rows = state_rows(s), count = rows + (size_t)(s->steps * s->stashed_count), at = 0;
    braze_value **record = bz_host_allocate(s->n, count, sizeof(braze_value *));
    if (!record)
        return;
    for (int64_t t = 0; t < s->steps && !bz_rejected(s->n); t++)
        run_step(s, t, record + rows + t * s->stashed_count);
    for (int b = 1; b <= s->state_count; b++)
        for (int64_t i = 0; i < s->buffers[b].count; i++)
            record[at++] = bz_value_retain(s->buffers[b].rows[i]);
    give_aliases(s);
    bz_host_out(s->n, s->n->node->outputs.count - 1,
                bz_host_group(s->n, BRAZE_SEQUENCE, s->has_gradient ? count : 0, record));
    bz_release_all(record, count);
}

/* In the initial state's shape. */
static braze_value *initial_gradient(recurrence *s, int state) {
    bz_site *n = s->n;
    const bz_tensor *x = &bz_host_in(n, state)->tensor;
    const buffer *b = &s->buffers[1 + s->state_count + state];
    braze_value *rows = joined_rows(n, b, 0, b->count - s->steps), *result = NULL;
    braze_value *local = rows && x->rank == 1 ? bz_host_fetch(n, rows) : NULL;
    if (rows)
        result = x->rank > 1 ? view_of(n, rows, 0, x) : bz_host_create(n, x->type, 1, x->dims);
    for (int64_t i = 0; local && result && i < bz_tensor_count(&local->tensor); i++)
        bz_tensor_set_real(&result->tensor, i % x->dims[0],
                           bz_tensor_real(&result->tensor, i % x->dims[0]) + bz_tensor_real(&local->tensor, i));
    bz_value_release(local);
    bz_value_release(rows);
    return result;
}

static void run_backward(recurrence *s) {
    bz_site *n = s->n;
    const braze_value *record = bz_host_in(n, n->node->inputs.count - 1);
    if (!record || record->item_count != state_rows(s) + (size_t)(s->steps * s->stashed_count)) {
        bz_reject(n, BRAZE_BAD_INPUT, "its last input is not what RecurrentNetwork recorded for these inputs");
        return;
    }
    braze_value **recorded = record->items, **stashed = s->inputs + 1 + s->link_count,
                **sums = stashed + s->stashed_count;
    for (int b = 1; b <= s->state_count; b++)
        for (int64_t i = 0; i < s->buffers[b].count; i++)
            set_row(n, &s->buffers[b], i, *recorded++);
    for (int i = 0; i < s->sum_count; i++) {
        const bz_tensor *weight = bz_host_tensor(n, s->buffer_count + i, BZ_NUMBERS);
        sums[i] = weight ? bz_host_create(n, weight->type, weight->rank, weight->dims) : NULL;
    }
    for (int64_t t = s->steps - 1; t >= 0 && !bz_rejected(n); t--) {
        for (int i = 0; i < s->stashed_count; i++)
            replace(&stashed[i], bz_value_retain(recorded[t * s->stashed_count + i]));
        run_step(s, t, sums);
    }
    bz_host_out(n, 0, joined_rows(n, &s->buffers[1 + s->state_count], 0, s->steps));
    for (int i = 0; i < s->sum_count; i++)
        bz_host_out(n, 1 + i, bz_value_retain(sums[i]));
    for (int state = 1; state <= s->state_count; state++)
        bz_host_out(n, s->sum_count + state, initial_gradient(s, state));
}

static void recur(bz_site *n) {
    recurrence s = {n};
    if (start(&s))
        (n->row->variant == FORWARD ? run_forward : run_backward)(&s);
    finish(&s);
}

static bool is_state(const recurrence *s, int64_t number) { return number > 0 && number <= s->state_count; }

/* The loop has the states first, and then the sequences. */
static int place_of(const recurrence *s, int64_t number) {
    return is_state(s, number) ? (int)number - 1 : number ? (int)number : s->state_count;
}

/* Rows have a first dimension of 1, as the step sees them. */
static bz_value start_of(bz_graph *g, const recurrence *s, int number) {
    bz_value x = bz_in(s->n, number), first = bz_in(s->n, 0);
    if (!x || !first || !bz_need_rank(g, x, is_state(s, number) ? 1 : 2) || (is_state(s, number) && x->shape.rank > 3))
        return bz_graph_fail(g, BRAZE_BAD_INPUT, "input %d is no sequence or state", number);
    if (!is_state(s, number))
        return bz_unsqueeze(g, bz_slice(g, x, 0, bz_dim_of(0), bz_size(first, 0), 1), 1);
    bz_shape row = BZ_DIMS(bz_dim_of(1), bz_size(first, 1), bz_size(x, -1));
    if (x->shape.rank > 1)
        bz_expect_shape(g, bz_with_rank(g, x, 3), row, "an initial state");
    return bz_broadcast(g, x, row);
}

/* Fills in the loop's outputs. What is collected is the next states. */
static void lower_step(bz_graph *g, const recurrence *s, const bz_value *parameters, bz_value *outputs) {
    bz_lowering *l = s->n->lowering;
    bz_value number = parameters[s->buffer_count], outer_key = bz_enter_step(l, number);
    bz_bind_source(l, s->step->inputs.items[0], bz_unsqueeze(g, bz_cast(g, number, BRAZE_INT32), 0));
    for (int i = 0; i < s->link_count; i++) {
        const row_link *link = &s->links[i];
        bz_value row = parameters[place_of(s, link->buffer)];
        if (link->offset != (link->is_written != 0) || (link->is_written && !is_state(s, link->buffer)))
            bz_defer_to_host(s->n);
        bz_bind_source(l, s->step->inputs.items[1 + i], link->is_written ? bz_full(g, row->type, row->shape, 0) : row);
    }
    l->depth++;
    for (int i = 0; i < s->step->node_count && !bz_rejected(s->n); i++)
        bz_lower_node(l, &s->step->nodes[i]);
    l->depth--;
    l->step_key = outer_key;
    const int *written = s->step->outputs.items;
    for (const row_link *link = s->links; link < s->links + s->link_count && !bz_rejected(s->n); link++) {
        int at = place_of(s, link->buffer);
        bz_value next = link->is_written ? bz_look_up(l, *written++) : NULL;
        if (next)
            outputs[at] = outputs[s->state_count + at] = bz_reshape(g, next, parameters[at]->shape);
    }
    for (int i = 0; i < s->state_count; i++)
        if (!outputs[i])
            bz_defer_to_host(s->n);
}

static void lower_aliases(bz_graph *g, const recurrence *s, const bz_loop *loop) {
    bz_site *n = s->n;
    bz_int_list buffers = bz_ints_from(n, "#aliases", BZ_MANY), offsets = bz_ints_from(n, "alias_offset", BZ_MANY);
    for (int i = 0; i < buffers.count && i < offsets.count && !bz_rejected(n); i++) {
        int at = place_of(s, buffers.items[i]);
        if (!is_state(s, buffers.items[i]) || offsets.items[i] < -1 || offsets.items[i] > 1)
            bz_defer_to_host(n);
        else if (offsets.items[i] == -1)
            bz_out(n, i, bz_loop_result(g, loop, at));
        else
            bz_out(n, i,
                   bz_join(g, offsets.items[i] ? NULL : loop->starts[at],
                           bz_squeeze(g, bz_loop_result(g, loop, loop->states + at), 1), 0));
    }
    if (!bz_rejected(n))
        bz_item_out(n, n->node->outputs.count - 1,
                    (bz_item){.sequence = bz_sequence_create(n, BRAZE_SEQUENCE, BRAZE_NO_TYPE, 0)});
}

static void lower_recurrence(bz_graph *g, bz_site *n) {
    recurrence s = {n};
    if (!read_layout(&s))
        return;
    int fed = s.buffer_count + 1, collectives = g->collectives;
    bz_value *starts = (bz_value *)bz_graph_allocate(g, 4 * (size_t)fed, sizeof(bz_value));
    if (!starts || s.has_gradient) {
        bz_defer_to_host(n);
        return;
    }
    bz_value *parameters = starts + fed, *outputs = parameters + fed;
    bz_loop loop = {
        n->lowering->depth + 1, s.state_count, fed - s.state_count, s.state_count, false, parameters, starts, outputs};
    for (int number = 0; number < s.buffer_count; number++)
        starts[place_of(&s, number)] = start_of(g, &s, number);
    starts[s.buffer_count] = bz_iota(g, bz_size(starts[s.state_count], 0));
    for (int i = 0; i < fed; i++)
        parameters[i] = i < loop.states ? bz_parameter(g, loop.depth, i, starts[i]->type, starts[i]->shape)
                                        : bz_row_parameter(g, loop.depth, i, starts[i]);
    lower_step(g, &s, parameters, outputs);
    lower_aliases(g, &s, &loop);
    if (bz_abandon_body(n->lowering, collectives))
        bz_defer_to_host(n);
}

static const bz_operator rows[] = {
    {"RecurrentNetwork",
     1,
     {1, BZ_MANY},
     lower_recurrence,
     recur,
     .variant = FORWARD,
     .passes_along = true,
     .only_folds = true},
    {"RecurrentNetworkGradient", 1, {1, BZ_MANY}, .host = recur, .variant = BACKWARD, .passes_along = true},
};

const bz_family bz_caffe2_recurrent = {"caffe2", rows, BZ_COUNT(rows)};
