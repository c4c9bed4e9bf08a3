/* Checking, making, cutting and joining values on the host. */
#include "lower/host.h"

#include "ir/evaluate.h"

#include <math.h>

static bool is_tensor(bz_site *n, const braze_value *value, const char *what) {
    if (!value || value->kind != BRAZE_TENSOR)
        bz_reject(n, BRAZE_BAD_INPUT, "%s must be a tensor", what);
    return value && !bz_rejected(n);
}

const bz_tensor *bz_host_tensor(bz_site *n, int index, int classes) {
    const braze_value *value = bz_host_in(n, index);
    if (!value || value->kind != BRAZE_TENSOR)
        bz_reject(n, BRAZE_BAD_INPUT, "input %d must be a tensor", index);
    else if (!bz_dtype_in(value->tensor.type, (bz_class)classes))
        bz_reject(n, BRAZE_BAD_INPUT, "input %d cannot be of type %s", index, bz_dtype(value->tensor.type)->name);
    return !value || bz_rejected(n) ? NULL : &value->tensor;
}

static braze_value *fetch(bz_site *n, braze_value *value, const char *what) {
    return is_tensor(n, value, what) ? bz_host_fetch(n, value) : NULL;
}

int64_t bz_host_integer(bz_site *n, braze_value *value, const char *what) {
    braze_value *local = fetch(n, value, what);
    const bz_tensor *t = local ? &local->tensor : NULL;
    if (t && (bz_tensor_count(t) != 1 || !bz_dtype_in(t->type, BZ_INTEGERS | BZ_BOOLS)))
        bz_reject(n, BRAZE_BAD_INPUT, "%s is %s of shape %s, but must be one integer or boolean", what,
                  bz_dtype(t->type)->name, bz_dims_label(t->rank, t->dims).text);
    int64_t number = t && !bz_rejected(n) ? bz_tensor_integer(t, 0) : 0;
    bz_value_release(local);
    return number;
}

int bz_host_axis(bz_site *n, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        bz_reject(n, BRAZE_BAD_MODEL, "axis %" PRId64 " is out of range for a tensor of rank %d", axis, rank);
    return bz_rejected(n) ? 0 : (int)(axis < 0 ? axis + rank : axis);
}

void *bz_host_allocate(bz_site *n, size_t count, size_t size) {
    return bz_rejected(n) ? NULL : bz_allocate(count, size, n->error);
}

braze_value *bz_host_create(bz_site *n, braze_dtype type, int rank, const int64_t *dims) {
    return bz_rejected(n) ? NULL : bz_value_create(type, rank, dims, n->error);
}

braze_value *bz_host_scalar(bz_site *n, braze_dtype type, int64_t number) {
    braze_value *value = bz_host_create(n, type, 0, NULL);
    if (value)
        bz_tensor_set_integer(&value->tensor, 0, number);
    return value;
}

braze_value *bz_host_group(bz_site *n, braze_kind kind, size_t count, braze_value *const *items) {
    return bz_rejected(n) ? NULL : bz_value_group(kind, count, items, n->error);
}

braze_value *bz_host_carry(bz_site *n, int index) {
    return bz_has_input(n, index) ? bz_value_retain(bz_host_in(n, index)) : bz_host_group(n, BRAZE_NONE, 0, NULL);
}

void bz_host_keep_strings(bz_site *n, braze_value *value) {
    int64_t count = value && value->tensor.type == BRAZE_STRING ? bz_tensor_count(&value->tensor) : 0;
    for (int64_t i = 0; i < count && !bz_rejected(n); i++) {
        braze_string string = bz_strings(&value->tensor)[i];
        bz_value_set_string(value, i, string.bytes, string.size, n->error);
    }
}

braze_value *bz_host_copy(bz_site *n, const bz_tensor *tensor) {
    braze_value *copy = bz_host_create(n, tensor->type, tensor->rank, tensor->dims);
    if (copy)
        bz_evaluate_copy(&copy->tensor, tensor);
    bz_host_keep_strings(n, copy);
    return copy;
}

void bz_release_all(braze_value **values, size_t count) {
    for (size_t i = 0; values && i < count; i++)
        bz_value_release(values[i]);
    bz_free((void *)values);
}

bz_tensor bz_tensor_range(const bz_tensor *tensor, int axis, int64_t start, int64_t count) {
    bz_tensor view = *tensor;
    view.dims[axis] = count;
    if (bz_tensor_count(&view) > 0)
        view.data = (char *)view.data + start * view.strides[axis] * bz_dtype_size(view.type);
    return view;
}

bz_tensor bz_tensor_at(const bz_tensor *tensor, int axis, int64_t index) {
    bz_tensor view = bz_tensor_range(tensor, axis, index, 1);
    view.rank--;
    for (int i = axis; i < view.rank; i++) {
        view.dims[i] = view.dims[i + 1];
        view.strides[i] = view.strides[i + 1];
    }
    return view;
}

/* Rejects `part` unless it has the type and the shape of `first`, but for the dimension `free_axis`. */
static void check_part(bz_site *n, const bz_tensor *first, const bz_tensor *part, int free_axis) {
    bool fits = part->type == first->type && part->rank == first->rank;
    for (int axis = 0; fits && axis < first->rank; axis++)
        fits = axis == free_axis || part->dims[axis] == first->dims[axis];
    if (!fits)
        bz_reject(n, BRAZE_BAD_INPUT, "%s of shape %s cannot be joined to %s of shape %s", bz_dtype(part->type)->name,
                  bz_dims_label(part->rank, part->dims).text, bz_dtype(first->type)->name,
                  bz_dims_label(first->rank, first->dims).text);
}

braze_value *bz_host_join(bz_site *n, size_t count, braze_value *const *parts, int64_t axis, bool stack) {
    const bz_tensor *first = &parts[0]->tensor;
    int rank = first->rank + stack, along = bz_host_axis(n, axis, rank);
    int64_t dims[BZ_MAX_RANK + 1] = {0};
    for (int i = 0; i < rank; i++)
        dims[i] = i == along ? 0 : first->dims[i - (stack && i > along)];
    for (size_t i = 0; i < count && is_tensor(n, parts[i], "each part"); i++) {
        check_part(n, first, &parts[i]->tensor, stack ? -1 : along);
        dims[along] = bz_min(dims[along] + (stack ? 1 : parts[i]->tensor.dims[along]), 2 * BZ_MAX_ELEMENTS);
    }
    braze_value *whole = bz_host_create(n, first->type, rank, dims);
    int64_t start = 0;
    for (size_t i = 0; whole && i < count; i++) {
        braze_value *part = fetch(n, parts[i], "each part");
        int64_t length = stack ? 1 : parts[i]->tensor.dims[along];
        bz_tensor place = bz_tensor_range(&whole->tensor, along, start, length);
        if (part)
            bz_evaluate_copy(&place, &part->tensor);
        bz_value_release(part);
        start += length;
    }
    bz_host_keep_strings(n, whole);
    return whole;
}

static bz_tensor as_vector(const bz_attribute *a) {
    int64_t count = a->kind == BZ_ATTRIBUTE_TENSOR ? bz_tensor_count(a->tensor) : (int64_t)a->count;
    switch (a->kind) {
    case BZ_ATTRIBUTE_INTS: return bz_tensor_dense(BRAZE_INT64, 1, &count, (void *)a->ints);
    case BZ_ATTRIBUTE_FLOATS: return bz_tensor_dense(BRAZE_FLOAT32, 1, &count, (void *)a->floats);
    case BZ_ATTRIBUTE_STRINGS: return bz_tensor_dense(BRAZE_STRING, 1, &count, (void *)a->strings);
    case BZ_ATTRIBUTE_TENSOR: return bz_tensor_dense(a->tensor->type, 1, &count, a->tensor->data);
    default: return bz_tensor_dense(BRAZE_NO_TYPE, 1, &count, NULL);
    }
}

bz_tensor bz_attribute_vector(bz_site *n, int classes, const char *const *names) {
    for (; *names; names++)
        for (const bz_attribute *a = n->node->attributes; a < n->node->attributes + n->node->attribute_count; a++) {
            if (strcmp(a->name, *names) != 0 || as_vector(a).dims[0] == 0)
                continue;
            if (bz_dtype_in(as_vector(a).type, (bz_class)classes))
                return as_vector(a);
            bz_reject(n, BRAZE_BAD_MODEL, "attribute \"%s\" cannot be of type %s", a->name,
                      bz_dtype(as_vector(a).type)->name);
        }
    return bz_tensor_dense(BRAZE_INT64, 1, (int64_t[]){0}, NULL);
}

bz_hash bz_hash_element(bz_hash seed, const bz_tensor *tensor, int64_t index) {
    if (tensor->type == BRAZE_STRING) {
        braze_string string = bz_strings(tensor)[index];
        return bz_hash_bytes(bz_hash_word(seed, BRAZE_STRING), string.bytes, string.size);
    }
    bz_scalar number = {.real = bz_tensor_real(tensor, index)};
    int64_t integer = bz_tensor_integer(tensor, index);
    if (!bz_is_float(tensor->type) || (double)integer == number.real)
        return bz_hash_bytes(bz_hash_word(seed, BRAZE_INT64), &integer, sizeof integer);
    int64_t bits = isnan(number.real) ? 0 : number.integer;
    return bz_hash_bytes(bz_hash_word(seed, BRAZE_FLOAT64), &bits, sizeof bits);
}

void bz_host_remember(bz_site *n, bz_table *table, bz_hash key, int64_t position) {
    if (!bz_rejected(n))
        bz_table_put(table, key, (void *)(intptr_t)(position + 1), n->error); // NOLINT(performance-no-int-to-ptr)
}

int64_t bz_host_recall(const bz_table *table, bz_hash key) { return (intptr_t)bz_table_get(table, key) - 1; }

void bz_host_move(bz_site *n, braze_value *to, int64_t to_index, const bz_tensor *from, int64_t from_index) {
    if (bz_rejected(n))
        return;
    if ((to->tensor.type == BRAZE_STRING) != (from->type == BRAZE_STRING))
        bz_reject(n, BRAZE_BAD_MODEL, "%s cannot stand for %s", bz_dtype(from->type)->name,
                  bz_dtype(to->tensor.type)->name);
    else if (from->type == BRAZE_STRING)
        bz_value_set_string(to, to_index, bz_strings(from)[from_index].bytes, bz_strings(from)[from_index].size,
                            n->error);
    else if (bz_is_float(from->type))
        bz_tensor_set_real(&to->tensor, to_index, bz_tensor_real(from, from_index));
    else
        bz_tensor_set_integer(&to->tensor, to_index, bz_tensor_integer(from, from_index));
}
