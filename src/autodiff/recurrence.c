/* The gradient of a recurrence is one that runs the other way. Its sequences are the first one's, the states that each
 * step found, and the gradients of what was stacked. Its body computes the step again and then that step's gradient.
 * Its states are the gradients of the states, and the sums so far for the captures. */
#include "ir/recurrence.h"
#include "autodiff/rules.h"

typedef struct reversal {
    bz_graph *g;
    int depth, next_index;
    bz_value *parameters, *starts; /* of the new loop */
    int fed, made;
    bz_value *ends, *seeds; /* values in the body, and their gradients from later on */
    int seeded;
} reversal;

static bz_value feed(reversal *r, bz_value parameter, bz_value start) {
    r->starts[r->fed] = start;
    return r->parameters[r->fed++] = parameter;
}

static bz_value carry(reversal *r, bz_value like, bz_value start) {
    return feed(r, bz_parameter(r->g, r->depth, r->next_index++, like->type, like->shape),
                start ? start : bz_full(r->g, like->type, like->shape, 0));
}

static void seed(reversal *r, bz_value end, bz_value gradient) {
    r->ends[r->seeded] = end;
    r->seeds[r->seeded++] = gradient;
}

void bz_recurrence_gradients(bz_graph *g, bz_value y, const bz_value *dys, const bool *wanted, bz_value *gradients) {
    bz_loop loop = bz_loop_of(y);
    int fed = loop.states + loop.sequences, made = loop.states + loop.collected, operands = bz_operand_count(y);
    size_t room = 2 * (size_t)y->input_count;
    bz_value *all = (bz_value *)bz_graph_allocate(g, 6 * room, sizeof(bz_value));
    int *origins = bz_graph_allocate(g, room, sizeof *origins); /* the operand for each of the new loop's results */
    if (!all || !origins)
        return;
    reversal r = {g, loop.depth, 0, all, all + room, .ends = all + 2 * room, .seeds = all + 3 * room};
    bz_value *wrt = all + 4 * room, *inner = all + 5 * room;
    for (int i = 0; i < fed; i++)
        r.next_index = (int)bz_max(r.next_index, loop.parameters[i]->as.parameter.index + 1);

    for (int i = 0; i < operands; i++) {
        bz_value x = i < fed ? loop.parameters[i] : y->inputs[i];
        if (i < loop.states ? !bz_is_float(x->type) : i < fed || !wanted[i])
            continue;
        origins[r.made] = i;
        wrt[r.made++] = x;
        bz_value state = carry(&r, x, i < loop.states ? dys[i] : NULL);
        if (i < loop.states)
            seed(&r, loop.outputs[i], state);
        else
            seed(&r, x, state); /* so that the step adds to the sum */
    }
    int states = r.made;
    for (int i = 0; i < fed; i++) {
        feed(&r, loop.parameters[i], i < loop.states ? bz_recurrence(g, &loop, made + i) : loop.starts[i]);
        if (i >= loop.states && wanted[i]) {
            origins[r.made] = i;
            wrt[r.made++] = loop.parameters[i];
        }
    }
    for (int i = loop.states; i < bz_loop_results(&loop); i++)
        if (dys[i])
            seed(&r, i < made ? loop.outputs[i] : loop.parameters[i - made],
                 feed(&r, bz_row_parameter(g, r.depth, r.next_index++, dys[i]), dys[i]));

    bz_differentiate_within(g, loop.depth, r.seeded, r.ends, r.seeds, r.made, wrt, inner);
    bz_loop back = {loop.depth, states, r.fed - states, r.made - states, !loop.reverse, r.parameters, r.starts, inner};
    for (int i = 0; i < r.made && !bz_graph_failed(g); i++)
        gradients[origins[i]] = bz_recurrence(g, &back, i);
}
