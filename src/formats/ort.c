/* The slots are those of onnxruntime's ort.fbs, and the field numbers those of onnx.proto. What a file says of kernels,
 * edges and optimisations to come is for onnxruntime alone, and is left out. */
#include "formats/ort.h"

#include "formats/flatbuffer.h"
#include "formats/protobuf.h"

enum { NEWEST_VERSION = 6, DEEPEST = 256, REFERENCE = 4, LENGTH_BYTES = 5 };

typedef struct transcoder {
    bz_flatbuffer file;
    bz_storage *storage;
    bz_text *out;
    bz_error *err;
    size_t charged;
    int depth;
    bool failed;
} transcoder;

/* Those from INT64S on are vectors. */
typedef enum form { END, INT32, INT64, FLOAT, BYTES, TABLE, INT64S, FLOATS, STRINGS, TABLES } form;

typedef struct field {
    form form;
    int slot, number;
    const struct mapping *table;
} field;

/* How a table becomes a message: field by field, and then by `more` where the two differ in structure. */
typedef struct mapping {
    field fields[12];
    void (*more)(transcoder *t, size_t table);
} mapping;

static void put_dimension(transcoder *t, size_t table), put_type(transcoder *t, size_t table),
    put_interface(transcoder *t, size_t table), put_graph(transcoder *t, size_t table);

static const mapping dimension = {.more = put_dimension}, type = {.more = put_type};
static const mapping shape = {{{TABLES, 0, 1, &dimension}}};
static const mapping tensor_type = {{{INT32, 0, 1}, {TABLE, 1, 2, &shape}}};
static const mapping sequence_type = {{{TABLE, 0, 1, &type}}};
static const mapping map_type = {{{INT32, 0, 1}, {TABLE, 1, 2, &type}}};
/* name, doc_string, type */
static const mapping value_info = {{{BYTES, 0, 1}, {BYTES, 1, 3}, {TABLE, 2, 2, &type}}};
/* name, dims, data_type, raw_data, string_data */
static const mapping tensor = {{{BYTES, 0, 8}, {INT64S, 2, 1}, {INT32, 3, 2}, {BYTES, 4, 9}, {STRINGS, 5, 6}}};
/* values, indices, dims */
static const mapping sparse_tensor = {{{TABLE, 0, 1, &tensor}, {TABLE, 1, 2, &tensor}, {INT64S, 2, 3}}};
static const mapping graph;
/* name, type, f, i, s, t, g, floats, ints, strings */
static const mapping attribute = {{{BYTES, 0, 1},
                                   {INT32, 2, 20},
                                   {FLOAT, 3, 2},
                                   {INT64, 4, 3},
                                   {BYTES, 5, 4},
                                   {TABLE, 6, 5, &tensor},
                                   {TABLE, 7, 6, &graph},
                                   {FLOATS, 8, 7},
                                   {INT64S, 9, 8},
                                   {STRINGS, 10, 9}}};
/* name, domain, op_type, inputs, outputs, attributes */
static const mapping node = {
    {{BYTES, 0, 3}, {BYTES, 2, 7}, {BYTES, 5, 4}, {STRINGS, 8, 1}, {STRINGS, 9, 2}, {TABLES, 10, 5, &attribute}}};
/* nodes, initializers, sparse_initializers, node_args */
static const mapping graph = {
    {{TABLES, 2, 1, &node}, {TABLES, 0, 5, &tensor}, {TABLES, 7, 15, &sparse_tensor}, {TABLES, 1, 13, &value_info}},
    put_interface};
static const mapping opset = {{{BYTES, 0, 1}, {INT64, 1, 2}}}, property = {{{BYTES, 0, 1}, {BYTES, 1, 2}}};
/* ir_version, opset_import, producer_name, producer_version, domain, model_version, doc_string, metadata_props */
static const mapping model = {{{INT64, 0, 1},
                               {TABLES, 1, 8, &opset},
                               {BYTES, 2, 2},
                               {BYTES, 3, 3},
                               {BYTES, 4, 4},
                               {INT64, 5, 5},
                               {BYTES, 6, 6},
                               {TABLES, 9, 14, &property}},
                              put_graph};

/* Whether to go on. Each step writes something, so that the charge for it bounds the time that shared tables take. */
static bool is_well(transcoder *t) {
    t->failed = t->failed || !bz_text_get(t->out, t->err) ||
                !bz_storage_charge(t->storage, t->out->size - t->charged, 1, t->err);
    t->charged = t->out->size;
    return !t->failed && !t->file.is_damaged;
}

/* A message's length is filled in afterwards, as a varint of fixed width, so that weights are copied only once. */
static size_t begin_message(transcoder *t, int number) {
    bz_put_length(t->out, number, UINT32_MAX);
    return t->out->size;
}

static void end_message(transcoder *t, size_t start) {
    uint64_t size = t->out->size - start;
    if (size > UINT32_MAX && is_well(t))
        t->failed = !bz_fail(t->err, BRAZE_BAD_MODEL, "the model expands past 4 GiB");
    for (int i = 0; i < LENGTH_BYTES && !t->out->failed; i++)
        t->out->bytes[start - LENGTH_BYTES + i] = (char)((size >> 7 * i & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static size_t element_place(const transcoder *t, bz_span vector, size_t offset) {
    return (size_t)(vector.bytes - t->file.bytes.bytes) + offset;
}

// NOLINTBEGIN(misc-no-recursion): graphs hold graphs, and types hold types
static void put_fields(transcoder *t, const mapping *m, size_t table);

static void put_value(transcoder *t, field f, size_t place) {
    switch (f.form) {
    case INT32: bz_put_varint(t->out, f.number, (int32_t)bz_flat_number(&t->file, place, 4)); break;
    case INT64:
    case INT64S: bz_put_varint(t->out, f.number, (int64_t)bz_flat_number(&t->file, place, 8)); break;
    case FLOAT:
    case FLOATS: bz_put_float(t->out, f.number, bz_float_from_bits((int64_t)bz_flat_number(&t->file, place, 4))); break;
    case BYTES:
    case STRINGS: bz_put_bytes(t->out, f.number, bz_flat_vector(&t->file, place, 1)); break;
    default: {
        size_t start = begin_message(t, f.number);
        put_fields(t, f.table, bz_flat_follow(&t->file, place));
        end_message(t, start);
    }
    }
}

static void put_field(transcoder *t, field f, size_t table) {
    size_t place = bz_flat_field(&t->file, table, f.slot), size = f.form == INT64S ? 8 : 4;
    if (f.form < INT64S) {
        if (place && is_well(t))
            put_value(t, f, place);
        return;
    }
    bz_span vector = bz_flat_vector(&t->file, place, size);
    for (size_t offset = 0; offset < vector.size && is_well(t); offset += size)
        put_value(t, f, element_place(t, vector, offset));
}

static void put_fields(transcoder *t, const mapping *m, size_t table) {
    if (++t->depth > DEEPEST && is_well(t))
        t->failed = !bz_fail(t->err, BRAZE_BAD_MODEL, "its tables nest more than %d deep", DEEPEST);
    for (const field *f = m->fields; f->form != END; f++)
        put_field(t, *f, table);
    if (m->more && is_well(t))
        m->more(t, table);
    t->depth--;
}
// NOLINTEND(misc-no-recursion)

/* A size of 0 is left out of the file, as every default is. */
static void put_dimension(transcoder *t, size_t table) {
    enum { VALUE = 1, NAME = 2 };
    size_t value = bz_flat_follow(&t->file, bz_flat_field(&t->file, table, 0));
    uint64_t kind = bz_flat_number(&t->file, bz_flat_field(&t->file, value, 0), 1);
    if (kind == VALUE)
        put_value(t, (field){INT64, .number = 1}, bz_flat_field(&t->file, value, 1));
    else if (kind == NAME)
        put_field(t, (field){BYTES, 2, 2}, value);
}

static void put_type(transcoder *t, size_t table) {
    static const field members[] = {
        {TABLE, 2, 1, &tensor_type}, {TABLE, 2, 4, &sequence_type}, {TABLE, 2, 5, &map_type}};
    uint64_t member = bz_flat_number(&t->file, bz_flat_field(&t->file, table, 1), 1);
    if (member >= 1 && member <= BZ_COUNT(members))
        put_field(t, members[member - 1], table);
}

/* Hashing is charged for too, since many references may share one long name. */
static bz_hash key_of(transcoder *t, size_t place) {
    bz_span name = bz_flat_vector(&t->file, place, 1);
    t->failed = t->failed || !bz_storage_charge(t->storage, name.size, 1, t->err);
    return bz_hash_bytes((bz_hash){0}, name.bytes, name.size);
}

/* A graph only names its inputs and outputs. Their types are among those of all values. */
static void put_interface(transcoder *t, size_t table) {
    static const field lists[] = {{TABLES, 5, 11, &value_info}, {TABLES, 6, 12, &value_info}};
    bz_table declared = {0};
    bz_span values = bz_flat_vector(&t->file, bz_flat_field(&t->file, table, 1), REFERENCE);
    for (size_t offset = 0; offset < values.size && is_well(t); offset += REFERENCE) {
        size_t value = bz_flat_follow(&t->file, element_place(t, values, offset));
        bz_hash key = key_of(t, bz_flat_field(&t->file, value, 0));
        t->failed = t->failed || !bz_table_put(&declared, key, (void *)(values.bytes + offset), t->err);
    }
    for (const field *list = lists; list < lists + BZ_COUNT(lists); list++) {
        bz_span names = bz_flat_vector(&t->file, bz_flat_field(&t->file, table, list->slot), REFERENCE);
        for (size_t offset = 0; offset < names.size && is_well(t); offset += REFERENCE) {
            const char *value = bz_table_get(&declared, key_of(t, element_place(t, names, offset)));
            t->file.is_damaged |= !value;
            if (value)
                put_value(t, *list, (size_t)(value - t->file.bytes.bytes));
        }
    }
    bz_table_free(&declared);
}

/* The main graph's description is the model's. Graphs have lost their names, and ONNX needs one. */
static void put_graph(transcoder *t, size_t table) {
    size_t start = begin_message(t, 7), main = bz_flat_follow(&t->file, bz_flat_field(&t->file, table, 7));
    t->file.is_damaged |= !main;
    put_fields(t, &graph, main);
    bz_put_bytes(t->out, 2, bz_span_of("main"));
    put_field(t, (field){BYTES, 8, 10}, table);
    end_message(t, start);
}

bool bz_is_ort(bz_span bytes) { return bytes.size >= 8 && memcmp(bytes.bytes + 4, "ORTM", 4) == 0; }

/* The first releases wrote their own version, as "1.4.0". */
static bool check_version(bz_span version, bz_error *err) {
    return (version.size && version.bytes[0] <= '0' + NEWEST_VERSION &&
            (version.size == 1 || version.bytes[1] == '.')) ||
           bz_fail(err, BRAZE_UNSUPPORTED, "the .ort file's version is none of 1 to %d", NEWEST_VERSION);
}

bool bz_ort_to_onnx(bz_storage *storage, bz_span bytes, bz_text *out, bz_error *err) {
    transcoder t = {{bytes}, storage, out, err};
    size_t session = bz_flat_root(&t.file);
    bz_span version = bz_flat_vector(&t.file, bz_flat_field(&t.file, session, 0), 1);
    t.failed = !t.file.is_damaged && !check_version(version, err);
    put_fields(&t, &model, bz_flat_follow(&t.file, bz_flat_field(&t.file, session, 1)));
    return is_well(&t) || (!t.failed && bz_fail(err, BRAZE_BAD_MODEL, "the .ort file is truncated or damaged"));
}
