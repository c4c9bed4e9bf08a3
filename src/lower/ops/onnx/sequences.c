/* ONNX's sequences and optionals. An optional that holds something is that thing.
 *
 * Each operator has a host function, and a lowering that folds it away (lower/items.h). The lowering leaves whatever is
 * amiss to the host function, which words the error. */
#include "lower/host.h"
#include "lower/idioms.h"
#include "lower/items.h"
#include "lower/whole.h"

/* Each part may become a kernel that a GPU must compile, where the host would only copy it. */
enum { MOST_PARTS_OF_DATA = 32 };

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

static void lower_optional(bz_graph *g, bz_site *n) {
    (void)g;
    bz_item_out(n, 0, bz_item_in(n, 0));
}

static bool holds_something(bz_site *n) {
    const bz_sequence *s = bz_has_input(n, 0) ? bz_item_in(n, 0).sequence : NULL;
    return bz_has_input(n, 0) && (!s || s->kind != BRAZE_NONE);
}

static void lower_has_element(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_integer(g, BRAZE_BOOL, holds_something(n))); }

static void lower_get_element(bz_graph *g, bz_site *n) {
    if (holds_something(n))
        lower_optional(g, n);
    else
        bz_defer_to_host(n);
}

/* The sequence that is input 0, or NULL after deferring. */
static const bz_sequence *lowered_sequence(bz_site *n) {
    const bz_sequence *s = bz_item_in(n, 0).sequence;
    if (s && s->kind == BRAZE_SEQUENCE)
        return s;
    bz_defer_to_host(n);
    return NULL;
}

/* As position_in, but -1 after deferring. `s` may be NULL. `beyond` is 1 if the position may be past the last item. */
static int lowered_position(bz_site *n, const bz_sequence *s, int index, int beyond) {
    int64_t position = s ? s->count + beyond - 1 : 0;
    if (!s || (bz_has_input(n, index) && !bz_settled_number(n, bz_in(n, index), &position)))
        return -1;
    position += position < 0 ? s->count : 0;
    if (position >= 0 && position < s->count + beyond)
        return (int)position;
    bz_defer_to_host(n);
    return -1;
}

static void give_lowered(bz_site *n, const bz_sequence *s) { bz_item_out(n, 0, (bz_item){.sequence = s}); }

static void lower_empty(bz_graph *g, bz_site *n) {
    (void)g;
    braze_dtype type = bz_attribute_dtype(n, "dtype", BRAZE_FLOAT32);
    give_lowered(n, bz_sequence_create(n, BRAZE_SEQUENCE, type, 0));
}

static void lower_construct(bz_graph *g, bz_site *n) {
    (void)g;
    for (int i = 0; i < n->node->inputs.count && !bz_rejected(n); i++)
        if (!bz_in(n, i) || bz_in(n, i)->type != bz_in(n, 0)->type)
            bz_defer_to_host(n);
    bz_sequence *s = bz_sequence_create(n, BRAZE_SEQUENCE, bz_in(n, 0)->type, n->node->inputs.count);
    for (int i = 0; s && i < s->count; i++)
        s->items[i] = bz_in(n, i);
    give_lowered(n, s);
}

static void lower_length(bz_graph *g, bz_site *n) {
    const bz_sequence *s = lowered_sequence(n);
    if (s)
        bz_out(n, 0, bz_integer(g, BRAZE_INT64, s->count));
}

static void lower_item_at(bz_graph *g, bz_site *n) {
    (void)g;
    const bz_sequence *s = lowered_sequence(n);
    int position = lowered_position(n, s, 1, 0);
    if (position >= 0)
        bz_out(n, 0, s->items[position]);
}

static void lower_insert(bz_graph *g, bz_site *n) {
    (void)g;
    const bz_sequence *s = lowered_sequence(n);
    int position = lowered_position(n, s, 2, 1);
    bz_value item = bz_in(n, 1);
    if (position < 0 || !item || (s->count && item->type != s->type)) {
        bz_defer_to_host(n);
        return;
    }
    bz_sequence *longer = bz_sequence_create(n, BRAZE_SEQUENCE, item->type, s->count + 1);
    for (int i = 0; longer && i < longer->count; i++)
        longer->items[i] = i == position ? item : s->items[i - (i > position)];
    give_lowered(n, longer);
}

static void lower_erase(bz_graph *g, bz_site *n) {
    (void)g;
    const bz_sequence *s = lowered_sequence(n);
    int position = lowered_position(n, s, 1, 0);
    bz_sequence *shorter = position < 0 ? NULL : bz_sequence_create(n, BRAZE_SEQUENCE, s->type, s->count - 1);
    for (int i = 0; shorter && i < shorter->count; i++)
        shorter->items[i] = s->items[i + (i >= position)];
    give_lowered(n, shorter);
}

static void lower_concat_from(bz_graph *g, bz_site *n) {
    (void)g;
    const bz_sequence *s = lowered_sequence(n);
    if (s && bz_attribute_need(n, "axis", BZ_ATTRIBUTE_INTS))
        bz_out(n, 0, bz_sequence_join(n, s, bz_attribute_int(n, "axis", 0), bz_attribute_int(n, "new_axis", 0)));
}

/* The sizes of the parts, which may be extents as long as their number is not. None after deferring. */
static bz_dim_list part_sizes(bz_graph *g, bz_site *n, bz_dim total) {
    bz_value split = bz_in(n, 1);
    if (split && split->shape.rank > 0 && split->dependence != BZ_ON_DATA && bz_dtype_in(split->type, BZ_INTEGERS) &&
        !bz_shape_varies(g, &split->shape))
        return bz_demand_dims(n, split);
    int64_t each = 1;
    bool is_settled = !bz_has_input(n, 1) || (split && split->shape.rank == 0 && split->type != BRAZE_BOOL &&
                                              bz_settled_number(n, split, &each));
    int64_t length = is_settled && each > 0 && !bz_dim_varies(g, total) ? bz_dim_number(g, total) : -1;
    int64_t count = length < 0 ? -1 : length / each + (length % each != 0);
    if (count < 0 || count > BZ_MOST_FOLDED_ITEMS)
        bz_defer_to_host(n);
    bz_dim *sizes = bz_rejected(n) ? NULL : bz_graph_allocate(g, (size_t)count, sizeof *sizes);
    for (int64_t i = 0; sizes && i < count; i++)
        sizes[i] = bz_dim_of(bz_min(each, length - i * each));
    return (bz_dim_list){sizes, sizes ? (int)count : 0};
}

static void lower_split_to(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int axis = bz_host_axis(n, bz_attribute_int(n, "axis", 0), x->shape.rank);
    if (bz_rejected(n))
        return;
    bool keep_axis = bz_has_input(n, 1) || bz_attribute_int(n, "keepdims", 1);
    bz_dim total = bz_size(x, axis), start = bz_dim_of(0);
    bz_dim_list sizes = part_sizes(g, n, total);
    if (sizes.count > MOST_PARTS_OF_DATA && x->dependence == BZ_ON_DATA && !bz_may_be_differentiated(n))
        bz_defer_to_host(n);
    bz_sequence *s = bz_sequence_create(n, BRAZE_SEQUENCE, x->type, sizes.count);
    for (int i = 0; s && i < sizes.count && !bz_rejected(n); i++) {
        int64_t size = bz_dim_example(g, sizes.items[i]);
        if (size < 0 || size > bz_dim_example(g, total) - bz_dim_example(g, start))
            bz_defer_to_host(n);
        bz_value part = bz_slice(g, x, axis, start, sizes.items[i], 1);
        s->items[i] = keep_axis ? part : bz_squeeze(g, part, axis);
        start = bz_rejected(n) ? start : bz_dim_add(g, start, sizes.items[i]);
    }
    if (!bz_dim_equal(g, start, total))
        bz_defer_to_host(n);
    give_lowered(n, s);
}

static const bz_operator rows[] = {
    {"ConcatFromSequence",
     11,
     {1, 1},
     lower_concat_from,
     concat_from,
     .passes_along = true,
     .sees_sequences = true,
     .only_folds = true},
    {"Optional", 15, {0, 1}, lower_optional, optional, .passes_along = true, .sees_sequences = true},
    {"OptionalGetElement", 15, {1, 1}, lower_get_element, get_element, .passes_along = true, .sees_sequences = true},
    {"OptionalHasElement", 15, {0, 1}, lower_has_element, has_element, .passes_along = true, .sees_sequences = true},
    {"SequenceAt",
     11,
     {2, 2},
     lower_item_at,
     item_at,
     .passes_along = true,
     .sees_sequences = true,
     .only_folds = true},
    {"SequenceConstruct", 11, {1, BZ_MANY}, lower_construct, construct, .passes_along = true, .only_folds = true},
    {"SequenceEmpty", 11, {0, 0}, lower_empty, empty, .only_folds = true},
    {"SequenceErase", 11, {1, 2}, lower_erase, erase, .passes_along = true, .sees_sequences = true, .only_folds = true},
    {"SequenceInsert",
     11,
     {2, 3},
     lower_insert,
     insert,
     .passes_along = true,
     .sees_sequences = true,
     .only_folds = true},
    {"SequenceLength",
     11,
     {1, 1},
     lower_length,
     length,
     .passes_along = true,
     .sees_sequences = true,
     .only_folds = true},
    {"SplitToSequence", 11, {1, 2}, lower_split_to, split_to, .only_folds = true},
};

const bz_family bz_onnx_sequences = {"", rows, BZ_COUNT(rows)};
