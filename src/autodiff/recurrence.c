/* The gradient of a recurrence is one that runs the other way. Its sequences are the first one's, the states that each
 * step found, and the gradients of what was stacked. Its body computes the step again and then that step's gradient.
 * Its states are the gradients of the states, and the sums so far for the captures.
 *
 * Such a sum costs the whole capture in each step, which is quadratic for a table with a row for each step. So the
 * gradient of a capture that is only gathered from, or multiplied by, waits: the loop stacks what it takes, and one
 * scatter or product follows. */
#include "ir/recurrence.h"
#include "autodiff/rules.h"

typedef struct reversal {
    bz_graph *g;
    bz_value y;
    bz_loop loop;   /* the forward one */
    bz_values body; /* and its nodes */
    int next_index;
    bz_values parameters, starts; /* of the new loop */
    bz_values ends, seeds;        /* values in the body, and their gradients from later on */
    bz_values wrt;                /* the values in the body whose gradients the new loop gives */
    BZ_LIST(int) operands;        /* for each of those, the operand that it serves */
} reversal;

static void add(reversal *r, bz_values *list, bz_value v) {
    if (!bz_graph_failed(r->g))
        (void)bz_push(list, &r->g->error, v);
}

static void want(reversal *r, bz_value v, int operand) {
    add(r, &r->wrt, v);
    if (!bz_graph_failed(r->g))
        (void)bz_push(&r->operands, &r->g->error, operand);
}

static bz_value feed(reversal *r, bz_value parameter, bz_value start) {
    add(r, &r->starts, start);
    add(r, &r->parameters, parameter);
    return parameter;
}

static void seed(reversal *r, bz_value end, bz_value gradient) {
    add(r, &r->ends, end);
    add(r, &r->seeds, gradient);
}

/* Carries the gradient of `x`, which starts as `first` or zeros, and enters each step at `end`. */
static void carry(reversal *r, bz_value x, int operand, bz_value first, bz_value end) {
    bz_value state = bz_parameter(r->g, r->loop.depth, r->next_index++, x->type, x->shape);
    seed(r, end, feed(r, state, first ? first : bz_full(r->g, x->type, x->shape, 0)));
    want(r, x, operand);
}

static bool reads(const reversal *r, bz_value node, bz_value x) {
    for (int i = 0; node->depth >= r->loop.depth && i < node->input_count; i++)
        if (node->inputs[i] == x)
            return true;
    return false;
}

static bool is_one_matrix(bz_value x) {
    for (int axis = 0; axis < x->shape.rank - 2; axis++)
        if (!bz_dim_is(x->shape.dims[axis], 1))
            return false;
    return true;
}

static bool can_wait(const reversal *r, bz_value x) {
    bool can = x->shape.rank < BZ_MAX_RANK;
    for (int i = 0; i < r->loop.states + r->loop.collected; i++)
        can &= r->loop.outputs[i] != x;
    for (size_t i = 0; can && i < r->body.count; i++) {
        bz_value v = r->body.items[i];
        can = !reads(r, v, x) || v->op == BZ_OP_GATHER ||
              (v->op == BZ_OP_MATMUL && v->inputs[1] == x && is_one_matrix(x));
    }
    return can;
}

/* The input of a gather or a product that is not the capture. */
static bz_value other_input(bz_value reader) { return reader->inputs[reader->op == BZ_OP_GATHER]; }

/* Makes one axis of the steps and the axis that was `axis` before they were put first. */
static bz_value merged_with_steps(bz_graph *g, bz_value stack, int axis, bz_dim size) {
    bz_shape shape = stack->shape, merged = {.rank = shape.rank - 1};
    shape.dims[axis + 1] = size;
    for (int i = 0; i < merged.rank; i++)
        merged.dims[i] = i == axis ? bz_dim_mul(g, shape.dims[0], size) : shape.dims[i + 1];
    return bz_reshape(g, bz_move_axis(g, bz_broadcast(g, stack, shape), 0, axis), merged);
}

/* The gradient of the capture `x` through `reader`, from the stacks of its gradient and of its other input. */
static bz_value waited_gradient(bz_graph *g, bz_value x, bz_value reader, bz_value dys, bz_value others) {
    bz_value inputs[2], gradient;
    bz_node whole = *reader; /* of all steps at once; the rules need no more of it than this */
    whole.inputs = inputs;
    if (reader->op == BZ_OP_GATHER) {
        int axis = reader->as.axis;
        inputs[0] = x;
        inputs[1] = merged_with_steps(g, others, axis, bz_size(reader, axis));
        dys = merged_with_steps(g, dys, axis, bz_size(reader, axis));
        whole.shape = dys->shape;
        return bz_unbroadcast(g, bz_gather_gradient(g, &whole, dys, 0), &x->shape);
    }
    inputs[0] = others;
    inputs[1] = bz_with_rank(g, x, others->shape.rank);
    whole.shape = dys->shape;
    gradient = bz_unbroadcast(g, bz_matmul_gradient(g, &whole, dys, 1), &inputs[1]->shape);
    return bz_reshape(g, gradient, x->shape);
}

static void reverse(reversal *r, const bz_value *dys, const bool *wanted, bz_value *gradients) {
    bz_graph *g = r->g;
    const bz_loop *loop = &r->loop;
    const bz_value *operands = r->y->inputs;
    int fed = loop->states + loop->sequences, made = loop->states + loop->collected;
    for (int i = 0; i < fed; i++)
        r->next_index = (int)bz_max(r->next_index, loop->parameters[i]->as.parameter.index + 1);
    for (int i = 0; i < loop->states; i++)
        if (bz_is_float(operands[i]->type))
            carry(r, loop->parameters[i], i, dys[i], loop->outputs[i]);
    for (int i = fed; i < bz_operand_count(r->y); i++)
        if (wanted[i] && !can_wait(r, operands[i]))
            carry(r, operands[i], i, NULL, operands[i]); /* so that the step adds to the sum */
    int states = (int)r->wrt.count;

    for (int i = 0; i < fed; i++) {
        feed(r, loop->parameters[i], i < loop->states ? bz_recurrence(g, loop, made + i) : loop->starts[i]);
        if (i >= loop->states && wanted[i])
            want(r, loop->parameters[i], i);
    }
    for (int i = loop->states; i < bz_loop_results(loop); i++)
        if (dys[i])
            seed(r, i < made ? loop->outputs[i] : loop->parameters[i - made],
                 feed(r, bz_row_parameter(g, loop->depth, r->next_index++, dys[i]), dys[i]));
    int direct = (int)r->wrt.count;
    for (int i = fed; i < bz_operand_count(r->y); i++)
        for (size_t at = wanted[i] && can_wait(r, operands[i]) ? r->body.count : 0; at-- > 0;)
            if (reads(r, r->body.items[at], operands[i]))
                want(r, r->body.items[at], i);

    int count = (int)r->wrt.count, waiting = count - direct;
    bz_value *outputs = (bz_value *)bz_graph_allocate(g, (size_t)count + (size_t)waiting, sizeof(bz_value));
    if (bz_graph_failed(g))
        return;
    bz_differentiate_within(g, loop->depth, (int)r->ends.count, r->ends.items, r->seeds.items, count, r->wrt.items,
                            outputs);
    for (int i = direct; i < count; i++)
        outputs[i + waiting] = other_input(r->wrt.items[i]);
    bz_loop back = {loop->depth,
                    states,
                    (int)r->starts.count - states,
                    count + waiting - states,
                    !loop->reverse,
                    r->parameters.items,
                    r->starts.items,
                    outputs};
    for (int i = 0; i < count && !bz_graph_failed(g); i++) {
        int operand = r->operands.items[i];
        bz_value gradient = bz_recurrence(g, &back, i);
        if (i >= direct)
            gradient =
                waited_gradient(g, operands[operand], r->wrt.items[i], gradient, bz_recurrence(g, &back, i + waiting));
        gradients[operand] = gradients[operand] ? bz_add(g, gradients[operand], gradient) : gradient;
    }
}

void bz_recurrence_gradients(bz_graph *g, bz_value y, const bz_value *dys, const bool *wanted, bz_value *gradients) {
    reversal r = {g, y, bz_loop_of(y)};
    if (bz_list_body(&r.loop, NULL, &r.body, &g->error))
        reverse(&r, dys, wanted, gradients);
    const bz_values *lists[] = {&r.body, &r.parameters, &r.starts, &r.ends, &r.seeds, &r.wrt};
    for (size_t i = 0; i < BZ_COUNT(lists); i++)
        bz_free((void *)lists[i]->items);
    bz_free(r.operands.items);
}
