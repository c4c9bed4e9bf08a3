/* Vector loops for the operators that run on the host. The CPU back end has them for each instruction set, and the
 * runtime hands them to the operators, which lie in a layer before it. Each runs on the calling thread. */
#ifndef BZ_IR_HOST_KERNELS_H
#define BZ_IR_HOST_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

enum { BZ_PANEL = 8 };

/* `count` vectors of `length` numbers, stored as [panels, length, BZ_PANEL]. Zeros fill the last panel. */
typedef struct bz_panels {
    const double *data;
    int64_t count, length;
} bz_panels;

typedef struct bz_score_kernels {
    void (*widen)(double *to, const float *from, int64_t count);
    void (*narrow)(float *to, const double *from, int64_t count);
    /* For each of the dense rows of x and each vector, their dot product or their squared distance. A row of y has
     * room for whole panels. */
    void (*products)(double *y, const double *x, int64_t rows, const bz_panels *vectors);
    void (*distances)(double *y, const double *x, int64_t rows, const bz_panels *vectors);
    double (*dot)(const double *a, const double *b, int64_t count);
    /* x = f(scale * x + offset), where `count` is rounded up to whole panels. */
    void (*exp)(double *x, int64_t count, double scale, double offset);
    void (*tanh)(double *x, int64_t count, double scale, double offset);
    void (*sigmoid)(double *x, int64_t count, double scale, double offset);
    void (*power)(double *x, int64_t count, double scale, double offset, double exponent);
} bz_score_kernels;

enum { BZ_LARGEST_RADIX = 13 };

/* Frames of dense signals, and their spectra. No prime factor of `length` is above BZ_LARGEST_RADIX. */
typedef struct bz_frames {
    const float *x, *window; /* the window may be NULL */
    const float *roots;      /* exp(-2 pi i k / length) for each k below `length` */
    float *y;                /* [count, kept, 2] */
    int parts;               /* of a sample: 1 if it is real, and 2 if complex */
    int64_t count, per_signal, signal_length, hop;
    int64_t samples, length, kept; /* zeros fill a frame's samples up to `length` */
    bool is_inverse;
} bz_frames;

typedef struct bz_fourier_kernels {
    int lanes; /* frames in a group */
    int64_t (*scratch_bytes)(int64_t length);
    void (*transform)(const bz_frames *frames, int64_t group, void *scratch);
} bz_fourier_kernels;

/* A weighted row or column of an image. A row's `pixel` is its first. */
typedef struct bz_tap {
    int64_t pixel;
    float weight;
} bz_tap;

/* The taps of a bin along one axis. */
typedef struct bz_bin {
    int64_t first, end;
    bool has_zero; /* one with no weight was left out, which a maximum counts as 0 */
} bz_bin;

typedef struct bz_region {
    const bz_tap *taps;
    const bz_bin *bins; /* `height` down, and then `width` across */
    int64_t height, width;
    bool maximum; /* of the weighted pixels, rather than their sum */
} bz_region;

enum { BZ_BOX_NUMBERS = 5 }; /* the low corner, the high corner and the area */

typedef struct bz_box_kernels {
    int lanes;
    /* Up to `lanes` planes, `pitch` apart, become [count, lanes], with `count` rounded up to a multiple of `lanes`. */
    void (*interleave)(float *to, const float *planes, int64_t pitch, int channels, int64_t count);
    /* From interleaved pixels to [channels, height, width]. */
    void (*pool)(float *y, int channels, const float *pixels, const bz_region *region);
    /* Whether its intersection over union with any of the others, [BZ_BOX_NUMBERS, pitch], is above the threshold. */
    bool (*overlaps)(const float *box, const float *others, int64_t pitch, int64_t count, float threshold);
} bz_box_kernels;

typedef struct bz_host_kernels {
    const bz_score_kernels *scores;
    const bz_fourier_kernels *fourier;
    const bz_box_kernels *boxes;
} bz_host_kernels;

#endif
