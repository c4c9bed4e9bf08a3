/* The experimental operators that ONNX withdrew at opset 10. Old models have them, and onnxmltools still writes some.
 */
#include "lower/ops/common/activation.h"
#include "lower/ops/common/delegate.h"

static void activation(bz_graph *g, bz_site *n) {
    bz_named_activation a = *bz_find_activation(n->row->name);
    a.alpha = bz_attribute_float(n, "alpha", a.alpha);
    a.beta = bz_attribute_float(n, "beta", a.beta);
    bz_out(n, 0, bz_cast(g, bz_apply_activation(g, &a, bz_widen(g, bz_in(n, 0))), bz_in(n, 0)->type));
}

static void scale(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_times(g, bz_in(n, 0), bz_attribute_float(n, "scale", 1)));
}

static void image_scaler(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), y = bz_times(g, x, bz_attribute_float(n, "scale", 1));
    const bz_attribute *listed = bz_attribute_find(n, "bias", BZ_ATTRIBUTE_FLOATS);
    if (bz_expect_rank(g, x, 4, "the image") && listed && listed->count) {
        bz_value bias = bz_constant(g, BRAZE_FLOAT32, BZ_SHAPE((int64_t)listed->count), listed->floats);
        bz_expect_shape(g, bias, BZ_DIMS(bz_size(x, 1)), "the bias");
        y = bz_add(g, y, bz_place_at(g, bz_cast(g, bias, x->type), 1, 4));
    }
    bz_out(n, 0, y);
}

/* `border` is left, top, right and bottom. `scale`, a height and a width, takes the place of the last two. */
static void crop(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list border = bz_ints_from(n, "border", BZ_MANY), sizes = bz_ints_from(n, "scale", BZ_MANY);
    if (border.count != 4 || (sizes.count && sizes.count != 2))
        bz_reject(n, BRAZE_BAD_MODEL, "it needs four numbers in \"border\", and two or none in \"scale\"");
    for (int i = 0; i < 2 && bz_expect_rank(g, x, 4, "the image"); i++) {
        bz_dim start = bz_dim_of(border.items[1 - i]);
        bz_dim rest = bz_dim_sub(g, bz_dim_sub(g, bz_size(x, 2 + i), start), bz_dim_of(border.items[3 - i]));
        x = bz_slice(g, x, 2 + i, start, sizes.count ? bz_dim_of(sizes.items[i]) : rest, 1);
    }
    bz_out(n, 0, x);
}

static void dynamic_slice(bz_graph *g, bz_site *n) { bz_lower_renamed(g, n, "", "Slice"); }

static const bz_operator rows[] = {
    {"Affine", 1, {1, 1}, activation},
    {"Crop", 1, {1, 1}, crop},
    {"DynamicSlice", 1, {3, 4}, dynamic_slice},
    {"ImageScaler", 1, {1, 1}, image_scaler},
    {"ParametricSoftplus", 1, {1, 1}, activation},
    {"Scale", 1, {1, 1}, scale},
    {"ScaledTanh", 1, {1, 1}, activation},
};

const bz_family bz_onnx_withdrawn = {"", rows, BZ_COUNT(rows)};
