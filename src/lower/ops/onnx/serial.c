/* Operators in which each step depends on what the last one found, so that they run on the host. */
#include "ir/evaluate.h"
#include "lower/host.h"
#include "lower/ops/common/boxes.h"

#include <math.h>
#include <stdlib.h>

static bz_box box_at(const bz_tensor *boxes, int64_t row, bool centred) {
    bz_box b = {0};
    for (int axis = 0; axis < 2; axis++) {
        float first = (float)bz_tensor_real(boxes, 4 * row + axis),
              second = (float)bz_tensor_real(boxes, 4 * row + 2 + axis);
        b.low[axis] = centred ? first - second / 2 : fminf(first, second);
        b.high[axis] = centred ? first + second / 2 : fmaxf(first, second);
    }
    return b;
}

static double optional_number(bz_site *n, int index, double otherwise) {
    const bz_tensor *t = bz_has_input(n, index) ? bz_host_tensor(n, index, BZ_NUMBERS) : NULL;
    return t && bz_tensor_count(t) > 0 ? bz_tensor_real(t, 0) : otherwise;
}

static void non_max_suppression(bz_site *n) {
    const bz_tensor *boxes = bz_host_tensor(n, 0, BZ_FLOATS), *scores = bz_host_tensor(n, 1, BZ_FLOATS);
    if (!boxes || !scores)
        return;
    if (boxes->rank != 3 || scores->rank != 3 || boxes->dims[2] != 4 || boxes->dims[0] != scores->dims[0] ||
        boxes->dims[1] != scores->dims[2]) {
        bz_reject(n, BRAZE_BAD_INPUT, "boxes %s and scores %s must be [batch, boxes, 4] and [batch, classes, boxes]",
                  bz_dims_label(boxes->rank, boxes->dims).text, bz_dims_label(scores->rank, scores->dims).text);
        return;
    }
    int64_t count = boxes->dims[1], classes = scores->dims[1];
    int64_t most = (int64_t)fmax(fmin(optional_number(n, 2, 0), (double)count), 0);
    double threshold = optional_number(n, 3, 0), least = optional_number(n, 4, NAN);
    bool centred = bz_attribute_int(n, "center_point_box", 0);
    bz_box *candidates = bz_host_allocate(n, (size_t)count, sizeof *candidates);
    BZ_LIST(int64_t) chosen = {0};
    for (int64_t row = 0; candidates && most > 0 && row < scores->dims[0] * classes && !bz_rejected(n); row++) {
        int64_t found = 0;
        for (int64_t i = 0; i < count; i++) {
            double score = bz_tensor_real(scores, row * count + i);
            if (!isnan(least) && !(score > least))
                continue;
            candidates[found] = box_at(boxes, row / classes * count + i, centred);
            candidates[found].score = (float)score;
            candidates[found++].index = i;
        }
        found = bz_suppress_boxes(candidates, found, most, (float)threshold);
        for (int64_t i = 0; i < found; i++)
            (void)(bz_push(&chosen, n->error, row / classes) && bz_push(&chosen, n->error, row % classes) &&
                   bz_push(&chosen, n->error, candidates[i].index));
    }
    bz_tensor result = bz_tensor_dense(BRAZE_INT64, 2, (int64_t[]){(int64_t)chosen.count / 3, 3}, chosen.items);
    bz_host_out(n, 0, bz_host_copy(n, &result));
    bz_free(chosen.items);
    bz_free(candidates);
}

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
    {"NonMaxSuppression", 10, {2, 5}, .host = non_max_suppression},
    {"Unique", 11, {1, 1}, .host = unique},
};

const bz_family bz_onnx_serial = {"", rows, BZ_COUNT(rows)};
