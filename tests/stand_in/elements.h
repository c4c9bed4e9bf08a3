/* Floats in memory, for the stand-ins that calculate. */
#ifndef STAND_IN_ELEMENTS_H
#define STAND_IN_ELEMENTS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef enum element_type { NO_TYPE, HALF, BFLOAT, FLOAT, DOUBLE } element_type;

static inline size_t element_size(element_type type) { return type == DOUBLE ? 8 : type == FLOAT ? 4 : 2; }

/* The two 16-bit types differ only in where the exponent ends. */
static inline int fraction_bits(element_type type) { return type == HALF ? 10 : 7; }
static inline int exponent_bias(element_type type) { return type == HALF ? 15 : 127; }

static inline double load_element(element_type type, const void *base, int64_t index) {
    if (type == DOUBLE || type == FLOAT)
        return type == DOUBLE ? ((const double *)base)[index] : ((const float *)base)[index];
    int bits = ((const uint16_t *)base)[index], width = fraction_bits(type), bias = exponent_bias(type);
    int exponent = (bits & 0x7fff) >> width, fraction = bits & ((1 << width) - 1);
    double size =
        exponent ? ldexp(fraction + (1 << width), exponent - bias - width) : ldexp(fraction, 1 - bias - width);
    if (exponent == 2 * bias + 1)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static inline uint16_t encode_element(element_type type, double value) {
    int width = fraction_bits(type), bias = exponent_bias(type), infinity = (2 * bias + 1) << width;
    if (isnan(value))
        return 0x7fff;
    double exponent = fmin(fmax(logb(value), 1 - bias), bias + 1);
    double bits = ldexp(exponent + bias - 1, width) + rint(ldexp(fabs(value), width - (int)exponent));
    return (uint16_t)((signbit(value) ? 0x8000 : 0) | (int)fmin(bits, infinity));
}

static inline void store_element(element_type type, void *base, int64_t index, double value) {
    if (type == DOUBLE)
        ((double *)base)[index] = value;
    else if (type == FLOAT)
        ((float *)base)[index] = (float)value;
    else
        ((uint16_t *)base)[index] = encode_element(type, value);
}

#endif
