/* Matrix products, convolutions, pools and attention: the macros that fit each one's text to a problem. */
#include "backends/gpu/fuser/structured.h"

#include "backends/gpu/fuser/body.h"
#include "fusion/stride.h"

#include <math.h>
#include <stdlib.h>

extern const char bz_text_of_fuser_product[], bz_text_of_fuser_pool[], bz_text_of_fuser_attention[];

enum { SIDE = 16 }; /* of the square of threads in a block */

/* `a_along_k` and `b_along_k` tell whether an operand's neighbouring elements lie along K. */
static void add_product(bz_pipeline *pipeline, int64_t batches, int64_t m, int64_t n, bool a_along_k, bool b_along_k) {
    bz_value node = pipeline->problem->anchor;
    int tiles[2] = {m > 2 * SIDE ? 4 : m > SIDE ? 2 : 1, n > 2 * SIDE ? 4 : n > SIDE ? 2 : 1};
    int64_t blocks;
    for (;;) {
        blocks = batches * bz_ceil_div(m, (int64_t)SIDE * tiles[0]) * bz_ceil_div(n, (int64_t)SIDE * tiles[1]);
        int larger = tiles[1] > tiles[0];
        if (blocks >= pipeline->gpu->processors || tiles[larger] <= 2)
            break;
        tiles[larger] /= 2;
    }
    bz_define(pipeline, "TILE_M", "%d", tiles[0]);
    bz_define(pipeline, "TILE_N", "%d", tiles[1]);
    bz_define(pipeline, "A_ALONG_K", "%d", a_along_k);
    bz_define(pipeline, "B_ALONG_K", "%d", b_along_k);
    bz_define_dim(pipeline, "LAST_SIZE", bz_size(node, -1));
    bz_pipeline_add(pipeline, (bz_stage){"product", blocks, SIDE * SIDE}, bz_text_of_fuser_product);
}

void bz_add_matmul(bz_pipeline *pipeline) {
    const bz_problem *p = pipeline->problem;
    const bz_view *a = &p->inputs[0], *b = &p->inputs[1];
    const bz_shape *shape = &p->anchor->shape;
    int rows = shape->rank - 2, columns = shape->rank - 1;
    int64_t batches = bz_define_count(pipeline, "BATCHES", shape, bz_axes(0, rows));
    int64_t m = bz_define_count(pipeline, "SIZE_M", shape, 1U << rows);
    int64_t n = bz_define_count(pipeline, "SIZE_N", shape, 1U << columns);
    bz_define_dim(pipeline, "SIZE_K", bz_size(a->value, -1));
    for (int k = 0; k < 2; k++) {
        bz_define_offset(pipeline, k ? "B_BATCH" : "A_BATCH", &p->inputs[k], shape, bz_axes(0, rows));
        bz_define_stride(pipeline, k ? "B_ROW" : "A_ROW", &p->inputs[k], rows);
        bz_define_stride(pipeline, k ? "B_COLUMN" : "A_COLUMN", &p->inputs[k], columns);
    }
    bz_define(pipeline, "A(batch, m, k)", "READ0(A_BATCH(batch) + m * A_ROW + k * A_COLUMN)");
    bz_define(pipeline, "B(batch, k, n)", "READ1(B_BATCH(batch) + k * B_ROW + n * B_COLUMN)");
    bz_define(pipeline, "RESULT_OFFSET(batch, m, n)", "((batch * SIZE_M + m) * SIZE_N + n)");
    add_product(pipeline, batches, m, n, bz_stride_is(&a->strides[columns], 1), bz_stride_is(&b->strides[rows], 1));
}

/* Windows. A position counts the batch and spatial axes of the tensor that a kernel runs over, and a tap the kernel's.
 */

static bz_shape kernel_shape(bz_value node) { return bz_shape_of(node->shape.rank - 2, node->as.window.kernel); }

/* Defines X_INSIDE, X_OFFSET and X_PIXEL of (position, tap), for the element of `x` that they meet. When `backwards`,
 * `x` is the window's result and `over` its input. */
static void define_window(bz_pipeline *pipeline, const bz_view *x, const bz_shape *over, bool backwards) {
    bz_value node = pipeline->problem->anchor;
    const bz_window *w = &node->as.window;
    const bz_graph *g = pipeline->graph;
    bz_shape kernel = kernel_shape(node);
    unsigned axes = bz_axes(0, over->rank - 1);
    bz_text *out = &pipeline->macros;
    for (int s = 0; s < kernel.rank; s++) {
        bz_phrase stride = bz_say_dim(g, bz_dim_of(w->strides[s])), before = bz_say_dim(g, bz_dim_of(w->before[s]));
        bz_define(pipeline, bz_say("REACH%d(position, tap)", s).text, "(");
        bz_print_position(pipeline, "position", over, axes, s + 1);
        if (backwards)
            bz_print(out, " + %s - ", before.text);
        else
            bz_print(out, " * %s - %s + ", stride.text, before.text);
        bz_print_position(pipeline, "(bz_index)(tap)", &kernel, ~0U, s);
        bz_print(out, " * %s)", bz_say_dim(g, bz_dim_of(w->dilations[s])).text);
        bz_define(pipeline, bz_say("STEP%d", s).text, "%s", backwards ? stride.text : "1u");
        bz_define_dim(pipeline, bz_say("X_SIZE%d", s).text, x->value->shape.dims[s + 1]);
        double span = (double)bz_dim_bound(g, over->dims[s + 1]) + (double)bz_dim_bound(g, bz_size(x->value, s + 1));
        pipeline->largest_index =
            fmax(pipeline->largest_index, span * (double)w->strides[s] + (double)llabs(w->before[s]) +
                                              (double)w->kernel[s] * (double)w->dilations[s]);
    }
    bz_define(pipeline, "X_INSIDE(position, tap)", "(1");
    for (int s = 0; s < kernel.rank; s++)
        bz_print(out, " & (REACH%d(position, tap) < X_SIZE%d * STEP%d) & (REACH%d(position, tap) %% STEP%d == 0)", s, s,
                 s, s, s);
    bz_print(out, ")");
    bz_define(pipeline, "X_OFFSET(position, tap)", "(%s * ", bz_say_stride(g, &x->strides[0]).text);
    bz_print_position(pipeline, "position", over, axes, 0);
    for (int s = 0; s < kernel.rank; s++)
        bz_print(out, " + REACH%d(position, tap) / STEP%d * %s", s, s, bz_say_stride(g, &x->strides[s + 1]).text);
    bz_print(out, ")");
    bz_define(pipeline, "X_PIXEL(position, tap)", "%.*s0", kernel.rank, "((((");
    for (int s = 0; s < kernel.rank; s++)
        bz_print(out, " * X_SIZE%d + REACH%d(position, tap))", s, s);
    bz_define_stride(pipeline, "CHANNEL_STRIDE", x, over->rank - 1);
}

/* X(position, tap, channel) reads the window's operand, with zeros around it. */
static void define_padded(bz_pipeline *pipeline, int operand, const bz_shape *over, bool backwards) {
    define_window(pipeline, &pipeline->problem->inputs[operand], over, backwards);
    bz_define(pipeline, "X(position, tap, channel)",
              "(X_INSIDE(position, tap) ? READ%d(X_OFFSET(position, tap) + (channel) * CHANNEL_STRIDE) : 0)", operand);
}

static void define_weights(bz_pipeline *pipeline) {
    const bz_view *w = &pipeline->problem->inputs[1];
    int last = w->value->shape.rank - 1;
    bz_define_offset(pipeline, "W_TAP", w, &w->value->shape, bz_axes(1, last));
    bz_define_stride(pipeline, "W_FILTER", w, 0);
    bz_define_stride(pipeline, "W_CHANNEL", w, last);
    bz_define(pipeline, "W(filter, tap, channel)", "READ1((filter) * W_FILTER + W_TAP(tap) + (channel) * W_CHANNEL)");
}

/* Each group is a product of its own. CHANNELS and FILTERS count those of one group. */
void bz_add_convolution(bz_pipeline *pipeline) {
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor, w = node->op == BZ_OP_CONV_WEIGHTS ? node : node->inputs[1];
    int last = node->shape.rank - 1;
    int64_t groups = node->as.window.groups, filters = bz_dim_bound(p->graph, bz_size(w, 0)) / groups;
    const bz_shape *over = node->op == BZ_OP_CONV_WEIGHTS ? &node->inputs[0]->shape : &node->shape;
    int64_t positions = bz_define_count(pipeline, "POSITIONS", over, bz_axes(0, last));
    int64_t taps = bz_define_count(pipeline, "TAPS", &w->shape, bz_axes(1, last));
    int64_t channels = bz_define_count(pipeline, "CHANNELS", &w->shape, 1U << last);
    bz_define_dim(pipeline, "BATCHES", bz_dim_of(groups));
    bz_define(pipeline, "FILTERS", "(%s / BATCHES)", bz_say_dim(p->graph, bz_size(w, 0)).text);
    if (node->op == BZ_OP_CONV_WEIGHTS) {
        define_padded(pipeline, 1, over, false);
        bz_define_offset(pipeline, "DY_POSITION", &p->inputs[0], over, bz_axes(0, last));
        bz_define_stride(pipeline, "DY_FILTER", &p->inputs[0], last);
        bz_define(pipeline, "SIZE_M", "FILTERS");
        bz_define(pipeline, "SIZE_N", "(TAPS * CHANNELS)");
        bz_define(pipeline, "SIZE_K", "POSITIONS");
        bz_define(pipeline, "A(group, m, k)", "READ0(DY_POSITION(k) + (group * FILTERS + m) * DY_FILTER)");
        bz_define(pipeline, "B(group, k, n)", "X(k, n / CHANNELS, group * CHANNELS + n %% CHANNELS)");
        bz_define(pipeline, "RESULT_OFFSET(group, m, n)", "((group * SIZE_M + m) * SIZE_N + n)");
        add_product(pipeline, groups, filters, taps * channels, false, false);
        return;
    }
    bool backwards = node->op == BZ_OP_CONV_TRANSPOSE;
    define_padded(pipeline, 0, over, backwards);
    define_weights(pipeline);
    bz_define(pipeline, "DEPTH", "%s", backwards ? "FILTERS" : "CHANNELS");
    bz_define(pipeline, "SIZE_M", "POSITIONS");
    bz_define(pipeline, "SIZE_N", "%s", backwards ? "CHANNELS" : "FILTERS");
    bz_define(pipeline, "SIZE_K", "(TAPS * DEPTH)");
    bz_define(pipeline, "A(group, m, k)", "X(m, k / DEPTH, group * DEPTH + k %% DEPTH)");
    bz_define(pipeline, "B(group, k, n)", "%s",
              backwards ? "W(group * FILTERS + k % DEPTH, k / DEPTH, n)"
                        : "W(group * FILTERS + n, k / DEPTH, k % DEPTH)");
    bz_define(pipeline, "RESULT_OFFSET(group, m, n)", "((m * BATCHES + group) * SIZE_N + n)");
    add_product(pipeline, groups, positions, backwards ? channels : filters, true, !backwards);
}

void bz_define_packet(bz_pipeline *pipeline, braze_dtype type, int count) {
    const bz_dtype_info *info = bz_dtype(type);
    bz_define(pipeline, "LANES", "%d", count);
    bz_define(pipeline, "PACKET", "bz_packet%d", count * info->size);
    bz_define(pipeline, "TAKE(packet, l)", "bz_decode_%s(bz_take%d(packet, l))", info->name, info->size);
    bz_packer packer = bz_packer_for(type, count);
    bz_define(pipeline, "PACK(packet, x)", "%s(%s, packet, x, %d)", packer.macro, packer.functions.text, count);
}

void bz_add_pool(bz_pipeline *pipeline) {
    enum { THREADS = 128, MOST_TAPS = 9 };
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor, x = node->inputs[0];
    bz_reduction kind = node->as.window.reduction;
    bool is_mean = kind == BZ_REDUCE_MEAN, sums = is_mean || kind == BZ_REDUCE_SUM;
    braze_dtype total = is_mean && !bz_is_float(x->type) && x->type != BRAZE_UINT64 ? BRAZE_INT64 : x->type;
    bz_shape kernel = kernel_shape(node);
    int last = node->shape.rank - 1, lanes = bz_view_packet(p->graph, &p->inputs[0], 8);
    int64_t positions = bz_define_count(pipeline, "POSITIONS", &node->shape, bz_axes(0, last));
    int64_t channels = bz_define_count(pipeline, "CHANNELS", &node->shape, 1U << last);
    int64_t taps = bz_define_count(pipeline, "TAPS", &kernel, ~0U);
    if (kind == BZ_REDUCE_MAX && lanes > 1 && (x->type == BRAZE_FLOAT16 || x->type == BRAZE_BFLOAT16)) {
        bz_define(pipeline, "PAIR_MAX", "bz_max_pair_%s", bz_dtype(x->type)->name);
        bz_define(pipeline, "PAIR_LOWEST", "%s", x->type == BRAZE_FLOAT16 ? "0xfc00fc00u" : "0xff80ff80u");
    }
    bz_define(pipeline, "CHUNK", "%d", (int)bz_ceil_div(taps, bz_ceil_div(taps, MOST_TAPS)));
    define_window(pipeline, &p->inputs[0], &node->shape, false);
    bz_define_packet(pipeline, x->type, lanes);
    bz_define(pipeline, "ZERO_IS_IDENTITY", "%d", sums && x->type != BRAZE_FLOAT8_E8M0);
    bz_define(pipeline, "FINDS_POSITION", "%d", kind == BZ_REDUCE_ARGMAX);
    bz_define(pipeline, "TOTAL", "bz_%s", bz_held_suffix(total));
    bz_define(pipeline, "IDENTITY", "%s", bz_say_identity(sums ? BZ_REDUCE_SUM : BZ_REDUCE_MAX, total).text);
    bz_define(pipeline, "COMBINE(a, b)", "%s",
              bz_say_combination(sums ? BZ_REDUCE_SUM : BZ_REDUCE_MAX, total, "a", "b").text);
    bz_define(pipeline, "RESULT(total, count)", "%s",
              !is_mean             ? "(total)"
              : bz_is_float(total) ? "(total * (1 / (TOTAL)count))"
                                   : "(count ? total / (TOTAL)count : 0)");
    bz_stage stage = {"pool", bz_ceil_div(positions * channels / lanes, THREADS), THREADS, .per_block = THREADS};
    for (int axis = 0; axis < node->shape.rank; axis++)
        bz_stage_add_span(&stage, bz_size(node, axis), axis == node->shape.rank - 1 ? lanes : 1, 1);
    bz_pipeline_add(pipeline, stage, bz_text_of_fuser_pool);
}

void bz_add_attention(bz_pipeline *pipeline) {
    enum { PANEL = 64 };
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    const char *held = bz_held_suffix(node->type);
    int64_t heads = bz_define_count(pipeline, "SIZE_B", &node->shape, 1U << 0);
    int64_t queries = bz_define_count(pipeline, "SIZE_S", &node->shape, 1U << 1);
    heads *= bz_define_count(pipeline, "SIZE_H", &node->shape, 1U << 2);
    int64_t width = bz_define_count(pipeline, "SIZE_E", &node->shape, 1U << 3);
    bz_define_dim(pipeline, "SIZE_T", bz_size(node->inputs[1], 1));
    bz_define_dim(pipeline, "SIZE_G", bz_size(node->inputs[1], 2));
    bz_define_dim(pipeline, "SIZE_D", bz_size(node->inputs[1], 3));
    for (int k = 0; k < node->input_count; k++) {
        bz_define(pipeline, bz_say("AT%d(i0, i1, i2, i3)", k).text, "READ%d(0", k);
        for (int d = 0; d < 4; d++)
            bz_print(&pipeline->macros, " + i%d * %s", d, bz_say_stride(p->graph, &p->inputs[k].strides[d]).text);
        bz_print(&pipeline->macros, ")");
    }
    bz_define(pipeline, "HAS_ENDS", "%d", bz_has_key_ends(node));
    if (node->input_count == 3)
        bz_define(pipeline, "AT3(i0, i1, i2, i3)", "0");
    int rows = node->type == BRAZE_FLOAT64 ? 1 : 4, panels = width > PANEL ? 2 : 1;
    while (rows > 1 && (queries <= SIDE * rows / 2 ||
                        heads * bz_ceil_div(queries, (int64_t)SIDE * rows) < pipeline->gpu->processors))
        rows /= 2;
    bz_define(pipeline, "ROWS", "%d", rows);
    bz_define(pipeline, "PANELS", "%d", panels);
    bz_define(pipeline, "CAUSAL", "%d", node->as.attention.causal);
    bz_define(pipeline, "GUARDED", "%d", node->as.attention.guarded);
    bz_define(pipeline, "ZEROES_NAN", "%d", node->as.attention.zeroes_nan);
    bz_define(pipeline, "MASKED", "%d", node->as.attention.causal || node->input_count > 3);
    bz_define(pipeline, "HIDING_BIAS", "%.1ff", bz_hiding_bias(node->type));
    bz_define(pipeline, "SCALE", "%s", bz_say_constant(node->type, (bz_scalar){.real = node->as.attention.scale}).text);
    bz_define(pipeline, "MAX", "bz_max_%s", held);
    bz_define(pipeline, "EXP", "bz_exp_%s", held);
    bz_define(pipeline, "SHUFFLE", "bz_shuffle_%s", held);
    pipeline->largest_index *= 2;
    bz_stage stage = {"attention", heads * bz_ceil_div(queries, (int64_t)SIDE * rows), SIDE * SIDE,
                      (int)bz_min(bz_ceil_div(width, (int64_t)PANEL * panels), INT32_MAX)};
    bz_pipeline_add(pipeline, stage, bz_text_of_fuser_attention);
}
