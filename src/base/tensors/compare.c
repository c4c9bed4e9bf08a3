#include "base/tensors/compare.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const char *const kind_names[] = {
    [BRAZE_TENSOR] = "a tensor", [BRAZE_SEQUENCE] = "a sequence", [BRAZE_MAP] = "a map", [BRAZE_NONE] = "nothing"};

static bool is_close(braze_dtype type, double found, double expected) {
    if (!isfinite(found) || !isfinite(expected))
        return found == expected || (isnan(found) && isnan(expected));
    bool half = type == BRAZE_FLOAT16 || type == BRAZE_BFLOAT16;
    double relative = half ? 1e-2 : 1e-3, absolute = half ? 1e-2 : 1e-5;
    return fabs(found - expected) <= absolute + relative * fabs(expected);
}

static bool matches(const bz_tensor *found, const bz_tensor *expected, int64_t index) {
    if (bz_is_float(found->type))
        return is_close(found->type, bz_tensor_real(found, index), bz_tensor_real(expected, index));
    if (found->type != BRAZE_STRING)
        return bz_tensor_integer(found, index) == bz_tensor_integer(expected, index);
    braze_string a = ((const braze_string *)found->data)[index], b = ((const braze_string *)expected->data)[index];
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}

bz_difference bz_difference_of(const bz_tensor *found, const bz_tensor *expected) {
    bz_difference d = {0};
    double largest = 0;
    for (int64_t i = 0, count = bz_tensor_count(expected); i < count; i++) {
        double x = bz_tensor_real(found, i), y = bz_tensor_real(expected, i);
        d.blown_up += isfinite(y) && !isfinite(x);
        largest = isfinite(y) ? fmax(largest, fabs(y)) : largest;
        if (x != y && !(isnan(x) && isnan(y)))
            d.error = isfinite(x - y) ? fmax(d.error, fabs(x - y)) : INFINITY;
    }
    d.error /= largest > 0 ? largest : 1;
    return d;
}

bz_label bz_element_label(const bz_tensor *t, int64_t index) {
    bz_label label;
    if (t->type == BRAZE_STRING) {
        braze_string string = ((const braze_string *)t->data)[index];
        snprintf(label.text, sizeof label.text, "\"%.*s\"", (int)bz_min((int64_t)string.size, 64),
                 string.size ? string.bytes : "");
    } else if (bz_is_float(t->type)) {
        snprintf(label.text, sizeof label.text, "%.6g", bz_tensor_real(t, index));
    } else if (t->type == BRAZE_BOOL) {
        snprintf(label.text, sizeof label.text, bz_tensor_integer(t, index) ? "true" : "false");
    } else {
        snprintf(label.text, sizeof label.text, t->type == BRAZE_UINT64 ? "%" PRIu64 : "%" PRId64,
                 bz_tensor_integer(t, index));
    }
    return label;
}

static bool compare_tensors(const bz_tensor *found, const bz_tensor *expected, bz_error *err) {
    if (found->type != expected->type || found->rank != expected->rank ||
        memcmp(found->dims, expected->dims, (size_t)found->rank * sizeof found->dims[0]) != 0)
        return bz_fail(err, BRAZE_BAD_INPUT, "found %s %s, but expected %s %s", bz_dtype(found->type)->name,
                       bz_dims_label(found->rank, found->dims).text, bz_dtype(expected->type)->name,
                       bz_dims_label(expected->rank, expected->dims).text);
    int64_t count = bz_tensor_count(found), wrong = 0, first = 0;
    for (int64_t i = 0; i < count; i++)
        if (!matches(found, expected, i) && wrong++ == 0)
            first = i;
    return wrong == 0 ||
           bz_fail(err, BRAZE_BAD_INPUT,
                   "%" PRId64 " of %" PRId64 " elements differ; at %" PRId64 " found %s, but expected %s", wrong, count,
                   first, bz_element_label(found, first).text, bz_element_label(expected, first).text);
}

bool bz_compare_values(const braze_value *found, const braze_value *expected, bz_error *err) {
    if (found->kind != expected->kind)
        return bz_fail(err, BRAZE_BAD_INPUT, "found %s, but expected %s", kind_names[found->kind],
                       kind_names[expected->kind]);
    if (found->kind == BRAZE_TENSOR)
        return compare_tensors(&found->tensor, &expected->tensor, err);
    if (found->item_count != expected->item_count)
        return bz_fail(err, BRAZE_BAD_INPUT, "found %zu items, but expected %zu", found->item_count,
                       expected->item_count);
    for (size_t i = 0; i < found->item_count; i++)
        if (!bz_compare_values(found->items[i], expected->items[i], err))
            return bz_fail_in(err, "item %zu", i);
    return true;
}
