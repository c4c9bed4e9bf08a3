/* Stockham's fast Fourier transform, with one frame in each lane. So no step shuffles, and no frame's rounding errors
 * or NaN reach another. A real frame of even length is taken as a complex one of half that. */
#include "backends/cpu/host.h"
#include "backends/cpu/vector.h"

#include <float.h>

typedef struct pair {
    bz_floats re, im;
} pair;

BZ_INLINE pair add(pair a, pair b) { return (pair){a.re + b.re, a.im + b.im}; }
BZ_INLINE pair subtract(pair a, pair b) { return (pair){a.re - b.re, a.im - b.im}; }
BZ_INLINE pair conjugate(pair a) { return (pair){a.re, -a.im}; }
BZ_INLINE pair over_i(pair a) { return (pair){a.im, -a.re}; }
BZ_INLINE pair scaled(pair a, float factor) { return (pair){a.re * factor, a.im * factor}; }
BZ_INLINE pair turned(pair a, const float *root) {
    return (pair){a.re * root[0] - a.im * root[1], a.re * root[1] + a.im * root[0]};
}

/* The transform of `radix` points, in place. roots[2 * k * step] is its kth root of unity. */
BZ_INLINE void butterfly(pair *a, int radix, const float *roots, int64_t step) {
    if (radix == 2) {
        pair first = a[0];
        a[0] = add(first, a[1]);
        a[1] = subtract(first, a[1]);
    } else if (radix == 4) {
        pair even_sum = add(a[0], a[2]), even_difference = subtract(a[0], a[2]);
        pair odd_sum = add(a[1], a[3]), odd_difference = over_i(subtract(a[1], a[3]));
        a[0] = add(even_sum, odd_sum);
        a[1] = add(even_difference, odd_difference);
        a[2] = subtract(even_sum, odd_sum);
        a[3] = subtract(even_difference, odd_difference);
    } else { /* opposite points share their cosines, and opposite bins their products */
        pair first = a[0], sums[BZ_LARGEST_RADIX / 2], differences[BZ_LARGEST_RADIX / 2];
        for (int j = 0; j < radix / 2; j++) {
            sums[j] = add(a[j + 1], a[radix - 1 - j]);
            differences[j] = over_i(subtract(a[radix - 1 - j], a[j + 1]));
            a[0] = add(a[0], sums[j]);
        }
        for (int k = 1; k <= radix / 2; k++) {
            pair even = first, odd = {bz_vzero(), bz_vzero()};
            for (int j = 0, turn = k; j < radix / 2; j++, turn += turn + k < radix ? k : k - radix) {
                even = add(even, scaled(sums[j], roots[2 * step * turn]));
                odd = add(odd, scaled(differences[j], roots[2 * step * turn + 1]));
            }
            a[k] = add(even, odd);
            a[radix - k] = subtract(even, odd);
        }
    }
}

/* Splits `stride` interleaved transforms of `length` points into `radix` times as many. */
BZ_INLINE void split(const bz_frames *f, pair *y, const pair *x, int64_t length, int64_t stride, int radix) {
    int64_t rest = length / radix, step = f->length / length;
    const float *roots = f->roots;
    for (int64_t p = 0; p < rest; p++)
        for (int64_t q = 0; q < stride; q++) {
            pair a[BZ_LARGEST_RADIX], *to = y + q + stride * radix * p;
            _Pragma("GCC unroll 5") for (int j = 0; j < radix; j++) a[j] = x[q + stride * (p + j * rest)];
            butterfly(a, radix, roots, rest * step);
            to[0] = a[0];
            _Pragma("GCC unroll 4") for (int k = 1; k < radix; k++) to[stride * k] =
                turned(a[k], roots + 2 * step * p * k);
        }
}

/* Returns the one of the two buffers that has the result. */
static pair *transform(const bz_frames *f, pair *x, pair *y, int64_t length) {
    for (int64_t stride = 1; length > 1;) {
        int radix = length % 4 == 0 ? 4 : 2;
        while (length % radix != 0)
            radix++;
        switch (radix) {
        case 2: split(f, y, x, length, stride, 2); break;
        case 3: split(f, y, x, length, stride, 3); break;
        case 4: split(f, y, x, length, stride, 4); break;
        case 5: split(f, y, x, length, stride, 5); break;
        default: split(f, y, x, length, stride, radix); break;
        }
        length /= radix;
        stride *= radix;
        pair *done = y;
        y = x;
        x = done;
    }
    return x;
}

static void load_frames(const bz_frames *f, int64_t first, int lanes, bz_floats *to) {
    const float *starts[BZ_LANES];
    int64_t given = f->samples * f->parts;
    for (int lane = 0; lane < BZ_LANES; lane++) {
        int64_t frame = first + (lane < lanes ? lane : 0);
        starts[lane] = f->x + (frame / f->per_signal * f->signal_length + frame % f->per_signal * f->hop) * f->parts;
    }
    for (int64_t at = 0; at < given; at += BZ_LANES) {
        bz_floats rows[BZ_LANES];
        BZ_EACH (lane, BZ_LANES)
            rows[lane] = bz_vload_up_to(starts[lane] + at, given - at);
        bz_vtranspose(rows);
        BZ_EACH (i, BZ_LANES)
            to[at + i] = rows[i];
    }
    for (int64_t at = 0; f->window && at < given; at++)
        to[at] *= f->window[at >> (f->parts - 1)];
    memset(to + given, 0, (size_t)(f->length * f->parts - given) * sizeof *to);
}

static void store_frames(const bz_frames *f, int64_t first, int lanes, const bz_floats *from) {
    int64_t count = 2 * f->kept;
    for (int64_t at = 0; at < count; at += BZ_LANES) {
        bz_floats rows[BZ_LANES];
        BZ_EACH (i, BZ_LANES)
            rows[i] = from[at + i < count ? at + i : at];
        bz_vtranspose(rows);
        BZ_EACH (lane, BZ_LANES)
            if (lane < lanes)
                bz_vstore_up_to(f->y + (first + lane) * count + at, rows[lane], count - at);
    }
}

/* The spectrum of a real frame, from that of its even samples plus i times its odd ones. */
static void unfold(const bz_frames *f, pair *y, const pair *z) {
    int64_t half = f->length / 2;
    y[0] = (pair){z[0].re + z[0].im};
    /* As in lower/ops/onnx/signal.c, the sine of pi stays just off 0. */
    y[half] = (pair){z[0].re - z[0].im, z[0].im * (float)(f->is_inverse ? -DBL_EPSILON / 2 : DBL_EPSILON / 2)};
    for (int64_t k = 1; 2 * k <= half; k++) {
        pair a = scaled(z[k], 0.5F), b = scaled(conjugate(z[half - k]), 0.5F);
        pair even = add(a, b), odd = turned(over_i(subtract(a, b)), f->roots + 2 * k);
        y[k] = add(even, odd);
        y[half - k] = conjugate(subtract(even, odd));
    }
    for (int64_t k = half + 1; k < f->kept; k++)
        y[k] = conjugate(y[f->length - k]);
}

static void transform_frames(const bz_frames *f, int64_t group, void *scratch) {
    int64_t first = group * BZ_LANES, length = f->length;
    int lanes = (int)(f->count - first < BZ_LANES ? f->count - first : BZ_LANES);
    bool is_real = f->parts == 1, is_halved = is_real && length % 2 == 0;
    pair *a = scratch, *b = a + length + BZ_LANES;
    load_frames(f, first, lanes, (bz_floats *)(is_real && !is_halved ? b : a));
    for (int64_t i = 0; is_real && !is_halved && i < length; i++)
        a[i] = (pair){((const bz_floats *)b)[i]};
    for (int64_t i = 0; f->is_inverse && !is_real && i < length; i++)
        a[i] = conjugate(a[i]);
    pair *y = transform(f, a, b, is_halved ? length / 2 : length);
    if (is_halved) {
        const pair *z = y;
        y = z == a ? b : a;
        unfold(f, y, z);
    }
    for (int64_t i = 0; f->is_inverse && i < f->kept; i++)
        y[i] = scaled(conjugate(y[i]), 1 / (float)length);
    if (is_real) /* see with_first_bin_turned in lower/ops/onnx/signal.c */
        y[0].im = y[0].re * (float)(-DBL_EPSILON / 2);
    store_frames(f, first, lanes, (const bz_floats *)y);
}

static int64_t scratch_bytes(int64_t length) { return 2 * (length + BZ_LANES) * (int64_t)sizeof(pair); }

const bz_fourier_kernels BZ_ISA_NAME(bz_fourier) = {BZ_LANES, scratch_bytes, transform_frames};
