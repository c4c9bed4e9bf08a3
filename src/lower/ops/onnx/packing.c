/* ONNX's operators on bits: codes packed into words, and the block formats of GGUF files. */
#include "ir/quantised/quantised.h"
#include "lower/idioms.h"

#include <string.h>

/* Groups of `group` digits below `radix` each take `width` bits. */
typedef struct packing {
    int64_t radix, group, width;
} packing;

static packing packing_of(bz_site *n) {
    int64_t bits = bz_min(bz_attribute_size(n, "bits", 0, 0), 9), limit = 1;
    packing p = {bz_attribute_size(n, "radix", (int64_t)1 << bits, 2), bz_attribute_size(n, "group_size", 1, 1)};
    for (int64_t i = 0; i < p.group; i++)
        if (p.radix > 256 || __builtin_mul_overflow(limit, p.radix, &limit)) {
            bz_reject(n, BRAZE_BAD_MODEL, "codes must fit 8 bits, and a group of them 63 bits");
            return (packing){2, 1, 1};
        }
    p.width = 64 - __builtin_clzll((uint64_t)limit - 1);
    return p;
}

static bz_value place_values(bz_graph *g, int64_t radix, int64_t count) {
    return bz_binary(g, BZ_POW, bz_integer(g, BRAZE_INT64, radix), bz_iota(g, bz_dim_of(count)));
}

/* Each `count` digits along the last axis, the least first, become one int64. */
static bz_value from_digits(bz_graph *g, bz_value x, int64_t radix, int64_t count) {
    int64_t length = bz_dim_number(g, bz_size(x, -1));
    x = bz_pad_axis(g, bz_cast(g, x, BRAZE_INT64), -1, bz_dim_of(0), bz_dim_of(bz_round_up(length, count) - length), 0);
    return bz_sum_along(g, bz_mul(g, bz_split_axis_by(g, x, -1, count), place_values(g, radix, count)), -1);
}

/* The other way. */
static bz_value to_digits(bz_graph *g, bz_value x, int64_t radix, int64_t count) {
    x = bz_div(g, bz_unsqueeze(g, bz_cast(g, x, BRAZE_INT64), -1), place_values(g, radix, count));
    x = bz_binary(g, BZ_REM, x, bz_integer(g, BRAZE_INT64, radix));
    return bz_merge_axes(g, x, x->shape.rank - 2, x->shape.rank);
}

static int64_t word_bits(bz_site *n, braze_dtype type) {
    if (type != BRAZE_UINT8 && type != BRAZE_UINT32)
        bz_reject(n, BRAZE_BAD_MODEL, "words are of type %s, but must be uint8 or uint32", bz_dtype(type)->name);
    return type == BRAZE_UINT32 ? 32 : 8;
}

static void pack(bz_graph *g, bz_site *n) {
    packing p = packing_of(n);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), bz_in(n, 0)->shape.rank);
    braze_dtype type = bz_attribute_dtype(n, "output_type", BRAZE_UINT8);
    bz_value groups = from_digits(g, bz_move_axis(g, bz_in(n, 0), axis, -1), p.radix, p.group);
    bz_value words = from_digits(g, to_digits(g, groups, 2, p.width), 2, word_bits(n, type));
    bz_out(n, 0, bz_move_axis(g, bz_cast(g, words, type), -1, axis));
}

static void unpack(bz_graph *g, bz_site *n) {
    packing p = packing_of(n);
    bz_value x = bz_in(n, 0);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    bz_int_list count = bz_demand_ints(n, bz_only_element(g, bz_in(n, 1), "count"));
    bz_value bits = to_digits(g, bz_move_axis(g, x, axis, -1), 2, word_bits(n, x->type));
    bz_value codes = to_digits(g, from_digits(g, bits, 2, p.width), p.radix, p.group);
    if (count.count)
        bz_out(n, 0, bz_move_axis(g, bz_cast(g, bz_part(g, codes, -1, 0, count.items[0]), BRAZE_UINT8), -1, axis));
}

/* Rows are those of the shape if they hold whole blocks, so that products and gathers can read them as they lie. */
static void dequantize_packed(bz_graph *g, bz_site *n) {
    const char *name = bz_attribute_string(n, "format", "");
    bz_packed_rows rows = {bz_format_named(name), bz_in(n, 0)};
    if (rows.format < 0 || strncmp(name, "gguf:", strlen("gguf:")) != 0) {
        bz_reject(n, BRAZE_UNSUPPORTED, "format \"%s\" is not supported", name);
        return;
    }
    if (!bz_expect_rank(g, rows.codes, 1, "the input"))
        return;
    const bz_format *format = bz_format_of(rows.format);
    bz_shape shape = bz_shape_from(g, bz_dims_from(g, n, "shape", 1));
    int64_t last = shape.rank ? bz_dim_number(g, shape.dims[shape.rank - 1]) : 0;
    rows.depth = last > 0 && last % format->weights == 0 ? last : format->weights;
    rows.codes = bz_split_axis_by(g, rows.codes, 0, rows.depth / format->weights * format->bytes);
    bz_out(n, 0,
           bz_reshape(g, bz_dequantise_rows(g, &rows, bz_attribute_dtype(n, "output_dtype", BRAZE_FLOAT32)), shape));
}

static const bz_operator rows[] = {
    {"DequantizePacked", 29, {1, 1}, dequantize_packed},
    {"Pack", 29, {1, 1}, pack},
    {"Unpack", 29, {2, 2}, unpack},
};

const bz_family bz_onnx_packing = {"", rows, BZ_COUNT(rows)};
