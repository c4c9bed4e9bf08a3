/* Scatter, scan and argsort, which treat each line along one axis on its own. */
#include "backends/gpu/fuser/structured.h"

extern const char bz_text_of_fuser_scatter[], bz_text_of_fuser_scatter_atomic[], bz_text_of_fuser_scatter_rows[],
    bz_text_of_fuser_scan[], bz_text_of_fuser_argsort[];

enum { THREADS = 256, THREADS_PER_PROCESSOR = 512 };

/* NAME_LINE(line), where a line of `shape` starts in `view`, and NAME_STEP along it. */
static void define_lines(bz_program *program, const char *name, const bz_view *view, const bz_shape *shape, int axis) {
    bz_define_offset(program, bz_say("%s_LINE", name).text, view, shape, ~(1U << axis));
    bz_define_stride(program, bz_say("%s_STEP", name).text, view, axis);
}

/* A power of two, up to `most`, of threads for each line, so that the GPU is busy. */
static int threads_per_line(const bz_program *program, int64_t lines, int64_t most) {
    int count = 1;
    while (2 * (int64_t)count <= most && lines * count < (int64_t)program->gpu->processors * THREADS_PER_PROCESSOR)
        count *= 2;
    return count;
}

static bool rounds_in_order(bz_value scatter) {
    bz_reduction kind = scatter->as.scatter.kind;
    return bz_is_float(scatter->type) && (kind == BZ_REDUCE_SUM || kind == BZ_REDUCE_PRODUCT);
}

static void add_ordered_scatter(bz_program *program, int64_t elements, int64_t size) {
    const bz_problem *p = program->problem;
    bz_value node = p->anchor;
    const bz_shape *updates = &node->inputs[2]->shape;
    int axis = node->as.scatter.axis;
    int64_t lines = bz_define_count(program, "LINES", updates, ~(1U << axis));
    int owners =
        threads_per_line(program, lines, bz_min(bz_define_count(program, "UPDATES", updates, 1U << axis), size));
    bz_define(program, "OWNERS", "%d", owners);
    bz_define(program, "OWNERS_ARE_NEIGHBOURS", "%d", axis == node->shape.rank - 1);
    define_lines(program, "INDEX", &p->inputs[1], updates, axis);
    define_lines(program, "UPDATE", &p->inputs[2], updates, axis);
    bz_view result = bz_view_dense(p->graph, node);
    define_lines(program, "RESULT", &result, updates, axis);
    bool widens = rounds_in_order(node) && bz_dtype_size(node->type) < 4;
    bz_define(program, "TARGET", "%s", widens ? "((bz_u32 *)workspace)" : "out0");
    bz_define(program, "TARGET_DECODE", "%s", widens ? "bz_decode_float32" : "DECODE");
    bz_define(program, "TARGET_ENCODE", "%s", widens ? "bz_encode_float32" : "ENCODE");
    program->workspace = widens ? (size_t)elements * sizeof(float) : 0;
    int64_t whole = bz_ceil_div(elements, THREADS), updating = bz_ceil_div(lines * owners, THREADS);
    bz_program_add(program, (bz_stage){"scatter", whole, THREADS, .only_copies = !widens}, bz_text_of_fuser_scatter);
    bz_program_add(program, (bz_stage){"scatter", bz_max(updating, 1), THREADS, .first_turn = 1},
                   bz_text_of_fuser_scatter);
    if (widens)
        bz_program_add(program, (bz_stage){"scatter", whole, THREADS, .first_turn = 2}, bz_text_of_fuser_scatter);
}

/* For a kernel with a thread for each update. Returns how many there are. */
static int64_t define_updates(bz_program *program) {
    const bz_problem *p = program->problem;
    const bz_shape *updates = &p->anchor->inputs[2]->shape;
    int axis = p->anchor->as.scatter.axis;
    bz_define_offset(program, "UPDATE_OFFSET", &p->inputs[2], updates, ~0U);
    bz_view result = bz_view_dense(p->graph, p->anchor);
    bz_define_stride(program, "RESULT_STEP", &result, axis);
    result.strides[axis] = (bz_stride){0};
    bz_define_offset(program, "RESULT_LINE", &result, updates, ~0U);
    return bz_define_count(program, "UPDATES", updates, ~0U);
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

static void add_row_scatter(bz_program *program, int64_t elements, int64_t size) {
    static const char copy[] = "BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {\n"
                               "    INDEX_TYPES\n"
                               "    BZ_AWAIT_PREVIOUS();\n"
                               "    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;\n"
                               "    if (id < ELEMENTS) out0[id] = in0[(bz_offset)DATA_OFFSET(id)];\n"
                               "}\n";
    const bz_problem *p = program->problem;
    const bz_shape *updates = &p->anchor->inputs[2]->shape;
    int axis = p->anchor->as.scatter.axis;
    bz_program_add(program, (bz_stage){"copy", bz_ceil_div(elements, THREADS), THREADS, .only_copies = true}, copy);
    int64_t count = define_updates(program);
    bz_define_count(program, "ROWS", updates, 1U << axis);
    bz_define_stride(program, "INDEX_STEP", &p->inputs[1], axis);
    bz_define(program, "ROW_OF(i)", "%s", "");
    bz_print_position(program, "i", updates, ~0U, axis);
    program->workspace = (size_t)size * sizeof(uint32_t);
    bz_program_add(program, (bz_stage){"scatter_rows", bz_ceil_div(count, THREADS), THREADS, .turns = 3},
                   bz_text_of_fuser_scatter_rows);
}

static void add_atomic_scatter(bz_program *program, int64_t elements) {
    const bz_problem *p = program->problem;
    bz_value node = p->anchor;
    const bz_shape *updates = &node->inputs[2]->shape;
    int64_t count = define_updates(program);
    bz_define_offset(program, "INDEX_OFFSET", &p->inputs[1], updates, ~0U);
    const bz_dtype_info *held = bz_dtype(bz_dtype(node->type)->compute);
    bool last_wins = node->as.scatter.kind == BZ_REDUCE_LAST;
    int bytes = !last_wins ? held->size : count < UINT32_MAX ? 4 : 8;
    bz_define(program, "LAST_WINS", "%d", last_wins);
    bz_define(program, "ADDS_FLOATS", "%d", bz_is_float(node->type) && node->as.scatter.kind == BZ_REDUCE_SUM);
    bz_define(program, "WORD", "bz_u%d", 8 * bytes);
    bz_define(program, "WORD_DECODE", "bz_decode_%s", held->name);
    bz_define(program, "WORD_ENCODE", "bz_encode_%s", held->name);
    program->workspace = (size_t)(elements * bytes);
    bz_program_add(program, (bz_stage){"scatter", bz_ceil_div(bz_max(elements, count), THREADS), THREADS, .turns = 3},
                   bz_text_of_fuser_scatter_atomic);
}

/* In the ordered kernel every thread reads all of a line's indices, which is slow when they are many. */
void bz_add_scatter(bz_program *program) {
    enum { FEW_UPDATES = 256 };
    const bz_problem *p = program->problem;
    bz_value node = p->anchor;
    int axis = node->as.scatter.axis;
    bz_reduction kind = node->as.scatter.kind;
    int64_t elements = bz_define_count(program, "ELEMENTS", &node->shape, ~0U);
    int64_t size = bz_define_count(program, "SIZE", &node->shape, 1U << axis);
    bz_define_offset(program, "DATA_OFFSET", &p->inputs[0], &node->shape, ~0U);
    bz_define(program, "COMBINE(a, b)", "%s",
              kind == BZ_REDUCE_LAST ? "(b)" : bz_say_combination(kind, node->type, "a", "b").text);
    if (bz_dim_bound(p->graph, bz_size(node->inputs[2], axis)) <= FEW_UPDATES ||
        (p->deterministic && rounds_in_order(node)))
        add_ordered_scatter(program, elements, size);
    else if (replaces_few_rows(p))
        add_row_scatter(program, elements, size);
    else
        add_atomic_scatter(program, elements);
}

/* Returns how many lines the input has, and in `size` how long they are. */
static int64_t define_input_and_result(bz_program *program, int axis, int64_t *size) {
    const bz_problem *p = program->problem;
    const bz_shape *shape = &p->anchor->inputs[0]->shape;
    bz_view result = bz_view_dense(p->graph, p->anchor);
    define_lines(program, "X", &p->inputs[0], shape, axis);
    define_lines(program, "RESULT", &result, shape, axis);
    *size = bz_define_count(program, "SIZE", shape, 1U << axis);
    return bz_define_count(program, "LINES", shape, ~(1U << axis));
}

void bz_add_scan(bz_program *program) {
    bz_value node = program->problem->anchor;
    int64_t size, lines = define_input_and_result(program, node->as.scan.axis, &size);
    int segments = threads_per_line(program, lines, bz_min(size / 4, THREADS));
    bz_define(program, "SEGMENTS", "%d", segments);
    bz_define(program, "EXCLUSIVE", "%d", node->as.scan.exclusive);
    bz_define(program, "REVERSE", "%d", node->as.scan.reverse);
    bz_define(program, "IDENTITY", "%s", bz_say_identity(node->as.scan.kind, node->type).text);
    bz_define(program, "COMBINE(a, b)", "%s", bz_say_combination(node->as.scan.kind, node->type, "a", "b").text);
    bz_program_add(program, (bz_stage){"scan", bz_ceil_div(lines, THREADS / segments), THREADS}, bz_text_of_fuser_scan);
}

void bz_add_argsort(bz_program *program) {
    enum { RUN = 256 };
    bz_value node = program->problem->anchor;
    int64_t size, lines = define_input_and_result(program, node->as.sort.axis, &size);
    int turns = 1;
    while ((int64_t)RUN << (turns - 1) < size)
        turns++;
    bz_define(program, "RUN", "%d", RUN);
    bz_define(program, "TURNS", "%d", turns);
    bz_define(program, "DESCENDING", "%d", node->as.sort.descending);
    bz_define(program, "KEY_TYPE", "bz_%s", bz_held_suffix(node->inputs[0]->type));
    bz_define_dim(program, "KEPT", node->shape.dims[node->as.sort.axis]);
    program->largest_index *= 2;
    program->workspace = (size_t)(2 * lines * size) * sizeof(int64_t);
    bz_program_add(program, (bz_stage){"argsort", bz_ceil_div(lines * size, THREADS), THREADS, .turns = turns},
                   bz_text_of_fuser_argsort);
}
