/* What a segment takes from the run: deciding which numbers are extents, and recognising a run that fits. */
#include "lower/lowering.h"

#include <string.h>

enum { SMALLEST_BOUND = 16, SMALLEST_TURN = 64, MOST_FREE = 16, MOST_SLACK = 8, LARGEST_EXAMPLE = 1 << 29 };

static const braze_value *value_of(const bz_scope *scope, int source) {
    static const braze_value random_state = {.tensor = {BRAZE_UINT64, 1, {2}, {1}}};
    if (source == BZ_RANDOM_STATE)
        return &random_state;
    return source >= 0 ? scope->slots[source] : scope->answers[BZ_FIRST_ANSWER - source];
}

static bz_import_kind kind_of(const bz_scope *scope, int source, const braze_value *value) {
    if (!value || !bz_value_is_numeric(value))
        return value ? BZ_IMPORT_OPAQUE : BZ_IMPORT_ABSENT;
    /* A loop's counters start as shapes, but are no reason for a plan on each turn. */
    bool is_known = source >= 0 ? value->from_shapes && !scope->facts[source].is_input : source != BZ_RANDOM_STATE;
    return is_known ? BZ_IMPORT_ELEMENTS : BZ_IMPORT_TENSOR;
}

/* The dimensions, and after them the elements. */
static int64_t number_of(const bz_tensor *tensor, int index) {
    if (index < tensor->rank)
        return tensor->dims[index];
    if (!bz_is_float(tensor->type))
        return bz_tensor_integer(tensor, index - tensor->rank);
    return (bz_scalar){.real = bz_tensor_real(tensor, index - tensor->rank)}.integer;
}

/* An import's extents are free variables plus a constant. */
static bool solve(const bz_segment *segment, bz_dim d, int64_t number, int64_t *extents, bool *solved) {
    if (!d.scale || solved[d.variable])
        return bz_dim_at(d, extents) == number;
    const bz_variables *v = &segment->variables;
    if (number < v->lowest[d.variable] + d.constant || number > v->highest[d.variable] + d.constant)
        return false;
    extents[d.variable] = number - d.constant;
    return solved[d.variable] = true;
}

bool bz_segment_fits(const bz_segment *segment, const bz_scope *scope, int64_t *extents) {
    bool solved[BZ_MAX_VARIABLES] = {0};
    for (size_t i = 0; i < segment->imports.count; i++) {
        const bz_import *import = &segment->imports.items[i];
        const braze_value *value = value_of(scope, import->source);
        if (kind_of(scope, import->source, value) != import->kind)
            return false;
        if (import->kind < BZ_IMPORT_TENSOR)
            continue;
        if (value->tensor.type != import->type || value->tensor.rank != import->rank ||
            !bz_logical_form_same(value->logical, import->logical))
            return false;
        for (int j = 0; j < import->count; j++)
            if (!solve(segment, import->dims[j], number_of(&value->tensor, j), extents, solved))
                return false;
    }
    return bz_variables_derive(&segment->variables, extents);
}

static bool is_within(const bz_variables *inner, bz_dim d, const bz_variables *outer, bz_dim range) {
    return bz_dim_at(d, inner->lowest) >= bz_dim_at(range, outer->lowest) &&
           bz_dim_at(d, inner->highest) <= bz_dim_at(range, outer->highest);
}

bool bz_segment_covers(const bz_segment *segment, const bz_segment *other) {
    int64_t extents[BZ_MAX_VARIABLES];
    bool solved[BZ_MAX_VARIABLES] = {0}, covers = segment->imports.count == other->imports.count;
    for (size_t i = 0; covers && i < segment->imports.count; i++) {
        const bz_import *a = &segment->imports.items[i], *b = &other->imports.items[i];
        covers = a->source == b->source && a->kind == b->kind && a->type == b->type && a->rank == b->rank &&
                 a->count == b->count && bz_logical_form_same(a->logical, b->logical);
        for (int j = 0; covers && j < a->count; j++)
            covers = is_within(&other->variables, b->dims[j], &segment->variables, a->dims[j]) &&
                     solve(segment, a->dims[j], bz_dim_at(b->dims[j], other->variables.example), extents, solved);
    }
    return covers && bz_variables_derive(&segment->variables, extents);
}

static const bz_import *earlier_import(bz_lowering *l, const bz_import *import) {
    size_t count = l->previous ? l->previous->imports.count : 0;
    for (size_t tried = 0; tried < count; tried++) {
        const bz_import *earlier = &l->previous->imports.items[l->previous_cursor++ % count];
        if (earlier->source == import->source)
            return earlier->kind == import->kind && earlier->rank == import->rank && earlier->count == import->count
                       ? earlier
                       : NULL;
    }
    return NULL;
}

/* Numbers of one family share a variable, each at its own offset. */
static bz_dim extent_in(bz_lowering *l, bz_hash family, int64_t number, int64_t lowest, int64_t highest) {
    bz_variables *v = &l->g->variables;
    int variable = 0, free = 0;
    for (; variable < v->count; variable++) {
        bool is_free = v->definitions[variable].how == BZ_EXTENT_FREE;
        if (is_free && bz_hash_equal(l->families[variable], family))
            break;
        free += is_free;
    }
    if (variable == BZ_MAX_VARIABLES || free == MOST_FREE || number < 0 || number > LARGEST_EXAMPLE)
        return bz_dim_of(number);
    if (variable == v->count) {
        l->families[v->count++] = family;
        v->example[variable] = number;
        v->lowest[variable] = bz_min(number, lowest);
        v->highest[variable] = highest;
    }
    return (bz_dim){number - v->example[variable], 1, variable};
}

static const bz_bound *declared_bound(const bz_scope *scope, const bz_import *import, int axis) {
    if (import->source < 0 || axis >= import->rank || import->logical.type)
        return NULL;
    const bz_declared *declared = &scope->model->values[import->source].declared;
    const char *name = declared->rank == import->rank && declared->dim_names ? declared->dim_names[axis] : NULL;
    for (int i = 0; name && i < scope->bound_count; i++)
        if (strcmp(scope->bounds[i].name, name) == 0)
            return &scope->bounds[i];
    return NULL;
}

/* A state's length, and its length after this run, as a mask has it. They need not be seen to change first. */
static bool follows_state(const bz_growth *growth, const bz_import *import, int index, int64_t number) {
    if (growth->length == 0)
        return false;
    if (import->logical.type && index > 0)
        return false;
    return number - growth->fresh == growth->length ||
           (number == growth->length && (import->logical.type || index >= import->rank));
}

static bool is_declared_number(const bz_scope *scope, const bz_import *import, int axis) {
    const bz_declared *declared = import->source >= 0 ? &scope->model->values[import->source].declared : NULL;
    return declared && !import->logical.type && declared->rank == import->rank && axis < import->rank &&
           declared->dims[axis] >= 0;
}

static int64_t power_of_two(int64_t least, int64_t number) {
    while (least < bz_min(number, LARGEST_EXAMPLE))
        least *= 2;
    return least;
}

/* A plan also serves the sizes that the one before it did, or else each mix of a long and a short axis would get its
 * own. But the bounds of a wide image and of a tall one must not add up to a plan for a huge one: `*slack` is by how
 * much the import may still be larger for that reason. */
static int64_t bound_for(const bz_lowering *l, bz_dim before, int64_t number, int64_t *slack) {
    int64_t own = power_of_two(SMALLEST_BOUND, number);
    int64_t earlier = power_of_two(own, bz_dim_at(before, l->previous->variables.highest));
    int64_t times = bz_min(earlier / own, *slack);
    *slack /= times;
    return own * times;
}

/* What a run adds to a state is an extent once it has been seen to change. One token at a time keeps its own plan. */
void bz_learn_growth(bz_lowering *l) {
    const bz_segment *previous = l->previous;
    int64_t fresh = l->segment->fresh = l->scope->growth.fresh;
    l->segment->most_fresh = previous ? previous->most_fresh : 0;
    if (fresh > 1 && previous && (previous->most_fresh || previous->fresh != fresh))
        l->segment->most_fresh = power_of_two(bz_max(previous->most_fresh, SMALLEST_TURN), fresh);
}

static bool fresh_varies(const bz_lowering *l) { return l->segment->fresh > 1 && l->segment->most_fresh; }

/* The length after the run is then a variable of its own, until a guard ties it to the sum of the other two. */
static bz_dim state_length(bz_lowering *l, int64_t number) {
    const bz_growth *growth = &l->scope->growth;
    int64_t gained = number - growth->length;
    if (gained && fresh_varies(l))
        return extent_in(l, (bz_hash){UINT64_MAX, 1}, number, 1, growth->bound + l->segment->most_fresh);
    return extent_in(l, (bz_hash){UINT64_MAX}, number, 1 + gained, growth->bound + gained);
}

/* A batch lasts as long as its state, so it repays a plan that is close to its size. One sequence has its own. */
static bz_dim extent_beside_state(bz_lowering *l, bz_hash family, int64_t number) {
    int64_t bound = power_of_two(SMALLEST_BOUND, number);
    int64_t lowest = l->scope->growth.length && bound > SMALLEST_BOUND ? bound / 2 + 1 : 2;
    return number == 1 ? bz_dim_of(1) : extent_in(l, family, number, lowest, bound);
}

/* Numbers that have so far always changed by the same amount are taken to go on doing so. When they part, the plan no
 * longer fits, and the next one has a variable for each. Bounds double, so a growing length needs few plans. */
static bz_dim dim_for(bz_lowering *l, const bz_import *import, const bz_import *earlier, int index, int64_t number,
                      int64_t *slack) {
    bool can_vary = index < import->rank ? import->kind == BZ_IMPORT_TENSOR
                                         : import->type == BRAZE_INT64 || import->type == BRAZE_INT32;
    const bz_growth *growth = &l->scope->growth;
    bool is_open = can_vary && number >= 0 && !is_declared_number(l->scope, import, index);
    if (is_open && follows_state(growth, import, index, number))
        return state_length(l, number);
    /* An empty state is a number too. */
    if (l->scope->has_state && number == growth->fresh)
        return is_open && fresh_varies(l) && !import->logical.type
                   ? extent_in(l, (bz_hash){UINT64_MAX, 2}, number, 2, l->segment->most_fresh)
                   : bz_dim_of(number);
    const bz_bound *bound = declared_bound(l->scope, import, index);
    if (bound && number <= bound->largest)
        return extent_in(l, bz_hash_word(bz_hash_string((bz_hash){0}, bound->name), (uint64_t)number), number, 1,
                         bound->largest);
    if (!earlier || !can_vary)
        return bz_dim_of(number);
    bz_dim before = earlier->dims[index];
    uint64_t change = (uint64_t)number - (uint64_t)bz_dim_at(before, l->previous->variables.example);
    if (!before.scale && change == 0)
        return bz_dim_of(number);
    /* Two axes of one tensor, such as an image's sides, mostly change alike by chance. */
    uint64_t twins = 0;
    for (int axis = 0; index < import->rank && axis < index; axis++)
        twins += import->dims[axis].scale != 0;
    bz_hash family = {(before.scale ? (uint64_t)before.variable + 1 : 0) + (twins << 32), change};
    return l->scope->has_state ? extent_beside_state(l, family, number)
                               : extent_in(l, family, number, 1, bound_for(l, before, number, slack));
}

static bz_value core_value(bz_lowering *l, bz_import *import, const bz_tensor *tensor) {
    bz_graph *g = l->g;
    bz_shape shape = {.rank = import->rank};
    memcpy(shape.dims, import->dims, (size_t)import->rank * sizeof(bz_dim));
    if (import->kind == BZ_IMPORT_TENSOR) {
        import->input = (int)g->inputs.count;
        (void)bz_push(&l->input_sources, &g->error, import->source);
        bz_value stored = bz_input(g, import->type, shape);
        return import->logical.type ? bz_cast(g, bz_move_axis(g, stored, 0, import->logical.axis), import->logical.type)
                                    : stored;
    }
    if (bz_is_float(import->type))
        return bz_constant(g, import->type, shape, tensor->data);
    return bz_reshape(
        g, bz_cast(g, bz_extents(g, import->count - import->rank, import->dims + import->rank), import->type), shape);
}

bz_value bz_import_value(bz_lowering *l, int source) {
    bz_graph *g = l->g;
    const braze_value *value = value_of(l->scope, source);
    bz_import import = {source, kind_of(l->scope, source, value), .input = BZ_ABSENT};
    bz_value result = NULL;
    if (import.kind >= BZ_IMPORT_TENSOR) {
        const bz_tensor *tensor = &value->tensor;
        import.type = tensor->type;
        import.rank = tensor->rank;
        import.logical = value->logical;
        import.count = tensor->rank + (import.kind == BZ_IMPORT_ELEMENTS ? (int)bz_tensor_count(tensor) : 0);
        if (!(import.dims = bz_arena_allocate(&l->segment->arena, (size_t)import.count, sizeof(bz_dim), &g->error)))
            return bz_graph_fail(g, BRAZE_NO_MEMORY, "out of memory");
        const bz_import *earlier = earlier_import(l, &import);
        int64_t slack = MOST_SLACK;
        for (int i = 0; i < import.count; i++)
            import.dims[i] = dim_for(l, &import, earlier, i, number_of(tensor, i), &slack);
        result = core_value(l, &import, tensor);
    }
    (void)bz_push(&l->segment->imports, &g->error, import);
    return result;
}
