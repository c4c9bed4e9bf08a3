/* ONNX's operators on bits: codes packed into words, and the block formats of GGUF files. */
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

/* The functions below read `blocks` [count, bytes] as int32, and give [count, elements]. */

static bz_value shifted(bz_graph *g, bz_value x, int left) {
    return bz_binary(g, left > 0 ? BZ_SHIFT_LEFT : BZ_SHIFT_RIGHT, x, bz_like(g, x, left > 0 ? left : -left));
}
static bz_value masked(bz_graph *g, bz_value x, int mask) { return bz_and(g, x, bz_like(g, x, mask)); }
static bz_value as_real(bz_graph *g, bz_value x) { return bz_cast(g, x, BRAZE_FLOAT32); }

/* The fields of `bits` bits in `size` bytes from `start`. Each run of `run` bytes gives its lowest fields first. */
static bz_value fields(bz_graph *g, bz_value blocks, int start, int size, int bits, int run) {
    bz_value runs = bz_unsqueeze(g, bz_split_axis_by(g, bz_part(g, blocks, 1, start, size), 1, run), 2);
    bz_value shifts = bz_times(g, bz_cast(g, bz_iota_along(g, 2, 0, bz_dim_of(8 / bits)), runs->type), bits);
    return bz_merge_axes(g, masked(g, bz_binary(g, BZ_SHIFT_RIGHT, runs, shifts), (1 << bits) - 1), 1, 4);
}

static bz_value half_at(bz_graph *g, bz_value blocks, int start) {
    bz_value bits = bz_add(g, bz_part(g, blocks, 1, start, 1), shifted(g, bz_part(g, blocks, 1, start + 1, 1), 8));
    return as_real(g, bz_bitcast(g, bz_cast(g, bits, BRAZE_UINT16), BRAZE_FLOAT16));
}

static bz_value signed_bytes(bz_graph *g, bz_value blocks, int start, int size) {
    return bz_cast(g, bz_part(g, blocks, 1, start, size), BRAZE_INT8);
}

/* Each of `factors` for an equal share of `codes`. */
static bz_value scaled(bz_graph *g, bz_value factors, bz_value codes) {
    int64_t share = bz_dim_number(g, bz_size(codes, 1)) / bz_dim_number(g, bz_size(factors, 1));
    return bz_mul(g, bz_repeat(g, factors, 1, share), as_real(g, codes));
}

static bz_value looked_up(bz_graph *g, const int8_t *table, bz_value codes) {
    return bz_take(g, bz_constant(g, BRAZE_INT8, BZ_SHAPE(16), table), codes, 0);
}

static bz_value nonlinear(bz_graph *g, bz_value codes) {
    static const int8_t levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return looked_up(g, levels, codes);
}

static bz_value nibbles(bz_graph *g, bz_value b, int start) { return fields(g, b, start, 16, 4, 16); }
static bz_value five_bits(bz_graph *g, bz_value b, int start) {
    return bz_add(g, nibbles(g, b, start + 4), shifted(g, fields(g, b, start, 4, 1, 1), 4));
}

static bz_value q4_0(bz_graph *g, bz_value b) { return scaled(g, half_at(g, b, 0), bz_plus(g, nibbles(g, b, 2), -8)); }
static bz_value q4_1(bz_graph *g, bz_value b) {
    return bz_add(g, scaled(g, half_at(g, b, 0), nibbles(g, b, 4)), half_at(g, b, 2));
}
static bz_value q5_0(bz_graph *g, bz_value b) {
    return scaled(g, half_at(g, b, 0), bz_plus(g, five_bits(g, b, 2), -16));
}
static bz_value q5_1(bz_graph *g, bz_value b) {
    return bz_add(g, scaled(g, half_at(g, b, 0), five_bits(g, b, 4)), half_at(g, b, 2));
}
static bz_value q8_0(bz_graph *g, bz_value b) { return scaled(g, half_at(g, b, 0), signed_bytes(g, b, 2, 32)); }
static bz_value q8_1(bz_graph *g, bz_value b) { return scaled(g, half_at(g, b, 0), signed_bytes(g, b, 4, 32)); }
static bz_value iq4_nl(bz_graph *g, bz_value b) { return scaled(g, half_at(g, b, 0), nonlinear(g, nibbles(g, b, 2))); }

static bz_value mxfp4(bz_graph *g, bz_value b) {
    static const int8_t doubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    bz_value exponent = bz_cast(g, bz_plus(g, bz_part(g, b, 1, 0, 1), 1023 - 128), BRAZE_INT64);
    bz_value power = as_real(g, bz_bitcast(g, shifted(g, exponent, 52), BRAZE_FLOAT64));
    return scaled(g, power, looked_up(g, doubled, nibbles(g, b, 1)));
}

/* The K formats have a small scale, and some a small offset, for each part of a block. Halves at `start` scale those.
 */
static bz_value in_parts(bz_graph *g, bz_value b, int start, bz_value scales, bz_value offsets, bz_value codes) {
    bz_value y = scaled(g, scaled(g, half_at(g, b, start), scales), codes);
    return offsets
               ? bz_sub(g, y, scaled(g, scaled(g, half_at(g, b, start + 2), offsets), bz_full(g, y->type, y->shape, 1)))
               : y;
}

static bz_value q2_k(bz_graph *g, bz_value b) {
    bz_value both = bz_part(g, b, 1, 0, 16);
    return in_parts(g, b, 80, masked(g, both, 15), shifted(g, both, -4), fields(g, b, 16, 64, 2, 32));
}

static bz_value q3_k(bz_graph *g, bz_value b) {
    bz_value scales = bz_add(g, fields(g, b, 96, 8, 4, 8), shifted(g, fields(g, b, 104, 4, 2, 4), 4));
    bz_value codes = bz_add(g, fields(g, b, 32, 64, 2, 32), shifted(g, fields(g, b, 0, 32, 1, 32), 2));
    return in_parts(g, b, 108, bz_plus(g, scales, -32), NULL, bz_plus(g, codes, -4));
}

/* Eight numbers of six bits, spread over twelve bytes: the scales if `which` is 0, and else the offsets. */
static bz_value six_bits(bz_graph *g, bz_value b, int which) {
    bz_value first = bz_part(g, b, 1, 4 + 4 * which, 4),
             low = masked(g, shifted(g, bz_part(g, b, 1, 12, 4), -4 * which), 15);
    return bz_join(g, masked(g, first, 63), bz_add(g, low, shifted(g, shifted(g, first, -6), 4)), 1);
}

static bz_value q4_k(bz_graph *g, bz_value b) {
    return in_parts(g, b, 0, six_bits(g, b, 0), six_bits(g, b, 1), fields(g, b, 16, 128, 4, 32));
}

static bz_value q5_k(bz_graph *g, bz_value b) {
    bz_value codes = bz_add(g, fields(g, b, 48, 128, 4, 32), shifted(g, fields(g, b, 16, 32, 1, 32), 4));
    return in_parts(g, b, 0, six_bits(g, b, 0), six_bits(g, b, 1), codes);
}

static bz_value q6_k(bz_graph *g, bz_value b) {
    bz_value codes = bz_add(g, fields(g, b, 0, 128, 4, 64), shifted(g, fields(g, b, 128, 64, 2, 32), 4));
    return in_parts(g, b, 208, signed_bytes(g, b, 192, 16), NULL, bz_plus(g, codes, -32));
}

static bz_value iq4_xs(bz_graph *g, bz_value b) {
    bz_value scales = bz_add(g, fields(g, b, 4, 4, 4, 1), shifted(g, fields(g, b, 2, 2, 2, 1), 4));
    return in_parts(g, b, 0, bz_plus(g, scales, -32), NULL, nonlinear(g, fields(g, b, 8, 128, 4, 16)));
}

static void dequantize_packed(bz_graph *g, bz_site *n) {
    static const struct {
        const char *name;
        int block_bytes;
        bz_value (*decode)(bz_graph *g, bz_value blocks);
    } formats[] = {
        {"gguf:q4_0", 18, q4_0},      {"gguf:q4_1", 20, q4_1},   {"gguf:q5_0", 22, q5_0},  {"gguf:q5_1", 24, q5_1},
        {"gguf:q8_0", 34, q8_0},      {"gguf:q8_1", 36, q8_1},   {"gguf:q2_k", 84, q2_k},  {"gguf:q3_k", 110, q3_k},
        {"gguf:q4_k", 144, q4_k},     {"gguf:q5_k", 176, q5_k},  {"gguf:q6_k", 210, q6_k}, {"gguf:iq4_nl", 18, iq4_nl},
        {"gguf:iq4_xs", 136, iq4_xs}, {"gguf:mxfp4", 17, mxfp4},
    };
    const char *name = bz_attribute_string(n, "format", "");
    for (size_t i = 0; i < BZ_COUNT(formats); i++) {
        if (strcmp(formats[i].name, name) != 0 || !bz_expect_rank(g, bz_in(n, 0), 1, "the input"))
            continue;
        bz_value blocks = bz_split_axis_by(g, bz_cast(g, bz_in(n, 0), BRAZE_INT32), 0, formats[i].block_bytes);
        bz_value y = bz_reshape(g, formats[i].decode(g, blocks), bz_shape_from(g, bz_dims_from(g, n, "shape", 1)));
        bz_out(n, 0, bz_cast(g, y, bz_attribute_dtype(n, "output_dtype", BRAZE_FLOAT32)));
        return;
    }
    bz_reject(n, BRAZE_UNSUPPORTED, "format \"%s\" is not supported", name);
}

static const bz_operator rows[] = {
    {"DequantizePacked", 29, {1, 1}, dequantize_packed},
    {"Pack", 29, {1, 1}, pack},
    {"Unpack", 29, {2, 2}, unpack},
};

const bz_family bz_onnx_packing = {"", rows, BZ_COUNT(rows)};
