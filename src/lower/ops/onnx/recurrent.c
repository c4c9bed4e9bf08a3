/* RNN, GRU and LSTM: one product projects the inputs of all steps. The usual cells then have an operation of their own,
 * and any other is the body of a recurrence. */
#include "ir/cells.h"
#include "ir/recurrence.h"
#include "lower/lowering.h"
#include "lower/ops/common/activation.h"

#include <math.h>
#include <string.h>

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

/* A layer's operands, in the type that it computes in. */
typedef struct operands {
    int directions;
    bool reverse;                                    /* the first direction is */
    bz_value projected;                              /* [T, B, directions, gates * hidden] */
    bz_value r, late_bias, peepholes, h, c, lengths; /* as the node has them; the peepholes and lengths may be NULL */
} operands;

static bz_value initial_state(bz_graph *g, bz_site *n, int index, bz_value projected, int64_t hidden) {
    bz_value given = time_major(g, n, bz_in(n, index), 1);
    return bz_broadcast(g, given ? bz_widen(g, given) : bz_like(g, projected, 0),
                        BZ_DIMS(bz_size(projected, 2), bz_size(projected, 1), bz_dim_of(hidden)));
}

static void read_operands(bz_graph *g, bz_site *n, const layer *l, operands *o) {
    int64_t width = l->cell * l->hidden;
    bz_value x = time_major(g, n, bz_in(n, INPUT_X), 1), w = bz_in(n, INPUT_W), both = bz_in(n, INPUT_B);
    bz_expect_rank(g, x, 3, "X");
    bz_expect_shape(g, w, BZ_DIMS(bz_dim_of(o->directions), bz_dim_of(width), bz_size(x, 2)), "W");
    bz_expect_shape(g, bz_in(n, INPUT_R), BZ_SHAPE(o->directions, width, l->hidden), "R");
    bz_value projected = bz_widen(g, bz_matmul(g, x, bz_move_axis(g, bz_merge_axes(g, w, 0, 2), 0, 1)));
    o->r = bz_widen(g, bz_in(n, INPUT_R));
    o->late_bias = bz_full(g, projected->type, BZ_SHAPE(o->directions, l->hidden), 0);
    if (both && bz_expect_shape(g, both, BZ_SHAPE(o->directions, 2 * width), "B")) {
        both = bz_widen(g, both);
        bz_value early = bz_part(g, both, 1, width, width);
        if (l->reset_after_product) {
            o->late_bias = gate_of(g, l, early, 2);
            early = bz_pad_axis(g, bz_part(g, early, 1, 0, 2 * l->hidden), 1, bz_dim_of(0), bz_dim_of(l->hidden), 0);
        }
        projected = bz_add(g, projected, bz_merge_axes(g, bz_add(g, bz_part(g, both, 1, 0, width), early), 0, 2));
    }
    o->projected = bz_split_axis(g, projected, 2, o->directions);
    o->h = initial_state(g, n, INPUT_H, o->projected, l->hidden);
    o->c = initial_state(g, n, INPUT_C, o->projected, l->hidden);
    o->lengths = bz_has_input(n, INPUT_LENGTHS) ? bz_cast(g, bz_in(n, INPUT_LENGTHS), BRAZE_INT64) : NULL;
    o->peepholes = bz_has_input(n, INPUT_PEEPHOLES) ? bz_widen(g, bz_in(n, INPUT_PEEPHOLES)) : NULL;
}

/* Whether the layer is one of the usual cells, and which. */
static bool is_usual(const layer *l, const operands *o, int each, bz_cell *kind) {
    bool is_relu = l->cell == RNN && strcmp(l->activations[0].name, "Relu") == 0;
    bool usual = o->projected->type == BRAZE_FLOAT32 && !isfinite(l->clip) && !l->coupled && !o->peepholes;
    for (int i = 0; i < each * o->directions; i++)
        usual &= strcmp(l->activations[i].name, is_relu ? "Relu" : i % each == 0 && each > 1 ? "Sigmoid" : "Tanh") == 0;
    *kind = l->cell == LSTM  ? BZ_CELL_LSTM
            : l->cell == GRU ? (l->reset_after_product ? BZ_CELL_GRU : BZ_CELL_GRU_RESET_FIRST)
            : is_relu        ? BZ_CELL_RELU
                             : BZ_CELL_TANH;
    return usual;
}

/* A GPU's kernel for cells uses no tensor cores, so past this many multiplications a product for each step is faster.
 */
static bool is_large_for_gpu(bz_graph *g, const bz_site *n, const layer *l, const operands *o) {
    double batch = (double)bz_dim_example(g, bz_size(o->projected, 1));
    return n->lowering->scope->is_for_gpu && batch * l->cell * (double)l->hidden * (double)l->hidden > 4e7;
}

static void run_cells(bz_graph *g, const layer *l, const operands *o, bz_cell kind, bz_value results[3]) {
    bz_cells cells = {kind,
                      o->reverse,
                      false,
                      {o->projected, bz_split_axis(g, o->r, 1, l->cell), o->late_bias, o->h, o->c,
                       o->lengths ? o->lengths : bz_integer(g, BRAZE_INT64, INT64_MAX)}};
    for (int i = 0; i < 3; i++)
        results[i] = bz_cells_result(g, &cells, i);
    results[0] = bz_move_axis(g, results[0], 2, 1);
}

/* Joins one more direction to the results. */
static void run_steps(bz_graph *g, layer l, const operands *o, int depth, int direction, bz_value results[3]) {
    enum { H, C, X, TIME };
    bz_value x = bz_pick(g, o->projected, 2, direction), parameters[4], outputs[3];
    bz_value starts[] = {bz_pick(g, o->h, 0, direction), bz_pick(g, o->c, 0, direction), x, bz_iota(g, bz_size(x, 0))};
    for (int i = H; i <= TIME; i++)
        parameters[i] =
            i < X ? bz_parameter(g, depth, i, x->type, starts[i]->shape) : bz_row_parameter(g, depth, i, starts[i]);
    l.recurrence = bz_move_axis(g, bz_pick(g, o->r, 0, direction), 0, 1);
    l.late_bias = bz_pick(g, o->late_bias, 0, direction);
    l.peepholes = o->peepholes ? bz_pick(g, o->peepholes, 0, direction) : NULL;
    l.h = parameters[H];
    l.c = parameters[C];
    outputs[2] =
        step(g, &l, parameters[X], o->lengths ? bz_less(g, parameters[TIME], bz_unsqueeze(g, o->lengths, 1)) : NULL);
    outputs[H] = l.h;
    outputs[C] = l.c;
    bz_loop loop = {depth, 2, o->lengths ? 2 : 1, 1, o->reverse || direction == 1, parameters, starts, outputs};
    results[0] = bz_join(g, results[0], bz_unsqueeze(g, bz_loop_result(g, &loop, 2), 1), 1);
    for (int i = H; i <= C; i++)
        results[1 + i] = bz_join(g, results[1 + i], bz_unsqueeze(g, bz_loop_result(g, &loop, i), 0), 0);
}

static void recurrent(bz_graph *g, bz_site *n) {
    int way = bz_attribute_word(n, "direction", (const char *const[]){"forward", "reverse", "bidirectional", NULL});
    bz_named_activation chosen[2 * 3];
    layer l = {(cell)n->row->variant, bz_dim_number(g, bz_size(bz_in(n, INPUT_R), 2)),
               bz_attribute_float(n, "clip", INFINITY), .activations = chosen};
    l.reset_after_product = l.cell == GRU && bz_attribute_int(n, "linear_before_reset", 0);
    l.coupled = bz_attribute_int(n, "input_forget", 0);
    int each = l.cell == RNN ? 1 : (int)l.cell - 1;
    operands o = {way == BOTH_WAYS ? 2 : 1, way == REVERSE};
    read_activations(n, each, o.directions, chosen);
    read_operands(g, n, &l, &o);
    bz_value results[3] = {0};
    bz_cell kind;
    if (is_usual(&l, &o, each, &kind) && !n->lowering->scope->is_sketch && !is_large_for_gpu(g, n, &l, &o))
        run_cells(g, &l, &o, kind, results);
    else
        for (int direction = 0; direction < o.directions; direction++, l.activations += each)
            run_steps(g, l, &o, bz_loop_depth(n->lowering, bz_size(o.projected, 0)), direction, results);
    for (int i = 0; i < 3; i++) {
        bz_value v = bz_cast(g, results[i], bz_in(n, INPUT_X)->type);
        bz_out(n, i, bz_attribute_int(n, "layout", 0) ? bz_move_axis(g, v, -2, 0) : v);
    }
}

static const bz_operator rows[] = {
    {"GRU", 1, {3, 6}, recurrent, .variant = GRU},
    {"LSTM", 1, {3, 8}, recurrent, .variant = LSTM},
    {"RNN", 1, {3, 6}, recurrent, .variant = RNN},
};

const bz_family bz_onnx_recurrent = {"", rows, BZ_COUNT(rows)};
