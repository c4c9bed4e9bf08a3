/* Matrix products of dense operands in any compute type. */
#include "backends/cpu/general/general.h"

#include <string.h>

enum { ROWS = 32, COLUMNS = 128, DEPTH = 32 }; /* a block of the second operand stays in the first cache for ROWS */

typedef struct product {
    const bz_general *k;
    const bz_tensor *a, *b, *out;
    int64_t height, width, depth, blocks_down, blocks_across;
} product;

static void multiply_blocks(const void *state, int64_t first, int64_t end, int thread) {
    (void)thread;
    const product *p = state;
    int64_t size = bz_dtype_size(p->out->type);
    for (int64_t block = first; block < end; block++) {
        int64_t left = block % p->blocks_across * COLUMNS, top = block / p->blocks_across % p->blocks_down * ROWS;
        int64_t batch = block / p->blocks_across / p->blocks_down;
        int64_t rows = bz_min(ROWS, p->height - top), columns = bz_min(COLUMNS, p->width - left);
        int64_t a = bz_offset_at(p->a, p->out->dims, p->out->rank - 2, batch) + top * p->depth;
        int64_t b = bz_offset_at(p->b, p->out->dims, p->out->rank - 2, batch) + left;
        char *out = bz_element(p->out, (batch * p->height + top) * p->width + left);
        for (int64_t row = 0; row < rows; row++)
            memset(out + row * p->width * size, 0, (size_t)(columns * size));
        for (int64_t at = 0; at < p->depth; at += DEPTH) {
            const char *factors = bz_element(p->a, a + at), *lines = bz_element(p->b, b + at * p->width);
            for (int64_t row = 0; row < rows; row++)
                p->k->lines->add_scaled(out + row * p->width * size, factors + row * p->depth * size, lines, p->width,
                                        bz_min(DEPTH, p->depth - at), columns);
        }
    }
}

static void run(const bz_general *k) {
    const bz_tensor *a = &k->launch->inputs[0];
    bz_tensor out = bz_general_result(k);
    product p = {k, a, a + 1, &out, out.dims[out.rank - 2], out.dims[out.rank - 1], a->dims[a->rank - 1]};
    p.blocks_down = bz_ceil_div(p.height, ROWS);
    p.blocks_across = bz_ceil_div(p.width, COLUMNS);
    bz_share_range(k->pool, bz_dims_product(&out, 0, out.rank - 2) * p.blocks_down * p.blocks_across,
                   bz_min(p.height, ROWS) * bz_min(p.width, COLUMNS) * p.depth / 4, multiply_blocks, &p);
}

const bz_general_method bz_general_matmul = {"blocked loops", .run = run};
