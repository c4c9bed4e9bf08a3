/* Scored boxes, and the suppression of those that overlap better ones. ONNX's and Caffe2's operators share it. */
#ifndef BZ_LOWER_OPS_COMMON_BOXES_H
#define BZ_LOWER_OPS_COMMON_BOXES_H

#include <stdint.h>

typedef struct bz_box {
    float score, low[2], high[2];
    float angle; /* in degrees, by which it is then turned about its centre, from the first axis away from the second */
    int64_t index;
} bz_box;

/* The best score first, NaN last, and equal scores by their index. */
void bz_sort_boxes(bz_box *boxes, int64_t count);
/* The area that two boxes share, over the area that they cover. */
float bz_box_overlap(const bz_box *a, const bz_box *b);
/* Moves the boxes that survive to the front, best first, and counts them. */
int64_t bz_suppress_boxes(bz_box *boxes, int64_t count, int64_t most, float threshold);

#endif
