/* The CPU's general engine. It interprets fused groups, which needs no compiler, and has a plain kernel for the
 * structured operations that simd leaves. */
#include "backends/backends.h"
#include "backends/cpu/general/general.h"
#include "backends/cpu/general/placing.h"
#include "backends/cpu/tile/kernel.h"

static const bz_general_method *const methods[BZ_OP_END] = {
    [BZ_OP_MATMUL] = &bz_general_matmul,
    [BZ_OP_CONV] = &bz_general_conv,
    [BZ_OP_CONV_TRANSPOSE] = &bz_general_conv_transpose,
    [BZ_OP_CONV_WEIGHTS] = &bz_general_conv_weights,
    [BZ_OP_POOL] = &bz_general_pool,
    [BZ_OP_SCATTER] = &bz_general_scatter,
    [BZ_OP_SCAN] = &bz_general_scan,
    [BZ_OP_ARGSORT] = &bz_general_argsort,
    [BZ_OP_DEQUANTISE] = &bz_general_dequantise,
};

static bool is_fusible(const bz_problem *p) { return !p->anchor || bz_op_is_composite(p->anchor->op); }

static bool needs_widening(const bz_problem *p) {
    braze_dtype type = p->inputs[0].value->type;
    bool only_moves = p->anchor->op == BZ_OP_SCATTER && p->anchor->as.scatter.kind == BZ_REDUCE_LAST;
    return type != bz_dtype(type)->compute && !only_moves && p->anchor->op != BZ_OP_DEQUANTISE;
}

static bool takes_directly(const bz_problem *p, const bz_general_method *method, bz_error *err) {
    if (!method)
        return bz_decline(err, "it has no kernel for %s", bz_op_name(p->anchor->op));
    if (p->epilogue.bias || p->epilogue.residual || p->epilogue.activation != BZ_ACTIVATION_NONE)
        return bz_decline(err, "its %s has no epilogue", bz_op_name(p->anchor->op));
    for (int i = 0; i < p->input_count && !method->reads_strides; i++)
        if (!bz_view_is_dense(p->graph, &p->inputs[i]))
            return bz_decline(err, "input %d is not dense", i);
    return true;
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    (void)env;
    if (p->epilogue.rescaling)
        return bz_decline(err, "it does not rescale integers");
    if (is_fusible(p))
        bz_choices_add(choices, "", 0, "%s", bz_placing_suits(p) ? "copied into place" : "interpreted over tiles");
    else if (needs_widening(p))
        bz_choices_add(choices, "", 0, "widened to %s", bz_dtype(bz_dtype(p->inputs[0].value->type)->compute)->name);
    else if (takes_directly(p, methods[p->anchor->op], err))
        bz_choices_add(choices, "", 0, "%s", methods[p->anchor->op]->label);
    return choices->count > 0;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    static const bz_engine *const wide_engines[] = {&bz_simd_engine, &bz_cpu_fuser_engine, &bz_reference_engine, NULL};
    (void)choice;
    if (is_fusible(p))
        return (bz_placing_suits(p) ? bz_placing_create : bz_tile_kernel_create)(env->pool, p, err);
    return needs_widening(p) ? bz_widened_create(env, p, wide_engines, err)
                             : bz_general_create(env->pool, p, methods[p->anchor->op], err);
}

const bz_engine bz_cpu_fuser_engine = {
    .name = "fuser", .fuses = true, .propose = propose, .build = build, .reads_unaligned = true};
