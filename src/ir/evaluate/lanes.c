/* Evaluates the operations that work along axes: reductions, softmax, normalisation, scans and sorting. */
#include "ir/evaluate/parts.h"

#include <math.h>
#include <stdlib.h>

static bz_scalar extreme_of(braze_dtype type, bool highest) {
    const bz_dtype_info *info = bz_dtype(type);
    if (info->class == BZ_FLOATS)
        return (bz_scalar){.real = highest ? INFINITY : -INFINITY};
    uint64_t top = (uint64_t)1 << (info->bits - 1);
    uint64_t lowest = info->class == BZ_SIGNED ? top : 0;
    return bz_scalar_cast((bz_scalar){.integer = (int64_t)(highest ? ~lowest : lowest)}, BRAZE_UINT64, type);
}

bz_total bz_total_start(bz_reduction kind, braze_dtype type) {
    bz_total total = {kind, type, {.integer = 0}};
    if (kind == BZ_REDUCE_PRODUCT)
        total.value = bz_is_float(type) ? (bz_scalar){.real = 1} : (bz_scalar){.integer = 1};
    else if (kind == BZ_REDUCE_MAX || kind == BZ_REDUCE_MIN)
        total.value = extreme_of(type, kind == BZ_REDUCE_MIN);
    return total;
}

/* Negative, zero or positive, with NaN as the largest. */
static int compare(braze_dtype type, bz_scalar a, bz_scalar b) {
    if (bz_is_float(type))
        return isunordered(a.real, b.real) ? !!isnan(a.real) - !!isnan(b.real) : (a.real > b.real) - (a.real < b.real);
    if (type == BRAZE_UINT64)
        return ((uint64_t)a.integer > (uint64_t)b.integer) - ((uint64_t)a.integer < (uint64_t)b.integer);
    return (a.integer > b.integer) - (a.integer < b.integer);
}

static bool beats(const bz_total *total, bz_scalar element) {
    if (bz_is_float(total->type) && isunordered(total->value.real, element.real))
        return !isnan(total->value.real);
    int order = compare(total->type, element, total->value);
    return total->kind == BZ_REDUCE_MAX || total->kind == BZ_REDUCE_ARGMAX ? order > 0 : order < 0;
}

void bz_total_add(bz_total *total, bz_scalar element, int64_t position) {
    bz_scalar *value = &total->value;
    bool product = total->kind == BZ_REDUCE_PRODUCT;
    if (product || total->kind == BZ_REDUCE_SUM || total->kind == BZ_REDUCE_MEAN) {
        uint64_t a = (uint64_t)value->integer, b = (uint64_t)element.integer;
        if (bz_is_float(total->type))
            value->real = product ? value->real * element.real : value->real + element.real;
        else
            value->integer = (int64_t)(product ? a * b : a + b);
    } else if (total->kind == BZ_REDUCE_LAST || total->count == 0 || beats(total, element)) {
        *value = element;
        total->best = position;
    }
    total->count++;
}

bz_scalar bz_total_result(const bz_total *total) {
    if (total->kind == BZ_REDUCE_ARGMAX || total->kind == BZ_REDUCE_ARGMIN)
        return (bz_scalar){.integer = total->best};
    if (total->kind != BZ_REDUCE_MEAN)
        return total->value;
    if (bz_is_float(total->type))
        return (bz_scalar){.real = total->value.real / (double)total->count};
    int64_t count = bz_max(total->count, 1);
    if (total->type == BRAZE_UINT64)
        return (bz_scalar){.integer = (int64_t)((uint64_t)total->value.integer / (uint64_t)count)};
    return (bz_scalar){.integer = total->value.integer / count};
}

void bz_evaluate_reduce(const bz_evaluation *e) {
    const bz_tensor *x = &e->inputs[0];
    bz_tensor lane = bz_tensor_without(x, ~e->node->as.reduce.axes);
    bz_walk out = bz_walk_over(e->result, e->result), in = bz_walk_over(e->result, x), along = bz_walk_over(&lane, x);
    int64_t length = bz_tensor_count(&lane);
    for (int64_t left = bz_tensor_count(e->result); left > 0; left--, bz_walk_next(&out), bz_walk_next(&in)) {
        bz_total total = bz_total_start(e->node->as.reduce.kind, e->node->inputs[0]->type);
        for (int64_t i = 0; i < length; i++, bz_walk_next(&along))
            bz_total_add(&total, bz_walk_load(&in, along.offset), i);
        bz_walk_store(&out, 0, bz_total_result(&total));
    }
}

void bz_evaluate_layer_norm(const bz_evaluation *e) {
    const bz_tensor *x = &e->inputs[0];
    bz_tensor row = bz_tensor_without(x, (1U << e->node->as.norm.axis) - 1);
    bz_walk out = bz_walk_over(x, e->result), for_mean = bz_walk_over(x, x), for_variance = for_mean, in = for_mean;
    bz_walk scale = bz_walk_over(x, &e->inputs[1]), bias = bz_walk_over(x, &e->inputs[2]);
    int64_t length = bz_tensor_count(&row);
    for (int64_t rows = bz_tensor_count(x) / length; rows > 0; rows--) {
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < length; i++, bz_walk_next(&for_mean))
            sum += bz_walk_load(&for_mean, 0).real;
        double mean = e->node->as.norm.centred ? sum / (double)length : 0;
        for (int64_t i = 0; i < length; i++, bz_walk_next(&for_variance)) {
            double difference = bz_walk_load(&for_variance, 0).real - mean;
            squares += difference * difference;
        }
        double deviation = sqrt(squares / (double)length + e->node->as.norm.epsilon);
        for (int64_t i = 0; i < length; i++) {
            double standard = (bz_walk_load(&in, 0).real - mean) / deviation;
            double y = standard * bz_walk_load(&scale, 0).real + bz_walk_load(&bias, 0).real;
            bz_walk_store(&out, 0, (bz_scalar){.real = y});
            bz_walk_next(&in), bz_walk_next(&scale), bz_walk_next(&bias), bz_walk_next(&out);
        }
    }
}

/* The lanes of the input and of the result along one axis, visited together. */
typedef struct lanes {
    bz_walk in, out;
    int axis;
    int64_t left, length; /* lanes, and the input's elements in each */
} lanes;

static lanes lanes_along(const bz_evaluation *e, int axis) {
    const bz_tensor *x = &e->inputs[0];
    bz_tensor space = bz_tensor_without(x, 1U << axis);
    return (lanes){bz_walk_over(&space, x), bz_walk_over(&space, e->result), axis, bz_tensor_count(&space),
                   x->dims[axis]};
}

static void next_lane(lanes *l) {
    bz_walk_next(&l->in);
    bz_walk_next(&l->out);
    l->left--;
}

static bz_scalar lane_load(const lanes *l, int64_t i) { return bz_walk_load(&l->in, i * l->in.strides[l->axis]); }
static void lane_store(const lanes *l, int64_t i, bz_scalar value) {
    bz_walk_store(&l->out, i * l->out.strides[l->axis], value);
}

void bz_evaluate_softmax(const bz_evaluation *e) {
    for (lanes l = lanes_along(e, e->node->as.softmax.axis); l.left > 0; next_lane(&l)) {
        int64_t top = 0;
        for (int64_t i = 0; i < l.length; i++)
            top = lane_load(&l, i).real > lane_load(&l, top).real ? i : top;
        double largest = lane_load(&l, top).real, others = 0; /* the sum less the largest term, which is 1 */
        for (int64_t i = 0; i < l.length; i++)
            others += (i == top ? expm1 : exp)(lane_load(&l, i).real - largest);
        for (int64_t i = 0; i < l.length; i++) {
            double x = lane_load(&l, i).real - largest;
            lane_store(&l, i,
                       (bz_scalar){.real = e->node->as.softmax.logarithm ? x - log1p(others) : exp(x) / (1 + others)});
        }
    }
}

void bz_evaluate_scan(const bz_evaluation *e) {
    for (lanes l = lanes_along(e, e->node->as.scan.axis); l.left > 0; next_lane(&l)) {
        bz_total total = bz_total_start(e->node->as.scan.kind, e->node->type);
        for (int64_t step = 0; step < l.length; step++) {
            int64_t i = e->node->as.scan.reverse ? l.length - 1 - step : step;
            bz_scalar before = total.value;
            bz_total_add(&total, lane_load(&l, i), i);
            lane_store(&l, i, e->node->as.scan.exclusive ? before : total.value);
        }
    }
}

typedef struct ranked {
    bz_value sort;
    bz_scalar key;
    int64_t position;
} ranked;

static int compare_ranked(const void *first, const void *second) {
    const ranked *a = first, *b = second;
    int order = compare(a->sort->inputs[0]->type, a->key, b->key);
    if (order == 0)
        return (a->position > b->position) - (a->position < b->position);
    return a->sort->as.sort.descending ? -order : order;
}

bool bz_evaluate_argsort(const bz_evaluation *e) {
    lanes l = lanes_along(e, e->node->as.sort.axis);
    ranked *items = bz_allocate((size_t)l.length, sizeof *items, e->err);
    if (!items)
        return false;
    for (; l.left > 0; next_lane(&l)) {
        for (int64_t i = 0; i < l.length; i++)
            items[i] = (ranked){e->node, lane_load(&l, i), i};
        qsort(items, (size_t)l.length, sizeof *items, compare_ranked);
        for (int64_t i = 0; i < e->result->dims[l.axis]; i++)
            lane_store(&l, i, (bz_scalar){.integer = items[i].position});
    }
    bz_free(items);
    return true;
}
