/* The operators of ai.onnx.ml that prepare features and present results. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"

#include <math.h>
#include <stdlib.h>

enum { OF_TENSOR, OF_MAP };

static bz_value listed(bz_graph *g, bz_tensor vector, braze_dtype type, double otherwise) {
    if (vector.dims[0] == 0)
        return bz_real(g, type, otherwise);
    vector.rank = vector.dims[0] > 1;
    return bz_cast(g, bz_weight(g, &vector), type);
}

static void extract(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), indices = bz_in(n, 1);
    x = x->shape.rank == 1 ? bz_unsqueeze(g, x, 0) : x;
    bz_out(n, 0, bz_take(g, x, bz_merge_axes(g, indices, 0, indices->shape.rank), -1));
}

static void binarize(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), real = bz_is_float(x->type) ? x : bz_cast(g, x, BRAZE_FLOAT64);
    bz_out(n, 0, bz_cast(g, bz_less(g, bz_like(g, real, bz_attribute_float(n, "threshold", 0)), real), x->type));
}

static void scale(bz_graph *g, bz_site *n) {
    bz_value x = bz_cast(g, bz_in(n, 0), bz_in(n, 0)->type == BRAZE_FLOAT64 ? BRAZE_FLOAT64 : BRAZE_FLOAT32);
    x = bz_sub(g, x, listed(g, BZ_VECTOR(n, BZ_FLOATS, "offset"), x->type, 0));
    bz_out(n, 0, bz_cast(g, bz_mul(g, x, listed(g, BZ_VECTOR(n, BZ_FLOATS, "scale"), x->type, 1)), BRAZE_FLOAT32));
}

static void normalize(bz_graph *g, bz_site *n) {
    enum { MAX, L1, L2 };
    int kind = bz_attribute_word(n, "norm", (const char *const[]){"MAX", "L1", "L2", NULL});
    bz_value x = bz_cast(g, bz_in(n, 0), BRAZE_FLOAT32);
    bz_value terms = kind == L2 ? bz_square(g, x) : kind == L1 ? bz_unary(g, BZ_ABS, x) : x;
    bz_value norm =
        bz_reduce(g, kind == MAX ? BZ_REDUCE_MAX : BZ_REDUCE_SUM, terms, 1U << bz_axis(g, -1, x->shape.rank));
    norm = kind == L2 ? bz_unary(g, BZ_SQRT, norm) : norm;
    bz_out(n, 0, bz_select(g, bz_equal(g, norm, bz_like(g, x, 0)), x, bz_div(g, x, norm)));
}

static void impute(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), missing;
    double marker = bz_attribute_float(n, "replaced_value_float", 0);
    if (!bz_is_float(x->type))
        missing = bz_equal(g, x, bz_integer(g, x->type, bz_attribute_int(n, "replaced_value_int64", 0)));
    else
        missing = isnan(marker) ? bz_unary(g, BZ_NOT, bz_equal(g, x, x)) : bz_equal(g, x, bz_like(g, x, marker));
    bz_tensor values = BZ_VECTOR(n, BZ_NUMBERS, "imputed_value_floats", "imputed_value_int64s");
    bz_out(n, 0, bz_select(g, missing, listed(g, values, x->type, 0), x));
}

static void join_features(bz_graph *g, bz_site *n) {
    bz_tensor widths = BZ_VECTOR(n, BZ_INTEGERS, "inputdimensions");
    bz_value y = NULL;
    for (int i = 0; i < n->node->inputs.count && bz_has_input(n, i); i++) {
        bz_value x = bz_cast(g, bz_in(n, i), BRAZE_FLOAT32);
        x = x->shape.rank < 2 ? bz_with_rank(g, x, 2) : bz_merge_axes(g, x, 1, x->shape.rank);
        bz_dim width = i < widths.dims[0] ? bz_dim_of(bz_tensor_integer(&widths, i)) : bz_size(x, 1);
        y = bz_join(g, y, bz_pad_axis(g, x, 1, bz_dim_of(0), bz_dim_sub(g, width, bz_size(x, 1)), 0), 1);
    }
    bz_out(n, 0, y);
}

typedef struct lookup {
    bz_tensor keys, values;
    bz_table positions;
} lookup;

/* From the keys to the values, and then if `both_ways` another one back. */
static const lookup *make_lookup(bz_site *n, bz_arena *arena, bz_tensor keys, bz_tensor values, bool both_ways) {
    lookup *made = bz_arena_allocate(arena, 1 + both_ways, sizeof *made, n->error);
    for (int way = 0; made && way <= both_ways; way++) {
        lookup *l = &made[way];
        *l = (lookup){way ? values : keys, way ? keys : values};
        for (int64_t i = 0; i < l->keys.dims[0]; i++)
            bz_host_remember(n, &l->positions, bz_hash_element((bz_hash){0}, &l->keys, i), i);
        bz_host_keep_table(n, arena, &l->positions);
    }
    return made;
}

/* For each element of `x`, its last position among the keys, or -1. The caller frees the result. */
static int64_t *positions_in(bz_site *n, const bz_tensor *x, const lookup *l) {
    const bz_tensor *keys = &l->keys;
    if (x && keys->dims[0] && (x->type == BRAZE_STRING) != (keys->type == BRAZE_STRING))
        bz_reject(n, BRAZE_BAD_INPUT, "the input is %s, but the keys are %s", bz_dtype(x->type)->name,
                  bz_dtype(keys->type)->name);
    int64_t *positions = x ? bz_host_allocate(n, (size_t)bz_tensor_count(x), sizeof *positions) : NULL;
    for (int64_t i = 0; positions && i < bz_tensor_count(x); i++)
        positions[i] = bz_host_recall(&l->positions, bz_hash_element((bz_hash){0}, x, i));
    return positions;
}

/* One element: what stands for a key that is not listed. */
static bz_tensor fallback_for(bz_site *n, braze_dtype type) {
    static const braze_string unused = {"_Unused", 7};
    static const float real = -0.0F;
    static const int64_t integer = -1;
    bool string = type == BRAZE_STRING, is_real = bz_is_float(type);
    bz_tensor given = BZ_VECTOR(n, BZ_ANY_ELEMENTS, "default_tensor",
                                string    ? "default_string"
                                : is_real ? "default_float"
                                          : "default_int64");
    if (given.dims[0])
        return given;
    if (string)
        return bz_tensor_dense(type, 0, NULL, (void *)&unused);
    return is_real ? bz_tensor_dense(BRAZE_FLOAT32, 0, NULL, (void *)&real)
                   : bz_tensor_dense(BRAZE_INT64, 0, NULL, (void *)&integer);
}

static void translate(bz_site *n, const bz_tensor *x, const lookup *l) {
    bz_tensor keys = l->keys, values = l->values;
    if (keys.dims[0] != values.dims[0])
        bz_reject(n, BRAZE_BAD_MODEL, "it has %" PRId64 " keys, but %" PRId64 " values", keys.dims[0], values.dims[0]);
    bz_tensor fallback = fallback_for(n, values.type);
    int64_t *positions = positions_in(n, x, l);
    braze_value *y = positions ? bz_host_create(n, values.type, x->rank, x->dims) : NULL;
    for (int64_t i = 0; y && i < bz_tensor_count(x); i++)
        bz_host_move(n, y, i, positions[i] < 0 ? &fallback : &values, bz_max(positions[i], 0));
    bz_host_out(n, 0, y);
    bz_free(positions);
}

/* Strings become numbers, and numbers strings. `ways` are those two lookups, or NULL. */
static void translate_either_way(bz_site *n, const lookup *ways) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS | BZ_INTEGERS);
    if (x && ways)
        translate(n, x, &ways[x->type != BRAZE_STRING]);
}

static const void *prepare_categories(bz_site *n, bz_arena *arena) {
    bz_tensor strings = BZ_VECTOR(n, BZ_STRINGS, "cats_strings");
    strings.type = BRAZE_STRING;
    return make_lookup(n, arena, strings, BZ_VECTOR(n, BZ_INTEGERS, "cats_int64s"), true);
}

static void map_categories(bz_site *n) { translate_either_way(n, bz_host_prepared(n, prepare_categories)); }

static const void *prepare_labels(bz_site *n, bz_arena *arena) {
    if (n->node->opset >= 2)
        return make_lookup(
            n, arena, BZ_VECTOR(n, BZ_ANY_ELEMENTS, "keys_tensor", "keys_strings", "keys_int64s", "keys_floats"),
            BZ_VECTOR(n, BZ_ANY_ELEMENTS, "values_tensor", "values_strings", "values_int64s", "values_floats"), false);
    bz_tensor classes = BZ_VECTOR(n, BZ_STRINGS, "classes_strings");
    classes.type = BRAZE_STRING;
    int64_t *numbers = bz_arena_allocate(arena, (size_t)classes.dims[0], sizeof *numbers, n->error);
    for (int64_t i = 0; numbers && i < classes.dims[0]; i++)
        numbers[i] = i;
    return numbers ? make_lookup(n, arena, classes, bz_tensor_dense(BRAZE_INT64, 1, classes.dims, numbers), true)
                   : NULL;
}

static void encode_labels(bz_site *n) {
    const lookup *l = bz_host_prepared(n, prepare_labels);
    if (n->node->opset < 2)
        translate_either_way(n, l);
    else if (l)
        translate(n, bz_host_tensor(n, 0, BZ_ANY_ELEMENTS), l);
}

/* Of an operator that gives each key a column. */
static const void *prepare_columns(bz_site *n, bz_arena *arena) {
    bz_tensor keys = n->row->variant == OF_MAP
                         ? BZ_VECTOR(n, BZ_STRINGS | BZ_INTEGERS, "string_vocabulary", "int64_vocabulary")
                         : BZ_VECTOR(n, BZ_STRINGS | BZ_INTEGERS, "cats_strings", "cats_int64s");
    return make_lookup(n, arena, keys, keys, false);
}

static void one_hot(bz_site *n) {
    const lookup *l = bz_host_prepared(n, prepare_columns);
    if (!l)
        return;
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_ANY_ELEMENTS);
    braze_value *input = x ? bz_host_convert(n, x, x->type == BRAZE_STRING ? x->type : BRAZE_INT64) : NULL;
    bz_tensor categories = l->keys;
    int64_t *positions = input ? positions_in(n, &input->tensor, l) : NULL, dims[BZ_MAX_RANK + 1];
    for (int axis = 0; positions && axis <= x->rank; axis++)
        dims[axis] = axis < x->rank ? x->dims[axis] : categories.dims[0];
    braze_value *y = positions ? bz_host_create(n, BRAZE_FLOAT32, x->rank + 1, dims) : NULL;
    for (int64_t i = 0; y && i < bz_tensor_count(x); i++)
        if (positions[i] >= 0)
            bz_tensor_set_real(&y->tensor, i * categories.dims[0] + positions[i], 1);
        else if (!bz_attribute_int(n, "zeros", 1))
            bz_reject(n, BRAZE_BAD_INPUT, "element %" PRId64 " is in no category", i);
    bz_host_out(n, 0, y);
    bz_free(positions);
    bz_value_release(input);
}

/* The keys and the values of the map that is input 0. */
static bool map_input(bz_site *n, const bz_tensor **keys, const bz_tensor **values) {
    const braze_value *map = bz_host_in(n, 0);
    if (map->kind != BRAZE_MAP) {
        bz_reject(n, BRAZE_BAD_INPUT, "the input must be a map");
        return false;
    }
    *keys = &map->items[0]->tensor;
    *values = &map->items[1]->tensor;
    return true;
}

static void vectorize(bz_site *n) {
    const bz_tensor *keys, *values;
    const lookup *l = bz_host_prepared(n, prepare_columns);
    if (!l || !map_input(n, &keys, &values))
        return;
    int64_t *positions = positions_in(n, keys, l);
    braze_value *y = positions ? bz_host_create(n, values->type, 2, (int64_t[]){1, l->keys.dims[0]}) : NULL;
    for (int64_t i = 0; y && i < bz_tensor_count(keys); i++)
        if (positions[i] >= 0)
            bz_host_move(n, y, positions[i], values, i);
    bz_host_out(n, 0, y);
    bz_free(positions);
}

typedef struct entry {
    int64_t key, position;
} entry;

static int compare_entries(const void *first, const void *second) {
    const entry *a = first, *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

static void cast_map(bz_site *n) {
    static const braze_dtype types[] = {BRAZE_FLOAT32, BRAZE_STRING, BRAZE_INT64};
    braze_dtype type =
        types[bz_attribute_word(n, "cast_to", (const char *const[]){"TO_FLOAT", "TO_STRING", "TO_INT64", NULL})];
    bool sparse = bz_attribute_word(n, "map_form", (const char *const[]){"DENSE", "SPARSE", NULL});
    const bz_tensor *keys, *values;
    if (!map_input(n, &keys, &values))
        return;
    if (keys->type == BRAZE_STRING)
        bz_reject(n, BRAZE_BAD_INPUT, "the map's keys are strings, but must be integers");
    int64_t count = bz_tensor_count(keys), width = sparse ? bz_attribute_int(n, "max_map", 1) : count;
    entry *entries = bz_host_allocate(n, (size_t)count, sizeof *entries);
    braze_value *converted = bz_host_convert(n, values, type), *y = bz_host_create(n, type, 2, (int64_t[]){1, width});
    if (entries && converted && y) {
        for (int64_t i = 0; i < count; i++)
            entries[i] = (entry){bz_tensor_integer(keys, i), i};
        qsort(entries, (size_t)count, sizeof *entries, compare_entries);
        for (int64_t i = 0; i < width && type == BRAZE_STRING; i++)
            bz_strings(&y->tensor)[i] = (braze_string){"0", 1};
        for (int64_t i = 0; i < count; i++)
            if (!sparse || (entries[i].key >= 0 && entries[i].key < width))
                bz_host_move(n, y, sparse ? entries[i].key : i, &converted->tensor, entries[i].position);
    }
    bz_host_out(n, 0, y);
    bz_value_release(converted);
    bz_free(entries);
}

static void zip_map(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_FLOATS);
    bz_tensor labels = BZ_VECTOR(n, BZ_STRINGS | BZ_INTEGERS, "classlabels_strings", "classlabels_int64s");
    if (!x)
        return;
    if (x->rank < 1 || x->rank > 2 || x->dims[x->rank - 1] != labels.dims[0] || labels.dims[0] == 0)
        bz_reject(n, BRAZE_BAD_INPUT, "shape %s does not have rows of %" PRId64 " scores",
                  bz_dims_label(x->rank, x->dims).text, labels.dims[0]);
    braze_value *keys = bz_host_copy(n, &labels);
    bz_tensor table = bz_tensor_dense(x->type, 2, (int64_t[]){x->rank == 2 ? x->dims[0] : 1, labels.dims[0]}, x->data);
    if (!bz_rejected(n))
        bz_host_out(n, 0, bz_value_zip(keys, &table, n->error));
    bz_value_release(keys);
}

static const bz_operator rows[] = {
    {"ArrayFeatureExtractor", 1, {2, 2}, extract, bz_host_on_strings},
    {"Binarizer", 1, {1, 1}, binarize},
    {"CastMap", 1, {1, 1}, .host = cast_map},
    {"CategoryMapper", 1, {1, 1}, .host = map_categories},
    {"DictVectorizer", 1, {1, 1}, .host = vectorize, OF_MAP},
    {"FeatureVectorizer", 1, {1, BZ_MANY}, join_features},
    {"Imputer", 1, {1, 1}, impute},
    {"LabelEncoder", 1, {1, 1}, .host = encode_labels},
    {"Normalizer", 1, {1, 1}, normalize},
    {"OneHotEncoder", 1, {1, 1}, .host = one_hot, OF_TENSOR},
    {"Scaler", 1, {1, 1}, scale},
    {"ZipMap", 1, {1, 1}, .host = zip_map},
};

const bz_family bz_ml_features = {"ai.onnx.ml", rows, BZ_COUNT(rows)};
