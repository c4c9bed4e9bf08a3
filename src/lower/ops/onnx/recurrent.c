/* RNN, GRU and LSTM: one product projects the inputs of all steps, and the steps are then unrolled. */
#include "lower/ops/common/activation.h"

#include <math.h>

/* Each is also its number of gates. */
typedef enum cell { RNN = 1, GRU = 3, LSTM = 4 } cell;
enum { INPUT_X, INPUT_W, INPUT_R, INPUT_B, INPUT_LENGTHS, INPUT_H, INPUT_C, INPUT_PEEPHOLES };
enum { FORWARD, REVERSE, BOTH_WAYS };

/* The activations that have this parameter use up its list in order. */
static void take_parameter(bz_site *n, const char *name, size_t *used, double *parameter) {
    const bz_attribute *list = bz_attribute_find(n, name, BZ_ATTRIBUTE_FLOATS);
    if (!isnan(*parameter) && list && *used < list->count)
        *parameter = list->floats[(*used)++];
}

static void read_activations(bz_site *n, int each, int directions, bz_named_activation *chosen) {
    const bz_attribute *names = bz_attribute_find(n, "activations", BZ_ATTRIBUTE_STRINGS);
    size_t alphas = 0, betas = 0;
    for (int i = 0; i < each * directions; i++) {
        const char *name = i % each == 0 && each > 1 ? "Sigmoid" : "Tanh";
        name = names && (size_t)i < names->count ? names->strings[i].bytes : name;
        const bz_named_activation *found = bz_find_activation(name);
        if (!found || found->is_fused_only)
            bz_reject(n, BRAZE_BAD_MODEL, "\"%s\" is no activation that a recurrent operator can have", name);
        chosen[i] = *(found ? found : bz_find_activation("Tanh"));
        take_parameter(n, "activation_alpha", &alphas, &chosen[i].alpha);
        take_parameter(n, "activation_beta", &betas, &chosen[i].beta);
    }
}

/* One direction of a layer. */
typedef struct layer {
    cell cell;
    int64_t hidden;
    double clip;
    bool reset_after_product, coupled;
    const bz_named_activation *activations;
    bz_value recurrence; /* [hidden, gates * hidden] */
    bz_value late_bias;  /* of a GRU that resets after the product; else part of the projected input */
    bz_value peepholes;
    bz_value h, c;
} layer;

static bz_value gate_of(bz_graph *g, const layer *l, bz_value gates, int index) {
    return bz_part(g, gates, -1, index * l->hidden, l->hidden);
}

static bz_value opened(bz_graph *g, const layer *l, int which, bz_value x) {
    if (isfinite(l->clip))
        x = bz_clamp(g, x, bz_like(g, x, -l->clip), bz_like(g, x, l->clip));
    return bz_apply_activation(g, &l->activations[which], x);
}

static void gru_step(bz_graph *g, layer *l, bz_value x) {
    int64_t early = (l->reset_after_product ? 3 : 2) * l->hidden;
    bz_value from_h = bz_matmul(g, l->h, bz_part(g, l->recurrence, 1, 0, early));
    bz_value update = opened(g, l, 0, bz_add(g, gate_of(g, l, x, 0), gate_of(g, l, from_h, 0)));
    bz_value reset = opened(g, l, 0, bz_add(g, gate_of(g, l, x, 1), gate_of(g, l, from_h, 1)));
    bz_value kept = l->reset_after_product ? bz_mul(g, reset, bz_add(g, gate_of(g, l, from_h, 2), l->late_bias))
                                           : bz_matmul(g, bz_mul(g, reset, l->h), gate_of(g, l, l->recurrence, 2));
    bz_value fresh = opened(g, l, 1, bz_add(g, gate_of(g, l, x, 2), kept));
    l->h = bz_add(g, fresh, bz_mul(g, update, bz_sub(g, l->h, fresh)));
}

/* The two terms meet gate by gate, so that the step's input is read by the cell's kernel and needs none of its own. */
static bz_value joint_gate(bz_graph *g, const layer *l, const bz_value terms[2], int index) {
    return bz_add(g, gate_of(g, l, terms[0], index), gate_of(g, l, terms[1], index));
}

static bz_value lstm_gate(bz_graph *g, const layer *l, const bz_value terms[2], int index) {
    bz_value x = joint_gate(g, l, terms, index);
    return opened(g, l, 0, l->peepholes ? bz_add(g, x, bz_mul(g, gate_of(g, l, l->peepholes, index), l->c)) : x);
}

static void lstm_step(bz_graph *g, layer *l, bz_value x) {
    enum { INPUT, OUTPUT, FORGET, CELL };
    bz_value terms[] = {x, bz_matmul(g, l->h, l->recurrence)}, input = lstm_gate(g, l, terms, INPUT);
    bz_value forget = l->coupled ? bz_sub(g, bz_like(g, input, 1), input) : lstm_gate(g, l, terms, FORGET);
    l->c = bz_add(g, bz_mul(g, forget, l->c), bz_mul(g, input, opened(g, l, 1, joint_gate(g, l, terms, CELL))));
    l->h = bz_mul(g, lstm_gate(g, l, terms, OUTPUT), bz_apply_activation(g, &l->activations[2], l->c));
}

/* Advances the state by the projected input `x`, where `active` (which may be NULL) holds. Returns the step's output.
 */
static bz_value step(bz_graph *g, layer *l, bz_value x, bz_value active) {
    bz_value h = l->h, c = l->c;
    if (l->cell == GRU)
        gru_step(g, l, x);
    else if (l->cell == LSTM)
        lstm_step(g, l, x);
    else
        l->h = opened(g, l, 0, bz_add(g, bz_matmul(g, h, l->recurrence), x));
    if (!active)
        return l->h;
    bz_value y = bz_where(g, active, l->h, 0);
    l->h = bz_select(g, active, l->h, h);
    l->c = bz_select(g, active, l->c, c);
    return y;
}

/* With layout 1 the batch comes first; this moves it back to `axis`. NULL stays so. */
static bz_value time_major(bz_graph *g, bz_site *n, bz_value x, int axis) {
    return x && bz_attribute_int(n, "layout", 0) ? bz_move_axis(g, x, 0, axis) : x;
}

static bz_value initial_state(bz_graph *g, bz_site *n, int index, bz_value x, int direction, int64_t hidden) {
    bz_shape shape = BZ_DIMS(bz_size(x, 1), bz_dim_of(hidden));
    bz_value given = time_major(g, n, bz_in(n, index), 1);
    return bz_broadcast(g, given ? bz_pick(g, given, 0, direction) : bz_like(g, x, 0), shape);
}

/* Fills in the weights and the state of `l`, and returns the projections [T, B, gates * hidden] of all inputs. */
static bz_value prepare(bz_graph *g, bz_site *n, layer *l, bz_value x, int direction) {
    int64_t width = l->cell * l->hidden;
    l->recurrence = bz_move_axis(g, bz_pick(g, bz_in(n, INPUT_R), 0, direction), 0, 1);
    l->peepholes = bz_has_input(n, INPUT_PEEPHOLES) ? bz_pick(g, bz_in(n, INPUT_PEEPHOLES), 0, direction) : NULL;
    l->h = initial_state(g, n, INPUT_H, x, direction, l->hidden);
    l->c = initial_state(g, n, INPUT_C, x, direction, l->hidden);
    l->late_bias = bz_like(g, x, 0);
    bz_value projected = bz_matmul(g, x, bz_move_axis(g, bz_pick(g, bz_in(n, INPUT_W), 0, direction), 0, 1));
    bz_expect_shape(g, l->recurrence, BZ_SHAPE(l->hidden, width), "each transposed matrix of R");
    if (!bz_has_input(n, INPUT_B))
        return projected;
    bz_value both = bz_pick(g, bz_in(n, INPUT_B), 0, direction), early = bz_part(g, both, 0, width, width);
    if (l->reset_after_product) {
        l->late_bias = gate_of(g, l, early, 2);
        early = bz_pad_axis(g, bz_part(g, early, 0, 0, 2 * l->hidden), 0, bz_dim_of(0), bz_dim_of(l->hidden), 0);
    }
    return bz_add(g, projected, bz_add(g, bz_part(g, both, 0, 0, width), early));
}

/* How many steps to unroll. A length that varies is rounded up, by a quarter at most, so that few plans serve all. The
 * steps from `*certain` on may lie past its end. */
static int64_t steps_for(bz_graph *g, bz_dim length, int64_t *certain) {
    int64_t example = bz_dim_example(g, length), grain = 4;
    while (8 * grain < example)
        grain *= 2;
    int64_t steps = bz_round_up(example, grain);
    bz_dim_less(g, length, bz_dim_of(steps + 1));
    bz_dim_less(g, bz_dim_of(steps - grain), length);
    *certain = bz_dim_varies(g, length) && steps ? steps - grain + 1 : bz_dim_number(g, length);
    return bz_dim_bound(g, length);
}

/* The outputs of all steps, [T, B, hidden]. */
static bz_value unroll(bz_graph *g, layer *l, bz_value projected, bz_value lengths, bool reverse) {
    bz_dim length = bz_size(projected, 0);
    int64_t certain, steps = steps_for(g, length, &certain);
    bz_value *outputs = bz_graph_allocate(g, (size_t)steps, sizeof(bz_value));
    if (!outputs || steps == 0)
        return gate_of(g, l, projected, 0);
    projected = bz_pad_axis(g, projected, 0, bz_dim_of(0), bz_dim_sub(g, bz_dim_of(steps), length), 0);
    for (int64_t i = 0; i < steps && !bz_graph_failed(g); i++) {
        int64_t t = reverse ? steps - 1 - i : i;
        bz_value end = lengths || t < certain ? lengths : bz_extent(g, length);
        bz_value active =
            end ? bz_less(g, bz_place_at(g, bz_step_number(g, t), 0, 3), bz_cast(g, end, BRAZE_INT64)) : NULL;
        bz_value y = step(g, l, bz_pick_step(g, projected, 0, t), active ? bz_pick(g, active, 0, 0) : NULL);
        outputs[t] = bz_unsqueeze(g, y, 0);
    }
    return bz_slice(g, bz_concat(g, (int)steps, outputs, 0), 0, bz_dim_of(0), length, 1);
}

static void recurrent(bz_graph *g, bz_site *n) {
    int way = bz_attribute_word(n, "direction", (const char *const[]){"forward", "reverse", "bidirectional", NULL});
    layer l = {(cell)n->row->variant, bz_dim_number(g, bz_size(bz_in(n, INPUT_R), 2)),
               bz_attribute_float(n, "clip", INFINITY)};
    l.reset_after_product = l.cell == GRU && bz_attribute_int(n, "linear_before_reset", 0);
    l.coupled = bz_attribute_int(n, "input_forget", 0);
    int directions = way == BOTH_WAYS ? 2 : 1, each = l.cell == RNN ? 1 : (int)l.cell - 1;
    bz_named_activation chosen[2 * 3];
    read_activations(n, each, directions, chosen);
    bz_value x = time_major(g, n, bz_in(n, INPUT_X), 1), results[3] = {0};
    bz_value lengths = bz_has_input(n, INPUT_LENGTHS) ? bz_unsqueeze(g, bz_in(n, INPUT_LENGTHS), 1) : NULL;
    bz_expect_rank(g, x, 3, "X");
    for (int direction = 0; direction < directions; direction++) {
        l.activations = &chosen[(size_t)direction * each];
        bz_value y = unroll(g, &l, prepare(g, n, &l, x, direction), lengths, way == REVERSE || direction == 1);
        results[0] = bz_join(g, results[0], bz_unsqueeze(g, y, 1), 1);
        results[1] = bz_join(g, results[1], bz_unsqueeze(g, l.h, 0), 0);
        results[2] = bz_join(g, results[2], bz_unsqueeze(g, l.c, 0), 0);
    }
    for (int i = 0; i < 3; i++)
        bz_out(n, i, bz_attribute_int(n, "layout", 0) ? bz_move_axis(g, results[i], -2, 0) : results[i]);
}

static const bz_operator rows[] = {
    {"GRU", 1, {3, 6}, recurrent, .variant = GRU},
    {"LSTM", 1, {3, 8}, recurrent, .variant = LSTM},
    {"RNN", 1, {3, 6}, recurrent, .variant = RNN},
};

const bz_family bz_onnx_recurrent = {"", rows, BZ_COUNT(rows)};
