/* Transforming and surveying the weights of Winograd's convolution. */
#include "backends/cpu/simd/winograd/packing.h"

#include <string.h>

const bz_winograd_transforms *bz_winograd_transforms_of(const bz_simd_form *form) {
    if (bz_winograd_is_integer(form))
        return BZ_ISA_PICK(bz_integer_transforms, form->isa);
    const bz_winograd_kernels *kernels = BZ_ISA_PICK(bz_winograd_kernels, form->isa);
    return form->variant == 2 ? &kernels->two : &kernels->four;
}

/* The transform leaves these as they are, in the corners of its points. */
static bool is_corner(int tap) { return tap % 2 == 0 && tap != BZ_TAPS / 2; }

bz_winograd_layout bz_winograd_lay_out(const bz_simd_form *form, int64_t depth, int64_t columns) {
    const bz_product_kernels *products = BZ_ISA_PICK(bz_product_kernels, form->isa);
    int64_t side = bz_winograd_m(form) + 2, matrices = side * side;
    bz_winograd_layout l = {bz_packed_size(products, depth, columns)};
    l.size = matrices * l.pitch;
    if (bz_winograd_is_integer(form))
        return l;
    for (int tap = 0; tap < BZ_TAPS; tap++)
        l.taps[tap] = (is_corner(tap) ? (tap / 6 * side + tap % 3 / 2) * (side - 1) : matrices++) * l.pitch;
    l.scales = matrices * l.pitch;
    l.leasts = l.scales + depth;
    l.size = l.leasts + bz_ceil_div(columns, products->strip);
    return l;
}

typedef struct packing {
    const bz_simd_form *form;
    const bz_product_kernels *products;
    bz_matrices matrices;
    float *packed;
    int64_t width; /* of a word, in weights */
    int64_t layers, channels;
    bz_winograd_layout layout;
    bz_tap_matrices taps;
} packing;

enum { CHANNELS = 32, WIDEST_STRIP = 32 };

/* A strip is packed as for direct convolution, a few channels at a time, and then transformed. */
static void pack_strip(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing *p = argument;
    const bz_tensor *w = &p->matrices.tensor;
    bool is_integer = bz_winograd_is_integer(p->form);
    int run = w->rank - 2;
    int64_t strip = p->products->strip, column = index * strip;
    bz_matrices part = {*w, .batch_rank = run - 2};
    _Alignas(64) float plain[BZ_TAPS * CHANNELS * WIDEST_STRIP];
    for (int64_t channel = 0; channel < p->channels; channel += CHANNELS) {
        int64_t count = bz_min(CHANNELS, p->channels - channel), floats = count * strip;
        part.tensor.dims[run] = bz_min(count * p->width, w->dims[run] - channel * p->width);
        part.tensor.data = (char *)w->data + channel * p->width * w->strides[run] * bz_dtype_size(w->type);
        for (int64_t layer = 0; layer < p->layers; layer++) {
            if (is_integer)
                bz_words_pack_strip(p->form, &part, layer, column, plain);
            else
                bz_pack_columns(p->products, &part, layer, column, bz_min(strip, p->taps.columns - column), plain);
            float *to = p->packed + ((index * p->layers + layer) * p->channels + channel) * strip;
            bz_winograd_transforms_of(p->form)->weights(plain, floats, floats, to, p->layout.pitch);
            for (int tap = 0; !is_integer && tap < BZ_TAPS; tap++)
                if (!is_corner(tap))
                    memcpy(to + p->layout.taps[tap], plain + tap * floats, (size_t)floats * sizeof *to);
        }
    }
}

static void scale_rows(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing *p = argument;
    int64_t first = index * CHANNELS, end = bz_min(first + CHANNELS, p->taps.depth);
    BZ_ISA_PICK(bz_winograd_guard, p->form->isa)->scale_rows(&p->taps, first, end, p->packed + p->layout.scales);
}

static void mark_dead_rows(float *scales, int64_t count) {
    const float dead_share = 0x1p-8F;
    float mean = 0;
    for (int64_t i = 0; i < count; i++)
        mean += scales[i] / (float)count;
    for (int64_t i = 0; i < count; i++)
        scales[i] = scales[i] > 0 && scales[i] < mean * dead_share ? -mean : scales[i];
}

static void survey_strip(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing *p = argument;
    p->packed[p->layout.leasts + index] =
        BZ_ISA_PICK(bz_winograd_guard, p->form->isa)->survey_strip(&p->taps, index, p->packed + p->layout.scales);
}

void bz_winograd_pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const bz_simd_form *form = recipe;
    packing p = {form, BZ_ISA_PICK(bz_product_kernels, form->isa), bz_phase_weights(form, source, 0), packed,
                 bz_winograd_is_integer(form) ? 2 : 1};
    const bz_tensor *w = &p.matrices.tensor;
    p.layers = bz_count_among(w, 0, w->rank - 4);
    p.channels = bz_ceil_div(w->dims[w->rank - 2], p.width);
    p.taps = (bz_tap_matrices){.depth = p.layers * p.channels, .columns = w->dims[w->rank - 1]};
    p.layout = bz_winograd_lay_out(form, p.taps.depth, p.taps.columns);
    int64_t strips = bz_ceil_div(p.taps.columns, p.products->strip);
    bz_pool_run(pool, strips, pack_strip, &p);
    if (bz_winograd_is_integer(form))
        return;
    for (int tap = 0; tap < BZ_TAPS; tap++)
        p.taps.taps[tap] = p.packed + p.layout.taps[tap];
    bz_pool_run(pool, bz_ceil_div(p.taps.depth, CHANNELS), scale_rows, &p);
    mark_dead_rows(p.packed + p.layout.scales, p.taps.depth);
    bz_pool_run(pool, strips, survey_strip, &p);
}
