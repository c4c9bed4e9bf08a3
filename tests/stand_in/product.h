/* The batched product behind the stand-ins for cuBLASLt and rocBLAS. */
#ifndef STAND_IN_PRODUCT_H
#define STAND_IN_PRODUCT_H

#include "elements.h"
#include "stand_in.h"

/* Column-major as stored. */
typedef struct matrix {
    const void *data;
    bool transposed;
    int64_t leading, stride;
} matrix;

typedef struct product {
    element_type type;
    int m, n, k, batch;
    double alpha, beta;
    matrix a, b, c, d;
    const void *bias;             /* NULL, or one for each row */
    double (*activation)(double); /* or NULL */
} product;

static inline int64_t offset(const matrix *x, int64_t batch, int64_t row, int64_t column) {
    return batch * x->stride + (x->transposed ? row * x->leading + column : column * x->leading + row);
}

static inline bool multiply(const void *argument) {
    const product *p = argument;
    int depth = p->k - (getenv("STAND_IN_WRONG_PRODUCT") != NULL);
    for (int64_t at = 0; at < (int64_t)p->batch * p->m * p->n; at++) {
        int64_t i = at % p->m, j = at / p->m % p->n, batch = at / p->m / p->n;
        double sum = 0;
        for (int k = 0; k < depth; k++)
            sum += load_element(p->type, p->a.data, offset(&p->a, batch, i, k)) *
                   load_element(p->type, p->b.data, offset(&p->b, batch, k, j));
        double added = p->beta == 0 ? 0 : p->beta * load_element(p->type, p->c.data, offset(&p->c, batch, i, j));
        double value = p->alpha * sum + added + (p->bias ? load_element(p->type, p->bias, i) : 0);
        store_element(p->type, (void *)p->d.data, offset(&p->d, batch, i, j),
                      p->activation ? p->activation(value) : value);
    }
    return true;
}

static inline bool is_sound(const product *p, const matrix *x, int rows, int columns) {
    size_t bytes = (size_t)(offset(x, p->batch - 1, rows - 1, columns - 1) + 1) * element_size(p->type);
    return x->leading >= (x->transposed ? columns : rows) && stand_in_owns(x->data, bytes);
}

static inline int enqueue_product(void *stream, const product *p) {
    if (p->m < 1 || p->n < 1 || p->k < 1 || p->batch < 1 || !is_sound(p, &p->a, p->m, p->k) ||
        !is_sound(p, &p->b, p->k, p->n) || !is_sound(p, &p->c, p->m, p->n) || !is_sound(p, &p->d, p->m, p->n))
        return stand_in_refuse(INVALID_VALUE, "a matrix has too small a leading dimension, or leaves its allocation");
    return stand_in_enqueue(stream, multiply, p, sizeof *p);
}

#endif
