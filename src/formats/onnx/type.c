/* ONNX's TypeProto. */
#include "formats/onnx/tensor.h"

enum { TENSOR = 1, SEQUENCE = 4, MAP = 5, SPARSE_TENSOR = 8, OPTIONAL = 9 };
static const bz_schema type_schema = {
    "TypeProto",
    {[TENSOR] = BZ_BYTES, [SEQUENCE] = BZ_BYTES, [MAP] = BZ_BYTES, [SPARSE_TENSOR] = BZ_BYTES, [OPTIONAL] = BZ_BYTES}};
enum { ELEMENT = 1, SHAPE = 2, MAP_KEY = 1, MAP_VALUE = 2, MAX_NESTING = 32 };
static const bz_schema tensor_schema = {"TypeProto.Tensor", {[ELEMENT] = BZ_VARINT, [SHAPE] = BZ_BYTES}};
static const bz_schema holder_schema = {"TypeProto.Sequence or Optional", {[ELEMENT] = BZ_BYTES}};
static const bz_schema map_schema = {"TypeProto.Map", {[MAP_KEY] = BZ_VARINT, [MAP_VALUE] = BZ_BYTES}};
enum { DIM = 1, DIM_VALUE = 1, DIM_NAME = 2 };
static const bz_schema shape_schema = {"TensorShapeProto", {[DIM] = BZ_BYTES}};
static const bz_schema dim_schema = {"TensorShapeProto.Dimension", {[DIM_VALUE] = BZ_VARINT, [DIM_NAME] = BZ_BYTES}};

static bool read_shape(bz_storage *storage, bz_span bytes, bz_declared *declared, bz_error *err) {
    bz_message shape, dim;
    if (!bz_message_open(&shape, &shape_schema, bytes, err))
        return false;
    size_t rank = shape.fields[DIM].count;
    if (rank > BZ_MAX_RANK)
        return bz_fail(err, BRAZE_UNSUPPORTED, "it has %zu dimensions, but the limit is %d", rank, BZ_MAX_RANK);
    int64_t *dims = bz_storage_allocate(storage, rank, sizeof *dims, err);
    const char **names = bz_storage_allocate(storage, rank, sizeof *names, err);
    if (!dims || !names)
        return false;
    for (bz_cursor c = bz_each(&shape, DIM); bz_next(&c);) {
        if (!bz_message_open(&dim, &dim_schema, c.bytes, err))
            return false;
        const bz_field *value = &dim.fields[DIM_VALUE];
        bz_span name = dim.fields[DIM_NAME].bytes;
        dims[c.index] = value->count && value->value >= 0 ? value->value : BZ_ABSENT;
        if (dims[c.index] != BZ_ABSENT || name.size == 0 || bz_span_is(name, "?")) /* exporters' word for unknown */
            continue;
        names[c.index] = bz_storage_string(storage, name, err);
        if (!names[c.index])
            return false;
    }
    declared->rank = (int)rank;
    declared->dims = dims;
    declared->dim_names = names;
    return true;
}

static bool read_tensor_type(bz_storage *storage, bz_span bytes, bz_declared *declared, bz_error *err) {
    bz_message m;
    return bz_message_open(&m, &tensor_schema, bytes, err) &&
           (!m.fields[ELEMENT].value || bz_onnx_read_dtype(m.fields[ELEMENT].value, &declared->type, err)) &&
           (!m.fields[SHAPE].count || read_shape(storage, m.fields[SHAPE].bytes, declared, err));
}

static bool read_type(bz_storage *storage, bz_span bytes, int depth, bz_declared *declared, bz_error *err) {
    bz_message type, inner;
    *declared = (bz_declared){.rank = BZ_ABSENT};
    if (depth > MAX_NESTING)
        return bz_fail(err, BRAZE_UNSUPPORTED, "types nest more than %d deep", MAX_NESTING);
    if (!bz_message_open(&type, &type_schema, bytes, err))
        return false;
    int holder = type.fields[SEQUENCE].count ? SEQUENCE : type.fields[MAP].count ? MAP : OPTIONAL;
    if (!type.fields[holder].count)
        return read_tensor_type(storage, type.fields[type.fields[TENSOR].count ? TENSOR : SPARSE_TENSOR].bytes,
                                declared, err);
    bz_declared *item = bz_storage_allocate(storage, 1, sizeof *item, err);
    if (!item ||
        !bz_message_open(&inner, holder == MAP ? &map_schema : &holder_schema, type.fields[holder].bytes, err) ||
        !read_type(storage, inner.fields[holder == MAP ? MAP_VALUE : ELEMENT].bytes, depth + 1, item, err))
        return false;
    *declared = *item;
    declared->item = item;
    declared->optional = holder == OPTIONAL;
    declared->kind = holder == OPTIONAL ? item->kind : holder == MAP ? BRAZE_MAP : BRAZE_SEQUENCE;
    declared->key_type = BRAZE_NO_TYPE;
    return holder != MAP || !inner.fields[MAP_KEY].value ||
           bz_onnx_read_dtype(inner.fields[MAP_KEY].value, &declared->key_type, err);
}

bool bz_onnx_read_type(bz_storage *storage, bz_span bytes, bz_declared *declared, bz_error *err) {
    return read_type(storage, bytes, 0, declared, err);
}
