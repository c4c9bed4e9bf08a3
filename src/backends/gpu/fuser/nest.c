/* The kernels of a nest: for each layout, which points a thread takes, and how threads work together. The
 * code itself is in codegen/skeletons.cuh. */
#include "backends/gpu/fuser/body.h"

enum { MAX_STAGED_LOADS = 4 };

typedef struct writer {
    bz_pipeline *pipeline;
    const bz_nest *nest;
    bz_schedule plan;
    bz_body body;
    bz_text text;
    bool awaited;
} writer;

#define line(w, ...) (bz_print(&(w)->text, "    " __VA_ARGS__), bz_print(&(w)->text, "\n"))

static unsigned all_axes(const bz_nest *nest) { return bz_axes(0, nest->axis_count); }

static void await(writer *w) {
    if (!w->awaited)
        line(w, "BZ_AWAIT_PREVIOUS(); READ_EXTENTS");
    w->awaited = true;
}

/* Positions are worked out before the wait, unless they depend on extents. */
static void begin_kernel(writer *w, unsigned copy_axes) {
    bz_print(&w->text, "BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {\n");
    line(w, "BZ_NEST_BEGIN(BZ_BLOCK(backwards))");
    bz_body_reset(&w->body, &w->plan, copy_axes);
    w->awaited = false;
    if (w->pipeline->varies)
        await(w);
}

static void preload_and_await(writer *w) {
    if (w->plan.preload)
        bz_body_preload(&w->body);
    await(w);
}

static void end_kernel(writer *w, bz_stage stage) {
    bz_print(&w->text, "}\n");
    const char *text = bz_text_get(&w->text, w->pipeline->err);
    if (text)
        bz_pipeline_add(w->pipeline, stage, text);
    else
        w->pipeline->failed = true;
    bz_text_free(&w->text);
}

/* Positions. */

static int width_of(const writer *w, int axis) { return axis == w->plan.axis ? w->plan.lanes : 1; }

static bz_phrase say_vectors(const writer *w, int axis, int width) {
    bz_phrase size = bz_say_dim(w->nest->graph, w->nest->sizes[axis]);
    return width == 1 ? size : bz_say("(%s / %d)", size.text, width);
}

static void declare_count(writer *w, const char *name, unsigned axes) {
    bz_print(&w->text, "    const bz_index %s = (bz_index)1", name);
    for (int axis = 0; axis < w->nest->axis_count; axis++)
        if (axes >> axis & 1)
            bz_print(&w->text, " * %s", say_vectors(w, axis, width_of(w, axis)).text);
    bz_print(&w->text, ";\n");
}

/* A stage whose blocks each have `per_block` of the vectors of `axes`. */
static bz_stage stage_over(const writer *w, const char *name, unsigned axes, int per_block, int threads) {
    bz_stage stage = {name, bz_ceil_div(bz_schedule_vectors(w->nest, &w->plan, axes), per_block), threads,
                      .per_block = per_block};
    for (int axis = 0; axis < w->nest->axis_count; axis++)
        if (axes >> axis & 1)
            bz_stage_add_span(&stage, w->nest->sizes[axis], width_of(w, axis), 1);
    return stage;
}

/* Whether threads that take `step` vectors at a time never pass the end of `axes`. */
static bool ends_evenly(const writer *w, unsigned axes, int64_t step) {
    return !w->pipeline->varies && bz_schedule_vectors(w->nest, &w->plan, axes) % step == 0;
}

/* Spreads the variable `rest`, which counts vectors, over `axes`. The axis of the lanes runs fastest. */
static void print_positions(writer *w, unsigned axes, const char *subscript) {
    while (axes) {
        int axis = 0;
        for (int k = 0; k < w->nest->axis_count; k++)
            if (axes >> k & 1 && (axis != w->plan.axis || !(axes >> axis & 1)))
                axis = k;
        bz_phrase vectors = say_vectors(w, axis, width_of(w, axis));
        axes &= ~(1U << axis);
        if (axes)
            line(w, "    BZ_POSITION(a%d%s, %s, %d)", axis, subscript, vectors.text, width_of(w, axis));
        else
            line(w, "    BZ_LAST_POSITION(a%d%s, %d)", axis, subscript, width_of(w, axis));
    }
}

static void declare_positions(writer *w, unsigned axes, const char *subscript) {
    for (int axis = 0; axis < w->nest->axis_count; axis++)
        if (axes >> axis & 1)
            line(w, "bz_index a%d%s;", axis, subscript);
}

static void place_copies(writer *w, unsigned axes, const char *first, int step, const char *count, bool even) {
    declare_positions(w, axes, bz_say("[%d]", w->plan.copies).text);
    line(w, "BZ_PLACE_COPIES(%d, %s, %d, %s, %d,", w->plan.copies, first, step, count, even);
    print_positions(w, axes, "[u]");
    line(w, ")");
}

/* Kernels without reductions. */

static void print_stores(writer *w, const char *condition) {
    for (int at = 0; at < w->nest->count; at++)
        if (w->nest->instructions[at].opcode == BZ_DO_STORE)
            bz_body_want_sources(&w->body, at);
    bz_body_print(&w->body, 0);
    for (int at = 0; at < w->nest->count; at++)
        if (w->nest->instructions[at].opcode == BZ_DO_STORE)
            bz_body_store(&w->body, at, condition);
}

static void print_tail(writer *w) {
    bz_schedule single = w->plan;
    single.lanes = single.copies = 1;
    bz_body_reset(&w->body, &single, 0);
    line(w, "BZ_PLACE_TAIL(%d, %s)", w->plan.lanes, say_vectors(w, 0, 1).text);
    print_stores(w, "1");
}

static void write_points(writer *w) {
    const bz_nest *nest = w->nest;
    unsigned axes = all_axes(nest);
    int step = w->plan.across * w->plan.copies;
    begin_kernel(w, axes);
    declare_count(w, "count", axes);
    line(w, "%s{", w->pipeline->varies ? bz_say("if (block * %d < count) ", step).text : "");
    place_copies(w, axes, bz_say("block * %d + thread", step).text, w->plan.across, "count",
                 ends_evenly(w, axes, step));
    preload_and_await(w);
    print_stores(w, "live[u]");
    line(w, "}");
    if (nest->axis_count == 1 && bz_multiple_of_dim(nest->graph, nest->sizes[0]) < w->plan.lanes)
        print_tail(w);
    end_kernel(w, stage_over(w, "points", axes, step, w->plan.across));
}

/* Gives each block a tile of the two axes, in units of the widths, and a point of the others. */
static bz_stage place_tiles(writer *w, const char *name, const int *widths, const int *sides) {
    const bz_nest *nest = w->nest;
    int axes[] = {w->plan.axis, w->plan.cross_axis};
    unsigned others = all_axes(nest) & ~(1U << axes[0] | 1U << axes[1]);
    bz_stage stage = stage_over(w, name, others, 1, w->plan.across * w->plan.down);
    declare_count(w, "planes", others);
    for (int k = 0; k < 2; k++) {
        stage.blocks *= bz_ceil_div(bz_dim_bound(nest->graph, nest->sizes[axes[k]]) / widths[k], sides[k]);
        bz_stage_add_span(&stage, nest->sizes[axes[k]], widths[k], sides[k]);
    }
    line(w, "BZ_PLACE_TILE(%s, %d, %s, %d, %d, %d)", say_vectors(w, axes[0], widths[0]).text, sides[0],
         say_vectors(w, axes[1], widths[1]).text, sides[1], w->plan.across, w->pipeline->varies);
    declare_positions(w, others, "");
    print_positions(w, others, "");
    return stage;
}

static void write_tiles(writer *w) {
    const bz_schedule *plan = &w->plan;
    begin_kernel(w, 1U << plan->cross_axis);
    bz_stage stage = place_tiles(w, "tiles", (int[]){plan->lanes, plan->copies}, (int[]){plan->across, plan->down});
    line(w, "BZ_PLACE_IN_REGISTER_TILE(a%d, %d, a%d, %d, %d)", plan->axis, plan->lanes, plan->cross_axis, plan->copies,
         plan->down);
    await(w);
    print_stores(w, "BZ_IN_REGISTER_TILE");
    end_kernel(w, stage);
}

/* Opens a scope in which neighbouring threads lie along the tile's axis `fast`. */
static void sweep_tile(writer *w, int fast) {
    int axes[] = {w->plan.axis, w->plan.cross_axis}, slow = 1 - fast;
    bz_body_reset(&w->body, &w->plan, 1U << axes[slow]);
    line(w, "{\n    BZ_SWEEP_TILE(a%d, %d, a%d, %d, %d, %d)", axes[fast], fast, axes[slow], slow, w->plan.copies,
         w->plan.down);
}

static void write_staged(writer *w) {
    const bz_schedule *plan = &w->plan;
    bz_body *body = &w->body;
    int staged[MAX_STAGED_LOADS], count = 0;
    begin_kernel(w, 0);
    bz_stage stage = place_tiles(w, "transpose", (int[]){1, 1}, (int[]){BZ_STAGED_SIDE, BZ_STAGED_SIDE});
    await(w);
    for (int at = 0; at < w->nest->count && count < MAX_STAGED_LOADS; at++) {
        const bz_instruction *i = &w->nest->instructions[at];
        if (i->opcode != BZ_DO_LOAD || !(i->varies >> plan->axis & 1) ||
            !bz_lanes_step_by(body->by_copy[i->arguments[0]], 1))
            continue;
        staged[count++] = at;
        line(w, "BZ_SHARED_TILE(bz_%s, s%d, %d)", bz_held_suffix(i->type), at, BZ_STAGED_SIDE);
    }
    sweep_tile(w, 1);
    for (int k = 0; k < count; k++)
        body->slots[staged[k]].wanted = true;
    bz_body_print(body, 0);
    for (int k = 0; k < count; k++)
        line(w, "BZ_FILL_TILE(s%d, %d, %d, %s)", staged[k], plan->copies, plan->down,
             bz_body_value(body, staged[k], "u", "0").text);
    line(w, "}\n    __syncthreads();");
    sweep_tile(w, 0);
    for (int k = 0; k < count; k++) {
        bz_body_assign(body, staged[k]);
        bz_print(&w->text, "BZ_TRANSPOSED(s%d, %d);\n", staged[k], plan->down);
    }
    print_stores(w, bz_say("BZ_IN_SHARED_TILE(%d)", plan->down).text);
    line(w, "}");
    end_kernel(w, stage);
}

/* Reductions. Reduction N is gathered in the array tN, with an entry for each lane, by the macro COMBINE_N. */

/* Runs the statement that follows with `at` at each reduction that a phase ends in. */
#define EACH_REDUCTION(w, phase) \
    for (int at = next_reduction(w, 0, phase); at != BZ_NONE; at = next_reduction(w, at + 1, phase))

static int next_reduction(const writer *w, int from, int phase) {
    for (int at = from; at < w->nest->count; at++)
        if (w->nest->instructions[at].opcode == BZ_DO_REDUCE && w->nest->instructions[at].phase == phase + 1)
            return at;
    return BZ_NONE;
}

static const char *held_by(const writer *w, int at) { return bz_held_suffix(w->nest->instructions[at].type); }
static int result_lanes(const writer *w, int at) { return bz_body_has_lanes(&w->body, at) ? w->plan.lanes : 1; }
static bool lanes_are_reduced(const writer *w) { return w->plan.axis >= w->nest->outer_count; }

static bz_phrase say_identity(const writer *w, int at) {
    return bz_say_identity(w->nest->instructions[at].as.reduction, w->nest->instructions[at].type);
}

static void define_combinations(writer *w) {
    for (int at = 0; at < w->nest->count; at++) {
        const bz_instruction *i = &w->nest->instructions[at];
        if (i->opcode == BZ_DO_REDUCE)
            bz_define(w->pipeline, bz_say("COMBINE_%d(a, b)", at).text, "%s",
                      bz_say_combination(i->as.reduction, i->type, "a", "b").text);
    }
}

static void begin_totals(writer *w, int phase) {
    EACH_REDUCTION (w, phase) {
        line(w, "BZ_BEGIN_TOTALS(bz_%s, t%d, %d, %s)", held_by(w, at), at, w->plan.lanes, say_identity(w, at).text);
    }
}

/* Whether it writes at every point, in this phase; otherwise, once for each row. */
static bool is_point_store(const writer *w, int at, int phase) {
    const bz_instruction *i = &w->nest->instructions[at];
    return i->opcode == BZ_DO_STORE && i->phase == phase &&
           w->nest->instructions[i->arguments[0]].varies & bz_nest_reduced_axes(w->nest);
}

static void print_pass(writer *w, int phase) {
    const bz_schedule *plan = &w->plan;
    unsigned reduced = bz_nest_reduced_axes(w->nest);
    bool needed = false;
    for (int at = 0; at < w->nest->count; at++)
        if (is_point_store(w, at, phase) || next_reduction(w, at, phase) == at) {
            bz_body_want_sources(&w->body, at);
            needed = true;
        }
    if (!needed)
        return;
    begin_totals(w, phase);
    if (plan->looped) {
        int step = plan->down * plan->copies;
        bz_body_print(&w->body, reduced);
        line(w, "BZ_FOR_ROW_PARTS(%d, %d) {", step, plan->splits);
        place_copies(w, reduced, "first + down", plan->down, "length", ends_evenly(w, reduced, step));
    }
    bz_body_print(&w->body, 0);
    EACH_REDUCTION (w, phase) {
        bz_phrase x = bz_body_value(&w->body, w->nest->instructions[at].arguments[0], "u", "l");
        line(w, "BZ_ACCUMULATE(t%d, COMBINE_%d, %d, %d, %s, %s)", at, at, plan->copies, plan->lanes,
             say_identity(w, at).text, x.text);
    }
    for (int at = 0; at < w->nest->count; at++)
        if (is_point_store(w, at, phase))
            bz_body_store(&w->body, at, "row_is_live && live[u]");
    if (plan->looped) {
        line(w, "}");
        bz_body_forget(&w->body, reduced);
    }
}

/* Combines a row's totals: among a thread's lanes, within a warp, then between warps. Every thread gets the result. */
static void print_combination(writer *w, int phase, bool fold_lanes) {
    const bz_schedule *plan = &w->plan;
    int warp = w->pipeline->gpu->wave, team = plan->across * plan->down, warps = team / warp;
    EACH_REDUCTION (w, phase) {
        if (fold_lanes && plan->lanes > 1)
            line(w, "BZ_REDUCE_LANES(t%d, COMBINE_%d, %d)", at, at, plan->lanes);
        if (plan->across < bz_min(team, warp))
            line(w, "BZ_REDUCE_WARP(t%d, COMBINE_%d, %d, bz_shuffle_%s, %d, %d)", at, at, result_lanes(w, at),
                 held_by(w, at), plan->across, (int)bz_min(team, warp));
        if (warps > 1)
            line(w, "BZ_SHARE_WARP_TOTALS(bz_%s, s%d, t%d, %d, %d, %d)", held_by(w, at), at, at, result_lanes(w, at),
                 plan->across, plan->stacks * warps);
    }
    if (warps > 1 && phase < w->nest->phases)
        line(w, "__syncthreads();");
    EACH_REDUCTION (w, phase) {
        if (warps > 1)
            line(w, "BZ_REDUCE_BLOCK(t%d, COMBINE_%d, %d, s%d, %d)", at, at, result_lanes(w, at), at, warps);
        bz_body_assign(&w->body, at);
        bz_print(&w->text, "t%d[%s];\n", at, result_lanes(w, at) > 1 ? "l" : "0");
    }
}

static void print_row_stores(writer *w) {
    line(w, "if (BZ_LEADS_ROW) {");
    for (int round = 0; round < 2; round++) {
        for (int at = 0; at < w->nest->count; at++) {
            const bz_instruction *i = &w->nest->instructions[at];
            if (i->opcode != BZ_DO_STORE || is_point_store(w, at, i->phase))
                continue;
            if (round == 0)
                bz_body_want_sources(&w->body, at);
            else
                bz_body_store(&w->body, at, "1");
        }
        bz_body_print(&w->body, 0);
    }
    line(w, "}");
}

static bz_stage begin_rows(writer *w, const char *name) {
    const bz_schedule *plan = &w->plan;
    unsigned reduced = bz_nest_reduced_axes(w->nest), outer = all_axes(w->nest) & ~reduced;
    int rows = plan->across * plan->stacks;
    begin_kernel(w, reduced);
    declare_count(w, "rows", outer);
    declare_count(w, "length", reduced);
    line(w, "BZ_PLACE_ROW(%d, %d, %d, %d, %d)", plan->across, plan->down, plan->stacks, w->pipeline->varies,
         ends_evenly(w, outer, rows));
    declare_positions(w, outer, "");
    print_positions(w, outer, "");
    return stage_over(w, name, outer, rows, rows * plan->down);
}

static void write_rows(writer *w) {
    const bz_schedule *plan = &w->plan;
    unsigned reduced = bz_nest_reduced_axes(w->nest);
    bz_stage stage = begin_rows(w, lanes_are_reduced(w) ? "rows" : "columns");
    if (!plan->looped)
        place_copies(w, reduced, "down", plan->down, "length",
                     ends_evenly(w, reduced, (int64_t)plan->down * plan->copies));
    preload_and_await(w);
    for (int phase = 0; phase <= w->nest->phases; phase++) {
        print_pass(w, phase);
        print_combination(w, phase, lanes_are_reduced(w));
    }
    print_row_stores(w);
    end_kernel(w, stage);
}

/* How many totals a thread has of each reduction, once its own lanes are combined. */
static int kept_lanes(const writer *w) { return lanes_are_reduced(w) ? 1 : w->plan.lanes; }

/* Declares the array that holds each split's totals, and returns the bytes that all of them need. */
static size_t declare_partials(writer *w) {
    int64_t rows = bz_schedule_vectors(w->nest, &w->plan, ~bz_nest_reduced_axes(w->nest));
    size_t bytes = 0;
    EACH_REDUCTION (w, 0) {
        line(w, "BZ_PARTIALS(bz_%s, partials%d, %zu, %d)", held_by(w, at), at, bytes, kept_lanes(w));
        bytes += (size_t)(rows * kept_lanes(w) * w->plan.splits) * sizeof(int64_t);
    }
    return bytes;
}

/* This kernel only waits for memory, so it has many threads, each with all of its few loads in flight at once. */
static void write_totals(writer *w) {
    enum { COLUMNS = 8, LOADS = 8, MOST_DOWN = 64 };
    bz_schedule *plan = &w->plan;
    if (!lanes_are_reduced(w)) {
        plan->lanes = plan->stacks = 1;
        plan->across = COLUMNS;
        for (plan->down = w->pipeline->gpu->wave / COLUMNS; plan->down < bz_min(plan->splits / LOADS, MOST_DOWN);)
            plan->down *= 2;
    }
    bz_stage stage = begin_rows(w, "totals");
    await(w);
    declare_partials(w);
    begin_totals(w, 0);
    line(w, "BZ_FOR_SPLITS(%d, %d,", plan->splits, plan->down);
    EACH_REDUCTION (w, 0) {
        line(w, "    BZ_ADD_PARTIAL(bz_%s, t%d, COMBINE_%d, partials%d, %d, %s)", held_by(w, at), at, at, at,
             plan->splits, say_identity(w, at).text);
    }
    line(w, ")");
    print_combination(w, 0, false);
    print_row_stores(w);
    end_kernel(w, stage);
}

static void write_split_rows(writer *w) {
    bz_stage stage = begin_rows(w, "partial_totals");
    stage.layers = w->plan.splits;
    await(w);
    w->pipeline->workspace = declare_partials(w);
    print_pass(w, 0);
    print_combination(w, 0, lanes_are_reduced(w));
    EACH_REDUCTION (w, 0) {
        line(w, "BZ_STORE_PARTIALS(partials%d, %d, t%d[%s])", at, kept_lanes(w), at,
             result_lanes(w, at) > 1 ? "l" : "0");
    }
    end_kernel(w, stage);
    write_totals(w);
}

static bool names_extents(const bz_nest *nest) {
    bool varies = false;
    for (int axis = 0; axis < nest->axis_count; axis++)
        varies = varies || nest->sizes[axis].scale;
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        varies = varies || (i->opcode >= BZ_DO_QUOTIENT && i->opcode <= BZ_DO_WITHIN && i->as.size.scale);
        for (int t = 0; t < i->term_count; t++)
            varies = varies || i->terms[t].stride.term_count;
    }
    return varies;
}

void bz_add_nest(bz_pipeline *pipeline, const bz_nest *nest, const bz_schedule *schedule) {
    writer w = {pipeline, nest, *schedule};
    pipeline->varies = names_extents(nest);
    define_combinations(&w);
    if (!bz_body_begin(&w.body, &w.text, nest, pipeline->problem, pipeline->err) ||
        !bz_nest_largest_index(nest, &pipeline->largest_index, pipeline->err))
        pipeline->failed = true;
    else if (schedule->layout == BZ_LAYOUT_POINTS)
        write_points(&w);
    else if (schedule->layout == BZ_LAYOUT_TILES)
        write_tiles(&w);
    else if (schedule->layout == BZ_LAYOUT_STAGED)
        write_staged(&w);
    else if (schedule->splits > 1)
        write_split_rows(&w);
    else
        write_rows(&w);
    bz_body_free(&w.body);
}
