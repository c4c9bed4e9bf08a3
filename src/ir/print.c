/* The text form of a core graph. */
#include "ir/cells.h"
#include "ir/collective.h"
#include "ir/quantised/formats.h"

const char *bz_op_name(bz_op op) {
    static const char *const names[BZ_OP_END] = {
        "input",          "constant",     "extent",     "iota",       "parameter",  "reshape",
        "transpose",      "slice",        "broadcast",  "map",        "reduce",     "pad",
        "concat",         "gather",       "softmax",    "layer_norm", "matmul",     "conv",
        "conv_transpose", "conv_weights", "pool",       "attention",  "scatter",    "scan",
        "argsort",        "dequantise",   "recurrence", "cells",      "collective",
    };
    return names[op];
}

static void print_dim(bz_dim d, bz_text *out) {
    if (d.scale && d.scale != 1)
        bz_print(out, "%d*", d.scale);
    if (d.scale)
        bz_print(out, "v%d", d.variable);
    if (d.constant || !d.scale)
        bz_print(out, d.scale ? "%+" PRId64 : "%" PRId64, d.constant);
}

static void print_dims(const char *name, const bz_dim *dims, int count, bz_text *out) {
    bz_print(out, " %s[", name);
    for (int i = 0; i < count; i++) {
        bz_print(out, "%s", i ? "," : "");
        print_dim(dims[i], out);
    }
    bz_print(out, "]");
}

static void print_parameters(bz_value v, bz_text *out) {
    static const char *const reductions[] = {"sum", "mean", "product", "max", "min", "argmax", "argmin", "last"};
    const bz_window *window = &v->as.window;
    int spatial = v->shape.rank - 2;
    double number;
    switch (v->op) {
    case BZ_OP_CONSTANT:
        if (bz_is_uniform(v, &number))
            bz_print(out, " %g", number);
        break;
    case BZ_OP_EXTENT: print_dims("", &v->as.extent, 1, out); break;
    case BZ_OP_TRANSPOSE:
        for (int axis = 0; axis < v->shape.rank; axis++)
            bz_print(out, axis ? ",%d" : " order %d", v->as.order[axis]);
        break;
    case BZ_OP_SLICE: print_dims("from", v->as.slice.starts, v->shape.rank, out); break;
    case BZ_OP_PAD: print_dims("before", v->as.before, v->shape.rank, out); break;
    case BZ_OP_REDUCE: bz_print(out, " %s", reductions[v->as.reduce.kind]); break;
    case BZ_OP_CONCAT:
    case BZ_OP_GATHER: bz_print(out, " axis %d", v->as.axis); break;
    case BZ_OP_SOFTMAX: bz_print(out, " axis %d", v->as.softmax.axis); break;
    case BZ_OP_ATTENTION:
        bz_print(out, " scale %g%s%s", v->as.attention.scale, v->as.attention.causal ? " causal" : "",
                 v->as.attention.zeroes_nan ? " zeroes NaN"
                 : v->as.attention.guarded  ? " guarded"
                                            : "");
        break;
    case BZ_OP_RECURRENCE: bz_print(out, " result %d", v->as.result); break;
    case BZ_OP_CELLS: bz_print(out, " %s result %d", bz_cells_name(v), v->as.result); break;
    case BZ_OP_DEQUANTISE: bz_print(out, " %s", bz_format_of(v->as.quantised.format)->name); break;
    case BZ_OP_COLLECTIVE: bz_print(out, " %s", bz_collective_name(v->as.collective.kind)); break;
    case BZ_OP_POOL:
        bz_print(out, " %s %s", reductions[window->reduction], bz_dims_label(spatial, window->kernel).text);
        break;
    case BZ_OP_CONV:
    case BZ_OP_CONV_TRANSPOSE:
    case BZ_OP_CONV_WEIGHTS:
        bz_print(out, " strides %s groups %" PRId64, bz_dims_label(spatial, window->strides).text, window->groups);
        break;
    default: break;
    }
}

void bz_graph_print(const bz_graph *g, bz_text *out) {
    bz_error ignored;
    int *uses = bz_graph_count_uses(g, &ignored);
    if (!uses) {
        out->failed = true;
        return;
    }
    for (size_t id = 0; id < g->nodes.count; id++) {
        bz_value v = g->nodes.items[id];
        if (!uses[id])
            continue;
        bz_print(out, "%%%zu = %s", id, v->op == BZ_OP_MAP ? bz_function_of(v->as.function)->name : bz_op_name(v->op));
        for (int i = 0; i < v->input_count; i++)
            bz_print(out, " %%%d", v->inputs[i]->id);
        print_parameters(v, out);
        bz_print(out, " :");
        print_dims(bz_dtype(v->type)->name, v->shape.dims, v->shape.rank, out);
        bz_print(out, "\n");
    }
    for (size_t i = 0; i < g->outputs.count; i++)
        bz_print(out, "output %%%d\n", g->outputs.items[i]->id);
    bz_free(uses);
}
