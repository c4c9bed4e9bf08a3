/* The com.microsoft operators that skl2onnx and onnxmltools write: tokens, hashes and distances. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"

typedef BZ_LIST(braze_string) token_list;

typedef struct tokenizer {
    bz_site *n;
    const char *text; /* a terminated copy of the string at hand, which the C library needs */
    const char *original;
    int64_t least_characters;
    token_list tokens, earlier;
} tokenizer;

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

static size_t next_character(braze_string s, size_t at) {
    do
        at++;
    while (at < s.size && continues_character(s.bytes[at]));
    return at;
}

/* Keeps the bytes [from, to) of `s` if they are enough characters. */
static bool keep(tokenizer *t, braze_string s, size_t from, size_t to) {
    int64_t characters = 0;
    for (size_t at = from; at < to && characters < t->least_characters; at = next_character(s, at))
        characters++;
    return characters == t->least_characters &&
           bz_push(&t->tokens, t->n->error, (braze_string){s.bytes + from, to - from});
}

/* The matches in `s`, or else what lies between them. With no `regex`, each character is a match. */
static void cut(tokenizer *t, const bz_regex *regex, bool separates, braze_string s) {
    const char *text = t->text + (s.bytes - t->original);
    size_t at = 0;
    while (at < s.size && !bz_rejected(t->n)) {
        size_t start = at, end = next_character(s, at);
        if (regex && !bz_regex_find(regex, text, s.size, &start, &end))
            break;
        bool is_kept = separates ? keep(t, s, at, start) : keep(t, s, start, end);
        at = (is_kept || separates) && end > start ? end : next_character(s, start);
    }
    if (separates)
        keep(t, s, at, s.size);
}

/* Appends the tokens of `s`. Each separator cuts up what the ones before it have left. */
static void tokenize_one(tokenizer *t, const bz_regex *regexes, int64_t count, bool separates, braze_string s) {
    size_t first = t->tokens.count;
    cut(t, regexes, separates, s);
    for (int64_t i = 1; i < count; i++) {
        t->earlier.count = 0;
        for (size_t j = first; j < t->tokens.count; j++)
            (void)bz_push(&t->earlier, t->n->error, t->tokens.items[j]);
        t->tokens.count = first;
        for (size_t j = 0; j < t->earlier.count; j++)
            cut(t, &regexes[i], separates, t->earlier.items[j]);
    }
}

/* Rows of one length, perhaps between marks for start and end. `ends` tells where each string's tokens end. */
static void give_tokens(bz_site *n, const bz_tensor *x, const braze_string *tokens, const size_t *ends, int64_t most) {
    bz_tensor pads = BZ_VECTOR(n, BZ_STRINGS, "pad_value");
    bool marks = most && bz_attribute_int(n, "mark", 0);
    int64_t dims[BZ_MAX_RANK + 1], width = most + (marks ? 2 : 0);
    memcpy(dims, x->dims, (size_t)x->rank * sizeof *dims);
    dims[x->rank] = width;
    braze_value *y = bz_host_create(n, BRAZE_STRING, x->rank + 1, dims);
    if (!y)
        return;
    braze_string *out = bz_strings(&y->tensor), pad = pads.dims[0] ? *bz_strings(&pads) : (braze_string){"", 0};
    pad.bytes = bz_arena_copy(&y->arena, pad.bytes, pad.size, n->error);
    for (int64_t i = 0; width && i < bz_tensor_count(x) && !bz_rejected(n); i++) {
        int64_t at = i * width;
        if (marks)
            out[at++] = (braze_string){"\2", 1};
        for (size_t j = i ? ends[i - 1] : 0; j < ends[i]; j++)
            bz_value_set_string(y, at++, tokens[j].bytes, tokens[j].size, n->error);
        if (marks)
            out[at++] = (braze_string){"\3", 1};
        while (at < (i + 1) * width)
            out[at++] = pad;
    }
    bz_host_out(n, 0, y);
}

static void tokenize_all(bz_site *n, const bz_tensor *x, const bz_regex *regexes, int64_t count) {
    tokenizer t = {n, .least_characters = bz_attribute_size(n, "mincharnum", 1, 1)};
    bool separates = regexes && bz_attribute_find(n, "separators", BZ_ATTRIBUTE_STRINGS);
    size_t *ends = bz_host_allocate(n, (size_t)bz_tensor_count(x), sizeof *ends);
    bz_text buffer = {0};
    int64_t most = 0;
    for (int64_t i = 0; ends && i < bz_tensor_count(x) && !bz_rejected(n); i++) {
        braze_string s = bz_strings(x)[i];
        size_t first = t.tokens.count;
        t.text = bz_terminated(n, &buffer, s);
        t.original = s.bytes;
        if (s.size)
            tokenize_one(&t, regexes, count, separates, s);
        ends[i] = t.tokens.count;
        most = bz_max(most, (int64_t)(ends[i] - first));
    }
    if (ends)
        give_tokens(n, x, t.tokens.items, ends, t.tokens.count ? most : 0);
    bz_text_free(&buffer);
    bz_free(ends);
    bz_free(t.tokens.items);
    bz_free(t.earlier.items);
}

static void tokenize(bz_site *n) {
    bz_tensor patterns = BZ_VECTOR(n, BZ_STRINGS, "separators", "tokenexp");
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS);
    if (patterns.dims[0] == 0)
        bz_reject(n, BRAZE_BAD_MODEL, "it needs \"separators\" or \"tokenexp\"");
    if (!x || bz_rejected(n))
        return;
    const char *by_characters = bz_attribute_find(n, "separators", BZ_ATTRIBUTE_STRINGS) ? "" : ".";
    if (patterns.dims[0] == 1 && strcmp(bz_strings(&patterns)->bytes, by_characters) == 0)
        tokenize_all(n, x, NULL, 0);
    else
        bz_host_with_patterns(n, &patterns, false, tokenize_all);
}

static uint32_t rotated(uint32_t x, int bits) { return x << bits | x >> (32 - bits); }

/* Austin Appleby's MurmurHash3_x86_32, which scikit-learn's hashers use. */
static uint32_t murmur(const void *bytes, size_t size, uint32_t hash) {
    for (size_t at = 0; at < size; at += 4) {
        uint32_t word = 0;
        memcpy(&word, (const char *)bytes + at, size - at < 4 ? size - at : 4);
        hash ^= rotated(word * 0xCC9E2D51U, 15) * 0x1B873593U;
        if (size - at >= 4)
            hash = rotated(hash, 13) * 5 + 0xE6546B64U;
    }
    hash ^= (uint32_t)size;
    hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
    return hash ^ hash >> 16;
}

static void murmur_hash(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS | BZ_NUMBERS);
    braze_dtype type = bz_attribute_int(n, "positive", 1) ? BRAZE_UINT32 : BRAZE_INT32;
    uint32_t seed = (uint32_t)bz_attribute_int(n, "seed", 0);
    braze_value *y = x ? bz_host_create(n, type, x->rank, x->dims) : NULL;
    for (int64_t i = 0; y && i < bz_tensor_count(x); i++) {
        size_t size = (size_t)bz_dtype_size(x->type);
        braze_string s = x->type == BRAZE_STRING ? bz_strings(x)[i] : (braze_string){(char *)x->data + i * size, size};
        ((uint32_t *)y->tensor.data)[i] = murmur(s.bytes, s.size, seed);
    }
    bz_host_out(n, 0, y);
}

/* |a|^2 + |b|^2 - 2 a.b for the rows of `a` and the columns of `b`, in float64: in float32 it would lose the distances
 * of near points. */
static bz_value squares_by_product(bz_graph *g, bz_value a, bz_value b) {
    a = bz_cast(g, a, BRAZE_FLOAT64);
    b = bz_cast(g, b, BRAZE_FLOAT64);
    bz_value lengths = bz_add(g, bz_reduce(g, BZ_REDUCE_SUM, bz_square(g, a), 1U << 1),
                              bz_reduce(g, BZ_REDUCE_SUM, bz_square(g, b), 1U << 0));
    return bz_unary(g, BZ_RELU, bz_sub(g, lengths, bz_times(g, bz_matmul(g, a, b), 2)));
}

/* Short rows, and float64 ones, go by their differences. */
static void distances(bz_graph *g, bz_site *n) {
    enum { SHORT_ROW = 8 };
    bz_value a = bz_in(n, 0), b = bz_in(n, 1);
    bool is_root = bz_attribute_word(n, "metric", (const char *const[]){"sqeuclidean", "euclidean", NULL});
    if (!bz_expect_rank(g, a, 2, "A") || !bz_expect_shape(g, b, BZ_DIMS(bz_size(b, 0), bz_size(a, 1)), "B"))
        return;
    bool by_product = a->type == BRAZE_FLOAT32 && bz_dim_less(g, bz_dim_of(SHORT_ROW), bz_size(a, 1));
    b = bz_move_axis(g, b, 0, 1);
    bz_value squares = by_product ? bz_cast(g, squares_by_product(g, a, b), a->type)
                                  : bz_sum_along(g, bz_square(g, bz_sub(g, bz_unsqueeze(g, a, 2), b)), 1);
    bz_out(n, 0, is_root ? bz_unary(g, BZ_SQRT, squares) : squares);
}

static const bz_operator rows[] = {
    {"CDist", 1, {2, 2}, distances},
    {"MurmurHash3", 1, {1, 1}, .host = murmur_hash},
    {"Tokenizer", 1, {1, 1}, .host = tokenize},
};

const bz_family bz_microsoft_features = {"com.microsoft", rows, BZ_COUNT(rows)};
