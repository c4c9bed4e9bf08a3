/* Tree ensembles as tables, and the walk through them.
 *
 * A walk's turns cannot be predicted, so it has no branches, and eight walks go on together to hide the latency of
 * their loads: eight rows in one tree, or one row in eight trees. Every test is the one comparison `key > threshold`.
 * A key is an integer that ascends with its feature, and NaN is the lowest. A test that sends NaN the way of the high
 * values reads a descending key instead, and a test of equality or membership becomes a binary search. */
#include "lower/ops/ml/forest.h"

#include <math.h>
#include <stdlib.h>

enum { WALKS = BZ_PANEL, NO_TARGET = -1, MANY_TARGETS = -2, CYCLES_PER_TREE = 20 };
#define EACH_WALK(i) _Pragma("GCC unroll 8") for (int(i) = 0; (i) < WALKS; (i)++)

/* A leaf reads column 0, whose key is 0, and is its own child. So a walk that has ended stays where it is, whatever the
 * leaf keeps in place of a threshold. */
typedef struct node {
    union {
        uint64_t threshold;
        double weight; /* where each tree has one target */
        struct {
            uint32_t first, end;
        } votes;
    };
    uint32_t column; /* times WALKS */
    uint32_t child;  /* the one for greater keys follows it */
} node;

typedef struct tree {
    uint32_t root, depth;
    int32_t target;
} tree;

typedef struct vote {
    int64_t target;
    double weight;
} vote;

typedef struct column {
    int64_t feature;
    uint64_t flip; /* all ones for a descending key */
} column;

typedef struct tables {
    bz_predictor base;
    node *nodes;
    tree *trees; /* leaves fill them up to a multiple of WALKS */
    vote *votes; /* NULL where each tree has one target */
    column *columns;
    int64_t tree_count, column_count;
    bz_tensor offsets;
    bz_aggregate aggregate;
    bool one_score, is_probability;
} tables;

static uint64_t key_of(double x, uint64_t flip) {
    uint64_t bits;
    x += 0.0; /* makes the zeros equal */
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? 0 : bits ^ (-(bits >> 63) | (uint64_t)1 << 63) ^ flip;
}

static bool adds_votes(bz_aggregate aggregate) { return aggregate == BZ_VOTES_SUM || aggregate == BZ_VOTES_AVERAGE; }

/* Takes each walk to its leaf. `keys` is [columns, WALKS], and walk i reads row i * row_step of it. */
static inline __attribute__((always_inline)) void descend(const node *nodes, const uint64_t *keys, int row_step,
                                                          uint32_t depth, const node **at) {
    __asm__("" : "+r"(keys)); /* or compilers split it into a base and an offset for each walk, which spill */
    for (uint32_t moving = 1; depth > 0 && moving; depth--) {
        moving = 0;
        EACH_WALK(i) {
            size_t read = at[i]->column;
            moving |= (uint32_t)read;
            at[i] = nodes + (uint32_t)(at[i]->child + (keys[read + (size_t)(i * row_step)] > at[i]->threshold));
        }
    }
}

static inline void cast_votes(const tables *t, const node *leaf, double *scores, double *seen) {
    for (const vote *v = t->votes + leaf->votes.first; v < t->votes + leaf->votes.end; v++) {
        double *score = &scores[v->target];
        if (adds_votes(t->aggregate))
            *score += v->weight;
        else
            *score =
                seen[v->target]++ == 0 ? v->weight : (t->aggregate == BZ_VOTES_MIN ? fmin : fmax)(*score, v->weight);
    }
}

/* One tree, for whole groups of rows. */
static void walk_rows(const tables *t, tree which, const uint64_t *keys, int64_t rows, double *scores, double *seen) {
    const node *nodes = t->nodes, *at[WALKS];
    int64_t pitch = t->base.scores;
    for (int64_t row = 0; row < rows; row += WALKS) {
        EACH_WALK(i) at[i] = nodes + which.root;
        descend(nodes, keys + row * t->column_count, 1, which.depth, at);
        if (t->votes) {
            EACH_WALK(i) cast_votes(t, at[i], scores + (row + i) * pitch, seen + (row + i) * pitch);
        } else {
            EACH_WALK(i) scores[(row + i) * pitch + which.target] += at[i]->weight;
        }
    }
}

/* One row, for all trees. */
static void walk_trees(const tables *t, const uint64_t *keys, double *scores, double *seen) {
    const node *nodes = t->nodes, *at[WALKS];
    for (const tree *group = t->trees; group < t->trees + t->tree_count; group += WALKS) {
        uint32_t depth = 0;
        EACH_WALK(i) {
            at[i] = nodes + group[i].root;
            depth = group[i].depth > depth ? group[i].depth : depth;
        }
        descend(nodes, keys, 0, depth, at);
        if (t->votes) {
            EACH_WALK(i) cast_votes(t, at[i], scores, seen);
        } else {
            EACH_WALK(i) scores[group[i].target] += at[i]->weight;
        }
    }
}

static uint64_t *keys_of_row(const tables *t, uint64_t *keys, int64_t row) {
    return keys + row / WALKS * WALKS * t->column_count + row % WALKS;
}

static void score_forest(const bz_predictor *model, const bz_block *block) {
    const tables *t = (const tables *)model;
    int64_t pitch = model->scores, grouped = block->rows / WALKS * WALKS, offsets = t->offsets.dims[0];
    uint64_t *keys = (uint64_t *)block->scratch;
    double *seen = block->scratch + bz_round_up(block->rows, WALKS) * t->column_count;
    if (!adds_votes(t->aggregate))
        memset(seen, 0, (size_t)(block->rows * pitch) * sizeof *seen);
    for (int64_t row = 0; row < block->rows; row++) {
        uint64_t *own = keys_of_row(t, keys, row);
        own[0] = 0;
        for (int64_t i = 1; i < t->column_count; i++)
            own[i * WALKS] = key_of(block->features[row * block->width + t->columns[i].feature], t->columns[i].flip);
    }
    for (int64_t i = 0; grouped && i < t->tree_count; i++)
        walk_rows(t, t->trees[i], keys, grouped, block->scores, seen);
    for (int64_t row = grouped; row < block->rows; row++)
        walk_trees(t, keys_of_row(t, keys, row), block->scores + row * pitch, seen + row * pitch);
    for (int64_t i = 0; i < offsets && i < pitch; i++) {
        double offset = bz_tensor_real(&t->offsets, t->one_score ? offsets - 1 : i);
        for (int64_t row = 0; row < block->rows; row++)
            block->scores[row * pitch + i] += offset;
    }
    for (int64_t row = 0; t->one_score && row < block->rows; row++)
        block->labels[row] = bz_score_both_classes(block->scores + row * pitch, t->is_probability);
}

/* Making the tables. */

/* What a branch has become. Each parent gets a copy of its `head`, so that siblings lie side by side. */
typedef struct subtree {
    node head;
    int64_t parents; /* that are yet to be ordered */
    int64_t room;    /* where its other nodes go */
    uint32_t depth;
    int32_t target; /* of all its leaves */
} subtree;

typedef struct compiler {
    bz_site *n;
    const bz_forest *forest;
    tables *t;
    subtree *subtrees;
    int64_t *order; /* of the branches, with parents first */
    bz_table column_numbers;
    BZ_LIST(column) columns;
    int64_t vote_count;
} compiler;

static subtree *subtree_of(const compiler *c, const bz_branch *b) { return &c->subtrees[b - c->forest->branches]; }

/* Without a cycle, every branch can be removed after all that lead to it. */
static void order_branches(compiler *c) {
    const bz_forest *f = c->forest;
    int64_t queued = 0;
    for (const bz_branch *b = f->branches; b < f->branches + f->branch_count; b++)
        for (int side = 0; side < 2 && b->test != BZ_LEAF; side++)
            subtree_of(c, b->next[side])->parents++;
    for (int64_t i = 0; i < f->branch_count; i++) {
        if (c->subtrees[i].parents != 0)
            continue;
        /* One tree after the other, which keeps each in the cache. */
        int64_t removed = queued;
        c->subtrees[c->order[queued++] = i].parents = -1;
        for (; removed < queued; removed++) {
            const bz_branch *b = &f->branches[c->order[removed]];
            for (int side = 0; side < 2 && b->test != BZ_LEAF; side++)
                if (--subtree_of(c, b->next[side])->parents == 0)
                    c->subtrees[c->order[queued++] = b->next[side] - f->branches].parents = -1;
        }
    }
    if (queued < f->branch_count)
        bz_reject(c->n, BRAZE_BAD_MODEL, "the nodes of a tree form a cycle");
}

static bool is_search(const bz_branch *b) { return b->test >= BZ_SAME || isnan(b->threshold); }
static int64_t members_of(const bz_branch *b) { return b->test == BZ_MEMBER ? b->member_count : !isnan(b->threshold); }
static bool passes_missing(const bz_branch *b) { return b->missing_passes || b->test == BZ_OTHER; }
/* Whether a search must tell NaN from the numbers that are no members. */
static bool parts_missing(const bz_branch *b) {
    return members_of(b) == 0 || (b->missing_passes && b->test != BZ_OTHER);
}
static int64_t comparisons_of(const bz_branch *b) {
    return b->test == BZ_LEAF ? 0 : is_search(b) ? 2 * members_of(b) + parts_missing(b) : 1;
}

static bool counts(const bz_forest *f, const bz_vote *v) { return v->weight != 0 || !adds_votes(f->aggregate); }
static vote vote_of(const bz_forest *f, const bz_vote *v) {
    return (vote){f->one_score ? 0 : v->target,
                  f->aggregate == BZ_VOTES_AVERAGE ? v->weight / (double)f->root_count : v->weight};
}
static int32_t common_target(int32_t a, int32_t b) {
    return a == NO_TARGET ? b : b == NO_TARGET || a == b ? a : MANY_TARGETS;
}

/* Finds each subtree's target and room, and allocates the tables. Node 0 is a leaf with no votes; the roots follow. */
static void lay_out(compiler *c, bz_arena *arena) {
    const bz_forest *f = c->forest;
    int64_t nodes = 1 + f->root_count, votes = 0;
    for (int64_t i = 0; i < f->branch_count; i++) {
        c->subtrees[c->order[i]].room = nodes;
        nodes += 2 * comparisons_of(&f->branches[c->order[i]]);
    }
    for (int64_t i = f->branch_count - 1; i >= 0; i--) {
        const bz_branch *b = &f->branches[c->order[i]];
        subtree *s = subtree_of(c, b);
        s->target = b->test == BZ_LEAF
                        ? NO_TARGET
                        : common_target(subtree_of(c, b->next[0])->target, subtree_of(c, b->next[1])->target);
        for (const bz_vote *v = b->votes; b->test == BZ_LEAF && v; v = v->next) {
            votes += counts(f, v);
            s->target = counts(f, v) ? common_target(s->target, (int32_t)vote_of(f, v).target) : s->target;
        }
    }
    if (nodes > INT32_MAX / WALKS || votes > INT32_MAX)
        bz_reject(c->n, BRAZE_UNSUPPORTED,
                  "its trees need %" PRId64 " nodes and %" PRId64 " weights, but the limits are 2^28 and 2^31", nodes,
                  votes);
    bool lists_votes = !adds_votes(f->aggregate);
    for (int64_t i = 0; i < f->root_count; i++)
        lists_votes |= subtree_of(c, f->roots[i])->target == MANY_TARGETS;
    c->t->nodes = bz_prepare_items(c->n, arena, nodes, sizeof(node));
    c->t->trees = bz_prepare_items(c->n, arena, bz_round_up(f->root_count, WALKS), sizeof(tree));
    c->t->votes = lists_votes ? bz_prepare_items(c->n, arena, votes, sizeof(vote)) : NULL;
    c->t->base.bytes = nodes * (int64_t)sizeof(node);
}

static uint32_t column_for(compiler *c, int64_t feature, uint64_t flip) {
    if (feature < 0 || feature > INT32_MAX) {
        bz_reject(c->n, BRAZE_BAD_MODEL, "a node tests feature %" PRId64, feature);
        return 0;
    }
    bz_hash name = bz_hash_word((bz_hash){0}, (uint64_t)feature ^ flip);
    int64_t number = bz_host_recall(&c->column_numbers, name);
    if (number < 0) {
        number = (int64_t)c->columns.count;
        c->t->base.features = bz_max(c->t->base.features, feature + 1);
        if (bz_push(&c->columns, c->n->error, (column){feature, flip}))
            bz_host_remember(c->n, &c->column_numbers, name, number);
    }
    return (uint32_t)(number * WALKS);
}

static void place(const compiler *c, int64_t slot, node head) {
    head.child = head.column ? head.child : (uint32_t)slot;
    c->t->nodes[slot] = head;
}

static subtree compare(const compiler *c, int64_t slot, uint32_t read, uint64_t threshold, const subtree *low,
                       const subtree *high) {
    place(c, slot, low->head);
    place(c, slot + 1, high->head);
    return (subtree){{.threshold = threshold, read, (uint32_t)slot},
                     .depth = 1 + (low->depth > high->depth ? low->depth : high->depth)};
}

static subtree compile_leaf(compiler *c, const bz_branch *b) {
    node leaf = {.threshold = 0};
    if (c->t->votes)
        leaf.votes.first = leaf.votes.end = (uint32_t)c->vote_count;
    for (const bz_vote *v = b->votes; v; v = v->next)
        if (!c->t->votes) {
            leaf.weight += vote_of(c->forest, v).weight;
        } else if (counts(c->forest, v)) {
            c->t->votes[c->vote_count++] = vote_of(c->forest, v);
            leaf.votes.end++;
        }
    return (subtree){leaf};
}

static subtree compile_order(compiler *c, const bz_branch *b) {
    bool high_passes = b->test == BZ_AT_LEAST || b->test == BZ_ABOVE;
    bool equal_passes = b->test == BZ_AT_LEAST || b->test == BZ_AT_MOST;
    uint64_t flip = high_passes == b->missing_passes ? UINT64_MAX : 0;
    uint64_t threshold = key_of(b->threshold, flip) - (equal_passes != b->missing_passes);
    return compare(c, subtree_of(c, b)->room, column_for(c, b->feature, flip), threshold,
                   subtree_of(c, b->next[b->missing_passes]), subtree_of(c, b->next[!b->missing_passes]));
}

/* Ascending bounds cut the keys into intervals: first that of NaN if it is parted, and then by turns those between
 * members and those of members. This tells apart the intervals from `first` to `last`. */
// NOLINTNEXTLINE(misc-no-recursion): each level halves the intervals
static subtree search(compiler *c, const bz_branch *b, const uint64_t *bounds, int64_t first, int64_t last) {
    if (first == last) {
        int64_t interval = first - parts_missing(b);
        return *subtree_of(c, b->next[interval < 0 ? passes_missing(b) : (interval % 2 == 1) != (b->test == BZ_OTHER)]);
    }
    int64_t middle = (first + last) / 2;
    subtree low = search(c, b, bounds, first, middle), high = search(c, b, bounds, middle + 1, last);
    return compare(c, subtree_of(c, b)->room + 2 * middle, column_for(c, b->feature, 0), bounds[middle], &low, &high);
}

static int compare_keys(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

static subtree compile_search(compiler *c, const bz_branch *b) {
    int64_t members = members_of(b), count = parts_missing(b);
    uint64_t *bounds = bz_host_allocate(c->n, (size_t)(3 * members + 1), sizeof *bounds);
    if (!bounds)
        return (subtree){0};
    uint64_t *keys = bounds + 2 * members + 1;
    for (int64_t i = 0; i < members; i++)
        keys[i] =
            key_of(b->test == BZ_MEMBER ? bz_tensor_real(&c->forest->members, b->first_member + i) : b->threshold, 0);
    qsort(keys, (size_t)members, sizeof *keys, compare_keys);
    for (int64_t i = 0; i < members; i++)
        if (i == 0 || keys[i] != keys[i - 1]) {
            bounds[count++] = keys[i] - 1;
            bounds[count++] = keys[i];
        }
    subtree made = search(c, b, bounds, 0, count);
    bz_free(bounds);
    return made;
}

static void fill_tables(compiler *c, bz_arena *arena) {
    const bz_forest *f = c->forest;
    tables *t = c->t;
    if (bz_rejected(c->n) || !bz_push(&c->columns, c->n->error, (column){0}))
        return;
    for (int64_t i = f->branch_count - 1; i >= 0 && !bz_rejected(c->n); i--) {
        const bz_branch *b = &f->branches[c->order[i]];
        subtree made = b->test == BZ_LEAF ? compile_leaf(c, b)
                       : is_search(b)     ? compile_search(c, b)
                                          : compile_order(c, b);
        subtree_of(c, b)->head = made.head;
        subtree_of(c, b)->depth = made.depth;
    }
    for (int64_t i = 0; i < f->root_count; i++) {
        const subtree *s = subtree_of(c, f->roots[i]);
        place(c, 1 + i, s->head);
        t->trees[i] = (tree){(uint32_t)(1 + i), s->depth, (int32_t)bz_max(s->target, 0)};
    }
    t->column_count = (int64_t)c->columns.count;
    if (!bz_rejected(c->n))
        t->columns = bz_arena_copy(arena, c->columns.items, c->columns.count * sizeof(column), c->n->error);
    t->base.score = score_forest;
    t->base.takes_more = true;
    t->base.scratch = t->column_count + t->base.scores;
    t->base.cycles = CYCLES_PER_TREE * f->root_count;
}

const bz_predictor *bz_compile_forest(bz_site *n, bz_arena *arena, const bz_forest *f) {
    compiler c = {n, f, bz_prepare_items(n, arena, 1, sizeof(tables))};
    c.subtrees = bz_host_allocate(n, (size_t)f->branch_count, sizeof *c.subtrees);
    c.order = bz_host_allocate(n, (size_t)f->branch_count, sizeof *c.order);
    if (c.t && c.subtrees && c.order) {
        *c.t = (tables){f->base,
                        .tree_count = f->root_count,
                        .offsets = f->offsets,
                        .aggregate = f->aggregate,
                        .one_score = f->one_score,
                        .is_probability = f->is_probability};
        order_branches(&c);
        if (!bz_rejected(n))
            lay_out(&c, arena);
        fill_tables(&c, arena);
    }
    bz_table_free(&c.column_numbers);
    bz_free(c.columns.items);
    bz_free(c.order);
    bz_free(c.subtrees);
    return c.t ? &c.t->base : NULL;
}
