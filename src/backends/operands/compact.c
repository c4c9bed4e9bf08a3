#include "backends/operands/compact.h"

#include "engine/weights.h"

#include <math.h>
#include <string.h>

enum { DEEPEST = 16 };

bool bz_has_one_matrix(const bz_problem *p) {
    bz_value w = p->anchor && p->anchor->op == BZ_OP_MATMUL ? p->inputs[1].value : NULL;
    bool is_one = w && bz_is_constant(w) && bz_shape_bound(p->graph, &w->shape) > 0;
    for (int axis = 0; is_one && axis < w->shape.rank - 2; axis++)
        is_one = bz_dim_is(w->shape.dims[axis], 1);
    return is_one;
}

enum { FITS_BFLOAT16 = 1, FITS_FLOAT16 = 2 };

static bool fits_float16(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    float steps = fabsf(x) * 0x1p24F; /* of the smallest subnormal */
    return (bits & 0x1fff) == 0 && fabsf(x) <= 65504 && (steps >= 0x1p10F || (float)(int32_t)steps == steps);
}

static uint32_t bits_at(const bz_tensor *dense, int64_t index) {
    uint32_t bits;
    memcpy(&bits, (const char *)dense->data + index * (int64_t)sizeof bits, sizeof bits);
    return bits;
}

/* Weights that were trained in float32 are found out at once. */
static void note_fit(const void *recipe, const bz_tensor *source, void *answer, bz_pool *pool) {
    (void)recipe, (void)pool;
    int64_t count = bz_tensor_count(source), brief = 0, half = 0;
    while (brief < count && (bits_at(source, brief) & 0xffff) == 0)
        brief++;
    while (brief < count && half < count && fits_float16(bits_at(source, half)))
        half++;
    *(uint8_t *)answer = brief == count ? FITS_BFLOAT16 : half == count ? FITS_FLOAT16 : 0;
}

/* Clears the bits of `fits` for the types that `v` does not fit. */
static bool narrow_down(bz_build_env *env, bz_graph *g, bz_value v, int depth,
                        unsigned *fits, // NOLINT(misc-no-recursion)
                        bz_error *err) {
    if (v->op == BZ_OP_CONSTANT) {
        const uint8_t *answer = bz_weights_packed(env, g, v, &(bz_packing){"exact type", "", 0, 1, note_fit}, err);
        *fits &= answer ? *answer : 0;
        return answer != NULL;
    }
    if (depth == DEEPEST || (!bz_op_is_view(v->op) && v->op != BZ_OP_CONCAT)) {
        braze_dtype from = bz_is_map(v, BZ_CAST) ? v->inputs[0]->type : BRAZE_FLOAT32;
        *fits &= from == BRAZE_BFLOAT16 ? FITS_BFLOAT16 : from == BRAZE_FLOAT16 ? FITS_FLOAT16 : 0;
        return true;
    }
    for (int i = 0; *fits && i < v->input_count; i++)
        if (!narrow_down(env, g, v->inputs[i], depth + 1, fits, err))
            return false;
    return true;
}

bool bz_find_exact_type(bz_build_env *env, bz_graph *g, bz_value constant, braze_dtype *type, bz_error *err) {
    unsigned fits = FITS_BFLOAT16 | FITS_FLOAT16;
    bool done = narrow_down(env, g, constant, 0, &fits, err);
    *type = fits & FITS_BFLOAT16 ? BRAZE_BFLOAT16 : fits ? BRAZE_FLOAT16 : BRAZE_FLOAT32;
    return done;
}
