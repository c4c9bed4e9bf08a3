/* Softmax and layer normalisation over the last axes. */
#include "backends/cpu/general/general.h"
#include "backends/cpu/simd/product.h"

typedef struct job {
    const bz_row_kernels *kernels;
    const bz_node *node;
    const float *x;
    float *y;
    bz_norm norm;
    const bz_tensor *inputs;
    int64_t rows, count, tasks;
} job;

static int first_axis(bz_value node) { return node->op == BZ_OP_SOFTMAX ? node->as.softmax.axis : node->as.norm.axis; }

static void softmax(const bz_row_kernels *kernels, const float *x, float *y, int64_t count) {
    kernels->multiply(y, count, 1 / kernels->exponentiate(y, count, kernels->prepare(x, y, count, 1, NULL)));
}

/* The part of a scale or a bias that goes with a row. */
static const float *operand_for(const job *j, const bz_tensor *operand, int64_t row) {
    return (const float *)operand->data + bz_offset_at(operand, j->inputs[0].dims, first_axis(j->node), row);
}

static void normalise(const job *j, int64_t at) {
    bz_norm norm = j->norm;
    norm.scale = norm.scale_step ? norm.scale : operand_for(j, &j->inputs[1], at / j->count);
    norm.bias = norm.bias_step ? norm.bias : operand_for(j, &j->inputs[2], at / j->count);
    j->kernels->normalise(j->x + at, j->y + at, j->count, &norm);
}

static void run_task(void *argument, int64_t index, int thread) {
    (void)thread;
    const job *j = argument;
    int64_t end = bz_part_start(j->rows, j->tasks, index + 1) * j->count;
    for (int64_t at = bz_part_start(j->rows, j->tasks, index) * j->count; at < end; at += j->count) {
        if (j->node->op == BZ_OP_LAYER_NORM)
            normalise(j, at);
        else if (j->node->as.softmax.logarithm)
            j->kernels->log_softmax(j->x + at, j->y + at, j->count);
        else
            softmax(j->kernels, j->x + at, j->y + at, j->count);
    }
}

static bool is_one_number(const bz_tensor *t, int first) {
    for (int i = first; i < t->rank; i++)
        if (t->dims[i] != 1 && t->strides[i] != 0)
            return false;
    return true;
}

static void run(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *x = &launch->inputs[0];
    bz_value node = k->p->anchor;
    job j = {BZ_ISA_PICK(bz_row_kernels, k->form.isa), node, x->data, launch->outputs[0].data};
    j.rows = bz_count_among(x, 0, first_axis(node));
    j.count = bz_count_among(x, first_axis(node), x->rank);
    j.tasks = bz_min(bz_simd_tasks(k, (double)(j.rows * j.count)), j.rows);
    if (node->op == BZ_OP_LAYER_NORM) {
        const bz_tensor *scale = &launch->inputs[1], *bias = &launch->inputs[2];
        j.inputs = launch->inputs;
        j.norm = (bz_norm){scale->data,
                           bias->data,
                           !is_one_number(scale, first_axis(node)),
                           !is_one_number(bias, first_axis(node)),
                           (float)node->as.norm.epsilon,
                           node->as.norm.centred};
    }
    bz_pool_run(k->pool, j.tasks, run_task, &j);
}

static bool has_dense_input(const bz_simd *k, bz_error *err) {
    return bz_view_is_dense(k->p->graph, &k->p->inputs[0]) || bz_decline(err, "its input is not dense");
}

static bool accepts_softmax(const bz_simd *k, bz_error *err) {
    bz_value node = k->p->anchor;
    for (int i = first_axis(node) + 1; i < node->shape.rank; i++)
        if (!bz_dim_is(node->shape.dims[i], 1))
            return bz_decline(err, "its axis is not the last");
    enum { SHORT_ROW = 8, MANY_ROWS = 64 }; /* the fuser then takes a vector of rows at a time */
    int64_t length = bz_dim_bound(k->p->graph, node->shape.dims[first_axis(node)]);
    if (length < SHORT_ROW && bz_shape_bound(k->p->graph, &node->shape) > MANY_ROWS * length)
        return bz_decline(err, "its rows are very short");
    return has_dense_input(k, err);
}

/* One number, one for each long row, or one dense row. */
static bool suits_rows(const bz_simd *k, const bz_view *operand) {
    bz_value node = k->p->anchor;
    enum { LONG_ROW = 128 }; /* repays finding its number */
    bool number = true, row = true, number_each = true;
    int64_t length = 1;
    for (int i = 0; i < node->shape.rank; i++) {
        number &= operand->strides[i].factor == 0;
        number_each &= i < first_axis(node) || operand->strides[i].factor == 0;
        length *= i < first_axis(node) ? 1 : bz_dim_bound(k->p->graph, bz_size(node, i));
        row &= bz_dim_same(bz_size(operand->value, i), i < first_axis(node) ? bz_dim_of(1) : bz_size(node, i));
    }
    return number || (number_each && length >= LONG_ROW) || (row && bz_view_is_dense(k->p->graph, operand));
}

static bool accepts_norm(const bz_simd *k, bz_error *err) {
    if (!suits_rows(k, &k->p->inputs[1]) || !suits_rows(k, &k->p->inputs[2]))
        return bz_decline(err, "its scale or bias is neither a number nor one whole row");
    return has_dense_input(k, err);
}

const bz_simd_method bz_simd_softmax = {BZ_OP_SOFTMAX, "row by row", 0, accepts_softmax, NULL, NULL, run};
const bz_simd_method bz_simd_layer_norm = {BZ_OP_LAYER_NORM, "row by row", 0, accepts_norm, NULL, NULL, run};
