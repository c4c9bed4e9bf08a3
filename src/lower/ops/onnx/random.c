/* ONNX's random operators. Each element is a function of the run's key and its own position. */
#include "lower/idioms.h"

#include <math.h>

enum { UNIFORM, NORMAL };

static braze_dtype drawn_type(braze_dtype type) { return type == BRAZE_FLOAT64 ? type : BRAZE_FLOAT32; }

static void draw(bz_graph *g, bz_site *n) {
    bz_value like = bz_in(n, 0);
    if (!like && !bz_attribute_need(n, "shape", BZ_ATTRIBUTE_INTS))
        return;
    bz_shape shape = like ? like->shape : bz_shape_from(g, bz_dims_from(g, n, "shape", 0));
    braze_dtype type = bz_attribute_dtype(n, "dtype", like ? like->type : BRAZE_FLOAT32);
    bz_value y = bz_random_uniform(g, n, drawn_type(type), &shape, 0);
    if (n->row->variant == NORMAL) { /* Box and Muller's method */
        bz_value radius = bz_unary(g, BZ_SQRT, bz_times(g, bz_unary(g, BZ_LOG, y), -2));
        bz_value angle = bz_times(g, bz_random_uniform(g, n, y->type, &shape, 1), 2 * M_PI);
        y = bz_times(g, bz_mul(g, radius, bz_unary(g, BZ_COS, angle)), bz_attribute_float(n, "scale", 1));
        y = bz_plus(g, y, bz_attribute_float(n, "mean", 0));
    } else {
        double low = bz_attribute_float(n, "low", 0);
        y = bz_plus(g, bz_times(g, y, bz_attribute_float(n, "high", 1) - low), low);
    }
    bz_out(n, 0, bz_cast(g, y, type));
}

static void bernoulli(bz_graph *g, bz_site *n) {
    bz_value p = bz_cast(g, bz_in(n, 0), drawn_type(bz_in(n, 0)->type));
    bz_value success = bz_less(g, bz_random_uniform(g, n, p->type, &p->shape, 0), p);
    bz_out(n, 0, bz_cast(g, success, bz_attribute_dtype(n, "dtype", bz_in(n, 0)->type)));
}

/* The class whose logit is largest once Gumbel noise is added. */
static void multinomial(bz_graph *g, bz_site *n) {
    bz_value logits = bz_cast(g, bz_in(n, 0), drawn_type(bz_in(n, 0)->type));
    bz_expect_rank(g, logits, 2, "the input");
    bz_dim samples = bz_dim_of(bz_attribute_size(n, "sample_size", 1, 0));
    bz_value u = bz_random_uniform(g, n, logits->type, &BZ_DIMS(bz_size(logits, 0), samples, bz_size(logits, 1)), 0);
    bz_value noise = bz_unary(g, BZ_LOG, bz_unary(g, BZ_NEG, bz_unary(g, BZ_LOG, u)));
    bz_value best = bz_reduce(g, BZ_REDUCE_ARGMAX, bz_sub(g, bz_unsqueeze(g, logits, 1), noise), 1U << 2);
    bz_out(n, 0, bz_cast(g, bz_squeeze(g, best, 2), bz_attribute_dtype(n, "dtype", BRAZE_INT32)));
}

static const bz_operator rows[] = {
    {"Bernoulli", 15, {1, 1}, bernoulli, .random = true},
    {"Multinomial", 7, {1, 1}, multinomial, .random = true},
    {"RandomNormal", 1, {0, 0}, draw, .variant = NORMAL, .random = true},
    {"RandomNormalLike", 1, {1, 1}, draw, .variant = NORMAL, .random = true},
    {"RandomUniform", 1, {0, 0}, draw, .variant = UNIFORM, .random = true},
    {"RandomUniformLike", 1, {1, 1}, draw, .variant = UNIFORM, .random = true},
};

const bz_family bz_onnx_random = {"", rows, BZ_COUNT(rows)};
