/* Running a model of ai.onnx.ml over a batch. */
#include "lower/ops/ml/predict.h"

#include <math.h>

typedef enum transform { NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT } transform;

static transform transform_of(bz_site *n) {
    static const char *const names[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT", NULL};
    if (strcmp(n->node->op, "TreeEnsemble") != 0)
        return (transform)bz_attribute_word(n, "post_transform", names);
    int64_t number = bz_attribute_int(n, "post_transform", NONE);
    if (number < NONE || number > PROBIT)
        bz_reject(n, BRAZE_BAD_MODEL, "post_transform is %" PRId64 ", but must be 0 to 4", number);
    return bz_rejected(n) ? NONE : (transform)number;
}

/* The quantile of the normal distribution, by bisection. */
static double probit(double p) {
    if (!(p > 0 && p < 1))
        return p == 0 ? -INFINITY : p == 1 ? INFINITY : NAN;
    double x = 0;
    for (int exponent = 5; exponent > -52; exponent--) {
        double below = 0.5 * erfc(-x * M_SQRT1_2), step = ldexp(1, exponent);
        x += below < p ? step : below > p ? -step : 0;
    }
    return x;
}

int64_t bz_highest_score(const double *scores, int64_t count) {
    int64_t best = 0;
    double highest = scores[0];
    for (int64_t i = 1; i < count; i++) {
        best += (i - best) & -(int64_t)(scores[i] > highest); /* a branch could not be predicted */
        highest = scores[i] > highest ? scores[i] : highest;
    }
    return best;
}

static void softmax(const bz_block *block, int64_t count, bool keeps_zeros) {
    double *end = block->scores + block->rows * count;
    for (double *row = block->scores; row < end; row += count) {
        double largest = -INFINITY;
        for (int64_t i = 0; i < count; i++)
            largest = row[i] > largest ? row[i] : largest;
        for (int64_t i = 0; i < count; i++)
            row[i] = keeps_zeros && fabs(row[i]) <= 1e-7 ? -INFINITY : row[i] - largest;
    }
    block->kernels->exp(block->scores, block->rows * count, 1, 0);
    for (double *row = block->scores; row < end; row += count) {
        double sum = 0;
        for (int64_t i = 0; i < count; i++)
            sum += row[i];
        double scale = sum == 0 ? 1 : 1 / sum;
        for (int64_t i = 0; i < count; i++)
            row[i] *= scale;
    }
}

static void apply_transform(transform kind, const bz_block *block, int64_t count) {
    if (kind == LOGISTIC)
        block->kernels->sigmoid(block->scores, block->rows * count, 1, 0);
    if (kind == SOFTMAX || kind == SOFTMAX_ZERO)
        softmax(block, count, kind == SOFTMAX_ZERO);
    for (int64_t i = 0; kind == PROBIT && i < block->rows * count; i++)
        block->scores[i] = probit(block->scores[i]);
}

typedef struct batch {
    const bz_predictor *model;
    const bz_score_kernels *kernels;
    const bz_tensor *x, *scores;
    int64_t *labels; /* their positions */
    int64_t rows, width, block_rows;
    transform transform;
} batch;

static void score_block(const void *state, int64_t index, void *scratch) {
    const batch *b = state;
    int64_t first = index * b->block_rows, rows = bz_min(b->block_rows, b->rows - first), count = b->model->scores;
    double *features = scratch, *scores = features + b->block_rows * b->width;
    bz_block block = {b->kernels, rows, b->width, features, scores, b->labels + first, scores + b->block_rows * count};
    if (b->x->type == BRAZE_FLOAT64)
        block.features = (const double *)b->x->data + first * b->width;
    else if (b->x->type == BRAZE_FLOAT32)
        b->kernels->widen(features, (const float *)b->x->data + first * b->width, rows * b->width);
    else
        for (int64_t i = 0; i < rows * b->width; i++)
            features[i] = bz_tensor_real(b->x, first * b->width + i);
    memset(scores, 0, (size_t)bz_round_up(rows * count, BZ_PANEL) * sizeof *scores);
    memset(block.labels, -1, (size_t)rows * sizeof *block.labels);
    b->model->score(b->model, &block);
    for (int64_t row = 0; b->model->labels.dims[0] && row < rows; row++)
        if (block.labels[row] < 0)
            block.labels[row] = bz_highest_score(scores + row * count, count);
    apply_transform(b->transform, &block, count);
    if (b->scores->type == BRAZE_FLOAT32)
        b->kernels->narrow((float *)b->scores->data + first * count, scores, rows * count);
    else
        for (int64_t i = 0; i < rows * count; i++)
            bz_tensor_set_real(b->scores, first * count + i, scores[i]);
}

/* A block fits the first-level cache, unless the model's tables outgrow the second: then fetching them for each block
 * costs more. Each thread gets a block. */
static int64_t rows_per_block(const bz_site *n, const batch *b, int64_t row_bytes) {
    enum { SMALL_BLOCK = 16 << 10, LARGE_BLOCK = 256 << 10, LARGE_MODEL = 512 << 10 };
    int64_t fitting = (b->model->bytes > LARGE_MODEL ? LARGE_BLOCK : SMALL_BLOCK) / row_bytes;
    return bz_round_up(bz_max(bz_min(fitting, bz_ceil_div(b->rows, bz_host_threads(n))), 1), BZ_PANEL);
}

static braze_value *labels_at(bz_site *n, const bz_tensor *labels, const int64_t *positions, int64_t count) {
    braze_value *y = bz_host_create(n, labels->type, 1, &count);
    if (y && labels->type == BRAZE_INT64) {
        int64_t *numbers = y->tensor.data;
        for (int64_t i = 0; i < count; i++)
            numbers[i] = ((const int64_t *)labels->data)[positions[i]];
        return y;
    }
    for (int64_t i = 0; y && i < count; i++)
        bz_host_move(n, y, i, labels, positions[i]);
    return y;
}

void bz_predict(bz_site *n, const bz_predictor *model) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_NUMBERS);
    if (!x || !model)
        return;
    batch b = {model, bz_host_vectors(n).scores, x, .rows = x->rank == 2 ? x->dims[0] : 1,
               .width = x->rank ? x->dims[x->rank - 1] : 1};
    if (x->rank > 2 || b.width < model->features || (b.width > model->features && !model->takes_more))
        bz_reject(n, BRAZE_BAD_INPUT, "shape %s does not have rows of %" PRId64 " features",
                  bz_dims_label(x->rank, x->dims).text, model->features);
    b.transform = transform_of(n);
    bool classifies = model->labels.dims[0] > 0;
    braze_value *scores =
        bz_host_create_unset(n, model->keeps_type ? x->type : BRAZE_FLOAT32, 2, (int64_t[]){b.rows, model->scores});
    b.labels = bz_host_allocate(n, (size_t)b.rows, sizeof *b.labels);
    if (scores && b.labels) {
        int64_t row_bytes = (b.width + model->scores + model->scratch) * (int64_t)sizeof(double);
        b.scores = &scores->tensor;
        b.block_rows = rows_per_block(n, &b, row_bytes);
        bz_host_share(n, bz_ceil_div(b.rows, b.block_rows),
                      b.block_rows * (model->cycles + b.width + 8 * model->scores), b.block_rows * row_bytes,
                      score_block, &b);
        if (classifies)
            bz_host_out(n, 0, labels_at(n, &model->labels, b.labels, b.rows));
    }
    bz_host_out(n, classifies, scores);
    bz_free(b.labels);
}

bz_tensor bz_class_labels(bz_site *n) {
    bz_tensor labels =
        BZ_VECTOR(n, BZ_STRINGS | BZ_INTEGERS, "classlabels_strings", "classlabels_ints", "classlabels_int64s");
    if (labels.dims[0] == 0)
        bz_reject(n, BRAZE_BAD_MODEL, "it has no class labels");
    return labels;
}

bool bz_expect_count(bz_site *n, const char *what, const bz_tensor *vector, int64_t count) {
    if (vector->dims[0] != count)
        bz_reject(n, BRAZE_BAD_MODEL, "%s has %" PRId64 " values, but needs %" PRId64, what, vector->dims[0], count);
    return !bz_rejected(n);
}

int64_t bz_score_both_classes(double *scores, bool is_probability) {
    scores[1] = scores[0];
    scores[0] = is_probability ? 1 - scores[1] : -scores[1];
    return scores[1] > scores[0];
}
