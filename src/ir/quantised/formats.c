/* The table of formats, and the meaning of BZ_OP_DEQUANTISE. */
#include "ir/evaluate/parts.h"
#include "ir/quantised/unpackers.h"

#define DESCRIBE(id, ...) {__VA_ARGS__, .unpacker_name = "bz_unpack_" #id, .unpack = unpack_##id},
static const bz_format formats[BZ_FORMAT_END] = {{"elements", BZ_UNPACKED_AT_ONCE, BZ_UNPACKED_AT_ONCE},
                                                 BZ_FORMATS(DESCRIBE)};

const bz_format *bz_format_of(int format) { return &formats[format]; }

int bz_format_named(const char *name) {
    int format = BZ_FORMAT_END - 1;
    while (format >= 0 && strcmp(formats[format].name, name) != 0)
        format--;
    return format;
}

bz_input_row bz_row_of_input(const bz_tensor *input, const bz_tensor *codes, int64_t row) {
    int last = input->rank - 1;
    int64_t size = bz_dtype_size(input->type), offset = 0;
    for (int axis = last - 1; axis >= 0; axis--) {
        offset += input->dims[axis] == 1 ? 0 : (axis ? row % codes->dims[axis] : row) * input->strides[axis];
        row = axis ? row / codes->dims[axis] : 0;
    }
    return (bz_input_row){input->type, (const uint8_t *)input->data + offset * size,
                          input->dims[last] == 1 ? 0 : input->strides[last] * size};
}

static float real_of(braze_dtype type, const void *element) {
    bz_scalar x = bz_scalar_load(type, element);
    return bz_is_float(type) ? (float)x.real : (float)x.integer;
}

float bz_row_element(bz_input_row row, int64_t index) {
    const uint8_t *at = row.data + index * row.step;
    switch (row.type) {
    case BRAZE_FLOAT32: return bz_f32_of_bits(bz_word_at(at));
    case BRAZE_FLOAT16: return bz_half_at(at);
    case BRAZE_UINT8: return *at;
    default: return real_of(row.type, at);
    }
}

float bz_row_zero(bz_value node, bz_input_row row, int64_t index) {
    int bits = node->as.quantised.zero_bits;
    return bits ? (float)(row.data[index * bits / 8 * row.step] >> index * bits % 8 & ((1 << bits) - 1))
                : bz_row_element(row, index);
}

void bz_dequantiser_start(bz_dequantiser *d, bz_value node) {
    d->node = node;
    d->format = &formats[node->as.quantised.format];
    d->unpack = d->format->unpack;
    braze_dtype type = node->inputs[BZ_CODES]->type;
    for (int byte = 0; !d->unpack && byte < (int)BZ_COUNT(d->elements); byte++)
        d->elements[byte] = real_of(type, &(uint8_t){(uint8_t)byte});
    type = node->inputs[BZ_SCALES]->type;
    for (int byte = 0; bz_dtype_size(type) == 1 && byte < (int)BZ_COUNT(d->scales); byte++)
        d->scales[byte] = real_of(type, &(uint8_t){(uint8_t)byte});
}

/* Blocks that are strided or cut short go through a copy. The row has `length` bytes. */
static void unpack(const bz_dequantiser *d, bz_input_row codes, int64_t length, int64_t first, int64_t count,
                   float *to) {
    int64_t weights = d->format->weights, bytes = d->format->bytes, at = first / weights * bytes;
    int64_t whole = codes.step == 1 ? count / weights : 0;
    d->unpack(codes.data + at * codes.step, whole, to);
    for (int64_t block = whole; block * weights < count; block++) {
        uint8_t copy[BZ_MOST_FORMAT_BYTES];
        float numbers[BZ_MOST_FORMAT_WEIGHTS];
        for (int64_t i = 0, from = at + block * bytes; i < bytes; i++, from++)
            copy[i] = from < length ? codes.data[from * codes.step] : 0;
        d->unpack(copy, 1, numbers);
        memcpy(to + block * weights, numbers, (size_t)bz_min(weights, count - block * weights) * sizeof *to);
    }
}

static void rescale(float *w, int64_t count, float zero, float scale) {
    for (; count >= BZ_UNPACKED_AT_ONCE; count -= BZ_UNPACKED_AT_ONCE, w += BZ_UNPACKED_AT_ONCE)
        for (int i = 0; i < BZ_UNPACKED_AT_ONCE; i++)
            w[i] = (w[i] - zero) * scale;
    for (int64_t i = 0; i < count; i++)
        w[i] = (w[i] - zero) * scale;
}

void bz_dequantise_row(const bz_dequantiser *d, const bz_tensor *inputs, int64_t row, int64_t first, int64_t count,
                       float *to) {
    bz_input_row in[BZ_QUANTISED_INPUTS];
    for (int i = 0; i < BZ_QUANTISED_INPUTS; i++)
        in[i] = bz_row_of_input(&inputs[i], inputs, row);
    if (d->unpack)
        unpack(d, in[BZ_CODES], inputs->dims[inputs->rank - 1], first, count, to);
    for (int64_t i = 0; !d->unpack && i < count; i++)
        to[i] = d->elements[in[BZ_CODES].data[(first + i) * in[BZ_CODES].step]];
    int64_t size = d->node->as.quantised.block;
    float factor = bz_row_element(in[BZ_FACTORS], 0), zero = bz_row_element(in[BZ_ZEROS], 0);
    bool has_byte_scales = bz_dtype_size(in[BZ_SCALES].type) == 1;
    for (int64_t block = first / size, at = 0, end; at < count; at = end, block++) {
        zero = in[BZ_ZEROS].step || d->node->as.quantised.zero_bits ? bz_row_zero(d->node, in[BZ_ZEROS], block) : zero;
        float scale = factor * (has_byte_scales ? d->scales[in[BZ_SCALES].data[block * in[BZ_SCALES].step]]
                                                : bz_row_element(in[BZ_SCALES], block));
        end = bz_min((block + 1) * size - first, count);
        if (zero != 0 || scale != 1)
            rescale(to + at, end - at, zero, scale);
    }
}

void bz_evaluate_dequantise(const bz_evaluation *e) {
    bz_dequantiser d;
    bz_dequantiser_start(&d, e->node);
    bz_walk result = bz_walk_over(e->result, e->result);
    int64_t depth = e->result->dims[e->result->rank - 1], rows = bz_tensor_count(e->result) / depth;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t first = 0; first < depth; first += BZ_MOST_FORMAT_WEIGHTS) {
            float weights[BZ_MOST_FORMAT_WEIGHTS];
            int64_t count = bz_min(BZ_MOST_FORMAT_WEIGHTS, depth - first);
            bz_dequantise_row(&d, e->inputs, row, first, count, weights);
            for (int64_t i = 0; i < count; i++, bz_walk_next(&result))
                bz_walk_store(&result, 0, (bz_scalar){.real = weights[i]});
        }
}
