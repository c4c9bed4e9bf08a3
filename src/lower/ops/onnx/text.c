/* ONNX's operators on text. */
#include "lower/ops/common/strings.h"
#include "os/match.h"

#include <limits.h>
#include <wchar.h>
#include <wctype.h>

/* Dimension `axis` of `x`, had it leading dimensions of 1 up to `rank`. */
static int64_t dim_in(const bz_tensor *x, int rank, int axis) {
    return axis + x->rank >= rank ? x->dims[axis + x->rank - rank] : 1;
}

/* The element of `x` that broadcasts to element `index` of `result`. */
static braze_string broadcast_string(const bz_tensor *x, const bz_tensor *result, int64_t index) {
    int64_t source = 0;
    for (int axis = 0; axis < result->rank; axis++) {
        int64_t size = dim_in(x, result->rank, axis);
        source = source * size + index / result->strides[axis] % size;
    }
    return bz_strings(x)[source];
}

static void concat(bz_site *n) {
    const bz_tensor *a = bz_host_tensor(n, 0, BZ_STRINGS), *b = bz_host_tensor(n, 1, BZ_STRINGS);
    if (!a || !b)
        return;
    int rank = (int)bz_max(a->rank, b->rank);
    int64_t dims[BZ_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        int64_t left = dim_in(a, rank, axis), right = dim_in(b, rank, axis);
        dims[axis] = left == 1 ? right : left;
        if (right != 1 && right != dims[axis])
            bz_reject(n, BRAZE_BAD_INPUT, "shapes %s and %s do not broadcast", bz_dims_label(a->rank, a->dims).text,
                      bz_dims_label(b->rank, b->dims).text);
    }
    braze_value *y = bz_host_create(n, BRAZE_STRING, rank, dims);
    for (int64_t i = 0; y && i < bz_tensor_count(&y->tensor); i++) {
        braze_string left = broadcast_string(a, &y->tensor, i), right = broadcast_string(b, &y->tensor, i);
        char *bytes = bz_arena_allocate(&y->arena, left.size + right.size + 1, 1, n->error);
        if (!bytes)
            break;
        memcpy(bytes, left.size ? left.bytes : "", left.size);
        memcpy(bytes + left.size, right.size ? right.bytes : "", right.size);
        bz_strings(&y->tensor)[i] = (braze_string){bytes, left.size + right.size};
    }
    bz_host_out(n, 0, y);
}

static bool is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

/* Counts the pieces of `s`, and stores them unless `pieces` is NULL. With no delimiter, runs of blanks divide them. */
static int64_t split_string(braze_string s, braze_string delimiter, int64_t most_splits, braze_string *pieces) {
    int64_t count = 0;
    const char *at = s.size ? s.bytes : "", *end = at + s.size;
    while (!delimiter.size && at < end && is_blank(end[-1]))
        end--;
    for (bool more = true; more; count++) {
        while (!delimiter.size && at < end && is_blank(*at))
            at++;
        if (!delimiter.size && at == end)
            break;
        const char *stop = delimiter.size ? bz_find_bytes(at, (size_t)(end - at), delimiter.bytes, delimiter.size) : at;
        while (!delimiter.size && stop < end && !is_blank(*stop))
            stop++;
        more = stop && count != most_splits;
        if (pieces)
            pieces[count] = (braze_string){at, (size_t)((more ? stop : end) - at)};
        at = more ? stop + delimiter.size : end;
    }
    return count;
}

static void split(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS);
    bz_tensor given = BZ_VECTOR(n, BZ_STRINGS, "delimiter");
    braze_string delimiter = given.dims[0] ? *bz_strings(&given) : (braze_string){"", 0};
    int64_t most_splits = bz_attribute_int(n, "maxsplit", -1), dims[BZ_MAX_RANK + 1] = {0};
    braze_value *counts = x ? bz_host_create(n, BRAZE_INT64, x->rank, x->dims) : NULL;
    if (!counts)
        return;
    memcpy(dims, x->dims, (size_t)x->rank * sizeof *dims);
    for (int64_t i = 0; i < bz_tensor_count(x); i++) {
        int64_t count = split_string(bz_strings(x)[i], delimiter, most_splits, NULL);
        bz_tensor_set_integer(&counts->tensor, i, count);
        dims[x->rank] = bz_max(dims[x->rank], count);
    }
    braze_value *y = bz_host_create(n, BRAZE_STRING, x->rank + 1, dims);
    for (int64_t i = 0; y && i < bz_tensor_count(x); i++)
        split_string(bz_strings(x)[i], delimiter, most_splits, bz_strings(&y->tensor) + i * dims[x->rank]);
    bz_host_keep_strings(n, y);
    bz_host_out(n, 0, y);
    bz_host_out(n, 1, counts);
}

enum { SAME_CASE, LOWER_CASE, UPPER_CASE };

/* `s` in the wanted case, kept in `buffer`. Bytes that are no UTF-8 stay as they are. */
static braze_string in_case(bz_site *n, bz_text *buffer, braze_string s, int wanted) {
    if (wanted == SAME_CASE || s.size == 0)
        return s;
    buffer->size = 0;
    for (size_t at = 0, size; at < s.size; at += size) {
        mbstate_t state = {0};
        wchar_t wide;
        char bytes[MB_LEN_MAX];
        size = mbrtowc(&wide, s.bytes + at, s.size - at, &state);
        if (size == 0 || size > s.size - at) {
            bz_text_append(buffer, s.bytes + at, size = 1);
            continue;
        }
        wint_t changed = wanted == LOWER_CASE ? towlower((wint_t)wide) : towupper((wint_t)wide);
        size_t written = wcrtomb(bytes, (wchar_t)changed, &state);
        bz_text_append(buffer, written <= sizeof bytes ? bytes : s.bytes + at,
                       written <= sizeof bytes ? written : size);
    }
    return !bz_rejected(n) && bz_text_get(buffer, n->error) ? (braze_string){buffer->bytes, buffer->size} : s;
}

static bz_hash key_in_case(bz_site *n, bz_text *buffer, braze_string s, int wanted) {
    s = in_case(n, buffer, s, wanted);
    return bz_hash_bytes((bz_hash){0}, s.bytes, s.size);
}

static int compared_case(bz_site *n) { return bz_attribute_int(n, "is_case_sensitive", 0) ? SAME_CASE : LOWER_CASE; }

static const void *prepare_stopwords(bz_site *n, bz_arena *arena) {
    bz_table *stops = bz_arena_allocate(arena, 1, sizeof *stops, n->error);
    if (!stops)
        return NULL;
    bz_tensor stopwords = BZ_VECTOR(n, BZ_STRINGS, "stopwords");
    int compared = compared_case(n);
    bz_text buffer = {0};
    bz_locale previous = bz_enter_utf8();
    for (int64_t i = 0; i < stopwords.dims[0]; i++)
        bz_host_remember(n, stops, key_in_case(n, &buffer, bz_strings(&stopwords)[i], compared), i);
    bz_leave_utf8(previous);
    bz_text_free(&buffer);
    bz_host_keep_table(n, arena, stops);
    return stops;
}

static void normalize(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS);
    if (x && x->rank != 1 && (x->rank != 2 || x->dims[0] != 1))
        bz_reject(n, BRAZE_BAD_INPUT, "shape %s must be [C] or [1, C]", bz_dims_label(x->rank, x->dims).text);
    int action = bz_attribute_word(n, "case_change_action", (const char *const[]){"NONE", "LOWER", "UPPER", NULL});
    int compared = compared_case(n);
    const bz_table *stops = bz_host_prepared(n, prepare_stopwords);
    int64_t count = x ? bz_tensor_count(x) : 0, kept = 0;
    braze_value *y = x ? bz_host_create(n, BRAZE_STRING, 1, (int64_t[]){count + 1}) : NULL;
    if (!y)
        return;
    bz_text buffer = {0};
    bz_locale previous = bz_enter_utf8();
    for (int64_t i = 0; i < count && !bz_rejected(n); i++)
        if (bz_host_recall(stops, key_in_case(n, &buffer, bz_strings(x)[i], compared)) < 0) {
            braze_string word = in_case(n, &buffer, bz_strings(x)[i], action);
            bz_value_set_string(y, kept++, word.bytes, word.size, n->error);
        }
    bz_leave_utf8(previous);
    bz_text_free(&buffer);
    int64_t dims[] = {1, bz_max(kept, 1)}; /* when no word is left, one empty string is */
    y->tensor = bz_tensor_dense(BRAZE_STRING, x->rank, dims + 2 - x->rank, y->tensor.data);
    bz_host_out(n, 0, y);
}

typedef struct vocabulary {
    bz_table columns; /* of the result, by the hash of an n-gram */
    int64_t shortest, longest, width;
} vocabulary;

/* The pool lists all 1-grams, then all 2-grams, and so on, each part starting where ngram_counts says. */
static void read_vocabulary(bz_site *n, vocabulary *v) {
    bz_tensor pool = BZ_VECTOR(n, BZ_STRINGS | BZ_INTEGERS, "pool_strings", "pool_int64s");
    bz_tensor starts = BZ_VECTOR(n, BZ_INTEGERS, "ngram_counts"), columns = BZ_VECTOR(n, BZ_INTEGERS, "ngram_indexes");
    v->shortest = bz_attribute_int(n, "min_gram_length", 1);
    v->longest = bz_min(bz_attribute_int(n, "max_gram_length", 1), starts.dims[0]);
    for (int64_t i = 0; i < columns.dims[0]; i++)
        v->width = bz_max(v->width, bz_min(bz_tensor_integer(&columns, i), BZ_MAX_ELEMENTS) + 1);
    for (int64_t length = 1, gram = 0; length <= starts.dims[0]; length++) {
        int64_t at = bz_tensor_integer(&starts, length - 1);
        int64_t end = length < starts.dims[0] ? bz_tensor_integer(&starts, length) : pool.dims[0];
        if (at < 0 || end < at || end > pool.dims[0] || gram + (end - at) / length > columns.dims[0]) {
            bz_reject(n, BRAZE_BAD_MODEL, "ngram_counts and ngram_indexes do not fit a pool of %" PRId64, pool.dims[0]);
            return;
        }
        for (; at + length <= end; at += length, gram++) {
            bz_hash key = {0};
            for (int64_t i = 0; i < length; i++)
                key = bz_hash_element(key, &pool, at + i);
            bz_host_remember(n, &v->columns, key, bz_min(bz_max(bz_tensor_integer(&columns, gram), -1), v->width));
        }
    }
}

static const void *prepare_vocabulary(bz_site *n, bz_arena *arena) {
    vocabulary *v = bz_arena_allocate(arena, 1, sizeof *v, n->error);
    if (v) {
        read_vocabulary(n, v);
        bz_host_keep_table(n, arena, &v->columns);
    }
    return v;
}

/* Counts the n-grams of x[begin, end) whose items lie `step` apart. */
static void count_grams(const vocabulary *v, const bz_tensor *x, int64_t begin, int64_t end, int64_t step,
                        float *counts) {
    for (int64_t first = begin; first < end; first++) {
        bz_hash key = {0};
        for (int64_t length = 1, at = first; length <= v->longest && at < end; length++, at += step) {
            key = bz_hash_element(key, x, at);
            int64_t column = length >= v->shortest && (length > 1 || step == 1) ? bz_host_recall(&v->columns, key) : -1;
            if (column >= 0)
                counts[column]++;
        }
    }
}

static void tf_idf(bz_site *n) {
    enum { TF, IDF, TF_IDF };
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS | BZ_INTEGERS);
    if (x && x->rank > 2)
        bz_reject(n, BRAZE_BAD_INPUT, "shape %s must be [C] or [N, C]", bz_dims_label(x->rank, x->dims).text);
    int mode = bz_attribute_word(n, "mode", (const char *const[]){"TF", "IDF", "TFIDF", NULL});
    bz_tensor weights = BZ_VECTOR(n, BZ_FLOATS, "weights");
    const vocabulary *v = bz_host_prepared(n, prepare_vocabulary);
    if (!v)
        return;
    bool batched = x && x->rank == 2;
    int64_t dims[] = {batched ? x->dims[0] : 1, v->width}, length = x && x->rank ? x->dims[x->rank - 1] : 1;
    int64_t most_skipped = bz_min(bz_attribute_int(n, "max_skip_count", 0), length);
    braze_value *y = bz_host_create(n, BRAZE_FLOAT32, 1 + batched, dims + !batched);
    for (int64_t row = 0; y && row < dims[0]; row++) {
        float *counts = (float *)y->tensor.data + row * v->width;
        for (int64_t skipped = 0; skipped <= most_skipped; skipped++)
            count_grams(v, x, row * length, (row + 1) * length, skipped + 1, counts);
        for (int64_t i = 0; mode != TF && i < v->width; i++)
            counts[i] = (mode == IDF ? (float)(counts[i] > 0) : counts[i]) *
                        (i < weights.dims[0] ? (float)bz_tensor_real(&weights, i) : 1);
    }
    bz_host_out(n, 0, y);
}

static const bz_operator rows[] = {
    {"RegexFullMatch", 20, {1, 1}, .host = bz_host_regex_match},
    {"StringConcat", 20, {2, 2}, .host = concat},
    {"StringNormalizer", 10, {1, 1}, .host = normalize},
    {"StringSplit", 20, {1, 1}, .host = split},
    {"TfIdfVectorizer", 9, {1, 1}, .host = tf_idf},
};

const bz_family bz_onnx_text = {"", rows, BZ_COUNT(rows)};
