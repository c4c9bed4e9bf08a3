/* ONNX's sequences and optionals. An optional that holds something is that thing. */
#include "lower/host.h"

static const braze_value *sequence_of(bz_site *n) {
    if (bz_host_in(n, 0)->kind != BRAZE_SEQUENCE)
        bz_reject(n, BRAZE_BAD_INPUT, "the first input must be a sequence");
    return bz_host_in(n, 0);
}

/* The position in input `index`, or else the last of `limit` positions. */
static size_t position_in(bz_site *n, const braze_value *sequence, int index, size_t limit) {
    int64_t length = (int64_t)sequence->item_count, given = (int64_t)limit - 1;
    if (bz_has_input(n, index))
        given = bz_host_integer(n, bz_host_in(n, index), "the position");
    int64_t position = given < 0 ? given + length : given;
    if (position < 0 || position >= (int64_t)limit)
        bz_reject(n, BRAZE_BAD_INPUT, "position %" PRId64 " is out of range for a sequence of %" PRId64 " items", given,
                  length);
    return (size_t)position;
}

static void give_sequence(bz_site *n, braze_dtype type, size_t count, braze_value *const *items) {
    braze_value *sequence = bz_host_group(n, BRAZE_SEQUENCE, count, items);
    if (sequence && count == 0)
        sequence->tensor.type = type;
    bz_host_out(n, 0, sequence);
}

static void empty(bz_site *n) { give_sequence(n, bz_attribute_dtype(n, "dtype", BRAZE_FLOAT32), 0, NULL); }

static void construct(bz_site *n) {
    int count = n->node->inputs.count;
    braze_value **items = bz_host_allocate(n, (size_t)count, sizeof(braze_value *));
    for (int i = 0; items && i < count && bz_host_tensor(n, i, BZ_ANY_ELEMENTS); i++)
        items[i] = bz_host_in(n, i);
    give_sequence(n, BRAZE_NO_TYPE, (size_t)count, items);
    bz_free((void *)items);
}

static void length(bz_site *n) {
    bz_host_out(n, 0, bz_host_scalar(n, BRAZE_INT64, (int64_t)sequence_of(n)->item_count));
}

static void item_at(bz_site *n) {
    const braze_value *sequence = sequence_of(n);
    size_t position = position_in(n, sequence, 1, sequence->item_count);
    if (!bz_rejected(n))
        bz_host_out(n, 0, bz_value_retain(sequence->items[position]));
}

static void insert(bz_site *n) {
    const braze_value *sequence = sequence_of(n);
    size_t count = sequence->item_count + 1, position = position_in(n, sequence, 2, count);
    const bz_tensor *item = bz_host_tensor(n, 1, BZ_ANY_ELEMENTS);
    if (item && count > 1 && item->type != sequence->tensor.type)
        bz_reject(n, BRAZE_BAD_INPUT, "%s cannot be inserted into a sequence of %s", bz_dtype(item->type)->name,
                  bz_dtype(sequence->tensor.type)->name);
    braze_value **items = bz_host_allocate(n, count, sizeof(braze_value *));
    for (size_t i = 0; items && i < count; i++)
        items[i] = i == position ? bz_host_in(n, 1) : sequence->items[i - (i > position)];
    give_sequence(n, sequence->tensor.type, count, items);
    bz_free((void *)items);
}

static void erase(bz_site *n) {
    const braze_value *sequence = sequence_of(n);
    size_t count = sequence->item_count - 1, position = position_in(n, sequence, 1, sequence->item_count);
    braze_value **items = bz_host_allocate(n, count, sizeof(braze_value *));
    for (size_t i = 0; items && i < count; i++)
        items[i] = sequence->items[i + (i >= position)];
    give_sequence(n, sequence->tensor.type, count, items);
    bz_free((void *)items);
}

static void concat_from(bz_site *n) {
    const braze_value *sequence = sequence_of(n);
    if (sequence->item_count == 0)
        bz_reject(n, BRAZE_BAD_INPUT, "the sequence is empty");
    if (bz_attribute_need(n, "axis", BZ_ATTRIBUTE_INTS) && !bz_rejected(n))
        bz_host_out(n, 0,
                    bz_host_join(n, sequence->item_count, sequence->items, bz_attribute_int(n, "axis", 0),
                                 bz_attribute_int(n, "new_axis", 0)));
}

static void split_to(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_ANY_ELEMENTS);
    const bz_tensor *split = bz_has_input(n, 1) ? bz_host_tensor(n, 1, BZ_INTEGERS) : NULL;
    int axis = x ? bz_host_axis(n, bz_attribute_int(n, "axis", 0), x->rank) : 0;
    if (!x || bz_rejected(n))
        return;
    bool listed = split && split->rank > 0, keep_axis = split || bz_attribute_int(n, "keepdims", 1);
    int64_t total = x->dims[axis], each = split && !listed ? bz_tensor_integer(split, 0) : 1, start = 0;
    if (each < 1) {
        bz_reject(n, BRAZE_BAD_INPUT, "split is %" PRId64 ", but must be positive", each);
        return;
    }
    int64_t count = listed ? bz_tensor_count(split) : total / each + (total % each != 0), made = 0;
    braze_value **items = bz_host_allocate(n, (size_t)count, sizeof(braze_value *));
    for (; items && made < count; made++) {
        int64_t size = listed ? bz_tensor_integer(split, made) : bz_min(each, total - start);
        if (size < 0 || size > total - start)
            break;
        bz_tensor part = keep_axis ? bz_tensor_range(x, axis, start, size) : bz_tensor_at(x, axis, start);
        items[made] = bz_host_copy(n, &part);
        start += size;
    }
    if (made < count || start != total)
        bz_reject(n, BRAZE_BAD_INPUT, "the sizes in split must add up to %" PRId64 ", and none may be negative", total);
    give_sequence(n, x->type, (size_t)count, items);
    bz_release_all(items, (size_t)count);
}

static void optional(bz_site *n) { bz_host_out(n, 0, bz_host_carry(n, 0)); }

static void has_element(bz_site *n) {
    bz_host_out(n, 0, bz_host_scalar(n, BRAZE_BOOL, bz_has_input(n, 0) && bz_host_in(n, 0)->kind != BRAZE_NONE));
}

static void get_element(bz_site *n) {
    if (bz_host_in(n, 0)->kind == BRAZE_NONE)
        bz_reject(n, BRAZE_BAD_INPUT, "the optional holds nothing");
    else
        optional(n);
}

/* A lowering sees only tensors, so an optional that reaches one holds something. */
static void lower_has_element(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_integer(g, BRAZE_BOOL, bz_has_input(n, 0))); }

static void lower_optional(bz_graph *g, bz_site *n) {
    (void)g;
    if (bz_has_input(n, 0))
        bz_out(n, 0, bz_in(n, 0));
    else
        bz_defer_to_host(n);
}

static const bz_operator rows[] = {
    {"ConcatFromSequence", 11, {1, 1}, .host = concat_from, .passes_along = true},
    {"Optional", 15, {0, 1}, lower_optional, optional, .passes_along = true},
    {"OptionalGetElement", 15, {1, 1}, lower_optional, get_element, .passes_along = true},
    {"OptionalHasElement", 15, {0, 1}, lower_has_element, has_element, .passes_along = true},
    {"SequenceAt", 11, {2, 2}, .host = item_at, .passes_along = true},
    {"SequenceConstruct", 11, {1, BZ_MANY}, .host = construct, .passes_along = true},
    {"SequenceEmpty", 11, {0, 0}, .host = empty},
    {"SequenceErase", 11, {1, 2}, .host = erase, .passes_along = true},
    {"SequenceInsert", 11, {2, 3}, .host = insert, .passes_along = true},
    {"SequenceLength", 11, {1, 1}, .host = length, .passes_along = true},
    {"SplitToSequence", 11, {1, 2}, .host = split_to},
};

const bz_family bz_onnx_sequences = {"", rows, BZ_COUNT(rows)};
