/* The tree ensembles of ai.onnx.ml. Both ways of listing their nodes are read into one form. */
#include "lower/ops/ml/predict.h"

#include <math.h>

typedef enum test { AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, MEMBER, LEAF } test;
typedef enum aggregate { AVERAGE, SUM, MIN, MAX } aggregate;

/* What a leaf adds to one score. */
typedef struct vote {
    const struct vote *next;
    int64_t target;
    double weight;
} vote;

typedef struct branch {
    test test;
    bool missing_passes;
    int64_t feature;
    double threshold;
    const struct branch *next[2]; /* when the test fails, and when it passes */
    int64_t first_member;
    const vote *votes;
} branch;

typedef struct forest {
    bz_predictor base;
    branch *branches;
    const branch **roots;
    int64_t branch_count, root_count;
    bz_tensor members, offsets; /* each set of members ends with NaN */
    aggregate aggregate;
    bool one_score, is_probability; /* a classifier of two classes that scores only the second */
} forest;

static bool passes(const forest *f, const branch *b, double x) {
    if (isnan(x))
        return b->missing_passes || b->test == UNEQUAL;
    switch (b->test) {
    case AT_MOST: return x <= b->threshold;
    case BELOW: return x < b->threshold;
    case AT_LEAST: return x >= b->threshold;
    case ABOVE: return x > b->threshold;
    case EQUAL: return x == b->threshold;
    case UNEQUAL: return x != b->threshold;
    default: break;
    }
    for (int64_t i = b->first_member; i < f->members.dims[0] && !isnan(bz_tensor_real(&f->members, i)); i++)
        if (x == bz_tensor_real(&f->members, i))
            return true;
    return false;
}

static int64_t score_forest(const bz_predictor *model, const double *x, double *scores) {
    const forest *f = (const forest *)model;
    double *seen = scores + model->scores;
    for (int64_t tree = 0; tree < f->root_count; tree++) {
        const branch *b = f->roots[tree];
        while (b->test != LEAF)
            b = b->next[passes(f, b, x[b->feature])];
        for (const vote *v = b->votes; v; v = v->next) {
            double *score = &scores[f->one_score ? 0 : v->target];
            if (f->aggregate == MIN || f->aggregate == MAX)
                *score = seen[v->target]++ == 0 ? v->weight : (f->aggregate == MIN ? fmin : fmax)(*score, v->weight);
            else
                *score += f->aggregate == SUM ? v->weight : v->weight / (double)f->root_count;
        }
    }
    int64_t offsets = f->offsets.dims[0];
    for (int64_t i = 0; i < offsets && i < model->scores; i++)
        scores[i] += bz_tensor_real(&f->offsets, f->one_score ? offsets - 1 : i);
    return f->one_score ? bz_score_both_classes(scores, f->is_probability) : -1;
}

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
static forest *start_forest(bz_site *n, bz_arena *arena, int64_t count, int64_t leaves, int64_t targets) {
    bz_tensor features = integers_of(n, "nodes_featureids", count);
    bz_tensor thresholds = BZ_VECTOR(n, BZ_FLOATS, "nodes_splits", "nodes_values_as_tensor", "nodes_values");
    bz_tensor missing = BZ_VECTOR(n, BZ_INTEGERS, "nodes_missing_value_tracks_true");
    bz_expect_count(n, "the list of thresholds", &thresholds, count);
    if (targets < 1 || targets > INT32_MAX || count == 0)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %" PRId64 " nodes and %" PRId64 " targets, but needs some of each", count,
                  targets);
    forest *f = bz_prepare_items(n, arena, 1, sizeof *f);
    branch *branches = bz_prepare_items(n, arena, count + leaves, sizeof *branches);
    if (!f || !branches)
        return NULL;
    *f = (forest){{score_forest, 0, true, targets, targets}, branches, .branch_count = count + leaves};
    for (int64_t i = 0; i < count; i++)
        branches[i] = (branch){.missing_passes = i < missing.dims[0] && bz_tensor_integer(&missing, i),
                               .feature = bz_tensor_integer(&features, i),
                               .threshold = bz_tensor_real(&thresholds, i)};
    return f;
}

/* Counts the features, and rejects a cycle: with none, every branch can be removed after all that lead to it. */
static const forest *finish_forest(bz_site *n, forest *f) {
    int64_t *parents = bz_host_allocate(n, 2 * (size_t)f->branch_count, sizeof *parents), removed = 0;
    if (!parents)
        return NULL;
    int64_t *ready = parents + f->branch_count, queued = 0;
    for (const branch *b = f->branches; b < f->branches + f->branch_count; b++)
        for (int side = 0; side < 2 && b->test != LEAF; side++) {
            parents[b->next[side] - f->branches]++;
            if (b->feature < 0 || b->feature > INT32_MAX)
                bz_reject(n, BRAZE_BAD_MODEL, "a node tests feature %" PRId64, b->feature);
            else
                f->base.features = bz_max(f->base.features, b->feature + 1);
        }
    for (int64_t i = 0; i < f->branch_count; i++)
        if (parents[i] == 0)
            ready[queued++] = i;
    for (; removed < queued; removed++) {
        const branch *b = &f->branches[ready[removed]];
        for (int side = 0; side < 2 && b->test != LEAF; side++)
            if (--parents[b->next[side] - f->branches] == 0)
                ready[queued++] = b->next[side] - f->branches;
    }
    if (removed < f->branch_count)
        bz_reject(n, BRAZE_BAD_MODEL, "the nodes of a tree form a cycle");
    bz_free(parents);
    return f;
}

static void link_by_position(bz_site *n, forest *f, int64_t count, int side, const char *ids_name,
                             const char *leaves_name) {
    bz_tensor ids = integers_of(n, ids_name, count), to_leaf = integers_of(n, leaves_name, count);
    for (int64_t i = 0; i < count && !bz_rejected(n); i++)
        f->branches[i].next[side] = bz_tensor_integer(&to_leaf, i)
                                        ? &f->branches[count + position_in(n, &ids, i, f->branch_count - count, "leaf")]
                                        : &f->branches[position_in(n, &ids, i, count, "node")];
}

static const void *prepare_ensemble(bz_site *n, bz_arena *arena) {
    bz_tensor tests = BZ_VECTOR(n, BZ_INTEGERS, "nodes_modes"), weights = BZ_VECTOR(n, BZ_FLOATS, "leaf_weights");
    int64_t count = tests.dims[0], leaves = weights.dims[0],
            combination = bz_attribute_int(n, "aggregate_function", SUM);
    bz_tensor targets = integers_of(n, "leaf_targetids", leaves), roots = BZ_VECTOR(n, BZ_INTEGERS, "tree_roots");
    forest *f = start_forest(n, arena, count, leaves, bz_attribute_int(n, "n_targets", 0));
    vote *votes = bz_prepare_items(n, arena, leaves, sizeof *votes);
    if (!f || !votes || !(f->roots = bz_prepare_items(n, arena, roots.dims[0], sizeof(branch *))))
        return NULL;
    f->base.keeps_type = true;
    f->members = BZ_VECTOR(n, BZ_FLOATS, "membership_values");
    f->aggregate =
        (aggregate)position_in(n, &(bz_tensor){BRAZE_INT64, .data = &combination}, 0, MAX + 1, "aggregate_function");
    for (int64_t i = 0, member = 0; i < count; i++) {
        f->branches[i].test = (test)position_in(n, &tests, i, LEAF, "mode");
        f->branches[i].first_member = member;
        for (bool more = f->branches[i].test == MEMBER; more && member < f->members.dims[0]; member++)
            more = !isnan(bz_tensor_real(&f->members, member));
    }
    for (int64_t i = 0; i < leaves; i++) {
        votes[i] = (vote){NULL, position_in(n, &targets, i, f->base.scores, "target"), bz_tensor_real(&weights, i)};
        f->branches[count + i] = (branch){LEAF, .votes = &votes[i]};
    }
    for (; f->root_count < roots.dims[0]; f->root_count++)
        f->roots[f->root_count] = &f->branches[position_in(n, &roots, f->root_count, count, "root")];
    link_by_position(n, f, count, 0, "nodes_falsenodeids", "nodes_falseleafs");
    link_by_position(n, f, count, 1, "nodes_truenodeids", "nodes_trueleafs");
    return finish_forest(n, f);
}

/* The older form names each node by its tree and a number within that. */

static bz_hash name_of(const bz_tensor *trees, const bz_tensor *ids, int64_t index) {
    return bz_hash_element(bz_hash_element((bz_hash){0}, trees, index), ids, index);
}

static branch *named(bz_site *n, forest *f, const bz_table *names, const bz_tensor *trees, const bz_tensor *ids,
                     int64_t index) {
    int64_t position = bz_host_recall(names, name_of(trees, ids, index));
    if (position < 0)
        bz_reject(n, BRAZE_BAD_MODEL, "tree %" PRId64 " has no node %" PRId64, bz_tensor_integer(trees, index),
                  bz_tensor_integer(ids, index));
    return &f->branches[bz_max(position, 0)];
}

static test test_named(bz_site *n, braze_string name) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",   "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", [LEAF] = "LEAF"};
    for (size_t i = 0; i < BZ_COUNT(names); i++)
        if (names[i] && bz_string_compare(name, (braze_string){names[i], strlen(names[i])}) == 0)
            return (test)i;
    bz_reject(n, BRAZE_BAD_MODEL, "\"%.*s\" is no mode of a node", (int)bz_min((int64_t)name.size, 40), name.bytes);
    return LEAF;
}

/* A tree's root is the first of its nodes in the list. */
static void link_by_name(bz_site *n, forest *f, bz_table *names, const bz_tensor *tests) {
    int64_t count = f->branch_count;
    bz_tensor trees = integers_of(n, "nodes_treeids", count), ids = integers_of(n, "nodes_nodeids", count);
    bz_tensor next[] = {integers_of(n, "nodes_falsenodeids", count), integers_of(n, "nodes_truenodeids", count)};
    for (int64_t i = 0; i < count && !bz_rejected(n); i++) {
        bz_hash tree = bz_hash_element((bz_hash){0}, &trees, i);
        if (bz_host_recall(names, tree) < 0)
            f->roots[f->root_count++] = &f->branches[i];
        bz_host_remember(n, names, tree, i);
        bz_host_remember(n, names, name_of(&trees, &ids, i), i);
    }
    for (int64_t i = 0; i < count && !bz_rejected(n); i++) {
        f->branches[i].test = test_named(n, bz_strings(tests)[i]);
        for (int side = 0; side < 2 && f->branches[i].test != LEAF; side++)
            f->branches[i].next[side] = named(n, f, names, &trees, &next[side], i);
    }
}

static void attach_votes(bz_site *n, bz_arena *arena, forest *f, const bz_table *names) {
    bz_tensor weights = BZ_VECTOR(n, BZ_FLOATS, "class_weights_as_tensor", "class_weights", "target_weights_as_tensor",
                                  "target_weights");
    bool classifies = f->base.labels.dims[0] > 0;
    int64_t count = weights.dims[0];
    bz_tensor trees = integers_of(n, classifies ? "class_treeids" : "target_treeids", count);
    bz_tensor ids = integers_of(n, classifies ? "class_nodeids" : "target_nodeids", count);
    bz_tensor targets = integers_of(n, classifies ? "class_ids" : "target_ids", count);
    vote *votes = bz_prepare_items(n, arena, count, sizeof *votes);
    f->one_score = f->base.labels.dims[0] == 2;
    f->is_probability = strcmp(bz_attribute_string(n, "post_transform", "NONE"), "LOGISTIC") != 0;
    for (int64_t i = 0; votes && i < count; i++) {
        branch *leaf = named(n, f, names, &trees, &ids, i);
        votes[i] =
            (vote){leaf->votes, position_in(n, &targets, i, f->base.scores, "target"), bz_tensor_real(&weights, i)};
        leaf->votes = &votes[i];
        f->one_score &= votes[i].target == votes[0].target;
        f->is_probability &= votes[i].weight >= 0;
    }
}

static const void *prepare_named(bz_site *n, bz_arena *arena) {
    static const aggregate aggregates[] = {SUM, AVERAGE, MIN, MAX};
    bz_tensor tests = BZ_VECTOR(n, BZ_STRINGS, "nodes_modes"),
              labels = n->row->variant ? bz_class_labels(n) : (bz_tensor){0};
    forest *f = start_forest(n, arena, tests.dims[0], 0,
                             n->row->variant ? labels.dims[0] : bz_attribute_int(n, "n_targets", 1));
    if (!f || !(f->roots = bz_prepare_items(n, arena, tests.dims[0], sizeof(branch *))))
        return NULL;
    f->base.labels = labels;
    f->offsets = BZ_VECTOR(n, BZ_FLOATS, "base_values_as_tensor", "base_values");
    f->aggregate = aggregates[bz_attribute_word(n, "aggregate_function",
                                                (const char *const[]){"SUM", "AVERAGE", "MIN", "MAX", NULL})];
    bz_table names = {0};
    link_by_name(n, f, &names, &tests);
    attach_votes(n, arena, f, &names);
    bz_table_free(&names);
    return finish_forest(n, f);
}

static void ensemble(bz_site *n) { bz_predict(n, bz_host_prepared(n, prepare_ensemble)); }
static void named_ensemble(bz_site *n) { bz_predict(n, bz_host_prepared(n, prepare_named)); }

static const bz_operator rows[] = {
    {"TreeEnsemble", 5, {1, 1}, .host = ensemble},
    {"TreeEnsembleClassifier", 1, {1, 1}, .host = named_ensemble, .variant = true},
    {"TreeEnsembleRegressor", 1, {1, 1}, .host = named_ensemble},
};

const bz_family bz_ml_trees = {"ai.onnx.ml", rows, BZ_COUNT(rows)};
