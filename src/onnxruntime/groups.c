/* Sequences and maps. Items are copied in and out, so they may be changed and released in any order. */
#include "base/dtype.h"
#include "onnxruntime/layer.h"

#include <stdlib.h>

static size_t item_count(const braze_value *group) {
    size_t end = 1, count = 0;
    while (braze_value_item(group, end - 1))
        end *= 2;
    for (size_t step = end / 2; step; step /= 2)
        count += braze_value_item(group, count + step - 1) ? step : 0;
    return count;
}

/* Frees `items`. */
static OrtStatus *group(OrtStatus *status, braze_kind kind, size_t count, braze_value **items, braze_value **out) {
    status = status ? status : ort_status_of(braze_value_group(kind, count, items, out));
    for (size_t i = 0; items && i < count; i++)
        braze_value_free(items[i]);
    bz_free(items);
    return status;
}

OrtStatus *ort_copy_value(const braze_value *from, braze_value **to) {
    *to = NULL;
    if (braze_value_kind(from) == BRAZE_TENSOR) {
        braze_status status =
            braze_value_create("cpu", braze_value_dtype(from), braze_value_rank(from), braze_value_dims(from), to);
        OrtStatus *failure = ort_status_of(status ? status : braze_value_assign(*to, from, NULL));
        if (failure) {
            braze_value_free(*to);
            *to = NULL;
        }
        return failure;
    }
    size_t count = item_count(from);
    braze_value **items = ort_new(count, sizeof *items);
    OrtStatus *status = items ? NULL : ort_no_memory();
    for (size_t i = 0; !status && i < count; i++)
        status = ort_copy_value(braze_value_item(from, i), &items[i]);
    return group(status, braze_value_kind(from), count, items, to);
}

static OrtStatus *check_items(const OrtValue *const *given, size_t count, ONNXType kind) {
    if (kind != ONNX_TYPE_SEQUENCE && kind != ONNX_TYPE_MAP)
        return ort_fail(ORT_FAIL, "found the type %d, but expected that of a sequence or a map", kind);
    if (kind == ONNX_TYPE_MAP ? count != 2 : count == 0)
        return ort_fail(ORT_FAIL, "found %zu values, but a map needs two, and a sequence at least one", count);
    for (size_t i = 0; i < count; i++) {
        if (!given || !given[i])
            return ort_null_argument("CreateValue");
        const braze_value *item = given[i]->value, *first = given[0]->value;
        bool is_like_first =
            braze_value_kind(item) == braze_value_kind(first) && braze_value_dtype(item) == braze_value_dtype(first);
        if (kind == ONNX_TYPE_SEQUENCE && (!is_like_first || braze_value_kind(item) == BRAZE_NONE))
            return ort_fail(ORT_FAIL, "item %zu of the sequence is empty, or not of the first one's type", i);
        if (kind == ONNX_TYPE_MAP && (!ort_is_tensor(given[i]) || braze_value_rank(item) > 1 ||
                                      ort_element_count(item) != ort_element_count(first)))
            return ort_fail(ORT_FAIL, "a map's keys and values must be vectors of one length");
    }
    braze_dtype key = braze_value_dtype(given[0]->value);
    if (kind == ONNX_TYPE_MAP && key != BRAZE_INT64 && key != BRAZE_STRING)
        return ort_fail(ORT_FAIL, "a map's keys are %s, but must be int64 or strings", bz_dtype(key)->name);
    return NULL;
}

OrtStatus *CreateValue(const OrtValue *const *given, size_t count, ONNXType kind, OrtValue **out) {
    OrtStatus *status = out ? check_items(given, count, kind) : ort_null_argument(__func__);
    if (status)
        return status;
    braze_value *value = NULL, **items = ort_new(count, sizeof *items);
    status = items ? NULL : ort_no_memory();
    for (size_t i = 0; !status && i < count; i++)
        status = ort_copy_value(given[i]->value, &items[i]);
    status = group(status, kind == ONNX_TYPE_MAP ? BRAZE_MAP : BRAZE_SEQUENCE, count, items, &value);
    return status ? status : ort_adopt(value, NULL, out);
}

static OrtStatus *need_group(const OrtValue *value, const char *function) {
    if (!value)
        return ort_null_argument(function);
    braze_kind kind = braze_value_kind(value->value);
    if (kind == BRAZE_SEQUENCE || kind == BRAZE_MAP)
        return NULL;
    return ort_fail(ORT_FAIL, "%s: the value is neither a sequence nor a map", function);
}

OrtStatus *GetValueCount(const OrtValue *value, size_t *out) {
    OrtStatus *status = need_group(value, __func__);
    return status ? status : ORT_GET(value, out, item_count(value->value));
}

/* A key, and where the map has it. */
typedef struct entry {
    int64_t number;
    braze_string text;
    size_t position;
} entry;

static int compare_entries(const void *first, const void *second) {
    const entry *a = first, *b = second;
    size_t common = a->text.size < b->text.size ? a->text.size : b->text.size;
    int order =
        common ? memcmp(a->text.bytes, b->text.bytes, common) : (a->number > b->number) - (a->number < b->number);
    order = order ? order : (a->text.size > b->text.size) - (a->text.size < b->text.size);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

/* onnxruntime gives a map's keys, or its values, in the order of the keys. */
static OrtStatus *copy_in_order(const braze_value *keys, const braze_value *from, braze_value **to) {
    size_t count = ort_element_count(keys), size = (size_t)bz_dtype_size(braze_value_dtype(from));
    entry *entries = ort_new(count, sizeof *entries);
    char *elements = ort_new(count, size);
    OrtStatus *status = entries && elements ? NULL : ort_no_memory();
    for (size_t i = 0; !status && i < count; i++) {
        entries[i].position = i;
        if (braze_value_dtype(keys) == BRAZE_STRING)
            entries[i].text = ((const braze_string *)braze_value_data(keys))[i];
        else if (braze_value_dtype(keys) == BRAZE_INT64)
            entries[i].number = ((const int64_t *)braze_value_data(keys))[i];
    }
    if (!status)
        qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; !status && i < count; i++)
        memcpy(elements + i * size, (const char *)braze_value_data(from) + entries[i].position * size, size);
    braze_value *sorted = NULL;
    if (!status)
        status =
            ort_status_of(braze_value_wrap(braze_value_dtype(from), 1, (int64_t[]){(int64_t)count}, elements, &sorted));
    status = status ? status : ort_copy_value(sorted, to);
    braze_value_free(sorted);
    bz_free(elements);
    bz_free(entries);
    return status;
}

OrtStatus *GetValue(const OrtValue *value, int index, OrtAllocator *allocator, OrtValue **out) {
    OrtStatus *status = allocator && out ? need_group(value, __func__) : ort_null_argument(__func__);
    if (status)
        return status;
    braze_value *copy = NULL, *item = index < 0 ? NULL : braze_value_item(value->value, (size_t)index);
    if (!item)
        return ort_fail(ORT_FAIL, "found the index %d, but the value has %zu items", index, item_count(value->value));
    status = braze_value_kind(value->value) == BRAZE_MAP ? copy_in_order(braze_value_item(value->value, 0), item, &copy)
                                                         : ort_copy_value(item, &copy);
    return status ? status : ort_adopt(copy, NULL, out);
}
