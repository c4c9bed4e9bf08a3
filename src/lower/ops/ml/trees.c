/* The tree ensembles of ai.onnx.ml. Both ways of listing their nodes are read into one form. */
#include "lower/ops/ml/forest.h"

#include <math.h>

/* An element of a vector, which must be below `limit`; 0 after rejecting. */
static int64_t position_in(bz_site *n, const bz_tensor *vector, int64_t index, int64_t limit, const char *what) {
    int64_t position = bz_tensor_integer(vector, index);
    if (position < 0 || position >= limit)
        bz_reject(n, BRAZE_BAD_MODEL, "%s %" PRId64 " is not in [0, %" PRId64 ")", what, position, limit);
    return bz_rejected(n) ? 0 : position;
}

static bz_tensor integers_of(bz_site *n, const char *name, int64_t count) {
    bz_tensor vector = BZ_VECTOR(n, BZ_INTEGERS, name);
    bz_expect_count(n, name, &vector, count);
    return vector;
}

/* A forest with room for `leaves` more branches than its node lists, and with what both forms say of those. */
static bz_forest *start_forest(bz_site *n, bz_arena *arena, int64_t count, int64_t leaves, int64_t targets) {
    bz_tensor features = integers_of(n, "nodes_featureids", count);
    bz_tensor thresholds = BZ_VECTOR(n, BZ_FLOATS, "nodes_splits", "nodes_values_as_tensor", "nodes_values");
    bz_tensor missing = BZ_VECTOR(n, BZ_INTEGERS, "nodes_missing_value_tracks_true");
    bz_expect_count(n, "the list of thresholds", &thresholds, count);
    if (targets < 1 || targets > INT32_MAX || count == 0)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %" PRId64 " nodes and %" PRId64 " targets, but needs some of each", count,
                  targets);
    bz_forest *f = bz_prepare_items(n, arena, 1, sizeof *f);
    bz_branch *branches = bz_prepare_items(n, arena, count + leaves, sizeof *branches);
    if (!f || !branches)
        return NULL;
    *f = (bz_forest){{.scores = targets}, branches, .branch_count = count + leaves};
    for (int64_t i = 0; i < count; i++)
        branches[i] = (bz_branch){.missing_passes = i < missing.dims[0] && bz_tensor_integer(&missing, i),
                                  .feature = bz_tensor_integer(&features, i),
                                  .threshold = bz_tensor_real(&thresholds, i)};
    return f;
}

static void link_by_position(bz_site *n, bz_forest *f, int64_t count, int side, const char *ids_name,
                             const char *leaves_name) {
    bz_tensor ids = integers_of(n, ids_name, count), to_leaf = integers_of(n, leaves_name, count);
    for (int64_t i = 0; i < count && !bz_rejected(n); i++)
        f->branches[i].next[side] = bz_tensor_integer(&to_leaf, i)
                                        ? &f->branches[count + position_in(n, &ids, i, f->branch_count - count, "leaf")]
                                        : &f->branches[position_in(n, &ids, i, count, "node")];
}

static const bz_forest *read_ensemble(bz_site *n, bz_arena *arena) {
    bz_tensor tests = BZ_VECTOR(n, BZ_INTEGERS, "nodes_modes"), weights = BZ_VECTOR(n, BZ_FLOATS, "leaf_weights");
    int64_t count = tests.dims[0], leaves = weights.dims[0],
            combination = bz_attribute_int(n, "aggregate_function", BZ_VOTES_SUM);
    bz_tensor targets = integers_of(n, "leaf_targetids", leaves), roots = BZ_VECTOR(n, BZ_INTEGERS, "tree_roots");
    bz_forest *f = start_forest(n, arena, count, leaves, bz_attribute_int(n, "n_targets", 0));
    bz_vote *votes = bz_prepare_items(n, arena, leaves, sizeof *votes);
    if (!f || !votes || !(f->roots = bz_prepare_items(n, arena, roots.dims[0], sizeof(bz_branch *))))
        return NULL;
    f->base.keeps_type = true;
    f->members = BZ_VECTOR(n, BZ_FLOATS, "membership_values");
    f->aggregate = (bz_aggregate)position_in(n, &(bz_tensor){BRAZE_INT64, .data = &combination}, 0, BZ_VOTES_MAX + 1,
                                             "aggregate_function");
    for (int64_t i = 0, member = 0; i < count; i++) {
        f->branches[i].test = (bz_split)position_in(n, &tests, i, BZ_LEAF, "mode");
        f->branches[i].first_member = member;
        for (bool more = f->branches[i].test == BZ_MEMBER; more && member < f->members.dims[0]; member++) {
            more = !isnan(bz_tensor_real(&f->members, member)); /* NaN ends each set */
            f->branches[i].member_count += more;
        }
    }
    for (int64_t i = 0; i < leaves; i++) {
        votes[i] = (bz_vote){NULL, position_in(n, &targets, i, f->base.scores, "target"), bz_tensor_real(&weights, i)};
        f->branches[count + i] = (bz_branch){BZ_LEAF, .votes = &votes[i]};
    }
    for (; f->root_count < roots.dims[0]; f->root_count++)
        f->roots[f->root_count] = &f->branches[position_in(n, &roots, f->root_count, count, "root")];
    link_by_position(n, f, count, 0, "nodes_falsenodeids", "nodes_falseleafs");
    link_by_position(n, f, count, 1, "nodes_truenodeids", "nodes_trueleafs");
    return f;
}

/* The older form names each node by its tree and a number within that. */

static bz_hash name_of(const bz_tensor *trees, const bz_tensor *ids, int64_t index) {
    return bz_hash_element(bz_hash_element((bz_hash){0}, trees, index), ids, index);
}

/* Exporters number the trees from 0, and the nodes within each. Then a name gives a position with no table. */
static bool are_in_order(const bz_tensor *trees, const bz_tensor *ids) {
    for (int64_t i = 0, tree = -1, id = 0; i < ids->dims[0]; i++, id++) {
        if (i == 0 || bz_tensor_integer(ids, i) == 0) {
            tree++;
            id = 0;
        }
        if (bz_tensor_integer(trees, i) != tree || bz_tensor_integer(ids, i) != id)
            return false;
    }
    return true;
}

static int64_t position_in_order(const bz_forest *f, int64_t tree, int64_t id) {
    if (tree < 0 || tree >= f->root_count)
        return -1;
    int64_t first = f->roots[tree] - f->branches;
    int64_t end = tree + 1 < f->root_count ? f->roots[tree + 1] - f->branches : f->branch_count;
    return id >= 0 && id < end - first ? first + id : -1;
}

/* `names` is empty if the nodes are in order. */
static bz_branch *named(bz_site *n, bz_forest *f, const bz_table *names, const bz_tensor *trees, const bz_tensor *ids,
                        int64_t index) {
    int64_t tree = bz_tensor_integer(trees, index), id = bz_tensor_integer(ids, index);
    int64_t position =
        names->capacity ? bz_host_recall(names, name_of(trees, ids, index)) : position_in_order(f, tree, id);
    if (position < 0)
        bz_reject(n, BRAZE_BAD_MODEL, "tree %" PRId64 " has no node %" PRId64, tree, id);
    return &f->branches[bz_max(position, 0)];
}

static bz_split test_named(bz_site *n, braze_string name) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",      "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", [BZ_LEAF] = "LEAF"};
    for (size_t i = 0; i < BZ_COUNT(names); i++)
        if (names[i] && bz_string_compare(name, (braze_string){names[i], strlen(names[i])}) == 0)
            return (bz_split)i;
    bz_reject(n, BRAZE_BAD_MODEL, "\"%.*s\" is no mode of a node", (int)bz_min((int64_t)name.size, 40), name.bytes);
    return BZ_LEAF;
}

/* A tree's root is the first of its nodes in the list. */
static void link_by_name(bz_site *n, bz_forest *f, bz_table *names, const bz_tensor *tests) {
    int64_t count = f->branch_count;
    bz_tensor trees = integers_of(n, "nodes_treeids", count), ids = integers_of(n, "nodes_nodeids", count);
    bz_tensor next[] = {integers_of(n, "nodes_falsenodeids", count), integers_of(n, "nodes_truenodeids", count)};
    bool in_order = !bz_rejected(n) && are_in_order(&trees, &ids);
    for (int64_t i = 0; i < count && in_order; i++)
        if (bz_tensor_integer(&ids, i) == 0)
            f->roots[f->root_count++] = &f->branches[i];
    for (int64_t i = 0; i < count && !in_order && !bz_rejected(n); i++) {
        bz_hash tree = bz_hash_element((bz_hash){0}, &trees, i);
        if (bz_host_recall(names, tree) < 0)
            f->roots[f->root_count++] = &f->branches[i];
        bz_host_remember(n, names, tree, i);
        bz_host_remember(n, names, name_of(&trees, &ids, i), i);
    }
    for (int64_t i = 0; i < count && !bz_rejected(n); i++) {
        f->branches[i].test = test_named(n, bz_strings(tests)[i]);
        for (int side = 0; side < 2 && f->branches[i].test != BZ_LEAF; side++)
            f->branches[i].next[side] = named(n, f, names, &trees, &next[side], i);
    }
}

static void attach_votes(bz_site *n, bz_arena *arena, bz_forest *f, const bz_table *names) {
    bz_tensor weights = BZ_VECTOR(n, BZ_FLOATS, "class_weights_as_tensor", "class_weights", "target_weights_as_tensor",
                                  "target_weights");
    bool classifies = f->base.labels.dims[0] > 0;
    int64_t count = weights.dims[0];
    bz_tensor trees = integers_of(n, classifies ? "class_treeids" : "target_treeids", count);
    bz_tensor ids = integers_of(n, classifies ? "class_nodeids" : "target_nodeids", count);
    bz_tensor targets = integers_of(n, classifies ? "class_ids" : "target_ids", count);
    bz_vote *votes = bz_prepare_items(n, arena, count, sizeof *votes);
    f->one_score = f->base.labels.dims[0] == 2;
    f->is_probability = strcmp(bz_attribute_string(n, "post_transform", "NONE"), "LOGISTIC") != 0;
    for (int64_t i = 0; votes && i < count; i++) {
        bz_branch *leaf = named(n, f, names, &trees, &ids, i);
        votes[i] =
            (bz_vote){leaf->votes, position_in(n, &targets, i, f->base.scores, "target"), bz_tensor_real(&weights, i)};
        leaf->votes = &votes[i];
        f->one_score &= votes[i].target == votes[0].target;
        f->is_probability &= votes[i].weight >= 0;
    }
}

static const bz_forest *read_named(bz_site *n, bz_arena *arena) {
    static const bz_aggregate aggregates[] = {BZ_VOTES_SUM, BZ_VOTES_AVERAGE, BZ_VOTES_MIN, BZ_VOTES_MAX};
    bz_tensor tests = BZ_VECTOR(n, BZ_STRINGS, "nodes_modes"),
              labels = n->row->variant ? bz_class_labels(n) : (bz_tensor){0};
    bz_forest *f = start_forest(n, arena, tests.dims[0], 0,
                                n->row->variant ? labels.dims[0] : bz_attribute_int(n, "n_targets", 1));
    if (!f || !(f->roots = bz_prepare_items(n, arena, tests.dims[0], sizeof(bz_branch *))))
        return NULL;
    f->base.labels = labels;
    f->offsets = BZ_VECTOR(n, BZ_FLOATS, "base_values_as_tensor", "base_values");
    f->aggregate = aggregates[bz_attribute_word(n, "aggregate_function",
                                                (const char *const[]){"SUM", "AVERAGE", "MIN", "MAX", NULL})];
    bz_table names = {0};
    link_by_name(n, f, &names, &tests);
    attach_votes(n, arena, f, &names);
    bz_table_free(&names);
    return f;
}

static const void *prepare(bz_site *n, bz_arena *arena) {
    bz_arena listing = {0};
    const bz_forest *f = (strcmp(n->row->name, "TreeEnsemble") == 0 ? read_ensemble : read_named)(n, &listing);
    const bz_predictor *model = f ? bz_compile_forest(n, arena, f) : NULL;
    bz_arena_free(&listing);
    return model;
}

static void ensemble(bz_site *n) { bz_predict(n, bz_host_prepared(n, prepare)); }

static const bz_operator rows[] = {
    {"TreeEnsemble", 5, {1, 1}, .host = ensemble},
    {"TreeEnsembleClassifier", 1, {1, 1}, .host = ensemble, .variant = true},
    {"TreeEnsembleRegressor", 1, {1, 1}, .host = ensemble},
};

const bz_family bz_ml_trees = {"ai.onnx.ml", rows, BZ_COUNT(rows)};
