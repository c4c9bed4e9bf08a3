#include "backends/cuda/tensor_cores/rescaling.h"

#include "engine/rescaling.h"
#include "ir/build.h"

static bz_rescaling rescaling_of(const bz_problem *p) {
    return p->epilogue.rescaling ? *p->epilogue.rescaling : (bz_rescaling){0};
}

static int kind_of(const bz_problem *p, int operand) {
    return !operand ? 0 : bz_shape_bound(p->graph, &p->inputs[operand].value->shape) == 1 ? 1 : 2;
}

void bz_gemm_print_rescaling(bz_text *out, const bz_problem *p) {
    bz_rescaling r = rescaling_of(p);
    int residual = p->epilogue.residual;
    const bz_gemm_constant constants[] = {
        {"GIVES_REALS", p->outputs[0].root->type != BRAZE_INT32},
        {"HAS_INNER", r.inner.is_used},
        {"HAS_OUTER", r.outer.is_used},
        {"OUTER_IS_SHIFTED", r.outer.zero != 0},
        {"HAS_ROW_OFFSETS", r.row_offsets != 0},
        {"RESIDUAL_IS_CODED", residual && p->inputs[residual].value->type == BRAZE_UINT8},
        {"OFFSETS", kind_of(p, r.offsets)},
        {"SCALES", kind_of(p, r.scales)},
        {"BIASES", kind_of(p, p->epilogue.bias)},
        {"INNER_FACTORS", kind_of(p, r.inner.factors)},
        {"OUTER_FACTORS", kind_of(p, r.outer.factors)},
    };
    bz_gemm_print_constants(out, constants, BZ_COUNT(constants));
}

static const void *data_of(const bz_launch *l, int operand) { return operand ? l->inputs[operand].data : NULL; }

bz_gemm_rescaling bz_gemm_rescaling_for(const bz_problem *p, const bz_launch *l) {
    bz_rescaling r = rescaling_of(p);
    bz_gemm_rescaling a = {
        data_of(l, r.offsets),        data_of(l, r.row_offsets),        data_of(l, r.scales),
        .inner_scale = r.inner_scale, .residual_zero = r.residual_zero, .residual_scale = r.residual_scale};
    for (int i = 0; i < 2; i++) {
        const bz_coding *c = i ? &r.outer : &r.inner;
        a.factors[i] = data_of(l, c->factors);
        a.zeros[i] = c->zero;
        a.divisors[i] = c->divisor > 0 ? c->divisor : 1;
        a.reciprocals[i] = 1 / a.divisors[i];
    }
    return a;
}

/* The tensor cores give each of four lanes two of every eight columns. */
bz_value bz_hopper_shuffle_columns(bz_graph *g, bz_value weights, int panel) {
    int64_t columns = bz_size(weights, 0).constant, panels = bz_ceil_div(columns, panel);
    bz_dim before[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {bz_dim_of(panels * panel - columns)};
    weights = bz_pad(g, weights, before, after, bz_like(g, weights, 0));
    int64_t pair = 2 * bz_shape_product(g, &weights->shape, 1, weights->shape.rank).constant;
    return bz_move_axis(g, bz_reshape(g, weights, BZ_SHAPE(panels, 4, panel / 8, pair)), 1, 2);
}
