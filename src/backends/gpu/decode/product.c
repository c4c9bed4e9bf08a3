/* Fitting decode/rows.cuh to a GEMV: a product of a few rows by constant weights. */
#include "backends/operands/product.h"
#include "backends/gpu/decode/decode.h"
#include "fusion/lanes.h"
#include "fusion/stride.h"

#include <string.h>

extern const char bz_text_of_decode_rows[];

enum {
    THREADS = 128,
    MOST_ROWS = 4,       /* more are for tensor cores, */
    MOST_CODED_ROWS = 8, /* unless the weights would first have to be expanded */
    WIDEST_TEAM = 32,
    MOST_LANES = 8,
    MOST_CODES = 32,         /* in a unit */
    PACKETS_IN_FLIGHT = 8,   /* for each thread */
    RESIDENT_THREADS = 1024, /* on an SM */
};

typedef struct recipe {
    int32_t team, columns;
} recipe;

typedef struct sizes {
    int64_t rows, depth, columns;
    int lanes; /* elements in a packet of the rows */
    int unit;  /* weights in a packet of theirs */
    bool is_coded;
    bz_blocks blocks;
} sizes;

static sizes measure(const bz_problem *p) {
    bz_error ignored;
    bz_value w = p->inputs[1].value;
    sizes s = {0, bz_size(w, -2).constant, bz_size(w, -1).constant};
    s.rows = bz_shape_bound(p->graph, &p->anchor->shape) / s.columns;
    s.is_coded = bz_find_blocks(p, &s.blocks, &ignored);
    s.lanes = bz_view_packet(p->graph, &p->inputs[0], MOST_LANES);
    s.unit = s.is_coded
                 ? (int)bz_min(bz_multiple_of(s.blocks.size), bz_min(MOST_CODES, 8 * BZ_PACKET_BYTES / s.blocks.bits))
                 : s.lanes;
    return s;
}

static void offer(recipe r, bz_choices *choices) {
    bz_choices_add(choices, &r, sizeof r, "GEMV, %d threads to %d column%s", r.team, r.columns,
                   r.columns > 1 ? "s" : "");
}

bool bz_propose_few_rows(const bz_gpu_properties *gpu, const bz_problem *p, bz_choices *choices, bz_error *err) {
    if (!bz_has_one_matrix(p))
        return bz_decline(err, "the weights are not one constant matrix");
    sizes s = measure(p);
    if (s.rows > (s.is_coded ? MOST_CODED_ROWS : MOST_ROWS))
        return bz_decline(err, "it can have %" PRId64 " rows", s.rows);
    if (s.depth > 1 && !bz_stride_is(&p->inputs[0].strides[p->anchor->shape.rank - 1], 1))
        return bz_decline(err, "the rows are not contiguous");
    /* Once there are threads enough for the whole GPU, each is given more to load, and shares the rows among columns.
     */
    int64_t units = s.depth / s.unit, enough = (int64_t)gpu->processors * RESIDENT_THREADS;
    recipe r = {WIDEST_TEAM, 1};
    while (r.team > 1 &&
           (r.team >= 2 * units || (s.columns * r.team >= 2 * enough && r.team > 8 && units < 8 * (int64_t)r.team)))
        r.team /= 2;
    while (r.columns < (s.is_coded ? 4 : s.rows > 1 ? 2 : 1) && s.columns * r.team / r.columns >= enough / 2)
        r.columns *= 2;
    offer(r, choices);
    for (int32_t columns = 1; columns <= 4; columns *= 4)
        for (int32_t team = WIDEST_TEAM; team >= 8; team /= 4)
            offer((recipe){team, columns}, choices);
    return true;
}

void bz_add_few_rows(bz_pipeline *pipeline, const bz_choice *choice) {
    const bz_problem *p = pipeline->problem;
    recipe r;
    memcpy(&r, choice->recipe, sizeof r);
    sizes s = measure(p);
    const bz_shape *shape = &p->anchor->shape;
    unsigned row_axes = bz_axes(0, shape->rank - 1);
    if (s.is_coded)
        bz_define_blocks(pipeline, &s.blocks);
    else
        pipeline->failed |=
            !(pipeline->packed = bz_blas_fetch_weights(pipeline->env, p, BZ_BLAS_BY_COLUMNS, pipeline->err));
    int64_t turns = bz_ceil_div(s.depth / s.unit, r.team), most = bz_max(PACKETS_IN_FLIGHT / r.columns, 1);
    bz_define_packet(pipeline, p->anchor->type, s.lanes);
    bz_define_count(pipeline, "SIZE_M", shape, row_axes);
    bz_define_dim(pipeline, "SIZE_N", bz_dim_of(s.columns));
    bz_define_dim(pipeline, "UNITS", bz_dim_of(s.depth / s.unit));
    bz_define_offset(pipeline, "ROW_OFFSET", &p->inputs[0], shape, row_axes);
    bz_define(pipeline, "ROWS", "%d", (int)s.rows);
    bz_define(pipeline, "UNIT", "%d", s.unit);
    bz_define(pipeline, "WEIGHT_PACKET", "bz_packet%d",
              s.is_coded ? s.unit * s.blocks.bits / 8 : s.unit * (int)bz_dtype_size(p->anchor->type));
    bz_define(pipeline, "TEAM", "%d", r.team);
    bz_define(pipeline, "COLUMNS", "%d", r.columns);
    bz_define(pipeline, "BATCH", "%d", (int)bz_ceil_div(turns, bz_ceil_div(turns, most)));
    int64_t threads = bz_ceil_div(s.columns, r.columns) * r.team;
    bz_pipeline_add(pipeline, (bz_stage){"few_rows", bz_ceil_div(threads, THREADS), THREADS}, bz_text_of_decode_rows);
}
