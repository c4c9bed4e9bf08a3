/* ONNX's matrix products, and Einsum, which is a series of them. */
#include "lower/idioms.h"

#include <math.h>
#include <string.h>

static void matmul(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_numpy_matmul(g, bz_in(n, 0), bz_in(n, 1))); }

static bz_value scale(bz_graph *g, bz_value x, double factor) {
    return factor == 1 ? x : bz_mul(g, x, bz_like(g, x, factor));
}

static void gemm(bz_graph *g, bz_site *n) {
    bz_value a = bz_in(n, 0), b = bz_in(n, 1), c = bz_in(n, 2);
    double alpha = bz_attribute_float(n, "alpha", 1), beta = bz_attribute_float(n, "beta", 1);
    if (b->shape.rank != 2)
        bz_reject(n, BRAZE_BAD_MODEL, "B has rank %d, but must have rank 2", b->shape.rank);
    if (bz_attribute_int(n, "transA", 0) && a->shape.rank > 1)
        a = bz_move_axis(g, a, -1, -2);
    if (bz_attribute_int(n, "transB", 0))
        b = bz_move_axis(g, b, 1, 0);
    bz_value y = bz_numpy_matmul(g, a, b);
    bool fractional = !bz_is_float(y->type) && (alpha != trunc(alpha) || beta != trunc(beta));
    y = scale(g, fractional ? bz_cast(g, y, BRAZE_FLOAT64) : y, alpha);
    if (c && beta != 0)
        y = bz_add(g, y, bz_broadcast(g, scale(g, fractional ? bz_cast(g, c, BRAZE_FLOAT64) : c, beta), y->shape));
    bz_out(n, 0, bz_cast(g, y, a->type));
}

/* Einsum. A label is a number below 64: first the axes of the ellipsis, aligned at its end, then A to Z and a to z. */
enum { FIRST_LETTER = BZ_MAX_RANK, LABEL_COUNT = FIRST_LETTER + 52 };
_Static_assert(LABEL_COUNT <= 64, "a set of labels is one word");
typedef uint64_t label_set;

typedef struct term {
    bz_value value;
    int rank, labels[BZ_MAX_RANK];
} term;

static label_set only(int label) { return (label_set)1 << label; }

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->rank; i++)
        set |= only(t->labels[i]);
    return set;
}

static void add_label(bz_graph *g, term *t, int label) {
    if (t->rank == BZ_MAX_RANK)
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "a term has more than %d axes", BZ_MAX_RANK);
    else
        t->labels[t->rank++] = label;
}

static void add_labels(bz_graph *g, term *t, label_set set) {
    for (int label = 0; label < LABEL_COUNT; label++)
        if (set & only(label))
            add_label(g, t, label);
}

static int letter_label(char c) {
    return c >= 'A' && c <= 'Z'   ? FIRST_LETTER + c - 'A'
           : c >= 'a' && c <= 'z' ? FIRST_LETTER + 26 + c - 'a'
                                  : BZ_ABSENT;
}

static int count_letters(const char *text) {
    int count = 0;
    for (size_t i = strcspn(text, ",-"); i > 0; i--)
        count += letter_label(text[i - 1]) != BZ_ABSENT;
    return count;
}

/* The labels of an ellipsis that stands for `count` axes. */
static label_set ellipsis_of(int count) { return count > 0 ? only(FIRST_LETTER) - only(FIRST_LETTER - count) : 0; }

/* Reads labels up to a comma, an arrow or the end, and returns that place. */
static const char *parse_term(bz_graph *g, const char *text, label_set ellipsis, term *t) {
    for (; *text && *text != ',' && *text != '-'; text++)
        if (strncmp(text, "...", 3) == 0) {
            add_labels(g, t, ellipsis);
            text += 2;
        } else if (letter_label(*text) != BZ_ABSENT) {
            add_label(g, t, letter_label(*text));
        } else if (*text != ' ') {
            bz_graph_fail(g, BRAZE_BAD_MODEL, "the equation has \"%s\" where a label is expected", text);
        }
    return text;
}

static int axis_of(const term *t, int label) {
    for (int i = 0; i < t->rank; i++)
        if (t->labels[i] == label)
            return i;
    return BZ_ABSENT;
}

static void remove_axis(bz_graph *g, term *t, int axis) {
    t->value = bz_squeeze(g, t->value, axis);
    t->rank--;
    memmove(t->labels + axis, t->labels + axis + 1, (size_t)(t->rank - axis) * sizeof(t->labels[0]));
}

/* Takes the diagonal of each repeated label, and sums over those that are not `needed`. */
static void tidy(bz_graph *g, term *t, label_set needed) {
    for (int axis = t->rank - 1; axis >= 0 && !bz_graph_failed(g); axis--) {
        int first = axis_of(t, t->labels[axis]);
        if (first < axis && !bz_dim_equal(g, bz_size(t->value, first), bz_size(t->value, axis)))
            t->value = bz_graph_fail(g, BRAZE_BAD_MODEL, "axes %d and %d share a label, but differ in shape %s", first,
                                     axis, bz_shape_label(g, &t->value->shape).text);
        else if (first < axis)
            t->value = bz_gather(g, t->value, bz_iota_along(g, t->rank, first, bz_size(t->value, first)), axis);
        else if (!(needed & only(t->labels[axis])))
            t->value = bz_reduce(g, BZ_REDUCE_SUM, t->value, 1U << bz_axis(g, axis, t->rank));
        else
            continue;
        remove_axis(g, t, axis);
    }
}

/* The value of `t` with its axes in the order of `wanted`, which has the same labels. */
static bz_value arrange(bz_graph *g, const term *t, const term *wanted) {
    int order[BZ_MAX_RANK] = {0};
    for (int i = 0; i < wanted->rank; i++)
        order[i] = axis_of(t, wanted->labels[i]);
    return bz_transpose(g, t->value, order);
}

/* Arranges `t` as [batch.., first.., second..]. */
static bz_value arrange_groups(bz_graph *g, const term *t, label_set batch, label_set first, label_set second) {
    term wanted = {0};
    add_labels(g, &wanted, batch);
    add_labels(g, &wanted, first);
    add_labels(g, &wanted, second);
    return arrange(g, t, &wanted);
}

static term contract(bz_graph *g, term a, term b, label_set needed) {
    tidy(g, &a, needed | labels_of(&b));
    tidy(g, &b, needed | labels_of(&a));
    label_set shared = labels_of(&a) & labels_of(&b), batch = shared & needed, summed = shared & ~needed;
    label_set left = labels_of(&a) & ~shared, right = labels_of(&b) & ~shared;
    bz_value x = arrange_groups(g, &a, batch, left, summed), y = arrange_groups(g, &b, batch, summed, right);
    if (bz_graph_failed(g))
        return a;
    int outer = __builtin_popcountll(batch), inner = __builtin_popcountll(summed), kept = a.rank - inner;
    bz_shape x_shape = x->shape, y_shape = y->shape;
    for (int i = 0; i < inner; i++) {
        bz_shape size = bz_broadcast_shapes(g, &BZ_DIMS(x_shape.dims[kept + i]), &BZ_DIMS(y_shape.dims[outer + i]));
        x_shape.dims[kept + i] = y_shape.dims[outer + i] = size.dims[0];
    }
    x = bz_merge_axes(g, bz_merge_axes(g, bz_broadcast(g, x, x_shape), kept, a.rank), outer, kept);
    y = bz_merge_axes(g, bz_merge_axes(g, bz_broadcast(g, y, y_shape), outer + inner, b.rank), outer, outer + inner);
    bz_value product = bz_cast(g, inner ? bz_matmul(g, x, y) : bz_mul(g, x, y), a.value->type);
    bz_shape shape = {0};
    bz_shape_extend(g, &shape, &product->shape, 0, outer);
    bz_shape_extend(g, &shape, &x_shape, outer, kept);
    bz_shape_extend(g, &shape, &y_shape, outer + inner, b.rank);
    term result = {bz_reshape(g, product, shape)};
    add_labels(g, &result, batch);
    add_labels(g, &result, left);
    add_labels(g, &result, right);
    return result;
}

/* Fills a term for each input, and returns that of the result. */
static term parse_equation(bz_graph *g, bz_site *n, const char *equation, term *terms) {
    const char *text = equation;
    label_set seen = 0, repeated = 0, dots = ellipsis_of(FIRST_LETTER);
    bool fits = true;
    for (int i = 0; i < n->node->inputs.count && fits; i++) {
        term *t = &terms[i];
        t->value = bz_in(n, i);
        fits = t->value && (i == 0 || *text++ == ',');
        if (fits)
            text = parse_term(g, text, ellipsis_of(t->value->shape.rank - count_letters(text)), t);
        fits = fits && t->rank == t->value->shape.rank;
        for (int j = 0; j < t->rank; j++) {
            repeated |= seen & only(t->labels[j]);
            seen |= only(t->labels[j]);
        }
    }
    term result = {0};
    if (fits && strncmp(text, "->", 2) == 0)
        text = parse_term(g, text + 2, seen & dots, &result);
    else
        add_labels(g, &result, seen & (dots | ~repeated));
    if (!fits || *text || (labels_of(&result) & ~seen) || __builtin_popcountll(labels_of(&result)) != result.rank)
        bz_reject(n, BRAZE_BAD_MODEL, "the equation \"%s\" does not fit the %d inputs and their ranks", equation,
                  n->node->inputs.count);
    return result;
}

static void einsum(bz_graph *g, bz_site *n) {
    int count = n->node->inputs.count;
    term *terms = bz_graph_allocate(g, (size_t)count, sizeof(term));
    if (!terms || !bz_attribute_need(n, "equation", BZ_ATTRIBUTE_STRINGS))
        return;
    term wanted = parse_equation(g, n, bz_attribute_string(n, "equation", ""), terms), product = terms[0];
    for (int i = 1; i < count && !bz_graph_failed(g); i++) {
        label_set needed = labels_of(&wanted);
        for (int later = i + 1; later < count; later++)
            needed |= labels_of(&terms[later]);
        product = contract(g, product, terms[i], needed);
    }
    tidy(g, &product, labels_of(&wanted));
    if (!bz_graph_failed(g))
        bz_out(n, 0, arrange(g, &product, &wanted));
}

static const bz_operator rows[] = {
    {"Einsum", 12, {1, BZ_MANY}, einsum},
    {"Gemm", 1, {2, 3}, gemm},
    {"MatMul", 1, {2, 2}, matmul},
};

const bz_family bz_onnx_products = {"", rows, BZ_COUNT(rows)};
