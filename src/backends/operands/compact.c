#include "backends/operands/compact.h"

#include "engine/weights.h"
#include "ir/build.h"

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

static bool is_code(bz_value v) { return bz_is_map(v, BZ_CAST) && v->inputs[0]->type == BRAZE_UINT4; }

/* One number for each block of `whole`, [blocks, size, N], as [blocks, N]. NULL if `v` has more. */
static bz_value per_block(bz_graph *g, bz_value v, bz_value whole) {
    bz_dim blocks = bz_size(whole, 0), columns = bz_size(whole, 2);
    if (!bz_dim_is(bz_size(v, 1), 1))
        return NULL;
    return bz_reshape(g, bz_broadcast(g, v, BZ_DIMS(blocks, bz_dim_of(1), columns)), BZ_DIMS(blocks, columns));
}

/* (codes - zeros) * scales, with the blocks along an axis of their own. */
static bool match_formula(bz_graph *g, bz_value v, bz_blocks *b) {
    if (!bz_is_map(v, BZ_MUL) || v->shape.rank != 3 || v->type != BRAZE_FLOAT32)
        return false;
    bz_value centred = v->inputs[0], codes = bz_is_map(centred, BZ_SUB) ? centred->inputs[0] : centred;
    if (!is_code(codes) || !bz_shape_same(&codes->shape, &v->shape))
        return false;
    double zero = 0;
    bool is_uniform = codes == centred || bz_is_uniform(centred->inputs[1], &zero);
    *b = (bz_blocks){bz_reshape(g, codes->inputs[0], BZ_DIMS(bz_shape_product(g, &v->shape, 0, 2), bz_size(v, 2))),
                     per_block(g, v->inputs[1], v), is_uniform ? NULL : per_block(g, centred->inputs[1], v),
                     (float)zero, bz_size(v, 1).constant};
    return b->scales && (b->zeros || is_uniform) && b->size % BZ_CODES_IN_WORD == 0;
}

bz_value bz_all_zeros(bz_graph *g, const bz_blocks *b) {
    return b->zeros ? b->zeros : bz_full(g, BRAZE_FLOAT32, b->scales->shape, b->zero);
}

static bool join(bz_graph *g, bz_blocks *b, const bz_blocks *next) {
    if (b->size != next->size)
        return false;
    if (b->zeros || next->zeros || b->zero != next->zero)
        b->zeros = bz_concat(g, 2, (bz_value[]){bz_all_zeros(g, b), bz_all_zeros(g, next)}, 1);
    b->codes = bz_concat(g, 2, (bz_value[]){b->codes, next->codes}, 1);
    b->scales = bz_concat(g, 2, (bz_value[]){b->scales, next->scales}, 1);
    return true;
}

/* For a pad that adds columns of zeros. */
static bool add_columns(bz_graph *g, bz_value pad, bz_blocks *b) {
    double fill;
    bz_dim columns = bz_size(pad, -1), rows = bz_size(b->codes, 0);
    if (!bz_is_uniform(pad->inputs[1], &fill) || fill != 0 || !bz_dim_is(pad->as.before[pad->shape.rank - 1], 0) ||
        bz_shape_bound(g, &pad->shape) != rows.constant * columns.constant)
        return false;
    bz_dim before[2] = {0}, after[] = {bz_dim_of(0), bz_dim_sub(g, columns, bz_size(b->codes, 1))};
    bz_value *parts[] = {&b->codes, &b->scales, &b->zeros};
    for (size_t i = 0; i < BZ_COUNT(parts) && *parts[i]; i++)
        *parts[i] = bz_pad(g, *parts[i], before, after, bz_like(g, *parts[i], 0));
    return true;
}

/* A cast between floats, or the clamp that keeps one from overflowing. */
static bool only_rounds(bz_value v) {
    double limit;
    if (bz_is_map(v, BZ_CAST))
        return bz_is_float(v->type) && bz_is_float(v->inputs[0]->type) && bz_dtype(v->type)->bits >= 16;
    return (bz_is_map(v, BZ_MIN) || bz_is_map(v, BZ_MAX)) && bz_is_uniform(v->inputs[1], &limit) &&
           (bz_is_map(v, BZ_MIN) ? limit : -limit) >= bz_dtype(BRAZE_FLOAT16)->largest;
}

static bool match(bz_graph *g, bz_value v, int depth, bz_blocks *b) { // NOLINT(misc-no-recursion)
    if (depth == DEEPEST || v->input_count == 0 || v->shape.rank < 2)
        return false;
    bz_value first = v->inputs[0];
    if (v->op == BZ_OP_CONCAT && v->as.axis == v->shape.rank - 1) {
        bool found = match(g, first, depth + 1, b);
        for (int i = 1; found && i < v->input_count; i++) {
            bz_blocks next;
            found = match(g, v->inputs[i], depth + 1, &next) && join(g, b, &next);
        }
        return found;
    }
    if (match_formula(g, v, b))
        return true;
    if (v->op == BZ_OP_PAD)
        return match(g, first, depth + 1, b) && add_columns(g, v, b);
    if (v->op == BZ_OP_RESHAPE || only_rounds(v))
        return bz_dim_same(bz_size(v, -1), bz_size(first, -1)) && match(g, first, depth + 1, b);
    if ((!bz_is_map(v, BZ_MUL) && !bz_is_map(v, BZ_DIV)) || !bz_shape_same(&v->shape, &first->shape))
        return false;
    bz_value factors = v->inputs[1];
    bz_dim count = bz_size(factors, -1);
    if (!bz_dim_is(count, bz_shape_bound(g, &factors->shape)) || !match(g, first, depth + 1, b))
        return false;
    factors = bz_cast(g, bz_reshape(g, factors, BZ_DIMS(count)), BRAZE_FLOAT32);
    b->scales = bz_binary(g, v->as.function, b->scales, factors);
    return true;
}

bool bz_find_blocks(const bz_problem *p, bz_blocks *blocks, bz_error *err) {
    return (bz_has_one_matrix(p) && match(p->graph, p->inputs[1].value, 0, blocks) && !bz_graph_failed(p->graph)) ||
           bz_decline(err, "it is no product by 4-bit weights");
}

uint32_t bz_word_of_codes(const bz_tensor *codes, int64_t row, int64_t column) {
    const uint8_t *from = (const uint8_t *)codes->data + row * codes->strides[0] + column * codes->strides[1];
    uint32_t word = 0;
    for (int i = 0; i < BZ_CODES_IN_WORD; i++)
        word |= (from[i * codes->strides[0]] & 15U) << 4 * i;
    return word;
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
