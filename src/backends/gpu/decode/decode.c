/* The "decode" engine: GEMV, and attention of one query over a KV cache. Both read each element once, so they have
 * no use for tensor cores, and what counts is how many loads are in flight. */
#include "backends/gpu/decode/decode.h"
#include "backends/backends.h"

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    if (!p->anchor || (p->anchor->op != BZ_OP_MATMUL && p->anchor->op != BZ_OP_ATTENTION))
        return bz_decline(err, "it runs products and attention only");
    if (!bz_is_gpu_float(p->anchor->type))
        return bz_decline(err, "no kernel for %s", bz_dtype(p->anchor->type)->name);
    return (p->anchor->op == BZ_OP_MATMUL ? bz_propose_few_rows
                                          : bz_propose_one_query)(bz_gpu_properties_of(env->device), p, choices, err);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    bz_pipeline pipeline = bz_pipeline_begin(env, p, err);
    bz_define_anchor(&pipeline);
    (p->anchor->op == BZ_OP_MATMUL ? bz_add_few_rows : bz_add_one_query)(&pipeline, choice);
    return bz_pipeline_finish(&pipeline);
}

const bz_engine bz_decode_engine = {.name = "decode", .propose = propose, .build = build};
