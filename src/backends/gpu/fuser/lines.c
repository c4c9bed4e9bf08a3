/* Scatter, scan and argsort, which treat each line along one axis on its own. */
#include "backends/gpu/fuser/structured.h"

extern const char bz_text_of_fuser_copy[], bz_text_of_fuser_scatter[], bz_text_of_fuser_scatter_atomic[],
    bz_text_of_fuser_scatter_rows[], bz_text_of_fuser_scatter_distinct[], bz_text_of_fuser_scan[],
    bz_text_of_fuser_argsort[];

enum { THREADS = 256, THREADS_PER_SM = 512 };

/* NAME_LINE(line), where a line of `shape` starts in `view`, and NAME_STEP along it. */
static void define_lines(bz_pipeline *pipeline, const char *name, const bz_view *view, const bz_shape *shape,
                         int axis) {
    bz_define_offset(pipeline, bz_say("%s_LINE", name).text, view, shape, ~(1U << axis));
    bz_define_stride(pipeline, bz_say("%s_STEP", name).text, view, axis);
}

/* A power of two, up to `most`, of threads for each line, so that the GPU is busy. */
static int threads_per_line(const bz_pipeline *pipeline, int64_t lines, int64_t most) {
    int count = 1;
    while (2 * (int64_t)count <= most && lines * count < (int64_t)pipeline->gpu->processors * THREADS_PER_SM)
        count *= 2;
    return count;
}

static bool rounds_in_order(bz_value scatter) {
    bz_reduction kind = scatter->as.scatter.kind;
    return bz_is_float(scatter->type) && (kind == BZ_REDUCE_SUM || kind == BZ_REDUCE_PRODUCT);
}

static void add_ordered_scatter(bz_pipeline *pipeline, int64_t elements, int64_t size) {
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    const bz_shape *updates = &node->inputs[2]->shape;
    int axis = node->as.scatter.axis;
    int64_t lines = bz_define_count(pipeline, "LINES", updates, ~(1U << axis));
    int owners =
        threads_per_line(pipeline, lines, bz_min(bz_define_count(pipeline, "UPDATES", updates, 1U << axis), size));
    bz_define(pipeline, "OWNERS", "%d", owners);
    bz_define(pipeline, "OWNERS_ARE_NEIGHBOURS", "%d", axis == node->shape.rank - 1);
    define_lines(pipeline, "INDEX", &p->inputs[1], updates, axis);
    define_lines(pipeline, "UPDATE", &p->inputs[2], updates, axis);
    bz_view result = bz_view_dense(p->graph, node);
    define_lines(pipeline, "RESULT", &result, updates, axis);
    bool widens = rounds_in_order(node) && bz_dtype_size(node->type) < 4;
    bz_define(pipeline, "TARGET", "%s", widens ? "((bz_u32 *)workspace)" : "out0");
    bz_define(pipeline, "TARGET_DECODE", "%s", widens ? "bz_decode_float32" : "DECODE");
    bz_define(pipeline, "TARGET_ENCODE", "%s", widens ? "bz_encode_float32" : "ENCODE");
    pipeline->workspace = widens ? (size_t)elements * sizeof(float) : 0;
    int64_t whole = bz_ceil_div(elements, THREADS), updating = bz_ceil_div(lines * owners, THREADS);
    bz_pipeline_add(pipeline, (bz_stage){"scatter", whole, THREADS, .only_copies = !widens}, bz_text_of_fuser_scatter);
    bz_pipeline_add(pipeline, (bz_stage){"scatter", bz_max(updating, 1), THREADS, .first_turn = 1},
                    bz_text_of_fuser_scatter);
    if (widens)
        bz_pipeline_add(pipeline, (bz_stage){"scatter", whole, THREADS, .first_turn = 2}, bz_text_of_fuser_scatter);
}

/* For a kernel with a thread for each update. Returns how many there are. */
static int64_t define_updates(bz_pipeline *pipeline) {
    const bz_problem *p = pipeline->problem;
    const bz_shape *updates = &p->anchor->inputs[2]->shape;
    int axis = p->anchor->as.scatter.axis;
    bz_define_offset(pipeline, "UPDATE_OFFSET", &p->inputs[2], updates, ~0U);
    bz_view result = bz_view_dense(p->graph, p->anchor);
    bz_define_stride(pipeline, "RESULT_STEP", &result, axis);
    result.strides[axis] = (bz_stride){0};
    bz_define_offset(pipeline, "RESULT_LINE", &result, updates, ~0U);
    return bz_define_count(pipeline, "UPDATES", updates, ~0U);
}

/* As in an embedding's update, where going through all of the table would be most of the work. */
static bool replaces_few_rows(const bz_problem *p) {
    enum { ROWS_PER_UPDATE = 2 };
    bz_value node = p->anchor;
    int axis = node->as.scatter.axis;
    int64_t size = bz_dim_bound(p->graph, bz_size(node, axis));
    bool replaces = node->as.scatter.kind == BZ_REDUCE_LAST && !bz_problem_varies(p) && size <= UINT32_MAX &&
                    ROWS_PER_UPDATE * bz_dim_bound(p->graph, bz_size(node->inputs[2], axis)) <= size;
    for (int other = 0; other < node->shape.rank; other++)
        replaces &= other == axis || p->inputs[1].strides[other].factor == 0;
    return replaces;
}

static void add_row_scatter(bz_pipeline *pipeline, int64_t elements, int64_t size) {
    const bz_problem *p = pipeline->problem;
    const bz_shape *updates = &p->anchor->inputs[2]->shape;
    int axis = p->anchor->as.scatter.axis;
    bz_pipeline_add(pipeline, (bz_stage){"copy", bz_ceil_div(elements, THREADS), THREADS, .only_copies = true},
                    bz_text_of_fuser_copy);
    int64_t count = define_updates(pipeline);
    bz_define_count(pipeline, "ROWS", updates, 1U << axis);
    bz_define_stride(pipeline, "INDEX_STEP", &p->inputs[1], axis);
    bz_define(pipeline, "ROW_OF(i)", "%s", "");
    bz_print_position(pipeline, "i", updates, ~0U, axis);
    pipeline->workspace = (size_t)size * sizeof(uint32_t);
    bz_pipeline_add(pipeline, (bz_stage){"scatter_rows", bz_ceil_div(count, THREADS), THREADS, .turns = 3},
                    bz_text_of_fuser_scatter_rows);
}

static void add_atomic_scatter(bz_pipeline *pipeline, int64_t elements) {
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    const bz_shape *updates = &node->inputs[2]->shape;
    int64_t count = define_updates(pipeline);
    bz_define_offset(pipeline, "INDEX_OFFSET", &p->inputs[1], updates, ~0U);
    const bz_dtype_info *held = bz_dtype(bz_dtype(node->type)->compute);
    bool last_wins = node->as.scatter.kind == BZ_REDUCE_LAST;
    int bytes = !last_wins ? held->size : count < UINT32_MAX ? 4 : 8;
    bz_define(pipeline, "LAST_WINS", "%d", last_wins);
    bz_define(pipeline, "ADDS_FLOATS", "%d", bz_is_float(node->type) && node->as.scatter.kind == BZ_REDUCE_SUM);
    bz_define(pipeline, "WORD", "bz_u%d", 8 * bytes);
    bz_define(pipeline, "WORD_DECODE", "bz_decode_%s", held->name);
    bz_define(pipeline, "WORD_ENCODE", "bz_encode_%s", held->name);
    pipeline->workspace = (size_t)(elements * bytes);
    bz_pipeline_add(pipeline, (bz_stage){"scatter", bz_ceil_div(bz_max(elements, count), THREADS), THREADS, .turns = 3},
                    bz_text_of_fuser_scatter_atomic);
}

/* There may be two scatters in the problem: see plan/partition.c. */
static void add_distinct_scatter(bz_pipeline *pipeline, int64_t elements) {
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    const bz_shape *updates = &node->inputs[2]->shape;
    int last = node->shape.rank - 1;
    int64_t count = define_updates(pipeline);
    bz_define_offset(pipeline, "INDEX_OFFSET", &p->inputs[1], updates, ~0U);
    bool shares_index = node->as.scatter.axis != last && p->inputs[1].strides[last].factor == 0;
    int lanes = bz_view_packet(p->graph, &p->outputs[0], shares_index ? BZ_PACKET_BYTES : 1);
    for (int k = 2; k < p->input_count; k += node->input_count)
        lanes = bz_view_packet(p->graph, &p->inputs[k], lanes);
    bz_define(pipeline, "LANES", "%d", lanes);
    bz_define(pipeline, "PACKET", "bz_packet%d", lanes * bz_dtype(node->type)->size);
    bz_define(pipeline, "TWINS", "%d", p->output_count > 1);
    if (p->output_count > 1) {
        bz_define_offset(pipeline, "SECOND_DATA_OFFSET", &p->inputs[3], &node->shape, ~0U);
        bz_define_offset(pipeline, "SECOND_UPDATE_OFFSET", &p->inputs[5], updates, ~0U);
        bz_define(pipeline, "UNDO_LOG_SIZE", "%zu", bz_undo_log_size((size_t)count, node->type));
    }
    bz_stage stage = {"scatter", bz_ceil_div(elements, THREADS), THREADS, p->output_count, .only_copies = true};
    bz_pipeline_add(pipeline, stage, bz_text_of_fuser_scatter_distinct);
    stage = (bz_stage){"scatter", bz_max(bz_ceil_div(count / lanes, THREADS), 1), THREADS, p->output_count,
                       .first_turn = 1};
    bz_pipeline_add(pipeline, stage, bz_text_of_fuser_scatter_distinct);
}

/* NOTE_OLD(entry, at) and NOTE_NOTHING(entry) fill the undo log, if the launch has one. */
static void define_undo_log(bz_pipeline *pipeline, int64_t elements) {
    bz_value node = pipeline->problem->anchor;
    size_t entries = (size_t)bz_shape_bound(pipeline->graph, &node->inputs[2]->shape);
    pipeline->undo_entries = elements < UINT32_MAX ? entries : 0;
    bz_define(pipeline, "NOTE_NOTHING(entry)", "%s", "if (undo_log) ((bz_u32 *)undo_log)[entry] = ~0u");
    bz_define(pipeline, "NOTE_OLD(entry, at)",
              "if (undo_log) ((bz_u32 *)undo_log)[entry] = (bz_u32)(at), ((%s *)(undo_log + %zu))[entry] = out0[at]",
              bz_say_stored_type(node->type).text, bz_undo_values_at(entries));
}

/* In the ordered kernel every thread reads all of a line's indices, which is slow when they are many. */
void bz_add_scatter(bz_pipeline *pipeline) {
    enum { FEW_UPDATES = 256 };
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    int axis = node->as.scatter.axis;
    bz_reduction kind = node->as.scatter.kind;
    int64_t elements = bz_define_count(pipeline, "ELEMENTS", &node->shape, ~0U);
    int64_t size = bz_define_count(pipeline, "SIZE", &node->shape, 1U << axis);
    bz_define_offset(pipeline, "DATA_OFFSET", &p->inputs[0], &node->shape, ~0U);
    define_undo_log(pipeline, elements);
    bz_define(pipeline, "COMBINE(a, b)", "%s",
              kind == BZ_REDUCE_LAST ? "(b)" : bz_say_combination(kind, node->type, "a", "b").text);
    if (node->as.scatter.is_distinct)
        add_distinct_scatter(pipeline, elements);
    else if (bz_dim_bound(p->graph, bz_size(node->inputs[2], axis)) <= FEW_UPDATES ||
             (p->deterministic && rounds_in_order(node)))
        add_ordered_scatter(pipeline, elements, size);
    else if (replaces_few_rows(p))
        add_row_scatter(pipeline, elements, size);
    else
        add_atomic_scatter(pipeline, elements);
}

/* Returns how many lines the input has, and in `size` how long they are. */
static int64_t define_input_and_result(bz_pipeline *pipeline, int axis, int64_t *size) {
    const bz_problem *p = pipeline->problem;
    const bz_shape *shape = &p->anchor->inputs[0]->shape;
    bz_view result = bz_view_dense(p->graph, p->anchor);
    define_lines(pipeline, "X", &p->inputs[0], shape, axis);
    define_lines(pipeline, "RESULT", &result, shape, axis);
    *size = bz_define_count(pipeline, "SIZE", shape, 1U << axis);
    return bz_define_count(pipeline, "LINES", shape, ~(1U << axis));
}

void bz_add_scan(bz_pipeline *pipeline) {
    bz_value node = pipeline->problem->anchor;
    int64_t size, lines = define_input_and_result(pipeline, node->as.scan.axis, &size);
    int segments = threads_per_line(pipeline, lines, bz_min(size / 4, THREADS));
    bz_define(pipeline, "SEGMENTS", "%d", segments);
    bz_define(pipeline, "EXCLUSIVE", "%d", node->as.scan.exclusive);
    bz_define(pipeline, "REVERSE", "%d", node->as.scan.reverse);
    bz_define(pipeline, "IDENTITY", "%s", bz_say_identity(node->as.scan.kind, node->type).text);
    bz_define(pipeline, "COMBINE(a, b)", "%s", bz_say_combination(node->as.scan.kind, node->type, "a", "b").text);
    bz_pipeline_add(pipeline, (bz_stage){"scan", bz_ceil_div(lines, THREADS / segments), THREADS},
                    bz_text_of_fuser_scan);
}

void bz_add_argsort(bz_pipeline *pipeline) {
    enum { RUN = 256 };
    bz_value node = pipeline->problem->anchor;
    int64_t size, lines = define_input_and_result(pipeline, node->as.sort.axis, &size);
    int turns = 1;
    while ((int64_t)RUN << (turns - 1) < size)
        turns++;
    bz_define(pipeline, "RUN", "%d", RUN);
    bz_define(pipeline, "TURNS", "%d", turns);
    bz_define(pipeline, "DESCENDING", "%d", node->as.sort.descending);
    bz_define(pipeline, "KEY_TYPE", "bz_%s", bz_held_suffix(node->inputs[0]->type));
    bz_define_dim(pipeline, "KEPT", node->shape.dims[node->as.sort.axis]);
    pipeline->largest_index *= 2;
    pipeline->workspace = (size_t)(2 * lines * size) * sizeof(int64_t);
    bz_pipeline_add(pipeline, (bz_stage){"argsort", bz_ceil_div(lines * size, THREADS), THREADS, .turns = turns},
                    bz_text_of_fuser_argsort);
}
