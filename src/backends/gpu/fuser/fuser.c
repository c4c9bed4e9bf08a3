/* The GPU's last resort: a generated kernel for every group and every structured operation. */
#include "backends/backends.h"
#include "backends/gpu/fuser/schedule.h"
#include "backends/gpu/fuser/structured.h"
#include "backends/gpu/recurrent/cells.h"

#include <string.h>

static const struct structured {
    const char *label;
    void (*add)(bz_pipeline *pipeline);
} structured[BZ_OP_END] = {
    [BZ_OP_MATMUL] = {"shared tiles", bz_add_matmul},
    [BZ_OP_CONV] = {"implicit product", bz_add_convolution},
    [BZ_OP_CONV_TRANSPOSE] = {"implicit product", bz_add_convolution},
    [BZ_OP_CONV_WEIGHTS] = {"implicit product", bz_add_convolution},
    [BZ_OP_POOL] = {"channel vectors", bz_add_pool},
    [BZ_OP_ATTENTION] = {"online softmax", bz_add_attention},
    [BZ_OP_SCATTER] = {"copy and update", bz_add_scatter},
    [BZ_OP_SCAN] = {"segments", bz_add_scan},
    [BZ_OP_ARGSORT] = {"merged runs", bz_add_argsort},
    [BZ_OP_DEQUANTISE] = {"16 weights to a thread", bz_add_dequantise},
};

static bool is_structured(const bz_problem *p) { return p->anchor && bz_op_is_structured(p->anchor->op); }

static bool describe(const bz_problem *p, bz_nest *nest, bz_error *err) {
    return bz_nest_build(nest, p->graph, p->inputs, p->input_count, p->outputs, p->output_count, err);
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    if (p->epilogue.rescaling)
        return bz_decline(err, "it rescales in a step of its own");
    if (p->anchor && p->anchor->op == BZ_OP_CELLS)
        return bz_propose_cells(bz_gpu_properties_of(env->device), p, choices, err);
    if (is_structured(p)) {
        bz_choices_add(choices, "", 0, "%s", structured[p->anchor->op].label);
        return true;
    }
    bz_nest nest;
    bool ok = describe(p, &nest, err) &&
              bz_propose_schedules(&nest, p->inputs, bz_gpu_properties_of(env->device), choices, err);
    bz_nest_free(&nest);
    return ok;
}

static bool has_elements(const bz_problem *p) {
    bool any = false;
    for (int k = 0; k < p->output_count; k++)
        any = any || bz_shape_bound(p->graph, &p->outputs[k].value->shape) > 0;
    return any;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    bz_pipeline pipeline = bz_pipeline_begin(env, p, err);
    if (p->anchor && p->anchor->op == BZ_OP_CELLS) {
        bz_add_cells(&pipeline, choice);
    } else if (has_elements(p) && is_structured(p)) {
        bz_define_anchor(&pipeline);
        structured[p->anchor->op].add(&pipeline);
    } else if (has_elements(p)) {
        bz_schedule schedule;
        memcpy(&schedule, choice->recipe, sizeof(schedule));
        bz_nest nest;
        if (describe(p, &nest, err))
            bz_add_nest(&pipeline, &nest, &schedule);
        else
            pipeline.failed = true;
        bz_nest_free(&nest);
    }
    return bz_pipeline_finish(&pipeline);
}

const bz_engine bz_gpu_fuser_engine = {"fuser", true, propose, build};
