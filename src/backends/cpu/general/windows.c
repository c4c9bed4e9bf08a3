/* The three convolutions and the pools, on dense operands of any compute type. */
#include "backends/cpu/general/general.h"
#include "backends/cpu/tile/block.h"

#include <string.h>

/* A window slides over the pixels of `x`, and each of its places is a pixel of `y`. Pixels count across the batch. */
typedef struct sliding {
    const bz_general *k;
    const bz_window *window;
    bz_tensor x, w, y;
    int rank; /* of the spatial axes */
    int64_t size, taps, x_pixels, y_pixels, x_channels, y_channels, group_inputs, group_outputs;
} sliding;

/* Walks over the taps of one place that fall inside x. */
typedef struct tap_walk {
    int64_t corner[BZ_MAX_SPATIAL], at[BZ_MAX_SPATIAL];
    int64_t image_start;
    int64_t tap, position; /* in the kernel, and in the image */
} tap_walk;

static sliding describe(const bz_general *k, bz_tensor x, bz_tensor w, bz_tensor y) {
    sliding s = {k, &k->node->as.window, x, w, y, x.rank - 2, bz_dtype_size(x.type), 1};
    for (int axis = 0; axis < s.rank; axis++)
        s.taps *= s.window->kernel[axis];
    s.x_pixels = bz_dims_product(&x, 1, x.rank - 1);
    s.y_pixels = bz_dims_product(&y, 1, y.rank - 1);
    s.x_channels = x.dims[x.rank - 1];
    s.y_channels = y.dims[y.rank - 1];
    s.group_inputs = s.x_channels / bz_max(s.window->groups, 1);
    s.group_outputs = s.y_channels / bz_max(s.window->groups, 1);
    return s;
}

static tap_walk walk_from(const sliding *s, int64_t pixel) {
    tap_walk walk = {.tap = -1};
    for (int axis = s->rank - 1; axis >= 0; pixel /= s->y.dims[1 + axis--])
        walk.corner[axis] = pixel % s->y.dims[1 + axis] * s->window->strides[axis] - s->window->before[axis];
    walk.image_start = pixel * s->x_pixels;
    return walk;
}

static bool next_tap(const sliding *s, tap_walk *walk) {
    while (++walk->tap < s->taps) {
        bool inside = true;
        walk->position = 0;
        for (int axis = 0; axis < s->rank; axis++) {
            int64_t at = walk->corner[axis] + walk->at[axis] * s->window->dilations[axis];
            inside &= at >= 0 && at < s->x.dims[1 + axis];
            walk->position = walk->position * s->x.dims[1 + axis] + at;
        }
        for (int axis = s->rank - 1; axis >= 0 && ++walk->at[axis] == s->window->kernel[axis]; axis--)
            walk->at[axis] = 0;
        if (inside)
            return true;
    }
    return false;
}

static char *x_at(const sliding *s, const tap_walk *walk, int64_t group) {
    int64_t pixel = walk->image_start + walk->position;
    return (char *)s->x.data + (pixel * s->x_channels + group * s->group_inputs) * s->size;
}
static char *w_at(const sliding *s, const tap_walk *walk, int64_t output) {
    return (char *)s->w.data + (output * s->taps + walk->tap) * s->group_inputs * s->size;
}
static char *y_at(const sliding *s, int64_t pixel, int64_t output) {
    return (char *)s->y.data + (pixel * s->y_channels + output) * s->size;
}

static void convolve_pixels(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const sliding *s = state;
    for (int64_t pixel = first; pixel < end; pixel++)
        for (tap_walk walk = walk_from(s, pixel); next_tap(s, &walk);)
            for (int64_t group = 0, output = 0; group < s->window->groups; group++)
                for (; output < (group + 1) * s->group_outputs; output++)
                    s->k->lines->add_dot(y_at(s, pixel, output), x_at(s, &walk, group), w_at(s, &walk, output),
                                         s->group_inputs);
}

static void spread_images(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const sliding *s = state;
    for (int64_t pixel = first * s->y_pixels; pixel < end * s->y_pixels; pixel++)
        for (tap_walk walk = walk_from(s, pixel); next_tap(s, &walk);)
            for (int64_t group = 0, output = 0; group < s->window->groups; group++, output += s->group_outputs)
                s->k->lines->add_scaled(x_at(s, &walk, group), y_at(s, pixel, output), w_at(s, &walk, output),
                                        s->taps * s->group_inputs, s->group_outputs, s->group_inputs);
}

static void correlate_outputs(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const sliding *s = state;
    for (int64_t pixel = 0; pixel < s->y.dims[0] * s->y_pixels; pixel++)
        for (tap_walk walk = walk_from(s, pixel); next_tap(s, &walk);)
            for (int64_t output = first; output < end; output++)
                s->k->lines->add_scaled(w_at(s, &walk, output), y_at(s, pixel, output),
                                        x_at(s, &walk, output / s->group_outputs), 0, 1, s->group_inputs);
}

static void accumulate(const sliding *s, const bz_tensor *result, int64_t count, bz_range_task *range) {
    int64_t products = bz_tensor_count(&s->y) * s->taps * s->group_inputs;
    memset(result->data, 0, bz_tensor_bytes(result));
    if (products > 0)
        bz_share_range(s->k->pool, count, products / count, range, s);
}

static void run_conv(const bz_general *k) {
    sliding s = describe(k, k->launch->inputs[0], k->launch->inputs[1], bz_general_result(k));
    accumulate(&s, &s.y, s.y.dims[0] * s.y_pixels, convolve_pixels);
}

static void run_conv_transpose(const bz_general *k) {
    sliding s = describe(k, bz_general_result(k), k->launch->inputs[1], k->launch->inputs[0]);
    accumulate(&s, &s.x, s.x.dims[0], spread_images);
}

static void run_conv_weights(const bz_general *k) {
    sliding s = describe(k, k->launch->inputs[1], bz_general_result(k), k->launch->inputs[0]);
    accumulate(&s, &s.w, s.y_channels, correlate_outputs);
}

static void fill(const sliding *s, void *line, braze_dtype type, bz_scalar value) {
    int64_t element, size = bz_dtype_size(type);
    bz_scalar_store(type, &element, value);
    bz_tile_block_copy(s->k->vectors, (bz_tile_block){line, 0, size}, (bz_tile_block){.data = (char *)&element}, 1,
                       s->y_channels, size);
}

static void find_winners(const void *state, int64_t first, int64_t end, int thread) {
    const sliding *s = state;
    void *best = (char *)s->k->launch->workspace + thread * s->k->scratch_bytes;
    for (int64_t pixel = first; pixel < end; pixel++) {
        int64_t *winners = (int64_t *)s->y.data + pixel * s->y_channels;
        tap_walk walk = walk_from(s, pixel);
        bool any = next_tap(s, &walk);
        fill(s, winners, BRAZE_INT64, (bz_scalar){.integer = any ? walk.position : 0});
        if (any)
            memcpy(best, x_at(s, &walk, 0), (size_t)(s->x_channels * s->size));
        while (next_tap(s, &walk))
            s->k->lines->challenge(best, winners, x_at(s, &walk, 0), walk.position, s->x_channels);
    }
}

static void pool_pixels(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const sliding *s = state;
    braze_dtype type = s->x.type;
    bz_reduction kind = s->window->reduction == BZ_REDUCE_MAX ? BZ_REDUCE_MAX : BZ_REDUCE_SUM;
    const bz_operation combination = {bz_reduction_function(kind), type, type}, division = {BZ_DIV, type, type};
    bz_primitive *combine = bz_routine_map(s->k->vectors, &combination).primitive;
    bz_primitive *divide = bz_routine_map(s->k->vectors, &division).primitive;
    for (int64_t pixel = first; pixel < end; pixel++) {
        char *out = y_at(s, pixel, 0);
        int64_t count = 0, divisor;
        fill(s, out, type, bz_reduction_neutral(kind, type));
        for (tap_walk walk = walk_from(s, pixel); next_tap(s, &walk); count++)
            combine(&(bz_strip){out, {out, x_at(s, &walk, 0)}, s->y_channels, 0, &combination});
        if (s->window->reduction == BZ_REDUCE_MEAN && (count > 0 || bz_is_float(type))) {
            bz_scalar_store(type, &divisor, bz_scalar_cast((bz_scalar){.integer = count}, BRAZE_INT64, type));
            divide(&(bz_strip){out, {out, &divisor}, s->y_channels, 1U << 1, &division});
        }
    }
}

static void run_pool(const bz_general *k) {
    sliding s = describe(k, k->launch->inputs[0], (bz_tensor){0}, bz_general_result(k));
    bz_share_range(k->pool, s.y.dims[0] * s.y_pixels, s.taps * (s.y_channels / 2 + 16),
                   s.window->reduction == BZ_REDUCE_ARGMAX ? find_winners : pool_pixels, &s);
}

static int64_t pool_scratch(const bz_problem *p) {
    return bz_dim_bound(p->graph, bz_size(p->anchor, -1)) * bz_dtype_size(p->inputs[0].value->type);
}

const bz_general_method bz_general_conv = {"direct loops", .run = run_conv};
const bz_general_method bz_general_conv_transpose = {"direct loops", .run = run_conv_transpose};
const bz_general_method bz_general_conv_weights = {"direct loops", .run = run_conv_weights};
const bz_general_method bz_general_pool = {"direct loops", .run = run_pool, .scratch = pool_scratch};
