#include "lower/ops/common/boxes.h"

#include <math.h>
#include <stdlib.h>

static int compare_boxes(const void *first, const void *second) {
    const bz_box *a = first, *b = second;
    int order = isunordered(a->score, b->score) ? !!isnan(a->score) - !!isnan(b->score)
                                                : (a->score < b->score) - (a->score > b->score);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

void bz_sort_boxes(bz_box *boxes, int64_t count) {
    if (count > 1)
        qsort(boxes, (size_t)count, sizeof *boxes, compare_boxes);
}

static float side_of(const bz_box *b, int axis) { return b->high[axis] - b->low[axis]; }
static double centre_of(const bz_box *b, int axis) { return ((double)b->low[axis] + b->high[axis]) / 2; }
static float area_of(const bz_box *b) { return side_of(b, 0) * side_of(b, 1); }

static float upright_intersection(const bz_box *a, const bz_box *b) {
    float common = 1;
    for (int axis = 0; axis < 2; axis++) {
        float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
        if (high <= low)
            return 0;
        common *= high - low;
    }
    return common;
}

enum { MOST_CORNERS = 64 }; /* four cuts, each of which at most doubles them, whatever the rounding */

typedef struct point {
    double at[2];
} point;

typedef struct polygon {
    point corners[MOST_CORNERS];
    int count;
} polygon;

static point turned(point p, double degrees) {
    double cosine = cos(degrees * M_PI / 180), sine = sin(degrees * M_PI / 180);
    return (point){{p.at[0] * cosine + p.at[1] * sine, p.at[1] * cosine - p.at[0] * sine}};
}

/* Keeps the part where sign * p[axis] <= limit. */
static void cut(polygon *shape, int axis, double sign, double limit) {
    polygon kept;
    kept.count = 0;
    for (int i = 0; i < shape->count; i++) {
        point p = shape->corners[i], q = shape->corners[(i + 1) % shape->count];
        double p_excess = sign * p.at[axis] - limit, q_excess = sign * q.at[axis] - limit;
        double share = p_excess / (p_excess - q_excess);
        if (p_excess <= 0)
            kept.corners[kept.count++] = p;
        if ((p_excess <= 0) != (q_excess <= 0))
            kept.corners[kept.count++] =
                (point){{p.at[0] + share * (q.at[0] - p.at[0]), p.at[1] + share * (q.at[1] - p.at[1])}};
    }
    *shape = kept;
}

/* In the frame where `a` is upright and centred, its four sides cut `b` down. */
static float turned_intersection(const bz_box *a, const bz_box *b) {
    point centre = turned((point){{centre_of(b, 0) - centre_of(a, 0), centre_of(b, 1) - centre_of(a, 1)}}, -a->angle);
    polygon shape = {.count = 4};
    for (int i = 0; i < 4; i++) {
        point corner = {{side_of(b, 0) * (i == 1 || i == 2 ? 0.5 : -0.5), side_of(b, 1) * (i >= 2 ? 0.5 : -0.5)}};
        corner = turned(corner, (double)b->angle - a->angle);
        shape.corners[i] = (point){{centre.at[0] + corner.at[0], centre.at[1] + corner.at[1]}};
    }
    for (int side = 0; side < 4; side++)
        cut(&shape, side / 2, side % 2 ? -1 : 1, side_of(a, side / 2) / 2);
    double doubled = 0;
    for (int i = 0; i < shape.count; i++) {
        point p = shape.corners[i], q = shape.corners[(i + 1) % shape.count];
        doubled += p.at[0] * q.at[1] - p.at[1] * q.at[0];
    }
    return (float)fabs(doubled / 2);
}

float bz_box_overlap(const bz_box *a, const bz_box *b) {
    float common = a->angle == 0 && b->angle == 0 ? upright_intersection(a, b) : turned_intersection(a, b);
    return common == 0 ? 0 : common / (area_of(a) + area_of(b) - common);
}

int64_t bz_suppress_boxes(bz_box *boxes, int64_t count, int64_t most, float threshold) {
    bz_sort_boxes(boxes, count);
    int64_t kept = 0;
    for (int64_t i = 0; i < count && kept < most; i++) {
        int64_t rival = 0;
        while (rival < kept && !(bz_box_overlap(&boxes[i], &boxes[rival]) > threshold))
            rival++;
        if (rival == kept)
            boxes[kept++] = boxes[i];
    }
    return kept;
}
