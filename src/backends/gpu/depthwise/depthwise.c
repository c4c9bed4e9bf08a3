/* Depthwise convolution on a GPU. With one channel to a filter there is nothing for tensor cores to do: the cost is in
 * loads, conversions and multiply-adds, so the engine picks the register tile that needs the fewest. */
#include "backends/backends.h"
#include "backends/gpu/fuser/structured.h"
#include "engine/weights.h"
#include "fusion/stride.h"

#include <stdlib.h>
#include <string.h>

extern const char bz_text_of_depthwise_tiles[];

enum {
    MOST_REACH = 31, /* of a window along one axis, with its dilation, and of a stride or padding */
    MOST_TAPS = 128,
    MOST_PRODUCTS = 3200, /* in one thread; more compile slowly and overflow the instruction cache */
    MOST_REGISTERS = 168,
    OFFERED = 8,
};

/* The cost model. An SM has four schedulers, and their cache gives a word to each thread of a warp in a cycle. */
enum {
    SCHEDULERS = 4,
    FEW_WARPS = 4, /* to a scheduler. Fewer cannot hide each other's latency, so each needs more loads in flight. */
    PRELOADED_WITH_FEW = 100,
    PRELOADED_WITH_MANY = 36, /* weights that a thread loads before it waits */
    AHEAD_WITH_FEW = 128,
    AHEAD_WITH_MANY = 48, /* registers for rows that are loaded ahead */
    ADDRESS_REGISTERS = 16,
    SETUP_INSTRUCTIONS = 60, /* in each thread */
    RESULT_INSTRUCTIONS = 3, /* for each result, beside its products */
    LOAD_INSTRUCTIONS = 2,   /* for each load, beside its words */
    UNHIDDEN_PART = 4,       /* one part in so many of the shorter of issue and cache time adds to the longer */
    LATE_WEIGHT_CYCLES = 10, /* for each weight that is not preloaded; fitted on an H200 */
};
/* Cycles for each instruction of the last warp, which nothing hides. */
static const double tail_cycles = 1.5;

typedef struct tile {
    int lanes, height, width;
    int preload; /* all weights are loaded while the kernel before still runs */
    int ahead;   /* rows in flight beyond the one in use */
} tile;

/* One spatial axis. A convolution that has only one gets a height of 1. */
typedef struct side {
    int axis; /* of x and the result, or 0 for that missing height */
    int64_t kernel, stride, dilation, before;
    bz_dim input, result;
} side;

static side side_of(bz_value conv, int axis) {
    const bz_window *w = &conv->as.window;
    if (axis == 0)
        return (side){0, 1, 1, 1, 0, bz_dim_of(1), bz_dim_of(1)};
    int s = axis - 1;
    return (side){axis,
                  w->kernel[s],
                  w->strides[s],
                  w->dilations[s],
                  w->before[s],
                  bz_size(conv->inputs[0], axis),
                  bz_size(conv, axis)};
}

static side height_of(bz_value conv) { return side_of(conv, conv->shape.rank - 3); }
static side width_of(bz_value conv) { return side_of(conv, conv->shape.rank - 2); }
static int64_t span_of(const side *s, int results) {
    return (results - 1) * s->stride + (s->kernel - 1) * s->dilation + 1;
}

static int64_t thread_count(const bz_problem *p, tile t, int64_t (*size)(const bz_graph *, bz_dim)) {
    bz_value conv = p->anchor;
    return size(p->graph, bz_size(conv, 0)) * bz_ceil_div(size(p->graph, height_of(conv).result), t.height) *
           bz_ceil_div(size(p->graph, width_of(conv).result), t.width) * (conv->as.window.groups / t.lanes);
}

typedef struct candidate {
    tile tile;
    double cost;
} candidate;

/* Completes the tile, and estimates its cycles; 0 if it is too large. */
static candidate estimate(const bz_problem *p, const bz_gpu_properties *gpu, tile t) {
    side h = height_of(p->anchor), w = width_of(p->anchor);
    int64_t size = bz_dtype_size(p->anchor->type), words = bz_ceil_div(t.lanes * size, 4), taps = h.kernel * w.kernel;
    int64_t rows = bz_min(span_of(&h, t.height), t.height * h.kernel);
    int64_t columns = bz_min(span_of(&w, t.width), t.width * w.kernel), results = (int64_t)t.height * t.width * t.lanes;
    double warps = (double)thread_count(p, t, bz_dim_example) /
                   ((double)SCHEDULERS * gpu->wave * gpu->processors); /* for each scheduler */
    t.preload = taps * t.lanes <= (warps < FEW_WARPS ? PRELOADED_WITH_FEW : PRELOADED_WITH_MANY) || h.stride > 1 ||
                h.dilation > 1;
    int64_t live_weights = (t.preload ? h.kernel : bz_min(h.kernel, t.height + 1)) * w.kernel * t.lanes;
    int64_t spare = MOST_REGISTERS - ADDRESS_REGISTERS - results - live_weights - w.kernel * t.lanes;
    t.ahead =
        (int)bz_min(bz_min(spare, warps < FEW_WARPS ? AHEAD_WITH_FEW : AHEAD_WITH_MANY) / (columns * words), rows) - 1;
    bool smallest = results == 1;
    int64_t unpacking = size == 4 ? 0 : t.lanes == 1 ? 3 : t.lanes;
    if (!smallest && (t.ahead < (rows > 1) || results * taps > MOST_PRODUCTS))
        return (candidate){t, 0};
    t.ahead = (int)bz_max(t.ahead, 0);
    double loads = (double)(rows * columns), weight_loads = (double)(taps * bz_ceil_div(t.lanes, 4));
    double instructions = (double)(results * (taps + RESULT_INSTRUCTIONS)) +
                          loads * (double)(LOAD_INSTRUCTIONS + words + unpacking) + weight_loads + SETUP_INSTRUCTIONS;
    double cache = SCHEDULERS * (loads * (double)(words + 1) + (double)(taps * t.lanes));
    double busy = instructions > cache ? instructions + cache / UNHIDDEN_PART : cache + instructions / UNHIDDEN_PART;
    double waiting_for_weights = t.preload ? 0 : LATE_WEIGHT_CYCLES * (double)(taps * t.lanes);
    return (candidate){t, (busy + waiting_for_weights) * warps + tail_cycles * instructions};
}

static int by_cost(const void *a, const void *b) {
    double first = ((const candidate *)a)->cost, second = ((const candidate *)b)->cost;
    return first != second ? (first > second) - (first < second) : memcmp(a, b, sizeof(tile));
}

static bool is_small(const side *s) {
    return s->kernel <= MOST_REACH && s->dilation <= MOST_REACH && span_of(s, 1) <= MOST_REACH &&
           s->stride <= MOST_REACH && llabs(s->before) <= MOST_REACH;
}

static bool accepts(const bz_problem *p, bz_error *err) {
    bz_value conv = p->anchor;
    if (!conv || conv->op != BZ_OP_CONV || !bz_dim_is(bz_size(conv->inputs[1], -1), 1) ||
        !bz_dim_is(bz_size(conv, -1), conv->as.window.groups) || conv->as.window.groups == 1)
        return bz_decline(err, "not a depthwise convolution");
    if (conv->type != BRAZE_FLOAT32 && conv->type != BRAZE_FLOAT16 && conv->type != BRAZE_BFLOAT16)
        return bz_decline(err, "no kernel for %s", bz_dtype(conv->type)->name);
    if (conv->shape.rank != 3 && conv->shape.rank != 4)
        return bz_decline(err, "it has %d spatial axes, not 1 or 2", conv->shape.rank - 2);
    if (!bz_is_constant(conv->inputs[1]))
        return bz_decline(err, "the weights are not constant");
    side h = height_of(conv), w = width_of(conv);
    if (!is_small(&h) || !is_small(&w) || h.kernel * w.kernel > MOST_TAPS)
        return bz_decline(err, "the window is too large for registers");
    if (!bz_stride_is(&p->inputs[0].strides[conv->shape.rank - 1], 1))
        return bz_decline(err, "the channels are not contiguous");
    return bz_shape_bound(p->graph, &conv->shape) > 0 || bz_decline(err, "the result is empty");
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    static const int heights[] = {1, 2, 4, 7}, widths[] = {1, 2, 4, 7, 8};
    if (!accepts(p, err))
        return false;
    candidate candidates[4 * BZ_COUNT(heights) * BZ_COUNT(widths)];
    size_t count = 0;
    for (int lanes = bz_view_packet(p->graph, &p->inputs[0], 8); lanes > 0; lanes /= 2)
        for (size_t i = 0; i < BZ_COUNT(heights) * BZ_COUNT(widths); i++) {
            tile t = {lanes, heights[i / BZ_COUNT(widths)], widths[i % BZ_COUNT(widths)]};
            candidates[count] = estimate(p, bz_gpu_properties_of(env->device), t);
            count += candidates[count].cost > 0;
        }
    qsort(candidates, count, sizeof(candidate), by_cost);
    for (size_t k = 0; k < count && k < OFFERED; k++) {
        const tile *t = &candidates[k].tile;
        bz_choices_add(choices, t, sizeof(*t), "tile %dx%d of %d channels", t->height, t->width, t->lanes);
    }
    return true;
}

/* From [channel, kernel.., 1] to float32 [kernel.., channel]. */
static void pack_weights(const void *recipe, const bz_tensor *w, void *packed, bz_pool *pool) {
    (void)recipe, (void)pool;
    float *to = packed;
    int64_t width = w->dims[w->rank - 2], taps = bz_tensor_count(w) / w->dims[0];
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t c = 0; c < w->dims[0]; c++) {
            int64_t at = c * w->strides[0] + tap / width * w->strides[1] + tap % width * w->strides[w->rank - 2];
            *to++ = (float)bz_scalar_load(w->type, (const char *)w->data + at * bz_dtype_size(w->type)).real;
        }
}

static void define_side(bz_pipeline *pipeline, char name, const side *s, int results) {
    bz_define(pipeline, bz_say("TILE_%c", name).text, "%d", results);
    bz_define(pipeline, bz_say("KERNEL_%c", name).text, "%d", (int)s->kernel);
    bz_define(pipeline, bz_say("STRIDE_%c", name).text, "%d", (int)s->stride);
    bz_define(pipeline, bz_say("DILATION_%c", name).text, "%d", (int)s->dilation);
    bz_define_dim(pipeline, bz_say("BEFORE_%c", name).text, bz_dim_of(s->before));
    bz_define_dim(pipeline, bz_say("X_%c", name).text, s->input);
    bz_define_dim(pipeline, bz_say("Y_%c", name).text, s->result);
    bz_define_stride(pipeline, name == 'H' ? "X_ROW" : "X_COLUMN", &pipeline->problem->inputs[0], s->axis);
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    tile t;
    memcpy(&t, choice->recipe, sizeof(t));
    bz_value conv = p->anchor, weights = conv->inputs[1];
    bz_packing packing = {"depthwise taps", "", 0, (size_t)bz_shape_bound(p->graph, &weights->shape) * sizeof(float),
                          pack_weights};
    void *packed = bz_weights_packed(env, p->graph, weights, &packing, err);
    if (!packed)
        return NULL;
    bz_pipeline pipeline = bz_pipeline_begin(env, p, err);
    pipeline.packed = packed;
    side h = height_of(conv), w = width_of(conv);
    const bz_stride *strides = p->inputs[0].strides;
    /* A tile may reach outside x. */
    pipeline.largest_index +=
        (double)(span_of(&h, t.height) + MOST_REACH) * bz_stride_bound(p->graph, &strides[h.axis]) +
        (double)(span_of(&w, t.width) + MOST_REACH) * bz_stride_bound(p->graph, &strides[w.axis]);
    bz_define_anchor(&pipeline);
    bz_define_packet(&pipeline, conv->type, t.lanes);
    define_side(&pipeline, 'H', &h, t.height);
    define_side(&pipeline, 'W', &w, t.width);
    bz_define_dim(&pipeline, "BATCH", bz_size(conv, 0));
    bz_define_dim(&pipeline, "CHANNELS", bz_size(conv, -1));
    bz_define_stride(&pipeline, "X_IMAGE", &p->inputs[0], 0);
    bz_define(&pipeline, "WEIGHT_LANES", "%d", (int)bz_min(t.lanes, 4));
    bz_define(&pipeline, "WEIGHT_PACKET", "bz_packet%d", 4 * (int)bz_min(t.lanes, 4));
    bz_define(&pipeline, "PRELOAD", "%d", t.preload);
    bz_define(&pipeline, "AHEAD", "%d", t.ahead);
    bz_define(&pipeline, "BIAS_IS_CONSTANT", "%d", bz_is_constant(p->inputs[p->epilogue.bias].value));
    int64_t count = thread_count(p, t, bz_dim_bound);
    int threads = count < (int64_t)pipeline.gpu->processors * 512 ? 64 : 128;
    bz_stage stage = {"depthwise", bz_ceil_div(count, threads), threads, .per_block = threads};
    bz_stage_add_span(&stage, bz_size(conv, 0), 1, 1);
    bz_stage_add_span(&stage, h.result, 1, t.height);
    bz_stage_add_span(&stage, w.result, 1, t.width);
    bz_stage_add_span(&stage, bz_size(conv, -1), t.lanes, 1);
    bz_pipeline_add(&pipeline, stage, bz_text_of_depthwise_tiles);
    return bz_pipeline_finish(&pipeline);
}

const bz_engine bz_depthwise_engine = {"depthwise", false, propose, build};
