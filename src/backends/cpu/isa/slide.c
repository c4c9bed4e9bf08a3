/* Windows that slide along a row with channels in the lanes: depthwise and small-group convolutions, and pools. */
#include "backends/cpu/isa/finish.h"

#include <math.h>

/* How a vector of outputs gets the j-th input of each lane's group. */
typedef enum grouping {
    DEPTHWISE, /* it is the lane's own channel */
    SHUFFLED,  /* from another lane */
    REPEATED,  /* all lanes are of one group */
} grouping;

enum { MOST_TAPS = 7 };

/* What a variant knows when it is compiled. With no taps, the window's shape is read at run time. */
typedef struct variant {
    grouping grouping;
    int pixels, taps, stride;
} variant;

/* A vector of channels. */
typedef struct lanes {
    int64_t input, count;
    bz_ints shuffle;
} lanes;

BZ_INLINE bz_floats load_input(variant v, const float *pixel, const lanes *at) {
    if (v.grouping == REPEATED)
        return bz_vsplat(pixel[at->input]);
    bz_floats x = v.taps ? bz_vload(pixel + at->input) : bz_vload_up_to(pixel + at->input, at->count);
    return v.grouping == SHUFFLED ? bz_vshuffle(x, at->shuffle) : x;
}

/* Each input is loaded once, and goes to every sum whose window holds it. */
BZ_INLINE void add_known_window(variant v, bz_floats *sums, const float *const *x, const float *w, const lanes *at) {
    bz_floats weights[MOST_TAPS];
    BZ_EACH (t, v.taps)
        weights[t] = bz_vload(w + t * BZ_LANES);
    BZ_EACH (i, (v.pixels - 1) * v.stride + v.taps) {
        bz_floats input = load_input(v, x[i], at);
        BZ_EACH (p, v.pixels)
            if (i >= p * v.stride && i - p * v.stride < v.taps)
                sums[p] = bz_vaccumulate(sums[p], input, weights[i - p * v.stride]);
    }
}

BZ_INLINE void add_any_window(variant v, bz_floats *sums, const float *const *x, const float *w, const lanes *at,
                              const bz_slide *s) {
    for (int64_t t = 0; t < s->taps; t++) {
        bz_floats weight = bz_vload(w + t * BZ_LANES);
        BZ_EACH (p, v.pixels)
            sums[p] = bz_vfma(load_input(v, x[p * s->stride + t * s->dilation], at), weight, sums[p]);
    }
}

BZ_INLINE void store_pixels(variant v, bz_floats *sums, const bz_slide *s, int64_t pixel, int64_t channel) {
    const bz_post_ops *f = &s->finish;
    int64_t pitch = s->y_pitch, place = pixel * pitch + channel, pixels = s->width - pixel;
    int64_t count = v.taps ? BZ_LANES : s->channels;
    if (f->residual) {
        BZ_EACH (p, v.pixels)
            if (p < pixels)
                sums[p] += bz_vload_up_to(f->residual + place + p * pitch, count);
    }
    if (f->activation == BZ_ACTIVATION_CLAMP) {
        BZ_EACH (p, v.pixels)
            sums[p] = bz_vclamp(sums[p], f->low, f->high);
    }
    float *y = s->y + place;
    BZ_UNROLL
    for (int p = 0; p < v.pixels; p++, y += p < pixels ? pitch : 0)
        if (p < pixels)
            bz_vstore_up_to(y, sums[p], count);
}

BZ_INLINE void convolve_pixels(variant v, const bz_slide *s, int64_t pixel) {
    int64_t inputs = v.grouping == DEPTHWISE ? 1 : s->group_inputs, taps = v.taps ? v.taps : s->taps;
    const float *w = s->weights + s->first * s->x.taps * inputs * taps * BZ_LANES;
    /* As much as the same pixels of the next row will need. */
    uintptr_t portion = v.pixels * v.stride * v.stride * sizeof(bz_floats);
    uintptr_t ahead = s->ahead + pixel * s->channels * v.stride * v.stride * sizeof(float);
    for (int64_t vector = s->first; vector < s->end; vector++, ahead += portion) {
        if (ahead < s->ahead_end) {
            BZ_UNROLL
            for (uintptr_t at = 0; at < portion; at += BZ_LINE * sizeof(float))
                bz_prefetch_far(ahead + at);
        }
        int64_t channel = bz_slide_channel(vector, BZ_LANES, s->channels);
        int64_t first_input = v.grouping == REPEATED ? channel / s->group_outputs * inputs : channel;
        bz_floats bias = s->finish.bias ? bz_vload_up_to(s->finish.bias + channel, s->channels) : bz_vzero();
        bz_floats sums[BZ_SLIDE_PIXELS];
        BZ_EACH (p, v.pixels)
            sums[p] = bias;
        const float *const *x = s->x.starts + pixel * s->stride;
        for (int64_t row = s->x.taps; row > 0; row--, x += s->x.pitch) {
            lanes at = {first_input, s->channels, bz_vlane_numbers() & (int32_t)-inputs};
            for (int64_t j = 0; j < inputs; j++, w += taps * BZ_LANES) {
                if (v.taps)
                    add_known_window(v, sums, x, w, &at);
                else
                    add_any_window(v, sums, x, w, &at, s);
                at.input += v.grouping == REPEATED;
                at.shuffle += 1;
            }
        }
        store_pixels(v, sums, s, pixel, channel);
    }
}

typedef void pixels_function(const bz_slide *s, int64_t pixel);

/* Each window comes for BZ_SLIDE_PIXELS and for one fewer, which divides other widths. */
#define EACH_WINDOW(X) \
    X(DEPTHWISE, 3, 1) \
    X(DEPTHWISE, 3, 2) \
    X(DEPTHWISE, 5, 1) \
    X(DEPTHWISE, 5, 2) \
    X(DEPTHWISE, 7, 1) \
    X(SHUFFLED, 3, 1)  \
    X(SHUFFLED, 3, 2) X(REPEATED, 3, 1) X(REPEATED, 3, 2) X(DEPTHWISE, 0, 0) X(SHUFFLED, 0, 0) X(REPEATED, 0, 0)
#define DEFINE(grouping, taps, stride)                                                     \
    static void wide_##grouping##_##taps##_##stride(const bz_slide *s, int64_t pixel) {    \
        convolve_pixels((variant){grouping, BZ_SLIDE_PIXELS, taps, stride}, s, pixel);     \
    }                                                                                      \
    static void narrow_##grouping##_##taps##_##stride(const bz_slide *s, int64_t pixel) {  \
        convolve_pixels((variant){grouping, BZ_SLIDE_PIXELS - 1, taps, stride}, s, pixel); \
    }
#define ROW(grouping, taps, stride) \
    {grouping, taps, stride, wide_##grouping##_##taps##_##stride, narrow_##grouping##_##taps##_##stride},

EACH_WINDOW(DEFINE)
static const struct window {
    grouping grouping;
    int taps, stride;
    pixels_function *wide, *narrow;
} windows[] = {EACH_WINDOW(ROW)};

static const struct window *find_window(const bz_slide *s) {
    grouping wanted = s->group_outputs >= BZ_LANES ? REPEATED : s->group_outputs > 1 ? SHUFFLED : DEPTHWISE;
    bool plain = s->dilation == 1 && s->channels >= BZ_LANES;
    const struct window *w = windows;
    while (w->grouping != wanted || (w->taps && !(plain && w->taps == s->taps && w->stride == s->stride)))
        w++;
    return w;
}

static void convolve(const bz_slide *s) {
    const struct window *window = find_window(s);
    int64_t first = bz_slide_channel(s->first, BZ_LANES, s->channels), end = bz_min(s->end * BZ_LANES, s->channels);
    int64_t spare = bz_round_up(s->width, BZ_SLIDE_PIXELS) - s->width;
    for (int64_t pixel = 0, count; pixel < s->width; pixel += count) {
        bool narrow = spare-- > 0;
        count = bz_min(BZ_SLIDE_PIXELS - narrow, s->width - pixel);
        (narrow ? window->narrow : window->wide)(s, pixel);
        if (bz_needs_activate(&s->finish)) {
            int64_t places[BZ_SLIDE_PIXELS];
            for (int64_t p = 0; p < count; p++)
                places[p] = (pixel + p) * s->y_pitch;
            bz_activate(&s->finish, s->y + first, places, count, end - first);
        }
    }
}

BZ_INLINE void pool_vectors(bool largest, int vectors, const bz_slide *s, int64_t pixel, int64_t channel,
                            int64_t left) {
    bz_floats results[4];
    BZ_EACH (v, vectors)
        results[v] = bz_vsplat(largest ? -INFINITY : 0);
    const float *const *x = s->x.starts + pixel * s->stride;
    for (int64_t row = s->x.taps; row > 0; row--, x += s->x.pitch) {
        for (int64_t t = 0; t < s->taps; t++) {
            BZ_EACH (v, vectors) {
                bz_floats input = bz_vload_up_to(x[t * s->dilation] + channel + v * BZ_LANES, left);
                results[v] = largest ? bz_vmax_nan(input, results[v]) : input + results[v];
            }
        }
    }
    float scale = s->scales ? s->scales[pixel] : 1, *y = s->y + pixel * s->y_pitch + channel;
    BZ_EACH (v, vectors)
        bz_vstore_up_to(y + v * BZ_LANES, largest ? results[v] : results[v] * scale, left);
}

BZ_INLINE void pool(bool largest, const bz_slide *s) {
    int64_t end = bz_min(s->end * BZ_LANES, s->channels);
    for (int64_t pixel = 0; pixel < s->width; pixel++) {
        int64_t channel = s->first * BZ_LANES;
        for (; channel + 4 * BZ_LANES <= end; channel += 4 * BZ_LANES)
            pool_vectors(largest, 4, s, pixel, channel, BZ_LANES);
        for (; channel < end; channel += BZ_LANES)
            pool_vectors(largest, 1, s, pixel, channel, end - channel);
    }
}

static void pool_largest(const bz_slide *s) { pool(true, s); }
static void pool_sum(const bz_slide *s) { pool(false, s); }

static void correlate(const bz_sources *x, const float *dy, int64_t dy_pitch, int64_t channels, float *sums) {
    for (int64_t channel = 0; channel < channels; channel += BZ_LANES) {
        int64_t left = channels - channel;
        for (int64_t tap = 0; tap < x->taps; tap++) {
            const float *const *pixels = x->starts + tap * x->pitch;
            float *to = sums + tap * channels + channel;
            bz_floats sum = bz_vzero(), other = bz_vzero(); /* they take turns, so that neither waits */
            for (int64_t i = 0; i < x->pitch; i++) {
                bz_floats next = bz_vfma(bz_vload_up_to(pixels[i] + channel, left),
                                         bz_vload_up_to(dy + i * dy_pitch + channel, left), other);
                other = sum;
                sum = next;
            }
            bz_vstore_up_to(to, sum + other + bz_vload_up_to(to, left), left);
        }
    }
}

const bz_slide_kernels BZ_ISA_NAME(bz_slide_kernels) = {convolve, pool_largest, pool_sum, correlate};
