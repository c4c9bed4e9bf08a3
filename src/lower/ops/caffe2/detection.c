/* The operators of Caffe2's detectors. A box is x1, y1, x2, y2; or, rotated, its centre, its size and an angle. */
#include "lower/host.h"
#include "lower/ops/caffe2/caffe2.h"
#include "lower/ops/common/boxes.h"
#include "lower/ops/common/interpolation.h"

#include <math.h>

enum { UPRIGHT = 4, ROTATED = 5, ANGLE = 4 };
enum { HEIGHT, WIDTH, SCALE, IMAGE_FACTS };
#define LARGEST_LOG_GROWTH logf(1000.0F / 16)

static void roi_align(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), rois = bz_in(n, 1);
    if (!bz_expect_rank(g, x, 4, "the input") || !bz_expect_rank(g, rois, 2, "the regions"))
        return;
    int64_t columns = bz_dim_number(g, bz_size(rois, 1));
    if (columns != UPRIGHT && columns != 1 + UPRIGHT)
        bz_reject(n, BRAZE_BAD_INPUT, "the regions have %" PRId64 " columns, but should have 4 or 5", columns);
    bz_value images =
        columns == UPRIGHT ? bz_full(g, BRAZE_INT64, BZ_DIMS(bz_size(rois, 0)), 0) : bz_pick(g, rois, 1, 0);
    bz_alignment how = {{bz_attribute_size(n, "pooled_h", 1, 1), bz_attribute_size(n, "pooled_w", 1, 1)},
                        .half_pixel = bz_attribute_int(n, "aligned", 0)};
    bz_value y = bz_align_regions(g, n, bz_is_nhwc(n) ? bz_channels_first(g, x) : x,
                                  bz_part(g, rois, 1, columns - UPRIGHT, UPRIGHT), images, &how);
    bz_out(n, 0, bz_is_nhwc(n) ? bz_channels_last(g, y) : y);
}

typedef struct coordinates {
    float at[ROTATED];
} coordinates;

typedef struct geometry {
    int columns;
    float extra; /* 1 where the last pixel counts towards a box's size */
    float weights[UPRIGHT];
    bool bounds_angle;
    float lowest_angle, highest_angle, nearly_upright;
} geometry;

static geometry geometry_of(bz_site *n, bool rotated) {
    return (geometry){rotated ? ROTATED : UPRIGHT,
                      bz_attribute_int(n, "legacy_plus_one", 1) != 0,
                      {1, 1, 1, 1},
                      bz_attribute_int(n, "angle_bound_on", 1),
                      (float)bz_attribute_int(n, "angle_bound_lo", -90),
                      (float)bz_attribute_int(n, "angle_bound_hi", 90),
                      (float)bz_attribute_float(n, "clip_angle_thresh", 1)};
}

static float element(const bz_tensor *t, int64_t index) { return (float)bz_tensor_real(t, index); }

static coordinates coordinates_at(const geometry *s, const bz_tensor *t, int64_t first, int64_t stride) {
    coordinates c = {{0}};
    for (int i = 0; i < s->columns; i++)
        c.at[i] = element(t, first + i * stride);
    return c;
}

static float size_along(const geometry *s, const coordinates *c, int axis) {
    return s->columns == ROTATED ? c->at[2 + axis] : c->at[2 + axis] - c->at[axis] + s->extra;
}
static float centre_along(const geometry *s, const coordinates *c, int axis) {
    return s->columns == ROTATED ? c->at[axis] : c->at[axis] + size_along(s, c, axis) / 2;
}

static coordinates moved(const geometry *s, coordinates c, const coordinates *delta) {
    for (int axis = 0; axis < 2; axis++) {
        float size = size_along(s, &c, axis), growth = delta->at[2 + axis] / s->weights[2 + axis];
        float centre = delta->at[axis] / s->weights[axis] * size + centre_along(s, &c, axis);
        size *= expf(fminf(growth, LARGEST_LOG_GROWTH));
        c.at[axis] = s->columns == ROTATED ? centre : centre - size / 2;
        c.at[2 + axis] = s->columns == ROTATED ? size : centre + size / 2 - s->extra;
    }
    float angle = c.at[ANGLE] + delta->at[ANGLE] * 180 / (float)M_PI, period = s->highest_angle - s->lowest_angle;
    int turns = s->bounds_angle ? (angle < s->lowest_angle) - (angle > s->highest_angle) : 0;
    c.at[ANGLE] = angle + (float)turns * period;
    return c;
}

/* To an image of whole pixels. A rotated box is left alone unless it is nearly upright. */
static coordinates clipped(const geometry *s, coordinates c, float height, float width) {
    bool is_rotated = s->columns == ROTATED;
    for (int axis = 0; axis < 2 && (!is_rotated || fabsf(c.at[ANGLE]) <= s->nearly_upright); axis++) {
        float last = truncf(axis ? height : width) - s->extra, reach = (c.at[2 + axis] - s->extra) / 2;
        float low = fmaxf(fminf(is_rotated ? c.at[axis] - reach : c.at[axis], last), 0);
        float high = fmaxf(fminf(is_rotated ? c.at[axis] + reach : c.at[2 + axis], last), 0);
        c.at[axis] = is_rotated ? (low + high) / 2 : low;
        c.at[2 + axis] = is_rotated ? high - low + s->extra : high;
    }
    return c;
}

static bz_box box_of(const geometry *s, const coordinates *c, float score, int64_t index) {
    bz_box box = {score, .angle = s->columns == ROTATED ? c->at[ANGLE] : 0, .index = index};
    for (int axis = 0; axis < 2; axis++) {
        box.low[axis] = s->columns == ROTATED ? c->at[axis] - c->at[2 + axis] / 2 : c->at[axis];
        box.high[axis] = s->columns == ROTATED ? c->at[axis] + c->at[2 + axis] / 2 : c->at[2 + axis] + s->extra;
    }
    return box;
}

/* Rejects unless the tensor has this shape. */
static bool has_shape(bz_site *n, const bz_tensor *t, const char *what, int rank, const int64_t *dims) {
    if (t->rank != rank || memcmp(t->dims, dims, (size_t)rank * sizeof *dims) != 0)
        bz_reject(n, BRAZE_BAD_INPUT, "%s has shape %s, but should have %s", what, bz_dims_label(t->rank, t->dims).text,
                  bz_dims_label(rank, dims).text);
    return !bz_rejected(n);
}

typedef BZ_LIST(float) numbers;

static void append(bz_site *n, numbers *list, const float *items, int count) {
    for (int i = 0; i < count && !bz_rejected(n); i++)
        (void)bz_push(list, n->error, items[i]);
}

/* Frees the list. It becomes a matrix with `columns`, or a vector if that is 0. */
static void give(bz_site *n, int index, numbers *list, braze_dtype type, int64_t columns) {
    int64_t count = (int64_t)list->count;
    braze_value *value = bz_host_create(n, type, columns ? 2 : 1, (int64_t[]){count / bz_max(columns, 1), columns});
    for (int64_t i = 0; value && i < count; i++)
        bz_tensor_set_real(&value->tensor, i, list->items[i]);
    bz_host_out(n, index, value);
    bz_free(list->items);
}

typedef struct proposer {
    geometry shape;
    const bz_tensor *scores, *deltas, *images, *anchors;
    int64_t per_image;
    float stride;
} proposer;

/* `index` counts through an image's scores: [anchor, y, x]. */
static coordinates proposal(const proposer *p, int64_t image, int64_t index) {
    const geometry *s = &p->shape;
    int64_t width = p->scores->dims[3], cells = p->scores->dims[2] * width, anchor = index / cells;
    int64_t place[2] = {index % width, index % cells / width};
    coordinates c = coordinates_at(s, p->anchors, anchor * s->columns, 1);
    coordinates delta =
        coordinates_at(s, p->deltas, (image * p->per_image + anchor * cells) * s->columns + index % cells, cells);
    for (int i = 0; i < (s->columns == ROTATED ? 2 : UPRIGHT); i++)
        c.at[i] += (float)place[i % 2] * p->stride;
    return clipped(s, moved(s, c, &delta), element(p->images, image * IMAGE_FACTS + HEIGHT),
                   element(p->images, image * IMAGE_FACTS + WIDTH));
}

/* An integer argument, where 0 or less means no limit. */
static int64_t limit_of(bz_site *n, const char *name, int64_t otherwise) {
    int64_t limit = bz_attribute_int(n, name, otherwise);
    return limit > 0 ? limit : INT64_MAX;
}

/* Leaves the image's proposals at the front of `boxes`, and counts them. */
static int64_t propose(bz_site *n, const proposer *p, int64_t image, bz_box *boxes) {
    const geometry *s = &p->shape;
    for (int64_t i = 0; i < p->per_image; i++)
        boxes[i] = (bz_box){element(p->scores, image * p->per_image + i), .index = i};
    bz_sort_boxes(boxes, p->per_image);
    float least = (float)bz_attribute_float(n, "min_size", 16) * element(p->images, image * IMAGE_FACTS + SCALE);
    int64_t best = bz_min(p->per_image, limit_of(n, "pre_nms_topN", 6000)), count = 0;
    for (int64_t i = 0; i < best; i++) {
        coordinates c = proposal(p, image, boxes[i].index);
        bool is_kept = true;
        for (int axis = 0; axis < 2; axis++)
            is_kept &= size_along(s, &c, axis) >= least &&
                       centre_along(s, &c, axis) < element(p->images, image * IMAGE_FACTS + (axis ? HEIGHT : WIDTH));
        if (is_kept)
            boxes[count++] = box_of(s, &c, boxes[i].score, boxes[i].index);
    }
    return bz_suppress_boxes(boxes, count, limit_of(n, "post_nms_topN", 300),
                             (float)bz_attribute_float(n, "nms_thresh", 0.7F));
}

static void generate_proposals(bz_site *n) {
    const bz_tensor *scores = bz_host_tensor(n, 0, BZ_FLOATS), *deltas = bz_host_tensor(n, 1, BZ_FLOATS);
    const bz_tensor *images = bz_host_tensor(n, 2, BZ_FLOATS), *anchors = bz_host_tensor(n, 3, BZ_FLOATS);
    if (scores && scores->rank != 4)
        bz_reject(n, BRAZE_BAD_INPUT, "the scores have rank %d, but should have 4", scores->rank);
    if (!scores || !deltas || !images || !anchors || bz_rejected(n))
        return;
    geometry s = geometry_of(n, anchors->rank == 2 && anchors->dims[1] == ROTATED);
    const int64_t *d = scores->dims;
    if (!has_shape(n, anchors, "the anchors", 2, (int64_t[]){d[1], s.columns}) ||
        !has_shape(n, deltas, "the deltas", 4, (int64_t[]){d[0], d[1] * s.columns, d[2], d[3]}) ||
        !has_shape(n, images, "im_info", 2, (int64_t[]){d[0], IMAGE_FACTS}))
        return;
    proposer p = {s,
                  scores,
                  deltas,
                  images,
                  anchors,
                  d[0] ? bz_tensor_count(scores) / d[0] : 0,
                  (float)(1 / bz_attribute_float(n, "spatial_scale", 1.0 / 16))};
    bz_box *boxes = bz_host_allocate(n, (size_t)p.per_image, sizeof *boxes);
    numbers regions = {0}, kept_scores = {0};
    for (int64_t image = 0; boxes && image < d[0]; image++)
        for (int64_t i = 0, count = propose(n, &p, image, boxes); i < count; i++) {
            coordinates c = proposal(&p, image, boxes[i].index);
            append(n, &regions, &(float){(float)image}, 1);
            append(n, &regions, c.at, s.columns);
            append(n, &kept_scores, &boxes[i].score, 1);
        }
    give(n, 0, &regions, BRAZE_FLOAT32, 1 + s.columns);
    give(n, 1, &kept_scores, BRAZE_FLOAT32, 0);
    bz_free(boxes);
}

static void transform_region(const geometry *s, coordinates region, const float *image, float scale_after,
                             const bz_tensor *deltas, int64_t row, float *result) {
    for (int i = 0; i < UPRIGHT; i++)
        region.at[i] /= image[SCALE];
    for (int64_t at = row * deltas->dims[1]; at < (row + 1) * deltas->dims[1]; at += s->columns) {
        coordinates delta = coordinates_at(s, deltas, at, 1);
        coordinates c = clipped(s, moved(s, region, &delta), image[HEIGHT] / image[SCALE] + 0.5F,
                                image[WIDTH] / image[SCALE] + 0.5F);
        for (int i = 0; i < s->columns; i++)
            result[at + i] = i == ANGLE ? c.at[i] : c.at[i] * scale_after;
    }
}

static void bbox_transform(bz_site *n) {
    const bz_tensor *rois = bz_host_tensor(n, 0, BZ_FLOATS), *deltas = bz_host_tensor(n, 1, BZ_FLOATS);
    const bz_tensor *images = bz_host_tensor(n, 2, BZ_FLOATS);
    geometry s = geometry_of(n, bz_attribute_int(n, "rotated", 0));
    const bz_attribute *weights = bz_attribute_find(n, "weights", BZ_ATTRIBUTE_FLOATS);
    if (weights && weights->count != UPRIGHT)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %zu weights, but needs 4", weights->count);
    if (!rois || !deltas || !images || bz_rejected(n))
        return;
    if (weights)
        memcpy(s.weights, weights->floats, sizeof s.weights);
    bool names_images = rois->dims[1] != s.columns;
    if (!has_shape(n, rois, "the regions", 2, (int64_t[]){rois->dims[0], names_images + s.columns}) ||
        !has_shape(n, deltas, "the deltas", 2, (int64_t[]){rois->dims[0], bz_round_up(deltas->dims[1], s.columns)}) ||
        !has_shape(n, images, "im_info", 2, (int64_t[]){names_images ? images->dims[0] : 1, IMAGE_FACTS}))
        return;
    braze_value *boxes = bz_host_create(n, BRAZE_FLOAT32, 2, deltas->dims),
                *counts = bz_host_create(n, BRAZE_FLOAT32, 1, images->dims);
    for (int64_t row = 0; boxes && counts && row < rois->dims[0]; row++) {
        int64_t first = row * rois->dims[1], number = names_images ? bz_tensor_integer(rois, first) : 0;
        if (number < 0 || number >= images->dims[0]) {
            bz_reject(n, BRAZE_BAD_INPUT, "a region is of image %" PRId64 ", but there are %" PRId64, number,
                      images->dims[0]);
            break;
        }
        float image[IMAGE_FACTS];
        for (int i = 0; i < IMAGE_FACTS; i++)
            image[i] = element(images, number * IMAGE_FACTS + i);
        transform_region(&s, coordinates_at(&s, rois, first + names_images, 1), image,
                         bz_attribute_int(n, "apply_scale", 1) ? image[SCALE] : 1, deltas, row, boxes->tensor.data);
        ((float *)counts->tensor.data)[number]++;
    }
    bz_host_out(n, 0, boxes);
    bz_host_out(n, 1, counts);
}

/* Soft suppression (Bodla et al., 2017): the best box lowers the scores of those that it overlaps. */
static int64_t suppress_softly(bz_site *n, bz_box *boxes, int64_t count, float threshold) {
    bool is_gaussian = bz_attribute_word(n, "soft_nms_method", (const char *const[]){"linear", "gaussian", NULL});
    float sigma = (float)bz_attribute_float(n, "soft_nms_sigma", 0.5);
    float least = (float)bz_attribute_float(n, "soft_nms_min_score_thres", 0.001F);
    for (int64_t kept = 0; kept < count; kept++) {
        int64_t best = kept, left = kept + 1;
        for (int64_t i = kept; i < count; i++)
            best = boxes[i].score > boxes[best].score ? i : best;
        bz_box chosen = boxes[best];
        boxes[best] = boxes[kept];
        boxes[kept] = chosen;
        for (int64_t i = kept + 1; i < count; i++) {
            float overlap = bz_box_overlap(&chosen, &boxes[i]);
            boxes[i].score *= is_gaussian ? expf(-overlap * overlap / sigma) : overlap > threshold ? 1 - overlap : 1;
            if (boxes[i].score >= least)
                boxes[left++] = boxes[i];
        }
        count = left;
    }
    return count;
}

/* Class 0 is the background. A detection's index is row * classes + class. */
typedef struct detector {
    geometry shape;
    const bz_tensor *scores, *boxes;
    int64_t classes;
    bool shares_boxes, lacks_background;
    numbers results[6];
} detector;

static coordinates detection_at(const detector *d, int64_t index) {
    int64_t column = d->shares_boxes ? 0 : index % d->classes - d->lacks_background;
    return coordinates_at(&d->shape, d->boxes, index / d->classes * d->boxes->dims[1] + column * d->shape.columns, 1);
}

/* Leaves the detections among the rows [first, end) at the front of `found`, each class's best first. */
static int64_t detect(bz_site *n, const detector *d, int64_t first, int64_t end, bz_box *found) {
    int64_t total = 0, most = limit_of(n, "detections_per_im", 100);
    float least = (float)bz_attribute_float(n, "score_thresh", 0.05F),
          threshold = (float)bz_attribute_float(n, "nms", 0.3F);
    for (int64_t class = 1; class < d->classes; class ++) {
        int64_t count = 0;
        for (int64_t index = first * d->classes + class; index < end * d->classes; index += d->classes) {
            coordinates c = detection_at(d, index);
            found[total + count] = box_of(&d->shape, &c, element(d->scores, index - d->lacks_background), index);
            count += found[total + count].score > least;
        }
        total += bz_attribute_int(n, "soft_nms_enabled", 0) ? suppress_softly(n, found + total, count, threshold)
                                                            : bz_suppress_boxes(found + total, count, most, threshold);
    }
    if (total > most)
        bz_sort_boxes(found, total);
    return bz_min(total, most);
}

enum { SCORES, BOXES, CLASSES, PER_IMAGE, ROWS, PER_CLASS };

static void list_by_class(bz_site *n, detector *d, int64_t first, const bz_box *found, int64_t count) {
    int64_t first_class = !bz_attribute_int(n, "output_classes_include_bg_cls", 1);
    for (int64_t class = 0; class < d->classes; class ++) {
        float members = 0;
        for (const bz_box *box = found; box < found + count; box++) {
            if (box->index % d->classes != class)
                continue;
            int64_t row = box->index / d->classes - first;
            coordinates c = detection_at(d, box->index);
            append(n, &d->results[SCORES], &box->score, 1);
            append(n, &d->results[BOXES], c.at, d->shape.columns);
            append(n, &d->results[CLASSES], &(float){(float)(class - first_class)}, 1);
            append(n, &d->results[ROWS], &(float){(float)row}, 1);
            members++;
        }
        append(n, &d->results[PER_CLASS], &members, 1);
    }
    append(n, &d->results[PER_IMAGE], &(float){(float)count}, 1);
}

/* A matrix, perhaps with two more dimensions of 1. */
static const bz_tensor *matrix_in(bz_site *n, int index) {
    const bz_tensor *t = bz_host_tensor(n, index, BZ_FLOATS);
    return t && has_shape(n, t, index ? "the boxes" : "the scores", t->rank == 4 ? 4 : 2,
                          (int64_t[]){t->dims[0], t->dims[1], 1, 1})
               ? t
               : NULL;
}

static void box_with_nms_limit(bz_site *n) {
    detector d = {geometry_of(n, bz_attribute_int(n, "rotated", 0)), matrix_in(n, 0), matrix_in(n, 1),
                  .shares_boxes = bz_attribute_int(n, "cls_agnostic_bbox_reg", 0),
                  .lacks_background = !bz_attribute_int(n, "input_boxes_include_bg_cls", 1)};
    const bz_tensor *splits = bz_has_input(n, 2) ? bz_host_tensor(n, 2, BZ_NUMBERS) : NULL;
    if (!d.scores || !d.boxes || bz_rejected(n))
        return;
    int64_t rows = d.scores->dims[0], first = 0;
    d.classes = d.scores->dims[1];
    int64_t columns = (d.shares_boxes ? 1 : d.classes - d.lacks_background) * d.shape.columns;
    has_shape(n, d.boxes, "the boxes", d.boxes->rank, (int64_t[]){rows, columns, 1, 1});
    bz_box *found = bz_host_allocate(n, (size_t)bz_tensor_count(d.scores), sizeof *found);
    for (int64_t image = 0; found && first <= rows && image < (splits ? bz_tensor_count(splits) : 1); image++) {
        int64_t count = splits ? bz_tensor_integer(splits, image) : rows;
        bool fits = count >= 0 && count <= rows - first;
        if (fits)
            list_by_class(n, &d, first, found, detect(n, &d, first, first + count, found));
        first = fits ? first + count : rows + 1;
    }
    if (first != rows)
        bz_reject(n, BRAZE_BAD_INPUT, "the batch splits do not add up to the %" PRId64 " boxes", rows);
    for (int i = 0; i < (int)BZ_COUNT(d.results); i++)
        give(n, i, &d.results[i], i < ROWS ? BRAZE_FLOAT32 : BRAZE_INT32,
             i == BOXES       ? d.shape.columns
             : i == PER_CLASS ? d.classes
                              : 0);
    bz_free(found);
}

static const bz_operator rows[] = {
    {"BBoxTransform", 1, {3, 3}, .host = bbox_transform},
    {"BoxWithNMSLimit", 1, {2, 3}, .host = box_with_nms_limit},
    {"GenerateProposals", 1, {4, 4}, .host = generate_proposals},
    {"RoIAlign", 1, {2, 2}, roi_align},
};

const bz_family bz_caffe2_detection = {"caffe2", rows, BZ_COUNT(rows)};
