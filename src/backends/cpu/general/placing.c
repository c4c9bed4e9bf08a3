#include "backends/cpu/general/placing.h"

#include "backends/cpu/general/general.h"
#include "backends/cpu/tile/block.h"

enum {
    FEW_PARTS = 4,
    PADDED_PIECE = 4096,   /* elements */
    JOINED_PIECE = 131072, /* bytes of a concat's result, which stay in the second cache while each part is added */
    BYTES_PER_CYCLE = 8,
};

typedef struct part {
    int operand;
    bz_dim length; /* along a concat's axis */
} part;

typedef struct kernel {
    bz_kernel base;
    bz_pool *pool;
    const bz_vector_primitives *vectors;
    bz_value node;
    int part_count;
    part parts[]; /* a pad has one */
} kernel;

/* The result as rows of elements, each of which is a plane in a pad. A piece is several whole rows, or part of one. */
typedef struct job {
    const kernel *k;
    const bz_launch *launch;
    bz_tensor result;
    int64_t size, height, width, piece_height, piece_width;
} job;

static int operand_of(const bz_problem *p, bz_value v) {
    for (int k = 0; k < p->input_count; k++)
        if (p->inputs[k].value == v)
            return bz_view_is_dense(p->graph, &p->inputs[k]) ? k : -1;
    return v->op == BZ_OP_RESHAPE ? operand_of(p, v->inputs[0]) : -1;
}

static bz_value placed_node(const bz_problem *p) {
    bz_value node = p->outputs[0].value;
    while (node->op == BZ_OP_RESHAPE)
        node = node->inputs[0];
    return node;
}

static bool is_untouched(bz_value pad, int axis) {
    return bz_dim_is(pad->as.before[axis], 0) && bz_dim_same(pad->shape.dims[axis], pad->inputs[0]->shape.dims[axis]);
}

/* A plane begins with the first padded axis. The one after it may be padded too. */
static int plane_axis(bz_value pad) {
    int axis = 0;
    while (axis < pad->shape.rank - 2 && is_untouched(pad, axis))
        axis++;
    return axis;
}

static bool pads_planes(const bz_problem *p, bz_value pad) {
    bz_value x = pad->inputs[0];
    if (pad->shape.rank < 2 || pad->inputs[1]->op != BZ_OP_CONSTANT || operand_of(p, x) < 0)
        return false;
    for (int first = plane_axis(pad), axis = first; axis < pad->shape.rank; axis++) {
        bz_dim before = pad->as.before[axis], from = x->shape.dims[axis], to = pad->shape.dims[axis];
        if (before.scale || from.scale || to.scale || before.constant < 0 || from.constant == 0 ||
            before.constant + from.constant > to.constant || (axis > first + 1 && !is_untouched(pad, axis)))
            return false;
    }
    int64_t pitch = 1; /* a row is never shared among threads */
    for (int axis = plane_axis(pad) + 1; axis < pad->shape.rank; axis++)
        pitch *= pad->shape.dims[axis].constant;
    return pitch <= JOINED_PIECE / bz_dtype_size(pad->type);
}

/* Counts the parts of a concat, and of those within it, from `count` on; -1 if one is no operand. `parts` may be NULL.
 */
static int list_parts(const bz_problem *p, bz_value concat, part *parts, int count) {
    for (int k = 0; count >= 0 && k < concat->input_count; k++) {
        bz_value v = concat->inputs[k];
        int operand = operand_of(p, v);
        if (operand >= 0 && parts)
            parts[count] = (part){operand, v->shape.dims[concat->as.axis]};
        if (operand >= 0)
            count++;
        else
            count = v->op == BZ_OP_CONCAT && v->as.axis == concat->as.axis ? list_parts(p, v, parts, count) : -1;
    }
    return count;
}

bool bz_placing_suits(const bz_problem *p) {
    bz_value node = placed_node(p);
    if (p->output_count != 1 || operand_of(p, p->outputs[0].value) >= 0 || node->type != p->outputs[0].value->type)
        return false;
    if (node->op == BZ_OP_PAD)
        return pads_planes(p, node);
    return node->op == BZ_OP_CONCAT && list_parts(p, node, NULL, 0) > FEW_PARTS;
}

static void join_pieces(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const job *j = state;
    bz_value node = j->k->node;
    int64_t size = j->size, across = bz_ceil_div(j->width, j->piece_width);
    int64_t inner = bz_dims_product(&j->result, node->as.axis + 1, j->result.rank);
    for (int64_t piece = first; piece < end; piece++) {
        int64_t top = piece / across * j->piece_height, rows = bz_min(j->piece_height, j->height - top);
        int64_t left = piece % across * j->piece_width, right = left + j->piece_width, start = 0;
        for (const part *p = j->k->parts; p < j->k->parts + j->k->part_count && start < right; p++) {
            int64_t width = inner * bz_dim_at(p->length, j->launch->extents);
            int64_t column = bz_max(left, start), columns = bz_min(right, start + width) - column;
            if (columns > 0) {
                char *in = j->launch->inputs[p->operand].data;
                bz_tile_block from = {in + (top * width + column - start) * size, width * size, size};
                bz_tile_block to = {bz_element(&j->result, top * j->width + column), j->width * size, size};
                bz_tile_block_copy(j->k->vectors, to, from, rows, columns, size);
            }
            start += width;
        }
    }
}

static void fill(const job *j, int64_t start, int64_t pitch, int64_t rows, int64_t columns) {
    if (rows > 0 && columns > 0)
        bz_tile_block_copy(j->k->vectors, (bz_tile_block){bz_element(&j->result, start), pitch * j->size, j->size},
                           (bz_tile_block){(char *)j->k->node->inputs[1]->data}, rows, columns, j->size);
}

/* A piece is `piece_height` rows of one of the input's planes, each with the gap after it. */
static void pad_pieces(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const job *j = state;
    bz_value node = j->k->node;
    int axis = plane_axis(node);
    int64_t size = j->size, inner = bz_dims_product(&j->result, axis + 2, j->result.rank);
    int64_t height = node->inputs[0]->shape.dims[axis].constant, pitch = j->result.dims[axis + 1] * inner;
    int64_t columns = node->inputs[0]->shape.dims[axis + 1].constant * inner,
            down = bz_ceil_div(height, j->piece_height);
    int64_t corner = node->as.before[axis].constant * pitch + node->as.before[axis + 1].constant * inner;
    int64_t tail = corner + (height - 1) * pitch + columns;
    char *in = j->launch->inputs[j->k->parts[0].operand].data;
    for (int64_t piece = first; piece < end; piece++) {
        int64_t plane = piece / down, top = piece % down * j->piece_height,
                rows = bz_min(j->piece_height, height - top);
        int64_t start = plane * j->width + corner + top * pitch, is_last = top + rows == height;
        fill(j, plane * j->width, 0, top == 0, corner);
        bz_tile_block from = {in + (plane * height + top) * columns * size, columns * size, size};
        bz_tile_block_copy(j->k->vectors, (bz_tile_block){bz_element(&j->result, start), pitch * size, size}, from,
                           rows, columns, size);
        fill(j, start + columns, pitch, rows - is_last, pitch - columns);
        fill(j, plane * j->width + tail, 0, is_last, j->width - tail);
    }
}

static bool launch_kernel(bz_kernel *base, const bz_launch *launch, bz_error *err) {
    (void)err;
    const kernel *k = (const kernel *)base;
    bz_value node = k->node;
    int axis = node->op == BZ_OP_PAD ? plane_axis(node) : node->as.axis;
    job j = {k, launch, bz_shape_tensor(&node->shape, launch->extents, node->type, launch->outputs[0].data)};
    j.size = bz_dtype_size(node->type);
    j.height = bz_dims_product(&j.result, 0, axis);
    j.width = bz_dims_product(&j.result, axis, j.result.rank);
    if (j.width == 0)
        return true;
    if (node->op == BZ_OP_PAD) {
        int64_t pitch = j.width / j.result.dims[axis], rows = node->inputs[0]->shape.dims[axis].constant;
        j.piece_height = bz_min(bz_ceil_div(PADDED_PIECE, pitch), rows);
        bz_share_range(k->pool, j.height * bz_ceil_div(rows, j.piece_height),
                       j.piece_height * pitch * j.size / BYTES_PER_CYCLE, pad_pieces, &j);
        return true;
    }
    j.piece_width = bz_min(j.width, JOINED_PIECE / j.size);
    j.piece_height = JOINED_PIECE / j.size / j.piece_width;
    bz_share_range(k->pool, bz_ceil_div(j.height, j.piece_height) * bz_ceil_div(j.width, j.piece_width),
                   JOINED_PIECE / BYTES_PER_CYCLE, join_pieces, &j);
    return true;
}

static void destroy(bz_kernel *base) { bz_free(base); }

bz_kernel *bz_placing_create(bz_pool *pool, const bz_problem *p, bz_error *err) {
    bz_value node = placed_node(p);
    int count = node->op == BZ_OP_PAD ? 1 : list_parts(p, node, NULL, 0);
    kernel *k = bz_allocate(1, sizeof *k + (size_t)count * sizeof(part), err);
    if (!k)
        return NULL;
    k->base = (bz_kernel){.launch = launch_kernel, .destroy = destroy, .is_reentrant = true};
    k->pool = pool;
    k->vectors = BZ_ISA_PICK(bz_tile_vectors, bz_isa_current());
    k->node = node;
    k->part_count = count;
    if (node->op == BZ_OP_PAD)
        k->parts[0].operand = operand_of(p, node->inputs[0]);
    else
        list_parts(p, node, k->parts, 0);
    return &k->base;
}
