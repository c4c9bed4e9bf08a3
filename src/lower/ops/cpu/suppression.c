/* NonMaxSuppression. Candidates come off a heap, so only those that are looked at get sorted, and each is set against a
 * vector of survivors at a time. Threads share out the images and classes. */
#include "lower/ops/common/strings.h"
#include "lower/ops/cpu/cpu.h"
#include "lower/parallel.h"

#include <math.h>

typedef struct suppression {
    const bz_box_kernels *kernels;
    const float *boxes, *scores;
    int64_t count, classes, most;
    float threshold;
    double least; /* or NaN */
    bool is_centred;
    uint32_t *chosen; /* for each image and class, how many and then room for `most` */
} suppression;

/* Ascends as the score descends, with NaN last, and then with the index. */
static uint64_t rank_of(float score, int64_t index) {
    uint32_t bits;
    score += 0.0F; /* makes the zeros equal */
    memcpy(&bits, &score, sizeof bits);
    return (uint64_t)(isnan(score) ? UINT32_MAX : bits >> 31 ? bits : bits ^ INT32_MAX) << 32 | (uint64_t)index;
}

/* heap[count] is read, and must be above all others. */
static void sift_down(uint64_t *heap, int64_t count, int64_t at, uint64_t moving) {
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += heap[child + 1] < heap[child];
        if (moving <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void read_box(const suppression *s, const float *given, float *box) {
    for (int axis = 0; axis < 2; axis++) {
        float first = given[axis], second = given[2 + axis];
        box[axis] = s->is_centred ? first - second / 2 : first < second ? first : second;
        box[2 + axis] = s->is_centred ? first + second / 2 : first < second ? second : first;
    }
    box[4] = (box[2] - box[0]) * (box[3] - box[1]);
}

static void suppress_class(const void *state, int64_t row, void *scratch) {
    const suppression *s = state;
    const float *scores = s->scores + row * s->count, *boxes = s->boxes + row / s->classes * s->count * 4;
    uint64_t *heap = scratch;
    float *survivors = (float *)(heap + s->count + 1), box[BZ_BOX_NUMBERS];
    uint32_t *chosen = s->chosen + row * (s->most + 1);
    int64_t waiting = 0, kept = 0;
    bool takes_all = isnan(s->least);
    for (int64_t i = 0; i < s->count; i++) {
        heap[waiting] = (uint64_t)i;
        waiting += takes_all | (scores[i] > s->least);
    }
    for (int64_t i = 0; i < waiting; i++)
        heap[i] = rank_of(scores[heap[i]], (int64_t)heap[i]);
    heap[waiting] = UINT64_MAX;
    for (int64_t i = waiting / 2 - 1; i >= 0; i--)
        sift_down(heap, waiting, i, heap[i]);
    while (waiting > 0 && kept < s->most) {
        uint32_t index = (uint32_t)heap[0];
        uint64_t last = heap[--waiting];
        heap[waiting] = UINT64_MAX;
        sift_down(heap, waiting, 0, last);
        read_box(s, boxes + 4 * (int64_t)index, box);
        if (s->kernels->overlaps(box, survivors, s->most, kept, s->threshold))
            continue;
        for (int i = 0; i < BZ_BOX_NUMBERS; i++)
            survivors[i * s->most + kept] = box[i];
        chosen[++kept] = index;
    }
    chosen[0] = (uint32_t)kept;
}

static braze_value *list_chosen(bz_site *n, const suppression *s, int64_t rows) {
    int64_t total = 0, pitch = s->most + 1;
    for (int64_t row = 0; row < rows; row++)
        total += s->chosen[row * pitch];
    braze_value *y = bz_host_create_unset(n, BRAZE_INT64, 2, (int64_t[]){total, 3});
    int64_t *to = y ? y->tensor.data : NULL;
    for (int64_t row = 0; to && row < rows; row++)
        for (int64_t i = 1; i <= s->chosen[row * pitch]; i++, to += 3)
            memcpy(to, (int64_t[]){row / s->classes, row % s->classes, s->chosen[row * pitch + i]}, 3 * sizeof *to);
    return y;
}

static double optional_number(bz_site *n, int index, double otherwise) {
    const bz_tensor *t = bz_has_input(n, index) ? bz_host_tensor(n, index, BZ_NUMBERS) : NULL;
    return t && bz_tensor_count(t) > 0 ? bz_tensor_real(t, 0) : otherwise;
}

static braze_value *in_float32(bz_site *n, int index) {
    braze_value *given = bz_host_in(n, index);
    return given->tensor.type == BRAZE_FLOAT32 ? bz_value_retain(given)
                                               : bz_host_convert(n, &given->tensor, BRAZE_FLOAT32);
}

void bz_host_suppress(bz_site *n) {
    const bz_tensor *boxes = bz_host_tensor(n, 0, BZ_FLOATS), *scores = bz_host_tensor(n, 1, BZ_FLOATS);
    if (!boxes || !scores)
        return;
    if (boxes->rank != 3 || scores->rank != 3 || boxes->dims[2] != 4 || boxes->dims[0] != scores->dims[0] ||
        boxes->dims[1] != scores->dims[2]) {
        bz_reject(n, BRAZE_BAD_INPUT, "boxes %s and scores %s must be [batch, boxes, 4] and [batch, classes, boxes]",
                  bz_dims_label(boxes->rank, boxes->dims).text, bz_dims_label(scores->rank, scores->dims).text);
        return;
    }
    if (boxes->dims[1] > INT32_MAX)
        bz_reject(n, BRAZE_UNSUPPORTED, "it has %" PRId64 " boxes, but the limit is 2^31", boxes->dims[1]);
    suppression s = {bz_host_vectors(n).boxes,
                     .count = boxes->dims[1],
                     .classes = scores->dims[1],
                     .most = (int64_t)fmax(fmin(optional_number(n, 2, 0), (double)boxes->dims[1]), 0),
                     .threshold = (float)optional_number(n, 3, 0),
                     .least = optional_number(n, 4, NAN),
                     .is_centred = bz_attribute_int(n, "center_point_box", 0)};
    int64_t rows = s.most > 0 ? scores->dims[0] * s.classes : 0;
    braze_value *corners = in_float32(n, 0), *ratings = in_float32(n, 1);
    s.chosen = bz_host_allocate(n, (size_t)(rows * (s.most + 1)), sizeof *s.chosen);
    if (corners && ratings && s.chosen) {
        s.boxes = corners->tensor.data;
        s.scores = ratings->tensor.data;
        bz_host_share(n, rows, 4 * s.count + 100 * s.most,
                      (s.count + 1) * (int64_t)sizeof(uint64_t) + s.most * BZ_BOX_NUMBERS * (int64_t)sizeof(float),
                      suppress_class, &s);
        bz_host_out(n, 0, list_chosen(n, &s, rows));
    }
    bz_free(s.chosen);
    bz_value_release(ratings);
    bz_value_release(corners);
}
