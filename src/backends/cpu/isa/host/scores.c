/* The products and functions of linear models and support vector machines, in float64. */
#include "backends/cpu/host.h"
#include "backends/cpu/vector_doubles.h"

enum { LANES = BZ_DOUBLE_LANES, MOST_ROWS = 8, WIDE_ROWS = 4, WIDE_VECTORS = BZ_REGISTERS / 8, MOST_VECTORS = 4 };

BZ_INLINE bz_doubles load(const double *from) {
    bz_doubles v;
    memcpy(&v, from, sizeof v);
    return v;
}
BZ_INLINE void store(double *to, bz_doubles v) { memcpy(to, &v, sizeof v); }

typedef float singles __attribute__((vector_size(4 * LANES)));

static void narrow(float *to, const double *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        singles v = __builtin_convertvector(load(from + i), singles);
        memcpy(to + i, &v, sizeof v);
    }
    for (; i < count; i++)
        to[i] = (float)from[i];
}

static void widen(double *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (singles v; i + LANES <= count; i += LANES) {
        memcpy(&v, from + i, sizeof v);
        store(to + i, __builtin_convertvector(v, bz_doubles));
    }
    for (; i < count; i++)
        to[i] = from[i];
}

BZ_INLINE int64_t pitch_of(const bz_panels *w) { return (w->count + BZ_PANEL - 1) / BZ_PANEL * BZ_PANEL; }

/* A register tile of `rows` by `vectors`, from column `first` on. A distance is summed from differences, since
 * |x|^2 + |w|^2 - 2 x w cancels for features that were never scaled. */
BZ_INLINE void tile(double *y, const double *x, const bz_panels *w, int64_t first, int rows, int vectors,
                    bool distances) {
    int64_t length = w->length, pitch = pitch_of(w);
    bz_doubles sums[MOST_ROWS][MOST_VECTORS];
    const double *columns[MOST_VECTORS];
    BZ_EACH (v, vectors) {
        int64_t column = first + (int64_t)v * LANES;
        columns[v] = w->data + column / BZ_PANEL * BZ_PANEL * length + column % BZ_PANEL;
        BZ_EACH (r, rows)
            sums[r][v] = bz_dsplat(0);
    }
    for (int64_t k = 0; k < length; k++)
        BZ_EACH (r, rows)
            BZ_EACH (v, vectors) {
                bz_doubles a = bz_dsplat(x[r * length + k]), b = load(columns[v] + k * BZ_PANEL);
                sums[r][v] += distances ? (a - b) * (a - b) : a * b;
            }
    BZ_EACH (r, rows)
        BZ_EACH (v, vectors)
            store(y + r * pitch + first + (int64_t)v * LANES, sums[r][v]);
}

/* All rows, for the columns from `first` on that fill tiles of `vectors`. Returns the first column that is left. */
BZ_INLINE int64_t sweep(double *y, const double *x, int64_t count, const bz_panels *w, int64_t first, int rows,
                        int vectors, bool distances) {
    int64_t pitch = pitch_of(w), width = (int64_t)vectors * LANES;
    for (; first + width < w->count + LANES; first += width) {
        int64_t row = 0;
        for (; row + rows <= count; row += rows)
            tile(y + row * pitch, x + row * w->length, w, first, rows, vectors, distances);
        for (; row < count; row++)
            tile(y + row * pitch, x + row * w->length, w, first, 1, vectors, distances);
    }
    return first;
}

BZ_INLINE void multiply(double *y, const double *x, int64_t rows, const bz_panels *w, bool distances) {
    int64_t done = sweep(y, x, rows, w, 0, WIDE_ROWS, WIDE_VECTORS, distances), pitch = pitch_of(w);
    done = sweep(y, x, rows, w, done, MOST_ROWS, 1, distances);
    for (; done < pitch; done += LANES)
        for (int64_t row = 0; row < rows; row++)
            store(y + row * pitch + done, bz_dsplat(0));
}

static void products(double *y, const double *x, int64_t rows, const bz_panels *w) { multiply(y, x, rows, w, false); }
static void distances(double *y, const double *x, int64_t rows, const bz_panels *w) { multiply(y, x, rows, w, true); }

static double dot(const double *a, const double *b, int64_t count) {
    bz_doubles sums = {0};
    double sum = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        sums += load(a + i) * load(b + i);
    for (; i < count; i++)
        sum += a[i] * b[i];
    BZ_EACH (lane, LANES)
        sum += sums[lane];
    return sum;
}

static void map_exp(double *x, int64_t count, double scale, double offset) {
    for (int64_t i = 0; i < count; i += LANES)
        store(x + i, bz_dexp(load(x + i) * scale + offset));
}

static void map_tanh(double *x, int64_t count, double scale, double offset) {
    for (int64_t i = 0; i < count; i += LANES)
        store(x + i, bz_dtanh(load(x + i) * scale + offset));
}

static void map_sigmoid(double *x, int64_t count, double scale, double offset) {
    for (int64_t i = 0; i < count; i += LANES)
        store(x + i, bz_dsigmoid(load(x + i) * scale + offset));
}

static void map_power(double *x, int64_t count, double scale, double offset, double exponent) {
    enum { MOST_MULTIPLIED = 16 };
    if (!(exponent >= 0 && exponent <= MOST_MULTIPLIED && exponent == floor(exponent))) {
        for (int64_t i = 0; i < count; i++)
            x[i] = pow(x[i] * scale + offset, exponent);
        return;
    }
    for (int64_t i = 0; i < count; i += LANES) {
        bz_doubles base = load(x + i) * scale + offset, power = bz_dsplat(1);
        for (int left = (int)exponent; left > 0; left--)
            power *= base;
        store(x + i, power);
    }
}

const bz_score_kernels BZ_ISA_NAME(bz_scores) = {widen,   narrow,   products,    distances, dot,
                                                 map_exp, map_tanh, map_sigmoid, map_power};
