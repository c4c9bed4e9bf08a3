/* Caffe2's element types, and the tensors in the arguments of its fills. */
#include "formats/caffe2/reader.h"
#include "os/match.h"

enum { BYTE = 3 }; /* an older name for uint8 */
static const braze_dtype types[] = {
    [1] = BRAZE_FLOAT32, [2] = BRAZE_INT32,  [BYTE] = BRAZE_UINT8, [4] = BRAZE_STRING,
    [5] = BRAZE_BOOL,    [6] = BRAZE_UINT8,  [7] = BRAZE_INT8,     [8] = BRAZE_UINT16,
    [9] = BRAZE_INT16,   [10] = BRAZE_INT64, [12] = BRAZE_FLOAT16, [13] = BRAZE_FLOAT64};

bool bz_caffe2_read_dtype(int64_t number, braze_dtype *type, bz_error *err) {
    *type = types[number > 0 && number < (int64_t)BZ_COUNT(types) ? number : 0];
    return *type || bz_fail(err, BRAZE_UNSUPPORTED, "dtype %" PRId64 " is not supported", number);
}

int bz_caffe2_dtype_number(braze_dtype type) {
    for (int number = 1; number < (int)BZ_COUNT(types); number++)
        if (types[number] == type && number != BYTE)
            return number;
    return 0;
}

braze_dtype bz_caffe2_cast_target(const bz_source_node *node) {
    static const char *const names[BZ_COUNT(types)] = {
        [1] = "float", [2] = "int32",  [BYTE] = "byte", [4] = "string", [5] = "bool",     [6] = "uint8",
        [7] = "int8",  [8] = "uint16", [9] = "int16",   [10] = "int64", [12] = "float16", [13] = "double"};
    bz_span name = bz_caffe2_string(node, "to", (bz_span){0});
    for (size_t i = 1; i < BZ_COUNT(types); i++)
        if (names[i] &&
            (name.bytes ? name.size == strlen(names[i]) && bz_equal_caseless(name.bytes, names[i], name.size)
                        : bz_caffe2_number(node, "to", 1) == (double)i))
            return types[i];
    return 0;
}

typedef struct fill {
    const char *op;
    braze_dtype type; /* 0 where the arguments decide */
    bool repeats;     /* one value */
} fill;

static const fill *fill_of(const bz_source_node *node) {
    static const fill fills[] = {
        {"ConstantFill", .repeats = true},
        {"Float16ConstantFill", BRAZE_FLOAT16, true},
        {"GivenTensorFill"},
        {"GivenTensorBoolFill", BRAZE_BOOL},
        {"GivenTensorDoubleFill", BRAZE_FLOAT64},
        {"GivenTensorByteStringToUInt8Fill", BRAZE_UINT8},
        {"GivenTensorInt16Fill", BRAZE_INT16},
        {"GivenTensorInt64Fill", BRAZE_INT64},
        {"GivenTensorIntFill", BRAZE_INT32},
        {"GivenTensorStringFill", BRAZE_STRING},
        {"Int8GivenTensorFill", BRAZE_UINT8},
        {"Int8GivenIntTensorFill", BRAZE_INT32},
    };
    for (size_t i = 0; i < BZ_COUNT(fills); i++)
        if (strcmp(fills[i].op, node->op) == 0)
            return &fills[i];
    return NULL;
}

bool bz_caffe2_is_fill(const bz_source_node *node) { return fill_of(node) != NULL; }

static bool type_of(const bz_source_node *node, const bz_attribute *values, braze_dtype *type, bz_error *err) {
    const bz_attribute *dtype = bz_caffe2_argument(node, "dtype");
    const fill *f = fill_of(node);
    *type = f->type;
    if (!*type && !dtype)
        *type = f->repeats && values && values->kind == BZ_ATTRIBUTE_INTS ? BRAZE_INT64 : BRAZE_FLOAT32;
    if (*type)
        return true;
    return bz_caffe2_read_dtype(dtype->kind == BZ_ATTRIBUTE_INTS && dtype->count ? dtype->ints[0] : 0, type, err) &&
           (*type != BRAZE_FLOAT16 || bz_fail(err, BRAZE_BAD_MODEL, "its dtype cannot be float16"));
}

bool bz_caffe2_allocate_elements(bz_caffe2_reader *r, bz_tensor *t) {
    t->data = bz_storage_allocate(r->storage, (size_t)bz_tensor_count(t), (size_t)bz_dtype_size(t->type), r->err);
    return t->data != NULL;
}

static bool set_elements(bz_caffe2_reader *r, const bz_attribute *values, bz_tensor *t) {
    bz_attribute_kind kind = t->type == BRAZE_STRING ? BZ_ATTRIBUTE_STRINGS
                             : bz_is_float(t->type)  ? BZ_ATTRIBUTE_FLOATS
                                                     : BZ_ATTRIBUTE_INTS;
    bool as_bytes = t->type == BRAZE_UINT8 && values->kind == BZ_ATTRIBUTE_STRINGS && values->count == 1;
    int64_t count = (int64_t)(as_bytes ? values->strings[0].size : values->count);
    if (count && !as_bytes && values->kind != kind)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "\"%s\" is in the wrong field for %s", values->name,
                       bz_dtype(t->type)->name);
    if (count != bz_tensor_count(t))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it has %" PRId64 " values, but the shape %s", count,
                       bz_dims_label(t->rank, t->dims).text);
    if (count && (as_bytes || t->type == BRAZE_FLOAT32 || t->type == BRAZE_STRING)) {
        t->data = as_bytes ? (void *)values->strings[0].bytes : (void *)values->floats;
        return true;
    }
    if (!bz_caffe2_allocate_elements(r, t))
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (kind == BZ_ATTRIBUTE_FLOATS) {
            bz_tensor_set_real(t, i, values->floats[i]);
            continue;
        }
        bz_tensor_set_integer(t, i, values->ints[i]);
        if (bz_tensor_integer(t, i) != values->ints[i])
            return bz_fail(r->err, BRAZE_BAD_MODEL, "the value %" PRId64 " does not fit %s", values->ints[i],
                           bz_dtype(t->type)->name);
    }
    return true;
}

bool bz_caffe2_fill_value(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor) {
    const bz_attribute *value = bz_caffe2_argument(node, "value");
    *tensor = (bz_tensor){0};
    return type_of(node, value, &tensor->type, r->err) &&
           (value ? set_elements(r, value, tensor) : bz_caffe2_allocate_elements(r, tensor));
}

bool bz_caffe2_given_tensor(bz_caffe2_reader *r, const bz_source_node *node, bz_tensor *tensor) {
    static const bz_attribute none = {"values"};
    const bz_attribute *shape = bz_caffe2_argument(node, "shape"), *values = bz_caffe2_argument(node, "values");
    int64_t count = values ? (int64_t)values->count : 0;
    const bz_attribute vector = {"shape", BZ_ATTRIBUTE_INTS, 1, .ints = &count};
    shape = node->inputs.count ? &vector : shape ? shape : &none;
    if (shape->kind != BZ_ATTRIBUTE_INTS)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "\"shape\" should hold integers");
    bz_tensor one = {0};
    bool repeats = fill_of(node)->repeats;
    if (!bz_dims_check(shape->count, shape->ints, BRAZE_BAD_MODEL, r->err) ||
        !(repeats ? bz_caffe2_fill_value(r, node, &one) : type_of(node, values, &one.type, r->err)))
        return false;
    *tensor = bz_tensor_dense(one.type, (int)shape->count, shape->ints, NULL);
    if (!repeats)
        return set_elements(r, values ? values : &none, tensor);
    if (!bz_caffe2_allocate_elements(r, tensor))
        return false;
    size_t size = (size_t)bz_dtype_size(one.type);
    for (size_t at = 0, end = bz_tensor_bytes(tensor); at < end; at += size)
        memcpy((char *)tensor->data + at, one.data, size);
    return true;
}
