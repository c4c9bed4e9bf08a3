#include "backends/cpu/tile/placing.h"

#include "backends/cpu/general/general.h"
#include "backends/cpu/tile/block.h"

enum {
    FEW_PARTS = 4,
    SMALL_PLANE = 4096,    /* elements */
    JOINED_PIECE = 131072, /* bytes of a concat's result, which stay in the second cache while each part is added */
    BYTES_PER_CYCLE = 8,
};

typedef struct kernel {
    bz_kernel base;
    bz_pool *pool;
    const bz_vector_primitives *vectors;
    bz_value node;
    int operands[]; /* for each of the node's inputs */
} kernel;

/* The result as rows of elements. A piece is several whole rows, or part of one. */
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

static bool pads_small_planes(const bz_problem *p, bz_value pad) {
    bz_value x = pad->inputs[0];
    if (pad->shape.rank < 3 || pad->inputs[1]->op != BZ_OP_CONSTANT || operand_of(p, x) < 0)
        return false;
    int64_t elements = 1;
    for (int first = plane_axis(pad), axis = first; axis < pad->shape.rank; axis++) {
        bz_dim before = pad->as.before[axis], from = x->shape.dims[axis], to = pad->shape.dims[axis];
        if (before.scale || from.scale || to.scale || before.constant < 0 || from.constant == 0 ||
            before.constant + from.constant > to.constant || to.constant > SMALL_PLANE / elements ||
            (axis > first + 1 && !is_untouched(pad, axis)))
            return false;
        elements *= to.constant;
    }
    return true;
}

bool bz_placing_suits(const bz_problem *p) {
    bz_value node = placed_node(p);
    if (p->output_count != 1 || operand_of(p, p->outputs[0].value) >= 0 || node->type != p->outputs[0].value->type)
        return false;
    if (node->op == BZ_OP_PAD)
        return pads_small_planes(p, node);
    bool suits = node->op == BZ_OP_CONCAT && node->input_count > FEW_PARTS;
    for (int k = 0; suits && k < node->input_count; k++)
        suits = operand_of(p, node->inputs[k]) >= 0;
    return suits;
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
        for (int part = 0; part < node->input_count && start < right; part++) {
            int64_t width = inner * bz_dim_at(node->inputs[part]->shape.dims[node->as.axis], j->launch->extents);
            int64_t column = bz_max(left, start), columns = bz_min(right, start + width) - column;
            if (columns > 0) {
                char *in = j->launch->inputs[j->k->operands[part]].data;
                bz_tile_block from = {in + (top * width + column - start) * size, width * size, size};
                bz_tile_block to = {bz_element(&j->result, top * j->width + column), j->width * size, size};
                bz_tile_block_copy(j->k->vectors, to, from, rows, columns, size);
            }
            start += width;
        }
    }
}

/* Each row of the job is a plane. A piece is filled all over, and the input is then copied onto it. */
static void pad_pieces(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const job *j = state;
    bz_value node = j->k->node;
    int axis = plane_axis(node);
    int64_t size = j->size, inner = bz_dims_product(&j->result, axis + 2, j->result.rank);
    int64_t rows = node->inputs[0]->shape.dims[axis].constant, pitch = j->result.dims[axis + 1] * inner;
    int64_t columns = node->inputs[0]->shape.dims[axis + 1].constant * inner;
    int64_t corner = node->as.before[axis].constant * pitch + node->as.before[axis + 1].constant * inner;
    char *in = j->launch->inputs[j->k->operands[0]].data;
    for (int64_t piece = first; piece < end; piece++) {
        int64_t top = piece * j->piece_height, planes = bz_min(j->piece_height, j->height - top);
        bz_tile_block_copy(j->k->vectors, (bz_tile_block){bz_element(&j->result, top * j->width), 0, size},
                           (bz_tile_block){(char *)node->inputs[1]->data}, 1, planes * j->width, size);
        for (int64_t plane = top; plane < top + planes; plane++) {
            bz_tile_block to = {bz_element(&j->result, plane * j->width + corner), pitch * size, size};
            bz_tile_block from = {in + plane * rows * columns * size, columns * size, size};
            bz_tile_block_copy(j->k->vectors, to, from, rows, columns, size);
        }
    }
}

static bool launch_kernel(bz_kernel *base, const bz_launch *launch, bz_error *err) {
    (void)err;
    const kernel *k = (const kernel *)base;
    bz_value node = k->node;
    bool pads = node->op == BZ_OP_PAD;
    int axis = pads ? plane_axis(node) : node->as.axis;
    job j = {k, launch, bz_shape_tensor(&node->shape, launch->extents, node->type, launch->outputs[0].data)};
    j.size = bz_dtype_size(node->type);
    j.height = bz_dims_product(&j.result, 0, axis);
    j.width = bz_dims_product(&j.result, axis, j.result.rank);
    if (j.width == 0)
        return true;
    int64_t room = pads ? SMALL_PLANE : JOINED_PIECE / j.size;
    j.piece_width = bz_min(j.width, room);
    j.piece_height = room / j.piece_width;
    bz_share_range(k->pool, bz_ceil_div(j.height, j.piece_height) * bz_ceil_div(j.width, j.piece_width),
                   room * j.size / BYTES_PER_CYCLE, pads ? pad_pieces : join_pieces, &j);
    return true;
}

static void destroy(bz_kernel *base) { bz_free(base); }

bz_kernel *bz_placing_create(bz_pool *pool, const bz_problem *p, bz_error *err) {
    bz_value node = placed_node(p);
    kernel *k = bz_allocate(1, sizeof *k + (size_t)node->input_count * sizeof k->operands[0], err);
    if (!k)
        return NULL;
    k->base = (bz_kernel){.launch = launch_kernel, .destroy = destroy, .is_reentrant = true};
    k->pool = pool;
    k->vectors = BZ_ISA_PICK(bz_tile_vectors, bz_isa_current());
    k->node = node;
    for (int i = 0; i < node->input_count; i++)
        k->operands[i] = operand_of(p, node->inputs[i]);
    return &k->base;
}
