/* Normalisation and softmax of a row. The row is read from memory once; the later passes find it in the cache. */
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/vector_math.h"

#include <math.h>

/* Sums and maxima are kept in this many parts, so that they do not wait on each other. */
enum { PARTS = 4, STRIDE = PARTS * BZ_LANES };

/* A vector, with `filler` past the end of the row. */
BZ_INLINE bz_floats filled(bz_floats v, int64_t left, float filler) {
    return left >= BZ_LANES ? v : bz_vselect(bz_vfirst((int)left), v, bz_vsplat(filler));
}

/* Of x - centre, or of its square. */
BZ_INLINE float mean_of(bool squares, const float *x, int64_t count, float centre) {
    bz_floats sums[PARTS] = {0};
    int64_t i = 0;
    for (; i + STRIDE <= count; i += STRIDE) {
        BZ_EACH (part, PARTS) {
            bz_floats v = bz_vload(x + i + part * BZ_LANES) - centre;
            sums[part] += squares ? v * v : v;
        }
    }
    for (; i < count; i += BZ_LANES) {
        bz_floats v = filled(bz_vload_up_to(x + i, count - i) - centre, count - i, 0);
        sums[0] += squares ? v * v : v;
    }
    return bz_vsum((sums[0] + sums[1]) + (sums[2] + sums[3])) / (float)count;
}

static void normalise(const float *x, float *y, int64_t count, const bz_norm *norm) {
    float mean = norm->centred ? mean_of(false, x, count, 0) : 0;
    float factor = 1 / sqrtf(mean_of(true, x, count, mean) + norm->epsilon);
    const bz_norm n = *norm;
    uintptr_t lead = (uintptr_t)bz_max(count, 256) * sizeof(float); /* the rows that come next */
    for (int64_t i = 0; i < count; i += BZ_LANES) {
        int64_t left = count - i;
        bz_prefetch_far((uintptr_t)(x + i) + lead);
        bz_prefetch_to_write((uintptr_t)(y + i) + lead);
        bz_floats scale = n.scale_step ? bz_vload_up_to(n.scale + i, left) : bz_vsplat(*n.scale);
        bz_floats bias = n.bias_step ? bz_vload_up_to(n.bias + i, left) : bz_vsplat(*n.bias);
        bz_vstore_up_to(y + i, bz_vfma((bz_vload_up_to(x + i, left) - mean) * factor, scale, bias), left);
    }
}

BZ_INLINE bz_floats prepare_vector(const float *x, float *y, int64_t i, int64_t left, float scale, const float *bias) {
    bz_floats v = bz_vload_up_to(x + i, left) * scale;
    if (bias) {
        bz_floats added = bz_vload_up_to(bias + i, left);
        v = bz_vselect(bz_vless_equal(added, bz_vsplat((float)bz_hiding_bias(BRAZE_FLOAT32))), added, v + added);
    }
    bz_vstore_up_to(y + i, v, left);
    return filled(v, left, -INFINITY);
}

/* A NaN may be missed, but it then spoils the sum of the exponentials. */
static float prepare(const float *x, float *y, int64_t count, float scale, const float *bias) {
    bz_floats largest = bz_vsplat(-INFINITY);
    int64_t i = 0;
    for (; i + STRIDE <= count; i += STRIDE) {
        bz_floats v[PARTS];
        BZ_EACH (part, PARTS)
            v[part] = prepare_vector(x, y, i + part * BZ_LANES, BZ_LANES, scale, bias);
        largest = bz_vmax(bz_vmax(bz_vmax(v[0], v[1]), bz_vmax(v[2], v[3])), largest);
    }
    for (; i < count; i += BZ_LANES)
        largest = bz_vmax(prepare_vector(x, y, i, count - i, scale, bias), largest);
    return bz_vlargest(largest);
}

/* The sum of exp(y - largest), whose terms may replace y. */
BZ_INLINE float exponentiate(bool store, float *y, int64_t count, float largest) {
    enum { CHUNK = 64 * BZ_LANES }; /* summed apart, so that long rows lose no precision */
    bz_floats total = bz_vzero();
    for (int64_t first = 0; first < count; first += CHUNK) {
        bz_floats sum = bz_vzero();
        for (int64_t i = first, end = bz_min(first + CHUNK, count); i < end; i += BZ_LANES) {
            int64_t left = count - i;
            bz_floats v = bz_vexp_bounded(filled(bz_vload_up_to(y + i, left) - largest, left, -INFINITY));
            if (store)
                bz_vstore_up_to(y + i, v, left);
            sum += v;
        }
        total += sum;
    }
    return bz_vsum(total);
}

static float exponentiate_in_place(float *y, int64_t count, float largest) {
    return exponentiate(true, y, count, largest);
}

static void multiply(float *y, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += BZ_LANES)
        bz_vstore_up_to(y + i, bz_vload_up_to(y + i, count - i) * factor, count - i);
}

static void log_softmax(const float *x, float *y, int64_t count) {
    float largest = prepare(x, y, count, 1, NULL), sum = exponentiate(false, y, count, largest), logarithm = logf(sum);
    if (sum < 1.01F) { /* the largest term, 1, has rounded off the others, which are all of a small loss */
        int64_t top = 0;
        while (top + 1 < count && y[top] != largest)
            top++;
        logarithm =
            log1pf(exponentiate(false, y, top, largest) + exponentiate(false, y + top + 1, count - top - 1, largest));
    }
    for (int64_t i = 0; i < count; i += BZ_LANES)
        bz_vstore_up_to(y + i, bz_vload_up_to(y + i, count - i) - largest - logarithm, count - i);
}

const bz_row_kernels BZ_ISA_NAME(bz_row_kernels) = {normalise, prepare, exponentiate_in_place, multiply, log_softmax};
