/* What the general kernels share: their launch, their threads and a strided copy. */
#include "backends/cpu/general/general.h"

#include "backends/cpu/tile/block.h"

enum { TASK_CYCLES = 16384, TASKS_PER_THREAD = 8, STRIP = 1024, LINE = 64 };

typedef struct sharing {
    bz_range_task *range;
    const void *state;
    int64_t count, tasks;
} sharing;

static void run_share(void *argument, int64_t task, int thread) {
    const sharing *s = argument;
    s->range(s->state, s->count * task / s->tasks, s->count * (task + 1) / s->tasks, thread);
}

void bz_share_range(bz_pool *pool, int64_t count, int64_t cycles, bz_range_task *range, const void *state) {
    int64_t threads = bz_pool_size(pool), worthwhile = count / bz_ceil_div(TASK_CYCLES, bz_max(cycles, 1));
    sharing s = {range, state, count, bz_max(bz_min(worthwhile, threads > 1 ? threads * TASKS_PER_THREAD : 1), 1)};
    if (count > 0)
        bz_pool_run(pool, s.tasks, run_share, &s);
}

/* The source is seen as lines along its last axis. A piece is part of one line, or several whole ones. */
typedef struct copying {
    const bz_vector_primitives *vectors;
    const bz_tensor *to;
    bz_tensor from;
    int64_t height, width, piece_height, pieces_down, pieces_across;
} copying;

static void copy_pieces(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const copying *c = state;
    const bz_tensor *from = &c->from;
    const bz_operation cast = {BZ_CAST, from->type, c->to->type};
    bz_primitive *convert = cast.from == cast.to ? NULL : bz_routine_convert(c->vectors, cast.from, cast.to).primitive;
    int64_t size = bz_dtype_size(from->type), staged[STRIP];
    int64_t pitch = from->strides[from->rank - 2], step = from->strides[from->rank - 1];
    for (int64_t piece = first; piece < end; piece++) {
        int64_t column = piece % c->pieces_across * STRIP, band = piece / c->pieces_across;
        int64_t row = band % c->pieces_down * c->piece_height, plane = band / c->pieces_down;
        int64_t rows = bz_min(c->piece_height, c->height - row), columns = bz_min(STRIP, c->width - column);
        char *in =
            bz_element(from, bz_offset_at(from, from->dims, from->rank - 2, plane) + row * pitch + column * step);
        char *out = bz_element(c->to, (plane * c->height + row) * c->width + column);
        bz_tile_block packed = {convert ? (char *)staged : out, columns * size, size};
        bz_tile_block_copy(c->vectors, packed, (bz_tile_block){in, pitch * size, step * size}, rows, columns, size);
        if (convert)
            convert(&(bz_strip){.out = out, .in = {staged}, .count = rows * columns, .operation = &cast});
    }
}

/* The same elements in as few axes as the strides allow, but at least two. */
static bz_tensor merged(const bz_tensor *t) {
    bz_tensor m = {.type = t->type, .rank = 1, .dims = {1}, .data = t->data};
    for (int axis = 0; axis < t->rank; axis++) {
        if (t->dims[axis] == 1)
            continue;
        bool joins = m.dims[m.rank - 1] == 1 || m.strides[m.rank - 1] == t->strides[axis] * t->dims[axis];
        m.dims[m.rank - joins] = t->dims[axis] * (joins ? m.dims[m.rank - 1] : 1);
        m.strides[m.rank - joins] = t->strides[axis];
        m.rank += !joins;
    }
    return m.rank > 1 ? m : (bz_tensor){m.type, 2, {1, m.dims[0]}, {0, m.strides[0]}, m.data};
}

void bz_general_copy(bz_pool *pool, const bz_vector_primitives *vectors, const bz_tensor *to, const bz_tensor *from) {
    if (bz_tensor_count(from) == 0 || to->data == from->data)
        return;
    copying c = {.vectors = vectors, .to = to, .from = merged(from)};
    c.height = c.from.dims[c.from.rank - 2];
    c.width = c.from.dims[c.from.rank - 1];
    c.piece_height = bz_max(STRIP / c.width, 1);
    c.pieces_down = bz_ceil_div(c.height, c.piece_height);
    c.pieces_across = bz_ceil_div(c.width, STRIP);
    int64_t pieces = bz_dims_product(&c.from, 0, c.from.rank - 2) * c.pieces_down * c.pieces_across;
    bz_share_range(pool, pieces, STRIP / 2, copy_pieces, &c);
}

static bool launch_method(bz_kernel *kernel, const bz_launch *launch, bz_error *err) {
    (void)err;
    bz_general k = *(const bz_general *)kernel;
    k.launch = launch;
    k.method->run(&k);
    return true;
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

bz_kernel *bz_general_create(bz_pool *pool, const bz_problem *p, const bz_general_method *method, bz_error *err) {
    bz_general *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    bz_isa isa = bz_isa_current();
    int64_t scratch = method->scratch ? bz_round_up(method->scratch(p), LINE) : 0;
    *k = (bz_general){
        .kernel = {.launch = launch_method,
                   .destroy = destroy,
                   .workspace = (size_t)(scratch * bz_pool_size(pool)),
                   .is_reentrant = true},
        .method = method,
        .node = p->anchor,
        .pool = pool,
        .isa = isa,
        .vectors = BZ_ISA_PICK(bz_tile_vectors, isa),
        .lines = &BZ_ISA_PICK(bz_general_lines, isa)->of[p->inputs[0].value->type],
        .scratch_bytes = scratch,
    };
    return &k->kernel;
}
