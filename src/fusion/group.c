/* Groups grow backwards, from consumers to producers, in one pass over the graph.
 *
 * When a node's turn comes, every group that needs it has left a request, which says how the node's elements line up
 * with the group's domain. The node is then computed inside all those groups, or else is written once: by the earliest
 * of them if it lines up there, otherwise by a new group. A group runs at the position of the node that began it, and
 * writes only what is read after that position, so there can be no cycle. */
#include "fusion/group.h"

#include "fusion/stride.h"

#include <limits.h>

enum {
    MAX_WORK = 128,    /* nodes in a group, each counted once for every place that it is computed at */
    MAX_OPERANDS = 32, /* unless one node alone has more */
    MAX_COPIES = 8,    /* places that one cheap node may be computed at */
    SMALL = 1 << 18,   /* elements, below which a launch takes longer than the work */
    GOOD_PART = 8,     /* from one element in so many on, gathers cost more through strides than a transposition */
    LONG_ROW = 8,      /* elements, from which a row is worth fetching as vectors */
    FEW_PARTS = 4,     /* each part of a concat is computed over the whole result, which is waste beyond these */
};

/* Which elements of a row-major domain are folded together, whatever its rank. WHOLE folds none. */
typedef uint64_t pattern;
enum { WHOLE = 0 };

typedef struct member {
    bz_value node;
    struct member *next;
} member;

typedef struct member_list {
    member *first;
    int count;
} member_list;

typedef struct group {
    int position;
    pattern rows;  /* what its reductions fold, once that is settled */
    bool reduces;  /* it has one by now */
    bool widened;  /* its domain was that of a reduction's result, and became that of the input */
    bz_value join; /* the concat that it began with, if all it does is copy that one's many parts */
    int work, operands;
    member_list nodes, inputs, outputs;
    struct group *next;
} group;

typedef struct request {
    group *group;
    /* The node has one element for each set that this folds; or, when `loose`, this only tells requests apart. */
    pattern place;
    bool loose;
    bool repeats;    /* of a loose one: an element may be asked for many times */
    bool gathers;    /* of a loose one: a gather fetches a good part of the node */
    bool widened;    /* the group's, when the request was made */
    int64_t fetched; /* by the nearest gather that it has passed through, in elements */
    struct request *next;
} request;

typedef struct node_state {
    request *requests;
    int first_reader;   /* the earliest given value that depends on it */
    bz_value reduction; /* one whose result it follows from element by element */
    bool is_gathered;   /* it is a gather, or follows from one through maps and views */
    int parts;          /* of a concat, with those of the concats within it, up to a little over MAX_OPERANDS */
} node_state;

typedef struct former {
    bz_graph *graph;
    node_state *states;
    group *groups;
    int group_count;
    pattern loose_places;
    bz_table seen;
    bz_arena scratch;
    bz_error *err;
    bool host, failed;
} former;

static void *allocate(former *f, size_t size) {
    void *memory = f->failed ? NULL : bz_arena_allocate(&f->scratch, 1, size, f->err);
    f->failed = !memory;
    return memory;
}

typedef enum topic { ALIGNED_REQUEST, LOOSE_REQUEST, ANY_REQUEST } topic;

/* True the first time that it is given these arguments. */
static bool is_new(former *f, bz_value node, const group *g, pattern place, topic about) {
    uint64_t words[] = {(uint64_t)node->id, (uint64_t)g->position, place, about};
    bz_hash key = bz_hash_bytes((bz_hash){0}, words, sizeof(words));
    if (f->failed || bz_table_get(&f->seen, key))
        return false;
    f->failed = !bz_table_put(&f->seen, key, f, f->err);
    return true;
}

/* Nodes come in turn, so a list can hold one twice only at its head. */
static bool enlist(former *f, member_list *list, bz_value node) {
    member *m = list->first && list->first->node == node ? NULL : allocate(f, sizeof(member));
    if (m) {
        *m = (member){node, list->first};
        *list = (member_list){m, list->count + 1};
    }
    return m != NULL;
}

/* What nodes are like. */

static int64_t element_count(const former *f, bz_value node) { return bz_shape_bound(f->graph, &node->shape); }

static bool is_trivial(const former *f, bz_value node) {
    return node->op == BZ_OP_IOTA || node->op == BZ_OP_EXTENT ||
           (node->op == BZ_OP_CONSTANT && element_count(f, node) == 1);
}

/* The end of several maps, and smaller to store than any of them. */
static bool quantises(bz_value node) {
    return bz_is_map(node, BZ_CAST) && bz_is_float(node->inputs[0]->type) &&
           (node->type == BRAZE_UINT8 || node->type == BRAZE_INT8);
}

static bool is_costly(const former *f, bz_value node) {
    if (node->op == BZ_OP_MAP)
        return (bz_function_of(node->as.function)->costly || quantises(node)) && element_count(f, node) > 1;
    return node->op == BZ_OP_REDUCE || bz_op_is_composite(node->op);
}

/* Positions are made narrow so that there is less to read, which helps only if they are stored so. */
static bool narrows_integers(const former *f, bz_value node) {
    return bz_is_map(node, BZ_CAST) && bz_dtype_in(node->inputs[0]->type, BZ_INTEGERS) &&
           bz_dtype_in(node->type, BZ_INTEGERS) && bz_dtype_size(node->type) < bz_dtype_size(node->inputs[0]->type) &&
           element_count(f, node) > SMALL;
}

/* The end of float arithmetic on positions, as in a resize. With fixed sizes it would be a small constant. */
static bool ends_table(const former *f, bz_value node) {
    return node->dependence == BZ_ON_EXTENTS && bz_is_map(node, BZ_CAST) && bz_is_float(node->inputs[0]->type) &&
           element_count(f, node) > 1;
}

/* Whether computing it again reads little more than loading it would. */
static bool is_light(const former *f, bz_value node) {
    int64_t read = 0;
    for (int k = 0; k < node->input_count; k++)
        read += is_trivial(f, node->inputs[k]) ? 0 : element_count(f, node->inputs[k]);
    return read <= element_count(f, node) + element_count(f, node) / 4;
}

static pattern pattern_of(const former *f, const bz_shape *shape, unsigned folded) {
    bz_hash hash = {0};
    unsigned run = 0;
    for (int d = 0; folded && d <= shape->rank; d++) {
        if (d < shape->rank && bz_dim_is_one(f->graph, shape->dims[d]))
            continue;
        if (run && (d == shape->rank || (folded >> d & 1) != ((folded & run) != 0))) {
            bz_stride size = bz_stride_of_axes(f->graph, shape, run);
            hash = bz_stride_hash(bz_hash_word(hash, (folded & run) != 0), &size);
            run = 0;
        }
        run |= 1U << d;
    }
    return hash.low;
}

static pattern rows_of(const former *f, bz_value node) {
    unsigned axes = bz_folded_axes(f->graph, node);
    return axes ? pattern_of(f, bz_folded_shape(node), axes) : WHOLE;
}

/* A kernel that goes on over the whole domain after a reduction cannot share one set among many processors. */
static bool has_enough_rows(const former *f, const bz_shape *shape, unsigned folded) {
    int last = shape->rank - 1;
    while (last > 0 && bz_dim_is_one(f->graph, shape->dims[last]))
        last--;
    int64_t rows = 1, length = 1;
    for (int d = 0; d < shape->rank; d++)
        *(folded >> d & 1 ? &length : &rows) *= bz_dim_bound(f->graph, shape->dims[d]);
    return folded >> last & 1 ? length <= 32768 || rows >= 128 : length <= 1024 || rows >= 8192;
}

static bool leaves_enough_rows(const former *f, bz_value reduction) {
    return has_enough_rows(f, bz_folded_shape(reduction), bz_folded_axes(f->graph, reduction));
}

static bool keeps_order(const former *f, bz_value node) {
    int previous = -1;
    for (int d = 0; node->op == BZ_OP_TRANSPOSE && d < node->shape.rank; d++) {
        if (bz_dim_is_one(f->graph, node->shape.dims[d]))
            continue;
        if (node->as.order[d] < previous)
            return false;
        previous = node->as.order[d];
    }
    if (node->op != BZ_OP_RESHAPE)
        return node->op == BZ_OP_TRANSPOSE;
    /* A nest tells rows from elements by how their counts are written, and a guard may have left those unlike. */
    bz_stride from = bz_element_count(f->graph, &node->inputs[0]->shape), to = bz_element_count(f->graph, &node->shape);
    return bz_stride_same(&from, &to);
}

static unsigned repeated_axes(const former *f, bz_value input, bz_value node) {
    unsigned axes = 0;
    for (int d = 0; d < node->shape.rank; d++)
        if (bz_dim_is_one(f->graph, input->shape.dims[d]) && !bz_dim_is_one(f->graph, node->shape.dims[d]))
            axes |= 1U << d;
    return axes;
}

static bool is_concat_along(bz_value node, int axis) { return node->op == BZ_OP_CONCAT && node->as.axis == axis; }

/* The builder makes a tree of such a concat. The host copies all its leaves at once, rather than level by level. */
static bool has_many_parts(const former *f, bz_value node) {
    return f->host && f->states[node->id].parts > MAX_OPERANDS;
}

static void trace_sources(former *f) {
    for (size_t id = 0; id < f->graph->nodes.count; id++) {
        bz_value node = f->graph->nodes.items[id];
        node_state *state = &f->states[id];
        state->first_reader = INT_MAX;
        state->is_gathered = node->op == BZ_OP_GATHER;
        for (int k = 0; k < node->input_count && (node->op == BZ_OP_MAP || bz_op_is_view(node->op)); k++)
            state->is_gathered |= f->states[node->inputs[k]->id].is_gathered;
        for (int k = 0; k < node->input_count && node->op == BZ_OP_CONCAT && state->parts <= MAX_OPERANDS; k++)
            state->parts += is_concat_along(node->inputs[k], node->as.axis) ? f->states[node->inputs[k]->id].parts : 1;
        if (node->op == BZ_OP_REDUCE)
            state->reduction = node;
        for (int k = 0; k < node->input_count && !state->reduction; k++)
            if (keeps_order(f, node) || (node->op == BZ_OP_MAP && !repeated_axes(f, node->inputs[k], node)))
                state->reduction = f->states[node->inputs[k]->id].reduction;
    }
}

/* Requests. */

static bool is_whole(const request *r) { return !r->loose && r->place == WHOLE; }
static bool repeats(const request *r) {
    return r->loose ? r->repeats : r->place != WHOLE && r->place != r->group->rows;
}

static request loosened(former *f, request r, bool repeating) {
    r.repeats = repeating || repeats(&r);
    r.loose = true;
    r.place = ++f->loose_places;
    return r;
}

static void bring_up_to_date(former *f, request *r) {
    if (r->widened == r->group->widened)
        return;
    r->widened = true;
    if (is_whole(r))
        r->place = r->group->rows;
    else if (!r->loose)
        *r = loosened(f, *r, true);
}

static void ask_for(former *f, bz_value node, request r) {
    if (!is_new(f, node, r.group, r.place + (!r.loose && r.group->widened), r.loose ? LOOSE_REQUEST : ALIGNED_REQUEST))
        return;
    r.group->operands += is_new(f, node, r.group, WHOLE, ANY_REQUEST) && !is_trivial(f, node);
    r.widened = r.group->widened;
    r.next = f->states[node->id].requests;
    request *copy = allocate(f, sizeof(r));
    if (copy) {
        *copy = r;
        f->states[node->id].requests = copy;
    }
}

/* What input `k` is asked for, when `node` is computed for `r`. */
static request pass_on(former *f, bz_value node, int k, request r) {
    bz_value input = node->inputs[k];
    switch (node->op) {
    case BZ_OP_RESHAPE:
    case BZ_OP_TRANSPOSE: return keeps_order(f, node) ? r : loosened(f, r, false);
    case BZ_OP_SLICE: return loosened(f, r, false);
    case BZ_OP_PAD: return loosened(f, r, k == 1);
    case BZ_OP_CONCAT: return loosened(f, r, node->input_count > FEW_PARTS);
    case BZ_OP_REDUCE: return rows_of(f, node) == WHOLE ? r : (request){r.group, WHOLE};
    case BZ_OP_GATHER:
        r.gathers |= k == 0 && element_count(f, node) >= element_count(f, input) / GOOD_PART;
        r.fetched = k == 0 ? element_count(f, node) : r.fetched;
        if (k == 0)
            return loosened(f, r, element_count(f, node) > element_count(f, input));
        break;
    default: break;
    }
    unsigned axes = repeated_axes(f, input, node);
    if (!axes)
        return r;
    return is_whole(&r) && has_enough_rows(f, &node->shape, axes)
               ? (request){r.group, pattern_of(f, &node->shape, axes)}
               : loosened(f, r, true);
}

/* Whether the group has no reduction yet, and may take on the one that lets it compute `node` once for each row. */
static bool may_adopt(const former *f, bz_value node, const request *r) {
    bz_value reduction = f->states[node->id].reduction;
    return !r->loose && r->place != WHOLE && r->group->rows == WHOLE && reduction &&
           rows_of(f, reduction) == r->place && leaves_enough_rows(f, reduction);
}

static bool can_compute(const former *f, bz_value node, const request *r) {
    const group *g = r->group;
    if (g->join)
        return node->op == BZ_OP_RESHAPE ? node->inputs[0]->op != BZ_OP_CONCAT
                                         : is_concat_along(node, g->join->as.axis) && g->work < MAX_WORK;
    if (has_many_parts(f, node) || g->work >= MAX_WORK ||
        (node->input_count > 1 && g->operands + node->input_count > MAX_OPERANDS))
        return false;
    pattern rows = rows_of(f, node);
    if (rows == WHOLE)
        return !(is_costly(f, node) || narrows_integers(f, node) || ends_table(f, node)) || !repeats(r) ||
               may_adopt(f, node, r);
    if (is_whole(r))
        return g->rows == WHOLE || (g->rows == rows && node->op != BZ_OP_REDUCE);
    return node->op == BZ_OP_REDUCE && !r->loose && r->place == rows && (g->rows == rows || may_adopt(f, node, r));
}

static void compute(former *f, bz_value node, const request *r) {
    group *g = r->group;
    pattern rows = rows_of(f, node);
    if (rows != WHOLE) {
        g->widened = g->widened || (node->op == BZ_OP_REDUCE && is_whole(r));
        g->reduces = true;
        g->rows = rows;
    } else if (is_costly(f, node) && may_adopt(f, node, r)) {
        g->rows = r->place;
    }
    bool counts = !is_trivial(f, node);
    g->work += counts && !(g->join && node->op == BZ_OP_RESHAPE);
    g->operands -= enlist(f, &g->nodes, node) && counts;
    for (int k = 0; k < node->input_count; k++)
        ask_for(f, node->inputs[k], pass_on(f, node, k, *r));
}

/* Gathers that read through such a node would fetch each element of a row from another cache line. */
static bool scatters_rows(const former *f, bz_value node) {
    int last = node->shape.rank - 1;
    return node->op == BZ_OP_TRANSPOSE && !keeps_order(f, node) && node->as.order[last] != last &&
           bz_dim_bound(f->graph, node->shape.dims[last]) >= LONG_ROW;
}

/* Whether `node` can be computed for every request of `only`, or for all when that is NULL. */
static bool can_serve(const former *f, bz_value node, const group *only) {
    int count = 0, gathers = 0;
    int64_t fetched = 0;
    bool one_group = true;
    const request *first = f->states[node->id].requests;
    for (const request *r = first; r; r = r->next) {
        if (only && r->group != only)
            continue;
        if (!can_compute(f, node, r))
            return false;
        count++;
        gathers += r->gathers;
        fetched = bz_min(fetched + r->fetched, BZ_MAX_ELEMENTS);
        one_group = one_group && (only || r->group == first->group);
    }
    if (gathers > 1 && scatters_rows(f, node))
        return false;
    /* An interpolation along one axis is stored, rather than repeated for each tap along the next. */
    if (f->host && node->op == BZ_OP_MAP && f->states[node->id].is_gathered && fetched > element_count(f, node))
        return false;
    if (count == 1 || bz_op_is_view(node->op))
        return true;
    return count <= MAX_COPIES && !is_costly(f, node) && (one_group || is_light(f, node));
}

/* Writing a node. */

static group *earliest_asker(const former *f, bz_value node) {
    group *earliest = NULL;
    for (const request *r = f->states[node->id].requests; r; r = r->next)
        if (!earliest || r->group->position < earliest->position)
            earliest = r->group;
    return earliest;
}

static bool can_write(const former *f, bz_value node, const group *g) {
    bool lines_up = false;
    for (const request *r = f->states[node->id].requests; r; r = r->next)
        if (r->group == g && !r->loose)
            lines_up =
                lines_up || r->place == WHOLE || (r->place == rows_of(f, node) || (g->reduces && r->place == g->rows));
    return lines_up && g->operands < MAX_OPERANDS && can_serve(f, node, g);
}

/* Whether the group began with a node of this shape, and has room for this one and what it is made from. */
static bool has_room_beside(const former *f, bz_value node, const group *g) {
    return bz_shape_same(&f->graph->nodes.items[g->position]->shape, &node->shape) && g->work <= MAX_WORK / 4 * 3 &&
           g->operands <= MAX_OPERANDS / 4 * 3;
}

/* Small maps of one shape that share only a number, as an optimiser's updates do, at least save a launch. */
static bool shares_launch(const former *f, bz_value node, bz_value input, const group *g) {
    return element_count(f, input) == 1 && !is_trivial(f, input) && element_count(f, node) <= SMALL &&
           has_room_beside(f, node, g);
}

/* The newest group, if it is before `limit` and will fold the same rows as `node` needs folded. Such neighbours, like
 * the sums in a norm's gradient, mostly read the same data. */
static group *find_same_rows(const former *f, bz_value node, int limit) {
    group *g = f->groups;
    if (!g || g->position >= limit || g->rows != WHOLE || !has_room_beside(f, node, g))
        return NULL;
    bz_value mine = f->states[node->id].reduction, theirs = f->states[g->position].reduction;
    return mine && theirs && rows_of(f, mine) == rows_of(f, theirs) ? g : NULL;
}

/* A group before `limit` that already reads one of a map's inputs. */
static group *find_sibling(former *f, bz_value node, int limit) {
    for (int k = 0; node->op == BZ_OP_MAP && k < node->input_count; k++) {
        bz_value input = node->inputs[k];
        const request *r = f->states[input->id].requests;
        if (!r || r->loose || r->group->rows != WHOLE || r->group->position >= limit)
            continue;
        bool lines_up = is_whole(r) && bz_shape_same(&input->shape, &node->shape);
        if ((lines_up || shares_launch(f, node, input, r->group)) && can_compute(f, node, &(request){r->group, WHOLE}))
            return r->group;
    }
    return NULL;
}

static group *begin_group(former *f, bz_value node) {
    group *g = allocate(f, sizeof(group));
    if (g) {
        *g = (group){.position = node->id, .join = has_many_parts(f, node) ? node : NULL, .next = f->groups};
        f->groups = g;
        f->group_count++;
    }
    return g;
}

/* The group that writes `node`. */
static group *find_writer(former *f, bz_value node) {
    group *earliest = earliest_asker(f, node);
    int limit = f->states[node->id].first_reader;
    if (earliest && earliest->position < limit && can_write(f, node, earliest))
        return earliest;
    limit = earliest ? (int)bz_min(limit, earliest->position) : limit;
    group *g = find_sibling(f, node, limit);
    g = g ? g : find_same_rows(f, node, limit);
    g = g ? g : begin_group(f, node);
    if (g) {
        g->operands++;
        compute(f, node, &(request){g, WHOLE});
    }
    return g;
}

static void visit(former *f, bz_value node, bz_role role) {
    node_state *state = &f->states[node->id];
    for (int k = 0; k < node->input_count; k++) {
        int *reader = &f->states[node->inputs[k]->id].first_reader;
        *reader = (int)bz_min(*reader, role == BZ_ROLE_GIVEN ? node->id : state->first_reader);
    }
    for (request *r = state->requests; r; r = r->next)
        bring_up_to_date(f, r);
    bool everywhere = is_trivial(f, node) || (role == BZ_ROLE_FREE && (!state->requests || can_serve(f, node, NULL)));
    group *writer = NULL;
    if (role == BZ_ROLE_WANTED || (role == BZ_ROLE_FREE && !everywhere))
        writer = find_writer(f, node);
    if (writer)
        writer->operands += enlist(f, &writer->outputs, node);
    for (request *r = state->requests; r; r = r->next) {
        if (everywhere || r->group == writer)
            compute(f, node, r);
        else
            enlist(f, &r->group->inputs, node);
    }
}

static bool copy_list(const member_list *list, bz_arena *arena, const bz_value **items, int *count, bz_error *err) {
    bz_value *copy = bz_arena_allocate(arena, (size_t)list->count, sizeof(bz_value), err);
    *items = copy;
    *count = 0;
    for (const member *m = list->first; copy && m; m = m->next)
        copy[(*count)++] = m->node;
    return copy != NULL;
}

bool bz_form_groups(bz_graph *g, const bz_role *roles, bool host, bz_arena *arena, bz_group **groups, int *count,
                    bz_error *err) {
    former f = {.graph = g, .host = host, .err = err};
    f.states = allocate(&f, g->nodes.count * sizeof(node_state));
    if (f.states)
        trace_sources(&f);
    for (size_t id = g->nodes.count; id-- > 0 && !f.failed;)
        visit(&f, g->nodes.items[id], roles[id]);
    *count = f.group_count;
    bz_group *out = *groups = f.failed ? NULL : bz_arena_allocate(arena, (size_t)f.group_count, sizeof(bz_group), err);
    bool ok = out != NULL;
    for (const group *from = f.groups; ok && from; from = from->next, out++)
        ok = copy_list(&from->nodes, arena, &out->nodes, &out->node_count, err) &&
             copy_list(&from->inputs, arena, &out->inputs, &out->input_count, err) &&
             copy_list(&from->outputs, arena, &out->outputs, &out->output_count, err);
    bz_table_free(&f.seen);
    bz_arena_free(&f.scratch);
    return ok;
}
