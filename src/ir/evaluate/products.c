/* Evaluates matrix products, convolutions, pools and attention.
 * Operands are first made dense and 64 bits wide, so that the inner loops are plain. */
#include "ir/evaluate/parts.h"

#include <assert.h>
#include <math.h>

/* A node's inputs, and then its result, which starts as zeros. */
typedef struct wide_operands {
    bz_tensor tensors[5];
    bz_arena arena;
} wide_operands;

static bool widen(const bz_evaluation *e, wide_operands *wide) {
    *wide = (wide_operands){0};
    for (int i = 0; i <= e->node->input_count; i++) {
        const bz_tensor *t = i < e->node->input_count ? &e->inputs[i] : e->result;
        void *data = bz_arena_allocate(&wide->arena, (size_t)bz_tensor_count(t), sizeof(bz_scalar), e->err);
        if (!data) {
            bz_arena_free(&wide->arena);
            return false;
        }
        wide->tensors[i] = bz_tensor_dense(bz_is_float(t->type) ? BRAZE_FLOAT64 : BRAZE_INT64, t->rank, t->dims, data);
        if (i < e->node->input_count)
            bz_evaluate_copy(&wide->tensors[i], t);
    }
    return true;
}

static void finish(const bz_evaluation *e, wide_operands *wide) {
    bz_evaluate_copy(e->result, &wide->tensors[e->node->input_count]);
    bz_arena_free(&wide->arena);
}

static bz_scalar *at(const bz_tensor *wide, int64_t offset) { return (bz_scalar *)wide->data + offset; }

static void add_integer_product(bz_scalar *sum, bz_scalar a, bz_scalar b) {
    sum->integer = (int64_t)((uint64_t)sum->integer + (uint64_t)a.integer * (uint64_t)b.integer);
}

/* sum += a . b */
static void add_dot(bool real, bz_scalar *sum, const bz_scalar *a, const bz_scalar *b, int64_t count) {
    double total = 0;
    for (int64_t i = 0; real && i < count; i++)
        total += a[i].real * b[i].real;
    if (real)
        sum->real += total;
    for (int64_t i = 0; !real && i < count; i++)
        add_integer_product(sum, a[i], b[i]);
}

/* sums += factor * row */
static void add_scaled(bool real, bz_scalar *sums, bz_scalar factor, const bz_scalar *row, int64_t count) {
    for (int64_t i = 0; real && i < count; i++)
        sums[i].real += factor.real * row[i].real;
    for (int64_t i = 0; !real && i < count; i++)
        add_integer_product(&sums[i], factor, row[i]);
}

bool bz_evaluate_matmul(const bz_evaluation *e) {
    wide_operands wide;
    if (!widen(e, &wide))
        return false;
    const bz_tensor *a = &wide.tensors[0], *b = &wide.tensors[1], *c = &wide.tensors[2];
    int last = c->rank - 1;
    int64_t M = c->dims[last - 1], N = c->dims[last], K = a->dims[last];
    bool real = bz_is_float(c->type);
    bz_tensor batch = bz_tensor_without(c, 3U << (last - 1));
    bz_walk in_a = bz_walk_over(&batch, a), in_b = bz_walk_over(&batch, b);
    for (int64_t i = 0; i < bz_tensor_count(&batch); i++, bz_walk_next(&in_a), bz_walk_next(&in_b))
        for (int64_t m = 0; m < M; m++)
            for (int64_t k = 0; k < K; k++)
                add_scaled(real, at(c, (i * M + m) * N), *at(a, in_a.offset + m * K + k), at(b, in_b.offset + k * N),
                           N);
    finish(e, &wide);
    return true;
}

/* Which pixel of x a window reads, for the result's `position` [n, spatial..] and a `tap` [any, kernel..]: its
 * row-major place among x's spatial axes, or -1 outside them. `offset` gets its distance in memory from the image's
 * start. */
static int64_t pixel_under(const bz_window *window, const bz_tensor *x, const int64_t *position, const int64_t *tap,
                           int64_t *offset) {
    int64_t pixel = 0;
    *offset = 0;
    for (int s = 0; s < x->rank - 2; s++) {
        int64_t i = position[s + 1] * window->strides[s] + tap[s + 1] * window->dilations[s] - window->before[s];
        if (i < 0 || i >= x->dims[s + 1])
            return -1;
        pixel = pixel * x->dims[s + 1] + i;
        *offset += i * x->strides[s + 1];
    }
    return pixel;
}

/* A convolution is a sum of terms x * w, each belonging to one y. Its gradients visit the same terms. */
static void add_terms(bz_value node, const bz_tensor *w, bz_scalar *x_pixel, bz_scalar *w_tap, bz_scalar *y_pixel) {
    bool real = bz_is_float(node->type);
    int64_t channels = w->dims[w->rank - 1], groups = node->as.window.groups, per_group = w->dims[0] / groups;
    for (int64_t group = 0, o = 0; group < groups; group++) {
        bz_scalar *x = x_pixel + group * channels;
        for (; o < (group + 1) * per_group; o++) {
            bz_scalar *filter = w_tap + o * w->strides[0];
            if (node->op == BZ_OP_CONV)
                add_dot(real, &y_pixel[o], x, filter, channels);
            else if (node->op == BZ_OP_CONV_TRANSPOSE)
                add_scaled(real, x, y_pixel[o], filter, channels);
            else
                add_scaled(real, filter, y_pixel[o], x, channels);
        }
    }
}

bool bz_evaluate_conv(const bz_evaluation *e) {
    wide_operands wide;
    if (!widen(e, &wide))
        return false;
    const bz_tensor *t = wide.tensors, *x = &t[0], *w = &t[1], *y = &t[2];
    if (e->node->op == BZ_OP_CONV_TRANSPOSE)
        y = &t[0], x = &t[2];
    else if (e->node->op == BZ_OP_CONV_WEIGHTS)
        y = &t[0], x = &t[1], w = &t[2];
    unsigned channel_axis = 1U << (x->rank - 1);
    bz_tensor pixels = bz_tensor_without(y, channel_axis), taps = bz_tensor_without(w, channel_axis | 1);
    bz_walk pixel = bz_walk_over(&pixels, y), tap = bz_walk_over(&taps, w);
    for (int64_t left = bz_tensor_count(&pixels); left > 0; left--, bz_walk_next(&pixel))
        for (int64_t k = bz_tensor_count(&taps), offset; k > 0; k--, bz_walk_next(&tap))
            if (pixel_under(&e->node->as.window, x, pixel.position, tap.position, &offset) >= 0)
                add_terms(e->node, w, at(x, pixel.position[0] * x->strides[0] + offset), at(w, tap.offset),
                          at(y, pixel.offset));
    finish(e, &wide);
    return true;
}

void bz_evaluate_pool(const bz_evaluation *e) {
    const bz_window *window = &e->node->as.window;
    const bz_tensor *x = &e->inputs[0];
    bz_tensor taps = {x->type, x->rank - 1, {1}}, planes = *x;
    for (int s = 0; s < x->rank - 2; s++) {
        taps.dims[s + 1] = window->kernel[s];
        planes.dims[s + 1] = 1;
    }
    int64_t tap_count = bz_tensor_count(&taps);
    bz_walk out = bz_walk_over(e->result, e->result), in = bz_walk_over(e->result, &planes);
    bz_walk tap = bz_walk_over(&taps, &taps);
    for (int64_t left = bz_tensor_count(e->result); left > 0; left--, bz_walk_next(&out), bz_walk_next(&in)) {
        bz_total total = bz_total_start(window->reduction, e->node->inputs[0]->type);
        for (int64_t k = 0, offset; k < tap_count; k++, bz_walk_next(&tap)) {
            int64_t pixel = pixel_under(window, x, out.position, tap.position, &offset);
            if (pixel >= 0)
                bz_total_add(&total, bz_walk_load(&in, offset), pixel);
        }
        bz_walk_store(&out, 0, bz_total_result(&total));
    }
}

/* Where [b, i, j, 0] is in a tensor of rank 4 that may broadcast. */
static bz_scalar *row_of(const bz_tensor *t, int64_t b, int64_t i, int64_t j) {
    int64_t position[] = {b, i, j}, offset = 0;
    for (int axis = 0; axis < 3; axis++)
        offset += t->dims[axis] > 1 ? position[axis] * t->strides[axis] : 0;
    return at(t, offset);
}

static double bias_at(const bz_tensor *bias, int64_t b, int64_t h, int64_t s, int64_t t) {
    return bias ? row_of(bias, b, h, s)[bias->dims[3] > 1 ? t : 0].real : 0;
}

static void attend(bz_value node, const bz_tensor *operands, int64_t b, int64_t s, int64_t h, double *scores) {
    const bz_tensor *q = &operands[0], *k = &operands[1], *v = &operands[2], *y = &operands[node->input_count];
    const bz_tensor *bias = bz_has_key_bias(node) ? &operands[3] : NULL;
    int64_t T = k->dims[1], group = h / (q->dims[2] / k->dims[2]);
    int64_t seen = node->as.attention.causal ? bz_min(T, s + T - q->dims[1] + 1) : T;
    if (bz_has_key_ends(node))
        seen = bz_min(T, row_of(&operands[3], b, 0, s)->integer);
    double largest = -INFINITY, sum = 0;
    bool blind = true, spoilt = false;
    for (int64_t t = 0; t < seen; t++) {
        bz_scalar dot = {.real = 0};
        add_dot(true, &dot, row_of(q, b, s, h), row_of(k, b, t, group), q->dims[3]);
        double added = bias_at(bias, b, h, s, t);
        scores[t] = added <= bz_hiding_bias(node->type) ? added : node->as.attention.scale * dot.real + added;
        spoilt |= !(scores[t] < INFINITY);
        largest = fmax(largest, scores[t]);
        blind &= scores[t] == -INFINITY;
    }
    if ((blind && node->as.attention.guarded) || (spoilt && node->as.attention.zeroes_nan))
        return;
    bz_scalar *out = row_of(y, b, s, h);
    for (int64_t t = 0; t < seen; t++) {
        bz_scalar weight = {.real = exp(scores[t] - largest)};
        if (bias_at(bias, b, h, s, t) != -INFINITY)
            add_scaled(true, out, weight, row_of(v, b, t, group), y->dims[3]);
        sum += weight.real;
    }
    for (int64_t i = 0; T > 0 && i < y->dims[3]; i++) /* with no keys at all, the product is an empty sum */
        out[i].real /= sum;
}

bool bz_evaluate_attention(const bz_evaluation *e) {
    assert(e->node->input_count >= 3);
    wide_operands wide;
    double *scores = bz_allocate((size_t)e->inputs[1].dims[1], sizeof *scores, e->err);
    bool ok = scores && widen(e, &wide);
    for (int64_t b = 0; ok && b < e->result->dims[0]; b++)
        for (int64_t s = 0; s < e->result->dims[1]; s++)
            for (int64_t h = 0; h < e->result->dims[2]; h++)
                attend(e->node, wide.tensors, b, s, h, scores);
    if (ok)
        finish(e, &wide);
    bz_free(scores);
    return ok;
}
