/* Running a model of ai.onnx.ml over a batch, and its linear models and support vector machines. */
#include "lower/ops/ml/predict.h"

#include "lower/idioms.h"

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

static void apply_transform(transform kind, double *scores, int64_t count) {
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, scores[i]);
    for (int64_t i = 0; i < count && kind != NONE; i++) {
        if (kind == LOGISTIC || kind == PROBIT)
            scores[i] = kind == PROBIT ? probit(scores[i]) : 1 / (1 + exp(-scores[i]));
        else
            sum += scores[i] = kind == SOFTMAX_ZERO && fabs(scores[i]) <= 1e-7 ? 0 : exp(scores[i] - largest);
    }
    for (int64_t i = 0; i < count && sum != 0; i++)
        scores[i] /= sum;
}

static int64_t highest(const double *scores, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

void bz_predict(bz_site *n, const bz_predictor *model) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_NUMBERS);
    if (!x || !model)
        return;
    int64_t count = x->rank == 2 ? x->dims[0] : 1, width = x->rank ? x->dims[x->rank - 1] : 1;
    if (x->rank > 2 || width < model->features || (width > model->features && !model->takes_more))
        bz_reject(n, BRAZE_BAD_INPUT, "shape %s does not have rows of %" PRId64 " features",
                  bz_dims_label(x->rank, x->dims).text, model->features);
    transform kind = transform_of(n);
    bool classifies = model->labels.dims[0] > 0;
    braze_value *scores =
        bz_host_create(n, model->keeps_type ? x->type : BRAZE_FLOAT32, 2, (int64_t[]){count, model->scores});
    braze_value *labels = classifies ? bz_host_create(n, model->labels.type, 1, &count) : NULL;
    size_t room = (size_t)(model->scores + model->scratch);
    double *features = bz_host_allocate(n, (size_t)width + room, sizeof *features);
    for (int64_t row = 0; features && scores && row < count; row++) {
        for (int64_t i = 0; i < width; i++)
            features[i] = bz_tensor_real(x, row * width + i);
        double *found = memset(features + width, 0, room * sizeof *found);
        int64_t label = model->score(model, features, found);
        if (labels)
            bz_host_move(n, labels, row, &model->labels, label < 0 ? highest(found, model->scores) : label);
        apply_transform(kind, found, model->scores);
        for (int64_t i = 0; i < model->scores; i++)
            bz_tensor_set_real(&scores->tensor, row * model->scores + i, found[i]);
    }
    if (classifies)
        bz_host_out(n, 0, labels);
    bz_host_out(n, classifies, scores);
    bz_free(features);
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

/* The floats of an attribute, of which there must be `count`. */
static const float *floats_of(bz_site *n, const char *name, int64_t count) {
    const bz_attribute *list = bz_attribute_find(n, name, BZ_ATTRIBUTE_FLOATS);
    bz_expect_count(n, name, &(bz_tensor){.dims = {list ? (int64_t)list->count : 0}}, count);
    return list ? list->floats : NULL;
}

static int64_t count_of(bz_site *n, const char *name) { return BZ_VECTOR(n, BZ_FLOATS, name).dims[0]; }

static double dot(const double *x, const float *weights, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += x[i] * weights[i];
    return sum;
}

typedef struct linear {
    bz_predictor base;
    int64_t rows, offset_count;
    const float *weights, *offsets;
} linear;

static int64_t score_linear(const bz_predictor *model, const double *x, double *scores) {
    const linear *m = (const linear *)model;
    for (int64_t i = 0; i < m->rows; i++)
        scores[i] = dot(x, m->weights + i * model->features, model->features) +
                    (m->offset_count ? m->offsets[i % m->offset_count] : 0);
    return m->rows < model->scores ? bz_score_both_classes(scores, false) : -1;
}

static linear *read_linear(bz_site *n, bz_arena *arena, int64_t rows, const char *offsets) {
    linear *m = bz_prepare_items(n, arena, 1, sizeof *m);
    if (!m)
        return NULL;
    *m = (linear){
        {score_linear, count_of(n, "coefficients") / bz_max(rows, 1), .scores = rows}, rows, count_of(n, offsets)};
    m->weights = floats_of(n, "coefficients", bz_max(rows * m->base.features, 1));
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
    int64_t vector_count, classes;
    int64_t *starts; /* of each class among the vectors, and their end */
    const float *vectors, *coefficients, *rho, *slopes, *intercepts;
    bool one_class;
} machine;

static double kernel_of(const machine *m, const double *x, int64_t vector) {
    const float *v = m->vectors + vector * m->base.features;
    double sum = 0;
    for (int64_t i = 0; i < m->base.features; i++)
        sum += m->kernel == RADIAL ? (x[i] - v[i]) * (x[i] - v[i]) : x[i] * v[i];
    if (m->kernel == LINEAR || m->kernel == RADIAL)
        return m->kernel == LINEAR ? sum : exp(-m->gamma * sum);
    return m->kernel == SIGMOID ? tanh(m->gamma * sum + m->offset) : pow(m->gamma * sum + m->offset, m->degree);
}

static machine *read_machine(bz_site *n, bz_arena *arena, int64_t vector_count) {
    machine *m = bz_prepare_items(n, arena, 1, sizeof *m);
    const float *parameters = count_of(n, "kernel_params") ? floats_of(n, "kernel_params", 3) : (const float[3]){0};
    if (!m || bz_rejected(n))
        return NULL;
    *m = (machine){
        .gamma = parameters[0], .offset = parameters[1], .degree = parameters[2], .vector_count = vector_count};
    m->kernel = bz_attribute_word(n, "kernel_type", (const char *const[]){"LINEAR", "POLY", "RBF", "SIGMOID", NULL});
    m->base.features = count_of(n, vector_count ? "support_vectors" : "coefficients") / bz_max(vector_count, 1);
    m->vectors = floats_of(n, "support_vectors", vector_count ? bz_max(vector_count * m->base.features, 1) : 0);
    return m;
}

static int64_t score_regression(const bz_predictor *model, const double *x, double *scores) {
    const machine *m = (const machine *)model;
    scores[0] = m->rho[0] + (m->vector_count ? 0 : dot(x, m->coefficients, model->features));
    for (int64_t i = 0; i < m->vector_count; i++)
        scores[0] += m->coefficients[i] * kernel_of(m, x, i);
    if (m->one_class)
        scores[0] = scores[0] > 0 ? 1 : -1;
    return -1;
}

static const void *prepare_svm_regressor(bz_site *n, bz_arena *arena) {
    machine *m = read_machine(n, arena, bz_max(bz_attribute_int(n, "n_supports", 0), 0));
    if (m) {
        m->base.score = score_regression;
        m->base.scores = 1;
        m->coefficients = floats_of(n, "coefficients", m->vector_count ? m->vector_count : m->base.features);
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
    for (int64_t step = 0; step < k * bz_max(100, k); step++) {
        double pqp = 0, worst = 0;
        for (int64_t i = 0; i < k; i++) {
            qp[i] = 0;
            for (int64_t j = 0; j < k; j++)
                qp[i] += q[i * k + j] * p[j];
            pqp += p[i] * qp[i];
        }
        for (int64_t i = 0; i < k; i++)
            worst = fmax(worst, fabs(qp[i] - pqp));
        int64_t moved = step % k;
        if (moved == 0 && worst < 0.005 / (double)k)
            return;
        double change = (pqp - qp[moved]) / q[moved * k + moved];
        for (int64_t i = 0; i < k; i++)
            p[i] = (p[i] + (i == moved ? change : 0)) / (1 + change);
    }
}

/* The part of a decision between two classes that the vectors of `own` make. */
static double plea_of(const machine *m, const double *kernels, int64_t own, int64_t rival) {
    int64_t start = m->starts[own];
    return dot(kernels + start, m->coefficients + (rival - (rival > own)) * m->vector_count + start,
               m->starts[own + 1] - start);
}

static int64_t score_classes(const bz_predictor *model, const double *x, double *scores) {
    const machine *m = (const machine *)model;
    int64_t k = m->classes;
    double *kernels = scores + model->scores, *votes = kernels + m->vector_count, *wins = votes + k;
    for (int64_t i = 0; i < m->vector_count; i++)
        kernels[i] = kernel_of(m, x, i);
    for (int64_t i = 0, pair = 0; i < k; i++)
        for (int64_t j = i + 1; j < k; j++, pair++) {
            double decision = plea_of(m, kernels, i, j) + plea_of(m, kernels, j, i) + m->rho[pair];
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
    return highest(votes, k);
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
    machine *m = read_machine(n, arena, starts[k]);
    if (!m || bz_rejected(n))
        return NULL;
    m->classes = k;
    m->starts = starts;
    m->coefficients = floats_of(n, "coefficients", bz_max((k - 1) * starts[k], 1));
    m->rho = floats_of(n, "rho", pairs);
    if (count_of(n, "prob_a")) {
        m->slopes = floats_of(n, "prob_a", pairs);
        m->intercepts = floats_of(n, "prob_b", pairs);
    }
    m->base = (bz_predictor){
        score_classes, m->base.features, false, m->slopes || k == 2 ? k : pairs, starts[k] + 2 * k * (k + 1), labels};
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
