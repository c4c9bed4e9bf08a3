/* Evaluates recurrences and the usual cells. Each sibling runs the whole loop for its own result. */
#include "base/watch.h"
#include "ir/cells.h"
#include "ir/evaluate/parts.h"
#include "ir/recurrence.h"

#include <math.h>
#include <string.h>

static bz_tensor row_of(const bz_tensor *x, int64_t index) {
    bz_tensor row = {.type = x->type, .rank = x->rank - 1};
    row.data = (char *)x->data + index * x->strides[0] * bz_dtype_size(x->type);
    memcpy(row.dims, x->dims + 1, (size_t)row.rank * sizeof(int64_t));
    memcpy(row.strides, x->strides + 1, (size_t)row.rank * sizeof(int64_t));
    return row;
}

static bool run_body(const bz_graph *body, const bz_evaluation *e, bz_tensor *inputs, bz_tensor *outputs) {
    bz_loop loop = bz_loop_of(e->node);
    int result = e->node->as.result, made = loop.states + loop.collected;
    int64_t steps = e->inputs[loop.states].dims[0];
    bz_arena states = {0};
    bool ok = true;
    for (int64_t step = 0; ok && step < steps; step++) {
        int64_t t = loop.reverse ? steps - 1 - step : step;
        for (int i = loop.states; i < loop.states + loop.sequences; i++)
            inputs[i] = row_of(&e->inputs[i], t);
        bz_arena next = {0};
        ok = bz_may_go_on(e->err) &&
             bz_evaluate(body, e->extents, inputs, made, body->outputs.items, outputs, &next, e->err);
        if (ok && result >= loop.states) {
            bz_tensor row = row_of(e->result, t);
            bz_evaluate_copy(&row, result < made ? &outputs[result] : &inputs[result - made]);
        }
        memcpy(inputs, outputs, (size_t)loop.states * sizeof *inputs);
        bz_arena_free(&states);
        states = next;
    }
    if (ok && result < loop.states)
        bz_evaluate_copy(e->result, &inputs[result]);
    bz_arena_free(&states);
    return ok;
}

bool bz_evaluate_recurrence(const bz_graph *g, const bz_evaluation *e) {
    bz_graph *body = bz_body_graph(g, e->node, e->err);
    bz_tensor *tensors = body ? bz_allocate(body->inputs.count + body->outputs.count, sizeof *tensors, e->err) : NULL;
    for (int i = 0, fed = 0; tensors && i < bz_operand_count(e->node); i++)
        if (bz_feeds_body(e->node, i))
            tensors[fed++] = e->inputs[i];
    bool ok = tensors && run_body(body, e, tensors, tensors + body->inputs.count);
    bz_free(tensors);
    bz_graph_destroy(body);
    return ok;
}

/* One member of the batch, in one direction. The gradient keeps the gradients of h and c in their places. */
typedef struct member {
    const bz_evaluation *e;
    bz_cell kind;
    int64_t d, b, t, units, gates;
    double *h, *c, *trace, *x; /* the last two as their rows have them */
} member;

static void *element(const bz_tensor *x, const int64_t *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < x->rank; axis++)
        offset += position[axis] * x->strides[axis];
    return (char *)x->data + offset * bz_dtype_size(x->type);
}

static double input_at(const member *m, int input, const int64_t *position) {
    const bz_tensor *x = &m->e->inputs[input];
    return bz_scalar_load(x->type, element(x, position)).real;
}
#define INPUT(m, input, ...) input_at(m, input, (const int64_t[4]){__VA_ARGS__})

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double product(const member *m, int64_t gate, int64_t unit, const double *vector) {
    double sum = 0;
    for (int64_t k = 0; k < m->units; k++)
        sum += INPUT(m, BZ_CELLS_R, m->d, gate, unit, k) * vector[k];
    return sum;
}

static double projection(const member *m, int64_t at) {
    if (m->e->node->input_count <= BZ_CELLS_W)
        return INPUT(m, BZ_CELLS_X, m->t, m->b, m->d, at);
    int64_t column = m->d * m->gates * m->units + at;
    double sum = INPUT(m, BZ_CELLS_BIAS, column);
    for (int64_t k = 0; k < m->e->inputs[BZ_CELLS_X].dims[2]; k++)
        sum += INPUT(m, BZ_CELLS_X, m->t, m->b, k) * INPUT(m, BZ_CELLS_W, k, column);
    return sum;
}

static void step_forward(const member *m) {
    int64_t n = m->units;
    double *before = m->trace, *gate = m->trace + n, *extra = gate + m->gates * n;
    memcpy(before, m->h, (size_t)n * sizeof(double));
    for (int64_t at = 0; at < (m->gates == 3 ? 2 : m->gates) * n; at++) {
        double p = projection(m, at) + product(m, at / n, at % n, before);
        gate[at] = m->kind == BZ_CELL_RELU ? (p < 0 ? 0 : p) : m->gates == 1 || at >= 3 * n ? tanh(p) : sigmoid(p);
    }
    for (int64_t j = 0; m->gates > 1 && j < n; j++)
        extra[j] = m->kind == BZ_CELL_LSTM  ? m->c[j]
                   : m->kind == BZ_CELL_GRU ? product(m, 2, j, before) + INPUT(m, BZ_CELLS_EXTRA, 0, 0, m->d, j)
                                            : gate[n + j] * before[j];
    for (int64_t j = 0; j < n; j++) {
        if (m->kind == BZ_CELL_LSTM) {
            m->c[j] = gate[2 * n + j] * m->c[j] + gate[j] * gate[3 * n + j];
            m->h[j] = gate[n + j] * tanh(m->c[j]);
        } else if (m->gates == 3) {
            double kept = m->kind == BZ_CELL_GRU ? gate[n + j] * extra[j] : product(m, 2, j, extra);
            double fresh = gate[2 * n + j] = tanh(projection(m, 2 * n + j) + kept);
            m->h[j] = fresh + gate[j] * (before[j] - fresh);
        } else {
            m->h[j] = gate[j];
        }
    }
}

static void step_backward(const member *m) {
    int64_t n = m->units;
    double *before = m->trace, *gate = m->trace + n, *extra = gate + m->gates * n, *dx = m->x;
    for (int64_t at = 0; at < bz_cell_traces(m->kind) * n; at++)
        m->trace[at] = INPUT(m, BZ_CELLS_X, m->t, m->b, m->d, at);
    for (int64_t j = 0; j < n; j++) {
        double dh = m->h[j] + INPUT(m, BZ_CELLS_EXTRA, m->t, m->b, m->d, j);
        m->h[j] = 0;
        if (m->kind == BZ_CELL_LSTM) {
            double i = gate[j], o = gate[n + j], f = gate[2 * n + j], fresh = gate[3 * n + j];
            double shown = tanh(f * extra[j] + i * fresh), dc = m->c[j] + dh * o * (1 - shown * shown);
            dx[j] = dc * fresh * i * (1 - i);
            dx[n + j] = dh * shown * o * (1 - o);
            dx[2 * n + j] = dc * extra[j] * f * (1 - f);
            dx[3 * n + j] = dc * i * (1 - fresh * fresh);
            m->c[j] = dc * f;
        } else if (m->gates == 3) {
            double z = gate[j], fresh = gate[2 * n + j];
            dx[j] = dh * (before[j] - fresh) * z * (1 - z);
            dx[2 * n + j] = dh * (1 - z) * (1 - fresh * fresh);
            m->h[j] = dh * z;
        } else {
            dx[j] = m->kind == BZ_CELL_TANH ? dh * (1 - gate[j] * gate[j]) : gate[j] > 0 ? dh : 0;
        }
    }
    for (int64_t j = 0; m->gates == 3 && j < n; j++) {
        double r = gate[n + j], kept = m->kind == BZ_CELL_GRU ? dx[2 * n + j] : product(m, 2, j, dx + 2 * n);
        dx[n + j] = kept * (m->kind == BZ_CELL_GRU ? extra[j] : before[j]) * r * (1 - r);
        extra[j] = kept * r;
    }
    for (int64_t j = 0; j < n; j++)
        for (int64_t g = 0; g < m->gates; g++)
            m->h[j] += m->gates != 3 || g < 2   ? product(m, g, j, dx + g * n)
                       : m->kind == BZ_CELL_GRU ? product(m, g, j, extra)
                                                : extra[j];
}

static void run_member(member *m) {
    const bz_evaluation *e = m->e;
    const bz_tensor *lengths = &e->inputs[BZ_CELLS_LENGTHS], *y = e->result;
    int64_t steps = e->inputs[BZ_CELLS_X].dims[0],
            length = bz_scalar_load(lengths->type, element(lengths, &m->b)).integer;
    int result = e->node->as.result;
    bool backward = e->node->as.cells.backward;
    const double *kept = (const double *[]){backward ? m->x : m->h, m->h, m->c, m->trace}[result];
    for (int64_t j = 0; j < m->units; j++) {
        m->h[j] = INPUT(m, BZ_CELLS_H, m->d, m->b, j);
        m->c[j] = INPUT(m, BZ_CELLS_C, m->d, m->b, j);
    }
    for (int64_t step = 0; step < steps; step++) {
        m->t = bz_cells_count_down(e->node, m->d) ? steps - 1 - step : step;
        if (m->t < length)
            (backward ? step_backward : step_forward)(m);
        for (int64_t j = 0; y->rank == 4 && j < y->dims[3]; j++)
            bz_scalar_store(y->type, element(y, (int64_t[]){m->t, m->b, m->d, j}),
                            (bz_scalar){.real = m->t < length ? kept[j] : 0});
    }
    for (int64_t j = 0; y->rank == 3 && j < m->units; j++)
        bz_scalar_store(y->type, element(y, (int64_t[4]){m->d, m->b, j}), (bz_scalar){.real = kept[j]});
}

bool bz_evaluate_cells(const bz_evaluation *e) {
    const int64_t *state = e->inputs[BZ_CELLS_H].dims;
    bz_cell kind = e->node->as.cells.kind;
    member m = {e, kind, .units = state[2], .gates = bz_cell_gates(kind)};
    if (!(m.h = bz_allocate((size_t)((2 + m.gates + bz_cell_traces(kind)) * m.units), sizeof(double), e->err)))
        return false;
    m.c = m.h + m.units;
    m.x = m.c + m.units;
    m.trace = m.x + m.gates * m.units;
    for (m.d = 0; m.d < state[0]; m.d++)
        for (m.b = 0; m.b < state[1]; m.b++)
            run_member(&m);
    bz_free(m.h);
    return true;
}
