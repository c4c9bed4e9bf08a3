/* RoiAlign, with each box's own grid of samples. Bilinear weights are a row's times a column's, so a box needs only a
 * list of weighted rows and one of columns for its bins, and for a mean each pixel of a bin is read once. */
#include "lower/ops/cpu/cpu.h"
#include "lower/parallel.h"

#include <math.h>

enum { MOST_SAMPLES = 1 << 24 }; /* along a bin; float32 cannot count further */

typedef struct alignment {
    const bz_box_kernels *kernels;
    const bz_tensor *x, *y;
    int64_t sizes[2]; /* in bins */
    bool maximum, half_pixel;
    int64_t ratio;
    float scale;
    int64_t *images; /* of each box */
    bz_bin *bins;    /* of each box: down, and then across */
    BZ_LIST(bz_tap) taps;
    int64_t first_pixel, end_pixel; /* of the rows that any box reads */
} alignment;

/* A pixel that has no weight is not read. */
static void add_tap(bz_site *n, alignment *a, bz_bin *bin, int64_t pixel, float weight) {
    if (weight == 0) {
        bin->has_zero = true;
        return;
    }
    for (int64_t i = bz_max(bin->end - 2, bin->first); !a->maximum && i < bin->end; i++)
        if (a->taps.items[i].pixel == pixel) {
            a->taps.items[i].weight += weight;
            return;
        }
    bin->end += bz_push(&a->taps, n->error, (bz_tap){pixel, weight});
}

static float position_of(float start, float size, int64_t bin, int64_t sample, float samples) {
    return start + ((float)bin + ((float)sample + 0.5F) / samples) * size;
}

static void sample_axis(bz_site *n, alignment *a, const float *box, int axis, bz_bin *bins) {
    int64_t pixels = a->x->dims[2 + axis], step = axis == 0 ? a->x->dims[3] : 1;
    float start = box[1 - axis] * a->scale, span = box[3 - axis] * a->scale - start, last = (float)(pixels - 1);
    float size = (a->half_pixel || !(span < 1) ? span : 1) / (float)a->sizes[axis];
    float samples = a->ratio > 0 ? (float)a->ratio : ceilf(size);
    if (samples > MOST_SAMPLES) {
        bz_reject(n, BRAZE_BAD_INPUT, "a box needs %g samples along a bin, but the limit is %d", samples, MOST_SAMPLES);
        return;
    }
    start -= a->half_pixel ? 0.5F : 0;
    int64_t count = samples > 0 ? (int64_t)samples : 0;
    float share = a->maximum ? 1 : 1 / samples;
    for (int64_t i = 0; i < a->sizes[axis]; i++) {
        bz_bin *bin = &bins[i];
        bin->first = bin->end = (int64_t)a->taps.count;
        /* Bisection passes over the samples before the image, and those after it end the loop. */
        int64_t from = 0;
        for (int64_t to = size > 0 ? count : 0; from < to;) {
            int64_t middle = (from + to) / 2;
            if (position_of(start, size, i, middle, samples) < -1)
                from = middle + 1;
            else
                to = middle;
        }
        bin->has_zero = from > 0;
        for (int64_t k = from; k < count && !bz_rejected(n); k++) {
            float at = position_of(start, size, i, k, samples);
            if (!(at >= -1 && at <= (float)pixels) || pixels == 0) {
                bin->has_zero = true;
                if (size > 0)
                    break;
                continue;
            }
            at = at < 0 ? 0 : at > last ? last : at;
            int64_t low = (int64_t)at;
            float fraction = at - (float)low;
            low = bz_min(low, pixels - 1);
            add_tap(n, a, bin, low * step, (1 - fraction) * share);
            add_tap(n, a, bin, (low + 1) * step, fraction * share);
            if (axis == 0) {
                a->first_pixel = bz_min(a->first_pixel, low * step);
                a->end_pixel = bz_max(a->end_pixel, bz_min(low + 2, pixels) * step);
            }
        }
    }
}

/* One vector of channels of one image, for all its boxes. */
static void pool_channels(const void *state, int64_t index, void *scratch) {
    const alignment *a = state;
    int64_t lanes = a->kernels->lanes, channels = a->x->dims[1], groups = bz_ceil_div(channels, lanes);
    int64_t image = index / groups, first = index % groups * lanes, area = a->x->dims[2] * a->x->dims[3];
    int count = (int)bz_min(lanes, channels - first);
    bool is_loaded = a->first_pixel >= a->end_pixel;
    for (int64_t box = 0; box < a->y->dims[0]; box++) {
        if (a->images[box] != image)
            continue;
        if (!is_loaded)
            a->kernels->interleave((float *)scratch + a->first_pixel * lanes,
                                   (const float *)a->x->data + (image * channels + first) * area + a->first_pixel, area,
                                   count, a->end_pixel - a->first_pixel);
        is_loaded = true;
        bz_region region = {a->taps.items, a->bins + box * (a->sizes[0] + a->sizes[1]), a->sizes[0], a->sizes[1],
                            a->maximum};
        a->kernels->pool((float *)a->y->data + (box * channels + first) * a->sizes[0] * a->sizes[1], count, scratch,
                         &region);
    }
}

static void place_boxes(bz_site *n, alignment *a, const bz_tensor *boxes, const bz_tensor *images) {
    int64_t batch = a->x->dims[0], per_box = a->sizes[0] + a->sizes[1];
    a->images = bz_host_allocate(n, (size_t)boxes->dims[0], sizeof *a->images);
    a->bins = bz_host_allocate(n, (size_t)(boxes->dims[0] * per_box), sizeof *a->bins);
    if (!a->images || !a->bins || !bz_push(&a->taps, n->error, (bz_tap){0})) /* so that the list is never NULL */
        return;
    for (int64_t i = 0; i < boxes->dims[0] && !bz_rejected(n); i++) {
        int64_t image = bz_tensor_integer(images, i);
        if (image < -batch || image >= batch)
            bz_reject(n, BRAZE_BAD_INPUT,
                      "an index is out of range: box %" PRId64 " is in image %" PRId64 " of %" PRId64, i, image, batch);
        a->images[i] = image < 0 ? image + batch : image;
        for (int axis = 0; axis < 2; axis++)
            sample_axis(n, a, (const float *)boxes->data + 4 * i, axis, a->bins + i * per_box + axis * a->sizes[0]);
    }
}

void bz_host_roi_align(bz_site *n) {
    static const char *const origins[] = {"half_pixel", "output_half_pixel", NULL};
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_FLOATS), *boxes = bz_host_tensor(n, 1, BZ_FLOATS);
    const bz_tensor *images = bz_host_tensor(n, 2, BZ_INTEGERS);
    if (!x || !boxes || !images)
        return;
    alignment a = {bz_host_vectors(n).boxes,
                   x,
                   .sizes = {bz_attribute_int(n, "output_height", 1), bz_attribute_int(n, "output_width", 1)},
                   .maximum = bz_attribute_word(n, "mode", (const char *const[]){"avg", "max", NULL}),
                   .half_pixel =
                       n->node->opset >= 16 && !bz_attribute_word(n, "coordinate_transformation_mode", origins),
                   .ratio = bz_attribute_int(n, "sampling_ratio", 0),
                   .scale = (float)bz_attribute_float(n, "spatial_scale", 1),
                   .first_pixel = INT64_MAX};
    braze_value *y =
        bz_host_create_unset(n, x->type, 4, (int64_t[]){boxes->dims[0], x->dims[1], a.sizes[0], a.sizes[1]});
    if (y && bz_tensor_count(&y->tensor) > 0) {
        int64_t lanes = a.kernels->lanes;
        a.y = &y->tensor;
        place_boxes(n, &a, boxes, images);
        bz_host_share(n, x->dims[0] * bz_ceil_div(x->dims[1], lanes),
                      4 * a.end_pixel + 16 * boxes->dims[0] * a.sizes[0] * a.sizes[1],
                      (a.end_pixel + lanes) * lanes * (int64_t)sizeof(float), pool_channels, &a);
    }
    bz_host_out(n, 0, y);
    bz_free(a.taps.items);
    bz_free(a.bins);
    bz_free(a.images);
}
