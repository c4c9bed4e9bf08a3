/* The arguments of Caffe2's operators. */
#include "formats/caffe2/reader.h"

enum { NAME = 1, FLOAT, INT, STRING, FLOATS, INTS, STRINGS, NET };
static const bz_schema argument_schema = {"Argument",
                                          {[NAME] = BZ_BYTES,
                                           [FLOAT] = BZ_FIXED32,
                                           [INT] = BZ_VARINT,
                                           [STRING] = BZ_BYTES,
                                           [FLOATS] = BZ_FIXED32,
                                           [INTS] = BZ_VARINT,
                                           [STRINGS] = BZ_BYTES,
                                           [NET] = BZ_BYTES}};

enum { MOST_ANNOTATIONS = 10 };

static bool read_values(bz_caffe2_reader *r, const bz_message *m, bz_attribute *a) {
    int field = FLOAT;
    while (field < STRINGS && !m->fields[field].count)
        field++;
    a->count = m->fields[field].count;
    a->kind = field == FLOAT || field == FLOATS            ? BZ_ATTRIBUTE_FLOATS
              : field == INT || field == INTS || !a->count ? BZ_ATTRIBUTE_INTS
                                                           : BZ_ATTRIBUTE_STRINGS;
    void *items = bz_caffe2_allocate(r, a->count,
                                     a->kind == BZ_ATTRIBUTE_FLOATS ? sizeof(float)
                                     : a->kind == BZ_ATTRIBUTE_INTS ? sizeof(int64_t)
                                                                    : sizeof(bz_span));
    a->ints = items;
    for (bz_cursor c = bz_each(m, field); items && bz_next(&c);)
        if (a->kind == BZ_ATTRIBUTE_FLOATS)
            ((float *)items)[c.index] = bz_float_from_bits(c.value);
        else if (a->kind == BZ_ATTRIBUTE_INTS)
            ((int64_t *)items)[c.index] = c.value;
        else if (!(((bz_span *)items)[c.index] = bz_caffe2_joined(r, c.bytes, "")).bytes)
            return false;
    return items != NULL;
}

bool bz_caffe2_read_arguments(bz_caffe2_reader *r, const bz_message *op, bz_source_node *node) {
    size_t count = op->fields[BZ_DEF_ARGUMENTS].count;
    bz_attribute *all = bz_caffe2_allocate(r, count + MOST_ANNOTATIONS, sizeof *all);
    bz_table seen = {0}; /* name -> the hash of the whole argument */
    bz_hash *hashes = all ? bz_caffe2_allocate(r, count, sizeof *hashes) : NULL;
    bool ok = hashes != NULL;
    node->attributes = all;
    for (bz_cursor c = bz_each(op, BZ_DEF_ARGUMENTS); ok && bz_next(&c);) {
        bz_message m;
        if (!(ok = bz_message_open(&m, &argument_schema, c.bytes, r->err)) || bz_span_starts(m.fields[NAME].bytes, "#"))
            continue;
        bz_span name = m.fields[NAME].bytes;
        const bz_hash *earlier = bz_table_get(&seen, bz_caffe2_key(name));
        bz_attribute *a = &all[node->attribute_count++];
        hashes[c.index] = bz_caffe2_key(c.bytes);
        ok = (!earlier || bz_hash_equal(*earlier, hashes[c.index]) ||
              bz_fail(r->err, BRAZE_BAD_MODEL, "argument \"%.*s\" is given twice, with different values",
                      BZ_SHOW(name))) &&
             bz_table_put(&seen, bz_caffe2_key(name), &hashes[c.index], r->err) &&
             (a->name = bz_storage_string(r->storage, name, r->err)) && read_values(r, &m, a);
    }
    bz_table_free(&seen);
    return ok;
}

void bz_caffe2_annotate(bz_source_node *node, bz_attribute attribute) {
    ((bz_attribute *)node->attributes)[node->attribute_count++] = attribute;
}

bool bz_caffe2_annotate_ints(bz_caffe2_reader *r, bz_source_node *node, const char *name, size_t count,
                             const int64_t *ints) {
    int64_t *copy = bz_caffe2_allocate(r, count, sizeof *copy);
    if (copy && count)
        memcpy(copy, ints, count * sizeof *copy);
    bz_caffe2_annotate(node, (bz_attribute){name, BZ_ATTRIBUTE_INTS, count, .ints = copy});
    return copy != NULL;
}

const bz_attribute *bz_caffe2_argument(const bz_source_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

bz_attribute bz_caffe2_list(const bz_source_node *node, const char *name, bz_attribute_kind kind) {
    const bz_attribute *a = bz_caffe2_argument(node, name);
    return a && a->kind == kind ? *a : (bz_attribute){name, kind};
}

double bz_caffe2_number(const bz_source_node *node, const char *name, double otherwise) {
    const bz_attribute *a = bz_caffe2_argument(node, name);
    if (!a || !a->count || a->kind > BZ_ATTRIBUTE_FLOATS)
        return otherwise;
    return a->kind == BZ_ATTRIBUTE_INTS ? (double)a->ints[0] : a->floats[0];
}

bz_span bz_caffe2_string(const bz_source_node *node, const char *name, bz_span otherwise) {
    bz_attribute a = bz_caffe2_list(node, name, BZ_ATTRIBUTE_STRINGS);
    return a.count ? a.strings[0] : otherwise;
}

static bool encode_nested(bz_caffe2_reader *r, bz_span *net) {
    bz_text binary = {0};
    bool ok = bz_caffe2_encode_text(*net, &binary, r->err);
    if (ok)
        *net = bz_caffe2_joined(r, (bz_span){binary.size ? binary.bytes : "", binary.size}, "");
    bz_text_free(&binary);
    return ok && net->bytes;
}

bool bz_caffe2_open_nested(bz_caffe2_reader *r, const bz_message *op, const char *name, bz_message *net) {
    bz_message m = {0};
    bool found = false;
    for (bz_cursor c = bz_each(op, BZ_DEF_ARGUMENTS); !found && bz_next(&c);) {
        if (!bz_message_open(&m, &argument_schema, c.bytes, r->err))
            return false;
        found = bz_span_is(m.fields[NAME].bytes, name);
    }
    bool is_text = found && m.fields[STRING].bytes.size;
    bz_span bytes = found ? m.fields[is_text ? STRING : NET].bytes : (bz_span){0};
    return ((!is_text || encode_nested(r, &bytes)) && bz_message_open(net, &bz_caffe2_net_schema, bytes, r->err)) ||
           bz_fail_in(r->err, "%s", name);
}
