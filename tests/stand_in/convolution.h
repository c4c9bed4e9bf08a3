/* The convolution behind the stand-ins for cuDNN and MIOpen. */
#ifndef STAND_IN_CONVOLUTION_H
#define STAND_IN_CONVOLUTION_H

#include "elements.h"
#include "stand_in.h"

typedef struct tensor {
    element_type type;
    int rank, dims[5], strides[5];
} tensor;

typedef struct geometry {
    int spatial, groups, before[3], after[3], strides[3], dilations[3];
} geometry;

enum { X, W, Y, ROLES, BIAS = ROLES, RESIDUAL, OPERANDS };

typedef struct convolution {
    int result;
    tensor tensors[ROLES];
    geometry window;
    void *data[OPERANDS]; /* the addends may be NULL, and suit only channels that come last */
    bool relu, keeps_nan;
} convolution;

/* For each result, the roles of the first and the second operand. */
static const int operands[ROLES][2] = {[Y] = {W, X}, [X] = {Y, W}, [W] = {Y, X}};

static inline int64_t element_count(const tensor *t) {
    int64_t count = 1;
    for (int i = 0; i < t->rank; i++)
        count *= t->dims[i];
    return count;
}

static inline bool tensors_fit(const convolution *c) {
    const geometry *win = &c->window;
    const int *x = c->tensors[X].dims, *w = c->tensors[W].dims, *y = c->tensors[Y].dims;
    bool sound = x[0] == y[0] && x[1] == w[1] * win->groups && y[1] == w[0] && w[0] % win->groups == 0;
    for (int role = 0; role < ROLES; role++)
        sound = sound && c->tensors[role].type == c->tensors[X].type && c->tensors[role].rank == win->spatial + 2;
    for (int i = 0; sound && i < win->spatial; i++) {
        int room = x[i + 2] + win->before[i] + win->after[i] - (w[i + 2] - 1) * win->dilations[i] - 1;
        sound = y[i + 2] == room / win->strides[i] + 1;
    }
    return sound || stand_in_refuse(false, "the tensors do not fit the convolution");
}

/* Splits a row-major position into `at`, and gives its offset. */
static inline int64_t locate(const tensor *t, int64_t position, int *at) {
    int64_t offset = 0;
    for (int i = t->rank - 1; i >= 0; position /= t->dims[i--]) {
        at[i] = (int)(position % t->dims[i]);
        offset += (int64_t)at[i] * t->strides[i];
    }
    return offset;
}

/* The element of x that those of y and w meet, or -1 in the padding. */
static inline int64_t offset_in_x(const convolution *c, const int *y, const int *w) {
    const tensor *x = &c->tensors[X];
    int group = y[1] / (c->tensors[Y].dims[1] / c->window.groups);
    int64_t offset = (int64_t)y[0] * x->strides[0] + (int64_t)(group * c->tensors[W].dims[1] + w[1]) * x->strides[1];
    for (int i = 0; i < c->window.spatial; i++) {
        int at = y[i + 2] * c->window.strides[i] + w[i + 2] * c->window.dilations[i] - c->window.before[i];
        if (at < 0 || at >= x->dims[i + 2])
            return -1;
        offset += (int64_t)at * x->strides[i + 2];
    }
    return offset;
}

/* All three directions sum over the same triples of elements. */
static inline bool convolve(const void *argument) {
    const convolution *c = argument;
    const tensor *t = c->tensors;
    int first = operands[c->result][0], second = operands[c->result][1], y[5] = {0}, w[5] = {0};
    int64_t count = element_count(&t[c->result]), taps = element_count(&t[W]) / t[W].dims[0], at[ROLES];
    double *sums = calloc((size_t)count, sizeof *sums);
    if (!sums)
        return false;
    for (int64_t i = element_count(&t[Y]) - 1; i >= 0; i--) {
        at[Y] = locate(&t[Y], i, y);
        for (int64_t tap = 0; tap < taps; tap++) {
            at[W] = locate(&t[W], y[1] * taps + tap, w);
            at[X] = offset_in_x(c, y, w);
            if (at[X] >= 0)
                sums[at[c->result]] += load_element(t->type, c->data[first], at[first]) *
                                       load_element(t->type, c->data[second], at[second]);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        sums[i] += c->data[BIAS] ? load_element(t->type, c->data[BIAS], i % t[Y].dims[1]) : 0;
        sums[i] += c->data[RESIDUAL] ? load_element(t->type, c->data[RESIDUAL], i) : 0;
        store_element(t->type, c->data[c->result], i,
                      c->relu && !(c->keeps_nan && isnan(sums[i])) ? fmax(sums[i], 0) : sums[i]);
    }
    free(sums);
    return true;
}

static inline int enqueue_convolution(void *stream, const convolution *c) {
    for (int role = 0; role < ROLES; role++)
        if (!stand_in_owns(c->data[role],
                           (size_t)element_count(&c->tensors[role]) * element_size(c->tensors[role].type)))
            return stand_in_refuse(INVALID_VALUE, "a tensor leaves its allocation");
    return stand_in_enqueue(stream, convolve, c, sizeof *c);
}

#endif
