/* Operators in which each step depends on what the last one found, so that they run on the host. */
#include "ir/evaluate.h"
#include "lower/host.h"
#include "lower/ops/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>

/* The slices that Unique compares: `x` seen as [outer, slices, inner]. */
typedef struct slicing {
    const bz_tensor *x;
    int64_t outer, slices, inner;
} slicing;

typedef struct distinct {
    const slicing *of;
    int64_t first, count;
} distinct;

static int64_t element_of(const slicing *s, int64_t slice, int64_t i) {
    return (i / s->inner * s->slices + slice) * s->inner + i % s->inner;
}

static int compare_elements(const bz_tensor *x, int64_t i, int64_t j) {
    if (x->type == BRAZE_STRING)
        return bz_string_compare(bz_strings(x)[i], bz_strings(x)[j]);
    double a = bz_tensor_real(x, i), b = bz_tensor_real(x, j);
    if (a != b || bz_is_float(x->type))
        return isunordered(a, b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
    /* Integers that round to one double are close. */
    int64_t difference = (int64_t)((uint64_t)bz_tensor_integer(x, i) - (uint64_t)bz_tensor_integer(x, j));
    return (difference > 0) - (difference < 0);
}

static int compare_slices(const void *first, const void *second) {
    const distinct *a = first, *b = second;
    const slicing *s = a->of;
    int order = 0;
    for (int64_t i = 0; order == 0 && i < s->outer * s->inner; i++)
        order = compare_elements(s->x, element_of(s, a->first, i), element_of(s, b->first, i));
    return order;
}

/* Lists the distinct slices in order of appearance, and sets `twins` to the first slice that equals each. */
static int64_t find_distinct(bz_site *n, const slicing *s, distinct *found, int64_t *twins) {
    bz_table seen = {0};
    int64_t count = 0;
    for (int64_t slice = 0; slice < s->slices; slice++) {
        bz_hash key = {0};
        for (int64_t i = 0; i < s->outer * s->inner; i++)
            key = bz_hash_element(key, s->x, element_of(s, slice, i));
        int64_t at = bz_host_recall(&seen, key);
        if (at < 0) {
            found[at = count++] = (distinct){s, slice};
            bz_host_remember(n, &seen, key, at);
        }
        found[at].count++;
        twins[slice] = found[at].first;
    }
    bz_table_free(&seen);
    return count;
}

static void give_distinct(bz_site *n, const slicing *s, int axis, const distinct *found, int64_t count,
                          const int64_t *twins) {
    bz_tensor shape = *s->x;
    shape.dims[axis] = count;
    braze_value *outputs[] = {bz_host_create(n, shape.type, shape.rank, shape.dims),
                              bz_host_create(n, BRAZE_INT64, 1, &count), bz_host_create(n, BRAZE_INT64, 1, &s->slices),
                              bz_host_create(n, BRAZE_INT64, 1, &count)};
    if (outputs[0] && outputs[1] && outputs[2] && outputs[3]) {
        int64_t *firsts = outputs[1]->tensor.data, *inverse = outputs[2]->tensor.data,
                *counts = outputs[3]->tensor.data;
        slicing result = {NULL, s->outer, count, s->inner};
        for (int64_t k = 0; k < count; k++) {
            firsts[k] = found[k].first;
            counts[k] = found[k].count;
            inverse[found[k].first] = k;
            for (int64_t i = 0; i < s->outer * s->inner; i++)
                bz_host_move(n, outputs[0], element_of(&result, k, i), s->x, element_of(s, found[k].first, i));
        }
        for (int64_t slice = 0; slice < s->slices; slice++)
            inverse[slice] = inverse[twins[slice]];
    }
    for (int i = 0; i < 4; i++)
        bz_host_out(n, i, outputs[i]);
}

static void unique(bz_site *n) {
    const bz_tensor *input = bz_host_tensor(n, 0, BZ_ANY_ELEMENTS);
    if (!input)
        return;
    bool flat = !bz_attribute_find(n, "axis", BZ_ATTRIBUTE_INTS);
    bz_tensor x = flat ? bz_tensor_dense(input->type, 1, (int64_t[]){bz_tensor_count(input)}, input->data) : *input;
    int axis = bz_host_axis(n, bz_attribute_int(n, "axis", 0), x.rank);
    slicing s = {&x, 1, x.dims[axis], 1};
    for (int i = 0; i < x.rank; i++)
        *(i < axis ? &s.outer : &s.inner) *= i == axis ? 1 : x.dims[i];
    distinct *found = bz_host_allocate(n, (size_t)s.slices, sizeof *found);
    int64_t *twins = bz_host_allocate(n, (size_t)s.slices, sizeof *twins);
    if (found && twins) {
        int64_t count = find_distinct(n, &s, found, twins);
        if (bz_attribute_int(n, "sorted", 1))
            qsort(found, (size_t)count, sizeof *found, compare_slices);
        give_distinct(n, &s, axis, found, count, twins);
    }
    bz_free(found);
    bz_free(twins);
}

/* Gaussian elimination with partial pivoting, in place. */
static double determinant_of(double *a, int64_t size) {
    double product = 1;
    for (int64_t k = 0; k < size; k++) {
        int64_t pivot = k;
        for (int64_t i = k + 1; i < size; i++)
            pivot = fabs(a[i * size + k]) > fabs(a[pivot * size + k]) || isnan(a[i * size + k]) ? i : pivot;
        for (int64_t j = k; j < size; j++) {
            double above = a[k * size + j];
            a[k * size + j] = a[pivot * size + j];
            a[pivot * size + j] = above;
        }
        product *= pivot == k ? a[k * size + k] : -a[k * size + k];
        for (int64_t i = k + 1; i < size && a[k * size + k] != 0; i++) {
            double factor = a[i * size + k] / a[k * size + k];
            for (int64_t j = k + 1; j < size; j++)
                a[i * size + j] -= factor * a[k * size + j];
        }
    }
    return product;
}

static void determinant(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_FLOATS);
    if (x && (x->rank < 2 || x->dims[x->rank - 1] != x->dims[x->rank - 2]))
        bz_reject(n, BRAZE_BAD_INPUT, "shape %s does not end in a square", bz_dims_label(x->rank, x->dims).text);
    double *elements = x ? bz_host_allocate(n, (size_t)bz_tensor_count(x), sizeof *elements) : NULL;
    braze_value *y = elements ? bz_host_create(n, x->type, x->rank - 2, x->dims) : NULL;
    if (y) {
        bz_tensor wide = bz_tensor_dense(BRAZE_FLOAT64, x->rank, x->dims, elements);
        bz_evaluate_copy(&wide, x);
        int64_t size = x->dims[x->rank - 1];
        for (int64_t i = 0; i < bz_tensor_count(&y->tensor); i++)
            bz_tensor_set_real(&y->tensor, i, determinant_of(elements + i * size * size, size));
    }
    bz_host_out(n, 0, y);
    bz_free(elements);
}

static const bz_operator rows[] = {
    {"Det", 11, {1, 1}, .host = determinant},
    {"NonMaxSuppression", 10, {2, 5}, .host = bz_host_suppress},
    {"Unique", 11, {1, 1}, .host = unique},
};

const bz_family bz_onnx_serial = {"", rows, BZ_COUNT(rows)};
