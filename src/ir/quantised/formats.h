/* The formats of quantised weights. A new one is a row here and a function in unpack.cuh. */
#ifndef BZ_IR_QUANTISED_FORMATS_H
#define BZ_IR_QUANTISED_FORMATS_H

#include "ir/graph.h"

/* The unpacker's name, then the fields of bz_format. */
#define BZ_FORMATS(ROW)                             \
    ROW(uint2, "uint2", 16, 4, .bits = 2)           \
    ROW(uint4, "uint4", 16, 8, .bits = 4)           \
    ROW(uint8, "uint8", 16, 16, .bits = 8)          \
    ROW(e2m1, "e2m1", 16, 8, .bits = 0)             \
    ROW(fp4, "bnb:fp4", 16, 8, .bits = 0)           \
    ROW(nf4, "bnb:nf4", 16, 8, .bits = 0)           \
    ROW(q4_0, "gguf:q4_0", 32, 18, .bits = 4, true) \
    ROW(q4_1, "gguf:q4_1", 32, 20, .bits = 0)       \
    ROW(q5_0, "gguf:q5_0", 32, 22, .bits = 0)       \
    ROW(q5_1, "gguf:q5_1", 32, 24, .bits = 0)       \
    ROW(q8_0, "gguf:q8_0", 32, 34, .bits = 8, true) \
    ROW(q8_1, "gguf:q8_1", 32, 36, .bits = 8, true) \
    ROW(iq4_nl, "gguf:iq4_nl", 32, 18, .bits = 0)   \
    ROW(mxfp4, "gguf:mxfp4", 32, 17, .bits = 0)     \
    ROW(q2_k, "gguf:q2_k", 256, 84, .bits = 0)      \
    ROW(q3_k, "gguf:q3_k", 256, 110, .bits = 0)     \
    ROW(q4_k, "gguf:q4_k", 256, 144, .bits = 0)     \
    ROW(q5_k, "gguf:q5_k", 256, 176, .bits = 0)     \
    ROW(q6_k, "gguf:q6_k", 256, 210, .bits = 0)     \
    ROW(iq4_xs, "gguf:iq4_xs", 256, 136, .bits = 0)

#define BZ_NUMBER_FORMAT(id, ...) BZ_FORMAT_##id,
/* Format 0 has no packing: each code is an element of a type of one byte. */
enum { BZ_FORMAT_ELEMENTS, BZ_FORMATS(BZ_NUMBER_FORMAT) BZ_FORMAT_END };
#undef BZ_NUMBER_FORMAT
enum { BZ_UNPACKED_AT_ONCE = 16, BZ_MOST_FORMAT_WEIGHTS = 256, BZ_MOST_FORMAT_BYTES = 256 };

/* Stores the numbers of `count` blocks that lie one after another. */
typedef void bz_unpacker(const uint8_t *blocks, int64_t count, float *to);

typedef struct bz_format {
    const char *name;
    int weights, bytes; /* of a block */
    int bits;           /* if not 0, its numbers are evenly spaced codes of so many bits: from 0 up, or else */
    bool has_scale;     /* signed, and times the float16 with which the block begins */
    const char *unpacker_name;
    bz_unpacker *unpack;
} bz_format;

const bz_format *bz_format_of(int format);
int bz_format_named(const char *name); /* -1 if there is none */

/* The inputs of BZ_OP_DEQUANTISE. */
enum { BZ_CODES, BZ_SCALES, BZ_ZEROS, BZ_FACTORS, BZ_QUANTISED_INPUTS };

/* What it takes to compute the rows of a BZ_OP_DEQUANTISE on the host. */
typedef struct bz_dequantiser {
    bz_value node;
    const bz_format *format;
    bz_unpacker *unpack; /* the format's, which the owner may replace by a faster copy */
    /* What each byte stands for in BZ_FORMAT_ELEMENTS, and in scales of one byte. */
    float elements[256], scales[256];
} bz_dequantiser;

void bz_dequantiser_start(bz_dequantiser *d, bz_value node);
/* `count` weights of a row from `first` on, which is a multiple of the format's block. `inputs` are the node's, with
 * any strides and alignment, and `row` counts through all their axes but the last. */
void bz_dequantise_row(const bz_dequantiser *d, const bz_tensor *inputs, int64_t row, int64_t first, int64_t count,
                       float *to);

/* One row of an input. */
typedef struct bz_input_row {
    braze_dtype type;
    const uint8_t *data;
    int64_t step; /* in bytes; 0 where it broadcasts */
} bz_input_row;

/* Of `input`, which broadcasts to the rows of `codes`. */
bz_input_row bz_row_of_input(const bz_tensor *input, const bz_tensor *codes, int64_t row);
float bz_row_element(bz_input_row row, int64_t index);
/* The same for the node's zero points, which may be packed. */
float bz_row_zero(bz_value node, bz_input_row row, int64_t index);

#endif
