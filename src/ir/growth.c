#include "ir/growth.h"

enum { ALLOWANCE_GIB = 4, TIMES_WEIGHTS = 64 };

static double bytes_of(const bz_graph *g, bz_value v) {
    return (double)bz_shape_bound(g, &v->shape) * (double)bz_dtype_size(v->type);
}

bool bz_check_growth(const bz_graph *g, bz_value v, bz_error *err) {
    if (v->op == BZ_OP_CONSTANT)
        return true;
    bz_values pending = {0};
    bz_table seen = {0};
    bz_value largest = v;
    double weights = 0;
    bool sound = bz_push(&pending, err, v);
    while (sound && pending.count) {
        bz_value node = pending.items[--pending.count];
        weights += node->op == BZ_OP_CONSTANT ? bytes_of(g, node) : 0;
        largest = bytes_of(g, node) > bytes_of(g, largest) ? node : largest;
        for (int i = 0; sound && i < node->input_count; i++)
            if (!bz_table_get(&seen, node->inputs[i]->hash))
                sound =
                    bz_table_put(&seen, node->inputs[i]->hash, &seen, err) && bz_push(&pending, err, node->inputs[i]);
    }
    bz_free(pending.items);
    bz_table_free(&seen);
    if (sound && bytes_of(g, largest) > ALLOWANCE_GIB * 0x1p30 + TIMES_WEIGHTS * weights)
        return bz_fail(
            err, BRAZE_NO_MEMORY,
            "\"%s\" makes a constant of shape %s from %.0f bytes of weights, but the limit is %d GiB plus %d "
            "times those",
            largest->origin, bz_shape_label(g, &largest->shape).text, weights, ALLOWANCE_GIB, TIMES_WEIGHTS);
    return sound;
}
