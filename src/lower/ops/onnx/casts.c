/* ONNX's conversions between numeric types. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"

/* float8_e8m0 is a bare exponent, so it is rounded in the bits of a float64. Its code for NaN is 255. */
static bz_value to_exponent(bz_graph *g, bz_site *n, bz_value x, bool saturate) {
    enum { FRACTION_BITS = 52, BIAS_DIFFERENCE = 1023 - 127, LARGEST_CODE = 254 };
    static const int64_t carries[] = {((int64_t)1 << FRACTION_BITS) - 1, (int64_t)1 << (FRACTION_BITS - 1), 0};
    int mode = bz_attribute_word(n, "round_mode", (const char *const[]){"up", "nearest", "down", NULL});
    bz_value bits = bz_bitcast(g, bz_unary(g, BZ_ABS, bz_cast(g, x, BRAZE_FLOAT64)), BRAZE_INT64);
    bits = bz_add(g, bits, bz_integer(g, BRAZE_INT64, carries[mode]));
    bz_value exponent = bz_binary(g, BZ_SHIFT_RIGHT, bits, bz_like(g, bits, FRACTION_BITS));
    bz_value code = bz_sub(g, exponent, bz_like(g, bits, BIAS_DIFFERENCE));
    bz_value nearest = bz_clamp(g, code, bz_like(g, code, 0), bz_like(g, code, LARGEST_CODE));
    bz_value valid = saturate ? bz_equal(g, x, x) : bz_equal(g, code, nearest);
    code = bz_select(g, valid, nearest, bz_like(g, code, LARGEST_CODE + 1));
    return bz_bitcast(g, bz_cast(g, code, BRAZE_UINT8), BRAZE_FLOAT8_E8M0);
}

static void convert(bz_graph *g, bz_site *n, braze_dtype to) {
    bz_value x = bz_in(n, 0);
    bool saturate = bz_attribute_int(n, "saturate", 1);
    if (to == BRAZE_STRING) {
        bz_defer_to_host(n);
        return;
    }
    if (to == BRAZE_FLOAT8_E8M0) {
        x = to_exponent(g, n, x, saturate);
    } else if (saturate && bz_is_float(to) && bz_dtype(to)->bits == 8) {
        x = bz_is_float(x->type) ? bz_widen(g, x) : bz_cast(g, x, BRAZE_FLOAT32);
        x = bz_clamp(g, x, bz_like(g, x, -bz_dtype(to)->largest), bz_like(g, x, bz_dtype(to)->largest));
    }
    bz_out(n, 0, bz_cast(g, x, to));
}

static void cast(bz_graph *g, bz_site *n) {
    /* Opset 1 names the type. These are in the order of the types' numbers. */
    static const char *const names[] = {"FLOAT",  "UINT8", "INT8",    "UINT16", "INT16",  "INT32",  "INT64",
                                        "STRING", "BOOL",  "FLOAT16", "DOUBLE", "UINT32", "UINT64", NULL};
    bool named = n->node->opset < 6;
    if (bz_attribute_need(n, "to", named ? BZ_ATTRIBUTE_STRINGS : BZ_ATTRIBUTE_INTS))
        convert(g, n,
                named ? (braze_dtype)(BRAZE_FLOAT32 + bz_attribute_word(n, "to", names))
                      : bz_attribute_dtype(n, "to", BRAZE_FLOAT32));
}

static void cast_like(bz_graph *g, bz_site *n) { convert(g, n, bz_in(n, 1)->type); }

static void bit_cast(bz_graph *g, bz_site *n) {
    if (bz_attribute_need(n, "to", BZ_ATTRIBUTE_INTS))
        bz_out(n, 0, bz_bitcast(g, bz_in(n, 0), bz_attribute_dtype(n, "to", BRAZE_FLOAT32)));
}

static const bz_operator rows[] = {
    {"BitCast", 26, {1, 1}, bit_cast},
    {"Cast", 1, {1, 1}, cast, bz_host_cast},
    {"CastLike", 15, {2, 2}, cast_like, bz_host_cast},
};

const bz_family bz_onnx_casts = {"", rows, BZ_COUNT(rows)};
