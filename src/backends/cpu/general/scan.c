/* Running sums and products of a dense tensor. Float32 runs in float64, so a long scan does not drift. */
#include "backends/cpu/general/general.h"

enum { STRIP = 256 }; /* adjacent lanes that run together */

/* `width` adjacent lanes of `length` elements, which lie `step` apart. */
typedef void scanner(bz_value node, void *to, const void *from, int64_t length, int64_t step, int64_t width);

#define SCANNER(name, type, total_type)                                                                        \
    static void name(bz_value node, void *to, const void *from, int64_t length, int64_t step, int64_t width) { \
        bool multiplies = node->as.scan.kind == BZ_REDUCE_PRODUCT, exclusive = node->as.scan.exclusive;        \
        total_type totals[STRIP];                                                                              \
        for (int64_t lane = 0; lane < width; lane++)                                                           \
            totals[lane] = multiplies;                                                                         \
        for (int64_t at = 0; at < length; at++) {                                                              \
            for (int64_t lane = 0; lane < width; lane++) {                                                     \
                total_type before = totals[lane], x = ((const type *)from)[at * step + lane];                  \
                totals[lane] = multiplies ? before * x : before + x;                                           \
                ((type *)to)[at * step + lane] = (type)(exclusive ? before : totals[lane]);                    \
            }                                                                                                  \
        }                                                                                                      \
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

static void scan_strips(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const bz_general *k = state;
    const bz_tensor *x = &k->launch->inputs[0];
    int axis = k->node->as.scan.axis;
    bool reverse = k->node->as.scan.reverse;
    int64_t length = x->dims[axis], inner = bz_dims_product(x, axis + 1, x->rank), strips = bz_ceil_div(inner, STRIP);
    for (int64_t strip = first; strip < end; strip++) {
        int64_t lane = strip % strips * STRIP;
        int64_t start = (strip / strips * length + (reverse ? length - 1 : 0)) * inner + lane;
        scanners[x->type](k->node, bz_element(&k->launch->outputs[0], start), bz_element(x, start), length,
                          reverse ? -inner : inner, bz_min(STRIP, inner - lane));
    }
}

static void run(const bz_general *k) {
    const bz_tensor *x = &k->launch->inputs[0];
    int axis = k->node->as.scan.axis;
    int64_t inner = bz_dims_product(x, axis + 1, x->rank);
    bz_share_range(k->pool, bz_dims_product(x, 0, axis) * bz_ceil_div(inner, STRIP),
                   x->dims[axis] * (2 * bz_min(inner, STRIP) + 8), scan_strips, k);
}

const bz_general_method bz_general_scan = {"lanes in order", .run = run};
