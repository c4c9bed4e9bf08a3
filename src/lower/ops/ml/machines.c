/* The linear models and support vector machines of ai.onnx.ml, as products of a block of rows by packed vectors. */
#include "lower/idioms.h"
#include "lower/ops/ml/predict.h"

#include <math.h>

/* The floats of an attribute, of which there must be `count`. */
static const float *floats_of(bz_site *n, const char *name, int64_t count) {
    const bz_attribute *list = bz_attribute_find(n, name, BZ_ATTRIBUTE_FLOATS);
    bz_expect_count(n, name, &(bz_tensor){.dims = {list ? (int64_t)list->count : 0}}, count);
    return list ? list->floats : NULL;
}

static int64_t count_of(bz_site *n, const char *name) { return BZ_VECTOR(n, BZ_FLOATS, name).dims[0]; }

/* An attribute of `count` vectors, which may not be empty. */
static bz_panels panels_of(bz_site *n, bz_arena *arena, const char *name, int64_t count) {
    int64_t length = count_of(n, name) / bz_max(count, 1);
    const float *vectors = floats_of(n, name, bz_max(count * length, 1));
    double *data = bz_prepare_items(n, arena, bz_round_up(count, BZ_PANEL) * length, sizeof *data);
    for (int64_t i = 0; data && vectors && i < count; i++)
        for (int64_t k = 0; k < length; k++)
            data[(i / BZ_PANEL * length + k) * BZ_PANEL + i % BZ_PANEL] = vectors[i * length + k];
    return (bz_panels){data, count, length};
}

static const double *doubles_of(bz_site *n, bz_arena *arena, const char *name, int64_t count) {
    const float *floats = floats_of(n, name, count);
    double *doubles = bz_prepare_items(n, arena, count, sizeof *doubles);
    for (int64_t i = 0; doubles && floats && i < count; i++)
        doubles[i] = floats[i];
    return doubles;
}

static int64_t pitch_of(const bz_panels *vectors) { return bz_round_up(vectors->count, BZ_PANEL); }

/* A model that keeps each row's products with `vectors` in its scratch. */
static bz_predictor predictor_over(const bz_panels *vectors, void (*score)(const bz_predictor *, const bz_block *),
                                   int64_t scores) {
    int64_t pitch = pitch_of(vectors);
    return (bz_predictor){score,
                          vectors->length,
                          .scores = scores,
                          .scratch = pitch,
                          .cycles = pitch * (vectors->length / BZ_PANEL + 2),
                          .bytes = pitch * vectors->length * (int64_t)sizeof(double)};
}

typedef struct linear {
    bz_predictor base;
    bz_panels weights;
    int64_t offset_count;
    const float *offsets;
} linear;

static void score_linear(const bz_predictor *model, const bz_block *block) {
    const linear *m = (const linear *)model;
    block->kernels->products(block->scratch, block->features, block->rows, &m->weights);
    for (int64_t i = 0, pitch = pitch_of(&m->weights); i < m->weights.count; i++) {
        double offset = m->offset_count ? m->offsets[i % m->offset_count] : 0;
        for (int64_t row = 0; row < block->rows; row++)
            block->scores[row * model->scores + i] = block->scratch[row * pitch + i] + offset;
    }
    for (int64_t row = 0; m->weights.count < model->scores && row < block->rows; row++)
        block->labels[row] = bz_score_both_classes(block->scores + row * model->scores, false);
}

static linear *read_linear(bz_site *n, bz_arena *arena, int64_t rows, const char *offsets) {
    linear *m = bz_prepare_items(n, arena, 1, sizeof *m);
    if (!m)
        return NULL;
    m->weights = panels_of(n, arena, "coefficients", rows);
    m->base = predictor_over(&m->weights, score_linear, rows);
    m->offset_count = count_of(n, offsets);
    m->offsets = floats_of(n, offsets, m->offset_count > 1 ? rows : m->offset_count);
    return m;
}

static const void *prepare_linear_regressor(bz_site *n, bz_arena *arena) {
    return read_linear(n, arena, bz_attribute_size(n, "targets", 1, 1), "intercepts");
}

static const void *prepare_linear_classifier(bz_site *n, bz_arena *arena) {
    bz_tensor labels = bz_class_labels(n);
    linear *m =
        read_linear(n, arena, labels.dims[0] == 2 && count_of(n, "intercepts") == 1 ? 1 : labels.dims[0], "intercepts");
    if (m) {
        m->base.labels = labels;
        m->base.scores = labels.dims[0];
    }
    return m;
}

typedef struct machine {
    bz_predictor base;
    enum { LINEAR, POLYNOMIAL, RADIAL, SIGMOID } kernel;
    double gamma, offset, degree;
    bz_panels vectors;
    int64_t classes;
    int64_t *starts; /* of each class among the vectors, and their end */
    const double *coefficients;
    const float *rho, *slopes, *intercepts;
    bool one_class;
} machine;

/* Leaves the kernel of each row and vector in the scratch. */
static void find_kernels(const machine *m, const bz_block *block) {
    const bz_score_kernels *k = block->kernels;
    int64_t count = block->rows * pitch_of(&m->vectors);
    (m->kernel == RADIAL ? k->distances : k->products)(block->scratch, block->features, block->rows, &m->vectors);
    if (m->kernel == RADIAL)
        k->exp(block->scratch, count, -m->gamma, 0);
    else if (m->kernel == SIGMOID)
        k->tanh(block->scratch, count, m->gamma, m->offset);
    else if (m->kernel == POLYNOMIAL)
        k->power(block->scratch, count, m->gamma, m->offset, m->degree);
}

/* With no support vectors, the coefficients are the one vector of a linear kernel. */
static machine *read_machine(bz_site *n, bz_arena *arena, int64_t vector_count) {
    machine *m = bz_prepare_items(n, arena, 1, sizeof *m);
    const float *parameters = count_of(n, "kernel_params") ? floats_of(n, "kernel_params", 3) : (const float[3]){0};
    if (!m || bz_rejected(n))
        return NULL;
    *m = (machine){.gamma = parameters[0], .offset = parameters[1], .degree = parameters[2]};
    m->kernel = bz_attribute_word(n, "kernel_type", (const char *const[]){"LINEAR", "POLY", "RBF", "SIGMOID", NULL});
    if (vector_count == 0) {
        m->kernel = LINEAR;
        floats_of(n, "support_vectors", 0);
    }
    m->vectors = panels_of(n, arena, vector_count ? "support_vectors" : "coefficients", bz_max(vector_count, 1));
    return bz_rejected(n) ? NULL : m;
}

static void score_regression(const bz_predictor *model, const bz_block *block) {
    const machine *m = (const machine *)model;
    find_kernels(m, block);
    for (int64_t row = 0; row < block->rows; row++) {
        const double *kernels = block->scratch + row * pitch_of(&m->vectors);
        double score = m->rho[0] + block->kernels->dot(kernels, m->coefficients, m->vectors.count);
        block->scores[row] = !m->one_class ? score : score > 0 ? 1 : -1;
    }
}

static const void *prepare_svm_regressor(bz_site *n, bz_arena *arena) {
    static const double one = 1;
    int64_t count = bz_max(bz_attribute_int(n, "n_supports", 0), 0);
    machine *m = read_machine(n, arena, count);
    if (m) {
        m->base = predictor_over(&m->vectors, score_regression, 1);
        m->coefficients = count ? doubles_of(n, arena, "coefficients", count) : &one;
        m->rho = floats_of(n, "rho", 1);
        m->one_class = bz_attribute_int(n, "one_class", 0);
    }
    return m;
}

/* From the chance wins[i][j] that class i beats class j to one for each class: the second method of Wu, Lin and Weng,
 * which minimises p Q p one coordinate at a time. It stops where libsvm does, since users compare with that. */
static void couple(const double *wins, int64_t k, double *p, double *q, double *qp) {
    for (int64_t i = 0; i < k; i++) {
        p[i] = 1 / (double)k;
        for (int64_t j = 0; j < k; j++) {
            q[i * k + i] += wins[j * k + i] * wins[j * k + i];
            q[i * k + j] -= wins[j * k + i] * wins[i * k + j];
        }
    }
    for (int64_t sweep = 0; sweep < bz_max(100, k); sweep++) {
        double pqp = 0, worst = 0;
        for (int64_t i = 0; i < k; i++) {
            qp[i] = 0;
            for (int64_t j = 0; j < k; j++)
                qp[i] += q[i * k + j] * p[j];
            pqp += p[i] * qp[i];
        }
        for (int64_t i = 0; i < k; i++)
            worst = fabs(qp[i] - pqp) > worst ? fabs(qp[i] - pqp) : worst;
        if (worst < 0.005 / (double)k)
            return;
        for (int64_t moved = 0; moved < k; moved++) {
            const double *row = q + moved * k;
            double change = (pqp - qp[moved]) / row[moved], scale = 1 / (1 + change);
            pqp = (pqp + change * (change * row[moved] + 2 * qp[moved])) * scale * scale;
            p[moved] += change;
            for (int64_t i = 0; i < k; i++) {
                qp[i] = (qp[i] + change * row[i]) * scale;
                p[i] *= scale;
            }
        }
    }
}

/* The part of a decision between two classes that the vectors of `own` make. */
static double plea_of(const machine *m, const bz_block *block, const double *kernels, int64_t own, int64_t rival) {
    int64_t start = m->starts[own];
    return block->kernels->dot(kernels + start, m->coefficients + (rival - (rival > own)) * m->vectors.count + start,
                               m->starts[own + 1] - start);
}

static int64_t voting_room(int64_t classes) { return 2 * classes * (classes + 1); }

/* Returns the label's position. */
static int64_t decide(const machine *m, const bz_block *block, int64_t row) {
    int64_t k = m->classes, pitch = pitch_of(&m->vectors);
    const double *kernels = block->scratch + row * pitch;
    double *scores = block->scores + row * m->base.scores, *votes = block->scratch + block->rows * pitch,
           *wins = votes + k;
    memset(votes, 0, (size_t)(m->slopes ? voting_room(k) : k) * sizeof *votes);
    for (int64_t i = 0, pair = 0; i < k; i++)
        for (int64_t j = i + 1; j < k; j++, pair++) {
            double decision = plea_of(m, block, kernels, i, j) + plea_of(m, block, kernels, j, i) + m->rho[pair];
            votes[decision > 0 ? i : j]++;
            if (!m->slopes) {
                scores[pair] = decision;
                continue;
            }
            wins[i * k + j] =
                fmin(fmax(1 / (1 + exp(decision * m->slopes[pair] + m->intercepts[pair])), 1e-7), 1 - 1e-7);
            wins[j * k + i] = 1 - wins[i * k + j];
        }
    if (m->slopes)
        couple(wins, k, scores, wins + k * k, wins + 2 * k * k);
    else if (k == 2)
        bz_score_both_classes(scores, false);
    return bz_highest_score(votes, k);
}

static void score_classes(const bz_predictor *model, const bz_block *block) {
    find_kernels((const machine *)model, block);
    for (int64_t row = 0; row < block->rows; row++)
        block->labels[row] = decide((const machine *)model, block, row);
}

static const void *prepare_svm_classifier(bz_site *n, bz_arena *arena) {
    bz_tensor labels = bz_class_labels(n), sizes = BZ_VECTOR(n, BZ_INTEGERS, "vectors_per_class");
    int64_t k = labels.dims[0], pairs = k * (k - 1) / 2, *starts = bz_prepare_items(n, arena, k + 1, sizeof *starts);
    if (sizes.dims[0] == 0) {
        linear *plain = read_linear(n, arena, k, "rho");
        if (plain)
            plain->base.labels = labels;
        return plain;
    }
    if (!starts || !bz_expect_count(n, "vectors_per_class", &sizes, k))
        return NULL;
    for (int64_t i = 0; i < k; i++)
        starts[i + 1] = starts[i] + bz_min(bz_max(bz_tensor_integer(&sizes, i), 0), INT32_MAX);
    if (starts[k] == 0)
        bz_reject(n, BRAZE_BAD_MODEL, "vectors_per_class counts no vectors");
    machine *m = read_machine(n, arena, starts[k]);
    if (!m)
        return NULL;
    m->classes = k;
    m->starts = starts;
    m->coefficients = doubles_of(n, arena, "coefficients", bz_max((k - 1) * starts[k], 1));
    m->rho = floats_of(n, "rho", pairs);
    if (count_of(n, "prob_a")) {
        m->slopes = floats_of(n, "prob_a", pairs);
        m->intercepts = floats_of(n, "prob_b", pairs);
    }
    m->base = predictor_over(&m->vectors, score_classes, m->slopes || k == 2 ? k : pairs);
    m->base.scratch += bz_ceil_div(voting_room(k), BZ_PANEL); /* the rows share it */
    m->base.labels = labels;
    return m;
}

static void predict(bz_site *n) {
    static const void *(*const preparers[])(bz_site *, bz_arena *) = {
        prepare_linear_classifier, prepare_linear_regressor, prepare_svm_classifier, prepare_svm_regressor};
    bz_predict(n, bz_host_prepared(n, preparers[n->row->variant]));
}

static const bz_operator rows[] = {
    {"LinearClassifier", 1, {1, 1}, .host = predict, .variant = 0},
    {"LinearRegressor", 1, {1, 1}, .host = predict, .variant = 1},
    {"SVMClassifier", 1, {1, 1}, .host = predict, .variant = 2},
    {"SVMRegressor", 1, {1, 1}, .host = predict, .variant = 3},
};

const bz_family bz_ml_models = {"ai.onnx.ml", rows, BZ_COUNT(rows)};
