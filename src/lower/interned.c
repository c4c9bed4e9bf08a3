/* Runs a lowering on strings. Each distinct string becomes a number, the evaluator moves or compares the numbers, and
 * they are turned back. The empty string is 0, so that what an operator fills with zeros is filled with it. */
#include "lower/lowering.h"
#include "lower/ops/common/strings.h"

/* No operator gives indices, sizes or truths in this type, so a result that has it holds strings. */
static const braze_dtype number_type = BRAZE_UINT32;

typedef struct interned {
    const struct interned *earlier; /* NULL, or what has the numbers below `first` */
    size_t first;
    bz_table numbers;
    BZ_LIST(braze_string) strings;
} interned;

/* The strings among a node's weights, such as a vocabulary. */
typedef struct interned_weights {
    interned pool;
    const uint32_t *numbers[]; /* for each input; NULL for the others */
} interned_weights;

static uint32_t number_of(bz_site *n, interned *pool, braze_string string) {
    bz_hash key = bz_hash_bytes((bz_hash){0}, string.bytes, string.size);
    int64_t number = pool->earlier ? bz_host_recall(&pool->earlier->numbers, key) : -1;
    number = number < 0 ? bz_host_recall(&pool->numbers, key) : number;
    if (number < 0 && !bz_rejected(n) && bz_push(&pool->strings, n->error, string))
        bz_host_remember(n, &pool->numbers, key, number = (int64_t)(pool->first + pool->strings.count) - 1);
    return (uint32_t)bz_max(number, 0);
}

static const uint32_t *numbers_of(bz_site *n, bz_arena *arena, interned *pool, const bz_tensor *x) {
    uint32_t *numbers =
        bz_rejected(n) ? NULL : bz_arena_allocate(arena, (size_t)bz_tensor_count(x), sizeof *numbers, n->error);
    for (int64_t i = 0; numbers && i < bz_tensor_count(x); i++)
        numbers[i] = number_of(n, pool, bz_strings(x)[i]);
    return numbers;
}

static void end_pool(void *state) {
    interned *pool = state;
    bz_table_free(&pool->numbers);
    bz_free(pool->strings.items);
}

static const void *intern_weights(bz_site *n, bz_arena *arena) {
    size_t count = (size_t)n->node->inputs.count;
    interned_weights *w = bz_arena_allocate(arena, 1, sizeof *w + count * sizeof(uint32_t *), n->error);
    if (!w)
        return NULL;
    bz_host_at_end(arena, end_pool, &w->pool);
    number_of(n, &w->pool, (braze_string){"", 0});
    for (int i = 0; i < (int)count; i++) {
        const bz_tensor *weight = bz_host_weight(n, i);
        if (weight && weight->type == BRAZE_STRING)
            w->numbers[i] = numbers_of(n, arena, &w->pool, weight);
    }
    return w;
}

/* `numbers` are those of its strings, if they are known. */
static bz_value as_constant(bz_site *n, bz_graph *g, interned *pool, const bz_tensor *x, const uint32_t *numbers) {
    if (x->type == number_type)
        bz_reject(n, BRAZE_BAD_MODEL, "it cannot take %s together with strings", bz_dtype(x->type)->name);
    if (x->type != BRAZE_STRING)
        return bz_weight(g, x);
    numbers = numbers ? numbers : numbers_of(n, &g->arena, pool, x);
    bz_tensor tensor = bz_tensor_dense(number_type, x->rank, x->dims, (void *)numbers);
    return numbers ? bz_weight(g, &tensor) : NULL;
}

static braze_value *as_value(bz_site *n, const interned *pool, const bz_tensor *y) {
    if (y->type != number_type)
        return bz_host_copy(n, y);
    braze_value *value = bz_host_create(n, BRAZE_STRING, y->rank, y->dims);
    for (int64_t i = 0; value && i < bz_tensor_count(y); i++) {
        size_t number = (size_t)bz_tensor_integer(y, i);
        const interned *part = number < pool->first ? pool->earlier : pool;
        if (number - part->first < part->strings.count)
            bz_strings(&value->tensor)[i] = part->strings.items[number - part->first];
    }
    bz_host_keep_strings(n, value);
    return value;
}

void bz_host_on_strings(bz_site *n) {
    const interned_weights *weights = bz_host_prepared(n, intern_weights);
    bz_graph *g = weights ? bz_graph_create(n->error) : NULL;
    if (!g)
        return;
    interned pool = {&weights->pool, weights->pool.strings.count};
    bz_segment unused = {0};
    bz_lowering l = {.segment = &unused, .g = g};
    bz_site site = {n->node, n->row, &g->error, &l, n->call};
    if (strcmp(bz_attribute_string(&site, "reduction", "none"), "none") != 0)
        bz_reject(&site, BRAZE_BAD_MODEL, "strings cannot be reduced");
    for (int i = 0; i < n->node->inputs.count; i++) {
        const bz_tensor *x = bz_has_input(n, i) ? bz_host_tensor(&site, i, BZ_ANY_ELEMENTS) : NULL;
        if (x)
            bz_bind_source(&l, n->node->inputs.items[i], as_constant(&site, g, &pool, x, weights->numbers[i]));
    }
    if (!bz_rejected(&site))
        n->row->lower(g, &site);
    for (int i = 0; i < n->node->outputs.count; i++) {
        bz_value y = bz_bound_source(&l, n->node->outputs.items[i]);
        bz_tensor tensor;
        if (y && bz_known_tensor(g, y, &tensor))
            bz_host_out(n, i, as_value(&site, &pool, &tensor));
    }
    if (bz_graph_failed(g))
        *n->error = g->error;
    bz_table_free(&l.values);
    end_pool(&pool);
    bz_graph_destroy(g);
}
