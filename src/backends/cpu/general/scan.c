/* Running sums and products of a dense tensor. Float32 runs in float64, so a long scan does not drift. */
#include "backends/cpu/general/general.h"
#include "backends/cpu/tile/block.h"

#include <string.h>

enum {
    STRIP = 2048,  /* adjacent lanes that run together */
    FEW_LANES = 8, /* below this many, each runs alone */
};

/* One lane of `length` elements, which lie `step` apart. */
typedef void scanner(bz_value node, void *to, const void *from, int64_t length, int64_t step);

#define SCANNER(name, type, total_type)                                                                 \
    static void name(bz_value node, void *to, const void *from, int64_t length, int64_t step) {         \
        bool multiplies = node->as.scan.kind == BZ_REDUCE_PRODUCT, exclusive = node->as.scan.exclusive; \
        total_type total = multiplies;                                                                  \
        for (int64_t at = 0; !multiplies && !exclusive && at != length * step; at += step)              \
            ((type *)to)[at] = (type)(total += ((const type *)from)[at]);                               \
        for (int64_t at = 0; (multiplies || exclusive) && at != length * step; at += step) {            \
            total_type before = total, x = ((const type *)from)[at];                                    \
            total = multiplies ? before * x : before + x;                                               \
            ((type *)to)[at] = (type)(exclusive ? before : total);                                      \
        }                                                                                               \
    }
/* clang-format off */
SCANNER(scan_floats, float, double)
SCANNER(scan_doubles, double, double)
SCANNER(scan_ints, uint32_t, uint32_t)
SCANNER(scan_longs, uint64_t, uint64_t)
/* clang-format on */

static scanner *const scanners[BZ_DTYPE_END] = {
    [BRAZE_FLOAT32] = scan_floats, [BRAZE_FLOAT64] = scan_doubles, [BRAZE_INT32] = scan_ints,
    [BRAZE_INT64] = scan_longs,    [BRAZE_UINT64] = scan_longs,
};

/* `width` adjacent lanes, by the interpreter's primitives. `pitch` is in bytes. */
static void scan_rows(const bz_general *k, char *to, const char *from, int64_t length, int64_t pitch, int64_t width) {
    braze_dtype type = k->node->type, total_type = type == BRAZE_FLOAT32 ? BRAZE_FLOAT64 : type;
    bz_operation operation = {bz_reduction_function(k->node->as.scan.kind), total_type, total_type};
    bz_primitive *combine = bz_routine_map(k->vectors, &operation).primitive;
    bz_primitive *widen = type == total_type ? NULL : bz_routine_convert(k->vectors, type, total_type).primitive;
    bz_primitive *narrow = widen ? bz_routine_convert(k->vectors, total_type, type).primitive : NULL;
    _Alignas(64) char totals[STRIP * sizeof(int64_t)], row[sizeof totals], neutral[sizeof(int64_t)];
    int64_t size = bz_dtype_size(total_type);
    bz_scalar_store(total_type, neutral, bz_reduction_neutral(k->node->as.scan.kind, total_type));
    bz_tile_block_copy(k->vectors, (bz_tile_block){totals, 0, size}, (bz_tile_block){neutral}, 1, width, size);
    bool exclusive = k->node->as.scan.exclusive;
    for (int64_t at = 0; at < length; at++) {
        const bz_strip adding = {totals, {totals, row}, width, 0, &operation};
        if (widen)
            widen(&(bz_strip){row, {from + at * pitch}, width});
        else
            memcpy(row, from + at * pitch, (size_t)(width * size));
        if (!exclusive)
            combine(&adding);
        if (narrow)
            narrow(&(bz_strip){to + at * pitch, {totals}, width});
        else
            memcpy(to + at * pitch, totals, (size_t)(width * size));
        if (exclusive)
            combine(&adding);
    }
}

/* Narrower than STRIP where the threads would else have too few. */
static int64_t strip_width(const bz_general *k, int64_t outer, int64_t inner) {
    enum { NARROWEST = 64 };
    int64_t wanted = bz_ceil_div(bz_pool_size(k->pool), bz_max(outer, 1));
    return bz_min(bz_round_up(bz_max(bz_ceil_div(inner, wanted), 1), NARROWEST), STRIP);
}

static void scan_strips(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const bz_general *k = state;
    const bz_tensor *x = &k->launch->inputs[0], *y = &k->launch->outputs[0];
    int axis = k->node->as.scan.axis;
    bool reverse = k->node->as.scan.reverse;
    int64_t length = x->dims[axis], inner = bz_dims_product(x, axis + 1, x->rank);
    int64_t width = strip_width(k, bz_dims_product(x, 0, axis), inner), strips = bz_ceil_div(inner, width);
    int64_t step = reverse ? -inner : inner;
    for (int64_t strip = first; strip < end; strip++) {
        int64_t lane = strip % strips * width, lanes = bz_min(width, inner - lane);
        int64_t start = (strip / strips * length + (reverse ? length - 1 : 0)) * inner + lane;
        if (lanes >= FEW_LANES)
            scan_rows(k, bz_element(y, start), bz_element(x, start), length, step * bz_dtype_size(x->type), lanes);
        for (int64_t i = 0; lanes < FEW_LANES && i < lanes; i++)
            scanners[x->type](k->node, bz_element(y, start + i), bz_element(x, start + i), length, step);
    }
}

static void run(const bz_general *k) {
    const bz_tensor *x = &k->launch->inputs[0];
    int axis = k->node->as.scan.axis;
    int64_t inner = bz_dims_product(x, axis + 1, x->rank), outer = bz_dims_product(x, 0, axis);
    int64_t width = strip_width(k, outer, inner);
    bz_share_range(k->pool, outer * bz_ceil_div(inner, width), x->dims[axis] * (bz_min(inner, width) + 4), scan_strips,
                   k);
}

const bz_general_method bz_general_scan = {"lanes in order", .run = run};
