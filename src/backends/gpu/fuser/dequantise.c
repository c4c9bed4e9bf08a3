/* Fitting fuser/dequantise.cuh to its operands. */
#include "backends/gpu/fuser/structured.h"
#include "fusion/lanes.h"
#include "fusion/stride.h"
#include "ir/quantised/formats.h"

extern const char bz_text_of_fuser_dequantise[];

enum { THREADS = 256 };

void bz_add_dequantise(bz_pipeline *pipeline) {
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    const bz_format *format = bz_format_of(node->as.quantised.format);
    int last = node->shape.rank - 1;
    int64_t depth = bz_size(node, -1).constant,
            rows = bz_define_count(pipeline, "ROWS", &node->shape, bz_axes(0, last));
    int64_t lanes = bz_min(bz_multiple_of(depth), BZ_PACKET_BYTES / bz_dtype_size(node->type));
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++) {
        bz_define_offset(pipeline, bz_say("ROW%d", i).text, &p->inputs[i], &node->shape, bz_axes(0, last));
        bz_define_stride(pipeline, bz_say("STEP%d", i).text, &p->inputs[i], last);
    }
    bz_define_packet(pipeline, node->type, (int)lanes);
    bz_define_dim(pipeline, "DEPTH", bz_dim_of(depth));
    bz_define_dim(pipeline, "BLOCK", bz_dim_of(node->as.quantised.block));
    bz_define(pipeline, "ZERO_BITS", "%d", node->as.quantised.zero_bits);
    if (format->unpack) {
        bz_define(pipeline, "UNPACK", "%s", format->unpacker_name);
        bz_define(pipeline, "FORMAT_WEIGHTS", "%d", format->weights);
        bz_define(pipeline, "FORMAT_BYTES", "%d", format->bytes);
        bz_define(pipeline, "IS_WHOLE", "%d",
                  depth % format->weights == 0 && bz_stride_is(&p->inputs[0].strides[last], 1));
        bz_define_dim(pipeline, "ROW_BYTES", bz_size(node->inputs[BZ_CODES], -1));
    }
    int64_t threads = rows * bz_ceil_div(depth, BZ_UNPACKED_AT_ONCE);
    bz_pipeline_add(pipeline, (bz_stage){"dequantise", bz_ceil_div(threads, THREADS), THREADS},
                    bz_text_of_fuser_dequantise);
}
