/* Caffe2's Load, which happens as the net is read, and Save, which happens as it runs. */
#include "formats/caffe2/reader.h"
#include "os/match.h"
#include "os/path.h"

#include <errno.h>
#include <stdlib.h>

static bool check_db_type(bz_caffe2_reader *r, const bz_source_node *node) {
    bz_span type = bz_caffe2_string(node, "db_type", bz_span_of(""));
    return bz_span_is(type, "minidb") ||
           bz_fail(r->err, BRAZE_UNSUPPORTED, "found db_type \"%.*s\", but expected minidb", BZ_SHOW(type));
}

/* What follows the argument strip_prefix, wherever in `name` that is. */
static bz_span stripped(const bz_source_node *node, bz_span name) {
    bz_span prefix = bz_caffe2_string(node, "strip_prefix", bz_span_of(""));
    const char *at = bz_find_bytes(name.bytes, name.size, prefix.bytes, prefix.size);
    return at ? bz_span_after(name, (size_t)(at - name.bytes) + prefix.size) : name;
}

static bool define_stored(bz_caffe2_reader *r, bz_span name, const bz_caffe2_stored *stored) {
    return bz_caffe2_define(r, name, &stored->tensor) &&
           (!stored->is_quantised || bz_caffe2_define_quantisation(r, name, stored->scale, stored->zero_point));
}

static bool define_all(bz_caffe2_reader *r, const bz_caffe2_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->blobs.count; i++)
        if (!define_stored(r, checkpoint->blobs.items[i]->name, checkpoint->blobs.items[i]))
            return false;
    return true;
}

bool bz_caffe2_load_all(bz_caffe2_reader *r, bz_span bytes) {
    bz_caffe2_checkpoint checkpoint = {0};
    bool ok = bz_caffe2_read_checkpoint(r, bytes, &checkpoint) && define_all(r, &checkpoint);
    bz_caffe2_checkpoint_free(&checkpoint);
    return ok;
}

/* Adds a file's blobs to `all`, under the names that the operator gives them. */
static bool read_db(bz_caffe2_reader *r, const bz_source_node *node, bz_span db, bz_caffe2_checkpoint *all) {
    if (bz_table_get(&r->saved, bz_caffe2_key(db)))
        return bz_fail(r->err, BRAZE_UNSUPPORTED, "the same net saves it first: make two nets of that");
    bz_caffe2_checkpoint one = {0};
    bz_span bytes, prefix = bz_caffe2_string(node, "add_prefix", bz_span_of(""));
    bool ok = bz_storage_map(r->storage, db, &bytes, r->err) && bz_caffe2_read_checkpoint(r, bytes, &one);
    for (size_t i = 0; ok && i < one.blobs.count; i++) {
        bz_caffe2_stored *stored = one.blobs.items[i];
        stored->name = bz_caffe2_joined(r, prefix, stripped(node, stored->name).bytes);
        ok = stored->name.bytes &&
             (!bz_table_get(&all->by_name, bz_caffe2_key(stored->name)) ||
              bz_fail(r->err, BRAZE_BAD_MODEL, "blob \"%s\" is stored twice", stored->name.bytes)) &&
             bz_table_put(&all->by_name, bz_caffe2_key(stored->name), stored, r->err) &&
             bz_push(&all->blobs, r->err, stored);
    }
    bz_caffe2_checkpoint_free(&one);
    return ok;
}

static bool check_names(bz_caffe2_reader *r, bz_attribute names, size_t blob_count) {
    return !names.count || names.count == blob_count ||
           bz_fail(r->err, BRAZE_BAD_MODEL, "\"%s\" has %zu names for %zu blobs", names.name, names.count, blob_count);
}

static bool define_outputs(bz_caffe2_reader *r, const bz_message *op, const bz_source_node *node,
                           const bz_caffe2_checkpoint *all) {
    bz_attribute sources = bz_caffe2_list(node, "source_blob_names", BZ_ATTRIBUTE_STRINGS);
    bool ok = check_names(r, sources, op->fields[BZ_DEF_OUTPUTS].count);
    for (bz_cursor c = bz_each(op, BZ_DEF_OUTPUTS); ok && bz_next(&c);) {
        bz_span name = sources.count ? sources.strings[c.index] : c.bytes;
        const bz_caffe2_stored *stored = bz_table_get(&all->by_name, bz_caffe2_key(name));
        ok = stored ? define_stored(r, c.bytes, stored)
                    : bz_caffe2_number(node, "allow_incomplete", 0) != 0 ||
                          bz_fail(r->err, BRAZE_BAD_MODEL, "the checkpoint has no tensor \"%.*s\"", BZ_SHOW(name));
    }
    return ok;
}

bool bz_caffe2_read_load(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    bz_attribute dbs = bz_caffe2_list(&node, "dbs", BZ_ATTRIBUTE_STRINGS);
    dbs = dbs.count ? dbs : bz_caffe2_list(&node, "db", BZ_ATTRIBUTE_STRINGS);
    bz_caffe2_checkpoint all = {0};
    r->notes->reads_files = true;
    bool ok = check_db_type(r, &node) && (dbs.count || bz_fail(r->err, BRAZE_BAD_MODEL, "argument \"db\" is missing"));
    for (size_t i = 0; ok && i < dbs.count; i++)
        ok = read_db(r, &node, dbs.strings[i], &all) || bz_fail_in(r->err, "\"%s\"", dbs.strings[i].bytes);
    ok = ok && (bz_caffe2_number(&node, "load_all", 0) != 0 ? define_all(r, &all) : define_outputs(r, op, &node, &all));
    bz_caffe2_checkpoint_free(&all);
    return ok;
}

/* Taken now, since the process may be in another folder when the net runs. */
static bool note_path(bz_caffe2_reader *r) {
    char folder[BZ_PATH_MAX];
    const char *path = r->storage->path;
    if (!path || r->in_init)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "only a net that is run by its path can save, and not as an init net");
    if (!bz_path_resolve(*path == '/' ? "/" : ".", folder))
        return bz_fail(r->err, BRAZE_BAD_FILE, "cannot find the current folder: %s", strerror(errno));
    r->notes->absolute_path = bz_caffe2_joined(r, bz_caffe2_joined(r, bz_span_of(folder), "/"), path).bytes;
    return r->notes->absolute_path != NULL;
}

static bool note_target(bz_caffe2_reader *r, bz_span db) {
    bz_caffe2_target *target = bz_caffe2_allocate(r, 1, sizeof *target);
    if (!target)
        return false;
    target->location = db;
    target->next = r->notes->targets;
    r->notes->targets = target;
    return bz_table_put(&r->saved, bz_caffe2_key(db), r, r->err);
}

/* The node takes the blobs, and then the scale and zero point of each. "#names" has the names to store them under. */
bool bz_caffe2_read_save(bz_caffe2_reader *r, const bz_message *op, bz_source_node node) {
    size_t count = op->fields[BZ_DEF_INPUTS].count;
    bz_attribute overrides = bz_caffe2_list(&node, "blob_name_overrides", BZ_ATTRIBUTE_STRINGS);
    int *inputs = bz_caffe2_allocate(r, 2 * count, sizeof *inputs);
    bz_span *names = inputs ? bz_caffe2_allocate(r, count, sizeof *names) : NULL;
    bz_table seen = {0};
    bool ok = names && check_db_type(r, &node) && check_names(r, overrides, count) && note_path(r) &&
              note_target(r, bz_caffe2_string(&node, "db", bz_span_of("")));
    for (bz_cursor c = bz_each(op, BZ_DEF_INPUTS); ok && bz_next(&c);) {
        bz_span pair = bz_caffe2_joined(r, c.bytes, BZ_CAFFE2_QUANTISATION);
        bz_span name = overrides.count ? overrides.strings[c.index] : bz_caffe2_joined(r, stripped(&node, c.bytes), "");
        names[c.index] = name;
        ok = pair.bytes && name.bytes && bz_caffe2_read_input(r, c.bytes, &inputs[c.index]) &&
             bz_caffe2_read(r, pair, &bz_caffe2_nothing, &inputs[count + c.index]) &&
             (!bz_table_get(&seen, bz_caffe2_key(name)) ||
              bz_fail(r->err, BRAZE_BAD_MODEL, "two blobs would be stored as \"%s\"", name.bytes)) &&
             bz_table_put(&seen, bz_caffe2_key(name), r, r->err);
    }
    bz_table_free(&seen);
    r->notes->has_effects = true;
    bz_caffe2_annotate(&node, (bz_attribute){"#names", BZ_ATTRIBUTE_STRINGS, count, .strings = names});
    node.inputs = (bz_ids){inputs, 2 * (int)count};
    return ok && bz_draft_add_node(&r->draft, r->scope->graph, node, r->err);
}
