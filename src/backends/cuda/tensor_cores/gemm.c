#include "backends/cuda/tensor_cores/gemm.h"

#include "backends/gpu/codegen/pipeline.h"

#include <string.h>

bool bz_gemm_describe_range(const bz_problem *p, bz_gemm_shape *typical, bz_gemm_shape *largest, bz_error *err) {
    if (!bz_gemm_describe(p, p->graph->variables.example, typical, err) ||
        !bz_gemm_describe(p, p->graph->variables.highest, largest, err))
        return false;
    if (memcmp(typical->sizes, largest->sizes, sizeof largest->sizes) == 0 || typical->spatial == 0)
        typical->rows = bz_max(typical->rows, largest->rows / 2);
    return true;
}

void bz_gemm_fix_all_but_rows(const bz_problem *p) {
    bz_graph *g = p->graph;
    bz_value x = p->inputs[0].value;
    const bz_window *window = &p->anchor->as.window;
    int spatial = p->anchor->op == BZ_OP_CONV ? x->shape.rank - 2 : 0;
    bz_dim_number(g, bz_size(x, -1));
    for (int i = 0; i < spatial; i++) { /* guards: the windows stay within reach at every size */
        int64_t stride = window->strides[i], limit = bz_gemm_corner_limit(spatial);
        bz_dim over = bz_dim_sub(g, bz_dim_mul(g, bz_size(p->anchor, i + 1), bz_dim_of(stride)), bz_size(x, i + 1));
        bz_dim_less(g, over, bz_dim_of(window->before[i] + stride - 1 + limit));
        bz_dim_less(g, over, bz_dim_of(window->before[i] + stride - 1 - limit));
    }
}

void bz_gemm_print_constants(bz_text *out, const bz_gemm_constant *constants, size_t count) {
    bz_print(out, "    enum {");
    for (size_t i = 0; i < count; i++)
        bz_print(out, "%s %s = %d,", i % 6 ? "" : "\n     ", constants[i].name, constants[i].value);
    bz_print(out, "\n    };\n");
}

void bz_gemm_print_recipe(bz_text *out, const bz_problem *p, const bz_gemm_shape *shape, const bz_gemm_constant *own,
                          size_t count) {
    const bz_gemm_constant shared[] = {
        {"ELEMENT", shape->element},
        {"PARTS", shape->parts},
        {"SPATIAL", shape->spatial},
        {"IS_GROUPED", shape->merged_columns < shape->columns},
        {"HAS_BIAS", p->epilogue.bias != 0},
        {"HAS_RESIDUAL", p->epilogue.residual != 0},
        {"RECOMPUTES", bz_gemm_spreads_nan(shape)},
    };
    braze_dtype type = p->anchor->type;
    bz_print(out, "  struct recipe {\n    typedef %s sum;\n", bz_is_float(type) ? "float" : "int");
    bz_gemm_print_constants(out, own, count);
    bz_gemm_print_constants(out, shared, BZ_COUNT(shared));
    if (shape->element != 2)
        bz_print(out, "    static __device__ float activate(float x) { return %s; }\n",
                 bz_say_activation(&p->epilogue, BRAZE_FLOAT32, "x").text);
    else
        bz_print(out,
                 "    static __device__ float activate(float x, float low, float high) { return bz_activate_%s(x, low, "
                 "high); }\n"
                 "    static __device__ float decode(bz_u32 bits) { return bz_decode_%s(bits); }\n"
                 "    static __device__ bz_u32 encode(float a, float b) { return bz_encode_pair_%s(a, b); }\n",
                 bz_activation_name(p->epilogue.activation), bz_dtype(type)->name, bz_dtype(type)->name);
}

static int64_t row_pitch(const bz_tensor *t) {
    for (int axis = t->rank - 2; axis >= 0; axis--)
        if (t->dims[axis] > 1)
            return t->strides[axis];
    return t->dims[t->rank - 1];
}

bz_gemm_arguments bz_gemm_arguments_for(const bz_gemm_shape *s, int64_t steps, const bz_epilogue *e,
                                        const bz_launch *l) {
    bz_gemm_arguments a = {
        .bias = e->bias ? l->inputs[e->bias].data : NULL,
        .residual = e->residual ? l->inputs[e->residual].data : NULL,
        .result = l->outputs[0].data,
        .result_pitch = row_pitch(&l->outputs[0]),
        .rows = (int)s->rows,
        .columns = (int)s->columns,
        .leads = l->overlap == BZ_LEADS,
        .follows = l->overlap == BZ_FOLLOWS,
        .backwards = l->backwards,
        .steps = (int)steps,
        .steps_per_tap = (int)(steps / s->taps),
        .channels = (int)s->channels,
        .merged_columns = (int)s->merged_columns,
        .low = e->low,
        .high = e->high,
        .x = l->inputs[0].data,
        .x_channels = (int)s->x_dims[0],
        .group_channels = (int)s->group_channels,
        .group_columns = (int)s->group_columns,
    };
    memcpy(a.x_strides, s->x_strides + 1, sizeof a.x_strides);
    for (int i = 0; i < s->spatial; i++) {
        a.sizes[i] = (int)s->sizes[i];
        a.kernel[i] = (int)s->kernel[i];
        a.strides[i] = (int)s->strides[i];
        a.dilations[i] = (int)s->dilations[i];
        a.first[i] = (int)s->first[i];
        a.x_sizes[i] = (int)s->x_dims[i + 1];
    }
    return a;
}
